#include <algorithm>
#include <csignal>
#include <fstream>
#include <set>

#include <unistd.h>

#include <gpubridge/code_file.hpp>

#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/observation.hpp"
#include "tests/node/api/nodes.hpp"
#include "tests/support/endless_source.hpp"
#include "tests/support/processes.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

std::string storing(int value) {
  return "__global__ void k(int* out) { *out = " + std::to_string(value) + "; }";
}

/// Takes long enough to compile for requests to meet.
const std::string slow_source = "#include <cub/block/block_reduce.cuh>\n" + storing(1);

cache_level level_of(const cluster& client, const std::string& text) {
  return must(client.compile(text).ready().get()).cache;
}

int run(const any_kernel& code, const device& where) {
  const auto queue = where.queue();
  const auto out = queue.allocate<int>(1);
  queue.launch(kernel<int*>(code), {}, out);
  return must(queue.download(out).get()).at(0);
}

void one_compiler(node::server_options& node) {
  node.resources.compilers = 1;
}

} // namespace

TEST_CASE("code is found in memory, on other nodes and on disk before it is compiled") {
  test_nodes nodes(2);
  CHECK(level_of(nodes.connect(1), storing(1)) == cache_level::miss);
  CHECK(level_of(nodes.connect(1), storing(1)) == cache_level::memory);
  CHECK(level_of(nodes.connect(0), storing(1)) == cache_level::cluster);
  CHECK(level_of(nodes.connect(0), storing(1)) == cache_level::memory);
  CHECK(level_of(nodes.connect(0), storing(2)) == cache_level::miss);
  nodes.restart(1);
  CHECK(level_of(nodes.connect(1), storing(1)) == cache_level::disk);
}

TEST_CASE("requests for one key from all nodes at once cause one compile") {
  const test_nodes nodes(3);
  const std::array clients{nodes.connect(0), nodes.connect(1), nodes.connect(2)};
  std::vector<future<compilation>> answers;
  answers.reserve(30);
  for (int index = 0; index < 30; ++index) {
    answers.push_back(clients.at(index % 3).compile(slow_source).ready());
  }
  // The first callers of all three nodes give up, and so does every caller of one.
  for (int index = 27; index >= 0; index -= 3) {
    answers[index].cancel();
    check_error(answers[index].get(), errc::cancelled);
    answers.erase(answers.begin() + index);
  }
  answers[0].cancel();
  answers[1].cancel();
  answers.erase(answers.begin(), answers.begin() + 2);
  std::set<std::chrono::system_clock::time_point> compiles;
  for (const auto& built : must(when_all(std::move(answers)).get())) {
    compiles.insert(built.code->compiled_at);
  }
  CHECK(compiles.size() == 1);
}

TEST_CASE("a node that stops while it compiles for others passes the work on") {
  test_nodes nodes(3);
  auto doomed = nodes.connect(2).compile(slow_source).ready();
  const auto survivor = nodes.connect(1);
  auto waiting = survivor.compile(slow_source).ready();
  must(survivor.nodes().get());
  nodes.stop(2);
  check_error(doomed.get(), errc::node_lost, nodes.address(2));
  CHECK(must(waiting.get()).code->kernels.at(0).name == "k");
}

TEST_CASE("a busy pool spills to an idle node, and a cancel frees its worker") {
  test_nodes nodes(2, one_compiler);
  const auto client = nodes.connect(0);
  auto endless = client.compile(endless_source).ready();
  CHECK(level_of(client, slow_source) == cache_level::miss);
  CHECK(level_of(client, storing(1)) == cache_level::miss);
  nodes.stop(1);
  auto queued = client.compile(storing(2)).ready();
  const auto node = client::handle_access::state(client.device())->node;
  const auto has_a_waiting_job = [&] {
    const auto counts =
        node->ask_for<messages::node_statistics>(messages::query_statistics{}).get();
    return must(counts).compilers.waiting_jobs == 1;
  };
  eventually(has_a_waiting_job, __FILE__, __LINE__);
  CHECK_FALSE(queued.is_ready());
  CHECK_FALSE(endless.is_ready());
  endless.cancel();
  must(queued.get());
}

TEST_CASE("a compile over its deadline costs only that request") {
  const test_nodes nodes(1, [](node::server_options& node) {
    node.resources.compilers = 1;
    node.resources.limits.compile_time = 3s;
  });
  const auto client = nodes.connect();
  auto endless = client.compile(endless_source).ready();
  auto behind = client.compile(storing(1)).ready();
  check_error(endless.get(), errc::limit_exceeded, "compile_time");
  must(behind.get());
}

