#pragma once

#include <cstdint>
#include <string_view>

#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/renamed.hpp"

namespace sheave::aten {

namespace formulas {

inline term silu(term x) { return x * x.then<sigmoid>(); }
inline term hardsigmoid(term x) { return (x + 3).then<clamp>(0, 6) / 6; }
inline term hardswish(term x) { return x * (x + 3).then<clamp>(0, 6) / 6; }
inline term mish(term x) { return x * x.then<exp>().then<log1p>().then<tanh>(); }
inline term log_sigmoid(term x) { return x.then<minimum>(0) - (-x.then<abs>()).then<exp>().then<log1p>(); }
inline term selu(term x) { return x.then<elu>(1.6732632423543772, 1.0507009873554805); }

}  // namespace formulas

using silu = unary_formula<"silu", yields::same_floating, formulas::silu, "aten::silu.out">;
using hardsigmoid = unary_formula<"hardsigmoid", yields::same_floating, formulas::hardsigmoid, "aten::hardsigmoid.out">;
using hardswish = unary_formula<"hardswish", yields::same_floating, formulas::hardswish, "aten::hardswish.out">;
using mish = unary_formula<"mish", yields::same_floating, formulas::mish, "aten::mish.out">;
using log_sigmoid = unary_formula<"log_sigmoid", yields::same_floating, formulas::log_sigmoid>;
using selu = unary_formula<"selu", yields::same_floating, formulas::selu>;

struct relu6 {
  static constexpr std::string_view name = "aten.relu6.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<hardtanh> b) const { return b(hardtanh{self, 0, 6}); }
};

struct celu {
  static constexpr std::string_view name = "aten.celu.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  scalar alpha = 1.0;
  SHEAVE_ARGUMENTS(self, alpha)

  [[nodiscard]] value decompose(emitting<elu> b) const {
    require(!alpha.is(0), "alpha is zero");
    return b(elu{self, alpha, 1, 1 / alpha.as<double>()});
  }
};

struct softplus {
  static constexpr std::string_view name = "aten.softplus.default";
  static constexpr op_traits traits = trait::pointwise;
  static constexpr std::string_view kernel = "aten::softplus.out";

  value self;
  scalar beta = 1;
  scalar threshold = 20;
  SHEAVE_ARGUMENTS(self, beta, threshold)

  [[nodiscard]] value decompose(formula b) const {
    const term x = worked(b, self, common_dtype(yields::same_floating, {self}));
    const term scaled = beta.is(1) ? x : x * beta;
    const term soft = scaled.then<exp>().then<log1p>();
    return choose(scaled > threshold, x, beta.is(1) ? soft : soft / beta).as(self.element());
  }
};

struct hardshrink {
  static constexpr std::string_view name = "aten.hardshrink.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  scalar lambd = 0.5;
  SHEAVE_ARGUMENTS(self, lambd)

  [[nodiscard]] value decompose(formula b) const {
    const term x(b, self);
    return choose(x.then<abs>() <= lambd, 0, x);
  }
};

struct softshrink {
  static constexpr std::string_view name = "aten.softshrink.default";
  static constexpr op_traits traits = trait::pointwise;

  value self;
  scalar lambd = 0.5;
  SHEAVE_ARGUMENTS(self, lambd)

  [[nodiscard]] value decompose(formula b) const {
    const term x(b, self);
    return x - x.then<clamp>(-lambd.as<double>(), lambd);
  }
};

struct threshold_op {
  static constexpr std::string_view name = "aten.threshold.default";
  static constexpr op_traits traits = trait::pointwise;

  sheave::value self;
  scalar threshold, value;
  SHEAVE_ARGUMENTS(self, threshold, value)

  [[nodiscard]] sheave::value decompose(formula b) const {
    const term x(b, self);
    const term wide = x.widened();
    return choose(wide <= wide.number(threshold), x.number(value), x);
  }
};

/// `weight` broadcasts to `self`.
struct prelu_kernel {
  static constexpr std::string_view name = "aten._prelu_kernel.default";
  static constexpr op_traits traits = trait::pointwise;

  value self, weight;
  SHEAVE_ARGUMENTS(self, weight)

  [[nodiscard]] value decompose(formula b) const {
    const term x(b, self);
    return choose(x > 0, x, x * x.of(weight));
  }
};

struct prelu {
  static constexpr std::string_view name = "aten.prelu.default";

  value self, weight;
  SHEAVE_ARGUMENTS(self, weight)

  [[nodiscard]] value decompose(emitting<prelu_kernel, view> b) const {
    require(weight.numel() == 1 || (self.rank() > 1 && may_equal(weight.numel(), self.size(1))), "a weight of shape ",
            weight.shape(), " does not fit the channels of ", self.shape());
    sizes per_channel(self.shape().size(), 1);
    if (self.rank() > 1) per_channel[1] = weight.numel();
    return b(prelu_kernel{self, reshaped(b, weight, per_channel)});
  }
};

struct rrelu {
  static constexpr std::string_view name = "aten.rrelu.default";
  static constexpr op_traits traits = trait::random;

  value self;
  scalar lower = 0.125;
  scalar upper = 1.0 / 3;
  bool training = false;
  SHEAVE_ARGUMENTS(self, lower, upper, training)

  [[nodiscard]] value decompose(formula b) const {
    const term x(b, self);
    const auto low = lower.as<double>();
    const auto high = upper.as<double>();
    if (!training) return x.then<leaky_relu>((low + high) / 2);
    return choose(x > 0, x, x * (x.of(rand{x.shape(), x.element()}) * (high - low) + low));
  }
};

struct glu {
  static constexpr std::string_view name = "aten.glu.default";

  value self;
  std::int64_t dim = -1;
  SHEAVE_ARGUMENTS(self, dim)

  [[nodiscard]] value decompose(formula b) const {
    require(self.rank() > 0 && may_equal(modulo(self.size(dim), 2), 0), "dimension ", dim, " of ", self.shape(),
            " cannot be halved");
    const term x(b, self);
    const sym_int half = floor_div(self.size(dim), 2);
    return x.part(dim, 0, half) * x.part(dim, half, half).then<sigmoid>();
  }
};

using activation_ops = op_list<silu, hardsigmoid, hardswish, mish, log_sigmoid, selu, relu6, celu, softplus, hardshrink,
                               softshrink, threshold_op, prelu_kernel, prelu, rrelu, glu>;

}  // namespace sheave::aten
