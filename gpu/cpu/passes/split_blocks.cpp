#include <utility>

#include "gpu/cpu/passes/passes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using ptx::instruction;
using ptx::opcode;

class splitter {
public:
  /// Block 0 is the entry, and label `n` starts block `n + 1`.
  explicit splitter(std::uint32_t label_count) : blocks_(label_count + 1) {}

  std::vector<block> run(std::vector<instruction> code) {
    for (auto& step : code) {
      add(std::move(step));
    }
    for (auto& from : blocks_) {
      if (from.wait == abi::wait::none) {
        from.next = skip_empty(from.next);
        from.taken = skip_empty(from.taken);
      }
    }
    return std::move(blocks_);
  }

private:
  void add(instruction step) {
    if (step.op == opcode::label) {
      continue_in(step.label + 1);
    } else if (step.op == opcode::branch || step.op == opcode::exit) {
      leave(step.guard, step.op == opcode::exit ? no_block : step.label + 1);
    } else if (auto skip = std::exchange(step.guard, std::nullopt)) {
      const auto after = new_block();
      skip->negated = !skip->negated;
      leave(skip, after);
      add_unguarded(std::move(step));
      continue_in(after);
    } else {
      add_unguarded(std::move(step));
    }
  }

  void add_unguarded(instruction step) {
    if (step.op == opcode::barrier) {
      add_barrier(step);
      return;
    }
    const bool collective = step.is_collective();
    const bool fatal = step.op == opcode::trap;
    blocks_[current_].body.push_back(std::move(step));
    if (collective) {
      wait_for(abi::wait::meeting);
    } else if (fatal) {
      leave(std::nullopt, no_block);
    }
  }

  /// Its inputs are the barrier's number, a count of threads if any, and last any predicate.
  void add_barrier(const instruction& step) {
    const bool reduces = !step.outputs.empty();
    const auto& id = step.inputs[0];
    const bool counts = step.inputs.size() > (reduces ? 2 : 1);
    blocks_[current_].wait_place = step.place;
    if (reduces) {
      blocks_[current_].body.push_back(
          {.op = opcode::barrier_vote, .inputs = {id, step.inputs.back()}});
    }
    if (counts || !id.is_immediate() || id.value != 0) {
      blocks_[current_].body.push_back(
          {.op = opcode::barrier,
           .inputs = {id, counts ? step.inputs[1] : ptx::operand::of_immediate(0)}});
      wait_for(step.has("arrive") ? abi::wait::arrival : abi::wait::named_barrier);
    } else {
      const bool aligned = step.name() == "bar" || step.has("aligned");
      wait_for(aligned ? abi::wait::aligned_barrier : abi::wait::barrier);
    }
    if (reduces) {
      blocks_[current_].body.push_back({.op = opcode::barrier_result,
                                        .spelling = step.spelling,
                                        .outputs = step.outputs,
                                        .inputs = {id}});
    }
  }

  void wait_for(abi::wait reason) {
    blocks_[current_].wait = reason;
    continue_in(new_block());
  }

  void leave(const std::optional<ptx::operand>& condition, block_id target) {
    const auto rest = new_block();
    auto& from = blocks_[current_];
    from.condition = condition;
    from.taken = condition ? target : no_block;
    from.next = condition ? rest : target;
    current_ = rest;
  }

  void continue_in(block_id id) {
    blocks_[current_].next = id;
    current_ = id;
  }

  block_id new_block() {
    blocks_.emplace_back();
    return static_cast<block_id>(blocks_.size() - 1);
  }

  /// Above all, this lets lanes that branch to a bare `ret` exit at once instead of waiting there.
  block_id skip_empty(block_id id) const {
    constexpr int max_hops = 64; // Empty blocks can form a cycle.
    for (int hop = 0; hop < max_hops && id != no_block; ++hop) {
      const auto& target = blocks_[id];
      if (!target.body.empty() || target.condition || target.wait != abi::wait::none) {
        break;
      }
      id = target.next;
    }
    return id;
  }

  std::vector<block> blocks_;
  block_id current_ = 0;
};

} // namespace

void split_blocks(kernel& code) {
  code.blocks = splitter(code.label_count).run(std::exchange(code.code, {}));
}

} // namespace gpubridge::gpu::cpu
