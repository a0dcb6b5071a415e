#pragma once

// Joining and rearranging, and the copying twins of the views.

#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/ops/composite/product.hpp"
#include "sheave/ops/composite/split.hpp"
#include "sheave/ops/core/copy.hpp"

namespace sheave::aten {

/// A tensor is a value, so a view's copy is that view without the promise to share memory.
template <fixed_string Name, class View>
struct copy_of : renamed<Name, View, "", detail::reshaping> {};

using alias_copy = copy_of<"alias_copy.default", alias>;
using detach_copy = copy_of<"detach_copy.default", alias>;

using view_copy = copy_of<"view_copy.default", view>;
using squeeze_copy = copy_of<"squeeze_copy.default", squeeze>;
using squeeze_copy_dim = copy_of<"squeeze_copy.dim", squeeze_dim>;
using squeeze_copy_dims = copy_of<"squeeze_copy.dims", squeeze_dims>;
using unsqueeze_copy = copy_of<"unsqueeze_copy.default", unsqueeze>;
using permute_copy = copy_of<"permute_copy.default", permute>;
using transpose_copy = copy_of<"transpose_copy.int", transpose>;
using t_copy = copy_of<"t_copy.default", t>;
using slice_copy = copy_of<"slice_copy.Tensor", slice>;
using narrow_copy = copy_of<"narrow_copy.default", narrow>;
using select_copy = copy_of<"select_copy.int", select>;
using expand_copy = copy_of<"expand_copy.default", expand>;
using diagonal_copy = copy_of<"diagonal_copy.default", diagonal>;
using unfold_copy = copy_of<"unfold_copy.default", unfold>;
using split_copy = copy_of<"split_copy.Tensor", split>;
using split_with_sizes_copy = copy_of<"split_with_sizes_copy.default", split_with_sizes>;
using unbind_copy = copy_of<"unbind_copy.int", unbind>;
using as_strided_copy = copy_of<"as_strided_copy.default", as_strided>;

struct lift_fresh_copy : copy_of<"lift_fresh_copy.default", alias> {
  static constexpr op_traits traits = trait::clone;
};

using concat_tensors = renamed<"concat.default", cat>;
using concatenate = renamed<"concatenate.default", cat>;

struct stack {
  static constexpr std::string_view name = "aten.stack.default";

  values tensors;
  std::int64_t dim = 0;
  SHEAVE_ARGUMENTS(tensors, dim)

  [[nodiscard]] value decompose(emitting<view, cat> b) const {
    values parts;
    for (const value x : tensors) parts.push_back(b(view{x, unsqueeze{x, dim}.result_shape()}));
    return b(cat{parts, dim});
  }
};

namespace detail {

inline sizes as_column(sizes shape) { return shape.size() < 2 ? sizes{product(shape), 1} : shape; }

}  // namespace detail

/// Gives each tensor a least rank, and joins them. Vectors are joined end to end.
template <fixed_string Name, sizes (*Shape)(sizes), std::int64_t Dim>
struct stack_along {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  values tensors;
  SHEAVE_ARGUMENTS(tensors)

  [[nodiscard]] value decompose(emitting<view, cat> b) const {
    values parts;
    for (const value x : tensors) parts.push_back(reshaped(b, x, Shape(x.shape())));
    return b(cat{parts, !parts.empty() && parts[0].rank() == 1 ? 0 : Dim});
  }
};

using hstack = stack_along<"hstack", detail::with_least_rank<1>, 1>;
using vstack = stack_along<"vstack", detail::with_least_rank<2>, 0>;
using row_stack = stack_along<"row_stack", detail::with_least_rank<2>, 0>;
using dstack = stack_along<"dstack", detail::with_least_rank<3>, 2>;
using column_stack = stack_along<"column_stack", detail::as_column, 1>;

/// Pads each tensor until it divides into equal chunks, and joins the flattened chunks of one number.
struct chunk_cat {
  static constexpr std::string_view name = "aten._chunk_cat.default";

  values tensors;
  std::int64_t dim = 0;
  std::int64_t num_chunks = 1;
  SHEAVE_ARGUMENTS(tensors, dim, num_chunks)

