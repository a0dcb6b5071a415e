#pragma once

// Gives each value of a method its memory, checking every size and offset that a kernel will trust.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "sheave/runtime/loading/image.hpp"

namespace sheave::runtime::detail {

class value_loader : decoding {
 public:
  explicit value_loader(const decoding& job) : decoding(job) {}

  status load() {
    const std::span<const std::int64_t> sizes = source[wire::buffer_sizes];
    if (sizes.size() > max_buffers)
      return fail(errc::unsupported, "the program has more than {} planned buffers", max_buffers);
    for (std::size_t id = 1; id < sizes.size(); ++id)
      buffers_[id] = memory.take_bytes(static_cast<std::uint64_t>(sizes[id]));
    SHEAVE_TRY(load_values());
    SHEAVE_TRY(load_slots(source[wire::inputs], image.inputs));
    SHEAVE_TRY(load_slots(source[wire::outputs], image.outputs));
    image.input_is_set = memory.take_span<bool>(source[wire::inputs].size());
    return {};
  }

 private:
  using tag = pte::schema::value_tag;
  static constexpr std::size_t max_buffers = 16;

  status load_values() {
    const flat::table_list entries = source[wire::values];
    image.values = memory.take_span<value>(entries.size());
    std::size_t states = 0;
    for (const flat::table entry : entries)
      states += entry[pte::schema::value::tag] == tag::tensor && is_state(entry[pte::schema::value::content]) ? 1 : 0;
    free_states_ = image.states = memory.take_span<initial_state>(states);
    // Lists point at other values, so they come second.
    for (const bool lists : {false, true}) {
      for (std::size_t i = 0; i < entries.size(); ++i) {
        const tag kind = entries[i][pte::schema::value::tag];
        value discarded;
        value& slot = measuring ? discarded : image.values[i];
        if ((kind >= tag::int_list) == lists)
          SHEAVE_TRY(load_value(kind, entries[i][pte::schema::value::content], slot));
      }
    }
    std::byte* blank = memory.take_bytes(largest_unbound_);
    for (value& slot : image.values) {
      if (slot.is_tensor() && slot.tensor->data == nullptr) slot.tensor->data = blank;
    }
    return {};
  }

  status load_value(tag kind, flat::table content, value& slot) {
    using fields = pte::schema::value;
    switch (kind) {
      case tag::bool_list:  // Only kernels for training take one.
      case tag::none: return {};
      case tag::integer: return store(content[fields::integer], slot);
      case tag::boolean: return store(content[fields::boolean], slot);
      case tag::real: return store(content[fields::real], slot);
      case tag::tensor: return load_tensor(content, slot);
      case tag::string:
        slot.text = content[fields::string].data();
        return store(value_kind::string, content[fields::string].size(), slot);
      case tag::double_list:
        slot.doubles = content[fields::doubles].data();
        return store(value_kind::double_list, content[fields::doubles].size(), slot);
      case tag::int_list: return load_int_list(content[fields::ints], slot);
      case tag::tensor_list:
      case tag::optional_tensor_list: return load_tensor_list(content[fields::tensors], slot);
      default: return fail(errc::unsupported, "the program has a value of unknown kind {}", static_cast<int>(kind));
    }
  }

  static status store(number x, value& slot) {
    slot.number = x;
    return store(value_kind::number, 0, slot);
  }

  static status store(value_kind kind, std::size_t length, value& slot) {
    slot.kind = kind;
    slot.length = static_cast<std::uint32_t>(length);
    return {};
  }

  status load_int_list(std::span<const std::int64_t> items, value& slot) {
    const std::span<const value*> slots = memory.take_span<const value*>(items.size());
    slot.ints = {slots.data(), memory.take<std::int64_t>(items.size())};
    for (std::size_t i = 0; i < slots.size(); ++i) {
      slots[i] = value_at(items[i]);
      if (slots[i] == nullptr || slots[i]->kind != value_kind::number)
        return damaged("a list of integers holds something else");
    }
    return store(value_kind::int_list, items.size(), slot);
  }

  status load_tensor_list(std::span<const std::int32_t> items, value& slot) {
    const std::span<tensor*> tensors = memory.take_span<tensor*>(items.size());
    value_kind kind = value_kind::output_list;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const value* item = value_at(items[i]);
      if (items[i] == -1 || (item != nullptr && item->kind == value_kind::none)) {
        kind = value_kind::optional_tensor_list;
        continue;
      }
      if (item == nullptr || !item->is_tensor()) return damaged("a list of tensors holds something else");
      if (item->kind == value_kind::constant_tensor) kind = std::max(kind, value_kind::tensor_list);
      tensors[i] = item->tensor;
    }
    slot.tensors = tensors.data();
    return store(kind, items.size(), slot);
  }

