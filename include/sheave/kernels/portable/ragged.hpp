#pragma once

// Ops whose work depends on the data: masks that select, counts that repeat, and bags of any length.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "sheave/kernels/portable/index.hpp"

namespace sheave::portable {

namespace detail {

/// Two tensors' broadcast shape, and a walk over it whose `to` side is the first and whose `from` side is the mask.
struct masked_walk {
  region elements, mask;

  status broadcast() {
    dims shape = elements.sizes;
    if (mask.type != boolean && mask.type != u8) return invalid("the mask must be bool");
    const bool fits = broadcast_with(shape, mask.sizes) && runtime::checked_product(shape) >= 0;
    return fits && elements.broadcast_to(shape) && mask.broadcast_to(shape) ? status{} : bad_shapes();
  }

  /// Pairs the selected elements with those of `packed`, as far as it has any, and returns how many are selected.
  /// Copies to `packed`, or from it if `scatters`.
  [[nodiscard]] index_t exchange(const tensor& packed, index_t room, bool scatters) const {
    if (elements.numel() == 0) return 0;
    kernels::copy_axes lines;
    for (std::size_t dim = 0; dim < mask.rank(); ++dim)
      lines.push_back({mask.sizes[dim], elements.strides[dim], mask.strides[dim]});
    const kernels::copy_axis row = lines.pop_back();
    index_t found = 0;
    lines.for_each([&](index_t element_line, index_t mask_line) {
      found =
          kernels::with_width(size_of(packed.type), [=, first = elements.at(element_line), flags = mask.at(mask_line),
                                                     packed = packed.as<std::byte>()](auto width) {
            index_t count = found;
            for (index_t i = 0; i < row.size; ++i) {
              const bool selected = flags[i * row.from] != std::byte{};
              std::byte* element = first + i * row.to * width;
              // What is gathered for nothing is overwritten by the next, which spares a branch that cannot be
              // predicted.
              if (count < room) {
                std::byte* slot = packed + count * width;
                std::memmove(scatters ? element : slot, scatters && selected ? slot : element, width);
              }
              count += selected ? 1 : 0;
            }
            return count;
          });
    });
    return found;
  }
};

}  // namespace detail

struct masked_select {
  static constexpr std::string_view name = "aten::masked_select.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, const tensor& mask, tensor& out) {
    if (out.type != self.type) return bad_dtypes();
    detail::masked_walk walk{self, mask};
    SHEAVE_TRY(walk.broadcast());
    const index_t copies = walk.mask.numel() / std::max<index_t>(mask.numel(), 1);
    SHEAVE_TRY(out.resize(dims{kernels::count_selected(mask) * copies}));
    static_cast<void>(walk.exchange(out, out.numel(), false));
    return {};
  }
};

struct masked_scatter {
  static constexpr std::string_view name = "aten::masked_scatter.out";

  template <class Target>
  static status run(context& host, const tensor& self, const tensor& mask, const tensor& source, tensor& out) {
    if (out.type != self.type || source.type != self.type) return bad_dtypes();
    detail::masked_walk walk{self, mask};
    SHEAVE_TRY(walk.broadcast());
    SHEAVE_TRY(assign<Target>(host, out, walk.elements));
    walk.elements = out;
    const bool enough = walk.exchange(source, source.numel(), true) <= source.numel();
    return enough ? status{} : invalid("the source has fewer elements than the mask selects");
  }
};

struct nonzero {
  static constexpr std::string_view name = "aten::nonzero.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& self, tensor& out) {
    if (out.type != i64) return bad_dtypes();
    SHEAVE_TRY(kernels::check_dtypes<Target>({&self}));
    return kernels::with_compute_type<Target>(self.type, [&]<class T>(T) -> status {
      index_t count = 0;
      for_each_block<Target, T>(self, [&](const index_t*, index_t found) { count += found; });
      const index_t rank = std::ssize(self.sizes);
      SHEAVE_TRY(out.resize(dims{count, rank}));
      if (rank == 0) return {};
      auto* coordinates = out.as<std::int64_t>();
      for_each_block<Target, T>(self, [&](const index_t* positions, index_t found) {
        for (index_t i = 0; i < found && count > 0; ++i, --count, coordinates += rank) {
          index_t rest = positions[i];
          for (index_t dim = rank - 1; dim > 0; rest /= self.sizes[dim--]) coordinates[dim] = rest % self.sizes[dim];
          coordinates[0] = rest;
        }
      });
      return {};
    });
  }

 private:
  /// Hands `visit` the positions of the elements that are not zero.
  template <class Target, class T, class Visit>
  static void for_each_block(const tensor& self, const Visit& visit) {
    constexpr index_t block = kernels::block_size<Target>;
    for (index_t first = 0, size = self.numel(); first < size; first += block) {
      T buffer[block];
      index_t positions[block];
      const index_t count = std::min(block, size - first);
      const T* elements = kernels::view_elements<Target>(buffer, kernels::element_at(self, first), self.type, count);
      index_t found = 0;
      for (index_t i = 0; i < count; ++i) {
        positions[found] = first + i;
        found += elements[i] != 0 ? 1 : 0;
      }
      visit(positions, found);
    }
  }
};

struct repeat_interleave {
  static constexpr std::string_view name = "aten::repeat_interleave.Tensor_out";

