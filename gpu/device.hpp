#pragma once

// The interface that every back end implements.
//
// Threading: every function may be called from any thread, and none waits for the device; that
// includes the destructors of memory, loaded code and streams. A callback runs exactly once, on
// a thread of the back end or before the call returns, with no lock held. It must not block.
//
// Lifetime: a device outlives what it made. Operations share ownership of what they touch, so
// nothing is freed under work in flight.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/compiled_code.hpp>
#include <gpubridge/device_info.hpp>
#include <gpubridge/error.hpp>
#include <gpubridge/launch.hpp>

#include "gpu/event.hpp"

namespace gpubridge::gpu {

template <class T>
using callback = std::function<void(result<T>)>;

/// A base for the objects below, which have an identity and are neither copied nor moved.
class resource {
public:
  resource() = default;
  resource(const resource&) = delete;
  resource& operator=(const resource&) = delete;
  virtual ~resource() = default;
};

/// A range of device memory.
class memory : public resource {
public:
  virtual std::uint64_t size_bytes() const = 0;
  /// What a kernel's pointer to the first byte holds. The host must not dereference it.
  virtual std::uint64_t address() const = 0;
  /// For a `native_operation`: a device pointer on CUDA, shared virtual memory on OpenCL, and a
  /// host pointer on the CPU device.
  virtual void* native_pointer(std::uint64_t offset) const = 0;
  /// Whether it lies between guard bytes. Once they are damaged, a read or a copy from it fails
  /// its stream with `errc::corrupt`.
  virtual bool is_guarded() const { return false; }

