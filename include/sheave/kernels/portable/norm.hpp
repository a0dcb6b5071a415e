#pragma once

// Softmax, and the norms over layers, groups and batches.

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "sheave/kernels/portable/arguments.hpp"
#include "sheave/kernels/runs.hpp"
#include "sheave/kernels/transform.hpp"

namespace sheave::portable {

template <fixed_string Name, bool Logarithm>
struct softmax_of {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, unused /*half_to_float*/, tensor& out) {
    if (!wrap(dim, sizes_or_one(self).size())) return bad_dimension();
    if (!Target::has(self.type) || !Target::has(out.type) || !is_floating(self.type) || !is_floating(out.type))
      return bad_dtypes();
    SHEAVE_TRY(out.resize(self.sizes));
    if (out.numel() == 0) return {};
    const lines parts = lines::around(self.sizes, dim);
    kernels::parallel_for<Target>(host.threads, parts.outer, 4 * parts.length * parts.inner,
                                  [&](index_t first, index_t last) {
                                    for (index_t i = first; i < last; ++i)
                                      matrix<Target>(self, out, i * parts.length * parts.inner, parts);
                                  });
    return {};
  }

 private:
  template <class Target>
  static void matrix(const tensor& self, const tensor& out, index_t first, const lines& parts) {
    if constexpr (Target::has(f32)) {
      if (self.type == f32 && out.type == f32) {
        const float* from = self.as<float>() + first;
        if constexpr (Target::tuned_for_speed) {
          constexpr auto kind = Logarithm ? kernels::softmax_kind::logarithm : kernels::softmax_kind::plain;
          if (parts.inner == 1) return kernels::softmax_row<Target>(from, out.as<float>() + first, parts.length, kind);
        }
        return kernels::softmax_columns<Target, Logarithm>(from, out.as<float>() + first, parts.length, parts.inner);
      }
    }
    if constexpr (Target::has(f16) || Target::has(bf16) || Target::has(f64)) {
      static_cast<void>(kernels::with_floating_type<Target>(self.type, [&]<class T>(T) -> status {
        for (index_t i = 0; i < parts.inner; ++i)
          kernels::softmax_run<Target, T>(self, out, {first + i, parts.length, parts.inner}, Logarithm);
        return {};
      }));
    }
  }
};

using softmax = softmax_of<"_softmax", false>;
using log_softmax = softmax_of<"_log_softmax", true>;

namespace detail {

/// What every norm reads and writes. Only the native ones return their statistics.
struct normalization {
  const tensor& input;
  const tensor *weight, *bias;
  double eps;
  tensor& out;
  tensor* mean = nullptr;
  tensor* rstd = nullptr;

  template <class Target>
  status layers(context& host, int_list normalized_shape, bool centered = true) const {
    const std::size_t rank = normalized_shape.size();
    if (rank > input.rank() || !std::ranges::equal(normalized_shape, input.sizes.last(rank))) return bad_shapes();
    const index_t size = runtime::product(input.sizes.last(rank));
    dims statistics = input.sizes.first(input.rank() - rank);
    while (statistics.size() < input.rank()) statistics.push_back(1);
    SHEAVE_TRY(prepare<Target>(size, statistics));
    return for_each<Target>(host, statistics, [&]<class T>(T, index_t row) {
      kernels::running_moments<Target, T> found;
      found.add(input, {row * size, size});
      if (!centered) found = {found.count, 0, found.variance + found.mean * found.mean};
      layer<Target>({row * size, size}, found.mean, record(row, found));
    });
  }

