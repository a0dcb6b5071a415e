#pragma once

// Core ATen's pooling and resampling. Each works on the last `Rank` dimensions.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sheave/ops/core/product.hpp"

namespace sheave::aten {

namespace detail {

/// The batch dimension is optional.
inline void require_planes(value self, std::int64_t rank) {
  require(self.rank() == rank + 1 || self.rank() == rank + 2, "the shape ", self.shape(), " must have ", rank + 1,
          " or ", rank + 2, " dimensions");
}

inline tensor_type with_planes(value self, const sizes& plane) {
  require_planes(self, std::ssize(plane));
  tensor_type type = self.type();
  for (const sym_int size : plane) require((size >= 0).possible(), "the output size ", plane, " is negative");
  std::copy_backward(plane.begin(), plane.end(), type.shape.end());
  return type;
}

/// An empty `stride` is the window's size.
inline std::vector<window> windows_of(std::int64_t rank, const sizes& size, const sizes& stride, const sizes& padding,
                                      const sizes& dilation) {
  std::vector<window> windows;
  for (std::int64_t dim = 0; dim < rank; ++dim) {
    windows.push_back(checked({per_dimension(size, rank, "the kernel size")[dim],
                               per_dimension(stride.empty() ? size : stride, rank, "the stride")[dim],
                               per_dimension(padding, rank, "the padding")[dim],
                               per_dimension(dilation, rank, "the dilation")[dim]}));
  }
  return windows;
}

inline tensor_type pooled_type(value self, const std::vector<window>& windows, bool ceil_mode) {
  require_planes(self, std::ssize(windows));
  sizes plane;
  for (const window& w : windows) {
    require((2 * w.padding <= w.size).possible(), "the padding must be at most half the kernel size");
    plane.push_back(w.places(self.size(std::ssize(plane) - std::ssize(windows)), ceil_mode));
    require((plane.back() > 0).possible(), "the input ", self.shape(), " is too small for the kernel");
  }
  return with_planes(self, plane);
}

/// A 1-D op is the 2-D one on planes of one row.
inline value as_one_row(emitting<view> b, value x) { return b(view{x, unsqueeze{x, -2}.result_shape()}); }
inline value from_one_row(emitting<view> b, value x) { return b(view{x, without_dim(x.shape(), -2)}); }

template <class List>
List after_row(const List& list, std::int64_t row) {
  return list.empty() ? list : List{row, per_dimension(list, 1, "the argument").front()};
}

inline tensor_type resampled_type(value input, std::int64_t rank, const std::optional<sizes>& output_size,
                                  const std::optional<std::vector<double>>& scale_factors) {
  require(input.rank() == rank + 2, "the shape ", input.shape(), " must have ", rank + 2, " dimensions");
  require(output_size.has_value() != scale_factors.has_value(), "give either an output size or scale factors");
  require(is_floating(input.element()) || input.element() == u8, input.element(), " cannot be resampled");
  sizes plane = output_size.value_or(sizes{});
  for (const double factor : scale_factors.value_or(std::vector<double>{})) {
    const sym_int size = input.size(std::min(std::ssize(plane), rank - 1) + 2);
    const sym_int whole = convert<std::int64_t>(factor);
    plane.push_back(scalar(whole).is(factor)
                        ? size * whole
                        : sym_int{apply(arithmetic::truncate, apply(arithmetic::multiply, size, factor))});
  }
  require(std::ssize(plane) == rank && product(plane) != 0, "the output size ", plane, " must be ", rank,
          " positive numbers");
  return with_planes(input, plane);
}

/// Input elements for each output element of a linear resampling by `factor`. PyTorch copies a dimension that keeps its
/// size, which for a dynamic one depends on the call.
inline scalar linear_scale(sym_int from, sym_int to, double factor) {
  const scalar kept = apply(arithmetic::to_float, apply(arithmetic::equal, from, to));
  return apply(arithmetic::add, kept, apply(arithmetic::true_divide, apply(arithmetic::subtract, 1.0, kept), factor));
}

inline tensor_type sampled_type(value input, value grid, std::int64_t rank) {
  require(input.rank() == rank + 2 && grid.rank() == rank + 2 && may_equal(grid.size(0), input.size(0)) &&
              may_equal(grid.size(-1), rank),
          "a grid of shape ", grid.shape(), " does not fit the input ", input.shape());
  require(is_floating(input.element()), input.element(), " cannot be sampled");
  require_dtype(grid, input.element(), "the grid");
  return with_planes(input, sizes(grid.shape().begin() + 1, grid.shape().end() - 1));
}

}  // namespace detail

template <fixed_string Name, std::int64_t Rank>
struct max_pool_with_indices {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self;
  ints kernel_size;
  ints stride = {};
  ints padding = {0};
  ints dilation = {1};
  bool ceil_mode = false;
  SHEAVE_ARGUMENTS(self, kernel_size, stride, padding, dilation, ceil_mode)

