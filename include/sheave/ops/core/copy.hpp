#pragma once

// Core ATen's ops that move elements without reading them.

#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/ops/core/view.hpp"

namespace sheave::aten {

namespace detail {

inline void require_dtype(value x, dtype expected, std::string_view role) {
  require(!x || x.element() == expected, role, " must be ", expected, ", not ", x ? x.element() : expected);
}

/// PyTorch assigns `from` to a shape that it broadcasts to, once its leading ones are dropped.
inline void require_assignable(const sizes& from, const sizes& to) {
  bool fits = true;
  for (std::size_t back = 1; back <= from.size(); ++back) {
    const sym_int size = from[from.size() - back];
    fits = fits && (size == 1 || (back <= to.size() && may_equal(size, to[to.size() - back])));
  }
  require(fits, "the shape ", from, " does not broadcast to ", to);
}

/// `pad` holds a pair for each of the last dimensions, the innermost first.
inline tensor_type padded_type(value self, const sizes& pad) {
  require(pad.size() % 2 == 0 && std::ssize(pad) <= 2 * self.rank(), "the padding ", pad,
          " must be pairs, for at most ", self.rank(), " dimensions");
  tensor_type type = self.type();
  for (std::size_t pair = 0; pair < pad.size() / 2; ++pair) {
    sym_int& size = type.shape[type.shape.size() - 1 - pair];
    size += pad[2 * pair] + pad[2 * pair + 1];
    require((size >= 0).possible(), "the padding ", pad, " removes more than the shape ", self.shape(), " holds");
  }
  return type;
}

}  // namespace detail

struct clone {
  static constexpr std::string_view name = "aten.clone.default";
  static constexpr op_traits traits = trait::core | trait::clone;
  static constexpr std::string_view kernel = "aten::clone.out(self, None)";

  value self;
  std::optional<sheave::memory_format> memory_format = {};
  SHEAVE_ARGUMENTS(self, memory_format)

  [[nodiscard]] tensor_type infer() const { return self.type(); }
};

/// `src`, broadcast and cast to `self`'s type.
struct copy {
  static constexpr std::string_view name = "aten.copy.default";
  static constexpr op_traits traits = trait::core | trait::updates;
  static constexpr std::string_view kernel = "aten::copy.out(self, src, False)";

  value self;
  operand src;
  bool non_blocking = false;
  SHEAVE_ARGUMENTS(self, src, non_blocking)

  [[nodiscard]] tensor_type infer() const {
    detail::require_assignable(src.shape(), self.shape());
    return self.type();
  }
};

struct cat {
  static constexpr std::string_view name = "aten.cat.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::cat.out";

  values tensors;
  std::int64_t dim = 0;
  SHEAVE_ARGUMENTS(tensors, dim)

  /// A tensor of shape [0] joins any other, and adds only its dtype.
  [[nodiscard]] static bool is_skipped(value part) { return part.shape() == sizes{0}; }

  [[nodiscard]] tensor_type infer() const {
    require(!tensors.empty(), "there are no tensors to join");
    dtype element = boolean;
    std::optional<sizes> shape;
    sym_int length = 0;
    for (const value part : tensors) {
      element = promote(element, part.element());
      if (is_skipped(part)) continue;
      detail::require_dimensions(part);
      const sizes across = detail::with_size(part.shape(), dim, 0);
      if (!shape) shape = across;
      require(may_equal(across, *shape), "the shape ", part.shape(), " differs from the others outside dimension ",
              dim);
      length += part.size(dim);
    }
    return {element, shape ? detail::with_size(*shape, dim, length) : sizes{0}};
  }
};

struct flip {
  static constexpr std::string_view name = "aten.flip.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::flip.out";

  value self;
  ints dims;
  SHEAVE_ARGUMENTS(self, dims)

  [[nodiscard]] tensor_type infer() const {
    static_cast<void>(detail::named_dims(dims, self.rank()));
    return self.type();
  }
};

struct repeat {
  static constexpr std::string_view name = "aten.repeat.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::repeat.out";

  value self;
  sizes repeats;
  SHEAVE_ARGUMENTS(self, repeats)

  [[nodiscard]] tensor_type infer() const {
    require(std::ssize(repeats) >= self.rank(), "the counts ", repeats, " are too few for the shape ", self.shape());
    for (const sym_int count : repeats) require((count >= 0).possible(), "a count in ", repeats, " is negative");
    tensor_type type{self.element(), repeats};
    for (std::int64_t back = 1; back <= self.rank(); ++back) type.shape[type.rank() - back] *= self.size(-back);
    return type;
  }

