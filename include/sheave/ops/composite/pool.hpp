#pragma once

// Pooling that is not in Core ATen, and its inverse.

#include <array>
#include <cstdint>
#include <string_view>

#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/product.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/ops/core/window.hpp"

namespace sheave::aten {

struct max_pool1d_with_indices : max_pool_with_indices<"max_pool1d_with_indices", 1> {
  static constexpr op_traits traits = trait::none;
  static constexpr std::string_view kernel = {};

  [[nodiscard]] std::array<value, 2> decompose(emitting<view, max_pool2d_with_indices> b) const {
    using detail::after_row;
    const auto [largest, places] =
        b(max_pool2d_with_indices{detail::as_one_row(b, self), after_row(kernel_size, 1), after_row(stride, 1),
                                  after_row(padding, 0), after_row(dilation, 1), ceil_mode});
    return {detail::from_one_row(b, largest), detail::from_one_row(b, places)};
  }
};

template <fixed_string Name, class WithIndices>
struct max_pool : WithIndices {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::none;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  [[nodiscard]] tensor_type infer() const { return WithIndices::infer()[0]; }
  [[nodiscard]] value decompose(emitting<WithIndices> b) const { return b(static_cast<const WithIndices&>(*this))[0]; }
};

using max_pool1d = max_pool<"max_pool1d", max_pool1d_with_indices>;
using max_pool2d = max_pool<"max_pool2d", max_pool2d_with_indices>;
using max_pool3d = max_pool<"max_pool3d", max_pool3d_with_indices>;

template <fixed_string Name, class Core, std::int64_t Rank>
struct adaptive_avg_pool {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr std::string_view kernel = Core::kernel;

  value self;
  sizes output_size;
  SHEAVE_ARGUMENTS(self, output_size)

  /// It has no shape rule of its own, since with one output element PyTorch takes any number of leading dimensions.
  [[nodiscard]] value decompose(emitting<Core, mean_dim> b) const {
    const sizes plane = detail::per_dimension(output_size, Rank, "the output size");
    if (product(plane) != 1) return b(Core{self, plane});
    return b(mean_dim{self, Rank == 2 ? ints{-2, -1} : ints{-3, -2, -1}, true});
  }
};

using adaptive_avg_pool2d = adaptive_avg_pool<"adaptive_avg_pool2d", adaptive_avg_pool2d_core, 2>;
using adaptive_avg_pool3d = adaptive_avg_pool<"adaptive_avg_pool3d", adaptive_avg_pool3d_core, 3>;

namespace detail {

/// `x` with dimension `dim` replaced by those of `positions`, and its elements taken from there.
inline value taken_along(emitting<view, index_select> b, value x, std::int64_t dim, value positions) {
  const value taken = b(index_select{x, dim, reshaped(b, positions, {positions.numel()})});
  return reshaped(b, taken, unflatten{taken, dim, positions.shape()}.result_shape());
}

/// Gives `x` trailing dimensions of size 1, so that its last one lines up with the negative `dim` of another tensor.
inline value aligned_with(emitting<view> b, value x, std::int64_t dim) {
  return reshaped(b, x, followed_by(x.shape(), sizes(static_cast<std::size_t>(-1 - dim), 1)));
}

}  // namespace detail

template <fixed_string Name, std::int64_t Rank>
struct adaptive_max_pool {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  value self;
  sizes output_size;
  SHEAVE_ARGUMENTS(self, output_size)

  /// One dimension at a time. The two results are found apart, since few models want the places.
  [[nodiscard]] std::array<value, 2> decompose(formula b) const {
    detail::require_planes(self, Rank);
    return {maxima(b), places(b)};
  }

 private:
  /// The positions along `dim`, with a column for each window. Short windows repeat their last one.
  [[nodiscard]] term windows(formula b, std::int64_t dim) const {
    const sym_int from = self.size(dim);
    const sym_int to = detail::per_dimension(output_size, Rank, "the output size")[Rank + dim];
    const sym_int longest = to == 0 ? 1 : ceil_div(from, to) + (modulo(from, to) == 0 ? 0 : 1);
    const term scaled = term(b, b(arange{0, to})) * from;
    const term first = scaled.then<div_mode>(larger(to, 1), "floor");
    const term last = (scaled + (from - 1)).then<div_mode>(larger(to, 1), "floor");
    return (first + first.of(arange{0, longest}).shaped({longest, 1})).then<minimum>(last);
  }