  /// Before its first use: should that be a launch, the kernel writes all of it. It may then start
  /// with what the same client has left there, in place of zeros, but never with another's data.
  virtual void expect_overwrite() {}
  /// Another client gets to use it.
  virtual void note_shared() {}
};

/// Compiled code on a device, with its own copy of the code's variables.
class loaded_code : public resource {
public:
  /// The storage of `compiled_code::variables[index]`. It keeps this code loaded.
  virtual std::shared_ptr<memory> variable(std::size_t index) = 0;
  /// The back end's own handle for `compiled_code::kernels[index]`: a CUfunction or a cl_kernel.
  virtual void* native_handle(std::size_t index) = 0;
};

// The caller has checked every range against its memory, and every launch against the kernel's
// metadata and the device's limits. No size, grid or block is zero.

struct write_operation {
  std::shared_ptr<memory> to;
  std::uint64_t offset = 0;
  shared_bytes data;
  /// What any addresses in the data point into.
  std::vector<std::shared_ptr<memory>> buffers{};
};

struct read_operation {
  std::shared_ptr<memory> from;
  std::uint64_t offset = 0;
  /// Filled by the time the batch completes.
  std::span<std::byte> destination;
  std::shared_ptr<void> destination_owner;
};

/// The two ranges do not overlap.
struct copy_operation {
  std::shared_ptr<memory> from;
  std::uint64_t from_offset = 0;
  std::shared_ptr<memory> to;
  std::uint64_t to_offset = 0;
  std::uint64_t size_bytes = 0;
};

/// A parameter that is a tensor map. Its first 8 bytes hold the tensor's address.
struct tensor_argument {
  std::size_t parameter = 0;
  dtype type = dtype::opaque;
  /// With all its strides and steps.
  tensor_layout layout;
};

struct launch_operation {
  std::shared_ptr<loaded_code> code;
  /// An index into `compiled_code::kernels`, of a kernel with nothing unsupported.
  std::size_t kernel = 0;
  extent grid;
  extent block;
  std::uint32_t dynamic_shared_bytes = 0;
  /// The parameters' values back to back with no padding, addresses included.
  bytes arguments;
  /// What those addresses point into.
  std::vector<std::shared_ptr<memory>> buffers;
  // Only a GPU of sm_90 or later is given these.
  extent cluster{};
  std::vector<tensor_argument> tensors{};
};

/// The offset may have any alignment.
struct fill_operation {
  std::shared_ptr<memory> to;
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
  /// From 1 to 4096 bytes; its length divides `size_bytes`.
  bytes pattern;
};

/// Reads the device's own clock when the stream reaches this point. The readings of all streams of
/// a device compare, and their precision does not fade with its uptime.
struct clock_operation {
  /// Nanoseconds as a little-endian int64, by the time the batch completes.
  std::span<std::byte> destination;
  std::shared_ptr<void> destination_owner;
};

/// Lends the back end's own stream to application code.
struct native_operation {
  /// Runs once, in stream order, on a thread of the back end with the context current. It gets a
  /// CUstream, a cl_command_queue, or null on the CPU device, where all earlier operations have
  /// ended by then. What it enqueues there belongs to the batch, and its error fails the stream. It
  /// may be slow without holding up other streams, but it cannot be interrupted and must not throw.
  std::function<result<void>(void* stream)> work;
  std::vector<std::shared_ptr<memory>> buffers;
};

/// Reaches an event once the operations before it have succeeded.
struct signal_operation {
  std::shared_ptr<event> point;
};

/// Holds the stream until an event is reached, or the stream is cancelled. Its signal has been
/// submitted before. A wait may take a thread or a stream of the driver, so few are pending at
/// once.
struct wait_operation {
  std::shared_ptr<event> point;
};

struct list_step;

/// What all replays of a list have in common. They have the same steps, but for the values of
/// those that vary.
struct list_identity {
  /// Whatever the back end keeps for the list. Only it uses this.
  std::shared_ptr<void> native;
};

/// How a list has run.
struct list_report {
  std::size_t steps_in_graphs = 0;
  /// Why others were not.
  std::string reason;
};

/// Launches, copies and fills that run in order, and are likely to come again.
struct list_operation {
  std::shared_ptr<list_identity> identity;
  /// Never empty.
  std::shared_ptr<const std::vector<std::shared_ptr<const list_step>>> steps;
  /// Unless null, a back end with graphs fills it by the time the batch completes.
  std::shared_ptr<list_report> report{};
};

using operation = std::variant<write_operation, read_operation, copy_operation, launch_operation,
                               fill_operation, clock_operation, native_operation, signal_operation,
                               wait_operation, list_operation>;

struct list_step {
  operation work;
  /// Its arguments or its pattern may differ from one replay to the next.
  bool varies = false;
};

/// Calls `visit` with each step of a list, or with any other operation itself.
template <class Visit>
void for_each_step(const operation& work, Visit&& visit) {
  const auto* const list = std::get_if<list_operation>(&work);
  if (list == nullptr) {
    visit(work);
    return;
  }
  for (const auto& step : *list->steps) {
    visit(step->work);
  }
}

/// Hears what kernels print. Several threads may call it at once, and it must not block.
using text_handler = std::function<void(std::string_view)>;

/// Runs operations in order, and overlaps with other streams: a long kernel on one does not keep
/// another from finishing. Destroying a stream lets its work finish.
class stream : public resource {
public:
  /// `done` runs when the batch, which may be empty, and all earlier ones have ended; callbacks
  /// run in the order of submission. After a failure nothing more runs on this stream, and each
  /// later batch ends with that first cause.
  virtual void submit(std::vector<operation> batch, callback<void> done) = 0;

  /// The same, but a back end may run a batch on this thread, if the stream is idle and the batch
  /// is sure to take no more than some microseconds.
  virtual void submit_promptly(std::vector<operation> batch, callback<void> done) {
    submit(std::move(batch), std::move(done));
  }

  /// Fails the stream with `cause`: drops what has not started and stops a running kernel. Where
  /// the hardware cannot stop one, it runs out before its batch ends. Until then, other streams
  /// wait before they write more than a flag of 16 bytes to its buffers.
  virtual void cancel(error cause) = 0;

  /// Call it before the first batch. A launch's text comes before its batch ends. The drivers of
  /// CUDA and OpenCL keep that text to themselves, and print it on the standard output.
  virtual void on_output(const text_handler& /*handler*/) {}

