#pragma once

// Indexing that comes down to `index`, `index_put`, `gather` and `scatter`.

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "sheave/ops/composite/index_copy.hpp"
#include "sheave/ops/composite/view.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/ops/core/reduction.hpp"

namespace sheave::aten {

namespace detail {

/// Counts negative positions from the end of a dimension of this size.
inline value wrapped_positions(emitting<lt, add, where> b, value positions, sym_int size) {
  return b(where{b(lt{positions, 0}), b(add{positions, size}), positions});
}

}  // namespace detail

using unsafe_index = renamed<"_unsafe_index.Tensor", index>;
using unsafe_index_put = renamed<"_unsafe_index_put.default", index_put>;
using argwhere = renamed<"argwhere.default", nonzero>;

struct index_add {
  static constexpr std::string_view name = "aten.index_add.default";

  value self;
  std::int64_t dim = 0;
  value index, source;
  scalar alpha = 1;
  SHEAVE_ARGUMENTS(self, dim, index, source, alpha)

  [[nodiscard]] value decompose(emitting<view, index_put, mul> b) const {
    const value added = alpha.is(1) ? source : b(mul{source, b.number(alpha, source.element())});
    return detail::put_slices(b, self, dim, index, added, true);
  }
};

struct index_fill {
  static constexpr std::string_view name = "aten.index_fill.int_Tensor";

  sheave::value self;
  std::int64_t dim = 0;
  sheave::value index;
  operand value;
  SHEAVE_ARGUMENTS(self, dim, index, value)

  [[nodiscard]] sheave::value decompose(emitting<view, index_put, to_copy> b) const {
    return detail::put_slices(b, self, dim, index, cast(b, value, self.element()));
  }
};

struct index_fill_scalar {
  static constexpr std::string_view name = "aten.index_fill.int_Scalar";

  sheave::value self;
  std::int64_t dim = 0;
  sheave::value index;
  scalar value;
  SHEAVE_ARGUMENTS(self, dim, index, value)

  [[nodiscard]] sheave::value decompose(emitting<index_fill> b) const {
    return b(index_fill{self, dim, index, b.number(value, self.element())});
  }
};

struct index_reduce {
  static constexpr std::string_view name = "aten.index_reduce.default";

  value self;
  std::int64_t dim = 0;
  value index, source;
  std::string reduce;
  bool include_self = true;
  SHEAVE_ARGUMENTS(self, dim, index, source, reduce, include_self)

  [[nodiscard]] value decompose(emitting<view, expand, scatter_reduce> b) const {
    const value along = b(view{index, detail::with_size(sizes(source.shape().size(), 1), dim, index.numel())});
    return b(scatter_reduce{self, dim, expanded(b, along, source.shape()), source, reduce, include_self});
  }
};

/// The old spelling of `scatter_reduce`, from a tensor or a number.
struct scatter_reduce_old {
  static constexpr std::string_view name = "aten.scatter.reduce";

  value self;
  std::int64_t dim = 0;
  value index;
  operand src;
  std::string reduce;
  SHEAVE_ARGUMENTS(self, dim, index, src, reduce)

  [[nodiscard]] value decompose(emitting<view, expand, to_copy, scatter_reduce> b) const {
    require(reduce == "add" || reduce == "multiply", "the reduction must be add or multiply, not ", reduce);
    const value source = src.rank() == 0 ? expanded(b, cast(b, src, self.element()), index.shape()) : value{src};
    return b(scatter_reduce{self, dim, index, source, reduce == "add" ? "sum" : "prod"});
  }
};

struct scatter_value_reduce {
  static constexpr std::string_view name = "aten.scatter.value_reduce";

  sheave::value self;
  std::int64_t dim = 0;
  sheave::value index;
  scalar value;
  std::string reduce;
  SHEAVE_ARGUMENTS(self, dim, index, value, reduce)

  [[nodiscard]] sheave::value decompose(emitting<scatter_reduce_old> b) const {
    return b(scatter_reduce_old{self, dim, index, b.number(value, self.element()), reduce});
  }
};

struct take {
  static constexpr std::string_view name = "aten.take.default";

  value self, index;
  SHEAVE_ARGUMENTS(self, index)

  [[nodiscard]] value decompose(emitting<view, aten::index> b) const {
    return b(aten::index{detail::flattened(b, self), {index}});
  }
};

struct put {
  static constexpr std::string_view name = "aten.put.default";

  value self, index, source;
  bool accumulate = false;
  SHEAVE_ARGUMENTS(self, index, source, accumulate)

  [[nodiscard]] value decompose(emitting<view, index_put> b) const {
    const value flat = detail::flattened(b, self);
    const value places = detail::flattened(b, index);
    return reshaped(b, b(index_put{flat, {places}, detail::flattened(b, source), accumulate}), self.shape());
  }
};

struct take_along_dim {
  static constexpr std::string_view name = "aten.take_along_dim.default";

