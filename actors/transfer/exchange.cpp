#include "actors/transfer/exchange.hpp"

#include <algorithm>

#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

using messages::exchange_kind;
using messages::note_kind;
using verb = messages::piece_action::verb;

bool is_set(const shared_bytes& flag) {
  return std::ranges::any_of(flag.span(), [](std::byte each) { return each != std::byte{}; });
}

topic topic_of(const messages::piece_plan& piece) {
  return {piece.ordinal, piece.number};
}

} // namespace

exchange::exchange(exchange_end end)
    : end_(std::move(end)), arithmetic_{end_.part->type, end_.part->op, end_.part->members},
      plan_(*end_.part) {}

eventually<void> exchange::advance() {
  for (auto next = pieces_.begin(); !end_.member.failure();) {
    if (next == pieces_.end()) {
      auto plan = pieces_.size() < plan_.window() ? plan_.next() : std::nullopt;
      if (!plan) {
        const bool has_ended = pieces_.empty() && end_.queue.has_succeeded(end_.earlier_work);
        return has_ended ? eventually<void>(std::in_place) : std::nullopt;
      }
      next = pieces_.insert(next, piece{std::move(*plan)});
    }
    next = advance(*next) ? pieces_.erase(next) : std::next(next);
  }
  return fail(*end_.member.failure());
}

bool exchange::advance(piece& next) {
  const auto& actions = next.plan.actions;
  for (; next.next_action < actions.size() && perform(next, actions[next.next_action]);
       ++next.next_action) {
    next.has_asked = false;
  }
  std::erase_if(next.offers, [&](const auto& offer) {
    const bool is_demanded =
        end_.take(topic_of(next.plan), offer.first, note_kind::demand).has_value();
    if (is_demanded) {
      end_.post(topic_of(next.plan), offer.first, note_kind::data, offer.second);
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
    next.loading = end_.queue.issue(gpu::read_operation{
        end_.memory[range], end_.part->ranges[range].offset + offset, room, storage});
  }
  if (!end_.queue.has_succeeded(*next.loading)) {
    return false;
  }
  // The least of these is set only if all are.
  next.content = end_.part->kind == exchange_kind::vote
                     ? shared_bytes(std::vector<std::uint8_t>(next.plan.size_bytes,
                                                              is_set(next.content) ? 1 : 0))
                     : arithmetic_.begin(next.content);
  return true;
}

void exchange::store(piece& next) {
  const auto [range, offset] = next.plan.to;
  if (end_.part->kind == exchange_kind::vote) {
    are_all_flags_set_ = is_set(next.content);
  } else if (next.content.size() != 0) {
    end_.queue.issue(gpu::write_operation{end_.memory[range],
                                          end_.part->ranges[range].offset + offset, next.content});
  }
  if (next.permit) {
    end_.queue.hold(std::exchange(next.permit, nullptr));
  }
}

bool exchange::await_demand(piece& next, std::uint32_t peer) {
  if (!end_.may_talk_to(peer)) {
    return false;
  }
  if (!std::exchange(next.has_asked, true)) {
    end_.post(topic_of(next.plan), peer, note_kind::offer);
  }
  next.is_demanded = end_.take(topic_of(next.plan), peer, note_kind::demand).has_value();
  return next.is_demanded;
}

bool exchange::send(piece& next, std::uint32_t peer) {
  if (!end_.may_talk_to(peer)) {
    return false;
  }
  if (next.is_demanded || next.content.size() <= messages::max_eager_bytes) {
    end_.post(topic_of(next.plan), peer, note_kind::data, next.content);
  } else {
    end_.post(topic_of(next.plan), peer, note_kind::offer);
    next.offers.emplace_back(peer, next.content);
  }
  return true;
}

bool exchange::receive(piece& next, messages::piece_action action) {
  if (!end_.may_talk_to(action.peer)) {
    return false;
  }
  auto data = end_.take(topic_of(next.plan), action.peer, note_kind::data);
  if (!data) {
    if (end_.has(topic_of(next.plan), action.peer, note_kind::offer)) {
      next.permit = end_.member.take_permit();
      if (next.permit) {
        end_.take(topic_of(next.plan), action.peer, note_kind::offer);
        end_.post(topic_of(next.plan), action.peer, note_kind::demand);
      }
    }
    return false;
  }
  if (data->size() != (action.does == verb::receive ? next.plan.size_bytes : next.content.size())) {
    end_.disagree();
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

} // namespace gpubridge::actors
