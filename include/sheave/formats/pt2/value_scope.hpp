#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sheave/formats/pt2/symbols.hpp"
#include "sheave/formats/pt2/weights.hpp"
#include "sheave/ops/control.hpp"

namespace sheave::pt2 {

template <class T>
T expect(const argument& found, const char* description) {
  require(std::holds_alternative<T>(found), "the export has something else where ", description, " belongs");
  return std::get<T>(found);
}

inline sym_int traced_stride(value tensor, std::int64_t dim) {
  require(tensor.rank() > 0, "a 0-dim tensor has no strides");
  return tensor.traced_layout().strides[wrap_dim(dim, tensor.rank())];
}

/// The named tensors and numbers of one exported graph. A subgraph has its own, since its names collide with its
/// parent's.
class value_scope {
 public:
  value_scope(const json& source, symbol_scope& symbols) : symbols_(symbols) {
    for (const char* table : {"tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values"}) {
      if (const auto entries = source.find(table)) {
        for (const json& entry : entries->members()) recorded_.try_emplace(entry.key(), entry);
      }
    }
  }

  /// The name in an `as_tensor`, or in an `as_sym_int` and its like. Nothing for a literal.
  static std::optional<std::string_view> name_in(const json& content) {
    if (content.key() == "as_tensor" || content.key() == "as_tensors") return content["name"].text();
    if (!content.key().starts_with("as_sym_") || content.alternative().key() != "as_name") return {};
    return content.alternative().text();
  }

  /// What the file says of a named value: a tensor's type and strides, or a number's expression.
  [[nodiscard]] std::optional<json> recorded(const json& content) const {
    const auto found = recorded_.find(name_in(content).value_or(""));
    return found != recorded_.end() ? std::optional(found->second) : std::nullopt;
  }

  [[nodiscard]] json tensor_meta(const json& content) const {
    const std::optional<json> meta = recorded(content);
    if (!meta) refuse("the export records no type for '", name_in(content).value_or(content.key()), "'");
    return *meta;
  }

