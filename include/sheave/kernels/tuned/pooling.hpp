#pragma once

// Pooling and resizing of images whose channels are contiguous.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "sheave/kernels/tuned/image.hpp"
#include "sheave/kernels/tuned/workers.hpp"

namespace sheave::kernels::tuned {

namespace detail {

/// The inputs of one output along one axis.
struct pooled_run {
  index_t first;
  index_t count;
  index_t divisor;
};

inline pooled_run pooled_run_of(const window_axis& axis, index_t output, pooling_kind kind) {
  if (kind == pooling_kind::adaptive_average) {
    const index_t first = output * axis.input / axis.output;
    const index_t count = ceil_div((output + 1) * axis.input, axis.output) - first;
    return {first, count, count};
  }
  const index_t start = window_start(axis, output);
  pooled_run run{start, axis.kernel, 0};
  if (start < 0 || start + (axis.kernel - 1) * axis.dilation >= axis.input) {
    const index_t skipped = start < 0 ? ceil_div(-start, axis.dilation) : 0;
    const index_t reached = std::min(axis.kernel, ceil_div(std::max<index_t>(axis.input - start, 0), axis.dilation));
    run = reached > skipped ? pooled_run{start + skipped * axis.dilation, reached - skipped, 0} : pooled_run{};
  }
  const bool padded = kind == pooling_kind::average_with_padding;
  run.divisor = padded ? std::min(axis.kernel, axis.input + axis.padding - start) : run.count;
  return run;
}

template <bool Maximum>
[[gnu::noinline]] void pool_line(const image& source, const window& shape, pooling_kind kind, index_t batch, index_t y,
                                 float* out, index_t out_stride) {
  simd::dispatch([&]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    const image in = source;
    const pooled_run lines = pooled_run_of(shape.y, y, kind);
    const index_t line_step = shape.y.dilation * in.line_stride;
    const index_t pixel_step = shape.x.dilation * in.pixel_stride;
    for (index_t x = 0; x < shape.x.output; ++x) {
      const pooled_run pixels = pooled_run_of(shape.x, x, kind);
      const float* corner = in.at(batch, lines.first, pixels.first);
      const float divisor = static_cast<float>(lines.divisor) * static_cast<float>(pixels.divisor);
      const auto combine = [](const vector& a, const vector& b)
                               SHEAVE_INLINE { return Maximum ? maximum(a, b) : a + b; };
      const bool is_three_square = lines.count == 3 && pixels.count == 3;
      simd::for_each_vector<Isa>(in.channels, [&](index_t channel, auto count) SHEAVE_INLINE {
        const auto at = [&](index_t i, index_t j) SHEAVE_INLINE {
          return vector::load(corner + i * line_step + j * pixel_step + channel, count);
        };
        const auto three = [&](index_t i) SHEAVE_INLINE { return combine(combine(at(i, 0), at(i, 1)), at(i, 2)); };
        vector result = Maximum ? -simd::infinity : 0.0F;
        if (is_three_square) {
          // The commonest window is too short for loops, whose steps would also wait for each other.
          result = combine(combine(three(0), three(1)), three(2));
        } else {
          for (index_t i = 0; i < lines.count; ++i) {
            for (index_t j = 0; j < pixels.count; ++j) result = combine(result, at(i, j));
          }
        }
        (Maximum ? result : result / divisor).store(out + x * out_stride + channel, count);
      });
    }
  });
}

}  // namespace detail

[[gnu::noinline]] inline void pool(const workers& team, const image& in, const window& shape, pooling_kind kind,
                                   const image& out) {
  const index_t cycles = ceil_div(in.channels, panel_width) * (in.width + out.width * shape.taps());
  team.split(out.batches * out.height, cycles, [&](index_t first, index_t end) {
    for (index_t line = first; line < end; ++line) {
      const index_t batch = line / out.height;
      const index_t y = line % out.height;
      (kind == pooling_kind::maximum ? detail::pool_line<true> : detail::pool_line<false>)(in, shape, kind, batch, y,
                                                                                           out.at(batch, y, 0),
                                                                                           out.pixel_stride);
    }
  });
}

/// Where one axis of a resized image reads, in PyTorch's float arithmetic.
class resized_axis {
 public:
  struct sample {
    index_t low;
    index_t high;
    float fraction;
  };

  /// `step` is the input's distance between outputs, or zero to derive it from the sizes.
  resized_axis(resizing_kind kind, index_t input, index_t output, float step) : kind_(kind), last_(input - 1) {
    const auto ratio = [](index_t a, index_t b) { return b > 0 ? static_cast<float>(a) / static_cast<float>(b) : 0; };
    step_ = step > 0 ? step : ratio(input, output);
    if (kind == resizing_kind::linear_aligning_corners) step_ = ratio(input - 1, output - 1);
    if (input == output || (kind == resizing_kind::nearest && 2 * input == output)) step_ = ratio(input, output);
  }

  [[nodiscard]] sample at(index_t output) const {
    const auto place = static_cast<float>(output);
    const float source = kind_ == resizing_kind::linear ? std::max(step_ * (place + 0.5F) - 0.5F, 0.0F) : step_ * place;
    const index_t low = source < static_cast<float>(last_) ? static_cast<index_t>(source) : last_;
    return {low, std::min(low + 1, last_), std::min(source - static_cast<float>(low), 1.0F)};
  }

  [[nodiscard]] bool interpolates() const { return kind_ != resizing_kind::nearest; }

 private:
  resizing_kind kind_;
  index_t last_;
  float step_;
};

[[gnu::noinline]] inline void resize(const workers& team, const image& in, const resized_axis& down,
                                     const resized_axis& across, const image& out) {
  const index_t cycles = out.width * (10 + out.channels / 4);
  team.split(out.batches * out.height, cycles, [&](index_t first, index_t end) {
    simd::dispatch([&]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      for (index_t line = first; line < end; ++line) {
        const index_t batch = line / out.height;
        const resized_axis::sample y = down.at(line % out.height);
        float* to = out.at(batch, line % out.height, 0);
        for (index_t pixel = 0; pixel < out.width; ++pixel, to += out.pixel_stride) {
          const resized_axis::sample x = across.at(pixel);
          const std::array from{in.at(batch, y.low, x.low), in.at(batch, y.low, x.high), in.at(batch, y.high, x.low),
                                in.at(batch, y.high, x.high)};
          simd::for_each_vector<Isa>(out.channels, [&](index_t i, auto count) SHEAVE_INLINE {
            vector result = vector::load(from[0] + i, count);
            if (down.interpolates()) {
              const vector upper = fma(vector::load(from[1] + i, count), x.fraction, result * (1 - x.fraction));
              const vector lower = fma(vector::load(from[3] + i, count), x.fraction,
                                       vector::load(from[2] + i, count) * (1 - x.fraction));
              result = fma(lower, y.fraction, upper * (1 - y.fraction));
            }
            result.store(to + i, count);
          });
        }
      }
    });
  });
}

}  // namespace sheave::kernels::tuned
