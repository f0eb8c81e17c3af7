#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "actors/transfer/exchange_table.hpp"

namespace gpubridge::actors {

/// What notes are about, within one round.
struct topic {
  std::uint32_t ordinal = 0;
  std::uint64_t piece = 0;
};

/// One member's end of one exchange: its buffers, its queue, and its notes to the others.
struct exchange_end {
  /// False until that peer can be reached and the queue's earlier work has succeeded. A rank that
  /// is no peer fails the member.
  bool may_talk_to(std::uint32_t peer) const;
  void post(topic about, std::uint32_t peer, messages::note_kind kind,
            shared_bytes data = {}) const;
  bool has(topic about, std::uint32_t peer, messages::note_kind kind) const;
  std::optional<shared_bytes> take(topic about, std::uint32_t peer, messages::note_kind kind) const;

  /// Fails the member.
  void disagree() const;
  std::optional<messages::trace_span> describe() const;

  /// It is sound.
  std::shared_ptr<const messages::exchange_part> part;
  /// That of its ranges.
  std::vector<std::shared_ptr<gpu::memory>> memory;
  exchange_member& member;
  std::uint64_t round = 0;
  step_queue& queue;
  step_queue::batch_number earlier_work = queue.latest_batch();
};

} // namespace gpubridge::actors
