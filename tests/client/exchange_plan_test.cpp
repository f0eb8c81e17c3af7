#include <algorithm>
#include <map>
#include <set>

#include "messages/exchange_plan.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using namespace messages;
using verb = piece_action::verb;

/// Plays all members' plans, one piece at a time, with a formula in place of each piece's content.
class rehearsal {
public:
  explicit rehearsal(exchange_part common) {
    for (; common.rank < common.members; ++common.rank) {
      auto& own = players_.emplace_back(player{common, {}, {common.rank}});
      if (common.kind == exchange_kind::reduce_scatter) {
        own.part.ranges[1].size_bytes = common.part_bytes[common.rank];
      }
      REQUIRE(exchange_plan::is_sound(own.part));
      exchange_plan plan(own.part);
      while (auto next = plan.next()) {
        own.pieces.push_back(std::move(*next));
      }
    }
    while (std::ranges::count_if(players_, [this](player& each) { return take_turn(each); }) != 0) {
    }
    for (const auto& each : players_) {
      REQUIRE(each.next_piece == each.pieces.size());
      CHECK(each.heard_from.size() == players_.size());
    }
    REQUIRE(in_transit_.empty());
  }

  /// By the offset in its output.
  const std::map<std::uint64_t, std::string>& stored(std::size_t rank) const {
    return players_[rank].stored;
  }

  /// Those with data.
  std::size_t notes = 0;

private:
  struct player {
    exchange_part part;
    std::vector<piece_plan> pieces;
    std::set<std::uint32_t> heard_from;
    std::size_t next_piece = 0;
    std::size_t next_action = 0;
    std::string content{};
    std::map<std::uint64_t, std::string> stored{};
  };

  bool take_turn(player& own) {
    if (own.next_piece == own.pieces.size()) {
      return false;
    }
    const auto& piece = own.pieces[own.next_piece];
    const auto [does, peer] = piece.actions[own.next_action];
    const auto rank = own.part.rank;
    if (does == verb::load) {
      own.content = std::to_string(rank) + "@" + std::to_string(piece.from.offset / chunk_bytes);
    } else if (does == verb::store) {
      own.stored[piece.to.offset / chunk_bytes] = own.content;
    } else if (does == verb::send) {
      REQUIRE(std::ranges::binary_search(exchange_plan::contacts_of(own.part), peer));
      REQUIRE(
          in_transit_.try_emplace({rank, peer, piece.number}, own.content, own.heard_from).second);
      notes += piece.size_bytes != 0 ? 1 : 0;
    } else if (does != verb::conclude) {
      auto arrived = in_transit_.extract({peer, rank, piece.number});
      if (!arrived) {
        return false;
      }
      auto& [theirs, heard_from] = arrived.mapped();
      own.heard_from.merge(heard_from);
      own.content = does == verb::receive         ? theirs
                    : does == verb::combine_right ? "(" + own.content + " " + theirs + ")"
                                                  : "(" + theirs + " " + own.content + ")";
    }
    if (++own.next_action == piece.actions.size()) {
      own.next_action = 0;
      ++own.next_piece;
    }
    return true;
  }

  std::vector<player> players_;
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint64_t>,
           std::pair<std::string, std::set<std::uint32_t>>>
      in_transit_;
};

exchange_part part_for(exchange_kind kind, std::uint32_t members, std::uint64_t chunks) {
  const buffer_range whole{1, 0, chunks * chunk_bytes};
  return {.kind = kind, .members = members, .root = members / 2, .ranges = {whole, whole}};
}

std::string binomial_sum(std::uint32_t first, std::uint32_t end) {
  const auto middle = first + std::bit_floor(end - first - 1);
  return end - first == 1
             ? std::to_string(first) + "@0"
             : "(" + binomial_sum(first, middle) + " " + binomial_sum(middle, end) + ")";
}

std::string ring_sum(std::uint32_t members, std::uint32_t root, std::uint64_t chunk) {
  std::string sum;
  for (std::uint32_t step = 1; step <= members; ++step) {
    const auto own = std::to_string((root + step) % members) + "@" + std::to_string(chunk);
    sum = sum.empty() ? own : std::string("(").append(own).append(" ").append(sum).append(")");
  }
  return sum;
}

