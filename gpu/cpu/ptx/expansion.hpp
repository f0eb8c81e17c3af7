#pragma once

// Some instructions are rewritten into plainer ones as they are parsed. Their accesses then get the
// same checks as any other, and no pass has to know of them.

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "gpu/cpu/ptx/syntax.hpp"

namespace gpubridge::gpu::cpu::ptx {

/// What stands between two commas.
struct written_operand {
  /// One, unless it is a vector in braces.
  std::vector<operand> parts{};
  /// Of an address.
  std::int64_t offset = 0;
  /// The `b2` of `r.b2`.
  std::string_view selector{};
  /// A register written `-r`.
  bool minus = false;
};

/// An operand or a number.
struct term : operand {
  term(const operand& used) : operand(used) {}
  term(std::integral auto number) : operand(of_immediate(static_cast<std::int64_t>(number))) {}
};

/// One instruction as written, and the place where those that replace it go.
class expansion {
public:
  expansion(function& owner, const instruction& original, std::vector<written_operand> operands)
      : owner_(&owner), original_(&original), operands_(std::move(operands)) {}

  const instruction& original() const { return *original_; }
  bool has(std::string_view modifier) const { return original_->has(modifier); }
  /// In the order written.
  std::vector<std::string_view> modifiers() const;
  std::size_t operand_count() const { return operands_.size(); }
  const written_operand& written(std::size_t index) const { return operands_[index]; }
  const operand& operator[](std::size_t index) const { return operands_[index].parts[0]; }
  bool is_predicate(const operand& used) const;
  /// The instructions of the function so far.
  const std::vector<instruction>& body() const { return owner_->body; }

  operand new_register(unsigned bits);
  std::vector<operand> new_words(std::size_t count);
  /// The reference lasts until the next instruction is added.
  instruction& add(instruction step);
  instruction& add(std::string_view spelling, std::vector<operand> outputs,
                   std::initializer_list<term> inputs);
  /// Gives a new register with the result.
  operand compute(std::string_view spelling, std::initializer_list<term> inputs);

  /// Operand `index`, with its offset, as a 64-bit address in the space `where`.
  operand address(std::size_t index, space where);
  /// These move one, two or four words.
  instruction& load(space where, const operand& from, std::vector<operand> words);
  instruction& store(space where, const operand& to, const std::vector<operand>& words);

  std::uint32_t new_label() { return owner_->label_count++; }
  void place_label(std::uint32_t label) { add({.op = opcode::label, .label = label}); }
  void branch(std::uint32_t label, const std::optional<operand>& guard = {}) {
    add({.op = opcode::branch, .guard = guard, .label = label});
  }

private:
  function* owner_;
  const instruction* original_;
  std::vector<written_operand> operands_;
};

inline operand negation_of(operand predicate) {
  predicate.negated = !predicate.negated;
  return predicate;
}

enum class verdict : std::uint8_t { expanded, unsupported, bad_operands };

struct expandable_form {
  /// Words with spaces between them, as are the modifiers that may follow.
  std::string_view names;
  std::string_view modifiers;
  unsigned min_operands;
  unsigned max_operands;
  verdict (*rewrite)(expansion&);
};

/// Null unless the opcode is expanded, and takes all of these modifiers.
const expandable_form* find_expandable(std::string_view spelling);

/// Appends what replaces `original`, which has only its spelling, guard and place.
verdict expand(const expandable_form& form, function& owner, instruction original,
               std::vector<written_operand> operands);

verdict expand_async_copy(expansion& out);
verdict expand_copy_arrival(expansion& out);
verdict expand_mbarrier_init(expansion& out);
verdict expand_mbarrier_arrival(expansion& out);
verdict expand_mbarrier_test(expansion& out);
verdict expand_pending_count(expansion& out);

/// `ldmatrix` and `stmatrix`.
verdict expand_tile_transfer(expansion& out);
verdict expand_movmatrix(expansion& out);
/// `wmma.load` and `wmma.store`.
verdict expand_fragment_transfer(expansion& out);
/// `mma` and `wmma.mma`.
verdict expand_matrix_product(expansion& out);

verdict expand_scalar_video(expansion& out);
verdict expand_simd_video(expansion& out);
verdict expand_vmad(expansion& out);

} // namespace gpubridge::gpu::cpu::ptx
