#include "node/simulation/scheduler.hpp"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>
#include <pthread.h>

#include "node/simulation/process.hpp"

namespace gpubridge::testing {

scheduler::scheduler(std::uint64_t chosen_seed, std::chrono::milliseconds longest_wait)
    : seed(chosen_seed), hang_time(longest_wait), chance(chosen_seed) {}

void scheduler::begin(std::shared_ptr<process> application) {
  application_ = std::move(application);
  os::simulated = application_.get();
  // The threads take turns anyway, and waking one on another core takes longer than its turn.
  if (::sched_getaffinity(0, sizeof processors_, &processors_) == 0) {
    cpu_set_t present{};
    CPU_SET(::sched_getcpu(), &present);
    ::sched_setaffinity(0, sizeof present, &present);
  }
  thread_ = std::thread([this] { run(); });
}

void scheduler::end() {
  has_ended_ = true;
  take_over();
  thread_.join();
  ::sched_setaffinity(0, sizeof processors_, &processors_);
  os::simulated = nullptr;
  for (const auto& each : std::exchange(processes_, {})) {
    each->dissolve();
  }
  application_.reset();
}

void scheduler::hand_over(turn_signal& thread) {
  is_running_events_ = false;
  thread.give();
  own_turn_.await();
  is_running_events_ = true;
}

void scheduler::run() {
  pthread_setname_np(pthread_self(), "gb.simulation");
  own_turn_.await();
  is_running_events_ = true;
  while (!has_ended_) {
    auto& next = next_to_run();
    if (!next.is_dead()) {
      now_ = std::max(now_, next.next_due());
    }
    os::simulated = &next;
    next.run_next();
    if (has_ended_) {
      return;
    }
    next.wake_threads();
    if (next.is_over()) {
      next.dissolve();
      std::erase_if(processes_, [&](const auto& each) { return each.get() == &next; });
    }
    os::simulated = application_.get();
    application_->wake_threads();
  }
}

process& scheduler::next_to_run() {
  process* earliest = nullptr;
  for (const auto& each : processes_) {
    if (each->is_dead()) {
      if (each->next_due() - now_ > std::chrono::hours(1)) {
        give_up("a node that was killed does not shut down");
      }
      return *each;
    }
    if (!each->is_paused() && (earliest == nullptr || each->next_due() < earliest->next_due())) {
      earliest = each.get();
    }
  }
  return *earliest; // The application is never paused, and each of its waits has an end.
}

void scheduler::give_up(const std::string& reason) const {
  os::flush_log(std::chrono::seconds(1));
  fmt::print(stderr, "gpubridge: {}; {}\n", reason, advice());
  std::abort();
}

std::string scheduler::advice() const {
  return fmt::format("GPUBRIDGE_SEED={} repeats this run of the simulated cluster", seed);
}

} // namespace gpubridge::testing
