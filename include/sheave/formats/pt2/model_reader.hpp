#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/formats/pt2/graph_reader.hpp"
#include "sheave/formats/pt2/guards.hpp"

namespace sheave::pt2 {

/// Reads what surrounds a model's nodes: its inputs, weights, guards and outputs.
class model_reader {
 public:
  static graph read(const archive& files, std::string_view model, const op_index& ops, const size_limits& limits) {
    const json_document document = files.read_json(concat("models/", model, ".json"), "the model");
    constexpr std::int64_t known_schema = 8;
    const std::int64_t schema = document.root()["schema_version"]["major"].integer();
    require(schema == known_schema, "the export has schema version ", schema, ", and sheave reads version ",
            known_schema, " (torch 2.9 and later)");
    graph_reader::check_ops(document.root()["graph_module"]["graph"], ops);
    return model_reader(document.root(), files, model, ops, limits).read();
  }

 private:
  model_reader(const json& root, const archive& files, std::string_view model, const op_index& ops,
               const size_limits& limits)
      : root_(root),
        module_(root["graph_module"]),
        weights_(files, model),
        symbols_(*graph_.symbols(), root["range_constraints"], limits),
        nodes_(module_["graph"], graph_, ops, symbols_) {
    if (model != "model") graph_.convention().method = model;
  }

  graph read() {
    read_inputs();
    read_call_signature();
    read_outputs(nodes_.read_nodes());
    symbols_.check_limits_used();
    return std::move(graph_);
  }

  void read_inputs() {
    const std::vector<json> specs = module_["signature"]["input_specs"].items();
    const std::vector<json> inputs = value_scope::flattened(module_["graph"]["inputs"]);
    require(specs.size() == inputs.size(), "the export's signature does not match its graph");
    // A dynamic int may equal a size of a later tensor, so the tensors define their symbols first.
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (specs[i].alternative().key() == "user_input" && inputs[i].key() == "as_tensor")
        static_cast<void>(input_type(inputs[i]));
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const json spec = specs[i].alternative();
      if (spec.key() == "user_input" || spec.key() == "constant_input") {
        user_inputs_.push_back(read_user_input(inputs[i]));
        nodes_.scope().define(inputs[i], user_inputs_.back());
      } else {
        require(spec.key() == "parameter" || spec.key() == "buffer" || spec.key() == "tensor_constant",
                "the model has an input of the kind '", spec.key(),
                "', such as a script object or an op with side effects needs, and that is not supported");
        read_weight(inputs[i], spec[concat(spec.key(), "_name")].text());
      }
    }
  }

  tensor_type input_type(const json& input) {
    const json meta = nodes_.scope().tensor_meta(input);
    check_strided(meta);
    tensor_type type{dtype_from(meta["dtype"])};
    for (const json& size : meta["sizes"].items())
      type.shape.emplace_back(symbols_.declare(size, concat(input["name"].text(), "_dim", type.rank())));
    return type;
  }

  argument read_user_input(const json& input) {
    const std::optional<std::string_view> name = value_scope::name_in(input);
    if (!name) {
      graph_.convention().literal_inputs.push_back({user_inputs_.size(), nodes_.scope().read(input)});
      return graph_.convention().literal_inputs.back().content;
    }
    if (input.key() == "as_tensor") {
      const value tensor = graph_.add_input(input_type(input), std::string(*name));
      nodes_.scope().note_strides(nodes_.scope().tensor_meta(input), tensor);
      return tensor;
    }
    return read_dynamic_number(input, std::string(*name));
  }

  /// A .pte fixes the value of a number among its inputs, so one that varies travels as a 0-dim tensor.
  scalar read_dynamic_number(const json& input, const std::string& name) {
    const dtype element = input.key() == "as_sym_int" ? i64 : input.key() == "as_sym_bool" ? boolean : f64;
    const json recorded = nodes_.scope().tensor_meta(input);
    const std::optional<scalar> tied = symbols_.try_read(recorded);
    const scalar symbol = symbols_.declare_data_dependent(recorded, category_of(element), name);
    builder b(graph_);
    b(aten::item{b.input(element, {}, name), symbol});
    if (tied)
      b(aten::assert_scalar{apply(arithmetic::equal, symbol, *tied),
                            concat("the input ", name, " must equal ", *tied)});
    return tied.value_or(symbol);
  }

  void read_weight(const json& input, std::string_view name) {
    const constant data = weights_[name];
    // Tied names are one tensor, so a write through either shows in both.
    value& tied = tied_[{data.storage_id(), concat(data.type(), data.layout().strides, data.layout().offset)}];
    if (!tied) {
      tied = graph_.add_constant(data, std::string(name));
      tied.set_traced_layout(data.layout());
    }
    named_weights_[name] = tied;
    nodes_.scope().define(input, tied);
  }

  void read_call_signature() {
    const std::vector<json> calls = module_["module_call_graph"].items();
    require(!calls.empty(), "the export does not say how the model is called");
    const json signature = calls.front()["signature"];
    graph_.convention().input_tree = signature["in_spec"].text();
    graph_.convention().output_tree = signature["out_spec"].text();
    builder b(graph_);
    for (const scalar holds : symbols_.derived_ranges(root_["range_constraints"])) {
      if (!holds.is(1)) b(aten::assert_scalar{holds, concat("the sizes of the inputs must keep ", holds)});
    }
    const std::optional<json> guards = root_.find("guards_code");
    if (!guards || guards->items().empty()) return;
    const guard_reader reader(signature, user_inputs_);
    for (const json& guard : guards->items()) reader.add_assertion(guard.text(), b);
  }

  void read_outputs(const std::vector<argument>& results) {
    const std::vector<json> specs = module_["signature"]["output_specs"].items();
    require(specs.size() == results.size(), "the export's signature does not match its graph");
    values outputs;
    std::vector<update> updates;
    std::vector<literal>& literals = graph_.convention().literal_outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const json spec = specs[i].alternative();
      if (spec.key() != "user_output" && spec.key() != "loss_output") {
        updates.push_back({mutated_by(spec), expect<value>(results[i], "a tensor")});
      } else if (const auto* tensor = std::get_if<value>(&results[i])) {
        outputs.push_back(*tensor);
      } else {
        literals.push_back({outputs.size() + literals.size(), results[i]});
      }
    }
    graph_.set_outputs(std::move(outputs));
    graph_.set_updates(std::move(updates));
  }

  value mutated_by(const json& spec) {
    constexpr std::string_view suffix = "_mutation";
    require(spec.key().ends_with(suffix), "the model has an output of the kind '", spec.key(),
            "'; only inference is supported");
    const std::string_view name = spec[concat(spec.key().substr(0, spec.key().size() - suffix.size()), "_name")].text();
    if (spec.key() == "user_input_mutation") {
      for (const value input : graph_.inputs()) {
        if (input.name() == name) return input;
      }
    }
    const auto found = named_weights_.find(name);
    require(found != named_weights_.end(), "the export mutates '", name, "', which it does not have");
    if (found->second.is_constant()) graph_.make_state(found->second);
    return found->second;
  }

  json root_;
  json module_;
  graph graph_;
  weight_files weights_;
  symbol_scope symbols_;
  graph_reader nodes_;
  std::vector<argument> user_inputs_;
  std::map<std::pair<const void*, std::string>, value> tied_;
  std::unordered_map<std::string_view, value> named_weights_;
};

}  // namespace sheave::pt2
