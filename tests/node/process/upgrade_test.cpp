// Stores of format 1.

#include "cluster/store/sqlite.hpp"
#include "tests/node/process/saving_nodes.hpp"

namespace gpubridge::test {
namespace {

namespace fs = std::filesystem;

std::int64_t format_in(const fs::path& data_dir) {
  return net::sqlite(data_dir / "cluster.db")
      .number("SELECT CAST(value AS INTEGER) FROM entries WHERE key = ?1", {"format"});
}

TEST_CASE_FIXTURE(saving_nodes,
                  "a store of format 1 is upgraded, and its old copy is then refused") {
  fs::copy(NODE_TESTS_DIR "/grains/version_1", folder.path(), fs::copy_options::recursive);
  copy("data", "old data");
  check_holds(refusal(launch(folders("data", "absent"))), "is not the cluster's");
  CHECK(format_in(at("data")) == 1);
  for (int round = 0; round < 2; ++round) {
    auto node = start(folders());
    check_sum(node, 42, "frozen");
    stop(node);
  }
  CHECK(format_in(at("data")) == 2);
  check_holds(refusal(launch(folders("old data"))), "older copy");
}

TEST_CASE_FIXTURE(saving_nodes, "a store of format 1 without a state folder opens, and gains one") {
  fs::copy(NODE_TESTS_DIR "/process/version_1_without_folder", at("data"));
  auto node = start({"--data-dir", at("data")});
  must(call(node, "k", "add", 1));
  stop(node);
  node = start({"--data-dir", at("data")});
  check_sum(node, 43);
}

TEST_CASE_FIXTURE(saving_nodes, "an embedded store is not upgraded while an old member runs") {
  fs::copy(NODE_TESTS_DIR "/grains/version_1", folder.path(), fs::copy_options::recursive);
  auto member = launch({"--in-memory"}, without_grains, "127.0.0.1:0");
  {
    net::sqlite database(at("data/cluster.db"));
    database.run("INSERT INTO leases VALUES (9, 600000, 0)");
    for (const auto& key : {"load/" + member.address(), std::string("directory/subject/frozen")}) {
      database.run("INSERT INTO entries VALUES (?1, x'', 1, 1, 9, -1)", {key});
    }
    must(database.take_failure());
  }
  check_holds(refusal(launch(folders())), member.address() + " still runs");
  CHECK(format_in(at("data")) == 1);
  stop(member);
  auto node = start(folders());
  check_sum(node, 42, "frozen");
}

TEST_CASE_FIXTURE(saving_nodes, "etcd is not upgraded while an old member is listed") {
  const etcd_cluster etcd(1);
  const words flags{"--etcd", etcd.urls(), "--etcd-prefix", "p/", "--join-time", "1ms"};
  const std::string format = R"({"key":"cC9mb3JtYXQ=")";         // p/format
  const std::string member = R"({"key":"cC9tZW1iZXJzL29sZA==")"; // p/members/old
  must(etcd.ask(0, "/v3/kv/put", format + R"(,"value":"MQ=="})"));
  must(etcd.ask(0, "/v3/kv/put", member + "}"));
  check_holds(refusal(launch(flags)), "old still runs");
  must(etcd.ask(0, "/v3/kv/deleterange", member + "}"));
  start(flags);
  check_holds(must(etcd.ask(0, "/v3/kv/range", format + "}")), R"("value":"Mg==")");

  must(etcd.ask(0, "/v3/kv/put", format + R"(,"value":"Mw=="})"));
  check_holds(refusal(launch(flags)), "has format 3");
}

} // namespace
} // namespace gpubridge::test
