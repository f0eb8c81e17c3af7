// A warp function returns when all of its lanes have exited or parked. Lanes that yielded run again
// on the warp's next turn, lanes at a collective once their partners have come or exited, and lanes
// at the block's barrier once nothing else in it can run. A named barrier counts whole warps.

#include "gpu/cpu/runtime/block_runner.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "gpu/cpu/alignment.hpp"
#include "gpu/cpu/runtime/accesses.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using abi::lane_mask;
using abi::parked_group;
using abi::wait;

constexpr std::uint64_t max_scratch_bytes = std::uint64_t{1} << 30U;

/// The memory of the last runner's warps. A short launch would spend a third of its time on that.
thread_local std::vector<abi::warp_state> spare_warps;

std::span<parked_group> groups_of(abi::warp_state& state) {
  return std::span(state.groups).first(state.group_count);
}

/// The first group with any of these lanes, which must be parked.
const parked_group& group_of(abi::warp_state& state, lane_mask lanes) {
  return *std::ranges::find_if(
      groups_of(state), [&](const parked_group& group) { return (group.lanes & lanes) != 0; });
}

lane_mask waiting_for(abi::warp_state& state, wait reason) {
  lane_mask lanes = 0;
  for (const auto& group : groups_of(state)) {
    lanes |= group.reason == reason ? group.lanes : 0;
  }
  return lanes;
}

lane_mask at_named_barrier(abi::warp_state& state) {
  return waiting_for(state, wait::named_barrier) | waiting_for(state, wait::arrival);
}

/// The lanes at collectives whose partners have all exited or come to one with the same members.
lane_mask complete_meetings(const abi::warp_state& state, lane_mask waiting) {
  lane_mask complete = 0;
  for_each_lane(waiting, [&](unsigned lane) {
    lane_mask alike = 0;
    for_each_lane(waiting, [&](unsigned other) {
      alike |= state.partners[other] == state.partners[lane] ? lane_mask{1} << other : 0;
    });
    complete |= (state.partners[lane] & state.parked & ~alike) == 0 ? lane_mask{1} << lane : 0;
  });
  return complete;
}

const loaded_variant& choose_variant(const loaded_kernel& kernel, extent block) {
  const auto left_over = block.x % abi::warp_size;
  const auto found = std::ranges::find_if(kernel.functions, [&](const loaded_variant& each) {
    if (each.layout == abi::warp_layout::packed) {
      return left_over != 0 && block.y * block.z > 1;
    }
    return each.layout == abi::warp_layout::halves && left_over != 0 &&
           left_over <= abi::lanes_of(each.layout);
  });
  return found != kernel.functions.end() ? *found : kernel.functions.front();
}

} // namespace

block_runner::block_runner(const loaded_kernel& kernel, launch_operation& launch,
                           const arena& memory, const launch_services& services,
                           const std::atomic<bool>& stop)
    : kernel_(&kernel), services_(&services), warps_(std::exchange(spare_warps, {})) {
  const auto [grid, block] = std::pair(launch.grid, launch.block);
  block_.serve = serve;
  block_.runtime = this;
  block_.stop = &stop;
  block_.global = memory.data();
  block_.global_address = memory.address();
  block_.global_bytes = memory.extent_bytes();
  block_.readable_global_bytes = block_.global_bytes + overread_bytes;
  block_.variables_address = kernel.variables_address;
  block_.arguments = launch.arguments.data();
  block_.argument_bytes = kernel.argument_bytes;
  block_.shared_bytes = kernel.shared_bytes + launch.dynamic_shared_bytes;
  if (!kernel.checks_bounds) {
    // An atomic on the last byte takes its whole word.
    block_.shared_bytes = static_cast<std::uint32_t>(round_up(block_.shared_bytes, 4));
  }
  block_.dynamic_shared_bytes = launch.dynamic_shared_bytes;
  block_.local_bytes = kernel.local_bytes;
  block_.grid_size = {grid.x, grid.y, grid.z};
  block_.block_size = {block.x, block.y, block.z};

  variant_ = choose_variant(kernel, block);
  deal_threads(block, variant_.layout);
  allocate_scratch();
  if (kernel.checks_bounds && block_.shared_bytes > 0) {
    races_ = std::make_unique<race_check>(block_, warps_.size(), kernel.places);
  }
}

block_runner::~block_runner() {
  warps_.clear();
  spare_warps = std::move(warps_);
}

void block_runner::deal_threads(extent block, abi::warp_layout layout) {
  const auto threads = block.x * block.y * block.z;
  const auto run_length = layout == abi::warp_layout::packed ? threads : block.x;
  const auto lanes = abi::lanes_of(layout);
  warps_.resize(threads / run_length * round_up(run_length, lanes) / lanes);
  std::uint32_t x = 0;
  std::uint32_t row = 0;
  for (std::uint32_t index = 0; index < warps_.size(); ++index) {
    auto& state = warps_[index];
    state.index = index;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      state.threads |= lane_mask{1} << lane;
      state.thread[0][lane] = x;
      state.thread[1][lane] = row % block.y;
      state.thread[2][lane] = row / block.y;
      if (++x == block.x) {
        x = 0;
        if (++row * block.x % run_length == 0) {
          break;
        }
      }
    }
  }
}

