#pragma once

#include <chrono>
#include <cstdint>

namespace gpubridge {

/// The nesting of any argument, answer or saved field.
inline constexpr unsigned max_json_depth = 1024;

/// What a node accepts and keeps. Going over a limit gives an error with its name and value.
struct node_limits {
  /// A source with its headers.
  std::uint64_t source_bytes = std::uint64_t{16} << 20U;
  std::chrono::milliseconds compile_time = std::chrono::seconds(120);
  std::uint64_t compile_memory_bytes = std::uint64_t{4} << 30U;
  /// One message on the wire. Transfers are chunked, so this does not bound buffers.
  std::uint64_t message_bytes = std::uint64_t{32} << 20U;
  /// Unanswered requests and commands of one client.
  std::uint64_t pending_requests = 65'536;
  std::uint64_t memory_cache_bytes = std::uint64_t{256} << 20U;
  std::uint64_t disk_cache_bytes = std::uint64_t{2} << 30U;
  /// The binaries that one device keeps loaded.
  std::uint64_t loaded_code_bytes = std::uint64_t{256} << 20U;
  /// The buffers of one client on one device; 0 for as much as the device has.
  std::uint64_t client_memory_bytes = 0;
  /// The calls that wait for one grain.
  std::uint64_t waiting_calls = 10'000;
  /// Nesting in a call's arguments; at most `max_json_depth`.
  unsigned json_depth = 128;
  /// How long a cancelled kernel may go on running on a GPU before the GPU is given up.
  std::chrono::milliseconds cancel_time = std::chrono::minutes(5);
  /// On a CUDA GPU: each thread's stack, the heap of `malloc` and the buffer of `printf`. With 0,
  /// the driver's size stands.
  std::uint64_t gpu_stack_bytes = 0;
  std::uint64_t gpu_heap_bytes = 0;
  std::uint64_t gpu_printf_bytes = 0;
};

} // namespace gpubridge
