#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "sheave/ops/core/pointwise.hpp"

namespace sheave::aten {

inline constexpr op_traits core_reduction = trait::core | trait::reduction;

/// The dimensions that `dim` names, ascending and counted from the front. None and an empty list name them all.
[[gnu::noinline]] inline ints reduced_dims(const std::optional<ints>& dim, std::int64_t rank) {
  if (!dim || dim->empty()) return identity_order(rank);
  ints wrapped;
  for (const std::int64_t given : *dim) wrapped.push_back(wrap_dim(given, rank));
  sort_stably(wrapped.begin(), wrapped.end(), std::less{});
  require(std::adjacent_find(wrapped.begin(), wrapped.end()) == wrapped.end(), "a dimension appears twice in ", *dim);
  return rank == 0 ? ints{} : wrapped;
}

[[gnu::noinline]] inline sizes reduced_shape(value self, const std::optional<ints>& dim, bool keepdim) {
  const ints reduced = reduced_dims(dim, self.rank());
  sizes shape;
  for (std::int64_t axis = 0; axis < self.rank(); ++axis) {
    const bool kept = std::find(reduced.begin(), reduced.end(), axis) == reduced.end();
    if (kept || keepdim) shape.push_back(kept ? self.size(axis) : 1);
  }
  return shape;
}

/// How many elements go into each result.
inline sym_int reduced_count(value self, const std::optional<ints>& dim) {
  sym_int count = 1;
  for (const std::int64_t axis : reduced_dims(dim, self.rank())) count *= self.size(axis);
  return count;
}

/// The shape of a reduction that picks one element, and so needs there to be one.
inline sizes picked_shape(value self, const std::optional<ints>& dim, bool keepdim) {
  require(reduced_count(self, dim) != 0, "it cannot reduce a dimension of size 0");
  return reduced_shape(self, dim, keepdim);
}

/// Sums and products of integers are int64 unless `asked` says otherwise.
constexpr dtype accumulated_dtype(dtype element, std::optional<dtype> asked) {
  return asked.value_or(is_floating(element) ? element : i64);
}

struct sum_dim {
  static constexpr std::string_view name = "aten.sum.dim_IntList";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::sum.IntList_out";

  value self;
  std::optional<ints> dim = {};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dim, keepdim, dtype)

  [[nodiscard]] tensor_type infer() const {
    return {accumulated_dtype(self.element(), dtype), reduced_shape(self, dim, keepdim)};
  }
};

struct mean_dim {
  static constexpr std::string_view name = "aten.mean.dim";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::mean.out";

  value self;
  std::optional<ints> dim = {};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dim, keepdim, dtype)

  [[nodiscard]] tensor_type infer() const {
    return {result_dtype(yields::same_floating, dtype.value_or(self.element())), reduced_shape(self, dim, keepdim)};
  }
};

struct mean {
  static constexpr std::string_view name = "aten.mean.default";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::mean.dtype_out";

  value self;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dtype)

  [[nodiscard]] value decompose(emitting<mean_dim> b) const { return b(mean_dim{self, {}, false, dtype}); }
};

struct prod {
  static constexpr std::string_view name = "aten.prod.default";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::prod.out";

  value self;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dtype)

  [[nodiscard]] tensor_type infer() const { return {accumulated_dtype(self.element(), dtype), {}}; }
};

struct prod_dim {
  static constexpr std::string_view name = "aten.prod.dim_int";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::prod.int_out";

  value self;
  std::int64_t dim = 0;
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dim, keepdim, dtype)

  [[nodiscard]] tensor_type infer() const {
    return {accumulated_dtype(self.element(), dtype), reduced_shape(self, ints{dim}, keepdim)};
  }
};

template <fixed_string Name>
struct extreme {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self;
  ints dim = {};
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, keepdim)

  [[nodiscard]] tensor_type infer() const { return {self.element(), picked_shape(self, dim, keepdim)}; }
};

template <fixed_string Name>
struct extreme_position {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self;
  std::optional<std::int64_t> dim = {};
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, keepdim)

  [[nodiscard]] tensor_type infer() const { return {i64, picked_shape(self, dim ? ints{*dim} : ints{}, keepdim)}; }
};

template <fixed_string Name>
struct extreme_with_position {
  static constexpr std::string_view name = joined<"aten.", Name, ".dim">;
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".dim_", Name>;

  value self;
  std::int64_t dim = 0;
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, keepdim)

  [[nodiscard]] std::array<tensor_type, 2> infer() const {
    const sizes shape = picked_shape(self, ints{dim}, keepdim);
    return {{{self.element(), shape}, {i64, shape}}};
  }
};

using amax = extreme<"amax">;
using amin = extreme<"amin">;
using argmax = extreme_position<"argmax">;
using argmin = extreme_position<"argmin">;
using max_dim = extreme_with_position<"max">;
using min_dim = extreme_with_position<"min">;

/// Unlike other reductions, it reduces nothing when given an empty list.
struct any_dims {
  static constexpr std::string_view name = "aten.any.dims";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::any.dims_out";

