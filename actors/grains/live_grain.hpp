#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <gpubridge/grain_context.hpp>
#include <gpubridge/grain_type.hpp>

#include "actors/grains/device_seat.hpp"
#include "actors/grains/grain_state.hpp"

namespace gpubridge::actors {

/// A grain's object, with all that it has made through its context. It belongs to its activation's
/// strand, and is dropped as a whole when the grain goes back to its last save.
class live_grain final : public grain_context {
public:
  using time_point = std::chrono::steady_clock::time_point;

  /// `state` is null for a stateless worker.
  live_grain(const grain_type& type, device_seat& seat, grain_state* state, std::string key)
      : type_(type), seat_(seat), state_(state), key_(std::move(key)) {}

  /// Makes the object, and gives it what was saved.
  task<void> restore();
  task<void> run_hook(task<void> (*hook)(void*, grain_context&));
  /// Fails as a whole if the method does, or if its last save did.
  task<void> run_method(const detail::grain_method& method, std::span<detail::invocation> calls);
  task<void> save_if_changed();

  /// `time_point::max()` for none.
  time_point next_timer() const;
  task<void> run_next_timer();

  bool wants_to_leave() const { return wants_to_leave_; }
  void stay() { wants_to_leave_ = false; }
  std::uint64_t named_bytes() const;
  bool has_used_device() const { return has_used_device_; }
  bool has_queue() const { return queue_.has_value(); }

  /// Whether `tend_queue` has anything to do.
  bool queue_needs_tending() const;
  /// Between turns: waits for room in the queue, or replaces it if it has failed. It fails if the
  /// grain cannot go on, since its buffers are not what its code believes.
  task<void> tend_queue();
  /// Waits for the queue's work, and fails as `tend_queue` does.
  task<void> close_queue();
  void close_queue_if_idle();

  const std::string& key() const override { return key_; }
  std::uint64_t epoch() const override { return state_ != nullptr ? state_->epoch() : 0; }
  bool was_rolled_back() const override { return was_rolled_back_; }
  const gpubridge::cluster& cluster() const override { return seat_.client; }
  gpubridge::queue queue() override;
  void keep(const std::string& name, const any_buffer& memory) override;
  void forget(const std::string& name) override { buffers_.erase(name); }
  task<void> save() override { return change_state(change::save); }
  task<void> erase() override { return change_state(change::erase); }
  void deactivate() override { wants_to_leave_ = true; }
  void cancel_timer(const std::string& timer) override;

private:
  enum class change : std::uint8_t { save, save_if_changed, erase };

  struct running_timer {
    std::string name;
    /// `time_point::max()` while it runs.
    time_point due;
    std::optional<std::chrono::milliseconds> pause;
    std::shared_ptr<step> action;
  };

  any_kernel shared_kernel(const source& code, const std::string& entry) override;
  std::optional<any_buffer> kept(const std::string& name, dtype type, std::size_t element_bytes,
                                 std::size_t count) const override;
  void set_timer(const std::string& timer, std::chrono::milliseconds delay, bool repeats,
                 step action) override;
  bool can_have_state() const { return type_.behaviour.save_fields != nullptr || has_used_device_; }
  task<void> change_state(change wanted);
  task<void> write_state(change wanted);

  const grain_type& type_;
  device_seat& seat_;
  grain_state* const state_;
  const std::string key_;
  std::optional<gpubridge::queue> queue_;
  std::map<std::string, any_buffer> buffers_;
  std::vector<running_timer> timers_;
  std::unique_ptr<error> save_failure_;
  std::unique_ptr<error> spoilt_by_;
  /// Another release of the application has saved them.
  bytes unknown_fields_;
  bool was_rolled_back_ = false;
  bool has_used_device_ = false;
  /// A queue has failed since the named buffers were last known to exist.
  bool doubts_buffers_ = false;
  bool is_saving_ = false;
  bool is_erased_ = false;
  bool wants_to_leave_ = false;
  /// Last, as its destructor may use the context.
  std::shared_ptr<void> object_;
};

} // namespace gpubridge::actors
