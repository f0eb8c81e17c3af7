#pragma once

#include <set>

#include "actors/swarms/saved_partition.hpp"

namespace gpubridge::actors::swarms {

/// Narrows a kernel's fault to one message.
///
/// A fault may have damaged the table, and on a GPU it takes the process. So each ends the run, and
/// the search goes on in the next from what is saved. After a first fault, rounds are small and the
/// host has a copy of each. A second makes the messages of its round suspects, which run alone. A
/// third bans that message, which is set aside when it comes again to an actor in the same state.
class fault_search {
public:
  static constexpr std::uint32_t round_records = 256;

  fault_search(fault_findings& findings, const swarm_program& program);

  bool is_on() const { return findings_.edition != 0; }

  struct next_round {
    std::uint32_t count = 0;
    /// The first record is banned for this cause, and must not run.
    std::optional<error> refusal{};
  };

  /// `records` are the next ones of a stage.
  task<next_round> plan(const actor_table& table, bytes records);
  /// For the round that was planned last, if any was.
  void on_fault(const error& cause);
  void on_commit();

private:
  std::uint64_t fingerprint_of(std::span<const std::byte> record) const;

  fault_findings& findings_;
  const swarm_program& program_;
  const std::chrono::steady_clock::time_point started_at_;
  std::vector<std::uint64_t> under_way_;
  /// Of the actor, if the round is one suspect.
  std::optional<std::uint64_t> state_;
  /// The fingerprints of the bans that have set something aside in this run.
  std::set<std::uint64_t> used_;
};

} // namespace gpubridge::actors::swarms
