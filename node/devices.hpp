#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/limits.hpp>

#include "gpu/device.hpp"

// The back ends that this build has, by the names of their devices.

namespace gpubridge::node {

/// Every CUDA GPU, and the CPU device; OpenCL devices are used only when named. A GPU that is
/// present but unusable is an error.
result<std::vector<std::string>> all_device_names();

/// The ordinals of those among the driver's `count` GPUs that a node serves unless it is told
/// which.
std::vector<unsigned> gpus_to_serve(unsigned count);

/// `gpu_uuid` is as `server_options` has it.
result<std::unique_ptr<gpu::device>> open_device(const std::string& name, gpu::loss_handler on_loss,
                                                 const node_limits& limits,
                                                 const std::string& gpu_uuid);
result<std::unique_ptr<gpu::device>> open_cpu_device(bool is_repeatable);

using device_opener =
    std::function<result<std::unique_ptr<gpu::device>>(const std::string& name, gpu::loss_handler)>;

/// The devices that a node has lost. Safe to use from any thread.
class loss_record {
public:
  using listener = std::function<void(std::uint32_t index)>;

  void add(std::uint32_t index, const error& cause);
  /// It hears of the earlier losses too, and of none once it is replaced.
  void listen(listener next);
  /// If all `count` devices are lost, and there are any, what to tell the clients.
  std::optional<error> total_loss(std::size_t count) const;

private:
  mutable std::mutex mutex_;
  std::map<std::uint32_t, error> lost_;
  listener listener_;
};

struct device_set {
  std::vector<std::unique_ptr<gpu::device>> opened{};
  std::shared_ptr<loss_record> losses = std::make_shared<loss_record>();
};

/// Each of `names` once. Without `on_loss`, a loss is logged.
result<device_set> open_devices(const std::vector<std::string>& names,
                                const gpu::loss_handler& on_loss, const device_opener& open);

} // namespace gpubridge::node
