#pragma once

// Cooperative groups build a grid's barrier from an atomic and a loop that polls, in a workspace
// that the launch provides. So all blocks of such a launch must be resident: each has a runner of
// its own, and the host's threads take turns with them.

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "gpu/cpu/runtime/block_runner.hpp"

namespace gpubridge::gpu::cpu {

class resident_grid : public resource {
public:
  /// A size, and then the barrier's counter.
  static constexpr std::uint64_t workspace_bytes = 8;

  using runner_factory = std::function<std::unique_ptr<block_runner>()>;

  /// The workspace is zeros, and outlives this.
  resident_grid(const loaded_kernel& kernel, const buffer& workspace)
      : kernel_(&kernel), workspace_(&workspace) {}

  /// Fails if the blocks are too many, or too large together.
  result<void> admit(std::uint64_t blocks, const runner_factory& make_runner);
  /// Any number of threads may call it. Once they have all returned, the grid has finished or was
  /// stopped, or one of them has an error, for which it must stop the others.
  result<void> run();

private:
  struct resident_block {
    std::unique_ptr<block_runner> runner;
    std::uint64_t number = 0;
    /// The times that it has come to the barrier, as of its last turn.
    std::uint64_t arrivals = 0;
  };

  /// A block's number, and its arrivals.
  using standing = std::pair<std::uint64_t, std::uint64_t>;

  /// Notes how far a block got in its turn, and fails if the barrier can never open again.
  result<void> record(resident_block& block, bool has_exited);

  const loaded_kernel* kernel_;
  const buffer* workspace_;
  std::uint64_t block_count_ = 0;

  std::mutex mutex_;
  std::deque<resident_block> ready_;
  std::uint64_t total_arrivals_ = 0;
  standing furthest_{};
  /// Of the blocks that have exited, the one with the fewest arrivals.
  std::optional<standing> first_gone_;
};

} // namespace gpubridge::gpu::cpu
