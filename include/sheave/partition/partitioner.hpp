#pragma once

// A partitioner chooses nodes for a backend, and compiles each group of them:
//
//   struct mine {
//     static constexpr std::string_view name = "npu";
//     using preserves = op_list<aten::linear>;             // what it wants whole, beyond Core ATen
//     verdict accepts(node_ref) const;
//     std::vector<std::byte> compile(partition&) const;
//   };
//
// It may also have a `static constexpr partitioner_traits traits`, a `compile_options options` member, and
// `std::vector<match> matches(const graph&, const claim_rules&) const`. Most are an `op_partitioner`.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sheave/ir/graph.hpp"
#include "sheave/partition/predicates.hpp"
#include "sheave/partition/weight_store.hpp"

namespace sheave {

/// Stored beside a delegate's blob, and given to its backend when compiling and when loading.
using compile_options = std::map<std::string, std::string>;

/// One future delegate. Its signature is frozen: a backend may rewrite `body` freely, but an input or symbol that
/// loses its last user is still passed, and the outputs keep their number and types.
struct partition {
  /// Weights are constants in it. It has states only if the backend holds them.
  graph body;
  /// The integers that follow the input tensors in each call. Every size in `body` is a function of these.
  sizes symbols;
  std::string tag;
  compile_options options;
  weight_store& weights;
  /// A backend may add constants here, which the program then passes after the input tensors in each call.
  std::vector<constant> constant_arguments = {};
};

/// What a partitioner does with a node that it cannot take whole.
enum class expansion : std::uint8_t {
  /// Claims it if it accepts every piece of its decomposition.
  all_or_nothing,
  /// Claims the pieces that it accepts, and leaves the others to later partitioners.
  pieces,
  never,
};

struct partitioner_traits {
  expansion expands = expansion::all_or_nothing;
  /// A state that only one of its partitions touches moves into that delegate.
  bool holds_state = false;
  /// False for a backend that works out its sizes from its input tensors, and takes no integers.
  bool takes_symbols = true;
  /// The name that its run-time half is registered under, if that differs.
  std::string_view runtime_name = {};
  /// How many bytes its kernels may read past the end of a tensor.
  std::size_t overread = 0;
  /// It rounds each half that it computes. Otherwise it holds no half state that accumulates, as that has to leave the
  /// delegate to be rounded after each call.
  bool rounds_halves = false;

  /// Whether it would keep a state's value as PyTorch does. Some node computes `change.next`.
  [[nodiscard]] bool can_hold(const update& change) const {
    return rounds_halves || !is_half(change.target.element()) || change.next.producer().has(trait::updates);
  }
};

/// Nodes that become one delegate of their own.
struct match {
  std::string tag;
  std::vector<node_ref> nodes;
  compile_options options;
};

/// What a partitioner that looks at the whole graph must respect.
struct claim_rules {
  /// No earlier partitioner has taken it, and a delegate can.
  std::function<bool(node_ref)> is_free;
  /// The user has not preserved it.
  std::function<bool(node_ref)> may_expand;
};

template <class T>
concept partitioner = requires(const T chooser, node_ref n, partition& unit) {
  { T::name } -> std::convertible_to<std::string_view>;
  typename T::preserves;
  { chooser.accepts(n) } -> std::same_as<verdict>;
  { chooser.compile(unit) } -> std::same_as<std::vector<std::byte>>;
};

template <class T>
inline constexpr partitioner_traits partitioner_traits_of = [] {
  if constexpr (requires { T::traits; }) return T::traits;
  return partitioner_traits{};
}();

/// Whether `Partitioner` is shown `Op` whole although it is not Core ATen.
template <partitioner Partitioner, class Op>
inline constexpr bool preserves = contains<typename Partitioner::preserves, Op> && !has_trait<Op, trait::core>;

template <class... Ops>
std::vector<op_id> ids_of(op_list<Ops...>) {
  return {id_of<Ops>...};
}

/// A partitioner with its type erased, so that the driver is compiled once and lists can be chosen at run time.
struct any_partitioner {
  std::string_view name;
  partitioner_traits traits;
  std::vector<op_id> preserved;
  compile_options options;
  std::function<verdict(node_ref)> accepts;
  std::function<std::vector<std::byte>(partition&)> compile;
  /// Empty unless it is an `only_if`.
  std::function<verdict(node_ref)> admits;
  /// Empty unless it matches patterns.
  std::function<std::vector<match>(const graph&, const claim_rules&)> matches;

  template <partitioner Partitioner>
  any_partitioner(Partitioner chooser)
      : name(Partitioner::name),
        traits(partitioner_traits_of<Partitioner>),
        preserved(ids_of(flatten<typename Partitioner::preserves>{})) {
    const auto shared = std::make_shared<const Partitioner>(std::move(chooser));
    accepts = [shared](node_ref n) { return shared->accepts(n); };
    compile = [shared](partition& unit) { return shared->compile(unit); };
    if constexpr (requires { &Partitioner::admits; }) admits = [shared](node_ref n) { return shared->admits(n); };
    if constexpr (requires { shared->options; }) options = shared->options;
    if constexpr (requires { &Partitioner::matches; }) {
      matches = [shared](const graph& g, const claim_rules& rules) { return shared->matches(g, rules); };
    }
  }

  [[nodiscard]] std::string_view runtime_name() const {
    return traits.runtime_name.empty() ? name : traits.runtime_name;
  }

  /// Whether it may be shown this op.
  [[nodiscard]] bool knows(const op_info& op) const {
    return op.has(trait::core) || std::find(preserved.begin(), preserved.end(), op.id) != preserved.end();
  }
};

template <partitioner Partitioner, expansion Policy>
struct with_expansion : Partitioner {
  static constexpr partitioner_traits traits = [] {
    partitioner_traits changed = partitioner_traits_of<Partitioner>;
    changed.expands = Policy;
    return changed;
  }();
};

template <class Partitioner>
using taking_pieces = with_expansion<Partitioner, expansion::pieces>;

template <class Partitioner>
using without_expansion = with_expansion<Partitioner, expansion::never>;

/// Keeps the nodes that fail `Predicate` from a partitioner, whole and in pieces.
template <partitioner Partitioner, class Predicate>
struct only_if : Partitioner {
  static_assert(detail::check_predicate<Predicate>());
  Predicate condition = {};

  /// Unlike `accepts`, this is asked of every op, known to the partitioner or not.
  [[nodiscard]] verdict admits(node_ref n) const {
    if constexpr (requires { &Partitioner::admits; }) {
      if (verdict inner = Partitioner::admits(n); !inner) return inner;
    }
    return condition(n);
  }
};

}  // namespace sheave
