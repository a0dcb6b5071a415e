#pragma once

// Where the kernels of ExecuTorch 1.5, portable or optimized, fail or differ from PyTorch, and what is done instead.
// A fault with no rewrite leaves the node to its decomposition, or else to a refusal.

#include <algorithm>
#include <array>
#include <string_view>

#include "sheave/backends/executorch/rewrites.hpp"
#include "sheave/partition/verdict.hpp"
#include "sheave/passes/decompose.hpp"

namespace sheave::executorch {

struct workaround {
  std::string_view fault;
  bool (*applies)(node_ref);
  values (*rewrite)(builder&, node_ref) = nullptr;
};

namespace detail {

/// For one op, where `Applies` holds of its typed node.
template <class Op, auto Applies, auto Rewrite>
constexpr workaround of(std::string_view fault) {
  return {fault, [](node_ref n) { return n.is<Op>() && Applies(n.as<Op>()); },
          [](builder& b, node_ref n) { return Rewrite(b, n.as<Op>()); }};
}

inline bool anywhere(node_ref /*n*/) { return true; }
inline bool gives_floats(node_ref n) { return is_floating(n.result().element()); }
inline bool gives_integers(node_ref n) { return category_of(n.result().element()) == category::integer; }
inline bool gives_float64(node_ref n) { return n.result().element() == f64; }
inline bool has_alpha(node_ref n) { return !std::get<scalar>(n.op().get("alpha")).is(1); }
inline bool floors_floats(node_ref n) { return gives_floats(n) && n.op().get("rounding_mode") == argument{"floor"}; }

inline bool gives_nothing(node_ref n) {
  const auto is_empty = [](value result) { return result.type().is_static() && result.numel() == 0; };
  return !n.results().empty() && std::all_of(n.results().begin(), n.results().end(), is_empty);
}

inline bool accumulates_halves(node_ref n) {
  const bool accumulates =
      n.is<aten::mm, aten::bmm, aten::addmm, aten::convolution, aten::avg_pool2d, aten::adaptive_avg_pool2d_core,
           aten::grid_sampler_2d, aten::upsample_bilinear2d, aten::softmax_core, aten::log_softmax_core,
           aten::native_layer_norm, aten::native_group_norm, aten::native_batch_norm_legit_no_stats,
           aten::var_correction>() ||
      (n.is<aten::sum_dim, aten::mean_dim, aten::cumsum, aten::prod, aten::prod_dim>() &&
       n.op().get("dtype").index() == 0);
  return accumulates && is_half(n.operand(0).element());
}

inline bool reduces_a_number(node_ref n) {
  return n.is<aten::sum_dim, aten::mean_dim, aten::cumsum, aten::var_correction>() && n.operand(0).rank() == 0;
}

/// The optimized kernels shape their result like the operand that has all its elements.
inline bool gains_dimensions(node_ref n) {
  const auto is_short = [n](value x) { return x.rank() > 0 && x.rank() < n.result().rank(); };
  if (!n.is<aten::add, aten::sub, aten::mul, aten::div, aten::le>()) return false;
  return (is_short(n.operand(0)) || is_short(n.operand(1))) && may_equal(n.result().size(0), 1);
}

constexpr bool is_narrow(dtype element) {
  return is_half(element) || element == u8 || element == i8 || element == i16 || element == i32;
}

/// PyTorch rounds or wraps each operand to the common dtype first, which these ops show.
inline bool skips_narrowing(node_ref n) {
  if (!n.is<aten::eq, aten::ne, aten::lt, aten::le, aten::gt, aten::ge, aten::fmod, aten::remainder, aten::div_mode,
            aten::maximum, aten::minimum, aten::clamp_tensor>())
    return false;
  const dtype common = rewrites::common_dtype(n);
  const values operands = n.operands();
  return is_narrow(common) && !(n.is<aten::div_mode>() && gives_floats(n)) &&
         std::any_of(operands.begin(), operands.end(), [common](value x) { return x.element() != common; });
}

/// The same for a number, unless the tensor's dtype holds it exactly.
inline bool skips_narrowing_a_number(node_ref n) {
  if (!n.is<aten::eq_scalar, aten::ne_scalar, aten::lt_scalar, aten::le_scalar, aten::gt_scalar, aten::ge_scalar,
            aten::fmod_scalar, aten::remainder_scalar, aten::div_scalar_mode>())
    return false;
  const dtype element = n.operand(0).element();
  const auto x = std::get<scalar>(n.op().get("other"));
  return is_narrow(element) && !(x.is_static() && x.is(constant::exactly(element, x.value()).as<double>()));
}

/// PyTorch takes a negative limit for uint8, and wraps it.
inline bool may_wrap_a_limit(node_ref n) {
  if (!n.is<aten::clamp, aten::hardtanh>() || n.result().element() != u8) return false;
  const auto may_be_negative = [n](std::string_view name) {
    const argument limit = n.op().get(name);
    return limit.index() != 0 && !apply(arithmetic::less, std::get<scalar>(limit), 0).is(0);
  };
  return n.is<aten::clamp>() ? may_be_negative("min") || may_be_negative("max") : may_be_negative("min_val");
}

inline bool has_zero_factor(node<aten::addmm> n) { return n->beta.is(0) || n->alpha.is(0); }

inline bool has_short_index(node_ref n) {
  return n.is<aten::gather, aten::scatter, aten::scatter_add, aten::scatter_value>() &&
         n.operand("index").element() != i64;
}

inline bool multiplies_nothing(node_ref n) { return n.is<aten::mm, aten::bmm>() && n.operand(0).size(-1) == 0; }

inline bool mixes_dtypes(node<aten::where> n) {
  return n->condition.element() != boolean || n->self.element() != n->other.element();
}

inline bool may_crop(node<aten::constant_pad_nd> n) {
  return std::any_of(n->pad.begin(), n->pad.end(), [](sym_int amount) { return (amount < 0).possible(); });
}

inline bool has_inexact_remainder(node_ref n) { return gives_integers(n) || gives_float64(n); }
inline bool is_uncentered(node<aten::native_layer_norm> n) { return !rewrites::has_centered_input(n); }
inline bool is_3d(node<aten::convolution> n) { return n->spatial_rank() == 3; }

/// These decompose into the ops that the rewrites serve.
inline bool has_faulty_scalar_form(node_ref n) {
  if (n.is<aten::add_scalar, aten::sub_scalar>()) return has_alpha(n);
  if (n.is<aten::pow_scalar, aten::pow_tensor_scalar>()) return gives_integers(n);
  return (n.is<aten::remainder_scalar>() && has_inexact_remainder(n)) ||
         (n.is<aten::div_scalar_mode>() && floors_floats(n)) ||
         (n.is<aten::mean>() && (n.operand(0).rank() == 0 || is_half(n.operand(0).element())));
}

inline bool blends_integers(node_ref n) { return n.is<aten::upsample_bilinear2d>() && !gives_floats(n); }
inline bool has_ambiguous_factor(node_ref n) {
  return n.is<aten::upsample_nearest2d>() && n.as<aten::upsample_nearest2d>()->has_ambiguous_factor();
}
inline bool averages_float64(node_ref n) { return n.is<aten::adaptive_avg_pool2d_core>() && gives_float64(n); }

inline constexpr std::string_view cancels = "its kernel loses the variance of elements with a large mean";
inline constexpr std::string_view widens = "its kernel keeps digits of an operand that PyTorch drops";
inline constexpr std::string_view swaps =
    "its optimized kernel scales the wrong operand when the first has one element";

}  // namespace detail

/// The first that applies is used.
inline const workaround* find_workaround(node_ref n) {
  using namespace detail;
  static constexpr std::array table{
      workaround{"its kernels reject or abort on empty tensors", gives_nothing, rewrites::as_constants},
      workaround{"its optimized kernel rejects a product of no depth", multiplies_nothing, rewrites::as_zeros},
      workaround{"its kernel rejects or aborts on a 0-dim tensor", reduces_a_number, rewrites::with_a_dimension},
      of<aten::addmm, has_zero_factor, rewrites::addmm>("its kernel lets NaNs through a factor of zero"),
      workaround{"its kernel accumulates in 16 bits", accumulates_halves, rewrites::in_float32},
      workaround{"its kernel takes only int64 indices", has_short_index, rewrites::with_long_index},
      of<aten::add, has_alpha, rewrites::scaled_sum<aten::add>>(swaps),
      of<aten::sub, has_alpha, rewrites::scaled_sum<aten::sub>>(swaps),
      workaround{"its optimized kernel can miss leading dimensions", gains_dimensions, rewrites::with_equal_ranks},
      workaround{widens, skips_narrowing, rewrites::in_common_dtype},
      workaround{widens, skips_narrowing_a_number},
      workaround{"its kernel rejects a negative limit for uint8", may_wrap_a_limit},
      workaround{"its kernel is wrong for these arguments", has_faulty_scalar_form},
      workaround{"its kernel truncates where PyTorch rounds", blends_integers},
      workaround{"its kernel picks other pixels than PyTorch for a factor this near 1 or 2; give the size instead",
                 has_ambiguous_factor},
      workaround{"its kernel averages float64 in float32", averages_float64},
      of<aten::where, mixes_dtypes, rewrites::where>("its kernel promotes 0-dim tensors as it does others"),
      of<aten::remainder, has_inexact_remainder, rewrites::remainder>("its kernel gives C's remainder, or a float32's"),
      of<aten::div_mode, floors_floats, rewrites::floor_divide>("its kernel gives infinity where PyTorch gives NaN"),
      of<aten::sign, gives_floats, rewrites::sign>("its kernel gives NaN where PyTorch gives 0"),
      of<aten::pow, gives_integers, rewrites::integer_power>("its kernel raises integers as floats"),
      of<aten::log_softmax_core, gives_float64, rewrites::log_softmax>("its optimized kernel lacks float64"),
      of<aten::native_layer_norm, is_uncentered, rewrites::layer_norm>(cancels),
      of<aten::native_group_norm, anywhere, rewrites::group_norm>(cancels),
      of<aten::native_batch_norm_legit_no_stats, anywhere, rewrites::batch_norm>(cancels),
      of<aten::constant_pad_nd, may_crop, rewrites::crop_then_pad>("its kernel rejects negative padding"),
      of<aten::convolution, is_3d, rewrites::convolution3d>("its convolution has at most two dimensions"),
      of<aten::sort, anywhere, rewrites::sort>("it has no sort"),
      of<aten::scatter_reduce, anywhere, rewrites::scatter_reduce>("it scatters only sums, and means of floats"),
      of<aten::max_pool3d_with_indices, anywhere, rewrites::max_pool3d>("it has no 3-D pooling that gives indices"),
      of<aten::avg_pool3d, anywhere, rewrites::avg_pool3d>("it has no 3-D pooling of integers"),
      of<aten::adaptive_avg_pool3d_core, anywhere, rewrites::adaptive_avg_pool3d>("it has no 3-D pooling"),
  };
  const auto* found = std::find_if(table.begin(), table.end(), [n](const workaround& each) { return each.applies(n); });
  return found != table.end() ? found : nullptr;
}

/// Returns whether it replaced the node.
inline bool work_around(graph& g, node_ref n) {
  const workaround* found = find_workaround(n);
  if (found == nullptr || found->rewrite == nullptr) return false;
  const std::size_t first_new = g.value_limit();
  builder b(g, n);
  const values results = found->rewrite(b, n);
  if (!results.empty()) take_over(g, n, results, first_new);
  return !results.empty();
}

}  // namespace sheave::executorch
