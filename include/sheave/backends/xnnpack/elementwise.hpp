#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "sheave/backends/xnnpack/backend.hpp"
#include "sheave/ops/composite/activation.hpp"

namespace sheave::xnnpack {

/// The ops that are one node each, with no parameters.
template <class Op>
inline constexpr std::optional<op> same_as_node{};
template <>
inline constexpr std::optional same_as_node<aten::abs>{op::abs};
template <>
inline constexpr std::optional same_as_node<aten::neg>{op::negate};
template <>
inline constexpr std::optional same_as_node<aten::ceil>{op::ceiling};
template <>
inline constexpr std::optional same_as_node<aten::floor>{op::floor};
template <>
inline constexpr std::optional same_as_node<aten::sin>{op::sin};
template <>
inline constexpr std::optional same_as_node<aten::cos>{op::cos};
template <>
inline constexpr std::optional same_as_node<aten::tanh>{op::tanh};
template <>
inline constexpr std::optional same_as_node<aten::hardswish>{op::hardswish};

/// Inside the node that computes `x`, where that is possible.
inline tensor clamp_value(builder& b, value x, limits range) {
  return b.is_private(x) && b.blob().limit(b[x].id, range) ? b[x] : clamp(b, b[x], range);
}

inline limits limits_of(const aten::clamp& op) {
  const limits open;
  return {op.min.value_or(open.low).as<float>(), op.max.value_or(open.high).as<float>()};
}

/// XNNPACK's sigmoid gives NaN far beyond these, where it is 0 or 1 anyway.
inline constexpr limits sigmoid_range{-1e4F, 1e4F};

/// NaN where `x` is NaN, and zero elsewhere.
inline tensor nans_of(builder& b, const tensor& x) { return scaled(b, clamp(b, x, {-1, 1}), 0); }

/// A function that takes infinity and NaN to themselves. XNNPACK's root gives NaN for infinity, and its logarithm on
/// AVX2 a number for either, so they are taken out first and added back.
inline tensor map_unbounded(builder& b, op function, const tensor& x) {
  const tensor finite = clamp(b, x, {.high = std::numeric_limits<float>::max()});
  return zip(b, op::add, map(b, function, finite), zip(b, op::subtract, x, finite));
}

inline tensor root(builder& b, const tensor& x) { return map_unbounded(b, op::square_root, x); }

}  // namespace sheave::xnnpack

