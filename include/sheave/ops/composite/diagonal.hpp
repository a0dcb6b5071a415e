#pragma once

// Diagonals and triangles of matrices.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/ops/composite/product.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/ops/mutation.hpp"

namespace sheave::aten {

namespace detail {

using strided_scatter_ops = op_list<arange, view, add, mul, to_copy, index_put>;

/// `self`, with `src` where `part` finds its elements.
inline value scattered_to(emitting<strided_scatter_ops> b, value self, value src, const strided_layout& part) {
  require(may_equal(src.shape(), part.shape), "the source has shape ", src.shape(), " and the view ", part.shape);
  require(part.shape.size() == part.strides.size(), "the shape ", part.shape, " and the strides ", part.strides,
          " differ in length");
  value places = b.number(part.offset, i64);
  for (std::size_t dim = 0; dim < part.shape.size(); ++dim) {
    const value steps = b(mul{b(arange{0, part.shape[dim]}), part.strides[dim]});
    places = b(add{b(view{places, followed_by(places.shape(), {1})}), steps});
  }
  const value flat = reshaped(b, self, {self.numel()});
  return reshaped(b, b(index_put{flat, {places}, cast(b, src, self.element())}), self.shape());
}

}  // namespace detail

struct diagonal_scatter {
  static constexpr std::string_view name = "aten.diagonal_scatter.default";

  value self, src;
  std::int64_t offset = 0;
  std::int64_t dim1 = 0;
  std::int64_t dim2 = 1;
  SHEAVE_ARGUMENTS(self, src, offset, dim1, dim2)

  [[nodiscard]] value decompose(emitting<detail::strided_scatter_ops> b) const {
    const diagonal line{self, offset, dim1, dim2};
    return detail::scattered_to(b, self, src, *line.restride(strided_layout::dense(self.shape())));
  }
};

struct as_strided_scatter {
  static constexpr std::string_view name = "aten.as_strided_scatter.default";
  static constexpr op_traits traits = trait::addresses_memory;

  value self, src;
  sizes size, stride;
  std::optional<sym_int> storage_offset = {};
  SHEAVE_ARGUMENTS(self, src, size, stride, storage_offset)

  [[nodiscard]] tensor_type infer() const {
    require(self.traced_layout().is_dense() && self.traced_layout().offset == 0, "the input must be contiguous");
    return self.type();
  }
  [[nodiscard]] value decompose(emitting<detail::strided_scatter_ops> b) const {
    return detail::scattered_to(b, self, src, {size, stride, storage_offset.value_or(0)});
  }
};

struct diag_embed {
  static constexpr std::string_view name = "aten.diag_embed.default";

  value self;
  std::int64_t offset = 0;
  std::int64_t dim1 = -2;
  std::int64_t dim2 = -1;
  SHEAVE_ARGUMENTS(self, offset, dim1, dim2)

  [[nodiscard]] value decompose(emitting<full, diagonal_scatter> b) const {
    detail::require_dimensions(self);
    const std::int64_t rows = wrap_dim(dim1, self.rank() + 1);
    const std::int64_t columns = wrap_dim(dim2, self.rank() + 1);
    require(rows != columns, "a diagonal needs two different dimensions");
    const sym_int side = self.size(-1) + larger(offset, -sym_int{offset});
    sizes shape = detail::leading(self.shape(), 1);
    for (const std::int64_t dim : {std::min(rows, columns), std::max(rows, columns)})
      shape.insert(shape.begin() + dim, side);
    return b(diagonal_scatter{b(full{shape, 0, self.element()}), self, offset, rows, columns});
  }
};

/// ATen has no functional twin of it.
struct fill_diagonal_ {
  static constexpr std::string_view name = "aten.fill_diagonal_.default";
  static constexpr op_traits traits = trait::mutates | trait::effect;

  value self;
  scalar fill_value;
  bool wrap = false;
  SHEAVE_ARGUMENTS(self, fill_value, wrap)

  [[nodiscard]] value decompose(emitting<detail::strided_scatter_ops, full, copy_> b) const {
    require(self.rank() == 2 || (self.rank() > 2 && may_equal(self.shape(), sizes(self.shape().size(), self.size(0)))),
            "it takes a matrix, or more dimensions that are all of one size, not the shape ", self.shape());
    const bool wraps = wrap && (self.size(0) > self.size(1) + 1).possible() && self.rank() == 2;
    require(!wraps || self.traced_layout().is_dense(), "a diagonal can only wrap in a contiguous matrix");
    sym_int step = 0;
    for (const sym_int stride : strided_layout::dense(self.shape()).strides) step += stride;
    const sym_int count = wraps ? ceil_div(self.numel(), step) : smaller(self.size(0), self.size(1));
    const value line = b(full{{count}, fill_value, self.element()});
    return b(copy_{self, detail::scattered_to(b, self, line, {{count}, {step}, 0})});
  }
};

struct diagflat {
  static constexpr std::string_view name = "aten.diagflat.default";

