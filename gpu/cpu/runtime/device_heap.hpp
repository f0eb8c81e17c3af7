#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "gpu/cpu/runtime/arena.hpp"

namespace gpubridge::gpu::cpu {

/// What `malloc` and `free` work on. Each client has one, and its blocks outlive
/// their launch. The books are kept where no kernel can reach them. Any thread may use it.
class device_heap {
public:
  /// A GPU's default.
  static constexpr std::uint64_t capacity_bytes = std::uint64_t{8} << 20U;

  explicit device_heap(std::uint64_t client) : client_(client) {}

  /// Takes its memory from the arena, the first time.
  result<void> open(arena& memory);

  /// The address of zeroed memory; 0 if there is no room.
  std::uint64_t allocate(std::uint64_t size_bytes);
  /// False for an address that `allocate` did not give, or that was released since.
  bool release(std::uint64_t address);

private:
  const std::uint64_t client_;
  std::mutex mutex_;
  std::shared_ptr<buffer> storage_;
  range_allocator ranges_{capacity_bytes};
  /// By address.
  std::unordered_map<std::uint64_t, std::uint64_t> sizes_;
};

/// Any thread may use it.
class heap_table {
public:
  std::shared_ptr<device_heap> of(std::uint64_t client);
  void forget(std::uint64_t client);

private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<device_heap>> by_client_;
};

} // namespace gpubridge::gpu::cpu
