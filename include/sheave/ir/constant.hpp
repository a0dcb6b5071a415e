#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sheave/formats/bytes.hpp"
#include "sheave/ir/layout.hpp"
#include "sheave/kernels/strided_copy.hpp"

namespace sheave {

/// A tensor whose elements are known when lowering. It is a cheap handle: a window on a mapped file, or on a recipe
/// that runs when the elements are read. Lowering therefore never holds a second copy of a model's weights.
class constant {
 public:
  /// Throws if `layout` reaches outside `storage`.
  constant(dtype element, strided_layout layout, shared_bytes storage)
      : constant(element, std::move(layout), storage.bytes.size(), [storage] { return storage; }) {}

  /// On a storage of `size` bytes that `load` fetches each time that they are read.
  constant(dtype element, strided_layout layout, std::size_t size, std::function<shared_bytes()> load)
      : element_(element),
        layout_(std::move(layout)),
        storage_(std::make_shared<storage>(storage{size, std::move(load)})) {
    check_reach();
  }

  /// Row-major `elements`, copied.
  template <class T>
  static constant of(const sizes& shape, const std::vector<T>& elements) {
    require(product(shape) == elements.size(), "a constant of shape ", shape, " was given ", elements.size(),
            " elements");
    return {dtype_of<T>, strided_layout::dense(shape), shared_bytes::copy_of(std::as_bytes(std::span(elements)))};
  }

  /// Every element is `x`. It takes the memory of one.
  static constant filled(const tensor_type& type, number x) {
    const shared_bytes one = shared_bytes::make(size_of(type.element), [&](std::span<std::byte> bytes) {
      visit_dtype(type.element, [&]<class T>(std::type_identity<T>) { ::new (bytes.data()) T(x.as<T>()); });
    });
    return {type.element, {type.shape, sizes(type.shape.size(), 0)}, one};
  }

  /// What an element of this dtype holds once it is given `x`: a float if it is floating, and otherwise an integer.
  static number exactly(dtype element, number x) {
    const constant one = filled({element}, x);
    return is_floating(element) ? number{one.to_vector<double>()[0]} : number{one.to_vector<std::int64_t>()[0]};
  }

  /// `fill` writes the row-major elements each time that they are read.
  static constant deferred(const tensor_type& type, std::function<void(std::span<std::byte>)> fill) {
    const std::size_t size = type.max_bytes();
    return {type.element, strided_layout::dense(type.shape), size,
            [size, fill = std::move(fill)] { return shared_bytes::make(size, fill); }};
  }

  [[nodiscard]] dtype element() const { return element_; }
  [[nodiscard]] const strided_layout& layout() const { return layout_; }
  [[nodiscard]] tensor_type type() const { return {element_, layout_.shape}; }
  [[nodiscard]] std::size_t bytes() const { return type().max_bytes(); }

  /// Another window on the same storage.
  [[nodiscard]] constant viewed(strided_layout layout) const {
    constant view = *this;
    view.layout_ = std::move(layout);
    view.check_reach();
    return view;
  }

  [[nodiscard]] constant permuted(const ints& order) const { return viewed(layout_.permuted(order)); }

  /// The same elements on a row-major storage of their own.
  [[nodiscard]] constant densified() const {
    return {element_, strided_layout::dense(layout_.shape), bytes(), [source = *this] { return source.read(); }};
  }

  [[nodiscard]] constant reshaped(const sizes& shape) const {
    if (const auto layout = layout_.reshaped(shape)) return viewed(*layout);
    return densified().viewed(strided_layout::dense(shape));
  }

  /// The elements in row-major order: borrowed if they lie that way, and otherwise made anew. Hold them briefly.
  [[nodiscard]] shared_bytes read() const {
    if (bytes() == 0) return {};
    if (!layout_.is_dense()) return shared_bytes::make(bytes(), [this](std::span<std::byte> to) { copy_to(to); });
    return storage_->load().slice(layout_.offset.value() * size_of(element_), bytes());
  }

  /// The elements in row-major order, cast to `T`.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector() const {
    const shared_bytes dense = read();
    std::vector<T> elements(dense.bytes.size() / size_of(element_));
    visit_dtype(element_, [&]<class Stored>(std::type_identity<Stored>) {
      const auto* stored = reinterpret_cast<const Stored*>(dense.bytes.data());
      for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = convert<T>(stored[i]);
    });
    return elements;
  }

  /// The same for all windows on one storage.
  [[nodiscard]] const void* storage_id() const { return storage_.get(); }

  /// Whether the two span some of the same bytes of one storage.
  [[nodiscard]] bool may_overlap(const constant& other) const {
    return storage_ == other.storage_ && bytes() != 0 && other.bytes() != 0 &&
           (layout_.offset <= other.last_element()).always() && (other.layout_.offset <= last_element()).always();
  }

  /// Equal for constants that are known to hold the same elements, while both live. Small ones go by content.
  [[nodiscard]] std::string identity() const {
    constexpr std::size_t small = 64;
    if (bytes() > small) {
      const sizes strides = layout_.is_dense() ? sizes{} : layout_.strides;
      return concat(type(), strides, layout_.offset, '@', reinterpret_cast<std::uintptr_t>(storage_.get()));
    }
    return concat(type(), '=', read().text());
  }

 private:
  struct storage {
    std::size_t size;
    std::function<shared_bytes()> load;
  };

  void check_reach() const {
    require(layout_.shape.size() == layout_.strides.size() && layout_.shape.size() <= max_rank,
            "a constant needs one stride for each of at most ", max_rank, " dimensions");
    const auto natural = [](sym_int x) { return x.value() >= 0; };
    const bool forward = natural(layout_.offset) && std::all_of(layout_.shape.begin(), layout_.shape.end(), natural) &&
                         std::all_of(layout_.strides.begin(), layout_.strides.end(), natural);
    require(forward && (bytes() == 0 || (last_element() < storage_->size / size_of(element_)).always()),
            "a constant of type ", type(), " reaches outside its ", storage_->size, " bytes");
  }

  [[nodiscard]] sym_int last_element() const {
    sym_int last = layout_.offset;
    for (std::size_t dim = 0; dim < layout_.shape.size(); ++dim)
      last += (layout_.shape[dim] - 1) * layout_.strides[dim];
    return last;
  }

  void copy_to(std::span<std::byte> to) const {
    if (to.empty()) return;
    const auto to_dims = [](const sizes& list) {
      runtime::dims known;
      for (const sym_int size : list) known.push_back(static_cast<index_t>(size.value()));
      return known;
    };
    const runtime::dims shape = to_dims(layout_.shape);
    const shared_bytes whole = storage_->load();
    kernels::copy_strided(to.data(), kernels::dense_strides(shape),
                          whole.bytes.data() + layout_.offset.value() * size_of(element_), to_dims(layout_.strides),
                          shape, size_of(element_));
  }

  dtype element_;
  strided_layout layout_;
  std::shared_ptr<const storage> storage_;
};

}  // namespace sheave
