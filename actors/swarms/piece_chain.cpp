#include "actors/swarms/piece_chain.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/core.h>

#include "os/ids.hpp"

namespace gpubridge::actors::swarms {

namespace {

/// A file costs two more waits for the disk.
constexpr std::size_t max_inline_bytes = 4 << 10;
constexpr std::uint32_t max_stamp = 1U << 30U;
constexpr std::uint32_t tolerated_erased = 1024;

std::string name_of(std::uint64_t piece) {
  return fmt::format("{:016x}", piece);
}

} // namespace

saved_piece* piece_chain::find(std::uint64_t id) const {
  const auto found = std::ranges::find(pieces_, id, &saved_piece::id);
  if (found == pieces_.end() && id != 0) {
    throw bad_result(
        {errc::corrupt,
         "it lacks its part of the last checkpoint, as after it was deleted or restored "
         "without the rest of its swarm"});
  }
  return id != 0 ? &*found : nullptr;
}

task<void> piece_chain::load(actor_table& table, std::uint64_t id, const any_kernel* migration,
                             std::uint32_t former_bytes) {
  std::vector<std::uint64_t> chain;
  for (; id != 0 && chain.size() <= pieces_.size(); id = find(id)->parent) {
    chain.push_back(id);
  }
  links_.clear();
  stamp_ = 1;
  has_changed_ = true; // Until it has succeeded.
  std::ranges::reverse(chain);
  for (const auto next : chain) {
    const auto& piece = *find(next);
    table_content content{piece.states, piece.erased, shared_bytes(piece.content)};
    if (piece.content.empty() && (piece.states != 0 || piece.erased != 0)) {
      const auto name = name_of(piece.id);
      content.data = unwrap(co_await grain_.state().read_shelved(name));
    }
    links_.push_back({next, stamp_ - 1, std::uint64_t{content.states} + content.erased});
    unwrap(co_await table.restore(content, stamp_++, migration, former_bytes));
  }
  on_commit();
  has_changed_ = migration != nullptr;
  if (migration != nullptr) {
    links_.clear();
  }
}

task<void> piece_chain::take(actor_table& table, cut_notes notes, std::vector<std::uint64_t> kept) {
  const auto erased = table.entry_count() - table.actor_count();
  const bool rebuilds =
      stamp_ >= max_stamp || erased > std::max(table.actor_count(), tolerated_erased);
  if (rebuilds) {
    links_.clear();
  }
  auto since = links_.empty() ? 0 : stamp_ - 1;
  std::uint64_t entries = 0;
  if (has_changed_ && !links_.empty()) {
    entries = unwrap(co_await table.count_changes(since));
  }
  for (; !links_.empty() && links_.back().entries <= 2 * entries; links_.pop_back()) {
    entries += links_.back().entries;
    since = links_.back().since;
  }
  table_content content;
  if (entries != 0 || links_.empty()) {
    content = unwrap(co_await table.collect(since, !links_.empty()));
  }
  saved_piece piece{os::random_number(1), tip(), content.states,
                    content.erased,       {},    std::move(notes)};
  if (content.data.size() <= max_inline_bytes) {
    piece.content.assign(content.data.span().begin(), content.data.span().end());
  } else {
    grain_.state().shelve(name_of(piece.id), content.data);
  }
  links_.push_back({piece.id, since, std::uint64_t{content.states} + content.erased});
  kept.push_back(piece.id);
  pieces_.push_back(std::move(piece));
  drop_all_but(kept);
  if (rebuilds) {
    table.clear();
    stamp_ = 1;
    saved_stamp_ = 0;
    unwrap(co_await table.restore(content, stamp_, nullptr, 0));
  }
  ++stamp_;
  has_changed_ = false;
}

void piece_chain::drop_all_but(const std::vector<std::uint64_t>& kept) {
  std::set<std::uint64_t> needed(kept.begin(), kept.end());
  for (auto& piece : std::views::reverse(pieces_)) {
    if (needed.contains(piece.id)) {
      needed.insert(piece.parent);
    } else {
      grain_.state().unshelve(name_of(piece.id));
    }
    if (std::ranges::find(kept, piece.id) == kept.end()) {
      piece.notes = {};
    }
  }
  std::erase_if(pieces_, [&](const saved_piece& piece) { return !needed.contains(piece.id); });
}

} // namespace gpubridge::actors::swarms
