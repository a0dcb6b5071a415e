#pragma once

// Turns a partitioned graph into instructions, compiling its delegates on the way.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/formats/pte/buffer_assignment.hpp"
#include "sheave/formats/pte/size_emitter.hpp"
#include "sheave/partition/driver.hpp"

namespace sheave::pte {

class method_emitter {
 public:
  static method_plan emit(const graph& g, const session& shared, weight_store& weights) {
    method_emitter emitter(shared, weights);
    emitter.plan_.convention = g.convention();
    emitter.emit_entry(g);
    emitter.emit_nodes(g);
    emitter.emit_exit(g);
    emitter.check_kernels();
    return std::move(emitter.plan_);
  }

 private:
  method_emitter(const session& shared, weight_store& weights) : shared_(shared), weights_(weights) {}

  static tensor_slot describe(value v) {
    tensor_slot made{v.element(), v.type().upper_bounds(), !v.type().is_static()};
    for (const std::int64_t size : made.sizes)
      require(size <= std::numeric_limits<std::int32_t>::max(), "a .pte holds sizes below 2^31, and ", v, " can be ",
              made.sizes);
    made.name = v.name();
    return made;
  }

  /// A tensor like `v`, in a new buffer.
  slot_id allocate(value v) {
    tensor_slot made = describe(v);
    made.buffer = buffers_.add(v.type().max_bytes());
    return plan_.add(std::move(made));
  }

  slot_id define(value v) { return slots_[v] = allocate(v); }

  slot_id slot_of(value v) {
    if (v.is_constant() && !slots_.contains(v)) {
      tensor_slot made = describe(v);
      made.data = weights_.first_equal_to(v.data());
      slots_[v] = plan_.add(std::move(made));
    }
    return slots_.at(v);
  }

  slot_ids slots_of(const values& list) {
    slot_ids ids;
    for (const value v : list) ids.push_back(v ? slot_of(v) : -1);
    return ids;
  }

  slot_id slot_of(const argument& content, field_kind kind = field_kind::attribute) {
    if (const auto* tensor = std::get_if<value>(&content)) return slot_of(*tensor);
    if (const auto* list = std::get_if<values>(&content))
      return plan_.add(tensor_list_slot{slots_of(*list), kind == field_kind::optional_tensor_list});
    if (const auto* x = std::get_if<scalar>(&content)) return sizes_.slot_of(*x);
    if (const auto* type = std::get_if<dtype>(&content)) return sizes_.slot_of(static_cast<int>(*type));
    if (const auto* format = std::get_if<memory_format>(&content)) return sizes_.slot_of(static_cast<int>(*format));
    if (const auto* text = std::get_if<std::string>(&content)) return plan_.add(*text);
    if (const auto* reals = std::get_if<std::vector<double>>(&content)) return plan_.add(*reals);
    if (const auto* list = std::get_if<sizes>(&content)) {
      int_list_slot made;
      for (const sym_int size : *list) made.items.push_back(sizes_.slot_of(size));
      return plan_.add(std::move(made));
    }
    if (none_ < 0) none_ = plan_.add({});
    return none_;
  }

  std::size_t buffer_of(slot_id tensor) { return plan_.tensor(tensor).buffer.value(); }

  bool is_borrowed(slot_id tensor) { return !plan_.tensor(tensor).buffer || buffers_.is_external(buffer_of(tensor)); }

  /// Literals take their places among the tensors.
  slot_ids with_literals(slot_ids tensors, const std::vector<literal>& literals) {
    for (const auto& [position, content] : literals) {
      const auto* x = std::get_if<scalar>(&content);
      const slot_id own = x != nullptr && x->is_static() ? plan_.add(x->value()) : slot_of(content);
      tensors.insert(tensors.begin() + static_cast<std::ptrdiff_t>(std::min(position, tensors.size())), own);
    }
    return tensors;
  }

