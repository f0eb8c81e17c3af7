#pragma once

// How a node's grains leave when it drains.
//
// Those whose type another node serves are stopped at once, and calls follow them there. The others
// are held: they take calls only from this node's own grains, until none of them has work. Then
// they are stopped as one wave. A call from a grain that is stopping, for which no other node has a
// place, brings its callee back to this node, where that is held for the next wave.

#include <functional>

#include "actors/grains/evictor.hpp"
#include "client/hosting/work_tally.hpp"

namespace gpubridge::actors {

/// Stops the grains of a wave a few hundred at a time. It belongs to the host's actor.
class departure {
public:
  explicit departure(bool saves) : saves_(saves) {}

  void begin_wave(evictor::residences grains);
  /// Whether it has grains that it has yet to stop.
  bool is_in_wave() const { return !unstopped_.empty(); }
  /// Stops one ahead of its wave.
  void stop(const residence& grain) const;
  void on_ended(const std::string& name, const result<void>& outcome);

  /// Whether grains may still come back for another wave.
  bool takes_grains() const;
  /// Whether none of them is stopping, at work or has a call.
  static bool are_at_rest(const evictor::residences& grains);

  /// Stops some more, as those that it waits for may never end.
  void widen();

  /// Begins the last wave, and gives up on the calls that still wait, in order to save in time.
  void hurry(const evictor::residences& left);

  /// `left` is the number of grains that have not ended, and `lost` is of their calls and streams.
  result<void> verdict(std::size_t left, const client::work_tally::losses& lost) const;

private:
  void stop_more();

  const bool saves_;
  evictor::residences unstopped_;
  unsigned waves_ = 0;
  std::size_t at_once_ = 0;
  std::size_t stopped_ = 0;
  std::size_t ended_ = 0;
  std::size_t unsaved_ = 0;
  std::optional<error> first_failure_;
};

} // namespace gpubridge::actors
