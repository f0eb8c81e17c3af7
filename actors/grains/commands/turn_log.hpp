#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "actors/grains/commands/kernel_facts.hpp"

namespace gpubridge::actors {

/// Which buffers the commands of one call or timer have used, and where the device refuses one.
/// Safe to use from any thread.
class turn_log {
public:
  /// Of a command. Later ones have greater ones.
  using place = std::uint64_t;

  void clear();
  /// That of the command that is being queued.
  place current() const;
  /// Moves on to the next place. A launch has had its `add_launch`, or will.
  void add(const messages::queue_step& step);
  /// The same for one that the client refuses.
  void add_refused();
  /// Without `kernel`, it may write to each argument.
  void add_launch(place at, const messages::launch_step& step, const kernel_facts* kernel);

  void note_refusal(place at);
  /// The first command that uses it is refused.
  void note_failed_allocation(messages::resource_id buffer);
  /// The commands from here on go to another queue.
  void note_new_queue();
  /// Whether a command that was not refused or dropped may have written to it.
  bool has_written(messages::resource_id buffer) const;

  /// That empty buffer stands for the name, which has none.
  void note_missing(messages::resource_id buffer, const std::string& name);
  /// The name of such a one, if it was copied into `buffer`.
  std::optional<std::string> missing_source_of(messages::resource_id buffer) const;

private:
  static constexpr place never = UINT64_MAX;

  struct use {
    messages::resource_id buffer = 0;
    place first = never;
    place first_write = never;
    place last_write = 0;
  };

  void add_use(messages::resource_id buffer, place at, bool writes);

  mutable std::mutex mutex_;
  std::vector<use> uses_;
  /// Commands that do not name their buffers, and buffers beyond the limit of `uses_`.
  use any_;
  std::map<messages::resource_id, std::string> missing_;
  std::map<messages::resource_id, std::string> missing_sources_;
  place current_ = 1;
  place refused_at_ = never;
  place resumed_at_ = never;
};

} // namespace gpubridge::actors
