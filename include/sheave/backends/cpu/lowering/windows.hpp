#pragma once

// Convolution, pooling and resizing, all on channels-last images. One dimension is two with a height of 1.

#include <array>
#include <optional>
#include <vector>

#include "sheave/backends/cpu/backend.hpp"
#include "sheave/backends/cpu/lowering/movement.hpp"
#include "sheave/backends/cpu/lowering/products.hpp"
#include "sheave/kernels/tuned/limits.hpp"
#include "sheave/ops/composite/convolution.hpp"
#include "sheave/ops/core/window.hpp"

namespace sheave::cpu_lowering {

using aten::detail::window;
using kernels::tuned::pooling_kind;
using kernels::tuned::resizing_kind;
using window_pair = std::array<window, 2>;

inline sizes integers_of(const window_pair& windows) {
  sizes list;
  for (const window& w : windows) list.insert(list.end(), {w.size, w.stride, w.padding, w.dilation});
  return list;
}

inline place channels_last(const place& x) { return x.permuted({0, 2, 3, 1}); }
inline place channels_first(const place& x) { return x.permuted({0, 3, 1, 2}); }

/// A convolution over (batch, y, x, channel). The padding is what comes before the input; the result's size implies
/// the rest.
struct convolution_emitter {
  builder& b;
  /// (result channel, channel of the group, y, x)
  constant weight;
  std::int64_t groups;
  window_pair windows;

  void emit(const place& x, const place& out) {
    const sizes& filters = weight.layout().shape;
    const std::int64_t channels = filters[1].value();
    if (channels == 1 && groups > 1) return emit_depthwise(x, out);
    if (groups == 1 && channels <= 4 && windows[1].size != 1 && windows[1].dilation == 1) return emit_planar(x, out);
    const place in = b.as_rows(x);
    // Winograd's convolution saves more than pairs do, and wants the weights as they are.
    const place weights = b.add_packed({.source = weight.reshaped({filters[0], channels, filters[2] * filters[3]}),
                                        .groups = groups,
                                        .may_balance = !suits_winograd(integers_of(windows))});
    b.emit({step_kind::convolution,
            {out, in, weights, b.balance_of(weights)},
            followed_by(integers_of(windows), {false})});
  }

 private:
  void emit_depthwise(const place& x, const place& out) {
    const sizes& filters = weight.layout().shape;
    const place in = b.as_rows(
        b.reshaped(x.repeated(4, floor_div(filters[0], groups)), followed_by(leading(x.shape(), 1), {filters[0]})));
    const constant taps = weight.reshaped({filters[0], filters[2], filters[3]}).permuted({1, 2, 0});
    const place weights = b.add_constant(constant::of<float>(taps.layout().shape, taps.to_vector<float>()));
    b.emit({step_kind::depthwise, {out, in, weights}, integers_of(windows)});
  }

