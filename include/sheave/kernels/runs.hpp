#pragma once

// Softmax and norms over runs of any floating dtype, length and stride. Floats go to the vector row kernels.

#include <algorithm>
#include <cmath>
#include <limits>

#include "sheave/kernels/lines.hpp"
#include "sheave/kernels/simd/rows.hpp"

namespace sheave::kernels {

/// Calls `visit(from, to, count, done)`, which fills `to`, and stores that in the same run of `out`.
template <class Target, class T, class Visit>
void transform_run(const runtime::tensor& in, const runtime::tensor& out, run part, const Visit& visit) {
  read_run<Target, T>(in, part, [&](const T* from, index_t count, index_t done) {
    T buffer[block_size<Target>];
    const index_t first = part.first + done * part.stride;
    const bool direct = out.type == dtype_of<T> && part.stride == 1;
    visit(from, direct ? out.as<T>() + first : buffer, count, done);
    if (!direct) store_elements<Target>(element_at(out, first), out.type, buffer, count, part.stride);
  });
}

/// `(from - mean) * factor + shift`.
template <class Target, class T>
[[gnu::noinline]] void rescale(const T* from, T* to, index_t count, T mean, T factor, T shift) {
  if constexpr (std::same_as<T, float>) {
    simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
      simd::for_each_vector<Isa>(count, [=](index_t i, auto lanes) SHEAVE_INLINE {
        fma(simd::floats<Isa>::load(from + i, lanes) - mean, factor, shift).store(to + i, lanes);
      });
    });
  } else {
    for (index_t i = 0; i < count; ++i) to[i] = (from[i] - mean) * factor + shift;
  }
}

/// Sets `to` to `exp(from - shift)`, and returns its sum.
template <class Target, class T>
[[gnu::noinline]] T exponentiate(const T* from, T* to, index_t count, T shift) {
  T sum = 0;
  if constexpr (std::same_as<T, float>) {
    simd::dispatch<Target>([=, &sum]<class Isa>(Isa) SHEAVE_INLINE {
      sum = simd::sum_over<Isa>(count, [=](index_t i, auto lanes) SHEAVE_INLINE {
        const auto power = exp(simd::floats<Isa>::load(from + i, lanes) - shift);
        power.store(to + i, lanes);
        return power;
      });
    });
  } else {
    for (index_t i = 0; i < count; ++i) sum += to[i] = std::exp(from[i] - shift);
  }
  return sum;
}

/// The largest of the elements and `largest`. Ignores NaNs.
template <class Target, class T>
[[gnu::noinline]] T largest_among(const T* from, index_t count, T largest) {
  if constexpr (std::same_as<T, float>) {
    simd::dispatch<Target>([=, &largest]<class Isa>(Isa)
                               SHEAVE_INLINE { largest = std::max(largest, simd::largest_of<Isa>(from, count)); });
  } else {
    for (index_t i = 0; i < count; ++i) largest = std::max(largest, from[i]);
  }
  return largest;
}

/// The mean and variance of all the runs added so far. Merging blocks about their own means cancels nothing.
template <class Target, class T>
struct running_moments {
  T count = 0;
  T mean = 0;
  T variance = 0;

  [[gnu::noinline]] void add(const runtime::tensor& in, run part) {
    if constexpr (std::same_as<T, float>) {
      if (in.type == f32 && part.count > 0) return add(in.as<float>() + part.first, part.count);
    }
    read_run<Target, T>(in, part, [this](const T* elements, index_t size, index_t) { add(elements, size); });
  }

  [[nodiscard]] T inverse_deviation(double epsilon) const { return 1 / std::sqrt(variance + static_cast<T>(epsilon)); }

 private:
  void add(const T* elements, index_t size) {
    T new_mean = 0;
    T new_variance = 0;
    if constexpr (std::same_as<T, float>) {
      const moments found = moments_of_row<Target>(elements, size);
      new_mean = found.mean;
      new_variance = found.variance;
    } else {
      for (index_t i = 0; i < size; ++i) new_mean += elements[i];
      new_mean /= static_cast<T>(size);
      for (index_t i = 0; i < size; ++i) new_variance += (elements[i] - new_mean) * (elements[i] - new_mean);
      new_variance /= static_cast<T>(size);
    }
    count += static_cast<T>(size);
    const T share = static_cast<T>(size) / count;
    const T gap = new_mean - mean;
    variance = share == 1 ? new_variance : (1 - share) * (variance + share * gap * gap) + share * new_variance;
    mean += share * gap;
  }
};

template <class Target, class T>
void softmax_run(const runtime::tensor& in, const runtime::tensor& out, run part, bool logarithm) {
  T largest = -std::numeric_limits<T>::infinity();
  read_run<Target, T>(in, part,
                      [&](const T* x, index_t count, index_t) { largest = largest_among<Target>(x, count, largest); });
  T total = 0;
  read_run<Target, T>(in, part, [&](const T* x, index_t count, index_t) {
    T powers[block_size<Target>];
    total += exponentiate<Target>(x, powers, count, largest);
  });
  transform_run<Target, T>(in, out, part, [&](const T* from, T* to, index_t count, index_t) {
    if (logarithm) return rescale<Target, T>(from, to, count, largest, 1, -std::log(total));
    exponentiate<Target>(from, to, count, largest);
    rescale<Target, T>(to, to, count, 0, 1 / total, 0);
  });
}

/// Softmax down each column of a row-major matrix of floats, a register's worth of columns at a time.
template <class Target, bool Logarithm>
void softmax_columns(const float* in, float* out, index_t rows, index_t columns) {
  simd::dispatch<Target>([=]<class Isa>(Isa) SHEAVE_INLINE {
    using vector = simd::floats<Isa>;
    for (index_t column = 0; column < columns; column += Isa::lanes) {
      const index_t lanes = std::min<index_t>(Isa::lanes, columns - column);
      const index_t end = rows * columns;
      vector largest = -simd::infinity;
      for (index_t i = column; i < end; i += columns) largest = at_least(largest, vector::load(in + i, lanes));
      vector total = 0.0F;
      for (index_t i = column; i < end; i += columns) {
        const vector shifted = vector::load(in + i, lanes) - largest;
        const vector power = exp(shifted);
        total += power;
        (Logarithm ? shifted : power).store(out + i, lanes);
      }
      const vector last = Logarithm ? log(total) : 1.0F / total;
      for (index_t i = column; i < end; i += columns) {
        const vector x = vector::load(out + i, lanes);
        (Logarithm ? x - last : x * last).store(out + i, lanes);
      }
    }
  });
}

}  // namespace sheave::kernels
