#pragma once

// Decompositions that are formulas read best as formulas: `x * (x + 3).then<clamp>(0, 6) / 6`.

#include <limits>
#include <string_view>

#include "sheave/ops/core/copy.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/ops/core/reduction.hpp"
#include "sheave/ops/core/view.hpp"

namespace sheave::aten {

/// What a `term` may emit. All are Core ATen.
struct formula_ops {
  using listed = op_list<pointwise_ops, creation_ops, reduction_ops, view, permute, slice, expand, cat, gather,
                         index_select, scatter_add>;
};
using formula = emitting<formula_ops>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// A value that knows its builder, so that operators can add nodes.
class term : public value {
 public:
  term(formula b, value x) : value(x), builder_(b) {}

  /// Another value, or the result of an op, as a term.
  [[nodiscard]] term of(value x) const { return {builder_, x}; }
  template <op_type Op>
  [[nodiscard]] term of(const Op& op) const {
    return of(builder_(op));
  }

  /// `Op` with this as its first argument.
  template <class Op, class... Arguments>
  [[nodiscard, gnu::noinline]] term then(Arguments... arguments) const {
    return of(Op{*this, arguments...});
  }

  [[nodiscard]] term as(dtype type) const { return element() == type ? *this : then<to_copy>(type); }
  [[nodiscard]] term widened() const { return as(computed_in(element())); }
  [[nodiscard]] term shaped(const sizes& wanted) const { return of(reshaped(builder_, *this, wanted)); }
  [[nodiscard]] term part(std::int64_t dim, sym_int start, sym_int length) const {
    return of(narrowed(builder_, *this, dim, start, length));
  }

  /// A 0-dim tensor of the same dtype.
  [[nodiscard]] term number(scalar x) const { return of(builder_.number(x, element())); }

  /// A term or a number.
  struct side {
    side(const term& x) : held(x), builder(&x.builder_) {}
    template <std::convertible_to<scalar> Number>
    side(Number x) : held(x) {}

    operand held;
    const formula* builder = nullptr;
  };

  friend term operator+(const side& a, const side& b) { return combine<add>(a, b); }
  friend term operator-(const side& a, const side& b) { return combine<sub>(a, b); }
  friend term operator*(const side& a, const side& b) { return combine<mul>(a, b); }
  friend term operator/(const side& a, const side& b) { return combine<div>(a, b); }
  friend term operator<(const side& a, const side& b) { return combine<lt>(a, b); }
  friend term operator<=(const side& a, const side& b) { return combine<le>(a, b); }
  friend term operator>(const side& a, const side& b) { return combine<gt>(a, b); }
  friend term operator>=(const side& a, const side& b) { return combine<ge>(a, b); }
  friend term operator&(const side& a, const side& b) { return combine<logical_and>(a, b); }
  friend term operator|(const side& a, const side& b) { return combine<logical_or>(a, b); }
  friend term equals(const side& a, const side& b) { return combine<eq>(a, b); }
  friend term operator-(const term& x) { return x.then<neg>(); }
  friend term operator~(const term& x) { return x.then<logical_not>(); }

  [[gnu::noinline]] friend term choose(const term& condition, const side& a, const side& b) {
    return condition.of(where{condition, a.held, b.held});
  }

 private:
  template <class Op>
  [[gnu::noinline]] static term combine(const side& a, const side& b) {
    const formula& builder = *(a.builder != nullptr ? a.builder : b.builder);
    return {builder, builder(Op{a.held, b.held})};
  }

  formula builder_;
};

/// `x` in the dtype in which a formula over operands that promote to `common` is worked out.
inline term worked(formula b, value x, dtype common) { return term(b, x).as(computed_in(common)); }

/// Null operands are skipped.
inline dtype common_dtype(yields rule, std::initializer_list<value> operands) {
  return pointwise_type(rule == yields::truth ? yields::same : rule, operands).element;
}

/// A pointwise op that is a formula. Halves are rounded once, at the end.
template <fixed_string Name, yields Rule, term (*Formula)(term), fixed_string Kernel = "">
struct unary_formula {
  static constexpr std::string_view name = joined<"aten.", Name, ".default">;
  static constexpr op_traits traits = trait::pointwise;
  static constexpr std::string_view kernel = joined<Kernel>;

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] tensor_type infer() const { return pointwise_type(Rule, {self}); }
  [[nodiscard]] value decompose(formula b) const {
    return Formula(worked(b, self, common_dtype(Rule, {self}))).as(infer().element);
  }
};

/// `Name` holds the overload.
template <fixed_string Name, yields Rule, term (*Formula)(term, term)>
struct binary_formula {
  static constexpr std::string_view name = joined<"aten.", Name>;
  static constexpr op_traits traits = trait::pointwise;

  operand self, other;
  SHEAVE_ARGUMENTS(self, other)

  [[nodiscard]] value decompose(formula b) const {
    const dtype common = common_dtype(Rule, {self, other});
    const term left = worked(b, self, common);
    return Formula(left, worked(b, other, common)).as(result_dtype(Rule, common));
  }
};

}  // namespace sheave::aten
