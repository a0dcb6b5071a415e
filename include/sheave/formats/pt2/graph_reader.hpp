#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sheave/formats/pt2/calls.hpp"
#include "sheave/formats/pt2/origin.hpp"
#include "sheave/formats/pt2/value_scope.hpp"
#include "sheave/ops/core/pointwise.hpp"

namespace sheave::pt2 {

/// Turns the nodes of one exported graph into ours.
class graph_reader {
 public:
  static constexpr int max_nesting = 32;

  graph_reader(const json& source, graph& into, const op_index& ops, symbol_scope& symbols, int nesting = 0)
      : source_(source), graph_(into), ops_(ops), symbols_(symbols), scope_(source, symbols), nesting_(nesting) {
    require(nesting <= max_nesting, "subgraphs are nested more than ", max_nesting, " deep");
  }

  [[nodiscard]] value_scope& scope() { return scope_; }

  /// Refuses a graph with unknown ops before anything is built, and lists them all.
  static void check_ops(const json& source, const op_index& ops) {
    std::map<std::string_view, std::pair<origin_ptr, std::size_t>> unknown;
    find_unknown(source, ops, unknown);
    std::string list;
    for (const auto& [name, use] : unknown)
      list += concat("\n  ", *use.first, use.second > 1 ? concat(" (", use.second, " uses)") : "");
    require(unknown.empty(), "the model uses ", unknown.size(), unknown.size() == 1 ? " op" : " ops",
            " that sheave does not define:", list,
            "\nRewrite those lines with ops that `sheave ops` lists, try run_decompositions() before saving, or define "
            "the ops in C++ and pass them to pt2::load");
  }

  /// The scope holds the graph's inputs by now. Returns its outputs.
  std::vector<argument> read_nodes() {
    for (const json& node : source_["nodes"].items()) {
      const origin_ptr from = origin_of(node, graph_.size());
      builder b(graph_, from);
      blaming(from, [&] { (this->*reader_for(op_name_of(node)))(node, b); });
    }
    std::vector<argument> outputs;
    for (const json& output : value_scope::flattened(source_["outputs"])) outputs.push_back(scope_.read(output));
    return outputs;
  }

 private:
  using node_reader = void (graph_reader::*)(const json&, builder&);

  static node_reader reader_for(std::string_view op) {
    using self = graph_reader;
    static constexpr auto special = std::to_array<std::pair<std::string_view, node_reader>>({
        {"aten._assert_tensor_metadata.default", &self::skip},
        {"aten.sym_constrain_range.default", &self::skip},
        {"aten.sym_constrain_range_for_size.default", &self::skip},
        {"aten.sym_stride.int", &self::read_size},
        {"aten.sym_storage_offset.default", &self::read_size},
        {"aten.sym_is_contiguous.default", &self::skip},
        {"aten.sym_size.int", &self::read_size},
        {"aten.sym_numel.default", &self::read_size},
        {"aten.item.default", &self::read_item},
        {"aten._local_scalar_dense.default", &self::read_item},
        {"aten.is_nonzero.default", &self::read_item},
        {"aten._assert_async.default", &self::read_assertion},
        {"aten._assert_async.msg", &self::read_assertion},
        {"aten._assert_scalar.default", &self::read_assertion},
        {"higher_order.wrap_with_set_grad_enabled", &self::read_region},
        {"higher_order.wrap_with_autocast", &self::read_region},
        {"higher_order.cond", &self::read_cond},
        {"higher_order.while_loop", &self::read_while_loop},
    });
    for (const auto& [name, reader] : special) {
      if (name == op) return reader;
    }
    const bool python = op.starts_with("_operator.") || op.starts_with("math.") || op.starts_with("torch.");
    return python && is_size_function(op) ? &self::read_arithmetic : &self::read_call;
  }

  template <class Unknown>
  static void find_unknown(const json& source, const op_index& ops, Unknown& unknown) {
    for (const json& node : source["nodes"].items()) {
      const std::string_view name = op_name_of(node);
      if (reader_for(name) == &graph_reader::read_call && ops.resolve(name).functional.empty() &&
          unknown[name].second++ == 0) {
        unknown[name].first = origin_of(node, 0);
      }
      if (!name.starts_with("higher_order.")) continue;
      for (const json& input : inputs_of(node)) {
        if (input.key() == "as_graph") find_unknown(input["graph"], ops, unknown);
      }
    }
  }

