#pragma once

// Reads and checks the sliding window that a convolution's or a pooling's lists describe.

#include <cstddef>
#include <cstdint>
#include <limits>

#include "sheave/kernels/portable/arguments.hpp"
#include "sheave/kernels/product/direct_convolution.hpp"

namespace sheave::portable::detail {

using window = kernels::sliding_window<std::int64_t>;

[[gnu::cold]] inline status bad_window() {
  return invalid("the window's size, stride, padding or dilation does not fit");
}

/// One entry may stand for all, and none for `otherwise`. A list of another length gives -1.
[[gnu::noinline]] inline std::int64_t entry(int_list list, std::size_t dim, std::size_t rank, std::int64_t otherwise) {
  if (list.size() <= 1) return list.empty() ? otherwise : list[0];
  return list.size() == rank ? list[dim] : -1;
}

/// Whether it is a window at all, and no position that it takes over `size` elements overflows.
[[gnu::noinline]] inline bool is_valid(const window& w, index_t size) {
  constexpr std::int64_t most = std::numeric_limits<index_t>::max() / 8;
  return as_size(w.size) > 0 && as_size(w.stride) > 0 && as_size(w.dilation) > 0 && as_size(w.padding) >= 0 &&
         w.reach() <= most && w.padding <= most && w.stride <= most && size <= most;
}

/// For a valid window. It divides in the machine's own width, which spares a 32-bit target a library routine.
inline kernels::window_axis axis_of(const window& w, index_t input, bool ceil_mode = false) {
  const kernels::sliding_window<index_t> own{static_cast<index_t>(w.size), static_cast<index_t>(w.stride),
                                             static_cast<index_t>(w.padding), static_cast<index_t>(w.dilation)};
  return {input, as_size(own.places(input, ceil_mode)), own.size, own.stride, own.padding, own.dilation};
}

}  // namespace sheave::portable::detail
