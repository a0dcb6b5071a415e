#pragma once

// Tensors whose layout is decided late. A view or a permutation adds no node: it changes how a value is read. A node
// asks for its operands in the order that it needs, and a transposition is added only if they do not lie that way, so a
// chain of convolutions stays channels-last and a chain of views costs at most one copy.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sheave/backends/xnnpack/blob_writer.hpp"
#include "sheave/backends/xnnpack/order.hpp"

namespace sheave::xnnpack {

/// Always float32: narrower tensors are converted at the delegate's edges.
struct tensor {
  sizes shape = {};
  ints order = {};
  /// Holds the elements in that order. Its own shape may be another, as long as `shape` is expressible.
  value_id id = schema::none;
  /// In place of `id`, if the elements are known.
  std::optional<constant> data = {};

  [[nodiscard]] std::int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] sym_int size(std::int64_t dim) const { return shape[wrap_dim(dim, rank())]; }
};

inline constant as_float32(const constant& data) {
  if (data.element() == f32) return data;
  return constant::deferred({f32, data.layout().shape}, [data](std::span<std::byte> bytes) {
    const std::vector<float> elements = data.to_vector<float>();
    std::copy(elements.begin(), elements.end(), reinterpret_cast<float*>(bytes.data()));
  });
}

inline tensor known(const constant& data) {
  return {data.layout().shape, identity_order(data.layout().rank()), schema::none, as_float32(data)};
}

inline tensor known(double x, const sizes& shape = {}) { return known(constant::filled({f32, shape}, x)); }

inline tensor permute(const tensor& x, const ints& dims) {
  if (x.data) return known(x.data->permuted(dims));
  tensor permuted{in_order(x.shape, dims), {}, x.id};
  for (const std::int64_t dim : x.order) permuted.order.push_back(place_of(dim, dims));
  return permuted;
}

class builder {
 public:
  explicit builder(partition& unit) : body_(unit.body), blob_(unit) {
    value_id id = 0;
    for (const value input : body_.inputs())
      set(input, {input.shape(), identity_order(input.rank()), blob_.convert(id++, f32)});
  }

  [[nodiscard]] blob_writer& blob() { return blob_; }

  [[nodiscard]] tensor operator[](value v) const { return v.is_constant() ? known(v.data()) : tensors_.at(v); }

  void set(value v, tensor content) {
    content.shape = v.shape();
    ++names_[content.id];
    tensors_[v] = std::move(content);
  }

  /// Whether nothing but one node reads the value that holds `v`, so that it may be changed for that node.
  [[nodiscard]] bool is_private(value v) const {
    return !v.is_constant() && v.only_user() && !tensors_.at(v).data && names_.at(tensors_.at(v).id) == 1;
  }

  /// A value whose shape and memory have `x`'s dimensions in this order.
  value_id fetch(const tensor& x, const ints& order) {
    if (x.data) return blob_.argument(x.data->permuted(order));
    const sizes wanted = in_order(x.shape, order);
    if (order == x.order || (is_expressible(wanted) && lies_in(x, order))) return reshape(x.id, wanted);
    ints moves;
    for (const std::int64_t dim : order) moves.push_back(place_of(dim, x.order));
    const value_id source = fetch(x, x.order);
    const auto [found, is_new] = transpositions_.try_emplace({source, moves});
    if (is_new) found->second = add_movement(op::transpose, source, wanted, moves);
    return found->second;
  }

  value_id fetch(const tensor& x) { return fetch(x, identity_order(x.rank())); }

  /// A value of any shape whose memory has `x`'s dimensions in this order.
  value_id fetch_elements(const tensor& x, const ints& order) {
    return !x.data && lies_in(x, order) ? x.id : fetch(x, order);
  }

  /// A shape that is not expressible must be the value's own.
  value_id reshape(value_id source, const sizes& shape) {
    if (!is_expressible(shape) || blob_.shape_of(source) == shape) return source;
    value_ids& twins = reshapes_[source];
    for (const value_id twin : twins) {
      if (blob_.shape_of(twin) == shape) return twin;
    }
    ints stated;
    for (const sym_int size : shape) stated.push_back(size.is_static() ? size.value() : 0);
    return twins.emplace_back(add_movement(op::reshape, source, shape, stated));
  }

  /// `shape` is expressible, or `x`'s own.
  tensor view(const tensor& x, const sizes& shape) {
    if (x.shape == shape) return x;
    if (x.data) return known(x.data->reshaped(shape));
    const auto [before, after] = orders_for_view(x.shape, x.order, shape);
    return {shape, after, fetch_elements(x, before)};
  }

  /// With leading dimensions of size 1.
  tensor with_rank(const tensor& x, std::int64_t rank) {
    sizes shape = x.shape;
    shape.insert(shape.begin(), static_cast<std::size_t>(rank - x.rank()), 1);
    return view(x, shape);
  }

  value_id add_movement(op kind, value_id source, const sizes& shape, const ints& first, const ints& second = {}) {
    using schema::movement;
    const std::array lists{to_numbers(first), to_numbers(second)};
    std::vector parameters{movement::rank(static_cast<std::uint32_t>(first.size())), movement::first(lists[0])};
    if (kind == op::slice) parameters.push_back(movement::second(lists[1]));
    return blob_.add(kind, std::move(parameters), {source}, {f32, shape});
  }

  /// What `make` derives from `source`. It is called once, however many nodes ask.
  const std::vector<tensor>& derived(value source, const std::function<std::vector<tensor>()>& make) {
    const auto [found, is_new] = derived_.try_emplace(source);
    if (is_new) found->second = make();
    return found->second;
  }

  std::vector<std::byte> finish() {
    for (const value output : body_.outputs())
      blob_.add_output(blob_.convert(fetch((*this)[output]), output.element()));
    return blob_.finish();
  }

 private:
  static bool lies_in(const tensor& x, const ints& order) {
    return without_ones(x.order, x.shape) == without_ones(order, x.shape);
  }

  const graph& body_;
  blob_writer blob_;
  std::unordered_map<value, tensor> tensors_;
  std::unordered_map<value, std::vector<tensor>> derived_;
  /// How many of the graph's values each of XNNPACK's holds.
  std::unordered_map<value_id, std::size_t> names_;
  std::unordered_map<value_id, value_ids> reshapes_;
  std::map<std::pair<value_id, ints>, value_id> transpositions_;
};

}  // namespace sheave::xnnpack
