#pragma once

// A parsed PTX module. Its names point into the source text.

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/bytes.hpp>

#include "gpu/cpu/abi.hpp"

namespace gpubridge::gpu::cpu::ptx {

using abi::space;

enum class category : std::uint8_t { bits, unsigned_integer, signed_integer, floating, bfloat };

/// A predicate is one untyped bit.
struct type {
  category kind = category::bits;
  unsigned bits = 0;
  /// Two numbers side by side, as in `f16x2`.
  bool paired = false;

  bool is_signed() const { return kind == category::signed_integer; }
  bool is_float() const { return kind >= category::floating; }
  /// One half of a pair; any other type is its own element.
  type element() const { return {kind, paired ? bits / 2 : bits}; }

  friend bool operator==(const type&, const type&) = default;
};

inline constexpr type pred{category::bits, 1};
inline constexpr type b32{category::bits, 32};
inline constexpr type b64{category::bits, 64};
inline constexpr type f32{category::floating, 32};
inline constexpr type f64{category::floating, 64};

// clang-format off
enum class opcode : std::uint8_t {
  label, branch, call, library_call, ret, exit, trap, hint, sleep, fence,
  stack_allocate, stack_save, stack_restore,
  barrier, barrier_vote, barrier_result,
  mov, cvta, isspacep, cvt, cvt_compact, load, store, atomic,
  add, sub, mul, mad, mul24, mad24, sad, div, rem, abs, neg, min, max, dot,
  bit_and, bit_or, bit_xor, bit_not, cnot, shl, shr, shf, lop3, prmt,
  bfe, bfi, bfind, bmsk, brev, clz, fns, popc, szext,
  setp, set, selp, slct, testp,
  copysign, rcp, sqrt, rsqrt, ex2, lg2, sin, cos, tanh,
  activemask, matrix, shfl, vote, match, redux, sync_warp,
};

enum class special : std::uint8_t {
  tid, ntid, ctaid, nctaid, dynamic_shared_size, clock, grid_workspace,
  // These tell a thread about its warp.
  laneid, warpid, lanemask_eq, lanemask_lt, lanemask_le, lanemask_gt, lanemask_ge,
};
// clang-format on

using register_id = std::uint32_t;

struct operand {
  enum class form : std::uint8_t {
    /// `_`, an output that is dropped.
    sink,
    reg,
    /// `value` holds the bits.
    immediate,
    /// `value` holds the bits of a double, which the instruction's type may narrow.
    real,
    /// `id` is a `special`, and `value` its axis or its word.
    special,
    /// The address of `module::variables[id]`, plus `value`.
    module_variable,
    /// The address of `function::variables[id]`, plus `value`.
    function_variable,
    /// The address of offset `value` in the module's variable image.
    image_offset,
  };

  form is = form::sink;
  std::uint32_t id = 0;
  std::int64_t value = 0;
  /// A predicate written `!p`.
  bool negated = false;

  bool is_register() const { return is == form::reg; }
  bool is_immediate() const { return is == form::immediate; }
  bool is_writable() const { return is == form::reg || is == form::sink; }

  /// The bits of a constant where an instruction or a variable of type `as` takes it.
  std::uint64_t bits_as(type as) const {
    if (is == form::real && as.bits == 32) {
      return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(value)));
    }
    return static_cast<std::uint64_t>(value);
  }

  static operand of_register(register_id id) { return {form::reg, id}; }
  static operand of_immediate(std::int64_t value) { return {form::immediate, 0, value}; }
};

/// Whether an offset or a stride is so small that no sum of a warp's can overflow 32 bits.
constexpr bool is_near(std::int64_t distance) {
  return distance > -(1 << 24) && distance < (1 << 24);
}

