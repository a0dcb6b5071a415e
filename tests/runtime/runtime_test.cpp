#include <atomic>
#include <cstdlib>
#include <thread>

#include <sys/resource.h>

#include "sheave/ops/composite/convolution.hpp"
#include "sheave/ops/composite/norm.hpp"
#include "sheave/ops/composite/product.hpp"
#include "sheave/runtime/thread_pool.hpp"

#include "cli/backends.hpp"
#include "support/graphs.hpp"
#include "support/simulated_backend.hpp"

using namespace testing;

namespace {

std::atomic<std::size_t> allocations = 0;

long peak_resident_kib() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

/// A layer of dynamic batch size, and a running total in a state.
graph accumulator() {
  graph g;
  builder b(g);
  const value total = b.constant(constant::filled({f32, {8}}, 1), "total");
  const value hidden =
      b(aten::relu{b(aten::linear{b.input(f32, {b.dimension("batch", 1, 16), 8}, "x"), weight(b, {8, 8})})});
  b(aten::in_place<aten::add>{total, b(aten::sum_dim{hidden, ints{0}})});
  b.outputs({b(aten::mul{hidden, total})});
  return g;
}

/// On the CPU backend, or else on the portable kernels.
shared_bytes lowered(bool delegated, graph model = accumulator()) {
  pipeline<chosen_partitioners> lowerer;
  if (delegated) lowerer.get<chosen_partitioners>().list = {cli::cpu_partitioner()};
  return lowerer(std::move(model)).bytes();
}

struct host {
  std::vector<runtime::backend*> backends = cli::all_runtimes();
  runtime::environment environment{cli::portable_kernels::table(), backends};
};

/// A host's own executor, which runs tasks backward on the calling thread.
struct counting_executor {
  std::size_t dispatches = 0;

  static std::size_t threads() { return 3; }
  void run(std::size_t count, runtime::task_ref body) {
    ++dispatches;
    for (std::size_t task = count; task-- > 0;) body(task, task % threads());
  }
};

}  // namespace

#ifdef SHEAVE_SANITIZED
// A sanitizer owns the allocator, and calls this hook.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*size*/) { ++allocations; }
/// Its stand-ins for stack frames grow as calls are made, so the process's size says nothing.
constexpr bool measures_memory = false;
#else
void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
constexpr bool measures_memory = true;
#endif

TEST_CASE("100,000 calls allocate nothing, and touch no more memory") {
  const host machine;
  runtime::thread_pool pool(2);
  for (const bool delegated : {false, true}) {
    runner model(lowered(delegated), machine.environment, pool);
    const std::array inputs{sample({3, 8}), sample({16, 8})};
    model({inputs[1]});
    const long resident = peak_resident_kib();
    const std::size_t before = allocations;
    REQUIRE(before > 0);
    for (std::size_t call = 0; call < 100'000; ++call) model({inputs[call % 2]});
    CHECK(allocations == before);
    if constexpr (measures_memory) CHECK(peak_resident_kib() - resident < 1024);
  }
}

TEST_CASE("threads run their own instances of one program") {
  const host machine;
  for (const bool delegated : {false, true}) {
    const shared_bytes program = lowered(delegated);
    std::vector<host_tensor> results(4);
    const auto work = [&](host_tensor& result) {
      runner model(program, machine.environment);
      for (int call = 0; call < 200; ++call) result = host_tensor::converted(model({sample({5, 8})})[0], f32);
    };
    work(results[0]);
    {
      std::vector<std::jthread> threads;
      for (host_tensor& result : std::span(results).subspan(1)) threads.emplace_back(work, std::ref(result));
    }
    check_close(results, std::vector(results.size(), results[0]));
  }
}

TEST_CASE("instances of one program share a pool, or have one each") {
  graph g;
  builder b(g);
  const value image = b(aten::relu{b(aten::conv2d{b.input(f32, {1, 16, 50, 50}), weight(b, {32, 16, 3, 3})})});
  const value rows = b(aten::view{image, {-1, 96}});
  b.outputs({b(aten::softmax{b(aten::linear{rows, weight(b, {128, 96})}), 1})});
  const host machine;
  for (const bool delegated : {false, true}) {
    const shared_bytes program = lowered(delegated, clone(g));
    const host_tensor input = sample({1, 16, 50, 50});
    const host_tensor alone = host_tensor::converted(runner(program, machine.environment)({input})[0], f32);
    runtime::thread_pool shared(3);
    std::vector<host_tensor> results(3);
    {
      std::vector<std::jthread> threads;
      for (host_tensor& result : results) {
        threads.emplace_back([&] {
          runtime::thread_pool own(2);
          runner model(program, machine.environment, &result == results.data() ? own : shared);
          for (int call = 0; call < 5; ++call) result = host_tensor::converted(model({input})[0], f32);
        });
      }
    }
    check_close(results, std::vector(results.size(), alone));
  }
}

TEST_CASE("a host's executor does the work") {
  graph g;
  builder b(g);
  b.outputs({b(aten::linear{b.input(f32, {256, 256}), weight(b, {256, 256})})});
  const shared_bytes program = pipeline<>::lower(std::move(g)).bytes();
  const host machine;
  counting_executor own;
  runner serial(program, machine.environment);
  runner hosted(program, machine.environment, own);
  check_close({host_tensor::converted(hosted({sample({256, 256})})[0], f32)},
              {host_tensor::converted(serial({sample({256, 256})})[0], f32)});
  CHECK(own.dispatches > 0);
}

TEST_CASE("outputs can be fed back as inputs, in any order") {
  graph g;
  builder b(g);
  const value first = b.input(f32, {1});
  const value second = b.input(f32, {1});
  b.outputs({b(aten::add{b(aten::neg{b(aten::neg{first})}), second}), b(aten::mul{first, 1})});
  runner fibonacci(pipeline<>::lower(std::move(g)).bytes(), host{}.environment);
  std::vector<runtime::tensor> pair = fibonacci({host_tensor::of<float>({1}, {1}), host_tensor::of<float>({1}, {1})});
  for (int step = 0; step < 8; ++step) pair = fibonacci(pair);
  CHECK(elements_of<float>(pair[0])[0] == 89);
}

TEST_CASE("the runtime says what it lacks") {
  const shared_bytes program = lowered(true);
  const host machine;
  std::uint64_t needed = 0;
  REQUIRE(runtime::method::measure(program.bytes, machine.environment, needed).ok());
  shared_bytes::make(needed + 1, [&](std::span<std::byte> arena) {
    runtime::method model;
    const auto load = [&](const runtime::environment& with, std::span<std::byte> memory) {
      return concat(model.load(program.bytes, with, memory));
    };
    CHECK(says(load(machine.environment, arena.first(needed - 1)), concat("needs an arena of ", needed)));
    CHECK(says(load(machine.environment, arena.subspan(1)), "multiple of 64"));
    CHECK(says(load({machine.environment.kernels}, arena), "cpu: the program needs this backend"));
    CHECK(says(load({{}, machine.backends}, arena), "aten::sym_size.int: the program needs this kernel"));
    CHECK(says(concat(model.run()), "no method is loaded"));
    CHECK(load(machine.environment, arena) == "ok");
    CHECK(says(concat(model.run()), "input 0 was not set"));
  });
}

TEST_CASE("the same graph gives the same bytes") { CHECK(lowered(true).text() == lowered(true).text()); }
