#include <gpubridge/testing.hpp>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <list>

#include <fmt/core.h>

#include <gpubridge/task.hpp>

#include "client/async/promise.hpp"
#include "client/session/handle_access.hpp"
#include "client/session/open_cluster.hpp"
#include "cluster/runtime/timers.hpp"
#include "node/devices.hpp"
#include "node/simulation/machine_disk.hpp"
#include "node/simulation/node_slot.hpp"
#include "os/child_process.hpp"
#include "os/ids.hpp"
#include "os/text.hpp"
#include "os/thread.hpp"

namespace gpubridge::testing {

namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_nodes = 1000;
constexpr std::uint64_t max_reply_bytes = std::uint64_t{1} << 30U;

[[noreturn]] void refuse(std::string reason, errc code = errc::invalid_argument) {
  throw bad_result({code, std::move(reason), {}});
}

std::optional<std::uint64_t> seed_in_environment() {
  const auto text = os::variable("GPUBRIDGE_SEED");
  const auto seed = whole_number<std::uint64_t>(text);
  if (!seed && !text.empty()) {
    refuse(fmt::format("GPUBRIDGE_SEED is '{}', which is no whole number of 64 bits", text));
  }
  return seed;
}

std::uint64_t draw_seed() {
  return os::random_number(0, UINT32_MAX);
}

struct thread_status {
  /// Once it has begun.
  std::optional<std::thread::id> id;
  bool has_ended = false;
  bool is_abandoned = false;
};

struct spawned {
  os::thread thread;
  std::shared_ptr<thread_status> status;
};

std::shared_ptr<scheduler> make_scheduler(const options& chosen) {
  if (os::simulated != nullptr || !net::may_block()) {
    refuse("a simulated cluster needs a thread that runs no actors and no other simulated cluster");
  }
  if (chosen.nodes == 0 || chosen.nodes > max_nodes) {
    refuse(
        fmt::format("a simulated cluster has from 1 to {} nodes, not {}", max_nodes, chosen.nodes));
  }
  const auto given = seed_in_environment() ? seed_in_environment() : chosen.seed;
  auto steps =
      std::make_shared<scheduler>(given ? *given : draw_seed(), net::bounded(chosen.hang_time));
  if (!given) {
    fmt::print(stderr, "gpubridge: {}\n", steps->advice());
  }
  return steps;
}

} // namespace

class cluster::state {
public:
  explicit state(const options& chosen)
      : shared{chosen, make_scheduler(chosen), unwrap(node::open_cpu_device(true)),
               real_compiler(chosen.limits)},
        application(process::start(shared.steps, process::role::application, "application")) {
    application->use_disk(std::make_shared<machine_disk>(shared.files, chosen.nodes));
    while (slots.size() < chosen.nodes) {
      slots.emplace_back(shared, slots.size());
    }
    shared.steps->begin(application);
  }

  state(const state&) = delete;
  state& operator=(const state&) = delete;

