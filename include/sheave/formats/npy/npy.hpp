#pragma once

// NumPy's .npy: a magic string, a version, and a Python dict that describes the elements after it.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sheave/formats/file.hpp"
#include "sheave/formats/host_tensor.hpp"
#include "sheave/kernels/strided_copy.hpp"

namespace sheave::npy {

namespace detail {

inline constexpr std::string_view magic = "\x93NUMPY";

inline constexpr auto type_codes = std::to_array<std::pair<dtype, std::string_view>>({{u8, "u1"},
                                                                                      {i8, "i1"},
                                                                                      {i16, "i2"},
                                                                                      {i32, "i4"},
                                                                                      {i64, "i8"},
                                                                                      {f16, "f2"},
                                                                                      {f32, "f4"},
                                                                                      {f64, "f8"},
                                                                                      {boolean, "b1"}});

/// What follows `key` in the header.
inline std::string_view after(std::string_view header, std::string_view key) {
  const std::size_t start = header.find_first_not_of(" :'\"", std::min(header.find(key), header.size()) + key.size());
  require(start != std::string_view::npos, "its header is damaged: it lacks '", key, "'");
  return header.substr(start);
}

inline dtype element_of(std::string_view code) {
  require(!code.starts_with('O'), "it holds pickled Python objects, and pickle is never run; save a numeric array");
  const auto* found =
      std::find_if(type_codes.begin(), type_codes.end(), [code](const auto& entry) { return entry.second == code; });
  require(found != type_codes.end(), "its dtype '", code.substr(0, 20),
          "' is not supported; convert it with astype() to the dtype that the model takes");
  return found->first;
}

inline std::vector<index_t> shape_of(std::string_view tuple) {
  require(tuple.starts_with('(') && tuple.find(')') != std::string_view::npos,
          "its header is damaged: the shape is no tuple");
  std::vector<index_t> shape;
  for (const std::string_view size : split(tuple.substr(1, tuple.find(')') - 1), ',')) {
    if (size.empty()) continue;
    require(std::from_chars(size.data(), size.data() + size.size(), shape.emplace_back()).ec == std::errc{},
            "its header is damaged: a size is no integer");
  }
  require(shape.size() <= max_rank, "it has more than ", max_rank, " dimensions");
  return shape;
}

}  // namespace detail

/// The array in row-major order and the machine's byte order, however it was saved.
inline host_tensor parse(const shared_bytes& file) {
  const std::string_view text = file.text();
  require(!text.starts_with("PK"),
          "this is a zip archive, such as np.savez or torch.save writes; save each input with np.save(path, "
          "tensor.numpy())");
  require(text.starts_with(detail::magic) && text.size() >= 12,
          "this is not a .npy file; save the input with np.save(path, tensor.numpy())");
  const std::size_t length_bytes = text[detail::magic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &text[8], length_bytes);
  const std::size_t start = 8 + length_bytes + length;
  require(start <= text.size(), "the file is cut short");
  const std::string_view header = text.substr(8 + length_bytes, length);

  const std::string_view description = detail::after(header, "descr");
  host_tensor array{detail::element_of(description.substr(1, description.find_first_of("'\"") - 1)),
                    detail::shape_of(detail::after(header, "shape")),
                    {}};
  const index_t count = runtime::checked_product(array.shape);
  const std::size_t width = size_of(array.element);
  require(count >= 0 && static_cast<std::size_t>(count) <= (text.size() - start) / width,
          "the file is cut short: it is too small for the shape ", array.shape);

  const bool fortran = detail::after(header, "fortran_order").starts_with('T');
  const bool swapped = description.starts_with('>');
  array.data = file.slice(start, static_cast<std::size_t>(count) * width);
  if (!fortran && !swapped && start % width == 0) return array;
  array.data = shared_bytes::make(array.data.bytes.size(), [&](std::span<std::byte> to) {
    const runtime::dims dense = kernels::dense_strides(array.shape);
    runtime::dims stored = dense;
    for (std::size_t dim = 0; fortran && dim < stored.size(); ++dim)
      stored[dim] = dim == 0 ? 1 : stored[dim - 1] * array.shape[dim - 1];
    kernels::copy_strided(to.data(), dense, array.data.bytes.data(), stored, array.shape, width);
    for (std::size_t at = 0; swapped && at < to.size(); at += width) std::reverse(&to[at], &to[at] + width);
  });
  return array;
}

inline host_tensor load(const std::string& path) {
  const shared_bytes file = map_file(path);
  return in_context(path, [&file] { return parse(file); });
}

/// NumPy has no bfloat16, so that is written as float32, which holds it exactly.
inline void write(const runtime::tensor& array, byte_sink& sink) {
  if (array.type == bf16) return write(host_tensor::converted(array, f32), sink);
  const std::string_view code =
      std::find_if(detail::type_codes.begin(), detail::type_codes.end(), [&](const auto& entry) {
        return entry.first == array.type;
      })->second;
  std::string header =
      concat("{'descr': '", size_of(array.type) == 1 ? '|' : '<', code, "', 'fortran_order': False, 'shape': (",
             join(array.sizes), array.rank() == 1 ? "," : "", "), }");
  constexpr std::size_t preamble = 10;
  header.resize((preamble + header.size() + 64) / 64 * 64 - preamble - 1, ' ');
  header += '\n';
  sink.write_text(concat(detail::magic, '\1', '\0', static_cast<char>(header.size() % 256),
                         static_cast<char>(header.size() / 256), header));
  sink.write(bytes_of(array));
}

inline void save(const runtime::tensor& array, const std::string& path) {
  output_file file(path);
  write(array, file);
  file.commit();
}

}  // namespace sheave::npy
