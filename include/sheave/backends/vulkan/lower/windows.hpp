#pragma once

// Convolution, pooling and resampling, over one or two dimensions. Their results have the channels innermost.

#include <array>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <vector>

#include "sheave/backends/vulkan/lower/products.hpp"
#include "sheave/ops/core/window.hpp"

namespace sheave::gpu {

using window = kernels::sliding_window<sym_int>;
using plane_windows = std::array<window, 2>;

/// `input` is in the order of the domain.
inline std::map<parameter, scalar> window_parameters(const tensor& input, const plane_windows& along = {}) {
  using enum parameter;
  const auto& [y, x] = along;
  return {{depth, input.size(5)}, {input_height, input.size(3)}, {input_width, input.size(4)}, {window_height, y.size},
          {window_width, x.size}, {stride_y, y.stride},          {stride_x, x.stride},         {padding_y, y.padding},
          {padding_x, x.padding}, {dilation_y, y.dilation},      {dilation_x, x.dilation}};
}

inline ints channels_last() { return {0, 2, 3, 1}; }

/// The input and the output are (image, group, channel, y, x). The taps are (group, output, input, y, x).
inline void convolve(const tensor& input, const tensor& taps, const tensor& output, const plane_windows& along) {
  task_graph& g = *output.owner;
  if (taps.size(0) != 1 && taps.size(2) == 1) {
    // Depthwise: the groups become the columns, and the outputs of each group a batch.
    const auto in_domain = [](const tensor& x) { return x.permuted({2, 0, 3, 4, 1}).unsqueezed(0); };
    const tensor weights = g.packed(taps.permuted({1, 2, 3, 4, 0}).unsqueezed(0), false);
    return g.run(shader::window, window_mode::depthwise, in_domain(output), {in_domain(input), weights},
                 window_parameters(in_domain(input), along));
  }
  const auto in_domain = [](const tensor& x) { return x.permuted({1, 0, 3, 4, 2}).unsqueezed(0); };
  const tensor rows = taps.permuted({0, 3, 4, 2, 1}).unsqueezed(0);
  tensor left = in_domain(input);
  bool pointwise = true;
  for (const std::int64_t dim : {0, 1}) {
    pointwise = pointwise && along[dim].size == 1 && along[dim].padding == 0 &&
                (along[dim].stride != 1 || output.size(3 + dim) == input.size(3 + dim));
  }
  if (!pointwise)
    return multiply_into(in_domain(output), product_mode::convolution, left, rows, window_parameters(left, along));
  for (const std::int64_t dim : {0, 1}) left = left.sliced(3 + dim, 0, output.size(3 + dim), along[dim].stride);
  multiply_into(in_domain(output), product_mode::matrix, left, rows, matrix_parameters(taps.size(2)));
}

/// The outputs of a transposed convolution whose positions are `phase` modulo the stride see only every so many taps,
/// and are a plain convolution with those. So no product is spent on the zeros between the inputs.
struct transposed_phase {
  window plain;
  std::int64_t first_tap = 0;
  std::int64_t tap_step;

