#pragma once

// Writing JSON takes three functions, and so needs no library.

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sheave/ir/text.hpp"

namespace sheave {

namespace detail {

/// The length of the UTF-8 character that `text` starts with, or zero if that is malformed.
inline std::size_t character_length(std::string_view text) {
  const auto byte = [text](std::size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  // These ranges leave out overlong forms, surrogates, and all above U+10FFFF.
  const int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  if (lead < 0xc2 || lead > 0xf4 || byte(1) < low || byte(1) > high) return 0;
  const std::size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  for (std::size_t at = 2; at < length; ++at) {
    if ((byte(at) & 0xc0) != 0x80) return 0;
  }
  return length;
}

}  // namespace detail

/// A string of any bytes. It is valid UTF-8 and has no `<`, so it may also stand in a web page's script.
inline std::string json_text(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string quoted = "\"";
  while (!text.empty()) {
    const auto c = static_cast<unsigned char>(text.front());
    const std::size_t length = detail::character_length(text);
    if (length == 0) {
      quoted += "\\ufffd";
    } else if (c < ' ' || c == '"' || c == '\\' || c == '<' || c == 0x7f) {
      quoted += concat("\\u00", digits[c / 16], digits[c % 16]);
    } else {
      quoted += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return quoted + '"';
}

/// `encode` gives the JSON of one item.
template <class Range, class Encode>
std::string json_list(const Range& items, const Encode& encode) {
  std::vector<std::string> parts;
  for (const auto& item : items) parts.push_back(encode(item));
  return concat(parts);
}

/// Names, and values that are JSON already.
using json_members = std::vector<std::pair<std::string_view, std::string>>;

inline std::string json_object(const json_members& members) {
  std::vector<std::string> parts;
  for (const auto& [key, content] : members) parts.push_back(json_text(key) + ": " + content);
  return '{' + join(parts) + '}';
}

}  // namespace sheave
