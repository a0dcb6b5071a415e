#pragma once

// Functions of real numbers beyond Core ATen. Those that no formula over it gives have kernels of their own.

#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <string_view>

#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/renamed.hpp"

namespace sheave::aten {

using erfc = unary<"erfc", yields::floating, trait::pointwise>;
using erfinv = unary<"erfinv", yields::floating, trait::pointwise>;
using lgamma = unary<"lgamma", yields::floating, trait::pointwise>;
using digamma = unary<"digamma", yields::floating, trait::pointwise>;
using special_i0e = unary<"special_i0e", yields::floating, trait::pointwise>;
using special_i1e = unary<"special_i1e", yields::floating, trait::pointwise>;
using copysign = binary<"copysign.Tensor", "copysign.out", yields::floating, trait::pointwise>;

namespace formulas {

inline term exp2(term x) { return x.of(pow{2, x}); }
inline term frac(term x) { return x - x.then<trunc>(); }
inline term deg2rad(term x) { return x * (std::numbers::pi / 180); }
inline term rad2deg(term x) { return x * (180 / std::numbers::pi); }
inline term angle(term x) { return choose(x.then<isnan>(), x, choose(x < 0, x.number(std::numbers::pi), 0)); }
inline term sinc(term x) {
  const term angle = x * std::numbers::pi;
  return choose(equals(x, 0), 1, angle.then<sin>() / angle);
}
inline term normal_mass(term x) { return ((x / std::numbers::sqrt2).then<erf>() + 1) * 0.5; }
inline term entropy(term x) { return choose(x < 0, -infinity, choose(equals(x, 0), 0, -x * x.then<log>())); }

/// `x * logarithm`, where zero times anything but NaN is zero.
inline term times_logarithm(term x, term y, term logarithm) {
  return choose(equals(x, 0) & ~y.then<isnan>(), 0, x * logarithm);
}
inline term xlogy(term x, term y) { return times_logarithm(x, y, y.then<log>()); }
inline term xlog1py(term x, term y) { return times_logarithm(x, y, y.then<log1p>()); }

inline term hypot(term x, term y) {
  const term high = x.then<abs>().then<maximum>(y.then<abs>());
  const term ratio = x.then<abs>().then<minimum>(y.then<abs>()) / high;
  return choose(x.then<isinf>() | y.then<isinf>(), infinity,
                choose(equals(high, 0), 0, high * (ratio * ratio + 1).then<sqrt>()));
}

/// The logarithm to `base` of a sum of two powers.
inline term log_of_sum(term x, term y, double log_base) {
  const term high = x.then<maximum>(y);
  const term excess = ((x.then<minimum>(y) - high) * log_base).then<exp>().then<log1p>() / log_base;
  return choose(high.then<isinf>(), high, high + excess);
}
inline term logaddexp(term x, term y) { return log_of_sum(x, y, 1); }
inline term logaddexp2(term x, term y) { return log_of_sum(x, y, std::numbers::ln2); }

/// `x` times two to a whole `exponent`, which may itself be out of range. The last of the three steps is the largest,
/// so that a tiny result is rounded only once.
inline term scaled_by_power_of_two(term x, term exponent) {
  const int reach = x.element() == f64 ? 1000 : 120;
  const term last = exponent.then<clamp>(-reach, reach);
  const term last_two = exponent.then<clamp>(-2 * reach, 2 * reach);
  const term all = exponent.then<clamp>(-3 * reach, 3 * reach);
  return x * exp2(all - last_two) * exp2(last_two - last) * exp2(last);
}

}  // namespace formulas

using exp2 = unary_formula<"exp2", yields::floating, formulas::exp2>;
using frac = unary_formula<"frac", yields::same_floating, formulas::frac>;
using deg2rad = unary_formula<"deg2rad", yields::floating, formulas::deg2rad>;
using rad2deg = unary_formula<"rad2deg", yields::floating, formulas::rad2deg>;
using angle = unary_formula<"angle", yields::floating, formulas::angle>;
using sinc = unary_formula<"sinc", yields::floating, formulas::sinc>;
using special_ndtr = unary_formula<"special_ndtr", yields::floating, formulas::normal_mass>;
using special_entr = unary_formula<"special_entr", yields::floating, formulas::entropy>;
using xlogy = binary_formula<"xlogy.Tensor", yields::floating, formulas::xlogy>;
using special_xlog1py = binary_formula<"special_xlog1py.default", yields::floating, formulas::xlog1py>;
using hypot = binary_formula<"hypot.default", yields::same_floating, formulas::hypot>;
using logaddexp = binary_formula<"logaddexp.default", yields::same_floating, formulas::logaddexp>;
using logaddexp2 = binary_formula<"logaddexp2.default", yields::same_floating, formulas::logaddexp2>;

struct ldexp {
  static constexpr std::string_view name = "aten.ldexp.Tensor";
  static constexpr op_traits traits = trait::pointwise;

  operand self, other;
  SHEAVE_ARGUMENTS(self, other)

  /// PyTorch calls C's function for a float and an integer. Otherwise it multiplies by a power that may overflow.
  [[nodiscard]] value decompose(formula b) const {
    const term x(b, self);
    if (is_floating(self.element()) && !is_floating(other.element())) {
      const term wide = x.widened();
      return formulas::scaled_by_power_of_two(wide, x.of(other).as(i32).as(wide.element())).as(self.element());
    }
    const bool base_promotes = is_floating(self.element()) && self.element() != f32;
    return x * x.of(pow{base_promotes ? operand{x.number(2)} : operand{2.0}, other});
  }
};

struct logit {
  static constexpr std::string_view name = "aten.logit.default";
  static constexpr op_traits traits = trait::pointwise;
  static constexpr std::string_view kernel = "aten::logit.out";

