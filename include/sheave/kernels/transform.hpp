#pragma once

// A function of elements, written once for numbers and for registers, applied to runs of one compute type.

#include <concepts>
#include <cstdint>
#include <cstring>

#include "sheave/kernels/simd/dispatch.hpp"
#include "sheave/kernels/simd/floats.hpp"

namespace sheave::kernels {

/// Which types a function is computed many elements at a time in.
enum class vectorization : std::uint8_t {
  none,
  /// It takes `simd::floats`.
  floats,
  /// It is also plain enough for the compiler to vectorize on other types.
  all,
};

/// `out[i] = function(inputs[i]...)`. `out` may be one of the inputs.
template <class Target, vectorization Vectorized = vectorization::floats, class T, class Function,
          std::same_as<T>... Input>
void transform(T* out, index_t count, const Function& function, const Input*... inputs) {
  if constexpr (Target::tuned_for_speed && std::same_as<T, float> && Vectorized != vectorization::none) {
    simd::dispatch<Target>([&]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      // Arguments, unlike captures, are not read again after each store.
      [](Function of, float* to, index_t left, const Input*... from) SHEAVE_INLINE {
        // The last, partial register shares the loop, so that the function's code is there once.
        for (index_t i = 0; left > 0; i += Isa::lanes, left -= Isa::lanes) {
          const bool whole = __builtin_expect(left >= Isa::lanes, 1);
          const vector result = of((whole ? vector::load(from + i) : vector::load(from + i, left))...);
          whole ? result.store(to + i) : result.store(to + i, left);
        }
      }(function, out, count, inputs...);
    });
  } else {
    index_t done = 0;
    if constexpr (Target::tuned_for_speed && Vectorized == vectorization::all) {
      // At -O2, compilers vectorize a fixed count whose results cannot overlap its operands.
      static constexpr index_t group = 64 / sizeof(T);
      done = count - count % group;
      simd::dispatch<Target>([&]<class Isa>(Isa) SHEAVE_INLINE {
        [](Function of, T* to, index_t end, const Input*... from) SHEAVE_INLINE {
          for (index_t first = 0; first < end; first += group) {
            T results[group];
            for (index_t i = 0; i < group; ++i) results[i] = of(from[first + i]...);
            std::memcpy(to + first, results, sizeof results);
          }
        }(function, out, done, inputs...);
      });
    }
    for (; done < count; ++done) out[done] = function(inputs[done]...);
  }
}

}  // namespace sheave::kernels
