#include <gpubridge/trace.hpp>

#include <algorithm>
#include <atomic>

#include "client/async/forked.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "client/tracing/timeline.hpp"
#include "os/clock.hpp"
#include "os/ids.hpp"

namespace gpubridge {

namespace client {

namespace {

using std::chrono::nanoseconds;

/// The first may include the connecting.
constexpr unsigned clock_readings = 4;

nanoseconds now() {
  return os::now().time_since_epoch();
}

/// One node that was asked to record.
struct recording_node {
  std::shared_ptr<connection> session;
  node_trace traced;
  nanoseconds best_round_trip = nanoseconds::max();
};

/// Starts the recording, and sets the node's clock against ours by the quickest round trip.
void read_clock(recording_node node, std::uint64_t id, unsigned readings,
                const promise<recording_node>& done) {
  const auto asked_at = now();
  auto answer = node.session->ask_for<messages::trace_clock>(messages::start_trace{id});
  answer.on_ready([node = std::move(node), id, readings, done,
                   asked_at](result<messages::trace_clock> clock) mutable {
    const auto round_trip = now() - asked_at;
    if (!clock) {
      node.traced.part = fail(std::move(clock.error()));
    } else if (round_trip < node.best_round_trip) {
      node.best_round_trip = round_trip;
      node.traced.origin = asked_at + round_trip / 2 - clock->now;
    }
    if (clock && readings > 1) {
      read_clock(std::move(node), id, readings - 1, done);
    } else {
      done(std::move(node));
    }
  });
}

} // namespace

class trace_state {
public:
  trace_state(std::uint64_t id, std::vector<recording_node> nodes)
      : id_(id), nodes_(std::move(nodes)) {}
  explicit trace_state(error cause) : is_finished_(true), refusal_(std::move(cause)) {}
  trace_state(const trace_state&) = delete;
  trace_state& operator=(const trace_state&) = delete;

  ~trace_state() {
    if (!is_finished_) {
      auto unwanted = collect();
      handle_access::ignore(unwanted);
    }
  }

  future<std::vector<node_trace>> collect() {
    if (is_finished_.exchange(true)) {
      return future<std::vector<node_trace>>(fail(refusal_));
    }
    std::vector<future<node_trace>> parts;
    for (const auto& node : nodes_) {
      const promise<node_trace> done;
      node.session->ask_for<messages::trace_part>(messages::finish_trace{id_})
          .on_ready([traced = node.traced, done](result<messages::trace_part> part) mutable {
            traced.part = traced.part ? std::move(part) : std::move(traced.part);
            done(std::move(traced));
          });
      parts.push_back(done.get_future(node.session->timeout()));
    }
    return when_all(std::move(parts));
  }

private:
  const std::uint64_t id_ = 0;
  const std::vector<recording_node> nodes_;
  std::atomic<bool> is_finished_ = false;
  const error refusal_{errc::disposed, "the trace is finished"};
};

std::shared_ptr<trace_state> failed_trace(error cause) {
  return std::make_shared<trace_state>(std::move(cause));
}

} // namespace client

future<timeline> trace::finish() const {
  return client::handle_access::anchored(state()->collect().transform(client::make_timeline),
                                         keep());
}

future<trace> start_trace(const cluster& nodes) {
  using namespace client;
  const auto id = os::next_id();
  const auto& state = handle_access::state(nodes);
  std::vector<future<recording_node>> starts;
  for (const auto& member : state->members()) {
    const promise<recording_node> done;
    read_clock({state->connection_to(member), {member}}, id, clock_readings, done);
    starts.push_back(done.get_future(state->timeout()));
  }
  if (starts.empty()) {
    return future<trace>(fail(state->why_empty()));
  }
  return when_all(std::move(starts))
      .transform([id, keep = handle_access::anchor(nodes)](
                     std::vector<recording_node> all) -> result<trace> {
        if (std::ranges::none_of(all,
                                 [](const auto& node) { return node.traced.part.has_value(); })) {
          return fail(std::move(all.front().traced.part.error()));
        }
        return trace({std::make_shared<trace_state>(id, std::move(all)), keep});
      });
}

} // namespace gpubridge
