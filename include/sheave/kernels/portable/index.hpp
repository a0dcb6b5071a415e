#pragma once

// Indexing by tensors and masks.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "sheave/kernels/gather.hpp"
#include "sheave/kernels/map.hpp"
#include "sheave/kernels/portable/arguments.hpp"

namespace sheave::portable {

namespace detail {

[[gnu::cold]] inline status bad_index_dtype() { return invalid("an index must be int64 or int32"); }

/// A number as a 0-dim tensor.
struct single_element {
  alignas(8) std::byte bytes[8] = {};
  tensor view;

  explicit single_element(dtype type) : view{bytes, {}, type} {}
  single_element(const single_element&) = delete;
  single_element& operator=(const single_element&) = delete;
};

/// What `self[indices]` selects.
class selection {
 public:
  status find(const tensor& self, runtime::tensor_list indices) {
    const dims strides = kernels::dense_strides(self.sizes);
    std::size_t dim = 0;
    for (const tensor* index : indices) {
      const std::size_t covered = index != nullptr && kernels::is_mask(*index) ? index->rank() : 1;
      if (dim + covered > self.rank() || count_ == max_rank) return invalid("there are too many indices");
      if (index == nullptr) {
        keep(self.sizes[dim], strides[dim]);
      } else {
        SHEAVE_TRY(pick(*index, self.sizes.subspan(dim, covered), covered == 0 ? 0 : strides[dim + covered - 1]));
      }
      dim += covered;
    }
    for (; dim < self.rank(); ++dim) keep(self.sizes[dim], strides[dim]);
    if (kept_.size() + picked_.size() > max_rank) return invalid("the result has too many dimensions");
    return runtime::checked_product(shape()) < 0 ? bad_shapes() : status{};
  }

  [[nodiscard]] dims shape() const {
    dims whole = shape_view(kept_).first(place_);
    for (const index_t size : picked_) whole.push_back(size);
    for (const index_t size : shape_view(kept_).subspan(place_)) whole.push_back(size);
    return whole;
  }

  /// Moves the selection of `indexed` to or from `plain`, which has its shape and is not empty.
  kernels::picking between(const tensor& indexed, const region& plain, bool scatters) {
    kernels::picking job{region(indexed, {}), plain, {pickers_.data(), count_}};
    job.scatters = scatters;
    job.wraps = true;
    job.plain.sizes = job.plain.strides = {};
    for (std::size_t dim = 0; dim < picked_.size(); ++dim) {
      job.indexed.push_back(picked_[dim], 0);
      job.plain.push_back(picked_[dim], plain.strides[place_ + dim]);
    }
    for (std::size_t dim = 0; dim < kept_.size(); ++dim) {
      const index_t own = kept_strides_[dim];
      const index_t other = plain.strides[dim < place_ ? dim : dim + picked_.size()];
      job.kept.push_back({kept_[dim], scatters ? own : other, scatters ? other : own});
    }
    return job;
  }

 private:
  void keep(index_t size, index_t stride) {
    kept_.push_back(size);
    kept_strides_.push_back(stride);
  }

  status pick(const tensor& index, shape_view covered, index_t stride) {
    const bool masks = kernels::is_mask(index);
    if (!masks && !kernels::holds_positions(index) && index.numel() != 0) return bad_index_dtype();
    if (masks && !std::ranges::equal(index.sizes, covered)) return invalid("a mask does not match the tensor's shape");
    if (!broadcast_with(picked_, masks ? dims{kernels::count_selected(index)} : dims(index.sizes)))
      return invalid("the indices do not broadcast");
    place_ = count_ == 0 || place_ == kept_.size() ? kept_.size() : 0;
    pickers_[count_++] = {&index, {runtime::product(covered), stride}};
    return {};
  }

