#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/kernels/portable/signatures.hpp"
#include "sheave/kernels/reduce.hpp"

namespace sheave::portable {

/// A way to reduce is a type with `apply(host, self, dims, keepdim, out)`. The kernels below differ in their
/// signatures.
namespace reducing {

namespace fn = kernels::fn;
using optional_dims = std::optional<int_list>;

template <class Target, class T>
[[gnu::noinline]] status fold_into(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out,
                                   const kernels::reducer<T>& with, T identity, bool averaged) {
  kernels::reduction plan;
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
  SHEAVE_TRY(plan.plan(self, dims, keepdim, out));
  plan.for_each_block<Target>(host, [&](index_t first, index_t count) {
    T results[kernels::block_size<Target>];
    plan.fold<Target>(host, with, identity, results, first, count);
    if constexpr (std::floating_point<T>) {
      const auto terms = static_cast<T>(plan.terms());
      for (index_t i = 0; averaged && i < count; ++i) results[i] /= terms;
    }
    kernels::store_elements<Target>(kernels::element_at(out, first), out.type, results, count);
  });
  return {};
}

/// Any or all. Only whether an element is zero matters, which float tells for every dtype but float64.
template <class Combine, int Identity>
struct logical {
  template <class Target>
  static status apply(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out) {
    const dtype type = self.type != f64 && Target::has(f32) ? f32 : self.type;
    return kernels::with_compute_type<Target>(type, [&]<class T>(T) {
      return fold_into<Target, T>(host, self, dims, keepdim, out, kernels::reducer_of<Target, T, Combine, fn::nonzero>,
                                  Identity, false);
    });
  }
};

using any = logical<fn::larger, 0>;
using all = logical<fn::smaller, 1>;

/// Elements are cast to the result's dtype first.
template <class Combine, int Identity, class OnBools, bool Averaged = false>
struct accumulation {
  template <class Target>
  static status apply(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out) {
    if constexpr (Target::has(boolean)) {
      if (out.type == boolean) return OnBools::template apply<Target>(host, self, dims, keepdim, out);
    }
    return kernels::with_compute_type<Target>(out.type, [&]<class T>(T) {
      return fold_into<Target, T>(host, self, dims, keepdim, out, kernels::reducer_of<Target, T, Combine>, Identity,
                                  Averaged);
    });
  }
};

using sum = accumulation<fn::plus, 0, any>;
using mean = accumulation<fn::plus, 0, any, true>;
using product = accumulation<fn::times, 1, all>;

template <bool Largest>
struct extreme {
  template <class Target>
  static status apply(context& host, const tensor& self, optional_dims dims, bool keepdim, tensor& out) {
    SHEAVE_TRY(kernels::with_compute_type<Target>(self.type, [&]<class T>(T) {
      using combine = std::conditional_t<Largest, fn::larger, fn::smaller>;
      return fold_into<Target, T>(host, self, dims, keepdim, out, kernels::reducer_of<Target, T, combine>,
                                  Largest ? fn::lowest<T> : fn::highest<T>, false);
    }));
    return self.numel() == 0 && out.numel() != 0 ? runtime::invalid("there is no element to pick") : status{};
  }
};

/// In two passes, so that a large mean cancels nothing. `mean_out` may be null.
template <class Target>
[[gnu::noinline]] status variance(context& host, const tensor& self, optional_dims dims, double correction,
                                  bool keepdim, tensor& out, tensor* mean_out) {
  kernels::reduction plan;
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out, mean_out}));
  SHEAVE_TRY(plan.plan(self, dims, keepdim, out));
  if (mean_out != nullptr) SHEAVE_TRY(mean_out->resize(out.sizes));
  return kernels::with_floating_type<Target>(self.type, [&]<class T>(T) {
    const auto terms = static_cast<T>(plan.terms());
    const T freedom = std::max<T>(terms - static_cast<T>(correction), 0);
    plan.for_each_block<Target>(host, [&](index_t first, index_t count) {
      T means[kernels::block_size<Target>];
      T drifts[kernels::block_size<Target>];
      T squares[kernels::block_size<Target>];
      plan.fold<Target, T>(host, kernels::reducer_of<Target, T, fn::plus>, 0, means, first, count);
      for (index_t i = 0; i < count; ++i) means[i] /= terms;
      plan.fold<Target, T>(host, kernels::reducer_of<Target, T, fn::plus, fn::squared_distance>, 0, squares, first,
                           count, means);
      // The distances from a rounded mean do not sum to zero, and what they do sum to corrects the squares.
      plan.fold<Target, T>(host, kernels::reducer_of<Target, T, fn::plus, fn::minus>, 0, drifts, first, count, means);
      for (index_t i = 0; i < count; ++i) {
        squares[i] = fn::at_least<T>(squares[i] - drifts[i] * (drifts[i] / terms), 0) / freedom;
      }
      kernels::store_elements<Target>(kernels::element_at(out, first), out.type, squares, count);
      if (mean_out != nullptr) {
        kernels::store_elements<Target>(kernels::element_at(*mean_out, first), mean_out->type, means, count);
      }
    });
    return status{};
  });
}

}  // namespace reducing

