#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include <fmt/core.h>

#include <gpubridge/cluster.hpp>

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge {

namespace {

constexpr std::chrono::milliseconds first_pause{20};
constexpr std::chrono::milliseconds longest_pause{500};

/// Asks for the members until enough serve. Being on the list is not enough: a node stays there for
/// a while after it is killed, and its name may not resolve yet. So each has to answer this client.
class node_wait : public std::enable_shared_from_this<node_wait> {
public:
  node_wait(const std::shared_ptr<client::cluster_state>& cluster, std::size_t wanted,
            std::chrono::milliseconds timeout)
      : cluster_(cluster), wanted_(wanted), timeout_(timeout) {}

  future<void> start() {
    deadline_ = net::start_deadline(timeout_, [self = shared_from_this()] { self->on_deadline(); });
    done_.when_abandoned(
        [deadline = deadline_.load()](const error&) { net::cancel_timer(deadline); });
    ask_for_members(first_pause);
    return done_.get_future(net::longest_delay);
  }

private:
  void ask_for_members(std::chrono::milliseconds pause) {
    const auto state = cluster_.lock();
    if (!state || done_.is_settled()) {
      return;
    }
    state->refresh().on_ready([self = shared_from_this(), state, pause](const auto& members) {
      if (!members && !state->may_appear_after(members.error())) {
        self->finish(fail(members.error()));
        return;
      }
      self->greet(*state, members.value_or(std::vector<node_info>()));
      net::start_timer(
          pause, [self, pause] { self->ask_for_members(std::min(2 * pause, longest_pause)); });
    });
  }

  void greet(client::cluster_state& state, const std::vector<node_info>& members) {
    for (const auto& member : members) {
      if (must_ask(member.incarnation)) {
        state.connection_to(member)
            ->ask_for<messages::node_statistics>(messages::query_statistics{})
            .within(state.options().node_timeout)
            .on_ready([self = shared_from_this(), id = member.incarnation](const auto& reply) {
              self->on_answer(id, reply.map([](const auto&) {}));
            });
      }
    }
    conclude();
  }

  bool must_ask(std::uint64_t incarnation) {
    const std::scoped_lock lock(mutex_);
    auto& known = asked_[incarnation];
    return !known.has_answered && !std::exchange(known.is_pending, true);
  }

  void on_answer(std::uint64_t incarnation, const result<void>& outcome) {
    std::unique_lock lock(mutex_);
    asked_[incarnation] = {false, outcome.has_value(), outcome ? "" : outcome.error().message};
    lock.unlock();
    conclude();
  }

  struct census {
    std::size_t serving = 0;
    bool has_heard_all = true;
    /// Why one of the others does not.
    std::string obstacle{};
  };

  census count(const client::cluster_state& state) {
    const auto members = state.members();
    census found{.obstacle = members.empty() ? state.why_empty().message : ""};
    std::map<std::string, bool> families;
    const std::scoped_lock lock(mutex_);
    for (const auto& member : members) {
      const auto& known = asked_[member.incarnation];
      const bool serves = known.has_answered && !member.is_starting && !member.is_draining;
      families.try_emplace(member.parent.empty() ? member.address : member.parent, true)
          .first->second &= serves;
      found.has_heard_all &= known.has_answered || !known.failure.empty();
      if (!serves) {
        found.obstacle = member.address + (member.is_draining   ? " is stopping"
                                           : member.is_starting ? " is starting its GPUs"
                                                                : " has not answered");
        found.obstacle += known.failure.empty() ? "" : " (" + known.failure + ")";
      }
    }
    found.serving = std::ranges::count_if(members, [&](const node_info& member) {
      return member.parent.empty() && families[member.address];
    });
    return found;
  }

  /// However short the timeout, each listed member gets one chance to answer.
  void conclude() {
    const auto state = cluster_.lock();
    if (!state) {
      return;
    }
    const auto found = count(*state);
    if (found.serving >= wanted_) {
      finish({});
    } else if (is_late_ && found.has_heard_all) {
      finish(fail(errc::timed_out,
                  fmt::format("{} of {} nodes serve after {:g} s{}{}", found.serving, wanted_,
                              std::chrono::duration<double>(timeout_).count(),
                              found.obstacle.empty() ? "" : ": ", found.obstacle)));
    }
  }

  void finish(result<void> outcome) const {
    net::cancel_timer(deadline_);
    done_(std::move(outcome));
  }

  void on_deadline() {
    is_late_ = true;
    if (const auto state = cluster_.lock()) {
      greet(*state, state->members());
    }
  }

  struct asked_member {
    bool is_pending = false;
    bool has_answered = false;
    std::string failure{};
  };

  const std::weak_ptr<client::cluster_state> cluster_;
  const std::size_t wanted_;
  const std::chrono::milliseconds timeout_;
  const client::promise<void> done_;
  std::atomic<net::timer_id> deadline_ = 0;
  std::atomic<bool> is_late_ = false;

  std::mutex mutex_;
  /// By incarnation.
  std::map<std::uint64_t, asked_member> asked_;
};

} // namespace

future<void> cluster::wait_for_nodes(std::size_t count, std::chrono::milliseconds timeout) const {
  return client::handle_access::anchored(
      std::make_shared<node_wait>(state(), count, timeout)->start(), keep());
}

} // namespace gpubridge
