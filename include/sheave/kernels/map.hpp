#pragma once

// The strided map: one loop for every pointwise op. It walks the result a block at a time, brings the matching
// elements of each operand into one compute type, and calls a small function that knows nothing of shapes or dtypes.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <tuple>
#include <utility>

#include "sheave/kernels/axes.hpp"
#include "sheave/kernels/convert.hpp"
#include "sheave/kernels/parallel.hpp"
#include "sheave/kernels/transform.hpp"

namespace sheave::kernels {

/// A tensor or a number.
struct map_operand {
  enum class use : std::uint8_t {
    /// Takes part in promotion, and is cast to the promoted dtype.
    promoted,
    /// Takes part in promotion, but keeps the precision of the compute type.
    unrounded,
    /// A condition or a coefficient, which has no say in the dtype.
    parameter,
  };

  constexpr map_operand(const runtime::tensor& source, use how = use::promoted) : tensor(&source), role(how) {}
  constexpr map_operand(number x, use how = use::promoted) : constant(x), role(how) {}

  const runtime::tensor* tensor = nullptr;
  number constant;
  use role;
};

constexpr map_operand parameter(const auto& operand) { return {operand, map_operand::use::parameter}; }

using map_operands = std::initializer_list<map_operand>;

/// What a function is defined on. One of floats alone computes integers as float32.
enum class domain : std::uint8_t { floats, integers, numbers };

/// The base of a function for `map`, which adds `template <class V> static V of(const V&...)`. `V` is float, double or
/// int64, and also `simd::floats` if it is `Vectorized`.
template <std::size_t Arity, domain Domain, bool Vectorized = true>
struct map_function {
  static constexpr std::size_t arity = Arity;
  static constexpr domain defined_on = Domain;
  static constexpr vectorization vectorized = !Vectorized                ? vectorization::none
                                              : Domain == domain::floats ? vectorization::floats
                                                                         : vectorization::all;
  /// Whether it divides by its second operand, which for integers must not be zero.
  static constexpr bool divides = false;
  /// Bool or uint8, if it gives the right bytes for operands of that dtype. `V` may then be `std::uint8_t`.
  static constexpr std::optional<dtype> bytewise = {};
};

struct unchanged : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return x;
  }
};

inline constexpr std::size_t max_map_arity = 4;

/// Applies `Function` to runs of `count` elements. `out` may be one of the inputs.
template <class Target, class Function, class T>
void map_run(T* out, const T* const* inputs, index_t count) {
  [=]<std::size_t... Input>(std::index_sequence<Input...>) {
    const auto function = [](const auto&... x) SHEAVE_INLINE { return Function::of(x...); };
    transform<Target, Function::vectorized>(out, count, function, inputs[Input]...);
  }(std::make_index_sequence<Function::arity>{});
}

template <class T>
using map_body = void (*)(T* out, const T* const* inputs, index_t count);

/// Fills whole groups, so `to` needs room for up to `fill_group - 1` more.
template <class Target>
inline constexpr index_t fill_group = Target::tuned_for_speed ? 16 : 1;

template <class Target, class T>
SHEAVE_INLINE inline void fill_groups(T* to, index_t count, T x) {
  const auto fill = [](T* group, const T* end, T value) SHEAVE_INLINE {
    for (; group < end; group += fill_group<Target>) {
      for (index_t i = 0; i < fill_group<Target>; ++i) group[i] = value;
    }
  };
  if constexpr (Target::tuned_for_speed && sizeof(T) >= 4) {
    if (count > 4 * fill_group<Target>)
      return simd::dispatch<Target>([=](auto) SHEAVE_INLINE { fill(to, to + count, x); });
  }
  fill(to, to + count, x);
}

/// Gives `out` the operands' broadcast shape.
inline runtime::status resize_to_broadcast(map_operands operands, runtime::tensor& out) {
  index_t shape[max_rank];
  std::size_t rank = 0;
  for (const map_operand& operand : operands) {
    if (operand.tensor == nullptr) continue;
    for (; rank < operand.tensor->rank(); ++rank) shape[max_rank - 1 - rank] = 1;
    index_t* common = shape + max_rank - operand.tensor->rank();
    for (const index_t size : operand.tensor->sizes) {
      if (*common == 1) *common = size;
      if (size != 1 && size != *common) {
        return runtime::fail(runtime::errc::invalid_argument, "the sizes {} and {} do not broadcast", *common, size);
      }
      ++common;
    }
  }
  return out.resize({shape + max_rank - rank, rank});
}

