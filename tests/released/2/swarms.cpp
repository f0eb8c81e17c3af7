#include <doctest/doctest.h>

#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;

namespace {

constexpr const char* source = R"(
struct account { long long balance; };
struct payment { unsigned long long to; long long amount; };

__device__ void deposit(gpubridge::actor<account>& self, long long amount) { self.state.balance += amount; }
__device__ void pay(gpubridge::actor<account>& self, payment p) {
  if (p.amount < 0) self.fail("negative");
  self.state.balance -= p.amount;
  self.send<deposit>(p.to, p.amount);
  self.publish("paid", p);
}
__device__ long long balance(gpubridge::actor<account>& self) { return self.state.balance; }
GPUBRIDGE_SWARM(account, deposit, pay, balance);
)";

struct payment {
  std::uint64_t to;
  std::int64_t amount;
};

} // namespace

TEST_CASE("a swarm") {
  const auto cluster = gb::embedded({.devices = {"cpu"}, .in_memory = true});
  const auto paid = cluster.subscribe<std::tuple<std::uint64_t, std::int64_t>>("paid");
  gb::unwrap(paid.ready().get());
  const gb::swarm accounts = cluster.swarm("accounts", source, {.partitions = 2});
  const auto pay = accounts.handler<void(payment)>("pay");
  pay.send("ada", {.to = 42, .amount = 5});
  gb::unwrap(accounts.flush().get());
  CHECK((gb::unwrap(paid.next().get()) == std::tuple<std::uint64_t, std::int64_t>(42, 5)));
  accounts.handler<void(long long)>("deposit").broadcast(1);
  CHECK(gb::unwrap(accounts.handler<long long()>("balance").ask(42).get()) == 6);
  CHECK(gb::unwrap(accounts.reduce(gb::reduce_op::sum, "x.balance").get()).as<int>() == 2);
  CHECK(gb::unwrap(accounts.top(1, "-x.balance").get()).at(0).key == gb::key_of("ada"));
  pay.send(7, {.to = 42, .amount = -1});
  CHECK_FALSE(accounts.flush().get());
  CHECK(gb::unwrap(cluster.swarm("accounts").set_aside().get()).at(0).key == 7);
  gb::unwrap(accounts.remove().get());
}