  static bool is_state(flat::table entry) {
    using fields = pte::schema::tensor;
    return entry.has(fields::placement) &&
           (entry[fields::data_index] != 0 || entry[fields::extra].has(pte::schema::tensor_extra::name));
  }

  status load_tensor(flat::table entry, value& slot) {
    using fields = pte::schema::tensor;
    const std::span<const std::int32_t> stored = entry[fields::sizes];
    tensor made{.type = static_cast<dtype>(entry[fields::dtype])};
    if (size_of(made.type) == 0)
      return fail(errc::unsupported, "the program has a tensor of dtype number {}", entry[fields::dtype]);
    if (stored.size() > max_rank) return fail(errc::unsupported, "a tensor has more than {} dimensions", max_rank);
    if (entry[fields::storage_offset] != 0 || entry[fields::dynamism] > pte::schema::dynamism::bounded)
      return fail(errc::unsupported, "a tensor has a storage offset, or no bound on its size");
    dims shape;
    for (const std::int32_t size : stored) shape.push_back(size);
    made.capacity = checked_product(shape);
    if (made.capacity < 0) return damaged("a tensor's size is negative or too large");
    SHEAVE_TRY(place(entry, static_cast<std::size_t>(made.capacity) * size_of(made.type), made));
    if (reinterpret_cast<std::uintptr_t>(made.data) % size_of(made.type) != 0) return damaged("a tensor is misaligned");

    const std::span<index_t> sizes = memory.take_span<index_t>(shape.size());
    std::copy_n(shape.begin(), sizes.size(), sizes.begin());
    made.sizes = sizes;
    if (entry[fields::dynamism] == pte::schema::dynamism::bounded) made.dynamic_sizes = sizes.data();
    slot.tensor = memory.take<tensor>();
    if (slot.tensor != nullptr) *slot.tensor = made;
    return store(made.read_only ? value_kind::constant_tensor : value_kind::tensor, 0, slot);
  }

  status place(flat::table entry, std::size_t size, tensor& made) {
    using pte::schema::placement, pte::schema::tensor_extra;
    using fields = pte::schema::tensor;
    const flat::table planned = entry[fields::placement];
    byte_view data;
    const bool external = entry[fields::extra][tensor_extra::external];
    const bool has_data = external || entry[fields::data_index] != 0;
    if (external) {
      const std::string_view key = entry[fields::extra][tensor_extra::name];
      if (host.external_data == nullptr)
        return fail(errc::missing_data, "this weight is in a separate .ptd file, and none was given").about(key);
      SHEAVE_TRY(host.external_data->find(key, data));
      if (data.size() != size) return fail(errc::missing_data, "the .ptd file's weight has another size").about(key);
    } else if (has_data) {
      SHEAVE_TRY(file.tensor_data(entry[fields::data_index], static_cast<bool>(planned), size, data));
    }
    if (has_data) SHEAVE_TRY(pte::make_row_major(entry, memory, data));
    if (!planned) {
      made.data = const_cast<std::byte*>(data.data());
      made.read_only = has_data;
      // One that gets its memory while the method runs starts on shared blank bytes, so no pointer is ever wild.
      if (!has_data) largest_unbound_ = std::max(largest_unbound_, size);
      return {};
    }
    const std::span<const std::int64_t> sizes = source[wire::buffer_sizes];
    const std::uint32_t id = planned[placement::buffer];
    const std::uint64_t offset = std::uint64_t{planned[placement::offset_high]} << 32 | planned[placement::offset_low];
    const auto room = id != 0 && id < sizes.size() ? static_cast<std::uint64_t>(sizes[id]) : 0;
    if (id >= max_buffers || offset > room || size > room - offset)
      return damaged("a tensor lies outside its planned buffer");
    if (measuring || buffers_[id] == nullptr) return {};
    made.data = buffers_[id] + offset;
    if (is_state(entry)) {
      free_states_.front() = {made.data, size, data.data()};
      free_states_ = free_states_.subspan(1);
    }
    return {};
  }

  std::byte* buffers_[max_buffers] = {};
  std::span<initial_state> free_states_;
  std::size_t largest_unbound_ = 0;
};

}  // namespace sheave::runtime::detail
