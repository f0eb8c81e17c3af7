#include "cluster/transport/client_link.hpp"

#include <atomic>
#include <mutex>
#include <vector>

#include "cluster/runtime/timers.hpp"

namespace gpubridge::net {

namespace {

class client_link final : public link,
                          public link_handler,
                          public std::enable_shared_from_this<client_link> {
public:
  explicit client_link(std::function<std::shared_ptr<link>()> dial)
      : dial_(std::move(dial)), socket_(dial_()) {}

  void start(std::shared_ptr<link_handler> handler) override {
    handler_ = std::move(handler);
    const std::scoped_lock lock(mutex_);
    greet();
  }

  void send(messages::message outgoing, urgency when) override {
    if (!is_open_) {
      const std::scoped_lock lock(mutex_);
      if (!is_open_) {
        if (!is_closed_) {
          held_.push_back(std::move(outgoing));
        }
        return;
      }
    }
    socket_->send(std::move(outgoing), when);
  }

  void flush() override {
    if (is_open_) {
      socket_->flush();
    }
  }

  void close(error cause) override {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    socket_->close(std::move(cause));
  }

  bool in_process() const override { return false; }

  void on_message(messages::message incoming) override {
    if (!std::holds_alternative<messages::client_greeting>(incoming)) {
      handler_->on_message(std::move(incoming));
      return;
    }
    std::vector<messages::message> due; // Destroyed outside the lock.
    const std::scoped_lock lock(mutex_);
    due.swap(held_);
    for (const auto& message : due) {
      socket_->send(message, urgency::deferred);
    }
    socket_->flush();
    is_open_ = true;
  }

  void on_lull() override { handler_->on_lull(); }

  void on_closed(const error& cause) override {
    std::unique_lock lock(mutex_);
    if (!is_open_ && !is_closed_ && is_loss(cause.code) && time_paused() > paused_at_dial_) {
      socket_ = dial_();
      greet();
      return;
    }
    is_closed_ = true;
    const auto unsent = std::exchange(held_, {});
    lock.unlock();
    std::exchange(handler_, nullptr)->on_closed(cause);
  }

private:
  void greet() {
    paused_at_dial_ = time_paused();
    socket_->send(messages::client_greeting{}, urgency::deferred);
    socket_->start(shared_from_this());
  }

  const std::function<std::shared_ptr<link>()> dial_;
  /// The I/O thread's own, once the link has started.
  std::shared_ptr<link_handler> handler_;

  std::mutex mutex_;
  /// It stays as it is once the link is open.
  std::shared_ptr<link> socket_;
  std::atomic<bool> is_open_ = false;
  bool is_closed_ = false;
  std::vector<messages::message> held_;
  std::chrono::nanoseconds paused_at_dial_{};
};

} // namespace

std::shared_ptr<link> make_client_link(std::function<std::shared_ptr<link>()> dial) {
  return std::make_shared<client_link>(std::move(dial));
}

} // namespace gpubridge::net
