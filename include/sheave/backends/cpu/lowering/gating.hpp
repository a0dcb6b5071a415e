#pragma once

// Squeeze and excitation scales each channel of a picture by a computed gate, and a convolution then reads the result.
// Where the picture is much larger than that convolution's weights, the gate scales the weights instead.

#include <cstddef>
#include <optional>

#include "sheave/backends/cpu/lowering/fusion.hpp"

namespace sheave::cpu_lowering {

namespace detail {

struct gated_picture {
  place picture;
  /// A row, with one element for each channel.
  place gate;
};

/// What `map` multiplies, indexed as `link` reads its result.
inline std::optional<gated_picture> as_gated(const schedule& plan, const step& map, const place& link) {
  if (map.kind != step_kind::map) return {};
  const std::optional<term> chain =
      relocated(map.chain, [&](const place& x) { return reindexed(x, map.result().layout, link.layout); });
  if (!chain || !chain->is(formula_op::multiply) || !(*chain)[0].is_read() || !(*chain)[1].is_read()) return {};
  for (const std::size_t side : {0, 1}) {
    const place picture = (*chain)[side].source();
    const std::optional<place> gate = as_row((*chain)[1 - side].source());
    if (gate && plan.element_of(picture) == f32 && same_steps(picture.layout, link.layout)) return {{picture, *gate}};
  }
  return {};
}

/// Whether each pixel of a convolution's result comes from the same pixel of its input alone.
inline bool is_pointwise(const step& convolution) {
  const auto is_plain = [&](std::size_t axis) {
    const sym_int* window = &convolution.integers[4 * axis];
    return window[0] == 1 && window[1] == 1 && window[2] == 0 &&
           convolution.result().shape()[axis + 1] == convolution.operands[1]->shape()[axis + 1];
  };
  return is_plain(0) && is_plain(1);
}

/// A convolution with few enough weights, which are not balanced. It has no padding either, since those zeros would
/// meet a gate that is not finite.
inline bool takes_gate(const schedule& plan, const step& reader) {
  if (reader.kind != step_kind::convolution || reader.operands[3] || !is_pointwise(reader)) return false;
  const place& in = *reader.operands[1];
  const place& weights = *reader.operands[2];
  return plan.element_of(weights) == f32 && weights.shape()[0] == 1 &&
         4 * product(weights.shape()).typical() <= product(in.shape()).typical();
}

}  // namespace detail

inline void move_gates_to_weights(schedule& plan) {
  const buffer_uses uses(plan);
  for (std::size_t i = 1; i < plan.steps.size(); ++i) {
    step& map = plan.steps[i - 1];
    step& reader = plan.steps[i];
    if (!detail::takes_gate(plan, reader) || uses.private_writer(*reader.operands[1]) != i - 1) continue;
    const std::optional<detail::gated_picture> found = detail::as_gated(plan, map, *reader.operands[1]);
    if (!found) continue;
    const place weights = *reader.operands[2];
    map.operands[0] = reader.operands[2] = plan.add_scratch(weights.shape());
    map.chain = term(weights) * term(found->gate.repeated(1).broadcast_to(weights.shape()));
    reader.operands[1] = found->picture;
  }
}

}  // namespace sheave::cpu_lowering
