#include <doctest/doctest.h>

#include <gpubridge/gpubridge.hpp>
#include <gpubridge/testing.hpp>

namespace gb = gpubridge;
using namespace std::chrono_literals;

namespace {

struct purse {
  long balance = 0;
  long deposit(long amount) { return balance += amount; }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(purse, balance)
GPUBRIDGE_GRAIN(purse, "purse", deposit);

} // namespace

TEST_CASE("a simulated cluster's faults, by a seed") {
  const gb::testing::options three{
      .nodes = 3, .seed = 7, .grains = {gb::host<purse>({.saving = gb::saving::every_call})}};
  const gb::result<void> verdict = gb::testing::explore(three, 3, [](gb::testing::cluster& lab) {
    const gb::cluster client = lab.connect();
    gb::unwrap(
        lab.spawn([&] { gb::unwrap(client.grain<purse>("a").call<&purse::deposit>(5).get()); })
            .get());
    lab.partition({1});
    lab.partition(client, {2});
    lab.pause(2);
    lab.fill_disk(0);
    lab.lose_device(1);
    lab.advance(10s);
    lab.heal();
    lab.resume(2);
    lab.free_disk(0);
    lab.kill(client);
    lab.kill(1);
    lab.power_cut(lab.node_at(lab.address(0)));
    gb::unwrap(lab.restart(0));
    gb::unwrap(lab.restart(1));
    gb::unwrap(lab.stop(1));
    return lab.connect().grain<purse>("a").call<&purse::deposit>(0).get() == 5;
  });
  CHECK(verdict.has_value());
}
