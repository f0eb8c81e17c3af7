#include "actors/grains/saving/checkpoint_scheduler.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "cluster/runtime/timers.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

/// Leaves over half of the promised second for the commit.
constexpr auto checkpoint_delay = 400ms;
constexpr auto tick_interval = 10ms;
constexpr auto quiet_time = 100ms;
constexpr auto longest_saving_up = 1s;
constexpr int shares_of_time = 10;

// The work is spread over the threads of the grains, the device, the disk and the store, where it
// cannot be told from other work. These are the sums that the benchmarks show.
constexpr auto cost_of_a_commit = 50us;
constexpr auto cost_of_a_byte = 3ns;

constexpr std::uint64_t large_bytes = std::uint64_t{1} << 20U;
constexpr std::array<std::size_t, 2> max_under_way{512, 2};
/// Checkpoints that wait for their grains' kernels must not keep the others out.
constexpr auto stall_time = 200ms;
constexpr auto log_interval = 10s;

} // namespace

checkpoint_scheduler::line& checkpoint_scheduler::line_for(std::uint64_t size_bytes) {
  return lines_[size_bytes >= large_bytes ? 1 : 0];
}

void checkpoint_scheduler::add(std::weak_ptr<target> grain, std::uint64_t size_bytes) {
  const std::scoped_lock lock(mutex_);
  const auto now = os::now();
  line_for(size_bytes).waiting.emplace_back(now + checkpoint_delay, std::move(grain));
  arm(now);
}

checkpoint_scheduler::running checkpoint_scheduler::begin(std::uint64_t size_bytes,
                                                          clock::duration spent,
                                                          std::uint64_t moved_bytes) {
  const std::scoped_lock lock(mutex_);
  auto& own = line_for(size_bytes);
  own.allowance -= spent + cost_of_a_byte * moved_bytes;
  ++own.under_way;
  return {nullptr, [self = shared_from_this(), &own](void*) {
            const std::scoped_lock again(self->mutex_);
            --own.under_way;
            own.moved_at = os::now();
          }};
}

void checkpoint_scheduler::stop() {
  const std::scoped_lock lock(mutex_);
  is_stopped_ = true;
}

bool checkpoint_scheduler::is_saving_large_grains() const {
  const std::scoped_lock lock(mutex_);
  return lines_[1].under_way != 0;
}

bool checkpoint_scheduler::may_log_failure() {
  const std::scoped_lock lock(mutex_);
  const auto now = os::now();
  const bool may = now >= log_from_;
  log_from_ = may ? now + log_interval : log_from_;
  return may;
}

void checkpoint_scheduler::arm(clock::time_point now) {
  if (is_armed_) {
    return;
  }
  auto due = clock::time_point::max();
  for (const auto& each : lines_) {
    due = each.waiting.empty() ? due : std::min(due, each.waiting.front().first);
  }
  if (due != clock::time_point::max()) {
    is_armed_ = true;
    net::start_timer(
        std::max(std::chrono::ceil<std::chrono::milliseconds>(due - now), tick_interval),
        [weak = weak_from_this()] {
          if (const auto self = weak.lock()) {
            self->tick();
          }
        });
  }
}

void checkpoint_scheduler::tick() {
  std::unique_lock lock(mutex_);
  if (is_stopped_) {
    return;
  }
  const auto now = os::now();
  const auto passed = std::min<clock::duration>(now - std::exchange(ticked_at_, now), 1h);
  worked_at_ = has_worked_.exchange(false) ? now : worked_at_;
  std::vector<std::weak_ptr<target>> due;
  for (std::size_t index = 0; auto& each : lines_) {
    each.allowance =
        std::min<clock::duration>(each.allowance + passed * cores_ / shares_of_time,
                                  clock::duration(longest_saving_up) * cores_ / shares_of_time);
    const bool is_free = is_urgent_ || (index == 0 && now >= worked_at_ + quiet_time);
    each.allowance = is_free ? std::max<clock::duration>(each.allowance, 0s) : each.allowance;
    const auto most = max_under_way[index++];
    auto room = now >= each.moved_at + stall_time ? most : most - std::min(each.under_way, most);
    for (; room != 0 && !each.waiting.empty() && each.waiting.front().first <= now &&
           (is_free || each.allowance > 0s);
         --room) {
      due.push_back(std::move(each.waiting.front().second));
      each.waiting.pop_front();
      each.allowance -= cost_of_a_commit;
      each.moved_at = now;
    }
  }
  is_armed_ = false;
  arm(now);
  lock.unlock();
  for (const auto& weak : due) {
    if (const auto grain = weak.lock()) {
      grain->on_checkpoint_due();
    }
  }
}

} // namespace gpubridge::actors
