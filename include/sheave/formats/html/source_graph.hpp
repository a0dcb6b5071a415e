#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/ir/printer.hpp"

namespace sheave::html {

/// A node of the model as the user exported it, or one of its inputs or outputs.
struct source_node {
  origin_ptr origin;
  bool is_boundary = false;
  /// The modules and branches that it is in, outermost first.
  std::vector<std::string> path = {};
  std::string call = {};
  std::string types = {};
  /// The earlier nodes that it reads, and the weights and states.
  std::set<std::size_t> reads = {};
  std::vector<std::string> stored = {};
};

/// What is remembered of a method once lowering has consumed it. Nodes are followed by their origins, which an imported
/// graph has; those of a graph built by hand are given some here.
class source_graph {
 public:
  explicit source_graph(graph& method) {
    for (const value input : method.inputs()) makers_[input] = add_boundary("input", concat(input).substr(1), input);
    add_graph(method, {});
    for (std::size_t i = 0; i < method.outputs().size(); ++i)
      connect(method.outputs()[i], add_boundary("output", concat("output ", i), method.outputs()[i]));
    makers_.clear();
  }

  /// Each comes after those that it reads. A branch or a loop's body comes before the node that runs it.
  [[nodiscard]] const std::vector<source_node>& nodes() const { return nodes_; }

  [[nodiscard]] std::optional<std::size_t> find(const origin_ptr& from) const {
    const auto found = positions_.find(from.get());
    return found != positions_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  /// The node that runs a subgraph, and the subgraph's own path.
  struct scope {
    std::string_view module;
    std::vector<std::string> path;
  };

  static std::vector<std::string> path_of(std::string_view module, const scope& within) {
    constexpr std::size_t deepest = 64;
    if (module.starts_with(within.module)) module.remove_prefix(within.module.size());
    std::vector<std::string> path = within.path;
    for (const std::string_view part : split(module, '.')) {
      if (!part.empty() && path.size() < deepest) path.emplace_back(part);
    }
    return path;
  }

  std::size_t add_boundary(std::string role, std::string name, value v) {
    const auto from = std::make_shared<origin>(origin{std::move(name), std::move(role), {}, {}, 0, {}});
    nodes_.push_back({.origin = from, .is_boundary = true, .types = concat(v.type())});
    return nodes_.size() - 1;
  }

  void add_graph(graph& g, const scope& within) {
    for (const node_ref n : g) {
      if (!n.origin())
        n.internals()->origin = std::make_shared<origin>(origin{n.name(), std::string(n.info().name), {}, {}, 0, {}});
      std::vector<std::string> path = path_of(n.origin()->module, within);
      values read = add_subgraphs(n, path);
      for (const value operand : n.operands()) read.push_back(operand);

      // An in-place op is imported as two nodes with one origin.
      const auto [position, is_new] = positions_.try_emplace(n.origin().get(), nodes_.size());
      std::vector<tensor_type> types;
      for (const value result : n.results()) types.push_back(result.type());
      if (is_new) nodes_.push_back({n.origin(), false, std::move(path), to_string(n), join(types)});
      for (const value operand : read) connect(operand, position->second);
      for (const value result : n.results()) makers_[result] = position->second;
    }
  }

  /// Returns their outputs. Their inputs stand for the node's last operands.
  values add_subgraphs(node_ref n, const std::vector<std::string>& path) {
    const values operands = n.operands();
    values outputs;
    std::size_t count = 0;
    for (const subgraph& inner : n.op().subgraphs()) {
      for (std::size_t back = 1; back <= std::min(operands.size(), inner->inputs().size()); ++back) {
        const auto maker = makers_.find(operands[operands.size() - back]);
        if (maker != makers_.end()) makers_.emplace(inner->inputs()[inner->inputs().size() - back], maker->second);
      }
      scope own{n.origin()->module, path};
      own.path.push_back(concat(n.name(), ", graph ", count++));
      add_graph(*inner, own);
      outputs.insert(outputs.end(), inner->outputs().begin(), inner->outputs().end());
    }
    return outputs;
  }

  void connect(value operand, std::size_t reader) {
    const auto maker = makers_.find(operand);
    std::vector<std::string>& stored = nodes_[reader].stored;
    if (maker != makers_.end()) {
      if (maker->second < reader) nodes_[reader].reads.insert(maker->second);
    } else if (!operand.name().empty()) {
      std::string text = concat(operand.name(), ": ", operand.type());
      if (stored.empty() || stored.front() != text) stored.push_back(std::move(text));
    }
  }

  std::vector<source_node> nodes_;
  std::unordered_map<const origin*, std::size_t> positions_;
  std::unordered_map<value, std::size_t> makers_;
};

}  // namespace sheave::html
