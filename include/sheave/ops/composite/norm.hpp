#pragma once

// Softmax and the norms of `torch.nn.functional`.

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "sheave/ops/composite/view.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/norm.hpp"
#include "sheave/ops/core/reduction.hpp"
#include "sheave/ops/mutation.hpp"

namespace sheave::aten {

template <fixed_string Name, class Core>
struct softmax_with_dtype {
  static constexpr std::string_view name = joined<"aten.", Name, ".int">;
  static constexpr std::string_view kernel = joined<"aten::_", Name, ".out(self, dim, False)">;

  value self;
  std::int64_t dim = -1;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dim, dtype)

  [[nodiscard]] value decompose(emitting<to_copy, Core> b) const {
    return b(Core{cast(b, self, dtype.value_or(self.element())), dim});
  }
};

using softmax = softmax_with_dtype<"softmax", softmax_core>;
using log_softmax = softmax_with_dtype<"log_softmax", log_softmax_core>;
using special_softmax = renamed<"special_softmax.default", softmax>;
using special_log_softmax = renamed<"special_log_softmax.default", log_softmax>;

namespace detail {

inline constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// `x`, with zeros where `scores` are all minus infinity along `dim`.
inline value zero_where_masked(emitting<amax, eq, where> b, value x, value scores, std::int64_t dim) {
  if (scores.size(dim) == 0) return x;
  return b(where{b(eq{b(amax{scores, {dim}, true}), minus_infinity}), 0, x});
}

inline ints dims_except(value x, std::int64_t kept) {
  ints dims = identity_order(x.rank());
  std::erase(dims, kept);
  return dims;
}

using tracking_ops = op_list<to_copy, mul, add, copy_>;

inline value moved_towards(emitting<to_copy, mul, add> b, value running, value now, double momentum) {
  return cast(b, b(add{b(mul{widen(b, running), 1 - momentum}), now, momentum}), running.element());
}

inline void move_towards(emitting<tracking_ops> b, value running, value now, double momentum) {
  if (running) b(copy_{running, moved_towards(b, running, now, momentum)});
}

}  // namespace detail

/// Gives zeros, not NaNs, where everything is masked.
struct safe_softmax {
  static constexpr std::string_view name = "aten._safe_softmax.default";

  value self;
  std::int64_t dim = -1;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dim, dtype)

  [[nodiscard]] value decompose(emitting<softmax, amax, eq, where> b) const {
    return detail::zero_where_masked(b, b(softmax{self, dim, dtype}), self, dim);
  }
};

struct layer_norm {
  static constexpr std::string_view name = "aten.layer_norm.default";
  static constexpr std::string_view kernel = "aten::layer_norm.out";

  value input;
  sizes normalized_shape;
  optional_value weight = {};
  optional_value bias = {};
  double eps = 1e-5;
  bool cudnn_enable = true;
  SHEAVE_ARGUMENTS(input, normalized_shape, weight, bias, eps, cudnn_enable)

  [[nodiscard]] native_layer_norm native() const { return {input, normalized_shape, weight, bias, eps}; }
  [[nodiscard]] tensor_type infer() const { return native().infer()[0]; }
  [[nodiscard]] value decompose(emitting<native_layer_norm> b) const { return b(native())[0]; }
};

struct rms_norm {
  static constexpr std::string_view name = "aten.rms_norm.default";
  static constexpr std::string_view kernel = "aten::rms_norm.out";

  value input;
  sizes normalized_shape;
  optional_value weight = {};
  std::optional<double> eps = {};
  SHEAVE_ARGUMENTS(input, normalized_shape, weight, eps)

  [[nodiscard]] double epsilon() const { return eps.value_or(kernels::default_epsilon(input.element())); }

