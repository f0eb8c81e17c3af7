#include "gpu/compiler/cache/cache_key.hpp"

#include "messages/codec.hpp"
#include "os/sha256.hpp"

namespace gpubridge::gpu::compiler {

std::string cache_key(const messages::compile_job& job, std::string_view toolchain_version) {
  // Hashing the wire form covers whatever reaches a compiler, and its lengths keep fields apart.
  bytes inputs;
  messages::writer out(inputs);
  out.put(std::string(toolchain_version));
  out.put(job);
  return os::sha256_hex(inputs);
}

} // namespace gpubridge::gpu::compiler
