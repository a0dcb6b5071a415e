#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "sheave/runtime/delegate.hpp"
#include "sheave/runtime/kernel.hpp"

namespace sheave::runtime {

/// What a host provides to a method. There is no global registry: a method sees these and nothing else.
struct environment {
  kernel_table kernels = {};
  std::span<backend* const> backends = {};
  /// The most threads that a call will bring.
  std::size_t threads = 1;
  /// Weights that are kept outside the program.
  const data_map* external_data = nullptr;
  /// A method that needs a larger arena is refused.
  std::uint64_t max_arena_bytes = std::uint64_t{256} << 30;
};

}  // namespace sheave::runtime
