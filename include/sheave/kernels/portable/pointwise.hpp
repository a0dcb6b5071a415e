#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "sheave/kernels/lines.hpp"
#include "sheave/kernels/portable/signatures.hpp"
#include "sheave/kernels/real_functions.hpp"

namespace sheave::portable {

namespace fn = kernels::fn;

template <fixed_string Name, class Function>
struct unary {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    return kernels::map<Target, Function>(host, {self}, out);
  }
};

/// An op of two operands is a type with `apply(host, self, other, out)`, which these give their signatures.
template <fixed_string Name, class Operation, class Other = const tensor&, class Self = const tensor&>
struct binary {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, Self self, Other other, tensor& out) {
    return Operation::template apply<Target>(host, self, other, out);
  }
};

template <fixed_string Name, class Operation>
using tensor_and_scalar =
    kernel_list<binary<joined<Name, ".Tensor_out">, Operation>, binary<joined<Name, ".Scalar_out">, Operation, number>>;

namespace operation {

using kernels::map;
using kernels::map_operand;

template <class Function>
struct in_order {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    return map<Target, Function>(host, {self, other}, out);
  }
};

template <class Function>
struct swapped {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    return map<Target, Function>(host, {other, self}, out);
  }
};

/// PyTorch multiplies and divides halves by a single number without first rounding it to half.
template <class Function>
struct scaling {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    if (is_half(out.type) && (other.tensor == nullptr || other.tensor->numel() == 1)) {
      other.role = map_operand::use::unrounded;
    }
    return map<Target, Function>(host, {self, other}, out);
  }
};

template <class OnBits, class OnBools>
struct bitwise {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    return out.type == boolean ? map<Target, OnBools>(host, {self, other}, out)
                               : map<Target, OnBits>(host, {self, other}, out);
  }
};

/// The same short cuts as PyTorch takes for a number as the exponent.
struct raising {
  template <class Target>
  static status apply(context& host, const tensor& self, number exponent, tensor& out) {
    const auto wanted = exponent.as<double>();
    if (wanted == 2) return map<Target, fn::times>(host, {self, self, exponent}, out);
    if (wanted == 3) return map<Target, fn::cube>(host, {self, exponent}, out);
    if (wanted == 0.5) return map<Target, fn::sqrt_of>(host, {self}, out);
    if (wanted == -0.5) return map<Target, fn::reciprocal_root>(host, {self}, out);
    if (wanted == -1) return map<Target, fn::reciprocal>(host, {self}, out);
    return map<Target, fn::power>(host, {self, exponent}, out);
  }
};

/// `exp2` and `ldexp` arrive as powers of two.
struct exponentiation {
  template <class Target>
  static status apply(context& host, map_operand base, map_operand exponent, tensor& out) {
    if constexpr (Target::tuned_for_speed) {
      const bool is_two = base.tensor == nullptr ? base.constant.as<double>() == 2
                                                 : base.tensor->numel() == 1 && Target::has(base.tensor->type) &&
                                                       kernels::load_element<Target, double>(*base.tensor, 0) == 2;
      if (is_two && is_floating(out.type)) return map<Target, fn::power_of_two>(host, {exponent, base}, out);
    }
    return map<Target, fn::power>(host, {base, exponent}, out);
  }
};

}  // namespace operation

/// `self + alpha * other` for a `Sign` of 1, `self - alpha * other` for -1.
template <fixed_string Name, int Sign, class Other = const tensor&>
struct scaled_sum {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Other other, number alpha, tensor& out) {
    return apply<Target>(host, self, other, alpha, out);
  }

  template <class Target>
  static status apply(context& host, kernels::map_operand self, kernels::map_operand other, number alpha, tensor& out) {
    if (Target::tuned_for_speed && alpha == number{1}) {
      return kernels::map<Target, std::conditional_t<Sign == 1, fn::plus, fn::minus>>(host, {self, other}, out);
    }
    if constexpr (Sign < 0) alpha = alpha.is_floating() ? number{-alpha.as<double>()} : fn::negated::of(alpha.bits());
    return kernels::map<Target, fn::plus_scaled>(host, {self, other, kernels::parameter(alpha)}, out);
  }
};

struct rsub {
  static constexpr std::string_view name = "aten::rsub.Scalar_out";

  template <class Target>
  static status run(context& host, const tensor& self, number other, number alpha, tensor& out) {
    return scaled_sum<"sub.out", -1>::apply<Target>(host, other, self, alpha, out);
  }
};

template <fixed_string Name, class Other>
struct rounded_division {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Other other, std::optional<std::string_view> mode, tensor& out) {
    if (!mode) return operation::scaling<fn::quotient>::apply<Target>(host, self, other, out);
    if (mode == "floor") return operation::scaling<fn::floored_quotient>::apply<Target>(host, self, other, out);
    if (mode == "trunc") return operation::scaling<fn::truncated_quotient>::apply<Target>(host, self, other, out);
    return runtime::invalid("the rounding mode is unknown");
  }
};

