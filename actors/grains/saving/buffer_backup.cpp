#include "actors/grains/saving/buffer_backup.hpp"

#include "client/hosting/hosting.hpp"

namespace gpubridge::actors {

namespace {

namespace hosting = client::hosting;

constexpr std::uint64_t max_copied_bytes = 64 << 10;

} // namespace

buffer_backup::buffer_backup(const named_buffers& buffers, grain_queue& commands) {
  auto left_bytes = max_copied_bytes;
  for (const auto& [name, each] : buffers.all()) {
    // Putting an exposed one back would undo what others have written.
    if (const auto size_bytes = each.memory.size_bytes();
        size_bytes != 0 && size_bytes <= left_bytes && !each.is_exposed()) {
      left_bytes -= size_bytes;
      const auto content = std::make_shared<bytes>(size_bytes);
      hosting::enqueue_read(commands.get(), each.memory, content);
      copies_.emplace(name, copy{each.memory, content});
    }
  }
  if (!copies_.empty()) {
    taken_ = commands.passed();
  }
}

buffer_backup::~buffer_backup() {
  if (taken_) {
    taken_->on_ready([](const result<void>&) {}); // The queue tells of its own failure.
  }
}

task<void> buffer_backup::put_back(grain_queue& commands) {
  auto taken = std::exchange(taken_, std::nullopt);
  if (!taken) {
    co_return;
  }
  unwrap(co_await *taken);
  for (const auto& [name, each] : copies_) {
    hosting::enqueue_write(commands.get(), each.memory, shared_bytes(std::move(*each.content)));
  }
}

} // namespace gpubridge::actors
