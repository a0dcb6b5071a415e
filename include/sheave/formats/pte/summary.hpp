#pragma once

// Describes a .pte, whoever wrote it, without its kernels or backends.

#include <charconv>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sheave/formats/pte/reader.hpp"
#include "sheave/ir/error.hpp"

namespace sheave::pte {

using name_counts = std::map<std::string, std::size_t, std::less<>>;

struct delegate_summary {
  std::string backend;
  std::string tag;
  /// Borrowed from the program.
  runtime::byte_view blob;
  /// Empty if sheave did not write the file.
  name_counts ops = {};
};

struct method_summary {
  std::string name;
  /// Each as a type such as "float32[1, 3]", with "<=" before dynamic bounds, or as the kind of a literal.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::uint64_t arena_bytes = 0;
  std::vector<delegate_summary> delegates = {};
  /// Calls by the kernel's name, such as "aten::add.out".
  name_counts kernels = {};
  /// Of its tensors.
  std::set<dtype> dtypes = {};
};

namespace detail {

class describer {
 public:
  describer(const reader& file, std::uint64_t file_size) : file_(file), items_left_(16 * file_size) {}

  method_summary describe_method(flat::table method) {
    using fields = schema::method;
    method_summary made{std::string(counted(method[fields::name]))};
    const flat::table_list values = counted(method[fields::values]);
    for (const std::int32_t index : counted(method[fields::inputs]))
      made.inputs.push_back(describe_value(values[static_cast<std::size_t>(index)]));
    for (const std::int32_t index : counted(method[fields::outputs]))
      made.outputs.push_back(describe_value(values[static_cast<std::size_t>(index)]));
    for (const flat::table entry : values) {
      if (entry[schema::value::tag] != schema::value_tag::tensor) continue;
      const auto type = static_cast<dtype>(entry[schema::value::content][schema::tensor::dtype]);
      if (size_of(type) != 0) made.dtypes.insert(type);
    }
    for (const std::int64_t size : counted(method[fields::buffer_sizes]))
      made.arena_bytes += static_cast<std::uint64_t>(size);
    for (const flat::table entry : counted(method[fields::delegates]))
      made.delegates.push_back(describe_delegate(entry));
    for (const flat::table step : counted(method[fields::chains][0][schema::chain::instructions])) {
      if (step[schema::instruction::tag] != schema::instruction_tag::kernel) continue;
      const flat::table kernel =
          method[fields::kernels]
                [static_cast<std::size_t>(step[schema::instruction::content][schema::instruction::subject])];
      const std::string_view overload = kernel[schema::kernel::overload];
      ++made.kernels[counted(concat(kernel[schema::kernel::name], overload.empty() ? "" : ".", overload))];
    }
    return made;
  }

 private:
  /// A FlatBuffer can name one table from many places, so a small file could otherwise take hours to describe.
  template <class List>
  List counted(List items) {
    require(items.size() <= items_left_, "the program is damaged: its tables repeat far more than its size allows");
    items_left_ -= items.size();
    return items;
  }

  std::string describe_value(flat::table entry) {
    using enum schema::value_tag;
    const schema::value_tag kind = entry[schema::value::tag];
    const flat::table content = entry[schema::value::content];
    if (kind != tensor)
      return kind == integer   ? "int"
             : kind == real    ? "float"
             : kind == boolean ? "bool"
             : kind == string  ? "str"
                               : "None";
    const bool dynamic = content[schema::tensor::dynamism] != schema::dynamism::fixed;
    return concat(static_cast<dtype>(content[schema::tensor::dtype]), dynamic ? "[<= " : "[",
                  join(counted(content[schema::tensor::sizes])), ']');
  }

  delegate_summary describe_delegate(flat::table entry) {
    counted(entry[schema::delegate::specs]);
    const spec_map specs(entry);
    const auto spec = [&](std::string_view key, std::string_view otherwise) {
      runtime::byte_view found;
      return counted(specs.find(key, found).ok()
                         ? std::string_view(reinterpret_cast<const char*>(found.data()), found.size())
                         : otherwise);
    };
    runtime::byte_view blob;
    check(file_.blob(entry, blob));
    delegate_summary made{std::string(spec(backend_spec, entry[schema::delegate::backend])),
                          std::string(spec(tag_spec, "")), blob};
    for (const std::string_view line : split(spec(ops_spec, ""), '\n')) {
      std::from_chars(line.data() + (line.rfind(' ') + 1), line.data() + line.size(),
                      made.ops[std::string(line.substr(0, line.rfind(' ')))]);
    }
    return made;
  }

  const reader& file_;
  std::uint64_t items_left_;
};

}  // namespace detail

inline std::vector<method_summary> summarize(runtime::byte_view program) {
  reader file(program);
  check(file.check());
  std::vector<method_summary> methods;
  detail::describer each(file, program.size());
  for (const flat::table method : file.methods()) methods.push_back(each.describe_method(method));
  check(file.intact());
  require(!methods.empty(), "the program has no methods");
  return methods;
}

}  // namespace sheave::pte