namespace detail {

/// A function with its type erased. Bodies that it or the target lacks are null.
struct compiled_function {
  map_body<float> floats;
  map_body<double> doubles;
  map_body<std::int64_t> integers;
  map_body<std::uint8_t> bytes;
  dtype byte_type;
  std::uint8_t arity;
  bool divides;
};

template <class Target, class Function, class T>
constexpr map_body<T> body_of() {
  constexpr bool is_defined = Function::defined_on != (std::integral<T> ? domain::floats : domain::integers);
  constexpr bool is_used = sizeof(T) == 1 ? Target::tuned_for_speed && Function::bytewise : computes_in<Target, T>;
  if constexpr (is_defined && is_used) {
    return &map_run<Target, Function, T>;
  }
  return nullptr;
}

template <class Target, class Function>
inline constexpr compiled_function compiled{body_of<Target, Function, float>(),
                                            body_of<Target, Function, double>(),
                                            body_of<Target, Function, std::int64_t>(),
                                            body_of<Target, Function, std::uint8_t>(),
                                            Function::bytewise.value_or(u8),
                                            Function::arity,
                                            Function::divides};

/// Bytes come in longer blocks, since each block costs some bookkeeping.
template <class Target, class T>
inline constexpr index_t map_block = block_size<Target> * (sizeof(T) == 1 ? 8 : 1);

/// Whether elements of `type` are computed where they lie. Bytes are chosen only if all operands are such.
template <class T>
constexpr bool is_native(dtype type) {
  return sizeof(T) == 1 || type == dtype_of<T>;
}

/// Supplies one operand's elements in the order of the result's.
template <class Target, class T>
class broadcast_reader {
 public:
  void open(const map_operand& operand, runtime::shape_view shape, dtype common, index_t longest) {
    source_ = operand.tensor;
    const bool exact = source_ != nullptr && (source_->type == common || source_->type == boolean);
    rounding_ = operand.role == map_operand::use::promoted && !exact ? common : dtype_of<T>;
    if (source_ != nullptr && source_->numel() != 1) return axes_.broadcast(source_->sizes, shape);
    T x = source_ != nullptr ? load_element<Target, T>(*source_, 0) : operand.constant.as<T>();
    round(&x, 1);
    fill_groups<Target>(buffer_, longest, x);
    source_ = nullptr;
  }

  const T* read(index_t first, index_t count) {
    if (source_ == nullptr) return buffer_;
    const bool native = is_native<T>(source_->type);
    const axis inner = axes_.innermost();
    axis_cursor at(axes_, first);
    if (native && rounding_ == dtype_of<T> && inner.stride == 1 && count <= at.left_in_row()) {
      return source_->as<T>() + at.offset();
    }
    for (index_t done = 0; done < count; at.next_row()) {
      const index_t run = std::min(count - done, at.left_in_row());
      if (inner.stride == 0) {
        fill_groups<Target>(buffer_ + done, run, load_element<Target, T>(*source_, at.offset()));
      } else if (native && run < 8) {
        for (index_t i = 0; i < run; ++i) buffer_[done + i] = source_->as<T>()[at.offset() + i];
      } else if (sizeof(T) == 1) {
        std::memcpy(buffer_ + done, element_at(*source_, at.offset()), static_cast<std::size_t>(run));
      } else {
        load_elements<Target>(buffer_ + done, element_at(*source_, at.offset()), source_->type, run);
      }
      done += run;
    }
    round(buffer_, count);
    return buffer_;
  }

 private:
  void round(T* elements, index_t count) const {
    if (rounding_ != dtype_of<T>) round_elements<Target>(elements, rounding_, count);
  }

