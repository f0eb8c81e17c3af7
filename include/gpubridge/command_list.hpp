#pragma once

#include <array>
#include <span>
#include <string_view>

#include <gpubridge/argument.hpp>
#include <gpubridge/kernel.hpp>
#include <gpubridge/launch.hpp>

namespace gpubridge {

namespace detail {

/// What a recorded command takes for a `T`: one, or a slot of that type.
template <class T>
struct or_slot {
  or_slot(const T& value) : given(value) {}

  template <std::same_as<T> Same>
  or_slot(const slot<Same>& later) : given(later) {}

  template <std::same_as<T> Same>
  or_slot(const device_struct<Same>& value) : given(value) {}

  or_slot(std::same_as<std::nullptr_t> auto none)
    requires std::derived_from<T, any_buffer>
      : given(none) {}

  argument given;
};

} // namespace detail

/// Takes down the commands of a list, during `device::record`. They mean what they mean on a
/// queue, and all of their buffers are on that device. It is valid only within that call, on its
/// thread.
class recorder {
public:
  explicit recorder(client::recording& target) : target_(&target) {}

  /// A slot may stand for any argument that is no buffer.
  template <class... Parameters>
  void launch(
      const kernel<Parameters...>& code, const launch_shape& shape,
      const detail::or_slot<typename detail::argument_for<Parameters>::type>&... arguments) const {
    launch_with(code, shape, std::array<argument, sizeof...(Parameters)>{arguments.given...});
  }

  void launch_with(const any_kernel& code, const launch_shape& shape,
                   std::span<const argument> arguments) const;

  /// Likewise.
  template <class... Given>
  void call(std::string_view function, const Given&... arguments) const {
    call_with(function, std::array<argument, sizeof...(Given)>{argument(arguments)...});
  }

  void call_with(std::string_view function, std::span<const argument> arguments) const;

  void copy(const any_buffer& from, const any_buffer& to) const;

  template <device_value T>
  void fill(const buffer<T>& to, const std::type_identity_t<detail::or_slot<T>>& value) const {
    fill_with(to, value.given);
  }

private:
  friend client::untyped;

  void fill_with(const any_buffer& to, const argument& value) const;

  client::recording* target_;
};

/// Commands that a device keeps, with their buffers and kernels, for `queue::replay` to run with
/// new `Scalars`. A flaw in one of them fails the queue that replays it.
template <device_value... Scalars>
class command_list : public detail::handle<client::remote_resource> {
public:
  explicit command_list(handle base) : handle(std::move(base)) {}
};

} // namespace gpubridge
