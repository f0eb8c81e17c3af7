#include "gpu/cuda/kernel_launcher.hpp"

#include <array>
#include <cstring>

#include <fmt/core.h>

#include "gpu/cuda/module.hpp"

namespace gpubridge::gpu::cuda {
namespace {

std::string refused_launch(const launch_operation& launch, CUresult status,
                           const device_info& device) {
  const kernel_info& kernel = kernel_of(launch);
  if (status == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) {
    return fmt::format("launch {}, which synchronises its grid, with more blocks than it runs at "
                       "once ({} of {} threads, without dynamic shared memory)",
                       kernel.name, kernel.metadata.extended.resident_blocks * device.compute_units,
                       kernel.metadata.preferred_block_size);
  }
  const extent cluster = launch.cluster;
  return cluster == extent{} ? "launch " + kernel.name
                             : fmt::format("launch {} in clusters of {} blocks", kernel.name,
                                           cluster.x * cluster.y * cluster.z);
}

/// The driver has no narrow signed types. Copies move the same bits.
CUtensorMapDataType type_for_map(dtype type) {
  switch (type) {
  case dtype::i16:
  case dtype::u16: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  case dtype::i32: return CU_TENSOR_MAP_DATA_TYPE_INT32;
  case dtype::u32: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  case dtype::i64: return CU_TENSOR_MAP_DATA_TYPE_INT64;
  case dtype::u64: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  case dtype::f16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  case dtype::bf16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  case dtype::f32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  case dtype::f64: return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
  default: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

constexpr std::array swizzles{CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_32B,
                              CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B};
constexpr std::array promotions{CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
                                CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                CU_TENSOR_MAP_L2_PROMOTION_L2_256B};

CUresult start(const driver& api, const CUDA_KERNEL_NODE_PARAMS& call,
               const launch_operation& launch, CUstream stream) {
  const bool is_cooperative = kernel_of(launch).metadata.extended.synchronises_grid;
  const auto cluster = cluster_attribute(launch);
  if (!cluster) {
    const auto plainly = [&](auto driver_call, auto... extra) {
      return driver_call(call.func, call.gridDimX, call.gridDimY, call.gridDimZ, call.blockDimX,
                         call.blockDimY, call.blockDimZ, call.sharedMemBytes, stream,
                         call.kernelParams, extra...);
    };
    return is_cooperative ? plainly(api.cuLaunchCooperativeKernel)
                          : plainly(api.cuLaunchKernel, nullptr);
  }
  std::array<CUlaunchAttribute, 2> attributes{*cluster};
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  attributes[1].value.cooperative = 1;
  const CUlaunchConfig config{call.gridDimX,           call.gridDimY,  call.gridDimZ,
                              call.blockDimX,          call.blockDimY, call.blockDimZ,
                              call.sharedMemBytes,     stream,         attributes.data(),
                              is_cooperative ? 2U : 1U};
  return api.cuLaunchKernelEx(&config, call.func, call.kernelParams, nullptr);
}

} // namespace

std::optional<CUlaunchAttribute> cluster_attribute(const launch_operation& launch) {
  if (launch.cluster == extent{} || kernel_of(launch).metadata.extended.cluster) {
    return std::nullopt;
  }
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attribute.value.clusterDim = {launch.cluster.x, launch.cluster.y, launch.cluster.z};
  return attribute;
}

result<void> kernel_launcher::launch(const launch_operation& launch, CUstream stream) {
  return describe(launch).and_then([&](const CUDA_KERNEL_NODE_PARAMS& call) -> result<void> {
    if (const CUresult status = start(gpu_.api(), call, launch, stream); status != CUDA_SUCCESS) {
      return gpu_.failure(status, refused_launch(launch, status, gpu_.info()),
                          errc::invalid_launch);
    }
    return {};
  });
}

result<CUDA_KERNEL_NODE_PARAMS> kernel_launcher::describe(const launch_operation& launch) {
  const kernel_info& kernel = kernel_of(launch);
  // Given a pointer to each argument, the driver lays them out; their padding varies by GPU.
  pointers_.clear();
  auto* argument = const_cast<std::byte*>(launch.arguments.data());
  for (const parameter& each : kernel.metadata.extended.parameters) {
    pointers_.push_back(argument);
    argument += each.size_bytes;
  }
  maps_.resize(launch.tensors.size());
  for (auto map = maps_.begin(); const tensor_argument& tensor : launch.tensors) {
    if (auto encoded = encode(tensor, *map++, kernel); !encoded) {
      return fail(std::move(encoded.error()));
    }
  }
  CUDA_KERNEL_NODE_PARAMS call{};
  call.func = static_cast<const loaded_module&>(*launch.code).function(launch.kernel);
  call.gridDimX = launch.grid.x;
  call.gridDimY = launch.grid.y;
  call.gridDimZ = launch.grid.z;
  call.blockDimX = launch.block.x;
  call.blockDimY = launch.block.y;
  call.blockDimZ = launch.block.z;
  call.sharedMemBytes = launch.dynamic_shared_bytes;
  call.kernelParams = pointers_.empty() ? nullptr : pointers_.data();
  return call;
}

/// Also has the tensor's parameter take `map`.
result<void> kernel_launcher::encode(const tensor_argument& tensor, CUtensorMap& map,
                                     const kernel_info& kernel) {
  const tensor_layout& layout = tensor.layout;
  void* address = nullptr;
  std::memcpy(static_cast<void*>(&address), std::exchange(pointers_[tensor.parameter], &map),
              sizeof address);
  // One dimension has no strides, but cuda.h does not say that their array may be null.
  const cuuint64_t no_stride = 0;
  const CUresult status = gpu_.api().cuTensorMapEncodeTiled(
      &map, type_for_map(tensor.type), static_cast<cuuint32_t>(layout.sizes.size()), address,
      layout.sizes.data(), layout.strides_bytes.empty() ? &no_stride : layout.strides_bytes.data(),
      layout.box.data(), layout.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzles.at(static_cast<std::size_t>(layout.swizzle)),
      promotions.at(static_cast<std::size_t>(layout.promotion)),
      layout.fills_with_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA
                            : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    return gpu_.failure(status,
                        fmt::format("encode the tensor map that is argument {} of {}",
                                    tensor.parameter + 1, kernel.name),
                        errc::invalid_argument);
  }
  return {};
}

} // namespace gpubridge::gpu::cuda
