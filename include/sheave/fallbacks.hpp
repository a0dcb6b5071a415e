#pragma once

// Answers "why was this op not delegated?" for a lowered program.

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sheave/formats/pte/method_plan.hpp"
#include "sheave/ir/ordering.hpp"
#include "sheave/passes/session.hpp"

namespace sheave {

/// The calls of one op that run on the portable kernels for the same reasons.
struct fallback {
  std::string_view op;
  /// A sentence for each partitioner, in order of priority.
  std::vector<std::string> reasons;
  /// One for each call. It is null where the program itself added the call.
  std::vector<origin_ptr> origins = {};
};

/// The most frequent come first. There are none if there were no partitioners to fall back from.
inline std::vector<fallback> fallbacks_of(const pte::method_plan& method, std::span<const decision> decisions) {
  if (decisions.empty()) return {};
  std::map<std::pair<const origin*, std::string_view>, std::vector<const decision*>> refusals;
  for (const decision& each : decisions) {
    if (each.result != decision::outcome::refused) continue;
    // A partitioner's last word is about the form in which the op stayed.
    std::vector<const decision*>& said = refusals[{each.origin.get(), each.op}];
    const auto earlier = std::find_if(said.begin(), said.end(),
                                      [&each](const decision* one) { return one->partitioner == each.partitioner; });
    (earlier != said.end() ? *earlier : said.emplace_back()) = &each;
  }

  std::vector<fallback> groups;
  std::map<std::pair<std::string_view, std::vector<std::string>>, std::size_t> positions;
  for (const pte::instruction& call : method.instructions) {
    if (!call.computes_tensors()) continue;
    std::vector<std::string> reasons;
    for (const decision* each : refusals[{call.origin.get(), call.op->name}])
      reasons.push_back(concat("not on ", each->partitioner, ": ", each->reason));
    if (reasons.empty())
      reasons.emplace_back("not offered: it finds a size from data, or copies a result, which delegates do not do");
    const auto [position, is_new] = positions.try_emplace({call.op->name, reasons}, groups.size());
    if (is_new) groups.push_back({call.op->name, std::move(reasons)});
    groups[position->second].origins.push_back(call.origin);
  }
  sort_stably(groups.begin(), groups.end(),
              [](const fallback& a, const fallback& b) { return a.origins.size() > b.origins.size(); });
  return groups;
}

}  // namespace sheave