  void emit_entry(const graph& g) {
    for (const value input : g.inputs()) {
      buffers_.mark_input(buffer_of(define(input)));
      if (!input.is_used()) plan_.unread_inputs.push_back(input.name());
    }
    plan_.inputs = with_literals(slots_of(g.inputs()), g.convention().literal_inputs);
    for (const value state : g.states()) {
      if (!state.is_used()) continue;
      tensor_slot& made = plan_.tensor(define(state));
      buffers_.mark_lasting(made.buffer.value());
      made.is_state = true;
      const shared_bytes initial = state.data().read();
      if (!shared_.target.clears_state || initial.text().find_first_not_of('\0') != std::string_view::npos)
        made.data = state.data();
    }
    // Twice, as a size such as `a + b` may come before the one that gives `a`.
    for (int attempt = 0; attempt < 2; ++attempt) {
      for (const value input : g.inputs()) sizes_.learn_from(slot_of(input), input.shape());
    }
    for (const value input : g.inputs()) {
      if (!input.type().is_static())
        sizes_.check_shape(slot_of(input), input.shape(), input.name().empty() ? "an input" : input.name());
    }
  }

  void emit_nodes(const graph& g) {
    for (const node_ref n : g) {
      const std::size_t first = plan_.instructions.size();
      blaming(n.origin(), [&] { emit_node(n); });
      for (const value result : n.results()) sizes_.learn_from(slot_of(result), result.shape());
      for (std::size_t at = first; at < plan_.instructions.size(); ++at) {
        if (!plan_.instructions[at].origin) plan_.instructions[at].origin = n.origin();
      }
    }
  }

  void emit_node(node_ref n) {
    if (const verdict runs = runs_portably(n, shared_); !runs) {
      n.refuse(shared_.preserves(n.info()) ? "it is preserved, but " : "", "no backend took it, and the ",
               shared_.target.name, " runtime cannot run it: ", runs.reason());
    }
    if (const auto call = n.as<call_delegate>()) return emit_delegate(call);
    if (const auto branch = n.as<higher_order::cond>()) return emit_cond(branch);
    if (const auto loop = n.as<higher_order::while_loop>()) return emit_loop(loop);
    if (n.has(trait::reshape)) return emit_reshape(n);
    if (const auto check = n.as<aten::assert_scalar>(); check && !shared_.target.has_size_extensions)
      return sizes_.fail_unless(sizes_.slot_of(check->self), check->assert_msg);
    const auto item = n.as<aten::item>();
    if (!item) return emit_kernel(n);
    const slot_id number = sizes_.fresh(item->result.kind());
    plan_.instructions.push_back(
        {.kernel = aten::item::kernel, .arguments = {slot_of(item->self), number}, .op = &n.info()});
    sizes_.bind(item->result, number);
  }

  slot_ids kernel_arguments(const operation& op, std::string_view picks) {
    slot_ids arguments;
    if (picks.empty()) {
      for (const field& member : op.fields()) arguments.push_back(slot_of(member.read(), member.kind()));
      return arguments;
    }
    for (const std::string_view name : split(picks.substr(1, picks.size() - 2), ',')) {
      const std::optional<field> member = op.find(name);
      require(member || name == "None" || name == "True" || name == "False", "the kernel of ", op.info().name,
              " asks for '", name, "', which is none of its fields");
      arguments.push_back(member ? slot_of(member->read(), member->kind())
                                 : slot_of(name == "None" ? argument{} : scalar{name == "True"}));
    }
    return arguments;
  }

  /// The results follow the op's arguments, and then come once more as the value that the kernel returns.
  void emit_kernel(node_ref n) {
    const std::string_view kernel = shared_.kernel_of(n.info());
    const std::size_t name_length = std::min(kernel.find('('), kernel.size());
    slot_ids arguments = kernel_arguments(n.op(), kernel.substr(name_length));
    slot_ids results;
    for (const value result : n.results()) results.push_back(define(result));
    const bool single = results.size() == 1 && !n.info().returns_list;
    if (!results.empty() || n.info().returns_list) {
      const slot_id returned = single ? results.front() : plan_.add(tensor_list_slot{results});
      if (n.info().returns_list) results = {returned};
      arguments.insert(arguments.end(), results.begin(), results.end());
      arguments.push_back(returned);
    }
    if (single && shared_.target.works_in_place && n.info().is_aten()) note_overwritable(n);
    plan_.instructions.push_back(
        {.kernel = kernel.substr(0, name_length), .arguments = std::move(arguments), .op = &n.info()});
  }

