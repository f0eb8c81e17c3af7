// A plugin of some later version.

#include <cstdlib>

#include <gpubridge/native_function.hpp>

extern "C" std::uint64_t gpubridge_plugin_interface() {
  return gpubridge::detail::plugin_interface + 1;
}

extern "C" void gpubridge_plugin_functions() {
  std::abort();
}
