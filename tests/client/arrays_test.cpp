
#include "client/arrays/partition.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using rows = std::vector<std::uint64_t>;

result<rows> dealt(const std::vector<std::pair<std::uint32_t, std::uint64_t>>& units_and_memory,
                   std::uint64_t count) {
  std::vector<device_info> devices;
  for (const auto& [units, memory] : units_and_memory) {
    devices.emplace_back().compute_units = units;
    devices.back().memory_bytes = memory;
  }
  return client::deal_rows(devices, count, 10, 16);
}

TEST_CASE("rows go by speed, within memory, or not at all") {
  CHECK(must(dealt({{30, 1 << 20}, {10, 1 << 20}}, 6395)) == rows{4800, 1595});
  CHECK(must(dealt({{10, 1 << 20}, {30, 16'000}, {10, 1 << 20}}, 6400)) == rows{2400, 1600, 2400});
  CHECK(must(dealt({{1, 1 << 20}, {1, 1 << 20}}, 5)) == rows{5, 0});
  check_error(dealt({{1, 16'000}, {1, 16'000}}, 3201), errc::out_of_memory,
              "3201 rows of 10 bytes do not fit the 32000 bytes");
}

} // namespace
} // namespace gpubridge::test
