#pragma once

#include <functional>
#include <span>

#include "cluster/transport/frame_guard.hpp"

namespace gpubridge::net {

namespace tls {
class cipher;
}

/// Turns what a socket brings into frames: through TLS if that is on, and then the frame guard.
class frame_reader {
public:
  /// Gets each frame, and an empty one when the preface is whole. It says whether to go on.
  using receiver = std::function<bool(const shared_bytes&)>;

  frame_reader(std::uint64_t max_frame_bytes, receiver take)
      : guard_(max_frame_bytes), take_(std::move(take)) {}

  /// Takes `data`, and then what `socket` has at hand of a frame that has begun, which spares turns
  /// of the event loop. An error of the socket is left for the broker to meet.
  result<void> read(std::span<const std::byte> data, int socket, tls::cipher* cipher);

  bool greeted() const { return guard_.greeted(); }

private:
  result<void> admit(std::span<const std::byte> plain);
  result<void> decrypt(std::span<const std::byte> records, tls::cipher& cipher);
  void fill(std::size_t count);

  frame_guard guard_;
  receiver take_;
  bool is_wanted_ = true;
};

} // namespace gpubridge::net
