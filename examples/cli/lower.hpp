#pragma once

#include <string>

#include "sheave/formats/bytes.hpp"

#include "commands.hpp"

namespace cli {

/// The bytes of a .pte, or of a .pt2 lowered in memory.
sheave::shared_bytes load_program(const std::string& path, const lowering_options& options);

/// Refuses to replace a file that the command reads.
void protect_input(const std::string& input, const std::string& output);

}  // namespace cli