  /// With so few channels, the runs that a tile reads are longer along a line of one plane.
  void emit_planar(const place& x, const place& out) {
    sizes padding;
    for (const std::size_t axis : {1, 0}) {
      const window& w = windows[axis];
      const sym_int needed = (out.shape()[axis + 1] - 1) * w.stride + w.reach();
      padding.insert(padding.end(), {w.padding, larger(needed - x.shape()[axis + 1] - w.padding, 0)});
      windows[axis].padding = 0;
    }
    const place planes = channels_first(x);
    const place in = padding == sizes(4, 0) ? b.as_rows(planes) : padded_with(b, planes, padding, identity_order(4), 0);
    const sizes& filters = weight.layout().shape;
    const place weights = b.add_packed({weight.reshaped({filters[0], product(filters, 1), 1})});
    b.emit({step_kind::convolution,
            {out, channels_last(in), weights, std::nullopt},
            followed_by(integers_of(windows), {true})});
  }
};

/// The outputs at each offset within the stride see every `stride`th tap, so each such phase is a plain convolution.
inline void emit_transposed(builder& b, const constant& weight, std::int64_t groups, const window_pair& windows,
                            const place& x, const place& out) {
  const sizes& filters = weight.layout().shape;
  const sym_int channels = floor_div(filters[0], groups);
  const constant swapped =
      weight.reshaped({groups, channels, filters[1], filters[2], filters[3]}).permuted({0, 2, 1, 3, 4});
  const place in = b.as_rows(x);
  for (std::int64_t phase = 0; phase < (windows[0].stride * windows[1].stride).value(); ++phase) {
    place part = out;
    place taps{0, swapped.layout()};
    window_pair plain;
    for (const std::int64_t axis : {0, 1}) {
      const window& w = windows[axis];
      const std::int64_t stride = w.stride.value();
      const std::int64_t first = axis == 0 ? phase / windows[1].stride.value() : phase % stride;
      const sym_int first_tap = modulo(first + w.padding, stride);
      plain[axis].size = larger(ceil_div(w.size - first_tap, stride), 0);
      plain[axis].padding = plain[axis].size - 1 - floor_div(first + w.padding, stride);
      part = part.sliced(axis + 1, first, larger(ceil_div(out.shape()[axis + 1] - first, stride), 0), stride);
      taps = taps.sliced(axis + 3, first_tap, plain[axis].size, stride);
    }
    if (product(part.shape()) == 0) continue;
    if (product(taps.shape()) == 0) {
      b.write(part, 0.0F);
      continue;
    }
    const tensor_type type{weight.element(), {groups * filters[1], channels, plain[0].size, plain[1].size}};
    const auto reverse_taps = [source = swapped.viewed(taps.layout), type](std::span<std::byte> bytes) {
      const auto count = static_cast<index_t>(product(type.shape, 2).value());
      const std::array shape{static_cast<index_t>(product(type.shape, 0, 2).value()), count};
      kernels::copy_strided(bytes.data(), std::array<index_t, 2>{count, 1},
                            source.read().bytes.data() + (count - 1) * size_of(type.element),
                            std::array<index_t, 2>{count, -1}, shape, size_of(type.element));
    };
    convolution_emitter{b, constant::deferred(type, reverse_taps), groups, plain}.emit(in, part);
  }
}

inline verdict accepts_convolution(const aten::convolution& op) {
  if (op.spatial_rank() > 2) return verdict::reject("it has three spatial dimensions");
  const sizes& filters = op.weight.shape();
  if (product(filters, 2).value() > kernels::tuned::max_taps / 4 ||
      !(op.input.size(1) <= kernels::tuned::max_channels).always()) {
    return verdict::reject("its filters are too large");
  }
  for (std::int64_t dim = 0; dim < op.spatial_rank() && op.transposed; ++dim) {
    const window w = op.window(dim);
    if (w.dilation != 1 || !w.padding.is_static() || w.stride.value() > 16) {
      return verdict::reject("it is transposed, with a dilation, a changing padding or a stride over 16");
    }
  }
  return static_numbers({op.groups});
}

inline void emit_convolution(const aten::convolution& op, value result, builder& b) {
  const bool is_line = op.spatial_rank() == 1;
  const auto as_image = [is_line](const place& x) { return channels_last(is_line ? x.repeated(2) : x); };
  const sizes& filters = op.weight.shape();
  const constant weight = op.weight.data().reshaped({filters[0], filters[1], is_line ? 1 : filters[2], filters.back()});
  window_pair windows{is_line ? window{} : op.window(0), op.window(op.spatial_rank() - 1)};
  value input = op.input;
  // Zeros that the model adds itself, as "same" padding does, are padding too.
  if (const auto pad = input.producer().as<aten::constant_pad_nd>(); pad && !op.transposed && pad->value.is(0) &&
                                                                     std::ssize(pad->pad) <= 2 * op.spatial_rank() &&
                                                                     is_never_negative(pad->pad)) {
    for (std::size_t i = 0; i < pad->pad.size(); i += 2) windows[1 - i / 2].padding += pad->pad[i];
    input = pad->self;
  }
  const place x = as_image(b.at(input));
  const place out = b.add_scratch(result.shape(), ending_with(identity_order(result.rank()), 1));
  if (op.transposed) {
    emit_transposed(b, weight, op.groups.value(), windows, x, as_image(out));
  } else {
    convolution_emitter{b, weight, op.groups.value(), windows}.emit(x, as_image(out));
  }
  b.set(result, op.bias
                    ? b.compute(out.shape(), term(out) + per_channel(b.at(op.bias), out.rank()), builder::order_of(out))
                    : out);
}

/// A step from one image to another, with or without a batch dimension.
inline void emit_on_image(node_ref n, step made, builder& b) {
  const bool has_batch = n.result().rank() == 4;
  const auto as_image = [has_batch](const place& x) { return channels_last(has_batch ? x : x.repeated(0)); };
  const place in = b.as_rows(as_image(b.at(n.operand(0))));
  const place out =
      b.add_scratch(n.result().shape(), ending_with(identity_order(n.result().rank()), has_batch ? 1 : 0));
  made.operands = {as_image(out), in};
  b.emit(std::move(made));
  b.set(n.result(), out);
}

inline void emit_pool(node_ref n, const std::vector<window>& windows, pooling_kind kind, builder& b) {
  emit_on_image(n, {step_kind::pool, {}, followed_by(integers_of({windows[0], windows[1]}), {static_cast<int>(kind)})},
                b);
}

inline void emit_resize(node_ref n, resizing_kind kind, const std::optional<std::vector<double>>& factors, builder& b) {
  const auto step_of = [&](std::size_t axis) { return factors ? static_cast<float>(1 / factors->at(axis)) : 0.0F; };
  emit_on_image(n, {step_kind::resize, {}, {static_cast<int>(kind)}, {step_of(0), step_of(1)}}, b);
}

using window_ops = op_list<aten::convolution, aten::conv2d, aten::max_pool2d_with_indices, aten::avg_pool2d,
                           aten::adaptive_avg_pool2d_core, aten::upsample_nearest2d, aten::upsample_bilinear2d>;

}  // namespace sheave::cpu_lowering

