#pragma once

// One self-contained page that tells what became of each node of a model, and why. This file gathers the facts as JSON,
// and the page's script draws them.

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sheave/fallbacks.hpp"
#include "sheave/formats/html/page.hpp"
#include "sheave/formats/html/source_graph.hpp"
#include "sheave/formats/json_text.hpp"
#include "sheave/pipeline.hpp"

namespace sheave::html {

namespace detail {

class method_facts {
 public:
  method_facts(const source_graph& source, const pte::method_plan& method, std::span<const decision> decisions)
      : source_(source), method_(method), decisions_(decisions), fates_(source.nodes().size()) {
    for (std::size_t at = 0; at < method.instructions.size(); ++at) follow(at);
    for (const decision& each : decisions) note(each);
  }

  [[nodiscard]] std::string json() const {
    const auto share = [](const auto& entry) {
      return json_object({{"backend", json_text(entry.first)},
                          {"ops", concat(entry.second.ops)},
                          {"delegates", concat(entry.second.delegates)}});
    };
    return json_object({{"name", json_text(method_.convention.method)},
                        {"arena", concat(method_.arena_bytes)},
                        {"live", concat(method_.largest_live_set)},
                        {"shares", json_list(method_.shares(), share)},
                        {"fallbacks", fallbacks()},
                        {"steps", concat(steps_)},
                        {"buffers", buffers()},
                        {"nodes", nodes()}});
  }

 private:
  struct fate {
    /// How many pieces of each op run in each instruction.
    std::map<std::pair<std::size_t, std::string_view>, std::size_t> pieces;
    std::vector<std::string> verdicts;
  };

  void follow(std::size_t at) {
    const auto count = [&](const origin_ptr& from, const op_info& op) {
      if (const auto found = source_.find(from)) ++fates_[*found].pieces[{at, op.name}];
    };
    const pte::instruction& step = method_.instructions[at];
    if (step.kind == pte::schema::instruction_tag::delegate) {
      const pte::compiled_delegate& called = method_.delegates[step.target];
      for (const auto& [from, op] : called.nodes) count(from, *op);
      steps_.push_back(json_object({{"backend", json_text(called.backend)}, {"delegate", json_text(called.tag)}}));
    } else {
      if (step.op != nullptr) count(step.origin, *step.op);
      steps_.push_back(json_object({{"backend", json_text("portable")}, {"kernel", json_text(step.kernel)}}));
    }
  }

  void note(const decision& made) {
    constexpr std::array outcomes{"takes", "takes every piece of", "takes some pieces of", "refuses"};
    const auto found = source_.find(made.origin);
    if (!found) return;
    std::vector<std::string>& said = fates_[*found].verdicts;
    std::string verdict = json_object({{"by", json_text(made.partitioner)},
                                       {"outcome", json_text(outcomes.at(static_cast<std::size_t>(made.result)))},
                                       {"op", json_text(made.op)},
                                       {"reason", json_text(made.reason)}});
    if (std::find(said.begin(), said.end(), verdict) == said.end()) said.push_back(std::move(verdict));
  }

  [[nodiscard]] std::string fallbacks() const {
    return json_list(fallbacks_of(method_, decisions_), [this](const fallback& group) {
      std::vector<std::size_t> known;
      for (const origin_ptr& from : group.origins) {
        if (const auto found = source_.find(from)) known.push_back(*found);
      }
      return json_object({{"op", json_text(group.op)},
                          {"count", concat(group.origins.size())},
                          {"reasons", json_list(group.reasons, json_text)},
                          {"nodes", concat(known)}});
    });
  }

  /// A buffer is named after the first tensor in it. Views, and results that overwrite it, follow.
  [[nodiscard]] std::string buffers() const {
    std::vector<std::string> roles(method_.buffers.size());
    std::vector<std::string> tensors(method_.buffers.size());
    const auto mark = [&](const pte::slot_ids& slots, const char* role) {
      method_.for_each_tensor(slots, [&](const pte::tensor_slot& tensor) {
        if (tensor.buffer) roles[*tensor.buffer] = role;
      });
    };
    mark(method_.outputs, "output");
    mark(method_.inputs, "input");
    for (const pte::slot& each : method_.slots) {
      const auto* tensor = std::get_if<pte::tensor_slot>(&each);
      if (tensor == nullptr || !tensor->buffer) continue;
      if (tensor->is_state) roles[*tensor->buffer] = "state";
      if (tensors[*tensor->buffer].empty())
        tensors[*tensor->buffer] = concat(tensor->name, tensor->name.empty() ? "" : ": ",
                                          tensor->dynamic ? "up to " : "", tensor->element, tensor->sizes);
    }
    return json_list(method_.buffers, [&](const pte::buffer_plan& each) {
      const auto id = static_cast<std::size_t>(&each - method_.buffers.data());
      return json_object({{"offset", concat(each.offset)},
                          {"size", concat(each.size)},
                          {"first", concat(each.first)},
                          {"last", concat(each.last)},
                          {"role", json_text(roles[id])},
                          {"tensor", json_text(tensors[id])}});
    });
  }

  [[nodiscard]] std::string nodes() const {
    const auto piece = [](const auto& entry) {
      return json_object({{"step", concat(entry.first.first)},
                          {"op", json_text(entry.first.second)},
                          {"count", concat(entry.second)}});
    };
    return json_list(source_.nodes(), [&](const source_node& n) {
      const fate& own = fates_[static_cast<std::size_t>(&n - source_.nodes().data())];
      return json_object(
                 {{"name", json_text(n.origin->node)},
                  {"op", json_text(n.origin->op)},
                  {"boundary", n.is_boundary ? "true" : "false"},
                  {"path", json_list(n.path, json_text)},
                  {"call", json_text(n.call)},
                  {"types", json_text(n.types)},
                  {"source", json_text(n.origin->file.empty() ? "" : concat(n.origin->file, ':', n.origin->line))},
                  {"code", json_text(n.origin->code)},
                  {"reads", '[' + join(n.reads) + ']'},
                  {"stored", json_list(n.stored, json_text)},
                  {"pieces", json_list(own.pieces, piece)},
                  {"verdicts", concat(own.verdicts)}}) +
             '\n';
    });
  }

  const source_graph& source_;
  const pte::method_plan& method_;
  std::span<const decision> decisions_;
  std::vector<fate> fates_;
  std::vector<std::string> steps_;
};

}  // namespace detail

class report {
 public:
  /// Takes note of the model before lowering consumes it.
  explicit report(std::span<graph> methods) : sources_(methods.begin(), methods.end()) {}
  explicit report(graph& model) : report(std::span(&model, 1)) {}

  [[nodiscard]] std::string render(std::string_view title, const program& lowered) const {
    require(lowered.methods.size() == sources_.size(), "the report was started on ", sources_.size(),
            " methods, and the program has ", lowered.methods.size());
    std::vector<std::string> methods;
    for (std::size_t i = 0; i < sources_.size(); ++i)
      methods.push_back(detail::method_facts(sources_[i], lowered.methods[i], lowered.decisions).json());
    return page_around(json_object({{"title", json_text(title)}, {"methods", concat(methods)}}));
  }

  /// An earlier file at `path` stays as it is unless this succeeds.
  void save(const std::string& path, std::string_view title, const program& lowered) const {
    output_file file(path);
    file.write_text(render(title, lowered));
    file.commit();
  }

 private:
  std::vector<source_graph> sources_;
};

}  // namespace sheave::html
