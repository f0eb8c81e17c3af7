#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "actors/transfer/exchange_end.hpp"

namespace gpubridge::actors {

/// What a member says when all must choose alike. That of all has the greatest of each.
struct position {
  /// Why the fast path cannot be taken.
  std::string objection{};
  // The rest is for NCCL.
  std::uint64_t place = 0;
  bool must_wait = false;
  std::uint64_t communicator = 0;
  /// Its complement, whose greatest is that of the least.
  std::uint64_t not_communicator = 0;
  std::string unique_id{};
};

/// One agreement of an exchange's members after another, each up and down a binomial tree. None
/// ends before all the members have come to it.
class agreements {
public:
  /// Each fast path that an exchange tries has a `series` of its own. `end` outlives this.
  agreements(const exchange_end& end, std::uint32_t series);

  /// The position of all, and then the next agreement begins. `own` stays the same until then.
  std::optional<position> reach(const position& own);

  /// For a member that is not ready to say its position: whether another is going to object.
  bool is_warned();
  /// Before `reach`, for those that would wait for this member in vain.
  void warn();

  /// One that no piece and no agreement has.
  topic spare_topic() const { return {at_hand_.ordinal, first_piece_ - 1}; }

private:
  /// Adds what that peer has said. False if it has yet to.
  bool hear(std::uint32_t peer);

  const exchange_end& end_;
  /// The two at the top are each other's.
  std::uint32_t parent_ = 0;
  std::vector<std::uint32_t> children_;
  const std::uint64_t first_piece_;
  topic at_hand_;
  position gathered_;
  std::size_t children_heard_ = 0;
  bool has_spoken_ = false;
  bool has_warned_ = false;
};

} // namespace gpubridge::actors
