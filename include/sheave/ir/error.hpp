#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "sheave/ir/text.hpp"

namespace sheave {

/// Where a node came from. The pieces of a decomposition keep the origin of the whole.
struct origin {
  /// The node's name and op in the exported graph.
  std::string node;
  std::string op;
  /// The path of the module that ran it, such as `layer1.0.conv1`.
  std::string module;
  /// The user's Python.
  std::string file;
  int line = 0;
  std::string code;
};

using origin_ptr = std::shared_ptr<const origin>;

inline void append(std::string& text, const origin& from) {
  text += concat(from.op, " (node ", from.node, ")");
  if (!from.file.empty()) text += concat(", from ", from.file, ":", from.line);
  if (!from.code.empty()) text += concat(": ", from.code);
}

/// The one exception that the compiler half throws.
class error : public std::exception {
 public:
  explicit error(std::string reason, origin_ptr where = {}) : reason_(std::move(reason)), text_(reason_) {
    locate(std::move(where));
  }

  [[nodiscard]] const char* what() const noexcept override { return text_.c_str(); }
  [[nodiscard]] const std::string& reason() const { return reason_; }
  /// Null if no node is at fault.
  [[nodiscard]] const origin* where() const { return where_.get(); }

  [[nodiscard]] error prefixed(const std::string& context) const { return error(context + reason_, where_); }

  /// The first origin given stays, since it is the most precise.
  [[gnu::cold, gnu::noinline]] void locate(origin_ptr where) {
    if (where_ || !where) return;
    where_ = std::move(where);
    text_ = concat(reason_, "\n  in ", *where_);
  }

 private:
  std::string reason_;
  std::string text_;
  origin_ptr where_;
};

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(std::initializer_list<text_part> reason,
                                                               const origin_ptr* where = nullptr) {
  throw error(concat_parts(reason), where != nullptr ? *where : nullptr);
}

}  // namespace detail

template <class... Parts>
[[noreturn]] void refuse(const Parts&... reason) {
  detail::throw_error({reason...});
}

template <class... Parts>
void require(bool condition, const Parts&... reason) {
  if (!condition) detail::throw_error({reason...});
}

/// Turns a failure of the device half into an exception.
inline void check(const runtime::status& status) { require(status.ok(), status); }

/// Runs `action`, and blames its errors on `where`.
template <class Action>
decltype(auto) blaming(const origin_ptr& where, Action&& action) {
  try {
    return action();
  } catch (error& failure) {
    failure.locate(where);
    throw;
  }
}

/// Runs `action`, and begins its errors with `context`, such as the path of a file, and a colon.
template <class Action>
decltype(auto) in_context(std::string_view context, Action&& action) {
  try {
    return action();
  } catch (const error& failure) {
    throw failure.prefixed(concat(context, ": "));
  }
}

}  // namespace sheave
