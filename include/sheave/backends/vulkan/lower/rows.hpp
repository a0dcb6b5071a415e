#pragma once

// Reductions, softmax, norms and running sums. A norm's gain and shift are plain arithmetic, fused like any other.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "sheave/backends/vulkan/lower/copies.hpp"
#include "sheave/ops/core/norm.hpp"
#include "sheave/ops/core/reduction.hpp"

namespace sheave::gpu {

inline sym_int count_along(const tensor& x, const ints& dims) {
  sym_int count = 1;
  for (const std::int64_t dim : dims) count *= x.size(dim);
  return count;
}

/// One dispatch over the rows that `dims` span. A reduction leaves those dimensions at size 1.
inline tensor over_rows(rows_mode mode, const tensor& given, const ints& dims, double epsilon = 0) {
  task_graph& g = *given.owner;
  const tensor x = g.stored(given);
  const bool reduces = mode < rows_mode::softmax;
  const auto is_kept = [&dims](std::int64_t dim) { return std::find(dims.begin(), dims.end(), dim) == dims.end(); };
  ints order = x.layout.dim_order();
  const auto kept = partition_stably(order.begin(), order.end(), is_kept) - order.begin();
  sizes shape = x.permuted(order).shape();
  const sizes rows = fitted({shape.begin(), shape.begin() + kept}, 3);
  const tensor input = g.reshaped(x.permuted(order), followed_by(rows, fitted({shape.begin() + kept, shape.end()}, 3)));
  if (reduces) std::fill(shape.begin() + kept, shape.end(), 1);
  const bool positions = mode == rows_mode::position_of_maximum || mode == rows_mode::position_of_minimum;
  const tensor output = reduces ? g.allocate(positions, followed_by(rows, {1, 1, 1}), identity_order(domain_rank))
                                : g.allocate(false, input.shape(), order_like(input));
  g.run(shader::rows, mode, output, {input}, {{parameter::epsilon, epsilon}});
  return g.reshaped(output, shape).permuted(inverse_order(order));
}

/// One group cannot take a row of millions: some drivers cut a shader's loops short.
inline bool fits_one_group(sym_int length) { return length.bounds().high <= 1 << 19; }

/// Whether one group for each row would not do, or would leave most of a GPU idle for long.
inline bool has_few_long_rows(const tensor& x, const ints& dims) {
  const std::int64_t length = count_along(x, dims).typical();
  return !fits_one_group(count_along(x, dims)) || (length >= 16384 && product(x.shape()).typical() / length < 1024);
}

/// Into how many equal parts a long row is cut.
inline std::int64_t parts_of_row(sym_int length) {
  std::int64_t parts = 128;
  while (modulo(length, parts) != 0) --parts;
  return parts;
}

/// Takes long rows in two rounds.
inline tensor reduced(rows_mode mode, const tensor& x, ints dims) {
  std::erase_if(dims, [&x](std::int64_t dim) { return x.size(dim) == 1; });
  if (!has_few_long_rows(x, dims)) return over_rows(mode, x, dims);
  const rows_mode then = mode == rows_mode::sum_of_squares ? rows_mode::sum : mode;
  const std::int64_t outer = *std::max_element(dims.begin(), dims.end(), [&x](std::int64_t a, std::int64_t b) {
    return x.stride(a).typical() < x.stride(b).typical();
  });
  std::erase(dims, outer);
  if (!dims.empty()) return reduced(then, reduced(mode, x, dims), {outer});
  const std::int64_t parts = parts_of_row(x.size(outer));
  if (parts == 1) return over_rows(mode, x, {outer});
  sizes shape = x.shape();
  shape[outer] = floor_div(shape[outer], parts);
  shape.insert(shape.begin() + outer, parts);
  const tensor halfway = over_rows(mode, x.owner->reshaped(x, shape), {outer + 1});
  return x.owner->reshaped(over_rows(then, halfway, {outer}), aten::detail::with_size(x.shape(), outer, 1));
}

inline tensor mean_of(const tensor& x, const ints& dims) {
  return reduced(rows_mode::sum, x, dims) / count_along(x, dims);
}

/// With mean 0 and variance 1 along `dims`.
inline tensor standardized(const tensor& x, const ints& dims, double epsilon) {
  if (!has_few_long_rows(x, dims)) return over_rows(rows_mode::standardize, x, dims, epsilon);
  const tensor centred = x - mean_of(x, dims);
  return centred *
         real(opcode::rsqrt, reduced(rows_mode::sum_of_squares, centred, dims) / count_along(x, dims) + epsilon);
}

inline tensor softmax(rows_mode mode, const tensor& x, const ints& dims) {
  if (fits_one_group(count_along(x, dims))) return over_rows(mode, x, dims);
  const tensor shifted = x - reduced(rows_mode::maximum, x, dims);
  const tensor powers = real(opcode::exp, shifted);
  const tensor total = reduced(rows_mode::sum, powers, dims);
  return mode == rows_mode::softmax ? powers / total : shifted - real(opcode::log, total);
}

/// Applies a norm's optional gain and shift, each seen in that shape.
inline tensor affine(tensor x, value gain, value shift, const sizes& shape, vulkan::builder& b) {
  if (gain) x = x * b.reshaped(b[gain], shape);
  return shift ? x + b.reshaped(b[shift], shape) : x;
}

/// The shape in which one number for each channel broadcasts over `x`.
inline sizes channel_shape(value x) { return followed_by({x.size(1)}, sizes(x.rank() - 2, 1)); }

inline tensor running_sums(const tensor& given, std::int64_t dim) {
  task_graph& g = *given.owner;
  ints order = identity_order(given.rank());
  std::rotate(order.begin() + dim, order.begin() + dim + 1, order.end());
  const tensor x = g.stored(given).permuted(order);
  const tensor input = g.reshaped(x, followed_by(fitted({x.shape().begin(), x.shape().end() - 1}, 5), {x.size(-1)}));
  const tensor output = g.allocate(x.integer, input.shape(), identity_order(domain_rank));
  g.run(shader::scan, 0, output, {input});
  return g.reshaped(output, x.shape()).permuted(inverse_order(order));
}

/// The last of the running sums. A row that may be empty gets a zero in front.
inline tensor integer_sums(const tensor& x, std::int64_t dim, vulkan::builder& b) {
  tensor rows = x;
  if ((x.size(dim) < 1).possible()) {
    const sizes longer = aten::detail::with_size(x.shape(), dim, x.size(dim) + 1);
    rows = b.copy_of(b.filled(longer, 0, true), identity_order(x.rank()));
    b.copy(rows.sliced(dim, 1, x.size(dim)), x);
  }
  return running_sums(rows, dim).sliced(dim, rows.size(dim) - 1, 1);
}

/// Where the first largest or smallest element lies along a dimension.
inline tensor position_along(const tensor& x, std::int64_t dim, bool largest) {
  return over_rows(largest ? rows_mode::position_of_maximum : rows_mode::position_of_minimum, x.at_least(1),
                   {wrap_dim(dim, x.rank())});
}

template <class Op>
concept finds_largest = contains<op_list<aten::amax, aten::argmax, aten::max_dim>, Op>;

inline verdict reads_reals(node_ref n) {
  return verdict::provided(!is_integer(n.operand(0).element()), "it has this reduction for floats, not for ",
                           n.operand(0).element());
}

/// Holds where each dimension that an op runs along fits one group, after `reduced` has cut it if the op `Splits`.
/// An op that names no dimension is taken to run along all.
template <bool Splits>
struct short_rows {
  verdict operator()(node_ref n) const {
    const value x = n.operand(0);
    const argument named = n.op().get("dim");
    ints dims;
    if (const auto* one = std::get_if<scalar>(&named)) dims = {one->as<std::int64_t>()};
    if (const auto* several = std::get_if<sizes>(&named)) dims = to_ints(*several);
    const bool flattens = dims.empty() && n.is<aten::argmax, aten::argmin>();
    for (const std::int64_t dim : aten::reduced_dims(dims, x.rank())) {
      const sym_int length = flattens ? x.numel() : x.size(dim);
      if (!fits_one_group(Splits ? floor_div(length, parts_of_row(length)) : length))
        return verdict::reject("a row of ", length, " elements is too long for one group of threads");
    }
    return verdict::accept();
  }
};

using split_rows = short_rows<true>;
using whole_rows = short_rows<false>;

using row_ops = op_list<aten::sum_dim, aten::mean_dim, aten::prod_dim, aten::amax, aten::amin, aten::argmax,
                        aten::argmin, aten::max_dim, aten::min_dim, aten::any_dims, aten::var_correction, aten::cumsum,
                        aten::softmax_core, aten::log_softmax_core, aten::native_layer_norm, aten::native_group_norm,
                        aten::native_batch_norm_legit_no_training, aten::native_batch_norm_legit_no_stats>;

}  // namespace sheave::gpu

