#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/ops/mutation.hpp"

namespace sheave::pt2 {

/// Where a call leaves its result.
enum class destination : std::uint8_t { fresh, first_operand, first_operands_shape, out_argument };

struct resolved_op {
  /// None if the op is unknown. The name of an `out=` form does not tell its twin, so it has all the overloads.
  std::vector<const op_info*> functional = {};
  destination writes = destination::fresh;
};

/// Finds ops by their exported names. In-place and `out=` forms need no definitions: each is found as its functional
/// twin.
class op_index {
 public:
  void add(op_table ops) {
    for (const op_info* op : ops) ops_[op->name] = op;
  }

  [[nodiscard]] resolved_op resolve(std::string_view name) const {
    if (const op_info* exact = find(name)) return {{exact}};
    const std::size_t dot = name.rfind('.');
    if (!name.starts_with("aten.") || dot < std::string_view("aten.x").size()) return {};
    const std::string_view stem = name.substr(0, dot);
    const std::string_view overload = name.substr(dot + 1);
    if (stem.starts_with("aten.__i"))
      return in_place(concat("aten.__", name.substr(std::string_view("aten.__i").size())));
    if (stem.ends_with('_')) {
      const auto* irregular = std::find_if(irregular_twins.begin(), irregular_twins.end(),
                                           [name](const auto& pair) { return pair.first == name; });
      return in_place(irregular != irregular_twins.end() ? std::string(irregular->second)
                                                         : concat(stem.substr(0, dot - 1), '.', overload));
    }
    if (overload.find("out") == std::string_view::npos) return {};
    resolved_op overloads{{}, destination::out_argument};
    for (const auto& [other, op] : ops_) {
      if (other.substr(0, other.rfind('.')) == stem) overloads.functional.push_back(op);
    }
    // The one with the fewest fields that takes the arguments is the one meant.
    const auto rank = [](const op_info* op) { return std::pair(split(op->argument_names, ',').size(), op->name); };
    sort_stably(overloads.functional.begin(), overloads.functional.end(),
                [&](const op_info* a, const op_info* b) { return rank(a) < rank(b); });
    return overloads;
  }

 private:
  static constexpr auto irregular_twins = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"aten.pow_.Scalar", "aten.pow.Tensor_Scalar"},
      {"aten.pow_.Tensor", "aten.pow.Tensor_Tensor"},
      {"aten.float_power_.Scalar", "aten.float_power.Tensor_Scalar"},
      {"aten.float_power_.Tensor", "aten.float_power.Tensor_Tensor"},
      {"aten.floor_divide_.Tensor", "aten.floor_divide.default"},
      {"aten.ldexp_.default", "aten.ldexp.Tensor"},
      {"aten.normal_.default", "aten.normal_functional.default"},
      {"aten.transpose_.default", "aten.transpose.int"},
  });

  [[nodiscard]] const op_info* find(std::string_view name) const {
    const auto found = ops_.find(name);
    return found != ops_.end() ? found->second : nullptr;
  }

  /// `unsqueeze_` and its like change no element, and later nodes read their result, so they are plain views.
  [[nodiscard]] resolved_op in_place(std::string_view twin) const {
    const op_info* op = find(twin);
    if (op == nullptr) return {};
    if (!op->has(trait::view)) return {{op}, destination::first_operand};
    return {{op}, twin == "aten.detach.default" ? destination::fresh : destination::first_operands_shape};
  }

  std::unordered_map<std::string_view, const op_info*> ops_{{aten::copy_::name, &info_of<aten::copy_>},
                                                            {aten::scalar_tensor::name, &info_of<aten::scalar_tensor>}};
};

}  // namespace sheave::pt2
