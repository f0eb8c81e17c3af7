#include "gpu/compiler/worker.hpp"

#include <atomic>
#include <cassert>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

#include <fmt/format.h>

#include "gpu/compiler/worker_process.hpp"
#include "messages/linked_files.hpp"

namespace gpubridge::gpu::compiler {

namespace {

std::uint64_t text_bytes(const messages::compile_job& job) {
  const auto& options = job.code.options;
  std::uint64_t total = job.code.text.size();
  for (const auto& included : options.headers) {
    total += included.name.size() + included.text.size();
  }
  for (const auto* list : {&options.defines, &options.flags, &job.instances}) {
    for (const auto& text : *list) {
      total += text.size();
    }
  }
  return total;
}

} // namespace

/// The state that a worker shares with its thread, which outlives it where `done` destroys it.
class worker::driver {
public:
  struct request {
    std::shared_ptr<const messages::compile_job> job;
    std::function<void(job_outcome)> done;
  };

  explicit driver(const node_limits& limits) : limits_(limits) {}

  void post(request work) {
    const std::scoped_lock lock(mutex_);
    assert(!waiting_);
    waiting_ = std::move(work);
    cancelled_ = stopping_;
    changed_.notify_one();
  }

  void cancel() { cancelled_ = true; }

  void stop() {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    cancelled_ = true;
    changed_.notify_one();
  }

  void serve() {
    while (const auto work = next_request()) {
      work->done(run(*work->job));
    }
    process_.reset();
    dying_.clear();
  }

private:
  std::optional<request> next_request() {
    std::unique_lock lock(mutex_);
    const auto called = [this] { return waiting_ || stopping_; };
    do {
      std::erase_if(dying_, [](worker_process& process) { return process.kill(); });
    } while (!dying_.empty() && !changed_.wait_for(lock, std::chrono::milliseconds(10), called));
    changed_.wait(lock, called);
    return std::exchange(waiting_, std::nullopt);
  }

  job_outcome run(const messages::compile_job& job) {
    if (const auto size = text_bytes(job);
        size > limits_.source_bytes && job.deferred_symbol.empty()) {
      return messages::give_up(
          {errc::limit_exceeded,
           fmt::format("{} has {} bytes with its headers, over the limit source_bytes, {}",
                       job.code.name, size, limits_.source_bytes)});
    }
    if (process_ && !(process_->is_fit() && process_->serves(job.target))) {
      retire_process();
    }
    if (!process_) {
      auto started = worker_process::start(limits_, job.target);
      if (!started) {
        return messages::give_up(started.error());
      }
      process_ = std::move(*started);
    }
    auto answer = process_->run(job, cancelled_);
    // Once nvJitLink has rejected some PTX, it reports success for later links that fail. An
    // OpenCL driver keeps a job's files, which the next must not be able to include.
    if (!answer || (!*answer && job.code.written_in != language::cuda) || job.target.is_opencl() ||
        !process_->is_fit()) {
      retire_process();
    }
    if (!answer && answer.error().code == errc::limit_exceeded) {
      answer.error().message += fmt::format(", for {}", job.code.name);
    }
    return answer ? std::move(*answer) : messages::give_up(answer.error());
  }

  /// The kernel takes its time to tear down gigabytes, and the next job need not wait for that.
  void retire_process() {
    process_->kill();
    dying_.push_back(*std::exchange(process_, std::nullopt));
  }

  const node_limits limits_;
  std::atomic<bool> cancelled_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<request> waiting_;
  bool stopping_ = false;

  // Only the worker's thread touches these.
  std::optional<worker_process> process_;
  std::vector<worker_process> dying_;
};

worker::worker(const node_limits& limits)
    : driver_(std::make_shared<driver>(limits)), thread_([shared = driver_] { shared->serve(); }) {}

worker::~worker() {
  driver_->stop();
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void worker::start(std::shared_ptr<const messages::compile_job> job,
                   std::function<void(job_outcome)> done) {
  driver_->post({std::move(job), std::move(done)});
}

void worker::cancel() {
  driver_->cancel();
}

} // namespace gpubridge::gpu::compiler
