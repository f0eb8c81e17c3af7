#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

// CAF's own `connect` has no deadline and runs on the I/O thread, and its `publish` binds every
// interface by default. So sockets are made here, and handed to CAF once they are open.

namespace gpubridge::net {

struct endpoint {
  std::string host;
  std::uint16_t port = 0;
};

/// HOST:PORT, with an IPv6 host in brackets.
result<endpoint> parse_endpoint(const std::string& address);
std::string to_string(const endpoint& where);

struct listener {
  os::unique_fd socket;
  /// Where others can reach it: with the port that was bound, and a real host for a wildcard.
  std::string address;
};

/// Binds the first free port from that of `address` up to `last_port`. Only loopback is allowed,
/// unless `anywhere`.
result<listener> listen_on(const std::string& address, std::uint16_t last_port, bool anywhere);

/// Where others reach a listener at `address`, if they are told to look at HOST or HOST:PORT.
result<endpoint> advertised_endpoint(const std::string& told, const std::string& address);

/// Blocks for at most `patience`, and for as long as resolving the name takes.
result<os::unique_fd> connect_to(const std::string& address, std::chrono::milliseconds patience);

/// The address at the other end of a socket.
std::string peer_address(int socket);

/// This end of a socket, with a numeric host; empty if it has none.
endpoint local_endpoint(int socket);

} // namespace gpubridge::net