  ~state() {
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      fmt::print(stderr, "gpubridge: {}\n", shared.steps->advice());
      abandon_threads();
    }
    join_threads();
    for (const auto& [session, own] : std::exchange(clients, {})) {
      end_client(session.lock(), *own, "the simulated cluster has ended");
    }
    for (auto& slot : slots) {
      slot.end(node_slot::death::kill);
    }
    os::sleep_for(1s); // For the clients to hear of it.
    shared.steps->end();
  }

  future<void> spawn(std::function<void()> body) {
    // Taken out first, as other threads may run during a join.
    std::list<spawned> ended;
    for (auto next = threads.begin(); next != threads.end();) {
      if (const auto each = next++; each->status->has_ended) {
        ended.splice(ended.end(), threads, each);
      }
    }
    for (auto& each : ended) {
      each.thread.join();
    }
    const client::promise<void> done;
    const auto status = std::make_shared<thread_status>();
    auto run = [this, done, status, work = std::move(body)]() mutable {
      if (status->is_abandoned) {
        return;
      }
      status->id = std::this_thread::get_id();
      try {
        std::exchange(work, nullptr)();
        done({});
      } catch (...) {
        thrown_in_a_thread = thrown_in_a_thread.value_or(detail::caught_error());
        done(fail(detail::caught_error()));
      }
      status->has_ended = true;
    };
    threads.push_back({os::thread(std::move(run)), status});
    return done.get_future(shared.chosen.hang_time);
  }

  void join_threads() {
    while (!threads.empty()) {
      auto first = std::move(threads.front().thread);
      threads.pop_front();
      first.join();
    }
  }

  /// After a failure they may never end, and what they refer to has gone with the test's stack.
  void abandon_threads() {
    for (auto& [thread, status] : std::exchange(threads, {})) {
      status->is_abandoned = true;
      if (status->id) {
        application->abandon(*status->id);
      }
      thread.detach();
    }
  }

  node_slot& slot(std::size_t node) {
    application->check_thread();
    if (node >= slots.size()) {
      refuse(fmt::format("the simulated cluster has the nodes 0 to {}, and no node {}",
                         slots.size() - 1, node));
    }
    return slots[node];
  }

  void check_may_wait() const {
    application->check_thread();
    if (os::simulated != application.get() || !net::may_block()) {
      refuse("only the test's own threads may wait for the simulated cluster, and no grain or "
             "future's handler",
             errc::would_block);
    }
  }

  host& host_of(const gpubridge::cluster& client) {
    const auto found = clients.find(client::handle_access::state(client));
    if (found == clients.end()) {
      refuse("that client is not from this simulated cluster's connect()");
    }
    return *found->second;
  }

  void end_client(const std::shared_ptr<client::cluster_state>& session, host& own,
                  std::string reason) {
    if (own.state == host::fate::alive) {
      shared.wires.remove(own, host::fate::ended);
    }
    if (session) {
      session->close(std::move(reason));
    }
  }

  void end(std::size_t node, node_slot::death how, std::optional<unsigned> after_writes) {
    after_writes ? slot(node).end_after_writes(how, *after_writes) : slot(node).end(how);
  }

  world shared;
  const std::shared_ptr<process> application;
  std::deque<node_slot> slots;
  std::list<spawned> threads;
  /// The first.
  std::optional<error> thrown_in_a_thread;
  std::map<std::weak_ptr<client::cluster_state>, std::shared_ptr<host>, std::owner_less<>> clients;
  std::uint64_t last_client = 0;

private:
  const int exceptions_at_start_ = std::uncaught_exceptions();
};

cluster::cluster(const options& chosen) : state_(std::make_unique<state>(chosen)) {
  for (auto& slot : state_->slots) {
    unwrap(slot.start());
  }
  advance(100ms); // For each to learn of the last.
}

cluster::~cluster() = default;

gpubridge::cluster cluster::connect(std::size_t node, const client_options& settings) {
  state_->check_may_wait();
  const auto first = address(node);
  const auto own = std::make_shared<host>(
      host{fmt::format("client{}", ++state_->last_client), state_->application,
           std::max<std::chrono::milliseconds>(settings.node_timeout, 1s), max_reply_bytes, true});
  auto made = client::open_cluster(state_->shared.wires.dialer_for(own), first, settings, nullptr);
  state_->clients.emplace(client::handle_access::state(made), own);
  return made;
}

std::size_t cluster::size() const {
  return state_->slots.size();
}

std::string cluster::address(std::size_t node) const {
  state_->slot(node);
  return node_slot::address_of(node);
}

std::size_t cluster::node_at(const std::string& address) const {
  for (std::size_t node = 0; node < size(); ++node) {
    if (node_slot::address_of(node) == address) {
      return node;
    }
  }
  refuse("no simulated node is at '" + address + "'");
}

bool cluster::is_running(std::size_t node) const {
  return state_->slot(node).is_running();
}

void cluster::advance(std::chrono::nanoseconds span) {
  state_->check_may_wait();
  if (span < 0s || span > net::longest_delay) {
    refuse("advance() takes from no time to 50 years");
  }
  os::sleep_for(span);
}

