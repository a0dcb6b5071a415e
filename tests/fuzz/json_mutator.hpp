#pragma once

// Edits JSON that has no spaces between its tokens, one value at a time, and leaves it valid.

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "targets.hpp"

namespace fuzz {

class json_mutator {
 public:
  /// `ops` are quoted targets for nodes.
  json_mutator(std::string_view text, const std::vector<std::string>& ops, chance& luck)
      : text_(text), ops_(ops), luck_(luck) {
    scan("", false);
  }

  std::string mutated() {
    // Most of an export is scaffolding. Its numbers and arguments are what reaches the ops.
    const std::string_view wanted = luck_.among(
        std::array<std::string_view, 16>{"as_int", "sizes", "sizes", "as_ints", "as_ints", "sizes", "arg", "arg", "arg",
                                         "inputs", "dtype", "target", "expr_str", "name", "arg", ""});
    std::vector<part> candidates = parts_under(wanted);
    const part old = luck_.among(candidates.empty() ? parts_ : candidates);
    if (old.key == "sizes" && !old.is_item) return with_other_ranks(old);
    const std::string fresh = replacement(old);
    // Tensors often have to agree in a dtype or a size.
    const bool everywhere = (old.key == "dtype" || old.key == "sizes") && !luck_.one_in(3);
    return edited([&](const part& each) -> std::optional<std::string> {
      const bool is_twin = each.key == old.key && each.text == old.text && (everywhere || each.start == old.start);
      return is_twin ? std::optional(fresh) : std::nullopt;
    });
  }

 private:
  struct part {
    /// A list's items have the key of the list.
    std::string_view key;
    std::size_t start;
    std::string_view text;
    bool is_item;
  };

  [[nodiscard]] char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  std::string_view scan_string() {
    const std::size_t start = ++at_;
    while (at_ < text_.size() && peek() != '"') at_ += peek() == '\\' ? 2 : 1;
    return text_.substr(start, at_++ - start);
  }

  void scan(std::string_view key, bool is_item) {
    const std::size_t start = at_ = std::min(at_, text_.size());
    const char opening = peek();
    if (opening == '"') {
      scan_string();
    } else if (opening == '[' || opening == '{') {
      do {
        ++at_;
        if (opening == '[' && peek() != ']') scan(key, true);
        if (opening == '{' && peek() == '"') {
          const std::string_view member = scan_string();
          ++at_;
          scan(member, false);
        }
      } while (peek() == ',');
      ++at_;
    } else {
      at_ = std::min(text_.find_first_of(",]}", at_), text_.size());
    }
    parts_.push_back({key, start, text_.substr(start, at_ - start), is_item});
  }

  [[nodiscard]] std::vector<part> parts_under(std::string_view key) const {
    std::vector<part> found;
    std::copy_if(parts_.begin(), parts_.end(), std::back_inserter(found),
                 [key](const part& p) { return p.key == key; });
    return found;
  }

  /// The text, with each part replaced for which `edit` gives another. Those may not nest.
  [[nodiscard]] std::string edited(const auto& edit) const {
    std::string text(text_);
    for (auto each = parts_.rbegin(); each != parts_.rend(); ++each) {
      if (const std::optional<std::string> fresh = edit(*each)) text.replace(each->start, each->text.size(), *fresh);
    }
    return text;
  }

  /// One tensor or all of them get the same rank, with sizes and strides to match. Open sizes stay open.
  std::string with_other_ranks(const part& sizes) {
    const std::size_t rank = luck_.one_in(20) ? 16 : luck_.below(6);
    const bool everywhere = luck_.one_in(2);
    const std::string size = sheave::concat("{\"as_int\":", 1 + luck_.below(3), '}');
    const std::size_t strides_start = sizes.start + sizes.text.size() + std::string_view(",\"strides\":").size();
    return edited([&](const part& each) -> std::optional<std::string> {
      if (each.is_item || (each.key != "sizes" && each.key != "strides") || !each.text.starts_with('[') ||
          (!everywhere && each.start != sizes.start && each.start != strides_start))
        return {};
      std::vector<std::string> items(rank, size);
      for (std::string& item : items) item = each.text.find("Symbol") != std::string_view::npos ? new_symbol() : item;
      return sheave::concat('[', sheave::join(items, ","), ']');
    });
  }

  std::string new_symbol() {
    return sheave::concat("{\"as_expr\":{\"expr_str\":\"Symbol('s", luck_.below(1000), "')\"}}");
  }

  std::string integers() {
    std::vector<std::int64_t> items(luck_.one_in(20) ? 17 : luck_.below(5));
    for (std::int64_t& item : items) item = luck_.one_in(2) ? 1 : luck_.instead_of(1);
    return sheave::concat('[', sheave::join(items, ","), ']');
  }

  std::string any_argument() {
    using sheave::concat;
    const char* real = luck_.among(std::array{"0.0", "-1.5", "1e-300", "1e30", "1e300", "\"NaN\"", "\"-Infinity\""});
    return luck_.among(std::array<std::string, 10>{
        concat("{\"as_int\":", luck_.instead_of(0), '}'), concat("{\"as_ints\":", integers(), '}'),
        concat("{\"as_float\":", real, '}'), concat("{\"as_floats\":[", real, ',', real, "]}"), "{\"as_none\":true}",
        "{\"as_bool\":true}", "{\"as_bool\":false}", "{\"as_tensors\":[]}", "{\"as_string\":\"\"}",
        concat("{\"as_scalar_type\":", luck_.below(14), '}')});
  }

  /// A list with one item dropped.
  std::string shortened(const part& list) {
    std::vector<std::string_view> items;
    std::size_t end = list.start;
    while (true) {
      const auto next =
          std::find_if(parts_.begin(), parts_.end(), [&](const part& p) { return p.is_item && p.start == end + 1; });
      if (next == parts_.end() || next->start >= list.start + list.text.size()) break;
      items.push_back(next->text);
      end = next->start + next->text.size();
    }
    if (!items.empty()) items.erase(items.begin() + luck_.below(items.size()));
    return sheave::concat('[', sheave::join(items, ","), ']');
  }

  std::string replacement(const part& old) {
    using sheave::concat;
    if (luck_.one_in(5)) return std::string(luck_.among(parts_under(old.key)).text);
    if (old.is_item && luck_.one_in(4)) return concat(old.text, ',', old.text);
    if (old.key == "arg" && (!old.text.starts_with("{\"as_int\"") || luck_.one_in(4))) return any_argument();
    if (old.key == "target") return luck_.among(ops_);
    if (old.key == "dtype") return concat(luck_.below(14));
    if (old.text.starts_with('[')) return old.key == "as_ints" && luck_.one_in(2) ? integers() : shortened(old);
    if (old.text.starts_with("{\"as_int\""))
      return old.key == "sizes" && luck_.one_in(4) ? new_symbol() : concat("{\"as_int\":", luck_.instead_of(1), '}');
    if (old.text.starts_with('"'))
      return concat('"', scrambled(std::string(old.text.substr(1, old.text.size() - 2)), luck_), '"');
    if (old.text == "true" || old.text == "false") return old.text == "true" ? "false" : "true";
    std::int64_t number = 0;
    const bool is_number =
        std::from_chars(old.text.data(), old.text.data() + old.text.size(), number).ec == std::errc{};
    return is_number ? concat(luck_.instead_of(number)) : luck_.among(std::array{"null", "{}", "[]", "0", "\"\""});
  }

  std::string_view text_;
  const std::vector<std::string>& ops_;
  chance& luck_;
  std::size_t at_ = 0;
  std::vector<part> parts_;
};

}  // namespace fuzz
