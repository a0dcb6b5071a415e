#pragma once

// Short copies and fills that stay in line, where a call of the C library would take longer than the work.

#include <utility>

#include "sheave/kernels/simd/floats.hpp"

namespace sheave::kernels::simd {

namespace detail {

/// `high` starts at the last lane of `low`, so that nothing is read past the last element that is wanted.
template <class Isa, std::size_t... Lane>
SHEAVE_INLINE inline floats<Isa> every_other(const floats<Isa>& low, const floats<Isa>& high,
                                             std::index_sequence<Lane...>) {
  return floats<Isa>(__builtin_shufflevector(low.raw, high.raw, (2 * Lane + (2 * Lane >= Isa::lanes ? 1 : 0))...));
}

}  // namespace detail

/// `to[i] = from[i * stride]`
template <class Isa>
SHEAVE_INLINE inline void gather_run(float* to, const float* from, index_t stride, index_t count) {
  using vector = floats<Isa>;
  if (stride == 1) {
    return for_each_vector<Isa>(
        count, [=](index_t i, auto lanes) SHEAVE_INLINE { vector::load(from + i, lanes).store(to + i, lanes); });
  }
  if (count < Isa::lanes || (stride != 2 && stride != -1)) {
    for (index_t i = 0; i < count; ++i) to[i] = from[i * stride];
    return;
  }
  for (index_t next = 0; next < count; next += Isa::lanes) {
    // The last register overlaps the one before.
    const index_t i = next + Isa::lanes <= count ? next : count - Isa::lanes;
    if (stride == 2) {
      detail::every_other(vector::load(from + 2 * i), vector::load(from + 2 * i + Isa::lanes - 1),
                          std::make_index_sequence<Isa::lanes>{})
          .store(to + i);
    } else {
      vector::load(from - i - (Isa::lanes - 1)).template swapped<Isa::lanes - 1>().store(to + i);
    }
  }
}

template <class Isa>
SHEAVE_INLINE inline void fill_run(float* to, index_t count, float x) {
  const floats<Isa> filler = floats<Isa>(x).pinned();
  for_each_vector<Isa>(count, [&](index_t i, auto lanes) SHEAVE_INLINE { filler.store(to + i, lanes); });
}

}  // namespace sheave::kernels::simd
