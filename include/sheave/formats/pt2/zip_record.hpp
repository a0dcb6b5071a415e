#pragma once

// minizip 1.1, which Debian 12 has, overlooks an entry's 64-bit sizes and offset on a 64-bit host, and so cannot read
// past 4 GiB. It walks the archive's directory, and these three numbers are read here.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "sheave/ir/error.hpp"

namespace sheave::pt2::detail {

inline constexpr const char* broken_zip = "the zip archive is cut short or damaged; copy or export the file again";

/// Where an entry's data lies in the file, and its size once unpacked.
struct zip_extent {
  std::uint64_t start = 0;
  std::uint64_t stored = 0;
  std::uint64_t unpacked = 0;
};

/// `record` is the position of the entry's record in the central directory.
inline zip_extent extent_of(std::span<const std::byte> file, std::uint64_t record) {
  const auto holds = [file](std::uint64_t at, std::uint64_t size) {
    return at <= file.size() && size <= file.size() - at;
  };
  const auto field = [&](std::uint64_t at, std::size_t size) {
    require(holds(at, size), broken_zip);
    std::uint64_t content = 0;
    std::memcpy(&content, file.data() + at, size);
    return content;
  };
  constexpr std::uint64_t central_signature = 0x02014b50;
  constexpr std::uint64_t local_signature = 0x04034b50;
  constexpr std::uint64_t zip64_tag = 1;
  constexpr std::uint64_t too_wide = 0xffffffff;

  require(field(record, 4) == central_signature, broken_zip);
  zip_extent found{.stored = field(record + 20, 4), .unpacked = field(record + 24, 4)};
  std::uint64_t header = field(record + 42, 4);
  const std::uint64_t extras = record + 46 + field(record + 28, 2);
  for (std::uint64_t at = extras; at + 4 <= extras + field(record + 30, 2); at += 4 + field(at + 2, 2)) {
    if (field(at, 2) != zip64_tag) continue;
    // It holds, in this order, just those that did not fit.
    std::uint64_t next = at + 4;
    for (std::uint64_t* number : {&found.unpacked, &found.stored, &header}) {
      if (*number != too_wide) continue;
      *number = field(next, 8);
      next += 8;
    }
    break;
  }
  require(field(header, 4) == local_signature, broken_zip);
  found.start = header + 30 + field(header + 26, 2) + field(header + 28, 2);
  require(holds(found.start, found.stored), broken_zip);
  return found;
}

}  // namespace sheave::pt2::detail
