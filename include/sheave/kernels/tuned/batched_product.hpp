#pragma once

// Products of two computed tensors. The right one is packed as it is used.

#include <algorithm>

#include "sheave/kernels/product/matrix_product.hpp"
#include "sheave/kernels/tuned/packed_product.hpp"
#include "sheave/kernels/tuned/strided.hpp"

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
