#pragma once

// Opens the stand-in's first GPU in this process, and asks the stand-in what it has seen.

#include <thread>

#include <dlfcn.h>

#include "gpu/cuda/cuda_device.hpp"
#include "gpu/cuda/driver.hpp"
#include "tests/gpu/conformance/rig.hpp"
#include "tests/gpu/cuda/stand_in.hpp"

namespace gpubridge::test {

inline constexpr std::size_t mib = std::size_t{1} << 20U;

inline result<std::unique_ptr<gpu::device>> open_first(gpu::loss_handler on_loss) {
  return gpu::cuda::open_device(0, std::move(on_loss));
}

template <class Function>
Function* stand_in_function(const char* symbol) {
  must(gpu::cuda::load_driver());
  void* found = ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), symbol);
  REQUIRE_MESSAGE(found != nullptr, "LD_LIBRARY_PATH must lead to the stand-in driver");
  return reinterpret_cast<Function*>(found);
}

inline std::uint64_t calls(const char* function) {
  return stand_in_function<decltype(stand_in_calls)>("stand_in_calls")(function);
}

inline std::uint64_t live_objects() {
  return stand_in_function<decltype(stand_in_live_objects)>("stand_in_live_objects")();
}

inline void await_calls(const char* function, std::uint64_t count) {
  const auto deadline = std::chrono::steady_clock::now() + rig_patience;
  while (calls(function) < count && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  REQUIRE(calls(function) >= count);
}

} // namespace gpubridge::test
