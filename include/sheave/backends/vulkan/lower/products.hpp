#pragma once

// Matrix products and attention. A bias or a scale is plain arithmetic here, which fusion puts into the same shader.

#include <algorithm>
#include <cstdint>

#include "sheave/backends/vulkan/lower/builder.hpp"
#include "sheave/ops/composite/attention.hpp"

namespace sheave::gpu {

/// Fills `output`, a whole domain of the product shader. `right` has the batch first and the columns last, and its
/// depth may span several dimensions. A weight that is too large for one buffer goes in as several, each with some
/// columns.
inline void multiply_into(const tensor& output, product_mode mode, const tensor& left, const tensor& right,
                          const std::map<parameter, scalar>& parameters) {
  task_graph& g = *output.owner;
  const sym_int depth = product(right.shape(), 2, right.shape().size() - 1);
  const auto run = [&](const tensor& part, const tensor& columns) {
    const tensor factor = g.reshaped(columns, {right.size(0), right.size(1), 1, 1, depth, part.size(5)});
    g.run(shader::product, mode, part, {left, factor}, parameters);
  };
  if (!g.known_elements(right)) return run(output, right);
  const std::int64_t columns = right.size(-1).value();
  const auto column_bytes = static_cast<std::uint64_t>(4 * larger(right.size(0) * right.size(1) * depth, 1).value());
  const auto most =
      static_cast<std::int64_t>(std::max<std::uint64_t>(vulkan::portable_buffer_bytes / column_bytes / 4, 1) * 4);
  for (std::int64_t first = 0; first < columns; first += most) {
    const std::int64_t count = std::min(most, columns - first);
    run(output.sliced(5, first, count), g.packed(right.sliced(-1, first, count), true));
  }
}

inline std::map<parameter, scalar> matrix_parameters(sym_int depth) {
  return {{parameter::depth, depth}, {parameter::window_height, 1}, {parameter::window_width, 1}};
}

/// As `torch.matmul`, of factors with two dimensions or more. The result has its elements in order, not its shape.
inline tensor matrix_product(tensor left, tensor right) {
  task_graph& g = *left.owner;
  const sym_int depth = left.size(-1);
  const sym_int columns = right.size(-1);
  sizes batch;
  sizes rows = aten::detail::leading(left.shape(), 1);
  // Against a single matrix, a batch is only more rows.
  if (product(aten::detail::leading(right.shape(), 2)) != 1) {
    batch = broadcast(aten::detail::leading(left.shape(), 2), aten::detail::leading(right.shape(), 2));
    rows = {left.size(-2)};
  }
  // Each tile reads its factors anew, so one that is read across its rows is worth a copy.
  const auto by_rows = [&g](const tensor& x, sym_int reuses) {
    const bool across = x.stride(-1) != 1 && x.size(-1).typical() >= 8 && reuses.typical() > 64;
    return across && !x.is_broadcast() ? g.contiguous(x) : g.stored(x);
  };
  left = by_rows(left, columns).expanded(followed_by(followed_by(batch, rows), {depth}));
  if (!g.known_elements(right)) right = by_rows(right, product(rows));
  right = right.expanded(followed_by(batch, {depth, columns}));

  const sizes places = followed_by(fitted(batch, 2), fitted(rows, 3));
  left = g.reshaped(left, followed_by(places, {depth}));
  right = g.reshaped(right, followed_by(fitted(batch, 2), {depth, columns}));
  tensor output = g.allocate(false, followed_by(places, {columns}), identity_order(domain_rank));
  multiply_into(output, product_mode::matrix, left, right, matrix_parameters(depth));
  return output;
}

/// Keys or values with each head once, if `x` only repeats them for grouped queries. The repeating is then dead code.
inline tensor distinct_heads(value x, vulkan::builder& b) {
  value repeated = x;
  while (repeated.producer() && repeated.shape() == x.shape() &&
         (repeated.producer().has(trait::reshape) || repeated.producer().is<aten::clone>()))
    repeated = repeated.producer().operand(0);
  const tensor found = b[repeated];
  if (x.rank() < 3 || found.rank() != x.rank() + 1 || found.stride(-3) != 0) return b[x];
  const sizes batch = aten::detail::leading(found.shape(), 4);
  if (followed_by(batch, {found.size(-4) * found.size(-3), found.size(-2), found.size(-1)}) != x.shape()) return b[x];
  return b.reshaped(found.sliced(-3, 0, 1), followed_by(batch, {found.size(-4), found.size(-2), found.size(-1)}));
}

/// A thread adds up all the terms of a sum in one loop, and some drivers cut long loops short.
inline verdict has_short_sums(sym_int terms, std::int64_t most = 1 << 18) {
  return verdict::provided(terms.bounds().high <= most, "a result combines ", terms, " elements, and the limit is ",
                           most);
}

using product_ops =
    op_list<aten::linear, aten::matmul, aten::mm, aten::bmm, aten::addmm, aten::scaled_dot_product_attention>;

}  // namespace sheave::gpu