/// Integers are whole already, and would lose digits as floats.
template <fixed_string Name, class Function>
struct rounding {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    if (is_floating(self.type)) return kernels::map<Target, Function>(host, {self}, out);
    return kernels::map<Target, kernels::unchanged>(host, {self}, out);
  }
};

struct isnan {
  static constexpr std::string_view name = "aten::isnan.out";

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    return kernels::map<Target, fn::different>(host, {self, self}, out);
  }
};

struct logical_not {
  static constexpr std::string_view name = "aten::logical_not.out";

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    return kernels::map<Target, fn::just_one>(host, {self, kernels::parameter(number{1})}, out);
  }
};

struct bitwise_not {
  static constexpr std::string_view name = "aten::bitwise_not.out";

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    if (self.type == boolean) return logical_not::run<Target>(host, self, out);
    return kernels::map<Target, fn::bits_of_just_one>(host, {self, kernels::parameter(number{-1})}, out);
  }
};

struct where {
  static constexpr std::string_view name = "aten::where.self_out";

  template <class Target>
  static status run(context& host, const tensor& condition, const tensor& self, const tensor& other, tensor& out) {
    return kernels::map<Target, fn::chosen>(host, {kernels::parameter(condition), self, other}, out);
  }
};

struct masked_fill {
  static constexpr std::string_view name = "aten::masked_fill.Scalar_out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mask, number value, tensor& out) {
    return kernels::map<Target, fn::chosen>(host, {kernels::parameter(mask), kernels::parameter(value), self}, out);
  }
};

/// `Limit` is an optional number or an optional tensor.
template <fixed_string Name, class Limit>
struct clamping {
  static constexpr std::string_view name = joined<"aten::clamp.", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Limit low, Limit high, tensor& out) {
    if (low && high) return kernels::map<Target, fn::clamped>(host, {self, *low, *high}, out);
    if (low) return kernels::map<Target, fn::larger>(host, {self, *low}, out);
    if (high) return kernels::map<Target, fn::smaller>(host, {self, *high}, out);
    return runtime::invalid("min and max cannot both be None");
  }
};

/// A function of a tensor and some coefficients.
template <fixed_string Name, class Function, class... Numbers>
struct activation {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, Numbers... coefficients, tensor& out) {
    return kernels::map<Target, Function>(host, {self, kernels::parameter(coefficients)...}, out);
  }
};

struct gelu {
  static constexpr std::string_view name = "aten::gelu.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::string_view approximate, tensor& out) {
    if (approximate == "none") return kernels::map<Target, fn::gaussian_linear>(host, {self}, out);
    if (approximate == "tanh") return kernels::map<Target, fn::gaussian_linear_by_tanh>(host, {self}, out);
    return runtime::invalid("the approximation is unknown");
  }
};

struct logit {
  static constexpr std::string_view name = "aten::logit.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<double> eps, tensor& out) {
    const double low = eps && *eps >= 0 ? *eps : -std::numeric_limits<double>::infinity();
    return kernels::map<Target, fn::log_odds>(
        host, {self, kernels::parameter(number{low}), kernels::parameter(number{1 - low})}, out);
  }
};

/// The first half of `self` along `dim`, times the sigmoid of the second.
struct glu {
  static constexpr std::string_view name = "aten::glu.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, tensor& out) {
    kernels::lines along;
    SHEAVE_TRY(along.of(self, dim));
    if (along.length % 2 != 0) return runtime::invalid("the dimension to halve has an odd size");
    SHEAVE_TRY(out.resize(along.resized(self, along.length / 2)));
    const index_t half[] = {along.length / 2 * along.inner};
    for (index_t row = 0; half[0] > 0 && row < along.outer; ++row) {
      const tensor value{kernels::element_at(self, 2 * row * half[0]), half, self.type};
      const tensor gate{kernels::element_at(value, half[0]), half, self.type};
      tensor result{kernels::element_at(out, row * half[0]), half, out.type};
      SHEAVE_TRY(kernels::map<Target, fn::gated>(host, {value, gate}, result));
    }
    return {};
  }
};

/// The result's dtype is that of `out`, and every tensor is row-major.
template <fixed_string Name>
struct casting {
  static constexpr std::string_view name = Name;

  template <class Target>
  static status run(context& host, const tensor& self, unused /*non_blocking*/, unused /*layout*/, tensor& out) {
    SHEAVE_TRY(out.resize(self.sizes));
    return kernels::cast_into<Target>(host, self, out);
  }
};

