#pragma once

// Kernels get their arguments from a file, so they must fail or stay within their tensors whatever those are.

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "sheave/runtime/kernel.hpp"

#ifdef __has_feature
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

namespace testing {

/// One call of a kernel, with arguments that follow from a string of choices. A choice of zero, which is also what
/// follows the string's end, makes an argument like the others, so that many calls pass the checks.
class random_call {
 public:
  random_call(const sheave::runtime::kernel_entry& kernel, std::span<const std::uint8_t> choices)
      : kernel_(kernel), choices_(choices), type_(any_dtype()) {
    shape_.resize(rank());
    for (index_t& size : shape_) size = size_;
    for (const sheave::runtime::kind_mask accepted : kernel.parameters) slots_.push_back(argument(accepted));
  }

  /// If it succeeds, it runs again with results that have no room to spare.
  sheave::runtime::status run() {
    sheave::runtime::context host;
    SHEAVE_TRY(kernel_.call(kernel_.function, host, slots_.data()));
    if (shares_memory_ || !fences_stand()) return {};
    for (fenced& each : tensors_) {
      if (!each.view.read_only && each.view.data == each.elements()) allocate(each, each.view.numel());
    }
    static_cast<void>(kernel_.call(kernel_.function, host, slots_.data()));
    return {};
  }

  /// Whether the bytes around each tensor are as they were, and all those of the ones that may not be written.
  [[nodiscard]] bool fences_stand() const {
    return std::ranges::all_of(tensors_, [this](const fenced& x) {
      if (x.view.read_only && !shares_memory_) return x.original.empty() || x.bytes == x.original;
      const auto is_fence = [](std::uint8_t byte) { return byte == fence; };
      return std::all_of(x.bytes.begin(), x.bytes.begin() + margin, is_fence) &&
             std::all_of(x.bytes.end() - margin, x.bytes.end(), is_fence);
    });
  }

 private:
  using index_t = sheave::index_t;
  using value_kind = sheave::runtime::value_kind;
  using enum sheave::dtype;

  static constexpr std::uint8_t fence = 0x5a;
#ifdef __SANITIZE_ADDRESS__
  static constexpr index_t margin = 0;
#else
  static constexpr index_t margin = 256;
#endif
  static constexpr index_t most_elements = 2048;

  struct fenced {
    std::vector<index_t> sizes;
    std::vector<std::uint8_t> bytes;
    std::vector<std::uint8_t> original;
    sheave::runtime::tensor view;

    void* elements() { return bytes.data() + margin; }
  };

  struct items {
    std::vector<sheave::runtime::tensor*> tensors;
    std::vector<const sheave::runtime::value*> slots;
    std::vector<std::int64_t> gathered;
    std::vector<double> doubles;
  };

  std::size_t below(std::size_t count) { return next_ < choices_.size() ? choices_[next_++] % count : 0; }
  bool one_in(std::size_t count) { return below(count) == count - 1; }
  auto among(const auto& options) { return options[below(options.size())]; }

  sheave::dtype any_dtype() { return one_in(2) ? among(sheave::all_dtypes) : f32; }
  std::size_t rank() { return one_in(32) ? sheave::max_rank - below(2) : below(6); }

  index_t size() {
    constexpr std::array<index_t, 8> large{8, 17, 33, 64, 130, 513, 1 << 16, sheave::runtime::max_size};
    return one_in(6) ? among(large) : static_cast<index_t>(below(6));
  }

  std::int64_t integer() {
    constexpr std::array<std::int64_t, 12> extremes{INT64_MIN, INT64_MAX, INT32_MAX, -INT32_MAX, 1LL << 40, 1 << 30,
                                                    1 << 20,   1 << 15,   -3,        5,          16,        100};
    return one_in(8) ? among(extremes) : among(std::array<std::int64_t, 8>{1, 0, 2, -1, size_, 3, -2, 0});
  }

  sheave::number any_number() {
    using limits = std::numeric_limits<double>;
    constexpr std::array reals{
        0.5, -1.5, 1e-30, 1e30, -1e300, limits::infinity(), -limits::infinity(), limits::quiet_NaN()};
    return one_in(6) ? sheave::number{among(reals)} : sheave::number{integer()};
  }

