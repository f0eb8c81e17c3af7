// What every implementation of the cluster store must do.

#include <algorithm>
#include <thread>

#include "cluster/store/history.hpp"
#include "cluster/store/keys.hpp"
#include "cluster/transport/socket_link.hpp"
#include "tests/cluster/store/waiting_store.hpp"
#include "tests/support/etcd_cluster.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using action = waiting_store::action;

/// Runs the rest of a test case on each implementation.
class each_store {
public:
  each_store() {
    SUBCASE("embedded") {
      store_ = std::make_unique<net::embedded_store>(runtime_->spawn(),
                                                     must(net::store_tables::open(folder_.path())));
    }
    SUBCASE("another node's embedded") {
      node::server_options options;
      options.listen = "127.0.0.1:0";
      holder_ = must(node::server::start(options));
      store_ = std::make_unique<net::remote_store>(
          [broker = runtime_->broker()](const std::string& to) {
            return net::dial(broker, to, 60s);
          },
          holder_->address());
    }
    SUBCASE("etcd") {
      auto settings = etcd_.emplace(1).settings();
      store_ = must(net::open_etcd_store(std::move(settings)));
    }
    SUBCASE("etcd, guarded") {
      const auto& settings = etcd_.emplace(1).settings();
      const net::store_history history{"id"};
      const auto at = waiting_store(*must(net::open_etcd_store(settings)))
                          .put(net::keys::history, history.encode());
      store_ =
          must(net::open_etcd_store(settings, std::make_shared<net::store_guard>(history, at)));
    }
  }

  waiting_store get() const { return waiting_store(*store_); }

private:
  scratch_dir folder_;
  std::unique_ptr<net::runtime> runtime_ = net::runtime::start(1);
  std::unique_ptr<node::server> holder_;
  std::optional<etcd_cluster> etcd_;
  std::unique_ptr<net::store> store_;
};

