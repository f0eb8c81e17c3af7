#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/dtype.hpp>
#include <gpubridge/error.hpp>

#include "actors/grains/saving/change_history.hpp"
#include "cluster/directory.hpp"

namespace gpubridge::actors {

/// Bytes that are kept in the record, or else in files, of which all but the last are equally long.
struct saved_buffer {
  std::string name{};
  dtype type = dtype::opaque;
  std::uint64_t size_bytes = 0;
  std::uint64_t part_bytes = 0;
  std::vector<std::string> parts{};
  /// Format 1 has none.
  bytes content{};
};

/// Its times are in milliseconds since 1970.
struct saved_reminder {
  std::string name{};
  std::string method{};
  /// As in a call.
  bytes arguments{};
  std::int64_t due_ms = 0;
  /// What `due_ms` was before any run failed.
  std::int64_t planned_ms = 0;
  /// 0 for only once.
  std::int64_t every_ms = 0;
  std::uint32_t failures = 0;
  /// Tells it from one that replaces it.
  std::uint32_t serial = 0;

  static constexpr std::size_t sent_members = 7;

  net::reminder_time due() const { return net::reminder_time(std::chrono::milliseconds(due_ms)); }
};

/// One save of a grain, as the cluster store has it.
struct saved_state {
  /// CBOR. Empty for a type without fields, and where they are in `large_fields`.
  bytes fields{};
  saved_buffer large_fields{};
  std::vector<saved_buffer> buffers{};
  /// The cluster's folder that has the parts, if there are any.
  std::string folder{};
  /// Format 1 has none.
  saved_history history{};
  /// Only format 3 has any.
  std::vector<saved_reminder> reminders{};

  std::vector<std::string> all_parts() const;
};

/// With no parts yet.
saved_buffer plan_parts(std::string name, dtype type, std::uint64_t size_bytes);
std::uint64_t size_of_part(const saved_buffer& plan, std::size_t index);

/// In a sealed envelope, with the format's version and a checksum.
std::string to_record(const saved_state& state);
/// Of any format so far.
result<saved_state> from_record(std::string_view record);
/// When its first reminder is due. For one with reminders that cannot be read, that is long past.
net::reminder_time first_reminder_in(std::string_view record);

/// Half of a SHA-256, in hex. All zeros for none.
using digest = std::array<char, 32>;

digest digest_of(std::span<const std::byte> content);
/// Of all but its history.
digest digest_of(saved_state& state);

} // namespace gpubridge::actors
