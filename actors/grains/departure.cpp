#include "actors/grains/departure.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::actors {

namespace {

/// Enough to fill the store's transactions. All at once would hold all their snapshots in memory.
constexpr std::size_t stopping_step = 512;
/// Grains whose `on_deactivate` call each other would bring each other back for ever.
constexpr unsigned max_waves = 16;

} // namespace

void departure::begin_wave(evictor::residences grains) {
  ++waves_;
  unstopped_ = std::move(grains);
  at_once_ = stopping_step;
  stopped_ = ended_ = 0;
  // Grains that came together lie together in memory.
  std::ranges::sort(unstopped_, {}, &residence::entry);
  stop_more();
}

void departure::stop(const residence& grain) const {
  grain.inbox->seal();
  for (const auto& member : grain.members) {
    member->stop(saves_);
  }
}

bool departure::takes_grains() const {
  return waves_ < max_waves;
}

bool departure::are_at_rest(const evictor::residences& grains) {
  return std::ranges::all_of(grains, [](const auto& grain) {
    return !grain->inbox->is_sealed() && grain->inbox->is_empty() &&
           std::ranges::none_of(grain->members, &activation::is_working);
  });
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
    stop(*unstopped_.back());
    stopped_ += unstopped_.back()->members.size();
  }
}

void departure::hurry(const evictor::residences& left) {
  const error cause{errc::unavailable, "the grain's node is stopping"};
  for (const auto& grain : left) {
    grain->inbox->seal();
    grain->inbox->bounce_waiting(cause);
    for (const auto& member : grain->members) {
      member->hurry({cause.code, cause.message, {}, outcome::unknown});
    }
  }
  waves_ = max_waves;
  begin_wave(left);
}

result<void> departure::verdict(std::size_t left, const client::work_tally::losses& lost) const {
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
  if (lost.count != 0) {
    return fail(errc::timed_out,
                fmt::format("the node's grains are saved, but {} of the calls and streams that "
                            "they started did not finish; the first is {}",
                            lost.count, lost.first));
  }
  return {};
}

} // namespace gpubridge::actors
