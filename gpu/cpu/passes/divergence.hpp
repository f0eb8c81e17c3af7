#pragma once

// Where the lanes of a warp can be, and what follows for its registers.
//
// Each block has a mask of lanes that are pending there, and the earliest block with any runs
// next. A write must spare the other lanes' values only if the register is live where they are;
// otherwise it may overwrite the whole vector, or be a scalar. So shapes decide which branches
// diverge, and divergence decides shapes: both are found together, from the most hopeful guess.

#include <vector>

#include "gpu/cpu/passes/block_set.hpp"
#include "gpu/cpu/passes/shapes.hpp"

namespace gpubridge::gpu::cpu {

/// Where a warp's other lanes may be while a block runs.
struct bystanders {
  /// Pending at these blocks, all of them later ones.
  block_set pending;
  /// Set aside at some wait.
  bool parked = false;

  bool any() const { return parked || !pending.empty(); }
};

class divergence {
public:
  divergence(const kernel& code, abi::warp_layout layout);

  const shape_table& shapes() const { return shapes_; }
  const bystanders& around(block_id id) const { return around_[id]; }

  /// What lanes really wait for at the end of a block: most collectives need no meeting.
  abi::wait wait_after(block_id id) const;
  /// Whether warps only ever wait as a whole, and for the whole block.
  bool is_lockstep() const;
  /// Whether a write in this block must leave the register as it is for inactive lanes.
  bool must_blend(block_id id, ptx::register_id reg) const;
  /// Whether the register has to outlive a return from the warp function.
  bool survives_waits(ptx::register_id reg) const { return survives_[reg]; }

private:
  void visit(block_id id);
  void visit_wait(block_id id);
  /// Spreads lanes to these blocks. Only the first hears of it, and passes it on when it is
  /// visited.
  void offer(const block_set& candidates, bool parked);
  void mark(std::vector<bool>& registers, block_id waiting);

  const kernel* code_;
  shape_table shapes_;
  std::vector<bystanders> around_;
  std::vector<block_run> before_collectives_;
  std::vector<bool> survives_;
  /// The registers that parked lanes may need while others run.
  std::vector<bool> held_;
  bool changed_ = false;
};

} // namespace gpubridge::gpu::cpu
