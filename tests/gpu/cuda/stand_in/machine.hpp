#pragma once

// The stand-in's state, all under one lock, and the checks that every call passes.

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <cuda.h>

#include "gpu/device.hpp"

namespace gpubridge::test::stand_in {

/// Runs the tasks of its streams one at a time, in the order in which they were enqueued.
struct hardware_queue {
  std::uint64_t enqueued = 0;
  std::uint64_t finished = 0;
};

struct stream_object;

struct context_limit {
  std::size_t size_bytes = 0;
  /// A kernel has used it, so it can no longer be set.
  bool is_fixed = false;
};

} // namespace gpubridge::test::stand_in

/// A device and its primary context.
struct CUctx_st { // NOLINT(readability-identifier-naming): cuda.h declares it.
  /// The last byte of its UUID.
  unsigned card = 0;
  bool broken = false;
  int retained = 0;
  std::uint64_t used_bytes = 0;
  /// The part of that which is from `cuMemAlloc`, and so in no pool.
  std::uint64_t plain_bytes = 0;
  /// What is free but still in a pool, and the part of it that was freed since a stream was last
  /// synchronised.
  std::uint64_t pooled_bytes = 0;
  std::uint64_t unseen_bytes = 0;
  std::map<CUlimit, gpubridge::test::stand_in::context_limit> limits{
      {CU_LIMIT_STACK_SIZE, {1U << 10U}},
      {CU_LIMIT_PRINTF_FIFO_SIZE, {1U << 20U}},
      {CU_LIMIT_MALLOC_HEAP_SIZE, {8U << 20U}}};
  /// Streams take these in turn. Where there are none, each has its own.
  std::vector<std::shared_ptr<gpubridge::test::stand_in::hardware_queue>> queues;
  std::size_t streams_created = 0;
  /// What `CU_STREAM_LEGACY` stands for, from its first use.
  std::shared_ptr<gpubridge::test::stand_in::stream_object> default_stream;
  std::unique_ptr<gpubridge::gpu::device> engine;
};

namespace gpubridge::test::stand_in {

using machine_lock = std::unique_lock<std::mutex>;

inline constexpr int max_shared_bytes = 64 * 1024;
inline constexpr int multiprocessors = 4;

/// What a handle points to.
struct object : gpu::resource {
  CUcontext context = nullptr;
};

struct stream_object : object {
  struct task {
    std::function<gpu::operation()> make;
    /// Its place in `queue`.
    std::uint64_t turn = 0;
  };

  std::shared_ptr<hardware_queue> queue;
  std::deque<task> tasks;
  std::uint64_t enqueued = 0;
  std::uint64_t finished = 0;
  bool destroyed = false;
};

struct device_range {
  CUcontext context = nullptr;
  std::shared_ptr<gpu::memory> memory;
  bool is_from_mem_alloc = false;
};

struct failure_rule {
  std::string function;
  /// A CUresult, or -1 for a call that never returns.
  int status = 0;
  /// 0 for every call.
  std::uint64_t nth = 0;
};

struct machine {
  std::mutex mutex;
  /// Signalled at every change that someone may be waiting for.
  std::condition_variable changed;

  bool initialised = false;
  std::uint64_t memory_bytes = 0;
  bool loads_block = false;
  bool has_pools = false;
  /// 75 for sm_75.
  int architecture = 0;
  bool are_graphs_stale = false;
  bool is_fabric_ready = true;
  std::vector<failure_rule> rules;
  std::map<std::string, std::uint64_t, std::less<>> calls;
  std::uint64_t zeroed_bytes = 0;
  std::uint64_t clusters = 0;

  CUresult sticky = CUDA_SUCCESS;
  /// A blocking load is holding up every call.
  bool seized = false;
  /// The stream that is being captured in the global mode, and whether a call has spoilt that.
  CUstream captured = nullptr;
  bool capture_is_spoilt = false;
  std::chrono::hours skipped_time{};
  std::uint64_t tasks_in_flight = 0;
  std::deque<CUctx_st> devices;
  std::map<const void*, std::shared_ptr<object>> objects;
  std::map<CUdeviceptr, device_range> device_memory;
};

/// Never destroyed, as a kernel may still run at exit.
machine& state();

CUcontext& current_context();
CUstreamCaptureMode& capture_mode();

[[noreturn]] void undefined_behaviour(std::string_view what);

enum class needs : std::uint8_t { nothing, initialisation, context };

/// Runs the body of the driver function that calls this, unless the call must fail.
CUresult call(needs level, const std::function<CUresult(machine_lock&)>& body,
              const char* symbol = __builtin_FUNCTION());

/// Waits until `reached`, or for a sticky error, which it returns.
CUresult await(machine_lock& lock, const std::function<bool()>& reached);

/// A task gives the operation to run when its turn comes. This blocks while the stream is full.
CUresult enqueue(machine_lock& lock, stream_object& stream, std::function<gpu::operation()> task);

/// The same for the nodes of a graph, which wait for room only once.
CUresult enqueue_all(machine_lock& lock, stream_object& stream,
                     std::vector<std::function<gpu::operation()>> tasks);

template <class Handle>
CUresult publish(Handle* handle, std::shared_ptr<object> made) {
  made->context = current_context();
  *handle = reinterpret_cast<Handle>(made.get());
  state().objects.emplace(made.get(), made);
  return CUDA_SUCCESS;
}

template <class T>
std::shared_ptr<T> find(const void* handle) {
  const auto entry = state().objects.find(handle);
  auto found =
      entry == state().objects.end() ? nullptr : std::dynamic_pointer_cast<T>(entry->second);
  if (!found) {
    undefined_behaviour("a handle is null, destroyed or of the wrong kind");
  }
  if (found->context != current_context()) {
    undefined_behaviour("a handle belongs to another context than the current one");
  }
  return found;
}

/// The same for the few calls that take `CU_STREAM_LEGACY` too.
std::shared_ptr<stream_object> find_stream(CUstream handle);

template <class T>
CUresult destroy(const void* handle) {
  state().objects.erase(find<T>(handle).get());
  return CUDA_SUCCESS;
}

/// Starts a call on the CPU device, and waits for its callback.
template <class T, class Start>
result<T> wait_for(Start start) {
  const auto answer = std::make_shared<std::promise<result<T>>>();
  start([answer](result<T> outcome) { answer->set_value(std::move(outcome)); });
  return answer->get_future().get();
}

} // namespace gpubridge::test::stand_in
