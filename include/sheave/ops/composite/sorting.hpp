#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sheave/ops/composite/arithmetic.hpp"
#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/renamed.hpp"

namespace sheave::aten {

struct sort_stable {
  static constexpr std::string_view name = "aten.sort.stable";

  value self;
  std::optional<bool> stable = {};
  std::int64_t dim = -1;
  bool descending = false;
  SHEAVE_ARGUMENTS(self, stable, dim, descending)

  [[nodiscard]] std::array<value, 2> decompose(emitting<sort> b) const { return b(sort{self, dim, descending}); }
};

struct argsort_stable {
  static constexpr std::string_view name = "aten.argsort.stable";

  value self;
  bool stable = false;
  std::int64_t dim = -1;
  bool descending = false;
  SHEAVE_ARGUMENTS(self, stable, dim, descending)

  [[nodiscard]] value decompose(emitting<sort> b) const { return b(sort{self, dim, descending})[1]; }
};

struct argsort : renamed<"argsort.default", argsort_stable> {
  SHEAVE_ARGUMENTS(self, dim, descending)
};

struct msort {
  static constexpr std::string_view name = "aten.msort.default";

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<sort> b) const { return b(sort{self, 0})[0]; }
};

struct searchsorted {
  static constexpr std::string_view name = "aten.searchsorted.Tensor";
  static constexpr std::string_view kernel = "aten::searchsorted.Tensor_out";

  value sorted_sequence;
  operand self;
  bool out_int32 = false;
  bool right = false;
  std::optional<std::string> side = {};
  optional_value sorter = {};
  SHEAVE_ARGUMENTS(sorted_sequence, self, out_int32, right, side, sorter)

  [[nodiscard]] tensor_type infer() const {
    require(sorted_sequence.rank() == 1 || (sorted_sequence.rank() > 1 && sorted_sequence.rank() == self.rank()),
            "sequences of shape ", sorted_sequence.shape(), " do not match values of shape ", self.shape());
    return {out_int32 ? i32 : i64, self.shape()};
  }
};

struct bucketize {
  static constexpr std::string_view name = "aten.bucketize.Tensor";

  operand self;
  value boundaries;
  bool out_int32 = false;
  bool right = false;
  SHEAVE_ARGUMENTS(self, boundaries, out_int32, right)

  [[nodiscard]] value decompose(emitting<searchsorted> b) const {
    return b(searchsorted{boundaries, self, out_int32, right});
  }
};

using searchsorted_scalar = renamed<"searchsorted.Scalar", searchsorted>;
using bucketize_scalar = renamed<"bucketize.Scalar", bucketize>;

namespace formulas {

/// The element that comes at `place` in each sorted line, and where it was. `place` keeps the dimension.
inline std::array<value, 2> ranked(term place, const std::array<value, 2>& sorted, std::int64_t dim, bool keepdim) {
  const sizes shape = picked_shape(sorted[0], ints{dim}, keepdim);
  return {place.of(gather{sorted[0], dim, place}).shaped(shape), place.of(gather{sorted[1], dim, place}).shaped(shape)};
}

/// How many elements of each line are not NaN. Those sort first.
inline term numbers_in(term x, std::int64_t dim) { return equals(x, x).then<sum_dim>(ints{dim}, true); }

}  // namespace formulas

struct kthvalue {
  static constexpr std::string_view name = "aten.kthvalue.default";

  value self;
  sym_int k;
  std::int64_t dim = -1;
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, k, dim, keepdim)

  [[nodiscard]] std::array<value, 2> decompose(formula b) const {
    require((k >= 1).possible(), "k counts from 1");
    const term place(b, b(full{reduced_shape(self, ints{dim}, true), k - 1}));
    return formulas::ranked(place, b(topk{self, k, dim, false}), dim, keepdim);
  }
};

/// The lower of two middle elements. Unless it `SkipsNans`, a line that has one gives its first.
template <fixed_string Name, bool SkipsNans>
struct middle {
  static constexpr std::string_view name = joined<"aten.", Name, ".dim">;
  static constexpr op_traits traits = trait::reduction;

  value self;
  std::int64_t dim = 0;
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, keepdim)

  [[nodiscard]] std::array<value, 2> decompose(formula b) const {
    const term numbers = formulas::numbers_in(term(b, self), dim);
    const term half = (numbers - 1).then<div_mode>(2, "trunc");
    const term place = SkipsNans ? half : choose(numbers < self.size(dim), numbers, half);
    return formulas::ranked(place, b(sort{self, dim}), dim, keepdim);
  }
};

