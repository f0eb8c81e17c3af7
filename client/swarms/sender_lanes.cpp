// A sender's batches, from their making to the cut that covers them.

#include <algorithm>
#include <cstring>

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "client/swarms/coordinator_calls.hpp"
#include "client/swarms/sender.hpp"
#include "messages/swarm_hash.hpp"

namespace gpubridge::client {

namespace {

namespace protocol = messages::swarm;
using protocol::envelope_bytes;
using protocol::verdict;

const error* find_cause(const std::vector<protocol::numbered_error>& all, std::size_t number) {
  const auto found = std::ranges::lower_bound(all, number, {}, &protocol::numbered_error::number);
  return found != all.end() && found->number == number ? &found->cause : nullptr;
}

} // namespace

void swarm_sender::append(const submission& given) {
  if (lanes_.empty()) {
    const auto size_bytes = given.messages.size() + (given.keys.size() * envelope_bytes) + 256;
    kept_bytes_ += size_bytes;
    unsent_bytes_ += size_bytes;
    if (given.answers) {
      early_answers_.push_back(given.answers);
    }
    early_.emplace_back([this, copy = given,
                         keys = std::vector(given.keys.begin(), given.keys.end()),
                         messages = bytes(given.messages.begin(), given.messages.end())] {
      append({copy.use, copy.kind, keys, messages, copy.answers, copy.first});
    });
  } else if (given.kind == delivery::broadcast) {
    for (std::uint32_t partition = 0; partition < lanes_.size(); ++partition) {
      append_to(partition, given, 0);
    }
  } else {
    for (std::size_t index = 0; index < given.keys.size(); ++index) {
      append_to(protocol::partition_of(given.keys[index], known_.partitions), given, index);
    }
  }
}

inline void swarm_sender::append_to(std::uint32_t partition, const submission& given,
                                    std::size_t index) {
  auto& own = lanes_[partition];
  const auto& use = uses_[given.use];
  const auto size_bytes = envelope_bytes + use.message_bytes;
  const auto answer_bytes = given.answers ? use.answer_bytes : 0;
  auto* batch = own.batches.empty() ? nullptr : &own.batches.back();
  if (batch == nullptr || batch->sent_after ||
      batch->size_bytes + batch->answer_bytes + size_bytes + answer_bytes >
          protocol::max_batch_bytes) {
    // The next one is likely to be as large.
    const auto expected_bytes = batch != nullptr ? batch->size_bytes : 0;
    batch = &own.batches.emplace_back(kept_batch{++last_batch_});
    batch->make_room(std::max(expected_bytes, size_bytes));
    kept_bytes_ += batch->cost_bytes();
    unsent_bytes_ += batch->cost_bytes();
    if (!own.is_busy) {
      stirred_.push_back(partition);
    }
  } else if (batch->size_bytes + size_bytes > batch->room_bytes) {
    batch->make_room(std::min(2 * (batch->size_bytes + size_bytes), protocol::max_batch_bytes));
  }
  auto* const to = batch->content.get() + batch->size_bytes;
  to[0] = static_cast<std::byte>(given.use);
  to[1] = static_cast<std::byte>(given.kind);
  std::memcpy(to + 2, &given.keys[index], sizeof(std::uint64_t));
  std::ranges::copy(given.messages.subspan(index * use.message_bytes, use.message_bytes),
                    to + envelope_bytes);
  batch->size_bytes += size_bytes;
  auto cost_bytes = size_bytes;
  if (given.answers) {
    batch->asks.push_back(
        {given.answers, given.first + index, static_cast<std::uint8_t>(given.use)});
    batch->answer_bytes += answer_bytes;
    cost_bytes += answer_bytes + sizeof(ask_slot);
  } else {
    batch->sends[given.use] = true;
  }
  kept_bytes_ += cost_bytes;
  unsent_bytes_ += cost_bytes;
}

void swarm_sender::kept_batch::make_room(std::size_t wanted_bytes) {
  std::shared_ptr<std::byte[]> larger(new std::byte[wanted_bytes]);
  std::copy_n(content.get(), size_bytes, larger.get());
  content = std::move(larger);
  room_bytes = wanted_bytes;
}

void swarm_sender::send_next(std::uint32_t partition) {
  auto& own = lanes_[partition];
  if (own.is_busy || own.next == own.batches.size() || is_broken_ || is_paused_) {
    return;
  }
  own.is_busy = true;
  auto& batch = own.batches[own.next];
  if (!batch.sent_after && batch.room_bytes > 2 * batch.size_bytes) { // It is kept for a while.
    batch.make_room(batch.size_bytes);
  }
  std::optional<protocol::batch> whole;
  if (!own.is_pending) {
    whole = {known_.run,   id_,
             batch.number, batch.sent_after,
             uses_,        shared_bytes(batch.content, {batch.content.get(), batch.size_bytes})};
  }
  batch.sent_after = batch.sent_after.value_or(known_.cut);
  deferred_.emplace_back([self = shared_from_this(), partition, grain = own.grain,
                          whole = std::move(whole),
                          awaited = protocol::await_batch{known_.run, id_, batch.number}] {
    auto answer =
        whole ? grain.call_by_name(protocol::batch::method, messages::encode(*whole))
              : grain.call_by_name(protocol::await_batch::method, messages::encode(awaited));
    answer.on_ready(std::bind_front(&swarm_sender::on_receipt, self, partition, awaited.run));
  });
}

void swarm_sender::on_receipt(std::uint32_t partition, protocol::run_id run, result<bytes> answer) {
  auto receipt = std::move(answer).and_then([](bytes given) {
    return messages::decode<protocol::receipt>(shared_bytes(std::move(given)));
  });
  std::unique_lock lock(mutex_);
  auto& own = lanes_[partition];
  own.is_busy = false;
  stirred_.push_back(partition);
  if (closed_by_ || run != known_.run) {
    advance(lock);
    return;
  }
  if (receipt && receipt->what == verdict::done &&
      receipt->answers.size() != own.batches[own.next].answer_bytes) {
    receipt = fail(errc::protocol, "the partition's answer is malformed");
  }
  own.is_pending = receipt && receipt->what == verdict::pending;
  if (!receipt) {
    pause_lane(partition, protocol::without_method(receipt.error()));
  } else {
    own.setbacks = 0;
    is_broken_ |= receipt->what == verdict::broken;
    if (receipt->what <= verdict::known) {
      take_receipt(own, std::move(*receipt));
    }
  }
  advance(lock);
}

void swarm_sender::pause_lane(std::uint32_t partition, const error& cause) {
  auto& own = lanes_[partition];
  if (cause.code == errc::stale_handle || handle_access::state(client_)->is_closed()) {
    close(cause);
    return;
  }
  const auto now = net::running_time();
  own.stalled_since = own.setbacks++ == 0 ? now : own.stalled_since;
  if (!may_pass(cause) || now - own.stalled_since > net::bounded(options_.grain_patience)) {
    own.setbacks = 0;
    pause_all(cause);
    return;
  }
  own.is_busy = true;
  net::start_timer(pause_after(own.setbacks), [self = shared_from_this(), partition] {
    std::unique_lock lock(self->mutex_);
    self->lanes_[partition].is_busy = false;
    self->stirred_.push_back(partition);
    self->advance(lock);
  });
}

void swarm_sender::take_receipt(lane& own, protocol::receipt receipt) {
  auto& batch = own.batches[own.next++];
  unsent_bytes_ -= batch.cost_bytes();
  if (receipt.what == verdict::known) {
    batch.receipt.cut = receipt.cut;
  } else {
    batch.receipt = std::move(receipt);
    std::ranges::sort(batch.receipt.failed_asks, {}, &protocol::numbered_error::number);
    std::ranges::sort(batch.receipt.refused_uses, {}, &protocol::numbered_error::number);
  }
  own.was_used |= batch.receipt.cut != 0;
  last_cut_ = std::max(last_cut_, batch.receipt.cut);
  release_covered(own);
  if (own.next != 0 && give_answers(batch, false)) {
    asked_cut_ = last_cut_;
  }
}

bool swarm_sender::give_answers(kept_batch& batch, bool is_final) {
  bool has_more = false;
  std::size_t offset = 0;
  for (std::size_t number = 0; number < batch.asks.size(); ++number) {
    auto& slot = batch.asks[number];
    const auto size_bytes = uses_[slot.use].answer_bytes;
    const auto value = batch.receipt.answers.begin() + static_cast<std::ptrdiff_t>(offset);
    offset += size_bytes;
    has_more |= !slot.is_answered && !is_final && !slot.answers->is_at_once;
    if (!(is_final || slot.answers->is_at_once) || std::exchange(slot.is_answered, true)) {
      continue;
    }
    const auto* cause = find_cause(batch.receipt.refused_uses, slot.use);
    cause = cause != nullptr ? cause : find_cause(batch.receipt.failed_asks, number);
    auto& answers = *slot.answers;
    if (cause != nullptr && !answers.failure) {
      answers.failure = *cause;
    }
    std::copy_n(value, size_bytes, answers.values.data() + (slot.index * size_bytes));
    if (--answers.missing == 0) {
      deferred_.emplace_back([all = slot.answers] {
        all->done(all->failure ? fail(*all->failure) : result<bytes>(std::move(all->values)));
      });
    }
  }
  return has_more;
}

void swarm_sender::release_covered(lane& own) {
  for (; own.next != 0 && own.batches.front().receipt.cut <= known_.cut; --own.next) {
    auto& batch = own.batches.front();
    give_answers(batch, true);
    for (const auto& [use, cause] : batch.receipt.refused_uses) {
      if (use < batch.sends.size() && batch.sends[use] && !refusal_) {
        refusal_ = cause;
      }
    }
    kept_bytes_ -= batch.cost_bytes();
    own.batches.pop_front();
  }
}

} // namespace gpubridge::client
