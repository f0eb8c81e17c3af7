#include "tests/node/endurance/loads.hpp"

#include <fmt/chrono.h>

#include "tests/node/endurance/jobs.hpp"

namespace gpubridge::test {

loads::loads(const testbed& bed, std::uint64_t seed) {
  const auto connect = [&bed](std::uint64_t any) { return bed.connect(any % testbed::nodes); };
  for (auto& job : device_jobs({connect}, seed)) {
    auto& own = workers_.emplace_back(job.name);
    own.thread = std::jthread([this, &own, job = std::move(job)](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(job.pause)) {
        const auto round = ++own.round;
        const auto outcome = job.attempt();
        account_for(job.name, outcome);
        own.last_sound_round = outcome ? round : own.last_sound_round.load();
      }
    });
  }
}

void loads::account_for(const std::string& name, const result<void>& outcome) {
  const auto code = outcome ? errc{} : outcome.error().code;
  if (!outcome && !is_from_a_fault(code)) {
    FAIL_CHECK(fmt::format("{:%T} {}: {}: {}", fmt::gmtime(std::time(nullptr)), name,
                           to_string(code), to_string(outcome.error())));
  }
  const std::scoped_lock lock(mutex_);
  ++outcomes_[name][std::string(outcome ? "right" : to_string(code))];
}

std::optional<std::string> loads::find_stuck() const {
  std::vector<std::int64_t> under_way;
  under_way.reserve(workers_.size());
  for (const auto& each : workers_) {
    under_way.push_back(each.round);
  }
  for (auto round = under_way.begin(); const auto& each : workers_) {
    if (!eventually([&] { return each.last_sound_round > *round; })) {
      return each.name;
    }
    ++round;
  }
  return std::nullopt;
}

std::map<std::string, std::map<std::string, unsigned>> loads::outcomes() const {
  const std::scoped_lock lock(mutex_);
  return outcomes_;
}

} // namespace gpubridge::test
