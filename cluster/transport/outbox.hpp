#pragma once

#include <span>
#include <vector>

#include <sys/uio.h>

#include "messages/codec.hpp"
#include "messages/protocol.hpp"

namespace gpubridge::net {

namespace tls {
class cipher;
}

/// Bytes on their way to a socket. The data of transfers is not copied, but kept where it is and
/// gathered by the kernel. It is first filled, then sealed, and then emptied.
class outbox {
public:
  void append(const messages::message& outgoing);
  void append(std::span<const std::byte> raw);

  std::size_t size_bytes() const { return size_bytes_; }
  bool empty() const { return size_bytes_ == 0; }

  void seal();
  /// In place of filling and sealing: takes a turn's worth of `plain`, encrypted, after whatever
  /// else `cipher` has to say.
  void encrypt(outbox& plain, tls::cipher& cipher);
  /// What to write next: not so much that other sockets wait long for their turn.
  std::span<iovec> next_pieces();
  /// Once all is consumed, it can be filled again.
  void consume(std::size_t count);

private:
  bytes encoded_;
  std::vector<messages::borrowed_blob> borrowed_;
  std::size_t size_bytes_ = 0;
  std::vector<iovec> pieces_;
  std::size_t next_piece_ = 0;
};

} // namespace gpubridge::net
