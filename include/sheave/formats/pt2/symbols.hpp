#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "sheave/formats/json.hpp"
#include "sheave/formats/pt2/size_parser.hpp"

namespace sheave::pt2 {

/// Upper bounds for sizes, by a name such as `input_ids_dim1` or by the export's symbol. The key "*" covers all that
/// have none.
using size_limits = std::map<std::string, std::int64_t, std::less<>>;

/// What each symbol of an export stands for. Sizes are read as the `as_int` or `as_expr` unions that hold them.
class symbol_scope {
 public:
  symbol_scope(symbol_table& table, const json& ranges, const size_limits& limits) : table_(table), limits_(limits) {
    if (const auto every = limits.find("*"); every != limits.end()) table.limit_sizes(every->second);
    for (const json& range : ranges.members()) {
      interval& bounds = ranges_[range.key()];
      if (const auto low = range.find("min_val")) bounds.low = low->integer();
      if (const auto high = range.find("max_val")) bounds.high = high->integer();
      // The range that `Dim.AUTO` gets only reflects how tracing treats 0 and 1; torch runs such a model with 1.
      if (bounds == interval{2, interval::infinity} && range.key().starts_with('s')) bounds.low = 1;
    }
  }

  /// Defines the symbols in an input's size. One that is the whole size is known to the user as `label`.
  scalar declare(const json& recorded, const std::string& label) {
    const std::optional<std::string_view> plain = plain_symbol(recorded);
    return read(recorded, [&](std::string_view name) {
      const std::string shown = plain ? label : std::string(name);
      const auto hint = plain ? hint_of(recorded) : std::nullopt;
      interval bounds = bounds_of(name, shown, /*is_size=*/true);
      // The root of a derived size is given 2 as well, whatever the user said. The derived size has the true range.
      bounds.low = !plain && bounds.low == 2 ? 0 : std::max<std::int64_t>(bounds.low, 0);
      return known_[name] = table_.symbol(shown, bounds, hint);
    });
  }

  /// A symbol for a number that is read from a tensor while the model runs.
  scalar declare_data_dependent(const std::optional<json>& recorded, category kind, const std::string& label = {}) {
    const std::optional<std::string_view> name = recorded ? undefined_symbol(*recorded) : std::nullopt;
    if (!name) {
      const std::optional<scalar> equal = recorded ? try_read(*recorded) : std::nullopt;
      return table_.data_dependent(equal ? equal->bounds() : interval{}, kind, label);
    }
    const std::string shown = label.empty() ? std::string(*name) : label;
    return known_[*name] = table_.data_dependent(
               kind == category::integer ? bounds_of(*name, shown, ranges_[*name].low >= 0) : interval{}, kind, shown);
  }

  /// If `recorded` is a symbol that is new here, it comes to stand for `ours`.
  void identify(const json& recorded, scalar ours) {
    if (const auto name = undefined_symbol(recorded)) known_[*name] = ours;
  }

  scalar read(const json& recorded) {
    return read(recorded,
                [](std::string_view name) -> scalar { refuse("the size ", name, " is used, but nothing defines it"); });
  }

  /// Nothing if it cannot be read, for where the file only offers a second opinion.
  std::optional<scalar> try_read(const json& recorded) {
    try {
      return read(recorded);
    } catch (const error&) {
      return {};
    }
  }

  /// A stride or offset that torch found from the data is a symbol that nothing here binds. It equals nothing else,
  /// and a node that really needs its value is refused.
  sym_int read_or_unknown(const json& recorded) {
    const std::optional<scalar> known = try_read(recorded);
    if (known && known->kind() == category::integer) return sym_int{*known};
    const scalar unknown = table_.data_dependent({0, interval::infinity - 1});
    identify(recorded, unknown);
    return sym_int{unknown};
  }

  static std::optional<number> hint_of(const json& recorded) {
    const json content = recorded.alternative();
    const std::optional<json> hint = content.key() == "as_expr" ? content.find("hint") : recorded;
    return hint ? std::optional(literal(hint->alternative())) : std::nullopt;
  }

  /// The lower bounds of derived sizes, such as `2*s7 + 1`, as conditions.
  [[nodiscard]] std::vector<scalar> derived_ranges(const json& ranges) const {
    std::vector<scalar> conditions;
    for (const json& range : ranges.members()) {
      if (range.key().find_first_of("+-*") == std::string_view::npos) continue;
      bool known = true;
      const scalar size = size_parser::parse(range.key(), [&](const std::vector<std::string_view>& path) {
        const auto found = known_.find(path.front());
        known = known && found != known_.end();
        return known ? found->second : scalar{1};
      });
      if (known) conditions.push_back(apply(arithmetic::less_equal, ranges_.at(range.key()).low, size));
    }
    return conditions;
  }

  /// Throws if a limit named no symbol, as it would silently do nothing.
  void check_limits_used() const {
    for (const auto& [name, limit] : limits_) {
      require(name == "*" || std::find(labels_.begin(), labels_.end(), name) != labels_.end() || known_.contains(name),
              "a maximum is given for '", name, "', but the model's dynamic sizes are ", labels_);
    }
  }

  /// An `as_int`, `as_float` or `as_bool`.
  static number literal(const json& content) {
    if (content.key() == "as_float") return content.real();
    return content.key() == "as_bool" ? number{content.flag()} : number{content.integer()};
  }

 private:
  template <class Define>
  scalar read(const json& recorded, const Define& define) {
    const json content = recorded.alternative();
    if (content.key() != "as_expr") return literal(content);
    const std::string_view text = content["expr_str"].text();
    if (const auto found = parsed_.find(text); found != parsed_.end()) return found->second;
    const scalar result = size_parser::parse(text, [&](const std::vector<std::string_view>& path) {
      const auto found = known_.find(path.front());
      return found != known_.end() ? found->second : define(path.front());
    });
    return parsed_[text] = result;
  }

  static std::optional<std::string_view> plain_symbol(const json& recorded) {
    const json content = recorded.alternative();
    constexpr std::string_view opening = "Symbol('";
    const std::string_view text = content.key() == "as_expr" ? content["expr_str"].text() : "";
    if (!text.starts_with(opening)) return {};
    return text.substr(opening.size(), text.find('\'', opening.size()) - opening.size());
  }

  [[nodiscard]] std::optional<std::string_view> undefined_symbol(const json& recorded) const {
    const std::optional<std::string_view> name = plain_symbol(recorded);
    return name && !known_.contains(*name) ? name : std::nullopt;
  }

  interval bounds_of(std::string_view name, const std::string& label, bool is_size) {
    labels_.push_back(label);
    interval bounds = ranges_[name];
    for (const std::string_view key : {std::string_view(label), name, std::string_view("*")}) {
      const auto limit = limits_.find(key);
      if (limit != limits_.end() && (key != "*" || (is_size && bounds.high == interval::infinity)))
        bounds.high = std::min(bounds.high, limit->second);
    }
    require(bounds.low <= bounds.high, "the size ", label, " is at least ", bounds.low, ", so its maximum cannot be ",
            bounds.high);
    return bounds;
  }

  symbol_table& table_;
  const size_limits& limits_;
  std::vector<std::string> labels_;
  std::unordered_map<std::string_view, interval> ranges_;
  std::unordered_map<std::string_view, scalar> known_;
  std::unordered_map<std::string_view, scalar> parsed_;
};

}  // namespace sheave::pt2
