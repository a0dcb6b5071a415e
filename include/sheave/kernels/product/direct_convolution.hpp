#pragma once

// Convolution of channels-first tensors as they lie: the weights are the left matrix, and the right one is gathered
// from the input a panel at a time.

#include <algorithm>
#include <array>

#include "sheave/kernels/product/matrix_product.hpp"
#include "sheave/kernels/transform.hpp"

namespace sheave::kernels {

/// Neighbouring outputs whose tap finds an input, and the first of those inputs. The count may be negative.
struct tap_run {
  index_t output;
  index_t count;
  index_t input;
  index_t stride;

  /// The part among `size` outputs from `first` on.
  [[nodiscard]] tap_run within(index_t first, index_t size) const {
    const index_t start = std::max(output, first);
    return {start, std::min(output + count, first + size) - start, input + (start - output) * stride, stride};
  }
};

/// One spatial dimension of a sliding window. The default is a dimension that is not there.
struct window_axis {
  index_t input = 1;
  index_t output = 1;
  index_t kernel = 1;
  index_t stride = 1;
  /// Before the first element. Whatever lies past the last counts as padding too.
  index_t padding = 0;
  index_t dilation = 1;

  [[nodiscard]] tap_run reading(index_t tap) const {
    const index_t origin = tap * dilation - padding;
    const index_t first = ceil_div(std::max<index_t>(-origin, 0), stride);
    return {first, std::min(ceil_div(input - origin, stride), output) - first, origin + first * stride, stride};
  }
};

constexpr bool is_pointwise(const window_axis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
}

struct convolution_sizes {
  index_t batches = 1;
  index_t groups = 1;
  /// Of one group.
  index_t input_channels = 1;
  index_t output_channels = 1;
  /// Depth, height and width. Fewer dimensions leave the first ones at their defaults.
  std::array<window_axis, 3> axes = {};
  /// The weights are then (input channel, output channel, taps), as in PyTorch.
  bool transposed = false;
};

namespace detail {

/// Every `step`th of `extent` positions, from `first` on.
struct lattice {
  index_t extent;
  index_t first = 0;
  index_t step = 1;
};

/// Some of the outputs along one dimension, and the taps that reach them, as a convolution that is not transposed.
struct phase : window_axis {
  lattice taps, outputs;
};

inline phase whole_phase(const window_axis& axis) { return {axis, {axis.kernel}, {axis.output}}; }

/// The outputs of a transposed convolution at one `offset` within the stride see evenly spaced taps, backward.
inline phase transposed_phase(const window_axis& axis, index_t offset) {
  index_t step = 1;
  while (step < axis.kernel && step * axis.dilation % axis.stride != 0) ++step;
  index_t tap = 0;
  while (tap < step && (offset + axis.padding - tap * axis.dilation) % axis.stride != 0) ++tap;
  return {{axis.input, ceil_div(axis.output - offset, axis.stride), tap < step ? ceil_div(axis.kernel - tap, step) : 0,
           1, (tap * axis.dilation - offset - axis.padding) / axis.stride, -step * axis.dilation / axis.stride},
          {axis.kernel, tap, step},
          {axis.output, offset, axis.stride}};
}

template <class Target, class T>
struct convolution_operands {
  using sum = accumulator_of<T>;
  static constexpr bool in_registers = Target::tuned_for_speed && std::same_as<T, float>;

  const convolution_sizes& sizes;
  const T* input;
  const T* weight;
  const T* bias;
  T* output;
  std::array<phase, 3> axes;
  index_t taps = axes[0].kernel * axes[1].kernel * axes[2].kernel;
  index_t input_plane = axes[0].input * axes[1].input * axes[2].input;

  [[gnu::noinline]] void run(const runtime::executor_ref& threads) const {
    const index_t columns = axes[0].output * axes[1].output * axes[2].output;
    blocked_product<Target, sum>(
        threads, {sizes.batches * sizes.groups, sizes.output_channels, columns, sizes.input_channels * taps}, *this);
  }

  /// Where the `number`th of the phase's taps or outputs lies among all of them, in the given `block` of such.
  [[nodiscard, gnu::noinline]] index_t locate(index_t block, index_t number, index_t window_axis::* count,
                                              lattice phase::* among) const {
    index_t position = 0;
    index_t stride = 1;
    for (std::size_t dim = 3; dim-- > 0; number /= axes[dim].*count) {
      const lattice& all = axes[dim].*among;
      position += (all.first + number % (axes[dim].*count) * all.step) * stride;
      stride *= all.extent;
    }
    return block * stride + position;
  }

  row_major<sum> left(index_t batch, patch part, sum* room) const {
    const index_t all_taps = axes[0].taps.extent * axes[1].taps.extent * axes[2].taps.extent;
    const index_t depth = sizes.input_channels * all_taps;
    const T* group = weight + batch % sizes.groups * sizes.output_channels * depth;
    if (!sizes.transposed) return view_or_pack_patch<Target>(matrices<const T>{group, depth}, 0, part, room);
    for (index_t first = 0; first < std::min(taps, part.columns); ++first) {
      const index_t k = part.column + first;
      index_t at = locate(k / taps * sizes.output_channels + part.row, k % taps, &phase::kernel, &phase::taps);
      for (index_t column = first; column < part.columns; column += taps, at += sizes.output_channels * all_taps) {
        for (index_t row = 0; row < part.rows; ++row)
          room[row * part.columns + column] = convert<sum>(group[at + row * all_taps]);
      }
    }
    return {room, part.columns};
  }

