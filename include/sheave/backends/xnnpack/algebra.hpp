#pragma once

// The operations on tensors that lowerings are written in. Each leaves its result in the order that costs least.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "sheave/backends/xnnpack/builder.hpp"

namespace sheave::xnnpack {

inline tensor map(builder& b, op kind, const tensor& x, std::vector<flat::entry> parameters = {}) {
  const value_id source = b.fetch_elements(x, x.order);
  return {x.shape, x.order, b.blob().add(kind, std::move(parameters), {source}, {f32, b.blob().shape_of(source)})};
}

inline tensor clamp(builder& b, const tensor& x, limits range) {
  tensor clamped = map(b, op::clamp, x);
  b.blob().limit(clamped.id, range);
  return clamped;
}

/// The order of the largest operand. Among equals one that is not row-major wins, since a convolution made it and
/// another is likely to follow.
inline ints common_order(const std::vector<tensor>& operands, std::int64_t rank) {
  ints order = identity_order(rank);
  std::pair<std::int64_t, bool> best{0, false};
  for (const tensor& x : operands) {
    if (x.rank() < rank && !is_expressible(x.shape)) return identity_order(rank);
    const std::pair claim{product(x.shape).typical(), !std::is_sorted(x.order.begin(), x.order.end())};
    if (!x.data && x.rank() == rank && claim > best) best = claim, order = x.order;
  }
  return order;
}

/// An elementwise op that broadcasts.
inline tensor zip(builder& b, op kind, const tensor& x, const tensor& y) {
  const sizes shape = broadcast(x.shape, y.shape);
  const ints order = common_order({x, y}, std::ssize(shape));
  const auto operand = [&](const tensor& each) {
    const bool aligned = each.rank() == 0 || std::is_sorted(order.begin(), order.end());
    return aligned ? b.fetch(each) : b.fetch(b.with_rank(each, std::ssize(shape)), order);
  };
  return {shape, order, b.blob().add(kind, {operand(x), operand(y)}, in_order(shape, order))};
}

inline tensor scaled(builder& b, const tensor& x, double factor) {
  return factor == 1 ? x : zip(b, op::multiply, x, known(factor));
}

/// Only sizes of 1 grow, and to static ones.
inline tensor expand(builder& b, const tensor& x, const sizes& shape) {
  sizes copies = shape;
  for (std::int64_t back = 1; back <= x.rank(); ++back) {
    if (x.size(-back) != 1) copies.end()[-back] = 1;
  }
  return x.shape == shape ? x : zip(b, op::multiply, x, known(1, copies));
}

inline sizes with_size(sizes shape, std::int64_t dim, sym_int size) {
  shape[wrap_dim(dim, std::ssize(shape))] = size;
  return shape;
}

inline tensor narrow(builder& b, const tensor& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
  if (x.size(dim) == length) return x;
  const sizes shape = with_size(x.shape, dim, length);
  ints offsets;
  ints lengths;
  for (const std::int64_t each : x.order) {
    offsets.push_back(each == dim ? start : 0);
    // Zero takes the whole of a dimension, whatever its size.
    lengths.push_back(shape[each].is_static() ? shape[each].value() : 0);
  }
  return {shape, x.order, b.add_movement(op::slice, b.fetch(x, x.order), in_order(shape, x.order), offsets, lengths)};
}

inline tensor concatenate(builder& b, std::vector<tensor> parts, std::int64_t dim) {
  const ints order = common_order(parts, parts.front().rank());
  // A tree of nodes, so that each element is copied a logarithmic number of times.
  constexpr std::size_t widest = schema::concatenation::inputs.size();
  while (parts.size() > 1) {
    std::vector<tensor> groups;
    for (std::size_t first = 0; first < parts.size(); first += widest) {
      value_ids ids;
      sym_int length = 0;
      for (const tensor& part : std::span(parts).subspan(first, std::min(widest, parts.size() - first))) {
        ids.push_back(b.fetch(part, order));
        length += part.size(dim);
      }
      const sizes shape = with_size(parts[first].shape, dim, length);
      groups.push_back(
          {shape, order,
           ids.size() > 1 ? b.blob().concatenate(place_of(dim, order), ids, in_order(shape, order)) : ids.front()});
    }
    parts = std::move(groups);
  }
  return parts.front();
}

/// `before` and `after` have an entry for each dimension.
inline tensor pad(builder& b, const tensor& x, const sizes& before, const sizes& after, float fill) {
  sizes shape = x.shape;
  for (std::int64_t dim = 0; dim < x.rank(); ++dim) shape[dim] += before[dim] + after[dim];
  if (shape == x.shape) return x;
  const numbers leading = to_numbers(to_ints(in_order(before, x.order)));
  const numbers trailing = to_numbers(to_ints(in_order(after, x.order)));
  return {shape, x.order,
          b.blob().add(op::pad, {schema::pad::before(leading), schema::pad::after(trailing), schema::pad::fill(fill)},
                       {b.fetch(x, x.order)}, {f32, in_order(shape, x.order)})};
}

inline value_id packed_bias(builder& b, const std::optional<constant>& bias) {
  return bias ? b.blob().weight(as_float32(*bias), "bias") : schema::none;
}

/// `weight` has a row for each output. The other dimensions are only rows, so they may lie in any order.
inline tensor fully_connected(builder& b, const tensor& x, const constant& weight,
                              const std::optional<constant>& bias = {}) {
  const ints order = with_innermost(x.order, x.rank() - 1);
  const sizes held = x.data ? sizes{} : b.blob().shape_of(x.id);
  const bool has_rows = order == x.order && !held.empty() && held.back() == x.size(-1);
  const value_id rows = has_rows ? x.id : b.fetch(x, order);
  const sym_int outputs = weight.layout().shape.front();
  const value_ids inputs{rows, b.blob().weight(as_float32(weight), "linear"), packed_bias(b, bias)};
  return {with_size(x.shape, -1, outputs), order,
          b.blob().add(op::fully_connected, inputs, with_size(b.blob().shape_of(rows), -1, outputs))};
}

inline ints last_two_swapped(std::int64_t rank) { return with_innermost(identity_order(rank), rank - 2); }

/// Of matrices, in batches that broadcast.
inline tensor multiply_matrices(builder& b, const tensor& left, const tensor& right) {
  if (right.data && right.rank() == 2) return fully_connected(b, left, right.data->permuted({1, 0}));
  const std::int64_t rank = std::max(left.rank(), right.rank());
  const tensor rows = b.with_rank(left, rank);
  const tensor columns = b.with_rank(right, rank);
  bool swapped = place_of(rank - 2, columns.order) > place_of(rank - 1, columns.order);
  // XNNPACK folds a transposition of the right factor into the product, and with it that of the left if they are one.
  const ints wanted = swapped ? last_two_swapped(rank) : identity_order(rank);
  if (!rows.data && !columns.data && wanted != columns.order && b.fetch(rows) == b.fetch(columns, wanted))
    swapped = !swapped;
  sizes shape = broadcast(with_size(rows.shape, -1, 1), with_size(columns.shape, -2, 1));
  const value_ids factors{b.fetch(rows), b.fetch(columns, swapped ? last_two_swapped(rank) : identity_order(rank))};
  return {shape, identity_order(rank),
          b.blob().add(op::batch_product, factors, shape, swapped ? schema::transposed_factor : 0)};
}

inline tensor softmax(builder& b, const tensor& x, std::int64_t dim) {
  const ints order = with_innermost(x.order, dim);
  return {x.shape, order, b.blob().add(op::softmax, {b.fetch(x, order)}, in_order(x.shape, order))};
}

}  // namespace sheave::xnnpack
