#include "benchmarks/grains/unasked.hpp"

#include <atomic>
#include <ctime>
#include <thread>

#include <fmt/core.h>

#include <gpubridge/promise.hpp>

#include "benchmarks/harness.hpp"

namespace gpubridge::bench {

namespace {

using namespace std::chrono_literals;
using std::chrono::system_clock;

std::int64_t ms_of(system_clock::time_point time) {
  return time.time_since_epoch() / 1ms;
}

double processor_seconds(int process) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    die("cannot read the node's processor time");
  }
  return static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) * 1e-9);
}

/// The time ends when each subscriber has had each message.
round deliveries(const cluster& client, int subscribers, int count) {
  return [=] {
    const auto news = client.topic<int>("news");
    const promise<> done;
    std::atomic<int> unfinished = subscribers;
    std::vector<subscription> all;
    all.reserve(subscribers);
    for (int each = 0; each < subscribers; ++each) {
      all.push_back(news.subscribe([&, next = 0](result<int> heard) mutable {
        if (must(std::move(heard)) != next++) {
          die("a message is out of order");
        }
        if (next == count && --unfinished == 0) {
          done.set();
        }
      }));
      must(all.back().ready().get());
    }
    return seconds_of([&] {
             for (int next = 0; next < count; ++next) {
               news.publish(next);
             }
             must(done.get_future().get());
           }) /
           count / subscribers;
  };
}

} // namespace

void stored_reminders() {
  constexpr int count = 1'000'000;
  // The node is restarted after each step, since that many active grains would take gigabytes.
  constexpr int step = 100'000;
  meter_cluster nodes(1);
  for (int first = 0; first < count; first += step) {
    must(call_all<&meter::ring_at>(nodes.grains(step, first), ms_of(system_clock::now() + 24h)));
    must(nodes.last().stop());
    nodes.start_again();
  }
  constexpr auto watched = 20s;
  const auto before = processor_seconds(nodes.last().id());
  std::this_thread::sleep_for(watched);
  report("percent of a core for an idle node with a million stored reminders", "", "",
         (processor_seconds(nodes.last().id()) - before) * 100 / watched.count(), at_most(1));
}

void reminders_due_together(meter_cluster::store kind) {
  constexpr int count = 10'000;
  meter_cluster nodes(1, kind);
  const auto due = system_clock::now() + (kind == meter_cluster::store::etcd ? 60s : 25s);
  must(call_all<&meter::ring_at>(nodes.grains(count), ms_of(due)));
  must(nodes.last().stop());
  nodes.start_again();
  if (system_clock::now() + 10s > due) {
    die("the reminders were nearly due before their grains had left");
  }
  // A call would wake its grain, and one that runs only then counts as that late.
  std::this_thread::sleep_until(due + 10s);
  const auto counts = must(call_all<&meter::counted>(nodes.grains(count)));
  const auto [least, most] = std::ranges::minmax(counts);
  if (least <= 0) {
    die("a reminder has run early, or not within 10 s");
  }
  report("seconds until 10,000 stored reminders that fall due together have run", name_of(kind), "",
         static_cast<double>(most - 1) / 1000, at_most(2));
}

void topics() {
  // Fewer than a topic keeps, so that a subscriber that falls behind costs time and no message.
  constexpr int count = 60'000;
  const meter_cluster nodes(1);
  const auto grain = nodes.grains(1).front();
  const round one_way = [&] {
    return seconds_of([&] {
             for (int next = 0; next < count; ++next) {
               grain.send<&meter::echo>(next);
             }
             must(grain.flush().get());
           }) /
           count;
  };
  for (const auto& [subscribers, wanted] : {std::pair(1, 1), std::pair(100, 5)}) {
    const auto took = compare(deliveries(nodes.client(), subscribers, count), one_way, 5);
    report(fmt::format("messages a second from a topic to {} ÷ one-way calls a second",
                       subscribers == 1 ? "one subscriber" : "a hundred subscribers"),
           fmt::format("{:.0f}", 1 / took.ours), fmt::format("{:.0f}", 1 / took.baseline),
           took.baseline / took.ours, at_least(wanted));
  }
}

} // namespace gpubridge::bench
