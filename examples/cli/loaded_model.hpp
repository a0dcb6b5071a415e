#pragma once

#include <algorithm>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include <sched.h>

#include "sheave/formats/npy/npy.hpp"
#include "sheave/formats/ptd/files.hpp"
#include "sheave/runner.hpp"
#include "sheave/runtime/thread_pool.hpp"

#include "lower.hpp"
#include "runtimes.hpp"

namespace cli {

/// The inputs of one call.
using call = std::vector<sheave::host_tensor>;

/// A program with its threads, and the calls that the command line asks of it.
class loaded_model {
 public:
  explicit loaded_model(const run_options& options)
      : loaded_model(options, load_program(options.program, options.lowering)) {}

  loaded_model(const run_options& options, sheave::shared_bytes program)
      : pool_(options.threads != 0 ? options.threads : processors()),
        backends_(all_runtimes(options.vulkan)),
        data_(options.data),
        runner_(open(options, std::move(program))) {
    sheave::require(options.instruction_set.empty() || use_instruction_set(options.instruction_set),
                    "this processor has no ", options.instruction_set);
    const std::size_t arity = runner_.input_count();
    sheave::require(options.inputs.empty() || (arity != 0 && options.inputs.size() % arity == 0), "the model takes ",
                    arity, " input tensors a call, and was given ", options.inputs.size(), " files");
    for (std::size_t i = 0; i < options.inputs.size(); ++i) {
      if (i % arity == 0) calls_.emplace_back();
      sheave::host_tensor input = sheave::npy::load(options.inputs[i]);
      // NumPy has no bfloat16, so float32 stands for it.
      const bool narrowed = input.element == sheave::f32 && runner_.input(i % arity).type == sheave::bf16;
      calls_.back().push_back(narrowed ? sheave::host_tensor::converted(input, sheave::bf16) : std::move(input));
    }
  }

  /// One call with the largest shapes: normal noise, or zeros where the inputs may be indices.
  void make_up_inputs_if_none() {
    if (!calls_.empty()) return;
    std::mt19937 bits(0);
    std::normal_distribution<float> noise;
    call& inputs = calls_.emplace_back();
    for (std::size_t i = 0; i < runner_.input_count(); ++i) {
      const sheave::runtime::tensor& wanted = runner_.input(i);
      std::vector<float> elements(static_cast<std::size_t>(wanted.numel()));
      if (is_floating(wanted.type)) std::generate(elements.begin(), elements.end(), [&] { return noise(bits); });
      inputs.push_back(sheave::host_tensor::converted(
          sheave::host_tensor::of({wanted.sizes.begin(), wanted.sizes.end()}, elements), wanted.type));
    }
  }

  [[nodiscard]] sheave::runner& runner() { return runner_; }
  [[nodiscard]] std::vector<call>& calls() { return calls_; }
  [[nodiscard]] sheave::runtime::executor_ref pool() { return pool_; }
  [[nodiscard]] std::size_t threads() const { return pool_.threads(); }

 private:
  static std::size_t processors() {
#ifdef __linux__
    if (cpu_set_t allowed; ::sched_getaffinity(0, sizeof allowed, &allowed) == 0)
      return static_cast<std::size_t>(CPU_COUNT(&allowed));
#endif
    return std::max(1U, std::thread::hardware_concurrency());
  }

  sheave::runner open(const run_options& options, sheave::shared_bytes program) {
    return sheave::in_context(options.program, [&]() -> sheave::runner {
      return {std::move(program),
              {portable_kernels::table(), backends_, 1, options.data.empty() ? nullptr : &data_},
              pool_,
              options.method};
    });
  }

  sheave::runtime::thread_pool pool_;
  std::vector<sheave::runtime::backend*> backends_;
  sheave::ptd::files data_;
  sheave::runner runner_;
  std::vector<call> calls_;
};

}  // namespace cli
