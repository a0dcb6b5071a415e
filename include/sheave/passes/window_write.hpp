#pragma once

// A write such as `cache[layer][:, position] = key` goes through several views. Undoing them one by one would copy the
// whole of `cache[layer]` twice, where one `index_put` on the base touches only the elements that are written.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "sheave/ir/builder.hpp"
#include "sheave/ops/composite/index_copy.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/ops/core/view.hpp"

namespace sheave::detail {

/// Which positions of each dimension of a base a chain of slices and selects reaches.
class window {
 public:
  /// Nothing if `view` is made from `base` by any other op.
  static std::optional<window> of(value view, value base) {
    std::vector<node_ref> steps;
    for (; view != base; view = steps.back().operand(0)) {
      if (!steps.emplace_back(view.producer()).is<aten::slice, aten::select>()) return {};
    }
    window made;
    for (const sym_int size : base.shape()) made.axes_.push_back({size, 0, 1, size});
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) made.narrow(*step);
    return made;
  }

  /// Replaces one of the view's dimensions by a list of positions. That dimension must not have been sliced.
  bool pick(std::int64_t dim, value positions) {
    axis& chosen = visible(dim);
    if (!chosen.is_whole() || positions.rank() != 1 || positions.element() != i64) return false;
    chosen.positions = positions;
    return true;
  }

  /// `base` with the window set to `content`. The leading dimensions each get an index, shaped to broadcast as a grid.
  value write(value base, value content, builder& b) const {
    const auto end =
        std::find_if(axes_.rbegin(), axes_.rend(), [](const axis& each) { return !each.is_whole(); }).base();
    auto later = std::count_if(axes_.begin(), end, [](const axis& each) { return !each.selected; });
    optional_values indices;
    for (auto each = axes_.begin(); each != end; ++each) {
      if (each->selected) {
        indices.push_back(b.number(each->start, i64));
        continue;
      }
      const value positions =
          each->positions ? each->positions
                          : b(aten::arange{each->start, each->start + each->length * each->step, each->step, i64});
      sizes shape(static_cast<std::size_t>(later--), 1);
      shape.front() = positions.size(0);
      indices.push_back(b(aten::view{positions, shape}));
    }
    return b(aten::index_put{base, indices, content});
  }

  [[nodiscard]] bool is_whole() const {
    return std::all_of(axes_.begin(), axes_.end(), [](const axis& each) { return each.is_whole(); });
  }

 private:
  struct axis {
    sym_int size;
    sym_int start;
    sym_int step;
    sym_int length;
    bool selected = false;
    value positions = {};

    [[nodiscard]] bool is_whole() const { return !selected && !positions && start == 0 && step == 1 && length == size; }
  };

  axis& visible(std::int64_t dim) {
    return *std::find_if(axes_.begin(), axes_.end(), [&dim](const axis& each) { return !each.selected && dim-- == 0; });
  }

  /// The op itself tells where it starts and how it steps, when shown a layout with one stride that is not zero.
  void narrow(node_ref step) {
    const value parent = step.operand(0);
    const std::int64_t dim = wrap_dim(std::get<scalar>(step.op().get("dim")).as<std::int64_t>(), parent.rank());
    axis& along = visible(dim);
    strided_layout probe{parent.shape(), sizes(parent.shape().size(), 0), along.start};
    probe.strides[dim] = along.step;
    const strided_layout view = step.op().restride(probe).value();
    along.start = view.offset;
    along.selected = step.is<aten::select>();
    if (along.selected) return;
    along.step = view.strides[dim];
    along.length = view.shape[dim];
  }

  std::vector<axis> axes_;
};

/// The positions at which an `index_put` or `index_copy` replaces slices along one dimension, and what it puts there.
struct slice_update {
  std::int64_t dim;
  value positions;
  value content;

  static std::optional<slice_update> of(node_ref n) {
    if (const auto copy = n.as<aten::index_copy>())
      return slice_update{wrap_dim(copy->dim, copy->self.rank()), copy->index, copy->source};
    const auto put = n.as<aten::index_put>();
    if (!put || put->accumulate ||
        std::count(put->indices.begin(), put->indices.end(), value{}) + 1 != std::ssize(put->indices))
      return {};
    const auto given =
        std::find_if(put->indices.begin(), put->indices.end(), [](value index) { return static_cast<bool>(index); });
    return slice_update{given - put->indices.begin(), *given, put->values};
  }
};

}  // namespace sheave::detail
