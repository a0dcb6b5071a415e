#include <map>
#include <string>

#include "sheave/backends/xnnpack/summary.hpp"
#include "sheave/formats/file.hpp"
#include "sheave/formats/json_text.hpp"
#include "sheave/formats/pte/summary.hpp"
#include "sheave/ir/printer.hpp"

#include "backends.hpp"
#include "compiler.hpp"
#include "output.hpp"

namespace cli {

using namespace sheave;

namespace {

std::string_view kernel_name(const op_info& op) { return op.kernel.substr(0, op.kernel.find('(')); }

/// The calls that compute tensors, by the names of their functional ops. The arithmetic of sizes is left out.
pte::name_counts portable_ops(const pte::method_summary& method) {
  std::map<std::string_view, std::string_view> op_of_kernel{{"aten::copy_", "aten.copy_.default"}};
  for (const bool core : {true, false}) {
    for (const op_info* op : known_ops()) {
      if (op->has(trait::core) == core) op_of_kernel.try_emplace(kernel_name(*op), op->name);
    }
  }
  pte::name_counts counts;
  for (const auto& [kernel, count] : method.kernels) {
    const auto op = op_of_kernel.find(kernel);
    const bool bookkeeping = kernel.starts_with("executorch_prim::") || kernel.starts_with("sheave::") ||
                             kernel.starts_with("aten::sym_") || kernel == "aten::_assert_scalar";
    if (!bookkeeping) counts[op != op_of_kernel.end() ? std::string(op->second) : kernel] += count;
  }
  return counts;
}

std::string json_counts(const pte::name_counts& counts) {
  json_members members;
  for (const auto& [name, count] : counts) members.emplace_back(name, concat(count));
  return json_object(members);
}

json_members members_of(const pte::method_summary& method) {
  const auto delegate = [](const pte::delegate_summary& each) {
    return json_object({{"backend", json_text(each.backend)},
                        {"tag", json_text(each.tag)},
                        {"blob_bytes", concat(each.blob.size())},
                        {"ops", json_counts(each.ops)}});
  };
  return {{"name", json_text(method.name)},
          {"inputs", json_list(method.inputs, json_text)},
          {"outputs", json_list(method.outputs, json_text)},
          {"arena_bytes", concat(method.arena_bytes)},
          {"delegates", json_list(method.delegates, delegate)},
          {"portable_ops", json_counts(portable_ops(method))},
          {"kernels", json_counts(method.kernels)}};
}

void print_counts(const pte::name_counts& counts) {
  for (const auto& [name, count] : counts) print_line(formatted("  %6zu  ", count), name);
}

void print_method(const pte::method_summary& method) {
  print_line(method.name, '(', join(method.inputs), ") -> ", join(method.outputs));
  print_line("  arena: ", human_bytes(method.arena_bytes));
  for (const pte::delegate_summary& each : method.delegates) {
    print_line("  delegate ", each.tag, each.tag.empty() ? "on " : " on ", each.backend, ", with a blob of ",
               human_bytes(each.blob.size()));
    print_counts(each.ops);
  }
  const pte::name_counts left = portable_ops(method);
  if (!left.empty()) print_line("  portable kernels");
  print_counts(left);
}

std::vector<std::string_view> takers_of(const op_info& op, const std::vector<any_partitioner>& partitioners) {
  std::vector<std::string_view> names;
  for (const any_partitioner& each : partitioners) {
    if (std::count(each.preserved.begin(), each.preserved.end(), op.id) > 0) names.push_back(each.name);
  }
  return names;
}

std::string json_arguments(const op_info& op) {
  const operation defaults(op);
  json_members members;
  for (const std::string_view name : defaults.field_names())
    members.emplace_back(name, json_text(concat(defaults.get(name))));
  return json_object(members);
}

}  // namespace

std::vector<pte::method_summary> summarize(const shared_bytes& file, const std::string& path) {
  require(!file.text().starts_with("PK"), path, " is an archive, not a .pte; make one with `sheave lower`");
  return in_context(path, [&file] {
    std::vector<pte::method_summary> methods = pte::summarize(file.bytes);
    for (pte::method_summary& method : methods) {
      for (pte::delegate_summary& each : method.delegates) xnnpack::describe(each);
    }
    return methods;
  });
}

void inspect(const std::string& path, bool json) {
  const shared_bytes file = map_file(path);
  const std::vector<pte::method_summary> methods = summarize(file, path);
  if (!json) {
    print_line(path, ": ", human_bytes(file.bytes.size()));
    for (const pte::method_summary& method : methods) print_method(method);
    return;
  }
  const auto forward = std::find_if(methods.begin(), methods.end(),
                                    [](const pte::method_summary& each) { return each.name == "forward"; });
  auto members = members_of(forward != methods.end() ? *forward : methods.front());
  members.emplace_back("file_bytes", concat(file.bytes.size()));
  members.emplace_back(
      "methods", json_list(methods, [](const pte::method_summary& each) { return json_object(members_of(each)); }));
  print_line(json_object(members));
}

void list_ops(bool json) {
  std::vector<const op_info*> ops(known_ops().begin(), known_ops().end());
  std::sort(ops.begin(), ops.end(), [](const op_info* a, const op_info* b) { return a->name < b->name; });
  const std::vector<any_partitioner> partitioners = all_partitioners();
  if (json) {
    print_line(json_list(ops, [&](const op_info* op) {
      return json_object({{"name", json_text(op->name)},
                          {"arguments", json_arguments(*op)},
                          {"traits", json_list(names_of(op->traits), json_text)},
                          {"kernel", json_text(kernel_name(*op))},
                          {"decomposes", op->decompose != nullptr ? "true" : "false"},
                          {"backends", json_list(takers_of(*op, partitioners), json_text)}});
    }));
    return;
  }
  print_line("| Op | Core ATen | Decomposes | Portable kernel | Taken whole by |\n| --- | --- | --- | --- | --- |");
  for (const op_info* op : ops) {
    const auto yes_if = [](bool holds) { return holds ? "yes" : ""; };
    print_line("| `", op->name, "` | ", yes_if(op->has(trait::core)), " | ", yes_if(op->decompose != nullptr), " | ",
               op->has(trait::reshape) ? "none needed" : yes_if(!op->kernel.empty()), " | ",
               join(takers_of(*op, partitioners)), " |");
  }
}

}  // namespace cli
