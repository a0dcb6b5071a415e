#pragma once

// What tracing assumed of the inputs' sizes, such as `n % 2 == 0`, is recorded only as Python text over the
// arguments of `forward`. Ignoring it would run the wrong branch silently.

#include <charconv>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sheave/formats/pt2/value_scope.hpp"

namespace sheave::pt2 {

class guard_reader {
 public:
  /// `inputs` are the model's own, flattened, and `signature` tells how they nest.
  guard_reader(const json& signature, std::vector<argument> inputs) : inputs_(std::move(inputs)) {
    const json_document tree(signature["in_spec"].text(), "in_spec");
    const std::vector<json> versioned = tree.root().items();
    require(versioned.size() == 2, "the export's in_spec is damaged");
    const std::vector<json> groups = versioned[1]["children_spec"].items();
    require(groups.size() == 2, "the export's in_spec is not a pair of arguments and keywords");
    const std::optional<json> listed = signature.find("forward_arg_names");
    const std::vector<json> names = listed ? listed->items() : std::vector<json>{};
    const std::vector<json> positional = groups[0]["children_spec"].items();
    for (std::size_t i = 0; i < positional.size(); ++i)
      name_leaves(positional[i], concat('_', i < names.size() ? names[i].text() : ""));
    name_leaves(groups[1], "");
    for (std::size_t i = 0; i < inputs_.size(); ++i) positions_.try_emplace(concat("_flat_args_", i), i);
  }

  void add_assertion(std::string_view guard, builder& b) const {
    const scalar holds =
        size_parser::parse(guard, [this](const std::vector<std::string_view>& path) { return resolve(path); });
    if (!holds.is(1)) b(aten::assert_scalar{holds, concat("the inputs break an assumption of the export: ", guard)});
  }

 private:
  /// Paths are joined with underscores, as torch does when it names the members of `*args`.
  void name_leaves(const json& spec, const std::string& path) {
    if (!spec.find("type")) {
      positions_.try_emplace(path, leaves_++);
      return;
    }
    const std::vector<std::string> keys = keys_of(spec);
    const std::vector<json> children = spec["children_spec"].items();
    for (std::size_t i = 0; i < children.size(); ++i)
      name_leaves(children[i], concat(path, '_', i < keys.size() ? keys[i] : concat(i)));
  }

  /// A dict lists its keys, and a dataclass lists its fields first.
  static std::vector<std::string> keys_of(const json& spec) {
    const std::optional<json> context = spec.find("context");
    if (!context || !context->is_text() || !context->text().starts_with('[')) return {};
    const json_document listed(context->text(), "in_spec");
    std::vector<json> items = listed.root().items();
    if (context->text().starts_with("[[")) items = items.front().items();
    std::vector<std::string> keys;
    for (const json& key : items) keys.push_back(key.is_text() ? std::string(key.text()) : concat(key.integer()));
    return keys;
  }

  [[nodiscard]] scalar resolve(const std::vector<std::string_view>& path) const {
    // `L['kwargs']['x']` is the keyword x, so the second attempt leaves out the first step.
    for (const std::size_t first : {1, 2}) {
      std::string name;
      for (std::size_t step = first; step < path.size(); ++step) {
        const auto found = positions_.find(name += concat('_', path[step]));
        if (found != positions_.end() && found->second < inputs_.size())
          return property(inputs_[found->second], std::span(path).subspan(step + 1));
      }
    }
    refuse("a guard of the export mentions ", join(path, "."), ", which is none of its inputs");
  }

  static scalar property(const argument& input, std::span<const std::string_view> path) {
    if (path.empty() && std::holds_alternative<scalar>(input)) return std::get<scalar>(input);
    if (const auto* tensor = std::get_if<value>(&input); tensor != nullptr && !path.empty()) {
      std::int64_t dim = 0;
      std::from_chars(path.back().data(), path.back().data() + path.back().size(), dim);
      if (path[0] == "size" || path[0] == "shape") return tensor->size(dim);
      if (path[0] == "stride") return traced_stride(*tensor, dim);
      if (path[0] == "storage_offset") return tensor->traced_layout().offset;
    }
    refuse("a guard of the export reads '", join(path, "."), "' of an input, which is not supported");
  }

  std::vector<argument> inputs_;
  std::map<std::string, std::size_t> positions_;
  std::size_t leaves_ = 0;
};

}  // namespace sheave::pt2
