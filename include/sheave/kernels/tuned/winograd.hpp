#pragma once

// 3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications for a tile of 16 outputs, in place of 144.
//
// The weights are transformed as they are used. Stored transformed they would be four times the size, and reading
// that from memory costs more than the transform does.

#include <algorithm>
#include <array>
#include <cstdint>

#include "sheave/kernels/tuned/winograd_bundle.hpp"
#include "sheave/kernels/tuned/winograd_panel.hpp"

namespace sheave::kernels::tuned {

namespace winograd {

inline constexpr index_t tile_side = 4;

/// Some consecutive tiles of one bundle's output, and their place in a workspace.
class tile_block {
 public:
  static index_t tiles_of(const image& out) {
    return out.batches * ceil_div(out.height, tile_side) * ceil_div(out.width, tile_side);
  }

  /// Zero if not even the leading ones fit.
  static index_t most_tiles(const bundle& part) {
    if (part.groups > 1) return 4 * leading_tiles;
    const index_t each = patch_side * (ceil_div(part.channels(), pass_channels) * input_stride + sum_stride);
    const index_t fitting = (workspace_floats - patch_side * weight_stride - bundle::room_floats) / each;
    return std::min<index_t>(fitting / leading_tiles * leading_tiles, 52);
  }

  tile_block(const bundle& part, index_t first, index_t count, float* workspace)
      : job_(part.job),
        bundle_(part),
        first_(first),
        count_(count),
        room_(count <= few_tiles ? round_up(count, leading_tiles) : count),
        weights_(workspace),
        sums_(weights_ + patch_side * weight_stride),
        inputs_(sums_ + patch_side * room_ * sum_stride),
        widened_(inputs_ + ceil_div(part.channels(), pass_channels) * patch_side * room_ * input_stride) {
    while (tall_count_ > 1 && corner_of(tall_count_ - 1)[1] + tile_side > job_.out.height) --tall_count_;
  }

  /// Leaves (pass, row, tile, column, channel of the pass). False if a value is not finite, which the transform would
  /// spread.
  [[gnu::noinline]] bool load_inputs() const {
    bool finite = true;
    simd::dispatch([this, &finite]<class Isa>(Isa) SHEAVE_INLINE {
      simd::floats<Isa> witness = 0.0F;
      for (index_t tile = 0; tile < room_; ++tile) load_tile(tile, witness);
      finite = witness.sum() == 0;
    });
    return finite;
  }

  void compute_strip(index_t column, index_t columns, const epilogue& after) const {
    const bool in_stages = simd::with_instruction_set([]<class Isa>(Isa) { return !transforms_in_registers<Isa>; });
    const bool in_turns = bundle_.groups > 1 || count_ <= few_tiles;
    bundle_.for_each_filter(column, columns, widened_, [&](const filter& weights) {
      if (in_stages) return multiply_in_stages(weights);
      in_turns ? multiply_in_turns(weights) : multiply_as_blocks(weights);
    });
    column += bundle_.first_column();
    store_outputs(column, columns, after);
    if (after.chain.code.empty()) return;
    for_each_line([&](float* out, index_t, index_t pixels) {
      after.finish({out + column, job_.out.pixel_stride, pixels, columns}, column);
    });
  }

  /// Calls `visit(output, pixel number, count)` on the runs of pixels that the tiles cover.
  template <class Visit>
  void for_each_line(const Visit& visit) const {
    const image& out = job_.out;
    for (index_t tile = 0; tile < count_;) {
      const auto [batch, top, left] = corner_of(tile);
      const index_t pixels = std::min((count_ - tile) * tile_side, out.width - left);
      for (index_t y = top; y < std::min(top + tile_side, out.height); ++y) {
        visit(out.at(batch, y, left), (batch * out.height + y) * out.width + left, pixels);
      }
      tile += ceil_div(pixels, tile_side);
    }
  }

 private:
  /// Up to this many, transforming each weight again for every few tiles costs less than storing it would.
  static constexpr index_t few_tiles = 20;

  /// The batch, line and column of a tile's first output.
  [[nodiscard]] std::array<index_t, 3> corner_of(index_t tile) const {
    const index_t across = ceil_div(job_.out.width, tile_side);
    const index_t down = ceil_div(job_.out.height, tile_side);
    const index_t line = (first_ + tile) / across;
    return {line / down, line % down * tile_side, (first_ + tile) % across * tile_side};
  }