  [[nodiscard]] value decompose(emitting<view, constant_pad_nd, cat> b) const {
    values parts;
    for (const value x : tensors) {
      const std::int64_t along = wrap_dim(dim, x.rank());
      const sizes outer(x.shape().begin(), x.shape().begin() + along);
      const sym_int length = product(x.shape(), along);
      const sym_int chunk = ceil_div(x.size(dim), num_chunks) * product(x.shape(), along + 1);
      const value padded =
          b(constant_pad_nd{b(view{x, followed_by(outer, {length})}), {0, chunk * num_chunks - length}});
      parts.push_back(b(view{padded, followed_by(outer, {num_chunks, chunk})}));
    }
    return b(cat{parts, -1});
  }
};

struct block_diag {
  static constexpr std::string_view name = "aten.block_diag.default";

  values tensors;
  SHEAVE_ARGUMENTS(tensors)

  [[nodiscard]] value decompose(emitting<view, constant_pad_nd, cat> b) const {
    sym_int before = 0;
    sym_int after = 0;
    for (const value x : tensors) after += x.size(-1);
    values bands;
    for (const value x : tensors) {
      require(x.rank() <= 2, "a block must not have more than two dimensions");
      after -= x.size(-1);
      bands.push_back(b(constant_pad_nd{reshaped(b, x, detail::with_least_rank<2>(x.shape())), {before, after}}));
      before += x.size(-1);
    }
    return b(cat{bands, 0});
  }
};

struct cartesian_prod {
  static constexpr std::string_view name = "aten.cartesian_prod.default";
  static constexpr op_traits traits = trait::views_lone_operand;

  values tensors;
  SHEAVE_ARGUMENTS(tensors)

  [[nodiscard]] value decompose(emitting<meshgrid_indexing, stack, view> b) const {
    if (tensors.size() == 1) return tensors[0];
    return detail::as_rows(b, b(stack{b(meshgrid_indexing{tensors}), -1}));
  }
};

struct tile {
  static constexpr std::string_view name = "aten.tile.default";

  value self;
  sizes dims;
  SHEAVE_ARGUMENTS(self, dims)

  [[nodiscard]] value decompose(emitting<repeat> b) const {
    sizes counts = dims;
    while (std::ssize(counts) < self.rank()) counts.insert(counts.begin(), 1);
    return b(repeat{self, counts});
  }
};

struct roll {
  static constexpr std::string_view name = "aten.roll.default";

  value self;
  sizes shifts;
  ints dims = {};
  SHEAVE_ARGUMENTS(self, shifts, dims)

  [[nodiscard]] value decompose(emitting<view, slice, cat> b) const {
    require(shifts.size() == std::max<std::size_t>(dims.size(), 1), "each dimension needs one shift");
    value x = dims.empty() ? reshaped(b, self, {self.numel()}) : self;
    for (std::size_t i = 0; i < shifts.size(); ++i) {
      const std::int64_t dim = dims.empty() ? 0 : dims[i];
      const sym_int kept = modulo(-shifts[i], larger(x.size(dim), 1));
      if (kept != 0) x = reshaped(b, b(cat{{b(slice{x, dim, kept}), b(slice{x, dim, 0, kept})}, dim}), x.shape());
    }
    return reshaped(b, x, self.shape());
  }
};

/// Rolls by half of each dimension, forward or back.
template <fixed_string Name, int Direction>
struct half_roll {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  value self;
  std::optional<ints> dim = {};
  SHEAVE_ARGUMENTS(self, dim)

  [[nodiscard]] value decompose(emitting<roll> b) const {
    roll op{self, {}, dim.value_or(identity_order(self.rank()))};
    for (const std::int64_t d : op.dims) op.shifts.push_back(Direction * floor_div(self.size(d), 2));
    return op.dims.empty() ? self : b(op);
  }
};

using fftshift = half_roll<"fft_fftshift", 1>;
using ifftshift = half_roll<"fft_ifftshift", -1>;

template <fixed_string Name, std::int64_t Dim>
struct flip_along {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] value decompose(emitting<flip> b) const { return b(flip{self, {Dim}}); }
};

using flipud = flip_along<"flipud", 0>;
using fliplr = flip_along<"fliplr", 1>;

struct rot90 {
  static constexpr std::string_view name = "aten.rot90.default";

  value self;
  std::int64_t k = 1;
  ints dims = {0, 1};
  SHEAVE_ARGUMENTS(self, k, dims)

