#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/backends/cpu/lowering/blob_writer.hpp"
#include "sheave/backends/cpu/lowering/gating.hpp"
#include "sheave/backends/cpu/lowering/pruning.hpp"
#include "sheave/backends/cpu/lowering/sharing.hpp"
#include "sheave/ir/ordering.hpp"
#include "sheave/partition/lowering.hpp"

namespace sheave::cpu_lowering {

/// Gives each value of a partition a place, as eager PyTorch gives it strides: views move nothing, a result keeps its
/// operand's layout, and a copy is made only where an engine cannot read what is there. Images thus stay
/// channels-last from the first convolution on.
///
/// Whatever a step computes is held as float32, be it a half or a bool in the graph.
class builder : public schedule {
 public:
  explicit builder(partition& unit) : unit_(unit), places_(unit.body.value_limit()) {
    for (const value input : unit.body.inputs()) set(input, add({buffer_kind::input, input.type()}));
    for (const value state : unit.body.states()) {
      const constant initial = widened(state.data());
      set(state, add({buffer_kind::state, initial.type(), initial}));
    }
  }

  /// The graph may know a size by another expression than the lowering arrived at, and its word counts.
  void set(value v, place x) {
    x.layout.shape = v.shape();
    places_[v.id()] = std::move(x);
    if (v.producer()) name_steps(v.producer().name());
  }

  const place& at(value v) {
    if (!places_[v.id()]) places_[v.id()] = add_constant(widened(v.data()));
    return *places_[v.id()];
  }

  /// An operand of an elementwise op.
  term read(value v) { return v.is_constant() && v.numel() == 1 ? term(v.data().to_vector<float>()[0]) : term(at(v)); }

  void emit(step made) { steps.push_back(std::move(made)); }

  /// The places that `formula` reads are broadcast to that of the result.
  void write(const place& to, const term& formula) {
    emit({step_kind::map, {to}, {}, {}, *relocated(formula, [&to](const place& x) {
            return x.broadcast_to(to.shape());
          })});
  }

  /// The result is laid out like the operand that would cost the most to read in another order, unless its
  /// rows are too short for a register.
  place compute(const sizes& shape, const term& formula) {
    const auto merit = [this](const place& x) {
      const bool has_short_rows = x.rank() > 0 && (x.shape()[order_of(x).back()] <= 4).always();
      return std::pair(!has_short_rows, buffer_of(x).kind == buffer_kind::scratch);
    };
    std::optional<place> model;
    for (const place& operand : reads_of(formula)) {
      const place full = operand.broadcast_to(shape);
      if (!full.is_broadcast() && (!model || merit(full) > merit(*model))) model = full;
    }
    return compute(shape, formula, model ? order_of(*model) : identity_order(std::ssize(shape)));
  }

  place compute(const sizes& shape, const term& formula, const ints& order) {
    place result = add_scratch(shape, order);
    write(result, formula);
    return result;
  }

  /// Its dimensions from the outermost in memory to the innermost.
  static ints order_of(const place& x) { return x.is_broadcast() ? identity_order(x.rank()) : x.layout.dim_order(); }

  place as_floats(const place& x) { return element_of(x) == f32 ? x : compute(x.shape(), x); }

  /// As floats with a dense last dimension.
  place as_rows(const place& x) {
    if (element_of(x) == f32 && x.has_dense_rows()) return x;
    // What is only repeated is not copied.
    place distinct = x;
    for (std::int64_t dim = 0; dim + 1 < x.rank(); ++dim) {
      if (x.layout.strides[dim] == 0) distinct.layout.shape[dim] = 1;
    }
    const ints order = x.rank() > 0 ? ending_with(order_of(distinct), x.rank() - 1) : ints{};
    return once(distinct, order).broadcast_to(x.shape());
  }

  /// As row-major floats of another shape.
  place as_dense(const place& x, const sizes& shape) {
    const place dense = element_of(x) == f32 && x.layout.is_dense() ? x : once(x, identity_order(x.rank()));
    return dense.viewed_as(shape).value();
  }

  /// Of any dtype. Where that takes a copy, the copy keeps as much of the layout as the new shape allows.
  place reshaped(const place& x, const sizes& shape) {
    if (const std::optional<place> same = x.viewed_as(shape)) return *same;
    place result = add_scratch(shape, order_after_reshape(x, shape));
    const std::optional<place> before = result.viewed_as(x.shape());
    if (!before) return as_dense(x, shape);
    write(*before, x);
    reshaped_from_.emplace(result.buffer, x);
    return result;
  }

  /// What `x` was copied from, if it is all of a copy that only a reshape called for.
  [[nodiscard]] std::optional<place> before_reshape(const place& x) const {
    const auto found = reshaped_from_.find(x.buffer);
    return found != reshaped_from_.end() ? std::optional(found->second) : std::nullopt;
  }

