#pragma once

// Core ATen's matrix products and convolution.

#include <cstdint>
#include <string_view>

#include "sheave/ops/core/copy.hpp"

namespace sheave::aten {

namespace detail {

inline tensor_type product_type(value left, value right, std::int64_t rank) {
  require(left.rank() == rank && right.rank() == rank && may_equal(left.size(-1), right.size(-2)) &&
              (rank == 2 || may_equal(left.size(0), right.size(0))),
          "the shapes ", left.shape(), " and ", right.shape(), " cannot be multiplied");
  require_dtype(right, left.element(), "the second factor");
  require(left.element() != boolean, "bool matrices cannot be multiplied");
  return {left.element(), with_size(left.shape(), -1, right.size(-1))};
}

/// With a zero `alpha` BLAS never reads the factors, so their NaNs do not show. PyTorch multiplies halves itself.
inline bool blas_skips_product(scalar alpha, dtype element) { return alpha.is(0) && !is_half(element); }

/// One entry for each of `rank` dimensions. ATen lets a single one stand for all.
template <class List>
List per_dimension(const List& list, std::int64_t rank, std::string_view role) {
  require(list.size() == 1 || std::ssize(list) == rank, role, " ", list, " must have 1 or ", rank, " entries");
  return list.size() == 1 ? List(static_cast<std::size_t>(rank), list.front()) : list;
}

using window = kernels::sliding_window<sym_int>;

inline window checked(const window& w) {
  require((w.size > 0).possible() && (w.stride > 0).possible() && (w.dilation > 0).possible() &&
              (w.padding >= 0).possible(),
          "a window's size, stride and dilation must be positive, and its padding must not be negative");
  return w;
}

}  // namespace detail

template <fixed_string Name, std::int64_t Rank>
struct product_of {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;

  value self, mat2;
  SHEAVE_ARGUMENTS(self, mat2)

  [[nodiscard]] tensor_type infer() const { return detail::product_type(self, mat2, Rank); }
};

using mm = product_of<"mm", 2>;
using bmm = product_of<"bmm", 3>;

struct addmm {
  static constexpr std::string_view name = "aten.addmm.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::addmm.out";

  value self, mat1, mat2;
  scalar beta = 1;
  scalar alpha = 1;
  SHEAVE_ARGUMENTS(self, mat1, mat2, beta, alpha)

  [[nodiscard]] bool skips_product() const { return detail::blas_skips_product(alpha, mat1.element()); }

  [[nodiscard]] tensor_type infer() const {
    tensor_type type = detail::product_type(mat1, mat2, 2);
    require(self.rank() <= 2, "the addend of shape ", self.shape(), " has more dimensions than a matrix");
    detail::require_assignable(self.shape(), type.shape);
    detail::require_dtype(self, type.element, "the addend");
    return type;
  }
};

struct convolution {
  static constexpr std::string_view name = "aten.convolution.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::convolution.out";

  value input, weight;
  optional_value bias = {};
  ints stride = {1};
  sizes padding = {0};
  ints dilation = {1};
  bool transposed = false;
  sizes output_padding = {0};
  sym_int groups = 1;
  SHEAVE_ARGUMENTS(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)

  [[nodiscard]] std::int64_t spatial_rank() const { return weight.rank() - 2; }

  /// The window along spatial dimension `dim`.
  [[nodiscard]] detail::window window(std::int64_t dim) const {
    return detail::checked({weight.size(dim + 2), detail::per_dimension(stride, spatial_rank(), "the stride")[dim],
                            detail::per_dimension(padding, spatial_rank(), "the padding")[dim],
                            detail::per_dimension(dilation, spatial_rank(), "the dilation")[dim]});
  }

  [[nodiscard]] tensor_type infer() const {
    require(spatial_rank() >= 1 && spatial_rank() <= 3 && input.rank() == weight.rank() && (groups > 0).always() &&
                may_equal(modulo(weight.size(0), groups), 0) &&
                may_equal(input.size(1), transposed ? weight.size(0) : weight.size(1) * groups),
            "a weight of shape ", weight.shape(), " in ", groups, " groups does not fit the input ", input.shape());
    detail::require_dtype(weight, input.element(), "the weight");
    detail::require_dtype(bias, input.element(), "the bias");
    sizes shape{input.size(0), transposed ? weight.size(1) * groups : weight.size(0)};
    require(!bias || may_equal(bias.shape(), {shape[1]}), "the bias must have ", shape[1], " elements");
    for (std::int64_t dim = 0; dim < spatial_rank(); ++dim) {
      const sym_int size = input.size(dim + 2);
      shape.push_back(transposed ? window(dim).covered(size) +
                                       detail::per_dimension(output_padding, spatial_rank(), "the output padding")[dim]
                                 : window(dim).places(size));
      require((shape.back() > 0).possible(), "the input ", input.shape(), " is too small for the weight ",
              weight.shape());
    }
    return {input.element(), shape};
  }
};

using product_ops = op_list<mm, bmm, addmm, convolution>;

}  // namespace sheave::aten
