#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "sheave/ops/core/pointwise.hpp"

namespace sheave::aten {

inline tensor_type created_type(dtype element, const sizes& shape) {
  for (const sym_int size : shape) require((size >= 0).possible(), "the shape ", shape, " has a negative size");
  return {element, shape};
}

struct full {
  static constexpr std::string_view name = "aten.full.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::full.out(size, fill_value)";

  sizes size;
  scalar fill_value;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(size, fill_value, dtype)

  [[nodiscard]] tensor_type infer() const {
    return created_type(dtype.value_or(default_dtype(fill_value.kind())), size);
  }
};

/// It and `fill` have no kernel, so they always become `full`, which does not keep `self` alive and can be folded.
struct full_like {
  static constexpr std::string_view name = "aten.full_like.default";
  static constexpr op_traits traits = trait::core | trait::creation;

  value self;
  scalar fill_value;
  std::optional<sheave::dtype> dtype = {};
  std::optional<sheave::memory_format> memory_format = {};
  SHEAVE_ARGUMENTS(self, fill_value, dtype, memory_format)

  [[nodiscard]] value decompose(emitting<full> b) const {
    return b(full{self.shape(), fill_value, dtype.value_or(self.element())});
  }
};

struct fill {
  static constexpr std::string_view name = "aten.fill.Scalar";
  static constexpr op_traits traits = trait::core | trait::creation;

  sheave::value self;
  scalar value;
  SHEAVE_ARGUMENTS(self, value)

  [[nodiscard]] sheave::value decompose(emitting<full> b) const { return b(full{self.shape(), value, self.element()}); }
};

/// Zeros, so that a program never shows what its arena held before.
struct empty {
  static constexpr std::string_view name = "aten.empty.memory_format";
  static constexpr op_traits traits = trait::core;

  sizes size;
  std::optional<sheave::dtype> dtype = {};
  std::optional<sheave::memory_format> memory_format = {};
  SHEAVE_ARGUMENTS(size, dtype, memory_format)

  [[nodiscard]] value decompose(emitting<full> b) const { return b(full{size, 0, dtype.value_or(f32)}); }
};

struct empty_strided {
  static constexpr std::string_view name = "aten.empty_strided.default";
  static constexpr op_traits traits = trait::core;

  sizes size, stride;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(size, stride, dtype)

  [[nodiscard]] value decompose(emitting<empty> b) const { return b(empty{size, dtype}); }
};

struct arange {
  static constexpr std::string_view name = "aten.arange.start_step";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::arange.start_out(start, end, step)";

  scalar start, end;
  scalar step = 1;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(start, end, step, dtype)

  [[nodiscard]] tensor_type infer() const {
    const bool whole = std::max({start.kind(), end.kind(), step.kind()}) != category::floating;
    require(!step.is(0), "the step is zero");
    require(dtype != boolean, "it is not defined for bool");
    const sym_int count =
        whole ? -floor_div(sym_int{start} - sym_int{end}, sym_int{step})
              : sym_int{apply(arithmetic::ceil,
                              apply(arithmetic::true_divide, apply(arithmetic::subtract, end, start), step))};
    require((count >= 0).possible(), "the step leads away from the end");
    return {dtype.value_or(whole ? i64 : f32), {count}};
  }
};

template <fixed_string Name>
struct random_floats {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::core | trait::random;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out(size)">;

  sizes size;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(size, dtype)

  [[nodiscard]] tensor_type infer() const {
    return created_type(result_dtype(yields::same_floating, dtype.value_or(f32)), size);
  }
};

using rand = random_floats<"rand">;
using randn = random_floats<"randn">;

struct randperm {
  static constexpr std::string_view name = "aten.randperm.default";
  static constexpr op_traits traits = trait::core | trait::random;
  static constexpr std::string_view kernel = "aten::randperm.out(n)";

  sym_int n;
  std::optional<sheave::dtype> dtype = i64;
  SHEAVE_ARGUMENTS(n, dtype)

  [[nodiscard]] tensor_type infer() const { return created_type(dtype.value_or(i64), {n}); }
};

struct native_dropout {
  static constexpr std::string_view name = "aten.native_dropout.default";
  static constexpr op_traits traits = trait::core | trait::random;

  value input;
  double p = 0;
  std::optional<bool> train = {};
  SHEAVE_ARGUMENTS(input, p, train)

  [[nodiscard]] std::array<value, 2> decompose(emitting<rand, full, to_copy, ge, mul> b) const {
    require(p >= 0 && p <= 1, "the probability ", p, " is not between 0 and 1");
    if (!train.value_or(true)) return {b(to_copy{input}), b(full{input.shape(), true})};
    const value kept = b(ge{b(rand{input.shape()}), p});
    return {b(mul{b(mul{input, kept}), p == 1 ? 0.0 : 1 / (1 - p)}), kept};
  }
};

using creation_ops =
    op_list<full, full_like, fill, empty, empty_strided, arange, rand, randn, randperm, native_dropout>;

}  // namespace sheave::aten
