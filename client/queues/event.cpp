#include <gpubridge/queue.hpp>

#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::event_state;
using client::handle_access;

void reach_when_done(client::queue_flow& flow, std::shared_ptr<event_state> point) {
  flow.pass_on_when_done(
      [point = std::move(point)](const result<void>& outcome) { point->reach(outcome); });
}

} // namespace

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
  const auto point = std::make_shared<event_state>(*state(), nullptr);
  state()->append([&](client::queue_flow& flow) { reach_when_done(flow, point); });
  return event({point, keep()});
}

event queue::timestamp() const {
  const auto time_ns = std::make_shared<std::int64_t>();
  const auto point = std::make_shared<event_state>(*state(), time_ns);
  state()->append([&](client::queue_flow& flow) {
    flow.push({messages::read_step{{.size_bytes = sizeof *time_ns},
                                   true,
                                   std::as_writable_bytes(std::span(time_ns.get(), 1)),
                                   time_ns},
               {}});
    reach_when_done(flow, point);
  });
  return event({point, keep()});
}

void queue::wait(const event& point) const {
  handle_access::state(point)->when_reached(state()->hold());
}

} // namespace gpubridge
