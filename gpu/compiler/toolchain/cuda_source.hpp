#pragma once

#include "gpu/compiler/toolchain/build.hpp"
#include "gpu/compiler/toolchain/device_code.hpp"

namespace gpubridge::gpu::compiler {

enum class cuda_product : std::uint8_t {
  /// PTX and, for a GPU, a cubin.
  program,
  /// Relocatable PTX with line information.
  ptx_to_link,
};

compile_result<device_code> compile_cuda(const messages::compile_job& job, const nvrtc& front_end,
                                         cuda_product wanted = cuda_product::program);

} // namespace gpubridge::gpu::compiler
