#include "client/arrays/statistics/bisection.hpp"

#include <algorithm>

#include <gpubridge/collective.hpp>

namespace gpubridge::client {

namespace {

constexpr std::size_t max_bisected = 16;
/// As in bisecting.cu.
constexpr std::uint32_t bits_a_pass = 2;

std::uint64_t word_bytes(std::uint32_t bits) {
  return bits == 64 ? 8 : 4;
}

summary_rule rule_for(std::uint32_t bits) {
  return {"bisecting<given>{(bisecting<given>::word*)prefixes, wanted, length, section, pass}",
          "void* prefixes, quantile wanted, unsigned length, unsigned section, unsigned pass, ",
          bisecting_text(), bits == 64 ? 40 : 32};
}

} // namespace

bool bisection::suits(std::span<const statistic> wanted, const axis_split& along) {
  return wanted.size() <= max_bisected && along.length <= UINT32_MAX;
}

bisection::bisection(const cluster& owner, const formula_code& values,
                     std::span<const statistic> wanted, const axis_split& along)
    : bits_(values.most_bits()), length_(static_cast<std::uint32_t>(along.length)),
      steps_(owner, values, wanted, along, rule_for(bits_)) {}

void bisection::run(const std::vector<queue>& queues, std::span<const result_sink> sinks,
                    const std::function<void(const summary&)>& pass) const {
  const bool are_shared = sinks.size() < queues.size();
  std::vector<member> prefixes;
  for (const auto& on : queues) {
    const auto results = sinks[are_shared ? 0 : prefixes.size()].count();
    prefixes.push_back({on, on.allocate(dtype::u8, results * word_bytes(bits_))});
  }
  const std::span quantiles(steps_.wanted().quantiles);
  const auto each_bytes = quantiles.size() / steps_.wanted().count;
  auto steps = steps_;
  for (std::uint32_t section = 0; section < steps_.wanted().count; ++section) {
    const argument wanted(dtype::opaque, quantiles.subspan(section * each_bytes, each_bytes));
    for (std::uint32_t number = 0; number <= bits_ / bits_a_pass; ++number) {
      if (are_shared && number != 0) {
        broadcast(prefixes);
      }
      steps.set_rule_arguments([&](const queue& on, std::vector<argument>& to) {
        const auto own = std::ranges::find(queues, on.id(), &queue::id) - queues.begin();
        to.insert(to.end(), {prefixes[own].data, wanted, length_, section, number});
      });
      pass(steps);
    }
  }
}

} // namespace gpubridge::client
