#include "messages/exchange_plan.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace gpubridge::messages {

namespace {

using enum exchange_kind;
using verb = piece_action::verb;

/// On their way over each link.
constexpr std::size_t pieces_a_member = 8;
constexpr std::size_t max_window = 128;
constexpr std::uint64_t empty_piece_number = UINT64_MAX;

bool has_legs(exchange_kind kind) {
  return kind == send || kind == gather || kind == scatter;
}

bool has_parts(exchange_kind kind) {
  return kind == all_gather || kind == reduce_scatter;
}

std::uint64_t pieces_in(std::uint64_t size_bytes, std::uint64_t piece_bytes) {
  return (size_bytes / piece_bytes) + (size_bytes % piece_bytes != 0 ? 1 : 0);
}

std::uint64_t small_bytes_of(const exchange_part& part) {
  return chunk_bytes / widening_of(part.type, part.op);
}

bool do_parts_fit(const exchange_part& part, std::uint64_t unit_bytes) {
  auto left = part.ranges[0].size_bytes;
  for (const auto size : part.part_bytes) {
    if (size > left || size % unit_bytes != 0) {
      return false;
    }
    left -= size;
  }
  return left == 0 && part.part_bytes.size() == part.members;
}

} // namespace

bool combines(exchange_kind kind) {
  return kind == reduce || kind == all_reduce || kind == reduce_scatter || kind == vote;
}

bool can_combine(dtype type, combiner op) {
  if (type == dtype::opaque || type > dtype::c128 || op > combiner::mean) {
    return false;
  }
  if (is_complex(type)) {
    return op != combiner::min && op != combiner::max;
  }
  return type != dtype::boolean || op != combiner::mean;
}

std::uint64_t widening_of(dtype type, combiner op) {
  if (op != combiner::mean || is_complex(type)) {
    return 1;
  }
  if (is_floating(type)) {
    return size_of(type) == 2 ? 2 : 1;
  }
  return std::max<std::uint64_t>(sizeof(std::int64_t) / size_of(type), 2);
}

bool exchange_plan::is_sound(const exchange_part& part) {
  if (part.kind > vote || part.members > max_exchange_members || part.rank >= part.members ||
      part.root >= part.members ||
      (combines(part.kind) ? !can_combine(part.type, part.op) : part.op != combiner::sum)) {
    return false;
  }
  if (part.nccl_group != 0 && (part.kind == send || part.kind == vote || part.members < 2)) {
    return false;
  }
  if (has_legs(part.kind)) {
    return part.legs.size() == part.ranges.size() && !part.may_go_direct;
  }
  if (!part.legs.empty() ||
      (part.may_go_direct && (part.kind == vote || part.members < 2 || part.ranges.empty() ||
                              part.ranges[0].size_bytes <= min_direct_bytes))) {
    return false;
  }
  if (part.ranges.size() != 2) {
    return part.kind == vote && part.ranges.empty();
  }
  const auto size = part.ranges[0].size_bytes;
  const auto element_bytes = combines(part.kind) ? size_of(part.type) : 1;
  return size % (part.kind == all_to_all ? part.members : element_bytes) == 0 &&
         (!has_parts(part.kind) || do_parts_fit(part, element_bytes)) &&
         part.ranges[1].size_bytes ==
             (part.kind == reduce_scatter ? part.part_bytes[part.rank] : size);
}

std::vector<std::uint32_t> exchange_plan::contacts_of(const exchange_part& part) {
  std::vector<std::uint32_t> ranks;
  ranks.reserve(part.legs.size());
  for (const auto& leg : part.legs) {
    ranks.push_back(leg.peer);
  }
  // In a tree, whatever its root, neighbours are a power of two apart.
  for (std::uint32_t distance = 1; part.kind != send && distance < part.members;
       distance += part.kind == all_to_all ? 1 : distance) {
    ranks.push_back((part.rank + distance) % part.members);
    ranks.push_back((part.rank + part.members - distance) % part.members);
  }
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  return ranks;
}

