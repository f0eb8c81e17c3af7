#pragma once

// A stand-in for libcuda.so.1, which lets a machine without a GPU execute the CUDA back end. It
// runs kernels on the CPU device, and is no evidence about a real GPU's behaviour or speed.
//
// To use it, make the test depend on the target stand_in_driver, and start the process with
// LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>. The loader reads that variable once, so
// setting it inside a test reaches child processes only. It exists where both GPUBRIDGE_WITH_CPU
// and GPUBRIDGE_WITH_CUDA are on.
//
// It finds a cubin's PTX by the cubin's hash, among the entries of the default disk cache
// (GPUBRIDGE_CACHE_DIR). A node stores an entry before it loads it; a test that loads code on a
// device itself must store it first.
//
// cuInit reads these variables, and those of stand_in_copies.hpp:
//
//   GPUBRIDGE_STAND_IN_DEVICES=N         how many devices there are (1)
//   GPUBRIDGE_STAND_IN_ARCHITECTURE=90   they are sm_90 and not sm_75. Clusters and tensor maps are
//                                        then checked, but the CPU device still runs no kernel
//                                        that asks about its cluster or makes a bulk copy
//   GPUBRIDGE_STAND_IN_CARDS=FILE        in place of a count, it lists the cards by number. The
//                                        number ends a card's UUID. While there is no such file,
//                                        cuInit fails as it does before Fabric Manager is up
//   GPUBRIDGE_STAND_IN_BROKEN_DEVICE=N   the context of this one does not open
//   GPUBRIDGE_STAND_IN_MEMORY_MIB=N      the memory of each (2048)
//   GPUBRIDGE_STAND_IN_POOLS=0           they have no stream-ordered memory pools
//   GPUBRIDGE_STAND_IN_SHARED_QUEUES=1   streams are dealt to CUDA_DEVICE_MAX_CONNECTIONS (8)
//                                        hardware queues, each of which runs one task at a time
//   GPUBRIDGE_STAND_IN_BLOCKING_LOADS=0  loads and unloads do not wait for all work in flight, and
//                                        hold up every other call meanwhile, as they otherwise do
//   GPUBRIDGE_STAND_IN_PEERS=damaged     copies from another GPU succeed, and bring zeros
//   GPUBRIDGE_STAND_IN_GRAPHS=stale      updates of a graph's instance succeed, and change nothing
//   GPUBRIDGE_STAND_IN_FAIL=RULE,...     FUNCTION:STATUS fails every call with that CUresult, and
//                                        FUNCTION:STATUS:N only the Nth. Names have no _v2. So
//                                        cuInit:803 is a GPU that is present but unusable, and
//                                        cuLaunchKernel:700:3 a fault at the third launch. With the
//                                        status -1, the call never returns
//
// As in cuda.h, each thread needs a current context, streams run on their own, new memory is not
// zero, and a fault or an injected 214 or 700 to 719 (but 701) fails every later call in the
// process. A kernel cannot be stopped. Where a real driver's behaviour is undefined, as with a
// destroyed handle or memory freed under a copy, it aborts with the reason. While a graph is being
// captured, it refuses unsafe calls from every thread in the default mode. A pool gives back only
// what was freed before a cuStreamSynchronize, and cuMemFree waits for all work in flight. The
// limits of the heap and of printf cannot be set once a kernel has used them; kernels still run
// with the CPU device's own. A graph is a chain, which copies its nodes' arguments when they are
// added or updated, and whose instance runs on one stream at a time.

#include <array>
#include <cstdint>
#include <string_view>

namespace gpubridge::test::stand_in {

/// The `device_info::model` of its devices.
inline constexpr std::string_view model = "Stand-in for a GPU (runs on the CPU)";

/// What its tensor maps hold, for a kernel to pass on. The enumerations are those of cuda.h.
struct tensor_record {
  std::uint64_t address = 0;
  std::array<std::uint64_t, 5> sizes{};
  std::array<std::uint64_t, 4> strides_bytes{};
  std::array<std::uint32_t, 5> box{};
  std::array<std::uint32_t, 5> steps{};
  std::uint8_t rank = 0;
  std::uint8_t type = 0;
  std::uint8_t swizzle = 0;
  std::uint8_t promotion = 0;
  std::uint32_t fill = 0;
};

} // namespace gpubridge::test::stand_in

// A test in the same process can look these up with dlsym.
extern "C" {

/// How often a driver function has been called.
std::uint64_t stand_in_calls(const char* function);

/// The bytes that cuMemsetD8Async has been asked to set to zero.
std::uint64_t stand_in_zeroed_bytes();

/// The clusters in all the kernels that have been started. Without any, each block counts as one.
std::uint64_t stand_in_clusters();

/// Moves the clock of timed events forward.
void stand_in_skip_hours(unsigned hours);

/// The streams, events, pools, modules, graphs, allocations and retained contexts that exist.
std::uint64_t stand_in_live_objects();
}
