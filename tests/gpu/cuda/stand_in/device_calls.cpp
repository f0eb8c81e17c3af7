#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <numeric>
#include <sstream>

#include "gpu/cpu/cpu_device.hpp"
#include "tests/gpu/cuda/stand_in.hpp"
#include "tests/gpu/cuda/stand_in/machine.hpp"

using namespace gpubridge;
using namespace gpubridge::test::stand_in;

namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

std::vector<failure_rule> read_rules() {
  const char* text = std::getenv("GPUBRIDGE_STAND_IN_FAIL");
  std::istringstream list(text != nullptr ? text : "");
  std::vector<failure_rule> rules;
  for (std::string item; std::getline(list, item, ',');) {
    std::ranges::replace(item, ':', ' ');
    std::istringstream fields(item);
    failure_rule& rule = rules.emplace_back();
    if (!(fields >> rule.function >> rule.status)) {
      undefined_behaviour("GPUBRIDGE_STAND_IN_FAIL takes FUNCTION:STATUS[:N],...");
    }
    fields >> rule.nth;
  }
  return rules;
}

std::vector<unsigned> read_cards() {
  if (const char* path = std::getenv("GPUBRIDGE_STAND_IN_CARDS")) {
    std::ifstream file(path);
    state().is_fabric_ready = file.is_open();
    return {std::istream_iterator<unsigned>(file), {}};
  }
  std::vector<unsigned> cards(setting("GPUBRIDGE_STAND_IN_DEVICES", 1));
  std::iota(cards.begin(), cards.end(), 0U);
  return cards;
}

void configure() {
  const std::lock_guard lock(state().mutex);
  const std::uint64_t queues =
      setting("GPUBRIDGE_STAND_IN_SHARED_QUEUES", 0) == 0
          ? 0
          : std::clamp<std::uint64_t>(setting("CUDA_DEVICE_MAX_CONNECTIONS", 8), 1, 32);
  for (const unsigned card : read_cards()) {
    CUctx_st& device = state().devices.emplace_back();
    device.card = card;
    std::generate_n(std::back_inserter(device.queues), queues,
                    [] { return std::make_shared<hardware_queue>(); });
  }
  state().has_pools = setting("GPUBRIDGE_STAND_IN_POOLS", 1) != 0;
  state().architecture = static_cast<int>(setting("GPUBRIDGE_STAND_IN_ARCHITECTURE", 75));
  const char* const graphs = std::getenv("GPUBRIDGE_STAND_IN_GRAPHS");
  state().are_graphs_stale = graphs != nullptr && std::string_view(graphs) == "stale";
  state().memory_bytes = setting("GPUBRIDGE_STAND_IN_MEMORY_MIB", 2048) << 20U;
  state().loads_block = setting("GPUBRIDGE_STAND_IN_BLOCKING_LOADS", 1) != 0;
  state().rules = read_rules();
  if (const auto broken = setting("GPUBRIDGE_STAND_IN_BROKEN_DEVICE", ~0U);
      broken < state().devices.size()) {
    state().devices[broken].broken = true;
  }
}

CUresult call_on(CUdevice ordinal, const std::function<CUresult(CUctx_st&)>& body,
                 const char* symbol = __builtin_FUNCTION()) {
  return call(
      needs::initialisation,
      [&](machine_lock&) {
        const bool exists = static_cast<std::size_t>(ordinal) < state().devices.size();
        return exists ? body(state().devices[ordinal]) : CUDA_ERROR_INVALID_DEVICE;
      },
      symbol);
}

struct status_text {
  CUresult status;
  const char* name;
  const char* meaning;
};

#define GPUBRIDGE_STATUS(status, meaning)                                                          \
  status_text {                                                                                    \
    status, #status, meaning                                                                       \
  }
