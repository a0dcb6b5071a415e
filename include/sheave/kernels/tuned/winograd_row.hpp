#pragma once

// The inner loop of the 3x3 convolution, which transforms weights in registers on their way to the multipliers.

#include <array>
#include <cstdint>
#include <utility>

#include "sheave/kernels/product/tile.hpp"
#include "sheave/kernels/tuned/winograd_transforms.hpp"

namespace sheave::kernels::tuned::winograd {

/// The input channels that are multiplied at a time.
inline constexpr index_t pass_channels = 64;
inline constexpr index_t pass_floats = pass_channels * panel_width;
/// The tiles that one `row_pass` takes.
inline constexpr index_t leading_tiles = 4;

/// Their sums alone take 24 registers.
template <class Isa>
inline constexpr bool transforms_in_registers = Isa::tile_vectors == leading_tiles;

// A tile's six positions of one row lie side by side, and so do those of a panel of weights. The extra line keeps
// them in different cache sets.
inline constexpr index_t input_stride = patch_side * pass_channels + panel_width;
inline constexpr index_t sum_stride = patch_side * strip_width + panel_width;
inline constexpr index_t line_stride = pass_floats + panel_width;
inline constexpr index_t weight_stride = pass_channels * strip_width + panel_width;

/// A few tiles and one panel of the weights, in one row of positions, over one pass.
struct row_pass {
  index_t depth;
  /// The filter's lines, from its constant term on. A single line needs only the first.
  std::array<const float*, 3> lines;
  index_t tap_stride;
  float point;
  const float* inputs;
  float* sums;
  bool continues;
  float* kept;
  /// Half as much is fetched from the second.
  std::array<std::uintptr_t, 2> upcoming = {};
  std::uintptr_t upcoming_step = 0;

  /// Moves on to the tiles after these.
  void skip() {
    inputs += leading_tiles * input_stride;
    sums += leading_tiles * sum_stride;
    upcoming[0] += upcoming_step * static_cast<std::uintptr_t>(depth);
    upcoming[1] += upcoming_step / 2 * static_cast<std::uintptr_t>(depth);
  }
};

/// What is left in `row_pass::kept` for the tiles that follow.
enum class keeping : std::uint8_t { nothing, line, weights };

/// Evaluates the filter's `Lines` at the row's point, transforms along the result, and multiplies the tiles.
template <class Isa, int Lines, keeping Keeps>
SHEAVE_INLINE inline void multiply_row(const row_pass& given) {
  using vector = simd::floats<Isa>;
  constexpr int tiles = leading_tiles;
  for (index_t lane = 0; lane < panel_width; lane += Isa::lanes) {
    row_pass job = given;
    const vector point = job.point;
    const auto sum_at = [&](int i) {
      return job.sums + i / patch_side * sum_stride + i % patch_side * strip_width + lane;
    };
    vector sums[tiles * patch_side];
    SHEAVE_UNROLL for (int i = 0; i < tiles * patch_side; ++i) {
      sums[i] = job.continues ? vector::load(sum_at(i)) : vector(0.0F);
    }
    SHEAVE_UNROLL for (int y = 0; y < Lines; ++y) job.lines[y] += lane;
    float* kept = job.kept + lane;
    for (const float *inputs = job.inputs, *end = inputs + job.depth; inputs != end; ++inputs, kept += panel_width) {
      if constexpr (Keeps != keeping::weights) {
        prefetch_address(std::exchange(job.upcoming[0], job.upcoming[0] + job.upcoming_step));
        prefetch_address(std::exchange(job.upcoming[1], job.upcoming[1] + job.upcoming_step / 2));
      }
      vector line[3];
      SHEAVE_UNROLL for (int x = 0; x < 3; ++x) {
        const auto tap = [&](int y) SHEAVE_INLINE { return vector::load(job.lines[y] + x * job.tap_stride); };
        line[x] = Lines == 1 ? tap(0).pinned() : fma(fma(tap(2), point, tap(1)), point, tap(0));
        if constexpr (Keeps == keeping::line) line[x].store(kept + x * line_stride);
      }
      // Left to itself, the compiler keeps a pointer for each tap, and runs out of registers.
      SHEAVE_UNROLL for (int y = 0; y < Lines; ++y) asm("" : "+r"(job.lines[y] += panel_width));
      transform_weights(line, [&](int x, const vector& weight) SHEAVE_INLINE {
        if constexpr (Keeps == keeping::weights) weight.store(kept + x * weight_stride);
        SHEAVE_UNROLL for (int tile = 0; tile < tiles; ++tile) {
          vector& sum = sums[tile * patch_side + x];
          sum = fma(weight, inputs[tile * input_stride + x * pass_channels], sum);
        }
      });
    }
    SHEAVE_UNROLL for (int i = 0; i < tiles * patch_side; ++i) sums[i].store(sum_at(i));
  }
}

template <int Lines, keeping Keeps>
[[gnu::noinline]] void multiply_row(const row_pass& job) {
  simd::dispatch([&job]<class Isa>(Isa) SHEAVE_INLINE {
    if constexpr (transforms_in_registers<Isa>) multiply_row<Isa, Lines, Keeps>(job);
  });
}

}  // namespace sheave::kernels::tuned::winograd
