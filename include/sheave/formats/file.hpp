#pragma once

// Files on a POSIX host: mapped for reading, and replaced all at once when written.

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sheave/formats/bytes.hpp"
#include "sheave/ir/error.hpp"

namespace sheave {

namespace detail {

class descriptor {
 public:
  explicit descriptor(int number = -1) : number_(number) {}
  descriptor(const descriptor&) = delete;
  descriptor& operator=(const descriptor&) = delete;
  ~descriptor() { reset(-1); }

  void reset(int number) {
    if (number_ >= 0) ::close(number_);
    number_ = number;
  }

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

inline void check_call(bool succeeded, const char* action, const std::string& path) {
  if (!succeeded) refuse("cannot ", action, " '", path, "': ", std::strerror(errno));
}

}  // namespace detail

/// The whole file, read-only. Pages are read as they are touched.
inline shared_bytes map_file(const std::string& path) {
  const detail::descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts = {};
  detail::check_call(file.get() >= 0 && ::fstat(file.get(), &facts) == 0, "open", path);
  require(S_ISREG(facts.st_mode), "'", path, "' is ", S_ISDIR(facts.st_mode) ? "a directory" : "a pipe or device",
          "; name a file");
  const auto size = static_cast<std::size_t>(facts.st_size);
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  detail::check_call(start != MAP_FAILED, "map", path);
  return {{static_cast<const std::byte*>(start), size},
          std::shared_ptr<void>(start, [size](void* at) { ::munmap(at, size); })};
}

/// A part of a mapped file that is about to be read whole. A large one leaves the process's memory again once the
/// last copy of the result is gone, so that lowering a model never holds all of it.
inline shared_bytes visit_mapped(const shared_bytes& part) {
  constexpr std::size_t large = 1 << 18;
  if (part.bytes.size() < large) return part;
  const std::size_t lead =
      reinterpret_cast<std::uintptr_t>(part.bytes.data()) % static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  void* const first_page = const_cast<std::byte*>(part.bytes.data() - lead);
  const std::size_t size = lead + part.bytes.size();
#ifdef MADV_POPULATE_READ
  ::madvise(first_page, size, MADV_POPULATE_READ);
#endif
  return {part.bytes, std::shared_ptr<void>(
                          first_page, [size, mapping = part.owner](void* at) { ::madvise(at, size, MADV_DONTNEED); })};
}

inline bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first = {};
  struct stat second = {};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

/// Takes the place of `path` on `commit`. Until then an earlier file there is untouched, whatever goes wrong.
class output_file final : public byte_sink {
 public:
  explicit output_file(std::string path) : path_(std::move(path)) {
    // Renaming over a link or over /dev/null would replace it, where the user means to write through it.
    if (char* target = ::realpath(path_.c_str(), nullptr))
      path_ = std::unique_ptr<char, void (*)(void*)>(target, std::free).get();
    struct stat facts = {};
    const bool exists = ::stat(path_.c_str(), &facts) == 0;
    in_place_ = exists && !S_ISREG(facts.st_mode);
    draft_ = in_place_ ? path_ : concat(path_, '.', ::getpid(), ".partial");
    if (!open_unnamed())
      file_.reset(::open(draft_.c_str(), O_WRONLY | O_CLOEXEC | (in_place_ ? 0 : O_CREAT | O_TRUNC), 0666));
    detail::check_call(file_.get() >= 0, "write", path_);
    // A file that was private stays so.
    if (exists && !in_place_) ::fchmod(file_.get(), facts.st_mode & 0777);
    pending_.reserve(huge_page);
  }

  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;

  ~output_file() {
    if (!in_place_) ::unlink(draft_.c_str());
  }

  void expect(std::uint64_t size) override {
#ifdef __linux__
    // Allocating the blocks at once spares the file system doing so page by page, and again on renaming.
    if (!in_place_ && ::fallocate(file_.get(), 0, 0, static_cast<off_t>(size)) != 0)
      detail::check_call(errno != ENOSPC, "write", path_);
#endif
  }

  void write(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const std::size_t whole = pending_.empty() ? bytes.size() / huge_page * huge_page : 0;
      const std::span<const std::byte> part =
          bytes.first(whole > 0 ? whole : std::min(bytes.size(), huge_page - pending_.size()));
      bytes = bytes.subspan(part.size());
      if (whole > 0) {
        write_through(part);
      } else {
        pending_.insert(pending_.end(), part.begin(), part.end());
      }
      if (pending_.size() == huge_page) {
        write_through(pending_);
        pending_.clear();
      }
    }
  }

  /// After this only the renaming is left to fail, so several files can be committed together.
  void close() {
    write_through(std::exchange(pending_, {}));
    if (std::exchange(unnamed_, false)) {
      ::unlink(draft_.c_str());
      detail::check_call(::linkat(AT_FDCWD, own_link().c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) == 0,
                         "write", path_);
    }
    file_.reset(-1);
  }

  void commit() {
    close();
    detail::check_call(in_place_ || std::rename(draft_.c_str(), path_.c_str()) == 0, "write", path_);
    in_place_ = true;
  }

 private:
  /// Linux caches a file in the pieces that it was written in, and weights on huge pages are read faster.
  static constexpr std::size_t huge_page = 2 << 20;

  [[nodiscard]] std::string own_link() const { return concat("/proc/self/fd/", file_.get()); }

  /// Where the system allows it the draft has no name until it is whole, so even a kill leaves nothing behind.
  bool open_unnamed() {
#ifdef O_TMPFILE
    const std::string folder = path_.substr(0, path_.rfind('/') + 1) + '.';
    if (!in_place_) file_.reset(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    unnamed_ = file_.get() >= 0 && ::access(own_link().c_str(), F_OK) == 0;
#endif
    return unnamed_;
  }

  void write_through(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      detail::check_call(written >= 0 || errno == EINTR, "write", path_);
      if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
    }
  }

  std::string path_;
  std::string draft_;
  bool in_place_ = false;
  bool unnamed_ = false;
  detail::descriptor file_;
  std::vector<std::byte> pending_;
};

}  // namespace sheave
