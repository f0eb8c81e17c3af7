#pragma once

#include <memory>
#include <string>

#include <gpubridge/detail/future_state.hpp>

namespace gpubridge::client {

class device_state;
class received_copies;
struct open_calls;

/// Who makes the calls of a client's handle. The default is the client itself.
struct caller_identity {
  /// Handles with the same one are one caller.
  std::size_t number = 0;
  /// Of a grain.
  std::string name{};
  std::shared_ptr<device_state> home{};
  // These are null unless it is a grain.
  std::shared_ptr<open_calls> calls{};
  std::shared_ptr<received_copies> copies{};
};

const caller_identity& caller_of(const detail::anchor& keep);

} // namespace gpubridge::client
