#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sheave::runtime {

enum class errc : std::uint8_t {
  ok,
  damaged_program,
  unsupported,
  missing_kernel,
  missing_backend,
  missing_data,
  invalid_argument,
  guard_failed,
  misaligned,
  out_of_memory,
  device_failure,
};

/// Success, or the cause of a failure. It owns nothing, so reporting an error needs no heap.
class [[nodiscard]] status {
 public:
  constexpr status() = default;

  /// `message` outlives the status. Each `{}` in it stands for the next of the numbers.
  constexpr status(errc code, const char* message, std::int64_t first = 0, std::int64_t second = 0,
                   std::int64_t third = 0)
      : code_(code), message_(message), numbers_{first, second, third} {}

  [[nodiscard]] constexpr bool ok() const { return code_ == errc::ok; }
  [[nodiscard]] constexpr errc code() const { return code_; }
  [[nodiscard]] constexpr std::string_view subject() const { return subject_; }
  [[nodiscard]] constexpr std::int64_t number(std::size_t position) const { return numbers_[position]; }

  /// Names the kernel, backend or key that failed. The innermost name stays. A file keeps a kernel's overload apart.
  constexpr status about(std::string_view subject, std::string_view overload = {}) const {
    status named = *this;
    if (!ok() && subject_.empty()) {
      named.subject_ = subject;
      named.overload_ = overload;
    }
    return named;
  }

  /// Passes the text to `put`, one character at a time.
  template <class Put>
  constexpr void print(Put&& put) const {
    for (const char c : subject_) put(c);
    if (!overload_.empty()) put('.');
    for (const char c : overload_) put(c);
    if (!subject_.empty()) put(':'), put(' ');
    std::size_t used = 0;
    for (const char* c = message_; *c != '\0'; ++c) {
      if (c[0] == '{' && c[1] == '}' && used < numbers_.size()) {
        print_number(numbers_[used++], put);
        ++c;
      } else {
        put(*c);
      }
    }
  }

 private:
  template <class Put>
  static constexpr void print_number(std::int64_t number, Put& put) {
    if (number < 0) put('-');
    const std::uint64_t magnitude = number < 0 ? 0 - static_cast<std::uint64_t>(number) : number;
    print_digits(magnitude, 1, put);
  }

  /// Prints the digits from `place` up, and returns the rest. A 32-bit target would divide by a large library routine.
  template <class Put>
  static constexpr std::uint64_t print_digits(std::uint64_t rest, std::uint64_t place, Put& put) {
    if (rest >= 10 * place) rest = print_digits(rest, 10 * place, put);
    char digit = '0';
    for (; rest >= place; rest -= place) ++digit;
    put(digit);
    return rest;
  }

  errc code_ = errc::ok;
  const char* message_ = "ok";
  std::string_view subject_;
  std::string_view overload_;
  std::array<std::int64_t, 3> numbers_{};
};

/// Out of line, so that a check costs its caller a compare and a call.
[[gnu::cold, gnu::noinline]] inline status fail(errc code, const char* message, std::int64_t first = 0,
                                                std::int64_t second = 0, std::int64_t third = 0) {
  return {code, message, first, second, third};
}

[[gnu::cold, gnu::noinline]] inline status invalid(const char* message) { return {errc::invalid_argument, message}; }
[[gnu::cold, gnu::noinline]] inline status damaged(const char* message) { return {errc::damaged_program, message}; }

}  // namespace sheave::runtime

/// Returns a failed status to the caller.
#define SHEAVE_TRY(...)                                                                          \
  do {                                                                                           \
    if (::sheave::runtime::status sheave_tried = (__VA_ARGS__); !sheave_tried.ok()) [[unlikely]] \
      return sheave_tried;                                                                       \
  } while (false)
