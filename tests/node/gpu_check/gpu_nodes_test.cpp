// Real nodes on the first GPU. Each case is a suite, and so a row of the GPU check.

#include <csignal>
#include <cstdio>
#include <fstream>
#include <list>
#include <numeric>
#include <random>
#include <thread>

#include <gpubridge/cbor.hpp>
#include <gpubridge/cluster.hpp>
#include <gpubridge/collective.hpp>
#include <gpubridge/pinned.hpp>

#include "tests/gpu/cuda/stand_in.hpp"
#include "tests/gpu/cuda/stand_in_copies.hpp"
#include "tests/node/swarms/bank.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using doctest::test_suite;

constexpr const char* kernels = R"cu(
__global__ void triple(int* x, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) x[i] *= 3;
}

__device__ unsigned long long now() {
  unsigned long long nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__global__ void spin(volatile int* started, unsigned long long nanoseconds) {
  *started = 1;
  __threadfence_system();
  for (const auto began = now(); now() - began < nanoseconds;) {}
}

__global__ void store_at(unsigned long long address) {
  *reinterpret_cast<volatile int*>(address) = 1;
})cu";

constexpr std::chrono::nanoseconds long_kernel_time = 6s;
constexpr const char* cluster_variable = "GPUBRIDGE_TEST_CLUSTER";

std::vector<int> counting(std::size_t count, int first = 0) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Uploads, launches and downloads.
void check_triples(const cluster& client, std::size_t count) {
  const auto commands = client.device({.name = "cuda"}).queue();
  auto expected = counting(count);
  const auto values = commands.upload(expected);
  commands.launch(client.compile(kernels).kernel<int*, unsigned>("triple"), over(count), values,
                  static_cast<unsigned>(count));
  std::ranges::for_each(expected, [](int& each) { each *= 3; });
  REQUIRE((must(commands.download(values).get()) == expected));
}

/// The process that serves the GPU; 0 while none does.
std::uint32_t gpu_process(const cluster& client) {
  for (const auto& node : must(client.nodes().get())) {
    if (!node.devices.empty() && !node.devices.front().is_lost) {
      return node.process_id;
    }
  }
  return 0;
}

/// Nodes that each have the first GPU, and no other device that could do its work.
struct gpu_nodes {
  ~gpu_nodes() { stop(); }

  void start_plain(std::size_t count) {
    start({built_program("gpubridge"), "node"});
    while (nodes.size() < count) {
      start({built_program("gpubridge"), "node", "--join", address});
    }
  }

  void start_with_tally() {
    start({built_program("sample_tally"), "--data-dir", folder.path() / "data", "--state-dir",
           folder.path() / "state"});
  }

  void start(const words& command) {
    // Their logs go with this program's output, which is shown after a failure.
    const auto serving = nodes
                             .emplace_back(command + split("--listen 127.0.0.1:0 --devices cuda:0"),
                                           std::vector{-1, captured, STDERR_FILENO}, environment)
                             .address();
    address = nodes.size() == 1 ? serving : address;
  }

  /// The first holds the store, and goes last.
  void stop() {
    for (; !nodes.empty(); nodes.pop_back()) {
      nodes.back().stop();
    }
  }

  cluster connect() const { return gpubridge::connect(address, {.timeout = patience}); }

  std::string call_tally(const words& call) const {
    const auto done = running_program(words{built_program("gpubridge"), "call", "tally/daily"} +
                                      call + words{"--cluster", address})
                          .finish();
    REQUIRE_MESSAGE(done.status.success(), done.err);
    return done.out;
  }

  /// Reading the sum saves it.
  double tally() const { return nlohmann::json::parse(call_tally({"report"})).at("sum"); }

  scratch_dir folder;
  words environment;
  std::list<running_program> nodes;
  std::string address;
};

TEST_CASE_FIXTURE(gpu_nodes,
                  "three nodes sum the demo's 100 million values" * test_suite("reduction")) {
  start_plain(3);
  const auto done = running_program({built_program("sample_reduction"), address}).finish();
  CHECK_MESSAGE(done.status.success(), done.err);
  check_holds(done.out, ": equal");
  const auto gpus = connect().devices();
  CHECK(gpus.size() == 3);
  for (const auto& gpu : gpus) {
    check_holds(done.out, "cuda:0 at " + gpu.info().node);
  }
}

