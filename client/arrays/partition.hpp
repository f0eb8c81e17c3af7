#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "client/session/device_choice.hpp"

namespace gpubridge::client {

/// The rows of each device, in proportion to its compute units and within its memory. All but the
/// last count are multiples of `unit`.
result<std::vector<std::uint64_t>> deal_rows(std::span<const device_info> devices,
                                             std::uint64_t rows, std::uint64_t row_bytes,
                                             std::uint64_t unit);

/// Which rows each shard has, and on which device it is now. Arrays that share one move together.
/// Safe to use from any thread.
class partition {
public:
  struct slot {
    std::uint64_t first_row = 0;
    std::uint64_t rows = 0;
    device where;
    /// How often it has moved, and why it last did.
    unsigned moves = 0;
    error cause{};
  };

  /// With `favours_spread`, even few rows go to all devices, and shards may end within a tile.
  static result<std::shared_ptr<partition>> plan(const cluster& owner, const sharding& how,
                                                 std::uint64_t rows, std::size_t element_bytes,
                                                 bool favours_spread);
  /// One with these slots, which move among the devices that match. While an equal one is in use
  /// that has not moved, it is that one, so that arrays which are cut alike also move together.
  static std::shared_ptr<partition> of(const cluster& owner, const device_filter& devices,
                                       std::vector<slot> slots);
  /// One shard, whose work fails with `cause`.
  static std::shared_ptr<partition> failed(const cluster& owner, std::uint64_t rows,
                                           const error& cause);

  partition(const cluster& owner, device_filter devices, std::vector<slot> slots)
      : filter_(std::move(devices)), choice_(owner, filter_), slots_(std::move(slots)) {}

  const device_filter& filter() const { return filter_; }

  std::size_t size() const { return slots_.size(); }
  std::uint64_t rows() const { return slots_.back().first_row + slots_.back().rows; }

  slot at(std::size_t index);

  /// Whether work that failed on `used` is worth another try. If the device is to blame, the shard
  /// moves.
  bool move_after(std::size_t index, const slot& used, const error& cause);

private:
  void move(slot& lost, const error& cause);
  bool is_like(const device_filter& devices, std::span<const slot> slots);

  const device_filter filter_;
  std::mutex mutex_;
  device_choice choice_;
  std::vector<slot> slots_;
};

} // namespace gpubridge::client
