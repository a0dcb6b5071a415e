#pragma once

// Runs a formula one instruction at a time over a block that stays in the first-level cache, which costs about what
// compiled code would and needs no compiler at run time.

#include <algorithm>
#include <array>
#include <utility>

#include "sheave/kernels/convert.hpp"
#include "sheave/kernels/simd/dispatch.hpp"
#include "sheave/kernels/simd/special.hpp"
#include "sheave/kernels/tuned/formula.hpp"

namespace sheave::kernels::tuned {

/// The most elements, with each row rounded up to a cache line, that `evaluate` takes at once.
inline constexpr index_t formula_block = 1024;

/// Rows of floats.
struct block_operand {
  const float* data;
  index_t stride;
  /// Each row is one float, repeated.
  bool uniform;
};

struct block_result {
  float* data;
  index_t stride;
  index_t rows;
  index_t columns;
};

namespace detail {

[[gnu::noinline]] inline void round_block(dtype half, const block_operand& in, const block_result& out) {
  using target = runtime::hosted_target;
  for (index_t row = 0; row < out.rows; ++row) {
    float* line = out.data + row * out.stride;
    load_elements<target>(line, in.data + row * in.stride, f32, out.columns, in.uniform ? 0 : 1);
    for (index_t i = 0; i < out.columns; i += block_size<target>) {
      round_elements<target>(line + i, half, std::min(block_size<target>, out.columns - i));
    }
  }
}

template <formula_op Op, class Isa>
SHEAVE_INLINE inline simd::floats<Isa> apply_to_vector(const simd::floats<Isa>& a, const simd::floats<Isa>& b,
                                                       const simd::floats<Isa>& c) {
  using vector = simd::floats<Isa>;
  if constexpr (Op == formula_op::copy) return a;
  if constexpr (Op == formula_op::negate) return -a;
  if constexpr (Op == formula_op::abs) return abs(a);
  if constexpr (Op == formula_op::sqrt) return sqrt(a);
  if constexpr (Op == formula_op::rsqrt) return 1.0F / sqrt(a);
  if constexpr (Op == formula_op::exp) return exp(a);
  if constexpr (Op == formula_op::log) return log(a);
  if constexpr (Op == formula_op::tanh) return tanh(a);
  if constexpr (Op == formula_op::erf) return erf(a);
  if constexpr (Op == formula_op::sigmoid) return sigmoid(a);
  if constexpr (Op == formula_op::silu) return silu(a);
  if constexpr (Op == formula_op::gelu) return gelu(a);
  if constexpr (Op == formula_op::gelu_tanh) return gelu_tanh(a);
  if constexpr (Op == formula_op::hardsigmoid) return hardsigmoid(a);
  if constexpr (Op == formula_op::hardswish) return a * hardsigmoid(a);
  if constexpr (Op == formula_op::mish) return mish(a);
  if constexpr (Op == formula_op::sin) return sin(a);
  if constexpr (Op == formula_op::cos) return cos(a);
  if constexpr (Op == formula_op::expm1) return expm1(a);
  if constexpr (Op == formula_op::log1p) return log1p(a);
  if constexpr (Op == formula_op::power) return pow(a, b);
  if constexpr (Op == formula_op::add) return a + b;
  if constexpr (Op == formula_op::subtract) return a - b;
  if constexpr (Op == formula_op::multiply) return a * b;
  if constexpr (Op == formula_op::divide) return a / b;
  if constexpr (Op == formula_op::maximum) return maximum(a, b);
  if constexpr (Op == formula_op::minimum) return minimum(a, b);
  if constexpr (Op == formula_op::leaky) return select(a > 0.0F, a, a * b);
  if constexpr (Op == formula_op::less) return select(a < b, vector(1.0F), 0.0F);
  if constexpr (Op == formula_op::less_equal)
    return select(a < b, vector(1.0F), select(equal(a, b), vector(1.0F), 0.0F));
  if constexpr (Op == formula_op::equal) return select(equal(a, b), vector(1.0F), 0.0F);
  if constexpr (Op == formula_op::clamp) return clamp(a, b, c);
  if constexpr (Op == formula_op::select) return select(equal(a, 0.0F), c, b);
  // Measured from the nearer end, so that a share of 1 gives `b` exactly.
  if constexpr (Op == formula_op::lerp) return select(abs(c) < 0.5F, fma(c, b - a, a), fma(c - 1.0F, b - a, b));
  if constexpr (Op == formula_op::exp2) return precise_exp2(a);
}

template <formula_op Op, class Isa>
void apply_to_block(const block_operand* const* in, const block_result& result) {
  if constexpr (Op == formula_op::round_to_float16 || Op == formula_op::round_to_bfloat16) {
    round_block(Op == formula_op::round_to_float16 ? f16 : bf16, *in[0], result);
  } else {
    Isa::enter([in, &result](Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      constexpr std::size_t arity = arity_of(Op);
      block_operand a = *in[0];
      block_operand b = *in[arity > 1 ? 1 : 0];
      block_operand c = *in[arity - 1];
      block_result out = result;
      for (; out.rows > 0; --out.rows, out.data += out.stride) {
        simd::for_each_vector<Isa>(out.columns, [&](index_t i, auto count) SHEAVE_INLINE {
          const auto read = [&](const block_operand& x)
                                SHEAVE_INLINE { return x.uniform ? vector(*x.data) : vector::load(x.data + i, count); };
          apply_to_vector<Op>(read(a), read(b), read(c)).store(out.data + i, count);
        });
        a.data += a.stride;
        b.data += b.stride;
        c.data += c.stride;
      }
    });
  }
}

template <class Isa>
inline constexpr auto instruction_table = []<std::size_t... Op>(std::index_sequence<Op...>) {
  return std::array{&apply_to_block<static_cast<formula_op>(Op), Isa>...};
}(std::make_index_sequence<formula_op_count>{});

}  // namespace detail

/// The output may be one of the inputs. A formula of one instruction takes a block of any size.
[[gnu::noinline]] inline void evaluate(const formula& chain, std::span<const block_operand> inputs,
                                       const block_result& out) {
  alignas(64) float temporaries[formula::max_temporaries][formula_block];
  block_operand operands[formula::first_literal + formula::max_literals];
  std::copy(inputs.begin(), inputs.end(), operands);
  for (std::size_t i = 0; i < chain.literals.size(); ++i) {
    operands[formula::first_literal + i] = {&chain.literals[i], 0, true};
  }
  const auto* table = simd::with_instruction_set([]<class Isa>(Isa) { return detail::instruction_table<Isa>.data(); });
  const index_t stride = (out.columns + 15) / 16 * 16;
  for (const formula::instruction& step : chain.code) {
    const std::array in{&operands[step.operands[0]], &operands[step.operands[1]], &operands[step.operands[2]]};
    float* kept = temporaries[step.result - formula::first_temporary];
    const bool last = &step == &chain.code.back();
    table[static_cast<std::size_t>(step.op)](in.data(), last ? out : block_result{kept, stride, out.rows, out.columns});
    operands[step.result] = {kept, stride, false};
  }
}

}  // namespace sheave::kernels::tuned
