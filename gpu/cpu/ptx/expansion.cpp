#include "gpu/cpu/ptx/expansion.hpp"

#include <algorithm>
#include <bit>

#include "gpu/cpu/ptx/opcodes.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::cpu::ptx {
namespace {

verdict drop(expansion& /*out*/) {
  return verdict::expanded;
}

constexpr expandable_form forms[] = {
    {"cp.async.ca cp.async.cg",
     "shared shared::cta global L2::cache_hint L2::64B L2::128B L2::256B", 3, 5, expand_async_copy},
    {"cp.async.commit_group cp.async.wait_all", "", 0, 0, drop},
    {"cp.async.wait_group", "", 1, 1, drop},
    {"cp.async.mbarrier.arrive", "noinc shared shared::cta b64", 1, 1, expand_copy_arrival},
    {"mbarrier.init", "shared shared::cta b64", 2, 2, expand_mbarrier_init},
    {"mbarrier.inval", "shared shared::cta b64", 1, 1, drop},
    {"mbarrier.arrive mbarrier.arrive_drop",
     "noComplete release relaxed cta shared shared::cta b64", 2, 3, expand_mbarrier_arrival},
    {"mbarrier.test_wait mbarrier.try_wait", "parity acquire relaxed cta shared shared::cta b64", 3,
     4, expand_mbarrier_test},
    {"mbarrier.pending_count", "b64", 2, 2, expand_pending_count},

    {"ldmatrix stmatrix", "sync aligned m8n8 x1 x2 x4 trans shared shared::cta b16", 2, 2,
     expand_tile_transfer},
    {"movmatrix", "sync aligned m8n8 trans b16", 2, 2, expand_movmatrix},
    {"wmma.load.a wmma.load.b wmma.load.c wmma.store.d",
     "sync aligned row col global shared shared::cta m16n16k16 m8n32k16 m32n8k16 m16n16k8 m8n8k4 "
     "m8n8k32 m8n8k128 f16 bf16 tf32 f32 f64 s32 s8 u8 s4 u4 b1",
     2, 3, expand_fragment_transfer},
    {"wmma.mma mma",
     "sync aligned row col satfinite xor and popc rn rz rm rp m16n16k16 m8n32k16 m32n8k16 m16n16k8 "
     "m8n8k4 m8n8k16 m8n8k32 m8n8k128 m16n8k4 m16n8k8 m16n8k16 m16n8k32 m16n8k64 m16n8k128 "
     "m16n8k256 e4m3 e5m2 f16 bf16 tf32 f32 f64 s32 s8 u8 s4 u4 b1",
     4, 4, expand_matrix_product},

    {"vadd vsub vabsdiff vmin vmax", "u32 s32 sat add min max", 3, 4, expand_scalar_video},
    {"vshl vshr", "u32 s32 sat clamp wrap add min max", 3, 4, expand_scalar_video},
    {"vset", "u32 s32 eq ne lt le gt ge add min max", 3, 4, expand_scalar_video},
    {"vmad", "u32 s32 sat po shr7 shr15", 4, 4, expand_vmad},
    {"vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4",
     "u32 s32 sat add", 4, 4, expand_simd_video},
    {"vset2 vset4", "u32 s32 eq ne lt le gt ge add", 4, 4, expand_simd_video},
};

std::vector<std::string_view> modifiers_of(std::string_view spelling) {
  auto parts = split_at(spelling, '.');
  parts.erase(parts.begin());
  return parts;
}

bool matches(const expandable_form& form, std::string_view spelling) {
  const auto is_allowed = [&](auto modifier) { return holds_word(form.modifiers, modifier); };
  for (std::size_t end = 0; end < spelling.size();) {
    end = std::min(spelling.find('.', end + 1), spelling.size());
    if (holds_word(form.names, spelling.substr(0, end))) {
      return std::ranges::all_of(modifiers_of(spelling.substr(end)), is_allowed);
    }
  }
  return false;
}

} // namespace

std::vector<std::string_view> expansion::modifiers() const {
  return modifiers_of(original_->spelling);
}

bool expansion::is_predicate(const operand& used) const {
  return used.is_register() && owner_->register_bits[used.id] == 1;
}

operand expansion::new_register(unsigned bits) {
  owner_->register_bits.push_back(bits);
  return operand::of_register(static_cast<register_id>(owner_->register_bits.size() - 1));
}

std::vector<operand> expansion::new_words(std::size_t count) {
  std::vector<operand> words(count);
  std::ranges::generate(words, [&] { return new_register(32); });
  return words;
}

instruction& expansion::add(instruction step) {
  step.place = original_->place;
  return owner_->body.emplace_back(std::move(step));
}

instruction& expansion::add(std::string_view spelling, std::vector<operand> outputs,
                            std::initializer_list<term> inputs) {
  return add(make(spelling, std::move(outputs), {inputs.begin(), inputs.end()}));
}

operand expansion::compute(std::string_view spelling, std::initializer_list<term> inputs) {
  auto& step = add(spelling, {}, inputs);
  const auto bits = step.types[0].bits * (step.has("wide") ? 2 : 1);
  return step.outputs.emplace_back(new_register(step.op == opcode::setp ? 1 : bits));
}

operand expansion::address(std::size_t index, space where) {
  auto base = (*this)[index];
  const bool is_variable =
      base.is == operand::form::module_variable || base.is == operand::form::function_variable;
  if (is_variable && where == space::generic) {
    base = compute("cvta.global.u64", {base}); // The variable's own space will take over.
  }
  return compute("add.s64", {base, written(index).offset});
}

instruction& expansion::load(space where, const operand& from, std::vector<operand> words) {
  constexpr std::string_view spellings[] = {"ld.b32", "ld.v2.b32", "ld.v4.b32"};
  const auto spelling = spellings[std::countr_zero(words.size())];
  auto& step = add(spelling, std::move(words), {from});
  step.where = where;
  return step;
}

instruction& expansion::store(space where, const operand& to, const std::vector<operand>& words) {
  constexpr std::string_view spellings[] = {"st.b32", "st.v2.b32", "st.v4.b32"};
  auto& step = add(spellings[std::countr_zero(words.size())], {}, {to});
  step.inputs.insert(step.inputs.end(), words.begin(), words.end());
  step.where = where;
  return step;
}

const expandable_form* find_expandable(std::string_view spelling) {
  const auto* const found =
      std::ranges::find_if(forms, [&](const auto& form) { return matches(form, spelling); });
  return found != std::end(forms) ? found : nullptr;
}

verdict expand(const expandable_form& form, function& owner, instruction original,
               std::vector<written_operand> operands) {
  if (operands.size() < form.min_operands || operands.size() > form.max_operands ||
      std::ranges::any_of(operands, [](const auto& each) { return each.parts.empty(); })) {
    return verdict::bad_operands;
  }
  for (const auto modifier : modifiers_of(original.spelling)) {
    original.where = find_space(modifier).value_or(original.where);
  }
  const auto first = static_cast<std::ptrdiff_t>(owner.body.size());
  expansion out(owner, original, std::move(operands));
  const auto after = out.new_label();
  if (original.guard) {
    out.branch(after, negation_of(*original.guard));
  }
  const auto outcome = form.rewrite(out);
  if (original.guard) {
    out.place_label(after);
  }
  const bool writes_registers =
      std::all_of(owner.body.begin() + first, owner.body.end(), [](const instruction& step) {
        return std::ranges::all_of(step.outputs, &operand::is_writable);
      });
  return writes_registers ? outcome : verdict::bad_operands;
}

} // namespace gpubridge::gpu::cpu::ptx
