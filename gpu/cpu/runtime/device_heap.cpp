#include "gpu/cpu/runtime/device_heap.hpp"

#include <algorithm>

#include "gpu/cpu/alignment.hpp"

namespace gpubridge::gpu::cpu {

result<void> device_heap::open(arena& memory) {
  const std::lock_guard lock(mutex_);
  if (storage_) {
    return {};
  }
  return memory.allocate_apart(client_, capacity_bytes).map([&](auto made) {
    storage_ = std::move(made);
  });
}

std::uint64_t device_heap::allocate(std::uint64_t size_bytes) {
  constexpr std::uint64_t alignment = 16;
  const std::lock_guard lock(mutex_);
  if (!storage_ || size_bytes > capacity_bytes) {
    return 0;
  }
  size_bytes = round_up(std::max<std::uint64_t>(size_bytes, 1), alignment);
  const auto offset = ranges_.take(size_bytes);
  if (!offset) {
    return 0;
  }
  std::fill_n(storage_->data() + *offset, size_bytes, std::byte{});
  sizes_.emplace(storage_->address() + *offset, size_bytes);
  return storage_->address() + *offset;
}

bool device_heap::release(std::uint64_t address) {
  const std::lock_guard lock(mutex_);
  const auto entry = sizes_.extract(address);
  if (entry) {
    ranges_.give_back(address - storage_->address(), entry.mapped());
  }
  return !entry.empty();
}

std::shared_ptr<device_heap> heap_table::of(std::uint64_t client) {
  const std::lock_guard lock(mutex_);
  auto& heap = by_client_[client];
  if (!heap) {
    heap = std::make_shared<device_heap>(client);
  }
  return heap;
}

void heap_table::forget(std::uint64_t client) {
  const std::lock_guard lock(mutex_);
  by_client_.erase(client);
}

} // namespace gpubridge::gpu::cpu
