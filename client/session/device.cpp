#include <gpubridge/device.hpp>

#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

using client::handle_access;

const device_info& device::info() const {
  return state()->info;
}

future<void> device::ready() const {
  // An empty buffer is the least that makes the device's grain answer.
  return queue().allocate(dtype::u8, 0).ready();
}

queue device::queue() const {
  return gpubridge::queue(
      {std::make_shared<client::queue_state>(state(), state()->open_queue()), keep()});
}

queue device::default_queue() const {
  return gpubridge::queue(
      {std::make_shared<client::queue_state>(state(), state()->default_queue()), keep()});
}

future<void> device::synchronize() const {
  std::vector<future<void>> flushes;
  for (auto& flow : state()->node->busy_queues(state()->index)) {
    flushes.push_back(client::queue_state(state(), std::move(flow)).flush());
  }
  flushes.push_back(default_queue().flush()); // It may have failed unseen.
  return handle_access::anchored(when_all(std::move(flushes)), keep());
}

future<memory_statistics> device::memory() const {
  auto asked = state()->node->ask_device(
      state()->index, [](messages::request_id request) { return messages::query_memory{request}; });
  return handle_access::anchored(std::move(asked).transform(net::reply_as<memory_statistics>),
                                 keep());
}

device any_buffer::device() const {
  return gpubridge::device({state()->device(), keep()});
}

future<void> any_buffer::ready() const {
  return handle_access::anchored(state()->ready(), keep());
}

any_buffer any_buffer::slice_elements(std::uint64_t first, std::uint64_t count,
                                      std::size_t element_bytes) const {
  any_buffer part = *this;
  const auto size = size_bytes_ / element_bytes;
  // No buffer has the largest offset, so the node refuses a bad slice in its turn.
  const bool fits = offset_ != UINT64_MAX && first <= size && count <= size - first;
  part.offset_ = fits ? offset_ + (first * element_bytes) : UINT64_MAX;
  part.size_bytes_ = fits ? count * element_bytes : 0;
  return part;
}

} // namespace gpubridge
