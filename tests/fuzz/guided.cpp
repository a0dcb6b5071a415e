// The driver for libFuzzer.

#include <algorithm>

#include "targets.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

const fuzz::target* chosen = nullptr;
/// libFuzzer's own mutations take nothing longer than its inputs may be.
std::size_t longest = 0;

}  // namespace

std::string fuzz::scrambled(std::string bytes, chance& /*luck*/) {
  const std::size_t size = std::min(bytes.size(), longest);
  bytes.resize(std::min(size + 64, longest));
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  chosen = &fuzz::chosen_target(*count, *arguments);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static_cast<void>(chosen->accepts({reinterpret_cast<const char*>(data), size}));
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  longest = most;
  fuzz::chance luck(seed);
  const std::string mutated = chosen->mutate({data, data + size}, luck);
  return mutated.copy(reinterpret_cast<char*>(data), most);
}
