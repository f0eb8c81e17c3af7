#include "client/hosting/queue_trouble.hpp"

#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client::hosting {

bool is_in_trouble(const queue& commands) {
  return handle_access::state(commands)->flow->is_in_trouble();
}

} // namespace gpubridge::client::hosting
