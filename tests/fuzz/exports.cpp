// The target for a .pt2: import it, lower it, and run the result. Its mutator edits the JSON in the archive and zips it
// again, so that inputs pass the checksums, and a finding is a file that the command reads too.

#include <map>

#include <sys/mman.h>

#include "sheave/formats/pt2/archive.hpp"
#include "sheave/pipeline.hpp"

#include "cli/compiler.hpp"
#include "json_mutator.hpp"

namespace fuzz {

using namespace sheave;

namespace {

using entries = std::map<std::string, std::string>;

entries unzipped(const shared_bytes& file) {
  entries all;
  for (const auto& [name, entry] : pt2::read_zip(file, /*mapped=*/false)) {
    require(entry.size < 1 << 20, "it is too large to fuzz");
    all[name] = entry.load().text();
  }
  return all;
}

std::string zipped(const entries& all) {
  const auto little = [](std::size_t number, std::size_t width) {
    return std::string(reinterpret_cast<const char*>(&number), width);
  };
  std::string body;
  std::string directory;
  for (const auto& [name, content] : all) {
    // The version needed; no flags, compression or date; the checksum, both sizes, the name's length; nothing extra.
    const std::string facts =
        concat(little(20, 2), little(0, 8), little(libdeflate_crc32(0, content.data(), content.size()), 4),
               little(content.size(), 4), little(content.size(), 4), little(name.size(), 4));
    directory += concat("PK\1\2", little(20, 2), facts, little(0, 6), little(0, 4), little(body.size(), 4), name);
    body += concat("PK\3\4", facts, name, content);
  }
  return concat(body, directory, "PK\5\6", little(0, 4), little(all.size(), 2), little(all.size(), 2),
                little(directory.size(), 4), little(body.size(), 4), little(0, 2));
}

/// The command's own importer takes a path.
std::string path_of(const shared_bytes& file) {
  static const int descriptor = ::memfd_create("model.pt2", 0);
  insist(::ftruncate(descriptor, 0) == 0 &&
             ::pwrite(descriptor, file.bytes.data(), file.bytes.size(), 0) == std::ssize(file.bytes),
         "the input can be kept in memory");
  return concat("/proc/self/fd/", descriptor);
}

}  // namespace

void use_export(const shared_bytes& file) {
  // Only these bytes have a guarded end, so the archive is read here as well.
  succeeds([&] { unzipped(file); });
  constexpr std::array backends{"portable", "cpu", "cpu", "vulkan", "xnnpack"};
  cli::lowering_options options;
  options.backends = {backends[file.bytes.size() % backends.size()]};
  options.max_sizes = {"32"};
  const program lowered = cli::compile(cli::import_models(path_of(file), options), options);
  require(pte::writer(lowered.methods, lowered.weights).size() < 1 << 22, "it is too large to fuzz");
  const shared_bytes bytes = exact_copy(lowered.bytes().bytes);
  if (options.backends[0] != "xnnpack") use_program(bytes);
}

std::string mutate_export(std::string file, chance& luck) {
  entries all;
  if (luck.one_in(25) || !succeeds([&] { all = unzipped(exact_copy(file)); })) return scrambled(std::move(file), luck);
  static const std::vector<std::string> ops = [] {
    std::vector<std::string> names;
    for (const op_info* op : cli::known_ops()) names.push_back(concat("\"torch.ops.", op->name, '"'));
    return names;
  }();
  for (auto& [name, content] : all) {
    const bool is_model = name.ends_with("model.json");
    if (is_model || (name.ends_with(".json") && content.size() > 20 && luck.one_in(4))) {
      do content = json_mutator(content, ops, luck).mutated();
      while (luck.one_in(3));
    } else if (luck.one_in(60)) {
      content = scrambled(content, luck);
    }
  }
  return zipped(all);
}

}  // namespace fuzz
