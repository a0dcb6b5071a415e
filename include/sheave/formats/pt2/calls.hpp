#pragma once

// What an exported call means beyond its op: where it writes, how autocast changes it, and what tracing assumed of it.

#include <algorithm>
#include <string_view>
#include <vector>

#include "sheave/formats/pt2/op_index.hpp"
#include "sheave/formats/pt2/value_scope.hpp"
#include "sheave/ops/composite/copy.hpp"
#include "sheave/ops/core/copy.hpp"
#include "sheave/ops/core/pointwise.hpp"

namespace sheave::pt2 {

struct call {
  operation op;
  /// Null unless it is an `out=` form.
  value out;
};

/// Binds a node's arguments, by name, to the first of the resolved ops that takes them.
inline call read_arguments(const json& node, const resolved_op& resolved, value_scope& scope) {
  for (const op_info* candidate : resolved.functional) {
    call made{operation(*candidate), {}};
    try {
      for (const json& input : node["inputs"].items()) {
        const std::string_view name = input["name"].text();
        if (name == "layout" || name == "device" || name == "pin_memory" || name == "generator") continue;
        const argument content = scope.read(input["arg"].alternative());
        if (resolved.writes == destination::out_argument && name == "out") {
          made.out = expect<value>(content, "a tensor");
        } else {
          // `dropout_` calls `self` what `dropout` calls `input`.
          made.op.set(name == "self" && resolved.writes != destination::fresh && !made.op.find(name) ? "input" : name,
                      content);
        }
      }
      // An op that can be told which dtype to compute in takes that of `out`.
      if (made.out && made.op.find("dtype") && made.op.get("dtype").index() == 0)
        made.op.set("dtype", made.out.element());
      return made;
    } catch (const error&) {
      if (candidate == resolved.functional.back()) throw;
    }
  }
  refuse("the op is not defined");
}

/// Leaves a functional op's result where its in-place or `out=` form would, and returns that tensor.
inline value store(const call& made, destination writes, const values& results, builder& b) {
  const values operands = made.op.operands();
  require(
      results.size() == 1 && (writes == destination::out_argument ? static_cast<bool>(made.out) : !operands.empty()),
      "this in-place form is not supported");
  if (writes == destination::first_operands_shape) {
    require(!operands.front().is_constant(),
            "it changes the shape of a buffer from call to call; use the form that returns a view");
    return results.front();
  }
  // An empty `out` is resized, and shares its memory with nothing.
  if (made.out && made.out.numel() == 0) return b(aten::to_copy{results.front(), made.out.element()});
  return b(aten::copy_{made.out ? made.out : operands.front(), results.front()});
}

using squeezing_ops = op_list<aten::squeeze, aten::squeeze_dim, aten::squeeze_dims, aten::squeeze_copy,
                              aten::squeeze_copy_dim, aten::squeeze_copy_dims>;

template <class... Ops>
bool is_among(const operation& op, type_list<Ops...>) {
  return ((op.info().name == Ops::name) || ...);
}

/// A rank cannot change from call to call, so a dynamic size that `squeeze` kept must never be 1.
inline void guard_squeezed_sizes(const operation& op, builder& b) {
  if (!is_among(op, squeezing_ops{}) || op.operands().empty()) return;
  const value self = op.operands().front();
  const argument named = op.get("dim");
  sizes dims = to_sizes(dim_order_of(memory_format::contiguous, self.rank()));
  if (const auto* one = std::get_if<scalar>(&named)) dims = {sym_int{*one}};
  if (const auto* several = std::get_if<sizes>(&named)) dims = *several;
  for (const sym_int dim : dims) {
    const sym_int size = self.size(dim.value());
    const scalar is_one = apply(arithmetic::equal, size, 1);
    if (is_one.is_static()) continue;
    b(aten::assert_scalar{apply(arithmetic::logical_not, is_one),
                          concat("the size ", size,
                                 " is not 1, as squeeze() would then drop a dimension that the export kept (squeeze "
                                 "only fixed dimensions, or use reshape)")});
  }
}

/// A number that is copied takes its destination's dtype at once. As a float32 it would lose digits of an integer.
inline void convert_copied_number(operation& op, builder& b) {
  if (op.info().id != id_of<aten::copy_> && op.info().id != id_of<aten::copy>) return;
  const argument source = op.get("src");
  if (const auto* x = std::get_if<scalar>(&source))
    op.set("src", b.number(*x, expect<value>(op.get("self"), "a tensor").element()));
}

/// A number would have to become a half to leave a 0-dim half's dtype as it is, and as one it may overflow or vanish.
/// So such a half is scaled as a float.
inline values add_call(operation op, builder& b) {
  convert_copied_number(op, b);
  const values operands = op.operands();
  if (!aten::is_scaling(op) || operands.size() != 1 || operands[0].rank() != 0 || !is_half(operands[0].element()))
    return b.add(std::move(op)).results();
  op.for_each_tensor([&b](value& half) { half = b(aten::to_copy{half, f32}); });
  return {b(aten::to_copy{b.add(std::move(op)).result(), operands[0].element()})};
}

/// Whether `op` takes its operands as they are, and then gives this dtype.
inline bool yields_uncast(const operation& op, dtype wanted, const builder& b) {
  graph scratch(b.target().symbols());
  builder trial(scratch);
  try {
    const values results = trial.add(trial.with_stand_ins(op)).results();
    return results.empty() || results.front().element() == wanted;
  } catch (const error&) {
    return false;
  }
}

/// Under autocast the graph has no cast nodes: only the `recorded` dtype of the result tells of them.
inline values add_autocast(operation op, dtype recorded, builder& b) {
  // These cast their operands even where the result would have that dtype anyway.
  constexpr std::string_view casting =
      " conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d conv_transpose3d mm bmm addmm addbmm "
      "baddbmm matmul linear einsum tensordot prelu scaled_dot_product_attention lstm gru rnn_tanh rnn_relu "
      "index_copy ";
  if (!is_floating(recorded) || !op.info().is_aten()) return b.add(op).results();
  if (casting.find(concat(' ', split(op.info().name, '.')[1], ' ')) == std::string_view::npos &&
      yields_uncast(op, recorded, b))
    return b.add(op).results();
  op.for_each_tensor([&](value& operand) {
    if (is_floating(operand.element()) && operand.element() != recorded) operand = b(aten::to_copy{operand, recorded});
  });
  return b.add(op).results();
}

}  // namespace sheave::pt2
