#pragma once

#include <vector>

#include "sheave/ir/views.hpp"
#include "sheave/ops/core/view.hpp"
#include "sheave/ops/mutation.hpp"
#include "sheave/passes/decompose.hpp"

namespace sheave {

/// Which values of a graph shared memory in eager PyTorch. Values made later are their own bases.
class alias_sets {
 public:
  explicit alias_sets(const graph& g) : bases_(g.value_limit()), written_(g.value_limit()) {
    for (const node_ref n : g) {
      if (n.is<aten::copy_>()) written_[base_of(n.operand(0)).id()] = true;
      if (!n.is<aten::copy_>() && !n.op().aliases()) continue;
      for (const value result : n.results()) bases_[result.id()] = base_of(n.operand(0));
    }
  }

  /// The value that owns the memory.
  [[nodiscard]] value base_of(value v) const { return v.id() < bases_.size() && bases_[v.id()] ? bases_[v.id()] : v; }
  [[nodiscard]] bool is_written(value v) const {
    return base_of(v).id() < written_.size() && written_[base_of(v).id()];
  }

 private:
  values bases_;
  std::vector<bool> written_;
};

/// `as_strided` addresses the memory under its operand, which values do not have. This hands it that memory as a
/// flat tensor instead.
inline void rebase_strided_views(graph& g) {
  const alias_sets aliases(g);
  // Backward, so that each operand is still a value that `aliases` knows.
  for (const node_ref n : nodes_backward(g)) {
    if (!n.has(trait::addresses_memory)) continue;
    const value self = n.operand(0);
    const value base = aliases.base_of(self);
    const strided_layout memory = base.traced_layout();
    if (base == self && memory.is_dense() && memory.offset == 0) continue;

    const ints order = memory.dim_order();
    if (n.info().restride == nullptr || !memory.is_dense(order))
      n.refuse("it addresses memory that is not laid out densely; call contiguous() first");
    builder b(g, n);
    const argument given = n.op().get("storage_offset");
    const sym_int offset = given.index() != 0 ? sym_int{std::get<scalar>(given)} : self.traced_layout().offset;
    operation rebased = n.op();
    rebased.set("self", b(aten::view{b(aten::permute{base, order}), {base.numel()}}));
    rebased.set("storage_offset", scalar{offset - memory.offset});
    const std::size_t first_new = g.value_limit();
    take_over(g, n, b.add(std::move(rebased)).results(), first_new);
  }
}

}  // namespace sheave
