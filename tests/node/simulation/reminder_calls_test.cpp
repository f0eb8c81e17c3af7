// The calls that a reminder makes, and its own run as a call.

#include <gpubridge/grain.hpp>
#include <gpubridge/grain_admin.hpp>
#include <gpubridge/promise.hpp>
#include <gpubridge/trace.hpp>

#include "tests/node/simulation/node_statistics.hpp"
#include "tests/node/simulation/upheaval.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

/// It hands what it has to the till "bank".
struct till {
  void fill(grain_context& self, int amount, int first_ms) {
    cash += amount;
    self.remind<&till::hand_over>("close", {.first = std::chrono::milliseconds(first_ms)});
  }
  void hand_over(grain_context& self) {
    self.cluster().grain<till>("bank").send<&till::take>(std::exchange(cash, 0));
  }
  task<void> take(int amount) {
    unwrap(co_await sleep(std::chrono::seconds(counting_seconds)));
    cash += amount;
  }
  void count_slowly(int seconds) { counting_seconds = seconds; }
  future<void> doze(int seconds) const { return gpubridge::sleep(std::chrono::seconds(seconds)); }
  int held() const { return cash; }

  int cash = 0;
  int counting_seconds = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(till, cash)
GPUBRIDGE_GRAIN(till, "till", fill, hand_over, take, count_slowly, doze, held);

struct tills {
  explicit tills(grain_options options = {})
      : lab({.seed = 1, .grains = {host<till>(std::move(options))}}) {
    must(admin.move("till", "shop", lab.address(1)).get());
    must(admin.move("till", "bank", lab.address(2)).get());
  }

  testing::cluster lab;
  cluster client = lab.connect();
  grain_admin admin{client};
  grain_ref<till> shop = client.grain<till>("shop");
  grain_ref<till> bank = client.grain<till>("bank");
};

TEST_CASE("a reminder whose node dies before its call has arrived runs again") {
  grain_options options;
  auto delay = 800ms;
  SUBCASE("with checkpoints") {
    delay = 1500ms;
  }
  SUBCASE("with every call saved") {
    options.saving = saving::every_call;
  }
  tills town(options);
  auto& lab = town.lab;
  must(town.shop.call<&till::fill>(7, 2000).get());
  lab.advance(1900ms);
  lab.pause(2);
  lab.advance(delay);
  lab.kill(1);
  lab.resume(2);
  lab.advance(1min);
  const auto later = lab.connect();
  CHECK(must(later.grain<till>("shop").call<&till::held>().get()) == 0);
  CHECK(must(later.grain<till>("bank").call<&till::held>().get()) == 7);
}

TEST_CASE("a reminder's call that takes long puts saves off only for a while") {
  grain_options options;
  auto longest_wait = 50ms;
  SUBCASE("with checkpoints") {}
  SUBCASE("with every call saved") {
    options.saving = saving::every_call;
    longest_wait = 1200ms;
  }
  tills town(options);
  auto& lab = town.lab;
  must(town.bank.call<&till::count_slowly>(3600).get());
  must(town.shop.call<&till::fill>(7, 1000).get());
  lab.advance(1100ms);
  const auto began = lab.now();
  CHECK(must(town.shop.call<&till::held>().get()) == 0);
  CHECK(lab.now() - began < longest_wait);
  lab.advance(11s);
  lab.kill(1);
  lab.advance(5s);
  CHECK(must(town.admin.show("till", "shop").get()).reminders.empty());
  CHECK(must(town.shop.call<&till::held>().get()) == 0);
}

TEST_CASE("a reminder's run is timed and traced from when it was due") {
  tills town;
  const auto recording = must(start_trace(town.client).get());
  must(town.shop.call<&till::fill>(7, 500).get());
  must(town.shop.call<&till::doze>(2).get());
  town.lab.advance(1s);
  const auto spans = must(recording.finish().get()).json;
  INFO(spans);
  const std::string_view late = "till/shop, called by the reminder 'close', waited ";
  REQUIRE(spans.find(late) != std::string::npos);
  CHECK(std::stod(spans.substr(spans.find(late) + late.size())) ==
        doctest::Approx(1500).epsilon(0.05));

  std::chrono::duration<double> waited{};
  std::chrono::duration<double> taken{};
  for (const auto& node : statistics_of(town.client)) {
    for (const auto& type : node.grains) {
      for (const auto& [method, until_start, until_answer] : type.methods) {
        waited += method == "hand_over" ? until_start.sum : 0ns;
        taken += method == "hand_over" ? until_answer.sum : 0ns;
      }
    }
  }
  CHECK(waited.count() == doctest::Approx(1.5).epsilon(0.03));
  CHECK(taken.count() == doctest::Approx(1.5).epsilon(0.03));
}

} // namespace
} // namespace gpubridge::test
