#pragma once

// The backend's own small IR: a list of tasks over buffers. Each becomes one step of the blob.

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sheave/backends/vulkan/blob.hpp"
#include "sheave/backends/vulkan/lower/tensor.hpp"
#include "sheave/ir/constant.hpp"

namespace sheave::gpu {

struct allocation {
  /// float32 or int64, or a half for the weights of a product.
  dtype element = f32;
  sizes shape = {};
  blob::role kind = blob::role::intermediate;
  /// Of a weight or state. Its last dimension may be shorter than that of `shape`, and is then padded with zeros.
  std::optional<constant> initial = {};

  [[nodiscard]] std::uint64_t bytes() const { return tensor_type{element, shape}.max_bytes(); }
};

/// An expression in which each term exists once, and follows those that it reads.
struct formula {
  struct term {
    /// `none` for a leaf.
    opcode op = opcode::none;
    std::vector<std::size_t> inputs = {};
    /// Over the task's domain.
    tensor leaf = {};

    friend bool operator==(const term&, const term&) = default;
  };

  std::vector<term> terms;
  std::size_t result = 0;

  /// Makes it the result.
  std::size_t add(term wanted) {
    result = static_cast<std::size_t>(std::find(terms.begin(), terms.end(), wanted) - terms.begin());
    if (result == terms.size()) terms.push_back(std::move(wanted));
    return result;
  }

  std::size_t add(const tensor& leaf) { return add({opcode::none, {}, leaf}); }

  [[nodiscard]] bool uses(opcode first, opcode last) const {
    return std::any_of(terms.begin(), terms.end(), [=](const term& t) { return t.op >= first && t.op <= last; });
  }
};

struct task {
  shader kind = shader::map;
  std::size_t mode = 0;
  /// Its shape is the domain. That of a map may have any rank until it is encoded.
  tensor output = {};
  std::vector<tensor> inputs = {};
  std::map<parameter, scalar> parameters = {};
  formula ending = {};
  std::string name = {};
  /// Tasks of one wave need no barrier between them.
  std::size_t wave = 0;

  /// The leaves that take a slot.
  [[nodiscard]] std::vector<tensor*> operands() {
    std::vector<tensor*> found;
    for (formula::term& t : ending.terms) {
      if (t.op == opcode::none && t.leaf.from != source::literal && t.leaf.from != source::produced)
        found.push_back(&t.leaf);
    }
    return found;
  }

  /// The distinct buffers that it reads.
  [[nodiscard]] std::vector<std::uint32_t> reads() const {
    std::vector<std::uint32_t> found;
    const auto note = [&found](const tensor& t) {
      if (t.has_buffer() && std::find(found.begin(), found.end(), t.buffer) == found.end()) found.push_back(t.buffer);
    };
    std::for_each(inputs.begin(), inputs.end(), note);
    for (const formula::term& t : ending.terms) note(t.leaf);
    return found;
  }

  /// Integers go one at a time, where reals go in packs.
  [[nodiscard]] bool has_integers() const {
    return output.integer || ending.uses(opcode::integer_equal, opcode::count);
  }
  [[nodiscard]] bool scatters() const { return ending.uses(opcode::displace, opcode::displace); }
};

class task_graph {
 public:
  std::vector<allocation> buffers;
  std::vector<task> tasks;

  /// All of a new buffer, whose dimensions lie in that order.
  tensor add_buffer(allocation made, const ints& order) {
    tensor whole;
    whole.owner = this;
    whole.from = source::buffer;
    whole.buffer = static_cast<std::uint32_t>(buffers.size());
    whole.integer = made.element == i64;
    buffers.push_back(std::move(made));
    return whole.viewed(strided_layout::dense(buffers.back().shape, order));
  }

  tensor allocate(bool integer, const sizes& shape, const ints& order) {
    return add_buffer({integer ? i64 : f32, shape}, order);
  }

