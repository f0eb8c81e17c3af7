#pragma once

// A partition's fields. All of these are stored, so they grow only at their ends.

#include "actors/swarms/control.hpp"
#include "actors/swarms/round_runner.hpp"

namespace gpubridge::actors::swarms {

/// A client's last batch that has needed a cut.
struct sender_mark {
  std::uint64_t sender = 0;
  std::uint64_t number = 0;
  protocol::receipt receipt{};
};

/// All that a cut has of a partition, beside its actors.
struct cut_notes {
  std::vector<sender_mark> senders{};
  /// The latest cut of any sender that has been dropped for want of room.
  std::uint64_t forgotten_cut = 0;
  std::vector<set_aside_message> set_aside{};
  /// Until they are published.
  std::vector<publication> publications{};
};

/// The entries that have changed since its parent, or all of them.
struct saved_piece {
  /// Random.
  std::uint64_t id = 0;
  std::uint64_t parent = 0;
  std::uint32_t states = 0;
  std::uint32_t erased = 0;
  /// As `table_content::data`. If that is large, it is on the shelf instead.
  bytes content{};
  /// Empty once it can only be a parent.
  cut_notes notes{};
};

/// A message at which the handler has faulted on its own.
struct ban {
  std::uint64_t fingerprint = 0;
  /// Of the state at that time; 0 for any.
  std::uint64_t state = 0;
  error cause{};
};

struct fault_findings {
  /// That of the program; 0 where there are none.
  std::uint64_t edition = 0;
  std::vector<std::uint64_t> suspects{};
  std::vector<ban> bans{};
};

struct saved_partition {
  std::uint64_t identity = 0;
  std::uint64_t generation = 0;
  std::vector<saved_piece> pieces{};
  fault_findings findings{};
};

} // namespace gpubridge::actors::swarms
