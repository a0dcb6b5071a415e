#pragma once

// Products with too few columns to fill a register, as a network's last convolution has when it draws a picture. The
// registers run along the depth instead.

#include <algorithm>

#include "sheave/kernels/tuned/packed_weights.hpp"

namespace sheave::kernels::tuned {

class narrow_product {
 public:
  static constexpr index_t most_columns = 6;

  /// Whether there are enough rows to repay rearranging the weights, and enough depth to repay summing the lanes.
  static bool suits(const block_product& job, const packed_weights& weights) {
    return job.columns <= most_columns && job.rows >= 24 && job.depth >= panel_width && weights.depth >= 64 &&
           weights.balance == nullptr && tile_columns * weights.depth <= widening_floats;
  }

  /// `job` lies within the panel that starts at `column`. `room` has `widening_floats`.
  static void multiply(const block_product& job, const packed_weights& weights, index_t column, float* room) {
    for (index_t first = 0; first < job.columns; first += tile_columns) {
      // Columns past the last are still within the panel, and their sums are dropped.
      for (index_t i = 0; i < tile_columns; ++i) {
        load_elements<runtime::hosted_target>(room + i * weights.depth,
                                              weights.at(0, column) + weights.bytes_of(first + i), weights.type,
                                              weights.depth, panel_width);
      }
      sweep(job, room, weights.depth, first);
    }
  }

 private:
  static constexpr int tile_rows = 4;
  static constexpr int tile_columns = 3;

  [[gnu::noinline]] static void sweep(const block_product& given, const float* columns, index_t depth, index_t first) {
    simd::dispatch([&]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const block_product job = given;
      for (index_t row = 0; row < job.rows; row += tile_rows) {
        vector sums[tile_columns][tile_rows];
        SHEAVE_UNROLL for (int i = 0; i < tile_columns * tile_rows; ++i) sums[i / tile_rows][i % tile_rows] = 0.0F;
        for (index_t tap = 0; tap < std::ssize(job.taps); ++tap) {
          const float* rows[tile_rows];
          SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) rows[r] = job.row_at(std::min(row + r, job.rows - 1), tap);
          simd::for_each_vector<Isa>(job.depth, [&](index_t k, auto count) SHEAVE_INLINE {
            vector weights[tile_columns];
            SHEAVE_UNROLL for (int c = 0; c < tile_columns; ++c) {
              weights[c] = vector::load(columns + c * depth + tap * job.depth + k, count).pinned();
            }
            SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
              const vector input = vector::load(rows[r] + k, count).pinned();
              SHEAVE_UNROLL for (int c = 0; c < tile_columns; ++c) sums[c][r] = fma(input, weights[c], sums[c][r]);
            }
          });
        }
        SHEAVE_UNROLL for (int c = 0; c < tile_columns; ++c) {
          if (first + c < job.columns) store(job, row, first + c, vector::sums_of(sums[c]));
        }
      }
    });
  }

  /// Down one column.
  template <class Vector>
  SHEAVE_INLINE static void store(const block_product& job, index_t row, index_t column, Vector sums) {
    const index_t rows = std::min<index_t>(tile_rows, job.rows - row);
    if (job.bias != nullptr) sums += job.bias[column];
    for (index_t r = 0; r < rows && job.addend != nullptr; ++r)
      sums.raw[r] += job.addend[(row + r) * job.addend_stride + column];
    sums = clamp(sums, job.floor, job.ceiling);
    for (index_t r = 0; r < rows; ++r) job.c[(row + r) * job.c_stride + column] = sums.raw[r];
  }
};

}  // namespace sheave::kernels::tuned
