// The parameters of a call live in local memory, where the callee finds them in place.

#include <algorithm>

#include "gpu/cpu/alignment.hpp"
#include "gpu/cpu/passes/call_graph.hpp"
#include "gpu/cpu/passes/library_calls.hpp"
#include "gpu/cpu/passes/passes.hpp"
#include "gpu/cpu/passes/shared_layout.hpp"
#include "gpu/cpu/ptx/opcodes.hpp"
#include "messages/missing_definition.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using ptx::instruction;
using ptx::opcode;
using ptx::operand;
using ptx::space;

// These bound the translation's time and memory, and the stack that the generated code takes.
constexpr std::size_t max_instructions = 200'000;
constexpr std::size_t max_registers = 200'000;
constexpr std::size_t max_call_depth = 64;
/// Past this size, slower calls are worth a shorter translation.
constexpr std::size_t large_instructions = 20'000;

struct location {
  space where = space::generic;
  std::uint64_t offset = 0;
  /// In a subroutine, the register that the offset counts from.
  std::optional<operand> base{};
};

/// One copy of a function.
struct instance {
  const ptx::function& function;
  std::vector<std::optional<location>> variables{function.variables.size()};
  ptx::register_id first_register = 0;
  std::uint32_t first_label = 0;
  /// The end of its local memory.
  std::uint64_t stack_top = 0;
  std::optional<operand> frame{};
};

class inliner {
public:
  inliner(const ptx::module& module, const variable_layout& layout, std::size_t max_depth)
      : module_(module), layout_(layout), max_depth_(max_depth), graph_(module) {}

  kernel run(const ptx::function& entry) {
    instance top{entry};
    for (const auto index : entry.parameters) {
      top.variables[index] = {space::parameter, kernel_.argument_bytes};
      kernel_.argument_offsets.push_back(kernel_.argument_bytes);
      kernel_.argument_bytes += entry.variables[index].size_bytes;
    }
    kernel_.local_bytes = expand_whole(top);
    if (has_stack_) {
      kernel_.local_bytes = round_up(kernel_.local_bytes, stack_alignment) + abi::stack_bytes;
    }
    // Each may add more.
    while (kernel_.subroutines.size() < subroutines_.size()) {
      expand_subroutine(*subroutines_[kernel_.subroutines.size()]);
    }
    shared_.finish(kernel_);
    if (kernel_.shared_bytes > abi::max_shared_bytes) {
      refuse("more than " + std::to_string(abi::max_shared_bytes) + " bytes of shared memory");
    }
    if (kernel_.local_bytes > abi::max_local_bytes) {
      refuse("more than " + std::to_string(abi::max_local_bytes) + " bytes of local memory");
    }
    return std::move(kernel_);
  }

private:
  /// Gives the size of its local memory, with that of all that it inlines.
  std::uint64_t expand_whole(instance& copy) {
    expand(copy);
    kernel_.code.push_back({.op = opcode::exit});
    return round_up(std::exchange(frame_bytes_, 0), abi::local_word_bytes);
  }

  void expand_subroutine(const ptx::function& function) {
    subroutine made{ptx::function_address(function.name), kernel_.code.size(),
                    kernel_.add_register(64)};
    instance copy{.function = function, .frame = made.frame};
    for (const auto* list : {&function.parameters, &function.results}) {
      for (const auto index : *list) {
        made.parameters.push_back(kernel_.add_register(64));
        copy.variables[index] = {space::local, 0, made.parameters.back()};
      }
    }
    made.frame_bytes = expand_whole(copy);
    kernel_.subroutines.push_back(std::move(made));
  }

