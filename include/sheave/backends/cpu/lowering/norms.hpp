#pragma once

// Reductions, softmax and the norms.

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "sheave/backends/cpu/backend.hpp"
#include "sheave/ir/ordering.hpp"
#include "sheave/kernels/simd/rows.hpp"
#include "sheave/kernels/tuned/limits.hpp"
#include "sheave/ops/composite/norm.hpp"
#include "sheave/ops/core/reduction.hpp"

namespace sheave::cpu_lowering {

using kernels::tuned::reduction_kind;

/// The result has size 1 along `dims`.
inline place reduced(builder& b, place x, const ints& dims, reduction_kind kind) {
  const auto is_reduced = [&dims](std::int64_t dim) { return std::find(dims.begin(), dims.end(), dim) != dims.end(); };
  // The engine wants the reduced dimensions side by side. Those that are kept stay on either side of the innermost.
  ints order = builder::order_of(x);
  const auto is_inner = [&](std::int64_t dim) { return !is_reduced(dim) || x.shape()[dim] == 1; };
  const auto inner = std::find_if_not(order.rbegin(), order.rend(), is_inner).base();
  const auto middle = partition_stably(order.begin(), inner, [&](std::int64_t dim) { return !is_reduced(dim); });
  const place sorted = x.permuted(order);
  const auto first = static_cast<std::size_t>(middle - order.begin());
  const auto last = static_cast<std::size_t>(inner - order.begin());
  const sizes parts{product(sorted.shape(), 0, first), product(sorted.shape(), first, last),
                    product(sorted.shape(), last)};
  std::optional<place> in = sorted.viewed_as(parts);
  if (!in || !in->has_dense_rows() || b.element_of(x) != f32) in = b.as_dense(sorted, parts);
  sizes shape = x.shape();
  for (const std::int64_t dim : dims) shape[dim] = 1;
  place result = b.add_scratch(shape, order);
  b.emit({step_kind::reduce, {result.permuted(order).viewed_as({parts[0], parts[2]}), in}, {static_cast<int>(kind)}});
  return result;
}

inline void emit_reduction(node_ref n, const std::optional<ints>& dim, reduction_kind kind, builder& b) {
  const value x = n.operand(0);
  b.set(n.result(), b.reshaped(reduced(b, b.at(x), aten::reduced_dims(dim, x.rank()), kind), n.result().shape()));
}

/// A step over the rows of `x`, which are its last dimension. It visits them in the order in which they lie.
inline place along_rows(builder& b, const place& x, step made) {
  const place in = b.as_rows(x.rank() == 0 ? x.repeated(0) : x);
  const ints order = ending_with(builder::order_of(in), in.rank() - 1);
  const place result = b.add_scratch(in.shape(), order);
  const sizes matrix{product(in.shape(), 0, in.shape().size() - 1), in.shape().back()};
  const std::optional<place> flat = in.permuted(order).viewed_as(matrix);
  made.operands.insert(made.operands.begin(), {flat ? result.permuted(order).viewed_as(matrix) : result.permuted(order),
                                               flat.value_or(in.permuted(order))});
  b.emit(std::move(made));
  return result;
}

inline void emit_softmax(value result, value x, std::int64_t dim, kernels::softmax_kind kind, builder& b) {
  if (x.rank() == 0)
    return b.set(result, along_rows(b, b.at(x), {step_kind::softmax, {}, {static_cast<int>(kind)}}).selected(0));
  const ints order = ending_with(identity_order(x.rank()), wrap_dim(dim, x.rank()));
  const place rows = along_rows(b, b.at(x).permuted(order), {step_kind::softmax, {}, {static_cast<int>(kind)}});
  b.set(result, rows.permuted(inverse_order(order)));
}

struct row_norm {
  value input;
  std::size_t normalized_dims;
  value weight;
  value bias;
  bool centered;
  double epsilon;