namespace sheave {

template <class Op>
  requires contains<op_list<aten::sum_dim, aten::mean_dim>, Op>
struct lowering<vulkan, Op> {
  using supports = gpu::split_rows;
  static verdict accepts(node<Op> n) {
    const dtype element = n.result().element();
    if (is_floating(element)) return verdict::accept();
    if (element == boolean) return verdict::reject("it sums floats and integers");
    return gpu::whole_rows{}(n);
  }

  static void emit(node<Op> n, vulkan::builder& b) {
    using namespace gpu;
    const ints dims = aten::reduced_dims(n->dim, n->self.rank());
    const auto square = n->self.producer().template as<aten::mul>();
    tensor x = cast_for(n, n->self, b);
    const sym_int count = count_along(x, dims);
    if (x.integer) {
      for (const std::int64_t dim : dims) x = integer_sums(x, dim, b);
    } else if (square && square->self == square->other && square->self.element() == f32 &&
               n.result().element() == f32) {
      // As in an RMS norm. The squares are then never stored.
      x = reduced(rows_mode::sum_of_squares, b[square->self], dims);
    } else {
      x = reduced(rows_mode::sum, x, dims);
    }
    b.define_narrowed(n, std::same_as<Op, aten::mean_dim> ? x / count : x);
  }
};

template <>
struct lowering<vulkan, aten::prod_dim> {
  using supports = all_of<gpu::real_tensors, gpu::split_rows>;
  static void emit(node<aten::prod_dim> n, vulkan::builder& b) {
    b.define_narrowed(n, gpu::reduced(gpu::rows_mode::product, gpu::cast_for(n, n->self, b),
                                      aten::reduced_dims(ints{n->dim}, n->self.rank())));
  }
};

template <fixed_string Name>
struct lowering<vulkan, aten::extreme<Name>> {
  using supports = gpu::split_rows;
  static verdict accepts(node_ref n) { return gpu::reads_reals(n); }
  static void emit(node<aten::extreme<Name>> n, vulkan::builder& b) {
    const auto mode = gpu::finds_largest<aten::extreme<Name>> ? gpu::rows_mode::maximum : gpu::rows_mode::minimum;
    b.define(n, gpu::reduced(mode, b[n->self], aten::reduced_dims(n->dim, n->self.rank())));
  }
};

template <fixed_string Name>
struct lowering<vulkan, aten::extreme_position<Name>> {
  using supports = gpu::whole_rows;
  static verdict accepts(node_ref n) { return gpu::reads_reals(n); }
  static void emit(node<aten::extreme_position<Name>> n, vulkan::builder& b) {
    const gpu::tensor x = n->dim ? b[n->self] : b.reshaped(b[n->self], {n->self.numel()});
    b.define(n, gpu::position_along(x, n->dim.value_or(0), gpu::finds_largest<aten::extreme_position<Name>>));
  }
};

template <fixed_string Name>
struct lowering<vulkan, aten::extreme_with_position<Name>> {
  using supports = gpu::whole_rows;
  static verdict accepts(node_ref n) { return gpu::reads_reals(n); }
  static void emit(node<aten::extreme_with_position<Name>> n, vulkan::builder& b) {
    constexpr bool largest = gpu::finds_largest<aten::extreme_with_position<Name>>;
    b.define(n, gpu::reduced(largest ? gpu::rows_mode::maximum : gpu::rows_mode::minimum, b[n->self],
                             aten::reduced_dims(ints{n->dim}, n->self.rank())));
    b.define(n, gpu::position_along(b[n->self], n->dim, largest), 1);
  }
};

template <>
struct lowering<vulkan, aten::any_dims> {
  using supports = gpu::split_rows;
  static void emit(node<aten::any_dims> n, vulkan::builder& b) {
    const ints dims = n->dim && n->dim->empty() ? ints{} : aten::reduced_dims(n->dim, n->self.rank());
    const gpu::tensor count =
        gpu::reduced(gpu::rows_mode::sum, gpu::converted(b[n->self], n->self.element(), boolean), dims);
    b.define(n, gpu::converted(gpu::less(0, count), boolean, n.result().element()));
  }
};

template <>
struct lowering<vulkan, aten::var_correction> {
  using supports = gpu::split_rows;
  static void emit(node<aten::var_correction> n, vulkan::builder& b) {
    const ints dims = aten::reduced_dims(n->dim, n->self.rank());
    const gpu::tensor x = b[n->self];
    const scalar freedom = apply(arithmetic::subtract, gpu::count_along(x, dims), n->correction.value_or(1));
    b.define_narrowed(n, gpu::reduced(gpu::rows_mode::sum_of_squares, x - gpu::mean_of(x, dims), dims) /
                             apply(arithmetic::maximum, freedom, 0));
  }
};

template <>
struct lowering<vulkan, aten::cumsum> {
  using supports = gpu::whole_rows;
  static verdict accepts(node_ref n) {
    return verdict::provided(n.result().element() != boolean, "it does not sum into bools");
  }
  static void emit(node<aten::cumsum> n, vulkan::builder& b) {
    b.define_narrowed(n, gpu::running_sums(gpu::cast_for(n, n->self, b).at_least(1), wrap_dim(n->dim, n->self.rank())));
  }
};

template <fixed_string Name>
struct lowering<vulkan, aten::softmax_of<Name>> {
  using supports = gpu::split_rows;
  static void emit(node<aten::softmax_of<Name>> n, vulkan::builder& b) {
    const auto mode = n.template is<aten::softmax_core>() ? gpu::rows_mode::softmax : gpu::rows_mode::log_softmax;
    b.define_narrowed(n, gpu::softmax(mode, b[n->self], aten::reduced_dims(ints{n->dim}, n->self.rank())));
  }
};

template <>
struct lowering<vulkan, aten::native_layer_norm> {
  using supports = all_of<only_first_result, gpu::split_rows>;
  static void emit(node<aten::native_layer_norm> n, vulkan::builder& b) {
    const ints dims = n->dims();
    b.define_narrowed(
        n, gpu::affine(gpu::standardized(b[n->input], dims, n->eps), n->weight, n->bias, n->normalized_shape, b));
  }
};

template <>
struct lowering<vulkan, aten::native_group_norm> {
  using supports = all_of<only_first_result, rank_in<2, 3, 4, 5>, gpu::split_rows>;
  static void emit(node<aten::native_group_norm> n, vulkan::builder& b) {
    const sizes plane(n->input.shape().begin() + 2, n->input.shape().end());
    const sizes channels{n->group, floor_div(n->C, n->group)};
    const gpu::tensor x = b.reshaped(b[n->input], followed_by({n->N, channels[0], channels[1]}, plane));
    b.define_narrowed(n, gpu::affine(gpu::standardized(x, dims_from(2, x.rank()), n->eps), n->weight, n->bias,
                                     followed_by(channels, sizes(plane.size(), 1)), b));
  }
};

template <>
struct lowering<vulkan, aten::native_batch_norm_legit_no_stats> {
  using supports = all_of<only_first_result, gpu::split_rows>;
  static void emit(node<aten::native_batch_norm_legit_no_stats> n, vulkan::builder& b) {
    ints dims = identity_order(n->input.rank());
    std::erase(dims, 1);
    b.define_narrowed(n, gpu::affine(gpu::standardized(b[n->input], dims, n->eps), n->weight, n->bias,
                                     gpu::channel_shape(n->input), b));
  }
};

template <>
struct lowering<vulkan, aten::native_batch_norm_legit_no_training> {
  using supports = only_first_result;
  static void emit(node<aten::native_batch_norm_legit_no_training> n, vulkan::builder& b) {
    const sizes shape = gpu::channel_shape(n->input);
    const auto spread = [&](value each) { return b.reshaped(b[each], shape).expanded(n->input.shape()); };
    const gpu::tensor centred = b[n->input] - spread(n->running_mean);
    const gpu::tensor scaled = centred * gpu::real(gpu::opcode::rsqrt, spread(n->running_var) + n->eps);
    b.define_narrowed(n, gpu::affine(scaled, n->weight, n->bias, shape, b));
  }
};

}  // namespace sheave