exchange_plan::exchange_plan(const exchange_part& part, std::uint64_t max_piece_bytes)
    : part_(part), size_bytes_(part.ranges.empty() ? 0 : part.ranges[0].size_bytes),
      piece_bytes_(max_piece_bytes / widening_of(part.type, part.op)),
      is_small_(size_bytes_ <= small_bytes_of(part)),
      owes_empty_piece_(part.kind == all_reduce || part.kind == all_to_all || part.kind == vote
                            ? size_bytes_ == 0
                            : part.kind != send) {
  if (has_parts(part.kind)) {
    offsets_.resize(part.members + 1);
    std::inclusive_scan(part.part_bytes.begin(), part.part_bytes.end(), offsets_.begin() + 1);
    pieces_ = pieces_in(std::ranges::max(part.part_bytes), piece_bytes_) * part.members;
  } else if (part.kind == all_reduce && !is_small_) {
    // Which member sums an element up decides its bits, so that does not depend on the pieces.
    const auto unit_bytes = small_bytes_of(part);
    const auto share_bytes = pieces_in(size_bytes_, unit_bytes * part.members) * unit_bytes;
    for (std::uint64_t rank = 0; rank <= part.members; ++rank) {
      offsets_.push_back(std::min(rank * share_bytes, size_bytes_));
    }
    pieces_ = pieces_in(share_bytes, piece_bytes_) * part.members;
  } else if (part.kind == all_to_all) {
    pieces_ = pieces_in(size_bytes_ / part.members, piece_bytes_) * part.members;
  } else {
    pieces_ = pieces_in(size_bytes_, piece_bytes_);
  }
}

std::size_t exchange_plan::window() const {
  return std::min(pieces_a_member * (part_.kind == send ? 2 : part_.members), max_window);
}

std::optional<piece_plan> exchange_plan::next() {
  if (std::exchange(owes_empty_piece_, false)) {
    piece_plan empty{part_.ordinal, empty_piece_number};
    reduce_in_tree(empty.actions, false);
    return empty;
  }
  if (has_legs(part_.kind)) {
    return next_of_legs();
  }
  while (next_piece_ < pieces_) {
    auto plan =
        part_.kind == all_to_all ? piece_of_pairs(next_piece_++) : piece_of_group(next_piece_++);
    if (!plan.actions.empty()) {
      return plan;
    }
  }
  return std::nullopt;
}

/// A leg's piece 0 is empty, and tells its sender that the receiver has come.
std::optional<piece_plan> exchange_plan::next_of_legs() {
  if (next_leg_ == part_.legs.size()) {
    return std::nullopt;
  }
  const auto [ordinal, peer, is_outgoing, may_go_direct] = part_.legs[next_leg_];
  const auto number = next_piece_++;
  if (number == 0) {
    return piece_plan{ordinal, 0, 0, {}, {}, {{is_outgoing ? verb::receive : verb::send, peer}}};
  }
  const piece_place place{next_leg_, (number - 1) * piece_bytes_};
  const auto left = part_.ranges[next_leg_].size_bytes - place.offset;
  piece_plan plan{ordinal, number, std::min(left, piece_bytes_), place, place};
  if (!is_outgoing) {
    plan.actions = {{verb::receive, peer}, {verb::store}};
  } else if (plan.size_bytes > max_eager_bytes) {
    plan.actions = {{verb::await_demand, peer}, {verb::load}, {verb::send, peer}};
  } else {
    plan.actions = {{verb::load}, {verb::send, peer}};
  }
  if (left <= piece_bytes_) {
    ++next_leg_;
    next_piece_ = 0;
  }
  return plan;
}

/// The members swap blocks in pairs, whose ranks add up to the turn.
piece_plan exchange_plan::piece_of_pairs(std::uint64_t index) const {
  const auto partner = after(part_.members - part_.rank, index);
  const auto block_bytes = size_bytes_ / part_.members;
  const auto within = index / part_.members * piece_bytes_;
  const auto offset = (partner * block_bytes) + within;
  piece_plan plan{
      part_.ordinal, index, std::min(piece_bytes_, block_bytes - within), {0, offset}, {1, offset}};
  if (partner != part_.rank) {
    plan.actions = {{verb::load}, {verb::send, partner}, {verb::receive, partner}, {verb::store}};
  }
  return plan;
}

