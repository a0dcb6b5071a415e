#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>

#include "sheave/ir/ordering.hpp"
#include "sheave/ir/tensor_type.hpp"

namespace sheave {

/// Numbered as in c10.
enum class memory_format : std::uint8_t { contiguous, preserve, channels_last, channels_last_3d };

inline void append(std::string& text, memory_format format) {
  constexpr std::array names{"contiguous", "preserve", "channels_last", "channels_last_3d"};
  text += names[static_cast<std::size_t>(format)];
}

/// The dimensions from `first` on, ascending.
inline ints dims_from(std::int64_t first, std::int64_t rank) {
  ints dims(static_cast<std::size_t>(std::max<std::int64_t>(rank - first, 0)));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

/// Row-major.
inline ints identity_order(std::int64_t rank) { return dims_from(0, rank); }

/// The permutation that undoes `order`, which has no negative entries.
inline ints inverse_order(const ints& order) {
  ints back(order.size());
  for (std::size_t place = 0; place < order.size(); ++place) back[order[place]] = static_cast<std::int64_t>(place);
  return back;
}

/// Dimensions from the outermost in memory to the innermost.
inline ints dim_order_of(memory_format format, std::int64_t rank) {
  ints order = identity_order(rank);
  if (format >= memory_format::channels_last && rank > 2)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// Where a view finds its elements in its base. Strides and offset count elements.
struct strided_layout {
  sizes shape = {};
  sizes strides = {};
  sym_int offset = 0;

  static strided_layout dense(const sizes& shape, const ints& dim_order) {
    strided_layout layout{shape, shape};
    sym_int stride = 1;
    for (auto dim = dim_order.rbegin(); dim != dim_order.rend(); ++dim) {
      layout.strides[*dim] = stride;
      if (shape[*dim] != 0) stride *= shape[*dim];
    }
    return layout;
  }

  static strided_layout dense(const sizes& shape, memory_format format = memory_format::contiguous) {
    return dense(shape, dim_order_of(format, static_cast<std::int64_t>(shape.size())));
  }

  [[nodiscard]] std::int64_t rank() const { return static_cast<std::int64_t>(shape.size()); }

  /// Whether the elements lie without gaps in this order, wherever they start.
  [[nodiscard]] bool is_dense(const ints& order) const {
    const strided_layout packed = dense(shape, order);
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] != 1 && strides[dim] != packed.strides[dim]) return product(shape) == 0;
    }
    return true;
  }

  [[nodiscard]] bool is_dense(memory_format format = memory_format::contiguous) const {
    return is_dense(dim_order_of(format, rank()));
  }

  /// Dimensions by falling stride.
  [[nodiscard]] ints dim_order() const {
    ints order = identity_order(rank());
    if (is_dense(order)) return order;
    sort_stably(order.begin(), order.end(),
                [this](std::int64_t a, std::int64_t b) { return strides[a].typical() > strides[b].typical(); });
    return order;
  }

  /// ATen's `suggest_memory_format`: channels last if the strides fall in that order, and otherwise contiguous.
  [[nodiscard]] memory_format suggested_format() const {
    const memory_format last = rank() == 4 ? memory_format::channels_last : memory_format::channels_last_3d;
    const bool ordered =
        (rank() == 4 || rank() == 5) && !is_dense() && (is_dense(last) || dim_order() == dim_order_of(last, rank()));
    return ordered ? last : memory_format::contiguous;
  }

  /// `order` is a permutation, with no negative entries.
  [[nodiscard]] strided_layout permuted(const ints& order) const {
    strided_layout result{{}, {}, offset};
    for (const std::int64_t dim : order) {
      result.shape.push_back(shape[dim]);
      result.strides.push_back(strides[dim]);
    }
    return result;
  }

  /// The same elements in another shape, if that needs no copy: each run of dimensions that is dense in itself
  /// has to map to whole dimensions of the new shape.
  [[nodiscard]] std::optional<strided_layout> reshaped(const sizes& new_shape) const {
    strided_layout result = dense(new_shape);
    result.offset = offset;
    if (is_dense()) return result;
    std::size_t unplaced = new_shape.size();
    for (std::size_t end = shape.size(); end > 0;) {
      if (shape[--end] == 1) continue;
      const sym_int stride = strides[end];
      sym_int run = shape[end];
      for (; end > 0 && (shape[end - 1] == 1 || strides[end - 1] == run * stride); --end) run *= shape[end - 1];
      for (sym_int covered = 1; covered != run; covered *= new_shape[unplaced]) {
        if (unplaced == 0) return {};
        result.strides[--unplaced] = covered * stride;
      }
    }
    return result;
  }

  friend bool operator==(const strided_layout&, const strided_layout&) = default;
};

}  // namespace sheave
