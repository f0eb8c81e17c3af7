// Supervision of the GPUs' processes, on the stand-in driver.

#include <algorithm>
#include <csignal>
#include <map>

#include <fmt/core.h>

#include "node/process/local_cluster.hpp"
#include "os/files.hpp"
#include "tests/node/process/running_node.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using servers = std::map<std::string, node_info>;

constexpr const char* broken_driver = "GPUBRIDGE_STAND_IN_FAIL=cuInit:803";
constexpr const char* busy_gpus = "GPUBRIDGE_STAND_IN_FAIL=cuDevicePrimaryCtxRetain:46";

constexpr const char* poke_source = R"(
  __global__ void poke(int* values, long long at) { values[at] = 7; })";

/// Gives the processes that a test starts a driver with two GPUs.
struct two_gpus {
  scoped_variable driver{"LD_LIBRARY_PATH", STAND_IN_DIR};
  scoped_variable count{"GPUBRIDGE_STAND_IN_DEVICES", "2"};
};

/// The node that serves each device, by the device's name.
servers servers_of(const std::string& address) {
  servers found;
  for (const auto& member : members_of(address)) {
    for (const auto& served : member.devices) {
      found[served.name] = member;
    }
  }
  return found;
}

std::string problems_of(const std::string& address) {
  std::string text;
  for (const auto& member : members_of(address)) {
    for (const auto& problem : member.problems) {
      text += problem + "\n";
    }
  }
  return text;
}

/// Waits until another run than `old` serves `gpu`, and no problem is left.
bool comes_back(const std::string& address, const std::string& gpu, const node_info& old = {}) {
  return eventually([&] {
    const auto now = servers_of(address);
    return now.contains(gpu) && now.at(gpu).incarnation != old.incarnation &&
           problems_of(address).empty();
  });
}

bool has_driver_loaded(std::uint32_t process) {
  const auto maps = must(os::read_file(fmt::format("/proc/{}/maps", process), 16 << 20));
  return maps.find("libcuda.so") != std::string::npos;
}

