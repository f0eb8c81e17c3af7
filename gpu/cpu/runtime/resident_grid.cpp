#include "gpu/cpu/runtime/resident_grid.hpp"

#include <thread>

#include <fmt/core.h>

namespace gpubridge::gpu::cpu {
namespace {

constexpr std::uint64_t counter_offset = 4;
constexpr std::uint64_t max_resident_bytes = std::uint64_t{1} << 30U;

/// A block that is at work keeps its thread for this many rounds of its warps, so that the blocks
/// that only poll cost it little. It may be polling too, for a flag of the kernel's own.
constexpr unsigned rounds_in_turn = 256;

} // namespace

result<void> resident_grid::admit(std::uint64_t blocks, const runner_factory& make_runner) {
  if (blocks > abi::max_resident_blocks) {
    return fail(errc::invalid_launch,
                fmt::format("cannot launch {}, which synchronises its grid, with {} blocks: the "
                            "CPU device runs at most {} at once",
                            kernel_->name, blocks, abi::max_resident_blocks));
  }
  for (block_count_ = 0; block_count_ < blocks; ++block_count_) {
    auto runner = make_runner();
    if (const auto& failure = runner->failure()) {
      return fail(*failure);
    }
    if (const auto fitting = max_resident_bytes / runner->footprint_bytes(); blocks > fitting) {
      return fail(errc::invalid_launch,
                  fmt::format("cannot launch {}, which synchronises its grid, with {} blocks: each "
                              "needs {} bytes of registers, shared and local memory, so the CPU "
                              "device runs at most {} at once",
                              kernel_->name, blocks, runner->footprint_bytes(), fitting));
    }
    runner->reside(block_count_, workspace_->address(), workspace_->data() + counter_offset);
    ready_.push_back({std::move(runner), block_count_});
  }
  return {};
}

result<void> resident_grid::run() {
  std::unique_lock lock(mutex_);
  // With none ready, each block that is left has a thread.
  for (std::size_t idle_turns = 0; !ready_.empty();) {
    auto block = std::move(ready_.front());
    ready_.pop_front();
    const bool waits = block.arrivals > total_arrivals_ / block_count_;
    idle_turns = waits ? idle_turns + 1 : 0;
    const bool all_wait = idle_turns > ready_.size();
    lock.unlock();
    if (all_wait) {
      // The thread that has the last block may need this core.
      std::this_thread::yield();
      idle_turns = 0;
    }
    const auto progress = block.runner->advance(waits ? 1 : rounds_in_turn);
    if (progress == block_runner::progress::stopped) {
      const auto& failure = block.runner->failure();
      return failure ? fail(*failure) : result<void>();
    }
    lock.lock();
    const bool has_exited = progress == block_runner::progress::exited;
    if (auto recorded = record(block, has_exited); !recorded) {
      return recorded;
    }
    if (!has_exited) {
      ready_.push_back(std::move(block));
    }
  }
  return {};
}

result<void> resident_grid::record(resident_block& block, bool has_exited) {
  const auto arrivals = block.runner->grid_arrivals();
  total_arrivals_ += arrivals - std::exchange(block.arrivals, arrivals);
  if (arrivals > furthest_.second) {
    furthest_ = {block.number, arrivals};
  }
  if (has_exited && (!first_gone_ || arrivals < first_gone_->second)) {
    first_gone_ = {block.number, arrivals};
  }
  if (!first_gone_ || first_gone_->second == furthest_.second) {
    return {};
  }
  return fail(error{errc::kernel_fault,
                    fmt::format("the kernel {} failed: block {} is in a deadlock: it waits at the "
                                "grid's barrier for block {}, which has exited",
                                kernel_->name, furthest_.first, first_gone_->first),
                    {},
                    outcome::unknown});
}

} // namespace gpubridge::gpu::cpu
