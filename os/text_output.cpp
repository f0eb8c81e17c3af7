#include "os/text_output.hpp"

#include <csignal>
#include <string_view>
#include <system_error>

#include <pthread.h>
#include <unistd.h>

#include "os/files.hpp"

namespace gpubridge::os {

namespace {

constexpr std::chrono::seconds period{1};
constexpr std::chrono::milliseconds longest_wait_a_period{100};

/// The thread may start before the application has blocked the signals that it waits for.
void leave_signals_to_others() {
  sigset_t signals;
  ::sigfillset(&signals);
  ::sigdelset(&signals, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

} // namespace

text_output::~text_output() {
  std::unique_lock lock(mutex_);
  is_ending_ = true;
  lock.unlock();
  news_.notify_one();
  if (thread_.joinable()) {
    thread_.join();
  }
}

bool text_output::write(std::string text) {
  std::unique_lock lock(mutex_);
  try {
    if (!thread_.joinable()) {
      thread_ = std::thread([this] { serve(); });
    }
  } catch (const std::system_error&) {
    return false;
  }
  if (waiting_bytes_ >= options_.max_waiting_bytes) {
    if (waiting_.empty() || waiting_.back().dropped == 0) {
      waiting_.emplace_back();
      ++accepted_;
    }
    ++waiting_.back().dropped;
    return false;
  }
  waiting_bytes_ += sizeof(piece) + text.size();
  waiting_.push_back({std::move(text)});
  ++accepted_;
  news_.notify_one();
  await_written(lock);
  return true;
}

void text_output::await_written(std::unique_lock<std::mutex>& lock) {
  const auto began = clock::now();
  if (began >= period_end_) {
    period_end_ = began + period;
    waited_ = {};
  }
  // Without time left, only until later text of the application's cannot overtake this.
  const bool has_time = waited_ < longest_wait_a_period;
  if (!progress_.wait_for(lock, longest_wait_a_period, [&, own = accepted_] {
        return written_ >= own || is_behind_ || (!has_time && is_writing_);
      })) {
    is_behind_ = true;
  }
  waited_ += clock::now() - began;
}

void text_output::flush(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  for (const auto last = accepted_; written_ < last;) {
    if (!progress_.wait_for(lock, patience,
                            [this, before = written_] { return written_ > before; })) {
      return;
    }
  }
}

void text_output::serve() {
  ::pthread_setname_np(::pthread_self(), "gb.output");
  leave_signals_to_others();
  while (true) {
    std::unique_lock lock(mutex_);
    news_.wait(lock, [this] { return is_ending_ || !waiting_.empty(); });
    if (waiting_.empty()) {
      return;
    }
    lock.unlock();
    if (options_.stream != nullptr) {
      ::flockfile(options_.stream);
      std::fflush(options_.stream);
    }
    write_all_waiting();
    if (options_.stream != nullptr) {
      ::funlockfile(options_.stream);
    }
  }
}

void text_output::write_all_waiting() {
  std::unique_lock lock(mutex_);
  is_writing_ = true;
  progress_.notify_all();
  while (!waiting_.empty()) {
    const auto next = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    // As with stdio, text that the descriptor refuses is lost.
    if (next.dropped == 0) {
      write_all(options_.descriptor, next.text);
    } else {
      write_all(options_.descriptor, options_.describe_gap(next.dropped));
    }
    lock.lock();
    waiting_bytes_ -= next.dropped == 0 ? sizeof(piece) + next.text.size() : 0;
    ++written_;
    progress_.notify_all();
  }
  is_writing_ = is_behind_ = false;
}

} // namespace gpubridge::os
