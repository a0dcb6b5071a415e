#pragma once

// Interpolation of images at the points of a grid.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "sheave/kernels/arithmetic_functions.hpp"
#include "sheave/kernels/portable/arguments.hpp"

namespace sheave::portable {

namespace detail {

enum class grid_filter : std::uint8_t { bilinear, nearest, bicubic };
enum class grid_border : std::uint8_t { zeros, border, reflection };

/// What a grid's coordinates mean along one axis. `V` is `T`, or a register of them.
template <class T>
struct grid_axis {
  T extent;
  grid_filter filter;
  grid_border border;
  bool align_corners;

  [[nodiscard]] int taps() const {
    return filter == grid_filter::nearest ? 1 : filter == grid_filter::bilinear ? 2 : 4;
  }

  /// In elements.
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V place(const V& coordinate) const {
    const V x = align_corners ? (coordinate + T{1}) * ((extent - 1) / 2) : (coordinate + T{1}) * (extent / 2) - T{0.5};
    return filter == grid_filter::bicubic ? x : bordered(x);
  }

  /// -1 outside the image.
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V position(const V& x, T tap) const {
    using kernels::fn::select, std::floor, std::nearbyint;
    const V at = filter == grid_filter::nearest    ? nearbyint(x)
                 : filter == grid_filter::bilinear ? floor(x) + tap
                                                   : bordered<V>(floor(x) + (tap - 1));
    return select(at < V(extent), select(at < V(0), V(-1), at), V(-1));
  }

  /// NaN for a place that is not finite, which spoils the result wherever it points.
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V weight(const V& x, T tap) const {
    using kernels::fn::select, std::abs, std::floor;
    constexpr T a = -0.75;
    const V share = x - floor(x);
    if (filter != grid_filter::bicubic) return filter == grid_filter::nearest ? V(1) : tap == 0 ? T{1} - share : share;
    const V d = abs(tap - 1 - share);
    return select(d > V(1), ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, ((a + 2) * d - (a + 3)) * d * d + T{1});
  }

 private:
  template <class V>
  [[nodiscard]] SHEAVE_INLINE V bordered(const V& given) const {
    using kernels::fn::at_least, kernels::fn::at_most, std::abs, std::floor;
    V x = given;
    if (const T period = 2 * (align_corners ? extent - 1 : extent); border == grid_border::reflection && period > 0) {
      const T low = align_corners ? 0 : T{-0.5};
      const V turn = abs(x - low) - floor(abs(x - low) / period) * period;
      x = at_most(turn, V(period - turn)) + low;
    }
    return border == grid_border::zeros ? x : at_most(at_least(V(0), x), V(extent - 1));
  }
};

/// The taps along one axis, for a block of points.
template <class Target, class T>
struct grid_taps {
  static constexpr index_t points = kernels::block_size<Target> / 4;

  T positions[4][points];
  T weights[4][points];
  /// Those of the nearest elements inside the image.
  index_t offsets[4][points];

  /// The coordinates are every other element from `first` on.
  [[gnu::noinline]] void find(grid_axis<T> axis, kernels::axis image, const tensor& grid, index_t first,
                              index_t count) {
    T x[points];
    kernels::load_elements<Target>(x, kernels::element_at(grid, first), grid.type, count, 2);
    kernels::transform<Target>(x, count, [=](const auto& at) SHEAVE_INLINE { return axis.place(at); }, x);
    for (int tap = 0; tap < axis.taps(); ++tap) {
      const auto number = static_cast<T>(tap);
      kernels::transform<Target>(
          positions[tap], count, [=](const auto& at) SHEAVE_INLINE { return axis.position(at, number); }, x);
      kernels::transform<Target>(
          weights[tap], count, [=](const auto& at) SHEAVE_INLINE { return axis.weight(at, number); }, x);
      for (index_t i = 0; i < count; ++i)
        offsets[tap][i] =
            std::clamp<index_t>(static_cast<index_t>(positions[tap][i]), 0, image.size - 1) * image.stride;
    }
  }
};

}  // namespace detail

struct grid_sampler_2d {
  static constexpr std::string_view name = "aten::grid_sampler_2d.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor& grid, std::int64_t interpolation_mode,
                    std::int64_t padding_mode, bool align_corners, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&input, &grid, &out}));
    if (input.rank() != 4 || grid.rank() != 4 || grid.sizes[0] != input.sizes[0] || grid.sizes[3] != 2 ||
        input.sizes[2] == 0 || input.sizes[3] == 0)
      return bad_shapes();
    if (interpolation_mode < 0 || interpolation_mode > 2 || padding_mode < 0 || padding_mode > 2)
      return invalid("the mode is unknown");
    SHEAVE_TRY(out.resize(dims{input.sizes[0], input.sizes[1], grid.sizes[1], grid.sizes[2]}));
    if (out.numel() == 0) return {};
    return kernels::with_floating_type<Target>(input.type, [&]<class T>(T) -> status {
      const auto axis = [=](index_t size) {
        return detail::grid_axis<T>{static_cast<T>(size), static_cast<detail::grid_filter>(interpolation_mode),
                                    static_cast<detail::grid_border>(padding_mode), align_corners};
      };
      const index_t plane = grid.sizes[1] * grid.sizes[2];
      kernels::parallel_for<Target>(
          host.threads, grid.numel() / 2, 4 * input.sizes[1], [&](index_t first, index_t last) {
            detail::grid_taps<Target, T> rows, columns;
            for (index_t count = 0; first < last; first += count) {
              count = std::min({rows.points, last - first, plane - first % plane});
              columns.find(axis(input.sizes[3]), {input.sizes[3], 1}, grid, 2 * first, count);
              rows.find(axis(input.sizes[2]), {input.sizes[2], input.sizes[3]}, grid, 2 * first + 1, count);
              for (index_t channel = 0; channel < input.sizes[1]; ++channel) {
                const index_t image = first / plane * input.sizes[1] + channel;
                T sums[detail::grid_taps<Target, T>::points] = {};
                add_taps(input, image * input.sizes[2] * input.sizes[3], rows, columns, axis(1).taps(), sums, count);
                kernels::store_elements<Target>(kernels::element_at(out, image * plane + first % plane), out.type, sums,
                                                count);
              }
            }
          });
      return {};
    });
  }

 private:
  template <class Target, class T>
  static void add_taps(const tensor& input, index_t origin, const detail::grid_taps<Target, T>& rows,
                       const detail::grid_taps<Target, T>& columns, int taps, T* sums, index_t count) {
    const auto added = []<class V>(const V& sum, const V& element, const V& y, const V& x, const V& down,
                                   const V& across) SHEAVE_INLINE {
      using kernels::fn::select, kernels::fn::at_most;
      return sum + select(at_most(y, x) < V(0), V(0), element) * (down * across);
    };
    for (int y = 0; y < taps; ++y) {
      for (int x = 0; x < taps; ++x) {
        T elements[detail::grid_taps<Target, T>::points];
        kernels::with_reader<Target, T>(input, [&](const auto read) {
          for (index_t i = 0; i < count; ++i) elements[i] = read(origin + rows.offsets[y][i] + columns.offsets[x][i]);
        });
        kernels::transform<Target>(sums, count, added, sums, elements, rows.positions[y], columns.positions[x],
                                   rows.weights[y], columns.weights[x]);
      }
    }
  }
};

using grid_kernels = kernel_list<grid_sampler_2d>;

}  // namespace sheave::portable
