#pragma once

// How the devices of one machine read each other's memory. Each has one block that the others may
// open, and nothing else of it is visible to them. The rules of `device.hpp` hold here too.

#include "gpu/device.hpp"

namespace gpubridge::gpu {

class own_block : public resource {
public:
  virtual std::shared_ptr<memory> storage() = 0;
  /// For `peer_access::open_peer`.
  virtual bytes handle() const = 0;
  /// Whether a living process may still read it for that job. Once this is false, none can begin
  /// to.
  virtual bool is_read_for(std::uint64_t job) = 0;
};

class peer_block : public resource {
public:
  /// What a `copy_operation` may read from. The owner's `is_read_for(job)` holds until the result
  /// has gone. Null if the owner has found that false already.
  virtual std::shared_ptr<memory> storage_for(std::uint64_t job) = 0;
};

class peer_access : public resource {
public:
  /// The same for the devices that may be able to open each other's blocks.
  virtual std::string machine() const = 0;

  /// Every call gives the same block, which is not cleared. It lasts as long as the device.
  virtual void open_own(std::uint64_t size_bytes, callback<std::shared_ptr<own_block>> done) = 0;
  /// After `open_own`. It copies a small pattern from there, and fails unless that arrives whole.
  virtual void open_peer(bytes handle, callback<std::shared_ptr<peer_block>> done) = 0;
};

} // namespace gpubridge::gpu
