#pragma once

// A data-dependent symbol is bound by the first node that mentions it, and later mentions depend on that node
// although no edge says so. Whatever drops, merges or reorders nodes asks here.

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "sheave/ir/graph.hpp"

namespace sheave {

/// The distinct symbols in a node's arguments, operands and results.
inline symbol_list symbols_in(node_ref n) {
  symbol_list found;
  const auto note = [&found](const expression* e) {
    if (e != nullptr) add_symbols(found, e->symbols);
  };
  const auto note_all = [&note](const sizes& list) {
    for (const sym_int size : list) note(size.symbolic());
  };
  for (const field& member : n.op().fields()) {
    for (const value tensor : member.tensors()) {
      if (tensor) note_all(tensor.shape());
    }
    if (member.kind() != field_kind::attribute) continue;
    const argument content = member.read();
    if (const auto* x = std::get_if<scalar>(&content)) note(x->symbolic());
    if (const auto* list = std::get_if<sizes>(&content)) note_all(*list);
  }
  for (const value result : n.results()) note_all(result.shape());

  return found;
}

/// Which node binds each data-dependent symbol of a graph. It costs nothing for a graph that has none.
class symbol_binders {
 public:
  explicit symbol_binders(const graph& g) {
    if (!g.symbols()->has_data_dependent()) return;
    for (const node_ref n : g) {
      for (const expression* symbol : symbols_in(n)) {
        if (symbol->data_dependent && binders_.try_emplace(symbol, n).second) binding_.insert(n);
      }
    }
  }

  [[nodiscard]] bool binds(node_ref n) const { return binding_.contains(n); }

  /// Calls `visit` on each node that must run before `n`, perhaps more than once.
  template <class Visit>
  void for_each_predecessor(node_ref n, const Visit& visit) const {
    for (const detail::use& use : n.internals()->uses) {
      if (const node_ref producer = use.slot->producer()) visit(producer);
    }
    if (binders_.empty()) return;
    for (const expression* symbol : symbols_in(n)) {
      if (const auto found = binders_.find(symbol); found != binders_.end() && found->second != n) visit(found->second);
    }
  }

 private:
  std::unordered_map<const expression*, node_ref> binders_;
  std::unordered_set<node_ref> binding_;
};

}  // namespace sheave
