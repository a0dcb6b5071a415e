#pragma once

// A network's first convolution, which has few channels and often a tall filter, by Winograd's method down the columns.
//
// The filter's lines are dealt out into one phase for each step of the stride, and each phase then has stride 1. With
// 7 lines and a stride of 2, three lines of output take 11 products in place of 21.

#include <algorithm>
#include <array>

#include "sheave/kernels/tuned/convolution.hpp"
#include "sheave/kernels/tuned/winograd_transforms.hpp"

namespace sheave::kernels::tuned {

namespace winograd {

/// Computes the lines of a planar convolution a group at a time, in a workspace.
class line_group {
 public:
  /// The output lines in a group, or 0 if the method does not suit.
  static index_t height_for(const convolution& job) {
    const window_axis& down = job.shape.y;
    const index_t taps = ceil_div(down.kernel, down.stride);
    const bool applies = job.planar && job.groups == 1 && job.weights.type == f32 && job.weights.balance == nullptr &&
                         down.dilation == 1 && taps >= 3 && taps < patch_side;
    if (!applies || job.weights.depth < least_depth || job.in.channels * down.stride > most_planes) return 0;
    return layout(job).end <= workspace_floats ? patch_side + 1 - taps : 0;
  }

  line_group(const convolution& job, const epilogue& after, float* workspace)
      : job_(job), after_(after), height_(height_for(job)), room_(job), workspace_(workspace) {
    for (index_t plane = 0; plane < room_.planes; ++plane) plane_starts_[plane] = plane * job.in.width;
    transform_filter();
  }

  void compute(index_t batch, index_t top) const {
    const image& out = job_.out;
    const index_t lines = std::min(height_, out.height - top);
    if (!transform_lines(batch, top)) {
      for (index_t y = top; y < top + lines; ++y) {
        convolve_pixels(job_, {(batch * out.height + y) * out.width, out.width, 0, out.channels}, 0, 1,
                        out.at(batch, y, 0), after_, {.workspace = workspace_});
      }
      return;
    }
    for (index_t x = 0; x < out.width; x += run_pixels) {
      const index_t pixels = std::min(run_pixels, out.width - x);
      for (index_t point = 0; point < patch_side; ++point) multiply(point, x, pixels);
      store(out.at(batch, top, x), lines, pixels);
    }
    for (index_t y = top; y < top + lines; ++y)
      after_.finish({out.at(batch, y, 0), out.pixel_stride, out.width, out.channels}, 0);
  }

 private:
  /// Below this, transforming the outputs costs what the products save.
  static constexpr index_t least_depth = 48;
  static constexpr index_t most_planes = 16;
  static constexpr index_t run_pixels = 60;

  /// A plane is one channel in one phase, and the phases with the most lines come first.
  struct layout {
    index_t planes;
    index_t depth;
    index_t columns;
    /// Where (point, panel, plane, x, 16) starts.
    index_t weights = shared_workspace_floats;
    /// (pixel, point, column)
    index_t sums;
    /// (point, plane, x)
    index_t inputs;
    index_t end;

    explicit layout(const convolution& job)
        : planes(job.in.channels * job.shape.y.stride),
          depth(planes * job.shape.x.kernel),
          columns(round_up(job.out.channels, panel_width)),
          sums(weights + patch_side * depth * columns),
          inputs(sums + patch_side * run_pixels * columns),
          end(inputs + patch_side * planes * job.in.width) {}
  };

  [[gnu::noinline]] void transform_filter() const {
    simd::dispatch([this]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const index_t channels = job_.in.channels;
      const index_t length = job_.shape.x.kernel * panel_width;
      const index_t stride = room_.depth * room_.columns;
      float* to = workspace_ + room_.weights;
      for (index_t column = 0; column < room_.columns; column += panel_width) {
        for (index_t plane = 0; plane < room_.planes; ++plane, to += length) {
          const auto* filter =
              reinterpret_cast<const float*>(job_.weights.at(plane % channels * job_.shape.taps(), column));
          for (index_t i = 0; i < length; i += Isa::lanes) {
            evaluate_filter<vector>(
                patch_side + 1 - height_,
                [&](index_t tap) SHEAVE_INLINE {
                  const index_t y = tap * job_.shape.y.stride + plane / channels;
                  return y < job_.shape.y.kernel ? vector::load(filter + y * length + i) : vector(0.0F);
                },
                [&](int point, const vector& weight) SHEAVE_INLINE { weight.store(to + point * stride + i); });
          }
        }
      }
    });
  }

