#include "messages/deferred_kernels.hpp"

#include <algorithm>

namespace gpubridge::messages {

const deferred_kernel* find_deferred(const compiled_code& code, std::size_t index) {
  const auto found =
      std::ranges::find(code.deferred, code.kernels[index].symbol, &deferred_kernel::symbol);
  return found != code.deferred.end() ? &*found : nullptr;
}

compile_job job_for_deferred(const compiled_code& code, const deferred_kernel& kernel) {
  compile_job job{.code = {.text = {},
                           .name = code.name,
                           .written_in = language::ptx,
                           .options = {.optimization = code.options.optimization,
                                       .check_bounds = code.options.check_bounds}},
                  .instances = {},
                  .target = code.target,
                  .deferred_symbol = kernel.symbol};
  for (const auto [offset, size_bytes] : kernel.text) {
    job.code.text.append(code.ptx, std::min<std::size_t>(offset, code.ptx.size()), size_bytes);
  }
  return job;
}

} // namespace gpubridge::messages
