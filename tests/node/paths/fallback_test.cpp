// What only the stand-in driver can show of the direct paths.

#include <future>

#include <dlfcn.h>

#include <gpubridge/node.hpp>

#include "actors/transfer/direct/slot_pool.hpp"
#include "gpu/cuda/cuda_device.hpp"
#include "tests/gpu/cuda/stand_in.hpp"
#include "tests/node/paths/gpu_cluster.hpp"

namespace gpubridge::test {
namespace {

using messages::fast_path;

constexpr std::size_t count = 300'000;

template <class T, class Start>
T awaited(Start start) {
  std::promise<result<T>> answer;
  start([&](result<T> given) { answer.set_value(std::move(given)); });
  return must(answer.get_future().get());
}

TEST_CASE("a direct path that one member cannot take is left by all, who say why") {
  const std::vector<std::pair<std::string, std::string>> troubles{
      {"GPUBRIDGE_STAND_IN_PEERS=damaged", "arrived damaged"},
      {"GPUBRIDGE_STAND_IN_FAIL=cuIpcOpenMemHandle:801", "cannot open an IPC handle"},
      {"GPUBRIDGE_STAND_IN_FAIL=cuIpcGetMemHandle:801", "gives no IPC handle"},
      {"GPUBRIDGE_STAND_IN_MEMORY_MIB=200", "cannot allocate its block"},
      {"GPUBRIDGE_STAND_IN_FAIL=cuModuleLoadData:209", "cannot load combination.cu"}};
  for (const auto& [setting, reason] : troubles) {
    gpu_cluster gpus;
    gpus.add_gpu();
    gpus.add_gpu("cuda:0", {setting});
    CHECK(gpus.agrees_with_host(dtype::f32, count, all_reduce_in_place(reduce_op::sum)));
    for (const std::size_t gpu : {0, 1}) {
      const auto report = gpus.report(gpu, fast_path::cuda_ipc);
      CHECK(report.uses == 0);
      CHECK(report.fallbacks == 1);
      check_holds(report.reason, reason);
    }
    check_holds(gpus.output_of("status"), "cuda_ipc: 0 uses, 1 fallback: ");
    check_holds(gpus.output_of("doctor --devices cuda:0"), reason);
  }
}

TEST_CASE("the GPUs of one process use peer copies, and free their blocks") {
  const auto live_objects = [] {
    void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW);
    return reinterpret_cast<decltype(&stand_in_live_objects)>(
        ::dlsym(driver, "stand_in_live_objects"))();
  };
  const auto before = live_objects();
  {
    const auto client = embedded({.devices = split("cuda:0 cuda:1 cuda:2 cpu")});
    std::vector<queue> on_gpus;
    std::vector<queue> on_host;
    for (const auto& name : split("cuda:0 cuda:1 cuda:2")) {
      on_gpus.push_back(client.device({.name = name}).queue());
      on_host.push_back(client.device({.name = "cpu"}).queue());
    }
    const auto sums = all_reduce_in_place(reduce_op::sum);
    CHECK((outcome_of(on_gpus, dtype::f32, count, sums) ==
           outcome_of(on_host, dtype::f32, count, sums)));
    CHECK(report_of(client, on_gpus[0].device(), fast_path::peer_copies).uses == 1);
  }
  CHECK(eventually([&] { return live_objects() == before; }));
}

TEST_CASE("a slot that a failed exchange has lent stays taken while its reader may read it") {
  using half = actors::slot_pool::half;
  constexpr std::uint64_t half_bytes = 1U << 20U;
  constexpr std::uint64_t job = 77;
  const auto owner = must(gpu::cuda::open_device(0, {}));
  const auto reader = must(gpu::cuda::open_device(1, {}));
  const auto own_block = [](gpu::device& of) {
    return awaited<std::shared_ptr<gpu::own_block>>(
        [&](auto done) { of.peers()->open_own(2 * half_bytes, done); });
  };
  actors::slot_pool slots(own_block(*owner));
  own_block(*reader);
  const auto opened = awaited<std::shared_ptr<gpu::peer_block>>(
      [&](auto done) { reader->peers()->open_peer(slots.block().handle(), done); });
  auto reading = opened->storage_for(job);
  slots.take(half_bytes, half::needed)->lent_for = job;
  CHECK(slots.take(half_bytes, half::needed) == nullptr);
  CHECK(slots.take(half_bytes, half::spare) != nullptr);
  reading.reset();
  CHECK(slots.take(half_bytes, half::needed) != nullptr);
  CHECK(opened->storage_for(job) == nullptr);
}

} // namespace
} // namespace gpubridge::test
