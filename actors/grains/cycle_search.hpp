#pragma once

// How grains find out that they wait for each other.
//
// A grain that has waited for another for a while sends it a probe, which that one passes on to
// those that it waits for in turn. If the probe comes back to its sender, the wait fails. A grain
// drops the probes of those that began their turn before it did, so a cycle costs one call: the
// youngest's.
//
// A call to stateless workers is held up by the one that runs it, or else by all of them together.
// So one of them must lead back to the sender, and each of the others at least to somewhere that
// the probe has been. Workers that are found to be stuck count as such a place from then on, which
// keeps the search linear where several sets wait for each other.

#include <atomic>
#include <memory>

#include "cluster/transport/channel.hpp"

namespace gpubridge::actors {

struct residence;

/// Answers a probe once: with the first cycle, or else when its last owner lets go.
class probe_answer {
public:
  using handler = std::function<void(messages::found_cycle)>;

  explicit probe_answer(handler respond) : respond_(std::move(respond)) {}
  probe_answer(const probe_answer&) = delete;
  probe_answer& operator=(const probe_answer&) = delete;
  ~probe_answer();

  /// From any thread.
  void add(messages::found_cycle found);

private:
  handler respond_;
  /// The first that is stuck without a cycle.
  messages::found_cycle stuck_;
  std::atomic<bool> is_stuck_ = false;
  std::atomic<bool> is_given_ = false;
};

void search_for_cycle(const std::shared_ptr<const residence>& grain, messages::probe_grain probe,
                      const std::shared_ptr<probe_answer>& answer);

} // namespace gpubridge::actors