  static std::vector<json> inputs_of(const json& node, std::size_t at_least = 0) {
    std::vector<json> inputs;
    for (const json& input : node["inputs"].items()) inputs.push_back(input["arg"].alternative());
    require(inputs.size() >= at_least, "the node lacks arguments");
    return inputs;
  }

  void define_outputs(const json& node, const std::vector<argument>& results, builder& b) {
    const std::vector<json> outputs = value_scope::flattened(node["outputs"]);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].key() == "as_none") continue;
      require(i < results.size(), "the export records ", outputs.size(), " results, where sheave's op has ",
              results.size());
      const auto* tensor = std::get_if<value>(&results[i]);
      if (tensor != nullptr && tensor->producer()) {
        scope_.define_result(outputs[i], *tensor, b);
      } else {
        scope_.define(outputs[i], results[i]);
      }
    }
  }

  void define_outputs(const json& node, const values& results, builder& b) {
    define_outputs(node, std::vector<argument>(results.begin(), results.end()), b);
  }

  /// It computes nothing, or a number whose expression the file records.
  void skip(const json& /*node*/, builder& /*b*/) {}

  void read_call(const json& node, builder& b) {
    const resolved_op resolved = ops_.resolve(op_name_of(node));
    call read = read_arguments(node, resolved, scope_);
    guard_squeezed_sizes(read.op, b);
    const std::vector<json> outputs = value_scope::flattened(node["outputs"]);
    const bool cast = autocast_ && resolved.writes == destination::fresh && !outputs.empty() &&
                      outputs.front().key().starts_with("as_tensor");
    values results = cast ? add_autocast(read.op, dtype_from(scope_.tensor_meta(outputs.front())["dtype"]), b)
                          : add_call(read.op, b);
    if (resolved.writes != destination::fresh) results = {store(read, resolved.writes, results, b)};
    define_outputs(node, results, b);
  }

  void read_size(const json& node, builder& b) {
    const std::vector<json> inputs = inputs_of(node, 1);
    const auto tensor = expect<value>(scope_.read(inputs[0]), "a tensor");
    const std::string_view op = op_name_of(node);
    sym_int found = inputs.size() > 1 ? tensor.size(inputs[1].integer()) : tensor.numel();
    if (op == "aten.sym_storage_offset.default") found = tensor.traced_layout().offset;
    if (op == "aten.sym_stride.int") found = traced_stride(tensor, inputs.back().integer());
    define_outputs(node, std::vector<argument>{scalar{found}}, b);
  }

  void read_arithmetic(const json& node, builder& b) {
    std::vector<scalar> operands;
    for (const json& input : inputs_of(node)) {
      for (const argument& operand : scope_.read_mixed(input)) operands.push_back(expect<scalar>(operand, "a number"));
    }
    define_outputs(node, std::vector<argument>{call_size_function(op_name_of(node), operands)}, b);
  }

  scalar item_of(value tensor, const std::optional<json>& recorded, builder& b) {
    const scalar symbol = symbols_.declare_data_dependent(recorded, category_of(tensor.element()));
    b(aten::item{tensor, symbol});
    return symbol;
  }

  void read_item(const json& node, builder& b) {
    auto tensor = expect<value>(scope_.read(inputs_of(node, 1)[0]), "a tensor");
    if (op_name_of(node) == "aten.is_nonzero.default") tensor = b(aten::to_copy{tensor, boolean});
    const std::vector<json> outputs = value_scope::flattened(node["outputs"]);
    define_outputs(
        node, std::vector<argument>{item_of(tensor, outputs.empty() ? std::nullopt : scope_.recorded(outputs[0]), b)},
        b);
  }

  void read_assertion(const json& node, builder& b) {
    const std::vector<json> inputs = inputs_of(node, 1);
    const argument test = scope_.read(inputs[0]);
    const auto* tensor = std::get_if<value>(&test);
    const scalar holds =
        tensor != nullptr ? item_of(b(aten::to_copy{*tensor, boolean}), {}, b) : expect<scalar>(test, "a condition");
    if (!holds.is(1))
      b(aten::assert_scalar{holds, std::string(inputs.size() > 1 ? inputs[1].text() : "an assertion failed")});
  }

  std::vector<argument> read_operands(std::span<const json> inputs) {
    std::vector<argument> operands;
    for (const json& input : inputs) {
      for (argument& operand : scope_.read_mixed(input)) operands.push_back(std::move(operand));
    }
    return operands;
  }

  std::vector<argument> read_applied(const json& body, graph& into, const std::vector<argument>& operands,
                                     bool autocast) {
    graph_reader inner(body["graph"], into, ops_, symbols_, nesting_ + 1);
    inner.autocast_ = autocast;
    const std::vector<json> inputs = value_scope::flattened(body["graph"]["inputs"]);
    require(inputs.size() == operands.size(), "a subgraph with ", inputs.size(), " inputs is given ", operands.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) inner.scope_.define(inputs[i], operands[i]);
    return inner.read_nodes();
  }

  /// Grad mode means nothing to inference and autocast becomes casts, so both are inlined.
  void read_region(const json& node, builder& b) {
    const bool is_autocast = op_name_of(node).ends_with("autocast");
    const std::size_t body = is_autocast ? 4 : 1;
    const std::vector<json> inputs = inputs_of(node, body + 1);
    define_outputs(node,
                   read_applied(inputs[body], graph_, read_operands(std::span(inputs).subspan(body + 1)),
                                is_autocast ? inputs[2].flag() : autocast_),
                   b);
  }

  subgraph read_subgraph(const json& body, std::vector<argument> operands) {
    auto inner = std::make_shared<graph>(graph_.symbols());
    for (argument& operand : operands) {
      auto* tensor = std::get_if<value>(&operand);
      if (tensor == nullptr) continue;
      const value input = inner->add_input(tensor->type(), tensor->name());
      input.internals()->traced = tensor->internals()->traced;
      *tensor = input;
    }
    builder b(*inner);
    values outputs;
    for (const argument& output : read_applied(body, *inner, operands, autocast_)) {
      const auto* x = std::get_if<scalar>(&output);
      outputs.push_back(x != nullptr ? b.number(*x, x->kind() == category::floating ? f64 : default_dtype(x->kind()))
                                     : expect<value>(output, "a tensor"));
    }
    b.outputs(std::move(outputs));
    return inner;
  }

  static values tensors_in(const std::vector<argument>& operands, sizes& captured) {
    values tensors;
    for (const argument& operand : operands) {
      if (const auto* tensor = std::get_if<value>(&operand)) tensors.push_back(*tensor);
      const auto* x = std::get_if<scalar>(&operand);
      if (x != nullptr && !x->is_static()) captured.emplace_back(apply(arithmetic::truncate, *x));
    }
    return tensors;
  }

  /// Numbers leave a subgraph as 0-dim tensors.
  void define_control_outputs(const json& node, const values& tensors, builder& b) {
    const std::vector<json> outputs = value_scope::flattened(node["outputs"]);
    std::vector<argument> results(tensors.begin(), tensors.end());
    for (std::size_t i = 0; i < std::min(outputs.size(), tensors.size()); ++i) {
      if (!outputs[i].key().starts_with("as_tensor")) results[i] = item_of(tensors[i], scope_.recorded(outputs[i]), b);
    }
    define_outputs(node, results, b);
  }

  void read_cond(const json& node, builder& b) {
    const std::vector<json> inputs = inputs_of(node, 4);
    const std::vector<argument> operands = read_operands(std::span(inputs).subspan(3));
    const argument test = scope_.read(inputs[0]);
    higher_order::cond op{std::holds_alternative<scalar>(test)
                              ? b.number(std::get<scalar>(test), boolean)
                              : aten::cast(emitting<aten::to_copy>(b), expect<value>(test, "a predicate"), boolean),
                          read_subgraph(inputs[1], operands),
                          read_subgraph(inputs[2], operands),
                          {}};
    op.operands = tensors_in(operands, op.captured);
    define_control_outputs(node, b(op), b);
  }

  void read_while_loop(const json& node, builder& b) {
    const std::vector<json> inputs = inputs_of(node, 4);
    const std::vector<argument> operands = read_operands(std::span(inputs).subspan(2));
    higher_order::while_loop op{read_subgraph(inputs[0], operands), read_subgraph(inputs[1], operands), {}};
    for (const argument& carried : scope_.read_mixed(inputs[2]))
      op.carried_inputs.push_back(expect<value>(carried, "a tensor, as a loop cannot carry a Python number,"));
    op.additional_inputs = tensors_in(scope_.read_mixed(inputs[3]), op.captured);
    define_control_outputs(node, b(op), b);
  }

  json source_;
  graph& graph_;
  const op_index& ops_;
  symbol_scope& symbols_;
  value_scope scope_;
  int nesting_;
  bool autocast_ = false;
};

}  // namespace sheave::pt2
