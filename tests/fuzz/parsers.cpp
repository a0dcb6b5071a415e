// The targets for .npy files and for size expressions.

#include <algorithm>
#include <optional>

#include "sheave/formats/npy/npy.hpp"
#include "sheave/formats/pt2/size_parser.hpp"

#include "targets.hpp"

using namespace sheave;

void fuzz::use_array(const shared_bytes& file) {
  struct text_sink final : byte_sink {
    std::string text;
    void write(std::span<const std::byte> more) override { text += shared_bytes{more, {}}.text(); }
  } written;
  const host_tensor array = npy::parse(file);
  static_cast<void>(host_tensor::converted(array, f32));
  npy::write(array, written);
  host_tensor again;
  insist(succeeds([&] { again = npy::parse(exact_copy(written.text)); }) && again.element == array.element &&
             again.shape == array.shape && again.data.text() == array.data.text(),
         "an array reads back as it was written");
}

void fuzz::use_size_expression(const shared_bytes& text) {
  constexpr std::array<interval, 4> ranges{{{0, 64}, {2, interval::infinity}, {-9, 9}, {}}};
  constexpr std::array<std::int64_t, 4> examples{7, 12, -3, 1};
  const auto which = [](const std::vector<std::string_view>& path) {
    return path.back().empty() ? 0 : static_cast<unsigned char>(path.back().back()) % std::size_t{4};
  };
  symbol_table table;
  std::array<scalar, 4> symbols;
  for (std::size_t i = 0; i < symbols.size(); ++i) symbols[i] = table.symbol(concat('s', i), ranges[i], examples[i]);
  const scalar size = pt2::size_parser::parse(text.text(), [&](const auto& path) { return symbols[which(path)]; });
  insist(!concat(size).empty(), "an expression can be printed");

  // Memory is planned from the bounds. Their ends saturate, and then stand for anything beyond.
  const std::optional<number> example = size.hint();
  if (!example || example->is_floating()) return;
  const std::int64_t x = std::max(example->bits(), -interval::infinity);
  insist(size.is_static() || (size.bounds().low <= x && x <= size.bounds().high), "a size lies within its bounds");
}
