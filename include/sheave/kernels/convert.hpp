#pragma once

// Kernels compute in float, double or int64 only. Runs of any other dtype are converted on their way in and out, so
// ten dtypes cost each kernel three instantiations, and a target that has one dtype pays for one.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "sheave/kernels/simd/dispatch.hpp"
#include "sheave/kernels/simd/runs.hpp"

namespace sheave::kernels {

/// How many elements a kernel converts at a time, in a buffer on its stack.
template <class Target>
inline constexpr index_t block_size = Target::tuned_for_speed ? 512 : 16;

/// The dtype in which elements of `type` are computed.
constexpr dtype computed_dtype(dtype type) { return type == f64 ? f64 : is_floating(type) ? f32 : i64; }

/// Whether any dtype of the target is computed as `T`.
template <class Target, class T>
inline constexpr bool computes_in = std::any_of(all_dtypes.begin(), all_dtypes.end(), [](dtype type) {
  return Target::has(type) && computed_dtype(type) == dtype_of<T>;
});

/// Fails unless the target has the dtype of each tensor. Null ones are skipped.
template <class Target>
[[gnu::noinline]] runtime::status check_dtypes(std::initializer_list<const runtime::tensor*> tensors) {
  for (const runtime::tensor* tensor : tensors) {
    if (tensor != nullptr && !Target::has(tensor->type)) {
      return runtime::fail(runtime::errc::unsupported, "this build has no code for dtype {}",
                           static_cast<std::int64_t>(tensor->type));
    }
  }
  return {};
}

/// Returns `visit(T{})`, where `T` is float or double, whichever computes `type`. Other dtypes fail.
template <class Target, class Visit>
runtime::status with_floating_type(dtype type, const Visit& visit) {
  if constexpr (computes_in<Target, float>) {
    if (computed_dtype(type) == f32) return visit(float{});
  }
  if constexpr (computes_in<Target, double>) {
    if (type == f64) return visit(double{});
  }
  return runtime::fail(runtime::errc::unsupported, "dtype {} is not supported", static_cast<std::int64_t>(type));
}

/// The same, with `std::int64_t` for integers and bool.
template <class Target, class Visit>
runtime::status with_compute_type(dtype type, const Visit& visit) {
  if constexpr (computes_in<Target, std::int64_t>) {
    if (!is_floating(type)) return visit(std::int64_t{});
  }
  return with_floating_type<Target>(type, visit);
}

/// The address of a tensor's element at a row-major `position`.
inline std::byte* element_at(const runtime::tensor& tensor, index_t position) {
  return tensor.as<std::byte>() + position * static_cast<index_t>(size_of(tensor.type));
}

namespace detail {

/// `float16::from` without its branches, so that a loop over it vectorizes.
SHEAVE_INLINE inline float16 narrowed(float x) {
  const auto word = std::bit_cast<std::int32_t>(x);
  const std::int32_t magnitude = word & 0x7fffffff;
  const std::int32_t capped = std::min<std::int32_t>(magnitude, 0x47800000);
  // Adding this power of two leaves the ten bits that a half keeps, rounded, at the bottom of the sum.
  const std::int32_t exponent = std::max<std::int32_t>(capped & 0x7f800000, 0x38800000);
  const std::int32_t shifter = exponent + (13 << 23);
  const auto kept = std::bit_cast<std::int32_t>(std::bit_cast<float>(capped) + std::bit_cast<float>(shifter)) - shifter;
  const std::int32_t quiet = ((0x7f800000 - magnitude) >> 31) & 0x200;
  return {static_cast<std::uint16_t>((((exponent - 0x38800000) >> 13) + kept) | quiet | ((word >> 16) & 0x8000))};
}

/// Converts whole groups and returns how many elements that was. Compilers vectorize a fixed count at -O2.
template <class Isa, class To, class From>
SHEAVE_INLINE inline index_t convert_groups(To* __restrict to, const From* __restrict from, index_t count) {
  constexpr index_t group = sizeof(To) == 1 || sizeof(From) == 1 ? 64 : 32;
  index_t done = 0;
  if constexpr (std::same_as<To, float> && (std::same_as<From, float16> || std::same_as<From, bfloat16>)) {
    for (; done + Isa::lanes <= count; done += Isa::lanes) simd::floats<Isa>::load(from + done).store(to + done);
  } else if constexpr (std::same_as<From, float> && requires(typename Isa::reals x) { Isa::narrow(to, x); }) {
    for (; done + Isa::lanes <= count; done += Isa::lanes)
      Isa::narrow(to + done, simd::floats<Isa>::load(from + done).raw);
  } else {
    for (; done + group <= count; done += group) {
      for (index_t i = 0; i < group; ++i) {
        if constexpr (std::same_as<To, float16>) {
          to[done + i].bits = narrowed(convert<float>(from[done + i])).bits;
        } else if constexpr (storage_only<To>) {
          to[done + i].bits = convert<To>(from[done + i]).bits;
        } else if constexpr (std::same_as<From, bool8>) {
          to[done + i] = static_cast<To>((reinterpret_cast<const std::uint8_t*>(from)[done + i] + 255) >> 8);
        } else {
          to[done + i] = convert<To>(from[done + i]);
        }
      }
    }
  }
  return done;
}

template <class Target, class To, class From>
void convert_run(To* to, index_t to_stride, const From* from, index_t from_stride, index_t count) {
  index_t done = 0;
  if constexpr (std::same_as<To, From>) {
    if (to_stride == 1 && from_stride == 1 && count > 0) {
      std::memmove(to, from, static_cast<std::size_t>(count) * sizeof(To));
      return;
    }
    if constexpr (Target::tuned_for_speed && std::same_as<To, float>) {
      if (to_stride == 1) {
        return simd::dispatch<Target>([=]<class Isa>(Isa)
                                          SHEAVE_INLINE { simd::gather_run<Isa>(to, from, from_stride, count); });
      }
    }
  } else if constexpr (Target::tuned_for_speed &&
                       (std::same_as<To, float> || std::same_as<From, float> || std::same_as<To, bool8> ||
                        std::same_as<From, bool8> || std::same_as<To, std::int32_t> ||
                        std::same_as<From, std::int32_t>)) {
    if (to_stride == 1 && from_stride == 1 && count >= 32) {
      simd::dispatch<Target>([=, &done]<class Isa>(Isa) SHEAVE_INLINE { done = convert_groups<Isa>(to, from, count); });
    }
  }
  for (; done < count; ++done) to[done * to_stride] = convert<To>(from[done * from_stride]);
}

}  // namespace detail

/// Reads `count` elements of `type` that lie `stride` apart. The dtype has passed `check_dtypes`, as in all below.
template <class Target, class T>
[[gnu::noinline]] void load_elements(T* to, const void* from, dtype type, index_t count, index_t stride = 1) {
  visit_dtype(type, [=]<class Stored>(std::type_identity<Stored>) {
    if constexpr (Target::has(dtype_of<Stored>)) {
      detail::convert_run<Target>(to, 1, static_cast<const Stored*>(from), stride, count);
    }
  });
}

template <class Target, class T>
[[gnu::noinline]] void store_elements(void* to, dtype type, const T* from, index_t count, index_t stride = 1) {
  visit_dtype(type, [=]<class Stored>(std::type_identity<Stored>) {
    if constexpr (Target::has(dtype_of<Stored>)) {
      detail::convert_run<Target>(static_cast<Stored*>(to), stride, from, 1, count);
    }
  });
}

/// The elements where they are if they are adjacent `T`s, and otherwise loaded into `buffer`.
template <class Target, class T>
const T* view_elements(T* buffer, const void* from, dtype type, index_t count, index_t stride = 1) {
  if (type == dtype_of<T> && (stride == 1 || count == 1)) return static_cast<const T*>(from);
  load_elements<Target>(buffer, from, type, count, stride);
  return buffer;
}

template <class Target, class T>
T load_element(const runtime::tensor& tensor, index_t position) {
  if (tensor.type == dtype_of<T>) return tensor.as<T>()[position];
  T x{};
  load_elements<Target>(&x, element_at(tensor, position), tensor.type, 1);
  return x;
}

template <class Target, class T>
void store_element(const runtime::tensor& tensor, index_t position, T x) {
  if (tensor.type == dtype_of<T>) {
    tensor.as<T>()[position] = x;
  } else {
    store_elements<Target>(element_at(tensor, position), tensor.type, &x, 1);
  }
}

/// Calls `visit` with a function that reads an element as `T`, and is only a load if the tensor holds that type.
template <class Target, class T, class Visit>
void with_reader(const runtime::tensor& source, const Visit& visit) {
  if constexpr (Target::tuned_for_speed) {
    if (source.type == dtype_of<T>) return visit([elements = source.as<const T>()](index_t i) { return elements[i]; });
  }
  visit([&source](index_t i) { return load_element<Target, T>(source, i); });
}

/// Gives at most a block of elements the values that they would have after a cast to `type`.
template <class Target, class T>
[[gnu::noinline]] void round_elements(T* elements, dtype type, index_t count) {
  if (type == dtype_of<T>) return;
  alignas(64) std::byte narrow[block_size<Target> * sizeof(T)];
  store_elements<Target>(narrow, type, elements, count);
  load_elements<Target>(elements, narrow, type, count);
}

/// Integer arithmetic that wraps, as PyTorch's does, where C++ leaves overflow undefined.
template <class T>
SHEAVE_INLINE constexpr T wrapping_add(const T& a, const T& b) {
  if constexpr (std::integral<T>) return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  return a + b;
}

template <class T>
SHEAVE_INLINE constexpr T wrapping_multiply(const T& a, const T& b) {
  if constexpr (std::integral<T>) return static_cast<T>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  return a * b;
}

}  // namespace sheave::kernels
