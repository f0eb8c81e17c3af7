#pragma once

// Which compiler a program's jobs go to.
//
// A job goes to a node as it is, for NVRTC. If that cannot compile it, the client's nvcc turns it
// into PTX, on a thread of its own, and the node gets that as a second job. Where the source
// plainly has host code, the first job is left out.
//
// A launch does not wait to learn which it will be. The node is told that a second job may come,
// reports how the first went, and holds the program's launches until the client has answered.

#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "client/session/device_state.hpp"
#include "messages/linked_files.hpp"

namespace gpubridge::client {

/// For the jobs of one program, which differ only in their target. Safe to use from any thread.
class compile_route : public std::enable_shared_from_this<compile_route> {
public:
  using shared_job = std::shared_ptr<const messages::compile_job>;

  compile_route(const source& code, bool use_nvcc);

  bool uses_nvcc() const { return use_nvcc_; }

  /// Whether a compile that is asked for this template instance could add it.
  bool can_generate(const std::string& instance) const;

  /// The node's answer, a `compilation` or a `compile_failure`. What nvcc makes may have up to
  /// `limit_bytes`.
  future<messages::reply_body> ask(const std::shared_ptr<connection>& node, const shared_job& job,
                                   std::uint64_t limit_bytes);

  /// Defines `program` on its device.
  void define(const remote_resource& program, const shared_job& job, std::uint64_t limit_bytes);

private:
  using second_job = messages::compile_result<shared_job>;

  struct plan {
    /// Null where it is of no use to try.
    shared_job first;
    /// Null where there is no second job.
    shared_job for_nvcc;
  };

  /// What nvcc does for one target.
  struct run {
    compile_target target;
    std::optional<second_job> outcome{};
    std::vector<promise<second_job>> waiters{};
    std::size_t abandoned = 0;
    std::stop_source stop{};
  };

  plan plan_for(const shared_job& job);
  future<second_job> after_nvcc(const shared_job& job, messages::compile_failure first,
                                std::uint64_t limit_bytes);
  void start(const std::shared_ptr<run>& own, const shared_job& job,
             messages::compile_failure first, std::uint64_t limit_bytes);
  void conclude(const std::shared_ptr<run>& ended, const second_job& outcome);
  void abandon(const std::shared_ptr<run>& unwanted);

  const bool use_nvcc_;
  /// Of PTX that `read_source` got from nvcc: the source behind it, and the kernels that it holds.
  std::optional<source> original_;
  compiled_code held_;
  bool has_cuda_ = false;
  bool starts_with_nvcc_ = false;

  std::mutex mutex_;
  std::vector<std::shared_ptr<run>> runs_;
};

} // namespace gpubridge::client