  [[nodiscard]] std::vector<detail::window> windows() const {
    return detail::windows_of(Rank, to_sizes(kernel_size), to_sizes(stride), to_sizes(padding), to_sizes(dilation));
  }
  [[nodiscard]] std::array<tensor_type, 2> infer() const {
    const tensor_type type = detail::pooled_type(self, windows(), ceil_mode);
    return {type, {i64, type.shape}};
  }
};

using max_pool2d_with_indices = max_pool_with_indices<"max_pool2d_with_indices", 2>;
using max_pool3d_with_indices = max_pool_with_indices<"max_pool3d_with_indices", 3>;

template <fixed_string Name, std::int64_t Rank>
struct avg_pool {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self;
  ints kernel_size;
  ints stride = {};
  ints padding = {0};
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override = {};
  SHEAVE_ARGUMENTS(self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)

  [[nodiscard]] std::vector<detail::window> windows() const {
    return detail::windows_of(Rank, to_sizes(kernel_size), to_sizes(stride), to_sizes(padding), {1});
  }
  [[nodiscard]] tensor_type infer() const {
    require(divisor_override != 0, "the divisor must not be zero");
    return detail::pooled_type(self, windows(), ceil_mode);
  }
};

using avg_pool2d = avg_pool<"avg_pool2d", 2>;
using avg_pool3d = avg_pool<"avg_pool3d", 3>;

struct avg_pool1d {
  static constexpr std::string_view name = "aten.avg_pool1d.default";
  static constexpr op_traits traits = trait::core;

  value self;
  ints kernel_size;
  ints stride = {};
  ints padding = {0};
  bool ceil_mode = false;
  bool count_include_pad = true;
  SHEAVE_ARGUMENTS(self, kernel_size, stride, padding, ceil_mode, count_include_pad)

  [[nodiscard]] value decompose(emitting<view, avg_pool2d> b) const {
    using detail::after_row;
    return detail::from_one_row(
        b, b(avg_pool2d{detail::as_one_row(b, self), after_row(kernel_size, 1), after_row(stride, 1),
                        after_row(padding, 0), ceil_mode, count_include_pad}));
  }
};

template <fixed_string Name, std::int64_t Rank>
struct adaptive_avg_pool_core {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self;
  sizes output_size;
  SHEAVE_ARGUMENTS(self, output_size)

  [[nodiscard]] tensor_type infer() const {
    require(is_floating(self.element()), self.element(), " cannot be averaged");
    return detail::with_planes(self, detail::per_dimension(output_size, Rank, "the output size"));
  }
};

using adaptive_avg_pool2d_core = adaptive_avg_pool_core<"_adaptive_avg_pool2d", 2>;
using adaptive_avg_pool3d_core = adaptive_avg_pool_core<"_adaptive_avg_pool3d", 3>;

struct adaptive_avg_pool1d {
  static constexpr std::string_view name = "aten.adaptive_avg_pool1d.default";
  static constexpr op_traits traits = trait::core;

  value self;
  sizes output_size;
  SHEAVE_ARGUMENTS(self, output_size)