constexpr std::array group_sizes{2U, 3U, 5U, 8U, 13U, 32U};

TEST_CASE("an all-reduce adds in one order for all members, along a tree or around a ring") {
  for (const auto members : group_sizes) {
    const rehearsal small(part_for(exchange_kind::all_reduce, members, 1));
    const rehearsal large(part_for(exchange_kind::all_reduce, members, 3));
    for (std::uint32_t rank = 0; rank < members; ++rank) {
      CHECK(small.stored(rank).at(0) == binomial_sum(0, members));
      // Each member sums up one stretch of the chunks.
      const auto share = (3 + members - 1) / members;
      for (std::uint32_t chunk = 0; chunk < 3; ++chunk) {
        CHECK(large.stored(rank).at(chunk) == ring_sum(members, chunk / share, chunk));
      }
    }
    CHECK(small.notes == 2 * (members - 1));
    CHECK(large.notes == 6 * (members - 1));
  }
}

TEST_CASE("each piece of a collective ends where it belongs, and nowhere else") {
  using places = std::map<std::uint64_t, std::string>;
  for (const auto members : group_sizes) {
    CAPTURE(members);
    const auto root = members / 2;
    const auto in_parts = [members](exchange_kind kind) {
      auto common = part_for(kind, members, members);
      common.part_bytes.assign(members, chunk_bytes);
      return common;
    };
    const rehearsal nothing(part_for(exchange_kind::all_reduce, members, 0));
    const rehearsal spread(part_for(exchange_kind::broadcast, members, 1));
    const rehearsal reduced(part_for(exchange_kind::reduce, members, 2));
    const rehearsal swapped(part_for(exchange_kind::all_to_all, members, members));
    const rehearsal gathered(in_parts(exchange_kind::all_gather));
    const rehearsal scattered(in_parts(exchange_kind::reduce_scatter));
    CHECK(nothing.notes == 0);
    for (std::uint32_t rank = 0; rank < members; ++rank) {
      places from_all;
      places own_parts;
      for (std::uint32_t other = 0; other < members; ++other) {
        if (other != rank) {
          from_all[other] = std::to_string(other) + "@" + std::to_string(rank);
          own_parts[other] = std::to_string(other) + "@" + std::to_string(other);
        }
      }
      const places sums{{0, ring_sum(members, root, 0)}, {1, ring_sum(members, root, 1)}};
      CHECK(spread.stored(rank) ==
            (rank == root ? places{} : places{{0, std::to_string(root) + "@0"}}));
      CHECK(reduced.stored(rank) == (rank == root ? sums : places{}));
      CHECK(swapped.stored(rank) == from_all);
      CHECK(gathered.stored(rank) == own_parts);
      CHECK(scattered.stored(rank) == places{{0, ring_sum(members, rank, rank)}});
    }
  }
}

TEST_CASE("a part whose pieces would leave its ranges is not sound") {
  const auto spoilt = [](exchange_kind kind, const std::function<void(exchange_part&)>& spoil) {
    auto part = part_for(kind, 2, 2);
    part.part_bytes = {chunk_bytes, chunk_bytes};
    REQUIRE(exchange_plan::is_sound(part));
    spoil(part);
    return !exchange_plan::is_sound(part);
  };
  using enum exchange_kind;
  CHECK(spoilt(all_reduce, [](auto& part) { part.ranges[1].size_bytes -= 1; }));
  CHECK(spoilt(all_reduce, [](auto& part) { part.ranges.pop_back(); }));
  CHECK(spoilt(all_reduce, [](auto& part) { part.type = dtype::opaque; }));
  CHECK(spoilt(broadcast, [](auto& part) { part.root = 2; }));
  CHECK(spoilt(broadcast, [](auto& part) { part.op = combiner::mean; }));
  CHECK(spoilt(all_gather,
               [](auto& part) { part.part_bytes = {UINT64_MAX, (2 * chunk_bytes) + 1}; }));
  CHECK(spoilt(all_gather, [](auto& part) { part.kind = reduce_scatter; }));
  CHECK(spoilt(all_to_all, [](auto& part) { part.members = 3; }));
  CHECK(spoilt(all_to_all, [](auto& part) { part.kind = send; }));
}

} // namespace
} // namespace gpubridge::test
