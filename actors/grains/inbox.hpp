#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <gpubridge/grain_type.hpp>

#include "cluster/transport/channel.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

enum class call_source : std::uint8_t {
  own_grain,
  /// A grain of another node, which is finishing its work for a stop.
  finishing_grain,
  outside,
};

struct waiting_call {
  const detail::grain_method* method = nullptr;
  messages::call_grain message;
  net::channel::reply_handler respond;
  /// Where the answer goes; `respond` keeps it alive.
  net::link* caller = nullptr;
  std::chrono::steady_clock::time_point arrived_at = os::now();
  std::chrono::steady_clock::time_point started_at{};
};

/// The calls that wait for a grain, or for any of a pool of stateless workers, and the round that
/// their tickets must have. Safe to use from any thread.
class grain_inbox {
public:
  class taker {
  public:
    virtual ~taker() = default;

    /// With no lock of the inbox's held. It must not run the grain on this thread.
    virtual void wake() = 0;
    /// Likewise, when it is busy and a call has come that need not wait for that.
    virtual void on_interleaved_call() = 0;
  };

  /// `tally` counts the calls that wait, here and in the device's other inboxes.
  grain_inbox(std::uint64_t limit, std::atomic<std::uint64_t>& tally)
      : limit_(limit), tally_(tally) {}

  /// Nothing if it takes no calls from there. A `fence` ends the tickets that were given before.
  std::optional<std::uint64_t> admit(bool fence, call_source from);

  /// For a call that may be bounced without being offered. False if that round had ended already.
  bool end_round(std::uint64_t round);

  /// The answer, if it does not take the call.
  std::optional<messages::grain_answer> offer(waiting_call call, call_source from);
  void withdraw(std::uint64_t number);

  bool is_empty() const;
  /// Whether a call waits. If not, the next one wakes `idle`.
  bool poll(const std::shared_ptr<taker>& idle);
  /// The first call, and if its method takes a span, those of that method that follow it. If its
  /// caller is far behind with reading, all of that caller's are bounced instead.
  std::list<waiting_call> take();
  std::uint64_t calls_taken() const;

  /// Before the first call.
  void interleave_in(std::weak_ptr<taker> grain) { interleaver_ = std::move(grain); }
  bool may_have_interleaved() const { return may_have_interleaved_; }
  /// The calls of interleaved methods that have no call of their own caller's ahead of them.
  std::list<waiting_call> take_interleaved();

  /// Bounces new calls from now on.
  void seal();
  bool is_sealed() const;
  /// The same for those from `call_source::outside` alone.
  void set_closed_to_outside(bool is_closed);
  /// Has the callers send the waiting calls again, wherever the grain is by then.
  void bounce_waiting(const error& cause);
  /// The same, and every caller needs a new ticket.
  void end_tickets(const error& cause);
  void fail_waiting(const error& cause);

private:
  bool refuses(call_source from) const {
    return is_sealed_ || (is_closed_to_outside_ && from == call_source::outside);
  }
  void answer_waiting(const messages::grain_answer& answer);

  const std::uint64_t limit_;
  std::atomic<std::uint64_t>& tally_;
  mutable std::mutex mutex_;
  std::list<waiting_call> calls_;
  std::vector<std::weak_ptr<taker>> idle_;
  std::weak_ptr<taker> interleaver_;
  std::uint64_t round_ = 0;
  std::uint64_t calls_taken_ = 0;
  std::atomic<bool> may_have_interleaved_ = false;
  bool is_sealed_ = false;
  bool is_closed_to_outside_ = false;
};

inline messages::grain_answer bounce(error cause) {
  return {{}, std::move(cause), true};
}

} // namespace gpubridge::actors
