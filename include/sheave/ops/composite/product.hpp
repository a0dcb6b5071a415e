#pragma once

// Products that come down to `mm`, `addmm` and `bmm`.

#include <concepts>
#include <cstdint>
#include <string_view>
#include <vector>

#include "sheave/ops/composite/view.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/product.hpp"
#include "sheave/ops/core/reduction.hpp"

namespace sheave::aten {

namespace detail {

inline sizes leading(const sizes& shape, std::int64_t dropped) {
  return {shape.begin(), shape.end() - std::min(dropped, std::ssize(shape))};
}

/// One row for each position in the leading dimensions.
inline value as_rows(emitting<view> b, value x) { return reshaped(b, x, {product(leading(x.shape(), 1)), x.size(-1)}); }

/// `beta * self + alpha * term`, where a zero `beta` hides even NaNs.
inline value scaled_sum_of(emitting<add, mul> b, value self, value term, scalar beta, scalar alpha) {
  require_assignable(self.shape(), term.shape());
  const auto times = [&](value x, scalar factor) {
    return factor.is(1) ? x : b(mul{x, is_floating(x.element()) ? factor : apply(arithmetic::truncate, factor)});
  };
  const value scaled = times(term, alpha);
  return beta.is(0) ? scaled : b(add{times(self, beta), scaled});
}

}  // namespace detail

struct linear {
  static constexpr std::string_view name = "aten.linear.default";
  static constexpr std::string_view kernel = "aten::linear.out";

  value input, weight;
  optional_value bias = {};
  SHEAVE_ARGUMENTS(input, weight, bias)

  [[nodiscard]] tensor_type infer() const {
    require(
        input.rank() > 0 && (weight.rank() == 1 || weight.rank() == 2) && may_equal(input.size(-1), weight.size(-1)),
        "a weight of shape ", weight.shape(), " does not fit the input ", input.shape());
    detail::require_dtype(weight, input.element(), "the weight");
    detail::require_dtype(bias, input.element(), "the bias");
    const sizes shape = followed_by(detail::leading(input.shape(), 1), detail::leading(weight.shape(), 1));
    if (bias) detail::require_assignable(bias.shape(), shape);
    return {input.element(), shape};
  }

  [[nodiscard]] value decompose(emitting<view, permute, mm, addmm, add> b) const {
    const value rows = detail::as_rows(b, input);
    const value columns = b(permute{detail::as_rows(b, weight), {1, 0}});
    const bool fused = bias && bias.rank() <= weight.rank() - 1;
    const value result = reshaped(b, fused ? b(addmm{bias, rows, columns}) : b(mm{rows, columns}), infer().shape);
    return bias && !fused ? b(add{result, bias}) : result;
  }
};

struct matmul {
  static constexpr std::string_view name = "aten.matmul.default";

  value self, other;
  SHEAVE_ARGUMENTS(self, other)

  [[nodiscard]] sizes batch() const {
    return broadcast(detail::leading(self.shape(), 2), detail::leading(other.shape(), 2));
  }

  [[nodiscard]] tensor_type infer() const {
    require(self.rank() > 0 && other.rank() > 0 && may_equal(self.size(-1), other.size(other.rank() > 1 ? -2 : 0)),
            "the shapes ", self.shape(), " and ", other.shape(), " cannot be multiplied");
    detail::require_dtype(other, self.element(), "the second factor");
    sizes shape = batch();
    if (self.rank() > 1) shape.push_back(self.size(-2));
    if (other.rank() > 1) shape.push_back(other.size(-1));
    return {self.element(), shape};
  }

  [[nodiscard]] value decompose(emitting<view, expand, mm, bmm> b) const {
    const sym_int depth = self.size(-1);
    const sizes right{depth, other.rank() > 1 ? other.size(-1) : 1};
    // Against a single matrix, a batch is only more rows.
    if (product(detail::leading(other.shape(), 2)) == 1)
      return reshaped(b, b(mm{detail::as_rows(b, self), reshaped(b, other, right)}), infer().shape);
    const auto stacked = [&](value x, const sizes& matrix) {
      return reshaped(b, expanded(b, x, followed_by(batch(), matrix)), {product(batch()), matrix[0], matrix[1]});
    };
    const value left = stacked(self, {self.rank() > 1 ? self.size(-2) : 1, depth});
    return reshaped(b, b(bmm{left, stacked(other, right)}), infer().shape);
  }
};

using linalg_matmul = renamed<"linalg_matmul.default", matmul>;
using mv = renamed<"mv.default", matmul, "self, vec">;
using dot = renamed<"dot.default", matmul, "self, tensor">;
using vdot = renamed<"vdot.default", matmul>;

struct outer {
  static constexpr std::string_view name = "aten.outer.default";

  value self, vec2;
  SHEAVE_ARGUMENTS(self, vec2)

  [[nodiscard]] value decompose(emitting<view, mul> b) const {
    require(self.rank() == 1 && vec2.rank() == 1, "both operands must be vectors");
    return b(mul{b(view{self, {self.size(0), 1}}), vec2});
  }
};

using ger = renamed<"ger.default", outer>;

namespace detail {

/// The sum of a batch's products, which is one product over a longer depth.
struct summed_batches {
  value left, right;

