#pragma once

// Core ATen's views. A backend that has `view`, `permute`, `slice` and `expand` gets the common rest by decomposition.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "sheave/ir/builder.hpp"
#include "sheave/kernels/extents.hpp"

namespace sheave::aten {

namespace detail {

inline constexpr op_traits core_view = trait::core | trait::view;

inline void require_dimensions(value self) { require(self.rank() > 0, "a 0-dim tensor has no dimension to work on"); }

/// Which of `rank` dimensions the list names. It must not name one twice.
inline std::vector<bool> named_dims(const ints& dims, std::int64_t rank) {
  std::vector<bool> named(static_cast<std::size_t>(std::max<std::int64_t>(rank, 1)));
  for (const std::int64_t dim : dims) {
    require(!named[wrap_dim(dim, rank)], "dimension ", dim, " appears twice in ", dims);
    named[wrap_dim(dim, rank)] = true;
  }
  return named;
}

inline sizes with_size(sizes shape, std::int64_t dim, sym_int size) {
  if (!shape.empty()) shape[wrap_dim(dim, std::ssize(shape))] = size;
  return shape;
}

inline sizes without_dim(sizes shape, std::int64_t dim) {
  if (!shape.empty()) shape.erase(shape.begin() + wrap_dim(dim, std::ssize(shape)));
  return shape;
}

/// `wanted`, with a -1 replaced by what gives it `count` elements.
inline sizes completed_shape(sizes wanted, sym_int count) {
  const auto open = std::find(wanted.begin(), wanted.end(), -1);
  if (open != wanted.end()) {
    *open = 1;
    require(product(wanted) != 0, "a size of -1 is ambiguous beside a size of 0");
    *open = floor_div(count, product(wanted));
  }
  for (const sym_int size : wanted) require((size >= 0).possible(), "the shape ", wanted, " has a negative size");
  require(may_equal(product(wanted), count), "the shape ", wanted, " does not hold ", count, " elements");
  return wanted;
}

}  // namespace detail

struct view {
  static constexpr std::string_view name = "aten.view.default";
  static constexpr op_traits traits = detail::core_view | trait::reshape;

  value self;
  sizes size;
  SHEAVE_ARGUMENTS(self, size)

  [[nodiscard]] tensor_type infer() const { return {self.element(), detail::completed_shape(size, self.numel())}; }
  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    return base.reshaped(infer().shape);
  }
};

/// `x` in another shape, with no node if it has that one.
inline value reshaped(emitting<view> b, value x, const sizes& shape) {
  return x.shape() == shape ? x : b(view{x, shape});
}

/// The members of a view that is the simpler view `Op` with these arguments.
#define SHEAVE_SAME_VIEW(Op, ...)                                                          \
  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const { \
    return Op{__VA_ARGS__}.restride(base);                                                 \
  }                                                                                        \
  [[nodiscard]] value decompose(emitting<Op> b) const { return b(Op{__VA_ARGS__}); }

struct alias {
  static constexpr std::string_view name = "aten.alias.default";
  static constexpr op_traits traits = detail::core_view | trait::reshape;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const { return base; }
  [[nodiscard]] value decompose(emitting<view> b) const { return b(view{self, self.shape()}); }
};

struct squeeze_dims {
  static constexpr std::string_view name = "aten.squeeze.dims";
  static constexpr op_traits traits = detail::core_view | trait::reshape;

  value self;
  ints dim;
  SHEAVE_ARGUMENTS(self, dim)

  [[nodiscard]] sizes result_shape() const {
    const std::vector<bool> named = detail::named_dims(dim, self.rank());
    sizes shape;
    for (std::int64_t d = 0; d < self.rank(); ++d) {
      if (!named[d] || self.size(d) != 1) shape.push_back(self.size(d));
    }
    return shape;
  }
  SHEAVE_SAME_VIEW(view, self, result_shape())
};

struct squeeze_dim {
  static constexpr std::string_view name = "aten.squeeze.dim";
  static constexpr op_traits traits = detail::core_view | trait::reshape;

  value self;
  std::int64_t dim = 0;
  SHEAVE_ARGUMENTS(self, dim)

  [[nodiscard]] sizes result_shape() const { return squeeze_dims{self, {dim}}.result_shape(); }
  SHEAVE_SAME_VIEW(view, self, result_shape())
};

struct unsqueeze {
  static constexpr std::string_view name = "aten.unsqueeze.default";
  static constexpr op_traits traits = detail::core_view | trait::reshape;

  value self;
  std::int64_t dim = 0;
  SHEAVE_ARGUMENTS(self, dim)

