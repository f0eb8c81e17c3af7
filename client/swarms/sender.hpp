#pragma once

// One sender's messages to one swarm. messages/swarms.hpp has the protocol.

#include <bitset>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>

#include <gpubridge/swarm.hpp>

#include "client/async/promise.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/swarms.hpp"

namespace gpubridge::client {

/// It lasts while it has handles or messages. Safe to use from any thread.
class swarm_sender : public std::enable_shared_from_this<swarm_sender> {
public:
  using delivery = messages::swarm::delivery;

  /// `client` has no anchor.
  swarm_sender(const cluster& client, std::string name);
  swarm_sender(const swarm_sender&) = delete;
  swarm_sender& operator=(const swarm_sender&) = delete;
  ~swarm_sender();

  /// Once, and first.
  void open(const messages::swarm::open& wanted);
  /// When its last handle has gone.
  void on_abandoned();

  const cluster& client() const { return client_; }
  const std::string& name() const { return name_; }
  /// That of the swarm, once it is open.
  future<std::uint64_t> identity();

  std::uint32_t add_use(messages::swarm::handler_use use);
  void send(std::uint32_t use, delivery kind, std::span<const std::uint64_t> keys,
            std::span<const std::byte> messages);
  future<bytes> ask(std::uint32_t use, std::span<const std::uint64_t> keys,
                    std::span<const std::byte> messages, answering when);
  /// Unless it `reports`, it leaves the failures of messages for the next.
  future<void> flush(bool reports = true);
  future<void> credit();

private:
  using time_point = std::chrono::steady_clock::time_point;

  struct answer_set {
    bytes values{};
    std::size_t missing = 0;
    bool is_at_once = false;
    std::optional<error> failure{};
    promise<bytes> done{};
  };

  struct ask_slot {
    std::shared_ptr<answer_set> answers;
    std::size_t index = 0;
    std::uint8_t use = 0;
    bool is_answered = false;
  };

  struct kept_batch {
    std::uint64_t number = 0;
    std::shared_ptr<std::byte[]> content{};
    std::size_t size_bytes = 0;
    std::size_t room_bytes = 0;
    std::size_t answer_bytes = 0;
    std::vector<ask_slot> asks{};
    /// The uses of its one-way messages.
    std::bitset<256> sends{};
    /// The latest.
    messages::swarm::receipt receipt{};
    /// Once it has been sent, and so takes no more messages.
    std::optional<std::uint64_t> sent_after{};

    std::size_t cost_bytes() const {
      return sizeof(kept_batch) + size_bytes + answer_bytes + (asks.size() * sizeof(ask_slot));
    }
    void make_room(std::size_t wanted_bytes);
  };

  /// The batches for one partition.
  struct lane {
    any_grain grain;
    std::deque<kept_batch> batches{};
    /// Those before it have their receipts from the present run.
    std::size_t next = 0;
    /// A call is under way, or a pause after one.
    bool is_busy = false;
    /// The partition has said that it has the next batch.
    bool is_pending = false;
    bool was_used = false;
    unsigned setbacks = 0;
    time_point stalled_since{};
  };

  struct submission {
    std::uint32_t use = 0;
    delivery kind = delivery::send;
    std::span<const std::uint64_t> keys;
    std::span<const std::byte> messages;
    std::shared_ptr<answer_set> answers{};
    /// Of the first key, among the answers.
    std::size_t first = 0;
  };

  struct waiting_flush {
    /// The last batch that it waits for.
    std::uint64_t last = 0;
    bool reports = true;
    promise<void> done{};
  };

  result<void> submit(const submission& all);
  result<void> check(const submission& given) const;
  void on_opened(result<messages::swarm::progress> answer);
  void on_progress(const result<messages::swarm::progress>& answer);
  void on_receipt(std::uint32_t partition, messages::swarm::run_id run, result<bytes> answer);
  void on_tick();

  // With the lock held. What must be done without it goes into `deferred_`.
  void append(const submission& given);
  void append_to(std::uint32_t partition, const submission& given, std::size_t index);
  void send_next(std::uint32_t partition);
  void pause_lane(std::uint32_t partition, const error& cause);
  void take_receipt(lane& own, messages::swarm::receipt receipt);
  /// Whether any waits for the cut.
  bool give_answers(kept_batch& batch, bool is_final);
  void release_covered(lane& own);
  void take_progress(const messages::swarm::progress& latest);
  void ask_for_progress();
  /// To the partitions and the coordinator, as far as they are due.
  void make_calls();
  void look_for_new_hosts();
  void settle_flushes();
  bool has_room() const;
  /// The messages stay.
  void fail_waiters(const error& cause);
  /// For good.
  void close(const error& cause);
  void pause_all(const error& cause);
  /// Does all that has become due, and releases the lock.
  void advance(std::unique_lock<std::mutex>& lock);

  const cluster client_;
  const std::string name_;
  const std::uint64_t id_;
  const client_options options_;

  std::mutex mutex_;
  std::condition_variable room_made_;
  std::vector<std::function<void()>> deferred_;
  std::vector<messages::swarm::handler_use> uses_;
  /// Until it is open, when the partitions are known.
  std::vector<std::function<void()>> early_;
  std::vector<promise<std::uint64_t>> awaiting_identity_;
  std::vector<std::shared_ptr<answer_set>> early_answers_;
  std::vector<lane> lanes_;
  /// Those that have been given a message while they were idle.
  std::vector<std::uint32_t> stirred_;
  messages::swarm::progress known_;
  std::optional<error> closed_by_;
  std::deque<waiting_flush> flushes_;
  std::vector<promise<void>> credits_;
  /// For the next flush.
  std::optional<error> refusal_;
  std::uint64_t reported_failures_ = 0;
  std::set<std::uint64_t> members_seen_;

  std::uint64_t last_batch_ = 0;
  /// Of all that it keeps, and of that which has no receipt yet.
  std::size_t kept_bytes_ = 0;
  std::size_t unsent_bytes_ = 0;
  /// The latest in any receipt, and in one for whose cut an ask waits.
  std::uint64_t last_cut_ = 0;
  std::uint64_t asked_cut_ = 0;
  bool is_cut_due_ = false;
  bool is_broken_ = false;
  /// It waits for the coordinator, or pauses before it asks that.
  bool is_asking_ = false;
  bool is_paused_ = false;
  bool is_ticking_ = false;
  bool is_abandoned_ = false;
  /// Among its client's open work.
  bool is_counted_ = false;
  unsigned pauses_ = 0;
};

} // namespace gpubridge::client
