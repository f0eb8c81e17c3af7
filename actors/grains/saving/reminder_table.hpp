#pragma once

#include <memory>
#include <string>
#include <vector>

#include <gpubridge/grain_context.hpp>

#include "actors/grains/saving/saved_state.hpp"

namespace gpubridge::actors {

/// The present, as reminders count it.
net::reminder_time reminder_now();

/// The reminders of one grain's object. They change with its fields, and so are saved and undone
/// with them.
class reminder_table {
public:
  void restore(std::vector<saved_reminder> saved);

  /// The next one first.
  const std::vector<saved_reminder>& all() const { return all_; }
  net::reminder_time first_due() const { return all_.empty() ? net::no_reminder : all_[0].due(); }
  /// Whether it has ever had one.
  bool was_used() const { return last_serial_ != 0; }
  std::vector<reminder_info> describe() const;

  /// With `keeps_time`, one of that name that is there stays due when it was.
  result<void> set(const std::string& name, reminder_schedule when, const std::string& method,
                   bytes arguments, bool keeps_time);
  void cancel(const std::string& name);
  /// Moves `run` on, unless it has been replaced or cancelled since it was copied from `all`.
  void on_run(const saved_reminder& run, bool has_failed);

  /// Whether they have changed since the last time.
  bool take_change() { return std::exchange(has_changed_, false); }
  /// Back to how they were at `accept_edits`.
  void undo_edits();
  void accept_edits() { before_edits_.reset(); }

private:
  void begin_edit();
  void insert(saved_reminder added);

  std::vector<saved_reminder> all_;
  std::unique_ptr<std::vector<saved_reminder>> before_edits_;
  std::uint32_t last_serial_ = 0;
  bool has_changed_ = false;
};

} // namespace gpubridge::actors
