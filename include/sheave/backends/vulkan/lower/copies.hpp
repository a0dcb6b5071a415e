#pragma once

// Views, which cost nothing, and the ops that make or move elements without reading them.

#include <algorithm>
#include <cstdint>

#include "sheave/backends/vulkan/lower/builder.hpp"
#include "sheave/ops/core/copy.hpp"
#include "sheave/ops/core/creation.hpp"

namespace sheave::gpu {

using view_ops = op_list<aten::view, aten::alias, aten::squeeze_dims, aten::squeeze_dim, aten::unsqueeze, aten::permute,
                         aten::slice, aten::select, aten::expand, aten::diagonal, aten::as_strided>;

using copy_ops = op_list<view_ops, aten::clone, aten::copy, aten::flip, aten::cat, aten::slice_scatter,
                         aten::constant_pad_nd, aten::full, aten::scalar_tensor, aten::arange>;

/// The order for a new tensor that takes after `x`.
inline ints order_like(const tensor& x) {
  return x.from == source::buffer && !x.is_broadcast() ? x.layout.dim_order() : identity_order(x.rank());
}

inline tensor cast_for(node_ref n, value operand, vulkan::builder& b) {
  return converted(b[operand], operand.element(), n.result().element());
}

inline tensor filled_with(scalar x, const tensor_type& type, vulkan::builder& b) {
  const bool integer = x.kind() != category::floating;
  if (!x.is_static())
    return converted(b.filled({}, x, integer), integer ? i64 : f32, type.element).expanded(type.shape);
  return b.filled(type.shape, constant::exactly(type.element, x.value()), is_integer(type.element));
}

}  // namespace sheave::gpu

namespace sheave {

template <class Op>
  requires contains<gpu::view_ops, Op>
struct lowering<vulkan, Op> {
  /// Strides would take a wrong index into a neighbouring row, where the host's kernel reports it.
  static verdict accepts(node<Op> n) {
    if constexpr (std::same_as<Op, aten::select>) {
      const sym_int size = n->self.size(n->dim);
      return verdict::provided((n->index >= -size).always() && (n->index < size).always(),
                               "its index may be out of range");
    }
    return verdict::accept();
  }

  static void emit(node_ref n, vulkan::builder& b) {
    gpu::tensor base = b[n.operand(0)];
    if (n.has(trait::reshape)) return b.define(n, b.reshaped(base, n.result().shape()));
    if (!n.op().restride(base.layout)) base = b.contiguous(base).viewed(strided_layout::dense(base.shape()));
    b.define(n, base.viewed(n.op().restride(base.layout).value()));
  }
};

template <>
struct lowering<vulkan, aten::clone> {
  static void emit(node<aten::clone> n, vulkan::builder& b) { b.define(n, b[n->self]); }
};

template <>
struct lowering<vulkan, aten::copy> {
  static void emit(node<aten::copy> n, vulkan::builder& b) {
    b.define(n, gpu::cast_for(n, n->src, b).expanded(n.result().shape()));
  }
};

template <>
struct lowering<vulkan, aten::flip> {
  static void emit(node<aten::flip> n, vulkan::builder& b) {
    gpu::tensor x = b[n->self].at_least(1);
    for (const std::int64_t dim : n->dims) x = x.sliced(dim, x.size(dim) - 1, x.size(dim), -1);
    b.define(n, x);
  }
};

template <>
struct lowering<vulkan, aten::cat> {
  static void emit(node<aten::cat> n, vulkan::builder& b) {
    values parts = n->tensors;
    std::erase_if(parts, [](value part) { return part.numel() == 0; });
    const tensor_type& type = n.result().type();
    if (parts.empty()) return b.define(n, gpu::filled_with(0, type, b));
    if (parts.size() == 1) return b.define(n, gpu::cast_for(n, parts[0], b));
    const value largest = *std::max_element(parts.begin(), parts.end(),
                                            [](value x, value y) { return x.numel().typical() < y.numel().typical(); });
    // A part says nothing of where a dimension goes that is 1 in it.
    const ints order = largest.size(n->dim) != 1 ? gpu::order_like(b[largest]) : identity_order(type.rank());
    const gpu::tensor whole = b.allocate(gpu::is_integer(type.element), type.shape, order);
    sym_int filled = 0;
    for (const value part : parts) {
      b.copy(whole.sliced(n->dim, filled, part.size(n->dim)), gpu::cast_for(n, part, b));
      filled += part.size(n->dim);
    }
    b.define(n, whole);
  }
};

template <>
struct lowering<vulkan, aten::slice_scatter> {
  static void emit(node<aten::slice_scatter> n, vulkan::builder& b) {
    const gpu::tensor part = gpu::cast_for(n, n->src, b);
    const gpu::tensor whole = b.copy_of(b[n->self], gpu::order_like(b[n->self]));
    const aten::slice where{n->self, n->dim, n->start, n->end, n->step};
    b.copy(whole.viewed(where.restride(whole.layout).value()), part);
    b.define(n, whole);
  }
};

template <>
struct lowering<vulkan, aten::constant_pad_nd> {
  static void emit(node<aten::constant_pad_nd> n, vulkan::builder& b) {
    gpu::tensor kept = b[n->self];
    if (std::all_of(n->pad.begin(), n->pad.end(), [](sym_int each) { return each == 0; })) return b.define(n, kept);
    const gpu::tensor whole = b.copy_of(gpu::filled_with(n->value, n.result().type(), b), gpu::order_like(kept));
    gpu::tensor inner = whole;
    for (std::int64_t pair = 0; pair < std::ssize(n->pad) / 2; ++pair) {
      const sym_int before = n->pad[2 * pair];
      const sym_int length = larger(kept.size(-1 - pair) + smaller(before, 0) + smaller(n->pad[2 * pair + 1], 0), 0);
      kept = kept.sliced(-1 - pair, larger(-before, 0), length);
      inner = inner.sliced(-1 - pair, larger(before, 0), length);
    }
    b.copy(inner, kept);
    b.define(n, whole);
  }
};

template <>
struct lowering<vulkan, aten::full> {
  static void emit(node<aten::full> n, vulkan::builder& b) {
    b.define(n, gpu::filled_with(n->fill_value, n.result().type(), b));
  }
};

template <>
struct lowering<vulkan, aten::scalar_tensor> {
  static void emit(node<aten::scalar_tensor> n, vulkan::builder& b) {
    b.define(n, gpu::filled_with(n->s, n.result().type(), b));
  }
};

template <>
struct lowering<vulkan, aten::arange> {
  /// PyTorch takes fractional steps in float64.
  static verdict accepts(node<aten::arange> n) {
    const auto is_whole = [](scalar x) {
      return x.kind() != category::floating || (x.is_static() && x.is(static_cast<double>(x.as<std::int64_t>())));
    };
    return verdict::provided(is_whole(n->start) && is_whole(n->step),
                             "its start or step is a fraction, which needs float64");
  }

  static void emit(node<aten::arange> n, vulkan::builder& b) {
    const gpu::tensor steps = gpu::times(b.positions(n.result().numel()), n->step);
    b.define(n, gpu::converted(n->start.is(0) ? steps : steps + n->start, i64, n.result().element()));
  }
};

}  // namespace sheave
