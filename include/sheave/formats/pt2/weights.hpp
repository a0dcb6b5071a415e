#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "sheave/formats/pt2/archive.hpp"
#include "sheave/ir/constant.hpp"

namespace sheave::pt2 {

/// The export's own numbering, which is not c10's.
inline dtype dtype_from(const json& code) {
  constexpr std::array plain{u8, i8, i16, i32, i64, f16, f32, f64};
  const std::int64_t number = code.integer();
  if (number >= 1 && number <= 8) return plain[static_cast<std::size_t>(number - 1)];
  if (number == 12 || number == 13) return number == 12 ? boolean : bf16;
  require(number < 9 || number > 11,
          "complex tensors are not supported; write the computation on real and imaginary parts");
  require(number < 29 || number > 33, "8-bit floats are not supported; convert the model to float16 or bfloat16");
  refuse("the export's dtype number ", number, " is not supported; the dtypes are ", join(all_dtypes));
}

inline void check_strided(const json& meta) {
  constexpr std::int64_t strided = 7;
  require(meta["layout"].integer() == strided,
          "sparse and other non-strided tensors are not supported; call to_dense() before exporting");
}

/// The parameters, buffers and tensor constants of one model, by their dotted names.
class weight_files {
 public:
  weight_files(const archive& files, std::string_view model)
      : files_(files),
        weights_(files.read_json(concat("data/weights/", model, "_weights_config.json"), "the list of weights")),
        constants_(
            files.read_json(concat("data/constants/", model, "_constants_config.json"), "the list of constants")) {
    for (const json& entry : weights_.root()["config"].members())
      entries_.try_emplace(entry.key(), entry, "data/weights/");
    for (const json& entry : constants_.root()["config"].members())
      entries_.try_emplace(entry.key(), entry, "data/constants/");
  }

  constant operator[](std::string_view name) {
    try {
      const auto found = entries_.find(name);
      require(found != entries_.end(), "the archive does not hold it");
      return read(found->second.first, found->second.second);
    } catch (const error& failure) {
      refuse("the weight '", name, "': ", failure.reason());
    }
  }

 private:
  constant read(const json& entry, std::string_view folder) {
    require(!entry["use_pickle"].flag(),
            "it is pickled, as tensor subclasses are, and pickle is never run; turn it into a plain tensor before "
            "exporting");
    const json meta = entry["tensor_meta"];
    check_strided(meta);
    const dtype element = dtype_from(meta["dtype"]);
    strided_layout layout{{}, {}, meta["storage_offset"]["as_int"].integer()};
    for (const json& size : meta["sizes"].items()) layout.shape.emplace_back(size["as_int"].integer());
    for (const json& stride : meta["strides"].items()) layout.strides.emplace_back(stride["as_int"].integer());

    const std::string path = concat(folder, entry["path_name"].text());
    const zip_entry& payload = files_[path];
    constexpr std::uint64_t most_repeated = std::uint64_t{2} << 30;
    const tensor_type type{element, layout.shape};
    require(payload.size == 0 || type.max_bytes() <= payload.size + most_repeated, "its ", payload.size,
            " bytes stand for a ", type,
            ", and a weight may grow by 2 GiB at most; store it whole, or expand it in forward()");
    if (const auto shared = storages_.find({path, element}); shared != storages_.end())
      return shared->second.viewed(layout);
    require(payload.size != 0 || product(layout.shape) == 0,
            "it has no data, as a meta or fake tensor has none; load real weights before exporting");
    return storages_.try_emplace({path, element}, element, layout, payload.size, payload.load).first->second;
  }

  const archive& files_;
  json_document weights_;
  json_document constants_;
  std::unordered_map<std::string_view, std::pair<json, std::string_view>> entries_;
  /// Tied weights share a storage, by which they are later stored once.
  std::map<std::pair<std::string, dtype>, constant> storages_;
};

}  // namespace sheave::pt2
