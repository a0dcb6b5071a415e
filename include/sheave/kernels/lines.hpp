#pragma once

// A tensor as the lines that run along one of its dimensions, for scans, sorts and norms.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "sheave/kernels/convert.hpp"
#include "sheave/kernels/parallel.hpp"

namespace sheave::kernels {

/// Counts a negative `dim` from the end. False unless it then is one of `rank` dimensions.
constexpr bool wrap(std::int64_t& dim, std::size_t rank) {
  if (dim < 0) dim += static_cast<std::int64_t>(rank);
  return dim >= 0 && dim < static_cast<std::int64_t>(rank);
}

/// As in PyTorch, a 0-dim tensor accepts 0 and -1.
inline runtime::status find_dim(std::int64_t dim, std::size_t rank, std::size_t& found) {
  const std::int64_t given = dim;
  if (!wrap(dim, std::max<std::size_t>(rank, 1))) {
    return runtime::fail(runtime::errc::invalid_argument, "dimension {} is out of range", given);
  }
  found = static_cast<std::size_t>(dim);
  return {};
}

/// Elements of a tensor that lie `stride` apart.
struct run {
  index_t first, count;
  index_t stride = 1;
};

/// Calls `visit(elements, count, done)` on one block after another.
template <class Target, class T, class Visit>
void read_run(const runtime::tensor& in, run part, const Visit& visit) {
  for (index_t done = 0; done < part.count; done += block_size<Target>) {
    T buffer[block_size<Target>];
    const index_t count = std::min(block_size<Target>, part.count - done);
    visit(view_elements<Target>(buffer, element_at(in, part.first + done * part.stride), in.type, count, part.stride),
          count, done);
  }
}

/// A tensor as (outer, length, inner) around one dimension.
struct lines {
  index_t outer = 1;
  index_t length = 1;
  /// Also the distance between a line's elements.
  index_t inner = 1;
  std::size_t dim = 0;

  /// `dim` is not negative.
  static lines around(runtime::shape_view sizes, std::size_t dim) {
    lines found{.dim = dim};
    for (std::size_t i = 0; i < sizes.size(); ++i)
      (i < dim ? found.outer : i == dim ? found.length : found.inner) *= sizes[i];
    return found;
  }

  [[gnu::noinline]] runtime::status of(const runtime::tensor& self, std::int64_t along) {
    SHEAVE_TRY(find_dim(along, self.rank(), dim));
    *this = around(self.sizes, dim);
    return {};
  }

  [[nodiscard]] index_t count() const { return outer * inner; }

  /// Where a line starts, in a tensor whose lines have `size` elements.
  [[nodiscard]] index_t start(index_t line, index_t size) const {
    return inner == 1 ? line * size : line / inner * size * inner + line % inner;
  }

  [[nodiscard]] run operator[](index_t line) const { return {start(line, length), length, inner}; }

  /// The shape of `self` with lines of another size.
  [[nodiscard]] runtime::dims resized(const runtime::tensor& self, index_t size) const {
    runtime::dims shape(self.sizes);
    shape[dim] = size;
    return shape;
  }

  /// Calls `visit(line)` for each, unless they are empty.
  template <class Target, class Visit>
  void for_each(runtime::context& host, const Visit& visit) const {
    parallel_for<Target>(host.threads, length == 0 ? 0 : count(), length, [&visit](index_t first, index_t last) {
      for (index_t line = first; line < last; ++line) visit(line);
    });
  }
};

}  // namespace sheave::kernels
