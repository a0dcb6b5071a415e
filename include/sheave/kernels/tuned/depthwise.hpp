#pragma once

// Convolution with one filter for each channel.

#include <algorithm>
#include <cstdint>

#include "sheave/kernels/tuned/epilogue.hpp"
#include "sheave/kernels/tuned/image.hpp"

namespace sheave::kernels::tuned {

struct depthwise {
  image in;
  image out;
  window shape;
  /// Dense (y, x, channel).
  const float* weights;
};

namespace detail {

/// Some lines of one picture.
struct depthwise_band {
  const depthwise& job;
  const epilogue& after;
  index_t batch;
  index_t first_line;
  index_t end_line;
  index_t first_channel;
  index_t end_channel;
};

/// Stops the compiler from working out each value that a variable will take ahead of a loop, and spilling them all.
template <class T>
SHEAVE_INLINE inline void keep_in_register(T& x) {
  asm volatile("" : "+r"(x));
}

/// Computes `Run` neighbouring outputs at a time, taking `Width` taps of a line at once so that each input is loaded
/// once for all of them. A `Width` of 1 serves any stride and dilation.
template <class Isa, int Width, int Stride, int Run>
class depthwise_runs {
 public:
  static void compute(const depthwise_band& band) {
    Isa::enter([&band](Isa) SHEAVE_INLINE { depthwise_runs(band).sweep(band); });
  }

 private:
  using vector = simd::floats<Isa>;
  static constexpr index_t inputs = (Run - 1) * Stride + Width;

  SHEAVE_INLINE explicit depthwise_runs(const depthwise_band& band) : job_(band.job), after_(band.after) {}

  /// Goes down columns a strip of channels wide, whose windows overlap in the first-level cache.
  SHEAVE_INLINE void sweep(const depthwise_band& band) const {
    for (index_t first = band.first_channel; first < band.end_channel; first += strip_width) {
      const index_t channels = std::min(strip_width, band.end_channel - first);
      for (index_t x = 0; x < job_.out.width; x += Run) {
        for (index_t y = band.first_line; y < band.end_line; ++y) {
          if constexpr (Isa::lanes == 16) {
            // A mask costs AVX-512 nothing, and this halves the code.
            for (index_t i = 0; i < channels; i += 16)
              run(band.batch, y, x, first + i, std::min<index_t>(16, channels - i));
          } else {
            simd::for_each_vector<Isa>(
                channels, [&](index_t i, auto count) SHEAVE_INLINE { run(band.batch, y, x, first + i, count); });
          }
        }
      }
    }
  }

  template <class Count>
  SHEAVE_INLINE void run(index_t batch, index_t y, index_t x, index_t channel, Count count) const {
    const auto& [down, across] = job_.shape;
    const vector bias = after_.bias != nullptr ? vector::load(after_.bias + channel, count) : vector(0.0F);
    vector sums[Run];
    SHEAVE_UNROLL for (int i = 0; i < Run; ++i) sums[i] = bias;
    for (index_t tap = 0; tap < (Width == 1 ? across.kernel : Width); tap += Width) {
      const index_t left = window_start(across, x) + tap * across.dilation;
      const std::uint32_t inside = inputs_inside(left);
      const float* weights = job_.weights + tap * job_.out.channels + channel;
      index_t source = window_start(down, y);
      for (index_t row = down.kernel; row > 0;
           --row, source += down.dilation, weights += across.kernel * job_.out.channels) {
        if (is_inside(down, source))
          add_taps(job_.in.at(batch, source, 0) + channel, left, inside, weights, count, sums);
      }
    }
    store(sums, job_.out.at(batch, y, x) + channel, job_.out.width - x, count);
  }

  /// A bit for each input of a run that is not padding.
  [[nodiscard]] SHEAVE_INLINE std::uint32_t inputs_inside(index_t left) const {
    const auto before = [&](index_t position) {
      const index_t distance = std::max<index_t>(position - left, 0);
      const index_t stride = Width == 1 ? job_.shape.x.stride : 1;
      return (std::uint32_t{1} << std::min(stride == 1 ? distance : ceil_div(distance, stride), inputs)) - 1;
    };
    return before(job_.in.width) & ~before(0);
  }

