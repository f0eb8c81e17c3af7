#pragma once

#include <atomic>
#include <memory>
#include <string>

#include <gpubridge/detail/future_state.hpp>

namespace gpubridge::client {

class device_state;

/// Who makes the calls of a client's handle. The default is the client itself.
struct caller_identity {
  /// Handles with the same one are one caller.
  std::size_t number = 0;
  /// Of a grain.
  std::string name{};
  std::shared_ptr<device_state> home{};
  /// Counts those that have not ended. Null unless it is a grain.
  std::shared_ptr<std::atomic<std::uint64_t>> open_calls{};
};

const caller_identity& caller_of(const detail::anchor& keep);

} // namespace gpubridge::client