  void note_overwritable(node_ref n) {
    if (!n.has(trait::pointwise | trait::updates)) return;
    const values operands = n.operands();
    const auto buffer = [this](value v) { return plan_.tensor(slot_of(v)).buffer; };
    std::vector<std::size_t> candidates;
    for (const value operand : std::span(operands).first(n.has(trait::pointwise) ? operands.size() : 1)) {
      // An update reads its other operands out of step with what it writes.
      const bool shared = !n.has(trait::pointwise) && std::count_if(operands.begin(), operands.end(), [&](value v) {
                                                        return buffer(v) == buffer(operand);
                                                      }) > 1;
      if (buffer(operand) && !shared && operand.type() == n.result().type()) candidates.push_back(*buffer(operand));
    }
    if (!candidates.empty()) buffers_.note_overwritable(buffer_of(slot_of(n.result())), std::move(candidates));
  }

  void emit_reshape(node_ref n) {
    slot_id base = slot_of(n.operand(0));
    tensor_slot view = describe(n.result());
    const bool dynamic = view.dynamic || plan_.tensor(base).dynamic;
    if (!plan_.tensor(base).buffer) base = copy_of(n.operand(0));
    view.buffer = buffer_of(base);
    // Bounds taken size by size can multiply to more than the base's do.
    buffers_.grow(*view.buffer, n.result().type().max_bytes());
    const slot_id result = slots_[n.result()] = plan_.add(std::move(view));
    if (dynamic)
      plan_.instructions.push_back(
          {.kernel = portable::dynamic_view::name, .arguments = {base, slot_of(n.result().shape()), result}});
  }

  void emit_delegate(node<call_delegate> call) {
    const outlined_partition& callee = *call->callee;
    if (const verdict hosted =
            shared_.target.has_backend ? shared_.target.has_backend(callee.owner->runtime_name()) : verdict::accept();
        !hosted)
      refuse(hosted.reason());
    compiled_partition compiled = callee.compile(call->symbols, weights_);
    slot_ids arguments = slots_of(call->inputs);
    for (const constant& data : compiled.constant_arguments)
      arguments.push_back(
          plan_.add(tensor_slot{.element = data.element(), .sizes = data.type().upper_bounds(), .data = data}));
    overread_ = std::max(overread_, callee.owner->traits.overread);
    for (const sym_int symbol : callee.owner->traits.takes_symbols ? call->symbols : sizes{})
      arguments.push_back(sizes_.slot_of(symbol));
    for (const value result : call.results()) arguments.push_back(define(result));
    plan_.instructions.push_back({.kind = schema::instruction_tag::delegate,
                                  .arguments = std::move(arguments),
                                  .target = plan_.delegates.size()});
    plan_.delegates.push_back({call->backend, std::string(callee.owner->runtime_name()), callee.tag, callee.options,
                               std::move(compiled.blob)});
    for (const node_ref n : callee.body) plan_.delegates.back().nodes.emplace_back(n.origin(), &n.info());
  }

  void emit_copy(slot_id from, slot_id to) {
    plan_.instructions.push_back({.kernel = "aten::clone.out", .arguments = {from, slot_of(argument{}), to, to}});
  }

  slot_id copy_of(value v) {
    const slot_id copy = allocate(v);
    emit_copy(slot_of(v), copy);
    return copy;
  }

  /// Its destination is set later.
  std::size_t emit_jump_unless(slot_id condition) {
    plan_.instructions.push_back({.kind = schema::instruction_tag::jump_if_false, .arguments = {condition}});
    return plan_.instructions.size() - 1;
  }

  void land_here(std::size_t jump) { plan_.instructions[jump].target = plan_.instructions.size(); }

  void emit_body(const graph& body, const slot_ids& arguments) {
    for (std::size_t i = 0; i < arguments.size(); ++i) slots_[body.inputs()[i]] = arguments[i];
    const size_emitter::known_slots outside = sizes_.known();
    emit_nodes(body);
    sizes_.known() = outside;
  }

