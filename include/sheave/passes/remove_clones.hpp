#pragma once

#include <unordered_map>
#include <vector>

#include "sheave/ops/dim_order.hpp"
#include "sheave/passes/dead_code.hpp"

namespace sheave {

/// For a target whose tensors are all row-major, as on most DSPs: any clone is a plain copy.
struct contiguous_only {
  static constexpr bool tracks_dim_order = false;
};

/// For a target that keeps each tensor's dim order: a clone that changes it does real work.
struct dim_order_tracked {
  static constexpr bool tracks_dim_order = true;
};

/// Removes copies that change nothing on the target, and then dead code. It expects a functional graph.
template <class Layout>
struct remove_clones {
  static_assert(
      requires { Layout::tracks_dim_order; },
      "sheave: remove_clones takes a layout policy: contiguous_only or dim_order_tracked");

  static void run(graph& g) {
    const std::vector<bool> returned = reaching_outputs(g);
    // Whether a value is the memory of an input, a state or a constant.
    std::vector<bool> borrowed(g.value_limit());
    const auto is_borrowed = [&borrowed](value v) { return !v.producer() || borrowed[v.id()]; };
    layout_tracker layouts;
    for (const node_ref n : g) {
      if (Layout::tracks_dim_order) layouts.visit(n);
      if (n.has(trait::view)) {
        for (const value result : n.results()) borrowed[result.id()] = is_borrowed(n.operand(0));
      }
      if (!n.has(trait::clone) || (returned[n.result().id()] && is_borrowed(n.operand(0)))) continue;
      if (Layout::tracks_dim_order && (n.is<dim_order_ops::clone>() || !layouts.agree(n.operand(0), n.result())))
        continue;
      g.replace(n, n.operand(0));
    }
    remove_dead_code::run(g);
  }

 private:
  /// The outputs, and the values that they are views of.
  static std::vector<bool> reaching_outputs(const graph& g) {
    std::vector<bool> returned(g.value_limit());
    for (const value output : g.outputs()) returned[output.id()] = true;
    for (const node_ref n : nodes_backward(g)) {
      const auto is_returned = [&returned](value result) { return returned[result.id()]; };
      if (n.has(trait::view) && !n.has(trait::clone) &&
          std::any_of(n.results().begin(), n.results().end(), is_returned))
        returned[n.operand(0).id()] = true;
    }
    return returned;
  }

  /// Strides as the export recorded them, or for a graph built by hand as eager PyTorch would give them.
  class layout_tracker {
   public:
    void visit(node_ref n) {
      if (n.results().size() != 1 || n.result().has_traced_layout() || n.operands().empty()) return;
      const strided_layout source = of(n.operand(0));
      const sizes& shape = n.result().shape();
      const argument format = n.op().get("memory_format");
      if (std::holds_alternative<memory_format>(format) && std::get<memory_format>(format) != memory_format::preserve) {
        derived_[n.result()] = strided_layout::dense(shape, std::get<memory_format>(format));
      } else if (const auto ordered = n.as<dim_order_ops::clone>(); ordered && ordered->dim_order) {
        derived_[n.result()] = strided_layout::dense(shape, *ordered->dim_order);
      } else if (const auto view = n.op().restride(source)) {
        derived_[n.result()] = *view;
      } else if ((n.has(trait::clone | trait::pointwise)) && source.shape == shape) {
        derived_[n.result()] = strided_layout::dense(shape, source.dim_order());
      }
    }

    [[nodiscard]] bool agree(value source, value copy) const { return of(source).is_dense(of(copy).dim_order()); }

   private:
    [[nodiscard]] strided_layout of(value v) const {
      const auto found = derived_.find(v);
      return found != derived_.end() ? found->second : v.traced_layout();
    }

    std::unordered_map<value, strided_layout> derived_;
  };
};

}  // namespace sheave
