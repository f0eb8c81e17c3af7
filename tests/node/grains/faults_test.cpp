// Real processes, under concurrent callers.

#include <csignal>

#include <sys/wait.h>

#include <gpubridge/cbor.hpp>

#include "tests/node/grains/journal_cluster.hpp"
#include "tests/support/cuttable_line.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using keys = std::set<std::string>;

keys moved_in(const std::vector<history_line>& history) {
  std::map<std::string, std::uint64_t> first_epochs;
  keys moved;
  for (const auto& line : history) {
    if (line.event == "activate" &&
        first_epochs.try_emplace(line.key, line.epoch).first->second != line.epoch) {
      moved.insert(line.key);
    }
  }
  return moved;
}

std::ptrdiff_t count_of(const std::vector<history_line>& history, const char* event) {
  return std::ranges::count(history, event, &history_line::event);
}

result<bytes> append(const cluster& client, const std::string& key, std::int64_t caller,
                     std::int64_t number, bool saves) {
  return client.grain("journal", key)
      .call_by_name("append", *cbor_arguments(caller, number, saves))
      .get();
}

struct three_nodes : journal_cluster {
  /// Returns the keys on node 2.
  keys start_all(const std::string& via_for_last = {}) {
    start(0);
    start(1);
    start(2, via_for_last);
    start_callers();
    auto last = keys_on(2);
    REQUIRE(!last.empty());
    return last;
  }
};

TEST_CASE("the check of a history finds each kind of flaw") {
  const std::string sound =
      "activate k 1 0 0 start k 1 7 5 saved k 1 1 0 answered k 0 7 5 refused k 0 7 8 ";
  CHECK(
      violations_in(parse_history(sound + "activate k 2 1 1 start k 2 7 6 lost k 0 7 7")).empty());
  for (const auto& flawed : std::map<std::string, std::string>{
           {"start k 1 7 5", "ran twice"},
           {"start k 1 7 4", "out of order"},
           {"start k 1 7 8", "said not to have"},
           {"refused k 0 7 5", "said not to have"},
           {"answered k 0 7 6", "never ran"},
           {"hung k 0 7 6", "hung"},
           {"activate k 2 0 0", "save was lost"},
           {"activate k 2 1 0", "different saves"},
           {"activate k 3 1 1 activate k 2 1 1", "after a later one"},
           {"activate k 2 1 1 start k 1 7 6", "superseded activation started"},
           {"activate k 2 1 1 saved k 1 2 0", "superseded activation saved"}}) {
    const auto found = violations_in(parse_history(sound + flawed.first));
    REQUIRE(found.size() == 1);
    check_holds(found.front(), flawed.second);
  }
}

TEST_CASE_FIXTURE(three_nodes, "kill -9 moves the node's grains, and no others") {
  on_each_store();
  const auto victims = start_all();
  kill(2);
  await_progress();
  start(2);
  CHECK(moved_in(finish()) == victims);
}

TEST_CASE_FIXTURE(three_nodes,
                  "a node that was frozen runs none of the calls that reached it meanwhile") {
  on_each_store();
  const auto victims = start_all();
  const auto stale = connect(address(2), {.node_timeout = patience});
  must(append(stale, *victims.begin(), 9, 0, true));
  process(2).signal(SIGSTOP);
  siginfo_t stopped{};
  REQUIRE(::waitid(P_PID, process(2).id(), &stopped, WSTOPPED) == 0);
  const auto grain = stale.grain("journal", *victims.begin());
  for (std::int64_t number = 1; number < 10; ++number) {
    grain.send_by_name("append", *cbor_arguments(9, number, false));
  }
  await_progress();
  process(2).signal(SIGCONT);
  must(grain.flush().get());
  REQUIRE(eventually([&] { return must(connect(address(0)).nodes().get()).size() == 3; }));
  CHECK(moved_in(finish(1)) == victims);
}

TEST_CASE_FIXTURE(
    three_nodes,
    "a node that is cut off from the store stops its grains, though callers reach it") {
  on_each_store();
  cuttable_line line(store_address());
  const auto victims = start_all(line.address());
  const auto near = connect(address(2));
  int rollbacks = 0;
  std::jthread unsaved([&](const std::stop_token& stop) {
    for (std::int64_t number = 0; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) {
      const auto answer = append(near, *victims.begin(), 9, ++number, false);
      CHECK((answer || (answer.error().code == errc::rolled_back && ++rollbacks == 1)));
    }
  });
  line.cut();
  await_progress();
  line.mend();
  REQUIRE(eventually([&] { return must(connect(address(0)).nodes().get()).size() == 3; }));
  unsaved = {};
  CHECK(moved_in(finish(1)) == victims);
}

TEST_CASE_FIXTURE(three_nodes, "the loss of etcd's leader moves no grain and fails no call") {
  etcd.emplace(3);
  start_all();
  const auto leader = etcd->leader();
  etcd->kill(leader);
  const auto whole = finish();
  CHECK(moved_in(whole).empty());
  CHECK(count_of(whole, "lost") + count_of(whole, "refused") == 0);
}

TEST_CASE_FIXTURE(three_nodes,
                  "the others pause while the first node is down, and go on undisturbed") {
  start_all();
  const auto victims = keys_on(0);
  const auto impatient = connect(address(1), {.grain_patience = 50ms});
  // One that has no save to wait for.
  std::string survivor = "quiet";
  while (must(where(connect(address(0)), survivor)).ends_with(address(0))) {
    survivor += "r";
  }
  kill(0);
  result<std::string> paused;
  REQUIRE(eventually([&] { return !(paused = where(impatient, survivor)); }));
  check_error(paused, errc::unavailable, "cluster store");
  must(impatient.device().ready().get());
  start(0);
  CHECK(moved_in(finish()) == victims);
}

TEST_CASE_FIXTURE(three_nodes,
                  "a rolling restart loses no call, and nothing that was not saved yet") {
  on_each_store();
  start_all();
  for (const std::size_t node : {2U, 0U, 1U}) {
    stop(node);
    start(node);
    await_progress();
  }
  const auto whole = finish();
  CHECK(moved_in(whole).size() == grains);
  CHECK(count_of(whole, "lost") + count_of(whole, "refused") == 0);
  std::int64_t total = 0;
  const auto client = connect(address(0));
  for (int key = 0; key < grains; ++key) {
    total +=
        must(append(client, std::to_string(key), 9, 0, false).and_then(from_cbor<std::int64_t>)) -
        1;
  }
  CHECK(total == count_of(whole, "answered"));
}

} // namespace
} // namespace gpubridge::test
