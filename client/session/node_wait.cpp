#include <algorithm>

#include <fmt/core.h>

#include <gpubridge/cluster.hpp>

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge {

namespace {

constexpr std::chrono::milliseconds first_pause{20};
constexpr std::chrono::milliseconds longest_pause{500};

std::size_t count_serving(const std::vector<node_info>& members) {
  return std::ranges::count_if(members, [](const node_info& member) {
    return member.parent.empty() && !member.is_starting && !member.is_draining;
  });
}

/// Unlike a bad address or certificate, which no node's start will mend.
bool may_pass(errc code) {
  return code == errc::unreachable || code == errc::node_lost || code == errc::unavailable ||
         code == errc::timed_out;
}

/// Asks for the members until enough serve.
struct node_wait {
  void ask(std::chrono::milliseconds pause) const {
    const auto state = cluster.lock();
    if (!state || done.is_settled()) {
      return;
    }
    state->refresh().on_ready([*this, pause](const result<std::vector<node_info>>& members) {
      if (members && count_serving(*members) >= wanted) {
        finish({});
      } else if (!members && !may_pass(members.error().code)) {
        finish(fail(members.error()));
      } else {
        net::start_timer(pause, [*this, pause] { ask(std::min(2 * pause, longest_pause)); });
      }
    });
  }

  void finish(result<void> outcome) const {
    net::cancel_timer(deadline);
    done(std::move(outcome));
  }

  void give_up(std::chrono::milliseconds timeout) const {
    const auto state = cluster.lock();
    if (!state) {
      return;
    }
    const auto members = state->members();
    const auto serving = count_serving(members);
    if (!members.empty() && serving >= wanted) {
      done({});
      return;
    }
    done(fail(errc::timed_out,
              fmt::format("{} of {} nodes serve after {:g} s{}", serving, wanted,
                          std::chrono::duration<double>(timeout).count(),
                          members.empty() ? ": " + state->why_empty().message : "")));
  }

  std::weak_ptr<client::cluster_state> cluster;
  std::size_t wanted = 0;
  client::promise<void> done{};
  net::timer_id deadline = 0;
};

} // namespace

future<void> cluster::wait_for_nodes(std::size_t count, std::chrono::milliseconds timeout) const {
  node_wait wait{state(), count};
  wait.deadline = net::start_deadline(timeout, [wait, timeout] { wait.give_up(timeout); });
  wait.done.when_abandoned(
      [deadline = wait.deadline](const error&) { net::cancel_timer(deadline); });
  wait.ask(first_pause);
  return client::handle_access::anchored(wait.done.get_future(net::longest_delay), keep());
}

} // namespace gpubridge
