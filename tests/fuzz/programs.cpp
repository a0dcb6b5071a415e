// The targets for a .pte and for the blobs in one: describe it, load it, and call it a few times.

#include <cstring>
#include <functional>

#include "sheave/formats/host_tensor.hpp"
#include "sheave/formats/ptd/reader.hpp"
#include "sheave/formats/pte/summary.hpp"
#include "sheave/runtime/method.hpp"

#include "cli/runtimes.hpp"
#include "isolation.hpp"

namespace fuzz {

using namespace sheave;

namespace {

/// A sound program may take as long as it likes, so only small ones are run.
constexpr std::uint64_t most_arena_bytes = 1 << 19;
constexpr std::uint64_t most_iterations = 20;

/// Splits work as for three threads, without their cost.
struct pretended_threads {
  static std::size_t threads() { return 3; }
  static void run(std::size_t count, runtime::task_ref body) {
    for (std::size_t task = count; task-- > 0;) body(task, task % threads());
  }
};

struct name_reader final : runtime::profiler {
  void begin() override {}
  void end(const runtime::step_info& step) override { name = step.name; }
  std::string name;
};

/// Small numbers, which are mostly sound as indices. From the second call on, a dynamic input shrinks.
host_tensor input_like(const runtime::tensor& wanted, std::size_t call, chance& luck) {
  std::vector<index_t> shape(wanted.sizes.begin(), wanted.sizes.end());
  if (wanted.dynamic_sizes != nullptr && call > 0 && !shape.empty()) shape[0] = shape[0] * 2 / 3;
  std::vector<std::int8_t> elements(static_cast<std::size_t>(runtime::product(shape)));
  const std::size_t spread = call == 0 ? 2 : 4;
  for (std::size_t i = 0; i < std::min<std::size_t>(elements.size(), 64); ++i)
    elements[i] = static_cast<std::int8_t>(luck.below(spread) - spread / 4);
  return host_tensor::converted(host_tensor::of(shape, elements), wanted.type);
}

status call(runtime::method& model, std::size_t turn, runtime::context host, chance& luck) {
  for (std::size_t i = 0; i < model.inputs().size(); ++i) {
    const runtime::value& input = *model.inputs()[i];
    if (input.kind == runtime::value_kind::tensor)
      SHEAVE_TRY(model.set_input(i, input_like(*input.tensor, turn, luck)));
  }
  SHEAVE_TRY(model.run(host));
  for (const runtime::value* output : model.outputs()) {
    if (output->is_tensor()) exact_copy(bytes_of(*output->tensor));
  }
  return {};
}

/// A .ptd may follow the program in the same file. It starts four bytes before its identifier.
shared_bytes weights_after(const shared_bytes& file) {
  const std::size_t found = file.text().find(ptd::identifier, 4);
  return exact_copy(found == std::string_view::npos ? "" : file.text().substr(found - 4));
}

/// Words are lengths, indices, sizes and offsets. A size that changes everywhere at once keeps shapes consistent.
void mutate_words(std::span<char> bytes, chance& luck) {
  const auto change = [&]<class Word>(Word) {
    std::vector<Word> words(bytes.size() / sizeof(Word));
    if (words.empty()) return;
    std::memcpy(words.data(), bytes.data(), std::span(words).size_bytes());
    Word& word = words[luck.below(words.size())];
    const Word fresh = luck.one_in(4) ? luck.among(words) : static_cast<Word>(luck.instead_of(word));
    const std::size_t first = luck.one_in(2) ? 0 : luck.below(words.size());
    if (luck.one_in(6)) std::replace(words.begin() + first, words.end(), Word{word}, fresh);
    word = fresh;
    std::memcpy(bytes.data(), words.data(), std::span(words).size_bytes());
  };
  do {
    const std::size_t width = luck.below(4);
    width == 0 ? change(std::int8_t{}) : width == 1 ? change(std::int64_t{}) : change(std::int32_t{});
  } while (luck.one_in(3));
}

}  // namespace

void use_program(const shared_bytes& file) {
  static const std::vector<runtime::kernel_entry> kernels = isolating(cli::portable_kernels::table());
  const std::string before(file.text());
  const auto variant = static_cast<std::uint32_t>(std::hash<std::string>{}(before));
  succeeds([&] { pte::summarize(file.bytes); });

  cli::use_instruction_set(std::array{"plain", "avx2", "avx512"}[variant % 3]);
  isolating_backend cpu(cli::cpu_backend());
  isolating_backend vulkan(inert_vulkan(variant));
  const std::array<runtime::backend*, 2> backends{&cpu, &vulkan};
  const shared_bytes separate = weights_after(file);
  ptd::reader weights(separate.bytes);
  const runtime::environment host{kernels, backends, pretended_threads::threads(),
                                  weights.check().ok() ? &weights : nullptr};
  std::uint64_t needed = 0;
  check(runtime::method::measure(file.bytes, host, needed));
  require(needed <= most_arena_bytes, "it is too large to fuzz");
  const shared_bytes arena = exact_block(needed);
  std::memset(writable(arena).data(), 0, needed);
  runtime::method model;
  model.max_loop_iterations = most_iterations;
  check(model.load(file.bytes, host, writable(arena)));

  chance luck(variant);
  pretended_threads pool;
  name_reader profile;
  isolated_tensors::enabled = true;
  const status first = call(model, 0, {}, luck);
  // A failed call must leave the method fit for the next.
  isolated_tensors::enabled = luck.one_in(2);
  succeeds([&] { check(call(model, 1, {pool, &profile}, luck)); });
  check(model.reset());
  insist(file.text() == before, "a program's bytes are only read");
  check(first);
}

std::string mutate_program(std::string file, chance& luck) {
  if (luck.one_in(8)) return scrambled(std::move(file), luck);
  mutate_words(file, luck);
  return file;
}

std::string mutate_blob(std::string file, chance& luck) {
  const shared_bytes program = exact_copy(file);
  succeeds([&] {
    const std::vector<pte::delegate_summary> delegates = pte::summarize(program.bytes).front().delegates;
    if (delegates.empty()) return;
    const runtime::byte_view blob = luck.among(delegates).blob;
    if (!blob.empty()) mutate_words(std::span(file).subspan(blob.data() - program.bytes.data(), blob.size()), luck);
  });
  return file;
}

}  // namespace fuzz