/// Offsets from one address register.
struct offset_range {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

/// Vector operands are flattened. An access has its address as the first input, and the carry
/// flag is an ordinary last operand.
struct instruction {
  opcode op = opcode::label;
  /// The opcode with its modifiers: "ld.global.nc.v4.f32".
  std::string_view spelling{};
  /// In the order written.
  std::array<type, 2> types{};
  space where = space::generic;
  std::vector<operand> outputs{};
  std::vector<operand> inputs{};
  std::optional<operand> guard{};
  /// Added to the address of an access.
  std::int64_t offset = 0;
  /// The number of a label, or of the one that a branch goes to.
  std::uint32_t label = 0;
  /// Empty for a call through a pointer, which is then the last input.
  std::string_view callee{};
  /// Into `module::places`.
  std::uint32_t place = 0;

  // The passes fill in the rest.

  /// What a trap or a library call asks of the runtime.
  abi::service service = abi::service::trap;
  /// The subroutines that a call may go to.
  std::vector<std::uint32_t> targets{};
  /// For an access, those that its bounds check has to cover; empty if an earlier one covers it.
  std::optional<offset_range> checked{};
  /// As in `abi::block_state`.
  std::uint64_t origins = 0;
  abi::strength how_strong = abi::strength::plain;
  bool is_widened = false;

  bool has(std::string_view modifier) const;
  /// The opcode without its modifiers.
  std::string_view name() const { return spelling.substr(0, spelling.find('.')); }
  /// From `.v2` and its kin; else 1.
  unsigned vector_size() const;
  /// Whether the lanes of a member mask, the last input, execute it together.
  bool is_collective() const { return op >= opcode::shfl; }
  bool is_access() const { return op >= opcode::load && op <= opcode::atomic; }
  bool uses_stack() const { return op >= opcode::stack_allocate && op <= opcode::stack_restore; }
  /// Whether it is an access through which threads may signal to each other.
  bool is_ordered() const;
};

/// An address, or some of its bytes, in an initialiser.
struct address_constant {
  std::uint64_t offset = 0;
  std::uint32_t variable = 0;
  std::int64_t addend = 0;
  std::uint8_t first_byte = 0;
  std::uint8_t size_bytes = 0;
};

struct variable {
  std::string_view name;
  /// Constant memory counts as global.
  space where = space::global;
  std::uint64_t size_bytes = 0;
  std::uint64_t alignment = 1;
  bool external = false;
  /// The start of the value; the rest is zeros.
  bytes initial{};
  std::vector<address_constant> addresses{};
  /// The feature that keeps a kernel from using it.
  std::string_view unsupported{};
};

struct refusal {
  std::string feature;
  /// Into `module::places`, for an instruction that is known only by its spelling.
  std::uint32_t place = 0;
};

struct function {
  std::string_view name;
  bool is_kernel = false;
  bool has_body = false;
  /// The width of each register that the body uses.
  std::vector<unsigned> register_bits;
  std::vector<variable> variables;
  /// Into `variables`.
  std::vector<std::uint32_t> parameters;
  std::vector<std::uint32_t> results;
  std::vector<instruction> body;
  std::uint32_t label_count = 0;
  /// From `.maxntid` or `.reqntid`; 0 for none.
  std::uint64_t thread_limit = 0;
  /// What the body holds that the translator does not know; those statements are left out.
  std::vector<refusal> unsupported;
  /// Its definition, up to the next token.
  std::string_view text;
  /// Whether it is the first to take the address of some function.
  bool takes_new_address = false;
};

struct module {
  std::vector<variable> variables;
  std::vector<function> functions;
  /// The functions whose addresses are taken.
  std::set<std::string_view> addressed;
  /// The source lines of instructions, as in "scale.cu:12". The first is empty.
  std::vector<std::string> places;
};

/// What a pointer to a function holds: a hash of its name, in a window where no data lies.
constexpr std::int64_t function_address(std::string_view name) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const char letter : name) {
    hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100'0000'01b3;
  }
  return static_cast<std::int64_t>(abi::global_floor / 2 |
                                   ((hash ^ hash >> 40U) & 0xff'ffff'ffff'fff0));
}

} // namespace gpubridge::gpu::cpu::ptx
