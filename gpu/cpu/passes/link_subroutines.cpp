// A call is a branch that leaves the number of its site in a register, and a return is a branch
// back by that number. Each lane has a stack of its own, so lanes at different depths of a
// recursion run the same code together, and barriers, shuffles and cancels need nothing new.
//
// A subroutine may be entered again before it returns, so around its own calls it saves the
// registers that it still needs. The kernel itself never is, and keeps its registers as they are.
//
// `alloca` takes from the top of the same stack.

#include <algorithm>
#include <span>

#include "gpu/cpu/alignment.hpp"
#include "gpu/cpu/passes/passes.hpp"
#include "gpu/cpu/ptx/opcodes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using ptx::instruction;
using ptx::opcode;
using ptx::operand;

operand number(std::uint64_t value) {
  return operand::of_immediate(static_cast<std::int64_t>(value));
}

class linker {
public:
  explicit linker(kernel& code)
      : code_(code), live_in_(find_live(code)), top_(code.add_register(64)),
        link_(code.add_register(32)), first_entry_(code.label_count),
        sites_(code.subroutines.size()) {
    code.label_count += static_cast<std::uint32_t>(code.subroutines.size());
    for (const auto& step : code.code) {
      for (const auto target : step.targets) {
        sites_[target].push_back(step.label);
      }
    }
  }

  void run() {
    const auto old = std::exchange(code_.code, {});
    const auto routines = std::move(code_.subroutines);
    const auto end_of = [&](std::size_t next) {
      return next < routines.size() ? routines[next].first : old.size();
    };
    for (const auto& routine : routines) {
      addresses_.push_back(routine.address);
    }
    add("mov.b64", {top_}, {number(code_.local_bytes - abi::stack_bytes)});
    copy(std::span(old).first(end_of(0)), {});
    for (std::uint32_t index = 0; index < routines.size(); ++index) {
      const auto& routine = routines[index];
      const auto back = code_.add_register(32);
      enter(index, routine, back);
      const auto length = end_of(index + 1) - routine.first;
      copy(std::span(old).subspan(routine.first, length - 1), {routine.frame.id, back.id});
      leave(index, routine, back);
    }
  }

private:
  /// As if each call went straight on to the label after it.
  static std::vector<std::vector<ptx::register_id>> find_live(kernel unlinked) {
    split_blocks(unlinked);
    find_live_registers(unlinked);
    return std::move(unlinked.live_in);
  }

  void add(std::string_view spelling, std::vector<operand> outputs, std::vector<operand> inputs) {
    code_.code.push_back(ptx::make(spelling, std::move(outputs), std::move(inputs)));
  }

  operand test(std::string_view spelling, const operand& a, const operand& b) {
    const auto holds = code_.add_register(1);
    add(spelling, {holds}, {a, b});
    return holds;
  }

  void branch(std::uint32_t label, std::optional<operand> guard = {}) {
    code_.code.push_back({.op = opcode::branch, .guard = guard, .label = label});
  }

  operand argument(std::size_t index) {
    while (arguments_.size() <= index) {
      arguments_.push_back(code_.add_register(64));
    }
    return arguments_[index];
  }

  void grow_stack(std::uint64_t size_bytes, std::uint32_t place) {
    add("add.s64", {top_}, {top_, number(round_up(size_bytes, stack_alignment))});
    overflow_above(code_.local_bytes, top_, place);
  }

  void overflow_above(std::uint64_t limit, const operand& amount, std::uint32_t place) {
    code_.code.push_back({.op = opcode::trap,
                          .guard = test("setp.gt.u64", amount, number(limit)),
                          .place = place,
                          .service = abi::service::stack_overflow});
  }

  void align(const operand& to, const operand& from, std::uint64_t alignment) {
    add("add.s64", {to}, {from, number(alignment - 1)});
    add("and.b64", {to}, {to, number(0 - alignment)});
  }

  /// Gives the register that holds the address.
  operand allocate(const instruction& step, std::string_view widen) {
    const auto size = code_.add_register(64);
    const auto start = code_.add_register(64);
    add(widen, {size}, {step.inputs[0]});
    overflow_above(abi::stack_bytes, size, step.place); // So the sum cannot wrap.
    align(start, top_, step.inputs.size() > 1 ? step.inputs[1].bits_as(ptx::b64) : 1);
    add("add.s64", {top_}, {start, size});
    align(top_, top_, stack_alignment);
    overflow_above(code_.local_bytes, top_, step.place);
    return start;
  }

