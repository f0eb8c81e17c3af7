#include "messages/chunk_memory.hpp"

#include <mutex>
#include <vector>

#include "messages/commands.hpp"
#include "os/fork.hpp"

namespace gpubridge::messages {

namespace {

constexpr std::size_t max_spares = 64;

struct spare_blocks {
  std::mutex mutex;
  std::vector<std::unique_ptr<std::byte[]>> blocks;
};

std::unique_ptr<std::byte[]> take_block() {
  auto& [mutex, blocks] = os::per_process<spare_blocks>();
  const std::scoped_lock lock(mutex);
  if (blocks.empty()) {
    return std::make_unique_for_overwrite<std::byte[]>(chunk_frame_bytes);
  }
  auto newest = std::move(blocks.back());
  blocks.pop_back();
  return newest;
}

void give_back(std::byte* memory) {
  std::unique_ptr<std::byte[]> block(memory);
  auto& [mutex, blocks] = os::per_process<spare_blocks>();
  const std::scoped_lock lock(mutex);
  if (blocks.size() < max_spares) {
    blocks.push_back(std::move(block));
  }
}

} // namespace

std::shared_ptr<std::byte[]> allocate_chunk(std::size_t size_bytes) {
  if (size_bytes < chunk_bytes / 4 || size_bytes > chunk_frame_bytes) {
    return std::make_unique_for_overwrite<std::byte[]>(size_bytes);
  }
  return {take_block().release(), give_back};
}

} // namespace gpubridge::messages
