#pragma once

// Elementwise arithmetic as an expression, which fusion grafts together and which is then compiled into a formula.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/backends/cpu/lowering/place.hpp"
#include "sheave/kernels/tuned/formula.hpp"

namespace sheave::cpu_lowering {

using kernels::tuned::formula;
using kernels::tuned::formula_op;

inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// A shared, immutable expression. The default stands for what a product computes before its epilogue.
class term {
 public:
  term() = default;
  term(float x) : node_(new node{form::literal, {}, {}, x}) {}
  term(place source) : node_(new node{form::read, {}, {}, 0, std::move(source)}) {}
  term(formula_op op, std::vector<term> operands) : node_(new node{form::operation, op, std::move(operands)}) {}

  [[nodiscard]] bool is_product() const { return node_ == nullptr; }
  [[nodiscard]] bool is_literal() const { return node_ && node_->kind == form::literal; }
  [[nodiscard]] bool is_read() const { return node_ && node_->kind == form::read; }
  [[nodiscard]] bool is_operation() const { return node_ && node_->kind == form::operation; }
  [[nodiscard]] bool is(formula_op wanted) const { return is_operation() && op() == wanted; }

  [[nodiscard]] formula_op op() const { return node_->op; }
  [[nodiscard]] const std::vector<term>& operands() const { return node_->operands; }
  [[nodiscard]] const term& operator[](std::size_t position) const { return operands()[position]; }
  [[nodiscard]] float literal() const { return node_->literal; }
  [[nodiscard]] const place& source() const { return node_->source; }

  /// Its distinct parts, each after those that it is made of.
  [[nodiscard]] std::vector<term> parts() const {
    std::vector<term> found;
    collect(found);
    return found;
  }

  /// Leaves are equal by what they hold, and operations only to themselves.
  friend bool operator==(const term& a, const term& b) {
    if (a.is_read() && b.is_read()) return same_elements(a.source(), b.source());
    if (a.is_literal() && b.is_literal()) return std::bit_cast<int>(a.literal()) == std::bit_cast<int>(b.literal());
    return a.node_ == b.node_;
  }

 private:
  enum class form : std::uint8_t { literal, read, operation };

  struct node {
    form kind;
    formula_op op;
    std::vector<term> operands;
    float literal = 0;
    place source = {};
  };

  void collect(std::vector<term>& found) const {
    if (std::find(found.begin(), found.end(), *this) != found.end()) return;
    for (std::size_t i = 0; is_operation() && i < operands().size(); ++i) operands()[i].collect(found);
    found.push_back(*this);
  }

