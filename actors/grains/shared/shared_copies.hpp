#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/shared_data.hpp>

#include "client/async/promise.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge::actors {

using shared_copy = versioned<any_buffer>;

/// One device's copies of shared data, as messages/shared_data.hpp explains them. Safe to use from
/// any thread.
class shared_copies : public std::enable_shared_from_this<shared_copies> {
public:
  shared_copies(const cluster& own, device home);

  /// The copy that the device has. Only if that is older than `at_least`, or if there is none, it
  /// waits for the latest.
  future<shared_copy> get(const std::string& name, std::uint64_t at_least);
  std::uint64_t size_bytes() const;

private:
  struct reader {
    std::uint64_t at_least = 0;
    client::promise<shared_copy> answer;
  };

  struct entry {
    std::optional<shared_copy> copy{};
    std::uint64_t tag = 0;
    std::chrono::steady_clock::time_point used_at{};
    /// Those that the fetch under way will answer, and those that came after it had begun.
    std::vector<reader> served{};
    std::vector<reader> waiting{};
    net::timer_id next_poll = 0;
    bool is_fetching = false;
  };

  void poll(const std::string& name);
  /// Releases the lock.
  void fetch(const std::string& name, entry& known, std::unique_lock<std::mutex>& lock);
  void on_answer(const std::string& name, const result<bytes>& answer);
  /// `latest` has no buffer if there is no data, or if `tag` is that of the copy.
  void on_fetched(const std::string& name, std::uint64_t tag,
                  result<std::optional<shared_copy>> latest);

  const cluster client_;
  const device home_;
  mutable std::mutex mutex_;
  std::map<std::string, entry> entries_;
};

} // namespace gpubridge::actors
