#pragma once

#include <string>
#include <vector>

#include <gpubridge/buffer.hpp>
#include <gpubridge/compiled_code.hpp>
#include <gpubridge/kernel.hpp>

namespace gpubridge {

/// What to build from a source, and for what.
struct build_request {
  /// Entries that will be asked for. Naming template instances here builds them in one compile,
  /// where they share the source's variables; other kernels need no naming.
  std::vector<std::string> entries{};
  /// The program's own target, such as "sm_90" or "cpu"; empty for that of the best device.
  std::string architecture{};
  /// Whether what NVRTC cannot compile goes to this machine's nvcc, which runs in no sandbox.
  bool use_nvcc = true;
};

/// A source that the cluster has been asked to compile. It is built at once for its own target,
/// and for other devices when they first need it. Of a source with several kernels, the CPU device
/// translates each when it is first launched, warmed or waited for.
class program : public detail::handle<client::program_state> {
public:
  explicit program(handle base) : handle(std::move(base)) {}

  /// The code for the program's own target. If every future that waits for it is cancelled, so
  /// is the compile; a later need starts it again.
  future<compilation> ready() const;

  /// Builds and loads the program on every device of the cluster that speaks its language.
  future<void> warm() const;

  /// A kernel by its C++ name: "scale", "ns::sum<float, 256>", or "scale(float*, int)" to pick
  /// among overloads. It holds the program. A wrong name shows where the kernel is used, as
  /// `errc::entry_not_found` or `errc::ambiguous_entry`.
  any_kernel entry(std::string name) const;

  /// The same with types: `kernel<float*, int>("scale")`.
  template <class... Parameters>
  gpubridge::kernel<Parameters...> kernel(std::string name) const {
    return gpubridge::kernel<Parameters...>(entry(std::move(name)));
  }

  /// The first `count` elements of a `__device__` or `__constant__` variable. Each program has
  /// its own copy on each device. Its uses fail with `errc::argument_mismatch` if it holds another
  /// type of number than `T`; see `any_buffer::reinterpret`.
  template <device_value T>
  buffer<T> variable(const device& where, std::string name, std::size_t count = 1) const {
    return buffer<T>(
        variable(where, std::move(name), dtype_of<T>, detail::scalar_in<T>(), count, sizeof(T)));
  }

private:
  friend client::untyped;

  any_buffer variable(const device& where, std::string name, dtype type, dtype scalar,
                      std::uint64_t count, std::size_t element_bytes) const;
};

} // namespace gpubridge
