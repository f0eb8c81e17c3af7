// Grains on nodes in other processes, on loopback and the CPU device.

#include <cmath>
#include <map>
#include <thread>

#include <fmt/core.h>

#include "benchmarks/grains/joining.hpp"
#include "benchmarks/grains/meter_cluster.hpp"
#include "benchmarks/grains/saving.hpp"
#include "benchmarks/grains/unasked.hpp"
#include "benchmarks/harness.hpp"
#include "benchmarks/remote/peers.hpp"

namespace {

using namespace gpubridge;
using namespace gpubridge::bench;
using namespace std::chrono_literals;
using store = meter_cluster::store;

void echo(const grain_ref<meter>& grain) {
  if (must(grain.call<&meter::echo>(7).get()) != 7) {
    die("the echo differs");
  }
}

void warm_call() {
  const plain_caf caf;
  const meter_cluster nodes(1);
  const auto grain = nodes.grains(1).front();
  const auto took =
      compare(mean_of(1000, [&] { echo(grain); }), mean_of(1000, [&] { caf.round_trip(); }), 11);
  report("warm remote grain call: time ÷ a tuned CAF request's", time_text(took.ours),
         time_text(took.baseline), took.ours / took.baseline, at_most(1.3));
}

/// The time ends when each grain's sum has come back from its device.
void updates(int grains) {
  constexpr int count = 500'000;
  const meter_cluster nodes(1);
  const auto all = nodes.grains(grains);
  update(all, 2 * grains);
  const auto seconds = seconds_of([&] { update(all, count); });
  report(fmt::format("one-way updates a second that reach the device, {}",
                     grains == 1 ? "in one grain" : fmt::format("over {} grains", grains)),
         "", "", count / seconds, at_least(50'000));
}

void idle_memory() {
  constexpr int count = 100'000;
  meter_cluster nodes(1);
  const auto before = resident_mib(nodes.last().id(), "VmRSS:");
  const auto all = nodes.grains(count);
  const auto row = [&](const char* what) {
    std::this_thread::sleep_for(3s);
    report(fmt::format("KiB of the node for each of 100,000 idle grains{}", what), "", "",
           (resident_mib(nodes.last().id(), "VmRSS:") - before) * 1024 / count, at_most(4));
  };
  must(call_all<&meter::echo>(all, 7));
  row("");
  must(call_all<&meter::total>(all));
  row(", each with a buffer");
}

void activations_and_recovery(store kind, double floor) {
  constexpr int count = 20'000;
  meter_cluster nodes(3, kind);
  const auto watched = nodes.grains(300, count);
  must(call_all<&meter::echo>(watched, 7));
  const auto fresh = nodes.grains(count);
  const auto seconds = seconds_of([&] { must(call_all<&meter::echo>(fresh, 7)); });
  report(fmt::format("activations a second on three nodes with {}", name_of(kind)), "", "",
         count / seconds, at_least(floor));

  const auto outage = seconds_of([&] {
    nodes.last().kill();
    while (!call_all<&meter::echo>(watched, 7)) {
    }
  });
  report("seconds from the kill of one of them until 300 grains all answer", name_of(kind), "",
         outage, at_most(5));
}

double tcp_segments() {
  return network_counter("snmp", "OutSegs");
}

/// One call at a time, so that each message is a segment. Heartbeats and renewals are counted in as
/// long a time without calls, and taken off.
double messages_a_call(unsigned size) {
  constexpr int count = 100'000;
  const meter_cluster nodes(size);
  const auto all = nodes.grains(320);
  must(call_all<&meter::echo>(all, 7));
  std::this_thread::sleep_for(2s);
  const auto at_start = tcp_segments();
  const auto seconds = seconds_of([&] {
    for (int call = 0; call < count; ++call) {
      echo(all[call % all.size()]);
    }
  });
  const auto after_calls = tcp_segments();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return ((after_calls - at_start) - (tcp_segments() - after_calls)) / count;
}

void scaling() {
  const auto with_two = messages_a_call(2);
  const auto with_many = messages_a_call(32);
  report("messages a warm call: with 32 nodes ÷ with 2, to the hundredth",
         fmt::format("{:.3f}", with_many), fmt::format("{:.3f}", with_two),
         std::round(with_many / with_two * 100) / 100, at_most(1));
}

} // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (role == meter_cluster::role) {
    return meter_cluster::serve(argc, argv);
  }
  const std::map<std::string_view, std::function<void()>> parts{
      {"activations",
       [] {
         activations_and_recovery(store::embedded, 2000);
         activations_and_recovery(store::etcd, 500);
       }},
      {"call", warm_call},
      {"checkpoints", checkpoints},
      {"commits", commits},
      {"joining", joining},
      {"memory", idle_memory},
      {"reminders",
       [] {
         reminders_due_together(store::embedded);
         reminders_due_together(store::etcd);
       }},
      {"scaling", scaling},
      {"stops", stops},
      {"stored", stored_reminders},
      {"topics", topics},
      {"updates", [] {
         updates(1);
         updates(10'000);
       }}};
  if (role == plain_caf::role) {
    plain_caf::serve();
  } else if (!role.empty() && !parts.contains(role)) {
    die("the parts are activations, call, checkpoints, commits, joining, memory, reminders, "
        "scaling, stops, stored, topics and updates");
  }
  for (const auto& [name, run] : parts) {
    if (role.empty() || role == name) {
      run();
    }
  }
}
