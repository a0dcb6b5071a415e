#pragma once

// Products with weights that were packed when lowering, and are read where they lie in the mapped file.

#include <algorithm>
#include <cstddef>

#include "sheave/kernels/product/blocked.hpp"
#include "sheave/kernels/tuned/epilogue.hpp"
#include "sheave/kernels/tuned/narrow_product.hpp"
#include "sheave/kernels/tuned/paired_product.hpp"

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
