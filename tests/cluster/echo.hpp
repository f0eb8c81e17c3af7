#pragma once

// Both ends of a link over TCP.

#include <poll.h>
#include <sys/socket.h>

#include "cluster/transport/socket_link.hpp"
#include "cluster/transport/sockets.hpp"
#include "cluster/transport/tls/authority.hpp"
#include "cluster/transport/tls/credentials.hpp"
#include "tests/cluster/recorder.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {

inline constexpr std::chrono::seconds link_patience{30};

struct certificates : scratch_dir {
  explicit certificates(const net::tls::certificate_order& order = {}) {
    must(issue_certificates(path(), order));
  }

  net::shared_credentials of(net::tls::holder kind) const {
    return must(net::tls::credentials::load(path(), kind));
  }
};

class echo final : public net::link_handler {
public:
  explicit echo(std::shared_ptr<net::link> back) : back_(std::move(back)) {}
  void on_message(messages::message incoming) override {
    back_->send(std::move(incoming), net::urgency::batched);
  }
  void on_closed(const error& /*cause*/) override {}

private:
  std::shared_ptr<net::link> back_;
};

struct echo_server {
  explicit echo_server(std::chrono::milliseconds silence_limit = link_patience,
                       net::shared_credentials credentials = {}) {
    auto bound = must(net::listen_on("127.0.0.1:0", 0, false));
    address = bound.address;
    serve(
        system->broker(), std::move(bound.socket), silence_limit, 1 << 20U,
        [](const std::shared_ptr<net::link>& client) {
          client->start(std::make_shared<echo>(client));
        },
        std::move(credentials));
  }

  std::unique_ptr<net::runtime> system = net::runtime::start(1);
  std::string address;
};

struct caller {
  explicit caller(const std::string& address,
                  std::chrono::milliseconds silence_limit = link_patience,
                  net::shared_credentials credentials = {})
      : wire(dial(system->broker(), address, silence_limit, std::move(credentials))) {
    wire->start(heard);
  }

  void check_echo() const {
    wire->send(messages::hello{7}, net::urgency::immediate);
    CHECK(std::get<messages::hello>(heard->next()).incarnation == 7);
  }

  std::unique_ptr<net::runtime> system = net::runtime::start(1);
  std::shared_ptr<recorder> heard = std::make_shared<recorder>();
  std::shared_ptr<net::link> wire;
};

/// Sends `text` over a bare socket, and says whether the other side then hangs up.
inline bool is_hung_up_on(const std::string& address, std::string_view text) {
  const auto socket = must(net::connect_to(address, link_patience));
  REQUIRE(::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) ==
          static_cast<ssize_t>(text.size()));
  pollfd closed{socket.get(), POLLRDHUP, 0};
  return ::poll(&closed, 1, 10'000) == 1;
}

} // namespace gpubridge::test
