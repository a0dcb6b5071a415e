#pragma once

// Views with one result that are not in Core ATen.

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "sheave/ops/composite/renamed.hpp"
#include "sheave/ops/core/view.hpp"

namespace sheave::aten {

namespace detail {

inline constexpr op_traits reshaping = trait::view | trait::reshape;

/// Whether eager PyTorch gives `self` this shape without copying it.
inline bool reshapes_in_place(value self, const sizes& shape) {
  return view{self, shape}.restride(self.traced_layout()).has_value();
}

inline ints swapped_order(std::int64_t rank, std::int64_t first, std::int64_t second) {
  ints order = identity_order(std::max<std::int64_t>(rank, 1));
  std::swap(order[wrap_dim(first, rank)], order[wrap_dim(second, rank)]);
  return rank == 0 ? ints{} : order;
}

/// The order that takes each of `source` to its `destination`, and keeps the others in line.
inline ints moved_order(std::int64_t rank, const ints& source, const ints& destination) {
  require(source.size() == destination.size(), source, " and ", destination, " differ in length");
  const std::vector<bool> leaves = named_dims(source, rank);
  const std::vector<bool> taken = named_dims(destination, rank);
  ints order(static_cast<std::size_t>(rank));
  for (std::size_t i = 0; i < source.size() && rank > 0; ++i)
    order[wrap_dim(destination[i], rank)] = wrap_dim(source[i], rank);
  for (std::int64_t from = 0, to = 0; from < rank; ++from) {
    if (leaves[from]) continue;
    while (taken[to]) ++to;
    order[to++] = from;
  }
  return order;
}

inline ints reversed_order(std::int64_t rank) {
  const ints order = identity_order(rank);
  return {order.rbegin(), order.rend()};
}

inline ints matrix_order(std::int64_t rank) {
  require(rank <= 2, "a tensor of rank ", rank, " is not a matrix");
  return reversed_order(rank);
}

inline ints last_two_swapped(std::int64_t rank) { return rank == 0 ? ints{} : swapped_order(rank, -2, -1); }

inline sizes without_ones(sizes shape) {
  std::erase(shape, 1);
  return shape;
}

inline sizes as_vector(sizes shape) { return {product(shape)}; }

/// NumPy's rule: a vector becomes a row, and the third dimension goes last.
template <std::size_t Rank>
sizes with_least_rank(sizes shape) {
  while (shape.size() < Rank) shape.insert(shape.size() < 2 ? shape.begin() : shape.end(), 1);
  return shape;
}

}  // namespace detail

using detach = renamed<"detach.default", alias>;
using lift_fresh = renamed<"lift_fresh.default", alias>;
using resolve_conj = renamed<"resolve_conj.default", alias>;
using resolve_neg = renamed<"resolve_neg.default", alias>;
using conj = renamed<"conj.default", alias>;
using conj_physical = renamed<"conj_physical.default", alias>;
using real = renamed<"real.default", alias>;
using unsafe_view = renamed<"_unsafe_view.default", view>;
using broadcast_to = renamed<"broadcast_to.default", expand>;

struct contiguous {
  static constexpr std::string_view name = "aten.contiguous.default";
  static constexpr op_traits traits = detail::reshaping | trait::clone;

  value self;
  sheave::memory_format memory_format = sheave::memory_format::contiguous;
  SHEAVE_ARGUMENTS(self, memory_format)

  [[nodiscard]] bool aliases() const { return self.traced_layout().is_dense(memory_format); }
  SHEAVE_SAME_VIEW(alias, self)
};

struct reshape {
  static constexpr std::string_view name = "aten.reshape.default";
  static constexpr op_traits traits = detail::reshaping;

  value self;
  sizes shape;
  SHEAVE_ARGUMENTS(self, shape)

  [[nodiscard]] tensor_type infer() const { return view{self, shape}.infer(); }
  [[nodiscard]] bool aliases() const { return detail::reshapes_in_place(self, shape); }
  SHEAVE_SAME_VIEW(view, self, shape)
};

/// A reshape whose shape follows from the operand's alone.
template <fixed_string Name, sizes (*Shape)(sizes)>
struct reshape_by {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = detail::reshaping;

