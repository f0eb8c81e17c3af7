#include "actors/grains/departure.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::actors {

namespace {

/// Enough to fill the store's transactions. All at once would hold all their snapshots in memory.
constexpr std::size_t stopping_step = 512;

} // namespace

departure::departure(evictor::residences all, bool saves)
    : saves_(saves), unstopped_(std::move(all)), at_once_(stopping_step) {
  // Grains that came together lie together in memory.
  std::ranges::sort(unstopped_, {}, &residence::entry);
  stop_more();
}

void departure::add(std::shared_ptr<const residence> grain) {
  unstopped_.push_back(std::move(grain));
  stop_more();
}

void departure::on_ended(const std::string& name, const result<void>& outcome) {
  ++ended_;
  if (!outcome && unsaved_++ == 0) {
    first_failure_ = outcome.error();
    first_failure_->message = name + ": " + first_failure_->message;
  }
  stop_more();
}

void departure::widen() {
  at_once_ += stopping_step;
  stop_more();
}

void departure::stop_more() {
  for (; !unstopped_.empty() && stopped_ < ended_ + at_once_; unstopped_.pop_back()) {
    unstopped_.back()->inbox->seal();
    for (const auto& member : unstopped_.back()->members) {
      member->stop(saves_);
      ++stopped_;
    }
  }
}

void departure::hurry(const evictor::residences& left) {
  const error cause{errc::unavailable, "the grain's node is stopping", {}};
  for (const auto& grain : left) {
    grain->inbox->seal();
    grain->inbox->bounce_waiting(cause);
    for (const auto& member : grain->members) {
      member->hurry({cause.code, cause.message, {}, outcome::unknown});
    }
  }
}

result<void> departure::verdict(std::size_t left) const {
  if (left != 0) {
    return fail(errc::timed_out, fmt::format("{} of the node's grains did not stop within the "
                                             "limit drain_time, and go back to their last saves",
                                             left + unsaved_));
  }
  if (first_failure_) {
    return fail(first_failure_->code,
                fmt::format("{} of the node's grains could not be saved; the first is {}", unsaved_,
                            first_failure_->message));
  }
  return {};
}

} // namespace gpubridge::actors
