#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "sheave/backends/cpu/runtime/delegate.hpp"
#include "sheave/formats/flat/reader.hpp"

namespace sheave::cpu_runtime {

/// Reads and checks a blob. Given an arena without bytes, it only counts what it would take.
class loader {
 public:
  loader(const runtime::delegate_source& source, runtime::arena& persistent, std::span<std::byte> scratch)
      : source_(source), blob_(source.blob, cpu_blob::identifier), memory_(persistent), scratch_(scratch) {}

  /// `loaded` is null if the arena has run out.
  status load(delegate*& loaded) {
    SHEAVE_TRY(read_header());
    loaded = memory_.take<delegate>();
    delegate made;
    made.threads = source_.threads;
    made.sizes = {root_[program::symbols], root_[program::size_code]};
    made.table = memory_.take_span<number>(made.sizes.entries());
    made.buffers = memory_.take_span<buffer>(root_[program::buffers].size());
    made.views = memory_.take_span<view>(root_[program::views].size());
    made.steps = memory_.take_span<step>(root_[program::steps].size());
    std::byte* states = memory_.take_bytes(state_bytes_);
    made.states = {states, states != nullptr ? static_cast<std::size_t>(state_bytes_) : 0};
    SHEAVE_TRY(read_all(root_[program::buffers], made, made.buffers));
    SHEAVE_TRY(read_all(root_[program::views], made, made.views));
    SHEAVE_TRY(read_all(root_[program::steps], made, made.steps));
    if (!blob_.intact()) return broken();
    if (memory_.exhausted()) {
      loaded = nullptr;
      return {};
    }
    if (scratch_.size() < scratch_needed()) return {runtime::errc::out_of_memory, "the scratch memory is too small"};
    if (needs_workspace_) made.workspaces = reinterpret_cast<float*>(scratch_.data() + scratch_bytes_);
    *loaded = made;
    SHEAVE_TRY(loaded->reset());
    return made.sizes.symbols() == 0 ? loaded->resolve() : status{};
  }

  /// Once it has loaded.
  [[nodiscard]] std::uint64_t scratch_needed() const {
    return scratch_bytes_ + (needs_workspace_ ? source_.threads * tuned::workspace_floats * sizeof(float) : 0);
  }

 private:
  using program = cpu_blob::program;

  static status broken() { return damaged("the CPU delegate's blob is damaged"); }

  status read_header() {
    constexpr std::uint64_t most_bytes = std::uint64_t{1} << 40;
    constexpr std::uint32_t most_symbols = 1 << 16;
    root_ = blob_.root();
    if (!root_) return broken();
    if (root_[program::version] == 0 || root_[program::version] > cpu_blob::current_version) {
      return runtime::fail(runtime::errc::unsupported,
                           "the CPU delegate has version {}, and this runtime reads 1 to {}", root_[program::version],
                           cpu_blob::current_version);
    }
    scratch_bytes_ = root_[program::scratch_bytes];
    state_bytes_ = root_[program::state_bytes];
    const bool sound = scratch_bytes_ < most_bytes && scratch_bytes_ % runtime::arena_alignment == 0 &&
                       state_bytes_ < most_bytes && root_[program::symbols] < most_symbols;
    return sound ? status{} : broken();
  }

  template <class T>
  status read_all(const flat::table_list& tables, delegate& made, std::span<T> items) {
    for (std::size_t position = 0; position < tables.size(); ++position) {
      T item;
      SHEAVE_TRY(read(tables[position], position, made, item));
      if (!memory_.exhausted()) items[position] = item;
    }
    return {};
  }

