#pragma once

// Decides which grains of one device move to others, once in each window of the load meters.
//
// Load and memory are the two axes of a plane, each scaled by the larger of the two devices'
// values. A grain is worth moving if the gap between the devices, seen along the grain's own
// direction, is wide, and wider than the grain. Such a move lessens the sum of the squares of what
// the devices bear, so under a steady load the moves come to an end.
//
// Each node decides alone, from figures that are a window old. So it closes only a small part of a
// gap in a round, and begins only when a wide gap has lasted. It then aims at no gap at all, and
// stops after a few rounds with a narrow one. Those need not be in a row: one window's load is off
// by a tenth or so, and waiting for a run of them would keep grains moving to and fro.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace gpubridge::actors {

struct burden {
  /// In seconds a second.
  double load = 0;
  std::uint64_t held_bytes = 0;
};

struct device_burden {
  burden borne;
  std::uint64_t memory_bytes = 0;
};

class rebalancer {
public:
  static constexpr std::size_t max_moves = 512;

  /// Indices into the arguments of `choose`.
  struct move {
    std::size_t grain = 0;
    std::size_t device = 0;
  };

  /// False if `choose` would find nothing, whatever the other devices bear.
  static bool may_be_overburdened(const device_burden& own);
  /// The same, whatever the grains are.
  bool has_gap(const device_burden& own, std::span<const device_burden> others) const;

  /// One round. `may_move` is asked about the moves that are worth making.
  std::vector<move> choose(device_burden own, std::span<const device_burden> others,
                           std::span<const burden> grains,
                           const std::function<bool(move)>& may_move);
  /// In place of a round.
  void note_balance() { note_round(0); }

private:
  bool is_giving() const;
  double least_gap() const;
  /// With the widest gap that a move could have narrowed.
  void note_round(double gap);

  unsigned wide_rounds_ = 0;
  unsigned narrow_rounds_ = 0;
};

} // namespace gpubridge::actors
