#pragma once

// Contractions over labelled dimensions. Each pair of tensors becomes one batched matrix product.

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sheave/ops/composite/product.hpp"

namespace sheave::aten {

namespace detail {

using contraction_ops = op_list<view, permute, diagonal, sum_dim, mul, matmul>;

inline bool lists(const ints& labels, std::int64_t label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}

/// A tensor with a label for each dimension.
struct labelled {
  value tensor;
  ints labels;

  [[nodiscard]] std::int64_t dim_of(std::int64_t label) const {
    return std::find(labels.begin(), labels.end(), label) - labels.begin();
  }

  /// A label that it lacks has size 1.
  [[nodiscard]] sizes sizes_of(const ints& wanted) const {
    sizes shape;
    for (const std::int64_t label : wanted) shape.push_back(lists(labels, label) ? tensor.size(dim_of(label)) : 1);
    return shape;
  }

  /// Its dimensions in the order of `wanted`, which lists them all, viewed as `shape`.
  [[nodiscard]] value arranged(emitting<contraction_ops> b, const ints& wanted, const sizes& shape) const {
    ints order;
    for (const std::int64_t label : wanted) {
      if (lists(labels, label)) order.push_back(dim_of(label));
    }
    return reshaped(b, permuted(b, tensor, order), shape);
  }

  /// Takes the diagonal wherever a label repeats, and drops dimensions of size 1, which then broadcast freely.
  void simplify(emitting<contraction_ops> b) {
    for (std::int64_t dim = 0; dim < std::ssize(labels);) {
      const std::int64_t label = labels[dim];
      const std::int64_t first = dim_of(label);
      if (first == dim++) continue;
      require(may_equal(tensor.size(first), tensor.size(dim - 1)), "a repeated subscript has two sizes");
      tensor = b(diagonal{tensor, 0, first, dim - 1});
      labels.erase(labels.begin() + dim - 1);
      labels.erase(labels.begin() + first);
      labels.push_back(label);
      dim = 0;
    }
    ints kept;
    std::copy_if(labels.begin(), labels.end(), std::back_inserter(kept),
                 [&](std::int64_t label) { return tensor.size(dim_of(label)) != 1; });
    *this = {reshaped(b, tensor, sizes_of(kept)), kept};
  }

  /// Sums over each label that neither list has.
  void keep_only(emitting<contraction_ops> b, const ints& needed, const ints& also = {}) {
    ints kept;
    ints summed;
    for (const std::int64_t label : labels) {
      const bool stays = lists(needed, label) || lists(also, label);
      (stays ? kept : summed).push_back(stays ? label : dim_of(label));
    }
    if (!summed.empty()) *this = {b(sum_dim{tensor, summed, false, tensor.element()}), kept};
  }
};

inline ints chained(ints first, const ints& second, const ints& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

/// The product of two, summed over each label that is not `needed`.
inline labelled contracted(emitting<contraction_ops> b, labelled left, labelled right, const ints& needed) {
  left.keep_only(b, needed, right.labels);
  right.keep_only(b, needed, left.labels);
  ints batch;
  ints rows;
  ints depth;
  ints columns;
  for (const std::int64_t label : left.labels)
    (!lists(right.labels, label) ? rows : lists(needed, label) ? batch : depth).push_back(label);
  for (const std::int64_t label : right.labels) {
    if (!lists(left.labels, label)) columns.push_back(label);
  }
  require(may_equal(left.sizes_of(chained(batch, depth)), right.sizes_of(chained(batch, depth))),
          "a subscript has two sizes");
  const auto stacked = [&](const labelled& x, const ints& first, const ints& second) {
    return x.arranged(b, chained(batch, first, second),
                      {product(x.sizes_of(batch)), product(x.sizes_of(first)), product(x.sizes_of(second))});
  };
  const value first = stacked(left, rows, depth);
  const value second = stacked(right, depth, columns);
  const sizes shape = followed_by(left.sizes_of(chained(batch, rows)), right.sizes_of(columns));
  return {reshaped(b, depth.empty() ? b(mul{first, second}) : b(matmul{first, second}), shape),
          chained(batch, rows, columns)};
}

/// `path` names pairs of operands, and each product goes to the end of the list. Without it they go left to right.
inline value contract_all(emitting<contraction_ops> b, std::vector<labelled> operands, const ints& output,
                          const ints& path = {}) {
  for (labelled& x : operands) x.simplify(b);
  const auto take_out = [&operands](std::int64_t position) {
    require(position >= 0 && position < std::ssize(operands), "the path names an operand that is not there");
    labelled taken = operands[position];
    operands.erase(operands.begin() + position);
    return taken;
  };
  for (std::size_t step = 0; operands.size() > 1; step += 2) {
    const bool guided = step + 1 < path.size();
    const labelled right = take_out(guided ? std::max(path[step], path[step + 1]) : 1);
    const labelled left = take_out(guided ? std::min(path[step], path[step + 1]) : 0);
    ints needed = output;
    for (const labelled& later : operands) needed = chained(needed, later.labels);
    operands.insert(guided ? operands.end() : operands.begin(), contracted(b, left, right, needed));
  }
  operands[0].keep_only(b, output);
  return operands[0].arranged(b, output, operands[0].sizes_of(output));
}

/// A letter is its own label. An ellipsis stands for `covered` negative ones, which end at -1.
inline ints parse_subscripts(std::string_view text, std::int64_t covered) {
  ints labels;
  while (!text.empty()) {
    const bool ellipsis = text.starts_with("...");
    require(ellipsis || std::isalpha(static_cast<unsigned char>(text[0])) != 0, "a subscript must be a letter");
    if (!ellipsis) labels.push_back(text[0]);
    for (; ellipsis && covered > 0; --covered) labels.push_back(-covered);
    text.remove_prefix(ellipsis ? 3 : 1);
  }
  return labels;
}

}  // namespace detail

struct einsum {
  static constexpr std::string_view name = "aten.einsum.default";
  static constexpr op_traits traits = trait::views_lone_operand;