  transposed_phase(const window& w, std::int64_t phase) {
    const std::int64_t stride = w.stride.value();
    const std::int64_t dilation = w.dilation.value();
    const auto lead = [&] { return phase + w.padding.value() - first_tap * dilation; };
    tap_step = stride / std::gcd(stride, dilation);
    while (first_tap < w.size.value() && lead() % stride != 0) ++first_tap;
    plain = {ceil_div(w.size - first_tap, tap_step), 1, -lead() / stride, -dilation * tap_step / stride};
  }
};

inline void convolve_transposed(const tensor& input, const tensor& taps, const tensor& output,
                                const plane_windows& along) {
  const auto outputs = [&](const tensor& x, std::int64_t dim, std::int64_t phase) {
    return x.sliced(3 + dim, phase, ceil_div(x.size(3 + dim) - phase, along[dim].stride), along[dim].stride);
  };
  for (std::int64_t y = 0; y < along[0].stride.value(); ++y) {
    for (std::int64_t x = 0; x < along[1].stride.value(); ++x) {
      const transposed_phase down(along[0], y);
      const transposed_phase across(along[1], x);
      const tensor part = outputs(outputs(output, 0, y), 1, x);
      if (down.plain.size * across.plain.size == 0) {
        output.owner->copy(part, 0.0);
        continue;
      }
      const tensor seen = taps.sliced(3, down.first_tap, down.plain.size, down.tap_step)
                              .sliced(4, across.first_tap, across.plain.size, across.tap_step);
      convolve(input, seen, part, {down.plain, across.plain});
    }
  }
}

/// Runs a shader over the planes of a node's first operand, with `more` beside the windows' parameters.
template <class Mode>
tensor over_planes(node_ref n, vulkan::builder& b, shader kind, Mode mode, const plane_windows& along = {},
                   std::map<parameter, scalar> more = {}) {
  const auto in_domain = [](const tensor& x) { return x.permuted(channels_last()).at_least(domain_rank); };
  const tensor input = in_domain(b.stored(b[n.operand(0)]).at_least(4));
  tensor output = b.allocate(false, followed_by(sizes(4 - n.result().rank(), 1), n.result().shape()), channels_last());
  more.merge(window_parameters(input, along));
  b.run(kind, mode, in_domain(output), {input}, std::move(more));
  return output;
}

/// Input elements for each output element along y and x, as PyTorch finds them.
inline std::map<parameter, scalar> resampling_scales(node_ref n, const std::optional<std::vector<double>>& factors,
                                                     bool corners) {
  const auto along = [&](std::int64_t dim) {
    const sym_int from = n.operand(0).size(2 + dim);
    const sym_int to = n.result().size(2 + dim);
    if (corners) return apply(arithmetic::true_divide, from - 1, larger(to - 1, 1));
    return factors && (*factors)[dim] > 0 ? aten::detail::linear_scale(from, to, (*factors)[dim])
                                          : apply(arithmetic::true_divide, from, to);
  };
  return {{parameter::scale, along(0)}, {parameter::scale_x, along(1)}};
}

/// Unlike a product's, this loop is not tiled.
inline verdict has_small_window(sym_int taps) { return has_short_sums(taps, 1 << 15); }

using window_ops = op_list<aten::convolution, aten::max_pool2d_with_indices, aten::avg_pool2d,
                           aten::adaptive_avg_pool2d_core, aten::upsample_nearest2d, aten::upsample_bilinear2d>;

}  // namespace sheave::gpu

namespace sheave {

template <>
struct lowering<vulkan, aten::convolution> {
  using supports = gpu::real_tensors;

  static verdict accepts(node<aten::convolution> n) {
    if (n->spatial_rank() > 2) return verdict::reject("it convolves over one or two dimensions");
    if (!n->weight.type().is_static() || n->weight.numel() == 0 || (n->transposed && !is_static(n->padding)))
      return verdict::reject("the weight needs a fixed shape that is not empty, and a transposed one fixed padding");
    if (verdict small = gpu::has_small_window(product(n->weight.shape(), 2)); !small) return small;
    return gpu::has_short_sums(floor_div(n->weight.numel(), n.result().size(1)));
  }

