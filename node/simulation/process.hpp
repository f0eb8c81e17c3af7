#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "node/simulation/scheduler.hpp"
#include "os/log.hpp"
#include "os/simulated_process.hpp"

namespace gpubridge::testing {

/// One run of a node, or the application with all its clients. scheduler.hpp says how it runs.
class process final : public os::simulated_process, public std::enable_shared_from_this<process> {
public:
  enum class role : std::uint8_t { node, application };
  using action = std::function<void()>;

  static std::shared_ptr<process> start(std::shared_ptr<scheduler> steps, role part,
                                        std::string name);

  process(std::shared_ptr<scheduler> steps, role part, std::string name)
      : steps_(std::move(steps)),
        main_thread_(part == role::application ? std::this_thread::get_id() : std::thread::id()),
        name_(std::move(name)) {}

  /// Comes before anything asks for `files`.
  void use_disk(std::shared_ptr<os::disk> disk) { disk_ = std::move(disk); }

  /// An event. Once the process is over, it is dropped.
  void after(std::chrono::nanoseconds delay, action event);
  /// An event, once a thread would have woken for it.
  void soon(action event);
  dice& chance() { return steps_->chance; }
  /// Ends the program unless this thread is simulated, or the simulation is over.
  void check_thread() const;

  void pause();
  void resume();
  bool is_paused() const { return paused_at_.has_value(); }
  /// It is over as soon as its threads have ended, which its owner sees to.
  void kill();
  bool is_dead() const { return own_time_.has_value(); }
  bool is_over() const { return is_dissolved_ || (is_dead() && threads_ == 0); }

  /// That thread, if it waits, never runs again.
  void abandon(std::thread::id thread);

  // For the scheduler.
  time_point next_due() const;
  void run_next();
  void wake_threads();
  /// Drops its events, and lets its threads go.
  void dissolve();

  time_point now() const override { return own_time_.value_or(steps_->now()); }
  time_point read_clock() override;
  std::chrono::nanoseconds time_paused() const override { return time_paused_; }
  std::uint64_t random_bits() override { return chance().bits(); }
  std::uint64_t next_id() override { return steps_->next_id(); }
  std::uint64_t start_timer(std::chrono::milliseconds delay, action event,
                            bool skips_pauses) override;
  void cancel_timer(std::uint64_t timer) override;
  bool may_block() const override { return !steps_->is_running_events(); }
  void block(const std::function<bool()>& is_over, time_point deadline) override;
  action as_thread(action body) override;
  os::disk& files() override { return *disk_; }
  std::string name() const override { return is_dead() ? "" : name_; }
  os::log_memory& remembered_log() override { return log_; }

private:
  struct event_entry {
    action run;
    bool is_timer = false;
    /// For a deadline, the pauses that its time already allows for.
    std::optional<std::chrono::nanoseconds> paused{};
  };
  /// By time, and then by id.
  using event_queue = std::map<std::pair<time_point, std::uint64_t>, event_entry>;

  struct waiting_thread {
    turn_signal turn{};
    /// Null if it only sleeps, or is about to wake.
    const std::function<bool()>* is_over = nullptr;
    std::uint64_t alarm = 0;
    /// Unknown until it has begun.
    std::thread::id id{};
  };
  using thread_list = std::list<std::shared_ptr<waiting_thread>>;

  std::uint64_t add_timer(time_point due, event_entry entry);
  void wake_at(time_point due, thread_list::iterator thread);
  void await_turn(waiting_thread& thread);

  const std::shared_ptr<scheduler> steps_;
  /// Of the application, whose other threads may well be idle for ever.
  const std::thread::id main_thread_;
  const std::string name_;
  std::shared_ptr<os::disk> disk_;
  os::log_memory log_;

  event_queue events_;
  std::unordered_map<std::uint64_t, event_queue::iterator> timers_;
  std::uint64_t last_event_ = 0;
  thread_list waiting_;
  unsigned threads_ = 0;

  std::optional<time_point> paused_at_;
  std::chrono::nanoseconds time_paused_{};
  /// The clock of a dead process.
  std::optional<time_point> own_time_;
  bool is_dissolved_ = false;
};

} // namespace gpubridge::testing
