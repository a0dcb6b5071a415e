#pragma once

// Ops whose results' sizes depend on the elements of a tensor.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "sheave/ops/composite/copy.hpp"
#include "sheave/ops/composite/index.hpp"

namespace sheave::aten {

namespace detail {

/// Whether something writes to `x`, or to a view of it.
inline bool is_written(value x) {
  for (const sheave::detail::use* link = x.internals()->first_use; link != nullptr; link = link->next) {
    const node_ref n(link->user);
    if (!n || n.operand(0) != x) continue;
    if (n.op().mutates() || (n.op().aliases() && std::any_of(n.results().begin(), n.results().end(), is_written)))
      return true;
  }
  return false;
}

/// The constant that `x` shows, if there is one and the model leaves it as it is. An export copies each literal.
inline value constant_behind(value x) {
  while (!is_written(x)) {
    const node_ref n = x.producer();
    if (!n || !n.has(trait::view | trait::clone)) return x.is_constant() ? x : value{};
    x = n.operand(0);
  }
  return {};
}

/// The sum of `count` repeats. Unless it is given, or they come from a constant, only the user can bound it.
inline sym_int repeated_length(symbol_table& symbols, value repeats, sym_int count, std::optional<sym_int> given) {
  if (given) return *given;
  const value known = constant_behind(repeats);
  if (!known) return sym_int{symbols.data_dependent({0, interval::infinity})};
  std::int64_t most = 0;
  for (const std::int64_t times : known.data().to_vector<std::int64_t>()) most = std::max(most, times);
  return count_up_to(symbols, count * most);
}

using run_ops = op_list<view, slice, select, ne, constant_pad_nd, nonzero, index_select, cumsum, sub, full>;

/// The first element of each run of equal ones in a vector, the number of each element's run, and the runs' lengths.
inline std::array<value, 3> runs_of(emitting<run_ops> b, value x, bool numbered, bool counted) {
  const sym_int size = x.size(0);
  const value changes = b(ne{b(slice{x, 0, 1}), b(slice{x, 0, 0, -1})});
  const value opens = b(slice{b(constant_pad_nd{changes, {1, 0}, true}), 0, 0, size});
  const value starts = b(select{b(nonzero{opens}), 1, 0});
  const value ends = b(slice{b(constant_pad_nd{starts, {0, 1}, size}), 0, 1});
  const value none = b(full{{0}, 0, i64});
  return {b(index_select{x, 0, starts}), numbered ? b(sub{b(cumsum{opens, 0}), 1}) : none,
          counted ? b(sub{ends, starts}) : none};
}

}  // namespace detail

struct masked_select {
  static constexpr std::string_view name = "aten.masked_select.default";

  value self, mask;
  SHEAVE_ARGUMENTS(self, mask)

  [[nodiscard]] value decompose(emitting<view, expand, index> b) const {
    detail::require_dtype(mask, boolean, "the mask");
    const sizes shape = broadcast(broadcast(self.shape(), mask.shape()), {1});
    const value elements = expanded(b, self, shape);
    return b(index{elements, {expanded(b, mask, shape)}});
  }
};

/// `nonzero`, as one vector for each dimension.
struct nonzero_numpy {
  static constexpr std::string_view name = "aten.nonzero_numpy.default";

  value self;
  SHEAVE_ARGUMENTS(self)

  [[nodiscard]] values decompose(emitting<view, nonzero, unbind> b) const {
    return b(unbind{b(nonzero{reshaped(b, self, detail::with_least_rank<1>(self.shape()))}), 1});
  }
};

using where_nonzero = renamed<"where.default", nonzero_numpy, "condition">;

struct nonzero_static {
  static constexpr std::string_view name = "aten.nonzero_static.default";

  value self;
  sym_int size;
  std::int64_t fill_value = -1;
  SHEAVE_ARGUMENTS(self, size, fill_value)

  [[nodiscard]] value decompose(emitting<nonzero, constant_pad_nd, slice> b) const {
    return b(slice{b(constant_pad_nd{b(nonzero{self}), {0, 0, 0, size}, fill_value}), 0, 0, size});
  }
};

/// Each position, as often as `repeats` says. No other op gives a length that is a sum of elements.
struct repeat_interleave {
  static constexpr std::string_view name = "aten.repeat_interleave.Tensor";
  static constexpr std::string_view kernel = "aten::repeat_interleave.Tensor_out";

  value repeats;
  std::optional<sym_int> output_size = {};
  SHEAVE_ARGUMENTS(repeats, output_size)

  [[nodiscard]] tensor_type infer(symbol_table& symbols) const {
    detail::require_positions(repeats);
    require(repeats.rank() == 1, "the counts must be a vector, not of shape ", repeats.shape());
    return {repeats.element(), {detail::repeated_length(symbols, repeats, repeats.size(0), output_size)}};
  }
};

struct repeat_interleave_self_tensor {
  static constexpr std::string_view name = "aten.repeat_interleave.self_Tensor";

