#pragma once

// LSTM, GRU and plain recurrent layers. One product covers the inputs of all steps, and the steps are unrolled.

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "sheave/ops/composite/product.hpp"

namespace sheave::aten {

namespace detail {

using recurrent_emitter = emitting<linear, view, slice, select, permute, cat, add, sub, mul, sigmoid, tanh, relu>;

/// The hidden state, and for an LSTM the cell state, from their old values and the two products.
using recurrence = values (*)(recurrent_emitter, value from_input, value from_hidden, const values& state);

/// Gate `position` of `count`, or `span` gates from there on.
inline value gate(emitting<slice> b, value gates, std::int64_t position, std::int64_t count, std::int64_t span = 1) {
  const sym_int width = floor_div(gates.size(-1), count);
  return narrowed(b, gates, -1, position * width, span * width);
}

inline values lstm_step(recurrent_emitter b, value from_input, value from_hidden, const values& state) {
  require(state.size() == 2, "an LSTM takes a hidden state and a cell state");
  const value gates = b(add{from_input, from_hidden});
  const value open = b(sigmoid{gates});
  const value admitted = b(mul{gate(b, open, 0, 4), b(tanh{gate(b, gates, 2, 4)})});
  const value cell = b(add{b(mul{gate(b, open, 1, 4), state[1]}), admitted});
  return {b(mul{gate(b, open, 3, 4), b(tanh{cell})}), cell};
}

inline values gru_step(recurrent_emitter b, value from_input, value from_hidden, const values& state) {
  const value open = b(sigmoid{b(add{gate(b, from_input, 0, 3, 2), gate(b, from_hidden, 0, 3, 2)})});
  const value recalled = b(mul{gate(b, open, 0, 2), gate(b, from_hidden, 2, 3)});
  const value candidate = b(tanh{b(add{gate(b, from_input, 2, 3), recalled})});
  return {b(add{b(mul{b(sub{state[0], candidate}), gate(b, open, 1, 2)}), candidate})};
}

template <class Activation>
values plain_step(recurrent_emitter b, value from_input, value from_hidden, const values& /*state*/) {
  return {b(Activation{b(add{from_input, from_hidden})})};
}

/// One layer in one direction.
struct recurrent_pass {
  recurrence step;
  /// The input and hidden weights, their biases if any, and an LSTM's projection if any.
  std::span<const value> weights;
  bool has_biases;
  bool backward;

  /// The hidden state of every step. `state` ends as that of the last.
  value run(recurrent_emitter b, value sequence, values& state) const {
    const value from_inputs = b(linear{sequence, weights[0], has_biases ? weights[2] : value{}});
    const sym_int length = sequence.size(0);
    const std::int64_t steps = length.upper_bound();
    values outputs;
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t time = backward ? steps - 1 - i : i;
      advance(b, narrowed(b, from_inputs, 0, time, 1), state);
      outputs.push_back(state[0]);
    }
    if (backward) std::reverse(outputs.begin(), outputs.end());
    return narrowed(b, steps == 1 ? outputs[0] : b(cat{outputs, 0}), 0, 0, length);
  }

  /// Past the end of a sequence of dynamic length, a step has no rows. It then costs little, and the state stays.
  void advance(recurrent_emitter b, value from_input, values& state) const {
    values next;
    for (const value old : state) next.push_back(narrowed(b, old, 0, 0, from_input.size(0)));
    next = step(b, from_input, b(linear{next[0], weights[1], has_biases ? weights[3] : value{}}), next);
    if (weights.size() % 2 == 1) next[0] = b(linear{next[0], weights.back()});
    for (std::size_t i = 0; i < state.size(); ++i) {
      state[i] = from_input.size(0) == 1
                     ? next[i]
                     : reshaped(b, b(slice{b(cat{{next[i], state[i]}}), 0, 0, 1}), state[i].shape());
    }
  }
};

inline values state_list(value hx) { return {hx}; }
inline values state_list(const values& hx) { return hx; }

struct recurrent_layers {
  recurrence step;
  value input;
  values initial, weights;
  bool has_biases;
  std::int64_t layers, directions;
  bool batch_first;

  [[nodiscard]] std::vector<tensor_type> types(std::size_t states, std::int64_t gates) const {
    const std::int64_t passes = layers > 0 && layers <= std::ssize(weights) ? layers * directions : 0;
    require(input.rank() == 3 && initial.size() == states && passes > 0 && std::ssize(weights) % passes == 0 &&
                std::ssize(weights) / passes / 2 == (has_biases ? 2 : 1),
            "the input, states and weights do not make ", layers, " recurrent layers");
    require(input.size(batch_first ? 1 : 0) != 0, "the sequence is empty");
    std::vector<tensor_type> results{{input.element(), with_size(input.shape(), 2, directions * initial[0].size(-1))}};
    for (const value state : initial) {
      require(state.rank() == 3 && may_equal(state.size(0), passes) &&
                  may_equal(state.size(1), input.size(batch_first ? 0 : 1)),
              "a state of shape ", state.shape(), " does not fit the input ", input.shape());
      require_dtype(state, input.element(), "a state");
      results.push_back(state.type());
    }
    for (std::int64_t pass = 0; pass < passes; ++pass) check_weights(pass, gates);
    return results;
  }

