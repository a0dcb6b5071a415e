#include <csignal>
#include <exception>
#include <new>
#include <string>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "commands.hpp"
#include "output.hpp"

namespace {

constexpr int refused = 1;
constexpr int wrong_usage = 2;
constexpr std::size_t most_threads = 1024;

std::string check_size_limit(const std::string& limit) {
  const std::string digits = limit.substr(limit.rfind('=') + 1);
  const bool sound =
      !digits.empty() && digits.size() < 18 && digits.find_first_not_of("0123456789") == std::string::npos;
  return sound ? "" : "expected N or NAME=N, got '" + limit + "'";
}

/// A list is given with commas or by repeating the flag, so that it never swallows the file names after it.
CLI::Option* add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& into,
                      const std::string& help) {
  return command.add_option(flag, into, help)->delimiter(',')->allow_extra_args(false);
}

void add_lowering_flags(CLI::App& command, cli::lowering_options& options) {
  add_list(command, "--backends", options.backends,
           "Who runs the model, in order of priority (default: cpu, or xnnpack for ExecuTorch's runtime)")
      ->check(CLI::IsMember({"cpu", "vulkan", "xnnpack", "portable"}));
  command
      .add_option("--runtime", options.runtime, "Who loads the program (default: sheave, or executorch with xnnpack)")
      ->check(CLI::IsMember({"sheave", "executorch"}));
  add_list(command, "--registered", options.registered,
           "sheave's backends that your app registers with ExecuTorch's runtime")
      ->check(CLI::IsMember({"cpu", "vulkan"}));
  add_list(command, "--preserve", options.preserve, "Ops that are never decomposed, such as aten.linear.default");
  add_list(command, "--max-size", options.max_sizes,
           "An upper bound for one dynamic size (as in x_dim0=N), or for all that lack one (N)")
      ->check(check_size_limit);
  command
      .add_option("--vulkan-max-buffer", options.vulkan_max_buffer,
                  "The largest tensor that goes to Vulkan, in MiB (default: 128, which every device can bind)")
      ->check(CLI::Range(1, 2048));
  command.add_flag("--print-graphs", options.print_graphs, "Print the graph after each pass that changes it");
  command.add_flag("--time-passes", options.time_passes, "Print how long each pass takes");
}

void add_run_flags(CLI::App& command, cli::run_options& options,
                   const std::string& program = "A .pte, or a .pt2 to lower in memory") {
  command.add_option("program", options.program, program)->required();
  command.add_option("inputs", options.inputs,
                     ".npy files; several calls' worth make several calls on one loaded model");
  command.add_option("--method", options.method, "The method to call (default: forward)");
  add_list(command, "--data", options.data, ".ptd files that hold the program's weights");
  command.add_option("--threads", options.threads, "How many threads (default: one for each processor)")
      ->check(CLI::Range(std::size_t{1}, most_threads));
  command
      .add_option("--instruction-set", options.instruction_set, "Narrower vectors than the processor has, to try them")
      ->check(CLI::IsMember({"plain", "neon", "avx2", "avx512"}));
  command.add_option("--vulkan-device", options.vulkan.device, "A number from `sheave devices`, or a part of a name");
  command.add_option("--vulkan-cache", options.vulkan.pipeline_cache, "A file in which to keep compiled pipelines");
  command.add_flag("--vulkan-validate", options.vulkan.validate, "Fail on any message of Vulkan's validation layer")
      ->envname("SHEAVE_VULKAN_VALIDATE");
  add_lowering_flags(command, options.lowering);
}

