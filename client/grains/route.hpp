#pragma once

// One caller's calls to one grain. messages/grains.hpp has the protocol.

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>

#include "client/grains/call_budget.hpp"
#include "client/grains/caller.hpp"
#include "client/grains/locator.hpp"
#include "client/hosting/callee.hpp"
#include "client/hosting/open_calls.hpp"
#include "client/hosting/work_tally.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge::client {

/// What all the routes of a client share.
struct route_context {
  route_context(std::weak_ptr<cluster_state> owner, const client_options& chosen);

  /// Whether one more failed one-way call may be logged in this second.
  bool may_log();

  const client_options options;
  const std::shared_ptr<grain_locator> locator;
  call_budget budget;
  work_tally work;
  /// Starts at random, so that a call's number also tells it from other clients' calls.
  std::atomic<std::uint64_t> last_call;
  /// What traces call the client.
  const std::string name;
  std::atomic<std::int64_t> logged_in_second = 0;
  std::atomic<unsigned> logged_lines = 0;
};

/// Safe to use from any thread.
class grain_route final : public callee, public std::enable_shared_from_this<grain_route> {
public:
  /// With a `refusal`, every call fails so. `seen` is what `last_seen` gave for the route before.
  grain_route(std::shared_ptr<route_context> context, std::string name,
              std::optional<error> refusal, messages::change_mark seen = {});
  grain_route(const grain_route&) = delete;
  grain_route& operator=(const grain_route&) = delete;
  ~grain_route() override;

  const std::string& name() const { return name_; }
  std::shared_ptr<cluster_state> client() const { return context_->locator->owner(); }
  /// For the calls from now on.
  void use_for(const caller_identity& caller);
  /// Before the first call: has the grain move to the node with that incarnation.
  void lead_to(std::uint64_t destination) { destination_ = destination; }

  // As in `any_grain`. The `claims` are those of the buffers among the arguments.
  future<bytes> call(std::string method, bytes arguments, std::vector<shared_buffer> claims = {});
  void send(std::string method, bytes arguments, std::vector<shared_buffer> claims = {});
  void refuse_send(error cause);
  future<void> flush();
  future<void> credit();
  void place_near(messages::device_place holder);

  /// As in `hosting::succeed_other_callers`.
  void succeed_others(std::function<bool()> is_current);

  future<messages::found_cycle> probe(messages::probe_grain search) override;
  void recall(const detail::dependency& wait, const error& cause) override;

  /// If a new route would do as well, the mark that it needs.
  std::optional<messages::change_mark> last_seen();

  /// Fails the calls that are not sent, and all later ones.
  void close(const error& cause);

private:
  using time_point = std::chrono::steady_clock::time_point;

  struct outgoing_call {
    std::string method;
    shared_bytes arguments{};
    /// Empty for a one-way call.
    std::optional<promise<bytes>> answer{};
    std::vector<shared_buffer> claims{};
    std::shared_ptr<open_calls> counted_in{};
    /// From `open_publications`.
    std::shared_ptr<void> publication{};
    time_point made_at = net::running_time();
    bool is_sent = false;
    bool is_abandoned = false;
    /// It counts in the client's `work_tally`.
    bool is_work = false;
    /// As in `open_calls`.
    bool is_marked = false;
    /// Of `tell_topic_of_loss`.
    bool is_notice = false;
    /// 0 while it is being sent.
    messages::request_id request = 0;
    std::unique_ptr<error> recalled_for{};

    /// What it takes of a budget.
    std::uint64_t size_bytes() const;
  };
  using call_map = std::map<std::uint64_t, outgoing_call>;

  /// The call's number.
  result<std::uint64_t> submit(outgoing_call call);
  void abandon(std::uint64_t number);
  /// Frees the buffers of a call that has failed, unless the grain has taken them.
  void redeem(const outgoing_call& call) const;
  /// Tallies a failure that comes of a node that stops or has gone.
  void note_if_cut_off(const error& cause) const;
  void on_answer(std::uint64_t number, const std::shared_ptr<connection>& node,
                 messages::reply_body body);
  /// Unless a later message has done so.
  void tell_topic_of_loss();
  void search();
  void on_found(grain_locator::outcome found);

  // With the lock held.
  const std::string& caller_name() const { return open_calls_ ? caller_name_ : context_->name; }
  /// Releases the lock meanwhile.
  void ask_to_drop(const outgoing_call& call, std::unique_lock<std::mutex>& lock) const;
  void put_back(call_map::iterator call, const error& cause);
  void end(call_map::iterator call, result<bytes> outcome);
  void keep_for_flush(error cause);
  void note_lost_message();
  void end_overdue(const error& cause);
  bool send_next(std::unique_lock<std::mutex>& lock);
  /// Of a call that has ended, with no lock held.
  void report(const outgoing_call& call, result<bytes> outcome);
  /// Does all that has become due, and releases the lock.
  void advance(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<route_context> context_;
  const std::string name_;
  /// As `messages::call_grain::caller`.
  const std::uint64_t identity_;
  call_budget budget_;

  std::mutex mutex_;
  std::optional<error> refusal_;
  /// As in `caller_identity`.
  std::string caller_name_;
  std::shared_ptr<open_calls> open_calls_;
  std::uint64_t destination_ = 0;
  call_map calls_;
  std::vector<std::pair<outgoing_call, result<bytes>>> ended_;
  /// By the number of the last call that each waits for.
  std::multimap<std::uint64_t, promise<void>> flushes_;
  std::optional<error> one_way_failure_;
  bool was_failure_logged_ = false;
  /// The grain is a topic, and has yet to hear that a message for it has failed.
  bool has_lost_a_message_ = false;
  bool will_tell_of_loss_ = false;
  /// Of the last answer, if the grain had not saved its changes by then.
  messages::change_mark seen_;
  /// The store of the last ticket, and the latest revision in an answer from there.
  messages::store_stamp stamp_;
  /// For the next call that has an answer, or the next flush.
  std::unique_ptr<error> rollback_;

  std::optional<grain_place> place_;
  /// Those of the calls in flight, even once `place_` is given up.
  std::shared_ptr<connection> node_;
  std::uint64_t entry_ = 0;
  std::optional<messages::device_place> near_;
  std::unique_ptr<std::function<bool()>> is_current_;
  std::uint64_t last_sent_ = 0;
  std::size_t in_flight_ = 0;
  /// One thread sends at a time, and without the lock, since a node in this process may answer at
  /// once.
  bool is_sending_ = false;
  bool is_searching_ = false;
  bool needs_fence_ = false;
  bool was_found_ = false;

  // Since the last call that was run.
  unsigned setbacks_ = 0;
  unsigned detour_ = 0;
  time_point stalled_since_;
};

} // namespace gpubridge::client
