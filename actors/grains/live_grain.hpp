#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include <gpubridge/grain_context.hpp>
#include <gpubridge/grain_type.hpp>

#include "actors/grains/background_tasks.hpp"
#include "actors/grains/saving/buffer_backup.hpp"
#include "actors/grains/saving/buffer_capture.hpp"
#include "actors/grains/saving/grain_saver.hpp"
#include "actors/grains/saving/reminder_table.hpp"
#include "actors/grains/saving/saved_fields.hpp"
#include "cluster/store/lease_keeper.hpp"

namespace gpubridge::actors {

/// A grain's object, with all that it has made through its context. It belongs to its activation's
/// strand, and is dropped as a whole when the grain goes back to its last save.
class live_grain final : public grain_context {
public:
  using time_point = std::chrono::steady_clock::time_point;

  /// `saver` is null for a stateless worker. `term` is the activation's own variable.
  live_grain(const grain_type& type, type_tally& tally, grain_device& home_device,
             grain_saver* saver, grain_strand& strand, grain_inbox::taker& owner,
             const std::shared_ptr<const net::lease_term>& term);
  live_grain(const live_grain&) = delete;
  live_grain& operator=(const live_grain&) = delete;
  ~live_grain() override;

  /// Makes the object, and gives it what was saved.
  task<void> restore();
  task<void> run_hook(task<void> (*hook)(void*, grain_context&));
  /// Fails as a whole if the method does, or if its last save did.
  task<void> run_method(const detail::grain_method& method, std::span<detail::invocation> calls);
  /// Beside whatever else it is doing.
  task<void> run_interleaved(const detail::grain_method& method,
                             std::span<detail::invocation> calls);
  /// From its making until `on_activate` has ended, and whenever that runs again.
  void set_activating(bool is_activating) { is_activating_ = is_activating; }

  /// `time_point::max()` for none.
  time_point next_timer() const;
  task<void> run_next_timer();

  net::reminder_time next_reminder() const {
    return is_erased_ ? net::no_reminder : reminders_.first_due();
  }
  /// It checks the commands too, and then moves the reminder on.
  task<void> run_next_reminder();
  /// The one that `run_next_reminder` would run.
  const saved_reminder& first_reminder() const { return reminders_.all().front(); }
  result<const detail::grain_method*> method_named(const std::string& name) const;
  /// Whether calls that reminders have made since the last snapshot are under way, and have been
  /// for less than `patience`. If their run were committed now, a crash would lose them for good.
  bool has_reminder_calls(std::chrono::milliseconds patience) const;

  /// Whether it has a timer that `on_activate` has not set, and so would not set again.
  bool has_timers_of_calls() const;
  /// To other grains.
  bool has_open_calls() const;

  bool has_tasks() const { return tasks_ && !tasks_->is_empty(); }
  /// Since when a task in the background has been able to go on; `time_point::max()` for none.
  time_point next_slice() const { return tasks_ ? tasks_->ready_since() : time_point::max(); }
  /// It checks the commands too.
  task<void> run_next_slice();
  void cancel_tasks();

  /// Whether `check_commands` has anything to do.
  bool has_unchecked_commands() const {
    return queue_.has_unchecked_commands() || buffers_.has_edits();
  }
  /// After its code has run: fails if the device refuses what that has queued, or a buffer that it
  /// has named. If the call fails after any refusal, the fields and the buffers have what they
  /// had before, or else the grain `is_past_undoing`.
  task<void> check_commands(bool has_code_failed);
  /// A refused turn has changed something of which there was no copy, so it must go back to its
  /// last save. That turn counts as no change.
  bool is_past_undoing() const { return is_past_undoing_; }
  /// The last step of a call or a timer; `method` is null for a timer.
  void end_turn(const detail::grain_method* method, bool has_failed);
  /// After `check_commands`: moves the mark on if the code has changed anything, and schedules a
  /// checkpoint. It fails while the fields cannot be saved.
  result<void> note_changes(bool is_const);
  /// An interleaved call may have seen what a turn that is under way has changed.
  void note_unfinished_change();
  /// Nothing where all is saved, or being saved.
  task<std::optional<grain_snapshot>> capture(save_purpose purpose);
  task<void> save_for(save_purpose purpose);

  bool wants_to_leave() const { return wants_to_leave_; }
  void stay() { wants_to_leave_ = false; }
  std::uint64_t named_bytes() const { return buffers_.size_bytes(); }
  std::uint64_t saved_bytes() const { return named_bytes() + fields_.size_bytes(); }
  bool has_used_device() const { return has_used_device_; }
  /// Its buffers may change with no turn of its own.
  bool is_exposed() const { return buffers_.is_exposed(); }
  /// The store's latest revision in the answers that it may have had from other grains, or 0.
  messages::revision revision_heard_of() const;
  /// At the start of a turn: a lease under which the grain is this node's.
  const std::shared_ptr<const net::lease_term>& term() const { return term_; }
  any_buffer named(const std::string& name) const { return buffers_.all().at(name).memory; }
  grain_queue& commands() { return queue_; }

