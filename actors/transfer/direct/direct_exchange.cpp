#include "actors/transfer/direct/direct_exchange.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "messages/codec.hpp"

namespace gpubridge::actors {

namespace {

using messages::exchange_kind;
using messages::note_kind;
using verb = messages::piece_action::verb;

constexpr std::uint32_t agreement_series = 1;
constexpr std::uint64_t min_slot_bytes = std::uint64_t{1} << 20U;
constexpr std::uint64_t max_slot_bytes = std::uint64_t{16} << 20U;

/// A piece of an all-reduce passes each link of the ring twice.
std::size_t window_of(const messages::exchange_part& part) {
  return part.kind == exchange_kind::send ? 8 : std::clamp<std::size_t>(2 * part.members, 8, 32);
}

/// Each piece in the window has two areas of the scratch memory.
std::uint64_t slot_bytes_of(const messages::exchange_part& part) {
  const auto window = window_of(part);
  const auto most = part.kind == exchange_kind::send ? max_slot_bytes
                                                     : direct_paths::scratch_bytes / (2 * window);
  return std::bit_floor(std::clamp(part.ranges[0].size_bytes / window, min_slot_bytes, most));
}

bool needs_copy(const exchange_end& end) {
  const auto& part = *end.part;
  // A kernel checks no guards, and faults at an address that is not aligned.
  return part.kind == exchange_kind::all_to_all ||
         (messages::combines(part.kind) &&
          (end.memory[0]->is_guarded() || part.ranges[0].offset % size_of(part.type) != 0));
}

std::uint64_t job_of(const exchange_end& end) {
  constexpr std::uint64_t spreader = 0x9e37'79b9'7f4a'7c15;
  return (((end.member.id() * spreader + end.round) * spreader + end.part->ordinal) * spreader) |
         1U;
}

} // namespace

direct_exchange::direct_exchange(const exchange_end& end, direct_paths& paths)
    : end_(end), paths_(paths), combines_(messages::combines(end.part->kind)),
      is_mean_(end.part->op == messages::combiner::mean), copies_source_(needs_copy(end)),
      widening_(messages::widening_of(end.part->type, end.part->op)), window_(window_of(*end.part)),
      slot_bytes_(slot_bytes_of(*end.part)), job_(job_of(end)), plan_(*end.part, slot_bytes_),
      agreements_(end, agreement_series), free_seats_(window_) {
  std::iota(free_seats_.begin(), free_seats_.end(), 0);
}

template <class T>
bool direct_exchange::settle(const eventually<T>& answer, T& kept) {
  if (answer && *answer) {
    kept = **answer;
  } else if (answer) {
    own_.objection = answer->error().message;
  }
  return answer.has_value();
}

bool direct_exchange::meet_peers() {
  const auto& peers = end_.part->peers;
  if (!has_shown_block_) {
    const auto is_out_of_reach = [&](const auto& peer) { return !end_.may_talk_to(peer.rank); };
    if (std::ranges::count_if(peers, is_out_of_reach) != 0 ||
        !settle(paths_.slots(end_.member), slots_)) {
      return false;
    }
    const shared_bytes handle(slots_ ? slots_->block().handle() : bytes());
    for (const auto& peer : peers) {
      end_.post(agreements_.spare_topic(), peer.rank, note_kind::data, handle);
    }
    has_shown_block_ = true;
  }
  bool has_all = true;
  for (const auto& [rank, where] : peers) {
    if (auto handle = end_.take(agreements_.spare_topic(), rank, note_kind::data)) {
      handles_[rank] = std::move(*handle);
    }
    const auto handle = handles_.find(rank);
    std::shared_ptr<gpu::peer_block> block;
    // A peer without a block has its own objection.
    has_all &= handle != handles_.end() &&
               (!own_.objection.empty() || handle->second.size() == 0 || blocks_.contains(rank) ||
                settle(paths_.block_of(where, handle->second, end_.member), block));
    if (block) {
      blocks_[rank] = block->storage_for(job_);
      own_.objection = blocks_[rank] ? own_.objection : "another GPU has given the exchange up";
    }
  }
  return has_all;
}

bool direct_exchange::prepare() {
  const auto& part = *end_.part;
  const auto lacks = [&](const auto& thing) { return !thing && own_.objection.empty(); };
  if (!meet_peers() || (combines_ && lacks(kernels_) &&
                        !settle(paths_.kernels(part.type, part.op, end_.member), kernels_))) {
    return false;
  }
  if ((part.legs.empty() || part.legs[0].is_outgoing) && lacks(own_slot_)) {
    own_slot_ = slots_->take(slot_bytes_, slot_pool::half::needed);
    if (!own_slot_ && paths_.await_running(end_.member)) {
      return false;
    }
    own_.objection = own_slot_ ? "" : "exchanges that have stalled hold the GPU's whole block";
  }
  return !(combines_ || copies_source_) || !lacks(scratch_) ||
         settle(paths_.scratch(end_.member), scratch_);
}

eventually<void> direct_exchange::advance() {
  is_prepared_ = is_prepared_ || (!end_.member.failure() && prepare());
  if (is_prepared_ && !running_ && !end_.member.failure()) {
    const auto agreed = agreements_.reach(own_);
    if (agreed && !agreed->objection.empty()) {
      return fail(errc::unsupported, agreed->objection);
    }
    running_ = agreed ? paths_.begin_running() : nullptr;
  }
  for (auto& each : pieces_) {
    take_releases(each);
  }
  return advance_pieces();
}

eventually<void> direct_exchange::advance_pieces() {
  for (auto next = pieces_.begin(); running_ && !end_.member.failure();) {
    if (next == pieces_.end()) {
      auto plan = free_seats_.empty() ? std::nullopt : plan_.next();
      if (!plan) {
        return pieces_.empty() ? eventually<void>(std::in_place) : std::nullopt;
      }
      // The agreement has done what an empty piece is for.
      if (plan->size_bytes == 0) {
        continue;
      }
      next = pieces_.insert(next, piece{std::move(*plan), free_seats_.back()});
      free_seats_.pop_back();
    }
    if (advance(*next)) {
      free_seats_.push_back(next->seat);
      next = pieces_.erase(next);
    } else {
      ++next;
    }
  }
  return end_.member.failure() ? eventually<void>(fail(*end_.member.failure())) : std::nullopt;
}

bool direct_exchange::advance(piece& next) {
  const auto& actions = next.plan.actions;
  for (; next.next_action < actions.size() && perform(next, actions[next.next_action]);
       ++next.next_action) {
    next.has_asked = false;
  }
  for (auto& each : next.offers) {
    serve(each);
  }
  std::erase_if(next.loans, [&](const loan& each) {
    const bool is_read = end_.queue.has_succeeded(each.reading);
    if (is_read) {
      end_.post(each.about, each.peer, note_kind::release);
    }
    return is_read;
  });
  return next.next_action == actions.size() && next.offers.empty() && next.loans.empty();
}

bool direct_exchange::perform(piece& next, messages::piece_action action) {
  const auto size_bytes = next.plan.size_bytes;
  switch (action.does) {
  case verb::load: load(next); return true;
  case verb::await_demand: return true;
  case verb::send:
    next.offers.push_back({topic_of(next), action.peer, next.content, content_bytes(next)});
    return true;
  case verb::receive: // What is received is always stored next.
    next.is_partial = false;
    next.content = place_of(next.plan.to);
    return pull(next, action.peer, next.content);
  case verb::store:
    if (const auto to = place_of(next.plan.to);
        to.memory != next.content.memory || to.offset != next.content.offset) {
      copy(next.content, to, size_bytes);
    }
    return true;
  case verb::combine_right:
    if (!pull(next, action.peer, area(next, 1))) {
      return false;
    }
    end_.queue.issue(kernels_->combine(next.content, area(next, 1), size_bytes));
    next.content = area(next, 1);
    return true;
  case verb::conclude:
    next.is_partial = false;
    if (is_mean_) {
      end_.queue.issue(
          kernels_->conclude(next.content, area(next, 0), size_bytes, end_.part->members));
      next.content = area(next, 0);
    }
    return true;
  default: end_.disagree(); return false;
  }
}

void direct_exchange::load(piece& next) {
  next.content = place_of(next.plan.from);
  next.is_partial = combines_;
  if (copies_source_) {
    const auto kept = area(next, is_mean_ ? 1 : 0);
    copy(std::exchange(next.content, kept), kept, next.plan.size_bytes);
  }
  if (is_mean_) {
    end_.queue.issue(kernels_->begin(next.content, area(next, 0), next.plan.size_bytes));
    next.content = area(next, 0);
  }
}

bool direct_exchange::pull(piece& next, std::uint32_t peer, const location& to) {
  const auto about = topic_of(next);
  if (!end_.may_talk_to(peer)) {
    return false;
  }
  if (!std::exchange(next.has_asked, true)) {
    end_.post(about, peer, note_kind::demand);
  }
  auto note = end_.take(about, peer, note_kind::data);
  if (!note) {
    return false;
  }
  const auto offset = messages::decode<std::uint64_t>(std::move(*note));
  const auto block = blocks_.find(peer);
  if (!offset || block == blocks_.end() || *offset > direct_paths::block_bytes - slot_bytes_) {
    end_.disagree();
    return false;
  }
  next.loans.push_back({about, peer, copy({block->second, *offset}, to, content_bytes(next))});
  return true;
}

void direct_exchange::serve(offer& next) {
  if (!next.in && end_.may_talk_to(next.peer) &&
      end_.has(next.about, next.peer, note_kind::demand)) {
    next.in = std::exchange(is_own_slot_busy_, true)
                  ? slots_->take(slot_bytes_, slot_pool::half::spare)
                  : own_slot_;
    if (next.in) {
      end_.take(next.about, next.peer, note_kind::demand);
      // The copy holds the slot, even if this step goes first.
      next.filling =
          copy(next.from, {{next.in, next.in->block.get()}, next.in->offset}, next.size_bytes);
    }
  }
  if (next.in && next.in->lent_for == 0 && end_.queue.has_succeeded(next.filling)) {
    next.in->lent_for = job_;
    end_.post(next.about, next.peer, note_kind::data,
              shared_bytes(messages::encode(next.in->offset)));
  }
}

void direct_exchange::take_releases(piece& next) {
  std::erase_if(next.offers, [&](const offer& each) {
    const bool is_released = each.in && end_.take(each.about, each.peer, note_kind::release);
    if (is_released) {
      each.in->lent_for = 0;
      is_own_slot_busy_ = is_own_slot_busy_ && each.in != own_slot_;
    }
    return is_released;
  });
}

location direct_exchange::area(const piece& of, unsigned which) const {
  return {scratch_, ((2 * of.seat) + which) * slot_bytes_};
}

location direct_exchange::place_of(messages::piece_place place) const {
  return {end_.memory[place.range], end_.part->ranges[place.range].offset + place.offset};
}

/// A piece of an all-reduce passes the same link as a partial result, and as the result.
topic direct_exchange::topic_of(const piece& next) const {
  return {next.plan.ordinal, (2 * next.plan.number) + (next.is_partial ? 1 : 0)};
}

std::uint64_t direct_exchange::content_bytes(const piece& of) const {
  return of.plan.size_bytes * (of.is_partial ? widening_ : 1);
}

step_queue::batch_number direct_exchange::copy(const location& from, const location& to,
                                               std::uint64_t size_bytes) {
  return end_.queue.issue(
      gpu::copy_operation{from.memory, from.offset, to.memory, to.offset, size_bytes});
}

} // namespace gpubridge::actors
