#pragma once

// Matrix products and convolution.

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "sheave/kernels/portable/windows.hpp"
#include "sheave/kernels/product/planar_depthwise.hpp"

namespace sheave::portable {

namespace detail {

/// Calls `visit(T{})` with the element type that all of the tensors have. Products of int8 are those of uint8.
template <class Target, class Visit>
status with_product_type(std::initializer_list<const tensor*> tensors, const Visit& visit) {
  const dtype type = (*tensors.begin())->type;
  for (const tensor* x : tensors) {
    if (x != nullptr && x->type != type) return bad_dtypes();
  }
  const bool done = visit_dtype(type, [&]<class T>(std::type_identity<T>) {
    if constexpr (Target::has(dtype_of<T>) && dtype_of<T> != boolean) {
      visit(std::conditional_t < dtype_of<T> == i8, std::uint8_t, T > {});
      return true;
    }
    return false;
  });
  return done ? status{} : invalid("this dtype cannot be multiplied");
}

/// `out = alpha * left * right + beta * addend`, where `out` has its shape and the factors are dense.
struct dense_product {
  kernels::product_sizes sizes;
  const tensor &left, &right, &out;
  bool right_transposed = false;
  const tensor* addend = nullptr;
  number beta = 1;
  number alpha = 1;

  template <class Target>
  [[gnu::noinline]] status run(context& host) const {
    const auto [batches, rows, columns, depth] = sizes;
    const shape_view added = addend != nullptr ? addend->sizes : shape_view{};
    const index_t added_columns = added.empty() ? 1 : added.back();
    const index_t added_rows = added.size() == 2 ? added[0] : 1;
    if (added.size() > 2 || (added_columns != 1 && added_columns != columns) || (added_rows != 1 && added_rows != rows))
      return bad_shapes();
    if (out.numel() == 0) return {};
    return with_product_type<Target>({&left, &right, &out, addend}, [this, &host, added_rows,
                                                                     added_columns]<class T>(T) {
      using sum = kernels::accumulator_of<T>;
      const index_t n = sizes.columns;
      const index_t k = sizes.depth;
      // As in BLAS, a zero alpha hides even NaNs. PyTorch does not use that for halves.
      const bool skipped = std::floating_point<T> && alpha.as<sum>() == sum{};
      kernels::matrix_product<Target, T>(host.threads, {sizes.batches, sizes.rows, n, skipped ? 0 : k},
                                         {{left.as<T>(), k, 1, sizes.rows * k},
                                          {right.as<T>(), right_transposed ? 1 : n, right_transposed ? k : 1, k * n},
                                          {out.as<T>(), n, 1, sizes.rows * n},
                                          {addend != nullptr ? addend->as<T>() : nullptr,
                                           added_rows == 1 ? 0 : added_columns, added_columns == 1 ? 0 : 1},
                                          alpha.as<sum>(),
                                          beta.as<sum>()});
    });
  }
};

template <class Target>
status multiply(context& host, std::size_t rank, const tensor& left, const tensor& right, tensor& out,
                const tensor* addend = nullptr, number beta = 1, number alpha = 1) {
  if (left.rank() != rank || right.rank() != rank || left.sizes.back() != right.sizes[rank - 2] ||
      (rank == 3 && left.sizes[0] != right.sizes[0]))
    return bad_shapes();
  dims shape = left.sizes;
  shape[rank - 1] = right.sizes.back();
  SHEAVE_TRY(out.resize(shape));
  const kernels::product_sizes sizes{rank == 3 ? shape[0] : 1, shape[rank - 2], shape[rank - 1], left.sizes.back()};
  // A column lies in memory as a row does, and a row times a transposed matrix is only dot products.
  if (Target::tuned_for_speed && sizes.columns == 1 && addend == nullptr)
    return dense_product{{sizes.batches, 1, sizes.rows, sizes.depth}, right, left, out, true}.run<Target>(host);
  return dense_product{sizes, left, right, out, false, addend, beta, alpha}.run<Target>(host);
}

}  // namespace detail

template <fixed_string Name, std::size_t Rank>
struct product_of {
  static constexpr std::string_view name = joined<"aten::", Name, ".out">;

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mat2, tensor& out) {
    return detail::multiply<Target>(host, Rank, self, mat2, out);
  }
};

using mm = product_of<"mm", 2>;
using bmm = product_of<"bmm", 3>;

struct addmm {
  static constexpr std::string_view name = "aten::addmm.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mat1, const tensor& mat2, number beta,
                    number alpha, tensor& out) {
    return detail::multiply<Target>(host, 2, mat1, mat2, out, &self, beta, alpha);
  }
};

