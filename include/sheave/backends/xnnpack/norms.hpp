#pragma once

// Reductions, softmax and norms.

#include <cmath>
#include <cstdint>
#include <vector>

#include "sheave/backends/xnnpack/backend.hpp"
#include "sheave/backends/xnnpack/reduce.hpp"
#include "sheave/ops/core/norm.hpp"
#include "sheave/ops/core/reduction.hpp"

namespace sheave::xnnpack {

inline verdict can_sum(value x, const ints& dims) {
  const auto is_short = [x](std::int64_t dim) { return fits_weighted_sum(x.size(dim)); };
  return verdict::provided(std::all_of(dims.begin(), dims.end(), is_short),
                           "a summed dimension must be static, with at most ", longest_weighted_sum, " elements");
}

inline verdict can_average(value x, const ints& dims) {
  return is_expressible(x.shape()) || (dims.size() == 2 && x.rank() > 2) ? verdict::accept() : can_sum(x, dims);
}

/// `x` less its mean. The second pass takes off what rounding left, so that equal elements give exact zeros.
inline tensor centered(builder& b, tensor x, const ints& dims) {
  for (int pass = 0; pass < 2; ++pass) x = zip(b, op::subtract, x, mean(b, x, dims));
  return x;
}

inline tensor standardized(builder& b, const tensor& x, const ints& dims, double epsilon) {
  const tensor deviations = centered(b, x, dims);
  const tensor variance = mean(b, map(b, op::square, deviations), dims);
  const tensor spread = map(b, op::square_root, zip(b, op::add, variance, known(epsilon)));
  return zip(b, op::multiply, deviations, zip(b, op::divide, known(1), spread));
}

/// The weight and the bias, either of which may be None, are viewed as `shape`.
inline tensor affine(builder& b, tensor x, value weight, value bias, const sizes& shape) {
  if (weight) x = zip(b, op::multiply, x, b.view(b[weight], shape));
  return bias ? zip(b, op::add, x, b.view(b[bias], shape)) : x;
}

inline sizes per_channel(value x) { return with_size(sizes(x.shape().size(), 1), 1, x.size(1)); }

using norm_ops = op_list<aten::mean_dim, aten::sum_dim, aten::softmax_core, aten::native_layer_norm,
                         aten::native_group_norm, aten::native_batch_norm_legit_no_training>;

}  // namespace sheave::xnnpack

namespace sheave {

template <class Op>
  requires contains<op_list<aten::mean_dim, aten::sum_dim>, Op>
struct lowering<xnnpack::backend, Op> : xnnpack::rule<Op> {
  static constexpr bool averages = std::same_as<Op, aten::mean_dim>;

  static verdict accepts(node<Op> n) {
    const ints dims = aten::reduced_dims(n->dim, n->self.rank());
    if (verdict able = (averages ? xnnpack::can_average : xnnpack::can_sum)(n->self, dims); !able) return able;
    return n->keepdim ? verdict::accept() : xnnpack::can_reshape(n.result().shape());
  }
  static xnnpack::tensor compute(node<Op> n, xnnpack::builder& b) {
    const ints dims = aten::reduced_dims(n->dim, n->self.rank());
    xnnpack::tensor x = averages ? mean(b, b[n->self], dims) : b[n->self];
    for (const std::int64_t dim : averages ? ints{} : dims) x = weighted_sum(b, x, dim);
    return b.view(x, n.result().shape());
  }
};

template <>
struct lowering<xnnpack::backend, aten::softmax_core> : xnnpack::rule<aten::softmax_core> {
  static verdict accepts(node<aten::softmax_core> n) {
    return verdict::provided(n->self.rank() > 0, "it needs a dimension");
  }
  static xnnpack::tensor compute(node<aten::softmax_core> n, xnnpack::builder& b) {
    return softmax(b, b[n->self], wrap_dim(n->dim, n->self.rank()));
  }
};

template <>
struct lowering<xnnpack::backend, aten::native_layer_norm> : xnnpack::rule<aten::native_layer_norm> {
  static verdict accepts(node<aten::native_layer_norm> n) { return xnnpack::can_average(n->input, n->dims()); }
  static xnnpack::tensor compute(node<aten::native_layer_norm> n, xnnpack::builder& b) {
    const ints dims = n->dims();
    xnnpack::tensor x = b[n->input];
    if (xnnpack::is_expressible(x.shape)) {
      // In the shape that a mean needs throughout, since a reshape copies a value that has two readers.
      const auto first = static_cast<std::size_t>(dims.front());
      const sym_int rows = product(x.shape, 0, first);
      const sym_int length = product(x.shape, first);
      const sym_int last = xnnpack::lanes_of_row(rows, length) > 1 ? xnnpack::lanes_of_row(rows, length) : length;
      const xnnpack::tensor folded = b.view(x, {rows, 1, floor_div(length, last), last});
      x = b.view(standardized(b, folded, {1, 2, 3}, n->eps), x.shape);
    } else {
      x = standardized(b, x, dims, n->eps);
    }
    return affine(b, x, n->weight, n->bias, n->normalized_shape);
  }
};

template <>
struct lowering<xnnpack::backend, aten::native_group_norm> : xnnpack::rule<aten::native_group_norm> {
  static verdict accepts(node<aten::native_group_norm> n) { return xnnpack::can_reshape(n->input.shape()); }
  static xnnpack::tensor compute(node<aten::native_group_norm> n, xnnpack::builder& b) {
    const xnnpack::tensor groups = b.view(b[n->input], {n->N, n->group, floor_div(n->C, n->group), n->HxW});
    return affine(b, b.view(standardized(b, groups, {2, 3}, n->eps), n->input.shape()), n->weight, n->bias,
                  xnnpack::per_channel(n->input));
  }
};

/// One that follows a convolution or a linear layer was folded into it before partitioning.
template <>
struct lowering<xnnpack::backend, aten::native_batch_norm_legit_no_training>
    : xnnpack::rule<aten::native_batch_norm_legit_no_training> {
  using batch_norm = node<aten::native_batch_norm_legit_no_training>;
  using supports = all_of<xnnpack::supported, constant_operand<"weight">, constant_operand<"bias">,
                          constant_operand<"running_mean">, constant_operand<"running_var">>;

  static xnnpack::tensor compute(batch_norm n, xnnpack::builder& b) {
    const std::vector<double> mean = n->running_mean.data().to_vector<double>();
    const std::vector<double> variance = n->running_var.data().to_vector<double>();
    std::vector<double> gain = n->weight ? n->weight.data().to_vector<double>() : std::vector<double>(mean.size(), 1);
    std::vector<double> shift = n->bias ? n->bias.data().to_vector<double>() : std::vector<double>(mean.size(), 0);
    for (std::size_t channel = 0; channel < mean.size(); ++channel) {
      gain[channel] /= std::sqrt(variance[channel] + n->eps);
      shift[channel] -= mean[channel] * gain[channel];
    }
    const sizes shape = xnnpack::per_channel(n->input);
    return zip(b, xnnpack::op::add,
               zip(b, xnnpack::op::multiply, b[n->input], xnnpack::known(constant::of(shape, gain))),
               xnnpack::known(constant::of(shape, shift)));
  }
};

}  // namespace sheave