  void emit_cond(node<higher_order::cond> branch) {
    const slot_ids arguments = slots_of(branch->operands);
    for (const value result : branch.results()) define(result);
    const slot_id never = sizes_.slot_of(false);
    std::size_t jump = emit_jump_unless(slot_of(value{branch->pred}));
    for (const subgraph& arm : {branch->true_fn, branch->false_fn}) {
      emit_body(*arm, arguments);
      for (std::size_t i = 0; i < arm->outputs().size(); ++i)
        emit_copy(slot_of(arm->outputs()[i]), slot_of(branch.result(i)));
      land_here(arm == branch->true_fn ? std::exchange(jump, emit_jump_unless(never)) : jump);
    }
  }

  void emit_loop(node<higher_order::while_loop> loop) {
    slot_ids arguments;
    for (std::size_t i = 0; i < loop.results().size(); ++i)
      arguments.push_back(slots_[loop.result(i)] = copy_of(loop->carried_inputs[i]));
    const slot_ids carried = arguments;
    for (const value extra : loop->additional_inputs) arguments.push_back(slot_of(extra));

    const std::size_t head = plan_.instructions.size();
    emit_body(*loop->cond_fn, arguments);
    const std::size_t exit = emit_jump_unless(slot_of(loop->cond_fn->outputs().front()));
    emit_body(*loop->body_fn, arguments);
    slot_ids next;
    for (const value output : loop->body_fn->outputs()) {
      // One that is itself carried could be overwritten before its turn.
      const auto holds_it = [&](slot_id other) {
        return plan_.tensor(other).buffer == plan_.tensor(slot_of(output)).buffer;
      };
      next.push_back(std::any_of(carried.begin(), carried.end(), holds_it) ? copy_of(output) : slot_of(output));
    }
    for (std::size_t i = 0; i < next.size(); ++i) emit_copy(next[i], carried[i]);
    const std::size_t back = emit_jump_unless(sizes_.slot_of(false));
    plan_.instructions[back].target = head;
    land_here(exit);
    buffers_.note_loop(head, back);
  }

  /// An output never shares memory with an input, a state or a constant, and updates all read before any writes.
  void emit_exit(const graph& g) {
    std::vector<std::pair<slot_id, slot_id>> write_backs;
    for (const auto& [target, next] : g.updates()) {
      write_backs.emplace_back(slot_of(target), is_borrowed(slot_of(next)) ? copy_of(next) : slot_of(next));
      buffers_.mark_needed_at_end(buffer_of(write_backs.back().second));
    }
    slot_ids outputs;
    for (const value output : g.outputs())
      outputs.push_back(is_borrowed(slot_of(output)) ? copy_of(output) : slot_of(output));
    for (const slot_id output : outputs) buffers_.mark_lasting(buffer_of(output));
    plan_.outputs = with_literals(std::move(outputs), g.convention().literal_outputs);

    buffers_.find_lifetimes();
    for (const auto& [target, next] : write_backs) {
      buffers_.mark_lasting(buffer_of(target));
      if (buffers_.update_in_place(buffer_of(target), buffer_of(next))) continue;
      plan_.instructions.push_back(
          {.kernel = "aten::copy_", .arguments = {target, next, sizes_.slot_of(false), target}});
    }
    buffers_.finish();
    plan_.arena_bytes += overread_;
  }

  void check_kernels() const {
    for (const instruction& step : plan_.instructions) {
      if (step.kernel.empty() || step.op != nullptr || !shared_.target.has_kernel) continue;
      if (const verdict found = shared_.target.has_kernel(step.kernel); !found)
        throw error(found.reason(), step.origin);
    }
  }

  const session& shared_;
  weight_store& weights_;
  method_plan plan_;
  buffer_assignment buffers_{plan_};
  size_emitter sizes_{plan_, buffers_, shared_.target.has_size_extensions};
  std::size_t overread_ = 0;
  std::unordered_map<value, slot_id> slots_;
  slot_id none_ = -1;
};

}  // namespace sheave::pte
