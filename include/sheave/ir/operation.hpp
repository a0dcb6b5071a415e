#pragma once

#include <cstring>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "sheave/ir/op.hpp"

namespace sheave {

/// Owns an op struct of any type. Generic code reaches its members through `fields()`.
class operation {
 public:
  /// A copy of the op at `source`, or one with its defaults.
  [[gnu::noinline]] explicit operation(const op_info& info, const void* source = nullptr)
      : info_(&info),
        op_(info.create != nullptr
                ? info.create(source)
                : std::memcpy(::operator new(info.size), source != nullptr ? source : info.defaults, info.size)) {}
  template <op_type Op>
  operation(const Op& op) : operation(info_of<Op>, &op) {}

  operation(const operation& other) : operation(*other.info_, other.op_) {}
  operation(operation&& other) noexcept : info_(other.info_), op_(std::exchange(other.op_, nullptr)) {}
  operation& operator=(operation other) noexcept {
    std::swap(info_, other.info_);
    std::swap(op_, other.op_);
    return *this;
  }
  [[gnu::noinline]] ~operation() { info_->destroy != nullptr ? info_->destroy(op_) : ::operator delete(op_); }

  [[nodiscard]] const op_info& info() const { return *info_; }
  [[nodiscard]] const void* address() const { return op_; }
  [[nodiscard]] field_list fields() const { return info_->fields(op_); }
  [[nodiscard]] std::vector<std::string_view> field_names() const { return split(info_->argument_names, ','); }

  [[nodiscard]] std::optional<field> find(std::string_view name) const {
    std::string_view rest = info_->argument_names;
    for (std::size_t position = 0; !rest.empty(); ++position) {
      const std::size_t end = std::min(rest.find(','), rest.size());
      if (rest.substr(0, end) == name) return fields()[position];
      rest.remove_prefix(std::min(rest.find_first_not_of(", ", end), rest.size()));
    }
    return {};
  }

  /// None if it has no such field.
  [[nodiscard]] argument get(std::string_view name) const {
    const std::optional<field> found = find(name);
    return found ? found->read() : argument{};
  }

  void set(std::string_view name, const argument& content) {
    const std::optional<field> found = find(name);
    if (!found) refuse(info_->name, " has no argument named '", name, "'");
    require(found->write(content), "the argument '", name, "' of ", info_->name, " has the wrong type");
  }

  /// Its tensors in order, without the Nones.
  [[nodiscard]] values operands() const {
    values tensors;
    for_each_tensor([&tensors](value tensor) { tensors.push_back(tensor); });
    return tensors;
  }

  /// Calls `visit(value&)` on each tensor but the Nones.
  template <class Visit>
  void for_each_tensor(Visit&& visit) const {
    for (const field& member : fields()) {
      for (value& tensor : member.tensors()) {
        if (tensor) visit(tensor);
      }
    }
  }

  [[nodiscard]] std::vector<subgraph> subgraphs() const {
    std::vector<subgraph> found;
    for (const field& member : fields()) {
      if (member.kind() == field_kind::subgraph) found.push_back(std::get<subgraph>(member.read()));
    }
    return found;
  }

  /// Where a view finds its elements, given where its operand's lie. Nothing if strides cannot say.
  [[nodiscard]] std::optional<strided_layout> restride(const strided_layout& base) const {
    return info_->restride != nullptr ? info_->restride(op_, base) : std::nullopt;
  }

  /// Whether eager PyTorch's result shares memory with the first operand.
  [[nodiscard]] bool aliases() const {
    return info_->aliases != nullptr ? info_->aliases(op_) : info_->has(trait::view);
  }
  [[nodiscard]] bool mutates() const {
    return info_->mutates != nullptr ? info_->mutates(op_) : info_->has(trait::mutates);
  }

 private:
  const op_info* info_;
  void* op_;
};

}  // namespace sheave