  void emit(value result, builder& b) const {
    const sizes& shape = input.shape();
    const std::size_t kept = shape.size() - normalized_dims;
    sizes rows(shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(kept));
    rows.push_back(product(shape, kept));
    const auto row_of = [&](value x) { return x ? std::optional(b.as_dense(b.at(x), {rows.back()})) : std::nullopt; };
    const step made{step_kind::row_norm, {row_of(weight), row_of(bias)}, {centered}, {static_cast<float>(epsilon)}};
    b.set(result, b.reshaped(along_rows(b, b.reshaped(b.at(input), rows), made), shape));
  }
};

/// `x * rsqrt(mean(x * x) + epsilon)` along the last dimension, as language models spell it out.
inline std::optional<row_norm> match_rms_norm(value result) {
  const auto scaled = result.producer().as<aten::mul>();
  const auto root = scaled ? scaled->other.producer().as<aten::rsqrt>() : node<aten::rsqrt>{};
  const auto sum = root ? root->self.producer().as<aten::add>() : node<aten::add>{};
  const auto mean = sum ? sum->self.producer().as<aten::mean_dim>() : node<aten::mean_dim>{};
  const auto square = mean ? mean->self.producer().as<aten::mul>() : node<aten::mul>{};
  if (!square) return {};
  const value x = scaled->self;
  const bool matches = square->self == x && square->other == x && mean->keepdim && x.type() == result.type() &&
                       aten::reduced_dims(mean->dim, x.rank()) == ints{x.rank() - 1} && sum->alpha.is(1) &&
                       sum->other.is_constant() && sum->other.numel() == 1;
  return matches ? std::optional(row_norm{x, 1, {}, {}, false, sum->other.data().to_vector<double>()[0]})
                 : std::nullopt;
}

/// False unless `result` is such a norm, with or without a weight.
inline bool emit_rms_norm(value result, builder& b) {
  const auto last = result.producer().as<aten::mul>();
  std::optional<row_norm> norm = match_rms_norm(result);
  for (std::size_t side = 0; last && !norm && side < 2; ++side) {
    const value weight = last.operand(side);
    if (weight.shape() != sizes{result.size(-1)} || last.operand(1 - side).shape() != result.shape()) continue;
    norm = match_rms_norm(last.operand(1 - side));
    if (norm) norm->weight = weight;
  }
  if (norm) norm->emit(result, b);
  return norm.has_value();
}

/// One value for each channel, which is dimension 1 of `rank`.
inline place per_channel(place row, std::int64_t rank) {
  while (row.rank() < rank - 1) row = row.repeated(row.rank());
  return row;
}

inline void emit_group_norm(value result, value input, std::int64_t groups, value weight, value bias, double epsilon,
                            builder& b) {
  const place x = b.at(input);
  // Channels-first, each group is one row.
  if (const auto rows = x.viewed_as({input.size(0), groups, floor_div(product(x.shape(), 1), groups)});
      rows && x.layout.is_dense()) {
    const step made{step_kind::row_norm, {std::nullopt, std::nullopt}, {true}, {static_cast<float>(epsilon)}};
    term normalized = b.reshaped(along_rows(b, *rows, made), x.shape());
    if (weight) normalized = normalized * per_channel(b.at(weight), x.rank());
    if (bias) normalized = normalized + per_channel(b.at(bias), x.rank());
    return b.set(result, b.compute(x.shape(), normalized));
  }
  const ints order = ending_with(identity_order(x.rank()), 1);
  const sizes planes{input.size(0), input.size(1)};
  const sizes pixels{planes[0], product(x.shape(), 2), planes[1]};
  const place in = b.as_rows(b.reshaped(b.as_rows(x.permuted(order)), pixels));
  const place means = b.add_scratch(planes);
  const place factors = b.add_scratch(planes);
  b.emit(
      {step_kind::group_moments, {means, factors, in}, {floor_div(planes[1], groups)}, {static_cast<float>(epsilon)}});
  const place scales = weight ? b.compute(planes, factors * b.read(weight), identity_order(2)) : factors;
  term normalized = (in - term(means.repeated(1))) * scales.repeated(1);
  if (bias) normalized = normalized + b.read(bias);
  const place out = b.compute(pixels, normalized, identity_order(3));
  b.set(result, out.viewed_as(x.permuted(order).shape()).value().permuted(inverse_order(order)));
}

/// With constant statistics it is a product and a sum, which fold into the weights of a convolution before it.
template <class BatchNorm>
void emit_batch_norm(value result, const BatchNorm& op, builder& b) {
  const auto elements = [&](value x, double absent) {
    return x ? x.data().to_vector<double>()
             : std::vector<double>(static_cast<std::size_t>(result.size(1).value()), absent);
  };
  const std::vector<double> weight = elements(op.weight, 1), bias = elements(op.bias, 0);
  const std::vector<double> mean = elements(op.running_mean, 0), variance = elements(op.running_var, 1);
  std::vector<float> factors;
  std::vector<float> shifts;
  for (std::size_t i = 0; i < weight.size(); ++i) {
    const double factor = weight[i] / std::sqrt(variance[i] + op.eps);
    factors.push_back(static_cast<float>(factor));
    shifts.push_back(static_cast<float>(bias[i] - mean[i] * factor));
  }
  const auto spread = [&](const std::vector<float>& row) {
    return term(per_channel(b.add_floats(row), result.rank()));
  };
  const term scaled = b.at(op.input) * spread(factors);
  b.set(result, b.compute(result.shape(), scaled + spread(shifts)));
}

using norm_ops =
    op_list<aten::sum_dim, aten::mean_dim, aten::amax, aten::any_dim, aten::var_correction, aten::softmax_core,
            aten::log_softmax_core, aten::safe_softmax, aten::native_layer_norm, aten::layer_norm, aten::rms_norm,
            aten::native_group_norm, aten::native_batch_norm_legit_no_training, aten::batch_norm>;

}  // namespace sheave::cpu_lowering

namespace sheave {

template <class Op>
  requires contains<op_list<aten::sum_dim, aten::mean_dim, aten::amax>, Op>
struct lowering<cpu, Op> {
  using supports = cpu_lowering::all_floats;

