#pragma once

// Views, which move nothing, and the ops that are copies between views.

#include <algorithm>
#include <optional>
#include <vector>

#include "sheave/backends/cpu/backend.hpp"
#include "sheave/backends/cpu/lowering/pointwise.hpp"
#include "sheave/ops/composite/view.hpp"
#include "sheave/ops/core/copy.hpp"
#include "sheave/ops/core/index.hpp"

namespace sheave::cpu_lowering {

using view_ops = op_list<aten::view, aten::alias, aten::squeeze_dims, aten::squeeze_dim, aten::unsqueeze, aten::permute,
                         aten::slice, aten::select, aten::expand, aten::diagonal, aten::as_strided, aten::clone,
                         aten::reshape, aten::contiguous, aten::transpose>;

[[gnu::noinline]] inline void emit_view(node_ref n, builder& b) {
  place base = b.at(n.operand(0));
  if (n.is<aten::clone>() || n.has(trait::reshape)) return b.set(n.result(), b.reshaped(base, n.result().shape()));
  if (!n.op().restride(base.layout)) base = b.as_dense(base, base.shape());
  b.set(n.result(), {base.buffer, n.op().restride(base.layout).value()});
}

/// Copies `x` into the middle of a larger tensor, or crops it where the padding is negative. `fill_edge` gets each
/// edge, the part of the result that is complete by then, the dimension, and whether the edge comes first.
template <class FillEdge>
place padded(builder& b, place x, const sizes& padding, const ints& order, const FillEdge& fill_edge) {
  sizes shape = x.shape();
  const auto dim_of = [&](std::size_t pair) { return x.rank() - 1 - static_cast<std::int64_t>(pair / 2); };
  for (std::size_t i = 0; i < padding.size(); ++i) shape[dim_of(i)] += padding[i];
  const place result = b.add_scratch(shape, order);
  place done = result;
  for (std::size_t i = 0; i < padding.size(); i += 2) {
    const sym_int kept = x.shape()[dim_of(i)] + smaller(padding[i], 0) + smaller(padding[i + 1], 0);
    x = x.sliced(dim_of(i), larger(-padding[i], 0), kept);
    done = done.sliced(dim_of(i), larger(padding[i], 0), kept);
  }
  b.write(done, x);
  for (std::size_t i = 0; i < padding.size(); i += 2) {
    const std::int64_t dim = dim_of(i);
    const sym_int before = larger(padding[i], 0);
    const sym_int after = larger(padding[i + 1], 0);
    if (before != 0) fill_edge(done.sliced(dim, -before, before), done, dim, true);
    if (after != 0) fill_edge(done.sliced(dim, done.shape()[dim], after), done, dim, false);
    done = done.sliced(dim, -before, shape[dim]);
  }
  return result;
}

inline place padded_with(builder& b, const place& x, const sizes& padding, const ints& order, float filler) {
  return padded(b, x, padding, order,
                [&](const place& edge, const place&, std::int64_t, bool) { b.write(edge, filler); });
}

inline bool is_never_negative(const sizes& padding) {
  return std::all_of(padding.begin(), padding.end(), [](sym_int x) { return (x >= 0).always(); });
}

/// The one dimension that an `index` or `index_put` picks along, if its one index is a list of positions.
inline std::optional<std::int64_t> indexed_dim(const values& indices) {
  const auto is_given = [](value index) { return static_cast<bool>(index); };
  const auto found = std::find_if(indices.begin(), indices.end(), is_given);
  if (std::count_if(indices.begin(), indices.end(), is_given) != 1 || aten::detail::is_mask(*found)) return {};
  return found - indices.begin();
}

/// Each position costs a strided copy, so the portable kernels are quicker at picking single elements.
inline verdict picks_large_parts(value table, std::optional<std::int64_t> dim) {
  constexpr std::int64_t least = 8;
  return verdict::provided(dim && wrap_dim(*dim, table.rank()) + 1 < table.rank() &&
                               table.numel().typical() >= least * table.size(*dim).typical(),
                           "it picks only parts of ", least,
                           " elements or more, along one dimension that is not the last");
}

inline ints starting_with(std::int64_t dim, std::int64_t rank) {
  ints order = identity_order(rank);
  std::rotate(order.begin(), order.begin() + dim, order.begin() + dim + 1);
  return order;
}

inline void emit_gather(value result, value source, std::int64_t dim, value indices, bool wraps, builder& b) {
  const bool as_stored = source.is_constant() && source.data().layout().is_dense();
  const place table = as_stored ? b.add_constant(source.data()) : b.at(source);
  const place picked =
      b.add_scratch(aten::detail::with_size(source.shape(), dim, indices.numel()), builder::order_of(table));
  const ints order = starting_with(dim, source.rank());
  b.emit({step_kind::gather,
          {picked.permuted(order), table.permuted(order).repeated(0), b.reshaped(b.at(indices), {indices.numel()})},
          {source.size(dim), wraps}});
  b.set(result, b.reshaped(picked, result.shape()));
}

using movement_ops = op_list<view_ops, aten::split_with_sizes, aten::flip, aten::copy, aten::cat, aten::slice_scatter,
                             aten::constant_pad_nd, aten::reflection_pad1d, aten::reflection_pad2d,
                             aten::reflection_pad3d, aten::replication_pad2d, aten::replication_pad3d, aten::embedding,
                             aten::index_select, aten::index, aten::index_put>;

}  // namespace sheave::cpu_lowering

