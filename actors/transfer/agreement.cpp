#include "actors/transfer/agreement.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "messages/codec.hpp"

namespace gpubridge::actors {

namespace {

using messages::note_kind;

/// Far above the numbers of pieces.
constexpr std::uint64_t first_series = std::uint64_t{1} << 63U;
constexpr std::uint64_t series_length = 64;

void add(position& all, const position& one) {
  all = {std::max(all.objection, one.objection),
         std::max(all.place, one.place),
         all.must_wait || one.must_wait,
         std::max(all.communicator, one.communicator),
         std::max(all.not_communicator, one.not_communicator),
         std::max(all.unique_id, one.unique_id)};
}

} // namespace

agreements::agreements(const exchange_end& end, std::uint32_t series)
    : end_(end), first_piece_(first_series + (series * series_length)),
      at_hand_{end.part->ordinal, first_piece_} {
  const auto& part = *end.part;
  if (part.kind == messages::exchange_kind::send) {
    parent_ = part.legs.front().peer;
    return;
  }
  const auto top = std::bit_floor(part.members - 1);
  parent_ = part.rank == 0 ? top : part.rank & (part.rank - 1);
  for (std::uint32_t bit = 1; (part.rank & bit) == 0 && part.rank + bit < part.members && bit < top;
       bit *= 2) {
    children_.push_back(part.rank + bit);
  }
}

bool agreements::hear(std::uint32_t peer) {
  auto note = end_.may_talk_to(peer) ? end_.take(at_hand_, peer, note_kind::data) : std::nullopt;
  if (!note) {
    return false;
  }
  const auto said = messages::decode<position>(std::move(*note));
  said ? add(gathered_, *said) : end_.disagree();
  return said.has_value();
}

std::optional<position> agreements::reach(const position& own) {
  const bool can_speak = end_.may_talk_to(parent_);
  while (children_heard_ < children_.size() && hear(children_[children_heard_])) {
    ++children_heard_;
  }
  if (children_heard_ < children_.size() || !can_speak) {
    // Another member's warning has to pass through.
    is_warned();
    return std::nullopt;
  }
  if (!std::exchange(has_spoken_, true)) {
    add(gathered_, own);
    end_.post(at_hand_, parent_, note_kind::data, shared_bytes(messages::encode(gathered_)));
  }
  if (!hear(parent_)) {
    return std::nullopt;
  }
  for (const auto child : children_) {
    end_.post(at_hand_, child, note_kind::data, shared_bytes(messages::encode(gathered_)));
    end_.take(at_hand_, child, note_kind::offer);
  }
  end_.take(at_hand_, parent_, note_kind::offer);
  ++at_hand_.piece;
  children_heard_ = 0;
  has_spoken_ = has_warned_ = false;
  return std::exchange(gathered_, {});
}

bool agreements::is_warned() {
  const auto has_warned = [this](auto peer) { return end_.has(at_hand_, peer, note_kind::offer); };
  if (has_warned(parent_) || std::ranges::any_of(children_, has_warned)) {
    warn();
  }
  return has_warned_;
}

/// A warning leaves before this member's position, so none comes after its agreement has ended.
void agreements::warn() {
  if (!has_spoken_ && !std::exchange(has_warned_, true)) {
    end_.post(at_hand_, parent_, note_kind::offer);
    for (const auto child : children_) {
      end_.post(at_hand_, child, note_kind::offer);
    }
  }
}

} // namespace gpubridge::actors
