#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include <gpubridge/queue.hpp>

namespace gpubridge {

namespace detail {

result<std::shared_ptr<void>> allocate_pinned(std::size_t count, std::size_t element_bytes);
void check_pinned_slice(std::size_t offset, std::size_t count, std::size_t size);

} // namespace detail

/// An array in host memory that a GPU of this process copies from and to by itself, with no copy
/// on the host. For any other device it is ordinary memory. A GPU pins it at its first transfer,
/// which is slow, so keep an array and use it again.
///
/// Copies and slices share the memory. A forked child must not touch it.
template <device_value T>
class pinned_array {
public:
  pinned_array() = default;

  /// `count` elements that read as zeros, or `errc::out_of_memory`.
  static result<pinned_array> allocate(std::size_t count) {
    return detail::allocate_pinned(count, sizeof(T)).map([&](const std::shared_ptr<void>& memory) {
      return pinned_array(std::static_pointer_cast<T>(memory), count);
    });
  }

  T* data() const { return first_.get(); }
  std::size_t size() const { return first_ ? count_ : 0; }
  bool empty() const { return size() == 0; }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  T& operator[](std::size_t index) const { return data()[index]; }

  /// Throws `bad_result` with `errc::out_of_range` unless it lies within this array.
  pinned_array slice(std::size_t offset, std::size_t count) const {
    detail::check_pinned_slice(offset, count, size());
    return {std::shared_ptr<T>(first_, data() + offset), count};
  }

  /// For `queue::write`. Leave the elements unchanged until that command is done.
  operator shared_bytes() const { return {first_, std::as_bytes(std::span(data(), size()))}; }

  /// Fills this array from the start of `from`, as `queue::read` does.
  future<void> read_from(const queue& commands, const buffer<T>& from) const {
    return commands.read(from, std::as_writable_bytes(std::span(data(), size())), first_);
  }

private:
  pinned_array(std::shared_ptr<T> first, std::size_t count)
      : first_(std::move(first)), count_(count) {}

  std::shared_ptr<T> first_;
  std::size_t count_ = 0;
};

} // namespace gpubridge
