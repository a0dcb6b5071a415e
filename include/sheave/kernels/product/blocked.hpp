#pragma once

// Products of operands in any layout and of any element type. Each task converts small panels onto its own stack,
// so nothing is allocated and nothing is prepared ahead.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "sheave/kernels/product/tile.hpp"
#include "sheave/runtime/executor.hpp"

namespace sheave::kernels {

/// What products of `T` are summed in. Integers are unsigned there, so that they wrap as PyTorch's do.
template <class T>
using accumulator_of = std::conditional_t<std::same_as<T, double>, double,
                                          std::conditional_t<is_floating(dtype_of<T>), float, std::uint64_t>>;

/// A rectangle of a matrix.
struct patch {
  index_t row;
  index_t rows;
  index_t column;
  index_t columns;
};

/// Rows that are `stride` apart.
template <class Sum>
struct row_major {
  const Sum* data;
  index_t stride;
};

struct product_sizes {
  index_t batches = 1;
  index_t rows = 0;
  index_t columns = 0;
  index_t depth = 0;
};

namespace detail {

template <class Target, class Sum>
struct blocking {
  static constexpr bool tiled = Target::tuned_for_speed && std::same_as<Sum, float>;
  static constexpr index_t rows = tiled ? 144 : Target::tuned_for_speed ? 32 : 8;
  static constexpr index_t columns = tiled ? strip_width : Target::tuned_for_speed ? 32 : 8;
  static constexpr index_t depth = tiled ? 128 : Target::tuned_for_speed ? 64 : 16;
  /// The left operand is converted a few rows at a time.
  static constexpr index_t left_rows = tiled ? 4 * tile_height : Target::tuned_for_speed ? 8 : 1;
};

template <class Sum, index_t Lanes>
struct wide_sums {
  typedef Sum type __attribute__((vector_size(Lanes * sizeof(Sum))));  // NOLINT(modernize-use-using): GCC needs it.
  type raw;
};

template <class Target, class Sum>
void add_product(row_major<Sum> left, const Sum* right, Sum* sums, index_t rows, index_t columns, index_t depth) {
  constexpr index_t width = blocking<Target, Sum>::columns;
  if constexpr (blocking<Target, Sum>::tiled) {
    multiply_block<Target>({.rows = rows,
                            .columns = columns,
                            .a = left.data,
                            .a_stride = left.stride,
                            .depth = depth,
                            .b = right,
                            .b_stride = width,
                            .b_panel_stride = panel_width,
                            .c = sums,
                            .c_stride = width,
                            .addend = sums,
                            .addend_stride = width});
  } else if constexpr (Target::tuned_for_speed) {
    simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
      // Four registers of sums, which are enough to keep the adders busy.
      constexpr index_t lanes = Isa::lanes / 2;
      for (index_t row = 0; row < rows; ++row) {
        for (index_t column = 0; column < columns; column += 4 * lanes) {
          wide_sums<Sum, lanes> partial[4], next;
          Sum* to = sums + row * width + column;
          SHEAVE_UNROLL for (index_t j = 0; j < 4; ++j) std::memcpy(&partial[j], to + j * lanes, sizeof next);
          for (index_t k = 0; k < depth; ++k) {
            SHEAVE_UNROLL for (index_t j = 0; j < 4; ++j) {
              std::memcpy(&next, right + k * width + column + j * lanes, sizeof next);
              partial[j].raw += left.data[row * left.stride + k] * next.raw;
            }
          }
          SHEAVE_UNROLL for (index_t j = 0; j < 4; ++j) std::memcpy(to + j * lanes, &partial[j], sizeof next);
        }
      }
    });
  } else {
    for (index_t row = 0; row < rows; ++row) {
      Sum partial[width]{};
      for (index_t k = 0; k < depth; ++k) {
        const Sum factor = left.data[row * left.stride + k];
        for (index_t j = 0; j < width; ++j) partial[j] += factor * right[k * width + j];
      }
      for (index_t j = 0; j < width; ++j) sums[row * width + j] += partial[j];
    }
  }
}

template <class Target, class Sum, class Operands>
void compute_patch(const Operands& operands, index_t batch, patch out, index_t total_depth) {
  using block = blocking<Target, Sum>;
  constexpr std::size_t alignment = Target::tuned_for_speed ? 64 : alignof(Sum);
  alignas(alignment) Sum left[block::left_rows * block::depth];
  alignas(alignment) Sum right[block::depth * block::columns];
  alignas(alignment) Sum sums[block::rows * block::columns];
  std::fill_n(sums, out.rows * block::columns, Sum{});
  if (out.columns < block::columns) std::fill_n(right, std::min(block::depth, total_depth) * block::columns, Sum{});
  for (index_t k = 0; k < total_depth; k += block::depth) {
    const index_t depth = std::min(block::depth, total_depth - k);
    operands.pack_right(batch, patch{k, depth, out.column, out.columns}, right, block::columns);
    for (index_t row = 0; row < out.rows; row += block::left_rows) {
      const index_t rows = std::min(block::left_rows, out.rows - row);
      add_product<Target>(operands.left(batch, patch{out.row + row, rows, k, depth}, left), right,
                          sums + row * block::columns, rows, out.columns, depth);
    }
  }
  operands.store(batch, out, row_major<Sum>{sums, block::columns});
}

}  // namespace detail

/// Below this many multiply-adds, waking a second thread costs more than it saves.
inline constexpr double least_parallel_work = 100'000;

/// `Operands` says where the matrices are, for one batch and one patch at a time:
///
///   row_major<Sum> left(index_t batch, patch, Sum* room);           // in place, or converted into `room`
///   void pack_right(index_t batch, patch, Sum* to, index_t stride);
///   void store(index_t batch, patch, row_major<Sum> sums);
///
/// A task takes 80 KB of stack, or under 1 KB for floats where the target is not tuned for speed.
template <class Target, class Sum, class Operands>
void blocked_product(const runtime::executor_ref& threads, product_sizes sizes, const Operands& operands) {
  using block = detail::blocking<Target, Sum>;
  if (sizes.batches == 0 || sizes.rows == 0 || sizes.columns == 0) return;
  const index_t bands = ceil_div(sizes.rows, block::rows);
  const index_t height = ceil_div(sizes.rows, bands);
  const index_t strips = ceil_div(sizes.columns, block::columns);
  const auto task = [&](std::size_t number, std::size_t) {
    const auto index = static_cast<index_t>(number);
    const index_t row = index / strips % bands * height;
    const index_t column = index % strips * block::columns;
    const patch out{row, std::min(height, sizes.rows - row), column, std::min(block::columns, sizes.columns - column)};
    if (out.rows > 0) detail::compute_patch<Target, Sum>(operands, index / strips / bands, out, sizes.depth);
  };
  const auto tasks = static_cast<std::size_t>(sizes.batches * bands * strips);
  if constexpr (Target::tuned_for_speed) {
    const auto elements = static_cast<double>(sizes.batches * sizes.rows * sizes.columns);
    if (elements * static_cast<double>(sizes.depth) >= least_parallel_work) return threads.run(tasks, task);
  }
  for (std::size_t number = 0; number < tasks; ++number) task(number, 0);
}

}  // namespace sheave::kernels
