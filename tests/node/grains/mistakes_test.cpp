// What a mistake in one method costs its grain, and the others.

#include <future>
#include <thread>

#include "cluster/runtime/timers.hpp"
#include "os/log.hpp"
#include "tests/node/grains/ledger.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using cells = std::vector<int>;

bool is_logged(std::string_view text) {
  return std::ranges::any_of(os::remembered_log().recent, [&](const os::kept_record& record) {
    return record.kind != "failure" && record.message.find(text) != std::string::npos;
  });
}

TEST_CASE_FIXTURE(ledger_node, "a command that the device refuses fails its call, and no other") {
  options.saving = saving::on_request; // So that going back would show.
  for (int call = 0; call < 1000; ++call) {
    grain().send<&ledger::bump>(2);
  }
  const std::map<std::string, errc> blunders{
      {"typo", errc::compile_failed},         {"entry", errc::entry_not_found},
      {"arguments", errc::argument_mismatch}, {"shape", errc::invalid_launch},
      {"slice", errc::out_of_range},          {"upload", errc::out_of_range},
      {"memory", errc::out_of_memory},        {"name", errc::out_of_memory},
      {"list", errc::compile_failed},         {"growth", errc::compile_failed},
      {"alias", errc::invalid_argument},      {"pointee", errc::out_of_range}};
  int count = 1000;
  for (const auto& [how, code] : blunders) {
    INFO(how);
    for (int round = 0; round < 2; ++round) {
      auto blunder = grain().call<&ledger::blunder>(how);
      grain().send<&ledger::bump>(2);
      check_error(blunder.get(), code);
      CHECK(must(grain().call<&ledger::peek>().get()) == ++count);
      CHECK(must(grain().call<&ledger::cells>(0).get()) == cells{count, 0});
    }
  }
  must(grain().flush().get());
  CHECK(seen->count("rolled back k") == 0);
}

