#pragma once

#include <numbers>
#include <optional>
#include <string_view>

#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/renamed.hpp"

namespace sheave::aten {

template <fixed_string Name, int Value>
struct full_of {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  sizes size;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(size, dtype)

  [[nodiscard]] value decompose(emitting<full> b) const { return b(full{size, Value, dtype.value_or(f32)}); }
};

template <fixed_string Name, int Value>
struct full_like_of {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::creation;

  value self;
  std::optional<sheave::dtype> dtype = {};
  std::optional<sheave::memory_format> memory_format = {};
  SHEAVE_ARGUMENTS(self, dtype, memory_format)

  [[nodiscard]] value decompose(emitting<full> b) const {
    return b(full{self.shape(), Value, dtype.value_or(self.element())});
  }
};

template <fixed_string Name, int Value>
struct new_full_of {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::creation;

  value self;
  sizes size;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, size, dtype)

  [[nodiscard]] value decompose(emitting<full> b) const { return b(full{size, Value, dtype.value_or(self.element())}); }
};

using zeros = full_of<"zeros", 0>;
using ones = full_of<"ones", 1>;
using zeros_like = full_like_of<"zeros_like", 0>;
using ones_like = full_like_of<"ones_like", 1>;
using empty_like = full_like_of<"empty_like", 0>;
using new_zeros = new_full_of<"new_zeros", 0>;
using new_ones = new_full_of<"new_ones", 1>;
using new_empty = new_full_of<"new_empty", 0>;
using empty_permuted = renamed<"empty_permuted.default", empty_strided, "size, physical_layout, dtype">;

struct new_full {
  static constexpr std::string_view name = "aten.new_full.default";
  static constexpr op_traits traits = trait::creation;

  value self;
  sizes size;
  scalar fill_value;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, size, fill_value, dtype)

  [[nodiscard]] value decompose(emitting<full> b) const {
    return b(full{size, fill_value, dtype.value_or(self.element())});
  }
};

struct new_empty_strided {
  static constexpr std::string_view name = "aten.new_empty_strided.default";
  static constexpr op_traits traits = trait::creation;

  value self;
  sizes size, stride;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, size, stride, dtype)

  [[nodiscard]] value decompose(emitting<new_empty> b) const { return b(new_empty{self, size, dtype}); }
};

struct zero {
  static constexpr std::string_view name = "aten.zero.default";
  static constexpr op_traits traits = trait::creation;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<zeros_like> b) const { return b(zeros_like{self}); }
};

struct fill_tensor {
  static constexpr std::string_view name = "aten.fill.Tensor";
  static constexpr op_traits traits = trait::creation;

  sheave::value self;
  operand value;
  SHEAVE_ARGUMENTS(self, value)

  [[nodiscard]] sheave::value decompose(emitting<copy> b) const { return b(copy{self, value}); }
};

struct arange_start {
  static constexpr std::string_view name = "aten.arange.start";

  scalar start, end;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(start, end, dtype)

  [[nodiscard]] value decompose(emitting<arange> b) const { return b(arange{start, end, 1, dtype}); }
};

struct arange_end {
  static constexpr std::string_view name = "aten.arange.default";

  scalar end;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(end, dtype)

  [[nodiscard]] value decompose(emitting<arange> b) const { return b(arange{0, end, 1, dtype}); }
};

struct eye_m {
  static constexpr std::string_view name = "aten.eye.m";

  sym_int n, m;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(n, m, dtype)

  [[nodiscard]] value decompose(formula b) const {
    const term rows = term(b, b(arange{0, n})).shaped({n, 1});
    return equals(rows, rows.of(arange{0, m})).as(dtype.value_or(f32));
  }
};

struct eye {
  static constexpr std::string_view name = "aten.eye.default";

  sym_int n;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(n, dtype)

  [[nodiscard]] value decompose(emitting<eye_m> b) const { return b(eye_m{n, n, dtype}); }
};

namespace formulas {

inline term end_point(formula b, scalar x, dtype element) { return {b, b.number(x, element)}; }
inline term end_point(formula b, value x, dtype element) { return term(b, x).as(element); }

/// Each half is measured from its own end, so that both ends are exact.
inline term evenly_spaced(term start, term end, sym_int steps) {
  const term place = start.of(arange{0, steps, 1, start.element()});
  const term step = (end - start) / larger(steps - 1, 1);
  const term from_start = start + step * place;
  const term from_end = end - step * (steps - 1 - place);
  return choose(place < larger(floor_div(steps, 2), 1), from_start, from_end);
}

}  // namespace formulas

/// `Start` and `End` are each `scalar` or `value`.
template <fixed_string Name, class Start, class End>
struct linear_steps {
  static constexpr std::string_view name = joined<"aten.", Name>;

