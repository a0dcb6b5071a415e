#pragma once

// Core ATen's softmax and norms. A norm's results are its output, the mean and the reciprocal standard deviation.

#include <array>
#include <cstdint>
#include <string_view>

#include "sheave/ops/core/copy.hpp"

namespace sheave::aten {

namespace detail {

using norm_types = std::array<tensor_type, 3>;

/// Checks that each parameter has `count` elements. Half inputs may have float32 ones, and the statistics follow them.
inline norm_types normalized_types(value input, const values& parameters, sym_int count, const sizes& statistics) {
  require(is_floating(input.element()), input.element(), " cannot be normalized");
  dtype element = input.element();
  for (const value parameter : parameters) {
    if (!parameter) continue;
    require(may_equal(parameter.numel(), count), "a parameter of shape ", parameter.shape(), " must have ", count,
            " elements");
    if (is_half(element) && parameter.element() == f32) element = f32;
    require_dtype(parameter, element, "each parameter");
  }
  return {input.type(), {element, statistics}, {element, statistics}};
}

inline sym_int channels_of(value input) {
  require(input.rank() >= 2, "the shape ", input.shape(), " has no channel dimension");
  return input.size(1);
}

/// The first of the dimensions that `normalized_shape` spans.
inline std::int64_t first_normalized(value input, const sizes& normalized_shape) {
  const std::int64_t first = input.rank() - std::ssize(normalized_shape);
  require(!normalized_shape.empty() && first >= 0 &&
              may_equal(normalized_shape, sizes(input.shape().begin() + first, input.shape().end())),
          "the shape ", input.shape(), " does not end with ", normalized_shape);
  return first;
}

}  // namespace detail

template <fixed_string Name>
struct softmax_of {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self;
  std::int64_t dim = -1;
  bool half_to_float = false;
  SHEAVE_ARGUMENTS(self, dim, half_to_float)

  [[nodiscard]] tensor_type infer() const {
    static_cast<void>(self.size(dim));
    require(is_floating(self.element()), "the input must be floating-point, not ", self.element());
    require(!half_to_float, "half_to_float exists only on CUDA");
    return self.type();
  }
};

using softmax_core = softmax_of<"_softmax">;
using log_softmax_core = softmax_of<"_log_softmax">;

struct native_layer_norm {
  static constexpr std::string_view name = "aten.native_layer_norm.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::native_layer_norm.out";

  value input;
  sizes normalized_shape;
  optional_value weight = {};
  optional_value bias = {};
  double eps = 1e-5;
  SHEAVE_ARGUMENTS(input, normalized_shape, weight, bias, eps)

  /// Those that it normalizes over.
  [[nodiscard]] ints dims() const { return dims_from(detail::first_normalized(input, normalized_shape), input.rank()); }

  [[nodiscard]] detail::norm_types infer() const {
    sizes statistics = input.shape();
    std::fill(statistics.begin() + detail::first_normalized(input, normalized_shape), statistics.end(), 1);
    return detail::normalized_types(input, {weight, bias}, product(normalized_shape), statistics);
  }
};

struct native_group_norm {
  static constexpr std::string_view name = "aten.native_group_norm.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::native_group_norm.out";

  value input;
  optional_value weight = {};
  optional_value bias = {};
  sym_int N = 1, C = 1, HxW = 1;  // NOLINT(readability-identifier-naming): ATen's names.
  std::int64_t group = 1;
  double eps = 1e-5;
  SHEAVE_ARGUMENTS(input, weight, bias, N, C, HxW, group, eps)

  [[nodiscard]] detail::norm_types infer() const {
    require(group > 0 && may_equal(modulo(C, group), 0) && may_equal(input.numel(), N * C * HxW), "the shape ",
            input.shape(), " does not divide into ", group, " groups of channels");
    return detail::normalized_types(input, {weight, bias}, C, {N, group});
  }
};

struct native_batch_norm_legit_no_training {
  static constexpr std::string_view name = "aten._native_batch_norm_legit_no_training.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::_native_batch_norm_legit_no_training.out";

  value input;
  optional_value weight = {};
  optional_value bias = {};
  value running_mean, running_var;
  double momentum = 0.1;
  double eps = 1e-5;
  SHEAVE_ARGUMENTS(input, weight, bias, running_mean, running_var, momentum, eps)

  [[nodiscard]] detail::norm_types infer() const {
    return detail::normalized_types(input, {weight, bias, running_mean, running_var}, detail::channels_of(input), {0});
  }
};

/// Normalizes by the batch's own statistics.
struct native_batch_norm_legit_no_stats {
  static constexpr std::string_view name = "aten._native_batch_norm_legit.no_stats";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::_native_batch_norm_legit.no_stats_out";

  value input;
  optional_value weight = {};
  optional_value bias = {};
  bool training = true;
  double momentum = 0.1;
  double eps = 1e-5;
  SHEAVE_ARGUMENTS(input, weight, bias, training, momentum, eps)

  [[nodiscard]] detail::norm_types infer() const {
    require(training, "outside training it needs running statistics");
    const sym_int channels = detail::channels_of(input);
    return detail::normalized_types(input, {weight, bias}, channels, {channels});
  }
};

using norm_ops = op_list<softmax_core, log_softmax_core, native_layer_norm, native_group_norm,
                         native_batch_norm_legit_no_training, native_batch_norm_legit_no_stats>;

}  // namespace sheave::aten