  [[nodiscard]] value decompose(emitting<to_copy, mul, mean_dim, add, rsqrt> b) const {
    const ints dims = native_layer_norm{input, normalized_shape}.dims();
    const value x = widen(b, input);
    const value scaled = b(mul{x, b(rsqrt{b(add{b(mean_dim{b(mul{x, x}), dims, true}), epsilon()})})});
    return cast(b, weight ? b(mul{scaled, weight}) : scaled, input.element());
  }
};

struct group_norm {
  static constexpr std::string_view name = "aten.group_norm.default";
  static constexpr std::string_view kernel = "aten::group_norm.out";

  value input;
  std::int64_t num_groups = 1;
  optional_value weight = {};
  optional_value bias = {};
  double eps = 1e-5;
  bool cudnn_enabled = true;
  SHEAVE_ARGUMENTS(input, num_groups, weight, bias, eps, cudnn_enabled)

  [[nodiscard]] value decompose(emitting<native_group_norm> b) const {
    return b(native_group_norm{input, weight, bias, input.size(0), detail::channels_of(input),
                               product(input.shape(), 2), num_groups, eps})[0];
  }
};

struct native_batch_norm {
  static constexpr std::string_view name = "aten.native_batch_norm.default";

  value input;
  optional_value weight = {};
  optional_value bias = {};
  optional_value running_mean = {};
  optional_value running_var = {};
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
  SHEAVE_ARGUMENTS(input, weight, bias, running_mean, running_var, training, momentum, eps)

  [[nodiscard]] bool mutates() const { return training && (running_mean || running_var); }

  [[nodiscard]] std::array<value, 3> decompose(
      emitting<native_batch_norm_legit_no_training, native_batch_norm_legit_no_stats, mean_dim, var_correction,
               detail::tracking_ops> b) const {
    if (!training)
      return b(native_batch_norm_legit_no_training{input, weight, bias, running_mean, running_var, momentum, eps});
    if (mutates()) {
      const value x = widen(b, input);
      detail::move_towards(b, running_mean, b(mean_dim{x, detail::dims_except(x, 1)}), momentum);
      detail::move_towards(b, running_var, b(var_correction{x, detail::dims_except(x, 1), 1}), momentum);
    }
    return b(native_batch_norm_legit_no_stats{input, weight, bias, true, momentum, eps});
  }
};

struct native_batch_norm_legit : renamed<"_native_batch_norm_legit.default", native_batch_norm> {
  static constexpr op_traits traits = trait::core;
};

/// What `run_decompositions` leaves of a training batch norm: it returns the new running statistics last.
struct native_batch_norm_legit_functional : native_batch_norm {
  static constexpr std::string_view name = "aten._native_batch_norm_legit_functional.default";

  [[nodiscard]] bool mutates() const { return false; }

  [[nodiscard]] std::array<value, 5> decompose(
      emitting<native_batch_norm, to_copy, mean_dim, var_correction, mul, add> b) const {
    if (!training) {
      const auto [output, mean, deviation] = b(static_cast<const native_batch_norm&>(*this));
      return {output, mean, deviation, running_mean, running_var};
    }
    const auto [output, mean, deviation] = b(native_batch_norm{input, weight, bias, {}, {}, true, momentum, eps});
    const value x = widen(b, input);
    const ints dims = detail::dims_except(x, 1);
    return {output, mean, deviation, detail::moved_towards(b, running_mean, b(mean_dim{x, dims}), momentum),
            detail::moved_towards(b, running_var, b(var_correction{x, dims, 1}), momentum)};
  }
};

/// Its last result is the scratch memory that only cuDNN needs.
template <fixed_string Name, bool Training>
struct batch_norm_with_reserve {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  value input;
  optional_value weight, bias, running_mean, running_var;
  double momentum = 0.1;
  double eps = 1e-5;
  SHEAVE_ARGUMENTS(input, weight, bias, running_mean, running_var, momentum, eps)

