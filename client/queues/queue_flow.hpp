#pragma once

// The client's side of a queue, as a state machine under its connection's lock.
//
// Commands enter a backlog, and leave it for the node while both the queue's and the connection's
// windows have room; the node's progress reports reopen them. Transfers leave in chunks. Since
// each queue has a window of its own, one that is stuck behind a long kernel, or that is moving
// gigabytes, holds up no other. Stuck queues may fill the connection's window while they wait for
// one more, so a queue with nothing in flight can send a step beyond it.
//
// Signals, waits and exchanges are steps like any other, but have a window of their own, which a
// signal may always pass. shared_outcome.hpp says what the client does about them.

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "client/queues/shared_outcome.hpp"
#include "cluster/transport/link.hpp"
#include "os/ids.hpp"
#include "os/ring.hpp"

namespace gpubridge::client {

class remote_resource;

struct traffic {
  std::uint64_t steps = 0;
  std::uint64_t bytes = 0;
};

/// What the queues of one connection share.
struct flow_context {
  bool has_window() const;

  traffic in_flight;
  /// These are not counted in that.
  std::uint64_t joint_steps_in_flight = 0;
  /// The queues that wait for this window, in turn.
  os::ring<messages::resource_id> starved;
  /// To be called once the lock is released.
  std::vector<std::pair<waiter, result<void>>> due;
  /// Set when a full queue has drained enough to be worth waking its threads for.
  bool room_made = false;
};

/// What a step has to do with other queues.
struct step_ties {
  /// The step ends only when the client has heard of this.
  std::shared_ptr<shared_outcome> event{};
  messages::wait_rule rule = messages::wait_rule::any_failure;
  std::shared_ptr<joint_work> work{};

  /// Null unless one of those fails the step.
  const error* failure() const;
};

struct queued_step {
  messages::queue_step step;
  /// The resources that it names, which are not released before it is sent.
  std::vector<std::shared_ptr<remote_resource>> uses;
  step_ties ties{};
  /// Likewise, the event that it names.
  std::shared_ptr<const void> event{};
};

class queue_flow {
public:
  /// Opens the queue on the node, until this is destroyed. A helper's failure is another queue's
  /// to report.
  queue_flow(std::shared_ptr<net::link> wire, std::uint32_t device, bool is_helper = false);
  queue_flow(const queue_flow&) = delete;
  queue_flow& operator=(const queue_flow&) = delete;
  ~queue_flow();

  messages::resource_id id() const { return id_; }
  std::uint32_t device() const { return device_; }
  bool is_helper() const { return is_helper_; }
  bool is_idle() const { return backlog_.empty() && sent_.empty() && waiters_.empty(); }
  bool has_failed() const { return failure_.has_value(); }
  /// By the queue's owner, and not merely by what waits for the queue.
  bool was_failure_seen() const { return failure_seen_; }
  /// Needs no lock.
  void note_failure_seen() { failure_seen_ = true; }
  /// Whether it had failed or was full after the last `pump`. Needs no lock.
  bool is_in_trouble() const { return is_in_trouble_.load(std::memory_order_acquire); }
  /// For more work, which may hold host data until it is sent.
  bool has_room_for(bool holds_data) const;

  void push(queued_step next);
  /// Fails the queue once its earlier work is done.
  void refuse(error cause, std::shared_ptr<joint_work> joint = {});
  /// For a caller that cannot wait for room, and so is allowed far more before it is refused.
  bool is_overfull(bool holds_data) const;
  void refuse_as_overfull();
  void when_done(waiter done);
  /// Likewise, for a waiter from which the owner learns nothing.
  void pass_on_when_done(waiter done);
  void when_room(waiter ready);
  /// Without a handler, what kernels print goes to the standard output.
  void on_output(std::function<void(std::string_view)> handler);
  /// Fails the queue now, at the next `pump`.
  void cancel(error cause);

  void pump(flow_context& shared);
  void leave_line() { in_line_ = false; }
  void on_data(std::span<const std::byte> data);
  void on_progress(const messages::queue_progress& report, flow_context& shared);
  void abort(error cause, flow_context& shared);

  /// The joint work that its failure has left unfinished. Nobody hears of that failure until the
  /// caller has called the work off, without the lock, and then said so.
  std::vector<std::shared_ptr<joint_work>> take_unfinished() {
    return std::exchange(unfinished_, {});
  }
  void note_called_off() { --calls_off_; }
  const error& failure() const { return *failure_; }

  /// Hears when the node gets its first step, and has ended its last. Set before the queue is used.
  std::function<void(bool)> on_work;

private:
  struct listener {
    waiter call;
    bool is_owner = true;
  };

  /// An error fails the queue, after its earlier work.
  using entry = std::variant<queued_step, listener, error>;

  struct sent_step {
    std::uint64_t size_bytes = 0;
    bool is_joint = false;
    step_ties ties{};
  };

  struct pending_read {
    std::span<std::byte> destination;
    std::shared_ptr<void> owner;
  };

  bool take_next(flow_context& shared);
  bool take_joint(queued_step& next, flow_context& shared);
  /// Fails the queue, if nothing is in flight.
  void fail_in_turn(const error& cause);
  void catch_up(flow_context& shared);
  bool send_part(queued_step& next, flow_context& shared);
  void send(messages::queue_step step, sent_step record, flow_context& shared);
  void mark(listener done, flow_context& shared);
  void retire_front(flow_context& shared);
  bool has_room() const;

  const std::shared_ptr<net::link> wire_;
  const std::uint32_t device_;
  const bool is_helper_;
  const messages::resource_id id_ = os::next_id();

  os::ring<entry> backlog_;
  std::uint64_t backlog_bytes_ = 0;
  /// The steps that the node has, and that have not ended here.
  os::ring<sent_step> sent_;
  std::uint64_t sent_bytes_ = 0;
  std::uint64_t completed_ = 0;
  /// What the node has said, as in `queue_progress`.
  std::uint64_t reported_ = 0;
  std::uint64_t passed_ = 0;
  std::unique_ptr<const error> reported_failure_;
  bool has_just_signalled_ = false;
  os::ring<pending_read> reads_;
  /// Each with the count of completed steps that it waits for.
  os::ring<std::pair<std::uint64_t, listener>> waiters_;
  std::vector<waiter> room_waiters_;
  /// Shared, since it is called outside the lock and may have state.
  std::shared_ptr<const std::function<void(std::string_view)>> printer_;
  /// The node reports every batch anyway, so a mark is sent only if a step follows it.
  bool owes_mark_ = false;
  bool in_line_ = false;
  bool was_full_ = false;
  /// A refusal is in the backlog, so later commands would never run.
  bool doomed_ = false;
  std::optional<error> cancel_cause_;
  std::optional<error> failure_;
  std::atomic<bool> failure_seen_ = false;
  std::atomic<bool> is_in_trouble_ = false;
  bool failure_passed_on_ = false;
  std::shared_ptr<joint_work> joint_;
  std::vector<std::shared_ptr<joint_work>> unfinished_;
  unsigned calls_off_ = 0;
};

} // namespace gpubridge::client
