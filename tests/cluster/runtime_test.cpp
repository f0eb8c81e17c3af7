#include "cluster/runtime/runtime.hpp"

#include <array>
#include <thread>

#include <fcntl.h>
#include <sys/socket.h>

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

struct deaf_handler : net::socket_handler {
  void on_data(std::span<const std::byte> /*data*/) override {}
  void on_drained() override {}
  void on_socket_closed() override {}
};

TEST_CASE("a runtime closes a socket that it got just before its end") {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  const os::unique_fd peer(ends[1]);
  auto runtime = net::runtime::start(1);
  runtime->broker().tell([own = ends[0]](net::socket_broker& broker) {
    broker.adopt(os::unique_fd(own), std::make_shared<deaf_handler>());
    std::this_thread::sleep_for(std::chrono::milliseconds(200)); // Until the end is next in line.
  });
  runtime.reset();
  CHECK(::fcntl(ends[0], F_GETFD) == -1);
}

} // namespace
} // namespace gpubridge::test