constexpr std::array known_statuses{
    GPUBRIDGE_STATUS(CUDA_ERROR_INVALID_VALUE, "an argument is wrong"),
    GPUBRIDGE_STATUS(CUDA_ERROR_OUT_OF_MEMORY, "no memory is left"),
    GPUBRIDGE_STATUS(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is taken"),
    GPUBRIDGE_STATUS(CUDA_ERROR_INVALID_IMAGE, "not a cubin that is in the disk cache"),
    GPUBRIDGE_STATUS(CUDA_ERROR_INVALID_CONTEXT, "no context is current"),
    GPUBRIDGE_STATUS(CUDA_ERROR_NO_BINARY_FOR_GPU, "built for another architecture"),
    GPUBRIDGE_STATUS(CUDA_ERROR_ECC_UNCORRECTABLE, "memory is damaged"),
    GPUBRIDGE_STATUS(CUDA_ERROR_NOT_FOUND, "no such symbol"),
    GPUBRIDGE_STATUS(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel used a bad address"),
    GPUBRIDGE_STATUS(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the block is too large"),
    GPUBRIDGE_STATUS(CUDA_ERROR_ASSERT, "a kernel's assertion failed"),
    GPUBRIDGE_STATUS(CUDA_ERROR_NOT_SUPPORTED, "the stand-in cannot do this"),
    GPUBRIDGE_STATUS(CUDA_ERROR_INVALID_CLUSTER_SIZE, "the cluster does not suit the launch"),
    GPUBRIDGE_STATUS(CUDA_ERROR_SYSTEM_NOT_READY, "a daemon of the driver is not up"),
    GPUBRIDGE_STATUS(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the kernel module is of another version"),
};
#undef GPUBRIDGE_STATUS

CUresult look_up(CUresult status, const char* status_text::* part, const char** text) {
  const auto* known = std::ranges::find(known_statuses, status, &status_text::status);
  *text = known != known_statuses.end() ? known->*part : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int value_of(CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return state().architecture / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return state().architecture % 10;
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return state().has_pools ? 1 : 0;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return multiprocessors;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return max_shared_bytes;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 0x7fff'ffff;
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 0xffff;
  default: undefined_behaviour("this device attribute is not modelled");
  }
}

constexpr std::size_t max_stack_bytes = std::size_t{512} << 10U;

context_limit& limit_of(CUlimit which) {
  const auto found = current_context()->limits.find(which);
  if (found == current_context()->limits.end()) {
    undefined_behaviour("this limit is not modelled");
  }
  return found->second;
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuInit(unsigned flags) {
  static std::once_flag configured;
  std::call_once(configured, configure);
  return call(needs::nothing, [&](machine_lock&) {
    if (flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (!state().is_fabric_ready) {
      return CUDA_ERROR_SYSTEM_NOT_READY;
    }
    state().initialised = !state().devices.empty();
    return state().initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
  });
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char** text) {
  return look_up(status, &status_text::name, text);
}

CUresult cuGetErrorString(CUresult status, const char** text) {
  return look_up(status, &status_text::meaning, text);
}

CUresult cuDeviceGetCount(int* count) {
  return call(needs::initialisation, [&](machine_lock&) {
    *count = static_cast<int>(state().devices.size());
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call_on(ordinal, [&](CUctx_st&) {
    *device = ordinal;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return call_on(device, [&](CUctx_st&) {
    name[model.copy(name, capacity - 1)] = '\0';
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return call_on(device, [&](CUctx_st& found) {
    std::iota(std::begin(uuid->bytes), std::end(uuid->bytes), '\xa0');
    uuid->bytes[sizeof uuid->bytes - 1] = static_cast<char>(found.card);
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceTotalMem(std::size_t* size_bytes, CUdevice device) {
  return call_on(device, [&](CUctx_st&) {
    *size_bytes = state().memory_bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call_on(device, [&](CUctx_st&) {
    *value = value_of(attribute);
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call_on(device, [&](CUctx_st& primary) {
    if (primary.broken) {
      return CUDA_ERROR_DEVICE_UNAVAILABLE;
    }
    if (!primary.engine) {
      auto opened = gpu::cpu::open_device({.threads = 2});
      if (!opened) {
        undefined_behaviour(opened.error().message);
      }
      primary.engine = std::move(*opened);
    }
    ++primary.retained;
    *context = &primary;
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call_on(device, [&](CUctx_st& primary) {
    if (primary.retained == 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    --primary.retained;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(needs::initialisation, [&](machine_lock&) {
    current_context() = context;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetLimit(std::size_t* size_bytes, CUlimit which) {
  return call(needs::context, [&](machine_lock&) {
    *size_bytes = limit_of(which).size_bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxSetLimit(CUlimit which, std::size_t size_bytes) {
  return call(needs::context, [&](machine_lock& lock) {
    const bool is_stack = which == CU_LIMIT_STACK_SIZE;
    if (limit_of(which).is_fixed) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    // Every thread that the GPU can hold gets a stack.
    const std::size_t granted_bytes = is_stack ? std::min(size_bytes, max_stack_bytes) : size_bytes;
    if (granted_bytes > state().memory_bytes / (is_stack ? multiprocessors * 1024 : 1)) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    limit_of(which).size_bytes = granted_bytes;
    return await(lock, [&] { return !is_stack || state().tasks_in_flight == 0; });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
