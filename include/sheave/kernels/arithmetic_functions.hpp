#pragma once

// Arithmetic, comparisons and logic for `map`. Each is written once for numbers and for registers.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numeric>
#include <type_traits>

#include "sheave/kernels/map.hpp"
#include "sheave/kernels/simd/elementary.hpp"

namespace sheave::kernels::fn {

// What `simd::floats` has, for plain numbers.

using std::abs, std::copysign, std::floor, std::fmod, std::pow, std::sqrt, std::trunc;

template <class T>
concept plain = std::is_arithmetic_v<T>;

template <plain T>
constexpr T select(bool where, T then, T otherwise) {
  return where ? then : otherwise;
}

template <plain T>
constexpr bool equal(T a, T b) {
  return a == b;
}

template <plain T>
T maximum(T a, T b) {
  const T greater = b > a ? b : a;
  return std::isnan(b) ? b : greater;
}

template <plain T>
T minimum(T a, T b) {
  const T lesser = b < a ? b : a;
  return std::isnan(b) ? b : lesser;
}

template <plain T>
constexpr T at_least(T x, T limit) {
  return limit > x ? limit : x;
}

template <plain T>
constexpr T at_most(T x, T limit) {
  return limit < x ? limit : x;
}

/// What no maximum or minimum is changed by.
template <plain T>
inline constexpr T highest =
    std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
template <plain T>
inline constexpr T lowest = std::floating_point<T> ? -highest<T> : std::numeric_limits<T>::min();

/// 1 where a comparison held, and 0 elsewhere.
template <class V, class Mask>
SHEAVE_INLINE inline V truth(const Mask& where) {
  return select(where, V(1), V(0));
}

/// The low bits of its result follow from those of its two operands.
template <domain Domain>
struct modular : map_function<2, Domain> {
  static constexpr std::optional<dtype> bytewise = u8;
};

/// A truth that follows from whether its two operands are zero.
struct connective : map_function<2, domain::numbers> {
  static constexpr std::optional<dtype> bytewise = boolean;
};

struct negated : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (std::integral<V>) {
      return wrapping_multiply(x, V(-1));
    } else {
      return -x;
    }
  }
};

struct magnitude : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (std::integral<V>) {
      return x < 0 ? negated::of(x) : x;
    } else {
      return abs(x);
    }
  }
};

struct sign : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return truth<V>(x > V(0)) - truth<V>(x < V(0));
  }
};

struct plus : modular<domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return wrapping_add(a, b);
  }
};

struct minus : modular<domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return wrapping_add(a, negated::of(b));
  }
};

struct times : modular<domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return wrapping_multiply(a, b);
  }
};

struct plus_scaled : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b, const V& alpha) {
    return wrapping_add(a, wrapping_multiply(b, alpha));
  }
};

struct quotient : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a / b;
  }
};

struct reciprocal : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return V(1) / x;
  }
};

struct reciprocal_root : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return V(1) / sqrt(x);
  }
};

struct larger : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return maximum(a, b);
  }
};

struct smaller : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return minimum(a, b);
  }
};

struct clamped : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& low, const V& high) {
    return minimum(maximum(x, low), high);
  }
};

struct chosen : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& condition, const V& a, const V& b) {
    return select(equal(condition, V(0)), b, a);
  }
};

struct division : map_function<2, domain::numbers> {
  static constexpr vectorization vectorized = vectorization::floats;
  static constexpr bool divides = true;
};

/// With the sign of the dividend. The lowest integer over -1 would overflow.
struct truncated_remainder : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    if constexpr (std::integral<V>) {
      return b == -1 ? 0 : a % b;
    } else {
      return fmod(a, b);
    }
  }
};

/// 1 where a truncated division, which left `rest`, was rounded up.
template <class V>
SHEAVE_INLINE inline V rounded_up(const V& rest, const V& divisor) {
  if constexpr (std::integral<V>) {
    return (rest != 0) & ((rest ^ divisor) < 0);
  } else {
    return truth<V>(sign::of(rest) * sign::of(divisor) < V(0));
  }
}

/// With the sign of the divisor.
struct floored_remainder : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    const V rest = truncated_remainder::of(a, b);
    return select(rounded_up(rest, b) > V(0), wrapping_add(rest, b), rest);
  }
};

struct truncated_quotient : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    if constexpr (std::integral<V>) {
      return b == -1 ? negated::of(a) : a / b;
    } else {
      return trunc(a / b);
    }
  }
};

/// Python's `//`, which goes by the remainder because `a / b` may round up to a whole number.
struct floored_quotient : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    if constexpr (std::integral<V>) {
      const V whole = truncated_quotient::of(a, b);
      return whole - rounded_up(minus::of(a, times::of(whole, b)), b);
    } else {
      const V rest = truncated_remainder::of(a, b);
      const V nearly_whole = (a - rest) / b - rounded_up(rest, b);
      const V below = floor(nearly_whole);
      const V whole = below + truth<V>(nearly_whole - below > V(0.5));
      return select(equal(b, V(0)), a / b, copysign(whole, a / b));
    }
  }
};

struct power : map_function<2, domain::numbers> {
  static constexpr vectorization vectorized = vectorization::floats;

  template <class V>
  SHEAVE_INLINE static V of(const V& base, const V& exponent) {
    if constexpr (std::integral<V>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
      V result = 1;
      V square = base;
      for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits /= 2) {
        if (bits % 2 != 0) result = wrapping_multiply(result, square);
        square = wrapping_multiply(square, square);
      }
      return result;
    } else {
      return pow(base, exponent);
    }
  }
};

struct cube : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return wrapping_multiply(wrapping_multiply(x, x), x);
  }
};

struct squared_distance : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& center) {
    return (x - center) * (x - center);
  }
};

struct same : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return truth<V>(equal(a, b));
  }
};

struct different : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return select(equal(a, b), V(0), V(1));
  }
};

struct less : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return truth<V>(a < b);
  }
};

struct less_or_same : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return select(a < b, V(1), same::of(a, b));
  }
};

struct infinite : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return truth<V>(equal(abs(x), V(simd::infinity)));
  }
};

struct nonzero : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return different::of(x, V(0));
  }
};

struct both : connective {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return at_most(nonzero::of(a), nonzero::of(b));
  }
};

struct either : connective {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return at_least(nonzero::of(a), nonzero::of(b));
  }
};

struct just_one : connective {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return different::of(nonzero::of(a), nonzero::of(b));
  }
};

struct bits_of_both : modular<domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a & b;
  }
};

struct bits_of_either : modular<domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a | b;
  }
};

struct bits_of_just_one : modular<domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a ^ b;
  }
};

struct shifted_left : map_function<2, domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& places) {
    return places < 0 || places > 63 ? 0 : a << places;
  }
};

struct shifted_right : map_function<2, domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& places) {
    return a >> (places < 0 || places > 63 ? 63 : places);
  }
};

struct common_divisor : map_function<2, domain::integers, false> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return static_cast<V>(
        std::gcd(static_cast<std::uint64_t>(magnitude::of(a)), static_cast<std::uint64_t>(magnitude::of(b))));
  }
};

}  // namespace sheave::kernels::fn
