#pragma once

#include "actors/swarms/actor_table.hpp"

namespace gpubridge::actors::swarms {

/// Records on the device, which run in one round or several.
struct stage {
  bool is_done() const { return cursor == count; }

  scratch_buffer records{};
  scratch_buffer answers{};
  std::uint32_t count = 0;
  /// All before it are done.
  std::uint32_t cursor = 0;
  /// The most that one round takes. It follows how long rounds take, and how much they send.
  std::uint32_t window = 64;
  /// Unless it is null, the last round reads the answers into it.
  std::shared_ptr<bytes> answered{};
};

struct failed_record {
  /// In its stage.
  std::uint32_t position = 0;
  bytes record{};
  error cause{};
};

/// It is stored, so it grows only at its end.
struct publication {
  std::string topic{};
  bytes message{};
};

struct round_outcome {
  /// For each partition, its records in the outbox, or null. They last until the next round.
  std::vector<any_buffer> sent{};
  std::vector<publication> publications{};
  std::vector<failed_record> failures{};
  bool has_changed = false;
};

/// Runs a program's handlers on a table. One task at a time.
class round_runner {
public:
  round_runner(actor_table& table, const swarm_program& program, any_kernel run,
               std::uint32_t partitions);

  /// The most that a stage should hold.
  std::uint32_t stage_records() const { return stage_records_; }
  std::uint64_t size_bytes() const { return outbox_.size_bytes(); }

  /// Makes room for `count` records, which the caller then writes.
  const any_buffer& fill(stage& empty, std::uint32_t count, bool has_asks) const;
  /// The next `count`.
  task<bytes> read_records(const stage& from, std::uint32_t count) const;
  /// Takes up to `most` of the records that are left.
  task<round_outcome> run(stage& from, std::uint32_t most, std::uint32_t stamp,
                          std::uint32_t saved_stamp);

private:
  /// By their threads.
  using failure_causes = std::vector<std::pair<std::uint64_t, std::string>>;

  task<failure_causes> read_notes(std::uint32_t count, round_outcome& into) const;
  /// After a round that has left some of its records.
  task<void> sort_out(stage& from, std::uint32_t count, failure_causes causes,
                      round_outcome& into) const;
  void adapt(stage& from, std::uint32_t count, std::uint32_t most_sent, bool has_failures,
             std::chrono::nanoseconds time);
  any_buffer region(std::uint32_t index, std::uint32_t count) const;

  actor_table& table_;
  const any_kernel run_;
  const swarm_options options_;
  const std::uint32_t record_bytes_;
  const std::uint32_t answer_bytes_;
  const std::uint32_t partitions_;
  const std::uint32_t stage_records_;
  /// Beyond this, a region grows only for the sends of a single handler.
  const std::uint32_t usual_region_records_;
  std::uint32_t region_records_ = 0;
  std::uint32_t wanted_region_records_ = 16;
  any_buffer outbox_ = nullptr;
};

/// A partition's part of the memory that a node has for messages under way.
std::uint64_t share_bytes(std::uint32_t partitions);

abi::record_head head_of(std::span<const std::byte> record);

} // namespace gpubridge::actors::swarms
