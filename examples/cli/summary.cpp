// What `sheave lower` tells the user: a few lines, and on request a page.

#include "summary.hpp"

#include <filesystem>

#include "sheave/fallbacks.hpp"
#include "sheave/formats/html/report.hpp"

#include "output.hpp"
#include "runtimes.hpp"

namespace cli {

using namespace sheave;

namespace {

/// The folder that Python's packages are installed in says nothing.
std::string place_of(const origin& from) {
  constexpr std::string_view packages = "-packages/";
  const std::size_t at = from.file.rfind(packages);
  return concat(from.file.substr(at == std::string::npos ? 0 : at + packages.size()), ':', from.line);
}

void print_fallbacks(const std::vector<fallback>& groups) {
  constexpr std::size_t most_shown = 8;
  for (const fallback& group : std::span(groups).first(std::min(groups.size(), most_shown))) {
    const origin_ptr& from = group.origins.front();
    print_line("    ", group.op, " x", group.origins.size(),
               from && !from->file.empty() ? ", first from " + place_of(*from) : "");
    for (const std::string& reason : group.reasons) print_line("      ", reason);
  }
  if (groups.size() > most_shown) print_line("    and ", groups.size() - most_shown, " more, which --report lists");
}

/// Only sheave's runtime can say what its delegates add to the arena.
void print_memory(const pte::method_plan& method, const shared_bytes& file) {
  const std::optional<std::uint64_t> total = memory_to_run(file, method.convention.method);
  const bool on_device = std::any_of(method.delegates.begin(), method.delegates.end(),
                                     [](const pte::compiled_delegate& each) { return each.backend == "vulkan"; });
  print_line("  memory: ", total ? human_bytes(*total) + " on one thread, of which the arena is " : "an arena of ",
             human_bytes(method.arena_bytes), " (largest live set ", human_bytes(method.largest_live_set), ")",
             on_device                             ? ", and more on the Vulkan device"
             : !total && !method.delegates.empty() ? ", and what the delegates allocate"
                                                   : "");
}

/// Passing one tensor as two example inputs makes the export read only one of them, which is easy to miss.
void print_unread_inputs(const pte::method_plan& method) {
  if (!method.unread_inputs.empty())
    print_line("  never read: ", join(method.unread_inputs),
               ". If one tensor stood for several inputs in the export's example, export with separate ones");
}

}  // namespace

void print_summary(const program& lowered, const std::string& path) {
  std::error_code ignored;
  const shared_bytes file = std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), R_OK) == 0
                                ? map_file(path)
                                : shared_bytes{};
  for (const pte::method_plan& method : lowered.methods) {
    print_line(method.convention.method, ':');
    for (const auto& [backend, share] : method.shares()) {
      print_line("  ", backend, ": ", counted(share.ops, "op"),
                 share.delegates != 0 ? " in " + counted(share.delegates, "delegate") : "");
    }
    print_fallbacks(fallbacks_of(method, lowered.decisions));
    print_unread_inputs(method);
    print_memory(method, file);
  }
  if (!file.bytes.empty()) print_line("wrote ", path, ": ", human_bytes(file.bytes.size()));
}

std::function<std::string(const program&)> start_report(std::span<graph> methods, const std::string& title) {
  return [page = html::report(methods), title](const program& lowered) { return page.render(title, lowered); };
}

}  // namespace cli
