#include "cluster/transport/sockets.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <limits>
#include <memory>
#include <vector>

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <fmt/core.h>

#include "os/system_error.hpp"
#include "os/text.hpp"

namespace gpubridge::net {

namespace {

struct socket_address {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  socket_address() = default;
  socket_address(const sockaddr* from, socklen_t size) : length(size) {
    std::memcpy(&storage, from, size);
  }

  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage); }

  endpoint numeric() {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    ::getnameinfo(raw(), length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV);
    endpoint where{host.data()};
    std::from_chars(port.data(), port.data() + port.size(), where.port);
    return where;
  }

  os::unique_fd open_socket() const {
    return os::unique_fd(
        ::socket(storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  }
};

/// IPv4 first, so that "localhost" means the same to a listener and to its clients.
result<std::vector<socket_address>> resolve(const endpoint& where) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  if (const int status =
          ::getaddrinfo(where.host.c_str(), std::to_string(where.port).c_str(), &hints, &list);
      status != 0) {
    return fail(errc::unreachable,
                fmt::format("cannot resolve {}: {}", where.host, gai_strerror(status)));
  }
  std::vector<socket_address> found;
  for (const auto* entry = list; entry != nullptr; entry = entry->ai_next) {
    found.emplace(entry->ai_family == AF_INET ? found.begin() : found.end(), entry->ai_addr,
                  entry->ai_addrlen);
  }
  ::freeaddrinfo(list);
  return found;
}

bool is_loopback(const std::string& numeric_host) {
  return numeric_host.starts_with("127.") || numeric_host == "::1";
}

std::string first_outward_host() {
  std::string host = "127.0.0.1";
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) {
    return host;
  }
  for (const auto* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
        (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP) {
      host = socket_address(entry->ifa_addr, sizeof(sockaddr_in)).numeric().host;
      break;
    }
  }
  ::freeifaddrs(list);
  return host;
}

/// The socket, or the error number.
tl::expected<os::unique_fd, int> try_listen(socket_address& address) {
  auto socket = address.open_socket();
  const int on = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket.get(), address.raw(), address.length) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 ||
      ::getsockname(socket.get(), address.raw(), &address.length) != 0) {
    return tl::unexpected(errno);
  }
  return socket;
}

tl::expected<os::unique_fd, int> try_connect(socket_address& address,
                                             std::chrono::milliseconds patience) {
  auto socket = address.open_socket();
  if (!socket ||
      (::connect(socket.get(), address.raw(), address.length) != 0 && errno != EINPROGRESS)) {
    return tl::unexpected(errno);
  }
  pollfd writable{socket.get(), POLLOUT, 0};
  const auto wait_ms =
      std::clamp<std::int64_t>(patience.count(), 0, std::numeric_limits<int>::max());
  int failure = ETIMEDOUT;
  if (TEMP_FAILURE_RETRY(::poll(&writable, 1, static_cast<int>(wait_ms))) > 0) {
    socklen_t size = sizeof failure;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &failure, &size);
  }
  if (failure != 0) {
    return tl::unexpected(failure);
  }
  return socket;
}

} // namespace

result<endpoint> parse_endpoint(const std::string& address) {
  const auto colon = address.rfind(':');
  endpoint where{address.substr(0, colon)};
  if (where.host.starts_with('[') && where.host.ends_with(']')) {
    where.host = where.host.substr(1, where.host.size() - 2);
  }
  const auto port = whole_number<std::uint16_t>(std::string_view(address).substr(colon + 1));
  if (colon != std::string::npos && !where.host.empty() && port) {
    where.port = *port;
    return where;
  }
  return fail(
      errc::invalid_argument,
      fmt::format("'{}' is not an address: write HOST:PORT, with a port up to 65535", address));
}

std::string to_string(const endpoint& where) {
  const bool is_ipv6 = where.host.find(':') != std::string::npos;
  return (is_ipv6 ? "[" + where.host + "]" : where.host) + ":" + std::to_string(where.port);
}

result<listener> listen_on(const std::string& address, std::uint16_t last_port, bool anywhere) {
  auto where = parse_endpoint(address);
  if (!where) {
    return fail(where.error());
  }
  const auto tried = last_port > where->port ? fmt::format("{}-{}", address, last_port) : address;
  for (;; ++where->port) {
    auto candidates = resolve(*where);
    if (!candidates) {
      return fail(candidates.error());
    }
    auto& local = candidates->front();
    if (!anywhere && !is_loopback(local.numeric().host)) {
      return fail(
          errc::invalid_argument,
          fmt::format("{} is not a loopback address, and whoever reaches a node can run "
                      "code on it; give --tls-dir (see `gpubridge certs`), or else --insecure",
                      address));
    }
    auto socket = try_listen(local);
    if (socket) {
      const auto bound = local.numeric();
      const bool wildcard = bound.host == "0.0.0.0" || bound.host == "::";
      return listener{std::move(*socket),
                      to_string({wildcard ? first_outward_host() : where->host, bound.port})};
    }
    if (socket.error() != EADDRINUSE || where->port >= last_port) {
      return os::system_failure("cannot listen on " + tried, socket.error());
    }
  }
}

result<endpoint> advertised_endpoint(const std::string& told, const std::string& address) {
  auto own = parse_endpoint(address);
  if (!own || told.empty()) {
    return own;
  }
  const bool has_port = told.find(':') != std::string::npos && !told.ends_with(']');
  auto where = parse_endpoint(has_port ? told : told + ":0");
  const bool is_bare_ipv6 = !told.starts_with('[') && std::ranges::count(told, ':') > 1;
  if (!where || is_bare_ipv6 || where->host == "0.0.0.0" || where->host == "::" ||
      where->host.find_first_of(" \t\r\n\"/,") != std::string::npos) {
    return fail(errc::invalid_argument,
                "expected the HOST or HOST:PORT that others can reach, with IPv6 in brackets");
  }
  where->port = where->port != 0 ? where->port : own->port;
  return where;
}

result<os::unique_fd> connect_to(const std::string& address, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  auto candidates = parse_endpoint(address).and_then(resolve);
  if (!candidates) {
    return fail(candidates.error());
  }
  int first_failure = 0;
  for (auto& candidate : *candidates) {
    auto socket = try_connect(candidate, std::chrono::ceil<std::chrono::milliseconds>(
                                             deadline - std::chrono::steady_clock::now()));
    if (socket) {
      return std::move(*socket);
    }
    first_failure = first_failure != 0 ? first_failure : socket.error();
  }
  return os::system_failure("cannot reach " + address, first_failure, errc::unreachable);
}

std::string peer_address(int socket) {
  socket_address address;
  if (::getpeername(socket, address.raw(), &address.length) != 0) {
    return "a peer";
  }
  return to_string(address.numeric());
}

endpoint local_endpoint(int socket) {
  socket_address address;
  return ::getsockname(socket, address.raw(), &address.length) == 0 ? address.numeric()
                                                                    : endpoint{};
}

} // namespace gpubridge::net
