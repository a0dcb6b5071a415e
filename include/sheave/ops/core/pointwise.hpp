#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "sheave/ops/core/families.hpp"

namespace sheave::aten {

using abs = unary<"abs", yields::same_numeric>;
using neg = unary<"neg", yields::same_numeric>;
using sign = unary<"sign", yields::same>;
using relu = unary<"relu", yields::same_numeric>;
using ceil = unary<"ceil", yields::same_numeric>;
using floor = unary<"floor", yields::same_numeric>;
using round = unary<"round", yields::same_numeric>;
using trunc = unary<"trunc", yields::same_numeric>;
using bitwise_not = unary<"bitwise_not", yields::same_integral>;
using logical_not = unary<"logical_not", yields::truth>;
using isinf = unary<"isinf", yields::truth>;
using isnan = unary<"isnan", yields::truth>;
using acos = unary<"acos", yields::floating>;
using acosh = unary<"acosh", yields::floating>;
using asin = unary<"asin", yields::floating>;
using asinh = unary<"asinh", yields::floating>;
using atan = unary<"atan", yields::floating>;
using atanh = unary<"atanh", yields::floating>;
using cos = unary<"cos", yields::floating>;
using cosh = unary<"cosh", yields::floating>;
using erf = unary<"erf", yields::floating>;
using exp = unary<"exp", yields::floating>;
using expm1 = unary<"expm1", yields::floating>;
using log = unary<"log", yields::floating>;
using log10 = unary<"log10", yields::floating>;
using log1p = unary<"log1p", yields::floating>;
using log2 = unary<"log2", yields::floating>;
using reciprocal = unary<"reciprocal", yields::floating>;
using rsqrt = unary<"rsqrt", yields::floating>;
using sigmoid = unary<"sigmoid", yields::floating>;
using sin = unary<"sin", yields::floating>;
using sinh = unary<"sinh", yields::floating>;
using sqrt = unary<"sqrt", yields::floating>;
using tan = unary<"tan", yields::floating>;
using tanh = unary<"tanh", yields::floating>;

using mul = binary<"mul.Tensor", "mul.out", yields::same>;
using div = binary<"div.Tensor", "div.out", yields::floating>;
using fmod = binary<"fmod.Tensor", "fmod.Tensor_out", yields::same_numeric>;
using remainder = binary<"remainder.Tensor", "remainder.Tensor_out", yields::same_numeric>;
using atan2 = binary<"atan2.default", "atan2.out", yields::floating>;
using maximum = binary<"maximum.default", "maximum.out", yields::same>;
using minimum = binary<"minimum.default", "minimum.out", yields::same>;
using bitwise_and = binary<"bitwise_and.Tensor", "bitwise_and.Tensor_out", yields::same_integral>;
using bitwise_or = binary<"bitwise_or.Tensor", "bitwise_or.Tensor_out", yields::same_integral>;
using bitwise_xor = binary<"bitwise_xor.Tensor", "bitwise_xor.Tensor_out", yields::same_integral>;
using logical_and = binary<"logical_and.default", "logical_and.out", yields::truth>;
using logical_or = binary<"logical_or.default", "logical_or.out", yields::truth>;
using logical_xor = binary<"logical_xor.default", "logical_xor.out", yields::truth>;
using eq = binary<"eq.Tensor", "eq.Tensor_out", yields::truth>;
using ne = binary<"ne.Tensor", "ne.Tensor_out", yields::truth>;
using lt = binary<"lt.Tensor", "lt.Tensor_out", yields::truth>;
using le = binary<"le.Tensor", "le.Tensor_out", yields::truth>;
using gt = binary<"gt.Tensor", "gt.Tensor_out", yields::truth>;
using ge = binary<"ge.Tensor", "ge.Tensor_out", yields::truth>;

using mul_scalar = with_scalar<"mul", mul>;
using div_scalar = with_scalar<"div", div>;
using fmod_scalar = with_scalar<"fmod", fmod>;
using remainder_scalar = with_scalar<"remainder", remainder>;
using bitwise_and_scalar = with_scalar<"bitwise_and", bitwise_and>;
using bitwise_or_scalar = with_scalar<"bitwise_or", bitwise_or>;
using bitwise_xor_scalar = with_scalar<"bitwise_xor", bitwise_xor>;
using eq_scalar = with_scalar<"eq", eq>;
using ne_scalar = with_scalar<"ne", ne>;
using lt_scalar = with_scalar<"lt", lt>;
using le_scalar = with_scalar<"le", le>;
using gt_scalar = with_scalar<"gt", gt>;
using ge_scalar = with_scalar<"ge", ge>;

/// `self` plus or minus `alpha * other`.
template <fixed_string Name, yields Rule>
struct scaled_sum {
  static constexpr std::string_view name = joined<"aten.", Name, ".Tensor">;
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  operand self, other;
  scalar alpha = 1;
  SHEAVE_ARGUMENTS(self, other, alpha)

