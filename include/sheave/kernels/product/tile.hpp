#pragma once

// The one tile of multiply-adds behind every float product and convolution.

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "sheave/kernels/simd/dispatch.hpp"
#include "sheave/kernels/simd/math.hpp"

namespace sheave::kernels {

/// Columns of the right operand come in panels of this many: one cache line, and whole registers everywhere.
inline constexpr index_t panel_width = 16;
/// The most columns that one tile covers.
inline constexpr index_t strip_width = 4 * panel_width;
/// The most rows that one tile covers.
inline constexpr index_t tile_height = 6;

constexpr index_t ceil_div(index_t count, index_t divisor) { return (count + divisor - 1) / divisor; }
constexpr index_t round_up(index_t count, index_t multiple) { return ceil_div(count, multiple) * multiple; }

/// Into the second-level cache. It takes a number, since reading ahead runs past the end of any object.
SHEAVE_INLINE inline void prefetch_address(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

inline constexpr std::array<index_t, 1> single_tap{0};

/// `c = clamp(a * b * scales + bias + addend)`. Strides count elements.
struct block_product {
  index_t rows = 0;
  index_t columns = 0;

  /// A row of `a` is `depth` contiguous elements at each of the `taps`, which makes a convolution a product.
  const float* a = nullptr;
  index_t a_stride = 0;
  /// Where each row starts, if they are not evenly spaced. Each tap reads this table `a_rows_per_tap` further on.
  const float* const* a_rows = nullptr;
  index_t a_rows_per_tap = 0;
  std::span<const index_t> taps = single_tap;
  index_t depth = 0;

  /// Element (k, column) is at `column / 16 * b_panel_stride + k * b_stride + column % 16`. Whole panels are read.
  const float* b = nullptr;
  index_t b_stride = panel_width;
  index_t b_panel_stride = 0;

  float* c = nullptr;
  index_t c_stride = 0;

  /// One for each column. The scales are read in whole panels.
  const float* scales = nullptr;
  const float* bias = nullptr;
  /// May be `c`.
  const float* addend = nullptr;
  index_t addend_stride = 0;
  float floor = -simd::infinity;
  float ceiling = simd::infinity;

  /// Memory that the caller needs next, which is drawn into the cache while this block computes.
  std::span<const std::byte> upcoming = {};

  /// Where a row of `a` starts, at the tap with this number.
  [[nodiscard]] const float* row_at(index_t row, index_t tap) const {
    return (a_rows != nullptr ? a_rows[tap * a_rows_per_tap + row] : a + row * a_stride) + taps[tap];
  }
};

namespace detail {

/// A run of equal tiles down one strip of columns.
struct tile_run {
  index_t first_row;
  index_t tiles;
  index_t column;
  /// Used lanes of the last register.
  index_t last_lanes;
  std::uintptr_t prefetch;
  std::uintptr_t prefetch_step;
};

/// A mask costs AVX-512 nothing, and the others much.
template <class Isa>
SHEAVE_INLINE inline bool is_masked(const tile_run& run) {
  return Isa::lanes == 16 || run.last_lanes != Isa::lanes;
}

template <class Isa>
SHEAVE_INLINE inline simd::floats<Isa> bias_of(const block_product& job, const tile_run& run, int v, bool is_last) {
  if (job.bias == nullptr) return 0.0F;
  const float* from = job.bias + run.column + v * Isa::lanes;
  return is_last && is_masked<Isa>(run) ? simd::floats<Isa>::load(from, run.last_lanes) : simd::floats<Isa>::load(from);
}

template <class Isa, int Rows, int Vectors>
SHEAVE_INLINE inline void accumulate_tile(const block_product& job, index_t row, tile_run& run,
                                          simd::floats<Isa> (&sums)[Rows][Vectors]) {
  using vector = simd::floats<Isa>;
  const float* b = job.b + run.column / panel_width * job.b_panel_stride + run.column % panel_width;
  const index_t b_stride = job.b_stride;
  const index_t panel_stride = job.b_panel_stride;
  const index_t depth = job.depth;
  std::uintptr_t prefetch = run.prefetch;
  const float* a[Rows];
  SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
    a[r] = job.a_rows != nullptr ? job.a_rows[row + r] : job.a + (row + r) * job.a_stride;
  }
  index_t listed = row;
  for (const index_t tap : job.taps) {
    if (job.a_rows_per_tap != 0) {
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) a[r] = job.a_rows[listed + r];
      listed += job.a_rows_per_tap;
    }
    for (index_t k = tap; k != tap + depth; ++k, b += b_stride, prefetch += run.prefetch_step) {
      prefetch_address(prefetch);
      vector weights[Vectors];
      SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = vector::load(b + v * Isa::lanes / panel_width * panel_stride + v * Isa::lanes % panel_width);
      }
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
        const vector input = a[r][k];
        SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) Isa::multiply_add(sums[r][v].raw, input.raw, weights[v].raw);
      }
    }
  }
  run.prefetch = prefetch;
}

