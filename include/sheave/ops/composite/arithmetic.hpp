#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/renamed.hpp"

namespace sheave::aten {

using gcd = binary<"gcd.default", "gcd.out", yields::same_integral, trait::pointwise>;
using bitwise_left_shift =
    binary<"bitwise_left_shift.Tensor", "bitwise_left_shift.Tensor_out", yields::same_integral, trait::pointwise>;
using bitwise_right_shift =
    binary<"bitwise_right_shift.Tensor", "bitwise_right_shift.Tensor_out", yields::same_integral, trait::pointwise>;

namespace formulas {

inline term as_real(term x) { return x.as(result_dtype(yields::floating, x.element())); }
inline term isfinite(term x) { return as_real(x).then<abs>() < infinity; }
inline term isposinf(term x) { return equals(x, infinity); }
inline term isneginf(term x) { return equals(x, -infinity); }
inline term isreal(term x) { return x.of(full{x.shape(), true}); }
inline term fmax(term x, term y) { return choose((x >= y) | y.then<isnan>(), x, y); }
inline term fmin(term x, term y) { return choose((x <= y) | y.then<isnan>(), x, y); }
inline term heaviside(term x, term at_zero) { return choose(equals(x, 0), at_zero, x > 0); }

}  // namespace formulas

using isfinite = unary_formula<"isfinite", yields::truth, formulas::isfinite>;
using isposinf = unary_formula<"isposinf", yields::truth, formulas::isposinf>;
using isneginf = unary_formula<"isneginf", yields::truth, formulas::isneginf>;
using isreal = unary_formula<"isreal", yields::truth, formulas::isreal>;
using fmax = binary_formula<"fmax.default", yields::same, formulas::fmax>;
using fmin = binary_formula<"fmin.default", yields::same, formulas::fmin>;

struct heaviside : binary_formula<"heaviside.default", yields::same, formulas::heaviside> {
  static constexpr std::string_view argument_names = "self, values";
};

struct square {
  static constexpr std::string_view name = "aten.square.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<pow_tensor_scalar> b) const { return b(pow_tensor_scalar{self, 2}); }
};

struct rsub {
  static constexpr std::string_view name = "aten.rsub.Tensor";
  static constexpr op_traits traits = trait::pointwise;

  operand self, other;
  scalar alpha = 1;
  SHEAVE_ARGUMENTS(self, other, alpha)

  [[nodiscard]] value decompose(emitting<sub> b) const { return b(sub{other, self, alpha}); }
};

struct floor_divide {
  static constexpr std::string_view name = "aten.floor_divide.default";
  static constexpr op_traits traits = trait::pointwise;

  operand self, other;
  SHEAVE_ARGUMENTS(self, other)

  [[nodiscard]] value decompose(emitting<div_mode> b) const { return b(div_mode{self, other, "floor"}); }
};

struct lcm {
  static constexpr std::string_view name = "aten.lcm.default";
  static constexpr op_traits traits = trait::pointwise;

  value self, other;
  SHEAVE_ARGUMENTS(self, other)

  [[nodiscard]] value decompose(emitting<formula_ops, gcd> b) const {
    const term divisor(b, b(gcd{self, other}));
    const term share =
        divisor.of(self).as(divisor.element()).then<div_mode>(choose(equals(divisor, 0), 1, divisor), "trunc");
    return (share * divisor.of(other)).then<abs>();
  }
};

/// `Base` and `Exponent` are each `value` or `scalar`.
template <fixed_string Name, class Base, class Exponent>
struct power_in_double {
  static constexpr std::string_view name = joined<"aten.", Name>;
  static constexpr op_traits traits = trait::pointwise;

  Base self;
  Exponent exponent;
  SHEAVE_ARGUMENTS(self, exponent)

  [[nodiscard]] value decompose(emitting<pow, to_copy> b) const {
    const auto wide = [&b]<class Given>(Given x) {
      if constexpr (std::same_as<Given, scalar>) {
        return b.number(x, f64);
      } else {
        return cast(b, x, f64);
      }
    };
    return b(pow{wide(self), wide(exponent)});
  }
};

using float_power = power_in_double<"float_power.Tensor_Tensor", value, value>;
using float_power_tensor_scalar = power_in_double<"float_power.Tensor_Scalar", value, scalar>;
using float_power_scalar = power_in_double<"float_power.Scalar", scalar, value>;

/// `self + value * Combine(tensor1, tensor2)`.
template <fixed_string Name, class Combine>
struct added_combination {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::pointwise;