  void use_stack(const instruction& step) {
    const auto after = code_.label_count++;
    if (auto skip = step.guard) {
      skip->negated = !skip->negated;
      branch(after, skip);
    }
    const bool is_wide = step.types[0].bits == 64;
    const auto* const widen = is_wide ? "mov.b64" : "cvt.u64.u32";
    if (step.op == opcode::stack_restore) {
      add(widen, {top_}, step.inputs);
    } else {
      const auto address = step.op == opcode::stack_save ? top_ : allocate(step, widen);
      add(is_wide ? "mov.b64" : "cvt.u32.u64", step.outputs, {address});
    }
    code_.code.push_back({.op = opcode::label, .label = after});
  }

  void enter(std::uint32_t index, const subroutine& routine, const operand& back) {
    code_.code.push_back({.op = opcode::label, .label = first_entry_ + index});
    add("mov.b32", {back}, {link_});
    add("mov.b64", {routine.frame}, {top_});
    for (std::size_t i = 0; i < routine.parameters.size(); ++i) {
      add("mov.b64", {routine.parameters[i]}, {argument(i)});
    }
    grow_stack(routine.frame_bytes, 0);
  }

  void leave(std::uint32_t index, const subroutine& routine, const operand& back) {
    add("mov.b64", {top_}, {routine.frame});
    for (const auto site : sites_[index]) {
      branch(site, test("setp.eq.u32", back, number(site)));
    }
    // Only a thread that wrote over its stack gets here.
    code_.code.push_back({.op = opcode::trap, .service = abi::service::bad_call});
  }

  /// `own` are the registers that a subroutine needs to return, and is empty for the kernel.
  void copy(std::span<const instruction> body, const std::set<ptx::register_id>& own) {
    for (std::size_t i = 0; i < body.size(); ++i) {
      const auto& step = body[i];
      if (step.uses_stack()) {
        use_stack(step);
        continue;
      }
      if (step.op != opcode::call) {
        code_.code.push_back(step);
        continue;
      }
      ++i; // The label after it moves to before the registers are restored.
      auto saved = own;
      if (!own.empty()) {
        saved.insert(live_in_[step.label + 1].begin(), live_in_[step.label + 1].end());
      }
      call(step, saved);
    }
  }

  void call(const instruction& step, const std::set<ptx::register_id>& saved) {
    std::uint64_t size_bytes = 0;
    std::vector<std::pair<operand, std::uint64_t>> slots;
    for (const auto reg : saved) {
      const auto width = std::max(code_.register_bits[reg] / 8, abi::local_word_bytes);
      slots.emplace_back(operand::of_register(reg), append_aligned(size_bytes, width, width));
    }
    size_bytes = round_up(size_bytes, stack_alignment);
    if (size_bytes > 0) {
      grow_stack(size_bytes, step.place);
    }
    for (const auto& [reg, offset] : slots) {
      move(opcode::store, reg, offset - size_bytes);
    }
    dispatch(step);
    code_.code.push_back({.op = opcode::label, .label = step.label});
    for (const auto& [reg, offset] : slots) {
      move(opcode::load, reg, offset - size_bytes);
    }
    add("sub.s64", {top_}, {top_, number(size_bytes)});
  }

  void move(opcode direction, const operand& reg, std::uint64_t offset) {
    auto step = direction == opcode::load ? ptx::make("ld.local.b32", {reg}, {top_})
                                          : ptx::make("st.local.b32", {}, {top_, reg});
    step.types[0].bits = std::max(code_.register_bits[reg.id], 32U);
    step.offset = static_cast<std::int64_t>(offset);
    code_.code.push_back(std::move(step));
  }

  /// The inputs are the addresses of the parameters and results, and last that of the function.
  void dispatch(const instruction& step) {
    for (std::size_t i = 0; i + 1 < step.inputs.size(); ++i) {
      add("mov.b64", {argument(i)}, {step.inputs[i]});
    }
    add("mov.b32", {link_}, {number(step.label)});
    if (!step.callee.empty()) {
      branch(first_entry_ + step.targets.front());
      return;
    }
    for (const auto target : step.targets) {
      branch(first_entry_ + target,
             test("setp.eq.u64", step.inputs.back(), operand::of_immediate(addresses_[target])));
    }
    code_.code.push_back(
        {.op = opcode::trap, .place = step.place, .service = abi::service::bad_call});
  }

  kernel& code_;
  /// By block, and label `n` starts block `n + 1`.
  std::vector<std::vector<ptx::register_id>> live_in_;
  operand top_;
  operand link_;
  std::vector<operand> arguments_;
  std::uint32_t first_entry_;
  std::vector<std::int64_t> addresses_;
  /// For each subroutine, the labels that it may return to.
  std::vector<std::vector<std::uint32_t>> sites_;
};

} // namespace

void link_subroutines(kernel& code) {
  if (std::ranges::count(code.code, opcode::call, &instruction::op) > 0 ||
      std::ranges::any_of(code.code, &instruction::uses_stack)) {
    linker(code).run();
  }
}

} // namespace gpubridge::gpu::cpu
