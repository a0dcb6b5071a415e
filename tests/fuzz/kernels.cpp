// The target for the portable kernels, without the cost of loading a program. Two bytes pick one, and the rest its
// arguments.

#include "cli/runtimes.hpp"
#include "support/random_call.hpp"
#include "targets.hpp"

void fuzz::use_kernel(const sheave::shared_bytes& choices) {
  const sheave::runtime::kernel_table kernels = cli::portable_kernels::table();
  const std::span<const std::uint8_t> bytes = choices.as<std::uint8_t>();
  if (bytes.size() < 2) return;
  const sheave::runtime::kernel_entry& kernel = kernels[(bytes[0] + 256U * bytes[1]) % kernels.size()];
  cli::use_instruction_set(std::array{"plain", "avx2", "avx512"}[bytes.size() % 3]);
  testing::random_call call(kernel, bytes.subspan(2));
  sheave::concat(call.run());
  insist(call.fences_stand(), "a kernel writes only within its tensors");
}