  /// The outermost dimension first, since it moves whole rows and leaves little for the others.
  [[nodiscard]] value maxima(formula b) const {
    value largest = self;
    for (std::int64_t dim = -Rank; dim < 0; ++dim)
      largest = b(amax{detail::taken_along(b, largest, dim, windows(b, dim)), {dim - 1}});
    return largest;
  }

  /// The innermost dimension first, so that the first of equal maxima wins.
  [[nodiscard]] value places(formula b) const {
    value largest = self;
    value found;
    sym_int stride = 1;
    for (std::int64_t dim = -1; dim >= -Rank; stride *= self.size(dim--)) {
      const term positions = windows(b, dim);
      const auto [best, tap] = b(max_dim{detail::taken_along(b, largest, dim, positions), dim - 1});
      const term chosen = positions.of(tap) + positions.of(detail::aligned_with(
                                                  b, positions.part(0, 0, 1).shaped({positions.size(1)}), dim));
      found = found ? chosen * stride + chosen.of(gather{found, dim, chosen}) : chosen;
      largest = best;
    }
    return found;
  }
};

using adaptive_max_pool1d = adaptive_max_pool<"adaptive_max_pool1d", 1>;
using adaptive_max_pool2d = adaptive_max_pool<"adaptive_max_pool2d", 2>;
using adaptive_max_pool3d = adaptive_max_pool<"adaptive_max_pool3d", 3>;

/// The stride and padding of the 3-D op only served to find the output size.
struct max_unpool3d {
  static constexpr std::string_view name = "aten.max_unpool3d.default";

  value self, indices;
  sizes output_size;
  ints stride = {};
  ints padding = {};
  SHEAVE_ARGUMENTS(self, indices, output_size, stride, padding)

  [[nodiscard]] value decompose(emitting<view, full, scatter> b) const {
    const sizes shape = detail::with_planes(self, output_size).shape;
    const sizes planes = detail::leading(shape, std::ssize(output_size));
    const sizes rows{product(planes), product(self.shape(), planes.size())};
    const value zeros = b(full{{rows[0], product(output_size)}, 0, self.element()});
    return b(view{b(scatter{zeros, 1, b(view{indices, rows}), b(view{self, rows})}), shape});
  }
};

using max_unpool2d = renamed<"max_unpool2d.default", max_unpool3d>;

struct im2col {
  static constexpr std::string_view name = "aten.im2col.default";

  value self;
  sizes kernel_size, dilation, padding, stride;
  SHEAVE_ARGUMENTS(self, kernel_size, dilation, padding, stride)

  [[nodiscard]] value decompose(emitting<constant_pad_nd, as_strided, view> b) const {
    detail::require_planes(self, 2);
    const std::vector<detail::window> windows = detail::windows_of(2, kernel_size, stride, padding, dilation);
    const detail::window& high = windows[0];
    const detail::window& wide = windows[1];
    const value padded = b(constant_pad_nd{self, {wide.padding, wide.padding, high.padding, high.padding}});
    const sym_int rows = high.places(self.size(-2));
    const sym_int columns = wide.places(self.size(-1));
    require((smaller(rows, columns) > 0).possible(), "the input ", self.shape(), " is too small for the kernel");
    const sym_int line = padded.size(-1);
    const value blocks =
        b(as_strided{padded,
                     {product(detail::leading(self.shape(), 2)), high.size, wide.size, rows, columns},
                     {padded.size(-2) * line, high.dilation * line, wide.dilation, high.stride * line, wide.stride},
                     0});
    return b(view{blocks, followed_by(detail::leading(self.shape(), 3),
                                      {self.size(-3) * high.size * wide.size, rows * columns})});
  }
};

using pool_ops =
    op_list<max_pool1d_with_indices, max_pool1d, max_pool2d, max_pool3d, adaptive_avg_pool2d, adaptive_avg_pool3d,
            adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d, max_unpool2d, max_unpool3d, im2col>;

}  // namespace sheave::aten
