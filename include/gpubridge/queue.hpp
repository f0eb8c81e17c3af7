#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <new>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include <gpubridge/argument.hpp>
#include <gpubridge/bytes.hpp>
#include <gpubridge/command_list.hpp>
#include <gpubridge/kernel.hpp>
#include <gpubridge/launch.hpp>
#include <gpubridge/shared_buffer.hpp>

namespace gpubridge {

/// A point in a queue's work.
class event : public detail::handle<client::event_state> {
public:
  explicit event(handle base) : handle(std::move(base)) {}

  /// Ready when all the work before that point is done; carries its first failure.
  future<void> ready() const;

  /// The time on the device's own clock between two events of `queue::timestamp`, on any of its
  /// queues.
  future<std::chrono::nanoseconds> since(const event& earlier) const;
};

/// Application code that borrows a device's own stream, a `CUstream` on CUDA, a `cl_command_queue`
/// on OpenCL and null on the CPU device, and a pointer to each of its buffers.
using native_work = std::function<result<void>(void* stream, std::span<void* const> pointers)>;

/// Hears what kernels print, on a thread of the runtime, where it must not block.
using output_handler = std::function<void(std::string_view text)>;

/// Runs commands on a device in the order given; different queues overlap.
///
/// Commands return before they have run. The first failure fails the queue for good: every later
/// command is dropped, and every later future carries that cause. When the queue is full, a
/// plain thread waits; on a thread that runs actors the queue fails with `errc::overloaded`
/// unless the actor waited for `credit`. Dropping the last handle lets queued work finish.
class queue : public detail::handle<client::queue_state> {
public:
  explicit queue(handle base) : handle(std::move(base)) {}

  /// The number that logs show for this queue.
  std::uint64_t id() const;
  /// The device that runs its commands.
  gpubridge::device device() const;

  /// Memory that reads as zeros. If the device has no room, the commands that use it fail with
  /// `errc::out_of_memory`.
  template <device_value T>
  buffer<T> allocate(std::size_t count) const {
    return buffer<T>(allocate(dtype_of<T>, count, sizeof(T)));
  }

  /// The same for a type that is known only at run time; `opaque` counts bytes.
  any_buffer allocate(dtype type, std::uint64_t count) const {
    return allocate(type, count, size_of(type));
  }

  /// A new buffer with a copy of `values`; move the vector in to spare that copy.
  template <device_value T>
  buffer<T> upload(std::vector<T> values) const {
    auto made = allocate<T>(values.size());
    write(made, shared_bytes(std::move(values)));
    return made;
  }

  /// A new buffer with a pointer to each of `targets`, which may be null, for a `T**`. It keeps
  /// them alive. Its addresses mean nothing elsewhere, so it cannot be copied, shared or saved.
  template <device_element T>
  buffer<T*> table(const std::vector<buffer<T>>& targets) const {
    return buffer<T*>(table_with(std::vector<argument>(targets.begin(), targets.end())));
  }

  /// The same with structs.
  template <device_value T>
  buffer<T> table(const std::vector<device_struct<T>>& entries) const {
    return buffer<T>(table_with(std::vector<argument>(entries.begin(), entries.end())));
  }

  /// The same with entries that are known only at run time, and all have one size.
  any_buffer table_with(std::span<const argument> entries) const;

  /// Sets the start of a `program::variable` to a value, a buffer's address or a `device_struct`.
  /// The program keeps those buffers alive, until another `assign` covers that part.
  void assign(const any_buffer& variable, const argument& value) const;

  /// A copy of `from`, as the commands so far leave it. Cancelling fails the queue.
  template <device_value T>
  future<std::vector<T>> download(const buffer<T>& from) const {
    auto values = std::make_shared<std::vector<T>>();
    try {
      values->resize(from.size());
    } catch (const std::exception&) {
      return future<std::vector<T>>(too_large_to_download(from));
    }
    return read(from, std::as_writable_bytes(std::span(*values)), values).transform([values] {
      return std::move(*values);
    });
  }

  /// Copies `data` to the start of `to`; use a slice for an offset. The queue holds `data`, which
  /// must not change, until it is sent. Too much fails the queue with `errc::out_of_range`.
  void write(const any_buffer& to, shared_bytes data) const;

  /// Fills `destination` from the start of `from`. The queue holds `owner` for as long as it may
  /// write there, which can be past a cancel or a deadline. Cancelling fails the queue.
  future<void> read(const any_buffer& from, std::span<std::byte> destination,
                    std::shared_ptr<void> owner) const;

