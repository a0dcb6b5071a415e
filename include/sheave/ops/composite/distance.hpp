#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/renamed.hpp"

namespace sheave::aten {

namespace formulas {

inline term norm(term x, double order, const std::optional<ints>& dim, bool keepdim) {
  const auto total = [&](term terms) { return terms.then<sum_dim>(dim, keepdim); };
  if (order == 2) return total(x * x).then<sqrt>();
  if (order == 0) return total(x.then<ne>(0).as(x.element()));
  const term magnitude = x.then<abs>();
  if (order == 1) return total(magnitude);
  if (order == infinity) return magnitude.then<amax>(dim.value_or(ints{}), keepdim);
  if (order == -infinity) return magnitude.then<amin>(dim.value_or(ints{}), keepdim);
  return total(magnitude.then<pow_tensor_scalar>(order)).then<pow_tensor_scalar>(1 / order);
}

}  // namespace formulas

struct linalg_vector_norm {
  static constexpr std::string_view name = "aten.linalg_vector_norm.default";
  static constexpr op_traits traits = trait::reduction;

  value self;
  scalar ord = 2;
  std::optional<ints> dim = {};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, ord, dim, keepdim, dtype)

  [[nodiscard]] value decompose(formula b) const {
    const sheave::dtype result = result_dtype(yields::same_floating, dtype.value_or(self.element()));
    const sizes shape = reduced_shape(self, dim, keepdim);
    if (self.numel() == 0) return b(full{shape, 0, result});
    // The power of a lone element could overflow.
    if (reduced_count(self, dim) == 1 && !ord.is(0)) return term(b, self).as(result).then<abs>().shaped(shape);
    return formulas::norm(worked(b, self, result), ord.as<double>(), dim, keepdim).as(result);
  }
};

struct norm_dim_dtype {
  static constexpr std::string_view name = "aten.norm.ScalarOpt_dim_dtype";
  static constexpr op_traits traits = trait::reduction;

  value self;
  std::optional<scalar> p = {};
  ints dim = {};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, p, dim, keepdim, dtype)

  [[nodiscard]] value decompose(emitting<linalg_vector_norm> b) const {
    return b(linalg_vector_norm{self, p.value_or(2), dim, keepdim, dtype});
  }
};

struct norm_dim : renamed<"norm.ScalarOpt_dim", norm_dim_dtype> {
  SHEAVE_ARGUMENTS(self, p, dim, keepdim)
};

struct norm {
  static constexpr std::string_view name = "aten.norm.Scalar";
  static constexpr op_traits traits = trait::reduction;

  value self;
  scalar p = 2;
  SHEAVE_ARGUMENTS(self, p)

  [[nodiscard]] value decompose(emitting<linalg_vector_norm> b) const { return b(linalg_vector_norm{self, p}); }
};

/// The norms that are the largest or smallest sum of a column or a row.
struct linalg_matrix_norm {
  static constexpr std::string_view name = "aten.linalg_matrix_norm.default";

  value self;
  scalar ord;
  ints dim = {-2, -1};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, ord, dim, keepdim, dtype)

  [[nodiscard]] value decompose(emitting<formula_ops, linalg_vector_norm> b) const {
    const auto order = ord.as<double>();
    require(dim.size() == 2 && self.rank() >= 2, "it needs two dimensions");
    require(std::abs(order) == 1 || std::isinf(order), "the order ", ord, " needs singular values, which sheave lacks");
    const std::size_t summed = std::isinf(order) ? 1 : 0;
    const value sums = b(linalg_vector_norm{self, 1, ints{dim[summed]}, true, dtype});
    const value picked = b(linalg_vector_norm{sums, order * infinity, ints{dim[1 - summed]}, true});
    return reshaped(b, picked, reduced_shape(self, dim, keepdim));
  }
};

struct linalg_matrix_norm_named {
  static constexpr std::string_view name = "aten.linalg_matrix_norm.str_ord";

  value self;
  std::string ord = "fro";
  ints dim = {-2, -1};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, ord, dim, keepdim, dtype)

  [[nodiscard]] value decompose(emitting<linalg_vector_norm> b) const {
    require(ord == "fro", "the norm '", ord, "' needs singular values, which sheave lacks");
    return b(linalg_vector_norm{self, 2, dim, keepdim, dtype});
  }
};

