#pragma once

// Reads what `torch.export.save` writes. Weights stay in the mapped file, and nothing pickled is ever run.

#include <string>
#include <vector>

#include "sheave/formats/pt2/model_reader.hpp"
#include "sheave/ops/all.hpp"

namespace sheave::pt2 {

struct options {
  /// Upper bounds for dynamic sizes that the export leaves open, as in `{{"input_ids_dim1", 512}}`.
  size_limits max_sizes = {};
};

/// Every model in an archive, each named as a method. `CustomOps` add to sheave's own, or replace those of their name.
template <class... CustomOps>
std::vector<graph> load_all(const archive& files, const options& how = {}) {
  op_index ops;
  ops.add(table_of<aten::all_ops>);
  ops.add(table_of<op_list<CustomOps...>>);
  std::vector<graph> models;
  for (const std::string& name : files.models()) models.push_back(model_reader::read(files, name, ops, how.max_sizes));
  return models;
}

template <class... CustomOps>
std::vector<graph> load_all(const std::string& path, const options& how = {}) {
  const shared_bytes file = map_file(path);
  return in_context(path, [&] { return load_all<CustomOps...>(archive(file, /*mapped=*/true), how); });
}

/// The model in a file that holds one.
template <class... CustomOps>
graph load(const std::string& path, const options& how = {}) {
  std::vector<graph> models = load_all<CustomOps...>(path, how);
  require(models.size() == 1, path, " holds ", models.size(), " models; read it with pt2::load_all");
  return std::move(models.front());
}

}  // namespace sheave::pt2
