#include "tests/node/process/saving_nodes.hpp"

namespace gpubridge::test {
namespace {

constexpr int save_bytes = 400'000;
/// Twice the quota.
constexpr int many_saves = 84;

struct small_etcd : saving_nodes {
  small_etcd() { etcd.restart(split("--quota-backend-bytes 16777216")); }

  /// Up to the first failure.
  static result<bytes> save_often(running_program& node, bool to_one_grain = true) {
    const auto client = connect(node.address(), {.timeout = patience, .node_timeout = patience});
    result<bytes> saved;
    for (int round = 0; saved && round < many_saves; ++round) {
      const auto grain = client.grain("subject", to_one_grain ? "k" : std::to_string(round));
      grain.send_by_name("pad", *cbor_arguments(save_bytes));
      saved = grain.call_by_name("save", *cbor_arguments()).get();
    }
    return saved;
  }

  etcd_cluster etcd{1};
  words flags{"--etcd", etcd.urls(), "--join-time", "1m"};
};

TEST_CASE_FIXTURE(small_etcd, "saves go on beyond etcd's quota, which is never reached") {
  auto node = start(flags);
  must(save_often(node));
  stop(node);
  CHECK(node.errors().find("quota") == std::string::npos);
  node = start(flags);
  CHECK(must(call(node, "k", "add_to_field", 0).and_then(from_cbor<int>)) == many_saves);
}

TEST_CASE_FIXTURE(small_etcd, "a shared etcd is left to fill up, and a node of its own clears it") {
  auto node = start(flags + words{"--etcd-shared"});
  const auto saved = save_often(node);
  REQUIRE_FALSE(saved);
  check_holds(saved.error().message, "etcdctl compact");
  crash(node);
  check_holds(refusal(launch(flags + words{"--etcd-shared"})), "its database is full");

  node = start(flags);
  CHECK(must(call(node, "k", "add_to_field", 0).and_then(from_cbor<int>)) > 10);
  must(call(node, "k", "save"));
}

TEST_CASE_FIXTURE(small_etcd, "saves that do not fit in etcd fail with the cure") {
  auto node = start(flags);
  const auto saved = save_often(node, /*to_one_grain=*/false);
  REQUIRE_FALSE(saved);
  check_holds(saved.error().message, "raise its --quota-backend-bytes");
  crash(node);
  etcd.restart({});
  node = start(flags);
  CHECK(must(call(node, "0", "add_to_field", 0).and_then(from_cbor<int>)) == 1);
  must(call(node, "0", "save"));
}

} // namespace
} // namespace gpubridge::test
