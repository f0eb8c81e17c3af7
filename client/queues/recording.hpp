#pragma once

#include <memory>
#include <vector>

#include "client/queues/step_builder.hpp"

namespace gpubridge::client {

/// The commands of a list on one device, while they are taken down.
class recording {
public:
  explicit recording(device_state& device) : builder(device), device_(device) {}

  /// `value_bytes` is what its arguments take on the wire.
  void add(messages::recorded_step step, std::size_t value_bytes);
  /// Counts one more command. Past the list's limit, that is a flaw.
  bool has_room_for(std::size_t value_bytes);

  /// Sends the list, which has no flaw.
  std::shared_ptr<remote_resource> define();

  step_builder builder;
  std::vector<messages::recorded_step> steps;

private:
  device_state& device_;
  std::size_t size_bytes_ = 0;
};

} // namespace gpubridge::client