  [[nodiscard]] sizes result_shape() const {
    sizes shape = self.shape();
    shape.insert(shape.begin() + wrap_dim(dim, self.rank() + 1), 1);
    return shape;
  }
  SHEAVE_SAME_VIEW(view, self, result_shape())
};

struct permute {
  static constexpr std::string_view name = "aten.permute.default";
  static constexpr op_traits traits = detail::core_view;
  static constexpr std::string_view kernel = "aten::permute_copy.out";

  value self;
  ints dims;
  SHEAVE_ARGUMENTS(self, dims)

  /// `dims` without negative entries.
  [[nodiscard]] ints order() const {
    require(std::ssize(dims) == self.rank(), dims, " is no order of ", self.rank(), " dimensions");
    static_cast<void>(detail::named_dims(dims, self.rank()));
    ints wrapped = dims;
    for (std::int64_t& dim : wrapped) dim = wrap_dim(dim, self.rank());
    return wrapped;
  }
  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    return base.permuted(order());
  }
};

/// `x` in this order, as a `view` if that moves only dimensions of size 1.
inline value permuted(emitting<permute, view> b, value x, const ints& order) {
  sizes shape;
  ints moved;
  for (const std::int64_t dim : permute{x, order}.order()) {
    shape.push_back(x.size(dim));
    if (x.size(dim) != 1) moved.push_back(dim);
  }
  return std::is_sorted(moved.begin(), moved.end()) ? reshaped(b, x, shape) : b(permute{x, order});
}

struct slice {
  static constexpr std::string_view name = "aten.slice.Tensor";
  static constexpr op_traits traits = detail::core_view;
  static constexpr std::string_view kernel = "aten::slice_copy.Tensor_out";

  value self;
  std::int64_t dim = 0;
  std::optional<sym_int> start = {};
  std::optional<sym_int> end = {};
  sym_int step = 1;
  SHEAVE_ARGUMENTS(self, dim, start, end, step)

  /// The position of the first element, counted from the front and clamped.
  [[nodiscard]] sym_int first() const { return start ? bound(*start) : 0; }
  [[nodiscard]] sym_int length() const {
    return kernels::slice_length(first(), end ? bound(*end) : self.size(dim), step);
  }

  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    detail::require_dimensions(self);
    require((step > 0).possible(), "the step must be positive, not ", step);
    const std::int64_t along = wrap_dim(dim, self.rank());
    strided_layout part = base;
    part.shape[along] = length();
    part.offset += first() * base.strides[along];
    if (!(part.shape[along] <= 1).always()) part.strides[along] *= step;
    return part;
  }

 private:
  /// No size exceeds 32 bits, so a larger position stands for an open end.
  [[nodiscard]] sym_int bound(sym_int position) const {
    constexpr std::int64_t open = std::numeric_limits<std::int32_t>::max();
    if (position.bounds().low >= open) return self.size(dim);
    return position.bounds().high <= -open ? 0 : kernels::slice_bound(position, self.size(dim));
  }
};

/// `length` elements from `start` on, with no node if that is all of them.
inline value narrowed(emitting<slice> b, value x, std::int64_t dim, sym_int start, sym_int length) {
  return start == 0 && length == x.size(dim) ? x : b(slice{x, dim, start, start + length});
}

struct select {
  static constexpr std::string_view name = "aten.select.int";
  static constexpr op_traits traits = detail::core_view;
  static constexpr std::string_view kernel = "aten::select_copy.int_out";

  value self;
  std::int64_t dim = 0;
  sym_int index = 0;
  SHEAVE_ARGUMENTS(self, dim, index)

  /// `index`, counted from the front.
  [[nodiscard]] sym_int position() const {
    detail::require_dimensions(self);
    const sym_int size = self.size(dim);
    require((index >= -size).possible() && (index < size).possible(), "index ", index,
            " is out of range for a dimension of size ", size);
    return kernels::wrap_position(index, size);
  }

  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    const sym_int at = position();
    return strided_layout{detail::without_dim(base.shape, dim), detail::without_dim(base.strides, dim),
                          base.offset + at * base.strides[wrap_dim(dim, self.rank())]};
  }
  [[nodiscard]] value decompose(emitting<slice, view> b) const {
    return b(view{narrowed(b, self, dim, position(), 1), detail::without_dim(self.shape(), dim)});
  }
};

struct expand {
  static constexpr std::string_view name = "aten.expand.default";
  static constexpr op_traits traits = detail::core_view;
  static constexpr std::string_view kernel = "aten::expand_copy.out";