  value self;
  SHEAVE_ARGUMENTS(self)

  SHEAVE_SAME_VIEW(view, self, Shape(self.shape()))
};

using squeeze = reshape_by<"squeeze", detail::without_ones>;
using atleast_1d = reshape_by<"atleast_1d", detail::with_least_rank<1>>;
using atleast_2d = reshape_by<"atleast_2d", detail::with_least_rank<2>>;
using atleast_3d = reshape_by<"atleast_3d", detail::with_least_rank<3>>;

struct ravel : reshape_by<"ravel", detail::as_vector> {
  [[nodiscard]] bool aliases() const { return self.traced_layout().is_dense(); }
};

struct flatten {
  static constexpr std::string_view name = "aten.flatten.using_ints";
  static constexpr op_traits traits = detail::reshaping;

  value self;
  std::int64_t start_dim = 0;
  std::int64_t end_dim = -1;
  SHEAVE_ARGUMENTS(self, start_dim, end_dim)

  [[nodiscard]] sizes result_shape() const {
    const std::int64_t first = wrap_dim(start_dim, self.rank());
    const std::int64_t last = wrap_dim(end_dim, self.rank());
    require(first <= last, "dimension ", start_dim, " comes after ", end_dim);
    sizes shape = detail::with_least_rank<1>(self.shape());
    shape[first] = product(shape, first, last + 1);
    shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
    return shape;
  }
  [[nodiscard]] bool aliases() const { return detail::reshapes_in_place(self, result_shape()); }
  SHEAVE_SAME_VIEW(view, self, result_shape())
};

struct unflatten {
  static constexpr std::string_view name = "aten.unflatten.int";
  static constexpr op_traits traits = detail::reshaping;

  value self;
  std::int64_t dim = 0;
  sheave::sizes sizes;
  SHEAVE_ARGUMENTS(self, dim, sizes)

  [[nodiscard]] sheave::sizes result_shape() const {
    detail::require_dimensions(self);
    const sheave::sizes parts = detail::completed_shape(sizes, self.size(dim));
    sheave::sizes shape = detail::without_dim(self.shape(), dim);
    shape.insert(shape.begin() + wrap_dim(dim, self.rank()), parts.begin(), parts.end());
    return shape;
  }
  SHEAVE_SAME_VIEW(view, self, result_shape())
};

/// The view `Op`, to the shape of another tensor.
template <fixed_string Name, class Op>
struct shaped_as {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = has_trait<Op, trait::reshape> ? detail::reshaping : trait::view;

  value self, other;
  SHEAVE_ARGUMENTS(self, other)

  SHEAVE_SAME_VIEW(Op, self, other.shape())
};

using view_as = shaped_as<"view_as", view>;
using expand_as = shaped_as<"expand_as", expand>;

struct reshape_as : shaped_as<"reshape_as", view> {
  [[nodiscard]] bool aliases() const { return detail::reshapes_in_place(self, other.shape()); }
};

struct transpose {
  static constexpr std::string_view name = "aten.transpose.int";
  static constexpr op_traits traits = trait::view;

  value self;
  std::int64_t dim0 = 0;
  std::int64_t dim1 = 1;
  SHEAVE_ARGUMENTS(self, dim0, dim1)

  SHEAVE_SAME_VIEW(permute, self, detail::swapped_order(self.rank(), dim0, dim1))
};

using swapdims = renamed<"swapdims.default", transpose>;
using swapaxes = renamed<"swapaxes.default", transpose, "self, axis0, axis1">;

/// A permutation that follows from the rank alone.
template <fixed_string Name, ints (*Order)(std::int64_t)>
struct permute_by {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::view;

  value self;
  SHEAVE_ARGUMENTS(self)