  [[nodiscard]] value decompose(emitting<view, adaptive_avg_pool2d_core> b) const {
    const value rows = detail::as_one_row(b, self);
    return detail::from_one_row(b, b(adaptive_avg_pool2d_core{rows, detail::after_row(output_size, 1)}));
  }
};

struct upsample_nearest2d {
  static constexpr std::string_view name = "aten.upsample_nearest2d.vec";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::upsample_nearest2d.vec_out";

  value input;
  std::optional<sizes> output_size = {};
  std::optional<std::vector<double>> scale_factors = {};
  SHEAVE_ARGUMENTS(input, output_size, scale_factors)

  [[nodiscard]] tensor_type infer() const { return detail::resampled_type(input, 2, output_size, scale_factors); }

  /// Whether a factor just above 1 or 2 may leave a size the same or doubled. PyTorch then ignores the factor, but
  /// only on small images, and only the portable kernel follows it in that.
  [[nodiscard]] bool has_ambiguous_factor() const {
    for (std::size_t axis = 0; scale_factors && axis < std::min<std::size_t>(scale_factors->size(), 2); ++axis) {
      const double factor = (*scale_factors)[axis];
      const double excess = factor - (factor < 2 ? 1 : 2);
      const auto least = static_cast<double>(std::max<std::int64_t>(input.shape()[2 + axis].bounds().low, 2));
      if (excess > 0 && excess * least < 1) return true;
    }
    return false;
  }
};

struct upsample_bilinear2d {
  static constexpr std::string_view name = "aten.upsample_bilinear2d.vec";
  static constexpr op_traits traits = trait::core | trait::resamples;
  static constexpr std::string_view kernel = "aten::upsample_bilinear2d.vec_out";

  value input;
  std::optional<sizes> output_size = {};
  bool align_corners = false;
  std::optional<std::vector<double>> scale_factors = {};
  SHEAVE_ARGUMENTS(input, output_size, align_corners, scale_factors)

  [[nodiscard]] tensor_type infer() const { return detail::resampled_type(input, 2, output_size, scale_factors); }
};

/// `interpolation_mode` counts bilinear, nearest, bicubic; `padding_mode` counts zeros, border, reflection.
struct grid_sampler_2d {
  static constexpr std::string_view name = "aten.grid_sampler_2d.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::grid_sampler_2d.out";

  value input, grid;
  std::int64_t interpolation_mode = 0;
  std::int64_t padding_mode = 0;
  bool align_corners = false;
  SHEAVE_ARGUMENTS(input, grid, interpolation_mode, padding_mode, align_corners)

  [[nodiscard]] tensor_type infer() const { return detail::sampled_type(input, grid, 2); }
};

struct col2im {
  static constexpr std::string_view name = "aten.col2im.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::col2im.out";

  value self;
  sizes output_size, kernel_size, dilation, padding, stride;
  SHEAVE_ARGUMENTS(self, output_size, kernel_size, dilation, padding, stride)

  [[nodiscard]] tensor_type infer() const {
    detail::require_planes(self, 1);
    const std::vector<detail::window> windows = detail::windows_of(2, kernel_size, stride, padding, dilation);
    const sizes plane = detail::per_dimension(output_size, 2, "the output size");
    const sym_int taps = windows[0].size * windows[1].size;
    require(may_equal(modulo(self.size(-2), taps), 0) &&
                may_equal(self.size(-1), windows[0].places(plane[0]) * windows[1].places(plane[1])),
            "the shape ", self.shape(), " does not hold the blocks of an output of size ", plane);
    sizes shape(self.shape().begin(), self.shape().end() - 2);
    shape.insert(shape.end(), {floor_div(self.size(-2), taps), plane[0], plane[1]});
    return {self.element(), shape};
  }
};

using window_ops = op_list<max_pool2d_with_indices, max_pool3d_with_indices, avg_pool1d, avg_pool2d, avg_pool3d,
                           adaptive_avg_pool1d, adaptive_avg_pool2d_core, adaptive_avg_pool3d_core, upsample_nearest2d,
                           upsample_bilinear2d, grid_sampler_2d, col2im>;

}  // namespace sheave::aten
