#pragma once

// A shared file that one process fills with payloads and another reads. It is cut into slots of one
// chunk, each with a flag that the sender sets and the receiver clears; neither ever waits.
//
// In a process with a GPU, the receiver lists the slots as an `os::host_range`, so that the GPU may
// pin them. Trimming would leave the GPU with pages that the file no longer has. So one more flag
// is held either by the sender while it trims, or by the receiver for as long as the range exists.

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "messages/protocol.hpp"
#include "os/host_range.hpp"
#include "os/unique_fd.hpp"

namespace gpubridge::net {

/// Safe to use from any thread.
class slot_region : public std::enable_shared_from_this<slot_region> {
public:
  /// Twice a queue's window.
  static constexpr std::uint32_t slots = 32;

  /// The sender's. `offer` lets a process of the same user on this machine open it, for as long as
  /// `file` stays open.
  static result<std::shared_ptr<slot_region>> create(messages::region_offer& offer,
                                                     os::unique_fd& file);
  /// The receiver's. It opens nothing but a region, whatever the offer says.
  static result<std::shared_ptr<slot_region>> open(const messages::region_offer& offer);

  explicit slot_region(std::shared_ptr<std::byte> mapping) : mapping_(std::move(mapping)) {}

  /// Copies at most a chunk into a free slot, if there is one.
  std::optional<std::uint32_t> put(std::span<const std::byte> payload);
  /// Gives the system the memory of the free slots, unless they may be pinned. True if that was all
  /// of them.
  bool trim();

  /// The slot is free again once the result has gone.
  result<shared_bytes> take(messages::region_slot filled);
  /// Lets a GPU unpin the slots, until the next `take`. False while a payload is left.
  bool rest();

private:
  static result<std::shared_ptr<slot_region>> map(int file);

  std::atomic_ref<std::uint32_t> flag_of(std::uint32_t slot) const;
  bool try_claim(std::uint32_t slot) const;
  std::byte* data_of(std::uint32_t slot) const;

  void list_for_pinning();

  /// Shared with the range, which may outlive the region.
  const std::shared_ptr<std::byte> mapping_;

  std::mutex mutex_;
  std::weak_ptr<os::host_range> range_;
  std::shared_ptr<os::host_range> range_use_;
  std::atomic<unsigned> payloads_ = 0;
};

} // namespace gpubridge::net
