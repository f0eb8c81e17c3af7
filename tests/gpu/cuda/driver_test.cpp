// Finding and opening GPUs, and the strictness of the stand-in that the other tests rest on.

#include <thread>

#include <dlfcn.h>

#include "gpu/cuda/cuda_device.hpp"
#include "gpu/cuda/driver.hpp"
#include "os/child_process.hpp"
#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/conformance/rig.hpp"
#include "tests/gpu/cuda/stand_in.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using gpu::cuda::count_devices;
using gpu::cuda::open_device;

rig::opener opener_of(unsigned ordinal) {
  return [ordinal](gpu::loss_handler on_loss) { return open_device(ordinal, std::move(on_loss)); };
}

/// The stand-in's first device, current on this thread, with a stream and a pool.
struct bare_driver {
  const gpu::cuda::driver& api = *must(gpu::cuda::load_driver());
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUmemoryPool pool = nullptr;

  bare_driver() {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    REQUIRE(api.cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
    REQUIRE(api.cuCtxSetCurrent(context) == CUDA_SUCCESS);
    REQUIRE(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
    REQUIRE(api.cuMemPoolCreate(&pool, &properties) == CUDA_SUCCESS);
  }
};

TEST_CASE("a driver that sees no GPU means none") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_DEVICES=0"})) {
    CHECK(must(count_devices()) == 0);
    check_error(open_device(0, {}), errc::no_device, "shows 0 GPUs");
  }
}

void check_loud_only_with_a_gpu(const std::string& library, std::string_view defect) {
  const scratch_dir devices;
  const gpu::cuda::driver_location where{library, devices.path()};
  gpu::cuda::driver api;
  devices.write("nvidiactl", "");
  CHECK(must(start_driver(api, where)) == nullptr);
  const auto file = devices.write("nvidia3", "");
  check_error(start_driver(api, where), errc::no_device, "a GPU at " + file.string());
  check_error(start_driver(api, where), errc::no_device, defect);
}

TEST_CASE("a missing library means no GPU, unless the kernel shows one") {
  check_loud_only_with_a_gpu("libabsent.so.1", "libabsent.so.1 is not installed");
}

TEST_CASE("the toolkit's stub means no GPU, unless the kernel shows one") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuInit:34"})) {
    check_loud_only_with_a_gpu("libcuda.so.1", "the toolkit's stub");
  }
}

TEST_CASE("a damaged driver library is loud") {
  const scratch_dir folder;
  folder.write("libcuda.so.1", "");
  if (!ran_in_own_process({"LD_LIBRARY_PATH=" + folder.path().string()})) {
    CHECK(gpu::cuda::has_driver());
    check_error(count_devices(), errc::no_device, "the CUDA driver does not load");
  }
}

TEST_CASE("a library that lacks a symbol is loud") {
  const scratch_dir folder;
  std::filesystem::create_symlink(GPUBRIDGE_OTHER_LIBRARY, folder.path() / "libcuda.so.1");
  if (!ran_in_own_process({"LD_LIBRARY_PATH=" + folder.path().string()})) {
    check_error(count_devices(), errc::no_device, "libcuda.so.1 lacks cu");
  }
}

TEST_CASE("a driver that does not start is loud") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuInit:803"})) {
    check_error(count_devices(), errc::no_device, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
    check_error(open_device(0, {}), errc::no_device, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
  }
}

TEST_CASE("a driver that waits for Fabric Manager says so") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuInit:802"})) {
    check_error(count_devices(), errc::no_device, "nvidia-fabricmanager must be running");
  }
}

TEST_CASE("a driver from before CUDA 12.8 is accepted") {
  const auto& api = *must(gpu::cuda::load_driver());
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  CHECK(::dlsym(library, "cuEventElapsedTime_v2") == nullptr);
  CHECK(::dlsym(library, "cuEventElapsedTime") == reinterpret_cast<void*>(api.cuEventElapsedTime));
}

TEST_CASE("a GPU opens by its UUID, whatever its ordinal") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_DEVICES=2", "GPUBRIDGE_STAND_IN_BROKEN_DEVICE=1"})) {
    return;
  }
  const auto uuids = must(gpu::cuda::list_uuids());
  REQUIRE(uuids.size() == 2);
  CHECK(uuids[1] == "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae01");
  CHECK(must(open_device(1, {}, {.uuid = uuids[0]}))->info().name == "cuda:1");
  check_error(open_device(0, {}, {.uuid = uuids[1]}), errc::no_device, "cuda:0 cannot open");
  check_error(open_device(0, {}, {.uuid = "GPU-1"}), errc::no_device, "not its card GPU-1");
}

TEST_CASE("a status that the driver cannot name is given by number") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuDeviceGetCount:12345"})) {
    check_error(count_devices(), errc::no_device, "CUDA error 12345");
  }
}

