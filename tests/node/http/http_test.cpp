#include <csignal>
#include <sstream>

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <gpubridge/cbor.hpp>

#include "cluster/transport/sockets.hpp"
#include "tests/node/http/watched_cluster.hpp"

namespace gpubridge::test {
namespace {

constexpr const char* source_text = R"(
  __global__ void poke(int* values, long long at) { values[at] = 7; }
  __global__ void spin(int* flag) { while (*(volatile int*)flag == 0) {} })";

using samples = std::map<std::string, double>;

struct scraped_cluster : watched_cluster {
  /// By name and labels, once promtool has accepted them.
  samples scrape(std::size_t node) const {
    const auto reply = get(node, "/metrics");
    REQUIRE(reply.status == 200);
    const os::unique_fd text(::open(folder.write("metrics", reply.body).c_str(), O_RDONLY));
    const auto checked =
        running_program({PROMTOOL, "check", "metrics"}, {text.get(), captured, captured}).finish();
    REQUIRE_MESSAGE(checked.status.success(), checked.err, reply.body);
    samples found;
    std::istringstream lines(reply.body);
    for (std::string line; std::getline(lines, line);) {
      if (const auto space = line.rfind(' '); line.starts_with("gpubridge_")) {
        found[line.substr(10, space - 10)] = std::stod(line.substr(space));
      }
    }
    return found;
  }

  const scoped_variable cache{"GPUBRIDGE_CACHE_DIR", folder.path() / "cache"};
};

result<bytes> echo(const cluster& client, const std::string& type, const std::string& key) {
  return client.grain(type, key).call_by_name("echo", *cbor_arguments(1)).get();
}

TEST_CASE_FIXTURE(scraped_cluster, "metrics count what a client does, and its names add none") {
  start_watched(0);
  const auto before = scrape(0);
  CHECK(before.at("healthy{process=\"main\"}") == 1);
  {
    const auto client = connect(address(0));
    const auto code = client.compile(source_text);
    const auto queue = client.device().queue();
    const auto values = queue.upload(std::vector(1 << 20, 0));
    for (int launch = 0; launch < 5; ++launch) {
      queue.launch(code.kernel<int*, long long>("poke"), {}, values, 1);
    }
    must(queue.download(values.slice(0, 10)).get());
    CHECK_FALSE(client.compile("not CUDA").ready().get());
    for (const char* key : {"a", "b", "c"}) {
      must(echo(client, odd_name, key));
    }
    CHECK_FALSE(client.grain("journal", "d").call_by_name("fault", *cbor_arguments()).get());
    queue.launch(code.kernel<int*>("spin"), {}, values);
    queue.fill(values, 1);
    const auto waiting = queue.barrier().ready();
    const std::string cpu = "{device=\"cpu\"}";
    REQUIRE(eventually([&] { return scrape(0).at("device_queued_commands" + cpu) == 3; }));

    const auto now = scrape(0);
    CHECK(now.size() == before.size());
    CHECK(now.at("device_launches_total" + cpu) == 7);
    CHECK(now.at("device_uploaded_bytes_total" + cpu) == 4 << 20);
    CHECK(now.at("device_downloaded_bytes_total" + cpu) == 40 + (4 * 8));
    CHECK(now.at("device_failed_queues_total" + cpu) == 1);
    CHECK(now.at("device_grains" + cpu) == 4);
    CHECK(before.at("device_free_bytes" + cpu) - now.at("device_free_bytes" + cpu) >= 4 << 20);
    CHECK(now.at("connections{process=\"main\"}") == 1);
    // Three sources, and the translations of two kernels of the first.
    CHECK(now.at("compiles_total{process=\"main\"}") == 5);
    CHECK(now.at("cache_failures_total{process=\"main\"}") >= 1);
    CHECK(now.at("cache_requests_total{process=\"main\",found=\"miss\"}") >= 2);
    CHECK(now.at("grain_failed_calls_total{process=\"main\",type=\"journal\"}") == 1);
    const std::string fault = R"({process="main",type="journal",method="fault")";
    CHECK(now.at("grain_call_seconds_count" + fault + "}") == 1);
    CHECK(now.at("grain_call_seconds_bucket" + fault + ",le=\"+Inf\"}") == 1);
    // It has waited for a compile.
    CHECK(now.at("grain_call_seconds_bucket" + fault + ",le=\"0.001\"}") == 0);
    CHECK(now.at("grain_call_seconds_sum" + fault + "}") >
          now.at("grain_call_wait_seconds_sum" + fault + "}"));
    CHECK(now.at("grain_call_wait_seconds_count" + fault + "}") == 1);
    CHECK(
        now.at(
            R"(grains{process="main",type="<img src=x onerror=alert(1)>\\x0a\"\\\\x1b[2J\\xff"})") ==
        3);
  }
  CHECK(eventually([&] {
    const auto after = scrape(0);
    return after.at("device_queued_commands{device=\"cpu\"}") == 0 &&
           after.at("connections{process=\"main\"}") == 0;
  }));
}

