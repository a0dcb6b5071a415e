#pragma once

// A fused chain of elementwise ops, as data.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace sheave::kernels::tuned {

/// Truth is 1 or 0. The values are stored in delegate blobs.
enum class formula_op : std::uint8_t {
  copy,
  negate,
  abs,
  sqrt,
  rsqrt,
  exp,
  log,
  tanh,
  erf,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
  hardsigmoid,
  hardswish,
  mish,
  sin,
  cos,
  expm1,
  log1p,
  round_to_float16,
  round_to_bfloat16,
  // Two operands.
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  power,
  /// `a > 0 ? a : a * b`
  leaky,
  less,
  less_equal,
  equal,
  // Three operands.
  /// The bounds are not NaN.
  clamp,
  select,
  /// From `a` toward `b` by the share `c`.
  lerp,
  // One operand.
  exp2,
};

inline constexpr std::size_t formula_op_count = static_cast<std::size_t>(formula_op::exp2) + 1;

constexpr std::size_t arity_of(formula_op op) {
  return op < formula_op::add || op == formula_op::exp2 ? 1 : op < formula_op::clamp ? 2 : 3;
}

/// Operands are numbered: first the inputs, then the temporaries, then the literals.
struct formula {
  static constexpr std::size_t max_inputs = 6;
  static constexpr std::size_t max_temporaries = 6;
  static constexpr std::size_t max_literals = 16;
  static constexpr std::size_t first_temporary = max_inputs;
  static constexpr std::size_t first_literal = first_temporary + max_temporaries;

  struct instruction {
    formula_op op;
    /// A temporary. The last instruction writes the output instead.
    std::uint8_t result;
    std::array<std::uint8_t, 3> operands;
  };

  std::span<const instruction> code;
  std::span<const float> literals;

  /// Whether every instruction names only operands that exist by then.
  [[nodiscard]] bool is_well_formed(std::size_t inputs) const {
    if (inputs > max_inputs || literals.size() > max_literals) return false;
    std::uint32_t defined = ((1U << inputs) - 1) | (((1U << literals.size()) - 1) << first_literal);
    for (const instruction& step : code) {
      if (static_cast<std::size_t>(step.op) >= formula_op_count) return false;
      for (const std::uint8_t operand : step.operands) {
        if (operand >= first_literal + max_literals || (defined >> operand & 1U) == 0) return false;
      }
      if (step.result < first_temporary || step.result >= first_literal) return false;
      defined |= 1U << step.result;
    }
    return true;
  }
};

}  // namespace sheave::kernels::tuned
