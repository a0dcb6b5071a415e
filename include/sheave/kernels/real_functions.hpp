#pragma once

// Elementary and special functions, and activations, for `map`.

#include <cmath>
#include <limits>
#include <numbers>

#include "sheave/kernels/arithmetic_functions.hpp"
#include "sheave/kernels/simd/special.hpp"

namespace sheave::kernels::fn {

using std::exp, std::expm1, std::log, std::log1p, std::tanh;

// A function that <cmath> has for numbers and simd/ for registers. An overload set cannot be a template argument.
#define SHEAVE_FROM_CMATH(function, ...)                         \
  struct function##_of : map_function<__VA_ARGS__> {             \
    template <class V, class... More>                            \
    SHEAVE_INLINE static V of(const V& x, const More&... more) { \
      using std::function;                                       \
      return function(x, more...);                               \
    }                                                            \
  }

SHEAVE_FROM_CMATH(acos, 1, domain::floats);
SHEAVE_FROM_CMATH(acosh, 1, domain::floats);
SHEAVE_FROM_CMATH(asin, 1, domain::floats);
SHEAVE_FROM_CMATH(asinh, 1, domain::floats);
SHEAVE_FROM_CMATH(atan, 1, domain::floats);
SHEAVE_FROM_CMATH(atanh, 1, domain::floats);
SHEAVE_FROM_CMATH(ceil, 1, domain::floats);
SHEAVE_FROM_CMATH(cos, 1, domain::floats);
SHEAVE_FROM_CMATH(cosh, 1, domain::floats);
SHEAVE_FROM_CMATH(erf, 1, domain::floats);
SHEAVE_FROM_CMATH(exp, 1, domain::floats);
SHEAVE_FROM_CMATH(expm1, 1, domain::floats);
SHEAVE_FROM_CMATH(floor, 1, domain::floats);
SHEAVE_FROM_CMATH(log10, 1, domain::floats);
SHEAVE_FROM_CMATH(log1p, 1, domain::floats);
SHEAVE_FROM_CMATH(log2, 1, domain::floats);
SHEAVE_FROM_CMATH(nearbyint, 1, domain::floats);
SHEAVE_FROM_CMATH(sin, 1, domain::floats);
SHEAVE_FROM_CMATH(sinh, 1, domain::floats);
SHEAVE_FROM_CMATH(sqrt, 1, domain::floats);
SHEAVE_FROM_CMATH(tan, 1, domain::floats);
SHEAVE_FROM_CMATH(tanh, 1, domain::floats);
SHEAVE_FROM_CMATH(trunc, 1, domain::floats);
SHEAVE_FROM_CMATH(atan2, 2, domain::floats);
SHEAVE_FROM_CMATH(copysign, 2, domain::floats);
SHEAVE_FROM_CMATH(erfc, 1, domain::floats);
SHEAVE_FROM_CMATH(lgamma, 1, domain::floats);
SHEAVE_FROM_CMATH(nextafter, 2, domain::floats, false);

#undef SHEAVE_FROM_CMATH

struct log_of : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return log(x);
    } else {
      return precise_log(x);
    }
  }
};

struct power_of_two : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return std::exp2(x);
    } else {
      return precise_exp2(x);
    }
  }
};

struct rectified : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return at_least(x, V(0));
  }
};

/// `clamped` for limits that are not NaN.
struct bounded : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& low, const V& high) {
    return at_most(at_least(x, low), high);
  }
};

struct leaky : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& slope) {
    return select(x > V(0), x, x * slope);
  }
};

struct logistic : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return V(1) / (V(1) + exp(-x));
  }
};

struct swish : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return x / (V(1) + exp(-x));
  }
};

struct gated : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& gate) {
    return x / (V(1) + exp(-gate));
  }
};

struct hard_logistic : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return bounded::of(x + V(3), V(0), V(6)) / V(6);
  }
};

struct hard_swish : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return x * bounded::of(x + V(3), V(0), V(6)) / V(6);
  }
};

struct exponential_linear : map_function<4, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& alpha, const V& scale, const V& input_scale) {
    return select(x > V(0), x, expm1(x * input_scale) * alpha) * scale;
  }
};

struct gaussian_linear : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<V>));
    } else {
      return gelu(x);
    }
  }
};

struct gaussian_linear_by_tanh : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return x / 2 * (1 + tanh(V(0.7978845608028654) * (x + V(0.044715) * x * x * x)));
    } else {
      return gelu_tanh(x);
    }
  }
};

struct soft_rectified : map_function<3, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& beta, const V& threshold) {
    return select(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
  }
};

/// `x tanh(log(1 + e^x))`, in which the tanh is a ratio of powers of `e^x`.
struct mish_of : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    const V power = exp(at_most(x, V(20)));
    const V numerator = power * (power + V(2));
    return x * (numerator / (numerator + V(2)));
  }
};

struct log_odds : map_function<3, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& low, const V& high) {
    const V p = select(x < low, low, select(x > high, high, x));
    return log(p / (V(1) - p));
  }
};

[[gnu::noinline]] inline double inverse_erf(double y) {
  const double tail = 1 - std::abs(y);
  if (!(tail > 0)) return tail == 0 ? y * std::numeric_limits<double>::infinity() : simd::not_a_number;
  // Winitzki's estimate is within 0.2%, and each of Halley's steps triples the digits.
  constexpr double a = 0.147;
  const double logarithm = std::log1p(-y * y);
  const double middle = 2 / (std::numbers::pi * a) + logarithm / 2;
  double x = std::sqrt(std::sqrt(middle * middle - logarithm / a) - middle);
  for (int step = 0; step < 3; ++step) {
    const double error = tail > 0.5 ? std::erf(x) - std::abs(y) : tail - std::erfc(x);
    x -= error / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x) + x * error);
  }
  return std::copysign(x, y);
}

[[gnu::noinline]] inline double digamma(double x) {
  if (x == 0) return -1 / x;
  if (x < 0 && x == std::floor(x)) return simd::not_a_number;
  // Reflection makes x positive, and the recurrence makes it large enough for the asymptotic series.
  double sum = x < 0 ? -std::numbers::pi / std::tan(std::numbers::pi * (x - std::trunc(x))) : 0;
  for (x = x < 0 ? 1 - x : x; x < 14; x += 1) sum -= 1 / x;
  const double s = 1 / (x * x);
  return sum + std::log(x) - 0.5 / x - s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s / 132))));
}

/// The modified Bessel function of order 0 or 1, times `exp(-abs(x))`.
[[gnu::noinline]] inline double scaled_bessel(int order, double x) {
  const double z = std::abs(x);
  const bool small = z < 25;
  double term = small ? std::exp(-z) * (order == 0 ? 1 : z / 2) : 1 / std::sqrt(2 * std::numbers::pi * z);
  double sum = term;
  for (int k = 1; k < 50 && std::abs(term) > sum * 1e-17; ++k) {
    term *= small ? z * z / (4 * k * (k + order)) : ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * z);
    sum += term;
  }
  return order == 0 ? sum : std::copysign(sum, x);
}

struct erfinv_of : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return static_cast<V>(inverse_erf(x));
    } else {
      return erfinv(x);
    }
  }
};

struct digamma_of : map_function<1, domain::floats, false> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return static_cast<V>(digamma(x));
  }
};

template <int Order>
struct scaled_bessel_of : map_function<1, domain::floats, false> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return static_cast<V>(scaled_bessel(Order, x));
  }
};

}  // namespace sheave::kernels::fn
