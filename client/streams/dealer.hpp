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
struct lane {
  /// Memory with `data` in it, for this job.
  any_buffer upload(dtype type, const shared_bytes& data);

  queue commands;
  std::optional<any_buffer> inbox{};
};

struct dealt_job {
  std::function<future<bytes>(lane&)> run;
  bool is_repeatable = true;
  /// For `dealer::portions`.
  std::uint64_t elements = 0;
};

/// The `partial`s of whole tiles that the host has.
dealt_job reducing(const tile_pass& pass, dtype type, shared_bytes tiles);

/// Gives each job to the device that has the fewest, and a repeatable one to another if that is
/// lost. The caller bounds how many are under way. Safe to use from any thread. It holds no anchor.
class dealer : public std::enable_shared_from_this<dealer> {
public:
  static std::shared_ptr<dealer> open(const cluster& owner, const device_filter& filter) {
    return std::make_shared<dealer>(owner, filter);
  }

  dealer(const cluster& owner, const device_filter& filter);

  future<bytes> submit(dealt_job job);

  std::size_t device_count() const;
  /// Of the jobs that have succeeded or are under way.
  std::vector<reducer_portion> portions() const;

private:
  struct worker {
    device where;
    std::vector<lane> idle{};
    std::size_t jobs = 0;
    std::uint64_t elements = 0;
    bool is_usable = true;
  };

  void attempt(const std::shared_ptr<const dealt_job>& job, const relay<bytes>& done,
               unsigned moves);
  std::pair<std::size_t, lane> take_lane(std::uint64_t elements);
  void give_back(std::size_t index, lane used, std::uint64_t elements,
                 const result<bytes>& outcome);
  void review_devices();

  const std::chrono::milliseconds timeout_;
  mutable std::mutex mutex_;
  device_choice choice_;
  std::vector<worker> workers_;
};

} // namespace gpubridge::client
