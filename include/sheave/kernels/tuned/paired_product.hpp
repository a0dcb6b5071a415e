#pragma once

// A product that runs faster than the multipliers alone allow, on processors whose adders are separate units.
//
// Winograd's inner product takes two terms with one multiplication and two additions:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for each row and once for each column. With half of the outputs or a little more
// computed this way, the adders and the multipliers are about equally busy.
//
// Adding an input to a weight keeps the digits of both only if they are of a size. So columns are scaled by powers
// of two when lowering, and rows here. Rows for which even that would lose digits go to the ordinary tile.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "sheave/kernels/tuned/packed_weights.hpp"

namespace sheave::kernels::tuned {

/// What precedes the rows in a workspace.
struct paired_header {
  static constexpr index_t most_rows = 1020;

  index_t band;
  /// For each tile, at its first row.
  std::array<bool, most_rows> is_sound;
  /// What undoes each row's scaling, and the sum of its scaled neighbours' products.
  std::array<float, most_rows> scales;
  std::array<float, most_rows> corrections;
};

/// A band of the left operand, scaled and laid out as (tile, a register of the depth, row of the tile, its lanes).
template <class Isa>
class paired_rows {
 public:
  /// As many as the registers hold.
  static constexpr index_t tile_rows = Isa::lanes == 16 ? 10 : 5;
  static constexpr index_t tile_columns = 2 * Isa::lanes;

  paired_rows(paired_header* header, float* tiles, const packed_weights& weights)
      : weights_(weights), header_(header), tiles_(tiles) {}

  /// The depth of each tap is a multiple of 16, unless there is only one.
  void load(const block_product& job) const {
    Isa::enter([&](Isa) SHEAVE_INLINE {
      for (index_t row = 0; row < job.rows; row += tile_rows) {
        header_->is_sound[row] = measure_tile(job, row);
        copy_tile(job, row);
      }
    });
  }

  /// Computes one strip, from `column` of the weights on. Unsound tiles go to `fallback(first row, rows)`.
  template <class Fallback>
  void multiply(const block_product& strip, index_t column, const Fallback& fallback) const {
    static constexpr auto tiles = []<std::size_t... Rows>(std::index_sequence<Rows...>) {
      return std::array{&paired_rows::multiply_tile<Rows + 1>...};
    }(std::make_index_sequence<tile_rows>{});
    const index_t steps = ceil_div(strip.rows, tile_rows) * ceil_div(strip.columns, tile_columns) * weights_.depth / 2;
    prefetcher upcoming{
        reinterpret_cast<std::uintptr_t>(strip.upcoming.data()),
        static_cast<std::uintptr_t>(std::min<index_t>(64, ceil_div(std::ssize(strip.upcoming), steps)))};
    for (index_t row = 0; row < strip.rows; row += tile_rows) {
      const index_t rows = std::min(tile_rows, strip.rows - row);
      if (!header_->is_sound[row]) {
        fallback(row, rows);
        continue;
      }
      for (index_t first = 0; first < strip.columns; first += tile_columns) {
        (this->*tiles[rows - 1])(strip, row, first, column + first, upcoming);
      }
    }
  }

 private:
  using vector = simd::floats<Isa>;
  static constexpr index_t lanes = Isa::lanes;

  struct prefetcher {
    std::uintptr_t address;
    std::uintptr_t step;
  };

  /// A row with one pair adds in the registers of its inputs, and sixteen leave none to spare for a second.
  static constexpr bool is_paired(int row, int column) {
    return lanes == 16 ? (2 * row + column) % 5 % 2 == 0 : column == 1;
  }

  /// Calls `visit(k, count, elements)` along the rows of a tile. A short tile repeats its last row.
  template <class Visit>
  SHEAVE_INLINE static void for_each_run(const block_product& job, index_t first, const Visit& visit) {
    const index_t depth = job.depth;
    for (index_t tap = 0; tap < std::ssize(job.taps); ++tap) {
      const float* rows[tile_rows];
      SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) rows[r] = job.row_at(std::min(first + r, job.rows - 1), tap);
      for (index_t i = 0; i < depth; i += lanes) {
        const index_t count = std::min(lanes, depth - i);
        visit(tap * depth + i, count, [&](int r) SHEAVE_INLINE { return vector::load(rows[r] + i, count); });
      }
    }
  }