  [[nodiscard]] std::span<const value> weights_of(std::int64_t pass) const {
    const std::size_t each = weights.size() / static_cast<std::size_t>(layers * directions);
    return std::span(weights).subspan(pass * each, each);
  }

  /// A backend that takes the op whole trusts these shapes.
  void check_weights(std::int64_t pass, std::int64_t gates) const {
    const sym_int hidden = initial.front().size(-1);
    const sym_int cell = initial.back().size(-1);
    const sym_int rows = gates * cell;
    std::vector<sizes> shapes{{rows, pass < directions ? input.size(2) : directions * hidden}, {rows, hidden}};
    if (has_biases) shapes.resize(4, sizes{rows});
    if (initial.size() == 2 && hidden != cell) shapes.push_back({hidden, cell});
    const std::span<const value> given = weights_of(pass);
    require(given.size() == shapes.size(), "a layer has ", given.size(), " weights, and its states need ",
            shapes.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      require(may_equal(given[i].shape(), shapes[i]), "a weight of shape ", given[i].shape(), " should be ", shapes[i]);
      require_dtype(given[i], input.element(), "a weight");
    }
  }

  [[nodiscard]] values run(recurrent_emitter b) const {
    value sequence = batch_first ? permuted(b, input, {1, 0, 2}) : input;
    const auto joined_along = [&](const values& parts, std::int64_t dim) {
      return parts.size() == 1 ? parts[0] : b(cat{parts, dim});
    };
    std::vector<values> last_states(initial.size());
    for (std::int64_t layer = 0; layer < layers; ++layer) {
      values outputs;
      for (std::int64_t pass = layer * directions; pass < (layer + 1) * directions; ++pass) {
        values state;
        for (const value all : initial) state.push_back(narrowed(b, all, 0, pass, 1));
        const recurrent_pass one{step, weights_of(pass), has_biases, !outputs.empty()};
        outputs.push_back(one.run(b, sequence, state));
        for (std::size_t i = 0; i < state.size(); ++i) last_states[i].push_back(state[i]);
      }
      sequence = joined_along(outputs, 2);
    }
    values results{batch_first ? permuted(b, sequence, {1, 0, 2}) : sequence};
    for (const values& parts : last_states) results.push_back(joined_along(parts, 0));
    return results;
  }
};

template <std::size_t Count, class T>
std::array<T, Count> as_tuple(const std::vector<T>& list) {
  std::array<T, Count> tuple;
  std::copy_n(list.begin(), Count, tuple.begin());
  return tuple;
}

}  // namespace detail

template <fixed_string Name, detail::recurrence Step, std::int64_t Gates = 1, std::size_t States = 1>
struct recurrent {
  static constexpr std::string_view name = joined<"aten.", Name, ".input">;

  value input;
  std::conditional_t<States == 1, value, values> hx;
  values params;
  bool has_biases = true;
  std::int64_t num_layers = 1;
  double dropout = 0;
  bool train = false;
  bool bidirectional = false;
  bool batch_first = false;
  SHEAVE_ARGUMENTS(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)

  [[nodiscard]] std::array<tensor_type, States + 1> infer() const {
    require(!train || dropout == 0 || num_layers == 1, "dropout is for training: export the model in eval mode");
    return detail::as_tuple<States + 1>(layers().types(States, Gates));
  }
  [[nodiscard]] std::array<value, States + 1> decompose(detail::recurrent_emitter b) const {
    return detail::as_tuple<States + 1>(layers().run(b));
  }

 private:
  [[nodiscard]] detail::recurrent_layers layers() const {
    return {Step, input, detail::state_list(hx), params, has_biases, num_layers, bidirectional ? 2 : 1, batch_first};
  }
};

using lstm = recurrent<"lstm", detail::lstm_step, 4, 2>;
using gru = recurrent<"gru", detail::gru_step, 3>;
using rnn_tanh = recurrent<"rnn_tanh", detail::plain_step<tanh>>;
using rnn_relu = recurrent<"rnn_relu", detail::plain_step<relu>>;

template <fixed_string Name, detail::recurrence Step, std::size_t States = 1>
struct recurrent_cell {
  static constexpr std::string_view name = joined<"aten.", Name, "_cell.default">;

  value input;
  std::conditional_t<States == 1, value, values> hx;
  value w_ih, w_hh;
  optional_value b_ih = {};
  optional_value b_hh = {};
  SHEAVE_ARGUMENTS(input, hx, w_ih, w_hh, b_ih, b_hh)

  [[nodiscard]] std::array<value, States> decompose(detail::recurrent_emitter b) const {
    const values state = detail::state_list(hx);
    require(state.size() == States, "it takes ", States, " states");
    const value from_input = b(linear{input, w_ih, b_ih});
    return detail::as_tuple<States>(Step(b, from_input, b(linear{state[0], w_hh, b_hh}), state));
  }
};

using lstm_cell = recurrent_cell<"lstm", detail::lstm_step, 2>;
using gru_cell = recurrent_cell<"gru", detail::gru_step>;
using rnn_tanh_cell = recurrent_cell<"rnn_tanh", detail::plain_step<tanh>>;
using rnn_relu_cell = recurrent_cell<"rnn_relu", detail::plain_step<relu>>;

using recurrent_ops = op_list<lstm, gru, rnn_tanh, rnn_relu, lstm_cell, gru_cell, rnn_tanh_cell, rnn_relu_cell>;

}  // namespace sheave::aten
