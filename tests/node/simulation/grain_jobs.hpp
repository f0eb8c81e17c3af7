#pragma once

#include <deque>
#include <vector>

#include <gpubridge/testing.hpp>

#include "tests/node/endurance/jobs.hpp"
#include "tests/node/grains/history.hpp"

namespace gpubridge::test {

/// Journals that write to `history`, and counters with each policy that saves.
std::vector<grain_type> simulated_grains(std::vector<history_line>& history);

struct grain_setting {
  testing::cluster& lab;
  std::vector<history_line>& history;
  /// The jobs put their clients here, for faults to strike.
  std::deque<cluster>& clients;
  /// Then no call may be undone, or end in doubt.
  bool nothing_is_lost = false;
};

/// Callers of those, which add to the history and check each counter's total.
std::vector<repeated_job> grain_jobs(const grain_setting& setting);

/// Cuts a node with unsaved changes off until others have taken its grains over. False if those
/// changes then come back.
bool keeps_stale_saves_out(testing::cluster& lab, std::size_t node);

} // namespace gpubridge::test
