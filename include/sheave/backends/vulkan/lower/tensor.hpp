#pragma once

// A tensor as lowerings see it: strides over a buffer, or over something that needs none. Views only change strides.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>
#include <utility>

#include "sheave/ir/layout.hpp"

namespace sheave::gpu {

class task_graph;

enum class source : std::uint8_t {
  literal,
  /// Each element is its own address.
  position,
  buffer,
  /// A buffer that a formula reads at addresses which it computes.
  table,
  /// What a task's shader hands to its formula.
  produced,
};

struct tensor {
  task_graph* owner = nullptr;
  source from = source::literal;
  std::uint32_t buffer = 0;
  scalar literal = 0;
  bool integer = false;
  /// The stride of a dimension of size 1 is 0, so that equal windows compare equal.
  strided_layout layout = {};

  tensor() = default;
  /// A literal takes the kind of the tensors that it meets.
  template <std::convertible_to<scalar> Number>
  tensor(Number x) : literal(x), integer(literal.kind() != category::floating) {}

  [[nodiscard]] const sizes& shape() const { return layout.shape; }
  [[nodiscard]] std::int64_t rank() const { return layout.rank(); }
  [[nodiscard]] sym_int size(std::int64_t dim) const { return shape()[wrap_dim(dim, rank())]; }
  [[nodiscard]] sym_int stride(std::int64_t dim) const { return layout.strides[wrap_dim(dim, rank())]; }
  [[nodiscard]] bool has_buffer() const { return from == source::buffer || from == source::table; }

  [[nodiscard]] bool is_broadcast() const {
    for (std::int64_t dim = 0; dim < rank(); ++dim) {
      if (size(dim) != 1 && stride(dim) == 0) return true;
    }
    return false;
  }

  /// Whether it lies without gaps at the start of its buffer, in some order of its dimensions.
  [[nodiscard]] bool is_packed() const {
    return from == source::buffer && layout.offset == 0 && layout.is_dense(layout.dim_order());
  }

  [[nodiscard, gnu::noinline]] tensor viewed(strided_layout window) const {
    tensor view = *this;
    view.layout = std::move(window);
    if (from == source::literal) view.layout.offset = 0;
    for (std::int64_t dim = 0; dim < view.rank(); ++dim) {
      if (view.size(dim) == 1 || from == source::literal) view.layout.strides[dim] = 0;
    }
    return view;
  }

  [[nodiscard]] tensor permuted(const ints& order) const { return viewed(layout.permuted(order)); }

  /// Nothing if that takes a copy.
  [[nodiscard]] std::optional<tensor> as_shape(const sizes& wanted) const {
    if (from == source::literal) return viewed(strided_layout::dense(wanted));
    const std::optional<strided_layout> window = layout.reshaped(wanted);
    return window ? std::optional(viewed(*window)) : std::nullopt;
  }

  /// Broadcasts. Leading dimensions of size 1 may be dropped.
  [[nodiscard]] tensor expanded(const sizes& wanted) const {
    strided_layout wide{wanted, sizes(wanted.size(), 0), layout.offset};
    const auto shared = static_cast<std::ptrdiff_t>(std::min(wanted.size(), shape().size()));
    std::copy(layout.strides.end() - shared, layout.strides.end(), wide.strides.end() - shared);
    return viewed(std::move(wide));
  }

  [[nodiscard]] tensor sliced(std::int64_t dim, sym_int first, sym_int length, sym_int step = 1) const {
    strided_layout part = layout;
    part.offset += first * stride(dim);
    part.shape[wrap_dim(dim, rank())] = length;
    part.strides[wrap_dim(dim, rank())] *= step;
    return viewed(std::move(part));
  }

  /// With a new dimension of size 1 before `dim`.
  [[nodiscard]] tensor unsqueezed(std::int64_t dim) const {
    strided_layout wider = layout;
    wider.shape.insert(wider.shape.begin() + dim, 1);
    wider.strides.insert(wider.strides.begin() + dim, 0);
    return viewed(std::move(wider));
  }

  /// With leading dimensions of size 1.
  [[nodiscard]] tensor at_least(std::int64_t dimensions) const {
    return rank() >= dimensions ? *this : unsqueezed(0).at_least(dimensions);
  }

  friend bool operator==(const tensor& a, const tensor& b) {
    return a.from == b.from && a.buffer == b.buffer && a.literal == b.literal && a.integer == b.integer &&
           a.layout == b.layout;
  }
};

/// The same places in exactly `count` dimensions: ones are dropped or added in front, and leading sizes merge.
inline sizes fitted(sizes shape, std::size_t count) {
  std::erase(shape, 1);
  for (; shape.size() > count; shape.erase(shape.begin())) shape[1] *= shape[0];
  shape.insert(shape.begin(), count - shape.size(), 1);
  return shape;
}

}  // namespace sheave::gpu
