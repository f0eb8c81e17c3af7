#include <vector>

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include "benchmarks/harness.hpp"
#include "benchmarks/remote/peers.hpp"
#include "cluster/transport/sockets.hpp"

namespace gpubridge::bench {

namespace {

enum class order : std::uint8_t { echo, take, give };

os::unique_fd blocking(os::unique_fd socket) {
  const int on = 1;
  ::fcntl(socket.get(), F_SETFL, 0);
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

void send_all(const os::unique_fd& socket, const void* data, std::size_t size) {
  if (::send(socket.get(), data, size, MSG_NOSIGNAL) != static_cast<ssize_t>(size)) {
    die("raw TCP could not send");
  }
}

void receive_all(const os::unique_fd& socket, void* data, std::size_t size) {
  if (::recv(socket.get(), data, size, MSG_WAITALL) != static_cast<ssize_t>(size)) {
    die("raw TCP could not receive");
  }
}

} // namespace

void raw_tcp::serve() {
  auto bound = must(net::listen_on("127.0.0.1:0", 0, false));
  const auto listener = blocking(std::move(bound.socket));
  announce_port(must(net::parse_endpoint(bound.address)).port);
  const auto client = blocking(os::unique_fd(::accept(listener.get(), nullptr, nullptr)));
  std::vector<std::byte> data(transfer_bytes, std::byte{1});
  for (order next{}; ::recv(client.get(), &next, 1, 0) == 1;) {
    if (next == order::take) {
      receive_all(client, data.data(), data.size());
    }
    send_all(client, data.data(), next == order::give ? data.size() : 1);
  }
}

raw_tcp::raw_tcp()
    : socket_(blocking(must(net::connect_to("127.0.0.1:" + std::to_string(server_.port()),
                                            std::chrono::seconds(5))))) {}

void raw_tcp::round_trip() const {
  auto word = order::echo;
  send_all(socket_, &word, 1);
  receive_all(socket_, &word, 1);
}

double raw_tcp::round_trip_on_one_core() {
  cpu_set_t allowed;
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  cpu_set_t one{};
  CPU_SET(::sched_getcpu(), &one);
  ::sched_setaffinity(0, sizeof one, &one);
  const raw_tcp pair;
  pair.round_trip();
  const auto seconds = mean_of(2000, [&] { pair.round_trip(); })();
  ::sched_setaffinity(0, sizeof allowed, &allowed);
  return seconds;
}

void raw_tcp::upload(std::span<const std::byte> data) const {
  auto word = order::take;
  send_all(socket_, &word, 1);
  send_all(socket_, data.data(), data.size());
  receive_all(socket_, &word, 1);
}

void raw_tcp::download(std::span<std::byte> data) const {
  const auto word = order::give;
  send_all(socket_, &word, 1);
  receive_all(socket_, data.data(), data.size());
}

} // namespace gpubridge::bench
