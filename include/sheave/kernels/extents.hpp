#pragma once

// Size arithmetic that shape rules and kernels share. `Size` is `sym_int` when lowering and `std::int64_t` on the
// device, where the caller has bounded the parameters so that nothing overflows.

#include <concepts>
#include <cstdint>

#include "sheave/runtime/dtype.hpp"

namespace sheave::kernels {

constexpr std::int64_t smaller(std::int64_t a, std::int64_t b) { return a < b ? a : b; }
constexpr std::int64_t larger(std::int64_t a, std::int64_t b) { return a < b ? b : a; }
/// For a positive `b`.
template <std::integral Size>
constexpr Size floor_div(Size a, Size b) {
  return a / b - (a % b < 0 ? 1 : 0);
}

constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) { return floor_div<std::int64_t>(a, b); }

/// Counts a negative position from the end.
template <class Size>
constexpr Size wrap_position(Size position, Size size) {
  return position + size * Size(position < 0);
}

/// Where a Python slice starts or ends.
template <class Size>
constexpr Size slice_bound(Size position, Size size) {
  return smaller(larger(wrap_position(position, size), Size{0}), size);
}

/// The length of a slice between two such bounds.
template <class Size>
constexpr Size slice_length(Size first, Size last, Size step) {
  return floor_div(larger(last - first, Size{0}) - 1, step) + 1;
}

template <class Size>
constexpr Size diagonal_length(Size rows, Size columns, std::int64_t offset) {
  return larger(offset >= 0 ? smaller(rows, columns - offset) : smaller(rows + offset, columns), Size{0});
}

/// What `rms_norm` adds by default: the machine epsilon of the type in which it computes.
constexpr double default_epsilon(dtype type) { return type == f64 ? 0x1p-52 : 0x1p-23; }

/// A window that slides along one dimension.
template <class Size>
struct sliding_window {
  Size size = 1;
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;

  [[nodiscard]] constexpr Size reach() const { return (size - 1) * dilation + 1; }

  /// How many places it takes. In ceil mode the last may hang over the end, but must not start in the padding.
  [[nodiscard]] constexpr Size places(Size input, bool ceil_mode = false) const {
    const Size slack = input + 2 * padding - reach();
    if (!ceil_mode) return floor_div(slack, stride) + 1;
    return floor_div(Size(smaller(slack + stride - 1, input + padding - 1)), stride) + 1;
  }

  /// The size over which it takes that many places, which a transposed convolution gives.
  [[nodiscard]] constexpr Size covered(Size places) const { return (places - 1) * stride - 2 * padding + reach(); }
};

}  // namespace sheave::kernels
