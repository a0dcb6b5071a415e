#pragma once

// Pointwise ops. Those with a number for an operand, and the clamps and activations missing here, decompose into these.

#include <limits>
#include <numbers>
#include <type_traits>

#include "sheave/backends/vulkan/lower/builder.hpp"
#include "sheave/ops/core/pointwise.hpp"

namespace sheave::gpu {
namespace formulas {

// One overload for each op. Its operands come as the kind in which the op computes.

using in = const tensor&;
using enum opcode;

inline tensor truth(in x) { return gpu::not_equal(x, 0); }
inline tensor rounded(opcode how, in x) { return x.integer ? x : real(how, x); }
inline tensor complement_root(in x) { return real(sqrt, (1 - x) * (1 + x)); }
inline tensor truncated_remainder(in a, in b) { return a.integer ? a - a / b * b : real(fmod, a, b); }
/// Whether the remainder of a division towards zero has the wrong sign for one towards minus infinity.
inline tensor overshoots(in rest, in b) { return truth(rest) * gpu::not_equal(gpu::less(rest, 0), gpu::less(b, 0)); }
/// `near`, until the square in it would overflow.
inline tensor logarithmic_beyond(in x, in near) {
  return gpu::select(gpu::less(x, 1e9), near, real(log, x) + std::numbers::ln2);
}

inline tensor of(const aten::abs&, in x) { return magnitude(x); }
inline tensor of(const aten::neg&, in x) { return -x; }
inline tensor of(const aten::sign&, in x) { return with_kind(gpu::less(0, x) - gpu::less(x, 0), x.integer); }
inline tensor of(const aten::relu&, in x) { return gpu::maximum(x, 0); }
inline tensor of(const aten::ceil&, in x) { return -rounded(floor, -x); }
inline tensor of(const aten::floor&, in x) { return rounded(floor, x); }
inline tensor of(const aten::round&, in x) { return rounded(round, x); }
inline tensor of(const aten::trunc&, in x) { return rounded(trunc, x); }
inline tensor of(const aten::bitwise_not&, in x) { return (x.integer ? -1 : 1) - x; }
inline tensor of(const aten::logical_not&, in x) { return gpu::equal(x, 0); }
inline tensor of(const aten::isnan&, in x) { return gpu::not_equal(x, x); }
inline tensor of(const aten::isinf&, in x) {
  return gpu::equal(magnitude(with_kind(x, false)), std::numeric_limits<double>::infinity());
}
inline tensor of(const aten::reciprocal&, in x) { return 1 / x; }
inline tensor of(const aten::sqrt&, in x) { return real(sqrt, x); }
inline tensor of(const aten::rsqrt&, in x) { return real(rsqrt, x); }
inline tensor of(const aten::exp&, in x) { return real(exp, x); }
inline tensor of(const aten::expm1&, in x) { return real(expm1, x); }
inline tensor of(const aten::log&, in x) { return real(log, x); }
inline tensor of(const aten::log2&, in x) { return real(log2, x); }
inline tensor of(const aten::log10&, in x) { return real(log, x) / std::numbers::ln10; }
inline tensor of(const aten::log1p&, in x) { return real(log1p, x); }
inline tensor of(const aten::erf&, in x) { return real(erf, x); }
inline tensor of(const aten::sigmoid&, in x) { return real(sigmoid, x); }
inline tensor of(const aten::sin&, in x) { return real(sin, x); }
inline tensor of(const aten::cos&, in x) { return real(cos, x); }
inline tensor of(const aten::tan&, in x) {
  const tensor sine = real(sin, x);
  return sine / real(cos, x);
}
inline tensor of(const aten::asin&, in x) { return real(atan2, x, complement_root(x)); }
inline tensor of(const aten::acos&, in x) { return real(atan2, complement_root(x), x); }
inline tensor of(const aten::atan&, in x) { return real(atan2, x, 1); }
inline tensor of(const aten::tanh&, in x) { return real(tanh, x); }
/// Through half the argument, whose exponential is finite wherever the result is.
inline tensor of(const aten::cosh&, in x) {
  const tensor root = real(exp, magnitude(x) * 0.5);
  return root * 0.5 * root + 0.5 / root / root;
}
inline tensor of(const aten::sinh&, in x) { return real(tanh, x) * of(aten::cosh{}, x); }
inline tensor of(const aten::atanh&, in x) { return (real(log1p, x) - real(log1p, -x)) * 0.5; }
inline tensor of(const aten::acosh&, in x) {
  return logarithmic_beyond(x, real(log1p, x - 1 + real(sqrt, x - 1) * real(sqrt, x + 1)));
}
inline tensor of(const aten::asinh&, in x) {
  const tensor size = magnitude(x);
  const tensor square = x * x;
  return logarithmic_beyond(size, real(log1p, size + square / (1 + real(sqrt, 1 + square)))) * of(aten::sign{}, x);
}
inline tensor of(const aten::gelu& op, in x) { return real(op.approximate == "tanh" ? gelu_tanh : gelu, x); }
inline tensor of(const aten::elu& op, in x) {
  return times(gpu::select(gpu::less(0, x), x, times(real(expm1, times(x, op.input_scale)), op.alpha)), op.scale);
}

inline tensor of(const aten::add& op, in a, in b) {
  const tensor sum = a + times(b, op.alpha);
  return op.infer().element == boolean ? truth(sum) : sum;
}
inline tensor of(const aten::sub& op, in a, in b) { return a - times(b, op.alpha); }
inline tensor of(const aten::mul&, in a, in b) { return a * b; }
inline tensor of(const aten::div&, in a, in b) { return a / b; }
inline tensor of(const aten::pow&, in a, in b) { return real(pow, a, b); }
inline tensor of(const aten::atan2&, in a, in b) { return real(atan2, a, b); }
inline tensor of(const aten::fmod&, in a, in b) { return truncated_remainder(a, b); }
inline tensor of(const aten::remainder&, in a, in b) {
  const tensor rest = truncated_remainder(a, b);
  return gpu::select(overshoots(rest, b), rest + b, rest);
}
inline tensor of(const aten::div_mode& op, in a, in b) {
  tensor quotient = a / b;
  if (op.rounding_mode != "floor") return op.rounding_mode ? rounded(trunc, quotient) : quotient;
  if (a.integer) return quotient - with_kind(overshoots(a - quotient * b, b), true);
  const tensor rest = truncated_remainder(a, b);
  return gpu::select(truth(b), real(round, (a - rest) / b - overshoots(rest, b)), quotient);
}
inline tensor of(const aten::maximum&, in a, in b) { return gpu::maximum(a, b); }
inline tensor of(const aten::minimum&, in a, in b) { return gpu::minimum(a, b); }
inline tensor of(const aten::bitwise_and&, in a, in b) { return either(multiply, integer_and, a, b); }
inline tensor of(const aten::bitwise_or&, in a, in b) { return either(maximum, integer_or, a, b); }
inline tensor of(const aten::bitwise_xor&, in a, in b) { return either(not_equal, integer_xor, a, b); }
inline tensor of(const aten::logical_and&, in a, in b) { return truth(a) * truth(b); }
inline tensor of(const aten::logical_or&, in a, in b) { return gpu::maximum(truth(a), truth(b)); }
inline tensor of(const aten::logical_xor&, in a, in b) { return gpu::not_equal(truth(a), truth(b)); }
inline tensor of(const aten::eq&, in a, in b) { return gpu::equal(a, b); }
inline tensor of(const aten::ne&, in a, in b) { return gpu::not_equal(a, b); }
inline tensor of(const aten::lt&, in a, in b) { return gpu::less(a, b); }
inline tensor of(const aten::le&, in a, in b) { return gpu::less_equal(a, b); }
inline tensor of(const aten::gt&, in a, in b) { return gpu::less(b, a); }
inline tensor of(const aten::ge&, in a, in b) { return gpu::less_equal(b, a); }

template <class Op>
concept unary = requires(const Op& op, in x) { of(op, x); };
template <class Op>
concept binary = requires(const Op& op, in x) { of(op, x, x); };

}  // namespace formulas

/// An operand as its op sees it: rounded or wrapped to the dtype that all of them promote to.
[[gnu::noinline]] inline tensor promoted(node_ref n, value operand, vulkan::builder& b) {
  const dtype result = n.result().element();
  if (is_half(result) && aten::is_scaling(n.op())) return with_kind(b[operand], false);
  const dtype common =
      result != boolean ? result
                        : aten::pointwise_type(aten::yields::same, {n.operands().front(), n.operands().back()}).element;
  return converted(b[operand], operand.element(), common);
}

using pointwise_ops =
    op_list<aten::abs, aten::neg, aten::sign, aten::relu, aten::ceil, aten::floor, aten::round, aten::trunc,
            aten::bitwise_not, aten::logical_not, aten::isnan, aten::isinf, aten::reciprocal, aten::sqrt, aten::rsqrt,
            aten::exp, aten::expm1, aten::log, aten::log2, aten::log10, aten::log1p, aten::erf, aten::sigmoid,
            aten::sin, aten::cos, aten::tan, aten::asin, aten::acos, aten::atan, aten::tanh, aten::cosh, aten::sinh,
            aten::atanh, aten::acosh, aten::asinh, aten::gelu, aten::elu, aten::add, aten::sub, aten::mul, aten::div,
            aten::pow, aten::atan2, aten::fmod, aten::remainder, aten::div_mode, aten::maximum, aten::minimum,
            aten::bitwise_and, aten::bitwise_or, aten::bitwise_xor, aten::logical_and, aten::logical_or,
            aten::logical_xor, aten::eq, aten::ne, aten::lt, aten::le, aten::gt, aten::ge, aten::where,
            aten::clamp_tensor, aten::to_copy>;

}  // namespace sheave::gpu