TEST_CASE_FIXTURE(scraped_cluster, "the checks fail while a node has no lease") {
  start_watched(0);
  start_watched(1);
  CHECK(get(1, "/healthz").body == "ok\n");
  CHECK(get(1, "/readyz").status == 200);
  kill(0);
  REQUIRE(comes_to(1, "/healthz", 503));
  check_holds(get(1, "/healthz").body, "lost its lease");
  CHECK(get(1, "/readyz").status == 503);
  CHECK(scrape(1).at("lease_held{process=\"main\"}") == 0);
  start_watched(0);
  CHECK(comes_to(1, "/healthz", 200));
  CHECK(comes_to(1, "/readyz", 200));
}

TEST_CASE_FIXTURE(scraped_cluster, "a node that drains is healthy, but not ready") {
  start_watched(0, split("--devices cpu --drain-time 2m"));
  const auto client = connect(address(0));
  const auto queue = client.device().queue();
  queue.launch(client.compile(source_text).kernel<int*>("spin"), {}, queue.allocate<int>(1));
  REQUIRE(eventually([&] { return scrape(0).at("device_launches_total{device=\"cpu\"}") == 1; }));
  process(0).signal(SIGTERM);
  REQUIRE(comes_to(0, "/readyz", 503));
  check_holds(get(0, "/readyz").body, "stopping");
  CHECK(get(0, "/healthz").status == 200);
  queue.cancel();
  CHECK(process(0).finish().status.success());
}

#ifdef STAND_IN_DIR
TEST_CASE_FIXTURE(scraped_cluster, "a parent answers for the processes of its GPUs") {
  const words driver{"LD_LIBRARY_PATH=" STAND_IN_DIR, "GPUBRIDGE_STAND_IN_DEVICES=2"};
  SUBCASE("that serve, and freeze") {
    start_watched(0, split("--node-timeout 2m"), driver);
    CHECK(get(0, "/readyz").body == "ok\n");
    const auto client = connect(address(0));
    const auto gpu = client.device({.name = "cuda:1"});
    gpu.queue().upload(std::vector{1, 2, 3});
    CHECK(eventually(
        [&] { return scrape(0).at("device_uploaded_bytes_total{device=\"cuda:1\"}") == 12; }));
    const auto members = must(client.nodes().get());
    const auto child = static_cast<pid_t>(
        std::ranges::find(members, gpu.info().node, &node_info::address)->process_id);
    ::kill(child, SIGSTOP);
    CHECK(comes_to(0, "/healthz", 503));
    check_holds(get(0, "/healthz").body, "cuda:1: it does not answer");
    const auto frozen = scrape(0);
    CHECK(frozen.at("healthy{process=\"cuda:1\"}") == 0);
    CHECK(frozen.at("healthy{process=\"cuda:0\"}") == 1);
    ::kill(child, SIGCONT);
    CHECK(comes_to(0, "/healthz", 200));
  }
  SUBCASE("of which one is lost") {
    start_watched(0, split("--node-timeout 2m"),
                  driver + words{"GPUBRIDGE_STAND_IN_BROKEN_DEVICE=1"});
    for (const char* path : {"/healthz", "/readyz"}) {
      CHECK(get(0, path).status == 503);
      check_holds(get(0, path).body, "cuda:1 is out of service");
    }
  }
}
#endif

