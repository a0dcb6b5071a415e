#pragma once

// What the subcommands share of the compiler half.

#include <string>
#include <string_view>
#include <vector>

#include "sheave/formats/bytes.hpp"
#include "sheave/passes/session.hpp"

#include "commands.hpp"

namespace sheave {
struct program;
namespace pte {
struct method_summary;
}
}  // namespace sheave

namespace cli {

sheave::op_table known_ops();
/// Finds in-place forms too, as their functional twins. Null if it is unknown.
const sheave::op_info* find_op(std::string_view name);

/// `registered` are the run-time names of the backends that the user's app adds to it.
sheave::runtime_target executorch_target(std::vector<std::string> registered);

/// Those that were asked for, or else the runtime's own.
std::vector<std::string> backends_of(const lowering_options& options);

std::vector<sheave::graph> import_models(const std::string& path, const lowering_options& options);
sheave::program compile(std::vector<sheave::graph> methods, const lowering_options& options);
sheave::shared_bytes lower_in_memory(sheave::graph method, const lowering_options& options);
/// Errors name the `path` that the .pte was read from.
std::vector<sheave::pte::method_summary> summarize(const sheave::shared_bytes& file, const std::string& path);

}  // namespace cli
