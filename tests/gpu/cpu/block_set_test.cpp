#include "gpu/cpu/passes/block_set.hpp"

#include <random>

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using namespace gpu::cpu;

std::set<block_id> members_of(const block_set& blocks) {
  std::set<block_id> found;
  for (auto id = blocks.first(); id != no_block; id = blocks.first(id + 1)) {
    found.insert(id);
  }
  return found;
}

TEST_CASE("sets of blocks that are made from each other act as separate ones") {
  std::mt19937 random(1);
  const auto below = [&](std::size_t bound) { return static_cast<block_id>(random() % bound); };
  std::vector<std::pair<block_set, std::set<block_id>>> made(1);
  for (int turn = 0; turn < 1000; ++turn) {
    auto [blocks, expected] = made[made.size() - 1 - below(std::min<std::size_t>(made.size(), 4))];
    if (const auto choice = below(4); choice == 0) {
      const auto& [other, its_members] = made[below(made.size())];
      CHECK(blocks.merge(other) == !std::ranges::includes(expected, its_members));
      expected.insert(its_members.begin(), its_members.end());
    } else if (choice == 1 && !expected.empty()) {
      blocks = blocks.without_first();
      expected.erase(expected.begin());
    } else {
      blocks = blocks.with(*expected.insert(below(500)).first).with(no_block);
    }
    std::vector<block_run> runs;
    bool meets = false;
    for (auto id = below(500); id < 500; id += 1 + below(2) * below(150)) {
      add_to_runs(runs, id);
      meets |= expected.contains(id);
    }
    CHECK(blocks.meets(runs) == meets);
    made.emplace_back(blocks, expected);
  }
  for (const auto& [blocks, expected] : made) {
    CHECK((members_of(blocks) == expected));
  }
}

} // namespace
} // namespace gpubridge::test
