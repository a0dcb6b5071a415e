#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sheave/ir/copy.hpp"
#include "sheave/partition/partitioner.hpp"

namespace sheave {

struct compiled_partition {
  std::vector<std::byte> blob;
  std::vector<constant> constant_arguments;
};

/// A partition that has been cut out of its graph. It is compiled when the program is.
struct outlined_partition {
  std::shared_ptr<const any_partitioner> owner;
  std::string tag;
  compile_options options;
  graph body;

  /// The backend works on a copy, and is held to the signature that the rest of the program was built around.
  [[nodiscard]] compiled_partition compile(const sizes& symbols, weight_store& weights) const {
    partition unit{clone(body), symbols, tag, options, weights};
    std::vector<std::byte> blob = owner->compile(unit);
    const auto same_types = [](const values& a, const values& b) {
      return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                        [](value x, value y) { return may_equal(x.type(), y.type()); });
    };
    require(same_types(body.inputs(), unit.body.inputs()) && unit.symbols == symbols &&
                same_types(body.outputs(), unit.body.outputs()),
            "the backend ", owner->name,
            " changed the inputs or outputs of its partition; they are frozen before its passes run");
    return {std::move(blob), std::move(unit.constant_arguments)};
  }
};

struct call_delegate {
  static constexpr std::string_view name = "sheave.call_delegate";
  /// A delegate may hold state, so it runs even if it returns nothing.
  static constexpr op_traits traits = trait::effect | trait::opaque;

  std::string backend;
  values inputs;
  sizes symbols;
  SHEAVE_ARGUMENTS(backend, inputs, symbols)

  std::shared_ptr<const outlined_partition> callee = {};

  [[nodiscard]] std::vector<tensor_type> infer() const {
    std::vector<tensor_type> types;
    for (const value output : callee->body.outputs()) types.push_back(output.type());
    return types;
  }
};

}  // namespace sheave
