#pragma once

// An op is one struct. Everything but the name, the fields and one way to find the result's type is optional.
//
//   struct linear {
//     static constexpr std::string_view name = "aten.linear.default";
//     static constexpr op_traits traits = trait::none;
//     static constexpr std::string_view kernel = "aten::linear.out";
//
//     value input, weight;
//     optional_value bias = {};
//     SHEAVE_ARGUMENTS(input, weight, bias)
//
//     tensor_type infer() const;
//     value decompose(emitting<permute, addmm> b) const;
//   };
//
// kernel      The portable kernel. It gets every field and then the results, unless a list picks its arguments:
//             "aten::full.out(size, fill_value)". The list may also hold None, False and True.
// infer       The shape rule, which also refuses bad arguments. It returns a `tensor_type`, a `std::array` of them for
//             a tuple, or a `std::vector` for a list. It takes a `symbol_table&` if a size depends on the data.
// decompose   The op in terms of the listed ones, returning a `value`, array or vector to match. It also serves as
//             the shape rule of an op that has no other.
// restride    `std::optional<strided_layout> restride(const strided_layout& base) const`: where a view finds its
//             elements, or nothing if those strides cannot express it. It too serves as a shape rule.
// aliases     `bool aliases() const`: whether eager PyTorch returned the first operand's own memory, for an op such as
//             `contiguous` that only sometimes does. Without it, views do and nothing else does.
// mutates     `bool mutates() const`: whether this instance writes an operand, which its decomposition does by `copy_`.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "sheave/ir/argument.hpp"
#include "sheave/runtime/type_list.hpp"

