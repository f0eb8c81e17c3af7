#include "actors/grains/moving/load_meter.hpp"

#include <algorithm>
#include <cmath>

#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

/// What a call costs its node outside the grain's own turn.
constexpr std::chrono::microseconds call_overhead{20};

std::uint32_t window_at(load_meter::time_point now) {
  return static_cast<std::uint32_t>(now.time_since_epoch() / load_meter::window);
}

double faded(double value, std::uint32_t from, std::uint32_t to) {
  return value * std::pow(0.95, to > from ? to - from : 0);
}

} // namespace

void load_meter::add(time_point now, std::chrono::nanoseconds busy, std::uint32_t calls) {
  const auto present = window_at(now);
  auto& own = windows_.at(present % 2);
  if (auto before = own.window.load(std::memory_order_relaxed);
      before != present && own.window.compare_exchange_strong(before, present)) {
    earlier_ns_ =
        static_cast<float>(faded(earlier_ns_, faded_to_.exchange(present), present) +
                           faded(static_cast<double>(own.busy_ns.exchange(0)), before, present));
    own.calls = 0;
  }
  const auto cost = std::min<std::chrono::nanoseconds>(busy, window) + (calls * call_overhead);
  own.busy_ns.fetch_add(cost.count(), std::memory_order_relaxed);
  if (calls != 0) {
    own.calls.fetch_add(calls, std::memory_order_relaxed);
  }
  if (whole_ != nullptr) {
    whole_->add(now, busy, calls);
  }
}

const load_meter::counts* load_meter::last_whole(time_point now) const {
  const auto wanted = window_at(now) - 1;
  const auto& found = windows_.at(wanted % 2);
  return found.window == wanted ? &found : nullptr;
}

double load_meter::load(time_point now) const {
  const auto* const last = last_whole(now);
  return std::chrono::duration<double, std::nano>(last != nullptr ? last->busy_ns.load() : 0) /
         window;
}

double load_meter::usual_load(time_point now) const {
  const auto present = window_at(now);
  double sum = faded(earlier_ns_, faded_to_, present);
  for (const auto& each : windows_) {
    sum += faded(static_cast<double>(each.busy_ns), each.window, present);
  }
  return sum;
}

double load_meter::calls_per_second(time_point now) const {
  const auto* const last = last_whole(now);
  return (last != nullptr ? last->calls.load() : 0) / static_cast<double>(window.count());
}

std::chrono::nanoseconds device_time::note_change(load_meter::time_point now, bool is_busy) {
  const std::scoped_lock lock(mutex_);
  if (busy_queues_ != 0 && now > changed_at_) {
    share_ += (now - changed_at_) / busy_queues_;
  }
  changed_at_ = std::max(now, changed_at_);
  busy_queues_ += is_busy ? 1 : -1;
  return share_;
}

std::function<void(bool)> device_time::watcher_for(std::shared_ptr<load_meter> meter) {
  // A queue that goes has ended its work, or has been aborted.
  return [self = shared_from_this(), meter = std::move(meter),
          at_start = std::chrono::nanoseconds()](bool is_busy) mutable {
    const auto now = os::now();
    const auto share = self->note_change(now, is_busy);
    if (is_busy) {
      at_start = share;
    } else {
      meter->add(now, share - at_start);
    }
  };
}

} // namespace gpubridge::actors
