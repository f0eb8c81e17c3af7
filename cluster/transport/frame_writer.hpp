#pragma once

#include <mutex>
#include <optional>

#include "cluster/transport/outbox.hpp"

namespace gpubridge::net {

/// Enough to make the broker wait for a full socket, and little to copy.
inline constexpr std::size_t probe_bytes = 1024;

/// Turns messages into what a socket takes: the preface, then frames, through TLS if that is on.
/// Every call needs its link's lock.
class frame_writer {
public:
  frame_writer();

  /// False if the peer has left more unread than an honest one would.
  [[nodiscard]] bool append(const messages::message& outgoing);
  /// An empty frame, unless something else waits.
  void append_heartbeat();
  std::size_t waiting_bytes() const { return waiting_.size_bytes(); }

  /// Whether `write_some` has anything to do.
  bool has_unsent(const tls::cipher* cipher) const;
  /// Lets go of the lock during the system call, so that senders keep appending; one caller at a
  /// time. If the socket takes nothing, returns the next few bytes, which the caller must write.
  std::optional<bytes> write_some(std::unique_lock<std::mutex>& lock, int socket,
                                  tls::cipher* cipher);

  /// Drops the unsent messages: they hold the senders' data, and a closed link may live on.
  void discard();

private:
  std::optional<bytes> offer_to(int socket, tls::cipher* cipher);

  outbox waiting_;
  /// Of the grains' answers in it.
  std::size_t answer_bytes_ = 0;
  /// These two belong to whoever set `in_system_call_`.
  outbox being_written_;
  outbox records_;
  bool in_system_call_ = false;
};

} // namespace gpubridge::net