  /// Calls `copy(to, from, count)` for each run of a row that is not padding.
  template <class Copy>
  SHEAVE_INLINE void for_each_run(index_t batch, patch part, sum* to, index_t stride, const Copy& copy) const {
    const auto& [deep, high, wide] = axes;
    const index_t first_line = part.column / wide.output;
    const index_t plane = input_plane;
    const index_t step = taps * stride;
    for (index_t row = 0; row < std::min(taps, part.rows); ++row) {
      const T* channel = input + (batch * sizes.input_channels + (part.row + row) / taps) * plane;
      const index_t channels = ceil_div(part.rows - row, taps);
      const index_t tap = (part.row + row) % taps;
      const tap_run across = wide.reading(tap % wide.kernel);
      const index_t top = tap / wide.kernel % high.kernel * high.dilation - high.padding;
      index_t z =
          first_line / high.output * deep.stride + tap / wide.kernel / high.kernel * deep.dilation - deep.padding;
      index_t line = first_line % high.output;
      // `column` is where the line's first output would go.
      for (index_t column = -(part.column % wide.output); column < part.columns; column += wide.output) {
        const index_t y = top + line * high.stride;
        const tap_run run = across.within(-column, part.columns);
        if (z >= 0 && z < deep.input && y >= 0 && y < high.input && run.count > 0) {
          const T* from = channel + (z * high.input + y) * wide.input + run.input;
          sum* target = to + row * stride + column + run.output;
          for (index_t i = 0; i < channels; ++i) copy(target + i * step, from + i * plane, run.count);
        }
        if (++line == high.output) line = 0, z += deep.stride;
      }
    }
  }

  void pack_right(index_t batch, patch part, sum* to, index_t stride) const {
    const index_t step = axes[2].stride;
    if constexpr (in_registers) {
      simd::dispatch<Target>([=, this]<class Isa>(Isa) SHEAVE_INLINE {
        simd::fill_run<Isa>(to, part.rows * stride, 0);
        this->for_each_run(batch, part, to, stride, [step](float* run, const float* from, index_t count) SHEAVE_INLINE {
          simd::gather_run<Isa>(run, from, step, count);
        });
      });
    } else {
      std::fill_n(to, part.rows * stride, sum{});
      for_each_run(batch, part, to, stride, [step](sum* run, const T* from, index_t count) {
        for (index_t i = 0; i < count; ++i) run[i] = convert<sum>(from[i * step]);
      });
    }
  }

  void store(index_t batch, patch part, row_major<sum> sums) const {
    const index_t plane = axes[0].outputs.extent * axes[1].outputs.extent * axes[2].outputs.extent;
    const index_t step = axes[2].outputs.step;
    for (index_t column = 0, count = part.columns; column < part.columns; column += count) {
      index_t at = (batch * sizes.output_channels + part.row) * plane + part.column;
      if (sizes.transposed) {
        count = std::min(part.columns - column, axes[2].output - (part.column + column) % axes[2].output);
        at = locate(batch * sizes.output_channels + part.row, part.column + column, &phase::output, &phase::outputs);
      }
      const T* offsets = bias != nullptr ? bias + batch % sizes.groups * sizes.output_channels + part.row : nullptr;
      for (index_t row = 0; row < part.rows; ++row, at += plane) {
        const sum offset = offsets != nullptr ? convert<sum>(offsets[row]) : sum{};
        const sum* from = sums.data + row * sums.stride + column;
        if constexpr (in_registers) {
          if (step == 1) {
            transform<Target>(output + at, count, [offset](const auto& x) SHEAVE_INLINE { return x + offset; }, from);
            continue;
          }
        }
        for (index_t i = 0; i < count; ++i) output[at + i * step] = convert<T>(from[i] + offset);
      }
    }
  }
};

}  // namespace detail

/// All tensors are dense in PyTorch's order, and the bias may be null. The caller has checked their sizes, that
/// strides are positive, and that no position of a window overflows.
template <class Target, class T>
void direct_convolution(const runtime::executor_ref& threads, convolution_sizes sizes, const T* input, const T* weight,
                        const T* bias, T* output) {
  if (Target::tuned_for_speed && std::all_of(sizes.axes.begin(), sizes.axes.end(), kernels::is_pointwise)) {
    const index_t plane = sizes.axes[0].input * sizes.axes[1].input * sizes.axes[2].input;
    sizes.axes = {window_axis{}, window_axis{}, window_axis{.input = plane, .output = plane}};
  }
  index_t phases = 1;
  const auto count_of = [&](const window_axis& axis) {
    return sizes.transposed ? std::min(axis.stride, axis.output) : 1;
  };
  for (const window_axis& axis : sizes.axes) phases *= count_of(axis);
  for (index_t number = 0; number < phases; ++number) {
    std::array<detail::phase, 3> axes;
    for (index_t dim = 0, rest = number; dim < 3; rest /= count_of(sizes.axes[dim++])) {
      const window_axis& axis = sizes.axes[dim];
      axes[dim] = sizes.transposed ? detail::transposed_phase(axis, rest % count_of(axis)) : detail::whole_phase(axis);
    }
    detail::convolution_operands<Target, T>{sizes, input, weight, bias, output, axes}.run(threads);
  }
}

}  // namespace sheave::kernels
