#pragma once

// Instruction-set policies. A kernel is written once over `floats<Isa>` and inlined into `Isa::enter`, the only
// place that is compiled for that processor, so a header-only library needs no compiler flags.
//
// Primitives take registers by reference, since a vector passed by value travels differently in each instruction set.

#include <bit>
#include <cstdint>
#include <cstring>

#include "sheave/runtime/element.hpp"
#include "sheave/runtime/tensor.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/// Marks a function or lambda that handles vectors, so that it takes on its caller's instruction set.
#define SHEAVE_INLINE __attribute__((always_inline))

namespace sheave::kernels::simd {

template <index_t Lanes>
struct registers;

template <>
struct registers<1> {
  using reals = float __attribute__((vector_size(4)));
  using integers = std::int32_t __attribute__((vector_size(4)));
};

template <>
struct registers<4> {
  using reals = float __attribute__((vector_size(16)));
  using integers = std::int32_t __attribute__((vector_size(16)));
};

template <>
struct registers<8> {
  using reals = float __attribute__((vector_size(32)));
  using integers = std::int32_t __attribute__((vector_size(32)));
};

template <>
struct registers<16> {
  using reals = float __attribute__((vector_size(64)));
  using integers = std::int32_t __attribute__((vector_size(64)));
};

/// Every primitive on the compiler's vector extensions. A policy hides those that its processor does better.
template <index_t Lanes>
struct generic {
  static constexpr index_t lanes = Lanes;
  /// How many registers wide a matrix product's tile is.
  static constexpr int tile_vectors = 2;

  using reals = typename registers<Lanes>::reals;
  using integers = typename registers<Lanes>::integers;
  using mask = integers;

  template <class Body>
  [[gnu::noinline]] static void enter(const Body& body) {
    body(generic{});
  }

  SHEAVE_INLINE static void broadcast(reals& out, float x) { out = x - reals{}; }
  SHEAVE_INLINE static void multiply_add(reals& sum, const reals& a, const reals& b) { sum += a * b; }
  SHEAVE_INLINE static void raise(reals& x, const reals& floor) { x = floor > x ? floor : x; }
  SHEAVE_INLINE static void lower(reals& x, const reals& ceiling) { x = ceiling < x ? ceiling : x; }
  SHEAVE_INLINE static void less(mask& out, const reals& a, const reals& b) { out = a < b; }
  SHEAVE_INLINE static void equal(mask& out, const reals& a, const reals& b) { out = a == b; }
  SHEAVE_INLINE static void blend(reals& x, const mask& where, const reals& other) { x = where ? other : x; }

  SHEAVE_INLINE static void pin([[maybe_unused]] reals& x) {
#if defined(__x86_64__)
    if constexpr (Lanes == 4) asm("" : "+x"(x));
#elif defined(__aarch64__)
    if constexpr (Lanes == 4) asm("" : "+w"(x));
#else
    asm("" : "+m"(x));
#endif
  }

  SHEAVE_INLINE static void square_root(reals& x) {
    for (index_t lane = 0; lane < lanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  }

  /// Leaves a fraction from 0 to 1, and the rest of `x` as an exponent for `scale`.
  SHEAVE_INLINE static void split(reals& fraction, reals& x) {
    constexpr float shifter = 0x1.8p23F;
    raise(x, -200.0F - reals{});
    lower(x, 200.0F - reals{});
    const reals whole = x - 0.5F + shifter - shifter;
    fraction = x - whole;
    x = whole;
  }

  /// `x * 2^exponent`, for a whole exponent of at most 250 either way. Two factors reach subnormals and infinity.
  SHEAVE_INLINE static void scale(reals& x, const reals& exponent) {
    constexpr float shifter = 0x1.8p23F;
    const integers whole = (reinterpret_cast<integers>(exponent + shifter) + 254) & 0x1ff;
    const integers half = whole >> 1;
    x = x * reinterpret_cast<reals>(half << 23) * reinterpret_cast<reals>(((whole - half) & 0xff) << 23);
  }

  SHEAVE_INLINE static void load_first(reals& out, const float* from, index_t count) {
    out = reals{};
    for (index_t lane = 0; lane < count; ++lane) out[lane] = from[lane];
  }

  SHEAVE_INLINE static void store_first(float* to, const reals& x, index_t count) {
    for (index_t lane = 0; lane < count; ++lane) to[lane] = x[lane];
  }

  template <storage_only Half>
  SHEAVE_INLINE static void widen(reals& out, const Half* from) {
    for (index_t lane = 0; lane < lanes; ++lane) out[lane] = from[lane].widen();
  }
};

/// For the smallest code.
using scalar = generic<1>;
/// Whatever the compiler's own target has.
using plain = generic<4>;

#if defined(__x86_64__)

#define SHEAVE_AVX2 __attribute__((target("avx2,fma,f16c")))
#define SHEAVE_AVX512 __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c")))

struct avx2 : generic<8> {
  template <class Body>
  [[gnu::noinline, gnu::flatten]] SHEAVE_AVX2 static void enter(const Body& body) {
    body(avx2{});
  }

  SHEAVE_AVX2 static void broadcast(reals& out, float x) { out = _mm256_set1_ps(x); }
  SHEAVE_AVX2 static void multiply_add(reals& sum, const reals& a, const reals& b) { sum = _mm256_fmadd_ps(a, b, sum); }
  SHEAVE_AVX2 static void raise(reals& x, const reals& floor) { x = _mm256_max_ps(floor, x); }
  SHEAVE_AVX2 static void lower(reals& x, const reals& ceiling) { x = _mm256_min_ps(ceiling, x); }
  SHEAVE_AVX2 static void less(mask& out, const reals& a, const reals& b) { out = a < b; }
  SHEAVE_AVX2 static void equal(mask& out, const reals& a, const reals& b) { out = a == b; }
  SHEAVE_AVX2 static void square_root(reals& x) { x = _mm256_sqrt_ps(x); }