  value self;
  std::optional<ints> dim = {};
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, keepdim)

  [[nodiscard]] tensor_type infer() const {
    return {self.element() == u8 ? u8 : boolean,
            dim && dim->empty() ? self.shape() : reduced_shape(self, dim, keepdim)};
  }
};

struct any_dim {
  static constexpr std::string_view name = "aten.any.dim";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::any.out";

  value self;
  std::int64_t dim = 0;
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, keepdim)

  [[nodiscard]] value decompose(emitting<any_dims> b) const { return b(any_dims{self, ints{dim}, keepdim}); }
};

struct any {
  static constexpr std::string_view name = "aten.any.default";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::any.all_out";

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<any_dims> b) const { return b(any_dims{self}); }
};

struct var_correction {
  static constexpr std::string_view name = "aten.var.correction";
  static constexpr op_traits traits = core_reduction;
  static constexpr std::string_view kernel = "aten::var.correction_out";

  value self;
  std::optional<ints> dim = {};
  std::optional<scalar> correction = {};
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, correction, keepdim)

  [[nodiscard]] tensor_type infer() const {
    return {result_dtype(yields::same_floating, self.element()), reduced_shape(self, dim, keepdim)};
  }
};

/// The overload of a variance-like op that takes `unbiased` where `Main` takes a correction.
template <fixed_string Name, class Main, op_traits Traits = trait::reduction>
struct with_unbiased {
  static constexpr std::string_view name = joined<"aten.", Name, ".dim">;
  static constexpr op_traits traits = Traits;

  value self;
  std::optional<ints> dim = {};
  bool unbiased = true;
  bool keepdim = false;
  SHEAVE_ARGUMENTS(self, dim, unbiased, keepdim)

  [[nodiscard]] results_t<Main> decompose(emitting<Main> b) const {
    return b(Main{self, dim, unbiased ? 1 : 0, keepdim});
  }
};

using var_dim = with_unbiased<"var", var_correction, core_reduction>;

/// A running sum or product.
template <fixed_string Name, op_traits Traits>
struct running {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = Traits;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self;
  std::int64_t dim = 0;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, dim, dtype)

  [[nodiscard]] tensor_type infer() const {
    wrap_dim(dim, self.rank());
    return {accumulated_dtype(self.element(), dtype), self.shape()};
  }
};

using cumsum = running<"cumsum", trait::core>;

/// Always stable.
struct sort {
  static constexpr std::string_view name = "aten.sort.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::sort.values";

  value self;
  std::int64_t dim = -1;
  bool descending = false;
  SHEAVE_ARGUMENTS(self, dim, descending)

  [[nodiscard]] std::array<tensor_type, 2> infer() const {
    wrap_dim(dim, self.rank());
    return {{self.type(), {i64, self.shape()}}};
  }
};

struct topk {
  static constexpr std::string_view name = "aten.topk.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::topk.values";

  value self;
  sym_int k;
  std::int64_t dim = -1;
  bool largest = true;
  bool sorted = true;
  SHEAVE_ARGUMENTS(self, k, dim, largest, sorted)

  [[nodiscard]] std::array<tensor_type, 2> infer() const {
    require((k >= 0).possible() && (k <= self.size(dim)).possible(), "cannot take ", k, " of ", self.size(dim),
            " elements");
    sizes shape = self.shape();
    if (!shape.empty()) shape[wrap_dim(dim, self.rank())] = k;
    return {{{self.element(), shape}, {i64, shape}}};
  }
};

struct cdist_forward {
  static constexpr std::string_view name = "aten._cdist_forward.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::_cdist_forward.out";

  value x1, x2;
  double p = 2;
  std::optional<std::int64_t> compute_mode = {};
  SHEAVE_ARGUMENTS(x1, x2, p, compute_mode)

  [[nodiscard]] tensor_type infer() const {
    require(x1.rank() >= 2 && x2.rank() >= 2 && may_equal(x1.size(-1), x2.size(-1)) && x1.element() == x2.element(),
            "it needs rows of one length and dtype, got ", x1.type(), " and ", x2.type());
    require(p >= 0, "p is negative");
    sizes shape = broadcast({x1.shape().begin(), x1.shape().end() - 2}, {x2.shape().begin(), x2.shape().end() - 2});
    shape.insert(shape.end(), {x1.size(-2), x2.size(-2)});
    return {result_dtype(yields::same_floating, x1.element()), shape};
  }
};

struct pdist_forward {
  static constexpr std::string_view name = "aten._pdist_forward.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::_pdist_forward.out";

  value self;
  double p = 2;
  SHEAVE_ARGUMENTS(self, p)

  [[nodiscard]] tensor_type infer() const {
    require(self.rank() == 2 && p >= 0, "it needs a matrix, and a p that is not negative");
    return {result_dtype(yields::same_floating, self.element()), {floor_div(self.size(0) * (self.size(0) - 1), 2)}};
  }
};

using reduction_ops =
    op_list<sum_dim, mean_dim, mean, prod, prod_dim, amax, amin, argmax, argmin, max_dim, min_dim, any_dims, any_dim,
            any, var_correction, var_dim, cumsum, sort, topk, cdist_forward, pdist_forward>;

}  // namespace sheave::aten
