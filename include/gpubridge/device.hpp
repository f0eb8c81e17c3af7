#pragma once

#include <functional>
#include <tuple>

#include <gpubridge/device_info.hpp>
#include <gpubridge/queue.hpp>

namespace gpubridge {

/// Which devices will do. The default takes any.
struct device_filter {
  /// A kind or a name: "cpu", "cuda", "cuda:1".
  std::string name{};
  /// A node's address.
  std::string node{};
  std::uint64_t min_memory_bytes = 0;
  std::optional<language> speaks{};
};

/// A device somewhere in the cluster. A handle is tied to one run of the device's node: once
/// that is lost, so are its buffers, and `cluster::device` gives a handle to what runs now.
class device : public detail::handle<client::device_state> {
public:
  explicit device(handle base) : handle(std::move(base)) {}

  /// As it was when the handle was made, and valid while that lives. Empty if no device matched.
  const device_info& info() const;

  /// Ready once the device's node answers. Waiting is optional: work on a device that is missing
  /// or out of reach fails with the same error.
  future<void> ready() const;

  /// A new queue, which has already failed if the device is missing. Queues are cheap.
  gpubridge::queue queue() const;

  /// The queue that all of this client's handles to the device share. Once a future has reported
  /// its failure, or it has been cancelled, the next call gives a fresh one.
  gpubridge::queue default_queue() const;

  /// Flushes the default queue, and this client's others on the device that have work in flight.
  future<void> synchronize() const;

  /// The device's memory, and this client's part of it.
  future<memory_statistics> memory() const;

  /// A buffer that is the application's own memory, on a CUDA device in this process. Commands wait
  /// for what is in CUDA's default stream now. `owner` is let go of, on any thread, with the
  /// buffer's last handle or command.
  any_buffer borrow(dtype type, void* pointer, std::uint64_t size_bytes,
                    std::shared_ptr<void> owner) const;

  template <device_value T>
  buffer<T> borrow(std::span<T> memory, std::shared_ptr<void> owner) const {
    return buffer<T>(borrow(dtype_of<T>, memory.data(), memory.size_bytes(), std::move(owner)));
  }

  /// Calls `body(recorder, slot<Scalars>...)` once, on this thread, and keeps what it records on
  /// the device until the list's last handle goes.
  template <device_value... Scalars, class Body>
  command_list<Scalars...> record(Body body) const {
    [[maybe_unused]] std::uint32_t size_bytes = 0;
    const std::tuple<slot<Scalars>...> slots{
        slot<Scalars>{std::exchange(size_bytes, size_bytes + std::uint32_t{sizeof(Scalars)})}...};
    return command_list<Scalars...>(record_with([&](const recorder& commands) {
      std::apply([&](const auto&... each) { body(commands, each...); }, slots);
    }));
  }

private:
  detail::handle<client::remote_resource>
  record_with(const std::function<void(const recorder&)>& body) const;
};

} // namespace gpubridge
