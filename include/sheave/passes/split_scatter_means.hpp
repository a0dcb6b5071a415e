#pragma once

#include <cstdint>

#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/passes/decompose.hpp"
#include "sheave/passes/pass.hpp"

namespace sheave {

/// Turns a scattered mean over many places into a sum and a count. The portable kernel has no memory of its own, so it
/// counts a block of places at a time, and reads the whole index again for each.
struct split_scatter_means {
  static void run(graph& whole, const session& shared) {
    constexpr std::int64_t many_places = 1 << 14;
    for_each_graph(whole, [&shared](graph& g) {
      for (const auto n : nodes_of<aten::scatter_reduce>(g)) {
        if (n->reduce != "mean" || n->self.element() == boolean || shared.preserves(n.info()) ||
            (n->self.size(n->dim) <= many_places).always())
          continue;
        const std::size_t first_new = g.value_limit();
        builder b(g, n);
        take_over(g, n, {sum_over_count(emitter(b), *n)}, first_new);
      }
    });
  }

 private:
  using emitter =
      emitting<aten::scatter_reduce, aten::scatter_add, aten::full, aten::maximum, aten::div_mode, aten::to_copy>;

  /// A place that nothing reaches keeps its element, so its count is raised to 1.
  static value sum_over_count(emitter b, const aten::scatter_reduce& mean) {
    using namespace aten;
    const dtype element = mean.self.element();
    const value sum =
        b(scatter_reduce{widen(b, mean.self), mean.dim, mean.index, widen(b, mean.src), "sum", mean.include_self});
    const value own = b(full{mean.self.shape(), mean.include_self ? 1 : 0, i32});
    const value count = b(scatter_add{own, mean.dim, mean.index, b(full{mean.index.shape(), 1, i32})});
    div_mode quotient{sum, b(maximum{count, 1})};
    if (!is_floating(element)) quotient.rounding_mode = "floor";
    return cast(b, b(quotient), element);
  }
};

}  // namespace sheave
