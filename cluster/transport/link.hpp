#pragma once

#include <memory>
#include <string>
#include <utility>

#include "messages/protocol.hpp"

namespace gpubridge::net {

/// Hears of one link. Calls come on any thread, must not block, and must not wait for a lock that
/// is held around a `send`, since within one process that is who calls.
class link_handler {
public:
  virtual ~link_handler() = default;

  virtual void on_message(messages::message incoming) = 0;
  /// No further message is at hand, so what has gathered should be acted on. Only links that are
  /// not `in_process` say so, and with no lock held.
  virtual void on_lull() {}
  /// Comes once, whichever side closed. A message may still be under way on another thread.
  virtual void on_closed(const error& cause) = 0;
};

enum class urgency : std::uint8_t {
  /// It has no effect by itself, so it can leave with the next message or heartbeat.
  deferred,
  /// Leave it to the I/O thread, which writes all that has gathered in one go.
  batched,
  /// Somebody waits: write from this thread, and spare a wake-up.
  immediate,
};

/// One end of an ordered stream of messages. Safe to use from any thread.
class link {
public:
  virtual ~link() = default;

  /// Called once. The link keeps the handler until it closes, and tells it at once if it has.
  virtual void start(std::shared_ptr<link_handler> handler) = 0;

  /// Never blocks, and never calls this end's handler. A closed link drops the message.
  virtual void send(messages::message outgoing, urgency when) = 0;

  /// Makes all that has been sent `immediate`.
  virtual void flush() {}

  /// What has been sent and has not left this process.
  virtual std::size_t unsent_bytes() { return 0; }

  /// From now on a client that pauses is lost, like a node that falls silent.
  virtual void forbid_pauses() {}

  /// May call both ends' handlers, so no lock is held around it.
  virtual void close(error cause) = 0;

  /// Whether messages pass as they are, unencoded, and so may carry pointers.
  virtual bool in_process() const = 0;

  /// The socket that this end reads, to ask about and only on the I/O thread; -1 for none.
  virtual int descriptor() const { return -1; }
};

/// The two ends of a link within this process. Both are started before either sends.
std::pair<std::shared_ptr<link>, std::shared_ptr<link>> make_local_link();

/// A link that is closed from the start.
std::shared_ptr<link> make_failed_link(error cause);

} // namespace gpubridge::net
