#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "gpu/cpu/runtime/zone_allocator.hpp"
#include "gpu/device.hpp"
#include "gpu/memory/host_memory.hpp"

namespace gpubridge::gpu::cpu {

/// A range of the arena.
class buffer : public memory {
public:
  buffer(std::byte* data, std::uint64_t address, std::uint64_t size_bytes)
      : data_(data), address_(address), size_bytes_(size_bytes) {}

  std::uint64_t size_bytes() const final { return size_bytes_; }
  std::uint64_t address() const final { return address_; }
  void* native_pointer(std::uint64_t offset) const final { return data_ + offset; }
  std::byte* data() const { return data_; }

  /// A large buffer takes the machine's memory only when it is written. Whoever may write a range
  /// calls this first, and gets `errc::out_of_memory` if others have taken it meanwhile.
  virtual result<void> commit(std::uint64_t /*offset*/, std::uint64_t /*size_bytes*/) { return {}; }
  virtual bool is_committed() const { return true; }

protected:
  void move_to(std::byte* data) {
    address_ += data - data_;
    data_ = data;
  }

private:
  std::byte* data_;
  std::uint64_t address_;
  std::uint64_t size_bytes_;
};

/// All of a device's global memory, in one mapping, so that one comparison confines an access.
/// Kernels see it at an address of its own, which tells nothing of the host's. Any thread may use
/// it.
class arena : public resource, public std::enable_shared_from_this<arena> {
public:
  /// A limit of 0 is what the machine can give. It is lowered where addresses are short.
  static result<std::shared_ptr<arena>> create(std::uint64_t limit_bytes,
                                               const std::filesystem::path& system_root,
                                               bool has_fixed_address = false);
  ~arena() override;

  static std::uint64_t footprint_bytes(memory_owner owner, std::uint64_t size_bytes);

  /// Zero-filled.
  result<std::shared_ptr<buffer>> allocate(memory_owner owner, std::uint64_t size_bytes);
  /// For variables and heaps: committed, and with margins.
  result<std::shared_ptr<buffer>> allocate_apart(std::uint64_t client, std::uint64_t size_bytes);

  /// Drops what was kept for the client's next buffers.
  void forget(std::uint64_t client);

  std::byte* data() const { return space_.data(); }
  std::uint64_t address() const { return address_; }
  /// Where the last buffer ends.
  std::uint64_t extent_bytes() const { return extent_bytes_; }
  std::uint64_t limit_bytes() const { return limit_bytes_; }
  std::uint64_t free_bytes() const;
  /// The size of each buffer, by its address.
  std::map<std::uint64_t, std::uint64_t> buffers() const;

private:
  class allocation;

  /// A large buffer's footprint that still has its pages, unless the system has needed them.
  /// Clearing new pages takes as long as most kernels take to fill them.
  struct spare_range {
    std::uint64_t client = 0;
    std::uint64_t start = 0;
    std::uint64_t size_bytes = 0;
  };

  arena(std::span<std::byte> mapping, std::span<std::byte> space, std::uint64_t limit_bytes,
        std::uint64_t address, std::unique_ptr<host_memory> host);

  /// Where the buffer's footprint starts.
  result<std::uint64_t> take(memory_owner owner, std::uint64_t size_bytes);
  void give_back(memory_owner owner, std::uint64_t start, std::uint64_t size_bytes, bool is_kept);
  /// Gives back an untouched footprint for a spare one, if there is one.
  std::uint64_t trade(memory_owner owner, std::uint64_t start, std::uint64_t size_bytes);
  /// With the lock held.
  void drop_spares(const std::function<bool(const spare_range&)>& is_unwanted);

  const std::span<std::byte> mapping_;
  const std::span<std::byte> space_;
  const std::uint64_t limit_bytes_;
  const std::uint64_t address_;
  const std::unique_ptr<host_memory> host_;
  std::atomic<std::uint64_t> uncommitted_bytes_ = 0;
  std::atomic<std::uint64_t> extent_bytes_ = 0;

  mutable std::mutex mutex_;
  std::uint64_t used_bytes_ = 0;
  zone_allocator zones_;
  /// The oldest first.
  std::vector<spare_range> spares_;
  std::map<std::uint64_t, std::uint64_t> buffers_;
};

} // namespace gpubridge::gpu::cpu