  value self, repeats;
  std::optional<std::int64_t> dim = {};
  std::optional<sym_int> output_size = {};
  SHEAVE_ARGUMENTS(self, repeats, dim, output_size)

  [[nodiscard]] tensor_type infer(symbol_table& symbols) const {
    const sym_int length = detail::repeated_length(symbols, repeats, dim ? self.size(*dim) : self.numel(), output_size);
    return {self.element(), dim ? detail::with_size(self.shape(), *dim, length) : sizes{length}};
  }
  [[nodiscard]] value decompose(emitting<view, expand, repeat_interleave, index_select> b) const {
    const value x = dim ? self : detail::flattened(b, self);
    const value counts = expanded(b, repeats, {x.size(dim.value_or(0))});
    return b(index_select{x, dim.value_or(0), b(repeat_interleave{counts, output_size})});
  }
};

struct repeat_interleave_self_int {
  static constexpr std::string_view name = "aten.repeat_interleave.self_int";

  value self;
  sym_int repeats = 1;
  std::optional<std::int64_t> dim = {};
  std::optional<sym_int> output_size = {};
  SHEAVE_ARGUMENTS(self, repeats, dim, output_size)

  [[nodiscard]] value decompose(emitting<view, expand> b) const {
    const sizes shape = dim ? detail::with_least_rank<1>(self.shape()) : sizes{self.numel()};
    const auto inner = static_cast<std::size_t>(wrap_dim(dim.value_or(0), std::ssize(shape)) + 1);
    const sizes parts{product(shape, 0, inner), 1, product(shape, inner)};
    const value copies = expanded(b, b(view{self, parts}), detail::with_size(parts, 1, repeats));
    return b(view{copies, detail::with_size(shape, dim.value_or(0), shape[inner - 1] * repeats)});
  }
};

/// The number of parts, or the places between them, is a constant tensor.
struct tensor_split_tensor {
  static constexpr std::string_view name = "aten.tensor_split.tensor_indices_or_sections";
  static constexpr op_traits traits = trait::view;

  value self, tensor_indices_or_sections;
  std::int64_t dim = 0;
  SHEAVE_ARGUMENTS(self, tensor_indices_or_sections, dim)

  [[nodiscard]] std::vector<tensor_type> infer() const {
    std::vector<tensor_type> types;
    for (const slice& part : parts())
      types.push_back({self.element(), detail::with_size(self.shape(), dim, part.length())});
    return types;
  }
  [[nodiscard]] values decompose(emitting<slice> b) const {
    values results;
    for (const slice& part : parts()) results.push_back(b(part));
    return results;
  }

 private:
  [[nodiscard]] std::vector<slice> parts() const {
    const value known = detail::constant_behind(tensor_indices_or_sections);
    require(known && known.type() == tensor_indices_or_sections.type(), "the places to split at must be constant");
    const ints numbers = known.data().to_vector<std::int64_t>();
    sizes ends = known.rank() == 0 ? sizes{} : to_sizes(numbers);
    for (std::int64_t i = 1; known.rank() == 0 && i < detail::part_count(numbers[0]); ++i)
      ends.push_back(i * floor_div(self.size(dim), numbers[0]) + smaller(i, modulo(self.size(dim), numbers[0])));
    std::vector<slice> found{{self, dim}};
    for (const sym_int end : ends) {
      found.back().end = end;
      found.push_back({self, dim, end});
    }
    return found;
  }
};

struct unique {
  static constexpr std::string_view name = "aten._unique2.default";

  value self;
  bool sorted = true;
  bool return_inverse = false;
  bool return_counts = false;
  SHEAVE_ARGUMENTS(self, sorted, return_inverse, return_counts)

  [[nodiscard]] std::array<value, 3> decompose(emitting<detail::run_ops, sort, scatter> b) const {
    const auto [ordered, places] = b(sort{detail::flattened(b, self)});
    const auto [distinct, numbers, counts] = detail::runs_of(b, ordered, return_inverse, return_counts);
    return {distinct, return_inverse ? b(view{b(scatter{numbers, 0, places, numbers}), self.shape()}) : numbers,
            counts};
  }
};

struct unique_consecutive {
  static constexpr std::string_view name = "aten.unique_consecutive.default";

  value self;
  bool return_inverse = false;
  bool return_counts = false;
  std::optional<std::int64_t> dim = {};
  SHEAVE_ARGUMENTS(self, return_inverse, return_counts, dim)

  [[nodiscard]] std::array<value, 3> decompose(emitting<detail::run_ops> b) const {
    require(!dim || self.rank() == 1, "it is not supported along one dimension of several");
    const auto [distinct, numbers, counts] =
        detail::runs_of(b, detail::flattened(b, self), return_inverse, return_counts);
    return {distinct, return_inverse ? b(view{numbers, self.shape()}) : numbers, counts};
  }
};

using ragged_ops =
    op_list<masked_select, nonzero_numpy, where_nonzero, nonzero_static, repeat_interleave,
            repeat_interleave_self_tensor, repeat_interleave_self_int, tensor_split_tensor, unique, unique_consecutive>;

}  // namespace sheave::aten
