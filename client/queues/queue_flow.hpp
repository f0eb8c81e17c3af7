#pragma once

// The client's side of a queue, as a state machine under its connection's lock.
//
// Commands enter a backlog, and leave it for the node while both the queue's and the connection's
// windows have room; the node's progress reports reopen them. Transfers leave in chunks. Since
// each queue has a window of its own, one that is stuck behind a long kernel, or that is moving
// gigabytes, holds up no other. Stuck queues may fill the connection's window while they wait for
// one more, so a queue with nothing in flight can send a step beyond it.
//
// Copies between devices, collectives and loads are `remote_step`s: an agent on a node runs them,
// beside the queue. A queue that fails meanwhile calls the step off, and reports its failure only
// when the step has ended. Until then the step's buffer is also fenced off from other queues.

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cluster/transport/link.hpp"
#include "os/ids.hpp"
#include "os/ring.hpp"

namespace gpubridge::client {

using waiter = std::function<void(result<void>)>;

struct traffic {
  std::uint64_t steps = 0;
  std::uint64_t bytes = 0;
};

/// Keeps commands from a buffer that remote steps may still write, though they are called off.
struct fence {
  std::uint64_t id = os::next_id();
  unsigned writers = 0;
  std::vector<messages::resource_id> held_queues;
  std::vector<waiter> held_steps;
};

/// What the queues of one connection share.
struct flow_context {
  bool has_window() const;

  traffic in_flight;
  /// The queues that wait for this window, in turn.
  os::ring<messages::resource_id> starved;
  /// By the buffer, as in `queued_step::uses`.
  std::map<const void*, fence> fences;
  /// To be called once the lock is released.
  std::vector<std::pair<waiter, result<void>>> due;
  /// Set when a full queue has drained enough to be worth waking its threads for.
  bool room_made = false;
};

struct queued_step {
  messages::queue_step step;
  /// The resources that it names, which are not released before it is sent.
  std::vector<std::shared_ptr<const void>> uses;
};

/// Holds a queue until it has a verdict. A failure fails the queue, after its earlier work.
struct gate {
  std::optional<result<void>> verdict;
};

/// One failure of several queues, as of a collective's. If the owner of none of them looked, it is
/// logged once, after the last of them has gone.
class joint_failure {
public:
  joint_failure() = default;
  joint_failure(const joint_failure&) = delete;
  joint_failure& operator=(const joint_failure&) = delete;
  ~joint_failure();

  /// From any thread. `warning` is empty if that queue's failure needs none.
  void note(std::string warning);

private:
  std::mutex mutex_;
  std::optional<std::string> warning_;
};

struct remote_step {
  /// Called once the commands before it are done, unless the queue has failed.
  waiter start;
  /// Gets its verdict when it has ended, if it was started.
  std::shared_ptr<const gate> end;
  /// Hears of the queue's failure, if that comes before the step has succeeded.
  waiter call_off;
  std::shared_ptr<joint_failure> joint;
};

class queue_flow {
public:
  /// Opens the queue on the node, until this is destroyed.
  queue_flow(std::shared_ptr<net::link> wire, std::uint32_t device);
  queue_flow(const queue_flow&) = delete;
  queue_flow& operator=(const queue_flow&) = delete;
  ~queue_flow();

  messages::resource_id id() const { return id_; }
  std::uint32_t device() const { return device_; }
  bool is_idle() const { return backlog_.empty() && sent_.empty(); }
  bool has_failed() const { return failure_.has_value(); }
  /// By the queue's owner, and not merely by what waits for the queue.
  bool was_failure_seen() const { return failure_seen_; }
  /// Needs no lock.
  void note_failure_seen() { failure_seen_ = true; }
  /// For more work, which may hold host data until it is sent.
  bool has_room_for(bool holds_data) const;

  void push(queued_step next);
  void push(std::shared_ptr<const gate> hold);
  void push(remote_step next);
  /// Fails the queue once its earlier work is done.
  void refuse(error cause, std::shared_ptr<joint_failure> joint = {});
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

private:
  struct listener {
    waiter call;
    bool is_owner = true;
  };

  using entry = std::variant<queued_step, std::shared_ptr<const gate>, listener, remote_step>;

  struct pending_read {
    std::span<std::byte> destination;
    std::shared_ptr<void> owner;
  };

  bool take_next(flow_context& shared);
  bool passes(const gate& hold);
  bool run(remote_step& next, flow_context& shared);
  bool is_fenced(const queued_step& next, flow_context& shared) const;
  void call_off(remote_step& unfinished, flow_context& shared);
  bool send_part(queued_step& next, flow_context& shared);
  void send(messages::queue_step step, std::uint64_t size_bytes, flow_context& shared);
  void mark(listener done, flow_context& shared);
  void retire_front(flow_context& shared);
  bool has_room() const;

  const std::shared_ptr<net::link> wire_;
  const std::uint32_t device_;
  const messages::resource_id id_ = os::next_id();

  os::ring<entry> backlog_;
  std::uint64_t backlog_bytes_ = 0;
  /// The bytes of each step that the node has and has not reported.
  os::ring<std::uint64_t> sent_;
  std::uint64_t sent_bytes_ = 0;
  std::uint64_t completed_ = 0;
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
  bool failure_passed_on_ = false;
  std::shared_ptr<joint_failure> joint_;
};

} // namespace gpubridge::client