  std::string equation;
  values tensors;
  std::optional<ints> path = {};
  SHEAVE_ARGUMENTS(equation, tensors, path)

  [[nodiscard]] value decompose(emitting<detail::contraction_ops, to_copy> b) const {
    std::string text = equation;
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    std::string_view terms = std::string_view(text).substr(0, arrow);
    require(std::count(terms.begin(), terms.end(), ',') + 1 == std::ssize(tensors), "the equation '", equation,
            "' does not have ", tensors.size(), " operands");
    std::vector<detail::labelled> operands;
    ints all;
    std::int64_t most_covered = 0;
    for (const value x : tensors) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      const std::int64_t covered = x.rank() - std::ssize(detail::parse_subscripts(term, 0));
      operands.push_back({x, detail::parse_subscripts(term, covered)});
      require(std::ssize(operands.back().labels) == x.rank(), "the subscripts '", term, "' do not fit the shape ",
              x.shape());
      all = detail::chained(all, operands.back().labels);
      most_covered = std::max(most_covered, covered);
    }
    const ints output = arrow == std::string::npos ? implied_output(all)
                                                   : detail::parse_subscripts(text.substr(arrow + 2), most_covered);
    for (const std::int64_t label : output) {
      require(detail::lists(all, label) && std::count(output.begin(), output.end(), label) == 1,
              "each subscript of the output must come from an operand, and appear once");
    }
    // A lone operand is summed as `sum` would, in int64 if it holds integers.
    const bool sums =
        std::any_of(all.begin(), all.end(), [&](std::int64_t label) { return !detail::lists(output, label); });
    if (tensors.size() == 1 && sums && !is_floating(tensors[0].element()))
      operands[0].tensor = cast(b, tensors[0], i64);
    return detail::contract_all(b, operands, output, path.value_or(ints{}));
  }

 private:
  /// The ellipsis, then the letters that appear once, in alphabetical order.
  static ints implied_output(const ints& all) {
    ints output;
    for (const std::int64_t label : all) {
      if (label < 0 ? !detail::lists(output, label) : std::count(all.begin(), all.end(), label) == 1)
        output.push_back(label);
    }
    sort_stably(output.begin(), output.end(), std::less{});
    return output;
  }
};

struct tensordot {
  static constexpr std::string_view name = "aten.tensordot.default";

  value self, other;
  ints dims_self, dims_other;
  SHEAVE_ARGUMENTS(self, other, dims_self, dims_other)

  [[nodiscard]] value decompose(emitting<detail::contraction_ops> b) const {
    require(dims_self.size() == dims_other.size(), dims_self, " and ", dims_other, " differ in length");
    ints output = identity_order(self.rank() + other.rank());
    const ints left(output.begin(), output.begin() + self.rank());
    ints right(output.begin() + self.rank(), output.end());
    for (std::size_t i = 0; i < dims_self.size(); ++i) {
      detail::require_dimensions(other);
      const std::int64_t shared = wrap_dim(dims_self[i], self.rank());
      std::erase(output, std::exchange(right[wrap_dim(dims_other[i], other.rank())], shared));
      std::erase(output, shared);
    }
    return detail::contract_all(b, {{self, left}, {other, right}}, output);
  }
};

struct inner {
  static constexpr std::string_view name = "aten.inner.default";

  value self, other;
  SHEAVE_ARGUMENTS(self, other)

  [[nodiscard]] value decompose(emitting<mul, tensordot> b) const {
    return self.rank() == 0 || other.rank() == 0 ? b(mul{self, other}) : b(tensordot{self, other, {-1}, {-1}});
  }
};

struct bilinear {
  static constexpr std::string_view name = "aten.bilinear.default";

  value input1, input2, weight;
  optional_value bias = {};
  SHEAVE_ARGUMENTS(input1, input2, weight, bias)

  [[nodiscard]] value decompose(emitting<einsum, add> b) const {
    const value result = b(einsum{"...i,oij,...j->...o", {input1, weight, input2}});
    return bias ? b(add{result, bias}) : result;
  }
};

/// What `run_decompositions` leaves of `bilinear`. Each operand lacks the dimensions in its `expand` list.
struct trilinear {
  static constexpr std::string_view name = "aten._trilinear.default";

  value i1, i2, i3;
  ints expand1, expand2, expand3, sumdim;
  std::int64_t unroll_dim = 1;
  SHEAVE_ARGUMENTS(i1, i2, i3, expand1, expand2, expand3, sumdim, unroll_dim)

  [[nodiscard]] value decompose(emitting<detail::contraction_ops> b) const {
    const std::int64_t rank = i1.rank() + std::ssize(expand1);
    const auto all_but = [rank](const ints& dims) {
      ints labels = identity_order(rank);
      for (const std::int64_t dim : dims) std::erase(labels, wrap_dim(dim, rank));
      return labels;
    };
    const std::vector<detail::labelled> operands{
        {i1, all_but(expand1)}, {i2, all_but(expand2)}, {i3, all_but(expand3)}};
    for (const detail::labelled& x : operands) require(std::ssize(x.labels) == x.tensor.rank(), "the ranks do not fit");
    return detail::contract_all(b, operands, all_but(sumdim));
  }
};

using einsum_ops = op_list<einsum, tensordot, inner, bilinear, trilinear>;

}  // namespace sheave::aten
