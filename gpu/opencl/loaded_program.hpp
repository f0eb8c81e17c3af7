#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "gpu/opencl/context.hpp"
#include "gpu/scheduling/job_thread.hpp"
#include "gpu/scheduling/lookahead.hpp"

namespace gpubridge::gpu::opencl {

class loaded_program final : public loaded_code {
public:
  /// `load` runs on `thread`, and so does the release.
  loaded_program(context& driver, job_thread& thread, std::shared_ptr<const compiled_code> code)
      : driver_(driver), thread_(thread), code_(std::move(code)), times_(code_->kernels.size()) {}
  ~loaded_program() override;

  result<void> load();

  /// Any thread may call it.
  result<void> enqueue(cl_command_queue queue, const launch_operation& launch, cl_event* event);
  launch_times& times() { return times_; }

  /// OpenCL cannot name a program's variables, so none is listed.
  std::shared_ptr<memory> variable(std::size_t /*index*/) override { return nullptr; }
  void* native_handle(std::size_t index) override { return handles_->kernels[index].get(); }

private:
  struct handles {
    owned<cl_program> program;
    std::vector<owned<cl_kernel>> kernels;
  };

  result<void> build(const bytes& binary);
  cl_int set_arguments(const launch_operation& launch);
  cl_int declare_buffers(const launch_operation& launch, bool has_indirect);

  context& driver_;
  job_thread& thread_;
  std::shared_ptr<const compiled_code> code_;
  launch_times times_;
  std::shared_ptr<handles> handles_ = std::make_shared<handles>();
  std::vector<std::optional<std::uint32_t>> local_parameters_;
  /// A kernel object holds its arguments until it is enqueued.
  std::mutex launch_mutex_;
  std::set<std::size_t> declaring_kernels_;
};

} // namespace gpubridge::gpu::opencl
