// An ordinary ExecuTorch app. Apart from registering the backends, it uses sheave only for .npy files.
//
//   executorch_app PROGRAM.pte DIRECTORY [INPUT.npy ...]
//
// Several calls' worth of inputs make several calls. The outputs go to DIRECTORY/<call>_<output>.npy.

#include <cstdio>
#include <exception>
#include <filesystem>
#include <span>
#include <vector>

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/platform/runtime.h>

#include "sheave/formats/npy/npy.hpp"

#include "sheave_backends.hpp"

namespace {

namespace extension = executorch::extension;
using executorch::runtime::EValue;
using sheave::require;

extension::TensorPtr load(const char* path) {
  const sheave::host_tensor file = sheave::npy::load(path);
  const sheave::runtime::tensor view = file;
  const auto* first = view.as<const std::uint8_t>();
  return extension::make_tensor_ptr({view.sizes.begin(), view.sizes.end()}, std::vector(first, first + view.bytes()),
                                    static_cast<executorch::aten::ScalarType>(view.type));
}

void save(const executorch::aten::Tensor& output, const std::filesystem::path& path) {
  const std::vector<sheave::index_t> sizes(output.sizes().begin(), output.sizes().end());
  sheave::npy::save({output.mutable_data_ptr(), sizes, static_cast<sheave::dtype>(output.scalar_type())}, path);
}

void run(const char* program, const std::filesystem::path& directory, std::span<char* const> paths) {
  executorch::runtime::runtime_init();
  require(register_sheave_backends(), "ExecuTorch did not take sheave's backends");

  extension::Module module(program);
  require(module.load_forward() == executorch::runtime::Error::Ok, "ExecuTorch cannot load ", program);
  const std::size_t arity = module.method_meta("forward")->num_inputs();
  require(arity != 0 && !paths.empty() && paths.size() % arity == 0, "the model takes ", arity, " inputs a call");
  std::filesystem::create_directories(directory);
  for (std::size_t call = 0; call < paths.size() / arity; ++call) {
    std::vector<extension::TensorPtr> inputs;
    for (const char* path : paths.subspan(call * arity, arity)) inputs.push_back(load(path));
    const auto outputs = module.forward(std::vector<EValue>(inputs.begin(), inputs.end()));
    require(outputs.ok(), "call ", call, " failed");
    for (std::size_t i = 0; i < outputs->size(); ++i) {
      if ((*outputs)[i].isTensor()) save((*outputs)[i].toTensor(), directory / sheave::concat(call, '_', i, ".npy"));
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return std::fputs("usage: executorch_app PROGRAM.pte DIRECTORY [INPUT.npy ...]\n", stderr), 2;
  try {
    run(arguments[1], arguments[2], {arguments + 3, arguments + count});
  } catch (const std::exception& failure) {
    return std::fprintf(stderr, "executorch_app: %s\n", failure.what()), 1;
  }
}