  /// Reads the alternative of an `Argument` union.
  argument read(const json& content) {
    const std::string_view kind = content.key();
    if (kind == "as_tensor" || (kind == "as_tensors" && content.is_object())) return tensor(content);
    if (kind == "as_none") return {};
    if (kind == "as_int" || kind == "as_float" || kind == "as_bool") return scalar{symbol_scope::literal(content)};
    if (kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool") return symbolic(content);
    if (kind == "as_ints") return list<sizes>(content, [](const json& item) { return item.integer(); });
    if (kind == "as_bools") return list<sizes>(content, [](const json& item) { return item.flag(); });
    if (kind == "as_sym_ints" || kind == "as_sym_bools")
      return list<sizes>(content, [this](const json& item) { return sym_int{symbolic(item)}; });
    if (kind == "as_floats") return list<std::vector<double>>(content, [](const json& item) { return item.real(); });
    if (kind == "as_sym_floats")
      return list<std::vector<double>>(content, [this](const json& item) { return symbolic(item).as<double>(); });
    if (kind == "as_tensors") return list<values>(content, [this](const json& item) { return tensor(item); });
    if (kind == "as_optional_tensors")
      return list<values>(content, [this](const json& item) { return optional_tensor(item); });
    if (kind == "as_optional_tensor") return read(content.alternative());
    if (kind == "as_string") return std::string(content.text());
    if (kind == "as_scalar_type") return dtype_from(content);
    if (kind == "as_memory_format") return memory_format_from(content);
    refuse("arguments of the kind '", kind, "' are not supported");
  }

  /// The operands of a higher-order op, whose `as_tensors` lists also name numbers.
  std::vector<argument> read_mixed(const json& content) {
    if (content.key() == "as_sym_ints" || content.key() == "as_ints") {
      const sizes numbers = std::get<sizes>(read(content));
      return {numbers.begin(), numbers.end()};
    }
    if (content.key() != "as_tensors") return {read(content)};
    return list<std::vector<argument>>(content, [this](const json& item) { return lookup(item["name"].text()); });
  }

  /// The alternatives of a list of `Argument`s, with each `as_tensors` spelled out.
  static std::vector<json> flattened(const json& arguments) {
    std::vector<json> flat;
    for (const json& each : arguments.items()) {
      const json content = each.alternative();
      for (const json& item : content.key() == "as_tensors" ? content.items() : std::vector{content})
        flat.push_back(item);
    }
    return flat;
  }

  void define(const json& content, argument meaning) {
    if (const auto name = name_in(content)) defined_[*name] = std::move(meaning);
  }

  /// Names a tensor that was just made, checks its type against the file's, and notes its strides.
  void define_result(const json& content, value result, builder& b) {
    const json meta = tensor_meta(content);
    check_strided(meta);
    const std::vector<json> shape = meta["sizes"].items();
    bool agrees = dtype_from(meta["dtype"]) == result.element() && shape.size() == result.shape().size();
    for (std::size_t dim = 0; agrees && dim < shape.size(); ++dim)
      agrees = reconcile(shape[dim], result.internals()->type.shape[dim], b);
    if (!agrees) {
      tensor_type theirs{dtype_from(meta["dtype"])};
      for (const json& size : shape) theirs.shape.emplace_back(symbol_scope::hint_of(size).value_or(-1).bits());
      refuse("sheave's shape rule gives ", result.type(), ", but the export records ", theirs,
             "; the file is damaged, or this use of the op is not supported");
    }
    result.internals()->name = *name_in(content);
    note_strides(meta, result);
    define(content, result);
  }

  void note_strides(const json& meta, value tensor) {
    strided_layout layout{tensor.shape(), {}, symbols_.read_or_unknown(meta["storage_offset"])};
    for (const json& stride : meta["strides"].items()) layout.strides.push_back(symbols_.read_or_unknown(stride));
    require(layout.strides.size() == layout.shape.size(),
            "the export records a tensor without one stride for each dimension");
    tensor.set_traced_layout(std::move(layout));
  }

 private:
  template <class List, class Read>
  static List list(const json& content, const Read& read_item) {
    List items;
    for (const json& item : content.items()) items.push_back(read_item(item));
    return items;
  }

  [[nodiscard]] const argument& lookup(std::string_view name) const {
    const auto found = defined_.find(name);
    require(found != defined_.end(), "'", name, "' is used before it is defined");
    return found->second;
  }

  [[nodiscard]] value tensor(const json& content) const {
    return expect<value>(lookup(content["name"].text()), "a tensor");
  }

  [[nodiscard]] value optional_tensor(const json& item) const {
    return item.alternative().key() == "as_none" ? value{} : tensor(item.alternative());
  }

  scalar symbolic(const json& content) {
    const std::optional<std::string_view> name = name_in(content);
    if (!name) return symbol_scope::literal(content.alternative());
    const std::optional<json> expression = recorded(content);
    return defined_.contains(*name) || !expression ? expect<scalar>(lookup(*name), "a number")
                                                   : symbols_.read(*expression);
  }

  static memory_format memory_format_from(const json& code) {
    using enum memory_format;
    constexpr std::array formats{contiguous, channels_last, channels_last_3d, preserve};
    require(code.integer() >= 1 && code.integer() <= 4, "unknown memory format ", code.integer());
    return formats[static_cast<std::size_t>(code.integer() - 1)];
  }

  /// Ours is kept, as torch's assumes that no size is 0 or 1. But where torch has settled on a number, later ops may
  /// broadcast from it, so we do too, behind a guard.
  bool reconcile(const json& recorded, sym_int& ours, builder& b) {
    if (ours.is_static() && recorded.alternative().key() == "as_int") return ours == recorded.alternative().integer();
    symbols_.identify(recorded, ours);
    const std::optional<number> their_hint = symbol_scope::hint_of(recorded);
    const std::optional<number> our_hint = scalar{ours}.hint();
    if (their_hint && our_hint && their_hint->bits() != our_hint->bits()) return false;
    const std::optional<scalar> theirs = symbols_.try_read(recorded);
    if (!theirs || theirs->kind() != category::integer) return true;
    if (!may_equal(ours, sym_int{*theirs})) return false;
    if (theirs->is_static() && our_hint) {
      const scalar same = apply(arithmetic::equal, ours, *theirs);
      if (!same.is(1)) b(aten::assert_scalar{same, concat("the export assumes that ", same)});
      ours = sym_int{*theirs};
    }
    return true;
  }

  symbol_scope& symbols_;
  std::unordered_map<std::string_view, json> recorded_;
  std::unordered_map<std::string_view, argument> defined_;
};

}  // namespace sheave::pt2
