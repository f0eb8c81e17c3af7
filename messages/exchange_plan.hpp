#pragma once

// Who sends what to whom in an exchange.
//
// The data is cut into pieces that travel on their own. A small buffer goes along a binomial tree,
// in about log2(N) hops. A large one goes around a ring, where each link carries each byte once for
// a broadcast and less than twice for an all-reduce, whatever the number of members. Where the data
// does not have every member hear from all the others, an empty piece goes up and down the tree.

#include <cstdint>
#include <optional>
#include <vector>

#include "messages/exchange.hpp"

namespace gpubridge::messages {

bool combines(exchange_kind kind);
bool can_combine(dtype type, combiner op);

/// How many times as long a partial result is as its elements. Those of a mean are wider, so that
/// their sum fits.
std::uint64_t widening_of(dtype type, combiner op);

/// Each works on the piece's content.
struct piece_action {
  enum class verb : std::uint8_t {
    load,
    store,
    /// Offers the piece before it is loaded, and waits for the demand.
    await_demand,
    send,
    /// Replaces the content.
    receive,
    /// The peer's partial result is the right operand, or the left.
    combine_right,
    combine_left,
    /// Turns a partial result that has every member's share into the result.
    conclude,
  };

  verb does = verb::load;
  std::uint32_t peer = 0;
};

struct piece_place {
  /// An index into `exchange_part::ranges`.
  std::size_t range = 0;
  std::uint64_t offset = 0;
};

struct piece_plan {
  /// These two name it in notes.
  std::uint32_t ordinal = 0;
  std::uint64_t number = 0;
  std::uint64_t size_bytes = 0;
  piece_place from{};
  piece_place to{};
  /// In order.
  std::vector<piece_action> actions{};
};

/// One member's pieces.
class exchange_plan {
public:
  /// Whether the pieces of a plan for it would lie within its ranges.
  static bool is_sound(const exchange_part& part);
  /// All that it may talk to, in rising order. It needs no `peers` or `ranges`.
  static std::vector<std::uint32_t> contacts_of(const exchange_part& part);

  /// `part` outlives it. A partial result has at most `max_piece_bytes`, which changes no bit.
  explicit exchange_plan(const exchange_part& part, std::uint64_t max_piece_bytes = chunk_bytes);

  /// All members have their common pieces in the same order.
  std::optional<piece_plan> next();
  /// How many a member works on at once. The earliest that is left always has all its members.
  std::size_t window() const;

private:
  using actions = std::vector<piece_action>;

  std::optional<piece_plan> next_of_legs();
  piece_plan piece_of_pairs(std::uint64_t index) const;
  piece_plan piece_of_group(std::uint64_t index) const;
  void reduce_to(actions& list, std::uint32_t root) const;
  void spread_from(actions& list, std::uint32_t root) const;
  void reduce_in_tree(actions& list, bool stores) const;
  std::uint32_t place_after(std::uint32_t origin) const;
  std::uint32_t after(std::uint32_t rank, std::uint64_t steps) const;
  /// Lowest first.
  std::vector<std::uint32_t> children(std::uint32_t root) const;
  std::uint32_t parent(std::uint32_t root) const;

  const exchange_part& part_;
  const std::uint64_t size_bytes_;
  const std::uint64_t piece_bytes_;
  const bool is_small_;
  bool owes_empty_piece_;
  std::uint64_t pieces_ = 0;
  std::uint64_t next_piece_ = 0;
  std::size_t next_leg_ = 0;
  /// Where each member's part starts, and where the last ends.
  std::vector<std::uint64_t> offsets_;
};

} // namespace gpubridge::messages
