#include "benchmarks/grains/joining.hpp"

#include <fmt/core.h>

#include "benchmarks/grains/meter_cluster.hpp"
#include "benchmarks/harness.hpp"
#include "node/http/survey.hpp"

namespace gpubridge::bench {

namespace {

constexpr int count = 30'000;

struct census {
  double newcomer_grains = 0;
  double moves = 0;
};

census count_grains(const cluster& client, const std::string& newcomer) {
  census found;
  for (const auto& [process, node, counts] : node::http::survey_cluster(client)) {
    for (const auto& type : must(counts).grains) {
      found.newcomer_grains += node.address == newcomer ? static_cast<double>(type.active) : 0;
      found.moves += static_cast<double>(type.moves);
    }
  }
  return found;
}

} // namespace

void joining() {
  meter_cluster nodes(3);
  const auto all = nodes.grains(count);
  std::int64_t rounds = 0;
  const auto keep_busy = [&](double seconds) {
    for (double passed = 0; passed < seconds;) {
      passed += seconds_of([&] {
        if (must(call_all<&meter::tick>(all)) != std::vector(count, ++rounds)) {
          die("a call was lost or repeated");
        }
      });
    }
  };
  keep_busy(10);
  const auto newcomer = nodes.add_node();
  keep_busy(58);
  const auto after_a_minute = count_grains(nodes.client(), newcomer);
  report("a fourth node's grains after a minute ÷ a quarter of 30,000 busy ones",
         fmt::format("{}", after_a_minute.newcomer_grains), fmt::format("{}", count / 4),
         after_a_minute.newcomer_grains / (count / 4.0), at_least(0.9));
  keep_busy(60);
  report("percent of those grains that move in the second minute", "", "",
         (count_grains(nodes.client(), newcomer).moves - after_a_minute.moves) * 100 / count,
         at_most(1));
}

} // namespace gpubridge::bench
