#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sheave/formats/json.hpp"
#include "sheave/formats/pt2/zip.hpp"

namespace sheave::pt2 {

/// The entries of a .pt2, below its top folder. Anything else is refused with what it is and what to do instead.
class archive {
 public:
  archive(const shared_bytes& file, bool mapped) : file_size_(file.bytes.size()) {
    if (!file.text().starts_with("PK")) refuse_foreign(file.text());
    entries_ = read_zip(file, mapped);
    constexpr std::string_view marker = "archive_format";
    const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const auto& entry) {
      return entry.first == marker || entry.first.ends_with(concat('/', marker));
    });
    if (found == entries_.end()) refuse_foreign_zip();
    top_ = found->first.substr(0, found->first.size() - marker.size());
    if (const zip_entry* order = find("byteorder")) {
      require(order->size <= 8 && order->load().text() == "little",
              "this model was saved on a big-endian machine; export it on a little-endian one");
    }
  }

  [[nodiscard]] const zip_entry* find(std::string_view name) const {
    const auto found = entries_.find(concat(top_, name));
    return found != entries_.end() ? &found->second : nullptr;
  }

  const zip_entry& operator[](std::string_view name) const {
    const zip_entry* found = find(name);
    require(found != nullptr, "the archive lacks '", name, "'; copy or export the file again");
    return *found;
  }

  /// `description` outlives the result.
  [[nodiscard]] json_document read_json(std::string_view name, std::string_view description) const {
    const zip_entry& entry = (*this)[name];
    // Parsing takes many times the text's size, so this limit is the tighter.
    require(entry.size <= most_unpacked(file_size_, 128 << 20), "the size of '", name, "'", too_compressed);
    return {entry.load().text(), description};
  }

  /// `torch.export.save` writes one, called "model".
  [[nodiscard]] std::vector<std::string> models() const {
    const std::string folder = top_ + "models/";
    constexpr std::string_view suffix = ".json";
    std::vector<std::string> names;
    for (const auto& [name, entry] : entries_) {
      if (name.starts_with(folder) && name.ends_with(suffix))
        names.push_back(name.substr(folder.size(), name.size() - folder.size() - suffix.size()));
    }
    require(!names.empty(), "this .pt2 holds no exported program, as one compiled by AOTInductor does not",
            how_to_export);
    for (const std::string& name : names) require(find(concat("data/weights/", name, ".pt")) == nullptr, too_old);
    return names;
  }

 private:
  static constexpr const char* how_to_export =
      ". Make a .pt2 with torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")";
  static constexpr const char* too_old =
      "this export is from before torch 2.9, so its weights are pickled, and pickle is never run; export it again with "
      "torch 2.9 or later";

  [[noreturn]] static void refuse_foreign(std::string_view start) {
    require(!start.empty(), "the file is empty", how_to_export);
    require(!start.starts_with("version https://git-lfs"),
            "this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`");
    require(start.size() < 8 || start.substr(4, 2) != "ET",
            "this is a .pte, which is lowered already; lowering needs the .pt2 that it came from");
    require(!start.starts_with('\x08'), "this looks like an ONNX model, not a torch.export archive", how_to_export);
    require(!start.starts_with('\x80'), "this is a pickle, such as torch.save writes, and pickle is never run",
            how_to_export);
    require(start.size() < 10 || start.substr(8, 2) != "{\"",
            "this is a safetensors file, which holds weights but no graph", how_to_export);
    refuse("this is not a torch.export archive", how_to_export);
  }

  [[noreturn]] void refuse_foreign_zip() const {
    const auto holds = [this](std::string_view suffix) {
      return std::any_of(entries_.begin(), entries_.end(),
                         [suffix](const auto& entry) { return entry.first.ends_with(suffix); });
    };
    require(!holds("serialized_exported_program.json"), too_old);
    require(!holds("constants.pkl"), "this is a TorchScript archive, not a torch.export one", how_to_export);
    require(!holds("data.pkl"), "this is a torch.save checkpoint, which is pickled and holds no graph", how_to_export);
    require(!holds(".pt2"), "this is a zip file with a .pt2 inside; unpack it first");
    refuse("this zip file is not a torch.export archive", how_to_export);
  }

  std::size_t file_size_;
  std::map<std::string, zip_entry> entries_;
  std::string top_;
};

}  // namespace sheave::pt2