  static void emit(node<aten::convolution> n, vulkan::builder& b) {
    using namespace gpu;
    const bool flat = n->spatial_rank() == 1;
    const auto planar = [flat](const tensor& x) { return flat ? x.unsqueezed(2) : x; };
    const auto grouped = [&](const tensor& x, std::int64_t dim) {
      sizes shape = x.shape();
      shape[dim] = floor_div(shape[dim], n->groups);
      shape.insert(shape.begin() + dim, n->groups);
      return b.reshaped(x, shape);
    };
    tensor input = b.stored(planar(b[n->input]));
    if (input.stride(1) != 1 && input.size(1).typical() >= 8) input = b.arranged(input, channels_last());
    input = grouped(input, 1);
    const tensor taps = grouped(b.stored(planar(b[n->weight])), 0);
    const tensor output = b.allocate(false, planar(tensor(0).expanded(n.result().shape())).shape(), channels_last());
    const plane_windows along{flat ? window{} : n->window(0), n->window(flat ? 0 : 1)};
    if (n->transposed) {
      convolve_transposed(input, taps.permuted({0, 2, 1, 3, 4}), grouped(output, 1), along);
    } else {
      convolve(input, taps, grouped(output, 1), along);
    }
    b.define_narrowed(n, n->bias ? output + b[n->bias].unsqueezed(1).unsqueezed(1) : output);
  }
};

template <>
struct lowering<vulkan, aten::max_pool2d_with_indices> {
  using supports = all_of<only_first_result, gpu::real_tensors>;
  static verdict accepts(node<aten::max_pool2d_with_indices> n) {
    return gpu::has_small_window(n->windows()[0].size * n->windows()[1].size);
  }
  static void emit(node<aten::max_pool2d_with_indices> n, vulkan::builder& b) {
    b.define(
        n, gpu::over_planes(n, b, gpu::shader::window, gpu::window_mode::maximum, {n->windows()[0], n->windows()[1]}));
  }
};

template <>
struct lowering<vulkan, aten::avg_pool2d> {
  using supports = gpu::real_tensors;
  static verdict accepts(node<aten::avg_pool2d> n) {
    return gpu::has_small_window(n->windows()[0].size * n->windows()[1].size);
  }
  static void emit(node<aten::avg_pool2d> n, vulkan::builder& b) {
    using enum gpu::window_mode;
    const auto mode = n->divisor_override ? sum : n->count_include_pad ? average_with_padding : average;
    const gpu::tensor pooled = gpu::over_planes(n, b, gpu::shader::window, mode, {n->windows()[0], n->windows()[1]});
    b.define_narrowed(n, n->divisor_override ? pooled / *n->divisor_override : pooled);
  }
};

template <>
struct lowering<vulkan, aten::adaptive_avg_pool2d_core> {
  using supports = gpu::real_tensors;
  static verdict accepts(node_ref n) {
    const auto span = [n](std::int64_t dim) {
      return ceil_div(n.operand(0).size(dim), larger(n.result().size(dim), 1)) + 1;
    };
    return gpu::has_small_window(span(-2) * span(-1));
  }
  static void emit(node_ref n, vulkan::builder& b) {
    b.define_narrowed(n, gpu::over_planes(n, b, gpu::shader::window, gpu::window_mode::adaptive_average));
  }
};

template <>
struct lowering<vulkan, aten::upsample_nearest2d> {
  using supports = gpu::real_tensors;
  static verdict accepts(node<aten::upsample_nearest2d> n) {
    return verdict::provided(!n->has_ambiguous_factor(), "its factor is too near 1 or 2");
  }

  static void emit(node<aten::upsample_nearest2d> n, vulkan::builder& b) {
    b.define(n, gpu::over_planes(n, b, gpu::shader::resample, gpu::resample_mode::nearest, {},
                                 gpu::resampling_scales(n, n->scale_factors, false)));
  }
};

template <>
struct lowering<vulkan, aten::upsample_bilinear2d> {
  using supports = gpu::real_tensors;
  static void emit(node<aten::upsample_bilinear2d> n, vulkan::builder& b) {
    using enum gpu::resample_mode;
    b.define_narrowed(n, gpu::over_planes(n, b, gpu::shader::resample, n->align_corners ? bilinear_corners : bilinear,
                                          {}, gpu::resampling_scales(n, n->scale_factors, n->align_corners)));
  }
};

}  // namespace sheave