  value self, indices;
  std::optional<std::int64_t> dim = {};
  SHEAVE_ARGUMENTS(self, indices, dim)

  [[nodiscard]] value decompose(emitting<view, expand, gather, take, lt, add, where> b) const {
    if (!dim) return b(take{self, detail::flattened(b, indices)});
    const sizes shape =
        broadcast(detail::with_size(self.shape(), *dim, 1), detail::with_size(indices.shape(), *dim, 1));
    const auto spread = [&](value x) { return expanded(b, x, detail::with_size(shape, *dim, x.size(*dim))); };
    const value source = spread(self);
    return b(gather{source, *dim, spread(detail::wrapped_positions(b, indices, self.size(*dim)))});
  }
};

namespace detail {

inline optional_values clamped_indices(emitting<clamp> b, value self, const values& indices) {
  optional_values inside;
  for (const value positions : indices) {
    const sym_int size = self.size(std::ssize(inside));
    inside.push_back(positions ? b(clamp{positions, -size, size - 1}) : positions);
  }
  return inside;
}

}  // namespace detail

/// Where the mask is false, an index may be out of range.
struct unsafe_masked_index {
  static constexpr std::string_view name = "aten._unsafe_masked_index.default";

  value self, mask;
  optional_values indices;
  scalar fill;
  SHEAVE_ARGUMENTS(self, mask, indices, fill)

  [[nodiscard]] value decompose(emitting<clamp, index, full, where> b) const {
    if (self.numel() == 0) return b(full{detail::indexed_shape(self, indices, 1), fill, self.element()});
    return b(where{mask, b(index{self, detail::clamped_indices(b, self, indices)}), b.number(fill, self.element())});
  }
};

struct unsafe_masked_index_put_accumulate {
  static constexpr std::string_view name = "aten._unsafe_masked_index_put_accumulate.default";

  value self, mask;
  optional_values indices;
  value values;
  SHEAVE_ARGUMENTS(self, mask, indices, values)

  [[nodiscard]] value decompose(emitting<clamp, index_put, where> b) const {
    if (self.numel() == 0) return self;
    const value added = b(where{mask, values, b.number(0, values.element())});
    return b(index_put{self, detail::clamped_indices(b, self, indices), added, true});
  }
};

struct embedding_bag {
  static constexpr std::string_view name = "aten.embedding_bag.padding_idx";

  value weight, indices, offsets;
  bool scale_grad_by_freq = false;
  std::int64_t mode = 0;
  bool sparse = false;
  optional_value per_sample_weights = {};
  bool include_last_offset = false;
  std::optional<std::int64_t> padding_idx = {};
  SHEAVE_ARGUMENTS(weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset,
                   padding_idx)

  [[nodiscard]] std::array<value, 4> decompose(emitting<embedding_bag_core> b) const {
    const std::int64_t skipped =
        padding_idx ? kernels::wrap_position<sym_int>(*padding_idx, weight.size(0)).value() : -1;
    return b(embedding_bag_core{weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights,
                                include_last_offset, skipped});
  }
};

using embedding_bag_unpadded = renamed<"embedding_bag.default", embedding_bag>;
using embedding_bag_forward_only = renamed<"_embedding_bag_forward_only.default", embedding_bag_core>;

/// Shrinks the named rows to a greatest norm.
struct embedding_renorm {
  static constexpr std::string_view name = "aten.embedding_renorm.default";

  value self, indices;
  double max_norm = 1;
  double norm_type = 2;
  SHEAVE_ARGUMENTS(self, indices, max_norm, norm_type)

  [[nodiscard]] value decompose(
      emitting<view, index, index_put, to_copy, abs, pow, sum_dim, amax, gt, add, mul, div, where> b) const {
    const value named = detail::flattened(b, indices);
    const value rows = widen(b, b(index{self, {named}}));
    const value sizes = b(abs{rows});
    const value norms = norm_type > std::numeric_limits<double>::max()
                            ? b(amax{sizes, {1}, true})
                            : b(pow{b(sum_dim{b(pow{sizes, norm_type}), ints{1}, true}), 1 / norm_type});
    const value factors = b(where{b(gt{norms, max_norm}), b(div{max_norm, b(add{norms, 1e-7})}), 1});
    return b(index_put{self, {named}, cast(b, b(mul{rows, factors}), self.element())});
  }
};

using composite_index_ops =
    op_list<unsafe_index, unsafe_index_put, argwhere, index_copy, index_add, index_fill, index_fill_scalar,
            index_reduce, scatter_reduce_old, scatter_value_reduce, take, put, take_along_dim, unsafe_masked_index,
            unsafe_masked_index_put_accumulate, embedding_bag, embedding_bag_unpadded, embedding_bag_forward_only,
            embedding_renorm>;

}  // namespace sheave::aten
