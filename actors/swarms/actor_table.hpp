#pragma once

#include <gpubridge/task.hpp>

#include "actors/swarms/device/abi.hpp"
#include "actors/swarms/programs.hpp"

namespace gpubridge::actors::swarms {

namespace abi = swarm_abi;

/// Entries as a piece has them.
struct table_content {
  std::uint32_t states = 0;
  std::uint32_t erased = 0;
  /// The entries that live, and then the keys of those that are erased.
  shared_bytes data{};
};

/// Device memory that is replaced by more when it is too small.
class scratch_buffer {
public:
  const any_buffer& at_least(const queue& commands, std::uint64_t size_bytes);
  const any_buffer& get() const { return memory_; }
  std::uint64_t size_bytes() const { return memory_.is_null() ? 0 : memory_.size_bytes(); }

private:
  any_buffer memory_ = nullptr;
};

/// A partition's actors on its device, as device/abi.hpp explains them. After any failure it must
/// be dropped. One task at a time.
class actor_table {
public:
  actor_table(queue commands, program kernels, std::uint32_t entry_bytes, std::uint32_t partitions);

  const queue& commands() const { return commands_; }
  std::uint32_t entry_bytes() const { return entry_bytes_; }
  std::uint32_t entry_count() const { return entry_count_; }
  std::uint32_t actor_count() const { return actor_count_; }
  std::uint64_t size_bytes() const;

  /// Builds and loads the kernels of a round.
  task<void> warm() const;
  void clear();
  /// Makes room for that many more entries.
  void reserve(std::uint32_t more);

  /// Queues `link` and `order`, and then `run` for these records. `counted` must follow.
  void start_round(abi::plan sizes, const any_kernel& run, const any_buffer& records,
                   const any_buffer& outbox, const any_buffer& answers);
  /// Waits for the queue, and gives the counters.
  task<std::vector<std::uint32_t>> counted(std::chrono::milliseconds patience = max_patience);
  /// Queues `spread` for a range of entries.
  void spread(abi::plan sizes, shared_bytes model, const any_buffer& records) const;
  /// Zeros for an actor that does not exist.
  task<bytes> state_of(std::uint64_t key) const;

  /// Of the entries with a later stamp.
  task<std::uint32_t> count_changes(std::uint32_t since);
  task<table_content> collect(std::uint32_t since, bool with_erased);
  /// With a migration, the entries of `content` have `former_bytes`.
  task<void> restore(table_content content, std::uint32_t stamp, const any_kernel* migration,
                     std::uint32_t former_bytes);
  /// Claims on what `kernel`, a `gpubridge_project`, gives.
  task<protocol::projection> project(any_kernel kernel, query_type value, bool with_keys,
                                     std::chrono::milliseconds patience) const;

private:
  static constexpr std::chrono::minutes max_patience{10};

  abi::plan plan_for(std::uint32_t first, std::uint32_t count) const;
  void reset_counters() const;
  /// As many as one transfer takes.
  std::uint32_t entries_a_slice(std::uint32_t size_bytes) const;

  queue commands_;
  program kernels_;
  any_kernel link_;
  any_kernel order_;
  any_kernel collect_;
  std::uint32_t entry_bytes_;
  std::uint32_t counter_count_;
  any_buffer counters_;
  any_buffer entries_ = nullptr;
  any_buffer stamps_ = nullptr;
  any_buffer slots_ = nullptr;
  scratch_buffer next_;
  scratch_buffer chains_;
  std::uint32_t capacity_ = 0;
  std::uint32_t slot_count_ = 0;
  std::uint32_t entry_count_ = 0;
  std::uint32_t actor_count_ = 0;
};

} // namespace gpubridge::actors::swarms
