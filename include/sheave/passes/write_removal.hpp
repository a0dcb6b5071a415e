#pragma once

// A write through a view becomes a new value of the view's base, and every later read of that base, through any view,
// is derived from the new value. Writes to inputs and buffers become the graph's updates.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/ops/core/copy.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/passes/aliasing.hpp"
#include "sheave/passes/window_write.hpp"

namespace sheave::detail {

/// Expects every write to be a `copy_` whose result nothing reads.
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
    require(!overlaps_itself(target) || !is_derived_from(source, current(target, b)),
            "it updates a view in which several elements are the same memory; clone() the view first");
    const value content = source.type() == target.type() ? source : b(aten::copy{current(target, b), source});
    const value base = aliases_.base_of(target);
    std::vector<std::pair<value, value>> chain{{target, content}};
    if (const value direct = written_directly(target, content, b)) {
      chain = {{base, direct}};
    } else if (const value outer = outside_irregular_views(target); outer != target) {
      chain = {{outer, scattered(outer, target, content, b)}};
    }
    while (chain.back().first != base) {
      const auto [view, held] = chain.back();
      chain.emplace_back(view.producer().operand(0), written_back(view, held, b));
    }
    const std::uint32_t version = latest_[base].version + 1;
    if (version == 1) written_bases_.push_back(base);
    for (const auto& [tensor, held] : chain) latest_[tensor] = {held, version};
  }

  /// Whether some dimension fails to step over the memory that those with smaller strides reach.
  static bool overlaps_itself(value view) {
    const strided_layout layout = view.traced_layout();
    const ints order = layout.dim_order();
    sym_int reach = 0;
    for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
      if ((layout.shape[*dim] > 1).always() && (layout.strides[*dim] <= reach).always())
        return product(layout.shape) != 0;
      reach += (layout.shape[*dim] - 1) * layout.strides[*dim];
    }
    return false;
  }

  static bool is_derived_from(value result, value old) {
    const node_ref n = result.producer();
    return n && !n.has(trait::creation) && !n.operands().empty() && n.operand(0) == old;
  }

  /// The tensor nearest to the base from which a view without an inverse, such as `unfold`, leads to `view`.
  [[nodiscard]] value outside_irregular_views(value view) const {
    value outer = view;
    for (; view != aliases_.base_of(view); view = view.producer().operand(0)) {
      const node_ref recipe = view.producer();
      if (!keeps_order(recipe) && !recipe.is<aten::permute, aten::slice, aten::select>()) outer = recipe.operand(0);
    }
    return outer;
  }

  /// `outer` after its `view` has come to hold `content`. The same views, applied to the elements' own numbers, tell
  /// where each belongs. The views between are not written, as they may show an element twice.
  value scattered(value outer, value view, value content, builder& b) {
    values steps;
    for (; view != outer; view = view.producer().operand(0)) steps.push_back(view);
    value numbers = reshaped(b(aten::arange{0, outer.numel(), 1, i64}), outer.shape(), b);
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) numbers = viewed_like(*step, numbers, b);
    const value flat = reshaped(current(outer, b), {outer.numel()}, b);
    return reshaped(b(aten::index_put{flat, {numbers}, content}), outer.shape(), b);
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
    if (const auto turned = recipe.as<aten::permute>())
      return b(aten::permute{content, inverse_order(turned->order())});
    const value old = current(parent, b);
    if (const auto cut = recipe.as<aten::slice>())
      return b(aten::slice_scatter{old, content, cut->dim, cut->start, cut->end, cut->step});
    const auto row = recipe.as<aten::select>();
    return b(aten::select_scatter{old, content, row->dim, row->index});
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

}  // namespace sheave::detail
