// The runtime multiplies matrices, and moves their elements between lanes. To load a matrix, each
// lane loads a stretch of it as it lies in memory, and the runtime makes a fragment of those. A
// store goes the other way.

#include <algorithm>
#include <bit>
#include <span>
#include <string>

#include "gpu/cpu/matrix.hpp"
#include "gpu/cpu/ptx/expansion.hpp"
#include "gpu/cpu/ptx/opcodes.hpp"

namespace gpubridge::gpu::cpu::ptx {
namespace {

using abi::element;
using abi::fragment;
using abi::fragment_layout;

constexpr unsigned word_bits = 32;
/// The widest access, and a row of the tiles of `ldmatrix`.
constexpr unsigned piece_words = 4;

/// The lists are words with spaces between them.
struct product_form {
  std::string_view name;
  unsigned m;
  unsigned n;
  unsigned k;
  std::string_view factors;
  std::string_view sums;
};

constexpr product_form products[] = {
    {"mma", 8, 8, 4, "f16", "f16 f32"},         {"mma", 16, 8, 8, "f16 bf16", "f16 f32"},
    {"mma", 16, 8, 16, "f16 bf16", "f16 f32"},  {"mma", 16, 8, 4, "tf32", "f32"},
    {"mma", 16, 8, 8, "tf32", "f32"},           {"mma", 16, 8, 16, "e4m3 e5m2", "f16 f32"},
    {"mma", 16, 8, 32, "e4m3 e5m2", "f16 f32"}, {"mma wmma", 8, 8, 4, "f64", "f64"},
    {"mma", 8, 8, 16, "s8 u8", "s32"},          {"mma", 16, 8, 16, "s8 u8", "s32"},
    {"mma", 16, 8, 32, "s8 u8", "s32"},         {"mma wmma", 8, 8, 32, "s4 u4", "s32"},
    {"mma", 16, 8, 32, "s4 u4", "s32"},         {"mma", 16, 8, 64, "s4 u4", "s32"},
    {"mma wmma", 8, 8, 128, "b1", "s32"},       {"mma", 16, 8, 128, "b1", "s32"},
    {"mma", 16, 8, 256, "b1", "s32"},           {"wmma", 16, 16, 16, "f16 bf16", "f16 f32"},
    {"wmma", 8, 32, 16, "f16 bf16", "f16 f32"}, {"wmma", 32, 8, 16, "f16 bf16", "f16 f32"},
    {"wmma", 16, 16, 8, "tf32", "f32"},         {"wmma", 16, 16, 16, "s8 u8", "s32"},
    {"wmma", 8, 32, 16, "s8 u8", "s32"},        {"wmma", 32, 8, 16, "s8 u8", "s32"},
};

std::optional<element> find_element(std::string_view name) {
  constexpr std::string_view names[] = {"b1",   "u4",  "s4",   "u8",   "s8",  "s32", "e4m3",
                                        "e5m2", "f16", "bf16", "tf32", "f32", "f64"};
  const auto* const found = std::ranges::find(names, name);
  return found != std::end(names) ? std::optional(static_cast<element>(found - names))
                                  : std::nullopt;
}

template <class Test>
std::vector<std::string_view> modifiers_where(const expansion& out, Test holds) {
  auto found = out.modifiers();
  std::erase_if(found, [&](std::string_view modifier) { return !holds(modifier); });
  return found;
}

/// The form with the instruction's name and shape that takes these types.
const product_form* find_form(const expansion& out, std::span<const std::string_view> factors,
                              std::span<const std::string_view> sums) {
  const auto all_in = [](auto types, std::string_view list) {
    return std::ranges::all_of(types, [&](auto type) { return holds_word(list, type); });
  };
  const auto* const found = std::ranges::find_if(products, [&](const product_form& form) {
    return holds_word(form.name, out.original().name()) && all_in(factors, form.factors) &&
           all_in(sums, form.sums) &&
           out.has('m' + std::to_string(form.m) + 'n' + std::to_string(form.n) + 'k' +
                   std::to_string(form.k));
  });
  return found != std::end(products) ? found : nullptr;
}

fragment make_fragment(unsigned rows, unsigned columns, element type, fragment_layout layout) {
  const auto words = rows * columns * bits_of(type) / word_bits / abi::warp_size;
  return {static_cast<std::uint16_t>(columns), static_cast<std::uint8_t>(rows), type, layout,
          static_cast<std::uint8_t>(words)};
}

fragment fragment_of(const expansion& out, const product_form& form, fragment_layout role,
                     std::string_view type) {
  const bool is_sum = role == fragment_layout::accumulator;
  auto made = make_fragment(role == fragment_layout::b ? form.n : form.m, is_sum ? form.n : form.k,
                            *find_element(type), role);
  if (out.original().name() == "wmma" && !is_sum && made.type == element::f16) {
    made.words = 8; // As many as Volta needed, whatever the shape.
  }
  return made;
}

/// Makes four products of one, in Volta's layouts.
void deal_to_quads(abi::matrix_request& request, bool a_in_rows, bool b_in_columns) {
  using enum fragment_layout;
  const auto deal = [](fragment& matrix, fragment_layout layout) {
    matrix = make_fragment(4U * matrix.rows, matrix.columns, matrix.type, layout);
  };
  deal(request.a, a_in_rows ? quad_rows : quad_columns);
  deal(request.b, b_in_columns ? quad_rows : quad_columns);
  for (auto* sum : {&request.c, &request.d}) {
    deal(*sum, sum->type == element::f16 ? quad_rows : quad_accumulator);
  }
}

bool fits(const written_operand& registers, const fragment& matrix) {
  return registers.parts.size() * (matrix.type == element::f64 ? 2 : 1) == matrix.words;
}

std::vector<operand> words_of(expansion& out, std::size_t index, const fragment& matrix) {
  if (matrix.type != element::f64) {
    return out.written(index).parts;
  }
  std::vector<operand> words;
  for (const auto& part : out.written(index).parts) {
    const auto halves = out.new_words(2);
    out.add("mov.b64", halves, {part});
    words.insert(words.end(), halves.begin(), halves.end());
  }
  return words;
}

/// Gives the words of D.
std::vector<operand> ask_runtime(expansion& out, const abi::matrix_request& request,
                                 const std::vector<operand>& words) {
  instruction step{.op = opcode::matrix, .outputs = out.new_words(request.d.words)};
  for (const auto word : std::bit_cast<abi::matrix_request_words>(request)) {
    step.inputs.push_back(operand::of_immediate(word));
  }
  step.inputs.insert(step.inputs.end(), words.begin(), words.end());
  return out.add(std::move(step)).outputs;
}

/// Puts them into the first operand.
void write_result(expansion& out, const fragment& matrix, const std::vector<operand>& words) {
  const auto& registers = out.written(0).parts;
  for (std::size_t i = 0; i < registers.size(); ++i) {
    if (matrix.type == element::f64) {
      out.add("mov.b64", {registers[i]}, {words[2 * i], words[2 * i + 1]});
    } else {
      out.add("mov.b32", {registers[i]}, {words[i]});
    }
  }
}

/// Lanes also touch memory on behalf of others, which this orders with their own accesses.
void synchronise_warp(expansion& out) {
  out.add("bar.warp.sync", {}, {~abi::lane_mask{0}});
}

/// Lanes that were together for the last matrix instruction still are, in straight code. That
/// keeps a run of products in one basic block.
void gather_warp(expansion& out) {
  const auto last = std::find_if(out.body().rbegin(), out.body().rend(), [](const auto& step) {
    return step.op <= opcode::barrier || step.op >= opcode::matrix;
  });
  if (last == out.body().rend() || last->op != opcode::matrix) {
    synchronise_warp(out);
  }
}

/// A matrix on its way between a fragment and memory.
struct transfer {
  bool stores;
  fragment in_registers;
  fragment in_memory;
  /// Each lane's own.
  operand address;
  /// Which lanes have any of it, if not all.
  std::optional<operand> guard{};
};

verdict expand_transfer(expansion& out, const transfer& moved) {
  if (!fits(out.written(moved.stores ? 1 : 0), moved.in_registers)) {
    return verdict::bad_operands;
  }
  synchronise_warp(out);
  const auto words = moved.stores
                         ? ask_runtime(out, {.a = moved.in_registers, .d = moved.in_memory},
                                       words_of(out, 1, moved.in_registers))
                         : out.new_words(moved.in_memory.words);
  if (!moved.stores && moved.guard) {
    std::ranges::for_each(words, [&](const operand& word) { out.add("mov.b32", {word}, {0}); });
  }
  const auto where = out.original().where;
  for (std::size_t first = 0; first < words.size(); first += piece_words) {
    const auto rest = std::span(words).subspan(first);
    const auto taken = rest.first(std::min<std::size_t>(rest.size(), piece_words));
    const std::vector piece(taken.begin(), taken.end());
    auto& access = moved.stores ? out.store(where, moved.address, piece)
                                : out.load(where, moved.address, piece);
    access.offset = static_cast<std::int64_t>(first * word_bits / 8);
    access.guard = moved.guard;
  }
  synchronise_warp(out);
  if (!moved.stores) {
    write_result(out, moved.in_registers,
                 ask_runtime(out, {.a = moved.in_memory, .d = moved.in_registers}, words));
  }
  return verdict::expanded;
}

operand lane_number(expansion& out) {
  return out.compute("mov.u32", {*find_special("%laneid")});
}

/// Where each lane's stretch of the matrix starts. A line is a row or a column, as it lies.
operand stretch_address(expansion& out, const operand& start, const fragment& matrix) {
  const bool in_rows = matrix.layout == fragment_layout::row_major;
  const unsigned line_length = in_rows ? matrix.columns : matrix.rows;
  const unsigned lanes_in_line = abi::warp_size / (in_rows ? matrix.rows : matrix.columns);
  const auto stride = out.operand_count() > 2 ? term(out[2]) : term(line_length);
  const auto stride_bits = out.compute("mul.wide.s32", {stride, bits_of(matrix.type)});
  const auto lane = out.compute("cvt.u64.u32", {lane_number(out)});
  const auto line = out.compute("shr.u64", {lane, std::countr_zero(lanes_in_line)});
  const auto line_start =
      out.compute("mad.lo.s64", {line, out.compute("shr.s64", {stride_bits, 3}), start});
  const auto within = out.compute("and.b64", {lane, lanes_in_line - 1});
  return out.compute("mad.lo.s64", {within, matrix.words * word_bits / 8, line_start});
}

abi::rounding rounding_of(const expansion& out) {
  using enum abi::rounding;
  return out.has("rz") ? zero : out.has("rm") ? down : out.has("rp") ? up : nearest;
}

} // namespace

verdict expand_tile_transfer(expansion& out) {
  const bool stores = out.original().name() == "stmatrix";
  const unsigned lines = out.has("x4") ? 32 : out.has("x2") ? 16 : 8;
  // Side by side and read by columns, each tile is transposed.
  const auto held = out.has("trans") ? make_fragment(8, lines, element::f16, fragment_layout::a)
                                     : make_fragment(lines, 8, element::f16, fragment_layout::a);
  transfer moved{stores, held, held, out.address(stores ? 0 : 1, out.original().where)};
  moved.in_memory.layout =
      out.has("trans") ? fragment_layout::column_major : fragment_layout::row_major;
  moved.in_memory.words = piece_words;
  if (lines < abi::warp_size) {
    moved.guard = out.compute("setp.lt.u32", {lane_number(out), lines});
  }
  return expand_transfer(out, moved);
}

verdict expand_movmatrix(expansion& out) {
  const abi::matrix_request request{
      .a = make_fragment(8, 8, element::f16, fragment_layout::column_major),
      .d = make_fragment(8, 8, element::f16, fragment_layout::a)};
  if (!fits(out.written(0), request.d)) {
    return verdict::bad_operands;
  }
  gather_warp(out);
  write_result(out, request.d, ask_runtime(out, request, {out[1]}));
  return verdict::expanded;
}

verdict expand_fragment_transfer(expansion& out) {
  using enum fragment_layout;
  const bool stores = out.has("store");
  const auto role = out.has("a") ? a : out.has("b") ? b : accumulator;
  const auto types = modifiers_where(out, find_element);
  const auto* const form =
      role == accumulator ? find_form(out, {}, types) : find_form(out, types, {});
  if (types.size() != 1 || form == nullptr) {
    return verdict::unsupported;
  }
  const auto held = fragment_of(out, *form, role, types[0]);
  const auto layout = out.has("row") != (role == b) ? row_major : column_major;
  const auto lying = make_fragment(held.rows, held.columns, held.type, layout);
  if (layout == column_major && held.columns > abi::warp_size) {
    return verdict::unsupported;
  }
  const auto start = out.address(stores ? 0 : 1, out.original().where);
  return expand_transfer(out, {stores, held, lying, stretch_address(out, start, lying)});
}

verdict expand_matrix_product(expansion& out) {
  using enum abi::matrix_action;
  // Those of D, A, B and C.
  auto types = modifiers_where(out, find_element);
  if (types.size() == 2) {
    types.insert(types.begin() + 1, 2, "f16");
  }
  const auto orders = modifiers_where(out, [](auto word) { return holds_word("row col", word); });
  const auto* const form = types.size() == 4 ? find_form(out, std::array{types[1], types[2]},
                                                         std::array{types[0], types[3]})
                                             : nullptr;
  if (form == nullptr || orders.size() != 2) {
    return verdict::unsupported;
  }
  abi::matrix_request request{fragment_of(out, *form, fragment_layout::a, types[1]),
                              fragment_of(out, *form, fragment_layout::b, types[2]),
                              fragment_of(out, *form, fragment_layout::accumulator, types[3]),
                              fragment_of(out, *form, fragment_layout::accumulator, types[0]),
                              out.has("satfinite") ? multiply_add_saturating : multiply_add};
  request.action = out.has("xor") ? xor_add : request.action;
  request.mode = rounding_of(out);
  if (request.action != multiply_add && request.d.type != element::s32) {
    return verdict::unsupported;
  }
  if (form->k == 4 && request.a.type == element::f16) {
    deal_to_quads(request, orders[0] == "row", orders[1] == "col");
  }
  const std::array matrices{request.d, request.a, request.b, request.c};
  std::vector<operand> words;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (!fits(out.written(i), matrices[i])) {
      return verdict::bad_operands;
    }
    if (i > 0) {
      std::ranges::copy(words_of(out, i, matrices[i]), std::back_inserter(words));
    }
  }
  gather_warp(out);
  write_result(out, request.d, ask_runtime(out, request, words));
  return verdict::expanded;
}

} // namespace gpubridge::gpu::cpu::ptx
