#include "actors/grains/moving/rebalancer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "os/ids.hpp"

namespace gpubridge::actors {

namespace {

constexpr double wide_gap = 0.25;
constexpr double narrow_gap = 0.12;
/// A device that is giving closes gaps down to this.
constexpr double closed_gap = 0.02;
constexpr unsigned patient_rounds = 3;
constexpr unsigned closing_rounds = 4;
/// The part of a gap that a round closes. Its effect shows only a round later, so more overshoots.
constexpr double gain = 0.3;
/// No axis has a smaller scale than this part of a core, or of the device's memory.
constexpr double least_scale = 0.04;
constexpr double max_filling = 0.9;
constexpr std::size_t max_targets = 8;
/// After these, a round moves no more.
constexpr std::uint64_t max_moved_bytes = std::uint64_t{1} << 30U;

struct point {
  double load = 0;
  double memory = 0;

  double length() const { return std::hypot(load, memory); }
  double along(point direction) const {
    return ((load * direction.load) + (memory * direction.memory)) / direction.length();
  }
};

double share_of(std::uint64_t part_bytes, std::uint64_t whole_bytes) {
  return static_cast<double>(part_bytes) /
         static_cast<double>(std::max<std::uint64_t>(whole_bytes, 1));
}

double filling_of(const device_burden& device) {
  return share_of(device.borne.held_bytes, device.memory_bytes);
}

/// The plane of two devices.
struct plane {
  plane(const device_burden& from, const device_burden& to)
      : scale{std::max({from.borne.load, to.borne.load, least_scale}),
              std::max({filling_of(from), filling_of(to), least_scale})},
        gap{(from.borne.load - to.borne.load) / scale.load,
            (filling_of(from) - filling_of(to)) / scale.memory},
        memory_bytes(std::min(from.memory_bytes, to.memory_bytes)) {}

  point of(const burden& grain) const {
    return {grain.load / scale.load, share_of(grain.held_bytes, memory_bytes) / scale.memory};
  }
  /// Along the best direction that a grain could have.
  double widest_gap() const {
    return std::hypot(std::max(gap.load, 0.0), std::max(gap.memory, 0.0));
  }
  bool is_worth_moving(const burden& grain, double least_gap) const {
    const auto size = of(grain);
    return size.length() > 0 && gap.along(size) > std::max(least_gap, 1.5 * size.length());
  }

  point scale;
  point gap;
  std::uint64_t memory_bytes;
};

bool happens(double chance) {
  constexpr std::uint64_t steps = 1 << 20;
  return static_cast<double>(os::random_number(0, steps - 1)) < chance * steps;
}

/// The largest first. None if all of them together would hardly narrow the gap, as beside one grain
/// that is too large to move.
std::vector<std::size_t> worth_moving(const plane& pair, std::span<const burden> grains,
                                      double least_gap,
                                      const std::function<bool(std::size_t)>& may_move) {
  std::vector<std::pair<double, std::size_t>> sized;
  double total = 0;
  for (std::size_t index = 0; index < grains.size(); ++index) {
    if (pair.is_worth_moving(grains[index], least_gap) && may_move(index)) {
      total += sized.emplace_back(pair.of(grains[index]).length(), index).first;
    }
  }
  sized.resize(total < std::max(least_gap, narrow_gap) / 4 ? 0 : sized.size());
  // Of grains that are seldom called, those that have just had a call seem a little larger. To move
  // just those would not lessen the load until their next, so only far larger ones come first.
  // Those of a size are taken from all over the list, whose neighbours are often called together.
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  const double largest = sized.empty() ? 0 : std::ranges::max(sized).first;
  std::ranges::sort(sized, {}, [largest](const auto& each) {
    return std::pair(std::floor(std::log2(largest / each.first) / 3), each.second * golden_ratio);
  });
  std::vector<std::size_t> found(sized.size());
  std::ranges::transform(sized, found.begin(), &std::pair<double, std::size_t>::second);
  return found;
}

} // namespace

bool rebalancer::may_be_overburdened(const device_burden& own) {
  return plane(own, {{}, own.memory_bytes}).widest_gap() > narrow_gap;
}

bool rebalancer::has_gap(const device_burden& own, std::span<const device_burden> others) const {
  return std::ranges::any_of(
      others, [&](const auto& other) { return plane(own, other).widest_gap() > least_gap(); });
}

bool rebalancer::is_giving() const {
  return wide_rounds_ == patient_rounds;
}

double rebalancer::least_gap() const {
  return is_giving() ? closed_gap : wide_gap;
}

void rebalancer::note_round(double gap) {
  if (gap > wide_gap) {
    wide_rounds_ = std::min(wide_rounds_ + 1, patient_rounds);
    narrow_rounds_ = 0;
  } else if (!is_giving() || (gap < narrow_gap && ++narrow_rounds_ == closing_rounds)) {
    wide_rounds_ = narrow_rounds_ = 0;
  }
}

std::vector<rebalancer::move> rebalancer::choose(device_burden own,
                                                 std::span<const device_burden> others,
                                                 std::span<const burden> grains,
                                                 const std::function<bool(move)>& may_move) {
  std::vector<std::size_t> targets(others.size());
  std::iota(targets.begin(), targets.end(), 0);
  std::ranges::sort(targets, std::greater(),
                    [&](std::size_t each) { return plane(own, others[each]).widest_gap(); });

  std::vector<move> chosen;
  std::vector<bool> is_chosen(grains.size());
  std::uint64_t moved_bytes = 0;
  std::size_t takers = 0;
  double widest = 0;
  for (auto next = targets.begin(); next != targets.end() && takers < max_targets; ++next) {
    auto target = others[*next];
    plane pair(own, target);
    if (pair.widest_gap() <= least_gap()) {
      continue;
    }
    const auto wanted = worth_moving(pair, grains, least_gap(), [&](std::size_t grain) {
      return !is_chosen[grain] && may_move({grain, *next});
    });
    takers += wanted.empty() ? 0 : 1;
    for (const auto index : wanted) {
      widest = std::max(widest, pair.gap.along(pair.of(grains[index])));
    }
    // Every other device may be giving to the same one.
    double quota = is_giving() ? gain / static_cast<double>(others.size() + 1) : 0;
    for (const auto index : wanted) {
      const auto& grain = grains[index];
      if (quota <= 0 || chosen.size() == max_moves || moved_bytes >= max_moved_bytes) {
        break;
      }
      if (!pair.is_worth_moving(grain, least_gap()) ||
          share_of(target.borne.held_bytes + grain.held_bytes, target.memory_bytes) > max_filling) {
        continue;
      }
      const auto size = pair.of(grain);
      const double part = size.length() / pair.gap.along(size);
      if (const double chance = std::exchange(quota, quota - part) / part; happens(chance)) {
        is_chosen[index] = true;
        chosen.push_back({index, *next});
        moved_bytes += grain.held_bytes;
        own.borne = {own.borne.load - grain.load,
                     own.borne.held_bytes - std::min(grain.held_bytes, own.borne.held_bytes)};
        target.borne = {target.borne.load + grain.load, target.borne.held_bytes + grain.held_bytes};
        pair.gap = {pair.gap.load - (2 * size.load), pair.gap.memory - (2 * size.memory)};
      }
    }
  }
  note_round(widest);
  return chosen;
}

} // namespace gpubridge::actors