void check_values(const waiting_store& store) {
  const auto key = "a\0\xff'; DROP TABLE entries; \"b"s;
  const auto value = "\0\x01\xfe"s + std::string(600'000, 'v');
  const auto first = store.put(key, value);
  CHECK(store.get(key) == value);
  CHECK_FALSE(store.get("a"));
  const auto second = store.put(key, "");
  const auto entry = must(store.run({.reads = {key}})).entries.at(0);
  CHECK(entry.value.empty());
  CHECK(entry.created == first);
  CHECK(entry.changed == second);
  CHECK(second > first);
  must(store.run({.changes = {{key}}}));
  CHECK_FALSE(store.get(key));
}

void check_prefixes(const waiting_store& store) {
  for (const auto* key : {"p/b", "p/a", "p/\xff", "p/\xff\x01", "p0", "p", "p%/c"}) {
    store.put(key, "x");
  }
  CHECK(keys_of(must(store.run({.prefixes = {"p/"}}))) ==
        words{"p/a", "p/b", "p/\xff", "p/\xff\x01"});
  CHECK(keys_of(must(store.run({.reads = {"p0", "none"}, .prefixes = {"p/\xff", "p%"}}))) ==
        words{"p0", "p/\xff", "p/\xff\x01", "p%/c"});
}

void check_conditions(const waiting_store& store) {
  const auto made = must(store.run({{{"c", 0}}, {{"c", "1"}, {"d", "1"}}, {"c"}}));
  CHECK(made.applied);
  CHECK(made.entries.at(0).changed == made.at);
  const auto refused =
      must(store.run({{{"c", made.at}, {"d", 0}}, {{"c", "2"}, {"e", "2"}}, {"c", "e"}}));
  CHECK_FALSE(refused.applied);
  CHECK(keys_of(refused) == words{"c"});
  CHECK(refused.entries.at(0).value == "1");
  CHECK(must(store.run({{{"c", made.at}}, {{"c", "3"}}})).applied);
  CHECK_FALSE(must(store.run({{{"c", made.at}}, {{"c", "4"}}})).applied);
}

void check_races(const waiting_store& store) {
  const auto ended = store.grant();
  must(store.lease({action::revoke, ended}));
  std::vector<std::future<result<messages::store_view>>> claims;
  std::vector<std::future<result<messages::store_view>>> stale;
  for (int holder = 0; holder < 600; ++holder) {
    const auto key = "race/" + std::to_string(holder % 200);
    claims.push_back(store.start({{{key, 0}}, {{key, std::to_string(holder)}}, {key}}));
    if (holder % 250 == 100) {
      stale.push_back(store.start({.changes = {{"stale", "x", ended}}}));
    }
  }
  for (std::size_t holder = 0; holder < claims.size(); ++holder) {
    const auto view = must(claims[holder].get());
    REQUIRE(view.applied == (holder < 200));
    REQUIRE(view.entries.at(0).value == std::to_string(holder % 200));
  }
  for (auto& each : stale) {
    check_error(each.get(), errc::superseded, "lease");
  }
}

/// Several may be under way at once, but one that depends on another follows it.
void check_large_transactions(const waiting_store& store) {
  constexpr int groups = 6;
  constexpr int size = 120;
  std::vector<std::future<result<messages::store_view>>> answers;
  for (int round = 0; round < 2 * groups; ++round) {
    messages::transaction wanted;
    for (int index = 0; index < size; ++index) {
      const auto key = "large/" + std::to_string(((round % groups) * size) + index);
      wanted.conditions.push_back({key, 0});
      wanted.changes.push_back({key, round < groups ? "first" : "second"});
    }
    wanted.changes.push_back({"large-common", "same"});
    answers.push_back(store.start(std::move(wanted)));
    answers.push_back(store.start({.reads = {"none"}}));
  }
  const auto all = must(store.run({.prefixes = {"large/"}}));
  CHECK(std::ranges::count(all.entries, "first", &messages::store_entry::value) == groups * size);
  for (std::size_t index = 0; index < answers.size(); ++index) {
    CHECK(must(answers[index].get()).applied == (index % 2 == 1 || index / 2 < groups));
  }
}

void check_revocation(const waiting_store& store) {
  const auto lease = store.grant();
  store.put("l/leased", "x", lease);
  store.put("l/freed", "x", lease);
  store.put("l/freed", "y");
  store.put("l/other", "x", store.grant());
  CHECK(must(store.lease({action::renew, lease})) == lease);
  CHECK(must(store.lease({action::revoke, lease})) == 0);
  CHECK(keys_of(must(store.run({.prefixes = {"l/"}}))) == words{"l/freed", "l/other"});
  CHECK(must(store.lease({action::renew, lease})) == 0);
  CHECK(must(store.lease({action::revoke, lease})) == 0);
}

void check_watches(const waiting_store& store) {
  const auto empty = must(store.watch("w/", 0).get());
  CHECK(empty.entries.empty());
  store.put("w/early", "x");
  const auto caught_up = must(store.watch("w/", empty.at).get());
  CHECK(keys_of(caught_up) == words{"w/early"});
  auto next = store.watch("w/", caught_up.at);
  store.put("elsewhere", "x");
  CHECK(next.wait_for(200ms) == std::future_status::timeout);
  must(store.run({.changes = {{"w/early"}, {"w/late", "x"}}}));
  CHECK(keys_of(must(next.get())) == words{"w/late"});
}

void check_expiry(const waiting_store& store) {
  const auto renewed = store.grant(2s);
  store.put("x/renewed", "x", renewed);
  const auto granted_at = std::chrono::steady_clock::now();
  const auto left = store.grant(2s);
  auto change = store.watch("x/", store.put("x/left", "x", left));
  REQUIRE(eventually([&] {
    return must(store.lease({action::renew, renewed})) == renewed && !store.get("x/left");
  }));
  CHECK(std::chrono::steady_clock::now() - granted_at >= 2s);
  CHECK(keys_of(must(change.get())) == words{"x/renewed"});
  check_error(store.run({.changes = {{"x/left", "x", left}}}), errc::superseded, "lease");
}

TEST_CASE("the cluster store") {
  const each_store chosen;
  for (const auto check :
       {check_values, check_prefixes, check_conditions, check_races, check_large_transactions,
        check_revocation, check_watches, check_expiry}) {
    check(chosen.get());
  }
}

} // namespace
} // namespace gpubridge::test