TEST_CASE("a compiler's mishap fails the launches that waited for it, and no later one") {
  const test_nodes nodes(1, [](node::server_options& node) {
    node.resources.compilers = 1;
    node.resources.limits.compile_time = 5s;
  });
  const auto client = nodes.connect();
  const auto where = client.device();
  CHECK(run(client.compile(storing(1)).entry("k"), where) == 1);
  const auto workers = descendants_of(::getpid());
  REQUIRE(workers.size() == 1);
  ::kill(workers.front(), SIGSTOP);

  const auto code = client.compile(storing(2)).kernel<int*>("k");
  std::vector<future<void>> launches;
  for (const auto& queue : {where.queue(), where.queue()}) {
    queue.launch(code, {}, queue.allocate<int>(1));
    launches.push_back(queue.flush());
  }
  for (auto& launch : launches) {
    check_error(launch.get(), errc::limit_exceeded, "compile_time");
  }
  CHECK(run(code, where) == 2);
}

TEST_CASE("a node without the toolkit gets its binaries from one that has it") {
  test_nodes nodes;
  {
    const scoped_variable no_toolkit("GPUBRIDGE_CUDA_ROOT", "/nonexistent");
    nodes.add();
  }
  const auto client = nodes.connect();
  const auto kernel = client.compile(storing(7)).entry("k");
  const auto device = client.device();
  check_error(kernel.ready().get(), errc::no_compiler, "/nonexistent");
  check_error(kernel.warm(device).get(), errc::no_compiler);

  nodes.add([](node::server_options& node) { node.resources.devices.clear(); });
  CHECK(must(client.nodes().get()).at(0).compiler.empty());
  CHECK(run(kernel, device) == 7);
}

TEST_CASE("warming builds a program once and loads it on every device") {
  const test_nodes nodes(3);
  const auto client = nodes.connect();
  must(client.compile(storing(1)).warm().get());
  const auto listed = must(client.list_cache().get());
  REQUIRE(listed.size() == 3);
  std::set<std::chrono::system_clock::time_point> compiles;
  for (std::size_t index = 0; index < listed.size(); ++index) {
    const auto built = must(nodes.connect(index).compile(storing(1)).ready().get());
    CHECK(built.cache == cache_level::memory);
    CHECK(listed[index].node == nodes.address(index));
    CHECK(listed[index].id == built.code->id);
    compiles.insert(built.code->compiled_at);
  }
  CHECK(compiles.size() == 1);
  check_error(client.compile("nonsense").warm().get(), errc::compile_failed);
}

TEST_CASE("clearing one node leaves the others, clearing all forces a compile, and kernels go on") {
  const test_nodes nodes(2);
  const auto client = nodes.connect();
  const auto program = client.compile(storing(5));
  must(program.warm().get());
  must(client.clear_cache(nodes.address(0)).get());
  CHECK(must(client.list_cache(nodes.address(0)).get()).empty());
  CHECK(level_of(client, storing(5)) == cache_level::cluster);
  must(client.clear_cache().get());
  CHECK(run(program.entry("k"), client.device()) == 5);
  CHECK(must(client.list_cache().get()).empty());
  CHECK(level_of(client, storing(5)) == cache_level::miss);
  check_error(client.clear_cache("127.0.0.1:1").get(), errc::invalid_argument,
              "no node at 127.0.0.1:1");
}

TEST_CASE("a damaged entry is rebuilt, and a cache that cannot be written only costs the caching") {
  test_nodes nodes(1);
  CHECK(level_of(nodes.connect(), storing(1)) == cache_level::miss);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(nodes.cache_dir(0))) {
    if (entry.is_regular_file() && entry.file_size() > 200) {
      std::fstream(entry.path(), std::ios::in | std::ios::out).seekp(150) << "damage";
    }
  }
  nodes.restart(0);
  CHECK(level_of(nodes.connect(), storing(1)) == cache_level::miss);
  nodes.restart(0);
  CHECK(level_of(nodes.connect(), storing(1)) == cache_level::disk);

  const auto homeless = embedded({.devices = {"cpu"}, .cache_dir = "/dev/null/cache"});
  CHECK(level_of(homeless, storing(1)) == cache_level::miss);
  CHECK(level_of(homeless, storing(1)) == cache_level::memory);
}

