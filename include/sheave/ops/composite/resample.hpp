#pragma once

// The interpolation modes that Core ATen lacks. Each is separable: along one dimension after another, it gathers a few
// taps for every output and adds them up by weight. Positions and weights fold into constants when sizes are static.

#include <cstdint>
#include <numbers>
#include <optional>
#include <string_view>
#include <vector>

#include "sheave/ops/composite/pool.hpp"

namespace sheave::aten {

enum class interpolation : std::uint8_t { nearest, nearest_exact, linear, cubic, lanczos };

namespace detail {

using resampling_ops = op_list<arange, view, index_select, to_copy, add, sub, mul, div, floor, abs, sin, clamp, minimum,
                               lt, eq, where, sum_dim, amax, log2, pow, sign>;

/// Keys' cubic at the distances `x`.
inline value cubic_weights(emitting<resampling_ops> b, value x, double a) {
  const auto polynomial = [&](double cube, double square, double slope, double constant) {
    value sum = b(add{b(mul{x, cube}), square});
    for (const double next : {slope, constant}) sum = b(add{b(mul{sum, x}), next});
    return sum;
  };
  const value far = b(where{b(lt{x, 2}), polynomial(a, -5 * a, 8 * a, -4 * a), 0});
  return b(where{b(lt{x, 1}), polynomial(a + 2, -a - 3, 0, 1), far});
}

/// One dimension's resampling.
struct resampled_axis {
  interpolation mode;
  bool antialias;
  bool align_corners;
  /// Negative.
  std::int64_t dim;
  sym_int from, to;
  std::optional<double> factor;
  bool fixed_point = false;

  [[nodiscard]] value run(emitting<resampling_ops> b, value x) const {
    if (from == to && (factor.value_or(1) == 1 || fixed_point || (mode == interpolation::linear && !antialias)))
      return x;
    const dtype real = x.element() == f64 ? f64 : f32;
    const value outputs = b(arange{0, to, 1, real});
    const value middles = b(mul{b(add{outputs, 0.5}), scale()});
    if (mode == interpolation::nearest) return taken(b, x, b(mul{outputs, scale()}));
    if (mode == interpolation::nearest_exact) return taken(b, x, middles);
    const auto [positions, weights] =
        antialias ? widened_taps(b, middles) : taps(b, align_corners ? b(mul{outputs, scale()}) : b(sub{middles, 0.5}));
    if (fixed_point) return blended_bytes(b, x, positions, weights);
    return b(sum_dim{b(mul{taken(b, x, positions), aligned_with(b, weights, dim)}), ints{dim - 1}});
  }

 private:
  /// Input elements for each output element.
  [[nodiscard]] scalar scale() const {
    if (align_corners) return apply(arithmetic::true_divide, (from - 1) * sym_int{to > 1}, larger(to - 1, 1));
    if (!(factor > 0)) return apply(arithmetic::true_divide, from, to);
    return mode == interpolation::linear && !antialias ? linear_scale(from, to, *factor) : scalar{1 / *factor};
  }

  [[nodiscard]] std::int64_t radius() const {
    return mode == interpolation::linear ? 1 : mode == interpolation::cubic ? 2 : 3;
  }

  [[nodiscard]] value taken(emitting<resampling_ops> b, value x, value positions) const {
    return taken_along(b, x, dim, b(clamp{cast(b, positions, i64), 0, from - 1}));
  }

  [[nodiscard]] static value column(emitting<resampling_ops> b, sym_int first, sym_int count, dtype element) {
    return b(view{b(arange{first, first + count, 1, element}), {count, 1}});
  }

  [[nodiscard]] value weights_at(emitting<resampling_ops> b, value offsets) const {
    const value x = b(abs{offsets});
    if (mode == interpolation::linear) return b(clamp{b(sub{1, x}), 0});
    if (mode == interpolation::cubic) return cubic_weights(b, x, antialias ? -0.5 : -0.75);
    const value angle = b(mul{x, std::numbers::pi});
    const value waves = b(mul{b(sin{angle}), b(sin{b(div{angle, 3})})});
    const value lobes = b(where{b(eq{x, 0}), 1, b(div{b(mul{waves, 3}), b(mul{angle, angle})})});
    return b(where{b(lt{x, 3}), lobes, 0});
  }

