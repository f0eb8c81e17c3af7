#include <filesystem>
#include <numeric>
#include <vector>

#include <fmt/core.h>

#include <gpubridge/collective.hpp>

#include "benchmarks/cuda/testbed.hpp"
#include "gpu/cuda/cuda_device.hpp"
#include "node/http/survey.hpp"
#include "node/process/local_cluster.hpp"

namespace gpubridge::bench {
namespace {

void check(CUresult status) {
  if (status != CUDA_SUCCESS) {
    die("the baseline failed: " + must(gpu::cuda::load_driver())->describe(status));
  }
}

node::local_cluster start_node(unsigned ordinal, const std::string& join) {
  const auto program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("gpubridge");
  return must(
      node::local_cluster::start({.command = {program, "node"},
                                  .resources = {.devices = {fmt::format("cuda:{}", ordinal)}},
                                  .join = join}));
}

/// Memory of that GPU which the first can read. The first's context is current before and after.
CUdeviceptr allocate_for_first(unsigned ordinal, std::size_t size_bytes) {
  const auto& api = *must(gpu::cuda::load_driver());
  const auto enter = [&](unsigned wanted) {
    CUdevice handle = 0;
    CUcontext context = nullptr;
    check(api.cuDeviceGet(&handle, static_cast<int>(wanted)));
    check(api.cuDevicePrimaryCtxRetain(&context, handle));
    check(api.cuCtxSetCurrent(context));
    return context;
  };
  CUcontext owner = enter(ordinal);
  CUdeviceptr address = 0;
  check(api.cuMemAlloc(&address, size_bytes));
  if (enter(0) != owner) {
    // Without it the driver copies through the host, as a hand-written program then would.
    api.cuCtxEnablePeerAccess(owner, 0);
  }
  return address;
}

void check_path(const cluster& client) {
  std::uint64_t uses = 0;
  for (const auto& each : node::http::survey_cluster(client)) {
    for (const auto& device : must(each.statistics).devices) {
      const auto& report = device.paths.at(static_cast<std::size_t>(messages::fast_path::cuda_ipc));
      uses += report.uses;
      if (report.fallbacks != 0) {
        fmt::print(stderr, "The copies went through the host: {}\n", report.reason);
        return;
      }
    }
  }
  if (uses == 0) {
    die("the copies between two processes did not try CUDA IPC");
  }
}

void compare_with_card(const testbed& on, unsigned ordinal) {
  const std::size_t mebibytes = on.scaled(512);
  const std::size_t size_bytes = mebibytes << 20U;
  const auto first = start_node(0, {});
  const auto second = start_node(ordinal, first.address());
  const auto client = connect(first.address());
  std::vector<queue> queues;
  for (const auto& each : must(client.nodes().get())) {
    if (!each.devices.empty()) {
      queues.push_back(client.device({.node = each.address}).queue());
    }
  }
  std::vector<std::uint32_t> values(size_bytes / sizeof(std::uint32_t));
  std::iota(values.begin(), values.end(), 1U);
  const auto source = queues.at(1).upload(values);
  const auto target = queues[0].allocate<std::uint32_t>(values.size());
  const auto ours = timed([&] {
    send({queues[1], source}, {queues[0], target});
    must(queues[0].flush().get());
  });

  const CUdeviceptr from = allocate_for_first(ordinal, size_bytes);
  const CUdeviceptr to = on.bare().allocate(size_bytes);
  const auto& api = *must(gpu::cuda::load_driver());
  const auto measured =
      on.compare(ours, timed([&] {
                   check(api.cuMemcpyDtoDAsync(to, from, size_bytes, on.bare().stream()));
                   on.bare().wait();
                 }));
  if (must(queues[0].download(target).get()) != values) {
    die("a copy between two processes has changed its data");
  }
  check_path(client);
  const auto size = static_cast<double>(size_bytes);
  on.report(fmt::format("{} MiB between two processes, {}", mebibytes,
                        ordinal == 0 ? "on one card" : "on two cards"),
            rate_text(size, measured.ours),
            rate_text(size, measured.baseline) + ", cuMemcpyDtoDAsync", measured,
            ordinal == 0 ? 0.4 : 0.7);
}

} // namespace

void compare_peer_copies(const testbed& on) {
  for (unsigned ordinal = 0; ordinal < std::min(must(gpu::cuda::count_devices()), 2U); ++ordinal) {
    compare_with_card(on, ordinal);
  }
}

} // namespace gpubridge::bench
