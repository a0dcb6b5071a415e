#pragma once

// Checks on the numbers and shapes that a program hands to a kernel.

#include <cstddef>
#include <cstdint>
#include <limits>

#include "sheave/kernels/extents.hpp"
#include "sheave/kernels/lines.hpp"
#include "sheave/kernels/portable/signatures.hpp"
#include "sheave/kernels/region.hpp"

namespace sheave::portable {

using kernels::lines;
using kernels::region;
using kernels::wrap;
using runtime::dims;
using runtime::invalid;
using runtime::shape_view;

inline constexpr std::int64_t largest_size = std::numeric_limits<std::int32_t>::max();

/// Whether sums and pairwise products of such numbers fit in 64 bits.
constexpr bool is_moderate(std::int64_t x) { return x >= -largest_size && x <= largest_size; }

/// -1, which `resize` refuses, for what no dimension can be.
constexpr index_t as_size(std::int64_t x) { return x >= 0 && x <= largest_size ? static_cast<index_t>(x) : -1; }

[[gnu::cold]] inline status bad_dimension() { return invalid("a dimension is out of range"); }
[[gnu::cold]] inline status bad_shapes() { return invalid("the shapes do not fit each other"); }
[[gnu::cold]] inline status bad_dtypes() { return invalid("the dtypes do not fit each other"); }

/// PyTorch lets a 0-dim tensor stand for a vector of one element.
inline shape_view sizes_or_one(const tensor& x) {
  static constexpr index_t one = 1;
  return x.rank() == 0 ? shape_view(&one, 1) : x.sizes;
}

/// One bit for each listed dimension, or -1 if one is out of range or listed twice.
inline std::int32_t dimension_set(int_list list, std::size_t rank) {
  std::int32_t set = 0;
  for (std::int64_t dim : list) {
    if (!wrap(dim, std::max<std::size_t>(rank, 1)) || (set >> dim & 1) != 0) return -1;
    set |= std::int32_t{1} << dim;
  }
  return set;
}

inline dims with_new_dimension(shape_view sizes, std::int64_t dim, index_t size) {
  dims shape = sizes.first(static_cast<std::size_t>(dim));
  shape.push_back(size);
  for (const index_t inner : sizes.subspan(static_cast<std::size_t>(dim))) shape.push_back(inner);
  return shape;
}

/// Widens `shape` to what it and `other` broadcast to. False if they do not.
[[gnu::noinline]] inline bool broadcast_with(dims& shape, shape_view other) {
  const dims own = shape;
  const shape_view shorter = own.size() < other.size() ? shape_view(own) : other;
  if (own.size() < other.size()) shape = other;
  for (std::size_t back = 1; back <= shorter.size(); ++back) {
    index_t& size = shape[shape.size() - back];
    const index_t given = shorter[shorter.size() - back];
    if (size != 1 && given != 1 && size != given) return false;
    if (size == 1) size = given;
  }
  return true;
}

/// Gives `out` the shape and the elements of `from`.
template <class Target>
[[gnu::noinline]] status assign(context& host, tensor& out, const region& from) {
  SHEAVE_TRY(out.resize(from.sizes));
  return kernels::copy_region<Target>(host, out, from);
}

/// Gives `out` the elements of `self` in this shape, and copies nothing if the two share their memory.
template <class Target>
[[gnu::noinline]] status assign_reshaped(context& host, tensor& out, const tensor& self, shape_view shape) {
  if (out.type != self.type) return bad_dtypes();
  if (runtime::checked_product(shape) != self.numel()) return bad_shapes();
  return out.data == self.data ? out.resize(shape) : assign<Target>(host, out, region(self, shape));
}

/// The first step of a kernel that replaces some of `self`'s elements.
template <class Target>
status start_from(context& host, tensor& out, const tensor& self) {
  return assign_reshaped<Target>(host, out, self, self.sizes);
}

}  // namespace sheave::portable