/// It is new for each launch, so that no kernel sees what another left in shared or local memory.
void block_runner::allocate_scratch() {
  const auto local_bytes = std::uint64_t{block_.local_bytes} * abi::warp_size;
  const auto shared_bytes =
      round_up(block_.shared_bytes, abi::frame_alignment) + 2 * abi::shared_margin_bytes;
  // Warps that never wait run one after the other, and can all use the same.
  const auto warp_bytes = variant_.frame_bytes + local_bytes;
  const auto size_bytes = shared_bytes + warp_bytes * (variant_.waits ? warps_.size() : 1);
  std::size_t room = size_bytes + abi::frame_alignment;
  scratch_.reset(size_bytes <= max_scratch_bytes ? std::calloc(room, 1) : nullptr);
  if (!scratch_) {
    failure_ = {errc::out_of_memory,
                fmt::format("cannot allocate the {} bytes of registers and local memory that a "
                            "block of the kernel {} needs",
                            size_bytes, kernel_->name),
                {},
                outcome::unknown};
    return;
  }
  footprint_bytes_ = sizeof *this + std::span(warps_).size_bytes() + room;
  void* unaligned = scratch_.get();
  auto* const start =
      static_cast<std::byte*>(std::align(abi::frame_alignment, size_bytes, unaligned, room));
  block_.shared = start + abi::shared_margin_bytes;
  for (auto& warp : warps_) {
    warp.frame = start + shared_bytes + (variant_.waits ? warp.index * warp_bytes : 0);
    warp.local = warp.frame + variant_.frame_bytes;
  }
}

void block_runner::select_block(std::uint64_t number) {
  const auto& grid = block_.grid_size;
  const auto row = number / grid[0];
  block_.block_index = {static_cast<std::uint32_t>(number % grid[0]),
                        static_cast<std::uint32_t>(row % grid[1]),
                        static_cast<std::uint32_t>(row / grid[1])};
}

bool block_runner::run(std::uint64_t first, std::uint64_t end) {
  const auto& grid = block_.grid_size;
  auto& index = block_.block_index;
  for (select_block(first); first < end; ++first) {
    auto left = start_block();
    while (left == progress::runnable) {
      left = take_round();
    }
    if (left == progress::stopped) {
      return false;
    }
    for (unsigned axis = 0; axis < grid.size() && ++index[axis] == grid[axis]; ++axis) {
      index[axis] = 0;
    }
  }
  return true;
}

void block_runner::reside(std::uint64_t number, std::uint64_t workspace, const std::byte* counter) {
  select_block(number);
  block_.grid_workspace = workspace;
  grid_counter_ = counter;
}

block_runner::progress block_runner::advance(unsigned rounds) {
  const auto arrivals = grid_arrivals_;
  auto left = std::exchange(has_started_, true) ? progress::runnable : start_block();
  for (; rounds > 0 && left == progress::runnable && grid_arrivals_ == arrivals; --rounds) {
    left = take_round();
  }
  return left;
}

block_runner::progress block_runner::start_block() {
  if (failure_ || block_.stop->load(std::memory_order_relaxed)) {
    return progress::stopped;
  }
  if (variant_.of_block != nullptr) {
    const bool ran = variant_.of_block(&block_, warps_.data(), warps_.data() + warps_.size());
    return ran ? progress::exited : progress::stopped;
  }
  barriers_ = {};
  if (races_) {
    races_->start_block();
  }
  for (auto& warp : warps_) {
    if (!variant_.of_warp(&block_, &warp, warp.frame, abi::start, warp.threads)) {
      return progress::stopped;
    }
  }
  return progress::runnable;
}

block_runner::progress block_runner::take_round() {
  auto most = progress::exited;
  for (auto& warp : warps_) {
    most = std::max(most, take_turn(warp));
    if (most == progress::stopped) {
      return most;
    }
  }
  if (most == progress::at_barrier) {
    return open_barrier() ? progress::runnable : progress::stopped;
  }
  return most;
}

block_runner::progress block_runner::take_turn(abi::warp_state& warp) {
  if (warp.parked == 0) {
    return progress::exited;
  }
  auto ready = waiting_for(warp, wait::yield);
  const auto meeting = waiting_for(warp, wait::meeting);
  if ((ready | meeting) == 0) {
    ready = at_named_barrier(warp);
    if (ready != warp.parked || !passes_named_barrier(warp)) {
      return progress::at_barrier;
    }
  }
  warp.met = complete_meetings(warp, meeting);
  if (warp.met == 0 && ready == 0) {
    // A mask names lanes that cannot come. PTX leaves that undefined, and GPUs mostly carry on.
    warp.met = meeting;
  }
  if (warp.met != 0) {
    warp.delivered = warp.offered;
    if (races_) {
      races_->meet(warp, warp.met, warp.partners);
    }
  }
  return resume(warp, warp.met | ready) ? progress::runnable : progress::stopped;
}

