#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <gpubridge/queue.hpp>

#include "client/session/device_state.hpp"

namespace gpubridge::client {

/// Builds commands for one device, and keeps the first thing that is wrong with them.
class step_builder {
public:
  explicit step_builder(device_state& device) : device_(device) {}

  /// `kind` is what an error calls it.
  messages::resource_id id_of(const std::shared_ptr<remote_resource>& resource, const char* kind);
  messages::buffer_range range_of(const any_buffer& buffer);
  /// The range of a transfer. Its size is checked here, since the node sees only the chunks.
  messages::buffer_range range_of(const any_buffer& buffer, std::uint64_t size_bytes);

  /// Slots are noted in `slots`, and refused where that is null.
  messages::launch_step launch(const any_kernel& code, const launch_shape& shape,
                               std::span<const argument> arguments,
                               std::vector<messages::slot_use>* slots = nullptr);
  messages::call_step call(std::string_view function, std::span<const argument> arguments,
                           std::vector<messages::slot_use>* slots = nullptr);
  messages::fill_step fill(const any_buffer& to, const argument& value,
                           std::vector<messages::slot_use>* slots = nullptr);
  /// Adds a value, or a buffer's address, to the end of `step`.
  void append(messages::assign_step& step, const argument& value);
  /// The range of a buffer whose bytes go to another buffer, which those of a table may not.
  messages::buffer_range source_of(const any_buffer& buffer);

  /// The buffers whose addresses are in the values so far.
  const std::vector<std::shared_ptr<remote_resource>>& targets() const { return targets_; }

  void refuse(error cause);
  /// For a buffer that a command of a list writes to.
  void check_writable(const any_buffer& target);
  const std::vector<std::shared_ptr<remote_resource>>& uses() const { return uses_; }
  const std::optional<error>& flaw() const { return flaw_; }

  /// The step with the resources that it names, or else the flaw.
  result<queued_step> finish(messages::queue_step step);
  /// Queues the one or the other.
  void enqueue(const queue_state& queue, messages::queue_step step);

private:
  void check_exists(const any_buffer& for_a_kernel);
  void append_value(bytes& values, const argument& given, std::vector<messages::slot_use>* slots);
  void add_pointer(std::vector<messages::pointer_use>& pointers, std::uint64_t offset,
                   const any_buffer& target);
  /// For a value that starts at `start` of `values`.
  void add_pointers(std::vector<messages::pointer_use>& pointers, bytes& values, std::size_t start,
                    const argument& given);

  device_state& device_;
  std::vector<std::shared_ptr<remote_resource>> targets_;
  std::vector<std::shared_ptr<remote_resource>> uses_;
  std::optional<error> flaw_;
};

/// As `queue::allocate`, for a buffer whose first use is a kernel that writes all of it. A GPU may
/// then leave it uncleared, with what this client has had there before.
any_buffer allocate_for_overwrite(const queue& on, dtype type, std::uint64_t count);

template <class T>
buffer<T> allocate_for_overwrite(const queue& on, std::uint64_t count) {
  return buffer<T>(
      allocate_for_overwrite(on, dtype_of<T>, count * (sizeof(T) / size_of(dtype_of<T>))));
}

/// Whether `size_bytes` can be transferred to or from the start of `buffer`.
result<void> check_transfer(const any_buffer& buffer, std::uint64_t size_bytes);

/// Fails for a copy between different float types.
result<void> check_copied_type(const any_buffer& from, const any_buffer& to);

/// Fails for a table, and for a variable that has been given an address, since addresses would
/// outlive their buffers if it were `treated` so: "copied".
result<void> check_no_addresses(const any_buffer& buffer, const char* treated);

/// The same for a treatment that lasts, after which a variable takes no address.
result<void> bar_addresses(const any_buffer& buffer, const char* treated);

/// What the checks are told of a buffer, and of a value.
messages::launch_argument as_argument(const any_buffer& memory, messages::buffer_range range);
messages::launch_argument as_argument(const argument& value);

} // namespace gpubridge::client