  /// Each dimension gets one of copies before it, which then merges with it.
  [[nodiscard]] value decompose(emitting<view, expand> b) const {
    sizes single;
    sizes tiled;
    for (std::int64_t back = std::ssize(repeats); back > 0; --back) {
      const sym_int count = repeats[repeats.size() - back];
      const sym_int size = back <= self.rank() ? self.size(-back) : 1;
      if (count != 1) single.emplace_back(1), tiled.push_back(count);
      if (size != 1) single.push_back(size), tiled.push_back(size);
    }
    return b(view{expanded(b, reshaped(b, self, single), tiled), infer().shape});
  }
};

struct slice_scatter {
  static constexpr std::string_view name = "aten.slice_scatter.default";
  static constexpr op_traits traits = trait::core | trait::updates;
  static constexpr std::string_view kernel = "aten::slice_scatter.out";

  value self, src;
  std::int64_t dim = 0;
  std::optional<sym_int> start = {};
  std::optional<sym_int> end = {};
  sym_int step = 1;
  SHEAVE_ARGUMENTS(self, src, dim, start, end, step)

  [[nodiscard]] tensor_type infer() const {
    const sizes part = slice{self, dim, start, end, step}.restride(strided_layout::dense(self.shape()))->shape;
    require(may_equal(part, src.shape()), "the source has shape ", src.shape(), " and the slice ", part);
    return self.type();
  }
};

struct select_scatter {
  static constexpr std::string_view name = "aten.select_scatter.default";
  static constexpr op_traits traits = trait::core | trait::updates;
  static constexpr std::string_view kernel = "aten::select_scatter.out";

  value self, src;
  std::int64_t dim = 0;
  sym_int index = 0;
  SHEAVE_ARGUMENTS(self, src, dim, index)

  [[nodiscard]] tensor_type infer() const {
    const sizes part = select{self, dim, index}.restride(strided_layout::dense(self.shape()))->shape;
    require(may_equal(part, src.shape()), "the source has shape ", src.shape(), " and the slice ", part);
    return self.type();
  }
  [[nodiscard]] value decompose(emitting<view, slice_scatter> b) const {
    const sym_int at = select{self, dim, index}.position();
    return b(slice_scatter{self, b(view{src, detail::with_size(self.shape(), dim, 1)}), dim, at, at + 1});
  }
};

struct constant_pad_nd {
  static constexpr std::string_view name = "aten.constant_pad_nd.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::constant_pad_nd.out";

  sheave::value self;
  sizes pad;
  scalar value = 0;
  SHEAVE_ARGUMENTS(self, pad, value)

  [[nodiscard]] tensor_type infer() const { return detail::padded_type(self, pad); }
};

/// Padding with the tensor's own elements: mirrored, or the edge repeated.
template <fixed_string Name, std::int64_t Rank, bool Reflects>
struct edge_pad {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = joined<"aten::", Name, ".out">;
  static constexpr bool reflects = Reflects;

  value self;
  sizes padding;
  SHEAVE_ARGUMENTS(self, padding)

  [[nodiscard]] tensor_type infer() const {
    require(std::ssize(padding) == 2 * Rank, "the padding ", padding, " must have ", 2 * Rank, " entries");
    require(self.rank() == Rank + 1 || self.rank() == Rank + 2, "the shape ", self.shape(), " must have ", Rank + 1,
            " or ", Rank + 2, " dimensions");
    for (std::int64_t i = 0; i < 2 * Rank; ++i) {
      require(((Reflects ? padding[i] : 0) < self.size(-1 - i / 2)).possible(), "the shape ", self.shape(),
              " is too small for the padding ", padding);
    }
    return detail::padded_type(self, padding);
  }
};

using reflection_pad1d = edge_pad<"reflection_pad1d", 1, true>;
using reflection_pad2d = edge_pad<"reflection_pad2d", 2, true>;
using reflection_pad3d = edge_pad<"reflection_pad3d", 3, true>;
using replication_pad2d = edge_pad<"replication_pad2d", 2, false>;
using replication_pad3d = edge_pad<"replication_pad3d", 3, false>;

using copy_ops = op_list<clone, copy, cat, flip, repeat, slice_scatter, select_scatter, constant_pad_nd,
                         reflection_pad1d, reflection_pad2d, reflection_pad3d, replication_pad2d, replication_pad3d>;

}  // namespace sheave::aten