  /// False if a value is not finite, which the transform would spread.
  [[nodiscard, gnu::noinline]] bool transform_lines(index_t batch, index_t top) const {
    bool finite = true;
    simd::dispatch([=, this, &finite]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const image in = job_.in;
      const index_t step = job_.shape.y.stride;
      const index_t stride = room_.planes * in.width;
      vector witness = 0.0F;
      for (index_t plane = 0; plane < room_.planes; ++plane) {
        const index_t first = window_start(job_.shape.y, top) + plane / in.channels;
        const float* from = in.at(batch, 0, 0) + plane % in.channels * in.channel_stride;
        float* to = workspace_ + room_.inputs + plane * in.width;
        simd::for_each_vector<Isa>(in.width, [&](index_t x, auto count) SHEAVE_INLINE {
          vector given[patch_side];
          vector found[patch_side];
          SHEAVE_UNROLL for (int i = 0; i < patch_side; ++i) {
            const index_t y = first + i * step;
            given[i] = y < in.height ? vector::load(from + y * in.line_stride + x, count) : vector(0.0F);
          }
          transform_input(given, found);
          SHEAVE_UNROLL for (int i = 0; i < patch_side; ++i) found[i].store(to + i * stride + x, count);
          witness = fma(found[0] + found[patch_side - 1], 0.0F, witness);
        });
      }
      finite = witness.sum() == 0;
    });
    return finite;
  }

  void multiply(index_t point, index_t x, index_t pixels) const {
    const auto [down, across] = job_.shape;
    // The last point takes only a phase's last line, which the short phases lack.
    const index_t phases = point < patch_side - 1 ? down.stride : (down.kernel - 1) % down.stride + 1;
    multiply_block({.rows = pixels,
                    .columns = room_.columns,
                    .a = workspace_ + room_.inputs + point * room_.planes * job_.in.width + window_start(across, x),
                    .a_stride = across.stride,
                    .taps = std::span(plane_starts_).first(static_cast<std::size_t>(phases * job_.in.channels)),
                    .depth = across.kernel,
                    .b = workspace_ + room_.weights + point * room_.depth * room_.columns,
                    .b_panel_stride = room_.depth * panel_width,
                    .c = workspace_ + room_.sums + point * room_.columns,
                    .c_stride = patch_side * room_.columns});
  }

  [[gnu::noinline]] void store(float* corner, index_t lines, index_t pixels) const {
    simd::dispatch([=, this]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const image out = job_.out;
      const epilogue after = after_;
      const index_t stride = room_.columns;
      const index_t last = height_ - 1;
      const float* sums = workspace_ + room_.sums;
      for (index_t x = 0; x < pixels; ++x, sums += patch_side * stride) {
        simd::for_each_vector<Isa>(out.channels, [&](index_t column, auto count) SHEAVE_INLINE {
          vector products[patch_side];
          vector found[4];
          SHEAVE_UNROLL for (int i = 0; i < patch_side; ++i) products[i] = vector::load(sums + i * stride + column);
          // The point at infinity belongs to the last output, which is not always the fourth.
          const vector leading = std::exchange(products[patch_side - 1], 0.0F);
          transform_output(products, found);
          const vector bias = after.bias != nullptr ? vector::load(after.bias + column, count) : vector(0.0F);
          SHEAVE_UNROLL for (int y = 0; y < 4; ++y) {
            if (y >= lines) continue;
            after.store(found[y] + (y == last ? bias + leading : bias),
                        corner + y * out.line_stride + x * out.pixel_stride + column, count);
          }
        });
      }
    });
  }

  const convolution& job_;
  const epilogue& after_;
  index_t height_;
  layout room_;
  float* workspace_;
  std::array<index_t, most_planes> plane_starts_{};
};

}  // namespace winograd

/// Whether there are enough pixels to repay transforming the filter, in lines long enough to fill a tile.
inline bool has_tall_filter(const convolution& job) {
  const index_t height = winograd::line_group::height_for(job);
  return height > 0 && job.out.height >= height && job.out.width >= tile_height &&
         job.out.height * job.out.width >= 128;
}

[[gnu::noinline]] inline void convolve_tall_filter(const workers& team, const convolution& job, const epilogue& after) {
  const index_t height = winograd::line_group::height_for(job);
  const index_t each = ceil_div(job.out.height, height);
  const even_split groups{job.out.batches * each, std::min(job.out.batches * each, team.threads())};
  team.run(groups.parts, [&](index_t task, float* workspace) {
    const winograd::line_group lines(job, after, workspace);
    for (index_t i = groups.start(task); i < groups.start(task + 1); ++i) lines.compute(i / each, i % each * height);
  });
}

}  // namespace sheave::kernels::tuned
