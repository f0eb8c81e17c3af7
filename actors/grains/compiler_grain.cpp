#include "actors/grains/compiler_grain.hpp"

#include <gpubridge/grain.hpp>

namespace gpubridge::actors {

namespace {

/// They only wait for the pool, which has its own bounds.
constexpr unsigned workers = 16;

nlohmann::json describe(const compilation& built) {
  auto kernels = nlohmann::json::array();
  for (const auto& kernel : built.code->kernels) {
    kernels.push_back(kernel.name);
  }
  return {{"id", built.code->id},
          {"cache", to_string(built.cache)},
          {"architecture", built.code->target.architecture},
          {"kernels", std::move(kernels)},
          {"ptx", built.code->ptx}};
}

struct compiler_worker {
  future<nlohmann::json> compile(grain_context& self, std::string text, std::string architecture) {
    running.emplace(self.cluster().compile(
        source{std::move(text)}, {.architecture = std::move(architecture), .use_nvcc = false}));
    return running->ready().transform(describe);
  }

  std::optional<program> running;
};
GPUBRIDGE_GRAIN(compiler_worker, compiler_grain_name, compile);

} // namespace

grain_type compiler_grain() {
  return host<compiler_worker>({.idle_time = std::chrono::seconds(10), .workers = workers});
}

} // namespace gpubridge::actors
