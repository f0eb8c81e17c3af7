#pragma once

#include <memory>
#include <vector>

#include "gpu/cuda/context.hpp"
#include "gpu/cuda/module_loader.hpp"
#include "gpu/scheduling/lookahead.hpp"

namespace gpubridge::gpu::cuda {

/// A loaded cubin.
class loaded_module final : public loaded_code, public std::enable_shared_from_this<loaded_module> {
public:
  loaded_module(context& gpu, module_loader& loader, std::shared_ptr<const compiled_code> code);
  ~loaded_module() override;

  /// Called once, in a turn of the loader.
  result<void> load();

  std::shared_ptr<memory> variable(std::size_t index) override;
  void* native_handle(std::size_t index) override { return functions_[index]; }

  CUfunction function(std::size_t index) const { return functions_[index]; }
  const kernel_info& kernel(std::size_t index) const { return code_->kernels[index]; }
  launch_times& times() { return times_; }

private:
  struct storage {
    CUdeviceptr address = 0;
    std::uint64_t size_bytes = 0;
  };

  CUresult prepare(const kernel_info& kernel, CUfunction& function) const;
  result<void> find_kernels();
  result<void> find_variables();

  context& gpu_;
  module_loader& loader_;
  std::shared_ptr<const compiled_code> code_;
  launch_times times_;
  CUmodule module_ = nullptr;
  /// Null for a kernel that is unsupported.
  std::vector<CUfunction> functions_;
  /// Empty for a variable that the driver does not find.
  std::vector<storage> variables_;
};

inline const kernel_info& kernel_of(const launch_operation& launch) {
  return static_cast<const loaded_module&>(*launch.code).kernel(launch.kernel);
}

inline launch_time& time_of(const launch_operation& launch) {
  return static_cast<loaded_module&>(*launch.code).times().of(launch);
}

} // namespace gpubridge::gpu::cuda