  static void emit(node<Op> n, cpu::builder& b) {
    using enum cpu_lowering::reduction_kind;
    const auto kind = std::same_as<Op, aten::amax>       ? maximum
                      : std::same_as<Op, aten::mean_dim> ? kernels::tuned::reduction_kind::mean
                                                         : sum;
    cpu_lowering::emit_reduction(n, n->dim, kind, b);
  }
};

/// A decomposed attention asks this of its scores.
template <>
struct lowering<cpu, aten::any_dim> {
  using supports = all_of<cpu_lowering::yields_floats, dtype_in<boolean>>;

  /// By counting, since a row may be empty and then has no maximum.
  static void emit(node<aten::any_dim> n, cpu::builder& b) {
    using namespace cpu_lowering;
    const ints dims = aten::reduced_dims(ints{n->dim}, n->self.rank());
    const place count = reduced(b, b.at(n->self), dims, reduction_kind::sum);
    const place found = b.compute(count.shape(), compute(formula_op::minimum, {count, term(1.0F)}));
    b.set(n.result(), b.reshaped(found, n.result().shape()));
  }
};

template <>
struct lowering<cpu, aten::var_correction> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<aten::var_correction> n) {
    return cpu_lowering::static_numbers({aten::reduced_count(n->self, n->dim), n->correction.value_or(1)});
  }

  static void emit(node<aten::var_correction> n, cpu::builder& b) {
    using namespace cpu_lowering;
    const ints dims = aten::reduced_dims(n->dim, n->self.rank());
    const place x = b.at(n->self);
    // The mean of the distances from a first estimate makes up for that estimate's rounding.
    const place rough = b.compute(x.shape(), term(x) - reduced(b, x, dims, reduction_kind::mean));
    const term distance = term(rough) - reduced(b, rough, dims, reduction_kind::mean);
    const place squares = reduced(b, b.compute(x.shape(), distance * distance), dims, reduction_kind::sum);
    const double freedom =
        scalar(aten::reduced_count(n->self, n->dim)).as<double>() - n->correction.value_or(1).as<double>();
    const place variance = b.compute(squares.shape(), squares / term(static_cast<float>(std::max(freedom, 0.0))));
    b.set(n.result(), b.reshaped(variance, n.result().shape()));
  }
};

template <class Op>
  requires contains<op_list<aten::softmax_core, aten::log_softmax_core, aten::safe_softmax>, Op>
struct lowering<cpu, Op> {
  using supports = cpu_lowering::all_floats;

  static void emit(node<Op> n, cpu::builder& b) {
    using enum kernels::softmax_kind;
    const auto kind = std::same_as<Op, aten::safe_softmax>   ? safe
                      : std::same_as<Op, aten::softmax_core> ? plain
                                                             : logarithm;
    cpu_lowering::emit_softmax(n.result(), n->self, n->dim, kind, b);
  }
};

template <class Op>
  requires contains<op_list<aten::native_layer_norm, aten::layer_norm>, Op>
struct lowering<cpu, Op> {
  using supports = all_of<only_first_result, cpu_lowering::all_floats>;

  static void emit(node<Op> n, cpu::builder& b) {
    cpu_lowering::row_norm{n->input, n->normalized_shape.size(), n->weight, n->bias, true, n->eps}.emit(n.result(), b);
  }
};

template <>
struct lowering<cpu, aten::rms_norm> {
  using supports = cpu_lowering::all_floats;

  static void emit(node<aten::rms_norm> n, cpu::builder& b) {
    cpu_lowering::row_norm{n->input, n->normalized_shape.size(), n->weight, {}, false, n->epsilon()}.emit(n.result(),
                                                                                                          b);
  }
};

template <>
struct lowering<cpu, aten::native_group_norm> {
  using supports = all_of<only_first_result, cpu_lowering::all_floats>;

  static verdict accepts(node<aten::native_group_norm> n) {
    return verdict::provided(n->input.rank() >= 2 && n->input.size(1) == n->C,
                             "its channels are not its second dimension");
  }
  static void emit(node<aten::native_group_norm> n, cpu::builder& b) {
    cpu_lowering::emit_group_norm(n.result(), n->input, n->group, n->weight, n->bias, n->eps, b);
  }
};

template <class Op>
  requires contains<op_list<aten::native_batch_norm_legit_no_training, aten::batch_norm>, Op>
struct lowering<cpu, Op> {
  using supports = all_of<only_first_result, cpu_lowering::all_floats, constant_operand<"weight">,
                          constant_operand<"bias">, constant_operand<"running_mean">, constant_operand<"running_var">>;

  static verdict accepts(node<Op> n) {
    bool trains = !n->running_mean || !n->running_var;
    if constexpr (std::same_as<Op, aten::batch_norm>) trains = trains || n->training;
    return verdict::provided(!trains, "it normalizes only by saved statistics");
  }
  static void emit(node<Op> n, cpu::builder& b) { cpu_lowering::emit_batch_norm(n.result(), *n, b); }
};

}  // namespace sheave
