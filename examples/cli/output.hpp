#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "sheave/ir/text.hpp"

namespace cli {

/// Text from a model cannot steer the terminal: control characters other than line breaks are replaced.
inline void print_to(std::FILE* stream, std::string text) {
  for (char& c : text) {
    if (c != '\n' && (static_cast<unsigned char>(c) < ' ' || c == '\x7f')) c = '?';
  }
  std::fputs(text.c_str(), stream);
}

template <class... Parts>
void print_line(const Parts&... parts) {
  print_to(stdout, sheave::concat(parts..., '\n'));
}

template <class... Numbers>
std::string formatted(const char* pattern, Numbers... numbers) {
  std::array<char, 128> text{};
  std::snprintf(text.data(), text.size(), pattern, numbers...);
  return text.data();
}

inline std::string human_bytes(std::uint64_t bytes) {
  const auto count = static_cast<double>(bytes);
  if (count < 1e3) return sheave::concat(bytes, " bytes");
  return count < 1e6   ? formatted("%.1f kB", count / 1e3)
         : count < 1e9 ? formatted("%.1f MB", count / 1e6)
                       : formatted("%.2f GB", count / 1e9);
}

inline std::string counted(std::size_t count, std::string_view noun) {
  return sheave::concat(count, ' ', noun, count == 1 ? "" : "s");
}

}  // namespace cli