  [[nodiscard]] bool mutates() const { return Training; }
  [[nodiscard]] std::array<value, 4> decompose(emitting<native_batch_norm, full> b) const {
    const auto [output, mean, deviation] =
        b(native_batch_norm{input, weight, bias, running_mean, running_var, Training, momentum, eps});
    return {output, mean, deviation, b(full{{0}, 0, u8})};
  }
};

using batch_norm_with_update = batch_norm_with_reserve<"_batch_norm_with_update", true>;
using batch_norm_no_update = batch_norm_with_reserve<"_batch_norm_no_update", false>;

struct batch_norm {
  static constexpr std::string_view name = "aten.batch_norm.default";
  static constexpr std::string_view kernel = "aten::batch_norm.out";

  value input;
  optional_value weight = {};
  optional_value bias = {};
  optional_value running_mean = {};
  optional_value running_var = {};
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
  bool cudnn_enabled = true;
  SHEAVE_ARGUMENTS(input, weight, bias, running_mean, running_var, training, momentum, eps, cudnn_enabled)

  [[nodiscard]] native_batch_norm native() const {
    return {input, weight, bias, running_mean, running_var, training, momentum, eps};
  }
  [[nodiscard]] bool mutates() const { return native().mutates(); }
  [[nodiscard]] tensor_type infer() const {
    if (input.numel() == 0) return input.type();
    return detail::normalized_types(input, {weight, bias, running_mean, running_var}, detail::channels_of(input),
                                    {})[0];
  }
  [[nodiscard]] value decompose(emitting<emitted_by<native_batch_norm>> b) const {
    return input.numel() == 0 ? input : native().decompose(b)[0];
  }
};

struct instance_norm {
  static constexpr std::string_view name = "aten.instance_norm.default";

  value input;
  optional_value weight = {};
  optional_value bias = {};
  optional_value running_mean = {};
  optional_value running_var = {};
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
  bool cudnn_enabled = true;
  SHEAVE_ARGUMENTS(input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps, cudnn_enabled)

  [[nodiscard]] bool mutates() const { return use_input_stats && (running_mean || running_var); }

  [[nodiscard]] value decompose(
      emitting<batch_norm, group_norm, mean_dim, var_correction, detail::tracking_ops> b) const {
    if (!use_input_stats) return b(batch_norm{input, weight, bias, running_mean, running_var, false, momentum, eps});
    if (mutates()) {
      const value x = widen(b, input);
      const value variances = b(var_correction{x, dims_from(2, x.rank()), 1});
      detail::move_towards(b, running_mean, b(mean_dim{x, detail::dims_except(x, 1)}), momentum);
      detail::move_towards(b, running_var, b(mean_dim{variances, ints{0}}), momentum);
    }
    return b(group_norm{input, detail::channels_of(input).value(), weight, bias, eps});
  }
};

/// `v` scaled to the norm `g` in each slice along `dim`, or as a whole for -1.
struct weight_norm {
  static constexpr std::string_view name = "aten._weight_norm.default";

  value v, g;
  std::int64_t dim = 0;
  SHEAVE_ARGUMENTS(v, g, dim)

  [[nodiscard]] value decompose(emitting<to_copy, mul, div, sum_dim, sqrt> b) const {
    const value x = widen(b, v);
    const ints dims = detail::dims_except(x, dim == -1 ? -1 : wrap_dim(dim, x.rank()));
    const value squares = b(mul{x, x});
    const value norm = b(sqrt{dims.empty() ? squares : b(sum_dim{squares, dims, true})});
    return cast(b, b(mul{x, b(div{widen(b, g), norm})}), v.element());
  }
};

using composite_norm_ops =
    op_list<softmax, log_softmax, special_softmax, special_log_softmax, safe_softmax, layer_norm, rms_norm, group_norm,
            native_batch_norm, native_batch_norm_legit, native_batch_norm_legit_functional, batch_norm_with_update,
            batch_norm_no_update, batch_norm, instance_norm, weight_norm>;

}  // namespace sheave::aten
