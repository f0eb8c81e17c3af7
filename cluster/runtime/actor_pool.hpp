#pragma once

#include <memory>
#include <string>

#include "cluster/runtime/actor.hpp"

namespace gpubridge::net {

/// A mailbox whose tasks run side by side, each on whichever of `size` actors is free first. As
/// they hold no more of the runtime's threads than that, these tasks may be slow.
std::shared_ptr<mailbox> make_actor_pool(spawner& actors, unsigned size);

class growing_pool : public mailbox {
public:
  /// Tasks wait, none ends, and it can start no more threads.
  virtual bool is_stuck() const = 0;
};

/// The same for the application's code, which may block for good. While tasks wait and none ends,
/// it logs those that run and starts spare threads, which end when they have been idle for a while.
std::shared_ptr<growing_pool> make_growing_pool(spawner& actors, unsigned size);

/// What the log calls the task that this thread runs for a pool, while this lasts.
class task_label {
public:
  explicit task_label(const std::string& text);
  task_label(const task_label&) = delete;
  task_label& operator=(const task_label&) = delete;
  ~task_label();
};

} // namespace gpubridge::net