  /// `shape` is the input's as (batch, channels, plane).
  template <class Target>
  status groups(context& host, shape_view shape, index_t count) const {
    if (runtime::checked_product(shape) != input.numel() || count <= 0 || shape[1] % count != 0) return bad_shapes();
    const dims statistics{shape[0], count};
    SHEAVE_TRY(prepare<Target>(shape[1], statistics));
    const index_t members = shape[1] / count;
    const index_t plane = shape[2];
    return for_each<Target>(host, statistics, [&]<class T>(T, index_t number) {
      kernels::running_moments<Target, T> found;
      found.add(input, {number * members * plane, members * plane});
      const T factor = record(number, found);
      for (index_t i = 0; i < members && plane > 0; ++i)
        channel<Target>(number % count * members + i, {(number * members + i) * plane, plane}, found.mean, factor);
    });
  }

  template <class Target>
  status by_running_statistics(context& host, const tensor* running_mean, const tensor* running_var) const {
    if (input.rank() < 2 || running_mean == nullptr || running_var == nullptr) return bad_shapes();
    const lines parts = lines::around(input.sizes, 1);
    SHEAVE_TRY(prepare<Target>(parts.length, dims{0}, running_mean, running_var));
    if constexpr (Target::tuned_for_speed) {
      if (parts.inner == 1) return vectors<Target>(host, parts, *running_mean, *running_var);
    }
    return for_each<Target>(host, dims{parts.length}, [&]<class T>(T, index_t number) {
      const T variance = kernels::load_element<Target, T>(*running_var, number);
      whole_channel<Target, T>(parts, number, kernels::load_element<Target, T>(*running_mean, number),
                               1 / std::sqrt(variance + static_cast<T>(eps)));
    });
  }

  template <class Target>
  status by_batch_statistics(context& host) const {
    if (input.rank() < 2) return bad_shapes();
    const lines parts = lines::around(input.sizes, 1);
    SHEAVE_TRY(prepare<Target>(parts.length, dims{parts.length}));
    return for_each<Target>(host, dims{parts.length}, [&]<class T>(T, index_t number) {
      kernels::running_moments<Target, T> found;
      for (index_t i = 0; i < parts.outer && parts.inner > 0; ++i)
        found.add(input, {(i * parts.length + number) * parts.inner, parts.inner});
      whole_channel<Target, T>(parts, number, found.mean, record(number, found));
    });
  }

