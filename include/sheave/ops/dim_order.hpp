#pragma once

// ExecuTorch's copies that name their result's dim order. To a graph of values each is a plain copy.

#include <optional>
#include <string_view>

#include "sheave/ops/core/copy.hpp"
#include "sheave/ops/core/pointwise.hpp"

namespace sheave::dim_order_ops {

struct clone {
  static constexpr std::string_view name = "dim_order_ops._clone_dim_order.default";
  static constexpr op_traits traits = trait::clone;

  value self;
  bool non_blocking = false;
  std::optional<ints> dim_order = {};
  SHEAVE_ARGUMENTS(self, non_blocking, dim_order)

  [[nodiscard]] tensor_type infer() const {
    const ints all = identity_order(self.rank());
    require(!dim_order || std::is_permutation(dim_order->begin(), dim_order->end(), all.begin(), all.end()),
            "the dim order must name each dimension once");
    return self.type();
  }

  [[nodiscard]] value decompose(emitting<aten::clone> b) const { return b(aten::clone{self}); }
};

struct to_copy {
  static constexpr std::string_view name = "dim_order_ops._to_dim_order_copy.default";

  value self;
  std::optional<sheave::dtype> dtype = {};
  bool non_blocking = false;
  std::optional<ints> dim_order = {};
  SHEAVE_ARGUMENTS(self, dtype, non_blocking, dim_order)

  [[nodiscard]] value decompose(emitting<aten::to_copy> b) const { return b(aten::to_copy{self, dtype}); }
};

using all = op_list<clone, to_copy>;

}  // namespace sheave::dim_order_ops
