#include <cstdint>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include "cli/runtimes.hpp"
#include "support/random_call.hpp"

TEST_CASE("kernels stay within their tensors whatever their arguments are") {
  std::set<std::string_view> succeeded;
  const sheave::runtime::kernel_table kernels = cli::portable_kernels::table();
  for (std::uint32_t seed = 1; seed <= 1000; ++seed) {
    std::minstd_rand bits(seed);
    std::vector<std::uint8_t> choices(200);
    for (std::uint8_t& choice : choices) choice = bits() % (1 + seed % 4) == 0 ? static_cast<std::uint8_t>(bits()) : 0;
    for (const sheave::runtime::kernel_entry& kernel : kernels) {
      testing::random_call call(kernel, choices);
      if (call.run().ok()) succeeded.insert(kernel.name);
      if (!call.fences_stand()) FAIL(std::string(kernel.name), " writes out of bounds with seed ", seed);
    }
  }
  CHECK(succeeded.size() > kernels.size() * 3 / 4);
}