  status read(flat::table stored, std::size_t position, delegate& made, buffer& item) {
    item.kind = stored[cpu_blob::buffer::kind];
    item.element = stored[cpu_blob::buffer::element];
    item.shape_entries = stored[cpu_blob::buffer::shape];
    if (item.kind > buffer_kind::state || size_of(item.element) == 0 || item.shape_entries.size() > max_rank)
      return broken();
    item.shape = memory_.take<index_t>(item.shape_entries.size());
    if (item.kind == buffer_kind::input) return position == made.inputs++ ? status{} : broken();
    if (item.kind == buffer_kind::output) return position == made.inputs + made.outputs++ ? status{} : broken();
    runtime::byte_view content;
    const std::string_view key = stored[cpu_blob::buffer::key];
    if (!key.empty()) SHEAVE_TRY(source_.weights.find(key, content));
    if (item.kind == buffer_kind::constant) {
      if (reinterpret_cast<std::uintptr_t>(content.data()) % size_of(item.element) != 0) {
        return {runtime::errc::misaligned, "a weight is not aligned"};
      }
      item.data = content.empty() ? scratch_.data() : const_cast<std::byte*>(content.data());
      item.room = content.size();
      return {};
    }
    const bool is_state = item.kind == buffer_kind::state;
    const std::uint64_t offset = stored[cpu_blob::buffer::offset];
    const std::uint64_t region = is_state ? state_bytes_ : scratch_bytes_;
    if (offset > region || offset % sizeof(double) != 0 || content.size() > (is_state ? region - offset : 0))
      return broken();
    const std::span<std::byte> bytes = is_state ? made.states : scratch_;
    item.data = offset <= bytes.size() ? bytes.data() + offset : nullptr;
    item.room = region - offset;
    item.initial = content;
    return {};
  }

  status read(flat::table stored, std::size_t, delegate& made, view& item) {
    const std::uint32_t base = stored[cpu_blob::view::buffer];
    item.offset_entry = stored[cpu_blob::view::offset];
    item.size_entries = stored[cpu_blob::view::sizes];
    item.stride_entries = stored[cpu_blob::view::strides];
    if (base >= root_[program::buffers].size() || item.rank() > max_rank || item.stride_entries.size() != item.rank()) {
      return broken();
    }
    item.layout = memory_.take<index_t>(2 * item.rank());
    if (!memory_.exhausted()) item.base = &made.buffers[base];
    return {};
  }

  status read(flat::table stored, std::size_t, delegate& made, step& item) {
    using fields = cpu_blob::step;
    item = {stored[fields::kind],       stored[fields::operands],
            stored[fields::integers],   nullptr,
            stored[fields::reals],      {stored[fields::code], stored[fields::literals]},
            stored[fields::floor],      stored[fields::ceiling],
            stored[fields::feeds_next], stored[fields::name]};
    if (static_cast<std::size_t>(item.kind) >= step_rules.size()) return broken();
    const step_rule& rule = step_rules[static_cast<std::size_t>(item.kind)];
    if (item.operands.size() < rule.operands || item.integer_entries.size() != rule.integers ||
        item.reals.size() != rule.reals || item.operands[0] == cpu_blob::absent ||
        !item.chain.is_well_formed(item.operands.size() - rule.operands + (has_epilogue(item.kind) ? 1 : 0))) {
      return broken();
    }
    item.integers = memory_.take<index_t>(rule.integers);
    needs_workspace_ = needs_workspace_ || rule.needs_workspace;
    const std::size_t views = root_[program::views].size();
    for (std::size_t i = 0; i < item.operands.size(); ++i) {
      if (item.operands[i] == cpu_blob::absent) continue;
      if (item.operands[i] >= views) return broken();
      const bool writes = i < result_count(item.kind) && !memory_.exhausted();
      if (writes && made.views[item.operands[i]].base->kind < buffer_kind::output) return broken();
    }
    return {};
  }

  const runtime::delegate_source& source_;
  flat::reader blob_;
  flat::table root_;
  runtime::arena& memory_;
  std::span<std::byte> scratch_;
  std::uint64_t scratch_bytes_ = 0;
  std::uint64_t state_bytes_ = 0;
  bool needs_workspace_ = false;
};

}  // namespace sheave::cpu_runtime
