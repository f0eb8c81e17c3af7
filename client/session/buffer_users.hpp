#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "messages/commands.hpp"

namespace gpubridge::client {

class event_state;
class queue_state;

/// The queues that have used a buffer. A call that takes the buffer names no queue, so its copy
/// follows them all, and their later commands follow the copy. Safe to use from any thread.
class buffer_users {
public:
  buffer_users();
  buffer_users(const buffer_users&) = delete;
  buffer_users& operator=(const buffer_users&) = delete;
  ~buffer_users();

  /// Before each command of `queue` that names the buffer.
  void note(const queue_state& queue);
  /// Those that still exist.
  std::vector<queue_state> queues() const;
  void hold_until(std::shared_ptr<event_state> copied);

private:
  struct lists;

  lists& own_lists();

  /// A queue for which `note` has nothing to do.
  std::atomic<messages::resource_id> known_queue_ = 0;
  std::unique_ptr<lists> lists_;
};

} // namespace gpubridge::client
