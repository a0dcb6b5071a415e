#pragma once

// A hook is a type with `void operator()(const pass_event&) const`, called after each pass.

#include <concepts>
#include <cstdio>

#include "sheave/ir/printer.hpp"
#include "sheave/ir/verifier.hpp"
#include "sheave/passes/pass.hpp"

namespace sheave {

template <class... Hooks>
struct hooks : detail::policy_list<Hooks...> {
  static_assert((std::invocable<const Hooks, const pass_event&> && ...),
                "sheave: this is not a hook. Give it `void operator()(const pass_event&) const`");
  template <class... Others>
  using with_members = hooks<Others...>;

  void configure(session& shared) const {
    boost::hana::for_each(this->members, [&shared](const auto& hook) { shared.hooks.emplace_back(hook); });
  }
};

/// Prints the graph after each pass that changed it.
struct print_graph {
  std::FILE* to = stderr;

  void operator()(const pass_event& done) const {
    if (done.changed) std::fputs(concat("after ", done.name, ":\n", to_string(done.result)).c_str(), to);
  }
};

/// Names the pass that breaks the graph.
struct verify_graph {
  void operator()(const pass_event& done) const {
    in_context(concat("after ", done.name), [&done] { verify(done.result); });
  }
};

struct time_passes {
  std::FILE* to = stderr;

  void operator()(const pass_event& done) const {
    std::fprintf(to, "%9.3f ms  %s\n", done.seconds * 1e3,
                 concat(done.name, " (", done.result.size(), " nodes)").c_str());
  }
};

}  // namespace sheave
