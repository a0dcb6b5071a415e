#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>

#include "sheave/runtime/status.hpp"

namespace sheave::runtime {

/// A cache line, and the widest vector. Arenas start on this boundary.
inline constexpr std::size_t arena_alignment = 64;

constexpr std::uint64_t align_up(std::uint64_t size, std::uint64_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

/// Memory of the right alignment for an arena.
template <std::size_t Size>
struct static_arena {
  alignas(arena_alignment) std::byte bytes[Size];

  constexpr operator std::span<std::byte>() { return bytes; }
};

/// Whether the caller's `memory` will do for a method that needs this many bytes.
inline status check_arena(std::span<const std::byte> memory, std::uint64_t needed) {
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % arena_alignment != 0)
    return fail(errc::misaligned, "the arena must start on a multiple of {}", arena_alignment);
  if (needed <= memory.size()) return {};
  return fail(errc::out_of_memory, "the method needs an arena of {} bytes, and was given {}",
              static_cast<std::int64_t>(needed), static_cast<std::int64_t>(memory.size()));
}

/// Hands out the caller's bytes in order and never takes them back. One without bytes only counts, so the same
/// code can measure what it will later allocate.
class arena {
 public:
  constexpr arena() = default;
  explicit constexpr arena(std::span<std::byte> bytes) : bytes_(bytes) {}

  /// Null when the bytes have run out. The contents are unspecified.
  std::byte* take_bytes(std::uint64_t size, std::size_t alignment = arena_alignment) {
    const std::uint64_t start = align_up(needed_, alignment);
    needed_ = size < too_much && start < too_much ? start + size : too_much;
    return exhausted() ? nullptr : bytes_.data() + start;
  }

  /// Value-initialized objects, or null when the bytes have run out.
  template <class T>
  T* take(std::size_t count = 1) {
    std::byte* bytes =
        take_bytes(count < too_much / sizeof(T) ? std::uint64_t{count} * sizeof(T) : too_much, alignof(T));
    for (std::size_t i = 0; bytes != nullptr && i < count; ++i) ::new (bytes + i * sizeof(T)) T();
    return reinterpret_cast<T*>(bytes);
  }

  /// The same, and empty when the bytes have run out.
  template <class T>
  std::span<T> take_span(std::size_t count) {
    T* first = take<T>(count);
    return {first, first != nullptr ? count : 0};
  }

  /// The bytes asked for so far, granted or not.
  [[nodiscard]] constexpr std::uint64_t needed() const { return needed_; }
  [[nodiscard]] constexpr bool exhausted() const { return needed_ > bytes_.size(); }

 private:
  static constexpr std::uint64_t too_much = std::uint64_t{1} << 60;

  std::span<std::byte> bytes_;
  std::uint64_t needed_ = 0;
};

}  // namespace sheave::runtime