  template <class Isa>
  SHEAVE_INLINE void load_tile(index_t tile, simd::floats<Isa>& witness) const {
    using vector = simd::floats<Isa>;
    const image in = job_.in;
    const auto [batch, top, left] = corner_of(std::min(tile, count_ - 1));
    const index_t y = window_start(job_.shape.y, top);
    const index_t x = window_start(job_.shape.x, left);
    unsigned lines = 0;
    unsigned pixels = 0;
    for (int i = 0; i < patch_side; ++i) {
      lines |= static_cast<unsigned>(is_inside(job_.shape.y, y + i)) << i;
      pixels |= static_cast<unsigned>(is_inside(job_.shape.x, x + i)) << i;
    }
    const index_t corner = batch * in.batch_stride + y * in.line_stride + x * in.pixel_stride + bundle_.first_channel();
    const index_t stride = room_ * input_stride;
    simd::for_each_vector<Isa>(bundle_.channels(), [&](index_t channel, auto count) SHEAVE_INLINE {
      float* to =
          inputs_ + channel / pass_channels * patch_side * stride + tile * input_stride + channel % pass_channels;
      transform_square<vector, 6, 6>(
          [&](int row, int column) SHEAVE_INLINE {
            if ((lines >> row & pixels >> column & 1U) == 0) return vector(0.0F);
            return vector::load(in.data + (corner + row * in.line_stride + column * in.pixel_stride + channel), count);
          },
          [](const auto& d, auto& v) SHEAVE_INLINE { transform_input(d, v); },
          [&](int row, int column, const vector& v) SHEAVE_INLINE {
            v.store(to + row * stride + column * pass_channels);
            // The four corners between them depend on every input.
            if (row % 5 == 0 && column % 5 == 0) witness = fma(v, 0.0F, witness);
          });
    });
  }

  [[nodiscard]] row_pass start_row(const filter& weights, index_t panel, index_t row) const {
    const bool is_reversed = row > 2;
    const float* first = weights.taps + (9 * panel + (is_reversed ? 6 : 0)) * weights.tap_stride;
    const index_t step = (is_reversed ? -3 : 3) * weights.tap_stride;
    return {weights.depth,
            {first, first + step, first + 2 * step},
            weights.tap_stride,
            row % 2 == 1 ? near : -near,
            inputs_ + (weights.first_channel / pass_channels * patch_side + row) * room_ * input_stride +
                weights.first_channel % pass_channels,
            sums_ + row * room_ * sum_stride + (weights.first_panel + panel) * panel_width,
            weights.continues,
            weights_};
  }

  /// Only a tile's fourth line depends on the last row of positions, so tiles at the bottom may do without.
  [[nodiscard]] index_t tiles_in(index_t row) const { return row == patch_side - 1 ? tall_count_ : count_; }

  void multiply_in_stages(const filter& weights) const {
    const auto tap = static_cast<std::uintptr_t>(bundle_.tap_bytes());
    const auto size = static_cast<std::uintptr_t>(job_.weights.bytes_of(weights.depth * panel_width));
    auto next = reinterpret_cast<std::uintptr_t>(weights.next);
    for (index_t panel = 0; panel < weights.panels; ++panel, next += 9 * tap) {
      multiply_panel({start_row(weights, panel, 0), count_, tall_count_, room_, next, size, tap});
    }
  }

  void multiply_in_turns(const filter& weights) const {
    const auto tap = static_cast<std::uintptr_t>(bundle_.tap_bytes());
    const auto step = static_cast<std::uintptr_t>(job_.weights.bytes_of(panel_width));
    auto next = reinterpret_cast<std::uintptr_t>(weights.next);
    for (index_t panel = 0; panel < weights.panels; ++panel, next += 9 * tap) {
      for (unsigned row = 0; row < patch_side; ++row) {
        row_pass pass = start_row(weights, panel, row);
        const auto turns = static_cast<unsigned>(ceil_div(tiles_in(row), leading_tiles));
        // The six rows between them fetch the nine taps of the next pass.
        pass.upcoming = {next + row * tap,
                         next + (6 + row / 2) * tap + row % 2 * step * static_cast<std::uintptr_t>(pass.depth) / 2};
        pass.upcoming_step = step / turns;
        for (unsigned turn = 0; turn < turns; ++turn, pass.skip()) {
          if (turn > 0 || is_outer(row)) {
            multiply_row<1, keeping::nothing>(pass);
            continue;
          }
          (turns > 1 ? multiply_row<3, keeping::line> : multiply_row<3, keeping::nothing>)(pass);
          pass.lines[0] = pass.kept;
          pass.tap_stride = line_stride;
        }
      }
    }
  }

  /// The leading tiles are multiplied as the weights are transformed, which hides the transform's loads and stores.
  void multiply_as_blocks(const filter& weights) const {
    for (index_t row = 0; row < patch_side; ++row) {
      for (index_t panel = 0; panel < weights.panels; ++panel) {
        row_pass pass = start_row(weights, panel, row);
        pass.kept += panel * pass_floats;
        (is_outer(row) ? multiply_row<1, keeping::weights> : multiply_row<3, keeping::weights>)(pass);
      }
      const row_pass first = start_row(weights, 0, row);
      for (index_t x = 0; x < patch_side; ++x) {
        float* rest = first.sums + leading_tiles * sum_stride + x * strip_width;
        multiply_block({.rows = tiles_in(row) - leading_tiles,
                        .columns = weights.panels * panel_width,
                        .a = first.inputs + leading_tiles * input_stride + x * pass_channels,
                        .a_stride = input_stride,
                        .depth = first.depth,
                        .b = weights_ + x * weight_stride,
                        .b_panel_stride = pass_floats,
                        .c = rest,
                        .c_stride = sum_stride,
                        .addend = first.continues ? rest : nullptr,
                        .addend_stride = sum_stride,
                        .upcoming = {weights.next + (row * patch_side + x) * bundle_.tap_bytes(),
                                     static_cast<std::size_t>(job_.weights.bytes_of(pass_floats))}});
      }
    }
  }