bool block_runner::passes_named_barrier(abi::warp_state& warp) {
  const auto [id, threads] = warp.barrier;
  auto& barrier = barriers_[id];
  const auto own = std::uint32_t{1} << warp.index;
  if ((barrier.released & own) == 0) {
    const bool only_arrives = waiting_for(warp, wait::arrival) != 0;
    if (races_ && (barrier.arrived & own) == 0) {
      races_->arrive_at_named_barrier(id, warp);
    }
    barrier.arrived |= own;
    barrier.waiting |= only_arrives ? 0 : own;
    const auto running = std::ranges::count_if(warps_, &abi::warp_state::parked);
    const auto needed = threads > 0 ? threads : running * abi::warp_size;
    if (std::popcount(barrier.arrived) * abi::warp_size >= needed) {
      if (races_) {
        races_->open_named_barrier(id, barrier.waiting);
      }
      barrier = {.released = barrier.released | barrier.waiting};
      block_.counted[id] = std::exchange(block_.counting[id], {});
    }
    if (only_arrives) {
      return true;
    }
  }
  const bool passes = (barrier.released & own) != 0;
  barrier.released &= ~own;
  return passes;
}

bool block_runner::resume(abi::warp_state& warp, lane_mask lanes) {
  if (warp.group_count == 1 && lanes == warp.parked) {
    // A warp that has stayed together, as most do at every barrier.
    warp.group_count = 0;
    warp.parked = 0;
    return variant_.of_warp(&block_, &warp, warp.frame, warp.groups[0].resume_point, lanes);
  }
  while (lanes != 0) {
    const auto groups = groups_of(warp);
    const auto point = group_of(warp, lanes).resume_point;
    lane_mask together = 0;
    for (auto& group : groups) {
      together |= group.resume_point == point ? group.lanes & lanes : 0;
      group.lanes &= ~together;
    }
    warp.group_count -=
        static_cast<std::uint32_t>(std::ranges::remove(groups, 0U, &parked_group::lanes).size());
    warp.parked &= ~together;
    lanes &= ~together;
    if (!variant_.of_warp(&block_, &warp, warp.frame, point, together)) {
      return false;
    }
  }
  return true;
}

bool block_runner::open_barrier() {
  for (auto& warp : warps_) {
    if (const auto stuck = at_named_barrier(warp); stuck != 0) {
      const auto [id, threads] = warp.barrier;
      block_.place = group_of(warp, stuck & (0 - stuck)).place;
      report(
          warp, first_lane(stuck),
          fmt::format(
              "is in a deadlock: it waits at barrier {} for {} threads, and the rest have exited "
              "or wait at another",
              id, threads > 0 ? std::to_string(threads) : "all"));
      return false;
    }
  }
  if (races_) {
    races_->pass_barrier();
  }
  block_.counted[0] = std::exchange(block_.counting[0], {});
  for (auto& warp : warps_) {
    const auto groups = groups_of(warp);
    for (const auto& group : groups) {
      if (group.resume_point != groups.front().resume_point &&
          waiting_for(warp, wait::aligned_barrier) != 0) {
        const auto rest = groups.front().place;
        block_.place = group.place;
        report(warp, first_lane(group.lanes),
               "waits at another __syncthreads than the rest of its warp" +
                   (rest != 0 ? ", which waits at " + kernel_->places[rest] : ""));
        return false;
      }
    }
    if (!resume(warp, warp.parked)) {
      return false;
    }
  }
  return true;
}

bool block_runner::serve(abi::block_state& block, abi::warp_state& warp, std::uint64_t request,
                         lane_mask lanes) {
  auto& self = *static_cast<block_runner*>(block.runtime);
  const service_call call{
      *self.services_, block, warp, std::bit_cast<abi::request>(request), lanes, self.races_.get()};
  const auto problem = cpu::serve(call);
  if (problem) {
    self.report(warp, problem->lane, problem->deed);
  } else if (self.grid_counter_ != nullptr && call.request.what == abi::service::atomic) {
    self.count_grid_arrival(call);
  }
  block.place = 0;
  return !problem;
}

void block_runner::count_grid_arrival(const service_call& call) {
  for_each_target(call, call.request.element_bytes,
                  [&](unsigned, abi::space, const std::byte* memory) {
                    grid_arrivals_ += memory == grid_counter_ ? 1 : 0;
                  });
}

[[gnu::noinline]] void block_runner::report(const abi::warp_state& warp, unsigned lane,
                                            const std::string& deed) {
  const auto& block = block_.block_index;
  const auto place = block_.place != 0 ? " at " + kernel_->places[block_.place] : "";
  failure_ = {errc::kernel_fault,
              fmt::format("the kernel {} failed{}: thread ({}, {}, {}) of block ({}, {}, {}) {}",
                          kernel_->name, place, warp.thread[0][lane], warp.thread[1][lane],
                          warp.thread[2][lane], block[0], block[1], block[2], deed),
              {},
              outcome::unknown};
}

} // namespace gpubridge::gpu::cpu