template <fixed_string Name, class Middle>
struct overall_middle {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::reduction;

  value self;
  SHEAVE_ARGUMENTS(self)

  /// The middle of no floats is NaN.
  [[nodiscard]] value decompose(emitting<Middle, view, constant_pad_nd> b) const {
    const value all = reshaped(b, self, {self.numel()});
    const sym_int missing = is_floating(self.element()) ? larger(1 - self.numel(), 0) : 0;
    return b(Middle{missing == 0 ? all : b(constant_pad_nd{all, {0, missing}, not_a_number})})[0];
  }
};

using median_dim = middle<"median", false>;
using nanmedian_dim = middle<"nanmedian", true>;
using median = overall_middle<"median", median_dim>;
using nanmedian = overall_middle<"nanmedian", nanmedian_dim>;

/// The least of the most frequent elements, and the last place that holds it.
struct mode {
  static constexpr std::string_view name = "aten.mode.default";
  static constexpr op_traits traits = trait::reduction;

  value self;
  std::int64_t dim = -1;
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, keepdim)

  [[nodiscard]] std::array<value, 2> decompose(emitting<formula_ops, searchsorted> b) const {
    if (self.rank() == 0) return b(sort{self});
    ints order = reduced_dims({}, self.rank());
    std::swap(order[wrap_dim(dim, self.rank())], order.back());
    const std::array<value, 2> sorted = b(sort{self, dim});
    const value lines = permuted(b, sorted[0], order);
    const auto bound = [&](bool right) {
      return term(b, permuted(b, b(searchsorted{lines, lines, false, right}), order));
    };
    const term ends = bound(true);
    const term longest = (ends - bound(false)).then<argmax>(dim, true);
    return formulas::ranked(ends.then<gather>(dim, longest) - 1, sorted, dim, keepdim);
  }
};

template <fixed_string Name, bool SkipsNans>
struct quantile_of {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  value self;
  operand q;
  std::optional<std::int64_t> dim = {};
  bool keepdim = false;
  std::string interpolation = "linear";
  SHEAVE_ARGUMENTS(self, q, dim, keepdim, interpolation)

  [[nodiscard]] value decompose(emitting<formula_ops, lerp> b) const {
    sizes shape = picked_shape(self, dim ? ints{*dim} : ints{}, keepdim);
    ints order = reduced_dims({}, self.rank());
    if (dim && !order.empty())
      std::rotate(order.begin() + wrap_dim(*dim, self.rank()), order.begin() + wrap_dim(*dim, self.rank()) + 1,
                  order.end());
    const sym_int length = dim ? self.size(*dim) : self.numel();
    const term lines = term(b, permuted(b, self, order)).shaped({product(shape), length});
    const term sorted(b, b(sort{lines})[0]);
    const term numbers = formulas::numbers_in(lines, 1);
    const term among_numbers = lines.of(q).as(self.element()).shaped({1, q.numel()}) * (numbers - 1).then<maximum>(0);
    const term rank = SkipsNans ? among_numbers : choose(numbers < length, length - 1, among_numbers);
    const auto at = [&sorted](term place) { return sorted.then<gather>(1, place.as(i64)); };
    const term result = [&] {
      if (interpolation == "lower") return at(rank);
      if (interpolation == "higher") return at(rank.then<ceil>());
      if (interpolation == "nearest") return at(rank.then<round>());
      require(interpolation == "linear" || interpolation == "midpoint", "the interpolation '", interpolation,
              "' is unknown");
      const term below = at(rank);
      const term share = interpolation == "linear" ? rank - rank.then<floor>() : rank.number(0.5);
      return below.of(b(lerp{below, at(rank.then<ceil>()), share}));
    }();
    if (q.rank() > 0) shape.insert(shape.begin(), q.numel());
    return result.then<permute>(ints{1, 0}).shaped(shape);
  }
};

using quantile = quantile_of<"quantile", false>;
using nanquantile = quantile_of<"nanquantile", true>;
using quantile_scalar = renamed<"quantile.scalar", quantile>;
using nanquantile_scalar = renamed<"nanquantile.scalar", nanquantile>;

using sorting_ops = op_list<sort_stable, argsort_stable, argsort, msort, searchsorted, bucketize, searchsorted_scalar,
                            bucketize_scalar, kthvalue, median_dim, nanmedian_dim, median, nanmedian, mode, quantile,
                            nanquantile, quantile_scalar, nanquantile_scalar>;

}  // namespace sheave::aten