  sheave::value self, tensor1, tensor2;
  scalar value = 1;
  SHEAVE_ARGUMENTS(self, tensor1, tensor2, value)

  [[nodiscard]] sheave::value decompose(formula b) const {
    const dtype common = common_dtype(Combine::rule, {self, tensor1, tensor2});
    const term left = worked(b, tensor1, common);
    const term combined = left.then<Combine>(worked(b, tensor2, common));
    return worked(b, self, common)
        .then<add>(combined, is_floating(common) ? value : apply(arithmetic::truncate, value))
        .as(common);
  }
};

using addcmul = added_combination<"addcmul", mul>;
using addcdiv = added_combination<"addcdiv", div>;

/// Measured from the nearer end, so that a weight of 1 gives `end` exactly.
struct lerp {
  static constexpr std::string_view name = "aten.lerp.Tensor";
  static constexpr op_traits traits = trait::pointwise;

  value self, end;
  operand weight;
  SHEAVE_ARGUMENTS(self, end, weight)

  [[nodiscard]] value decompose(formula b) const {
    const dtype common = common_dtype(yields::same_floating, {self, end, weight});
    const term from = worked(b, self, common);
    const term to = worked(b, end, common);
    const term share = worked(b, weight, common);
    const term near_start = share.then<abs>() < 0.5;
    const term origin = choose(near_start, from, to);
    return (origin + choose(near_start, share, share - 1) * (to - from)).as(common);
  }
};

struct clamp_min {
  static constexpr std::string_view name = "aten.clamp_min.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  scalar min;
  SHEAVE_ARGUMENTS(self, min)

  [[nodiscard]] value decompose(emitting<clamp> b) const { return b(clamp{self, min}); }
};

struct clamp_max {
  static constexpr std::string_view name = "aten.clamp_max.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  scalar max;
  SHEAVE_ARGUMENTS(self, max)

  [[nodiscard]] value decompose(emitting<clamp> b) const { return b(clamp{self, {}, max}); }
};

struct masked_fill {
  static constexpr std::string_view name = "aten.masked_fill.Scalar";
  static constexpr op_traits traits = trait::pointwise;

  sheave::value self, mask;
  scalar value;
  SHEAVE_ARGUMENTS(self, mask, value)

  [[nodiscard]] sheave::value decompose(emitting<where> b) const {
    return b(where{mask, b.number(value, self.element()), self});
  }
};

struct masked_fill_tensor {
  static constexpr std::string_view name = "aten.masked_fill.Tensor";
  static constexpr op_traits traits = trait::pointwise;

  sheave::value self, mask, value;
  SHEAVE_ARGUMENTS(self, mask, value)

  [[nodiscard]] sheave::value decompose(emitting<where, to_copy> b) const {
    return b(where{mask, cast(b, value, self.element()), self});
  }
};

struct nan_to_num {
  static constexpr std::string_view name = "aten.nan_to_num.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  std::optional<double> nan = {};
  std::optional<double> posinf = {};
  std::optional<double> neginf = {};
  SHEAVE_ARGUMENTS(self, nan, posinf, neginf)

  [[nodiscard]] value decompose(formula b) const {
    if (!is_floating(self.element())) return b(to_copy{self});
    const double largest = self.element() == f16    ? 0x1.ffcp15
                           : self.element() == bf16 ? 0x1.fep127
                           : self.element() == f32  ? 0x1.fffffep127
                                                    : std::numeric_limits<double>::max();
    const term x(b, self);
    const term below = choose(equals(x, infinity), posinf.value_or(largest), x);
    const term finite = choose(equals(x, -infinity), neginf.value_or(-largest), below);
    return choose(x.then<isnan>(), nan.value_or(0), finite);
  }
};

struct round_decimals {
  static constexpr std::string_view name = "aten.round.decimals";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  std::int64_t decimals = 0;
  SHEAVE_ARGUMENTS(self, decimals)

  [[nodiscard]] value decompose(formula b) const {
    if (decimals == 0) return b(round{self});
    const term x = worked(b, self, common_dtype(yields::same_floating, {self}));
    const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
    return (decimals > 0 ? (x * scale).then<round>() / scale : (x / scale).then<round>() * scale).as(self.element());
  }
};

struct isclose {
  static constexpr std::string_view name = "aten.isclose.default";
  static constexpr op_traits traits = trait::pointwise;

