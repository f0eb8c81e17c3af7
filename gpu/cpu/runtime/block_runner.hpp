#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "gpu/cpu/runtime/loaded_object.hpp"
#include "gpu/cpu/runtime/race_check.hpp"
#include "gpu/cpu/runtime/services.hpp"

namespace gpubridge::gpu::cpu {

/// Runs blocks of one launch on one thread, one block at a time and its warps in turns.
class block_runner : public resource {
public:
  /// What is left of a warp or a block after its turn.
  enum class progress : std::uint8_t { exited, at_barrier, runnable, stopped };

  block_runner(const loaded_kernel& kernel, launch_operation& launch, const arena& memory,
               const launch_services& services, const std::atomic<bool>& stop);
  ~block_runner() override;

  /// The numbers count the grid's blocks, x fastest. False after a stop or a failure.
  bool run(std::uint64_t first, std::uint64_t end);

  /// In place of `run`: takes on one block of a grid that synchronises, whose workspace has that
  /// address and that counter.
  void reside(std::uint64_t number, std::uint64_t workspace, const std::byte* counter);
  /// Gives each warp of that block up to so many turns, or fewer if it comes to the grid's barrier.
  /// Any one thread may call it.
  progress advance(unsigned rounds);
  /// The times that the block has come to the grid's barrier.
  std::uint64_t grid_arrivals() const { return grid_arrivals_; }

  std::uint64_t footprint_bytes() const { return footprint_bytes_; }
  const std::optional<error>& failure() const { return failure_; }

private:
  /// Sets of warps, one bit for each.
  struct named_barrier {
    std::uint32_t arrived = 0;
    std::uint32_t waiting = 0;
    /// These may go on at their next turn.
    std::uint32_t released = 0;
  };

  static bool serve(abi::block_state& block, abi::warp_state& warp, std::uint64_t request,
                    abi::lane_mask lanes);

  void deal_threads(extent block, abi::warp_layout layout);
  void allocate_scratch();

  void select_block(std::uint64_t number);
  progress start_block();
  /// Gives each warp a turn.
  progress take_round();
  progress take_turn(abi::warp_state& warp);
  /// Runs those of `lanes` that are parked, each group from its own point.
  bool resume(abi::warp_state& warp, abi::lane_mask lanes);
  bool open_barrier();
  /// Counts a warp that is wholly at a named barrier. True if it may go on.
  bool passes_named_barrier(abi::warp_state& warp);
  void count_grid_arrival(const service_call& call);
  void report(const abi::warp_state& warp, unsigned lane, const std::string& deed);

  const loaded_kernel* kernel_;
  const launch_services* services_;
  loaded_variant variant_;
  abi::block_state block_{};
  std::vector<abi::warp_state> warps_;
  std::array<named_barrier, abi::barrier_count> barriers_{};
  std::unique_ptr<void, decltype(&std::free)> scratch_{nullptr, std::free};
  std::unique_ptr<race_check> races_;
  std::optional<error> failure_;
  std::uint64_t footprint_bytes_ = 0;
  const std::byte* grid_counter_ = nullptr;
  std::uint64_t grid_arrivals_ = 0;
  bool has_started_ = false;
};

} // namespace gpubridge::gpu::cpu
