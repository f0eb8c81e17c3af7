#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge::net {

/// What each side of a connection sends first. The last byte is the protocol's version.
inline constexpr std::string_view preface{"gpubrdg\x02"};

/// Stands between a socket and everything else. It admits the preface and then only frames, each
/// a 32-bit length and that many bytes. Whatever a length announces, it sets aside no more than a
/// chunk, or twice what has really arrived.
class frame_guard {
public:
  explicit frame_guard(std::uint64_t max_frame_bytes) : max_frame_bytes_(max_frame_bytes) {}

  /// The frames that `data` completes, less the empty ones, which are heartbeats. After an error
  /// the connection is closed.
  result<std::vector<shared_bytes>> admit(std::span<const std::byte> data);

  /// Where the next bytes of a frame that has begun belong; empty between frames. A socket that
  /// reads straight into it spares a copy.
  std::span<std::byte> room();
  /// Notes that `count` bytes were put in `room`. Gives the frame if it is now whole.
  shared_bytes fill(std::size_t count);

  /// Whether the whole preface has come.
  bool greeted() const { return preface_seen_ == preface.size(); }

private:
  result<void> match_preface(std::span<const std::byte>& data);
  /// False while the length is still incomplete.
  bool read_length(std::span<const std::byte>& data);

  std::uint64_t max_frame_bytes_;
  std::size_t preface_seen_ = 0;
  std::array<std::byte, sizeof(std::uint32_t)> length_{};
  std::size_t length_seen_ = 0;

  // The frame that has begun, if its size is not 0.
  std::size_t frame_bytes_ = 0;
  std::shared_ptr<std::byte[]> storage_;
  std::size_t storage_bytes_ = 0;
  std::size_t filled_bytes_ = 0;
};

} // namespace gpubridge::net