namespace sheave {

template <class Op>
  requires(xnnpack::same_as_node<Op>.has_value())
struct lowering<xnnpack::backend, Op> : xnnpack::rule<Op> {
  static xnnpack::tensor compute(node<Op> n, xnnpack::builder& b) {
    return map(b, *xnnpack::same_as_node<Op>, b[n->self]);
  }
};

template <>
struct lowering<xnnpack::backend, aten::exp> : xnnpack::rule<aten::exp> {
  /// XNNPACK's gives 0 for NaN.
  static xnnpack::tensor compute(node<aten::exp> n, xnnpack::builder& b) {
    return zip(b, xnnpack::op::add, map(b, xnnpack::op::exp, b[n->self]), nans_of(b, b[n->self]));
  }
};

template <>
struct lowering<xnnpack::backend, aten::log> : xnnpack::rule<aten::log> {
  static xnnpack::tensor compute(node<aten::log> n, xnnpack::builder& b) {
    return map_unbounded(b, xnnpack::op::log, b[n->self]);
  }
};

template <>
struct lowering<xnnpack::backend, aten::sigmoid> : xnnpack::rule<aten::sigmoid> {
  static xnnpack::tensor compute(node<aten::sigmoid> n, xnnpack::builder& b) {
    return map(b, xnnpack::op::sigmoid, clamp_value(b, n->self, xnnpack::sigmoid_range));
  }
};

/// Without the sigmoid's clamp, which here is a pass over every activation and matters only beyond about 1e14.
template <>
struct lowering<xnnpack::backend, aten::silu> : xnnpack::rule<aten::silu> {
  static xnnpack::tensor compute(node<aten::silu> n, xnnpack::builder& b) {
    return zip(b, xnnpack::op::multiply, map(b, xnnpack::op::sigmoid, b[n->self]), b[n->self]);
  }
};

template <>
struct lowering<xnnpack::backend, aten::sqrt> : xnnpack::rule<aten::sqrt> {
  static xnnpack::tensor compute(node<aten::sqrt> n, xnnpack::builder& b) { return root(b, b[n->self]); }
};

template <>
struct lowering<xnnpack::backend, aten::rsqrt> : xnnpack::rule<aten::rsqrt> {
  static xnnpack::tensor compute(node<aten::rsqrt> n, xnnpack::builder& b) {
    return zip(b, xnnpack::op::divide, xnnpack::known(1), root(b, b[n->self]));
  }
};

template <>
struct lowering<xnnpack::backend, aten::reciprocal> : xnnpack::rule<aten::reciprocal> {
  static xnnpack::tensor compute(node<aten::reciprocal> n, xnnpack::builder& b) {
    return zip(b, xnnpack::op::divide, xnnpack::known(1), b[n->self]);
  }
};

template <>
struct lowering<xnnpack::backend, aten::relu> : xnnpack::rule<aten::relu> {
  static xnnpack::tensor compute(node<aten::relu> n, xnnpack::builder& b) {
    return clamp_value(b, n->self, {.low = 0});
  }
};

template <>
struct lowering<xnnpack::backend, aten::clamp> : xnnpack::rule<aten::clamp> {
  static verdict accepts(node<aten::clamp> n) {
    const auto [low, high] = xnnpack::limits_of(*n);
    return verdict::provided(low < high, "the lower limit must be below the upper one");
  }
  static xnnpack::tensor compute(node<aten::clamp> n, xnnpack::builder& b) {
    return clamp_value(b, n->self, xnnpack::limits_of(*n));
  }
};

template <>
struct lowering<xnnpack::backend, aten::leaky_relu> : xnnpack::rule<aten::leaky_relu> {
  static verdict accepts(node<aten::leaky_relu> n) {
    return verdict::provided(std::isfinite(n->negative_slope.as<float>()), "the slope must be finite");
  }
  static xnnpack::tensor compute(node<aten::leaky_relu> n, xnnpack::builder& b) {
    return map(b, xnnpack::op::leaky_relu, b[n->self], {xnnpack::schema::coefficient(n->negative_slope.as<float>())});
  }
};

template <>
struct lowering<xnnpack::backend, aten::elu> : xnnpack::rule<aten::elu> {
  static verdict accepts(node<aten::elu> n) {
    const auto is_sound = [](float x) { return x > 0 && std::isnormal(x); };
    const auto inner = n->input_scale.as<float>();
    return verdict::provided(is_sound(inner) && is_sound(n->alpha.as<float>() * inner),
                             "alpha and the input's scale must be positive");
  }
  /// Scaling the input scales the linear side too, which the outer factor undoes.
  static xnnpack::tensor compute(node<aten::elu> n, xnnpack::builder& b) {
    const auto inner = n->input_scale.as<float>();
    const xnnpack::tensor unit = map(b, xnnpack::op::elu, scaled(b, b[n->self], inner),
                                     {xnnpack::schema::coefficient(n->alpha.as<float>() * inner)});
    return scaled(b, unit, n->scale.as<double>() / inner);
  }
};

template <>
struct lowering<xnnpack::backend, aten::gelu> : xnnpack::rule<aten::gelu> {
  static xnnpack::tensor compute(node<aten::gelu> n, xnnpack::builder& b) {
    using enum xnnpack::op;
    const xnnpack::tensor x = b[n->self];
    if (n->approximate == "none") return map(b, gelu, x);
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const xnnpack::tensor gain = zip(b, add, scaled(b, map(b, square, x), 0.044715 * slope), xnnpack::known(slope));
    const xnnpack::tensor logit = zip(b, multiply, gain, x);
    b.blob().limit(logit.id, xnnpack::sigmoid_range);
    return zip(b, multiply, map(b, sigmoid, logit), x);
  }
};

template <>
struct lowering<xnnpack::backend, aten::prelu_kernel> : xnnpack::rule<aten::prelu_kernel> {
  static xnnpack::tensor compute(node<aten::prelu_kernel> n, xnnpack::builder& b) {
    // XNNPACK's own gives 0 for NaN.
    const xnnpack::tensor x = b[n->self];
    const xnnpack::tensor below = zip(b, xnnpack::op::multiply, clamp(b, x, {.high = 0}), b[n->weight]);
    return zip(b, xnnpack::op::add, below, clamp(b, x, {.low = 0}));
  }
};

template <>
struct lowering<xnnpack::backend, aten::to_copy> : xnnpack::rule<aten::to_copy> {
  /// There and back, so that a cast to a narrower float rounds.
  static xnnpack::tensor compute(node<aten::to_copy> n, xnnpack::builder& b) {
    const xnnpack::tensor x = b[n->self];
    const auto rounded = [&b](auto id, dtype element) { return b.blob().convert(b.blob().convert(id, element), f32); };
    // A half that was computed here is still a float.
    const dtype before = n->self.producer() && is_half(n->self.element()) ? n->self.element() : f32;
    return {x.shape, x.order, rounded(rounded(b.fetch_elements(x, x.order), before), n.result().element())};
  }
};

template <class Op>
  requires contains<op_list<aten::add, aten::sub>, Op>
struct lowering<xnnpack::backend, Op> : xnnpack::rule<Op> {
  static xnnpack::tensor compute(node<Op> n, xnnpack::builder& b) {
    return zip(b, std::same_as<Op, aten::add> ? xnnpack::op::add : xnnpack::op::subtract, b[n->self],
               scaled(b, b[n->other], n->alpha.template as<double>()));
  }
};

template <>
struct lowering<xnnpack::backend, aten::mul> : xnnpack::rule<aten::mul> {
  static xnnpack::tensor compute(node<aten::mul> n, xnnpack::builder& b) {
    if (n.operand(0) == n.operand(1)) return map(b, xnnpack::op::square, b[n->self]);
    return zip(b, xnnpack::op::multiply, b[n->self], b[n->other]);
  }
};

template <>
struct lowering<xnnpack::backend, aten::div> : xnnpack::rule<aten::div> {
  static xnnpack::tensor compute(node<aten::div> n, xnnpack::builder& b) {
    return zip(b, xnnpack::op::divide, b[n->self], b[n->other]);
  }
};

template <class Op>
  requires contains<op_list<aten::maximum, aten::minimum>, Op>
struct lowering<xnnpack::backend, Op> : xnnpack::rule<Op> {
  /// On x86, XNNPACK's loses a NaN in one of its operands.
  static xnnpack::tensor compute(node<Op> n, xnnpack::builder& b) {
    using enum xnnpack::op;
    const xnnpack::tensor x = b[n->self];
    const xnnpack::tensor y = b[n->other];
    const xnnpack::tensor chosen = zip(b, std::same_as<Op, aten::maximum> ? maximum : minimum, x, y);
    return zip(b, add, zip(b, add, chosen, nans_of(b, x)), nans_of(b, y));
  }
};

}  // namespace sheave

namespace sheave::xnnpack {

using elementwise_ops =
    op_list<aten::abs, aten::neg, aten::ceil, aten::floor, aten::sqrt, aten::exp, aten::log, aten::sin, aten::cos,
            aten::tanh, aten::sigmoid, aten::silu, aten::hardswish, aten::rsqrt, aten::reciprocal, aten::relu,
            aten::clamp, aten::leaky_relu, aten::elu, aten::gelu, aten::prelu_kernel, aten::to_copy, aten::add,
            aten::sub, aten::mul, aten::div, aten::maximum, aten::minimum>;

}  // namespace sheave::xnnpack
