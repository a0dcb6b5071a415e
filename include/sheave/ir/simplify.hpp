#pragma once

// Integer expressions are kept as polynomials in one canonical order, so `2*(s + 1)` and `2*s + 2` are the same
// object. Divisions, minima and the like are opaque factors, simplified where bounds or divisibility allow.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sheave/ir/expression.hpp"
#include "sheave/ir/ordering.hpp"

namespace sheave {

/// `op` on two scalars, as Python computes it.
inline scalar apply(arithmetic op, scalar a, scalar b = {});

namespace detail {

inline number computed(arithmetic op, number a, number b) {
  const auto result = compute(op, a, b);
  if (!result) refuse("a size overflows 64 bits or divides by zero");
  return *result;
}

struct term {
  std::int64_t coefficient = 0;
  /// Sorted by id. None for the constant term.
  std::vector<const expression*> factors;
};

using polynomial = std::vector<term>;

inline polynomial multiplied(const polynomial& a, const polynomial& b) {
  constexpr std::size_t most_terms = 256;
  constexpr std::size_t highest_degree = 32;
  require(a.size() * b.size() <= most_terms, "a size expression has more than ", most_terms, " terms");
  polynomial product;
  for (const term& x : a) {
    for (const term& y : b) {
      term& both =
          product.emplace_back(term{computed(arithmetic::multiply, x.coefficient, y.coefficient).bits(), x.factors});
      for (const expression* factor : y.factors)
        both.factors.insert(std::lower_bound(both.factors.begin(), both.factors.end(), factor, by_id), factor);
      require(both.factors.size() <= highest_degree, "a size expression has a degree above ", highest_degree);
    }
  }
  return product;
}

inline polynomial terms_of(scalar x) {
  const expression* e = x.symbolic();
  if (e == nullptr) return {{x.value().bits(), {}}};
  if (!e->is_symbol() && e->op == arithmetic::multiply) return multiplied(terms_of(e->left), terms_of(e->right));
  if (e->is_symbol() || e->op != arithmetic::add) return {{1, {e}}};
  polynomial sum = terms_of(e->left);
  for (term& more : terms_of(e->right)) sum.push_back(std::move(more));
  return sum;
}

inline scalar from_terms(symbol_table& table, polynomial terms) {
  sort_stably(terms.begin(), terms.end(), [](const term& a, const term& b) {
    if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
    return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), by_id);
  });
  scalar sum = 0;
  for (auto like = terms.begin(); like != terms.end();) {
    const std::vector<const expression*>& factors = like->factors;
    number coefficient = 0;
    for (; like != terms.end() && like->factors == factors; ++like)
      coefficient = computed(arithmetic::add, coefficient, like->coefficient);
    if (coefficient == number{0}) continue;
    scalar product = coefficient;
    for (const expression* factor : factors) {
      product = product.is(1) ? scalar{*factor} : table.intern(arithmetic::multiply, product, scalar{*factor});
    }
    sum = sum.is(0) ? product : table.intern(arithmetic::add, sum, product);
  }
  return sum;
}

/// Splits `a` into `divisor * quotient + rest`, taking only the terms that divide exactly.
inline std::pair<scalar, scalar> divide_terms(symbol_table& table, scalar a, scalar divisor) {
  if (a == divisor) return {1, 0};
  const polynomial by = terms_of(divisor);
  if (by.size() != 1 || by[0].coefficient <= 0) {
    // A sum divides its own multiples: guess the factor from the leading terms.
    if (by.size() == 1 || by[0].coefficient <= 0 || terms_of(a).size() < by.size()) return {0, a};
    const scalar guess = divide_terms(table, from_terms(table, {terms_of(a)[0]}), from_terms(table, {by[0]})).first;
    return apply(arithmetic::multiply, guess, divisor) == a ? std::pair<scalar, scalar>{guess, 0}
                                                            : std::pair<scalar, scalar>{0, a};
  }
  polynomial quotient;
  polynomial rest;
  for (const term& t : terms_of(a)) {
    if (t.coefficient % by[0].coefficient == 0 &&
        std::includes(t.factors.begin(), t.factors.end(), by[0].factors.begin(), by[0].factors.end(), by_id)) {
      term& divided = quotient.emplace_back(term{t.coefficient / by[0].coefficient, t.factors});
      for (const expression* factor : by[0].factors)
        divided.factors.erase(std::find(divided.factors.begin(), divided.factors.end(), factor));
    } else {
      rest.push_back(t);
    }
  }
  return {from_terms(table, std::move(quotient)), from_terms(table, std::move(rest))};
}

