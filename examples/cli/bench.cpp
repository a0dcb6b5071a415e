#include <algorithm>
#include <chrono>
#include <fstream>
#include <map>

#include <sys/resource.h>

#include "sheave/formats/json_text.hpp"

#include "loaded_model.hpp"
#include "output.hpp"

namespace cli {

using namespace sheave;

namespace {

using clock = std::chrono::steady_clock;

double milliseconds_since(clock::time_point start) {
  return std::chrono::duration<double, std::milli>(clock::now() - start).count();
}

/// Linux's own count is preferred, since `getrusage` includes what the parent held when it started this process.
std::uint64_t peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::uint64_t kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024;
  }
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::uint64_t>(usage.ru_maxrss) * 1024;
}

/// Adds up the time and work of the steps that have one name.
class step_totals final : public runtime::profiler {
 public:
  void begin() override { start_ = clock::now(); }

  void end(const runtime::step_info& step) override {
    const double took =
        step.nanoseconds != 0 ? static_cast<double>(step.nanoseconds) / 1e6 : milliseconds_since(start_);
    total& sum = totals_[std::string(step.name)];
    sum = {sum.calls + 1, sum.milliseconds + took, sum.flops + static_cast<double>(step.flops),
           sum.bytes + static_cast<double>(step.bytes)};
  }

  /// The limits are the least time that the arithmetic would take, and the bytes if they came from memory.
  void print(std::size_t runs, const machine_limits& limits) const {
    std::vector<std::pair<std::string, total>> rows(totals_.begin(), totals_.end());
    std::sort(rows.begin(), rows.end(),
              [](const auto& a, const auto& b) { return a.second.milliseconds > b.second.milliseconds; });
    print_line(formatted("this machine: %.0f GFLOP/s, %.1f GB/s from memory", limits.flops_per_second / 1e9,
                         limits.bytes_per_second / 1e9));
    print_line("       ms  compute   memory  calls   GFLOP/s      GB/s  kernel");
    const double share = 1 / static_cast<double>(runs);
    for (const auto& [name, sum] : rows) {
      print_line(formatted("%9.3f %8.3f %8.3f %6zu %9.1f %9.1f  ", sum.milliseconds * share,
                           sum.flops * share / limits.flops_per_second * 1e3,
                           sum.bytes * share / limits.bytes_per_second * 1e3, sum.calls / runs,
                           sum.flops / sum.milliseconds / 1e6, sum.bytes / sum.milliseconds / 1e6),
                 name);
    }
  }

 private:
  struct total {
    std::size_t calls = 0;
    double milliseconds = 0;
    double flops = 0;
    double bytes = 0;
  };

  clock::time_point start_;
  std::map<std::string, total> totals_;
};

}  // namespace

void bench(const run_options& options, const bench_options& timing) {
  const std::uint64_t startup = peak_memory();
  const clock::time_point started = clock::now();
  loaded_model model(options);
  const double load = milliseconds_since(started);
  model.make_up_inputs_if_none();
  std::vector<std::vector<runtime::tensor>> calls;
  for (const call& inputs : model.calls()) calls.emplace_back(inputs.begin(), inputs.end());

  // The calls are made in turn, from the saved state each time round, so that a cache never overflows.
  std::size_t made = 0;
  const auto time_call = [&] {
    if (made % calls.size() == 0) model.runner().reset();
    const clock::time_point start = clock::now();
    model.runner()(calls[made++ % calls.size()]);
    return milliseconds_since(start);
  };
  const double first = time_call();
  const double warm = time_call();
  std::vector<double> times(timing.runs != 0 ? timing.runs
                                             : static_cast<std::size_t>(std::clamp(1e3 / warm, 5.0, 1e4)));
  std::generate(times.begin(), times.end(), time_call);
  std::sort(times.begin(), times.end());
  const double median = (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2;
  const std::uint64_t peak = peak_memory();
  const machine_limits limits = timing.profile ? measure_machine(model.pool()) : machine_limits{};

  if (timing.json) {
    print_line(json_object({{"median_ms", concat(median)},
                            {"min_ms", concat(times.front())},
                            {"max_ms", concat(times.back())},
                            {"runs", concat(times.size())},
                            {"threads", concat(model.threads())},
                            {"load_ms", concat(load)},
                            {"first_call_ms", concat(first)},
                            {"peak_bytes", concat(peak)},
                            {"startup_bytes", concat(startup)},
                            {"flops_per_second", timing.profile ? concat(limits.flops_per_second) : "null"},
                            {"bytes_per_second", timing.profile ? concat(limits.bytes_per_second) : "null"}}));
    return;
  }
  print_line(formatted("median %.4g ms (%.4g to %.4g) over ", median, times.front(), times.back()),
             counted(times.size(), "run"), " on ", counted(model.threads(), "thread"));
  print_line(formatted("load %.4g ms, first call %.4g ms, peak memory ", load, first), human_bytes(peak));
  if (!timing.profile) return;
  step_totals totals;
  model.runner().set_profiler(&totals);
  std::generate(times.begin(), times.end(), time_call);
  totals.print(times.size(), limits);
}

}  // namespace cli