  sheave::runtime::value* argument(sheave::runtime::kind_mask accepted) {
    sheave::runtime::value& made = values_.emplace_back();
    const auto takes = [accepted](value_kind kind) { return (accepted & static_cast<unsigned>(kind)) != 0; };
    if (accepted == sheave::runtime::unbox<sheave::runtime::unused>::accepts) return &made;
    if (takes(value_kind::none) && below(2) == 0) return &made;
    const bool is_result = !takes(value_kind::constant_tensor) && !takes(value_kind::tensor_list);
    if (takes(value_kind::tensor)) {
      made.kind = value_kind::tensor;
      made.tensor = tensor(is_result);
    } else if (takes(value_kind::number)) {
      made.kind = value_kind::number;
      made.number = any_number();
    } else if (takes(value_kind::string)) {
      const std::string_view text = among(
          std::array{"sum", "mean", "amax", "amin", "prod", "floor", "trunc", "tanh", "none", "left", "right", ""});
      made.kind = value_kind::string;
      made.text = text.data();
      made.length = static_cast<std::uint32_t>(text.size());
    } else {
      made.kind = takes(value_kind::int_list)               ? value_kind::int_list
                  : takes(value_kind::double_list)          ? value_kind::double_list
                  : takes(value_kind::optional_tensor_list) ? value_kind::optional_tensor_list
                                                            : value_kind::output_list;
      fill_list(made, is_result);
    }
    return &made;
  }

  void fill_list(sheave::runtime::value& made, bool is_result) {
    made.length = among(std::array<std::size_t, 8>{1, shape_.size(), 2, 0, 3, 4, 6, rank()});
    items& held = lists_.emplace_back();
    for (std::uint32_t i = 0; i < made.length; ++i) {
      if (made.kind >= value_kind::output_list) {
        held.tensors.push_back(made.kind == value_kind::optional_tensor_list && one_in(3) ? nullptr
                                                                                          : tensor(is_result));
      } else {
        held.slots.push_back(argument(sheave::runtime::mask_of<value_kind::number>));
        held.doubles.push_back(held.slots.back()->number.as<double>() * 0.75);
      }
    }
    held.gathered.resize(made.length);
    if (made.kind >= value_kind::output_list) made.tensors = held.tensors.data();
    if (made.kind == value_kind::double_list) made.doubles = held.doubles.data();
    if (made.kind == value_kind::int_list) made.ints = {held.slots.data(), held.gathered.data()};
  }

  static void allocate(fenced& x, index_t capacity) {
    // Even an empty tensor has an address.
    const std::size_t size = static_cast<std::size_t>(capacity) * size_of(x.view.type) + 2 * margin;
    x.bytes = std::vector<std::uint8_t>(std::max<std::size_t>(size, 1), fence);
    x.view.data = x.elements();
    x.view.capacity = capacity;
  }

  sheave::runtime::tensor* tensor(bool is_result) {
    fenced& made = tensors_.emplace_back();
    if (one_in(4)) shape_.resize(rank(), size_);
    for (index_t& own : shape_) own = one_in(4) ? size() : own;
    // Only an empty tensor can have huge sizes.
    for (index_t& own : shape_) {
      const index_t count = sheave::runtime::checked_product(shape_);
      if (count < 0 || count > most_elements) own = 1;
    }
    made.sizes = shape_;
    made.view = {nullptr, made.sizes, one_in(4) ? among(std::array{i64, boolean, i32, any_dtype()}) : type_};
    const index_t count = made.view.numel();
    if (is_result) made.view.dynamic_sizes = made.sizes.data();
    allocate(made, is_result ? most_elements : count);
    std::array<sheave::number, 4> pattern{0, 1, 0, 1};
    for (sheave::number& x : pattern) x = !is_result && one_in(4) ? any_number() : x;
    visit_dtype(made.view.type, [&]<class T>(std::type_identity<T>) {
      for (index_t i = 0; i < count; ++i) made.view.as<T>()[i] = pattern[i % pattern.size()].as<T>();
    });
    // A file may make a result a view of a constant, or plan it onto the memory of any other tensor.
    made.view.read_only = !is_result || one_in(32);
    if (made.view.read_only) made.original = made.bytes;
    if (is_result && one_in(16)) {
      const fenced& other = tensors_[below(tensors_.size())];
      const index_t room = other.view.capacity * size_of(other.view.type) / size_of(made.view.type);
      if (room >= count && room > 0) made.view.data = other.view.data, made.view.capacity = room;
      shares_memory_ = true;
    }
    return &made.view;
  }

  const sheave::runtime::kernel_entry& kernel_;
  std::span<const std::uint8_t> choices_;
  std::size_t next_ = 0;
  sheave::dtype type_;
  index_t size_ = 1 + static_cast<index_t>(below(4));
  /// Of the last tensor, which the next starts from.
  std::vector<index_t> shape_;
  bool shares_memory_ = false;
  std::vector<sheave::runtime::value*> slots_;
  std::deque<sheave::runtime::value> values_;
  std::deque<fenced> tensors_;
  std::deque<items> lists_;
};

}  // namespace testing
