#include "gpu/cuda/driver.hpp"

#include <cerrno>
#include <cstring>
#include <optional>
#include <string_view>

#include <dlfcn.h>
#include <glob.h>

#include <fmt/core.h>

#include "gpu/cuda/cuda_device.hpp"
#include "gpu/shared_library.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// The loader gives text alone. A damaged library is named by its full path, and a missing
/// dependency by its own name.
bool means_not_installed(std::string_view complaint, std::string_view library) {
  return complaint.starts_with(library) && complaint.ends_with(std::strerror(ENOENT));
}

std::optional<std::string> find_gpu_file(const driver_location& where) {
  ::glob_t found{};
  std::optional<std::string> first;
  if (::glob((where.device_dir + "/nvidia[0-9]*").c_str(), 0, nullptr, &found) == 0) {
    first = found.gl_pathv[0];
  }
  ::globfree(&found);
  return first;
}

/// A container is often given a GPU's device file but not the driver's library.
result<const driver*> without_library(const driver_location& where, std::string_view defect) {
  if (const auto file = find_gpu_file(where)) {
    return fail(errc::no_device, fmt::format("there is a GPU at {}, but the CUDA driver's {} is {}",
                                             *file, where.library, defect));
  }
  return nullptr;
}

void resolve(shared_library& library, driver& api) {
#define GPUBRIDGE_CUDA_QUOTE(symbol) #symbol
#define GPUBRIDGE_CUDA_FIND(name) library.bind(api.name, GPUBRIDGE_CUDA_QUOTE(name));
#define GPUBRIDGE_CUDA_FIND_FIXED(name, symbol) library.bind(api.name, symbol);
  GPUBRIDGE_CUDA_FUNCTIONS(GPUBRIDGE_CUDA_FIND)
  GPUBRIDGE_CUDA_FIXED_SYMBOLS(GPUBRIDGE_CUDA_FIND_FIXED)
#undef GPUBRIDGE_CUDA_FIND_FIXED
#undef GPUBRIDGE_CUDA_FIND
#undef GPUBRIDGE_CUDA_QUOTE
}

} // namespace

result<const driver*> start_driver(driver& api, const driver_location& where) {
  shared_library library({where.library});
  if (!library) {
    const auto& complaint = library.complaint();
    if (means_not_installed(complaint, where.library)) {
      return without_library(where, "not installed");
    }
    return fail(errc::no_device, fmt::format("the CUDA driver does not load: {}", complaint));
  }
  resolve(library, api);
  // A driver's age does not matter on a machine without a GPU, so that is asked first.
  const CUresult status = api.cuInit != nullptr ? api.cuInit(0) : CUDA_SUCCESS;
  if (status == CUDA_ERROR_NO_DEVICE) {
    return nullptr;
  }
  if (status == CUDA_ERROR_STUB_LIBRARY) {
    return without_library(where, "only the toolkit's stub");
  }
  if (!library) {
    return fail(errc::no_device, "the CUDA driver is too old: " + library.problem());
  }
  if (status != CUDA_SUCCESS) {
    return fail(errc::no_device, "the CUDA driver does not start: " + api.describe(status) +
                                     (status == CUDA_ERROR_SYSTEM_NOT_READY
                                          ? "; with NVSwitch, nvidia-fabricmanager must be running"
                                          : ""));
  }
  return &api;
}

std::string driver::describe(CUresult status) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(status, &name) != CUDA_SUCCESS ||
      cuGetErrorString(status, &meaning) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(status));
  }
  return fmt::format("{} ({})", name, meaning);
}

std::string driver::version() const {
  int number = 0;
  cuDriverGetVersion(&number);
  return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
}

bool has_driver() {
  const driver_location usual;
  void* library = ::dlopen(usual.library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    return !means_not_installed(::dlerror(), usual.library) || find_gpu_file(usual);
  }
  ::dlclose(library);
  return true;
}

result<const driver*> load_driver() {
  static driver api;
  static const auto outcome = start_driver(api, {});
  return outcome;
}

} // namespace gpubridge::gpu::cuda