/// Neighbouring ports, below those that the kernel hands out for port 0.
std::vector<held_port> hold_ports(std::size_t count) {
  std::vector<held_port> ports;
  for (int port = 20'000 + ::getpid() % 10'000; ports.size() < count; ++port) {
    REQUIRE(port < 32'768);
    if (ports.emplace_back(port).number() == 0) {
      ports.clear();
    }
  }
  return ports;
}

TEST_CASE_FIXTURE(two_gpus, "each GPU has a child, which serves by the time the parent says so") {
  words arguments;
  SUBCASE("as a program's main") {}
  SUBCASE("as a subcommand") {
    arguments = {"node"};
  }
  auto node = serving_node(arguments);
  const auto found = servers_of(node.address());
  REQUIRE(found.size() == 3);
  CHECK(found.at("cpu").process_id == node.id());
  CHECK_FALSE(has_driver_loaded(node.id()));
  const auto children = descendants_of(node.id());
  CHECK(children.size() == 2);
  for (const char* gpu : {"cuda:0", "cuda:1"}) {
    CHECK(found.at(gpu).devices.size() == 1);
    CHECK(std::ranges::count(children, found.at(gpu).process_id) == 1);
    CHECK(has_driver_loaded(found.at(gpu).process_id));
  }

  node.signal(SIGTERM);
  CHECK(node.finish().status.success());
  CHECK(std::ranges::none_of(children, is_running));
  CHECK(node.output() == "listening on " + node.address() + "\n");
  CHECK(node.errors() == "");
}

TEST_CASE_FIXTURE(two_gpus, "a parent may have no device of its own") {
  auto node = serving_node({"--devices", "cuda:1"});
  const auto found = servers_of(node.address());
  CHECK(found.size() == 1);
  CHECK(found.contains("cuda:1"));
}

TEST_CASE_FIXTURE(two_gpus, "children end when their parent is killed") {
  auto node = serving_node();
  const auto children = descendants_of(node.id());
  CHECK(children.size() == 2);
  node.signal(SIGKILL);
  CHECK(all_end(children));
}

TEST_CASE_FIXTURE(two_gpus, "a faulting kernel restarts its own child and no other") {
  auto node = serving_node();
  const auto before = servers_of(node.address());
  const client_options patient{.timeout = patience, .node_timeout = patience};
  const auto cluster = connect(node.address(), patient);
  const auto poke = cluster.compile(poke_source).kernel<int*, long long>("poke");
  const launch_shape one_thread{.grid = {1}, .block = {1}};

  const auto bystander = cluster.device({.name = "cuda:1"}).queue();
  const auto kept = bystander.upload(std::vector{1, 2});
  const auto victim = cluster.device({.name = "cuda:0"}).queue();
  victim.launch(poke, one_thread, victim.allocate<int>(1), 1LL << 34);
  check_error(victim.flush().get(), errc::kernel_fault, "CUDA_ERROR_ILLEGAL_ADDRESS");

  REQUIRE(comes_back(node.address(), "cuda:0", before.at("cuda:0")));
  CHECK_FALSE(is_running(static_cast<pid_t>(before.at("cuda:0").process_id)));
  check_holds(node.errors(), "cuda:0 is out of service");
  check_holds(node.errors(), "CUDA_ERROR_ILLEGAL_ADDRESS");
  const auto after = servers_of(node.address());
  CHECK(after.at("cuda:1") == before.at("cuda:1"));
  CHECK(after.at("cpu") == before.at("cpu"));
  bystander.launch(poke, one_thread, kept, 1);
  CHECK(must(bystander.download(kept).get()) == std::vector{1, 7});

  must(cluster.nodes().get());
  const auto fresh = cluster.device({.name = "cuda:0"}).queue();
  const auto values = fresh.allocate<int>(2);
  fresh.launch(poke, one_thread, values, 0);
  CHECK(must(fresh.download(values).get()) == std::vector{7, 0});
}

TEST_CASE_FIXTURE(two_gpus, "a killed child comes back with the settings of the start") {
  const scratch_dir folder;
  const auto config = folder.write("node.json", R"({"devices": "cuda:0", "source_bytes": 100})");
  auto node = serving_node({"--config", config});
  std::filesystem::remove(config);
  const auto old = servers_of(node.address()).at("cuda:0");
  ::kill(static_cast<pid_t>(old.process_id), SIGKILL);
  REQUIRE(comes_back(node.address(), "cuda:0", old));
  check_holds(node.errors(), "cuda:0 is out of service: its process was killed by signal 9");

  const auto child = connect(servers_of(node.address()).at("cuda:0").address);
  check_error(child.compile(poke_source + std::string(100, ' ')).ready().get(),
              errc::limit_exceeded, "100");
}

TEST_CASE_FIXTURE(two_gpus, "children keep to their ports, and one without a port waits for it") {
  auto ports = hold_ports(2);
  const auto low = ports[0].address();
  const auto high = ports[1].address();
  const auto range = fmt::format("{}-{}", ports[0].number(), ports[1].number());
  ports[0].listen();
  ports.pop_back();

  auto node = serving_node({"--child-ports", range});
  const auto found = servers_of(node.address());
  REQUIRE(found.size() == 2);
  const std::string lucky = found.contains("cuda:0") ? "cuda:0" : "cuda:1";
  const std::string waiting = found.contains("cuda:0") ? "cuda:1" : "cuda:0";
  CHECK(found.at(lucky).address == high);
  CHECK(eventually([&] { return problems_of(node.address()).starts_with(waiting); }));
  check_holds(node.errors(), "in use");

  ports.clear();
  REQUIRE(comes_back(node.address(), waiting));
  CHECK(servers_of(node.address()).at(waiting).address == low);
  check_holds(node.errors(), waiting + " is in service again");
}

TEST_CASE_FIXTURE(two_gpus, "an unusable GPU is reported loudly, and is fatal if it was named") {
  const char* fault = broken_driver;
  std::string cause = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH";
  SUBCASE("the driver does not start") {}
  SUBCASE("the GPUs do not open") {
    fault = busy_gpus;
    cause = "CUDA_ERROR_DEVICE_UNAVAILABLE";
  }

  auto node = serving_node({}, {fault});
  check_holds(node.errors(), "error: ");
  check_holds(node.errors(), cause);
  CHECK(eventually([&] { return problems_of(node.address()).find(cause) != std::string::npos; }));
  const auto found = servers_of(node.address());
  CHECK(found.size() == 1);
  CHECK(found.contains("cpu"));
  node.signal(SIGTERM);
  CHECK(node.finish().status.success());

  auto strict = start_node({"--listen=127.0.0.1:0", "--devices=cpu,cuda:1"}, {fault});
  CHECK(strict.finish().status.code == 1);
  CHECK(strict.output().empty());
  check_holds(strict.errors(), "cuda:1");
  check_holds(strict.errors(), cause);
}

TEST_CASE_FIXTURE(two_gpus, "GPUs are served once their driver starts") {
  const scratch_dir folder;
  auto node = serving_node({}, {"GPUBRIDGE_STAND_IN_CARDS=" + (folder.path() / "cards").string()});
  CHECK(eventually([&] { return problems_of(node.address()).starts_with("the GPUs are out of"); }));
  check_holds(node.errors(), "CUDA_ERROR_SYSTEM_NOT_READY");
  std::filesystem::rename(folder.write("draft", "0 1"), folder.path() / "cards");
  REQUIRE(comes_back(node.address(), "cuda:0"));
  REQUIRE(comes_back(node.address(), "cuda:1"));
  const auto children = descendants_of(node.id());
  node.signal(SIGTERM);
  CHECK(node.finish().status.success());
  CHECK(std::ranges::none_of(children, is_running));
}

TEST_CASE_FIXTURE(two_gpus, "a name keeps its card when another card drops out") {
  words arguments{"--log-level", "info"};
  SUBCASE("found") {}
  SUBCASE("named") {
    arguments.emplace_back("--devices=cuda:0,cuda:1");
  }
  const scratch_dir folder;
  auto node = serving_node(arguments,
                           {"GPUBRIDGE_STAND_IN_CARDS=" + folder.write("cards", "4 5").string()});
  const std::string card = "card GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae0";
  const auto before = servers_of(node.address());
  folder.write("cards", "5");
  for (const char* gpu : {"cuda:0", "cuda:1"}) {
    ::kill(static_cast<pid_t>(before.at(gpu).process_id), SIGKILL);
  }
  REQUIRE(eventually([&] {
    const auto now = servers_of(node.address());
    return now.contains("cuda:1") &&
           now.at("cuda:1").incarnation != before.at("cuda:1").incarnation &&
           problems_of(node.address()).ends_with("not its " + card + "4\n");
  }));
  const auto line = fmt::format("cuda:1 on {}, with the {}5",
                                servers_of(node.address()).at("cuda:1").address, card);
  CHECK(eventually([&] { return node.errors().find(line) != std::string::npos; }));
}

TEST_CASE_FIXTURE(two_gpus, "a child gets the sizes of its GPU's stack, heap and printf buffer") {
  for (const std::string size : {"stack", "heap", "printf"}) {
    auto node =
        start_node({"--listen=127.0.0.1:0", "--devices=cuda:0", "--gpu-" + size + "-bytes=3GiB"});
    CHECK(node.finish().status.code == 1);
    check_holds(node.errors(), "cuda:0 cannot set gpu_" + size + "_bytes to 3221225472");
  }
}

TEST_CASE_FIXTURE(two_gpus,
                  "a child allocates while more queues are busy than a GPU has by default") {
  const scoped_variable unset("CUDA_DEVICE_MAX_CONNECTIONS", "");
  auto node = serving_node({"--devices", "cuda:0"}, {"GPUBRIDGE_STAND_IN_SHARED_QUEUES=1"});
  const auto cluster = connect(node.address(), {.timeout = patience, .node_timeout = patience});
  const auto hold = cluster
                        .compile(R"(
    __global__ void hold(volatile int* flags, int own) {
      flags[own] = 1;
      while (flags[0] == 0) __nanosleep(1000000);
    })")
                        .kernel<int*, int>("hold");
  const auto gpu = cluster.device({.name = "cuda:0"});
  const auto control = gpu.queue();
  constexpr int busy_count = 9;
  const auto flags = control.allocate<int>(busy_count + 1);
  must(control.flush().get());
  std::vector<queue> busy;
  for (int own = 1; own <= busy_count; ++own) {
    busy.emplace_back(gpu.queue()).launch(hold, {.grid = {1}, .block = {1}}, flags, own);
  }
  REQUIRE(eventually(
      [&] { return std::ranges::count(must(control.download(flags).get()), 1) == busy_count; }));
  CHECK(must(control.download(control.allocate<int>(3)).get()) == std::vector{0, 0, 0});
  control.fill(flags, 1);
  for (const auto& each : busy) {
    must(each.flush().get());
  }
}

TEST_CASE_FIXTURE(two_gpus, "a local cluster divides the GPUs between its nodes") {
  const scoped_variable three("GPUBRIDGE_STAND_IN_DEVICES", "3");
  {
    const auto nodes = must(node::local_cluster::start(
        {.command = {built_program("test_node"), "node"}, .nodes = 2, .node_timeout = patience}));
    const auto found = servers_of(nodes.address());
    CHECK(members_of(nodes.address()).size() == 5);
    for (const int gpu : {0, 1, 2}) {
      CHECK(std::ranges::count(descendants_of(nodes.process_id(gpu % 2)),
                               found.at(fmt::format("cuda:{}", gpu)).process_id) == 1);
    }
  }
  CHECK(descendants_of(::getpid()).empty());
}

TEST_CASE_FIXTURE(two_gpus, "a local cluster whose second node fails stops its first") {
  const auto nodes = node::local_cluster::start({.command = {built_program("test_node")},
                                                 .nodes = 2,
                                                 .resources = {.devices = {"cuda:0", "cuda:2"}}});
  check_error(nodes, errc::no_device, "local node 2 of 2 did not start: cuda:2");
  CHECK(descendants_of(::getpid()).empty());
}

} // namespace
} // namespace gpubridge::test
