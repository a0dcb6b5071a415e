#pragma once

// The inner loops of the 3x3 convolution where registers are too few to transform weights on their way to the
// multipliers. The weights pass through the first-level cache instead, one position at a time.

#include <cstdint>

#include "sheave/kernels/tuned/winograd_row.hpp"

namespace sheave::kernels::tuned::winograd {

/// All tiles and one panel of the weights, over one pass.
struct panel_pass {
  /// Says where the first row of positions lies.
  row_pass top;
  index_t tiles;
  /// The leading ones, which need the last row too.
  index_t tall_tiles;
  /// The distance between rows, in tiles.
  index_t room;
  /// The first of the nine taps that will be needed later, and the bytes that each has and that lie between them.
  std::uintptr_t upcoming;
  std::uintptr_t upcoming_size;
  std::uintptr_t upcoming_stride;
};

template <class Isa>
class staged_panel {
 public:
  SHEAVE_INLINE explicit staged_panel(const panel_pass& job) : job_(job) {}

  SHEAVE_INLINE void multiply() const {
    const float* taps = job_.top.lines[0];
    const index_t stride = job_.top.tap_stride;
    float* const lines = job_.top.kept + 2 * pass_floats;
    for (index_t row = 0; row < patch_side; ++row) {
      for (index_t x = 0; x < 3 && starts_pair(row); ++x) {
        evaluate_pair(row, taps + x * stride, 3 * stride, lines + x * pass_floats, 3 * pass_floats);
      }
      multiply_row(row, weights_at(row, taps, 3 * stride, lines, 3 * pass_floats),
                   is_outer(row) ? stride : pass_floats);
    }
  }

 private:
  using vector = simd::floats<Isa>;

  /// Two neighbouring positions have opposite points, and share their terms.
  static constexpr bool starts_pair(index_t position) { return position == 1 || position == 3; }

  /// At zero and at infinity, a filter's value is one of its three `terms`.
  static const float* weights_at(index_t position, const float* terms, index_t step, const float* pair, index_t apart) {
    if (is_outer(position)) return position == 0 ? terms : terms + 2 * step;
    return starts_pair(position) ? pair : pair + apart;
  }

  /// As in `transform_weights`, the far points are the near ones of the reversed filter.
  SHEAVE_INLINE void evaluate_pair(index_t position, const float* terms, index_t step, float* pair,
                                   index_t apart) const {
    const float* constant = position == 1 ? terms : terms + 2 * step;
    const float* square = position == 1 ? terms + 2 * step : terms;
    for (index_t first = 0; first < job_.top.depth * panel_width; first += panel_width) {
      SHEAVE_UNROLL for (index_t lane = 0; lane < panel_width; lane += Isa::lanes) {
        const index_t i = first + lane;
        const vector even = fma(vector::load(square + i), 0.5F, vector::load(constant + i));
        const vector linear = vector::load(terms + step + i).pinned();
        fma(linear, near, even).store(pair + i);
        fma(linear, -near, even).store(pair + apart + i);
      }
    }
  }

  SHEAVE_INLINE void multiply_row(index_t row, const float* line, index_t step) const {
    const index_t tiles = row == patch_side - 1 ? job_.tall_tiles : job_.tiles;
    const index_t runs = ceil_div(tiles, tile_height);
    const index_t height = tiles / runs;
    const index_t taller = tiles - height * runs;
    for (index_t x = 0; x < patch_side; ++x) {
      if (starts_pair(x)) evaluate_pair(x, line, step, job_.top.kept, pass_floats);
      const float* weights = weights_at(x, line, step, job_.top.kept, pass_floats);
      // Each of the 36 positions fetches a quarter of a tap.
      const auto quarter = static_cast<std::uintptr_t>(row * patch_side + x);
      const std::uintptr_t upcoming =
          job_.upcoming + quarter / 4 * job_.upcoming_stride + quarter % 4 * job_.upcoming_size / 4;
      for (index_t run = 0, tile = row * job_.room; run < runs; ++run) {
        const index_t count = height + (run < taller ? 1 : 0);
        multiply_tiles<tile_height>(count, job_.top.inputs + tile * input_stride + x * pass_channels, weights,
                                    job_.top.sums + tile * sum_stride + x * strip_width, upcoming);
        tile += count;
      }
    }
  }

  /// With strides that are constants, since the work is too short to repay the setting up of a `block_product`.
  template <int Tiles>
  SHEAVE_INLINE void multiply_tiles(index_t count, const float* inputs, const float* weights, float* out,
                                    std::uintptr_t upcoming) const {
    if constexpr (Tiles > 1) {
      if (count < Tiles) return multiply_tiles<Tiles - 1>(count, inputs, weights, out, upcoming);
    }
    for (index_t lane = 0; lane < panel_width; lane += 2 * Isa::lanes) {
      const auto sum_at = [&](int i) { return out + i / 2 * sum_stride + i % 2 * Isa::lanes + lane; };
      vector sums[2 * Tiles];
      SHEAVE_UNROLL for (int i = 0; i < 2 * Tiles; ++i) {
        sums[i] = job_.top.continues ? vector::load(sum_at(i)) : vector(0.0F);
      }
      const float* from = weights + lane;
      for (const float *a = inputs, *end = a + job_.top.depth; a != end; ++a, from += panel_width) {
        prefetch_address(upcoming += panel_width);
        const vector pair[2] = {vector::load(from), vector::load(from + Isa::lanes)};
        SHEAVE_UNROLL for (int i = 0; i < 2 * Tiles; ++i) sums[i] = fma(a[i / 2 * input_stride], pair[i % 2], sums[i]);
      }
      SHEAVE_UNROLL for (int i = 0; i < 2 * Tiles; ++i) sums[i].store(sum_at(i));
    }
  }

  panel_pass job_;
};

[[gnu::noinline]] inline void multiply_panel(const panel_pass& job) {
  simd::dispatch([&job]<class Isa>(Isa) SHEAVE_INLINE {
    if constexpr (!transforms_in_registers<Isa>) staged_panel<Isa>(job).multiply();
  });
}

}  // namespace sheave::kernels::tuned::winograd
