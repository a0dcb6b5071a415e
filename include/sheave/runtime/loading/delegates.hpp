#pragma once

// Hands each blob of a method to its backend.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "sheave/runtime/loading/image.hpp"

namespace sheave::runtime::detail {

struct merged_map final : data_map {
  merged_map(const data_map& own, const data_map* external) : first(own), second(external) {}

  status find(std::string_view key, byte_view& found) const override {
    const status result = first.find(key, found);
    return result.ok() || second == nullptr ? result : second->find(key, found);
  }

  const data_map& first;
  const data_map* second;
};

inline status find_backend(const environment& host, std::string_view name, backend*& found) {
  for (backend* each : host.backends) {
    found = each;
    if (each->name() == name) return {};
  }
  return fail(errc::missing_backend,
              name.ends_with("Backend")
                  ? "only ExecuTorch's runtime has this backend; run the program there, or lower it again for sheave's"
                  : "the program needs this backend, and this runtime was not given it")
      .about(name);
}

inline status load_delegates(const decoding& job) {
  const flat::table_list entries = job.source[decoding::wire::delegates];
  const merged_map weights(job.file, job.host.external_data);
  job.image.delegates = job.memory.take_span<loaded_delegate>(entries.size());
  // They share their scratch memory, so all are measured before any is loaded.
  std::span<std::byte> scratch;
  std::uint64_t most_scratch = 0;
  for (const bool loading : {false, true}) {
    if (loading) {
      std::byte* first = job.memory.take_bytes(most_scratch);
      if (!job.measuring) scratch = {first, static_cast<std::size_t>(most_scratch)};
    }
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const std::string_view name = entries[i][pte::schema::delegate::backend];
      const pte::spec_map options(entries[i]);
      backend* owner = nullptr;
      delegate_source from{{}, weights, options, job.host.threads};
      memory_needs needs;
      SHEAVE_TRY(find_backend(job.host, name, owner));
      SHEAVE_TRY(job.file.blob(entries[i], from.blob));
      SHEAVE_TRY(owner->measure(from, needs).about(name));
      most_scratch = std::max(most_scratch, needs.scratch);
      std::byte* own = loading ? job.memory.take_bytes(needs.persistent) : nullptr;
      if (!loading || job.measuring) continue;
      arena persistent({own, static_cast<std::size_t>(needs.persistent)});
      delegate* instance = nullptr;
      SHEAVE_TRY(owner->load(from, persistent, scratch, instance).about(name));
      job.image.delegates[i] = {instance, name};
    }
  }
  return {};
}

}  // namespace sheave::runtime::detail