struct linalg_norm {
  static constexpr std::string_view name = "aten.linalg_norm.default";

  value self;
  std::optional<scalar> ord = {};
  std::optional<ints> dim = {};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, ord, dim, keepdim, dtype)

  [[nodiscard]] value decompose(emitting<linalg_vector_norm, linalg_matrix_norm> b) const {
    const bool of_matrix = ord && (dim ? std::ssize(*dim) : self.rank()) == 2;
    if (of_matrix) return b(linalg_matrix_norm{self, *ord, dim.value_or(ints{0, 1}), keepdim, dtype});
    return b(linalg_vector_norm{self, ord.value_or(2), dim, keepdim, dtype});
  }
};

struct linalg_norm_named {
  static constexpr std::string_view name = "aten.linalg_norm.ord_str";

  value self;
  std::string ord = {};
  std::optional<ints> dim = {};
  bool keepdim = false;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(self, ord, dim, keepdim, dtype)

  [[nodiscard]] value decompose(emitting<linalg_matrix_norm_named> b) const {
    return b(linalg_matrix_norm_named{self, ord, dim.value_or(ints{0, 1}), keepdim, dtype});
  }
};

struct renorm {
  static constexpr std::string_view name = "aten.renorm.default";

  value self;
  scalar p;
  std::int64_t dim = 0;
  scalar maxnorm = 0;
  SHEAVE_ARGUMENTS(self, p, dim, maxnorm)

  [[nodiscard]] value decompose(formula b) const {
    require(self.rank() >= 2, "it needs two dimensions");
    ints others = reduced_dims({}, self.rank());
    others.erase(others.begin() + wrap_dim(dim, self.rank()));
    const term x = term(b, self).widened();
    const term length = formulas::norm(x, p.as<double>(), others, true);
    return (x * choose(length > maxnorm, maxnorm / (length + 1e-7), 1)).as(self.element());
  }
};

struct dist {
  static constexpr std::string_view name = "aten.dist.default";

  value self, other;
  scalar p = 2;
  SHEAVE_ARGUMENTS(self, other, p)

  [[nodiscard]] value decompose(emitting<linalg_vector_norm, sub> b) const {
    return b(linalg_vector_norm{b(sub{self, other}), p});
  }
};

struct pairwise_distance {
  static constexpr std::string_view name = "aten.pairwise_distance.default";

  value x1, x2;
  double p = 2;
  double eps = 1e-6;
  bool keepdim = false;
  SHEAVE_ARGUMENTS(x1, x2, p, eps, keepdim)

  [[nodiscard]] value decompose(emitting<linalg_vector_norm, sub, add> b) const {
    return b(linalg_vector_norm{b(add{b(sub{x1, x2}), eps}), p, ints{-1}, keepdim});
  }
};

struct cosine_similarity {
  static constexpr std::string_view name = "aten.cosine_similarity.default";

  value x1, x2;
  std::int64_t dim = 1;
  double eps = 1e-8;
  SHEAVE_ARGUMENTS(x1, x2, dim, eps)

  [[nodiscard]] value decompose(formula b) const {
    const tensor_type common = pointwise_type(yields::same_floating, {x1, x2});
    const auto direction = [&](value x) {
      const term whole(b, expanded(b, worked(b, x, common.element), common.shape));
      return whole / formulas::norm(whole, 2, ints{dim}, true).then<maximum>(eps);
    };
    const term first = direction(x1);
    return (first * direction(x2)).then<sum_dim>(ints{dim}).as(common.element);
  }
};

using cdist = renamed<"cdist.default", cdist_forward>;
using pdist = renamed<"pdist.default", pdist_forward>;

using distance_ops =
    op_list<linalg_vector_norm, norm_dim_dtype, norm_dim, norm, linalg_matrix_norm, linalg_matrix_norm_named,
            linalg_norm, linalg_norm_named, renorm, dist, pairwise_distance, cosine_similarity, cdist, pdist>;

}  // namespace sheave::aten