 private:
  /// Checks that each parameter has `count` elements, and shapes the results.
  template <class Target>
  [[gnu::noinline]] status prepare(index_t count, shape_view statistics, const tensor* running_mean = nullptr,
                                   const tensor* running_var = nullptr) const {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&input, weight, bias, running_mean, running_var, &out, mean, rstd}));
    for (const tensor* parameter : {weight, bias, running_mean, running_var}) {
      if (parameter != nullptr && parameter->numel() != count) return bad_shapes();
    }
    for (tensor* statistic : {mean, rstd}) {
      if (statistic != nullptr) SHEAVE_TRY(statistic->resize(statistics));
    }
    return out.resize(input.sizes);
  }

  /// Stores the statistics, and returns the reciprocal standard deviation.
  template <class Target, class T>
  T record(index_t position, const kernels::running_moments<Target, T>& found) const {
    const T factor = found.inverse_deviation(eps);
    if (mean != nullptr) kernels::store_element<Target>(*mean, position, found.mean);
    if (rstd != nullptr) kernels::store_element<Target>(*rstd, position, factor);
    return factor;
  }

  /// Normalizes a run that lies in one channel.
  template <class Target, class T>
  [[gnu::noinline]] void channel(index_t number, kernels::run part, T centre, T factor) const {
    if (weight != nullptr) factor *= kernels::load_element<Target, T>(*weight, number);
    const T shift = bias != nullptr ? kernels::load_element<Target, T>(*bias, number) : 0;
    kernels::transform_run<Target, T>(input, out, part, [=](const T* from, T* to, index_t count, index_t) {
      kernels::rescale<Target>(from, to, count, centre, factor, shift);
    });
  }

  /// Normalizes a run that has a weight and a bias for each element.
  template <class Target, class T>
  void layer(kernels::run part, T centre, T factor) const {
    kernels::transform_run<Target, T>(input, out, part, [&](const T* from, T* to, index_t count, index_t done) {
      T buffers[2][kernels::block_size<Target>];
      const auto view = [&](const tensor* parameter, T* buffer) {
        return parameter == nullptr ? nullptr
                                    : kernels::view_elements<Target>(buffer, kernels::element_at(*parameter, done),
                                                                     parameter->type, count);
      };
      const T* gains = view(weight, buffers[0]);
      const T* shifts = view(bias, buffers[1]);
      if constexpr (std::same_as<T, float>) {
        kernels::normalize_row<Target>(from, to, count, centre, factor, gains, shifts);
      } else {
        for (index_t i = 0; i < count; ++i)
          to[i] = (from[i] - centre) * factor * (gains != nullptr ? gains[i] : 1) + (shifts != nullptr ? shifts[i] : 0);
      }
    });
  }

  /// Normalizes a batch of vectors, a block of channels at a time, so that memory is read in order.
  template <class Target>
  status vectors(context& host, const lines& parts, const tensor& means, const tensor& variances) const {
    constexpr index_t block = kernels::block_size<Target>;
    return for_each<Target>(host, dims{(parts.length + block - 1) / block}, [&]<class T>(T, index_t number) {
      const index_t first = number * block;
      const index_t count = std::min(block, parts.length - first);
      const auto load = [=](T* to, const tensor* from, T absent) {
        if (from == nullptr) return static_cast<void>(std::fill_n(to, count, absent));
        kernels::load_elements<Target>(to, kernels::element_at(*from, first), from->type, count);
      };
      T centres[block], spreads[block], factors[block], shifts[block];
      load(centres, &means, 0);
      load(spreads, &variances, 1);
      load(factors, weight, 1);
      load(shifts, bias, 0);
      for (index_t i = 0; i < count; ++i) factors[i] /= std::sqrt(spreads[i] + static_cast<T>(eps));
      const auto normalized = []<class V>(const V& x, const V& centre, const V& factor, const V& shift)
                                  SHEAVE_INLINE { return (x - centre) * factor + shift; };
      for (index_t row = 0; row < parts.outer; ++row) {
        kernels::transform_run<Target, T>(
            input, out, {row * parts.length + first, count}, [&](const T* from, T* to, index_t, index_t) {
              kernels::transform<Target>(to, count, normalized, from, centres, factors, shifts);
            });
      }
    });
  }

  /// Calls `visit(T{}, i)` for each position in the shape `parts`.
  template <class Target, class Visit>
  status for_each(context& host, shape_view parts, const Visit& visit) const {
    const index_t count = input.numel() == 0 && mean == nullptr ? 0 : runtime::checked_product(parts);
    return kernels::with_floating_type<Target>(input.type, [&](auto real) -> status {
      kernels::parallel_for<Target>(host.threads, count, input.numel() / std::max<index_t>(count, 1),
                                    [&](index_t first, index_t last) {
                                      for (index_t i = first; i < last; ++i) visit(real, i);
                                    });
      return {};
    });
  }

  /// Normalizes one channel throughout the batch. A batch of vectors has it as one strided run.
  template <class Target, class T>
  void whole_channel(const lines& parts, index_t number, T centre, T factor) const {
    if (parts.inner == 1) return channel<Target>(number, {number, parts.outer, parts.length}, centre, factor);
    for (index_t i = 0; i < parts.outer && parts.inner > 0; ++i)
      channel<Target>(number, {(i * parts.length + number) * parts.inner, parts.inner}, centre, factor);
  }
};

}  // namespace detail

struct native_layer_norm {
  static constexpr std::string_view name = "aten::native_layer_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, int_list normalized_shape, const tensor* weight,
                    const tensor* bias, double eps, tensor& out, tensor& mean, tensor& rstd) {
    return detail::normalization{input, weight, bias, eps, out, &mean, &rstd}.layers<Target>(host, normalized_shape);
  }
};

