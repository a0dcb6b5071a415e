#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <numeric>
#include <vector>

namespace sheave {

namespace detail {

/// The positions up to `count` in sorted order. Every list and comparison shares this one instance of `std::sort`.
[[gnu::noinline]] inline std::vector<std::size_t> stable_order(std::size_t count, const void* list,
                                                               bool (*before)(const void*, std::size_t, std::size_t)) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [=](std::size_t a, std::size_t b) { return a < b ? !before(list, b, a) : before(list, a, b); });
  return order;
}

}  // namespace detail

/// `std::stable_sort`, which compiles slowly, and in libstdc++ 12 makes Clang 19 warn of a deprecated buffer.
template <class Iterator, class Before>
void sort_stably(Iterator first, Iterator last, const Before& before) {
  if (std::is_sorted(first, last, before)) return;
  const struct list {
    std::vector<std::iter_value_t<Iterator>> items;
    const Before& before;
  } unsorted{{first, last}, before};
  const auto compare = [](const void* erased, std::size_t a, std::size_t b) -> bool {
    const list& known = *static_cast<const list*>(erased);
    return known.before(known.items[a], known.items[b]);
  };
  for (const std::size_t position : detail::stable_order(unsorted.items.size(), &unsorted, compare))
    *first++ = unsorted.items[position];
}

/// `std::stable_partition`, for the same reason.
template <class Iterator, class Test>
Iterator partition_stably(Iterator first, Iterator last, const Test& goes_first) {
  sort_stably(first, last, [&](const auto& a, const auto& b) { return goes_first(a) && !goes_first(b); });
  return std::partition_point(first, last, goes_first);
}

}  // namespace sheave
