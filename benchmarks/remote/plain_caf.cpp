#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>

#include "benchmarks/harness.hpp"
#include "benchmarks/remote/peers.hpp"
#include "cluster/runtime/seam/caf_version.hpp"

namespace gpubridge::bench {

namespace {

constexpr int in_flight = 128;

struct tuned : caf::actor_system_config {
  tuned() { net::seam::configure(*this, std::thread::hardware_concurrency()); }
};

template <class T>
T must(caf::expected<T> outcome) {
  if (!outcome) {
    die(to_string(outcome.error()));
  }
  return std::move(*outcome);
}

void on_error(const caf::error& failure) {
  die(to_string(failure));
}

void ask_next(caf::event_based_actor* self, const caf::actor& server, int& left) {
  if (left > 0) {
    net::seam::request(self, server, caf::infinite, --left)
        .then([self, server, &left](int) { ask_next(self, server, left); }, on_error);
  }
}

/// A class, since CAF 0.17 trips checked containers when it spawns a function without arguments.
struct echo_actor final : caf::event_based_actor {
  using event_based_actor::event_based_actor;
  caf::behavior make_behavior() override {
    return {[](int value) { return value; }};
  }
};

} // namespace

struct plain_caf::client {
  explicit client(std::uint16_t port)
      : server(must(system.middleman().remote_actor("127.0.0.1", port))) {}

  tuned config;
  caf::actor_system system{config};
  caf::scoped_actor caller{system};
  caf::actor server;
};

void plain_caf::serve() {
  tuned config;
  caf::actor_system system(config);
  const auto echo = system.spawn<echo_actor>();
  announce_port(must(system.middleman().publish(echo, 0, "127.0.0.1")));
  system.await_all_actors_done();
}

plain_caf::plain_caf() : client_(std::make_unique<client>(server_.port())) {}

plain_caf::~plain_caf() = default;

void plain_caf::round_trip() const {
  net::seam::request(client_->caller, client_->server, caf::infinite, 1)
      .receive([](int) {}, on_error);
}

void plain_caf::pipeline(int requests) const {
  const auto ask_all = [&](caf::event_based_actor* self, const caf::actor& server) {
    for (int index = 0; index < in_flight; ++index) {
      ask_next(self, server, requests);
    }
  };
  client_->caller->wait_for(client_->system.spawn(ask_all, client_->server));
}

} // namespace gpubridge::bench
