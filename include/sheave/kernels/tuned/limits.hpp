#pragma once

// What the lowering has to know of the engines: the variants that a blob names by number, and the largest sizes whose
// tables fit a workspace.

#include <cstddef>
#include <cstdint>

#include "sheave/kernels/simd/floats.hpp"

namespace sheave::kernels::tuned {

enum class pooling_kind : std::uint8_t { maximum, average, average_with_padding, adaptive_average };
enum class resizing_kind : std::uint8_t { nearest, linear, linear_aligning_corners };
enum class reduction_kind : std::uint8_t { sum, mean, maximum };

inline constexpr index_t max_taps = 4096;
inline constexpr index_t max_channels = 65536;
/// In a run that is computed in bands.
inline constexpr std::size_t max_layers = 5;
inline constexpr index_t max_head_width = 2048;

/// What follows packed weights whose columns were each scaled by a power of two to a mean square near 1, as
/// `paired_rows` needs them. Three rows of floats, in whole panels:
///
///   scales        for each column, what undoes its scaling
///   corrections   for each column, the sum of the products of its weights two by two
///   energies      for each position in the depth, the mean square of its weights
struct weight_balance {
  index_t depth;
  index_t columns;

  [[nodiscard]] constexpr index_t corrections() const { return (columns + 15) / 16 * 16; }
  [[nodiscard]] constexpr index_t energies() const { return 2 * corrections(); }
  [[nodiscard]] constexpr index_t size() const { return energies() + (depth + 15) / 16 * 16; }

  /// Smaller products do not repay the scaling of their rows, and in deeper ones the corrections cost digits.
  [[nodiscard]] constexpr bool is_worthwhile() const {
    return depth >= 64 && depth <= 4608 && depth % 2 == 0 && columns >= 64 && depth * columns >= 16384;
  }
};

/// Within a factor of 1.5 of the square root of a normal number.
template <class Isa>
SHEAVE_INLINE inline simd::floats<Isa> root_as_power_of_two(const simd::floats<Isa>& x) {
  const auto exponent = reinterpret_cast<typename Isa::integers>(x.raw) >> 23 & 0xff;
  return simd::floats<Isa>::from_bits((exponent + 128) >> 1 << 23);
}

}  // namespace sheave::kernels::tuned
