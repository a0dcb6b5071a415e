#pragma once

// Ops in terms of the kernels that ExecuTorch has and gets right. Each returns the replacements of a node's results, or
// nothing if it cannot serve that node. workarounds.hpp says when each applies.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "sheave/ops/composite/formula.hpp"
#include "sheave/ops/composite/product.hpp"
#include "sheave/ops/core/norm.hpp"
#include "sheave/ops/core/window.hpp"

namespace sheave::executorch::rewrites {

using aten::term;

inline term term_of(builder& b, value x) { return {aten::formula(b), x}; }

/// The same op on changed operands, with its results brought back to their dtypes and shapes.
template <class Change>
values redone(builder& b, node_ref n, const Change& change) {
  operation op = n.op();
  op.for_each_tensor([&](value& slot) { slot = change(term_of(b, slot)); });
  values results = b.add(std::move(op)).results();
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = term_of(b, results[i]).as(n.result(i).element()).shaped(n.result(i).shape());
  return results;
}

inline values as_zeros(builder& b, node_ref n) {
  values results;
  for (const value result : n.results()) results.push_back(b(aten::full{result.shape(), 0, result.element()}));
  return results;
}

inline values as_constants(builder& b, node_ref n) {
  values results;
  for (const value result : n.results()) results.push_back(b.constant(constant::filled(result.type(), 0)));
  return results;
}

inline values in_float32(builder& b, node_ref n) {
  return redone(b, n, [](const term& x) { return x.widened(); });
}

/// The dtype that a node's tensors promote to.
inline dtype common_dtype(node_ref n) {
  promotion common;
  for (const value operand : n.operands()) common.tensor(operand.element(), operand.shape().size());
  return common.result();
}

inline values in_common_dtype(builder& b, node_ref n) {
  return redone(b, n, [common = common_dtype(n)](const term& x) { return x.as(common); });
}

inline values with_a_dimension(builder& b, node_ref n) {
  return redone(b, n, [](const term& x) { return x.shaped({1}); });
}

inline values with_equal_ranks(builder& b, node_ref n) {
  return redone(b, n, [n](const term& x) {
    sizes shape = x.shape();
    if (x.rank() > 0) shape.insert(shape.begin(), static_cast<std::size_t>(n.result().rank() - x.rank()), 1);
    return x.shaped(shape);
  });
}

inline values with_long_index(builder& b, node_ref n) {
  operation op = n.op();
  op.set("index", value{term_of(b, n.operand("index")).as(i64)});
  return b.add(std::move(op)).results();
}

inline values where(builder& b, node<aten::where> n) {
  const dtype element = n.result().element();
  return {
      choose(term_of(b, n->condition).as(boolean), term_of(b, n->self).as(element), term_of(b, n->other).as(element))};
}

template <class Op>
values scaled_sum(builder& b, node<Op> n) {
  const dtype element = aten::computed_in(n.result().element());
  const term other = term_of(b, n->other).as(element);
  return {term_of(b, n->self)
              .as(element)
              .template then<Op>(value{other * other.number(n->alpha)})
              .as(n.result().element())};
}

inline values addmm(builder& b, node<aten::addmm> n) {
  using in_steps = aten::added_product<"addmm", aten::mm, "mat1, mat2">;
  return {in_steps{n->self, n->mat1, n->mat2, n->beta, n->alpha}.decompose(emitting<aten::formula_ops, aten::mm>(b))};
}

/// Where C's remainder has the dividend's sign and Python's the divisor's.
inline term rounds_wrongly(const term& rest, const term& divisor) {
  return ~equals(rest, 0) & ~equals(rest < 0, divisor < 0);
}

inline values remainder(builder& b, node<aten::remainder> n) {
  const term divisor = term_of(b, n->other).as(n.result().element());
  const term rest = term_of(b, n->self).as(divisor.element()).then<aten::fmod>(value{divisor});
  return {choose(rounds_wrongly(rest, divisor), rest + divisor, rest)};
}

inline values floor_divide(builder& b, node<aten::div_mode> n) {
  const dtype element = aten::computed_in(n.result().element());
  const term dividend = term_of(b, n->self).as(element);
  const term divisor = term_of(b, n->other).as(element);
  const term rest = dividend.then<aten::fmod>(value{divisor});
  const term quotient = (dividend - rest) / divisor - rounds_wrongly(rest, divisor).as(element);
  return {choose(equals(divisor, 0), dividend / divisor, quotient.then<aten::round>()).as(n.result().element())};
}

inline values sign(builder& b, node<aten::sign> n) {
  const term x = term_of(b, n->self);
  return {(x > 0).as(x.element()) - (x < 0).as(x.element())};
}

/// By squaring. Outside 0 to 63 only bases of -1, 0 and 1 have a power that fits, and only the parity matters.
inline values integer_power(builder& b, node<aten::pow> n) {
  constexpr int bits = 6;
  term base = term_of(b, n->self).as(i64);
  term exponent = term_of(b, n->exponent).as(i64);
  base = choose((exponent < 0) & (base.then<aten::abs>() > 1), base.number(0), base);
  exponent = choose((exponent < 0) | (exponent >= 1 << bits), exponent.then<aten::bitwise_and>(1) + 62, exponent);
  term power = base.number(1);
  for (int bit = 0; bit < bits; ++bit, base = base * base)
    power = choose(exponent.then<aten::bitwise_and>(1 << bit) > 0, power * base, power);
  return {power.as(n.result().element())};
}

inline values log_softmax(builder& b, node<aten::log_softmax_core> n) {
  const term x = term_of(b, n->self);
  const term shifted = x - x.then<aten::amax>(ints{n->dim}, true);
  return {shifted - shifted.then<aten::exp>().then<aten::sum_dim>(ints{n->dim}, true).then<aten::log>()};
}

inline bool has_centered_input(node<aten::native_layer_norm> n) {
  const auto difference = n->input.producer().as<aten::sub>();
  const auto mean = difference ? difference->other.producer().as<aten::mean_dim>() : node<aten::mean_dim>{};
  return mean && mean->self == difference.operand(0) && mean->keepdim && mean->dim == n->dims();
}

/// A norm is blind to a shift of its input, so the kernel is given one whose mean is about zero.
inline values layer_norm(builder& b, node<aten::native_layer_norm> n) {
  const term x = term_of(b, n->input);
  const term mean = x.then<aten::mean_dim>(n->dims(), true);
  const auto [output, rest, scale] =
      b(aten::native_layer_norm{x - mean, n->normalized_shape, n->weight, n->bias, n->eps});
  return {output, mean + mean.of(rest), scale};
}

/// A layer norm of `rows`, which `restored` puts back in the input's order, and then each channel's weight and bias.
template <class Op, class Restore>
values normalized_rows(builder& b, node<Op> n, const term& rows, const Restore& restored) {
  const auto [output, mean, scale] = b(aten::native_layer_norm{rows, {rows.size(-1)}, {}, {}, n->eps});
  const sizes channels = aten::detail::with_size(sizes(n->input.shape().size(), 1), 1, n->input.size(1));
  term result = restored(rows.of(output)).shaped(n->input.shape());
  if (n->weight) result = result * rows.of(n->weight).shaped(channels);
  if (n->bias) result = result + rows.of(n->bias).shaped(channels);
  return {result, rows.of(mean).shaped(n.result(1).shape()), rows.of(scale).shaped(n.result(2).shape())};
}

inline values group_norm(builder& b, node<aten::native_group_norm> n) {
  const term rows = term_of(b, n->input).shaped({n->N * n->group, floor_div(n->C, n->group) * n->HxW});
  return normalized_rows(b, n, rows, [](const term& x) { return x; });
}

inline values batch_norm(builder& b, node<aten::native_batch_norm_legit_no_stats> n) {
  const sizes shape{n->input.size(1), n->input.size(0), product(n->input.shape(), 2)};
  const term planes = term_of(b, n->input).shaped({shape[1], shape[0], shape[2]});
  const term rows = planes.then<aten::permute>(ints{1, 0, 2}).shaped({shape[0], shape[1] * shape[2]});
  return normalized_rows(b, n, rows,
                         [&shape](const term& x) { return x.shaped(shape).then<aten::permute>(ints{1, 0, 2}); });
}

inline values crop_then_pad(builder& b, node<aten::constant_pad_nd> n) {
  value x = n->self;
  sizes pad = n->pad;
  for (std::int64_t pair = 0; pair < std::ssize(pad) / 2; ++pair) {
    const sym_int front = larger(-pad[2 * pair], 0);
    const sym_int length = x.size(-1 - pair) - front - larger(-pad[2 * pair + 1], 0);
    if ((length >= 0).never()) return {};
    x = term_of(b, x).part(-1 - pair, front, length);
  }
  for (sym_int& amount : pad) amount = larger(amount, 0);
  return {b(aten::constant_pad_nd{x, pad, n->value})};
}

/// `topk` orders equal elements freely. So runs of them are numbered, and a second pass sorts by run and then position.
inline values sort(builder& b, node<aten::sort> n) {
  const sym_int count = n->self.size(n->dim);
  if ((count <= 1).always()) return {b(aten::clone{n->self}), b(aten::full{n->self.shape(), 0, i64})};
  const term x = term_of(b, n->self).as(n->self.element() == boolean ? u8 : n->self.element());
  const auto [ordered, places] = b(aten::topk{x, count, n->dim, n->descending});
  const term now = x.of(ordered);
  const term before = x.of(b(aten::cat{{now.part(n->dim, 0, 1), now.part(n->dim, 0, count - 1)}, n->dim}));
  const term continues = equals(now, before) | (~equals(now, now) & ~equals(before, before));
  const term keys = (~continues).as(i64).then<aten::cumsum>(n->dim) * scalar(count) + x.of(places);
  const term stable = x.of(b(aten::topk{keys, count, n->dim, false})[0]).then<aten::fmod>(scalar(count));
  return {now.as(n->self.element()), stable};
}

inline values scatter_reduce(builder& b, node<aten::scatter_reduce> n) {
  const auto summed = [&](value into, value source) {
    if (!n->include_self) into = b(aten::scatter_value{into, n->dim, n->index, 0});
    return term_of(b, b(aten::scatter_add{into, n->dim, n->index, source}));
  };
  const auto ones_like = [&b](value x) { return b(aten::full{x.shape(), 1, x.element()}); };
  if (n->reduce == "sum") return {summed(n->self, n->src)};
  if (n->reduce != "mean" || !is_floating(n->self.element())) return {};
  return {summed(n->self, n->src) / summed(ones_like(n->self), ones_like(n->src))};
}

/// Pools the planes of a volume, and then along its depth. `pool(images, is_depth)` does either.
template <class Pool>
values pooled_twice(builder& b, node_ref n, const Pool& pool) {
  const value x = n.operand(0);
  const sym_int volumes = product(x.shape(), 0, x.shape().size() - 3);
  const term planes = term_of(b, pool(term_of(b, x).shaped({volumes, x.size(-3), x.size(-2), x.size(-1)}), false));
  const value columns = planes.shaped({volumes, 1, x.size(-3), planes.size(2) * planes.size(3)});
  return {planes.of(pool(columns, true)).shaped(n.result().shape())};
}

/// One of a 3-D op's lists as that of either 2-D step. `neutral` leaves a dimension as it is.
inline ints step_of(const ints& list, bool is_depth, std::int64_t neutral) {
  if (list.empty()) return list;
  const ints all = aten::detail::per_dimension(list, 3, "the argument");
  return is_depth ? ints{all[0], neutral} : ints{all[1], all[2]};
}

inline values max_pool3d(builder& b, node<aten::max_pool3d_with_indices> n) {
  if (n.result(1).is_used()) return {};
  return pooled_twice(b, n, [&](value x, bool deep) {
    return b(aten::max_pool2d_with_indices{x, step_of(n->kernel_size, deep, 1), step_of(n->stride, deep, 1),
                                           step_of(n->padding, deep, 0), step_of(n->dilation, deep, 1),
                                           n->ceil_mode})[0];
  });
}

inline values avg_pool3d(builder& b, node<aten::avg_pool3d> n) {
  if (!is_floating(n->self.element())) return {};
  return pooled_twice(b, n, [&](value x, bool deep) {
    return b(aten::avg_pool2d{x, step_of(n->kernel_size, deep, 1), step_of(n->stride, deep, 1),
                              step_of(n->padding, deep, 0), n->ceil_mode, n->count_include_pad,
                              n->divisor_override && !deep ? 1 : n->divisor_override});
  });
}

inline values adaptive_avg_pool3d(builder& b, node<aten::adaptive_avg_pool3d_core> n) {
  const value to = n.result();
  return pooled_twice(b, n, [&](value x, bool deep) {
    return b(aten::adaptive_avg_pool2d_core{x, deep ? sizes{to.size(-3), x.size(3)} : sizes{to.size(-2), to.size(-1)}});
  });
}

/// A 2-D convolution for each layer of the filter, over all the planes that it meets as one batch.
inline values convolution3d(builder& b, node<aten::convolution> n) {
  if (n->transposed) return {};
  const aten::detail::window depth = n->window(0);
  const sizes& shape = n.result().shape();
  const value padded =
      depth.padding == 0 ? n->input : b(aten::constant_pad_nd{n->input, {0, 0, 0, 0, depth.padding, depth.padding}});
  const value planes = b(aten::permute{padded, {0, 2, 1, 3, 4}});
  value sum;
  for (std::int64_t layer = 0; layer < depth.size.value(); ++layer) {
    const sym_int first = layer * depth.dilation;
    const value met = b(aten::slice{planes, 1, first, first + (shape[2] - 1) * depth.stride + 1, depth.stride});
    const value part =
        b(aten::convolution{b(aten::view{met, {shape[0] * shape[2], met.size(2), met.size(3), met.size(4)}}),
                            b(aten::select{n->weight, 2, layer}),
                            sum ? value{} : value{n->bias},
                            step_of(n->stride, false, 1),
                            {n->window(1).padding, n->window(2).padding},
                            step_of(n->dilation, false, 1),
                            false,
                            {0},
                            n->groups});
    sum = sum ? b(aten::add{sum, part}) : part;
  }
  return {b(aten::permute{b(aten::view{sum, {shape[0], shape[2], shape[1], shape[3], shape[4]}}), {0, 2, 1, 3, 4}})};
}

}  // namespace sheave::executorch::rewrites
