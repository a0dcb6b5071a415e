#pragma once

// A method as a .pte holds it: numbered slots, and instructions over them. Nothing in it is symbolic any more.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "sheave/formats/pte/schema.hpp"
#include "sheave/partition/partitioner.hpp"

namespace sheave::pte {

using slot_id = std::int32_t;
using slot_ids = std::vector<slot_id>;

struct tensor_slot {
  dtype element = f32;
  /// Upper bounds, if it is dynamic.
  ints sizes = {};
  bool dynamic = false;
  /// Into `method_plan::buffers`. Views share their base's, and a constant has none.
  std::optional<std::size_t> buffer = {};
  /// A constant's elements, or those that a state starts from unless they are all zero.
  std::optional<constant> data = {};
  bool is_state = false;
  std::string name = {};
};

struct int_list_slot {
  slot_ids items;
};

struct tensor_list_slot {
  /// -1 is None.
  slot_ids items;
  bool optional = false;
};

/// A number is either a literal or overwritten by a size instruction.
using slot = std::variant<std::monostate, number, std::string, tensor_slot, int_list_slot, std::vector<double>,
                          tensor_list_slot>;

struct instruction {
  schema::instruction_tag kind = schema::instruction_tag::kernel;
  /// A kernel's name with its overload, such as "aten::add.out".
  std::string_view kernel = {};
  /// Of a jump: its condition alone.
  slot_ids arguments = {};
  /// The delegate that is called, or the instruction that is jumped to.
  std::size_t target = 0;
  /// Null for bookkeeping, such as the arithmetic of sizes.
  const op_info* op = nullptr;
  origin_ptr origin = {};

  [[nodiscard]] bool computes_tensors() const { return op != nullptr && !op->has(trait::effect); }
};

struct compiled_delegate {
  std::string backend;
  std::string runtime_name;
  std::string tag;
  compile_options options;
  std::vector<std::byte> blob;
  /// Where each of its nodes came from, and its op.
  std::vector<std::pair<origin_ptr, const op_info*>> nodes = {};

  /// How often each op occurs, by name.
  [[nodiscard]] std::map<std::string_view, std::size_t> ops() const {
    std::map<std::string_view, std::size_t> counts;
    for (const auto& [from, op] : nodes) ++counts[op->name];
    return counts;
  }
};

/// Where and when a buffer is in the arena.
struct buffer_plan {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::size_t first = 0;
  std::size_t last = 0;
};

struct method_plan {
  calling_convention convention;
  std::vector<slot> slots;
  slot_ids inputs;
  slot_ids outputs;
  std::vector<std::string> unread_inputs;
  std::vector<instruction> instructions;
  std::vector<compiled_delegate> delegates;
  std::vector<buffer_plan> buffers;
  std::uint64_t arena_bytes = 0;
  std::uint64_t largest_live_set = 0;

  struct share {
    std::size_t ops = 0;
    std::size_t delegates = 0;
  };

  /// What each backend runs, and last what the portable kernels do, under the name "portable".
  [[nodiscard]] std::vector<std::pair<std::string_view, share>> shares() const {
    std::vector<std::pair<std::string_view, share>> all;
    const auto share_of = [&all](std::string_view name) -> share& {
      const auto found =
          std::find_if(all.begin(), all.end(), [name](const auto& entry) { return entry.first == name; });
      return (found != all.end() ? *found : all.emplace_back(name, share{})).second;
    };
    for (const compiled_delegate& each : delegates) {
      ++share_of(each.backend).delegates;
      share_of(each.backend).ops += each.nodes.size();
    }
    for (const instruction& step : instructions) {
      if (step.computes_tensors()) ++share_of("portable").ops;
    }
    return all;
  }

  slot_id add(slot content) {
    slots.push_back(std::move(content));
    return static_cast<slot_id>(slots.size() - 1);
  }

  [[nodiscard]] tensor_slot& tensor(slot_id id) { return std::get<tensor_slot>(slots[static_cast<std::size_t>(id)]); }
  [[nodiscard]] const tensor_slot& tensor(slot_id id) const {
    return std::get<tensor_slot>(slots[static_cast<std::size_t>(id)]);
  }

  /// Calls `visit` on each tensor among `ids`, those in lists included.
  template <class Visit>
  void for_each_tensor(const slot_ids& ids, const Visit& visit) const {
    for (const slot_id id : ids) {
      if (id < 0) continue;
      const slot& content = slots[static_cast<std::size_t>(id)];
      if (const auto* single = std::get_if<tensor_slot>(&content)) visit(*single);
      if (const auto* list = std::get_if<tensor_list_slot>(&content)) for_each_tensor(list->items, visit);
    }
  }
};

}  // namespace sheave::pte
