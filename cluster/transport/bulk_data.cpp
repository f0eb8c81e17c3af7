#include "cluster/transport/bulk_data.hpp"

#include <algorithm>
#include <atomic>

namespace gpubridge::net {

namespace {

std::array<std::atomic<std::uint64_t>, messages::bulk_path_names.size()> counted;

} // namespace

messages::queue_step* step_of(messages::message& message) {
  auto* command = std::get_if<messages::device_command>(&message);
  auto* queued = command != nullptr ? std::get_if<messages::enqueue>(&command->body) : nullptr;
  return queued != nullptr ? &queued->step : nullptr;
}

shared_bytes* payload_of(messages::message& message) {
  if (auto* read = std::get_if<messages::read_data>(&message)) {
    return &read->data;
  }
  if (auto* note = std::get_if<messages::exchange_note>(&message)) {
    return &note->data;
  }
  auto* write = std::get_if<messages::write_step>(step_of(message));
  return write != nullptr ? &write->data : nullptr;
}

void count_bulk_bytes(messages::bulk_path path, std::uint64_t size_bytes) {
  counted.at(static_cast<std::size_t>(path)).fetch_add(size_bytes, std::memory_order_relaxed);
}

messages::bulk_statistics counted_bulk_bytes() {
  messages::bulk_statistics sheet{};
  std::ranges::copy(counted, sheet.begin());
  return sheet;
}

} // namespace gpubridge::net
