#pragma once

// One loop for pooling over up to three dimensions, with sliding windows or adaptive ones.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "sheave/kernels/arithmetic_functions.hpp"
#include "sheave/kernels/parallel.hpp"
#include "sheave/kernels/product/direct_convolution.hpp"

namespace sheave::kernels {

/// Depth, height and width. Fewer dimensions leave the first ones at their defaults.
using window_axes = std::array<window_axis, 3>;

/// The input positions that one output covers along one axis.
struct window_span {
  index_t first, end, step;
  /// How many there would be if the padding counted.
  index_t padded_count;

  [[nodiscard]] index_t count() const { return std::max<index_t>(end - first, 0); }
};

inline window_span sliding_span(const window_axis& axis, index_t output) {
  index_t first = output * axis.stride - axis.padding;
  const index_t end = std::min(first + (axis.kernel - 1) * axis.dilation + 1, axis.input + axis.padding);
  const index_t padded_count = end - first;
  if (first < 0) first += ceil_div(-first, axis.dilation) * axis.dilation;
  return {first, std::min(end, axis.input), axis.dilation, padded_count};
}

inline window_span adaptive_span(const window_axis& axis, index_t output) {
  const std::int64_t input = axis.input;
  const auto first = static_cast<index_t>(output * input / axis.output);
  const auto end = static_cast<index_t>(((output + 1) * input + axis.output - 1) / axis.output);
  return {first, end, 1, end - first};
}

/// The part of one input plane that one output covers.
struct window_box {
  window_span deep, high, wide;
  index_t height, width;
  /// Where the plane starts in the input.
  index_t plane;

  /// Calls `visit` with each position in the plane.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (index_t z = deep.first; z < deep.end; z += deep.step) {
      for (index_t y = high.first; y < high.end; y += high.step) {
        const index_t line = (z * height + y) * width;
        for (index_t x = wide.first; x < wide.end; x += wide.step) visit(line + x);
      }
    }
  }
};

/// Calls `visit(box, position)` for each line of the output, which is not empty. The box has no width yet.
template <class Target, auto Span, class Visit>
void for_each_line(runtime::context& host, const window_axes& axes, index_t outputs, const Visit& visit) {
  const index_t lines = axes[0].output * axes[1].output;
  parallel_for<Target>(host.threads, outputs / axes[2].output, 8 * axes[2].output, [&](index_t first, index_t last) {
    const auto [deep, high, wide] = axes;
    for (index_t line = first; line < last; ++line) {
      visit(window_box{Span(deep, line % lines / high.output),
                       Span(high, line % high.output),
                       {},
                       high.input,
                       wide.input,
                       line / lines * deep.input * high.input * wide.input},
            line * wide.output);
    }
  });
}

/// The same for each element.
template <class Target, auto Span, class Visit>
void for_each_window(runtime::context& host, const window_axes& axes, index_t outputs, const Visit& visit) {
  for_each_line<Target, Span>(host, axes, outputs, [&visit, wide = axes[2]](window_box box, index_t position) {
    for (index_t x = 0; x < wide.output; ++x) {
      box.wide = Span(wide, x);
      visit(box, position + x);
    }
  });
}

