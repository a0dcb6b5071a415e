#pragma once

// Matrix products, attention and recurrent layers.

#include <algorithm>
#include <optional>
#include <vector>

#include "sheave/backends/cpu/backend.hpp"
#include "sheave/kernels/tuned/limits.hpp"
#include "sheave/ops/composite/attention.hpp"
#include "sheave/ops/composite/product.hpp"
#include "sheave/ops/composite/recurrent.hpp"

namespace sheave::cpu_lowering {

using aten::detail::leading;

/// Of a weight that is (column, depth).
inline place packed_matrix(builder& b, const constant& weight, bool may_balance = true) {
  return b.add_packed({.source = weight.reshaped(followed_by(weight.layout().shape, {1})), .may_balance = may_balance});
}

/// The last dimension of `x` against packed weights. The others keep their order in memory, whatever it is.
inline place times_packed(builder& b, const place& x, const place& weights, sym_int columns) {
  const place in = b.as_rows(x);
  const ints order = ending_with(builder::order_of(in), in.rank() - 1);
  const sym_int rows = product(leading(in.shape(), 1));
  const sizes matrix{rows, in.shape().back()};
  const std::optional<place> flat = in.permuted(order).viewed_as(matrix);
  const place left = flat ? *flat : b.as_dense(in.permuted(order), matrix);
  const place result = b.add_scratch(followed_by(leading(in.shape(), 1), {columns}), order);
  b.emit(
      {step_kind::product, {result.permuted(order).viewed_as({rows, columns}), left, weights, b.balance_of(weights)}});
  return result;
}

/// `torch.matmul`, for operands of two dimensions or more.
inline place times_computed(builder& b, const place& left, const place& right) {
  const sizes batch = broadcast(leading(left.shape(), 2), leading(right.shape(), 2));
  const auto for_each_batch = [&batch](const place& x) {
    return x.broadcast_to(followed_by(batch, {x.shape()[x.rank() - 2], x.shape().back()}));
  };
  const place a = for_each_batch(b.as_rows(left));
  const place other = for_each_batch(b.as_floats(right));
  const place result = b.add_scratch(followed_by(leading(a.shape(), 1), {right.shape().back()}));
  b.emit({step_kind::batched_product, {result, a, other}});
  return result;
}

/// `right` is a matrix, or a batch of them. With `transposed` it is (column, depth).
inline place times(builder& b, value left, value right, bool transposed) {
  if (right.is_constant() && right.rank() == 2) {
    const constant weight = transposed ? right.data() : right.data().permuted({1, 0});
    return times_packed(b, b.at(left), packed_matrix(b, weight), right.size(transposed ? 0 : 1));
  }
  const place other = transposed ? b.at(right).permuted({1, 0}) : b.at(right);
  if (left.rank() > 1) return times_computed(b, b.at(left), other);
  const place row = times_computed(b, b.at(left).repeated(0), other);
  return row.selected(row.rank() - 2);
}

inline place plus_bias(builder& b, const place& x, value bias) {
  return bias ? b.compute(x.shape(), x + b.read(bias), builder::order_of(x)) : x;
}

class attention_emitter {
 public:
  attention_emitter(const aten::scaled_dot_product_attention& op, builder& b) : op_(op), b_(b) {}

  place emit(const sizes& shape) {
    const sizes batch = leading(shape, 2);
    const sym_int length = op_.query.size(-2);
    batches_ = product(leading(batch, 1));
    heads_ = batch.empty() ? 1 : batch.back();
    place keys = shared_heads(op_.key, batch);
    place values = shared_heads(op_.value, batch);
    if (keys.shape()[1] != values.shape()[1]) {
      keys = every_head(keys);
      values = every_head(values);
    }
    const sym_int shared = keys.shape()[1];
    const auto grouped = [&](const place& x, sym_int width) {
      const place full = b_.as_rows(x).broadcast_to(followed_by(batch, {length, width}));
      return b_.as_rows(b_.reshaped(full, {batches_, shared, floor_div(heads_, shared), length, width}));
    };
    const place queries = grouped(b_.at(op_.query), op_.query.size(-1));
    const std::optional<place> mask =
        op_.attn_mask ? std::optional(grouped(additive_mask(), op_.key.size(-2))) : std::nullopt;
    // Heads lie side by side within a query, which is how the next product wants them.
    const place result = b_.add_scratch(followed_by(leading(queries.shape(), 1), {shape.back()}), {0, 3, 1, 2, 4});
    b_.emit({step_kind::attention, {result, queries, keys, values, mask}, {op_.is_causal}, {op_.factor().as<float>()}});
    return b_.reshaped(result, shape);
  }

