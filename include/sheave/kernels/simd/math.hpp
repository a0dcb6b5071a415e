#pragma once

// Elementary functions on registers, within a few units in the last place, with PyTorch's NaNs and infinities.
// The coefficients are minimax fits over the stated ranges.

#include <limits>

#include "sheave/kernels/simd/floats.hpp"

namespace sheave::kernels::simd {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

namespace detail {

/// Highest power first.
template <class Isa, class... Rest>
SHEAVE_INLINE inline floats<Isa> polynomial(const floats<Isa>& x, float leading, Rest... rest) {
  floats<Isa> sum = leading;
  ((sum = fma(sum, x, rest)), ...);
  return sum;
}

/// Adding this pushes the fraction out of a float, which rounds it to a whole number.
inline constexpr float shifter = 0x1.8p23F;

}  // namespace detail

template <class Isa>
SHEAVE_INLINE inline floats<Isa> exp2(const floats<Isa>& x) {
  floats<Isa> fraction;
  floats<Isa> exponent = x;
  Isa::split(fraction.raw, exponent.raw);
  return ldexp(
      detail::polynomial(fraction, 0.00186713261F, 0.00901702419F, 0.0557999164F, 0.240164444F, 0.693151295F, 1.0F),
      exponent);
}

/// `exp(x)` is `exp2(x * log2_e)` in half the steps, but rounding the product costs a last place for each unit of `x`.
/// That suits results that are summed with 1, or with others near it.
inline constexpr float log2_e = 1.44269504F;

namespace detail {

inline constexpr float end_of_tail = 7;

/// The normal distribution's mass beyond `t >= 0`, within 5e-7, and exactly zero from `end_of_tail` on. Its fourth root
/// is a ratio of short polynomials, which run side by side.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> normal_tail(const floats<Isa>& t) {
  const auto bounded = at_most(t, end_of_tail);
  const auto above = polynomial(bounded, 0.000766329413F, -0.00839075707F, 0.00947525335F, 0.120128064F);
  const auto below =
      polynomial(bounded, 0.000521712124F, -0.0021281134F, 0.0201830469F, 0.00556811812F, 0.135492871F, 1.0F);
  const auto root = (end_of_tail - bounded) * above / below;
  return (root * root) * (root * root);
}

/// `exp(x) / 2^whole`, where `whole` is the nearest to `x * log2_e`.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> exp_mantissa(const floats<Isa>& x, const floats<Isa>& whole) {
  // ln 2 comes in two parts, the first so short that its product is exact.
  const auto rest = fma(whole, 2.12194440e-4F, fma(whole, -0.693359375F, x));
  return polynomial(rest, 0.00829031318F, 0.0418979339F, 0.166676357F, 0.499991506F, 0.999999702F, 1.0F);
}

/// Cheaper than `exp`, as no subnormal shows beside the 1. It overflows a little early, from 88.4 on.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> one_plus_exp(const floats<Isa>& x) {
  constexpr float biased_shifter = shifter + 127;
  const auto bounded = clamp(x, -87.0F, 89.0F);
  const auto shifted = fma(bounded, log2_e, biased_shifter);
  const auto power = floats<Isa>::from_bits(reinterpret_cast<typename Isa::integers>(shifted.raw) << 23);
  return fma(exp_mantissa(bounded, shifted - biased_shifter), power, 1.0F);
}

}  // namespace detail

template <class Isa>
SHEAVE_INLINE inline floats<Isa> exp(const floats<Isa>& x) {
  const auto bounded = clamp(x, -104.0F, 89.0F);
  const auto whole = fma(bounded, log2_e, detail::shifter) - detail::shifter;
  return ldexp(detail::exp_mantissa(bounded, whole), whole);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> log(const floats<Isa>& x) {
  using vector = floats<Isa>;
  constexpr int half_root_two = 0x3f3504f3;
  const auto subnormal = x < 0x1p-126F;
  const vector normal = abs(select(subnormal, x * 0x1p23F, x));
  const auto bits = reinterpret_cast<typename vector::integers>(normal.raw) - half_root_two;
  const vector mantissa = vector::from_bits((bits & 0x7fffff) + half_root_two);
  const vector exponent =
      vector(__builtin_convertvector(bits >> 23, typename vector::reals)) - select(subnormal, vector(23.0F), 0.0F);
  // log m = 2 atanh((m - 1) / (m + 1))
  const vector ratio = (mantissa - 1.0F) / (mantissa + 1.0F);
  const vector series = ratio * detail::polynomial(ratio * ratio, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F);
  const vector finite = fma(exponent, 0.693359375F, fma(exponent, -2.12194440e-4F, series));
  const vector not_positive = select(equal(x, 0.0F), vector(-infinity), std::numeric_limits<float>::quiet_NaN());
  return select(x > 0.0F, select(x < infinity, finite, x), not_positive);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> sigmoid(const floats<Isa>& x) {
  return 1.0F / detail::one_plus_exp(-x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> silu(const floats<Isa>& x) {
  return x / detail::one_plus_exp(-x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> tanh(const floats<Isa>& x) {
  const auto magnitude = abs(x);
  const auto square = x * x;
  const auto odd_terms =
      detail::polynomial(square, -0.0057170284F, 0.0206505731F, -0.0537434928F, 0.133314908F, -0.333332837F);
  const auto near_zero = fma(odd_terms * square, magnitude, magnitude);
  return copysign(select(magnitude < 0.625F, near_zero, 1.0F - 2.0F / detail::one_plus_exp(magnitude + magnitude)), x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> erf(const floats<Isa>& x) {
  const auto near_zero =
      x * detail::polynomial(x * x, 0.00471992791F, -0.0267581567F, 0.112828381F, -0.376126081F, 1.12837911F);
  const auto far = fma(detail::normal_tail(abs(x) * 1.41421356F), -2.0F, 1.0F);
  return select(abs(x) < 0.5F, near_zero, copysign(far, x));
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> gelu(const floats<Isa>& x) {
  // Minus infinity is left to give NaN, as it does in PyTorch.
  const auto distance = abs(at_most(x, detail::end_of_tail));
  return at_least(x, 0.0F) - distance * detail::normal_tail(distance);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> hardsigmoid(const floats<Isa>& x) {
  return clamp(x + 3.0F, 0.0F, 6.0F) * (1.0F / 6);
}

/// `x * tanh(log(1 + e))` with `e = exp(x)`, where the hyperbolic tangent is `n / (n + 2)` for `n = e * (e + 2)`.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> mish(const floats<Isa>& x) {
  const auto power = exp(at_most(x, 20.0F));
  const auto numerator = power * (power + 2.0F);
  return x * (numerator / (numerator + 2.0F));
}

/// `gelu(x, approximate="tanh")`, through (1 + tanh u) / 2 = sigmoid 2u.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> gelu_tanh(const floats<Isa>& x) {
  return x / (1.0F + exp2(x * fma(x * x, -0.0713548163F * log2_e, -1.59576912F * log2_e)));
}

}  // namespace sheave::kernels::simd