TEST_CASE_FIXTURE(scraped_cluster, "the port only reads, and answers to no foreign name") {
  start_watched(0);
  for (const char* method : {"POST", "PUT", "DELETE"}) {
    CHECK(get(0, "/healthz", method).status == 405);
  }
  CHECK(get(0, "/healthz", "HEAD").status == 200);
  CHECK(get(0, "/../etc/passwd").status == 404);
  CHECK(get(0, "/", "GET", "localhost:9400").status == 200);
  CHECK(get(0, "/", "GET", "rebound.example:9400").status == 403);
  start_watched(1, split("--devices cpu --insecure-http"));
  CHECK(get(1, "/", "GET", "gpu.example").status == 200);
}

TEST_CASE_FIXTURE(scraped_cluster,
                  "silent and endless requests are dropped, and hold up no probe") {
  start_watched(0);
  std::vector<os::unique_fd> callers;
  while (callers.size() < 100) {
    callers.push_back(must(net::connect_to(http_address(0), patience)));
  }
  const auto endless = "GET / HTTP/1.1\r\nName: " + std::string(64 << 10, 'x');
  ::send(callers.back().get(), endless.data(), endless.size(), MSG_NOSIGNAL);
  CHECK(get(0, "/healthz").status == 200);
  for (const auto& caller : callers) {
    pollfd watched{caller.get(), POLLRDHUP, 0};
    CHECK(::poll(&watched, 1, 60'000) == 1);
  }
}

TEST_CASE("--http is on loopback unless told otherwise, and a bad one stops the start") {
  const auto node =
      words{built_program("journal_node")} + split("--listen 127.0.0.1:0 --devices cpu");
  running_program serving(node + split("--http 0"));
  serving.address();
  check_holds(serving.output(), "\nwatch it at http://127.0.0.1:");

  const held_port taken;
  taken.listen();
  for (const auto& [value, cause] :
       std::map<std::string, std::string>{{"0.0.0.0:0", "--insecure-http"},
                                          {"web", "PORT or HOST:PORT"},
                                          {taken.address(), "in use"}}) {
    const auto ended = running_program(node + words{"--http", value}).finish();
    CHECK_FALSE(ended.status.success());
    check_holds(ended.err, cause);
  }
}

TEST_CASE_FIXTURE(scraped_cluster, "a name in the log stays within its line, as text and as JSON") {
  const auto fault = [&](std::size_t node) {
    const auto client = connect(address(node));
    CHECK_FALSE(client.grain(odd_name, "k").call_by_name("fault", *cbor_arguments()).get());
    stop(node);
    return process(node).errors();
  };
  start_watched(0, split("--devices cpu --log-level info"));
  check_holds(fault(0), R"(<img src=x onerror=alert(1)>\x0a"\\x1b[2J\xff/k)");

  start_watched(0, {}, {"GPUBRIDGE_LOG_LEVEL=debug", "GPUBRIDGE_LOG_FORMAT=json"});
  std::istringstream lines(fault(0));
  std::map<std::string, std::string> by_level;
  for (std::string line; std::getline(lines, line);) {
    const auto record = nlohmann::json::parse(line);
    CHECK(record.at("pid") == process(0).id());
    CHECK(record.at("time").get<std::string>().ends_with("Z"));
    by_level[record.at("level")] += record.at("message").get<std::string>();
  }
  check_holds(by_level["info"], "alert(1)>\n\"\\\x1b[2J\uFFFD/k");
  CHECK(by_level.contains("debug"));

  start_watched(0);
  CHECK(fault(0) == "");
}

} // namespace
} // namespace gpubridge::test