 private:
  /// (batch, head, key, width), with as few heads as there really are: a model that repeats them has its copy skipped.
  place shared_heads(value operand, const sizes& batch) {
    place x = b_.at(operand);
    const std::optional<place> before = b_.before_reshape(x);
    if (before && x.rank() == 4 && before->rank() == 5 && before->layout.strides[2] == 0 && b_.is_whole(x) &&
        x.layout.is_dense() && before->shape()[1] * before->shape()[2] == x.shape()[1] &&
        before->shape()[3] == x.shape()[2] && before->shape()[4] == x.shape()[3]) {
      x = before->selected(2);
    }
    const sizes matrices{x.rank() > 2 ? x.shape()[x.rank() - 3] : 1, operand.size(-2), operand.size(-1)};
    const place full = b_.as_rows(x).broadcast_to(followed_by(leading(batch, 1), matrices));
    return b_.as_rows(b_.reshaped(full, followed_by({batches_}, matrices)));
  }

  place every_head(const place& x) {
    const sizes& shape = x.shape();
    return b_.as_rows(b_.reshaped(x.repeated(2, floor_div(heads_, shape[1])), {shape[0], heads_, shape[2], shape[3]}));
  }

  /// Floats for every key. The layers of a model share one.
  place additive_mask() {
    const place given = b_.at(op_.attn_mask);
    place mask = given.broadcast_to(followed_by(leading(given.shape(), 1), {op_.key.size(-2)}));
    if (op_.attn_mask.element() != boolean) return mask;
    return b_.once(mask, identity_order(mask.rank()),
                   [](const term& shown) { return compute(formula_op::select, {shown, 0.0F, -infinity}); });
  }

  const aten::scaled_dot_product_attention& op_;
  builder& b_;
  sym_int batches_;
  sym_int heads_;
};

/// The layers and directions of an LSTM or a GRU, one step each.
struct recurrent_emitter {
  const values& parameters;
  const values initial;
  bool has_biases;
  std::int64_t layers;
  std::int64_t directions;
  builder& b;

  /// The sequence is (step, batch, width). Returns it, followed by the last states.
  [[nodiscard]] std::vector<place> emit(place sequence) const {
    std::vector<place> results{sequence};
    for (const value state : initial) results.push_back(b.add_scratch(state.shape()));
    const sym_int width = initial[0].size(-1);
    const sym_int steps = sequence.shape()[0];
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      const place outputs = b.add_scratch({steps, sequence.shape()[1], directions * width});
      for (std::int64_t direction = 0; direction < directions; ++direction) {
        emit_pass(layer * directions + direction, direction == 1, results, outputs.sliced(2, direction * width, width));
      }
      results[0] = outputs;
    }
    return results;
  }

 private:
  void emit_pass(std::int64_t pass, bool backward, const std::vector<place>& results, const place& outputs) const {
    const value* own = parameters.data() + pass * (has_biases ? 4 : 2);
    const sym_int steps = outputs.shape()[0];
    const sym_int columns = own[0].size(0);
    const auto in_time = [&](const place& x) { return backward ? x.sliced(0, steps - 1, steps, -1) : x; };
    const place products = times_packed(b, results[0], packed_matrix(b, own[0].data()), columns);
    const place inputs = plus_bias(b, products, has_biases ? own[2] : value{});
    const place hidden = b.as_rows(b.at(initial[0]).selected(0, pass));
    std::optional<place> cell;
    if (initial.size() == 2) b.write(cell.emplace(results[2].selected(0, pass)), b.at(initial[1]).selected(0, pass));
    const place gates = b.add_scratch({outputs.shape()[1], columns});
    const place weights = packed_matrix(b, own[1].data(), false);
    const std::optional<place> bias = has_biases ? std::optional(b.at(own[3])) : std::nullopt;
    b.emit({step_kind::recurrence, {in_time(outputs), cell, gates, in_time(inputs), weights, bias, hidden}});
    b.write(results[1].selected(0, pass), in_time(outputs).selected(0, steps - 1));
  }
};

