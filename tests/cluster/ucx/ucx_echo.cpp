// ucx_echo SILENCE_MS MESSAGE_BYTES: offers UCX on a loopback port, and sends each message back.

#include <iostream>
#include <thread>

#include "cluster/transport/socket_link.hpp"
#include "cluster/transport/sockets.hpp"
#include "cluster/transport/ucx/ucx_link.hpp"

using namespace gpubridge;
using namespace gpubridge::net;

namespace {

class echo final : public link_handler {
public:
  explicit echo(std::shared_ptr<net::link> back) : back_(std::move(back)) {}
  void on_message(messages::message incoming) override {
    back_->send(std::move(incoming), urgency::batched);
  }
  void on_closed(const error& /*cause*/) override {}

private:
  std::shared_ptr<net::link> back_;
};

} // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  const std::chrono::milliseconds silence_limit(std::stol(arguments.at(1)));
  const auto message_bytes = std::stoul(arguments.at(2));
  const auto system = runtime::start(1);
  auto bound = listen_on("127.0.0.1:0", 0, false).value();
  serve(system->broker(), std::move(bound.socket), silence_limit, message_bytes,
        [&](const std::shared_ptr<net::link>& socket) {
          const auto client = ucx::offering(socket, system->broker(), silence_limit, message_bytes);
          client->start(std::make_shared<echo>(client));
        });
  std::cout << "listening on " << bound.address << '\n' << std::flush;
  std::this_thread::sleep_for(std::chrono::minutes(10));
}
