#pragma once

// One subscription of a client. messages/topics.hpp has the protocol.
//
// It asks for the next page only once the one before has been taken, so a slow subscriber costs
// its client one page, and the topic nothing.

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include <gpubridge/topic.hpp>

#include "client/async/promise.hpp"
#include "messages/topics.hpp"

namespace gpubridge::client {

/// Safe to use from any thread.
class topic_reader : public std::enable_shared_from_this<topic_reader> {
public:
  using handler = std::function<void(const detail::topic_item&)>;

  /// No other caller shares the route of `topic`, whose flushes a waiting read would hold up.
  topic_reader(any_grain topic, std::chrono::milliseconds timeout)
      : topic_(std::move(topic)), timeout_(timeout) {}

  void start();
  future<void> ready();
  void await(detail::topic_wait wait, bool expires);
  /// In place of waits. It also hears the failure that ends the subscription.
  void listen(handler hear);
  void cancel();
  bool is_cancelled() const { return is_cancelled_; }

private:
  void ask();
  void on_page(result<bytes> answer);
  result<void> add_page(bytes encoded);
  /// Does all that has become due, and releases the lock.
  void advance(std::unique_lock<std::mutex>& lock);
  // These release the lock meanwhile, and say whether they have done anything.
  bool serve_wait(std::unique_lock<std::mutex>& lock);
  bool serve_listener(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  /// Empty once it has ended, as it keeps the cluster connected.
  std::optional<any_grain> topic_;
  const std::chrono::milliseconds timeout_;
  messages::topic::position position_;
  std::weak_ptr<detail::future_core> read_;
  std::deque<detail::topic_item> items_;
  std::deque<detail::topic_wait> waits_;
  std::vector<promise<void>> readiness_;
  std::shared_ptr<handler> listener_;
  std::optional<error> ended_by_;
  unsigned setbacks_ = 0;
  bool is_asking_ = false;
  bool is_advancing_ = false;

  /// Held while the listener runs, which may cancel.
  std::recursive_mutex listening_;
  std::atomic<bool> is_cancelled_ = false;
};

} // namespace gpubridge::client
