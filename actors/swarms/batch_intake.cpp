#include "actors/swarms/batch_intake.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/format.h>

#include "messages/swarm_hash.hpp"

namespace gpubridge::actors::swarms {

namespace {

using protocol::delivery;
using protocol::envelope_bytes;
using protocol::verdict;

constexpr std::size_t max_open_bytes = std::size_t{64} << 20U;
constexpr std::size_t max_marks = 4096;
constexpr std::size_t max_readings = 256;

struct envelope {
  std::uint8_t use = 0;
  delivery kind = delivery::send;
  std::uint64_t key = 0;
};

envelope envelope_at(const std::byte* start) {
  envelope found{static_cast<std::uint8_t>(start[0]), static_cast<delivery>(start[1])};
  std::memcpy(&found.key, start + 2, sizeof found.key);
  return found;
}

} // namespace

batch_intake::batch_intake(const swarm_program& program, std::uint32_t index,
                           std::uint32_t partitions, const cut_notes& notes)
    : program_(program), index_(index), partitions_(partitions),
      forgotten_cut_(notes.forgotten_cut) {
  for (const auto& mark : notes.senders) {
    marks_.emplace(mark.sender, mark);
  }
}

batch_intake::resolved_use batch_intake::resolve(const protocol::handler_use& use) const {
  const auto& handlers = program_.handlers;
  const auto found = std::ranges::find(handlers, use.name, &handler_info::name);
  const auto refuse = [](errc code, std::string reason) {
    return resolved_use{0, error{code, std::move(reason)}};
  };
  if (found == handlers.end()) {
    std::vector<std::string_view> names;
    std::ranges::transform(handlers, std::back_inserter(names), &handler_info::name);
    return refuse(errc::unknown_method, fmt::format("the swarm has no handler '{}'; there are: {}",
                                                    use.name, fmt::join(names, ", ")));
  }
  if (!fits(use.message, use.message_bytes, found->message)) {
    return refuse(errc::argument_mismatch,
                  fmt::format("the handler {} takes {}, and was given {}", use.name,
                              describe_type(found->message),
                              describe_type(use.message, use.message_bytes)));
  }
  if (use.answer_bytes != 0 && !fits(use.answer, use.answer_bytes, found->answer)) {
    return refuse(errc::argument_mismatch,
                  fmt::format("the handler {} answers with {}, and was asked for {}", use.name,
                              describe_type(found->answer),
                              describe_type(use.answer, use.answer_bytes)));
  }
  return {static_cast<std::uint16_t>(found - handlers.begin())};
}

void batch_intake::check_content(const protocol::batch& given) const {
  const auto content = given.content.span();
  std::size_t offset = 0;
  std::size_t answer_bytes = 0;
  while (offset + envelope_bytes <= content.size()) {
    const auto next = envelope_at(&content[offset]);
    if (next.use >= given.uses.size() || next.kind > delivery::broadcast ||
        (next.kind != delivery::broadcast &&
         protocol::partition_of(next.key, partitions_) != index_)) {
      break;
    }
    offset += envelope_bytes + given.uses[next.use].message_bytes;
    answer_bytes += next.kind == delivery::ask ? given.uses[next.use].answer_bytes : 0;
  }
  if (offset != content.size() || offset == 0 ||
      offset + answer_bytes > protocol::max_batch_bytes) {
    throw bad_result({errc::protocol, "the batch of messages is malformed"});
  }
}

void batch_intake::accept(protocol::batch given) {
  if (by_sender_.contains(given.sender) ||
      receipt_for(given.sender, given.number).what != verdict::missing) {
    return;
  }
  check_content(given);
  if (given.sent_after && *given.sent_after < forgotten_cut_ && !marks_.contains(given.sender)) {
    throw bad_result({errc::stale_handle,
                      "this sender has been away for so long that the swarm cannot tell whether it "
                      "has had its last messages",
                      {},
                      outcome::unknown});
  }
  if (open_bytes_ > max_open_bytes) {
    throw bad_result({errc::overloaded, "too many clients' messages wait at the partition"});
  }
  const auto batch = std::make_shared<open_batch>(open_batch{std::move(given)});
  for (const auto& use : batch->wire.uses) {
    batch->uses.push_back(resolve(use));
  }
  open_bytes_ += batch->wire.content.size();
  open_.push_back(by_sender_[batch->wire.sender] = batch);
}

protocol::receipt batch_intake::receipt_for(std::uint64_t sender, std::uint64_t number) const {
  for (const auto* const known : {&marks_, &readings_}) {
    if (const auto found = known->find(sender); found != known->end()) {
      if (found->second.number == number) {
        return found->second.receipt;
      }
      if (found->second.number > number && known == &marks_) {
        return {verdict::known, found->second.receipt.cut};
      }
    }
  }
  return {by_sender_.contains(sender) ? verdict::pending : verdict::missing};
}

const promise<>* batch_intake::ending_of(std::uint64_t sender) const {
  const auto found = by_sender_.find(sender);
  return found != by_sender_.end() ? &found->second->ended : nullptr;
}

void batch_intake::forget(std::uint64_t sender) {
  marks_.erase(sender);
  readings_.erase(sender);
}

stage_load batch_intake::next_load(std::uint32_t most, bool may_begin, std::uint32_t entry_count) {
  stage_load load;
  for (bool has_room = true;
       has_room && !open_.empty() && (may_begin || open_.front()->has_begun);) {
    auto& batch = *open_.front();
    batch.has_begun = true;
    has_room = load_from(batch, load, most, entry_count);
    if (batch.offset == batch.wire.content.size()) {
      staged_.push_back(std::move(open_.front()));
      open_.pop_front();
    }
  }
  return load;
}

void batch_intake::write_record(const open_batch& batch, std::byte* to) const {
  const auto* const from = &batch.wire.content.span()[batch.offset];
  const auto next = envelope_at(from);
  const abi::record_head head{next.key, batch.uses[next.use].handler,
                              next.kind == delivery::ask ? abi::record_kind::ask
                                                         : abi::record_kind::send,
                              abi::record_status::waiting, 0};
  std::memcpy(to, &head, sizeof head);
  std::memcpy(to + sizeof head, from + envelope_bytes, batch.wire.uses[next.use].message_bytes);
}

bool batch_intake::load_from(open_batch& batch, stage_load& load, std::uint32_t most,
                             std::uint32_t entry_count) {
  const auto content = batch.wire.content.span();
  const auto record_bytes = program_.record_bytes;
  auto count = static_cast<std::uint32_t>(load.records.size() / record_bytes);
  std::size_t least_bytes = SIZE_MAX;
  for (const auto& use : batch.wire.uses) {
    least_bytes = std::min(least_bytes, envelope_bytes + use.message_bytes);
  }
  load.records.resize(
      std::min<std::size_t>(most, count + ((content.size() - batch.offset) / least_bytes)) *
      record_bytes);
  bool has_room = true;
  while (batch.offset != content.size()) {
    const auto next = envelope_at(&content[batch.offset]);
    const auto& use = batch.wire.uses[next.use];
    auto& resolved = batch.uses[next.use];
    has_room = count < most && (next.kind != delivery::broadcast || resolved.refusal);
    if (!has_room) {
      break;
    }
    if (next.kind == delivery::ask) {
      auto& answers = batch.receipt.answers;
      if (!resolved.refusal) {
        staged_asks_.push_back({count, &batch, batch.asks,
                                static_cast<std::uint32_t>(answers.size()), use.answer_bytes});
        load.has_asks = true;
      }
      answers.resize(answers.size() + use.answer_bytes);
      ++batch.asks;
    }
    if (!resolved.refusal) {
      batch.needs_cut |= next.kind == delivery::send;
      write_record(batch, &load.records[std::size_t{count++} * record_bytes]);
    } else if (!std::exchange(resolved.is_reported, true)) {
      batch.receipt.refused_uses.push_back({next.use, *resolved.refusal});
    }
    batch.offset += envelope_bytes + use.message_bytes;
  }
  load.records.resize(std::size_t{count} * record_bytes);
  if (!has_room && count == 0) {
    load_broadcast(batch, load, most, entry_count);
  }
  return has_room;
}

void batch_intake::load_broadcast(open_batch& batch, stage_load& load, std::uint32_t most,
                                  std::uint32_t entry_count) const {
  auto& [first, end] = batch.spreading ? *batch.spreading : batch.spreading.emplace(0, entry_count);
  batch.needs_cut = true;
  load.spread_first = first;
  load.spread_count = std::min(most, end - first);
  if (load.spread_count != 0) {
    load.records.resize(program_.record_bytes);
    write_record(batch, load.records.data());
  }
  first += load.spread_count;
  if (first == end) {
    batch.spreading.reset();
    const auto next = envelope_at(&batch.wire.content.span()[batch.offset]);
    batch.offset += envelope_bytes + batch.wire.uses[next.use].message_bytes;
  }
}

bool batch_intake::fail_ask(std::uint32_t position, const error& cause) {
  const auto found = std::ranges::lower_bound(staged_asks_, position, {}, &staged_ask::position);
  if (found == staged_asks_.end() || found->position != position) {
    return false;
  }
  auto& failed = found->batch->receipt.failed_asks;
  // An ask of many keys gives only its first failure, so the rest need no cause of their own.
  constexpr std::size_t max_causes = 256;
  failed.push_back({found->number, failed.size() < max_causes
                                       ? cause
                                       : error{cause.code, "its handler has failed"}});
  found->batch->needs_cut = true;
  return true;
}

void batch_intake::finish_load(std::span<const std::byte> answers, std::uint64_t cut) {
  for (const auto& ask : staged_asks_) {
    const auto answer = answers.subspan(std::size_t{ask.position} * program_.answer_bytes);
    ask.batch->needs_cut |= head_of(answer).status != abi::record_status::rests_on_saved;
    std::copy_n(answer.begin() + sizeof(abi::record_head), ask.answer_bytes,
                ask.batch->receipt.answers.begin() + ask.answer_offset);
  }
  staged_asks_.clear();
  for (const auto& batch : std::exchange(staged_, {})) {
    finish(*batch, cut);
  }
}

void batch_intake::finish(open_batch& batch, std::uint64_t cut) {
  const auto sender = batch.wire.sender;
  batch.receipt.cut = batch.needs_cut ? cut : 0;
  has_changed_ |= batch.needs_cut;
  if (readings_.size() >= max_readings) {
    readings_.clear();
  }
  if (batch.needs_cut && marks_.size() >= max_marks && !marks_.contains(sender)) {
    const auto oldest = std::ranges::min_element(
        marks_, {}, [](const auto& each) { return each.second.receipt.cut; });
    forgotten_cut_ = std::max(forgotten_cut_, oldest->second.receipt.cut);
    marks_.erase(oldest);
  }
  (batch.needs_cut ? marks_ : readings_)[sender] = {sender, batch.wire.number,
                                                    std::move(batch.receipt)};
  open_bytes_ -= batch.wire.content.size();
  by_sender_.erase(sender);
  batch.ended.set();
}

void batch_intake::write_to(cut_notes& notes) const {
  notes.forgotten_cut = forgotten_cut_;
  for (const auto& [sender, mark] : marks_) {
    notes.senders.push_back(mark);
  }
}

} // namespace gpubridge::actors::swarms
