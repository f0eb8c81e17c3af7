#include "node/process/device_plan.hpp"

#include <algorithm>

#include "gpu/cuda/cuda_device.hpp"
#include "node/devices.hpp"
#include "node/process/node_process.hpp"

namespace gpubridge::node {

namespace {

std::vector<std::string> take_share(const std::vector<std::string>& all, gpu_share share) {
  std::vector<std::string> names;
  for (std::size_t index = share.index; index < all.size(); index += share.count) {
    names.push_back(all[index]);
  }
  return names;
}

/// False only where a probe would surely find nothing.
bool may_have_gpus() {
#if GPUBRIDGE_WITH_CUDA
  return gpu::cuda::has_driver();
#else
  return false;
#endif
}

} // namespace

result<device_plan> plan_named_devices(const std::vector<std::string>& names, gpu_share share) {
  device_plan plan;
  std::vector<std::string> gpus;
  for (const auto& name : names) {
    if (name == "cpu") {
      plan.own = {name};
      continue;
    }
    const std::string kind = name.starts_with("opencl") ? "opencl" : "cuda";
    const auto ordinal = device_ordinal(name, kind);
    if (!ordinal) {
      return fail(errc::invalid_argument,
                  "'" + name +
                      "' is not a device; they are named cpu, cuda:0, cuda:1, opencl:0 and so on");
    }
    if (auto plain = kind + ':' + std::to_string(*ordinal); std::ranges::count(gpus, plain) == 0) {
      gpus.push_back(std::move(plain));
    }
  }
  plan.gpus = take_share(gpus, share);
  return plan;
}

device_plan plan_all_devices(unsigned gpus, gpu_share share) {
  std::vector<std::string> names;
  for (const unsigned ordinal : gpus_to_serve(gpus)) {
    names.push_back("cuda:" + std::to_string(ordinal));
  }
  device_plan plan{.gpus = take_share(names, share)};
  if constexpr (GPUBRIDGE_WITH_CPU) {
    plan.own = {"cpu"};
  }
  return plan;
}

result<std::vector<std::string>> probe_gpus(const std::vector<std::string>& command,
                                            const stop_flag* stop) {
  if (!may_have_gpus()) {
    return {};
  }
  return node_process::start(command, {.part = role::probe})
      .and_then([&](node_process probe) { return probe.next_report(gpu_start_patience, stop); })
      .map([](const report& heard) { return heard.gpu_uuids; });
}

result<std::vector<std::string>> list_gpus_here() {
#if GPUBRIDGE_WITH_CUDA
  return gpu::cuda::list_uuids();
#else
  return {};
#endif
}

std::string uuid_of(const std::string& name, const std::vector<std::string>& uuids) {
  const auto ordinal = device_ordinal(name, "cuda");
  return ordinal && *ordinal < uuids.size() ? uuids[*ordinal] : "";
}

} // namespace gpubridge::node
