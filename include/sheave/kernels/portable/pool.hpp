#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/kernels/gather.hpp"
#include "sheave/kernels/pooling.hpp"
#include "sheave/kernels/portable/windows.hpp"

namespace sheave::portable {

namespace detail {

struct window_lists {
  int_list size, stride, padding, dilation;
  bool ceil_mode = false;

  /// The axis of spatial dimension `dim` of `rank`. Its output is not positive if the window does not fit.
  [[nodiscard, gnu::noinline]] kernels::window_axis axis(std::size_t dim, std::size_t rank, index_t input) const {
    const std::int64_t kernel = entry(size, dim, rank, -1);
    const window w{kernel, entry(stride, dim, rank, kernel), entry(padding, dim, rank, 0),
                   entry(dilation, dim, rank, 1)};
    return is_valid(w, input) ? axis_of(w, input, ceil_mode) : kernels::window_axis{input, -1};
  }
};

/// Finds the axes of the last `rank` dimensions, and gives `out` its shape.
template <class Target>
[[gnu::noinline]] status prepare_pooling(const tensor& self, std::size_t rank, const window_lists& lists,
                                         kernels::window_axes& axes, tensor& out) {
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
  if (self.rank() <= rank) return bad_shapes();
  dims shape = self.sizes;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    index_t& size = shape[self.rank() - rank + dim];
    const kernels::window_axis& axis = axes[3 - rank + dim] = lists.axis(dim, rank, size);
    if (axis.output <= 0 || size == 0 || axis.padding > axis.kernel / 2 || axis.dilation > 1 << 15) return bad_window();
    size = axis.output;
  }
  return out.resize(shape);
}

template <class Target>
status max_pool(context& host, const tensor& self, std::size_t rank, const window_lists& lists, tensor& out,
                tensor* indices = nullptr) {
  kernels::window_axes axes;
  SHEAVE_TRY(prepare_pooling<Target>(self, rank, lists, axes, out));
  if (indices != nullptr) SHEAVE_TRY(indices->type == i64 ? indices->resize(out.sizes) : bad_dtypes());
  return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
    kernels::max_pool<Target, T>(host, axes, self, out, indices != nullptr ? indices->as<std::int64_t>() : nullptr);
    return {};
  });
}

template <class Target>
status average_pool(context& host, const tensor& self, std::size_t rank, const window_lists& lists,
                    bool count_include_pad, std::optional<std::int64_t> divisor, tensor& out) {
  if (divisor == 0) return invalid("the divisor must not be zero");
  kernels::window_axes axes;
  SHEAVE_TRY(prepare_pooling<Target>(self, rank, lists, axes, out));
  return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
    kernels::average_pool<Target, T, kernels::sliding_span>(host, axes, self, out, count_include_pad,
                                                            divisor.value_or(0));
    return {};
  });
}

template <class Target>
status adaptive_average_pool(context& host, const tensor& self, std::size_t rank, int_list output_size, tensor& out) {
  SHEAVE_TRY(kernels::check_dtypes<Target>({&self, &out}));
  if (self.rank() <= rank) return bad_shapes();
  kernels::window_axes axes;
  dims shape = self.sizes;
  for (std::size_t dim = 0; dim < rank; ++dim) {
    index_t& size = shape[self.rank() - rank + dim];
    axes[3 - rank + dim] = {size, as_size(entry(output_size, dim, rank, -1))};
    size = axes[3 - rank + dim].output;
  }
  SHEAVE_TRY(out.resize(shape));
  // The other sizes of an empty input can be huge, and must not be walked.
  if (out.numel() == 0 || self.numel() == 0)
    return kernels::fill<Target>(out, std::numeric_limits<double>::quiet_NaN());
  return kernels::with_floating_type<Target>(self.type, [&]<class T>(T) -> status {
    kernels::average_pool<Target, T, kernels::adaptive_span>(host, axes, self, out, false, 0);
    return {};
  });
}

}  // namespace detail

