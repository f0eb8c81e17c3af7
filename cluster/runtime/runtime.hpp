#pragma once

// The seam: all that gpubridge needs of CAF. Only the files under seam/ include CAF's headers.

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "cluster/runtime/actor.hpp"
#include "os/unique_fd.hpp"

namespace caf {
class scheduled_actor;
}

namespace gpubridge::net {

/// Hears of one socket, on the I/O thread.
class socket_handler {
public:
  virtual ~socket_handler() = default;

  virtual void on_data(std::span<const std::byte> data) = 0;
  /// All that was given to `socket_broker::write` is with the kernel.
  virtual void on_drained() = 0;
  virtual void on_socket_closed() = 0;
};

/// A CAF broker. Only tasks posted to it, and its handlers, may call it. A socket is known by
/// its descriptor, which the broker owns; `shutdown` on it is the way to close one.
class socket_broker {
public:
  /// Gives a new connection its handler, or null to refuse it.
  using acceptor = std::function<std::shared_ptr<socket_handler>(int socket)>;

  virtual ~socket_broker() = default;

  virtual void adopt(os::unique_fd socket, std::shared_ptr<socket_handler> handler) = 0;
  virtual void accept_on(os::unique_fd listener, acceptor accept) = 0;
  virtual void write(int socket, std::span<const std::byte> data) = 0;
};

/// An actor system of our own, beside any that the application has. Destroying it closes its
/// sockets; its other actors are closed before that.
class runtime : public spawner {
public:
  /// `threads` run the actors that `spawn` makes; the broker has one more.
  static std::unique_ptr<runtime> start(unsigned threads);

  virtual actor_ref<socket_broker> broker() = 0;
};

/// Called inside one of the application's own actors. Calling the result, once and from any
/// thread, has that actor run `task`, unless it has ended. The actor lives until then, as it would
/// for a request of its own, and is the one to destroy `task`.
std::function<void()> suspend_in(caf::scheduled_actor& self, std::function<void()> task);

/// Whether this thread runs the actors of any CAF system, ours or the application's.
bool is_actor_thread();

} // namespace gpubridge::net
