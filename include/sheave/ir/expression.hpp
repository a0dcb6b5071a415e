#pragma once

// Numbers that are known only when the model runs. They are attributes of nodes and types, not values in the graph:
// a size costs no node, and a pass cannot strand one.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sheave/ir/error.hpp"
#include "sheave/ir/interval.hpp"

namespace sheave {

struct expression;
class symbol_table;

/// A bool, int or float: a number, or an expression over symbols. Valid while its graph lives.
class scalar {
 public:
  constexpr scalar() = default;
  template <std::convertible_to<number> T>
  constexpr scalar(T known) : known_(known) {}
  constexpr explicit scalar(const expression& symbolic) : symbolic_(&symbolic) {}

  [[nodiscard]] constexpr bool is_static() const { return symbolic_ == nullptr; }
  /// Null if it is static.
  [[nodiscard]] constexpr const expression* symbolic() const { return symbolic_; }
  /// Throws unless it is static.
  [[nodiscard]] number value() const;
  template <class T>
  [[nodiscard]] T as() const {
    return value().as<T>();
  }
  /// Whether it is static and equals `x`, be it written as an int or as a float.
  [[nodiscard]] bool is(double x) const { return is_static() && known_.as<double>() == x; }

  [[nodiscard]] category kind() const;
  [[nodiscard]] interval bounds() const;
  /// Its value for the export's example inputs, if that is known.
  [[nodiscard]] std::optional<number> hint() const;

  friend constexpr bool operator==(scalar, scalar) = default;

 private:
  number known_;
  const expression* symbolic_ = nullptr;
};

/// A symbol, or `op` on one or two scalars. Each exists once in its table, so equal means identical.
struct expression {
  symbol_table* table = nullptr;
  std::uint32_t id = 0;
  category kind = category::integer;
  interval bounds = {};
  std::optional<number> hint = {};
  /// The distinct symbols in it, by id.
  std::vector<const expression*> symbols = {};

  /// Only a symbol has a name.
  std::string name = {};
  /// Read from a tensor's elements while the model runs, rather than from an input's shape.
  bool data_dependent = false;

  arithmetic op = {};
  scalar left = {};
  scalar right = {};
  std::uint32_t depth = 0;

  [[nodiscard]] bool is_symbol() const { return !name.empty(); }
};

inline bool by_id(const expression* a, const expression* b) { return a->id < b->id; }

/// Distinct symbols, by id.
using symbol_list = std::vector<const expression*>;

[[gnu::noinline]] inline void add_symbols(symbol_list& to, const symbol_list& more) {
  for (const expression* symbol : more) {
    const auto place = std::lower_bound(to.begin(), to.end(), symbol, by_id);
    if (place == to.end() || *place != symbol) to.insert(place, symbol);
  }
}

namespace detail {

inline void append_expression(std::string& text, scalar x, bool nested) {
  // Shared subexpressions could make the text exponentially long.
  constexpr std::size_t longest = 4096;
  constexpr std::array spellings{"+",  "-", "*",  "//",  "%",     "min", "max",  "**",   "/",
                                 "==", "<", "<=", "not", "float", "int", "ceil", "round"};
  const expression* e = x.symbolic();
  if (e == nullptr) return append(text, x.value());
  if (e->is_symbol() || text.size() > longest) return append(text, e->is_symbol() ? e->name : "...");
  const std::string spelling = spellings[static_cast<std::size_t>(e->op)];
  const bool call = is_unary(e->op) || e->op == arithmetic::minimum || e->op == arithmetic::maximum;
  if (call) text += spelling;
  if (call || nested) text += '(';
  append_expression(text, e->left, !call);
  if (!is_unary(e->op)) {
    text += call ? ", " : ' ' + spelling + ' ';
    append_expression(text, e->right, !call);
  }
  if (call || nested) text += ')';
}

}  // namespace detail

inline void append(std::string& text, std::same_as<scalar> auto x) {
  std::string own;
  detail::append_expression(own, x, false);
  text += own;
}

[[gnu::noinline]] inline number scalar::value() const {
  require(is_static(), "this needs a fixed number, but ", *this, " changes from call to call; export it as static");
  return known_;
}

inline category scalar::kind() const { return is_static() ? known_.kind() : symbolic_->kind; }
inline std::optional<number> scalar::hint() const { return is_static() ? known_ : symbolic_->hint; }

inline interval scalar::bounds() const {
  if (!is_static()) return symbolic_->bounds;
  return known_.is_floating() ? interval{} : interval{known_.bits(), known_.bits()};
}

/// Tells apart the scalars of one table, for use in ordered maps.
inline std::pair<std::int64_t, std::int64_t> key_of(scalar x) {
  if (!x.is_static()) return {-1, x.symbolic()->id};
  return {static_cast<std::int64_t>(x.kind()), x.value().bits()};
}

namespace detail {

/// The least and greatest value of a float expression. Sizes scaled by a factor get their bounds from this.
inline std::pair<double, double> real_bounds(scalar x, int budget = 8) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::pair anything{-infinity, infinity};
  if (x.is_static()) return {x.as<double>(), x.as<double>()};
  const expression& e = *x.symbolic();
  if (e.kind != category::floating) {
    return {is_infinite(e.bounds.low) ? -infinity : static_cast<double>(e.bounds.low),
            is_infinite(e.bounds.high) ? infinity : static_cast<double>(e.bounds.high)};
  }
  if (e.is_symbol() || budget == 0) return anything;
  const auto [a_low, a_high] = real_bounds(e.left, budget - 1);
  const auto [b_low, b_high] = real_bounds(e.right, budget - 1);
  const bool divides = e.op == arithmetic::true_divide || e.op == arithmetic::floor_divide;
  if (e.op == arithmetic::modulo || (divides && b_low <= 0) || (e.op == arithmetic::power && a_low < 0))
    return anything;
  std::pair range{infinity, -infinity};
  for (const double a : {a_low, a_high}) {
    for (const double b : {b_low, b_high}) {
      const double corner = compute(e.op, a, b).value_or(number{}).as<double>();
      if (std::isnan(corner)) return anything;
      range = {std::min(range.first, corner), std::max(range.second, corner)};
    }
  }
  return range;
}

inline interval bounds_of(arithmetic op, scalar left, scalar right) {
  if (op < arithmetic::truncate) return bound(op, left.bounds(), right.bounds());
  const auto [low, high] = real_bounds(left);
  return {compute(op, low).value_or(-interval::infinity).bits(), compute(op, high).value_or(interval::infinity).bits()};
}

}  // namespace detail

