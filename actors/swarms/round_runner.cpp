#include "actors/swarms/round_runner.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include <fmt/core.h>

#include "client/hosting/hosting.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors::swarms {

namespace {

using namespace std::chrono_literals;
using abi::record_status;

/// Asks and checkpoints wait for a round.
constexpr auto long_round = 100ms;

void set_status(std::span<std::byte> record, record_status status) {
  record[offsetof(abi::record_head, status)] = static_cast<std::byte>(status);
}

std::uint32_t records_within(std::uint64_t size_bytes, std::uint64_t record_bytes) {
  return static_cast<std::uint32_t>(std::max<std::uint64_t>(size_bytes / record_bytes, 16));
}

} // namespace

std::uint64_t share_bytes(std::uint32_t partitions) {
  constexpr std::uint64_t mebibyte = 1 << 20;
  return std::clamp(64 * mebibyte / partitions, mebibyte / 2, 16 * mebibyte);
}

abi::record_head head_of(std::span<const std::byte> record) {
  abi::record_head head{};
  std::memcpy(&head, record.data(), sizeof head);
  return head;
}

round_runner::round_runner(actor_table& table, const swarm_program& program, any_kernel run,
                           std::uint32_t partitions)
    : table_(table), run_(std::move(run)), options_(program.options),
      record_bytes_(program.record_bytes), answer_bytes_(program.answer_bytes),
      partitions_(partitions),
      stage_records_(records_within(share_bytes(partitions) / 4,
                                    std::max({record_bytes_, answer_bytes_, table.entry_bytes()}))),
      usual_region_records_(records_within(share_bytes(partitions) / 2,
                                           std::uint64_t{record_bytes_} * (partitions + 1))) {}

const any_buffer& round_runner::fill(stage& empty, std::uint32_t count, bool has_asks) const {
  empty.count = count;
  empty.cursor = 0;
  empty.answered = has_asks ? std::make_shared<bytes>(std::size_t{count} * answer_bytes_) : nullptr;
  if (has_asks) {
    empty.answers.at_least(table_.commands(), empty.answered->size());
  }
  return empty.records.at_least(table_.commands(), std::uint64_t{count} * record_bytes_);
}

task<bytes> round_runner::read_records(const stage& from, std::uint32_t count) const {
  const buffer<std::byte> range(from.records.get().slice_bytes(
      std::uint64_t{from.cursor} * record_bytes_, std::uint64_t{count} * record_bytes_));
  co_return co_await table_.commands().download(range);
}

any_buffer round_runner::region(std::uint32_t index, std::uint32_t count) const {
  return outbox_.slice_bytes(std::uint64_t{index} * region_records_ * record_bytes_,
                             std::uint64_t{count} * record_bytes_);
}

task<round_outcome> round_runner::run(stage& from, std::uint32_t most, std::uint32_t stamp,
                                      std::uint32_t saved_stamp) {
  const auto& commands = table_.commands();
  if (region_records_ != wanted_region_records_) {
    region_records_ = wanted_region_records_;
    outbox_ = nullptr;
    outbox_ = commands.allocate(dtype::opaque,
                                std::uint64_t{partitions_ + 1} * region_records_ * record_bytes_);
  }
  const auto count = std::min({most, from.window, from.count - from.cursor});
  const auto began = os::now();
  table_.start_round({from.cursor, count, 0, record_bytes_ / 8, 0, partitions_, region_records_,
                      stamp, saved_stamp, options_.max_hops},
                     run_, from.records.get(), outbox_, from.answers.get());
  if (from.answered && from.cursor + count == from.count) {
    client::hosting::enqueue_read(commands, from.answers.get(), from.answered);
  }
  const auto counters = unwrap(co_await table_.counted(options_.handler_time));
  const auto time = os::now() - began;

  round_outcome outcome{.has_changed = counters[abi::has_changed] != 0};
  const auto sent = std::span(counters).subspan(abi::first_region);
  const auto most_sent = std::ranges::max(sent);
  for (std::uint32_t index = 0; most_sent != 0 && index < partitions_; ++index) {
    outcome.sent.push_back(sent[index] != 0 ? region(index, std::min(sent[index], region_records_))
                                            : nullptr);
  }
  failure_causes causes;
  if (sent.back() != 0) {
    causes = unwrap(co_await read_notes(std::min(sent.back(), region_records_), outcome));
  }
  if (counters[abi::is_unfinished] != 0) {
    unwrap(co_await sort_out(from, count, causes, outcome));
  } else {
    from.cursor += count;
  }
  adapt(from, count, most_sent, !outcome.failures.empty(), time);
  co_return outcome;
}