TEST_CASE("several GPUs work side by side") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_DEVICES=3", "GPUBRIDGE_STAND_IN_BROKEN_DEVICE=2"})) {
    return;
  }
  CHECK(must(count_devices()) == 3);
  check_error(open_device(2, {}), errc::no_device, "cuda:2 cannot open the primary context");
  check_error(open_device(3, {}), errc::no_device, "there is no cuda:3");
  rig first(opener_of(0));
  rig second(opener_of(1));
  CHECK(second.device().info().name == "cuda:1");
  CHECK(second.device().info().model == stand_in::model);
  CHECK(second.device().info().target.architecture == "sm_75");
  const memory_ptr here = first.upload({1});
  const memory_ptr there = second.upload({2});
  must(second.run({second.load().launch("fold", {}, {}, there, 5U)}));
  CHECK(first.download(here)[0] == 1);
  CHECK(second.download(there)[0] == 67);
}

TEST_CASE("a device leaves the caller's thread without a context") {
  const auto& api = *must(gpu::cuda::load_driver());
  CUstream stream = nullptr;
  rig on(opener_of(0));
  CHECK(on.download(on.upload({1}))[0] == 1);
  CHECK(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_ERROR_INVALID_CONTEXT);
  on.close();
  CHECK(api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_ERROR_INVALID_CONTEXT);
}

TEST_CASE("a device works while the application captures a graph, and spoils no capture") {
  if (ran_in_own_process()) {
    return;
  }
  const bare_driver bare;
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto begin = reinterpret_cast<decltype(&cuStreamBeginCapture)>(
      ::dlsym(library, "cuStreamBeginCapture_v2"));
  const auto end =
      reinterpret_cast<decltype(&cuStreamEndCapture)>(::dlsym(library, "cuStreamEndCapture"));
  CUgraph graph = nullptr;
  REQUIRE(begin(bare.stream, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_SUCCESS);
  CHECK(bare.api.cuStreamQuery(bare.stream) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK(end(bare.stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  REQUIRE(begin(bare.stream, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_SUCCESS);
  rig on(opener_of(0));
  {
    const memory_ptr state = on.upload({2});
    must(on.run({on.load().launch("fold", {}, {}, state, 5U)}));
    CHECK(on.download(state)[0] == 67);
  }
  on.close();
  CHECK(end(bare.stream, &graph) == CUDA_SUCCESS);
}

TEST_CASE("the stand-in reports a fault late, and then at every call") {
  if (ran_in_own_process()) {
    return;
  }
  rig on(opener_of(0));
  const auto program = on.load();
  const bare_driver bare;
  const auto& api = bare.api;
  CUevent event = nullptr;
  REQUIRE(api.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS);
  const memory_ptr latch = on.new_latch();
  const auto launch = [&](const char* kernel, std::uint64_t address) {
    void* argument = &address;
    return api.cuLaunchKernel(static_cast<CUfunction>(program.native_handle(kernel)), 1, 1, 1, 1, 1,
                              1, 0, bare.stream, &argument, nullptr);
  };
  REQUIRE(launch("hold", latch->address()) == CUDA_SUCCESS);
  REQUIRE(launch("store_at", 0) == CUDA_SUCCESS);
  REQUIRE(api.cuEventRecord(event, bare.stream) == CUDA_SUCCESS);
  CHECK(api.cuEventQuery(event) == CUDA_ERROR_NOT_READY);

  // The fault may overtake this write's answer.
  submit(*on.device().open_stream(), {write_words(latch, {1})});
  CHECK(api.cuEventSynchronize(event) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(api.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_CASE("the stand-in is strict about contexts and memory") {
  if (ran_in_own_process()) {
    return;
  }
  const bare_driver bare;
  const auto& api = bare.api;
  std::thread([&] { CHECK(api.cuStreamQuery(bare.stream) == CUDA_ERROR_INVALID_CONTEXT); }).join();

  CUdeviceptr address = 0;
  std::uint32_t word = 0;
  REQUIRE(api.cuMemAllocFromPoolAsync(&address, 256, bare.pool, bare.stream) == CUDA_SUCCESS);
  REQUIRE(api.cuMemcpyDtoHAsync(&word, address + 252, 4, bare.stream) == CUDA_SUCCESS);
  CHECK(word != 0);
  CHECK(api.cuMemcpyDtoHAsync(&word, address + 253, 4, bare.stream) == CUDA_ERROR_INVALID_VALUE);

  // The kernel reads the bytes for `write`, and reports an address that cannot be read.
  const auto pipe = must(os::make_pipe());
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the mistake that must not go unnoticed.
  CHECK(::write(pipe.write.get(), reinterpret_cast<const void*>(address), 1) == -1);
}

} // namespace
} // namespace gpubridge::test
