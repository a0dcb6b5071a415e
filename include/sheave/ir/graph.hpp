#pragma once

#include <cstddef>
#include <iterator>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "sheave/ir/node.hpp"
#include "sheave/ir/pool.hpp"

namespace sheave {

/// A Python bool, int, float, string or None among a model's inputs or outputs.
struct literal {
  /// Its place among the tensors and literals together.
  std::size_t position = 0;
  argument content;
};

/// How a model is called, beyond its tensors.
struct calling_convention {
  std::string method = "forward";
  std::vector<literal> literal_inputs;
  std::vector<literal> literal_outputs;
  /// PyTorch's encoding of how inputs and outputs nest.
  std::string input_tree;
  std::string output_tree;
};

/// What a state or a mutated input holds when the call ends.
struct update {
  value target;
  value next;
};

/// Visits nodes in order. It survives the erasure of any node, and skips those inserted behind it.
class node_iterator {
 public:
  using value_type = node_ref;
  using difference_type = std::ptrdiff_t;

  node_iterator() = default;
  explicit node_iterator(detail::node_data* at) : at_(at) {}

  node_ref operator*() const { return node_ref(at_); }

  node_iterator& operator++() {
    do at_ = at_->next;
    while (at_ != nullptr && at_->erased);
    return *this;
  }

  node_iterator operator++(int) { return std::exchange(*this, ++node_iterator(*this)); }
  friend bool operator==(node_iterator, node_iterator) = default;

 private:
  detail::node_data* at_ = nullptr;
};

/// Nodes in execution order, in SSA form. It owns its nodes and values; handles on them survive a move of the graph.
class graph {
 public:
  static constexpr std::size_t max_nodes = 1'000'000;

  graph() = default;
  /// One that can use the same symbolic sizes as another: a subgraph, a partition, or scratch space.
  explicit graph(std::shared_ptr<symbol_table> symbols) : symbols_(std::move(symbols)) {}
  graph(graph&&) noexcept = default;
  graph& operator=(graph&&) noexcept = default;
  ~graph() = default;
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;

  [[nodiscard]] const std::shared_ptr<symbol_table>& symbols() const { return symbols_; }
  [[nodiscard]] calling_convention& convention() { return convention_; }
  [[nodiscard]] const calling_convention& convention() const { return convention_; }

  [[nodiscard]] node_iterator begin() const { return node_iterator(first_); }
  [[nodiscard]] node_iterator end() const { return {}; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] node_ref last() const { return node_ref(last_); }

  /// Set by functionalization: from then on a view shows its operand's value, and never the memory under it.
  [[nodiscard]] bool is_functional() const { return is_functional_; }
  void set_functional(bool functional = true) { is_functional_ = functional; }

  /// Grows with every edit, so a pass need not report whether it changed anything.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }

  /// For tables indexed by `id()`.
  [[nodiscard]] std::size_t node_limit() const { return nodes_.size(); }
  [[nodiscard]] std::size_t value_limit() const { return values_.size(); }

  [[nodiscard]] bool owns(value v) const { return values_.holds(v.internals()); }

  [[nodiscard]] const values& inputs() const { return inputs_; }
  /// Tensors that keep their elements from one call to the next.
  [[nodiscard]] const values& states() const { return states_; }
  [[nodiscard]] const values& outputs() const { return outputs_; }
  [[nodiscard]] const std::vector<update>& updates() const { return updates_; }

  value add_input(tensor_type type, std::string name = {}) {
    return inputs_.emplace_back(
        add_value({.type = std::move(type), .role = value_role::input, .name = std::move(name)}));
  }

  value add_constant(constant data, std::string name = {}) {
    tensor_type type = data.type();
    return add_value({.type = std::move(type),
                      .role = value_role::constant,
                      .data = std::make_shared<const constant>(std::move(data)),
                      .name = std::move(name)});
  }

  value add_state(constant initial, std::string name = {}) {
    const value state = add_constant(std::move(initial), std::move(name));
    make_state(state);
    return state;
  }

  /// Turns a constant that the model writes to into a state.
  void make_state(value weight) {
    weight.internals()->role = value_role::state;
    states_.push_back(weight);
  }

  /// Forgets those states that nothing reads or updates.
  void drop_unused_states() {
    std::erase_if(states_, [](value state) { return !state.is_used(); });
  }

  void set_outputs(values outputs) { set_roots(std::move(outputs), updates_); }
  void set_updates(std::vector<update> updates) { set_roots(outputs_, std::move(updates)); }

