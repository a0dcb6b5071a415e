#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <thread>

#include <unistd.h>

#include "sheave/formats/bytes.hpp"

#include "commands.hpp"

namespace cli {

/// On a terminal, one line that says what the command is doing, once that takes a while. It is erased at the end.
class progress {
 public:
  /// An activity is a literal. Flags that print as lowering goes leave no room for the line.
  progress(const char* activity, const lowering_options& options) : activity_(activity) {
    if (::isatty(STDERR_FILENO) != 0 && !options.print_graphs && !options.time_passes)
      painter_ = std::thread([this] { paint(); });
  }

  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;
  ~progress() { finish(); }

  void set(const char* activity, int percent = -1) {
    activity_ = activity;
    percent_ = percent;
  }

  void finish() {
    if (!painter_.joinable()) return;
    {
      const std::lock_guard lock(mutex_);
      finished_ = true;
    }
    wake_.notify_one();
    painter_.join();
  }

 private:
  void paint() {
    constexpr std::chrono::milliseconds interval{250};
    const auto start = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    bool shown = false;
    for (; !wake_.wait_for(lock, interval, [this] { return finished_; }); shown = true) {
      std::fprintf(stderr, "\r%s", activity_.load());
      if (const int percent = percent_; percent >= 0) std::fprintf(stderr, ": %d%%", percent);
      std::fprintf(stderr, " (%.0f s)\x1b[K",
                   std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    if (shown) std::fputs("\r\x1b[K", stderr);
  }

  std::atomic<const char*> activity_;
  std::atomic<int> percent_ = -1;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool finished_ = false;
  std::thread painter_;
};

/// Passes bytes on, and shows how far it has come.
class progress_sink final : public sheave::byte_sink {
 public:
  progress_sink(sheave::byte_sink& inner, progress& shown) : inner_(inner), shown_(shown) {}

  void expect(std::uint64_t size) override { inner_.expect(total_ = size); }

  void write(std::span<const std::byte> bytes) override {
    shown_.set("packing weights", static_cast<int>(100 * written_ / total_));
    inner_.write(bytes);
    written_ += bytes.size();
  }

 private:
  sheave::byte_sink& inner_;
  progress& shown_;
  std::uint64_t total_ = 1;
  std::uint64_t written_ = 0;
};

}  // namespace cli
