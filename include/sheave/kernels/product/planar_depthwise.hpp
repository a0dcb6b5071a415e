#pragma once

// Convolution of channels-first floats where each output plane reads one input plane, which as a matrix product would
// have a single row. A tile of the plane is staged on the stack with its padding, and with its columns dealt out by
// stride, so that every tap is one contiguous load.

#include <algorithm>

#include "sheave/kernels/parallel.hpp"
#include "sheave/kernels/product/direct_convolution.hpp"

namespace sheave::kernels {

class planar_depthwise {
 public:
  explicit planar_depthwise(const convolution_sizes& sizes)
      : sizes_(sizes), deep_(sizes.axes[0]), high_(sizes.axes[1]), wide_(sizes.axes[2]) {
    if (sizes.transposed || sizes.input_channels != 1 ||
        std::max({deep_.kernel, high_.kernel, wide_.kernel, wide_.stride, high_.dilation, wide_.dilation}) >
            most_taps ||
        taps() > most_taps)
      return;
    columns_ = std::min<index_t>(wide_.output, high_.output > 1 ? 256 : 1024);
    phase_length_ = columns_ + (wide_.kernel - 1) * wide_.dilation / wide_.stride;
    const index_t spare_rows = room / deep_.kernel / line() - rows_for(1);
    if (spare_rows >= 0) band_ = std::min(spare_rows / high_.stride + 1, high_.output);
  }

  [[nodiscard]] bool applies() const { return band_ > 0; }

  template <class Target>
  void run(const runtime::executor_ref& threads, const float* input, const float* weight, const float* bias,
           float* output) const {
    const index_t channels = sizes_.groups * sizes_.output_channels;
    const index_t plane = high_.output * wide_.output;
    index_t offsets[most_taps];
    for (index_t tap = 0; tap < taps(); ++tap) {
      const index_t x = tap % wide_.kernel * wide_.dilation;
      const index_t y =
          tap / wide_.kernel % high_.kernel * high_.dilation + tap / wide_.kernel / high_.kernel * rows_for(band_);
      offsets[tap] = y * line() + x % wide_.stride * phase_length_ + x / wide_.stride;
    }
    parallel_for<Target>(threads, sizes_.batches * channels * deep_.output, plane, [&](index_t first, index_t last) {
      alignas(64) float staged[room + panel_width];
      for (index_t number = first; number < last; ++number) {
        const index_t channel = number / deep_.output;
        const float* volume = input + channel / sizes_.output_channels * deep_.input * high_.input * wide_.input;
        const filter with{offsets, weight + channel % channels * taps(),
                          bias != nullptr ? bias[channel % channels] : 0};
        for (index_t row = 0; row < high_.output; row += band_) {
          for (index_t column = 0; column < wide_.output; column += columns_) {
            const patch tile{row, std::min(band_, high_.output - row), column,
                             std::min(columns_, wide_.output - column)};
            simd::dispatch<Target>([&]<class Isa>(Isa) SHEAVE_INLINE {
              stage<Isa>(volume, number % deep_.output, tile, staged);
              add_taps<Isa>(staged, with, tile, output + number * plane + row * wide_.output + column);
            });
          }
        }
      }
    });
  }

 private:
  static constexpr index_t room = 8192;
  static constexpr index_t most_taps = 512;

  struct filter {
    /// Of each tap, in what is staged.
    const index_t* offsets;
    const float* weights;
    float bias;
  };

  [[nodiscard]] index_t taps() const { return deep_.kernel * high_.kernel * wide_.kernel; }
  [[nodiscard]] index_t line() const { return phase_length_ * wide_.stride; }

  [[nodiscard]] index_t rows_for(index_t outputs) const {
    return (outputs - 1) * high_.stride + (high_.kernel - 1) * high_.dilation + 1;
  }

  template <class Isa>
  SHEAVE_INLINE void stage(const float* volume, index_t level, patch tile, float* to) const {
    const index_t top = tile.row * high_.stride - high_.padding;
    const index_t end = std::min(rows_for(tile.rows), high_.input - top);
    simd::fill_run<Isa>(to, deep_.kernel * rows_for(band_) * line() + Isa::lanes, 0);
    // The columns of one remainder by the stride are what one tap of this window reads.
    const window_axis dealt{wide_.input, phase_length_, wide_.stride, wide_.stride,
                            wide_.padding - tile.column * wide_.stride};
    for (index_t phase = 0; phase < wide_.stride; ++phase) {
      const tap_run run = dealt.reading(phase);
      for (index_t tap = 0; tap < deep_.kernel && run.count > 0; ++tap) {
        const index_t z = level * deep_.stride - deep_.padding + tap * deep_.dilation;
        for (index_t row = std::max<index_t>(-top, 0); row < end && z >= 0 && z < deep_.input; ++row) {
          simd::gather_run<Isa>(to + (tap * rows_for(band_) + row) * line() + phase * phase_length_ + run.output,
                                volume + (z * high_.input + top + row) * wide_.input + run.input, run.stride,
                                run.count);
        }
      }
    }
  }

  /// Several registers of outputs at a time, since each sum is one chain of dependent steps.
  template <class Isa>
  SHEAVE_INLINE void add_taps(const float* staged, filter with, patch tile, float* out) const {
    using vector = simd::floats<Isa>;
    constexpr index_t together = 4;
    const index_t count = taps();
    for (index_t row = 0, x = 0; row < tile.rows;) {
      const float* from[together];
      float* to[together];
      index_t lanes[together];
      vector sums[together];
      SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
        // Those past the end of the tile repeat its last row.
        const index_t y = std::min(row, tile.rows - 1);
        from[i] = staged + y * high_.stride * line() + x;
        to[i] = out + y * wide_.output + x;
        lanes[i] = std::min(Isa::lanes, tile.columns - x);
        sums[i] = with.bias;
        x += Isa::lanes;
        if (x >= tile.columns) x = 0, ++row;
      }
      for (index_t tap = 0; tap < count; ++tap) {
        const vector factor = with.weights[tap];
        SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
          sums[i] = fma(vector::load(from[i] + with.offsets[tap]), factor, sums[i]);
        }
      }
      SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
        lanes[i] == Isa::lanes ? sums[i].store(to[i]) : sums[i].store(to[i], lanes[i]);
      }
    }
  }

  convolution_sizes sizes_;
  window_axis deep_, high_, wide_;
  /// How many output columns and rows are staged at once.
  index_t columns_ = 0;
  index_t band_ = 0;
  /// How many columns of one remainder by the stride a staged row has.
  index_t phase_length_ = 0;
};

}  // namespace sheave::kernels
