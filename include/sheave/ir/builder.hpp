#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "sheave/ir/graph.hpp"

namespace sheave {

namespace aten {

/// Defined here because the builder needs it, to turn a symbolic number into a tensor.
struct scalar_tensor {
  static constexpr std::string_view name = "aten.scalar_tensor.default";
  static constexpr op_traits traits = trait::core;
  static constexpr std::string_view kernel = "aten::scalar_tensor.out(s)";

  scalar s;
  std::optional<sheave::dtype> dtype = {};
  SHEAVE_ARGUMENTS(s, dtype)

  [[nodiscard]] tensor_type infer() const { return {dtype.value_or(f32), {}}; }
};

}  // namespace aten

/// Adds typed nodes to a graph: `value y = b(aten::linear{x, weight});`
class builder {
 public:
  /// Adds at the end.
  explicit builder(graph& into, origin_ptr origin = {}) : graph_(&into), origin_(std::move(origin)) {}
  /// Adds before `position`, and gives the new nodes its origin.
  builder(graph& into, node_ref position) : graph_(&into), position_(position), origin_(position.origin()) {}

  /// Adds after `position`, and gives the new nodes its origin.
  static builder after(graph& into, node_ref position) {
    builder made(into, position);
    made.position_ = node_ref(position.internals()->next);
    return made;
  }

  [[nodiscard]] graph& target() const { return *graph_; }

  value input(dtype element, sizes shape, std::string name = {}) {
    return graph_->add_input({element, std::move(shape)}, std::move(name));
  }
  [[gnu::noinline]] value constant(sheave::constant data, std::string name = {}) {
    return graph_->add_constant(std::move(data), std::move(name));
  }
  void outputs(values results) { graph_->set_outputs(std::move(results)); }

  /// A size that varies between calls. Some input must have it as a dimension.
  sym_int dimension(std::string name, std::int64_t low, std::int64_t high) {
    return sym_int{graph_->symbols()->symbol(std::move(name), {low, high})};
  }

  /// A 0-dim tensor.
  [[gnu::noinline]] value number(scalar x, dtype element) {
    if (x.is_static()) return constant(sheave::constant::filled({element}, x.value()));
    return (*this)(aten::scalar_tensor{x, element});
  }

  template <class Op>
  results_t<Op> operator()(const Op& op) {
    return add_as<results_t<Op>>(info_of<Op>, &op);
  }

  /// Checks the arguments, finds the results' types and adds the node.
  [[gnu::noinline]] node_ref add(operation op) {
    return blaming(origin_, [&] {
      complete(op);
      std::vector<tensor_type> types = result_types(op);
      return add(std::move(op), std::move(types));
    });
  }

  /// Adds a node whose results' types are known.
  node_ref add(operation op, std::vector<tensor_type> types) {
    return graph_->insert(std::move(op), std::move(types), origin_, position_);
  }

  /// The types that `op`'s shape rule gives its results.
  [[nodiscard]] std::vector<tensor_type> result_types(const operation& op) const {
    const op_info& info = op.info();
    try {
      if (info.infer != nullptr) return info.infer(op.address(), *graph_->symbols());
      if (info.restride == nullptr) return types_by_decomposing(op);
      const value base = op.operands().front();
      const std::optional<strided_layout> view = op.restride(strided_layout::dense(base.shape()));
      return view ? std::vector<tensor_type>{{base.element(), view->shape}} : types_by_decomposing(op);
    } catch (const error& failure) {
      if (failure.reason().starts_with(info.name.substr(0, info.name.find('.') + 1))) throw;
      refuse(info.name, ": ", failure.reason());
    }
  }

  /// A value of this graph that stands for one of another: the same constant, or else a new input.
  value stand_in(value foreign) {
    const value own = foreign.is_constant() ? constant(foreign.data(), foreign.name())
                                            : graph_->add_input(foreign.type(), foreign.name());
    own.internals()->traced = foreign.internals()->traced;
    return own;
  }

  /// A copy of `op`, which belongs to another graph, on stand-ins for its operands.
  operation with_stand_ins(operation op) {
    op.for_each_tensor([this](value& slot) { slot = stand_in(slot); });
    return op;
  }

