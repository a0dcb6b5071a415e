#pragma once

// Finds the kernel of each instruction, and checks its arguments and its jumps.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "sheave/runtime/loading/image.hpp"

namespace sheave::runtime::detail {

class step_loader : decoding {
 public:
  explicit step_loader(const decoding& job) : decoding(job) {}

  status load() {
    const flat::table_list names = source[wire::kernels];
    const std::span<const kernel_entry*> kernels = memory.take_span<const kernel_entry*>(names.size());
    for (std::size_t i = 0; i < kernels.size(); ++i) SHEAVE_TRY(find_kernel(names[i], kernels[i]));
    if (source[wire::chains].size() != 1)
      return fail(errc::unsupported, "a method must have exactly one chain of instructions");
    const flat::table_list entries = source[wire::chains][0][pte::schema::chain::instructions];
    image.steps = memory.take_span<step>(entries.size());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      using fields = pte::schema::instruction;
      using enum pte::schema::instruction_tag;
      const flat::table content = entries[i][fields::content];
      const auto kind = entries[i][fields::tag];
      const bool is_call = kind == kernel || kind == delegate;
      const std::int32_t pair[]{content[fields::subject], is_call ? 0 : content[fields::destination]};
      std::span<value*> slots;
      SHEAVE_TRY(load_slots(is_call ? content[fields::arguments] : std::span(pair, kind == move ? 2 : 1), slots));
      if (measuring) continue;
      step& made = image.steps[i] = {kind, static_cast<std::uint32_t>(slots.size()), slots.data(), nullptr,
                                     static_cast<std::size_t>(pair[is_call ? 0 : 1])};
      if (kind == kernel && made.target < kernels.size()) made.kernel = kernels[made.target];
      SHEAVE_TRY(check_step(made));
      if (kind == move && slots[1]->is_tensor())
        made.target =
            source[wire::values][made.target][pte::schema::value::content].has(pte::schema::tensor::placement) ? 1 : 0;
      hide_write_back(made);
    }
    return {};
  }

 private:
  /// ExecuTorch's exporter lists the inputs that a model writes to first among its outputs, in the order of the writes.
  void hide_write_back(const step& made) {
    if (made.kernel != nullptr && made.kernel->name == "aten::copy_" && !image.outputs.empty() &&
        image.outputs.front() == made.slots[0] &&
        std::count(image.inputs.begin(), image.inputs.end(), made.slots[0]) > 0)
      image.outputs = image.outputs.subspan(1);
  }

  status find_kernel(flat::table entry, const kernel_entry*& found) const {
    const std::string_view name = entry[pte::schema::kernel::name];
    const std::string_view overload = entry[pte::schema::kernel::overload];
    for (const kernel_entry& kernel : host.kernels) {
      found = &kernel;
      if (overload.empty() ? kernel.name == name
                           : kernel.name.size() == name.size() + 1 + overload.size() && kernel.name.starts_with(name) &&
                                 kernel.name[name.size()] == '.' && kernel.name.ends_with(overload))
        return {};
    }
    return fail(errc::missing_kernel, "the program needs this kernel, and it is not in the kernel list")
        .about(name, overload);
  }

  status check_step(const step& made) const {
    using enum pte::schema::instruction_tag;
    const auto is_movable = [](const value& from, const value& to) {
      return to.kind == value_kind::tensor ? from.is_tensor() : to.kind == value_kind::number && from.kind == to.kind;
    };
    bool sound = made.kind == free;
    if (made.kind == kernel && made.kernel != nullptr)
      return check_arguments(*made.kernel, {made.slots, made.count}).about(made.kernel->name);
    if (made.kind == delegate) sound = made.target < source[wire::delegates].size();
    if (made.kind == move) sound = is_movable(*made.slots[0], *made.slots[1]);
    if (made.kind == jump_if_false) {
      const value& test = *made.slots[0];
      sound = made.target <= image.steps.size() &&
              (test.is_tensor() ? test.tensor->type == boolean : test.kind == value_kind::number);
    }
    return sound ? status{} : damaged("an instruction is of unknown kind, or refers to something that is not there");
  }

  /// One more argument than the kernel has parameters is its return value, which repeats its results.
  static status check_arguments(const kernel_entry& kernel, arguments slots) {
    const std::size_t count = kernel.parameters.size();
    if (slots.size() != count && slots.size() != count + 1)
      return fail(errc::damaged_program, "it takes {} arguments, and is given {}", static_cast<std::int64_t>(count),
                  static_cast<std::int64_t>(slots.size()));
    for (std::size_t i = 0; i < count; ++i) {
      if ((kernel.parameters[i] & static_cast<kind_mask>(slots[i]->kind)) == 0)
        return fail(errc::damaged_program, "argument {} is of the wrong kind", static_cast<std::int64_t>(i));
      // Resizing such a result would change an operand's shape after the kernel has checked it.
      const bool is_result = kernel.parameters[i] == mask_of<value_kind::tensor> ||
                             kernel.parameters[i] == mask_of<value_kind::output_list>;
      for (const tensor* result : is_result ? tensors_in(*slots[i]) : output_list{}) {
        if (result->dynamic_sizes != nullptr && is_passed_elsewhere(result, slots.first(count), i))
          return damaged("a dynamic result is also an operand");
      }
    }
    return {};
  }

  static output_list tensors_in(const value& slot) {
    if (slot.is_tensor()) return {&slot.tensor, 1};
    return slot.kind >= value_kind::output_list ? output_list{slot.tensors, slot.length} : output_list{};
  }

  static bool is_passed_elsewhere(const tensor* wanted, arguments slots, std::size_t position) {
    for (std::size_t i = 0; i < slots.size(); ++i) {
      for (const tensor* other : i != position ? tensors_in(*slots[i]) : output_list{}) {
        if (other == wanted) return true;
      }
    }
    return false;
  }
};

}  // namespace sheave::runtime::detail
