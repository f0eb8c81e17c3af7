#include "gpu/opencl/compiler/inputs.hpp"

#include <algorithm>
#include <array>
#include <fstream>

#include <fmt/format.h>

#include "gpu/compiler/toolchain/options.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::opencl {
namespace {

namespace fs = std::filesystem;

constexpr std::ptrdiff_t max_parent_steps = 32;

/// None of these names a file or changes the kind of output.
constexpr auto allowed_flags = std::to_array<std::string_view>(
    {"-cl-std=CL1.2", "-cl-std=CL2.0", "-cl-std=CL3.0", "-cl-denorms-are-zero",
     "-cl-finite-math-only", "-cl-fp32-correctly-rounded-divide-sqrt", "-cl-mad-enable",
     "-cl-no-signed-zeros", "-cl-single-precision-constant", "-cl-unsafe-math-optimizations", "-w",
     "-Werror"});

result<void> check_options(compile_options options) {
  for (const auto& flag : std::exchange(options.flags, {})) {
    if (std::ranges::count(allowed_flags, flag) == 0) {
      return fail(errc::invalid_argument,
                  fmt::format("the flag '{}' is not allowed for OpenCL C; these are: {}", flag,
                              fmt::join(allowed_flags, " ")));
    }
  }
  return compiler::check_options(options);
}

/// Drivers compile a copy under a name of their own, which their messages would show.
std::string named(std::string_view name, std::string_view text) {
  std::string marked = "#line 1 \"";
  for (const char letter : name) {
    const bool plain = letter != '"' && letter != '\\' && static_cast<unsigned char>(letter) >= ' ';
    marked += plain ? letter : '_';
  }
  consume(text, "\xef\xbb\xbf");
  return marked.append("\"\n").append(text.substr(0, text.find('\0'))).append("\n");
}

std::ptrdiff_t parent_steps(const header& included) {
  return std::ranges::count(fs::path(included.name), fs::path(".."));
}

/// Returns the folder to search, which lies so deep that no header's name leads out of `root`.
result<fs::path> write_headers(const std::vector<header>& headers, fs::path root) {
  std::ptrdiff_t depth = 0;
  for (const auto& included : headers) {
    if (included.name.starts_with('/') || parent_steps(included) > max_parent_steps) {
      return fail(errc::invalid_argument,
                  fmt::format("OpenCL C cannot include '{}': name it from the source's folder or "
                              "an include folder",
                              included.name));
    }
    depth = std::max(depth, parent_steps(included));
  }
  for (; depth > 0; --depth) {
    root /= ".below";
  }
  for (const auto& included : headers) {
    const fs::path file = root / included.name;
    std::error_code shows_below;
    fs::create_directories(file.parent_path(), shows_below);
    if (!(std::ofstream(file) << named(included.name, included.text) << std::flush)) {
      return fail(errc::io, fmt::format("the header '{}' cannot be written for the OpenCL compiler",
                                        included.name));
    }
  }
  return root;
}

} // namespace

result<build_inputs> prepare_inputs(const source& code, const fs::path& header_dir) {
  const compile_options& options = code.options;
  return check_options(options)
      .and_then([&] { return write_headers(options.headers, header_dir); })
      .map([&](const fs::path& folder) {
        // Drivers differ in how they split -D at spaces, and not in how they read a #define.
        std::string defines;
        for (std::string_view define : options.defines) {
          const auto value = contains(define, "=") ? after(define, "=") : "1";
          defines += fmt::format("#define {} {}\n", take_until(define, '='), value);
        }
        const auto* quote = contains(folder.native(), " ") ? "\"" : "";
        return build_inputs{named("(defines)", defines) + named(code.name, code.text),
                            fmt::format("-cl-kernel-arg-info -I {0}{1}{0}{2}{3} {4}", quote,
                                        folder.native(),
                                        options.optimization == 0 ? " -cl-opt-disable" : "",
                                        options.fast_math ? " -cl-fast-relaxed-math" : "",
                                        fmt::join(options.flags, " "))};
      });
}

} // namespace gpubridge::gpu::opencl
