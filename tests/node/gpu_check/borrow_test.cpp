// Buffers that are the application's own memory.

#include <bit>
#include <future>

#include <gpubridge/node.hpp>

#include "gpu/cuda/driver.hpp"
#include "gpu/shared_library.hpp"
#include "tests/support/check.hpp"
#include "tests/support/processes.hpp"

namespace gpubridge::test {
namespace {

constexpr auto kernels = "__global__ void triple(int* x) { x[threadIdx.x] *= 3; }";

/// Has 1,024 ints of the driver's, beside an embedded node on that GPU.
struct application {
  application() {
    must(gpu.ready().get());
    REQUIRE(api.cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS);
    REQUIRE(api.cuCtxSetCurrent(context) == CUDA_SUCCESS);
    REQUIRE(api.cuMemAlloc(&address, count * sizeof(int)) == CUDA_SUCCESS);
  }
  application(const application&) = delete;
  application& operator=(const application&) = delete;
  ~application() {
    CHECK(api.cuMemFree(address) == CUDA_SUCCESS);
    CHECK(api.cuDevicePrimaryCtxRelease(0) == CUDA_SUCCESS);
  }

  std::span<int> ints(std::size_t first, std::size_t length) const {
    return {std::bit_cast<int*>(address + first * sizeof(int)), length};
  }

  CUresult set_all(int value) const {
    return api.cuMemsetD32Async(address, value, count, CU_STREAM_LEGACY);
  }

  static constexpr std::size_t count = 1024;
  const gpu::cuda::driver& api = *must(gpu::cuda::load_driver());
  const cluster node = embedded({.devices = {"cuda:0", "cpu"}});
  const device gpu = node.device({.name = "cuda:0"});
  const queue commands = gpu.queue();
  const program code = node.compile(kernels);
  CUcontext context = nullptr;
  CUdeviceptr address = 0;
};

TEST_CASE_FIXTURE(application, "kernels change borrowed memory in place, at any offset") {
  REQUIRE(set_all(5) == CUDA_SUCCESS);
  const auto whole = gpu.borrow(ints(0, count), nullptr);
  commands.launch(code.kernel<int*>("triple"), {.block = {3}}, gpu.borrow(ints(67, 3), nullptr));
  std::vector<int> expected(count, 5);
  std::fill_n(expected.begin() + 67, 3, 15);
  CHECK((must(commands.download(whole).get()) == expected));
  CHECK(must(gpu.memory().get()).own_bytes == 0);
}

TEST_CASE_FIXTURE(application, "borrowed memory is used only after the default stream's work") {
  REQUIRE(set_all(1) == CUDA_SUCCESS);
  decltype(&cuLaunchHostFunc) launch_on_host = nullptr;
  gpu::shared_library({"libcuda.so.1"}).bind(launch_on_host, "cuLaunchHostFunc");
  std::promise<void> go_on;
  const auto stall = [](void* until) {
    static_cast<std::promise<void>*>(until)->get_future().wait();
  };
  REQUIRE(launch_on_host(CU_STREAM_LEGACY, stall, &go_on) == CUDA_SUCCESS);
  CHECK(set_all(2) == CUDA_SUCCESS);
  const auto borrowed = gpu.borrow(ints(9, 1), nullptr);
  auto read = commands.download(borrowed);
  check_error(borrowed.ready().within(std::chrono::milliseconds(300)).get(), errc::timed_out);
  go_on.set_value();
  CHECK(must(read.get()).front() == 2);
}

TEST_CASE_FIXTURE(application, "the owner of borrowed memory is kept until its last command") {
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watched = owner;
  std::promise<void> go_on;
  commands.run_native({}, [&](void*, std::span<void* const>) -> result<void> {
    go_on.get_future().wait();
    return {};
  });
  commands.fill(gpu.borrow(ints(0, 8), std::move(owner)), 7);
  auto filled = commands.flush();
  must(gpu.memory().get()); // The node has heard that the handle has gone.
  CHECK_FALSE(watched.expired());
  go_on.set_value();
  must(filled.get());
  eventually([&] { return watched.expired(); });
}

TEST_CASE_FIXTURE(application, "memory that is not the device's is refused, and costs nothing") {
  std::vector<int> host(8);
  check_error(gpu.borrow(std::span(host), nullptr).ready().get(), errc::invalid_argument,
              "is not on cuda:0");
  check_error(gpu.borrow(ints(1, std::size_t{1} << 40U), nullptr).ready().get(), errc::out_of_range,
              "beyond its allocation");
  check_error(gpu.borrow(dtype::u8, host.data(), UINT64_MAX, nullptr).ready().get(),
              errc::invalid_argument, "beyond the last address");
  check_error(node.device({.name = "cpu"}).borrow(std::span(host), nullptr).ready().get(),
              errc::unsupported, "only a CUDA device");
  CHECK(must(commands.download(commands.allocate<int>(1)).get()).front() == 0);
}

} // namespace
} // namespace gpubridge::test
