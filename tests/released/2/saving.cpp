#include <doctest/doctest.h>

#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;

namespace {

struct first_account {
  int deposit(int amount) { return balance += amount; }

  int balance = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(first_account, balance)
GPUBRIDGE_GRAIN(first_account, "account", deposit);

struct account {
  static void migrate_fields(nlohmann::json& saved) {
    if (saved.contains("balance")) {
      saved["funds"] = saved["balance"];
      saved.erase("balance");
    }
  }

  int deposit(gb::grain_context& self, int amount) {
    return self.was_rolled_back() ? -1 : funds += amount;
  }

  int funds = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(account, funds)
GPUBRIDGE_GRAIN(account, "account", deposit);

struct scratch {
  static constexpr bool saves_fields = false;

  int deposit(int amount) { return held += amount; }

  int held = 0;
};
GPUBRIDGE_GRAIN(scratch, "scratch", deposit);

template <class Grain>
int deposit_once(gb::saving policy, bool in_memory = false) {
  const gb::cluster cluster = gb::embedded({.devices = {"cpu"},
                                            .limits = {.cancel_time = std::chrono::minutes(1)},
                                            .grains = {gb::host<Grain>({.saving = policy})},
                                            .in_memory = in_memory});
  return gb::unwrap(cluster.grain<Grain>("key").template call<&Grain::deposit>(1).get());
}

} // namespace

TEST_CASE("saving") {
  CHECK(deposit_once<first_account>(gb::saving::checkpoints) == 1);
  CHECK(deposit_once<first_account>(gb::saving::every_call) == 2);
  CHECK(deposit_once<account>(gb::saving::on_request) == 3);
  CHECK(deposit_once<account>(gb::saving::never) == 1);
  CHECK(deposit_once<account>(gb::saving::checkpoints, true) == 1);
  CHECK(deposit_once<account>(gb::saving::checkpoints) == 4);
  CHECK(deposit_once<scratch>(gb::saving::checkpoints) == 1);
  CHECK(deposit_once<scratch>(gb::saving::checkpoints) == 1);
  CHECK(static_cast<int>(gb::errc::rolled_back) == 39);
  CHECK(gb::to_string(gb::errc::rolled_back) == "rolled_back");
}