  /// Adds a task of a shader that produces values.
  template <class Mode>
  void run(shader kind, Mode mode, tensor output, std::vector<tensor> inputs,
           std::map<parameter, scalar> parameters = {}) {
    tensor produced;
    produced.from = source::produced;
    tasks.push_back({kind, index_of(mode), std::move(output), std::move(inputs), std::move(parameters)});
    tasks.back().ending.add(produced);
  }

  /// Stores `op` on the broadcast operands, or for `none` the only one.
  void map(const tensor& output, opcode op, const std::vector<tensor>& operands) {
    task& made = tasks.emplace_back(task{.output = output});
    formula::term root{op};
    for (const tensor& each : operands)
      root.inputs.push_back(made.ending.add(each.expanded(each.from == source::literal ? sizes{} : output.shape())));
    if (op != opcode::none) made.ending.add(std::move(root));
  }

  void copy(const tensor& to, const tensor& from) { map(to, opcode::none, {from}); }

  tensor copy_of(const tensor& x, const ints& order) {
    tensor fresh = allocate(x.integer, x.shape(), order);
    copy(fresh, x);
    return fresh;
  }

  /// `x` at the start of a buffer, in that order. A weight is rearranged when lowering. Of anything else,
  /// all who ask for the same share one copy.
  tensor arranged(const tensor& x, const ints& order) {
    if (x.from == source::buffer && x.layout.offset == 0 && x.layout.is_dense(order)) return x;
    if (x.from != source::buffer) return copy_of(x, order);
    if (const std::optional<constant> weight = known_elements(x)) {
      const allocation rearranged{buffers[x.buffer].element, x.permuted(order).shape(), blob::role::weight,
                                  weight->permuted(order)};
      return add_buffer(rearranged, identity_order(x.rank())).permuted(inverse_order(order));
    }
    auto& known = copies_[x.buffer];
    for (const auto& [original, twin] : known) {
      if (original == x && twin.layout.is_dense(order)) return twin;
    }
    return known.emplace_back(x, copy_of(x, order)).second;
  }

  tensor contiguous(const tensor& x) { return arranged(x, identity_order(x.rank())); }
  /// For a shader, which reads only buffers.
  tensor stored(const tensor& x) { return x.from == source::buffer ? x : contiguous(x); }

  tensor reshaped(const tensor& x, const sizes& shape) {
    const std::optional<tensor> view = x.as_shape(shape);
    return view ? *view : contiguous(x).viewed(strided_layout::dense(shape));
  }

  /// The elements of `x`, if it is a plain window on a weight.
  [[nodiscard]] std::optional<constant> known_elements(const tensor& x) const {
    if (x.from != source::buffer || buffers[x.buffer].kind != blob::role::weight || x.is_broadcast()) return {};
    const auto forward = [](sym_int step) { return step.is_static() && step.value() >= 0; };
    if (!is_static(x.shape()) || !forward(x.layout.offset) ||
        !std::all_of(x.layout.strides.begin(), x.layout.strides.end(), forward))
      return {};
    const constant& whole = *buffers[x.buffer].initial;
    const constant dense = whole.layout().is_dense() ? whole : whole.densified();
    return dense.viewed({x.shape(), x.layout.strides, x.layout.offset + dense.layout().offset});
  }

  /// `x` in row-major order. A weight is rearranged when lowering, with each row padded to whole packs.
  tensor packed(const tensor& x, bool keep_halves) {
    const std::optional<constant> known = known_elements(x);
    if (!known) return contiguous(x);
    allocation padded{keep_halves && is_half(known->element()) ? known->element() : f32, x.shape(), blob::role::weight,
                      known};
    padded.shape.back() = 4 * ceil_div(x.size(-1), 4);
    return add_buffer(std::move(padded), identity_order(x.rank())).sliced(-1, 0, x.size(-1));
  }

  /// 0, 1, 2 and so on.
  tensor positions(sym_int count) {
    tensor counting = 0;
    counting.owner = this;
    counting.from = source::position;
    return counting.viewed(strided_layout::dense({count}));
  }

 private:
  std::map<std::uint32_t, std::vector<std::pair<tensor, tensor>>> copies_;
};

}  // namespace sheave::gpu