  std::shared_ptr<const node> node_;
};

/// Makes an operation, or a cheaper one that gives the same.
[[gnu::noinline]] inline term compute(formula_op op, std::vector<term> in) {
  using enum formula_op;
  const auto is_bound = [](const term& x) { return x.is_literal() && !std::isnan(x.literal()); };
  if (op == maximum && is_bound(in[1])) return compute(clamp, {in[0], in[1], infinity});
  if (op == minimum && is_bound(in[1])) return compute(clamp, {in[0], -infinity, in[1]});
  if (op == clamp && in[0].is(clamp) && in[0][2] == infinity && in[1] == -infinity)
    return {clamp, {in[0][0], in[0][1], in[2]}};
  for (std::size_t i = 0; op == multiply && i < 2; ++i) {
    if (in[i] == 1.0F) return in[1 - i];
    if (in[i].is(sigmoid) && in[i][0] == in[1 - i]) return {silu, {in[1 - i]}};
    if (in[i].is(hardsigmoid) && in[i][0] == in[1 - i]) return {hardswish, {in[1 - i]}};
  }
  if (op == select && in[0].is(equal) && in[0][1] == 0.0F) return compute(select, {in[0][0], in[2], in[1]});
  if (op == power && in[0] == 2.0F) return {exp2, {in[1]}};
  if ((op == round_to_float16 || op == round_to_bfloat16) && in[0].is(op)) return in[0];
  return {op, std::move(in)};
}

inline term operator+(const term& a, const term& b) { return compute(formula_op::add, {a, b}); }
inline term operator-(const term& a, const term& b) { return compute(formula_op::subtract, {a, b}); }
inline term operator*(const term& a, const term& b) { return compute(formula_op::multiply, {a, b}); }
inline term operator/(const term& a, const term& b) { return compute(formula_op::divide, {a, b}); }

inline std::size_t position_in(const std::vector<term>& parts, const term& wanted) {
  return static_cast<std::size_t>(std::find(parts.begin(), parts.end(), wanted) - parts.begin());
}

/// `whole`, with each part for which `replace` gives a term replaced by that term.
inline term rewritten(const term& whole, const std::function<std::optional<term>(const term&)>& replace) {
  const std::vector<term> parts = whole.parts();
  std::vector<term> fresh;
  for (const term& part : parts) {
    std::optional<term> made = replace(part);
    if (!made && part.is_operation()) {
      std::vector<term> operands;
      for (const term& operand : part.operands()) operands.push_back(fresh[position_in(parts, operand)]);
      made = compute(part.op(), std::move(operands));
    }
    fresh.push_back(made.value_or(part));
  }
  return fresh.back();
}

inline term replaced(const term& whole, const term& old, const term& with) {
  return rewritten(whole, [&](const term& part) { return part == old ? std::optional(with) : std::nullopt; });
}

/// `whole`, reading `move(place)` in place of each place. Nothing if that fails for any.
inline std::optional<term> relocated(const term& whole, const std::function<std::optional<place>(const place&)>& move) {
  bool moved = true;
  const term result = rewritten(whole, [&](const term& part) -> std::optional<term> {
    if (!part.is_read()) return {};
    const std::optional<place> source = move(part.source());
    moved = moved && source;
    return source ? term(*source) : part;
  });
  return moved ? std::optional(result) : std::nullopt;
}

inline std::vector<place> reads_of(const term& whole) {
  std::vector<place> reads;
  for (const term& part : whole.parts()) {
    if (part.is_read()) reads.push_back(part.source());
  }
  return reads;
}

struct compiled_formula {
  /// Those that follow the product, in an epilogue.
  std::vector<place> inputs;
  std::vector<float> literals;
  std::vector<formula::instruction> code;
};

/// Nothing if it needs more than a formula has. In an epilogue, the first input is the product.
inline std::optional<compiled_formula> compile_formula(const term& whole, bool is_epilogue) {
  constexpr std::size_t most_parts = 48;
  compiled_formula made;
  if (whole.is_product()) return made;
  const std::vector<term> parts = (whole.is_operation() ? whole : term(formula_op::copy, {whole})).parts();
  if (parts.size() > most_parts) return {};
  std::vector<std::size_t> uses(parts.size());
  for (const term& part : parts) {
    for (std::size_t i = 0; part.is_operation() && i < part.operands().size(); ++i) ++uses[position_in(parts, part[i])];
  }
  std::vector<std::uint8_t> slots;
  std::vector<bool> taken(formula::max_temporaries);
  for (const term& part : parts) {
    std::size_t slot = 0;
    if (part.is_read()) {
      slot = made.inputs.size() + (is_epilogue ? 1 : 0);
      made.inputs.push_back(part.source());
      if (slot >= formula::max_inputs) return {};
    } else if (part.is_literal()) {
      slot = formula::first_literal + made.literals.size();
      made.literals.push_back(part.literal());
      if (made.literals.size() > formula::max_literals) return {};
    } else if (part.is_operation()) {
      formula::instruction next{part.op(), 0, {}};
      next.operands.fill(slots[position_in(parts, part[0])]);
      for (std::size_t i = 0; i < part.operands().size(); ++i) {
        const std::size_t operand = position_in(parts, part[i]);
        next.operands[i] = slots[operand];
        if (--uses[operand] == 0 && part[i].is_operation()) taken[slots[operand] - formula::first_temporary] = false;
      }
      const auto free = std::find(taken.begin(), taken.end(), false);
      if (free == taken.end()) return {};
      *free = true;
      slot = formula::first_temporary + static_cast<std::size_t>(free - taken.begin());
      next.result = static_cast<std::uint8_t>(slot);
      made.code.push_back(next);
    }
    slots.push_back(static_cast<std::uint8_t>(slot));
  }
  return made;
}

}  // namespace sheave::cpu_lowering
