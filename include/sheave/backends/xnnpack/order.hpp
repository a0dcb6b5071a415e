#pragma once

// The order in which a tensor's dimensions lie in memory, outermost first, and what views do to it.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sheave/ir/layout.hpp"

namespace sheave::xnnpack {

inline ints channels_last() { return dim_order_of(memory_format::channels_last, 4); }

inline std::int64_t place_of(std::int64_t dim, const ints& order) {
  return std::find(order.begin(), order.end(), dim) - order.begin();
}

inline bool lists(const ints& dims, std::int64_t dim) { return place_of(dim, dims) < std::ssize(dims); }

inline sizes in_order(const sizes& shape, const ints& order) {
  sizes arranged;
  for (const std::int64_t dim : order) arranged.push_back(shape[dim]);
  return arranged;
}

inline ints with_innermost(ints order, std::int64_t dim) {
  std::erase(order, dim);
  order.push_back(dim);
  return order;
}

/// XNNPACK infers one size of a new shape, so only a tensor with at most one dynamic size can be given its shape.
inline bool is_expressible(const sizes& shape) {
  return std::count_if(shape.begin(), shape.end(), [](sym_int size) { return !size.is_static(); }) <= 1;
}

/// Dimensions of size 1 have no bearing on where elements lie.
inline ints without_ones(ints order, const sizes& shape) {
  std::erase_if(order, [&shape](std::int64_t dim) { return shape[dim] == 1; });
  return order;
}

/// The order that a tensor must have for a view to move nothing, and the order that the view then has.
struct view_orders {
  ints before;
  ints after;
};

/// A view maps runs of dimensions to runs with as many elements. Each run must lie in row-major order, but the runs may
/// lie in any, so they stay where they are as far as possible.
inline view_orders orders_for_view(const sizes& from, const ints& order, const sizes& to) {
  struct run {
    ints before = {};
    ints after = {};
    std::int64_t place = 0;
  };
  const ints sources = without_ones(identity_order(std::ssize(from)), from);
  const ints targets = without_ones(identity_order(std::ssize(to)), to);
  std::vector<run> runs;
  sym_int taken = 1;
  sym_int given = 1;
  for (std::size_t source = 0, target = 0; source < sources.size() || target < targets.size();) {
    if (taken == given) runs.emplace_back();
    if (target == targets.size() || (source < sources.size() && taken.typical() <= given.typical())) {
      runs.back().before.push_back(sources[source]);
      runs.back().place = std::max(runs.back().place, place_of(sources[source], order));
      taken *= from[sources[source++]];
    } else {
      runs.back().after.push_back(targets[target]);
      given *= to[targets[target++]];
    }
  }
  sort_stably(runs.begin(), runs.end(), [](const run& a, const run& b) { return a.place < b.place; });

  const auto flattened = [&runs](ints run::* side, const sizes& shape) {
    ints all;
    for (const run& each : runs) all.insert(all.end(), (each.*side).begin(), (each.*side).end());
    // A dimension of size 1 follows its neighbour, so that the two can merge again after a broadcast.
    for (std::int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      if (shape[dim] == 1) all.insert(all.begin() + (dim == 0 ? 0 : place_of(dim - 1, all) + 1), dim);
    }
    return all;
  };
  return {flattened(&run::before, from), flattened(&run::after, to)};
}

}  // namespace sheave::xnnpack
