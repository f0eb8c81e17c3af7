#pragma once

// Which of a grain's answered changes are saved, and which were undone.
//
// Each change moves the grain's mark on, and a record has the mark that it was saved at. When the
// grain goes back to its record, all marks from there to the present are undone. Later records keep
// that range, so a caller hears of it however late it returns.

#include <utility>
#include <vector>

#include "messages/grains.hpp"

namespace gpubridge::actors {

/// Without its ends.
struct undone_range {
  messages::change_mark after;
  messages::change_mark before;
};

struct saved_history {
  messages::change_mark reached{};
  /// The oldest first.
  std::vector<undone_range> undone{};
};

class change_history {
public:
  change_history(std::int64_t epoch, bool was_interrupted)
      : next_{epoch, 1}, owes_record_(was_interrupted), follows_loss_(was_interrupted) {}

  /// With what the activation's acquisition read. It comes before all else, and counts only once.
  void open(const saved_history& saved);
  bool is_open() const { return is_open_; }

  messages::change_mark current() const { return current_; }
  void advance();
  bool is_saved(messages::change_mark mark) const { return mark <= durable_; }
  bool has_unsaved_change() const { return !is_saved(current_); }
  /// Something was undone that the record does not tell of.
  bool owes_record() const { return owes_record_; }
  bool is_complete() const { return !has_unsaved_change() && !owes_record_; }
  /// Whether the record's own mark is earlier.
  bool is_beyond_record(messages::change_mark mark) const { return mark > recorded_; }

  /// No save is under way.
  void go_back();
  bool has_undone(messages::change_mark mark) const;
  /// True once after each loss.
  bool take_loss() { return std::exchange(follows_loss_, false); }

  saved_history to_save(messages::change_mark mark) const { return {mark, undone_}; }
  /// The store has the state of `mark`, and if `is_recorded` its history too.
  void on_saved(messages::change_mark mark, bool is_recorded);

private:
  void add(undone_range range);

  messages::change_mark next_;
  messages::change_mark current_;
  messages::change_mark durable_;
  messages::change_mark recorded_;
  std::vector<undone_range> undone_;
  bool is_open_ = false;
  bool owes_record_;
  bool follows_loss_;
};

} // namespace gpubridge::actors
