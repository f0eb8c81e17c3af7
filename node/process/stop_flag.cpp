#include "node/process/stop_flag.hpp"

#include <sys/eventfd.h>

#include "os/system_error.hpp"

namespace gpubridge::node {

result<stop_flag> stop_flag::make() {
  os::unique_fd event(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event) {
    return os::system_failure("cannot make an eventfd");
  }
  return stop_flag(std::move(event));
}

void stop_flag::set() const {
  ::eventfd_write(event_.get(), 1);
}

} // namespace gpubridge::node
