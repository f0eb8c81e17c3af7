#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "cluster/transport/channel.hpp"

namespace gpubridge::actors {

/// Lets one node at a time work on each of the keys that this node is the home of.
class lock_table {
public:
  /// The link that a lock came over.
  using holder = std::int64_t;

  /// Answers `done` when the turn is `who`'s.
  void lock(holder who, const std::string& key, net::channel::reply_handler respond);

  /// Ends `who`'s turn, or its wait. A holder's `failure` answers all who wait; otherwise the next
  /// gets its turn.
  void release(holder who, const std::string& key,
               const std::optional<messages::compile_failure>& failure);

  void release_all(holder who);

private:
  struct lock_entry {
    holder who;
    net::channel::reply_handler respond;
  };

  /// The first of each line holds the turn.
  std::map<std::string, std::deque<lock_entry>> lines_;
};

} // namespace gpubridge::actors
