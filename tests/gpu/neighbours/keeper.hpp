#pragma once

#include <vector>

#include <gpubridge/grain.hpp>

namespace gpubridge::test {

inline constexpr const char* unruly_source = R"(
  __global__ void smear(int* cells) { cells[blockIdx.x * blockDim.x + threadIdx.x] = -1; }
  __global__ void hold(volatile int* latch) {
    latch[1] = 1;
    __threadfence_system();
    while (latch[0] == 0) {}
  })";

/// A grain with a count and 100 cells on its device.
struct keeper {
  int add(grain_context& self, int amount) {
    count += amount;
    self.queue().fill(self.buffer<int>("cells", 100), count);
    return count;
  }

  future<std::vector<int>> cells(grain_context& self) const {
    return self.queue().download(self.buffer<int>("cells", 100));
  }

  future<void> overrun(grain_context& self, unsigned blocks) const {
    self.queue().launch(self.kernel<int*>({unruly_source}, "smear"),
                        {.grid = {blocks}, .block = {256}}, self.buffer<int>("cells", 100));
    return self.queue().flush();
  }

  task<void> save(grain_context& self) const { return self.save(); }

  int count = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(keeper, count)
GPUBRIDGE_GRAIN(keeper, "keeper", add, cells, overrun, save);

/// No checkpoint hides whether a stop or a restart saves it.
inline grain_type keeper_type() {
  grain_options options;
  options.saving = saving::on_request;
  return host<keeper>(options);
}

} // namespace gpubridge::test
