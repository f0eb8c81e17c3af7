#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "gpu/device.hpp"

namespace gpubridge::gpu {

/// Runs calls that may block, one at a time and in order.
class job_thread : public resource {
public:
  explicit job_thread(const char* name);
  ~job_thread() override;

  void post(std::function<void()> work) { enqueue({std::move(work), nullptr}); }

  /// The future keeps `work`, and what that holds.
  template <class Work>
  auto ask(Work work) {
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    auto answer = task->get_future();
    post([task] { (*task)(); });
    return answer;
  }

  /// `done` gets the result of `work`, unless `refuse` answers it first.
  template <class T>
  void request(std::function<result<T>()> work, callback<T> done) {
    const auto reply = std::make_shared<single_reply<T>>(std::move(done));
    enqueue({[reply, work = std::move(work)] { reply->send(work()); },
             [reply](const error& cause) { reply->send(fail(cause)); }});
  }

  /// Fails every request, present and future, with the first such cause. That includes the
  /// running one, which may be stuck in the driver. Posted work still runs.
  void refuse(const error& cause);

  /// Runs what is queued, and ends the thread.
  void stop();

private:
  struct job {
    std::function<void()> run;
    std::function<void(const error&)> refuse;
  };

  template <class T>
  class single_reply {
  public:
    explicit single_reply(callback<T> done) : done_(std::move(done)) {}

    void send(result<T> answer) {
      if (!sent_.exchange(true)) {
        std::exchange(done_, nullptr)(std::move(answer));
      }
    }

  private:
    callback<T> done_;
    std::atomic<bool> sent_ = false;
  };

  void enqueue(job next);
  /// Waits for a job; none once the thread should end.
  std::optional<job> take();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<job> jobs_;
  std::function<void(const error&)> refuse_running_;
  std::optional<error> refusal_;
  bool stopping_ = false;
  std::thread thread_;
};

template <class T>
bool is_ready(const std::future<T>& answer) {
  return answer.valid() && answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

} // namespace gpubridge::gpu
