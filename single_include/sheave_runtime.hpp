// sheave's runtime in one header: kernels, support for emitted models, the .pte loader and the CPU backend.
// Generated from include/ by .cmake/amalgamate.py. Do not edit.
//
// It needs C++20, and no heap, exceptions, RTTI, threads or files. Loading a .pte also needs the FlatBuffers headers.

#ifndef SHEAVE_RUNTIME_HPP
#define SHEAVE_RUNTIME_HPP

// ---- sheave/runtime/dtype.hpp

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sheave {

/// Element types, numbered as c10 and the .pte format number them.
enum class dtype : std::uint8_t { u8 = 0, i8, i16, i32, i64, f16, f32, f64, boolean = 11, bf16 = 15 };
using enum dtype;

inline constexpr std::array all_dtypes{u8, i8, i16, i32, i64, f16, f32, f64, boolean, bf16};

/// Zero for a number that names no dtype, which is how readers check one.
constexpr std::size_t size_of(dtype type) {
  switch (type) {
    case u8:
    case i8:
    case boolean: return 1;
    case i16:
    case f16:
    case bf16: return 2;
    case i32:
    case f32: return 4;
    case i64:
    case f64: return 8;
  }
  return 0;
}

/// PyTorch's name for it.
constexpr std::string_view name_of(dtype type) {
  switch (type) {
    case u8: return "uint8";
    case i8: return "int8";
    case i16: return "int16";
    case i32: return "int32";
    case i64: return "int64";
    case f16: return "float16";
    case f32: return "float32";
    case f64: return "float64";
    case boolean: return "bool";
    case bf16: return "bfloat16";
  }
  return "unknown";
}

/// Ordered as PyTorch ranks them when it promotes.
enum class category : std::uint8_t { boolean, integer, floating };

constexpr bool is_half(dtype type) { return type == f16 || type == bf16; }
constexpr bool is_floating(dtype type) { return is_half(type) || type == f32 || type == f64; }

constexpr category category_of(dtype type) {
  if (type == boolean) return category::boolean;
  return is_floating(type) ? category::floating : category::integer;
}

/// The dtype that a Python number of this category gives a tensor.
constexpr dtype default_dtype(category kind) {
  if (kind == category::boolean) return boolean;
  return kind == category::floating ? f32 : i64;
}

/// `torch.promote_types`.
constexpr dtype promote(dtype a, dtype b) {
  if (a == b) return a;
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (size_of(a) == size_of(b)) return is_floating(a) ? f32 : i16;
  return size_of(a) > size_of(b) ? a : b;
}

/// `torch.result_type`, fed one operand at a time. A 0-dim tensor counts only where its category is above that of
/// every tensor with dimensions, and a Python number only where its category is above both.
class promotion {
 public:
  constexpr promotion& tensor(dtype type, std::size_t rank) {
    dtype& tier = rank == 0 ? zero_dim_ : dimensioned_;
    tier = promote(tier, type);
    return *this;
  }

  constexpr promotion& number(category kind) {
    numbers_ = promote(numbers_, default_dtype(kind));
    return *this;
  }

  [[nodiscard]] constexpr dtype result() const { return outrank(dimensioned_, outrank(zero_dim_, numbers_)); }

 private:
  static constexpr dtype outrank(dtype strong, dtype weak) {
    return category_of(weak) > category_of(strong) ? weak : strong;
  }

  // bool is the identity of promotion, so it also stands for an empty tier.
  dtype dimensioned_ = boolean;
  dtype zero_dim_ = boolean;
  dtype numbers_ = boolean;
};

}  // namespace sheave

// ---- sheave/kernels/extents.hpp

// Size arithmetic that shape rules and kernels share. `Size` is `sym_int` when lowering and `std::int64_t` on the
// device, where the caller has bounded the parameters so that nothing overflows.

#include <concepts>
#include <cstdint>

namespace sheave::kernels {

constexpr std::int64_t smaller(std::int64_t a, std::int64_t b) { return a < b ? a : b; }
constexpr std::int64_t larger(std::int64_t a, std::int64_t b) { return a < b ? b : a; }
/// For a positive `b`.
template <std::integral Size>
constexpr Size floor_div(Size a, Size b) {
  return a / b - (a % b < 0 ? 1 : 0);
}

constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) { return floor_div<std::int64_t>(a, b); }

/// Counts a negative position from the end.
template <class Size>
constexpr Size wrap_position(Size position, Size size) {
  return position + size * Size(position < 0);
}

/// Where a Python slice starts or ends.
template <class Size>
constexpr Size slice_bound(Size position, Size size) {
  return smaller(larger(wrap_position(position, size), Size{0}), size);
}

/// The length of a slice between two such bounds.
template <class Size>
constexpr Size slice_length(Size first, Size last, Size step) {
  return floor_div(larger(last - first, Size{0}) - 1, step) + 1;
}

template <class Size>
constexpr Size diagonal_length(Size rows, Size columns, std::int64_t offset) {
  return larger(offset >= 0 ? smaller(rows, columns - offset) : smaller(rows + offset, columns), Size{0});
}

/// What `rms_norm` adds by default: the machine epsilon of the type in which it computes.
constexpr double default_epsilon(dtype type) { return type == f64 ? 0x1p-52 : 0x1p-23; }

/// A window that slides along one dimension.
template <class Size>
struct sliding_window {
  Size size = 1;
  Size stride = 1;
  Size padding = 0;
  Size dilation = 1;

  [[nodiscard]] constexpr Size reach() const { return (size - 1) * dilation + 1; }

  /// How many places it takes. In ceil mode the last may hang over the end, but must not start in the padding.
  [[nodiscard]] constexpr Size places(Size input, bool ceil_mode = false) const {
    const Size slack = input + 2 * padding - reach();
    if (!ceil_mode) return floor_div(slack, stride) + 1;
    return floor_div(Size(smaller(slack + stride - 1, input + padding - 1)), stride) + 1;
  }

  /// The size over which it takes that many places, which a transposed convolution gives.
  [[nodiscard]] constexpr Size covered(Size places) const { return (places - 1) * stride - 2 * padding + reach(); }
};

}  // namespace sheave::kernels

// ---- sheave/runtime/element.hpp

// The C++ type of each dtype, and conversions between them.

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace sheave {

/// IEEE binary16, for storage only: arithmetic is done in float.
struct float16 {
  std::uint16_t bits;

  static constexpr float16 from(float x) {
    const auto word = std::bit_cast<std::uint32_t>(x);
    const std::uint32_t magnitude = word & 0x7fffffffU;
    std::uint32_t half = 0;
    if (magnitude > 0x7f800000U) {
      half = 0x7e00;
    } else if (magnitude >= 0x47800000U) {
      half = 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // Floats in [0.5, 1) are spaced as subnormal halves are, so the addition does the rounding.
      half = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      half = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    }
    return {static_cast<std::uint16_t>(half | ((word >> 16) & 0x8000U))};
  }

  [[nodiscard]] constexpr float widen() const {
    const std::uint32_t magnitude = bits & 0x7fffU;
    std::uint32_t word = (magnitude << 13) + (112U << 23);
    if (magnitude >= 0x7c00U) word += 112U << 23;
    if (magnitude < 0x400U) word = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(word | ((bits & 0x8000U) << 16));
  }
};

/// The upper half of a float, for storage only.
struct bfloat16 {
  std::uint16_t bits;

  static constexpr bfloat16 from(float x) {
    const auto word = std::bit_cast<std::uint32_t>(x);
    if ((word & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
    return {static_cast<std::uint16_t>((word + 0x7fffU + ((word >> 16) & 1U)) >> 16)};
  }

  [[nodiscard]] constexpr float widen() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// A stored bool. Any byte may arrive from a file, which C++'s own `bool` does not allow.
struct bool8 {
  std::uint8_t bits;

  static constexpr bool8 from(bool x) { return {static_cast<std::uint8_t>(x)}; }
  [[nodiscard]] constexpr bool widen() const { return bits != 0; }
};

template <class T>
concept storage_only = std::same_as<T, float16> || std::same_as<T, bfloat16> || std::same_as<T, bool8>;

/// Calls `visit(std::type_identity<T>{})` with the element type of `type`.
template <class Visit>
constexpr decltype(auto) visit_dtype(dtype type, Visit&& visit) {
  switch (type) {
    case u8: return visit(std::type_identity<std::uint8_t>{});
    case i8: return visit(std::type_identity<std::int8_t>{});
    case i16: return visit(std::type_identity<std::int16_t>{});
    case i32: return visit(std::type_identity<std::int32_t>{});
    case i64: return visit(std::type_identity<std::int64_t>{});
    case f16: return visit(std::type_identity<float16>{});
    case f64: return visit(std::type_identity<double>{});
    case boolean: return visit(std::type_identity<bool8>{});
    case bf16: return visit(std::type_identity<bfloat16>{});
    case f32: break;
  }
  return visit(std::type_identity<float>{});
}

template <class T>
inline constexpr dtype dtype_of = [] {
  using stored = std::conditional_t<std::same_as<std::remove_cv_t<T>, bool>, bool8, std::remove_cv_t<T>>;
  for (const dtype type : all_dtypes) {
    if (visit_dtype(type, []<class U>(std::type_identity<U>) { return std::same_as<stored, U>; })) return type;
  }
  __builtin_unreachable();  // Not a constant expression, so a type that is no element type fails to compile.
}();

/// PyTorch's cast. Integers wrap, and a float beyond int32 or int64 gives its lowest value, as it does on x86.
template <class To, class From>
constexpr To convert(From x) {
  if constexpr (std::same_as<To, From>) {
    return x;
  } else if constexpr (storage_only<From>) {
    return convert<To>(x.widen());
  } else if constexpr (storage_only<To>) {
    return To::from(convert<decltype(To{}.widen())>(x));
  } else if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
    using wide = std::conditional_t<std::same_as<To, std::int32_t>, std::int32_t, std::int64_t>;
    constexpr auto lowest = static_cast<From>(std::numeric_limits<wide>::min());
    return static_cast<To>(static_cast<wide>(x >= lowest && x < -lowest ? x : lowest));
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace sheave

// ---- sheave/runtime/status.hpp

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sheave::runtime {

enum class errc : std::uint8_t {
  ok,
  damaged_program,
  unsupported,
  missing_kernel,
  missing_backend,
  missing_data,
  invalid_argument,
  guard_failed,
  misaligned,
  out_of_memory,
  device_failure,
};

/// Success, or the cause of a failure. It owns nothing, so reporting an error needs no heap.
class [[nodiscard]] status {
 public:
  constexpr status() = default;

  /// `message` outlives the status. Each `{}` in it stands for the next of the numbers.
  constexpr status(errc code, const char* message, std::int64_t first = 0, std::int64_t second = 0,
                   std::int64_t third = 0)
      : code_(code), message_(message), numbers_{first, second, third} {}

  [[nodiscard]] constexpr bool ok() const { return code_ == errc::ok; }
  [[nodiscard]] constexpr errc code() const { return code_; }
  [[nodiscard]] constexpr std::string_view subject() const { return subject_; }
  [[nodiscard]] constexpr std::int64_t number(std::size_t position) const { return numbers_[position]; }

  /// Names the kernel, backend or key that failed. The innermost name stays. A file keeps a kernel's overload apart.
  constexpr status about(std::string_view subject, std::string_view overload = {}) const {
    status named = *this;
    if (!ok() && subject_.empty()) {
      named.subject_ = subject;
      named.overload_ = overload;
    }
    return named;
  }

  /// Passes the text to `put`, one character at a time.
  template <class Put>
  constexpr void print(Put&& put) const {
    for (const char c : subject_) put(c);
    if (!overload_.empty()) put('.');
    for (const char c : overload_) put(c);
    if (!subject_.empty()) put(':'), put(' ');
    std::size_t used = 0;
    for (const char* c = message_; *c != '\0'; ++c) {
      if (c[0] == '{' && c[1] == '}' && used < numbers_.size()) {
        print_number(numbers_[used++], put);
        ++c;
      } else {
        put(*c);
      }
    }
  }

 private:
  template <class Put>
  static constexpr void print_number(std::int64_t number, Put& put) {
    if (number < 0) put('-');
    const std::uint64_t magnitude = number < 0 ? 0 - static_cast<std::uint64_t>(number) : number;
    print_digits(magnitude, 1, put);
  }

  /// Prints the digits from `place` up, and returns the rest. A 32-bit target would divide by a large library routine.
  template <class Put>
  static constexpr std::uint64_t print_digits(std::uint64_t rest, std::uint64_t place, Put& put) {
    if (rest >= 10 * place) rest = print_digits(rest, 10 * place, put);
    char digit = '0';
    for (; rest >= place; rest -= place) ++digit;
    put(digit);
    return rest;
  }

  errc code_ = errc::ok;
  const char* message_ = "ok";
  std::string_view subject_;
  std::string_view overload_;
  std::array<std::int64_t, 3> numbers_{};
};

/// Out of line, so that a check costs its caller a compare and a call.
[[gnu::cold, gnu::noinline]] inline status fail(errc code, const char* message, std::int64_t first = 0,
                                                std::int64_t second = 0, std::int64_t third = 0) {
  return {code, message, first, second, third};
}

[[gnu::cold, gnu::noinline]] inline status invalid(const char* message) { return {errc::invalid_argument, message}; }
[[gnu::cold, gnu::noinline]] inline status damaged(const char* message) { return {errc::damaged_program, message}; }

}  // namespace sheave::runtime

/// Returns a failed status to the caller.
#define SHEAVE_TRY(...)                                                                          \
  do {                                                                                           \
    if (::sheave::runtime::status sheave_tried = (__VA_ARGS__); !sheave_tried.ok()) [[unlikely]] \
      return sheave_tried;                                                                       \
  } while (false)

// ---- sheave/runtime/tensor.hpp

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace sheave {

/// Sizes, strides and offsets at run time: the machine's own width, so 32-bit targets need no long division.
using index_t = std::ptrdiff_t;

inline constexpr std::size_t max_rank = 16;

}  // namespace sheave

namespace sheave::runtime {

using shape_view = std::span<const index_t>;

/// Sizes or strides under construction, held inline. Entries past `max_rank` are dropped.
class dims {
 public:
  constexpr dims() = default;
  constexpr dims(shape_view items) {
    for (const index_t item : items) push_back(item);
  }
  constexpr dims(std::initializer_list<index_t> items) : dims(shape_view(items.begin(), items.size())) {}

  constexpr void push_back(index_t item) {
    if (size_ < max_rank) items_[size_++] = item;
  }

  [[nodiscard]] constexpr std::size_t size() const { return size_; }
  [[nodiscard]] constexpr index_t& operator[](std::size_t position) { return items_[position]; }
  [[nodiscard]] constexpr index_t operator[](std::size_t position) const { return items_[position]; }
  [[nodiscard]] constexpr const index_t* begin() const { return items_.data(); }
  [[nodiscard]] constexpr const index_t* end() const { return items_.data() + size_; }

 private:
  std::array<index_t, max_rank> items_{};
  std::size_t size_ = 0;
};

constexpr index_t product(shape_view sizes) {
  index_t count = 1;
  for (const index_t size : sizes) count *= size;
  return count;
}

/// The limits leave kernels room to multiply sizes, strides and element widths without overflow.
inline constexpr index_t max_size = INT32_MAX;
inline constexpr index_t max_elements =
    sizeof(index_t) >= 8 ? static_cast<index_t>(std::int64_t{1} << 48) : PTRDIFF_MAX / 16;

/// The element count, or -1 if a size is negative or too large. The sizes of an empty tensor are limited too.
constexpr index_t checked_product(shape_view sizes) {
  index_t count = 1;
  bool empty = false;
  for (const index_t size : sizes) {
    empty = empty || size == 0;
    if (size < 0 || size > max_size || (size > 0 && __builtin_mul_overflow(count, size, &count)) ||
        count > max_elements)
      return -1;
  }
  return empty ? 0 : count;
}

/// Dense row-major elements that someone else owns. Kernels may trust that `data` holds `numel()` of them.
struct tensor {
  void* data = nullptr;
  shape_view sizes = {};
  dtype type = f32;
  /// The storage behind `sizes` if they may change from call to call, and how many elements `data` has room for.
  index_t* dynamic_sizes = nullptr;
  index_t capacity = 0;
  /// Its data lies in the program's bytes.
  bool read_only = false;

  [[nodiscard]] constexpr std::size_t rank() const { return sizes.size(); }
  [[nodiscard]] constexpr index_t numel() const { return product(sizes); }
  [[nodiscard]] constexpr std::size_t bytes() const { return static_cast<std::size_t>(numel()) * size_of(type); }

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }

  /// Whoever writes a tensor first states the shape that follows from its inputs. A dynamic tensor takes that
  /// shape and a static one must have it already, so one call both propagates sizes and checks the program.
  [[gnu::noinline]] status resize(shape_view wanted) {
    if (read_only) return damaged("a constant is written to");
    if (wanted.size() != rank()) {
      return fail(errc::invalid_argument, "expected {} dimensions, got {}", static_cast<std::int64_t>(rank()),
                  static_cast<std::int64_t>(wanted.size()));
    }
    if (dynamic_sizes != nullptr) {
      const index_t count = checked_product(wanted);
      if (count < 0) return invalid("a size is negative or too large");
      if (count > capacity) {
        return fail(errc::invalid_argument, "{} elements exceed the {} that the program was lowered for", count,
                    capacity);
      }
    }
    for (std::size_t dim = 0; dim < rank(); ++dim) {
      if (dynamic_sizes != nullptr) {
        dynamic_sizes[dim] = wanted[dim];
      } else if (sizes[dim] != wanted[dim]) {
        return fail(errc::invalid_argument, "dimension {} must be {}, got {}", static_cast<std::int64_t>(dim),
                    sizes[dim], wanted[dim]);
      }
    }
    return {};
  }

  /// Becomes a view of `source` in the given shape.
  status alias(const tensor& source, shape_view wanted) {
    if (type != source.type || checked_product(wanted) != source.numel())
      return invalid("a view differs from its base in dtype or size");
    tensor view{source.data, sizes, type, dynamic_sizes,
                source.dynamic_sizes != nullptr ? source.capacity : source.numel()};
    SHEAVE_TRY(view.resize(wanted));
    view.read_only = source.read_only;
    *this = view;
    return {};
  }
};

}  // namespace sheave::runtime

// ---- sheave/kernels/simd/instruction_set.hpp

// Instruction-set policies. A kernel is written once over `floats<Isa>` and inlined into `Isa::enter`, the only
// place that is compiled for that processor, so a header-only library needs no compiler flags.
//
// Primitives take registers by reference, since a vector passed by value travels differently in each instruction set.

#include <bit>
#include <cstdint>
#include <cstring>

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

// ---- sheave/runtime/executor.hpp

#include <concepts>
#include <cstddef>
#include <type_traits>

namespace sheave::runtime {

/// A borrowed `void(std::size_t task, std::size_t thread)`.
class task_ref {
 public:
  template <std::invocable<std::size_t, std::size_t> Body>
    requires(!std::same_as<Body, task_ref>)
  task_ref(const Body& body)
      : body_(&body), call_([](const void* erased, std::size_t task, std::size_t thread) {
          (*static_cast<const Body*>(erased))(task, thread);
        }) {}

  void operator()(std::size_t task, std::size_t thread) const { call_(body_, task, thread); }

 private:
  const void* body_;
  void (*call_)(const void*, std::size_t, std::size_t);
};

/// Where threads come from. `run` calls the body once for each task below `count` and returns when all are done.
/// Calls that overlap in time get different thread numbers, all below `threads()`.
template <class T>
concept executor = requires(T& pool, std::size_t count, task_ref body) {
  { pool.threads() } -> std::convertible_to<std::size_t>;
  pool.run(count, body);
};

/// A borrowed executor, so that kernels are compiled once whichever a host supplies. The default runs tasks in turn.
class executor_ref {
 public:
  constexpr executor_ref() = default;

  template <class Executor>
    requires(!std::same_as<std::remove_const_t<Executor>, executor_ref> && executor<Executor>)
  executor_ref(Executor& pool)
      : pool_(&pool),
        threads_(pool.threads()),
        run_([](void* erased, std::size_t count, task_ref body) { static_cast<Executor*>(erased)->run(count, body); }) {
  }

  [[nodiscard]] constexpr std::size_t threads() const { return threads_; }

  void run(std::size_t count, task_ref body) const {
    if (threads_ > 1 && count > 1) {
      run_(pool_, count, body);
    } else {
      for (std::size_t task = 0; task < count; ++task) body(task, 0);
    }
  }

 private:
  void* pool_ = nullptr;
  std::size_t threads_ = 1;
  void (*run_)(void*, std::size_t, task_ref) = nullptr;
};

}  // namespace sheave::runtime

// ---- sheave/runtime/context.hpp

#include <cstdint>
#include <string_view>

namespace sheave::runtime {

/// One kernel run, with the work that it cannot avoid. Zero means not counted.
struct step_info {
  std::string_view name;
  std::uint64_t flops = 0;
  std::uint64_t bytes = 0;
  /// Its time by a device's own clock, which then counts in place of that between `begin` and `end`.
  std::uint64_t nanoseconds = 0;
};

/// Sees each portable kernel, and each step inside a delegate. `end` comes second so that it can know real sizes.
class profiler {
 public:
  virtual void begin() = 0;
  virtual void end(const step_info& step) = 0;

 protected:
  ~profiler() = default;
};

/// What a host lends to a running kernel or delegate.
struct context {
  executor_ref threads;
  profiler* profile = nullptr;
};

}  // namespace sheave::runtime

// ---- sheave/runtime/type_list.hpp

// Long lists of ops and kernels. Folds keep them flat: Hana's sets take minutes at a few hundred types.

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <type_traits>

namespace sheave {

template <class... Types>
struct type_list {
  static constexpr std::size_t size = sizeof...(Types);

  template <class... Others>
  constexpr type_list<Types..., Others...> operator+(type_list<Others...>) const {
    return {};
  }
};

namespace detail {

template <class T>
inline constexpr bool is_type_list = false;
template <class... Types>
inline constexpr bool is_type_list<type_list<Types...>> = true;

/// Moves the types of `Rest` to `Done`. It uses no operator, as argument-dependent lookup would instantiate every type.
template <class Done, class... Rest>
struct flattened {
  using type = Done;
};

template <class... Done, class Next, class... Rest>
struct flattened<type_list<Done...>, Next, Rest...> {
  using type = typename flattened<type_list<Done..., Next>, Rest...>::type;
};

template <class... Done, class... Inner, class... Rest>
struct flattened<type_list<Done...>, type_list<Inner...>, Rest...> {
  using type =
      typename std::conditional_t<(is_type_list<Inner> || ...), flattened<type_list<Done...>, Inner..., Rest...>,
                                  flattened<type_list<Done..., Inner...>, Rest...>>::type;
};

template <class T, class... Types>
constexpr bool is_listed(type_list<Types...>) {
  return (__is_same(T, Types) || ...);
}

}  // namespace detail

/// One list of the types, with nested lists spliced in.
template <class... Types>
using flatten = typename detail::flattened<type_list<>, Types...>::type;

template <class List, class T>
inline constexpr bool contains = detail::is_listed<T>(flatten<List>{});

/// Text as a template argument, which lets a family of ops or kernels share one definition.
template <std::size_t Length>
struct fixed_string {
  char text[Length + 1]{};

  constexpr fixed_string() = default;
  constexpr fixed_string(const char (&literal)[Length + 1]) {
    for (std::size_t i = 0; i < Length; ++i) text[i] = literal[i];
  }

  constexpr operator std::string_view() const { return {text, text + Length}; }
};

template <std::size_t Size>
fixed_string(const char (&)[Size]) -> fixed_string<Size - 1>;

/// The parts end to end, with static storage: `joined<"aten.", Name, ".default">`.
template <fixed_string... Parts>
inline constexpr auto joined = [] {
  fixed_string<((sizeof(Parts.text) - 1) + ...)> whole;
  std::size_t length = 0;
  for (const std::string_view part : {std::string_view(Parts)...}) {
    for (const char c : part) whole.text[length++] = c;
  }
  return whole;
}();

}  // namespace sheave

// ---- sheave/runtime/number.hpp

#include <bit>
#include <concepts>
#include <cstdint>

namespace sheave {

/// A Python bool, int or float: ATen's `Scalar`.
class number {
 public:
  constexpr number() = default;
  constexpr number(std::same_as<bool> auto x) : bits_(x ? 1 : 0), kind_(category::boolean) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  constexpr number(T x) : bits_(static_cast<std::int64_t>(x)) {}
  constexpr number(std::floating_point auto x)
      : bits_(std::bit_cast<std::int64_t>(static_cast<double>(x))), kind_(category::floating) {}

  [[nodiscard]] constexpr category kind() const { return kind_; }
  [[nodiscard]] constexpr bool is_floating() const { return kind_ == category::floating; }
  [[nodiscard]] constexpr std::int64_t bits() const { return bits_; }

  template <class T>
  [[nodiscard]] constexpr T as() const {
    return is_floating() ? convert<T>(std::bit_cast<double>(bits_)) : convert<T>(bits_);
  }

  /// Identity, not arithmetic equality: 1 differs from 1.0, and a NaN equals itself.
  friend constexpr bool operator==(number, number) = default;

 private:
  std::int64_t bits_ = 0;
  category kind_ = category::integer;
};

}  // namespace sheave

// ---- sheave/runtime/value.hpp

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sheave::runtime {

using int_list = std::span<const std::int64_t>;
using double_list = std::span<const double>;
/// Entries are never null.
using tensor_list = std::span<const tensor* const>;
/// The results of a kernel such as `split`.
using output_list = std::span<tensor* const>;
/// A null entry is Python's None.
struct optional_tensor_list : tensor_list {};

/// Single bits, so that the kinds that a parameter accepts form a mask.
enum class value_kind : std::uint16_t {
  none = 1 << 0,
  number = 1 << 1,
  string = 1 << 2,
  constant_tensor = 1 << 3,
  tensor = 1 << 4,
  int_list = 1 << 5,
  double_list = 1 << 6,
  /// Holds only tensors that may be written.
  output_list = 1 << 7,
  tensor_list = 1 << 8,
  /// Holds a None.
  optional_tensor_list = 1 << 9,
};

/// One slot of a loaded method. Its kind never changes, so arguments are checked once, when the method loads.
struct value {
  /// The items of an int list are other slots, since sizes are computed while the method runs.
  struct int_slots {
    const value* const* slots;
    std::int64_t* gathered;
  };

  value_kind kind = value_kind::none;
  /// Of a list or string.
  std::uint32_t length = 0;
  union {
    sheave::number number{};
    runtime::tensor* tensor;
    runtime::tensor* const* tensors;
    const char* text;
    const double* doubles;
    int_slots ints;
  };

  [[nodiscard]] bool is_tensor() const { return kind == value_kind::tensor || kind == value_kind::constant_tensor; }

  [[nodiscard, gnu::noinline]] int_list gather_ints() const {
    for (std::uint32_t i = 0; i < length; ++i) ints.gathered[i] = ints.slots[i]->number.as<std::int64_t>();
    return {ints.gathered, length};
  }
};

using arguments = std::span<value* const>;

}  // namespace sheave::runtime

// ---- sheave/runtime/kernel.hpp

// A portable kernel is a struct:
//
//   struct relu {
//     static constexpr std::string_view name = "aten::relu.out";
//     template <class Target>
//     static status run(context&, const tensor& self, tensor& out);
//   };
//
// Its parameters are those of ATen's out variant, in order, which is ExecuTorch's calling convention. Their C++ types
// say how to unbox them. Since `run` is a template, naming a kernel compiles nothing.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace sheave::runtime {

/// What kernels are compiled for: every dtype, and the widest vectors that the processor turns out to have.
struct hosted_target {
  static constexpr bool has(dtype) { return true; }
  static constexpr bool tuned_for_speed = true;
};

/// Only these dtypes, and the smallest code.
template <dtype... Types>
struct embedded_target {
  static constexpr bool has(dtype type) { return ((type == Types) || ...); }
  static constexpr bool tuned_for_speed = false;
};

/// A parameter that the kernel does not read, such as a memory format or `non_blocking`.
struct unused {};

/// A set of value kinds.
using kind_mask = std::uint16_t;

template <value_kind... Kinds>
inline constexpr kind_mask mask_of = (static_cast<kind_mask>(Kinds) | ...);

/// For each parameter type: the kinds of value that it accepts, and how to read one.
template <class Parameter>
struct unbox;

template <>
struct unbox<unused> {
  static constexpr kind_mask accepts = 0xffff;
  static unused from(value&) { return {}; }
};

template <>
struct unbox<const tensor&> {
  static constexpr kind_mask accepts = mask_of<value_kind::tensor, value_kind::constant_tensor>;
  static const tensor& from(value& slot) { return *slot.tensor; }
};

template <>
struct unbox<const tensor*> {
  static constexpr kind_mask accepts = unbox<const tensor&>::accepts | mask_of<value_kind::none>;
  static const tensor* from(value& slot) { return slot.kind == value_kind::none ? nullptr : slot.tensor; }
};

template <>
struct unbox<tensor&> {
  static constexpr kind_mask accepts = mask_of<value_kind::tensor>;
  static tensor& from(value& slot) { return *slot.tensor; }
};

template <class Number>
  requires std::same_as<Number, number> || std::same_as<Number, number&>
struct unbox<Number> {
  static constexpr kind_mask accepts = mask_of<value_kind::number>;
  static Number from(value& slot) { return slot.number; }
};

template <class Plain>
  requires std::same_as<Plain, std::int64_t> || std::same_as<Plain, double> || std::same_as<Plain, bool>
struct unbox<Plain> {
  static constexpr kind_mask accepts = mask_of<value_kind::number>;
  static Plain from(value& slot) { return slot.number.as<Plain>(); }
};

template <>
struct unbox<std::string_view> {
  static constexpr kind_mask accepts = mask_of<value_kind::string>;
  static std::string_view from(value& slot) { return {slot.text, slot.length}; }
};

template <>
struct unbox<int_list> {
  static constexpr kind_mask accepts = mask_of<value_kind::int_list>;
  static int_list from(value& slot) { return slot.gather_ints(); }
};

template <>
struct unbox<double_list> {
  static constexpr kind_mask accepts = mask_of<value_kind::double_list>;
  static double_list from(value& slot) { return {slot.doubles, slot.length}; }
};

template <>
struct unbox<output_list> {
  static constexpr kind_mask accepts = mask_of<value_kind::output_list>;
  static output_list from(value& slot) { return {slot.tensors, slot.length}; }
};

template <>
struct unbox<tensor_list> {
  static constexpr kind_mask accepts = mask_of<value_kind::output_list, value_kind::tensor_list>;
  static tensor_list from(value& slot) { return {slot.tensors, slot.length}; }
};

template <>
struct unbox<optional_tensor_list> {
  static constexpr kind_mask accepts = unbox<tensor_list>::accepts | mask_of<value_kind::optional_tensor_list>;
  static optional_tensor_list from(value& slot) { return {unbox<tensor_list>::from(slot)}; }
};

template <class T>
struct unbox<std::optional<T>> {
  static constexpr kind_mask accepts = unbox<T>::accepts | mask_of<value_kind::none>;
  static std::optional<T> from(value& slot) {
    return slot.kind == value_kind::none ? std::optional<T>{} : unbox<T>::from(slot);
  }
};

/// A kernel with its types erased.
struct kernel_entry {
  std::string_view name;
  std::span<const kind_mask> parameters;
  /// Points at the typed function pointer, which `call` knows the type of.
  const void* function;
  status (*call)(const void* function, context&, value* const* slots);
};

using kernel_table = std::span<const kernel_entry>;

namespace detail {

/// Instantiated for each signature, not each kernel: all unary kernels share one unboxing function.
template <class Function>
struct boxed;

template <class... Parameters>
struct boxed<status (*const)(context&, Parameters...)> {
  static constexpr std::array<kind_mask, sizeof...(Parameters)> parameters{unbox<Parameters>::accepts...};

  static status call(const void* erased, context& host, value* const* slots) {
    const auto function = *static_cast<status (*const*)(context&, Parameters...)>(erased);
    return [&]<std::size_t... Positions>(std::index_sequence<Positions...>) {
      return function(host, unbox<Parameters>::from(*slots[Positions])...);
    }(std::index_sequence_for<Parameters...>{});
  }
};

template <class Target, class Kernel>
struct compiled_kernel {
  static constexpr auto function = &Kernel::template run<Target>;
  using box = boxed<decltype(function)>;
  static constexpr kernel_entry entry{Kernel::name, box::parameters, &function, &box::call};
};

template <class Target, class... Kernels>
constexpr std::array<kernel_entry, sizeof...(Kernels)> entries_of(type_list<Kernels...>) {
  return {compiled_kernel<Target, Kernels>::entry...};
}

}  // namespace detail

/// A list of kernels, and of such lists.
template <class... Kernels>
using kernel_list = type_list<Kernels...>;

/// Compiles the listed kernels, and no others, into a constant table.
template <class KernelList, class Target = hosted_target>
inline constexpr auto kernels_of = detail::entries_of<Target>(flatten<KernelList>{});

}  // namespace sheave::runtime

// ---- sheave/kernels/simd/dispatch.hpp

#include <atomic>
#include <cstdint>

namespace sheave::kernels::simd {

enum class instruction_set : std::uint8_t { detect, plain, neon, avx2, avx512 };

inline bool processor_has(instruction_set set) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (set == instruction_set::avx2) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (set == instruction_set::avx512) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
#elif defined(__aarch64__)
  if (set == instruction_set::neon) return true;
#endif
  return set == instruction_set::plain;
}

namespace detail {

inline constinit std::atomic<instruction_set> chosen{instruction_set::detect};

[[gnu::cold, gnu::noinline]] inline instruction_set choose_widest() {
  instruction_set widest = instruction_set::plain;
  for (const auto set : {instruction_set::neon, instruction_set::avx2, instruction_set::avx512}) {
    if (processor_has(set)) widest = set;
  }
  chosen.store(widest, std::memory_order_relaxed);
  return widest;
}

}  // namespace detail

inline instruction_set active_instruction_set() {
  const instruction_set set = detail::chosen.load(std::memory_order_relaxed);
  return set == instruction_set::detect ? detail::choose_widest() : set;
}

/// Makes every kernel of the process use `set`, or the widest again for `detect`. False if the processor lacks it.
/// Call it while no model runs.
inline bool use_instruction_set(instruction_set set) {
  if (set != instruction_set::detect && !processor_has(set)) return false;
  detail::chosen.store(set, std::memory_order_relaxed);
  return true;
}

/// Calls `visit(Isa{})` for the active instruction set without entering it, to pick among compiled functions.
template <class Target = runtime::hosted_target, class Visit>
decltype(auto) with_instruction_set(const Visit& visit) {
  if constexpr (!Target::tuned_for_speed) {
    return visit(scalar{});
  } else {
#if defined(__x86_64__)
    const instruction_set set = active_instruction_set();
    if (set == instruction_set::avx512) return visit(avx512{});
    if (set == instruction_set::avx2) return visit(avx2{});
#elif defined(__aarch64__)
    if (active_instruction_set() == instruction_set::neon) return visit(neon{});
#endif
    return visit(plain{});
  }
}

/// Runs `body(Isa{})` compiled for the active instruction set. Everything that it calls is inlined once for each
/// instruction set, so give it the inner loops only:
///
///   simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
///     simd::for_each_vector<Isa>(size, [=](index_t i, auto count) SHEAVE_INLINE {
///       exp(simd::floats<Isa>::load(in + i, count)).store(out + i, count);
///     });
///   });
template <class Target = runtime::hosted_target, class Body>
void dispatch(const Body& body) {
  with_instruction_set<Target>([&body]<class Isa>(Isa) { Isa::enter(body); });
}

}  // namespace sheave::kernels::simd

// ---- sheave/kernels/simd/floats.hpp

#include <array>
#include <cstring>
#include <utility>

namespace sheave::kernels::simd {

/// Stands in for a count of lanes where it is all of them.
struct all_lanes {};

/// One register of floats. A float converts to it by filling every lane.
template <class Isa>
class floats {
 public:
  static constexpr index_t lanes = Isa::lanes;
  using reals = typename Isa::reals;
  using integers = typename Isa::integers;

  /// The lanes in which a comparison held.
  struct mask {
    SHEAVE_INLINE mask() {}
    SHEAVE_INLINE mask(const mask& other) : raw(other.raw) {}
    typename Isa::mask raw;
  };

  // The hand-written copy keeps the type out of argument registers, so a call that was not inlined is still right.
  SHEAVE_INLINE floats() {}
  SHEAVE_INLINE floats(const floats& other) : raw(other.raw) {}
  SHEAVE_INLINE floats(float x) { Isa::broadcast(raw, x); }
  SHEAVE_INLINE explicit floats(const reals& x) : raw(x) {}

  SHEAVE_INLINE floats& operator=(const floats& other) {
    raw = other.raw;
    return *this;
  }

  SHEAVE_INLINE static floats from_bits(const integers& bits) { return floats(reinterpret_cast<reals>(bits)); }

  SHEAVE_INLINE static floats load(const float* from, all_lanes = {}) {
    floats x;
    std::memcpy(&x.raw, from, sizeof(reals));
    return x;
  }

  /// Reads only the first `count` elements, and zeroes the other lanes.
  SHEAVE_INLINE static floats load(const float* from, index_t count) {
    floats x;
    Isa::load_first(x.raw, from, count);
    return x;
  }

  template <storage_only Half>
  SHEAVE_INLINE static floats load(const Half* from, all_lanes = {}) {
    floats x;
    Isa::widen(x.raw, from);
    return x;
  }

  SHEAVE_INLINE void store(float* to, all_lanes = {}) const { std::memcpy(to, &raw, sizeof(reals)); }
  SHEAVE_INLINE void store(float* to, index_t count) const { Isa::store_first(to, raw, count); }

  /// The same, in a register and rounded. The compiler can then neither load it again for each use nor fuse it.
  SHEAVE_INLINE floats pinned() const {
    floats x = *this;
    Isa::pin(x.raw);
    return x;
  }

  /// This in the first `count` lanes, and `filler` in the others.
  SHEAVE_INLINE floats padded(all_lanes, float) const { return *this; }
  SHEAVE_INLINE floats padded(index_t count, float filler) const {
    return select(load(lane_numbers.data()) < static_cast<float>(count), *this, filler);
  }

  SHEAVE_INLINE friend floats operator+(const floats& a, const floats& b) { return floats(a.raw + b.raw); }
  SHEAVE_INLINE friend floats operator-(const floats& a, const floats& b) { return floats(a.raw - b.raw); }
  SHEAVE_INLINE friend floats operator*(const floats& a, const floats& b) { return floats(a.raw * b.raw); }
  SHEAVE_INLINE friend floats operator/(const floats& a, const floats& b) { return floats(a.raw / b.raw); }
  SHEAVE_INLINE friend floats operator-(const floats& a) { return floats(-a.raw); }
  SHEAVE_INLINE floats& operator+=(const floats& other) { return *this = *this + other; }
  SHEAVE_INLINE floats& operator*=(const floats& other) { return *this = *this * other; }

  SHEAVE_INLINE friend mask operator<(const floats& a, const floats& b) {
    mask where;
    Isa::less(where.raw, a.raw, b.raw);
    return where;
  }

  SHEAVE_INLINE friend mask operator>(const floats& a, const floats& b) { return b < a; }

  SHEAVE_INLINE friend mask equal(const floats& a, const floats& b) {
    mask where;
    Isa::equal(where.raw, a.raw, b.raw);
    return where;
  }

  SHEAVE_INLINE friend floats select(const mask& where, const floats& then, const floats& otherwise) {
    floats x = otherwise;
    Isa::blend(x.raw, where.raw, then.raw);
    return x;
  }

  /// `a * b + c`, rounded once where the processor can.
  SHEAVE_INLINE friend floats fma(const floats& a, const floats& b, const floats& c) {
    floats sum = c;
    Isa::multiply_add(sum.raw, a.raw, b.raw);
    return sum;
  }

  /// A NaN in `x` stays, and one in the bound is ignored.
  SHEAVE_INLINE friend floats at_least(const floats& x, const floats& floor) {
    floats raised = x;
    Isa::raise(raised.raw, floor.raw);
    return raised;
  }

  SHEAVE_INLINE friend floats at_most(const floats& x, const floats& ceiling) {
    floats lowered = x;
    Isa::lower(lowered.raw, ceiling.raw);
    return lowered;
  }

  SHEAVE_INLINE friend floats clamp(const floats& x, const floats& floor, const floats& ceiling) {
    return at_most(at_least(x, floor), ceiling);
  }

  /// NaN if either is, as `torch.maximum` gives.
  SHEAVE_INLINE friend floats maximum(const floats& a, const floats& b) {
    return select(equal(b, b), at_least(a, b), b);
  }
  SHEAVE_INLINE friend floats minimum(const floats& a, const floats& b) {
    return select(equal(b, b), at_most(a, b), b);
  }

  SHEAVE_INLINE friend floats abs(const floats& x) { return from_bits(reinterpret_cast<integers>(x.raw) & 0x7fffffff); }

  SHEAVE_INLINE friend floats copysign(const floats& magnitude, const floats& sign) {
    return from_bits((reinterpret_cast<integers>(magnitude.raw) & 0x7fffffff) |
                     (reinterpret_cast<integers>(sign.raw) & ~0x7fffffff));
  }

  SHEAVE_INLINE friend floats sqrt(const floats& x) {
    floats root = x;
    Isa::square_root(root.raw);
    return root;
  }

  /// `x * 2^exponent`, for a whole exponent of at most 250 either way.
  SHEAVE_INLINE friend floats ldexp(const floats& x, const floats& exponent) {
    floats scaled = x;
    Isa::scale(scaled.raw, exponent.raw);
    return scaled;
  }

  /// The lanes of `a` and `b` by turns, from their lower halves or their upper ones.
  template <bool Upper>
  SHEAVE_INLINE static floats interleave(const floats& a, const floats& b) {
    return interleave<Upper>(a, b, std::make_index_sequence<lanes>{});
  }

  /// Each lane changes places with the one whose number differs in the bits of `Distance`.
  template <index_t Distance>
  SHEAVE_INLINE floats swapped() const {
    return swapped<Distance>(std::make_index_sequence<lanes>{});
  }

  SHEAVE_INLINE float sum() const {
    return fold<lanes / 2>([](const floats& a, const floats& b) SHEAVE_INLINE { return a + b; });
  }

  /// Each of the registers' sums, in a lane of its own. Lanes past the last are zero.
  template <std::size_t Count, std::size_t First = 0, std::size_t Step = 1>
  SHEAVE_INLINE static floats sums_of(const floats (&each)[Count]) {
    if constexpr (First >= Count) {
      return 0.0F;
    } else if constexpr (Step == lanes) {
      return each[First];
    } else {
      const floats even = sums_of<Count, First, 2 * Step>(each);
      const floats odd = sums_of<Count, First + Step, 2 * Step>(each);
      return interleave<false>(even, odd) + interleave<true>(even, odd);
    }
  }

  /// Unspecified if a lane is NaN.
  SHEAVE_INLINE float largest() const {
    return fold<lanes / 2>([](const floats& a, const floats& b) SHEAVE_INLINE { return at_least(a, b); });
  }

  reals raw;

 private:
  static constexpr std::array<float, 16> lane_numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  template <bool Upper, std::size_t... Lane>
  SHEAVE_INLINE static floats interleave(const floats& a, const floats& b, std::index_sequence<Lane...>) {
    return floats(__builtin_shufflevector(a.raw, b.raw, (Lane / 2 + Lane % 2 * lanes + (Upper ? lanes / 2 : 0))...));
  }

  template <index_t Distance, std::size_t... Lane>
  SHEAVE_INLINE floats swapped(std::index_sequence<Lane...>) const {
    return floats(__builtin_shufflevector(raw, raw, (Lane ^ Distance)...));
  }

  template <index_t Distance, class Combine>
  SHEAVE_INLINE float fold(const Combine& combine) const {
    if constexpr (Distance == 0) {
      return raw[0];
    } else {
      return combine(*this, swapped<Distance>()).template fold<Distance / 2>(combine);
    }
  }
};

/// Calls `body(start, count)` for each register's worth of `size` elements. `count` is `all_lanes` except at the end.
template <class Isa, class Body>
SHEAVE_INLINE inline void for_each_vector(index_t size, const Body& body) {
  index_t start = 0;
  for (; start + Isa::lanes <= size; start += Isa::lanes) body(start, all_lanes{});
  if constexpr (Isa::lanes > 1) {
    if (start < size) body(start, size - start);
  }
}

}  // namespace sheave::kernels::simd

/// Unrolls a loop over registers, so that an array of them never reaches memory.
#define SHEAVE_UNROLL _Pragma("GCC unroll 32")

// ---- sheave/kernels/simd/runs.hpp

// Short copies and fills that stay in line, where a call of the C library would take longer than the work.

#include <utility>

namespace sheave::kernels::simd {

namespace detail {

/// `high` starts at the last lane of `low`, so that nothing is read past the last element that is wanted.
template <class Isa, std::size_t... Lane>
SHEAVE_INLINE inline floats<Isa> every_other(const floats<Isa>& low, const floats<Isa>& high,
                                             std::index_sequence<Lane...>) {
  return floats<Isa>(__builtin_shufflevector(low.raw, high.raw, (2 * Lane + (2 * Lane >= Isa::lanes ? 1 : 0))...));
}

}  // namespace detail

/// `to[i] = from[i * stride]`
template <class Isa>
SHEAVE_INLINE inline void gather_run(float* to, const float* from, index_t stride, index_t count) {
  using vector = floats<Isa>;
  if (stride == 1) {
    return for_each_vector<Isa>(
        count, [=](index_t i, auto lanes) SHEAVE_INLINE { vector::load(from + i, lanes).store(to + i, lanes); });
  }
  if (count < Isa::lanes || (stride != 2 && stride != -1)) {
    for (index_t i = 0; i < count; ++i) to[i] = from[i * stride];
    return;
  }
  for (index_t next = 0; next < count; next += Isa::lanes) {
    // The last register overlaps the one before.
    const index_t i = next + Isa::lanes <= count ? next : count - Isa::lanes;
    if (stride == 2) {
      detail::every_other(vector::load(from + 2 * i), vector::load(from + 2 * i + Isa::lanes - 1),
                          std::make_index_sequence<Isa::lanes>{})
          .store(to + i);
    } else {
      vector::load(from - i - (Isa::lanes - 1)).template swapped<Isa::lanes - 1>().store(to + i);
    }
  }
}

template <class Isa>
SHEAVE_INLINE inline void fill_run(float* to, index_t count, float x) {
  const floats<Isa> filler = floats<Isa>(x).pinned();
  for_each_vector<Isa>(count, [&](index_t i, auto lanes) SHEAVE_INLINE { filler.store(to + i, lanes); });
}

}  // namespace sheave::kernels::simd

// ---- sheave/kernels/convert.hpp

// Kernels compute in float, double or int64 only. Runs of any other dtype are converted on their way in and out, so
// ten dtypes cost each kernel three instantiations, and a target that has one dtype pays for one.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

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

// ---- sheave/kernels/parallel.hpp

#include <algorithm>
#include <cstddef>

namespace sheave::kernels {

/// Fewer elements than this take less time than waking a thread does.
inline constexpr index_t elements_per_thread = 32768;

/// Calls `body(first, last)` on ranges that cover `count` items, each of which touches about `cost` elements.
template <class Target, class Body>
void parallel_for(const runtime::executor_ref& threads, index_t count, index_t cost, const Body& body) {
  if (count <= 0) return;
  if constexpr (Target::tuned_for_speed) {
    const index_t least = std::max<index_t>(elements_per_thread / std::max<index_t>(cost, 1), 1);
    const index_t tasks = std::clamp<index_t>(count / least, 1, static_cast<index_t>(threads.threads()));
    const auto start = [=](index_t task) { return task * (count / tasks) + std::min(task, count % tasks); };
    threads.run(static_cast<std::size_t>(tasks), [&](std::size_t task, std::size_t) {
      body(start(static_cast<index_t>(task)), start(static_cast<index_t>(task) + 1));
    });
  } else {
    body(0, count);
  }
}

}  // namespace sheave::kernels

// ---- sheave/kernels/lines.hpp

// A tensor as the lines that run along one of its dimensions, for scans, sorts and norms.

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace sheave::kernels {

/// Counts a negative `dim` from the end. False unless it then is one of `rank` dimensions.
constexpr bool wrap(std::int64_t& dim, std::size_t rank) {
  if (dim < 0) dim += static_cast<std::int64_t>(rank);
  return dim >= 0 && dim < static_cast<std::int64_t>(rank);
}

/// As in PyTorch, a 0-dim tensor accepts 0 and -1.
inline runtime::status find_dim(std::int64_t dim, std::size_t rank, std::size_t& found) {
  const std::int64_t given = dim;
  if (!wrap(dim, std::max<std::size_t>(rank, 1))) {
    return runtime::fail(runtime::errc::invalid_argument, "dimension {} is out of range", given);
  }
  found = static_cast<std::size_t>(dim);
  return {};
}

/// Elements of a tensor that lie `stride` apart.
struct run {
  index_t first, count;
  index_t stride = 1;
};

/// Calls `visit(elements, count, done)` on one block after another.
template <class Target, class T, class Visit>
void read_run(const runtime::tensor& in, run part, const Visit& visit) {
  for (index_t done = 0; done < part.count; done += block_size<Target>) {
    T buffer[block_size<Target>];
    const index_t count = std::min(block_size<Target>, part.count - done);
    visit(view_elements<Target>(buffer, element_at(in, part.first + done * part.stride), in.type, count, part.stride),
          count, done);
  }
}

/// A tensor as (outer, length, inner) around one dimension.
struct lines {
  index_t outer = 1;
  index_t length = 1;
  /// Also the distance between a line's elements.
  index_t inner = 1;
  std::size_t dim = 0;

  /// `dim` is not negative.
  static lines around(runtime::shape_view sizes, std::size_t dim) {
    lines found{.dim = dim};
    for (std::size_t i = 0; i < sizes.size(); ++i)
      (i < dim ? found.outer : i == dim ? found.length : found.inner) *= sizes[i];
    return found;
  }

  [[gnu::noinline]] runtime::status of(const runtime::tensor& self, std::int64_t along) {
    SHEAVE_TRY(find_dim(along, self.rank(), dim));
    *this = around(self.sizes, dim);
    return {};
  }

  [[nodiscard]] index_t count() const { return outer * inner; }

  /// Where a line starts, in a tensor whose lines have `size` elements.
  [[nodiscard]] index_t start(index_t line, index_t size) const {
    return inner == 1 ? line * size : line / inner * size * inner + line % inner;
  }

  [[nodiscard]] run operator[](index_t line) const { return {start(line, length), length, inner}; }

  /// The shape of `self` with lines of another size.
  [[nodiscard]] runtime::dims resized(const runtime::tensor& self, index_t size) const {
    runtime::dims shape(self.sizes);
    shape[dim] = size;
    return shape;
  }

  /// Calls `visit(line)` for each, unless they are empty.
  template <class Target, class Visit>
  void for_each(runtime::context& host, const Visit& visit) const {
    parallel_for<Target>(host.threads, length == 0 ? 0 : count(), length, [&visit](index_t first, index_t last) {
      for (index_t line = first; line < last; ++line) visit(line);
    });
  }
};

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/signatures.hpp

// The types in which portable kernels spell their parameters.

namespace sheave::portable {

using runtime::context;
using runtime::int_list;
using runtime::kernel_list;
using runtime::status;
using runtime::tensor;
using runtime::unused;

}  // namespace sheave::portable

// ---- sheave/kernels/simd/transpose.hpp

#include <algorithm>

namespace sheave::kernels::simd {

/// Transposes a square of registers. Each round of interleaving rotates the bits of (row, lane) by one.
template <class Isa>
SHEAVE_INLINE inline void transpose_square(floats<Isa> (&rows)[Isa::lanes]) {
  constexpr index_t half = Isa::lanes / 2;
  constexpr int rounds = std::countr_zero(unsigned{Isa::lanes});
  SHEAVE_UNROLL for (int round = 0; round < rounds; ++round) {
    floats<Isa> mixed[Isa::lanes];
    SHEAVE_UNROLL for (index_t row = 0; row < half; ++row) {
      mixed[2 * row] = floats<Isa>::template interleave<false>(rows[row], rows[row + half]);
      mixed[2 * row + 1] = floats<Isa>::template interleave<true>(rows[row], rows[row + half]);
    }
    SHEAVE_UNROLL for (index_t row = 0; row < Isa::lanes; ++row) rows[row] = mixed[row];
  }
}

/// `to[column * to_stride + row] = from[row * from_stride + column]`
template <class Target = runtime::hosted_target>
[[gnu::noinline]] void transpose(const float* from, index_t from_stride, index_t rows, index_t columns, float* to,
                                 index_t to_stride) {
  dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
    for (index_t row = 0; row < rows; row += Isa::lanes) {
      const index_t height = std::min(Isa::lanes, rows - row);
      for_each_vector<Isa>(columns, [=]<class Count>(index_t column, Count count) SHEAVE_INLINE {
        floats<Isa> square[Isa::lanes];
        SHEAVE_UNROLL for (index_t i = 0; i < Isa::lanes; ++i) {
          square[i] = floats<Isa>::load(from + (row + std::min(i, height - 1)) * from_stride + column, count);
        }
        transpose_square(square);
        float* corner = to + column * to_stride + row;
        if (std::same_as<Count, all_lanes> && height == Isa::lanes) {
          SHEAVE_UNROLL for (index_t i = 0; i < Isa::lanes; ++i) square[i].store(corner + i * to_stride);
        } else {
          float spilled[Isa::lanes][Isa::lanes];
          SHEAVE_UNROLL for (index_t i = 0; i < Isa::lanes; ++i) square[i].store(spilled[i]);
          for (index_t i = 0; i < std::min(Isa::lanes, columns - column); ++i) {
            floats<Isa>::load(spilled[i]).store(corner + i * to_stride, height);
          }
        }
      });
    }
  });
}

}  // namespace sheave::kernels::simd

// ---- sheave/kernels/strided_copy.hpp

// One loop for permute, slice, expand, flip, cat and their inverses.

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

namespace sheave::kernels {

constexpr runtime::dims dense_strides(runtime::shape_view sizes) {
  runtime::dims strides(sizes);
  index_t stride = 1;
  for (std::size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<index_t>(sizes[dim], 1);
  }
  return strides;
}

/// One dimension of a copy: its size, and its stride on either side.
struct copy_axis {
  index_t size = 1;
  index_t to = 0;
  index_t from = 0;
};

/// The dimensions of a copy, outermost first, with neighbours merged wherever both sides allow. There is always one.
class copy_axes {
 public:
  /// Adds an axis inside the others.
  void push_back(copy_axis inner) {
    copy_axis& last = items_[count_ - 1];
    if (inner.size == 1) return;
    if (last.size == 1 || (last.to == inner.to * inner.size && last.from == inner.from * inner.size)) {
      last = {last.size * inner.size, inner.to, inner.from};
    } else {
      items_[count_++] = inner;
    }
  }

  /// Removes the innermost axis.
  copy_axis pop_back() { return std::exchange(items_[count_ > 1 ? --count_ : 0], {}); }

  /// Removes the axis along which the source has this stride, or else the innermost.
  copy_axis take(index_t from_stride) {
    for (std::size_t i = 0; i + 1 < count_; ++i) {
      if (items_[i].from == from_stride) std::swap(items_[i], items_[count_ - 1]);
    }
    return pop_back();
  }

  /// Calls `visit(to, from)` with both offsets of each position. No axis is empty.
  template <class Visit>
  void for_each(const Visit& visit) const {
    index_t places[max_rank] = {};
    index_t to = 0;
    index_t from = 0;
    for (;;) {
      visit(to, from);
      std::size_t i = count_ - 1;
      for (; places[i] + 1 == items_[i].size; --i) {
        if (i == 0) return;
        to -= places[i] * items_[i].to;
        from -= std::exchange(places[i], 0) * items_[i].from;
      }
      ++places[i];
      to += items_[i].to;
      from += items_[i].from;
    }
  }

 private:
  copy_axis items_[max_rank];
  std::size_t count_ = 1;
};

/// Calls `visit` with an element size as a `std::integral_constant`.
template <class Visit>
decltype(auto) with_width(std::size_t element_size, const Visit& visit) {
  if (element_size == 4) return visit(std::integral_constant<index_t, 4>{});
  if (element_size == 8) return visit(std::integral_constant<index_t, 8>{});
  if (element_size == 2) return visit(std::integral_constant<index_t, 2>{});
  return visit(std::integral_constant<index_t, 1>{});
}

/// Copies two axes, whose strides count elements of `Width` bytes.
template <index_t Width>
void copy_plane(std::byte* to, const std::byte* from, copy_axis rows, copy_axis columns) {
  constexpr index_t group = 16;
  // Narrow strips keep a transposition in cache.
  const index_t strip = rows.from == 1 && columns.from > group ? group : columns.size;
  for (index_t first = 0; first < columns.size; first += strip) {
    const index_t count = std::min(strip, columns.size - first);
    for (index_t row = 0; row < rows.size; ++row) {
      std::byte* target = to + (row * rows.to + first * columns.to) * Width;
      const std::byte* source = from + (row * rows.from + first * columns.from) * Width;
      index_t i = 0;
      if (columns.to == 1 && columns.from == 1) {
        std::memmove(target, source, static_cast<std::size_t>(count * Width));
        continue;
      }
      if (columns.to == 1 && columns.from == 0 && count >= group) {
        std::byte repeated[group * Width];
        for (index_t j = 0; j < group; ++j) std::memcpy(repeated + j * Width, source, Width);
        for (; i + group <= count; i += group) std::memcpy(target + i * Width, repeated, sizeof repeated);
      }
      for (; i < count; ++i) std::memmove(target + i * columns.to * Width, source + i * columns.from * Width, Width);
    }
  }
}

using plane_copier = void (*)(std::byte* to, const std::byte* from, copy_axis rows, copy_axis columns);

/// Strides count elements of `element_size` bytes, and may be zero or negative.
inline void copy_strided(void* to, runtime::shape_view to_strides, const void* from, runtime::shape_view from_strides,
                         runtime::shape_view sizes, std::size_t element_size, plane_copier copy = nullptr) {
  if (runtime::product(sizes) == 0) return;
  if (copy == nullptr) copy = with_width(element_size, [](auto width) { return &copy_plane<width>; });
  copy_axes outer;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim)
    outer.push_back({sizes[dim], to_strides[dim], from_strides[dim]});
  const copy_axis columns = outer.pop_back();
  const copy_axis rows = outer.take(1);
  const auto width = static_cast<index_t>(element_size);
  outer.for_each([=](index_t to_offset, index_t from_offset) {
    copy(static_cast<std::byte*>(to) + to_offset * width, static_cast<const std::byte*>(from) + from_offset * width,
         rows, columns);
  });
}

}  // namespace sheave::kernels

// ---- sheave/kernels/region.hpp

// A strided window on a tensor. A kernel that moves elements describes one on each side and copies.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace sheave::kernels {

[[gnu::cold]] inline runtime::status out_of_range(std::int64_t index, index_t size) {
  return runtime::fail(runtime::errc::invalid_argument, "index {} is out of range for a dimension of size {}", index,
                       size);
}

/// Its members trust their arguments. Strides and the offset count elements.
struct region {
  void* data;
  dtype type;
  runtime::dims sizes;
  runtime::dims strides;
  index_t offset = 0;

  /// The tensor's elements in any shape that holds as many.
  [[gnu::noinline]] region(const runtime::tensor& whole, runtime::shape_view shape)
      : data(whole.data), type(whole.type), sizes(shape), strides(dense_strides(shape)) {}
  region(const runtime::tensor& whole) : region(whole, whole.sizes) {}

  [[nodiscard]] std::size_t rank() const { return sizes.size(); }
  [[nodiscard]] index_t numel() const { return runtime::product(sizes); }
  [[nodiscard]] std::byte* at(index_t position) const {
    return static_cast<std::byte*>(data) + (offset + position) * static_cast<index_t>(size_of(type));
  }

  /// Keeps `length` elements, which lie `step` apart from `first` on. A step of zero repeats one.
  void narrow(std::size_t dim, index_t first, index_t length, index_t step = 1) {
    if (length > 0) offset += first * strides[dim];
    if (length > 1) strides[dim] *= step;
    sizes[dim] = length;
  }

  void push_back(index_t size, index_t stride) {
    sizes.push_back(size);
    strides.push_back(stride);
  }

  /// Keeps the dimensions of `order`, in that order.
  [[gnu::noinline]] void permute(runtime::shape_view order) {
    const region old = *this;
    sizes = strides = {};
    for (const index_t dim : order) push_back(old.sizes[dim], old.strides[dim]);
  }

  /// Keeps one position of a dimension, and drops the dimension.
  [[gnu::noinline]] void select(std::size_t dim, index_t position) {
    offset += position * strides[dim];
    runtime::dims others;
    for (std::size_t d = 0; d < rank(); ++d) {
      if (d != dim) others.push_back(static_cast<index_t>(d));
    }
    permute(others);
  }

  /// False if it does not broadcast to `shape`. Leading dimensions of size 1 may be dropped.
  [[nodiscard, gnu::noinline]] bool broadcast_to(runtime::shape_view shape) {
    const region old = *this;
    sizes = strides = {};
    for (const index_t size : shape) push_back(size, 0);
    for (std::size_t back = 1; back <= old.rank(); ++back) {
      const index_t size = old.sizes[old.rank() - back];
      if (size == 1) continue;
      if (back > rank() || size != sizes[rank() - back]) return false;
      strides[rank() - back] = old.strides[old.rank() - back];
    }
    return true;
  }
};

namespace detail {

template <class Target>
void copy_or_transpose_words(std::byte* to, const std::byte* from, copy_axis rows, copy_axis columns) {
  if (columns.to == 1 && (columns.from == -1 || columns.from == 2) && columns.size >= 16) {
    for (index_t row = 0; row < rows.size; ++row) {
      convert_run<Target>(reinterpret_cast<float*>(to) + row * rows.to, 1,
                          reinterpret_cast<const float*>(from) + row * rows.from, columns.from, columns.size);
    }
    return;
  }
  if (columns.to != 1 || rows.from != 1 || std::min(rows.size, columns.size) < 8 || columns.from <= 1)
    return copy_plane<4>(to, from, rows, columns);
  simd::transpose<Target>(reinterpret_cast<const float*>(from), columns.from, columns.size, rows.size,
                          reinterpret_cast<float*>(to), rows.to);
}

template <class Target>
runtime::status convert_region(const region& to, const region& from) {
  if (!Target::has(to.type) || !Target::has(from.type)) return runtime::invalid("this build lacks a dtype");
  return with_compute_type<Target>(from.type, [&]<class T>(T) -> runtime::status {
    copy_axes outer;
    for (std::size_t dim = 0; dim < to.rank(); ++dim)
      outer.push_back({to.sizes[dim], to.strides[dim], from.strides[dim]});
    const copy_axis row = outer.pop_back();
    outer.for_each([&](index_t to_offset, index_t from_offset) {
      for (index_t first = 0; first < row.size; first += block_size<Target>) {
        T buffer[block_size<Target>];
        const index_t count = std::min(block_size<Target>, row.size - first);
        load_elements<Target>(buffer, from.at(from_offset + first * row.from), from.type, count, row.from);
        store_elements<Target>(to.at(to_offset + first * row.to), to.type, buffer, count, row.to);
      }
    });
    return {};
  });
}

}  // namespace detail

/// Fails unless both have one shape. Casts if their dtypes differ.
template <class Target>
[[gnu::noinline]] runtime::status copy_region(runtime::context& host, const region& to, const region& from) {
  if (!std::ranges::equal(to.sizes, from.sizes)) return runtime::invalid("the source's shape does not fit");
  const index_t count = to.numel();
  if (count == 0) return {};
  if (to.type != from.type) return detail::convert_region<Target>(to, from);
  const std::size_t width = size_of(to.type);
  if constexpr (Target::tuned_for_speed) {
    std::size_t split = 0;
    while (split + 1 < to.rank() && to.sizes[split] == 1) ++split;
    if (count > 1) {
      parallel_for<Target>(host.threads, to.sizes[split], count / to.sizes[split], [&](index_t first, index_t last) {
        runtime::dims part = to.sizes;
        part[split] = last - first;
        copy_strided(to.at(first * to.strides[split]), to.strides, from.at(first * from.strides[split]), from.strides,
                     part, width, width == 4 ? &detail::copy_or_transpose_words<Target> : nullptr);
      });
      return {};
    }
  }
  copy_strided(to.at(0), to.strides, from.at(0), from.strides, to.sizes, width);
  return {};
}

/// A stretch of one dimension, and where it comes from.
struct segment {
  index_t to = 0;
  index_t length = 0;
  index_t from = 0;
  index_t step = 1;
};

/// Rolling and padding put each dimension together from up to three segments.
using segments = std::array<segment, 3>;

/// Copies every combination of the segments that `segments_of(dim)` gives, each of which lies inside both regions.
template <class Target, class Segments>
runtime::status copy_segments(runtime::context& host, const region& to, const region& from,
                              const Segments& segments_of) {
  if (to.numel() == 0) return {};
  const auto next_used = [&](std::size_t dim, std::size_t choice) {
    while (choice < segments{}.size() && segments_of(dim)[choice].length <= 0) ++choice;
    return choice;
  };
  std::array<std::size_t, max_rank> choices{};
  for (;;) {
    region target = to;
    region source = from;
    for (std::size_t dim = 0; dim < to.rank(); ++dim) {
      choices[dim] = next_used(dim, choices[dim]);
      if (choices[dim] == segments{}.size()) return {};
      const segment part = segments_of(dim)[choices[dim]];
      target.narrow(dim, part.to, part.length);
      source.narrow(dim, part.from, part.length, part.step);
    }
    SHEAVE_TRY(copy_region<Target>(host, target, source));
    std::size_t dim = 0;
    for (; dim < to.rank() && next_used(dim, ++choices[dim]) == segments{}.size(); ++dim) choices[dim] = 0;
    if (dim == to.rank()) return {};
  }
}

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/arguments.hpp

// Checks on the numbers and shapes that a program hands to a kernel.

#include <cstddef>
#include <cstdint>
#include <limits>

namespace sheave::portable {

using kernels::lines;
using kernels::region;
using kernels::wrap;
using runtime::dims;
using runtime::invalid;
using runtime::shape_view;

inline constexpr std::int64_t largest_size = std::numeric_limits<std::int32_t>::max();

/// Whether sums and pairwise products of such numbers fit in 64 bits.
constexpr bool is_moderate(std::int64_t x) { return x >= -largest_size && x <= largest_size; }

/// -1, which `resize` refuses, for what no dimension can be.
constexpr index_t as_size(std::int64_t x) { return x >= 0 && x <= largest_size ? static_cast<index_t>(x) : -1; }

[[gnu::cold]] inline status bad_dimension() { return invalid("a dimension is out of range"); }
[[gnu::cold]] inline status bad_shapes() { return invalid("the shapes do not fit each other"); }
[[gnu::cold]] inline status bad_dtypes() { return invalid("the dtypes do not fit each other"); }

/// PyTorch lets a 0-dim tensor stand for a vector of one element.
inline shape_view sizes_or_one(const tensor& x) {
  static constexpr index_t one = 1;
  return x.rank() == 0 ? shape_view(&one, 1) : x.sizes;
}

/// One bit for each listed dimension, or -1 if one is out of range or listed twice.
inline std::int32_t dimension_set(int_list list, std::size_t rank) {
  std::int32_t set = 0;
  for (std::int64_t dim : list) {
    if (!wrap(dim, std::max<std::size_t>(rank, 1)) || (set >> dim & 1) != 0) return -1;
    set |= std::int32_t{1} << dim;
  }
  return set;
}

inline dims with_new_dimension(shape_view sizes, std::int64_t dim, index_t size) {
  dims shape = sizes.first(static_cast<std::size_t>(dim));
  shape.push_back(size);
  for (const index_t inner : sizes.subspan(static_cast<std::size_t>(dim))) shape.push_back(inner);
  return shape;
}

/// Widens `shape` to what it and `other` broadcast to. False if they do not.
[[gnu::noinline]] inline bool broadcast_with(dims& shape, shape_view other) {
  const dims own = shape;
  const shape_view shorter = own.size() < other.size() ? shape_view(own) : other;
  if (own.size() < other.size()) shape = other;
  for (std::size_t back = 1; back <= shorter.size(); ++back) {
    index_t& size = shape[shape.size() - back];
    const index_t given = shorter[shorter.size() - back];
    if (size != 1 && given != 1 && size != given) return false;
    if (size == 1) size = given;
  }
  return true;
}

/// Gives `out` the shape and the elements of `from`.
template <class Target>
[[gnu::noinline]] status assign(context& host, tensor& out, const region& from) {
  SHEAVE_TRY(out.resize(from.sizes));
  return kernels::copy_region<Target>(host, out, from);
}

/// Gives `out` the elements of `self` in this shape, and copies nothing if the two share their memory.
template <class Target>
[[gnu::noinline]] status assign_reshaped(context& host, tensor& out, const tensor& self, shape_view shape) {
  if (out.type != self.type) return bad_dtypes();
  if (runtime::checked_product(shape) != self.numel()) return bad_shapes();
  return out.data == self.data ? out.resize(shape) : assign<Target>(host, out, region(self, shape));
}

/// The first step of a kernel that replaces some of `self`'s elements.
template <class Target>
status start_from(context& host, tensor& out, const tensor& self) {
  return assign_reshaped<Target>(host, out, self, self.sizes);
}

}  // namespace sheave::portable

// ---- sheave/kernels/simd/math.hpp

// Elementary functions on registers, within a few units in the last place, with PyTorch's NaNs and infinities.
// The coefficients are minimax fits over the stated ranges.

#include <limits>

namespace sheave::kernels::simd {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

namespace detail {

/// Highest power first.
template <class Isa, class... Rest>
SHEAVE_INLINE inline floats<Isa> polynomial(const floats<Isa>& x, float leading, Rest... rest) {
  floats<Isa> sum = leading;
  ((sum = fma(sum, x, rest)), ...);
  return sum;
}

/// Adding this pushes the fraction out of a float, which rounds it to a whole number.
inline constexpr float shifter = 0x1.8p23F;

}  // namespace detail

template <class Isa>
SHEAVE_INLINE inline floats<Isa> exp2(const floats<Isa>& x) {
  floats<Isa> fraction;
  floats<Isa> exponent = x;
  Isa::split(fraction.raw, exponent.raw);
  return ldexp(
      detail::polynomial(fraction, 0.00186713261F, 0.00901702419F, 0.0557999164F, 0.240164444F, 0.693151295F, 1.0F),
      exponent);
}

/// `exp(x)` is `exp2(x * log2_e)` in half the steps, but rounding the product costs a last place for each unit of `x`.
/// That suits results that are summed with 1, or with others near it.
inline constexpr float log2_e = 1.44269504F;

namespace detail {

inline constexpr float end_of_tail = 7;

/// The normal distribution's mass beyond `t >= 0`, within 5e-7, and exactly zero from `end_of_tail` on. Its fourth root
/// is a ratio of short polynomials, which run side by side.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> normal_tail(const floats<Isa>& t) {
  const auto bounded = at_most(t, end_of_tail);
  const auto above = polynomial(bounded, 0.000766329413F, -0.00839075707F, 0.00947525335F, 0.120128064F);
  const auto below =
      polynomial(bounded, 0.000521712124F, -0.0021281134F, 0.0201830469F, 0.00556811812F, 0.135492871F, 1.0F);
  const auto root = (end_of_tail - bounded) * above / below;
  return (root * root) * (root * root);
}

/// `exp(x) / 2^whole`, where `whole` is the nearest to `x * log2_e`.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> exp_mantissa(const floats<Isa>& x, const floats<Isa>& whole) {
  // ln 2 comes in two parts, the first so short that its product is exact.
  const auto rest = fma(whole, 2.12194440e-4F, fma(whole, -0.693359375F, x));
  return polynomial(rest, 0.00829031318F, 0.0418979339F, 0.166676357F, 0.499991506F, 0.999999702F, 1.0F);
}

/// Cheaper than `exp`, as no subnormal shows beside the 1. It overflows a little early, from 88.4 on.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> one_plus_exp(const floats<Isa>& x) {
  constexpr float biased_shifter = shifter + 127;
  const auto bounded = clamp(x, -87.0F, 89.0F);
  const auto shifted = fma(bounded, log2_e, biased_shifter);
  const auto power = floats<Isa>::from_bits(reinterpret_cast<typename Isa::integers>(shifted.raw) << 23);
  return fma(exp_mantissa(bounded, shifted - biased_shifter), power, 1.0F);
}

}  // namespace detail

template <class Isa>
SHEAVE_INLINE inline floats<Isa> exp(const floats<Isa>& x) {
  const auto bounded = clamp(x, -104.0F, 89.0F);
  const auto whole = fma(bounded, log2_e, detail::shifter) - detail::shifter;
  return ldexp(detail::exp_mantissa(bounded, whole), whole);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> log(const floats<Isa>& x) {
  using vector = floats<Isa>;
  constexpr int half_root_two = 0x3f3504f3;
  const auto subnormal = x < 0x1p-126F;
  const vector normal = abs(select(subnormal, x * 0x1p23F, x));
  const auto bits = reinterpret_cast<typename vector::integers>(normal.raw) - half_root_two;
  const vector mantissa = vector::from_bits((bits & 0x7fffff) + half_root_two);
  const vector exponent =
      vector(__builtin_convertvector(bits >> 23, typename vector::reals)) - select(subnormal, vector(23.0F), 0.0F);
  // log m = 2 atanh((m - 1) / (m + 1))
  const vector ratio = (mantissa - 1.0F) / (mantissa + 1.0F);
  const vector series = ratio * detail::polynomial(ratio * ratio, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F);
  const vector finite = fma(exponent, 0.693359375F, fma(exponent, -2.12194440e-4F, series));
  const vector not_positive = select(equal(x, 0.0F), vector(-infinity), std::numeric_limits<float>::quiet_NaN());
  return select(x > 0.0F, select(x < infinity, finite, x), not_positive);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> sigmoid(const floats<Isa>& x) {
  return 1.0F / detail::one_plus_exp(-x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> silu(const floats<Isa>& x) {
  return x / detail::one_plus_exp(-x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> tanh(const floats<Isa>& x) {
  const auto magnitude = abs(x);
  const auto square = x * x;
  const auto odd_terms =
      detail::polynomial(square, -0.0057170284F, 0.0206505731F, -0.0537434928F, 0.133314908F, -0.333332837F);
  const auto near_zero = fma(odd_terms * square, magnitude, magnitude);
  return copysign(select(magnitude < 0.625F, near_zero, 1.0F - 2.0F / detail::one_plus_exp(magnitude + magnitude)), x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> erf(const floats<Isa>& x) {
  const auto near_zero =
      x * detail::polynomial(x * x, 0.00471992791F, -0.0267581567F, 0.112828381F, -0.376126081F, 1.12837911F);
  const auto far = fma(detail::normal_tail(abs(x) * 1.41421356F), -2.0F, 1.0F);
  return select(abs(x) < 0.5F, near_zero, copysign(far, x));
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> gelu(const floats<Isa>& x) {
  // Minus infinity is left to give NaN, as it does in PyTorch.
  const auto distance = abs(at_most(x, detail::end_of_tail));
  return at_least(x, 0.0F) - distance * detail::normal_tail(distance);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> hardsigmoid(const floats<Isa>& x) {
  return clamp(x + 3.0F, 0.0F, 6.0F) * (1.0F / 6);
}

/// `x * tanh(log(1 + e))` with `e = exp(x)`, where the hyperbolic tangent is `n / (n + 2)` for `n = e * (e + 2)`.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> mish(const floats<Isa>& x) {
  const auto power = exp(at_most(x, 20.0F));
  const auto numerator = power * (power + 2.0F);
  return x * (numerator / (numerator + 2.0F));
}

/// `gelu(x, approximate="tanh")`, through (1 + tanh u) / 2 = sigmoid 2u.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> gelu_tanh(const floats<Isa>& x) {
  return x / (1.0F + exp2(x * fma(x * x, -0.0713548163F * log2_e, -1.59576912F * log2_e)));
}

}  // namespace sheave::kernels::simd

// ---- sheave/kernels/product/tile.hpp

// The one tile of multiply-adds behind every float product and convolution.

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

namespace sheave::kernels {

/// Columns of the right operand come in panels of this many: one cache line, and whole registers everywhere.
inline constexpr index_t panel_width = 16;
/// The most columns that one tile covers.
inline constexpr index_t strip_width = 4 * panel_width;
/// The most rows that one tile covers.
inline constexpr index_t tile_height = 6;

constexpr index_t ceil_div(index_t count, index_t divisor) { return (count + divisor - 1) / divisor; }
constexpr index_t round_up(index_t count, index_t multiple) { return ceil_div(count, multiple) * multiple; }

/// Into the second-level cache. It takes a number, since reading ahead runs past the end of any object.
SHEAVE_INLINE inline void prefetch_address(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

inline constexpr std::array<index_t, 1> single_tap{0};

/// `c = clamp(a * b * scales + bias + addend)`. Strides count elements.
struct block_product {
  index_t rows = 0;
  index_t columns = 0;

  /// A row of `a` is `depth` contiguous elements at each of the `taps`, which makes a convolution a product.
  const float* a = nullptr;
  index_t a_stride = 0;
  /// Where each row starts, if they are not evenly spaced. Each tap reads this table `a_rows_per_tap` further on.
  const float* const* a_rows = nullptr;
  index_t a_rows_per_tap = 0;
  std::span<const index_t> taps = single_tap;
  index_t depth = 0;

  /// Element (k, column) is at `column / 16 * b_panel_stride + k * b_stride + column % 16`. Whole panels are read.
  const float* b = nullptr;
  index_t b_stride = panel_width;
  index_t b_panel_stride = 0;

  float* c = nullptr;
  index_t c_stride = 0;

  /// One for each column. The scales are read in whole panels.
  const float* scales = nullptr;
  const float* bias = nullptr;
  /// May be `c`.
  const float* addend = nullptr;
  index_t addend_stride = 0;
  float floor = -simd::infinity;
  float ceiling = simd::infinity;

  /// Memory that the caller needs next, which is drawn into the cache while this block computes.
  std::span<const std::byte> upcoming = {};

  /// Where a row of `a` starts, at the tap with this number.
  [[nodiscard]] const float* row_at(index_t row, index_t tap) const {
    return (a_rows != nullptr ? a_rows[tap * a_rows_per_tap + row] : a + row * a_stride) + taps[tap];
  }
};

namespace detail {

/// A run of equal tiles down one strip of columns.
struct tile_run {
  index_t first_row;
  index_t tiles;
  index_t column;
  /// Used lanes of the last register.
  index_t last_lanes;
  std::uintptr_t prefetch;
  std::uintptr_t prefetch_step;
};

/// A mask costs AVX-512 nothing, and the others much.
template <class Isa>
SHEAVE_INLINE inline bool is_masked(const tile_run& run) {
  return Isa::lanes == 16 || run.last_lanes != Isa::lanes;
}

template <class Isa>
SHEAVE_INLINE inline simd::floats<Isa> bias_of(const block_product& job, const tile_run& run, int v, bool is_last) {
  if (job.bias == nullptr) return 0.0F;
  const float* from = job.bias + run.column + v * Isa::lanes;
  return is_last && is_masked<Isa>(run) ? simd::floats<Isa>::load(from, run.last_lanes) : simd::floats<Isa>::load(from);
}

template <class Isa, int Rows, int Vectors>
SHEAVE_INLINE inline void accumulate_tile(const block_product& job, index_t row, tile_run& run,
                                          simd::floats<Isa> (&sums)[Rows][Vectors]) {
  using vector = simd::floats<Isa>;
  const float* b = job.b + run.column / panel_width * job.b_panel_stride + run.column % panel_width;
  const index_t b_stride = job.b_stride;
  const index_t panel_stride = job.b_panel_stride;
  const index_t depth = job.depth;
  std::uintptr_t prefetch = run.prefetch;
  const float* a[Rows];
  SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
    a[r] = job.a_rows != nullptr ? job.a_rows[row + r] : job.a + (row + r) * job.a_stride;
  }
  index_t listed = row;
  for (const index_t tap : job.taps) {
    if (job.a_rows_per_tap != 0) {
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) a[r] = job.a_rows[listed + r];
      listed += job.a_rows_per_tap;
    }
    for (index_t k = tap; k != tap + depth; ++k, b += b_stride, prefetch += run.prefetch_step) {
      prefetch_address(prefetch);
      vector weights[Vectors];
      SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = vector::load(b + v * Isa::lanes / panel_width * panel_stride + v * Isa::lanes % panel_width);
      }
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
        const vector input = a[r][k];
        SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) Isa::multiply_add(sums[r][v].raw, input.raw, weights[v].raw);
      }
    }
  }
  run.prefetch = prefetch;
}

template <class Isa, int Rows, int Vectors>
SHEAVE_INLINE inline void store_tile(const block_product& job, index_t row, const tile_run& run,
                                     simd::floats<Isa> (&sums)[Rows][Vectors]) {
  using vector = simd::floats<Isa>;
  constexpr int last = Vectors - 1;
  const bool masked = is_masked<Isa>(run);
  if (job.scales != nullptr) {
    SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) {
      const vector scale = vector::load(job.scales + run.column + v * Isa::lanes);
      const vector bias = bias_of<Isa>(job, run, v, v == last);
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = fma(sums[r][v], scale, bias);
    }
  }
  if (job.addend != nullptr) {
    const float* addend = job.addend + row * job.addend_stride + run.column;
    SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
      const float* from = addend + r * job.addend_stride;
      if constexpr (last > 0) {
        SHEAVE_UNROLL for (int v = 0; v < last; ++v) sums[r][v] += vector::load(from + v * Isa::lanes);
      }
      from += last * Isa::lanes;
      sums[r][last] += masked ? vector::load(from, run.last_lanes) : vector::load(from);
    }
  }
  if (job.floor != -simd::infinity || job.ceiling != simd::infinity) {
    const vector floor = job.floor;
    const vector ceiling = job.ceiling;
    SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
      SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = clamp(sums[r][v], floor, ceiling);
    }
  }
  const index_t stride = job.c_stride;
  float* c = job.c + row * stride + run.column;
  SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
    if constexpr (last > 0) {
      SHEAVE_UNROLL for (int v = 0; v < last; ++v) sums[r][v].store(c + r * stride + v * Isa::lanes);
    }
    if (masked) {
      sums[r][last].store(c + r * stride + last * Isa::lanes, run.last_lanes);
    } else {
      sums[r][last].store(c + r * stride + last * Isa::lanes);
    }
  }
}

/// Returns how far it has prefetched.
template <class Isa, int Rows, int Vectors>
std::uintptr_t run_tiles(const block_product& job, const tile_run& start) {
  std::uintptr_t prefetched = 0;
  Isa::enter([&](Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    tile_run run = start;
    for (index_t row = run.first_row; run.tiles > 0; row += Rows, --run.tiles) {
      vector sums[Rows][Vectors];
      SHEAVE_UNROLL for (int v = 0; v < Vectors; ++v) {
        const vector bias = job.scales == nullptr ? bias_of<Isa>(job, run, v, v == Vectors - 1) : vector(0.0F);
        SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = bias;
      }
      accumulate_tile<Isa>(job, row, run, sums);
      store_tile<Isa>(job, row, run, sums);
    }
    prefetched = run.prefetch;
  });
  return prefetched;
}

template <class Isa>
inline constexpr auto tile_table = []<std::size_t... Shape>(std::index_sequence<Shape...>) {
  return std::array{&run_tiles<Isa, Shape / Isa::tile_vectors + 1, Shape % Isa::tile_vectors + 1>...};
}(std::make_index_sequence<tile_height * Isa::tile_vectors>{});

template <class Isa>
void multiply_block_on(const block_product& job) {
  constexpr index_t width = Isa::tile_vectors * Isa::lanes;
  // Rows are shared out evenly, since a last tile of one or two would wait on its loads.
  const index_t tiles = ceil_div(job.rows, tile_height);
  const index_t height = job.rows == tiles * tile_height ? tile_height : job.rows / tiles;
  const index_t taller = job.rows - height * tiles;
  tile_run run{0, 0, 0, 0, reinterpret_cast<std::uintptr_t>(job.b), 0};
  const index_t steps = tiles * ceil_div(job.columns, width) * std::ssize(job.taps) * job.depth;
  if (!job.upcoming.empty() && steps > 0) {
    run.prefetch = reinterpret_cast<std::uintptr_t>(job.upcoming.data());
    run.prefetch_step = static_cast<std::uintptr_t>(std::min<index_t>(64, ceil_div(std::ssize(job.upcoming), steps)));
  }
  for (; run.column < job.columns; run.column += width) {
    const index_t columns = std::min(width, job.columns - run.column);
    const index_t vectors = ceil_div(columns, Isa::lanes);
    run.last_lanes = columns - (vectors - 1) * Isa::lanes;
    const auto sweep = [&](index_t first_row, index_t count, index_t rows) {
      run.first_row = first_row;
      run.tiles = count;
      run.prefetch = tile_table<Isa>[(rows - 1) * Isa::tile_vectors + vectors - 1](job, run);
    };
    if (taller > 0) sweep(0, taller, height + 1);
    sweep(taller * (height + 1), tiles - taller, height);
  }
}

}  // namespace detail

/// Runs on the calling thread, one strip of columns after another. The caller sizes the block to suit the caches.
template <class Target = runtime::hosted_target>
[[gnu::noinline]] void multiply_block(const block_product& job) {
  if (job.rows <= 0) return;
  simd::with_instruction_set<Target>([&]<class Isa>(Isa) { detail::multiply_block_on<Isa>(job); });
}

}  // namespace sheave::kernels

// ---- sheave/kernels/product/blocked.hpp

// Products of operands in any layout and of any element type. Each task converts small panels onto its own stack,
// so nothing is allocated and nothing is prepared ahead.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace sheave::kernels {

/// What products of `T` are summed in. Integers are unsigned there, so that they wrap as PyTorch's do.
template <class T>
using accumulator_of = std::conditional_t<std::same_as<T, double>, double,
                                          std::conditional_t<is_floating(dtype_of<T>), float, std::uint64_t>>;

/// A rectangle of a matrix.
struct patch {
  index_t row;
  index_t rows;
  index_t column;
  index_t columns;
};

/// Rows that are `stride` apart.
template <class Sum>
struct row_major {
  const Sum* data;
  index_t stride;
};

struct product_sizes {
  index_t batches = 1;
  index_t rows = 0;
  index_t columns = 0;
  index_t depth = 0;
};

namespace detail {

template <class Target, class Sum>
struct blocking {
  static constexpr bool tiled = Target::tuned_for_speed && std::same_as<Sum, float>;
  static constexpr index_t rows = tiled ? 144 : Target::tuned_for_speed ? 32 : 8;
  static constexpr index_t columns = tiled ? strip_width : Target::tuned_for_speed ? 32 : 8;
  static constexpr index_t depth = tiled ? 128 : Target::tuned_for_speed ? 64 : 16;
  /// The left operand is converted a few rows at a time.
  static constexpr index_t left_rows = tiled ? 4 * tile_height : Target::tuned_for_speed ? 8 : 1;
};

template <class Sum, index_t Lanes>
struct wide_sums {
  typedef Sum type __attribute__((vector_size(Lanes * sizeof(Sum))));  // NOLINT(modernize-use-using): GCC needs it.
  type raw;
};

template <class Target, class Sum>
void add_product(row_major<Sum> left, const Sum* right, Sum* sums, index_t rows, index_t columns, index_t depth) {
  constexpr index_t width = blocking<Target, Sum>::columns;
  if constexpr (blocking<Target, Sum>::tiled) {
    multiply_block<Target>({.rows = rows,
                            .columns = columns,
                            .a = left.data,
                            .a_stride = left.stride,
                            .depth = depth,
                            .b = right,
                            .b_stride = width,
                            .b_panel_stride = panel_width,
                            .c = sums,
                            .c_stride = width,
                            .addend = sums,
                            .addend_stride = width});
  } else if constexpr (Target::tuned_for_speed) {
    simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
      // Four registers of sums, which are enough to keep the adders busy.
      constexpr index_t lanes = Isa::lanes / 2;
      for (index_t row = 0; row < rows; ++row) {
        for (index_t column = 0; column < columns; column += 4 * lanes) {
          wide_sums<Sum, lanes> partial[4], next;
          Sum* to = sums + row * width + column;
          SHEAVE_UNROLL for (index_t j = 0; j < 4; ++j) std::memcpy(&partial[j], to + j * lanes, sizeof next);
          for (index_t k = 0; k < depth; ++k) {
            SHEAVE_UNROLL for (index_t j = 0; j < 4; ++j) {
              std::memcpy(&next, right + k * width + column + j * lanes, sizeof next);
              partial[j].raw += left.data[row * left.stride + k] * next.raw;
            }
          }
          SHEAVE_UNROLL for (index_t j = 0; j < 4; ++j) std::memcpy(to + j * lanes, &partial[j], sizeof next);
        }
      }
    });
  } else {
    for (index_t row = 0; row < rows; ++row) {
      Sum partial[width]{};
      for (index_t k = 0; k < depth; ++k) {
        const Sum factor = left.data[row * left.stride + k];
        for (index_t j = 0; j < width; ++j) partial[j] += factor * right[k * width + j];
      }
      for (index_t j = 0; j < width; ++j) sums[row * width + j] += partial[j];
    }
  }
}

template <class Target, class Sum, class Operands>
void compute_patch(const Operands& operands, index_t batch, patch out, index_t total_depth) {
  using block = blocking<Target, Sum>;
  constexpr std::size_t alignment = Target::tuned_for_speed ? 64 : alignof(Sum);
  alignas(alignment) Sum left[block::left_rows * block::depth];
  alignas(alignment) Sum right[block::depth * block::columns];
  alignas(alignment) Sum sums[block::rows * block::columns];
  std::fill_n(sums, out.rows * block::columns, Sum{});
  if (out.columns < block::columns) std::fill_n(right, std::min(block::depth, total_depth) * block::columns, Sum{});
  for (index_t k = 0; k < total_depth; k += block::depth) {
    const index_t depth = std::min(block::depth, total_depth - k);
    operands.pack_right(batch, patch{k, depth, out.column, out.columns}, right, block::columns);
    for (index_t row = 0; row < out.rows; row += block::left_rows) {
      const index_t rows = std::min(block::left_rows, out.rows - row);
      add_product<Target>(operands.left(batch, patch{out.row + row, rows, k, depth}, left), right,
                          sums + row * block::columns, rows, out.columns, depth);
    }
  }
  operands.store(batch, out, row_major<Sum>{sums, block::columns});
}

}  // namespace detail

/// Below this many multiply-adds, waking a second thread costs more than it saves.
inline constexpr double least_parallel_work = 100'000;

/// `Operands` says where the matrices are, for one batch and one patch at a time:
///
///   row_major<Sum> left(index_t batch, patch, Sum* room);           // in place, or converted into `room`
///   void pack_right(index_t batch, patch, Sum* to, index_t stride);
///   void store(index_t batch, patch, row_major<Sum> sums);
///
/// A task takes 80 KB of stack, or under 1 KB for floats where the target is not tuned for speed.
template <class Target, class Sum, class Operands>
void blocked_product(const runtime::executor_ref& threads, product_sizes sizes, const Operands& operands) {
  using block = detail::blocking<Target, Sum>;
  if (sizes.batches == 0 || sizes.rows == 0 || sizes.columns == 0) return;
  const index_t bands = ceil_div(sizes.rows, block::rows);
  const index_t height = ceil_div(sizes.rows, bands);
  const index_t strips = ceil_div(sizes.columns, block::columns);
  const auto task = [&](std::size_t number, std::size_t) {
    const auto index = static_cast<index_t>(number);
    const index_t row = index / strips % bands * height;
    const index_t column = index % strips * block::columns;
    const patch out{row, std::min(height, sizes.rows - row), column, std::min(block::columns, sizes.columns - column)};
    if (out.rows > 0) detail::compute_patch<Target, Sum>(operands, index / strips / bands, out, sizes.depth);
  };
  const auto tasks = static_cast<std::size_t>(sizes.batches * bands * strips);
  if constexpr (Target::tuned_for_speed) {
    const auto elements = static_cast<double>(sizes.batches * sizes.rows * sizes.columns);
    if (elements * static_cast<double>(sizes.depth) >= least_parallel_work) return threads.run(tasks, task);
  }
  for (std::size_t number = 0; number < tasks; ++number) task(number, 0);
}

}  // namespace sheave::kernels

// ---- sheave/kernels/product/matrix_product.hpp

#include <algorithm>
#include <concepts>

namespace sheave::kernels {

/// A batch of matrices with any strides, zero included.
template <class T>
struct matrices {
  T* data = nullptr;
  index_t row_stride = 0;
  index_t column_stride = 1;
  index_t batch_stride = 0;

  [[nodiscard]] T* at(index_t batch, index_t row, index_t column) const {
    return data + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

/// Copies a patch into rows that are `stride` apart, converting its elements.
template <class Target, class T, class Sum>
void pack_patch(const matrices<const T>& from, index_t batch, patch part, Sum* to, index_t stride) {
  const T* corner = from.at(batch, part.row, part.column);
  if constexpr (Target::tuned_for_speed) {
    if constexpr (std::same_as<T, float>) {
      if (from.column_stride == 1) {
        return simd::dispatch<Target>([=, step = from.row_stride]<class Isa>(Isa) SHEAVE_INLINE {
          for (index_t row = 0; row < part.rows; ++row)
            simd::gather_run<Isa>(to + row * stride, corner + row * step, 1, part.columns);
        });
      }
    } else if (from.column_stride == 1) {
      for (index_t row = 0; row < part.rows; ++row)
        detail::convert_run<Target>(to + row * stride, 1, corner + row * from.row_stride, 1, part.columns);
      return;
    }
    if constexpr (std::same_as<T, float>) {
      if (from.row_stride == 1) return simd::transpose(corner, from.column_stride, part.columns, part.rows, to, stride);
    } else if constexpr (std::same_as<Sum, float>) {
      if (constexpr index_t most = 128; from.row_stride == 1 && part.rows <= most) {
        for (index_t first = 0; first < part.columns; first += panel_width) {
          float widened[panel_width * most];
          const index_t count = std::min(panel_width, part.columns - first);
          for (index_t i = 0; i < count; ++i)
            detail::convert_run<Target>(widened + i * most, 1, corner + (first + i) * from.column_stride, 1, part.rows);
          simd::transpose(widened, most, count, part.rows, to + first, stride);
        }
        return;
      }
    }
  }
  for (index_t row = 0; row < part.rows; ++row) {
    for (index_t column = 0; column < part.columns; ++column) {
      to[row * stride + column] = convert<Sum>(corner[row * from.row_stride + column * from.column_stride]);
    }
  }
}

/// The patch where it lies if it already has the right type and layout, or else a copy in `room`.
template <class Target, class T, class Sum>
row_major<Sum> view_or_pack_patch(const matrices<const T>& from, index_t batch, patch part, Sum* room) {
  if constexpr (std::same_as<T, Sum>) {
    if (from.column_stride == 1) return {from.at(batch, part.row, part.column), from.row_stride};
  }
  pack_patch<Target>(from, batch, part, room, part.columns);
  return {room, part.columns};
}

/// `out = alpha * a * b + beta * addend`. An addend without data, or a zero beta, is not read.
template <class T>
struct product_operands {
  matrices<const T> a;
  matrices<const T> b;
  matrices<T> out;
  matrices<const T> addend = {};
  accumulator_of<T> alpha = 1;
  accumulator_of<T> beta = 1;
};

namespace detail {

template <class Target, class T>
struct strided_operands : product_operands<T> {
  using sum = accumulator_of<T>;

  row_major<sum> left(index_t batch, patch part, sum* room) const {
    return view_or_pack_patch<Target>(this->a, batch, part, room);
  }

  void pack_right(index_t batch, patch part, sum* to, index_t stride) const {
    pack_patch<Target>(this->b, batch, part, to, stride);
  }

  void store(index_t batch, patch part, row_major<sum> sums) const {
    const bool adds = this->addend.data != nullptr && this->beta != sum{};
    for (index_t row = 0; row < part.rows; ++row) {
      T* to = this->out.at(batch, part.row + row, part.column);
      const T* added = adds ? this->addend.at(batch, part.row + row, part.column) : nullptr;
      for (index_t column = 0; column < part.columns; ++column) {
        sum result = this->alpha * sums.data[row * sums.stride + column];
        if (adds) result += this->beta * convert<sum>(added[column * this->addend.column_stride]);
        to[column * this->out.column_stride] = convert<T>(result);
      }
    }
  }
};

/// `sums[i]` is the dot product of `vector` with row `i`.
template <class Target>
[[gnu::noinline]] void dot_products(const float* vector, row_major<float> rows, index_t count, index_t depth,
                                    float* sums) {
  simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
    using floats = simd::floats<Isa>;
    constexpr index_t together = 4;
    for (index_t first = 0; first < count; first += together) {
      floats partial[together] = {0.0F, 0.0F, 0.0F, 0.0F};
      simd::for_each_vector<Isa>(depth, [&](index_t k, auto lanes) SHEAVE_INLINE {
        const floats x = floats::load(vector + k, lanes);
        SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
          const float* row = rows.data + std::min(first + i, count - 1) * rows.stride;
          partial[i] = fma(x, floats::load(row + k, lanes), partial[i]);
        }
      });
      SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
        if (first + i < count) sums[first + i] = partial[i].sum();
      }
    }
  });
}

/// For a few rows against a transposed matrix, where packing it would cost more than the product.
template <class Target>
void product_by_dots(const runtime::executor_ref& threads, product_sizes sizes,
                     const strided_operands<Target, float>& operands) {
  const index_t strips = ceil_div(sizes.columns, strip_width);
  const auto task = [&](std::size_t number, std::size_t) {
    const index_t batch = static_cast<index_t>(number) / strips;
    const index_t column = static_cast<index_t>(number) % strips * strip_width;
    const index_t columns = std::min(strip_width, sizes.columns - column);
    for (index_t row = 0; row < sizes.rows; ++row) {
      float sums[strip_width];
      dot_products<Target>(operands.a.at(batch, row, 0), {operands.b.at(batch, 0, column), operands.b.column_stride},
                           columns, sizes.depth, sums);
      operands.store(batch, {row, 1, column, columns}, {sums, 0});
    }
  };
  const double work = static_cast<double>(sizes.batches * sizes.columns) * static_cast<double>(sizes.depth);
  (work < least_parallel_work ? runtime::executor_ref{} : threads)
      .run(static_cast<std::size_t>(sizes.batches * strips), task);
}

}  // namespace detail

/// The caller has checked that the operands have these sizes.
template <class Target, class T>
void matrix_product(const runtime::executor_ref& threads, product_sizes sizes, const product_operands<T>& operands) {
  const detail::strided_operands<Target, T> strided{operands};
  if constexpr (Target::tuned_for_speed && std::same_as<T, float>) {
    if (sizes.rows <= 4 && sizes.depth >= panel_width && operands.a.column_stride == 1 && operands.b.row_stride == 1) {
      return detail::product_by_dots(threads, sizes, strided);
    }
  }
  blocked_product<Target, accumulator_of<T>>(threads, sizes, strided);
}

}  // namespace sheave::kernels

// ---- sheave/kernels/simd/rows.hpp

// Softmax and norms over one row of contiguous floats. `out` may be `in`.

#include <cmath>

namespace sheave::kernels {

namespace simd {

/// The sum of `term(start, count)` over a row. Blocks are summed apart, so the error hardly grows with the length.
template <class Isa, class Term>
SHEAVE_INLINE inline float sum_over(index_t size, const Term& term) {
  const index_t block = (size < index_t{1} << 16 ? 64 : 1024) * Isa::lanes;
  floats<Isa> total = 0.0F;
  for (index_t first = 0; first < size; first += block) {
    floats<Isa> partial = 0.0F;
    for_each_vector<Isa>(size - first < block ? size - first : block, [&](index_t i, auto count) SHEAVE_INLINE {
      partial += term(first + i, count).padded(count, 0.0F);
    });
    total += partial;
  }
  return total.sum();
}

/// Ignores NaNs.
template <class Isa>
SHEAVE_INLINE inline float largest_of(const float* row, index_t size) {
  floats<Isa> largest = -infinity;
  for_each_vector<Isa>(size, [&](index_t i, auto count) SHEAVE_INLINE {
    largest = at_least(largest, floats<Isa>::load(row + i, count).padded(count, -infinity));
  });
  return largest.largest();
}

}  // namespace simd

enum class softmax_kind : std::uint8_t {
  plain,
  /// Gives zeros for a row that is all minus infinity, as attention does, where the plain one gives NaNs.
  safe,
  logarithm,
};

template <class Target = runtime::hosted_target>
[[gnu::noinline]] void softmax_row(const float* in, float* out, index_t size, softmax_kind kind = softmax_kind::plain) {
  simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    float largest = simd::largest_of<Isa>(in, size);
    const bool masked = kind == softmax_kind::safe && largest == -simd::infinity;
    if (masked) largest = 0;
    const float total = simd::sum_over<Isa>(size, [&](index_t i, auto count) SHEAVE_INLINE {
      const vector shifted = vector::load(in + i, count) - largest;
      const vector power = exp(shifted);
      (kind == softmax_kind::logarithm ? shifted : power).store(out + i, count);
      return power;
    });
    const float factor = kind == softmax_kind::logarithm || (masked && total == 0) ? 1.0F : 1.0F / total;
    const float offset = kind == softmax_kind::logarithm ? -log(simd::floats<simd::scalar>(total)).raw[0] : 0.0F;
    simd::for_each_vector<Isa>(size, [&](index_t i, auto count) SHEAVE_INLINE {
      fma(vector::load(out + i, count), factor, offset).store(out + i, count);
    });
  });
}

struct moments {
  float mean = 0;
  /// The mean square about `mean`.
  float variance = 0;

  [[nodiscard]] float inverse_deviation(float epsilon) const { return 1.0F / std::sqrt(variance + epsilon); }
};

/// Summing distances from one element keeps the digits that a sum of large, close values would round away.
template <class Target = runtime::hosted_target>
[[gnu::noinline]] float mean_of_row(const float* row, index_t size) {
  const float pivot = size > 0 && std::isfinite(row[0]) ? row[0] : 0.0F;
  float sum = 0;
  simd::dispatch<Target>([=, &sum]<class Isa>(Isa) SHEAVE_INLINE {
    sum = simd::sum_over<Isa>(
        size, [=](index_t i, auto count) SHEAVE_INLINE { return simd::floats<Isa>::load(row + i, count) - pivot; });
  });
  return size > 0 ? pivot + sum / static_cast<float>(size) : 0;
}

/// Squares are taken about the mean, so a large mean cancels nothing.
template <class Target = runtime::hosted_target>
[[gnu::noinline]] float variance_of_row(const float* row, index_t size, float mean) {
  float sum = 0;
  simd::dispatch<Target>([=, &sum]<class Isa>(Isa) SHEAVE_INLINE {
    sum = simd::sum_over<Isa>(size, [=](index_t i, auto count) SHEAVE_INLINE {
      const auto distance = simd::floats<Isa>::load(row + i, count) - mean;
      return distance * distance;
    });
  });
  return sum / static_cast<float>(size);
}

/// Unless `centered`, the mean counts as zero.
template <class Target = runtime::hosted_target>
moments moments_of_row(const float* row, index_t size, bool centered = true) {
  const float mean = centered ? mean_of_row<Target>(row, size) : 0;
  return {mean, variance_of_row<Target>(row, size, mean)};
}

/// `(in - mean) * factor * weight + bias`. The weight and the bias are rows too, and either may be null.
template <class Target = runtime::hosted_target>
[[gnu::noinline]] void normalize_row(const float* in, float* out, index_t size, float mean, float factor,
                                     const float* weight, const float* bias) {
  simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    simd::for_each_vector<Isa>(size, [=](index_t i, auto count) SHEAVE_INLINE {
      vector x = (vector::load(in + i, count) - mean) * factor;
      if (weight != nullptr) x *= vector::load(weight + i, count);
      if (bias != nullptr) x += vector::load(bias + i, count);
      x.store(out + i, count);
    });
  });
}

template <class Target = runtime::hosted_target>
moments layer_norm_row(const float* in, float* out, index_t size, const float* weight, const float* bias,
                       float epsilon) {
  const moments found = moments_of_row<Target>(in, size);
  normalize_row<Target>(in, out, size, found.mean, found.inverse_deviation(epsilon), weight, bias);
  return found;
}

}  // namespace sheave::kernels

// ---- sheave/kernels/runs.hpp

// Softmax and norms over runs of any floating dtype, length and stride. Floats go to the vector row kernels.

#include <algorithm>
#include <cmath>
#include <limits>

namespace sheave::kernels {

/// Calls `visit(from, to, count, done)`, which fills `to`, and stores that in the same run of `out`.
template <class Target, class T, class Visit>
void transform_run(const runtime::tensor& in, const runtime::tensor& out, run part, const Visit& visit) {
  read_run<Target, T>(in, part, [&](const T* from, index_t count, index_t done) {
    T buffer[block_size<Target>];
    const index_t first = part.first + done * part.stride;
    const bool direct = out.type == dtype_of<T> && part.stride == 1;
    visit(from, direct ? out.as<T>() + first : buffer, count, done);
    if (!direct) store_elements<Target>(element_at(out, first), out.type, buffer, count, part.stride);
  });
}

/// `(from - mean) * factor + shift`.
template <class Target, class T>
[[gnu::noinline]] void rescale(const T* from, T* to, index_t count, T mean, T factor, T shift) {
  if constexpr (std::same_as<T, float>) {
    simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
      simd::for_each_vector<Isa>(count, [=](index_t i, auto lanes) SHEAVE_INLINE {
        fma(simd::floats<Isa>::load(from + i, lanes) - mean, factor, shift).store(to + i, lanes);
      });
    });
  } else {
    for (index_t i = 0; i < count; ++i) to[i] = (from[i] - mean) * factor + shift;
  }
}

/// Sets `to` to `exp(from - shift)`, and returns its sum.
template <class Target, class T>
[[gnu::noinline]] T exponentiate(const T* from, T* to, index_t count, T shift) {
  T sum = 0;
  if constexpr (std::same_as<T, float>) {
    simd::dispatch<Target>([=, &sum]<class Isa>(Isa) SHEAVE_INLINE {
      sum = simd::sum_over<Isa>(count, [=](index_t i, auto lanes) SHEAVE_INLINE {
        const auto power = exp(simd::floats<Isa>::load(from + i, lanes) - shift);
        power.store(to + i, lanes);
        return power;
      });
    });
  } else {
    for (index_t i = 0; i < count; ++i) sum += to[i] = std::exp(from[i] - shift);
  }
  return sum;
}

/// The largest of the elements and `largest`. Ignores NaNs.
template <class Target, class T>
[[gnu::noinline]] T largest_among(const T* from, index_t count, T largest) {
  if constexpr (std::same_as<T, float>) {
    simd::dispatch<Target>([=, &largest]<class Isa>(Isa)
                               SHEAVE_INLINE { largest = std::max(largest, simd::largest_of<Isa>(from, count)); });
  } else {
    for (index_t i = 0; i < count; ++i) largest = std::max(largest, from[i]);
  }
  return largest;
}

/// The mean and variance of all the runs added so far. Merging blocks about their own means cancels nothing.
template <class Target, class T>
struct running_moments {
  T count = 0;
  T mean = 0;
  T variance = 0;

  [[gnu::noinline]] void add(const runtime::tensor& in, run part) {
    if constexpr (std::same_as<T, float>) {
      if (in.type == f32 && part.count > 0) return add(in.as<float>() + part.first, part.count);
    }
    read_run<Target, T>(in, part, [this](const T* elements, index_t size, index_t) { add(elements, size); });
  }

  [[nodiscard]] T inverse_deviation(double epsilon) const { return 1 / std::sqrt(variance + static_cast<T>(epsilon)); }

 private:
  void add(const T* elements, index_t size) {
    T new_mean = 0;
    T new_variance = 0;
    if constexpr (std::same_as<T, float>) {
      const moments found = moments_of_row<Target>(elements, size);
      new_mean = found.mean;
      new_variance = found.variance;
    } else {
      for (index_t i = 0; i < size; ++i) new_mean += elements[i];
      new_mean /= static_cast<T>(size);
      for (index_t i = 0; i < size; ++i) new_variance += (elements[i] - new_mean) * (elements[i] - new_mean);
      new_variance /= static_cast<T>(size);
    }
    count += static_cast<T>(size);
    const T share = static_cast<T>(size) / count;
    const T gap = new_mean - mean;
    variance = share == 1 ? new_variance : (1 - share) * (variance + share * gap * gap) + share * new_variance;
    mean += share * gap;
  }
};

template <class Target, class T>
void softmax_run(const runtime::tensor& in, const runtime::tensor& out, run part, bool logarithm) {
  T largest = -std::numeric_limits<T>::infinity();
  read_run<Target, T>(in, part,
                      [&](const T* x, index_t count, index_t) { largest = largest_among<Target>(x, count, largest); });
  T total = 0;
  read_run<Target, T>(in, part, [&](const T* x, index_t count, index_t) {
    T powers[block_size<Target>];
    total += exponentiate<Target>(x, powers, count, largest);
  });
  transform_run<Target, T>(in, out, part, [&](const T* from, T* to, index_t count, index_t) {
    if (logarithm) return rescale<Target, T>(from, to, count, largest, 1, -std::log(total));
    exponentiate<Target>(from, to, count, largest);
    rescale<Target, T>(to, to, count, 0, 1 / total, 0);
  });
}

/// Softmax down each column of a row-major matrix of floats, a register's worth of columns at a time.
template <class Target, bool Logarithm>
void softmax_columns(const float* in, float* out, index_t rows, index_t columns) {
  simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    for (index_t column = 0; column < columns; column += Isa::lanes) {
      const index_t lanes = std::min<index_t>(Isa::lanes, columns - column);
      const index_t end = rows * columns;
      vector largest = -simd::infinity;
      for (index_t i = column; i < end; i += columns) largest = at_least(largest, vector::load(in + i, lanes));
      vector total = 0.0F;
      for (index_t i = column; i < end; i += columns) {
        const vector shifted = vector::load(in + i, lanes) - largest;
        const vector power = exp(shifted);
        total += power;
        (Logarithm ? shifted : power).store(out + i, lanes);
      }
      const vector last = Logarithm ? log(total) : 1.0F / total;
      for (index_t i = column; i < end; i += columns) {
        const vector x = vector::load(out + i, lanes);
        (Logarithm ? x - last : x * last).store(out + i, lanes);
      }
    }
  });
}

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/attention.hpp

// Attention in tiles on the stack. The softmax is rescaled as each tile of keys arrives, so no row of scores is kept.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace sheave::portable {

namespace detail {

/// A matrix of any dtype.
struct stored_matrix {
  const std::byte* data;
  dtype type;
  index_t row_stride;
  index_t column_stride = 1;

  [[nodiscard]] stored_matrix from(index_t row, index_t column) const {
    const index_t skipped = (row * row_stride + column * column_stride) * static_cast<index_t>(size_of(type));
    return {data + skipped, type, row_stride, column_stride};
  }

  template <class Target, class T>
  void load(kernels::patch part, T* to, index_t stride) const {
    if (type == dtype_of<T>) {
      const kernels::matrices<const T> typed{reinterpret_cast<const T*>(data), row_stride, column_stride};
      return kernels::pack_patch<Target>(typed, 0, part, to, stride);
    }
    for (index_t row = 0; row < part.rows; ++row)
      kernels::load_elements<Target>(to + row * stride, from(part.row + row, part.column).data, type, part.columns,
                                     column_stride);
  }
};

/// The operands of `sums += factor * a * b`, for `blocked_product`.
template <class Target, class T>
struct accumulated_product {
  stored_matrix a, b;
  T factor;
  T* sums;
  index_t stride;

  kernels::row_major<T> left(index_t /*batch*/, kernels::patch part, T* room) const {
    if (a.type == dtype_of<T>) return {reinterpret_cast<const T*>(a.from(part.row, part.column).data), a.row_stride};
    a.load<Target>(part, room, part.columns);
    return {room, part.columns};
  }
  void pack_right(index_t /*batch*/, kernels::patch part, T* to, index_t to_stride) const {
    b.load<Target>(part, to, to_stride);
  }
  void store(index_t /*batch*/, kernels::patch part, kernels::row_major<T> found) const {
    for (index_t row = 0; row < part.rows; ++row) {
      T* to = sums + (part.row + row) * stride + part.column;
      for (index_t i = 0; i < part.columns; ++i) to[i] += factor * found.data[row * found.stride + i];
    }
  }
};

template <class Target, class T>
struct attention_tile {
  static constexpr index_t rows = Target::tuned_for_speed ? 48 : 2;
  static constexpr index_t keys = Target::tuned_for_speed ? 128 : 16;
  static constexpr index_t columns = keys;
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  /// One head's matrices, with the keys transposed. The mask has no data if there is none.
  stored_matrix query, key, value, mask;
  index_t depth, length;
  bool causal;
  T scale;

  /// Computes a patch of the output, whose first element is at `position` and whose rows are `stride` apart.
  void run(kernels::patch part, const tensor& out, index_t position, index_t stride) const {
    T mixed[rows * columns] = {};
    T totals[rows] = {};
    T largest[rows];
    std::fill_n(largest, rows, -infinity);
    const index_t visible = causal ? std::min(length, part.row + part.rows) : length;
    for (index_t first = 0; first < visible; first += keys) {
      const index_t count = std::min(keys, visible - first);
      T scores[rows * keys];
      for (index_t row = 0; row < part.rows; ++row) start_scores(scores + row * keys, part.row + row, first, count);
      multiply({1, part.rows, count, depth}, {query.from(part.row, 0), key.from(0, first), scale, scores, keys});
      for (index_t row = 0; row < part.rows; ++row) {
        T* line = scores + row * keys;
        const T before = std::exchange(largest[row], kernels::largest_among<Target>(line, count, largest[row]));
        const T shift = largest[row] == -infinity ? 0 : largest[row];
        const T fading = std::exp(before - shift);
        totals[row] = totals[row] * fading + kernels::exponentiate<Target>(line, line, count, shift);
        kernels::rescale<Target, T>(mixed + row * columns, mixed + row * columns, part.columns, 0, fading, 0);
      }
      const stored_matrix weights{reinterpret_cast<const std::byte*>(scores), dtype_of<T>, keys};
      multiply({1, part.rows, part.columns, count}, {weights, value.from(first, part.column), 1, mixed, columns});
    }
    for (index_t row = 0; row < part.rows; ++row) {
      T* line = mixed + row * columns;
      kernels::rescale<Target, T>(line, line, part.columns, 0, totals[row] == 0 ? 0 : 1 / totals[row], 0);
      kernels::store_elements<Target>(kernels::element_at(out, position + row * stride), out.type, line, part.columns);
    }
  }

 private:
  [[gnu::noinline]] static void multiply(kernels::product_sizes sizes, const accumulated_product<Target, T>& operands) {
    kernels::blocked_product<Target, T>({}, sizes, operands);
  }

  /// Sets a row of scores to what the masks add.
  void start_scores(T* line, index_t row, index_t first, index_t count) const {
    if (mask.data == nullptr) {
      std::fill_n(line, count, T{0});
    } else if (mask.type == boolean) {
      const std::byte* flags = mask.from(row, first).data;
      for (index_t i = 0; i < count; ++i) line[i] = flags[i * mask.column_stride] != std::byte{} ? 0 : -infinity;
    } else {
      mask.load<Target>({row, 1, first, count}, line, 0);
    }
    if (causal) std::fill(line + std::clamp<index_t>(row + 1 - first, 0, count), line + count, -infinity);
  }
};

/// The matrix of `x` that serves one of `batch`'s positions. A dimension of `x` that is shorter is shared evenly.
inline stored_matrix matrix_for(const region& x, shape_view batch, index_t position) {
  index_t offset = 0;
  for (std::size_t back = 1; back <= batch.size() && back + 2 <= x.rank(); ++back) {
    const index_t size = batch[batch.size() - back];
    const std::size_t dim = x.rank() - 2 - back;
    offset += position % size / (size / x.sizes[dim]) * x.strides[dim];
    position /= size;
  }
  return {x.numel() == 0 ? x.at(0) : x.at(offset), x.type, x.strides[x.rank() - 2], x.strides[x.rank() - 1]};
}

}  // namespace detail

struct scaled_dot_product_attention {
  static constexpr std::string_view name = "aten::scaled_dot_product_attention.out";

  template <class Target>
  static status run(context& host, const tensor& query, const tensor& key, const tensor& value, const tensor* attn_mask,
                    double dropout_p, bool is_causal, std::optional<double> scale, bool enable_gqa, tensor& out) {
    const bool adds_mask = attn_mask != nullptr && attn_mask->type != boolean;
    SHEAVE_TRY(kernels::check_dtypes<Target>({&query, &key, &value, adds_mask ? attn_mask : nullptr, &out}));
    if (dropout_p != 0) return invalid("dropout is for training");
    dims batch;
    SHEAVE_TRY(find_batch(query, key, value, enable_gqa, batch));
    const index_t rows = query.sizes.last(2)[0];
    const index_t depth = query.sizes.back();
    const index_t length = key.sizes.last(2)[0];
    const index_t columns = value.sizes.back();
    dims shape = batch;
    shape.push_back(rows);
    shape.push_back(length);
    region mask = attn_mask != nullptr ? *attn_mask : tensor{};
    if (runtime::checked_product(shape) < 0 || !mask.broadcast_to(shape)) return bad_shapes();
    shape[shape.size() - 1] = columns;
    SHEAVE_TRY(out.resize(shape));
    if (out.numel() == 0) return {};
    const std::array<region, 3> inputs{query, key, value};
    const double factor = scale.value_or(1 / std::sqrt(std::max(static_cast<double>(depth), 1.0)));
    return kernels::with_floating_type<Target>(query.type, [&]<class T>(T) -> status {
      using tile = detail::attention_tile<Target, T>;
      const index_t bands = kernels::ceil_div(rows, tile::rows);
      const index_t work = std::min<index_t>(length, 1 << 12) * std::min(rows, tile::rows) * 8;
      kernels::parallel_for<Target>(
          host.threads, runtime::product(batch) * bands, work, [&](index_t first, index_t last) {
            for (index_t task = first; task < last; ++task) {
              const auto of = [&](const region& x) { return detail::matrix_for(x, batch, task / bands); };
              tile head{of(inputs[0]), of(inputs[1]), of(inputs[2]), of(mask),
                        depth,         length,        is_causal,     static_cast<T>(factor)};
              std::swap(head.key.row_stride, head.key.column_stride);
              const index_t row = task % bands * tile::rows;
              for (index_t column = 0; column < columns; column += tile::columns) {
                head.run({row, std::min(tile::rows, rows - row), column, std::min(tile::columns, columns - column)},
                         out, (task / bands * rows + row) * columns + column, columns);
              }
            }
          });
      return {};
    });
  }

 private:
  static status find_batch(const tensor& query, const tensor& key, const tensor& value, bool grouped, dims& batch) {
    const std::size_t least = grouped ? 3 : 2;
    if (std::min({query.rank(), key.rank(), value.rank()}) < least || query.sizes.back() != key.sizes.back() ||
        key.sizes.last(2)[0] != value.sizes.last(2)[0])
      return bad_shapes();
    batch = query.sizes.first(query.rank() - 2);
    for (const tensor* x : {&key, &value}) {
      dims own = x->sizes.first(x->rank() - 2);
      if (grouped) {
        const index_t heads = std::exchange(own[own.size() - 1], query.sizes.last(3)[0]);
        if (heads == 0 || own[own.size() - 1] % heads != 0) return bad_shapes();
      }
      if (!broadcast_with(batch, own)) return bad_shapes();
    }
    return {};
  }
};

using attention_kernels = kernel_list<scaled_dot_product_attention>;

}  // namespace sheave::portable

// ---- sheave/kernels/axes.hpp

// A walk over a tensor's elements, with neighbouring dimensions merged wherever their strides allow.

#include <cstddef>

namespace sheave::kernels {

struct axis {
  index_t size;
  index_t stride;
};

/// Innermost first. There is always one, if only of size 1.
class axes {
 public:
  axes() { items_[0] = {1, 1}; }

  /// Adds an axis outside the others.
  void wrap(axis outer) {
    axis& last = items_[count_ - 1];
    if (last.size == 1) {
      last = outer;
    } else if (outer.stride == last.stride * last.size) {
      last.size *= outer.size;
    } else if (outer.size != 1) {
      items_[count_++] = outer;
    }
  }

  /// Adds the axes that read a dense tensor of `sizes` as if it had the `shape` to which it broadcasts.
  void broadcast(runtime::shape_view sizes, runtime::shape_view shape) {
    index_t stride = 1;
    for (std::size_t back = 1; back <= shape.size(); ++back) {
      const index_t own = back <= sizes.size() ? sizes[sizes.size() - back] : 1;
      wrap({shape[shape.size() - back], own == 1 ? 0 : stride});
      stride *= own;
    }
  }

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] axis operator[](std::size_t position) const { return items_[position]; }
  [[nodiscard]] axis innermost() const { return items_[0]; }

  [[nodiscard]] index_t numel() const {
    index_t total = 1;
    for (std::size_t i = 0; i < count_; ++i) total *= items_[i].size;
    return total;
  }

 private:
  axis items_[max_rank];
  std::size_t count_ = 1;
};

/// A place in a walk that is not empty. It moves a row, which is a run along the innermost axis, at a time.
class axis_cursor {
 public:
  axis_cursor(const axes& walk, index_t position) : walk_(&walk) {
    for (std::size_t i = 0; i < walk.count(); ++i) {
      const bool carries = position >= walk[i].size;
      places_[i] = carries ? position % walk[i].size : position;
      position = carries ? position / walk[i].size : 0;
      offset_ += places_[i] * walk[i].stride;
    }
  }

  [[nodiscard]] index_t offset() const { return offset_; }
  [[nodiscard]] index_t left_in_row() const { return walk_->innermost().size - places_[0]; }

  /// Moves to the start of the next row, and from the last to the first.
  void next_row() {
    for (std::size_t i = 0; i < walk_->count(); ++i) {
      const axis current = (*walk_)[i];
      if (i > 0 && places_[i] + 1 < current.size) {
        ++places_[i];
        offset_ += current.stride;
        return;
      }
      offset_ -= places_[i] * current.stride;
      places_[i] = 0;
    }
  }

 private:
  const axes* walk_;
  index_t places_[max_rank];
  index_t offset_ = 0;
};

}  // namespace sheave::kernels

// ---- sheave/kernels/transform.hpp

// A function of elements, written once for numbers and for registers, applied to runs of one compute type.

#include <concepts>
#include <cstdint>
#include <cstring>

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

// ---- sheave/kernels/map.hpp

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

// ---- sheave/kernels/portable/view.hpp

// The copies that stand for views.

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

namespace sheave::portable {

namespace detail {

inline status take_slice(region& part, std::int64_t dim, std::optional<std::int64_t> start,
                         std::optional<std::int64_t> end, std::int64_t step) {
  if (!wrap(dim, part.rank())) return bad_dimension();
  if (step <= 0) return invalid("the step must be positive");
  const std::int64_t size = part.sizes[dim];
  const std::int64_t first = kernels::slice_bound(start.value_or(0), size);
  const std::int64_t length = kernels::slice_length(first, kernels::slice_bound(end.value_or(size), size), step);
  part.narrow(dim, as_size(first), as_size(length), as_size(step));
  return {};
}

inline status take_position(region& part, std::int64_t dim, std::int64_t index) {
  if (!wrap(dim, part.rank())) return bad_dimension();
  if (index < -part.sizes[dim] || index >= part.sizes[dim]) return kernels::out_of_range(index, part.sizes[dim]);
  part.select(dim, kernels::wrap_position(static_cast<index_t>(index), part.sizes[dim]));
  return {};
}

/// Cuts `self` along `dim` into parts whose lengths `length_of(position, remaining)` gives.
template <class Target, class Length>
status split_into(context& host, const tensor& self, std::int64_t dim, runtime::output_list parts,
                  const Length& length_of) {
  if (!wrap(dim, self.rank())) return bad_dimension();
  index_t first = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const index_t length = as_size(length_of(i, self.sizes[dim] - first));
    if (length < 0 || length > self.sizes[dim] - first) return bad_shapes();
    region part = self;
    part.narrow(dim, std::exchange(first, first + length), length);
    SHEAVE_TRY(assign<Target>(host, *parts[i], part));
  }
  return first == self.sizes[dim] ? status{} : bad_shapes();
}

}  // namespace detail

template <fixed_string Name, class... Ignored>
struct plain_copy {
  static constexpr std::string_view name = joined<Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Ignored..., tensor& out) {
    return start_from<Target>(host, out, self);
  }
};

using clone = plain_copy<"aten::clone.out", unused>;
using alias_copy = plain_copy<"aten::alias_copy.out">;
using detach_copy = plain_copy<"aten::detach_copy.out">;
using lift_fresh_copy = plain_copy<"aten::lift_fresh_copy.out">;
using conj_physical = plain_copy<"aten::_conj_physical.out">;
using h2d_copy = plain_copy<"et_copy::_h2d_copy.out">;
using d2h_copy = plain_copy<"et_copy::_d2h_copy.out">;

struct view_copy {
  static constexpr std::string_view name = "aten::view_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list size, tensor& out) {
    dims shape;
    for (const std::int64_t wanted : size) shape.push_back(wanted == -1 ? 1 : as_size(wanted));
    const index_t given = runtime::checked_product(shape);
    for (std::size_t dim = 0; dim < shape.size() && given > 0; ++dim) {
      if (size[dim] == -1) shape[dim] = self.numel() / given;
    }
    return assign_reshaped<Target>(host, out, self, shape);
  }
};

struct squeeze_copy_dims {
  static constexpr std::string_view name = "aten::squeeze_copy.dims_out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list dim, tensor& out) {
    const std::int32_t squeezed = dimension_set(dim, self.rank());
    if (squeezed < 0) return bad_dimension();
    dims shape;
    for (std::size_t d = 0; d < self.rank(); ++d) {
      if ((squeezed >> d & 1) == 0 || self.sizes[d] != 1) shape.push_back(self.sizes[d]);
    }
    return assign_reshaped<Target>(host, out, self, shape);
  }
};

struct squeeze_copy_dim {
  static constexpr std::string_view name = "aten::squeeze_copy.dim_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, tensor& out) {
    return squeeze_copy_dims::run<Target>(host, self, {&dim, 1}, out);
  }
};

struct unsqueeze_copy {
  static constexpr std::string_view name = "aten::unsqueeze_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, tensor& out) {
    if (!wrap(dim, self.rank() + 1)) return bad_dimension();
    return assign_reshaped<Target>(host, out, self, with_new_dimension(self.sizes, dim, 1));
  }
};

struct permute_copy {
  static constexpr std::string_view name = "aten::permute_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list order, tensor& out) {
    if (order.size() != self.rank() || dimension_set(order, self.rank()) < 0) return bad_dimension();
    dims wrapped;
    for (const std::int64_t dim : order)
      wrapped.push_back(static_cast<index_t>(dim) + (dim < 0 ? std::ssize(order) : 0));
    region turned = self;
    turned.permute(wrapped);
    return assign<Target>(host, out, turned);
  }
};

struct transpose_copy {
  static constexpr std::string_view name = "aten::transpose_copy.int_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim0, std::int64_t dim1, tensor& out) {
    if (!wrap(dim0, sizes_or_one(self).size()) || !wrap(dim1, sizes_or_one(self).size())) return bad_dimension();
    region turned = self;
    std::swap(turned.sizes[dim0], turned.sizes[dim1]);
    std::swap(turned.strides[dim0], turned.strides[dim1]);
    return assign<Target>(host, out, turned);
  }
};

struct t_copy {
  static constexpr std::string_view name = "aten::t_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    return self.rank() <= 2 ? transpose_copy::run<Target>(host, self, 0, -1, out) : bad_shapes();
  }
};

struct slice_copy {
  static constexpr std::string_view name = "aten::slice_copy.Tensor_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, std::optional<std::int64_t> start,
                    std::optional<std::int64_t> end, std::int64_t step, tensor& out) {
    region part = self;
    SHEAVE_TRY(detail::take_slice(part, dim, start, end, step));
    return assign<Target>(host, out, part);
  }
};

struct narrow_copy {
  static constexpr std::string_view name = "aten::narrow_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, std::int64_t start, std::int64_t length,
                    tensor& out) {
    if (!wrap(dim, self.rank())) return bad_dimension();
    const std::int64_t first = kernels::wrap_position<std::int64_t>(start, self.sizes[dim]);
    if (first < 0 || length < 0 || length > self.sizes[dim] - first) return bad_shapes();
    return slice_copy::run<Target>(host, self, dim, first, first + length, 1, out);
  }
};

struct select_copy {
  static constexpr std::string_view name = "aten::select_copy.int_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, std::int64_t index, tensor& out) {
    region part = self;
    SHEAVE_TRY(detail::take_position(part, dim, index));
    return assign<Target>(host, out, part);
  }
};

struct expand_copy {
  static constexpr std::string_view name = "aten::expand_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list size, unused /*implicit*/, tensor& out) {
    if (size.size() < self.rank() || size.size() > max_rank) return bad_shapes();
    dims shape;
    for (std::size_t back = size.size(); back > 0; --back) {
      const std::int64_t wanted = size[size.size() - back];
      shape.push_back(wanted == -1 && back <= self.rank() ? self.sizes[self.rank() - back] : as_size(wanted));
    }
    region wide = self;
    return wide.broadcast_to(shape) ? assign<Target>(host, out, wide) : bad_shapes();
  }
};

struct split_with_sizes_copy {
  static constexpr std::string_view name = "aten::split_with_sizes_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list split_sizes, std::int64_t dim,
                    runtime::output_list out) {
    if (split_sizes.size() != out.size()) return bad_shapes();
    return detail::split_into<Target>(host, self, dim, out, [=](std::size_t i, index_t) { return split_sizes[i]; });
  }
};

struct split_copy {
  static constexpr std::string_view name = "aten::split_copy.Tensor_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t split_size, std::int64_t dim,
                    runtime::output_list out) {
    return detail::split_into<Target>(
        host, self, dim, out, [=](std::size_t, index_t remaining) { return kernels::smaller(split_size, remaining); });
  }
};

struct unbind_copy {
  static constexpr std::string_view name = "aten::unbind_copy.int_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, runtime::output_list out) {
    if (!wrap(dim, self.rank())) return bad_dimension();
    if (self.sizes[dim] != std::ssize(out)) return bad_shapes();
    for (index_t i = 0; i < std::ssize(out); ++i) SHEAVE_TRY(select_copy::run<Target>(host, self, dim, i, *out[i]));
    return {};
  }
};

struct diagonal_copy {
  static constexpr std::string_view name = "aten::diagonal_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t offset, std::int64_t dim1, std::int64_t dim2,
                    tensor& out) {
    if (!wrap(dim1, self.rank()) || !wrap(dim2, self.rank()) || dim1 == dim2) return bad_dimension();
    region line = self;
    const index_t length = as_size(kernels::diagonal_length<std::int64_t>(self.sizes[dim1], self.sizes[dim2], offset));
    const index_t stride = line.strides[dim1] + line.strides[dim2];
    if (length > 0) line.narrow(offset >= 0 ? dim2 : dim1, as_size(offset >= 0 ? offset : -offset), length);
    line.select(std::max(dim1, dim2), 0);
    line.select(std::min(dim1, dim2), 0);
    line.push_back(length, stride);
    return assign<Target>(host, out, line);
  }
};

struct unfold_copy {
  static constexpr std::string_view name = "aten::unfold_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dimension, std::int64_t size, std::int64_t step,
                    tensor& out) {
    region windows(self, sizes_or_one(self));
    if (!wrap(dimension, windows.rank()) || windows.rank() == max_rank) return bad_dimension();
    if (size < 0 || size > windows.sizes[dimension] || step <= 0) return invalid("the window does not fit");
    windows.push_back(as_size(size), windows.strides[dimension]);
    windows.narrow(dimension, 0, as_size((windows.sizes[dimension] - size) / step + 1), as_size(step));
    if (self.rank() == 0) windows.select(0, 0);
    return assign<Target>(host, out, windows);
  }
};

struct as_strided_copy {
  static constexpr std::string_view name = "aten::as_strided_copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list size, int_list stride,
                    std::optional<std::int64_t> storage_offset, tensor& out) {
    if (size.size() != stride.size() || size.size() > max_rank) return bad_shapes();
    region part(self, {});
    std::int64_t last = storage_offset.value_or(0);
    bool inside = last >= 0;
    for (std::size_t dim = 0; dim < size.size(); ++dim) {
      part.push_back(as_size(size[dim]), static_cast<index_t>(stride[dim]));
      std::int64_t reach = 0;
      inside = inside && size[dim] > 0 && stride[dim] >= 0 &&
               !__builtin_mul_overflow(size[dim] - 1, stride[dim], &reach) &&
               !__builtin_add_overflow(last, reach, &last);
      if (size[dim] == 1) part.strides[dim] = 0;
    }
    SHEAVE_TRY(out.resize(part.sizes));
    if (out.numel() == 0) return {};
    if (!inside || last >= self.numel()) return invalid("the strides reach outside the tensor");
    part.offset = static_cast<index_t>(storage_offset.value_or(0));
    return kernels::copy_region<Target>(host, out, part);
  }
};

using view_kernels =
    kernel_list<clone, alias_copy, detach_copy, lift_fresh_copy, conj_physical, h2d_copy, d2h_copy, view_copy,
                squeeze_copy_dims, squeeze_copy_dim, unsqueeze_copy, permute_copy, transpose_copy, t_copy, slice_copy,
                narrow_copy, select_copy, expand_copy, split_with_sizes_copy, split_copy, unbind_copy, diagonal_copy,
                unfold_copy, as_strided_copy>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/copy.hpp

// Joining, padding, rearranging and overwriting.

#include <cstdint>
#include <optional>
#include <string_view>

namespace sheave::portable {

struct copy_ {
  static constexpr std::string_view name = "aten::copy_";

  template <class Target>
  static status run(context& host, tensor& self, const tensor& src, unused /*non_blocking*/) {
    SHEAVE_TRY(self.resize(self.sizes));
    region from = src;
    if (!from.broadcast_to(self.sizes)) return bad_shapes();
    const bool in_place = self.data == src.data && self.type == src.type && self.numel() == src.numel();
    return in_place ? status{} : kernels::copy_region<Target>(host, self, from);
  }
};

struct copy {
  static constexpr std::string_view name = "aten::copy.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& src, unused /*non_blocking*/, tensor& out) {
    SHEAVE_TRY(out.resize(self.sizes));
    return copy_::run<Target>(host, out, src, {});
  }
};

struct slice_scatter {
  static constexpr std::string_view name = "aten::slice_scatter.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& src, std::int64_t dim,
                    std::optional<std::int64_t> start, std::optional<std::int64_t> end, std::int64_t step,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    region part = out;
    SHEAVE_TRY(detail::take_slice(part, dim, start, end, step));
    return kernels::copy_region<Target>(host, part, src);
  }
};

struct select_scatter {
  static constexpr std::string_view name = "aten::select_scatter.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& src, std::int64_t dim, std::int64_t index,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    region part = out;
    SHEAVE_TRY(detail::take_position(part, dim, index));
    return kernels::copy_region<Target>(host, part, src);
  }
};

struct cat {
  static constexpr std::string_view name = "aten::cat.out";

  template <class Target>
  static status run(context& host, runtime::tensor_list tensors, std::int64_t dim, tensor& out) {
    const auto counts = [](const tensor* part) { return part->rank() != 1 || part->sizes[0] != 0; };
    const auto model = std::find_if(tensors.begin(), tensors.end(), counts);
    if (model == tensors.end()) return out.resize(dims{0});
    dims shape = (*model)->sizes;
    if (!wrap(dim, shape.size())) return bad_dimension();
    std::int64_t length = 0;
    for (const tensor* part : tensors) {
      if (!counts(part)) continue;
      if (part->rank() != shape.size()) return bad_shapes();
      length += part->sizes[dim];
    }
    shape[dim] = as_size(length);
    SHEAVE_TRY(out.resize(shape));
    index_t first = 0;
    for (const tensor* part : tensors) {
      if (!counts(part)) continue;
      region place = out;
      place.narrow(dim, std::exchange(first, first + part->sizes[dim]), part->sizes[dim]);
      SHEAVE_TRY(kernels::copy_region<Target>(host, place, *part));
    }
    return {};
  }
};

struct stack {
  static constexpr std::string_view name = "aten::stack.out";

  template <class Target>
  static status run(context& host, runtime::tensor_list tensors, std::int64_t dim, tensor& out) {
    if (tensors.empty()) return bad_shapes();
    if (tensors[0]->rank() == max_rank || !wrap(dim, tensors[0]->rank() + 1)) return bad_dimension();
    SHEAVE_TRY(out.resize(with_new_dimension(tensors[0]->sizes, dim, std::ssize(tensors))));
    for (index_t i = 0; i < std::ssize(tensors); ++i) {
      region place = out;
      place.select(dim, i);
      SHEAVE_TRY(kernels::copy_region<Target>(host, place, *tensors[i]));
    }
    return {};
  }
};

struct flip {
  static constexpr std::string_view name = "aten::flip.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list dim, tensor& out) {
    const std::int32_t flipped = dimension_set(dim, self.rank());
    if (flipped < 0) return bad_dimension();
    region mirror = self;
    for (std::size_t d = 0; d < self.rank(); ++d) {
      if ((flipped >> d & 1) != 0) mirror.narrow(d, self.sizes[d] - 1, self.sizes[d], -1);
    }
    return assign<Target>(host, out, mirror);
  }
};

struct roll {
  static constexpr std::string_view name = "aten::roll.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list shifts, int_list dim, tensor& out) {
    if (shifts.size() != std::max<std::size_t>(dim.size(), 1)) return invalid("each dimension needs one shift");
    SHEAVE_TRY(out.resize(self.sizes));
    if (out.numel() == 0) return {};
    const dims shape = dim.empty() ? dims{self.numel()} : dims(sizes_or_one(self));
    std::array<index_t, max_rank> turns{};
    for (std::size_t i = 0; i < shifts.size(); ++i) {
      std::int64_t d = dim.empty() ? 0 : dim[i];
      if (!wrap(d, shape.size())) return bad_dimension();
      turns[d] = static_cast<index_t>((turns[d] + shifts[i] % shape[d] + shape[d]) % shape[d]);
    }
    return kernels::copy_segments<Target>(host, region(out, shape), region(self, shape), [&](std::size_t d) {
      return kernels::segments{{{0, turns[d], shape[d] - turns[d]}, {turns[d], shape[d] - turns[d], 0}, {}}};
    });
  }
};

struct repeat {
  static constexpr std::string_view name = "aten::repeat.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list repeats, tensor& out) {
    if (repeats.size() < self.rank() || repeats.size() > max_rank) return bad_shapes();
    const dims strides = kernels::dense_strides(self.sizes);
    dims shape;
    region tiles(self, {});
    for (std::size_t back = repeats.size(); back > 0; --back) {
      const index_t count = as_size(repeats[repeats.size() - back]);
      const index_t size = back <= self.rank() ? self.sizes[self.rank() - back] : 1;
      if (count < 0) return bad_shapes();
      shape.push_back(as_size(std::int64_t{count} * size));
      if (count != 1) tiles.push_back(count, 0);
      if (size != 1) tiles.push_back(size, strides[self.rank() - back]);
    }
    SHEAVE_TRY(out.resize(shape));
    if (out.numel() == 0) return {};
    if (tiles.numel() != out.numel()) return invalid("too many dimensions are repeated");
    return kernels::copy_region<Target>(host, region(out, tiles.sizes), tiles);
  }
};

/// Trades channels for resolution, or back.
template <fixed_string Name, bool Spreads>
struct pixel_exchange {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t factor, tensor& out) {
    if (self.rank() < 3 || factor < 1 || factor > 1 << 15) return bad_shapes();
    const auto r = static_cast<index_t>(factor);
    const shape_view last = self.sizes.last(3);
    if (Spreads ? last[0] % (r * r) != 0 : last[1] % r != 0 || last[2] % r != 0) return bad_shapes();
    dims shape = self.sizes.first(self.rank() - 3);
    shape.push_back(Spreads ? last[0] / (r * r) : as_size(last[0] * factor * factor));
    for (const index_t size : last.last(2)) shape.push_back(Spreads ? as_size(size * factor) : size / r);
    SHEAVE_TRY(out.resize(shape));
    if (out.numel() == 0) return {};
    const shape_view plane = (Spreads ? self : out).sizes.last(2);
    const index_t planes = out.numel() / (plane[0] * plane[1] * r * r);
    const region deep(Spreads ? self : out, dims{planes, r, r, plane[0], plane[1]});
    region wide(Spreads ? out : self, dims{planes, plane[0], r, plane[1], r});
    wide.permute(dims{0, 2, 4, 1, 3});
    return kernels::copy_region<Target>(host, Spreads ? wide : deep, Spreads ? deep : wide);
  }
};

using pixel_shuffle = pixel_exchange<"pixel_shuffle", true>;
using pixel_unshuffle = pixel_exchange<"pixel_unshuffle", false>;

namespace detail {

enum class border : std::uint8_t { constant, reflect, replicate };

/// The border before the input, the input and the border after it, each cut to what lies in the output.
inline kernels::segments padded_segments(border mode, std::int64_t size, std::int64_t before, std::int64_t padded) {
  const auto piece = [=](std::int64_t start, std::int64_t end, std::int64_t source, index_t step) {
    const std::int64_t first = kernels::larger(start, 0);
    const std::int64_t length = kernels::smaller(end, padded) - first;
    if (length <= 0 || (step != 1 && mode == border::constant)) return kernels::segment{};
    return kernels::segment{as_size(first), as_size(length), as_size(source + (first - start) * step), step};
  };
  const bool reflects = mode == border::reflect;
  return {piece(0, before, reflects ? before : 0, reflects ? -1 : 0), piece(before, before + size, 0, 1),
          piece(before + size, padded, size - (reflects ? 2 : 1), reflects ? -1 : 0)};
}

template <class Target>
status pad(context& host, const tensor& self, int_list padding, border mode, number filler, tensor& out) {
  if (padding.size() % 2 != 0 || padding.size() > 2 * self.rank()) return invalid("the padding does not fit the rank");
  const auto side = [&](std::size_t dim, std::size_t end) {
    const std::size_t position = 2 * (self.rank() - 1 - dim) + end;
    return position < padding.size() ? padding[position] : 0;
  };
  dims shape = self.sizes;
  for (std::size_t dim = self.rank() - padding.size() / 2; dim < self.rank(); ++dim) {
    const std::int64_t reach = mode == border::reflect ? kernels::larger(side(dim, 0), side(dim, 1)) : 0;
    if (!is_moderate(side(dim, 0)) || !is_moderate(side(dim, 1)) ||
        (mode != border::constant && kernels::larger(reach, 0) >= shape[dim]))
      return invalid("the padding is too large for the input");
    shape[dim] = as_size(shape[dim] + side(dim, 0) + side(dim, 1));
  }
  SHEAVE_TRY(out.resize(shape));
  if (mode == border::constant) SHEAVE_TRY(kernels::fill<Target>(out, filler));
  return kernels::copy_segments<Target>(host, out, self, [&](std::size_t dim) {
    return padded_segments(mode, self.sizes[dim], side(dim, 0), shape[dim]);
  });
}

}  // namespace detail

struct constant_pad_nd {
  static constexpr std::string_view name = "aten::constant_pad_nd.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list pad, number value, tensor& out) {
    return detail::pad<Target>(host, self, pad, detail::border::constant, value, out);
  }
};

template <fixed_string Name, detail::border Mode>
struct edge_pad {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list padding, tensor& out) {
    return detail::pad<Target>(host, self, padding, Mode, {}, out);
  }
};

using reflection_pad1d = edge_pad<"reflection_pad1d", detail::border::reflect>;
using reflection_pad2d = edge_pad<"reflection_pad2d", detail::border::reflect>;
using reflection_pad3d = edge_pad<"reflection_pad3d", detail::border::reflect>;
using replication_pad1d = edge_pad<"replication_pad1d", detail::border::replicate>;
using replication_pad2d = edge_pad<"replication_pad2d", detail::border::replicate>;
using replication_pad3d = edge_pad<"replication_pad3d", detail::border::replicate>;

using copy_kernels = kernel_list<copy_, copy, slice_scatter, select_scatter, cat, stack, flip, roll, repeat,
                                 pixel_shuffle, pixel_unshuffle, constant_pad_nd, reflection_pad1d, reflection_pad2d,
                                 reflection_pad3d, replication_pad1d, replication_pad2d, replication_pad3d>;

}  // namespace sheave::portable

// ---- sheave/kernels/random.hpp

#include <atomic>
#include <cmath>
#include <cstdint>
#include <limits>

namespace sheave::kernels {

namespace detail {

inline constinit std::atomic<std::uint32_t> random_seed{0};
inline constinit std::atomic<std::uint32_t> random_streams{0};

}  // namespace detail

/// Makes the random ops that follow repeatable. With the seed 0, as at the start, they depend on where the process was
/// loaded, so firmware that must differ from boot to boot calls this with some entropy.
inline void seed_random(std::uint32_t seed) {
  detail::random_seed.store(seed, std::memory_order_relaxed);
  detail::random_streams.store(0, std::memory_order_relaxed);
}

/// SplitMix64. Each one made is another stream, whose numbers can be had in any order. Not for cryptography.
class random_stream {
 public:
  random_stream() {
    const std::uint32_t seed = detail::random_seed.load(std::memory_order_relaxed);
    origin_ = mix(mix(seed != 0 ? seed : reinterpret_cast<std::uintptr_t>(this)) +
                  detail::random_streams.fetch_add(1, std::memory_order_relaxed));
  }

  [[nodiscard]] std::uint64_t bits(std::uint64_t position) const {
    return mix(origin_ + position * 0x9e3779b97f4a7c15);
  }

  /// A multiple of `2^-digits` in [0, 1), so that it stays below 1 in a dtype with that many digits.
  template <class T>
  [[nodiscard]] T uniform(std::uint64_t position, int digits = std::numeric_limits<T>::digits) const {
    const auto numerator = static_cast<std::int64_t>(bits(position) >> (64 - digits));
    return static_cast<T>(numerator) * (1 / static_cast<T>(std::int64_t{1} << digits));
  }

 private:
  static constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  std::uint64_t origin_;
};

}  // namespace sheave::kernels

// ---- sheave/kernels/simd/elementary.hpp

// The rest of <cmath> on registers. Logarithms and range reductions are carried in double, because models take the
// floor of a logarithm to pick a bucket and the sine of a large position, where the last place matters.

#include <cmath>
#include <limits>
#include <numbers>

namespace sheave::kernels::simd {

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// To the nearest whole number, and ties to the even one.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> nearbyint(const floats<Isa>& x) {
  return select(abs(x) < 0x1p23F, copysign(abs(x) + 0x1p23F - 0x1p23F, x), x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> floor(const floats<Isa>& x) {
  const auto nearest = nearbyint(x);
  return select(nearest > x, nearest - 1.0F, nearest);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> ceil(const floats<Isa>& x) {
  return -floor(-x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> trunc(const floats<Isa>& x) {
  return copysign(floor(abs(x)), x);
}

namespace detail {

template <index_t Lanes>
struct double_registers {
  typedef double type
      __attribute__((vector_size(Lanes * 8)));  // NOLINT(modernize-use-using): GCC drops it from an alias.
};

/// The lanes of a `floats` as doubles, for arithmetic only.
template <class Isa>
struct doubles {
  using reals = typename double_registers<Isa::lanes>::type;

  SHEAVE_INLINE doubles(const doubles& other) : raw(other.raw) {}
  SHEAVE_INLINE doubles(const reals& x) : raw(x) {}
  SHEAVE_INLINE doubles(const floats<Isa>& x) : raw(__builtin_convertvector(x.raw, reals)) {}

  SHEAVE_INLINE floats<Isa> rounded() const { return floats<Isa>(__builtin_convertvector(raw, typename Isa::reals)); }

  reals raw;
};

/// Replaces the lanes in which `ordinary` failed by the C library's answer.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> patched(const floats<Isa>& result, const typename floats<Isa>::mask& ordinary,
                                         float (*exact)(float, float), const floats<Isa>& a, const floats<Isa>& b) {
  const auto unusual = select(ordinary, floats<Isa>(0.0F), 1.0F);
  if (unusual.largest() == 0) [[likely]]
    return result;
  float lanes[4][Isa::lanes];
  result.store(lanes[0]), unusual.store(lanes[1]), a.store(lanes[2]), b.store(lanes[3]);
  for (index_t i = 0; i < Isa::lanes; ++i) {
    if (lanes[1][i] != 0) lanes[0][i] = exact(lanes[2][i], lanes[3][i]);
  }
  return floats<Isa>::load(lanes[0]);
}

/// The binary logarithm of any float, to about 1e-12.
template <class Isa>
SHEAVE_INLINE inline doubles<Isa> precise_log2(const floats<Isa>& x) {
  using vector = floats<Isa>;
  constexpr int half_root_two = 0x3f3504f3;
  const auto subnormal = x < 0x1p-126F;
  const vector normal = abs(select(subnormal, x * 0x1p23F, x));
  const auto bits = reinterpret_cast<typename vector::integers>(normal.raw) - half_root_two;
  const vector exponent =
      vector(__builtin_convertvector(bits >> 23, typename vector::reals)) - select(subnormal, vector(23.0F), 0.0F);
  // An infinity or a NaN in the exponent swallows the series.
  const vector whole =
      select(x > 0.0F, select(x < infinity, exponent, x), select(equal(x, 0.0F), vector(-infinity), not_a_number));
  const doubles<Isa> mantissa = vector::from_bits((bits & 0x7fffff) + half_root_two);
  const auto ratio = (mantissa.raw - 1.0) / (mantissa.raw + 1.0);
  const auto s = ratio * ratio;
  const auto series = (((((s * (1.0 / 13) + 1.0 / 11) * s + 1.0 / 9) * s + 1.0 / 7) * s + 1.0 / 5) * s + 1.0 / 3) * s;
  return doubles<Isa>(whole).raw + (series + 1.0) * ratio * (2 * std::numbers::log2e);
}

/// An angle as a number of quarter turns from -2 to 2, and the sine and cosine of what is left.
template <class Isa>
struct reduced_angle {
  /// Beyond this the product with the first part of pi / 2 is no longer exact.
  static constexpr float limit = 0x1p28F;

  SHEAVE_INLINE explicit reduced_angle(const floats<Isa>& x) {
    const doubles<Isa> angle = x;
    const auto turns = angle.raw * (2 / std::numbers::pi) + 0x1.8p52 - 0x1.8p52;
    quarters = doubles<Isa>(turns - (turns + 0x1.8p54 - 0x1.8p54)).rounded();
    const auto rest = doubles<Isa>(angle.raw - turns * 0x1.921fb4p0 - turns * 0x1.4442d18469899p-24).rounded();
    const auto square = rest * rest;
    sine = fma(polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6) * square, rest, rest);
    cosine = polynomial(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  }

  /// `at_zero` for no quarter turn and `at_one` for one. A half turn changes the sign.
  SHEAVE_INLINE floats<Isa> turned(const floats<Isa>& at_zero, const floats<Isa>& at_one) const {
    return select(equal(abs(quarters), 1.0F), at_one * quarters, at_zero * (1.0F - abs(quarters)));
  }

  floats<Isa> quarters, sine, cosine;
};

}  // namespace detail

/// Slower than `log`, and all but correctly rounded.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> precise_log(const floats<Isa>& x) {
  return detail::doubles<Isa>(detail::precise_log2(x).raw * std::numbers::ln2).rounded();
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> log2(const floats<Isa>& x) {
  return detail::precise_log2(x).rounded();
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> log10(const floats<Isa>& x) {
  return detail::doubles<Isa>(detail::precise_log2(x).raw * (std::numbers::ln2 / std::numbers::ln10)).rounded();
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> log1p(const floats<Isa>& x) {
  const auto sum = x + 1.0F;
  const auto lost = (x - (sum - 1.0F)) / sum;
  return log(sum) + select(equal(lost, lost), lost, 0.0F);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> expm1(const floats<Isa>& x) {
  const auto series =
      detail::polynomial(x, 1.0F / 40320, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
  return select(abs(x) < 0.5F, fma(series * x, x, x), exp(x) - 1.0F);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> pow(const floats<Isa>& x, const floats<Isa>& y) {
  using vector = floats<Isa>;
  using wide = detail::doubles<Isa>;
  const wide exponent = detail::precise_log2(abs(x)).raw * wide(y).raw;
  const vector rough = exponent.rounded();
  const vector whole = nearbyint(clamp(rough, -200.0F, 200.0F));
  const auto t = (exponent.raw - wide(whole).raw) * std::numbers::ln2;
  const auto high_terms = (((t * (1.0 / 40320) + 1.0 / 5040) * t + 1.0 / 720) * t + 1.0 / 120) * t + 1.0 / 24;
  const vector scaled = ldexp(wide((((high_terms * t + 1.0 / 6) * t + 0.5) * t + 1.0) * t + 1.0).rounded(), whole);
  const vector power = select(rough > 200.0F, infinity, select(rough < -200.0F, 0.0F, scaled));
  const vector magnitude = select(equal(abs(x), 1.0F), select(equal(y, y), 1.0F, y), power);
  const vector parity = abs(y - 2.0F * nearbyint(y * 0.5F));
  const vector negative_base = select(equal(floor(y), y), magnitude, not_a_number);
  const vector real = select(x < 0.0F, select(x > -infinity, negative_base, magnitude), magnitude);
  const vector signed_power = select(equal(parity, 1.0F), copysign(real, x), real);
  return select(equal(y, 0.0F), 1.0F, select(equal(x, 1.0F), 1.0F, signed_power));
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> fmod(const floats<Isa>& a, const floats<Isa>& b) {
  using wide = detail::doubles<Isa>;
  const auto times = floor(abs(a / b));
  const auto rest = wide(wide(abs(a)).raw - wide(times).raw * wide(abs(b)).raw).rounded();
  // The quotient may have been rounded up to a whole number. `rest * 0` is NaN where `b` is infinite.
  return detail::patched(
      copysign(select(rest < 0.0F, rest + abs(b), rest), a), times + rest * 0.0F < 0x1p23F,
      [](float x, float y) { return std::fmod(x, y); }, a, b);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> sin(const floats<Isa>& x) {
  const detail::reduced_angle<Isa> angle(x);
  return detail::patched(
      angle.turned(angle.sine, angle.cosine), abs(x) < angle.limit, [](float a, float) { return std::sin(a); }, x, x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> cos(const floats<Isa>& x) {
  const detail::reduced_angle<Isa> angle(x);
  return detail::patched(
      angle.turned(angle.cosine, -angle.sine), abs(x) < angle.limit, [](float a, float) { return std::cos(a); }, x, x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> tan(const floats<Isa>& x) {
  const detail::reduced_angle<Isa> angle(x);
  return detail::patched(
      angle.turned(angle.sine, angle.cosine) / angle.turned(angle.cosine, -angle.sine), abs(x) < angle.limit,
      [](float a, float) { return std::tan(a); }, x, x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> atan2(const floats<Isa>& y, const floats<Isa>& x) {
  using vector = floats<Isa>;
  constexpr float pi = std::numbers::pi_v<float>;
  const vector low = minimum(abs(x), abs(y));
  const vector high = maximum(abs(x), abs(y));
  const vector slope = select(equal(low, high), select(high > 0.0F, vector(1.0F), 0.0F), low / high);
  const auto steep = slope > 0.41421356F;
  const vector t = select(steep, (slope - 1.0F) / (slope + 1.0F), slope);
  const vector series =
      detail::polynomial(t * t, -1.0F / 15, 1.0F / 13, -1.0F / 11, 1.0F / 9, -1.0F / 7, 1.0F / 5, -1.0F / 3);
  const vector octant = fma(series * t * t, t, t) + select(steep, vector(pi / 4), 0.0F);
  const vector quadrant = select(abs(y) > abs(x), pi / 2 - octant, octant);
  return copysign(select(copysign(1.0F, x) < 0.0F, pi - quadrant, quadrant), y);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> atan(const floats<Isa>& x) {
  return atan2(x, floats<Isa>(1.0F));
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> asin(const floats<Isa>& x) {
  return atan2(x, sqrt((1.0F - x) * (1.0F + x)));
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> acos(const floats<Isa>& x) {
  return atan2(sqrt((1.0F - x) * (1.0F + x)), x);
}

/// Through the square root of `exp`, which stays finite for as long as the result does.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> cosh(const floats<Isa>& x) {
  const auto root = exp(abs(x) * 0.5F);
  return fma(root * 0.5F, root, 0.5F / (root * root));
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> sinh(const floats<Isa>& x) {
  const auto root = exp(abs(x) * 0.5F);
  const auto series = detail::polynomial(x * x, 1.0F / 362880, 1.0F / 5040, 1.0F / 120, 1.0F / 6, 1.0F);
  return select(abs(x) < 1.0F, series * x, copysign(fma(root * 0.5F, root, -0.5F / (root * root)), x));
}

/// `t exp(p(t) - x^2)` for `t = 1 / (1 + x / 2)`, which keeps the relative error of the tail near 1e-6.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> erfc(const floats<Isa>& x) {
  const auto t = 1.0F / fma(abs(x), 0.5F, 1.0F);
  const auto fit = detail::polynomial(t - 0.5F, 0.0814813273F, -0.245605247F, 0.0837522459F, 0.279915973F,
                                      -0.155885812F, -0.375151291F, 0.189325346F, 1.34528682F, -0.671793912F);
  const auto tail = t * exp(fma(-x, x, fit));
  return select(abs(x) < 0.5F, 1.0F - erf(x), select(x < 0.0F, 2.0F - tail, tail));
}

/// Above this, `sqrt(x * x + 1)` is `x`.
inline constexpr float dwarfs_one = 0x1p25F;

template <class Isa>
SHEAVE_INLINE inline floats<Isa> asinh(const floats<Isa>& x) {
  const auto huge = abs(x) > dwarfs_one;
  const auto excess = select(huge, 0.0F, x * x / (1.0F + sqrt(fma(x, x, 1.0F))));
  return copysign(log1p(abs(x) + excess) + select(huge, floats<Isa>(std::numbers::ln2_v<float>), 0.0F), x);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> acosh(const floats<Isa>& x) {
  const auto huge = x > dwarfs_one;
  const auto root = select(huge, 0.0F, sqrt((x - 1.0F) * (x + 1.0F)));
  const auto result = log1p(x - 1.0F + root) + select(huge, floats<Isa>(std::numbers::ln2_v<float>), 0.0F);
  return select(x < 1.0F, not_a_number, result);
}

template <class Isa>
SHEAVE_INLINE inline floats<Isa> atanh(const floats<Isa>& x) {
  return copysign(0.5F * log1p(2.0F * abs(x) / (1.0F - abs(x))), x);
}

}  // namespace sheave::kernels::simd

// ---- sheave/kernels/arithmetic_functions.hpp

// Arithmetic, comparisons and logic for `map`. Each is written once for numbers and for registers.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numeric>
#include <type_traits>

namespace sheave::kernels::fn {

// What `simd::floats` has, for plain numbers.

using std::abs, std::copysign, std::floor, std::fmod, std::pow, std::sqrt, std::trunc;

template <class T>
concept plain = std::is_arithmetic_v<T>;

template <plain T>
constexpr T select(bool where, T then, T otherwise) {
  return where ? then : otherwise;
}

template <plain T>
constexpr bool equal(T a, T b) {
  return a == b;
}

template <plain T>
T maximum(T a, T b) {
  const T greater = b > a ? b : a;
  return std::isnan(b) ? b : greater;
}

template <plain T>
T minimum(T a, T b) {
  const T lesser = b < a ? b : a;
  return std::isnan(b) ? b : lesser;
}

template <plain T>
constexpr T at_least(T x, T limit) {
  return limit > x ? limit : x;
}

template <plain T>
constexpr T at_most(T x, T limit) {
  return limit < x ? limit : x;
}

/// What no maximum or minimum is changed by.
template <plain T>
inline constexpr T highest =
    std::floating_point<T> ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();
template <plain T>
inline constexpr T lowest = std::floating_point<T> ? -highest<T> : std::numeric_limits<T>::min();

/// 1 where a comparison held, and 0 elsewhere.
template <class V, class Mask>
SHEAVE_INLINE inline V truth(const Mask& where) {
  return select(where, V(1), V(0));
}

/// The low bits of its result follow from those of its two operands.
template <domain Domain>
struct modular : map_function<2, Domain> {
  static constexpr std::optional<dtype> bytewise = u8;
};

/// A truth that follows from whether its two operands are zero.
struct connective : map_function<2, domain::numbers> {
  static constexpr std::optional<dtype> bytewise = boolean;
};

struct negated : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (std::integral<V>) {
      return wrapping_multiply(x, V(-1));
    } else {
      return -x;
    }
  }
};

struct magnitude : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (std::integral<V>) {
      return x < 0 ? negated::of(x) : x;
    } else {
      return abs(x);
    }
  }
};

struct sign : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return truth<V>(x > V(0)) - truth<V>(x < V(0));
  }
};

struct plus : modular<domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return wrapping_add(a, b);
  }
};

struct minus : modular<domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return wrapping_add(a, negated::of(b));
  }
};

struct times : modular<domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return wrapping_multiply(a, b);
  }
};

struct plus_scaled : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b, const V& alpha) {
    return wrapping_add(a, wrapping_multiply(b, alpha));
  }
};

struct quotient : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a / b;
  }
};

struct reciprocal : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return V(1) / x;
  }
};

struct reciprocal_root : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return V(1) / sqrt(x);
  }
};

struct larger : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return maximum(a, b);
  }
};

struct smaller : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return minimum(a, b);
  }
};

struct clamped : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& low, const V& high) {
    return minimum(maximum(x, low), high);
  }
};

struct chosen : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& condition, const V& a, const V& b) {
    return select(equal(condition, V(0)), b, a);
  }
};

struct division : map_function<2, domain::numbers> {
  static constexpr vectorization vectorized = vectorization::floats;
  static constexpr bool divides = true;
};

/// With the sign of the dividend. The lowest integer over -1 would overflow.
struct truncated_remainder : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    if constexpr (std::integral<V>) {
      return b == -1 ? 0 : a % b;
    } else {
      return fmod(a, b);
    }
  }
};

/// 1 where a truncated division, which left `rest`, was rounded up.
template <class V>
SHEAVE_INLINE inline V rounded_up(const V& rest, const V& divisor) {
  if constexpr (std::integral<V>) {
    return (rest != 0) & ((rest ^ divisor) < 0);
  } else {
    return truth<V>(sign::of(rest) * sign::of(divisor) < V(0));
  }
}

/// With the sign of the divisor.
struct floored_remainder : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    const V rest = truncated_remainder::of(a, b);
    return select(rounded_up(rest, b) > V(0), wrapping_add(rest, b), rest);
  }
};

struct truncated_quotient : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    if constexpr (std::integral<V>) {
      return b == -1 ? negated::of(a) : a / b;
    } else {
      return trunc(a / b);
    }
  }
};

/// Python's `//`, which goes by the remainder because `a / b` may round up to a whole number.
struct floored_quotient : division {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    if constexpr (std::integral<V>) {
      const V whole = truncated_quotient::of(a, b);
      return whole - rounded_up(minus::of(a, times::of(whole, b)), b);
    } else {
      const V rest = truncated_remainder::of(a, b);
      const V nearly_whole = (a - rest) / b - rounded_up(rest, b);
      const V below = floor(nearly_whole);
      const V whole = below + truth<V>(nearly_whole - below > V(0.5));
      return select(equal(b, V(0)), a / b, copysign(whole, a / b));
    }
  }
};

struct power : map_function<2, domain::numbers> {
  static constexpr vectorization vectorized = vectorization::floats;

  template <class V>
  SHEAVE_INLINE static V of(const V& base, const V& exponent) {
    if constexpr (std::integral<V>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
      V result = 1;
      V square = base;
      for (auto bits = static_cast<std::uint64_t>(exponent); bits != 0; bits /= 2) {
        if (bits % 2 != 0) result = wrapping_multiply(result, square);
        square = wrapping_multiply(square, square);
      }
      return result;
    } else {
      return pow(base, exponent);
    }
  }
};

struct cube : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return wrapping_multiply(wrapping_multiply(x, x), x);
  }
};

struct squared_distance : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& center) {
    return (x - center) * (x - center);
  }
};

struct same : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return truth<V>(equal(a, b));
  }
};

struct different : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return select(equal(a, b), V(0), V(1));
  }
};

struct less : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return truth<V>(a < b);
  }
};

struct less_or_same : map_function<2, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return select(a < b, V(1), same::of(a, b));
  }
};

struct infinite : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return truth<V>(equal(abs(x), V(simd::infinity)));
  }
};

struct nonzero : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return different::of(x, V(0));
  }
};

struct both : connective {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return at_most(nonzero::of(a), nonzero::of(b));
  }
};

struct either : connective {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return at_least(nonzero::of(a), nonzero::of(b));
  }
};

struct just_one : connective {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return different::of(nonzero::of(a), nonzero::of(b));
  }
};

struct bits_of_both : modular<domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a & b;
  }
};

struct bits_of_either : modular<domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a | b;
  }
};

struct bits_of_just_one : modular<domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return a ^ b;
  }
};

struct shifted_left : map_function<2, domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& places) {
    return places < 0 || places > 63 ? 0 : a << places;
  }
};

struct shifted_right : map_function<2, domain::integers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& places) {
    return a >> (places < 0 || places > 63 ? 63 : places);
  }
};

struct common_divisor : map_function<2, domain::integers, false> {
  template <class V>
  SHEAVE_INLINE static V of(const V& a, const V& b) {
    return static_cast<V>(
        std::gcd(static_cast<std::uint64_t>(magnitude::of(a)), static_cast<std::uint64_t>(magnitude::of(b))));
  }
};

}  // namespace sheave::kernels::fn

// ---- sheave/kernels/simd/special.hpp

// Special functions on registers. The coefficients are fits over the stated ranges.

#include <cmath>

namespace sheave::kernels::simd {

/// Slower than `exp2`, and exact for whole numbers.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> precise_exp2(const floats<Isa>& x) {
  const auto bounded = clamp(x, -200.0F, 200.0F);
  const auto whole = bounded + detail::shifter - detail::shifter;
  return ldexp(detail::polynomial(bounded - whole, 1.52527338e-05F, 0.000154035304F, 0.00133335581F, 0.00961812911F,
                                  0.0555041087F, 0.240226507F, 0.693147181F, 1.0F),
               whole);
}

/// `x` times a function of `w = -log(1 - x^2)`, which is smooth in `w` up to 5 and in its root from there on.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> erfinv(const floats<Isa>& x) {
  const auto w = -log((1.0F - x) * (1.0F + x));
  const auto middle = detail::polynomial(w - 2.5F, 2.79895556e-08F, 3.43073424e-07F, -3.52223651e-06F, -4.38963434e-06F,
                                         0.000218577377F, -0.0012537298F, -0.00417767884F, 0.246640742F, 1.50140941F);
  const auto tail =
      detail::polynomial(sqrt(w) - 3.0F, -0.000175494992F, 8.96789716e-05F, 0.00131499337F, -0.00366289681F,
                         0.00575490436F, -0.00762497215F, 0.00943662785F, 1.00167418F, 2.83297706F);
  return x * select(w < 5.0F, middle, select(w < infinity, tail, w));
}

/// From 1 to 3 it is a fit that has both zeros as factors, below that the recurrence, and above it Stirling's series.
template <class Isa>
SHEAVE_INLINE inline floats<Isa> lgamma(const floats<Isa>& x) {
  const auto logarithm = log(x);
  const auto t = select(x < 1.0F, x, x - 1.0F);
  const auto fit = detail::polynomial(t - 1.0F, 1.81017367e-05F, -3.85906787e-05F, 2.38531175e-05F, -5.28120072e-05F,
                                      0.000191768777F, -0.000425181439F, 0.000912581279F, -0.00210223068F,
                                      0.00499899872F, -0.0123849455F, 0.0329649895F, -0.100317277F, 0.422784328F);
  const auto small = t * (t - 1.0F) * fit - select(x < 1.0F, logarithm, 0.0F);
  const auto inverse = 1.0F / x;
  const auto series =
      inverse * detail::polynomial(inverse * inverse, -1.0F / 1680, 1.0F / 1260, -1.0F / 360, 1.0F / 12);
  const auto large = fma(x - 0.5F, logarithm - 1.0F, series + 0.418938533F);
  return detail::patched(select(x < 3.0F, small, large), x > 0.0F, [](float a, float) { return std::lgamma(a); }, x, x);
}

}  // namespace sheave::kernels::simd

// ---- sheave/kernels/real_functions.hpp

// Elementary and special functions, and activations, for `map`.

#include <cmath>
#include <limits>
#include <numbers>

namespace sheave::kernels::fn {

using std::exp, std::expm1, std::log, std::log1p, std::tanh;

// A function that <cmath> has for numbers and simd/ for registers. An overload set cannot be a template argument.
#define SHEAVE_FROM_CMATH(function, ...)                         \
  struct function##_of : map_function<__VA_ARGS__> {             \
    template <class V, class... More>                            \
    SHEAVE_INLINE static V of(const V& x, const More&... more) { \
      using std::function;                                       \
      return function(x, more...);                               \
    }                                                            \
  }

SHEAVE_FROM_CMATH(acos, 1, domain::floats);
SHEAVE_FROM_CMATH(acosh, 1, domain::floats);
SHEAVE_FROM_CMATH(asin, 1, domain::floats);
SHEAVE_FROM_CMATH(asinh, 1, domain::floats);
SHEAVE_FROM_CMATH(atan, 1, domain::floats);
SHEAVE_FROM_CMATH(atanh, 1, domain::floats);
SHEAVE_FROM_CMATH(ceil, 1, domain::floats);
SHEAVE_FROM_CMATH(cos, 1, domain::floats);
SHEAVE_FROM_CMATH(cosh, 1, domain::floats);
SHEAVE_FROM_CMATH(erf, 1, domain::floats);
SHEAVE_FROM_CMATH(exp, 1, domain::floats);
SHEAVE_FROM_CMATH(expm1, 1, domain::floats);
SHEAVE_FROM_CMATH(floor, 1, domain::floats);
SHEAVE_FROM_CMATH(log10, 1, domain::floats);
SHEAVE_FROM_CMATH(log1p, 1, domain::floats);
SHEAVE_FROM_CMATH(log2, 1, domain::floats);
SHEAVE_FROM_CMATH(nearbyint, 1, domain::floats);
SHEAVE_FROM_CMATH(sin, 1, domain::floats);
SHEAVE_FROM_CMATH(sinh, 1, domain::floats);
SHEAVE_FROM_CMATH(sqrt, 1, domain::floats);
SHEAVE_FROM_CMATH(tan, 1, domain::floats);
SHEAVE_FROM_CMATH(tanh, 1, domain::floats);
SHEAVE_FROM_CMATH(trunc, 1, domain::floats);
SHEAVE_FROM_CMATH(atan2, 2, domain::floats);
SHEAVE_FROM_CMATH(copysign, 2, domain::floats);
SHEAVE_FROM_CMATH(erfc, 1, domain::floats);
SHEAVE_FROM_CMATH(lgamma, 1, domain::floats);
SHEAVE_FROM_CMATH(nextafter, 2, domain::floats, false);

#undef SHEAVE_FROM_CMATH

struct log_of : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return log(x);
    } else {
      return precise_log(x);
    }
  }
};

struct power_of_two : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return std::exp2(x);
    } else {
      return precise_exp2(x);
    }
  }
};

struct rectified : map_function<1, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return at_least(x, V(0));
  }
};

/// `clamped` for limits that are not NaN.
struct bounded : map_function<3, domain::numbers> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& low, const V& high) {
    return at_most(at_least(x, low), high);
  }
};

struct leaky : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& slope) {
    return select(x > V(0), x, x * slope);
  }
};

struct logistic : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return V(1) / (V(1) + exp(-x));
  }
};

struct swish : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return x / (V(1) + exp(-x));
  }
};

struct gated : map_function<2, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& gate) {
    return x / (V(1) + exp(-gate));
  }
};

struct hard_logistic : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return bounded::of(x + V(3), V(0), V(6)) / V(6);
  }
};

struct hard_swish : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return x * bounded::of(x + V(3), V(0), V(6)) / V(6);
  }
};

struct exponential_linear : map_function<4, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& alpha, const V& scale, const V& input_scale) {
    return select(x > V(0), x, expm1(x * input_scale) * alpha) * scale;
  }
};

struct gaussian_linear : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<V>));
    } else {
      return gelu(x);
    }
  }
};

struct gaussian_linear_by_tanh : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return x / 2 * (1 + tanh(V(0.7978845608028654) * (x + V(0.044715) * x * x * x)));
    } else {
      return gelu_tanh(x);
    }
  }
};

struct soft_rectified : map_function<3, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& beta, const V& threshold) {
    return select(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
  }
};

/// `x tanh(log(1 + e^x))`, in which the tanh is a ratio of powers of `e^x`.
struct mish_of : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    const V power = exp(at_most(x, V(20)));
    const V numerator = power * (power + V(2));
    return x * (numerator / (numerator + V(2)));
  }
};

struct log_odds : map_function<3, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x, const V& low, const V& high) {
    const V p = select(x < low, low, select(x > high, high, x));
    return log(p / (V(1) - p));
  }
};

[[gnu::noinline]] inline double inverse_erf(double y) {
  const double tail = 1 - std::abs(y);
  if (!(tail > 0)) return tail == 0 ? y * std::numeric_limits<double>::infinity() : simd::not_a_number;
  // Winitzki's estimate is within 0.2%, and each of Halley's steps triples the digits.
  constexpr double a = 0.147;
  const double logarithm = std::log1p(-y * y);
  const double middle = 2 / (std::numbers::pi * a) + logarithm / 2;
  double x = std::sqrt(std::sqrt(middle * middle - logarithm / a) - middle);
  for (int step = 0; step < 3; ++step) {
    const double error = tail > 0.5 ? std::erf(x) - std::abs(y) : tail - std::erfc(x);
    x -= error / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x) + x * error);
  }
  return std::copysign(x, y);
}

[[gnu::noinline]] inline double digamma(double x) {
  if (x == 0) return -1 / x;
  if (x < 0 && x == std::floor(x)) return simd::not_a_number;
  // Reflection makes x positive, and the recurrence makes it large enough for the asymptotic series.
  double sum = x < 0 ? -std::numbers::pi / std::tan(std::numbers::pi * (x - std::trunc(x))) : 0;
  for (x = x < 0 ? 1 - x : x; x < 14; x += 1) sum -= 1 / x;
  const double s = 1 / (x * x);
  return sum + std::log(x) - 0.5 / x - s * (1.0 / 12 - s * (1.0 / 120 - s * (1.0 / 252 - s * (1.0 / 240 - s / 132))));
}

/// The modified Bessel function of order 0 or 1, times `exp(-abs(x))`.
[[gnu::noinline]] inline double scaled_bessel(int order, double x) {
  const double z = std::abs(x);
  const bool small = z < 25;
  double term = small ? std::exp(-z) * (order == 0 ? 1 : z / 2) : 1 / std::sqrt(2 * std::numbers::pi * z);
  double sum = term;
  for (int k = 1; k < 50 && std::abs(term) > sum * 1e-17; ++k) {
    term *= small ? z * z / (4 * k * (k + order)) : ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * z);
    sum += term;
  }
  return order == 0 ? sum : std::copysign(sum, x);
}

struct erfinv_of : map_function<1, domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    if constexpr (plain<V>) {
      return static_cast<V>(inverse_erf(x));
    } else {
      return erfinv(x);
    }
  }
};

struct digamma_of : map_function<1, domain::floats, false> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return static_cast<V>(digamma(x));
  }
};

template <int Order>
struct scaled_bessel_of : map_function<1, domain::floats, false> {
  template <class V>
  SHEAVE_INLINE static V of(const V& x) {
    return static_cast<V>(scaled_bessel(Order, x));
  }
};

}  // namespace sheave::kernels::fn

// ---- sheave/runtime/arithmetic.hpp

// Python's arithmetic on sizes and scalars. The compiler folds with it, and programs and delegates compute with it.

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

namespace sheave {

/// The values are stored in delegate blobs: append only.
enum class arithmetic : std::uint8_t {
  add,
  subtract,
  multiply,
  floor_divide,
  modulo,
  minimum,
  maximum,
  power,
  true_divide,
  equal,
  less,
  less_equal,
  // These read one operand.
  logical_not,
  to_float,
  truncate,
  ceil,
  round,
};

constexpr bool is_unary(arithmetic op) { return op >= arithmetic::logical_not; }

constexpr category result_category(arithmetic op, category a, category b) {
  if (op == arithmetic::true_divide || op == arithmetic::to_float) return category::floating;
  if (op >= arithmetic::truncate) return category::integer;
  if (op >= arithmetic::equal) return category::boolean;
  return a == category::floating || b == category::floating ? category::floating : category::integer;
}

namespace detail {

inline std::optional<number> integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0) return {};
  std::int64_t result = 1;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0 && __builtin_mul_overflow(result, base, &result)) return {};
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return {};
  }
  return result;
}

inline std::optional<number> integer_arithmetic(arithmetic op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  const auto unless = [&result](bool overflow) { return overflow ? std::optional<number>{} : number{result}; };
  switch (op) {
    case arithmetic::add: return unless(__builtin_add_overflow(a, b, &result));
    case arithmetic::subtract: return unless(__builtin_sub_overflow(a, b, &result));
    case arithmetic::multiply: return unless(__builtin_mul_overflow(a, b, &result));
    case arithmetic::floor_divide:
    case arithmetic::modulo: {
      if (b == 0 || (b == -1 && a == std::numeric_limits<std::int64_t>::min())) return {};
      const std::int64_t rounded_up = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
      return op == arithmetic::modulo ? a % b + rounded_up * b : a / b - rounded_up;
    }
    case arithmetic::minimum: return a < b ? a : b;
    case arithmetic::maximum: return a < b ? b : a;
    case arithmetic::power: return integer_power(a, b);
    case arithmetic::equal: return a == b;
    case arithmetic::less: return a < b;
    case arithmetic::less_equal: return a <= b;
    case arithmetic::logical_not: return a == 0;
    case arithmetic::truncate:
    case arithmetic::ceil:
    case arithmetic::round: return a;
    default: return {};
  }
}

inline std::optional<number> float_arithmetic(arithmetic op, double a, double b) {
  const auto whole = [](double x) {
    return std::abs(x) < 0x1p63 ? number{static_cast<std::int64_t>(x)} : std::optional<number>{};
  };
  switch (op) {
    case arithmetic::add: return a + b;
    case arithmetic::subtract: return a - b;
    case arithmetic::multiply: return a * b;
    case arithmetic::floor_divide: return std::floor(a / b);
    case arithmetic::modulo: return a - std::floor(a / b) * b;
    case arithmetic::minimum: return b < a ? b : a;
    case arithmetic::maximum: return a < b ? b : a;
    case arithmetic::power: return std::pow(a, b);
    case arithmetic::true_divide: return a / b;
    case arithmetic::equal: return a == b;
    case arithmetic::less: return a < b;
    case arithmetic::less_equal: return a <= b;
    case arithmetic::logical_not: return a == 0;
    case arithmetic::to_float: return a;
    case arithmetic::truncate: return whole(a);
    case arithmetic::ceil: return whole(std::ceil(a));
    case arithmetic::round: return whole(std::nearbyint(a));
  }
  return {};
}

}  // namespace detail

/// Nothing when an integer overflows or is divided by zero.
inline std::optional<number> compute(arithmetic op, number a, number b = {}) {
  if (a.is_floating() || result_category(op, a.kind(), b.kind()) == category::floating || b.is_floating()) {
    return detail::float_arithmetic(op, a.as<double>(), b.as<double>());
  }
  return detail::integer_arithmetic(op, a.bits(), b.bits());
}

}  // namespace sheave

// ---- sheave/kernels/portable/creation.hpp

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <optional>
#include <string_view>
#include <utility>

namespace sheave::portable {

namespace creating {

template <class Target>
[[gnu::noinline]] status resize(tensor& out, int_list size) {
  SHEAVE_TRY(kernels::check_dtypes<Target>({&out}));
  runtime::dims shape;
  for (const std::int64_t extent : size)
    shape.push_back(std::in_range<index_t>(extent) ? static_cast<index_t>(extent) : -1);
  return size.size() > max_rank ? runtime::invalid("there are too many dimensions") : out.resize(shape);
}

/// Has `make(elements, first, count)` produce each block of `out`.
template <class Target, class T, class Make>
status generate(context& host, tensor& out, const Make& make) {
  kernels::parallel_for<Target>(host.threads, out.numel(), 1, [&](index_t first, index_t last) {
    T elements[kernels::block_size<Target>];
    for (; first < last; first += kernels::block_size<Target>) {
      const index_t count = std::min(kernels::block_size<Target>, last - first);
      make(elements, first, count);
      kernels::store_elements<Target>(kernels::element_at(out, first), out.type, elements, count);
    }
  });
  return {};
}

/// Box and Muller's transform of two uniform numbers in [0, 1).
struct normal_from_uniform : kernels::map_function<2, kernels::domain::floats> {
  template <class V>
  SHEAVE_INLINE static V of(const V& radial, const V& angular) {
    using std::log, std::sqrt;
    return sqrt(V(-2) * log(V(1) - radial)) * kernels::fn::cos_of::of(angular * V(2 * std::numbers::pi));
  }
};

}  // namespace creating

struct full {
  static constexpr std::string_view name = "aten::full.out";

  template <class Target>
  static status run(context&, int_list size, number fill_value, tensor& out) {
    SHEAVE_TRY(creating::resize<Target>(out, size));
    return kernels::fill<Target>(out, fill_value);
  }
};

template <fixed_string Name, int Value, class... Layout>
struct full_of {
  static constexpr std::string_view name = Name;

  template <class Target>
  static status run(context& host, int_list size, Layout..., tensor& out) {
    return full::run<Target>(host, size, Value, out);
  }
};

struct scalar_tensor {
  static constexpr std::string_view name = "aten::scalar_tensor.out";

  template <class Target>
  static status run(context& host, number s, tensor& out) {
    return full::run<Target>(host, {}, s, out);
  }
};

template <fixed_string Name, class... Layout>
struct full_like {
  static constexpr std::string_view name = Name;

  template <class Target>
  static status run(context&, const tensor& self, number fill_value, Layout..., tensor& out) {
    SHEAVE_TRY(out.resize(self.sizes));
    return kernels::fill<Target>(out, fill_value);
  }
};

struct fill_from_tensor {
  static constexpr std::string_view name = "aten::fill.Tensor_out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& value, tensor& out) {
    SHEAVE_TRY(out.resize(self.sizes));
    return kernels::cast_into<Target>(host, value, out);
  }
};

struct arange {
  static constexpr std::string_view name = "aten::arange.start_out";

  template <class Target>
  static status run(context& host, number start, number end, number step, tensor& out) {
    const bool whole = !start.is_floating() && !end.is_floating() && !step.is_floating();
    // Python's own arithmetic, as in the shape rule: the length is ceil((end - start) / step).
    std::optional<number> length = compute(arithmetic::subtract, start, end);
    if (length) length = compute(whole ? arithmetic::floor_divide : arithmetic::true_divide, *length, step);
    if (length) length = compute(arithmetic::subtract, 0, *length);
    if (length) length = compute(arithmetic::ceil, *length);
    if (!length || length->bits() < 0) return runtime::invalid("the step does not lead to the end");
    const std::int64_t size = length->bits();
    SHEAVE_TRY(creating::resize<Target>(out, {&size, 1}));
    return kernels::with_compute_type<Target>(
        is_floating(out.type) && Target::has(f64) ? f64 : out.type, [&]<class T>(T) {
          const T origin = start.as<T>();
          const T stride = step.as<T>();
          return creating::generate<Target, T>(host, out, [=](T* elements, index_t first, index_t count) {
            for (index_t i = 0; i < count; ++i)
              elements[i] = kernels::fn::plus_scaled::of(origin, static_cast<T>(first + i), stride);
          });
        });
  }
};

struct arange_to_end {
  static constexpr std::string_view name = "aten::arange.out";

  template <class Target>
  static status run(context& host, number end, tensor& out) {
    return arange::run<Target>(host, 0, end, 1, out);
  }
};

struct tril {
  static constexpr std::string_view name = "aten::tril.out";

  template <class Target>
  static status run(context&, const tensor& self, std::int64_t diagonal, tensor& out) {
    if (self.rank() < 2 || self.type != out.type) return runtime::invalid("it needs matrices of the result's dtype");
    SHEAVE_TRY(out.resize(self.sizes));
    const index_t rows = self.sizes[self.rank() - 2];
    const index_t columns = self.sizes.back();
    const auto shift = static_cast<index_t>(std::clamp<std::int64_t>(diagonal, -rows, columns));
    for (index_t first = 0, row = 0, size = self.numel(); first < size; first += columns, row = (row + 1) % rows) {
      const index_t kept = std::clamp<index_t>(row + shift + 1, 0, columns);
      std::memmove(kernels::element_at(out, first), kernels::element_at(self, first), kept * size_of(out.type));
      std::memset(kernels::element_at(out, first + kept), 0, (columns - kept) * size_of(out.type));
    }
    return {};
  }
};

struct rand {
  static constexpr std::string_view name = "aten::rand.out";

  template <class Target>
  static status run(context& host, int_list size, tensor& out) {
    SHEAVE_TRY(creating::resize<Target>(out, size));
    const kernels::random_stream random;
    return kernels::with_floating_type<Target>(out.type, [&]<class T>(T) {
      const int digits = out.type == f16 ? 11 : out.type == bf16 ? 8 : std::numeric_limits<T>::digits;
      return creating::generate<Target, T>(host, out, [=](T* elements, index_t first, index_t count) {
        for (index_t i = 0; i < count; ++i) elements[i] = random.uniform<T>(first + i, digits);
      });
    });
  }
};

struct randn {
  static constexpr std::string_view name = "aten::randn.out";

  template <class Target>
  static status run(context& host, int_list size, tensor& out) {
    SHEAVE_TRY(creating::resize<Target>(out, size));
    const kernels::random_stream radial;
    const kernels::random_stream angular;
    return kernels::with_floating_type<Target>(out.type, [&]<class T>(T) {
      return creating::generate<Target, T>(host, out, [=](T* elements, index_t first, index_t count) {
        T angles[kernels::block_size<Target>];
        for (index_t i = 0; i < count; ++i) {
          elements[i] = radial.uniform<T>(first + i);
          angles[i] = angular.uniform<T>(first + i);
        }
        const T* const inputs[] = {elements, angles};
        kernels::map_run<Target, creating::normal_from_uniform>(elements, inputs, count);
      });
    });
  }
};

struct randperm {
  static constexpr std::string_view name = "aten::randperm.out";

  template <class Target>
  static status run(context&, std::int64_t n, tensor& out) {
    SHEAVE_TRY(creating::resize<Target>(out, {&n, 1}));
    const kernels::random_stream random;
    for (index_t i = 0; i < n; ++i) {
      const auto other = static_cast<index_t>(random.bits(i) % static_cast<std::uint64_t>(i + 1));
      std::memmove(kernels::element_at(out, i), kernels::element_at(out, other), size_of(out.type));
      kernels::store_element<Target, std::int64_t>(out, other, i);
    }
    return {};
  }
};

struct native_dropout {
  static constexpr std::string_view name = "aten::native_dropout.out";

  template <class Target>
  static status run(context& host, const tensor& input, double p, std::optional<bool> train, tensor& out,
                    tensor& mask) {
    if (std::isnan(p) || p < 0 || p > 1) return runtime::invalid("the probability is not between 0 and 1");
    SHEAVE_TRY(kernels::check_dtypes<Target>({&mask}));
    SHEAVE_TRY(mask.resize(input.sizes));
    const auto dropped = static_cast<float>(train.value_or(true) ? p : 0);
    const kernels::random_stream random;
    SHEAVE_TRY(creating::generate<Target, float>(host, mask, [=](float* kept, index_t first, index_t count) {
      for (index_t i = 0; i < count; ++i) kept[i] = random.uniform<float>(first + i) >= dropped ? 1 : 0;
    }));
    SHEAVE_TRY(kernels::map<Target, kernels::fn::times>(host, {input, mask}, out));
    const number scale = dropped == 1 ? 0 : 1 / (1 - dropped);
    return kernels::map<Target, kernels::fn::times>(host, {out, kernels::parameter(scale)}, out);
  }
};

using creation_kernels =
    kernel_list<full, full_of<"aten::zeros.out", 0>, full_of<"aten::ones.out", 1>,
                full_of<"aten::empty.out", 0, unused>, full_of<"dim_order_ops::_empty_dim_order.out", 0, unused>,
                scalar_tensor, full_like<"aten::full_like.out", unused>, full_like<"aten::fill.Scalar_out">,
                fill_from_tensor, arange, arange_to_end, tril, rand, randn, randperm, native_dropout>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/distance.hpp

#include <cmath>
#include <cstdint>
#include <string_view>

namespace sheave::portable {

namespace distances {

template <class Target, class T>
[[gnu::noinline]] T add_gaps(T total, const T* a, const T* b, index_t count, T p) {
  if constexpr (std::same_as<T, float> && Target::tuned_for_speed) {
    if (p == 1 || p == 2) {
      kernels::simd::dispatch<Target>([=, &total]<class Isa>(Isa) SHEAVE_INLINE {
        using vector = kernels::simd::floats<Isa>;
        total += kernels::simd::sum_over<Isa>(count, [=](index_t i, auto lanes) SHEAVE_INLINE {
          const vector gap = vector::load(a + i, lanes) - vector::load(b + i, lanes);
          return p == 1 ? abs(gap) : gap * gap;
        });
      });
      return total;
    }
  }
  for (index_t i = 0; i < count; ++i) {
    const T gap = std::abs(a[i] - b[i]);
    total = std::isinf(p) ? kernels::fn::maximum(total, gap) : total + (p == 0 ? T(gap != 0) : std::pow(gap, p));
  }
  return total;
}

/// The p-norm of the difference between two rows, which start at these positions.
template <class Target, class T>
T between(const tensor& a, index_t a_start, const tensor& b, index_t b_start, T p) {
  constexpr index_t block = kernels::block_size<Target>;
  T buffers[2][block];
  T total = 0;
  for (index_t first = 0, length = a.sizes.back(); first < length; first += block) {
    const index_t count = std::min(block, length - first);
    total = add_gaps<Target>(
        total, kernels::view_elements<Target>(buffers[0], kernels::element_at(a, a_start + first), a.type, count),
        kernels::view_elements<Target>(buffers[1], kernels::element_at(b, b_start + first), b.type, count), count, p);
  }
  if (p == 0 || p == 1 || std::isinf(p)) return total;
  return p == 2 ? std::sqrt(total) : std::pow(total, 1 / p);
}

/// Stores the distances from one row of `a` to `count` rows of `b`. Rows too short to fill a register are taken side by
/// side.
template <class Target, class T>
void from_row(const tensor& a, index_t row, const tensor& b, index_t first, index_t count, T p, const tensor& out,
              index_t position) {
  constexpr index_t block = kernels::block_size<Target>;
  const index_t length = a.sizes.back();
  index_t done = 0;
  for (; Target::tuned_for_speed && length <= 16 && p == 2 && count - done >= 8; done += block) {
    T totals[block];
    T column[block];
    const index_t size = std::min(block, count - done);
    std::fill_n(totals, size, T{});
    for (index_t k = 0; k < length; ++k) {
      kernels::load_elements<Target>(column, kernels::element_at(b, (first + done) * length + k), b.type, size, length);
      const auto added =
          [own = kernels::load_element<Target, T>(a, row * length + k)]<class V>(const V& total, const V& x)
              SHEAVE_INLINE { return total + kernels::fn::squared_distance::of(x, V(own)); };
      kernels::transform<Target>(totals, size, added, totals, column);
    }
    const T* const inputs[] = {totals};
    kernels::map_run<Target, kernels::fn::sqrt_of>(totals, inputs, size);
    kernels::store_elements<Target>(kernels::element_at(out, position + done), out.type, totals, size);
  }
  for (; done < count; ++done)
    kernels::store_element<Target>(out, position + done,
                                   between<Target>(a, row * length, b, (first + done) * length, p));
}

}  // namespace distances

struct cdist {
  static constexpr std::string_view name = "aten::_cdist_forward.out";

  template <class Target>
  static status run(context& host, const tensor& x1, const tensor& x2, double p, unused /*compute_mode*/, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&x1, &x2, &out}));
    if (x1.rank() < 2 || x2.rank() < 2 || x1.sizes.back() != x2.sizes.back()) {
      return runtime::invalid("it needs rows of one length");
    }
    // With a dimension of 1 in the other's place, the rows of both broadcast to the result.
    runtime::dims left(x1.sizes);
    runtime::dims right(x2.sizes);
    left[x1.rank() - 1] = 1;
    right[x2.rank() - 1] = std::exchange(right[x2.rank() - 2], 1);
    SHEAVE_TRY(kernels::resize_to_broadcast({tensor{nullptr, left}, tensor{nullptr, right}}, out));
    kernels::axes left_rows;
    kernels::axes right_rows;
    left_rows.broadcast(left, out.sizes);
    right_rows.broadcast(right, out.sizes);
    const index_t length = x1.sizes.back();
    const index_t columns = out.sizes.back();
    if (out.numel() == 0) return {};
    return kernels::with_floating_type<Target>(out.type, [&]<class T>(T) {
      kernels::parallel_for<Target>(
          host.threads, out.numel() / columns, columns * length, [&](index_t first, index_t last) {
            for (index_t row = first; row < last; ++row) {
              const index_t a = kernels::axis_cursor(left_rows, row * columns).offset();
              const index_t b = kernels::axis_cursor(right_rows, row * columns).offset();
              distances::from_row<Target>(x1, a, x2, b, columns, static_cast<T>(p), out, row * columns);
            }
          });
      return status{};
    });
  }
};

struct pdist {
  static constexpr std::string_view name = "aten::_pdist_forward.out";

  template <class Target>
  static status run(context& host, const tensor& self, double p, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
    index_t twice = 0;
    if (self.rank() != 2 || __builtin_mul_overflow(self.sizes[0], self.sizes[0] - 1, &twice)) {
      return runtime::invalid("it needs a matrix of a modest height");
    }
    SHEAVE_TRY(out.resize(runtime::dims{twice / 2}));
    const index_t rows = self.sizes[0];
    return kernels::with_floating_type<Target>(out.type, [&]<class T>(T) {
      kernels::parallel_for<Target>(host.threads, rows, self.numel() / 2, [&](index_t first, index_t last) {
        for (index_t a = first; a < last; ++a) {
          const index_t position = (twice - (rows - a) * (rows - a - 1)) / 2;
          distances::from_row<Target>(self, a, self, a + 1, rows - a - 1, static_cast<T>(p), out, position);
        }
      });
      return status{};
    });
  }
};

using distance_kernels = kernel_list<cdist, pdist>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/grid.hpp

// Interpolation of images at the points of a grid.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

namespace sheave::portable {

namespace detail {

enum class grid_filter : std::uint8_t { bilinear, nearest, bicubic };
enum class grid_border : std::uint8_t { zeros, border, reflection };

/// What a grid's coordinates mean along one axis. `V` is `T`, or a register of them.
template <class T>
struct grid_axis {
  T extent;
  grid_filter filter;
  grid_border border;
  bool align_corners;

  [[nodiscard]] int taps() const {
    return filter == grid_filter::nearest ? 1 : filter == grid_filter::bilinear ? 2 : 4;
  }

  /// In elements.
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V place(const V& coordinate) const {
    const V x = align_corners ? (coordinate + T{1}) * ((extent - 1) / 2) : (coordinate + T{1}) * (extent / 2) - T{0.5};
    return filter == grid_filter::bicubic ? x : bordered(x);
  }

  /// -1 outside the image.
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V position(const V& x, T tap) const {
    using kernels::fn::select, std::floor, std::nearbyint;
    const V at = filter == grid_filter::nearest    ? nearbyint(x)
                 : filter == grid_filter::bilinear ? floor(x) + tap
                                                   : bordered<V>(floor(x) + (tap - 1));
    return select(at < V(extent), select(at < V(0), V(-1), at), V(-1));
  }

  /// NaN for a place that is not finite, which spoils the result wherever it points.
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V weight(const V& x, T tap) const {
    using kernels::fn::select, std::abs, std::floor;
    constexpr T a = -0.75;
    const V share = x - floor(x);
    if (filter != grid_filter::bicubic) return filter == grid_filter::nearest ? V(1) : tap == 0 ? T{1} - share : share;
    const V d = abs(tap - 1 - share);
    return select(d > V(1), ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, ((a + 2) * d - (a + 3)) * d * d + T{1});
  }

 private:
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V bordered(const V& given) const {
    using kernels::fn::at_least, kernels::fn::at_most, std::abs, std::floor;
    V x = given;
    if (const T period = 2 * (align_corners ? extent - 1 : extent); border == grid_border::reflection && period > 0) {
      const T low = align_corners ? 0 : T{-0.5};
      const V turn = abs(x - low) - floor(abs(x - low) / period) * period;
      x = at_most(turn, V(period - turn)) + low;
    }
    return border == grid_border::zeros ? x : at_most(at_least(V(0), x), V(extent - 1));
  }
};

/// The taps along one axis, for a block of points.
template <class Target, class T>
struct grid_taps {
  static constexpr index_t points = kernels::block_size<Target> / 4;

  T positions[4][points];
  T weights[4][points];
  /// Those of the nearest elements inside the image.
  index_t offsets[4][points];

  /// The coordinates are every other element from `first` on.
  [[gnu::noinline]] void find(grid_axis<T> axis, kernels::axis image, const tensor& grid, index_t first,
                              index_t count) {
    T x[points];
    kernels::load_elements<Target>(x, kernels::element_at(grid, first), grid.type, count, 2);
    kernels::transform<Target>(x, count, [=](const auto& at) SHEAVE_INLINE { return axis.place(at); }, x);
    for (int tap = 0; tap < axis.taps(); ++tap) {
      const auto number = static_cast<T>(tap);
      kernels::transform<Target>(
          positions[tap], count, [=](const auto& at) SHEAVE_INLINE { return axis.position(at, number); }, x);
      kernels::transform<Target>(
          weights[tap], count, [=](const auto& at) SHEAVE_INLINE { return axis.weight(at, number); }, x);
      for (index_t i = 0; i < count; ++i)
        offsets[tap][i] =
            std::clamp<index_t>(static_cast<index_t>(positions[tap][i]), 0, image.size - 1) * image.stride;
    }
  }
};

}  // namespace detail

struct grid_sampler_2d {
  static constexpr std::string_view name = "aten::grid_sampler_2d.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor& grid, std::int64_t interpolation_mode,
                    std::int64_t padding_mode, bool align_corners, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&input, &grid, &out}));
    if (input.rank() != 4 || grid.rank() != 4 || grid.sizes[0] != input.sizes[0] || grid.sizes[3] != 2 ||
        input.sizes[2] == 0 || input.sizes[3] == 0)
      return bad_shapes();
    if (interpolation_mode < 0 || interpolation_mode > 2 || padding_mode < 0 || padding_mode > 2)
      return invalid("the mode is unknown");
    SHEAVE_TRY(out.resize(dims{input.sizes[0], input.sizes[1], grid.sizes[1], grid.sizes[2]}));
    if (out.numel() == 0) return {};
    return kernels::with_floating_type<Target>(input.type, [&]<class T>(T) -> status {
      const auto axis = [=](index_t size) {
        return detail::grid_axis<T>{static_cast<T>(size), static_cast<detail::grid_filter>(interpolation_mode),
                                    static_cast<detail::grid_border>(padding_mode), align_corners};
      };
      const index_t plane = grid.sizes[1] * grid.sizes[2];
      kernels::parallel_for<Target>(
          host.threads, grid.numel() / 2, 4 * input.sizes[1], [&](index_t first, index_t last) {
            detail::grid_taps<Target, T> rows, columns;
            for (index_t count = 0; first < last; first += count) {
              count = std::min({rows.points, last - first, plane - first % plane});
              columns.find(axis(input.sizes[3]), {input.sizes[3], 1}, grid, 2 * first, count);
              rows.find(axis(input.sizes[2]), {input.sizes[2], input.sizes[3]}, grid, 2 * first + 1, count);
              for (index_t channel = 0; channel < input.sizes[1]; ++channel) {
                const index_t image = first / plane * input.sizes[1] + channel;
                T sums[detail::grid_taps<Target, T>::points] = {};
                add_taps(input, image * input.sizes[2] * input.sizes[3], rows, columns, axis(1).taps(), sums, count);
                kernels::store_elements<Target>(kernels::element_at(out, image * plane + first % plane), out.type, sums,
                                                count);
              }
            }
          });
      return {};
    });
  }

 private:
  template <class Target, class T>
  static void add_taps(const tensor& input, index_t origin, const detail::grid_taps<Target, T>& rows,
                       const detail::grid_taps<Target, T>& columns, int taps, T* sums, index_t count) {
    const auto added = []<class V>(const V& sum, const V& element, const V& y, const V& x, const V& down,
                                   const V& across) SHEAVE_INLINE {
      using kernels::fn::select, kernels::fn::at_most;
      return sum + select(at_most(y, x) < V(0), V(0), element) * (down * across);
    };
    for (int y = 0; y < taps; ++y) {
      for (int x = 0; x < taps; ++x) {
        T elements[detail::grid_taps<Target, T>::points];
        kernels::with_reader<Target, T>(input, [&](const auto read) {
          for (index_t i = 0; i < count; ++i) elements[i] = read(origin + rows.offsets[y][i] + columns.offsets[x][i]);
        });
        kernels::transform<Target>(sums, count, added, sums, elements, rows.positions[y], columns.positions[x],
                                   rows.weights[y], columns.weights[x]);
      }
    }
  }
};

using grid_kernels = kernel_list<grid_sampler_2d>;

}  // namespace sheave::portable

// ---- sheave/kernels/gather.hpp

// Gather and scatter: one loop for every op that takes positions from a tensor. It works out a block of offsets on
// both sides, then moves or combines the elements there. Each index is checked at the moment when it is used.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

namespace sheave::kernels {

/// What becomes of an element that another lands on.
enum class combination : std::uint8_t { replace, sum, product, maximum, minimum };

/// Calls `visit` with the function of two elements that `how` stands for, which is not `replace`.
template <class Visit>
decltype(auto) with_combination(combination how, const Visit& visit) {
  if (how == combination::sum) return visit(fn::plus{});
  if (how == combination::product) return visit(fn::times{});
  return how == combination::maximum ? visit(fn::larger{}) : visit(fn::smaller{});
}

/// Combines a run of `to`, which starts at `place` and repeats no element, with one of `from`.
template <class Target, class T>
[[gnu::noinline]] void combine_run(map_body<T> combine, const runtime::tensor& to, index_t place,
                                   const runtime::tensor& from, index_t source, copy_axis run) {
  for (index_t done = 0; done < run.size; done += block_size<Target>) {
    T old[block_size<Target>];
    T arrived[block_size<Target>];
    const index_t count = std::min(block_size<Target>, run.size - done);
    void* target = element_at(to, place + done * run.to);
    const T* const inputs[] = {
        view_elements<Target>(old, target, to.type, count, run.to),
        view_elements<Target>(arrived, element_at(from, source + done * run.from), from.type, count, run.from)};
    combine(inputs[0] == old ? old : static_cast<T*>(target), inputs, count);
    if (inputs[0] == old) store_elements<Target>(target, to.type, old, count, run.to);
  }
}

constexpr bool is_mask(const runtime::tensor& index) { return index.type == boolean || index.type == u8; }
constexpr bool holds_positions(const runtime::tensor& index) { return index.type == i64 || index.type == i32; }

/// For a tensor that `holds_positions`.
inline std::int64_t position_at(const runtime::tensor& index, index_t at) {
  return index.type == i64 ? index.as<std::int64_t>()[at] : index.as<std::int32_t>()[at];
}

inline void set_position(const runtime::tensor& index, index_t at, std::int64_t position) {
  if (index.type == i64) {
    index.as<std::int64_t>()[at] = position;
  } else {
    index.as<std::int32_t>()[at] = static_cast<std::int32_t>(position);
  }
}

inline index_t count_selected(const runtime::tensor& mask) {
  const std::span<const std::uint8_t> bytes(mask.as<std::uint8_t>(), static_cast<std::size_t>(mask.numel()));
  return std::ssize(bytes) - std::count(bytes.begin(), bytes.end(), 0);
}

/// An index tensor or a mask, and the dimension of the indexed tensor that it picks from.
struct picker {
  const runtime::tensor* index = nullptr;
  /// A mask's dimensions count as one.
  axis along{};
  /// Where a mask's scan stands.
  index_t scanned = 0;
};

/// Both regions have the picked shape. At each of its positions the pickers add to the place in `indexed`, and from
/// there and from the place in `plain` the `kept` axes span what moves. Their `to` strides are those of the written
/// side.
struct picking {
  region indexed;
  region plain;
  std::span<picker> pickers;
  copy_axes kept = {};
  /// Whether `indexed` is written.
  bool scatters = false;
  /// Whether a negative index counts from the end.
  bool wraps = false;
  combination how = combination::replace;
};

namespace detail {

/// Calls `visit(i, offset)` for `count` positions of a region, from `first` on.
template <class Visit>
void visit_offsets(const axes& walk, index_t first, index_t count, const Visit& visit) {
  const index_t stride = walk.innermost().stride;
  axis_cursor at(walk, first);
  for (index_t done = 0; done < count; at.next_row()) {
    const index_t run = std::min(at.left_in_row(), count - done);
    const index_t start = at.offset();
    for (index_t i = 0; i < run; ++i) visit(done + i, start + i * stride);
    done += run;
  }
}

inline axes axes_of(const region& part) {
  axes walk;
  for (std::size_t dim = part.rank(); dim-- > 0;) walk.wrap({part.sizes[dim], part.strides[dim]});
  return walk;
}

[[gnu::noinline]] inline void list_offsets(const axes& walk, index_t first, index_t count, index_t* offsets) {
  visit_offsets(walk, first, count, [=](index_t i, index_t offset) { offsets[i] = offset; });
}

/// A mask's selection runs along the last picked dimension, so its scan goes round and round.
inline runtime::status add_selected(picker& mask, index_t count, index_t* offsets) {
  const auto* bytes = mask.index->as<const std::uint8_t>();
  const auto [size, stride] = mask.along;
  index_t at = mask.scanned;
  for (index_t found = 0, found_at_turn = -1; found < count; ++at) {
    if (at == size) {
      if (found == found_at_turn) return runtime::invalid("a mask changed while it was read");
      found_at_turn = found;
      at = 0;
    }
    const index_t selected = bytes[at] != 0 ? 1 : 0;
    offsets[found] += selected * at * stride;
    found += selected;
  }
  mask.scanned = at;
  return {};
}

inline runtime::status add_picked(picker& by, const picking& job, index_t first, index_t count, index_t* offsets) {
  if (is_mask(*by.index)) return add_selected(by, count, offsets);
  axes walk;
  walk.broadcast(by.index->sizes, job.plain.sizes);
  const runtime::tensor index = *by.index;
  const axis along = by.along;
  const std::int64_t wrap = job.wraps ? along.size : 0;
  std::optional<std::int64_t> stray;
  visit_offsets(walk, first, count, [&](index_t i, index_t offset) {
    const std::int64_t given = position_at(index, offset);
    const std::int64_t position = given < 0 ? given + wrap : given;
    if (position < 0 || position >= along.size) [[unlikely]] {
      stray = given;
    } else {
      offsets[i] += static_cast<index_t>(position) * along.stride;
    }
  });
  return stray ? out_of_range(*stray, along.size) : runtime::status{};
}

/// A block of places on both sides, and the run of elements that starts at each.
struct moves {
  runtime::tensor to, from;
  const index_t* to_offsets;
  const index_t* from_offsets;
  index_t count;
  copy_axis run;
};

using mover = void (*)(const moves&, index_t to_base, index_t from_base);

template <index_t Width>
void replace_elements(const moves& block, index_t to_base, index_t from_base) {
  std::byte* to = block.to.as<std::byte>() + to_base * Width;
  const std::byte* from = block.from.as<std::byte>() + from_base * Width;
  const index_t* to_offsets = block.to_offsets;
  const index_t* from_offsets = block.from_offsets;
  const index_t count = block.count;
  if (block.run.size == 1) {
    for (index_t i = 0; i < count; ++i) std::memmove(to + to_offsets[i] * Width, from + from_offsets[i] * Width, Width);
  } else {
    for (index_t i = 0; i < count; ++i)
      copy_plane<Width>(to + to_offsets[i] * Width, from + from_offsets[i] * Width, {}, block.run);
  }
}

template <class Target, class T, class Combine>
void combine_elements(const moves& block, index_t to_base, index_t from_base) {
  const moves m = block;
  for (index_t i = 0; i < m.count; ++i) {
    const index_t place = to_base + m.to_offsets[i];
    const index_t source = from_base + m.from_offsets[i];
    if (m.run.size > 1) {
      combine_run<Target>(&map_run<Target, Combine, T>, m.to, place, m.from, source, m.run);
    } else {
      store_element<Target>(m.to, place,
                            Combine::of(load_element<Target, T>(m.to, place), load_element<Target, T>(m.from, source)));
    }
  }
}

template <class Target>
[[gnu::noinline]] runtime::status pick_with(picking& job, mover move) {
  const index_t total = job.plain.numel();
  if (job.indexed.type != job.plain.type) return runtime::invalid("the dtypes do not fit each other");
  if (total == 0) return {};
  index_t indexed_offsets[block_size<Target>];
  index_t plain_offsets[block_size<Target>];
  const axes indexed_walk = axes_of(job.indexed);
  const axes plain_walk = axes_of(job.plain);
  // A run has to be dense in the indexed tensor; any other axis is better walked outside the block, unless that is
  // tiny.
  const copy_axis innermost = job.kept.pop_back();
  const bool is_run = (job.scatters ? innermost.to : innermost.from) == 1 || total <= 4;
  if (!is_run) job.kept.push_back(innermost);
  moves block{
      {job.plain.at(0), {}, job.plain.type}, {job.indexed.data, {}, job.plain.type}, plain_offsets, indexed_offsets, 0,
      is_run ? innermost : copy_axis{}};
  if (job.scatters) std::swap(block.to, block.from), std::swap(block.to_offsets, block.from_offsets);
  for (index_t first = 0; first < total; first += block.count) {
    block.count = std::min(block_size<Target>, total - first);
    list_offsets(indexed_walk, first, block.count, indexed_offsets);
    list_offsets(plain_walk, first, block.count, plain_offsets);
    for (picker& by : job.pickers) SHEAVE_TRY(add_picked(by, job, first, block.count, indexed_offsets));
    job.kept.for_each([&](index_t to_base, index_t from_base) { move(block, to_base, from_base); });
  }
  return {};
}

}  // namespace detail

/// Both regions have the picked shape, to which each index broadcasts, and no kept axis is empty.
template <class Target>
runtime::status pick_and_move(picking& job) {
  return detail::pick_with<Target>(
      job, with_width(size_of(job.plain.type), [](auto width) { return &detail::replace_elements<width>; }));
}

/// A short cut for a job with one int64 index of the picked shape, no kept axes and no wrapping: it calls
/// `move(indexed, plain)` on each pair of elements as it finds them.
template <class Element, class Move>
runtime::status pick_each(const picking& job, const Move& move) {
  const auto* positions = job.pickers[0].index->as<const std::int64_t>();
  const axis along = job.pickers[0].along;
  copy_axes lines;
  for (std::size_t dim = 0; dim < job.plain.rank(); ++dim)
    lines.push_back({job.plain.sizes[dim], job.indexed.strides[dim], job.plain.strides[dim]});
  const copy_axis row = lines.pop_back();
  runtime::status outcome;
  lines.for_each([&](index_t indexed_line, index_t plain_line) {
    auto* indexed = static_cast<Element*>(job.indexed.data) + indexed_line;
    auto* plain = static_cast<Element*>(job.plain.data) + plain_line;
    // Copies, since a store of bytes might change any captured variable.
    const auto [count, to, from] = row;
    const auto [size, stride] = along;
    const std::int64_t* at = std::exchange(positions, positions + count);
    for (index_t i = 0; i < count; ++i) {
      if (static_cast<std::uint64_t>(at[i]) >= static_cast<std::uint64_t>(size)) [[unlikely]] {
        outcome = out_of_range(at[i], size);
        return;
      }
      move(indexed[i * to + at[i] * stride], plain[i * from]);
    }
  });
  return outcome;
}

/// As `pick_and_move`, for any `combination`.
template <class Target>
runtime::status pick_and_combine(picking& job) {
  if (job.how == combination::replace) return pick_and_move<Target>(job);
  if (!Target::has(job.plain.type)) return runtime::invalid("this build lacks a dtype");
  return with_compute_type<Target>(job.plain.type, [&]<class T>(T) {
    return detail::pick_with<Target>(job, with_combination(job.how, []<class Combine>(Combine) -> detail::mover {
                                       return &detail::combine_elements<Target, T, Combine>;
                                     }));
  });
}

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/index.hpp

// Indexing by tensors and masks.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace sheave::portable {

namespace detail {

[[gnu::cold]] inline status bad_index_dtype() { return invalid("an index must be int64 or int32"); }

/// A number as a 0-dim tensor.
struct single_element {
  alignas(8) std::byte bytes[8] = {};
  tensor view;

  explicit single_element(dtype type) : view{bytes, {}, type} {}
  single_element(const single_element&) = delete;
  single_element& operator=(const single_element&) = delete;
};

/// What `self[indices]` selects.
class selection {
 public:
  status find(const tensor& self, runtime::tensor_list indices) {
    const dims strides = kernels::dense_strides(self.sizes);
    std::size_t dim = 0;
    for (const tensor* index : indices) {
      const std::size_t covered = index != nullptr && kernels::is_mask(*index) ? index->rank() : 1;
      if (dim + covered > self.rank() || count_ == max_rank) return invalid("there are too many indices");
      if (index == nullptr) {
        keep(self.sizes[dim], strides[dim]);
      } else {
        SHEAVE_TRY(pick(*index, self.sizes.subspan(dim, covered), covered == 0 ? 0 : strides[dim + covered - 1]));
      }
      dim += covered;
    }
    for (; dim < self.rank(); ++dim) keep(self.sizes[dim], strides[dim]);
    if (kept_.size() + picked_.size() > max_rank) return invalid("the result has too many dimensions");
    return runtime::checked_product(shape()) < 0 ? bad_shapes() : status{};
  }

  [[nodiscard]] dims shape() const {
    dims whole = shape_view(kept_).first(place_);
    for (const index_t size : picked_) whole.push_back(size);
    for (const index_t size : shape_view(kept_).subspan(place_)) whole.push_back(size);
    return whole;
  }

  /// Moves the selection of `indexed` to or from `plain`, which has its shape and is not empty.
  kernels::picking between(const tensor& indexed, const region& plain, bool scatters) {
    kernels::picking job{region(indexed, {}), plain, {pickers_.data(), count_}};
    job.scatters = scatters;
    job.wraps = true;
    job.plain.sizes = job.plain.strides = {};
    for (std::size_t dim = 0; dim < picked_.size(); ++dim) {
      job.indexed.push_back(picked_[dim], 0);
      job.plain.push_back(picked_[dim], plain.strides[place_ + dim]);
    }
    for (std::size_t dim = 0; dim < kept_.size(); ++dim) {
      const index_t own = kept_strides_[dim];
      const index_t other = plain.strides[dim < place_ ? dim : dim + picked_.size()];
      job.kept.push_back({kept_[dim], scatters ? own : other, scatters ? other : own});
    }
    return job;
  }

 private:
  void keep(index_t size, index_t stride) {
    kept_.push_back(size);
    kept_strides_.push_back(stride);
  }

  status pick(const tensor& index, shape_view covered, index_t stride) {
    const bool masks = kernels::is_mask(index);
    if (!masks && !kernels::holds_positions(index) && index.numel() != 0) return bad_index_dtype();
    if (masks && !std::ranges::equal(index.sizes, covered)) return invalid("a mask does not match the tensor's shape");
    if (!broadcast_with(picked_, masks ? dims{kernels::count_selected(index)} : dims(index.sizes)))
      return invalid("the indices do not broadcast");
    place_ = count_ == 0 || place_ == kept_.size() ? kept_.size() : 0;
    pickers_[count_++] = {&index, {runtime::product(covered), stride}};
    return {};
  }

  std::array<kernels::picker, max_rank> pickers_;
  std::size_t count_ = 0;
  dims kept_, kept_strides_, picked_;
  /// Where among the kept dimensions the picked ones go.
  std::size_t place_ = 0;
};

/// `out` has the shape of `self`, with that of `index` in place of the middle dimension.
template <class Target>
status take_rows(const tensor& self, const lines& parts, const tensor& index, const tensor& out) {
  if (out.numel() == 0) return {};
  if (!kernels::holds_positions(index)) return bad_index_dtype();
  const index_t count = index.numel();
  const tensor flat{index.data, {&count, 1}, index.type};
  kernels::picker rows{&flat, {parts.length, parts.inner}};
  kernels::picking job{region(self, {}), region(out, {}), {&rows, 1}};
  job.indexed.push_back(count, 0);
  job.plain.push_back(count, parts.inner);
  job.kept.push_back({parts.outer, count * parts.inner, parts.length * parts.inner});
  job.kept.push_back({parts.inner, 1, 1});
  return kernels::pick_and_move<Target>(job);
}

/// Cuts `part` down to the shape of `index`, which may be larger only along `free_dim`, where the stride becomes zero.
inline bool cut_to(region& part, shape_view index, std::int64_t free_dim = -1) {
  if (part.rank() != index.size()) return false;
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    const bool free = static_cast<std::int64_t>(dim) == free_dim;
    if (!free && index[dim] > part.sizes[dim]) return false;
    part.narrow(dim, 0, index[dim], free ? 0 : 1);
  }
  return true;
}

/// Gathers from `indexed` into `plain`, or scatters the other way if told how to combine.
template <class Target>
status along_dimension(const tensor& indexed, std::int64_t dim, const tensor& index, region plain,
                       std::optional<kernels::combination> how) {
  region whole(indexed, sizes_or_one(indexed));
  if (!wrap(dim, whole.rank())) return bad_dimension();
  if (index.numel() == 0) return {};
  if (!kernels::holds_positions(index)) return bad_index_dtype();
  kernels::picker places{&index, {whole.sizes[dim], whole.strides[dim]}};
  if (plain.rank() == 0) plain.push_back(1, 0);
  if (!cut_to(whole, sizes_or_one(index), dim) || !cut_to(plain, sizes_or_one(index))) return bad_shapes();
  kernels::picking job{
      whole, plain, {&places, 1}, {}, how.has_value(), false, how.value_or(kernels::combination::replace)};
  if constexpr (Target::tuned_for_speed) {
    if (indexed.type == plain.type && index.type == i64) {
      if (job.how == kernels::combination::replace) {
        return kernels::with_width(size_of(plain.type), [&job](auto width) {
          using element = std::array<std::byte, width>;
          return job.scatters ? kernels::pick_each<element>(job, [](element& to, const element& from) { to = from; })
                              : kernels::pick_each<element>(job, [](const element& from, element& to) { to = from; });
        });
      }
      if (how == kernels::combination::sum && plain.type == f32)
        return kernels::pick_each<float>(job, [](float& to, float from) { to += from; });
    }
  }
  return kernels::pick_and_combine<Target>(job);
}

template <class Target>
status scatter_number(const tensor& out, std::int64_t dim, const tensor& index, number x) {
  single_element element(out.type);
  SHEAVE_TRY(kernels::fill<Target>(element.view, x));
  region everywhere = element.view;
  static_cast<void>(everywhere.broadcast_to(index.sizes));
  return along_dimension<Target>(out, dim, index, everywhere, kernels::combination::replace);
}

/// Divides each element that `index` names by how often it does, plus `extra`. It counts a block of places at a time.
template <class Target, class T>
status divide_by_counts(const tensor& out, std::int64_t dim, const tensor& index, index_t extra) {
  constexpr index_t block = (Target::tuned_for_speed ? 32 : 8) * kernels::block_size<Target>;
  // Places outside the block are counted in these by turns, which spares a branch that cannot be predicted.
  constexpr index_t spares = 8;
  const region places(out, sizes_or_one(out));
  const region names(index, sizes_or_one(index));
  kernels::copy_axes lines;
  for (std::size_t d = 0; d < names.rank(); ++d) {
    if (static_cast<std::int64_t>(d) != dim) lines.push_back({names.sizes[d], places.strides[d], names.strides[d]});
  }
  lines.for_each([&](index_t line, index_t index_line) {
    for (index_t first = 0; first < places.sizes[dim]; first += block) {
      const index_t size = std::min(block, places.sizes[dim] - first);
      std::int32_t counts[block + spares];
      std::fill_n(counts, size + spares, 0);
      for (index_t i = 0; i < names.sizes[dim]; ++i) {
        const std::int64_t named = kernels::position_at(index, index_line + i * names.strides[dim]);
        ++counts[std::min<std::uint64_t>(static_cast<std::uint64_t>(named) - first, size + i % spares)];
      }
      for (index_t i = 0; i < size; ++i) {
        if (counts[i] == 0) continue;
        const index_t place = line + (first + i) * places.strides[dim];
        const T sum = kernels::load_element<Target, T>(out, place);
        const T count = static_cast<T>(counts[i]) + static_cast<T>(extra);
        if constexpr (std::integral<T>) {
          kernels::store_element<Target>(out, place, kernels::floor_div(sum, count));
        } else {
          kernels::store_element<Target>(out, place, sum / count);
        }
      }
    }
  });
  return {};
}

}  // namespace detail

struct index {
  static constexpr std::string_view name = "aten::index.Tensor_out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, runtime::optional_tensor_list indices, tensor& out) {
    detail::selection selected;
    SHEAVE_TRY(selected.find(self, indices));
    SHEAVE_TRY(out.resize(selected.shape()));
    if (out.numel() == 0) return {};
    kernels::picking job = selected.between(self, out, false);
    return kernels::pick_and_move<Target>(job);
  }
};

struct index_put_ {
  static constexpr std::string_view name = "aten::index_put_";

  template <class Target>
  static status run(context& host, tensor& self, runtime::optional_tensor_list indices, const tensor& values,
                    bool accumulate) {
    SHEAVE_TRY(self.resize(self.sizes));
    detail::selection selected;
    SHEAVE_TRY(selected.find(self, indices));
    // A single value may have any dtype.
    detail::single_element single(self.type);
    if (values.numel() == 1) SHEAVE_TRY(kernels::copy_region<Target>(host, single.view, region(values, {})));
    region source = values.numel() == 1 ? single.view : values;
    if (!source.broadcast_to(selected.shape())) return invalid("the values do not broadcast to the indexed shape");
    if (source.numel() == 0) return {};
    kernels::picking job = selected.between(self, source, true);
    job.how = accumulate ? kernels::combination::sum : kernels::combination::replace;
    return kernels::pick_and_combine<Target>(job);
  }
};

struct index_put {
  static constexpr std::string_view name = "aten::index_put.out";

  template <class Target>
  static status run(context& host, const tensor& self, runtime::optional_tensor_list indices, const tensor& values,
                    bool accumulate, tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    return index_put_::run<Target>(host, out, indices, values, accumulate);
  }
};

struct index_select {
  static constexpr std::string_view name = "aten::index_select.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, std::int64_t dim, const tensor& index, tensor& out) {
    if (!wrap(dim, sizes_or_one(self).size())) return bad_dimension();
    if (index.rank() > 1 || (self.rank() == 0 && index.numel() != 1)) return bad_shapes();
    dims shape = self.sizes;
    shape[dim] = index.numel();
    SHEAVE_TRY(out.resize(shape));
    return detail::take_rows<Target>(self, lines::around(self.sizes, dim), index, out);
  }
};

struct embedding {
  static constexpr std::string_view name = "aten::embedding.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& weight, const tensor& indices, unused /*padding_idx*/,
                    unused /*scale_grad_by_freq*/, unused /*sparse*/, tensor& out) {
    if (weight.rank() != 2 || indices.rank() == max_rank) return bad_shapes();
    dims shape = indices.sizes;
    shape.push_back(weight.sizes[1]);
    SHEAVE_TRY(out.resize(shape));
    return detail::take_rows<Target>(weight, lines::around(weight.sizes, 0), indices, out);
  }
};

struct gather {
  static constexpr std::string_view name = "aten::gather.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, std::int64_t dim, const tensor& index,
                    unused /*sparse_grad*/, tensor& out) {
    SHEAVE_TRY(out.resize(index.sizes));
    return detail::along_dimension<Target>(self, dim, index, out, {});
  }
};

template <fixed_string Name, kernels::combination How>
struct scatter_of {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, const tensor& index, const tensor& src,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    return detail::along_dimension<Target>(out, dim, index, src, How);
  }
};

using scatter = scatter_of<"scatter.src_out", kernels::combination::replace>;
using scatter_add = scatter_of<"scatter_add.out", kernels::combination::sum>;

struct scatter_value {
  static constexpr std::string_view name = "aten::scatter.value_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, const tensor& index, number value,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    return detail::scatter_number<Target>(out, dim, index, value);
  }
};

struct scatter_reduce {
  static constexpr std::string_view name = "aten::scatter_reduce.two_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, const tensor& index, const tensor& src,
                    std::string_view reduce, bool include_self, tensor& out) {
    using enum kernels::combination;
    const bool adds = reduce == "sum" || reduce == "mean";
    if (!adds && reduce != "prod" && reduce != "amax" && reduce != "amin") return invalid("the reduction is unknown");
    const kernels::combination how = adds ? sum : reduce == "prod" ? product : reduce == "amax" ? maximum : minimum;
    SHEAVE_TRY(start_from<Target>(host, out, self));
    // An extreme may start from any of its candidates.
    if (!include_self) {
      SHEAVE_TRY(how >= maximum ? detail::along_dimension<Target>(out, dim, index, src, replace)
                                : detail::scatter_number<Target>(out, dim, index, adds ? 0 : 1));
    }
    SHEAVE_TRY(detail::along_dimension<Target>(out, dim, index, src, how));
    if (reduce != "mean" || index.numel() == 0 || !wrap(dim, sizes_or_one(out).size())) return {};
    return kernels::with_compute_type<Target>(out.type, [&]<class T>(T) {
      return detail::divide_by_counts<Target, T>(out, dim, index, include_self ? 1 : 0);
    });
  }
};

using index_kernels = kernel_list<index, index_put_, index_put, index_select, embedding, gather, scatter, scatter_add,
                                  scatter_value, scatter_reduce>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/norm.hpp

// Softmax, and the norms over layers, groups and batches.

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

namespace sheave::portable {

template <fixed_string Name, bool Logarithm>
struct softmax_of {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, unused /*half_to_float*/, tensor& out) {
    if (!wrap(dim, sizes_or_one(self).size())) return bad_dimension();
    if (!Target::has(self.type) || !Target::has(out.type) || !is_floating(self.type) || !is_floating(out.type))
      return bad_dtypes();
    SHEAVE_TRY(out.resize(self.sizes));
    if (out.numel() == 0) return {};
    const lines parts = lines::around(self.sizes, dim);
    kernels::parallel_for<Target>(host.threads, parts.outer, 4 * parts.length * parts.inner,
                                  [&](index_t first, index_t last) {
                                    for (index_t i = first; i < last; ++i)
                                      matrix<Target>(self, out, i * parts.length * parts.inner, parts);
                                  });
    return {};
  }

 private:
  template <class Target>
  static void matrix(const tensor& self, const tensor& out, index_t first, const lines& parts) {
    if constexpr (Target::has(f32)) {
      if (self.type == f32 && out.type == f32) {
        const float* from = self.as<float>() + first;
        if constexpr (Target::tuned_for_speed) {
          constexpr auto kind = Logarithm ? kernels::softmax_kind::logarithm : kernels::softmax_kind::plain;
          if (parts.inner == 1) return kernels::softmax_row<Target>(from, out.as<float>() + first, parts.length, kind);
        }
        return kernels::softmax_columns<Target, Logarithm>(from, out.as<float>() + first, parts.length, parts.inner);
      }
    }
    if constexpr (Target::has(f16) || Target::has(bf16) || Target::has(f64)) {
      static_cast<void>(kernels::with_floating_type<Target>(self.type, [&]<class T>(T) -> status {
        for (index_t i = 0; i < parts.inner; ++i)
          kernels::softmax_run<Target, T>(self, out, {first + i, parts.length, parts.inner}, Logarithm);
        return {};
      }));
    }
  }
};

using softmax = softmax_of<"_softmax", false>;
using log_softmax = softmax_of<"_log_softmax", true>;

namespace detail {

/// What every norm reads and writes. Only the native ones return their statistics.
struct normalization {
  const tensor& input;
  const tensor *weight, *bias;
  double eps;
  tensor& out;
  tensor* mean = nullptr;
  tensor* rstd = nullptr;

  template <class Target>
  status layers(context& host, int_list normalized_shape, bool centered = true) const {
    const std::size_t rank = normalized_shape.size();
    if (rank > input.rank() || !std::ranges::equal(normalized_shape, input.sizes.last(rank))) return bad_shapes();
    const index_t size = runtime::product(input.sizes.last(rank));
    dims statistics = input.sizes.first(input.rank() - rank);
    while (statistics.size() < input.rank()) statistics.push_back(1);
    SHEAVE_TRY(prepare<Target>(size, statistics));
    return for_each<Target>(host, statistics, [&]<class T>(T, index_t row) {
      kernels::running_moments<Target, T> found;
      found.add(input, {row * size, size});
      if (!centered) found = {found.count, 0, found.variance + found.mean * found.mean};
      layer<Target>({row * size, size}, found.mean, record(row, found));
    });
  }

  /// `shape` is the input's as (batch, channels, plane).
  template <class Target>
  status groups(context& host, shape_view shape, index_t count) const {
    if (runtime::checked_product(shape) != input.numel() || count <= 0 || shape[1] % count != 0) return bad_shapes();
    const dims statistics{shape[0], count};
    SHEAVE_TRY(prepare<Target>(shape[1], statistics));
    const index_t members = shape[1] / count;
    const index_t plane = shape[2];
    return for_each<Target>(host, statistics, [&]<class T>(T, index_t number) {
      kernels::running_moments<Target, T> found;
      found.add(input, {number * members * plane, members * plane});
      const T factor = record(number, found);
      for (index_t i = 0; i < members && plane > 0; ++i)
        channel<Target>(number % count * members + i, {(number * members + i) * plane, plane}, found.mean, factor);
    });
  }

  template <class Target>
  status by_running_statistics(context& host, const tensor* running_mean, const tensor* running_var) const {
    if (input.rank() < 2 || running_mean == nullptr || running_var == nullptr) return bad_shapes();
    const lines parts = lines::around(input.sizes, 1);
    SHEAVE_TRY(prepare<Target>(parts.length, dims{0}, running_mean, running_var));
    if constexpr (Target::tuned_for_speed) {
      if (parts.inner == 1) return vectors<Target>(host, parts, *running_mean, *running_var);
    }
    return for_each<Target>(host, dims{parts.length}, [&]<class T>(T, index_t number) {
      const T variance = kernels::load_element<Target, T>(*running_var, number);
      whole_channel<Target, T>(parts, number, kernels::load_element<Target, T>(*running_mean, number),
                               1 / std::sqrt(variance + static_cast<T>(eps)));
    });
  }

  template <class Target>
  status by_batch_statistics(context& host) const {
    if (input.rank() < 2) return bad_shapes();
    const lines parts = lines::around(input.sizes, 1);
    SHEAVE_TRY(prepare<Target>(parts.length, dims{parts.length}));
    return for_each<Target>(host, dims{parts.length}, [&]<class T>(T, index_t number) {
      kernels::running_moments<Target, T> found;
      for (index_t i = 0; i < parts.outer && parts.inner > 0; ++i)
        found.add(input, {(i * parts.length + number) * parts.inner, parts.inner});
      whole_channel<Target, T>(parts, number, found.mean, record(number, found));
    });
  }

 private:
  /// Checks that each parameter has `count` elements, and shapes the results.
  template <class Target>
  [[gnu::noinline]] status prepare(index_t count, shape_view statistics, const tensor* running_mean = nullptr,
                                   const tensor* running_var = nullptr) const {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&input, weight, bias, running_mean, running_var, &out, mean, rstd}));
    for (const tensor* parameter : {weight, bias, running_mean, running_var}) {
      if (parameter != nullptr && parameter->numel() != count) return bad_shapes();
    }
    for (tensor* statistic : {mean, rstd}) {
      if (statistic != nullptr) SHEAVE_TRY(statistic->resize(statistics));
    }
    return out.resize(input.sizes);
  }

  /// Stores the statistics, and returns the reciprocal standard deviation.
  template <class Target, class T>
  T record(index_t position, const kernels::running_moments<Target, T>& found) const {
    const T factor = found.inverse_deviation(eps);
    if (mean != nullptr) kernels::store_element<Target>(*mean, position, found.mean);
    if (rstd != nullptr) kernels::store_element<Target>(*rstd, position, factor);
    return factor;
  }

  /// Normalizes a run that lies in one channel.
  template <class Target, class T>
  [[gnu::noinline]] void channel(index_t number, kernels::run part, T centre, T factor) const {
    if (weight != nullptr) factor *= kernels::load_element<Target, T>(*weight, number);
    const T shift = bias != nullptr ? kernels::load_element<Target, T>(*bias, number) : 0;
    kernels::transform_run<Target, T>(input, out, part, [=](const T* from, T* to, index_t count, index_t) {
      kernels::rescale<Target>(from, to, count, centre, factor, shift);
    });
  }

  /// Normalizes a run that has a weight and a bias for each element.
  template <class Target, class T>
  void layer(kernels::run part, T centre, T factor) const {
    kernels::transform_run<Target, T>(input, out, part, [&](const T* from, T* to, index_t count, index_t done) {
      T buffers[2][kernels::block_size<Target>];
      const auto view = [&](const tensor* parameter, T* buffer) {
        return parameter == nullptr ? nullptr
                                    : kernels::view_elements<Target>(buffer, kernels::element_at(*parameter, done),
                                                                     parameter->type, count);
      };
      const T* gains = view(weight, buffers[0]);
      const T* shifts = view(bias, buffers[1]);
      if constexpr (std::same_as<T, float>) {
        kernels::normalize_row<Target>(from, to, count, centre, factor, gains, shifts);
      } else {
        for (index_t i = 0; i < count; ++i)
          to[i] = (from[i] - centre) * factor * (gains != nullptr ? gains[i] : 1) + (shifts != nullptr ? shifts[i] : 0);
      }
    });
  }

  /// Normalizes a batch of vectors, a block of channels at a time, so that memory is read in order.
  template <class Target>
  status vectors(context& host, const lines& parts, const tensor& means, const tensor& variances) const {
    constexpr index_t block = kernels::block_size<Target>;
    return for_each<Target>(host, dims{(parts.length + block - 1) / block}, [&]<class T>(T, index_t number) {
      const index_t first = number * block;
      const index_t count = std::min(block, parts.length - first);
      const auto load = [=](T* to, const tensor* from, T absent) {
        if (from == nullptr) return static_cast<void>(std::fill_n(to, count, absent));
        kernels::load_elements<Target>(to, kernels::element_at(*from, first), from->type, count);
      };
      T centres[block], spreads[block], factors[block], shifts[block];
      load(centres, &means, 0);
      load(spreads, &variances, 1);
      load(factors, weight, 1);
      load(shifts, bias, 0);
      for (index_t i = 0; i < count; ++i) factors[i] /= std::sqrt(spreads[i] + static_cast<T>(eps));
      const auto normalized = []<class V>(const V& x, const V& centre, const V& factor, const V& shift)
                                  SHEAVE_INLINE { return (x - centre) * factor + shift; };
      for (index_t row = 0; row < parts.outer; ++row) {
        kernels::transform_run<Target, T>(
            input, out, {row * parts.length + first, count}, [&](const T* from, T* to, index_t, index_t) {
              kernels::transform<Target>(to, count, normalized, from, centres, factors, shifts);
            });
      }
    });
  }

  /// Calls `visit(T{}, i)` for each position in the shape `parts`.
  template <class Target, class Visit>
  status for_each(context& host, shape_view parts, const Visit& visit) const {
    const index_t count = input.numel() == 0 && mean == nullptr ? 0 : runtime::checked_product(parts);
    return kernels::with_floating_type<Target>(input.type, [&](auto real) -> status {
      kernels::parallel_for<Target>(host.threads, count, input.numel() / std::max<index_t>(count, 1),
                                    [&](index_t first, index_t last) {
                                      for (index_t i = first; i < last; ++i) visit(real, i);
                                    });
      return {};
    });
  }

  /// Normalizes one channel throughout the batch. A batch of vectors has it as one strided run.
  template <class Target, class T>
  void whole_channel(const lines& parts, index_t number, T centre, T factor) const {
    if (parts.inner == 1) return channel<Target>(number, {number, parts.outer, parts.length}, centre, factor);
    for (index_t i = 0; i < parts.outer && parts.inner > 0; ++i)
      channel<Target>(number, {(i * parts.length + number) * parts.inner, parts.inner}, centre, factor);
  }
};

}  // namespace detail

struct native_layer_norm {
  static constexpr std::string_view name = "aten::native_layer_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, int_list normalized_shape, const tensor* weight,
                    const tensor* bias, double eps, tensor& out, tensor& mean, tensor& rstd) {
    return detail::normalization{input, weight, bias, eps, out, &mean, &rstd}.layers<Target>(host, normalized_shape);
  }
};

struct layer_norm {
  static constexpr std::string_view name = "aten::layer_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, int_list normalized_shape, const tensor* weight,
                    const tensor* bias, double eps, unused /*cudnn_enable*/, tensor& out) {
    return detail::normalization{input, weight, bias, eps, out}.layers<Target>(host, normalized_shape);
  }
};

struct rms_norm {
  static constexpr std::string_view name = "aten::rms_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, int_list normalized_shape, const tensor* weight,
                    std::optional<double> eps, tensor& out) {
    const double added = eps.value_or(kernels::default_epsilon(input.type));
    return detail::normalization{input, weight, nullptr, added, out}.layers<Target>(host, normalized_shape, false);
  }
};

struct native_group_norm {
  static constexpr std::string_view name = "aten::native_group_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias, std::int64_t batches,
                    std::int64_t channels, std::int64_t plane, std::int64_t group, double eps, tensor& out,
                    tensor& mean, tensor& rstd) {
    const dims shape{as_size(batches), as_size(channels), as_size(plane)};
    return detail::normalization{input, weight, bias, eps, out, &mean, &rstd}.groups<Target>(host, shape,
                                                                                             as_size(group));
  }
};

struct group_norm {
  static constexpr std::string_view name = "aten::group_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, std::int64_t num_groups, const tensor* weight,
                    const tensor* bias, double eps, unused /*cudnn_enabled*/, tensor& out) {
    if (input.rank() < 2) return bad_shapes();
    const lines parts = lines::around(input.sizes, 1);
    const dims shape{parts.outer, parts.length, parts.inner};
    return detail::normalization{input, weight, bias, eps, out}.groups<Target>(host, shape, as_size(num_groups));
  }
};

struct native_batch_norm_legit_no_training {
  static constexpr std::string_view name = "aten::_native_batch_norm_legit_no_training.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias,
                    const tensor* running_mean, const tensor* running_var, unused /*momentum*/, double eps, tensor& out,
                    tensor& mean, tensor& rstd) {
    const detail::normalization norm{input, weight, bias, eps, out, &mean, &rstd};
    return norm.by_running_statistics<Target>(host, running_mean, running_var);
  }
};

/// `Extra` is what comes between `eps` and the output. Lowering updates running statistics with other ops.
template <fixed_string Name, class Extra, class Statistics>
struct batch_norm_of;

template <fixed_string Name, class... Extra, class... Statistics>
struct batch_norm_of<Name, type_list<Extra...>, type_list<Statistics...>> {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias,
                    const tensor* running_mean, const tensor* running_var, bool training, unused /*momentum*/,
                    double eps, Extra..., tensor& out, Statistics... statistics) {
    const detail::normalization norm{input, weight, bias, eps, out, &statistics...};
    if (!training) return norm.by_running_statistics<Target>(host, running_mean, running_var);
    if (running_mean != nullptr || running_var != nullptr) return invalid("this kernel does not update statistics");
    return norm.by_batch_statistics<Target>(host);
  }
};

using native_batch_norm_legit = batch_norm_of<"_native_batch_norm_legit", type_list<>, type_list<tensor&, tensor&>>;
using batch_norm = batch_norm_of<"batch_norm", type_list<unused>, type_list<>>;

struct native_batch_norm_legit_no_stats {
  static constexpr std::string_view name = "aten::_native_batch_norm_legit.no_stats_out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias, unused /*training*/,
                    unused /*momentum*/, double eps, tensor& out, tensor& mean, tensor& rstd) {
    return detail::normalization{input, weight, bias, eps, out, &mean, &rstd}.by_batch_statistics<Target>(host);
  }
};

using norm_kernels = kernel_list<softmax, log_softmax, native_layer_norm, layer_norm, rms_norm, native_group_norm,
                                 group_norm, native_batch_norm_legit_no_training, native_batch_norm_legit, batch_norm,
                                 native_batch_norm_legit_no_stats>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/pointwise.hpp

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace sheave::portable {

namespace fn = kernels::fn;

template <fixed_string Name, class Function>
struct unary {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    return kernels::map<Target, Function>(host, {self}, out);
  }
};

/// An op of two operands is a type with `apply(host, self, other, out)`, which these give their signatures.
template <fixed_string Name, class Operation, class Other = const tensor&, class Self = const tensor&>
struct binary {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, Self self, Other other, tensor& out) {
    return Operation::template apply<Target>(host, self, other, out);
  }
};

template <fixed_string Name, class Operation>
using tensor_and_scalar =
    kernel_list<binary<joined<Name, ".Tensor_out">, Operation>, binary<joined<Name, ".Scalar_out">, Operation, number>>;

namespace operation {

using kernels::map;
using kernels::map_operand;

template <class Function>
struct in_order {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    return map<Target, Function>(host, {self, other}, out);
  }
};

template <class Function>
struct swapped {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    return map<Target, Function>(host, {other, self}, out);
  }
};

/// PyTorch multiplies and divides halves by a single number without first rounding it to half.
template <class Function>
struct scaling {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    if (is_half(out.type) && (other.tensor == nullptr || other.tensor->numel() == 1)) {
      other.role = map_operand::use::unrounded;
    }
    return map<Target, Function>(host, {self, other}, out);
  }
};

template <class OnBits, class OnBools>
struct bitwise {
  template <class Target>
  static status apply(context& host, map_operand self, map_operand other, tensor& out) {
    return out.type == boolean ? map<Target, OnBools>(host, {self, other}, out)
                               : map<Target, OnBits>(host, {self, other}, out);
  }
};

/// The same short cuts as PyTorch takes for a number as the exponent.
struct raising {
  template <class Target>
  static status apply(context& host, const tensor& self, number exponent, tensor& out) {
    const auto wanted = exponent.as<double>();
    if (wanted == 2) return map<Target, fn::times>(host, {self, self, exponent}, out);
    if (wanted == 3) return map<Target, fn::cube>(host, {self, exponent}, out);
    if (wanted == 0.5) return map<Target, fn::sqrt_of>(host, {self}, out);
    if (wanted == -0.5) return map<Target, fn::reciprocal_root>(host, {self}, out);
    if (wanted == -1) return map<Target, fn::reciprocal>(host, {self}, out);
    return map<Target, fn::power>(host, {self, exponent}, out);
  }
};

/// `exp2` and `ldexp` arrive as powers of two.
struct exponentiation {
  template <class Target>
  static status apply(context& host, map_operand base, map_operand exponent, tensor& out) {
    if constexpr (Target::tuned_for_speed) {
      const bool is_two = base.tensor == nullptr ? base.constant.as<double>() == 2
                                                 : base.tensor->numel() == 1 && Target::has(base.tensor->type) &&
                                                       kernels::load_element<Target, double>(*base.tensor, 0) == 2;
      if (is_two && is_floating(out.type)) return map<Target, fn::power_of_two>(host, {exponent, base}, out);
    }
    return map<Target, fn::power>(host, {base, exponent}, out);
  }
};

}  // namespace operation

/// `self + alpha * other` for a `Sign` of 1, `self - alpha * other` for -1.
template <fixed_string Name, int Sign, class Other = const tensor&>
struct scaled_sum {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Other other, number alpha, tensor& out) {
    return apply<Target>(host, self, other, alpha, out);
  }

  template <class Target>
  static status apply(context& host, kernels::map_operand self, kernels::map_operand other, number alpha, tensor& out) {
    if (Target::tuned_for_speed && alpha == number{1}) {
      return kernels::map<Target, std::conditional_t<Sign == 1, fn::plus, fn::minus>>(host, {self, other}, out);
    }
    if constexpr (Sign < 0) alpha = alpha.is_floating() ? number{-alpha.as<double>()} : fn::negated::of(alpha.bits());
    return kernels::map<Target, fn::plus_scaled>(host, {self, other, kernels::parameter(alpha)}, out);
  }
};

struct rsub {
  static constexpr std::string_view name = "aten::rsub.Scalar_out";

  template <class Target>
  static status run(context& host, const tensor& self, number other, number alpha, tensor& out) {
    return scaled_sum<"sub.out", -1>::apply<Target>(host, other, self, alpha, out);
  }
};

template <fixed_string Name, class Other>
struct rounded_division {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Other other, std::optional<std::string_view> mode, tensor& out) {
    if (!mode) return operation::scaling<fn::quotient>::apply<Target>(host, self, other, out);
    if (mode == "floor") return operation::scaling<fn::floored_quotient>::apply<Target>(host, self, other, out);
    if (mode == "trunc") return operation::scaling<fn::truncated_quotient>::apply<Target>(host, self, other, out);
    return runtime::invalid("the rounding mode is unknown");
  }
};

/// Integers are whole already, and would lose digits as floats.
template <fixed_string Name, class Function>
struct rounding {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    if (is_floating(self.type)) return kernels::map<Target, Function>(host, {self}, out);
    return kernels::map<Target, kernels::unchanged>(host, {self}, out);
  }
};

struct isnan {
  static constexpr std::string_view name = "aten::isnan.out";

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    return kernels::map<Target, fn::different>(host, {self, self}, out);
  }
};

struct logical_not {
  static constexpr std::string_view name = "aten::logical_not.out";

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    return kernels::map<Target, fn::just_one>(host, {self, kernels::parameter(number{1})}, out);
  }
};

struct bitwise_not {
  static constexpr std::string_view name = "aten::bitwise_not.out";

  template <class Target>
  static status run(context& host, const tensor& self, tensor& out) {
    if (self.type == boolean) return logical_not::run<Target>(host, self, out);
    return kernels::map<Target, fn::bits_of_just_one>(host, {self, kernels::parameter(number{-1})}, out);
  }
};

struct where {
  static constexpr std::string_view name = "aten::where.self_out";

  template <class Target>
  static status run(context& host, const tensor& condition, const tensor& self, const tensor& other, tensor& out) {
    return kernels::map<Target, fn::chosen>(host, {kernels::parameter(condition), self, other}, out);
  }
};

struct masked_fill {
  static constexpr std::string_view name = "aten::masked_fill.Scalar_out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mask, number value, tensor& out) {
    return kernels::map<Target, fn::chosen>(host, {kernels::parameter(mask), kernels::parameter(value), self}, out);
  }
};

/// `Limit` is an optional number or an optional tensor.
template <fixed_string Name, class Limit>
struct clamping {
  static constexpr std::string_view name = joined<"aten::clamp.", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Limit low, Limit high, tensor& out) {
    if (low && high) return kernels::map<Target, fn::clamped>(host, {self, *low, *high}, out);
    if (low) return kernels::map<Target, fn::larger>(host, {self, *low}, out);
    if (high) return kernels::map<Target, fn::smaller>(host, {self, *high}, out);
    return runtime::invalid("min and max cannot both be None");
  }
};

/// A function of a tensor and some coefficients.
template <fixed_string Name, class Function, class... Numbers>
struct activation {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, Numbers... coefficients, tensor& out) {
    return kernels::map<Target, Function>(host, {self, kernels::parameter(coefficients)...}, out);
  }
};

struct gelu {
  static constexpr std::string_view name = "aten::gelu.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::string_view approximate, tensor& out) {
    if (approximate == "none") return kernels::map<Target, fn::gaussian_linear>(host, {self}, out);
    if (approximate == "tanh") return kernels::map<Target, fn::gaussian_linear_by_tanh>(host, {self}, out);
    return runtime::invalid("the approximation is unknown");
  }
};

struct logit {
  static constexpr std::string_view name = "aten::logit.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<double> eps, tensor& out) {
    const double low = eps && *eps >= 0 ? *eps : -std::numeric_limits<double>::infinity();
    return kernels::map<Target, fn::log_odds>(
        host, {self, kernels::parameter(number{low}), kernels::parameter(number{1 - low})}, out);
  }
};

/// The first half of `self` along `dim`, times the sigmoid of the second.
struct glu {
  static constexpr std::string_view name = "aten::glu.out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, tensor& out) {
    kernels::lines along;
    SHEAVE_TRY(along.of(self, dim));
    if (along.length % 2 != 0) return runtime::invalid("the dimension to halve has an odd size");
    SHEAVE_TRY(out.resize(along.resized(self, along.length / 2)));
    const index_t half[] = {along.length / 2 * along.inner};
    for (index_t row = 0; half[0] > 0 && row < along.outer; ++row) {
      const tensor value{kernels::element_at(self, 2 * row * half[0]), half, self.type};
      const tensor gate{kernels::element_at(value, half[0]), half, self.type};
      tensor result{kernels::element_at(out, row * half[0]), half, out.type};
      SHEAVE_TRY(kernels::map<Target, fn::gated>(host, {value, gate}, result));
    }
    return {};
  }
};

/// The result's dtype is that of `out`, and every tensor is row-major.
template <fixed_string Name>
struct casting {
  static constexpr std::string_view name = Name;

  template <class Target>
  static status run(context& host, const tensor& self, unused /*non_blocking*/, unused /*layout*/, tensor& out) {
    SHEAVE_TRY(out.resize(self.sizes));
    return kernels::cast_into<Target>(host, self, out);
  }
};

using unary_kernels = kernel_list<
    unary<"abs", fn::magnitude>, unary<"neg", fn::negated>, unary<"sign", fn::sign>, unary<"acos", fn::acos_of>,
    unary<"acosh", fn::acosh_of>, unary<"asin", fn::asin_of>, unary<"asinh", fn::asinh_of>, unary<"atan", fn::atan_of>,
    unary<"atanh", fn::atanh_of>, unary<"cos", fn::cos_of>, unary<"cosh", fn::cosh_of>, unary<"erf", fn::erf_of>,
    unary<"erfc", fn::erfc_of>, unary<"erfinv", fn::erfinv_of>, unary<"exp", fn::exp_of>, unary<"expm1", fn::expm1_of>,
    unary<"log", fn::log_of>, unary<"log10", fn::log10_of>, unary<"log1p", fn::log1p_of>, unary<"log2", fn::log2_of>,
    unary<"lgamma", fn::lgamma_of>, unary<"digamma", fn::digamma_of>, unary<"special_i0e", fn::scaled_bessel_of<0>>,
    unary<"special_i1e", fn::scaled_bessel_of<1>>, unary<"reciprocal", fn::reciprocal>,
    unary<"rsqrt", fn::reciprocal_root>, unary<"sin", fn::sin_of>, unary<"sinh", fn::sinh_of>,
    unary<"sqrt", fn::sqrt_of>, unary<"tan", fn::tan_of>, unary<"tanh", fn::tanh_of>, unary<"isinf", fn::infinite>,
    rounding<"ceil", fn::ceil_of>, rounding<"floor", fn::floor_of>, rounding<"round", fn::nearbyint_of>,
    rounding<"trunc", fn::trunc_of>, isnan, logical_not, bitwise_not, casting<"aten::_to_copy.out">,
    casting<"dim_order_ops::_to_dim_order_copy.out">, casting<"dim_order_ops::_clone_dim_order.out">>;

using activation_kernels =
    kernel_list<unary<"relu", fn::rectified>, unary<"sigmoid", fn::logistic>, unary<"silu", fn::swish>,
                unary<"hardsigmoid", fn::hard_logistic>, unary<"hardswish", fn::hard_swish>,
                activation<"leaky_relu", fn::leaky, number>, activation<"hardtanh", fn::bounded, number, number>,
                activation<"elu", fn::exponential_linear, number, number, number>, unary<"mish", fn::mish_of>,
                activation<"softplus", fn::soft_rectified, number, number>, gelu, logit, glu>;

using arithmetic_kernels =
    kernel_list<scaled_sum<"add.out", 1>, scaled_sum<"add.Scalar_out", 1, number>, scaled_sum<"sub.out", -1>,
                scaled_sum<"sub.Scalar_out", -1, number>, rsub, binary<"mul.out", operation::scaling<fn::times>>,
                binary<"mul.Scalar_out", operation::scaling<fn::times>, number>,
                binary<"div.out", operation::scaling<fn::quotient>>,
                binary<"div.Scalar_out", operation::scaling<fn::quotient>, number>,
                rounded_division<"div.out_mode", const tensor&>, rounded_division<"div.Scalar_mode_out", number>,
                binary<"floor_divide.out", operation::scaling<fn::floored_quotient>>,
                tensor_and_scalar<"fmod", operation::in_order<fn::truncated_remainder>>,
                tensor_and_scalar<"remainder", operation::in_order<fn::floored_remainder>>,
                binary<"pow.Tensor_Tensor_out", operation::exponentiation>,
                binary<"pow.Tensor_Scalar_out", operation::raising, number>,
                binary<"pow.Scalar_out", operation::exponentiation, const tensor&, number>,
                binary<"atan2.out", operation::in_order<fn::atan2_of>>,
                binary<"copysign.out", operation::in_order<fn::copysign_of>>,
                binary<"nextafter.out", operation::in_order<fn::nextafter_of>>,
                binary<"gcd.out", operation::in_order<fn::common_divisor>>,
                binary<"maximum.out", operation::in_order<fn::larger>>,
                binary<"minimum.out", operation::in_order<fn::smaller>>, clamping<"out", std::optional<number>>,
                clamping<"Tensor_out", const tensor*>, where, masked_fill>;

using logic_kernels = kernel_list<
    tensor_and_scalar<"eq", operation::in_order<fn::same>>, tensor_and_scalar<"ne", operation::in_order<fn::different>>,
    tensor_and_scalar<"lt", operation::in_order<fn::less>>, tensor_and_scalar<"gt", operation::swapped<fn::less>>,
    tensor_and_scalar<"le", operation::in_order<fn::less_or_same>>,
    tensor_and_scalar<"ge", operation::swapped<fn::less_or_same>>,
    binary<"logical_and.out", operation::in_order<fn::both>>, binary<"logical_or.out", operation::in_order<fn::either>>,
    binary<"logical_xor.out", operation::in_order<fn::just_one>>,
    tensor_and_scalar<"bitwise_and", operation::bitwise<fn::bits_of_both, fn::both>>,
    tensor_and_scalar<"bitwise_or", operation::bitwise<fn::bits_of_either, fn::either>>,
    tensor_and_scalar<"bitwise_xor", operation::bitwise<fn::bits_of_just_one, fn::just_one>>,
    binary<"bitwise_left_shift.Tensor_out", operation::in_order<fn::shifted_left>>,
    binary<"bitwise_left_shift.Tensor_Scalar_out", operation::in_order<fn::shifted_left>, number>,
    binary<"bitwise_right_shift.Tensor_out", operation::in_order<fn::shifted_right>>,
    binary<"bitwise_right_shift.Tensor_Scalar_out", operation::in_order<fn::shifted_right>, number>>;

using pointwise_kernels = kernel_list<unary_kernels, activation_kernels, arithmetic_kernels, logic_kernels>;

}  // namespace sheave::portable

// ---- sheave/kernels/product/direct_convolution.hpp

// Convolution of channels-first tensors as they lie: the weights are the left matrix, and the right one is gathered
// from the input a panel at a time.

#include <algorithm>
#include <array>

namespace sheave::kernels {

/// Neighbouring outputs whose tap finds an input, and the first of those inputs. The count may be negative.
struct tap_run {
  index_t output;
  index_t count;
  index_t input;
  index_t stride;

  /// The part among `size` outputs from `first` on.
  [[nodiscard]] tap_run within(index_t first, index_t size) const {
    const index_t start = std::max(output, first);
    return {start, std::min(output + count, first + size) - start, input + (start - output) * stride, stride};
  }
};

/// One spatial dimension of a sliding window. The default is a dimension that is not there.
struct window_axis {
  index_t input = 1;
  index_t output = 1;
  index_t kernel = 1;
  index_t stride = 1;
  /// Before the first element. Whatever lies past the last counts as padding too.
  index_t padding = 0;
  index_t dilation = 1;

  [[nodiscard]] tap_run reading(index_t tap) const {
    const index_t origin = tap * dilation - padding;
    const index_t first = ceil_div(std::max<index_t>(-origin, 0), stride);
    return {first, std::min(ceil_div(input - origin, stride), output) - first, origin + first * stride, stride};
  }
};

constexpr bool is_pointwise(const window_axis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.input == axis.output;
}

struct convolution_sizes {
  index_t batches = 1;
  index_t groups = 1;
  /// Of one group.
  index_t input_channels = 1;
  index_t output_channels = 1;
  /// Depth, height and width. Fewer dimensions leave the first ones at their defaults.
  std::array<window_axis, 3> axes = {};
  /// The weights are then (input channel, output channel, taps), as in PyTorch.
  bool transposed = false;
};

namespace detail {

/// Every `step`th of `extent` positions, from `first` on.
struct lattice {
  index_t extent;
  index_t first = 0;
  index_t step = 1;
};

/// Some of the outputs along one dimension, and the taps that reach them, as a convolution that is not transposed.
struct phase : window_axis {
  lattice taps, outputs;
};

inline phase whole_phase(const window_axis& axis) { return {axis, {axis.kernel}, {axis.output}}; }

/// The outputs of a transposed convolution at one `offset` within the stride see evenly spaced taps, backward.
inline phase transposed_phase(const window_axis& axis, index_t offset) {
  index_t step = 1;
  while (step < axis.kernel && step * axis.dilation % axis.stride != 0) ++step;
  index_t tap = 0;
  while (tap < step && (offset + axis.padding - tap * axis.dilation) % axis.stride != 0) ++tap;
  return {{axis.input, ceil_div(axis.output - offset, axis.stride), tap < step ? ceil_div(axis.kernel - tap, step) : 0,
           1, (tap * axis.dilation - offset - axis.padding) / axis.stride, -step * axis.dilation / axis.stride},
          {axis.kernel, tap, step},
          {axis.output, offset, axis.stride}};
}

template <class Target, class T>
struct convolution_operands {
  using sum = accumulator_of<T>;
  static constexpr bool in_registers = Target::tuned_for_speed && std::same_as<T, float>;

  const convolution_sizes& sizes;
  const T* input;
  const T* weight;
  const T* bias;
  T* output;
  std::array<phase, 3> axes;
  index_t taps = axes[0].kernel * axes[1].kernel * axes[2].kernel;
  index_t input_plane = axes[0].input * axes[1].input * axes[2].input;

  [[gnu::noinline]] void run(const runtime::executor_ref& threads) const {
    const index_t columns = axes[0].output * axes[1].output * axes[2].output;
    blocked_product<Target, sum>(
        threads, {sizes.batches * sizes.groups, sizes.output_channels, columns, sizes.input_channels * taps}, *this);
  }

  /// Where the `number`th of the phase's taps or outputs lies among all of them, in the given `block` of such.
  [[nodiscard, gnu::noinline]] index_t locate(index_t block, index_t number, index_t window_axis::* count,
                                              lattice phase::* among) const {
    index_t position = 0;
    index_t stride = 1;
    for (std::size_t dim = 3; dim-- > 0; number /= axes[dim].*count) {
      const lattice& all = axes[dim].*among;
      position += (all.first + number % (axes[dim].*count) * all.step) * stride;
      stride *= all.extent;
    }
    return block * stride + position;
  }

  row_major<sum> left(index_t batch, patch part, sum* room) const {
    const index_t all_taps = axes[0].taps.extent * axes[1].taps.extent * axes[2].taps.extent;
    const index_t depth = sizes.input_channels * all_taps;
    const T* group = weight + batch % sizes.groups * sizes.output_channels * depth;
    if (!sizes.transposed) return view_or_pack_patch<Target>(matrices<const T>{group, depth}, 0, part, room);
    for (index_t first = 0; first < std::min(taps, part.columns); ++first) {
      const index_t k = part.column + first;
      index_t at = locate(k / taps * sizes.output_channels + part.row, k % taps, &phase::kernel, &phase::taps);
      for (index_t column = first; column < part.columns; column += taps, at += sizes.output_channels * all_taps) {
        for (index_t row = 0; row < part.rows; ++row)
          room[row * part.columns + column] = convert<sum>(group[at + row * all_taps]);
      }
    }
    return {room, part.columns};
  }

  /// Calls `copy(to, from, count)` for each run of a row that is not padding.
  template <class Copy>
  SHEAVE_INLINE void for_each_run(index_t batch, patch part, sum* to, index_t stride, const Copy& copy) const {
    const auto& [deep, high, wide] = axes;
    const index_t first_line = part.column / wide.output;
    const index_t plane = input_plane;
    const index_t step = taps * stride;
    for (index_t row = 0; row < std::min(taps, part.rows); ++row) {
      const T* channel = input + (batch * sizes.input_channels + (part.row + row) / taps) * plane;
      const index_t channels = ceil_div(part.rows - row, taps);
      const index_t tap = (part.row + row) % taps;
      const tap_run across = wide.reading(tap % wide.kernel);
      const index_t top = tap / wide.kernel % high.kernel * high.dilation - high.padding;
      index_t z =
          first_line / high.output * deep.stride + tap / wide.kernel / high.kernel * deep.dilation - deep.padding;
      index_t line = first_line % high.output;
      // `column` is where the line's first output would go.
      for (index_t column = -(part.column % wide.output); column < part.columns; column += wide.output) {
        const index_t y = top + line * high.stride;
        const tap_run run = across.within(-column, part.columns);
        if (z >= 0 && z < deep.input && y >= 0 && y < high.input && run.count > 0) {
          const T* from = channel + (z * high.input + y) * wide.input + run.input;
          sum* target = to + row * stride + column + run.output;
          for (index_t i = 0; i < channels; ++i) copy(target + i * step, from + i * plane, run.count);
        }
        if (++line == high.output) line = 0, z += deep.stride;
      }
    }
  }

  void pack_right(index_t batch, patch part, sum* to, index_t stride) const {
    const index_t step = axes[2].stride;
    if constexpr (in_registers) {
      simd::dispatch<Target>([=, this]<class Isa>(Isa) SHEAVE_INLINE {
        simd::fill_run<Isa>(to, part.rows * stride, 0);
        this->for_each_run(batch, part, to, stride, [step](float* run, const float* from, index_t count) SHEAVE_INLINE {
          simd::gather_run<Isa>(run, from, step, count);
        });
      });
    } else {
      std::fill_n(to, part.rows * stride, sum{});
      for_each_run(batch, part, to, stride, [step](sum* run, const T* from, index_t count) {
        for (index_t i = 0; i < count; ++i) run[i] = convert<sum>(from[i * step]);
      });
    }
  }

  void store(index_t batch, patch part, row_major<sum> sums) const {
    const index_t plane = axes[0].outputs.extent * axes[1].outputs.extent * axes[2].outputs.extent;
    const index_t step = axes[2].outputs.step;
    for (index_t column = 0, count = part.columns; column < part.columns; column += count) {
      index_t at = (batch * sizes.output_channels + part.row) * plane + part.column;
      if (sizes.transposed) {
        count = std::min(part.columns - column, axes[2].output - (part.column + column) % axes[2].output);
        at = locate(batch * sizes.output_channels + part.row, part.column + column, &phase::output, &phase::outputs);
      }
      const T* offsets = bias != nullptr ? bias + batch % sizes.groups * sizes.output_channels + part.row : nullptr;
      for (index_t row = 0; row < part.rows; ++row, at += plane) {
        const sum offset = offsets != nullptr ? convert<sum>(offsets[row]) : sum{};
        const sum* from = sums.data + row * sums.stride + column;
        if constexpr (in_registers) {
          if (step == 1) {
            transform<Target>(output + at, count, [offset](const auto& x) SHEAVE_INLINE { return x + offset; }, from);
            continue;
          }
        }
        for (index_t i = 0; i < count; ++i) output[at + i * step] = convert<T>(from[i] + offset);
      }
    }
  }
};

}  // namespace detail

/// All tensors are dense in PyTorch's order, and the bias may be null. The caller has checked their sizes, that
/// strides are positive, and that no position of a window overflows.
template <class Target, class T>
void direct_convolution(const runtime::executor_ref& threads, convolution_sizes sizes, const T* input, const T* weight,
                        const T* bias, T* output) {
  if (Target::tuned_for_speed && std::all_of(sizes.axes.begin(), sizes.axes.end(), kernels::is_pointwise)) {
    const index_t plane = sizes.axes[0].input * sizes.axes[1].input * sizes.axes[2].input;
    sizes.axes = {window_axis{}, window_axis{}, window_axis{.input = plane, .output = plane}};
  }
  index_t phases = 1;
  const auto count_of = [&](const window_axis& axis) {
    return sizes.transposed ? std::min(axis.stride, axis.output) : 1;
  };
  for (const window_axis& axis : sizes.axes) phases *= count_of(axis);
  for (index_t number = 0; number < phases; ++number) {
    std::array<detail::phase, 3> axes;
    for (index_t dim = 0, rest = number; dim < 3; rest /= count_of(sizes.axes[dim++])) {
      const window_axis& axis = sizes.axes[dim];
      axes[dim] = sizes.transposed ? detail::transposed_phase(axis, rest % count_of(axis)) : detail::whole_phase(axis);
    }
    detail::convolution_operands<Target, T>{sizes, input, weight, bias, output, axes}.run(threads);
  }
}

}  // namespace sheave::kernels

// ---- sheave/kernels/pooling.hpp

// One loop for pooling over up to three dimensions, with sliding windows or adaptive ones.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

namespace sheave::kernels {

/// Depth, height and width. Fewer dimensions leave the first ones at their defaults.
using window_axes = std::array<window_axis, 3>;

/// The input positions that one output covers along one axis.
struct window_span {
  index_t first, end, step;
  /// How many there would be if the padding counted.
  index_t padded_count;

  [[nodiscard]] index_t count() const { return std::max<index_t>(end - first, 0); }
};

inline window_span sliding_span(const window_axis& axis, index_t output) {
  index_t first = output * axis.stride - axis.padding;
  const index_t end = std::min(first + (axis.kernel - 1) * axis.dilation + 1, axis.input + axis.padding);
  const index_t padded_count = end - first;
  if (first < 0) first += ceil_div(-first, axis.dilation) * axis.dilation;
  return {first, std::min(end, axis.input), axis.dilation, padded_count};
}

inline window_span adaptive_span(const window_axis& axis, index_t output) {
  const std::int64_t input = axis.input;
  const auto first = static_cast<index_t>(output * input / axis.output);
  const auto end = static_cast<index_t>(((output + 1) * input + axis.output - 1) / axis.output);
  return {first, end, 1, end - first};
}

/// The part of one input plane that one output covers.
struct window_box {
  window_span deep, high, wide;
  index_t height, width;
  /// Where the plane starts in the input.
  index_t plane;

  /// Calls `visit` with each position in the plane.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (index_t z = deep.first; z < deep.end; z += deep.step) {
      for (index_t y = high.first; y < high.end; y += high.step) {
        const index_t line = (z * height + y) * width;
        for (index_t x = wide.first; x < wide.end; x += wide.step) visit(line + x);
      }
    }
  }
};

/// Calls `visit(box, position)` for each line of the output, which is not empty. The box has no width yet.
template <class Target, auto Span, class Visit>
void for_each_line(runtime::context& host, const window_axes& axes, index_t outputs, const Visit& visit) {
  const index_t lines = axes[0].output * axes[1].output;
  parallel_for<Target>(host.threads, outputs / axes[2].output, 8 * axes[2].output, [&](index_t first, index_t last) {
    const auto [deep, high, wide] = axes;
    for (index_t line = first; line < last; ++line) {
      visit(window_box{Span(deep, line % lines / high.output),
                       Span(high, line % high.output),
                       {},
                       high.input,
                       wide.input,
                       line / lines * deep.input * high.input * wide.input},
            line * wide.output);
    }
  });
}

/// The same for each element.
template <class Target, auto Span, class Visit>
void for_each_window(runtime::context& host, const window_axes& axes, index_t outputs, const Visit& visit) {
  for_each_line<Target, Span>(host, axes, outputs, [&visit, wide = axes[2]](window_box box, index_t position) {
    for (index_t x = 0; x < wide.output; ++x) {
      box.wide = Span(wide, x);
      visit(box, position + x);
    }
  });
}

/// `max_pool` of floats, one tap at a time for a block of neighbouring outputs. Each tap's distance from its output's
/// own column is exact as a float.
template <class Target>
void max_pool_by_taps(runtime::context& host, const window_axes& axes, const runtime::tensor& input,
                      const runtime::tensor& out, std::int64_t* indices) {
  const window_axis& wide = axes[2];
  for_each_line<Target, sliding_span>(host, axes, out.numel(), [&](window_box box, index_t position) {
    box.wide = {0, 1, 1, 1};
    for (index_t first = 0; first < wide.output; first += block_size<Target>) {
      float largest[block_size<Target> + fill_group<Target>];
      float distances[block_size<Target> + fill_group<Target>];
      float buffer[block_size<Target>];
      const index_t count = std::min(block_size<Target>, wide.output - first);
      fill_groups<Target>(largest, count, -simd::infinity);
      fill_groups<Target>(distances, count, simd::infinity);
      box.for_each([&](index_t line) {
        for (index_t tap = 0; tap < wide.kernel; ++tap) {
          const tap_run part = wide.reading(tap).within(first, count);
          if (part.count <= 0) continue;
          const float* next = view_elements<Target>(buffer, element_at(input, box.plane + line + part.input),
                                                    input.type, part.count, part.stride);
          const auto winner = [own = static_cast<float>(line + part.input - part.output * part.stride)]<class V>(
                                  const V& distance, const V& best, const V& x) SHEAVE_INLINE {
            return select(equal(x, x), select(x > best, own, at_most(distance, own)), own);
          };
          const index_t slot = part.output - first;
          if (indices != nullptr)
            transform<Target>(distances + slot, part.count, winner, distances + slot, largest + slot, next);
          const float* const inputs[] = {largest + slot, next};
          map_run<Target, fn::larger>(largest + slot, inputs, part.count);
        }
      });
      store_elements<Target>(element_at(out, position + first), out.type, largest, count);
      for (index_t i = 0; i < count && indices != nullptr; ++i)
        indices[position + first + i] = static_cast<index_t>(distances[i]) + (first + i) * wide.stride;
    }
  });
}

/// The first of equal maxima wins, and the last NaN. `indices` is int64 or null.
template <class Target, class T>
void max_pool(runtime::context& host, const window_axes& axes, const runtime::tensor& input, const runtime::tensor& out,
              std::int64_t* indices) {
  if constexpr (Target::tuned_for_speed && std::same_as<T, float>) {
    // Then no window lies wholly in the padding.
    const auto is_plain = [](const window_axis& axis) { return axis.kernel <= axis.input && axis.dilation == 1; };
    if (axes[2].output >= 16 && axes[0].input * axes[1].input * axes[2].input <= 1 << 24 &&
        std::ranges::all_of(axes, is_plain))
      return max_pool_by_taps<Target>(host, axes, input, out, indices);
  }
  with_reader<Target, T>(input, [&](const auto read) {
    for_each_window<Target, sliding_span>(
        host, axes, out.numel(), [&out, read, indices](const window_box& box, index_t position) {
          T largest = fn::lowest<T>;
          index_t place = (box.deep.first * box.height + box.high.first) * box.width + box.wide.first;
          index_t nan_place = -1;
          box.for_each([&](index_t at) {
            const T x = read(box.plane + at);
            if (std::isnan(x)) [[unlikely]]
              nan_place = at;
            // Arithmetic in place of a branch that random data would mispredict.
            place += static_cast<index_t>(largest < x) * (at - place);
            largest = std::max(largest, x);
          });
          store_element<Target>(out, position, nan_place < 0 ? largest : std::numeric_limits<T>::quiet_NaN());
          if (indices != nullptr) indices[position] = nan_place < 0 ? place : nan_place;
        });
  });
}

/// A `divisor` of zero means the number of elements, with those of the padding if `counts_padding`.
template <class Target, class T, auto Span>
void average_pool(runtime::context& host, const window_axes& axes, const runtime::tensor& input,
                  const runtime::tensor& out, bool counts_padding, std::int64_t divisor) {
  with_reader<Target, T>(input, [&](const auto read) {
    for_each_window<Target, Span>(host, axes, out.numel(), [=, &out](const window_box& box, index_t position) {
      T sum = 0;
      box.for_each([&](index_t at) { sum = wrapping_add(sum, read(box.plane + at)); });
      T count = 1;
      for (const window_span* span : {&box.deep, &box.high, &box.wide})
        count = wrapping_multiply(count, static_cast<T>(counts_padding ? span->padded_count : span->count()));
      if (divisor != 0) count = static_cast<T>(divisor);
      if (std::integral<T> && (count == 0 || count == -1)) {
        store_element<Target>(out, position, wrapping_multiply(sum, count));
      } else {
        store_element<Target>(out, position, sum / count);
      }
    });
  });
}

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/windows.hpp

// Reads and checks the sliding window that a convolution's or a pooling's lists describe.

#include <cstddef>
#include <cstdint>
#include <limits>

namespace sheave::portable::detail {

using window = kernels::sliding_window<std::int64_t>;

[[gnu::cold]] inline status bad_window() {
  return invalid("the window's size, stride, padding or dilation does not fit");
}

/// One entry may stand for all, and none for `otherwise`. A list of another length gives -1.
[[gnu::noinline]] inline std::int64_t entry(int_list list, std::size_t dim, std::size_t rank, std::int64_t otherwise) {
  if (list.size() <= 1) return list.empty() ? otherwise : list[0];
  return list.size() == rank ? list[dim] : -1;
}

/// Whether it is a window at all, and no position that it takes over `size` elements overflows.
[[gnu::noinline]] inline bool is_valid(const window& w, index_t size) {
  constexpr std::int64_t most = std::numeric_limits<index_t>::max() / 8;
  return as_size(w.size) > 0 && as_size(w.stride) > 0 && as_size(w.dilation) > 0 && as_size(w.padding) >= 0 &&
         w.reach() <= most && w.padding <= most && w.stride <= most && size <= most;
}

/// For a valid window. It divides in the machine's own width, which spares a 32-bit target a library routine.
inline kernels::window_axis axis_of(const window& w, index_t input, bool ceil_mode = false) {
  const kernels::sliding_window<index_t> own{static_cast<index_t>(w.size), static_cast<index_t>(w.stride),
                                             static_cast<index_t>(w.padding), static_cast<index_t>(w.dilation)};
  return {input, as_size(own.places(input, ceil_mode)), own.size, own.stride, own.padding, own.dilation};
}

}  // namespace sheave::portable::detail

// ---- sheave/kernels/portable/pool.hpp

#include <cstdint>
#include <optional>
#include <string_view>

namespace sheave::portable {

namespace detail {

struct window_lists {
  int_list size, stride, padding, dilation;
  bool ceil_mode = false;

  /// The axis of spatial dimension `dim` of `rank`. Its output is not positive if the window does not fit.
  [[nodiscard, gnu::noinline]] kernels::window_axis axis(std::size_t dim, std::size_t rank, index_t input) const {
    const std::int64_t kernel = entry(size, dim, rank, -1);
    const window w{kernel, entry(stride, dim, rank, kernel), entry(padding, dim, rank, 0),
                   entry(dilation, dim, rank, 1)};
    return is_valid(w, input) ? axis_of(w, input, ceil_mode) : kernels::window_axis{input, -1};
  }
};

/// Finds the axes of the last `rank` dimensions, and gives `out` its shape.
template <class Target>
[[gnu::noinline]] status prepare_pooling(const tensor& self, std::size_t rank, const window_lists& lists,
                                         kernels::window_axes& axes, tensor& out) {
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
  if (self.rank() <= rank) return bad_shapes();
  dims shape = self.sizes;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    index_t& size = shape[self.rank() - rank + dim];
    const kernels::window_axis& axis = axes[3 - rank + dim] = lists.axis(dim, rank, size);
    if (axis.output <= 0 || size == 0 || axis.padding > axis.kernel / 2 || axis.dilation > 1 << 15) return bad_window();
    size = axis.output;
  }
  return out.resize(shape);
}

template <class Target>
status max_pool(context& host, const tensor& self, std::size_t rank, const window_lists& lists, tensor& out,
                tensor* indices = nullptr) {
  kernels::window_axes axes;
  SHEAVE_TRY(prepare_pooling<Target>(self, rank, lists, axes, out));
  if (indices != nullptr) SHEAVE_TRY(indices->type == i64 ? indices->resize(out.sizes) : bad_dtypes());
  return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
    kernels::max_pool<Target, T>(host, axes, self, out, indices != nullptr ? indices->as<std::int64_t>() : nullptr);
    return {};
  });
}

template <class Target>
status average_pool(context& host, const tensor& self, std::size_t rank, const window_lists& lists,
                    bool count_include_pad, std::optional<std::int64_t> divisor, tensor& out) {
  if (divisor == 0) return invalid("the divisor must not be zero");
  kernels::window_axes axes;
  SHEAVE_TRY(prepare_pooling<Target>(self, rank, lists, axes, out));
  return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
    kernels::average_pool<Target, T, kernels::sliding_span>(host, axes, self, out, count_include_pad,
                                                            divisor.value_or(0));
    return {};
  });
}

template <class Target>
status adaptive_average_pool(context& host, const tensor& self, std::size_t rank, int_list output_size, tensor& out) {
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
  if (self.rank() <= rank) return bad_shapes();
  kernels::window_axes axes;
  dims shape = self.sizes;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    index_t& size = shape[self.rank() - rank + dim];
    axes[3 - rank + dim] = {size, as_size(entry(output_size, dim, rank, -1))};
    size = axes[3 - rank + dim].output;
  }
  SHEAVE_TRY(out.resize(shape));
  // The other sizes of an empty input can be huge, and must not be walked.
  if (out.numel() == 0 || self.numel() == 0)
    return kernels::fill<Target>(out, std::numeric_limits<double>::quiet_NaN());
  return kernels::with_floating_type<Target>(self.type, [&]<class T>(T) -> status {
    kernels::average_pool<Target, T, kernels::adaptive_span>(host, axes, self, out, false, 0);
    return {};
  });
}

}  // namespace detail

/// `Indices` is `tensor&` for the kernels that also say where each maximum is.
template <fixed_string Name, std::size_t Rank, class... Indices>
struct max_pool {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list kernel_size, int_list stride, int_list padding,
                    int_list dilation, bool ceil_mode, tensor& out, Indices... indices) {
    return detail::max_pool<Target>(host, self, Rank, {kernel_size, stride, padding, dilation, ceil_mode}, out,
                                    &indices...);
  }
};

using max_pool1d = max_pool<"max_pool1d", 1>;
using max_pool2d = max_pool<"max_pool2d", 2>;
using max_pool3d = max_pool<"max_pool3d", 3>;
using max_pool2d_with_indices = max_pool<"max_pool2d_with_indices", 2, tensor&>;
using max_pool3d_with_indices = max_pool<"max_pool3d_with_indices", 3, tensor&>;

template <fixed_string Name, std::size_t Rank>
struct avg_pool {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list kernel_size, int_list stride, int_list padding,
                    bool ceil_mode, bool count_include_pad, std::optional<std::int64_t> divisor_override, tensor& out) {
    return detail::average_pool<Target>(host, self, Rank, {kernel_size, stride, padding, {}, ceil_mode},
                                        count_include_pad, divisor_override, out);
  }
};

using avg_pool2d = avg_pool<"avg_pool2d", 2>;
using avg_pool3d = avg_pool<"avg_pool3d", 3>;

template <fixed_string Name, std::size_t Rank>
struct adaptive_avg_pool {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list output_size, tensor& out) {
    return detail::adaptive_average_pool<Target>(host, self, Rank, output_size, out);
  }
};

using adaptive_avg_pool2d = adaptive_avg_pool<"_adaptive_avg_pool2d", 2>;
using adaptive_avg_pool3d = adaptive_avg_pool<"_adaptive_avg_pool3d", 3>;

struct col2im {
  static constexpr std::string_view name = "aten::col2im.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, int_list output_size, int_list kernel_size,
                    int_list dilation, int_list padding, int_list stride, tensor& out) {
    if (self.rank() != 2 && self.rank() != 3) return bad_shapes();
    if (self.type != out.type) return bad_dtypes();
    const detail::window_lists lists{kernel_size, stride, padding, dilation};
    const kernels::window_axis high = lists.axis(0, 2, as_size(detail::entry(output_size, 0, 2, -1)));
    const kernels::window_axis wide = lists.axis(1, 2, as_size(detail::entry(output_size, 1, 2, -1)));
    if (high.output <= 0 || wide.output <= 0) return detail::bad_window();
    const std::int64_t taps = std::int64_t{high.kernel} * wide.kernel;
    const shape_view blocks = self.sizes.last(2);
    if (blocks[0] % taps != 0 || blocks[1] != std::int64_t{high.output} * wide.output) return bad_shapes();
    dims shape = self.sizes.first(self.rank() - 2);
    for (const index_t size : {as_size(blocks[0] / taps), high.input, wide.input}) shape.push_back(size);
    SHEAVE_TRY(out.resize(shape));
    SHEAVE_TRY(kernels::fill<Target>(out, 0));
    return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
      for (index_t line = 0, lines = self.numel() / wide.output; line < lines; ++line) {
        const index_t tap = line / high.output;
        const index_t y =
            line % high.output * high.stride - high.padding + tap / wide.kernel % high.kernel * high.dilation;
        if (y < 0 || y >= high.input) continue;
        const index_t row = (tap / wide.kernel / high.kernel * high.input + y) * wide.input;
        const kernels::tap_run part = wide.reading(tap % wide.kernel);
        kernels::combine_run<Target>(&kernels::map_run<Target, kernels::fn::plus, T>, out, row + part.input, self,
                                     line * wide.output + part.output, {part.count, wide.stride, 1});
      }
      return {};
    });
  }
};

using pool_kernels = kernel_list<max_pool1d, max_pool2d, max_pool3d, max_pool2d_with_indices, max_pool3d_with_indices,
                                 avg_pool2d, avg_pool3d, adaptive_avg_pool2d, adaptive_avg_pool3d, col2im>;

}  // namespace sheave::portable

// ---- sheave/kernels/product/planar_depthwise.hpp

// Convolution of channels-first floats where each output plane reads one input plane, which as a matrix product would
// have a single row. A tile of the plane is staged on the stack with its padding, and with its columns dealt out by
// stride, so that every tap is one contiguous load.

#include <algorithm>

namespace sheave::kernels {

class planar_depthwise {
 public:
  explicit planar_depthwise(const convolution_sizes& sizes)
      : sizes_(sizes), deep_(sizes.axes[0]), high_(sizes.axes[1]), wide_(sizes.axes[2]) {
    if (sizes.transposed || sizes.input_channels != 1 ||
        std::max({deep_.kernel, high_.kernel, wide_.kernel, wide_.stride, high_.dilation, wide_.dilation}) >
            most_taps ||
        taps() > most_taps)
      return;
    columns_ = std::min<index_t>(wide_.output, high_.output > 1 ? 256 : 1024);
    phase_length_ = columns_ + (wide_.kernel - 1) * wide_.dilation / wide_.stride;
    const index_t spare_rows = room / deep_.kernel / line() - rows_for(1);
    if (spare_rows >= 0) band_ = std::min(spare_rows / high_.stride + 1, high_.output);
  }

  [[nodiscard]] bool applies() const { return band_ > 0; }

  template <class Target>
  void run(const runtime::executor_ref& threads, const float* input, const float* weight, const float* bias,
           float* output) const {
    const index_t channels = sizes_.groups * sizes_.output_channels;
    const index_t plane = high_.output * wide_.output;
    index_t offsets[most_taps];
    for (index_t tap = 0; tap < taps(); ++tap) {
      const index_t x = tap % wide_.kernel * wide_.dilation;
      const index_t y =
          tap / wide_.kernel % high_.kernel * high_.dilation + tap / wide_.kernel / high_.kernel * rows_for(band_);
      offsets[tap] = y * line() + x % wide_.stride * phase_length_ + x / wide_.stride;
    }
    parallel_for<Target>(threads, sizes_.batches * channels * deep_.output, plane, [&](index_t first, index_t last) {
      alignas(64) float staged[room + panel_width];
      for (index_t number = first; number < last; ++number) {
        const index_t channel = number / deep_.output;
        const float* volume = input + channel / sizes_.output_channels * deep_.input * high_.input * wide_.input;
        const filter with{offsets, weight + channel % channels * taps(),
                          bias != nullptr ? bias[channel % channels] : 0};
        for (index_t row = 0; row < high_.output; row += band_) {
          for (index_t column = 0; column < wide_.output; column += columns_) {
            const patch tile{row, std::min(band_, high_.output - row), column,
                             std::min(columns_, wide_.output - column)};
            simd::dispatch<Target>([&]<class Isa>(Isa) SHEAVE_INLINE {
              stage<Isa>(volume, number % deep_.output, tile, staged);
              add_taps<Isa>(staged, with, tile, output + number * plane + row * wide_.output + column);
            });
          }
        }
      }
    });
  }

 private:
  static constexpr index_t room = 8192;
  static constexpr index_t most_taps = 512;

  struct filter {
    /// Of each tap, in what is staged.
    const index_t* offsets;
    const float* weights;
    float bias;
  };

  [[nodiscard]] index_t taps() const { return deep_.kernel * high_.kernel * wide_.kernel; }
  [[nodiscard]] index_t line() const { return phase_length_ * wide_.stride; }

  [[nodiscard]] index_t rows_for(index_t outputs) const {
    return (outputs - 1) * high_.stride + (high_.kernel - 1) * high_.dilation + 1;
  }

  template <class Isa>
  SHEAVE_INLINE void stage(const float* volume, index_t level, patch tile, float* to) const {
    const index_t top = tile.row * high_.stride - high_.padding;
    const index_t end = std::min(rows_for(tile.rows), high_.input - top);
    simd::fill_run<Isa>(to, deep_.kernel * rows_for(band_) * line() + Isa::lanes, 0);
    // The columns of one remainder by the stride are what one tap of this window reads.
    const window_axis dealt{wide_.input, phase_length_, wide_.stride, wide_.stride,
                            wide_.padding - tile.column * wide_.stride};
    for (index_t phase = 0; phase < wide_.stride; ++phase) {
      const tap_run run = dealt.reading(phase);
      for (index_t tap = 0; tap < deep_.kernel && run.count > 0; ++tap) {
        const index_t z = level * deep_.stride - deep_.padding + tap * deep_.dilation;
        for (index_t row = std::max<index_t>(-top, 0); row < end && z >= 0 && z < deep_.input; ++row) {
          simd::gather_run<Isa>(to + (tap * rows_for(band_) + row) * line() + phase * phase_length_ + run.output,
                                volume + (z * high_.input + top + row) * wide_.input + run.input, run.stride,
                                run.count);
        }
      }
    }
  }

  /// Several registers of outputs at a time, since each sum is one chain of dependent steps.
  template <class Isa>
  SHEAVE_INLINE void add_taps(const float* staged, filter with, patch tile, float* out) const {
    using vector = simd::floats<Isa>;
    constexpr index_t together = 4;
    const index_t count = taps();
    for (index_t row = 0, x = 0; row < tile.rows;) {
      const float* from[together];
      float* to[together];
      index_t lanes[together];
      vector sums[together];
      SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
        // Those past the end of the tile repeat its last row.
        const index_t y = std::min(row, tile.rows - 1);
        from[i] = staged + y * high_.stride * line() + x;
        to[i] = out + y * wide_.output + x;
        lanes[i] = std::min(Isa::lanes, tile.columns - x);
        sums[i] = with.bias;
        x += Isa::lanes;
        if (x >= tile.columns) x = 0, ++row;
      }
      for (index_t tap = 0; tap < count; ++tap) {
        const vector factor = with.weights[tap];
        SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
          sums[i] = fma(vector::load(from[i] + with.offsets[tap]), factor, sums[i]);
        }
      }
      SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
        lanes[i] == Isa::lanes ? sums[i].store(to[i]) : sums[i].store(to[i], lanes[i]);
      }
    }
  }

  convolution_sizes sizes_;
  window_axis deep_, high_, wide_;
  /// How many output columns and rows are staged at once.
  index_t columns_ = 0;
  index_t band_ = 0;
  /// How many columns of one remainder by the stride a staged row has.
  index_t phase_length_ = 0;
};

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/product.hpp

// Matrix products and convolution.

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace sheave::portable {

namespace detail {

/// Calls `visit(T{})` with the element type that all of the tensors have. Products of int8 are those of uint8.
template <class Target, class Visit>
status with_product_type(std::initializer_list<const tensor*> tensors, const Visit& visit) {
  const dtype type = (*tensors.begin())->type;
  for (const tensor* x : tensors) {
    if (x != nullptr && x->type != type) return bad_dtypes();
  }
  const bool done = visit_dtype(type, [&]<class T>(std::type_identity<T>) {
    if constexpr (Target::has(dtype_of<T>) && dtype_of<T> != boolean) {
      visit(std::conditional_t < dtype_of<T> == i8, std::uint8_t, T > {});
      return true;
    }
    return false;
  });
  return done ? status{} : invalid("this dtype cannot be multiplied");
}

/// `out = alpha * left * right + beta * addend`, where `out` has its shape and the factors are dense.
struct dense_product {
  kernels::product_sizes sizes;
  const tensor &left, &right, &out;
  bool right_transposed = false;
  const tensor* addend = nullptr;
  number beta = 1;
  number alpha = 1;

  template <class Target>
  [[gnu::noinline]] status run(context& host) const {
    const auto [batches, rows, columns, depth] = sizes;
    const shape_view added = addend != nullptr ? addend->sizes : shape_view{};
    const index_t added_columns = added.empty() ? 1 : added.back();
    const index_t added_rows = added.size() == 2 ? added[0] : 1;
    if (added.size() > 2 || (added_columns != 1 && added_columns != columns) || (added_rows != 1 && added_rows != rows))
      return bad_shapes();
    if (out.numel() == 0) return {};
    return with_product_type<Target>({&left, &right, &out, addend}, [this, &host, added_rows,
                                                                     added_columns]<class T>(T) {
      using sum = kernels::accumulator_of<T>;
      const index_t n = sizes.columns;
      const index_t k = sizes.depth;
      // As in BLAS, a zero alpha hides even NaNs. PyTorch does not use that for halves.
      const bool skipped = std::floating_point<T> && alpha.as<sum>() == sum{};
      kernels::matrix_product<Target, T>(host.threads, {sizes.batches, sizes.rows, n, skipped ? 0 : k},
                                         {{left.as<T>(), k, 1, sizes.rows * k},
                                          {right.as<T>(), right_transposed ? 1 : n, right_transposed ? k : 1, k * n},
                                          {out.as<T>(), n, 1, sizes.rows * n},
                                          {addend != nullptr ? addend->as<T>() : nullptr,
                                           added_rows == 1 ? 0 : added_columns, added_columns == 1 ? 0 : 1},
                                          alpha.as<sum>(),
                                          beta.as<sum>()});
    });
  }
};

template <class Target>
status multiply(context& host, std::size_t rank, const tensor& left, const tensor& right, tensor& out,
                const tensor* addend = nullptr, number beta = 1, number alpha = 1) {
  if (left.rank() != rank || right.rank() != rank || left.sizes.back() != right.sizes[rank - 2] ||
      (rank == 3 && left.sizes[0] != right.sizes[0]))
    return bad_shapes();
  dims shape = left.sizes;
  shape[rank - 1] = right.sizes.back();
  SHEAVE_TRY(out.resize(shape));
  const kernels::product_sizes sizes{rank == 3 ? shape[0] : 1, shape[rank - 2], shape[rank - 1], left.sizes.back()};
  // A column lies in memory as a row does, and a row times a transposed matrix is only dot products.
  if (Target::tuned_for_speed && sizes.columns == 1 && addend == nullptr)
    return dense_product{{sizes.batches, 1, sizes.rows, sizes.depth}, right, left, out, true}.run<Target>(host);
  return dense_product{sizes, left, right, out, false, addend, beta, alpha}.run<Target>(host);
}

}  // namespace detail

template <fixed_string Name, std::size_t Rank>
struct product_of {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mat2, tensor& out) {
    return detail::multiply<Target>(host, Rank, self, mat2, out);
  }
};

using mm = product_of<"mm", 2>;
using bmm = product_of<"bmm", 3>;

struct addmm {
  static constexpr std::string_view name = "aten::addmm.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mat1, const tensor& mat2, number beta,
                    number alpha, tensor& out) {
    return detail::multiply<Target>(host, 2, mat1, mat2, out, &self, beta, alpha);
  }
};

struct linear {
  static constexpr std::string_view name = "aten::linear.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor& weight, const tensor* bias, tensor& out) {
    if (input.rank() == 0 || weight.rank() == 0 || weight.rank() > 2 || input.sizes.back() != weight.sizes.back())
      return bad_shapes();
    dims shape = input.sizes.first(input.rank() - 1);
    const kernels::product_sizes sizes{1, runtime::product(shape), weight.rank() == 2 ? weight.sizes[0] : 1,
                                       input.sizes.back()};
    if (weight.rank() == 2) shape.push_back(sizes.columns);
    SHEAVE_TRY(out.resize(shape));
    if (bias == nullptr || bias->rank() < weight.rank())
      return detail::dense_product{sizes, input, weight, out, true, bias}.run<Target>(host);
    // Any other bias is spread over the output first, and added from there.
    if constexpr (Target::tuned_for_speed) {
      region spread = *bias;
      if (!spread.broadcast_to(shape)) return bad_shapes();
      SHEAVE_TRY(kernels::copy_region<Target>(host, out, spread));
      const dims matrix{sizes.rows, sizes.columns};
      const tensor added{out.data, matrix, out.type};
      return detail::dense_product{sizes, input, weight, out, true, &added}.run<Target>(host);
    }
    return invalid("this build takes only a vector as the bias");
  }
};

struct grouped_mm {
  static constexpr std::string_view name = "aten::_grouped_mm.out";

  /// Rows past the last group become zeros.
  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mat2, const tensor& offs, tensor& out) {
    if (self.rank() != 2 || mat2.rank() != 3 || self.sizes[1] != mat2.sizes[1] || offs.numel() != mat2.sizes[0])
      return bad_shapes();
    if (offs.type != i32) return bad_dtypes();
    const index_t depth = self.sizes[1];
    const index_t columns = mat2.sizes[2];
    SHEAVE_TRY(out.resize(dims{self.sizes[0], columns}));
    std::fill_n(out.as<std::byte>(), out.bytes(), std::byte{});
    for (index_t group = 0, first = 0; group < mat2.sizes[0]; ++group) {
      const index_t end = offs.as<std::int32_t>()[group];
      if (end < first || end > self.sizes[0]) return invalid("the offsets must rise within the rows");
      const index_t count = (end - first) * columns;
      const tensor left{kernels::element_at(self, first * depth), {}, self.type};
      const tensor right{kernels::element_at(mat2, group * depth * columns), {}, mat2.type};
      const tensor result{kernels::element_at(out, first * columns), {&count, 1}, out.type};
      SHEAVE_TRY(detail::dense_product{{1, end - first, columns, depth}, left, right, result}.run<Target>(host));
      first = end;
    }
    return {};
  }
};

struct convolution {
  static constexpr std::string_view name = "aten::convolution.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor& weight, const tensor* bias, int_list stride,
                    int_list padding, int_list dilation, bool transposed, int_list output_padding, std::int64_t groups,
                    tensor& out) {
    const index_t count = as_size(groups);
    const bool batched = input.rank() == weight.rank();
    if (weight.rank() < 3 || weight.rank() > 5 || (batched ? 0U : 1U) + input.rank() != weight.rank() || count <= 0 ||
        weight.sizes[0] % count != 0)
      return bad_shapes();
    const shape_view image = input.sizes.last(weight.rank() - 1);
    const index_t leading = weight.sizes[0] / count;
    kernels::convolution_sizes sizes{
        batched ? input.sizes[0] : 1,           count, transposed ? leading : weight.sizes[1],
        transposed ? weight.sizes[1] : leading, {},    transposed};
    dims shape{sizes.batches, as_size(groups * sizes.output_channels)};
    if (image[0] != groups * sizes.input_channels || (bias != nullptr && bias->numel() != shape[1]))
      return bad_shapes();
    const std::size_t rank = weight.rank() - 2;
    for (std::size_t dim = 0; dim < rank; ++dim) {
      const detail::window w{weight.sizes[dim + 2], detail::entry(stride, dim, rank, 1),
                             detail::entry(padding, dim, rank, 0), detail::entry(dilation, dim, rank, 1)};
      const std::int64_t extra = transposed ? detail::entry(output_padding, dim, rank, 0) : 0;
      const index_t size = image[dim + 1];
      if (!detail::is_valid(w, size) || as_size(extra) < 0) return detail::bad_window();
      kernels::window_axis& axis = sizes.axes[3 - rank + dim] = detail::axis_of(w, size);
      if (transposed) axis.output = as_size(w.covered(size) + extra);
      if (axis.output <= 0 || !detail::is_valid(w, axis.output)) return detail::bad_window();
      shape.push_back(axis.output);
    }
    SHEAVE_TRY(out.resize(shape_view(shape).last(input.rank())));
    if (out.numel() == 0) return {};
    return detail::with_product_type<Target>({&input, &weight, bias, &out}, [&]<class T>(T) {
      const T* added = bias != nullptr ? bias->as<T>() : nullptr;
      if constexpr (Target::tuned_for_speed && std::same_as<T, float>) {
        const kernels::planar_depthwise depthwise(sizes);
        if (depthwise.applies() && sizes.output_channels <= 4)
          return depthwise.run<Target>(host.threads, input.as<T>(), weight.as<T>(), added, out.as<T>());
      }
      kernels::direct_convolution<Target, T>(host.threads, sizes, input.as<T>(), weight.as<T>(), added, out.as<T>());
    });
  }
};

using product_kernels = kernel_list<mm, bmm, addmm, linear, grouped_mm, convolution>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/ragged.hpp

// Ops whose work depends on the data: masks that select, counts that repeat, and bags of any length.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace sheave::portable {

namespace detail {

/// Two tensors' broadcast shape, and a walk over it whose `to` side is the first and whose `from` side is the mask.
struct masked_walk {
  region elements, mask;

  status broadcast() {
    dims shape = elements.sizes;
    if (mask.type != boolean && mask.type != u8) return invalid("the mask must be bool");
    const bool fits = broadcast_with(shape, mask.sizes) && runtime::checked_product(shape) >= 0;
    return fits && elements.broadcast_to(shape) && mask.broadcast_to(shape) ? status{} : bad_shapes();
  }

  /// Pairs the selected elements with those of `packed`, as far as it has any, and returns how many are selected.
  /// Copies to `packed`, or from it if `scatters`.
  [[nodiscard]] index_t exchange(const tensor& packed, index_t room, bool scatters) const {
    if (elements.numel() == 0) return 0;
    kernels::copy_axes lines;
    for (std::size_t dim = 0; dim < mask.rank(); ++dim)
      lines.push_back({mask.sizes[dim], elements.strides[dim], mask.strides[dim]});
    const kernels::copy_axis row = lines.pop_back();
    index_t found = 0;
    lines.for_each([&](index_t element_line, index_t mask_line) {
      found =
          kernels::with_width(size_of(packed.type), [=, first = elements.at(element_line), flags = mask.at(mask_line),
                                                     packed = packed.as<std::byte>()](auto width) {
            index_t count = found;
            for (index_t i = 0; i < row.size; ++i) {
              const bool selected = flags[i * row.from] != std::byte{};
              std::byte* element = first + i * row.to * width;
              // What is gathered for nothing is overwritten by the next, which spares a branch that cannot be
              // predicted.
              if (count < room) {
                std::byte* slot = packed + count * width;
                std::memmove(scatters ? element : slot, scatters && selected ? slot : element, width);
              }
              count += selected ? 1 : 0;
            }
            return count;
          });
    });
    return found;
  }
};

}  // namespace detail

struct masked_select {
  static constexpr std::string_view name = "aten::masked_select.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, const tensor& mask, tensor& out) {
    if (out.type != self.type) return bad_dtypes();
    detail::masked_walk walk{self, mask};
    SHEAVE_TRY(walk.broadcast());
    const index_t copies = walk.mask.numel() / std::max<index_t>(mask.numel(), 1);
    SHEAVE_TRY(out.resize(dims{kernels::count_selected(mask) * copies}));
    static_cast<void>(walk.exchange(out, out.numel(), false));
    return {};
  }
};

struct masked_scatter {
  static constexpr std::string_view name = "aten::masked_scatter.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mask, const tensor& source, tensor& out) {
    if (out.type != self.type || source.type != self.type) return bad_dtypes();
    detail::masked_walk walk{self, mask};
    SHEAVE_TRY(walk.broadcast());
    SHEAVE_TRY(assign<Target>(host, out, walk.elements));
    walk.elements = out;
    const bool enough = walk.exchange(source, source.numel(), true) <= source.numel();
    return enough ? status{} : invalid("the source has fewer elements than the mask selects");
  }
};

struct nonzero {
  static constexpr std::string_view name = "aten::nonzero.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, tensor& out) {
    if (out.type != i64) return bad_dtypes();
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self}));
    return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
      index_t count = 0;
      for_each_block<Target, T>(self, [&](const index_t*, index_t found) { count += found; });
      const index_t rank = std::ssize(self.sizes);
      SHEAVE_TRY(out.resize(dims{count, rank}));
      if (rank == 0) return {};
      auto* coordinates = out.as<std::int64_t>();
      for_each_block<Target, T>(self, [&](const index_t* positions, index_t found) {
        for (index_t i = 0; i < found && count > 0; ++i, --count, coordinates += rank) {
          index_t rest = positions[i];
          for (index_t dim = rank - 1; dim > 0; rest /= self.sizes[dim--]) coordinates[dim] = rest % self.sizes[dim];
          coordinates[0] = rest;
        }
      });
      return {};
    });
  }

 private:
  /// Hands `visit` the positions of the elements that are not zero.
  template <class Target, class T, class Visit>
  static void for_each_block(const tensor& self, const Visit& visit) {
    constexpr index_t block = kernels::block_size<Target>;
    for (index_t first = 0, size = self.numel(); first < size; first += block) {
      T buffer[block];
      index_t positions[block];
      const index_t count = std::min(block, size - first);
      const T* elements = kernels::view_elements<Target>(buffer, kernels::element_at(self, first), self.type, count);
      index_t found = 0;
      for (index_t i = 0; i < count; ++i) {
        positions[found] = first + i;
        found += elements[i] != 0 ? 1 : 0;
      }
      visit(positions, found);
    }
  }
};

struct repeat_interleave {
  static constexpr std::string_view name = "aten::repeat_interleave.Tensor_out";

  template <class Target>
  static status run(context& /*host*/, const tensor& repeats, std::optional<std::int64_t> output_size, tensor& out) {
    if (!kernels::holds_positions(repeats) || !kernels::holds_positions(out)) return detail::bad_index_dtype();
    const index_t count = repeats.numel();
    std::int64_t total = 0;
    for (index_t i = 0; i < count && total <= largest_size; ++i) {
      if (as_size(kernels::position_at(repeats, i)) < 0) return invalid("a count is negative or too large");
      total += kernels::position_at(repeats, i);
    }
    if (output_size.value_or(total) != total) return invalid("the counts do not add up to the output size");
    SHEAVE_TRY(out.resize(dims{as_size(total)}));
    for (index_t i = 0, done = 0; i < count; ++i) {
      for (std::int64_t left = kernels::position_at(repeats, i); left > 0 && done < total; --left)
        kernels::set_position(out, done++, i);
    }
    return {};
  }
};

struct embedding_bag {
  static constexpr std::string_view name = "aten::_embedding_bag.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& weight, const tensor& indices, const tensor& offsets,
                    unused /*scale_grad_by_freq*/, std::int64_t mode, unused /*sparse*/,
                    const tensor* per_sample_weights, bool include_last_offset, std::int64_t padding_idx, tensor& out,
                    tensor& offset2bag, tensor& bag_size, tensor& max_indices) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&weight, per_sample_weights, &out}));
    for (const tensor* index :
         std::initializer_list<const tensor*>{&indices, &offsets, &offset2bag, &bag_size, &max_indices}) {
      if (!kernels::holds_positions(*index)) return detail::bad_index_dtype();
    }
    if (weight.rank() != 2 || indices.rank() != 1 || offsets.rank() != 1 || mode < 0 || mode > 2 ||
        (per_sample_weights != nullptr && per_sample_weights->numel() != indices.numel()))
      return bad_shapes();
    const dims bags{offsets.numel() - (include_last_offset ? 1 : 0)};
    SHEAVE_TRY(out.resize(dims{bags[0], weight.sizes[1]}));
    SHEAVE_TRY(offset2bag.resize(indices.sizes));
    SHEAVE_TRY(bag_size.resize(bags));
    SHEAVE_TRY(max_indices.resize(mode == 2 ? out.sizes : shape_view(bags)));
    for (const tensor* extra : {&offset2bag, &bag_size, &max_indices})
      std::fill_n(extra->as<std::byte>(), extra->bytes(), std::byte{});
    const bagging job{weight, indices, per_sample_weights, mode, padding_idx, out, bag_size, max_indices};
    return kernels::with_floating_type<Target>(weight.type, [&]<class T>(T) -> status {
      for (index_t bag = 0; bag < bags[0]; ++bag) {
        const std::int64_t first = kernels::position_at(offsets, bag);
        const std::int64_t last = bag + 1 < offsets.numel() ? kernels::position_at(offsets, bag + 1) : indices.numel();
        if (first < 0 || first > last || last > indices.numel())
          return invalid("the offsets must rise within the indices");
        for (index_t i = as_size(first); i < last; ++i) kernels::set_position(offset2bag, i, bag);
        for (index_t column = 0; column < weight.sizes[1]; column += kernels::block_size<Target>)
          SHEAVE_TRY(job.reduce<Target, T>(bag, as_size(first), as_size(last), column));
      }
      return {};
    });
  }

 private:
  struct bagging {
    const tensor &weight, &indices;
    const tensor* per_sample_weights;
    std::int64_t mode, padding_idx;
    const tensor &out, &bag_size, &max_indices;

    /// One block of columns of one bag.
    template <class Target, class T>
    status reduce(index_t bag, index_t first, index_t last, index_t column) const {
      const index_t width = weight.sizes[1];
      const index_t count = std::min(kernels::block_size<Target>, width - column);
      T buffer[kernels::block_size<Target>];
      T result[kernels::block_size<Target>];
      std::fill_n(result, count, T{});
      index_t members = 0;
      for (index_t i = first; i < last; ++i) {
        const std::int64_t row = kernels::position_at(indices, i);
        if (row < 0 || row >= weight.sizes[0]) return kernels::out_of_range(row, weight.sizes[0]);
        if (row == padding_idx) continue;
        const T* x = kernels::view_elements<Target>(buffer, kernels::element_at(weight, as_size(row) * width + column),
                                                    weight.type, count);
        const T factor = per_sample_weights != nullptr ? kernels::load_element<Target, T>(*per_sample_weights, i) : 1;
        const auto added = [factor]<class V>(const V& sum, const V& next) SHEAVE_INLINE { return sum + next * factor; };
        if (mode != 2) kernels::transform<Target>(result, count, added, result, x);
        for (index_t j = 0; j < count && mode == 2; ++j) {
          if (members > 0 && !(x[j] > result[j])) continue;
          result[j] = x[j];
          kernels::set_position(max_indices, bag * width + column + j, row);
        }
        ++members;
      }
      const auto averaged = [members]<class V>(const V& sum) SHEAVE_INLINE { return sum / static_cast<T>(members); };
      if (mode == 1 && members > 0) kernels::transform<Target>(result, count, averaged, result);
      kernels::set_position(bag_size, bag, members);
      kernels::store_elements<Target>(kernels::element_at(out, bag * width + column), out.type, result, count);
      return {};
    }
  };
};

using ragged_kernels = kernel_list<masked_select, masked_scatter, nonzero, repeat_interleave, embedding_bag>;

}  // namespace sheave::portable

// ---- sheave/kernels/reduce.hpp

// The strided reduction. Dimensions are sorted into kept and reduced axes; whichever holds the innermost one is
// vectorized. Long sums are split in a fixed tree, so they stay accurate and do not depend on the number of threads.

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>

namespace sheave::kernels {

/// Combines `Term::of(x)` over elements, or `Term::of(x, center)` with one center for each result.
template <class T>
struct reducer {
  struct job {
    T* results;
    const T* elements;
    index_t rows, columns;
    const T* centers;
    T identity;
  };

  /// Sets one result for each of the adjacent rows.
  void (*fold_rows)(const job&);
  /// Adds the rows to one result for each column.
  void (*fold_columns)(const job&, index_t row_stride);
  T (*combine)(const T&, const T&);
};

namespace detail {

template <class Term, class V, class Center>
SHEAVE_INLINE inline V term_of(const V& x, const Center& center) {
  if constexpr (Term::arity == 2) {
    return Term::of(x, V(center()));
  } else {
    return Term::of(x);
  }
}

template <class Combine, index_t Distance, class Isa>
SHEAVE_INLINE inline float across_lanes(const simd::floats<Isa>& x) {
  if constexpr (Distance == 0) {
    return x.raw[0];
  } else {
    return across_lanes<Combine, Distance / 2>(Combine::of(x, x.template swapped<Distance>()));
  }
}

template <class Target, class Combine, class Term, class T>
void fold_rows(const typename reducer<T>::job& given) {
  if constexpr (std::same_as<T, float> && Target::tuned_for_speed) {
    simd::dispatch<Target>([&given]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const auto job = given;
      for (index_t row = 0; row < job.rows; ++row) {
        vector total = job.identity;
        simd::for_each_vector<Isa>(job.columns, [&](index_t i, auto count) SHEAVE_INLINE {
          const vector x = vector::load(job.elements + row * job.columns + i, count);
          total = Combine::of(total, term_of<Term>(x, [&] { return job.centers[row]; }).padded(count, job.identity));
        });
        job.results[row] = across_lanes<Combine, Isa::lanes / 2>(total);
      }
    });
  } else {
    for (index_t row = 0; row < given.rows; ++row) {
      const auto term = [&, elements = given.elements + row * given.columns](index_t i) {
        return term_of<Term>(elements[i], [&] { return given.centers[row]; });
      };
      T total = given.identity;
      index_t done = 0;
      // Several totals do not wait on each other.
      if (constexpr index_t group = 8; Target::tuned_for_speed && given.columns >= 2 * group) {
        T totals[group];
        std::fill_n(totals, group, total);
        for (; done + group <= given.columns; done += group) {
          SHEAVE_UNROLL for (index_t i = 0; i < group; ++i) totals[i] = Combine::of(totals[i], term(done + i));
        }
        SHEAVE_UNROLL for (index_t i = 0; i < group; ++i) total = Combine::of(total, totals[i]);
      }
      for (; done < given.columns; ++done) total = Combine::of(total, term(done));
      given.results[row] = total;
    }
  }
}

template <class Target, class Combine, class Term, class T>
void fold_columns(const typename reducer<T>::job& given, index_t row_stride) {
  if constexpr (std::same_as<T, float> && Target::tuned_for_speed) {
    simd::dispatch<Target>([&given, row_stride]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const auto job = given;
      simd::for_each_vector<Isa>(job.columns, [&](index_t i, auto count) SHEAVE_INLINE {
        const auto center = [&]() SHEAVE_INLINE { return vector::load(job.centers + i, count); };
        const auto term = [&](index_t row) SHEAVE_INLINE {
          return term_of<Term>(vector::load(job.elements + row * row_stride + i, count), center);
        };
        vector even = job.rows % 2 != 0 ? term(0) : job.identity;
        vector odd = job.identity;
        for (index_t row = job.rows % 2; row < job.rows; row += 2) {
          even = Combine::of(even, term(row));
          odd = Combine::of(odd, term(row + 1));
        }
        Combine::of(vector::load(job.results + i, count), Combine::of(even, odd)).store(job.results + i, count);
      });
    });
  } else {
    for (index_t row = 0; row < given.rows; ++row) {
      for (index_t i = 0; i < given.columns; ++i) {
        const T term = term_of<Term>(given.elements[row * row_stride + i], [&] { return given.centers[i]; });
        given.results[i] = Combine::of(given.results[i], term);
      }
    }
  }
}

}  // namespace detail

template <class Target, class T, class Combine, class Term = unchanged>
inline constexpr reducer<T> reducer_of{&detail::fold_rows<Target, Combine, Term, T>,
                                       &detail::fold_columns<Target, Combine, Term, T>, &Combine::template of<T>};

/// Which elements of a tensor go into which result.
class reduction {
 public:
  /// Resizes `out`. No `dims`, or an empty list, reduces them all.
  [[gnu::noinline]] runtime::status plan(const runtime::tensor& self, std::optional<runtime::int_list> dims,
                                         bool keepdim, runtime::tensor& out) {
    std::uint32_t chosen = !dims || dims->empty() ? ~0U : 0;
    for (const std::int64_t given : dims.value_or(runtime::int_list{})) {
      std::size_t dim = 0;
      SHEAVE_TRY(find_dim(given, self.rank(), dim));
      chosen |= 1U << dim;
    }
    index_t shape[max_rank];
    std::size_t rank = 0;
    index_t stride = 1;
    for (std::size_t dim = self.rank(); dim-- > 0; stride *= self.sizes[dim]) {
      const bool reduced = (chosen >> dim & 1U) != 0;
      (reduced ? reduced_ : kept_).wrap({self.sizes[dim], stride});
      if (!reduced || keepdim) shape[max_rank - ++rank] = reduced ? 1 : self.sizes[dim];
    }
    self_ = &self;
    return out.resize({shape + max_rank - rank, rank});
  }

  [[nodiscard]] index_t terms() const { return reduced_.numel(); }

  /// Calls `visit(first, count)` on ranges of results, each at most a block long.
  template <class Target, class Visit>
  void for_each_block(runtime::context& host, const Visit& visit) const {
    parallel_for<Target>(host.threads, kept_.numel(), terms(), [&visit](index_t first, index_t last) {
      for (; first < last; first += block_size<Target>) visit(first, std::min(block_size<Target>, last - first));
    });
  }

  /// Computes such a range.
  template <class Target, class T>
  [[gnu::noinline]] void fold(runtime::context& host, const reducer<T>& with, T identity, T* results, index_t first,
                              index_t count, const T* centers = nullptr) const {
    const folding<Target, T> task{*this, with, identity, self_->type == dtype_of<T>};
    std::fill_n(results, count, identity);
    if (terms() == 0) return;
    if (centers == nullptr) centers = results;  // Never read, but offsets are added to it.
    const bool by_rows = reduced_.innermost().stride == 1;
    if (Target::tuned_for_speed && by_rows && reduced_.count() == 1 && terms() <= task.leaf())
      return task.adjacent_rows(results, first, count, centers);
    axis_cursor at(kept_, first);
    for (index_t done = 0; done < count; at.next_row()) {
      const index_t run = std::min(count - done, at.left_in_row());
      if (!by_rows) task.columns(results + done, at.offset(), run, centers + done);
      for (index_t i = 0; by_rows && i < run; ++i) {
        results[done + i] = task.whole_row(host, at.offset() + i * kept_.innermost().stride, centers + done + i);
      }
      done += run;
    }
  }

 private:
  template <class Target, class T>
  struct folding {
    const reduction& plan;
    const reducer<T>& with;
    T identity;
    bool native;

    [[nodiscard]] index_t leaf() const { return block_size<Target> * (native ? 8 : 1); }

    const T* view(T* buffer, index_t offset, index_t count) const {
      return view_elements<Target>(buffer, element_at(*plan.self_, offset), plan.self_->type, count);
    }

    /// Short rows are converted many at a time.
    void adjacent_rows(T* results, index_t first, index_t count, const T* centers) const {
      T buffer[block_size<Target>];
      const index_t terms = plan.terms();
      const index_t together = native ? count : block_size<Target> / terms;
      for (index_t done = 0; done < count; done += together) {
        const index_t rows = std::min(together, count - done);
        with.fold_rows({results + done, view(buffer, (first + done) * terms, rows * terms), rows, terms, centers + done,
                        identity});
      }
    }

    /// A lone result is all that there is to share among threads.
    T whole_row(runtime::context& host, index_t origin, const T* center) const {
      const index_t terms = plan.terms();
      if (!Target::tuned_for_speed || plan.kept_.numel() > 1 || terms < elements_per_thread) {
        return row(origin, 0, terms, center);
      }
      constexpr index_t parts = 16;
      const index_t share = terms / parts;
      T partial[parts];
      parallel_for<Target>(host.threads, parts, share, [&](index_t first, index_t last) {
        for (index_t i = first; i < last; ++i) {
          partial[i] = row(origin, i * share, i + 1 == parts ? terms : (i + 1) * share, center);
        }
      });
      return std::accumulate(partial, partial + parts, identity, with.combine);
    }

    T row(index_t origin, index_t first, index_t last, const T* center) const {
      if (last - first <= leaf()) return short_row(origin, first, last, center);
      const index_t middle = first + (last - first + leaf()) / (2 * leaf()) * leaf();
      return with.combine(row(origin, first, middle, center), row(origin, middle, last, center));
    }

    /// Apart from `row`, so that its buffer is not on the stack once for each level.
    [[gnu::noinline]] T short_row(index_t origin, index_t first, index_t last, const T* center) const {
      T buffer[block_size<Target>];
      T total = identity;
      for (axis_cursor at(plan.reduced_, first); first < last; at.next_row()) {
        const index_t run = std::min(last - first, at.left_in_row());
        T partial;
        with.fold_rows({&partial, view(buffer, origin + at.offset(), run), 1, run, center, identity});
        total = with.combine(total, partial);
        first += run;
      }
      return total;
    }

    /// Rows are added a few at a time, and every so often their total is set aside.
    void columns(T* results, index_t origin, index_t count, const T* centers) const {
      constexpr index_t steps_per_total = 128;
      const index_t stride = plan.reduced_.innermost().stride;
      T buffer[block_size<Target>];
      T earlier[block_size<Target>];
      std::fill_n(earlier, count, identity);
      axis_cursor at(plan.reduced_, 0);
      index_t steps = 0;
      for (index_t done = 0, terms = plan.terms(); done < terms; at.next_row()) {
        for (index_t i = 0, rows = 0; i < at.left_in_row(); i += rows, done += rows) {
          rows = native ? std::min<index_t>(at.left_in_row() - i, 16) : 1;
          const T* elements = view(buffer, origin + at.offset() + i * stride, count);
          with.fold_columns({results, elements, rows, count, centers, identity}, stride);
          if (++steps % steps_per_total != 0) continue;
          std::transform(earlier, earlier + count, results, earlier, with.combine);
          std::fill_n(results, count, identity);
        }
      }
      if (steps >= steps_per_total) std::transform(earlier, earlier + count, results, results, with.combine);
    }
  };

  const runtime::tensor* self_ = nullptr;
  axes kept_, reduced_;
};

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/reduction.hpp

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

namespace sheave::portable {

/// A way to reduce is a type with `apply(host, self, dims, keepdim, out)`. The kernels below differ in their
/// signatures.
namespace reducing {

namespace fn = kernels::fn;
using optional_dims = std::optional<int_list>;

template <class Target, class T>
[[gnu::noinline]] status fold_into(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out,
                                   const kernels::reducer<T>& with, T identity, bool averaged) {
  kernels::reduction plan;
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
  SHEAVE_TRY(plan.plan(self, dims, keepdim, out));
  plan.for_each_block<Target>(host, [&](index_t first, index_t count) {
    T results[kernels::block_size<Target>];
    plan.fold<Target>(host, with, identity, results, first, count);
    if constexpr (std::floating_point<T>) {
      const auto terms = static_cast<T>(plan.terms());
      for (index_t i = 0; averaged && i < count; ++i) results[i] /= terms;
    }
    kernels::store_elements<Target>(kernels::element_at(out, first), out.type, results, count);
  });
  return {};
}

/// Any or all. Only whether an element is zero matters, which float tells for every dtype but float64.
template <class Combine, int Identity>
struct logical {
  template <class Target>
  static status apply(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out) {
    const dtype type = self.type != f64 && Target::has(f32) ? f32 : self.type;
    return kernels::with_compute_type<Target>(type, [&]<class T>(T) {
      return fold_into<Target, T>(host, self, dims, keepdim, out, kernels::reducer_of<Target, T, Combine, fn::nonzero>,
                                  Identity, false);
    });
  }
};

using any = logical<fn::larger, 0>;
using all = logical<fn::smaller, 1>;

/// Elements are cast to the result's dtype first.
template <class Combine, int Identity, class OnBools, bool Averaged = false>
struct accumulation {
  template <class Target>
  static status apply(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out) {
    if constexpr (Target::has(boolean)) {
      if (out.type == boolean) return OnBools::template apply<Target>(host, self, dims, keepdim, out);
    }
    return kernels::with_compute_type<Target>(out.type, [&]<class T>(T) {
      return fold_into<Target, T>(host, self, dims, keepdim, out, kernels::reducer_of<Target, T, Combine>, Identity,
                                  Averaged);
    });
  }
};

using sum = accumulation<fn::plus, 0, any>;
using mean = accumulation<fn::plus, 0, any, true>;
using product = accumulation<fn::times, 1, all>;

template <bool Largest>
struct extreme {
  template <class Target>
  static status apply(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out) {
    SHEAVE_TRY(kernels::with_compute_type<Target>(self.type, [&]<class T>(T) {
      using combine = std::conditional_t<Largest, fn::larger, fn::smaller>;
      return fold_into<Target, T>(host, self, dims, keepdim, out, kernels::reducer_of<Target, T, combine>,
                                  Largest ? fn::lowest<T> : fn::highest<T>, false);
    }));
    return self.numel() == 0 && out.numel() != 0 ? runtime::invalid("there is no element to pick") : status{};
  }
};

/// In two passes, so that a large mean cancels nothing. `mean_out` may be null.
template <class Target>
[[gnu::noinline]] status variance(context& host, const tensor& self, optional_dims dims, double correction,
                                  bool keepdim, tensor& out, tensor* mean_out) {
  kernels::reduction plan;
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out, mean_out}));
  SHEAVE_TRY(plan.plan(self, dims, keepdim, out));
  if (mean_out != nullptr) SHEAVE_TRY(mean_out->resize(out.sizes));
  return kernels::with_floating_type<Target>(self.type, [&]<class T>(T) {
    const auto terms = static_cast<T>(plan.terms());
    const T freedom = std::max<T>(terms - static_cast<T>(correction), 0);
    plan.for_each_block<Target>(host, [&](index_t first, index_t count) {
      T means[kernels::block_size<Target>];
      T drifts[kernels::block_size<Target>];
      T squares[kernels::block_size<Target>];
      plan.fold<Target, T>(host, kernels::reducer_of<Target, T, fn::plus>, 0, means, first, count);
      for (index_t i = 0; i < count; ++i) means[i] /= terms;
      plan.fold<Target, T>(host, kernels::reducer_of<Target, T, fn::plus, fn::squared_distance>, 0, squares, first,
                           count, means);
      // The distances from a rounded mean do not sum to zero, and what they do sum to corrects the squares.
      plan.fold<Target, T>(host, kernels::reducer_of<Target, T, fn::plus, fn::minus>, 0, drifts, first, count, means);
      for (index_t i = 0; i < count; ++i) {
        squares[i] = fn::at_least<T>(squares[i] - drifts[i] * (drifts[i] / terms), 0) / freedom;
      }
      kernels::store_elements<Target>(kernels::element_at(out, first), out.type, squares, count);
      if (mean_out != nullptr) {
        kernels::store_elements<Target>(kernels::element_at(*mean_out, first), mean_out->type, means, count);
      }
    });
    return status{};
  });
}

}  // namespace reducing

/// `Dtype` is `unused` where the schema has one, since `out` says the same.
template <fixed_string Name, class Reducing, class... Dtype>
struct over_dims {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, bool keepdim, Dtype...,
                    tensor& out) {
    return Reducing::template apply<Target>(host, self, dim, keepdim, out);
  }
};

template <fixed_string Name, class Reducing, class... Dtype>
struct over_one_dim {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, bool keepdim, Dtype..., tensor& out) {
    return Reducing::template apply<Target>(host, self, int_list{&dim, 1}, keepdim, out);
  }
};

template <fixed_string Name, class Reducing, class... Dtype>
struct over_everything {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Dtype..., tensor& out) {
    return Reducing::template apply<Target>(host, self, {}, false, out);
  }
};

struct any_dims {
  static constexpr std::string_view name = "aten::any.dims_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, bool keepdim, tensor& out) {
    if (dim && dim->empty()) return kernels::map<Target, kernels::fn::nonzero>(host, {self}, out);
    return reducing::any::apply<Target>(host, self, dim, keepdim, out);
  }
};

/// `Correction` is an optional number, or the bool `unbiased`.
template <fixed_string Name, class Correction>
struct variance {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, Correction correction, bool keepdim,
                    tensor& out) {
    const auto lost = std::optional<number>(correction).value_or(1).template as<double>();
    return reducing::variance<Target>(host, self, dim, lost, keepdim, out, nullptr);
  }
};

struct var_mean {
  static constexpr std::string_view name = "aten::var_mean.correction_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, std::optional<number> correction,
                    bool keepdim, tensor& out, tensor& mean) {
    return reducing::variance<Target>(host, self, dim, correction.value_or(1).as<double>(), keepdim, out, &mean);
  }
};

using reduction_kernels = kernel_list<
    over_dims<"sum.IntList_out", reducing::sum, unused>, over_dims<"mean.out", reducing::mean, unused>,
    over_everything<"mean.dtype_out", reducing::mean, unused>, over_one_dim<"prod.int_out", reducing::product, unused>,
    over_everything<"prod.out", reducing::product, unused>, over_dims<"amax.out", reducing::extreme<true>>,
    over_dims<"amin.out", reducing::extreme<false>>, over_everything<"max.unary_out", reducing::extreme<true>>,
    over_everything<"min.unary_out", reducing::extreme<false>>, any_dims, over_one_dim<"any.out", reducing::any>,
    over_everything<"any.all_out", reducing::any>, variance<"var.correction_out", std::optional<number>>,
    variance<"var.out", bool>, var_mean>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/resample.hpp

// Interpolation of images to another size.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

namespace sheave::portable {

namespace detail {

/// The whole part of `x`, kept within `size` positions. A NaN gives zero.
template <class T>
index_t position_within(T x, index_t size) {
  return x >= static_cast<T>(size - 1) ? size - 1 : x > 0 ? static_cast<index_t>(x) : 0;
}

/// The two neighbours of a point, and the second one's share.
template <class T>
struct neighbours {
  index_t first, second;
  T share;
};

/// Positions are worked out in the precision that PyTorch uses, since rounding decides which element is nearest.
struct resampled_axis {
  index_t input = 0;
  index_t output = 0;
  /// Zero if it follows from the sizes.
  double factor = 0;
  bool align_corners = false;

  template <class T>
  [[nodiscard]] T scale() const {
    if (align_corners) return output > 1 ? static_cast<T>(input - 1) / static_cast<T>(output - 1) : 0;
    return factor > 0 ? static_cast<T>(1 / factor) : static_cast<T>(input) / static_cast<T>(output);
  }

  /// On small images, PyTorch ignores the factor if the size stays or doubles.
  [[nodiscard]] index_t nearest(index_t at, bool small) const {
    if (small && (output == input || output / 2 == input) && output % input == 0) return at / (output / input);
    return position_within(static_cast<float>(at) * scale<float>(), input);
  }

  template <class T>
  [[nodiscard]] neighbours<T> linear(index_t at) const {
    if (input == output) return {at, at, 0};
    const auto place = static_cast<T>(at);
    const T point = align_corners ? scale<T>() * place : std::max<T>(scale<T>() * (place + T{0.5}) - T{0.5}, 0);
    const index_t first = position_within(point, input);
    return {first, std::min(first + 1, input - 1), std::min<T>(point - static_cast<T>(first), 1)};
  }
};

using resampled_axes = std::array<resampled_axis, 2>;

inline status prepare_resampling(const tensor& input, std::optional<int_list> output_size,
                                 std::optional<runtime::double_list> factors, resampled_axes& axes, tensor& out) {
  if (input.rank() != 4 || (output_size ? output_size->size() != 2 : !factors) || (factors && factors->size() != 2))
    return bad_shapes();
  if (input.type != out.type) return bad_dtypes();
  for (std::size_t dim = 0; dim < 2; ++dim) {
    resampled_axis& axis = axes[dim];
    axis.input = input.sizes[dim + 2];
    axis.factor = factors ? (*factors)[dim] : 0;
    axis.output = as_size(output_size ? (*output_size)[dim]
                                      : convert<std::int64_t>(static_cast<double>(axis.input) * axis.factor));
    if (axis.input == 0 || axis.output <= 0) return invalid("the input and the output must not be empty");
  }
  return out.resize(dims{input.sizes[0], input.sizes[1], axes[0].output, axes[1].output});
}

/// Calls `visit(first_plane, last_plane, first_column, columns)`, so that each block's columns are placed only once.
template <class Target, class Visit>
void for_each_strip(context& host, const tensor& out, const Visit& visit) {
  const index_t width = out.sizes[3];
  kernels::parallel_for<Target>(host.threads, out.sizes[0] * out.sizes[1], out.sizes[2] * width,
                                [&](index_t first, index_t last) {
                                  for (index_t column = 0; column < width; column += kernels::block_size<Target>)
                                    visit(first, last, column, std::min(kernels::block_size<Target>, width - column));
                                });
}

/// Integer images are blended as floats.
template <class Target, class Visit>
status with_blending_type(const tensor& image, const Visit& visit) {
  SHEAVE_TRY(kernels::check_dtypes<Target>({&image}));
  return kernels::with_floating_type<Target>(is_floating(image.type) ? image.type : f32, [&](auto real) -> status {
    visit(real);
    return {};
  });
}

template <class Target, class T>
void store_blended(const tensor& out, index_t position, T* blended, index_t count) {
  for (index_t i = 0; i < count && !is_floating(out.type); ++i) blended[i] = std::floor(blended[i] + T{0.5});
  kernels::store_elements<Target>(kernels::element_at(out, position), out.type, blended, count);
}

}  // namespace detail

struct upsample_nearest2d {
  static constexpr std::string_view name = "aten::upsample_nearest2d.vec_out";

  template <class Target>
  static status run(context& host, const tensor& input, std::optional<int_list> output_size,
                    std::optional<runtime::double_list> scale_factors, tensor& out) {
    detail::resampled_axes axes;
    SHEAVE_TRY(detail::prepare_resampling(input, output_size, scale_factors, axes, out));
    const detail::resampled_axis& high = axes[0];
    const detail::resampled_axis& wide = axes[1];
    const bool small = high.output <= 128 - wide.output;
    detail::for_each_strip<Target>(host, out, [&](index_t first, index_t last, index_t column, index_t count) {
      index_t sources[kernels::block_size<Target>];
      for (index_t i = 0; i < count; ++i) sources[i] = wide.nearest(column + i, small);
      kernels::with_width(size_of(out.type), [&](auto width) {
        const std::byte* previous = nullptr;
        for (index_t line = first * high.output; line < last * high.output; ++line) {
          const index_t source_line = line / high.output * high.input + high.nearest(line % high.output, small);
          const std::byte* from = input.as<std::byte>() + source_line * wide.input * width;
          std::byte* to = out.as<std::byte>() + (line * wide.output + column) * width;
          if (std::exchange(previous, from) == from) {
            std::memmove(to, to - wide.output * width, static_cast<std::size_t>(count * width));
          } else {
            for (index_t i = 0, n = count; i < n; ++i) std::memmove(to + i * width, from + sources[i] * width, width);
          }
        }
      });
    });
    return {};
  }
};

struct upsample_bilinear2d {
  static constexpr std::string_view name = "aten::upsample_bilinear2d.vec_out";

  template <class Target>
  static status run(context& host, const tensor& input, std::optional<int_list> output_size, bool align_corners,
                    std::optional<runtime::double_list> scale_factors, tensor& out) {
    detail::resampled_axes axes{{{.align_corners = align_corners}, {.align_corners = align_corners}}};
    SHEAVE_TRY(detail::prepare_resampling(input, output_size, scale_factors, axes, out));
    if constexpr (Target::has(u8)) {
      if (input.type == u8) return blend_bytes<Target>(host, input, axes, out);
    }
    return detail::with_blending_type<Target>(input, [&]<class T>(T) {
      detail::for_each_strip<Target>(host, out, [&](index_t first, index_t last, index_t column, index_t count) {
        blend_strip<Target, T>(input, axes, first, last, column, count, out);
      });
    });
  }

 private:
  /// PyTorch blends bytes with int16 weights, scaled by the largest power of two that fits along that axis.
  struct byte_axis {
    const detail::resampled_axis& axis;
    int precision = 15;

    explicit byte_axis(const detail::resampled_axis& along) : axis(along) {
      for (index_t at = 0; at < axis.output; ++at) {
        const auto [first, second, share] = axis.linear<double>(at);
        if (first == second || std::max(share, 1 - share) * 32768 >= 32767.5) precision = 14;
      }
    }

    [[nodiscard]] detail::neighbours<std::array<int, 2>> weighted(index_t at) const {
      const auto [first, second, share] = axis.linear<double>(at);
      const auto whole = [this](double weight) { return convert<int>(std::floor(weight * (1 << precision) + 0.5)); };
      return {first, second, first == second ? std::array{whole(1), 0} : std::array{whole(1 - share), whole(share)}};
    }

    [[nodiscard]] int blend(std::array<int, 2> weights, int a, int b) const {
      return std::min((weights[0] * a + weights[1] * b + (1 << (precision - 1))) >> precision, 255);
    }
  };

  template <class Target>
  static status blend_bytes(context& host, const tensor& input, const detail::resampled_axes& axes, const tensor& out) {
    if (out.numel() == 0) return {};
    const byte_axis high(axes[0]);
    const byte_axis wide(axes[1]);
    detail::for_each_strip<Target>(host, out, [&](index_t first, index_t last, index_t column, index_t count) {
      detail::neighbours<std::array<int, 2>> columns[kernels::block_size<Target>];
      for (index_t i = 0; i < count; ++i) columns[i] = wide.weighted(column + i);
      for (index_t line = first * axes[0].output; line < last * axes[0].output; ++line) {
        const auto rows = high.weighted(line % axes[0].output);
        const std::uint8_t* plane = input.as<std::uint8_t>() + line / axes[0].output * axes[0].input * axes[1].input;
        for (index_t i = 0; i < count; ++i) {
          const auto across = [&](index_t row) {
            return wide.blend(columns[i].share, plane[row * axes[1].input + columns[i].first],
                              plane[row * axes[1].input + columns[i].second]);
          };
          out.as<std::uint8_t>()[line * axes[1].output + column + i] =
              static_cast<std::uint8_t>(high.blend(rows.share, across(rows.first), across(rows.second)));
        }
      }
    });
    return {};
  }

  /// An input row is blended along the width once, and serves every output row beside it.
  template <class Target, class T>
  static void blend_strip(const tensor& input, const detail::resampled_axes& axes, index_t first, index_t last,
                          index_t column, index_t count, const tensor& out) {
    constexpr index_t block = kernels::block_size<Target>;
    const auto& [high, wide] = axes;
    detail::neighbours<T> columns[block];
    for (index_t i = 0; i < count; ++i) columns[i] = wide.template linear<T>(column + i);
    T rows[2][block];
    index_t held[2] = {-1, -1};
    const auto blended_row = [&, width = wide.input](index_t line) {
      T* row = rows[line % 2];
      if (std::exchange(held[line % 2], line) == line) return row;
      kernels::with_reader<Target, T>(input, [&](const auto read) {
        for (index_t i = 0; i < count; ++i) {
          const auto [left, right, share] = columns[i];
          row[i] = (1 - share) * read(line * width + left) + share * read(line * width + right);
        }
      });
      return row;
    };
    for (index_t line = first * high.output; line < last * high.output; ++line) {
      const auto [above, below, share] = high.template linear<T>(line % high.output);
      const T* upper = blended_row(line / high.output * high.input + above);
      const T* lower = blended_row(line / high.output * high.input + below);
      T result[block];
      for (index_t i = 0; i < count; ++i) result[i] = (1 - share) * upper[i] + share * lower[i];
      detail::store_blended<Target>(out, line * wide.output + column, result, count);
    }
  }
};

struct upsample_bilinear2d_aa {
  static constexpr std::string_view name = "aten::_upsample_bilinear2d_aa.out";

  template <class Target>
  static status run(context& host, const tensor& self, int_list output_size, bool align_corners,
                    std::optional<double> scales_h, std::optional<double> scales_w, tensor& out) {
    detail::resampled_axes axes{{{.align_corners = align_corners}, {.align_corners = align_corners}}};
    const std::array factors{scales_h.value_or(0), scales_w.value_or(0)};
    SHEAVE_TRY(detail::prepare_resampling(self, output_size, factors, axes, out));
    return detail::with_blending_type<Target>(self, [&]<class T>(T) {
      detail::for_each_strip<Target>(host, out, [&](index_t first, index_t last, index_t column, index_t count) {
        for (index_t line = first * axes[0].output; line < last * axes[0].output; ++line) {
          T result[kernels::block_size<Target>];
          const tent<T> rows(axes[0], line % axes[0].output);
          const index_t plane = line / axes[0].output * axes[0].input;
          for (index_t i = 0; i < count; ++i) {
            const tent<T> columns(axes[1], column + i);
            result[i] = rows.average([&](index_t y) {
              return columns.average(
                  [&](index_t x) { return kernels::load_element<Target, T>(self, (plane + y) * axes[1].input + x); });
            });
          }
          detail::store_blended<Target>(out, line * axes[1].output + column, result, count);
        }
      });
    });
  }

 private:
  /// A triangular filter as wide as what one output stands for.
  template <class T>
  struct tent {
    T centre, radius;
    index_t first, end;

    tent(const detail::resampled_axis& axis, index_t at)
        : centre(axis.scale<T>() * (static_cast<T>(at) + T{0.5})),
          radius(std::max<T>(axis.scale<T>(), 1)),
          first(detail::position_within(centre - radius + T{0.5}, axis.input)),
          end(detail::position_within(centre + radius - T{0.5}, axis.input) + 1) {}

    template <class Read>
    [[nodiscard]] T average(const Read& read) const {
      T sum = 0;
      T total = 0;
      for (index_t i = first; i < end; ++i) {
        const T weight = std::max<T>(radius - std::abs(static_cast<T>(i) + T{0.5} - centre), 0);
        sum += weight * read(i);
        total += weight;
      }
      return total != 0 ? sum / total : 0;
    }
  };
};

using resample_kernels = kernel_list<upsample_nearest2d, upsample_bilinear2d, upsample_bilinear2d_aa>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/scan.hpp

// Kernels that walk each line of a tensor in order: running totals, and the places of extremes.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace sheave::portable {

namespace scanning {

/// Whether `x` displaces `best`. A NaN displaces every number.
template <bool Largest, class T>
bool beats(T x, T best) {
  return !(Largest ? x <= best : x >= best) && !std::isnan(best);
}

struct log_sum_exp {
  template <class T>
  static T of(T a, T b) {
    const T high = kernels::fn::maximum(a, b);
    return std::isinf(high) ? high : high + static_cast<T>(std::log1p(std::exp(kernels::fn::minimum(a, b) - high)));
  }
};

// A rule is what a scan knows of one line: a `value`, perhaps a `position`, and how a later element changes them.

template <class Combine, class Total>
struct total {
  static constexpr bool reports_each_step = true;
  Total value;

  static total from(Total first) { return {first}; }
  void advance(Total x, index_t /*step*/) { value = Combine::of(value, x); }
};

/// Of equal elements, one that is `Running` takes the last.
template <bool Largest, bool Running, class T>
struct extreme {
  static constexpr bool reports_each_step = Running;
  T value;
  std::int64_t position;

  static extreme from(T first) { return {first, 0}; }

  void advance(T x, index_t step) {
    if (Running ? !beats<Largest>(value, x) : beats<Largest>(x, value)) [[unlikely]]
      *this = {x, step};
  }
};

/// Follows a rule along each line, and reads memory in order whichever dimension that is.
template <class Target, class T, class Rule>
struct scan {
  static constexpr index_t block = kernels::block_size<Target>;

  const tensor& self;
  const kernels::lines& along;
  /// Either may be null.
  const tensor *values, *positions;

  status run(context& host) const {
    kernels::parallel_for<Target>(
        host.threads, along.length == 0 ? 0 : along.count(), along.length,
        [this](index_t first, index_t last) { along.inner == 1 ? rows(first, last) : columns(first, last); });
    return {};
  }

 private:
  /// What the rule held at a block of neighbouring places.
  struct reports {
    T values[block];
    std::int64_t positions[block];

    void set(index_t slot, const Rule& state) {
      values[slot] = static_cast<T>(state.value);
      if constexpr (requires { state.position; }) positions[slot] = state.position;
    }
  };

  void store(const reports& found, index_t first, index_t count) const {
    if (values != nullptr)
      kernels::store_elements<Target>(kernels::element_at(*values, first), values->type, found.values, count);
    if (positions != nullptr) std::copy_n(found.positions, count, positions->as<std::int64_t>() + first);
  }

  /// Lines that follow one another are read as one, so that short ones share a block.
  void rows(index_t line, index_t last) const {
    const index_t length = along.length;
    const index_t origin = line * length;
    Rule unfinished{};
    kernels::read_run<Target, T>(self, {origin, (last - line) * length}, [&](const T* x, index_t count, index_t done) {
      reports found;
      Rule state = unfinished;
      index_t finished = 0;
      for (index_t i = 0, start = -(done % length); i < count; start += length) {
        if (i == start) {
          state = Rule::from(x[i]);
          if (Rule::reports_each_step) found.set(i, state);
          ++i;
        }
        for (const index_t end = std::min(count, start + length); i < end; ++i) {
          state.advance(x[i], i - start);
          if (Rule::reports_each_step) found.set(i, state);
        }
        if (!Rule::reports_each_step && i == start + length) found.set(finished++, state);
      }
      unfinished = state;
      Rule::reports_each_step ? store(found, origin + done, count) : store(found, (origin + done) / length, finished);
    });
  }

  /// Lines that lie side by side advance together.
  void columns(index_t line, index_t last) const {
    Rule states[block];
    reports found;
    for (index_t count = 0; line < last; line += count) {
      count = std::min({block, last - line, along.inner - line % along.inner});
      for (index_t step = 0, at = along[line].first; step < along.length; ++step, at += along.inner) {
        const T* x = kernels::view_elements<Target>(found.values, kernels::element_at(self, at), self.type, count);
        for (index_t i = 0; i < count && step == 0; ++i) states[i] = Rule::from(x[i]);
        for (index_t i = 0; i < count && step != 0; ++i) states[i].advance(x[i], step);
        if (!Rule::reports_each_step && step + 1 < along.length) continue;
        for (index_t i = 0; i < count; ++i) found.set(i, states[i]);
        store(found, Rule::reports_each_step ? at : line, count);
      }
    }
  }
};

/// `values` may be null.
template <class Target, bool Largest>
[[gnu::noinline]] status find_extremes(context& host, const tensor& self, std::optional<std::int64_t> dim, bool keepdim,
                                       tensor* values, tensor& positions) {
  kernels::lines along;
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, values}));
  if (dim) SHEAVE_TRY(along.of(self, *dim));
  if (!dim) along.length = self.numel();
  if (along.length == 0) return runtime::invalid("there is no element to pick");
  if (positions.type != i64) return runtime::invalid("the indices must be int64");
  runtime::dims shape;
  for (std::size_t i = 0; i < self.rank(); ++i) {
    const bool kept = dim && i != along.dim;
    if (kept || keepdim) shape.push_back(kept ? self.sizes[i] : 1);
  }
  if (values != nullptr) SHEAVE_TRY(values->resize(shape));
  SHEAVE_TRY(positions.resize(shape));
  return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) {
    return scan<Target, T, extreme<Largest, false, T>>{self, along, values, &positions}.run(host);
  });
}

}  // namespace scanning

/// `Dtype` is `unused` where the schema has one, since `out` says the same.
template <fixed_string Name, class Combine, class... Dtype>
struct running_total {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, Dtype..., tensor& out) {
    kernels::lines along;
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
    SHEAVE_TRY(along.of(self, dim));
    SHEAVE_TRY(out.resize(self.sizes));
    const auto scan = [&]<class T>(T) {
      // PyTorch carries the total of floats in double.
      using carried = std::conditional_t<std::floating_point<T> && Target::has(f64), double, T>;
      return scanning::scan<Target, T, scanning::total<Combine, carried>>{self, along, &out, nullptr}.run(host);
    };
    if constexpr (std::same_as<Combine, scanning::log_sum_exp>) {
      return kernels::with_floating_type<Target>(out.type, scan);
    } else {
      return kernels::with_compute_type<Target>(out.type, scan);
    }
  }
};

template <fixed_string Name, bool Largest>
struct running_extreme {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, tensor& values, tensor& indices) {
    kernels::lines along;
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &values}));
    if (indices.type != i64) return runtime::invalid("the indices must be int64");
    SHEAVE_TRY(along.of(self, dim));
    SHEAVE_TRY(values.resize(self.sizes));
    SHEAVE_TRY(indices.resize(self.sizes));
    return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) {
      return scanning::scan<Target, T, scanning::extreme<Largest, true, T>>{self, along, &values, &indices}.run(host);
    });
  }
};

template <fixed_string Name, bool Largest>
struct extreme_position {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<std::int64_t> dim, bool keepdim, tensor& out) {
    return scanning::find_extremes<Target, Largest>(host, self, dim, keepdim, nullptr, out);
  }
};

template <fixed_string Name, bool Largest>
struct extreme_with_position {
  static constexpr std::string_view name = joined<"aten::", Name, ".dim_", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, bool keepdim, tensor& values,
                    tensor& indices) {
    return scanning::find_extremes<Target, Largest>(host, self, dim, keepdim, &values, indices);
  }
};

using scan_kernels =
    kernel_list<running_total<"cumsum", kernels::fn::plus, unused>,
                running_total<"cumprod", kernels::fn::times, unused>,
                running_total<"logcumsumexp", scanning::log_sum_exp>, running_extreme<"cummax", true>,
                running_extreme<"cummin", false>, extreme_position<"argmax", true>, extreme_position<"argmin", false>,
                extreme_with_position<"max", true>, extreme_with_position<"min", false>>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/sizes.hpp

// The kernels that work on numbers and shapes rather than on elements. Unlike the others, they write their result to
// their last argument and do not list it twice.

#include <array>
#include <cstdint>
#include <string_view>

namespace sheave::portable {

constexpr std::string_view kernel_name(arithmetic op) {
  constexpr std::array names{"executorch_prim::add.Scalar",     "executorch_prim::sub.Scalar",
                             "executorch_prim::mul.Scalar",     "executorch_prim::floordiv.Scalar",
                             "executorch_prim::mod.Scalar",     "executorch_prim::sym_min.Scalar",
                             "executorch_prim::sym_max.Scalar", "sheave::pow.Scalar",
                             "executorch_prim::truediv.Scalar", "executorch_prim::eq.Scalar",
                             "executorch_prim::lt.Scalar",      "executorch_prim::le.Scalar",
                             "executorch_prim::sym_not.Scalar", "executorch_prim::sym_float.Scalar",
                             "executorch_prim::trunc.Scalar",   "executorch_prim::ceil.Scalar",
                             "executorch_prim::round.Scalar"};
  return names[static_cast<std::size_t>(op)];
}

namespace detail {

[[gnu::noinline]] inline runtime::status store_computed(arithmetic op, number a, number b, number& result) {
  // The format's `mod` rounds toward zero, as C does.
  const bool negated = op == arithmetic::modulo && a.as<double>() < 0;
  const auto magnitude = [](number x) {
    return x.as<double>() < 0 ? compute(arithmetic::subtract, 0, x).value_or(x) : x;
  };
  auto computed = op == arithmetic::modulo ? compute(op, magnitude(a), magnitude(b)) : compute(op, a, b);
  if (computed && negated) computed = compute(arithmetic::subtract, 0, *computed);
  if (!computed) return runtime::fail(runtime::errc::guard_failed, "a size overflows or divides by zero");
  result = *computed;
  return {};
}

}  // namespace detail

/// `Name` overrides the usual one, and `Swapped` turns `<` into `>`.
template <arithmetic Op, fixed_string Name = "", bool Swapped = false>
struct binary_arithmetic {
  static constexpr std::string_view name =
      std::string_view(Name).empty() ? kernel_name(Op) : joined<"executorch_prim::", Name>;

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, number a, number b, number& result) {
    return detail::store_computed(Op, Swapped ? b : a, Swapped ? a : b, result);
  }
};

template <arithmetic Op, fixed_string Name = "">
struct unary_arithmetic {
  static constexpr std::string_view name = binary_arithmetic<Op, Name>::name;

  /// A binary op here is negation, by way of subtraction from zero.
  template <class Target>
  static runtime::status run(runtime::context& /*host*/, number a, number& result) {
    return is_unary(Op) ? detail::store_computed(Op, a, {}, result) : detail::store_computed(Op, 0, a, result);
  }
};

struct choose_number {
  static constexpr std::string_view name = "executorch_prim::sym_ite.Scalar";

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, bool test, number yes, number no, number& result) {
    result = test ? yes : no;
    return {};
  }
};

struct sym_size {
  static constexpr std::string_view name = "aten::sym_size.int";

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, const runtime::tensor& self, std::int64_t dim,
                             number& result) {
    const auto rank = static_cast<std::int64_t>(self.rank());
    if (dim < -rank || dim >= rank) return runtime::invalid("the dimension is out of range");
    result = self.sizes[static_cast<std::size_t>(dim < 0 ? dim + rank : dim)];
    return {};
  }
};

struct sym_numel {
  static constexpr std::string_view name = "aten::sym_numel";

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, const runtime::tensor& self, number& result) {
    result = self.numel();
    return {};
  }
};

struct item {
  static constexpr std::string_view name = "aten::_local_scalar_dense";

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, const runtime::tensor& self, number& result) {
    if (self.numel() != 1) return runtime::invalid("only a tensor of one element is a number");
    visit_dtype(self.type, [&]<class T>(std::type_identity<T>) {
      if constexpr (storage_only<T>) {
        result = self.as<const T>()->widen();
      } else {
        result = *self.as<const T>();
      }
    });
    return {};
  }
};

struct assert_scalar {
  static constexpr std::string_view name = "aten::_assert_scalar";

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, bool holds, std::string_view complaint) {
    return holds ? runtime::status{}
                 : runtime::fail(runtime::errc::guard_failed, "not true of this call").about(complaint);
  }
};

/// An assertion that also tells the size that it found.
struct check_size {
  static constexpr std::string_view name = "sheave::check_size";

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, bool holds, std::string_view complaint, std::int64_t actual) {
    return holds ? runtime::status{} : runtime::fail(runtime::errc::guard_failed, "it is {}", actual).about(complaint);
  }
};

/// A reshape with dynamic sizes. A static one needs no instruction.
struct dynamic_view {
  static constexpr std::string_view name = "executorch_prim::et_view.default";

  template <class Target>
  static runtime::status run(runtime::context& /*host*/, const runtime::tensor& self, runtime::int_list sizes,
                             runtime::tensor& out) {
    runtime::dims shape;
    std::size_t inferred = sizes.size();
    for (const std::int64_t size : sizes) {
      if (size == -1) inferred = shape.size();
      shape.push_back(size == -1 ? 1 : static_cast<index_t>(size));
    }
    if (const index_t known = runtime::checked_product(shape); inferred < shape.size() && known > 0)
      shape[inferred] = self.numel() / known;
    return out.alias(self, shape);
  }
};

using size_kernels = runtime::kernel_list<
    binary_arithmetic<arithmetic::add>, binary_arithmetic<arithmetic::subtract>,
    binary_arithmetic<arithmetic::multiply>, binary_arithmetic<arithmetic::floor_divide>,
    binary_arithmetic<arithmetic::modulo>, binary_arithmetic<arithmetic::minimum>,
    binary_arithmetic<arithmetic::maximum>, binary_arithmetic<arithmetic::power>,
    binary_arithmetic<arithmetic::true_divide>, binary_arithmetic<arithmetic::equal>,
    binary_arithmetic<arithmetic::less>, binary_arithmetic<arithmetic::less_equal>,
    binary_arithmetic<arithmetic::less, "gt.Scalar", true>,
    binary_arithmetic<arithmetic::less_equal, "ge.Scalar", true>,
    binary_arithmetic<arithmetic::floor_divide, "floordiv.int">, binary_arithmetic<arithmetic::modulo, "mod.int">,
    unary_arithmetic<arithmetic::logical_not>, unary_arithmetic<arithmetic::to_float>,
    unary_arithmetic<arithmetic::truncate>, unary_arithmetic<arithmetic::ceil>, unary_arithmetic<arithmetic::round>,
    unary_arithmetic<arithmetic::truncate, "sym_int.Scalar">, unary_arithmetic<arithmetic::subtract, "neg.Scalar">,
    choose_number, sym_size, sym_numel, item, assert_scalar, check_size, dynamic_view>;

}  // namespace sheave::portable

// ---- sheave/kernels/sort.hpp

// Sorting without memory of its own: the work is done on the stack, or in the int64 tensor that receives the positions.

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <limits>
#include <utility>

namespace sheave::kernels {

/// An integer that orders as PyTorch sorts: NaN last, and the two zeros equal.
template <class T>
std::int64_t sort_key(T x) {
  if constexpr (std::floating_point<T>) {
    using bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    constexpr bits largest = std::numeric_limits<bits>::max();
    const bits word = std::bit_cast<bits>(x);
    // The sign is applied without a branch, which random data would mispredict half the time.
    const bits sign = word >> std::numeric_limits<bits>::digits;
    return std::isnan(x) ? largest : ((word & largest) ^ sign) - sign;
  } else {
    return x;
  }
}

namespace detail {

/// As much of a random-access iterator as <algorithm>'s sorts use.
struct strided_slots {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::int64_t;
  using difference_type = index_t;
  using pointer = std::int64_t*;
  using reference = std::int64_t&;

  std::int64_t* at;
  index_t stride;

  reference operator*() const { return *at; }
  reference operator[](index_t n) const { return at[n * stride]; }
  strided_slots& operator+=(index_t n) { return *this = *this + n; }
  strided_slots& operator-=(index_t n) { return *this += -n; }
  strided_slots& operator++() { return *this += 1; }
  strided_slots& operator--() { return *this -= 1; }
  strided_slots operator++(int) { return std::exchange(*this, *this + 1); }
  strided_slots operator--(int) { return std::exchange(*this, *this - 1); }
  strided_slots operator+(index_t n) const { return {at + n * stride, stride}; }
  strided_slots operator-(index_t n) const { return *this + -n; }
  index_t operator-(const strided_slots& other) const { return (at - other.at) / stride; }
  bool operator==(const strided_slots& other) const { return at == other.at; }
  auto operator<=>(const strided_slots& other) const { return at <=> other.at; }
};

/// Swaps them unless they are in order, without a branch.
template <class Less>
SHEAVE_INLINE inline void order(std::int64_t& a, std::int64_t& b, const Less& less) {
  const std::int64_t first = a;
  const std::int64_t second = b;
  const std::int64_t difference = (first ^ second) & -static_cast<std::int64_t>(less(second, first));
  a = first ^ difference;
  b = second ^ difference;
}

/// Returns where the middle of three entries lands, with the lesser ones before it.
template <class Less>
index_t partition(strided_slots slots, index_t count, const Less& less) {
  std::int64_t& middle = slots[count / 2];
  order(slots[count / 4], middle, less);
  order(middle, slots[count / 4 * 3], less);
  order(slots[count / 4], middle, less);
  const std::int64_t pivot = std::exchange(middle, slots[0]);
  std::int64_t* gap = slots.at;
  std::int64_t* low = slots.at;
  for (const std::int64_t* last = &slots[count - 1]; gap != last; gap += slots.stride) {
    const std::int64_t entry = gap[slots.stride];
    *gap = *low;
    *low = entry;
    low += less(entry, pivot) * slots.stride;
  }
  *gap = *low;
  *low = pivot;
  return strided_slots{low, slots.stride} - slots;
}

/// Gives the slots from `first` to `end` what a sort of these distinct entries would, and those before them the lesser
/// ones. A quicksort whose comparisons steer no branch is three times as fast as `std::sort` on random entries.
template <class Less>
void sort_part(strided_slots slots, index_t count, index_t first, index_t end, const Less& less, int patience = 48) {
  while (count > 12) {
    if (patience-- == 0) {
      std::make_heap(slots, slots + count, less);
      return std::sort_heap(slots, slots + count, less);
    }
    const index_t low = partition(slots, count, less);
    if (first < low) sort_part(slots, low, first, end, less, patience);
    if (end <= low + 1) return;
    slots += low + 1;
    count -= low + 1;
    first -= low + 1;
    end -= low + 1;
  }
  for (index_t sorted = 1; sorted < count; ++sorted) {
    std::int64_t carried = slots[sorted];
    for (index_t i = 0; i < sorted; ++i) order(slots[i], carried, less);
    slots[sorted] = carried;
  }
}

/// Leaves the `wanted` least entries of a line in `slots`, in order. `entry(element, position)` makes one.
template <class Target, class T, class Entry, class Less>
void keep_least(const runtime::tensor& self, run line, strided_slots slots, index_t wanted, const Entry& entry,
                const Less& less) {
  constexpr index_t room = 4 * block_size<Target>;
  std::int64_t stack[room];
  const bool on_stack = std::min(line.count, 2 * wanted) <= room;
  const strided_slots held = on_stack ? strided_slots{stack, 1} : slots;
  const index_t capacity = on_stack ? std::min(std::max<index_t>(2 * wanted, 24), line.count) : wanted;
  index_t size = 0;
  // Once the room is full, only entries below the worst of those wanted are let in.
  std::int64_t worst = 0;
  const auto make_room = [&] {
    sort_part(held, size, wanted - 1, wanted, less);
    worst = held[wanted - 1];
    size = wanted;
  };
  read_run<Target, T>(self, line, [&](const T* x, index_t count, index_t done) {
    index_t i = 0;
    for (; i < count && done + i < capacity; ++i) held[done + i] = entry(x[i], done + i);
    if (i < count && done + i == capacity) {
      size = capacity;
      on_stack ? make_room() : std::make_heap(held, held + wanted, less);
    }
    for (; i < count && !on_stack; ++i) {
      if (!less(entry(x[i], done + i), *held)) continue;
      std::pop_heap(held, held + wanted, less);
      held[wanted - 1] = entry(x[i], done + i);
      std::push_heap(held, held + wanted, less);
    }
    while (i < count) {
      index_t next = size;
      for (const std::int64_t bound = worst; i < count && next < capacity; ++i) {
        stack[next] = entry(x[i], done + i);
        next += less(stack[next], bound) ? 1 : 0;
      }
      size = next;
      if (size == capacity) make_room();
    }
  });
  sort_part(held, size == 0 ? capacity : size, 0, wanted, less);
  if (on_stack) std::copy_n(stack, wanted, slots);
}

/// Whether each key of the line fits in 32 bits.
template <class Target, class T>
bool has_short_keys(const runtime::tensor& self, run line) {
  if (size_of(self.type) <= 4 || !std::integral<T>) return size_of(self.type) <= 4;
  std::uint64_t spread = 0;
  read_run<Target, T>(self, line, [&spread](const T* x, index_t count, index_t) {
    for (index_t i = 0; i < count; ++i) spread |= static_cast<std::uint64_t>(sort_key(x[i])) + 0x80000000;
  });
  return spread >> 32 == 0;
}

template <class Target, class T>
void sort_line(const runtime::tensor& self, const lines& along, index_t number, index_t wanted, bool descending,
               runtime::tensor& values, runtime::tensor& positions) {
  const run line = along[number];
  const index_t to = along.start(number, wanted);
  const strided_slots slots{positions.as<std::int64_t>() + to, along.inner};
  const auto element = [&](std::int64_t i) {
    return load_element<Target, T>(self, line.first + static_cast<index_t>(i) * line.stride);
  };
  const auto key = [flip = descending ? -1 : 0](T x) { return sort_key(x) ^ flip; };
  // A short key shares its slot with the position, which also breaks ties. A longer one is looked up.
  if (has_short_keys<Target, T>(self, line)) {
    keep_least<Target, T>(self, line, slots, wanted, [key](T x, index_t i) { return key(x) << 32 | i; }, std::less<>{});
  } else if constexpr (sizeof(T) == 8) {
    const auto less = [&](std::int64_t a, std::int64_t b) {
      const std::int64_t left = key(element(a));
      const std::int64_t right = key(element(b));
      return left == right ? a < b : left < right;
    };
    keep_least<Target, T>(self, line, slots, wanted, [](T, index_t i) { return i; }, less);
  }
  for (index_t i = 0; i < wanted; ++i) {
    slots[i] &= 0xffffffff;
    store_element<Target>(values, to + i * along.inner, element(slots[i]));
  }
}

inline bool overlap(const runtime::tensor& a, const runtime::tensor& b) {
  const auto start = [](const runtime::tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data); };
  return start(a) < start(b) + b.bytes() && start(b) < start(a) + a.bytes();
}

}  // namespace detail

/// The first `wanted` elements of each line after a stable sort, and where they came from.
template <class Target>
[[gnu::noinline]] runtime::status sort_lines(runtime::context& host, const runtime::tensor& self, const lines& along,
                                             index_t wanted, bool descending, runtime::tensor& values,
                                             runtime::tensor& positions) {
  SHEAVE_TRY(check_dtypes<Target>({&self, &values}));
  SHEAVE_TRY(values.resize(along.resized(self, wanted)));
  SHEAVE_TRY(positions.resize(along.resized(self, wanted)));
  if (positions.type != i64) return runtime::invalid("the indices must be int64");
  if (self.numel() == 0 || wanted == 0) return {};
  // Positions are read back and used, so nothing else may write them, nor they what they index.
  if (detail::overlap(positions, self) || detail::overlap(positions, values) || detail::overlap(values, self)) {
    return runtime::damaged("the tensors of a sort overlap");
  }
  return with_compute_type<Target>(self.type, [&]<class T>(T) {
    along.for_each<Target>(host, [&](index_t line) {
      detail::sort_line<Target, T>(self, along, line, wanted, descending, values, positions);
    });
    return runtime::status{};
  });
}

}  // namespace sheave::kernels

// ---- sheave/kernels/portable/sorting.hpp

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace sheave::portable {

struct sort {
  static constexpr std::string_view name = "aten::sort.values";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, bool descending, tensor& values,
                    tensor& indices) {
    kernels::lines along;
    SHEAVE_TRY(along.of(self, dim));
    return kernels::sort_lines<Target>(host, self, along, along.length, descending, values, indices);
  }
};

struct topk {
  static constexpr std::string_view name = "aten::topk.values";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t k, std::int64_t dim, bool largest,
                    unused /*sorted*/, tensor& values, tensor& indices) {
    kernels::lines along;
    SHEAVE_TRY(along.of(self, dim));
    if (k < 0 || k > along.length) {
      return runtime::fail(runtime::errc::invalid_argument, "cannot take {} of {} elements", k, along.length);
    }
    return kernels::sort_lines<Target>(host, self, along, self.rank() == 0 ? 1 : static_cast<index_t>(k), largest,
                                       values, indices);
  }
};

struct searchsorted {
  static constexpr std::string_view name = "aten::searchsorted.Tensor_out";

  template <class Target>
  static status run(context& host, const tensor& sequence, const tensor& self, unused /*out_int32*/, bool right,
                    std::optional<std::string_view> side, const tensor* sorter, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&sequence, &self, &out}));
    const bool shared = sequence.rank() == 1;
    if (sequence.rank() == 0 ||
        (!shared && (sequence.rank() != self.rank() ||
                     !std::equal(self.sizes.begin(), self.sizes.end() - 1, sequence.sizes.begin())))) {
      return runtime::invalid("the sequences do not match the values");
    }
    if (sorter != nullptr && (sorter->type != i64 || sorter->numel() != sequence.numel())) {
      return runtime::invalid("the sorter does not match the sequences");
    }
    SHEAVE_TRY(out.resize(self.sizes));
    right = right || side == "right";
    const dtype common = promotion().tensor(sequence.type, 1).tensor(self.type, self.rank()).result();
    const index_t sharing = shared ? self.numel() : self.sizes.back();
    const index_t length = sequence.sizes.back();
    return kernels::with_compute_type<Target>(common, [&]<class T>(T) {
      kernels::parallel_for<Target>(host.threads, self.numel(), 16, [&](index_t first, index_t last) {
        for (index_t count = 0; first < last; first += count) {
          count = std::min({kernels::block_size<Target>, last - first, sharing - first % sharing});
          T x[kernels::block_size<Target>];
          std::int64_t places[kernels::block_size<Target>];
          kernels::load_elements<Target>(x, kernels::element_at(self, first), self.type, count);
          if (self.type != common) kernels::round_elements<Target>(x, common, count);
          const index_t origin = first / sharing * length;
          const std::int64_t* order = sorter != nullptr ? sorter->as<std::int64_t>() + origin : nullptr;
          kernels::with_reader<Target, T>(sequence, [&](const auto read) {
            bisect<Target>(x, count, length, right, places, [=](index_t place) {
              if (order != nullptr) place = static_cast<index_t>(std::clamp<std::int64_t>(order[place], 0, length - 1));
              return read(origin + place);
            });
          });
          kernels::store_elements<Target>(kernels::element_at(out, first), out.type, places, count);
        }
      });
      return status{};
    });
  }

 private:
  /// A block of searches take their steps by turns, so that none waits on its loads.
  template <class Target, class T, class Bound>
  static void bisect(const T* x, index_t count, index_t length, bool right, std::int64_t* lows, const Bound& bound_at) {
    index_t spans[kernels::block_size<Target>];
    std::fill_n(lows, count, 0);
    std::fill_n(spans, count, length);
    for (index_t longest = length; longest > 0; longest /= 2) {
      for (index_t i = 0; i < count; ++i) {
        const index_t half = spans[i] / 2;
        const T bound = bound_at(std::min(static_cast<index_t>(lows[i]) + half, length - 1));
        const index_t beyond = -static_cast<index_t>(right ? !(bound > x[i]) : !(bound >= x[i]));
        const index_t rest = spans[i] - half;
        const index_t probed = std::min<index_t>(rest, 1);
        lows[i] += (half + probed) & beyond;
        spans[i] = half + ((rest - probed - half) & beyond);
      }
    }
  }
};

using sorting_kernels = kernel_list<sort, topk, searchsorted>;

}  // namespace sheave::portable

// ---- sheave/kernels/portable/all.hpp

namespace sheave::portable {

/// Every portable kernel.
using all_kernels = kernel_list<  //
    creation_kernels,             //
    distance_kernels,             //
    pointwise_kernels,            //
    reduction_kernels,            //
    scan_kernels,                 //
    sorting_kernels,              //
    size_kernels,                 //
    view_kernels,                 //
    copy_kernels,                 //
    index_kernels,                //
    ragged_kernels,               //
    product_kernels,              //
    pool_kernels,                 //
    resample_kernels,             //
    norm_kernels,                 //
    attention_kernels,            //
    grid_kernels,                 //
    kernel_list<>>;

}  // namespace sheave::portable

// ---- sheave/runtime/arena.hpp

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>

namespace sheave::runtime {

/// A cache line, and the widest vector. Arenas start on this boundary.
inline constexpr std::size_t arena_alignment = 64;

constexpr std::uint64_t align_up(std::uint64_t size, std::uint64_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

/// Memory of the right alignment for an arena.
template <std::size_t Size>
struct static_arena {
  alignas(arena_alignment) std::byte bytes[Size];

  constexpr operator std::span<std::byte>() { return bytes; }
};

/// Whether the caller's `memory` will do for a method that needs this many bytes.
inline status check_arena(std::span<const std::byte> memory, std::uint64_t needed) {
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % arena_alignment != 0)
    return fail(errc::misaligned, "the arena must start on a multiple of {}", arena_alignment);
  if (needed <= memory.size()) return {};
  return fail(errc::out_of_memory, "the method needs an arena of {} bytes, and was given {}",
              static_cast<std::int64_t>(needed), static_cast<std::int64_t>(memory.size()));
}

/// Hands out the caller's bytes in order and never takes them back. One without bytes only counts, so the same
/// code can measure what it will later allocate.
class arena {
 public:
  constexpr arena() = default;
  explicit constexpr arena(std::span<std::byte> bytes) : bytes_(bytes) {}

  /// Null when the bytes have run out. The contents are unspecified.
  std::byte* take_bytes(std::uint64_t size, std::size_t alignment = arena_alignment) {
    const std::uint64_t start = align_up(needed_, alignment);
    needed_ = size < too_much && start < too_much ? start + size : too_much;
    return exhausted() ? nullptr : bytes_.data() + start;
  }

  /// Value-initialized objects, or null when the bytes have run out.
  template <class T>
  T* take(std::size_t count = 1) {
    std::byte* bytes =
        take_bytes(count < too_much / sizeof(T) ? std::uint64_t{count} * sizeof(T) : too_much, alignof(T));
    for (std::size_t i = 0; bytes != nullptr && i < count; ++i) ::new (bytes + i * sizeof(T)) T();
    return reinterpret_cast<T*>(bytes);
  }

  /// The same, and empty when the bytes have run out.
  template <class T>
  std::span<T> take_span(std::size_t count) {
    T* first = take<T>(count);
    return {first, first != nullptr ? count : 0};
  }

  /// The bytes asked for so far, granted or not.
  [[nodiscard]] constexpr std::uint64_t needed() const { return needed_; }
  [[nodiscard]] constexpr bool exhausted() const { return needed_ > bytes_.size(); }

 private:
  static constexpr std::uint64_t too_much = std::uint64_t{1} << 60;

  std::span<std::byte> bytes_;
  std::uint64_t needed_ = 0;
};

}  // namespace sheave::runtime

// ---- sheave/runtime/kernel_lookup.hpp

// Finds kernels by name while compiling, so that generated code need not know how their types are spelled.

#include <array>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <utility>

namespace sheave::runtime {

namespace detail {

template <std::size_t Position, class Kernel>
struct listed_at {};

template <class List, class = std::make_index_sequence<List::size>>
struct kernel_index;

/// Lookup through base classes keeps this flat for hundreds of kernels.
template <class... Kernels, std::size_t... Positions>
struct kernel_index<type_list<Kernels...>, std::index_sequence<Positions...>> : listed_at<Positions, Kernels>... {
  static constexpr std::array<std::string_view, sizeof...(Kernels)> names{Kernels::name...};

  static constexpr std::size_t find(std::string_view name) {
    std::size_t position = 0;
    while (position < names.size() && names[position] != name) ++position;
    return position;
  }
};

template <std::size_t Position, class Kernel>
std::type_identity<Kernel> kernel_at(const listed_at<Position, Kernel>*);

template <fixed_string Name, class KernelList>
constexpr auto find_kernel() {
  using index = kernel_index<flatten<KernelList>>;
  constexpr std::size_t position = index::find(Name);
  constexpr bool listed = position < index::names.size();
  static_assert(listed, "sheave: no kernel in the list has this name. Add one that has: kernel_list<my_kernel>");
  if constexpr (listed) return decltype(kernel_at<position>(static_cast<const index*>(nullptr))){};
}

}  // namespace detail

/// The first kernel in the list with a name such as "aten::relu.out".
template <fixed_string Name, class KernelList>
using kernel_named = typename decltype(detail::find_kernel<Name, KernelList>())::type;

template <class KernelList, fixed_string... Names>
using select_kernels = kernel_list<kernel_named<Names, KernelList>...>;

}  // namespace sheave::runtime

// ---- sheave/runtime/shaped.hpp

// Tensors whose dtype and shape are in their type: the inputs, outputs, weights and states of an emitted header.

#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>

namespace sheave::runtime {

template <class T, index_t... Sizes>
struct shaped_array;

/// Row-major elements that someone else owns.
template <class T, index_t... Sizes>
class shaped_span {
 public:
  static constexpr std::array<index_t, sizeof...(Sizes)> shape{Sizes...};
  static constexpr std::size_t count = (std::size_t{1} * ... * Sizes);

  /// From a C array, a `std::array` or a `std::span` of just as many elements.
  template <std::convertible_to<std::span<T, count>> Elements>
  constexpr shaped_span(Elements&& elements) : data_(std::span<T, count>(elements).data()) {}
  constexpr shaped_span(std::conditional_t<std::is_const_v<T>, const shaped_array<std::remove_const_t<T>, Sizes...>,
                                           shaped_array<T, Sizes...>>& whole)
      : data_(whole.elements) {}

  /// The caller vouches for `count` elements there.
  static constexpr shaped_span at(T* first) { return {first, nullptr}; }
  static shaped_span at(std::span<std::byte> arena, std::size_t offset) {
    return at(reinterpret_cast<T*>(arena.data() + offset));
  }

  [[nodiscard]] constexpr T* data() const { return data_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return std::as_bytes(std::span<T>(data_, count)); }

 private:
  constexpr shaped_span(T* first, std::nullptr_t) : data_(first) {}

  T* data_;
};

/// Row-major elements, held in place. It is an aggregate, so a constant one lies in flash.
template <class T, index_t... Sizes>
struct shaped_array {
  using value_type = T;
  using view = shaped_span<T, Sizes...>;
  using const_view = shaped_span<const T, Sizes...>;
  static constexpr std::array<index_t, sizeof...(Sizes)> shape{Sizes...};

  static constexpr std::size_t size() { return (std::size_t{1} * ... * Sizes); }

  /// C++ has no empty arrays.
  T elements[size() > 0 ? size() : 1];

  [[nodiscard]] constexpr T* data() { return elements; }
  [[nodiscard]] constexpr const T* data() const { return elements; }
  [[nodiscard]] constexpr T* begin() { return elements; }
  [[nodiscard]] constexpr const T* begin() const { return elements; }
  [[nodiscard]] constexpr T* end() { return elements + size(); }
  [[nodiscard]] constexpr const T* end() const { return elements + size(); }
  constexpr T& operator[](std::size_t position) { return elements[position]; }
  constexpr const T& operator[](std::size_t position) const { return elements[position]; }
};

}  // namespace sheave::runtime

// ---- sheave/runtime/direct_call.hpp

// Calls portable kernels with typed arguments, as an emitted header does: nothing is loaded, boxed or looked up.

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <type_traits>

namespace sheave::runtime {

/// Kernels work straight in the caller's outputs and state, so nothing that is written may overlap anything else.
[[gnu::noinline]] inline status check_memory(std::span<std::byte> arena, std::size_t needed,
                                             std::initializer_list<std::span<const std::byte>> written,
                                             std::initializer_list<std::span<const std::byte>> read) {
  const auto address = [](std::span<const std::byte> bytes) { return reinterpret_cast<std::uintptr_t>(bytes.data()); };
  SHEAVE_TRY(check_arena(arena, needed));
  const auto overlap = [address](std::span<const std::byte> a, std::span<const std::byte> b) {
    return !a.empty() && !b.empty() && address(a) < address(b) + b.size() && address(b) < address(a) + a.size();
  };
  bool clash = false;
  for (const auto& list : {written, read}) {
    for (const auto& bytes : list) {
      clash = clash || overlap(bytes, arena.first(needed));
      for (const auto& other : written) clash = clash || (&other != &bytes && overlap(bytes, other));
    }
  }
  return clash ? invalid("the arena, the state and each output must have memory of their own") : status{};
}

template <fixed_string Name>
struct kernel_name {};

template <fixed_string Name>
inline constexpr kernel_name<Name> kernel;

template <std::int64_t... Items>
inline constexpr std::array<std::int64_t, sizeof...(Items)> ints{Items...};

namespace detail {

template <class T, index_t... Sizes>
inline constexpr tensor prototype{.sizes = shaped_span<T, Sizes...>::shape,
                                  .type = dtype_of<T>,
                                  .capacity = shaped_span<T, Sizes...>::count,
                                  .read_only = std::is_const_v<T>};

[[gnu::noinline]] inline tensor placed(const tensor& like, const void* data) {
  tensor made = like;
  made.data = const_cast<void*>(data);
  return made;
}

/// Forgets shapes, so that all calls of a kernel share their code.
template <class T, index_t... Sizes>
tensor erased(const shaped_span<T, Sizes...>& elements) {
  return placed(prototype<T, Sizes...>, elements.data());
}

template <class T, index_t... Sizes>
tensor erased(const shaped_array<T, Sizes...>& elements) {
  return erased(shaped_span<const T, Sizes...>(elements));
}

template <class Argument>
concept shaped = requires { std::remove_reference_t<Argument>::shape; };

template <class Argument>
  requires(!shaped<Argument>)
Argument& erased(Argument& other) {
  return other;
}

template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

/// The counterpart of `unbox`.
template <class Parameter, class Argument>
Parameter pass(Argument& given) {
  if constexpr (std::same_as<Parameter, unused> || std::same_as<std::remove_const_t<Argument>, std::nullopt_t>) {
    return Parameter{};
  } else if constexpr (is_optional<Parameter>) {
    return pass<typename Parameter::value_type>(given);
  } else if constexpr (std::same_as<Parameter, const tensor*>) {
    return &given;
  } else if constexpr (std::is_arithmetic_v<Parameter>) {
    return number{given}.template as<Parameter>();
  } else if constexpr (requires { given.pointers; }) {
    return Parameter{output_list(given.pointers)};
  } else {
    return given;
  }
}

template <class Target>
struct float_only : Target {
  static constexpr bool has(dtype type) { return type == f32 && Target::has(f32); }
};

template <class Argument>
constexpr bool may_hold_other_than_floats() {
  if constexpr (shaped<Argument>) {
    return dtype_of<std::remove_pointer_t<decltype(std::declval<Argument>().data())>> != f32;
  } else {
    return requires { &Argument::pointers; };
  }
}

/// A model that ends in `argmax` has int64, and still needs no convolution of integers.
template <class Target, class... Arguments>
using target_for = std::conditional_t<(may_hold_other_than_floats<Arguments>() || ...) ||
                                          std::count_if(all_dtypes.begin(), all_dtypes.end(), Target::has) == 1,
                                      Target, float_only<Target>>;

}  // namespace detail

/// A list of tensors as an argument, with `std::nullopt` for None.
template <std::size_t Count>
struct tensors {
  template <class... Items>
  explicit tensors(const Items&... items) {
    [[maybe_unused]] std::size_t position = 0;
    (put(position++, items), ...);
  }
  tensors(const tensors&) = delete;
  tensors& operator=(const tensors&) = delete;

  std::array<tensor, Count> held;
  std::array<tensor*, Count> pointers{};

 private:
  void put(std::size_t /*position*/, std::nullopt_t) {}
  void put(std::size_t position, const detail::shaped auto& item) {
    pointers[position] = &(held[position] = detail::erased(item));
  }
};

template <class... Items>
tensors(const Items&...) -> tensors<sizeof...(Items)>;

/// Runs kernels until one fails, and skips the rest. A model is then a plain sequence of calls with one check.
/// `Catalog::kernels` is where they are looked up: a short name stands for that long list in symbols and messages.
template <class Target, class Catalog>
class direct_caller {
 public:
  explicit direct_caller(executor_ref threads) : host_{threads} {}

  template <fixed_string Name, class... Arguments>
  void operator()(kernel_name<Name> /*which*/, Arguments&&... given) {
    using found = kernel_named<Name, typename Catalog::kernels>;
    using target = detail::target_for<Target, std::remove_cvref_t<Arguments>...>;
    invoke<found, target>(&found::template run<target>, detail::erased(given)...);
  }

  /// The condition of a branch or a loop. It is false after a failure, so that a loop ends.
  template <index_t... Sizes, class Bool>
  [[nodiscard]] bool holds(shaped_span<Bool, Sizes...> condition) const {
    return result_.ok() && *condition.data();
  }
  template <index_t... Sizes>
  [[nodiscard]] bool holds(const shaped_array<bool, Sizes...>& condition) const {
    return result_.ok() && condition[0];
  }

  [[nodiscard]] const status& result() const { return result_; }

 private:
  template <class Kernel, class CallTarget, class... Parameters, class... Arguments>
  void invoke(status (* /*signature*/)(context&, Parameters...), Arguments&&... given) {
    if (!result_.ok()) return;
    // The arena's bytes change type between kernels, so no access may move from one kernel into another.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const status outcome = Kernel::template run<CallTarget>(host_, detail::pass<Parameters>(given)...);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!outcome.ok()) record(outcome, Kernel::name);
  }

  [[gnu::cold, gnu::noinline]] void record(const status& failure, std::string_view name) {
    result_ = failure.about(name);
  }

  context host_;
  status result_;
};

}  // namespace sheave::runtime

// ---- sheave/formats/header/prelude.hpp

// All that an emitted header needs. It belongs to the device half, and includes only the standard library.

#include <algorithm>
#include <limits>

/// Tells an emitted header that this is included already, perhaps as part of a single header.
#define SHEAVE_EMITTED_PRELUDE 1

namespace sheave::header {

/// Only these dtypes, with vector code on application processors and the smallest code on all others.
template <dtype... Types>
struct native_target : runtime::embedded_target<Types...> {
#if defined(__x86_64__) || defined(__aarch64__)
  static constexpr bool tuned_for_speed = true;
#endif
};

/// The user's kernels come first, so that they can replace sheave's.
template <class OwnKernels>
struct catalog {
  using kernels = runtime::kernel_list<OwnKernels, portable::all_kernels>;
};

template <class Target, class OwnKernels>
using caller = runtime::direct_caller<Target, catalog<OwnKernels>>;

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();

}  // namespace sheave::header

// ---- sheave/runtime/delegate.hpp

// The run-time half of a backend.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sheave::runtime {

using byte_view = std::span<const std::byte>;

/// Bytes by key.
class data_map {
 public:
  virtual status find(std::string_view key, byte_view& found) const = 0;

 protected:
  ~data_map() = default;
};

/// What one delegate is loaded from. The bytes outlive it, and may have been tampered with.
struct delegate_source {
  byte_view blob;
  /// What the backend put in the weight store. Entries are `arena_alignment`-aligned if the program's bytes are.
  const data_map& weights;
  /// The compile options of its partition.
  const data_map& options;
  /// The most threads that a call will bring.
  std::size_t threads = 1;
};

struct memory_needs {
  /// Kept from loading to unloading.
  std::uint64_t persistent = 0;
  /// Needed only during a call, so a method's delegates share it.
  std::uint64_t scratch = 0;
};

/// One loaded partition. It lives in the method's arena.
class delegate {
 public:
  /// The arguments are its input tensors, then its symbolic integers, then its output tensors, which it resizes.
  /// They come from the file, so their number, kinds, dtypes and shapes need checking.
  virtual status run(context& host, arguments slots) = 0;
  /// Returns any state that it holds to the saved values.
  virtual status reset() { return {}; }
  /// Frees what it holds outside the arena. This is no virtual destructor, as one would link `operator delete`.
  virtual void unload() {}

 protected:
  ~delegate() = default;
};

class backend {
 public:
  /// The name that its compiler half gave its delegates.
  [[nodiscard]] virtual std::string_view name() const = 0;
  virtual status measure(const delegate_source& source, memory_needs& needs) const = 0;
  /// `persistent` and `scratch` have the measured sizes, and start on `arena_alignment`.
  virtual status load(const delegate_source& source, arena& persistent, std::span<std::byte> scratch,
                      delegate*& loaded) = 0;

 protected:
  ~backend() = default;
};

}  // namespace sheave::runtime

// ---- sheave/runtime/environment.hpp

#include <cstddef>
#include <cstdint>
#include <span>

namespace sheave::runtime {

/// What a host provides to a method. There is no global registry: a method sees these and nothing else.
struct environment {
  kernel_table kernels = {};
  std::span<backend* const> backends = {};
  /// The most threads that a call will bring.
  std::size_t threads = 1;
  /// Weights that are kept outside the program.
  const data_map* external_data = nullptr;
  /// A method that needs a larger arena is refused.
  std::uint64_t max_arena_bytes = std::uint64_t{256} << 30;
};

}  // namespace sheave::runtime

// ---- sheave/formats/flat/schema.hpp

// FlatBuffers schemas as C++ constants. Code from `flatc` asserts one exact release of the library, which a
// header-only project cannot ask of its users. A table is a struct of fields, each with its slot:
//
//   struct segment {
//     static constexpr flat::field<std::uint64_t> offset{0};
//     static constexpr flat::field<flat::list<std::int32_t>> sizes{1};
//   };
//
// A union is two fields: its tag, a `std::uint8_t`, and in the next slot a `flat::table`.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

namespace sheave::flat {

static_assert(std::endian::native == std::endian::little,
              "sheave: files are read in place, which needs a little-endian processor");

class table;
struct text;
template <class Element>
struct list;

/// A table that has been written. The default stands for an absent one.
struct table_ref {
  std::uint32_t offset = 0;
};

/// A field with its content, for `writer::table`. It borrows the text or list that it was given.
struct entry {
  enum class form : std::uint8_t { absent, scalar, text, list, table_list, table };

  std::uint16_t slot = 0;
  form kind = form::absent;
  std::size_t width = 0;
  std::uint64_t bits = 0;
  const void* items = nullptr;
  std::size_t count = 0;
};

template <class Scalar>
struct field {
  static_assert(std::is_arithmetic_v<Scalar> || std::is_enum_v<Scalar>,
                "sheave: a field holds a number, an enum, text, a list or a table");

  std::uint16_t slot;
  /// What an absent field reads as.
  Scalar fallback = {};

  entry operator()(Scalar content) const {
    entry made{slot, entry::form::scalar, sizeof(Scalar)};
    std::uint64_t absent = 0;
    std::memcpy(&made.bits, &content, sizeof(Scalar));
    std::memcpy(&absent, &fallback, sizeof(Scalar));
    return made.bits == absent ? entry{} : made;
  }
};

template <>
struct field<text> {
  std::uint16_t slot;
  entry operator()(std::string_view content) const {
    return {slot, entry::form::text, 1, 0, content.data(), content.size()};
  }
};

template <>
struct field<table> {
  std::uint16_t slot;
  entry operator()(table_ref content) const {
    return content.offset == 0 ? entry{} : entry{slot, entry::form::table, 0, content.offset};
  }
};

/// Of numbers, enums, or trivially copyable structs without padding. An empty list is written, not left out.
template <class Element>
struct field<list<Element>> {
  std::uint16_t slot;
  entry operator()(std::span<const Element> content) const {
    return {slot, entry::form::list, sizeof(Element), alignof(Element), content.data(), content.size()};
  }
};

template <>
struct field<list<table>> {
  std::uint16_t slot;
  entry operator()(std::span<const table_ref> content) const {
    return {slot, entry::form::table_list, 0, 0, content.data(), content.size()};
  }
};

/// Where the vtable keeps a slot.
constexpr std::uint16_t vtable_offset(std::uint16_t slot) { return static_cast<std::uint16_t>(4 + 2 * slot); }

}  // namespace sheave::flat

// ---- sheave/formats/pte/schema.hpp

// The wire format of a .pte: the tables and slots that sheave reads or writes.

#include <cstdint>

namespace sheave::pte {

inline constexpr const char* identifier = "ET12";

/// Follows the identifier when the file has segments: "eh00", its own length, then these three.
struct extended_header {
  static constexpr std::size_t position = 8;
  static constexpr const char* magic = "eh00";
  /// Files from before ExecuTorch 1.0 end it after `segment_base`.
  static constexpr std::uint32_t shortest = 24;

  char tag[4] = {'e', 'h', '0', '0'};
  std::uint32_t length = 32;
  std::uint64_t flatbuffer_size = 0;
  std::uint64_t segment_base = 0;
  std::uint64_t segment_bytes = 0;
};

/// Compile specs that sheave adds to each delegate, so that a file can be described without its backend.
inline constexpr std::string_view backend_spec = "sheave.backend";
inline constexpr std::string_view tag_spec = "sheave.tag";
/// One line for each op: its name, a space, and its count.
inline constexpr std::string_view ops_spec = "sheave.ops";

namespace schema {

using flat::field;
using flat::list;
using flat::table;
using flat::text;
using tables = list<table>;
using indices = list<std::int32_t>;

struct program {
  static constexpr field<tables> methods{1};
  /// Constants inside the FlatBuffer, as old exporters stored them. Each table holds one `bytes`.
  static constexpr field<tables> inline_constants{2};
  static constexpr field<tables> inline_blobs{3};
  static constexpr field<tables> segments{4};
  /// A `packed_segment`, and a list of them for the states' initial values.
  static constexpr field<table> constants{5};
  static constexpr field<tables> initial_states{6};
  static constexpr field<tables> named_data{7};
};

struct inline_data {
  static constexpr field<list<std::byte>> bytes{0};
};

struct segment {
  /// From the header's segment base.
  static constexpr field<std::uint64_t> offset{0};
  static constexpr field<std::uint64_t> size{1};
};

/// Many tensors in one segment. The first offset is a dummy, since a data index of 0 means none.
struct packed_segment {
  static constexpr field<std::uint32_t> segment{0};
  static constexpr field<list<std::uint64_t>> offsets{1};
};

struct named_segment {
  static constexpr field<text> key{0};
  static constexpr field<std::uint32_t> segment{1};
};

struct method {
  static constexpr field<text> name{0};
  static constexpr field<table> nesting{1};
  static constexpr field<tables> values{2};
  static constexpr field<indices> inputs{3};
  static constexpr field<indices> outputs{4};
  static constexpr field<tables> chains{5};
  static constexpr field<tables> kernels{6};
  static constexpr field<tables> delegates{7};
  /// The first is a dummy.
  static constexpr field<list<std::int64_t>> buffer_sizes{8};
};

struct nesting {
  static constexpr field<text> inputs{0};
  static constexpr field<text> outputs{1};
};

enum class value_tag : std::uint8_t {
  none = 1,
  integer,
  boolean,
  real,
  tensor,
  string,
  int_list,
  double_list,
  bool_list,
  tensor_list,
  optional_tensor_list
};

/// Each alternative but the tensor is a table with its content in slot 0.
struct value {
  static constexpr field<value_tag> tag{0};
  static constexpr field<table> content{1};

  static constexpr field<std::int64_t> integer{0};
  static constexpr field<bool> boolean{0};
  static constexpr field<double> real{0};
  static constexpr field<text> string{0};
  /// Indices of other values, not the numbers themselves.
  static constexpr field<list<std::int64_t>> ints{0};
  static constexpr field<list<double>> doubles{0};
  static constexpr field<list<std::uint8_t>> bools{0};
  /// -1 is None.
  static constexpr field<indices> tensors{0};
};

enum class dynamism : std::uint8_t { fixed, bounded, unbounded };

struct tensor {
  static constexpr field<std::uint8_t> dtype{0};
  static constexpr field<std::int32_t> storage_offset{1};
  /// Upper bounds, if they are dynamic.
  static constexpr field<indices> sizes{2};
  static constexpr field<list<std::uint8_t>> dim_order{3};
  /// Into the constants, or with a placement into the initial states.
  static constexpr field<std::uint32_t> data_index{5};
  static constexpr field<table> placement{6};
  static constexpr field<schema::dynamism> dynamism{8};
  static constexpr field<table> extra{9};
};

struct placement {
  static constexpr field<std::uint32_t> buffer{0};
  static constexpr field<std::uint32_t> offset_low{1};
  static constexpr field<std::uint32_t> offset_high{2};
};

struct tensor_extra {
  static constexpr field<text> name{1};
  /// Its data is in another file, under its name.
  static constexpr field<bool> external{2};
};

struct kernel {
  static constexpr field<text> name{0};
  /// Empty for ATen's default overload.
  static constexpr field<text> overload{1};
};

struct delegate {
  static constexpr field<text> backend{0};
  static constexpr field<table> blob{1};
  static constexpr field<tables> specs{2};
};

struct blob_location {
  static constexpr field<bool> in_segment{0};
  static constexpr field<std::uint32_t> index{1};
};

struct spec {
  static constexpr field<text> key{0};
  static constexpr field<list<std::byte>> content{1};
};

struct chain {
  static constexpr field<indices> inputs{0};
  static constexpr field<indices> outputs{1};
  static constexpr field<tables> instructions{2};
};

enum class instruction_tag : std::uint8_t { kernel = 1, delegate, move, jump_if_false, free };

struct instruction {
  static constexpr field<instruction_tag> tag{0};
  static constexpr field<table> content{1};

  /// The kernel or delegate called, the value moved, the condition tested, or the value freed.
  static constexpr field<std::int32_t> subject{0};
  static constexpr field<indices> arguments{1};
  /// The value moved to, or the instruction jumped to.
  static constexpr field<std::int32_t> destination{1};
};

}  // namespace schema

}  // namespace sheave::pte

// ---- sheave/runtime/simple_backend.hpp

// The least that a backend's run-time half can be.

#include <algorithm>

namespace sheave::runtime {

/// A backend that prepares nothing when it loads, and interprets its blob on each call.
class simple_backend : public backend {
 public:
  /// The slots are those of `delegate::run`.
  virtual status run(byte_view blob, arguments slots) const = 0;

  status measure(const delegate_source& /*source*/, memory_needs& needs) const final {
    needs = {sizeof(interpreter), 0};
    return {};
  }

  status load(const delegate_source& source, arena& persistent, std::span<std::byte> /*scratch*/,
              delegate*& loaded) final {
    auto* made = persistent.take<interpreter>();
    made->owner = this;
    made->blob = source.blob;
    loaded = made;
    return {};
  }

 protected:
  ~simple_backend() = default;

 private:
  struct interpreter final : delegate {
    status run(context& /*host*/, arguments slots) override { return owner->run(blob, slots); }

    const simple_backend* owner = nullptr;
    byte_view blob;
  };
};

/// Takes the first of a delegate's arguments, which must be a tensor of `T` in this shape. An output is resized to it.
template <class T>
status take_tensor(arguments& slots, const dims& shape, bool is_output, T*& elements) {
  if (slots.empty() || !slots.front()->is_tensor() || slots.front()->tensor->type != dtype_of<T>)
    return damaged("a delegate lacks a tensor of the dtype that it expects");
  tensor& found = *slots.front()->tensor;
  if (is_output) SHEAVE_TRY(found.resize(shape));
  if (!std::equal(shape.begin(), shape.end(), found.sizes.begin(), found.sizes.end()))
    return invalid("a delegate's input has the wrong shape");
  elements = found.as<T>();
  slots = slots.subspan(1);
  return {};
}

}  // namespace sheave::runtime

// ---- sheave/runtime/size_program.hpp

#include <cstddef>
#include <cstdint>
#include <span>

namespace sheave::runtime {

/// Fills a delegate's table of sizes from its symbolic integers; `size_table` writes the code when lowering.
///
/// The table starts with the symbols. Each further entry takes three words: an `arithmetic` op and two earlier
/// entries, or one of the literal markers and the literal's bits.
class size_program {
 public:
  static constexpr std::int64_t integer_literal = -1;
  static constexpr std::int64_t float_literal = -2;
  static constexpr std::size_t words_per_entry = 3;

  constexpr size_program() = default;
  constexpr size_program(std::size_t symbols, std::span<const std::int64_t> code) : symbols_(symbols), code_(code) {}

  [[nodiscard]] constexpr std::size_t symbols() const { return symbols_; }
  [[nodiscard]] constexpr std::size_t entries() const { return symbols_ + code_.size() / words_per_entry; }

  /// `table` has `entries()` elements, and the caller has set the first `symbols()` of them.
  status run(std::span<number> table) const {
    const std::int64_t* word = code_.data();
    for (std::size_t entry = symbols_; entry < entries(); ++entry, word += words_per_entry) {
      if (word[0] == integer_literal || word[0] == float_literal) {
        table[entry] = word[0] == integer_literal ? number{word[1]} : number{std::bit_cast<double>(word[1])};
        continue;
      }
      const auto left = static_cast<std::uint64_t>(word[1]);
      const auto right = static_cast<std::uint64_t>(word[2]);
      if (left >= entry || right >= entry) return damaged("a size is computed from a later one");
      const auto result = compute(static_cast<arithmetic>(word[0]), table[left], table[right]);
      if (!result) return invalid("a size overflows or divides by zero");
      table[entry] = *result;
    }
    return {};
  }

 private:
  std::size_t symbols_ = 0;
  std::span<const std::int64_t> code_;
};

}  // namespace sheave::runtime

// ---- sheave/kernels/tuned/formula.hpp

// A fused chain of elementwise ops, as data.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace sheave::kernels::tuned {

/// Truth is 1 or 0. The values are stored in delegate blobs.
enum class formula_op : std::uint8_t {
  copy,
  negate,
  abs,
  sqrt,
  rsqrt,
  exp,
  log,
  tanh,
  erf,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
  hardsigmoid,
  hardswish,
  mish,
  sin,
  cos,
  expm1,
  log1p,
  round_to_float16,
  round_to_bfloat16,
  // Two operands.
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  power,
  /// `a > 0 ? a : a * b`
  leaky,
  less,
  less_equal,
  equal,
  // Three operands.
  /// The bounds are not NaN.
  clamp,
  select,
  /// From `a` toward `b` by the share `c`.
  lerp,
  // One operand.
  exp2,
};

inline constexpr std::size_t formula_op_count = static_cast<std::size_t>(formula_op::exp2) + 1;

constexpr std::size_t arity_of(formula_op op) {
  return op < formula_op::add || op == formula_op::exp2 ? 1 : op < formula_op::clamp ? 2 : 3;
}

/// Operands are numbered: first the inputs, then the temporaries, then the literals.
struct formula {
  static constexpr std::size_t max_inputs = 6;
  static constexpr std::size_t max_temporaries = 6;
  static constexpr std::size_t max_literals = 16;
  static constexpr std::size_t first_temporary = max_inputs;
  static constexpr std::size_t first_literal = first_temporary + max_temporaries;

  struct instruction {
    formula_op op;
    /// A temporary. The last instruction writes the output instead.
    std::uint8_t result;
    std::array<std::uint8_t, 3> operands;
  };

  std::span<const instruction> code;
  std::span<const float> literals;

  /// Whether every instruction names only operands that exist by then.
  [[nodiscard]] bool is_well_formed(std::size_t inputs) const {
    if (inputs > max_inputs || literals.size() > max_literals) return false;
    std::uint32_t defined = ((1U << inputs) - 1) | (((1U << literals.size()) - 1) << first_literal);
    for (const instruction& step : code) {
      if (static_cast<std::size_t>(step.op) >= formula_op_count) return false;
      for (const std::uint8_t operand : step.operands) {
        if (operand >= first_literal + max_literals || (defined >> operand & 1U) == 0) return false;
      }
      if (step.result < first_temporary || step.result >= first_literal) return false;
      defined |= 1U << step.result;
    }
    return true;
  }
};

}  // namespace sheave::kernels::tuned

// ---- sheave/backends/cpu/blob.hpp

// The CPU delegate's blob: steps over strided views of buffers. Every size, stride and offset is an entry of the
// size table, so one blob serves every shape that the model allows.

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

namespace sheave::cpu_blob {

inline constexpr std::string_view backend_name = "cpu";
inline constexpr char identifier[] = "SHCP";
/// Version 2 has more `formula_op`s. A blob of version 1 means the same in both.
inline constexpr std::uint32_t current_version = 2;

/// The last three may be written.
enum class buffer_kind : std::uint8_t { input, constant, output, scratch, state };

/// Each kind's operands, results first; then its integers; then its reals. Images are (batch, y, x, channel), and a
/// window is the kernel, stride, padding and dilation along y, then along x.
///
/// Kinds with an epilogue have more operands after those: a bias, an addend, and the formula's other inputs.
enum class step_kind : std::uint8_t {
  /// out, the formula's inputs
  map,
  /// out (rows, columns), in (rows, depth), weights (1, panel, depth, 16), their `weight_balance`; epilogue
  product,
  /// out, in, weights (group, panel, depth, 16), their `weight_balance`; window, planar; epilogue
  convolution,
  /// out, in, weights (y, x, channel); window; epilogue
  depthwise,
  /// out (..., rows, columns), left, right; epilogue
  batched_product,
  /// out, queries, keys, values, mask; causal; scale
  attention,
  /// out, in; window, `pooling_kind`
  pool,
  /// out, in; `resizing_kind`; the steps along y and x
  resize,
  /// out (outer, inner), in (outer, count, inner); `reduction_kind`
  reduce,
  /// out, in; `softmax_kind`
  softmax,
  /// out, in, weight, bias; whether to subtract the mean; epsilon
  row_norm,
  /// means, factors, in (batch, pixel, channel); the channels of a group; epsilon
  group_moments,
  /// out (count, ...), table (block, row, ...), indices; the table's rows, whether negative indices wrap
  gather,
  /// table (row, ...), updates (count, ...), indices; the table's rows, whether negative indices wrap
  scatter,
  /// out, cell, gates, inputs, weights, bias, first hidden state
  recurrence,
};

inline constexpr std::size_t step_kind_count = static_cast<std::size_t>(step_kind::recurrence) + 1;

constexpr std::string_view name_of(step_kind kind) {
  constexpr std::array<std::string_view, step_kind_count> names{
      "map",    "product", "convolution", "depthwise",     "batched_product", "attention", "pool",      "resize",
      "reduce", "softmax", "row_norm",    "group_moments", "gather",          "scatter",   "recurrence"};
  return names[static_cast<std::size_t>(kind)];
}

constexpr bool has_epilogue(step_kind kind) { return kind >= step_kind::product && kind <= step_kind::batched_product; }

constexpr bool is_layer(step_kind kind) {
  return kind == step_kind::convolution || kind == step_kind::depthwise || kind == step_kind::pool;
}

constexpr std::size_t result_count(step_kind kind) {
  return kind == step_kind::recurrence ? 3 : kind == step_kind::group_moments ? 2 : 1;
}

/// In a step's operands.
inline constexpr std::uint32_t absent = std::numeric_limits<std::uint32_t>::max();

using flat::field;
using flat::list;

struct buffer {
  static constexpr field<buffer_kind> kind{0};
  static constexpr field<dtype> element{1};
  static constexpr field<list<std::uint32_t>> shape{2};
  /// In bytes, within the scratch or the states.
  static constexpr field<std::uint64_t> offset{3};
  /// Of a constant, or of a state that does not start as zeros.
  static constexpr field<flat::text> key{4};
};

struct view {
  static constexpr field<std::uint32_t> buffer{0};
  static constexpr field<std::uint32_t> offset{1};
  static constexpr field<list<std::uint32_t>> sizes{2};
  static constexpr field<list<std::uint32_t>> strides{3};
};

struct step {
  static constexpr field<step_kind> kind{0};
  /// Views.
  static constexpr field<list<std::uint32_t>> operands{1};
  static constexpr field<list<std::uint32_t>> integers{2};
  static constexpr field<list<float>> reals{3};
  static constexpr field<list<kernels::tuned::formula::instruction>> code{4};
  static constexpr field<list<float>> literals{5};
  static constexpr field<float> floor{6, -std::numeric_limits<float>::infinity()};
  static constexpr field<float> ceiling{7, std::numeric_limits<float>::infinity()};
  /// Its result is read only by the next step, and both are convolutions or pools. Such steps may run in turns.
  static constexpr field<bool> feeds_next{8};
  /// For profiles.
  static constexpr field<flat::text> name{9};
};

struct program {
  static constexpr field<std::uint32_t> version{0};
  static constexpr field<std::uint32_t> symbols{1};
  static constexpr field<list<std::int64_t>> size_code{2};
  /// The inputs and the outputs come first, in the order of the arguments.
  static constexpr field<list<flat::table>> buffers{3};
  static constexpr field<list<flat::table>> views{4};
  static constexpr field<list<flat::table>> steps{5};
  static constexpr field<std::uint64_t> scratch_bytes{6};
  static constexpr field<std::uint64_t> state_bytes{7};
};

}  // namespace sheave::cpu_blob

// ---- sheave/kernels/tuned/strided.hpp

#include <algorithm>
#include <cstddef>

namespace sheave::kernels::tuned {

/// A window on someone's elements. Strides count elements, and may be zero or negative.
struct strided {
  void* data = nullptr;
  dtype type = f32;
  runtime::shape_view sizes = {};
  runtime::shape_view strides = {};

  [[nodiscard]] std::size_t rank() const { return sizes.size(); }
  [[nodiscard]] index_t numel() const { return runtime::product(sizes); }
  [[nodiscard]] float* floats() const { return static_cast<float*>(data); }
  /// 1 is the innermost dimension.
  [[nodiscard]] index_t size_from_end(std::size_t place) const { return sizes[rank() - place]; }
  [[nodiscard]] index_t stride_from_end(std::size_t place) const { return strides[rank() - place]; }
  [[nodiscard]] bool has_dense_rows() const { return size_from_end(1) <= 1 || stride_from_end(1) == 1; }

  [[nodiscard]] void* advanced(index_t elements) const {
    return static_cast<std::byte*>(data) + elements * static_cast<index_t>(size_of(type));
  }

  /// The part at one position of the first dimension.
  [[nodiscard]] strided operator[](index_t position) const {
    return {advanced(position * strides[0]), type, sizes.subspan(1), strides.subspan(1)};
  }

  /// Where the `number`th part starts, counting in row-major order over all but the last `inner` dimensions.
  [[nodiscard]] float* part(index_t number, std::size_t inner) const {
    if (rank() == inner) return floats();
    index_t offset = 0;
    for (std::size_t dim = rank() - inner - 1; dim > 0; number /= sizes[dim--]) {
      offset += number % sizes[dim] * strides[dim];
    }
    return floats() + offset + number * strides[0];
  }

  [[nodiscard]] index_t parts(std::size_t inner) const { return runtime::product(sizes.first(rank() - inner)); }
};

inline bool same_items(runtime::shape_view a, runtime::shape_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end());
}

}  // namespace sheave::kernels::tuned

// ---- sheave/backends/cpu/runtime/memory.hpp

// Buffers and views. Once a view is resolved all of its elements lie inside its buffer, so a step has only to check
// that its operands' sizes fit each other.

#include <cstddef>
#include <cstdint>
#include <span>

namespace sheave::cpu_runtime {

using cpu_blob::buffer_kind;
using runtime::damaged;
using runtime::status;

/// Entries of the size table.
using entry_list = std::span<const std::uint32_t>;

/// The sizes of the current call.
class size_values {
 public:
  explicit size_values(std::span<const number> table) : table_(table) {}

  /// False unless the entry exists and is small enough that sums and a few products of sizes cannot overflow.
  [[nodiscard]] bool read(std::uint32_t entry, index_t& size) const {
    if (entry >= table_.size() || table_[entry].bits() > limit || table_[entry].bits() < -limit) return false;
    size = static_cast<index_t>(table_[entry].bits());
    return true;
  }

  [[nodiscard]] bool read(entry_list entries, index_t* sizes) const {
    for (const std::uint32_t entry : entries) {
      if (!read(entry, *sizes++)) return false;
    }
    return true;
  }

  static constexpr std::int64_t limit = std::int64_t{1} << (sizeof(index_t) == 8 ? 36 : 28);

 private:
  std::span<const number> table_;
};

struct buffer {
  buffer_kind kind = buffer_kind::input;
  dtype element = f32;
  entry_list shape_entries;
  index_t* shape = nullptr;
  /// Of the caller's tensors, these change with each call.
  std::byte* data = nullptr;
  /// The bytes from `data` on that it may cover, unless it is one of the caller's tensors.
  std::uint64_t room = 0;
  index_t elements = 0;
  /// What a state starts from. Empty stands for zeros.
  runtime::byte_view initial;

  [[nodiscard]] bool is_argument() const { return kind == buffer_kind::input || kind == buffer_kind::output; }
  [[nodiscard]] runtime::shape_view sizes() const { return {shape, shape_entries.size()}; }

  status resolve(const size_values& values) {
    elements = values.read(shape_entries, shape) ? runtime::checked_product(sizes()) : -1;
    if (elements < 0 || elements > size_values::limit) return runtime::invalid("a size is negative or too large");
    if (!is_argument() && static_cast<std::uint64_t>(elements) * size_of(element) > room) {
      return runtime::invalid("a tensor is larger than the program was lowered for");
    }
    return {};
  }
};

struct view {
  const buffer* base = nullptr;
  std::uint32_t offset_entry = 0;
  entry_list size_entries;
  entry_list stride_entries;
  /// Its sizes, then its strides.
  index_t* layout = nullptr;
  index_t offset = 0;
  index_t elements = 0;

  [[nodiscard]] std::size_t rank() const { return size_entries.size(); }

  [[nodiscard]] kernels::tuned::strided get() const {
    return {base->data + offset * static_cast<index_t>(size_of(base->element)),
            base->element,
            {layout, rank()},
            {layout + rank(), rank()}};
  }

  status resolve(const size_values& values) {
    index_t* strides = layout + rank();
    const bool known =
        values.read(size_entries, layout) && values.read(stride_entries, strides) && values.read(offset_entry, offset);
    elements = known ? runtime::checked_product({layout, rank()}) : -1;
    if (elements < 0 || elements > size_values::limit) return runtime::invalid("a size is negative or too large");
    if (elements == 0) offset = 0;
    index_t lowest = offset;
    index_t highest = offset;
    // A stride that is never taken becomes the dense one, so that kernels need not tell such cases apart.
    index_t dense = 1;
    for (std::size_t dim = rank(); dim-- > 0;) {
      if (layout[dim] == 1 || elements == 0) strides[dim] = dense;
      index_t reach = 0;
      if (__builtin_mul_overflow(layout[dim] - 1, strides[dim], &reach) || reach > size_values::limit ||
          reach < -size_values::limit) {
        return outside();
      }
      (reach < 0 ? lowest : highest) += reach;
      dense = elements == 0 ? 0 : reach + strides[dim];
    }
    return elements == 0 || (lowest >= 0 && highest < base->elements) ? status{} : outside();
  }

 private:
  static status outside() { return runtime::invalid("a view reaches outside its tensor"); }
};

}  // namespace sheave::cpu_runtime

// ---- sheave/kernels/tuned/image.hpp

#include <algorithm>

namespace sheave::kernels::tuned {

/// A batch of pictures. Unless an engine says otherwise, the channels of a pixel are contiguous.
struct image {
  float* data;
  index_t batches;
  index_t height;
  index_t width;
  index_t channels;
  index_t batch_stride;
  index_t line_stride;
  index_t pixel_stride;
  index_t channel_stride = 1;

  /// From a view in that order of dimensions.
  static image of(const strided& view) {
    const auto& n = view.sizes;
    const auto& step = view.strides;
    return {view.floats(), n[0], n[1], n[2], n[3], step[0], step[1], step[2], step[3]};
  }

  [[nodiscard]] float* at(index_t batch, index_t y, index_t x) const {
    return data + batch * batch_stride + y * line_stride + x * pixel_stride;
  }

  /// Whether all pixels are one `pixel_stride` apart, as the rows of a matrix are.
  [[nodiscard]] bool is_matrix() const {
    return (height == 1 || line_stride == width * pixel_stride) &&
           (batches == 1 || batch_stride == height * width * pixel_stride);
  }

  friend bool operator==(const image&, const image&) = default;
};

/// A sliding window over height and width.
struct window {
  window_axis y;
  window_axis x;

  [[nodiscard]] index_t taps() const { return y.kernel * x.kernel; }
};

/// The input position of an output's first tap, which may be in the padding.
constexpr index_t window_start(const window_axis& axis, index_t output) { return output * axis.stride - axis.padding; }

constexpr bool is_inside(const window_axis& axis, index_t position) {
  return static_cast<std::size_t>(position) < static_cast<std::size_t>(axis.input);
}

constexpr bool reads_padding(const window_axis& axis) {
  return axis.padding > 0 || window_start(axis, axis.output - 1) + (axis.kernel - 1) * axis.dilation >= axis.input;
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/evaluate.hpp

// Runs a formula one instruction at a time over a block that stays in the first-level cache, which costs about what
// compiled code would and needs no compiler at run time.

#include <algorithm>
#include <array>
#include <utility>

namespace sheave::kernels::tuned {

/// The most elements, with each row rounded up to a cache line, that `evaluate` takes at once.
inline constexpr index_t formula_block = 1024;

/// Rows of floats.
struct block_operand {
  const float* data;
  index_t stride;
  /// Each row is one float, repeated.
  bool uniform;
};

struct block_result {
  float* data;
  index_t stride;
  index_t rows;
  index_t columns;
};

namespace detail {

[[gnu::noinline]] inline void round_block(dtype half, const block_operand& in, const block_result& out) {
  using target = runtime::hosted_target;
  for (index_t row = 0; row < out.rows; ++row) {
    float* line = out.data + row * out.stride;
    load_elements<target>(line, in.data + row * in.stride, f32, out.columns, in.uniform ? 0 : 1);
    for (index_t i = 0; i < out.columns; i += block_size<target>) {
      round_elements<target>(line + i, half, std::min(block_size<target>, out.columns - i));
    }
  }
}

template <formula_op Op, class Isa>
SHEAVE_INLINE inline simd::floats<Isa> apply_to_vector(const simd::floats<Isa>& a, const simd::floats<Isa>& b,
                                                       const simd::floats<Isa>& c) {
  using vector = simd::floats<Isa>;
  if constexpr (Op == formula_op::copy) return a;
  if constexpr (Op == formula_op::negate) return -a;
  if constexpr (Op == formula_op::abs) return abs(a);
  if constexpr (Op == formula_op::sqrt) return sqrt(a);
  if constexpr (Op == formula_op::rsqrt) return 1.0F / sqrt(a);
  if constexpr (Op == formula_op::exp) return exp(a);
  if constexpr (Op == formula_op::log) return log(a);
  if constexpr (Op == formula_op::tanh) return tanh(a);
  if constexpr (Op == formula_op::erf) return erf(a);
  if constexpr (Op == formula_op::sigmoid) return sigmoid(a);
  if constexpr (Op == formula_op::silu) return silu(a);
  if constexpr (Op == formula_op::gelu) return gelu(a);
  if constexpr (Op == formula_op::gelu_tanh) return gelu_tanh(a);
  if constexpr (Op == formula_op::hardsigmoid) return hardsigmoid(a);
  if constexpr (Op == formula_op::hardswish) return a * hardsigmoid(a);
  if constexpr (Op == formula_op::mish) return mish(a);
  if constexpr (Op == formula_op::sin) return sin(a);
  if constexpr (Op == formula_op::cos) return cos(a);
  if constexpr (Op == formula_op::expm1) return expm1(a);
  if constexpr (Op == formula_op::log1p) return log1p(a);
  if constexpr (Op == formula_op::power) return pow(a, b);
  if constexpr (Op == formula_op::add) return a + b;
  if constexpr (Op == formula_op::subtract) return a - b;
  if constexpr (Op == formula_op::multiply) return a * b;
  if constexpr (Op == formula_op::divide) return a / b;
  if constexpr (Op == formula_op::maximum) return maximum(a, b);
  if constexpr (Op == formula_op::minimum) return minimum(a, b);
  if constexpr (Op == formula_op::leaky) return select(a > 0.0F, a, a * b);
  if constexpr (Op == formula_op::less) return select(a < b, vector(1.0F), 0.0F);
  if constexpr (Op == formula_op::less_equal)
    return select(a < b, vector(1.0F), select(equal(a, b), vector(1.0F), 0.0F));
  if constexpr (Op == formula_op::equal) return select(equal(a, b), vector(1.0F), 0.0F);
  if constexpr (Op == formula_op::clamp) return clamp(a, b, c);
  if constexpr (Op == formula_op::select) return select(equal(a, 0.0F), c, b);
  // Measured from the nearer end, so that a share of 1 gives `b` exactly.
  if constexpr (Op == formula_op::lerp) return select(abs(c) < 0.5F, fma(c, b - a, a), fma(c - 1.0F, b - a, b));
  if constexpr (Op == formula_op::exp2) return precise_exp2(a);
}

template <formula_op Op, class Isa>
void apply_to_block(const block_operand* const* in, const block_result& result) {
  if constexpr (Op == formula_op::round_to_float16 || Op == formula_op::round_to_bfloat16) {
    round_block(Op == formula_op::round_to_float16 ? f16 : bf16, *in[0], result);
  } else {
    Isa::enter([in, &result](Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      constexpr std::size_t arity = arity_of(Op);
      block_operand a = *in[0];
      block_operand b = *in[arity > 1 ? 1 : 0];
      block_operand c = *in[arity - 1];
      block_result out = result;
      for (; out.rows > 0; --out.rows, out.data += out.stride) {
        simd::for_each_vector<Isa>(out.columns, [&](index_t i, auto count) SHEAVE_INLINE {
          const auto read = [&](const block_operand& x)
                                SHEAVE_INLINE { return x.uniform ? vector(*x.data) : vector::load(x.data + i, count); };
          apply_to_vector<Op>(read(a), read(b), read(c)).store(out.data + i, count);
        });
        a.data += a.stride;
        b.data += b.stride;
        c.data += c.stride;
      }
    });
  }
}

template <class Isa>
inline constexpr auto instruction_table = []<std::size_t... Op>(std::index_sequence<Op...>) {
  return std::array{&apply_to_block<static_cast<formula_op>(Op), Isa>...};
}(std::make_index_sequence<formula_op_count>{});

}  // namespace detail

/// The output may be one of the inputs. A formula of one instruction takes a block of any size.
[[gnu::noinline]] inline void evaluate(const formula& chain, std::span<const block_operand> inputs,
                                       const block_result& out) {
  alignas(64) float temporaries[formula::max_temporaries][formula_block];
  block_operand operands[formula::first_literal + formula::max_literals];
  std::copy(inputs.begin(), inputs.end(), operands);
  for (std::size_t i = 0; i < chain.literals.size(); ++i) {
    operands[formula::first_literal + i] = {&chain.literals[i], 0, true};
  }
  const auto* table = simd::with_instruction_set([]<class Isa>(Isa) { return detail::instruction_table<Isa>.data(); });
  const index_t stride = (out.columns + 15) / 16 * 16;
  for (const formula::instruction& step : chain.code) {
    const std::array in{&operands[step.operands[0]], &operands[step.operands[1]], &operands[step.operands[2]]};
    float* kept = temporaries[step.result - formula::first_temporary];
    const bool last = &step == &chain.code.back();
    table[static_cast<std::size_t>(step.op)](in.data(), last ? out : block_result{kept, stride, out.rows, out.columns});
    operands[step.result] = {kept, stride, false};
  }
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/limits.hpp

// What the lowering has to know of the engines: the variants that a blob names by number, and the largest sizes whose
// tables fit a workspace.

#include <cstddef>
#include <cstdint>

namespace sheave::kernels::tuned {

enum class pooling_kind : std::uint8_t { maximum, average, average_with_padding, adaptive_average };
enum class resizing_kind : std::uint8_t { nearest, linear, linear_aligning_corners };
enum class reduction_kind : std::uint8_t { sum, mean, maximum };

inline constexpr index_t max_taps = 4096;
inline constexpr index_t max_channels = 65536;
/// In a run that is computed in bands.
inline constexpr std::size_t max_layers = 5;
inline constexpr index_t max_head_width = 2048;

/// What follows packed weights whose columns were each scaled by a power of two to a mean square near 1, as
/// `paired_rows` needs them. Three rows of floats, in whole panels:
///
///   scales        for each column, what undoes its scaling
///   corrections   for each column, the sum of the products of its weights two by two
///   energies      for each position in the depth, the mean square of its weights
struct weight_balance {
  index_t depth;
  index_t columns;

  [[nodiscard]] constexpr index_t corrections() const { return (columns + 15) / 16 * 16; }
  [[nodiscard]] constexpr index_t energies() const { return 2 * corrections(); }
  [[nodiscard]] constexpr index_t size() const { return energies() + (depth + 15) / 16 * 16; }

  /// Smaller products do not repay the scaling of their rows, and in deeper ones the corrections cost digits.
  [[nodiscard]] constexpr bool is_worthwhile() const {
    return depth >= 64 && depth <= 4608 && depth % 2 == 0 && columns >= 64 && depth * columns >= 16384;
  }
};

/// Within a factor of 1.5 of the square root of a normal number.
template <class Isa>
SHEAVE_INLINE inline simd::floats<Isa> root_as_power_of_two(const simd::floats<Isa>& x) {
  const auto exponent = reinterpret_cast<typename Isa::integers>(x.raw) >> 23 & 0xff;
  return simd::floats<Isa>::from_bits((exponent + 128) >> 1 << 23);
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/workers.hpp

// The engines in this folder serve the CPU delegate. They work in float on operands of any strides, trust their
// sizes, and choose their blocking from those sizes on each call.

#include <algorithm>
#include <cstddef>

namespace sheave::kernels::tuned {

/// The floats that a kernel counts on keeping in one core's second-level cache.
inline constexpr index_t cache_floats = 192 * 1024;
/// The floats of private memory that an engine may use on each thread. Most touch a small part.
inline constexpr index_t workspace_floats = 1024 * 1024;
/// The start of a workspace, which a product leaves to its caller's tables and to widened weights.
inline constexpr index_t shared_workspace_floats = 272 * 1024;

/// Threads, each with its workspace.
struct workers {
  runtime::executor_ref pool;
  float* workspaces = nullptr;

  /// Itself, or only the calling thread if a job of about this many cycles is not worth sharing.
  [[nodiscard]] workers for_cycles(double cycles) const { return cycles < 6000 ? workers{{}, workspaces} : *this; }
  [[nodiscard]] index_t threads() const { return static_cast<index_t>(pool.threads()); }

  [[nodiscard]] float* workspace_of(index_t thread) const {
    return workspaces != nullptr ? workspaces + thread * workspace_floats : nullptr;
  }

  /// Calls `body(task, workspace)` for each task.
  template <class Body>
  void run(index_t tasks, const Body& body) const {
    pool.run(static_cast<std::size_t>(tasks), [&](std::size_t task, std::size_t thread) {
      body(static_cast<index_t>(task), workspace_of(static_cast<index_t>(thread)));
    });
  }

  /// Calls `body(first, end)` on runs of `count` items that take about `cycles_each`.
  template <class Body>
  void split(index_t count, index_t cycles_each, index_t runs_for_each_thread, const Body& body) const {
    const workers team = for_cycles(static_cast<double>(count) * static_cast<double>(cycles_each));
    const index_t tasks = std::min(count, team.threads() == 1 ? 1 : runs_for_each_thread * team.threads());
    team.run(tasks, [&](index_t task, float*) { body(count * task / tasks, count * (task + 1) / tasks); });
  }

  /// In enough runs that a thread which starts late does not hold up the others.
  template <class Body>
  void split(index_t count, index_t cycles_each, const Body& body) const {
    split(count, cycles_each, 4, body);
  }
};

/// Or else the columns. Threads that share out a product's rows each read all of the weights, and otherwise all of the
/// input.
constexpr bool shares_out_rows(index_t rows, index_t columns, index_t threads) {
  const index_t strips = ceil_div(columns, strip_width);
  return rows >= columns || rows >= 48 * threads || (strips < 4 * threads && strips % threads != 0);
}

/// `total` items in `parts` runs that differ by at most one `unit`.
struct even_split {
  index_t total;
  index_t parts;
  index_t unit = 1;

  [[nodiscard]] index_t start(index_t part) const {
    return std::min(total, ceil_div(total, unit) * part / parts * unit);
  }
  [[nodiscard]] index_t size(index_t part) const { return start(part + 1) - start(part); }
};

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/epilogue.hpp

#include <algorithm>
#include <array>

namespace sheave::kernels::tuned {

/// What a product does to its result while that is in registers or in cache:
/// `chain(clamp(result + bias + addend), extras...)`.
struct epilogue {
  struct extra {
    const float* data;
    /// Otherwise it is laid out as the output is.
    bool per_column;
  };

  /// The output's first element. A block's distance from it locates the block in the other operands.
  const float* origin = nullptr;
  const float* bias = nullptr;
  /// Laid out as the output is, and may be the output.
  const float* addend = nullptr;
  float floor = -simd::infinity;
  float ceiling = simd::infinity;
  formula chain = {};
  std::span<const extra> extras = {};

  [[nodiscard]] bool is_idle() const {
    return bias == nullptr && addend == nullptr && floor == -simd::infinity && ceiling == simd::infinity &&
           chain.code.empty();
  }

  [[nodiscard]] const float* bias_at(index_t column) const { return bias != nullptr ? bias + column : nullptr; }
  [[nodiscard]] const float* addend_at(const float* out) const {
    return addend != nullptr ? addend + (out - origin) : nullptr;
  }

  /// Does what comes between the bias and the chain, for one register of results.
  template <class Isa, class Count>
  SHEAVE_INLINE void store(const simd::floats<Isa>& sum, float* out, Count count) const {
    const auto total = addend != nullptr ? sum + simd::floats<Isa>::load(addend + (out - origin), count) : sum;
    clamp(total, floor, ceiling).store(out, count);
  }

  /// Runs the chain in place on a block that starts at `column`.
  void finish(const block_result& block, index_t column) const {
    if (!chain.code.empty()) run_chain(block, column);
  }

 private:
  [[gnu::noinline]] void run_chain(block_result block, index_t column) const {
    const bool whole = chain.code.size() == 1;
    const index_t width = whole ? block.columns : std::min(block.columns, formula_block);
    const index_t height = whole ? block.rows : formula_block / round_up(width, 16);
    for (index_t row = 0; row < block.rows; row += height) {
      for (index_t first = 0; first < block.columns; first += width) {
        float* corner = block.data + row * block.stride + first;
        std::array<block_operand, formula::max_inputs> inputs;
        inputs[0] = {corner, block.stride, false};
        for (std::size_t i = 0; i < extras.size(); ++i) {
          inputs[i + 1] = extras[i].per_column ? block_operand{extras[i].data + column + first, 0, false}
                                               : block_operand{extras[i].data + (corner - origin), block.stride, false};
        }
        evaluate(chain, std::span(inputs).first(extras.size() + 1),
                 {corner, block.stride, std::min(height, block.rows - row), std::min(width, block.columns - first)});
      }
    }
  }
};

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/packed_weights.hpp

#include <cstddef>
#include <span>

namespace sheave::kernels::tuned {

/// The depth of one pass over a strip, which keeps the strip in the second-level cache.
inline constexpr index_t pass_depth = 1024;
/// The start of a workspace, where weights are widened or rearranged.
inline constexpr index_t widening_floats = pass_depth * strip_width;

/// A matrix as (panel, depth, 16 columns), in float or either half. Every instruction set reads this one layout.
struct packed_weights {
  const void* data = nullptr;
  dtype type = f32;
  index_t depth = 0;
  index_t columns = 0;
  /// Null unless the columns have been scaled to equal norms. See `weight_balance`.
  const float* balance = nullptr;

  [[nodiscard]] index_t panel_stride() const { return depth * panel_width; }
  [[nodiscard]] index_t bytes_of(index_t elements) const { return elements * (type == f32 ? 4 : 2); }

  [[nodiscard]] weight_balance balance_layout() const { return {depth, columns}; }
  [[nodiscard]] const float* scales_at(index_t column) const { return balance != nullptr ? balance + column : nullptr; }

  /// `column` starts a panel.
  [[nodiscard]] const std::byte* at(index_t k, index_t column) const {
    return static_cast<const std::byte*>(data) + bytes_of(column * depth + k * panel_width);
  }

  /// What lies past some columns, and is as large as they are. Past the last it is the next step's weights.
  [[nodiscard]] std::span<const std::byte> after(index_t column, index_t count) const {
    count = round_up(count, panel_width);
    return {at(0, column + count), static_cast<std::size_t>(bytes_of(depth * count))};
  }

  /// `count` floats of one panel, from row `k` on: where they lie, or widened into `room`.
  [[nodiscard]] const float* floats_at(index_t k, index_t column, index_t count, float* room) const {
    return view_elements<runtime::hosted_target>(room, at(k, column), type, count);
  }

  /// The matrix of the same size that follows `count` others.
  [[nodiscard]] packed_weights group(index_t count) const {
    return {at(0, count * round_up(columns, panel_width)), type, depth, columns, balance};
  }
};

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/narrow_product.hpp

// Products with too few columns to fill a register, as a network's last convolution has when it draws a picture. The
// registers run along the depth instead.

#include <algorithm>

namespace sheave::kernels::tuned {

class narrow_product {
 public:
  static constexpr index_t most_columns = 6;

  /// Whether there are enough rows to repay rearranging the weights, and enough depth to repay summing the lanes.
  static bool suits(const block_product& job, const packed_weights& weights) {
    return job.columns <= most_columns && job.rows >= 24 && job.depth >= panel_width && weights.depth >= 64 &&
           weights.balance == nullptr && tile_columns * weights.depth <= widening_floats;
  }

  /// `job` lies within the panel that starts at `column`. `room` has `widening_floats`.
  static void multiply(const block_product& job, const packed_weights& weights, index_t column, float* room) {
    for (index_t first = 0; first < job.columns; first += tile_columns) {
      // Columns past the last are still within the panel, and their sums are dropped.
      for (index_t i = 0; i < tile_columns; ++i) {
        load_elements<runtime::hosted_target>(room + i * weights.depth,
                                              weights.at(0, column) + weights.bytes_of(first + i), weights.type,
                                              weights.depth, panel_width);
      }
      sweep(job, room, weights.depth, first);
    }
  }

 private:
  static constexpr int tile_rows = 4;
  static constexpr int tile_columns = 3;

  [[gnu::noinline]] static void sweep(const block_product& given, const float* columns, index_t depth, index_t first) {
    simd::dispatch([&]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const block_product job = given;
      for (index_t row = 0; row < job.rows; row += tile_rows) {
        vector sums[tile_columns][tile_rows];
        SHEAVE_UNROLL for (int i = 0; i < tile_columns * tile_rows; ++i) sums[i / tile_rows][i % tile_rows] = 0.0F;
        for (index_t tap = 0; tap < std::ssize(job.taps); ++tap) {
          const float* rows[tile_rows];
          SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) rows[r] = job.row_at(std::min(row + r, job.rows - 1), tap);
          simd::for_each_vector<Isa>(job.depth, [&](index_t k, auto count) SHEAVE_INLINE {
            vector weights[tile_columns];
            SHEAVE_UNROLL for (int c = 0; c < tile_columns; ++c) {
              weights[c] = vector::load(columns + c * depth + tap * job.depth + k, count).pinned();
            }
            SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
              const vector input = vector::load(rows[r] + k, count).pinned();
              SHEAVE_UNROLL for (int c = 0; c < tile_columns; ++c) sums[c][r] = fma(input, weights[c], sums[c][r]);
            }
          });
        }
        SHEAVE_UNROLL for (int c = 0; c < tile_columns; ++c) {
          if (first + c < job.columns) store(job, row, first + c, vector::sums_of(sums[c]));
        }
      }
    });
  }

  /// Down one column.
  template <class Vector>
  SHEAVE_INLINE static void store(const block_product& job, index_t row, index_t column, Vector sums) {
    const index_t rows = std::min<index_t>(tile_rows, job.rows - row);
    if (job.bias != nullptr) sums += job.bias[column];
    for (index_t r = 0; r < rows && job.addend != nullptr; ++r)
      sums.raw[r] += job.addend[(row + r) * job.addend_stride + column];
    sums = clamp(sums, job.floor, job.ceiling);
    for (index_t r = 0; r < rows; ++r) job.c[(row + r) * job.c_stride + column] = sums.raw[r];
  }
};

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/paired_product.hpp

// A product that runs faster than the multipliers alone allow, on processors whose adders are separate units.
//
// Winograd's inner product takes two terms with one multiplication and two additions:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms are summed once for each row and once for each column. With half of the outputs or a little more
// computed this way, the adders and the multipliers are about equally busy.
//
// Adding an input to a weight keeps the digits of both only if they are of a size. So columns are scaled by powers
// of two when lowering, and rows here. Rows for which even that would lose digits go to the ordinary tile.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

namespace sheave::kernels::tuned {

/// What precedes the rows in a workspace.
struct paired_header {
  static constexpr index_t most_rows = 1020;

  index_t band;
  /// For each tile, at its first row.
  std::array<bool, most_rows> is_sound;
  /// What undoes each row's scaling, and the sum of its scaled neighbours' products.
  std::array<float, most_rows> scales;
  std::array<float, most_rows> corrections;
};

/// A band of the left operand, scaled and laid out as (tile, a register of the depth, row of the tile, its lanes).
template <class Isa>
class paired_rows {
 public:
  /// As many as the registers hold.
  static constexpr index_t tile_rows = Isa::lanes == 16 ? 10 : 5;
  static constexpr index_t tile_columns = 2 * Isa::lanes;

  paired_rows(paired_header* header, float* tiles, const packed_weights& weights)
      : weights_(weights), header_(header), tiles_(tiles) {}

  /// The depth of each tap is a multiple of 16, unless there is only one.
  void load(const block_product& job) const {
    Isa::enter([&](Isa) SHEAVE_INLINE {
      for (index_t row = 0; row < job.rows; row += tile_rows) {
        header_->is_sound[row] = measure_tile(job, row);
        copy_tile(job, row);
      }
    });
  }

  /// Computes one strip, from `column` of the weights on. Unsound tiles go to `fallback(first row, rows)`.
  template <class Fallback>
  void multiply(const block_product& strip, index_t column, const Fallback& fallback) const {
    static constexpr auto tiles = []<std::size_t... Rows>(std::index_sequence<Rows...>) {
      return std::array{&paired_rows::multiply_tile<Rows + 1>...};
    }(std::make_index_sequence<tile_rows>{});
    const index_t steps = ceil_div(strip.rows, tile_rows) * ceil_div(strip.columns, tile_columns) * weights_.depth / 2;
    prefetcher upcoming{
        reinterpret_cast<std::uintptr_t>(strip.upcoming.data()),
        static_cast<std::uintptr_t>(std::min<index_t>(64, ceil_div(std::ssize(strip.upcoming), steps)))};
    for (index_t row = 0; row < strip.rows; row += tile_rows) {
      const index_t rows = std::min(tile_rows, strip.rows - row);
      if (!header_->is_sound[row]) {
        fallback(row, rows);
        continue;
      }
      for (index_t first = 0; first < strip.columns; first += tile_columns) {
        (this->*tiles[rows - 1])(strip, row, first, column + first, upcoming);
      }
    }
  }

 private:
  using vector = simd::floats<Isa>;
  static constexpr index_t lanes = Isa::lanes;

  struct prefetcher {
    std::uintptr_t address;
    std::uintptr_t step;
  };

  /// A row with one pair adds in the registers of its inputs, and sixteen leave none to spare for a second.
  static constexpr bool is_paired(int row, int column) {
    return lanes == 16 ? (2 * row + column) % 5 % 2 == 0 : column == 1;
  }

  /// Calls `visit(k, count, elements)` along the rows of a tile. A short tile repeats its last row.
  template <class Visit>
  SHEAVE_INLINE static void for_each_run(const block_product& job, index_t first, const Visit& visit) {
    const index_t depth = job.depth;
    for (index_t tap = 0; tap < std::ssize(job.taps); ++tap) {
      const float* rows[tile_rows];
      SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) rows[r] = job.row_at(std::min(first + r, job.rows - 1), tap);
      for (index_t i = 0; i < depth; i += lanes) {
        const index_t count = std::min(lanes, depth - i);
        visit(tap * depth + i, count, [&](int r) SHEAVE_INLINE { return vector::load(rows[r] + i, count); });
      }
    }
  }

  /// The error is relative to a row's norm. That is fair to the outputs unless most of the norm meets small weights.
  SHEAVE_INLINE bool measure_tile(const block_product& job, index_t row) const {
    const float* energies = weights_.balance + weights_.balance_layout().energies();
    vector squares[tile_rows];
    vector weighted[tile_rows];
    SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) squares[r] = weighted[r] = 0.0F;
    for_each_run(job, row, [&](index_t k, index_t count, const auto& elements) SHEAVE_INLINE {
      const vector energy = vector::load(energies + k, count);
      SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
        const vector x = elements(r).pinned();
        const vector square = (x * x).pinned();
        squares[r] += square;
        weighted[r] = fma(square, energy, weighted[r]);
      }
    });
    const vector total = vector::sums_of(squares);
    // Inputs end up half the size of the weights, since the products of positive neighbours would otherwise pile up.
    (2.0F * root_as_power_of_two(total / static_cast<float>(weights_.depth))).store(&header_->scales[row], tile_rows);
    const vector fair = select(vector::sums_of(weighted) > total * 0.125F, vector(1.0F), 0.0F);
    return select(total > 0x1p-80F, select(total < 0x1p80F, fair, 0.0F), 0.0F).sum() == tile_rows;
  }

  SHEAVE_INLINE void copy_tile(const block_product& job, index_t row) const {
    float* const tile = tile_at(row);
    std::array<float, lanes> inverses;
    (1.0F / vector::load(&header_->scales[row], tile_rows).padded(tile_rows, 1)).store(inverses.data());
    vector factors[tile_rows];
    vector products[tile_rows];
    SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
      factors[r] = inverses[r];
      products[r] = 0.0F;
    }
    for_each_run(job, row, [&](index_t k, index_t, const auto& elements) SHEAVE_INLINE {
      SHEAVE_UNROLL for (int r = 0; r < tile_rows; ++r) {
        const vector scaled = elements(r) * factors[r];
        scaled.store(tile + k * tile_rows + r * lanes);
        products[r] = fma(scaled, scaled.template swapped<1>(), products[r]);
      }
    });
    (vector::sums_of(products) * 0.5F).store(&header_->corrections[row], tile_rows);
  }

  [[nodiscard]] float* tile_at(index_t row) const { return tiles_ + row * round_up(weights_.depth, panel_width); }

  template <int Rows>
  void multiply_tile(const block_product& strip, index_t row, index_t first, index_t column,
                     prefetcher& upcoming) const {
    Isa::enter([&, this](Isa) SHEAVE_INLINE {
      // A last register without a partner is computed twice, and stored once.
      const index_t second = first + lanes < strip.columns ? lanes : 0;
      vector sums[Rows][2];
      const float* corrections = weights_.balance + weights_.balance_layout().corrections() + column;
      SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
        SHEAVE_UNROLL for (int v = 0; v < 2; ++v) {
          sums[r][v] = 0.0F;
          if (is_paired(r, v)) sums[r][v] = -header_->corrections[row + r] - vector::load(corrections + v * second);
        }
      }
      accumulate(tile_at(row), reinterpret_cast<const float*>(weights_.at(0, column)),
                 lanes == panel_width ? second * weights_.depth : lanes, upcoming, sums);
      SHEAVE_UNROLL for (int v = 0; v < 2; ++v) {
        const index_t count = std::min(lanes, strip.columns - first - v * lanes);
        // A mask costs AVX-512 nothing, and the others much.
        if (lanes != 16 && count == lanes) {
          store(strip, row, first + v * lanes, v, simd::all_lanes{}, sums);
        } else if (count > 0) {
          store(strip, row, first + v * lanes, v, count, sums);
        }
      }
    });
  }

  template <int Rows>
  SHEAVE_INLINE void accumulate(const float* a, const float* b, index_t second, prefetcher& upcoming,
                                vector (&sums)[Rows][2]) const {
    prefetcher next = upcoming;
    // A deep band does not fit the second-level cache.
    const float* ahead = a + 4 * tile_rows * panel_width;
    for (index_t left = weights_.depth; left > 0; left -= lanes, a += (tile_rows - 1) * lanes) {
      for (const float* end = a + std::min(left, lanes); a != end; a += 2, b += 2 * panel_width) {
        prefetch_address(next.address += next.step);
        __builtin_prefetch(ahead += 2 * tile_rows);
        const vector even[2] = {vector::load(b), vector::load(b + second)};
        const vector odd[2] = {vector::load(b + panel_width), vector::load(b + second + panel_width)};
        SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
          const vector x = a[r * lanes];
          const vector y = a[r * lanes + 1];
          SHEAVE_UNROLL for (int v = 0; v < 2; ++v) {
            sums[r][v] = is_paired(r, v) ? fma(x + odd[v], y + even[v], sums[r][v])
                                         : fma(y, odd[v], fma(x, even[v], sums[r][v]));
          }
        }
      }
    }
    upcoming = next;
  }

  template <int Rows, class Count>
  SHEAVE_INLINE void store(const block_product& strip, index_t row, index_t first, int v, Count count,
                           vector (&sums)[Rows][2]) const {
    const vector scale = vector::load(strip.scales + first);
    const vector bias = strip.bias != nullptr ? vector::load(strip.bias + first, count) : vector(0.0F);
    const vector floor = strip.floor;
    const vector ceiling = strip.ceiling;
    const index_t stride = strip.c_stride;
    const float* addend = strip.addend != nullptr ? strip.addend + row * stride + first : nullptr;
    float* out = strip.c + row * stride + first;
    SHEAVE_UNROLL for (int r = 0; r < Rows; ++r) {
      vector result = fma(sums[r][v] * scale, header_->scales[row + r], bias);
      if (addend != nullptr) result += vector::load(addend + r * stride, count);
      clamp(result, floor, ceiling).store(out + r * stride, count);
    }
  }

  const packed_weights& weights_;
  paired_header* header_;
  float* tiles_;
};

/// The rows that a thread has in its workspace, on whichever instruction set pairs them.
class paired_band {
  template <class Visit>
  [[nodiscard]] auto with_rows(const Visit& visit) const {
    float* const tiles = reinterpret_cast<float*>(header_) + header_floats;
#if defined(__x86_64__)
    if (is_wide()) return visit(paired_rows<simd::avx512>(header_, tiles, weights_));
    return visit(paired_rows<simd::avx2>(header_, tiles, weights_));
#else
    return visit(paired_rows<simd::generic<8>>(header_, tiles, weights_));
#endif
  }

 public:
  /// Whether scaling the rows costs less than it saves.
  static bool suits(const packed_weights& weights, index_t rows) {
    return weights.balance != nullptr && rows >= 20 && has_idle_adders();
  }

  static index_t rows_that_fit(index_t depth) {
    const index_t room = workspace_floats - shared_workspace_floats - header_floats;
    return std::min(paired_header::most_rows, room / round_up(depth, panel_width));
  }

  static index_t tile_rows() { return is_wide() ? wide::tile_rows : narrow::tile_rows; }
  static index_t tile_columns() { return is_wide() ? wide::tile_columns : narrow::tile_columns; }

  paired_band(float* workspace, const packed_weights& weights)
      : weights_(weights), header_(reinterpret_cast<paired_header*>(workspace + shared_workspace_floats)) {}

  /// A thread keeps its band from one task to the next, so a product starts by making each forget the last.
  void forget() const { header_->band = -1; }

  void load(const block_product& job, index_t band) const {
    if (std::exchange(header_->band, band) != band) with_rows([&](const auto& rows) { rows.load(job); });
  }

  template <class Fallback>
  void multiply(const block_product& strip, index_t column, const Fallback& fallback) const {
    with_rows([&](const auto& rows) { rows.multiply(strip, column, fallback); });
  }

 private:
  using wide = paired_rows<simd::generic<16>>;
  using narrow = paired_rows<simd::generic<8>>;

  static constexpr index_t header_floats = round_up(sizeof(paired_header) / sizeof(float), panel_width);

  static bool is_wide() { return simd::active_instruction_set() == simd::instruction_set::avx512; }

  /// AMD's processors from Zen 3 on, which is family 19h. The later families all have AVX-512.
  static bool has_idle_adders() {
#if defined(__x86_64__)
    if (is_wide()) return __builtin_cpu_is("amd");
    return simd::active_instruction_set() == simd::instruction_set::avx2 && __builtin_cpu_is("amdfam19h");
#else
    return false;
#endif
  }

  const packed_weights& weights_;
  paired_header* header_;
};

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/packed_product.hpp

// Products with weights that were packed when lowering, and are read where they lie in the mapped file.

#include <algorithm>
#include <cstddef>

namespace sheave::kernels::tuned {

namespace detail {

/// One row against one strip. Memory sets the pace, so the weights are widened in registers and fetched well ahead.
template <class Weight>
[[gnu::noinline]] void multiply_row(const block_product& job, const Weight* weights) {
  simd::dispatch([&job, weights]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    constexpr index_t panels = Isa::lanes == 4 ? 2 : 4;
    constexpr index_t vectors = panels * panel_width / Isa::lanes;
    constexpr index_t ahead = 1024 / sizeof(Weight);
    for (index_t column = 0; column < job.columns; column += panels * panel_width) {
      const Weight* from[panels];
      SHEAVE_UNROLL for (index_t p = 0; p < panels; ++p) {
        from[p] = weights + std::min(column / panel_width + p, (job.columns - 1) / panel_width) * job.b_panel_stride;
      }
      vector sums[vectors];
      SHEAVE_UNROLL for (index_t v = 0; v < vectors; ++v) sums[v] = 0.0F;
      const index_t length = job.depth * panel_width;
      for (index_t k = 0; k < job.depth; ++k) {
        const vector input = job.a[k];
        // Past the end of its own panel, each stream goes on to the one that it will read next.
        const index_t wanted = k * panel_width + ahead;
        const index_t fetched = wanted + (wanted < length ? 0 : (panels - 1) * length);
        SHEAVE_UNROLL for (index_t p = 0; p < panels; ++p) __builtin_prefetch(from[p] + fetched);
        SHEAVE_UNROLL for (index_t v = 0; v < vectors; ++v) {
          const Weight* lanes = from[v * Isa::lanes / panel_width] + k * panel_width + v * Isa::lanes % panel_width;
          sums[v] = fma(input, vector::load(lanes), sums[v]);
        }
      }
      float spilled[panels * panel_width];
      SHEAVE_UNROLL for (index_t v = 0; v < vectors; ++v) sums[v].store(spilled + v * Isa::lanes);
      simd::for_each_vector<Isa>(std::min(job.columns - column, panels * panel_width),
                                 [&](index_t i, auto count) SHEAVE_INLINE {
                                   vector result = vector::load(spilled + i);
                                   if (job.scales != nullptr) result *= vector::load(job.scales + column + i);
                                   if (job.bias != nullptr) result += vector::load(job.bias + column + i, count);
                                   if (job.addend != nullptr) result += vector::load(job.addend + column + i, count);
                                   clamp(result, job.floor, job.ceiling).store(job.c + column + i, count);
                                 });
    }
  });
}

/// The rows of the weights from `k` on that `job` covers.
inline void multiply_pass(block_product& job, const packed_weights& weights, index_t k, index_t column, float* room) {
  const index_t count = std::ssize(job.taps) * job.depth * panel_width;
  job.b = weights.floats_at(k, column, count, room);
  job.b_panel_stride = weights.type == f32 ? weights.panel_stride() : count;
  for (index_t panel = 1; weights.type != f32 && panel * panel_width < job.columns; ++panel) {
    static_cast<void>(weights.floats_at(k, column + panel * panel_width, count, room + panel * count));
  }
  multiply_block(job);
}

/// `whole` is one strip. A deep one takes several passes, which add up in the output.
inline void multiply_strip(const block_product& whole, const packed_weights& weights, index_t column, float* room) {
  const index_t taps = std::ssize(whole.taps);
  const even_split depths{whole.depth, std::max<index_t>(1, ceil_div(whole.depth, pass_depth)), panel_width};
  const index_t taps_at_once = depths.parts > 1 ? 1 : pass_depth / std::max<index_t>(whole.depth, 1);
  const even_split tap_runs{taps, std::max<index_t>(1, ceil_div(taps, taps_at_once))};
  const index_t passes = depths.parts * tap_runs.parts;
  const index_t ahead = std::ssize(whole.upcoming) / passes;
  block_product job = whole;
  for (index_t pass = 0; pass < passes; ++pass) {
    const index_t tap = tap_runs.start(pass / depths.parts);
    const index_t k = depths.start(pass % depths.parts);
    job.taps = whole.taps.subspan(tap, tap_runs.size(pass / depths.parts));
    job.depth = depths.size(pass % depths.parts);
    const index_t shifted = k > 0 ? job.taps[0] + k : 0;
    if (k > 0) job.taps = {&shifted, 1};
    if (whole.a_rows != nullptr) job.a_rows = whole.a_rows + tap * whole.a_rows_per_tap;
    job.floor = pass == passes - 1 ? whole.floor : -simd::infinity;
    job.ceiling = pass == passes - 1 ? whole.ceiling : simd::infinity;
    job.upcoming = {whole.upcoming.data() + pass * ahead, static_cast<std::size_t>(ahead)};
    multiply_pass(job, weights, tap * whole.depth + k, column, room);
    job.bias = nullptr;
    job.addend = job.c;
  }
}

/// The same strip, for some of its rows.
inline block_product rows_of(block_product strip, index_t row, index_t rows) {
  strip.rows = rows;
  if (strip.a_rows != nullptr) strip.a_rows += row;
  if (strip.a != nullptr) strip.a += row * strip.a_stride;
  if (strip.addend != nullptr) strip.addend += row * strip.addend_stride;
  strip.c += row * strip.c_stride;
  return strip;
}

/// Of the input or of the output, whichever is wider.
inline std::span<const std::byte> rows_after(const block_product& job, const epilogue& after, index_t count) {
  if (count == 0 || job.a_rows != nullptr) return {};
  const bool is_input = job.depth >= job.columns;
  const index_t stride = is_input ? job.a_stride : job.c_stride;
  if (stride <= 0) return {};
  const float* first = is_input ? job.a : after.addend != nullptr ? after.addend_at(job.c) : job.c;
  return std::as_bytes(std::span(first + job.rows * stride, static_cast<std::size_t>(count * stride)));
}

inline index_t next_strip_width(index_t columns_left, index_t depth, bool paired) {
  if (paired) return std::min(columns_left, depth > pass_depth ? paired_band::tile_columns() : strip_width);
  // A narrow last strip would leave the multipliers waiting, so it takes a panel from its neighbour.
  const index_t panels = ceil_div(columns_left, panel_width);
  return panels == 5 || panels == 6 ? 3 * panel_width : std::min(columns_left, strip_width);
}

}  // namespace detail

/// One task's share of a product.
struct product_part {
  /// Of the weights, and the same column as the epilogue counts it.
  index_t first_column = 0;
  index_t first_channel = 0;
  float* workspace = nullptr;
  /// Names the rows, if they are to be multiplied in pairs.
  index_t band = -1;
  /// The rows that follow, if they are what to read ahead, because the weights are in cache already.
  index_t rows_ahead = 0;
};

/// `job` gives the left operand, and the place and the number of the result's columns.
[[gnu::noinline]] inline void multiply_packed(const block_product& job, const packed_weights& weights,
                                              const epilogue& after, const product_part& part) {
  const bool paired = part.band >= 0;
  const bool one_row = job.rows == 1 && job.a_rows == nullptr && !paired;
  if (paired) paired_band(part.workspace, weights).load(job, part.band);
  const std::span<const std::byte> next_rows = detail::rows_after(job, after, part.rows_ahead);
  block_product strip = job;
  strip.addend_stride = job.c_stride;
  strip.floor = after.floor;
  strip.ceiling = after.ceiling;
  for (index_t done = 0; done < job.columns; done += strip.columns) {
    const index_t column = part.first_column + done;
    strip.columns = one_row ? job.columns : detail::next_strip_width(job.columns - done, weights.depth, paired);
    strip.c = job.c + done;
    strip.scales = weights.scales_at(column);
    strip.bias = after.bias_at(part.first_channel + done);
    strip.addend = after.addend_at(strip.c);
    const auto share = [&](index_t columns) {
      return static_cast<std::size_t>(std::ssize(next_rows) * columns / job.columns);
    };
    strip.upcoming =
        next_rows.empty() ? weights.after(column, strip.columns) : next_rows.subspan(share(done), share(strip.columns));
    if (one_row) {
      strip.b_panel_stride = weights.panel_stride();
      const std::byte* start = weights.at(0, column);
      if (weights.type == f32) detail::multiply_row(strip, reinterpret_cast<const float*>(start));
      if (weights.type == f16) detail::multiply_row(strip, reinterpret_cast<const float16*>(start));
      if (weights.type == bf16) detail::multiply_row(strip, reinterpret_cast<const bfloat16*>(start));
    } else if (paired) {
      paired_band(part.workspace, weights).multiply(strip, column, [&](index_t row, index_t rows) {
        detail::multiply_strip(detail::rows_of(strip, row, rows), weights, column, part.workspace);
      });
    } else if (narrow_product::suits(strip, weights)) {
      narrow_product::multiply(strip, weights, column, part.workspace);
    } else {
      detail::multiply_strip(strip, weights, column, part.workspace);
    }
    after.finish({strip.c, job.c_stride, job.rows, strip.columns}, part.first_channel + done);
  }
}

/// How a product is cut into tasks: bands of rows, each in groups of columns.
struct product_plan {
  workers team;
  bool paired;
  bool resident;
  even_split bands;
  even_split groups;

  /// `batches` such products run together.
  product_plan(const workers& all, index_t rows, const packed_weights& weights, index_t batches = 1,
               bool may_pair = true)
      : team(all.for_cycles(static_cast<double>(batches * weights.columns) * static_cast<double>(rows + 4) *
                            static_cast<double>(weights.depth + 8) / 32)),
        paired(may_pair && paired_band::suits(weights, rows)),
        resident(weights.depth * weights.columns <= cache_floats / 2),
        bands{rows, 1, paired ? paired_band::tile_rows() : tile_height},
        groups{weights.columns, 1, strip_width} {
    const index_t threads = ceil_div(team.threads(), batches);
    const index_t strips = ceil_div(weights.columns, strip_width);
    // Weights that stay in cache are swept by short bands. Others are read once for each band, so those are tall.
    index_t height = resident ? std::clamp<index_t>(6144 / (weights.depth + 1), 60, 192)
                              : std::max<index_t>(cache_floats / 2 / weights.depth, 264);
    if (weights.columns <= narrow_product::most_columns) height = 384;
    if (paired) height = std::min(height, paired_band::rows_that_fit(weights.depth));
    bands.parts = ceil_div(ceil_div(rows, bands.unit), height / bands.unit);
    for (index_t thread = 0; paired && thread < team.threads(); ++thread) {
      paired_band(team.workspace_of(thread), weights).forget();
    }
    if (threads == 1) return;
    if (shares_out_rows(rows, weights.columns, threads) && rows >= 2 * bands.unit * threads) {
      bands.parts = std::min(round_up(bands.parts, threads), ceil_div(rows, bands.unit));
      // A thread that helped with another's band would have to scale those rows again.
      if (resident || paired) return;
    }
    groups.parts = rows == 1 ? std::min(strips, 8 * threads) : strips;
  }

  [[nodiscard]] index_t tasks() const { return bands.parts * groups.parts; }

  [[nodiscard]] patch patch_of(index_t task) const {
    const index_t band = task / groups.parts;
    return {bands.start(band), bands.size(band), groups.start(task % groups.parts), groups.size(task % groups.parts)};
  }

  [[nodiscard]] product_part part_of(const patch& block, float* workspace) const {
    const index_t rest = bands.total - block.row - block.rows;
    return {block.column, block.column, workspace, paired ? block.row : -1,
            resident && block.row > 0 ? std::min(block.rows, rest) : 0};
  }
};

/// `out = after(in * weights)`, for matrices with dense rows.
[[gnu::noinline]] inline void packed_product(const workers& all, row_major<float> in, index_t rows,
                                             const packed_weights& weights, float* out, index_t out_stride,
                                             const epilogue& after) {
  const product_plan plan(all, rows, weights);
  plan.team.run(plan.tasks(), [&](index_t task, float* workspace) {
    const patch part = plan.patch_of(task);
    multiply_packed({.rows = part.rows,
                     .columns = part.columns,
                     .a = in.data + part.row * in.stride,
                     .a_stride = in.stride,
                     .depth = weights.depth,
                     .c = out + part.row * out_stride + part.column,
                     .c_stride = out_stride},
                    weights, after, plan.part_of(part, workspace));
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/backends/cpu/runtime/call.hpp

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace sheave::cpu_runtime {

namespace tuned = kernels::tuned;
using tuned::same_items;
using tuned::strided;

struct step {
  cpu_blob::step_kind kind = cpu_blob::step_kind::map;
  /// Each is a view or absent. Their number and that of the integers and reals suit the kind.
  entry_list operands;
  entry_list integer_entries;
  index_t* integers = nullptr;
  std::span<const float> reals;
  tuned::formula chain;
  float floor = 0;
  float ceiling = 0;
  bool feeds_next = false;
  std::string_view name;
};

inline status misfit() { return damaged("its operands do not fit each other"); }

/// One run of a step. It hands out operands, and remembers whether each was what the step asked for: `fits()` has
/// to hold before any is used.
class call {
 public:
  call(const step& current, const view* views, const tuned::workers& team)
      : team(team), step_(current), views_(views) {}

  [[nodiscard]] cpu_blob::step_kind kind() const { return step_.kind; }
  [[nodiscard]] bool fits() const { return fits_; }
  void expect(bool condition) { fits_ = fits_ && condition; }

  [[nodiscard]] std::size_t operand_count() const { return step_.operands.size(); }
  [[nodiscard]] bool has(std::size_t operand) const { return step_.operands[operand] != cpu_blob::absent; }
  [[nodiscard]] index_t integer(std::size_t position) const { return step_.integers[position]; }
  [[nodiscard]] float real(std::size_t position) const { return step_.reals[position]; }
  [[nodiscard]] const tuned::formula& chain() const { return step_.chain; }

  template <class Enum>
  Enum choice(std::size_t position, Enum last) {
    expect(integer(position) >= 0 && integer(position) <= static_cast<index_t>(last));
    return static_cast<Enum>(fits_ ? integer(position) : 0);
  }

  /// Of any dtype and strides.
  strided any(std::size_t operand) {
    expect(has(operand));
    return has(operand) ? views_[step_.operands[operand]].get() : strided{};
  }

  /// One of another rank comes back with the asked rank and no elements, so that its sizes can still be read.
  [[gnu::noinline]] strided ranked(std::size_t operand, std::size_t rank) {
    static constexpr std::array<index_t, max_rank> zeros{};
    const strided found = any(operand);
    expect(found.rank() == rank);
    return found.rank() == rank ? found : strided{nullptr, f32, {zeros.data(), rank}, {zeros.data(), rank}};
  }

  /// Of floats, with a dense last dimension.
  [[gnu::noinline]] strided rows(std::size_t operand, std::size_t rank) {
    const strided found = ranked(operand, rank);
    expect(found.type == f32 && rank > 0 && found.has_dense_rows());
    return found;
  }

  /// Dense floats of these sizes, or null if the operand is absent.
  [[gnu::noinline]] float* dense(std::size_t operand, std::initializer_list<index_t> sizes) {
    if (!has(operand)) return nullptr;
    const strided found = rows(operand, sizes.size());
    expect(same_items(found.sizes, sizes) && is_dense(found));
    return found.floats();
  }

  /// The first group's part of weights with `groups` parts.
  [[gnu::noinline]] tuned::packed_weights weights(std::size_t operand, index_t groups, index_t depth, index_t columns) {
    const strided found = ranked(operand, 4);
    const std::array sizes{groups, kernels::ceil_div(columns, kernels::panel_width), depth, kernels::panel_width};
    expect((found.type == f32 || is_half(found.type)) && same_items(found.sizes, sizes) && found.numel() > 0 &&
           is_dense(found));
    return {found.data, found.type, depth, columns};
  }

  /// The same, with their balance as the next operand.
  tuned::packed_weights balanced_weights(std::size_t operand, index_t groups, index_t depth, index_t columns) {
    tuned::packed_weights found = weights(operand, groups, depth, columns);
    found.balance = dense(operand + 1, {found.balance_layout().size()});
    expect(found.balance == nullptr || (groups == 1 && found.type == f32 && found.balance_layout().is_worthwhile()));
    return found;
  }

  /// From eight integers on. The limits keep every position that a window can name far from overflow.
  [[gnu::noinline]] tuned::window window(std::size_t first, const tuned::image& in, const tuned::image& out) {
    const auto axis = [this](std::size_t at, index_t input, index_t output) {
      constexpr index_t most = index_t{1} << 20;
      const kernels::window_axis found{input, output, integer(at), integer(at + 1), integer(at + 2), integer(at + 3)};
      const auto within = [](index_t x, index_t low) { return x >= low && x <= most; };
      expect(input > 0 && within(found.kernel, 1) && within(found.stride, 1) && within(found.padding, -most) &&
             within(found.dilation, 1) && found.dilation <= most / found.kernel &&
             output - 1 <= (input + 2 * most) / found.stride);
      return fits_ ? found : kernels::window_axis{};
    };
    expect(in.batches == out.batches);
    return {axis(first, in.height, out.height), axis(first + 4, in.width, out.width)};
  }

  /// From the operands at `first` on.
  [[gnu::noinline]] tuned::epilogue epilogue(std::size_t first, const strided& out) {
    const auto like_output = [&](const strided& x) {
      expect(x.type == f32 && same_items(x.sizes, out.sizes) && same_items(x.strides, out.strides));
      return x.floats();
    };
    const index_t columns = out.size_from_end(1);
    const std::size_t extras = operand_count() - first - 2;
    for (std::size_t i = 0; i < extras; ++i) {
      const strided x = any(first + 2 + i);
      extras_[i] = {x.rank() == 1 ? dense(first + 2 + i, {columns}) : like_output(x), x.rank() == 1};
    }
    return {out.floats(),
            dense(first, {columns}),
            has(first + 1) ? like_output(any(first + 1)) : nullptr,
            step_.floor,
            step_.ceiling,
            step_.chain,
            std::span(extras_).first(extras)};
  }

  /// Records the multiply-adds that went into each element of `out`.
  void count_products(const strided& out, index_t each) {
    flops += 2 * static_cast<std::uint64_t>(out.numel()) * static_cast<std::uint64_t>(each);
  }

  const tuned::workers& team;
  std::uint64_t flops = 0;

 private:
  static bool is_dense(const strided& x) {
    index_t stride = 1;
    for (std::size_t dim = x.rank(); dim-- > 0; stride *= x.sizes[dim]) {
      if (x.strides[dim] != stride) return false;
    }
    return true;
  }

  const step& step_;
  const view* views_;
  std::array<tuned::epilogue::extra, tuned::formula::max_inputs> extras_;
  bool fits_ = true;
};

}  // namespace sheave::cpu_runtime

// ---- sheave/kernels/tuned/batched_product.hpp

// Products of two computed tensors. The right one is packed as it is used.

#include <algorithm>

namespace sheave::kernels::tuned {

/// Lays out a matrix of any strides as `packed_weights` in `room`, which has space for whole panels.
[[gnu::noinline]] inline packed_weights pack_panels(const matrices<const float>& from, index_t depth, index_t columns,
                                                    float* room) {
  if (from.column_stride == 1) {
    simd::dispatch([&]<class Isa>(Isa) SHEAVE_INLINE {
      for (index_t k = 0; k < depth; ++k) {
        const float* row = from.at(0, k, 0);
        simd::for_each_vector<Isa>(columns, [=](index_t i, auto count) SHEAVE_INLINE {
          simd::floats<Isa>::load(row + i, count)
              .store(room + (i / panel_width * depth + k) * panel_width + i % panel_width);
        });
      }
    });
    return {room, f32, depth, columns};
  }
  for (index_t column = 0; column < columns; column += panel_width) {
    const index_t width = std::min(panel_width, columns - column);
    if (width < panel_width) std::fill_n(room + column * depth, depth * panel_width, 0.0F);
    pack_patch<runtime::hosted_target>(from, 0, {0, depth, column, width}, room + column * depth, panel_width);
  }
  return {room, f32, depth, columns};
}

namespace detail {

/// For one row or one column, where packing would cost more than the product. False if the layouts do not allow it.
inline bool multiply_by_dots(const workers& team, const strided& a, const strided& b, const strided& out) {
  const bool one_row = out.size_from_end(2) == 1;
  const bool one_column = out.size_from_end(1) == 1 && out.stride_from_end(2) == 1;
  if (b.stride_from_end(2) != 1 || (!one_row && !one_column)) return false;
  const index_t depth = a.size_from_end(1);
  const index_t length = out.size_from_end(one_row ? 1 : 2);
  const index_t strips = ceil_div(length, strip_width);
  const index_t stride = one_row ? b.stride_from_end(1) : a.stride_from_end(2);
  team.split(out.parts(2) * strips, std::min(length, strip_width) * (depth / 8 + 4), [&](index_t task, index_t end) {
    for (; task < end; ++task) {
      const index_t batch = task / strips;
      const index_t first = task % strips * strip_width;
      kernels::detail::dot_products<runtime::hosted_target>(
          (one_row ? a : b).part(batch, 2), {(one_row ? b : a).part(batch, 2) + first * stride, stride},
          std::min(strip_width, length - first), depth, out.part(batch, 2) + first);
    }
  });
  return true;
}

}  // namespace detail

/// `out = a * b` over the last two dimensions, for each position of the others. `a` and `out` have dense rows.
[[gnu::noinline]] inline void batched_product(const workers& all, const strided& a, const strided& b,
                                              const strided& out, const epilogue& after) {
  if (after.is_idle() && detail::multiply_by_dots(all, a, b, out)) return;
  const index_t depth = a.size_from_end(1);
  const index_t rows = out.size_from_end(2);
  const index_t batches = out.parts(2);
  product_plan plan(all, rows, {nullptr, f32, depth, out.size_from_end(1)}, batches);
  // Each band packs the right operand again, so there are as few as the threads allow.
  plan.bands.parts = std::min(plan.bands.parts, round_up(ceil_div(rows, 512), ceil_div(plan.team.threads(), batches)));
  plan.team.run(batches * plan.tasks(), [&](index_t task, float* workspace) {
    const index_t batch = task / plan.tasks();
    const index_t band = task % plan.tasks() / plan.groups.parts;
    const index_t first = plan.groups.start(task % plan.groups.parts);
    const index_t end = first + plan.groups.size(task % plan.groups.parts);
    block_product job{
        .rows = plan.bands.size(band), .a_stride = a.stride_from_end(2), .c_stride = out.stride_from_end(2)};
    const matrices<const float> right{b.part(batch, 2), b.stride_from_end(2), b.stride_from_end(1)};
    for (index_t column = first; column < end; column += strip_width) {
      job.columns = std::min(strip_width, end - column);
      job.c = out.part(batch, 2) + plan.bands.start(band) * job.c_stride + column;
      for (index_t k = 0; k == 0 || k < depth; k += pass_depth) {
        job.a = a.part(batch, 2) + plan.bands.start(band) * job.a_stride + k;
        job.depth = std::min(pass_depth, depth - k);
        epilogue pass = k + pass_depth >= depth ? after : epilogue{after.origin, after.bias, after.addend};
        if (k > 0) pass.bias = nullptr;
        if (k > 0) pass.addend = after.origin;
        const matrices<const float> part{right.at(0, k, column), right.row_stride, right.column_stride};
        multiply_packed(job, pack_panels(part, job.depth, job.columns, workspace), pass,
                        {0, column, workspace + widening_floats});
      }
    }
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/attention.hpp

// Attention in tiles, with a running softmax, so that the scores never leave the cache.

#include <algorithm>
#include <cmath>

namespace sheave::kernels::tuned {

/// Every last dimension is dense. The queries of one group share their head's keys and values.
struct attention {
  /// (batch, head, group, query, width)
  strided queries;
  /// (batch, head, key, width)
  strided keys;
  strided values;
  /// (batch, head, group, query, key), added to the scores. It may have no data.
  strided mask;
  strided out;
  float scale;
  bool causal;
};

namespace detail {

/// The softmax of one query so far.
struct running_softmax {
  float largest;
  float total;
};

/// Some queries of one head, against all of its keys.
class attention_task {
 public:
  static constexpr index_t max_queries = 1024;
  static constexpr index_t max_keys = 512;
  static constexpr index_t tile_rows = 4 * tile_height;
  static constexpr index_t score_stride = max_keys + panel_width;

  attention_task(const attention& job, index_t head, index_t first_group, index_t groups, index_t first_query,
                 index_t queries, float* workspace)
      : job_(job),
        head_(head),
        first_group_(head * job.queries.sizes[2] + first_group),
        groups_(groups),
        first_query_(first_query),
        queries_(queries),
        scores_(workspace),
        state_(reinterpret_cast<running_softmax*>(scores_ + tile_rows * score_stride)),
        panels_(scores_ + tile_rows * score_stride + 2 * max_queries) {}

  void run() {
    std::fill_n(state_, groups_ * queries_, running_softmax{-simd::infinity, 0});
    const index_t width = job_.keys.sizes[3];
    const index_t value_width = job_.values.sizes[3];
    const index_t fitting = cache_floats / 2 / (width + round_up(value_width, panel_width));
    const index_t step = std::clamp(fitting / strip_width * strip_width, strip_width, max_keys);
    index_t keys = 0;
    for (index_t group = 0; group < groups_; ++group) {
      keys = std::max(keys, visible_keys(group, 0, queries_, 0, job_.keys.sizes[2]));
    }
    for (index_t key = 0; key == 0 || key < keys; key += step) {
      const index_t count = std::min(step, keys - key);
      prepare_keys(key, count);
      const even_split tiles{queries_, ceil_div(queries_, tile_rows), tile_height};
      for (index_t group = 0; group < groups_; ++group) {
        for (index_t tile = 0; tile < tiles.parts; ++tile) {
          attend(group, tiles.start(tile), tiles.size(tile), key, count, key + step >= keys);
        }
      }
    }
  }

 private:
  [[nodiscard]] float* row_of(const strided& tensor, index_t group, index_t query) const {
    return tensor.part(first_group_ + group, 2) + (first_query_ + query) * tensor.strides[3];
  }

  /// How many of `count` keys are left once those at the end that no query sees are dropped.
  [[nodiscard]] index_t visible_keys(index_t group, index_t query, index_t rows, index_t key, index_t count) const {
    if (job_.causal) count = std::clamp<index_t>(first_query_ + query + rows - key, 0, count);
    if (job_.mask.data == nullptr) return count;
    const index_t stride = job_.mask.strides[3];
    const float* mask = row_of(job_.mask, group, query) + key;
    index_t visible = 0;
    simd::dispatch([=, &visible]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      for (index_t end = count; end > 0 && visible == 0; end -= Isa::lanes) {
        const index_t first = std::max<index_t>(end - Isa::lanes, 0);
        vector shown = 0.0F;
        for (index_t row = 0; row < (stride == 0 ? 1 : rows); ++row) {
          const vector added = vector::load(mask + row * stride + first, end - first);
          shown = select(equal(added, -simd::infinity), shown, 1.0F);
        }
        if (shown.padded(end - first, 0).sum() == 0) continue;
        for (visible = end; shown.raw[visible - 1 - first] == 0;) --visible;
      }
    });
    return visible;
  }

  /// A few queries read the keys and values where they lie, since packing would cost more than their products.
  void prepare_keys(index_t key, index_t count) {
    const index_t width = job_.keys.sizes[3];
    const index_t value_width = job_.values.sizes[3];
    packs_keys_ = groups_ * queries_ > 4;
    keys_ = {job_.keys.part(head_, 2) + key * job_.keys.strides[2], job_.keys.strides[2]};
    if (packs_keys_) pack_panels({keys_.data, 1, keys_.stride}, width, count, panels_);
    weighing_ = {.columns = value_width,
                 .a = scores_,
                 .a_stride = score_stride,
                 .b = job_.values.part(head_, 2) + key * job_.values.strides[2],
                 .b_stride = job_.values.strides[2],
                 .b_panel_stride = panel_width,
                 .c_stride = job_.out.strides[3],
                 .addend_stride = job_.out.strides[3]};
    if (!packs_keys_ && value_width % panel_width == 0) return;
    float* room = panels_ + round_up(count, panel_width) * width;
    weighing_.b_panel_stride = pack_panels({weighing_.b, weighing_.b_stride}, count, value_width, room).panel_stride();
    weighing_.b = room;
    weighing_.b_stride = panel_width;
  }

  void attend(index_t group, index_t query, index_t rows, index_t key, index_t count, bool last) {
    count = visible_keys(group, query, rows, key, count);
    const index_t width = job_.keys.sizes[3];
    const row_major<float> queries{row_of(job_.queries, group, query), job_.queries.strides[3]};
    if (packs_keys_) {
      multiply_block({.rows = rows,
                      .columns = round_up(count, panel_width),
                      .a = queries.data,
                      .a_stride = queries.stride,
                      .depth = width,
                      .b = panels_,
                      .b_panel_stride = width * panel_width,
                      .c = scores_,
                      .c_stride = score_stride});
    } else {
      for (index_t row = 0; row < rows; ++row) {
        kernels::detail::dot_products<runtime::hosted_target>(queries.data + row * queries.stride, keys_, count, width,
                                                              scores_ + row * score_stride);
      }
    }
    float factors[tile_rows];
    running_softmax* state = state_ + group * queries_ + query;
    exponentiate(group, query, rows, key, count, state, factors);
    weighing_.rows = rows;
    weighing_.depth = count;
    weighing_.c = row_of(job_.out, group, query);
    weighing_.addend = key > 0 ? weighing_.c : nullptr;
    if (key > 0) scale_rows(factors);
    multiply_block(weighing_);
    if (!last) return;
    // A query that sees no key gives zeros, as in PyTorch.
    for (index_t row = 0; row < rows; ++row) factors[row] = state[row].total == 0 ? 0 : 1 / state[row].total;
    scale_rows(factors);
  }

  [[gnu::noinline]] void scale_rows(const float* factors) const {
    simd::dispatch([factors, job = &weighing_]<class Isa>(Isa) SHEAVE_INLINE {
      for (index_t row = 0; row < job->rows; ++row) {
        float* out = job->c + row * job->c_stride;
        simd::for_each_vector<Isa>(job->columns, [out, factor = factors[row]](index_t i, auto count) SHEAVE_INLINE {
          (simd::floats<Isa>::load(out + i, count) * factor).store(out + i, count);
        });
      }
    });
  }

  /// Turns scores into weights relative to each row's largest so far. Earlier results need scaling by `factors`.
  /// Each stage runs over all rows, so that the rows' chains of dependent steps overlap.
  [[gnu::noinline]] void exponentiate(index_t group, index_t query, index_t rows, index_t key, index_t count,
                                      running_softmax* state, float* factors) const {
    const float* mask = job_.mask.data != nullptr ? row_of(job_.mask, group, query) + key : nullptr;
    const index_t mask_stride = mask != nullptr ? job_.mask.strides[3] : 0;
    const index_t seen_by_first = job_.causal ? first_query_ + query + 1 - key : count;
    simd::dispatch([=, scale = job_.scale, scores = scores_]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      float shifts[tile_rows];
      for (index_t row = 0; row < rows; ++row) {
        float* line = scores + row * score_stride;
        const index_t seen = std::clamp<index_t>(seen_by_first + row, 0, count);
        vector largest = state[row].largest;
        simd::for_each_vector<Isa>(seen, [&](index_t i, auto lanes) SHEAVE_INLINE {
          const vector added = mask != nullptr ? vector::load(mask + row * mask_stride + i, lanes) : vector(0.0F);
          const vector score = fma(vector::load(line + i, lanes), scale, added).padded(lanes, -simd::infinity);
          score.store(line + i);
          largest = at_least(largest, score);
        });
        for (index_t i = round_up(seen, Isa::lanes); i < count; i += Isa::lanes)
          vector(-simd::infinity).store(line + i);
        const float found = largest.largest();
        shifts[row] = found == -simd::infinity ? 0 : found;
        factors[row] = state[row].largest - shifts[row];
        state[row].largest = found;
      }
      simd::for_each_vector<Isa>(rows, [=](index_t row, auto lanes) SHEAVE_INLINE {
        exp(vector::load(factors + row, lanes)).store(factors + row, lanes);
      });
      for (index_t row = 0; row < rows; ++row) {
        float* line = scores + row * score_stride;
        vector total = 0.0F;
        for (index_t i = 0; i < count; i += Isa::lanes) {
          const vector weight = exp2((vector::load(line + i) - shifts[row]) * simd::log2_e);
          weight.store(line + i);
          total += weight;
        }
        state[row].total = state[row].total * factors[row] + total.sum();
      }
    });
  }

  const attention& job_;
  index_t head_;
  index_t first_group_;
  index_t groups_;
  index_t first_query_;
  index_t queries_;
  float* scores_;
  running_softmax* state_;
  float* panels_;
  bool packs_keys_ = false;
  row_major<float> keys_{};
  block_product weighing_;
};

}  // namespace detail

[[gnu::noinline]] inline void attend(const workers& all, const attention& job) {
  constexpr index_t most = detail::attention_task::max_queries;
  const index_t heads = job.queries.parts(3);
  const index_t group_size = job.queries.sizes[2];
  const index_t length = job.queries.sizes[3];
  const workers team =
      all.for_cycles(static_cast<double>(job.queries.numel()) * static_cast<double>(job.keys.sizes[2]) / 8);
  even_split queries{length, ceil_div(length, most / 2)};
  if (heads * queries.parts < 4 * team.threads() && heads * queries.parts % team.threads() != 0) {
    queries.parts = std::max(queries.parts, std::min(round_up(queries.parts, team.threads()), length / 24));
  }
  const even_split groups{group_size, ceil_div(group_size, most / ceil_div(length, queries.parts))};
  team.run(heads * groups.parts * queries.parts, [&](index_t task, float* workspace) {
    const index_t part = task % queries.parts;
    const index_t group = task / queries.parts % groups.parts;
    detail::attention_task(job, task / queries.parts / groups.parts, groups.start(group), groups.size(group),
                           queries.start(part), queries.size(part), workspace)
        .run();
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/elementwise.hpp

// A formula over tensors of any strides. With the `copy` instruction it is also every copy, cast and change of layout.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

namespace sheave::kernels::tuned {

namespace detail {

/// One dimension of the loops, with each tensor's stride along it. The output's comes last.
struct loop_axis {
  index_t size;
  std::array<index_t, formula::max_inputs + 1> strides;
};

/// Where a block lies in one tensor.
struct block_place {
  void* data;
  dtype type;
  index_t row_stride;
  index_t column_stride;

  [[nodiscard]] void* row(index_t number) const { return strided{data, type}.advanced(number * row_stride); }
};

/// Returns the block where it lies if it can, and otherwise converts it into `room`.
[[gnu::noinline]] inline block_operand read_block(const block_place& from, const block_result& room) {
  if (from.type == f32) {
    const auto* data = static_cast<const float*>(from.data);
    if (from.column_stride == 0 || from.column_stride == 1) return {data, from.row_stride, from.column_stride == 0};
    if (from.row_stride == 1 && room.rows >= 4) {
      simd::transpose(data, from.column_stride, room.columns, room.rows, room.data, room.stride);
      return {room.data, room.stride, false};
    }
  }
  for (index_t row = 0; row < room.rows; ++row) {
    load_elements<runtime::hosted_target>(room.data + row * room.stride, from.row(row), from.type, room.columns,
                                          from.column_stride);
  }
  return {room.data, room.stride, false};
}

/// Whether the formula does nothing to its first input that storing it as `type` would not.
inline bool only_casts(const formula& chain, dtype type) {
  const formula::instruction& step = chain.code.front();
  return chain.code.size() == 1 && step.operands[0] == 0 &&
         (step.op == formula_op::copy || (step.op == formula_op::round_to_float16 && type == f16) ||
          (step.op == formula_op::round_to_bfloat16 && type == bf16));
}

inline void write_block(const block_operand& from, index_t rows, index_t columns, const block_place& to) {
  for (index_t row = 0; row < rows; ++row) {
    store_elements<runtime::hosted_target>(to.row(row), to.type, from.data + row * from.stride, columns,
                                           to.column_stride);
  }
}

/// The dimensions from the innermost outward, merged where every tensor allows. The first two span a block.
class loop_nest {
 public:
  loop_nest(std::span<const strided> inputs, const strided& out) : inputs_(inputs), out_(out) {
    gather_axes();
    merge_axes();
    choose_block();
  }

  [[nodiscard]] index_t block_elements() const { return rows_ * columns_; }

  [[nodiscard]] index_t blocks() const {
    index_t count = across_ * down_;
    for (std::size_t axis = 2; axis < rank_; ++axis) count *= axes_[axis].size;
    return count;
  }

  void run(const formula& chain, index_t first, index_t end) const {
    alignas(64) float room[formula::max_inputs + 1][formula_block];
    std::array<index_t, max_rank> position;
    for (std::size_t axis = 0, rest = static_cast<std::size_t>(first); axis < rank_; ++axis) {
      const auto extent = static_cast<std::size_t>(axis == 0 ? across_ : axis == 1 ? down_ : axes_[axis].size);
      position[axis] = rest == 0 ? 0 : static_cast<index_t>(rest % extent) * step(axis);
      rest = rest == 0 ? 0 : rest / extent;
    }
    for (index_t block = first; block < end; ++block) {
      run_block(chain, position, room);
      for (std::size_t axis = 0; axis < rank_ && (position[axis] += step(axis)) >= axes_[axis].size; ++axis) {
        position[axis] = 0;
      }
    }
  }

 private:
  static constexpr std::size_t output = formula::max_inputs;

  [[nodiscard]] index_t step(std::size_t axis) const { return axis == 0 ? columns_ : axis == 1 ? rows_ : 1; }

  void gather_axes() {
    for (std::size_t dim = out_.rank(); dim-- > 0;) {
      if (out_.sizes[dim] == 1) continue;
      loop_axis axis{out_.sizes[dim], {}};
      for (std::size_t i = 0; i < inputs_.size(); ++i) axis.strides[i] = inputs_[i].strides[dim];
      axis.strides[output] = out_.strides[dim];
      std::size_t place = rank_++;
      for (; place > 0 && std::abs(axes_[place - 1].strides[output]) > std::abs(axis.strides[output]); --place) {
        axes_[place] = axes_[place - 1];
      }
      axes_[place] = axis;
    }
  }

  void merge_axes() {
    std::size_t kept = 0;
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      bool continues = kept > 0;
      for (std::size_t i = 0; continues && i <= output; ++i) {
        continues = axes_[axis].strides[i] == axes_[kept - 1].strides[i] * axes_[kept - 1].size;
      }
      if (continues) {
        axes_[kept - 1].size *= axes_[axis].size;
      } else {
        axes_[kept++] = axes_[axis];
      }
    }
    for (rank_ = kept; rank_ < 2; ++rank_) {
      axes_[rank_] = {1, {}};
      axes_[rank_].strides[output] = 1;
    }
  }

  void choose_block() {
    // An input that is dense along another axis is transposed in squares, so that axis becomes the rows.
    bool transposes = false;
    for (std::size_t i = 0; i < inputs_.size() && !transposes; ++i) {
      if (axes_[0].strides[i] == 0 || axes_[0].strides[i] == 1) continue;
      for (std::size_t axis = 1; axis < rank_ && !transposes; ++axis) {
        transposes = axes_[axis].strides[i] == 1;
        if (transposes) std::rotate(axes_.begin() + 1, axes_.begin() + axis, axes_.begin() + axis + 1);
      }
    }
    // Rows too short to fill a register are better written one element at a time.
    const auto end = axes_.begin() + static_cast<std::ptrdiff_t>(rank_);
    const auto longer = std::find_if(axes_.begin() + 1, end, [](const loop_axis& axis) { return axis.size > 8; });
    if (axes_[0].size <= 4 && longer != end) {
      std::rotate(axes_.begin() + 1, longer, longer + 1);
      const std::ptrdiff_t moved = rank_ > 2 && axes_[2].size > axes_[0].size ? 3 : 2;
      std::rotate(axes_.begin(), axes_.begin() + 1, axes_.begin() + moved);
      transposes = false;
    }
    columns_ = std::min(axes_[0].size, transposes && axes_[1].size > 4 ? 64 : formula_block);
    rows_ = std::min(axes_[1].size, formula_block / round_up(columns_, 16));
    if (transposes && rows_ > 16 && rows_ < axes_[1].size) rows_ -= rows_ % 16;
    across_ = ceil_div(axes_[0].size, columns_);
    down_ = ceil_div(axes_[1].size, rows_);
  }

  void run_block(const formula& chain, const std::array<index_t, max_rank>& position,
                 float (*room)[formula_block]) const {
    const auto place = [&](const strided& tensor, std::size_t i) {
      index_t offset = 0;
      for (std::size_t axis = 0; axis < rank_; ++axis) offset += position[axis] * axes_[axis].strides[i];
      return block_place{tensor.advanced(offset), tensor.type, axes_[1].strides[i], axes_[0].strides[i]};
    };
    const index_t rows = std::min(rows_, axes_[1].size - position[1]);
    const index_t columns = std::min(columns_, axes_[0].size - position[0]);
    const index_t stride = round_up(columns, 16);
    std::array<block_operand, formula::max_inputs> operands;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      operands[i] = read_block(place(inputs_[i], i), {room[i], stride, rows, columns});
    }
    const block_place to = place(out_, output);
    const bool in_place = to.type == f32 && to.column_stride == 1;
    if (!in_place && only_casts(chain, to.type) && !operands[0].uniform)
      return write_block(operands[0], rows, columns, to);
    const block_result result{in_place ? static_cast<float*>(to.data) : room[output], in_place ? to.row_stride : stride,
                              rows, columns};
    evaluate(chain, std::span(operands).first(inputs_.size()), result);
    if (!in_place) write_block({result.data, stride, false}, rows, columns, to);
  }

  std::span<const strided> inputs_;
  const strided& out_;
  std::array<loop_axis, max_rank> axes_;
  std::size_t rank_ = 0;
  index_t rows_ = 1;
  index_t columns_ = 1;
  index_t across_ = 1;
  index_t down_ = 1;
};

}  // namespace detail

/// Every input has the output's sizes, which are not empty.
[[gnu::noinline]] inline void map_elements(const workers& team, const formula& chain, std::span<const strided> inputs,
                                           const strided& out) {
  const detail::loop_nest nest(inputs, out);
  const index_t cycles = 50 + nest.block_elements() * (std::ssize(chain.code) + 1) / 8;
  team.split(nest.blocks(), cycles, [&](index_t first, index_t end) { nest.run(chain, first, end); });
}

inline void copy_elements(const workers& team, const strided& from, const strided& to) {
  // A lookup copies many short rows, which take less time than a loop nest does to set up.
  if (to.rank() == 1 && to.type == f32 && to.strides[0] == 1 && to.sizes[0] <= 8 * formula_block)
    return load_elements<runtime::hosted_target>(to.floats(), from.data, from.type, to.sizes[0], from.strides[0]);
  static constexpr formula::instruction copy{formula_op::copy, formula::first_temporary, {}};
  map_elements(team, {{&copy, 1}, {}}, {&from, 1}, to);
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/depthwise.hpp

// Convolution with one filter for each channel.

#include <algorithm>
#include <cstdint>

namespace sheave::kernels::tuned {

struct depthwise {
  image in;
  image out;
  window shape;
  /// Dense (y, x, channel).
  const float* weights;
};

namespace detail {

/// Some lines of one picture.
struct depthwise_band {
  const depthwise& job;
  const epilogue& after;
  index_t batch;
  index_t first_line;
  index_t end_line;
  index_t first_channel;
  index_t end_channel;
};

/// Stops the compiler from working out each value that a variable will take ahead of a loop, and spilling them all.
template <class T>
SHEAVE_INLINE inline void keep_in_register(T& x) {
  asm volatile("" : "+r"(x));
}

/// Computes `Run` neighbouring outputs at a time, taking `Width` taps of a line at once so that each input is loaded
/// once for all of them. A `Width` of 1 serves any stride and dilation.
template <class Isa, int Width, int Stride, int Run>
class depthwise_runs {
 public:
  static void compute(const depthwise_band& band) {
    Isa::enter([&band](Isa) SHEAVE_INLINE { depthwise_runs(band).sweep(band); });
  }

 private:
  using vector = simd::floats<Isa>;
  static constexpr index_t inputs = (Run - 1) * Stride + Width;

  SHEAVE_INLINE explicit depthwise_runs(const depthwise_band& band) : job_(band.job), after_(band.after) {}

  /// Goes down columns a strip of channels wide, whose windows overlap in the first-level cache.
  SHEAVE_INLINE void sweep(const depthwise_band& band) const {
    for (index_t first = band.first_channel; first < band.end_channel; first += strip_width) {
      const index_t channels = std::min(strip_width, band.end_channel - first);
      for (index_t x = 0; x < job_.out.width; x += Run) {
        for (index_t y = band.first_line; y < band.end_line; ++y) {
          if constexpr (Isa::lanes == 16) {
            // A mask costs AVX-512 nothing, and this halves the code.
            for (index_t i = 0; i < channels; i += 16)
              run(band.batch, y, x, first + i, std::min<index_t>(16, channels - i));
          } else {
            simd::for_each_vector<Isa>(
                channels, [&](index_t i, auto count) SHEAVE_INLINE { run(band.batch, y, x, first + i, count); });
          }
        }
      }
    }
  }

  template <class Count>
  SHEAVE_INLINE void run(index_t batch, index_t y, index_t x, index_t channel, Count count) const {
    const auto& [down, across] = job_.shape;
    const vector bias = after_.bias != nullptr ? vector::load(after_.bias + channel, count) : vector(0.0F);
    vector sums[Run];
    SHEAVE_UNROLL for (int i = 0; i < Run; ++i) sums[i] = bias;
    for (index_t tap = 0; tap < (Width == 1 ? across.kernel : Width); tap += Width) {
      const index_t left = window_start(across, x) + tap * across.dilation;
      const std::uint32_t inside = inputs_inside(left);
      const float* weights = job_.weights + tap * job_.out.channels + channel;
      index_t source = window_start(down, y);
      for (index_t row = down.kernel; row > 0;
           --row, source += down.dilation, weights += across.kernel * job_.out.channels) {
        if (is_inside(down, source))
          add_taps(job_.in.at(batch, source, 0) + channel, left, inside, weights, count, sums);
      }
    }
    store(sums, job_.out.at(batch, y, x) + channel, job_.out.width - x, count);
  }

  /// A bit for each input of a run that is not padding.
  [[nodiscard]] SHEAVE_INLINE std::uint32_t inputs_inside(index_t left) const {
    const auto before = [&](index_t position) {
      const index_t distance = std::max<index_t>(position - left, 0);
      const index_t stride = Width == 1 ? job_.shape.x.stride : 1;
      return (std::uint32_t{1} << std::min(stride == 1 ? distance : ceil_div(distance, stride), inputs)) - 1;
    };
    return before(job_.in.width) & ~before(0);
  }

  template <class Count>
  SHEAVE_INLINE void add_taps(const float* line, index_t left, std::uint32_t inside, const float* weights, Count count,
                              vector (&sums)[Run]) const {
    // The walk starts and ends in the padding, where a pointer may not go.
    const auto pixel = static_cast<std::uintptr_t>(job_.in.pixel_stride) * sizeof(float);
    const std::uintptr_t step = pixel * static_cast<std::uintptr_t>(Width == 1 ? job_.shape.x.stride : 1);
    std::uintptr_t address = reinterpret_cast<std::uintptr_t>(line) + static_cast<std::uintptr_t>(left) * pixel;
    vector taps[Width];
    SHEAVE_UNROLL for (int tap = 0; tap < Width; ++tap) {
      taps[tap] = vector::load(weights + tap * job_.out.channels, count).pinned();
    }
    keep_in_register(inside);
    SHEAVE_UNROLL for (int i = 0; i < inputs; ++i) {
      if ((inside >> i & 1U) != 0) [[likely]] {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const vector input = vector::load(reinterpret_cast<const float*>(address), count).pinned();
        SHEAVE_UNROLL for (int tap = i % Stride; tap < Width; tap += Stride) {
          const int output = (i - tap) / Stride;
          if (i >= tap && output < Run) sums[output] = fma(input, taps[tap], sums[output]);
        }
      }
      keep_in_register(address += step);
    }
  }

  template <class Count>
  SHEAVE_INLINE void store(vector (&sums)[Run], float* out, index_t outputs, Count count) const {
    if (const float* addend = after_.addend_at(out)) {
      SHEAVE_UNROLL for (int i = 0; i < Run; ++i) {
        if (i < outputs) sums[i] += vector::load(addend, count);
        keep_in_register(addend += job_.out.pixel_stride);
      }
    }
    SHEAVE_UNROLL for (int i = 0; i < Run; ++i) {
      if (i >= outputs) [[unlikely]]
        break;
      clamp(sums[i], after_.floor, after_.ceiling).store(out, count);
      keep_in_register(out += job_.out.pixel_stride);
    }
  }

  depthwise job_;
  epilogue after_;
};

template <class Isa>
auto depthwise_kernel_for(const window_axis& across) {
  // The widths of most networks are multiples of 7. Twice that takes 32 registers.
  constexpr int run = 7;
  constexpr int long_run = run * Isa::tile_vectors / 2;
  const auto is = [&](index_t kernel, index_t stride) {
    return across.kernel == kernel && across.stride == stride && across.dilation == 1;
  };
  const bool is_long = across.output > run;
  if (is(3, 1)) return is_long ? depthwise_runs<Isa, 3, 1, long_run>::compute : depthwise_runs<Isa, 3, 1, run>::compute;
  if (is(5, 1)) return is_long ? depthwise_runs<Isa, 5, 1, long_run>::compute : depthwise_runs<Isa, 5, 1, run>::compute;
  if (is(7, 1)) return depthwise_runs<Isa, 7, 1, long_run>::compute;
  if (is(3, 2)) return depthwise_runs<Isa, 3, 2, run>::compute;
  if (is(5, 2)) return depthwise_runs<Isa, 5, 2, run>::compute;
  return depthwise_runs<Isa, 1, 1, long_run>::compute;
}

}  // namespace detail

[[gnu::noinline]] inline void convolve_depthwise(const workers& team, const depthwise& job, const epilogue& after) {
  const image& out = job.out;
  const auto kernel =
      simd::with_instruction_set([&]<class Isa>(Isa) { return detail::depthwise_kernel_for<Isa>(job.shape.x); });
  const index_t cycles = out.width * ceil_div(out.channels, panel_width) * (job.shape.taps() / 2 + 2);
  // A band is swept once for each strip of channels, so it has to stay in the second-level cache.
  const index_t height = std::max<index_t>(cache_floats / 4 / (job.in.width * out.channels * job.shape.y.stride), 2);
  const auto compute = [&](index_t line, index_t end, index_t channel, index_t end_channel) {
    while (line < end) {
      const index_t batch = line / out.height;
      const index_t y = line % out.height;
      const index_t count = std::min({height, out.height - y, end - line});
      kernel({job, after, batch, y, y + count, channel, end_channel});
      for (index_t i = 0; i < count; ++i) {
        after.finish({out.at(batch, y + i, 0) + channel, out.pixel_stride, out.width, end_channel - channel}, channel);
      }
      line += count;
    }
  };
  const index_t lines = out.batches * out.height;
  const index_t strips = ceil_div(out.channels, strip_width);
  // Each thread takes what it has just written, if a product came before. A sequence is a single line, though.
  if (lines >= std::min(strips, team.threads()) &&
      shares_out_rows(job.in.batches * job.in.height * job.in.width, out.channels, team.threads())) {
    team.split(lines, cycles, 1, [&](index_t line, index_t end) { compute(line, end, 0, out.channels); });
  } else {
    team.split(strips, cycles * lines / strips, 1, [&](index_t strip, index_t end) {
      compute(0, lines, strip * strip_width, std::min(end * strip_width, out.channels));
    });
  }
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/pooling.hpp

// Pooling and resizing of images whose channels are contiguous.

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace sheave::kernels::tuned {

namespace detail {

/// The inputs of one output along one axis.
struct pooled_run {
  index_t first;
  index_t count;
  index_t divisor;
};

inline pooled_run pooled_run_of(const window_axis& axis, index_t output, pooling_kind kind) {
  if (kind == pooling_kind::adaptive_average) {
    const index_t first = output * axis.input / axis.output;
    const index_t count = ceil_div((output + 1) * axis.input, axis.output) - first;
    return {first, count, count};
  }
  const index_t start = window_start(axis, output);
  pooled_run run{start, axis.kernel, 0};
  if (start < 0 || start + (axis.kernel - 1) * axis.dilation >= axis.input) {
    const index_t skipped = start < 0 ? ceil_div(-start, axis.dilation) : 0;
    const index_t reached = std::min(axis.kernel, ceil_div(std::max<index_t>(axis.input - start, 0), axis.dilation));
    run = reached > skipped ? pooled_run{start + skipped * axis.dilation, reached - skipped, 0} : pooled_run{};
  }
  const bool padded = kind == pooling_kind::average_with_padding;
  run.divisor = padded ? std::min(axis.kernel, axis.input + axis.padding - start) : run.count;
  return run;
}

template <bool Maximum>
[[gnu::noinline]] void pool_line(const image& source, const window& shape, pooling_kind kind, index_t batch, index_t y,
                                 float* out, index_t out_stride) {
  simd::dispatch([&]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    const image in = source;
    const pooled_run lines = pooled_run_of(shape.y, y, kind);
    const index_t line_step = shape.y.dilation * in.line_stride;
    const index_t pixel_step = shape.x.dilation * in.pixel_stride;
    for (index_t x = 0; x < shape.x.output; ++x) {
      const pooled_run pixels = pooled_run_of(shape.x, x, kind);
      const float* corner = in.at(batch, lines.first, pixels.first);
      const float divisor = static_cast<float>(lines.divisor) * static_cast<float>(pixels.divisor);
      const auto combine = [](const vector& a, const vector& b)
                               SHEAVE_INLINE { return Maximum ? maximum(a, b) : a + b; };
      const bool is_three_square = lines.count == 3 && pixels.count == 3;
      simd::for_each_vector<Isa>(in.channels, [&](index_t channel, auto count) SHEAVE_INLINE {
        const auto at = [&](index_t i, index_t j) SHEAVE_INLINE {
          return vector::load(corner + i * line_step + j * pixel_step + channel, count);
        };
        const auto three = [&](index_t i) SHEAVE_INLINE { return combine(combine(at(i, 0), at(i, 1)), at(i, 2)); };
        vector result = Maximum ? -simd::infinity : 0.0F;
        if (is_three_square) {
          // The commonest window is too short for loops, whose steps would also wait for each other.
          result = combine(combine(three(0), three(1)), three(2));
        } else {
          for (index_t i = 0; i < lines.count; ++i) {
            for (index_t j = 0; j < pixels.count; ++j) result = combine(result, at(i, j));
          }
        }
        (Maximum ? result : result / divisor).store(out + x * out_stride + channel, count);
      });
    }
  });
}

}  // namespace detail

[[gnu::noinline]] inline void pool(const workers& team, const image& in, const window& shape, pooling_kind kind,
                                   const image& out) {
  const index_t cycles = ceil_div(in.channels, panel_width) * (in.width + out.width * shape.taps());
  team.split(out.batches * out.height, cycles, [&](index_t first, index_t end) {
    for (index_t line = first; line < end; ++line) {
      const index_t batch = line / out.height;
      const index_t y = line % out.height;
      (kind == pooling_kind::maximum ? detail::pool_line<true> : detail::pool_line<false>)(in, shape, kind, batch, y,
                                                                                           out.at(batch, y, 0),
                                                                                           out.pixel_stride);
    }
  });
}

/// Where one axis of a resized image reads, in PyTorch's float arithmetic.
class resized_axis {
 public:
  struct sample {
    index_t low;
    index_t high;
    float fraction;
  };

  /// `step` is the input's distance between outputs, or zero to derive it from the sizes.
  resized_axis(resizing_kind kind, index_t input, index_t output, float step) : kind_(kind), last_(input - 1) {
    const auto ratio = [](index_t a, index_t b) { return b > 0 ? static_cast<float>(a) / static_cast<float>(b) : 0; };
    step_ = step > 0 ? step : ratio(input, output);
    if (kind == resizing_kind::linear_aligning_corners) step_ = ratio(input - 1, output - 1);
    if (input == output || (kind == resizing_kind::nearest && 2 * input == output)) step_ = ratio(input, output);
  }

  [[nodiscard]] sample at(index_t output) const {
    const auto place = static_cast<float>(output);
    const float source = kind_ == resizing_kind::linear ? std::max(step_ * (place + 0.5F) - 0.5F, 0.0F) : step_ * place;
    const index_t low = source < static_cast<float>(last_) ? static_cast<index_t>(source) : last_;
    return {low, std::min(low + 1, last_), std::min(source - static_cast<float>(low), 1.0F)};
  }

  [[nodiscard]] bool interpolates() const { return kind_ != resizing_kind::nearest; }

 private:
  resizing_kind kind_;
  index_t last_;
  float step_;
};

[[gnu::noinline]] inline void resize(const workers& team, const image& in, const resized_axis& down,
                                     const resized_axis& across, const image& out) {
  const index_t cycles = out.width * (10 + out.channels / 4);
  team.split(out.batches * out.height, cycles, [&](index_t first, index_t end) {
    simd::dispatch([&]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      for (index_t line = first; line < end; ++line) {
        const index_t batch = line / out.height;
        const resized_axis::sample y = down.at(line % out.height);
        float* to = out.at(batch, line % out.height, 0);
        for (index_t pixel = 0; pixel < out.width; ++pixel, to += out.pixel_stride) {
          const resized_axis::sample x = across.at(pixel);
          const std::array from{in.at(batch, y.low, x.low), in.at(batch, y.low, x.high), in.at(batch, y.high, x.low),
                                in.at(batch, y.high, x.high)};
          simd::for_each_vector<Isa>(out.channels, [&](index_t i, auto count) SHEAVE_INLINE {
            vector result = vector::load(from[0] + i, count);
            if (down.interpolates()) {
              const vector upper = fma(vector::load(from[1] + i, count), x.fraction, result * (1 - x.fraction));
              const vector lower = fma(vector::load(from[3] + i, count), x.fraction,
                                       vector::load(from[2] + i, count) * (1 - x.fraction));
              result = fma(lower, y.fraction, upper * (1 - y.fraction));
            }
            result.store(to + i, count);
          });
        }
      }
    });
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/convolution.hpp

// Convolution as a product whose left operand is a table of pointers to input pixels.

#include <algorithm>
#include <span>

namespace sheave::kernels::tuned {

struct convolution {
  image in;
  image out;
  window shape;
  index_t groups;
  /// The first group's. Their rows go by (y, x, channel).
  packed_weights weights;
  /// Instead the rows go by (channel, y, x) and the input's lines are contiguous and already padded, which suits
  /// an input of a few channels.
  bool planar;

  [[nodiscard]] index_t group_channels() const { return in.channels / groups; }
};

namespace detail {

/// The left operand of some consecutive output pixels, built in a workspace.
class pixel_table {
 public:
  static constexpr index_t max_pointers = 64 * 1024;
  static_assert(widening_floats + max_channels + 2 * (max_taps + max_pointers) <= shared_workspace_floats);

  pixel_table(const convolution& job, float* room)
      : job_(job),
        zeros_(room),
        offsets_(reinterpret_cast<index_t*>(room + max_channels)),
        pointers_(reinterpret_cast<const float**>(offsets_ + max_taps)) {}

  /// Of the first group. Pixels are counted across the batch.
  block_product describe(index_t first_pixel, index_t count) {
    const auto& [y, x] = job_.shape;
    const image& in = job_.in;
    const float* channels = in.data;
    if (is_pointwise(y) && is_pointwise(x) && in.is_matrix() && !job_.planar) {
      return {.rows = count,
              .a = channels + first_pixel * in.pixel_stride,
              .a_stride = in.pixel_stride,
              .depth = job_.group_channels()};
    }
    block_product product{.rows = count, .a_rows = pointers_, .depth = job_.group_channels()};
    index_t taps = job_.shape.taps();
    if (reads_padding(y) || reads_padding(x)) {
      std::fill_n(zeros_, in.channels, 0.0F);
      std::fill_n(offsets_, taps, 0);
      for (index_t tap = 0; tap < taps; ++tap) {
        point_at(channels, first_pixel, count, tap / x.kernel, tap % x.kernel, pointers_ + tap * count);
      }
      product.a_rows_per_tap = count;
    } else {
      point_at(channels, first_pixel, count, 0, 0, pointers_);
      taps = list_offsets(product.depth);
    }
    product.taps = {offsets_, static_cast<std::size_t>(taps)};
    return product;
  }

  /// Moves what `describe` gave on to the next group's channels.
  void next_group(block_product& product) {
    const index_t step = job_.group_channels() * job_.in.channel_stride;
    if (product.a_rows == nullptr) product.a += step;
    for (std::size_t tap = 0; product.a_rows != nullptr && tap < product.taps.size(); ++tap) offsets_[tap] += step;
  }

 private:
  void point_at(const float* channels, index_t pixel, index_t count, index_t tap_y, index_t tap_x, const float** to) {
    const auto& [y, x] = job_.shape;
    const image& in = job_.in;
    for (const index_t end = pixel + count; pixel < end;) {
      const index_t line = pixel / x.output;
      const index_t source_y = window_start(y, line % y.output) + tap_y * y.dilation;
      const index_t start = line / y.output * in.batch_stride + source_y * in.line_stride;
      index_t source_x = window_start(x, pixel - line * x.output) + tap_x * x.dilation;
      for (const index_t stop = std::min(end, (line + 1) * x.output); pixel < stop; ++pixel, source_x += x.stride) {
        const bool inside = is_inside(y, source_y) && is_inside(x, source_x);
        *to++ = inside ? channels + start + source_x * in.pixel_stride : zeros_;
      }
    }
  }

  /// Without padding, all pixels share their taps' offsets, and taps that touch become one of greater `depth`.
  index_t list_offsets(index_t& depth) {
    const auto& [y, x] = job_.shape;
    const image& in = job_.in;
    const bool joined = job_.planar || in.pixel_stride * x.dilation == depth;
    depth = job_.planar ? x.kernel : joined ? depth * x.kernel : depth;
    index_t count = 0;
    for (index_t plane = 0; plane < (job_.planar ? job_.group_channels() : 1); ++plane) {
      for (index_t tap_y = 0; tap_y < y.kernel; ++tap_y) {
        for (index_t tap_x = 0; tap_x < (joined ? 1 : x.kernel); ++tap_x) {
          offsets_[count++] =
              plane * in.channel_stride + tap_y * y.dilation * in.line_stride + tap_x * x.dilation * in.pixel_stride;
        }
      }
    }
    return count;
  }

  const convolution& job_;
  float* zeros_;
  index_t* offsets_;
  const float** pointers_;
};

}  // namespace detail

/// Computes consecutive output pixels, which lie one `pixel_stride` apart from `out` on: the patch's columns in each
/// of the groups from `first_group` to `end_group`.
inline void convolve_pixels(const convolution& job, patch part, index_t first_group, index_t end_group, float* out,
                            const epilogue& after, product_part share) {
  detail::pixel_table table(job, share.workspace + widening_floats);
  const index_t most = detail::pixel_table::max_pointers / job.shape.taps();
  for (index_t done = 0; done < part.rows; done += most) {
    block_product product = table.describe(part.row + done, std::min(most, part.rows - done));
    share.first_column = part.column;
    if (share.band >= 0) share.band = part.row + done;
    product.columns = part.columns;
    product.c_stride = job.out.pixel_stride;
    for (index_t group = 0; group < end_group; ++group) {
      if (group > 0) table.next_group(product);
      if (group < first_group) continue;
      share.first_channel = group * job.weights.columns + part.column;
      product.c = out + done * product.c_stride + share.first_channel;
      multiply_packed(product, job.weights.group(group), after, share);
    }
  }
}

[[gnu::noinline]] inline void convolve_directly(const workers& all, const convolution& job, const epilogue& after) {
  const image& out = job.out;
  // An output that is no matrix is computed a line at a time.
  const index_t runs = out.is_matrix() ? 1 : out.batches * out.height;
  const index_t pixels = out.batches * out.height * out.width / runs;
  const bool may_pair = !job.planar && (job.shape.taps() == 1 || job.group_channels() % panel_width == 0);
  const product_plan plan(all, pixels, job.weights, runs * job.groups, may_pair);
  const index_t patches = runs * plan.tasks();
  const even_split groups{job.groups,
                          patches >= 8 * plan.team.threads() ? 1 : std::min(job.groups, plan.team.threads())};
  plan.team.run(patches * groups.parts, [&](index_t task, float* workspace) {
    const index_t run = task % patches / plan.tasks();
    patch part = plan.patch_of(task % plan.tasks());
    float* corner = out.at(run / out.height, run % out.height, part.row);
    const product_part share = plan.part_of(part, workspace);
    part.row += run * pixels;
    convolve_pixels(job, part, groups.start(task / patches), groups.start(task / patches + 1), corner, after, share);
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/winograd_transforms.hpp

// Winograd's minimal filtering on six points: a filter of r taps gives 7 - r outputs for six multiplications.

namespace sheave::kernels::tuned::winograd {

inline constexpr index_t patch_side = 6;

// The polynomials are evaluated at 0, +-near, +-far and infinity. These points lose fewer digits than 1 and 2 do.
inline constexpr float near = 0.707106781F;
inline constexpr float far = 1.41421356F;

constexpr bool is_outer(index_t position) { return position == 0 || position == patch_side - 1; }

template <class Vector>
SHEAVE_INLINE inline void transform_input(const Vector (&d)[6], Vector (&v)[6]) {
  const Vector near_even = fma(d[2], -2.0F, d[4]);
  const Vector near_odd = fma(d[1], -2.0F, d[3]);
  const Vector far_even = fma(d[2], -0.5F, d[4]);
  const Vector far_odd = fma(d[1], -0.5F, d[3]);
  v[0] = fma(d[2], -2.5F, d[0] + d[4]);
  v[1] = fma(near_odd, near, near_even);
  v[2] = fma(near_odd, -near, near_even);
  v[3] = fma(far_odd, far, far_even);
  v[4] = fma(far_odd, -far, far_even);
  v[5] = fma(d[3], -2.5F, d[1] + d[5]);
}

/// Calls `use(position, weight)`, in an order that needs few registers. The far points are the near ones' inverses, so
/// their weights are those of the reversed filter, which come out halved.
template <class Vector, class Use>
SHEAVE_INLINE inline void transform_weights(const Vector (&g)[3], const Use& use) {
  const Vector odd = (g[1] * near).pinned();
  use(0, g[0]);
  use(5, g[2]);
  const Vector near_even = fma(g[2], 0.5F, g[0]);
  const Vector far_even = fma(g[0], 0.5F, g[2]);
  use(1, near_even + odd);
  use(2, near_even - odd);
  use(3, far_even + odd);
  use(4, far_even - odd);
}

/// The same weights, of a filter with any number of `taps`.
template <class Vector, class Read, class Use>
SHEAVE_INLINE inline void evaluate_filter(index_t taps, const Read& read, const Use& use) {
  constexpr float points[] = {near, -near, far, -far};
  Vector sums[4];
  const Vector last = read(taps - 1);
  SHEAVE_UNROLL for (int i = 0; i < 4; ++i) sums[i] = last;
  for (index_t tap = taps - 1; tap-- > 0;) {
    const Vector next = read(tap);
    SHEAVE_UNROLL for (int i = 0; i < 4; ++i) sums[i] = fma(sums[i], points[i], next);
  }
  use(0, read(0));
  SHEAVE_UNROLL for (int i = 0; i < 4; ++i) use(i + 1, i < 2 ? sums[i] : sums[i] * 0.5F);
  use(5, last);
}

/// Lagrange's denominators, -3/2 and half of 6, are divided out here, where there are the fewest values.
template <class Vector>
SHEAVE_INLINE inline void transform_output(const Vector (&m)[6], Vector (&y)[4]) {
  const Vector near_sum = (m[1] + m[2]) * (-2.0F / 3);
  const Vector near_difference = (m[1] - m[2]) * (-2.0F / 3 * near);
  const Vector far_sum = m[3] + m[4];
  const Vector far_difference = m[3] - m[4];
  y[0] = fma(far_sum, 1.0F / 3, m[0] + near_sum);
  y[1] = fma(far_difference, far / 3, near_difference);
  y[2] = fma(far_sum, 2.0F / 3, near_sum * 0.5F);
  y[3] = fma(far_difference, 2 * far / 3, fma(near_difference, 0.5F, m[5]));
}

/// Applies a one-dimensional transform down the columns of `read(row, column)`, then along the rows.
template <class Vector, int In, int Out, class Read, class Transform, class Write>
SHEAVE_INLINE inline void transform_square(const Read& read, const Transform& transform, const Write& write) {
  Vector halfway[Out][In];
  SHEAVE_UNROLL for (int column = 0; column < In; ++column) {
    Vector given[In];
    Vector found[Out];
    SHEAVE_UNROLL for (int row = 0; row < In; ++row) given[row] = read(row, column);
    transform(given, found);
    SHEAVE_UNROLL for (int row = 0; row < Out; ++row) halfway[row][column] = found[row];
  }
  SHEAVE_UNROLL for (int row = 0; row < Out; ++row) {
    Vector found[Out];
    transform(halfway[row], found);
    SHEAVE_UNROLL for (int column = 0; column < Out; ++column) write(row, column, found[column]);
  }
}

}  // namespace sheave::kernels::tuned::winograd

// ---- sheave/kernels/tuned/tall_filter.hpp

// A network's first convolution, which has few channels and often a tall filter, by Winograd's method down the columns.
//
// The filter's lines are dealt out into one phase for each step of the stride, and each phase then has stride 1. With
// 7 lines and a stride of 2, three lines of output take 11 products in place of 21.

#include <algorithm>
#include <array>

namespace sheave::kernels::tuned {

namespace winograd {

/// Computes the lines of a planar convolution a group at a time, in a workspace.
class line_group {
 public:
  /// The output lines in a group, or 0 if the method does not suit.
  static index_t height_for(const convolution& job) {
    const window_axis& down = job.shape.y;
    const index_t taps = ceil_div(down.kernel, down.stride);
    const bool applies = job.planar && job.groups == 1 && job.weights.type == f32 && job.weights.balance == nullptr &&
                         down.dilation == 1 && taps >= 3 && taps < patch_side;
    if (!applies || job.weights.depth < least_depth || job.in.channels * down.stride > most_planes) return 0;
    return layout(job).end <= workspace_floats ? patch_side + 1 - taps : 0;
  }

  line_group(const convolution& job, const epilogue& after, float* workspace)
      : job_(job), after_(after), height_(height_for(job)), room_(job), workspace_(workspace) {
    for (index_t plane = 0; plane < room_.planes; ++plane) plane_starts_[plane] = plane * job.in.width;
    transform_filter();
  }

  void compute(index_t batch, index_t top) const {
    const image& out = job_.out;
    const index_t lines = std::min(height_, out.height - top);
    if (!transform_lines(batch, top)) {
      for (index_t y = top; y < top + lines; ++y) {
        convolve_pixels(job_, {(batch * out.height + y) * out.width, out.width, 0, out.channels}, 0, 1,
                        out.at(batch, y, 0), after_, {.workspace = workspace_});
      }
      return;
    }
    for (index_t x = 0; x < out.width; x += run_pixels) {
      const index_t pixels = std::min(run_pixels, out.width - x);
      for (index_t point = 0; point < patch_side; ++point) multiply(point, x, pixels);
      store(out.at(batch, top, x), lines, pixels);
    }
    for (index_t y = top; y < top + lines; ++y)
      after_.finish({out.at(batch, y, 0), out.pixel_stride, out.width, out.channels}, 0);
  }

 private:
  /// Below this, transforming the outputs costs what the products save.
  static constexpr index_t least_depth = 48;
  static constexpr index_t most_planes = 16;
  static constexpr index_t run_pixels = 60;

  /// A plane is one channel in one phase, and the phases with the most lines come first.
  struct layout {
    index_t planes;
    index_t depth;
    index_t columns;
    /// Where (point, panel, plane, x, 16) starts.
    index_t weights = shared_workspace_floats;
    /// (pixel, point, column)
    index_t sums;
    /// (point, plane, x)
    index_t inputs;
    index_t end;

    explicit layout(const convolution& job)
        : planes(job.in.channels * job.shape.y.stride),
          depth(planes * job.shape.x.kernel),
          columns(round_up(job.out.channels, panel_width)),
          sums(weights + patch_side * depth * columns),
          inputs(sums + patch_side * run_pixels * columns),
          end(inputs + patch_side * planes * job.in.width) {}
  };

  [[gnu::noinline]] void transform_filter() const {
    simd::dispatch([this]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const index_t channels = job_.in.channels;
      const index_t length = job_.shape.x.kernel * panel_width;
      const index_t stride = room_.depth * room_.columns;
      float* to = workspace_ + room_.weights;
      for (index_t column = 0; column < room_.columns; column += panel_width) {
        for (index_t plane = 0; plane < room_.planes; ++plane, to += length) {
          const auto* filter =
              reinterpret_cast<const float*>(job_.weights.at(plane % channels * job_.shape.taps(), column));
          for (index_t i = 0; i < length; i += Isa::lanes) {
            evaluate_filter<vector>(
                patch_side + 1 - height_,
                [&](index_t tap) SHEAVE_INLINE {
                  const index_t y = tap * job_.shape.y.stride + plane / channels;
                  return y < job_.shape.y.kernel ? vector::load(filter + y * length + i) : vector(0.0F);
                },
                [&](int point, const vector& weight) SHEAVE_INLINE { weight.store(to + point * stride + i); });
          }
        }
      }
    });
  }

  /// False if a value is not finite, which the transform would spread.
  [[nodiscard, gnu::noinline]] bool transform_lines(index_t batch, index_t top) const {
    bool finite = true;
    simd::dispatch([=, this, &finite]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const image in = job_.in;
      const index_t step = job_.shape.y.stride;
      const index_t stride = room_.planes * in.width;
      vector witness = 0.0F;
      for (index_t plane = 0; plane < room_.planes; ++plane) {
        const index_t first = window_start(job_.shape.y, top) + plane / in.channels;
        const float* from = in.at(batch, 0, 0) + plane % in.channels * in.channel_stride;
        float* to = workspace_ + room_.inputs + plane * in.width;
        simd::for_each_vector<Isa>(in.width, [&](index_t x, auto count) SHEAVE_INLINE {
          vector given[patch_side];
          vector found[patch_side];
          SHEAVE_UNROLL for (int i = 0; i < patch_side; ++i) {
            const index_t y = first + i * step;
            given[i] = y < in.height ? vector::load(from + y * in.line_stride + x, count) : vector(0.0F);
          }
          transform_input(given, found);
          SHEAVE_UNROLL for (int i = 0; i < patch_side; ++i) found[i].store(to + i * stride + x, count);
          witness = fma(found[0] + found[patch_side - 1], 0.0F, witness);
        });
      }
      finite = witness.sum() == 0;
    });
    return finite;
  }

  void multiply(index_t point, index_t x, index_t pixels) const {
    const auto [down, across] = job_.shape;
    // The last point takes only a phase's last line, which the short phases lack.
    const index_t phases = point < patch_side - 1 ? down.stride : (down.kernel - 1) % down.stride + 1;
    multiply_block({.rows = pixels,
                    .columns = room_.columns,
                    .a = workspace_ + room_.inputs + point * room_.planes * job_.in.width + window_start(across, x),
                    .a_stride = across.stride,
                    .taps = std::span(plane_starts_).first(static_cast<std::size_t>(phases * job_.in.channels)),
                    .depth = across.kernel,
                    .b = workspace_ + room_.weights + point * room_.depth * room_.columns,
                    .b_panel_stride = room_.depth * panel_width,
                    .c = workspace_ + room_.sums + point * room_.columns,
                    .c_stride = patch_side * room_.columns});
  }

  [[gnu::noinline]] void store(float* corner, index_t lines, index_t pixels) const {
    simd::dispatch([=, this]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const image out = job_.out;
      const epilogue after = after_;
      const index_t stride = room_.columns;
      const index_t last = height_ - 1;
      const float* sums = workspace_ + room_.sums;
      for (index_t x = 0; x < pixels; ++x, sums += patch_side * stride) {
        simd::for_each_vector<Isa>(out.channels, [&](index_t column, auto count) SHEAVE_INLINE {
          vector products[patch_side];
          vector found[4];
          SHEAVE_UNROLL for (int i = 0; i < patch_side; ++i) products[i] = vector::load(sums + i * stride + column);
          // The point at infinity belongs to the last output, which is not always the fourth.
          const vector leading = std::exchange(products[patch_side - 1], 0.0F);
          transform_output(products, found);
          const vector bias = after.bias != nullptr ? vector::load(after.bias + column, count) : vector(0.0F);
          SHEAVE_UNROLL for (int y = 0; y < 4; ++y) {
            if (y >= lines) continue;
            after.store(found[y] + (y == last ? bias + leading : bias),
                        corner + y * out.line_stride + x * out.pixel_stride + column, count);
          }
        });
      }
    });
  }

  const convolution& job_;
  const epilogue& after_;
  index_t height_;
  layout room_;
  float* workspace_;
  std::array<index_t, most_planes> plane_starts_{};
};

}  // namespace winograd

/// Whether there are enough pixels to repay transforming the filter, in lines long enough to fill a tile.
inline bool has_tall_filter(const convolution& job) {
  const index_t height = winograd::line_group::height_for(job);
  return height > 0 && job.out.height >= height && job.out.width >= tile_height &&
         job.out.height * job.out.width >= 128;
}

[[gnu::noinline]] inline void convolve_tall_filter(const workers& team, const convolution& job, const epilogue& after) {
  const index_t height = winograd::line_group::height_for(job);
  const index_t each = ceil_div(job.out.height, height);
  const even_split groups{job.out.batches * each, std::min(job.out.batches * each, team.threads())};
  team.run(groups.parts, [&](index_t task, float* workspace) {
    const winograd::line_group lines(job, after, workspace);
    for (index_t i = groups.start(task); i < groups.start(task + 1); ++i) lines.compute(i / each, i % each * height);
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/winograd_row.hpp

// The inner loop of the 3x3 convolution, which transforms weights in registers on their way to the multipliers.

#include <array>
#include <cstdint>
#include <utility>

namespace sheave::kernels::tuned::winograd {

/// The input channels that are multiplied at a time.
inline constexpr index_t pass_channels = 64;
inline constexpr index_t pass_floats = pass_channels * panel_width;
/// The tiles that one `row_pass` takes.
inline constexpr index_t leading_tiles = 4;

/// Their sums alone take 24 registers.
template <class Isa>
inline constexpr bool transforms_in_registers = Isa::tile_vectors == leading_tiles;

// A tile's six positions of one row lie side by side, and so do those of a panel of weights. The extra line keeps
// them in different cache sets.
inline constexpr index_t input_stride = patch_side * pass_channels + panel_width;
inline constexpr index_t sum_stride = patch_side * strip_width + panel_width;
inline constexpr index_t line_stride = pass_floats + panel_width;
inline constexpr index_t weight_stride = pass_channels * strip_width + panel_width;

/// A few tiles and one panel of the weights, in one row of positions, over one pass.
struct row_pass {
  index_t depth;
  /// The filter's lines, from its constant term on. A single line needs only the first.
  std::array<const float*, 3> lines;
  index_t tap_stride;
  float point;
  const float* inputs;
  float* sums;
  bool continues;
  float* kept;
  /// Half as much is fetched from the second.
  std::array<std::uintptr_t, 2> upcoming = {};
  std::uintptr_t upcoming_step = 0;

  /// Moves on to the tiles after these.
  void skip() {
    inputs += leading_tiles * input_stride;
    sums += leading_tiles * sum_stride;
    upcoming[0] += upcoming_step * static_cast<std::uintptr_t>(depth);
    upcoming[1] += upcoming_step / 2 * static_cast<std::uintptr_t>(depth);
  }
};

/// What is left in `row_pass::kept` for the tiles that follow.
enum class keeping : std::uint8_t { nothing, line, weights };

/// Evaluates the filter's `Lines` at the row's point, transforms along the result, and multiplies the tiles.
template <class Isa, int Lines, keeping Keeps>
SHEAVE_INLINE inline void multiply_row(const row_pass& given) {
  using vector = simd::floats<Isa>;
  constexpr int tiles = leading_tiles;
  for (index_t lane = 0; lane < panel_width; lane += Isa::lanes) {
    row_pass job = given;
    const vector point = job.point;
    const auto sum_at = [&](int i) {
      return job.sums + i / patch_side * sum_stride + i % patch_side * strip_width + lane;
    };
    vector sums[tiles * patch_side];
    SHEAVE_UNROLL for (int i = 0; i < tiles * patch_side; ++i) {
      sums[i] = job.continues ? vector::load(sum_at(i)) : vector(0.0F);
    }
    SHEAVE_UNROLL for (int y = 0; y < Lines; ++y) job.lines[y] += lane;
    float* kept = job.kept + lane;
    for (const float *inputs = job.inputs, *end = inputs + job.depth; inputs != end; ++inputs, kept += panel_width) {
      if constexpr (Keeps != keeping::weights) {
        prefetch_address(std::exchange(job.upcoming[0], job.upcoming[0] + job.upcoming_step));
        prefetch_address(std::exchange(job.upcoming[1], job.upcoming[1] + job.upcoming_step / 2));
      }
      vector line[3];
      SHEAVE_UNROLL for (int x = 0; x < 3; ++x) {
        const auto tap = [&](int y) SHEAVE_INLINE { return vector::load(job.lines[y] + x * job.tap_stride); };
        line[x] = Lines == 1 ? tap(0).pinned() : fma(fma(tap(2), point, tap(1)), point, tap(0));
        if constexpr (Keeps == keeping::line) line[x].store(kept + x * line_stride);
      }
      // Left to itself, the compiler keeps a pointer for each tap, and runs out of registers.
      SHEAVE_UNROLL for (int y = 0; y < Lines; ++y) asm("" : "+r"(job.lines[y] += panel_width));
      transform_weights(line, [&](int x, const vector& weight) SHEAVE_INLINE {
        if constexpr (Keeps == keeping::weights) weight.store(kept + x * weight_stride);
        SHEAVE_UNROLL for (int tile = 0; tile < tiles; ++tile) {
          vector& sum = sums[tile * patch_side + x];
          sum = fma(weight, inputs[tile * input_stride + x * pass_channels], sum);
        }
      });
    }
    SHEAVE_UNROLL for (int i = 0; i < tiles * patch_side; ++i) sums[i].store(sum_at(i));
  }
}

template <int Lines, keeping Keeps>
[[gnu::noinline]] void multiply_row(const row_pass& job) {
  simd::dispatch([&job]<class Isa>(Isa) SHEAVE_INLINE {
    if constexpr (transforms_in_registers<Isa>) multiply_row<Isa, Lines, Keeps>(job);
  });
}

}  // namespace sheave::kernels::tuned::winograd

// ---- sheave/kernels/tuned/winograd_bundle.hpp

// Finds the weights of a 3x3 convolution for `multiply_row`, whatever their dtype and however narrow their groups.

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace sheave::kernels::tuned::winograd {

/// The weights between some input channels and some panels of a strip, as (panel, tap) pieces of floats.
struct filter {
  /// Counted within the bundle.
  index_t first_channel;
  index_t depth;
  index_t first_panel;
  index_t panels;
  const float* taps;
  index_t tap_stride;
  /// Whether an earlier filter has begun these panels' sums.
  bool continues;
  /// The first piece of the filter that follows.
  const std::byte* next;
};

/// Groups that are computed together: one, or as many narrow ones as make a strip.
class bundle {
 public:
  static constexpr index_t room_floats = 9 * pass_channels * strip_width;

  /// Zero if the groups are too narrow to gain, and cannot be joined.
  static index_t groups_in_each(const convolution& job) {
    const index_t channels = job.group_channels();
    const index_t columns = job.weights.columns;
    const bool fill_panels = channels % panel_width == 0 && columns % panel_width == 0;
    const bool share_panels = channels == columns && panel_width % channels == 0 && job.in.channels % panel_width == 0;
    if (job.groups > 1 && (fill_panels || share_panels) && pass_channels % channels == 0) {
      return std::max<index_t>(strip_width / std::max(channels, columns), 1);
    }
    return channels >= panel_width && columns >= panel_width && channels * columns >= 512 ? 1 : 0;
  }

  bundle(const convolution& job, index_t number)
      : job(job),
        first_group(number * groups_in_each(job)),
        groups(std::min(groups_in_each(job), job.groups - first_group)) {}

  [[nodiscard]] index_t first_channel() const { return first_group * job.group_channels(); }
  [[nodiscard]] index_t channels() const { return groups * job.group_channels(); }
  [[nodiscard]] index_t first_column() const { return first_group * job.weights.columns; }
  [[nodiscard]] index_t columns() const { return groups * job.weights.columns; }
  [[nodiscard]] index_t tap_bytes() const { return job.weights.bytes_of(job.group_channels() * panel_width); }

  /// Calls `visit(filter)` on all that a strip of the bundle's columns needs. Each may lie in `room`.
  template <class Visit>
  void for_each_filter(index_t column, index_t count, float* room, const Visit& visit) const {
    const index_t depth = job.group_channels();
    const index_t width = job.weights.columns;
    if (groups == 1) {
      for (index_t k = 0; k < depth; k += pass_channels) visit(of_group(0, k, column, count, room));
    } else if (width >= panel_width) {
      for (index_t group = 0; group < groups; ++group) visit(of_group(group, 0, 0, width, room));
    } else {
      for (index_t panel = 0; panel < count / panel_width; ++panel) visit(of_narrow_groups(panel, room));
    }
  }

  const convolution& job;
  index_t first_group;
  index_t groups;

 private:
  [[nodiscard]] filter of_group(index_t group, index_t k, index_t column, index_t count, float* room) const {
    const packed_weights weights = job.weights.group(first_group + group);
    const index_t channels = job.group_channels();
    const index_t depth = std::min(pass_channels, channels - k);
    const index_t panels = ceil_div(count, panel_width);
    for (index_t piece = 1; weights.type != f32 && piece < 9 * panels; ++piece) {
      static_cast<void>(
          weights.floats_at(piece * channels + k, column, depth * panel_width, room + piece * pass_floats));
    }
    return {.first_channel = group * channels + k,
            .depth = depth,
            .first_panel = group * panels,
            .panels = panels,
            .taps = weights.floats_at(k, column, depth * panel_width, room),
            .tap_stride = weights.type == f32 ? channels * panel_width : pass_floats,
            .continues = k > 0,
            .next = k + depth < channels ? weights.at(k + depth, column) : weights.after(column, count).data()};
  }

  /// Lays the groups along the diagonal of one panel. Each was packed as a panel of its own, filled up with zeros, so a
  /// row that is read from a little earlier has its weights in place.
  [[nodiscard]] filter of_narrow_groups(index_t panel, float* room) const {
    constexpr index_t piece = panel_width * panel_width;
    const index_t width = job.weights.columns;
    const index_t sharing = panel_width / width;
    const packed_weights weights = job.weights.group(first_group + panel * sharing);
    const float* from = weights.floats_at(0, 0, 9 * piece, room + 9 * piece);
    for (index_t shift = 0; shift < panel_width; shift += width) {
      for (index_t tap = 0; tap < 9; ++tap, from += width * panel_width) {
        for (index_t row = 0; row < width; ++row) {
          std::memcpy(room + tap * piece + (shift + row) * panel_width, from + row * panel_width - shift,
                      panel_width * sizeof(float));
        }
      }
    }
    return {panel * panel_width, panel_width, panel, 1, room, piece, false, weights.group(sharing).at(0, 0)};
  }
};

}  // namespace sheave::kernels::tuned::winograd

// ---- sheave/kernels/tuned/winograd_panel.hpp

// The inner loops of the 3x3 convolution where registers are too few to transform weights on their way to the
// multipliers. The weights pass through the first-level cache instead, one position at a time.

#include <cstdint>

namespace sheave::kernels::tuned::winograd {

/// All tiles and one panel of the weights, over one pass.
struct panel_pass {
  /// Says where the first row of positions lies.
  row_pass top;
  index_t tiles;
  /// The leading ones, which need the last row too.
  index_t tall_tiles;
  /// The distance between rows, in tiles.
  index_t room;
  /// The first of the nine taps that will be needed later, and the bytes that each has and that lie between them.
  std::uintptr_t upcoming;
  std::uintptr_t upcoming_size;
  std::uintptr_t upcoming_stride;
};

template <class Isa>
class staged_panel {
 public:
  SHEAVE_INLINE explicit staged_panel(const panel_pass& job) : job_(job) {}

  SHEAVE_INLINE void multiply() const {
    const float* taps = job_.top.lines[0];
    const index_t stride = job_.top.tap_stride;
    float* const lines = job_.top.kept + 2 * pass_floats;
    for (index_t row = 0; row < patch_side; ++row) {
      for (index_t x = 0; x < 3 && starts_pair(row); ++x) {
        evaluate_pair(row, taps + x * stride, 3 * stride, lines + x * pass_floats, 3 * pass_floats);
      }
      multiply_row(row, weights_at(row, taps, 3 * stride, lines, 3 * pass_floats),
                   is_outer(row) ? stride : pass_floats);
    }
  }

 private:
  using vector = simd::floats<Isa>;

  /// Two neighbouring positions have opposite points, and share their terms.
  static constexpr bool starts_pair(index_t position) { return position == 1 || position == 3; }

  /// At zero and at infinity, a filter's value is one of its three `terms`.
  static const float* weights_at(index_t position, const float* terms, index_t step, const float* pair, index_t apart) {
    if (is_outer(position)) return position == 0 ? terms : terms + 2 * step;
    return starts_pair(position) ? pair : pair + apart;
  }

  /// As in `transform_weights`, the far points are the near ones of the reversed filter.
  SHEAVE_INLINE void evaluate_pair(index_t position, const float* terms, index_t step, float* pair,
                                   index_t apart) const {
    const float* constant = position == 1 ? terms : terms + 2 * step;
    const float* square = position == 1 ? terms + 2 * step : terms;
    for (index_t first = 0; first < job_.top.depth * panel_width; first += panel_width) {
      SHEAVE_UNROLL for (index_t lane = 0; lane < panel_width; lane += Isa::lanes) {
        const index_t i = first + lane;
        const vector even = fma(vector::load(square + i), 0.5F, vector::load(constant + i));
        const vector linear = vector::load(terms + step + i).pinned();
        fma(linear, near, even).store(pair + i);
        fma(linear, -near, even).store(pair + apart + i);
      }
    }
  }

  SHEAVE_INLINE void multiply_row(index_t row, const float* line, index_t step) const {
    const index_t tiles = row == patch_side - 1 ? job_.tall_tiles : job_.tiles;
    const index_t runs = ceil_div(tiles, tile_height);
    const index_t height = tiles / runs;
    const index_t taller = tiles - height * runs;
    for (index_t x = 0; x < patch_side; ++x) {
      if (starts_pair(x)) evaluate_pair(x, line, step, job_.top.kept, pass_floats);
      const float* weights = weights_at(x, line, step, job_.top.kept, pass_floats);
      // Each of the 36 positions fetches a quarter of a tap.
      const auto quarter = static_cast<std::uintptr_t>(row * patch_side + x);
      const std::uintptr_t upcoming =
          job_.upcoming + quarter / 4 * job_.upcoming_stride + quarter % 4 * job_.upcoming_size / 4;
      for (index_t run = 0, tile = row * job_.room; run < runs; ++run) {
        const index_t count = height + (run < taller ? 1 : 0);
        multiply_tiles<tile_height>(count, job_.top.inputs + tile * input_stride + x * pass_channels, weights,
                                    job_.top.sums + tile * sum_stride + x * strip_width, upcoming);
        tile += count;
      }
    }
  }

  /// With strides that are constants, since the work is too short to repay the setting up of a `block_product`.
  template <int Tiles>
  SHEAVE_INLINE void multiply_tiles(index_t count, const float* inputs, const float* weights, float* out,
                                    std::uintptr_t upcoming) const {
    if constexpr (Tiles > 1) {
      if (count < Tiles) return multiply_tiles<Tiles - 1>(count, inputs, weights, out, upcoming);
    }
    for (index_t lane = 0; lane < panel_width; lane += 2 * Isa::lanes) {
      const auto sum_at = [&](int i) { return out + i / 2 * sum_stride + i % 2 * Isa::lanes + lane; };
      vector sums[2 * Tiles];
      SHEAVE_UNROLL for (int i = 0; i < 2 * Tiles; ++i) {
        sums[i] = job_.top.continues ? vector::load(sum_at(i)) : vector(0.0F);
      }
      const float* from = weights + lane;
      for (const float *a = inputs, *end = a + job_.top.depth; a != end; ++a, from += panel_width) {
        prefetch_address(upcoming += panel_width);
        const vector pair[2] = {vector::load(from), vector::load(from + Isa::lanes)};
        SHEAVE_UNROLL for (int i = 0; i < 2 * Tiles; ++i) sums[i] = fma(a[i / 2 * input_stride], pair[i % 2], sums[i]);
      }
      SHEAVE_UNROLL for (int i = 0; i < 2 * Tiles; ++i) sums[i].store(sum_at(i));
    }
  }

  panel_pass job_;
};

[[gnu::noinline]] inline void multiply_panel(const panel_pass& job) {
  simd::dispatch([&job]<class Isa>(Isa) SHEAVE_INLINE {
    if constexpr (!transforms_in_registers<Isa>) staged_panel<Isa>(job).multiply();
  });
}

}  // namespace sheave::kernels::tuned::winograd

// ---- sheave/kernels/tuned/winograd.hpp

// 3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications for a tile of 16 outputs, in place of 144.
//
// The weights are transformed as they are used. Stored transformed they would be four times the size, and reading
// that from memory costs more than the transform does.

#include <algorithm>
#include <array>
#include <cstdint>

namespace sheave::kernels::tuned {

namespace winograd {

inline constexpr index_t tile_side = 4;

/// Some consecutive tiles of one bundle's output, and their place in a workspace.
class tile_block {
 public:
  static index_t tiles_of(const image& out) {
    return out.batches * ceil_div(out.height, tile_side) * ceil_div(out.width, tile_side);
  }

  /// Zero if not even the leading ones fit.
  static index_t most_tiles(const bundle& part) {
    if (part.groups > 1) return 4 * leading_tiles;
    const index_t each = patch_side * (ceil_div(part.channels(), pass_channels) * input_stride + sum_stride);
    const index_t fitting = (workspace_floats - patch_side * weight_stride - bundle::room_floats) / each;
    return std::min<index_t>(fitting / leading_tiles * leading_tiles, 52);
  }

  tile_block(const bundle& part, index_t first, index_t count, float* workspace)
      : job_(part.job),
        bundle_(part),
        first_(first),
        count_(count),
        room_(count <= few_tiles ? round_up(count, leading_tiles) : count),
        weights_(workspace),
        sums_(weights_ + patch_side * weight_stride),
        inputs_(sums_ + patch_side * room_ * sum_stride),
        widened_(inputs_ + ceil_div(part.channels(), pass_channels) * patch_side * room_ * input_stride) {
    while (tall_count_ > 1 && corner_of(tall_count_ - 1)[1] + tile_side > job_.out.height) --tall_count_;
  }

  /// Leaves (pass, row, tile, column, channel of the pass). False if a value is not finite, which the transform would
  /// spread.
  [[gnu::noinline]] bool load_inputs() const {
    bool finite = true;
    simd::dispatch([this, &finite]<class Isa>(Isa) SHEAVE_INLINE {
      simd::floats<Isa> witness = 0.0F;
      for (index_t tile = 0; tile < room_; ++tile) load_tile(tile, witness);
      finite = witness.sum() == 0;
    });
    return finite;
  }

  void compute_strip(index_t column, index_t columns, const epilogue& after) const {
    const bool in_stages = simd::with_instruction_set([]<class Isa>(Isa) { return !transforms_in_registers<Isa>; });
    const bool in_turns = bundle_.groups > 1 || count_ <= few_tiles;
    bundle_.for_each_filter(column, columns, widened_, [&](const filter& weights) {
      if (in_stages) return multiply_in_stages(weights);
      in_turns ? multiply_in_turns(weights) : multiply_as_blocks(weights);
    });
    column += bundle_.first_column();
    store_outputs(column, columns, after);
    if (after.chain.code.empty()) return;
    for_each_line([&](float* out, index_t, index_t pixels) {
      after.finish({out + column, job_.out.pixel_stride, pixels, columns}, column);
    });
  }

  /// Calls `visit(output, pixel number, count)` on the runs of pixels that the tiles cover.
  template <class Visit>
  void for_each_line(const Visit& visit) const {
    const image& out = job_.out;
    for (index_t tile = 0; tile < count_;) {
      const auto [batch, top, left] = corner_of(tile);
      const index_t pixels = std::min((count_ - tile) * tile_side, out.width - left);
      for (index_t y = top; y < std::min(top + tile_side, out.height); ++y) {
        visit(out.at(batch, y, left), (batch * out.height + y) * out.width + left, pixels);
      }
      tile += ceil_div(pixels, tile_side);
    }
  }

 private:
  /// Up to this many, transforming each weight again for every few tiles costs less than storing it would.
  static constexpr index_t few_tiles = 20;

  /// The batch, line and column of a tile's first output.
  [[nodiscard]] std::array<index_t, 3> corner_of(index_t tile) const {
    const index_t across = ceil_div(job_.out.width, tile_side);
    const index_t down = ceil_div(job_.out.height, tile_side);
    const index_t line = (first_ + tile) / across;
    return {line / down, line % down * tile_side, (first_ + tile) % across * tile_side};
  }

  template <class Isa>
  SHEAVE_INLINE void load_tile(index_t tile, simd::floats<Isa>& witness) const {
    using vector = simd::floats<Isa>;
    const image in = job_.in;
    const auto [batch, top, left] = corner_of(std::min(tile, count_ - 1));
    const index_t y = window_start(job_.shape.y, top);
    const index_t x = window_start(job_.shape.x, left);
    unsigned lines = 0;
    unsigned pixels = 0;
    for (int i = 0; i < patch_side; ++i) {
      lines |= static_cast<unsigned>(is_inside(job_.shape.y, y + i)) << i;
      pixels |= static_cast<unsigned>(is_inside(job_.shape.x, x + i)) << i;
    }
    const index_t corner = batch * in.batch_stride + y * in.line_stride + x * in.pixel_stride + bundle_.first_channel();
    const index_t stride = room_ * input_stride;
    simd::for_each_vector<Isa>(bundle_.channels(), [&](index_t channel, auto count) SHEAVE_INLINE {
      float* to =
          inputs_ + channel / pass_channels * patch_side * stride + tile * input_stride + channel % pass_channels;
      transform_square<vector, 6, 6>(
          [&](int row, int column) SHEAVE_INLINE {
            if ((lines >> row & pixels >> column & 1U) == 0) return vector(0.0F);
            return vector::load(in.data + (corner + row * in.line_stride + column * in.pixel_stride + channel), count);
          },
          [](const auto& d, auto& v) SHEAVE_INLINE { transform_input(d, v); },
          [&](int row, int column, const vector& v) SHEAVE_INLINE {
            v.store(to + row * stride + column * pass_channels);
            // The four corners between them depend on every input.
            if (row % 5 == 0 && column % 5 == 0) witness = fma(v, 0.0F, witness);
          });
    });
  }

  [[nodiscard]] row_pass start_row(const filter& weights, index_t panel, index_t row) const {
    const bool is_reversed = row > 2;
    const float* first = weights.taps + (9 * panel + (is_reversed ? 6 : 0)) * weights.tap_stride;
    const index_t step = (is_reversed ? -3 : 3) * weights.tap_stride;
    return {weights.depth,
            {first, first + step, first + 2 * step},
            weights.tap_stride,
            row % 2 == 1 ? near : -near,
            inputs_ + (weights.first_channel / pass_channels * patch_side + row) * room_ * input_stride +
                weights.first_channel % pass_channels,
            sums_ + row * room_ * sum_stride + (weights.first_panel + panel) * panel_width,
            weights.continues,
            weights_};
  }

  /// Only a tile's fourth line depends on the last row of positions, so tiles at the bottom may do without.
  [[nodiscard]] index_t tiles_in(index_t row) const { return row == patch_side - 1 ? tall_count_ : count_; }

  void multiply_in_stages(const filter& weights) const {
    const auto tap = static_cast<std::uintptr_t>(bundle_.tap_bytes());
    const auto size = static_cast<std::uintptr_t>(job_.weights.bytes_of(weights.depth * panel_width));
    auto next = reinterpret_cast<std::uintptr_t>(weights.next);
    for (index_t panel = 0; panel < weights.panels; ++panel, next += 9 * tap) {
      multiply_panel({start_row(weights, panel, 0), count_, tall_count_, room_, next, size, tap});
    }
  }

  void multiply_in_turns(const filter& weights) const {
    const auto tap = static_cast<std::uintptr_t>(bundle_.tap_bytes());
    const auto step = static_cast<std::uintptr_t>(job_.weights.bytes_of(panel_width));
    auto next = reinterpret_cast<std::uintptr_t>(weights.next);
    for (index_t panel = 0; panel < weights.panels; ++panel, next += 9 * tap) {
      for (unsigned row = 0; row < patch_side; ++row) {
        row_pass pass = start_row(weights, panel, row);
        const auto turns = static_cast<unsigned>(ceil_div(tiles_in(row), leading_tiles));
        // The six rows between them fetch the nine taps of the next pass.
        pass.upcoming = {next + row * tap,
                         next + (6 + row / 2) * tap + row % 2 * step * static_cast<std::uintptr_t>(pass.depth) / 2};
        pass.upcoming_step = step / turns;
        for (unsigned turn = 0; turn < turns; ++turn, pass.skip()) {
          if (turn > 0 || is_outer(row)) {
            multiply_row<1, keeping::nothing>(pass);
            continue;
          }
          (turns > 1 ? multiply_row<3, keeping::line> : multiply_row<3, keeping::nothing>)(pass);
          pass.lines[0] = pass.kept;
          pass.tap_stride = line_stride;
        }
      }
    }
  }

  /// The leading tiles are multiplied as the weights are transformed, which hides the transform's loads and stores.
  void multiply_as_blocks(const filter& weights) const {
    for (index_t row = 0; row < patch_side; ++row) {
      for (index_t panel = 0; panel < weights.panels; ++panel) {
        row_pass pass = start_row(weights, panel, row);
        pass.kept += panel * pass_floats;
        (is_outer(row) ? multiply_row<1, keeping::weights> : multiply_row<3, keeping::weights>)(pass);
      }
      const row_pass first = start_row(weights, 0, row);
      for (index_t x = 0; x < patch_side; ++x) {
        float* rest = first.sums + leading_tiles * sum_stride + x * strip_width;
        multiply_block({.rows = tiles_in(row) - leading_tiles,
                        .columns = weights.panels * panel_width,
                        .a = first.inputs + leading_tiles * input_stride + x * pass_channels,
                        .a_stride = input_stride,
                        .depth = first.depth,
                        .b = weights_ + x * weight_stride,
                        .b_panel_stride = pass_floats,
                        .c = rest,
                        .c_stride = sum_stride,
                        .addend = first.continues ? rest : nullptr,
                        .addend_stride = sum_stride,
                        .upcoming = {weights.next + (row * patch_side + x) * bundle_.tap_bytes(),
                                     static_cast<std::size_t>(job_.weights.bytes_of(pass_floats))}});
      }
    }
  }

  [[gnu::noinline]] void store_outputs(index_t first_column, index_t columns, const epilogue& given) const {
    simd::dispatch([&, this]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const image out = job_.out;
      const epilogue after = given;
      const index_t stride = room_ * sum_stride;
      for (index_t tile = 0; tile < count_; ++tile) {
        const auto [batch, top, left] = corner_of(tile);
        const index_t height = out.height - top;
        const index_t width = out.width - left;
        float* corner = out.at(batch, top, left) + first_column;
        simd::for_each_vector<Isa>(columns, [&](index_t i, auto count) SHEAVE_INLINE {
          const float* sums = sums_ + tile * sum_stride + i;
          const vector bias = after.bias != nullptr ? vector::load(after.bias + first_column + i, count) : vector(0.0F);
          transform_square<vector, 6, 4>(
              [&](int row, int column)
                  SHEAVE_INLINE { return vector::load(sums + row * stride + column * strip_width); },
              [](const auto& m, auto& y) SHEAVE_INLINE { transform_output(m, y); },
              [&](int row, int column, const vector& y) SHEAVE_INLINE {
                if (row >= height || column >= width) return;
                after.store(y + bias, corner + row * out.line_stride + column * out.pixel_stride + i, count);
              });
        });
      }
    });
  }

  const convolution& job_;
  const bundle& bundle_;
  index_t first_;
  index_t count_;
  index_t tall_count_ = count_;
  /// For tiles, in whole turns.
  index_t room_;
  float* weights_;
  float* sums_;
  float* inputs_;
  float* widened_;
};

}  // namespace winograd

/// Whether Winograd's method applies, and its transforms cost less than it saves.
inline bool suits_winograd(const convolution& job) {
  const auto is_plain = [](const window_axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!is_plain(job.shape.y) || !is_plain(job.shape.x) || job.planar || job.weights.balance != nullptr ||
      winograd::bundle::groups_in_each(job) == 0) {
    return false;
  }
  const index_t tiles = winograd::tile_block::tiles_of(job.out);
  const index_t at_once = std::min(tiles, winograd::tile_block::most_tiles({job, 0}));
  // A tile costs as much as four pixels, and transforming a block's weights as much as two tiles.
  const index_t cost =
      4 * (std::max(tiles, winograd::leading_tiles) + 2 * ceil_div(tiles, std::max<index_t>(at_once, 1)));
  return at_once > 0 && cost < job.out.batches * job.out.height * job.out.width;
}

[[gnu::noinline]] inline void convolve_by_winograd(const workers& team, const convolution& job, const epilogue& after) {
  const index_t tiles = winograd::tile_block::tiles_of(job.out);
  const winograd::bundle widest(job, 0);
  const index_t bundles = ceil_div(job.groups, widest.groups);
  even_split blocks{tiles, ceil_div(tiles, winograd::tile_block::most_tiles(widest))};
  index_t shares = 1;
  // Threads that share a block each transform its inputs, and with blocks of their own each transforms the weights.
  // Blocks of their own also keep them on the lines that they work on in the layers around.
  if (const index_t tasks = blocks.parts * bundles; tasks % team.threads() != 0 && tasks < 8 * team.threads()) {
    if (ceil_div(widest.columns(), strip_width) >= team.threads() && tiles < 12 * team.threads()) {
      shares = team.threads();
    } else {
      blocks.parts = std::min(tiles, round_up(blocks.parts, team.threads()));
    }
  }
  team.run(shares * blocks.parts * bundles, [&](index_t task, float* workspace) {
    const winograd::bundle part(job, task % bundles);
    const index_t number = task / bundles % blocks.parts;
    const even_split columns{part.columns(), shares, strip_width};
    const index_t first = columns.start(task / bundles / blocks.parts);
    const index_t end = columns.start(task / bundles / blocks.parts + 1);
    const winograd::tile_block block(part, blocks.start(number), blocks.size(number), workspace);
    if (!block.load_inputs()) {
      return block.for_each_line([&](float* out, index_t pixel, index_t count) {
        convolve_pixels(job, {pixel, count, first, (end - first) / part.groups}, part.first_group,
                        part.first_group + part.groups, out, after, {.workspace = workspace});
      });
    }
    for (index_t column = first; column < end; column += strip_width) {
      block.compute_strip(column, std::min(strip_width, end - column), after);
    }
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/layers.hpp

// Runs of image layers, computed a band of lines at a time so that what passes between them stays in cache.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

namespace sheave::kernels::tuned {

struct layer {
  enum class form : std::uint8_t { convolution, depthwise, pool };

  form kind = form::convolution;
  /// The other kinds use its images and its window.
  convolution job = {};
  epilogue after = {};
  const float* depthwise_weights = nullptr;
  pooling_kind pooling = pooling_kind::maximum;

  void run(const workers& team) const {
    if (kind == form::pool) return pool(team, job.in, job.shape, pooling, job.out);
    if (kind == form::depthwise)
      return convolve_depthwise(team, {job.in, job.out, job.shape, depthwise_weights}, after);
    if (has_tall_filter(job)) return convolve_tall_filter(team, job, after);
    (suits_winograd(job) ? convolve_by_winograd : convolve_directly)(team, job, after);
  }
};

namespace detail {

/// One thread's way down one picture.
class layer_stream {
 public:
  /// The thread keeps each result but the last in `room[i]` lines of its tensor, from line `thread * room[i]` on.
  layer_stream(std::span<const layer> layers, const std::array<index_t, max_layers>& room, index_t thread,
               index_t batch)
      : layers_(layers), batch_(batch) {
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) held_[i].data = layers[i].job.out.at(0, thread * room[i], 0);
  }

  /// Makes layer `i`'s lines from `first` to `end` available. Calls move downward.
  void compute(std::size_t i, index_t first, index_t end, const workers& alone) {
    layer part = layers_[i];
    image& out = part.job.out;
    if (i + 1 < layers_.size()) {
      out.data = held_[i].advance(first, end, out.line_stride);
    } else {
      out.data = out.at(batch_, first, 0);
    }
    if (first == end) return;
    window_axis& axis = part.job.shape.y;
    const index_t top = window_start(axis, first);
    const index_t start = std::max<index_t>(top, 0);
    const index_t stop = std::min(top + lines_for(axis, end - first), axis.input);
    image& in = part.job.in;
    if (i > 0) compute(i - 1, start, stop, alone);
    in.data = i > 0 ? held_[i - 1].data : in.at(batch_, start, 0);
    in.batches = out.batches = 1;
    in.height = axis.input = stop - start;
    out.height = axis.output = end - first;
    axis.padding = start - top;
    part.run(alone);
  }

  static index_t lines_for(const window_axis& axis, index_t outputs) {
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  }

 private:
  struct held_lines {
    float* data = nullptr;
    index_t first = 0;
    index_t end = 0;

    /// Keeps the lines that are still wanted, and returns where the others go. `from` becomes the first of those.
    float* advance(index_t& from, index_t to, index_t stride) {
      const index_t kept = std::max<index_t>(end - from, 0);
      if (kept > 0)
        std::memmove(data, data + (from - first) * stride, static_cast<std::size_t>(kept * stride) * sizeof(float));
      first = from;
      end = to;
      from += kept;
      return data + kept * stride;
    }
  };

  std::span<const layer> layers_;
  index_t batch_;
  std::array<held_lines, max_layers> held_{};
};

/// Whether any band of a layer's lines can be computed as a picture of its own.
inline bool works_in_bands(const layer& each) {
  const window_axis& axis = each.job.shape.y;
  const index_t reach = layer_stream::lines_for(axis, 1);
  const bool is_pool = each.kind == layer::form::pool;
  return axis.padding >= 0 && axis.padding < reach && window_start(axis, axis.output - 1) < axis.input &&
         (!is_pool || each.pooling == pooling_kind::maximum);
}

inline bool passes_to(const layer& source, const layer& reader) {
  const image& out = source.job.out;
  const auto is_row = [](const epilogue::extra& x) { return x.per_column; };
  return out == reader.job.in && out.is_matrix() && out.pixel_stride == out.channels &&
         source.after.addend == nullptr && std::all_of(source.after.extras.begin(), source.after.extras.end(), is_row);
}

}  // namespace detail

/// Each layer's result is read by the next alone, so it need never exist whole.
[[gnu::noinline]] inline void run_layers(const workers& team, std::span<const layer> layers) {
  const image& out = layers.back().job.out;
  std::array<index_t, max_layers> room{};
  // The floats between the layers, for a band of the last one's lines.
  const auto measure = [&](index_t lines) {
    index_t floats = 0;
    for (std::size_t i = layers.size() - 1; i-- > 0;) {
      lines = room[i] =
          std::min(detail::layer_stream::lines_for(layers[i + 1].job.shape.y, lines), layers[i].job.out.height);
      floats += lines * layers[i].job.out.width * layers[i].job.out.channels;
    }
    return floats;
  };
  bool streams = layers.size() > 1 && measure(out.height) > cache_floats * 2 / 3;
  index_t weights = 0;
  for (std::size_t i = 0; streams && i < layers.size(); ++i) {
    weights += layers[i].job.weights.depth * layers[i].job.weights.columns;
    streams = weights <= cache_floats / 3 && detail::works_in_bands(layers[i]) &&
              (i == 0 || detail::passes_to(layers[i - 1], layers[i]));
  }
  index_t height = 1;
  while (streams && measure(height + 1) <= cache_floats / 2) ++height;
  if (const index_t group = winograd::line_group::height_for(layers[0].job); group > 0 && height > group)
    height -= height % group;
  measure(height);
  for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
    streams = streams && room[i] * team.threads() <= layers[i].job.out.batches * layers[i].job.out.height;
  }
  if (!streams) {
    for (const layer& each : layers) each.run(team);
    return;
  }
  const even_split parts{out.height, out.batches % team.threads() == 0 ? 1 : team.threads()};
  team.pool.run(static_cast<std::size_t>(out.batches * parts.parts), [&](std::size_t number, std::size_t thread) {
    const auto task = static_cast<index_t>(number);
    const workers alone{{}, team.workspace_of(static_cast<index_t>(thread))};
    detail::layer_stream stream(layers, room, static_cast<index_t>(thread), task / parts.parts);
    const index_t end = parts.start(task % parts.parts + 1);
    for (index_t y = parts.start(task % parts.parts); y < end; y += height) {
      stream.compute(layers.size() - 1, y, std::min(y + height, end), alone);
    }
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/recurrent.hpp

// One direction of one LSTM or GRU layer. The products with the inputs are done beforehand, for all steps at once.

namespace sheave::kernels::tuned {

/// Every last dimension is dense. Gates lie side by side in PyTorch's order.
struct recurrence {
  /// (step, batch, gates * width)
  strided inputs;
  packed_weights weights;
  const float* bias;
  /// (batch, width)
  strided first_hidden;
  /// An LSTM's, updated in place. A GRU has none.
  strided cell;
  /// Room for (batch, gates * width), dense.
  float* gates;
  /// (step, batch, width)
  strided out;
};

namespace detail {

[[gnu::noinline]] inline void advance_cell(const float* inputs, const float* gates, const float* hidden, float* cell,
                                           float* out, index_t width) {
  simd::dispatch([=]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    for (index_t i = 0; i < width; i += Isa::lanes) {
      const index_t count = std::min(Isa::lanes, width - i);
      const auto part = [=](const float* row, index_t gate)
                            SHEAVE_INLINE { return vector::load(row + gate * width + i, count); };
      const vector first = sigmoid(part(inputs, 0) + part(gates, 0));
      const vector keep = sigmoid(part(inputs, 1) + part(gates, 1));
      const vector candidate = tanh(fma(cell != nullptr ? vector(1.0F) : first, part(gates, 2), part(inputs, 2)));
      if (cell == nullptr) {
        fma(keep, part(hidden, 0) - candidate, candidate).store(out + i, count);
        continue;
      }
      const vector state = fma(keep, part(cell, 0), first * candidate);
      state.store(cell + i, count);
      (sigmoid(part(inputs, 3) + part(gates, 3)) * tanh(state)).store(out + i, count);
    }
  });
}

}  // namespace detail

[[gnu::noinline]] inline void run_recurrence(const workers& team, const recurrence& job) {
  const index_t batches = job.out.sizes[1];
  const index_t columns = job.weights.columns;
  for (index_t step = 0; step < job.out.sizes[0]; ++step) {
    const strided hidden = step == 0 ? job.first_hidden : job.out[step - 1];
    packed_product(team, {hidden.floats(), hidden.strides[0]}, batches, job.weights, job.gates, columns,
                   {job.gates, job.bias});
    team.split(batches, columns, [&](index_t first, index_t end) {
      for (index_t batch = first; batch < end; ++batch) {
        detail::advance_cell(job.inputs[step][batch].floats(), job.gates + batch * columns, hidden[batch].floats(),
                             job.cell.data != nullptr ? job.cell[batch].floats() : nullptr,
                             job.out[step][batch].floats(), job.out.sizes[2]);
      }
    });
  }
}

}  // namespace sheave::kernels::tuned

// ---- sheave/kernels/tuned/reduction.hpp

// Reductions, and the norms that are built on them.

#include <algorithm>
#include <array>
#include <cmath>

namespace sheave::kernels::tuned {

namespace detail {

template <class Combine, class Term = unchanged>
inline constexpr const reducer<float>& reducing = reducer_of<runtime::hosted_target, float, Combine, Term>;

/// Combines `count` rows. Partial results keep a long sum's error small.
[[gnu::noinline]] inline void fold_columns(const reducer<float>& with, float identity, const float* in, index_t stride,
                                           index_t count, index_t columns, const float* centers, float* out) {
  const auto block = std::max<index_t>(32, static_cast<index_t>(std::sqrt(static_cast<float>(count))));
  std::fill_n(out, columns, identity);
  for (index_t first = 0; first < count; first += block) {
    with.fold_columns({out, in + first * stride, std::min(block, count - first), columns, centers, identity}, stride);
  }
}

inline const reducer<float>& reducer_for(reduction_kind kind) {
  return kind == reduction_kind::maximum ? reducing<fn::larger> : reducing<fn::plus>;
}

constexpr float identity_of(reduction_kind kind) { return kind == reduction_kind::maximum ? -simd::infinity : 0; }

inline void reduce_columns(reduction_kind kind, const float* in, index_t stride, index_t count, index_t columns,
                           float* out) {
  fold_columns(reducer_for(kind), identity_of(kind), in, stride, count, columns, nullptr, out);
}

/// The longest row that is summed in one register.
inline constexpr index_t short_row = 4096;

/// A long row is halved, which keeps a sum's error small.
inline float reduce_row(reduction_kind kind, const float* row, index_t size) {
  const reducer<float>& with = reducer_for(kind);
  if (size > short_row) {
    const index_t half = round_up(size / 2, panel_width);
    return with.combine(reduce_row(kind, row, half), reduce_row(kind, row + half, size - half));
  }
  float result = 0;
  with.fold_rows({&result, row, 1, size, nullptr, identity_of(kind)});
  return result;
}

/// The most partial results that `reduce_in_parts` holds.
inline constexpr index_t partial_floats = 8192;

/// For one tall matrix, as a global pooling has. Each thread reduces the rows that it has just written.
inline void reduce_in_parts(const workers& team, reduction_kind kind, const strided& in, float* out) {
  const index_t inner = in.sizes[1];
  const even_split rows{in.sizes[0], in.sizes[0] >= 512 && 8 * inner <= partial_floats ? 8 : 2};
  const index_t stride = round_up(inner, panel_width);
  alignas(64) float partial[partial_floats];
  team.split(rows.parts, rows.size(0) * inner / 8, [&](index_t part, index_t end) {
    for (; part < end; ++part) {
      reduce_columns(kind, in[rows.start(part)].floats(), in.strides[0], rows.size(part), inner,
                     partial + part * stride);
    }
  });
  reduce_columns(kind, partial, stride, rows.parts, inner, out);
}

}  // namespace detail

/// Reduces (outer, count, inner) to (outer, inner). The inner dimension is dense, or it is 1 and the middle one is.
[[gnu::noinline]] inline void reduce(const workers& team, reduction_kind kind, const strided& in, const strided& out) {
  const index_t count = in.sizes[1];
  const index_t inner = in.sizes[2];
  const auto finish = [kind, count](float* results, index_t size) {
    for (index_t i = 0; kind == reduction_kind::mean && i < size; ++i) results[i] /= static_cast<float>(count);
  };
  if (in.sizes[0] == 1 && count >= 128 && inner > 1 && 2 * inner <= detail::partial_floats) {
    detail::reduce_in_parts(team, kind, in[0], out.floats());
    return finish(out.floats(), inner);
  }
  if (inner == 1 && in.strides[1] == 1 && in.strides[0] == count && out.strides[0] == 1 && count <= detail::short_row) {
    return team.split(in.sizes[0], 8 + count / 8, [&](index_t first, index_t end) {
      detail::reducer_for(kind).fold_rows(
          {out.floats() + first, in[first].floats(), end - first, count, nullptr, detail::identity_of(kind)});
      finish(out.floats() + first, end - first);
    });
  }
  const index_t width = 4 * strip_width;
  const index_t strips = ceil_div(inner, width);
  const index_t cycles = 20 + count * std::min(inner, width) / 8;
  team.split(in.sizes[0] * strips, cycles, [&](index_t first, index_t end) {
    for (index_t task = first; task < end; ++task) {
      const index_t column = task % strips * width;
      const index_t columns = std::min(width, inner - column);
      const float* from = in.floats() + task / strips * in.strides[0] + column;
      float* to = out.floats() + task / strips * out.strides[0] + column;
      if (inner == 1 && in.strides[1] == 1) {
        *to = detail::reduce_row(kind, from, count);
      } else {
        detail::reduce_columns(kind, from, in.strides[1], count, columns, to);
      }
      finish(to, columns);
    }
  });
}

// These two work along the dense last dimension of tensors of the same sizes.

[[gnu::noinline]] inline void softmax(const workers& team, const strided& in, softmax_kind kind, const strided& out) {
  const index_t size = in.size_from_end(1);
  team.split(in.parts(1), 60 + size / 2, [&](index_t first, index_t end) {
    for (index_t row = first; row < end; ++row) softmax_row(in.part(row, 1), out.part(row, 1), size, kind);
  });
}

struct row_norm {
  const float* weight;
  const float* bias;
  bool centered;
  float epsilon;
};

/// A short row is one long chain of dependent steps, so each stage runs over several rows and their chains overlap.
[[gnu::noinline]] inline void normalize(const workers& team, const strided& in, const row_norm& norm,
                                        const strided& out) {
  constexpr index_t most = 8;
  const index_t size = in.size_from_end(1);
  const index_t together = std::clamp<index_t>(4096 / size, 1, most);
  team.split(in.parts(1), 40 + size / 3, [&](index_t first, index_t end) {
    for (; first < end; first += together) {
      const index_t count = std::min(together, end - first);
      std::array<const float*, most> rows;
      std::array<float, most> means{};
      std::array<float, most> factors;
      for (index_t i = 0; i < count; ++i) rows[i] = in.part(first + i, 1);
      for (index_t i = 0; i < count && norm.centered; ++i) means[i] = mean_of_row(rows[i], size);
      for (index_t i = 0; i < count; ++i) factors[i] = variance_of_row(rows[i], size, means[i]);
      for (index_t i = 0; i < count; ++i) factors[i] = moments{0, factors[i]}.inverse_deviation(norm.epsilon);
      for (index_t i = 0; i < count; ++i) {
        normalize_row(rows[i], out.part(first + i, 1), size, means[i], factors[i], norm.weight, norm.bias);
      }
    }
  });
}

/// Group norm, without its weight and bias: for (batch, pixel, channel), finds each channel's `means` and the
/// `factors` that give its group unit variance. Both are dense (batch, channel).
[[gnu::noinline]] inline void measure_groups(const workers& team, const strided& in, index_t group, float epsilon,
                                             float* means, float* factors) {
  const index_t pixels = in.sizes[1];
  const index_t channels = in.sizes[2];
  const index_t width = group * std::max<index_t>(2 * panel_width / group, 1);
  const index_t strips = ceil_div(channels, width);
  const float share = 1.0F / static_cast<float>(pixels * group);
  team.split(in.sizes[0] * strips, pixels * width / 4, [&](index_t first, index_t end) {
    for (index_t task = first; task < end; ++task) {
      const index_t channel = task % strips * width;
      const index_t columns = std::min(width, channels - channel);
      const float* from = in.floats() + task / strips * in.strides[0] + channel;
      float* mean = means + task / strips * channels + channel;
      float* factor = factors + task / strips * channels + channel;
      const auto for_each_group = [&](const reducer<float>& sum, const auto& finish) {
        detail::fold_columns(sum, 0, from, in.strides[1], pixels, columns, mean, factor);
        for (index_t i = 0; i < columns; i += group) {
          finish(i, share * detail::reduce_row(reduction_kind::sum, factor + i, group));
        }
      };
      // Distances from one element keep the digits that a sum of large, close values would round away.
      for (index_t i = 0; i < columns; i += group) std::fill_n(mean + i, group, std::isfinite(from[i]) ? from[i] : 0);
      for_each_group(detail::reducing<fn::plus, fn::minus>,
                     [&](index_t i, float shift) { std::fill_n(mean + i, group, mean[i] + shift); });
      for_each_group(detail::reducing<fn::plus, fn::squared_distance>, [&](index_t i, float variance) {
        std::fill_n(factor + i, group, moments{0, variance}.inverse_deviation(epsilon));
      });
    }
  });
}

}  // namespace sheave::kernels::tuned

// ---- sheave/backends/cpu/runtime/steps.hpp

// Each step checks what its engine trusts, and calls it. A step whose first result is empty is never run.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace sheave::cpu_runtime {

inline status run_map(call& c) {
  const strided out = c.any(0);
  std::array<strided, tuned::formula::max_inputs> inputs;
  const std::size_t count = c.operand_count() - 1;
  for (std::size_t i = 0; i < count; ++i) {
    inputs[i] = c.any(i + 1);
    c.expect(same_items(inputs[i].sizes, out.sizes));
  }
  if (!c.fits() || c.chain().code.empty()) return misfit();
  const bool copies = count == 1 && c.chain().code.size() == 1 && c.chain().code[0].op == tuned::formula_op::copy &&
                      c.chain().code[0].operands[0] == 0;
  if (copies && out.type != f32 && inputs[0].type == out.type) {
    kernels::copy_strided(out.data, out.strides, inputs[0].data, inputs[0].strides, out.sizes, size_of(out.type));
  } else {
    tuned::map_elements(c.team, c.chain(), std::span(inputs).first(count), out);
  }
  return {};
}

inline status run_product(call& c) {
  const strided out = c.rows(0, 2);
  const strided in = c.rows(1, 2);
  const tuned::packed_weights weights = c.balanced_weights(2, 1, in.sizes[1], out.sizes[1]);
  const tuned::epilogue after = c.epilogue(4, out);
  if (!c.fits() || in.sizes[0] != out.sizes[0]) return misfit();
  tuned::packed_product(c.team, {in.floats(), in.strides[0]}, out.sizes[0], weights, out.floats(), out.strides[0],
                        after);
  c.count_products(out, weights.depth);
  return {};
}

inline void read_convolution(call& c, tuned::convolution& job) {
  const tuned::image& in = job.in;
  const tuned::window& shape = job.shape;
  job.groups = std::max<index_t>(c.ranked(2, 4).sizes[0], 1);
  c.expect(in.channels % job.groups == 0 && job.out.channels % job.groups == 0 && in.channels <= tuned::max_channels &&
           shape.taps() <= tuned::max_taps);
  if (job.planar && c.fits()) {
    c.expect((in.pixel_stride == 1 || in.width == 1) && shape.x.dilation == 1 && !tuned::reads_padding(shape.y) &&
             !tuned::reads_padding(shape.x) && job.group_channels() * shape.y.kernel <= tuned::max_taps);
  }
  const index_t depth = c.fits() ? job.group_channels() * shape.taps() : 0;
  job.weights = c.balanced_weights(2, job.groups, depth, job.out.channels / job.groups);
}

inline tuned::pooling_kind read_pooling(call& c, const tuned::convolution& job) {
  const tuned::pooling_kind kind = c.choice(8, tuned::pooling_kind::adaptive_average);
  c.expect(kind != tuned::pooling_kind::adaptive_average || (job.shape.y.dilation == 1 && job.shape.x.dilation == 1));
  c.expect(runtime::checked_product(std::array{job.in.height, job.out.height, index_t{2}}) > 0 &&
           runtime::checked_product(std::array{job.in.width, job.out.width, index_t{2}}) > 0);
  return kind;
}

/// Of a convolution, a depthwise one or a pool.
inline tuned::layer read_layer(call& c) {
  using form = tuned::layer::form;
  using cpu_blob::step_kind;
  tuned::layer made{c.kind() == step_kind::pool        ? form::pool
                    : c.kind() == step_kind::depthwise ? form::depthwise
                                                       : form::convolution};
  tuned::convolution& job = made.job;
  job.planar = made.kind == form::convolution && c.integer(8) != 0;
  const strided out = c.rows(0, 4);
  const strided in = job.planar ? c.ranked(1, 4) : c.rows(1, 4);
  job.in = tuned::image::of(in);
  job.out = tuned::image::of(out);
  job.shape = c.window(0, job.in, job.out);
  c.expect(in.type == f32 && out.numel() > 0 &&
           (made.kind == form::convolution || job.in.channels == job.out.channels));
  if (made.kind == form::pool) {
    made.pooling = read_pooling(c, job);
  } else if (made.kind == form::depthwise) {
    made.depthwise_weights = c.dense(2, {job.shape.y.kernel, job.shape.x.kernel, job.out.channels});
    made.after = c.epilogue(3, out);
    c.expect(c.has(2));
    c.count_products(out, job.shape.taps());
  } else {
    read_convolution(c, job);
    made.after = c.epilogue(4, out);
    c.count_products(out, job.weights.depth);
  }
  return made;
}

inline status run_layer(call& c) {
  const tuned::layer alone = read_layer(c);
  if (!c.fits()) return misfit();
  alone.run(c.team);
  return {};
}

/// Steps that feed each other.
inline status run_layers(std::span<const step> steps, const view* views, const tuned::workers& team,
                         std::uint64_t& flops) {
  std::array<std::optional<call>, tuned::max_layers> calls;
  std::array<tuned::layer, tuned::max_layers> layers;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (!is_layer(steps[i].kind)) return misfit();
    layers[i] = read_layer(calls[i].emplace(steps[i], views, team));
    if (!calls[i]->fits()) return misfit();
    flops += calls[i]->flops;
  }
  tuned::run_layers(team, std::span(layers).first(steps.size()));
  return {};
}

inline status run_batched_product(call& c) {
  const std::size_t rank = std::max<std::size_t>(c.any(0).rank(), 2);
  const strided out = c.rows(0, rank);
  const strided left = c.rows(1, rank);
  const strided right = c.ranked(2, rank);
  const tuned::epilogue after = c.epilogue(3, out);
  c.expect(right.type == f32 && same_items(left.sizes.first(rank - 1), out.sizes.first(rank - 1)) &&
           same_items(right.sizes.first(rank - 2), out.sizes.first(rank - 2)) &&
           right.size_from_end(2) == left.size_from_end(1) && right.size_from_end(1) == out.size_from_end(1));
  if (!c.fits()) return misfit();
  tuned::batched_product(c.team, left, right, out, after);
  c.count_products(out, left.size_from_end(1));
  return {};
}

inline status run_attention(call& c) {
  const tuned::attention job{c.rows(1, 5), c.rows(2, 4), c.rows(3, 4),     c.has(4) ? c.rows(4, 5) : strided{},
                             c.rows(0, 5), c.real(0),    c.integer(0) != 0};
  const runtime::shape_view queries = job.queries.sizes;
  const index_t keys = job.keys.sizes[2];
  const index_t value_width = job.out.sizes[4];
  c.expect(same_items(queries.first(4), job.out.sizes.first(4)) &&
           same_items(job.keys.sizes, std::array{queries[0], queries[1], keys, queries[4]}) &&
           same_items(job.values.sizes, std::array{queries[0], queries[1], keys, value_width}) && queries[4] > 0 &&
           std::max(queries[4], value_width) <= tuned::max_head_width);
  c.expect(!c.has(4) || same_items(job.mask.sizes, std::array{queries[0], queries[1], queries[2], queries[3], keys}));
  if (!c.fits()) return misfit();
  tuned::attend(c.team, job);
  c.count_products(job.queries, keys);
  c.count_products(job.out, keys);
  return {};
}

inline status run_resize(call& c) {
  const tuned::image out = tuned::image::of(c.rows(0, 4));
  const tuned::image in = tuned::image::of(c.rows(1, 4));
  const tuned::resizing_kind kind = c.choice(0, tuned::resizing_kind::linear_aligning_corners);
  if (!c.fits() || in.batches != out.batches || in.channels != out.channels || in.height * in.width == 0)
    return misfit();
  tuned::resize(c.team, in, {kind, in.height, out.height, c.real(0)}, {kind, in.width, out.width, c.real(1)}, out);
  return {};
}

inline status run_reduce(call& c) {
  const strided out = c.rows(0, 2);
  const strided in = c.rows(1, 3);
  const tuned::reduction_kind kind = c.choice(0, tuned::reduction_kind::maximum);
  if (!c.fits() || in.sizes[0] != out.sizes[0] || in.sizes[2] != out.sizes[1]) return misfit();
  tuned::reduce(c.team, kind, in, out);
  return {};
}

inline status run_softmax(call& c) {
  const strided out = c.rows(0, c.any(0).rank());
  const strided in = c.rows(1, out.rank());
  const kernels::softmax_kind kind = c.choice(0, kernels::softmax_kind::logarithm);
  if (!c.fits() || !same_items(in.sizes, out.sizes)) return misfit();
  tuned::softmax(c.team, in, kind, out);
  return {};
}

inline status run_row_norm(call& c) {
  const strided out = c.rows(0, c.any(0).rank());
  const strided in = c.rows(1, out.rank());
  if (!c.fits() || !same_items(in.sizes, out.sizes)) return misfit();
  const float* weight = c.dense(2, {out.size_from_end(1)});
  const float* bias = c.dense(3, {out.size_from_end(1)});
  if (!c.fits()) return misfit();
  tuned::normalize(c.team, in, {weight, bias, c.integer(0) != 0, c.real(0)}, out);
  return {};
}

inline status run_group_moments(call& c) {
  const strided in = c.rows(2, 3);
  float* means = c.dense(0, {in.sizes[0], in.sizes[2]});
  float* factors = c.dense(1, {in.sizes[0], in.sizes[2]});
  const index_t group = c.integer(0);
  if (!c.fits() || !c.has(1) || group < 1 || in.sizes[2] % group != 0) return misfit();
  if (in.sizes[1] > 0) tuned::measure_groups(c.team, in, group, c.real(0), means, factors);
  return {};
}

/// Calls `visit(position, row)` for each of the indices at operand 2.
template <class Visit>
status for_each_index(call& c, index_t count, const Visit& visit) {
  const strided indices = c.ranked(2, 1);
  const index_t rows = c.integer(0);
  if (!c.fits() || indices.sizes[0] != count || (indices.type != i64 && indices.type != i32)) return misfit();
  for (index_t i = 0; i < count; ++i) {
    const void* stored = indices[i].data;
    const std::int64_t index =
        indices.type == i64 ? *static_cast<const std::int64_t*>(stored) : *static_cast<const std::int32_t*>(stored);
    if (index >= rows || index < (c.integer(1) != 0 ? -rows : 0)) {
      return runtime::fail(runtime::errc::invalid_argument, "index {} is out of range for a dimension of size {}",
                           index, rows);
    }
    visit(i, static_cast<index_t>(index < 0 ? index + rows : index));
  }
  return {};
}

inline status run_gather(call& c) {
  const strided out = c.any(0);
  const strided table = c.any(1);
  c.expect(out.rank() > 0 && table.rank() == out.rank() + 1 &&
           same_items(table.sizes.subspan(2), out.sizes.subspan(1)));
  if (!c.fits() || c.integer(0) > table.sizes[0] * table.sizes[1]) return misfit();
  return for_each_index(c, out.sizes[0], [&](index_t position, index_t row) {
    tuned::copy_elements(c.team, table[row / table.sizes[1]][row % table.sizes[1]], out[position]);
  });
}

inline status run_scatter(call& c) {
  const strided table = c.any(0);
  const strided updates = c.ranked(1, table.rank());
  c.expect(table.rank() > 0 && same_items(table.sizes.subspan(1), updates.sizes.subspan(1)));
  if (!c.fits() || c.integer(0) > table.sizes[0]) return misfit();
  return for_each_index(c, updates.sizes[0], [&](index_t position, index_t row) {
    tuned::copy_elements(c.team, updates[position], table[row]);
  });
}

inline status run_recurrence(call& c) {
  const strided out = c.rows(0, 3);
  const index_t columns = out.sizes[2] * (c.has(1) ? 4 : 3);
  const tuned::recurrence job{c.rows(3, 3), c.weights(4, 1, out.sizes[2], columns), c.dense(5, {columns}),
                              c.rows(6, 2), c.has(1) ? c.rows(1, 2) : strided{},    c.dense(2, {out.sizes[1], columns}),
                              out};
  c.expect(c.has(2) && same_items(job.inputs.sizes, std::array{out.sizes[0], out.sizes[1], columns}) &&
           same_items(job.first_hidden.sizes, out.sizes.subspan(1)) &&
           (!c.has(1) || same_items(job.cell.sizes, out.sizes.subspan(1))));
  if (!c.fits()) return misfit();
  tuned::run_recurrence(c.team, job);
  c.count_products(job.inputs, out.sizes[2]);
  return {};
}

/// What a step of one kind must have. Operands beyond these are a formula's inputs.
struct step_rule {
  status (*run)(call&);
  std::uint8_t operands;
  std::uint8_t integers;
  std::uint8_t reals;
  bool needs_workspace;
};

inline constexpr std::array<step_rule, cpu_blob::step_kind_count> step_rules{{
    {run_map, 1, 0, 0, false},
    {run_product, 6, 0, 0, true},
    {run_layer, 6, 9, 0, true},
    {run_layer, 5, 8, 0, false},
    {run_batched_product, 5, 0, 0, true},
    {run_attention, 5, 1, 1, true},
    {run_layer, 2, 9, 0, false},
    {run_resize, 2, 1, 2, false},
    {run_reduce, 2, 1, 0, false},
    {run_softmax, 2, 1, 0, false},
    {run_row_norm, 4, 1, 1, false},
    {run_group_moments, 3, 1, 1, false},
    {run_gather, 3, 2, 0, false},
    {run_scatter, 3, 2, 0, false},
    {run_recurrence, 7, 0, 0, true},
}};

}  // namespace sheave::cpu_runtime

// ---- sheave/backends/cpu/runtime/delegate.hpp

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace sheave::cpu_runtime {

/// A loaded blob. Sizes are worked out and views checked again only when a call brings other symbols.
class delegate final : public runtime::delegate {
 public:
  status run(runtime::context& host, runtime::arguments slots) override {
    if (slots.size() != inputs + sizes.symbols() + outputs)
      return damaged("a delegate has the wrong number of arguments");
    SHEAVE_TRY(bind_symbols(slots.subspan(inputs, sizes.symbols())));
    for (std::size_t i = 0; i < inputs; ++i) SHEAVE_TRY(bind_input(buffers[i], *slots[i]));
    for (std::size_t i = 0; i < outputs; ++i) SHEAVE_TRY(bind_output(buffers[inputs + i], *slots.last(outputs)[i]));
    const tuned::workers team{host.threads.threads() <= threads ? host.threads : runtime::executor_ref{}, workspaces};
    for (std::span<const step> rest = steps; !rest.empty();) {
      std::size_t count = 1;
      while (rest[count - 1].feeds_next && count < std::min(rest.size(), tuned::max_layers)) ++count;
      SHEAVE_TRY(run_together(rest.first(count), team, host.profile).about(rest.front().name));
      rest = rest.subspan(count);
    }
    return {};
  }

  status reset() override {
    std::fill(states.begin(), states.end(), std::byte{});
    for (const buffer& held : buffers) std::copy(held.initial.begin(), held.initial.end(), held.data);
    return {};
  }

  status resolve() {
    SHEAVE_TRY(sizes.run(table));
    const size_values values(table);
    for (buffer& each : buffers) SHEAVE_TRY(each.resolve(values));
    for (view& each : views) SHEAVE_TRY(each.resolve(values));
    for (const step& each : steps) {
      if (!values.read(each.integer_entries, each.integers)) return runtime::invalid("a size is too large");
    }
    resolved_ = true;
    return {};
  }

  runtime::size_program sizes;
  std::span<number> table;
  std::span<buffer> buffers;
  std::span<view> views;
  std::span<step> steps;
  std::span<std::byte> states;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::size_t threads = 1;
  float* workspaces = nullptr;

 private:
  status run_together(std::span<const step> some, const tuned::workers& team, runtime::profiler* profile) const {
    if (views[some.back().operands[0]].elements == 0) return {};
    if (profile != nullptr) profile->begin();
    call first(some.front(), views.data(), team);
    SHEAVE_TRY(some.size() > 1 ? run_layers(some, views.data(), team, first.flops)
                               : step_rules[static_cast<std::size_t>(first.kind())].run(first));
    if (profile != nullptr) profile->end({some.front().name, first.flops, bytes_of(some)});
    return {};
  }

  status bind_symbols(runtime::arguments slots) {
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (slots[i]->kind != runtime::value_kind::number) return damaged("a delegate's size is no number");
      resolved_ = resolved_ && table[i] == slots[i]->number;
      table[i] = slots[i]->number;
    }
    return resolved_ ? status{} : resolve();
  }

  static status bind_input(buffer& input, const runtime::value& slot) {
    if (!slot.is_tensor() || slot.tensor->type != input.element || !same_items(slot.tensor->sizes, input.sizes())) {
      return runtime::invalid("a delegate's input has another dtype or shape than it was lowered for");
    }
    bind(input, *slot.tensor);
    return {};
  }

  static status bind_output(buffer& output, const runtime::value& slot) {
    if (slot.kind != runtime::value_kind::tensor || slot.tensor->type != output.element) {
      return damaged("a delegate's output is no tensor of its dtype");
    }
    SHEAVE_TRY(slot.tensor->resize(output.sizes()));
    bind(output, *slot.tensor);
    return {};
  }

  /// An empty tensor may have no address, and kernels do arithmetic on what they get.
  static void bind(buffer& argument, const runtime::tensor& given) {
    argument.data = argument.elements > 0 ? given.as<std::byte>() : reinterpret_cast<std::byte*>(&argument);
  }

  /// The distinct elements that the steps name, but for those that they pass between them. Of a table, only the
  /// picked ones count.
  [[nodiscard]] std::uint64_t bytes_of(std::span<const step> some) const {
    std::uint64_t bytes = 0;
    for (const step& done : some) {
      const bool picks = done.kind == cpu_blob::step_kind::gather || done.kind == cpu_blob::step_kind::scatter;
      const index_t most =
          picks ? std::min(views[done.operands[0]].elements, views[done.operands[1]].elements) : size_values::limit;
      for (std::size_t i = 0; i < done.operands.size(); ++i) {
        const bool is_passed = (i == 0 && &done != &some.back()) || (i == 1 && &done != &some.front());
        if (done.operands[i] == cpu_blob::absent || is_passed) continue;
        const view& used = views[done.operands[i]];
        bytes += static_cast<std::uint64_t>(std::min({used.elements, used.base->elements, most})) *
                 size_of(used.base->element);
      }
    }
    return bytes;
  }

  bool resolved_ = false;
};

}  // namespace sheave::cpu_runtime

#if __has_include(<flatbuffers/table.h>)

// ---- sheave/formats/flat/reader.hpp

// Each field is verified as it is read, so none can be read unverified. What fails reads as absent and marks the
// buffer damaged: read what you need, then ask `intact()` before acting on it.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include <flatbuffers/table.h>

namespace sheave::flat {

class reader;
class table_list;

/// Borrows its reader. Every field of an absent table is absent.
class table {
 public:
  constexpr table() = default;
  constexpr table(const reader* source, const std::uint8_t* at) : source_(source), at_(at) {}

  constexpr explicit operator bool() const { return at_ != nullptr; }

  template <class T>
  [[nodiscard]] bool has(field<T> wanted) const {
    return locate(wanted.slot, 1) != nullptr;
  }

  template <class Scalar>
  Scalar operator[](field<Scalar> wanted) const {
    const std::uint8_t* found = locate(wanted.slot, sizeof(Scalar));
    if constexpr (std::is_same_v<Scalar, bool>) {
      return found != nullptr ? *found != 0 : wanted.fallback;
    } else {
      if (found != nullptr) std::memcpy(&wanted.fallback, found, sizeof(Scalar));
      return wanted.fallback;
    }
  }

  template <class Element>
  std::span<const Element> operator[](field<list<Element>> wanted) const {
    const std::span<const std::uint8_t> found = items(wanted.slot, sizeof(Element), alignof(Element));
    return {reinterpret_cast<const Element*>(found.data()), found.size() / sizeof(Element)};
  }

  std::string_view operator[](field<text> wanted) const {
    const std::span<const char> letters = (*this)[field<list<char>>{wanted.slot}];
    return {letters.data(), letters.size()};
  }

  table operator[](field<table> wanted) const;
  table_list operator[](field<list<table>> wanted) const;

 private:
  [[nodiscard]] const std::uint8_t* locate(std::uint16_t slot, std::size_t size) const;
  [[nodiscard]] std::span<const std::uint8_t> items(std::uint16_t slot, std::size_t width, std::size_t alignment) const;

  const reader* source_ = nullptr;
  const std::uint8_t* at_ = nullptr;
};

class reader {
 public:
  /// `bytes` start on 8 bytes, and carry the four-letter `identifier`.
  reader(std::span<const std::byte> bytes, std::string_view identifier)
      : start_(reinterpret_cast<const std::uint8_t*>(bytes.data())),
        size_(bytes.size()),
        intact_(size_ >= 8 && reinterpret_cast<std::uintptr_t>(start_) % 8 == 0 &&
                std::memcmp(start_ + 4, identifier.data(), 4) == 0) {}

  reader(const reader&) = delete;
  reader& operator=(const reader&) = delete;

  [[nodiscard]] table root() const { return intact_ ? table_at(start_) : table{}; }
  /// Whether everything read so far was well formed.
  [[nodiscard]] bool intact() const { return intact_; }

 private:
  friend table;
  friend table_list;

  /// FlatBuffers asserts that the size is in range. Bounding it here lets the compiler drop that assertion, which on a
  /// microcontroller would link `printf` and `malloc`.
  [[nodiscard, gnu::flatten]] flatbuffers::Verifier verifier() const {
    return flatbuffers::Verifier(start_, std::min<std::size_t>(size_, 0x7ffffff0));
  }

  [[nodiscard]] const std::uint8_t* checked(bool sound, const std::uint8_t* at) const {
    intact_ = intact_ && sound;
    return sound ? at : nullptr;
  }

  [[nodiscard, gnu::noinline]] const std::uint8_t* follow(const std::uint8_t* link) const {
    if (link == nullptr) return nullptr;
    const std::size_t distance = verifier().VerifyOffset(link, 0);
    return checked(distance != 0, link + distance);
  }

  [[nodiscard, gnu::noinline]] table table_at(const std::uint8_t* link) const {
    const std::uint8_t* at = follow(link);
    return {this, at != nullptr ? checked(verifier().VerifyTableStart(at), at) : nullptr};
  }

  const std::uint8_t* start_;
  std::size_t size_;
  mutable bool intact_;
};

class table_list {
 public:
  struct iterator {
    const table_list* list;
    std::size_t position;

    table operator*() const { return (*list)[position]; }
    iterator& operator++() { return ++position, *this; }
    bool operator==(const iterator&) const = default;
  };

  constexpr table_list() = default;
  constexpr table_list(const reader* source, std::span<const std::uint8_t> links) : source_(source), links_(links) {}

  [[nodiscard]] std::size_t size() const { return links_.size() / link_size; }
  /// Absent past the end.
  table operator[](std::size_t position) const {
    return position < size() ? source_->table_at(&links_[position * link_size]) : table{};
  }

  [[nodiscard]] iterator begin() const { return {this, 0}; }
  [[nodiscard]] iterator end() const { return {this, size()}; }

 private:
  friend table;
  static constexpr std::size_t link_size = sizeof(flatbuffers::uoffset_t);

  const reader* source_ = nullptr;
  std::span<const std::uint8_t> links_;
};

[[gnu::noinline]] inline const std::uint8_t* table::locate(std::uint16_t slot, std::size_t size) const {
  if (at_ == nullptr) return nullptr;
  const std::size_t offset =
      reinterpret_cast<const flatbuffers::Table*>(at_)->GetOptionalFieldOffset(vtable_offset(slot));
  if (offset == 0) return nullptr;
  const bool inside = source_->verifier().Verify(static_cast<std::size_t>(at_ - source_->start_) + offset, size);
  return source_->checked(inside, inside ? at_ + offset : nullptr);
}

[[gnu::noinline]] inline std::span<const std::uint8_t> table::items(std::uint16_t slot, std::size_t width,
                                                                    std::size_t alignment) const {
  const std::uint8_t* link = locate(slot, table_list::link_size);
  const std::uint8_t* at = link != nullptr ? source_->follow(link) : nullptr;
  if (at == nullptr || source_->checked(source_->verifier().VerifyVectorOrString(at, width), at) == nullptr) return {};
  const std::size_t count = flatbuffers::ReadScalar<flatbuffers::uoffset_t>(at);
  const std::uint8_t* first = at + sizeof(flatbuffers::uoffset_t);
  if (count == 0 || source_->checked(reinterpret_cast<std::uintptr_t>(first) % alignment == 0, first) == nullptr)
    return {};
  return {first, count * width};
}

inline table table::operator[](field<table> wanted) const {
  const std::uint8_t* link = locate(wanted.slot, table_list::link_size);
  return link != nullptr ? source_->table_at(link) : table{};
}

inline table_list table::operator[](field<list<table>> wanted) const {
  return {source_, items(wanted.slot, table_list::link_size, table_list::link_size)};
}

}  // namespace sheave::flat

// ---- sheave/formats/pte/reader.hpp

// Finds the parts of a .pte in place. It belongs to the device half.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace sheave::pte {

/// The part of `whole` that starts at `offset`, if it has `size` bytes there.
inline runtime::status cut(runtime::byte_view whole, std::uint64_t offset, std::uint64_t size,
                           runtime::byte_view& part) {
  if (offset > whole.size() || size > whole.size() - offset)
    return runtime::damaged("the program is cut short or damaged: some data lies past its end");
  part = whole.subspan(static_cast<std::size_t>(offset), static_cast<std::size_t>(size));
  return {};
}

/// Tensors are row-major here whatever order a file asks for, which changes no value. So the `data` of one that is
/// stored in another order is copied into `memory`, if that has room.
inline runtime::status make_row_major(flat::table tensor, runtime::arena& memory, runtime::byte_view& data) {
  const std::span<const std::int32_t> sizes = tensor[schema::tensor::sizes];
  const std::span<const std::uint8_t> order = tensor[schema::tensor::dim_order];
  if (std::is_sorted(order.begin(), order.end())) return {};
  std::size_t strides[max_rank] = {};
  std::size_t stride = 1;
  for (std::size_t at = order.size(); at-- > 0 && !data.empty(); stride *= static_cast<std::size_t>(sizes[order[at]])) {
    if (order.size() != sizes.size() || order[at] >= sizes.size() || strides[order[at]] != 0)
      return runtime::damaged("a tensor's order of dimensions is no permutation");
    strides[order[at]] = stride;
  }
  const std::size_t width = data.size() / stride;
  std::byte* copy = memory.take_bytes(data.size());
  if (copy == nullptr || data.empty()) return {};
  for (std::size_t element = 0; element < stride; ++element) {
    std::size_t source = 0;
    for (std::size_t dim = sizes.size(), rest = element; dim-- > 0; rest /= static_cast<std::size_t>(sizes[dim]))
      source += rest % static_cast<std::size_t>(sizes[dim]) * strides[dim];
    std::memcpy(copy + element * width, &data[source * width], width);
  }
  data = {copy, data.size()};
  return {};
}

/// As a `data_map` it gives the file's named data.
class reader final : public runtime::data_map {
 public:
  static constexpr std::size_t alignment = 16;

  /// Nothing may be read unless `check` then succeeds.
  explicit reader(runtime::byte_view bytes) : bytes_(bytes), flat_(bytes, identifier), root_(flat_.root()) {}

  runtime::status check() {
    const std::string_view start(reinterpret_cast<const char*>(bytes_.data()),
                                 std::min<std::size_t>(bytes_.size(), 12));
    if (start.size() < 8 || start[4] != 'E' || start[5] != 'T') return runtime::damaged("this is not a .pte program");
    if (reinterpret_cast<std::uintptr_t>(bytes_.data()) % alignment != 0) {
      return runtime::fail(runtime::errc::misaligned, "the program's bytes must start on a multiple of {}", alignment);
    }
    if (start[6] != identifier[2] || start[7] != identifier[3])
      return runtime::fail(runtime::errc::unsupported, "this .pte has another format version than ET12");
    if (start.ends_with(extended_header::magic)) {
      extended_header header;
      std::memcpy(&header, &bytes_[extended_header::position],
                  std::min(sizeof header, bytes_.size() - extended_header::position));
      if (header.length < sizeof header) header.segment_bytes = 0;
      if (header.length < extended_header::shortest || header.flatbuffer_size > bytes_.size())
        return runtime::damaged("the program is cut short or its header is damaged");
      SHEAVE_TRY(cut(bytes_, header.segment_base, header.segment_bytes, segments_));
      segments_ = bytes_.subspan(static_cast<std::size_t>(header.segment_base));
    }
    return intact();
  }

  /// Whether everything read so far was well formed.
  runtime::status intact() const {
    return flat_.intact() ? runtime::status{}
                          : runtime::damaged("the program is cut short or damaged: an offset leads outside it");
  }

  [[nodiscard]] flat::table_list methods() const { return root_[schema::program::methods]; }

  /// An empty name picks `forward`, or else the first.
  runtime::status find_method(std::string_view name, flat::table& found) const {
    found = name.empty() ? methods()[0] : flat::table{};
    for (const flat::table method : methods()) {
      if (method[schema::method::name] == (name.empty() ? "forward" : name)) found = method;
    }
    SHEAVE_TRY(intact());
    return found ? runtime::status{} : runtime::invalid("the program has no such method").about(name);
  }

  runtime::status find(std::string_view key, runtime::byte_view& found) const override {
    const flat::table_list entries = root_[schema::program::named_data];
    // Delegates mostly ask in the order of the file, so the search resumes where it last ended.
    for (std::size_t tried = 0; tried < entries.size(); ++tried, cursor_ = (cursor_ + 1) % entries.size()) {
      const flat::table entry = entries[cursor_];
      if (entry[schema::named_segment::key] == key) return segment(entry[schema::named_segment::segment], found);
    }
    return runtime::fail(runtime::errc::missing_data, "the program has no data of this name").about(key);
  }

  runtime::status blob(flat::table delegate, runtime::byte_view& found) const {
    const flat::table location = delegate[schema::delegate::blob];
    const std::uint32_t index = location[schema::blob_location::index];
    if (location[schema::blob_location::in_segment]) return segment(index, found);
    found = root_[schema::program::inline_blobs][index][schema::inline_data::bytes];
    return {};
  }

  /// The `size` bytes of a constant, or of a state's initial value.
  runtime::status tensor_data(std::uint32_t index, bool is_state, std::uint64_t size, runtime::byte_view& found) const {
    const flat::table packed = is_state ? root_[schema::program::initial_states][0] : root_[schema::program::constants];
    const std::span<const std::uint64_t> offsets = packed[schema::packed_segment::offsets];
    if (offsets.empty() && !is_state)
      return cut(root_[schema::program::inline_constants][index][schema::inline_data::bytes], 0, size, found);
    if (index >= offsets.size()) return runtime::damaged("a tensor's data index is out of range");
    SHEAVE_TRY(segment(packed[schema::packed_segment::segment], found));
    return cut(found, offsets[index], size, found);
  }

 private:
  runtime::status segment(std::uint32_t index, runtime::byte_view& found) const {
    const flat::table entry = root_[schema::program::segments][index];
    if (!entry) return runtime::damaged("a segment index is out of range");
    return cut(segments_, entry[schema::segment::offset], entry[schema::segment::size], found);
  }

  runtime::byte_view bytes_;
  runtime::byte_view segments_;
  flat::reader flat_;
  flat::table root_;
  mutable std::size_t cursor_ = 0;
};

/// A delegate's compile specs.
class spec_map final : public runtime::data_map {
 public:
  explicit spec_map(flat::table delegate) : specs_(delegate[schema::delegate::specs]) {}

  runtime::status find(std::string_view key, runtime::byte_view& found) const override {
    for (const flat::table spec : specs_) {
      if (spec[schema::spec::key] != key) continue;
      found = spec[schema::spec::content];
      return {};
    }
    return runtime::fail(runtime::errc::missing_data, "the delegate has no compile option of this name").about(key);
  }

 private:
  flat::table_list specs_;
};

}  // namespace sheave::pte

// ---- sheave/runtime/loading/image.hpp

// A loaded method as it lies in its arena, and what the stages that decode it share.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sheave::runtime::detail {

struct step {
  pte::schema::instruction_tag kind = {};
  std::uint32_t count = 0;
  value* const* slots = nullptr;
  const kernel_entry* kernel = nullptr;
  /// The delegate that is called, the step that is jumped to, or whether the value moved to has planned memory.
  std::size_t target = 0;
};

struct loaded_delegate {
  delegate* instance = nullptr;
  std::string_view backend;
};

struct initial_state {
  void* data = nullptr;
  std::size_t size = 0;
  /// Null for zeros.
  const void* source = nullptr;
};

struct method_image {
  std::span<value> values;
  std::span<value*> inputs;
  std::span<value*> outputs;
  std::span<bool> input_is_set;
  std::span<step> steps;
  std::span<loaded_delegate> delegates;
  std::span<initial_state> states;
};

/// A method is decoded twice: on an arena without bytes to measure, and on the caller's to load. Both take the same
/// memory in the same order, and when measuring everything that needs memory is skipped.
struct decoding {
  using wire = pte::schema::method;

  const pte::reader& file;
  flat::table source;
  const environment& host;
  arena& memory;
  method_image& image;
  bool measuring;

  /// Null if there is no such value.
  [[nodiscard]] value* value_at(std::int64_t index) const {
    return static_cast<std::uint64_t>(index) < image.values.size() ? &image.values[static_cast<std::size_t>(index)]
                                                                   : nullptr;
  }

  status load_slots(std::span<const std::int32_t> indices, std::span<value*>& slots) const {
    slots = memory.take_span<value*>(indices.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      slots[i] = value_at(indices[i]);
      if (slots[i] == nullptr) return damaged("a value index is out of range");
    }
    return {};
  }
};

}  // namespace sheave::runtime::detail

// ---- sheave/runtime/loading/delegates.hpp

// Hands each blob of a method to its backend.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sheave::runtime::detail {

struct merged_map final : data_map {
  merged_map(const data_map& own, const data_map* external) : first(own), second(external) {}

  status find(std::string_view key, byte_view& found) const override {
    const status result = first.find(key, found);
    return result.ok() || second == nullptr ? result : second->find(key, found);
  }

  const data_map& first;
  const data_map* second;
};

inline status find_backend(const environment& host, std::string_view name, backend*& found) {
  for (backend* each : host.backends) {
    found = each;
    if (each->name() == name) return {};
  }
  return fail(errc::missing_backend,
              name.ends_with("Backend")
                  ? "only ExecuTorch's runtime has this backend; run the program there, or lower it again for sheave's"
                  : "the program needs this backend, and this runtime was not given it")
      .about(name);
}

inline status load_delegates(const decoding& job) {
  const flat::table_list entries = job.source[decoding::wire::delegates];
  const merged_map weights(job.file, job.host.external_data);
  job.image.delegates = job.memory.take_span<loaded_delegate>(entries.size());
  // They share their scratch memory, so all are measured before any is loaded.
  std::span<std::byte> scratch;
  std::uint64_t most_scratch = 0;
  for (const bool loading : {false, true}) {
    if (loading) {
      std::byte* first = job.memory.take_bytes(most_scratch);
      if (!job.measuring) scratch = {first, static_cast<std::size_t>(most_scratch)};
    }
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const std::string_view name = entries[i][pte::schema::delegate::backend];
      const pte::spec_map options(entries[i]);
      backend* owner = nullptr;
      delegate_source from{{}, weights, options, job.host.threads};
      memory_needs needs;
      SHEAVE_TRY(find_backend(job.host, name, owner));
      SHEAVE_TRY(job.file.blob(entries[i], from.blob));
      SHEAVE_TRY(owner->measure(from, needs).about(name));
      most_scratch = std::max(most_scratch, needs.scratch);
      std::byte* own = loading ? job.memory.take_bytes(needs.persistent) : nullptr;
      if (!loading || job.measuring) continue;
      arena persistent({own, static_cast<std::size_t>(needs.persistent)});
      delegate* instance = nullptr;
      SHEAVE_TRY(owner->load(from, persistent, scratch, instance).about(name));
      job.image.delegates[i] = {instance, name};
    }
  }
  return {};
}

}  // namespace sheave::runtime::detail

// ---- sheave/runtime/loading/steps.hpp

// Finds the kernel of each instruction, and checks its arguments and its jumps.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sheave::runtime::detail {

class step_loader : decoding {
 public:
  explicit step_loader(const decoding& job) : decoding(job) {}

  status load() {
    const flat::table_list names = source[wire::kernels];
    const std::span<const kernel_entry*> kernels = memory.take_span<const kernel_entry*>(names.size());
    for (std::size_t i = 0; i < kernels.size(); ++i) SHEAVE_TRY(find_kernel(names[i], kernels[i]));
    if (source[wire::chains].size() != 1)
      return fail(errc::unsupported, "a method must have exactly one chain of instructions");
    const flat::table_list entries = source[wire::chains][0][pte::schema::chain::instructions];
    image.steps = memory.take_span<step>(entries.size());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      using fields = pte::schema::instruction;
      using enum pte::schema::instruction_tag;
      const flat::table content = entries[i][fields::content];
      const auto kind = entries[i][fields::tag];
      const bool is_call = kind == kernel || kind == delegate;
      const std::int32_t pair[]{content[fields::subject], is_call ? 0 : content[fields::destination]};
      std::span<value*> slots;
      SHEAVE_TRY(load_slots(is_call ? content[fields::arguments] : std::span(pair, kind == move ? 2 : 1), slots));
      if (measuring) continue;
      step& made = image.steps[i] = {kind, static_cast<std::uint32_t>(slots.size()), slots.data(), nullptr,
                                     static_cast<std::size_t>(pair[is_call ? 0 : 1])};
      if (kind == kernel && made.target < kernels.size()) made.kernel = kernels[made.target];
      SHEAVE_TRY(check_step(made));
      if (kind == move && slots[1]->is_tensor())
        made.target =
            source[wire::values][made.target][pte::schema::value::content].has(pte::schema::tensor::placement) ? 1 : 0;
      hide_write_back(made);
    }
    return {};
  }

 private:
  /// ExecuTorch's exporter lists the inputs that a model writes to first among its outputs, in the order of the writes.
  void hide_write_back(const step& made) {
    if (made.kernel != nullptr && made.kernel->name == "aten::copy_" && !image.outputs.empty() &&
        image.outputs.front() == made.slots[0] &&
        std::count(image.inputs.begin(), image.inputs.end(), made.slots[0]) > 0)
      image.outputs = image.outputs.subspan(1);
  }

  status find_kernel(flat::table entry, const kernel_entry*& found) const {
    const std::string_view name = entry[pte::schema::kernel::name];
    const std::string_view overload = entry[pte::schema::kernel::overload];
    for (const kernel_entry& kernel : host.kernels) {
      found = &kernel;
      if (overload.empty() ? kernel.name == name
                           : kernel.name.size() == name.size() + 1 + overload.size() && kernel.name.starts_with(name) &&
                                 kernel.name[name.size()] == '.' && kernel.name.ends_with(overload))
        return {};
    }
    return fail(errc::missing_kernel, "the program needs this kernel, and it is not in the kernel list")
        .about(name, overload);
  }

  status check_step(const step& made) const {
    using enum pte::schema::instruction_tag;
    const auto is_movable = [](const value& from, const value& to) {
      return to.kind == value_kind::tensor ? from.is_tensor() : to.kind == value_kind::number && from.kind == to.kind;
    };
    bool sound = made.kind == free;
    if (made.kind == kernel && made.kernel != nullptr)
      return check_arguments(*made.kernel, {made.slots, made.count}).about(made.kernel->name);
    if (made.kind == delegate) sound = made.target < source[wire::delegates].size();
    if (made.kind == move) sound = is_movable(*made.slots[0], *made.slots[1]);
    if (made.kind == jump_if_false) {
      const value& test = *made.slots[0];
      sound = made.target <= image.steps.size() &&
              (test.is_tensor() ? test.tensor->type == boolean : test.kind == value_kind::number);
    }
    return sound ? status{} : damaged("an instruction is of unknown kind, or refers to something that is not there");
  }

  /// One more argument than the kernel has parameters is its return value, which repeats its results.
  static status check_arguments(const kernel_entry& kernel, arguments slots) {
    const std::size_t count = kernel.parameters.size();
    if (slots.size() != count && slots.size() != count + 1)
      return fail(errc::damaged_program, "it takes {} arguments, and is given {}", static_cast<std::int64_t>(count),
                  static_cast<std::int64_t>(slots.size()));
    for (std::size_t i = 0; i < count; ++i) {
      if ((kernel.parameters[i] & static_cast<kind_mask>(slots[i]->kind)) == 0)
        return fail(errc::damaged_program, "argument {} is of the wrong kind", static_cast<std::int64_t>(i));
      // Resizing such a result would change an operand's shape after the kernel has checked it.
      const bool is_result = kernel.parameters[i] == mask_of<value_kind::tensor> ||
                             kernel.parameters[i] == mask_of<value_kind::output_list>;
      for (const tensor* result : is_result ? tensors_in(*slots[i]) : output_list{}) {
        if (result->dynamic_sizes != nullptr && is_passed_elsewhere(result, slots.first(count), i))
          return damaged("a dynamic result is also an operand");
      }
    }
    return {};
  }

  static output_list tensors_in(const value& slot) {
    if (slot.is_tensor()) return {&slot.tensor, 1};
    return slot.kind >= value_kind::output_list ? output_list{slot.tensors, slot.length} : output_list{};
  }

  static bool is_passed_elsewhere(const tensor* wanted, arguments slots, std::size_t position) {
    for (std::size_t i = 0; i < slots.size(); ++i) {
      for (const tensor* other : i != position ? tensors_in(*slots[i]) : output_list{}) {
        if (other == wanted) return true;
      }
    }
    return false;
  }
};

}  // namespace sheave::runtime::detail

// ---- sheave/runtime/loading/values.hpp

// Gives each value of a method its memory, checking every size and offset that a kernel will trust.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace sheave::runtime::detail {

class value_loader : decoding {
 public:
  explicit value_loader(const decoding& job) : decoding(job) {}

  status load() {
    const std::span<const std::int64_t> sizes = source[wire::buffer_sizes];
    if (sizes.size() > max_buffers)
      return fail(errc::unsupported, "the program has more than {} planned buffers", max_buffers);
    for (std::size_t id = 1; id < sizes.size(); ++id)
      buffers_[id] = memory.take_bytes(static_cast<std::uint64_t>(sizes[id]));
    SHEAVE_TRY(load_values());
    SHEAVE_TRY(load_slots(source[wire::inputs], image.inputs));
    SHEAVE_TRY(load_slots(source[wire::outputs], image.outputs));
    image.input_is_set = memory.take_span<bool>(source[wire::inputs].size());
    return {};
  }

 private:
  using tag = pte::schema::value_tag;
  static constexpr std::size_t max_buffers = 16;

  status load_values() {
    const flat::table_list entries = source[wire::values];
    image.values = memory.take_span<value>(entries.size());
    std::size_t states = 0;
    for (const flat::table entry : entries)
      states += entry[pte::schema::value::tag] == tag::tensor && is_state(entry[pte::schema::value::content]) ? 1 : 0;
    free_states_ = image.states = memory.take_span<initial_state>(states);
    // Lists point at other values, so they come second.
    for (const bool lists : {false, true}) {
      for (std::size_t i = 0; i < entries.size(); ++i) {
        const tag kind = entries[i][pte::schema::value::tag];
        value discarded;
        value& slot = measuring ? discarded : image.values[i];
        if ((kind >= tag::int_list) == lists)
          SHEAVE_TRY(load_value(kind, entries[i][pte::schema::value::content], slot));
      }
    }
    std::byte* blank = memory.take_bytes(largest_unbound_);
    for (value& slot : image.values) {
      if (slot.is_tensor() && slot.tensor->data == nullptr) slot.tensor->data = blank;
    }
    return {};
  }

  status load_value(tag kind, flat::table content, value& slot) {
    using fields = pte::schema::value;
    switch (kind) {
      case tag::bool_list:  // Only kernels for training take one.
      case tag::none: return {};
      case tag::integer: return store(content[fields::integer], slot);
      case tag::boolean: return store(content[fields::boolean], slot);
      case tag::real: return store(content[fields::real], slot);
      case tag::tensor: return load_tensor(content, slot);
      case tag::string:
        slot.text = content[fields::string].data();
        return store(value_kind::string, content[fields::string].size(), slot);
      case tag::double_list:
        slot.doubles = content[fields::doubles].data();
        return store(value_kind::double_list, content[fields::doubles].size(), slot);
      case tag::int_list: return load_int_list(content[fields::ints], slot);
      case tag::tensor_list:
      case tag::optional_tensor_list: return load_tensor_list(content[fields::tensors], slot);
      default: return fail(errc::unsupported, "the program has a value of unknown kind {}", static_cast<int>(kind));
    }
  }

  static status store(number x, value& slot) {
    slot.number = x;
    return store(value_kind::number, 0, slot);
  }

  static status store(value_kind kind, std::size_t length, value& slot) {
    slot.kind = kind;
    slot.length = static_cast<std::uint32_t>(length);
    return {};
  }

  status load_int_list(std::span<const std::int64_t> items, value& slot) {
    const std::span<const value*> slots = memory.take_span<const value*>(items.size());
    slot.ints = {slots.data(), memory.take<std::int64_t>(items.size())};
    for (std::size_t i = 0; i < slots.size(); ++i) {
      slots[i] = value_at(items[i]);
      if (slots[i] == nullptr || slots[i]->kind != value_kind::number)
        return damaged("a list of integers holds something else");
    }
    return store(value_kind::int_list, items.size(), slot);
  }

  status load_tensor_list(std::span<const std::int32_t> items, value& slot) {
    const std::span<tensor*> tensors = memory.take_span<tensor*>(items.size());
    value_kind kind = value_kind::output_list;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const value* item = value_at(items[i]);
      if (items[i] == -1 || (item != nullptr && item->kind == value_kind::none)) {
        kind = value_kind::optional_tensor_list;
        continue;
      }
      if (item == nullptr || !item->is_tensor()) return damaged("a list of tensors holds something else");
      if (item->kind == value_kind::constant_tensor) kind = std::max(kind, value_kind::tensor_list);
      tensors[i] = item->tensor;
    }
    slot.tensors = tensors.data();
    return store(kind, items.size(), slot);
  }

  static bool is_state(flat::table entry) {
    using fields = pte::schema::tensor;
    return entry.has(fields::placement) &&
           (entry[fields::data_index] != 0 || entry[fields::extra].has(pte::schema::tensor_extra::name));
  }

  status load_tensor(flat::table entry, value& slot) {
    using fields = pte::schema::tensor;
    const std::span<const std::int32_t> stored = entry[fields::sizes];
    tensor made{.type = static_cast<dtype>(entry[fields::dtype])};
    if (size_of(made.type) == 0)
      return fail(errc::unsupported, "the program has a tensor of dtype number {}", entry[fields::dtype]);
    if (stored.size() > max_rank) return fail(errc::unsupported, "a tensor has more than {} dimensions", max_rank);
    if (entry[fields::storage_offset] != 0 || entry[fields::dynamism] > pte::schema::dynamism::bounded)
      return fail(errc::unsupported, "a tensor has a storage offset, or no bound on its size");
    dims shape;
    for (const std::int32_t size : stored) shape.push_back(size);
    made.capacity = checked_product(shape);
    if (made.capacity < 0) return damaged("a tensor's size is negative or too large");
    SHEAVE_TRY(place(entry, static_cast<std::size_t>(made.capacity) * size_of(made.type), made));
    if (reinterpret_cast<std::uintptr_t>(made.data) % size_of(made.type) != 0) return damaged("a tensor is misaligned");

    const std::span<index_t> sizes = memory.take_span<index_t>(shape.size());
    std::copy_n(shape.begin(), sizes.size(), sizes.begin());
    made.sizes = sizes;
    if (entry[fields::dynamism] == pte::schema::dynamism::bounded) made.dynamic_sizes = sizes.data();
    slot.tensor = memory.take<tensor>();
    if (slot.tensor != nullptr) *slot.tensor = made;
    return store(made.read_only ? value_kind::constant_tensor : value_kind::tensor, 0, slot);
  }

  status place(flat::table entry, std::size_t size, tensor& made) {
    using pte::schema::placement, pte::schema::tensor_extra;
    using fields = pte::schema::tensor;
    const flat::table planned = entry[fields::placement];
    byte_view data;
    const bool external = entry[fields::extra][tensor_extra::external];
    const bool has_data = external || entry[fields::data_index] != 0;
    if (external) {
      const std::string_view key = entry[fields::extra][tensor_extra::name];
      if (host.external_data == nullptr)
        return fail(errc::missing_data, "this weight is in a separate .ptd file, and none was given").about(key);
      SHEAVE_TRY(host.external_data->find(key, data));
      if (data.size() != size) return fail(errc::missing_data, "the .ptd file's weight has another size").about(key);
    } else if (has_data) {
      SHEAVE_TRY(file.tensor_data(entry[fields::data_index], static_cast<bool>(planned), size, data));
    }
    if (has_data) SHEAVE_TRY(pte::make_row_major(entry, memory, data));
    if (!planned) {
      made.data = const_cast<std::byte*>(data.data());
      made.read_only = has_data;
      // One that gets its memory while the method runs starts on shared blank bytes, so no pointer is ever wild.
      if (!has_data) largest_unbound_ = std::max(largest_unbound_, size);
      return {};
    }
    const std::span<const std::int64_t> sizes = source[wire::buffer_sizes];
    const std::uint32_t id = planned[placement::buffer];
    const std::uint64_t offset = std::uint64_t{planned[placement::offset_high]} << 32 | planned[placement::offset_low];
    const auto room = id != 0 && id < sizes.size() ? static_cast<std::uint64_t>(sizes[id]) : 0;
    if (id >= max_buffers || offset > room || size > room - offset)
      return damaged("a tensor lies outside its planned buffer");
    if (measuring || buffers_[id] == nullptr) return {};
    made.data = buffers_[id] + offset;
    if (is_state(entry)) {
      free_states_.front() = {made.data, size, data.data()};
      free_states_ = free_states_.subspan(1);
    }
    return {};
  }

  std::byte* buffers_[max_buffers] = {};
  std::span<initial_state> free_states_;
  std::size_t largest_unbound_ = 0;
};

}  // namespace sheave::runtime::detail

// ---- sheave/runtime/method.hpp

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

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

// ---- sheave/backends/cpu/runtime/loader.hpp

#include <cstddef>
#include <cstdint>
#include <span>

namespace sheave::cpu_runtime {

/// Reads and checks a blob. Given an arena without bytes, it only counts what it would take.
class loader {
 public:
  loader(const runtime::delegate_source& source, runtime::arena& persistent, std::span<std::byte> scratch)
      : source_(source), blob_(source.blob, cpu_blob::identifier), memory_(persistent), scratch_(scratch) {}

  /// `loaded` is null if the arena has run out.
  status load(delegate*& loaded) {
    SHEAVE_TRY(read_header());
    loaded = memory_.take<delegate>();
    delegate made;
    made.threads = source_.threads;
    made.sizes = {root_[program::symbols], root_[program::size_code]};
    made.table = memory_.take_span<number>(made.sizes.entries());
    made.buffers = memory_.take_span<buffer>(root_[program::buffers].size());
    made.views = memory_.take_span<view>(root_[program::views].size());
    made.steps = memory_.take_span<step>(root_[program::steps].size());
    std::byte* states = memory_.take_bytes(state_bytes_);
    made.states = {states, states != nullptr ? static_cast<std::size_t>(state_bytes_) : 0};
    SHEAVE_TRY(read_all(root_[program::buffers], made, made.buffers));
    SHEAVE_TRY(read_all(root_[program::views], made, made.views));
    SHEAVE_TRY(read_all(root_[program::steps], made, made.steps));
    if (!blob_.intact()) return broken();
    if (memory_.exhausted()) {
      loaded = nullptr;
      return {};
    }
    if (scratch_.size() < scratch_needed()) return {runtime::errc::out_of_memory, "the scratch memory is too small"};
    if (needs_workspace_) made.workspaces = reinterpret_cast<float*>(scratch_.data() + scratch_bytes_);
    *loaded = made;
    SHEAVE_TRY(loaded->reset());
    return made.sizes.symbols() == 0 ? loaded->resolve() : status{};
  }

  /// Once it has loaded.
  [[nodiscard]] std::uint64_t scratch_needed() const {
    return scratch_bytes_ + (needs_workspace_ ? source_.threads * tuned::workspace_floats * sizeof(float) : 0);
  }

 private:
  using program = cpu_blob::program;

  static status broken() { return damaged("the CPU delegate's blob is damaged"); }

  status read_header() {
    constexpr std::uint64_t most_bytes = std::uint64_t{1} << 40;
    constexpr std::uint32_t most_symbols = 1 << 16;
    root_ = blob_.root();
    if (!root_) return broken();
    if (root_[program::version] == 0 || root_[program::version] > cpu_blob::current_version) {
      return runtime::fail(runtime::errc::unsupported,
                           "the CPU delegate has version {}, and this runtime reads 1 to {}", root_[program::version],
                           cpu_blob::current_version);
    }
    scratch_bytes_ = root_[program::scratch_bytes];
    state_bytes_ = root_[program::state_bytes];
    const bool sound = scratch_bytes_ < most_bytes && scratch_bytes_ % runtime::arena_alignment == 0 &&
                       state_bytes_ < most_bytes && root_[program::symbols] < most_symbols;
    return sound ? status{} : broken();
  }

  template <class T>
  status read_all(const flat::table_list& tables, delegate& made, std::span<T> items) {
    for (std::size_t position = 0; position < tables.size(); ++position) {
      T item;
      SHEAVE_TRY(read(tables[position], position, made, item));
      if (!memory_.exhausted()) items[position] = item;
    }
    return {};
  }

  status read(flat::table stored, std::size_t position, delegate& made, buffer& item) {
    item.kind = stored[cpu_blob::buffer::kind];
    item.element = stored[cpu_blob::buffer::element];
    item.shape_entries = stored[cpu_blob::buffer::shape];
    if (item.kind > buffer_kind::state || size_of(item.element) == 0 || item.shape_entries.size() > max_rank)
      return broken();
    item.shape = memory_.take<index_t>(item.shape_entries.size());
    if (item.kind == buffer_kind::input) return position == made.inputs++ ? status{} : broken();
    if (item.kind == buffer_kind::output) return position == made.inputs + made.outputs++ ? status{} : broken();
    runtime::byte_view content;
    const std::string_view key = stored[cpu_blob::buffer::key];
    if (!key.empty()) SHEAVE_TRY(source_.weights.find(key, content));
    if (item.kind == buffer_kind::constant) {
      if (reinterpret_cast<std::uintptr_t>(content.data()) % size_of(item.element) != 0) {
        return {runtime::errc::misaligned, "a weight is not aligned"};
      }
      item.data = content.empty() ? scratch_.data() : const_cast<std::byte*>(content.data());
      item.room = content.size();
      return {};
    }
    const bool is_state = item.kind == buffer_kind::state;
    const std::uint64_t offset = stored[cpu_blob::buffer::offset];
    const std::uint64_t region = is_state ? state_bytes_ : scratch_bytes_;
    if (offset > region || offset % sizeof(double) != 0 || content.size() > (is_state ? region - offset : 0))
      return broken();
    const std::span<std::byte> bytes = is_state ? made.states : scratch_;
    item.data = offset <= bytes.size() ? bytes.data() + offset : nullptr;
    item.room = region - offset;
    item.initial = content;
    return {};
  }

  status read(flat::table stored, std::size_t, delegate& made, view& item) {
    const std::uint32_t base = stored[cpu_blob::view::buffer];
    item.offset_entry = stored[cpu_blob::view::offset];
    item.size_entries = stored[cpu_blob::view::sizes];
    item.stride_entries = stored[cpu_blob::view::strides];
    if (base >= root_[program::buffers].size() || item.rank() > max_rank || item.stride_entries.size() != item.rank()) {
      return broken();
    }
    item.layout = memory_.take<index_t>(2 * item.rank());
    if (!memory_.exhausted()) item.base = &made.buffers[base];
    return {};
  }

  status read(flat::table stored, std::size_t, delegate& made, step& item) {
    using fields = cpu_blob::step;
    item = {stored[fields::kind],       stored[fields::operands],
            stored[fields::integers],   nullptr,
            stored[fields::reals],      {stored[fields::code], stored[fields::literals]},
            stored[fields::floor],      stored[fields::ceiling],
            stored[fields::feeds_next], stored[fields::name]};
    if (static_cast<std::size_t>(item.kind) >= step_rules.size()) return broken();
    const step_rule& rule = step_rules[static_cast<std::size_t>(item.kind)];
    if (item.operands.size() < rule.operands || item.integer_entries.size() != rule.integers ||
        item.reals.size() != rule.reals || item.operands[0] == cpu_blob::absent ||
        !item.chain.is_well_formed(item.operands.size() - rule.operands + (has_epilogue(item.kind) ? 1 : 0))) {
      return broken();
    }
    item.integers = memory_.take<index_t>(rule.integers);
    needs_workspace_ = needs_workspace_ || rule.needs_workspace;
    const std::size_t views = root_[program::views].size();
    for (std::size_t i = 0; i < item.operands.size(); ++i) {
      if (item.operands[i] == cpu_blob::absent) continue;
      if (item.operands[i] >= views) return broken();
      const bool writes = i < result_count(item.kind) && !memory_.exhausted();
      if (writes && made.views[item.operands[i]].base->kind < buffer_kind::output) return broken();
    }
    return {};
  }

  const runtime::delegate_source& source_;
  flat::reader blob_;
  flat::table root_;
  runtime::arena& memory_;
  std::span<std::byte> scratch_;
  std::uint64_t scratch_bytes_ = 0;
  std::uint64_t state_bytes_ = 0;
  bool needs_workspace_ = false;
};

}  // namespace sheave::cpu_runtime

// ---- sheave/backends/cpu/runtime.hpp

// The run-time half of the CPU backend.

#include <span>
#include <string_view>

namespace sheave::cpu_runtime {

/// It has no state of its own, so one serves any number of methods.
class backend final : public runtime::backend {
 public:
  [[nodiscard]] std::string_view name() const override { return cpu_blob::backend_name; }

  status measure(const runtime::delegate_source& source, runtime::memory_needs& needs) const override {
    runtime::arena counter;
    loader dry_run(source, counter, {});
    delegate* unused = nullptr;
    SHEAVE_TRY(dry_run.load(unused));
    needs = {counter.needed(), dry_run.scratch_needed()};
    return {};
  }

  status load(const runtime::delegate_source& source, runtime::arena& persistent, std::span<std::byte> scratch,
              runtime::delegate*& loaded) override {
    delegate* made = nullptr;
    SHEAVE_TRY(loader(source, persistent, scratch).load(made));
    if (made == nullptr) return {runtime::errc::out_of_memory, "the arena is too small for the CPU delegate"};
    loaded = made;
    return {};
  }
};

}  // namespace sheave::cpu_runtime

#endif

#if !(__has_include(<flatbuffers/table.h>))
namespace sheave::runtime { class method; }  // needs FlatBuffers on the include path
#endif

#endif  // SHEAVE_RUNTIME_HPP