  /// Adds a node before `position`, or at the end. The builder does this after finding the results' types.
  node_ref insert(operation op, std::vector<tensor_type> result_types, origin_ptr origin, node_ref position = {}) {
    require(size_ < max_nodes, "the graph has more than ", max_nodes, " nodes, with its recurrent layers unrolled");
    detail::node_data& made =
        nodes_.add(detail::node_data{std::move(op), static_cast<std::uint32_t>(nodes_.size()), std::move(origin)});
    for (tensor_type& type : result_types)
      made.results.push_back(add_value({.type = std::move(type), .producer = &made}));
    made.op.for_each_tensor([&made](value& slot) { made.uses.push_back({&slot, &made}); });
    for (detail::use& use : made.uses) link(use);
    attach(made, position.internals());
    ++size_;
    return node_ref(&made);
  }

  /// Moves a node to the end. The caller keeps the order topological.
  void move_to_end(node_ref n) {
    detach(*n.internals());
    attach(*n.internals(), nullptr);
  }

  /// Nothing may use its results.
  void erase(node_ref n) {
    for (const value result : n.results()) {
      if (result.is_used()) n.refuse("it cannot be erased while ", result, " is used");
    }
    detail::node_data& data = *n.internals();
    for (detail::use& use : data.uses) unlink(use);
    data.uses.clear();
    detach(data);
    data.erased = true;
    --size_;
  }

  /// Makes every user of `old`, outputs included, read `fresh` instead.
  void replace_uses(value old, value fresh) {
    require(may_equal(old.type(), fresh.type()), "a value of type ", old.type(), " cannot be replaced by one of type ",
            fresh.type());
    while (old != fresh && old.is_used()) redirect(*old.internals()->first_use, fresh);
  }

  /// `position` counts as in `node_ref::operands()`.
  void set_operand(node_ref user, std::size_t position, value fresh) {
    redirect(user.internals()->uses.at(position), fresh);
  }

  /// Replaces a node's results and erases it. Results that nothing uses need no replacement.
  void replace(node_ref n, const values& fresh) {
    blaming(n.origin(), [&] {
      for (std::size_t i = 0; i < n.results().size(); ++i) {
        if (!n.result(i).is_used()) continue;
        require(i < fresh.size() && fresh[i], "result ", i, " of ", n.info().name, " is used, but has no replacement");
        replace_uses(n.result(i), fresh[i]);
      }
    });
    erase(n);
  }

  void replace(node_ref n, value fresh) { replace(n, values{fresh}); }

 private:
  value add_value(detail::value_data data) {
    require(data.type.shape.size() <= max_rank, "a tensor has ", data.type.rank(), " dimensions; the limit is ",
            max_rank);
    for (const sym_int size : data.type.shape)
      require(size.bounds().high >= 0, "the shape ", data.type.shape, " has a negative size");
    data.id = static_cast<std::uint32_t>(values_.size());
    return value(&values_.add(std::move(data)));
  }

  void set_roots(values outputs, std::vector<update> updates) {
    ++revision_;
    for (detail::use& use : root_uses_) unlink(use);
    root_uses_.clear();
    outputs_ = std::move(outputs);
    updates_ = std::move(updates);
    for (value& output : outputs_) root_uses_.push_back({&output});
    for (update& change : updates_) root_uses_.insert(root_uses_.end(), {{&change.target}, {&change.next}});
    for (detail::use& use : root_uses_) link(use);
  }

  static void link(detail::use& use) {
    use.incoming = &use.slot->internals()->first_use;
    use.next = std::exchange(*use.incoming, &use);
    if (use.next != nullptr) use.next->incoming = &use.next;
  }

  static void unlink(detail::use& use) {
    *use.incoming = use.next;
    if (use.next != nullptr) use.next->incoming = use.incoming;
  }

  void redirect(detail::use& use, value fresh) {
    ++revision_;
    unlink(use);
    *use.slot = fresh;
    link(use);
  }

  void attach(detail::node_data& n, detail::node_data* before) {
    ++revision_;
    n.next = before;
    n.previous = std::exchange(before != nullptr ? before->previous : last_, &n);
    (n.previous != nullptr ? n.previous->next : first_) = &n;
  }

  void detach(detail::node_data& n) {
    ++revision_;
    (n.previous != nullptr ? n.previous->next : first_) = n.next;
    (n.next != nullptr ? n.next->previous : last_) = n.previous;
  }

  std::shared_ptr<symbol_table> symbols_ = std::make_shared<symbol_table>();
  detail::pool<detail::node_data> nodes_;
  detail::pool<detail::value_data> values_;
  detail::node_data* first_ = nullptr;
  detail::node_data* last_ = nullptr;
  std::size_t size_ = 0;
  std::uint64_t revision_ = 0;
  bool is_functional_ = false;
  values inputs_;
  values states_;
  values outputs_;
  std::vector<update> updates_;
  std::vector<detail::use> root_uses_;
  calling_convention convention_;
};

}  // namespace sheave