std::chrono::nanoseconds cluster::now() const {
  return state_->shared.steps->now() - scheduler::start_time;
}

future<void> cluster::spawn(std::function<void()> body) {
  state_->check_may_wait();
  return state_->spawn(std::move(body));
}

void cluster::kill(std::size_t node, std::optional<unsigned> after_writes) {
  state_->end(node, node_slot::death::kill, after_writes);
}

void cluster::power_cut(std::size_t node, std::optional<unsigned> after_writes) {
  state_->end(node, node_slot::death::power_cut, after_writes);
}

result<void> cluster::stop(std::size_t node) {
  state_->check_may_wait();
  return state_->slot(node).stop();
}

result<void> cluster::restart(std::size_t node) {
  auto stopped = stop(node);
  return state_->slot(node).start().and_then([&] { return std::move(stopped); });
}

result<void> cluster::restart(std::size_t node, std::vector<grain_type> grains) {
  state_->slot(node).grains = std::move(grains);
  return restart(node);
}

void cluster::pause(std::size_t node) {
  state_->slot(node).set_paused(true);
}

void cluster::resume(std::size_t node) {
  state_->slot(node).set_paused(false);
}

void cluster::partition(const std::vector<std::size_t>& nodes) {
  for (const auto inside : nodes) {
    state_->slot(inside);
  }
  for (std::size_t outside = 0; outside < size(); ++outside) {
    if (std::ranges::count(nodes, outside) == 0) {
      for (const auto inside : nodes) {
        state_->shared.wires.cut(address(inside), address(outside));
      }
    }
  }
  state_->shared.wires.review();
}

void cluster::partition(const gpubridge::cluster& client, const std::vector<std::size_t>& nodes) {
  for (const auto node : nodes) {
    state_->shared.wires.cut(state_->host_of(client).address, address(node));
  }
  state_->shared.wires.review();
}

void cluster::heal() {
  state_->shared.wires.heal();
  state_->shared.wires.review();
}

void cluster::kill(const gpubridge::cluster& client) {
  state_->end_client(client::handle_access::state(client), state_->host_of(client),
                     "this client was killed");
}

void cluster::lose_device(std::size_t node) {
  state_->slot(node).lose_device();
}

void cluster::fill_disk(std::size_t node) {
  state_->slot(node).set_disk_full(true);
}

void cluster::free_disk(std::size_t node) {
  state_->slot(node).set_disk_full(false);
}

std::uint64_t cluster::seed() const {
  return state_->shared.steps->seed;
}

std::uint64_t cluster::random(std::uint64_t bound) {
  if (bound == 0) {
    refuse("no number is below 0");
  }
  return state_->shared.steps->chance.below(bound);
}

std::uint64_t cluster::fingerprint() const {
  return state_->shared.wires.fingerprint();
}

result<void> explore(const options& chosen, unsigned runs,
                     const std::function<bool(cluster&)>& test) {
  const auto only = seed_in_environment();
  auto next = chosen;
  next.seed = only ? *only : chosen.seed.value_or(draw_seed());
  for (unsigned run = 0; run < (only ? 1 : runs); ++run, ++*next.seed) {
    cluster lab(next);
    result<void> verdict;
    try {
      verdict = test(lab) ? result<void>() : fail(errc::threw, "the test gave false");
    } catch (...) {
      verdict = fail(detail::caught_error());
    }
    verdict ? lab.state_->join_threads() : lab.state_->abandon_threads();
    if (const auto& thrown = lab.state_->thrown_in_a_thread) {
      verdict = fail(*thrown);
    }
    if (!verdict) {
      verdict.error().message += fmt::format("; GPUBRIDGE_SEED={} repeats it", lab.seed());
      fmt::print(stderr, "gpubridge: {}\n", to_string(verdict.error()));
      return verdict;
    }
  }
  return {};
}

} // namespace gpubridge::testing
