// Listing, showing, ranking and deleting grains, beside their calls and under faults.

#include "client/grains/admin/node_asker.hpp"
#include "tests/node/simulation/node_statistics.hpp"
#include "tests/node/simulation/vaults.hpp"

namespace gpubridge::test::operating {
namespace {

TEST_CASE_FIXTURE(vaults, "pages have each active or stored grain once, in order") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const grain_admin admin(client);
  CHECK(all_of(admin).empty());

  // By name, whether it is active and whether it is saved.
  std::map<std::string, std::pair<bool, bool>> expected;
  std::vector<std::string> keys{"", "a/b", std::string("\0\n\xff", 3), "<b>\"'"};
  for (int key = 0; key < 150; ++key) {
    keys.push_back(std::to_string(key));
  }
  for (const auto& key : keys) {
    call<&vault::add>(client, key);
    expected["vault/" + key] = {false, true};
  }
  must(client.grain("vault2", "x").call_by_name("add", *cbor_arguments()).get());
  lab.advance(10s);
  for (int key = 100; key < 200; key += 2) {
    call<&vault::get_note>(client, std::to_string(key));
    expected["vault/" + std::to_string(key)] = {true, key < 150};
  }
  const auto activations = log.activations;
  for (const std::uint32_t limit : {1000, 16, 7}) {
    const auto listed = all_of(admin, {.type = "vault", .limit = limit});
    REQUIRE(listed.size() == expected.size());
    for (auto next = listed.begin(); const auto& [name, facts] : expected) {
      CHECK(next->type + "/" + next->key == name);
      CHECK(!next->node.empty() == facts.first);
      CHECK(next->is_saved == facts.second);
      ++next;
    }
  }
  CHECK(all_of(admin).size() == expected.size() + 1);
  CHECK(all_of(admin, {"vaul"}).empty());
  CHECK(log.activations == activations);
  check_error(admin.list({"a/b"}).get(), errc::invalid_argument, "no grain type");
  check_error(admin.list({.limit = 0}).get(), errc::invalid_argument, "at least 1");
}

TEST_CASE_FIXTURE(vaults, "a lost node's grains are listed as stored") {
  testing::cluster lab(shape(saving::every_call));
  const auto client = lab.connect();
  for (int key = 0; key < 12; ++key) {
    call<&vault::add>(client, std::to_string(key));
  }
  const grain_admin admin(client);
  REQUIRE(std::ranges::count(all_of(admin), lab.address(1), &grain_summary::node) > 0);
  lab.kill(1);
  lab.advance(10s);
  CHECK(all_of(admin).size() == 12);
  CHECK(std::ranges::count(all_of(admin), lab.address(1), &grain_summary::node) == 0);
}

TEST_CASE_FIXTURE(vaults, "show gives the last save, and says whether that is all") {
  auto policy = saving::checkpoints;
  SUBCASE("with checkpoints") {}
  SUBCASE("on request") {
    policy = saving::on_request;
  }
  testing::cluster lab(shape(policy));
  const auto client = lab.connect();
  const grain_admin admin(client);
  check_error(admin.show("vault", "k").get(), errc::invalid_argument, "no grain vault/k");

  const std::string note(600 << 10, 'n'); // Too long for the record.
  call<&vault::widen>(client, "k", 2);
  call<&vault::set_note>(client, "k", note);
  call<&vault::remind>(client, "k");
  auto shown = must(admin.show("vault", "k").get());
  CHECK(!shown.summary.node.empty());
  CHECK(shown.has_unsaved_changes == (policy == saving::on_request));
  CHECK(shown.summary.is_saved == (policy == saving::checkpoints));
  if (policy == saving::on_request) {
    lab.advance(5s);
    shown = must(admin.show("vault", "k").get());
    CHECK(shown.summary.node.empty());
    CHECK(!shown.has_unsaved_changes);
  }
  CHECK(shown.summary.damage.empty());
  CHECK(shown.format == 3);
  CHECK(shown.summary.size_bytes > note.size() + (2 * cell_count * sizeof(std::int64_t)));
  CHECK(must(from_cbor<nlohmann::json>(shown.fields)) ==
        nlohmann::json{{"count", 1}, {"buffers", 2}, {"note", note}});
  REQUIRE(shown.buffers.size() == 2);
  CHECK(shown.buffers[1].name == "cells 1");
  CHECK(shown.buffers[1].type == dtype::i64);
  CHECK(shown.buffers[1].size_bytes == cell_count * sizeof(std::int64_t));
  REQUIRE(shown.reminders.size() == 1);
  CHECK(shown.reminders[0].method == "ring");
  CHECK(shown.reminders[0].every == 20s);
  CHECK(log.activations["k"] == 1);
}

TEST_CASE_FIXTURE(vaults, "neither a reminder nor a topic brings a deleted grain back") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const grain_admin admin(client);
  for (const auto* const key : {"gone", "stays"}) {
    call<&vault::widen>(client, key, 1);
    call<&vault::listen>(client, key);
  }
  call<&vault::remind>(client, "gone");
  SUBCASE("while it is active") {}
  SUBCASE("while it is stored") {
    lab.advance(5s);
  }
  SUBCASE("amid a call") {
    client.grain<vault>("gone").send<&vault::wait_long>();
    lab.advance(1s);
  }
  const auto hooks = log.deactivations;
  const auto began = lab.now();
  CHECK(must(admin.erase("vault", "gone").get()));
  CHECK(lab.now() - began < 1s);
  CHECK(log.deactivations == hooks);
  client.publish("news", 1);
  lab.advance(2min);
  CHECK(log.activations["gone"] == 1);
  CHECK(log.rings == 0);
  CHECK(all_of(admin, {"vault"}).size() == 1);
  CHECK(!must(admin.erase("vault", "gone").get()));
  CHECK(call<&vault::audit>(client, "stays") == 2);
  CHECK(call<&vault::audit>(client, "gone") == 0);
  CHECK(!call<&vault::went_back>(client, "gone"));
}

