#pragma once

// Finds where two ways of running one model part: usually a backend, and the portable kernels.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sheave/formats/host_tensor.hpp"
#include "sheave/ir/copy.hpp"
#include "sheave/passes/functionalize.hpp"
#include "sheave/passes/pass.hpp"

namespace sheave {

/// The tensors of each of several calls on one loaded model.
using call_tensors = std::vector<std::vector<host_tensor>>;

/// Lowers a graph, makes the same calls on it each time, and returns their outputs.
using evaluator = std::function<call_tensors(graph)>;

struct divergence {
  /// The node's name and op, and its line of Python if it has one.
  std::string node;
  origin_ptr origin;
  std::size_t call = 0;
  /// The largest difference, as a share of the reference's largest magnitude.
  double relative_error = 0;
  /// The node is right when its result is kept, so the fault is in how it is fused with its readers.
  bool only_when_fused = false;
  /// As in `difference`. It is about an output of the model if `only_when_fused`, and else about the node's result.
  std::string example = {};
};

struct difference {
  /// A share of the reference's largest magnitude. Infinite if the shapes, an integer, or the place of a NaN or an
  /// infinity differ.
  double relative_error = 0;
  /// The element that differs most, in words.
  std::string example = {};
};

namespace detail {

template <class T>
std::string describe_element(const host_tensor& got, const host_tensor& wanted, std::size_t position) {
  std::vector<index_t> indices = got.shape;
  auto rest = static_cast<index_t>(position);
  for (auto each = indices.rbegin(); each != indices.rend(); ++each) rest /= std::exchange(*each, rest % *each);
  return concat("element ", indices, " is ", got.data.as<T>()[position], " instead of ", wanted.data.as<T>()[position]);
}

}  // namespace detail

inline difference compare_tensors(const host_tensor& got, const host_tensor& wanted) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (got.shape != wanted.shape) return {infinity, concat("the shape is ", got.shape, " instead of ", wanted.shape)};
  const dtype wide = is_floating(wanted.element) ? f64 : i64;
  const host_tensor a = host_tensor::converted(got, wide);
  const host_tensor b = host_tensor::converted(wanted, wide);
  if (wide == i64) {
    const std::span<const std::int64_t> x = a.data.as<std::int64_t>();
    const auto wrong = std::mismatch(x.begin(), x.end(), b.data.as<std::int64_t>().begin()).first;
    if (wrong == x.end()) return {};
    return {infinity, detail::describe_element<std::int64_t>(a, b, static_cast<std::size_t>(wrong - x.begin()))};
  }
  double largest = 0;
  double scale = 0;
  std::size_t worst = 0;
  for (std::size_t i = 0; i < b.data.as<double>().size(); ++i) {
    const double x = a.data.as<double>()[i];
    const double y = b.data.as<double>()[i];
    if (std::isfinite(y)) scale = std::max(scale, std::abs(y));
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    const double apart = std::isfinite(x - y) ? std::abs(x - y) : infinity;
    if (apart > largest) largest = apart, worst = i;
  }
  if (largest == 0) return {};
  return {scale > 0 ? largest / scale : infinity, detail::describe_element<double>(a, b, worst)};
}

namespace detail {

class divergence_search {
 public:
  divergence_search(graph model, const evaluator& tested, const evaluator& reference, double tolerance)
      : model_(std::move(model)), tested_(tested), reference_(reference), tolerance_(tolerance) {
    run_pass(functionalize{}, model_);
    for (const node_ref n : model_) {
      std::copy_if(n.results().begin(), n.results().end(), std::back_inserter(inner_),
                   [](value v) { return v.is_used(); });
    }
  }

  std::optional<divergence> run() {
    const std::optional<divergence> at_outputs = compare(0, reference_(exposing(0)));
    if (!at_outputs) return {};
    const call_tensors wanted = reference_(exposing(inner_.size()));
    if (std::optional<divergence> inside = compare(inner_.size(), wanted)) return inside;

    // Keeping every result mended it. Find the first one whose keeping does.
    std::size_t broken = 0;
    std::size_t mended = inner_.size();
    while (mended - broken > 1) {
      const std::size_t middle = (broken + mended) / 2;
      (compare(middle, wanted) ? broken : mended) = middle;
    }
    divergence fused = blame(inner_.at(broken), at_outputs->call, {at_outputs->relative_error, at_outputs->example});
    fused.only_when_fused = true;
    return fused;
  }

 private:
  /// The model with its first `count` inner values as further outputs.
  [[nodiscard]] graph exposing(std::size_t count) const {
    graph copy = clone(model_);
    values outputs = copy.outputs();
    const std::size_t wanted = outputs.size() + count;
    for (const node_ref n : copy) {
      std::copy_if(n.results().begin(), n.results().end(), std::back_inserter(outputs),
                   [](value v) { return v.is_used(); });
    }
    outputs.resize(wanted);
    copy.set_outputs(std::move(outputs));
    return copy;
  }

  /// The earliest difference: by call, then in the order of the graph, and last among the model's own outputs.
  [[nodiscard]] std::optional<divergence> compare(std::size_t count, const call_tensors& wanted) const {
    const call_tensors got = tested_(exposing(count));
    const std::size_t own = model_.outputs().size();
    for (std::size_t call = 0; call < got.size(); ++call) {
      for (std::size_t step = 0; step < own + count; ++step) {
        const std::size_t i = (own + step) % (own + count);
        const difference found = compare_tensors(got[call][i], wanted[call][i]);
        // A half has about a hundredth of a float's useful precision.
        if (found.relative_error > tolerance_ * (is_half(got[call][i].element) ? 100 : 1))
          return blame(i < own ? model_.outputs()[i] : inner_[i - own], call, found);
      }
    }
    return {};
  }

  static divergence blame(value v, std::size_t call, const difference& found) {
    const node_ref n = v.producer();
    const origin_ptr from = n ? n.origin() : nullptr;
    std::string name = from ? concat(*from)
                       : n  ? concat(n.info().name, " (node ", n.name(), ")")
                            : concat("the output ", v);
    return {std::move(name), from, call, found.relative_error, false, found.example};
  }

  graph model_;
  const evaluator& tested_;
  const evaluator& reference_;
  double tolerance_;
  values inner_;
};

}  // namespace detail

/// Nothing if every output agrees to `tolerance`, as a share of its largest magnitude.
inline std::optional<divergence> find_divergence(graph model, const evaluator& tested, const evaluator& reference,
                                                 double tolerance = 2e-4) {
  return detail::divergence_search(std::move(model), tested, reference, tolerance).run();
}

}  // namespace sheave
