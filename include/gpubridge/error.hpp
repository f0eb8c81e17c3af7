#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <tl/expected.hpp>

namespace gpubridge {

/// What went wrong. The numbers travel between nodes and never change.
enum class errc : std::uint8_t {
  invalid_argument = 1,
  empty_source = 2,
  empty_entry = 3,
  unsupported_language = 4,
  compile_failed = 5,
  entry_not_found = 6,
  ambiguous_entry = 7,
  unsupported = 8,       ///< Valid code that this device cannot run.
  argument_mismatch = 9, ///< A launch's arguments do not fit the kernel's parameters.
  invalid_launch = 10,   ///< A grid, block or shared-memory size that the device refuses.
  out_of_range = 11,
  out_of_memory = 12,
  limit_exceeded = 13,
  overloaded = 14, ///< A bounded queue is full and the caller may not wait.
  kernel_fault = 15,
  device_lost = 16,
  no_device = 17,
  no_compiler = 18,
  compiler_crashed = 19,
  unreachable = 20, ///< No connection could be made.
  node_lost = 21,   ///< A connection ended or fell silent.
  protocol = 22,    ///< A peer sent something that is not gpubridge's protocol.
  stale_handle = 23,
  disposed = 24,
  cancelled = 25,
  timed_out = 26,
  would_block = 27, ///< A blocking call on a thread that runs actors.
  io = 28,
  corrupt = 29, ///< Stored data fails its checksum or is cut off.
  internal = 30,
  unknown_type = 31, ///< No node has ever had this grain type.
  unknown_method = 32,
  call_cycle = 33,  ///< Grains wait for each other's answers.
  threw = 34,       ///< The application's code threw an exception.
  unavailable = 35, ///< The cluster cannot do it now, as while its store is down.
  superseded = 36,  ///< The grain has, or may have, a later activation.
  shard_lost = 37,  ///< A part of an array went with its device, and cannot be made again.
  not_trusted = 38, ///< A certificate is missing or not accepted, or only one side speaks TLS.
  rolled_back = 39, ///< A grain went back to a save from before a call that it had answered.
  missed = 40,      ///< A subscriber has not had some of its topic's messages, or may not have.
};

/// Whether the failed work may have had an effect, and so whether it is safe to send again.
enum class outcome : std::uint8_t { not_run, unknown };

/// A failure as a value. docs/errors.md says when each code is given.
struct error {
  errc code = errc::internal;
  /// Names the cause, for a person to read.
  std::string message;
  /// The node or device where it arose; empty where that is the caller's own process.
  std::string origin{};
  outcome work = outcome::not_run;

  friend bool operator==(const error&, const error&) = default;
};

/// A value, or why there is none.
template <class T>
using result = tl::expected<T, error>;

/// Whether work failed for the loss of its device or node, and so may succeed on another.
constexpr bool is_loss(errc code) {
  return code == errc::node_lost || code == errc::unreachable || code == errc::device_lost ||
         code == errc::stale_handle || code == errc::unavailable;
}

/// The enumerator's name, as in "entry_not_found".
std::string_view to_string(errc code);

/// The message, followed by the origin where there is one.
std::string to_string(const error& failure);

/// A failure that converts to any `result`.
inline tl::unexpected<error> fail(error failure) {
  return tl::unexpected<error>(std::move(failure));
}

inline tl::unexpected<error> fail(errc code, std::string message, outcome work = outcome::not_run) {
  return fail(error{code, std::move(message), {}, work});
}

/// What `unwrap` throws. A task or a grain's method that lets it pass fails with its cause.
class bad_result : public std::runtime_error {
public:
  explicit bad_result(error cause) : runtime_error(to_string(cause)), cause_(std::move(cause)) {}

  const error& cause() const { return cause_; }

private:
  error cause_;
};

/// The value, or else throws `bad_result`: for code that has nothing to add to a failure.
template <class T>
T unwrap(result<T> outcome) {
  if (!outcome) {
    throw bad_result(std::move(outcome.error()));
  }
  if constexpr (!std::is_void_v<T>) {
    return std::move(*outcome);
  }
}

} // namespace gpubridge
