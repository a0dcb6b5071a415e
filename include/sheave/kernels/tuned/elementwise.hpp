#pragma once

// A formula over tensors of any strides. With the `copy` instruction it is also every copy, cast and change of layout.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

#include "sheave/kernels/convert.hpp"
#include "sheave/kernels/simd/transpose.hpp"
#include "sheave/kernels/tuned/evaluate.hpp"
#include "sheave/kernels/tuned/strided.hpp"
#include "sheave/kernels/tuned/workers.hpp"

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
