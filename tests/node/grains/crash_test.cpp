// What real processes keep when they are killed, frozen or stopped.

#include <csignal>
#include <deque>

#include <gpubridge/cbor.hpp>

#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"
#include "tests/node/grains/journal_cluster.hpp"

namespace gpubridge::test {
namespace {

result<std::int64_t> call(const any_grain& grain, const char* method) {
  return grain.call_by_name(method, *cbor_arguments()).get().and_then(from_cbor<std::int64_t>);
}

/// The first node has no grains, so that the store and the clients outlast the second.
struct counter_nodes : journal_cluster {
  void start_counters(std::size_t node = 1) {
    launch(node, {}, {}, {"JOURNAL_COUNTERS=1"}).address();
  }

  cluster start_both() {
    start(0);
    start_counters();
    return connect_patiently();
  }

  cluster connect_patiently() const {
    return connect(address(0), {.timeout = patience, .grain_patience = patience / 2});
  }

  void await_members(std::size_t count) const {
    const auto client = connect_patiently();
    REQUIRE(eventually([&] { return must(client.nodes().get()).size() == count; }));
  }

  /// Of the type "checkpoints".
  messages::grain_statistics counts(const cluster& asker) const {
    const auto device = asker.device({.node = address(1)});
    const auto sheet =
        must(client::handle_access::state(device)
                 ->node->ask_for<messages::node_statistics>(messages::query_statistics{})
                 .get());
    const auto found =
        std::ranges::find(sheet.grains, "checkpoints", &messages::grain_statistics::type);
    REQUIRE((found != sheet.grains.end()));
    return *found;
  }