 private:
  /// Compiled once for each form of results, rather than for each op.
  template <class Results>
  [[gnu::noinline]] Results add_as(const op_info& info, const void* op) {
    const values& results = add(operation(info, op)).results();
    if constexpr (std::same_as<Results, value>) {
      return results.front();
    } else if constexpr (std::same_as<Results, values>) {
      return results;
    } else {
      Results tuple;
      std::copy_n(results.begin(), tuple.size(), tuple.begin());
      return tuple;
    }
  }

  /// Turns numbers that stand for tensors into tensors, and refuses a None that stands for one.
  void complete(operation& op) {
    const field_list fields = op.fields();
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const std::span<value> tensors = fields[i].tensors();
      if (fields[i].kind() != field_kind::tensor && fields[i].kind() != field_kind::tensor_list) continue;
      if (std::find(tensors.begin(), tensors.end(), value{}) == tensors.end()) continue;
      const argument given = fields[i].read();
      const auto* x = std::get_if<scalar>(&given);
      require(x != nullptr && fields[i].write(number(*x, wrapping_dtype(*x, op.operands()))), op.info().name,
              " lacks its tensor '", op.field_names()[i], "'");
    }
  }

  /// The dtype in which a 0-dim tensor promotes with `peers` as the number `x` does. Where a wider one changes no
  /// result's dtype it is used, so that `half * 1e5` and `int8 < 1000` keep their numbers.
  static dtype wrapping_dtype(scalar x, const values& peers) {
    promotion all;
    promotion dimensioned;
    for (const value peer : peers) {
      all.tensor(peer.element(), peer.shape().size());
      if (peer.rank() > 0) dimensioned.tensor(peer.element(), peer.shape().size());
    }
    const dtype common = all.number(x.kind()).result();
    return common == dimensioned.result() && common != f64 ? default_dtype(category_of(common)) : common;
  }

  [[nodiscard]] std::vector<tensor_type> types_by_decomposing(const operation& op) const {
    require(op.info().decompose != nullptr, "its strides do not allow this view");
    graph scratch(graph_->symbols());
    builder b(scratch);
    std::vector<tensor_type> types;
    for (const value result : op.info().decompose(b.with_stand_ins(op).address(), b)) types.push_back(result.type());
    return types;
  }

  graph* graph_;
  node_ref position_;
  origin_ptr origin_;
};

namespace detail {

/// A long list can be given as a struct with `listed`, so that symbols and diagnostics carry its name instead.
template <class T>
struct ops_named : std::type_identity<T> {};
template <class T>
  requires requires { typename T::listed; }
struct ops_named<T> : std::type_identity<typename T::listed> {};

class emitter {
 public:
  explicit emitter(builder& b) : builder_(&b) {}

  [[nodiscard]] value constant(sheave::constant data) const { return builder_->constant(std::move(data)); }
  [[nodiscard]] value number(scalar x, dtype element) const { return builder_->number(x, element); }
  [[nodiscard]] symbol_table& symbols() const { return *builder_->target().symbols(); }

 protected:
  builder* builder_;
};

}  // namespace detail

/// The builder that a decomposition gets. It adds only the listed ops, so the list cannot drift from the code, and as
/// an op must be declared before it is listed, decomposition ends. It converts to one with a shorter list.
template <class... Ops>
class emitting : public detail::emitter {
 public:
  using ops = flatten<typename detail::ops_named<Ops>::type...>;
  using emitter::emitter;

  template <class... More>
  emitting(const emitting<More...>& wider) : emitter(wider) {
    static_assert(
        []<class... Own>(op_list<Own...>) { return (contains<typename emitting<More...>::ops, Own> && ...); }(ops{}),
        "sheave: a helper emits an op that its caller does not list. Add it to the caller's emitting<...>");
  }

  template <class Op>
  results_t<Op> operator()(const Op& op) const {
    static_assert(contains<ops, Op>,
                  "sheave: a decomposition emits an op that it does not list. Add it to emitting<...>");
    return (*builder_)(op);
  }
};

}  // namespace sheave
