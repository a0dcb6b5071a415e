// The driver for builds without libFuzzer: sheave_fuzz --TARGET MUTATIONS FILE...
// It tries each file and that many seeded mutations of it, and prints how many of either were accepted.

#include "sheave/formats/file.hpp"

#include "targets.hpp"

std::string fuzz::scrambled(std::string bytes, chance& luck) {
  if (bytes.empty() || luck.one_in(10)) return bytes.substr(0, luck.below(bytes.size() + 1));
  char& byte = bytes[luck.below(bytes.size())];
  byte = static_cast<char>(luck.instead_of(byte));
  return bytes;
}

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape): that is how it reports a finding.
  const fuzz::target& chosen = fuzz::chosen_target(count, arguments);
  std::size_t originals = 0;
  std::size_t mutants = 0;
  fuzz::chance luck(1);
  for (int position = 3; position < count; ++position) {
    const std::string original(sheave::map_file(arguments[position]).text());
    originals += chosen.accepts(original) ? 1 : 0;
    for (auto left = std::stoul(arguments[2]); left > 0; --left)
      mutants += chosen.accepts(chosen.mutate(original, luck)) ? 1 : 0;
  }
  std::printf("%zu %zu\n", originals, mutants);
}