inline scalar simplify_division(symbol_table& table, arithmetic op, scalar a, scalar b) {
  require(!b.is(0), "a size divides by zero");
  const auto [quotient, rest] = divide_terms(table, a, b);
  const bool too_small = rest.is(0) || (rest.bounds().low >= 0 && rest.bounds().high < b.bounds().low);
  if (op == arithmetic::modulo && too_small) return rest;
  if (too_small) return quotient;
  const scalar opaque =
      rest.is_static() && b.is_static() ? computed(op, rest.value(), b.value()) : table.intern(op, rest, b);
  return op == arithmetic::modulo ? opaque : apply(arithmetic::add, quotient, opaque);
}

/// The bounds of `b - a`. Subtracting lets equal terms cancel, but a huge constant could make it overflow.
inline interval gap_between(scalar a, scalar b) {
  if (!a.is_static() && !b.is_static()) return apply(arithmetic::subtract, b, a).bounds();
  return bound(arithmetic::add, b.bounds(), bound(arithmetic::multiply, a.bounds(), {-1, -1}));
}

inline std::optional<scalar> decide_by_bounds(arithmetic op, scalar a, scalar b) {
  const auto [low, high] = gap_between(a, b);
  switch (op) {
    case arithmetic::minimum:
    case arithmetic::maximum:
      if (low < 0 && high > 0) return {};
      return (low >= 0) == (op == arithmetic::minimum) ? a : b;
    case arithmetic::equal: return low > 0 || high < 0 || low == high ? std::optional<scalar>{low == 0} : std::nullopt;
    case arithmetic::less: return low > 0 || high <= 0 ? std::optional<scalar>{low > 0} : std::nullopt;
    default: return low >= 0 || high < 0 ? std::optional<scalar>{low >= 0} : std::nullopt;
  }
}

inline scalar simplify_integers(symbol_table& table, arithmetic op, scalar a, scalar b) {
  switch (op) {
    case arithmetic::subtract: return apply(arithmetic::add, a, apply(arithmetic::multiply, b, -1));
    case arithmetic::add: {
      polynomial sum = terms_of(a);
      for (term& more : terms_of(b)) sum.push_back(std::move(more));
      return from_terms(table, std::move(sum));
    }
    case arithmetic::multiply: return from_terms(table, multiplied(terms_of(a), terms_of(b)));
    case arithmetic::floor_divide:
    case arithmetic::modulo: return simplify_division(table, op, a, b);
    case arithmetic::power:
      if (!b.is_static() || b.bounds().low < 0 || b.bounds().high > 8) break;
      return b.is(0) ? scalar{1} : apply(arithmetic::multiply, a, apply(op, a, b.value().bits() - 1));
    case arithmetic::minimum:
    case arithmetic::maximum:
    case arithmetic::equal:
    case arithmetic::less:
    case arithmetic::less_equal:
      if (const auto decided = decide_by_bounds(op, a, b)) return *decided;
      break;
    case arithmetic::truncate:
    case arithmetic::ceil:
    case arithmetic::round:
      if (a.kind() == category::integer) return a;
      break;
    default: break;
  }
  return table.intern(op, a, b);
}

}  // namespace detail

inline scalar apply(arithmetic op, scalar a, scalar b) {
  if (a.is_static() && b.is_static()) return detail::computed(op, a.value(), b.value());
  symbol_table& table = *(a.is_static() ? b : a).symbolic()->table;
  if (a.kind() == category::floating || b.kind() == category::floating) return table.intern(op, a, b);
  return detail::simplify_integers(table, op, a, b);
}

}  // namespace sheave