  [[nodiscard]] tensor_type infer() const {
    tensor_type type = pointwise_type(Rule, {self, other});
    require(is_floating(type.element) || alpha.kind() != category::floating, "alpha cannot be a float for ",
            type.element);
    return type;
  }
};

template <fixed_string Name, class Main>
struct scaled_sum_with_scalar {
  static constexpr std::string_view name = joined<"aten.", Name, ".Scalar">;
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".Scalar_out">;

  value self;
  scalar other;
  scalar alpha = 1;
  SHEAVE_ARGUMENTS(self, other, alpha)

  [[nodiscard]] value decompose(emitting<Main> b) const { return b(Main{self, other, alpha}); }
};

using add = scaled_sum<"add", yields::same>;
using sub = scaled_sum<"sub", yields::same_numeric>;
using add_scalar = scaled_sum_with_scalar<"add", add>;
using sub_scalar = scaled_sum_with_scalar<"sub", sub>;

struct div_mode {
  static constexpr std::string_view name = "aten.div.Tensor_mode";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::div.out_mode";

  operand self, other;
  std::optional<std::string> rounding_mode = {};
  SHEAVE_ARGUMENTS(self, other, rounding_mode)

  [[nodiscard]] tensor_type infer() const {
    require(!rounding_mode || rounding_mode == "floor" || rounding_mode == "trunc",
            "rounding_mode must be None, 'floor' or 'trunc'");
    return pointwise_type(rounding_mode ? yields::same_numeric : yields::floating, {self, other});
  }
};

struct div_scalar_mode {
  static constexpr std::string_view name = "aten.div.Scalar_mode";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::div.Scalar_mode_out";

  value self;
  scalar other;
  std::optional<std::string> rounding_mode = {};
  SHEAVE_ARGUMENTS(self, other, rounding_mode)

  [[nodiscard]] value decompose(emitting<div_mode> b) const { return b(div_mode{self, other, rounding_mode}); }
};

struct pow {
  static constexpr std::string_view name = "aten.pow.Tensor_Tensor";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::pow.Tensor_Tensor_out";

  operand self, exponent;
  SHEAVE_ARGUMENTS(self, exponent)

  [[nodiscard]] tensor_type infer() const { return pointwise_type(yields::same, {self, exponent}); }
};

struct pow_tensor_scalar {
  static constexpr std::string_view name = "aten.pow.Tensor_Scalar";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::pow.Tensor_Scalar_out";

  value self;
  scalar exponent;
  SHEAVE_ARGUMENTS(self, exponent)

  [[nodiscard]] tensor_type infer() const {
    tensor_type type = pointwise_type(yields::same, {self}, exponent.kind());
    require(is_floating(type.element) || exponent.bounds().high >= 0, "an integer has no negative power");
    return type;
  }

  /// PyTorch takes the same short cuts, which differ from `pow` at minus infinity.
  [[nodiscard]] value decompose(emitting<pow, mul, sqrt, rsqrt, reciprocal> b) const {
    if (exponent.is(0.5)) return b(sqrt{self});
    if (exponent.is(-0.5)) return b(rsqrt{self});
    if (is_floating(self.element())) {
      if (exponent.is(2)) return b(mul{self, self});
      if (exponent.is(3)) return b(mul{b(mul{self, self}), self});
      if (exponent.is(-1)) return b(reciprocal{self});
    }
    return b(pow{self, exponent});
  }
};

/// A number to the power of a tensor.
struct pow_scalar {
  static constexpr std::string_view name = "aten.pow.Scalar";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::pow.Scalar_out";

  scalar self;
  value exponent;
  SHEAVE_ARGUMENTS(self, exponent)

  [[nodiscard]] value decompose(emitting<pow> b) const { return b(pow{self, exponent}); }
};

struct where {
  static constexpr std::string_view name = "aten.where.self";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::where.self_out";

  value condition;
  operand self, other;
  SHEAVE_ARGUMENTS(condition, self, other)

  [[nodiscard]] tensor_type infer() const {
    require(condition.element() == boolean || condition.element() == u8, "the condition must be bool, not ",
            condition.element());
    const tensor_type chosen = pointwise_type(yields::same, {self, other});
    return {chosen.element, broadcast(condition.shape(), chosen.shape)};
  }
};

struct clamp {
  static constexpr std::string_view name = "aten.clamp.default";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::clamp.out";

  value self;
  std::optional<scalar> min = {};
  std::optional<scalar> max = {};
  SHEAVE_ARGUMENTS(self, min, max)

  [[nodiscard]] tensor_type infer() const {
    require(min || max, "min and max cannot both be None");
    return pointwise_type(yields::same, {self}, std::max(min.value_or(false).kind(), max.value_or(false).kind()));
  }

  [[nodiscard]] value decompose(emitting<maximum, minimum> b) const {
    const value raised = min ? b(maximum{self, *min}) : self;
    return max ? b(minimum{raised, *max}) : raised;
  }
};

struct clamp_tensor {
  static constexpr std::string_view name = "aten.clamp.Tensor";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::clamp.Tensor_out";

