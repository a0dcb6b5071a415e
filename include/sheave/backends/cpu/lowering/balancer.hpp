#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "sheave/kernels/product/tile.hpp"
#include "sheave/kernels/tuned/limits.hpp"

namespace sheave::cpu_lowering {

/// Scales packed panels as they stream past, and works out their `weight_balance`. It uses only plain vectors and
/// rounds every product, so that each processor writes the same bytes.
class balancer {
 public:
  explicit balancer(kernels::tuned::weight_balance layout)
      : layout_(layout),
        balance_(static_cast<std::size_t>(layout.size())),
        energies_(static_cast<std::size_t>(layout.depth) * lanes) {}

  void scale_panel(float* panel, index_t column) {
    std::array<float, width> factors = sums_of_squares(panel);
    for (index_t i = 0; i < width; ++i) {
      const float mean_square = factors[i] / static_cast<float>(layout_.depth);
      const bool is_ordinary = mean_square > 0x1p-80F && mean_square < 0x1p80F;
      // A column that is as good as zero stays so, as its scale makes the error as small as its weights.
      const float scale = is_ordinary       ? kernels::tuned::root_as_power_of_two(vector(mean_square)).raw[0]
                          : mean_square < 1 ? 0x1p-40F
                                            : 1;
      is_usable_ = is_usable_ && (is_ordinary || mean_square < 1);
      balance_[column + i] = scale;
      factors[i] = 1 / scale;
    }
    std::array<vector, vectors> corrections{0.0F, 0.0F, 0.0F, 0.0F};
    for (index_t k = 0; k < layout_.depth; k += 2) {
      std::array<vector, 2> energy{vector::load(&energies_[k * lanes]), vector::load(&energies_[(k + 1) * lanes])};
      SHEAVE_UNROLL for (index_t v = 0; v < vectors; ++v) {
        std::array<vector, 2> pair;
        SHEAVE_UNROLL for (index_t i = 0; i < 2; ++i) {
          float* weights = panel + (k + i) * width + v * lanes;
          pair[i] = vector::load(weights) * vector::load(&factors[v * lanes]);
          pair[i].store(weights);
          energy[i] += (pair[i] * pair[i]).pinned();
        }
        corrections[v] += (pair[0] * pair[1]).pinned();
      }
      SHEAVE_UNROLL for (index_t i = 0; i < 2; ++i) energy[i].store(&energies_[(k + i) * lanes]);
    }
    for (index_t v = 0; v < vectors; ++v) corrections[v].store(&balance_[layout_.corrections() + column + v * lanes]);
  }

  /// With a weight that is huge or not finite, the energies stay zero, and so no row is multiplied in pairs.
  std::span<const float> finish() {
    for (index_t k = 0; is_usable_ && k < layout_.depth; ++k) {
      balance_[layout_.energies() + k] =
          vector::load(&energies_[k * lanes]).sum() / static_cast<float>(layout_.columns);
    }
    return balance_;
  }

 private:
  using vector = kernels::simd::floats<kernels::simd::plain>;
  static constexpr index_t width = kernels::panel_width;
  static constexpr index_t lanes = vector::lanes;
  static constexpr index_t vectors = width / lanes;

  std::array<float, width> sums_of_squares(const float* panel) const {
    std::array<vector, vectors> sums{0.0F, 0.0F, 0.0F, 0.0F};
    for (index_t k = 0; k < layout_.depth; ++k) {
      SHEAVE_UNROLL for (index_t v = 0; v < vectors; ++v) {
        const vector x = vector::load(panel + k * width + v * lanes);
        sums[v] += (x * x).pinned();
      }
    }
    std::array<float, width> found;
    for (index_t v = 0; v < vectors; ++v) sums[v].store(&found[v * lanes]);
    return found;
  }

  kernels::tuned::weight_balance layout_;
  std::vector<float> balance_;
  /// A register's worth of partial sums for each position in the depth.
  std::vector<float> energies_;
  bool is_usable_ = true;
};

}  // namespace sheave::cpu_lowering
