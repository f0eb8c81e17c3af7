// Load that is skewed or has no end, and handlers that fail.

#include <gpubridge/task.hpp>
#include <gpubridge/testing.hpp>

#include "tests/node/swarms/bank.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a key that gets half of all messages loses none") {
  testing::cluster lab({.seed = 1});
  const bank own(lab.connect(), {.waiting_bytes = 16 << 20});
  ledger model(1000);
  for (int round = 0; round < 20; ++round) {
    model.pay(own, 100'000, [&](std::uint64_t bound) { return lab.random(2) * lab.random(bound); });
  }
  own.flush();
  model.check(own);
}

TEST_CASE("handlers that send a thousand each are held back, and run once") {
  testing::cluster lab({.seed = 2});
  // Under a third of what they send.
  const bank own(lab.connect(), {.partitions = 2, .waiting_bytes = 96 << 20});
  constexpr std::int64_t senders = 20'000;
  own.scatter.send(keys_below(senders), std::vector<payment>(senders, {senders, 1000}));
  own.flush();
  amounts expected(senders, -1000);
  expected.resize(senders + 1000, senders);
  const bool is_equal = own.balances_below(expected.size()) == expected;
  CHECK(is_equal);
}

TEST_CASE("a chain with no end is set aside at the limit, and can be taken up again") {
  testing::cluster lab({.seed = 3});
  const bank own(lab.connect(), {.max_hops = 50});
  own.relay.send(0, 50);
  own.flush();
  own.relay.send(100, -1);
  check_error(own.all.flush().get(), errc::limit_exceeded,
              "the handler relay of the actor 151 has failed: it follows 51 other handlers");
  CHECK(own.actors() == 102);
  must(own.all.retry_set_aside().get());
  CHECK(must(own.all.set_aside().get()).at(0).key == 202);
  must(own.all.drop_set_aside().get());
  CHECK(must(own.all.info().get()).set_aside == 0);
}

TEST_CASE(
    "a cascade that multiplies gives an error, and its sender's messages wait for new handlers") {
  testing::cluster lab({.seed = 4});
  const swarm_options small{.partitions = 4, .waiting_bytes = 1 << 20};
  const bank own(lab.connect(), small);
  own.deposit.send(1, 5);
  own.flush();
  own.explode.send(1);
  own.deposit.send(2, 6);
  check_error(own.all.flush().get(), errc::limit_exceeded, "the limit waiting_bytes");
  const bank other(lab.connect(), small, {"MENDED"});
  own.flush();
  CHECK(other.balances_below(3) == amounts{0, 6, 6});
}

TEST_CASE("a table that outgrows its device gives an error, and goes on when there is room") {
  testing::cluster lab({.nodes = 1, .seed = 5, .device_memory_bytes = 128 << 20});
  const auto client = lab.connect();
  const bank own(client, {.partitions = 8});
  own.deposit.send(keys_below(1000), amounts(1000, 1));
  own.flush();
  std::optional ballast = client.device().queue().allocate<std::byte>(100 << 20);
  must(ballast->ready().get());
  constexpr std::size_t count = 1'000'000;
  own.deposit.send(keys_below(count), amounts(count, 1));
  check_error(own.all.flush().get(), errc::out_of_memory, "gone back to its last checkpoint");
  ballast.reset();
  lab.advance(1min);
  own.flush();
  amounts expected(1000, 2);
  expected.resize(count, 1);
  const bool is_equal = own.balances_below(count) == expected;
  CHECK(is_equal);
}

TEST_CASE("a handler that fails is narrowed to its message, and the rest take effect") {
  struct failure {
    int how;
    errc code;
    const char* text;
  };
  for (const auto& [how, code, text] :
       {failure{1, errc::kernel_fault, "the assertion `how != 1` at bank.cu:"},
        failure{2, errc::kernel_fault, "no such thing"},
        failure{3, errc::kernel_fault, "global address 0x7"},
        failure{4, errc::timed_out, "the limit handler_time"}}) {
    CAPTURE(how);
    testing::cluster lab({.seed = 6, .kernel_time = 2s});
    const bank own(lab.connect());
    constexpr std::size_t count = 10'000;
    own.deposit.send(keys_below(count), amounts(count, 1));
    own.risk.send(17, 0);
    own.risk.send(17, how);
    own.risk.send(17, 0);
    own.deposit.send(keys_below(count), amounts(count, 1));
    const auto flushed = own.all.flush().get();
    check_error(flushed, code, "set aside a message, as the handler risk of the actor 17");
    check_error(flushed, code, text);
    own.flush();
    amounts expected(count, 2);
    expected[0] = expected[17] = 2002;
    bool is_equal = own.balances_below(count) == expected;
    CHECK(is_equal);

    must(lab.restart(1));
    const auto aside = must(own.all.set_aside().get());
    REQUIRE(aside.size() == 1);
    CHECK(aside[0].handler == "risk");
    CHECK(aside[0].message == detail::bytes_of(how));
    const bank mended(lab.connect(), {}, {"MENDED"});
    must(mended.all.retry_set_aside().get());
    expected[0] = expected[17] = 3002;
    is_equal = own.balances_below(count) == expected;
    CHECK(is_equal);
  }
}

TEST_CASE("an ask whose handler fails has had no effect, and only its caller hears of it") {
  testing::cluster lab({.seed = 7});
  const bank own(lab.connect());
  check_error(own.risk.ask(3, 2).get(), errc::kernel_fault,
              "the actor 3 has failed: no such thing");
  check_error(own.dictate.ask(3, {4, 70'000}).get(), errc::kernel_fault, "over 65,536 messages");
  own.flush();
  CHECK(own.actors() == 0);
}

TEST_CASE("thousands of failures at one actor are set aside, and more give an error") {
  testing::cluster lab({.nodes = 1, .seed = 8});
  const bank own(lab.connect());
  own.risk.send(key_list(4000, 1), std::vector(4000, 1));
  own.deposit.send(1, 1);
  check_error(own.all.flush().get(), errc::kernel_fault, "set aside 4000 messages");
  own.risk.send(key_list(100, 1), std::vector(100, 1));
  check_error(own.all.flush().get(), errc::limit_exceeded, "4096 messages that are set aside");
  must(own.all.drop_set_aside().get());
  check_error(own.all.flush().get(), errc::kernel_fault, "set aside 100 messages");
  CHECK(own.balance_of(1) == 1);
}

TEST_CASE("a sender on an actor's thread is refused once it has far too much unsaved") {
  testing::cluster lab({.nodes = 1, .seed = 9});
  const bank own(lab.connect());
  own.flush();
  lab.pause(0);
  constexpr std::size_t count = 1'000'000;
  const key_list keys(count, 1);
  const amounts ones(count, 1);
  const auto send_much = [&] {
    for (int round = 0; round < 17; ++round) {
      own.deposit.send(keys, ones);
    }
  };
  must(sleep(1ms).transform(send_much).get());
  auto room = own.all.credit();
  lab.advance(1s);
  CHECK_FALSE(room.is_ready());
  lab.resume(0);
  must(room.get());
  check_error(own.all.flush().get(), errc::overloaded, "wait for its credit()");
  CHECK(own.balance_of(1) == 15 * count);
}

} // namespace
} // namespace gpubridge::test
