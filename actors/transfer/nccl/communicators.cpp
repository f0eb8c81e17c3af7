#include "actors/transfer/nccl/communicators.hpp"

#include <algorithm>
#include <utility>

#include "cluster/runtime/timers.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

/// Each takes hundreds of megabytes of the GPU.
constexpr std::size_t max_entries = 8;
constexpr std::chrono::minutes max_unused_time{10};

} // namespace

communicators::ticket::ticket(communicators& line, std::uint64_t id, std::function<void()> wake)
    : line_(line), key_(++line.last_place_, id) {
  line_.line_.emplace(key_, std::move(wake));
}

communicators::ticket::~ticket() {
  line_.line_.erase(key_);
  line_.wake_first();
}

void communicators::ticket::move_to(std::uint64_t place) {
  auto moved = line_.line_.extract(key_);
  moved.key() = key_ = {place, key_.second};
  line_.line_.insert(std::move(moved));
  line_.last_place_ = std::max(line_.last_place_, place);
  line_.wake_first();
}

void communicators::wake_first() const {
  if (!line_.empty()) {
    line_.begin()->second();
  }
}

communicators::entry communicators::take(std::uint64_t group) {
  auto found = entries_.extract(group);
  return found ? std::move(found.mapped()) : entry{};
}

void communicators::keep(std::uint64_t group, entry kept) {
  entries_[group] = std::move(kept);
  if (entries_.size() > max_entries) {
    entries_.erase(std::ranges::min_element(entries_, {},
                                            [](const auto& each) { return each.second.used_at; }));
  }
  if (!is_timer_set_) {
    drop_unused();
  }
}

void communicators::drop_unused() {
  std::erase_if(entries_, [long_ago = os::now() - max_unused_time](const auto& each) {
    return each.second.used_at < long_ago;
  });
  is_timer_set_ = !entries_.empty();
  if (is_timer_set_) {
    // The grain's tasks end before this does.
    net::start_timer(std::chrono::minutes(1),
                     [this, resume = resume_] { resume([this] { drop_unused(); }); });
  }
}

} // namespace gpubridge::actors
