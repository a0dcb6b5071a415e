#pragma once

// The CPU delegate's blob: steps over strided views of buffers. Every size, stride and offset is an entry of the
// size table, so one blob serves every shape that the model allows.

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

#include "sheave/formats/flat/schema.hpp"
#include "sheave/kernels/tuned/formula.hpp"
#include "sheave/runtime/dtype.hpp"

namespace sheave::cpu_blob {

inline constexpr std::string_view backend_name = "cpu";
inline constexpr char identifier[] = "SHCP";
/// Version 2 has more `formula_op`s. A blob of version 1 means the same in both.
inline constexpr std::uint32_t current_version = 2;

/// The last three may be written.
enum class buffer_kind : std::uint8_t { input, constant, output, scratch, state };

/// Each kind's operands, results first; then its integers; then its reals. Images are (batch, y, x, channel), and a
/// window is the kernel, stride, padding and dilation along y, then along x.
///
/// Kinds with an epilogue have more operands after those: a bias, an addend, and the formula's other inputs.
enum class step_kind : std::uint8_t {
  /// out, the formula's inputs
  map,
  /// out (rows, columns), in (rows, depth), weights (1, panel, depth, 16), their `weight_balance`; epilogue
  product,
  /// out, in, weights (group, panel, depth, 16), their `weight_balance`; window, planar; epilogue
  convolution,
  /// out, in, weights (y, x, channel); window; epilogue
  depthwise,
  /// out (..., rows, columns), left, right; epilogue
  batched_product,
  /// out, queries, keys, values, mask; causal; scale
  attention,
  /// out, in; window, `pooling_kind`
  pool,
  /// out, in; `resizing_kind`; the steps along y and x
  resize,
  /// out (outer, inner), in (outer, count, inner); `reduction_kind`
  reduce,
  /// out, in; `softmax_kind`
  softmax,
  /// out, in, weight, bias; whether to subtract the mean; epsilon
  row_norm,
  /// means, factors, in (batch, pixel, channel); the channels of a group; epsilon
  group_moments,
  /// out (count, ...), table (block, row, ...), indices; the table's rows, whether negative indices wrap
  gather,
  /// table (row, ...), updates (count, ...), indices; the table's rows, whether negative indices wrap
  scatter,
  /// out, cell, gates, inputs, weights, bias, first hidden state
  recurrence,
};

inline constexpr std::size_t step_kind_count = static_cast<std::size_t>(step_kind::recurrence) + 1;

constexpr std::string_view name_of(step_kind kind) {
  constexpr std::array<std::string_view, step_kind_count> names{
      "map",    "product", "convolution", "depthwise",     "batched_product", "attention", "pool",      "resize",
      "reduce", "softmax", "row_norm",    "group_moments", "gather",          "scatter",   "recurrence"};
  return names[static_cast<std::size_t>(kind)];
}

constexpr bool has_epilogue(step_kind kind) { return kind >= step_kind::product && kind <= step_kind::batched_product; }

constexpr bool is_layer(step_kind kind) {
  return kind == step_kind::convolution || kind == step_kind::depthwise || kind == step_kind::pool;
}

constexpr std::size_t result_count(step_kind kind) {
  return kind == step_kind::recurrence ? 3 : kind == step_kind::group_moments ? 2 : 1;
}

/// In a step's operands.
inline constexpr std::uint32_t absent = std::numeric_limits<std::uint32_t>::max();

using flat::field;
using flat::list;

struct buffer {
  static constexpr field<buffer_kind> kind{0};
  static constexpr field<dtype> element{1};
  static constexpr field<list<std::uint32_t>> shape{2};
  /// In bytes, within the scratch or the states.
  static constexpr field<std::uint64_t> offset{3};
  /// Of a constant, or of a state that does not start as zeros.
  static constexpr field<flat::text> key{4};
};

struct view {
  static constexpr field<std::uint32_t> buffer{0};
  static constexpr field<std::uint32_t> offset{1};
  static constexpr field<list<std::uint32_t>> sizes{2};
  static constexpr field<list<std::uint32_t>> strides{3};
};

struct step {
  static constexpr field<step_kind> kind{0};
  /// Views.
  static constexpr field<list<std::uint32_t>> operands{1};
  static constexpr field<list<std::uint32_t>> integers{2};
  static constexpr field<list<float>> reals{3};
  static constexpr field<list<kernels::tuned::formula::instruction>> code{4};
  static constexpr field<list<float>> literals{5};
  static constexpr field<float> floor{6, -std::numeric_limits<float>::infinity()};
  static constexpr field<float> ceiling{7, std::numeric_limits<float>::infinity()};
  /// Its result is read only by the next step, and both are convolutions or pools. Such steps may run in turns.
  static constexpr field<bool> feeds_next{8};
  /// For profiles.
  static constexpr field<flat::text> name{9};
};

struct program {
  static constexpr field<std::uint32_t> version{0};
  static constexpr field<std::uint32_t> symbols{1};
  static constexpr field<list<std::int64_t>> size_code{2};
  /// The inputs and the outputs come first, in the order of the arguments.
  static constexpr field<list<flat::table>> buffers{3};
  static constexpr field<list<flat::table>> views{4};
  static constexpr field<list<flat::table>> steps{5};
  static constexpr field<std::uint64_t> scratch_bytes{6};
  static constexpr field<std::uint64_t> state_bytes{7};
};

}  // namespace sheave::cpu_blob
