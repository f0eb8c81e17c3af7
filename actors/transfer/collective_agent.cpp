#include "actors/transfer/collective_agent.hpp"

#include <algorithm>

#include "actors/transfer/last_write.hpp"
#include "client/hosting/hosting.hpp"
#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

namespace hosting = client::hosting;
using verb = messages::collective_action::verb;

} // namespace

canceller collective_agent::submit(const net::actor_ref<collective_agent>& agent,
                                   messages::join_collective wanted, responder respond) {
  const member_id id{wanted.id, wanted.rank};
  agent.tell(&collective_agent::admit, std::move(wanted), std::move(respond));
  return agent.callback(
      &collective_agent::finish, id,
      result<void>(fail(errc::cancelled, "the collective was called off", outcome::unknown)));
}

canceller collective_agent::submit(const net::actor_ref<collective_agent>& agent,
                                   messages::collective_piece arrived, responder respond) {
  const parcel_id id{{arrived.id, arrived.to}, arrived.piece, arrived.from, arrived.is_final};
  agent.tell(&collective_agent::deliver, id, parcel{std::move(arrived.data), std::move(respond)});
  return agent.callback(&collective_agent::withdraw, id);
}

void collective_agent::admit(messages::join_collective wanted, responder respond) {
  const member_id id{wanted.id, wanted.rank};
  if (!messages::collective_plan::is_sound(wanted.shape, wanted.rank) ||
      wanted.shape.size_bytes != wanted.data.size_bytes || jobs_.contains(id)) {
    respond(error{errc::protocol, "the request to join a collective is malformed", {}});
    return;
  }
  const auto data = client_->adopt(wanted.data);
  const messages::collective_plan plan(wanted.shape, wanted.rank);
  jobs_.emplace(id, job{std::move(wanted), plan, data, data.device().queue(), std::move(respond)});
  advance(id, 0);
}

void collective_agent::deliver(const parcel_id& id, parcel arrived) {
  parcels_.emplace(id, std::move(arrived));
  advance(std::get<member_id>(id), std::get<1>(id));
}

/// Takes that piece as far as it can go, and then those that the window has room for.
void collective_agent::advance(member_id id, std::uint64_t index) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) {
    return;
  }
  auto& work = found->second;
  for (auto piece = work.pieces.find(index);;) {
    if (piece != work.pieces.end()) {
      auto& running = piece->second;
      while (running.next_action < running.plan.actions.size() &&
             take_step(id, work, piece->first, running)) {
        ++running.next_action;
      }
      if (running.next_action == running.plan.actions.size() && running.outstanding == 0) {
        work.pieces.erase(piece);
      }
    }
    if (work.started == work.plan.pieces() || work.pieces.size() >= work.plan.window()) {
      break;
    }
    piece = work.pieces.emplace(work.started, running_piece{work.plan.piece(work.started)}).first;
    ++work.started;
  }
  if (work.pieces.empty()) {
    finish(id, {});
  }
}

bool collective_agent::take_step(member_id id, job& work, std::uint64_t index,
                                 running_piece& piece) {
  if (piece.plan.actions[piece.next_action].does == verb::receive) {
    return receive(id, work, index, piece);
  }
  if (piece.content.size() != 0) {
    send(id, work, index, piece);
    return true;
  }
  if (!std::exchange(piece.is_reading, true)) {
    const auto storage = messages::allocate_chunk(piece.plan.size_bytes);
    const std::span chunk(storage.get(), piece.plan.size_bytes);
    work.commands.read(work.data.slice_bytes(piece.plan.offset, chunk.size()), chunk, storage)
        .on_ready(
            self_.callback(&collective_agent::on_read, id, index, shared_bytes(storage, chunk)));
  }
  return false;
}

