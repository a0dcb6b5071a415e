#pragma once

#include "sheave/passes/decompose.hpp"
#include "sheave/passes/pass.hpp"

namespace sheave {

/// Decomposes `x.new_zeros(...)`, `ones_like(x)` and their kin, which take only a dtype or a shape from `x`. What is
/// built from them then no longer depends on `x`, so `fold_constants` can compute it.
struct detach_creations {
  static void run(graph& whole, const session& shared) {
    for_each_graph(whole, [&shared](graph& g) {
      expand_where(g, [&shared](node_ref n) {
        return n.has(trait::creation) && n.info().decompose != nullptr && !shared.preserves(n.info());
      });
    });
  }
};

}  // namespace sheave