TEST_CASE("with no room in memory, code comes from disk and is loaded again, but variables stay") {
  const test_nodes nodes(1, [](node::server_options& node) {
    node.resources.limits.memory_cache_bytes = 1;
    node.resources.limits.loaded_code_bytes = 1;
  });
  const auto client = nodes.connect();
  const auto device = client.device();
  const auto counter =
      client.compile("__device__ int n; __global__ void k(int* out) { *out = ++n; }").entry("k");
  const auto first = client.compile(storing(1)).entry("k");
  const auto second = client.compile(storing(2)).entry("k");
  for (int turn = 1; turn <= 3; ++turn) {
    CHECK(run(counter, device) == turn);
    CHECK(run(first, device) == 1);
    CHECK(run(second, device) == 2);
  }
  CHECK(level_of(client, storing(1)) == cache_level::disk);
}

TEST_CASE("a client with too many unanswered requests is told the limit") {
  const test_nodes nodes(
      1, [](node::server_options& node) { node.resources.limits.pending_requests = 2; });
  const auto client = nodes.connect();
  std::array waiting{client.compile(endless_source).ready(),
                     client.compile(endless_source).ready()};
  check_error(client.compile(storing(1)).ready().get(), errc::overloaded, "pending_requests of 2");
  CHECK(level_of(nodes.connect(), storing(1)) == cache_level::miss);
  waiting[0].cancel();
  CHECK(level_of(client, storing(1)) == cache_level::memory);
  waiting[1].cancel();
}

TEST_CASE("the CPU device translates only the kernels that are used, each once") {
  const std::string text = R"(
    __device__ int count = 40;
    __device__ int (*chosen)(int);
    __device__ __noinline__ int twice(int x) { return 2 * x; }
    __global__ void bump(int* out) { *out = ++count; }
    __global__ void peek(int* out) { *out = count; }
    __global__ void choose(int* out) { chosen = twice; *out = 0; }
    __global__ void apply(int* out) { *out = chosen(count); }
    __global__ void idle(int* out) { *out = 5; })";
  const scratch_dir folder;
  const auto open = [&] {
    // The limit is for the source, and not for the longer PTX of its kernels.
    return embedded(
        {.devices = {"cpu"}, .cache_dir = folder.path(), .limits = {.source_bytes = text.size()}});
  };
  const auto entries = [](const cluster& client) { return must(client.list_cache().get()).size(); };
  {
    const auto client = open();
    const auto device = client.device();
    const auto code = client.compile(text);
    CHECK(must(code.ready().get()).code->kernels.size() == 5);
    CHECK(entries(client) == 1);
    CHECK(run(code.entry("bump"), device) == 41);
    CHECK(run(code.entry("bump"), device) == 42);
    CHECK(entries(client) == 2);

    must(code.entry("peek").ready().get());
    CHECK(entries(client) == 3);
    CHECK(run(code.entry("peek"), device) == 42);
    CHECK(must(device.queue().download(code.variable<int>(device, "count")).get()).at(0) == 42);
    run(code.entry("choose"), device);
    CHECK(run(code.entry("apply"), device) == 84);
    CHECK(run(client.compile(text).entry("peek"), device) == 40);
    CHECK(entries(client) == 5);
  }
  const auto client = open();
  const auto code = client.compile(text);
  CHECK(run(code.entry("bump"), client.device()) == 41);
  CHECK(entries(client) == 5);
  must(code.warm().get());
  CHECK(entries(client) == 6);
}

TEST_CASE("deferred kernels come back after an eviction, and from saved code") {
  const scratch_dir folder;
  const auto client = embedded(
      {.devices = {"cpu"}, .cache_dir = folder.path(), .limits = {.loaded_code_bytes = 1}});
  const auto code =
      client.compile({.text = "template <int N> __global__ void put(int* out) { *out = N; }"},
                     {.entries = {"put<1>", "put<2>", "put<1 + 1>"}});
  must(code.warm().get());
  must(save(*must(code.ready().get()).code, folder.path() / "saved"));
  for (const auto& each :
       {code, code, client.compile(must(read_source(folder.path() / "saved")))}) {
    CHECK(run(each.entry("put<1>"), client.device()) == 1);
    CHECK(run(each.entry("put<2>"), client.device()) == 2);
    CHECK(run(each.entry("put<1 + 1>"), client.device()) == 2);
  }
}
