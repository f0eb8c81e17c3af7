#include "actors/transfer/exchange.hpp"

#include <algorithm>
#include <array>

#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

using messages::exchange_kind;
using messages::note_kind;
using verb = messages::piece_action::verb;

bool is_set(const shared_bytes& flag) {
  return std::ranges::any_of(flag.span(), [](std::byte each) { return each != std::byte{}; });
}

} // namespace

exchange::exchange(std::shared_ptr<const messages::exchange_part> part,
                   std::vector<std::shared_ptr<gpu::memory>> memory, exchange_member& member,
                   std::uint64_t round, step_queue& queue)
    : part_(std::move(part)), memory_(std::move(memory)), member_(member), round_(round),
      queue_(queue), earlier_work_(queue.latest_batch()),
      arithmetic_{part_->type, part_->op, part_->members}, plan_(*part_) {
  member_.begin();
}

eventually<void> exchange::advance() {
  for (auto next = pieces_.begin(); !member_.failure();) {
    if (next == pieces_.end()) {
      auto plan = pieces_.size() < plan_.window() ? plan_.next() : std::nullopt;
      if (!plan) {
        const bool has_ended = pieces_.empty() && queue_.has_succeeded(earlier_work_);
        return has_ended ? eventually<void>(std::in_place) : std::nullopt;
      }
      next = pieces_.insert(next, piece{std::move(*plan)});
    }
    next = advance(*next) ? pieces_.erase(next) : std::next(next);
  }
  return fail(*member_.failure());
}

bool exchange::advance(piece& next) {
  const auto& actions = next.plan.actions;
  for (; next.next_action < actions.size() && perform(next, actions[next.next_action]);
       ++next.next_action) {
    next.has_asked = false;
  }
  std::erase_if(next.offers, [&](const auto& offer) {
    const bool is_demanded =
        member_.take(subject(next, offer.first, note_kind::demand)).has_value();
    if (is_demanded) {
      post(next, offer.first, note_kind::data, offer.second);
    }
    return is_demanded;
  });
  return next.next_action == actions.size() && next.offers.empty();
}

bool exchange::perform(piece& next, messages::piece_action action) {
  switch (action.does) {
  case verb::load: return load(next);
  case verb::store: store(next); return true;
  case verb::await_demand: return await_demand(next, action.peer);
  case verb::send: return send(next, action.peer);
  case verb::conclude: next.content = arithmetic_.conclude(next.content); return true;
  default: return receive(next, action);
  }
}

bool exchange::load(piece& next) {
  if (next.plan.size_bytes == 0) {
    return true;
  }
  if (!next.loading) {
    const auto [range, offset] = next.plan.from;
    const auto storage = messages::allocate_chunk(next.plan.size_bytes);
    const std::span room(storage.get(), next.plan.size_bytes);
    next.content = {storage, room};
    next.loading = queue_.issue(
        gpu::read_operation{memory_[range], part_->ranges[range].offset + offset, room, storage});
  }
  if (!queue_.has_succeeded(*next.loading)) {
    return false;
  }
  // The least of these is set only if all are.
  next.content = part_->kind == exchange_kind::vote
                     ? shared_bytes(std::vector<std::uint8_t>(next.plan.size_bytes,
                                                              is_set(next.content) ? 1 : 0))
                     : arithmetic_.begin(next.content);
  return true;
}

void exchange::store(piece& next) {
  const auto [range, offset] = next.plan.to;
  if (part_->kind == exchange_kind::vote) {
    are_all_flags_set_ = is_set(next.content);
  } else if (next.content.size() != 0) {
    queue_.issue(
        gpu::write_operation{memory_[range], part_->ranges[range].offset + offset, next.content});
  }
  if (next.permit) {
    queue_.hold(std::exchange(next.permit, nullptr));
  }
}

bool exchange::await_demand(piece& next, std::uint32_t peer) {
  if (!may_talk_to(peer)) {
    return false;
  }
  if (!std::exchange(next.has_asked, true)) {
    post(next, peer, note_kind::offer);
  }
  next.is_demanded = member_.take(subject(next, peer, note_kind::demand)).has_value();
  return next.is_demanded;
}

bool exchange::send(piece& next, std::uint32_t peer) {
  if (!may_talk_to(peer)) {
    return false;
  }
  if (next.is_demanded || next.content.size() <= messages::max_eager_bytes) {
    post(next, peer, note_kind::data, next.content);
  } else {
    post(next, peer, note_kind::offer);
    next.offers.emplace_back(peer, next.content);
  }
  return true;
}

bool exchange::receive(piece& next, messages::piece_action action) {
  if (!may_talk_to(action.peer)) {
    return false;
  }
  auto data = member_.take(subject(next, action.peer, note_kind::data));
  if (!data) {
    if (const auto offer = subject(next, action.peer, note_kind::offer); member_.has(offer)) {
      next.permit = member_.take_permit();
      if (next.permit) {
        member_.take(offer);
        post(next, action.peer, note_kind::demand);
      }
    }
    return false;
  }
  if (data->size() != (action.does == verb::receive ? next.plan.size_bytes : next.content.size())) {
    member_.fail({errc::protocol, "the members of an exchange disagree", {}, outcome::unknown});
    return false;
  }
  if (action.does == verb::receive) {
    next.content = std::move(*data); // Its permit lasts until it is stored.
    return true;
  }
  next.permit.reset();
  next.content = action.does == verb::combine_right ? arithmetic_.combine(next.content, *data)
                                                    : arithmetic_.combine(*data, next.content);
  return true;
}

const messages::exchange_peer* exchange::find_peer(std::uint32_t rank) {
  const auto found =
      std::ranges::lower_bound(part_->peers, rank, {}, &messages::exchange_peer::rank);
  if (found != part_->peers.end() && found->rank == rank) {
    return &*found;
  }
  member_.fail({errc::protocol, "an exchange lacks a member's address", {}, outcome::unknown});
  return nullptr;
}

bool exchange::may_talk_to(std::uint32_t peer) {
  const auto* const found = find_peer(peer);
  return found != nullptr && member_.can_reach(found->where) && queue_.has_succeeded(earlier_work_);
}

void exchange::post(const piece& about, std::uint32_t peer, note_kind kind, shared_bytes data) {
  member_.send(*find_peer(peer), subject(about, part_->rank, kind), std::move(data));
}

messages::note_subject exchange::subject(const piece& about, std::uint32_t from,
                                         note_kind kind) const {
  return {round_, about.plan.ordinal, about.plan.number, from, kind};
}

std::optional<messages::trace_span> exchange::describe() const {
  constexpr std::array names{"copy",       "gather",     "scatter",        "broadcast", "reduce",
                             "all-reduce", "all-gather", "reduce-scatter", "all-to-all"};
  const bool is_send = part_->kind == exchange_kind::send;
  if (part_->kind == exchange_kind::vote ||
      (is_send && std::ranges::all_of(part_->legs, &messages::exchange_leg::is_outgoing))) {
    return std::nullopt;
  }
  std::uint64_t size_bytes = 0;
  for (std::size_t index = 0; index < std::max<std::size_t>(part_->legs.size(), 1); ++index) {
    size_bytes += index < part_->ranges.size() ? part_->ranges[index].size_bytes : 0;
  }
  return messages::trace_span{.row = "between devices",
                              .name = names.at(static_cast<std::size_t>(part_->kind)),
                              .size_bytes = size_bytes};
}

} // namespace gpubridge::actors