  void expand(instance& copy) {
    const auto& function = copy.function;
    for (const auto& [feature, place] : function.unsupported) {
      refuse(feature, place);
    }
    auto& registers = kernel_.register_bits;
    copy.first_register = static_cast<ptx::register_id>(registers.size());
    registers.insert(registers.end(), function.register_bits.begin(), function.register_bits.end());
    copy.first_label = kernel_.label_count;
    kernel_.label_count += function.label_count + 1;
    place_locals(copy);
    std::optional<operand> top_at_entry;
    if (std::ranges::any_of(function.body, &instruction::uses_stack)) {
      has_stack_ = true;
      top_at_entry = kernel_.add_register(64);
      kernel_.code.push_back(ptx::make("stacksave.u64", {*top_at_entry}, {}));
    }

    ++depth_;
    for (const auto& step : function.body) {
      if (kernel_.code.size() > max_instructions || registers.size() > max_registers) {
        refuse("more than " + std::to_string(max_instructions) + " instructions or registers");
        break;
      }
      append(copy, step);
    }
    --depth_;
    kernel_.code.push_back({.op = opcode::label, .label = copy.first_label + function.label_count});
    if (top_at_entry) {
      kernel_.code.push_back(ptx::make("stackrestore.u64", {}, {*top_at_entry}));
    }
  }

  void place_locals(instance& copy) {
    for (std::size_t i = 0; i < copy.variables.size(); ++i) {
      const auto& variable = copy.function.variables[i];
      if (!copy.variables[i] && variable.where >= space::local) {
        copy.variables[i] = {
            space::local, append_aligned(copy.stack_top, variable.size_bytes, variable.alignment),
            copy.frame};
      }
    }
    frame_bytes_ = std::max(frame_bytes_, copy.stack_top);
  }