  alignas(Target::tuned_for_speed ? 64 : alignof(T)) T buffer_[map_block<Target, T> + fill_group<Target>];
  /// Null once the buffer holds a single value throughout.
  const runtime::tensor* source_;
  axes axes_;
  dtype rounding_;
};

template <class Target, class T>
runtime::status map_blocks(runtime::context& host, map_operands operands, dtype common, runtime::tensor& out,
                           const compiled_function& function, map_body<T> body) {
  constexpr index_t block = map_block<Target, T>;
  const index_t size = out.numel();
  std::atomic<bool> divided_by_zero = false;
  parallel_for<Target>(host.threads, (size + block - 1) / block, block, [&](index_t first_block, index_t last_block) {
    broadcast_reader<Target, T> readers[max_map_arity];
    for (std::size_t i = 0; i < function.arity; ++i) {
      readers[i].open(operands.begin()[i], out.sizes, common, std::min(size, block));
    }
    for (index_t first = first_block * block; first < std::min(size, last_block * block); first += block) {
      const index_t count = std::min(block, size - first);
      const T* inputs[max_map_arity] = {};
      for (std::size_t i = 0; i < function.arity; ++i) inputs[i] = readers[i].read(first, count);
      if (std::integral<T> && function.divides && std::count(inputs[1], inputs[1] + count, 0) != 0) {
        return divided_by_zero.store(true, std::memory_order_relaxed);
      }
      T results[block];
      const bool native = is_native<T>(out.type);
      body(native ? out.as<T>() + first : results, inputs, count);
      if (!native) store_elements<Target>(element_at(out, first), out.type, results, count);
    }
  });
  return divided_by_zero.load(std::memory_order_relaxed) ? runtime::invalid("an integer is divided by zero")
                                                         : runtime::status{};
}

/// `common` is the least dtype to compute in.
template <class Target>
[[gnu::noinline]] runtime::status run_map(runtime::context& host, map_operands operands, runtime::tensor& out,
                                          const compiled_function& function, dtype common) {
  promotion promoted;
  for (const map_operand& operand : operands) {
    SHEAVE_TRY(check_dtypes<Target>({operand.tensor, &out}));
    if (operand.role == map_operand::use::parameter) continue;
    operand.tensor != nullptr ? promoted.tensor(operand.tensor->type, operand.tensor->rank())
                              : promoted.number(operand.constant.kind());
  }
  common = promote(common, promoted.result());
  SHEAVE_TRY(resize_to_broadcast(operands, out));
  if constexpr (Target::tuned_for_speed) {
    const auto is_common = [common](const map_operand& x) { return x.tensor == nullptr || x.tensor->type == common; };
    if (function.bytes != nullptr && common == function.byte_type && is_common(out) &&
        std::all_of(operands.begin(), operands.end(), is_common))
      return map_blocks<Target>(host, operands, common, out, function, function.bytes);
  }
  // Bools are exact as floats, which are vectorized.
  if (!is_floating(common) && function.floats != nullptr && (function.integers == nullptr || common == boolean)) {
    common = f32;
  }
  return with_compute_type<Target>(common, [&]<class T>(T) {
    const auto body = std::get<map_body<T>>(std::tuple{function.floats, function.doubles, function.integers});
    if (body == nullptr || !Target::has(common)) return runtime::invalid("it is not defined for this dtype");
    return map_blocks<Target>(host, operands, common, out, function, body);
  });
}

}  // namespace detail

/// Resizes `out` and sets it to `Function` of the broadcast operands. Those beyond its arity give only their shape and
/// dtype. `out` may be the same memory as an operand of its own shape and dtype.
template <class Target, class Function>
runtime::status map(runtime::context& host, map_operands operands, runtime::tensor& out) {
  return detail::run_map<Target>(host, operands, out, detail::compiled<Target, Function>, boolean);
}

/// Casts `source` to the dtype of `out`, and broadcasts it to the shape that `out` has now.
template <class Target>
runtime::status cast_into(runtime::context& host, const runtime::tensor& source, runtime::tensor& out) {
  runtime::tensor fixed{out.data, out.sizes, out.type};
  const dtype through = is_floating(out.type) ? out.type : source.type;
  return detail::run_map<Target>(host, {parameter(source), parameter(fixed)}, fixed,
                                 detail::compiled<Target, unchanged>, through);
}

/// Sets `count` elements of `type`, which the target has.
template <class Target>
[[gnu::noinline]] void fill_elements(void* to, dtype type, index_t count, number x) {
  visit_dtype(type, [=]<class T>(std::type_identity<T>) {
    if constexpr (Target::has(dtype_of<T>)) {
      const index_t grouped = count - count % fill_group<Target>;
      fill_groups<Target>(static_cast<T*>(to), grouped, x.as<T>());
      std::fill(static_cast<T*>(to) + grouped, static_cast<T*>(to) + count, x.as<T>());
    }
  });
}

template <class Target>
runtime::status fill(runtime::tensor& out, number x) {
  SHEAVE_TRY(check_dtypes<Target>({&out}));
  fill_elements<Target>(out.data, out.type, out.numel(), x);
  return {};
}

}  // namespace sheave::kernels
