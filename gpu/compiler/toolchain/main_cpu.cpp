#include "gpu/compiler/toolchain/serve.hpp"
#include "gpu/cpu/translate.hpp"

int main(int count, char** arguments) {
  namespace gpu = gpubridge::gpu;
  return gpu::compiler::serve({arguments, arguments + count}, gpu::cpu::translate_for);
}
