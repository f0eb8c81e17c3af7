#include <gpubridge/swarm.hpp>

#include "client/session/handle_access.hpp"
#include "client/swarms/coordinator_calls.hpp"
#include "client/swarms/sender.hpp"
#include "client/swarms/swarm_tasks.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::swarm_sender;
namespace protocol = messages::swarm;

swarm open_swarm(const cluster& client, const std::string& name, const protocol::open& wanted) {
  const auto sender = std::make_shared<swarm_sender>(handle_access::with_anchor(client), name);
  sender->open(wanted);
  const std::shared_ptr<swarm_sender> for_handles(
      sender.get(),
      [kept = sender](swarm_sender*) mutable { std::exchange(kept, nullptr)->on_abandoned(); });
  return swarm({for_handles, handle_access::anchor(client)});
}

/// After the sender's messages so far.
template <class Request>
task<typename Request::answer> ask_in_order(std::shared_ptr<swarm_sender> sender, Request wanted,
                                            bool waits) {
  wanted.identity = unwrap(co_await sender->identity());
  if (waits) {
    unwrap(co_await sender->flush(false));
  }
  auto asking = client::ask_coordinator(sender->client(), sender->name(), wanted);
  co_return co_await asking;
}

future<std::vector<set_aside_message>> tend(const swarm& own, protocol::tending what) {
  // Dropping may be what lets the sender's messages through.
  return client::run_for(own,
                         ask_in_order(handle_access::state(own), protocol::tend{0, what}, false));
}

} // namespace

swarm cluster::swarm(const std::string& name) const {
  return open_swarm(*this, name, {});
}

swarm cluster::swarm(const std::string& name, source code, const swarm_options& options) const {
  return open_swarm(*this, name, {std::move(code), options});
}

swarm cluster::swarm(const std::string& name, std::string cuda_text,
                     const swarm_options& options) const {
  return swarm(name, source{std::move(cuda_text)}, options);
}

void any_handler::send_bytes(std::span<const std::uint64_t> keys,
                             std::span<const std::byte> messages) const {
  state()->send(use_, protocol::delivery::send, keys, messages);
}

future<bytes> any_handler::ask_bytes(std::span<const std::uint64_t> keys,
                                     std::span<const std::byte> messages, answering when) const {
  return handle_access::anchored(state()->ask(use_, keys, messages, when), keep());
}

void any_handler::broadcast_bytes(std::span<const std::byte> message) const {
  const std::uint64_t no_key = 0;
  state()->send(use_, protocol::delivery::broadcast, {&no_key, 1}, message);
}

const std::string& swarm::name() const {
  return state()->name();
}

future<void> swarm::ready() const {
  return handle_access::anchored(state()->identity().transform([](std::uint64_t) {}), keep());
}

future<swarm_info> swarm::info() const {
  return client::run_for(*this, ask_in_order(state(), protocol::describe(), false));
}

any_handler swarm::handler(std::string name, value_type message, value_type answer) const {
  const auto use = state()->add_use(
      {std::move(name), message.type, message.size_bytes, answer.type, answer.size_bytes});
  return {*this, use};
}

future<void> swarm::flush() const {
  return handle_access::anchored(state()->flush(), keep());
}

future<void> swarm::credit() const {
  return handle_access::anchored(state()->credit(), keep());
}

future<std::vector<set_aside_message>> swarm::set_aside() const {
  return tend(*this, protocol::tending::list);
}

future<void> swarm::retry_set_aside() const {
  return tend(*this, protocol::tending::retry).transform([](const auto&) {});
}

future<void> swarm::drop_set_aside() const {
  return tend(*this, protocol::tending::drop).transform([](const auto&) {});
}

future<void> swarm::remove() const {
  return client::run_for(*this, ask_in_order(state(), protocol::remove(), false))
      .transform([](protocol::nothing) {});
}

} // namespace gpubridge
