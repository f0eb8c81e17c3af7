#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include <gpubridge/limits.hpp>

#include "gpu/compiler/worker.hpp"
#include "os/child_process.hpp"
#include "os/temporary_folder.hpp"

namespace gpubridge::gpu::compiler {

/// One run of gpubridge-compiler, seen from the node. Calls block. The process dies with the
/// thread that started it, so one thread does everything with it.
class worker_process {
public:
  /// Starts the program that serves `target`. Fails with `no_compiler`.
  static result<worker_process> start(const node_limits& limits, const compile_target& target);

  /// The program for the CPU device serves GPUs too, but takes longer to start.
  bool serves(const compile_target& target) const {
    return !target.is_opencl() && (with_cpu_ || !target.is_cpu());
  }

  /// The process's own answer, or else why there is none: a crash, a limit or `cancelled`. After
  /// that the process is of no more use.
  result<job_outcome> run(const messages::compile_job& job, const std::atomic<bool>& cancelled);

  /// Whether the process lives, and what earlier jobs left in it leaves room for another.
  bool is_fit();

  /// Kills the process without waiting for it, and says whether it is gone yet.
  bool kill();

private:
  /// What ends a job early.
  struct job_bounds {
    std::chrono::steady_clock::time_point deadline;
    const std::atomic<bool>* cancelled;
  };

  worker_process(const node_limits& limits, os::child_process child, os::unique_fd socket,
                 os::unique_fd output);

  result<void> await_greeting(const job_bounds& bounds);
  template <class Message>
  result<Message> receive_message(const job_bounds& bounds);
  result<void> send(std::span<const std::byte> data, const job_bounds& bounds);
  result<void> receive(std::span<std::byte> data, const job_bounds& bounds);
  result<void> await_socket(short events, const job_bounds& bounds) const;
  std::uint64_t resident_bytes() const;
  std::string take_output() const;
  error explain_death();

  node_limits limits_;
  /// Where an OpenCL driver keeps its files. It goes after the process.
  os::temporary_folder scratch_;
  os::child_process child_;
  os::unique_fd socket_;
  /// What the process prints, kept for the message of a crash.
  os::unique_fd output_;
  std::string toolchain_version_;
  bool with_cpu_ = false;
  bool greeted_ = false;
};

} // namespace gpubridge::gpu::compiler
