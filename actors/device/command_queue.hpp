#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "actors/device/step_binding.hpp"
#include "actors/tracing/batch_trace.hpp"
#include "cluster/transport/link.hpp"
#include "os/ring.hpp"

namespace gpubridge::actors {

/// What one client has asked of a device and not yet been answered.
struct workload {
  std::uint64_t steps = 0;
  /// Those of them that involve other queues.
  std::uint64_t joint_steps = 0;
  /// Data that the node holds for it: of writes that came over a socket, and reads that will go.
  std::uint64_t bytes = 0;

  workload& operator+=(const workload& other);
  workload& operator-=(const workload& other);
};

/// What one client's queues on a device share.
struct queue_context {
  /// It is kept until the client drops it.
  const std::shared_ptr<event_record>& event(messages::event_id id);
  /// For what changes outside the session's own tasks.
  void wake(waiter_id waiter);

  device_context& device;
  net::link& client;
  /// The number of their session.
  std::uint64_t session = 0;
  resumer resume;
  resource_table resources;
  workload pending{};
  std::unordered_map<messages::event_id, std::shared_ptr<event_record>> events{};
};

/// The node's side of a queue. Steps wait here until their buffers and kernels are ready, and then
/// go to the device's stream in batches; the end of each batch is reported to the client.
///
/// joint_steps.cpp has the steps that involve other queues, and those that last.
class command_queue final : public step_queue, public std::enable_shared_from_this<command_queue> {
public:
  command_queue(messages::resource_id id, queue_context& context);
  /// Cancels what is still running.
  ~command_queue() override;

  void push(messages::queue_step step);

  /// Submits the steps that can go. It is woken when more can.
  void advance();

  void abort(error cause);
  /// Tells the queues that depend on it that it will not go on.
  void let_others_down(const error& cause);

  /// Steps that its client still waits for, which a cancelled kernel is not.
  bool has_work() const { return !failure_reported_ && !(waiting_.empty() && in_flight_.empty()); }

private:
  /// What only some steps have.
  struct step_state {
    /// That of a signal or a wait.
    std::shared_ptr<event_record> event{};
    std::shared_ptr<exchange_member> member{};
    /// For a loop, and for an exchange within one.
    std::shared_ptr<loop_record> loop{};
    std::unique_ptr<lasting_step> running{};
    std::chrono::nanoseconds began{};
  };

  struct waiting_step {
    bound_step bound;
    workload weight;
    bool retried = false;
    /// For a replay or a loop, its list and how far it has come.
    std::shared_ptr<list_record> list{};
    std::size_t replayed = 0;
    std::unique_ptr<step_state> state{};
  };

  struct batch {
    workload weight;
    /// A list counts as its steps.
    std::size_t operations = 0;
    /// It goes to the device even without operations, as that may have been lost.
    bool needs_device = false;
    /// The client waits for it.
    bool is_marked = false;
    /// What it sends to the client.
    std::vector<shared_bytes> reads;
    std::vector<std::function<void(const result<void>&)>> endings;
    /// The event that it starts by waiting for, and the one that it ends with.
    std::shared_ptr<event_record> awaited;
    std::shared_ptr<event_record> signalled;
    std::unique_ptr<batch_trace> trace;
  };

  bool take_next();
  bool take_operation(waiting_step& next);
  void add_to_batch(gpu::operation work, const bound_step& step);
  bool take_from_list(waiting_step& replay);
  bool take_run(waiting_step& replay, const bytes& scalars);
  void retire_front();
  /// Fails the queue, unless memory may yet come free.
  void refuse(waiting_step& next, error cause);
  void submit();
  void listen_for_output();
  void report_output(std::string_view text);
  void on_batch_done(const result<void>& outcome);
  void report(batch& finished);
  void stop(error cause);
  void report_failure_when_drained();
  void report_failure();

  // These are in joint_steps.cpp. Those that take a step are false while it must wait.
  result<void> join(waiting_step& arrived);
  result<void> join_loop(waiting_step& arrived, const messages::repeat_step& repeat);
  bool take_signal(waiting_step& next);
  bool take_wait(waiting_step& next);
  bool take_lasting(waiting_step& next);
  bool end_round(waiting_step& repeat);
  /// Starts or advances the step's `running`. True once that has succeeded.
  bool run(waiting_step& next);
  std::unique_ptr<lasting_step> start(const waiting_step& next, memories memory);
  void cancel_if_awaited_failed();
  std::function<void()> waker();

  batch_number issue(gpu::operation work) override;
  batch_number latest_batch() const override;
  bool has_succeeded(batch_number number) const override { return number <= succeeded_batches_; }
  void hold(std::shared_ptr<void> token) override;
  void answer(shared_bytes data) override;
  resumer own_resumer() override;

  const messages::resource_id id_;
  queue_context& context_;
  std::unique_ptr<gpu::stream> stream_;
  bool listening_ = false;
  os::ring<waiting_step> waiting_;
  std::vector<gpu::operation> operations_;
  batch forming_;
  os::ring<batch> in_flight_;
  std::size_t operations_in_flight_ = 0;
  batch_number submitted_batches_ = 0;
  batch_number succeeded_batches_ = 0;
  /// As in `queue_progress`.
  std::uint64_t passed_ = 0;
  std::uint64_t completed_ = 0;
  /// `completed_` at the last report that left at once.
  std::uint64_t reported_promptly_ = 0;
  /// Steps that a failure has dropped, and that others hear of once the work before them has ended.
  std::vector<waiting_step> dropped_;
  /// Removes the draft of the file that it has last helped to save, unless that was committed.
  std::shared_ptr<void> draft_;
  std::optional<error> failure_;
  bool failure_reported_ = false;
  bool failure_counted_ = false;
};

} // namespace gpubridge::actors
