#include <gpubridge/queue.hpp>

#include <algorithm>

#include "client/queues/event_state.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace client {

namespace {

bool knows_node_of(const device_state& own, const device_state& other) {
  const auto client = own.client.lock();
  return client &&
         std::ranges::count(client->members(), other.incarnation, &node_info::incarnation) != 0;
}

bool is_of_two_clients(const device_state& one, const device_state& other) {
  // A device that stands for a failure never had a client.
  const auto had_one = [](const device_state& each) {
    return std::weak_ptr<cluster_state>().owner_before(each.client) ||
           each.client.owner_before(std::weak_ptr<cluster_state>());
  };
  return had_one(one) && had_one(other) && !one.has_client_of(other);
}

/// A failure such as that client's end would otherwise read like the waiting client's own.
std::shared_ptr<shared_outcome> as_another_clients(const std::shared_ptr<event_state>& point) {
  auto told = std::make_shared<shared_outcome>();
  point->when_reached([told](result<void> outcome) {
    if (!outcome) {
      outcome.error().message.insert(0, "in the client of the awaited event: ");
    }
    told->reach(outcome);
  });
  // The node keeps the event only for as long as `point` lasts.
  return {told.get(), [told, point](const shared_outcome*) {}};
}

} // namespace

// One client may have yet to hear of a node that has just joined.
bool are_in_one_cluster(const device_state& one, const device_state& other) {
  return one.has_client_of(other) || knows_node_of(one, other) || knows_node_of(other, one);
}

event_state::~event_state() {
  if (is_on_node_) {
    device->node->wire().send(messages::device_command{device->index, messages::drop_event{id_}},
                              net::urgency::deferred);
  }
}

std::shared_ptr<event_state> event_state::mirror(const std::shared_ptr<event_state>& point,
                                                 std::shared_ptr<device_state> where) {
  auto made = std::make_shared<event_state>(std::move(where));
  made->mention();
  point->when_reached([made](const result<void>& outcome) { made->settle(outcome); });
  return made;
}

void event_state::follow(const std::shared_ptr<queue_flow>& flow) {
  source = flow;
  const auto self = shared_from_this();
  if (is_on_node_ || !flow->is_idle()) {
    flow->push({messages::signal_step{mention()}, {}, {}, self});
  }
  flow->pass_on_when_done([self](const result<void>& outcome) {
    // A queue that fails may never have sent the signal.
    outcome ? self->reach(outcome) : self->settle(outcome);
  });
}

void event_state::settle(const result<void>& outcome) {
  if (is_on_node_) {
    const messages::settle_event verdict{id_,
                                         outcome ? std::nullopt : std::optional(outcome.error())};
    device->node->wire().send(messages::device_command{device->index, verdict},
                              net::urgency::immediate);
  }
  reach(outcome);
}

std::shared_ptr<event_state> barrier_in(const queue_state& queue) {
  auto point = std::make_shared<event_state>(queue.device);
  queue.append([&](queue_flow&) { point->follow(queue.flow); });
  return point;
}

queued_step step_to_await(const queue_state& queue, const std::shared_ptr<event_state>& point,
                          messages::wait_rule rule) {
  const auto heard =
      [&](const std::shared_ptr<event_state>& of) -> std::shared_ptr<shared_outcome> {
    return is_of_two_clients(*point->device, *queue.device) ? as_another_clients(of) : of;
  };
  queued_step made{messages::wait_step{0, rule}, {}, {nullptr, rule}};
  if (point->peek() != nullptr) {
    made.ties.event = heard(point);
    return made; // It will not be sent.
  }
  const auto named = are_in_one_cluster(*point->device, *queue.device)
                         ? point
                         : event_state::mirror(point, queue.device);
  auto& wait = std::get<messages::wait_step>(made.step);
  wait.event = named->mention();
  if (named->device->incarnation != queue.device->incarnation ||
      named->device->index != queue.device->index) {
    wait.source = named->device->address();
  }
  made.ties.event = heard(named);
  made.ties.event->when_reached(queue.waker());
  return made;
}

} // namespace client

using client::event_state;
using client::handle_access;

future<void> event::ready() const {
  const client::promise<void> reached;
  state()->when_reached([reached, source = state()->source](const result<void>& outcome) {
    if (const auto flow = source.lock(); flow && !outcome) {
      flow->note_failure_seen();
    }
    reached(outcome);
  });
  return handle_access::anchored(reached.get_future(state()->device->node->timeout()), keep());
}

future<std::chrono::nanoseconds> event::since(const event& earlier) const {
  if (!state()->time_ns || !earlier.state()->time_ns ||
      state()->device != earlier.state()->device) {
    return future<std::chrono::nanoseconds>(
        fail(errc::invalid_argument, "only two timestamps of one device have a time between them"));
  }
  std::vector<future<void>> both;
  both.push_back(earlier.ready());
  both.push_back(ready());
  return when_all(std::move(both))
      .transform([end = state()->time_ns, start = earlier.state()->time_ns] {
        return std::chrono::nanoseconds(*end - *start);
      });
}

event queue::barrier() const {
  return event({client::barrier_in(*state()), keep()});
}

event queue::timestamp() const {
  const auto time_ns = std::make_shared<std::int64_t>();
  const auto point = std::make_shared<event_state>(state()->device);
  point->time_ns = time_ns;
  state()->append([&](client::queue_flow& flow) {
    flow.push({messages::read_step{{.size_bytes = sizeof *time_ns},
                                   true,
                                   std::as_writable_bytes(std::span(time_ns.get(), 1)),
                                   time_ns},
               {}});
    point->follow(state()->flow);
  });
  return event({point, keep()});
}

void queue::wait(const event& point) const {
  state()->push(client::step_to_await(*state(), handle_access::state(point)));
}

} // namespace gpubridge
