#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>

namespace gpubridge::actors {

/// Stored, so it grows only at its end.
struct logged_message {
  /// CBOR, or empty where it only tells of a loss.
  bytes content{};
  /// Something that its publisher sent before it may have been lost.
  bool follows_loss = false;
};

/// A topic's latest messages, numbered from 0.
class message_log {
public:
  /// What a reader gets next.
  struct extract {
    /// Says what it has missed before those; empty for nothing.
    std::string gap;
    std::uint64_t from = 0;
    std::uint64_t to = 0;
  };

  std::uint64_t begin() const { return end_ - kept_.size(); }
  std::uint64_t end() const { return end_; }
  const bytes& at(std::uint64_t number) const { return kept_[number - begin()].content; }

  /// Drops the oldest beyond its limits.
  void append(logged_message next);
  /// From `next` on, which is at most `end`. It has a message if there is any, whatever its size.
  extract read(std::uint64_t next, std::size_t max_count, std::size_t max_bytes) const;

  /// The last ones, from `from` on as far as they fit.
  std::vector<logged_message> tail(std::uint64_t from, std::size_t max_bytes) const;
  /// Of an empty log.
  void restore(std::vector<logged_message> tail, std::uint64_t end);

private:
  std::deque<logged_message> kept_;
  std::uint64_t end_ = 0;
  std::size_t size_bytes_ = 0;
};

} // namespace gpubridge::actors