using unary_kernels = kernel_list<
    unary<"abs", fn::magnitude>, unary<"neg", fn::negated>, unary<"sign", fn::sign>, unary<"acos", fn::acos_of>,
    unary<"acosh", fn::acosh_of>, unary<"asin", fn::asin_of>, unary<"asinh", fn::asinh_of>, unary<"atan", fn::atan_of>,
    unary<"atanh", fn::atanh_of>, unary<"cos", fn::cos_of>, unary<"cosh", fn::cosh_of>, unary<"erf", fn::erf_of>,
    unary<"erfc", fn::erfc_of>, unary<"erfinv", fn::erfinv_of>, unary<"exp", fn::exp_of>, unary<"expm1", fn::expm1_of>,
    unary<"log", fn::log_of>, unary<"log10", fn::log10_of>, unary<"log1p", fn::log1p_of>, unary<"log2", fn::log2_of>,
    unary<"lgamma", fn::lgamma_of>, unary<"digamma", fn::digamma_of>, unary<"special_i0e", fn::scaled_bessel_of<0>>,
    unary<"special_i1e", fn::scaled_bessel_of<1>>, unary<"reciprocal", fn::reciprocal>,
    unary<"rsqrt", fn::reciprocal_root>, unary<"sin", fn::sin_of>, unary<"sinh", fn::sinh_of>,
    unary<"sqrt", fn::sqrt_of>, unary<"tan", fn::tan_of>, unary<"tanh", fn::tanh_of>, unary<"isinf", fn::infinite>,
    rounding<"ceil", fn::ceil_of>, rounding<"floor", fn::floor_of>, rounding<"round", fn::nearbyint_of>,
    rounding<"trunc", fn::trunc_of>, isnan, logical_not, bitwise_not, casting<"aten::_to_copy.out">,
    casting<"dim_order_ops::_to_dim_order_copy.out">, casting<"dim_order_ops::_clone_dim_order.out">>;

using activation_kernels =
    kernel_list<unary<"relu", fn::rectified>, unary<"sigmoid", fn::logistic>, unary<"silu", fn::swish>,
                unary<"hardsigmoid", fn::hard_logistic>, unary<"hardswish", fn::hard_swish>,
                activation<"leaky_relu", fn::leaky, number>, activation<"hardtanh", fn::bounded, number, number>,
                activation<"elu", fn::exponential_linear, number, number, number>, unary<"mish", fn::mish_of>,
                activation<"softplus", fn::soft_rectified, number, number>, gelu, logit, glu>;

using arithmetic_kernels =
    kernel_list<scaled_sum<"add.out", 1>, scaled_sum<"add.Scalar_out", 1, number>, scaled_sum<"sub.out", -1>,
                scaled_sum<"sub.Scalar_out", -1, number>, rsub, binary<"mul.out", operation::scaling<fn::times>>,
                binary<"mul.Scalar_out", operation::scaling<fn::times>, number>,
                binary<"div.out", operation::scaling<fn::quotient>>,
                binary<"div.Scalar_out", operation::scaling<fn::quotient>, number>,
                rounded_division<"div.out_mode", const tensor&>, rounded_division<"div.Scalar_mode_out", number>,
                binary<"floor_divide.out", operation::scaling<fn::floored_quotient>>,
                tensor_and_scalar<"fmod", operation::in_order<fn::truncated_remainder>>,
                tensor_and_scalar<"remainder", operation::in_order<fn::floored_remainder>>,
                binary<"pow.Tensor_Tensor_out", operation::exponentiation>,
                binary<"pow.Tensor_Scalar_out", operation::raising, number>,
                binary<"pow.Scalar_out", operation::exponentiation, const tensor&, number>,
                binary<"atan2.out", operation::in_order<fn::atan2_of>>,
                binary<"copysign.out", operation::in_order<fn::copysign_of>>,
                binary<"nextafter.out", operation::in_order<fn::nextafter_of>>,
                binary<"gcd.out", operation::in_order<fn::common_divisor>>,
                binary<"maximum.out", operation::in_order<fn::larger>>,
                binary<"minimum.out", operation::in_order<fn::smaller>>, clamping<"out", std::optional<number>>,
                clamping<"Tensor_out", const tensor*>, where, masked_fill>;

using logic_kernels = kernel_list<
    tensor_and_scalar<"eq", operation::in_order<fn::same>>, tensor_and_scalar<"ne", operation::in_order<fn::different>>,
    tensor_and_scalar<"lt", operation::in_order<fn::less>>, tensor_and_scalar<"gt", operation::swapped<fn::less>>,
    tensor_and_scalar<"le", operation::in_order<fn::less_or_same>>,
    tensor_and_scalar<"ge", operation::swapped<fn::less_or_same>>,
    binary<"logical_and.out", operation::in_order<fn::both>>, binary<"logical_or.out", operation::in_order<fn::either>>,
    binary<"logical_xor.out", operation::in_order<fn::just_one>>,
    tensor_and_scalar<"bitwise_and", operation::bitwise<fn::bits_of_both, fn::both>>,
    tensor_and_scalar<"bitwise_or", operation::bitwise<fn::bits_of_either, fn::either>>,
    tensor_and_scalar<"bitwise_xor", operation::bitwise<fn::bits_of_just_one, fn::just_one>>,
    binary<"bitwise_left_shift.Tensor_out", operation::in_order<fn::shifted_left>>,
    binary<"bitwise_left_shift.Tensor_Scalar_out", operation::in_order<fn::shifted_left>, number>,
    binary<"bitwise_right_shift.Tensor_out", operation::in_order<fn::shifted_right>>,
    binary<"bitwise_right_shift.Tensor_Scalar_out", operation::in_order<fn::shifted_right>, number>>;

using pointwise_kernels = kernel_list<unary_kernels, activation_kernels, arithmetic_kernels, logic_kernels>;

}  // namespace sheave::portable