  template <class Target>
  static status run(context& /*host*/, const tensor& repeats, std::optional<std::int64_t> output_size, tensor& out) {
    if (!kernels::holds_positions(repeats) || !kernels::holds_positions(out)) return detail::bad_index_dtype();
    const index_t count = repeats.numel();
    std::int64_t total = 0;
    for (index_t i = 0; i < count && total <= largest_size; ++i) {
      if (as_size(kernels::position_at(repeats, i)) < 0) return invalid("a count is negative or too large");
      total += kernels::position_at(repeats, i);
    }
    if (output_size.value_or(total) != total) return invalid("the counts do not add up to the output size");
    SHEAVE_TRY(out.resize(dims{as_size(total)}));
    for (index_t i = 0, done = 0; i < count; ++i) {
      for (std::int64_t left = kernels::position_at(repeats, i); left > 0 && done < total; --left)
        kernels::set_position(out, done++, i);
    }
    return {};
  }
};

struct embedding_bag {
  static constexpr std::string_view name = "aten::_embedding_bag.out";

  template <class Target>
  static status run(context& /*host*/, const tensor& weight, const tensor& indices, const tensor& offsets,
                    unused /*scale_grad_by_freq*/, std::int64_t mode, unused /*sparse*/,
                    const tensor* per_sample_weights, bool include_last_offset, std::int64_t padding_idx, tensor& out,
                    tensor& offset2bag, tensor& bag_size, tensor& max_indices) {
    SHEAVE_TRY(kernels::check_dtypes<Target>({&weight, per_sample_weights, &out}));
    for (const tensor* index :
         std::initializer_list<const tensor*>{&indices, &offsets, &offset2bag, &bag_size, &max_indices}) {
      if (!kernels::holds_positions(*index)) return detail::bad_index_dtype();
    }
    if (weight.rank() != 2 || indices.rank() != 1 || offsets.rank() != 1 || mode < 0 || mode > 2 ||
        (per_sample_weights != nullptr && per_sample_weights->numel() != indices.numel()))
      return bad_shapes();
    const dims bags{offsets.numel() - (include_last_offset ? 1 : 0)};
    SHEAVE_TRY(out.resize(dims{bags[0], weight.sizes[1]}));
    SHEAVE_TRY(offset2bag.resize(indices.sizes));
    SHEAVE_TRY(bag_size.resize(bags));
    SHEAVE_TRY(max_indices.resize(mode == 2 ? out.sizes : shape_view(bags)));
    for (const tensor* extra : {&offset2bag, &bag_size, &max_indices})
      std::fill_n(extra->as<std::byte>(), extra->bytes(), std::byte{});
    const bagging job{weight, indices, per_sample_weights, mode, padding_idx, out, bag_size, max_indices};
    return kernels::with_floating_type<Target>(weight.type, [&]<class T>(T) -> status {
      for (index_t bag = 0; bag < bags[0]; ++bag) {
        const std::int64_t first = kernels::position_at(offsets, bag);
        const std::int64_t last = bag + 1 < offsets.numel() ? kernels::position_at(offsets, bag + 1) : indices.numel();
        if (first < 0 || first > last || last > indices.numel())
          return invalid("the offsets must rise within the indices");
        for (index_t i = as_size(first); i < last; ++i) kernels::set_position(offset2bag, i, bag);
        for (index_t column = 0; column < weight.sizes[1]; column += kernels::block_size<Target>)
          SHEAVE_TRY(job.reduce<Target, T>(bag, as_size(first), as_size(last), column));
      }
      return {};
    });
  }

 private:
  struct bagging {
    const tensor &weight, &indices;
    const tensor* per_sample_weights;
    std::int64_t mode, padding_idx;
    const tensor &out, &bag_size, &max_indices;

    /// One block of columns of one bag.
    template <class Target, class T>
    status reduce(index_t bag, index_t first, index_t last, index_t column) const {
      const index_t width = weight.sizes[1];
      const index_t count = std::min(kernels::block_size<Target>, width - column);
      T buffer[kernels::block_size<Target>];
      T result[kernels::block_size<Target>];
      std::fill_n(result, count, T{});
      index_t members = 0;
      for (index_t i = first; i < last; ++i) {
        const std::int64_t row = kernels::position_at(indices, i);
        if (row < 0 || row >= weight.sizes[0]) return kernels::out_of_range(row, weight.sizes[0]);
        if (row == padding_idx) continue;
        const T* x = kernels::view_elements<Target>(buffer, kernels::element_at(weight, as_size(row) * width + column),
                                                    weight.type, count);
        const T factor = per_sample_weights != nullptr ? kernels::load_element<Target, T>(*per_sample_weights, i) : 1;
        const auto added = [factor]<class V>(const V& sum, const V& next) SHEAVE_INLINE { return sum + next * factor; };
        if (mode != 2) kernels::transform<Target>(result, count, added, result, x);
        for (index_t j = 0; j < count && mode == 2; ++j) {
          if (members > 0 && !(x[j] > result[j])) continue;
          result[j] = x[j];
          kernels::set_position(max_indices, bag * width + column + j, row);
        }
        ++members;
      }
      const auto averaged = [members]<class V>(const V& sum) SHEAVE_INLINE { return sum / static_cast<T>(members); };
      if (mode == 1 && members > 0) kernels::transform<Target>(result, count, averaged, result);
      kernels::set_position(bag_size, bag, members);
      kernels::store_elements<Target>(kernels::element_at(out, bag * width + column), out.type, result, count);
      return {};
    }
  };
};

using ragged_kernels = kernel_list<masked_select, masked_scatter, nonzero, repeat_interleave, embedding_bag>;

}  // namespace sheave::portable
