#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "sheave/kernels/simd/instruction_set.hpp"

namespace sheave::kernels::simd {

/// Stands in for a count of lanes where it is all of them.
struct all_lanes {};

/// One register of floats. A float converts to it by filling every lane.
template <class Isa>
class floats {
 public:
  static constexpr index_t lanes = Isa::lanes;
  using reals = typename Isa::reals;
  using integers = typename Isa::integers;

  /// The lanes in which a comparison held.
  struct mask {
    SHEAVE_INLINE mask() {}
    SHEAVE_INLINE mask(const mask& other) : raw(other.raw) {}
    typename Isa::mask raw;
  };

  // The hand-written copy keeps the type out of argument registers, so a call that was not inlined is still right.
  SHEAVE_INLINE floats() {}
  SHEAVE_INLINE floats(const floats& other) : raw(other.raw) {}
  SHEAVE_INLINE floats(float x) { Isa::broadcast(raw, x); }
  SHEAVE_INLINE explicit floats(const reals& x) : raw(x) {}

  SHEAVE_INLINE floats& operator=(const floats& other) {
    raw = other.raw;
    return *this;
  }

  SHEAVE_INLINE static floats from_bits(const integers& bits) { return floats(reinterpret_cast<reals>(bits)); }

  SHEAVE_INLINE static floats load(const float* from, all_lanes = {}) {
    floats x;
    std::memcpy(&x.raw, from, sizeof(reals));
    return x;
  }

  /// Reads only the first `count` elements, and zeroes the other lanes.
  SHEAVE_INLINE static floats load(const float* from, index_t count) {
    floats x;
    Isa::load_first(x.raw, from, count);
    return x;
  }

  template <storage_only Half>
  SHEAVE_INLINE static floats load(const Half* from, all_lanes = {}) {
    floats x;
    Isa::widen(x.raw, from);
    return x;
  }

  SHEAVE_INLINE void store(float* to, all_lanes = {}) const { std::memcpy(to, &raw, sizeof(reals)); }
  SHEAVE_INLINE void store(float* to, index_t count) const { Isa::store_first(to, raw, count); }

  /// The same, in a register and rounded. The compiler can then neither load it again for each use nor fuse it.
  SHEAVE_INLINE floats pinned() const {
    floats x = *this;
    Isa::pin(x.raw);
    return x;
  }

  /// This in the first `count` lanes, and `filler` in the others.
  SHEAVE_INLINE floats padded(all_lanes, float) const { return *this; }
  SHEAVE_INLINE floats padded(index_t count, float filler) const {
    return select(load(lane_numbers.data()) < static_cast<float>(count), *this, filler);
  }

  SHEAVE_INLINE friend floats operator+(const floats& a, const floats& b) { return floats(a.raw + b.raw); }
  SHEAVE_INLINE friend floats operator-(const floats& a, const floats& b) { return floats(a.raw - b.raw); }
  SHEAVE_INLINE friend floats operator*(const floats& a, const floats& b) { return floats(a.raw * b.raw); }
  SHEAVE_INLINE friend floats operator/(const floats& a, const floats& b) { return floats(a.raw / b.raw); }
  SHEAVE_INLINE friend floats operator-(const floats& a) { return floats(-a.raw); }
  SHEAVE_INLINE floats& operator+=(const floats& other) { return *this = *this + other; }
  SHEAVE_INLINE floats& operator*=(const floats& other) { return *this = *this * other; }

  SHEAVE_INLINE friend mask operator<(const floats& a, const floats& b) {
    mask where;
    Isa::less(where.raw, a.raw, b.raw);
    return where;
  }

  SHEAVE_INLINE friend mask operator>(const floats& a, const floats& b) { return b < a; }

  SHEAVE_INLINE friend mask equal(const floats& a, const floats& b) {
    mask where;
    Isa::equal(where.raw, a.raw, b.raw);
    return where;
  }

  SHEAVE_INLINE friend floats select(const mask& where, const floats& then, const floats& otherwise) {
    floats x = otherwise;
    Isa::blend(x.raw, where.raw, then.raw);
    return x;
  }

  /// `a * b + c`, rounded once where the processor can.
  SHEAVE_INLINE friend floats fma(const floats& a, const floats& b, const floats& c) {
    floats sum = c;
    Isa::multiply_add(sum.raw, a.raw, b.raw);
    return sum;
  }

  /// A NaN in `x` stays, and one in the bound is ignored.
  SHEAVE_INLINE friend floats at_least(const floats& x, const floats& floor) {
    floats raised = x;
    Isa::raise(raised.raw, floor.raw);
    return raised;
  }