  /// A copy of `x` that a lowering goes on to change. It costs nothing if `x` is not needed again.
  place copy_to_update(const place& x) { return compute(x.shape(), x, order_of(x)); }

  /// Computes `formula` only the first time that it is asked for with this `source`.
  place once(const place& source, const ints& order, const std::function<term(const term&)>& formula = {}) {
    std::vector<derived>& known = derived_[source.buffer];
    for (const derived& each : known) {
      if (same_elements(each.source, source) && each.order == order && each.is_copy == !formula) return each.result;
    }
    known.push_back({source, order, !formula, compute(source.shape(), formula ? formula(source) : source, order)});
    return known.back().result;
  }

  std::vector<std::byte> finish() {
    for (const value output : unit_.body.outputs()) write(add({buffer_kind::output, output.type()}), at(output));
    write_states();
    name_steps("output");
    remove_dead_steps(*this);
    fuse_maps(*this);
    prune_rows(*this);
    move_gates_to_weights(*this);
    link_layers(*this);
    share_packed_tables();
    buffer_sharing(*this).run();
    return blob_writer(*this, unit_.symbols, unit_.weights).write();
  }

 private:
  struct derived {
    place source;
    ints order;
    bool is_copy;
    place result;
  };

  void name_steps(const std::string& name) {
    for (; named_ < steps.size(); ++named_) steps[named_].name = name;
  }

  static constant widened(const constant& data) {
    if (!is_half(data.element())) return data;
    return constant::deferred({f32, data.layout().shape}, [data](std::span<std::byte> bytes) {
      const std::vector<float> elements = data.to_vector<float>();
      std::copy_n(reinterpret_cast<const std::byte*>(elements.data()), bytes.size(), bytes.begin());
    });
  }

  /// Runs of dimensions that hold the same elements in both shapes keep their order in memory.
  static ints order_after_reshape(const place& x, const sizes& shape) {
    ints order = identity_order(std::ssize(shape));
    if (x.is_broadcast()) return order;
    ints nearest(shape.size());
    for (std::size_t old_end = 0, end = 0; end < shape.size();) {
      const std::size_t first = end++;
      std::int64_t stride = interval::infinity;
      while (product(x.shape(), 0, old_end) != product(shape, 0, end)) {
        if (product(x.shape(), 0, old_end).typical() > product(shape, 0, end).typical()) {
          if (++end > shape.size()) return order;
        } else if (old_end == x.shape().size()) {
          return order;
        } else if (x.shape()[old_end++] != 1) {
          stride = std::min(stride, x.layout.strides[old_end - 1].typical());
        }
      }
      std::fill(nearest.begin() + static_cast<std::ptrdiff_t>(first),
                nearest.begin() + static_cast<std::ptrdiff_t>(end), stride);
    }
    sort_stably(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) { return nearest[a] > nearest[b]; });
    return order;
  }

  /// What comes from another state is set aside first, since that state may be written before this one.
  void write_states() {
    std::vector<std::pair<place, place>> writes;
    for (const auto& [target, next] : unit_.body.updates()) {
      place source = at(next);
      if (buffer_of(source).kind == buffer_kind::state) {
        const place aside = add({buffer_kind::scratch, {element_of(source), source.shape()}});
        write(aside, std::exchange(source, aside));
      }
      writes.emplace_back(at(target), source);
    }
    for (const auto& [target, source] : writes) write(target, source);
  }

  /// An embedding that is also the weight of a product is looked up in the packed copy, so the file holds one.
  void share_packed_tables() {
    for (step& lookup : steps) {
      if (lookup.kind != step_kind::gather || lookup.result().rank() != 2) continue;
      const place table = *lookup.operands[1];
      if (buffer_of(table).kind != buffer_kind::constant || !table.layout.is_dense() || !is_whole(table)) continue;
      const std::string wanted = buffer_of(table).data->reshaped({table.shape()[1], table.shape()[2], 1}).identity();
      for (std::uint32_t id = 0; id < buffers.size(); ++id) {
        const std::optional<packing>& packed = buffers[id].packed;
        if (!packed || packed->groups != 1 || !packed->factors.empty() || packed->balance() ||
            packed->source.identity() != wanted)
          continue;
        lookup.operands[1] = place{id, strided_layout::dense(packed->panels())}.selected(0).permuted({0, 2, 1});
      }
    }
  }

  partition& unit_;
  std::vector<std::optional<place>> places_;
  std::unordered_map<std::uint32_t, std::vector<derived>> derived_;
  std::unordered_map<std::uint32_t, place> reshaped_from_;
  std::size_t named_ = 0;
};

}  // namespace sheave::cpu_lowering
