// Clients and grains that share a device, through real nodes. The GPU is the stand-in driver's.

#include <csignal>
#include <optional>
#include <thread>

#include <gpubridge/node.hpp>

#include "tests/gpu/neighbours/keeper.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/sanitizer.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using cells = std::vector<int>;

constexpr std::uint64_t mib = 1U << 20U;

struct shared_node {
  void start(const std::string& flags) {
    process.emplace(wrapper +
                    words{built_program("keeper_node"), "--data-dir", folder.path() / "data",
                          "--state-dir", folder.path() / "state"} +
                    split("--listen 127.0.0.1:0 --node-timeout 60s " + flags));
    address = process->address();
  }

  void start_on_each_device() {
    SUBCASE("the CPU device") {
      device_flag = "--devices cpu";
    }
    SUBCASE("a GPU") {
      device_flag = "--devices cuda:0";
    }
    start(device_flag);
  }

  void restart() {
    process->signal(SIGTERM);
    process->finish();
    start(device_flag);
  }

  cluster client() const {
    return connect(address,
                   {.timeout = patience, .node_timeout = patience, .grain_patience = patience});
  }

  std::uint64_t resident_bytes() const { return usage_of(process->id()).resident_bytes; }

  /// A command that runs the node.
  words wrapper;
  scratch_dir folder;
  std::optional<running_program> process;
  std::string address;
  std::string device_flag;
};

/// Starts a kernel on `commands` that runs until its latch is set.
buffer<int> hold(const cluster& owner, const queue& commands) {
  const auto latch = commands.allocate<int>(2);
  commands.launch(owner.compile(unruly_source).kernel<int*>("hold"), {}, latch);
  REQUIRE(
      eventually([&] { return must(commands.device().queue().download(latch).get())[1] == 1; }));
  return latch;
}

TEST_CASE_FIXTURE(shared_node, "a client's overrun reaches neither a grain nor another client") {
  start_on_each_device();
  {
    const auto culprit = client();
    const auto commands = culprit.device().queue();
    const auto own = commands.allocate<int>(100);
    must(own.ready().get());
    const auto grain = client().grain<keeper>("victim");
    must(grain.call<&keeper::add>(7).get());
    must(grain.call<&keeper::save>().get());
    const auto bystander = client().device().queue();
    // Longer than the overrun, which would otherwise end in a fault if the three lay side by side.
    const auto theirs = bystander.upload(cells(8192, 5));
    must(bystander.flush().get());

    commands.launch(culprit.compile(unruly_source).kernel<int*>("smear"),
                    {.grid = {4}, .block = {1024}}, own);
    must(commands.flush().get());
    CHECK(must(bystander.download(theirs).get()) == cells(8192, 5));
    CHECK(must(grain.call<&keeper::cells>().get()) == cells(100, 7));
  }
  restart();
  CHECK(must(client().grain<keeper>("victim").call<&keeper::cells>().get()) == cells(100, 7));
}

TEST_CASE_FIXTURE(shared_node, "a grain's overrun spares the next, and a long one is never saved") {
  start_on_each_device();
  {
    const auto grains = client();
    for (const char* key : {"culprit", "victim", "last"}) {
      must(grains.grain<keeper>(key).call<&keeper::add>(7).get());
      must(grains.grain<keeper>(key).call<&keeper::save>().get());
    }
    const auto victim = grains.grain<keeper>("victim");
    must(grains.grain<keeper>("culprit").call<&keeper::overrun>(4U).get());
    CHECK(must(victim.call<&keeper::cells>().get()) == cells(100, 7));
    must(grains.grain<keeper>("culprit").call<&keeper::overrun>(8U).get());
    const auto damaged = victim.call<&keeper::cells>().get();
    check_error(damaged, errc::corrupt, "guard bytes before");
    check_error(damaged, errc::corrupt, "a kernel of another grain");
  }
  restart();
  for (const char* key : {"culprit", "victim", "last"}) {
    CHECK(must(client().grain<keeper>(key).call<&keeper::cells>().get()) == cells(100, 7));
  }
}

TEST_CASE_FIXTURE(shared_node, "nobody else notices a client that leaves a kernel on a GPU") {
  start("--devices cuda:0");
  const auto bystander = client();
  const auto grain = bystander.grain<keeper>("bystander");
  CHECK(must(grain.call<&keeper::add>(5).get()) == 5);
  const auto commands = bystander.device().queue();
  const auto kept = commands.upload(cells(100, 5));
  const auto latch = [&] {
    const auto leaver = client();
    const auto side = leaver.device().queue();
    const auto busy = leaver.device().queue();
    const buffer<int> adopted(bystander.adopt(side.share(hold(leaver, busy))));
    must(adopted.ready().get());
    return adopted;
  }();
  std::this_thread::sleep_for(4s);
  CHECK(must(grain.call<&keeper::add>(1).get()) == 6);
  CHECK(must(commands.download(kept).get()) == cells(100, 5));
  commands.fill(latch, 1);
  // This has to be loaded, which waits for the end of that kernel.
  commands.launch(bystander.compile("__global__ void one(int* x) { *x = 1; }").kernel<int*>("one"),
                  {}, kept);
  CHECK(must(commands.download(kept.slice(0, 2)).get()) == cells{1, 5});
  CHECK(process->errors().find("cuda:0") == std::string::npos);
}

