#pragma once

#include <algorithm>
#include <concepts>

#include "sheave/kernels/convert.hpp"
#include "sheave/kernels/product/blocked.hpp"
#include "sheave/kernels/simd/transpose.hpp"

namespace sheave::kernels {

/// A batch of matrices with any strides, zero included.
template <class T>
struct matrices {
  T* data = nullptr;
  index_t row_stride = 0;
  index_t column_stride = 1;
  index_t batch_stride = 0;

  [[nodiscard]] T* at(index_t batch, index_t row, index_t column) const {
    return data + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

/// Copies a patch into rows that are `stride` apart, converting its elements.
template <class Target, class T, class Sum>
void pack_patch(const matrices<const T>& from, index_t batch, patch part, Sum* to, index_t stride) {
  const T* corner = from.at(batch, part.row, part.column);
  if constexpr (Target::tuned_for_speed) {
    if constexpr (std::same_as<T, float>) {
      if (from.column_stride == 1) {
        return simd::dispatch<Target>([=, step = from.row_stride]<class Isa>(Isa) SHEAVE_INLINE {
          for (index_t row = 0; row < part.rows; ++row)
            simd::gather_run<Isa>(to + row * stride, corner + row * step, 1, part.columns);
        });
      }
    } else if (from.column_stride == 1) {
      for (index_t row = 0; row < part.rows; ++row)
        detail::convert_run<Target>(to + row * stride, 1, corner + row * from.row_stride, 1, part.columns);
      return;
    }
    if constexpr (std::same_as<T, float>) {
      if (from.row_stride == 1) return simd::transpose(corner, from.column_stride, part.columns, part.rows, to, stride);
    } else if constexpr (std::same_as<Sum, float>) {
      if (constexpr index_t most = 128; from.row_stride == 1 && part.rows <= most) {
        for (index_t first = 0; first < part.columns; first += panel_width) {
          float widened[panel_width * most];
          const index_t count = std::min(panel_width, part.columns - first);
          for (index_t i = 0; i < count; ++i)
            detail::convert_run<Target>(widened + i * most, 1, corner + (first + i) * from.column_stride, 1, part.rows);
          simd::transpose(widened, most, count, part.rows, to + first, stride);
        }
        return;
      }
    }
  }
  for (index_t row = 0; row < part.rows; ++row) {
    for (index_t column = 0; column < part.columns; ++column) {
      to[row * stride + column] = convert<Sum>(corner[row * from.row_stride + column * from.column_stride]);
    }
  }
}

/// The patch where it lies if it already has the right type and layout, or else a copy in `room`.
template <class Target, class T, class Sum>
row_major<Sum> view_or_pack_patch(const matrices<const T>& from, index_t batch, patch part, Sum* room) {
  if constexpr (std::same_as<T, Sum>) {
    if (from.column_stride == 1) return {from.at(batch, part.row, part.column), from.row_stride};
  }
  pack_patch<Target>(from, batch, part, room, part.columns);
  return {room, part.columns};
}

/// `out = alpha * a * b + beta * addend`. An addend without data, or a zero beta, is not read.
template <class T>
struct product_operands {
  matrices<const T> a;
  matrices<const T> b;
  matrices<T> out;
  matrices<const T> addend = {};
  accumulator_of<T> alpha = 1;
  accumulator_of<T> beta = 1;
};

namespace detail {

template <class Target, class T>
struct strided_operands : product_operands<T> {
  using sum = accumulator_of<T>;

  row_major<sum> left(index_t batch, patch part, sum* room) const {
    return view_or_pack_patch<Target>(this->a, batch, part, room);
  }

  void pack_right(index_t batch, patch part, sum* to, index_t stride) const {
    pack_patch<Target>(this->b, batch, part, to, stride);
  }

  void store(index_t batch, patch part, row_major<sum> sums) const {
    const bool adds = this->addend.data != nullptr && this->beta != sum{};
    for (index_t row = 0; row < part.rows; ++row) {
      T* to = this->out.at(batch, part.row + row, part.column);
      const T* added = adds ? this->addend.at(batch, part.row + row, part.column) : nullptr;
      for (index_t column = 0; column < part.columns; ++column) {
        sum result = this->alpha * sums.data[row * sums.stride + column];
        if (adds) result += this->beta * convert<sum>(added[column * this->addend.column_stride]);
        to[column * this->out.column_stride] = convert<T>(result);
      }
    }
  }
};

/// `sums[i]` is the dot product of `vector` with row `i`.
template <class Target>
[[gnu::noinline]] void dot_products(const float* vector, row_major<float> rows, index_t count, index_t depth,
                                    float* sums) {
  simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
    using floats = simd::floats<Isa>;
    constexpr index_t together = 4;
    for (index_t first = 0; first < count; first += together) {
      floats partial[together] = {0.0F, 0.0F, 0.0F, 0.0F};
      simd::for_each_vector<Isa>(depth, [&](index_t k, auto lanes) SHEAVE_INLINE {
        const floats x = floats::load(vector + k, lanes);
        SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
          const float* row = rows.data + std::min(first + i, count - 1) * rows.stride;
          partial[i] = fma(x, floats::load(row + k, lanes), partial[i]);
        }
      });
      SHEAVE_UNROLL for (index_t i = 0; i < together; ++i) {
        if (first + i < count) sums[first + i] = partial[i].sum();
      }
    }
  });
}

/// For a few rows against a transposed matrix, where packing it would cost more than the product.
template <class Target>
void product_by_dots(const runtime::executor_ref& threads, product_sizes sizes,
                     const strided_operands<Target, float>& operands) {
  const index_t strips = ceil_div(sizes.columns, strip_width);
  const auto task = [&](std::size_t number, std::size_t) {
    const index_t batch = static_cast<index_t>(number) / strips;
    const index_t column = static_cast<index_t>(number) % strips * strip_width;
    const index_t columns = std::min(strip_width, sizes.columns - column);
    for (index_t row = 0; row < sizes.rows; ++row) {
      float sums[strip_width];
      dot_products<Target>(operands.a.at(batch, row, 0), {operands.b.at(batch, 0, column), operands.b.column_stride},
                           columns, sizes.depth, sums);
      operands.store(batch, {row, 1, column, columns}, {sums, 0});
    }
  };
  const double work = static_cast<double>(sizes.batches * sizes.columns) * static_cast<double>(sizes.depth);
  (work < least_parallel_work ? runtime::executor_ref{} : threads)
      .run(static_cast<std::size_t>(sizes.batches * strips), task);
}

}  // namespace detail

/// The caller has checked that the operands have these sizes.
template <class Target, class T>
void matrix_product(const runtime::executor_ref& threads, product_sizes sizes, const product_operands<T>& operands) {
  const detail::strided_operands<Target, T> strided{operands};
  if constexpr (Target::tuned_for_speed && std::same_as<T, float>) {
    if (sizes.rows <= 4 && sizes.depth >= panel_width && operands.a.column_stride == 1 && operands.b.row_stride == 1) {
      return detail::product_by_dots(threads, sizes, strided);
    }
  }
  blocked_product<Target, accumulator_of<T>>(threads, sizes, strided);
}

}  // namespace sheave::kernels