  void await_checkpoints() const {
    const auto client = connect_patiently();
    REQUIRE(eventually([&] { return counts(client).unsaved == 0; }));
  }
};

TEST_CASE_FIXTURE(counter_nodes, "kill -9 undoes what the policy allows, and never silently") {
  on_each_store();
  const auto client = start_both();
  const auto late_client = connect_patiently();
  const auto checkpointed = client.grain("checkpoints", "k");
  const auto committed = client.grain("every_call", "k");
  const auto unsaved = client.grain("on_request", "k");
  const auto cached = client.grain("never", "k");
  for (int round = 0; round < 5; ++round) {
    must(call(checkpointed, "add"));
    must(call(unsaved, "add"));
    must(call(cached, "add"));
  }
  must(call(late_client.grain("on_request", "k"), "add"));
  const auto loaded = client.grain("on_request", "loaded");
  loaded.send_by_name("add", *cbor_arguments());
  must(loaded.flush().get());
  await_checkpoints();
  must(call(committed, "add"));
  kill(1);
  await_members(1);
  start_counters();
  CHECK(must(call(checkpointed, "add")) == 6);
  CHECK(must(call(committed, "add")) == 2);
  check_error(loaded.flush().get(), errc::rolled_back);
  CHECK(must(call(cached, "add")) == 1);
  check_error(call(unsaved, "add"), errc::rolled_back, "on_request/k is back at its last save");
  CHECK(must(call(unsaved, "rollbacks")) == 1);

  stop(1);
  start_counters();
  CHECK(must(call(unsaved, "rollbacks")) == 0);
  CHECK(must(call(unsaved, "add")) == 1);
  check_error(call(late_client.grain("on_request", "k"), "add"), errc::rolled_back);
  CHECK(must(call(late_client.grain("on_request", "k"), "add")) == 2);
}

TEST_CASE_FIXTURE(counter_nodes, "a grain that is called all the time has checkpoints too") {
  const auto client = start_both();
  const auto busy = client.grain("checkpoints", "k");
  std::deque<future<bytes>> under_way;
  // Returns the last answer. Seconds of calls are waiting for the grain all the while.
  const auto call_until_saves = [&](std::uint64_t more) {
    const auto wanted = counts(client).saves + more;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    std::int64_t answered = 0;
    do {
      REQUIRE_MESSAGE((std::chrono::steady_clock::now() < deadline), "no checkpoint came");
      while (under_way.size() < 500) {
        under_way.push_back(busy.call_by_name("add_slowly", *cbor_arguments()));
      }
      for (; under_way.size() > 490; under_way.pop_front()) {
        answered = must(under_way.front().get().and_then(from_cbor<std::int64_t>));
      }
    } while (counts(client).saves < wanted);
    return answered;
  };
  const auto safe = call_until_saves(1);
  // The first of these may have begun before that answer.
  auto answered = call_until_saves(3);
  kill(1);
  await_members(1);
  start_counters();
  for (auto& each : under_way) {
    answered = each.get().and_then(from_cbor<std::int64_t>).value_or(answered);
  }
  const auto kept = must(call(connect_patiently().grain("checkpoints", "k"), "count"));
  CHECK(kept >= safe);
  if (kept < answered) {
    check_error(call(busy, "count"), errc::rolled_back);
  }
}

TEST_CASE_FIXTURE(counter_nodes, "a node that stalls keeps each grain that nobody took over") {
  on_each_store();
  const auto client = start_both();
  const auto kept = client.grain("on_request", "kept");
  const auto taken = client.grain("on_request", "taken");
  for (int round = 0; round < 5; ++round) {
    must(call(kept, "add"));
    must(call(taken, "add"));
  }
  process(1).signal(SIGSTOP);
  await_members(1);
  start_counters(2);
  CHECK(must(call(connect_patiently().grain("on_request", "taken"), "add")) == 1);
  process(1).signal(SIGCONT);
  await_members(3);
  // A call that is sent just as the client gives up on the frozen node fails with that.
  const auto once_reached = [](const any_grain& grain) {
    auto answer = call(grain, "count");
    return answer || answer.error().code != errc::node_lost ? answer : call(grain, "count");
  };
  CHECK(must(once_reached(kept)) == 5);
  CHECK(must(call(kept, "add")) == 6);
  CHECK(must(call(kept, "rollbacks")) == 0);
  check_error(once_reached(taken), errc::rolled_back);
  CHECK(must(call(taken, "add")) == 2);
  stop(1);
  CHECK(must(call(kept, "add")) == 7);
}

TEST_CASE_FIXTURE(counter_nodes,
                  "stopping the first node before the others loses no answered call") {
  start_both();
  const auto client = connect(address(1), {.grain_patience = std::chrono::milliseconds(1)});
  const auto patient = connect_patiently();
  std::map<std::string, std::int64_t> answered;
  for (const auto* type : {"checkpoints", "on_request"}) {
    answered[type] = must(call(patient.grain(type, "k"), "add"));
  }
  process(0).signal(SIGTERM);
  for (bool takes_calls = true; takes_calls;) {
    for (auto& [type, total] : answered) {
      const auto answer = call(client.grain(type, "k"), "add");
      takes_calls = answer.has_value();
      total = answer.value_or(total);
    }
  }
  CHECK(process(0).finish().status.success());
  stop(1);
  const auto later = start_both();
  for (const auto& [type, total] : answered) {
    CHECK(must(call(later.grain(type, "k"), "count")) == total);
  }
}

TEST_CASE_FIXTURE(counter_nodes, "a stop saves thousands of grains, with no file for any") {
  on_each_store();
  const auto client = start_both();
  constexpr std::size_t count = 5000;
  const auto call_all = [&](const char* method) {
    std::vector<future<std::int64_t>> answers;
    answers.reserve(count);
    for (std::size_t key = 0; key < count; ++key) {
      answers.push_back(
          client.grain("on_request", std::to_string(key))
              .call_by_name(method, *cbor_arguments())
              .transform([](const bytes& raw) { return from_cbor<std::int64_t>(raw); }));
    }
    return must(when_all(std::move(answers)).get());
  };
  call_all("add");
  stop(1);
  start_counters();
  CHECK(std::ranges::count(call_all("count"), 1) == count);
  CHECK(std::ranges::none_of(std::filesystem::recursive_directory_iterator(folder.path() / "state"),
                             [](const auto& entry) {
                               const auto name = entry.path().filename().string();
                               return entry.is_regular_file() && !name.starts_with("mark-") &&
                                      !name.starts_with("saved-");
                             }));
}

} // namespace
} // namespace gpubridge::test
