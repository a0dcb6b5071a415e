#pragma once

// Apart from the other indexing ops, since functionalization looks for it: it is how a key-value cache is written.

#include <cstdint>
#include <string_view>

#include "sheave/ops/core/index.hpp"

namespace sheave::aten {

namespace detail {

inline value flattened(emitting<view> b, value x) { return reshaped(b, x, {x.numel()}); }

/// Writes `source` to the slices of `self` along `dim` that `positions` names.
inline value put_slices(emitting<view, index_put> b, value self, std::int64_t dim, value positions, value source,
                        bool accumulate = false) {
  require(positions.rank() <= 1, "the index must be a vector, not of shape ", positions.shape());
  require_positions(positions);
  optional_values indices(static_cast<std::size_t>(wrap_dim(dim, self.rank())));
  indices.push_back(flattened(b, positions));
  const value target = self.rank() == 0 ? flattened(b, self) : self;
  return reshaped(b, b(index_put{target, indices, source, accumulate}), self.shape());
}

}  // namespace detail

struct index_copy {
  static constexpr std::string_view name = "aten.index_copy.default";

  value self;
  std::int64_t dim = 0;
  value index, source;
  SHEAVE_ARGUMENTS(self, dim, index, source)

  [[nodiscard]] value decompose(emitting<view, index_put> b) const {
    return detail::put_slices(b, self, dim, index, source);
  }
};

}  // namespace sheave::aten
