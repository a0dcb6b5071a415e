#pragma once

// Attention in tiles, with a running softmax, so that the scores never leave the cache.

#include <algorithm>
#include <cmath>

#include "sheave/kernels/simd/rows.hpp"
#include "sheave/kernels/tuned/batched_product.hpp"

namespace sheave::kernels::tuned {

/// Every last dimension is dense. The queries of one group share their head's keys and values.
struct attention {
  /// (batch, head, group, query, width)
  strided queries;
  /// (batch, head, key, width)
  strided keys;
  strided values;
  /// (batch, head, group, query, key), added to the scores. It may have no data.
  strided mask;
  strided out;
  float scale;
  bool causal;
};

namespace detail {

/// The softmax of one query so far.
struct running_softmax {
  float largest;
  float total;
};

/// Some queries of one head, against all of its keys.
class attention_task {
 public:
  static constexpr index_t max_queries = 1024;
  static constexpr index_t max_keys = 512;
  static constexpr index_t tile_rows = 4 * tile_height;
  static constexpr index_t score_stride = max_keys + panel_width;

  attention_task(const attention& job, index_t head, index_t first_group, index_t groups, index_t first_query,
                 index_t queries, float* workspace)
      : job_(job),
        head_(head),
        first_group_(head * job.queries.sizes[2] + first_group),
        groups_(groups),
        first_query_(first_query),
        queries_(queries),
        scores_(workspace),
        state_(reinterpret_cast<running_softmax*>(scores_ + tile_rows * score_stride)),
        panels_(scores_ + tile_rows * score_stride + 2 * max_queries) {}

  void run() {
    std::fill_n(state_, groups_ * queries_, running_softmax{-simd::infinity, 0});
    const index_t width = job_.keys.sizes[3];
    const index_t value_width = job_.values.sizes[3];
    const index_t fitting = cache_floats / 2 / (width + round_up(value_width, panel_width));
    const index_t step = std::clamp(fitting / strip_width * strip_width, strip_width, max_keys);
    index_t keys = 0;
    for (index_t group = 0; group < groups_; ++group) {
      keys = std::max(keys, visible_keys(group, 0, queries_, 0, job_.keys.sizes[2]));
    }
    for (index_t key = 0; key == 0 || key < keys; key += step) {
      const index_t count = std::min(step, keys - key);
      prepare_keys(key, count);
      const even_split tiles{queries_, ceil_div(queries_, tile_rows), tile_height};
      for (index_t group = 0; group < groups_; ++group) {
        for (index_t tile = 0; tile < tiles.parts; ++tile) {
          attend(group, tiles.start(tile), tiles.size(tile), key, count, key + step >= keys);
        }
      }
    }
  }

 private:
  [[nodiscard]] float* row_of(const strided& tensor, index_t group, index_t query) const {
    return tensor.part(first_group_ + group, 2) + (first_query_ + query) * tensor.strides[3];
  }

  /// How many of `count` keys are left once those at the end that no query sees are dropped.
  [[nodiscard]] index_t visible_keys(index_t group, index_t query, index_t rows, index_t key, index_t count) const {
    if (job_.causal) count = std::clamp<index_t>(first_query_ + query + rows - key, 0, count);
    if (job_.mask.data == nullptr) return count;
    const index_t stride = job_.mask.strides[3];
    const float* mask = row_of(job_.mask, group, query) + key;
    index_t visible = 0;
    simd::dispatch([=, &visible]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      for (index_t end = count; end > 0 && visible == 0; end -= Isa::lanes) {
        const index_t first = std::max<index_t>(end - Isa::lanes, 0);
        vector shown = 0.0F;
        for (index_t row = 0; row < (stride == 0 ? 1 : rows); ++row) {
          const vector added = vector::load(mask + row * stride + first, end - first);
          shown = select(equal(added, -simd::infinity), shown, 1.0F);
        }
        if (shown.padded(end - first, 0).sum() == 0) continue;
        for (visible = end; shown.raw[visible - 1 - first] == 0;) --visible;
      }
    });
    return visible;
  }

  /// A few queries read the keys and values where they lie, since packing would cost more than their products.
  void prepare_keys(index_t key, index_t count) {
    const index_t width = job_.keys.sizes[3];
    const index_t value_width = job_.values.sizes[3];
    packs_keys_ = groups_ * queries_ > 4;
    keys_ = {job_.keys.part(head_, 2) + key * job_.keys.strides[2], job_.keys.strides[2]};
    if (packs_keys_) pack_panels({keys_.data, 1, keys_.stride}, width, count, panels_);
    weighing_ = {.columns = value_width,
                 .a = scores_,
                 .a_stride = score_stride,
                 .b = job_.values.part(head_, 2) + key * job_.values.strides[2],
                 .b_stride = job_.values.strides[2],
                 .b_panel_stride = panel_width,
                 .c_stride = job_.out.strides[3],
                 .addend_stride = job_.out.strides[3]};
    if (!packs_keys_ && value_width % panel_width == 0) return;
    float* room = panels_ + round_up(count, panel_width) * width;
    weighing_.b_panel_stride = pack_panels({weighing_.b, weighing_.b_stride}, count, value_width, room).panel_stride();
    weighing_.b = room;
    weighing_.b_stride = panel_width;
  }