  /// Copies all of `from` to the start of `to`, which does not overlap it. Either may be on any
  /// device of the cluster; data goes straight from one node to the other.
  void copy(const any_buffer& from, const any_buffer& to) const;

  /// Sets every element, which has at most 4,096 bytes.
  template <device_value T>
  void fill(const buffer<T>& to, const std::type_identity_t<T>& value) const {
    fill_with(to, value);
  }

  /// Runs a kernel, at most once, and holds it and the buffers until then. The queue fails with the
  /// error of its compile, with `errc::argument_mismatch` or `errc::invalid_launch` before it runs,
  /// or with `errc::kernel_fault`. A pointer takes a buffer or `nullptr`.
  template <class... Parameters>
  void launch(const kernel<Parameters...>& code, const launch_shape& shape,
              const typename detail::argument_for<Parameters>::type&... arguments) const {
    launch_with(code, shape, std::array<argument, sizeof...(Parameters)>{argument(arguments)...});
  }

  /// The same where a `device_struct` stands for a struct.
  template <class... Parameters, class... Given>
    requires((detail::is_device_struct<Given> || ...) &&
             (std::convertible_to<const Given&,
                                  typename detail::argument_from<Parameters, Given>::type> &&
              ...))
  void launch(const kernel<Parameters...>& code, const launch_shape& shape,
              const Given&... arguments) const {
    launch_with(code, shape,
                std::array<argument, sizeof...(Given)>{argument(
                    static_cast<const typename detail::argument_from<Parameters, Given>::type&>(
                        arguments))...});
  }

  /// A launch whose parameters are known only at run time.
  void launch_with(const any_kernel& code, const launch_shape& shape,
                   std::span<const argument> arguments) const;

  /// Runs a `native_function` of the device's node, at most once, with buffers and values that are
  /// checked like a launch's. The queue fails with `errc::entry_not_found` if there is none of that
  /// name, or with the function's own error. A cancel does not stop one that has begun.
  template <class... Given>
  void call(std::string_view function, const Given&... arguments) const {
    call_with(function, std::array<argument, sizeof...(Given)>{argument(arguments)...});
  }

  void call_with(std::string_view function, std::span<const argument> arguments) const;

  /// Runs a list of this device's, by one message.
  template <class... Scalars>
  void replay(const command_list<Scalars...>& list,
              const std::type_identity_t<Scalars>&... scalars) const {
    bytes packed;
    for (const auto value : std::initializer_list<std::span<const std::byte>>{
             std::as_bytes(std::span(&scalars, 1))...}) {
      packed.insert(packed.end(), value.begin(), value.end());
    }
    replay_with(list, std::move(packed));
  }

  /// Calls `work` in this queue's order, on a thread of the device with its context current. What
  /// it enqueues on the stream is part of the queue, and its error fails the queue. It may keep
  /// neither the stream nor the pointers. Only a device in this process can do this.
  void run_native(const std::vector<any_buffer>& buffers, native_work work) const;

  /// A claim for another client, which finds `memory` as the commands so far leave it, or gets
  /// their failure. The buffer outlives this client's handles until it is adopted or `keep_for` has
  /// passed; once those commands are done, it outlives this client too. It is shared, not copied.
  shared_buffer share(const any_buffer& memory,
                      std::chrono::milliseconds keep_for = std::chrono::minutes(1)) const;

  /// Sends what this queue's kernels print on a CPU device to `handler` instead of this process's
  /// standard output. It comes while they run, and before any future that covers them is ready.
  void on_output(output_handler handler) const;

  /// The point after all the commands so far.
  event barrier() const;

  /// The same, with a reading of the device's clock for `event::since`.
  event timestamp() const;

  /// Holds later commands until `point`, of any queue on any node, is reached. If that queue
  /// fails first, so does this one.
  void wait(const event& point) const;

  /// Ready when all the commands so far are done. Cancelling it ends only the wait.
  future<void> flush() const;

  /// Ready when the queue has room for more commands.
  future<void> credit() const;

  /// Fails the queue with `errc::cancelled`: drops what has not started, and stops a running
  /// kernel. A GPU cannot stop one: it runs out, and until then other queues wait to write its
  /// buffers. Past `node_limits::cancel_time`, the device is lost until its process restarts.
  void cancel() const;

private:
  friend client::untyped;

  any_buffer allocate(dtype type, std::uint64_t count, std::size_t element_bytes) const;
  void fill_with(const any_buffer& to, const argument& value) const;
  void replay_with(const detail::handle<client::remote_resource>& list, bytes scalars) const;
  static tl::unexpected<error> too_large_to_download(const any_buffer& from);
};

} // namespace gpubridge