  /// Likewise. Where the back end owns the heap of `malloc`, each `memory_owner::client` has one.
  virtual void set_client(std::uint64_t /*client*/) {}
};

struct memory_usage {
  /// What can still be allocated, `pooled_bytes` included.
  std::uint64_t free_bytes = 0;
  /// What the pool keeps for reuse.
  std::uint64_t pooled_bytes = 0;
};

/// Whom memory is for. An ordinary overrun reaches no other owner's.
struct memory_owner {
  /// Tells a device's clients apart; 0 for the device itself.
  std::uint64_t client = 0;
  /// The client acts for many owners, so each buffer is kept apart from the rest, and guarded.
  bool is_guarded = false;
};

class path_log;
class peer_access;

/// Hears why a device should be given up.
using overdue_handler = std::function<void(const std::string& reason)>;

/// Destroying a device cancels its streams and waits, for a bounded time, for its threads; it
/// is not done from a callback.
class device : public resource {
public:
  /// All but `node`, which a back end does not know.
  virtual const device_info& info() const = 0;

  /// As last seen: a free, or another process's use of the device, may take a moment to show.
  virtual memory_usage usage() const = 0;

  /// Zero-filled memory, aligned to 256 bytes and ready for any stream. The size may be zero.
  /// An `errc::out_of_memory` says what was asked and what is free.
  virtual void allocate_for(memory_owner owner, std::uint64_t size_bytes,
                            callback<std::shared_ptr<memory>> done) = 0;

  void allocate(std::uint64_t size_bytes, callback<std::shared_ptr<memory>> done) {
    allocate_for({}, size_bytes, std::move(done));
  }

  /// The application's own memory on this device, aligned like an allocation. It is
  /// ready once the work in the driver's default stream has ended, and it keeps `owner`.
  virtual void borrow(void* /*pointer*/, std::uint64_t /*size_bytes*/,
                      const std::shared_ptr<void>& /*owner*/,
                      const callback<std::shared_ptr<memory>>& done) {
    done(fail(errc::unsupported, "only a CUDA device can borrow memory, not " + info().name));
  }

  /// What a buffer that fits the device takes of it, margins included.
  virtual std::uint64_t footprint_bytes(memory_owner owner, std::uint64_t size_bytes) const = 0;

  /// The client has gone. Frees its heap, and gives the system what is kept of freed memory.
  virtual void forget(std::uint64_t client) = 0;

  /// `code` was built for `info().target`. The load may wait for kernels that are running.
  virtual void load(std::shared_ptr<const compiled_code> code,
                    callback<std::shared_ptr<loaded_code>> done) = 0;

  /// Loads one of a program's `compiled_code::deferred`, which cannot be launched from `program`
  /// itself. The result has only that kernel, and uses and keeps the variables of `program`.
  virtual void load_deferred(const std::shared_ptr<loaded_code>& /*program*/,
                             const std::shared_ptr<const compiled_code>& kernel,
                             const callback<std::shared_ptr<loaded_code>>& done) {
    done(fail(errc::unsupported, kernel->name + " must be loaded as a whole on this device"));
  }

  /// A stream that cannot be set up fails its first batch.
  virtual std::unique_ptr<stream> open_stream() = 0;

  /// Null unless its memory is apart from the host's, and its kind can share that.
  virtual peer_access* peers() { return nullptr; }

  /// Null if it has no fast paths.
  virtual path_log* paths() { return nullptr; }

  // A device that can stop its kernels needs neither of these.

  /// `on_overdue` is called at most once, when cancelled work has made no progress for `limit`.
  /// Streams and memory go on working, so that what is on the device can be saved; loads may fail.
  virtual void limit_cancels(std::chrono::milliseconds /*limit*/,
                             const overdue_handler& /*on_overdue*/) {}

  /// Loses the device.
  virtual void give_up(const std::string& /*reason*/) {}
};

/// Called at most once, when a device can do no more work in this process. Whatever was pending
/// on it, and whatever is asked of it later, fails.
using loss_handler = std::function<void(const error&)>;

} // namespace gpubridge::gpu
