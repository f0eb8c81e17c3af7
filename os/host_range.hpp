#pragma once

// The process's list of long-lived memory that a device may pin, and then copy from and to by
// itself.
//
// Unpinning may have to wait for the device, so a range has two kinds of holders. Whoever keeps
// data in it holds a use. A device that has pinned it holds only the range, and lets go some time
// after the last use has ended. The memory stays until both kinds have gone.
//
// Any thread may use all of this.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include <gpubridge/detail/fork_count.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge::os {

enum class range_origin : std::uint8_t { this_process, other_process };

class host_range : public std::enable_shared_from_this<host_range> {
public:
  /// Lists whole pages, which must keep their place until `release` is called. A forked child
  /// must not inherit them, and does not call it. The result is a use.
  static std::shared_ptr<host_range> list(std::span<std::byte> pages, range_origin origin,
                                          std::function<void()> release);

  /// Maps and lists new pages of zeros. The result is a use.
  static result<std::shared_ptr<host_range>> allocate(std::size_t size_bytes);

  /// The range that has all of `part`, or null. The result is no use.
  static std::shared_ptr<host_range> find(std::span<const std::byte> part);

  /// A new use. `shared_from_this` and `weak_from_this` give none.
  std::shared_ptr<host_range> use();

  host_range(std::span<std::byte> pages, range_origin origin, std::function<void()> release);
  host_range(const host_range&) = delete;
  host_range& operator=(const host_range&) = delete;
  ~host_range();

  std::span<std::byte> pages() const { return pages_; }
  range_origin origin() const { return origin_; }
  bool is_used() const { return uses_ > 0; }

private:
  const std::span<std::byte> pages_;
  const range_origin origin_;
  const std::function<void()> release_;
  const std::uint32_t fork_count_ = detail::fork_count;
  std::atomic<unsigned> uses_ = 0;
};

/// Stands for a device that pins ranges.
class range_watcher {
public:
  /// `on_unused` runs on the thread that ends a range's last use, and must not block.
  explicit range_watcher(std::function<void(const host_range&)> on_unused);
  range_watcher(const range_watcher&) = delete;
  range_watcher& operator=(const range_watcher&) = delete;
  /// Waits for a call in progress.
  ~range_watcher();

  static bool any_exists();
};

} // namespace gpubridge::os
