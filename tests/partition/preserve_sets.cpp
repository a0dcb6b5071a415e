// preserve_sets ORDER MODEL.pt2 OUT_DIR IN.npy...
//
// Lowers a model for three simulated backends in the given order, such as BCA, runs it, and prints what each got.
#include <cstdio>
#include <map>

#include "sheave/formats/npy/npy.hpp"
#include "sheave/ops/composite/attention.hpp"
#include "sheave/ops/composite/pool.hpp"
#include "sheave/ops/composite/product.hpp"

#include "cli/compiler.hpp"
#include "support/simulated_backend.hpp"

using namespace testing;

int main(int count, char** words) try {
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::map<char, any_partitioner> known{
      {'A', op_partitioner<simulated<"A">, aten::linear, aten::scaled_dot_product_attention>{}},
      {'B', op_partitioner<simulated<"B">, aten::max_pool2d, aten::linear>{}},
      {'C', op_partitioner<simulated<"C">, aten::sin>{}}};
  pipeline<chosen_partitioners> lowerer;
  for (const char letter : arguments.at(0)) lowerer.get<chosen_partitioners>().list.push_back(known.at(letter));
  const program lowered = lowerer(cli::import_models(arguments.at(1), {}));
  for (const pte::compiled_delegate& each : lowered.methods[0].delegates) {
    for (const auto& [op, times] : each.ops()) std::puts(concat(each.backend, ' ', op, ' ', times).c_str());
  }

  std::vector<host_tensor> inputs;
  for (const std::string& path : std::span(arguments).subspan(3)) inputs.push_back(npy::load(path));
  const std::vector<host_tensor> outputs = simulator{}.run(lowered, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) npy::save(outputs[i], concat(arguments[2], "/0_", i, ".npy"));
} catch (const std::exception& failure) {
  return std::fputs(failure.what(), stderr), 1;
}