task<round_runner::failure_causes> round_runner::read_notes(std::uint32_t count,
                                                            round_outcome& into) const {
  const buffer<std::byte> range(region(partitions_, count));
  const auto notes = unwrap(co_await table_.commands().download(range));
  failure_causes causes;
  for (std::span<const std::byte> rest = notes; !rest.empty();) {
    const auto head = head_of(rest);
    const auto note = rest.first(std::min(rest.size(), std::size_t{head.handler} * record_bytes_));
    rest = rest.subspan(note.size());
    abi::note_sizes sizes{};
    constexpr auto start = sizeof head + sizeof sizes;
    if (note.size() >= start) {
      std::memcpy(&sizes, &note[sizeof head], sizeof sizes);
    }
    if (head.status != record_status::waiting && !note.empty()) {
      continue;
    }
    if (note.size() < start + sizes.text_bytes + sizes.message_bytes) {
      co_return fail(errc::corrupt, "a handler has written over its partition's outbox");
    }
    std::string text(reinterpret_cast<const char*>(note.data()) + start, sizes.text_bytes);
    const auto message = note.subspan(start + sizes.text_bytes, sizes.message_bytes);
    if (head.kind == abi::record_kind::failure) {
      causes.emplace_back(head.key, std::move(text));
    } else {
      into.publications.push_back({std::move(text), {message.begin(), message.end()}});
    }
  }
  co_return causes;
}

task<void> round_runner::sort_out(stage& from, std::uint32_t count, failure_causes causes,
                                  round_outcome& into) const {
  auto records = unwrap(co_await read_records(from, count));
  const auto record_at = [&](std::uint64_t index) {
    return std::span(records).subspan(index * record_bytes_, record_bytes_);
  };
  std::map<std::uint64_t, std::string> cause_by_key;
  for (auto& [thread, cause] : causes) {
    cause_by_key[head_of(record_at(thread % count)).key] = std::move(cause);
  }
  auto first_left = count;
  for (std::uint32_t index = 0; index < count; ++index) {
    const auto record = record_at(index);
    const auto head = head_of(record);
    const auto cause = cause_by_key.find(head.key);
    std::optional<error> failure;
    if (head.status == record_status::too_many_hops) {
      failure = {errc::limit_exceeded,
                 fmt::format("it follows {} other handlers, over the limit max_hops", head.hops)};
    } else if (head.status == record_status::running && cause != cause_by_key.end()) {
      failure = {errc::kernel_fault, cause->second};
    } else if (head.status != record_status::none) { // The outbox was full.
      set_status(record, record_status::waiting);
      first_left = std::min(first_left, index);
    }
    if (failure) {
      into.failures.push_back(
          {from.cursor + index, {record.begin(), record.end()}, std::move(*failure)});
      set_status(record, record_status::none);
    }
  }
  if (first_left != count) {
    const auto range =
        from.records.get().slice_bytes(std::uint64_t{from.cursor} * record_bytes_, records.size());
    table_.commands().write(range, shared_bytes(std::move(records)));
  }
  from.cursor += first_left;
}

void round_runner::adapt(stage& from, std::uint32_t count, std::uint32_t most_sent,
                         bool has_failures, std::chrono::nanoseconds time) {
  const auto wanted = std::uint64_t{most_sent} + (most_sent / 2);
  if (count == 1 && most_sent > region_records_) {
    wanted_region_records_ = std::max(most_sent + 1, std::min(2 * region_records_, abi::max_sends));
  } else if (wanted > region_records_) {
    wanted_region_records_ = std::max(
        region_records_,
        static_cast<std::uint32_t>(std::min<std::uint64_t>(2 * wanted, usual_region_records_)));
  }
  std::uint64_t window = count == from.window ? 4 * std::uint64_t{count} : from.window;
  if (most_sent != 0 && (count == from.window || wanted > wanted_region_records_)) {
    window = std::min(window, std::uint64_t{count} * wanted_region_records_ / wanted);
  }
  if (time > long_round) {
    window = std::min<std::uint64_t>(window, count / 2);
  }
  if (has_failures) { // The rest of a failed actor's messages take another round.
    window = std::min<std::uint64_t>(window, std::max(count / 2, 64U));
  }
  from.window = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(window, 1, stage_records_));
}

} // namespace gpubridge::actors::swarms
