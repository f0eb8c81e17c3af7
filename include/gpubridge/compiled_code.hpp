#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/metadata.hpp>
#include <gpubridge/source.hpp>

namespace gpubridge {

/// What a binary is built for.
struct compile_target {
  /// A GPU architecture such as "sm_90", or "cpu" or "opencl".
  std::string architecture;
  /// For "cpu", the processor's name and instruction sets.
  std::string features{};

  bool is_cpu() const { return architecture == "cpu"; }
  bool is_opencl() const { return architecture == "opencl"; }

  friend bool operator==(const compile_target&, const compile_target&) = default;
};

enum class severity : std::uint8_t { note, warning, error };

/// One message of a compiler, at its place in the user's files.
struct diagnostic {
  severity level = severity::error;
  std::string file;
  /// From 1; 0 where the message has no place.
  std::uint32_t line = 0;
  std::string message;

  friend bool operator==(const diagnostic&, const diagnostic&) = default;
};

/// A stretch of `compiled_code::ptx`.
struct ptx_range {
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;

  friend bool operator==(const ptx_range&, const ptx_range&) = default;
};

/// A kernel that the CPU device translates when it is first needed.
struct deferred_kernel {
  std::string symbol;
  /// Together, a module with the kernel, all that it calls and the variables of its program.
  std::vector<ptx_range> text;

  friend bool operator==(const deferred_kernel&, const deferred_kernel&) = default;
};

/// One source, built for one target.
struct compiled_code {
  /// The hash of everything that went into the compile; the same on every node.
  std::string id;
  /// The source's file name.
  std::string name;
  compile_target target;
  /// As given, but without the text of the headers.
  compile_options options;
  std::string ptx;
  /// A cubin, or an object file for the CPU device.
  bytes binary;
  std::vector<kernel_info> kernels;
  std::vector<variable_info> variables;
  std::vector<diagnostic> diagnostics;
  /// The assembler's account of registers and memory, as it printed it.
  std::string resource_report;
  std::chrono::system_clock::time_point compiled_at;
  std::chrono::microseconds compile_time{};
  /// Those of `kernels` that `binary` leaves out. Each is built and cached by itself.
  std::vector<deferred_kernel> deferred{};
};

/// Where a compile's answer was found.
enum class cache_level : std::uint8_t { miss, memory, disk, cluster };

/// The enumerator's name, which lives as long as the program.
std::string_view to_string(cache_level level);

/// The answer to one compile request.
struct compilation {
  /// Never null, and usable after its cluster has gone.
  std::shared_ptr<const compiled_code> code;
  cache_level cache = cache_level::miss;
};

} // namespace gpubridge
