#pragma once

#include <gpubridge/future.hpp>

#include "messages/grains.hpp"

namespace gpubridge::client {

/// The grain that a future waits for, as the search for call cycles needs it.
class callee : public detail::producer {
public:
  /// Only calls to grains name their producer.
  static callee& of(const detail::dependency& wait) { return dynamic_cast<callee&>(*wait.on); }

  /// Sends `search` to the grain's node; the answer is empty if that is not known just now.
  virtual future<messages::found_cycle> probe(messages::probe_grain search) = 0;

  /// Fails `wait`, which is one for this grain. If it is for a call, that first leaves the grain's
  /// inbox: the failure may free the grain, which would then run it.
  virtual void recall(const detail::dependency& wait, const error& cause) = 0;
};

} // namespace gpubridge::client