namespace sheave {

template <>
struct lowering<cpu, aten::convolution> {
  using supports = all_of<cpu_lowering::all_floats, constant_operand<"weight">>;

  static verdict accepts(node<aten::convolution> n) { return cpu_lowering::accepts_convolution(*n); }
  static void emit(node<aten::convolution> n, cpu::builder& b) { cpu_lowering::emit_convolution(*n, n.result(), b); }
};

template <>
struct lowering<cpu, aten::conv2d> {
  using supports = all_of<cpu_lowering::all_floats, constant_operand<"weight">, rank_in<4>>;

  static verdict accepts(node<aten::conv2d> n) { return cpu_lowering::accepts_convolution(n->general()); }
  static void emit(node<aten::conv2d> n, cpu::builder& b) {
    cpu_lowering::emit_convolution(n->general(), n.result(), b);
  }
};

template <>
struct lowering<cpu, aten::max_pool2d_with_indices> {
  using supports = all_of<only_first_result, cpu_lowering::all_floats>;

  static void emit(node<aten::max_pool2d_with_indices> n, cpu::builder& b) {
    emit_pool(n, n->windows(), cpu_lowering::pooling_kind::maximum, b);
  }
};

template <>
struct lowering<cpu, aten::avg_pool2d> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<aten::avg_pool2d> n) {
    return verdict::provided(!n->divisor_override, "it has its own divisor");
  }
  static void emit(node<aten::avg_pool2d> n, cpu::builder& b) {
    using enum cpu_lowering::pooling_kind;
    emit_pool(n, n->windows(), n->count_include_pad ? average_with_padding : average, b);
  }
};

template <>
struct lowering<cpu, aten::adaptive_avg_pool2d_core> {
  using supports = cpu_lowering::all_floats;

  static void emit(node<aten::adaptive_avg_pool2d_core> n, cpu::builder& b) {
    emit_pool(n, std::vector<cpu_lowering::window>(2), cpu_lowering::pooling_kind::adaptive_average, b);
  }
};

template <>
struct lowering<cpu, aten::upsample_nearest2d> {
  using supports = cpu_lowering::all_floats;

  static verdict accepts(node<aten::upsample_nearest2d> n) {
    return verdict::provided(!n->has_ambiguous_factor(), "its factor is too near 1 or 2");
  }

  static void emit(node<aten::upsample_nearest2d> n, cpu::builder& b) {
    emit_resize(n, cpu_lowering::resizing_kind::nearest, n->scale_factors, b);
  }
};

template <>
struct lowering<cpu, aten::upsample_bilinear2d> {
  using supports = cpu_lowering::all_floats;

  static void emit(node<aten::upsample_bilinear2d> n, cpu::builder& b) {
    using enum cpu_lowering::resizing_kind;
    emit_resize(n, n->align_corners ? linear_aligning_corners : linear, n->scale_factors, b);
  }
};

}  // namespace sheave
