#pragma once

// Removes writes from a graph. A write through a view becomes a new value of the view's base, and every later read of
// that base, through any view, is derived from the new value. Writes to inputs and buffers become the graph's updates.

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "sheave/ops/control.hpp"
#include "sheave/ops/core/copy.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/passes/aliasing.hpp"
#include "sheave/passes/dead_code.hpp"
#include "sheave/passes/window_write.hpp"

namespace sheave {

namespace detail {

class write_remover {
 public:
  explicit write_remover(graph& g) : graph_(g), aliases_(g) {}

  void run() {
    std::vector<node_ref> writes;
    for (const node_ref n : graph_) {
      // A view is only a recipe here: it is applied again wherever it is read after a write.
      if (!n.is<aten::copy_>() && n.op().aliases() && aliases_.is_written(n.operand(0))) continue;
      builder b(graph_, n);
      if (const auto write = n.as<aten::copy_>()) {
        blaming(n.origin(), [&] { store(write->self, current(write->src, b), b); });
        writes.push_back(n);
        continue;
      }
      const values operands = n.operands();
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (aliases_.is_written(operands[i])) graph_.set_operand(n, i, current(operands[i], b));
      }
    }
    for (const node_ref write : writes) graph_.erase(write);
    finish();
  }

 private:
  struct snapshot {
    value content;
    std::uint32_t version = 0;
  };

  /// What `v` holds at the builder's position.
  value current(value v, builder& b) {
    if (!aliases_.is_written(v)) return v;
    const std::uint32_t version = latest_[aliases_.base_of(v)].version;
    if (version == 0) return without_whole_slices(v);
    values stale;
    for (; latest_[v].version != version; v = v.producer().operand(0)) stale.push_back(v);
    value content = latest_[v].content;
    for (auto view = stale.rbegin(); view != stale.rend(); ++view)
      latest_[*view] = {content = viewed_like(*view, content, b), version};
    return content;
  }

  static value without_whole_slices(value v) {
    while (v.producer().is<aten::slice>() && keeps_order(v.producer())) v = v.producer().operand(0);
    return v;
  }

  /// Applies the op that made `view` to another tensor.
  static value viewed_like(value view, value parent, builder& b) {
    const node_ref recipe = view.producer();
    if (keeps_order(recipe)) return reshaped(parent, view.shape(), b);
    operation op = recipe.op();
    op.set(op.field_names().front(), parent);
    return b.add(op).result(static_cast<std::size_t>(std::find(recipe.results().begin(), recipe.results().end(), view) -
                                                     recipe.results().begin()));
  }

  void store(value target, value source, builder& b) {
    value content = source.type() == target.type() ? source : b(aten::copy{current(target, b), source});
    const value base = aliases_.base_of(target);
    std::vector<std::pair<value, value>> chain{{target, content}};
    if (const value direct = written_directly(target, content, b)) chain = {{base, direct}};
    for (value view = chain.back().first; view != base; view = chain.back().first) {
      content = written_back(view, content, b);
      chain.emplace_back(view.producer().operand(0), content);
    }
    const std::uint32_t version = latest_[base].version + 1;
    if (version == 1) written_bases_.push_back(base);
    for (const auto& [tensor, held] : chain) latest_[tensor] = {held, version};
  }

  /// The new value of a large buffer, where a write through its views would otherwise copy a large part of it.
  value written_directly(value target, value content, builder& b) {
    constexpr std::int64_t large = 1 << 14;
    const value base = aliases_.base_of(target);
    std::optional<window> reach = base.producer() || target == base ? std::nullopt : window::of(target, base);
    if (!reach || reach->is_whole()) return {};
    const std::optional<slice_update> inner = slice_update::of(content.producer());
    if (inner && target.numel().typical() >= large && content.producer().operand(0) == current(target, b) &&
        reach->pick(inner->dim, inner->positions)) {
      return reach->write(current(base, b), inner->content, b);
    }
    for (value between = target.producer().operand(0); between != base; between = between.producer().operand(0)) {
      if (between.shape() != base.shape() && between.numel().typical() >= large)
        return reach->write(current(base, b), content, b);
    }
    return {};
  }

  /// The parent of `view`, after `view` has come to hold `content`.
  value written_back(value view, value content, builder& b) {
    const node_ref recipe = view.producer();
    const value parent = recipe.operand(0);
    if (keeps_order(recipe)) return reshaped(content, parent.shape(), b);
    if (const auto turned = recipe.as<aten::permute>()) {
      ints inverse(turned->dims.size());
      for (std::size_t dim = 0; dim < inverse.size(); ++dim)
        inverse[wrap_dim(turned->dims[dim], parent.rank())] = static_cast<std::int64_t>(dim);
      return b(aten::permute{content, inverse});
    }
    const value old = current(parent, b);
    if (const auto cut = recipe.as<aten::slice>())
      return b(aten::slice_scatter{old, content, cut->dim, cut->start, cut->end, cut->step});
    if (const auto row = recipe.as<aten::select>()) return b(aten::select_scatter{old, content, row->dim, row->index});
    // Any other view, applied to the elements' own numbers, tells where each of its elements came from.
    const value numbers = viewed_like(view, reshaped(b(aten::arange{0, parent.numel(), 1, i64}), parent.shape(), b), b);
    return reshaped(b(aten::index_put{reshaped(old, {parent.numel()}, b), {numbers}, content}), parent.shape(), b);
  }

  static value reshaped(value v, const sizes& shape, builder& b) {
    return v.shape() == shape ? v : b(aten::view{v, shape});
  }

  /// An op that only sometimes aliases, such as `reshape` or `to`, does so when it has no element to move.
  static bool keeps_order(node_ref recipe) {
    const bool whole_slice = recipe.is<aten::slice>() && recipe.result().shape() == recipe.operand(0).shape();
    return whole_slice || recipe.has(trait::reshape) || recipe.info().aliases != nullptr;
  }

  void finish() {
    builder b(graph_);
    values outputs = graph_.outputs();
    std::vector<update> updates = graph_.updates();
    for (value& output : outputs) output = current(output, b);
    for (update& change : updates) change.next = current(change.next, b);
    for (const value base : written_bases_) {
      if (base.producer() || latest_[base].content == base) continue;
      if (base.is_constant()) graph_.make_state(base);
      updates.push_back({base, latest_[base].content});
    }
    graph_.set_outputs(std::move(outputs));
    graph_.set_updates(std::move(updates));
  }

  graph& graph_;
  alias_sets aliases_;
  std::unordered_map<value, snapshot> latest_;
  values written_bases_;
};

}  // namespace detail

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
