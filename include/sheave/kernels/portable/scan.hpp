#pragma once

// Kernels that walk each line of a tensor in order: running totals, and the places of extremes.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "sheave/kernels/lines.hpp"
#include "sheave/kernels/portable/signatures.hpp"
#include "sheave/kernels/real_functions.hpp"

namespace sheave::portable {

namespace scanning {

/// Whether `x` displaces `best`. A NaN displaces every number.
template <bool Largest, class T>
bool beats(T x, T best) {
  return !(Largest ? x <= best : x >= best) && !std::isnan(best);
}

struct log_sum_exp {
  template <class T>
  static T of(T a, T b) {
    const T high = kernels::fn::maximum(a, b);
    return std::isinf(high) ? high : high + static_cast<T>(std::log1p(std::exp(kernels::fn::minimum(a, b) - high)));
  }
};

// A rule is what a scan knows of one line: a `value`, perhaps a `position`, and how a later element changes them.

template <class Combine, class Total>
struct total {
  static constexpr bool reports_each_step = true;
  Total value;

  static total from(Total first) { return {first}; }
  void advance(Total x, index_t /*step*/) { value = Combine::of(value, x); }
};

/// Of equal elements, one that is `Running` takes the last.
template <bool Largest, bool Running, class T>
struct extreme {
  static constexpr bool reports_each_step = Running;
  T value;
  std::int64_t position;

  static extreme from(T first) { return {first, 0}; }

  void advance(T x, index_t step) {
    if (Running ? !beats<Largest>(value, x) : beats<Largest>(x, value)) [[unlikely]]
      *this = {x, step};
  }
};

/// Follows a rule along each line, and reads memory in order whichever dimension that is.
template <class Target, class T, class Rule>
struct scan {
  static constexpr index_t block = kernels::block_size<Target>;

  const tensor& self;
  const kernels::lines& along;
  /// Either may be null.
  const tensor *values, *positions;

  status run(context& host) const {
    kernels::parallel_for<Target>(
        host.threads, along.length == 0 ? 0 : along.count(), along.length,
        [this](index_t first, index_t last) { along.inner == 1 ? rows(first, last) : columns(first, last); });
    return {};
  }

 private:
  /// What the rule held at a block of neighbouring places.
  struct reports {
    T values[block];
    std::int64_t positions[block];

    void set(index_t slot, const Rule& state) {
      values[slot] = static_cast<T>(state.value);
      if constexpr (requires { state.position; }) positions[slot] = state.position;
    }
  };

  void store(const reports& found, index_t first, index_t count) const {
    if (values != nullptr)
      kernels::store_elements<Target>(kernels::element_at(*values, first), values->type, found.values, count);
    if (positions != nullptr) std::copy_n(found.positions, count, positions->as<std::int64_t>() + first);
  }

  /// Lines that follow one another are read as one, so that short ones share a block.
  void rows(index_t line, index_t last) const {
    const index_t length = along.length;
    const index_t origin = line * length;
    Rule unfinished{};
    kernels::read_run<Target, T>(self, {origin, (last - line) * length}, [&](const T* x, index_t count, index_t done) {
      reports found;
      Rule state = unfinished;
      index_t finished = 0;
      for (index_t i = 0, start = -(done % length); i < count; start += length) {
        if (i == start) {
          state = Rule::from(x[i]);
          if (Rule::reports_each_step) found.set(i, state);
          ++i;
        }
        for (const index_t end = std::min(count, start + length); i < end; ++i) {
          state.advance(x[i], i - start);
          if (Rule::reports_each_step) found.set(i, state);
        }
        if (!Rule::reports_each_step && i == start + length) found.set(finished++, state);
      }
      unfinished = state;
      Rule::reports_each_step ? store(found, origin + done, count) : store(found, (origin + done) / length, finished);
    });
  }