piece_plan exchange_plan::piece_of_group(std::uint64_t index) const {
  const auto kind = part_.kind;
  // The members take turns as the root, so that all links are busy from the start.
  const auto root = kind == broadcast || kind == reduce ? part_.root : after(0, index);
  auto within = index * piece_bytes_;
  auto offset = within;
  auto end = size_bytes_;
  if (!offsets_.empty()) {
    end = offsets_[root + 1];
    within = std::min(index / part_.members * piece_bytes_, end - offsets_[root]);
    offset = offsets_[root] + within;
  }
  piece_plan plan{part_.ordinal,
                  index,
                  std::min(piece_bytes_, end - offset),
                  {0, offset},
                  {1, kind == reduce_scatter ? within : offset}};
  if (plan.size_bytes == 0) {
    return plan;
  }
  if (combines(kind) || part_.rank == root) {
    plan.actions.push_back({verb::load});
  }
  if (is_small_ && (kind == all_reduce || kind == vote)) {
    reduce_in_tree(plan.actions, true);
    return plan;
  }
  if (combines(kind)) {
    reduce_to(plan.actions, root);
  }
  if (kind != reduce && kind != reduce_scatter) {
    spread_from(plan.actions, root);
  }
  return plan;
}

void exchange_plan::reduce_to(actions& list, std::uint32_t root) const {
  if (is_small_) {
    for (const auto child : children(root)) {
      list.push_back({verb::combine_right, child});
    }
  } else if (part_.rank != after(root, 1)) {
    list.push_back({verb::combine_right, after(part_.rank, part_.members - 1)});
  }
  if (part_.rank == root) {
    list.insert(list.end(), {{verb::conclude}, {verb::store}});
  } else {
    list.push_back({verb::send, is_small_ ? parent(root) : after(part_.rank, 1)});
  }
}

void exchange_plan::spread_from(actions& list, std::uint32_t root) const {
  if (part_.rank != root) {
    list.push_back(
        {verb::receive, is_small_ ? parent(root) : after(part_.rank, part_.members - 1)});
    list.push_back({verb::store});
  }
  if (is_small_) {
    for (auto below = children(root); !below.empty(); below.pop_back()) {
      list.push_back({verb::send, below.back()});
    }
  } else if (after(part_.rank, 1) != root) {
    list.push_back({verb::send, after(part_.rank, 1)});
  }
}

/// Up and down the tree of member 0. That member and its last child swap their halves of the
/// result, which spares a hop.
void exchange_plan::reduce_in_tree(actions& list, bool stores) const {
  const auto rank = part_.rank;
  const auto last_child = std::bit_floor(part_.members - 1);
  auto below = children(0);
  std::erase(below, last_child);
  for (const auto child : below) {
    list.push_back({verb::combine_right, child});
  }
  if (rank != 0 && rank != last_child) {
    list.insert(list.end(), {{verb::send, parent(0)}, {verb::receive, parent(0)}});
  } else if (last_child != 0) {
    list.insert(list.end(),
                {{verb::send, last_child - rank},
                 {rank == 0 ? verb::combine_right : verb::combine_left, last_child - rank},
                 {verb::conclude}});
  } else {
    list.push_back({verb::conclude});
  }
  if (stores) {
    list.push_back({verb::store});
  }
  for (; !below.empty(); below.pop_back()) {
    list.push_back({verb::send, below.back()});
  }
}

std::uint32_t exchange_plan::after(std::uint32_t rank, std::uint64_t steps) const {
  return static_cast<std::uint32_t>((rank + steps) % part_.members);
}

std::uint32_t exchange_plan::place_after(std::uint32_t origin) const {
  return after(part_.rank, part_.members - origin);
}

std::vector<std::uint32_t> exchange_plan::children(std::uint32_t root) const {
  std::vector<std::uint32_t> ranks;
  const auto place = place_after(root);
  for (std::uint32_t bit = 1; (place & bit) == 0 && place + bit < part_.members; bit *= 2) {
    ranks.push_back(after(part_.rank, bit));
  }
  return ranks;
}

/// It is at this member's place without the lowest set bit.
std::uint32_t exchange_plan::parent(std::uint32_t root) const {
  const auto place = place_after(root);
  return after(root, place & (place - 1));
}

} // namespace gpubridge::messages
