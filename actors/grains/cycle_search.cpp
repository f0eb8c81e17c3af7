#include "actors/grains/cycle_search.hpp"

#include <algorithm>

#include "actors/grains/call_router.hpp"

namespace gpubridge::actors {

namespace {

/// Asks one worker after the other, since the first that is not stuck settles the matter.
struct roll_call {
  std::shared_ptr<const residence> workers;
  messages::probe_grain probe;
  std::shared_ptr<probe_answer> answer;
  std::uint64_t calls_taken = workers->inbox->calls_taken();
  std::size_t asked = 0;
  messages::found_cycle verdict{.is_stuck = true, .stuck_workers = {workers->identity}};

  void ask_next() {
    const auto& worker = workers->members[asked++];
    worker->probe(probe, std::make_shared<probe_answer>(*this));
  }

  void operator()(messages::found_cycle found) {
    if (!found.is_stuck || workers->inbox->calls_taken() != calls_taken) {
      return;
    }
    if (verdict.path.empty()) {
      verdict.path = std::move(found.path);
    }
    for (const auto identity : found.stuck_workers) {
      probe.visited.push_back(identity);
      verdict.stuck_workers.push_back(identity);
    }
    if (asked < workers->members.size()) {
      ask_next();
    } else {
      answer->add(std::move(verdict));
    }
  }
};

void search_among_workers(const std::shared_ptr<const residence>& workers,
                          const messages::probe_grain& probe,
                          const std::shared_ptr<probe_answer>& answer) {
  const auto roll = std::make_shared<roll_call>(roll_call{workers, probe, answer});
  roll->probe.visited.push_back(workers->identity);
  const auto may_run_it = std::make_shared<std::atomic<std::size_t>>(workers->members.size());
  for (const auto& worker : workers->members) {
    worker->probe_if_running(probe, answer, [roll, may_run_it] {
      if (--*may_run_it == 0) {
        roll->ask_next();
      }
    });
  }
}

} // namespace

probe_answer::~probe_answer() {
  if (!is_given_) {
    respond_(std::move(stuck_));
  }
}

void probe_answer::add(messages::found_cycle found) {
  if (!found.path.empty()) {
    if (!is_given_.exchange(true)) {
      respond_(std::move(found));
    }
  } else if (found.is_stuck && !is_stuck_.exchange(true)) {
    stuck_ = std::move(found);
  }
}

void search_for_cycle(const std::shared_ptr<const residence>& grain, messages::probe_grain probe,
                      const std::shared_ptr<probe_answer>& answer) {
  if (grain->members.size() == 1) {
    grain->members.front()->probe(std::move(probe), answer);
  } else if (std::ranges::count(probe.visited, grain->identity) != 0) {
    answer->add({.is_stuck = true});
  } else {
    search_among_workers(grain, probe, answer);
  }
}

} // namespace gpubridge::actors
