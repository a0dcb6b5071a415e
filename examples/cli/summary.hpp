#pragma once

#include <functional>
#include <span>
#include <string>

#include "compiler.hpp"

namespace cli {

/// `path` is where the program was written.
void print_summary(const sheave::program& lowered, const std::string& path);

/// Takes note of the methods now, and gives the page once they are lowered.
std::function<std::string(const sheave::program&)> start_report(std::span<sheave::graph> methods,
                                                                const std::string& title);

}  // namespace cli
