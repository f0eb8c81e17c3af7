// Sharded arrays and collectives on nodes in other processes, on loopback and the CPU device.

#include <cmath>
#include <map>
#include <thread>

#include <fmt/core.h>
#include <sched.h>

#include <gpubridge/collective.hpp>

#include "benchmarks/arrays/loops.hpp"
#include "benchmarks/arrays/open_mpi.hpp"
#include "benchmarks/harness.hpp"
#include "benchmarks/remote/peers.hpp"
#include "node/process/local_cluster.hpp"
#include "node/process/node_process.hpp"

namespace {

using namespace gpubridge;
using namespace gpubridge::bench;

GPUBRIDGE_KERNEL(ones, (float* out, std::size_t rows, std::size_t first_row), {
  const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (i < rows) {
    out[i] = 1;
  }
});

constexpr std::size_t large_count = std::size_t{16} << 20U;

std::vector<std::string> node_command() {
  return {os::own_executable().replace_filename("gpubridge"), "node"};
}

embedded_options resources() {
  static const auto cache = make_scratch_folder();
  return {.devices = {"cpu"}, .cache_dir = cache};
}

node::local_cluster start_nodes(unsigned count, bool offers_ucx = false) {
  return must(node::local_cluster::start({.command = node_command(),
                                          .nodes = count,
                                          .resources = resources(),
                                          .offers_ucx = offers_ucx}));
}

std::vector<member> group_of(const cluster& client, std::size_t count) {
  std::vector<member> group;
  for (const auto& each : client.devices()) {
    const auto commands = each.queue();
    group.push_back({commands, commands.allocate<float>(count)});
  }
  return group;
}

void sum_across(const std::vector<member>& group) {
  all_reduce(group, sum);
  for (const auto& each : group) {
    must(each.queue.flush().get());
  }
}

void check_sum(const sharded<float>& array) {
  if (must(array.reduce(sum).get()) != static_cast<double>(array.size())) {
    die("the sum is wrong");
  }
}

void all_reduce_beside_mpi() {
  if (!open_mpi_all_reduce(1)) {
    fmt::print(stderr, "Open MPI is not installed, so the all-reduce has no baseline\n");
    return;
  }
  ::setenv("UCX_TLS", "tcp", 1);
  for (const auto& [path, limit] : {std::pair("shared memory", 0.7), std::pair("the socket", 2.5),
                                    std::pair("UCX over TCP", 1.0)}) {
    const auto nodes = start_nodes(2, path == std::string_view("UCX over TCP"));
    ::setenv("GPUBRIDGE_SHARED_MEMORY", "off", 1); // For the nodes after these.
    const auto group = group_of(connect(nodes.address()), large_count);
    group[1].queue.fill(buffer<float>(group[1].data), 1);
    sum_across(group);
    if (must(group[0].queue.download(buffer<float>(group[0].data)).get()) !=
        std::vector<float>(large_count, 1)) {
      die("the all-reduce is wrong");
    }
    const auto took = compare(
        mean_of(5, [&] { sum_across(group); }), [] { return *open_mpi_all_reduce(large_count); },
        5);
    report(fmt::format("64 MiB all-reduce on two nodes, by {}: time ÷ Open MPI's over TCP", path),
           time_text(took.ours), time_text(took.baseline), took.ours / took.baseline,
           at_most(limit));
  }
}

/// A node has a thread for each core that it may run on.
std::vector<node::node_process> start_on_a_core_each(unsigned count, std::string& first_address) {
  cpu_set_t allowed;
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<node::node_process> nodes;
  for (int core = 0; core < CPU_SETSIZE && nodes.size() < count; ++core) {
    if (!CPU_ISSET(core, &allowed)) {
      continue;
    }
    cpu_set_t one{};
    CPU_SET(core, &one);
    ::sched_setaffinity(0, sizeof one, &one);
    nodes.push_back(must(node::node_process::start(
        node_command(),
        {.settings = {.listen = "127.0.0.1:0", .join = first_address, .resources = resources()}})));
    ::sched_setaffinity(0, sizeof allowed, &allowed);
    const auto address = must(nodes.back().next_report(std::chrono::minutes(1))).address;
    first_address = first_address.empty() ? address : first_address;
  }
  return nodes;
}

void resident_reductions() {
  const plain_caf caf;
  std::string address;
  const auto nodes = start_on_a_core_each(2, address);
  const auto client = connect(address);
  const auto kernel = client.compile(ones);
  const auto heavy = [](const sharded<float>& array) {
    return timed([array] {
      must(array
               .reduce(
                   reduce_op::sum,
                   "[](float y) { for (int i = 0; i < 100; ++i) y = sqrtf(y + i); return y; }(x)")
               .get());
    });
  };
  const auto spread =
      compare(heavy(client.generate(kernel, large_count / 2)),
              heavy(client.generate(kernel, large_count / 2, {.devices = {.node = address}})), 7);
  report("compute-bound map and sum: rate on two one-thread nodes ÷ on one", time_text(spread.ours),
         time_text(spread.baseline), spread.baseline / spread.ours, at_least(1.7));

  const auto beside_caf = [&](const char* name, const sharded<float>& small) {
    const auto took = compare(mean_of(500, [&] { check_sum(small); }),
                              mean_of(500, [&] { caf.round_trip(); }), 11);
    report(fmt::format("{}: time ÷ a tuned CAF request's", name), time_text(took.ours),
           time_text(took.baseline), took.ours / took.baseline, at_most(3));
  };
  beside_caf("sum of 66,000 floats, scattered over both",
             client.scatter(std::vector<float>(66'000, 1)));
  beside_caf("sum of 1,024 floats, whose tile is split between both",
             client.generate(kernel, 1024));

  const auto tenth = client.generate(kernel, 4 * large_count);
  check_sum(tenth);
  const auto peak_before = resident_mib(::getpid(), "VmHWM:");
  const auto whole = client.generate(kernel, 40 * large_count);
  const auto grown = compare(timed([&] { check_sum(whole); }), timed([&] { check_sum(tenth); }), 7);
  report("sum of 2.5 GiB: time ÷ that of a tenth", time_text(grown.ours), time_text(grown.baseline),
         grown.ours / grown.baseline, at_most(11));
  report("the same: growth of the client's peak, in whole MiB", "", "",
         std::floor(resident_mib(::getpid(), "VmHWM:") - peak_before), at_most(0));
}

void loops() {
  std::string address;
  const auto nodes = start_on_a_core_each(2, address);
  time_loops(connect(address));
}

struct traffic {
  double segments = 0;
  double bytes = 0;

  static traffic so_far() {
    return {network_counter("snmp", "OutSegs"), network_counter("netstat", "OutOctets")};
  }
};

/// The mean of `runs`, less what the machine sends in as long a time without them.
std::string traffic_of(int runs, const std::function<void()>& work) {
  work();
  const auto before = traffic::so_far();
  const auto seconds = mean_of(runs, work)() * runs;
  const auto after = traffic::so_far();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  const auto idle = traffic::so_far();
  return fmt::format("{:.0f} segments, {:.1f} kB",
                     ((2 * after.segments) - before.segments - idle.segments) / runs,
                     ((2 * after.bytes) - before.bytes - idle.bytes) / runs / 1000);
}

void count_traffic() {
  ::setenv("GPUBRIDGE_SHARED_MEMORY", "off", 1);
  fmt::print("\n| Nodes | Sum of a resident array | All-reduce of 4 kB | All-reduce of 8 MiB |\n| "
             "--- | --- | --- | --- |\n");
  for (const unsigned count : {2U, 4U, 8U, 16U, 32U}) {
    const auto nodes = start_nodes(count);
    const auto client = connect(nodes.address());
    const auto array = client.scatter(std::vector<float>(std::size_t{count} << 16U, 1));
    const auto small = group_of(client, 1000);
    const auto large = group_of(client, large_count / 8);
    fmt::print("| {} | {} | {} | {} |\n", count, traffic_of(200, [&] { check_sum(array); }),
               traffic_of(200, [&] { sum_across(small); }),
               traffic_of(2, [&] { sum_across(large); }));
  }
}

} // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc > 1 ? argv[1] : "";
  const std::map<std::string_view, void (*)()> parts{{"loops", loops},
                                                     {"reduce", resident_reductions},
                                                     {"sum-across", all_reduce_beside_mpi},
                                                     {"traffic", count_traffic}};
  if (role == plain_caf::role) {
    plain_caf::serve();
  } else if (role == raw_tcp::role) {
    raw_tcp::serve();
  } else if (!role.empty() && !parts.contains(role)) {
    die("the parts are loops, reduce, sum-across and traffic");
  }
  for (const auto& [name, run] : parts) {
    if (role.empty() || role == name) {
      run();
    }
  }
}
