#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include <gpubridge/buffer.hpp>

namespace gpubridge {

/// A pointer within a value. The node puts the address of `target` there.
struct pointer_member {
  std::size_t offset_bytes = 0;
  any_buffer target;
  /// What it is declared to point to, which `target` is checked against.
  dtype type = dtype::opaque;
  /// The same for the numbers in a vector or an array.
  dtype scalar = dtype::opaque;
};

namespace detail {

/// `float*` for `const float* const`.
template <class T>
struct without_const : std::remove_cv<T> {};

template <class T>
  requires std::is_pointer_v<T>
struct without_const<T> : std::add_pointer<typename without_const<std::remove_pointer_t<T>>::type> {
};

/// What stands for a `T` of a kernel's: the value itself, or a buffer for a pointer.
template <class T>
struct argument_for : std::type_identity<T> {};

template <class T>
  requires(!std::is_void_v<T>)
struct argument_for<T*> : std::type_identity<buffer<typename without_const<T>::type>> {};

template <class T>
  requires std::is_void_v<T>
struct argument_for<T*> : std::type_identity<any_buffer> {};

} // namespace detail

/// A struct whose pointers lead to buffers, which it keeps alive. A launch takes it for a `T`:
///
///     gb::device_struct<matrix> m({.rows = 3, .columns = 4});
///     m.point(m->data, values);
template <device_value T>
class device_struct {
public:
  explicit device_struct(const T& value = {}) : value_(value) {}

  T& operator*() { return value_; }
  const T& operator*() const { return value_; }
  T* operator->() { return &value_; }
  const T* operator->() const { return &value_; }

  /// Has `member`, a pointer at any depth of this very value, lead to `target` from now on.
  /// With a pointer that lies elsewhere, the value's uses fail with `errc::invalid_argument`.
  template <class Pointee>
  void point(Pointee* const& member, typename detail::argument_for<Pointee*>::type target) {
    const auto offset_bytes =
        reinterpret_cast<std::uintptr_t>(&member) - reinterpret_cast<std::uintptr_t>(&value_);
    std::erase_if(pointers_, [&](const auto& each) { return each.offset_bytes == offset_bytes; });
    auto& added = pointers_.emplace_back(pointer_member{offset_bytes, std::move(target)});
    if constexpr (!std::is_void_v<Pointee>) {
      added.type = dtype_of<Pointee>;
      added.scalar = detail::scalar_in<std::remove_cv_t<Pointee>>();
    }
  }

  std::span<const pointer_member> pointers() const { return pointers_; }

private:
  T value_;
  std::vector<pointer_member> pointers_;
};

} // namespace gpubridge
