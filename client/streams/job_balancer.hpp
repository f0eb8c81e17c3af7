#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/arrays/reduction/tile_pass.hpp"
#include "client/async/relay.hpp"
#include "client/session/device_choice.hpp"

namespace gpubridge::client {

/// A queue that one job has to itself, with memory that the next can use again.
struct job_slot {
  /// Memory with `data` in it, for this job.
  any_buffer upload(dtype type, const shared_bytes& data);

  queue commands;
  std::optional<any_buffer> inbox{};
};

struct device_job {
  std::function<future<bytes>(job_slot&)> run;
  bool is_repeatable = true;
  /// For `job_balancer::portions`.
  std::uint64_t elements = 0;
};

/// The `partial`s of whole tiles that the host has.
device_job reducing(const tile_pass& pass, dtype type, shared_bytes tiles);

/// Gives each job to the device that has the fewest, and a repeatable one to another if that is
/// lost. The caller bounds how many are under way. Safe to use from any thread. It holds no anchor.
class job_balancer : public std::enable_shared_from_this<job_balancer> {
public:
  static std::shared_ptr<job_balancer> open(const cluster& owner, const device_filter& filter) {
    return std::make_shared<job_balancer>(owner, filter);
  }

  job_balancer(const cluster& owner, const device_filter& filter);

  future<bytes> submit(device_job job);

  std::size_t device_count() const;
  /// Of the jobs that have succeeded or are under way.
  std::vector<reducer_portion> portions() const;

private:
  struct target {
    device where;
    std::vector<job_slot> idle{};
    std::size_t jobs = 0;
    std::uint64_t elements = 0;
    bool is_usable = true;
  };

  void attempt(const std::shared_ptr<const device_job>& job, const relay<bytes>& done,
               unsigned moves);
  std::pair<std::size_t, job_slot> take_slot(std::uint64_t elements);
  void give_back(std::size_t index, job_slot used, std::uint64_t elements,
                 const result<bytes>& outcome);
  void review_devices();

  const std::chrono::milliseconds timeout_;
  mutable std::mutex mutex_;
  device_choice choice_;
  std::vector<target> targets_;
};

} // namespace gpubridge::client