  std::array<kernels::picker, max_rank> pickers_;
  std::size_t count_ = 0;
  dims kept_, kept_strides_, picked_;
  /// Where among the kept dimensions the picked ones go.
  std::size_t place_ = 0;
};

/// `out` has the shape of `self`, with that of `index` in place of the middle dimension.
template <class Target>
status take_rows(const tensor& self, const lines& parts, const tensor& index, const tensor& out) {
  if (out.numel() == 0) return {};
  if (!kernels::holds_positions(index)) return bad_index_dtype();
  const index_t count = index.numel();
  const tensor flat{index.data, {&count, 1}, index.type};
  kernels::picker rows{&flat, {parts.length, parts.inner}};
  kernels::picking job{region(self, {}), region(out, {}), {&rows, 1}};
  job.indexed.push_back(count, 0);
  job.plain.push_back(count, parts.inner);
  job.kept.push_back({parts.outer, count * parts.inner, parts.length * parts.inner});
  job.kept.push_back({parts.inner, 1, 1});
  return kernels::pick_and_move<Target>(job);
}

/// Cuts `part` down to the shape of `index`, which may be larger only along `free_dim`, where the stride becomes zero.
inline bool cut_to(region& part, shape_view index, std::int64_t free_dim = -1) {
  if (part.rank() != index.size()) return false;
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    const bool free = static_cast<std::int64_t>(dim) == free_dim;
    if (!free && index[dim] > part.sizes[dim]) return false;
    part.narrow(dim, 0, index[dim], free ? 0 : 1);
  }
  return true;
}

/// Gathers from `indexed` into `plain`, or scatters the other way if told how to combine.
template <class Target>
status along_dimension(const tensor& indexed, std::int64_t dim, const tensor& index, region plain,
                       std::optional<kernels::combination> how) {
  region whole(indexed, sizes_or_one(indexed));
  if (!wrap(dim, whole.rank())) return bad_dimension();
  if (index.numel() == 0) return {};
  if (!kernels::holds_positions(index)) return bad_index_dtype();
  kernels::picker places{&index, {whole.sizes[dim], whole.strides[dim]}};
  if (plain.rank() == 0) plain.push_back(1, 0);
  if (!cut_to(whole, sizes_or_one(index), dim) || !cut_to(plain, sizes_or_one(index))) return bad_shapes();
  kernels::picking job{
      whole, plain, {&places, 1}, {}, how.has_value(), false, how.value_or(kernels::combination::replace)};
  if constexpr (Target::tuned_for_speed) {
    if (indexed.type == plain.type && index.type == i64) {
      if (job.how == kernels::combination::replace) {
        return kernels::with_width(size_of(plain.type), [&job](auto width) {
          using element = std::array<std::byte, width>;
          return job.scatters ? kernels::pick_each<element>(job, [](element& to, const element& from) { to = from; })
                              : kernels::pick_each<element>(job, [](const element& from, element& to) { to = from; });
        });
      }
      if (how == kernels::combination::sum && plain.type == f32)
        return kernels::pick_each<float>(job, [](float& to, float from) { to += from; });
    }
  }
  return kernels::pick_and_combine<Target>(job);
}

template <class Target>
status scatter_number(const tensor& out, std::int64_t dim, const tensor& index, number x) {
  single_element element(out.type);
  SHEAVE_TRY(kernels::fill<Target>(element.view, x));
  region everywhere = element.view;
  static_cast<void>(everywhere.broadcast_to(index.sizes));
  return along_dimension<Target>(out, dim, index, everywhere, kernels::combination::replace);
}

/// Divides each element that `index` names by how often it does, plus `extra`. It counts a block of places at a time.
template <class Target, class T>
status divide_by_counts(const tensor& out, std::int64_t dim, const tensor& index, index_t extra) {
  constexpr index_t block = (Target::tuned_for_speed ? 32 : 8) * kernels::block_size<Target>;
  // Places outside the block are counted in these by turns, which spares a branch that cannot be predicted.
  constexpr index_t spares = 8;
  const region places(out, sizes_or_one(out));
  const region names(index, sizes_or_one(index));
  kernels::copy_axes lines;
  for (std::size_t d = 0; d < names.rank(); ++d) {
    if (static_cast<std::int64_t>(d) != dim) lines.push_back({names.sizes[d], places.strides[d], names.strides[d]});
  }
  lines.for_each([&](index_t line, index_t index_line) {
    for (index_t first = 0; first < places.sizes[dim]; first += block) {
      const index_t size = std::min(block, places.sizes[dim] - first);
      std::int32_t counts[block + spares];
      std::fill_n(counts, size + spares, 0);
      for (index_t i = 0; i < names.sizes[dim]; ++i) {
        const std::int64_t named = kernels::position_at(index, index_line + i * names.strides[dim]);
        ++counts[std::min<std::uint64_t>(static_cast<std::uint64_t>(named) - first, size + i % spares)];
      }
      for (index_t i = 0; i < size; ++i) {
        if (counts[i] == 0) continue;
        const index_t place = line + (first + i) * places.strides[dim];
        const T sum = kernels::load_element<Target, T>(out, place);
        const T count = static_cast<T>(counts[i]) + static_cast<T>(extra);
        if constexpr (std::integral<T>) {
          kernels::store_element<Target>(out, place, kernels::floor_div(sum, count));
        } else {
          kernels::store_element<Target>(out, place, sum / count);
        }
      }
    }
  });
  return {};
}

}  // namespace detail

struct index {
  static constexpr std::string_view name = "aten::index.Tensor_out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, runtime::optional_tensor_list indices, tensor& out) {
    detail::selection selected;
    SHEAVE_TRY(selected.find(self, indices));
    SHEAVE_TRY(out.resize(selected.shape()));
    if (out.numel() == 0) return {};
    kernels::picking job = selected.between(self, out, false);
    return kernels::pick_and_move<Target>(job);
  }
};

struct index_put_ {
  static constexpr std::string_view name = "aten::index_put_";