/// `Dtype` is `unused` where the schema has one, since `out` says the same.
template <fixed_string Name, class Reducing, class... Dtype>
struct over_dims {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, bool keepdim, Dtype...,
                    tensor& out) {
    return Reducing::template apply<Target>(host, self, dim, keepdim, out);
  }
};

template <fixed_string Name, class Reducing, class... Dtype>
struct over_one_dim {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, bool keepdim, Dtype..., tensor& out) {
    return Reducing::template apply<Target>(host, self, int_list{&dim, 1}, keepdim, out);
  }
};

template <fixed_string Name, class Reducing, class... Dtype>
struct over_everything {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, Dtype..., tensor& out) {
    return Reducing::template apply<Target>(host, self, {}, false, out);
  }
};

struct any_dims {
  static constexpr std::string_view name = "aten::any.dims_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, bool keepdim, tensor& out) {
    if (dim && dim->empty()) return kernels::map<Target, kernels::fn::nonzero>(host, {self}, out);
    return reducing::any::apply<Target>(host, self, dim, keepdim, out);
  }
};

/// `Correction` is an optional number, or the bool `unbiased`.
template <fixed_string Name, class Correction>
struct variance {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, Correction correction, bool keepdim,
                    tensor& out) {
    const auto lost = std::optional<number>(correction).value_or(1).template as<double>();
    return reducing::variance<Target>(host, self, dim, lost, keepdim, out, nullptr);
  }
};

struct var_mean {
  static constexpr std::string_view name = "aten::var_mean.correction_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::optional<int_list> dim, std::optional<number> correction,
                    bool keepdim, tensor& out, tensor& mean) {
    return reducing::variance<Target>(host, self, dim, correction.value_or(1).as<double>(), keepdim, out, &mean);
  }
};

using reduction_kernels = kernel_list<
    over_dims<"sum.IntList_out", reducing::sum, unused>, over_dims<"mean.out", reducing::mean, unused>,
    over_everything<"mean.dtype_out", reducing::mean, unused>, over_one_dim<"prod.int_out", reducing::product, unused>,
    over_everything<"prod.out", reducing::product, unused>, over_dims<"amax.out", reducing::extreme<true>>,
    over_dims<"amin.out", reducing::extreme<false>>, over_everything<"max.unary_out", reducing::extreme<true>>,
    over_everything<"min.unary_out", reducing::extreme<false>>, any_dims, over_one_dim<"any.out", reducing::any>,
    over_everything<"any.all_out", reducing::any>, variance<"var.correction_out", std::optional<number>>,
    variance<"var.out", bool>, var_mean>;

}  // namespace sheave::portable
