#pragma once

// Arithmetic on tensors. Each operation is a task of one instruction, and fusion then joins as many as fit a shader.
// Operands are all reals or all integers, and truths are the reals 0 and 1.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sheave/backends/vulkan/lower/task.hpp"

namespace sheave::gpu {

/// The literal `x` as an integer or a real.
inline tensor retyped(tensor x, bool integer) {
  if (x.from != source::literal) return x;
  const bool floating = x.literal.kind() == category::floating;
  if (integer && floating)
    x.literal = x.literal.is_static() ? x.literal.as<std::int64_t>() : apply(arithmetic::truncate, x.literal);
  if (!integer && !floating) x.literal = apply(arithmetic::to_float, x.literal);
  x.integer = integer;
  return x;
}

/// The result lies in the order of the first operand that has one.
[[gnu::noinline]] inline tensor mapped(opcode op, bool gives_integer, const std::vector<tensor>& operands) {
  sizes shape;
  task_graph* owner = nullptr;
  for (const tensor& each : operands) {
    shape = broadcast(shape, each.shape());
    if (each.owner != nullptr) owner = each.owner;
  }
  const auto leader = std::find_if(operands.begin(), operands.end(), [&](const tensor& each) {
    return each.from == source::buffer && !owner->buffers[each.buffer].initial && !each.expanded(shape).is_broadcast();
  });
  const ints order =
      leader != operands.end() ? leader->expanded(shape).layout.dim_order() : identity_order(std::ssize(shape));
  tensor result = owner->allocate(gives_integer, shape, order);
  owner->map(result, op, operands);
  return result;
}

inline tensor real(opcode op, const tensor& x) { return mapped(op, false, {retyped(x, false)}); }
inline tensor real(opcode op, const tensor& a, const tensor& b) {
  return mapped(op, false, {retyped(a, false), retyped(b, false)});
}

/// A bare number has no say.
inline bool are_integers(const tensor& a, const tensor& b) {
  return a.owner != nullptr ? a.integer : b.owner != nullptr ? b.integer : a.integer && b.integer;
}

[[gnu::noinline]] inline tensor either(opcode on_reals, opcode on_integers, const tensor& a, const tensor& b) {
  if (!are_integers(a, b)) return real(on_reals, a, b);
  return mapped(on_integers, on_integers >= opcode::to_integer, {retyped(a, true), retyped(b, true)});
}

inline tensor operator+(const tensor& a, const tensor& b) { return either(opcode::add, opcode::integer_add, a, b); }
inline tensor operator-(const tensor& a, const tensor& b) {
  return either(opcode::subtract, opcode::integer_subtract, a, b);
}
inline tensor operator*(const tensor& a, const tensor& b) {
  return either(opcode::multiply, opcode::integer_multiply, a, b);
}
/// Integers round towards zero.
inline tensor operator/(const tensor& a, const tensor& b) {
  return either(opcode::divide, opcode::integer_divide, a, b);
}
inline tensor operator-(const tensor& x) { return x.integer ? 0 - x : real(opcode::negate, x); }
inline tensor times(const tensor& x, scalar factor) { return factor.is(1) ? x : x * factor; }

inline tensor equal(const tensor& a, const tensor& b) { return either(opcode::equal, opcode::integer_equal, a, b); }
inline tensor less(const tensor& a, const tensor& b) { return either(opcode::less, opcode::integer_less, a, b); }
inline tensor not_equal(const tensor& a, const tensor& b) {
  return are_integers(a, b) ? 1 - equal(a, b) : real(opcode::not_equal, a, b);
}
inline tensor less_equal(const tensor& a, const tensor& b) {
  return are_integers(a, b) ? 1 - less(b, a) : real(opcode::less_equal, a, b);
}

inline tensor select(const tensor& truth, const tensor& a, const tensor& b) {
  const bool integer = are_integers(a, b);
  return mapped(opcode::select, integer, {truth, retyped(a, integer), retyped(b, integer)});
}

inline tensor minimum(const tensor& a, const tensor& b) {
  return are_integers(a, b) ? select(less(a, b), a, b) : real(opcode::minimum, a, b);
}
inline tensor maximum(const tensor& a, const tensor& b) {
  return are_integers(a, b) ? select(less(a, b), b, a) : real(opcode::maximum, a, b);
}
inline tensor magnitude(const tensor& x) { return x.integer ? maximum(x, -x) : real(opcode::abs, x); }

/// Rounds or wraps what the device holds to the values that `element` has.
inline tensor narrowed(tensor x, dtype element) {
  if (x.from == source::literal && x.literal.is_static() && element != boolean) {
    x.literal = constant::exactly(element, x.literal.value());
    return x;
  }
  if (is_half(element)) return real(element == f16 ? opcode::round_to_half : opcode::round_to_bfloat, x);
  if (!x.integer || element == i64) return x;
  const std::int64_t span = std::int64_t{1} << (8 * size_of(element));
  return mapped(opcode::integer_wrap, true, {x, element == u8 ? 0 : -span / 2, span - 1});
}

/// As an integer or a real, without narrowing.
inline tensor with_kind(const tensor& x, bool integer) {
  if (x.integer == integer || x.from == source::literal) return retyped(x, integer);
  return mapped(integer ? opcode::to_integer : opcode::to_real, integer, {x});
}

/// PyTorch's cast.
inline tensor converted(const tensor& x, dtype from, dtype to) {
  if (from == to) return x;
  if (to == boolean) return not_equal(x, 0);
  const tensor same_kind = with_kind(x, category_of(to) == category::integer);
  const bool holds_all = from == boolean || (category_of(from) == category_of(to) && promote(from, to) == to);
  return holds_all ? same_kind : narrowed(same_kind, to);
}

}  // namespace sheave::gpu
