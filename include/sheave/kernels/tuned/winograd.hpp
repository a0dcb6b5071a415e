#pragma once

// 3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications for a tile of 16 outputs, in place of 144.
//
// The weights are transformed as they are used. Stored transformed they would be four times the size, and reading
// that from memory costs more than the transform does.

#include <algorithm>
#include <array>
#include <cstdint>

#include "sheave/kernels/tuned/convolution.hpp"
#include "sheave/kernels/tuned/winograd_row.hpp"

namespace sheave::kernels::tuned {

namespace winograd {

inline constexpr index_t tile_side = 4;

/// Some consecutive tiles of the output, and their place in a workspace.
class tile_block {
 public:
  static index_t tiles_of(const image& out) {
    return out.batches * ceil_div(out.height, tile_side) * ceil_div(out.width, tile_side);
  }

  /// Zero if not even the leading ones fit.
  static index_t most_tiles(index_t channels) {
    const index_t each = patch_side * (ceil_div(channels, pass_channels) * input_stride + sum_stride);
    const index_t fitting = (workspace_floats - patch_side * weight_stride - widened_floats) / each;
    return fitting < most_leading_tiles ? 0 : std::min<index_t>(fitting, 52);
  }

  tile_block(const convolution& job, index_t first, index_t count, float* workspace)
      : job_(job),
        first_(first),
        count_(count),
        room_(count <= few_tiles ? round_up(count, most_leading_tiles) : count),
        weights_(workspace),
        sums_(weights_ + patch_side * weight_stride),
        inputs_(sums_ + patch_side * room_ * sum_stride),
        widened_(inputs_ + ceil_div(job.in.channels, pass_channels) * patch_side * room_ * input_stride) {
    while (tall_count_ > 1 && corner_of(tall_count_ - 1)[1] + tile_side > job.out.height) --tall_count_;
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
    const index_t leading = simd::with_instruction_set([]<class Isa>(Isa) { return index_t{Isa::tile_vectors}; });
    for (index_t k = 0; k < job_.in.channels; k += pass_channels) {
      const filter weights = find_filter(k, column, columns);
      count_ <= few_tiles* leading / most_leading_tiles ? multiply_in_turns(weights, leading)
                                                        : multiply_as_blocks(weights, leading);
    }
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
  static constexpr index_t widened_floats = 9 * pass_channels * strip_width;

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
    const index_t corner = batch * in.batch_stride + y * in.line_stride + x * in.pixel_stride;
    const index_t stride = room_ * input_stride;
    for (index_t channel = 0; channel < in.channels; channel += Isa::lanes) {
      float* to =
          inputs_ + channel / pass_channels * patch_side * stride + tile * input_stride + channel % pass_channels;
      transform_square<vector, 6, 6>(
          [&](int row, int column) SHEAVE_INLINE {
            if ((lines >> row & pixels >> column & 1U) == 0) return vector(0.0F);
            return vector::load(in.data + (corner + row * in.line_stride + column * in.pixel_stride + channel));
          },
          [](const auto& d, auto& v) SHEAVE_INLINE { transform_input(d, v); },
          [&](int row, int column, const vector& v) SHEAVE_INLINE {
            v.store(to + row * stride + column * pass_channels);
            // The four corners between them depend on every input.
            if (row % 5 == 0 && column % 5 == 0) witness = fma(v, 0.0F, witness);
          });
    }
  }

  /// One pass's weights for a strip, as (panel, tap) pieces of floats, and where the next pass's lie.
  struct filter {
    index_t k;
    index_t depth;
    index_t panels;
    const float* taps;
    index_t tap_stride;
    const std::byte* next;
  };

  [[nodiscard]] filter find_filter(index_t k, index_t column, index_t columns) const {
    const packed_weights& weights = job_.weights;
    const index_t depth = std::min(pass_channels, job_.in.channels - k);
    for (index_t piece = 1; weights.type != f32 && piece < 9 * columns / panel_width; ++piece) {
      static_cast<void>(
          weights.floats_at(piece * job_.in.channels + k, column, depth * panel_width, widened_ + piece * pass_floats));
    }
    return {k,
            depth,
            columns / panel_width,
            weights.floats_at(k, column, depth * panel_width, widened_),
            weights.type == f32 ? job_.in.channels * panel_width : pass_floats,
            k + depth < job_.in.channels ? weights.at(k + depth, column) : weights.at(0, column + columns)};
  }

  [[nodiscard]] index_t tap_bytes() const { return job_.weights.bytes_of(job_.in.channels * panel_width); }

  [[nodiscard]] row_pass start_row(const filter& weights, index_t panel, index_t row) const {
    const bool is_reversed = row > 2;
    const float* first = weights.taps + (9 * panel + (is_reversed ? 6 : 0)) * weights.tap_stride;
    const index_t step = (is_reversed ? -3 : 3) * weights.tap_stride;
    return {weights.depth,
            {first, first + step, first + 2 * step},
            weights.tap_stride,
            row % 2 == 1 ? near : -near,
            inputs_ + (weights.k / pass_channels * patch_side + row) * room_ * input_stride,
            sums_ + row * room_ * sum_stride + panel * panel_width,
            weights.k > 0,
            weights_};
  }

  static bool is_outer(index_t row) { return row == 0 || row == patch_side - 1; }

  /// Only a tile's fourth line depends on the last row of positions, so tiles at the bottom may do without.
  [[nodiscard]] index_t tiles_in(index_t row) const { return row == patch_side - 1 ? tall_count_ : count_; }

