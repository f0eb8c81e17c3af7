// The path from a client to the CPU device of a node in another process, on loopback.

#include <algorithm>
#include <thread>

#include <fmt/core.h>

#include <gpubridge/node.hpp>

#include "benchmarks/harness.hpp"
#include "benchmarks/remote/peers.hpp"
#include "cluster/transport/tls/authority.hpp"
#include "node/process/local_cluster.hpp"
#include "node/process/node_process.hpp"

namespace {

using namespace gpubridge;
using namespace gpubridge::bench;
using namespace std::chrono_literals;

GPUBRIDGE_KERNEL(nothing, (), {});

constexpr double mebibyte = 1 << 20U;

double processor_seconds(pid_t process) {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(process, &clock) != 0 || ::clock_gettime(clock, &used) != 0) {
    die("cannot read the node's processor time");
  }
  return static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) / 1e9);
}

class remote_benchmarks {
public:
  remote_benchmarks() { must(kernel_.warm(queue_.device()).get()); }

  void launch_and_wait() const {
    const auto ours = mean_of(1000, [&] { launch_and_wait(queue_); });
    const auto beside_caf = compare(ours, mean_of(1000, [&] { caf_.round_trip(); }), 11);
    report("remote empty launch and wait: time ÷ a tuned CAF request's", time_text(beside_caf.ours),
           time_text(beside_caf.baseline), beside_caf.ours / beside_caf.baseline, at_most(1));
    const auto beside_tcp = compare(ours, mean_of(1000, [&] { tcp_.round_trip(); }), 11);
    report("the same: time ÷ a raw TCP round trip's", time_text(beside_tcp.ours),
           time_text(beside_tcp.baseline), beside_tcp.ours / beside_tcp.baseline, at_most(1.5));
    const auto at_best = compare(ours, raw_tcp::round_trip_on_one_core, 11);
    report("the same, where that round trip stays on one core", time_text(at_best.ours),
           time_text(at_best.baseline), at_best.ours / at_best.baseline, at_most(1.5));
  }

  void pipelined_launches() const {
    constexpr int launches = 200'000;
    constexpr int requests = 20'000;
    const auto took = compare(timed([&] {
                                for (int index = 0; index < launches; ++index) {
                                  queue_.launch(kernel_, {});
                                }
                                must(queue_.flush().get());
                              }),
                              timed([&] { caf_.pipeline(requests); }), 7);
    const auto ours = launches / took.ours;
    const auto baseline = requests / took.baseline;
    report("pipelined remote launches: rate ÷ tuned CAF requests'", fmt::format("{:.0f}/s", ours),
           fmt::format("{:.0f}/s", baseline), ours / baseline, at_least(11));
  }

  void beside_pocl() const {
    const auto pocl = pocl_remote::start();
    if (!pocl) {
      return;
    }
    const auto took = compare(mean_of(1000, [&] { launch_and_wait(queue_); }),
                              mean_of(1000, [&] { pocl->launch_and_wait(1); }), 11);
    report("remote empty launch and wait: time ÷ PoCL-Remote's (an aim)", time_text(took.ours),
           time_text(took.baseline), took.ours / took.baseline, at_most(1));
  }

  void transfers() const {
    transfers(queue_, " by shared memory", 1.5);
    ::setenv("GPUBRIDGE_SHARED_MEMORY", "off", 1); // For the TLS rows too.
    transfers(connect(node_.address()).device().queue(), " by the socket", 0.4);
    for (const auto* transports : {"all", "tcp"}) {
      ::setenv("UCX_TLS", transports, 1);
      const auto node = start_node(true);
      transfers(connect(node.address()).device().queue(),
                fmt::format(" with UCX_TLS={}", transports), 0.9);
    }
  }

  void with_tls() const {
    const auto folder = make_scratch_folder();
    must(net::tls::issue_certificates(folder));
    auto node = must(node::node_process::start(
        node_command(),
        {.settings = {.listen = "127.0.0.1:0", .tls_dir = folder, .resources = resources()}}));
    const auto client = connect(must(node.next_report(1min)).address, {.tls_dir = folder});
    const auto secured = client.device().queue();
    const auto code = client.compile(nothing);
    const auto took = compare(mean_of(1000,
                                      [&] {
                                        secured.launch(code, {});
                                        must(secured.flush().get());
                                      }),
                              mean_of(1000, [&] { caf_.round_trip(); }), 11);
    report("empty launch and wait with TLS: time ÷ a CAF request's without", time_text(took.ours),
           time_text(took.baseline), took.ours / took.baseline, at_most(1));
    transfers(secured, " with TLS", 0.4);
  }

