#pragma once

// Tensors lie side by side in an arena, where no sanitizer sees a kernel overrun one. These wrappers give each tensor,
// weight and blob a heap block of its own for the length of a call.

#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "sheave/runtime/delegate.hpp"
#include "sheave/runtime/kernel.hpp"

#include "targets.hpp"

namespace fuzz {

namespace runtime = sheave::runtime;
using runtime::status;

class isolated_tensors {
 public:
  /// Off, tensors overlap as the program has planned, which has hazards of its own.
  static inline bool enabled = true;

  explicit isolated_tensors(runtime::arguments slots) {
    for (const runtime::value* slot : enabled ? slots : runtime::arguments{}) {
      if (slot->is_tensor()) move_out(slot->tensor);
      if (slot->kind < runtime::value_kind::output_list) continue;
      for (runtime::tensor* item : std::span(slot->tensors, slot->length)) move_out(item);
    }
  }

  ~isolated_tensors() {
    for (auto& [tensor, place] : moved_) {
      tensor->data = place.home;
      place.changed =
          place.copy.text() != std::string_view(reinterpret_cast<char*>(place.home), place.copy.bytes.size());
      insist(!place.changed || !tensor->read_only, "no constant is written to");
    }
    for (const auto& [tensor, place] : moved_) {
      if (place.changed) std::ranges::copy(place.copy.bytes, place.home);
    }
  }

 private:
  struct relocation {
    std::byte* home;
    sheave::shared_bytes copy;
    bool changed = false;
  };

  void move_out(runtime::tensor* tensor) {
    if (tensor == nullptr || moved_.contains(tensor)) return;
    const std::size_t room = tensor->dynamic_sizes != nullptr
                                 ? static_cast<std::size_t>(tensor->capacity) * size_of(tensor->type)
                                 : tensor->bytes();
    moved_[tensor] = {tensor->as<std::byte>(), exact_copy({tensor->as<std::byte>(), room})};
    tensor->data = writable(moved_[tensor].copy).data();
  }

  std::map<runtime::tensor*, relocation> moved_;
};

inline std::vector<runtime::kernel_entry> isolating(runtime::kernel_table kernels) {
  const auto call = [](const void* erased, runtime::context& host, runtime::value* const* slots) {
    const auto& kernel = *static_cast<const runtime::kernel_entry*>(erased);
    const isolated_tensors apart({slots, kernel.parameters.size()});
    return kernel.call(kernel.function, host, slots);
  };
  std::vector<runtime::kernel_entry> wrapped;
  for (const runtime::kernel_entry& kernel : kernels) {
    // A view's result has to keep pointing into its operand.
    const bool is_view = kernel.name.find("et_view") != std::string_view::npos;
    wrapped.push_back(is_view ? kernel : runtime::kernel_entry{kernel.name, kernel.parameters, &kernel, call});
  }
  return wrapped;
}

/// The Vulkan backend on a driver that runs no shader, posing as one of a few devices.
runtime::backend& inert_vulkan(std::size_t variant);

/// It must outlive the method that uses it.
class isolating_backend final : public runtime::backend {
 public:
  explicit isolating_backend(runtime::backend& inner) : inner_(inner) {}

  [[nodiscard]] std::string_view name() const override { return inner_.name(); }
  status measure(const runtime::delegate_source& /*source*/, runtime::memory_needs& /*needs*/) const override {
    return {};
  }

  status load(const runtime::delegate_source& source, runtime::arena& /*persistent*/, std::span<std::byte> /*scratch*/,
              runtime::delegate*& loaded) override {
    partition& made = partitions_.emplace_back(source.weights);
    const runtime::delegate_source own{made.keep(source.blob), made, source.options, source.threads};
    runtime::memory_needs needs;
    SHEAVE_TRY(inner_.measure(own, needs));
    // A large block is slow to get, and every matrix product needs one. The end of this is guarded all the same.
    static const sheave::shared_bytes large = exact_block(16 << 20);
    if (needs.persistent > bytes_left_ || needs.scratch > large.bytes.size())
      return runtime::invalid("it is too large to fuzz");
    bytes_left_ -= needs.persistent;
    const std::span<std::byte> scratch =
        needs.scratch < 1 << 20 ? made.allocate(needs.scratch)
                                : writable(large).last(runtime::align_up(needs.scratch, runtime::arena_alignment));
    runtime::arena persistent(made.allocate(needs.persistent));
    loaded = &made;
    return inner_.load(own, persistent, scratch, made.inner);
  }

 private:
  struct partition final : runtime::delegate, runtime::data_map {
    explicit partition(const runtime::data_map& shared) : weights(shared) {}

    status run(runtime::context& host, runtime::arguments slots) override {
      const isolated_tensors apart(slots);
      return inner->run(host, slots);
    }
    status reset() override { return inner->reset(); }
    void unload() override { inner->unload(); }

    status find(std::string_view key, runtime::byte_view& found) const override {
      SHEAVE_TRY(weights.find(key, found));
      found = keep(found);
      return {};
    }

    runtime::byte_view keep(runtime::byte_view bytes) const { return blocks.emplace_back(exact_copy(bytes)).bytes; }
    std::span<std::byte> allocate(std::size_t size) const { return writable(blocks.emplace_back(exact_block(size))); }

    const runtime::data_map& weights;
    runtime::delegate* inner = nullptr;
    mutable std::vector<sheave::shared_bytes> blocks;
  };

  runtime::backend& inner_;
  std::uint64_t bytes_left_ = 4 << 20;
  std::deque<partition> partitions_;
};

}  // namespace fuzz
