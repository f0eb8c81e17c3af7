#include "actors/transfer/peer_links.hpp"

#include <algorithm>

namespace gpubridge::actors {

namespace {

error stopping() {
  return {errc::node_lost, "the node is stopping", {}, outcome::unknown};
}

result<void> outcome_in(messages::reply_body reply) {
  return net::reply_as<messages::done>(std::move(reply)).map([](messages::done) {});
}

} // namespace

peer_links::~peer_links() {
  for (const auto& [incarnation, each] : peers_) {
    each->channel->wire().close(stopping());
  }
}

peer_links::peer& peer_links::peer_at(const messages::device_address& where) {
  auto& known = peers_[where.incarnation];
  if (known) {
    return *known;
  }
  known = std::make_shared<peer>();
  known->channel = net::channel::open(
      wiring_.dial ? wiring_.dial(where) : net::make_failed_link(stopping()), where.incarnation);
  // The grain's tasks end before this does.
  const auto in_grain = [this, node = where.incarnation,
                         weak = std::weak_ptr(known)](const result<void>& outcome) {
    if (const auto alive = weak.lock()) {
      alive->is_open = true;
      if (!outcome) {
        peers_.erase(node);
        alive->channel->wire().close(outcome.error());
      }
      on_change_(node, outcome);
    }
  };
  const auto report = [resume = resume_, in_grain](messages::reply_body reply) {
    resume([in_grain, outcome = outcome_in(std::move(reply))] { in_grain(outcome); });
  };
  known->channel->request(wiring_.greeting, report);
  known->channel->expect(report); // Only the link's end answers this.
  return *known;
}

bool peer_links::is_open(const messages::device_address& to) {
  return peer_at(to).is_open;
}

void peer_links::send(const messages::device_address& to, messages::exchange_note note) {
  const auto& channel = peer_at(to).channel;
  note.device = to.device;
  channel->wire().send(std::move(note), net::urgency::deferred);
  if (std::ranges::find(unflushed_, channel) == unflushed_.end()) {
    unflushed_.push_back(channel);
  }
}

void peer_links::flush() {
  for (const auto& channel : unflushed_) {
    channel->wire().flush();
  }
  unflushed_.clear();
}

net::canceller peer_links::await_event(const messages::device_address& source,
                                       messages::event_id event, gpu::callback<void> done) {
  const auto channel = peer_at(source).channel;
  const auto request =
      channel->request(messages::await_event{source.device, event},
                       [resume = resume_, done = std::move(done)](messages::reply_body reply) {
                         resume([done, outcome = outcome_in(std::move(reply))] { done(outcome); });
                       });
  return [channel, request] { channel->cancel(request); };
}

} // namespace gpubridge::actors