TEST_CASE_FIXTURE(shared_node, "past the limit, a GPU's process saves its grains and restarts") {
  start("--devices cuda:0 --cancel-time 300ms");
  const auto owner = client();
  const auto grain = owner.grain<keeper>("bystander");
  CHECK(must(grain.call<&keeper::add>(5).get()) == 5);
  const auto commands = owner.device().queue();
  const auto latch = hold(owner, commands);
  commands.cancel();
  check_error(commands.flush().get(), errc::cancelled);
  REQUIRE(eventually(
      [&] { return process->errors().find("is in service again") != std::string::npos; }));
  check_holds(process->errors(), "out of service: cuda:0 is lost to this process: a kernel still "
                                 "ran 0.3 s after it was cancelled");
  CHECK(must(grain.call<&keeper::cells>().get()) == cells(100, 5));
  CHECK(must(grain.call<&keeper::add>(1).get()) == 6);
}

TEST_CASE_FIXTURE(shared_node, "small buffers count against a quota at what they cost") {
  start("--devices cpu --client-memory-bytes 1MiB");
  const auto commands = client().device().queue();
  must(commands.allocate<int>(1).ready().get());
  const auto before = resident_bytes();
  std::vector<buffer<int>> held;
  std::size_t granted = 0;
  while (held.size() < 100'000) {
    std::vector<future<void>> made;
    while (made.size() < 1000) {
      made.push_back(held.emplace_back(commands.allocate<int>(1)).ready());
    }
    for (auto& each : made) {
      const auto outcome = each.get();
      granted += outcome ? 1 : 0;
      REQUIRE((outcome || outcome.error().code == errc::out_of_memory));
    }
  }
  CHECK(granted > 512);
  CHECK(granted <= 1024);
  CHECK((is_sanitized || resident_bytes() < before + 24 * mib));
  held.clear();
  must(commands.allocate(dtype::u8, mib).ready().get());
}

TEST_CASE_FIXTURE(shared_node, "what a client leaves behind goes back to the system") {
  start("--devices cpu");
  const auto stayer = client().device().queue();
  must(stayer.allocate<int>(1).ready().get());
  const auto before = resident_bytes();
  {
    const auto commands = client().device().queue();
    std::vector<any_buffer> held;
    while (held.size() < 200) {
      must(held.emplace_back(commands.allocate(dtype::u8, mib / 2)).ready().get());
    }
    CHECK(resident_bytes() > before + 90 * mib);
  }
  CHECK(eventually([&] { return is_sanitized || resident_bytes() < before + 16 * mib; }));
}

// A sanitizer needs terabytes of addresses.
TEST_CASE_FIXTURE(shared_node, "under a limit on address space, a node serves a smaller device" *
                                   doctest::skip(is_sanitized)) {
  wrapper = {"sh", "-c", R"(ulimit -v 16777216 && exec "$@")", "sh"};
  start("--devices cpu --cache-dir " + (folder.path() / "cache").string());
  const auto owner = client();
  const auto commands = owner.device().queue();
  CHECK(commands.device().info().memory_bytes <= 4096 * mib);
  const auto all = commands.allocate<int>(256);
  commands.launch(owner.compile(unruly_source).kernel<int*>("smear"), {.grid = {1}, .block = {256}},
                  all);
  CHECK(must(commands.download(all).get()) == cells(256, -1));
  CHECK(must(owner.grain<keeper>("k").call<&keeper::add>(5).get()) == 5);
}

TEST_CASE("past the limit, an embedded node saves its grains before it gives up the GPU") {
  const scratch_dir folder;
  embedded_options wanted;
  wanted.devices = {"cpu", "cuda:0"};
  wanted.grains = {keeper_type()};
  wanted.data_dir = folder.path() / "data";
  wanted.state_dir = folder.path() / "state";
  wanted.limits.cancel_time = 300ms;
  const auto owner = embedded(wanted);
  const auto grain = owner.grain<keeper>("bystander");
  CHECK(must(grain.call<&keeper::add>(5).get()) == 5);
  const auto commands = owner.device({.name = "cuda:0"}).queue();
  const auto latch = hold(owner, commands);
  commands.cancel();
  REQUIRE(eventually([&] { return owner.device().info().name == "cpu"; }));
  CHECK(must(grain.call<&keeper::cells>().get()) == cells(100, 5));
  CHECK(must(grain.call<&keeper::add>(1).get()) == 6);
}

} // namespace
} // namespace gpubridge::test