  void attend(index_t group, index_t query, index_t rows, index_t key, index_t count, bool last) {
    count = visible_keys(group, query, rows, key, count);
    const index_t width = job_.keys.sizes[3];
    const row_major<float> queries{row_of(job_.queries, group, query), job_.queries.strides[3]};
    if (packs_keys_) {
      multiply_block({.rows = rows,
                      .columns = round_up(count, panel_width),
                      .a = queries.data,
                      .a_stride = queries.stride,
                      .depth = width,
                      .b = panels_,
                      .b_panel_stride = width * panel_width,
                      .c = scores_,
                      .c_stride = score_stride});
    } else {
      for (index_t row = 0; row < rows; ++row) {
        kernels::detail::dot_products<runtime::hosted_target>(queries.data + row * queries.stride, keys_, count, width,
                                                              scores_ + row * score_stride);
      }
    }
    float factors[tile_rows];
    running_softmax* state = state_ + group * queries_ + query;
    exponentiate(group, query, rows, key, count, state, factors);
    weighing_.rows = rows;
    weighing_.depth = count;
    weighing_.c = row_of(job_.out, group, query);
    weighing_.addend = key > 0 ? weighing_.c : nullptr;
    if (key > 0) scale_rows(factors);
    multiply_block(weighing_);
    if (!last) return;
    // A query that sees no key gives zeros, as in PyTorch.
    for (index_t row = 0; row < rows; ++row) factors[row] = state[row].total == 0 ? 0 : 1 / state[row].total;
    scale_rows(factors);
  }

  [[gnu::noinline]] void scale_rows(const float* factors) const {
    simd::dispatch([factors, job = &weighing_]<class Isa>(Isa) SHEAVE_INLINE {
      for (index_t row = 0; row < job->rows; ++row) {
        float* out = job->c + row * job->c_stride;
        simd::for_each_vector<Isa>(job->columns, [out, factor = factors[row]](index_t i, auto count) SHEAVE_INLINE {
          (simd::floats<Isa>::load(out + i, count) * factor).store(out + i, count);
        });
      }
    });
  }

  /// Turns scores into weights relative to each row's largest so far. Earlier results need scaling by `factors`.
  /// Each stage runs over all rows, so that the rows' chains of dependent steps overlap.
  [[gnu::noinline]] void exponentiate(index_t group, index_t query, index_t rows, index_t key, index_t count,
                                      running_softmax* state, float* factors) const {
    const float* mask = job_.mask.data != nullptr ? row_of(job_.mask, group, query) + key : nullptr;
    const index_t mask_stride = mask != nullptr ? job_.mask.strides[3] : 0;
    const index_t seen_by_first = job_.causal ? first_query_ + query + 1 - key : count;
    simd::dispatch([=, scale = job_.scale, scores = scores_]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      float shifts[tile_rows];
      for (index_t row = 0; row < rows; ++row) {
        float* line = scores + row * score_stride;
        const index_t seen = std::clamp<index_t>(seen_by_first + row, 0, count);
        vector largest = state[row].largest;
        simd::for_each_vector<Isa>(seen, [&](index_t i, auto lanes) SHEAVE_INLINE {
          const vector added = mask != nullptr ? vector::load(mask + row * mask_stride + i, lanes) : vector(0.0F);
          const vector score = fma(vector::load(line + i, lanes), scale, added).padded(lanes, -simd::infinity);
          score.store(line + i);
          largest = at_least(largest, score);
        });
        for (index_t i = round_up(seen, Isa::lanes); i < count; i += Isa::lanes)
          vector(-simd::infinity).store(line + i);
        const float found = largest.largest();
        shifts[row] = found == -simd::infinity ? 0 : found;
        factors[row] = state[row].largest - shifts[row];
        state[row].largest = found;
      }
      simd::for_each_vector<Isa>(rows, [=](index_t row, auto lanes) SHEAVE_INLINE {
        exp(vector::load(factors + row, lanes)).store(factors + row, lanes);
      });
      for (index_t row = 0; row < rows; ++row) {
        float* line = scores + row * score_stride;
        vector total = 0.0F;
        for (index_t i = 0; i < count; i += Isa::lanes) {
          const vector weight = exp2((vector::load(line + i) - shifts[row]) * simd::log2_e);
          weight.store(line + i);
          total += weight;
        }
        state[row].total = state[row].total * factors[row] + total.sum();
      }
    });
  }

  const attention& job_;
  index_t head_;
  index_t first_group_;
  index_t groups_;
  index_t first_query_;
  index_t queries_;
  float* scores_;
  running_softmax* state_;
  float* panels_;
  bool packs_keys_ = false;
  row_major<float> keys_{};
  block_product weighing_;
};

}  // namespace detail

[[gnu::noinline]] inline void attend(const workers& all, const attention& job) {
  constexpr index_t most = detail::attention_task::max_queries;
  const index_t heads = job.queries.parts(3);
  const index_t group_size = job.queries.sizes[2];
  const index_t length = job.queries.sizes[3];
  const workers team =
      all.for_cycles(static_cast<double>(job.queries.numel()) * static_cast<double>(job.keys.sizes[2]) / 8);
  even_split queries{length, ceil_div(length, most / 2)};
  if (heads * queries.parts < 4 * team.threads() && heads * queries.parts % team.threads() != 0) {
    queries.parts = std::max(queries.parts, std::min(round_up(queries.parts, team.threads()), length / 24));
  }
  const even_split groups{group_size, ceil_div(group_size, most / ceil_div(length, queries.parts))};
  team.run(heads * groups.parts * queries.parts, [&](index_t task, float* workspace) {
    const index_t part = task % queries.parts;
    const index_t group = task / queries.parts % groups.parts;
    detail::attention_task(job, task / queries.parts / groups.parts, groups.start(group), groups.size(group),
                           queries.start(part), queries.size(part), workspace)
        .run();
  });
}

}  // namespace sheave::kernels::tuned