  /// For uint8, PyTorch merges the taps that fall on one element, scales the weights by the largest power of two that
  /// keeps them in int16, rounds them, and rounds the sums back to bytes.
  [[nodiscard]] value blended_bytes(emitting<resampling_ops> b, value x, value positions, value weights) const {
    const value inside = b(clamp{positions, 0, from - 1});
    const sizes across{inside.size(0), 1, to};
    const value merged = b(sum_dim{b(where{b(eq{inside, b(view{inside, across})}), weights, 0}), ints{1}});
    const value repeats = b(sum_dim{b(eq{inside, b(view{inside, across})}), ints{1}});
    const value unit = b(pow{2, b(clamp{b(floor{b(log2{b(div{32767.5, b(amax{merged})})})}), 0, 22})});
    const value whole = b(mul{b(sign{merged}), b(floor{b(add{b(mul{b(abs{merged}), unit}), 0.5})})});
    const value total =
        b(sum_dim{b(mul{taken(b, x, positions), aligned_with(b, b(div{whole, repeats}), dim)}), ints{dim - 1}});
    const value exact = b(floor{b(add{total, 0.5})});
    return b(clamp{b(floor{b(add{b(div{exact, unit}), 0.5})}), 0, 255});
  }

  /// Positions and weights, each of shape (taps, outputs).
  [[nodiscard]] std::array<value, 2> taps(emitting<resampling_ops> b, value centres) const {
    if (mode == interpolation::linear) centres = b(clamp{centres, 0});
    const value positions = b(add{b(floor{centres}), column(b, 1 - radius(), 2 * radius(), centres.element())});
    return {positions, weights_at(b, b(sub{positions, centres}))};
  }

  /// When shrinking, the filter stretches over all that an output stands for. It ends at the edges.
  [[nodiscard]] std::array<value, 2> widened_taps(emitting<resampling_ops> b, value centres) const {
    const scalar stretch = apply(arithmetic::maximum, scale(), 1.0);
    const scalar support = apply(arithmetic::multiply, stretch, radius());
    const sym_int count = smaller(2 * sym_int{apply(arithmetic::ceil, support)} + 1, from);
    const value first = b(clamp{b(floor{b(add{b(sub{centres, support}), 0.5})}), 0});
    const value end = b(clamp{b(floor{b(add{b(add{centres, support}), 0.5})}), {}, from});
    const value positions = b(add{first, column(b, 0, count, centres.element())});
    const value offsets = b(div{b(add{b(sub{positions, centres}), 0.5}), stretch});
    const value weights = b(where{b(lt{positions, end}), weights_at(b, offsets), 0});
    const value total = b(sum_dim{weights, ints{0}});
    return {b(minimum{positions, b(sub{end, 1})}), b(div{weights, b(where{b(eq{total, 0}), 1, total})})};
  }
};

inline value resampled(emitting<resampling_ops> b, value input, resampled_axis axis, const sizes& shape,
                       const std::vector<std::optional<double>>& factors) {
  const bool blends = axis.mode >= interpolation::linear;
  axis.fixed_point = blends && input.element() == u8;
  value x = axis.fixed_point ? cast(b, input, f64) : blends ? widen(b, input) : input;
  for (auto factor = factors.rbegin(); factor != factors.rend(); ++factor, --axis.dim) {
    axis.from = input.size(axis.dim);
    axis.to = shape[input.rank() + axis.dim];
    axis.factor = *factor;
    x = axis.run(b, x);
  }
  return cast(b, x, input.element());
}

}  // namespace detail

/// The overloads that `F.interpolate` calls. The nearest modes never get `align_corners`.
template <fixed_string Name, std::int64_t Rank, interpolation Mode, bool Antialias = false>
struct upsample {
  static constexpr std::string_view name = joined<"aten.", Name, ".vec">;

