#pragma once

#include <algorithm>
#include <unordered_map>

#include "sheave/ops/control.hpp"
#include "sheave/passes/dead_code.hpp"
#include "sheave/passes/write_removal.hpp"

namespace sheave {

/// Turns a graph with eager PyTorch's views and writes into one whose tensors are values.
struct functionalize {
  static void run(graph& g) {
    expand_where(g, [](node_ref n) { return n.op().mutates() && !n.is<aten::copy_>(); });
    const bool writes = uses_copy(g);
    if (writes) {
      for (const auto write : nodes_of<aten::copy_>(g)) g.replace_uses(write.result(), write->self);
      expand_where(g, hides_views);
    }
    if (!g.is_functional()) rebase_strided_views(g);
    if (writes) {
      expand_written_views(g);
      detail::write_remover(g).run();
    }
    remove_dead_code::run(g);
    check_states(g);
    for (const node_ref n : g) close_subgraphs(n);
    g.set_functional();
  }

 private:
  static bool uses_copy(const graph& g) {
    return std::any_of(g.begin(), g.end(), [](node_ref n) { return n.is<aten::copy_>(); });
  }

  static bool is_plain_composite(node_ref n) {
    return n.info().decompose != nullptr && n.info().aliases == nullptr && !n.has(trait::reshape) &&
           !n.is<aten::select, aten::slice, aten::permute>();
  }

  /// Its results are views of several operands, or of its one operand if that is all it is given.
  static bool hides_views(node_ref n) {
    if (n.has(trait::view)) return n.operands().size() > 1 && is_plain_composite(n);
    return n.has(trait::views_lone_operand) && n.operands().size() == 1;
  }

  /// `t`, `narrow`, `chunk` and their like become the few views that have a cheap inverse.
  static void expand_written_views(graph& g) {
    const alias_sets aliases(g);
    const std::size_t first_piece = g.node_limit();
    expand_where(g, [&](node_ref n) {
      return n.has(trait::view) && is_plain_composite(n) && (n.id() >= first_piece || aliases.is_written(n.result()));
    });
  }

  /// Buffers that overlap would become separate states, and stop seeing each other's writes.
  static void check_states(const graph& g) {
    if (g.states().empty()) return;
    std::unordered_map<const void*, values> by_storage;
    for (const value state : g.states()) by_storage[state.data().storage_id()].push_back(state);
    const auto check = [&by_storage](value read) {
      if (read.role() != value_role::constant && read.role() != value_role::state) return;
      const auto sharing = by_storage.find(read.data().storage_id());
      if (sharing == by_storage.end()) return;
      for (const value state : sharing->second) {
        require(state == read || !state.data().may_overlap(read.data()), "the model writes to '", state.name(),
                "', which shares memory with '", read.name(),
                "'; give each its own with clone(), or take the view inside forward()");
      }
    };
    for (const node_ref n : g) {
      for (const value operand : n.operands()) check(operand);
    }
    for (const value output : g.outputs()) check(output);
  }

  /// Weights arrive in a branch or a loop as operands. They become its own constants, which backends can pack.
  static void close_subgraphs(node_ref n) {
    const auto loop = n.as<higher_order::while_loop>();
    if (!loop && !n.is<higher_order::cond>()) return;
    const values passed = loop ? loop->additional_inputs : n.as<higher_order::cond>()->operands;
    for (const subgraph& inner : n.op().subgraphs()) {
      if (!inner->updates().empty())
        n.refuse("a branch or loop body writes to a tensor from outside; return the new value instead");
      const std::size_t first = inner->inputs().size() - passed.size();
      for (std::size_t i = 0; i < passed.size(); ++i) {
        if (passed[i].is_constant())
          inner->replace_uses(inner->inputs()[first + i], builder(*inner).stand_in(passed[i]));
      }
      for (const node_ref nested : *inner) close_subgraphs(nested);
    }
  }
};

}  // namespace sheave