  void beside_a_large_upload() const {
    const shared_bytes data(bytes(std::size_t{2} << 30U, std::byte{7}));
    const auto client_before = resident_mib(::getpid(), "VmRSS:");
    const auto node_before = resident_mib(node_.process_id(0), "VmRSS:");
    const auto bulk = queue_.device().queue();
    bulk.write(bulk.allocate(dtype::u8, data.size()), data);
    auto uploaded = bulk.flush();
    std::vector<double> waits;
    while (!uploaded.is_ready()) {
      waits.push_back(seconds_of([&] { launch_and_wait(queue_); }));
    }
    must(uploaded.get());
    std::ranges::sort(waits);
    report(
        fmt::format("launch during a 2 GiB upload: ms at the 99th percentile of {}", waits.size()),
        "median " + time_text(waits.at(waits.size() / 2)), "",
        waits.at(waits.size() * 99 / 100) * 1e3, at_most(10));
    const auto client = resident_mib(::getpid(), "VmHWM:") - client_before;
    const auto node = resident_mib(node_.process_id(0), "VmHWM:") - node_before -
                      (static_cast<double>(data.size()) / mebibyte);
    report("that upload: peak MiB beyond its two buffers",
           fmt::format("client {:.0f}, node {:.0f}", client, node), "", client + node, at_most(64));
  }

  void idle() const {
    const auto before = processor_seconds(node_.process_id(0));
    const auto seconds = seconds_of([] { std::this_thread::sleep_for(5s); });
    report("an idle node with a client: % of a core", "", "",
           (processor_seconds(node_.process_id(0)) - before) / seconds * 100, at_most(1));
  }

private:
  static std::vector<std::string> node_command() {
    return {os::own_executable().replace_filename("gpubridge"), "node"};
  }

  static embedded_options resources() {
    return {.devices = {"cpu"}, .cache_dir = make_scratch_folder()};
  }

  static node::local_cluster start_node(bool offers_ucx) {
    return must(node::local_cluster::start(
        {.command = node_command(), .resources = resources(), .offers_ucx = offers_ucx}));
  }

  void transfers(const queue& on, std::string_view how, double floor) const {
    const shared_bytes data(bytes(transfer_bytes, std::byte{7}));
    const auto back = std::make_shared<bytes>(transfer_bytes);
    const auto memory = on.allocate(dtype::u8, transfer_bytes);
    const auto row = [&](std::string_view what, timings took) {
      report(fmt::format("64 MiB {}{}: rate ÷ raw TCP's", what, how),
             rate_text(transfer_bytes, took.ours), rate_text(transfer_bytes, took.baseline),
             took.baseline / took.ours, at_least(floor));
    };
    const auto download = [&] { must(on.read(memory, *back, back).get()); };
    row("upload", compare(timed([&] {
                            on.write(memory, data);
                            must(on.flush().get());
                          }),
                          timed([&] { tcp_.upload(data.span()); }), 21));
    row("download", compare(timed(download), timed([&] { tcp_.download(*back); }), 21));
    download();
    if (!std::ranges::equal(*back, data.span())) {
      die("the download differs from the upload");
    }
  }

  void launch_and_wait(const queue& on) const {
    on.launch(kernel_, {});
    must(on.flush().get());
  }

  node::local_cluster node_ = start_node(false);
  cluster client_ = connect(node_.address());
  kernel<> kernel_ = client_.compile(nothing);
  queue queue_ = client_.device().queue();
  raw_tcp tcp_;
  plain_caf caf_;
};

} // namespace

int main(int argc, char** argv) {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (role == raw_tcp::role) {
    raw_tcp::serve();
  } else if (role == plain_caf::role) {
    plain_caf::serve();
  } else {
    const remote_benchmarks run;
    run.launch_and_wait();
    run.pipelined_launches();
    run.beside_a_large_upload(); // Before the other transfers, whose buffers would count as a peak.
    run.transfers();
    run.with_tls();
    run.idle();
    run.beside_pocl();
  }
}
