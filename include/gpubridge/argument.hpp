#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include <gpubridge/buffer.hpp>
#include <gpubridge/device_struct.hpp>
#include <gpubridge/launch.hpp>

namespace gpubridge {

/// Stands, in a command list, for a value that each replay gives.
template <device_value T>
struct slot {
  /// Where it starts among the list's scalars.
  std::uint32_t offset_bytes = 0;
};

/// Stands for a kernel's `const __grid_constant__ CUtensorMap`, on a GPU of sm_90 or later. The
/// node checks that the tensor lies within `memory`, and encodes the map. It keeps the buffer
/// alive.
class tensor_map {
public:
  /// That of a `CUtensorMap`.
  static constexpr std::size_t size_bytes = 128;

  /// The elements have the buffer's type.
  tensor_map(any_buffer memory, tensor_layout layout)
      : start_{0, std::move(memory)}, layout_(std::move(layout)) {}

  const any_buffer& memory() const { return start_.target; }
  const tensor_layout& layout() const { return layout_; }

private:
  friend class argument;

  pointer_member start_;
  tensor_layout layout_;
};

/// One argument of a launch. It borrows what it is made from, until `launch` returns.
class argument {
public:
  /// For a pointer.
  argument(const any_buffer& memory) : buffer_(&memory), type_(memory.type()) {}
  argument(std::nullptr_t) : type_(dtype::opaque), is_null_(true) {}

  /// A number or a struct, bit for bit.
  template <device_value T>
  argument(const T& value)
      : value_(std::as_bytes(std::span(&value, 1))), type_(dtype_of<T>),
        scalar_(detail::scalar_in<T>()) {}

  template <device_value T>
  argument(const device_struct<T>& value)
      : argument(std::as_bytes(std::span(&*value, 1)), value.pointers(), detail::scalar_in<T>()) {}

  argument(const tensor_map& map) : argument(zeros<tensor_map::size_bytes>, {&map.start_, 1}) {
    map_ = &map;
  }

  /// Only in a command list.
  template <device_value T>
  argument(const slot<T>& later)
      : value_(zeros<sizeof(T)>), slot_(later.offset_bytes), type_(dtype_of<T>),
        scalar_(detail::scalar_in<T>()) {}

  /// A value whose type is known only at run time.
  argument(dtype type, std::span<const std::byte> value) : value_(value), type_(type) {}

  /// A struct whose layout is known only at run time. `scalar` is the type of its members, if they
  /// are all numbers of one type.
  argument(std::span<const std::byte> value, std::span<const pointer_member> pointers,
           dtype scalar = dtype::opaque)
      : value_(value), pointers_(pointers), type_(dtype::opaque), scalar_(scalar) {}

  /// Null unless it was made from one.
  const tensor_map* as_tensor_map() const { return map_; }

private:
  friend client::handle_access;
  friend client::untyped;

  template <std::size_t Size>
  static constexpr std::array<std::byte, Size> zeros{};

  const any_buffer* buffer_ = nullptr;
  const tensor_map* map_ = nullptr;
  std::span<const std::byte> value_;
  std::span<const pointer_member> pointers_;
  std::optional<std::uint32_t> slot_;
  dtype type_;
  dtype scalar_ = dtype::opaque;
  bool is_null_ = false;
};

namespace detail {

/// What a launch makes of a `Given` for a `Parameter`.
template <class Parameter, class Given>
struct argument_from : argument_for<Parameter> {};

template <class Parameter>
struct argument_from<Parameter, device_struct<Parameter>>
    : std::type_identity<device_struct<Parameter>> {};

template <class T>
inline constexpr bool is_device_struct = false;

template <class T>
inline constexpr bool is_device_struct<device_struct<T>> = true;

} // namespace detail

} // namespace gpubridge
