#pragma once

#include <string>
#include <type_traits>

#include <cuda.h>

#include <gpubridge/error.hpp>

// The driver functions that the back end calls. cuda.h makes many of these names macros for
// versioned symbols, and they expand alike in the table, the lookup and each call. So the symbol
// that is loaded is always the one whose prototype the compiler checked.
#define GPUBRIDGE_CUDA_FUNCTIONS(X)                                                                \
  X(cuCtxEnablePeerAccess)                                                                         \
  X(cuCtxGetLimit)                                                                                 \
  X(cuCtxSetCurrent)                                                                               \
  X(cuCtxSetLimit)                                                                                 \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetName)                                                                               \
  X(cuDevicePrimaryCtxRelease)                                                                     \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuDeviceTotalMem)                                                                              \
  X(cuDriverGetVersion)                                                                            \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy)                                                                                \
  X(cuEventQuery)                                                                                  \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuFuncGetAttribute)                                                                            \
  X(cuFuncSetAttribute)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuGraphAddKernelNode)                                                                          \
  X(cuGraphAddMemcpyNode)                                                                          \
  X(cuGraphAddMemsetNode)                                                                          \
  X(cuGraphCreate)                                                                                 \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecDestroy)                                                                            \
  X(cuGraphExecKernelNodeSetParams)                                                                \
  X(cuGraphExecMemsetNodeSetParams)                                                                \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphKernelNodeSetAttribute)                                                                 \
  X(cuGraphLaunch)                                                                                 \
  X(cuInit)                                                                                        \
  X(cuIpcCloseMemHandle)                                                                           \
  X(cuIpcGetMemHandle)                                                                             \
  X(cuIpcOpenMemHandle)                                                                            \
  X(cuLaunchCooperativeKernel)                                                                     \
  X(cuLaunchKernel)                                                                                \
  X(cuLaunchKernelEx)                                                                              \
  X(cuMemAlloc)                                                                                    \
  X(cuMemAllocFromPoolAsync)                                                                       \
  X(cuMemFree)                                                                                     \
  X(cuMemFreeAsync)                                                                                \
  X(cuMemFreeHost)                                                                                 \
  X(cuMemGetInfo)                                                                                  \
  X(cuMemHostAlloc)                                                                                \
  X(cuMemHostRegister)                                                                             \
  X(cuMemHostUnregister)                                                                           \
  X(cuMemPoolCreate)                                                                               \
  X(cuMemPoolDestroy)                                                                              \
  X(cuMemPoolGetAttribute)                                                                         \
  X(cuMemPoolSetAttribute)                                                                         \
  X(cuMemPoolTrimTo)                                                                               \
  X(cuMemcpyDtoDAsync)                                                                             \
  X(cuMemcpyDtoHAsync)                                                                             \
  X(cuMemcpyHtoDAsync)                                                                             \
  X(cuMemsetD32Async)                                                                              \
  X(cuMemsetD8Async)                                                                               \
  X(cuModuleGetFunction)                                                                           \
  X(cuModuleGetGlobal)                                                                             \
  X(cuModuleLoadData)                                                                              \
  X(cuModuleUnload)                                                                                \
  X(cuPointerGetAttributes)                                                                        \
  X(cuStreamCreate)                                                                                \
  X(cuStreamDestroy)                                                                               \
  X(cuStreamQuery)                                                                                 \
  X(cuStreamSynchronize)                                                                           \
  X(cuStreamWaitEvent)                                                                             \
  X(cuTensorMapEncodeTiled)                                                                        \
  X(cuThreadExchangeStreamCaptureMode)

// For these, the symbol depends on the header's release, and all versions have one prototype.
// cuEventElapsedTime_v2 would refuse drivers older than CUDA 12.8, and the first cuDeviceGetUuid
// does not tell the MIG instances of a card apart.
#define GPUBRIDGE_CUDA_FIXED_SYMBOLS(X)                                                            \
  X(cuDeviceGetUuid, "cuDeviceGetUuid_v2")                                                         \
  X(cuEventElapsedTime, "cuEventElapsedTime")

namespace gpubridge::gpu::cuda {

struct driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define GPUBRIDGE_CUDA_MEMBER(name, ...) decltype(&::name) name = nullptr;
  GPUBRIDGE_CUDA_FUNCTIONS(GPUBRIDGE_CUDA_MEMBER)
  GPUBRIDGE_CUDA_FIXED_SYMBOLS(GPUBRIDGE_CUDA_MEMBER)
#undef GPUBRIDGE_CUDA_MEMBER

  /// "CUDA_ERROR_OUT_OF_MEMORY (out of memory)".
  std::string describe(CUresult status) const;

  /// The newest CUDA that the driver supports: "12.6".
  std::string version() const;
};

/// Makes driver calls up to the first that fails, and keeps the status of that one.
struct call_sequence {
  template <class... Parameters>
  void run(CUresult (*function)(Parameters...), std::type_identity_t<Parameters>... arguments) {
    status = status == CUDA_SUCCESS ? function(arguments...) : status;
  }

  CUresult status = CUDA_SUCCESS;
};

struct driver_location {
  std::string library = "libcuda.so.1";
  /// Where the kernel shows each GPU as a file nvidiaN.
  std::string device_dir = "/dev";
};

/// Fills in `api` and returns it, or null, as `load_driver` does once for the usual location.
result<const driver*> start_driver(driver& api, const driver_location& where);

/// The initialised driver, or null on a machine without a GPU. The library stays
/// loaded, and the first answer stands, for the life of the process.
result<const driver*> load_driver();

} // namespace gpubridge::gpu::cuda