int dispatch(int count, char** arguments) {
  CLI::App app("Lowers PyTorch models onto devices, and runs them.", "sheave");
  app.require_subcommand(1);
  app.set_version_flag("--version", "sheave " SHEAVE_VERSION);
  cli::lower_options lowering;
  cli::emit_options emitting;
  cli::run_options running;
  cli::bench_options timing;
  std::string path;
  std::vector<std::string> programs;
  double tolerance = 2e-4;
  bool json = false;

  CLI::App& lower = *app.add_subcommand("lower", "Turn a torch.export archive into a .pte program");
  lower.add_option("models", lowering.models, "A .pt2; or several, as METHOD=PATH, which then share their weights")
      ->required();
  lower.add_option("-o,--output", lowering.output, "The .pte to write")->required();
  lower.add_option("--report", lowering.report, "Also write a web page that explains each decision");
  lower.add_flag("-q,--quiet", lowering.quiet, "Print no summary");
  add_lowering_flags(lower, lowering.lowering);
  lower.callback([&] { cli::lower(lowering); });

  CLI::App& run = *app.add_subcommand("run", "Run a program");
  add_run_flags(run, running);
  run.add_option("-o,--output", path, "Write <call>_<output>.npy into this directory, instead of printing the outputs");
  run.callback([&] { cli::run(running, path); });

  CLI::App& bench = *app.add_subcommand("bench", "Time a program, on the given inputs or on made-up ones");
  add_run_flags(bench, running);
  bench.add_option("--runs", timing.runs, "How many calls to time (default: about a second's worth)")
      ->check(CLI::Range(1, 100'000'000));
  bench.add_flag("--profile", timing.profile, "Also time each kernel, beside this machine's limits");
  bench.add_flag("--json", timing.json, "Print JSON. With --profile, it has the limits but not the kernels");
  bench.callback([&] { cli::bench(running, timing); });

  CLI::App& verify = *app.add_subcommand(
      "verify", "Run a .pt2 on its backends and on the portable kernels, and name the node where they part");
  add_run_flags(verify, running, "The .pt2");
  verify.add_option("--tolerance", tolerance, "As a share of an output's largest value (default: 2e-4)")
      ->check(CLI::NonNegativeNumber);
  verify.callback([&] { cli::verify(running, tolerance); });

  CLI::App& inspect = *app.add_subcommand("inspect", "Describe a .pte: its methods, memory, delegates and kernels");
  inspect.add_option("program", path, "The .pte")->required();
  inspect.add_flag("--json", json, "Print JSON");
  inspect.callback([&] { cli::inspect(path, json); });

  CLI::App& emit = *app.add_subcommand("emit", "Turn a torch.export archive with static shapes into a C++ header");
  emit.add_option("model", emitting.model, "The .pt2")->required();
  emit.add_option("-o,--output", emitting.output, "The header to write")->required();
  emit.add_option("--name", emitting.name, "The model's namespace (default: the header's file name)");
  add_list(emit, "--preserve", emitting.lowering.preserve, "Ops that are never decomposed");
  emit.callback([&] { cli::emit(emitting); });

  CLI::App& kernels = *app.add_subcommand("kernels", "Print the C++ list of the kernels that programs need");
  kernels.add_option("programs", programs, "One .pte or several")->required();
  kernels.add_option("-o,--output", path, "Write the list to this file");
  kernels.callback([&] { cli::list_kernels(programs, path); });

  CLI::App& ops = *app.add_subcommand("ops", "List the ops that sheave knows, and who runs each");
  ops.add_flag("--json", json, "Print JSON");
  ops.callback([&] { cli::list_ops(json); });

  app.add_subcommand("devices", "List the Vulkan devices")->callback(cli::list_devices);

  if (count < 2) {
    cli::print_to(stderr, app.help());
    return wrong_usage;
  }
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& problem) {
    return app.exit(problem) == 0 ? 0 : wrong_usage;
  }
  return 0;
}

}  // namespace

int main(int count, char** arguments) {
  // A file size limit then fails the write, which is reported and cleaned up, instead of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return dispatch(count, arguments);
  } catch (const std::bad_alloc&) {
    std::fputs("sheave: out of memory\n", stderr);
  } catch (const std::exception& failure) {
    cli::print_to(stderr, sheave::concat("sheave: ", failure.what(), '\n'));
  }
  return refused;
}