template <class Isa, int Rows, int Vectors>
SHEAVE_INLINE inline void store_tile(const block_product& job, index_t row, const tile_run& run,
                                     simd::floats<Isa> (&sums)[Rows][Vectors]) {
  using vector = simd::floats<Isa>;
  constexpr int last = Vectors - 1;
  const bool masked = is_masked<Isa>(run);
  if (job.scales != nullptr) {
    SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) {
      const vector scale = vector::load(job.scales + run.column + v * Isa::lanes);
      const vector bias = bias_of<Isa>(job, run, v, v == last);
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = fma(sums[r][v], scale, bias);
    }
  }
  if (job.addend != nullptr) {
    const float* addend = job.addend + row * job.addend_stride + run.column;
    SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
      const float* from = addend + r * job.addend_stride;
      if constexpr (last > 0) {
        SHEAVE_UNROLL for (int v = 0; v < last; ++v) sums[r][v] += vector::load(from + v * Isa::lanes);
      }
      from += last * Isa::lanes;
      sums[r][last] += masked ? vector::load(from, run.last_lanes) : vector::load(from);
    }
  }
  if (job.floor != -simd::infinity || job.ceiling != simd::infinity) {
    const vector floor = job.floor;
    const vector ceiling = job.ceiling;
    SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
      SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = clamp(sums[r][v], floor, ceiling);
    }
  }
  const index_t stride = job.c_stride;
  float* c = job.c + row * stride + run.column;
  SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
    if constexpr (last > 0) {
      SHEAVE_UNROLL for (int v = 0; v < last; ++v) sums[r][v].store(c + r * stride + v * Isa::lanes);
    }
    if (masked) {
      sums[r][last].store(c + r * stride + last * Isa::lanes, run.last_lanes);
    } else {
      sums[r][last].store(c + r * stride + last * Isa::lanes);
    }
  }
}

/// Returns how far it has prefetched.
template <class Isa, int Rows, int Vectors>
std::uintptr_t run_tiles(const block_product& job, const tile_run& start) {
  std::uintptr_t prefetched = 0;
  Isa::enter([&](Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    tile_run run = start;
    for (index_t row = run.first_row; run.tiles > 0; row += Rows, --run.tiles) {
      vector sums[Rows][Vectors];
      SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) {
        const vector bias = job.scales == nullptr ? bias_of<Isa>(job, run, v, v == Vectors - 1) : vector(0.0F);
        SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = bias;
      }
      accumulate_tile<Isa>(job, row, run, sums);
      store_tile<Isa>(job, row, run, sums);
    }
    prefetched = run.prefetch;
  });
  return prefetched;
}

template <class Isa>
inline constexpr auto tile_table = []<std::size_t... Shape>(std::index_sequence<Shape...>) {
  return std::array{&run_tiles<Isa, Shape / Isa::tile_vectors + 1, Shape % Isa::tile_vectors + 1>...};
}(std::make_index_sequence<tile_height * Isa::tile_vectors>{});

template <class Isa>
void multiply_block_on(const block_product& job) {
  constexpr index_t width = Isa::tile_vectors * Isa::lanes;
  // Rows are shared out evenly, since a last tile of one or two would wait on its loads.
  const index_t tiles = ceil_div(job.rows, tile_height);
  const index_t height = job.rows == tiles * tile_height ? tile_height : job.rows / tiles;
  const index_t taller = job.rows - height * tiles;
  tile_run run{0, 0, 0, 0, reinterpret_cast<std::uintptr_t>(job.b), 0};
  const index_t steps = tiles * ceil_div(job.columns, width) * std::ssize(job.taps) * job.depth;
  if (!job.upcoming.empty() && steps > 0) {
    run.prefetch = reinterpret_cast<std::uintptr_t>(job.upcoming.data());
    run.prefetch_step = static_cast<std::uintptr_t>(std::min<index_t>(64, ceil_div(std::ssize(job.upcoming), steps)));
  }
  for (; run.column < job.columns; run.column += width) {
    const index_t columns = std::min(width, job.columns - run.column);
    const index_t vectors = ceil_div(columns, Isa::lanes);
    run.last_lanes = columns - (vectors - 1) * Isa::lanes;
    const auto sweep = [&](index_t first_row, index_t count, index_t rows) {
      run.first_row = first_row;
      run.tiles = count;
      run.prefetch = tile_table<Isa>[(rows - 1) * Isa::tile_vectors + vectors - 1](job, run);
    };
    if (taller > 0) sweep(0, taller, height + 1);
    sweep(taller * (height + 1), tiles - taller, height);
  }
}

}  // namespace detail

/// Runs on the calling thread, one strip of columns after another. The caller sizes the block to suit the caches.
template <class Target = runtime::hosted_target>
[[gnu::noinline]] void multiply_block(const block_product& job) {
  if (job.rows <= 0) return;
  simd::with_instruction_set<Target>([&]<class Isa>(Isa) { detail::multiply_block_on<Isa>(job); });
}

}  // namespace sheave::kernels