namespace sheave {

template <class Op>
  requires contains<cpu_lowering::view_ops, Op>
struct lowering<cpu, Op> {
  using supports = cpu_lowering::yields_floats;

  /// Other views can be checked only against their buffer, which may be larger than the tensor.
  static verdict accepts([[maybe_unused]] node<Op> n) {
    if constexpr (std::same_as<Op, aten::select>) {
      const bool inside = (n->position() >= 0).always() && (n->position() < n->self.size(n->dim)).always();
      return verdict::provided(inside, "its position may be out of range");
    }
    return verdict::accept();
  }

  static void emit(node<Op> n, cpu::builder& b) { cpu_lowering::emit_view(n, b); }
};

template <>
struct lowering<cpu, aten::split_with_sizes> {
  using supports = cpu_lowering::yields_floats;

  static void emit(node<aten::split_with_sizes> n, cpu::builder& b) {
    const std::int64_t dim = wrap_dim(n->dim, n->self.rank());
    sym_int start = 0;
    for (const value part : n.results()) {
      b.set(part, b.at(n->self).sliced(dim, start, part.size(dim)));
      start += part.size(dim);
    }
  }
};

template <>
struct lowering<cpu, aten::flip> {
  using supports = cpu_lowering::yields_floats;

  static void emit(node<aten::flip> n, cpu::builder& b) {
    const cpu_lowering::place source = b.at(n->self);
    cpu_lowering::place x = source;
    for (const std::int64_t dim : x.rank() > 0 ? n->dims : ints{}) {
      x = x.sliced(wrap_dim(dim, x.rank()), n->self.size(dim) - 1, n->self.size(dim), -1);
    }
    b.set(n.result(), b.compute(x.shape(), x, cpu::builder::order_of(source)));
  }
};

template <>
struct lowering<cpu, aten::copy> {
  using supports = cpu_lowering::yields_floats;

  static void emit(node<aten::copy> n, cpu::builder& b) {
    b.set(n.result(), b.compute(n.result().shape(), cpu_lowering::cast_to(n->self.element(), n->src, b)));
  }
};

template <>
struct lowering<cpu, aten::cat> {
  using supports = cpu_lowering::yields_floats;

  static void emit(node<aten::cat> n, cpu::builder& b) {
    const std::int64_t dim = wrap_dim(n->dim, n.result().rank());
    values parts = n->tensors;
    std::erase_if(parts, [](value part) { return part.numel() == 0; });
    const value largest = *std::max_element(parts.begin(), parts.end(),
                                            [](value x, value y) { return x.numel().typical() < y.numel().typical(); });
    ints order = cpu::builder::order_of(b.at(largest));
    // Parts one element thick say nothing of where their dimension belongs, and interleaving them would be slow.
    if (largest.size(dim) == 1 && dim + 1 < largest.rank()) {
      std::erase(order, dim);
      order.insert(order.begin(), dim);
    }
    const cpu_lowering::place result = b.add_scratch(n.result().shape(), order);
    sym_int start = 0;
    for (const value part : parts) {
      b.write(result.sliced(dim, start, part.size(dim)), b.read(part));
      start += part.size(dim);
    }
    b.set(n.result(), result);
  }
};

template <>
struct lowering<cpu, aten::slice_scatter> {
  using supports = cpu_lowering::yields_floats;

