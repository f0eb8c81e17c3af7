#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>

#include "cluster/runtime/actor.hpp"
#include "cluster/runtime/timers.hpp"
#include "cluster/store/store.hpp"

namespace gpubridge::net {

/// One lease of this node's, from its grant to its end. Safe to use from any thread.
class lease_term {
public:
  /// Unlike the steady clock, this one runs on while the machine sleeps.
  static std::chrono::nanoseconds now();

  explicit lease_term(messages::lease_id id) : id_(id) {}

  messages::lease_id id() const { return id_; }

  /// Whether the store is certain to have the lease still. One that has lapsed holds again if a
  /// renewal gets through.
  bool holds() const { return now() < certain_until_.load(); }
  bool has_ended() const { return has_ended_; }

  void extend(std::chrono::nanoseconds until) { certain_until_ = until; }
  void end();

  /// What the last renewal failed with; empty if it got through.
  void note_failure(std::string cause);
  /// Why the node does not use the store, to follow the node's name.
  std::string trouble() const;

private:
  const messages::lease_id id_;
  std::atomic<std::chrono::nanoseconds> certain_until_{};
  std::atomic<bool> has_ended_ = false;
  mutable std::mutex mutex_;
  std::string failure_;
};

/// Keeps this node under a lease: renews it, and takes a new one when it has ended.
class lease_keeper {
public:
  /// Hears of each new term. The one before has ended by then.
  using listener = std::function<void(std::shared_ptr<const lease_term>)>;

  lease_keeper(actor_ref<lease_keeper> self, store& shared, std::chrono::milliseconds lifetime)
      : self_(std::move(self)), store_(shared), lifetime_(lifetime) {}
  lease_keeper(const lease_keeper&) = delete;
  lease_keeper& operator=(const lease_keeper&) = delete;
  ~lease_keeper() { cancel_timer(timer_); }

  /// If the first grant fails, `done` says so and nothing more is tried.
  void start(listener on_term, store::handler<void> done);

  /// Ends the term, so that others need not wait for it to run out.
  void resign(const store::handler<void>& done);

private:
  void ask();
  void on_answer(std::chrono::nanoseconds asked_at, const result<messages::lease_status>& status);
  void revoke(const store::handler<void>& done);

  actor_ref<lease_keeper> self_;
  store& store_;
  const std::chrono::milliseconds lifetime_;
  listener on_term_;
  store::handler<void> on_started_;
  std::shared_ptr<lease_term> term_;
  timer_id timer_ = 0;
  bool has_warned_ = false;
  bool has_resigned_ = false;
};

} // namespace gpubridge::net
