#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include <gpubridge/limits.hpp>

#include "messages/compile_job.hpp"

namespace gpubridge::gpu::compiler {

using job_outcome = tl::expected<std::shared_ptr<const compiled_code>, messages::compile_failure>;

/// The versions of all that shapes this machine's output (NVRTC, the toolkit's headers, LLVM and
/// gpubridge's own compiler), or `errc::no_compiler` with what is missing. It is cheap: it starts
/// no process and loads no library.
result<std::string> toolchain_version();

/// Runs jobs, one at a time. No function blocks, and each may be called from any thread. Destroying
/// it cancels its job.
class job_runner {
public:
  job_runner() = default;
  job_runner(const job_runner&) = delete;
  job_runner& operator=(const job_runner&) = delete;
  virtual ~job_runner() = default;

  /// `done` runs exactly once, on the runner's thread; only from then on may the next job start.
  /// It may itself start that job, or destroy the runner.
  virtual void start(std::shared_ptr<const messages::compile_job> job,
                     std::function<void(job_outcome)> done) = 0;

  /// Ends the current job, if there is one, with `errc::cancelled`.
  virtual void cancel() = 0;
};

/// Runs them in a sandboxed process that it starts when first needed and again after a crash, a
/// timeout or a cancel.
class worker final : public job_runner {
public:
  explicit worker(const node_limits& limits);
  ~worker() override;

  void start(std::shared_ptr<const messages::compile_job> job,
             std::function<void(job_outcome)> done) override;
  void cancel() override;

private:
  class driver;
  std::shared_ptr<driver> driver_;
  std::thread thread_;
};

} // namespace gpubridge::gpu::compiler
