#pragma once

#include <cstddef>
#include <span>

#include "sheave/kernels/convert.hpp"
#include "sheave/kernels/product/tile.hpp"
#include "sheave/kernels/tuned/workers.hpp"

namespace sheave::kernels::tuned {

/// The depth of one pass over a strip, which keeps the strip in the second-level cache.
inline constexpr index_t pass_depth = 1024;
/// The start of a workspace, where weights are widened or rearranged.
inline constexpr index_t widening_floats = pass_depth * strip_width;

/// A matrix as (panel, depth, 16 columns), in float or either half. Every instruction set reads this one layout.
struct packed_weights {
  const void* data = nullptr;
  dtype type = f32;
  index_t depth = 0;
  index_t columns = 0;
  /// Null unless the columns have been scaled to equal norms. See `weight_balance`.
  const float* balance = nullptr;

  [[nodiscard]] index_t panel_stride() const { return depth * panel_width; }
  [[nodiscard]] index_t bytes_of(index_t elements) const { return elements * (type == f32 ? 4 : 2); }

  [[nodiscard]] weight_balance balance_layout() const { return {depth, columns}; }
  [[nodiscard]] const float* scales_at(index_t column) const { return balance != nullptr ? balance + column : nullptr; }

  /// `column` starts a panel.
  [[nodiscard]] const std::byte* at(index_t k, index_t column) const {
    return static_cast<const std::byte*>(data) + bytes_of(column * depth + k * panel_width);
  }

  /// What lies past some columns, and is as large as they are. Past the last it is the next step's weights.
  [[nodiscard]] std::span<const std::byte> after(index_t column, index_t count) const {
    count = round_up(count, panel_width);
    return {at(0, column + count), static_cast<std::size_t>(bytes_of(depth * count))};
  }

  /// `count` floats of one panel, from row `k` on: where they lie, or widened into `room`.
  [[nodiscard]] const float* floats_at(index_t k, index_t column, index_t count, float* room) const {
    return view_elements<runtime::hosted_target>(room, at(k, column), type, count);
  }

  /// The matrix of the same size that follows `count` others.
  [[nodiscard]] packed_weights group(index_t count) const {
    return {at(0, count * round_up(columns, panel_width)), type, depth, columns, balance};
  }
};

}  // namespace sheave::kernels::tuned