  SHEAVE_INLINE friend floats at_most(const floats& x, const floats& ceiling) {
    floats lowered = x;
    Isa::lower(lowered.raw, ceiling.raw);
    return lowered;
  }

  SHEAVE_INLINE friend floats clamp(const floats& x, const floats& floor, const floats& ceiling) {
    return at_most(at_least(x, floor), ceiling);
  }

  /// NaN if either is, as `torch.maximum` gives.
  SHEAVE_INLINE friend floats maximum(const floats& a, const floats& b) {
    return select(equal(b, b), at_least(a, b), b);
  }
  SHEAVE_INLINE friend floats minimum(const floats& a, const floats& b) {
    return select(equal(b, b), at_most(a, b), b);
  }

  SHEAVE_INLINE friend floats abs(const floats& x) { return from_bits(reinterpret_cast<integers>(x.raw) & 0x7fffffff); }

  SHEAVE_INLINE friend floats copysign(const floats& magnitude, const floats& sign) {
    return from_bits((reinterpret_cast<integers>(magnitude.raw) & 0x7fffffff) |
                     (reinterpret_cast<integers>(sign.raw) & ~0x7fffffff));
  }

  SHEAVE_INLINE friend floats sqrt(const floats& x) {
    floats root = x;
    Isa::square_root(root.raw);
    return root;
  }

  /// `x * 2^exponent`, for a whole exponent of at most 250 either way.
  SHEAVE_INLINE friend floats ldexp(const floats& x, const floats& exponent) {
    floats scaled = x;
    Isa::scale(scaled.raw, exponent.raw);
    return scaled;
  }

  /// The lanes of `a` and `b` by turns, from their lower halves or their upper ones.
  template <bool Upper>
  SHEAVE_INLINE static floats interleave(const floats& a, const floats& b) {
    return interleave<Upper>(a, b, std::make_index_sequence<lanes>{});
  }

  /// Each lane changes places with the one whose number differs in the bits of `Distance`.
  template <index_t Distance>
  SHEAVE_INLINE floats swapped() const {
    return swapped<Distance>(std::make_index_sequence<lanes>{});
  }

  SHEAVE_INLINE float sum() const {
    return fold<lanes / 2>([](const floats& a, const floats& b) SHEAVE_INLINE { return a + b; });
  }

  /// Each of the registers' sums, in a lane of its own. Lanes past the last are zero.
  template <std::size_t Count, std::size_t First = 0, std::size_t Step = 1>
  SHEAVE_INLINE static floats sums_of(const floats (&each)[Count]) {
    if constexpr (First >= Count) {
      return 0.0F;
    } else if constexpr (Step == lanes) {
      return each[First];
    } else {
      const floats even = sums_of<Count, First, 2 * Step>(each);
      const floats odd = sums_of<Count, First + Step, 2 * Step>(each);
      return interleave<false>(even, odd) + interleave<true>(even, odd);
    }
  }

  /// Unspecified if a lane is NaN.
  SHEAVE_INLINE float largest() const {
    return fold<lanes / 2>([](const floats& a, const floats& b) SHEAVE_INLINE { return at_least(a, b); });
  }

  reals raw;

 private:
  static constexpr std::array<float, 16> lane_numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  template <bool Upper, std::size_t... Lane>
  SHEAVE_INLINE static floats interleave(const floats& a, const floats& b, std::index_sequence<Lane...>) {
    return floats(__builtin_shufflevector(a.raw, b.raw, (Lane / 2 + Lane % 2 * lanes + (Upper ? lanes / 2 : 0))...));
  }

  template <index_t Distance, std::size_t... Lane>
  SHEAVE_INLINE floats swapped(std::index_sequence<Lane...>) const {
    return floats(__builtin_shufflevector(raw, raw, (Lane ^ Distance)...));
  }

  template <index_t Distance, class Combine>
  SHEAVE_INLINE float fold(const Combine& combine) const {
    if constexpr (Distance == 0) {
      return raw[0];
    } else {
      return combine(*this, swapped<Distance>()).template fold<Distance / 2>(combine);
    }
  }
};

/// Calls `body(start, count)` for each register's worth of `size` elements. `count` is `all_lanes` except at the end.
template <class Isa, class Body>
SHEAVE_INLINE inline void for_each_vector(index_t size, const Body& body) {
  index_t start = 0;
  for (; start + Isa::lanes <= size; start += Isa::lanes) body(start, all_lanes{});
  if constexpr (Isa::lanes > 1) {
    if (start < size) body(start, size - start);
  }
}

}  // namespace sheave::kernels::simd

/// Unrolls a loop over registers, so that an array of them never reaches memory.
#define SHEAVE_UNROLL _Pragma("GCC unroll 32")