  value self;
  std::int64_t offset = 0;
  SHEAVE_ARGUMENTS(self, offset)

  [[nodiscard]] value decompose(emitting<view, diag_embed> b) const {
    return b(diag_embed{reshaped(b, self, {self.numel()}), offset});
  }
};

struct diag {
  static constexpr std::string_view name = "aten.diag.default";

  value self;
  std::int64_t diagonal = 0;
  SHEAVE_ARGUMENTS(self, diagonal)

  [[nodiscard]] value decompose(emitting<diag_embed, aten::diagonal> b) const {
    require(self.rank() == 1 || self.rank() == 2, "it takes a vector or a matrix, not the shape ", self.shape());
    return self.rank() == 1 ? b(diag_embed{self, diagonal}) : b(aten::diagonal{self, diagonal});
  }
};

struct trace {
  static constexpr std::string_view name = "aten.trace.default";

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<diagonal, sum_dim> b) const { return b(sum_dim{b(diagonal{self})}); }
};

/// Keeps the elements whose column compares so with that of the diagonal in their row.
template <fixed_string Name, class Keeps>
struct triangle {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  value self;
  sym_int diagonal = 0;
  SHEAVE_ARGUMENTS(self, diagonal)

  [[nodiscard]] value decompose(emitting<arange, view, Keeps, where> b) const {
    const value limits = b(view{b(arange{diagonal, self.size(-2) + diagonal}), {self.size(-2), 1}});
    return b(where{b(Keeps{b(arange{0, self.size(-1)}), limits}), self, b.number(0, self.element())});
  }
};

using tril = triangle<"tril", le>;
using triu = triangle<"triu", ge>;

/// The rows and the columns of the elements that `tril` or `triu` keeps.
template <fixed_string Name, bool Lower>
struct triangle_indices {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  std::int64_t row = 0;
  std::int64_t col = 0;
  std::int64_t offset = 0;
  std::optional<sheave::dtype> dtype = i64;
  SHEAVE_ARGUMENTS(row, col, offset, dtype)

  [[nodiscard]] value decompose(emitting<to_copy> b) const {
    require(row >= 0 && col >= 0 && (sym_int{row} * col).value() <= std::int64_t{1} << 26,
            "the matrix is too large or has a negative size");
    ints rows;
    ints columns;
    for (std::int64_t i = 0; i < row * col; ++i) {
      const std::int64_t diagonal = i % col - i / col;
      if (Lower ? diagonal > offset : diagonal < offset) continue;
      rows.push_back(i / col);
      columns.push_back(i % col);
    }
    rows.insert(rows.end(), columns.begin(), columns.end());
    return b(to_copy{b.constant(constant::of({2, columns.size()}, rows)), dtype});
  }
};

using tril_indices = triangle_indices<"tril_indices", true>;
using triu_indices = triangle_indices<"triu_indices", false>;

struct matrix_power {
  static constexpr std::string_view name = "aten.matrix_power.default";

  value self;
  std::int64_t n = 1;
  SHEAVE_ARGUMENTS(self, n)

  [[nodiscard]] value decompose(emitting<full, diag_embed, matmul> b) const {
    require(n >= 0, "a negative power needs the inverse, which sheave lacks");
    require(may_equal(self.size(-2), self.size(-1)), "the shape ", self.shape(), " is not square");
    if (n == 0) return b(diag_embed{b(full{detail::leading(self.shape(), 1), 1, self.element()})});
    value power = self;
    for (int bit = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(n))) - 2; bit >= 0; --bit) {
      power = b(matmul{power, power});
      if ((n >> bit & 1) != 0) power = b(matmul{power, self});
    }
    return power;
  }
};

using linalg_matrix_power = renamed<"linalg_matrix_power.default", matrix_power>;

using diagonal_ops = op_list<tril_indices, triu_indices, matrix_power, linalg_matrix_power, diagonal_scatter,
                             as_strided_scatter, diag_embed, fill_diagonal_, diagflat, diag, trace, tril, triu>;

}  // namespace sheave::aten
