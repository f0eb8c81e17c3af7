#include "cluster/transport/keepalive.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace gpubridge::net {

namespace {

/// The most that Linux allows. It is for heartbeats to give a peer up, not for the kernel.
constexpr int max_unanswered_probes = 127;

} // namespace

void enable_keepalive(int socket) {
  const auto set = [socket](int level, int option, int value) {
    ::setsockopt(socket, level, option, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_KEEPIDLE, 1);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set(IPPROTO_TCP, TCP_KEEPCNT, max_unanswered_probes);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

std::uint32_t segments_received(int socket) {
  tcp_info facts{};
  socklen_t size = sizeof facts;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &facts, &size);
  return facts.tcpi_segs_in;
}

} // namespace gpubridge::net
