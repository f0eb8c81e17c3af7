#include "messages/chunk_memory.hpp"

#include <mutex>
#include <utility>
#include <vector>

#include "messages/commands.hpp"
#include "os/fork.hpp"
#include "os/host_range.hpp"

namespace gpubridge::messages {

namespace {

constexpr std::size_t blocks_per_slab = 16;
constexpr std::size_t max_slabs = 4;
constexpr std::size_t max_spares = 64;

/// Blocks come from slabs, which a GPU may pin and which are never freed. Past those they come
/// from the heap, and are recycled only while the slabs are in demand.
class block_pool {
public:
  block_pool() : fork_count_(detail::fork_count) {}

  std::shared_ptr<std::byte[]> take() {
    std::unique_lock lock(mutex_);
    if (free_in_slabs_.empty() && slabs_.size() < max_slabs) {
      add_slab();
    }
    std::byte* block = nullptr;
    const bool is_in_slab = !free_in_slabs_.empty();
    if (is_in_slab) {
      block = free_in_slabs_.back();
      free_in_slabs_.pop_back();
    } else if (!spares_.empty()) {
      block = spares_.back().release();
      spares_.pop_back();
    }
    lock.unlock();
    return {block != nullptr ? block : new std::byte[chunk_frame_bytes],
            [this, is_in_slab](std::byte* done) { give_back(done, is_in_slab); }};
  }

private:
  void add_slab() {
    if (auto made = os::host_range::allocate(blocks_per_slab * chunk_frame_bytes)) {
      for (std::size_t index = 0; index < blocks_per_slab; ++index) {
        free_in_slabs_.push_back((*made)->pages().data() + (index * chunk_frame_bytes));
      }
      slabs_.push_back(std::move(*made));
    }
  }

  void give_back(std::byte* block, bool is_in_slab) {
    std::unique_ptr<std::byte[]> from_heap(is_in_slab ? nullptr : block);
    std::vector<std::unique_ptr<std::byte[]>> unwanted;
    if (fork_count_ != detail::fork_count) {
      return;
    }
    const std::scoped_lock lock(mutex_);
    if (is_in_slab) {
      free_in_slabs_.push_back(block);
    }
    if (2 * free_in_slabs_.size() > max_slabs * blocks_per_slab) {
      unwanted.swap(spares_);
    } else if (from_heap && spares_.size() < max_spares) {
      spares_.push_back(std::move(from_heap));
    }
  }

  const std::uint32_t fork_count_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<os::host_range>> slabs_;
  std::vector<std::byte*> free_in_slabs_;
  std::vector<std::unique_ptr<std::byte[]>> spares_;
};

} // namespace

std::shared_ptr<std::byte[]> allocate_chunk(std::size_t size_bytes) {
  if (size_bytes < chunk_bytes / 4 || size_bytes > chunk_frame_bytes) {
    return std::make_unique_for_overwrite<std::byte[]>(size_bytes);
  }
  return os::per_process<block_pool>().take();
}

} // namespace gpubridge::messages
