#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "sheave/runtime/loading/delegates.hpp"
#include "sheave/runtime/loading/steps.hpp"
#include "sheave/runtime/loading/values.hpp"

namespace sheave::runtime {

/// One method of a program, ready to run. It lives wholly in the caller's arena, reads weights from the program's
/// bytes, and allocates nothing. Both must outlive it. Several methods may share one program, a thread each.
class method {
 public:
  method() = default;
  method(const method&) = delete;
  method& operator=(const method&) = delete;
  ~method() { unload(); }

  /// How large an arena `load` needs. An empty name picks `forward`, or else the first method.
  static status measure(byte_view program, const environment& host, std::uint64_t& bytes, std::string_view name = {}) {
    arena counter;
    detail::method_image nothing;
    SHEAVE_TRY(decode(program, host, name, counter, nothing, true));
    bytes = counter.needed();
    if (bytes <= host.max_arena_bytes) return {};
    return fail(errc::out_of_memory, "the method needs {} bytes of memory, and the limit is {}",
                static_cast<std::int64_t>(bytes), static_cast<std::int64_t>(host.max_arena_bytes));
  }

  status load(byte_view program, const environment& host, std::span<std::byte> memory, std::string_view name = {}) {
    unload();
    std::uint64_t needed = 0;
    SHEAVE_TRY(measure(program, host, needed, name));
    SHEAVE_TRY(check_arena(memory, needed));
    arena own(memory);
    threads_ = host.threads;
    const status result = decode(program, host, name, own, image_, false);
    loaded_ = result.ok();
    if (loaded_) restore_states();
    if (!loaded_) unload();
    return result;
  }

  /// Numbers, strings and Nones among the inputs were fixed by the export, and need no setting.
  [[nodiscard]] std::span<const value* const> inputs() const { return {image_.inputs.data(), image_.inputs.size()}; }
  /// Valid until the next run.
  [[nodiscard]] std::span<const value* const> outputs() const { return {image_.outputs.data(), image_.outputs.size()}; }

  /// Copies a tensor in. Its memory is reused while the method runs, so every run needs every input set anew.
  status set_input(std::size_t position, const tensor& source) {
    if (position >= image_.inputs.size() || image_.inputs[position]->kind != value_kind::tensor) {
      return fail(errc::invalid_argument, "the method has no tensor input at position {}",
                  static_cast<std::int64_t>(position));
    }
    tensor& input = *image_.inputs[position]->tensor;
    if (source.type != input.type) return invalid("the input must have this dtype").about(name_of(input.type));
    SHEAVE_TRY(input.resize(source.sizes));
    if (input.bytes() != 0) std::memmove(input.data, source.data, input.bytes());
    image_.input_is_set[position] = true;
    return {};
  }

  /// Bounds the time that a loop in a damaged or careless program can take.
  std::uint64_t max_loop_iterations = 10'000'000;

  status run(context host = {}) {
    if (!loaded_) return invalid("no method is loaded");
    if (host.threads.threads() > threads_)
      return fail(errc::invalid_argument, "the method was loaded for at most {} threads",
                  static_cast<std::int64_t>(threads_));
    for (std::size_t i = 0; i < image_.inputs.size(); ++i) {
      if (image_.inputs[i]->is_tensor() && !image_.input_is_set[i])
        return fail(errc::invalid_argument, "input {} was not set for this run", static_cast<std::int64_t>(i));
    }
    std::fill(image_.input_is_set.begin(), image_.input_is_set.end(), false);
    std::uint64_t iterations = 0;
    for (std::size_t at = 0; at < image_.steps.size();) {
      const detail::step& next = image_.steps[at++];
      if (next.kind != pte::schema::instruction_tag::jump_if_false) {
        SHEAVE_TRY(execute(next, host));
      } else if (!is_true(*next.slots[0])) {
        if (next.target < at && ++iterations > max_loop_iterations)
          return fail(errc::guard_failed, "a loop has not ended after {} iterations",
                      static_cast<std::int64_t>(max_loop_iterations));
        at = next.target;
      }
    }
    return {};
  }

  /// Returns every state, such as a key-value cache, to its saved value.
  status reset() {
    restore_states();
    for (const detail::loaded_delegate& each : image_.delegates) SHEAVE_TRY(each.instance->reset().about(each.backend));
    return {};
  }

 private:
  [[gnu::noinline]] static status decode(byte_view program, const environment& host, std::string_view name,
                                         arena& memory, detail::method_image& image, bool measuring) {
    pte::reader file(program);
    flat::table source;
    SHEAVE_TRY(file.check());
    SHEAVE_TRY(file.find_method(name, source));
    const status result = decode({file, source, host, memory, image, measuring});
    // Damage can masquerade as any other fault, so it is reported first.
    SHEAVE_TRY(file.intact());
    return result;
  }

  static status decode(const detail::decoding& job) {
    SHEAVE_TRY(detail::value_loader(job).load());
    SHEAVE_TRY(detail::step_loader(job).load());
    return detail::load_delegates(job);
  }

  status execute(const detail::step& next, context& host) {
    using enum pte::schema::instruction_tag;
    if (next.kind == kernel) {
      if (host.profile != nullptr) host.profile->begin();
      const status result = next.kernel->call(next.kernel->function, host, next.slots);
      if (host.profile != nullptr) host.profile->end({next.kernel->name, 0, bytes_touched(next)});
      return result.ok() ? result : result.about(next.kernel->name);
    }
    if (next.kind == delegate) {
      const detail::loaded_delegate& callee = image_.delegates[next.target];
      return callee.instance->run(host, {next.slots, next.count}).about(callee.backend);
    }
    if (next.kind != move) return {};
    const value& from = *next.slots[0];
    if (from.is_tensor()) return move_tensor(*from.tensor, *next.slots[1]->tensor, next.target != 0);
    next.slots[1]->number = from.number;
    return {};
  }

  /// ExecuTorch's exporter lets a later branch reuse the memory of an earlier one's result, so that is copied out.
  static status move_tensor(const tensor& from, tensor& to, bool is_planned) {
    if (!is_planned || from.type != to.type) return to.alias(from, from.sizes);
    SHEAVE_TRY(to.resize(from.sizes));
    if (to.bytes() != 0) std::memmove(to.data, from.data, to.bytes());
    return {};
  }

  static std::uint64_t bytes_touched(const detail::step& call) {
    std::uint64_t total = 0;
    for (const value* slot : std::span(call.slots, call.kernel->parameters.size()))
      total += slot->is_tensor() ? slot->tensor->bytes() : 0;
    return total;
  }

  static bool is_true(const value& test) {
    if (!test.is_tensor()) return test.number.bits() != 0;
    return std::all_of(test.tensor->as<const bool8>(), test.tensor->as<const bool8>() + test.tensor->numel(),
                       [](bool8 x) { return x.widen(); });
  }

  void restore_states() {
    for (const auto& [data, size, source] : image_.states) {
      if (size != 0)
        static_cast<void>(source != nullptr ? std::memcpy(data, source, size) : std::memset(data, 0, size));
    }
  }

  void unload() {
    for (const detail::loaded_delegate& each : image_.delegates) {
      if (each.instance != nullptr) each.instance->unload();
    }
    image_ = {};
    loaded_ = false;
  }

  detail::method_image image_;
  std::size_t threads_ = 1;
  bool loaded_ = false;
};

}  // namespace sheave::runtime
