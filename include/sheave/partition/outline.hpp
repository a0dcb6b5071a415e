#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "sheave/ir/symbol_uses.hpp"
#include "sheave/partition/delegate_call.hpp"

namespace sheave {

namespace detail {

class outliner {
 public:
  outliner(graph& g, std::span<const node_ref> group)
      : graph_(g), group_(group), members_(group.begin(), group.end()) {}

  node_ref run(outlined_partition made) {
    made.body.set_functional();
    builder inner(made.body);
    node_copier copier(inner);
    const std::vector<update> held = take_private_updates(made.owner->traits);
    for (const update& change : held)
      copier.map(change.target, made.body.add_state(change.target.data(), change.target.name()));

    call_delegate call{std::string(made.owner->name), {}, {}};
    symbol_list symbols;
    values exported;
    for (const node_ref n : group_) {
      for (const value operand : n.operands()) {
        if (!operand.is_constant() && !copier.knows(operand))
          copier.map(operand, inner.stand_in(call.inputs.emplace_back(operand)));
      }
      copier.copy(n);
      add_symbols(symbols, symbols_in(n));
      std::copy_if(n.results().begin(), n.results().end(), std::back_inserter(exported),
                   [this](value v) { return uses_outside(v) > 0; });
    }
    std::vector<update> inner_updates;
    for (const update& change : held) inner_updates.push_back({copier[change.target], copier[change.next]});
    made.body.set_updates(std::move(inner_updates));
    made.body.set_outputs(copier[exported]);

    for (const expression* symbol : symbols) call.symbols.emplace_back(scalar{*symbol});

    call.callee = std::make_shared<const outlined_partition>(std::move(made));
    const node_ref delegate = builder(graph_, group_.front()).add(call);
    for (std::size_t i = 0; i < exported.size(); ++i) {
      delegate.result(i).internals()->name = exported[i].name();
      graph_.replace_uses(exported[i], delegate.result(i));
    }
    for (auto n = group_.rbegin(); n != group_.rend(); ++n) graph_.erase(*n);
    if (!held.empty()) graph_.drop_unused_states();
    return delegate;
  }

 private:
  [[nodiscard]] std::size_t uses_outside(value v) const {
    std::size_t count = 0;
    for (const use* link = v.internals()->first_use; link != nullptr; link = link->next)
      count += members_.contains(node_ref(link->user)) ? 0 : 1;
    return count;
  }

  /// Whether the group alone reads and writes a state. The update itself is the one use allowed outside.
  [[nodiscard]] bool is_private(const update& change) const {
    return change.target.role() == value_role::state && members_.contains(change.next.producer()) &&
           uses_outside(change.target) == 1;
  }

  /// Removes from the graph the updates of the states that move into the delegate.
  std::vector<update> take_private_updates(const partitioner_traits& holder) {
    if (!holder.holds_state) return {};
    std::vector<update> shared;
    std::vector<update> own;
    for (const update& change : graph_.updates())
      (is_private(change) && holder.can_hold(change) ? own : shared).push_back(change);
    if (!own.empty()) graph_.set_updates(std::move(shared));
    return own;
  }

  graph& graph_;
  std::span<const node_ref> group_;
  std::unordered_set<node_ref> members_;
};

}  // namespace detail

/// Replaces nodes that stand next to each other, in order, with a call to one delegate.
inline node_ref outline(graph& g, std::span<const node_ref> group, std::shared_ptr<const any_partitioner> owner,
                        std::string tag, compile_options options) {
  return detail::outliner(g, group).run({std::move(owner), std::move(tag), std::move(options), graph(g.symbols())});
}

}  // namespace sheave