  value input;
  std::optional<sizes> output_size = {};
  bool align_corners = false;
  std::optional<std::vector<double>> scale_factors = {};
  SHEAVE_ARGUMENTS(input, output_size, align_corners, scale_factors)

  [[nodiscard]] tensor_type infer() const { return detail::resampled_type(input, Rank, output_size, scale_factors); }

  [[nodiscard]] value decompose(emitting<detail::resampling_ops> b) const {
    std::vector<std::optional<double>> factors(Rank);
    if (scale_factors) factors.assign(scale_factors->begin(), scale_factors->end());
    return detail::resampled(b, input, {Mode, Antialias, align_corners, -1, 0, 0, {}}, infer().shape, factors);
  }
};

using upsample_nearest1d = upsample<"upsample_nearest1d", 1, interpolation::nearest>;
using upsample_nearest3d = upsample<"upsample_nearest3d", 3, interpolation::nearest>;
using upsample_nearest_exact1d = upsample<"_upsample_nearest_exact1d", 1, interpolation::nearest_exact>;
using upsample_nearest_exact2d = upsample<"_upsample_nearest_exact2d", 2, interpolation::nearest_exact>;
using upsample_nearest_exact3d = upsample<"_upsample_nearest_exact3d", 3, interpolation::nearest_exact>;
using upsample_linear1d = upsample<"upsample_linear1d", 1, interpolation::linear>;
using upsample_trilinear3d = upsample<"upsample_trilinear3d", 3, interpolation::linear>;
using upsample_bicubic2d = upsample<"upsample_bicubic2d", 2, interpolation::cubic>;
using upsample_bilinear2d_aa = upsample<"_upsample_bilinear2d_aa", 2, interpolation::linear, true>;
using upsample_bicubic2d_aa = upsample<"_upsample_bicubic2d_aa", 2, interpolation::cubic, true>;
using upsample_lanczos2d_aa = upsample<"_upsample_lanczos2d_aa", 2, interpolation::lanczos, true>;

/// The 2-D overloads that take the output size and the scales apart, which `run_decompositions` leaves.
template <fixed_string Name, interpolation Mode, bool Antialias = false>
struct upsample_sized {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  value self;
  sizes output_size;
  bool align_corners = false;
  std::optional<double> scales_h = {};
  std::optional<double> scales_w = {};
  SHEAVE_ARGUMENTS(self, output_size, align_corners, scales_h, scales_w)

  [[nodiscard]] value decompose(emitting<detail::resampling_ops> b) const {
    return detail::resampled(b, self, {Mode, Antialias, align_corners, -1, 0, 0, {}},
                             detail::resampled_type(self, 2, output_size, {}).shape, {scales_h, scales_w});
  }
};

using upsample_nearest2d_sized = upsample_sized<"upsample_nearest2d", interpolation::nearest>;
using upsample_bilinear2d_sized = upsample_sized<"upsample_bilinear2d", interpolation::linear>;
using upsample_bicubic2d_sized = upsample_sized<"upsample_bicubic2d", interpolation::cubic>;
using upsample_bilinear2d_aa_sized = upsample_sized<"_upsample_bilinear2d_aa", interpolation::linear, true>;
using upsample_bicubic2d_aa_sized = upsample_sized<"_upsample_bicubic2d_aa", interpolation::cubic, true>;
using upsample_lanczos2d_aa_sized = upsample_sized<"_upsample_lanczos2d_aa", interpolation::lanczos, true>;

using resample_ops = op_list<upsample_nearest1d, upsample_nearest3d, upsample_nearest_exact1d, upsample_nearest_exact2d,
                             upsample_nearest_exact3d, upsample_linear1d, upsample_trilinear3d, upsample_bicubic2d,
                             upsample_bilinear2d_aa, upsample_bicubic2d_aa, upsample_lanczos2d_aa,
                             upsample_nearest2d_sized, upsample_bilinear2d_sized, upsample_bicubic2d_sized,
                             upsample_bilinear2d_aa_sized, upsample_bicubic2d_aa_sized, upsample_lanczos2d_aa_sized>;

}  // namespace sheave::aten
