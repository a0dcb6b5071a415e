#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

#include "sheave/ir/simplify.hpp"

namespace sheave {

/// A comparison of sizes. It does not convert to bool, since the answer may differ from call to call.
class condition {
 public:
  explicit condition(scalar truth) : truth_(truth) {}

  [[nodiscard]] bool always() const { return truth_.is(1); }
  [[nodiscard]] bool never() const { return truth_.is(0); }
  [[nodiscard]] bool possible() const { return !never(); }
  operator scalar() const { return truth_; }

 private:
  scalar truth_;
};

/// An integer that may be symbolic. `==` is true only of what is provably equal; see also `may_equal`.
class sym_int {
 public:
  constexpr sym_int() = default;
  constexpr sym_int(std::integral auto known) : known_(static_cast<std::int64_t>(known)) {}
  explicit sym_int(scalar x) : known_(x.is_static() ? x.value().bits() : 0), symbolic_(x.symbolic()) {
    require(x.kind() != category::floating, "expected an integer, got ", x);
  }

  constexpr operator scalar() const { return is_static() ? scalar{known_} : scalar{*symbolic_}; }

  [[nodiscard]] constexpr bool is_static() const { return symbolic_ == nullptr; }
  /// Null if it is static.
  [[nodiscard]] constexpr const expression* symbolic() const { return symbolic_; }
  /// Throws unless it is static.
  [[nodiscard]] std::int64_t value() const { return is_static() ? known_ : scalar{*this}.value().bits(); }
  [[nodiscard]] interval bounds() const { return is_static() ? interval{known_, known_} : symbolic_->bounds; }

  /// Throws, naming the remedy, if there is none.
  [[nodiscard]] std::int64_t upper_bound() const {
    if (is_static() || bounds().high != interval::infinity) return bounds().high;
    const auto open = std::find_if(symbolic_->symbols.begin(), symbolic_->symbols.end() - 1,
                                   [](const expression* symbol) { return symbol->bounds.high == interval::infinity; });
    refuse("the size ", scalar{*this}, " has no upper bound, so memory cannot be planned; give it one with --max-size ",
           (*open)->data_dependent ? "" : (*open)->name + '=',
           "N (in C++, pt2::options::max_sizes), or in the model with ",
           (*open)->data_dependent ? "torch._check(size <= N)" : "Dim(max=N)");
  }

  /// What to tune for: its value in the export's example, or else its bound.
  [[nodiscard]] std::int64_t typical() const { return scalar{*this}.hint().value_or(bounds().high).bits(); }

  friend constexpr bool operator==(sym_int, sym_int) = default;

  // Not inlined: shape rules are many, and none is hot.
  [[gnu::noinline]] static sym_int of(arithmetic op, sym_int a, sym_int b) { return sym_int{apply(op, a, b)}; }

  friend sym_int operator+(sym_int a, sym_int b) { return of(arithmetic::add, a, b); }
  friend sym_int operator-(sym_int a, sym_int b) { return of(arithmetic::subtract, a, b); }
  friend sym_int operator*(sym_int a, sym_int b) { return of(arithmetic::multiply, a, b); }
  friend sym_int operator-(sym_int a) { return 0 - a; }
  sym_int& operator+=(sym_int other) { return *this = *this + other; }
  sym_int& operator-=(sym_int other) { return *this = *this - other; }
  sym_int& operator*=(sym_int other) { return *this = *this * other; }

  friend condition operator<(sym_int a, sym_int b) { return condition{apply(arithmetic::less, a, b)}; }
  friend condition operator<=(sym_int a, sym_int b) { return condition{apply(arithmetic::less_equal, a, b)}; }
  friend condition operator>(sym_int a, sym_int b) { return b < a; }
  friend condition operator>=(sym_int a, sym_int b) { return b <= a; }

 private:
  std::int64_t known_ = 0;
  const expression* symbolic_ = nullptr;
};

inline sym_int floor_div(sym_int a, sym_int b) { return sym_int::of(arithmetic::floor_divide, a, b); }
/// For a positive `b`.
inline sym_int ceil_div(sym_int a, sym_int b) { return floor_div(a + b - 1, b); }
inline sym_int modulo(sym_int a, sym_int b) { return sym_int::of(arithmetic::modulo, a, b); }
inline sym_int smaller(sym_int a, sym_int b) { return sym_int::of(arithmetic::minimum, a, b); }
inline sym_int larger(sym_int a, sym_int b) { return sym_int::of(arithmetic::maximum, a, b); }

/// False only of what provably differs. Shape rules ask this: the export's guards can make `s` and `2*(s // 2)` equal.
[[gnu::noinline]] inline bool may_equal(sym_int a, sym_int b) {
  return a == b || !apply(arithmetic::equal, a, b).is(0);
}

inline void append(std::string& text, std::same_as<sym_int> auto x) { append(text, scalar{x}); }

/// ATen's `SymInt[]` and `int[]`.
using sizes = std::vector<sym_int>;
using ints = std::vector<std::int64_t>;

[[gnu::noinline]] inline sizes to_sizes(const ints& known) { return {known.begin(), known.end()}; }

/// Throws unless all are static.
inline ints to_ints(const sizes& list) {
  ints known;
  known.reserve(list.size());
  for (const sym_int size : list) known.push_back(size.value());
  return known;
}

inline bool is_static(const sizes& list) {
  return std::all_of(list.begin(), list.end(), [](sym_int size) { return size.is_static(); });
}

inline bool may_equal(const sizes& a, const sizes& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](sym_int x, sym_int y) { return may_equal(x, y); });
}

[[gnu::noinline]] inline sizes followed_by(sizes list, const sizes& more) {
  list.insert(list.end(), more.begin(), more.end());
  return list;
}

/// Of the sizes from `first` up to `last`.
[[gnu::noinline]] inline sym_int product(const sizes& list, std::size_t first = 0, std::size_t last = SIZE_MAX) {
  sym_int count = 1;
  for (std::size_t dim = first; dim < std::min(last, list.size()); ++dim) count *= list[dim];
  return count;
}

}  // namespace sheave
