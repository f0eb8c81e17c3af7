#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "cluster/transport/link.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {

/// Lets the test's thread wait for what a link delivers.
class recorder final : public net::link_handler {
public:
  void on_message(messages::message incoming) override {
    const std::scoped_lock lock(mutex_);
    messages_.push_back(std::move(incoming));
    changed_.notify_all();
  }

  void on_closed(const error& cause) override {
    const std::scoped_lock lock(mutex_);
    end_ = cause;
    changed_.notify_all();
  }

  messages::message next() {
    std::unique_lock lock(mutex_);
    REQUIRE(changed_.wait_for(lock, patience, [this] { return !messages_.empty(); }));
    auto first = std::move(messages_.front());
    messages_.pop_front();
    return first;
  }

  result<void> end() {
    std::unique_lock lock(mutex_);
    REQUIRE(changed_.wait_for(lock, patience, [this] { return end_.has_value(); }));
    return fail(*end_);
  }

private:
  static constexpr std::chrono::seconds patience{30};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<messages::message> messages_;
  std::optional<error> end_;
};

} // namespace gpubridge::test
