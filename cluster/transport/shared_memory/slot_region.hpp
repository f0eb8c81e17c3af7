#pragma once

// A shared file that one process fills with payloads and another reads. It is cut into slots of one
// chunk, each with a flag that the sender sets and the receiver clears; neither ever waits.

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "messages/protocol.hpp"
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

  explicit slot_region(std::byte* mapping) : mapping_(mapping) {}
  slot_region(const slot_region&) = delete;
  slot_region& operator=(const slot_region&) = delete;
  ~slot_region();

  /// Copies at most a chunk into a free slot, if there is one.
  std::optional<std::uint32_t> put(std::span<const std::byte> payload);
  /// Gives the system the memory of the free slots. True if that was all of them.
  bool trim();

  /// The slot is free again once the result has gone.
  result<shared_bytes> take(messages::region_slot filled);

private:
  static result<std::shared_ptr<slot_region>> map(int file);

  std::atomic_ref<std::uint32_t> flag_of(std::uint32_t slot) const;
  bool try_claim(std::uint32_t slot) const;
  std::byte* data_of(std::uint32_t slot) const;

  std::byte* const mapping_;
};

} // namespace gpubridge::net