namespace sheave {

class builder;

enum class trait : std::uint16_t {
  none = 0,
  /// In Core ATen, which every partitioner is expected to know.
  core = 1 << 0,
  /// Shows its first operand's elements. In eager PyTorch, writes to either show in both.
  view = 1 << 1,
  /// Writes its first operand. None is left after functionalization.
  mutates = 1 << 2,
  /// Each element of the result follows from the same element of the broadcast operands.
  pointwise = 1 << 3,
  reduction = 1 << 4,
  /// A view that keeps the elements and their row-major order, so it needs no copy.
  reshape = 1 << 5,
  /// Must run even if nothing reads its results, as an assertion must.
  effect = 1 << 6,
  /// Gives other results each time, so it is neither folded nor merged with its twin.
  random = 1 << 7,
  /// Its result is its first operand with some elements replaced, and its kernel lets the two share memory.
  updates = 1 << 8,
  /// Its fields do not say all that it does, so passes leave it alone.
  opaque = 1 << 9,
  /// Its result is a copy of its operand, which may only differ in how it lies in memory.
  clone = 1 << 10,
  /// Takes only a dtype or a shape from its first operand, and none of its elements.
  creation = 1 << 11,
  /// Its strides and offset count in the memory under its first operand, and not in that operand's own elements.
  addresses_memory = 1 << 12,
  /// Given one tensor alone, its decomposition may be a view of it, as eager PyTorch's result then is.
  views_lone_operand = 1 << 13,
  /// PyTorch returns the operand's elements untouched where the result has its shape.
  resamples = 1 << 14,
};

using op_traits = trait;

constexpr op_traits operator|(op_traits a, op_traits b) {
  return static_cast<op_traits>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

/// Whether `traits` holds any of `wanted`.
constexpr bool has_any(op_traits traits, op_traits wanted) {
  return (static_cast<unsigned>(traits) & static_cast<unsigned>(wanted)) != 0;
}

inline std::vector<std::string_view> names_of(op_traits traits) {
  constexpr std::array names{
      "core",     "view",    "mutates", "pointwise", "reduction", "reshape",          "effect",
      "random",   "updates", "opaque",  "clone",     "creation",  "addresses_memory", "views_lone_operand",
      "resamples"};
  std::vector<std::string_view> held;
  for (std::size_t bit = 0; bit < names.size(); ++bit) {
    if (has_any(traits, static_cast<trait>(1U << bit))) held.emplace_back(names[bit]);
  }
  return held;
}

template <class T>
concept op_type = requires(T op) {
  { T::name } -> std::convertible_to<std::string_view>;
  { op.fields() } -> std::same_as<field_list>;
};

template <class Op>
inline constexpr op_traits traits_of = [] {
  if constexpr (requires { Op::traits; }) return Op::traits;
  return trait::none;
}();

template <class Op, trait Wanted>
inline constexpr bool has_trait = has_any(traits_of<Op>, Wanted);

/// A list of ops, and of such lists.
template <class... Ops>
using op_list = type_list<Ops...>;

/// The FNV-1a hash of an op's name. Unlike the address of a static, it is the same in every shared library.
using op_id = std::uint64_t;

constexpr op_id id_of_name(std::string_view name) {
  op_id hash = 0xcbf29ce484222325;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

template <class Op>
inline constexpr op_id id_of = id_of_name(Op::name);

/// An op type as run-time data. Hooks that the op lacks are null.
struct op_info {
  std::string_view name;
  op_id id = 0;
  op_traits traits = trait::none;
  std::string_view kernel;
  std::string_view argument_names;
  /// Its results are one `Tensor[]` rather than a tuple.
  bool returns_list = false;

  /// Of an op that is copied as bytes. Any other has `create` and `destroy` instead.
  const void* defaults = nullptr;
  std::size_t size = 0;
  /// Copies an op, or makes one with the defaults when given null.
  void* (*create)(const void*) = nullptr;
  void (*destroy)(void*) = nullptr;
  field_list (*fields)(void*) = nullptr;
  std::vector<tensor_type> (*infer)(const void*, symbol_table&) = nullptr;
  values (*decompose)(const void*, builder&) = nullptr;
  std::optional<strided_layout> (*restride)(const void*, const strided_layout&) = nullptr;
  bool (*aliases)(const void*) = nullptr;
  bool (*mutates)(const void*) = nullptr;

  [[nodiscard]] constexpr bool has(op_traits wanted) const { return has_any(traits, wanted); }
  /// Custom ops have a namespace of their own.
  [[nodiscard]] constexpr bool is_aten() const { return name.starts_with("aten."); }
};

namespace detail {

template <class Result, class Op, class Emitter>
Emitter emitter_of(Result (Op::*)(Emitter) const);
template <class Result, class Op, class... Parameters>
Result result_of(Result (Op::*)(Parameters...) const);

template <class Op>
concept has_infer = requires { result_of(&Op::infer); };
template <class Op>
concept has_decompose = requires { emitter_of(&Op::decompose); };
template <class Op>
concept has_restride = requires { &Op::restride; };

template <class T>
struct values_for {
  using type = value;
};
template <class T>
struct values_for<std::vector<T>> {
  using type = values;
};
template <class T, std::size_t Count>
struct values_for<std::array<T, Count>> {
  using type = std::array<value, Count>;
};

template <class Op>
auto results_of() {
  if constexpr (has_infer<Op>) {
    return values_for<decltype(result_of(&Op::infer))>{};
  } else if constexpr (has_decompose<Op>) {
    return values_for<decltype(result_of(&Op::decompose))>{};
  } else {
    return values_for<value>{};
  }
}

template <class T, class Results>
[[gnu::noinline]] std::vector<T> as_list(Results&& results) {
  if constexpr (std::convertible_to<Results, T>) {
    return {std::forward<Results>(results)};
  } else {
    return {results.begin(), results.end()};
  }
}

}  // namespace detail

/// What building `Op` returns: a `value`, a `std::array` of them, or `values`.
template <class Op>
using results_t = typename decltype(detail::results_of<Op>())::type;

/// The ops that one step of `Op`'s decomposition may emit.
template <detail::has_decompose Op>
using emitted_by = typename decltype(detail::emitter_of(&Op::decompose))::ops;

namespace detail {

/// Marked cold since there are hundreds of each and none is hot: the compiler then spends far less time on them.
template <class Op>
struct erased {
  using self = const Op*;

  [[gnu::cold]] static void* create(const void* op) { return op != nullptr ? new Op(*self(op)) : new Op(); }
  [[gnu::cold]] static void destroy(void* op) { delete static_cast<Op*>(op); }
  [[gnu::cold]] static field_list fields(void* op) { return static_cast<Op*>(op)->fields(); }
  [[gnu::cold]] static std::optional<strided_layout> restride(const void* op, const strided_layout& base) {
    return self(op)->restride(base);
  }
  [[gnu::cold]] static bool aliases(const void* op) { return self(op)->aliases(); }
  [[gnu::cold]] static bool mutates(const void* op) { return self(op)->mutates(); }

  [[gnu::cold]] static std::vector<tensor_type> infer(const void* op, [[maybe_unused]] symbol_table& symbols) {
    if constexpr (requires { self(op)->infer(); }) {
      return as_list<tensor_type>(self(op)->infer());
    } else {
      return as_list<tensor_type>(self(op)->infer(symbols));
    }
  }

  [[gnu::cold]] static values decompose(const void* op, builder& b) {
    return as_list<value>(self(op)->decompose(decltype(emitter_of(&Op::decompose))(b)));
  }
};

/// A synonym adds no members to the op that it derives from, so the two share the code of each hook that it inherits.
template <class Op, class Hook, class Owner>
erased<std::conditional_t<sizeof(Op) == sizeof(Owner), Owner, Op>> erased_for(Hook Owner::*);

/// A function, since GCC 12 does not define an implicit constructor that a requirement calls directly.
template <class Op>
constexpr bool can_be_made() {
  [[maybe_unused]] const Op op = Op();
  return true;
}

/// Most ops hold only handles and numbers. Those are copied as bytes, and need no code of their own for it.
template <class Op>
concept plain_op = std::is_trivially_copyable_v<Op> && alignof(Op) <= alignof(std::max_align_t) &&
                   requires { typename std::bool_constant<can_be_made<Op>()>; };

template <plain_op Op>
inline constexpr Op defaults_of = Op();

template <class Op>
constexpr op_info describe() {
  static_assert(op_type<Op>,
                "sheave: this is not an op. Give it `static constexpr std::string_view name` and list its fields with "
                "SHEAVE_ARGUMENTS(...)");
  static_assert(!op_type<Op> || has_infer<Op> || has_decompose<Op> || has_restride<Op>,
                "sheave: this op has no shape rule. Give it `tensor_type infer() const` or `value "
                "decompose(emitting<...>) const`");
  op_info info{Op::name, id_of<Op>, traits_of<Op>, {}, Op::argument_names, std::same_as<results_t<Op>, values>};
  if constexpr (plain_op<Op>) {
    info.defaults = &defaults_of<Op>;
    info.size = sizeof(Op);
  } else {
    info.create = &erased<Op>::create;
    info.destroy = &erased<Op>::destroy;
  }
  info.fields = &decltype(erased_for<Op>(&Op::fields))::fields;
  if constexpr (requires { Op::kernel; }) info.kernel = Op::kernel;
  if constexpr (has_infer<Op>) info.infer = &decltype(erased_for<Op>(&Op::infer))::infer;
  if constexpr (has_decompose<Op>) info.decompose = &erased<Op>::decompose;
  if constexpr (has_restride<Op>) info.restride = &decltype(erased_for<Op>(&Op::restride))::restride;
  if constexpr (requires { &Op::aliases; }) info.aliases = &erased<Op>::aliases;
  if constexpr (requires { &Op::mutates; }) info.mutates = &erased<Op>::mutates;
  return info;
}

}  // namespace detail

template <class Op>
inline constexpr op_info info_of = detail::describe<Op>();

/// Ops as run-time data, for whatever finds them by name.
using op_table = std::span<const op_info* const>;

template <class List>
inline constexpr auto table_of = []<class... Ops>(op_list<Ops...>) {
  return std::array<const op_info*, sizeof...(Ops)>{&info_of<Ops>...};
}(flatten<List>{});

}  // namespace sheave
