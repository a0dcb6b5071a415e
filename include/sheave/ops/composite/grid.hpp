#pragma once

// Sampling at the points of a grid, and the grids of affine maps.

#include <array>
#include <cstdint>
#include <string_view>

#include "sheave/ops/composite/copy.hpp"
#include "sheave/ops/core/creation.hpp"
#include "sheave/ops/core/index.hpp"
#include "sheave/ops/core/window.hpp"

namespace sheave::aten {

struct grid_sampler_3d : grid_sampler_2d {
  static constexpr std::string_view name = "aten.grid_sampler_3d.default";
  static constexpr op_traits traits = trait::none;
  static constexpr std::string_view kernel = {};

  using sampling_ops = op_list<to_copy, view, expand, select, arange, add, sub, mul, abs, floor, round, remainder,
                               clamp, minimum, eq, where, gather, sum_dim>;

  [[nodiscard]] tensor_type infer() const {
    require(interpolation_mode == 0 || interpolation_mode == 1, "volumes are sampled only linearly or at the nearest");
    return detail::sampled_type(input, grid, 3);
  }

  /// Each axis multiplies the taps of a point, which have the shape (batch, taps, points).
  [[nodiscard]] value decompose(emitting<sampling_ops> b) const {
    const sym_int batch = input.size(0);
    const sym_int points = product(grid.shape(), 1, 4);
    const value coordinates = b(view{widen(b, grid), {batch, 1, 1, points, 3}});
    value places = b.number(0, i64);
    value weights = b.number(1, coordinates.element());
    sym_int taps = 1;
    for (std::int64_t axis = 0; axis < 3; ++axis) {
      const sym_int size = input.size(axis + 2);
      const auto [positions, shares] = taps_along(b, b(select{coordinates, -1, 2 - axis}), size);
      taps *= positions.size(2);
      places = b(view{b(add{b(mul{places, size}), positions}), {batch, taps, 1, points}});
      weights = b(view{b(mul{weights, shares}), {batch, taps, 1, points}});
    }
    const sizes shape{batch, input.size(1), taps, points};
    const value everywhere = expanded(b, b(view{places, {batch, 1, taps * points}}), {batch, shape[1], taps * points});
    const value volumes = b(view{widen(b, input), {batch, shape[1], product(input.shape(), 2)}});
    const value weighted =
        b(mul{b(view{b(gather{volumes, 2, everywhere}), shape}), b(view{weights, {batch, 1, taps, points}})});
    return cast(b, b(view{b(sum_dim{weighted, ints{2}}), infer().shape}), input.element());
  }

 private:
  /// Positions inside the volume, and weights that are zero for the taps that were outside.
  [[nodiscard]] std::array<value, 2> taps_along(emitting<sampling_ops> b, value coordinate, sym_int size) const {
    const sym_int span = align_corners ? size - 1 : size;
    value x = b(mul{b(mul{b(add{coordinate, 1}), 0.5}), span});
    if (padding_mode == 2) {
      const value turn = b(remainder{b(abs{x}), larger(2 * span, 1)});
      x = b(minimum{turn, b(sub{2 * span, turn})});
    }
    if (!align_corners) x = b(sub{x, 0.5});
    if (padding_mode != 0) x = b(clamp{x, 0, size - 1});
    const bool nearest = interpolation_mode == 1;
    const value taps = nearest ? b(round{x}) : b(add{b(floor{x}), b(view{b(arange{0, 2}), {2, 1}})});
    const value shares = nearest ? b.number(1, x.element()) : b(sub{1, b(abs{b(sub{taps, x})})});
    const value positions = b(clamp{cast(b, taps, i64), 0, size - 1});
    return {positions, b(where{b(eq{positions, taps}), shares, 0})};
  }
};

struct grid_sampler : renamed<"grid_sampler.default", grid_sampler_2d> {
  [[nodiscard]] tensor_type infer() const { return detail::sampled_type(input, grid, input.rank() == 5 ? 3 : 2); }
  [[nodiscard]] value decompose(emitting<grid_sampler_2d, grid_sampler_3d> b) const {
    const grid_sampler_2d& arguments = *this;
    return input.rank() == 5 ? b(grid_sampler_3d{arguments}) : b(arguments);
  }
};

struct affine_grid_generator {
  static constexpr std::string_view name = "aten.affine_grid_generator.default";

  value theta;
  sizes size;
  bool align_corners = false;
  SHEAVE_ARGUMENTS(theta, size, align_corners)

  [[nodiscard]] value decompose(
      emitting<arange, div, to_copy, view, permute, cartesian_prod, flip, constant_pad_nd, matmul> b) const {
    require(
        (size.size() == 4 || size.size() == 5) && may_equal(theta.shape(), {size[0], size.size() - 2, size.size() - 1}),
        "matrices of shape ", theta.shape(), " do not fit the size ", size);
    const sizes plane(size.begin() + 2, size.end());
    values axes;
    for (const sym_int count : plane) {
      const value doubled = b(arange{1 - count, count, 2, computed_in(theta.element())});
      axes.push_back(b(div{doubled, align_corners ? larger(count - 1, 1) : count}));
    }
    const value points = b(constant_pad_nd{b(flip{b(cartesian_prod{axes}), {1}}), {0, 1}, 1});
    const value mapped = b(matmul{cast(b, points, theta.element()), b(permute{theta, {0, 2, 1}})});
    return b(view{mapped, followed_by(followed_by({size[0]}, plane), {plane.size()})});
  }
};

using grid_ops = op_list<grid_sampler_3d, grid_sampler, affine_grid_generator>;

}  // namespace sheave::aten
