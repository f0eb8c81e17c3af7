#pragma once

// A topic is a grain of a built-in type, whose key is the topic's name.
//
// It numbers the messages that it is sent, and keeps the latest in memory. A client that listens
// asks for those after its position, and the call waits until there are some. So it gets no more
// than it can take, and a new connection or a topic that has moved needs nothing but the next call.
//
// The numbers count within a run. A topic that leaves cleanly saves its run and its last messages;
// one that crashed begins a new run. A position that is too old, or of another run, shows a gap.
//
// A publisher marks its first message after one that failed, so that subscribers hear of that too.
// If it has none to send, it marks an empty one.

#include <cstdint>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>

namespace gpubridge::messages::topic {

inline constexpr const char* type = "gpubridge.topic";
inline constexpr std::size_t max_message_bytes = 1 << 20;

// Its methods.

/// Takes one message, as CBOR.
inline constexpr const char* publish = "publish";
inline constexpr const char* publish_after_loss = "publish_after_loss";
/// Takes `numbered_messages`, in the encoding of codec.hpp.
inline constexpr const char* publish_once = "publish_once";
/// Takes a `position` and gives a `page`, both in the encoding of codec.hpp.
inline constexpr const char* read = "read";
/// Takes a `subscriber`, likewise.
inline constexpr const char* subscribe = "subscribe";

/// They are dropped if the topic has lately had that number or a greater one from that source.
struct numbered_messages {
  std::uint64_t source = 0;
  std::uint64_t number = 0;
  std::vector<bytes> messages{};
};

struct position {
  /// 0 asks for the present end of the topic, at once.
  std::uint64_t run = 0;
  std::uint64_t next = 0;
};

struct page {
  /// Says what the reader has missed before these messages; empty for nothing.
  std::string gap{};
  std::vector<std::uint32_t> sizes{};
  /// The messages, one after the other.
  shared_bytes content{};
  position end{};
};

struct subscriber {
  /// "TYPE/KEY".
  std::string grain{};
  /// Empty to end its subscription.
  std::string method{};
};

} // namespace gpubridge::messages::topic
