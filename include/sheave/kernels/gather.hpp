#pragma once

// Gather and scatter: one loop for every op that takes positions from a tensor. It works out a block of offsets on
// both sides, then moves or combines the elements there. Each index is checked at the moment when it is used.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "sheave/kernels/arithmetic_functions.hpp"
#include "sheave/kernels/axes.hpp"
#include "sheave/kernels/region.hpp"

namespace sheave::kernels {

/// What becomes of an element that another lands on.
enum class combination : std::uint8_t { replace, sum, product, maximum, minimum };

/// Calls `visit` with the function of two elements that `how` stands for, which is not `replace`.
template <class Visit>
decltype(auto) with_combination(combination how, const Visit& visit) {
  if (how == combination::sum) return visit(fn::plus{});
  if (how == combination::product) return visit(fn::times{});
  return how == combination::maximum ? visit(fn::larger{}) : visit(fn::smaller{});
}

/// Combines a run of `to`, which starts at `place` and repeats no element, with one of `from`.
template <class Target, class T>
[[gnu::noinline]] void combine_run(map_body<T> combine, const runtime::tensor& to, index_t place,
                                   const runtime::tensor& from, index_t source, copy_axis run) {
  for (index_t done = 0; done < run.size; done += block_size<Target>) {
    T old[block_size<Target>];
    T arrived[block_size<Target>];
    const index_t count = std::min(block_size<Target>, run.size - done);
    void* target = element_at(to, place + done * run.to);
    const T* const inputs[] = {
        view_elements<Target>(old, target, to.type, count, run.to),
        view_elements<Target>(arrived, element_at(from, source + done * run.from), from.type, count, run.from)};
    combine(inputs[0] == old ? old : static_cast<T*>(target), inputs, count);
    if (inputs[0] == old) store_elements<Target>(target, to.type, old, count, run.to);
  }
}

constexpr bool is_mask(const runtime::tensor& index) { return index.type == boolean || index.type == u8; }
constexpr bool holds_positions(const runtime::tensor& index) { return index.type == i64 || index.type == i32; }

/// For a tensor that `holds_positions`.
inline std::int64_t position_at(const runtime::tensor& index, index_t at) {
  return index.type == i64 ? index.as<std::int64_t>()[at] : index.as<std::int32_t>()[at];
}

inline void set_position(const runtime::tensor& index, index_t at, std::int64_t position) {
  if (index.type == i64) {
    index.as<std::int64_t>()[at] = position;
  } else {
    index.as<std::int32_t>()[at] = static_cast<std::int32_t>(position);
  }
}

inline index_t count_selected(const runtime::tensor& mask) {
  const std::span<const std::uint8_t> bytes(mask.as<std::uint8_t>(), static_cast<std::size_t>(mask.numel()));
  return std::ssize(bytes) - std::count(bytes.begin(), bytes.end(), 0);
}

/// An index tensor or a mask, and the dimension of the indexed tensor that it picks from.
struct picker {
  const runtime::tensor* index = nullptr;
  /// A mask's dimensions count as one.
  axis along{};
  /// Where a mask's scan stands.
  index_t scanned = 0;
};

/// Both regions have the picked shape. At each of its positions the pickers add to the place in `indexed`, and from
/// there and from the place in `plain` the `kept` axes span what moves. Their `to` strides are those of the written
/// side.
struct picking {
  region indexed;
  region plain;
  std::span<picker> pickers;
  copy_axes kept = {};
  /// Whether `indexed` is written.
  bool scatters = false;
  /// Whether a negative index counts from the end.
  bool wraps = false;
  combination how = combination::replace;
};

namespace detail {

/// Calls `visit(i, offset)` for `count` positions of a region, from `first` on.
template <class Visit>
void visit_offsets(const axes& walk, index_t first, index_t count, const Visit& visit) {
  const index_t stride = walk.innermost().stride;
  axis_cursor at(walk, first);
  for (index_t done = 0; done < count; at.next_row()) {
    const index_t run = std::min(at.left_in_row(), count - done);
    const index_t start = at.offset();
    for (index_t i = 0; i < run; ++i) visit(done + i, start + i * stride);
    done += run;
  }
}

inline axes axes_of(const region& part) {
  axes walk;
  for (std::size_t dim = part.rank(); dim-- > 0;) walk.wrap({part.sizes[dim], part.strides[dim]});
  return walk;
}

[[gnu::noinline]] inline void list_offsets(const axes& walk, index_t first, index_t count, index_t* offsets) {
  visit_offsets(walk, first, count, [=](index_t i, index_t offset) { offsets[i] = offset; });
}

/// A mask's selection runs along the last picked dimension, so its scan goes round and round.
inline runtime::status add_selected(picker& mask, index_t count, index_t* offsets) {
  const auto* bytes = mask.index->as<const std::uint8_t>();
  const auto [size, stride] = mask.along;
  index_t at = mask.scanned;
  for (index_t found = 0, found_at_turn = -1; found < count; ++at) {
    if (at == size) {
      if (found == found_at_turn) return runtime::invalid("a mask changed while it was read");
      found_at_turn = found;
      at = 0;
    }
    const index_t selected = bytes[at] != 0 ? 1 : 0;
    offsets[found] += selected * at * stride;
    found += selected;
  }
  mask.scanned = at;
  return {};
}

inline runtime::status add_picked(picker& by, const picking& job, index_t first, index_t count, index_t* offsets) {
  if (is_mask(*by.index)) return add_selected(by, count, offsets);
  axes walk;
  walk.broadcast(by.index->sizes, job.plain.sizes);
  const runtime::tensor index = *by.index;
  const axis along = by.along;
  const std::int64_t wrap = job.wraps ? along.size : 0;
  std::optional<std::int64_t> stray;
  visit_offsets(walk, first, count, [&](index_t i, index_t offset) {
    const std::int64_t given = position_at(index, offset);
    const std::int64_t position = given < 0 ? given + wrap : given;
    if (position < 0 || position >= along.size) [[unlikely]] {
      stray = given;
    } else {
      offsets[i] += static_cast<index_t>(position) * along.stride;
    }
  });
  return stray ? out_of_range(*stray, along.size) : runtime::status{};
}

/// A block of places on both sides, and the run of elements that starts at each.
struct moves {
  runtime::tensor to, from;
  const index_t* to_offsets;
  const index_t* from_offsets;
  index_t count;
  copy_axis run;
};

using mover = void (*)(const moves&, index_t to_base, index_t from_base);

template <index_t Width>
void replace_elements(const moves& block, index_t to_base, index_t from_base) {
  std::byte* to = block.to.as<std::byte>() + to_base * Width;
  const std::byte* from = block.from.as<std::byte>() + from_base * Width;
  const index_t* to_offsets = block.to_offsets;
  const index_t* from_offsets = block.from_offsets;
  const index_t count = block.count;
  if (block.run.size == 1) {
    for (index_t i = 0; i < count; ++i) std::memmove(to + to_offsets[i] * Width, from + from_offsets[i] * Width, Width);
  } else {
    for (index_t i = 0; i < count; ++i)
      copy_plane<Width>(to + to_offsets[i] * Width, from + from_offsets[i] * Width, {}, block.run);
  }
}

template <class Target, class T, class Combine>
void combine_elements(const moves& block, index_t to_base, index_t from_base) {
  const moves m = block;
  for (index_t i = 0; i < m.count; ++i) {
    const index_t place = to_base + m.to_offsets[i];
    const index_t source = from_base + m.from_offsets[i];
    if (m.run.size > 1) {
      combine_run<Target>(&map_run<Target, Combine, T>, m.to, place, m.from, source, m.run);
    } else {
      store_element<Target>(m.to, place,
                            Combine::of(load_element<Target, T>(m.to, place), load_element<Target, T>(m.from, source)));
    }
  }
}

template <class Target>
[[gnu::noinline]] runtime::status pick_with(picking& job, mover move) {
  const index_t total = job.plain.numel();
  if (job.indexed.type != job.plain.type) return runtime::invalid("the dtypes do not fit each other");
  if (total == 0) return {};
  index_t indexed_offsets[block_size<Target>];
  index_t plain_offsets[block_size<Target>];
  const axes indexed_walk = axes_of(job.indexed);
  const axes plain_walk = axes_of(job.plain);
  // A run has to be dense in the indexed tensor; any other axis is better walked outside the block, unless that is
  // tiny.
  const copy_axis innermost = job.kept.pop_back();
  const bool is_run = (job.scatters ? innermost.to : innermost.from) == 1 || total <= 4;
  if (!is_run) job.kept.push_back(innermost);
  moves block{
      {job.plain.at(0), {}, job.plain.type}, {job.indexed.data, {}, job.plain.type}, plain_offsets, indexed_offsets, 0,
      is_run ? innermost : copy_axis{}};
  if (job.scatters) std::swap(block.to, block.from), std::swap(block.to_offsets, block.from_offsets);
  for (index_t first = 0; first < total; first += block.count) {
    block.count = std::min(block_size<Target>, total - first);
    list_offsets(indexed_walk, first, block.count, indexed_offsets);
    list_offsets(plain_walk, first, block.count, plain_offsets);
    for (picker& by : job.pickers) SHEAVE_TRY(add_picked(by, job, first, block.count, indexed_offsets));
    job.kept.for_each([&](index_t to_base, index_t from_base) { move(block, to_base, from_base); });
  }
  return {};
}

}  // namespace detail

/// Both regions have the picked shape, to which each index broadcasts, and no kept axis is empty.
template <class Target>
runtime::status pick_and_move(picking& job) {
  return detail::pick_with<Target>(
      job, with_width(size_of(job.plain.type), [](auto width) { return &detail::replace_elements<width>; }));
}

/// A short cut for a job with one int64 index of the picked shape, no kept axes and no wrapping: it calls
/// `move(indexed, plain)` on each pair of elements as it finds them.
template <class Element, class Move>
runtime::status pick_each(const picking& job, const Move& move) {
  const auto* positions = job.pickers[0].index->as<const std::int64_t>();
  const axis along = job.pickers[0].along;
  copy_axes lines;
  for (std::size_t dim = 0; dim < job.plain.rank(); ++dim)
    lines.push_back({job.plain.sizes[dim], job.indexed.strides[dim], job.plain.strides[dim]});
  const copy_axis row = lines.pop_back();
  runtime::status outcome;
  lines.for_each([&](index_t indexed_line, index_t plain_line) {
    auto* indexed = static_cast<Element*>(job.indexed.data) + indexed_line;
    auto* plain = static_cast<Element*>(job.plain.data) + plain_line;
    // Copies, since a store of bytes might change any captured variable.
    const auto [count, to, from] = row;
    const auto [size, stride] = along;
    const std::int64_t* at = std::exchange(positions, positions + count);
    for (index_t i = 0; i < count; ++i) {
      if (static_cast<std::uint64_t>(at[i]) >= static_cast<std::uint64_t>(size)) [[unlikely]] {
        outcome = out_of_range(at[i], size);
        return;
      }
      move(indexed[i * to + at[i] * stride], plain[i * from]);
    }
  });
  return outcome;
}

/// As `pick_and_move`, for any `combination`.
template <class Target>
runtime::status pick_and_combine(picking& job) {
  if (job.how == combination::replace) return pick_and_move<Target>(job);
  if (!Target::has(job.plain.type)) return runtime::invalid("this build lacks a dtype");
  return with_compute_type<Target>(job.plain.type, [&]<class T>(T) {
    return detail::pick_with<Target>(job, with_combination(job.how, []<class Combine>(Combine) -> detail::mover {
                                       return &detail::combine_elements<Target, T, Combine>;
                                     }));
  });
}

}  // namespace sheave::kernels
