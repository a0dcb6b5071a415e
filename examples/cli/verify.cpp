#include <cmath>

#include "sheave/divergence.hpp"
#include "sheave/formats/pte/summary.hpp"

#include "compiler.hpp"
#include "loaded_model.hpp"
#include "output.hpp"
#include "progress.hpp"

namespace cli {

using namespace sheave;

namespace {

/// One side of the comparison. It remembers its last turn, which for a model that agrees is its only one.
struct side {
  run_options options;
  progress& shown;
  const char* activity;
  call_tensors results = {};
  std::size_t delegated_ops = 0;

  call_tensors operator()(graph method) {
    shown.set(activity);
    const shared_bytes program = lower_in_memory(std::move(method), options.lowering);
    const std::vector<pte::method_summary> summaries = summarize(program, options.program);
    delegated_ops = 0;
    for (const pte::delegate_summary& each : summaries.front().delegates) {
      for (const auto& [op, count] : each.ops) delegated_ops += count;
    }
    loaded_model loaded(options, program);
    loaded.make_up_inputs_if_none();
    results.clear();
    for (const call& inputs : loaded.calls()) {
      results.emplace_back();
      for (const runtime::tensor& output : loaded.runner()(std::vector<runtime::tensor>(inputs.begin(), inputs.end())))
        results.back().push_back(host_tensor::converted(output, output.type));
    }
    return results;
  }
};

double largest_error(const call_tensors& got, const call_tensors& wanted) {
  double largest = 0;
  for (std::size_t turn = 0; turn < got.size(); ++turn) {
    for (std::size_t i = 0; i < got[turn].size(); ++i)
      largest = std::max(largest, compare_tensors(got[turn][i], wanted[turn][i]).relative_error);
  }
  return largest;
}

}  // namespace

void verify(const run_options& options, double tolerance) {
  const std::vector<std::string> backends = backends_of(options.lowering);
  require(std::find(backends.begin(), backends.end(), "xnnpack") == backends.end(),
          "verify runs in sheave's runtime, and xnnpack only in ExecuTorch's; choose cpu or vulkan with --backends");
  progress shown("reading the model", options.lowering);
  std::vector<graph> methods = import_models(options.program, options.lowering);
  const auto model = std::find_if(methods.begin(), methods.end(), [&options](const graph& each) {
    return options.method.empty() || each.convention().method == options.method;
  });
  require(model != methods.end(), options.program, " has no method named '", options.method, "'");

  side tested{options, shown, "running the backends"};
  side reference{options, shown, "running the portable kernels"};
  reference.options.lowering.backends = {"portable"};
  const std::optional<divergence> found =
      find_divergence(std::move(*model), std::ref(tested), std::ref(reference), tolerance);
  shown.finish();

  const std::string_view caveat =
      options.inputs.empty() ? "\nAny inputs were made up: noise for floats, and zeros for the rest." : "";
  if (found) {
    const std::string amount =
        std::isfinite(found->relative_error) ? formatted(" by %.3g of the largest value", found->relative_error) : "";
    refuse("in call ", found->call, " the backends part from the portable kernels", amount, ", first at\n  ",
           found->node, "\n  ",
           found->only_when_fused ? "It is right alone, and differs when fused with what reads it. In an output, " : "",
           found->example, caveat);
  }
  if (tested.delegated_ops == 0) return print_line("no backend took any op, so there is nothing to compare");
  print_line("with ", counted(tested.delegated_ops, "op"), " on ", join(backends, " and "),
             ", every output agrees with the portable kernels to ",
             formatted("%.2g of its largest value (the tolerance is %g)",
                       largest_error(tested.results, reference.results), tolerance),
             caveat);
}

}  // namespace cli