  SHEAVE_SAME_VIEW(permute, self, Order(self.rank()))
};

using t = permute_by<"t", detail::matrix_order>;
using matrix_h = permute_by<"matrix_H", detail::matrix_order>;
using numpy_t = permute_by<"numpy_T", detail::reversed_order>;
using m_t = permute_by<"mT", detail::last_two_swapped>;
using m_h = permute_by<"mH", detail::last_two_swapped>;
using adjoint = permute_by<"adjoint", detail::last_two_swapped>;

struct movedim {
  static constexpr std::string_view name = "aten.movedim.intlist";
  static constexpr op_traits traits = trait::view;

  value self;
  ints source, destination;
  SHEAVE_ARGUMENTS(self, source, destination)

  SHEAVE_SAME_VIEW(permute, self, detail::moved_order(self.rank(), source, destination))
};

using movedim_int = renamed<"movedim.int", movedim>;
using moveaxis = renamed<"moveaxis.intlist", movedim>;
using moveaxis_int = renamed<"moveaxis.int", movedim>;

struct narrow {
  static constexpr std::string_view name = "aten.narrow.default";
  static constexpr op_traits traits = trait::view;

  value self;
  std::int64_t dim = 0;
  sym_int start, length;
  SHEAVE_ARGUMENTS(self, dim, start, length)

  [[nodiscard]] sym_int first() const {
    const sym_int at = kernels::wrap_position(start, self.size(dim));
    require((smaller(at, length) >= 0).possible() && (at + length <= self.size(dim)).possible(), length,
            " elements from ", start, " on do not fit a dimension of size ", self.size(dim));
    return at;
  }
  SHEAVE_SAME_VIEW(slice, self, dim, first(), first() + length)
};

struct linalg_diagonal {
  static constexpr std::string_view name = "aten.linalg_diagonal.default";
  static constexpr op_traits traits = trait::view;

  value A;  // NOLINT(readability-identifier-naming): ATen's name.
  std::int64_t offset = 0;
  std::int64_t dim1 = -2;
  std::int64_t dim2 = -1;
  SHEAVE_ARGUMENTS(A, offset, dim1, dim2)

  SHEAVE_SAME_VIEW(diagonal, A, offset, dim1, dim2)
};

struct unfold {
  static constexpr std::string_view name = "aten.unfold.default";
  static constexpr op_traits traits = trait::view;
  static constexpr std::string_view kernel = "aten::unfold_copy.out";

  value self;
  std::int64_t dimension = 0;
  sym_int size = 1;
  sym_int step = 1;
  SHEAVE_ARGUMENTS(self, dimension, size, step)

  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    require((step > 0).possible() && (size >= 0).possible() && (size <= self.size(dimension)).possible(), "windows of ",
            size, " at steps of ", step, " do not fit a dimension of size ", self.size(dimension));
    const sym_int stride = base.rank() == 0 ? 1 : base.strides[wrap_dim(dimension, base.rank())];
    strided_layout windows{detail::with_size(base.shape, dimension, floor_div(self.size(dimension) - size, step) + 1),
                           detail::with_size(base.strides, dimension, stride * step), base.offset};
    windows.shape.push_back(size);
    windows.strides.push_back(stride);
    return windows;
  }

  [[nodiscard]] value decompose(emitting<as_strided> b) const {
    const strided_layout windows = *restride(strided_layout::dense(self.shape()));
    return b(as_strided{self, windows.shape, windows.strides, 0});
  }
};

using composite_view_ops =
    op_list<detach, lift_fresh, resolve_conj, resolve_neg, conj, conj_physical, real, unsafe_view, broadcast_to,
            contiguous, reshape, squeeze, atleast_1d, atleast_2d, atleast_3d, ravel, flatten, unflatten, view_as,
            expand_as, reshape_as, transpose, swapdims, swapaxes, t, matrix_h, numpy_t, m_t, m_h, adjoint, movedim,
            movedim_int, moveaxis, moveaxis_int, narrow, linalg_diagonal, unfold>;

}  // namespace sheave::aten