  void append(const instance& copy, instruction step) {
    if (step.guard) {
      rename(copy, *step.guard);
    }
    if (step.op == opcode::call) {
      append_call(copy, step);
      return;
    }
    if (step.op == opcode::ret) {
      step.op = opcode::branch;
      step.label = copy.function.label_count;
    }
    step.label += copy.first_label;
    for (auto& output : step.outputs) {
      rename(copy, output);
    }
    std::vector<std::size_t> dynamic_inputs;
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (is_dynamic_shared(step.inputs[i])) {
        dynamic_inputs.push_back(i);
      }
      const auto where = rename(copy, step.inputs[i]);
      if (where && i == 0 && (step.is_access() || step.op == opcode::cvta)) {
        step.where = *where;
      }
    }
    for (const auto input : dynamic_inputs) {
      shared_.note_dynamic_use(kernel_.code.size(), input);
    }
    kernel_.code.push_back(std::move(step));
  }

  void append_call(const instance& caller, const instruction& call) {
    const auto after = kernel_.label_count++;
    if (auto skip = call.guard) {
      skip->negated = !skip->negated;
      kernel_.code.push_back({.op = opcode::branch, .guard = skip, .label = after});
    }
    const auto* const callee = graph_.find(call.callee);
    if (call.callee.empty()) {
      append_subroutine_call(caller, call, graph_.candidates(caller.function, call));
    } else if (callee == nullptr) {
      if (!append_library_call(kernel_, call, [&](operand& used) { rename(caller, used); })) {
        refuse_undefined(call);
      }
    } else if (depth_ > max_depth_ || graph_.is_recursive(*callee)) {
      append_subroutine_call(caller, call, {callee});
    } else {
      instance copy{.function = *callee, .stack_top = caller.stack_top, .frame = caller.frame};
      bind(caller, call.inputs, copy, callee->parameters);
      bind(caller, call.outputs, copy, callee->results);
      expand(copy);
    }
    kernel_.code.push_back({.op = opcode::label, .label = after});
  }

  /// Leaves a call for `link_subroutines`, which returns to its label.
  void append_subroutine_call(const instance& caller, const instruction& call,
                              const std::vector<const ptx::function*>& callees) {
    instruction made{.op = opcode::call,
                     .inputs = call.inputs,
                     .label = kernel_.label_count++,
                     .callee = call.callee,
                     .place = call.place};
    if (!call.callee.empty()) {
      made.inputs.push_back(operand::of_immediate(ptx::function_address(call.callee)));
    }
    made.inputs.insert(made.inputs.end() - 1, call.outputs.begin(), call.outputs.end());
    for (auto& input : made.inputs) {
      if (!rename(caller, input) && &input != &made.inputs.back()) {
        refuse("parameters in registers");
      }
    }
    for (const auto* callee : callees) {
      const auto known = std::ranges::find(subroutines_, callee);
      made.targets.push_back(static_cast<std::uint32_t>(known - subroutines_.begin()));
      if (known == subroutines_.end()) {
        subroutines_.push_back(callee);
      }
    }
    has_stack_ = true;
    const auto back = made.label;
    kernel_.code.push_back(std::move(made));
    kernel_.code.push_back({.op = opcode::label, .label = back});
  }

  void bind(const instance& caller, const std::vector<operand>& arguments, instance& callee,
            const std::vector<std::uint32_t>& parameters) {
    for (std::size_t i = 0; i < std::min(arguments.size(), parameters.size()); ++i) {
      if (arguments[i].is == operand::form::function_variable) {
        callee.variables[parameters[i]] = caller.variables[arguments[i].id];
      } else {
        refuse("parameters in registers");
      }
    }
  }

  void refuse_undefined(const instruction& call) {
    if (const auto feature = ptx::feature_name(call.callee); feature != call.callee) {
      refuse(feature);
    } else if (feature.starts_with("__") || feature.starts_with("cuda")) {
      refuse("the external function " + feature); // A GPU's driver or runtime may have it.
    } else {
      refuse(demangled(feature), call.place, messages::missing_definition_suffix);
    }
  }

  /// Makes an operand the kernel's own. For a variable, it returns the space of the address.
  std::optional<space> rename(const instance& copy, operand& used) {
    location found;
    if (used.is == operand::form::module_variable) {
      found = locate(module_.variables[used.id], layout_.offsets[used.id]);
    } else if (used.is == operand::form::function_variable) {
      const auto& placed = copy.variables[used.id];
      found = placed ? *placed : locate(copy.function.variables[used.id], std::nullopt);
    } else {
      used.id += used.is_register() ? copy.first_register : 0;
      return std::nullopt;
    }
    if (found.base) {
      const auto offset =
          operand::of_immediate(static_cast<std::int64_t>(found.offset + used.value));
      used = kernel_.add_register(64);
      kernel_.code.push_back(ptx::make("add.s64", {used}, {*found.base, offset}));
      return found.where;
    }
    used.is = found.where == space::global ? operand::form::image_offset : operand::form::immediate;
    used.value = static_cast<std::int64_t>(found.offset + used.value);
    return found.where;
  }

  location locate(const ptx::variable& variable, std::optional<std::uint64_t> image_offset) {
    if (!variable.unsupported.empty()) {
      refuse(std::string(variable.unsupported));
    }
    if (variable.where == space::shared) {
      return {space::shared, shared_.offset_of(variable)};
    }
    if (variable.external) {
      refuse(demangled(variable.name), 0, messages::missing_definition_suffix);
    } else if (!image_offset) {
      refuse("the function-scope variable " + std::string(variable.name));
    }
    return {space::global, image_offset.value_or(0)};
  }

  bool is_dynamic_shared(const operand& used) const {
    return used.is == operand::form::module_variable && module_.variables[used.id].external &&
           module_.variables[used.id].where == space::shared;
  }

  /// Only the first use of a feature is listed.
  void refuse(const std::string& feature, std::uint32_t place = 0, std::string_view suffix = {}) {
    if (refused_.insert(feature).second) {
      kernel_.unsupported.insert(feature + (place != 0 ? " at " + module_.places[place] : "") +
                                 std::string(suffix));
    }
  }

  const ptx::module& module_;
  const variable_layout& layout_;
  std::size_t max_depth_;
  call_graph graph_;
  kernel kernel_;
  std::size_t depth_ = 0;
  std::uint64_t frame_bytes_ = 0;
  std::vector<const ptx::function*> subroutines_;
  bool has_stack_ = false;
  std::set<std::string> refused_;
  shared_layout shared_;
};

} // namespace

kernel inline_calls(const ptx::module& module, const ptx::function& entry,
                    const variable_layout& variables) {
  auto inlined = inliner(module, variables, max_call_depth).run(entry);
  if (inlined.code.size() > large_instructions) {
    auto called = inliner(module, variables, 0).run(entry);
    if (called.code.size() < inlined.code.size() / 2) {
      return called;
    }
  }
  return inlined;
}

} // namespace gpubridge::gpu::cpu
