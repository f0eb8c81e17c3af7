#pragma once

#include <map>
#include <memory>

#include "gpu/compiler/cache/disk_cache.hpp"
#include "gpu/compiler/worker.hpp"
#include "node/simulation/process.hpp"

namespace gpubridge::testing {

/// The real compiler behind all simulated ones. Virtual time stands still while it works. It keeps
/// its answers in the user's real cache, which no simulated node sees.
class real_compiler {
public:
  explicit real_compiler(const node_limits& limits);

  gpu::compiler::job_outcome compile(const std::shared_ptr<const messages::compile_job>& job);

private:
  gpu::compiler::worker worker_;
  const gpu::compiler::disk_cache files_;
  const std::string toolchain_;
  std::map<std::string, gpu::compiler::job_outcome> known_;
};

/// A compiler of `owner`, whose jobs take a virtual time that the seed decides.
std::unique_ptr<gpu::compiler::job_runner> make_compiler(std::shared_ptr<process> owner,
                                                         real_compiler& real);

} // namespace gpubridge::testing
