#pragma once

#include <cstdint>
#include <type_traits>

#include <gpubridge/detail/handle.hpp>
#include <gpubridge/dtype.hpp>
#include <gpubridge/future.hpp>

namespace gpubridge {

class device;

/// Memory on one device, or a part of it, usable on all of that device's queues. It is freed
/// with its last handle, but never under work in flight.
class any_buffer : public detail::handle<client::remote_resource> { // NOLINT(*-slicing): its base
public:
  any_buffer(handle base, dtype type, std::uint64_t size_bytes)
      : handle(std::move(base)), type_(type), size_bytes_(size_bytes) {}

  /// What launches check against a pointer parameter.
  dtype type() const { return type_; }
  std::uint64_t size_bytes() const { return size_bytes_; }
  /// The device that has the memory.
  gpubridge::device device() const;

  /// Ready once the memory exists, which says nothing of the commands that fill it. Waiting is
  /// optional: a command on a buffer that could not be made fails with the same error.
  future<void> ready() const;

  /// A part of this buffer, which keeps the whole alive. Using one that is out of range fails with
  /// `errc::out_of_range`.
  any_buffer slice_bytes(std::uint64_t offset, std::uint64_t count) const {
    return slice_elements(offset, count, 1);
  }

protected:
  any_buffer slice_elements(std::uint64_t first, std::uint64_t count,
                            std::size_t element_bytes) const;

private:
  friend client::handle_access;

  dtype type_;
  std::uint64_t offset_ = 0;
  std::uint64_t size_bytes_;
};

/// What may be copied to a device bit for bit.
template <class T>
concept device_value = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

/// A buffer whose uses the C++ compiler checks.
template <device_value T>
class buffer : public any_buffer {
public:
  /// Transfers take the bytes as `T`s, whatever they were. `type()` stays, so that a launch on
  /// another type than the buffer was made with is refused.
  explicit buffer(any_buffer untyped) : any_buffer(std::move(untyped)) {}

  /// In elements.
  std::size_t size() const { return size_bytes() / sizeof(T); }

  /// As `slice_bytes`, in elements.
  buffer slice(std::size_t first, std::size_t count) const {
    return buffer(slice_elements(first, count, sizeof(T)));
  }
};

} // namespace gpubridge