using product_ops = op_list<aten::linear, aten::matmul, aten::mm, aten::bmm, aten::addmm,
                            aten::scaled_dot_product_attention, aten::lstm, aten::gru>;

}  // namespace sheave::cpu_lowering

namespace sheave {

template <>
struct lowering<cpu, aten::linear> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<aten::linear> n) {
    return verdict::provided(n->weight.rank() == 2, "its weight is a vector");
  }
  static void emit(node<aten::linear> n, cpu::builder& b) {
    b.set(n.result(), plus_bias(b, times(b, n->input, n->weight, true), n->bias));
  }
};

template <class Op>
  requires contains<op_list<aten::matmul, aten::mm, aten::bmm>, Op>
struct lowering<cpu, Op> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<Op> n) {
    return verdict::provided(n.operand(1).rank() > 1, "its second factor is a vector");
  }
  static void emit(node<Op> n, cpu::builder& b) { b.set(n.result(), times(b, n.operand(0), n.operand(1), false)); }
};

template <>
struct lowering<cpu, aten::addmm> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<aten::addmm> n) {
    if (n->alpha.is(0)) return verdict::reject("its product is not used");
    return cpu_lowering::static_numbers({n->alpha, n->beta});
  }

  static void emit(node<aten::addmm> n, cpu::builder& b) {
    const cpu_lowering::place product = times(b, n->mat1, n->mat2, false);
    const cpu_lowering::term scaled = product * cpu_lowering::term(n->alpha.as<float>());
    b.set(n.result(),
          b.compute(product.shape(), n->beta.is(0) ? scaled : scaled + b.read(n->self) * n->beta.as<float>()));
  }
};

template <>
struct lowering<cpu, aten::scaled_dot_product_attention> {
  using supports = cpu_lowering::yields_floats;

  static verdict accepts(node<aten::scaled_dot_product_attention> n) {
    if (!(larger(n->query.size(-1), n->value.size(-1)) <= kernels::tuned::max_head_width).always()) {
      return verdict::reject("its heads may be wider than ", kernels::tuned::max_head_width);
    }
    return cpu_lowering::static_numbers({n->factor()});
  }

  static void emit(node<aten::scaled_dot_product_attention> n, cpu::builder& b) {
    b.set(n.result(), cpu_lowering::attention_emitter(*n, b).emit(n.result().shape()));
  }
};

template <class Op>
  requires contains<op_list<aten::lstm, aten::gru>, Op>
struct lowering<cpu, Op> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<Op> n) {
    const std::int64_t passes = n->num_layers * (n->bidirectional ? 2 : 1);
    if (std::ssize(n->params) != passes * (n->has_biases ? 4 : 2)) return verdict::reject("it has a projection");
    return verdict::provided(std::all_of(n->params.begin(), n->params.end(), [](value v) { return v.is_constant(); }),
                             "its weights are not constant");
  }

  static void emit(node<Op> n, cpu::builder& b) {
    const ints time_first = n->batch_first ? ints{1, 0, 2} : ints{0, 1, 2};
    const cpu_lowering::recurrent_emitter layers{n->params,     aten::detail::state_list(n->hx), n->has_biases,
                                                 n->num_layers, n->bidirectional ? 2 : 1,        b};
    const std::vector<cpu_lowering::place> results = layers.emit(b.at(n->input).permuted(time_first));
    b.set(n.result(), results[0].permuted(time_first));
    for (std::size_t i = 1; i < results.size(); ++i) b.set(n.result(i), results[i]);
  }
};

}  // namespace sheave