namespace sheave {

template <>
struct lowering<vulkan, aten::linear> {
  using supports = gpu::real_tensors;
  static verdict accepts(node<aten::linear> n) { return gpu::has_short_sums(n->input.size(-1)); }
  static void emit(node<aten::linear> n, vulkan::builder& b) {
    const gpu::tensor x = b[n->input].at_least(2);
    const gpu::tensor y =
        b.reshaped(gpu::matrix_product(x, b[n->weight].at_least(2).permuted({1, 0})), n.result().shape());
    b.define_narrowed(n, n->bias ? y + b[n->bias] : y);
  }
};

template <class Op>
  requires contains<op_list<aten::matmul, aten::mm, aten::bmm>, Op>
struct lowering<vulkan, Op> {
  using supports = gpu::real_tensors;
  static verdict accepts(node_ref n) { return gpu::has_short_sums(n.operand(0).size(-1)); }
  static void emit(node_ref n, vulkan::builder& b) {
    const gpu::tensor left = b[n.operand(0)].at_least(2);
    const gpu::tensor right = b[n.operand(1)];
    b.define_narrowed(n, gpu::matrix_product(left, right.rank() == 1 ? right.unsqueezed(1) : right));
  }
};

template <>
struct lowering<vulkan, aten::addmm> {
  using supports = gpu::real_tensors;
  static verdict accepts(node<aten::addmm> n) { return gpu::has_short_sums(n->mat1.size(-1)); }
  static void emit(node<aten::addmm> n, vulkan::builder& b) {
    const gpu::tensor left = b[n->mat1];
    // A zero factor hides even NaNs.
    const gpu::tensor y =
        n->skips_product()
            ? b.filled(n.result().shape(), 0, false)
            : gpu::times(b.reshaped(gpu::matrix_product(left, b[n->mat2]), n.result().shape()), n->alpha);
    b.define_narrowed(n, n->beta.is(0) ? y : y + gpu::times(b[n->self], n->beta));
  }
};

template <>
struct lowering<vulkan, aten::scaled_dot_product_attention> {
  using op = aten::scaled_dot_product_attention;

  static verdict accepts(node<op> n) {
    for (const sym_int size : {n->query.size(-1), n->value.size(-1)}) {
      if (!size.is_static() || size.value() < 1 || size.value() > gpu::max_head_size)
        return verdict::reject("a head needs a fixed size from 1 to ", gpu::max_head_size, ", not ", size);
    }
    if (n->is_causal && n->attn_mask) return verdict::reject("it takes a mask or is causal, not both");
    return verdict::provided(!n->enable_gqa || n->key.size(-3) == n->value.size(-3), "keys and values differ in heads");
  }

  static void emit(node<op> n, vulkan::builder& b) {
    using namespace gpu;
    const sizes shape = tensor(0).expanded(n.result().shape()).at_least(3).shape();
    const sizes batch = aten::detail::leading(shape, 3);
    const sym_int all_heads = shape[batch.size()];
    const sym_int queries = n->query.size(-2);
    tensor keys = distinct_heads(n->key, b).at_least(3);
    tensor contents = distinct_heads(n->value, b).at_least(3);
    if (keys.size(-3) != contents.size(-3)) keys = b[n->key].at_least(3), contents = b[n->value].at_least(3);
    const sym_int heads = keys.size(-3) == contents.size(-3) ? keys.size(-3) : all_heads;
    const sym_int group = heads == all_heads ? 1 : floor_div(all_heads, heads);

    const auto in_domain = [&](const tensor& x, sym_int sharing, sym_int rows, sym_int columns) {
      const tensor wide = b.stored(x).expanded(followed_by(batch, {heads * sharing, rows, columns}));
      return b.reshaped(wide, followed_by(fitted(batch, 2), {heads, sharing, rows, columns}));
    };
    std::vector<tensor> inputs{in_domain(b[n->query], group, queries, keys.size(-1)),
                               in_domain(keys, 1, keys.size(-2), keys.size(-1)),
                               in_domain(contents, 1, keys.size(-2), shape.back())};
    attention_mode mode = n->is_causal ? attention_mode::causal : attention_mode::full;
    if (n->attn_mask) {
      inputs.push_back(in_domain(b[n->attn_mask], group, queries, keys.size(-2)));
      mode = n->attn_mask.element() == boolean ? attention_mode::boolean_mask : attention_mode::additive_mask;
    }
    // The heads of a query lie together, as the projection that follows wants them.
    const tensor output =
        b.allocate(false, followed_by(fitted(batch, 2), {heads, group, queries, shape.back()}), {0, 1, 4, 2, 3, 5});
    b.run(shader::attention, mode, output, std::move(inputs),
          {{parameter::depth, keys.size(-1)},
           {parameter::keys, keys.size(-2)},
           {parameter::scale, apply(arithmetic::to_float, n->factor())}});
    b.define_narrowed(n, output);
  }
};

}  // namespace sheave
