#include "gpu/cuda/module.hpp"

#include <utility>

#include <fmt/core.h>

#include "os/log.hpp"

namespace gpubridge::gpu::cuda {

loaded_module::loaded_module(context& gpu, module_loader& loader,
                             std::shared_ptr<const compiled_code> code)
    : gpu_(gpu), loader_(loader), code_(std::move(code)), times_(code_->kernels.size()) {}

loaded_module::~loaded_module() {
  if (module_ != nullptr) {
    // The driver loads lazily and may read the image until the end, so that goes along.
    loader_.put_off(
        [&api = gpu_.api(), handle = module_, image = code_] { api.cuModuleUnload(handle); });
  }
}

result<void> loaded_module::load() {
  const driver& api = gpu_.api();
  CUmodule handle = nullptr;
  const CUresult status = code_->binary.empty()
                              ? CUDA_ERROR_INVALID_IMAGE
                              : api.cuModuleLoadData(&handle, code_->binary.data());
  if (status != CUDA_SUCCESS) {
    return gpu_.failure(status,
                        fmt::format("load {} (built for {}; the device is {}, on a CUDA {} driver)",
                                    code_->name, code_->target.architecture,
                                    gpu_.info().target.architecture, api.version()),
                        errc::unsupported);
  }
  module_ = handle;
  return find_kernels().and_then([&] { return find_variables(); });
}

/// Asking for a function also loads it, which a lazy driver would otherwise do at its launch.
CUresult loaded_module::prepare(const kernel_info& kernel, CUfunction& function) const {
  const driver& api = gpu_.api();
  int static_bytes = 0;
  call_sequence calls;
  calls.run(api.cuModuleGetFunction, &function, module_, kernel.symbol.c_str());
  calls.run(api.cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  calls.run(api.cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(gpu_.info().max_shared_bytes) - static_bytes);
  // Where this is refused, so is only a launch with more than 8 blocks in a cluster.
  if (calls.status == CUDA_SUCCESS && gpu_.has_clusters()) {
    api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }
  return calls.status;
}

result<void> loaded_module::find_kernels() {
  for (const kernel_info& kernel : code_->kernels) {
    CUfunction& function = functions_.emplace_back();
    if (!kernel.unsupported.empty()) {
      continue;
    }
    if (const CUresult status = prepare(kernel, function); status != CUDA_SUCCESS) {
      return gpu_.failure(status, fmt::format("load kernel {} of {}", kernel.name, code_->name));
    }
  }
  return {};
}

result<void> loaded_module::find_variables() {
  for (const variable_info& variable : code_->variables) {
    CUdeviceptr address = 0;
    std::size_t size_bytes = 0;
    const CUresult status =
        gpu_.api().cuModuleGetGlobal(&address, &size_bytes, module_, variable.symbol.c_str());
    // Even a constant may be listed, as a local symbol, and cuda.h does not promise to find those.
    // The kernels do not depend on it.
    if (status == CUDA_ERROR_NOT_FOUND) {
      os::log_warning(fmt::format(
          "the CUDA driver does not find variable {} of {}, so the host sees it as empty",
          variable.name, code_->name));
      variables_.emplace_back();
      continue;
    }
    if (status != CUDA_SUCCESS) {
      return gpu_.failure(status,
                          fmt::format("find variable {} of {}", variable.name, code_->name));
    }
    if (size_bytes < variable.size_bytes) {
      return fail(errc::corrupt,
                  fmt::format("variable {} of {} is listed with {} bytes but has {}", variable.name,
                              code_->name, variable.size_bytes, size_bytes));
    }
    variables_.push_back({address, variable.size_bytes});
  }
  return {};
}

std::shared_ptr<memory> loaded_module::variable(std::size_t index) {
  return std::make_shared<memory_view>(variables_[index].address, variables_[index].size_bytes,
                                       shared_from_this());
}

} // namespace gpubridge::gpu::cuda
