#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <gpubridge/compiled_code.hpp>
#include <gpubridge/detail/handle.hpp>
#include <gpubridge/future.hpp>

namespace gpubridge {

class device;

/// One kernel of a compilation.
struct compiled_kernel {
  /// The same for the same source, options, entry and target, on every node.
  std::string id;
  kernel_info info;
  /// Its program's binary and PTX, with the diagnostics, options and times of their compile.
  compilation from;
};

/// Whether a kernel can run on a device, and if not, why.
struct validation {
  bool is_valid = false;
  std::vector<diagnostic> errors;
  std::vector<diagnostic> warnings;
  std::vector<std::string> unsupported;
};

/// An entry point of a program. It runs on any device, and is built for each when first needed.
class any_kernel : public detail::handle<client::kernel_state> {
public:
  explicit any_kernel(handle base) : handle(std::move(base)) {}

  /// The entry as it was asked for; valid while this handle lives.
  const std::string& name() const;

  /// The kernel as built for its program's own target. Waiting is optional: a launch of a kernel
  /// that could not be built fails with the same error.
  future<compiled_kernel> ready() const;

  /// Builds and loads the kernel on `where` ahead of its first launch, and fails as that would.
  future<compiled_kernel> warm(const device& where) const;

  /// Builds the kernel for `where` and launches nothing.
  future<validation> validate(const device& where) const;

  /// The best device on which the kernel is valid: a GPU for one that the CPU device refuses, and
  /// the CPU device for one that checks bounds. Without any, `errc::no_device` gives each refusal.
  future<device> best_device() const;

  /// The back end's own handle, a `CUfunction` on CUDA, valid until the kernel is disposed. Only
  /// a device in this process has one.
  future<void*> native_handle(const device& where) const;

  /// Lets go of the kernel, for this handle and its copies; launches already made still run.
  /// Dropping the last handle does the same, and doing it twice is harmless.
  void dispose() const;
  /// From then on its launches and futures fail with `errc::disposed`.
  bool is_disposed() const;
};

/// A kernel whose launches the C++ compiler checks against `Parameters`.
template <class... Parameters>
class kernel : public any_kernel {
public:
  /// Each launch still checks the arguments against the compiled code.
  explicit kernel(any_kernel untyped) : any_kernel(std::move(untyped)) {}
};

} // namespace gpubridge