  value self;
  sizes size;
  bool implicit = false;
  SHEAVE_ARGUMENTS(self, size, implicit)

  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    strided_layout wide{size, sizes(size.size(), 0), base.offset};
    const std::int64_t added = wide.rank() - base.rank();
    bool fits = added >= 0;
    for (std::int64_t dim = 0; fits && dim < base.rank(); ++dim) {
      sym_int& wanted = wide.shape[dim + added];
      if (wanted == -1) wanted = base.shape[dim];
      if (base.shape[dim] == 1 && wanted != 1) continue;
      fits = may_equal(wanted, base.shape[dim]);
      wide.strides[dim + added] = base.strides[dim];
    }
    for (const sym_int wanted : wide.shape) fits = fits && (wanted >= 0).possible();
    require(fits, "the shape ", base.shape, " does not expand to ", size);
    return wide;
  }
};

/// `x` broadcast to a shape, with no copy if that adds no elements.
inline value expanded(emitting<expand, view> b, value x, const sizes& shape) {
  const bool only_pads = x.numel() == product(shape) && x.numel() != 0 && broadcast(x.shape(), shape) == shape;
  return only_pads ? reshaped(b, x, shape) : b(expand{x, shape});
}

struct split_with_sizes {
  static constexpr std::string_view name = "aten.split_with_sizes.default";
  static constexpr op_traits traits = detail::core_view;
  static constexpr std::string_view kernel = "aten::split_with_sizes_copy.out";

  value self;
  sizes split_sizes;
  std::int64_t dim = 0;
  SHEAVE_ARGUMENTS(self, split_sizes, dim)

  [[nodiscard]] std::vector<tensor_type> infer() const {
    detail::require_dimensions(self);
    std::vector<tensor_type> parts;
    sym_int total = 0;
    for (const sym_int size : split_sizes) {
      require((size >= 0).possible(), "the parts ", split_sizes, " include a negative size");
      parts.push_back({self.element(), detail::with_size(self.shape(), dim, size)});
      total += size;
    }
    require(may_equal(total, self.size(dim)), "the parts ", split_sizes, " do not add up to ", self.size(dim));
    return parts;
  }

  [[nodiscard]] values decompose(emitting<slice> b) const {
    values parts;
    sym_int start = 0;
    for (const sym_int size : split_sizes) {
      parts.push_back(b(slice{self, dim, start, start + size}));
      start += size;
    }
    return parts;
  }
};

struct diagonal {
  static constexpr std::string_view name = "aten.diagonal.default";
  static constexpr op_traits traits = detail::core_view;
  static constexpr std::string_view kernel = "aten::diagonal_copy.out";

  value self;
  std::int64_t offset = 0;
  std::int64_t dim1 = 0;
  std::int64_t dim2 = 1;
  SHEAVE_ARGUMENTS(self, offset, dim1, dim2)

  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    const std::int64_t rows = wrap_dim(dim1, base.rank());
    const std::int64_t columns = wrap_dim(dim2, base.rank());
    require(rows != columns, "a diagonal needs two different dimensions");
    const auto without_both = [&](const sizes& list, sym_int last) {
      sizes rest = detail::without_dim(detail::without_dim(list, std::max(rows, columns)), std::min(rows, columns));
      rest.push_back(last);
      return rest;
    };
    const sym_int length = kernels::diagonal_length(base.shape[rows], base.shape[columns], offset);
    const sym_int skipped = offset * (offset >= 0 ? base.strides[columns] : -base.strides[rows]);
    return strided_layout{without_both(base.shape, length),
                          without_both(base.strides, base.strides[rows] + base.strides[columns]),
                          base.offset + (length == 0 ? 0 : skipped)};
  }
};

/// Addresses its operand's elements in row-major order. Functionalization makes that operand the whole storage.
struct as_strided {
  static constexpr std::string_view name = "aten.as_strided.default";
  static constexpr op_traits traits = detail::core_view | trait::addresses_memory;
  static constexpr std::string_view kernel = "aten::as_strided_copy.out";

  value self;
  sizes size;
  sizes stride;
  std::optional<sym_int> storage_offset = {};
  SHEAVE_ARGUMENTS(self, size, stride, storage_offset)

  [[nodiscard]] tensor_type infer() const {
    require(size.size() == stride.size(), "the shape ", size, " and the strides ", stride, " differ in length");
    for (std::size_t dim = 0; dim < size.size(); ++dim)
      require((smaller(size[dim], stride[dim]) >= 0).possible(), "sizes and strides must not be negative");
    return {self.element(), size};
  }
  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    if (!base.is_dense()) return {};
    return strided_layout{size, stride, base.offset + storage_offset.value_or(0)};
  }
};

using view_ops = op_list<view, alias, squeeze_dims, squeeze_dim, unsqueeze, permute, slice, select, expand,
                         split_with_sizes, diagonal, as_strided>;

}  // namespace sheave::aten
