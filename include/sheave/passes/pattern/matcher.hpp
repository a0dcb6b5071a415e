#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sheave/ir/views.hpp"
#include "sheave/passes/pattern/pattern_graph.hpp"

namespace sheave::patterns {

/// One place where a pattern occurs. Only a whole match is ever handed out, so no capture lingers from a failed
/// attempt.
struct occurrence {
  const pattern_graph* pattern = nullptr;
  /// By term: the node of a call, or the tensor of a leaf.
  std::vector<node_ref> calls;
  values leaves;
  /// In the order of the graph.
  std::vector<node_ref> nodes = {};

  [[nodiscard]] value at(port from) const {
    return calls[from.term] ? calls[from.term].result(from.result) : leaves[from.term];
  }

  [[nodiscard]] values outputs() const {
    values results;
    for (const port output : pattern->outputs) results.push_back(at(output));
    return results;
  }

  [[nodiscard]] std::size_t term_named(std::string_view name) const {
    const auto found = pattern->names.find(name);
    require(found != pattern->names.end(), "the pattern has nothing named '", name, "'");
    return found->second;
  }

  /// A capture, or an input or weight of an example, by name.
  value operator[](std::string_view name) const { return at({term_named(name)}); }
};

/// Finds a pattern in a graph that it does not change.
class matcher {
 public:
  using node_filter = std::function<bool(node_ref)>;
  using constraint = std::function<bool(const occurrence&)>;

  matcher(const graph& g, const pattern_graph& pattern, node_filter is_free, constraint accepts)
      : graph_(g),
        pattern_(pattern),
        is_free_(std::move(is_free)),
        accepts_(std::move(accepts)),
        position_(g.node_limit()) {
    require(!pattern.outputs.empty() && pattern.terms[pattern.outputs[0].term].op != 0,
            "a pattern's first output must be the result of an op");
    std::size_t next = 0;
    for (const node_ref n : g) position_[n.id()] = next++;
  }

  /// At most one for each node that could make the first output. They may overlap.
  [[nodiscard]] std::vector<occurrence> find_all() const {
    std::vector<occurrence> found;
    const std::size_t root = pattern_.outputs[0].term;
    for (const node_ref n : graph_) {
      if (n.info().id != pattern_.terms[root].op) continue;
      const search start{{&pattern_, std::vector<node_ref>(pattern_.terms.size()), values(pattern_.terms.size())}, {}};
      if (std::optional<occurrence> one = try_call(start, root, n)) found.push_back(std::move(*one));
    }
    return found;
  }

 private:
  struct search {
    occurrence bound;
    std::vector<std::pair<port, value>> goals;
  };

  /// Branches where the operands commute.
  [[nodiscard]] std::optional<occurrence> try_call(const search& from, std::size_t id, node_ref n) const {
    for (const bool swapped : {false, true}) {
      search attempt = from;
      if (!bind_call(attempt, id, n, swapped)) continue;
      if (std::optional<occurrence> found = solve(std::move(attempt))) return found;
    }
    return {};
  }

  bool bind_call(search& state, std::size_t id, node_ref n, bool swapped) const {
    const term& wanted = pattern_.terms[id];
    if (n.info().id != wanted.op || (swapped && !wanted.commutes) || !is_free_(n)) return false;
    if (!std::all_of(wanted.node_tests.begin(), wanted.node_tests.end(), [n](const auto& test) { return test(n); }))
      return false;
    state.bound.calls[id] = n;
    std::size_t seen = 0;
    for (const field& member : n.op().fields()) {
      if (member.kind() == field_kind::attribute || member.kind() == field_kind::subgraph ||
          seen == wanted.operands.size())
        continue;
      const operand_pattern& ports = wanted.operands[swapped ? 1 - seen++ : seen++];
      if (!ports) continue;
      if (ports->size() != member.tensors().size()) return false;
      for (std::size_t i = 0; i < ports->size(); ++i) state.goals.emplace_back((*ports)[i], member.tensors()[i]);
    }
    return true;
  }

