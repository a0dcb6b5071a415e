#pragma once

// Special functions on registers. The coefficients are fits over the stated ranges.

#include <cmath>

#include "sheave/kernels/simd/elementary.hpp"

namespace sheave::kernels::simd {

/// Slower than `exp2`, and exact for whole numbers.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> precise_exp2(const floats<Isa>& x) {
  const auto bounded = clamp(x, -200.0F, 200.0F);
  const auto whole = bounded + detail::shifter - detail::shifter;
  return ldexp(detail::polynomial(bounded - whole, 1.52527338e-05F, 0.000154035304F, 0.00133335581F, 0.00961812911F,
                                  0.0555041087F, 0.240226507F, 0.693147181F, 1.0F),
               whole);
}

/// `x` times a function of `w = -log(1 - x^2)`, which is smooth in `w` up to 5 and in its root from there on.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> erfinv(const floats<Isa>& x) {
  const auto w = -log((1.0F - x) * (1.0F + x));
  const auto middle = detail::polynomial(w - 2.5F, 2.79895556e-08F, 3.43073424e-07F, -3.52223651e-06F, -4.38963434e-06F,
                                         0.000218577377F, -0.0012537298F, -0.00417767884F, 0.246640742F, 1.50140941F);
  const auto tail =
      detail::polynomial(sqrt(w) - 3.0F, -0.000175494992F, 8.96789716e-05F, 0.00131499337F, -0.00366289681F,
                         0.00575490436F, -0.00762497215F, 0.00943662785F, 1.00167418F, 2.83297706F);
  return x * select(w < 5.0F, middle, select(w < infinity, tail, w));
}

/// From 1 to 3 it is a fit that has both zeros as factors, below that the recurrence, and above it Stirling's series.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> lgamma(const floats<Isa>& x) {
  const auto logarithm = log(x);
  const auto t = select(x < 1.0F, x, x - 1.0F);
  const auto fit = detail::polynomial(t - 1.0F, 1.81017367e-05F, -3.85906787e-05F, 2.38531175e-05F, -5.28120072e-05F,
                                      0.000191768777F, -0.000425181439F, 0.000912581279F, -0.00210223068F,
                                      0.00499899872F, -0.0123849455F, 0.0329649895F, -0.100317277F, 0.422784328F);
  const auto small = t * (t - 1.0F) * fit - select(x < 1.0F, logarithm, 0.0F);
  const auto inverse = 1.0F / x;
  const auto series =
      inverse * detail::polynomial(inverse * inverse, -1.0F / 1680, 1.0F / 1260, -1.0F / 360, 1.0F / 12);
  const auto large = fma(x - 0.5F, logarithm - 1.0F, series + 0.418938533F);
  return detail::patched(select(x < 3.0F, small, large), x > 0.0F, [](float a, float) { return std::lgamma(a); }, x, x);
}

}  // namespace sheave::kernels::simd
