#pragma once

// Each pointwise op is one `formula_of`, which says how to compute it.

#include <cmath>
#include <optional>

#include "sheave/backends/cpu/backend.hpp"
#include "sheave/backends/cpu/lowering/norms.hpp"
#include "sheave/ops/composite/activation.hpp"
#include "sheave/ops/composite/arithmetic.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/pointwise.hpp"

namespace sheave::cpu_lowering {

/// The ops that are one instruction on their operands.
template <class Op>
inline constexpr std::optional<formula_op> instruction_of = {};

// clang-format off
template <> inline constexpr std::optional<formula_op> instruction_of<aten::neg> = formula_op::negate;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::abs> = formula_op::abs;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::sqrt> = formula_op::sqrt;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::rsqrt> = formula_op::rsqrt;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::exp> = formula_op::exp;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::log> = formula_op::log;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::tanh> = formula_op::tanh;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::erf> = formula_op::erf;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::sigmoid> = formula_op::sigmoid;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::sin> = formula_op::sin;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::cos> = formula_op::cos;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::mul> = formula_op::multiply;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::div> = formula_op::divide;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::pow> = formula_op::power;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::maximum> = formula_op::maximum;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::minimum> = formula_op::minimum;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::lt> = formula_op::less;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::le> = formula_op::less_equal;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::eq> = formula_op::equal;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::where> = formula_op::select;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::silu> = formula_op::silu;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::hardsigmoid> = formula_op::hardsigmoid;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::hardswish> = formula_op::hardswish;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::mish> = formula_op::mish;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::prelu_kernel> = formula_op::leaky;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::expm1> = formula_op::expm1;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::log1p> = formula_op::log1p;
template <> inline constexpr std::optional<formula_op> instruction_of<aten::lerp> = formula_op::lerp;
// clang-format on

[[gnu::noinline]] inline term on_operands(formula_op op, node_ref n, builder& b) {
  std::vector<term> operands;
  for (const value operand : n.operands()) operands.push_back(b.read(operand));
  return compute(op, std::move(operands));
}

template <class Op>
  requires(instruction_of<Op>.has_value())
term formula_of(node<Op> n, builder& b) {
  return on_operands(*instruction_of<Op>, n, b);
}

inline term is_zero(const term& x) { return compute(formula_op::equal, {x, 0.0F}); }

inline term limited(const term& x, std::optional<scalar> low, std::optional<scalar> high) {
  const term raised = low ? compute(formula_op::maximum, {x, low->as<float>()}) : x;
  return high ? compute(formula_op::minimum, {raised, high->as<float>()}) : raised;
}

inline term formula_of(node<aten::add> n, builder& b) {
  return b.read(n->self) + b.read(n->other) * n->alpha.as<float>();
}
inline term formula_of(node<aten::sub> n, builder& b) {
  return b.read(n->self) - b.read(n->other) * n->alpha.as<float>();
}
inline term formula_of(node<aten::reciprocal> n, builder& b) { return 1.0F / b.read(n->self); }
inline term formula_of(node<aten::relu> n, builder& b) { return limited(b.read(n->self), 0, {}); }
inline term formula_of(node<aten::clamp> n, builder& b) { return limited(b.read(n->self), n->min, n->max); }
inline term formula_of(node<aten::hardtanh> n, builder& b) { return limited(b.read(n->self), n->min_val, n->max_val); }
inline term formula_of(node<aten::logical_not> n, builder& b) { return is_zero(b.read(n->self)); }
inline term formula_of(node<aten::ne> n, builder& b) { return is_zero(on_operands(formula_op::equal, n, b)); }
inline term formula_of(node<aten::isnan> n, builder& b) {
  return is_zero(compute(formula_op::equal, {b.read(n->self), b.read(n->self)}));
}

inline term formula_of(node<aten::full> n, builder&) {
  return n.result().element() == boolean ? n->fill_value.as<bool>() : n->fill_value.as<float>();
}

inline term formula_of(node<aten::gt> n, builder& b) {
  return compute(formula_op::less, {b.read(n->other), b.read(n->self)});
}

inline term formula_of(node<aten::ge> n, builder& b) {
  return compute(formula_op::less_equal, {b.read(n->other), b.read(n->self)});
}

inline term formula_of(node<aten::leaky_relu> n, builder& b) {
  return compute(formula_op::leaky, {b.read(n->self), n->negative_slope.as<float>()});
}

inline term formula_of(node<aten::gelu> n, builder& b) {
  return on_operands(n->approximate == "tanh" ? formula_op::gelu_tanh : formula_op::gelu, n, b);
}

inline term formula_of(node<aten::elu> n, builder& b) {
  const term x = b.read(n->self);
  const term below = compute(formula_op::expm1, {x * n->input_scale.as<float>()}) * n->alpha.as<float>();
  return compute(formula_op::select, {compute(formula_op::less, {0.0F, x}), x, below}) * n->scale.as<float>();
}

/// Steps hold halves as floats, and round them only where the model casts.
inline term cast_to(dtype element, value source, builder& b) {
  const auto rounded = [](const term& x, dtype half) {
    return is_half(half) ? compute(half == f16 ? formula_op::round_to_float16 : formula_op::round_to_bfloat16, {x}) : x;
  };
  term x = b.read(source);
  if (element == source.element()) return x;
  if (element == boolean) return compute(formula_op::select, {x, 1.0F, 0.0F});
  return rounded(source.producer() ? rounded(x, source.element()) : x, element);
}

inline term formula_of(node<aten::to_copy> n, builder& b) { return cast_to(n.result().element(), n->self, b); }

[[gnu::noinline]] inline verdict accepts_pointwise(node_ref n) {
  for (const field& each : n.op().fields()) {
    const argument given = each.read();
    if (const auto* x = std::get_if<scalar>(&given); x != nullptr && !x->is_static()) return static_numbers({*x});
  }
  if (n.result().element() != boolean) return verdict::accept();
  promotion common;
  for (const value operand : n.operands()) common.tensor(operand.element(), operand.shape().size());
  const bool is_logic =
      common.result() == boolean && n.is<aten::logical_not, aten::where, aten::mul, aten::eq, aten::ne>();
  return verdict::provided(common.result() == f32 || is_logic, "it compares only in float32");
}

[[gnu::noinline]] inline void emit_pointwise(node_ref n, builder& b, const term& formula) {
  const value result = n.result();
  if (emit_rms_norm(result, b)) return;
  const bool is_same = formula.is_read() && formula.source().shape() == result.shape();
  b.set(result, is_same ? formula.source() : b.compute(result.shape(), formula));
}

using pointwise_ops =
    op_list<aten::neg, aten::abs, aten::sqrt, aten::rsqrt, aten::exp, aten::expm1, aten::log, aten::log1p, aten::tanh,
            aten::erf, aten::sigmoid, aten::sin, aten::cos, aten::reciprocal, aten::add, aten::sub, aten::mul,
            aten::div, aten::pow, aten::maximum, aten::minimum, aten::lt, aten::le, aten::gt, aten::ge, aten::eq,
            aten::ne, aten::isnan, aten::logical_not, aten::where, aten::relu, aten::clamp, aten::hardtanh,
            aten::leaky_relu, aten::gelu, aten::elu, aten::silu, aten::hardsigmoid, aten::hardswish, aten::mish,
            aten::prelu_kernel, aten::lerp, aten::to_copy, aten::full>;

}  // namespace sheave::cpu_lowering

namespace sheave {

template <class Op>
  requires contains<cpu_lowering::pointwise_ops, Op>
struct lowering<cpu, Op> {
  using supports = cpu_lowering::yields_floats;
  static verdict accepts(node<Op> n) { return cpu_lowering::accepts_pointwise(n); }
  static void emit(node<Op> n, cpu::builder& b) { cpu_lowering::emit_pointwise(n, b, cpu_lowering::formula_of(n, b)); }
};

}  // namespace sheave