  value self, other;
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
  SHEAVE_ARGUMENTS(self, other, rtol, atol, equal_nan)

  [[nodiscard]] value decompose(formula b) const {
    const term x(b, self);
    const term y(b, other);
    const term gap = (formulas::as_real(x) - formulas::as_real(y)).then<abs>();
    const term allowed = (formulas::as_real(y) * rtol).then<abs>() + atol;
    // Large integers that differ may be equal as floats.
    const term close = rtol == 0 && atol == 0 ? equals(x, y) : equals(x, y) | ((gap < infinity) & (gap <= allowed));
    return equal_nan ? close | (x.then<isnan>() & y.then<isnan>()) : close;
  }
};

struct isin {
  static constexpr std::string_view name = "aten.isin.Tensor_Tensor";

  operand elements, test_elements;
  bool assume_unique = false;
  bool invert = false;
  SHEAVE_ARGUMENTS(elements, test_elements, assume_unique, invert)

  [[nodiscard]] value decompose(formula b) const {
    const dtype common = promotion()
                             .tensor(elements.element(), elements.shape().size())
                             .tensor(test_elements.element(), test_elements.shape().size())
                             .result();
    const term column = term(b, elements).as(common).shaped({elements.numel(), 1});
    const term row = term(b, test_elements).as(common).shaped({test_elements.numel()});
    const bool is_long = row.numel().is_static() && row.numel().value() > 64;
    const term candidates =
        is_long ? nearest_below(column.shaped({elements.numel()}), row.of(b(sort{row})[0])).shaped(column.shape())
                : row;
    const term found = equals(column, candidates).then<any_dim>(1).shaped(elements.shape());
    return invert ? ~found : found;
  }

 private:
  /// The largest of `sorted` that is at most `x`, or else the least, by bisection.
  static term nearest_below(term x, term sorted) {
    term place = x.of(full{x.shape(), 0});
    for (std::int64_t span = sorted.numel().value(); span > 1; span -= span / 2) {
      const term probe = place + span / 2;
      place = choose(sorted.then<index_select>(0, probe) <= x, probe, place);
    }
    return sorted.then<index_select>(0, place);
  }
};

struct linalg_cross {
  static constexpr std::string_view name = "aten.linalg_cross.default";

  value self, other;
  std::int64_t dim = -1;
  SHEAVE_ARGUMENTS(self, other, dim)

  [[nodiscard]] value decompose(formula b) const {
    require(self.size(dim) == 3 && other.size(dim) == 3, "dimension ", dim, " must have size 3");
    const dtype common = common_dtype(yields::same_numeric, {self, other});
    const auto turned = [&](value x, std::int64_t places) {
      const value order = b.constant(constant::of<std::int64_t>({3}, {places, (places + 1) % 3, (places + 2) % 3}));
      return worked(b, x, common).then<index_select>(dim, order);
    };
    const term forward = turned(self, 1).then<mul>(turned(other, 2));
    return (forward - turned(self, 2).then<mul>(turned(other, 1))).as(common);
  }
};

struct cross {
  static constexpr std::string_view name = "aten.cross.default";

  value self, other;
  std::optional<std::int64_t> dim = {};
  SHEAVE_ARGUMENTS(self, other, dim)

  [[nodiscard]] value decompose(emitting<linalg_cross> b) const {
    const sizes& shape = self.shape();
    return b(linalg_cross{self, other, dim.value_or(std::find(shape.begin(), shape.end(), 3) - shape.begin())});
  }
};

struct native_dropout_backward {
  static constexpr std::string_view name = "aten.native_dropout_backward.default";
  static constexpr op_traits traits = trait::pointwise;

  value grad_output, mask;
  double scale = 1;
  SHEAVE_ARGUMENTS(grad_output, mask, scale)

  [[nodiscard]] value decompose(formula b) const { return term(b, grad_output).then<mul>(mask) * scale; }
};

using arithmetic_ops =
    op_list<gcd, bitwise_left_shift, bitwise_right_shift, isfinite, isposinf, isneginf, isreal, fmax, fmin, heaviside,
            square, rsub, floor_divide, lcm, float_power, float_power_tensor_scalar, float_power_scalar, addcmul,
            addcdiv, lerp, clamp_min, clamp_max, masked_fill, masked_fill_tensor, nan_to_num, round_decimals, isclose,
            isin, linalg_cross, cross, native_dropout_backward>;

}  // namespace sheave::aten