  /// The error is relative to a row's norm. That is fair to the outputs unless most of the norm meets small weights.
  SHEAVE_INLINE bool measure_tile(const block_product& job, index_t row) const {
    const float* energies = weights_.balance + weights_.balance_layout().energies();
    vector squares[tile_rows];
    vector weighted[tile_rows];
    SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) squares[r] = weighted[r] = 0.0F;
    for_each_run(job, row, [&](index_t k, index_t count, const auto& elements) SHEAVE_INLINE {
      const vector energy = vector::load(energies + k, count);
      SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
        const vector x = elements(r).pinned();
        const vector square = (x * x).pinned();
        squares[r] += square;
        weighted[r] = fma(square, energy, weighted[r]);
      }
    });
    const vector total = vector::sums_of(squares);
    // Inputs end up half the size of the weights, since the products of positive neighbours would otherwise pile up.
    (2.0F * root_as_power_of_two(total / static_cast<float>(weights_.depth))).store(&header_->scales[row], tile_rows);
    const vector fair = select(vector::sums_of(weighted) > total * 0.125F, vector(1.0F), 0.0F);
    return select(total > 0x1p-80F, select(total < 0x1p80F, fair, 0.0F), 0.0F).sum() == tile_rows;
  }

  SHEAVE_INLINE void copy_tile(const block_product& job, index_t row) const {
    float* const tile = tile_at(row);
    std::array<float, lanes> inverses;
    (1.0F / vector::load(&header_->scales[row], tile_rows).padded(tile_rows, 1)).store(inverses.data());
    vector factors[tile_rows];
    vector products[tile_rows];
    SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
      factors[r] = inverses[r];
      products[r] = 0.0F;
    }
    for_each_run(job, row, [&](index_t k, index_t, const auto& elements) SHEAVE_INLINE {
      SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
        const vector scaled = elements(r) * factors[r];
        scaled.store(tile + k * tile_rows + r * lanes);
        products[r] = fma(scaled, scaled.template swapped<1>(), products[r]);
      }
    });
    (vector::sums_of(products) * 0.5F).store(&header_->corrections[row], tile_rows);
  }

  [[nodiscard]] float* tile_at(index_t row) const { return tiles_ + row * round_up(weights_.depth, panel_width); }

  template <int Rows>
  void multiply_tile(const block_product& strip, index_t row, index_t first, index_t column,
                     prefetcher& upcoming) const {
    Isa::enter([&, this](Isa) SHEAVE_INLINE {
      // A last register without a partner is computed twice, and stored once.
      const index_t second = first + lanes < strip.columns ? lanes : 0;
      vector sums[Rows][2];
      const float* corrections = weights_.balance + weights_.balance_layout().corrections() + column;
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
        SHEAVE_UNROLL for (int v = 0; v < 2; ++v) {
          sums[r][v] = 0.0F;
          if (is_paired(r, v)) sums[r][v] = -header_->corrections[row + r] - vector::load(corrections + v * second);
        }
      }
      accumulate(tile_at(row), reinterpret_cast<const float*>(weights_.at(0, column)),
                 lanes == panel_width ? second * weights_.depth : lanes, upcoming, sums);
      SHEAVE_UNROLL for (int v = 0; v < 2; ++v) {
        const index_t count = std::min(lanes, strip.columns - first - v * lanes);
        // A mask costs AVX-512 nothing, and the others much.
        if (lanes != 16 && count == lanes) {
          store(strip, row, first + v * lanes, v, simd::all_lanes{}, sums);
        } else if (count > 0) {
          store(strip, row, first + v * lanes, v, count, sums);
        }
      }
    });
  }

  template <int Rows>
  SHEAVE_INLINE void accumulate(const float* a, const float* b, index_t second, prefetcher& upcoming,
                                vector (&sums)[Rows][2]) const {
    prefetcher next = upcoming;
    // A deep band does not fit the second-level cache.
    const float* ahead = a + 4 * tile_rows * panel_width;
    for (index_t left = weights_.depth; left > 0; left -= lanes, a += (tile_rows - 1) * lanes) {
      for (const float* end = a + std::min(left, lanes); a != end; a += 2, b += 2 * panel_width) {
        prefetch_address(next.address += next.step);
        __builtin_prefetch(ahead += 2 * tile_rows);
        const vector even[2] = {vector::load(b), vector::load(b + second)};
        const vector odd[2] = {vector::load(b + panel_width), vector::load(b + second + panel_width)};
        SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
          const vector x = a[r * lanes];
          const vector y = a[r * lanes + 1];
          SHEAVE_UNROLL for (int v = 0; v < 2; ++v) {
            sums[r][v] = is_paired(r, v) ? fma(x + odd[v], y + even[v], sums[r][v])
                                         : fma(y, odd[v], fma(x, even[v], sums[r][v]));
          }
        }
      }
    }
    upcoming = next;
  }

  template <int Rows, class Count>
  SHEAVE_INLINE void store(const block_product& strip, index_t row, index_t first, int v, Count count,
                           vector (&sums)[Rows][2]) const {
    const vector scale = vector::load(strip.scales + first);
    const vector bias = strip.bias != nullptr ? vector::load(strip.bias + first, count) : vector(0.0F);
    const vector floor = strip.floor;
    const vector ceiling = strip.ceiling;
    const index_t stride = strip.c_stride;
    const float* addend = strip.addend != nullptr ? strip.addend + row * stride + first : nullptr;
    float* out = strip.c + row * stride + first;
    SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
      vector result = fma(sums[r][v] * scale, header_->scales[row + r], bias);
      if (addend != nullptr) result += vector::load(addend + r * stride, count);
      clamp(result, floor, ceiling).store(out + r * stride, count);
    }
  }

  const packed_weights& weights_;
  paired_header* header_;
  float* tiles_;
};

