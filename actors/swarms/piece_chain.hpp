#pragma once

#include "actors/grains/live_grain.hpp"
#include "actors/swarms/saved_partition.hpp"

namespace gpubridge::actors::swarms {

/// Takes a table's pieces, and loads them.
///
/// A piece has what has changed since its parent, so a checkpoint costs what the changes do. The
/// stamps tell what has changed since any piece, so a new one takes the place of those before it
/// that are not much larger. That keeps the chain as short as the logarithm of the table's size.
class piece_chain {
public:
  piece_chain(live_grain& grain, std::vector<saved_piece>& pieces)
      : grain_(grain), pieces_(pieces) {}

  /// 0 for none.
  std::uint64_t tip() const { return links_.empty() ? 0 : links_.back().id; }
  /// Null for 0. Throws if it is missing.
  saved_piece* find(std::uint64_t id) const;

  /// For the entries that change now.
  std::uint32_t stamp() const { return stamp_; }
  std::uint32_t saved_stamp() const { return saved_stamp_; }
  void note_change() { has_changed_ = true; }
  /// Whether the table differs from the tip.
  bool has_changed() const { return has_changed_; }
  void on_commit() { saved_stamp_ = stamp_ - 1; }

  /// Into an empty table. After a migration, the next piece has no parent.
  task<void> load(actor_table& table, std::uint64_t id, const any_kernel* migration,
                  std::uint32_t former_bytes);
  /// It is the tip afterwards. Those that neither it nor one of `kept` stands on are dropped.
  task<void> take(actor_table& table, cut_notes notes, std::vector<std::uint64_t> kept);
  void drop_all_but(const std::vector<std::uint64_t>& kept);

private:
  struct link {
    std::uint64_t id = 0;
    /// It has the entries with later stamps.
    std::uint32_t since = 0;
    std::uint64_t entries = 0;
  };

  live_grain& grain_;
  std::vector<saved_piece>& pieces_;
  std::vector<link> links_;
  std::uint32_t stamp_ = 1;
  std::uint32_t saved_stamp_ = 0;
  bool has_changed_ = false;
};

} // namespace gpubridge::actors::swarms
