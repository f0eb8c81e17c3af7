#include "node/process/resource_settings.hpp"

namespace gpubridge::node {

namespace {

template <class T>
binding one_of(T& target, std::optional<T> (*parse)(std::string_view), std::string names) {
  return parsed_by(target, [parse, names = std::move(names)](std::string_view text) -> result<T> {
    if (const auto known = parse(text)) {
      return *known;
    }
    return fail(errc::invalid_argument, "expected " + names);
  });
}

} // namespace

void add_log_settings(command_line& line, os::log_settings& log) {
  line.setting("--log-level LEVEL",
               one_of(log.level, os::parse_log_level, "debug, info, warn, error or off"),
               "debug, info, warn, error or off (default: warn)");
  line.setting("--log-format text|json", one_of(log.format, os::parse_log_format, "text or json"),
               "Of the log on stderr (default: text)");
}

void add_resource_settings(command_line& line, embedded_options& resources) {
  line.heading("Resources of a node");
  line.setting("--devices NAME,...", device_list(resources.devices),
               "Such as cpu,cuda:0,opencl:0 (default: every CUDA GPU and the CPU)");
  line.setting("--cache-dir DIR", path_setting(resources.cache_dir),
               "Compiled kernels (default: ~/.cache/gpubridge)");
  line.setting("--compilers N", binding(resources.compilers, 0, 1024),
               "Compiler processes (default: one a core)");

  // Each is named after its field, as is the error for going over it.
  auto& limits = resources.limits;
  line.heading("Limits of a node");
  line.setting("--source-bytes SIZE", byte_size(limits.source_bytes, 1),
               "A source with its headers");
  line.setting("--compile-time DURATION", limits.compile_time, "One compile");
  line.setting("--compile-memory-bytes SIZE", byte_size(limits.compile_memory_bytes, 1),
               "One compiler process");
  line.setting("--message-bytes SIZE", byte_size(limits.message_bytes, 1),
               "One message on the wire");
  line.setting("--pending-requests N", binding(limits.pending_requests, 1),
               "Unanswered requests of one client");
  line.setting("--memory-cache-bytes SIZE", byte_size(limits.memory_cache_bytes),
               "Compiled kernels kept in memory");
  line.setting("--disk-cache-bytes SIZE", byte_size(limits.disk_cache_bytes),
               "Compiled kernels kept on disk");
  line.setting("--loaded-code-bytes SIZE", byte_size(limits.loaded_code_bytes),
               "Binaries that one device keeps loaded");
  line.setting("--client-memory-bytes SIZE", byte_size(limits.client_memory_bytes),
               "One client's buffers on one device (default: no quota)");
  line.setting("--waiting-calls N", binding(limits.waiting_calls, 1),
               "The calls that wait for one grain");
  line.setting("--json-depth N", binding(limits.json_depth, 1, max_json_depth),
               "Nesting in a call's arguments");
  line.setting("--cancel-time DURATION", limits.cancel_time,
               "A cancelled kernel that goes on running on a GPU");
  line.setting("--gpu-stack-bytes SIZE", byte_size(limits.gpu_stack_bytes),
               "A GPU thread's stack (default: the driver's)");
  line.setting("--gpu-heap-bytes SIZE", byte_size(limits.gpu_heap_bytes),
               "The heap of malloc on a GPU (default: the driver's)");
  line.setting("--gpu-printf-bytes SIZE", byte_size(limits.gpu_printf_bytes),
               "The buffer of printf on a GPU (default: the driver's)");
}

} // namespace gpubridge::node
