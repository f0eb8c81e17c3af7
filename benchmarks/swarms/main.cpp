// A swarm on nodes in other processes, on loopback and the CPU device.

#include <map>
#include <thread>

#include <fmt/core.h>

#include "benchmarks/grains/meter_cluster.hpp"
#include "benchmarks/remote/peers.hpp"
#include "benchmarks/swarms/caf_actors.hpp"
#include "benchmarks/swarms/counters.hpp"

namespace {

using namespace gpubridge;
using namespace gpubridge::bench;
using namespace std::chrono_literals;

constexpr std::uint32_t million = 1'000'000;

/// The seconds of one message, where `work` has that many.
bench::round each_of(double messages, const std::function<void()>& work) {
  return [=] { return seconds_of(work) / messages; };
}

void report_rates(std::string_view name, timings each, double least) {
  const auto text = [](double seconds) { return fmt::format("{:.3g} million/s", 1e-6 / seconds); };
  report(name, text(each.ours), text(each.baseline), each.baseline / each.ours, at_least(least));
}

/// The grains are only 10,000, which favours them.
void against_grains() {
  const meter_cluster nodes(1);
  const meter_cluster others(1);
  counters swarm(nodes.client(), million);
  const auto grains = others.grains(10'000);
  const auto baseline = [&] {
    const auto seconds = seconds_of([&] { update(grains, 100'000); });
    std::this_thread::sleep_for(3s); // For their checkpoints.
    return seconds / 100'000;
  };
  report_rates("a swarm's messages ÷ those to one grain a key",
               compare(each_of(2e7, [&] { swarm.add_to_all(20); }), baseline, 3), 30);
}

void against_caf() {
  const meter_cluster nodes(1);
  counters swarm(nodes.client(), million);
  const caf_actors caf(million);
  const auto to_caf = each_of(2e6, [&] { caf.add_to_all(2); });
  report_rates("a swarm's messages ÷ those to a million CAF actors",
               compare(each_of(2e7, [&] { swarm.add_to_all(20); }), to_caf, 3), 1);
  report_rates("the same, with a call for each message",
               compare(each_of(1e7, [&] { swarm.add_singly(10); }), to_caf, 3), 1);
}

void passing() {
  const meter_cluster nodes(1);
  counters swarm(nodes.client(), million);
  const caf_actors caf(million);
  report_rates("messages from actor to actor ÷ the same between a million CAF actors",
               compare(each_of(2e7, [&] { swarm.pass_from_all(19); }),
                       each_of(4e6, [&] { caf.pass_from_all(3); }), 3),
               3);
}

void asking() {
  const plain_caf caf;
  const meter_cluster nodes(1);
  const counters swarm(nodes.client(), million);
  const auto read = swarm.all().handler<std::int64_t()>("read");
  const auto add = swarm.all().handler<void(int)>("add");
  std::uint64_t key = 0;
  const auto ask = [&] {
    if (must(read.ask(key++ % million).get()) != 1) {
      die("the answer is wrong");
    }
  };
  const auto request = mean_of(1000, [&] { caf.round_trip(); });
  const auto took = compare(mean_of(1000, ask), request, 11);
  report("one ask on an idle swarm: time ÷ a tuned CAF request's", time_text(took.ours),
         time_text(took.baseline), took.ours / took.baseline, at_most(2));
  const auto grain = nodes.grains(1, 0, "meter.every_call").front();
  const auto saved = compare(mean_of(100, [&] { must(add.ask(key++ % million, 1).get()); }),
                             mean_of(100, [&] { must(grain.call<&meter::tick>().get()); }), 5);
  report("one that changes its actor, until it is saved: time ÷ a grain's call that is",
         time_text(saved.ours), time_text(saved.baseline), saved.ours / saved.baseline,
         at_most(10));
}

void memory() {
  constexpr std::uint32_t count = 10 * million;
  meter_cluster nodes(1);
  const counters small(nodes.client(), 1000);
  const auto before = resident_mib(nodes.last().id(), "VmRSS:");
  must(small.all().remove().get());
  const counters swarm(nodes.client(), count);
  std::this_thread::sleep_for(2s);
  const auto bytes = (resident_mib(nodes.last().id(), "VmRSS:") - before) * (1 << 20) / count;
  report("bytes of the node for each of ten million actors, beyond its state", "", "", bytes - 8,
         at_most(64));
}

void recovery() {
  meter_cluster nodes(3);
  counters swarm(nodes.client(), million);
  swarm.send_to_all();
  const auto outage = seconds_of([&] {
    nodes.last().kill();
    swarm.send_to_all();
    must(swarm.all().flush().get());
  });
  swarm.check();
  report("seconds from the kill of one of three nodes until a million more messages are saved", "",
         "", outage, at_most(5));
}

} // namespace

int main(int argc, char** argv) {
  const std::string role = argc > 1 ? argv[1] : "";
  const std::map<std::string, void (*)()> parts{
      {"ask", asking},    {"caf", against_caf}, {"grains", against_grains},
      {"memory", memory}, {"passing", passing}, {"recovery", recovery}};
  if (role == meter_cluster::role) {
    return meter_cluster::serve(argc, argv);
  }
  if (role == plain_caf::role) {
    plain_caf::serve();
  } else if (!role.empty() && !parts.contains(role)) {
    die("the parts are ask, caf, grains, memory, passing and recovery");
  }
  for (const auto& [name, run] : parts) {
    if (role.empty() || role == name) {
      run();
    }
  }
}