  value self;
  std::optional<double> eps = {};
  SHEAVE_ARGUMENTS(self, eps)

  [[nodiscard]] value decompose(formula b) const {
    const dtype result = common_dtype(yields::floating, {self});
    term p = worked(b, self, result);
    if (eps && *eps >= 0) p = choose(p < *eps, *eps, p.then<minimum>(1 - *eps));
    return (p / (1 - p)).then<log>().as(result);
  }
};

/// Its kernel steps in float32 or float64, which would round back to the same half.
struct nextafter : binary<"nextafter.default", "nextafter.out", yields::same_floating, trait::pointwise> {
  [[nodiscard]] tensor_type infer() const {
    require(!is_half(binary::infer().element), "it is not supported for ", binary::infer().element);
    return binary::infer();
  }
};

struct signbit {
  static constexpr std::string_view name = "aten.signbit.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<copysign, lt> b) const { return b(lt{b(copysign{1.0, self}), 0}); }
};

/// A modified Bessel function from its scaled form.
template <fixed_string Name, class Scaled>
struct bessel {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::pointwise;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<formula_ops, Scaled> b) const {
    const dtype result = common_dtype(yields::floating, {self});
    const term x = worked(b, self, result);
    return (x.of(b(Scaled{x})) * x.then<abs>().then<exp>()).as(result);
  }
};

using i0 = bessel<"i0", special_i0e>;
using special_i1 = bessel<"special_i1", special_i1e>;

struct mvlgamma {
  static constexpr std::string_view name = "aten.mvlgamma.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  std::int64_t p = 1;
  SHEAVE_ARGUMENTS(self, p)

  [[nodiscard]] value decompose(emitting<formula_ops, lgamma> b) const {
    require(p >= 1, "p must be at least 1");
    const dtype result = common_dtype(yields::floating, {self});
    const term x = worked(b, self, result);
    sizes column = x.shape();
    column.emplace_back(1);
    const term shifted = x.shaped(column) - x.of(arange{0, p, 1, x.element()}) * 0.5;
    const double constant = static_cast<double>(p) * static_cast<double>(p - 1) / 4 * std::log(std::numbers::pi);
    return (x.of(b(lgamma{shifted})).then<sum_dim>(ints{-1}) + constant).as(result);
  }
};

/// The exponent that the logarithm gives may be one too high, which the mantissa then shows.
struct frexp {
  static constexpr std::string_view name = "aten.frexp.Tensor";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] std::array<value, 2> decompose(formula b) const {
    const term x = worked(b, self, common_dtype(yields::same_floating, {self}));
    const term ordinary = (x.then<abs>() > 0) & (x.then<abs>() < infinity);
    const term guess = choose(ordinary, x.then<abs>().then<log2>().then<floor>() + 1, 0);
    // In two steps, because the power of two itself may be out of range.
    const term half = (guess / 2).then<floor>();
    const term scaled = x * formulas::exp2(-half) * formulas::exp2(half - guess);
    const term too_high = ordinary & (scaled.then<abs>() < 0.5);
    return {choose(too_high, scaled * 2, scaled).as(self.element()), (guess - too_high.as(x.element())).as(i32)};
  }
};

using special_erf = renamed<"special_erf.default", erf>;
using special_erfc = renamed<"special_erfc.default", erfc>;
using special_erfinv = renamed<"special_erfinv.default", erfinv>;
using special_exp2 = renamed<"special_exp2.default", exp2>;
using special_expm1 = renamed<"special_expm1.default", expm1>;
using special_expit = renamed<"special_expit.default", sigmoid>;
using special_log1p = renamed<"special_log1p.default", log1p>;
using special_logit = renamed<"special_logit.default", logit>;
using special_gammaln = renamed<"special_gammaln.default", lgamma>;
using special_multigammaln = renamed<"special_multigammaln.default", mvlgamma>;
using special_digamma = renamed<"special_digamma.default", digamma>;
using special_psi = renamed<"special_psi.default", digamma>;
using special_sinc = renamed<"special_sinc.default", sinc>;
using special_i0 = renamed<"special_i0.default", i0>;
using special_modified_bessel_i0 = renamed<"special_modified_bessel_i0.default", i0>;
using special_modified_bessel_i1 = renamed<"special_modified_bessel_i1.default", special_i1>;
using special_xlogy = renamed<"special_xlogy.default", xlogy>;
using xlogy_scalar_self = renamed<"xlogy.Scalar_Self", xlogy>;
using xlogy_scalar_other = renamed<"xlogy.Scalar_Other", xlogy>;
using copysign_scalar = renamed<"copysign.Scalar", copysign>;

using special_ops =
    op_list<erfc, erfinv, lgamma, digamma, special_i0e, special_i1e, copysign, exp2, frac, deg2rad, rad2deg, angle,
            sinc, special_ndtr, special_entr, xlogy, special_xlog1py, hypot, logaddexp, logaddexp2, ldexp, logit,
            nextafter, signbit, i0, special_i1, mvlgamma, special_erf, special_erfc, special_erfinv, special_exp2,
            special_expm1, special_expit, special_log1p, special_logit, special_gammaln, special_multigammaln,
            special_digamma, special_psi, special_sinc, special_i0, special_modified_bessel_i0,
            special_modified_bessel_i1, special_xlogy, xlogy_scalar_self, xlogy_scalar_other, copysign_scalar, frexp>;

}  // namespace sheave::aten