TEST_CASE_FIXTURE(gpu_nodes,
                  "a client in another process runs a kernel" * test_suite("remote client")) {
  start_plain(1);
  const auto client = connect();
  check_triples(client, 1);
  check_triples(client, 5'000'001);
}

/// A node and its client, which sends an array there and back.
struct round_trips : gpu_nodes {
  static constexpr std::size_t count = std::size_t{4} << 20U;
  static constexpr std::size_t size_bytes = count * sizeof(int);

  explicit round_trips(const std::string& shared_memory) {
    environment = {"GPUBRIDGE_STAND_IN_HOST_COUNTS=" + (folder.path() / "counts").string(),
                   "GPUBRIDGE_SHARED_MEMORY=" + shared_memory};
    start_plain(1);
    client = connect();
  }

  bool is_stand_in() const { return client->device().info().model == stand_in::model; }

  stand_in::host_counts counts() const {
    stand_in::host_counts found;
    std::ifstream(folder.path() / "counts").read(reinterpret_cast<char*>(&found), sizeof found);
    return found;
  }

  /// Checks the answer. True if the stand-in saw no staging, and on a real GPU.
  bool goes_directly() {
    const auto commands = client->device().queue();
    const auto values = commands.allocate<int>(count);
    const auto sent = must(pinned_array<int>::allocate(count));
    const auto back = must(pinned_array<int>::allocate(count));
    std::iota(sent.begin(), sent.end(), ++trips);
    const auto before = counts();
    commands.write(values, sent);
    must(back.read_from(commands, values).get());
    REQUIRE(std::ranges::equal(sent, back));
    const auto after = counts();
    return !is_stand_in() || (after.up.registered - before.up.registered == size_bytes &&
                              after.down.registered - before.down.registered == size_bytes &&
                              after.up.allocated == before.up.allocated &&
                              after.down.allocated == before.down.allocated);
  }

  /// The first ones give the node the time to pin.
  void check_direct() {
    for (int trip = 0; trip < 5; ++trip) {
      goes_directly();
    }
    CHECK(eventually([&] { return goes_directly(); }));
  }

  std::optional<cluster> client;
  int trips = 0;
};

TEST_CASE("a client's chunks from TCP land in pinned memory" * test_suite("pinned memory")) {
  round_trips("off").check_direct();
}

TEST_CASE("a client's shared memory is pinned while it is in use" * test_suite("pinned memory")) {
  round_trips test("on");
  test.check_direct();
  // Time for the node to unpin the region, and for this process to trim it.
  const auto busy_bytes = test.counts().registered_bytes;
  if (test.is_stand_in()) {
    CHECK(eventually([&] { return test.counts().registered_bytes + (8U << 20U) <= busy_bytes; }));
  }
  std::this_thread::sleep_for(test.is_stand_in() ? 3s : 8s);
  test.check_direct();
}

TEST_CASE_FIXTURE(gpu_nodes, "three nodes all-reduce their buffers" * test_suite("collective")) {
  start_plain(3);
  const auto client = connect();
  REQUIRE(client.devices().size() == 3);
  // By a tree, and by a ring.
  for (const std::size_t count : {7, 2'000'003}) {
    std::vector<member> members;
    for (const auto& gpu : client.devices()) {
      const auto commands = gpu.queue();
      members.push_back(
          {commands, commands.upload(counting(count, static_cast<int>(members.size())))});
    }
    all_reduce(members, sum);
    auto expected = counting(count, 1);
    std::ranges::for_each(expected, [](int& each) { each *= 3; });
    for (const auto& [commands, data] : members) {
      CHECK((must(commands.download(buffer<int>(data)).get()) == expected));
    }
  }
}

TEST_CASE_FIXTURE(gpu_nodes,
                  "a grain's buffer on the GPU outlasts its node" * test_suite("grain")) {
  start_with_tally();
  call_tally({"add", "2.5"});
  CHECK(tally() == 2.5);
  call_tally({"add", "4"});
  stop();
  start_with_tally();
  CHECK(tally() == 6.5);
}

