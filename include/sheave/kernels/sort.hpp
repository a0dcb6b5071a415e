#pragma once

// Sorting without memory of its own: the work is done on the stack, or in the int64 tensor that receives the positions.

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <limits>
#include <utility>

#include "sheave/kernels/lines.hpp"

namespace sheave::kernels {

/// An integer that orders as PyTorch sorts: NaN last, and the two zeros equal.
template <class T>
std::int64_t sort_key(T x) {
  if constexpr (std::floating_point<T>) {
    using bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    constexpr bits largest = std::numeric_limits<bits>::max();
    const bits word = std::bit_cast<bits>(x);
    // The sign is applied without a branch, which random data would mispredict half the time.
    const bits sign = word >> std::numeric_limits<bits>::digits;
    return std::isnan(x) ? largest : ((word & largest) ^ sign) - sign;
  } else {
    return x;
  }
}

namespace detail {

/// As much of a random-access iterator as <algorithm>'s sorts use.
struct strided_slots {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::int64_t;
  using difference_type = index_t;
  using pointer = std::int64_t*;
  using reference = std::int64_t&;

  std::int64_t* at;
  index_t stride;

  reference operator*() const { return *at; }
  reference operator[](index_t n) const { return at[n * stride]; }
  strided_slots& operator+=(index_t n) { return *this = *this + n; }
  strided_slots& operator-=(index_t n) { return *this += -n; }
  strided_slots& operator++() { return *this += 1; }
  strided_slots& operator--() { return *this -= 1; }
  strided_slots operator++(int) { return std::exchange(*this, *this + 1); }
  strided_slots operator--(int) { return std::exchange(*this, *this - 1); }
  strided_slots operator+(index_t n) const { return {at + n * stride, stride}; }
  strided_slots operator-(index_t n) const { return *this + -n; }
  index_t operator-(const strided_slots& other) const { return (at - other.at) / stride; }
  bool operator==(const strided_slots& other) const { return at == other.at; }
  auto operator<=>(const strided_slots& other) const { return at <=> other.at; }
};

/// Swaps them unless they are in order, without a branch.
template <class Less>
SHEAVE_INLINE inline void order(std::int64_t& a, std::int64_t& b, const Less& less) {
  const std::int64_t first = a;
  const std::int64_t second = b;
  const std::int64_t difference = (first ^ second) & -static_cast<std::int64_t>(less(second, first));
  a = first ^ difference;
  b = second ^ difference;
}

/// Returns where the middle of three entries lands, with the lesser ones before it.
template <class Less>
index_t partition(strided_slots slots, index_t count, const Less& less) {
  std::int64_t& middle = slots[count / 2];
  order(slots[count / 4], middle, less);
  order(middle, slots[count / 4 * 3], less);
  order(slots[count / 4], middle, less);
  const std::int64_t pivot = std::exchange(middle, slots[0]);
  std::int64_t* gap = slots.at;
  std::int64_t* low = slots.at;
  for (const std::int64_t* last = &slots[count - 1]; gap != last; gap += slots.stride) {
    const std::int64_t entry = gap[slots.stride];
    *gap = *low;
    *low = entry;
    low += less(entry, pivot) * slots.stride;
  }
  *gap = *low;
  *low = pivot;
  return strided_slots{low, slots.stride} - slots;
}

/// Gives the slots from `first` to `end` what a sort of these distinct entries would, and those before them the lesser
/// ones. A quicksort whose comparisons steer no branch is three times as fast as `std::sort` on random entries.
template <class Less>
void sort_part(strided_slots slots, index_t count, index_t first, index_t end, const Less& less, int patience = 48) {
  while (count > 12) {
    if (patience-- == 0) {
      std::make_heap(slots, slots + count, less);
      return std::sort_heap(slots, slots + count, less);
    }
    const index_t low = partition(slots, count, less);
    if (first < low) sort_part(slots, low, first, end, less, patience);
    if (end <= low + 1) return;
    slots += low + 1;
    count -= low + 1;
    first -= low + 1;
    end -= low + 1;
  }
  for (index_t sorted = 1; sorted < count; ++sorted) {
    std::int64_t carried = slots[sorted];
    for (index_t i = 0; i < sorted; ++i) order(slots[i], carried, less);
    slots[sorted] = carried;
  }
}

/// Leaves the `wanted` least entries of a line in `slots`, in order. `entry(element, position)` makes one.
template <class Target, class T, class Entry, class Less>
void keep_least(const runtime::tensor& self, run line, strided_slots slots, index_t wanted, const Entry& entry,
                const Less& less) {
  constexpr index_t room = 4 * block_size<Target>;
  std::int64_t stack[room];
  const bool on_stack = std::min(line.count, 2 * wanted) <= room;
  const strided_slots held = on_stack ? strided_slots{stack, 1} : slots;
  const index_t capacity = on_stack ? std::min(std::max<index_t>(2 * wanted, 24), line.count) : wanted;
  index_t size = 0;
  // Once the room is full, only entries below the worst of those wanted are let in.
  std::int64_t worst = 0;
  const auto make_room = [&] {
    sort_part(held, size, wanted - 1, wanted, less);
    worst = held[wanted - 1];
    size = wanted;
  };
  read_run<Target, T>(self, line, [&](const T* x, index_t count, index_t done) {
    index_t i = 0;
    for (; i < count && done + i < capacity; ++i) held[done + i] = entry(x[i], done + i);
    if (i < count && done + i == capacity) {
      size = capacity;
      on_stack ? make_room() : std::make_heap(held, held + wanted, less);
    }
    for (; i < count && !on_stack; ++i) {
      if (!less(entry(x[i], done + i), *held)) continue;
      std::pop_heap(held, held + wanted, less);
      held[wanted - 1] = entry(x[i], done + i);
      std::push_heap(held, held + wanted, less);
    }
    while (i < count) {
      index_t next = size;
      for (const std::int64_t bound = worst; i < count && next < capacity; ++i) {
        stack[next] = entry(x[i], done + i);
        next += less(stack[next], bound) ? 1 : 0;
      }
      size = next;
      if (size == capacity) make_room();
    }
  });
  sort_part(held, size == 0 ? capacity : size, 0, wanted, less);
  if (on_stack) std::copy_n(stack, wanted, slots);
}

/// Whether each key of the line fits in 32 bits.
template <class Target, class T>
bool has_short_keys(const runtime::tensor& self, run line) {
  if (size_of(self.type) <= 4 || !std::integral<T>) return size_of(self.type) <= 4;
  std::uint64_t spread = 0;
  read_run<Target, T>(self, line, [&spread](const T* x, index_t count, index_t) {
    for (index_t i = 0; i < count; ++i) spread |= static_cast<std::uint64_t>(sort_key(x[i])) + 0x80000000;
  });
  return spread >> 32 == 0;
}

template <class Target, class T>
void sort_line(const runtime::tensor& self, const lines& along, index_t number, index_t wanted, bool descending,
               runtime::tensor& values, runtime::tensor& positions) {
  const run line = along[number];
  const index_t to = along.start(number, wanted);
  const strided_slots slots{positions.as<std::int64_t>() + to, along.inner};
  const auto element = [&](std::int64_t i) {
    return load_element<Target, T>(self, line.first + static_cast<index_t>(i) * line.stride);
  };
  const auto key = [flip = descending ? -1 : 0](T x) { return sort_key(x) ^ flip; };
  // A short key shares its slot with the position, which also breaks ties. A longer one is looked up.
  if (has_short_keys<Target, T>(self, line)) {
    keep_least<Target, T>(self, line, slots, wanted, [key](T x, index_t i) { return key(x) << 32 | i; }, std::less<>{});
  } else if constexpr (sizeof(T) == 8) {
    const auto less = [&](std::int64_t a, std::int64_t b) {
      const std::int64_t left = key(element(a));
      const std::int64_t right = key(element(b));
      return left == right ? a < b : left < right;
    };
    keep_least<Target, T>(self, line, slots, wanted, [](T, index_t i) { return i; }, less);
  }
  for (index_t i = 0; i < wanted; ++i) {
    slots[i] &= 0xffffffff;
    store_element<Target>(values, to + i * along.inner, element(slots[i]));
  }
}

inline bool overlap(const runtime::tensor& a, const runtime::tensor& b) {
  const auto start = [](const runtime::tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data); };
  return start(a) < start(b) + b.bytes() && start(b) < start(a) + a.bytes();
}

}  // namespace detail

/// The first `wanted` elements of each line after a stable sort, and where they came from.
template <class Target>
[[gnu::noinline]] runtime::status sort_lines(runtime::context& host, const runtime::tensor& self, const lines& along,
                                             index_t wanted, bool descending, runtime::tensor& values,
                                             runtime::tensor& positions) {
  SHEAVE_TRY(check_dtypes<Target>({&self, &values}));
  SHEAVE_TRY(values.resize(along.resized(self, wanted)));
  SHEAVE_TRY(positions.resize(along.resized(self, wanted)));
  if (positions.type != i64) return runtime::invalid("the indices must be int64");
  if (self.numel() == 0 || wanted == 0) return {};
  // Positions are read back and used, so nothing else may write them, nor they what they index.
  if (detail::overlap(positions, self) || detail::overlap(positions, values) || detail::overlap(values, self)) {
    return runtime::damaged("the tensors of a sort overlap");
  }
  return with_compute_type<Target>(self.type, [&]<class T>(T) {
    along.for_each<Target>(host, [&](index_t line) {
      detail::sort_line<Target, T>(self, along, line, wanted, descending, values, positions);
    });
    return runtime::status{};
  });
}

}  // namespace sheave::kernels
