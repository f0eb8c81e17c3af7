// Reminders and topics with real processes.

#include <gpubridge/topic.hpp>

#include "tests/node/grains/journal_cluster.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

struct bell_nodes : journal_cluster {
  void start_with_bells(std::size_t node) { launch(node, {}, {}, {"JOURNAL_BELLS=1"}).address(); }

  std::set<std::string> rung() const {
    std::set<std::string> keys;
    if (std::filesystem::exists(folder.path() / "history")) {
      std::ranges::transform(history(), std::inserter(keys, keys.end()), &history_line::key);
    }
    return keys;
  }

  /// The keys from `first` up to `end`.
  std::vector<bytes> call_all(int first, int end, const char* method,
                              const bytes& arguments) const {
    const auto client = connect(address(0), {.grain_patience = patience});
    std::vector<future<bytes>> calls;
    for (int key = first; key < end; ++key) {
      calls.push_back(client.grain("bell", std::to_string(key)).call_by_name(method, arguments));
    }
    return must(when_all(std::move(calls)).get());
  }
};

TEST_CASE_FIXTURE(bell_nodes, "reminders run after the kill of all nodes, and after that of one") {
  on_each_store();
  // More than a page of the store's list.
  constexpr int count = 1200;
  constexpr int more = 60;
  for (const std::size_t node : {0, 1, 2}) {
    start_with_bells(node);
  }
  call_all(0, count, "set", *cbor_arguments(10'000));
  call_all(-1, 0, "set", *cbor_arguments(3'600'000));
  for (const std::size_t node : {2, 1, 0}) {
    kill(node);
  }
  REQUIRE(rung().size() < count);
  std::this_thread::sleep_for(10s);
  start_with_bells(0);
  start_with_bells(1);
  REQUIRE(eventually([&] { return rung().size() == count; }));

  call_all(count, count + more, "set", *cbor_arguments(3000));
  kill(1);
  REQUIRE(eventually([&] { return rung().size() == count + more; }));
  const auto counts = call_all(0, count + more, "count", *cbor_arguments());
  CHECK(std::ranges::count(counts, *to_cbor(1)) == count + more);
  CHECK(!rung().contains("-1"));
  stop(0);
}

TEST_CASE_FIXTURE(bell_nodes, "gpubridge subscribe prints a line a message, and tells of a gap") {
  on_each_store();
  const auto program = built_program("gpubridge");
  start(0);
  running_program command({program, "subscribe", "news", "--count", "4", "--cluster", address(0)});
  REQUIRE(eventually([&] { return command.errors().ends_with("subscribed to news\n"); }));
  const auto publish = [&](const auto& message, const std::string& printed) {
    const auto client = connect(address(0));
    client.publish("news", message);
    must(client.topic<int>("news").flush().get());
    REQUIRE(eventually([&] { return command.output().ends_with(printed + "\n"); }));
  };
  publish(nlohmann::json{{"total", 2.5}}, R"({"total":2.5})");
  stop(0);
  start(0);
  publish(std::vector{1, 2}, "[1,2]");
  CHECK(command.errors().find("missed") == std::string::npos);
  kill(0);
  start(0);
  publish("two\nlines", R"("two\nlines")");
  publish(4, "4");
  const auto ended = command.finish();
  CHECK(ended.status.success());
  CHECK(std::ranges::count(ended.out, '\n') == 4);
  check_holds(ended.err, "warning: may have missed messages");

  check_holds(running_program({program, "subscribe", "news"}).finish().err, "--cluster");
}

} // namespace
} // namespace gpubridge::test