/// The rows that a thread has in its workspace, on whichever instruction set pairs them.
class paired_band {
  template <class Visit>
  [[nodiscard]] auto with_rows(const Visit& visit) const {
    float* const tiles = reinterpret_cast<float*>(header_) + header_floats;
#if defined(__x86_64__)
    if (is_wide()) return visit(paired_rows<simd::avx512>(header_, tiles, weights_));
    return visit(paired_rows<simd::avx2>(header_, tiles, weights_));
#else
    return visit(paired_rows<simd::generic<8>>(header_, tiles, weights_));
#endif
  }

 public:
  /// Whether scaling the rows costs less than it saves.
  static bool suits(const packed_weights& weights, index_t rows) {
    return weights.balance != nullptr && rows >= 20 && has_idle_adders();
  }

  static index_t rows_that_fit(index_t depth) {
    const index_t room = workspace_floats - shared_workspace_floats - header_floats;
    return std::min(paired_header::most_rows, room / round_up(depth, panel_width));
  }

  static index_t tile_rows() { return is_wide() ? wide::tile_rows : narrow::tile_rows; }
  static index_t tile_columns() { return is_wide() ? wide::tile_columns : narrow::tile_columns; }

  paired_band(float* workspace, const packed_weights& weights)
      : weights_(weights), header_(reinterpret_cast<paired_header*>(workspace + shared_workspace_floats)) {}

  /// A thread keeps its band from one task to the next, so a product starts by making each forget the last.
  void forget() const { header_->band = -1; }

  void load(const block_product& job, index_t band) const {
    if (std::exchange(header_->band, band) != band) with_rows([&](const auto& rows) { rows.load(job); });
  }

  template <class Fallback>
  void multiply(const block_product& strip, index_t column, const Fallback& fallback) const {
    with_rows([&](const auto& rows) { rows.multiply(strip, column, fallback); });
  }

 private:
  using wide = paired_rows<simd::generic<16>>;
  using narrow = paired_rows<simd::generic<8>>;

  static constexpr index_t header_floats = round_up(sizeof(paired_header) / sizeof(float), panel_width);

  static bool is_wide() { return simd::active_instruction_set() == simd::instruction_set::avx512; }

  /// AMD's processors from Zen 3 on, which is family 19h. The later families all have AVX-512.
  static bool has_idle_adders() {
#if defined(__x86_64__)
    if (is_wide()) return __builtin_cpu_is("amd");
    return simd::active_instruction_set() == simd::instruction_set::avx2 && __builtin_cpu_is("amdfam19h");
#else
    return false;
#endif
  }

  const packed_weights& weights_;
  paired_header* header_;
};

}  // namespace sheave::kernels::tuned
