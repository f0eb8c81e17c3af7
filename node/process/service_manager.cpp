#include "node/process/service_manager.hpp"

#include <cstddef>

#include <sys/socket.h>
#include <sys/un.h>

#include "os/child_process.hpp"
#include "os/unique_fd.hpp"

namespace gpubridge::node {

service_manager::service_manager() : socket_name_(os::variable("NOTIFY_SOCKET")) {}

void service_manager::tell_ready() const {
  send("READY=1");
}

void service_manager::tell_stopping(std::chrono::milliseconds time) const {
  send("STOPPING=1\nEXTEND_TIMEOUT_USEC=" +
       std::to_string(std::chrono::microseconds(time).count()));
}

void service_manager::send(const std::string& message) const {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (socket_name_.empty() || socket_name_.size() > sizeof address.sun_path) {
    return;
  }
  socket_name_.copy(address.sun_path, socket_name_.size());
  if (socket_name_.front() == '@') { // In the abstract namespace.
    address.sun_path[0] = '\0';
  }
  const os::unique_fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ::sendto(socket.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
           reinterpret_cast<const sockaddr*>(&address),
           static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + socket_name_.size()));
}

} // namespace gpubridge::node