/// `Indices` is `tensor&` for the kernels that also say where each maximum is.
template <fixed_string Name, std::size_t Rank, class... Indices>
struct max_pool {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list kernel_size, int_list stride, int_list padding,
                    int_list dilation, bool ceil_mode, tensor& out, Indices... indices) {
    return detail::max_pool<Target>(host, self, Rank, {kernel_size, stride, padding, dilation, ceil_mode}, out,
                                    &indices...);
  }
};

using max_pool1d = max_pool<"max_pool1d", 1>;
using max_pool2d = max_pool<"max_pool2d", 2>;
using max_pool3d = max_pool<"max_pool3d", 3>;
using max_pool2d_with_indices = max_pool<"max_pool2d_with_indices", 2, tensor&>;
using max_pool3d_with_indices = max_pool<"max_pool3d_with_indices", 3, tensor&>;

template <fixed_string Name, std::size_t Rank>
struct avg_pool {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list kernel_size, int_list stride, int_list padding,
                    bool ceil_mode, bool count_include_pad, std::optional<std::int64_t> divisor_override, tensor& out) {
    return detail::average_pool<Target>(host, self, Rank, {kernel_size, stride, padding, {}, ceil_mode},
                                        count_include_pad, divisor_override, out);
  }
};

using avg_pool2d = avg_pool<"avg_pool2d", 2>;
using avg_pool3d = avg_pool<"avg_pool3d", 3>;

template <fixed_string Name, std::size_t Rank>
struct adaptive_avg_pool {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, int_list output_size, tensor& out) {
    return detail::adaptive_average_pool<Target>(host, self, Rank, output_size, out);
  }
};

using adaptive_avg_pool2d = adaptive_avg_pool<"_adaptive_avg_pool2d", 2>;
using adaptive_avg_pool3d = adaptive_avg_pool<"_adaptive_avg_pool3d", 3>;

struct col2im {
  static constexpr std::string_view name = "aten::col2im.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, int_list output_size, int_list kernel_size,
                    int_list dilation, int_list padding, int_list stride, tensor& out) {
    if (self.rank() != 2 && self.rank() != 3) return bad_shapes();
    if (self.type != out.type) return bad_dtypes();
    const detail::window_lists lists{kernel_size, stride, padding, dilation};
    const kernels::window_axis high = lists.axis(0, 2, as_size(detail::entry(output_size, 0, 2, -1)));
    const kernels::window_axis wide = lists.axis(1, 2, as_size(detail::entry(output_size, 1, 2, -1)));
    if (high.output <= 0 || wide.output <= 0) return detail::bad_window();
    const std::int64_t taps = std::int64_t{high.kernel} * wide.kernel;
    const shape_view blocks = self.sizes.last(2);
    if (blocks[0] % taps != 0 || blocks[1] != std::int64_t{high.output} * wide.output) return bad_shapes();
    dims shape = self.sizes.first(self.rank() - 2);
    for (const index_t size : {as_size(blocks[0] / taps), high.input, wide.input}) shape.push_back(size);
    SHEAVE_TRY(out.resize(shape));
    SHEAVE_TRY(kernels::fill<Target>(out, 0));
    return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
      for (index_t line = 0, lines = self.numel() / wide.output; line < lines; ++line) {
        const index_t tap = line / high.output;
        const index_t y =
            line % high.output * high.stride - high.padding + tap / wide.kernel % high.kernel * high.dilation;
        if (y < 0 || y >= high.input) continue;
        const index_t row = (tap / wide.kernel / high.kernel * high.input + y) * wide.input;
        const kernels::tap_run part = wide.reading(tap % wide.kernel);
        kernels::combine_run<Target>(&kernels::map_run<Target, kernels::fn::plus, T>, out, row + part.input, self,
                                     line * wide.output + part.output, {part.count, wide.stride, 1});
      }
      return {};
    });
  }
};

using pool_kernels = kernel_list<max_pool1d, max_pool2d, max_pool3d, max_pool2d_with_indices, max_pool3d_with_indices,
                                 avg_pool2d, avg_pool3d, adaptive_avg_pool2d, adaptive_avg_pool3d, col2im>;

}  // namespace sheave::portable
