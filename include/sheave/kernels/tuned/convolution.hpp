#pragma once

// Convolution as a product whose left operand is a table of pointers to input pixels.

#include <algorithm>
#include <span>

#include "sheave/kernels/tuned/image.hpp"
#include "sheave/kernels/tuned/packed_product.hpp"

namespace sheave::kernels::tuned {

struct convolution {
  image in;
  image out;
  window shape;
  index_t groups;
  /// The first group's. Their rows go by (y, x, channel).
  packed_weights weights;
  /// Instead the rows go by (channel, y, x) and the input's lines are contiguous and already padded, which suits
  /// an input of a few channels.
  bool planar;

  [[nodiscard]] index_t group_channels() const { return in.channels / groups; }
};

namespace detail {

/// The left operand of some consecutive output pixels, built in a workspace.
class pixel_table {
 public:
  static constexpr index_t max_pointers = 64 * 1024;
  static_assert(widening_floats + max_channels + 2 * (max_taps + max_pointers) <= shared_workspace_floats);

  pixel_table(const convolution& job, float* room)
      : job_(job),
        zeros_(room),
        offsets_(reinterpret_cast<index_t*>(room + max_channels)),
        pointers_(reinterpret_cast<const float**>(offsets_ + max_taps)) {}

  /// Of the first group. Pixels are counted across the batch.
  block_product describe(index_t first_pixel, index_t count) {
    const auto& [y, x] = job_.shape;
    const image& in = job_.in;
    const float* channels = in.data;
    if (is_pointwise(y) && is_pointwise(x) && in.is_matrix() && !job_.planar) {
      return {.rows = count,
              .a = channels + first_pixel * in.pixel_stride,
              .a_stride = in.pixel_stride,
              .depth = job_.group_channels()};
    }
    block_product product{.rows = count, .a_rows = pointers_, .depth = job_.group_channels()};
    index_t taps = job_.shape.taps();
    if (reads_padding(y) || reads_padding(x)) {
      std::fill_n(zeros_, in.channels, 0.0F);
      std::fill_n(offsets_, taps, 0);
      for (index_t tap = 0; tap < taps; ++tap) {
        point_at(channels, first_pixel, count, tap / x.kernel, tap % x.kernel, pointers_ + tap * count);
      }
      product.a_rows_per_tap = count;
    } else {
      point_at(channels, first_pixel, count, 0, 0, pointers_);
      taps = list_offsets(product.depth);
    }
    product.taps = {offsets_, static_cast<std::size_t>(taps)};
    return product;
  }

  /// Moves what `describe` gave on to the next group's channels.
  void next_group(block_product& product) {
    const index_t step = job_.group_channels() * job_.in.channel_stride;
    if (product.a_rows == nullptr) product.a += step;
    for (std::size_t tap = 0; product.a_rows != nullptr && tap < product.taps.size(); ++tap) offsets_[tap] += step;
  }

 private:
  void point_at(const float* channels, index_t pixel, index_t count, index_t tap_y, index_t tap_x, const float** to) {
    const auto& [y, x] = job_.shape;
    const image& in = job_.in;
    for (const index_t end = pixel + count; pixel < end;) {
      const index_t line = pixel / x.output;
      const index_t source_y = window_start(y, line % y.output) + tap_y * y.dilation;
      const index_t start = line / y.output * in.batch_stride + source_y * in.line_stride;
      index_t source_x = window_start(x, pixel - line * x.output) + tap_x * x.dilation;
      for (const index_t stop = std::min(end, (line + 1) * x.output); pixel < stop; ++pixel, source_x += x.stride) {
        const bool inside = is_inside(y, source_y) && is_inside(x, source_x);
        *to++ = inside ? channels + start + source_x * in.pixel_stride : zeros_;
      }
    }
  }

  /// Without padding, all pixels share their taps' offsets, and taps that touch become one of greater `depth`.
  index_t list_offsets(index_t& depth) {
    const auto& [y, x] = job_.shape;
    const image& in = job_.in;
    const bool joined = job_.planar || in.pixel_stride * x.dilation == depth;
    depth = job_.planar ? x.kernel : joined ? depth * x.kernel : depth;
    index_t count = 0;
    for (index_t plane = 0; plane < (job_.planar ? job_.group_channels() : 1); ++plane) {
      for (index_t tap_y = 0; tap_y < y.kernel; ++tap_y) {
        for (index_t tap_x = 0; tap_x < (joined ? 1 : x.kernel); ++tap_x) {
          offsets_[count++] =
              plane * in.channel_stride + tap_y * y.dilation * in.line_stride + tap_x * x.dilation * in.pixel_stride;
        }
      }
    }
    return count;
  }

  const convolution& job_;
  float* zeros_;
  index_t* offsets_;
  const float** pointers_;
};

}  // namespace detail

/// Computes consecutive output pixels, which lie one `pixel_stride` apart from `out` on: the patch's columns in each
/// of the groups from `first_group` to `end_group`.
inline void convolve_pixels(const convolution& job, patch part, index_t first_group, index_t end_group, float* out,
                            const epilogue& after, product_part share) {
  detail::pixel_table table(job, share.workspace + widening_floats);
  const index_t most = detail::pixel_table::max_pointers / job.shape.taps();
  for (index_t done = 0; done < part.rows; done += most) {
    block_product product = table.describe(part.row + done, std::min(most, part.rows - done));
    share.first_column = part.column;
    if (share.band >= 0) share.band = part.row + done;
    product.columns = part.columns;
    product.c_stride = job.out.pixel_stride;
    for (index_t group = 0; group < end_group; ++group) {
      if (group > 0) table.next_group(product);
      if (group < first_group) continue;
      share.first_channel = group * job.weights.columns + part.column;
      product.c = out + done * product.c_stride + share.first_channel;
      multiply_packed(product, job.weights.group(group), after, share);
    }
  }
}

[[gnu::noinline]] inline void convolve_directly(const workers& all, const convolution& job, const epilogue& after) {
  const image& out = job.out;
  // An output that is no matrix is computed a line at a time.
  const index_t runs = out.is_matrix() ? 1 : out.batches * out.height;
  const index_t pixels = out.batches * out.height * out.width / runs;
  const bool may_pair = !job.planar && (job.shape.taps() == 1 || job.group_channels() % panel_width == 0);
  const product_plan plan(all, pixels, job.weights, runs * job.groups, may_pair);
  const index_t patches = runs * plan.tasks();
  const even_split groups{job.groups,
                          patches >= 8 * plan.team.threads() ? 1 : std::min(job.groups, plan.team.threads())};
  plan.team.run(patches * groups.parts, [&](index_t task, float* workspace) {
    const index_t run = task % patches / plan.tasks();
    patch part = plan.patch_of(task % plan.tasks());
    float* corner = out.at(run / out.height, run % out.height, part.row);
    const product_part share = plan.part_of(part, workspace);
    part.row += run * pixels;
    convolve_pixels(job, part, groups.start(task / patches), groups.start(task / patches + 1), corner, after, share);
  });
}

}  // namespace sheave::kernels::tuned
