#include "gpu/cpu/ptx/function_parser.hpp"

#include <algorithm>
#include <utility>

#include "gpu/cpu/ptx/expansion.hpp"
#include "gpu/cpu/ptx/opcodes.hpp"
#include "gpu/cpu/ptx/scopes.hpp"

namespace gpubridge::gpu::cpu::ptx {
namespace {

constexpr std::uint64_t max_count = 0xffffffff;

/// Whether PTX defines a register of this name, which the translator may still not implement.
bool is_predefined(std::string_view name) {
  constexpr std::string_view prefixes[] = {
      "%envreg", "%pm",          "%cluster",    "%ncluster",  "%is_explicit",   "%gridid",
      "%clock",  "%globaltimer", "%total_smem", "%aggr_smem", "%reserved_smem", "%current_graph"};
  return std::ranges::any_of(prefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

/// The `b2` of `r.b2`, with which a video instruction picks bytes or half words; else empty.
std::string_view selector_of(std::string_view name) {
  const auto last = name.substr(std::min(name.rfind('.'), name.size() - 1) + 1);
  const bool selects = last.size() > 1 && (last[0] == 'b' || last[0] == 'h') &&
                       last.find_first_not_of("01234567", 1) == std::string_view::npos;
  return selects ? last : std::string_view();
}

/// Whether the operands that came in braces or as `a|b` are as many as the instruction takes.
bool has_valid_vectors(const instruction& parsed, unsigned written_inputs) {
  const auto outputs = parsed.outputs.size();
  const auto inputs = parsed.inputs.size();
  switch (parsed.op) {
  case opcode::load: return outputs == parsed.vector_size() && inputs == 1;
  case opcode::store: return inputs == parsed.vector_size() + 1;
  case opcode::atomic:
    return parsed.vector_size() == 1 ? outputs <= 1 && inputs == written_inputs
                                     : (outputs == 0 || outputs == parsed.vector_size()) &&
                                           inputs == parsed.vector_size() + 1 && !parsed.has("cas");
  case opcode::mov: {
    const auto parts = outputs * inputs;
    return parts == 1 || (std::min(outputs, inputs) == 1 && (parts == 2 || parts == 4) &&
                          parsed.types[0].bits >= 8 * parts);
  }
  case opcode::setp:
  case opcode::shfl:
  case opcode::match: return outputs <= 2 && inputs == written_inputs;
  case opcode::stack_allocate:
    return outputs == 1 && inputs == written_inputs &&
           (inputs == 1 || (parsed.inputs[1].is_immediate() &&
                            std::has_single_bit(parsed.inputs[1].bits_as(b64))));
  default: return outputs <= 1 && inputs == written_inputs;
  }
}

class function_parser {
public:
  function_parser(lexer& in, module_scope& outer) : in_(in), outer_(outer) {}

  function run() {
    function_.is_kernel = in_.take() == ".entry";
    function_.results = parse_parameters();
    function_.name = in_.take_name();
    outer_.functions.insert(function_.name);
    function_.parameters = parse_parameters();
    while (in_.at_directive()) {
      parse_attribute();
    }
    if (!in_.accept(";")) {
      parse_body();
    }
    return std::move(function_);
  }

private:
  std::vector<std::uint32_t> parse_parameters() {
    std::vector<std::uint32_t> list;
    if (!in_.accept("(")) {
      return list;
    }
    while (in_.before(")")) {
      if (in_.accept(".reg")) {
        refuse("parameters in registers");
      } else {
        in_.expect(".param");
      }
      const auto declared = parse_declared_type(in_);
      list.push_back(
          names_.declare_variable(parse_variable(in_, space::parameter, declared, outer_)));
      in_.accept(",");
    }
    return list;
  }

  void parse_attribute() {
    const auto attribute = in_.take();
    if (attribute == ".pragma") {
      in_.skip_past(";");
      return;
    }
    std::uint64_t product = 1;
    while (!in_.at_end() && !in_.at_directive() && in_.peek() != "{" && in_.peek() != ";") {
      product = std::min(product * in_.take_count(max_count), max_count);
      in_.accept(",");
    }
    if (attribute == ".maxntid" || attribute == ".reqntid") {
      function_.thread_limit = product;
    } else if (attribute == ".explicitcluster" || attribute == ".reqnctapercluster") {
      refuse("thread block clusters");
    }
  }

  void parse_body() {
    function_.has_body = true;
    in_.expect("{");
    names_.open();
    while (names_.depth() > 1) {
      if (!in_.before("}")) {
        names_.close();
      } else if (in_.accept("{")) {
        names_.open();
      } else if (in_.at_directive()) {
        parse_directive();
      } else if (!in_.accept(";")) {
        parse_statement();
      }
    }
    if (const auto label = names_.missing_label()) {
      in_.complain("there is no label '" + std::string(*label) + '\'');
    }
  }

  void parse_directive() {
    if (in_.accept(".loc")) {
      const auto place = outer_.lines.parse_place(in_);
      place_ = place != 0 ? place : place_;
    } else if (in_.accept(".pragma")) {
      in_.skip_past(";");
    } else if (in_.accept(".reg")) {
      parse_registers();
    } else if (const auto where = find_space(in_.peek().substr(1))) {
      in_.take();
      const auto declared = parse_declared_type(in_);
      do {
        names_.declare_variable(parse_variable(in_, *where, declared, outer_));
      } while (in_.accept(","));
      in_.expect(";");
    } else {
      in_.complain_expected("a declaration or an instruction");
    }
  }

  void parse_registers() {
    const auto declared = parse_declared_type(in_);
    if (declared.vector_size > 1) {
      refuse("vector registers");
    }
    do {
      const auto name = in_.take_name();
      if (in_.accept("<")) {
        names_.declare_registers(name, in_.take_count(max_count), declared.element.bits);
        in_.expect(">");
      } else {
        names_.declare_register(name, declared.element.bits);
      }
    } while (in_.accept(","));
    in_.expect(";");
  }

  void parse_statement() {
    std::optional<operand> guard;
    if (in_.accept("@")) {
      guard = parse_operand();
    }
    const auto word = in_.take_name();
    if (in_.accept(":")) {
      parse_label(word);
      return;
    }
    auto decoded = decode(word);
    if (!decoded) {
      parse_expandable({.spelling = word, .guard = guard, .place = place_});
      return;
    }
    decoded->blank.guard = guard;
    decoded->blank.place = place_;
    if (decoded->blank.name() == "brx") {
      parse_jump_table(guard);
    } else if (decoded->blank.op == opcode::branch) {
      add_branch(in_.take_name(), guard);
    } else if (decoded->blank.op == opcode::call) {
      parse_call(std::move(decoded->blank));
    } else {
      parse_operands(std::move(*decoded));
    }
    in_.expect(";");
  }

  void parse_expandable(const instruction& original) {
    const auto* const form = find_expandable(original.spelling);
    if (form == nullptr) {
      const auto feature = feature_name(original.spelling);
      refuse(feature, feature == original.spelling ? place_ : 0);
      in_.skip_past(";");
      return;
    }
    std::vector<written_operand> operands;
    while (!in_.at_end() && in_.peek() != ";") {
      if (!operands.empty()) {
        in_.expect(",");
      }
      operands.push_back(parse_written());
    }
    const auto outcome = expand(*form, function_, original, std::move(operands));
    if (outcome == verdict::unsupported) {
      refuse(std::string(original.spelling), place_);
    } else if (outcome == verdict::bad_operands) {
      in_.complain("the operands do not fit " + std::string(original.spelling));
    }
    in_.expect(";");
  }

  written_operand parse_written() {
    written_operand found{.minus = in_.accept("-")};
    if (in_.at_name()) {
      found.selector = selector_of(in_.peek());
    }
    if (!found.selector.empty()) {
      const auto name = in_.take();
      found.parts = {resolve(name.substr(0, name.rfind('.')))};
      return found;
    }
    parse_group(found.offset, found.parts);
    if (found.minus && !found.parts.empty() && found.parts[0].is_immediate()) {
      found = {{operand::of_immediate(static_cast<std::int64_t>(0 - found.parts[0].bits_as(b64)))}};
    }
    return found;
  }

  void parse_label(std::string_view name) {
    if (in_.accept(".branchtargets")) {
      while (in_.before(";")) {
        jump_tables_[name].push_back(in_.take_name());
        in_.accept(",");
      }
    } else if (in_.accept(".callprototype") || in_.accept(".calltargets")) {
      in_.skip_past(";");
    } else if (const auto number = names_.define_label(name)) {
      function_.body.push_back({.op = opcode::label, .label = *number});
    } else {
      in_.complain("the label '" + std::string(name) + "' is defined twice");
    }
  }

  void add_branch(std::string_view label, std::optional<operand> guard) {
    names_.refer_to_label(label, function_.body.size());
    function_.body.push_back({.op = opcode::branch, .guard = guard});
  }

  /// Lanes may go to every target at once, so the table becomes a chain of comparisons.
  void parse_jump_table(const std::optional<operand>& guard) {
    const auto index = parse_operand();
    in_.expect(",");
    const auto table = jump_tables_.find(in_.take_name());
    if (table == jump_tables_.end()) {
      in_.complain("brx needs a list of branch targets");
      return;
    }
    std::int64_t position = 0;
    for (const auto label : table->second) {
      const auto chosen = operand::of_register(names_.add_register(1));
      function_.body.push_back(make(
          "setp.eq.and.u32", {chosen},
          {index, operand::of_immediate(position++), guard.value_or(operand::of_immediate(1))}));
      add_branch(label, chosen);
    }
    function_.body.push_back({.op = opcode::trap, .guard = guard});
  }

  void parse_call(instruction call) {
    if (in_.accept("(")) {
      parse_list(call.outputs, ")");
      in_.expect(",");
    }
    call.callee = in_.take_name();
    if (in_.accept(",") && in_.accept("(")) {
      parse_list(call.inputs, ")");
      in_.accept(",");
    }
    if (in_.at_name()) {
      in_.take(); // The arguments tell as much as this prototype or list of targets.
      call.inputs.push_back(resolve(std::exchange(call.callee, {})));
    } else if (!outer_.functions.contains(call.callee)) {
      in_.complain("the function '" + std::string(call.callee) + "' is not declared");
    }
    function_.body.push_back(std::move(call));
  }

  void parse_operands(decoded_opcode decoded) {
    auto& parsed = decoded.blank;
    if (decoded.has_output) {
      do {
        parse_group(parsed.offset, parsed.outputs);
      } while (in_.accept("|"));
    }
    unsigned written = 0;
    while (!in_.at_end() && in_.peek() != ";") {
      if (decoded.has_output || written > 0) {
        in_.expect(",");
      }
      parse_group(parsed.offset, parsed.inputs);
      ++written;
    }
    const auto spelling = std::string(parsed.spelling);
    const bool is_complete = written >= decoded.input_count;
    if (written > decoded.input_count + (decoded.has_optional_input ? 1 : 0)) {
      refuse(spelling + " with a further operand", place_);
      return;
    }
    if (is_complete && parsed.has("L2::cache_hint") && !parsed.inputs.empty()) {
      parsed.inputs.pop_back();
      --written;
    }
    if (!is_complete || !has_valid_vectors(parsed, written) ||
        (decoded.has_output && !are_writable(parsed.outputs))) {
      in_.complain("the operands do not fit " + spelling);
    } else if (parsed.op != opcode::hint) {
      add_carry(parsed);
      add_members(parsed);
      function_.body.push_back(std::move(parsed));
    }
  }

  /// A collective from before Volta is for whichever lanes are there.
  void add_members(instruction& parsed) {
    if (parsed.is_collective() && !parsed.has("sync")) {
      parsed.inputs.push_back(operand::of_register(names_.add_register(abi::warp_size)));
      function_.body.push_back(make("activemask.b32", {parsed.inputs.back()}, {}));
    }
  }

  static bool are_writable(const std::vector<operand>& outputs) {
    return !outputs.empty() && std::ranges::all_of(outputs, &operand::is_writable);
  }

  void add_carry(instruction& parsed) {
    const auto name = parsed.name();
    const bool reads = name == "addc" || name == "subc" || name == "madc";
    const bool writes = parsed.has("cc");
    if ((reads || writes) && !carry_) {
      carry_ = operand::of_register(names_.add_register(1));
    }
    if (reads) {
      parsed.inputs.push_back(*carry_);
    }
    if (writes) {
      parsed.outputs.push_back(*carry_);
    }
  }

  /// One operand as written: plain, an address in brackets or a vector in braces.
  void parse_group(std::int64_t& offset, std::vector<operand>& list) {
    if (in_.accept("{")) {
      parse_list(list, "}");
    } else if (in_.accept("[")) {
      list.push_back(parse_operand());
      offset = in_.take_offset();
      in_.expect("]");
    } else {
      list.push_back(parse_operand());
    }
  }

  void parse_list(std::vector<operand>& list, std::string_view closer) {
    while (in_.before(closer)) {
      list.push_back(parse_operand());
      in_.accept(",");
    }
  }

  operand parse_operand() {
    const bool negated = in_.accept("!");
    auto parsed = in_.at_name() ? resolve(in_.take()) : in_.take_literal();
    parsed.negated = negated;
    if (parsed.is == operand::form::module_variable ||
        parsed.is == operand::form::function_variable) {
      parsed.value = in_.take_offset();
    }
    return parsed;
  }

  operand resolve(std::string_view name) {
    if (const auto found = names_.find(name)) {
      return *found;
    }
    if (const auto found = outer_.variables.find(name); found != outer_.variables.end()) {
      return {operand::form::module_variable, found->second};
    }
    if (const auto found = find_special(name)) {
      return *found;
    }
    if (outer_.functions.contains(name)) {
      outer_.addressed.insert(name);
      return operand::of_immediate(function_address(name));
    }
    if (is_predefined(name)) {
      refuse(feature_name(name));
    } else if (names_.find(name.substr(0, name.find('.')))) {
      refuse("vector registers");
    } else if (name != "_") {
      in_.complain('\'' + std::string(name) + "' is not declared");
    }
    return {};
  }

  void refuse(std::string feature, std::uint32_t place = 0) {
    function_.unsupported.push_back({std::move(feature), place});
  }

  lexer& in_;
  module_scope& outer_;
  function function_;
  scopes names_{function_};
  std::unordered_map<std::string_view, std::vector<std::string_view>> jump_tables_;
  std::optional<operand> carry_;
  std::uint32_t place_ = 0;
};

} // namespace

function parse_function(lexer& in, module_scope& scope) {
  return function_parser(in, scope).run();
}

} // namespace gpubridge::gpu::cpu::ptx
