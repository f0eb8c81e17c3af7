#include "node/devices.hpp"

#include <algorithm>

#include "gpu/cpu/cpu_device.hpp"
#include "gpu/cuda/cuda_device.hpp"
#include "gpu/opencl/opencl_device.hpp"
#include "os/allotment.hpp"
#include "os/log.hpp"
#include "os/text.hpp"

namespace gpubridge::node {

namespace {

constexpr std::string_view gpu_prefix = "cuda:";

std::optional<unsigned> ordinal_after(std::string_view prefix, std::string_view name) {
  return consume(name, prefix) ? whole_number<unsigned>(name) : std::nullopt;
}

tl::unexpected<error> left_out(const std::string& name, const std::string& option) {
  return fail(errc::no_device, "cannot open " + name + ": gpubridge was built without " + option);
}

} // namespace

result<std::unique_ptr<gpu::device>> open_cpu_device([[maybe_unused]] bool is_repeatable) {
  if constexpr (GPUBRIDGE_WITH_CPU) {
    return gpu::cpu::open_device(
        {.threads = is_repeatable ? 1U : 0U, .has_fixed_addresses = is_repeatable});
  }
  return left_out("cpu", "GPUBRIDGE_WITH_CPU");
}

result<std::unique_ptr<gpu::device>> open_device(const std::string& name,
                                                 [[maybe_unused]] gpu::loss_handler on_loss,
                                                 [[maybe_unused]] const node_limits& limits,
                                                 [[maybe_unused]] const std::string& gpu_uuid) {
  if (name == "cpu") {
    return open_cpu_device(false);
  }
  if (const auto ordinal = ordinal_after(gpu_prefix, name)) {
    if constexpr (GPUBRIDGE_WITH_CUDA) {
      return gpu::cuda::open_device(*ordinal, std::move(on_loss),
                                    {.uuid = gpu_uuid,
                                     .stack_bytes = limits.gpu_stack_bytes,
                                     .heap_bytes = limits.gpu_heap_bytes,
                                     .printf_bytes = limits.gpu_printf_bytes});
    }
    return left_out(name, "GPUBRIDGE_WITH_CUDA");
  }
  if (const auto ordinal = ordinal_after("opencl:", name)) {
    if constexpr (GPUBRIDGE_WITH_OPENCL) {
      return gpu::opencl::open_device(*ordinal, std::move(on_loss));
    }
    return left_out(name, "GPUBRIDGE_WITH_OPENCL");
  }
  return fail(errc::invalid_argument,
              "'" + name +
                  "' is not a device; they are named cpu, cuda:0, cuda:1, opencl:0 and so on");
}

std::vector<unsigned> gpus_to_serve(unsigned count) {
  auto ordinals = os::allotted_gpus(count);
  if (ordinals.empty() && count != 0) {
    os::log_warning("Slurm has given this job none of the machine's GPUs, so the node serves none; "
                    "ask for them with --gpus-per-node, or name them in --devices");
  }
  return ordinals;
}

result<std::vector<std::string>> all_device_names() {
  std::vector<std::string> names;
  if constexpr (GPUBRIDGE_WITH_CUDA) {
    auto gpus = gpu::cuda::count_devices();
    if (!gpus) {
      gpus.error().message += "; to work without the GPU, ask for the device cpu alone";
      return fail(std::move(gpus.error()));
    }
    for (const unsigned ordinal : gpus_to_serve(*gpus)) {
      names.push_back(std::string(gpu_prefix) + std::to_string(ordinal));
    }
  }
  if constexpr (GPUBRIDGE_WITH_CPU) {
    names.emplace_back("cpu");
  }
  return names;
}

void loss_record::add(std::uint32_t index, const error& cause) {
  const std::scoped_lock lock(mutex_);
  lost_.emplace(index, cause);
  if (listener_) {
    listener_(index);
  }
}

void loss_record::listen(listener next) {
  const std::scoped_lock lock(mutex_);
  listener_ = std::move(next);
  for (auto each = lost_.begin(); listener_ && each != lost_.end(); ++each) {
    listener_(each->first);
  }
}

std::optional<error> loss_record::total_loss(std::size_t count) const {
  const std::scoped_lock lock(mutex_);
  if (lost_.empty() || lost_.size() < count) {
    return std::nullopt;
  }
  return error{errc::device_lost,
               "the device is lost, with all its buffers: " + lost_.begin()->second.message,
               {},
               outcome::unknown};
}

result<device_set> open_devices(const std::vector<std::string>& names,
                                const gpu::loss_handler& on_loss, const device_opener& open) {
  device_set devices;
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (std::find(names.begin(), name, *name) != name) {
      continue;
    }
    auto device = open(
        *name, [name = *name, on_loss, losses = devices.losses,
                index = static_cast<std::uint32_t>(devices.opened.size())](const error& cause) {
          losses->add(index, cause);
          if (on_loss) {
            on_loss(cause);
          } else {
            os::log_error(name + " is lost until this process restarts: " + cause.message);
          }
        });
    if (!device) {
      return fail(std::move(device.error()));
    }
    devices.opened.push_back(std::move(*device));
  }
  return devices;
}

} // namespace gpubridge::node