  /// Walks from results to operands, which needs no search unless an op commutes.
  [[nodiscard]] std::optional<occurrence> solve(search state) const {
    while (!state.goals.empty()) {
      const auto [from, tensor] = state.goals.back();
      state.goals.pop_back();
      const term& wanted = pattern_.terms[from.term];
      if (wanted.is_none != !tensor) return {};
      if (!tensor) continue;
      if (const value known = state.bound.at(from)) {
        if (known != tensor) return {};
      } else if (wanted.op == 0 || (wanted.may_be_folded && tensor.is_constant())) {
        if (wanted.value_test && !wanted.value_test(tensor)) return {};
        state.bound.leaves[from.term] = tensor;
      } else {
        const node_ref n = tensor.producer();
        if (!n || from.result >= n.results().size() || n.result(from.result) != tensor) return {};
        if (wanted.commutes) return try_call(state, from.term, n);
        if (!bind_call(state, from.term, n, false)) return {};
      }
    }
    return extend(std::move(state));
  }

  /// Further outputs are reached the other way, through the users of what is bound.
  [[nodiscard]] std::optional<occurrence> extend(search state) const {
    const occurrence& bound = state.bound;
    if (std::all_of(pattern_.outputs.begin(), pattern_.outputs.end(),
                    [&bound](port output) { return bound.calls[output.term]; }))
      return complete(bound);
    for (std::size_t id = 0; id < pattern_.terms.size(); ++id) {
      const value known = bound.calls[id] || bound.leaves[id] ? value{} : bound_operand(bound, pattern_.terms[id]);
      if (!known) continue;
      for (const node_ref user : users(known)) {
        if (std::optional<occurrence> found = try_call(state, id, user)) return found;
      }
      return {};
    }
    refuse(
        "the outputs of a pattern must be results of ops, and share an operand or a node; split it into two patterns");
  }

  static value bound_operand(const occurrence& bound, const term& call) {
    for (const operand_pattern& ports : call.operands) {
      for (const port from : ports.value_or(std::vector<port>{})) {
        if (const value known = bound.at(from)) return known;
      }
    }
    return {};
  }

  [[nodiscard]] std::optional<occurrence> complete(occurrence found) const {
    std::copy_if(found.calls.begin(), found.calls.end(), std::back_inserter(found.nodes),
                 [](node_ref n) { return static_cast<bool>(n); });
    sort_stably(found.nodes.begin(), found.nodes.end(),
                [this](node_ref a, node_ref b) { return position_[a.id()] < position_[b.id()]; });
    found.nodes.erase(std::unique(found.nodes.begin(), found.nodes.end()), found.nodes.end());
    return can_stand_alone(found) && accepts_(found) ? std::optional(std::move(found)) : std::nullopt;
  }

  /// Only its outputs are read from outside, and nothing outside both reads one and feeds it.
  [[nodiscard]] bool can_stand_alone(const occurrence& found) const {
    const std::unordered_set<node_ref> inside(found.nodes.begin(), found.nodes.end());
    const values outputs = found.outputs();
    const std::size_t end = position_[found.nodes.back().id()];
    std::vector<node_ref> pending(found.nodes);
    std::unordered_set<node_ref> seen;
    while (!pending.empty()) {
      const node_ref n = pending.back();
      pending.pop_back();
      for (const value result : n.results()) {
        const bool hidden = inside.contains(n) && std::find(outputs.begin(), outputs.end(), result) == outputs.end();
        if (hidden && is_output(result)) return false;
        for (const node_ref user : users(result)) {
          if (inside.contains(user) ? !inside.contains(n) : hidden) return false;
          if (!inside.contains(user) && position_[user.id()] < end && seen.insert(user).second) pending.push_back(user);
        }
      }
    }
    return true;
  }

  const graph& graph_;
  const pattern_graph& pattern_;
  node_filter is_free_;
  constraint accepts_;
  std::vector<std::size_t> position_;
};

}  // namespace sheave::patterns