  template <class Count>
  SHEAVE_INLINE void add_taps(const float* line, index_t left, std::uint32_t inside, const float* weights, Count count,
                              vector (&sums)[Run]) const {
    // The walk starts and ends in the padding, where a pointer may not go.
    const auto pixel = static_cast<std::uintptr_t>(job_.in.pixel_stride) * sizeof(float);
    const std::uintptr_t step = pixel * static_cast<std::uintptr_t>(Width == 1 ? job_.shape.x.stride : 1);
    std::uintptr_t address = reinterpret_cast<std::uintptr_t>(line) + static_cast<std::uintptr_t>(left) * pixel;
    vector taps[Width];
    SHEAVE_UNROLL for (int tap = 0; tap < Width; ++tap) {
      taps[tap] = vector::load(weights + tap * job_.out.channels, count).pinned();
    }
    keep_in_register(inside);
    SHEAVE_UNROLL for (int i = 0; i < inputs; ++i) {
      if ((inside >> i & 1U) != 0) [[likely]] {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const vector input = vector::load(reinterpret_cast<const float*>(address), count).pinned();
        SHEAVE_UNROLL for (int tap = i % Stride; tap < Width; tap += Stride) {
          const int output = (i - tap) / Stride;
          if (i >= tap && output < Run) sums[output] = fma(input, taps[tap], sums[output]);
        }
      }
      keep_in_register(address += step);
    }
  }

  template <class Count>
  SHEAVE_INLINE void store(vector (&sums)[Run], float* out, index_t outputs, Count count) const {
    if (const float* addend = after_.addend_at(out)) {
      SHEAVE_UNROLL for (int i = 0; i < Run; ++i) {
        if (i < outputs) sums[i] += vector::load(addend, count);
        keep_in_register(addend += job_.out.pixel_stride);
      }
    }
    SHEAVE_UNROLL for (int i = 0; i < Run; ++i) {
      if (i >= outputs) [[unlikely]]
        break;
      clamp(sums[i], after_.floor, after_.ceiling).store(out, count);
      keep_in_register(out += job_.out.pixel_stride);
    }
  }

  depthwise job_;
  epilogue after_;
};

template <class Isa>
auto depthwise_kernel_for(const window_axis& across) {
  // The widths of most networks are multiples of 7. Twice that takes 32 registers.
  constexpr int run = 7;
  constexpr int long_run = run * Isa::tile_vectors / 2;
  const auto is = [&](index_t kernel, index_t stride) {
    return across.kernel == kernel && across.stride == stride && across.dilation == 1;
  };
  const bool is_long = across.output > run;
  if (is(3, 1)) return is_long ? depthwise_runs<Isa, 3, 1, long_run>::compute : depthwise_runs<Isa, 3, 1, run>::compute;
  if (is(5, 1)) return is_long ? depthwise_runs<Isa, 5, 1, long_run>::compute : depthwise_runs<Isa, 5, 1, run>::compute;
  if (is(7, 1)) return depthwise_runs<Isa, 7, 1, long_run>::compute;
  if (is(3, 2)) return depthwise_runs<Isa, 3, 2, run>::compute;
  if (is(5, 2)) return depthwise_runs<Isa, 5, 2, run>::compute;
  return depthwise_runs<Isa, 1, 1, long_run>::compute;
}

}  // namespace detail

[[gnu::noinline]] inline void convolve_depthwise(const workers& team, const depthwise& job, const epilogue& after) {
  const image& out = job.out;
  const auto kernel =
      simd::with_instruction_set([&]<class Isa>(Isa) { return detail::depthwise_kernel_for<Isa>(job.shape.x); });
  const index_t cycles = out.width * ceil_div(out.channels, panel_width) * (job.shape.taps() / 2 + 2);
  // A band is swept once for each strip of channels, so it has to stay in the second-level cache.
  const index_t height = std::max<index_t>(cache_floats / 4 / (job.in.width * out.channels * job.shape.y.stride), 2);
  const auto compute = [&](index_t line, index_t end, index_t channel, index_t end_channel) {
    while (line < end) {
      const index_t batch = line / out.height;
      const index_t y = line % out.height;
      const index_t count = std::min({height, out.height - y, end - line});
      kernel({job, after, batch, y, y + count, channel, end_channel});
      for (index_t i = 0; i < count; ++i) {
        after.finish({out.at(batch, y + i, 0) + channel, out.pixel_stride, out.width, end_channel - channel}, channel);
      }
      line += count;
    }
  };
  const index_t lines = out.batches * out.height;
  const index_t strips = ceil_div(out.channels, strip_width);
  // Each thread takes what it has just written, if a product came before. A sequence is a single line, though.
  if (lines >= std::min(strips, team.threads()) &&
      shares_out_rows(job.in.batches * job.in.height * job.in.width, out.channels, team.threads())) {
    team.split(lines, cycles, 1, [&](index_t line, index_t end) { compute(line, end, 0, out.channels); });
  } else {
    team.split(strips, cycles * lines / strips, 1, [&](index_t strip, index_t end) {
      compute(0, lines, strip * strip_width, std::min(end * strip_width, out.channels));
    });
  }
}

}  // namespace sheave::kernels::tuned
