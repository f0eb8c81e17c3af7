#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <gpubridge/buffer.hpp>

#include "actors/grains/saving/saved_state.hpp"

namespace gpubridge::actors {

/// Of a named buffer. Within one object of a grain, no version comes twice.
struct buffer_version {
  /// 0 for the memory that the grain was restored with.
  std::uint64_t serial = 0;
  std::uint64_t writes = 0;

  friend bool operator==(const buffer_version&, const buffer_version&) = default;
};

/// With neither `content` nor `source`, it is as the last save has it.
struct captured_buffer {
  std::string name;
  dtype type = dtype::opaque;
  std::uint64_t size_bytes = 0;
  buffer_version version{};
  /// Of one that goes into the record.
  std::shared_ptr<bytes> content{};
  /// Of one that goes into files: itself, or a copy.
  std::optional<any_buffer> source{};
};

/// A grain at one point between its commands.
struct grain_snapshot {
  bytes fields{};
  std::vector<captured_buffer> buffers{};
  std::vector<saved_reminder> reminders{};
  /// Ready when the grain's queue has passed that point, and filled in the buffers.
  std::optional<future<void>> taken{};
  messages::change_mark mark{};
  /// The grain's code has asked for it, so it is committed even if it is the same as the last.
  bool is_requested = false;
  /// The grain is as its factory makes it, and needs no record.
  bool is_fresh = false;
  /// A source is the grain's own buffer, so the grain waits for the save.
  bool holds_grain = false;
  /// The grain ends whatever comes of the save, so the commit may remove its entry too.
  bool releases_grain = false;
  /// What is read from the device.
  std::uint64_t moved_bytes = 0;
  /// Goes when the save has ended.
  std::shared_ptr<void> permit{};
  /// As `grain_state::shelf`.
  std::vector<std::pair<std::string, shared_bytes>> shelf{};
};

} // namespace gpubridge::actors
