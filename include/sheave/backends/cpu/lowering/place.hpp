#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "sheave/ir/layout.hpp"

namespace sheave::cpu_lowering {

/// Where a tensor's elements are: a strided window on a buffer. Views of it cost nothing.
struct place {
  std::uint32_t buffer = 0;
  strided_layout layout = {};

  [[nodiscard]] const sizes& shape() const { return layout.shape; }
  [[nodiscard]] std::int64_t rank() const { return layout.rank(); }
  [[nodiscard]] place permuted(const ints& order) const { return {buffer, layout.permuted(order)}; }
  [[nodiscard]] bool has_dense_rows() const { return rank() == 0 || shape().back() == 1 || layout.strides.back() == 1; }

  [[nodiscard]] bool is_broadcast() const {
    for (std::int64_t dim = 0; dim < rank(); ++dim) {
      if (layout.strides[dim] == 0 && shape()[dim] != 1) return true;
    }
    return false;
  }

  /// Every `step`th of the elements from `start` on. A negative step runs backward, and a zero one repeats.
  [[nodiscard]] place sliced(std::int64_t dim, sym_int start, sym_int length, sym_int step = 1) const {
    place part = *this;
    part.layout.offset += start * layout.strides[dim];
    part.layout.shape[dim] = length;
    part.layout.strides[dim] *= step;
    return part;
  }

  /// With a new dimension that repeats it.
  [[nodiscard]] place repeated(std::int64_t dim, sym_int count = 1) const {
    place wider = *this;
    wider.layout.shape.insert(wider.layout.shape.begin() + dim, count);
    wider.layout.strides.insert(wider.layout.strides.begin() + dim, 0);
    return wider;
  }

  /// One position of a dimension, which is dropped.
  [[nodiscard]] place selected(std::int64_t dim, sym_int position = 0) const {
    place part = sliced(dim, position, 1);
    part.layout.shape.erase(part.layout.shape.begin() + dim);
    part.layout.strides.erase(part.layout.strides.begin() + dim);
    return part;
  }

  [[nodiscard]] place broadcast_to(const sizes& full) const {
    place wider = *this;
    while (wider.rank() < std::ssize(full)) wider = wider.repeated(0);
    for (std::size_t dim = 0; dim < full.size(); ++dim) {
      if (wider.shape()[dim] == 1) wider.layout.strides[dim] = 0;
    }
    wider.layout.shape = full;
    return wider;
  }

  /// Nothing if its strides cannot express that shape.
  [[nodiscard]] std::optional<place> viewed_as(const sizes& other) const {
    if (other == shape()) return *this;
    const std::optional<strided_layout> found = layout.reshaped(other);
    return found ? std::optional(place{buffer, *found}) : std::nullopt;
  }

  friend bool operator==(const place&, const place&) = default;
};

/// `order`, with `dim` moved to its end.
inline ints ending_with(ints order, std::int64_t dim) {
  std::erase(order, dim);
  order.push_back(dim);
  return order;
}

/// Whether two layouts step through memory alike, wherever they start.
inline bool same_steps(const strided_layout& a, const strided_layout& b) {
  for (std::size_t dim = 0; a.shape == b.shape && dim < a.shape.size(); ++dim) {
    if (a.shape[dim] != 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return a.shape == b.shape;
}

inline bool same_elements(const place& a, const place& b) {
  return a.buffer == b.buffer && a.layout.offset == b.layout.offset && same_steps(a.layout, b.layout);
}

/// `from` and `to` cover one buffer once each. Given `x`, indexed as `from` is, this is `x` indexed as `to` is.
inline std::optional<place> reindexed(const place& x, const strided_layout& from, const strided_layout& to) {
  if (same_steps(from, to)) return x;
  const ints order = to.dim_order();
  const std::optional<place> flat = x.permuted(from.dim_order()).viewed_as(to.permuted(order).shape);
  return flat ? std::optional(flat->permuted(inverse_order(order))) : std::nullopt;
}

}  // namespace sheave::cpu_lowering
