#include "actors/transfer/exchange_end.hpp"

#include <algorithm>
#include <array>

namespace gpubridge::actors {

namespace {

using messages::exchange_kind;
using messages::note_kind;

/// Null for a rank that is no peer, which fails the member.
const messages::exchange_peer* find_peer(const exchange_end& end, std::uint32_t rank) {
  const auto& peers = end.part->peers;
  const auto found = std::ranges::lower_bound(peers, rank, {}, &messages::exchange_peer::rank);
  if (found != peers.end() && found->rank == rank) {
    return &*found;
  }
  end.member.fail({errc::protocol, "an exchange lacks a member's address", {}, outcome::unknown});
  return nullptr;
}

} // namespace

bool exchange_end::may_talk_to(std::uint32_t peer) const {
  const auto* const found = find_peer(*this, peer);
  return found != nullptr && member.can_reach(found->where) && queue.has_succeeded(earlier_work);
}

void exchange_end::post(topic about, std::uint32_t peer, note_kind kind, shared_bytes data) const {
  if (const auto* const found = find_peer(*this, peer)) {
    member.send(*found, {round, about.ordinal, about.piece, part->rank, kind}, std::move(data));
  }
}

bool exchange_end::has(topic about, std::uint32_t peer, note_kind kind) const {
  return member.has({round, about.ordinal, about.piece, peer, kind});
}

std::optional<shared_bytes> exchange_end::take(topic about, std::uint32_t peer,
                                               note_kind kind) const {
  return member.take({round, about.ordinal, about.piece, peer, kind});
}

void exchange_end::disagree() const {
  member.fail({errc::protocol, "the members of an exchange disagree", {}, outcome::unknown});
}

std::optional<messages::trace_span> exchange_end::describe() const {
  constexpr std::array names{"copy",       "gather",     "scatter",        "broadcast", "reduce",
                             "all-reduce", "all-gather", "reduce-scatter", "all-to-all"};
  const bool is_send = part->kind == exchange_kind::send;
  if (part->kind == exchange_kind::vote ||
      (is_send && std::ranges::all_of(part->legs, &messages::exchange_leg::is_outgoing))) {
    return std::nullopt;
  }
  std::uint64_t size_bytes = 0;
  for (std::size_t index = 0; index < std::max<std::size_t>(part->legs.size(), 1); ++index) {
    size_bytes += index < part->ranges.size() ? part->ranges[index].size_bytes : 0;
  }
  return messages::trace_span{.row = "between devices",
                              .name = names.at(static_cast<std::size_t>(part->kind)),
                              .size_bytes = size_bytes};
}

} // namespace gpubridge::actors
