// Empty, copied, stale and foreign stores and state folders.

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <thread>

#include "tests/node/process/saving_nodes.hpp"

namespace gpubridge::test {
namespace {

namespace fs = std::filesystem;

bool logs(const running_program& node, std::string_view text) {
  return eventually([&] { return node.errors().find(text) != std::string::npos; });
}

/// The one that a refusal names.
void accept(const std::string& refusal) {
  const auto start =
      refusal.rfind("make the folder ") + std::string_view("make the folder ").size();
  fs::create_directory(refusal.substr(start, refusal.find('\n', start) - start));
}

result<int> add_through(const cluster& client, int amount, const std::string& key = "k") {
  return client.grain("subject", key)
      .call_by_name("add_to_field", *cbor_arguments(amount))
      .get()
      .and_then(from_cbor<int>);
}

void save_through(const cluster& client) {
  must(client.grain("subject", "k").call_by_name("save", *cbor_arguments()).get());
}

cluster connect_to_first() {
  return connect(saving_nodes::first_address(), {.timeout = patience, .node_timeout = patience});
}

/// The folders "data" and "state", in which the grain "k" has saved 7.
struct stopped_cluster : saving_nodes {
  stopped_cluster() { add_in(folders(), 7); }

  static void add_in(const words& flags, int amount) {
    auto node = start(flags);
    add_and_save(node, amount);
    stop(node);
  }

  static void check_in(const words& flags, int expected) {
    auto node = start(flags);
    check_sum(node, expected);
    stop(node);
  }

