#include <gpubridge/grain.hpp>

#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

struct original {
  int add(int amount) { return balance += amount; }

  int balance = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(original, balance)
GPUBRIDGE_GRAIN(original, "account", add);

struct renamed {
  int add(int amount) { return funds += amount; }

  int funds = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(renamed, funds)
GPUBRIDGE_GRAIN(renamed, "account", add);

struct migrated : renamed {
  static void migrate_fields(nlohmann::json& saved) {
    if (saved.contains("balance")) {
      saved["funds"] = saved["balance"];
      saved.erase("balance");
    }
  }
};
GPUBRIDGE_GRAIN(migrated, "account", add);

/// Starts a node with that release of the type, calls it once, and stops it.
template <class Release>
result<int> add_with(const scratch_dir& folder, int amount) {
  const cluster node = embedded({.devices = {"cpu"},
                                 .cache_dir = folder.path() / "cache",
                                 .grains = {host<Release>()},
                                 .data_dir = folder.path() / "data"});
  return node.grain<Release>("k").template call<&Release::add>(amount).get();
}

TEST_CASE("a renamed field fails its grain's calls, and is still there for the hook") {
  const scratch_dir folder;
  CHECK(must(add_with<original>(folder, 100)) == 100);
  check_error(add_with<renamed>(folder, 1), errc::corrupt,
              "only the save has 'balance', and only the type has 'funds'");
  CHECK(must(add_with<migrated>(folder, 1)) == 101);
  CHECK(must(add_with<renamed>(folder, 1)) == 102);
  check_error(add_with<original>(folder, 1), errc::corrupt, "only the save has 'funds'");
}

} // namespace
} // namespace gpubridge::test
