#include "client/programs/source/nvcc_threads.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <list>
#include <thread>

#include "os/allotment.hpp"
#include "os/fork.hpp"
#include "os/simulated_process.hpp"
#include "os/thread.hpp"

namespace gpubridge::client {

namespace {

constexpr std::size_t max_waiting = 1024;
constexpr std::chrono::seconds ending_patience{2};

struct task_list {
  std::mutex mutex;
  std::condition_variable thread_ended;
  std::deque<nvcc_task> waiting;
  /// For each thread, what stops its task.
  std::list<std::stop_source> threads;
  bool is_ending = false;
};

void serve(task_list& tasks, std::list<std::stop_source>::iterator own) {
  std::unique_lock lock(tasks.mutex);
  while (!tasks.waiting.empty() && !tasks.is_ending) {
    auto task = std::move(tasks.waiting.front());
    tasks.waiting.pop_front();
    *own = task.stop;
    lock.unlock();
    task.work();
    lock.lock();
    const bool reports = !tasks.is_ending;
    lock.unlock();
    if (reports) {
      task.report();
    }
    task = {};
    lock.lock();
  }
  tasks.threads.erase(own);
  tasks.thread_ended.notify_all();
}

} // namespace

result<void> start_nvcc_task(nvcc_task task) {
  if (os::simulated != nullptr) {
    os::thread([own = std::move(task)] {
      own.work();
      own.report();
    }).detach();
    return {};
  }
  [[maybe_unused]] static const int ends_at_exit = std::atexit(end_nvcc_tasks);
  auto& tasks = os::per_process<task_list>();
  const std::scoped_lock lock(tasks.mutex);
  if (tasks.waiting.size() >= max_waiting) {
    return fail(errc::overloaded, std::to_string(max_waiting) + " compiles already wait for nvcc");
  }
  tasks.waiting.push_back(std::move(task));
  if (tasks.threads.size() < std::max(os::allotted_cores(), 2U)) {
    std::thread(serve, std::ref(tasks), tasks.threads.emplace(tasks.threads.end())).detach();
  }
  return {};
}

void end_nvcc_tasks() {
  auto& tasks = os::per_process<task_list>();
  std::unique_lock lock(tasks.mutex);
  tasks.is_ending = true;
  for (auto& stop : tasks.threads) {
    stop.request_stop();
  }
  tasks.thread_ended.wait_for(lock, ending_patience, [&] { return tasks.threads.empty(); });
}

} // namespace gpubridge::client
