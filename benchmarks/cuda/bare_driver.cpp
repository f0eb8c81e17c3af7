#include "benchmarks/cuda/bare_driver.hpp"

#include "benchmarks/harness.hpp"

namespace gpubridge::bench {

bare_driver::bare_driver() : api_(*must(gpu::cuda::load_driver())) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(api_.cuDeviceGet(&device, 0));
  check(api_.cuDevicePrimaryCtxRetain(&context, device));
  check(api_.cuCtxSetCurrent(context));
  check(api_.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
  check(api_.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING));
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  check(api_.cuMemPoolCreate(&pool_, &properties));
}

CUdeviceptr bare_driver::allocate(std::size_t size_bytes) const {
  CUdeviceptr address = 0;
  check(api_.cuMemAllocFromPoolAsync(&address, size_bytes, pool_, stream_));
  check(api_.cuMemsetD8Async(address, 0, size_bytes, stream_));
  return address;
}

void* bare_driver::allocate_pinned(std::size_t size_bytes) const {
  void* address = nullptr;
  check(api_.cuMemHostAlloc(&address, size_bytes, 0));
  return address;
}

CUfunction bare_driver::load(const compiled_kernel& built) const {
  CUmodule loaded = nullptr;
  CUfunction function = nullptr;
  check(api_.cuModuleLoadData(&loaded, built.from.code->binary.data()));
  check(api_.cuModuleGetFunction(&function, loaded, built.info.symbol.c_str()));
  return function;
}

CUgraphExec bare_driver::build_graph(CUfunction function, void** arguments, std::uint32_t count,
                                     const std::function<void(std::uint32_t)>& before_each) const {
  CUgraph graph = nullptr;
  check(api_.cuGraphCreate(&graph, 0));
  CUDA_KERNEL_NODE_PARAMS call{};
  call.func = function;
  call.gridDimX = call.gridDimY = call.gridDimZ = 1;
  call.blockDimX = call.blockDimY = call.blockDimZ = 1;
  call.kernelParams = arguments;
  CUgraphNode last = nullptr;
  for (std::uint32_t index = 0; index < count; ++index) {
    before_each(index);
    CUgraphNode previous = last;
    check(api_.cuGraphAddKernelNode(&last, graph, index > 0 ? &previous : nullptr,
                                    index > 0 ? 1 : 0, &call));
  }
  CUgraphExec instance = nullptr;
  check(api_.cuGraphInstantiateWithFlags(&instance, graph, 0));
  return instance;
}

void bare_driver::write(CUdeviceptr to, std::span<const std::byte> from) const {
  check(api_.cuMemcpyHtoDAsync(to, from.data(), from.size(), stream_));
}

void bare_driver::read(std::span<std::byte> to, CUdeviceptr from) const {
  check(api_.cuMemcpyDtoHAsync(to.data(), from, to.size(), stream_));
}

void bare_driver::launch_one_thread(CUfunction function, void** arguments) const {
  check(api_.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream_, arguments, nullptr));
}

void bare_driver::launch(CUgraphExec graph) const {
  check(api_.cuGraphLaunch(graph, stream_));
}

void bare_driver::synchronise() const {
  check(api_.cuStreamSynchronize(stream_));
}

void bare_driver::wait() const {
  check(api_.cuEventRecord(event_, stream_));
  check(api_.cuEventSynchronize(event_));
}

void bare_driver::check(CUresult status) const {
  if (status != CUDA_SUCCESS) {
    die("the baseline's driver call gave " + api_.describe(status));
  }
}

} // namespace gpubridge::bench
