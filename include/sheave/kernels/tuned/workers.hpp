#pragma once

// The engines in this folder serve the CPU delegate. They work in float on operands of any strides, trust their
// sizes, and choose their blocking from those sizes on each call.

#include <algorithm>
#include <cstddef>

#include "sheave/kernels/product/tile.hpp"
#include "sheave/kernels/tuned/limits.hpp"
#include "sheave/runtime/executor.hpp"

namespace sheave::kernels::tuned {

/// The floats that a kernel counts on keeping in one core's second-level cache.
inline constexpr index_t cache_floats = 192 * 1024;
/// The floats of private memory that an engine may use on each thread. Most touch a small part.
inline constexpr index_t workspace_floats = 1024 * 1024;
/// The start of a workspace, which a product leaves to its caller's tables and to widened weights.
inline constexpr index_t shared_workspace_floats = 272 * 1024;

/// Threads, each with its workspace.
struct workers {
  runtime::executor_ref pool;
  float* workspaces = nullptr;

  /// Itself, or only the calling thread if a job of about this many cycles is not worth sharing.
  [[nodiscard]] workers for_cycles(double cycles) const { return cycles < 6000 ? workers{{}, workspaces} : *this; }
  [[nodiscard]] index_t threads() const { return static_cast<index_t>(pool.threads()); }

  [[nodiscard]] float* workspace_of(index_t thread) const {
    return workspaces != nullptr ? workspaces + thread * workspace_floats : nullptr;
  }

  /// Calls `body(task, workspace)` for each task.
  template <class Body>
  void run(index_t tasks, const Body& body) const {
    pool.run(static_cast<std::size_t>(tasks), [&](std::size_t task, std::size_t thread) {
      body(static_cast<index_t>(task), workspace_of(static_cast<index_t>(thread)));
    });
  }

  /// Calls `body(first, end)` on runs of `count` items that take about `cycles_each`.
  template <class Body>
  void split(index_t count, index_t cycles_each, index_t runs_for_each_thread, const Body& body) const {
    const workers team = for_cycles(static_cast<double>(count) * static_cast<double>(cycles_each));
    const index_t tasks = std::min(count, team.threads() == 1 ? 1 : runs_for_each_thread * team.threads());
    team.run(tasks, [&](index_t task, float*) { body(count * task / tasks, count * (task + 1) / tasks); });
  }

  /// In enough runs that a thread which starts late does not hold up the others.
  template <class Body>
  void split(index_t count, index_t cycles_each, const Body& body) const {
    split(count, cycles_each, 4, body);
  }
};

/// Or else the columns. Threads that share out a product's rows each read all of the weights, and otherwise all of the
/// input.
constexpr bool shares_out_rows(index_t rows, index_t columns, index_t threads) {
  const index_t strips = ceil_div(columns, strip_width);
  return rows >= columns || rows >= 48 * threads || (strips < 4 * threads && strips % threads != 0);
}

/// `total` items in `parts` runs that differ by at most one `unit`.
struct even_split {
  index_t total;
  index_t parts;
  index_t unit = 1;

  [[nodiscard]] index_t start(index_t part) const {
    return std::min(total, ceil_div(total, unit) * part / parts * unit);
  }
  [[nodiscard]] index_t size(index_t part) const { return start(part + 1) - start(part); }
};

}  // namespace sheave::kernels::tuned
