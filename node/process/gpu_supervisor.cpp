#include "node/process/gpu_supervisor.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "node/process/device_plan.hpp"
#include "node/process/restart_policy.hpp"
#include "os/log.hpp"

namespace gpubridge::node {

namespace {

using std::chrono::steady_clock;

/// The subject of a problem that no single GPU has.
constexpr const char* all_gpus = "the GPUs";

std::string with_verb(const std::string& gpu) {
  return gpu + (gpu == all_gpus ? " are" : " is");
}

std::string describe(const std::string& gpu, const error& cause) {
  return fmt::format("{} out of service: {}", with_verb(gpu), cause.message);
}

} // namespace

gpu_supervisor::gpu_supervisor(options chosen, const stop_flag& stop)
    : options_(std::move(chosen)), stop_(stop) {
  if (options_.probed) {
    first_starts_ = supervise_share(*options_.probed);
  }
  for (const auto& gpu : options_.named) {
    first_starts_.push_back(supervise(gpu, ""));
  }
  if (!options_.probed) {
    mark_down(all_gpus, options_.probed.error());
    prober_ = std::jthread(&gpu_supervisor::keep_probing, this);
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
  return addresses_;
}

result<void> gpu_supervisor::await_stops() {
  prober_ = {};
  threads_.clear();
  return last_words_;
}

std::future<result<void>> gpu_supervisor::supervise(const std::string& gpu,
                                                    const std::string& uuid) {
  {
    const std::scoped_lock lock(mutex_);
    addresses_.try_emplace(gpu);
  }
  std::promise<result<void>> first_start;
  auto started = first_start.get_future();
  threads_.emplace_back(&gpu_supervisor::keep_running, this, gpu, uuid, std::move(first_start));
  return started;
}

std::vector<std::future<result<void>>>
gpu_supervisor::supervise_share(const std::vector<std::string>& uuids) {
  std::vector<std::future<result<void>>> started;
  const auto plan = plan_all_devices(static_cast<unsigned>(uuids.size()), options_.share);
  started.reserve(plan.gpus.size());
  for (const auto& gpu : plan.gpus) {
    started.push_back(supervise(gpu, uuid_of(gpu, uuids)));
  }
  return started;
}

void gpu_supervisor::keep_probing() {
  restart_policy policy;
  while (!stop_.wait(policy.on_ended(steady_clock::now()))) {
    const auto uuids = probe_gpus(options_.command, &stop_);
    if (uuids) {
      for (const auto& started : supervise_share(*uuids)) {
        started.wait();
      }
      mark_serving(all_gpus);
      return;
    }
    mark_down(all_gpus, uuids.error());
  }
}

void gpu_supervisor::keep_running(const std::string& gpu, std::string uuid,
                                  std::promise<result<void>> first_start) {
  restart_policy policy;
  bool first = true;
  do {
    auto child = start_child(gpu, uuid);
    if (child) {
      mark_serving(gpu);
    } else if (first && std::ranges::count(options_.named, gpu) != 0 && !stop_.is_set()) {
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

result<node_process> gpu_supervisor::start_child(const std::string& gpu, std::string& uuid) {
  orders wanted{.part = role::gpu,
                .settings = options_.settings,
                .gpu_uuid = uuid,
                .parent = options_.parent};
  wanted.settings.resources.devices = {gpu};
  auto child = node_process::start(options_.command, wanted);
  if (!child) {
    return child;
  }
  const auto heard = child->next_report(gpu_start_patience, &stop_);
  if (!heard) {
    return fail(heard.error());
  }
  if (!heard->gpu_uuids.empty()) {
    uuid = heard->gpu_uuids.front();
  }
  os::log_info(fmt::format("process {} serves {} on {}{}", child->id(), gpu, heard->address,
                           uuid.empty() ? "" : ", with the card " + uuid));
  const std::scoped_lock lock(mutex_);
  addresses_[gpu] = heard->address;
  return child;
}

void gpu_supervisor::mark_serving(const std::string& gpu) {
  const std::scoped_lock lock(mutex_);
  if (problems_.erase(gpu) != 0) {
    os::log_warning(with_verb(gpu) + " in service again");
    publish_problems();
  }
}

void gpu_supervisor::mark_down(const std::string& gpu, const error& cause) {
  const auto problem = describe(gpu, cause);
  const std::scoped_lock lock(mutex_);
  if (const auto address = addresses_.find(gpu); address != addresses_.end()) {
    address->second.clear();
  }
  if (!stop_.is_set() && std::exchange(problems_[gpu], problem) != problem) {
    os::log_error(problem + (gpu == all_gpus ? "; looking for them again" : "; starting it again"));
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
