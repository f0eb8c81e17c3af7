#pragma once

// Host code that a node offers its clients by name; docs/libraries.md is the manual. A plugin needs
// only this header, and links to no library of gpubridge.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <gpubridge/dtype.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge {

/// It decides what a native function's stream and pointers are, as for `queue::run_native`.
enum class device_kind : std::uint8_t { cpu, cuda, opencl };

/// What a native function takes in one place.
struct native_parameter {
  enum class role : std::uint8_t { value, read_buffer, written_buffer };

  role is = role::value;
  /// These describe the value, or an element of the buffer.
  dtype type = dtype::opaque;
  std::uint32_t size_bytes = 1;
  std::uint32_t alignment = 1;

  friend bool operator==(const native_parameter&, const native_parameter&) = default;
};

/// A buffer on the device, or the bytes of a value on the host.
struct native_argument {
  void* data = nullptr;
  std::size_t size_bytes = 0;
};

namespace detail {

template <class T>
struct native_traits {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>,
                "a native function takes a std::span for a buffer, and plain values");

  static constexpr native_parameter parameter{native_parameter::role::value, dtype_of<T>, sizeof(T),
                                              alignof(T)};

  static T from(const native_argument& given) {
    std::array<std::byte, sizeof(T)> bits{};
    std::memcpy(bits.data(), given.data, sizeof(T));
    if constexpr (std::is_same_v<T, bool>) {
      return bits[0] != std::byte{};
    } else {
      return std::bit_cast<T>(bits);
    }
  }
};

template <class T, std::size_t Extent>
struct native_traits<std::span<T, Extent>> {
  static_assert(Extent == std::dynamic_extent, "the caller decides the size of a buffer");
  static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>,
                "a native function's buffers hold plain values");

  static constexpr native_parameter parameter{std::is_const_v<T>
                                                  ? native_parameter::role::read_buffer
                                                  : native_parameter::role::written_buffer,
                                              dtype_of<T>, sizeof(T), alignof(T)};

  static std::span<T> from(const native_argument& given) {
    return {static_cast<T*>(given.data), given.size_bytes / sizeof(T)};
  }
};

} // namespace detail

/// What `queue::call` runs on one kind of device. Several may have one name, if they differ in that
/// kind or in their parameters.
class native_function {
public:
  using untyped = std::function<result<void>(void* stream, std::span<const native_argument>)>;

  /// `work` is a `result<void>(void* stream, Parameters...)`, where a `std::span<T>` stands for a
  /// buffer, and a `std::span<const T>` for one that is only read. It runs as the work of
  /// `queue::run_native` does, for several queues at once. The node has checked the types, and that
  /// no written buffer overlaps another. The function itself must stay within the spans.
  template <class Work>
  native_function(std::string called, device_kind runs_on, Work work)
      : name(std::move(called)), kind(runs_on) {
    adopt(std::function(std::move(work)));
  }

  /// The same with parameters that are known only at run time.
  native_function(std::string called, device_kind runs_on, std::vector<native_parameter> takes,
                  untyped work)
      : name(std::move(called)), kind(runs_on), parameters(std::move(takes)), run(std::move(work)) {
  }

  std::string name;
  device_kind kind;
  std::vector<native_parameter> parameters;
  untyped run;
  /// If set, it may refuse a call before that reaches the stream. It must not block, nor touch the
  /// buffers. Only its errors have `outcome::not_run`.
  std::function<result<void>(std::span<const native_argument>)> check;

private:
  template <class... Parameters>
  void adopt(std::function<result<void>(void*, Parameters...)> work) {
    parameters = {detail::native_traits<std::remove_cvref_t<Parameters>>::parameter...};
    run = [typed = std::move(work)](void* stream, std::span<const native_argument> given) {
      return unpack(typed, stream, given, std::index_sequence_for<Parameters...>());
    };
  }

  template <class... Parameters, std::size_t... Index>
  static result<void> unpack(const std::function<result<void>(void*, Parameters...)>& work,
                             void* stream, [[maybe_unused]] std::span<const native_argument> given,
                             std::index_sequence<Index...> /*places*/) {
    return work(stream,
                detail::native_traits<std::remove_cvref_t<Parameters>>::from(given[Index])...);
  }
};

namespace detail {

/// Rises with each change to the types above. The sizes tell standard libraries apart.
inline constexpr std::uint64_t plugin_interface =
    (std::uint64_t{1} << 32U) | (sizeof(native_function) << 16U) | sizeof(result<void>);

} // namespace detail

} // namespace gpubridge

/// Makes a shared library a plugin. The arguments are its `native_function`s.
#define GPUBRIDGE_PLUGIN(...)                                                                      \
  extern "C" __attribute__((visibility("default"))) std::uint64_t gpubridge_plugin_interface() {   \
    return ::gpubridge::detail::plugin_interface;                                                  \
  }                                                                                                \
  extern "C" __attribute__((visibility("default"))) void gpubridge_plugin_functions(               \
      std::vector<::gpubridge::native_function>& functions) {                                      \
    functions = {__VA_ARGS__};                                                                     \
  }                                                                                                \
  static_assert(true)
