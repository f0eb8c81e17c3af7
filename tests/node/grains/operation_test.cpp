// Starting, stopping and calling real processes.

#include <csignal>
#include <thread>

#include <gpubridge/cbor.hpp>

#include "tests/node/grains/journal_cluster.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

std::int64_t append(const cluster& client, const std::string& key, bool saves = false) {
  return must(client.grain("journal", key)
                  .call_by_name("append", *cbor_arguments(0, 0, saves))
                  .get()
                  .and_then(from_cbor<std::int64_t>));
}

TEST_CASE_FIXTURE(journal_cluster,
                  "nodes start in any order, and all save when they stop together") {
  for (const std::int64_t round : {1, 2}) {
    launch(2, address(1));
    launch(1);
    start(0);
    process(1).address();
    process(2).address();
    const auto client = connect(address(2));
    for (int key = 0; key < grains; ++key) {
      CHECK(append(client, std::to_string(key)) == round);
    }
    for (const std::size_t node : {0U, 1U, 2U}) {
      process(node).signal(SIGTERM);
    }
    for (const std::size_t node : {0U, 1U, 2U}) {
      const auto ended = process(node).finish();
      CHECK_MESSAGE(ended.status.success(), ended.err);
    }
  }
}

TEST_CASE_FIXTURE(journal_cluster,
                  "a node that is stopping finishes its queues' work, and takes no new queue") {
  start(0);
  const auto client = connect(address(0));
  const auto device = client.device();
  const auto spin = client
                        .compile("__global__ void spin(volatile int* flag, int* out) {"
                                 "  while (*flag == 0) {} *out = 7; }")
                        .kernel<int*, int*>("spin");
  const auto working = device.queue();
  const auto releasing = device.queue();
  const auto flag = releasing.upload(std::vector{0});
  must(releasing.flush().get());
  const auto out = working.upload(std::vector{0});
  working.launch(spin, {}, flag, out);
  auto answer = working.download(out);
  must(spin.warm(device).get());
  process(0).signal(SIGTERM);
  REQUIRE(eventually([&] { return must(client.nodes().get()).front().is_draining; }));
  check_error(client.device().ready().get(), errc::no_device, "(stopping)");
  check_error(device.queue().download(flag).get(), errc::unavailable, "the node is stopping");
  releasing.fill(flag, 1);
  CHECK(must(answer.get()).front() == 7);
  CHECK(process(0).finish().status.success());
}

TEST_CASE_FIXTURE(journal_cluster, "a node that cannot save when it stops says so") {
  SUBCASE("itself") {
    start(0);
  }
#ifdef STAND_IN_DIR
  SUBCASE("its GPU's process") {
    launch(0, {}, {"--devices", "cuda:0"}, {"LD_LIBRARY_PATH=" STAND_IN_DIR}).address();
  }
#endif
  std::filesystem::remove_all(folder.path() / "state");
  must(connect(address(0)).grain("journal", "k").call_by_name("grow", *cbor_arguments()).get());
  process(0).signal(SIGTERM);
  const auto ended = process(0).finish();
  CHECK(ended.status.code == 1);
  check_holds(ended.err,
              "1 of the node's grains could not be saved; the first is journal/k: cannot save");
}

TEST_CASE_FIXTURE(journal_cluster, "settings that cannot work are refused by name") {
  etcd.emplace(1, etcd_cluster::security::mutual_tls);
  const auto& tls = etcd->settings();
  launch(0, {},
         {"--devices", "cpu", "--etcd-ca", tls.authority, "--etcd-cert", tls.certificate,
          "--etcd-key", tls.key})
      .address();
  CHECK(append(connect(address(0)), "k", true) == 1);
  const auto refusal = [](const std::string& flags) {
    return running_program(words{built_program("journal_node")} +
                           split("--devices cpu --join-time 1ms " + flags))
        .finish()
        .err;
  };
  const auto listen = "--listen " + address(1);
  check_holds(refusal(listen + " --join " + address(0)), "keeps its cluster in etcd; give --etcd");
  check_holds(refusal(listen + " --join " + address(0) + " --etcd " + etcd->urls()),
              "exclude each other");
  check_holds(refusal(listen + " --etcd " + etcd->urls()), "not from a trusted authority");
}

