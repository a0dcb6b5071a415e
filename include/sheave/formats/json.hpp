#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <simdjson.h>

#include "sheave/ir/error.hpp"

namespace sheave {

/// A JSON value whose accessors throw `error`, naming the key, when it is not what they expect. It borrows its
/// document.
class json {
 public:
  json(simdjson::dom::element element, std::string_view key) : element_(element), key_(key) {}

  /// The key that it was found under.
  [[nodiscard]] std::string_view key() const { return key_; }

  /// Nothing if the key is absent or null.
  [[nodiscard]] std::optional<json> find(std::string_view key) const {
    simdjson::dom::element found;
    if (as<simdjson::dom::object>("an object")[key].get(found) != simdjson::SUCCESS || found.is_null()) return {};
    return json(found, key);
  }

  json operator[](std::string_view key) const {
    const std::optional<json> found = find(key);
    if (!found) refuse("the JSON under '", key_, "' lacks '", key, "'");
    return *found;
  }

  [[nodiscard]] std::vector<json> items() const {
    std::vector<json> all;
    for (const simdjson::dom::element item : as<simdjson::dom::array>("a list")) all.emplace_back(item, key_);
    return all;
  }

  [[nodiscard]] std::vector<json> members() const {
    std::vector<json> all;
    for (const auto member : as<simdjson::dom::object>("an object")) all.emplace_back(member.value, member.key);
    return all;
  }

  /// The one member of an object that stands for a union.
  [[nodiscard]] json alternative() const {
    const auto object = as<simdjson::dom::object>("an object");
    require(object.size() == 1, "the JSON under '", key_, "' should have exactly one key");
    return {object.begin().value(), object.begin().key()};
  }

  [[nodiscard]] bool is_object() const { return element_.is_object(); }
  [[nodiscard]] bool is_text() const { return element_.is_string(); }
  [[nodiscard]] std::string_view text() const { return as<std::string_view>("a string"); }
  [[nodiscard]] std::int64_t integer() const { return as<std::int64_t>("a 64-bit integer"); }
  [[nodiscard]] bool flag() const { return as<bool>("true or false"); }

  /// JSON has no infinities, so Python writes their names as strings.
  [[nodiscard]] double real() const {
    if (is_text() && text() == "NaN") return std::numeric_limits<double>::quiet_NaN();
    if (is_text() && text() == "Infinity") return std::numeric_limits<double>::infinity();
    if (is_text() && text() == "-Infinity") return -std::numeric_limits<double>::infinity();
    return as<double>("a number");
  }

 private:
  template <class T>
  T as(const char* expected) const {
    T content{};
    if (element_.get(content) != simdjson::SUCCESS) refuse("the JSON under '", key_, "' should be ", expected);
    return content;
  }

  simdjson::dom::element element_;
  std::string_view key_;
};

class json_document {
 public:
  /// `name` outlives the document.
  json_document(std::string_view text, std::string_view name) : name_(name) {
    const simdjson::error_code problem = parser_->parse(text.empty() ? "" : text.data(), text.size()).get(root_);
    if (problem == simdjson::MEMALLOC) throw std::bad_alloc();
    if (problem != simdjson::SUCCESS) refuse(name, " is not valid JSON: ", simdjson::error_message(problem));
  }

  [[nodiscard]] json root() const { return {root_, name_}; }

 private:
  std::unique_ptr<simdjson::dom::parser> parser_ = std::make_unique<simdjson::dom::parser>();
  simdjson::dom::element root_;
  std::string_view name_;
};

}  // namespace sheave
