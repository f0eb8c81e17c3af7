#pragma once

// Exchanges: the sends and collectives that several queues take part in, each by a step of its own.
//
// The members' devices talk to each other in notes. A small piece of data is simply sent. A large
// one is offered, and sent once its receiver asks for it, so a device holds only what it has asked
// for. No member ends before it has heard, directly or through others, from all that it sends to.
// So a note that waits for its receiver always has a sender that is still there to take it back.

#include <cstdint>
#include <optional>
#include <vector>

#include "messages/commands.hpp"

namespace gpubridge::messages {

inline constexpr std::uint32_t max_exchange_members = 65'536;
/// A piece up to this size is sent unasked.
inline constexpr std::uint64_t max_eager_bytes = std::uint64_t{32} << 10U;
/// Up to this size, the way through the host is the shorter.
inline constexpr std::uint64_t min_direct_bytes = chunk_bytes;

enum class exchange_kind : std::uint8_t {
  send,
  gather,
  scatter,
  broadcast,
  reduce,
  all_reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  /// Ends a loop's round, and finds whether every member's flag is set.
  vote,
};

enum class combiner : std::uint8_t { sum, min, max, product, mean };

/// One buffer's way between two members, as one of them sees it.
struct exchange_leg {
  /// As `exchange_part::ordinal`.
  std::uint32_t ordinal = 0;
  std::uint32_t peer = 0;
  bool is_outgoing = false;
  /// As in `exchange_part`.
  bool may_go_direct = false;
};

struct exchange_peer {
  std::uint32_t rank = 0;
  device_address where;
};

/// What one member does.
struct exchange_part {
  exchange_kind kind = exchange_kind::send;
  std::uint32_t members = 0;
  std::uint32_t rank = 0;
  std::uint32_t root = 0;
  /// Tells the exchanges of a list apart.
  std::uint32_t ordinal = 0;
  dtype type = dtype::u8;
  combiner op = combiner::sum;
  /// For `all_gather` and `reduce_scatter`, each member's.
  std::vector<std::uint64_t> part_bytes{};
  /// For `send`, `gather` and `scatter`, one for each of `ranges`. They run side by side.
  std::vector<exchange_leg> legs{};
  /// Otherwise what it reads and what it writes. A vote has its flag for both, or neither.
  std::vector<buffer_range> ranges{};
  /// Those that it talks to, by rank.
  std::vector<exchange_peer> peers{};
  /// It has no legs, is over `min_direct_bytes`, and is between different GPUs of one machine.
  bool may_go_direct = false;
  /// Unless 0, all are different GPUs that use NCCL, and this names them in their order.
  std::uint64_t nccl_group = 0;
};

enum class note_kind : std::uint8_t { data, offer, demand, release };

/// What a note is about.
struct note_subject {
  std::uint64_t round = 0;
  std::uint32_t ordinal = 0;
  std::uint64_t piece = 0;
  std::uint32_t from = 0;
  note_kind kind = note_kind::data;

  friend auto operator<=>(const note_subject&, const note_subject&) = default;
};

/// From one member to another, on a link that has begun with `open_peer_link`.
struct exchange_note {
  std::uint32_t device = 0;
  /// As `exchange_step::id`.
  std::uint64_t id = 0;
  std::uint32_t to = 0;
  note_subject subject{};
  shared_bytes data{};
  /// Where set, the whole exchange or loop has failed.
  std::shared_ptr<const error> failure{};
};

/// From a device of that node. Answered with `done`, after which both ends notice a lost link.
struct open_peer_link {
  std::string address;
  std::uint64_t incarnation = 0;
};

/// From another device. Answered with `done` when the event is reached, or with its failure.
struct await_event {
  std::uint32_t device = 0;
  event_id event = 0;
};

} // namespace gpubridge::messages