TEST_CASE_FIXTURE(journal_cluster, "gpubridge call") {
  start(0);
  const auto call = [&](const words& arguments) {
    return running_program(words{built_program("gpubridge"), "call", "--cluster", address(0)} +
                           arguments)
        .finish();
  };
  const auto check_failure = [&](const words& arguments, int status, const char* cause) {
    const auto ended = call(arguments);
    CHECK(ended.status.code == status);
    check_holds(ended.err, cause);
  };
  CHECK(call({"journal/a b/c", "append", "0", "-5", "true"}).out == "1\n");
  const std::string value = R"({"a":[1,2,3,4,5,6,7,8,9],"b":"$(x) \"y\", é"})";
  CHECK(call({"journal/", "echo", value}).out == value + "\n");
  CHECK(call({"journal/", "echo", "[1,2]"}).out == "[1,2]\n");
  CHECK(nlohmann::json::parse(call({"journal/k", "echo", "0.1", "--json"}).out).at("answer") ==
        0.1);
  check_failure({"journal", "echo"}, 2, "expected TYPE/KEY");
  check_failure({"journal/k", "echo", "text"}, 2, "a string has double quotes");
  check_failure({"diary/k", "echo"}, 1, "no node has the grain type 'diary'");
  check_failure({"journal/k", "ohce"}, 1, "has no method 'ohce'");
  check_failure({"journal/k", "append", "0.5", "1", "true"}, 1, "argument 1 does not fit");
  check_failure({"journal/k", "echo", std::string(50'000, '[') + std::string(50'000, ']')}, 1,
                "json_depth");
  check_holds(
      running_program({built_program("gpubridge"), "status", "--cluster", address(0)}).finish().out,
      "grains: journal\n");
}

TEST_CASE_FIXTURE(journal_cluster, "the sample's tally outlasts its node") {
  for (const auto* expected : {"{\"count\":1,\"sum\":2.5}\n", "{\"count\":2,\"sum\":5.0}\n"}) {
    running_program node({built_program("sample_tally"), "--listen", address(0), "--data-dir",
                          folder.path() / "data", "--state-dir", folder.path() / "state"});
    const auto call =
        words{built_program("gpubridge"), "call", "tally/daily", "--cluster", node.address()};
    CHECK(running_program(call + split("add 2.5")).finish().out == "null\n");
    CHECK(running_program(call + split("report")).finish().out == expected);
  }
}

#ifdef STAND_IN_DIR
TEST_CASE_FIXTURE(journal_cluster,
                  "a fault restarts its GPU's process, whose grains come back from their saves") {
  launch(0, {}, {"--devices", "cuda:0"}, {"LD_LIBRARY_PATH=" STAND_IN_DIR, "JOURNAL_COUNTERS=1"})
      .address();
  const auto client = connect(address(0));
  const auto device = client.device();
  must(device.ready().get());
  const auto before = must(where(client, "k"));
  CHECK(before == "cuda:0 at " + device.info().node);
  append(client, "k", true);
  const auto unsaved = client.grain("on_request", "k");
  must(unsaved.call_by_name("add", *cbor_arguments()).get());
  check_error(client.grain("journal", "culprit").call_by_name("fault", *cbor_arguments()).get(),
              errc::kernel_fault, "give_up");
  REQUIRE(eventually([&] {
    return client.device().info().name == "cuda:0" &&
           client.device().info().node != device.info().node;
  }));
  check_error(device.ready().get(), errc::device_lost);
  check_error(unsaved.call_by_name("add", *cbor_arguments()).get(), errc::rolled_back);
  CHECK(append(client, "k") == 2);

  stop(0);
  start(0);
  CHECK(append(connect(address(0)), "k") == 3);
}
#endif

} // namespace
} // namespace gpubridge::test