struct layer_norm {
  static constexpr std::string_view name = "aten::layer_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, int_list normalized_shape, const tensor* weight,
                    const tensor* bias, double eps, unused /*cudnn_enable*/, tensor& out) {
    return detail::normalization{input, weight, bias, eps, out}.layers<Target>(host, normalized_shape);
  }
};

struct rms_norm {
  static constexpr std::string_view name = "aten::rms_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, int_list normalized_shape, const tensor* weight,
                    std::optional<double> eps, tensor& out) {
    const double added = eps.value_or(kernels::default_epsilon(input.type));
    return detail::normalization{input, weight, nullptr, added, out}.layers<Target>(host, normalized_shape, false);
  }
};

struct native_group_norm {
  static constexpr std::string_view name = "aten::native_group_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias, std::int64_t batches,
                    std::int64_t channels, std::int64_t plane, std::int64_t group, double eps, tensor& out,
                    tensor& mean, tensor& rstd) {
    const dims shape{as_size(batches), as_size(channels), as_size(plane)};
    return detail::normalization{input, weight, bias, eps, out, &mean, &rstd}.groups<Target>(host, shape,
                                                                                             as_size(group));
  }
};

struct group_norm {
  static constexpr std::string_view name = "aten::group_norm.out";

  template <class Target>
  static status run(context& host, const tensor& input, std::int64_t num_groups, const tensor* weight,
                    const tensor* bias, double eps, unused /*cudnn_enabled*/, tensor& out) {
    if (input.rank() < 2) return bad_shapes();
    const lines parts = lines::around(input.sizes, 1);
    const dims shape{parts.outer, parts.length, parts.inner};
    return detail::normalization{input, weight, bias, eps, out}.groups<Target>(host, shape, as_size(num_groups));
  }
};

struct native_batch_norm_legit_no_training {
  static constexpr std::string_view name = "aten::_native_batch_norm_legit_no_training.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias,
                    const tensor* running_mean, const tensor* running_var, unused /*momentum*/, double eps, tensor& out,
                    tensor& mean, tensor& rstd) {
    const detail::normalization norm{input, weight, bias, eps, out, &mean, &rstd};
    return norm.by_running_statistics<Target>(host, running_mean, running_var);
  }
};

/// `Extra` is what comes between `eps` and the output. Lowering updates running statistics with other ops.
template <fixed_string Name, class Extra, class Statistics>
struct batch_norm_of;

template <fixed_string Name, class... Extra, class... Statistics>
struct batch_norm_of<Name, type_list<Extra...>, type_list<Statistics...>> {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias,
                    const tensor* running_mean, const tensor* running_var, bool training, unused /*momentum*/,
                    double eps, Extra..., tensor& out, Statistics... statistics) {
    const detail::normalization norm{input, weight, bias, eps, out, &statistics...};
    if (!training) return norm.by_running_statistics<Target>(host, running_mean, running_var);
    if (running_mean != nullptr || running_var != nullptr) return invalid("this kernel does not update statistics");
    return norm.by_batch_statistics<Target>(host);
  }
};

using native_batch_norm_legit = batch_norm_of<"_native_batch_norm_legit", type_list<>, type_list<tensor&, tensor&>>;
using batch_norm = batch_norm_of<"batch_norm", type_list<unused>, type_list<>>;

struct native_batch_norm_legit_no_stats {
  static constexpr std::string_view name = "aten::_native_batch_norm_legit.no_stats_out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor* weight, const tensor* bias, unused /*training*/,
                    unused /*momentum*/, double eps, tensor& out, tensor& mean, tensor& rstd) {
    return detail::normalization{input, weight, bias, eps, out, &mean, &rstd}.by_batch_statistics<Target>(host);
  }
};

using norm_kernels = kernel_list<softmax, log_softmax, native_layer_norm, layer_norm, rms_norm, native_group_norm,
                                 group_norm, native_batch_norm_legit_no_training, native_batch_norm_legit, batch_norm,
                                 native_batch_norm_legit_no_stats>;

}  // namespace sheave::portable