  template <class Target>
  static status run(context& host, tensor& self, runtime::optional_tensor_list indices, const tensor& values,
                    bool accumulate) {
    SHEAVE_TRY(self.resize(self.sizes));
    detail::selection selected;
    SHEAVE_TRY(selected.find(self, indices));
    // A single value may have any dtype.
    detail::single_element single(self.type);
    if (values.numel() == 1) SHEAVE_TRY(kernels::copy_region<Target>(host, single.view, region(values, {})));
    region source = values.numel() == 1 ? single.view : values;
    if (!source.broadcast_to(selected.shape())) return invalid("the values do not broadcast to the indexed shape");
    if (source.numel() == 0) return {};
    kernels::picking job = selected.between(self, source, true);
    job.how = accumulate ? kernels::combination::sum : kernels::combination::replace;
    return kernels::pick_and_combine<Target>(job);
  }
};

struct index_put {
  static constexpr std::string_view name = "aten::index_put.out";

  template <class Target>
  static status run(context& host, const tensor& self, runtime::optional_tensor_list indices, const tensor& values,
                    bool accumulate, tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    return index_put_::run<Target>(host, out, indices, values, accumulate);
  }
};

struct index_select {
  static constexpr std::string_view name = "aten::index_select.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, std::int64_t dim, const tensor& index, tensor& out) {
    if (!wrap(dim, sizes_or_one(self).size())) return bad_dimension();
    if (index.rank() > 1 || (self.rank() == 0 && index.numel() != 1)) return bad_shapes();
    dims shape = self.sizes;
    shape[dim] = index.numel();
    SHEAVE_TRY(out.resize(shape));
    return detail::take_rows<Target>(self, lines::around(self.sizes, dim), index, out);
  }
};

struct embedding {
  static constexpr std::string_view name = "aten::embedding.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& weight, const tensor& indices, unused /*padding_idx*/,
                    unused /*scale_grad_by_freq*/, unused /*sparse*/, tensor& out) {
    if (weight.rank() != 2 || indices.rank() == max_rank) return bad_shapes();
    dims shape = indices.sizes;
    shape.push_back(weight.sizes[1]);
    SHEAVE_TRY(out.resize(shape));
    return detail::take_rows<Target>(weight, lines::around(weight.sizes, 0), indices, out);
  }
};

struct gather {
  static constexpr std::string_view name = "aten::gather.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, std::int64_t dim, const tensor& index,
                    unused /*sparse_grad*/, tensor& out) {
    SHEAVE_TRY(out.resize(index.sizes));
    return detail::along_dimension<Target>(self, dim, index, out, {});
  }
};

template <fixed_string Name, kernels::combination How>
struct scatter_of {
  static constexpr std::string_view name = joined<"aten::", Name>;

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, const tensor& index, const tensor& src,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    return detail::along_dimension<Target>(out, dim, index, src, How);
  }
};

using scatter = scatter_of<"scatter.src_out", kernels::combination::replace>;
using scatter_add = scatter_of<"scatter_add.out", kernels::combination::sum>;

struct scatter_value {
  static constexpr std::string_view name = "aten::scatter.value_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, const tensor& index, number value,
                    tensor& out) {
    SHEAVE_TRY(start_from<Target>(host, out, self));
    return detail::scatter_number<Target>(out, dim, index, value);
  }
};

struct scatter_reduce {
  static constexpr std::string_view name = "aten::scatter_reduce.two_out";

  template <class Target>
  static status run(context& host, const tensor& self, std::int64_t dim, const tensor& index, const tensor& src,
                    std::string_view reduce, bool include_self, tensor& out) {
    using enum kernels::combination;
    const bool adds = reduce == "sum" || reduce == "mean";
    if (!adds && reduce != "prod" && reduce != "amax" && reduce != "amin") return invalid("the reduction is unknown");
    const kernels::combination how = adds ? sum : reduce == "prod" ? product : reduce == "amax" ? maximum : minimum;
    SHEAVE_TRY(start_from<Target>(host, out, self));
    // An extreme may start from any of its candidates.
    if (!include_self) {
      SHEAVE_TRY(how >= maximum ? detail::along_dimension<Target>(out, dim, index, src, replace)
                                : detail::scatter_number<Target>(out, dim, index, adds ? 0 : 1));
    }
    SHEAVE_TRY(detail::along_dimension<Target>(out, dim, index, src, how));
    if (reduce != "mean" || index.numel() == 0 || !wrap(dim, sizes_or_one(out).size())) return {};
    return kernels::with_compute_type<Target>(out.type, [&]<class T>(T) {
      return detail::divide_by_counts<Target, T>(out, dim, index, include_self ? 1 : 0);
    });
  }
};

using index_kernels = kernel_list<index, index_put_, index_put, index_select, embedding, gather, scatter, scatter_add,
                                  scatter_value, scatter_reduce>;

}  // namespace sheave::portable