/// Owns the expressions of a graph and of its subgraphs.
class symbol_table {
 public:
  static constexpr std::uint32_t max_depth = 1000;

  symbol_table() = default;
  symbol_table(const symbol_table&) = delete;
  symbol_table& operator=(const symbol_table&) = delete;

  /// A size of an input.
  scalar symbol(std::string name, interval bounds, std::optional<number> hint = {}) {
    expression& made = allocate(category::integer);
    made.name = std::move(name);
    made.bounds = bounds;
    made.hint = hint;
    made.symbols = {&made};
    return scalar{made};
  }

  /// A number that an op such as `nonzero` or `item` finds out.
  scalar data_dependent(interval bounds, category kind = category::integer, std::string name = {}) {
    if (bounds.high == interval::infinity && bounds.low >= 0) bounds.high = std::max(size_limit_, bounds.low);
    symbol(name.empty() ? concat("d", expressions_.size()) : std::move(name), bounds);
    expressions_.back().kind = kind;
    expressions_.back().data_dependent = has_data_dependent_ = true;
    return scalar{expressions_.back()};
  }

  /// The bound of data-dependent sizes that have none of their own.
  void limit_sizes(std::int64_t most) { size_limit_ = most; }

  [[nodiscard]] bool has_data_dependent() const { return has_data_dependent_; }

  /// The expression exactly as given. The operators in symbolic.hpp simplify first.
  scalar intern(arithmetic op, scalar left, scalar right) {
    const auto [left_kind, left_bits] = key_of(left);
    const auto [right_kind, right_bits] = key_of(right);
    const expression*& known = interned_[{static_cast<std::int64_t>(op), left_kind, left_bits, right_kind, right_bits}];
    if (known == nullptr) known = &make(op, left, right);
    return scalar{*known};
  }

 private:
  expression& allocate(category kind) {
    return expressions_.emplace_back(expression{this, static_cast<std::uint32_t>(expressions_.size()), kind});
  }

  const expression& make(arithmetic op, scalar left, scalar right) {
    expression& made = allocate(result_category(op, left.kind(), right.kind()));
    made.op = op;
    made.left = left;
    made.right = right;
    if (made.kind != category::floating) made.bounds = detail::bounds_of(op, left, right);
    if (const auto a = left.hint(), b = right.hint(); a && b) made.hint = compute(op, *a, *b);
    for (const expression* operand : {left.symbolic(), right.symbolic()}) {
      if (operand == nullptr) continue;
      made.depth = std::max(made.depth, operand->depth + 1);
      add_symbols(made.symbols, operand->symbols);
    }
    require(made.depth <= max_depth, "a size expression is nested more than ", max_depth, " deep");
    return made;
  }

  std::deque<expression> expressions_;
  std::map<std::array<std::int64_t, 5>, const expression*> interned_;
  std::int64_t size_limit_ = interval::infinity;
  bool has_data_dependent_ = false;
};

}  // namespace sheave
