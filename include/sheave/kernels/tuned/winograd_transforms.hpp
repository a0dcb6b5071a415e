#pragma once

// Winograd's minimal filtering on six points: a filter of r taps gives 7 - r outputs for six multiplications.

#include "sheave/kernels/simd/floats.hpp"

namespace sheave::kernels::tuned::winograd {

inline constexpr index_t patch_side = 6;

// The polynomials are evaluated at 0, +-near, +-far and infinity. These points lose fewer digits than 1 and 2 do.
inline constexpr float near = 0.707106781F;
inline constexpr float far = 1.41421356F;

constexpr bool is_outer(index_t position) { return position == 0 || position == patch_side - 1; }

template <class Vector>
SHEAVE_INLINE inline void transform_input(const Vector (&d)[6], Vector (&v)[6]) {
  const Vector near_even = fma(d[2], -2.0F, d[4]);
  const Vector near_odd = fma(d[1], -2.0F, d[3]);
  const Vector far_even = fma(d[2], -0.5F, d[4]);
  const Vector far_odd = fma(d[1], -0.5F, d[3]);
  v[0] = fma(d[2], -2.5F, d[0] + d[4]);
  v[1] = fma(near_odd, near, near_even);
  v[2] = fma(near_odd, -near, near_even);
  v[3] = fma(far_odd, far, far_even);
  v[4] = fma(far_odd, -far, far_even);
  v[5] = fma(d[3], -2.5F, d[1] + d[5]);
}

/// Calls `use(position, weight)`, in an order that needs few registers. The far points are the near ones' inverses, so
/// their weights are those of the reversed filter, which come out halved.
template <class Vector, class Use>
SHEAVE_INLINE inline void transform_weights(const Vector (&g)[3], const Use& use) {
  const Vector odd = (g[1] * near).pinned();
  use(0, g[0]);
  use(5, g[2]);
  const Vector near_even = fma(g[2], 0.5F, g[0]);
  const Vector far_even = fma(g[0], 0.5F, g[2]);
  use(1, near_even + odd);
  use(2, near_even - odd);
  use(3, far_even + odd);
  use(4, far_even - odd);
}

/// The same weights, of a filter with any number of `taps`.
template <class Vector, class Read, class Use>
SHEAVE_INLINE inline void evaluate_filter(index_t taps, const Read& read, const Use& use) {
  constexpr float points[] = {near, -near, far, -far};
  Vector sums[4];
  const Vector last = read(taps - 1);
  SHEAVE_UNROLL for (int i = 0; i < 4; ++i) sums[i] = last;
  for (index_t tap = taps - 1; tap-- > 0;) {
    const Vector next = read(tap);
    SHEAVE_UNROLL for (int i = 0; i < 4; ++i) sums[i] = fma(sums[i], points[i], next);
  }
  use(0, read(0));
  SHEAVE_UNROLL for (int i = 0; i < 4; ++i) use(i + 1, i < 2 ? sums[i] : sums[i] * 0.5F);
  use(5, last);
}

/// Lagrange's denominators, -3/2 and half of 6, are divided out here, where there are the fewest values.
template <class Vector>
SHEAVE_INLINE inline void transform_output(const Vector (&m)[6], Vector (&y)[4]) {
  const Vector near_sum = (m[1] + m[2]) * (-2.0F / 3);
  const Vector near_difference = (m[1] - m[2]) * (-2.0F / 3 * near);
  const Vector far_sum = m[3] + m[4];
  const Vector far_difference = m[3] - m[4];
  y[0] = fma(far_sum, 1.0F / 3, m[0] + near_sum);
  y[1] = fma(far_difference, far / 3, near_difference);
  y[2] = fma(far_sum, 2.0F / 3, near_sum * 0.5F);
  y[3] = fma(far_difference, 2 * far / 3, fma(near_difference, 0.5F, m[5]));
}

/// Applies a one-dimensional transform down the columns of `read(row, column)`, then along the rows.
template <class Vector, int In, int Out, class Read, class Transform, class Write>
SHEAVE_INLINE inline void transform_square(const Read& read, const Transform& transform, const Write& write) {
  Vector halfway[Out][In];
  SHEAVE_UNROLL for (int column = 0; column < In; ++column) {
    Vector given[In];
    Vector found[Out];
    SHEAVE_UNROLL for (int row = 0; row < In; ++row) given[row] = read(row, column);
    transform(given, found);
    SHEAVE_UNROLL for (int row = 0; row < Out; ++row) halfway[row][column] = found[row];
  }
  SHEAVE_UNROLL for (int row = 0; row < Out; ++row) {
    Vector found[Out];
    transform(halfway[row], found);
    SHEAVE_UNROLL for (int column = 0; column < Out; ++column) write(row, column, found[column]);
  }
}

}  // namespace sheave::kernels::tuned::winograd
