#pragma once

#include <algorithm>
#include <array>

#include "sheave/kernels/tuned/evaluate.hpp"
#include "sheave/kernels/tuned/workers.hpp"

namespace sheave::kernels::tuned {

/// What a product does to its result while that is in registers or in cache:
/// `chain(clamp(result + bias + addend), extras...)`.
struct epilogue {
  struct extra {
    const float* data;
    /// Otherwise it is laid out as the output is.
    bool per_column;
  };

  /// The output's first element. A block's distance from it locates the block in the other operands.
  const float* origin = nullptr;
  const float* bias = nullptr;
  /// Laid out as the output is, and may be the output.
  const float* addend = nullptr;
  float floor = -simd::infinity;
  float ceiling = simd::infinity;
  formula chain = {};
  std::span<const extra> extras = {};

  [[nodiscard]] bool is_idle() const {
    return bias == nullptr && addend == nullptr && floor == -simd::infinity && ceiling == simd::infinity &&
           chain.code.empty();
  }

  [[nodiscard]] const float* bias_at(index_t column) const { return bias != nullptr ? bias + column : nullptr; }
  [[nodiscard]] const float* addend_at(const float* out) const {
    return addend != nullptr ? addend + (out - origin) : nullptr;
  }

  /// Does what comes between the bias and the chain, for one register of results.
  template <class Isa, class Count>
  SHEAVE_INLINE void store(const simd::floats<Isa>& sum, float* out, Count count) const {
    const auto total = addend != nullptr ? sum + simd::floats<Isa>::load(addend + (out - origin), count) : sum;
    clamp(total, floor, ceiling).store(out, count);
  }

  /// Runs the chain in place on a block that starts at `column`.
  void finish(const block_result& block, index_t column) const {
    if (!chain.code.empty()) run_chain(block, column);
  }

 private:
  [[gnu::noinline]] void run_chain(block_result block, index_t column) const {
    const bool whole = chain.code.size() == 1;
    const index_t width = whole ? block.columns : std::min(block.columns, formula_block);
    const index_t height = whole ? block.rows : formula_block / round_up(width, 16);
    for (index_t row = 0; row < block.rows; row += height) {
      for (index_t first = 0; first < block.columns; first += width) {
        float* corner = block.data + row * block.stride + first;
        std::array<block_operand, formula::max_inputs> inputs;
        inputs[0] = {corner, block.stride, false};
        for (std::size_t i = 0; i < extras.size(); ++i) {
          inputs[i + 1] = extras[i].per_column ? block_operand{extras[i].data + column + first, 0, false}
                                               : block_operand{extras[i].data + (corner - origin), block.stride, false};
        }
        evaluate(chain, std::span(inputs).first(extras.size() + 1),
                 {corner, block.stride, std::min(height, block.rows - row), std::min(width, block.columns - first)});
      }
    }
  }
};

}  // namespace sheave::kernels::tuned
