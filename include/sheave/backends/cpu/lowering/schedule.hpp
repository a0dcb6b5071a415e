#pragma once

// A delegate as it is being built: what the lowerings emit, the passes improve, and the blob stores.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sheave/backends/cpu/blob.hpp"
#include "sheave/backends/cpu/lowering/packing.hpp"
#include "sheave/backends/cpu/lowering/term.hpp"

namespace sheave::cpu_lowering {

using cpu_blob::buffer_kind;
using cpu_blob::step_kind;

struct buffer {
  buffer_kind kind = buffer_kind::scratch;
  tensor_type type = {};
  /// A constant has one of these, and a state has the first.
  std::optional<constant> data = {};
  std::optional<packing> packed = {};
};

/// `step_kind` lists each kind's operands.
struct step {
  step_kind kind = step_kind::map;
  std::vector<std::optional<place>> operands = {};
  sizes integers = {};
  std::vector<float> reals = {};
  /// What a map computes, or an epilogue. Its reads have the first result's shape.
  term chain = {};
  std::string name = {};
  bool feeds_next = false;

  [[nodiscard]] const place& result() const { return *operands.front(); }
  [[nodiscard]] bool is_copy() const { return kind == step_kind::map && chain.is_read(); }

  /// Calls `visit(place, is_written)` on all that it touches.
  void for_each_place(const std::function<void(const place&, bool)>& visit) const {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i]) visit(*operands[i], i < result_count(kind));
    }
    for (const place& source : reads_of(chain)) visit(source, false);
  }
};

/// Of a window's eight integers.
inline bool suits_winograd(const sizes& window) {
  return window[0] == 3 && window[1] == 1 && window[3] == 1 && window[4] == 3 && window[5] == 1 && window[7] == 1;
}

/// Until memory is shared out, only states are written after they have been read. So a step may always be moved later.
struct schedule {
  std::vector<buffer> buffers;
  std::vector<step> steps;

  [[nodiscard]] const buffer& buffer_of(const place& x) const { return buffers[x.buffer]; }
  [[nodiscard]] dtype element_of(const place& x) const { return buffer_of(x).type.element; }

  /// The whole of a new buffer.
  place add(buffer made) {
    buffers.push_back(std::move(made));
    return {static_cast<std::uint32_t>(buffers.size() - 1), strided_layout::dense(buffers.back().type.shape)};
  }

  place add_constant(const constant& data) { return add({buffer_kind::constant, data.type(), data}); }
  place add_floats(const std::vector<float>& row) { return add_constant(constant::of<float>({row.size()}, row)); }
  place add_packed(const packing& weights) {
    return {add({buffer_kind::constant, weights.type(), {}, weights}).buffer, strided_layout::dense(weights.panels())};
  }

  [[nodiscard]] std::optional<place> balance_of(const place& weights) const {
    const auto balance = buffer_of(weights).packed->balance();
    if (!balance) return {};
    return place{weights.buffer, {{balance->size()}, {1}, product(weights.shape())}};
  }

  /// Floats, with their dimensions in `order` from the outermost in memory to the innermost.
  place add_scratch(const sizes& shape, const ints& order) {
    return {add({buffer_kind::scratch, {f32, {product(shape)}}}).buffer, strided_layout::dense(shape, order)};
  }
  place add_scratch(const sizes& shape) { return add_scratch(shape, identity_order(std::ssize(shape))); }

  /// Whether it visits each element of its buffer once.
  [[nodiscard]] bool is_whole(const place& x) const {
    return x.layout.offset == 0 && product(x.shape()) == buffer_of(x).type.numel() &&
           x.layout.is_dense(x.layout.dim_order());
  }
};

}  // namespace sheave::cpu_lowering
