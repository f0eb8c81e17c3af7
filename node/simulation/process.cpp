#include "node/simulation/process.hpp"

#include <atomic>
#include <utility>

#include "cluster/runtime/exception_guard.hpp"
#include "os/waiting.hpp"

namespace gpubridge::testing {

using namespace std::chrono_literals;

std::shared_ptr<process> process::start(std::shared_ptr<scheduler> steps, role part,
                                        std::string name) {
  auto started = std::make_shared<process>(std::move(steps), part, std::move(name));
  started->steps_->add(started);
  return started;
}

void process::check_thread() const {
  if (os::simulated == nullptr && !steps_->has_ended()) {
    steps_->give_up("a simulated cluster was used by a thread that its spawn() did not start");
  }
}

void process::after(std::chrono::nanoseconds delay, action event) {
  check_thread();
  if (!is_dissolved_) {
    events_.emplace(std::pair(now() + delay, ++last_event_), event_entry{std::move(event)});
  }
}

void process::soon(action event) {
  check_thread();
  if (!is_dissolved_) {
    after(is_dead() ? 1us : chance().wake_up(), std::move(event));
  }
}

std::uint64_t process::start_timer(std::chrono::milliseconds delay, action event,
                                   bool skips_pauses) {
  // A timer is never early, and so a loop of them cannot stop the clock.
  return add_timer(
      now() + delay + 1us,
      {std::move(event), true, skips_pauses ? std::optional(time_paused_) : std::nullopt});
}

std::uint64_t process::add_timer(time_point due, event_entry entry) {
  // Not from the simulation's own count, as a handle may cancel its timer within a later one.
  static std::atomic<std::uint64_t> last;
  const auto id = ++last | timer_bit;
  if (!is_dissolved_) {
    timers_.emplace(id, events_.emplace(std::pair(due, id), std::move(entry)).first);
  }
  return id;
}

void process::cancel_timer(std::uint64_t timer) {
  if (const auto found = timers_.extract(timer)) {
    // Its action is destroyed once the queue is whole again, since that may cancel others.
    const auto removed = events_.extract(found.mapped());
  }
}

process::time_point process::read_clock() {
  constexpr auto reading_time = 250ns;
  if (is_dead()) {
    *own_time_ += reading_time;
  } else if (!may_block()) {
    steps_->spend(reading_time);
  }
  return now();
}

void process::abandon(std::thread::id thread) {
  std::erase_if(waiting_, [&](const auto& each) {
    if (each->id == thread) {
      cancel_timer(each->alarm);
    }
    return each->id == thread;
  });
}

void process::pause() {
  if (!is_dead()) {
    paused_at_ = paused_at_.value_or(now());
  }
}

void process::resume() {
  if (const auto since = std::exchange(paused_at_, std::nullopt);
      since && now() - *since >= 500ms) {
    time_paused_ += now() - *since;
  }
}

void process::kill() {
  resume();
  own_time_ = now();
  wake_threads();
}

process::time_point process::next_due() const {
  return events_.empty() ? time_point::max() : events_.begin()->first.first;
}

void process::run_next() {
  auto first = events_.extract(events_.begin());
  auto& [due, id] = first.key();
  auto& [run, is_timer, paused] = first.mapped();
  if (is_dead()) {
    own_time_ = std::max(*own_time_, due);
  }
  if (paused && *paused < time_paused_) {
    due += time_paused_ - std::exchange(*paused, time_paused_);
    auto& place = timers_.at(id);
    place = events_.insert(std::move(first)).position;
    return;
  }
  if (is_timer) {
    timers_.erase(id);
  }
  net::run_guarded("a simulated task", std::exchange(run, nullptr));
}

void process::wake_threads() {
  for (auto each = waiting_.begin(); each != waiting_.end(); ++each) {
    if (auto& thread = **each; thread.is_over != nullptr && (*thread.is_over)()) {
      thread.is_over = nullptr;
      cancel_timer(thread.alarm);
      wake_at(now() + (is_dead() ? 0us : chance().wake_up()), each);
    }
  }
}

void process::wake_at(time_point due, thread_list::iterator thread) {
  const auto wake = [this, thread] {
    const auto woken = std::move(*thread);
    waiting_.erase(thread);
    steps_->hand_over(woken->turn);
  };
  (*thread)->alarm = add_timer(due, {wake, true});
}

void process::block(const std::function<bool()>& is_over, time_point deadline) {
  if (!may_block()) {
    steps_->give_up("an actor, a grain or a future's handler has tried to wait");
  }
  const auto self = std::make_shared<waiting_thread>();
  self->id = std::this_thread::get_id();
  self->is_over = is_over ? &is_over : nullptr;
  const auto place = waiting_.insert(waiting_.end(), self);
  if (deadline != os::no_deadline) {
    wake_at(deadline, place);
  } else if (std::this_thread::get_id() == main_thread_) {
    const auto report = [this] {
      steps_->give_up("the test has waited for longer than the option hang_time allows");
    };
    self->alarm = add_timer(now() + steps_->hang_time, {report, true});
  }
  steps_->take_over();
  await_turn(*self);
}

void process::await_turn(waiting_thread& thread) {
  thread.turn.await();
  os::simulated = is_dissolved_ ? nullptr : this;
}

process::action process::as_thread(action body) {
  ++threads_;
  const auto thread = std::make_shared<waiting_thread>();
  wake_at(now() + chance().wake_up(), waiting_.insert(waiting_.end(), thread));
  return [self = shared_from_this(), thread, work = std::move(body)]() mutable {
    self->await_turn(*thread);
    std::exchange(work, nullptr)();
    if (std::exchange(os::simulated, nullptr) != nullptr) {
      --self->threads_;
      self->steps_->take_over();
    }
  };
}

void process::dissolve() {
  is_dissolved_ = true;
  timers_.clear();
  std::exchange(events_, {}).clear();
  disk_.reset();
  for (const auto& thread : std::exchange(waiting_, {})) {
    thread->turn.give();
  }
}

} // namespace gpubridge::testing