  [[nodiscard]] value decompose(emitting<permute, view, mm> b) const {
    static_cast<void>(product_type(left, right, 3));
    const sym_int depth = left.size(0) * left.size(2);
    const value rows = b(view{permuted(b, left, {1, 0, 2}), {left.size(1), depth}});
    return b(mm{rows, b(view{right, {depth, right.size(2)}})});
  }
};

/// Whether PyTorch leaves this product to BLAS.
template <class Product>
bool reaches_blas(const Product& factors) {
  if constexpr (std::same_as<Product, bmm>) {
    return (factors.self.size(-2) * factors.self.size(-1) * factors.mat2.size(-1) >= 400).possible();
  } else {
    return !std::same_as<Product, outer>;
  }
}

}  // namespace detail

/// `beta * self + alpha * Product{left, right}`.
template <fixed_string Name, class Product, fixed_string Factors>
struct added_product {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr std::string_view argument_names = joined<"self, ", Factors, ", beta, alpha">;

  value self, left, right;
  scalar beta = 1;
  scalar alpha = 1;
  field_list fields() { return field_list(self, left, right, beta, alpha); }

  using product_ops = std::conditional_t<op_type<Product>, Product, op_list<permute, view, mm>>;

  [[nodiscard]] value decompose(emitting<product_ops, full, add, mul, to_copy> b) const {
    // A product of halves may overflow, where it would not once it is scaled.
    const auto factor = [&](value x) { return alpha.is(1) ? x : widen(b, x); };
    const Product product{factor(left), factor(right)};
    value term;
    if constexpr (op_type<Product>) {
      term = b(product);
    } else {
      term = product.decompose(b);
    }
    if (detail::blas_skips_product(alpha, left.element()) && detail::reaches_blas(product))
      term = b(full{term.shape(), 0, term.element()});
    return cast(b, detail::scaled_sum_of(b, self, term, beta, alpha),
                promote(self.element(), promote(left.element(), right.element())));
  }
};

using addmv = added_product<"addmv", matmul, "mat, vec">;
using addr = added_product<"addr", outer, "vec1, vec2">;
using baddbmm = added_product<"baddbmm", bmm, "batch1, batch2">;
using addbmm = added_product<"addbmm", detail::summed_batches, "batch1, batch2">;

struct linalg_vecdot {
  static constexpr std::string_view name = "aten.linalg_vecdot.default";

  value x, y;
  std::int64_t dim = -1;
  SHEAVE_ARGUMENTS(x, y, dim)

  [[nodiscard]] value decompose(emitting<mul, sum_dim> b) const { return b(sum_dim{b(mul{x, y}), ints{dim}}); }
};

struct kron {
  static constexpr std::string_view name = "aten.kron.default";

  value self, other;
  SHEAVE_ARGUMENTS(self, other)

  [[nodiscard]] value decompose(emitting<view, mul> b) const {
    sizes outer_shape;
    sizes inner_shape;
    sizes shape;
    for (std::int64_t back = std::max(self.rank(), other.rank()); back > 0; --back) {
      const sym_int blocks = back <= self.rank() ? self.size(-back) : 1;
      const sym_int block = back <= other.rank() ? other.size(-back) : 1;
      outer_shape.insert(outer_shape.end(), {blocks, 1});
      inner_shape.insert(inner_shape.end(), {1, block});
      shape.push_back(blocks * block);
    }
    return b(view{b(mul{b(view{self, outer_shape}), b(view{other, inner_shape})}), shape});
  }
};

struct linalg_multi_dot {
  static constexpr std::string_view name = "aten.linalg_multi_dot.default";

  values tensors;
  SHEAVE_ARGUMENTS(tensors)

  /// Greedily, the largest inner dimension first.
  [[nodiscard]] value decompose(emitting<matmul> b) const {
    require(!tensors.empty(), "there are no matrices to multiply");
    values chain = tensors;
    while (chain.size() > 1) {
      const auto left = std::max_element(chain.begin(), chain.end() - 1,
                                         [](value x, value y) { return x.size(-1).typical() < y.size(-1).typical(); });
      *left = b(matmul{left[0], left[1]});
      chain.erase(left + 1);
    }
    return chain.front();
  }
};

using chain_matmul = renamed<"chain_matmul.default", linalg_multi_dot, "matrices">;

/// Each stretch of rows, which ends at its entry of `offs`, times its own matrix: a mixture of experts. It has no
/// decomposition, since other ops could only multiply every row by every matrix.
template <fixed_string Name, fixed_string Arguments>
struct grouped_product {
  static constexpr std::string_view name = joined<Name>;
  static constexpr std::string_view kernel = "aten::_grouped_mm.out";
  static constexpr std::string_view argument_names = joined<Arguments>;

  value rows, matrices, ends;
  field_list fields() { return field_list(rows, matrices, ends); }

  [[nodiscard]] tensor_type infer() const {
    require(rows.rank() == 2 && matrices.rank() == 3 && may_equal(rows.size(1), matrices.size(1)) &&
                may_equal(ends.shape(), {matrices.size(0)}),
            "it takes a matrix, a batch of matrices and one offset for each");
    detail::require_dtype(matrices, rows.element(), "the matrices");
    detail::require_dtype(ends, i32, "the offsets");
    return {rows.element(), {rows.size(0), matrices.size(2)}};
  }
};

using grouped_mm = grouped_product<"aten._grouped_mm.default", "self, mat2, offs">;
using grouped_mm_fallback = grouped_product<"transformers.grouped_mm_fallback.default", "input, weight, offs">;

using composite_product_ops =
    op_list<grouped_mm, grouped_mm_fallback, linear, matmul, linalg_matmul, mv, dot, vdot, outer, ger, addmv, addr,
            baddbmm, addbmm, linalg_vecdot, kron, linalg_multi_dot, chain_matmul>;

}  // namespace sheave::aten
