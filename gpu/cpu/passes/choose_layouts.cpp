// The shape of a block is not known until the launch, so a kernel may need several layouts.
//
// Vectors lose where each thread follows data of its own, as through the rows of a sparse matrix:
// a gather is no faster than its loads one by one, and a loop runs as long as its slowest lane.

#include <algorithm>
#include <cmath>

#include "gpu/cpu/passes/divergence.hpp"
#include "gpu/cpu/passes/passes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using ptx::instruction;
using ptx::opcode;

/// Rough cycles.
struct cost {
  double for_warp;
  double for_thread;
};

constexpr cost simple_operation{1, 0.3};
constexpr cost long_operation{16, 4};
constexpr cost ordered_access{2, 1};
constexpr cost scattered_access{45, 1};
constexpr cost start{10, 6};
constexpr double turns_of_loop = 8;
constexpr int max_counted_depth = 4;
/// The turns of a warp's slowest lane, over those of an average one.
constexpr double imbalance = 2;
/// Past this size, whole warps gain too little on half ones to be worth their translation.
constexpr std::size_t large_instructions = 200;

struct loop_nest {
  int depth = 0;
  /// Whether data decides when a lane leaves one of the loops.
  bool is_uneven = false;
};

std::vector<loop_nest> find_loops(const kernel& code, const register_marks& from_data) {
  std::vector<loop_nest> nests(code.blocks.size());
  for (block_id latch = 0; latch < code.blocks.size(); ++latch) {
    if (!code.blocks[latch].is_latch) {
      continue;
    }
    const auto head = code.blocks[latch].next;
    const bool is_uneven =
        std::any_of(&code.blocks[head], &code.blocks[latch], [&](const block& member) {
          return member.condition && from_data.of(*member.condition) != 0 &&
                 std::max(member.next, member.taken) > latch;
        });
    for (auto id = head; id <= latch; ++id) {
      nests[id] = {nests[id].depth + 1, nests[id].is_uneven || is_uneven};
    }
  }
  return nests;
}

cost cost_of(const instruction& step, const register_marks& from_data) {
  if (step.is_access()) {
    // Other addresses that vary often turn out to be consecutive.
    return from_data.of(step.inputs[0]) != 0 ? scattered_access : ordered_access;
  }
  return step.op == opcode::div || step.op == opcode::rem || step.op >= opcode::rcp
             ? long_operation
             : simple_operation;
}

template <class Test>
bool has_instruction(const kernel& code, Test holds) {
  return std::ranges::any_of(
      code.blocks, [&](const block& each) { return std::ranges::any_of(each.body, holds); });
}

template <class Test>
bool reads_special(const kernel& code, Test holds) {
  return has_instruction(code, [&](const instruction& step) {
    return std::ranges::any_of(step.inputs, [&](const ptx::operand& used) {
      return used.is == ptx::operand::form::special &&
             holds(static_cast<ptx::special>(used.id), used.value);
    });
  });
}

/// Whether the results can depend on which threads share a warp.
bool observes_warps(const kernel& code) {
  const auto involves_warp = [](const instruction& step) {
    // Older code has a warp's threads trade values this way, without any barrier.
    const bool counts_on_lockstep = step.has("volatile") && step.where == ptx::space::shared;
    // Only named barriers are left as instructions, and they count warps.
    return step.op >= opcode::activemask || step.op == opcode::barrier || counts_on_lockstep;
  };
  return has_instruction(code, involves_warp) ||
         reads_special(code, [](auto which, auto) { return which >= ptx::special::laneid; });
}

bool is_faster_as_scalars(const kernel& code) {
  const auto waits = [](const block& each) { return each.wait != abi::wait::none; };
  if (code.local_bytes > 0 || code.exposes_local_memory ||
      std::ranges::any_of(code.blocks, waits)) {
    return false;
  }
  const divergence flow(code, abi::warp_layout::rows);
  const register_marks from_data(code, [&](const instruction& step, std::uint64_t inherited) {
    return step.is_access() && !flow.shapes().of_result(step).is_uniform() ? 1 : inherited;
  });
  const auto nests = find_loops(code, from_data);
  auto total = start;
  for (block_id id = 0; id < code.blocks.size(); ++id) {
    const auto turns = std::pow(turns_of_loop, std::min(nests[id].depth, max_counted_depth));
    for (const auto& step : code.blocks[id].body) {
      const auto each = cost_of(step, from_data);
      total.for_warp += each.for_warp * turns * (nests[id].is_uneven ? imbalance : 1);
      total.for_thread += each.for_thread * turns;
    }
  }
  return total.for_thread * abi::warp_size < total.for_warp;
}

} // namespace

std::vector<abi::warp_layout> choose_layouts(const kernel& code) {
  using enum abi::warp_layout;
  if (code.checks_bounds) {
    return {packed};
  }
  if (observes_warps(code)) {
    return {rows, packed};
  }
  if (is_faster_as_scalars(code)) {
    return {single};
  }
  if (!reads_special(
          code, [](auto which, auto axis) { return which == ptx::special::tid && axis > 0; })) {
    return {rows};
  }
  // Blocks of two dimensions are often 16 threads wide.
  std::size_t size = 0;
  for (const auto& each : code.blocks) {
    size += each.body.size();
  }
  return size > large_instructions ? std::vector{halves} : std::vector{rows, halves};
}

} // namespace gpubridge::gpu::cpu