TEST_CASE_FIXTURE(vaults, "a grain can be deleted when no node has its type") {
  auto chosen = shape();
  testing::cluster lab(chosen);
  call<&vault::widen>(lab.connect(), "k", 1);
  for (std::size_t node = 0; node < lab.size(); ++node) {
    must(lab.restart(node, {chosen.grains[1]}));
  }
  lab.advance(10s);
  const grain_admin admin(lab.connect());
  CHECK(must(admin.show("vault", "k").get()).buffers.size() == 1);
  CHECK(must(admin.erase("vault", "k").get()));
  CHECK(all_of(admin).empty());
}

TEST_CASE_FIXTURE(vaults, "a deletion holds against callers and faults") {
  with_each_seed(shape(saving::every_call), 40, [&](testing::cluster& lab) {
    const grain_admin admin(lab.connect(), 2min);
    const auto client = lab.connect();
    call<&vault::widen>(client, "k", 1);
    call<&vault::set_note>(client, "k", "first life");
    {
      busy_caller caller(lab, "k");
      lab.advance(20ms);
      under_a_fault(lab, 30ms, [&] {
        CHECK(unwrap(admin.erase("vault", "k").get()));
        caller.pause = 1s;
      });
    }
    const auto later = lab.connect();
    CHECK(call<&vault::get_note>(later, "k").empty());
    // A request that a paused node had yet to read must not delete the next life.
    const auto count = call<&vault::add>(later, "k");
    lab.advance(20s);
    CHECK(call<&vault::audit>(later, "k") == count);
  });
}