  static void emit(node<aten::slice_scatter> n, cpu::builder& b) {
    const cpu_lowering::place result = b.copy_to_update(b.at(n->self));
    const aten::slice part{n->self, n->dim, n->start, n->end, n->step};
    b.write({result.buffer, *part.restride(result.layout)}, cpu_lowering::cast_to(n->self.element(), n->src, b));
    b.set(n.result(), result);
  }
};

template <>
struct lowering<cpu, aten::constant_pad_nd> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<aten::constant_pad_nd> n) {
    for (std::size_t i = 0; i < n->pad.size(); i += 2) {
      const sym_int size = n->self.size(-1 - static_cast<std::int64_t>(i / 2));
      if (!(size + smaller(n->pad[i], 0) + smaller(n->pad[i + 1], 0) >= 0).always()) {
        return verdict::reject("it may crop more than there is");
      }
    }
    return cpu_lowering::static_numbers({n->value});
  }

  static void emit(node<aten::constant_pad_nd> n, cpu::builder& b) {
    const cpu_lowering::place x = b.at(n->self);
    const bool is_idle = std::all_of(n->pad.begin(), n->pad.end(), [](sym_int amount) { return amount == 0; });
    b.set(n.result(), is_idle ? x : padded_with(b, x, n->pad, cpu::builder::order_of(x), n->value.as<float>()));
  }
};

template <fixed_string Name, std::int64_t Rank, bool Reflects>
struct lowering<cpu, aten::edge_pad<Name, Rank, Reflects>> {
  using supports = cpu_lowering::all_floats;
  using place = cpu_lowering::place;

  static verdict accepts(node<aten::edge_pad<Name, Rank, Reflects>> n) {
    return verdict::provided(cpu_lowering::is_never_negative(n->padding), "its padding may be negative");
  }

  static void emit(node<aten::edge_pad<Name, Rank, Reflects>> n, cpu::builder& b) {
    const auto fill_edge = [&b](const place& edge, const place& done, std::int64_t dim, bool first) {
      const sym_int width = edge.shape()[dim];
      const sym_int last = done.shape()[dim] - 1;
      b.write(edge, Reflects ? done.sliced(dim, first ? width : last - 1, width, -1)
                             : done.sliced(dim, first ? 0 : last, width, 0));
    };
    const place x = b.at(n->self);
    b.set(n.result(), padded(b, x, n->padding, cpu::builder::order_of(x), fill_edge));
  }
};

template <>
struct lowering<cpu, aten::embedding> {
  using supports = cpu_lowering::yields_floats;
  static void emit(node<aten::embedding> n, cpu::builder& b) {
    cpu_lowering::emit_gather(n.result(), n->weight, 0, n->indices, false, b);
  }
};

template <>
struct lowering<cpu, aten::index_select> {
  using supports = cpu_lowering::yields_floats;
  static verdict accepts(node<aten::index_select> n) { return cpu_lowering::picks_large_parts(n->self, n->dim); }
  static void emit(node<aten::index_select> n, cpu::builder& b) {
    cpu_lowering::emit_gather(n.result(), n->self, wrap_dim(n->dim, n->self.rank()), n->index, false, b);
  }
};

template <>
struct lowering<cpu, aten::index> {
  using supports = cpu_lowering::yields_floats;
  static verdict accepts(node<aten::index> n) {
    return cpu_lowering::picks_large_parts(n->self, cpu_lowering::indexed_dim(n->indices));
  }
  static void emit(node<aten::index> n, cpu::builder& b) {
    const std::int64_t dim = *cpu_lowering::indexed_dim(n->indices);
    cpu_lowering::emit_gather(n.result(), n->self, dim, n->indices[dim], true, b);
  }
};

template <>
struct lowering<cpu, aten::index_put> {
  using supports = cpu_lowering::yields_floats;

  static verdict accepts(node<aten::index_put> n) {
    const std::optional<std::int64_t> dim = cpu_lowering::indexed_dim(n->indices);
    if (n->accumulate || (dim && n->indices[*dim].rank() != 1) || n->values.rank() > n->self.rank()) {
      return verdict::reject("it only replaces the parts at a list of positions");
    }
    return cpu_lowering::picks_large_parts(n->self, dim);
  }

  static void emit(node<aten::index_put> n, cpu::builder& b) {
    const std::int64_t dim = *cpu_lowering::indexed_dim(n->indices);
    const value positions = n->indices[dim];
    const ints order = cpu_lowering::starting_with(dim, n->self.rank());
    const auto updates = b.at(n->values).broadcast_to(aten::detail::with_size(n->self.shape(), dim, positions.numel()));
    const cpu_lowering::place result = b.copy_to_update(b.at(n->self));
    b.emit({cpu_blob::step_kind::scatter,
            {result.permuted(order), updates.permuted(order), b.at(positions)},
            {n->self.size(dim), true}});
    b.set(n.result(), result);
  }
};

}  // namespace sheave
