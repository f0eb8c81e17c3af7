#include "actors/grains/saving/change_history.hpp"

#include <algorithm>
#include <cassert>

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_ranges = 8;

} // namespace

void change_history::open(const saved_history& saved) {
  if (std::exchange(is_open_, true)) {
    return;
  }
  current_ = durable_ = recorded_ = saved.reached;
  // A store that was put back from a copy may give epochs that the record has seen.
  next_ = std::max(next_, {current_.epoch, current_.count + 1});
  undone_ = saved.undone;
  if (owes_record_) {
    add({durable_, next_});
  }
}

void change_history::advance() {
  // A mark that was used twice would hide a rollback from a caller.
  assert(current_ < next_);
  current_ = next_;
  ++next_.count;
}

void change_history::go_back() {
  follows_loss_ = true;
  if (has_unsaved_change()) {
    add({durable_, next_});
    current_ = durable_;
    owes_record_ = true;
  }
}

void change_history::add(undone_range range) {
  if (!undone_.empty() && undone_.back().after == range.after) {
    undone_.pop_back();
  }
  undone_.push_back(range);
  // Better to tell a very late caller of a loss that it did not have than to keep one from it.
  while (undone_.size() > max_ranges) {
    undone_[1].after = undone_[0].after;
    undone_.erase(undone_.begin());
  }
}

bool change_history::has_undone(messages::change_mark mark) const {
  return std::ranges::any_of(undone_, [mark](const undone_range& range) {
    return range.after < mark && mark < range.before;
  });
}

void change_history::on_saved(messages::change_mark mark, bool is_recorded) {
  durable_ = mark;
  if (is_recorded) {
    recorded_ = mark;
    owes_record_ = false;
  }
}

} // namespace gpubridge::actors
