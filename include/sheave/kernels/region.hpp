#pragma once

// A strided window on a tensor. A kernel that moves elements describes one on each side and copies.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "sheave/kernels/convert.hpp"
#include "sheave/kernels/parallel.hpp"
#include "sheave/kernels/simd/transpose.hpp"
#include "sheave/kernels/strided_copy.hpp"

namespace sheave::kernels {

[[gnu::cold]] inline runtime::status out_of_range(std::int64_t index, index_t size) {
  return runtime::fail(runtime::errc::invalid_argument, "index {} is out of range for a dimension of size {}", index,
                       size);
}

/// Its members trust their arguments. Strides and the offset count elements.
struct region {
  void* data;
  dtype type;
  runtime::dims sizes;
  runtime::dims strides;
  index_t offset = 0;

  /// The tensor's elements in any shape that holds as many.
  [[gnu::noinline]] region(const runtime::tensor& whole, runtime::shape_view shape)
      : data(whole.data), type(whole.type), sizes(shape), strides(dense_strides(shape)) {}
  region(const runtime::tensor& whole) : region(whole, whole.sizes) {}

  [[nodiscard]] std::size_t rank() const { return sizes.size(); }
  [[nodiscard]] index_t numel() const { return runtime::product(sizes); }
  [[nodiscard]] std::byte* at(index_t position) const {
    return static_cast<std::byte*>(data) + (offset + position) * static_cast<index_t>(size_of(type));
  }

  /// Keeps `length` elements, which lie `step` apart from `first` on. A step of zero repeats one.
  void narrow(std::size_t dim, index_t first, index_t length, index_t step = 1) {
    if (length > 0) offset += first * strides[dim];
    if (length > 1) strides[dim] *= step;
    sizes[dim] = length;
  }

  void push_back(index_t size, index_t stride) {
    sizes.push_back(size);
    strides.push_back(stride);
  }

  /// Keeps the dimensions of `order`, in that order.
  [[gnu::noinline]] void permute(runtime::shape_view order) {
    const region old = *this;
    sizes = strides = {};
    for (const index_t dim : order) push_back(old.sizes[dim], old.strides[dim]);
  }

  /// Keeps one position of a dimension, and drops the dimension.
  [[gnu::noinline]] void select(std::size_t dim, index_t position) {
    offset += position * strides[dim];
    runtime::dims others;
    for (std::size_t d = 0; d < rank(); ++d) {
      if (d != dim) others.push_back(static_cast<index_t>(d));
    }
    permute(others);
  }

