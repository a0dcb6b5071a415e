#pragma once

#include <algorithm>
#include <optional>

#include "sheave/ops/core/view.hpp"
#include "sheave/passes/dead_code.hpp"
#include "sheave/passes/fold_views.hpp"

namespace sheave {

/// Cancels and merges reshapes and permutations, and drops ops that return their operand as it is.
struct simplify_views {
  static void run(graph& g) {
    fold_constant_views::run(g);
    const symbol_binders binders(g);
    for (const node_ref n : g) {
      // A kernel would multiply the neighbours, which may be infinite, by zero.
      if (n.has(trait::resamples) && n.result().type() == n.operand(0).type()) {
        g.replace(n, n.operand(0));
        continue;
      }
      if (n.results().size() != 1 || !(n.has(trait::view) || n.op().aliases()) || binders.binds(n)) continue;
      builder b(g, n);
      if (const value simpler = simplified(n, b)) g.replace(n, simpler);
    }
    remove_dead_code::run(g);
  }

  /// Where each dimension of a view comes from, if the view only reorders them.
  static std::optional<ints> permutation_of(node_ref n) {
    if (!n || !n.has(trait::view) || n.has(trait::reshape) || n.results().size() != 1 ||
        n.result().rank() != n.operand(0).rank())
      return {};
    // Strides that no arithmetic on another could give mark the dimensions.
    constexpr std::int64_t mark = 1'000'003;
    strided_layout marked{n.operand(0).shape()};
    for (std::int64_t dim = 0; dim < marked.rank(); ++dim) marked.strides.emplace_back(mark + dim);
    const std::optional<strided_layout> view = n.is<aten::as_strided>() ? std::nullopt : n.op().restride(marked);
    if (!view || view->offset != 0) return {};
    ints order;
    for (const sym_int stride : view->strides)
      order.push_back(std::find(marked.strides.begin(), marked.strides.end(), stride) - marked.strides.begin());
    const ints all = identity_order(marked.rank());
    if (!std::is_permutation(order.begin(), order.end(), all.begin()) || marked.permuted(order).shape != view->shape)
      return {};
    return order;
  }

 private:
  static value simplified(node_ref n, builder& b) {
    const value source = n.operand(0);
    const node_ref before = source.producer();
    if (std::optional<ints> order = permutation_of(n)) {
      const std::optional<ints> inner = permutation_of(before);
      if (inner)
        std::transform(order->begin(), order->end(), order->begin(),
                       [&inner](std::int64_t dim) { return (*inner)[dim]; });
      const value base = inner ? before.operand(0) : source;
      if (std::is_sorted(order->begin(), order->end())) return base;
      return inner ? b(aten::permute{base, *order}) : value{};
    }
    // `dropout` in eval mode, or `to` with nothing to convert.
    if (!n.has(trait::view)) return source.type() == n.result().type() ? source : value{};
    if (!n.has(trait::reshape)) return {};
    const value base = before && before.has(trait::reshape) ? before.operand(0) : source;
    if (base.shape() == n.result().shape()) return base;
    return base != source ? b(aten::view{base, n.result().shape()}) : value{};
  }
};

}  // namespace sheave
