#pragma once

// A loaded method as it lies in its arena, and what the stages that decode it share.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "sheave/formats/pte/reader.hpp"
#include "sheave/runtime/environment.hpp"

namespace sheave::runtime::detail {

struct step {
  pte::schema::instruction_tag kind = {};
  std::uint32_t count = 0;
  value* const* slots = nullptr;
  const kernel_entry* kernel = nullptr;
  /// The delegate that is called, the step that is jumped to, or whether the value moved to has planned memory.
  std::size_t target = 0;
};

struct loaded_delegate {
  delegate* instance = nullptr;
  std::string_view backend;
};

struct initial_state {
  void* data = nullptr;
  std::size_t size = 0;
  /// Null for zeros.
  const void* source = nullptr;
};

struct method_image {
  std::span<value> values;
  std::span<value*> inputs;
  std::span<value*> outputs;
  std::span<bool> input_is_set;
  std::span<step> steps;
  std::span<loaded_delegate> delegates;
  std::span<initial_state> states;
};

/// A method is decoded twice: on an arena without bytes to measure, and on the caller's to load. Both take the same
/// memory in the same order, and when measuring everything that needs memory is skipped.
struct decoding {
  using wire = pte::schema::method;

  const pte::reader& file;
  flat::table source;
  const environment& host;
  arena& memory;
  method_image& image;
  bool measuring;

  /// Null if there is no such value.
  [[nodiscard]] value* value_at(std::int64_t index) const {
    return static_cast<std::uint64_t>(index) < image.values.size() ? &image.values[static_cast<std::size_t>(index)]
                                                                   : nullptr;
  }

  status load_slots(std::span<const std::int32_t> indices, std::span<value*>& slots) const {
    slots = memory.take_span<value*>(indices.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      slots[i] = value_at(indices[i]);
      if (slots[i] == nullptr) return damaged("a value index is out of range");
    }
    return {};
  }
};

}  // namespace sheave::runtime::detail
