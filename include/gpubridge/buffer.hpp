#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include <gpubridge/detail/handle.hpp>
#include <gpubridge/dtype.hpp>
#include <gpubridge/future.hpp>

namespace gpubridge {

class device;

/// What may be copied to a device bit for bit.
template <class T>
concept device_value = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

/// What a buffer may hold. One of pointers comes from `queue::table`.
template <class T>
concept device_element = std::is_trivially_copyable_v<T>;

template <device_element T>
class buffer;

namespace detail {

template <class T, class Member>
constexpr std::size_t bytes_if_same = std::is_same_v<T, Member> ? sizeof(T) : 0;

/// The one type of number that an array, or a vector such as CUDA's `float4`, consists of.
template <class T>
constexpr dtype scalar_in() {
  if constexpr (dtype_of<T> != dtype::opaque) {
    return dtype_of<T>;
  } else if constexpr (std::is_array_v<T>) {
    return scalar_in<std::remove_all_extents_t<T>>();
  } else if constexpr (requires {
                         requires std::same_as<
                             T, std::array<typename T::value_type, std::tuple_size<T>::value>>;
                       }) {
    return scalar_in<typename T::value_type>();
  } else if constexpr (requires { typename std::void_t<decltype(T::x), decltype(T::y)>; }) {
    using component = decltype(T::x);
    auto size_bytes = sizeof(component) + bytes_if_same<component, decltype(T::y)>;
    if constexpr (requires { typename std::void_t<decltype(T::z)>; }) {
      size_bytes += bytes_if_same<component, decltype(T::z)>;
    }
    if constexpr (requires { typename std::void_t<decltype(T::w)>; }) {
      size_bytes += bytes_if_same<component, decltype(T::w)>;
    }
    return size_bytes == sizeof(T) ? dtype_of<component> : dtype::opaque;
  } else {
    return dtype::opaque;
  }
}

} // namespace detail

/// Memory on one device, or a part of it, usable on all of that device's queues. It is freed
/// with its last handle, but never under work in flight.
class any_buffer : public detail::handle<client::remote_resource> { // NOLINT(*-slicing): its base
public:
  any_buffer(handle base, dtype type, std::uint64_t size_bytes)
      : handle(std::move(base)), type_(type), size_bytes_(size_bytes) {}

  /// No memory, which a kernel gets as a null pointer. Any other use fails with
  /// `errc::invalid_argument`.
  any_buffer(std::same_as<std::nullptr_t> auto /*none*/) : any_buffer(null()) {}
  bool is_null() const { return is_null_; }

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

  /// The same memory as another type, for a kernel that is meant to read it so. Nothing is
  /// converted. A kernel takes `dtype::opaque` for any pointer.
  any_buffer reinterpret(dtype type) const {
    auto same = *this;
    same.type_ = type;
    same.scalar_ = dtype::opaque;
    same.has_pointers_ = false;
    same.struct_bytes_ = 1;
    return same;
  }

  template <device_element T>
  buffer<T> reinterpret() const {
    return buffer<T>(reinterpret(dtype_of<T>));
  }

protected:
  void note_struct(dtype scalar, std::size_t size_bytes) {
    struct_bytes_ = static_cast<std::uint32_t>(size_bytes);
    if (type_ == dtype::opaque && scalar_ == dtype::opaque && !has_pointers_) {
      scalar_ = scalar;
    }
  }

  any_buffer slice_elements(std::uint64_t first, std::uint64_t count,
                            std::size_t element_bytes) const;

private:
  friend client::handle_access;

  static any_buffer null();

  dtype type_;
  /// Of opaque elements: what they consist of, or with `has_pointers_` what they point to.
  dtype scalar_ = dtype::opaque;
  bool has_pointers_ = false;
  bool is_null_ = false;
  /// The size of one, where that is known.
  std::uint32_t struct_bytes_ = 1;
  std::uint64_t offset_ = 0;
  std::uint64_t size_bytes_;
};

/// A buffer whose uses the C++ compiler checks.
template <device_element T>
class buffer : public any_buffer {
public:
  /// Transfers take the bytes as `T`s, whatever they were. `type()` stays, so that a launch on
  /// another type than the buffer was made with is refused; see `reinterpret`.
  explicit buffer(any_buffer untyped) : any_buffer(std::move(untyped)) {
    if constexpr (dtype_of<T> == dtype::opaque) {
      note_struct(detail::scalar_in<T>(), sizeof(T));
    }
  }

  buffer(std::same_as<std::nullptr_t> auto none) : any_buffer(none) {}

  /// In elements.
  std::size_t size() const { return size_bytes() / sizeof(T); }

  /// As `slice_bytes`, in elements.
  buffer slice(std::size_t first, std::size_t count) const {
    return buffer(slice_elements(first, count, sizeof(T)));
  }
};

} // namespace gpubridge
