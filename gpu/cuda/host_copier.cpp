#include "gpu/cuda/host_copier.hpp"

#include <memory>

namespace gpubridge::gpu::cuda {

std::future<void> host_copier::start(std::vector<host_copy> copies) {
  const auto done = std::make_shared<std::promise<void>>();
  auto copied = done->get_future();
  thread_.post([this, done, copies = std::move(copies)] {
    for (const host_copy& each : copies) {
      gpu_.copy_unless_lost(each.to, each.from);
    }
    done->set_value();
    on_copied_();
  });
  return copied;
}

} // namespace gpubridge::gpu::cuda
