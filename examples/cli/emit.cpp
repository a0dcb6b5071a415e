#include <string>
#include <vector>

#include "sheave/formats/header/kernel_list.hpp"
#include "sheave/formats/header/writer.hpp"

#include "compiler.hpp"
#include "lower.hpp"
#include "output.hpp"
#include "progress.hpp"

namespace cli {

using namespace sheave;

void emit(emit_options options) {
  protect_input(options.model, options.output);
  options.lowering.backends = {"portable"};
  // Their own kernels need less code and memory than their decompositions.
  for (const char* op : {"max_pool1d", "max_pool2d", "max_pool3d", "hardsigmoid", "hardswish", "silu"})
    options.lowering.preserve.push_back(concat("aten.", op, ".default"));
  const progress shown("writing the header", options.lowering);
  std::vector<graph> models = import_models(options.model, options.lowering);
  require(models.size() == 1, options.model, " holds ", models.size(), " models, and a header holds one");
  header::save(compile(std::move(models), options.lowering), options.output, options.name);
}

void list_kernels(const std::vector<std::string>& programs, const std::string& output) {
  std::vector<pte::method_summary> methods;
  for (const std::string& path : programs) {
    protect_input(path, output);
    for (pte::method_summary& method : summarize(map_file(path), path)) methods.push_back(std::move(method));
  }
  const std::string text = header::kernel_list_for(methods);
  if (output.empty()) return print_to(stdout, text);
  output_file file(output);
  file.write_text(text);
  file.commit();
}

}  // namespace cli
