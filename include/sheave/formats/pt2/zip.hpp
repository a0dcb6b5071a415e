#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <libdeflate.h>
#include <minizip/unzip.h>

#include "sheave/formats/file.hpp"
#include "sheave/formats/pt2/zip_record.hpp"

namespace sheave::pt2 {

/// A zip entry. Its bytes are fetched, and checked against their CRC, only when they are wanted.
struct zip_entry {
  std::size_t size = 0;
  std::function<shared_bytes()> load;
};

/// The most that a file of this size may unpack to. Real weights hardly compress; the allowance covers those of zeros.
constexpr std::uint64_t most_unpacked(std::uint64_t file_size, std::uint64_t allowance) {
  return 100 * file_size + allowance;
}

inline constexpr const char* too_compressed =
    " is out of all proportion to the file's size; if the file is sound, zip it again without compression";

namespace detail {

/// Lets minizip read from memory.
struct zip_cursor {
  std::span<const std::byte> bytes;
  std::size_t position = 0;

  static zip_cursor& of(voidpf stream) { return *static_cast<zip_cursor*>(stream); }

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](voidpf self, const void*, int) { return self; };
    table.zread_file = [](voidpf, voidpf stream, void* to, uLong wanted) -> uLong {
      zip_cursor& self = of(stream);
      const std::size_t count = std::min<std::size_t>(wanted, self.bytes.size() - self.position);
      std::copy_n(self.bytes.data() + self.position, count, static_cast<std::byte*>(to));
      self.position += count;
      return count;
    };
    table.ztell64_file = [](voidpf, voidpf stream) -> ZPOS64_T { return of(stream).position; };
    table.zseek64_file = [](voidpf, voidpf stream, ZPOS64_T offset, int from) -> long {
      zip_cursor& self = of(stream);
      const std::size_t base = from == ZLIB_FILEFUNC_SEEK_SET   ? 0
                               : from == ZLIB_FILEFUNC_SEEK_CUR ? self.position
                                                                : self.bytes.size();
      // As in a file, it is the read that fails past the end.
      self.position = base + std::min<ZPOS64_T>(offset, self.bytes.size() - base);
      return 0;
    };
    table.zclose_file = table.zerror_file = [](voidpf, voidpf) { return 0; };
    return table;
  }
};

inline shared_bytes inflate(std::span<const std::byte> packed, std::size_t size, const std::string& name) {
  return shared_bytes::make(size, [&](std::span<std::byte> to) {
    const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
        libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    require(libdeflate_deflate_decompress(inflater.get(), packed.data(), packed.size(), to.data(), to.size(),
                                          nullptr) == LIBDEFLATE_SUCCESS,
            "the archive is damaged: '", name, "' does not decompress; copy or export the file again");
  });
}

inline zip_entry entry_of(const shared_bytes& stored, bool mapped, const unz_file_info64& info,
                          const std::string& name) {
  constexpr std::uint64_t best_deflate_ratio = 1032;
  const bool deflated = info.compression_method == Z_DEFLATED;
  require((info.flag & 1U) == 0 && (deflated || info.compression_method == 0), "'", name,
          "' is encrypted or compressed with an unusual method; zip it again with deflate or with none");
  require(deflated ? info.uncompressed_size / best_deflate_ratio <= info.compressed_size
                   : info.uncompressed_size == info.compressed_size,
          "the archive is damaged: '", name, "' has an impossible size");
  return {info.uncompressed_size,
          [=, size = info.uncompressed_size, crc = info.crc, checked = std::make_shared<std::atomic<bool>>()] {
            shared_bytes content = mapped ? visit_mapped(stored) : stored;
            if (deflated) content = inflate(content.bytes, size, name);
            if (reinterpret_cast<std::uintptr_t>(content.bytes.data()) % alignof(double) != 0)
              content = shared_bytes::copy_of(content.bytes);
            require(*checked || libdeflate_crc32(0, content.bytes.data(), size) == crc, "the archive is damaged: '",
                    name, "' fails its checksum; copy or export the file again");
            *checked = true;
            return content;
          }};
}

}  // namespace detail

/// The entries by name. `mapped` says that the bytes come from `map_file`.
inline std::map<std::string, zip_entry> read_zip(const shared_bytes& file, bool mapped) {
  detail::zip_cursor cursor{file.bytes};
  zlib_filefunc64_def functions = cursor.functions();
  const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen2_64("", &functions), unzClose);
  require(zip != nullptr, detail::broken_zip);

  std::map<std::string, zip_entry> entries;
  std::vector<char> spelled(1 << 16);
  std::uint64_t unpacked = 0;
  for (int found = unzGoToFirstFile(zip.get()); found != UNZ_END_OF_LIST_OF_FILE; found = unzGoToNextFile(zip.get())) {
    unz_file_info64 info{};
    require(found == UNZ_OK && unzGetCurrentFileInfo64(zip.get(), &info, spelled.data(), spelled.size(), nullptr, 0,
                                                       nullptr, 0) == UNZ_OK,
            detail::broken_zip);
    const auto [start, stored, whole] = detail::extent_of(file.bytes, unzGetOffset64(zip.get()));
    info.compressed_size = stored;
    info.uncompressed_size = whole;
    std::string name(spelled.data(), info.size_filename);
    // Windows PowerShell writes backslashes, and macOS adds a twin to each file for its attributes.
    std::replace(name.begin(), name.end(), '\\', '/');
    if (name.compare(name.rfind('/') + 1, 2, "._") == 0) continue;
    entries[name] = detail::entry_of(file.slice(start, info.compressed_size), mapped, info, name);
    unpacked += info.uncompressed_size;
    require(unpacked <= most_unpacked(file.bytes.size(), std::uint64_t{2} << 30), "what the archive unpacks to",
            too_compressed);
  }
  return entries;
}

}  // namespace sheave::pt2
