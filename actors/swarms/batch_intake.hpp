#pragma once

#include <deque>
#include <map>

#include <gpubridge/promise.hpp>

#include "actors/swarms/saved_partition.hpp"

namespace gpubridge::actors::swarms {

/// What goes into a stage.
struct stage_load {
  bytes records{};
  bool has_asks = false;
  /// If not 0, `records` is one, of which a copy goes to each of this many entries.
  std::uint32_t spread_count = 0;
  std::uint32_t spread_first = 0;
};

/// The clients' batches at one partition, from their arrival to their receipts.
class batch_intake {
public:
  batch_intake(const swarm_program& program, std::uint32_t index, std::uint32_t partitions,
               const cut_notes& notes);

  /// Throws if it is malformed, or too much is waiting.
  void accept(protocol::batch given);
  protocol::receipt receipt_for(std::uint64_t sender, std::uint64_t number) const;
  /// Set when that sender's batch is done. Null if it has none here.
  const promise<>* ending_of(std::uint64_t sender) const;
  void forget(std::uint64_t sender);

  bool is_amid_batch() const {
    return !staged_.empty() || (!open_.empty() && open_.front()->has_begun);
  }
  bool has_work(bool may_begin) const { return is_amid_batch() || (may_begin && !open_.empty()); }

  /// It may be empty. `finish_load` comes before the next.
  stage_load next_load(std::uint32_t most, bool may_begin, std::uint32_t entry_count);
  /// False unless that record of the stage is an ask, whose client then hears of it.
  bool fail_ask(std::uint32_t position, const error& cause);
  /// `cut` is the next one.
  void finish_load(std::span<const std::byte> answers, std::uint64_t cut);

  /// Whether a batch needs a cut, since this was last asked.
  bool take_change() { return std::exchange(has_changed_, false); }
  void write_to(cut_notes& notes) const;

private:
  struct resolved_use {
    std::uint16_t handler = 0;
    std::optional<error> refusal{};
    bool is_reported = false;
  };

  struct open_batch {
    protocol::batch wire;
    std::vector<resolved_use> uses{};
    std::size_t offset = 0;
    std::uint32_t asks = 0;
    /// The entries that the broadcast at `offset` has yet to reach.
    std::optional<std::pair<std::uint32_t, std::uint32_t>> spreading{};
    protocol::receipt receipt{};
    bool needs_cut = false;
    bool has_begun = false;
    promise<> ended{};
  };

  struct staged_ask {
    std::uint32_t position = 0;
    open_batch* batch = nullptr;
    std::uint32_t number = 0;
    std::uint32_t answer_offset = 0;
    std::uint32_t answer_bytes = 0;
  };

  resolved_use resolve(const protocol::handler_use& use) const;
  void check_content(const protocol::batch& given) const;
  /// Whether the load may take more.
  bool load_from(open_batch& batch, stage_load& load, std::uint32_t most,
                 std::uint32_t entry_count);
  void load_broadcast(open_batch& batch, stage_load& load, std::uint32_t most,
                      std::uint32_t entry_count) const;
  void write_record(const open_batch& batch, std::byte* to) const;
  void finish(open_batch& batch, std::uint64_t cut);

  const swarm_program& program_;
  const std::uint32_t index_;
  const std::uint32_t partitions_;
  /// In their order. Only the first may have been begun.
  std::deque<std::shared_ptr<open_batch>> open_;
  /// Those whose last records are in the stage.
  std::vector<std::shared_ptr<open_batch>> staged_;
  std::vector<staged_ask> staged_asks_;
  std::map<std::uint64_t, std::shared_ptr<open_batch>> by_sender_;
  std::size_t open_bytes_ = 0;
  std::map<std::uint64_t, sender_mark> marks_;
  /// Of batches that have only read, and so may run again if this is dropped.
  std::map<std::uint64_t, sender_mark> readings_;
  std::uint64_t forgotten_cut_;
  bool has_changed_ = false;
};

} // namespace gpubridge::actors::swarms
