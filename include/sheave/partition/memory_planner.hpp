#pragma once

// Gives buffers offsets in one arena, so that those alive together do not overlap. Programs and backends both use it.

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "sheave/ir/ordering.hpp"
#include "sheave/runtime/arena.hpp"

namespace sheave {

struct buffer_request {
  std::uint64_t size = 0;
  /// The first and last steps that touch it, both included.
  std::size_t first = 0;
  std::size_t last = 0;
};

struct memory_plan {
  std::vector<std::uint64_t> offsets;
  std::uint64_t size = 0;
  /// The most bytes alive at once: no plan can be smaller.
  std::uint64_t largest_live_set = 0;
};

namespace detail {

template <class Before>
std::vector<std::size_t> indices_by(std::span<const buffer_request> buffers, Before before) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  sort_stably(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return before(buffers[a], buffers[b]); });
  return order;
}

/// Best-fit allocation in an address range that grows as needed.
class free_list {
 public:
  std::uint64_t take(std::uint64_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) return std::exchange(top_, top_ + size);
    const auto [room, offset] = *fit;
    remove(by_offset_.find(offset));
    if (room > size) add(offset + size, room - size);
    return offset;
  }

  void give_back(std::uint64_t offset, std::uint64_t size) {
    if (const auto after = by_offset_.find(offset + size); after != by_offset_.end()) size += remove(after);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        size += remove(before);
      }
    }
    if (offset + size == top_) {
      top_ = offset;
    } else {
      add(offset, size);
    }
  }

 private:
  using gap_map = std::map<std::uint64_t, std::uint64_t>;

  void add(std::uint64_t offset, std::uint64_t size) {
    by_offset_[offset] = size;
    by_size_.emplace(size, offset);
  }

  std::uint64_t remove(gap_map::iterator gap) {
    const std::uint64_t size = gap->second;
    by_size_.erase({size, gap->first});
    by_offset_.erase(gap);
    return size;
  }

  gap_map by_offset_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_size_;
  std::uint64_t top_ = 0;
};

/// Allocates in order of time, in O(n log n). Lists the pairs of buffers that are alive together, unless they are
/// too many to handle in about that time.
inline memory_plan sweep(std::span<const buffer_request> buffers,
                         std::optional<std::vector<std::vector<std::size_t>>>& overlaps) {
  memory_plan plan{std::vector<std::uint64_t>(buffers.size())};
  std::size_t pairs_allowed = 128 * buffers.size() + 100'000;
  overlaps.emplace(buffers.size());
  std::multimap<std::size_t, std::size_t> alive;
  std::uint64_t live_bytes = 0;
  free_list space;
  for (const std::size_t next : indices_by(buffers, [](const auto& a, const auto& b) { return a.first < b.first; })) {
    if (buffers[next].size == 0) continue;
    for (; !alive.empty() && alive.begin()->first < buffers[next].first; alive.erase(alive.begin())) {
      const std::size_t dead = alive.begin()->second;
      space.give_back(plan.offsets[dead], buffers[dead].size);
      live_bytes -= buffers[dead].size;
    }
    if (alive.size() > pairs_allowed) overlaps.reset();
    if (overlaps) {
      pairs_allowed -= alive.size();
      for (const auto& [last, other] : alive) {
        (*overlaps)[next].push_back(other);
        (*overlaps)[other].push_back(next);
      }
    }
    alive.emplace(buffers[next].last, next);
    plan.offsets[next] = space.take(buffers[next].size);
    plan.size = std::max(plan.size, plan.offsets[next] + buffers[next].size);
    plan.largest_live_set = std::max(plan.largest_live_set, live_bytes += buffers[next].size);
  }
  return plan;
}

/// Places the largest buffers first, each at the lowest offset that its placed neighbours leave free.
inline memory_plan largest_first(std::span<const buffer_request> buffers,
                                 const std::vector<std::vector<std::size_t>>& overlaps) {
  memory_plan plan{std::vector<std::uint64_t>(buffers.size())};
  std::vector<bool> placed(buffers.size());
  std::vector<std::pair<std::uint64_t, std::uint64_t>> taken;
  for (const std::size_t next : indices_by(buffers, [](const auto& a, const auto& b) { return a.size > b.size; })) {
    taken.clear();
    for (const std::size_t other : overlaps[next]) {
      if (placed[other]) taken.emplace_back(plan.offsets[other], plan.offsets[other] + buffers[other].size);
    }
    sort_stably(taken.begin(), taken.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    std::uint64_t& offset = plan.offsets[next];
    for (const auto& [start, end] : taken) {
      if (offset + buffers[next].size <= start) break;
      offset = std::max(offset, end);
    }
    placed[next] = true;
    plan.size = std::max(plan.size, offset + buffers[next].size);
  }
  return plan;
}

}  // namespace detail

/// The smaller of two plans, since neither heuristic always wins.
inline memory_plan plan_memory(std::vector<buffer_request> buffers,
                               std::uint64_t alignment = runtime::arena_alignment) {
  for (buffer_request& buffer : buffers) buffer.size = runtime::align_up(buffer.size, alignment);
  std::optional<std::vector<std::vector<std::size_t>>> overlaps;
  memory_plan swept = detail::sweep(buffers, overlaps);
  if (!overlaps || swept.size == swept.largest_live_set) return swept;
  memory_plan packed = detail::largest_first(buffers, *overlaps);
  packed.largest_live_set = swept.largest_live_set;
  return packed.size < swept.size ? packed : swept;
}

}  // namespace sheave