  Start start;
  End end;
  sym_int steps;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(start, end, steps, dtype)

  [[nodiscard]] value decompose(formula b) const {
    const sheave::dtype result = dtype.value_or(f32);
    const sheave::dtype wide = is_floating(result) ? computed_in(result) : f64;
    const term first = formulas::end_point(b, start, result).as(wide);
    return formulas::evenly_spaced(first, formulas::end_point(b, end, result).as(wide), steps).as(result);
  }
};

template <fixed_string Name, class Start, class End>
struct geometric_steps {
  static constexpr std::string_view name = joined<"aten.", Name>;

  Start start;
  End end;
  sym_int steps;
  double base = 10;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(start, end, steps, base, dtype)

  [[nodiscard]] value decompose(formula b) const {
    const sheave::dtype result = dtype.value_or(f32);
    const term first = formulas::end_point(b, start, result).as(f64);
    const term exponents = formulas::evenly_spaced(first, formulas::end_point(b, end, result).as(f64), steps);
    return first.of(pow{base, exponents}).as(result);
  }
};

using linspace = linear_steps<"linspace.default", scalar, scalar>;
using linspace_tensor_tensor = linear_steps<"linspace.Tensor_Tensor", value, value>;
using linspace_tensor_scalar = linear_steps<"linspace.Tensor_Scalar", value, scalar>;
using linspace_scalar_tensor = linear_steps<"linspace.Scalar_Tensor", scalar, value>;
using logspace = geometric_steps<"logspace.default", scalar, scalar>;
using logspace_tensor_tensor = geometric_steps<"logspace.Tensor_Tensor", value, value>;
using logspace_tensor_scalar = geometric_steps<"logspace.Tensor_Scalar", value, scalar>;
using logspace_scalar_tensor = geometric_steps<"logspace.Scalar_Tensor", scalar, value>;

/// A window that is `Constant` hundredths, less a cosine, plus `Second` hundredths of its harmonic.
template <fixed_string Name, int Constant, int Second = 0>
struct cosine_window {
  static constexpr std::string_view name = joined<"aten.", Name, ".periodic">;

  sym_int window_length;
  bool periodic = true;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(window_length, periodic, dtype)

  [[nodiscard]] value decompose(formula b) const {
    const sheave::dtype result = dtype.value_or(f32);
    if (window_length == 1) return b(full{{1}, 1, result});
    const term place(b, b(arange{0, window_length, 1, computed_in(result)}));
    const term phase = place * (2 * std::numbers::pi) / (periodic ? window_length : window_length - 1);
    const term first = Constant / 100.0 - phase.then<cos>() * ((100 - Constant - Second) / 100.0);
    return (Second == 0 ? first : first + (phase * 2).then<cos>() * (Second / 100.0)).as(result);
  }
};

template <fixed_string Name, class Window>
struct periodic_window {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  sym_int window_length;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(window_length, dtype)

  [[nodiscard]] value decompose(emitting<Window> b) const { return b(Window{window_length, true, dtype}); }
};

using hann_window_periodic = cosine_window<"hann_window", 50>;
using hamming_window_periodic = cosine_window<"hamming_window", 54>;
using blackman_window_periodic = cosine_window<"blackman_window", 42, 8>;
using hann_window = periodic_window<"hann_window", hann_window_periodic>;
using hamming_window = periodic_window<"hamming_window", hamming_window_periodic>;
using blackman_window = periodic_window<"blackman_window", blackman_window_periodic>;

struct one_hot {
  static constexpr std::string_view name = "aten.one_hot.default";

  value self;
  sym_int num_classes = -1;
  SHEAVE_ARGUMENTS(self, num_classes)

  [[nodiscard]] value decompose(formula b) const {
    require(self.element() == i64, "the classes must be int64");
    require(num_classes != -1, "the result's shape would depend on the data; pass num_classes");
    sizes column = self.shape();
    column.emplace_back(1);
    const term classes = term(b, self).shaped(column);
    return equals(classes, classes.of(arange{0, num_classes})).as(i64);
  }
};

using composite_creation_ops =
    op_list<zeros, ones, zeros_like, ones_like, empty_like, new_zeros, new_ones, new_empty, empty_permuted, new_full,
            new_empty_strided, zero, fill_tensor, arange_start, arange_end, eye_m, eye, linspace,
            linspace_tensor_tensor, linspace_tensor_scalar, linspace_scalar_tensor, logspace, logspace_tensor_tensor,
            logspace_tensor_scalar, logspace_scalar_tensor, one_hot, hann_window_periodic, hamming_window_periodic,
            blackman_window_periodic, hann_window, hamming_window, blackman_window>;

}  // namespace sheave::aten
