#include "lower.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sheave/passes/detach_creations.hpp"
#include "sheave/passes/edit.hpp"
#include "sheave/passes/fold_constants.hpp"
#include "sheave/passes/hooks.hpp"
#include "sheave/passes/split_scatter_means.hpp"
#include "sheave/passes/standard.hpp"

#include "backends.hpp"
#include "compiler.hpp"
#include "progress.hpp"
#include "runtimes.hpp"
#include "summary.hpp"

namespace cli {

using namespace sheave;

namespace {

bool is_for_executorch(const lowering_options& options) {
  const bool needed = std::count(options.backends.begin(), options.backends.end(), "xnnpack") > 0;
  require(!needed || options.runtime != "sheave",
          "the xnnpack backend runs only in ExecuTorch's runtime; use --runtime executorch");
  return needed || options.runtime == "executorch";
}

std::vector<any_partitioner> choose_backends(const std::vector<std::string>& names, const lowering_options& options) {
  const std::vector<any_partitioner> all = all_partitioners(options);
  std::vector<any_partitioner> chosen;
  for (const std::string& name : names) {
    if (name == "portable") break;
    const auto found =
        std::find_if(all.begin(), all.end(), [&name](const any_partitioner& each) { return each.name == name; });
    require(found != all.end(), "there is no backend named '", name, "'");
    chosen.push_back(*found);
  }
  return chosen;
}

/// The flags, as a stage of the pipeline.
struct flags {
  const lowering_options* given = nullptr;

  void configure(session& shared) const {
    for (const std::string& name : given->preserve) {
      const op_info* op = find_op(name);
      require(op != nullptr, "--preserve: there is no op named '", name,
              "'; `sheave ops` lists them, with overloads as in aten.linear.default");
      require(op->name == name, name, " cannot be preserved, because it writes to an operand; preserve ", op->name);
      shared.preserve(*op);
    }
    // The command's own runtime has a kernel for each op that lacks a decomposition.
    for (const op_info* op : known_ops()) {
      if (op->decompose == nullptr && !op->kernel.empty()) shared.undecomposed.push_back(op->id);
    }
    if (is_for_executorch(*given)) {
      std::vector<std::string> registered;
      for (const any_partitioner& each : choose_backends(given->registered, *given))
        registered.emplace_back(each.runtime_name());
      shared.target = executorch_target(std::move(registered));
    }
    if (given->print_graphs) shared.hooks.emplace_back(print_graph{});
    if (given->time_passes) shared.hooks.emplace_back(time_passes{});
  }
};

using compiler = pipeline<flags,
                          insert_before<standard_passes, fold_batch_norm, split_scatter_means, detach_creations,
                                        fold_constants<portable_kernels>>,
                          chosen_partitioners>;

}  // namespace

std::vector<std::string> backends_of(const lowering_options& options) {
  if (!options.backends.empty()) return options.backends;
  return {is_for_executorch(options) ? "xnnpack" : "cpu"};
}

program compile(std::vector<graph> methods, const lowering_options& options) {
  compiler lowerer;
  lowerer.get<flags>().given = &options;
  lowerer.get<chosen_partitioners>().list = choose_backends(backends_of(options), options);
  return lowerer(std::move(methods));
}

shared_bytes lower_in_memory(graph method, const lowering_options& options) {
  std::vector<graph> methods;
  methods.push_back(std::move(method));
  return compile(std::move(methods), options).bytes();
}

shared_bytes load_program(const std::string& path, const lowering_options& options) {
  shared_bytes file = map_file(path);
  const bool lowered = file.text().substr(std::min<std::size_t>(4, file.bytes.size()), 2) == "ET" ||
                       (path.ends_with(".pte") && !file.text().starts_with("PK"));
  if (lowered) return file;
  const progress shown("lowering", options);
  return compile(import_models(path, options), options).bytes();
}

void protect_input(const std::string& input, const std::string& output) {
  require(!is_same_file(input, output), "the output '", output, "' is the model itself; name another file");
}

void lower(const lower_options& options) {
  progress shown("reading the model", options.lowering);
  std::vector<graph> methods;
  for (const std::string& model : options.models) {
    const std::size_t split_at = ::access(model.c_str(), F_OK) == 0 ? std::string::npos : model.find('=');
    const std::string path = model.substr(split_at + 1);
    protect_input(path, options.output);
    protect_input(path, options.report);
    for (graph& each : import_models(path, options.lowering)) {
      if (split_at != std::string::npos) each.convention().method = model.substr(0, split_at);
      methods.push_back(std::move(each));
    }
  }
  require(options.report != options.output && !is_same_file(options.report, options.output),
          "the report and the program need a file each");
  const auto finish_report = options.report.empty() ? nullptr : start_report(methods, join(options.models));
  shown.set("lowering");
  const program lowered = compile(std::move(methods), options.lowering);

  // Both drafts stay nameless while the long part is written, so that a kill leaves neither behind.
  std::optional<output_file> page;
  if (finish_report) page.emplace(options.report).write_text(finish_report(lowered));
  output_file file(options.output);
  progress_sink watched(file, shown);
  lowered.write(watched);
  if (page) page->close();
  file.commit();
  if (page) page->commit();
  shown.finish();
  if (!options.quiet && !is_same_file(options.output, "/dev/stdout")) print_summary(lowered, options.output);
}

}  // namespace cli
