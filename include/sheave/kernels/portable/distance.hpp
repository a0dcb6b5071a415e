#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "sheave/kernels/portable/signatures.hpp"
#include "sheave/kernels/real_functions.hpp"
#include "sheave/kernels/simd/rows.hpp"

namespace sheave::portable {

namespace distances {

template <class Target, class T>
[[gnu::noinline]] T add_gaps(T total, const T* a, const T* b, index_t count, T p) {
  if constexpr (std::same_as<T, float> && Target::tuned_for_speed) {
    if (p == 1 || p == 2) {
      kernels::simd::dispatch<Target>([=, &total]<class Isa>(Isa) SHEAVE_INLINE {
        using vector = kernels::simd::floats<Isa>;
        total += kernels::simd::sum_over<Isa>(count, [=](index_t i, auto lanes) SHEAVE_INLINE {
          const vector gap = vector::load(a + i, lanes) - vector::load(b + i, lanes);
          return p == 1 ? abs(gap) : gap * gap;
        });
      });
      return total;
    }
  }
  for (index_t i = 0; i < count; ++i) {
    const T gap = std::abs(a[i] - b[i]);
    total = std::isinf(p) ? kernels::fn::maximum(total, gap) : total + (p == 0 ? T(gap != 0) : std::pow(gap, p));
  }
  return total;
}

/// The p-norm of the difference between two rows, which start at these positions.
template <class Target, class T>
T between(const tensor& a, index_t a_start, const tensor& b, index_t b_start, T p) {
  constexpr index_t block = kernels::block_size<Target>;
  T buffers[2][block];
  T total = 0;
  for (index_t first = 0, length = a.sizes.back(); first < length; first += block) {
    const index_t count = std::min(block, length - first);
    total = add_gaps<Target>(
        total, kernels::view_elements<Target>(buffers[0], kernels::element_at(a, a_start + first), a.type, count),
        kernels::view_elements<Target>(buffers[1], kernels::element_at(b, b_start + first), b.type, count), count, p);
  }
  if (p == 0 || p == 1 || std::isinf(p)) return total;
  return p == 2 ? std::sqrt(total) : std::pow(total, 1 / p);
}

/// Stores the distances from one row of `a` to `count` rows of `b`. Rows too short to fill a register are taken side by
/// side.
template <class Target, class T>
void from_row(const tensor& a, index_t row, const tensor& b, index_t first, index_t count, T p, const tensor& out,
              index_t position) {
  constexpr index_t block = kernels::block_size<Target>;
  const index_t length = a.sizes.back();
  index_t done = 0;
  for (; Target::tuned_for_speed && length <= 16 && p == 2 && count - done >= 8; done += block) {
    T totals[block];
    T column[block];
    const index_t size = std::min(block, count - done);
    std::fill_n(totals, size, T{});
    for (index_t k = 0; k < length; ++k) {
      kernels::load_elements<Target>(column, kernels::element_at(b, (first + done) * length + k), b.type, size, length);
      const auto added =
          [own = kernels::load_element<Target, T>(a, row * length + k)]<class V>(const V& total, const V& x)
              SHEAVE_INLINE { return total + kernels::fn::squared_distance::of(x, V(own)); };
      kernels::transform<Target>(totals, size, added, totals, column);
    }
    const T* const inputs[] = {totals};
    kernels::map_run<Target, kernels::fn::sqrt_of>(totals, inputs, size);
    kernels::store_elements<Target>(kernels::element_at(out, position + done), out.type, totals, size);
  }
  for (; done < count; ++done)
    kernels::store_element<Target>(out, position + done,
                                   between<Target>(a, row * length, b, (first + done) * length, p));
}

}  // namespace distances

struct cdist {
  static constexpr std::string_view name = "aten::_cdist_forward.out";

  template <class Target>
  static status run(context& host, const tensor& x1, const tensor& x2, double p, unused /*compute_mode*/, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&x1, &x2, &out}));
    if (x1.rank() < 2 || x2.rank() < 2 || x1.sizes.back() != x2.sizes.back()) {
      return runtime::invalid("it needs rows of one length");
    }
    // With a dimension of 1 in the other's place, the rows of both broadcast to the result.
    runtime::dims left(x1.sizes);
    runtime::dims right(x2.sizes);
    left[x1.rank() - 1] = 1;
    right[x2.rank() - 1] = std::exchange(right[x2.rank() - 2], 1);
    SHEAVE_TRY(kernels::resize_to_broadcast({tensor{nullptr, left}, tensor{nullptr, right}}, out));
    kernels::axes left_rows;
    kernels::axes right_rows;
    left_rows.broadcast(left, out.sizes);
    right_rows.broadcast(right, out.sizes);
    const index_t length = x1.sizes.back();
    const index_t columns = out.sizes.back();
    if (out.numel() == 0) return {};
    return kernels::with_floating_type<Target>(out.type, [&]<class T>(T) {
      kernels::parallel_for<Target>(
          host.threads, out.numel() / columns, columns * length, [&](index_t first, index_t last) {
            for (index_t row = first; row < last; ++row) {
              const index_t a = kernels::axis_cursor(left_rows, row * columns).offset();
              const index_t b = kernels::axis_cursor(right_rows, row * columns).offset();
              distances::from_row<Target>(x1, a, x2, b, columns, static_cast<T>(p), out, row * columns);
            }
          });
      return status{};
    });
  }
};

struct pdist {
  static constexpr std::string_view name = "aten::_pdist_forward.out";

  template <class Target>
  static status run(context& host, const tensor& self, double p, tensor& out) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
    index_t twice = 0;
    if (self.rank() != 2 || __builtin_mul_overflow(self.sizes[0], self.sizes[0] - 1, &twice)) {
      return runtime::invalid("it needs a matrix of a modest height");
    }
    SHEAVE_TRY(out.resize(runtime::dims{twice / 2}));
    const index_t rows = self.sizes[0];
    return kernels::with_floating_type<Target>(out.type, [&]<class T>(T) {
      kernels::parallel_for<Target>(host.threads, rows, self.numel() / 2, [&](index_t first, index_t last) {
        for (index_t a = first; a < last; ++a) {
          const index_t position = (twice - (rows - a) * (rows - a - 1)) / 2;
          distances::from_row<Target>(self, a, self, a + 1, rows - a - 1, static_cast<T>(p), out, position);
        }
      });
      return status{};
    });
  }
};

using distance_kernels = kernel_list<cdist, pdist>;

}  // namespace sheave::portable
