#pragma once

#include <functional>

#include "actors/grains/evictor.hpp"

namespace gpubridge::actors {

/// Stops all the grains of a node that is leaving, a few hundred at a time. It belongs to the
/// host's actor.
class departure {
public:
  departure(evictor::residences all, bool saves);

  /// For one that was being acquired when the node began to leave.
  void add(std::shared_ptr<const residence> grain);
  void on_ended(const std::string& name, const result<void>& outcome);

  /// Stops some more, as those that it waits for may never end.
  void widen();

  /// Gives up on the calls that still wait, in order to save in time.
  static void hurry(const evictor::residences& left);

  /// `left` is the number of grains that have not ended.
  result<void> verdict(std::size_t left) const;

private:
  void stop_more();

  const bool saves_;
  evictor::residences unstopped_;
  std::size_t at_once_;
  std::size_t stopped_ = 0;
  std::size_t ended_ = 0;
  std::size_t unsaved_ = 0;
  std::optional<error> first_failure_;
};

} // namespace gpubridge::actors
