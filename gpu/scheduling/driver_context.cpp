#include "gpu/scheduling/driver_context.hpp"

#include <cstring>
#include <future>
#include <thread>

#include <fmt/core.h>

#include "os/log.hpp"

namespace gpubridge::gpu {

error driver_context::lose(std::string_view reason, bool by_kernel_fault) {
  {
    const std::lock_guard lock(loss_mutex_);
    if (lost_) {
      return loss_.cause;
    }
    loss_.cause.code = errc::device_lost;
    loss_.cause.message = fmt::format("{} is lost to this process: {}", info_.name, reason);
    loss_.by_kernel_fault = by_kernel_fault;
    lost_ = true;
  }
  {
    const std::lock_guard no_copy_runs(copy_mutex_);
  }
  on_loss_(loss_);
  return loss_.cause;
}

void driver_context::copy_unless_lost(std::byte* to, std::span<const std::byte> from) {
  const std::shared_lock lock(copy_mutex_);
  if (!lost_) {
    std::memcpy(to, from.data(), from.size());
  }
}

void tear_down(std::unique_ptr<resource> parts, const driver_context& driver,
               std::chrono::seconds patience) {
  const std::string name = driver.info().name;
  std::packaged_task<void()> teardown([own = std::move(parts)]() mutable { own.reset(); });
  const auto finished = teardown.get_future();
  std::thread closer(std::move(teardown));
  if (finished.wait_for(patience) == std::future_status::ready) {
    closer.join();
  } else {
    os::log_warning(name + " is left open: a driver call has not returned");
    closer.detach();
  }
}

} // namespace gpubridge::gpu