bool collective_agent::receive(member_id id, job& work, std::uint64_t index, running_piece& piece) {
  const auto& action = piece.plan.actions[piece.next_action];
  auto taken = parcels_.extract({id, index, action.peer, action.is_final});
  if (!taken) {
    return false;
  }
  taken.mapped().respond(messages::done{});
  const auto& data = taken.mapped().data;
  const auto range = work.data.slice_bytes(piece.plan.offset, piece.plan.size_bytes);
  if (action.is_final) {
    work.commands.write(range, data);
    piece.content = data;
  } else {
    const auto element_bytes = size_of(range.type());
    if (!work.incoming) {
      work.incoming = work.commands.allocate(
          range.type(), std::min(messages::chunk_bytes, work.data.size_bytes()) / element_bytes);
      work.combine = hosting::combine_kernel(*client_, range.type(), work.wanted.op);
    }
    const std::uint64_t count = range.size_bytes() / element_bytes;
    work.commands.write(*work.incoming, data);
    work.commands.launch_with(*work.combine, over(count),
                              std::array<argument, 3>{range, *work.incoming, count});
  }
  // The read for a send that follows would show a failure just as well.
  if (action.is_final || piece.next_action + 1 == piece.plan.actions.size()) {
    ++piece.outstanding;
    work.commands.flush().on_ready(self_.callback(&collective_agent::on_step_ended, id, index));
  }
  return true;
}

void collective_agent::send(member_id id, job& work, std::uint64_t index, running_piece& piece) {
  const auto& actions = piece.plan.actions;
  const auto& action = actions[piece.next_action];
  node_info receiver;
  if (const auto peer =
          std::ranges::find(work.wanted.peers, action.peer, &messages::collective_peer::rank);
      peer != work.wanted.peers.end()) {
    receiver.address = peer->address;
    receiver.incarnation = peer->incarnation;
  }
  auto sent = hosting::ask(*client_, receiver,
                           messages::collective_piece{id.first, action.peer, index, id.second,
                                                      action.is_final, piece.content})
                  .within(std::chrono::milliseconds::max()); // The receiver's client may be paused.
  sent.on_ready(
      self_.callback(&collective_agent::on_sent, id, index, action.peer, action.is_final));
  work.sends.emplace(std::tuple(index, action.peer, action.is_final), std::move(sent));
  ++piece.outstanding;
  if (piece.next_action + 1 == actions.size() ||
      actions[piece.next_action + 1].does == verb::receive) {
    piece.content = {};
  }
}

void collective_agent::on_read(member_id id, std::uint64_t index, shared_bytes content,
                               const result<void>& outcome) {
  if (!outcome) {
    finish(id, outcome);
  } else if (const auto found = jobs_.find(id); found != jobs_.end()) {
    auto& piece = found->second.pieces.at(index);
    piece.content = std::move(content);
    piece.is_reading = false;
    advance(id, index);
  }
}

void collective_agent::on_sent(member_id id, std::uint64_t index, std::uint32_t peer, bool is_final,
                               const result<messages::reply_body>& outcome) {
  if (const auto found = jobs_.find(id); found != jobs_.end()) {
    found->second.sends.erase({index, peer, is_final});
    on_step_ended(id, index, outcome.map([](const messages::reply_body&) {}));
  }
}

void collective_agent::on_step_ended(member_id id, std::uint64_t index,
                                     const result<void>& outcome) {
  if (!outcome) {
    finish(id, outcome);
  } else if (const auto found = jobs_.find(id); found != jobs_.end()) {
    --found->second.pieces.at(index).outstanding;
    advance(id, index);
  }
}

void collective_agent::finish(member_id id, const result<void>& outcome) {
  const auto ended = jobs_.extract(id);
  if (!ended) {
    return;
  }
  for (auto& [piece, unanswered] : ended.mapped().sends) {
    unanswered.cancel();
  }
  const auto& work = ended.mapped();
  if (outcome) {
    work.respond(messages::done{});
    return;
  }
  auto cause = outcome.error();
  cause.work = outcome::unknown;
  fail_after_last_write(work.commands, work.respond, std::move(cause));
}

} // namespace gpubridge::actors
