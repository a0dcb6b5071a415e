#pragma once

// Runs of image layers, computed a band of lines at a time so that what passes between them stays in cache.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "sheave/kernels/tuned/depthwise.hpp"
#include "sheave/kernels/tuned/pooling.hpp"
#include "sheave/kernels/tuned/tall_filter.hpp"
#include "sheave/kernels/tuned/winograd.hpp"

namespace sheave::kernels::tuned {

struct layer {
  enum class form : std::uint8_t { convolution, depthwise, pool };

  form kind = form::convolution;
  /// The other kinds use its images and its window.
  convolution job = {};
  epilogue after = {};
  const float* depthwise_weights = nullptr;
  pooling_kind pooling = pooling_kind::maximum;

  void run(const workers& team) const {
    if (kind == form::pool) return pool(team, job.in, job.shape, pooling, job.out);
    if (kind == form::depthwise)
      return convolve_depthwise(team, {job.in, job.out, job.shape, depthwise_weights}, after);
    if (has_tall_filter(job)) return convolve_tall_filter(team, job, after);
    (suits_winograd(job) ? convolve_by_winograd : convolve_directly)(team, job, after);
  }
};

namespace detail {

/// One thread's way down one picture.
class layer_stream {
 public:
  /// The thread keeps each result but the last in `room[i]` lines of its tensor, from line `thread * room[i]` on.
  layer_stream(std::span<const layer> layers, const std::array<index_t, max_layers>& room, index_t thread,
               index_t batch)
      : layers_(layers), batch_(batch) {
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) held_[i].data = layers[i].job.out.at(0, thread * room[i], 0);
  }

  /// Makes layer `i`'s lines from `first` to `end` available. Calls move downward.
  void compute(std::size_t i, index_t first, index_t end, const workers& alone) {
    layer part = layers_[i];
    image& out = part.job.out;
    if (i + 1 < layers_.size()) {
      out.data = held_[i].advance(first, end, out.line_stride);
    } else {
      out.data = out.at(batch_, first, 0);
    }
    if (first == end) return;
    window_axis& axis = part.job.shape.y;
    const index_t top = window_start(axis, first);
    const index_t start = std::max<index_t>(top, 0);
    const index_t stop = std::min(top + lines_for(axis, end - first), axis.input);
    image& in = part.job.in;
    if (i > 0) compute(i - 1, start, stop, alone);
    in.data = i > 0 ? held_[i - 1].data : in.at(batch_, start, 0);
    in.batches = out.batches = 1;
    in.height = axis.input = stop - start;
    out.height = axis.output = end - first;
    axis.padding = start - top;
    part.run(alone);
  }

  static index_t lines_for(const window_axis& axis, index_t outputs) {
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  }

 private:
  struct held_lines {
    float* data = nullptr;
    index_t first = 0;
    index_t end = 0;

    /// Keeps the lines that are still wanted, and returns where the others go. `from` becomes the first of those.
    float* advance(index_t& from, index_t to, index_t stride) {
      const index_t kept = std::max<index_t>(end - from, 0);
      if (kept > 0)
        std::memmove(data, data + (from - first) * stride, static_cast<std::size_t>(kept * stride) * sizeof(float));
      first = from;
      end = to;
      from += kept;
      return data + kept * stride;
    }
  };

  std::span<const layer> layers_;
  index_t batch_;
  std::array<held_lines, max_layers> held_{};
};

/// Whether any band of a layer's lines can be computed as a picture of its own.
inline bool works_in_bands(const layer& each) {
  const window_axis& axis = each.job.shape.y;
  const index_t reach = layer_stream::lines_for(axis, 1);
  const bool is_pool = each.kind == layer::form::pool;
  return axis.padding >= 0 && axis.padding < reach && window_start(axis, axis.output - 1) < axis.input &&
         (!is_pool || each.pooling == pooling_kind::maximum);
}

inline bool passes_to(const layer& source, const layer& reader) {
  const image& out = source.job.out;
  const auto is_row = [](const epilogue::extra& x) { return x.per_column; };
  return out == reader.job.in && out.is_matrix() && out.pixel_stride == out.channels &&
         source.after.addend == nullptr && std::all_of(source.after.extras.begin(), source.after.extras.end(), is_row);
}

}  // namespace detail

/// Each layer's result is read by the next alone, so it need never exist whole.
[[gnu::noinline]] inline void run_layers(const workers& team, std::span<const layer> layers) {
  const image& out = layers.back().job.out;
  std::array<index_t, max_layers> room{};
  // The floats between the layers, for a band of the last one's lines.
  const auto measure = [&](index_t lines) {
    index_t floats = 0;
    for (std::size_t i = layers.size() - 1; i-- > 0;) {
      lines = room[i] =
          std::min(detail::layer_stream::lines_for(layers[i + 1].job.shape.y, lines), layers[i].job.out.height);
      floats += lines * layers[i].job.out.width * layers[i].job.out.channels;
    }
    return floats;
  };
  bool streams = layers.size() > 1 && measure(out.height) > cache_floats * 2 / 3;
  index_t weights = 0;
  for (std::size_t i = 0; streams && i < layers.size(); ++i) {
    weights += layers[i].job.weights.depth * layers[i].job.weights.columns;
    streams = weights <= cache_floats / 3 && detail::works_in_bands(layers[i]) &&
              (i == 0 || detail::passes_to(layers[i - 1], layers[i]));
  }
  index_t height = 1;
  while (streams && measure(height + 1) <= cache_floats / 2) ++height;
  if (const index_t group = winograd::line_group::height_for(layers[0].job); group > 0 && height > group)
    height -= height % group;
  measure(height);
  for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
    streams = streams && room[i] * team.threads() <= layers[i].job.out.batches * layers[i].job.out.height;
  }
  if (!streams) {
    for (const layer& each : layers) each.run(team);
    return;
  }
  const even_split parts{out.height, out.batches % team.threads() == 0 ? 1 : team.threads()};
  team.pool.run(static_cast<std::size_t>(out.batches * parts.parts), [&](std::size_t number, std::size_t thread) {
    const auto task = static_cast<index_t>(number);
    const workers alone{{}, team.workspace_of(static_cast<index_t>(thread))};
    detail::layer_stream stream(layers, room, static_cast<index_t>(thread), task / parts.parts);
    const index_t end = parts.start(task % parts.parts + 1);
    for (index_t y = parts.start(task % parts.parts); y < end; y += height) {
      stream.compute(layers.size() - 1, y, std::min(y + height, end), alone);
    }
  });
}

}  // namespace sheave::kernels::tuned