  /// Through a copy, or GCC stores the register to the stack as well.
  SHEAVE_AVX2 static void pin(reals& x) {
    reals copy = x;
    asm("" : "+x"(copy));
    x = copy;
  }

  SHEAVE_AVX2 static void blend(reals& x, const mask& where, const reals& other) {
    x = _mm256_blendv_ps(x, other, reinterpret_cast<reals>(where));
  }

  SHEAVE_AVX2 static void load_first(reals& out, const float* from, index_t count) {
    out = _mm256_maskload_ps(from, first(count));
  }

  SHEAVE_AVX2 static void store_first(float* to, const reals& x, index_t count) {
    _mm256_maskstore_ps(to, first(count), x);
  }

  SHEAVE_AVX2 static void narrow(float16* to, const reals& x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }

  SHEAVE_AVX2 static void widen(reals& out, const float16* from) {
    out = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }

  SHEAVE_AVX2 static void widen(reals& out, const bfloat16* from) {
    const __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    out = _mm256_castsi256_ps(_mm256_slli_epi32(words, 16));
  }

 private:
  SHEAVE_AVX2 static __m256i first(index_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
};

// The masked forms stand in for the plain ones, whose undefined operand GCC 12 reports as uninitialized.
struct avx512 : generic<16> {
  static constexpr int tile_vectors = 4;
  using mask = __mmask16;

  template <class Body>
  [[gnu::noinline, gnu::flatten]] SHEAVE_AVX512 static void enter(const Body& body) {
    body(avx512{});
  }

  SHEAVE_AVX512 static void broadcast(reals& out, float x) { out = _mm512_set1_ps(x); }
  SHEAVE_AVX512 static void raise(reals& x, const reals& floor) { x = _mm512_maskz_max_ps(all, floor, x); }
  SHEAVE_AVX512 static void lower(reals& x, const reals& ceiling) { x = _mm512_maskz_min_ps(all, ceiling, x); }
  SHEAVE_AVX512 static void less(mask& out, const reals& a, const reals& b) { out = _mm512_cmplt_ps_mask(a, b); }
  SHEAVE_AVX512 static void equal(mask& out, const reals& a, const reals& b) { out = _mm512_cmpeq_ps_mask(a, b); }
  SHEAVE_AVX512 static void square_root(reals& x) { x = _mm512_maskz_sqrt_ps(all, x); }
  SHEAVE_AVX512 static void scale(reals& x, const reals& exponent) { x = _mm512_maskz_scalef_ps(all, x, exponent); }

  /// Scaling rounds its exponent down by itself.
  SHEAVE_AVX512 static void split(reals& fraction, reals& x) {
    fraction = _mm512_maskz_reduce_ps(all, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  }

  SHEAVE_AVX512 static void multiply_add(reals& sum, const reals& a, const reals& b) {
    sum = _mm512_fmadd_ps(a, b, sum);
  }

  SHEAVE_AVX512 static void pin(reals& x) {
    reals copy = x;
    asm("" : "+v"(copy));
    x = copy;
  }

  SHEAVE_AVX512 static void blend(reals& x, const mask& where, const reals& other) {
    x = _mm512_mask_blend_ps(where, x, other);
  }

  SHEAVE_AVX512 static void load_first(reals& out, const float* from, index_t count) {
    out = _mm512_maskz_loadu_ps(first(count), from);
  }

  SHEAVE_AVX512 static void store_first(float* to, const reals& x, index_t count) {
    _mm512_mask_storeu_ps(to, first(count), x);
  }

  SHEAVE_AVX512 static void narrow(float16* to, const reals& x) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_maskz_cvtps_ph(all, x, _MM_FROUND_TO_NEAREST_INT));
  }

  SHEAVE_AVX512 static void widen(reals& out, const float16* from) {
    out = _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }

  SHEAVE_AVX512 static void widen(reals& out, const bfloat16* from) {
    const __m512i words = _mm512_maskz_cvtepu16_epi32(all, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
    out = _mm512_castsi512_ps(_mm512_maskz_slli_epi32(all, words, 16));
  }

 private:
  static constexpr mask all = 0xffff;
  static constexpr mask first(index_t count) { return static_cast<mask>((1U << count) - 1); }
};

#undef SHEAVE_AVX2
#undef SHEAVE_AVX512

#elif defined(__aarch64__)

struct neon : generic<4> {
  static constexpr int tile_vectors = 4;

  template <class Body>
  [[gnu::noinline]] static void enter(const Body& body) {
    body(neon{});
  }

  SHEAVE_INLINE static void multiply_add(reals& sum, const reals& a, const reals& b) { sum = vfmaq_f32(sum, a, b); }
  SHEAVE_INLINE static void square_root(reals& x) { x = vsqrtq_f32(x); }

  SHEAVE_INLINE static void narrow(float16* to, const reals& x) {
    vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(x)));
  }

  SHEAVE_INLINE static void widen(reals& out, const float16* from) {
    out = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
  }

  SHEAVE_INLINE static void widen(reals& out, const bfloat16* from) {
    out = vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->bits), 16));
  }
};

#endif

}  // namespace sheave::kernels::simd
