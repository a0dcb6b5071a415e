#pragma once

// Each target takes any bytes, and either uses them or refuses them with `sheave::error`. Anything else is a finding:
// a sanitizer's report, another exception, a failed `insist`, or running out of time or memory.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>
#include <random>
#include <span>
#include <string>
#include <string_view>

#include "sheave/formats/bytes.hpp"
#include "sheave/ir/error.hpp"

namespace fuzz {

/// The choices of one mutation.
class chance {
 public:
  explicit chance(std::uint32_t seed) : bits_(seed) {}

  std::size_t below(std::size_t count) { return bits_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  auto among(const auto& items) { return items[below(std::size(items))]; }

  /// A neighbour of `x`, a small number, or one at the edge of a type or a limit.
  std::int64_t instead_of(std::int64_t x) {
    constexpr std::array<std::int64_t, 16> edges{
        INT64_MIN, INT64_MIN + 1, INT64_MAX, INT64_MAX - 1, INT32_MIN, INT32_MAX, 1LL << 30, 1LL << 31,
        1LL << 32, 1LL << 47,     1LL << 62, 1 << 20,       65536,     257,       17,        -17};
    const auto near = static_cast<std::int64_t>(static_cast<std::uint64_t>(x) + below(5) - 2);
    return among(std::array{near, near, static_cast<std::int64_t>(below(9)) - 2, static_cast<std::int64_t>(below(70)),
                            among(edges)});
  }

 private:
  std::minstd_rand bits_;
};

/// Alters bytes with no regard for their meaning. The driver defines it.
std::string scrambled(std::string bytes, chance& luck);

void use_export(const sheave::shared_bytes& file);
void use_program(const sheave::shared_bytes& file);
void use_kernel(const sheave::shared_bytes& choices);
void use_array(const sheave::shared_bytes& file);
void use_size_expression(const sheave::shared_bytes& text);

std::string mutate_export(std::string file, chance& luck);
std::string mutate_program(std::string file, chance& luck);
std::string mutate_blob(std::string file, chance& luck);

/// Bytes on a cache line, whose last is the last that AddressSanitizer allows.
inline sheave::shared_bytes exact_block(std::size_t size) {
  constexpr std::align_val_t line{64};
  const std::shared_ptr<void> block(::operator new(size, line), [](void* at) { ::operator delete(at, line); });
  return {{static_cast<const std::byte*>(block.get()), size}, block};
}

inline std::span<std::byte> writable(const sheave::shared_bytes& block) {
  return {const_cast<std::byte*>(block.bytes.data()), block.bytes.size()};
}

inline sheave::shared_bytes exact_copy(std::span<const std::byte> bytes) {
  sheave::shared_bytes block = exact_block(bytes.size());
  std::copy(bytes.begin(), bytes.end(), writable(block).begin());
  return block;
}

inline sheave::shared_bytes exact_copy(std::string_view text) { return exact_copy(std::as_bytes(std::span(text))); }

inline void insist(bool condition, const char* promise) {
  if (condition) return;
  std::fprintf(stderr, "A broken promise: %s\n", promise);
  std::abort();
}

/// Whether `action` ends without a refusal.
bool succeeds(const auto& action) {
  try {
    action();
    return true;
  } catch (const sheave::error& refusal) {
    insist(!refusal.reason().empty(), "a refusal names its cause");
    return false;
  }
}

struct target {
  std::string_view flag;
  void (*use)(const sheave::shared_bytes&);
  std::string (*mutate)(std::string, chance&);

  [[nodiscard]] bool accepts(std::string_view input) const {
    return succeeds([&] { use(exact_copy(input)); });
  }
};

/// A blob is fuzzed inside its program, which supplies its weights and arguments.
inline constexpr std::array targets{
    target{"--pt2", use_export, mutate_export},       target{"--pte", use_program, mutate_program},
    target{"--cpu", use_program, mutate_blob},        target{"--vulkan", use_program, mutate_blob},
    target{"--kernels", use_kernel, scrambled},       target{"--npy", use_array, scrambled},
    target{"--sizes", use_size_expression, scrambled}};

/// The one that the first argument names. libFuzzer passes over flags with two dashes.
inline const target& chosen_target(int count, char** arguments) {
  for (const target& each : targets) {
    if (count > 1 && each.flag == arguments[1]) return each;
  }
  std::fputs("The first argument names a target:", stderr);
  for (const target& each : targets) std::fputs(sheave::concat(' ', each.flag).c_str(), stderr);
  std::fputs("\n", stderr);
  std::exit(2);
}

}  // namespace fuzz