  void multiply_in_turns(const filter& weights, index_t leading) const {
    const auto tap = static_cast<std::uintptr_t>(tap_bytes());
    const auto step = static_cast<std::uintptr_t>(job_.weights.bytes_of(panel_width));
    auto next = reinterpret_cast<std::uintptr_t>(weights.next);
    for (index_t panel = 0; panel < weights.panels; ++panel, next += 9 * tap) {
      for (unsigned row = 0; row < patch_side; ++row) {
        row_pass pass = start_row(weights, panel, row);
        const auto turns = static_cast<unsigned>(ceil_div(tiles_in(row), leading));
        // The six rows between them fetch the nine taps of the next pass.
        pass.upcoming = {next + row * tap, next + (6 + row / 2) * tap + row % 2 * step * pass_channels / 2};
        pass.upcoming_step = step / turns;
        for (unsigned turn = 0; turn < turns; ++turn, pass.skip(leading)) {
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
  void multiply_as_blocks(const filter& weights, index_t leading) const {
    for (index_t row = 0; row < patch_side; ++row) {
      for (index_t panel = 0; panel < weights.panels; ++panel) {
        row_pass pass = start_row(weights, panel, row);
        pass.kept += panel * pass_floats;
        (is_outer(row) ? multiply_row<1, keeping::weights> : multiply_row<3, keeping::weights>)(pass);
      }
      const row_pass first = start_row(weights, 0, row);
      for (index_t x = 0; x < patch_side; ++x) {
        float* rest = first.sums + leading * sum_stride + x * strip_width;
        multiply_block({.rows = tiles_in(row) - leading,
                        .columns = weights.panels * panel_width,
                        .a = first.inputs + leading * input_stride + x * pass_channels,
                        .a_stride = input_stride,
                        .depth = first.depth,
                        .b = weights_ + x * weight_stride,
                        .b_panel_stride = pass_floats,
                        .c = rest,
                        .c_stride = sum_stride,
                        .addend = first.continues ? rest : nullptr,
                        .addend_stride = sum_stride,
                        .upcoming = {weights.next + (row * patch_side + x) * tap_bytes(),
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
        for (index_t i = 0; i < columns; i += Isa::lanes) {
          const float* sums = sums_ + tile * sum_stride + i;
          const vector bias = after.bias != nullptr ? vector::load(after.bias + first_column + i) : vector(0.0F);
          transform_square<vector, 6, 4>(
              [&](int row, int column)
                  SHEAVE_INLINE { return vector::load(sums + row * stride + column * strip_width); },
              [](const auto& m, auto& y) SHEAVE_INLINE { transform_output(m, y); },
              [&](int row, int column, const vector& y) SHEAVE_INLINE {
                if (row >= height || column >= width) return;
                after.store(y + bias, corner + row * out.line_stride + column * out.pixel_stride + i,
                            simd::all_lanes{});
              });
        }
      }
    });
  }

  const convolution& job_;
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
  const index_t channels = job.in.channels;
  const index_t columns = job.out.channels;
  if (!is_plain(job.shape.y) || !is_plain(job.shape.x) || job.planar || job.groups != 1 ||
      job.weights.balance != nullptr)
    return false;
  if (channels % panel_width != 0 || columns % panel_width != 0 || channels * columns < 512) return false;
  const index_t tiles = winograd::tile_block::tiles_of(job.out);
  const index_t at_once = std::min(tiles, winograd::tile_block::most_tiles(job.in.channels));
  // A tile costs as much as four pixels, and transforming a block's weights as much as two tiles.
  const index_t cost =
      4 * (std::max(tiles, winograd::most_leading_tiles) + 2 * ceil_div(tiles, std::max<index_t>(at_once, 1)));
  return at_once > 0 && cost < job.out.batches * job.out.height * job.out.width;
}

[[gnu::noinline]] inline void convolve_by_winograd(const workers& team, const convolution& job, const epilogue& after) {
  const index_t tiles = winograd::tile_block::tiles_of(job.out);
  const index_t strips = ceil_div(job.out.channels, strip_width);
  even_split blocks{tiles, ceil_div(tiles, winograd::tile_block::most_tiles(job.in.channels))};
  even_split groups{job.out.channels, 1, strip_width};
  // Threads that share a block each transform its inputs, and with blocks of their own each transforms the weights.
  if (blocks.parts % team.threads() != 0 && blocks.parts < 8 * team.threads()) {
    if (strips >= team.threads() && blocks.parts < 2 * team.threads()) {
      groups.parts = team.threads();
    } else {
      blocks.parts = std::min(tiles, round_up(blocks.parts, team.threads()));
    }
  }
  team.run(blocks.parts * groups.parts, [&](index_t task, float* workspace) {
    const index_t first = groups.start(task / blocks.parts);
    const index_t end = first + groups.size(task / blocks.parts);
    const winograd::tile_block block(job, blocks.start(task % blocks.parts), blocks.size(task % blocks.parts),
                                     workspace);
    if (!block.load_inputs()) {
      return block.for_each_line([&](float* out, index_t pixel, index_t count) {
        convolve_pixels(job, {pixel, count, first, end - first}, 0, 1, out, after, {.workspace = workspace});
      });
    }
    for (index_t column = first; column < end; column += strip_width) {
      block.compute_strip(column, std::min(strip_width, end - column), after);
    }
  });
}

}  // namespace sheave::kernels::tuned