  [[gnu::noinline]] void store_outputs(index_t first_column, index_t columns, const epilogue& given) const {
    simd::dispatch([&, this]<class Isa>(Isa) SHEAVE_INLINE {
      using vector = simd::floats<Isa>;
      const image out = job_.out;
      const epilogue after = given;
      const index_t stride = room_ * sum_stride;
      for (index_t tile = 0; tile < count_; ++tile) {
        const auto [batch, top, left] = corner_of(tile);
        const index_t height = out.height - top;
        const index_t width = out.width - left;
        float* corner = out.at(batch, top, left) + first_column;
        simd::for_each_vector<Isa>(columns, [&](index_t i, auto count) SHEAVE_INLINE {
          const float* sums = sums_ + tile * sum_stride + i;
          const vector bias = after.bias != nullptr ? vector::load(after.bias + first_column + i, count) : vector(0.0F);
          transform_square<vector, 6, 4>(
              [&](int row, int column)
                  SHEAVE_INLINE { return vector::load(sums + row * stride + column * strip_width); },
              [](const auto& m, auto& y) SHEAVE_INLINE { transform_output(m, y); },
              [&](int row, int column, const vector& y) SHEAVE_INLINE {
                if (row >= height || column >= width) return;
                after.store(y + bias, corner + row * out.line_stride + column * out.pixel_stride + i, count);
              });
        });
      }
    });
  }

  const convolution& job_;
  const bundle& bundle_;
  index_t first_;
  index_t count_;
  index_t tall_count_ = count_;
  /// For tiles, in whole turns.
  index_t room_;
  float* weights_;
  float* sums_;
  float* inputs_;
  float* widened_;
};

}  // namespace winograd

/// Whether Winograd's method applies, and its transforms cost less than it saves.
inline bool suits_winograd(const convolution& job) {
  const auto is_plain = [](const window_axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!is_plain(job.shape.y) || !is_plain(job.shape.x) || job.planar || job.weights.balance != nullptr ||
      winograd::bundle::groups_in_each(job) == 0) {
    return false;
  }
  const index_t tiles = winograd::tile_block::tiles_of(job.out);
  const index_t at_once = std::min(tiles, winograd::tile_block::most_tiles({job, 0}));
  // A tile costs as much as four pixels, and transforming a block's weights as much as two tiles.
  const index_t cost =
      4 * (std::max(tiles, winograd::leading_tiles) + 2 * ceil_div(tiles, std::max<index_t>(at_once, 1)));
  return at_once > 0 && cost < job.out.batches * job.out.height * job.out.width;
}

[[gnu::noinline]] inline void convolve_by_winograd(const workers& team, const convolution& job, const epilogue& after) {
  const index_t tiles = winograd::tile_block::tiles_of(job.out);
  const winograd::bundle widest(job, 0);
  const index_t bundles = ceil_div(job.groups, widest.groups);
  even_split blocks{tiles, ceil_div(tiles, winograd::tile_block::most_tiles(widest))};
  index_t shares = 1;
  // Threads that share a block each transform its inputs, and with blocks of their own each transforms the weights.
  // Blocks of their own also keep them on the lines that they work on in the layers around.
  if (const index_t tasks = blocks.parts * bundles; tasks % team.threads() != 0 && tasks < 8 * team.threads()) {
    if (ceil_div(widest.columns(), strip_width) >= team.threads() && tiles < 12 * team.threads()) {
      shares = team.threads();
    } else {
      blocks.parts = std::min(tiles, round_up(blocks.parts, team.threads()));
    }
  }
  team.run(shares * blocks.parts * bundles, [&](index_t task, float* workspace) {
    const winograd::bundle part(job, task % bundles);
    const index_t number = task / bundles % blocks.parts;
    const even_split columns{part.columns(), shares, strip_width};
    const index_t first = columns.start(task / bundles / blocks.parts);
    const index_t end = columns.start(task / bundles / blocks.parts + 1);
    const winograd::tile_block block(part, blocks.start(number), blocks.size(number), workspace);
    if (!block.load_inputs()) {
      return block.for_each_line([&](float* out, index_t pixel, index_t count) {
        convolve_pixels(job, {pixel, count, first, (end - first) / part.groups}, part.first_group,
                        part.first_group + part.groups, out, after, {.workspace = workspace});
      });
    }
    for (index_t column = first; column < end; column += strip_width) {
      block.compute_strip(column, std::min(strip_width, end - column), after);
    }
  });
}

}  // namespace sheave::kernels::tuned
