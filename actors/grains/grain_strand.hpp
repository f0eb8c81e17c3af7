#pragma once

// Where one activation's code runs: one piece at a time, on any of the grains' threads.
//
// It knows what its tasks wait for, and so sends and passes on the probes of cycle_search.hpp.

#include <coroutine>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "actors/grains/cycle_search.hpp"
#include "actors/grains/moving/load_meter.hpp"
#include "actors/grains/shared/seen_versions.hpp"
#include "client/async/task_home.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/runtime/actor_pool.hpp"
#include "os/clock.hpp"
#include "os/work_timer.hpp"

namespace gpubridge::actors {

/// All but `post` is called from within it.
class grain_strand final : public client::task_home,
                           public std::enable_shared_from_this<grain_strand> {
public:
  grain_strand(std::shared_ptr<net::mailbox> threads, std::string name, std::uint64_t identity,
               load_meter& device);

  /// Of `branch`.
  grain_strand(const grain_strand& trunk, std::uint64_t identity);

  const std::string& name() const { return name_; }
  /// It has the time that its tasks take.
  const std::shared_ptr<load_meter>& meter() const { return meter_; }
  /// They reach the meter by the end of the present task, which may be a branch's.
  void count_calls(std::uint32_t count);

  /// For an interleaved call: it takes turns with this one, but has waits of its own.
  std::shared_ptr<grain_strand> branch();
  bool only_reads() const override { return is_branch_; }

  template <class Task>
  void post(Task task) {
    mailbox_->post([self = shared_from_this(), task = std::move(task)]() mutable {
      const scope here(self.get());
      const net::task_label label(self->name_);
      const os::work_timer timer(os::now());
      task();
      const auto ended = os::now();
      self->meter_->add(ended, timer.elapsed(ended), std::exchange(self->new_calls_, 0));
    });
  }

  void resume_after(std::shared_ptr<detail::future_core> awaited,
                    std::coroutine_handle<> sleeper) override;

  /// To be awaited: lets other grains, and what was posted to this one, run first.
  auto yield() {
    struct awaiter : std::suspend_always {
      void await_suspend(std::coroutine_handle<> sleeper) const {
        strand->post([sleeper] { sleeper.resume(); });
      }
      grain_strand* strand;
    };
    return awaiter{{}, this};
  }

  void begin_turn();
  /// By the present turn.
  const std::shared_ptr<seen_versions>& seen();
  void end_turn() { seen_.reset(); }

  /// For one task at a time that runs beside the turns, and that `others` does not wait for.
  client::task_home& background() { return background_; }
  bool has_others() const { return !awaited_.empty(); }

  /// To be awaited: the end of all the other tasks.
  auto others() {
    struct awaiter : std::suspend_always {
      bool await_ready() const { return strand->awaited_.empty(); }
      void await_suspend(std::coroutine_handle<> sleeper) const { strand->joiner_ = sleeper; }
      grain_strand* strand;
    };
    return awaiter{{}, this};
  }

  /// These fail the waits that there are, and all later ones.
  void abandon_grain_waits(const error& cause);
  void abandon_all_waits(const error& cause);
  bool abandons_all_waits() const { return abandons_all_; }
  /// Until the next turn begins.
  void abandon_grain_waits_of_turn(const error& cause);

  void answer_probe(messages::probe_grain probe, const std::shared_ptr<probe_answer>& answer);

private:
  struct background_home final : client::task_home {
    explicit background_home(grain_strand& within) : strand(within) {}
    void resume_after(std::shared_ptr<detail::future_core> next,
                      std::coroutine_handle<> sleeper) override;

    grain_strand& strand;
    std::shared_ptr<detail::future_core> awaited;
  };

  using cycle_handler = std::function<void(const detail::dependency&, messages::found_cycle)>;

  void enforce_abandonment(detail::future_core& awaited) const;
  std::vector<detail::dependency> grain_waits() const;
  void watch_for_cycles(std::chrono::milliseconds delay);
  void look_for_cycles(std::chrono::milliseconds waited);
  /// Calls `found` for each wait that is stuck, on any thread.
  void pass_on(messages::probe_grain probe, const cycle_handler& found) const;

  const std::shared_ptr<net::mailbox> mailbox_;
  const std::string name_;
  const std::shared_ptr<load_meter> meter_;
  std::shared_ptr<seen_versions> seen_;
  std::list<std::shared_ptr<detail::future_core>> awaited_;
  std::coroutine_handle<> joiner_;
  background_home background_{*this};
  messages::wait_stamp stamp_;
  std::unique_ptr<error> abandoned_by_;
  std::uint32_t branches_ = 0;
  std::uint32_t new_calls_ = 0;
  const bool is_branch_ = false;
  bool abandons_all_ = false;
  bool abandons_one_turn_ = false;
  bool is_watching_ = false;
};

} // namespace gpubridge::actors