struct linear {
  static constexpr std::string_view name = "aten::linear.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor& weight, const tensor* bias, tensor& out) {
    if (input.rank() == 0 || weight.rank() == 0 || weight.rank() > 2 || input.sizes.back() != weight.sizes.back())
      return bad_shapes();
    dims shape = input.sizes.first(input.rank() - 1);
    const kernels::product_sizes sizes{1, runtime::product(shape), weight.rank() == 2 ? weight.sizes[0] : 1,
                                       input.sizes.back()};
    if (weight.rank() == 2) shape.push_back(sizes.columns);
    SHEAVE_TRY(out.resize(shape));
    if (bias == nullptr || bias->rank() < weight.rank())
      return detail::dense_product{sizes, input, weight, out, true, bias}.run<Target>(host);
    // Any other bias is spread over the output first, and added from there.
    if constexpr (Target::tuned_for_speed) {
      region spread = *bias;
      if (!spread.broadcast_to(shape)) return bad_shapes();
      SHEAVE_TRY(kernels::copy_region<Target>(host, out, spread));
      const dims matrix{sizes.rows, sizes.columns};
      const tensor added{out.data, matrix, out.type};
      return detail::dense_product{sizes, input, weight, out, true, &added}.run<Target>(host);
    }
    return invalid("this build takes only a vector as the bias");
  }
};

struct grouped_mm {
  static constexpr std::string_view name = "aten::_grouped_mm.out";

  /// Rows past the last group become zeros.
  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mat2, const tensor& offs, tensor& out) {
    if (self.rank() != 2 || mat2.rank() != 3 || self.sizes[1] != mat2.sizes[1] || offs.numel() != mat2.sizes[0])
      return bad_shapes();
    if (offs.type != i32) return bad_dtypes();
    const index_t depth = self.sizes[1];
    const index_t columns = mat2.sizes[2];
    SHEAVE_TRY(out.resize(dims{self.sizes[0], columns}));
    std::fill_n(out.as<std::byte>(), out.bytes(), std::byte{});
    for (index_t group = 0, first = 0; group < mat2.sizes[0]; ++group) {
      const index_t end = offs.as<std::int32_t>()[group];
      if (end < first || end > self.sizes[0]) return invalid("the offsets must rise within the rows");
      const index_t count = (end - first) * columns;
      const tensor left{kernels::element_at(self, first * depth), {}, self.type};
      const tensor right{kernels::element_at(mat2, group * depth * columns), {}, mat2.type};
      const tensor result{kernels::element_at(out, first * columns), {&count, 1}, out.type};
      SHEAVE_TRY(detail::dense_product{{1, end - first, columns, depth}, left, right, result}.run<Target>(host));
      first = end;
    }
    return {};
  }
};

struct convolution {
  static constexpr std::string_view name = "aten::convolution.out";

  template <class Target>
  static status run(context& host, const tensor& input, const tensor& weight, const tensor* bias, int_list stride,
                    int_list padding, int_list dilation, bool transposed, int_list output_padding, std::int64_t groups,
                    tensor& out) {
    const index_t count = as_size(groups);
    const bool batched = input.rank() == weight.rank();
    if (weight.rank() < 3 || weight.rank() > 5 || (batched ? 0U : 1U) + input.rank() != weight.rank() || count <= 0 ||
        weight.sizes[0] % count != 0)
      return bad_shapes();
    const shape_view image = input.sizes.last(weight.rank() - 1);
    const index_t leading = weight.sizes[0] / count;
    kernels::convolution_sizes sizes{
        batched ? input.sizes[0] : 1,           count, transposed ? leading : weight.sizes[1],
        transposed ? weight.sizes[1] : leading, {},    transposed};
    dims shape{sizes.batches, as_size(groups * sizes.output_channels)};
    if (image[0] != groups * sizes.input_channels || (bias != nullptr && bias->numel() != shape[1]))
      return bad_shapes();
    const std::size_t rank = weight.rank() - 2;
    for (std::size_t dim = 0; dim < rank; ++dim) {
      const detail::window w{weight.sizes[dim + 2], detail::entry(stride, dim, rank, 1),
                             detail::entry(padding, dim, rank, 0), detail::entry(dilation, dim, rank, 1)};
      const std::int64_t extra = transposed ? detail::entry(output_padding, dim, rank, 0) : 0;
      const index_t size = image[dim + 1];
      if (!detail::is_valid(w, size) || as_size(extra) < 0) return detail::bad_window();
      kernels::window_axis& axis = sizes.axes[3 - rank + dim] = detail::axis_of(w, size);
      if (transposed) axis.output = as_size(w.covered(size) + extra);
      if (axis.output <= 0 || !detail::is_valid(w, axis.output)) return detail::bad_window();
      shape.push_back(axis.output);
    }
    SHEAVE_TRY(out.resize(shape_view(shape).last(input.rank())));
    if (out.numel() == 0) return {};
    return detail::with_product_type<Target>({&input, &weight, bias, &out}, [&]<class T>(T) {
      const T* added = bias != nullptr ? bias->as<T>() : nullptr;
      if constexpr (Target::tuned_for_speed && std::same_as<T, float>) {
        const kernels::planar_depthwise depthwise(sizes);
        if (depthwise.applies() && sizes.output_channels <= 4)
          return depthwise.run<Target>(host.threads, input.as<T>(), weight.as<T>(), added, out.as<T>());
      }
      kernels::direct_convolution<Target, T>(host.threads, sizes, input.as<T>(), weight.as<T>(), added, out.as<T>());
    });
  }
};

using product_kernels = kernel_list<mm, bmm, addmm, linear, grouped_mm, convolution>;

}  // namespace sheave::portable
