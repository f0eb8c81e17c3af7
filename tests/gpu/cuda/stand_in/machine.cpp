#include "tests/gpu/cuda/stand_in/machine.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

#include "tests/gpu/cuda/stand_in.hpp"
#include "tests/gpu/cuda/stand_in/memory.hpp"

namespace gpubridge::test::stand_in {
namespace {

bool is_sticky(CUresult status) {
  return status == CUDA_ERROR_ECC_UNCORRECTABLE ||
         (status >= CUDA_ERROR_ILLEGAL_ADDRESS && status <= CUDA_ERROR_LAUNCH_FAILED &&
          status != CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

/// cuda.h does not list the calls that are unsafe beside a capture, so all that wait for the
/// device, ask about it or allocate count.
bool is_unsafe_beside_capture(std::string_view symbol) {
  constexpr std::array marks{"Query", "Synchronize", "Alloc", "Free", "Trim", "Load", "Unload"};
  return std::ranges::any_of(
      marks, [&](const char* mark) { return symbol.find(mark) != std::string_view::npos; });
}

CUresult injected_failure(machine_lock& lock, std::string_view symbol) {
  const std::string function(symbol.substr(0, symbol.find("_v")));
  const std::uint64_t nth = ++state().calls[function];
  for (const failure_rule& rule : state().rules) {
    if (rule.function == function && (rule.nth == 0 || rule.nth == nth)) {
      state().changed.wait(lock, [&] { return rule.status != -1; });
      return static_cast<CUresult>(rule.status);
    }
  }
  return CUDA_SUCCESS;
}

CUresult admit(machine_lock& lock, std::string_view symbol, needs level) {
  machine& all = state();
  all.changed.wait(lock, [&] { return !all.seized; });
  if (const CUresult injected = injected_failure(lock, symbol); injected != CUDA_SUCCESS) {
    if (is_sticky(injected) && all.sticky == CUDA_SUCCESS) {
      all.sticky = injected;
      all.changed.notify_all();
    }
    return injected;
  }
  if (level != needs::nothing && !all.initialised) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  if (level != needs::context) {
    return CUDA_SUCCESS;
  }
  if (current_context() == nullptr) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  if (all.captured != nullptr && capture_mode() == CU_STREAM_CAPTURE_MODE_GLOBAL &&
      is_unsafe_beside_capture(symbol)) {
    all.capture_is_spoilt = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return current_context()->retained == 0 ? CUDA_ERROR_CONTEXT_IS_DESTROYED : all.sticky;
}

} // namespace

machine& state() {
  static auto* const all = new machine;
  return *all;
}

CUcontext& current_context() {
  thread_local CUcontext current = nullptr;
  return current;
}

CUstreamCaptureMode& capture_mode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

void undefined_behaviour(std::string_view what) {
  fmt::print(stderr, "stand-in driver: {}\n", what);
  std::abort();
}

CUresult call(needs level, const std::function<CUresult(machine_lock&)>& body, const char* symbol) {
  machine_lock lock(state().mutex);
  const CUresult refusal = admit(lock, symbol, level);
  return refusal != CUDA_SUCCESS ? refusal : body(lock);
}

CUresult await(machine_lock& lock, const std::function<bool()>& reached) {
  state().changed.wait(lock, [&] { return state().sticky != CUDA_SUCCESS || reached(); });
  return state().sticky;
}

} // namespace gpubridge::test::stand_in

using gpubridge::test::stand_in::state;

std::uint64_t stand_in_calls(const char* function) {
  const std::lock_guard lock(state().mutex);
  return state().calls[function];
}

std::uint64_t stand_in_zeroed_bytes() {
  const std::lock_guard lock(state().mutex);
  return state().zeroed_bytes;
}

std::uint64_t stand_in_clusters() {
  const std::lock_guard lock(state().mutex);
  return state().clusters;
}

void stand_in_skip_hours(unsigned hours) {
  const std::lock_guard lock(state().mutex);
  state().skipped_time += std::chrono::hours(hours);
}

std::uint64_t stand_in_live_objects() {
  const std::lock_guard lock(state().mutex);
  std::uint64_t count = state().objects.size() + state().device_memory.size();
  for (const CUctx_st& device : state().devices) {
    count += device.retained;
  }
  return count + gpubridge::test::stand_in::pinned_ranges();
}