  /// False if it does not broadcast to `shape`. Leading dimensions of size 1 may be dropped.
  [[nodiscard, gnu::noinline]] bool broadcast_to(runtime::shape_view shape) {
    const region old = *this;
    sizes = strides = {};
    for (const index_t size : shape) push_back(size, 0);
    for (std::size_t back = 1; back <= old.rank(); ++back) {
      const index_t size = old.sizes[old.rank() - back];
      if (size == 1) continue;
      if (back > rank() || size != sizes[rank() - back]) return false;
      strides[rank() - back] = old.strides[old.rank() - back];
    }
    return true;
  }
};

namespace detail {

template <class Target>
void copy_or_transpose_words(std::byte* to, const std::byte* from, copy_axis rows, copy_axis columns) {
  if (columns.to == 1 && (columns.from == -1 || columns.from == 2) && columns.size >= 16) {
    for (index_t row = 0; row < rows.size; ++row) {
      convert_run<Target>(reinterpret_cast<float*>(to) + row * rows.to, 1,
                          reinterpret_cast<const float*>(from) + row * rows.from, columns.from, columns.size);
    }
    return;
  }
  if (columns.to != 1 || rows.from != 1 || std::min(rows.size, columns.size) < 8 || columns.from <= 1)
    return copy_plane<4>(to, from, rows, columns);
  simd::transpose<Target>(reinterpret_cast<const float*>(from), columns.from, columns.size, rows.size,
                          reinterpret_cast<float*>(to), rows.to);
}

template <class Target>
runtime::status convert_region(const region& to, const region& from) {
  if (!Target::has(to.type) || !Target::has(from.type)) return runtime::invalid("this build lacks a dtype");
  return with_compute_type<Target>(from.type, [&]<class T>(T) -> runtime::status {
    copy_axes outer;
    for (std::size_t dim = 0; dim < to.rank(); ++dim)
      outer.push_back({to.sizes[dim], to.strides[dim], from.strides[dim]});
    const copy_axis row = outer.pop_back();
    outer.for_each([&](index_t to_offset, index_t from_offset) {
      for (index_t first = 0; first < row.size; first += block_size<Target>) {
        T buffer[block_size<Target>];
        const index_t count = std::min(block_size<Target>, row.size - first);
        load_elements<Target>(buffer, from.at(from_offset + first * row.from), from.type, count, row.from);
        store_elements<Target>(to.at(to_offset + first * row.to), to.type, buffer, count, row.to);
      }
    });
    return {};
  });
}

}  // namespace detail

/// Fails unless both have one shape. Casts if their dtypes differ.
template <class Target>
[[gnu::noinline]] runtime::status copy_region(runtime::context& host, const region& to, const region& from) {
  if (!std::ranges::equal(to.sizes, from.sizes)) return runtime::invalid("the source's shape does not fit");
  const index_t count = to.numel();
  if (count == 0) return {};
  if (to.type != from.type) return detail::convert_region<Target>(to, from);
  const std::size_t width = size_of(to.type);
  if constexpr (Target::tuned_for_speed) {
    std::size_t split = 0;
    while (split + 1 < to.rank() && to.sizes[split] == 1) ++split;
    if (count > 1) {
      parallel_for<Target>(host.threads, to.sizes[split], count / to.sizes[split], [&](index_t first, index_t last) {
        runtime::dims part = to.sizes;
        part[split] = last - first;
        copy_strided(to.at(first * to.strides[split]), to.strides, from.at(first * from.strides[split]), from.strides,
                     part, width, width == 4 ? &detail::copy_or_transpose_words<Target> : nullptr);
      });
      return {};
    }
  }
  copy_strided(to.at(0), to.strides, from.at(0), from.strides, to.sizes, width);
  return {};
}

/// A stretch of one dimension, and where it comes from.
struct segment {
  index_t to = 0;
  index_t length = 0;
  index_t from = 0;
  index_t step = 1;
};

/// Rolling and padding put each dimension together from up to three segments.
using segments = std::array<segment, 3>;

/// Copies every combination of the segments that `segments_of(dim)` gives, each of which lies inside both regions.
template <class Target, class Segments>
runtime::status copy_segments(runtime::context& host, const region& to, const region& from,
                              const Segments& segments_of) {
  if (to.numel() == 0) return {};
  const auto next_used = [&](std::size_t dim, std::size_t choice) {
    while (choice < segments{}.size() && segments_of(dim)[choice].length <= 0) ++choice;
    return choice;
  };
  std::array<std::size_t, max_rank> choices{};
  for (;;) {
    region target = to;
    region source = from;
    for (std::size_t dim = 0; dim < to.rank(); ++dim) {
      choices[dim] = next_used(dim, choices[dim]);
      if (choices[dim] == segments{}.size()) return {};
      const segment part = segments_of(dim)[choices[dim]];
      target.narrow(dim, part.to, part.length);
      source.narrow(dim, part.from, part.length, part.step);
    }
    SHEAVE_TRY(copy_region<Target>(host, target, source));
    std::size_t dim = 0;
    for (; dim < to.rank() && next_used(dim, ++choices[dim]) == segments{}.size(); ++dim) choices[dim] = 0;
    if (dim == to.rank()) return {};
  }
}

}  // namespace sheave::kernels