/// `max_pool` of floats, one tap at a time for a block of neighbouring outputs. Each tap's distance from its output's
/// own column is exact as a float.
template <class Target>
void max_pool_by_taps(runtime::context& host, const window_axes& axes, const runtime::tensor& input,
                      const runtime::tensor& out, std::int64_t* indices) {
  const window_axis& wide = axes[2];
  for_each_line<Target, sliding_span>(host, axes, out.numel(), [&](window_box box, index_t position) {
    box.wide = {0, 1, 1, 1};
    for (index_t first = 0; first < wide.output; first += block_size<Target>) {
      float largest[block_size<Target> + fill_group<Target>];
      float distances[block_size<Target> + fill_group<Target>];
      float buffer[block_size<Target>];
      const index_t count = std::min(block_size<Target>, wide.output - first);
      fill_groups<Target>(largest, count, -simd::infinity);
      fill_groups<Target>(distances, count, simd::infinity);
      box.for_each([&](index_t line) {
        for (index_t tap = 0; tap < wide.kernel; ++tap) {
          const tap_run part = wide.reading(tap).within(first, count);
          if (part.count <= 0) continue;
          const float* next = view_elements<Target>(buffer, element_at(input, box.plane + line + part.input),
                                                    input.type, part.count, part.stride);
          const auto winner = [own = static_cast<float>(line + part.input - part.output * part.stride)]<class V>(
                                  const V& distance, const V& best, const V& x) SHEAVE_INLINE {
            return select(equal(x, x), select(x > best, own, at_most(distance, own)), own);
          };
          const index_t slot = part.output - first;
          if (indices != nullptr)
            transform<Target>(distances + slot, part.count, winner, distances + slot, largest + slot, next);
          const float* const inputs[] = {largest + slot, next};
          map_run<Target, fn::larger>(largest + slot, inputs, part.count);
        }
      });
      store_elements<Target>(element_at(out, position + first), out.type, largest, count);
      for (index_t i = 0; i < count && indices != nullptr; ++i)
        indices[position + first + i] = static_cast<index_t>(distances[i]) + (first + i) * wide.stride;
    }
  });
}

/// The first of equal maxima wins, and the last NaN. `indices` is int64 or null.
template <class Target, class T>
void max_pool(runtime::context& host, const window_axes& axes, const runtime::tensor& input, const runtime::tensor& out,
              std::int64_t* indices) {
  if constexpr (Target::tuned_for_speed && std::same_as<T, float>) {
    // Then no window lies wholly in the padding.
    const auto is_plain = [](const window_axis& axis) { return axis.kernel <= axis.input && axis.dilation == 1; };
    if (axes[2].output >= 16 && axes[0].input * axes[1].input * axes[2].input <= 1 << 24 &&
        std::ranges::all_of(axes, is_plain))
      return max_pool_by_taps<Target>(host, axes, input, out, indices);
  }
  with_reader<Target, T>(input, [&](const auto read) {
    for_each_window<Target, sliding_span>(
        host, axes, out.numel(), [&out, read, indices](const window_box& box, index_t position) {
          T largest = fn::lowest<T>;
          index_t place = (box.deep.first * box.height + box.high.first) * box.width + box.wide.first;
          index_t nan_place = -1;
          box.for_each([&](index_t at) {
            const T x = read(box.plane + at);
            if (std::isnan(x)) [[unlikely]]
              nan_place = at;
            // Arithmetic in place of a branch that random data would mispredict.
            place += static_cast<index_t>(largest < x) * (at - place);
            largest = std::max(largest, x);
          });
          store_element<Target>(out, position, nan_place < 0 ? largest : std::numeric_limits<T>::quiet_NaN());
          if (indices != nullptr) indices[position] = nan_place < 0 ? place : nan_place;
        });
  });
}

/// A `divisor` of zero means the number of elements, with those of the padding if `counts_padding`.
template <class Target, class T, auto Span>
void average_pool(runtime::context& host, const window_axes& axes, const runtime::tensor& input,
                  const runtime::tensor& out, bool counts_padding, std::int64_t divisor) {
  with_reader<Target, T>(input, [&](const auto read) {
    for_each_window<Target, Span>(host, axes, out.numel(), [=, &out](const window_box& box, index_t position) {
      T sum = 0;
      box.for_each([&](index_t at) { sum = wrapping_add(sum, read(box.plane + at)); });
      T count = 1;
      for (const window_span* span : {&box.deep, &box.high, &box.wide})
        count = wrapping_multiply(count, static_cast<T>(counts_padding ? span->padded_count : span->count()));
      if (divisor != 0) count = static_cast<T>(divisor);
      if (std::integral<T> && (count == 0 || count == -1)) {
        store_element<Target>(out, position, wrapping_multiply(sum, count));
      } else {
        store_element<Target>(out, position, sum / count);
      }
    });
  });
}

}  // namespace sheave::kernels
