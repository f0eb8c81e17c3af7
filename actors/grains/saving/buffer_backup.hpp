#pragma once

#include <memory>
#include <vector>

#include "actors/grains/commands/grain_queue.hpp"
#include "actors/grains/saving/named_buffers.hpp"

namespace gpubridge::actors {

/// What a grain's small buffers held before a call, in case that is refused halfway.
class buffer_backup {
public:
  /// Queues the reads, and waits for nothing.
  buffer_backup(const named_buffers& buffers, grain_queue& commands);
  buffer_backup(const buffer_backup&) = delete;
  buffer_backup& operator=(const buffer_backup&) = delete;
  ~buffer_backup();

  /// Queues the writes. It fails if the reads have.
  task<void> put_back(grain_queue& commands);
  bool has(const std::string& name) const { return copies_.contains(name); }

private:
  struct copy {
    any_buffer memory;
    std::shared_ptr<bytes> content;
  };

  std::map<std::string, copy> copies_;
  std::optional<future<void>> taken_;
};

} // namespace gpubridge::actors