TEST_CASE_FIXTURE(vaults, "a deletion gets past a paused node, which leaves the next life alone") {
  with_each_seed(shape(saving::every_call), 30, [&](testing::cluster& lab) {
    const auto client = lab.connect();
    const grain_admin admin(client);
    std::string key = "k";
    for (call<&vault::set_note>(client, key, "first");
         must(admin.show("vault", key).get()).summary.node != lab.address(1);
         call<&vault::set_note>(client, key, "first")) {
      key += "k";
    }
    auto erased = admin.erase("vault", key);
    lab.advance(std::chrono::microseconds(lab.random(10'000)));
    lab.pause(1);
    CHECK(must(erased.get()));
    const auto later = lab.connect();
    call<&vault::set_note>(later, key, "second");
    lab.resume(1);
    lab.advance(20s);
    CHECK(call<&vault::get_note>(later, key) == "second");
  });
}

TEST_CASE_FIXTURE(vaults, "a deletion that is delivered twice leaves the next life alone") {
  namespace admin = messages::admin;
  auto rest = 0s;
  SUBCASE("while it is active") {}
  SUBCASE("while it is stored") {
    rest = 5s;
  }
  testing::cluster lab(shape(saving::every_call));
  const auto own = lab.connect();
  client::node_asker asker(own, 1s, client::node_asker::needs::state_folder);
  admin::change wanted{"vault/k"};
  const auto deliver = [&] {
    return client::answer_as<admin::verdict>(start(asker.ask(wanted)).get());
  };
  call<&vault::set_note>(own, "k", "first");
  lab.advance(rest);
  wanted.replaces = deliver().found;
  CHECK(deliver().what == admin::verdict::kind::made);
  call<&vault::set_note>(own, "k", "second");
  lab.advance(rest);
  CHECK(deliver().what == admin::verdict::kind::exists);
  CHECK(call<&vault::get_note>(own, "k") == "second");
}

TEST_CASE_FIXTURE(vaults, "a topic's subscribers hear why they may have missed messages") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const grain_admin admin(client);
  call<&vault::listen>(client, "k");
  must(admin.backup(folder));
  const auto news = client.subscribe<int>("news");
  must(news.ready().get());
  must(admin.erase("gpubridge.topic", "news").get());
  check_error(news.next().get(), errc::missed, "the topic was deleted");
  must(client.topic<int>("news").flush().get());
  call<&vault::listen>(client, "other");
  must(admin.restore(folder, {.replaces = true}));
  check_error(news.next().get(), errc::missed, "from a backup");
  client.publish("news", 5);
  CHECK(must(news.next().get()) == 5);
}

TEST_CASE_FIXTURE(vaults, "the others log a node that is lost, and none that drains") {
  with_each_seed(shape(), 10, [&](testing::cluster& lab) {
    const auto losses_logged = [&] {
      std::vector<std::string> lost;
      for (const auto& node : statistics_of(lab.connect())) {
        for (const auto& line : node.log.recent) {
          if (const auto end = line.message.find(" has left the cluster without a drain");
              end != std::string::npos) {
            lost.push_back(line.message.substr(0, end));
          }
        }
      }
      return lost;
    };
    for (const std::size_t node : {2, 1, 0}) {
      must(lab.restart(node));
      lab.advance(5s);
      CHECK(losses_logged().empty());
    }
    lab.kill(2);
    lab.advance(5s);
    CHECK(losses_logged() == std::vector(2, lab.address(2)));
  });
}

TEST_CASE_FIXTURE(vaults, "top ranks the active grains of all nodes") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  busy_caller often(lab, "0");
  busy_caller seldom(lab, "1");
  often.pause = 10ms;
  seldom.pause = 100ms;
  lab.advance(7s);
  for (int key = 0; key < 6; ++key) {
    call<&vault::widen>(client, std::to_string(key), key);
  }
  const grain_admin admin(client);
  const auto busiest = must(admin.top({.count = 3}).get());
  REQUIRE(busiest.size() == 3);
  CHECK(busiest[0].key == "0");
  CHECK(busiest[1].key == "1");
  CHECK(busiest[1].calls_per_second == doctest::Approx(10).epsilon(0.2));
  CHECK(busiest[0].load > 5 * busiest[1].load);
  CHECK(busiest[2].calls_per_second == 0);
  const auto largest = must(admin.top({grain_order::largest, 2}).get());
  REQUIRE(largest.size() == 2);
  CHECK(largest[0].buffer_bytes == 5 * cell_count * sizeof(std::int64_t));
  CHECK(largest[1].key == "4");
  check_error(admin.top({.count = 0}).get(), errc::invalid_argument, "count");
}

} // namespace
} // namespace gpubridge::test::operating
