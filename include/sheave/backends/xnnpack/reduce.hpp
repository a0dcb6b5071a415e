#pragma once

// Sums and means. XNNPACK's only reduction averages the two dimensions before the last, with a vector across the last,
// so along the innermost dimension a product with a row of equal weights is faster.

#include <algorithm>
#include <cstdint>

#include "sheave/backends/xnnpack/algebra.hpp"

namespace sheave::xnnpack {

/// XNNPACK packs a row of weights into a panel as wide as its tile.
inline constexpr std::int64_t longest_weighted_sum = 1 << 14;

inline bool fits_weighted_sum(sym_int length) { return length.is_static() && length.value() <= longest_weighted_sum; }

/// Adds `weight` times each element along a dimension, which has a static size and keeps a size of 1.
inline tensor weighted_sum(builder& b, const tensor& x, std::int64_t dim, double weight = 1) {
  const ints moved = with_innermost(identity_order(x.rank()), dim);

  return permute(fully_connected(b, permute(x, moved), constant::filled({f32, {1, x.size(dim)}}, weight)),
                 inverse_order(moved));
}

inline value_id pool_globally(builder& b, value_id source) {
  const sizes shape = with_size(with_size(b.blob().shape_of(source), -3, 1), -2, 1);
  return b.blob().add(op::global_average_pool, {source}, shape, schema::keep_dimensions);
}

/// Averages the middle of a value that is read as `outer` by `length` by `inner`.
inline value_id average_middle(builder& b, value_id source, sym_int outer, sym_int length, sym_int inner) {
  const sizes held = b.blob().shape_of(source);
  const bool fits = held.size() == 4 && held[0] == outer && held[3] == inner;
  return pool_globally(b, fits ? source : b.reshape(source, {outer, 1, length, inner}));
}

/// Into how many interleaved averages a row is reduced first. Few or short rows do not repay that extra step.
inline std::int64_t lanes_of_row(sym_int rows, sym_int length) {
  constexpr std::int64_t lanes = 16;
  const bool pays = length.is_static() && length.value() >= 4 * lanes && (rows * length).typical() >= 1 << 14;
  return pays && length.value() % lanes == 0 ? lanes : 1;
}

inline value_id average_rows(builder& b, value_id source, sym_int rows, sym_int length) {
  if (const std::int64_t lanes = lanes_of_row(rows, length); lanes > 1) {
    source = average_middle(b, source, rows, floor_div(length, lanes), lanes);
    length = lanes;
  }
  if (!fits_weighted_sum(length)) return average_middle(b, source, rows, length, 1);
  return weighted_sum(b, {{rows, length}, identity_order(2), source}, 1, 1.0 / static_cast<double>(length.value())).id;
}

/// The reduced dimensions keep a size of 1. If the shape is not expressible, they are two or have static sizes.
inline tensor mean(builder& b, tensor x, const ints& dims) {
  if (!is_expressible(x.shape) && dims.size() == 2 && x.rank() > 2) {
    ints order = x.order;
    std::erase_if(order, [&dims](std::int64_t dim) { return lists(dims, dim); });
    order.insert(order.end() - 1, dims.begin(), dims.end());
    return {with_size(with_size(x.shape, dims[0], 1), dims[1], 1), order, pool_globally(b, b.fetch(x, order))};
  }
  if (!is_expressible(x.shape)) {
    for (const std::int64_t dim : dims) x = weighted_sum(b, x, dim, 1.0 / static_cast<double>(x.size(dim).value()));
    return x;
  }
  const auto is_reduced = [&](std::int64_t dim) { return lists(dims, dim) && x.shape[dim] != 1; };
  const auto is_kept = [&](std::int64_t dim) { return !lists(dims, dim) && x.shape[dim] != 1; };
  const auto count = [&x](auto from, auto to) { return product(in_order(x.shape, ints(from, to))); };
  // One run of neighbours in memory at a time.
  for (auto first = x.order.begin(); (first = std::find_if(first, x.order.end(), is_reduced)) != x.order.end();) {
    const auto last = std::find_if(first, x.order.end(), is_kept);
    const value_id source = b.fetch_elements(x, x.order);
    const sym_int outer = count(x.order.begin(), first);
    x.id = last == x.order.end() ? average_rows(b, source, outer, count(first, last))
                                 : average_middle(b, source, outer, count(first, last), count(last, x.order.end()));
    x.data.reset();
    for (; first != last; ++first) x.shape[*first] = 1;
  }
  return x;
}

}  // namespace sheave::xnnpack
