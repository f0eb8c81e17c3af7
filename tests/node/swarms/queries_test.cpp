#include <gpubridge/testing.hpp>

#include "tests/node/swarms/bank.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

GPUBRIDGE_STRUCT(extremes, {
  long long least;
  long long most;
});
GPUBRIDGE_FUNCTION(widen, (extremes a, extremes b)->extremes,
                   { return {min(a.least, b.least), max(a.most, b.most)}; });

TEST_CASE("reductions see every actor that lives, after their sender's messages") {
  testing::cluster lab({.seed = 1});
  const bank own(lab.connect());
  CHECK(must(own.all.reduce(sum, "x.balance").get()).as<int>() == 0);
  CHECK(must(own.all.top(3, "x.balance").get()).empty());
  check_error(own.all.reduce(max, "x.balance").get(), errc::invalid_argument);

  constexpr std::int64_t count = 50'000;
  amounts given(count);
  std::iota(given.rbegin(), given.rend(), 1);
  own.deposit.send(keys_below(count), given);
  own.close.send(0);
  CHECK(must(own.all.reduce(sum, "x.balance").get()).as<std::int64_t>() == count * (count - 1) / 2);
  CHECK(must(own.all.reduce(mean, "x.balance * 0.5f").get()).as<double>() == count / 4);
  CHECK(must(own.all.reduce(sum, "key % 2 == 0").get()).as<std::int64_t>() == (count / 2) - 1);
  CHECK(must(own.all.reduce(argmin, "x.balance").get()).as<std::int64_t>() == count - 1);
  const auto top = must(own.all.top(2000, "x.balance").get());
  REQUIRE(top.size() == 2000);
  for (std::int64_t place = 0; const auto& [key, value] : top) {
    REQUIRE(key == ++place);
    REQUIRE(value.as<std::int64_t>() == count - place);
  }
  CHECK(must(own.all.histogram("x.balance", 2, 0, count).get()) ==
        key_list{(count / 2) - 1, count / 2});
  CHECK(must(own.all.fold<std::uint64_t>(0, "a | b", "key").get()) == 0xffff);
  const auto range =
      must(own.all.fold<extremes>({INT64_MAX, 0}, widen, "{x.balance, x.balance}").get());
  CHECK(range.least == 1);
  CHECK(range.most == count - 1);

  const auto all = must(own.all.snapshot("x.balance").get());
  const auto keys = must(all.keys.gather().get());
  const auto values = must(sharded<std::int64_t>(all.values).gather().get());
  REQUIRE(keys.size() == count - 1);
  CHECK(
      std::ranges::equal(keys, values, [](auto key, auto value) { return key + value == count; }));
}

TEST_CASE("a wrong expression fails its query alone") {
  testing::cluster lab({.nodes = 2, .seed = 2});
  const bank own(lab.connect());
  own.deposit.send(1, 5);
  check_error(own.all.reduce(sum, "x.balanse").get(), errc::compile_failed, "balanse");
  check_error(own.all.reduce(sum, "x").get(), errc::invalid_argument, "gives no integer");
  check_error(own.all.reduce(sum, "*(long long*)x.history").get(), errc::kernel_fault);
  check_error(own.all.reduce(sum, "assert(key != 1), 0").get(), errc::kernel_fault, "`key != 1`");
  CHECK(must(own.add.ask(1, 1).get()) == 6);
}

TEST_CASE("a sum is of one cut, while payments are under way and nodes die") {
  testing::cluster lab({.seed = 3});
  const bank own(lab.connect(), {.partitions = 6});
  const bank reader(lab.connect(), {.partitions = 6});
  bool is_over = false;
  auto paying = lab.spawn([&] {
    ledger model(1000);
    while (!is_over) {
      lab.advance(20ms);
      model.pay(own, 300, std::bind_front(&testing::cluster::random, &lab));
    }
    own.flush();
  });
  for (int round = 0; round < 12; ++round) {
    auto total = reader.all.reduce(sum, "x.balance");
    lab.advance(std::chrono::microseconds(lab.random(60'000)));
    if (round % 3 == 2) {
      lab.kill(2);
      must(lab.restart(2));
    }
    CHECK(must(total.get()).as<std::int64_t>() == 0);
  }
  CHECK(must(reader.all.reduce(max, "x.balance").get()).as<std::int64_t>() > 0);
  is_over = true;
  must(paying.get());
}

} // namespace
} // namespace gpubridge::test
