// Times programs that are one Vulkan delegate of static shapes, and prints a line of JSON for each:
//
//   vulkan_steps [-n RUNS] [-d DEVICE] [-c PIPELINE_CACHE] [-t CHOICE]... PROGRAM.pte...
//
// Each -t repeats that with a forced choice, to tune for a device. Eight numbers are a product's tile and splits, as in
// `gpu::tiling`; three are attention's, as in `gpu::tuning`.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include <unistd.h>

#include "sheave/backends/vulkan/backend.hpp"
#include "sheave/formats/file.hpp"
#include "sheave/formats/json_text.hpp"
#include "sheave/runner.hpp"

#include "cli/output.hpp"

using namespace sheave;

namespace {

/// Passes delegates on to the Vulkan backend, and keeps their steps.
struct observer final : runtime::backend {
  explicit observer(gpu::backend& real) : inner(real) {}

  [[nodiscard]] std::string_view name() const override { return inner.name(); }
  runtime::status measure(const runtime::delegate_source& source, runtime::memory_needs& needs) const override {
    return inner.measure(source, needs);
  }
  runtime::status load(const runtime::delegate_source& source, runtime::arena& persistent, std::span<std::byte> scratch,
                       runtime::delegate*& loaded) override {
    SHEAVE_TRY(program.read(source));
    std::vector<number> table(program.sizes.entries());
    SHEAVE_TRY(program.sizes.run(table));
    for (gpu::step& each : program.steps) SHEAVE_TRY(each.resize(table));
    return inner.load(source, persistent, scratch, loaded);
  }

  gpu::backend& inner;
  gpu::contents program;
};

/// The least time of each step.
struct step_clock final : runtime::profiler {
  explicit step_clock(std::size_t steps) : microseconds(steps, INFINITY) {}

  void begin() override {}
  void end(const runtime::step_info& step) override {
    double& least = microseconds[seen++ % microseconds.size()];
    least = std::min(least, static_cast<double>(step.nanoseconds) / 1e3);
  }

  std::vector<double> microseconds;
  std::size_t seen = 0;
};

gpu::tuning parse_choice(const std::string& text) {
  std::vector<std::int64_t> n;
  for (const std::string_view part : split(text, ',')) n.push_back(std::stoi(std::string(part)));
  require(n.empty() || ((n.size() == 3 || n.size() == 8) && *std::min_element(n.begin(), n.end()) > 0),
          "a choice is 3 or 8 positive numbers");
  if (n.size() == 8) return {.product = gpu::tiling{{n[0], n[1], n[2], n[3], n[4], n[5], n[6]}, n[7]}};
  return n.empty() ? gpu::tuning{} : gpu::tuning{.attention = {{n[0], n[1], n[2]}}};
}

std::vector<host_tensor> noise_for(const runner& model) {
  std::mt19937 bits(0);
  std::normal_distribution<float> noise;
  std::vector<host_tensor> inputs;
  for (std::size_t i = 0; i < model.input_count(); ++i) {
    std::vector<float> elements(static_cast<std::size_t>(model.input(i).numel()));
    std::generate(elements.begin(), elements.end(), [&] { return noise(bits); });
    inputs.push_back(host_tensor::of({model.input(i).sizes.begin(), model.input(i).sizes.end()}, elements));
  }
  return inputs;
}

std::string describe(const gpu::step& s, double microseconds) {
  constexpr std::array shaders{"map", "product", "window", "resample", "rows", "scan", "attention"};
  const gpu::product_size size = gpu::size_of_product(s);
  return json_object({{"name", json_text(s.name)},
                      {"shader", json_text(shaders.at(gpu::index_of(s.kind)))},
                      {"size", concat(std::vector{size.batches, size.rows, size.packs, size.depth})},
                      {"us", concat(microseconds)}});
}

void measure(const std::string& path, gpu::backend& vulkan, const std::vector<std::string>& choices, std::size_t runs) {
  std::shared_ptr<gpu::session> device;
  check(vulkan.open(device));
  device->forced = parse_choice(choices.front());
  observer watching(vulkan);
  const std::array<runtime::backend*, 1> backends{&watching};
  runner model(map_file(path), {{}, backends});
  const std::vector<host_tensor> owned = noise_for(model);
  const std::vector<runtime::tensor> inputs(owned.begin(), owned.end());

  for (const std::string& choice : choices) {
    // Turning the profiler on or off records the commands again, which takes up the choice.
    device->forced = parse_choice(choice);
    step_clock steps(watching.program.steps.size());
    model.set_profiler(&steps);
    for (std::size_t i = 0; i <= runs / 4; ++i) model(inputs);
    model.set_profiler(nullptr);

    const std::uint64_t dispatches = device->dispatches;
    const std::uint64_t barriers = device->barriers;
    std::vector<double> times;
    while (times.size() < runs) {
      const auto start = std::chrono::steady_clock::now();
      model(inputs);
      times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    std::size_t position = 0;
    cli::print_line(json_object({{"program", json_text(path)},
                                 {"device", json_text(device->hardware.properties.deviceName)},
                                 {"choice", json_text(choice)},
                                 {"median_ms", concat(times[runs / 2])},
                                 {"dispatches", concat((device->dispatches - dispatches) / runs)},
                                 {"barriers", concat((device->barriers - barriers) / runs)},
                                 {"device_bytes", concat(device->hardware.allocated_bytes.load())},
                                 {"intermediate_bytes", concat(watching.program.memory_bytes)},
                                 {"steps", json_list(watching.program.steps, [&](const gpu::step& s) {
                                    return describe(s, steps.microseconds[position++]);
                                  })}}));
  }
}

}  // namespace

int main(int count, char** arguments) try {
  gpu::options wanted;
  std::vector<std::string> choices;
  std::size_t runs = 100;
  for (int flag = 0; (flag = getopt(count, arguments, "n:d:c:t:")) != -1;) {
    if (flag == '?') return 2;
    if (flag == 'n') runs = std::max(std::stoul(optarg), 1UL);
    if (flag == 'd') wanted.device = optarg;
    if (flag == 'c') wanted.pipeline_cache = optarg;
    if (flag == 't') choices.emplace_back(optarg);
  }
  if (choices.empty()) choices.emplace_back();
  gpu::backend vulkan(wanted);
  std::shared_ptr<gpu::session> kept_open;
  check(vulkan.open(kept_open));
  for (int i = optind; i < count; ++i) measure(arguments[i], vulkan, choices, runs);
} catch (const std::exception& failure) {
  cli::print_to(stderr, concat(failure.what(), '\n'));
  return 1;
}