  [[nodiscard]] value decompose(emitting<flip, transpose> b) const {
    require(dims.size() == 2, "a rotation needs two dimensions");
    const std::int64_t turns = k & 3;
    if (turns % 2 == 0) return turns == 0 ? self : b(flip{self, dims});
    return b(transpose{b(flip{self, {dims[turns == 1 ? 1 : 0]}}), dims[0], dims[1]});
  }
};

namespace detail {

/// Views `x` as `parts`, puts those in another order, and views that as `shape`.
inline value regrouped(emitting<view, permute> b, value x, const sizes& parts, const ints& order, const sizes& shape) {
  return b(view{permuted(b, b(view{x, parts}), order), shape});
}

}  // namespace detail

struct pixel_shuffle {
  static constexpr std::string_view name = "aten.pixel_shuffle.default";

  value self;
  std::int64_t upscale_factor = 1;
  SHEAVE_ARGUMENTS(self, upscale_factor)

  [[nodiscard]] value decompose(emitting<view, permute> b) const {
    const sym_int r = upscale_factor;
    const sym_int channels = floor_div(self.size(-3), r * r);
    const sizes batch = detail::leading(self.shape(), 3);
    return detail::regrouped(b, self, {product(batch) * channels, r, r, self.size(-2), self.size(-1)}, {0, 3, 1, 4, 2},
                             followed_by(batch, {channels, self.size(-2) * r, self.size(-1) * r}));
  }
};

struct pixel_unshuffle {
  static constexpr std::string_view name = "aten.pixel_unshuffle.default";

  value self;
  std::int64_t downscale_factor = 1;
  SHEAVE_ARGUMENTS(self, downscale_factor)

  [[nodiscard]] value decompose(emitting<view, permute> b) const {
    const sym_int r = downscale_factor;
    const sym_int height = floor_div(self.size(-2), r);
    const sym_int width = floor_div(self.size(-1), r);
    const sizes batch = detail::leading(self.shape(), 3);
    return detail::regrouped(b, self, {product(batch) * self.size(-3), height, r, width, r}, {0, 2, 4, 1, 3},
                             followed_by(batch, {self.size(-3) * r * r, height, width}));
  }
};

struct channel_shuffle {
  static constexpr std::string_view name = "aten.channel_shuffle.default";

  value self;
  sym_int groups = 1;
  SHEAVE_ARGUMENTS(self, groups)

  [[nodiscard]] value decompose(emitting<view, permute> b) const {
    const sizes parts{self.size(0), groups, floor_div(self.size(1), groups), product(self.shape(), 2)};
    return detail::regrouped(b, self, parts, {0, 2, 1, 3}, self.shape());
  }
};

using native_channel_shuffle = renamed<"native_channel_shuffle.default", channel_shuffle>;

struct diff {
  static constexpr std::string_view name = "aten.diff.default";

  value self;
  std::int64_t n = 1;
  std::int64_t dim = -1;
  optional_value prepend = {};
  optional_value append = {};
  SHEAVE_ARGUMENTS(self, n, dim, prepend, append)

  [[nodiscard]] value decompose(emitting<cat, slice, sub, logical_xor> b) const {
    require(n >= 0, "the order must not be negative");
    values parts{prepend, self, append};
    std::erase(parts, value{});
    value x = n == 0 || parts.size() == 1 ? self : b(cat{parts, dim});
    for (std::int64_t order = 0; order < n && x.size(dim) != 0; ++order) {
      const value later = b(slice{x, dim, 1});
      const value earlier = b(slice{x, dim, 0, later.size(dim)});
      x = x.element() == boolean ? b(logical_xor{later, earlier}) : b(sub{later, earlier});
    }
    return x;
  }
};

using composite_copy_ops =
    op_list<alias_copy, detach_copy, lift_fresh_copy, view_copy, squeeze_copy, squeeze_copy_dim, squeeze_copy_dims,
            unsqueeze_copy, permute_copy, transpose_copy, t_copy, slice_copy, narrow_copy, select_copy, expand_copy,
            diagonal_copy, unfold_copy, split_copy, split_with_sizes_copy, unbind_copy, as_strided_copy, concat_tensors,
            concatenate, stack, hstack, vstack, row_stack, dstack, column_stack, chunk_cat, fftshift, ifftshift,
            block_diag, cartesian_prod, tile, roll, flipud, fliplr, rot90, pixel_shuffle, pixel_unshuffle,
            channel_shuffle, native_channel_shuffle, diff>;

}  // namespace sheave::aten
