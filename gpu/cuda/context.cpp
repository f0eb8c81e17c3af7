#include "gpu/cuda/context.hpp"

#include <array>
#include <utility>

#include <fmt/core.h>

#include "os/fork.hpp"

namespace gpubridge::gpu::cuda {
namespace {

// CUDA 12.6's header has no names for these.
constexpr int error_contained = 226;
constexpr int error_tensor_memory_leak = 721;

bool is_kernel_fault(int status) {
  switch (status) {
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_LAUNCH_TIMEOUT:
  case CUDA_ERROR_ASSERT:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_LAUNCH_FAILED:
  case error_tensor_memory_leak: return true;
  default: return false;
  }
}

/// One that is missing here still loses the device, at the next event that is asked about.
bool is_sticky(int status) {
  switch (status) {
  case CUDA_ERROR_DEINITIALIZED:
  case CUDA_ERROR_ECC_UNCORRECTABLE:
  case CUDA_ERROR_NVLINK_UNCORRECTABLE:
  case CUDA_ERROR_CONTEXT_IS_DESTROYED:
  case CUDA_ERROR_MPS_CLIENT_TERMINATED:
  case CUDA_ERROR_EXTERNAL_DEVICE:
  case error_contained: return true;
  default: return is_kernel_fault(status);
  }
}

struct owners_kept_for_good {
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> all;
};

} // namespace

void keep_for_good(std::shared_ptr<void> owner) {
  auto& [mutex, all] = os::per_process<owners_kept_for_good>();
  const std::lock_guard lock(mutex);
  all.push_back(std::move(owner));
}

std::string read_uuid(const driver& api, unsigned ordinal) {
  CUdevice handle = 0;
  CUuuid uuid{};
  if (api.cuDeviceGet(&handle, static_cast<int>(ordinal)) != CUDA_SUCCESS ||
      api.cuDeviceGetUuid(&uuid, handle) != CUDA_SUCCESS) {
    return "";
  }
  std::string text = "GPU";
  for (std::size_t index = 0; index < sizeof uuid.bytes; ++index) {
    const bool starts_group = index % 2 == 0 && index != 2 && index <= 10;
    text += fmt::format("{}{:02x}", starts_group ? "-" : "",
                        static_cast<unsigned char>(uuid.bytes[index]));
  }
  return text;
}

context::~context() {
  if (context_ != nullptr && !lost()) {
    api_.cuDevicePrimaryCtxRelease(device_);
  }
}

result<void> context::open(std::string name, unsigned ordinal) {
  info_.name = std::move(name);
  info_.uuid = read_uuid(api_, ordinal);
  return check(api_.cuDeviceGet(&device_, static_cast<int>(ordinal)), "find the device")
      .and_then([&] { return read_properties(); })
      .and_then([&] {
        return check(api_.cuDevicePrimaryCtxRetain(&context_, device_), "open the primary context");
      })
      .and_then([&] { return check(enter(), "enter the primary context"); });
}

result<void> context::set_limit(CUlimit limit, std::string_view setting, std::uint64_t size_bytes) {
  if (size_bytes == 0) {
    return {};
  }
  const auto action = fmt::format("set {} to {}", setting, size_bytes);
  std::size_t granted_bytes = 0;
  call_sequence calls;
  calls.run(api_.cuCtxGetLimit, &granted_bytes, limit);
  // Once a kernel has used the heap or printf, their sizes cannot be set, even to what they are.
  if (granted_bytes != size_bytes) {
    calls.run(api_.cuCtxSetLimit, limit, size_bytes);
  }
  calls.run(api_.cuCtxGetLimit, &granted_bytes, limit);
  if (calls.status == CUDA_SUCCESS && granted_bytes < size_bytes) {
    return fail(errc::limit_exceeded, fmt::format("{} cannot {}: the driver allows {}", info_.name,
                                                  action, granted_bytes));
  }
  return check(calls.status, action);
}

result<void> context::read_properties() {
  std::array<char, 256> model{};
  std::size_t memory_bytes = 0;
  call_sequence calls;
  calls.run(api_.cuDeviceGetName, model.data(), model.size() - 1, device_);
  calls.run(api_.cuDeviceTotalMem, &memory_bytes, device_);
  const auto read = [&](CUdevice_attribute attribute) {
    int value = 0;
    calls.run(api_.cuDeviceGetAttribute, &value, attribute, device_);
    return static_cast<std::uint32_t>(value);
  };
  info_.model = model.data();
  info_.memory_bytes = memory_bytes;
  const std::uint32_t major = read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  has_clusters_ = major >= 9;
  info_.target.architecture =
      fmt::format("sm_{}{}", major, read(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  info_.compute_units = read(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  info_.max_threads_per_block = read(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  info_.max_shared_bytes = read(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  info_.max_block = {read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X),
                     read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y),
                     read(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)};
  info_.max_grid = {read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X),
                    read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y),
                    read(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)};
  has_memory_pools_ = read(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  return check(calls.status, "read the device's properties");
}

/// While any thread of the application captures a graph, a thread in the default mode may not so
/// much as query an event: the call fails, and spoils the capture.
CUresult context::enter() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  const CUresult status = api_.cuCtxSetCurrent(context_);
  return status == CUDA_SUCCESS ? api_.cuThreadExchangeStreamCaptureMode(&mode) : status;
}

void context::adopt_thread() {
  if (const CUresult status = enter(); status != CUDA_SUCCESS) {
    lose(status);
  }
}

void context::make_current() {
  if (const CUresult status = api_.cuCtxSetCurrent(context_); status != CUDA_SUCCESS) {
    lose(status);
  }
}

tl::unexpected<error> context::failure(CUresult status, std::string_view action, errc code) {
  if (is_sticky(status)) {
    return fail(lose(status));
  }
  return fail(status == CUDA_ERROR_OUT_OF_MEMORY ? errc::out_of_memory : code,
              fmt::format("{} cannot {}: {}", info_.name, action, api_.describe(status)));
}

result<void> context::check(CUresult status, std::string_view action) {
  if (status != CUDA_SUCCESS) {
    return failure(status, action);
  }
  return {};
}

result<void> context::stock_event(std::vector<CUevent>& spares, CUevent_flags flags) {
  if (!spares.empty()) {
    return {};
  }
  CUevent event = nullptr;
  return check(api_.cuEventCreate(&event, flags),
               flags == CU_EVENT_DEFAULT ? "create a timed event" : "create an event")
      .map([&] { spares.push_back(event); });
}

error context::lose(CUresult status) {
  const std::string words = api_.describe(status);
  return is_kernel_fault(status) ? lose("a kernel faulted with " + words, true) : lose(words);
}

} // namespace gpubridge::gpu::cuda
