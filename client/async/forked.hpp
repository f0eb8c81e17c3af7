#pragma once

#include <memory>

#include <gpubridge/error.hpp>

namespace gpubridge::client {

class trace_state;

/// What a forked child gets from its parent's handles and futures.
inline error forked_error() {
  return {errc::stale_handle,
          "it was made before this process was forked, and is the parent's; connect anew"};
}

/// One that fails to finish.
std::shared_ptr<trace_state> failed_trace(error cause);

} // namespace gpubridge::client