  /// Lines that lie side by side advance together.
  void columns(index_t line, index_t last) const {
    Rule states[block];
    reports found;
    for (index_t count = 0; line < last; line += count) {
      count = std::min({block, last - line, along.inner - line % along.inner});
      for (index_t step = 0, at = along[line].first; step < along.length; ++step, at += along.inner) {
        const T* x = kernels::view_elements<Target>(found.values, kernels::element_at(self, at), self.type, count);
        for (index_t i = 0; i < count && step == 0; ++i) states[i] = Rule::from(x[i]);
        for (index_t i = 0; i < count && step != 0; ++i) states[i].advance(x[i], step);
        if (!Rule::reports_each_step && step + 1 < along.length) continue;
        for (index_t i = 0; i < count; ++i) found.set(i, states[i]);
        store(found, Rule::reports_each_step ? at : line, count);
      }
    }
  }
};

/// `values` may be null.
template <class Target, bool Largest>
[[gnu::noinline]] status find_extremes(context& host, const tensor& self, std::optional<std::int64_t> dim, bool keepdim,
                                       tensor* values, tensor& positions) {
  kernels::lines along;
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, values}));
  if (dim) SHEAVE_TRY(along.of(self, *dim));
  if (!dim) along.length = self.numel();
  if (along.length == 0) return runtime::invalid("there is no element to pick");
  if (positions.type != i64) return runtime::invalid("the indices must be int64");
  runtime::dims shape;
  for (std::size_t i = 0; i < self.rank(); ++i) {
    const bool kept = dim && i != along.dim;
    if (kept || keepdim) shape.push_back(kept ? self.sizes[i] : 1);
  }
  if (values != nullptr) SHEAVE_TRY(values->resize(shape));
  SHEAVE_TRY(positions.resize(shape));
  return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) {
    return scan<Target, T, extreme<Largest, false, T>>{self, along, values, &positions}.run(host);
  });
}

}  // namespace scanning

/// `Dtype` is `unused` where the schema has one, since `out` says the same.
template <fixed_string Name, class Combine, class... Dtype>
struct running_total {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, Dtype..., tensor& out) {
    kernels::lines along;
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
    SHEAVE_TRY(along.of(self, dim));
    SHEAVE_TRY(out.resize(self.sizes));
    const auto scan = [&]<class T>(T) {
      // PyTorch carries the total of floats in double.
      using carried = std::conditional_t<std::floating_point<T> && Target::has(f64), double, T>;
      return scanning::scan<Target, T, scanning::total<Combine, carried>>{self, along, &out, nullptr}.run(host);
    };
    if constexpr (std::same_as<Combine, scanning::log_sum_exp>) {
      return kernels::with_floating_type<Target>(out.type, scan);
    } else {
      return kernels::with_compute_type<Target>(out.type, scan);
    }
  }
};

template <fixed_string Name, bool Largest>
struct running_extreme {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, tensor& values, tensor& indices) {
    kernels::lines along;
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &values}));
    if (indices.type != i64) return runtime::invalid("the indices must be int64");
    SHEAVE_TRY(along.of(self, dim));
    SHEAVE_TRY(values.resize(self.sizes));
    SHEAVE_TRY(indices.resize(self.sizes));
    return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) {
      return scanning::scan<Target, T, scanning::extreme<Largest, true, T>>{self, along, &values, &indices}.run(host);
    });
  }
};

template <fixed_string Name, bool Largest>
struct extreme_position {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<std::int64_t> dim, bool keepdim, tensor& out) {
    return scanning::find_extremes<Target, Largest>(host, self, dim, keepdim, nullptr, out);
  }
};

template <fixed_string Name, bool Largest>
struct extreme_with_position {
  static constexpr std::string_view name = joined<"aten::", Name, ".dim_", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, bool keepdim, tensor& values,
                    tensor& indices) {
    return scanning::find_extremes<Target, Largest>(host, self, dim, keepdim, &values, indices);
  }
};

using scan_kernels =
    kernel_list<running_total<"cumsum", kernels::fn::plus, unused>,
                running_total<"cumprod", kernels::fn::times, unused>,
                running_total<"logcumsumexp", scanning::log_sum_exp>, running_extreme<"cummax", true>,
                running_extreme<"cummin", false>, extreme_position<"argmax", true>, extreme_position<"argmin", false>,
                extreme_with_position<"max", true>, extreme_with_position<"min", false>>;

}  // namespace sheave::portable