  // For built-in grains.
  grain_device& home_device() const { return home_device_; }
  grain_state& state() const { return saver_->state(); }
  /// One whose failures the grain sees to itself. Its time counts as the grain's load.
  gpubridge::queue side_queue();
  /// The memory that it holds there. A grain with any is not evicted.
  void set_side_bytes(std::uint64_t size_bytes) { side_bytes_ = size_bytes; }
  std::uint64_t side_bytes() const { return side_bytes_; }
  /// As `save`, but the grain goes on while that is written.
  task<future<void>> save_aside();

  const std::string& key() const override { return key_; }
  std::uint64_t epoch() const override { return saver_ != nullptr ? saver_->state().epoch() : 0; }
  bool was_rolled_back() const override { return was_rolled_back_; }
  const gpubridge::cluster& cluster() const override;
  gpubridge::queue queue() override;
  void keep(const std::string& name, const any_buffer& memory) override;
  void forget(const std::string& name) override;
  task<void> save() override { return change_state(false); }
  task<void> erase() override { return change_state(true); }
  void deactivate() override;
  void cancel_timer(const std::string& timer) override;
  std::chrono::system_clock::time_point now() const override;
  void set_reminder(const std::string& reminder, reminder_schedule when, const std::string& method,
                    bytes arguments) override;
  void cancel_reminder(const std::string& reminder) override;
  std::vector<reminder_info> reminders() const override { return reminders_.describe(); }
  void cancel_task(const std::string& name) override;
  bool has_task(const std::string& name) const override { return tasks_ && tasks_->has(name); }
  future<void> unsubscribe(const std::string& topic) override {
    return subscribe_method(topic, {});
  }

private:
  struct running_timer {
    std::string name;
    /// `time_point::max()` while it runs.
    time_point due;
    std::optional<std::chrono::milliseconds> pause;
    std::shared_ptr<step> action;
    bool is_from_activation = false;
  };

  any_kernel shared_kernel(const source& code, const std::string& entry) override;
  std::optional<any_buffer> kept(const std::string& name, dtype type, std::size_t element_bytes,
                                 std::size_t count) const override;
  future<versioned<any_buffer>> shared_copy(const std::string& name, std::uint64_t at_least,
                                            dtype type, std::size_t element_bytes) override;
  void note_missing(const std::string& name, const any_buffer& empty) const override;
  void set_timer(const std::string& timer, std::chrono::milliseconds delay, bool repeats,
                 step action) override;
  void start_task(const std::string& name, step action) override;
  future<void> subscribe_method(const std::string& topic, const std::string& method) override;
  /// Throws where the code that is running may only read.
  static void refuse_if_interleaved(const char* deed);
  /// While it is, its calls are marked.
  void set_reminding(bool is_reminding);
  task<void> await_reminder_calls() const;
  bool take_change_beside_fields();
  bool is_saved() const {
    return saver_ != nullptr && saver_->policy() != saving::never && !is_erased_;
  }
  std::uint64_t bit_of(const detail::grain_method& method) const;
  void note_device_use();
  /// Before a call or a timer.
  void prepare_to_undo(bool may_change_fields, bool is_unproven);
  result<void> check_sources() const;
  task<void> undo(error refusal);
  task<void> change_state(bool erases);
  task<void> save_on_request();
  task<void> erase_state();

  const grain_type& type_;
  type_tally& tally_;
  grain_device& home_device_;
  grain_saver* const saver_;
  grain_strand& strand_;
  grain_inbox::taker& owner_;
  const std::shared_ptr<const net::lease_term>& term_;
  const std::string key_;
  grain_queue queue_;
  named_buffers buffers_;
  saved_fields fields_;
  std::unique_ptr<buffer_backup> backup_;
  std::vector<running_timer> timers_;
  reminder_table reminders_;
  /// Made with the first.
  std::unique_ptr<background_tasks> tasks_;
  std::unique_ptr<error> save_failure_;
  /// Made when it is first asked for.
  mutable std::unique_ptr<gpubridge::cluster> client_;
  /// When the first reminder ended that has left calls under way since the last snapshot.
  time_point reminded_at_ = time_point::max();
  /// When all its buffers were last read.
  std::uint64_t launches_at_capture_ = 0;
  std::uint64_t side_bytes_ = 0;
  bool has_side_queue_ = false;
  bool was_rolled_back_ = false;
  bool has_used_device_ = false;
  /// It is as the factory made it.
  bool is_fresh_ = false;
  bool was_called_ = false;
  bool is_activating_ = true;
  bool is_reminding_ = false;
  /// The last turn was a timer, or a method that is not const.
  bool may_need_undoing_ = false;
  bool is_past_undoing_ = false;
  bool is_saving_ = false;
  bool is_erased_ = false;
  bool wants_to_leave_ = false;
  /// Last, as its destructor may use the context.
  std::shared_ptr<void> object_;
};

} // namespace gpubridge::actors
