#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <sys/mman.h>

#include "sheave/formats/host_tensor.hpp"
#include "sheave/runtime/method.hpp"

namespace sheave {

/// A `runtime::method` for hosts with a heap and exceptions: it owns its arena, and throws `error`.
class runner {
 public:
  runner(shared_bytes program, runtime::environment host, runtime::executor_ref threads = {},
         std::string_view method = {})
      : program_(std::move(program)), context_{threads} {
    host.threads = threads.threads();
    check(runtime::method::measure(program_.bytes, host, arena_size_, method));
    const std::span<std::byte> arena = map_arena();
    prefer_huge_pages(program_.bytes);
    prefer_huge_pages(arena);
    check(method_.load(program_.bytes, host, arena, method));
    for (std::size_t i = 0; i < method_.inputs().size(); ++i) {
      if (method_.inputs()[i]->is_tensor()) tensor_inputs_.push_back(i);
    }
    outputs_.reserve(method_.outputs().size());
  }

  /// Takes the tensor inputs in order, and returns the tensor outputs, which are valid until the next call.
  const std::vector<runtime::tensor>& operator()(std::span<const runtime::tensor> inputs) {
    require(inputs.size() == tensor_inputs_.size(), "the model takes ", tensor_inputs_.size(),
            " tensors, and was given ", inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const runtime::status set = method_.set_input(tensor_inputs_[i], inputs[i]);
      if (!set.ok()) refuse_input(i, inputs[i], set);
    }
    check(method_.run(context_));
    outputs_.clear();
    for (const runtime::value* output : method_.outputs()) {
      if (output->is_tensor()) outputs_.push_back(*output->tensor);
    }
    return outputs_;
  }

  const std::vector<runtime::tensor>& operator()(std::initializer_list<runtime::tensor> inputs) {
    return (*this)(std::span(inputs.begin(), inputs.size()));
  }

  /// Returns every state to its saved value.
  void reset() { check(method_.reset()); }
  void set_profiler(runtime::profiler* profile) { context_.profile = profile; }

  [[nodiscard]] std::size_t input_count() const { return tensor_inputs_.size(); }
  /// Before the first call a dynamic input has its largest shape. After a call, one that the model writes to has its
  /// new elements.
  [[nodiscard]] const runtime::tensor& input(std::size_t position) const {
    return *method_.inputs()[tensor_inputs_.at(position)]->tensor;
  }
  [[nodiscard]] const runtime::method& method() const { return method_; }
  [[nodiscard]] std::uint64_t arena_size() const { return arena_size_; }

 private:
  static constexpr std::size_t huge_page = 2 << 20;

  static void prefer_huge_pages([[maybe_unused]] std::span<const std::byte> bytes) {
#ifdef MADV_HUGEPAGE
    void* start = const_cast<std::byte*>(bytes.data());
    if (std::size_t size = bytes.size(); std::align(huge_page, huge_page, start, size))
      ::madvise(start, size, MADV_HUGEPAGE);
#endif
  }

  /// Pages that are never touched cost nothing, so a dynamic model pays for its real sizes and not for their bounds.
  std::span<std::byte> map_arena() {
    const bool large = arena_size_ >= huge_page;
    const std::size_t size = arena_size_ + (large ? huge_page : 1);
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "the program needs ", arena_size_, " bytes of memory, which this machine cannot give");
    arena_ = std::shared_ptr<void>(start, [size](void* at) { ::munmap(at, size); });
    std::size_t room = size;
    if (large) std::align(huge_page, arena_size_, start, room);
    return {static_cast<std::byte*>(start), arena_size_};
  }

  [[noreturn]] void refuse_input(std::size_t position, const runtime::tensor& given,
                                 const runtime::status& cause) const {
    const auto shown = [](const runtime::tensor& t) { return concat(t.type, '[', join(t.sizes), ']'); };
    const runtime::tensor& wanted = input(position);
    const bool dynamic = wanted.dynamic_sizes != nullptr;
    if (dynamic && wanted.type == given.type) refuse("input ", position, " is ", shown(given), ": ", cause);
    refuse("input ", position, " is ", shown(given), ", but the model takes ",
           dynamic ? concat(wanted.type) : shown(wanted),
           wanted.type != given.type ? "; convert it" : "; reshape it, or export the model with that size as dynamic");
  }

  shared_bytes program_;
  runtime::context context_;
  std::uint64_t arena_size_ = 0;
  std::shared_ptr<void> arena_;
  runtime::method method_;
  std::vector<std::size_t> tensor_inputs_;
  std::vector<runtime::tensor> outputs_;
};

}  // namespace sheave