TEST_CASE_FIXTURE(ledger_node, "a refused call leaves nothing of itself in large fields") {
  options.saving = saving::on_request;
  must(grain().call<&ledger::bump>(2).get());
  must(grain().call<&ledger::blunder>("nothing").get());
  must(grain().call<&ledger::remember>(std::string(100'000, 'x')).get());
  must(grain().call<&ledger::save>().get());
  SUBCASE("with all saved, nobody else notices") {
    check_error(grain().call<&ledger::blunder>("shape").get(), errc::invalid_launch);
  }
  SUBCASE("with unsaved calls, their callers are told") {
    must(grain().call<&ledger::bump>(2).get());
    check_error(grain().call<&ledger::blunder>("shape").get(), errc::invalid_launch);
    check_error(grain().call<&ledger::peek>().get(), errc::rolled_back);
  }
  CHECK(must(grain().call<&ledger::peek>().get()) == 2);
  CHECK(must(grain().call<&ledger::cells>(0).get()) == cells{1, 0});
  // Further refusals cost no other call.
  must(grain().call<&ledger::bump>(2).get());
  check_error(grain().call<&ledger::blunder>("shape").get(), errc::invalid_launch);
  CHECK(must(grain().call<&ledger::peek>().get()) == 3);
  CHECK(must(grain().call<&ledger::cells>(0).get()) == cells{2, 0});
}

TEST_CASE_FIXTURE(ledger_node,
                  "a buffer that was never made is given to no kernel, and not saved") {
  check_error(grain().call<&ledger::weigh>().get(), errc::argument_mismatch, "no buffer 'weights'");
  for (const char* through : {"struct", "table"}) {
    check_error(grain(through).call<&ledger::reach>(through).get(), errc::argument_mismatch,
                "no buffer 'cells'");
  }
  must(grain("later").call<&ledger::blunder>("nothing").get());
  must(grain("later").call<&ledger::bump>(2).get());
  CHECK(must(grain("later").call<&ledger::cells>(0).get()) == cells{1, 0});
}

TEST_CASE_FIXTURE(ledger_node, "a misspelt buffer reads as empty, and loses nothing") {
  must(grain().call<&ledger::bump>(2).get());
  for (const char* how : {"fill", "launch", "growth", "keep"}) {
    INFO(std::string(how));
    const auto outcome = grain().call<&ledger::mistype>(how).get();
    check_error(outcome, errc::argument_mismatch, "no buffer 'cels'");
    CHECK(must(grain().call<&ledger::cells>(0).get()) == cells{1, 0});
  }
  CHECK(must(grain().call<&ledger::mistype>("download").get()) == 0);
  must(grain().call<&ledger::mistype>("first growth").get());
  CHECK(must(grain().call<&ledger::mistype>("download").get()) == 4);
}

TEST_CASE_FIXTURE(ledger_node, "a refused call is undone in its fields and its buffers alike") {
  using steps = std::vector<std::string>;
  options.saving = saving::on_request;
  std::uint64_t size = 2;
  SUBCASE("small buffers are put back") {}
  SUBCASE("large ones go back to their last save, if it has written to them") {
    size = 100'000;
  }
  const std::vector<std::pair<steps, bool>> writes_first{
      {{"cells", "typo"}, true},          {{"fill", "shape"}, true},
      {{"cells", "alias"}, true},         {{"cells", "name"}, true},
      {{"cells", "wait", "slice"}, true}, {{"cells", "shape", "wait"}, true},
      {{"shape", "wait"}, false},         {{"typo", "save"}, false},
      {{"typo", "cells", "fill"}, false}, {{"scratch", "typo"}, false},
      {{"memory", "cells"}, false},       {{"upload", "cells"}, false}};
  for (int key = 0; const auto& [taken, has_written] : writes_first) {
    INFO("row ", key);
    const auto one = grain(std::to_string(key++));
    must(one.call<&ledger::bump>(size).get());
    must(one.call<&ledger::save>().get());
    must(one.call<&ledger::bump>(size).get());
    CHECK_FALSE(one.call<&ledger::stumble>(taken).get());
    const int count = has_written && size > 2 ? 1 : 2;
    if (count == 1) {
      check_error(one.call<&ledger::peek>().get(), errc::rolled_back);
    }
    CHECK(must(one.call<&ledger::peek>().get()) == count);
    CHECK(must(one.call<&ledger::cells>(0).get()) == cells{count, 0});
  }
  must(grain().call<&ledger::bump>(size).get());
  CHECK_FALSE(grain().call<&ledger::stumble>(steps{"cells", "save", "shape"}).get());
  CHECK(must(grain().call<&ledger::peek>().get()) == 2);
  CHECK(must(grain().call<&ledger::cells>(0).get()) == cells{2, 0});
}

TEST_CASE_FIXTURE(ledger_node, "a table is not saved, as its addresses would be dead") {
  must(grain().call<&ledger::bump>(2).get());
  check_error(grain().call<&ledger::blunder>("table").get(), errc::invalid_argument,
              "a table cannot be saved");
  check_error(grain().call<&ledger::blunder>("variable").get(), errc::invalid_argument,
              "a variable that was given an address cannot be saved");
}

TEST_CASE_FIXTURE(ledger_node, "a buffer that is shorter than asked for is refused") {
  must(grain().call<&ledger::bump>(4).get());
  must(stop());
  check_error(grain().call<&ledger::bump>(512).get(), errc::argument_mismatch,
              "'cells' holds 4 elements, and 512 were asked for");
  CHECK(must(grain().call<&ledger::cells>(4).get()) == cells{1, 0});
}

TEST_CASE_FIXTURE(ledger_node, "each caller whose call a fault has undone is told once") {
  options.saving = saving::on_request;
  const auto client_of = [&] { return connect().grain<ledger>("k"); };
  const auto safe = client_of();
  const auto early = client_of();
  const auto late = client_of();
  const auto sender = client_of();
  const auto loader = client_of();
  must(safe.call<&ledger::add>(1).get());
  must(grain().call<&ledger::save>().get());
  must(early.call<&ledger::add>(10).get());
  must(late.call<&ledger::add>(100).get());
  must(sender.call<&ledger::add>(100).get());
  loader.send<&ledger::add>(100);
  must(loader.flush().get());
  must(loader.flush().get());
  // It is answered while its kernel runs.
  must(grain().call<&ledger::spin>().get());
  must(grain().call<&ledger::stop_spinning>().get());
  result<std::int64_t> next;
  eventually([&] { return !(next = early.call<&ledger::peek>().get()); });
  check_error(next, errc::rolled_back, "ledger/k is back at its last save");
  check_error(next, errc::rolled_back, "spin");
  CHECK(next.error().work == outcome::not_run);
  CHECK(must(early.call<&ledger::add>(1).get()) == 2);
  CHECK(must(safe.call<&ledger::add>(1).get()) == 3);
  CHECK(seen->count("rolled back k") == 1);

  check_error(loader.flush().get(), errc::rolled_back);
  sender.send<&ledger::add>(1);
  check_error(sender.flush().get(), errc::rolled_back);
  must(sender.flush().get());
  for (int activation = 0; activation < 3; ++activation) {
    early.send<&ledger::leave>();
    must(early.call<&ledger::add>(1).get());
  }
  check_error(late.call<&ledger::add>(1).get(), errc::rolled_back);
  CHECK(must(late.call<&ledger::peek>().get()) == 7);
  CHECK(seen->count("rolled back k") == 1);
}

TEST_CASE_FIXTURE(ledger_node, "each grain of a node hears what became of its own calls") {
  options.saving = saving::on_request;
  const auto add_from = [&](const char* caller, int amount) {
    return grain(caller).call<&ledger::add_to>("k", amount).get();
  };
  must(grain().call<&ledger::add>(1).get());
  must(grain().call<&ledger::save>().get());
  must(add_from("safe", 0));
  must(add_from("first", 10));
  must(add_from("second", 100));
  must(grain("second").call<&ledger::leave>().get());
  must(grain().call<&ledger::spin>().get());
  must(grain().call<&ledger::stop_spinning>().get());
  eventually([&] { return !grain().call<&ledger::peek>().get(); });
  CHECK(must(add_from("safe", 0)) == 1);
  for (const char* caller : {"first", "second"}) {
    check_error(add_from(caller, 0), errc::rolled_back);
    CHECK(must(add_from(caller, 0)) == 1);
  }

  must(grain("first").call<&ledger::misspell>("k").get());
  must(grain("second").call<&ledger::flush_to>("k").get());
  check_error(grain("first").call<&ledger::flush_to>("k").get(), errc::unknown_method);
}

TEST_CASE_FIXTURE(ledger_node, "a client that reads nothing for a while loses no answer") {
  constexpr std::size_t calls = 560;
  constexpr std::size_t size_bytes = 1 << 20U;
  bool is_one_grain = true;
  SUBCASE("calls that wait for one grain") {}
  SUBCASE("calls that have all started") {
    is_one_grain = false;
  }
  const auto paused = connect();
  const auto kept = paused.device().default_queue().upload<int>({7});
  must(kept.ready().get());
  const auto key_of = [&](std::size_t call) { return is_one_grain ? "k" : std::to_string(call); };
  std::vector<future<bool>> answers;
  answers.reserve(calls);
  for (std::size_t call = 0; call < calls; ++call) {
    answers.push_back(paused.grain<ledger>(key_of(call))
                          .call_by_name("recite", must(cbor_arguments(size_bytes)))
                          .transform([](const bytes& text) { return text.size() > size_bytes; }));
  }
  grain();
  eventually(
      [&] { return seen->count("recite") + statistics().devices.front().waiting_calls == calls; });
  seen->await("recite", is_one_grain ? 1 : calls);
  std::promise<void> resume;
  const std::function<void(const result<void>&)> pause =
      [&, resumed = resume.get_future().share()](const result<void>&) {
        if (net::may_block()) { // Not yet on the thread that reads.
          paused.device().ready().on_ready(pause);
        } else {
          seen->note("paused");
          resumed.wait();
        }
      };
  pause({});
  seen->await("paused");
  seen->release();
  for (std::size_t call = 0; call < calls; ++call) {
    CHECK(grain(key_of(call)).call<&ledger::peek>().get());
  }
  if (is_one_grain) {
    CHECK(seen->count("recite") < calls);
  }
  resume.set_value();
  CHECK(must(when_all(std::move(answers)).get()) == std::vector(calls, true));
  CHECK(seen->count("recite") == calls);
  CHECK(must(paused.device().default_queue().download(kept).get()) == cells{7});
}

TEST_CASE_FIXTURE(ledger_node, "a client that has called many other grains since is told too") {
  options.saving = saving::on_request;
  must(grain().call<&ledger::add>(1).get());
  for (int key = 0; key < 140'000; ++key) {
    grain(std::to_string(key));
  }
  const auto other = connect().grain<ledger>("k");
  must(other.call<&ledger::spin>().get());
  must(other.call<&ledger::stop_spinning>().get());
  eventually([&] { return !other.call<&ledger::peek>().get(); });
  check_error(grain().call<&ledger::peek>().get(), errc::rolled_back);
}

TEST_CASE_FIXTURE(ledger_node, "grains that block hold up no others, and are named in the log") {
  const auto count = 4 * static_cast<int>(std::max(std::thread::hardware_concurrency(), 2U));
  std::vector<future<void>> blocked;
  blocked.reserve(count);
  for (int key = 0; key < count; ++key) {
    blocked.push_back(grain("blocker" + std::to_string(key)).call<&ledger::block>());
  }
  seen->await("hold", count);
  CHECK(must(grain().call<&ledger::add>(1).get()) == 1);
  await_checkpoints();
  CHECK(is_logged("threads for grains are held, by ledger/blocker"));
  seen->release();
  must(when_all(std::move(blocked)).get());
}

TEST_CASE_FIXTURE(ledger_node, "a node whose every thread is blocked fails its health check") {
  std::vector<future<void>> blocked;
  blocked.reserve(1100);
  for (int key = 0; key < 1100; ++key) {
    blocked.push_back(grain(std::to_string(key)).call<&ledger::block>());
  }
  eventually([&] { return seen->count("hold") == 1024 && !ask_for_statistics().within(1s).get(); });
  seen->release();
  must(when_all(std::move(blocked)).get());
  CHECK(counts().calls == 1100);
}

TEST_CASE_FIXTURE(ledger_node, "a grain's own one-way call that fails is logged while it lives") {
  must(grain().call<&ledger::misspell>("unheard").get());
  eventually([] { return is_logged("a one-way call to ledger/unheard"); });
}

TEST_CASE_FIXTURE(ledger_node, "a one-way call that fails is logged with no flush") {
  const auto nothing = must(cbor_arguments());
  grain().send_by_name("first typo", nothing);
  eventually([] { return is_logged("has no method 'first typo'"); });
  grain().send_by_name("second typo", nothing);
  eventually([] { return is_logged("has no method 'second typo'"); });
  client->grain("legder", "k").send_by_name("peek", nothing);
  eventually([] { return is_logged("no node has the grain type 'legder'"); });
  check_error(grain().flush().get(), errc::unknown_method, "first typo");
}

} // namespace
} // namespace gpubridge::test
