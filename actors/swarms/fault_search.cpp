#include "actors/swarms/fault_search.hpp"

#include <algorithm>

#include "messages/swarm_hash.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors::swarms {

namespace {

/// Long enough for clients to send again what they have kept.
constexpr std::chrono::seconds search_time{30};
constexpr std::size_t max_findings = 4096;
/// An actor with many senders may have another state in each run.
constexpr std::ptrdiff_t max_states_a_message = 3;

std::uint64_t hash_of(std::span<const std::byte> data, std::uint64_t hash) {
  for (const auto each : data) {
    hash = protocol::scrambled(hash + static_cast<std::uint8_t>(each) + 1);
  }
  return hash;
}

/// Padding may hold anything.
std::uint64_t hash_of(std::span<const std::byte> value, const value_layout& layout,
                      std::uint64_t hash) {
  for (const auto& run : layout.members) {
    const auto from = value.subspan(std::min<std::size_t>(run.offset_bytes, value.size()));
    hash = hash_of(from.first(std::min(run.count * size_of(run.type), from.size())), hash);
  }
  return hash;
}

template <class T>
void keep_latest(std::vector<T>& all) {
  if (all.size() > max_findings) {
    all.erase(all.begin(), all.end() - max_findings);
  }
}

} // namespace

fault_search::fault_search(fault_findings& findings, const swarm_program& program)
    : findings_(findings), program_(program), started_at_(os::now()) {
  if (findings_.edition != program.edition) {
    findings_ = {};
  }
}

std::uint64_t fault_search::fingerprint_of(std::span<const std::byte> record) const {
  const auto head = head_of(record);
  const auto& handler = program_.handlers.at(head.handler % program_.handlers.size());
  return hash_of(record.subspan(sizeof head), handler.message,
                 protocol::scrambled(head.key) + head.handler);
}

task<fault_search::next_round> fault_search::plan(const actor_table& table, bytes records) {
  const std::set suspects(findings_.suspects.begin(), findings_.suspects.end());
  under_way_.clear();
  state_.reset();
  next_round next;
  for (std::span rest = records; !rest.empty(); rest = rest.subspan(program_.record_bytes)) {
    if (head_of(rest).status == abi::record_status::waiting) {
      const auto fingerprint = fingerprint_of(rest.first(program_.record_bytes));
      if (suspects.contains(fingerprint)) {
        break;
      }
      under_way_.push_back(fingerprint);
    }
    ++next.count;
  }
  if (next.count != 0) {
    co_return next;
  }
  next.count = 1;
  const auto fingerprint = fingerprint_of(std::span(records).first(program_.record_bytes));
  const auto entry = unwrap(co_await table.state_of(head_of(records).key));
  const auto state =
      std::span(entry).subspan(entry.size() - ((program_.state.layout.size_bytes + 7) / 8 * 8));
  under_way_.push_back(fingerprint);
  state_ = hash_of(state, program_.state.layout, 0) | 1U;
  for (const auto& each : findings_.bans) {
    if (each.fingerprint == fingerprint && (each.state == 0 || each.state == state_)) {
      next.refusal = each.cause;
      used_.insert(fingerprint);
    }
  }
  co_return next;
}

void fault_search::on_fault(const error& cause) {
  findings_.edition = program_.edition;
  if (state_) {
    const auto fingerprint = under_way_.front();
    const auto earlier = std::ranges::count(findings_.bans, fingerprint, &ban::fingerprint);
    findings_.bans.push_back({fingerprint, earlier < max_states_a_message ? *state_ : 0, cause});
    keep_latest(findings_.bans);
  } else {
    findings_.suspects.insert(findings_.suspects.end(), under_way_.begin(), under_way_.end());
    keep_latest(findings_.suspects);
  }
}

void fault_search::on_commit() {
  // A ban for any state may have caught sound messages too, and must not go on doing that.
  std::erase_if(findings_.bans, [this](const ban& each) {
    return each.state == 0 && used_.contains(each.fingerprint);
  });
  if (is_on() && os::now() - started_at_ > search_time) {
    findings_ = {};
  }
}

} // namespace gpubridge::actors::swarms
