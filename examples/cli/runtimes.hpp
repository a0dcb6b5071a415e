#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sheave/formats/bytes.hpp"
#include "sheave/runtime/delegate.hpp"
#include "sheave/runtime/kernel.hpp"

#include "commands.hpp"

namespace cli {

struct portable_kernels {
  static sheave::runtime::kernel_table table();
};

sheave::runtime::backend& cpu_backend();
/// For every kernel. False if the processor lacks it.
bool use_instruction_set(std::string_view name);

struct machine_limits {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

machine_limits measure_machine(const sheave::runtime::executor_ref& threads);
/// There is one, which has the options that it was first asked for with.
sheave::runtime::backend& vulkan_backend(const vulkan_options& options);

/// Every backend that a program may ask for.
inline std::vector<sheave::runtime::backend*> all_runtimes(const vulkan_options& vulkan = {}) {
  return {&cpu_backend(), &vulkan_backend(vulkan)};
}

/// What a method needs on one thread, beside the program's bytes. Nothing if this runtime cannot load it.
std::optional<std::uint64_t> memory_to_run(const sheave::shared_bytes& program, std::string_view method);

}  // namespace cli
