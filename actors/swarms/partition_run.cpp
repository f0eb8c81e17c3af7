#include "actors/swarms/partition_run.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include "os/clock.hpp"
#include "os/log.hpp"

namespace gpubridge::actors::swarms {

namespace {

using namespace std::chrono_literals;

/// Then the calls that wait have their turn.
constexpr auto turn_time = 2ms;
constexpr std::size_t max_set_aside = 4096;
constexpr std::uint64_t max_logged_a_cut = 3;

} // namespace

partition_run::partition_run(start_run started, setting given, const cut_notes& notes)
    : started_(std::move(started)), table_(given.table), chain_(given.chain),
      runner_(table_, program(), std::move(given.run), started_.partitions),
      intake_(program(), given.exchange.index, started_.partitions, notes),
      exchange_(std::move(given.exchange)), search_(given.findings, program()),
      set_aside_(notes.set_aside), cut_(started_.cut) {}

std::uint64_t partition_run::size_bytes() const {
  return runner_.size_bytes() + from_clients_.records.size_bytes() +
         from_clients_.answers.size_bytes() + from_actors_.records.size_bytes() +
         exchange_.waiting_bytes();
}

bool partition_run::may_begin_batch() const {
  return !is_paused_ && publication_bytes_ < share_bytes(started_.partitions);
}

stage* partition_run::next_stage() {
  exchange_.gather();
  if (const auto limit = program().options.waiting_bytes;
      exchange_.waiting_bytes() + publication_bytes_ > limit) {
    throw bad_result(
        {errc::limit_exceeded,
         fmt::format("its handlers send more than they take: over {} bytes of their "
                     "messages wait at one partition, which is the limit waiting_bytes",
                     limit)});
  }
  if (!exchange_.may_send()) {
    return nullptr;
  }
  if (!from_actors_.is_done()) {
    return &from_actors_;
  }
  // A round costs much the same for few messages, so the clients' join a light load of the actors'.
  const bool is_light =
      !has_run_clients_ && exchange_.waiting_bytes() < share_bytes(started_.partitions) / 2;
  if ((is_light || !exchange_.has_waiting(cut_)) && has_work_of_clients()) {
    return &from_clients_;
  }
  if (exchange_.has_waiting(cut_)) {
    exchange_.fill(from_actors_, runner_, table_.commands());
    return &from_actors_;
  }
  return nullptr;
}

bool partition_run::has_work_of_clients() {
  if (exchange_.is_any_crowded()) {
    return false;
  }
  while (from_clients_.is_done() && intake_.has_work(may_begin_batch())) {
    fill_from_clients();
  }
  return !from_clients_.is_done();
}

void partition_run::fill_from_clients() {
  auto load = intake_.next_load(runner_.stage_records(), may_begin_batch(), table_.entry_count());
  const auto record_bytes = program().record_bytes;
  if (load.records.empty()) {
    intake_.finish_load({}, cut_ + 1);
    has_changed_ |= intake_.take_change();
  } else if (load.spread_count != 0) {
    abi::plan sizes{};
    sizes.first = load.spread_first;
    sizes.count = load.spread_count;
    sizes.record_words = record_bytes / 8;
    table_.spread(sizes, shared_bytes(std::move(load.records)),
                  runner_.fill(from_clients_, load.spread_count, false));
  } else {
    const auto count = static_cast<std::uint32_t>(load.records.size() / record_bytes);
    table_.commands().write(runner_.fill(from_clients_, count, load.has_asks),
                            shared_bytes(std::move(load.records)));
  }
}

task<bool> partition_run::work() {
  const auto end = os::now() + turn_time;
  while (auto* const from = next_stage()) {
    if (os::now() > end) {
      co_return true;
    }
    has_run_clients_ = from == &from_clients_;
    unwrap(co_await run_round(*from));
  }
  co_return false;
}

task<void> partition_run::run_round(stage& from) {
  fault_search::next_round next{UINT32_MAX};
  round_outcome outcome;
  if (search_.is_on()) {
    const auto count =
        std::min({fault_search::round_records, from.window, from.count - from.cursor});
    auto records = unwrap(co_await runner_.read_records(from, count));
    next = unwrap(co_await search_.plan(table_, records));
    if (next.refusal) { // The round that follows finds it done.
      records.resize(program().record_bytes);
      on_failure(from, {from.cursor, records, *next.refusal});
      const auto place =
          from.records.get().slice_bytes(from.cursor * records.size(), records.size());
      table_.commands().write(place, shared_bytes(bytes(records.size())));
    }
  }
  outcome = unwrap(co_await runner_.run(from, next.count, chain_.stamp(), chain_.saved_stamp()));
  if (outcome.has_changed) {
    chain_.note_change();
  }
  for (auto& failed : outcome.failures) {
    on_failure(from, std::move(failed));
  }
  for (auto& each : outcome.publications) {
    has_changed_ = true;
    publication_bytes_ += sizeof each + each.topic.size() + each.message.size();
    publications_.push_back(std::move(each));
  }
  if (!outcome.sent.empty()) {
    unwrap(co_await exchange_.send(table_.commands(), outcome.sent, cut_));
  }
  if (&from == &from_clients_ && from.is_done()) {
    intake_.finish_load(from.answered ? *from.answered : std::span<const std::byte>(), cut_ + 1);
    has_changed_ |= intake_.take_change();
  }
}

void partition_run::on_failure(const stage& from, failed_record failed) {
  const auto head = head_of(failed.record);
  const auto& handler = program().handlers.at(head.handler);
  failed.cause.message = fmt::format("the handler {} of the actor {} has failed: {}", handler.name,
                                     head.key, failed.cause.message);
  failed.cause.work = outcome::not_run;
  if (&from == &from_clients_ && intake_.fail_ask(failed.position, failed.cause)) {
    return;
  }
  if (set_aside_.size() >= max_set_aside) {
    throw bad_result({errc::limit_exceeded,
                      fmt::format("a partition is at its limit of {} messages that are set aside, "
                                  "and {}",
                                  max_set_aside, failed.cause.message)});
  }
  if (++failures_ <= max_logged_a_cut) {
    os::log_warning("a swarm's message is set aside, as " + failed.cause.message);
  }
  const auto message = std::span(failed.record).subspan(sizeof head, handler.message.size_bytes);
  set_aside_.push_back(
      {head.key, handler.name, {message.begin(), message.end()}, std::move(failed.cause)});
  has_changed_ = true;
}

activity partition_run::pause() {
  is_paused_ = true;
  return {from_clients_.is_done() && from_actors_.is_done() && !intake_.is_amid_batch() &&
              exchange_.waiting_bytes() == 0,
          exchange_.balance()};
}

task<piece_taken> partition_run::take(take_piece wanted) {
  piece_taken taken{.is_saving = has_changed(), .failures = std::exchange(failures_, 0)};
  if (taken.failures != 0 && !set_aside_.empty()) {
    taken.last_failure = set_aside_.back().cause;
  }
  if (taken.is_saving) {
    cut_notes notes{.set_aside = set_aside_, .publications = std::exchange(publications_, {})};
    intake_.write_to(notes);
    auto taking = chain_.take(table_, std::move(notes), std::move(wanted.kept));
    unwrap(co_await std::move(taking));
  }
  taken.piece = chain_.tip();
  taken.actors = table_.actor_count();
  taken.set_aside = set_aside_.size();
  publication_bytes_ = 0;
  has_changed_ = false;
  cut_ = wanted.cut;
  is_paused_ = wanted.stays_paused;
  co_return taken;
}

std::vector<set_aside_message> partition_run::tend(protocol::tending what) {
  if (what == protocol::tending::list) {
    return set_aside_;
  }
  has_changed_ |= !set_aside_.empty();
  const auto& handlers = program().handlers;
  bytes records;
  std::erase_if(set_aside_, [&](const set_aside_message& each) {
    const auto handler = std::ranges::find(handlers, each.handler, &handler_info::name);
    if (what == protocol::tending::drop || handler == handlers.end() ||
        handler->message.size_bytes != each.message.size()) {
      return what == protocol::tending::drop;
    }
    const abi::record_head head{each.key, static_cast<std::uint16_t>(handler - handlers.begin()),
                                abi::record_kind::send, abi::record_status::waiting, 0};
    records.resize(records.size() + program().record_bytes);
    const auto record = std::span(records).last(program().record_bytes);
    std::memcpy(record.data(), &head, sizeof head);
    std::ranges::copy(each.message, record.begin() + sizeof head);
    return true;
  });
  if (!records.empty()) {
    exchange_.add({cut_, 0, nullptr, shared_bytes(std::move(records))});
  }
  return {};
}

} // namespace gpubridge::actors::swarms
