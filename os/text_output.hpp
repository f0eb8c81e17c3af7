#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace gpubridge::os {

/// Writes to a descriptor that may block, such as a pipe that nobody reads, on a thread of its own.
///
/// While the descriptor takes text promptly, `write` returns once the text is out, so a crash loses
/// none. But callers wait for a tenth of their time at most. Beyond that the text waits alone, and
/// what finds no room is dropped. Safe to use from any thread.
class text_output {
public:
  struct options {
    int descriptor = -1;
    /// The application's own way to that descriptor, if what it prints later must come later.
    std::FILE* stream = nullptr;
    std::size_t max_waiting_bytes = 0;
    /// The text that stands in for so many dropped pieces.
    std::function<std::string(std::uint64_t)> describe_gap;
  };

  explicit text_output(options chosen) : options_(std::move(chosen)) {}
  text_output(const text_output&) = delete;
  text_output& operator=(const text_output&) = delete;
  /// Waits until all is written.
  ~text_output();

  /// False if it is dropped.
  bool write(std::string text);

  /// Waits until all is written, or nothing has been for `patience`.
  void flush(std::chrono::milliseconds patience);

private:
  using clock = std::chrono::steady_clock;

  struct piece {
    std::string text;
    /// If not 0, it is the gap that so many have left.
    std::uint64_t dropped = 0;
  };

  void await_written(std::unique_lock<std::mutex>& lock);
  void serve();
  void write_all_waiting();

  const options options_;
  std::mutex mutex_;
  std::condition_variable news_;
  std::condition_variable progress_;
  std::deque<piece> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::uint64_t accepted_ = 0;
  std::uint64_t written_ = 0;
  /// The thread is at work, and has the stream's lock.
  bool is_writing_ = false;
  /// A caller has waited in vain, and the thread has not caught up since.
  bool is_behind_ = false;
  bool is_ending_ = false;
  clock::time_point period_end_;
  clock::duration waited_{};
  std::thread thread_;
};

} // namespace gpubridge::os