namespace sheave {

template <gpu::formulas::unary Op>
struct lowering<vulkan, Op> {
  static void emit(node<Op> n, vulkan::builder& b) {
    b.define_narrowed(n, gpu::formulas::of(*n, gpu::promoted(n, n->self, b)));
  }
};

template <gpu::formulas::binary Op>
struct lowering<vulkan, Op> {
  static verdict accepts(node_ref n) {
    return verdict::provided(!std::is_same_v<Op, aten::pow> || is_floating(n.result().element()),
                             "it has no powers of integers");
  }

  static void emit(node<Op> n, vulkan::builder& b) {
    const gpu::tensor first = gpu::promoted(n, n.operand(0), b);
    b.define_narrowed(n, gpu::formulas::of(*n, first, gpu::promoted(n, n.operand(1), b)));
  }
};

template <>
struct lowering<vulkan, aten::where> {
  static void emit(node<aten::where> n, vulkan::builder& b) {
    const auto as = [&b](value x, dtype element) { return gpu::converted(b[x], x.element(), element); };
    const gpu::tensor truth = as(n->condition, boolean);
    const gpu::tensor chosen = as(n->self, n.result().element());
    b.define(n, gpu::select(truth, chosen, as(n->other, n.result().element())));
  }
};

template <>
struct lowering<vulkan, aten::clamp_tensor> {
  static void emit(node<aten::clamp_tensor> n, vulkan::builder& b) {
    gpu::tensor x = gpu::promoted(n, n->self, b);
    if (n->min) x = gpu::maximum(x, gpu::promoted(n, n->min, b));
    b.define_narrowed(n, n->max ? gpu::minimum(x, gpu::promoted(n, n->max, b)) : x);
  }
};

template <>
struct lowering<vulkan, aten::to_copy> {
  static void emit(node<aten::to_copy> n, vulkan::builder& b) {
    b.define(n, gpu::converted(b[n->self], n->self.element(), n.result().element()));
  }
};

}  // namespace sheave
