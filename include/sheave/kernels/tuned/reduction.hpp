#pragma once

// Reductions, and the norms that are built on them.

#include <algorithm>
#include <array>
#include <cmath>

#include "sheave/kernels/reduce.hpp"
#include "sheave/kernels/simd/rows.hpp"
#include "sheave/kernels/tuned/epilogue.hpp"
#include "sheave/kernels/tuned/strided.hpp"

namespace sheave::kernels::tuned {

namespace detail {

template <class Combine, class Term = unchanged>
inline constexpr const reducer<float>& reducing = reducer_of<runtime::hosted_target, float, Combine, Term>;

/// Combines `count` rows. Partial results keep a long sum's error small.
[[gnu::noinline]] inline void fold_columns(const reducer<float>& with, float identity, const float* in, index_t stride,
                                           index_t count, index_t columns, const float* centers, float* out) {
  const auto block = std::max<index_t>(32, static_cast<index_t>(std::sqrt(static_cast<float>(count))));
  std::fill_n(out, columns, identity);
  for (index_t first = 0; first < count; first += block) {
    with.fold_columns({out, in + first * stride, std::min(block, count - first), columns, centers, identity}, stride);
  }
}

inline const reducer<float>& reducer_for(reduction_kind kind) {
  return kind == reduction_kind::maximum ? reducing<fn::larger> : reducing<fn::plus>;
}

constexpr float identity_of(reduction_kind kind) { return kind == reduction_kind::maximum ? -simd::infinity : 0; }

inline void reduce_columns(reduction_kind kind, const float* in, index_t stride, index_t count, index_t columns,
                           float* out) {
  fold_columns(reducer_for(kind), identity_of(kind), in, stride, count, columns, nullptr, out);
}

/// The longest row that is summed in one register.
inline constexpr index_t short_row = 4096;

/// A long row is halved, which keeps a sum's error small.
inline float reduce_row(reduction_kind kind, const float* row, index_t size) {
  const reducer<float>& with = reducer_for(kind);
  if (size > short_row) {
    const index_t half = round_up(size / 2, panel_width);
    return with.combine(reduce_row(kind, row, half), reduce_row(kind, row + half, size - half));
  }
  float result = 0;
  with.fold_rows({&result, row, 1, size, nullptr, identity_of(kind)});
  return result;
}

/// The most partial results that `reduce_in_parts` holds.
inline constexpr index_t partial_floats = 8192;

/// For one tall matrix, as a global pooling has. Each thread reduces the rows that it has just written.
inline void reduce_in_parts(const workers& team, reduction_kind kind, const strided& in, float* out) {
  const index_t inner = in.sizes[1];
  const even_split rows{in.sizes[0], in.sizes[0] >= 512 && 8 * inner <= partial_floats ? 8 : 2};
  const index_t stride = round_up(inner, panel_width);
  alignas(64) float partial[partial_floats];
  team.split(rows.parts, rows.size(0) * inner / 8, [&](index_t part, index_t end) {
    for (; part < end; ++part) {
      reduce_columns(kind, in[rows.start(part)].floats(), in.strides[0], rows.size(part), inner,
                     partial + part * stride);
    }
  });
  reduce_columns(kind, partial, stride, rows.parts, inner, out);
}

}  // namespace detail

/// Reduces (outer, count, inner) to (outer, inner). The inner dimension is dense, or it is 1 and the middle one is.
[[gnu::noinline]] inline void reduce(const workers& team, reduction_kind kind, const strided& in, const strided& out) {
  const index_t count = in.sizes[1];
  const index_t inner = in.sizes[2];
  const auto finish = [kind, count](float* results, index_t size) {
    for (index_t i = 0; kind == reduction_kind::mean && i < size; ++i) results[i] /= static_cast<float>(count);
  };
  if (in.sizes[0] == 1 && count >= 128 && inner > 1 && 2 * inner <= detail::partial_floats) {
    detail::reduce_in_parts(team, kind, in[0], out.floats());
    return finish(out.floats(), inner);
  }
  if (inner == 1 && in.strides[1] == 1 && in.strides[0] == count && out.strides[0] == 1 && count <= detail::short_row) {
    return team.split(in.sizes[0], 8 + count / 8, [&](index_t first, index_t end) {
      detail::reducer_for(kind).fold_rows(
          {out.floats() + first, in[first].floats(), end - first, count, nullptr, detail::identity_of(kind)});
      finish(out.floats() + first, end - first);
    });
  }
  const index_t width = 4 * strip_width;
  const index_t strips = ceil_div(inner, width);
  const index_t cycles = 20 + count * std::min(inner, width) / 8;
  team.split(in.sizes[0] * strips, cycles, [&](index_t first, index_t end) {
    for (index_t task = first; task < end; ++task) {
      const index_t column = task % strips * width;
      const index_t columns = std::min(width, inner - column);
      const float* from = in.floats() + task / strips * in.strides[0] + column;
      float* to = out.floats() + task / strips * out.strides[0] + column;
      if (inner == 1 && in.strides[1] == 1) {
        *to = detail::reduce_row(kind, from, count);
      } else {
        detail::reduce_columns(kind, from, in.strides[1], count, columns, to);
      }
      finish(to, columns);
    }
  });
}

// These two work along the dense last dimension of tensors of the same sizes.

[[gnu::noinline]] inline void softmax(const workers& team, const strided& in, softmax_kind kind, const strided& out) {
  const index_t size = in.size_from_end(1);
  team.split(in.parts(1), 60 + size / 2, [&](index_t first, index_t end) {
    for (index_t row = first; row < end; ++row) softmax_row(in.part(row, 1), out.part(row, 1), size, kind);
  });
}

struct row_norm {
  const float* weight;
  const float* bias;
  bool centered;
  float epsilon;
};

/// A short row is one long chain of dependent steps, so each stage runs over several rows and their chains overlap.
[[gnu::noinline]] inline void normalize(const workers& team, const strided& in, const row_norm& norm,
                                        const strided& out) {
  constexpr index_t most = 8;
  const index_t size = in.size_from_end(1);
  const index_t together = std::clamp<index_t>(4096 / size, 1, most);
  team.split(in.parts(1), 40 + size / 3, [&](index_t first, index_t end) {
    for (; first < end; first += together) {
      const index_t count = std::min(together, end - first);
      std::array<const float*, most> rows;
      std::array<float, most> means{};
      std::array<float, most> factors;
      for (index_t i = 0; i < count; ++i) rows[i] = in.part(first + i, 1);
      for (index_t i = 0; i < count && norm.centered; ++i) means[i] = mean_of_row(rows[i], size);
      for (index_t i = 0; i < count; ++i) factors[i] = variance_of_row(rows[i], size, means[i]);
      for (index_t i = 0; i < count; ++i) factors[i] = moments{0, factors[i]}.inverse_deviation(norm.epsilon);
      for (index_t i = 0; i < count; ++i) {
        normalize_row(rows[i], out.part(first + i, 1), size, means[i], factors[i], norm.weight, norm.bias);
      }
    }
  });
}

/// Group norm, without its weight and bias: for (batch, pixel, channel), finds each channel's `means` and the
/// `factors` that give its group unit variance. Both are dense (batch, channel).
[[gnu::noinline]] inline void measure_groups(const workers& team, const strided& in, index_t group, float epsilon,
                                             float* means, float* factors) {
  const index_t pixels = in.sizes[1];
  const index_t channels = in.sizes[2];
  const index_t width = group * std::max<index_t>(2 * panel_width / group, 1);
  const index_t strips = ceil_div(channels, width);
  const float share = 1.0F / static_cast<float>(pixels * group);
  team.split(in.sizes[0] * strips, pixels * width / 4, [&](index_t first, index_t end) {
    for (index_t task = first; task < end; ++task) {
      const index_t channel = task % strips * width;
      const index_t columns = std::min(width, channels - channel);
      const float* from = in.floats() + task / strips * in.strides[0] + channel;
      float* mean = means + task / strips * channels + channel;
      float* factor = factors + task / strips * channels + channel;
      const auto for_each_group = [&](const reducer<float>& sum, const auto& finish) {
        detail::fold_columns(sum, 0, from, in.strides[1], pixels, columns, mean, factor);
        for (index_t i = 0; i < columns; i += group) {
          finish(i, share * detail::reduce_row(reduction_kind::sum, factor + i, group));
        }
      };
      // Distances from one element keep the digits that a sum of large, close values would round away.
      for (index_t i = 0; i < columns; i += group) std::fill_n(mean + i, group, std::isfinite(from[i]) ? from[i] : 0);
      for_each_group(detail::reducing<fn::plus, fn::minus>,
                     [&](index_t i, float shift) { std::fill_n(mean + i, group, mean[i] + shift); });
      for_each_group(detail::reducing<fn::plus, fn::squared_distance>, [&](index_t i, float variance) {
        std::fill_n(factor + i, group, moments{0, variance}.inverse_deviation(epsilon));
      });
    }
  });
}

}  // namespace sheave::kernels::tuned
