#include <gpubridge/error.hpp>

namespace gpubridge {

std::string_view to_string(errc code) {
  switch (code) {
  case errc::invalid_argument: return "invalid_argument";
  case errc::empty_source: return "empty_source";
  case errc::empty_entry: return "empty_entry";
  case errc::unsupported_language: return "unsupported_language";
  case errc::compile_failed: return "compile_failed";
  case errc::entry_not_found: return "entry_not_found";
  case errc::ambiguous_entry: return "ambiguous_entry";
  case errc::unsupported: return "unsupported";
  case errc::argument_mismatch: return "argument_mismatch";
  case errc::invalid_launch: return "invalid_launch";
  case errc::out_of_range: return "out_of_range";
  case errc::out_of_memory: return "out_of_memory";
  case errc::limit_exceeded: return "limit_exceeded";
  case errc::overloaded: return "overloaded";
  case errc::kernel_fault: return "kernel_fault";
  case errc::device_lost: return "device_lost";
  case errc::no_device: return "no_device";
  case errc::no_compiler: return "no_compiler";
  case errc::compiler_crashed: return "compiler_crashed";
  case errc::unreachable: return "unreachable";
  case errc::node_lost: return "node_lost";
  case errc::protocol: return "protocol";
  case errc::stale_handle: return "stale_handle";
  case errc::disposed: return "disposed";
  case errc::cancelled: return "cancelled";
  case errc::timed_out: return "timed_out";
  case errc::would_block: return "would_block";
  case errc::io: return "io";
  case errc::corrupt: return "corrupt";
  case errc::internal: return "internal";
  case errc::unknown_type: return "unknown_type";
  case errc::unknown_method: return "unknown_method";
  case errc::call_cycle: return "call_cycle";
  case errc::threw: return "threw";
  case errc::unavailable: return "unavailable";
  case errc::superseded: return "superseded";
  case errc::shard_lost: return "shard_lost";
  case errc::not_trusted: return "not_trusted";
  case errc::rolled_back: return "rolled_back";
  case errc::missed: return "missed";
  }
  return "unknown"; // A later release's code.
}

std::string to_string(const error& failure) {
  return failure.origin.empty() ? failure.message
                                : failure.message + " (on " + failure.origin + ")";
}

} // namespace gpubridge