  value self;
  optional_value min = {};
  optional_value max = {};
  SHEAVE_ARGUMENTS(self, min, max)

  [[nodiscard]] tensor_type infer() const {
    require(min || max, "min and max cannot both be None");
    return pointwise_type(yields::same, {self, min, max});
  }
};

struct hardtanh {
  static constexpr std::string_view name = "aten.hardtanh.default";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::hardtanh.out";

  value self;
  scalar min_val = -1;
  scalar max_val = 1;
  SHEAVE_ARGUMENTS(self, min_val, max_val)

  [[nodiscard]] tensor_type infer() const { return pointwise_type(yields::same_numeric, {self}); }

  /// Unlike those of `clamp`, its limits take the tensor's dtype.
  [[nodiscard]] value decompose(emitting<clamp> b) const {
    if (is_floating(self.element())) return b(clamp{self, min_val, max_val});
    return b(clamp{self, apply(arithmetic::truncate, min_val), apply(arithmetic::truncate, max_val)});
  }
};

struct leaky_relu {
  static constexpr std::string_view name = "aten.leaky_relu.default";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::leaky_relu.out";

  value self;
  scalar negative_slope = 0.01;
  SHEAVE_ARGUMENTS(self, negative_slope)

  [[nodiscard]] tensor_type infer() const { return pointwise_type(yields::same_floating, {self}); }
  [[nodiscard]] value decompose(emitting<where, gt, mul> b) const {
    return b(where{b(gt{self, 0}), self, b(mul{self, negative_slope})});
  }
};

struct elu {
  static constexpr std::string_view name = "aten.elu.default";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::elu.out";

  value self;
  scalar alpha = 1;
  scalar scale = 1;
  scalar input_scale = 1;
  SHEAVE_ARGUMENTS(self, alpha, scale, input_scale)

  [[nodiscard]] tensor_type infer() const { return pointwise_type(yields::same_floating, {self}); }
};

struct gelu {
  static constexpr std::string_view name = "aten.gelu.default";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::gelu.out";

  value self;
  std::string approximate = "none";
  SHEAVE_ARGUMENTS(self, approximate)

  [[nodiscard]] tensor_type infer() const {
    require(approximate == "none" || approximate == "tanh", "approximate must be 'none' or 'tanh'");
    return pointwise_type(yields::same_floating, {self});
  }
};

struct to_copy {
  static constexpr std::string_view name = "aten._to_copy.default";
  static constexpr op_traits traits = core_pointwise;
  static constexpr std::string_view kernel = "aten::_to_copy.out(self, False, None)";

  value self;
  std::optional<sheave::dtype> dtype = {};
  bool non_blocking = false;
  std::optional<sheave::memory_format> memory_format = {};
  SHEAVE_ARGUMENTS(self, dtype, non_blocking, memory_format)

  [[nodiscard]] tensor_type infer() const { return {dtype.value_or(self.element()), self.shape()}; }
};

/// For decompositions: `x` itself if it has that dtype already.
inline value cast(emitting<to_copy> b, value x, dtype element) {
  return x.element() == element ? x : b(to_copy{x, element});
}

/// The dtype in which PyTorch computes with `element`: float32 for the two halves.
constexpr dtype computed_in(dtype element) { return is_half(element) ? f32 : element; }

/// For decompositions of several steps, which would otherwise round a half after each.
inline value widen(emitting<to_copy> b, value x) { return cast(b, x, computed_in(x.element())); }

/// PyTorch rounds each operand to the dtype that they promote to, except where it scales halves.
inline bool is_scaling(const operation& op) {
  constexpr std::array scalings{id_of<mul>,        id_of<div>,        id_of<div_mode>,
                                id_of<mul_scalar>, id_of<div_scalar>, id_of<div_scalar_mode>};
  return std::find(scalings.begin(), scalings.end(), op.info().id) != scalings.end();
}

using pointwise_ops =
    op_list<abs, neg, sign, relu, ceil, floor, round, trunc, bitwise_not, logical_not, isinf, isnan, acos, acosh, asin,
            asinh, atan, atanh, cos, cosh, erf, exp, expm1, log, log10, log1p, log2, reciprocal, rsqrt, sigmoid, sin,
            sinh, sqrt, tan, tanh, mul, div, fmod, remainder, atan2, maximum, minimum, bitwise_and, bitwise_or,
            bitwise_xor, logical_and, logical_or, logical_xor, eq, ne, lt, le, gt, ge, mul_scalar, div_scalar,
            fmod_scalar, remainder_scalar, bitwise_and_scalar, bitwise_or_scalar, bitwise_xor_scalar, eq_scalar,
            ne_scalar, lt_scalar, le_scalar, gt_scalar, ge_scalar, add, sub, add_scalar, sub_scalar, div_mode,
            div_scalar_mode, pow, pow_tensor_scalar, pow_scalar, where, clamp, clamp_tensor, hardtanh, leaky_relu, elu,
            gelu, to_copy>;

}  // namespace sheave::aten