// No test, but the client that the next case starts and kills.
TEST_CASE("the doomed client" * doctest::skip()) {
  const char* const address = std::getenv(cluster_variable);
  REQUIRE(address != nullptr);
  const auto client = connect(address);
  const auto commands = client.device().queue();
  const auto started = commands.allocate<int>(1);
  must(commands.flush().get());
  commands.launch(client.compile(kernels).kernel<int*, unsigned long long>("spin"), {}, started,
                  static_cast<unsigned long long>(long_kernel_time.count()));
  const auto watcher = client.device().queue();
  REQUIRE(eventually([&] { return must(watcher.download(started).get()).front() == 1; }));
  std::puts("the kernel runs");
  std::fflush(stdout);
  must(commands.flush().get());
}

TEST_CASE_FIXTURE(gpu_nodes, "a client is killed in a long kernel, and nobody else notices" *
                                 test_suite("killed client")) {
  start_with_tally();
  const auto bystander = connect();
  const auto commands = bystander.device().queue();
  const auto kept = commands.upload(counting(1000));
  // Keeps it loaded, since a load would wait for the long kernel.
  const auto warm = bystander.compile(kernels);
  check_triples(bystander, 1000);
  call_tally({"add", "5"});
  const auto process = gpu_process(bystander);
  REQUIRE(process != 0);

  running_program doomed({os::own_executable(), "--no-skip", "--test-case=the doomed client"},
                         {-1, captured, STDERR_FILENO},
                         {cluster_variable + ("=" + address), "TMPDIR=" + folder.path().string()});
  REQUIRE_MESSAGE(
      eventually([&] { return doomed.output().find("kernel runs") != std::string::npos; }),
      doomed.output());
  const auto kernel_end = std::chrono::steady_clock::now() + long_kernel_time;
  doomed.signal(SIGKILL);
  REQUIRE(doomed.finish().status.signal == SIGKILL);
  while (std::chrono::steady_clock::now() < kernel_end + 1s) {
    check_triples(bystander, 1000);
    std::this_thread::sleep_for(100ms);
  }

  CHECK(gpu_process(bystander) == process);
  CHECK((must(commands.download(kept).get()) == counting(1000)));
  call_tally({"add", "1"});
  CHECK(tally() == 6);
}

TEST_CASE_FIXTURE(gpu_nodes, "a swarm equals its model, and outlasts handlers that fail" *
                                 test_suite("swarm")) {
  start({built_program("gpubridge"), "node", "--data-dir", folder.path() / "data"});
  const auto client = connect();
  const bank own(client, {.partitions = 3});
  ledger model(50'000);
  std::mt19937_64 random(1);
  const auto pay = [&] {
    model.pay(own, 200'000, [&](std::uint64_t bound) { return random() % 2 * (random() % bound); });
  };
  pay();
  own.dictate.send(50'000, {50'001, 20'000});
  own.flush();
  CHECK(must(own.history.ask(50'001).get()) == history_of(20'000));
  const auto process = gpu_process(client);

  own.risk.send(17, 1);
  pay();
  check_error(own.all.flush().get(), errc::kernel_fault, "the assertion `how != 1`");
  CHECK(gpu_process(client) == process);

  own.risk.send(18, 3);
  model.pay(own, 1000, [&](std::uint64_t bound) { return random() % bound; });
  check_error(own.all.flush().get(), errc::kernel_fault, "the handler risk of the actor 18");
  model.check(own);
}

TEST_CASE_FIXTURE(gpu_nodes, "after an illegal address, the GPU and its grains come back" *
                                 test_suite("fault")) {
  start_with_tally();
  call_tally({"add", "5"});
  REQUIRE(tally() == 5);
  const auto client = connect();
  const auto process = gpu_process(client);
  REQUIRE(process != 0);

  const auto commands = client.device().queue();
  commands.launch(client.compile(kernels).kernel<unsigned long long>("store_at"), {}, 8ULL);
  check_error(commands.flush().get(), errc::kernel_fault, "store_at");
  REQUIRE(eventually([&] {
    const auto serving = gpu_process(client);
    return serving != 0 && serving != process;
  }));

  check_triples(client, 1000);
  call_tally({"add", "1"});
  CHECK(tally() == 6);
}

} // namespace
} // namespace gpubridge::test
