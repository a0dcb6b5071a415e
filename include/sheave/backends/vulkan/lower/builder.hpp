#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sheave/backends/vulkan/lower/algebra.hpp"
#include "sheave/backends/vulkan/lower/blob_writer.hpp"
#include "sheave/partition/lowering.hpp"

namespace sheave {

struct vulkan {
  static constexpr std::string_view name = gpu::blob::backend_name;
  static constexpr partitioner_traits traits{.holds_state = true, .rounds_halves = true};
  /// The `maxStorageBufferRange` that every device has.
  static constexpr std::uint64_t portable_buffer_bytes = std::uint64_t{1} << 27;

  class builder;
  struct partitioner;
};

/// Knows the tensor of each value. A lowering reads `b[operand]`, adds tasks, and ends with `b.define(n, result)`.
class vulkan::builder : public gpu::task_graph {
 public:
  using tensor = gpu::tensor;

  explicit builder(partition& unit) : unit_(unit) {}
  builder(const builder&) = delete;
  builder& operator=(const builder&) = delete;

  tensor operator[](value v) {
    const auto known = tensors_.find(v);
    return known != tensors_.end() ? known->second : tensors_.emplace(v, introduce(v)).first->second;
  }

  /// The same number everywhere. It takes no memory.
  tensor filled(const sizes& shape, scalar x, bool integer) {
    tensor made = gpu::retyped(x, integer).expanded(shape);
    made.owner = this;
    return made;
  }

  /// Gives one of a node's results its tensor, which has as many elements, and gives the new tasks the node's name.
  void define(node_ref n, const tensor& result, std::size_t position = 0) {
    const sizes& shape = n.result(position).shape();
    tensors_[n.result(position)] = result.shape() == shape ? result : reshaped(result, shape);
    name_tasks(n.name());
  }

  /// As `define`, for a result that was computed more widely than its dtype allows.
  void define_narrowed(node_ref n, const tensor& result) { define(n, gpu::narrowed(result, n.result().element())); }

  std::vector<std::byte> finish() {
    std::vector<std::uint32_t> outputs;
    for (const value output : unit_.body.outputs()) outputs.push_back(contiguous(detached((*this)[output])).buffer);
    name_tasks("output");
    update_states();
    const gpu::buffer_set kept(outputs.begin(), outputs.end());
    remove_dead_tasks(*this, kept);
    fuse_tasks(*this, kept);
    const std::vector<std::uint32_t> merged = elide_copies(*this, kept);
    assign_waves(*this);

    gpu::buffer_set read;
    for (std::uint32_t& buffer : outputs) buffer = merged[buffer];
    for (const gpu::task& t : tasks) {
      for (const std::uint32_t buffer : t.reads()) read.insert(buffer);
      read.insert(t.output.buffer);
    }
    read.insert(outputs.begin(), outputs.end());
    std::vector<std::uint32_t> inputs;
    gpu::buffer_set uploaded;
    for (const value input : unit_.body.inputs()) {
      const bool needed = tensors_.contains(input) && read.contains(tensors_[input].buffer);
      inputs.push_back(needed ? tensors_[input].buffer : gpu::blob::no_buffer);
      if (needed) uploaded.insert(inputs.back());
    }
    gpu::blob_writer writer(*this, unit_, place_buffers(*this, uploaded, {outputs.begin(), outputs.end()}));
    const auto input_ports = writer.write_ports(unit_.body.inputs(), inputs);
    return writer.finish(input_ports, writer.write_ports(unit_.body.outputs(), outputs));
  }

 private:
  tensor introduce(value v) {
    const bool integer = gpu::is_integer(v.element());
    gpu::allocation made{gpu::stored_as(v.element()), v.shape()};
    if (v.role() != value_role::input) {
      made.kind = v.is_constant() ? gpu::blob::role::weight : gpu::blob::role::state;
      made.initial = v.data();
    }
    if (v.is_constant() && v.numel() != 0 && is_uniform(v.data().layout())) {
      const constant first = v.data().viewed({{}, {}, v.data().layout().offset});
      return filled(v.shape(), integer ? scalar{first.to_vector<std::int64_t>()[0]} : first.to_vector<double>()[0],
                    integer);
    }
    return add_buffer(std::move(made), identity_order(v.rank()));
  }

  static bool is_uniform(const strided_layout& layout) {
    return std::equal(layout.shape.begin(), layout.shape.end(), layout.strides.begin(),
                      [](sym_int size, sym_int stride) { return size == 1 || stride == 0; });
  }

  /// Out of any weight, which cannot be read back, and any state, which is about to change.
  tensor detached(const tensor& x) {
    return x.has_buffer() && buffers[x.buffer].initial ? copy_of(x, identity_order(x.rank())) : x;
  }

  /// All next values are taken before any state changes.
  void update_states() {
    std::vector<tensor> next;
    for (const update& change : unit_.body.updates()) next.push_back(detached((*this)[change.next]));
    for (std::size_t i = 0; i < next.size(); ++i) copy((*this)[unit_.body.updates()[i].target], next[i]);
    name_tasks("state");
  }

  void name_tasks(const std::string& label) {
    for (; named_ < tasks.size(); ++named_) tasks[named_].name = label;
  }

  partition& unit_;
  std::unordered_map<value, tensor> tensors_;
  std::size_t named_ = 0;
};

namespace gpu {

/// Those that the device holds as float32.
using real_tensors = dtype_in<f32, f16, bf16>;

}  // namespace gpu
}  // namespace sheave