  /// Twice, since an attempt must not make the next one pass.
  std::string refusal_of(const words& flags) const {
    const auto before = listing("state");
    const auto first = refusal(launch(flags));
    CHECK(refusal(launch(flags)) == first);
    CHECK(listing("state") == before);
    return first;
  }
};

TEST_CASE_FIXTURE(stopped_cluster, "an empty or foreign store or state folder is refused") {
  check_holds(refusal_of(folders("empty")), "has the saves of another cluster");
  check_holds(refusal_of({"--state-dir", at("state")}), "has the saves of another cluster");
  check_holds(refusal_of(folders("data", "absent")), "is not the cluster's");
  check_holds(refusal_of({"--data-dir", at("data")}), "needs --state-dir");
  add_in(folders("other data", "other state"), 1);
  check_holds(refusal_of(folders("other data")), "is not the cluster's");
  CHECK_FALSE(fs::exists(at("absent")));
  check_in(folders(), 7);
}

TEST_CASE_FIXTURE(stopped_cluster, "a copy of the store may not use the original's state folder") {
  copy("data", "copy");
  check_holds(refusal_of(folders("copy")), "of which this one is a copy");
  check_in(folders(), 7);
}

TEST_CASE_FIXTURE(stopped_cluster, "moved folders, and a backup of both, go on working") {
  copy("data", "data backup");
  copy("state", "state backup");
  add_in(folders("data backup", "state backup"), 10);
  fs::rename(at("data"), at("moved"));
  add_in(folders("moved"), 1);
  copy("moved", "on another disk");
  fs::remove_all(at("moved"));
  add_in(folders("on another disk"), 1);
  fs::rename(at("state"), at("moved state"));
  check_in(folders("on another disk", "moved state"), 9);
  check_in(folders("data backup", "state backup"), 17);
}

TEST_CASE_FIXTURE(stopped_cluster, "an older copy of either is refused, unless it is accepted") {
  auto node = start(folders());
  copy("data", "old data");
  copy("state", "old state");
  add_and_save(node, 1);
  must(call(node, "later", "add_to_field", 1));
  stop(node);
  check_holds(refusal_of(folders("data", "old state")), "one of the two is an older copy");
  const auto said = refusal_of(folders("old data"));
  check_holds(said, "one of the two is an older copy");
  check_in(folders(), 8);

  accept(said);
  node = start(folders("old data"));
  CHECK(must(call(node, "later", "add_to_field", 0).and_then(from_cbor<int>)) == 0);
}

TEST_CASE_FIXTURE(stopped_cluster, "a copy of the store from just before a crash is refused") {
  auto node = start(folders());
  copy("data", "old data");
  add_and_save(node, 1);
  REQUIRE(eventually([&] {
    return std::ranges::any_of(listing("state"), [](const std::string& path) {
      return path.find("/saved-") != std::string::npos;
    });
  }));
  crash(node);
  fs::rename(at("data"), at("true data"));
  fs::rename(at("old data"), at("data"));
  check_holds(refusal_of(folders()), "an older copy");
  check_in(folders("true data"), 8);
}

TEST_CASE_FIXTURE(stopped_cluster,
                  "a copy of a busy node's state folder goes stale without a stop") {
  auto node = start(folders());
  copy("state", "old state");
  const auto before = listing("state");
  const auto mark = std::ranges::find_if(
      before, [](const std::string& path) { return path.find("/mark-") != std::string::npos; });
  REQUIRE(mark != before.end());
  REQUIRE(eventually([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    must(call(node, "other", "add_to_field", 1));
    must(call(node, "other", "save"));
    return !fs::exists(*mark);
  }));
  crash(node);
  check_holds(refusal_of(folders("data", "old state")), "one of the two is an older copy");
  check_in(folders(), 7);
}

TEST_CASE_FIXTURE(stopped_cluster, "a copy of the state folder that lacks one save is refused") {
  auto node = start(folders());
  copy("state", "old state");
  add_and_save(node, 1);
  crash(node);
  check_holds(refusal_of(folders("data", "old state")), "one of the two is an older copy");
  check_in(folders(), 8);
}

TEST_CASE_FIXTURE(saving_nodes, "a backup of only the files is whole") {
  auto node = start({"--data-dir", at("data")});
  int expected = 0;
  SUBCASE("with a large buffer") {
    add_and_save(node, expected = 7);
  }
  SUBCASE("with fields alone") {
    must(call(node, "k", "add_to_field", expected = 5));
  }
  stop(node);
  const auto copy_files = [&](const std::string& to, std::uintmax_t least_bytes) {
    for (const auto& entry : fs::recursive_directory_iterator(at("data"))) {
      if (entry.is_regular_file() && entry.file_size() >= least_bytes) {
        const auto target = at(to) / entry.path().lexically_relative(at("data"));
        fs::create_directories(target.parent_path());
        fs::copy_file(entry, target);
      }
    }
  };
  copy_files("backup", 0);
  node = start({"--data-dir", at("backup")});
  CHECK(must(add_through(connect_to_first(), 0)) == expected);
  stop(node);
  if (expected == 7) {
    copy_files("without empty files", 1);
    check_holds(refusal(launch({"--data-dir", at("without empty files")})),
                "had left out empty files");
  }
}

TEST_CASE_FIXTURE(stopped_cluster,
                  "a store that runs out of sight and its copy remove none of each other's files") {
  auto original = start(folders());
  copy("data", "copy");
  fs::rename(at("data"), at("out of sight"));
  const auto said = refusal(launch(folders("copy"), {}, "127.0.0.1:0"));
  check_holds(said, "still uses the folder");
  check_sum(original, 7);

  accept(said);
  auto second = launch(folders("copy"), {}, "127.0.0.1:0");
  second.address();
  must(call(original, "k", "add", 1));
  check_error(call(original, "k", "save"), errc::superseded, "has since served a copy");
  check_sum(second, 7);
}

TEST_CASE_FIXTURE(stopped_cluster,
                  "a client that has called grains follows no other store, and no older copy") {
  copy("data", "old data");
  copy("state", "old state");
  auto node = start(folders());
  const auto client = connect_to_first();
  CHECK(must(add_through(client, 1)) == 8);
  copy("data", "recent data");
  copy("state", "recent state");
  save_through(client);
  stop(node);

  const char* reason = "is an older copy";
  std::optional<int> found = 7;
  SUBCASE("a backup") {
    node = start(folders("old data", "old state"));
  }
  SUBCASE("a copy from just before its last save") {
    node = start(folders("recent data", "recent state"));
  }
  SUBCASE("an empty one") {
    node = start(folders("empty", "empty state"));
    reason = "is not the one";
    found = 0;
  }
  SUBCASE("one in memory") {
    node = start({"--in-memory"});
    reason = "is not the one";
    found = 0;
  }
  SUBCASE("an empty one, on a node without grains") {
    node = start({}, without_grains);
    reason = "is not the one";
    found.reset();
  }
  for (const char* key : {"k", "k", "never called"}) {
    const auto refused = add_through(client, 100, key);
    check_error(refused, errc::stale_handle, reason);
    CHECK(refused.error().work == outcome::not_run);
  }
  must(client.device().queue().allocate<int>(1).ready().get());
  if (found) {
    CHECK(must(add_through(connect_to_first(), 0)) == *found);
  }
  stop(node);
  node = start(folders());
  CHECK(must(add_through(client, 0)) == 8);
}

TEST_CASE_FIXTURE(stopped_cluster, "no store hides a save that was made through another grain") {
  auto node = start(folders());
  std::map<std::string, cluster> clients;
  const auto pass_on = [&](const std::string& type, int amount) {
    return clients.at(type)
        .grain(type, "front")
        .call_by_name("pass_on", *cbor_arguments(amount))
        .get()
        .and_then(from_cbor<int>);
  };
  for (const char* type : {"subject", "cache", "worker"}) {
    clients.emplace(type, connect_to_first());
    CHECK(must(pass_on(type, 0)) == 7);
  }
  copy("data", "old data");
  copy("state", "old state");
  for (const auto& [type, client] : clients) {
    must(pass_on(type, 1));
  }
  for (const auto& [flags, reason] : {std::pair{folders("old data", "old state"), "older copy"},
                                      std::pair{folders("empty", "empty state"), "not the one"}}) {
    stop(node);
    node = start(flags);
    for (const auto& each : clients) {
      INFO(each.first);
      check_error(pass_on(each.first, 0), errc::stale_handle, reason);
    }
  }
  stop(node);
  node = start(folders());
  for (const auto& [type, client] : clients) {
    CHECK(must(pass_on(type, 0)) == 10);
  }
}

TEST_CASE_FIXTURE(stopped_cluster, "no store hides an erasure") {
  auto node = start(folders());
  const auto client = connect_to_first();
  CHECK(must(add_through(client, 0)) == 7);
  copy("data", "old data");
  copy("state", "old state");
  must(client.grain("subject", "k").call_by_name("erase", *cbor_arguments()).get());
  stop(node);
  node = start(folders("old data", "old state"));
  check_error(add_through(client, 0), errc::stale_handle, "older copy");
}

TEST_CASE_FIXTURE(stopped_cluster, "a client that has only read from a copy takes the original") {
  auto node = start(folders());
  const auto reader = connect_to_first();
  const auto writer = connect_to_first();
  CHECK(must(add_through(reader, 0)) == 7);
  copy("data", "old data");
  copy("state", "old state");
  add_and_save(node, 1);
  stop(node);
  node = start(folders("old data", "old state"));
  CHECK(must(add_through(writer, 1, "other")) == 1);
  CHECK(must(add_through(reader, 0)) == 7);
  stop(node);
  node = start(folders());
  CHECK(must(add_through(reader, 0)) == 8);
  check_error(add_through(writer, 0, "other"), errc::stale_handle, "went to a copy of it");
}

TEST_CASE_FIXTURE(saving_nodes, "a client hears once that a store in memory has ended") {
  auto node = start({"--in-memory"});
  const auto client = connect_to_first();
  must(add_through(client, 5));
  save_through(client);
  stop(node);
  node = start(folders());
  CHECK(must(add_through(client, 1, "never called")) == 1);
  check_error(add_through(client, 1), errc::rolled_back, "kept in the memory");
  CHECK(must(add_through(client, 1)) == 1);
  stop(node);
  node = start(folders("empty", "empty state"));
  check_error(add_through(client, 1), errc::stale_handle, "is not the one");
}

TEST_CASE_FIXTURE(saving_nodes, "nodes join and save side by side while others write files") {
  const etcd_cluster etcd(1);
  const words flags{"--etcd", etcd.urls(), "--state-dir", at("state"), "--join-time", "1m"};
  std::vector<running_program> nodes;
  nodes.reserve(3);
  std::array<int, 3> sums{};
  std::atomic<int> failures = 0;
  {
    std::vector<std::jthread> savers;
    for (int& sum : sums) {
      auto& node = nodes.emplace_back(launch(flags, {}, "127.0.0.1:0"));
      const auto grain = connect(node.address(), {.timeout = patience, .node_timeout = patience})
                             .grain("subject", std::to_string(nodes.size()));
      savers.emplace_back([grain, &sum, &failures](const std::stop_token& stop) {
        for (; sum < 10 || !stop.stop_requested(); ++sum) {
          grain.send_by_name("add", *cbor_arguments(1));
          failures += grain.call_by_name("save", *cbor_arguments()).get() ? 0 : 1;
        }
      });
    }
  }
  CHECK(failures == 0);
  std::ranges::for_each(nodes, stop);
  auto later = start(flags);
  for (int key = 0; const int sum : sums) {
    check_sum(later, sum, std::to_string(++key));
  }
}

TEST_CASE_FIXTURE(saving_nodes, "a member waits for its own store, and takes no other") {
  auto first = start(folders(), without_grains);
  auto member = join({"--state-dir", at("state")});
  add_and_save(member, 7);
  stop(first);
  copy("data", "old data");
  first = start(folders(), without_grains);
  add_and_save(member, 1);
  must(call(member, "k", "add", 1));
  stop(first);

  const char* reason = nullptr;
  SUBCASE("an empty one") {
    first = start(folders("empty"), without_grains);
    reason = "is not the one of this node's cluster";
  }
  SUBCASE("an older copy") {
    first = start(folders("old data"), without_grains);
    reason = "is an older copy";
  }
  SUBCASE("one that has moved on with a copy of the state folder") {
    copy("data", "new data");
    copy("state", "new state");
    first = start(folders("new data", "new state"));
    reason = "another state folder";
  }
  REQUIRE(logs(member, reason));
  const auto impatient =
      connect(member.address(), {.timeout = patience, .grain_patience = std::chrono::seconds(1)});
  for (const char* key : {"k", "never called"}) {
    check_error(add_through(impatient, 0, key), errc::unavailable, reason);
  }
  CHECK(must(connect(first.address()).nodes().get()).size() == 1);
  stop(first);

  first = start(folders(), without_grains);
  check_sum(member, 9);
  stop(member);
  member = join({"--state-dir", at("state")});
  check_sum(member, 9);
}

TEST_CASE_FIXTURE(saving_nodes, "calls to a member beside an empty store fail, and touch no file") {
  const auto files = [&] {
    auto found = listing("state");
    std::erase_if(found, [](const std::string& path) { return fs::is_directory(path); });
    return found;
  };
  auto first = start(folders(), without_grains);
  auto member = join({"--state-dir", at("state")});
  add_and_save(member, 7);
  stop(member);
  member = join({"--state-dir", at("state")});
  const auto grain =
      connect(member.address(), {.timeout = patience, .grain_patience = std::chrono::seconds(1)})
          .grain("subject", "k");
  stop(first);
  const auto before = files();
  REQUIRE_FALSE(before.empty());

  first = start(folders("empty"), without_grains);
  const auto other_store = connect(first.address());
  REQUIRE(eventually([&] {
    return member.errors().find("is not the one of this node's cluster") != std::string::npos ||
           must(other_store.nodes().get()).size() > 1;
  }));
  CHECK_FALSE(grain.call_by_name("add_to_field", *cbor_arguments(0)).get());
  CHECK_FALSE(grain.call_by_name("save", *cbor_arguments()).get());
  stop(member);
  stop(first);
  CHECK(files() == before);
  first = start(folders());
  check_sum(first, 7);
}

TEST_CASE_FIXTURE(saving_nodes,
                  "an etcd that is emptied or put back is refused, as is another prefix") {
  etcd_cluster etcd(1);
  const words flags{"--etcd", etcd.urls(), "--state-dir", at("state"), "--join-time", "1m"};
  auto node = start(flags);
  add_and_save(node, 7);
  etcd.restart({}, [&] { fs::copy(etcd.data_dir(0), at("old"), fs::copy_options::recursive); });
  add_and_save(node, 1);
  check_holds(refusal(launch(flags + words{"--etcd-prefix", "other/"}, {}, "127.0.0.1:0")),
              "has the saves of another cluster");

  const char* to_member = "is not the one of this node's cluster";
  const char* to_newcomer = "has the saves of another cluster";
  bool is_put_back = false;
  SUBCASE("emptied") {}
  SUBCASE("put back") {
    is_put_back = true;
    to_member = to_newcomer = "is an older copy";
  }
  etcd.restart({}, [&] {
    fs::rename(etcd.data_dir(0), at("true"));
    if (is_put_back) {
      fs::rename(at("old"), etcd.data_dir(0));
    }
  });
  REQUIRE(logs(node, to_member));
  check_holds(refusal(launch(flags, {}, "127.0.0.1:0")), to_newcomer);

  etcd.restart({}, [&] {
    fs::remove_all(etcd.data_dir(0));
    fs::rename(at("true"), etcd.data_dir(0));
  });
  check_sum(node, 8);
  stop(node);
}

TEST_CASE_FIXTURE(saving_nodes, "nodes that found a cluster together agree on one folder") {
  const etcd_cluster etcd(1);
  std::vector<running_program> nodes;
  while (nodes.size() < 4) {
    nodes.push_back(launch({"--etcd", etcd.urls(), "--state-dir", at("state"), "--join-time", "1m"},
                           {}, "127.0.0.1:0"));
  }
  for (auto& node : nodes) {
    node.address();
  }
  CHECK(listing("state").size() == 2); // The cluster's folder, and its mark.
}

} // namespace
} // namespace gpubridge::test
