#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpu/cpu/cpu_device.hpp"
#include "tests/gpu/conformance/values.hpp"

namespace gpubridge::test {

/// The CPU device, which also takes PTX straight, without a compiler's worker.
class cpu_rig : public rig {
public:
  explicit cpu_rig(const gpu::cpu::device_options& options = {.threads = 2});

  program_on_device load_ptx(std::string_view definitions, const std::vector<std::string>& kernels);
  /// On a stream of its own, as a failed one stays failed.
  result<void> run_apart(gpu::launch_operation launch);
};

/// Translates a module of these definitions for this machine.
result<compiled_code> translate_ptx(std::string_view definitions,
                                    const std::vector<std::string>& kernels);

} // namespace gpubridge::test
