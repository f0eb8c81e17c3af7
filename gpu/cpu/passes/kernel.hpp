#pragma once

// A kernel on its way from PTX to LLVM: first one list of instructions, then a graph of blocks.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gpu/cpu/pointer_argument.hpp"
#include "gpu/cpu/ptx/syntax.hpp"

namespace gpubridge::gpu::cpu {

using block_id = std::uint32_t;

/// Where lanes go to exit.
inline constexpr block_id no_block = 0xffffffff;

/// Consecutive blocks.
struct block_run {
  block_id first = 0;
  block_id last = 0;
};

/// `id` comes after all that the runs have.
inline void add_to_runs(std::vector<block_run>& runs, block_id id) {
  if (!runs.empty() && runs.back().last + 1 == id) {
    runs.back().last = id;
  } else {
    runs.push_back({id, id});
  }
}

struct block {
  std::vector<ptx::instruction> body{};
  /// Lanes for which it holds go to `taken`, and the others to `next`.
  std::optional<ptx::operand> condition{};
  block_id taken = no_block;
  block_id next = no_block;
  /// What lanes may wait for on their way to `next`, which no other block leads to. For a
  /// meeting, the last instruction is the collective.
  abi::wait wait = abi::wait::none;
  /// The source line of the barrier, if they wait at one.
  std::uint32_t wait_place = 0;
  /// It is the one way back to the top of a loop.
  bool is_latch = false;
  /// It lies in a loop that one segment can hold, where a kernel may well spend its time.
  bool in_short_loop = false;

  std::vector<block_id> successors() const {
    std::vector<block_id> found;
    for (const auto target : {next, taken}) {
      if (target != no_block) {
        found.push_back(target);
      }
    }
    return found;
  }
};

/// A function that is called rather than inlined.
struct subroutine {
  std::int64_t address = 0;
  /// Where its code starts in the list, after the `exit` that ends the code before it.
  std::size_t first = 0;
  /// These hold the local addresses of its frame, and of its parameters and then its results.
  ptx::operand frame{};
  std::vector<ptx::operand> parameters{};
  std::uint64_t frame_bytes = 0;
};

/// Frames start at multiples of this, which suits the widest access.
inline constexpr std::uint64_t stack_alignment = 32;

struct kernel {
  std::vector<unsigned> register_bits;
  /// Until `split_blocks`.
  std::vector<ptx::instruction> code;
  std::uint32_t label_count = 0;
  /// Until `link_subroutines`.
  std::vector<subroutine> subroutines;
  /// From `split_blocks` on; the first is the entry.
  std::vector<block> blocks;
  /// For each block, the registers whose values it or a later one reads, in ascending order.
  std::vector<std::vector<ptx::register_id>> live_in;
  /// The same the other way round: for each register, those blocks.
  std::vector<std::vector<block_run>> live_runs;
  /// The first block of each run that becomes a function of its own, in ascending order.
  std::vector<block_id> segment_starts{0};

  /// Where each parameter starts.
  std::vector<std::uint64_t> argument_offsets;
  std::uint64_t argument_bytes = 0;
  std::uint64_t shared_bytes = 0;
  /// With subroutines or `alloca`, the last `abi::stack_bytes` of it are the stack.
  std::uint64_t local_bytes = 0;
  /// Whether a generic address may point to a thread's own memory.
  bool exposes_local_memory = false;
  /// Whether each global access is checked against its own buffer, and each shared one for races.
  bool checks_bounds = false;
  /// What the bits of `instruction::origins` stand for.
  std::vector<pointer_argument> pointers;
  std::set<std::string> unsupported;

  /// The translation of such a kernel gives up a little speed to save much time.
  bool is_long() const { return segment_starts.size() > 1; }

  std::size_t segment_of(block_id id) const {
    return std::ranges::upper_bound(segment_starts, id) - segment_starts.begin() - 1;
  }

  block_id segment_end(std::size_t segment) const {
    return segment + 1 < segment_starts.size() ? segment_starts[segment + 1]
                                               : static_cast<block_id>(blocks.size());
  }

  /// For each register, the instructions that write it.
  std::vector<unsigned> count_writes() const {
    std::vector<unsigned> writes(register_bits.size());
    for (const auto& step : code) {
      for (const auto& output : step.outputs) {
        if (output.is_register()) {
          ++writes[output.id];
        }
      }
    }
    return writes;
  }

  ptx::operand add_register(unsigned bits) {
    register_bits.push_back(bits);
    return ptx::operand::of_register(static_cast<ptx::register_id>(register_bits.size() - 1));
  }
};

/// Bits for each register, which spread from the inputs of instructions to their outputs.
class register_marks {
public:
  /// `rule(step, inherited)` gives what the outputs get, from the marks of all the inputs.
  template <class Rule>
  register_marks(const kernel& code, Rule rule) : marks_(code.register_bits.size()) {
    for (bool changed = true; std::exchange(changed, false);) {
      for (const auto& each : code.blocks) {
        for (const auto& step : each.body) {
          changed |= add(step.outputs, rule(step, of(step.inputs)));
        }
      }
    }
  }

  std::uint64_t of(const ptx::operand& used) const {
    return used.is_register() ? marks_[used.id] : 0;
  }

private:
  std::uint64_t of(const std::vector<ptx::operand>& inputs) const {
    std::uint64_t found = 0;
    for (const auto& input : inputs) {
      found |= of(input);
    }
    return found;
  }

  bool add(const std::vector<ptx::operand>& outputs, std::uint64_t added) {
    bool changed = false;
    for (const auto& output : outputs) {
      if (output.is_register() && (added & ~marks_[output.id]) != 0) {
        marks_[output.id] |= added;
        changed = true;
      }
    }
    return changed;
  }

  std::vector<std::uint64_t> marks_;
};

/// For each block, the blocks that lead to it.
inline std::vector<std::vector<block_id>> predecessors(const std::vector<block>& blocks) {
  std::vector<std::vector<block_id>> found(blocks.size());
  for (block_id id = 0; id < blocks.size(); ++id) {
    for (const auto target : blocks[id].successors()) {
      found[target].push_back(id);
    }
  }
  return found;
}

} // namespace gpubridge::gpu::cpu
