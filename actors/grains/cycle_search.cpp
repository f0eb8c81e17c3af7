#include "actors/grains/cycle_search.hpp"

#include <algorithm>

#include "actors/grains/ticket_office.hpp"

namespace gpubridge::actors {

namespace {

/// Asks one worker after the other, since the first that is not stuck settles the matter.
struct roll_call {
  std::shared_ptr<const residence> workers;
  messages::probe_grain probe;
  std::shared_ptr<probe_answer> answer;
  std::uint64_t calls_taken = workers->inbox->calls_taken();
  std::size_t asked = 0;
  messages::found_cycle verdict{.is_stuck = true};

  void ask_next() {
    const auto& worker = workers->members[asked++];
    worker->probe(probe, false, std::make_shared<probe_answer>(*this));
  }

  void operator()(messages::found_cycle found) {
    if (!found.is_stuck || workers->inbox->calls_taken() != calls_taken) {
      return;
    }
    if (verdict.path.empty()) {
      verdict = std::move(found);
    }
    if (asked < workers->members.size()) {
      ask_next();
    } else {
      answer->add(std::move(verdict));
    }
  }
};

} // namespace

probe_answer::~probe_answer() {
  if (!is_given_) {
    respond_({.is_stuck = is_stuck_});
  }
}

void probe_answer::add(messages::found_cycle found) {
  if (found.is_stuck) {
    is_stuck_ = true;
  }
  if (!found.path.empty() && !is_given_.exchange(true)) {
    respond_(std::move(found));
  }
}

void search_for_cycle(const std::shared_ptr<const residence>& grain, messages::probe_grain probe,
                      const std::shared_ptr<probe_answer>& answer) {
  if (grain->members.size() == 1) {
    grain->members.front()->probe(std::move(probe), false, answer);
  } else if (std::ranges::count(probe.visited, grain->identity) != 0) {
    answer->add({.is_stuck = true});
  } else {
    for (const auto& worker : grain->members) {
      worker->probe(probe, true, answer);
    }
    probe.visited.push_back(grain->identity);
    roll_call{grain, std::move(probe), answer}.ask_next();
  }
}

} // namespace gpubridge::actors
