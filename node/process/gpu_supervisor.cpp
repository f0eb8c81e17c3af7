#include "node/process/gpu_supervisor.hpp"

#include <fmt/core.h>

#include "node/process/restart_policy.hpp"
#include "os/log.hpp"

namespace gpubridge::node {

namespace {

using std::chrono::steady_clock;

std::string describe(const std::string& gpu, const error& cause) {
  return fmt::format("{} is out of service: {}", gpu, cause.message);
}

} // namespace

gpu_supervisor::gpu_supervisor(options chosen, const stop_flag& stop)
    : options_(std::move(chosen)), stop_(stop) {
  for (const auto& gpu : options_.gpus) {
    std::promise<result<void>> first_start;
    first_starts_.push_back(first_start.get_future());
    threads_.emplace_back(&gpu_supervisor::keep_running, this, gpu, std::move(first_start));
  }
}

gpu_supervisor::~gpu_supervisor() {
  stop_.set();
}

result<void> gpu_supervisor::await_first_starts() {
  for (auto& first_start : first_starts_) {
    if (auto outcome = first_start.get(); !outcome) {
      return outcome;
    }
  }
  return {};
}

std::map<std::string, std::string> gpu_supervisor::addresses() const {
  const std::scoped_lock lock(mutex_);
  auto all = addresses_;
  for (const auto& gpu : options_.gpus) {
    all.try_emplace(gpu);
  }
  return all;
}

result<void> gpu_supervisor::await_stops() {
  threads_.clear();
  return last_words_;
}

void gpu_supervisor::keep_running(const std::string& gpu, std::promise<result<void>> first_start) {
  restart_policy policy;
  bool first = true;
  do {
    auto child = start_child(gpu);
    if (child) {
      mark_serving(gpu);
    } else if (first && options_.required && !stop_.is_set()) {
      first_start.set_value(fail(child.error().code, describe(gpu, child.error())));
      return;
    } else {
      mark_down(gpu, child.error());
    }
    if (std::exchange(first, false)) {
      first_start.set_value({});
    }
    if (child) {
      policy.on_serving(steady_clock::now());
      watch_child(gpu, *child);
    }
  } while (!stop_.wait(policy.on_ended(steady_clock::now())));
}

/// Returns once it has ended.
void gpu_supervisor::watch_child(const std::string& gpu, node_process& child) {
  // A child that serves has only failure left to report.
  const auto heard = child.next_report(until_stopped, &stop_);
  const bool is_last = stop_.is_set();
  if (!heard) {
    mark_down(gpu, heard.error());
  }
  auto stopped = child.stop(options_.on_progress);
  if (!heard && heard.error().code != errc::cancelled) {
    stopped = fail(heard.error());
  }
  if (is_last && !stopped) {
    const std::scoped_lock lock(mutex_);
    last_words_ = fail(stopped.error().code, gpu + ": " + stopped.error().message);
  }
}

result<node_process> gpu_supervisor::start_child(const std::string& gpu) {
  orders wanted{.part = role::gpu, .settings = options_.settings};
  wanted.settings.resources.devices = {gpu};
  auto child = node_process::start(options_.command, wanted);
  if (!child) {
    return child;
  }
  const auto heard = child->next_report(gpu_start_patience, &stop_);
  if (!heard) {
    return fail(heard.error());
  }
  os::log_info(fmt::format("process {} serves {} on {}", child->id(), gpu, heard->address));
  const std::scoped_lock lock(mutex_);
  addresses_[gpu] = heard->address;
  return child;
}

void gpu_supervisor::mark_serving(const std::string& gpu) {
  const std::scoped_lock lock(mutex_);
  if (problems_.erase(gpu) != 0) {
    os::log_warning(gpu + " is in service again");
    publish_problems();
  }
}

void gpu_supervisor::mark_down(const std::string& gpu, const error& cause) {
  const auto problem = describe(gpu, cause);
  const std::scoped_lock lock(mutex_);
  addresses_.erase(gpu);
  if (!stop_.is_set() && std::exchange(problems_[gpu], problem) != problem) {
    os::log_error(problem + "; starting it again");
    publish_problems();
  }
}

void gpu_supervisor::publish_problems() const {
  std::vector<std::string> problems;
  problems.reserve(problems_.size());
  for (const auto& [gpu, problem] : problems_) {
    problems.push_back(problem);
  }
  options_.on_problems(std::move(problems));
}

} // namespace gpubridge::node
