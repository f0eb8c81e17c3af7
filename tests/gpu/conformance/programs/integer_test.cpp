#include <algorithm>
#include <bit>
#include <limits>

#include <fmt/core.h>

#include "tests/gpu/conformance/back_end.hpp"
#include "tests/gpu/conformance/programs/instruction_check.hpp"

namespace gpubridge::test {
namespace {

__extension__ using s128 = __int128;
__extension__ using u128 = unsigned __int128;

constexpr auto arithmetic_types = std::span(integer_types).first<6>();

/// The exact result, which the check cuts to its type.
using formula = std::function<std::optional<s128>(s128 a, s128 b, s128 c)>;

s128 whole(number_type type, u64 bits) {
  const unsigned unused = 64 - type.bits;
  return type.is_signed() ? s128{static_cast<s64>(bits << unused) >> unused} : s128{bits};
}

reference on_numbers(std::vector<number_type> types, formula exact) {
  types.resize(3, types.front());
  return [types = std::move(types), exact = std::move(exact)](const operand_row& row) {
    const auto found =
        exact(whole(types[0], row[0]), whole(types[1], row[1]), whole(types[2], row[2]));
    return found ? std::optional(static_cast<u64>(*found)) : std::nullopt;
  };
}

/// Checks `opcode.type d, a, ...`.
void add_formula(instruction_checks& check, std::string_view opcode, number_type output,
                 const std::vector<number_type>& inputs, formula exact) {
  auto statement = fmt::format("{}.{} {}", opcode, inputs[0].name, output.in('d'));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    statement += ", " + inputs[i].in(static_cast<char>('a' + i));
  }
  check.add(statement, output, inputs, on_numbers(inputs, std::move(exact)));
}

s128 product(s128 a, s128 b) {
  return static_cast<s128>(static_cast<u128>(a) * static_cast<u128>(b));
}

s32 saturate(s64 number) {
  using limits = std::numeric_limits<s32>;
  return static_cast<s32>(std::clamp<s64>(number, limits::min(), limits::max()));
}

/// Bit `i` of the result is `bit(i)`.
template <class T>
T from_bits(auto bit) {
  u64 bits = 0;
  for (u64 i = 0; i < sizeof(T) * 8; ++i) {
    bits |= u64{bit(i) ? 1U : 0U} << i;
  }
  return static_cast<T>(bits);
}

/// Past its top, a number goes on with its sign.
bool bit_of(s128 number, u64 i) {
  return (number >> (i < 127 ? i : 127) & 1) != 0;
}

template <class T>
T extract_field(T a, u32 position, u32 length) {
  position &= 0xffU;
  length &= 0xffU;
  return from_bits<T>([&](u64 i) {
    return i < length ? bit_of(a, position + i)
                      : std::is_signed_v<T> && length > 0 && bit_of(a, position + length - 1);
  });
}

TEST_SUITE_BEGIN("instructions");

TEST_CASE("integer arithmetic, in every type") {
  instruction_checks check;
  for (const auto type : arithmetic_types) {
    const auto add = [&](std::string_view opcode, std::size_t inputs, formula exact) {
      add_formula(check, opcode, type, std::vector(inputs, type), std::move(exact));
    };
    const auto high = [=](s128 a, s128 b) { return product(a, b) >> type.bits; };
    const auto divides = [=](s128 a, s128 b) {
      return b != 0 && (b != -1 || a != -(s128{1} << (type.bits - 1)));
    };
    add("add", 2, [](s128 a, s128 b, s128) { return a + b; });
    add("sub", 2, [](s128 a, s128 b, s128) { return a - b; });
    add("mul.lo", 2, [](s128 a, s128 b, s128) { return product(a, b); });
    add("mul.hi", 2, [=](s128 a, s128 b, s128) { return high(a, b); });
    add("mad.lo", 3, [](s128 a, s128 b, s128 c) { return u64(product(a, b)) + c; });
    add("mad.hi", 3, [=](s128 a, s128 b, s128 c) { return high(a, b) + c; });
    add("sad", 3, [](s128 a, s128 b, s128 c) { return (a < b ? b - a : a - b) + c; });
    add("min", 2, [](s128 a, s128 b, s128) { return std::min(a, b); });
    add("max", 2, [](s128 a, s128 b, s128) { return std::max(a, b); });
    add("div", 2,
        [=](s128 a, s128 b, s128) { return divides(a, b) ? a / b : std::optional<s128>(); });
    add("rem", 2,
        [=](s128 a, s128 b, s128) { return divides(a, b) ? a % b : std::optional<s128>(); });
    add_formula(check, "shr", type, {type, type_of<u32>},
                [](s128 a, s128 b, s128) { return a >> std::min<s128>(b, 127); });
    if (type.is_signed()) {
      add("abs", 1, [](s128 a, s128, s128) { return a < 0 ? -a : a; });
      add("neg", 1, [](s128 a, s128, s128) { return -a; });
    }
    if (const number_type wide{type.name, 2 * type.bits}; wide.bits <= 64) {
      add_formula(check, "mul.wide", wide, {type, type},
                  [](s128 a, s128 b, s128) { return a * b; });
      add_formula(check, "mad.wide", wide, {type, type, wide},
                  [](s128 a, s128 b, s128 c) { return a * b + c; });
    }
  }
  check.run();
}

TEST_CASE("saturating, short and packed integer arithmetic") {
  instruction_checks check;
  check("add.sat.s32 d32, a32, b32", [](s32 a, s32 b) { return saturate(s64{a} + b); });
  check("sub.sat.s32 d32, a32, b32", [](s32 a, s32 b) { return saturate(s64{a} - b); });
  check("mad.hi.sat.s32 d32, a32, b32, c32",
        [](s32 a, s32 b, s32 c) { return saturate((s64{a} * b >> 32) + c); });
  check("mul24.hi.u32 d32, a32, b32",
        [](u32 a, u32 b) { return u32(u64{a & 0xffffff} * (b & 0xffffff) >> 16U); });
  check("mad24.lo.s32 d32, a32, b32, c32",
        [](s32 a, s32 b, s32 c) { return s32(s64{a << 8 >> 8} * (b << 8 >> 8) + c); });
  check("div.s32 d32, a32, -7", [](s32 a) { return a / -7; });
  check("dp4a.s32.u32 d32, a32, b32, c32", [](u32 a, u32 b, u32 c) {
    for (; b != 0; a >>= 8U, b >>= 8U) {
      c += s8(a) * u8(b);
    }
    return c;
  });
  check("dp2a.hi.u32.s32 d32, a32, b32, c32", [](u32 a, u32 b, u32 c) {
    return c + u16(a) * s8(b >> 16U) + u16(a >> 16U) * s8(b >> 24U);
  });
  check("cvt.pack.sat.s16.s32 d32, a32, b32", [](s32 a, s32 b) {
    return u32{u16(std::clamp(a, -32768, 32767))} << 16U | u16(std::clamp(b, -32768, 32767));
  });
  check("cvt.pack.sat.u8.s32.b32 d32, a32, b32, c32", [](s32 a, s32 b, u32 c) {
    return c << 16U | std::clamp(a, 0, 255) << 8U | std::clamp(b, 0, 255);
  });
  check.run();

  instruction_checks newer(90);
  newer("add.u16x2 d32, a32, b32",
        [](u32 a, u32 b) { return ((a >> 16U) + (b >> 16U)) << 16U | u16(a + b); });
  newer("min.relu.s16x2 d32, a32, b32", [](s32 a, s32 b) {
    return std::max(std::min(a >> 16, b >> 16), 0) << 16 |
           std::max<s16>(std::min(s16(a), s16(b)), 0);
  });
  newer("max.relu.s32 d32, a32, b32", [](s32 a, s32 b) { return std::max({a, b, 0}); });
  newer.run();
}

TEST_CASE("integer division by zero gives all ones, and an overflow wraps") {
  if (excluded_on_gpus("PTX leaves these results to the machine")) {
    return;
  }
  instruction_checks check;
  for (const auto type : arithmetic_types) {
    add_formula(check, "div", type, {type, type},
                [](s128 a, s128 b, s128) { return b == 0 ? -1 : a / b; });
    add_formula(check, "rem", type, {type, type},
                [](s128 a, s128 b, s128) { return b == 0 ? -1 : a % b; });
  }
  check.run();
}

TEST_CASE("the carry flag joins words") {
  const std::string halves = "mov.b64 {a32, c32}, a64; mov.b64 {b32, e32}, b64; ";
  const std::string join = "; mov.b64 d64, {d32, c32}";
  instruction_checks check;
  check(halves + "add.cc.u32 d32, a32, b32; addc.u32 c32, c32, e32" + join,
        [](u64 a, u64 b) { return a + b; });
  check(halves + "sub.cc.u32 d32, a32, b32; subc.u32 c32, c32, e32" + join,
        [](u64 a, u64 b) { return a - b; });
  check(halves + "add.cc.u32 d32, a32, b32; addc.cc.u32 d32, c32, e32; addc.u32 d32, 0, 0",
        [](u64 a, u64 b) { return u32{a + b < a}; });
  // After a subtraction the flag means that nothing was borrowed. NVIDIA's division counts on it.
  check("sub.cc.u32 d32, a32, b32; addc.u32 d32, 0, 0", [](u32 a, u32 b) { return u32{a >= b}; });
  check("add.cc.u32 d32, a32, b32; subc.u32 d32, c32, 0",
        [](u32 a, u32 b, u32 c) { return c - u32{a + b >= a}; });
  check("sub.cc.s64 d64, a64, b64; subc.s64 d64, c64, 0",
        [](u64 a, u64 b, u64 c) { return c - u64{a < b}; });
  check(
      "mov.b64 {c32, e32}, c64; mad.lo.cc.u32 d32, a32, b32, c32; madc.hi.u32 c32, a32, b32, e32" +
          join,
      [](u32 a, u32 b, u64 c) { return u64{a} * b + c; });
  check.run();
}

TEST_CASE("logic and shifts") {
  instruction_checks check;
  for (const number_type type : {number_type{"b16", 16}, {"b32", 32}, {"b64", 64}}) {
    add_formula(check, "and", type, {type, type}, [](s128 a, s128 b, s128) { return a & b; });
    add_formula(check, "or", type, {type, type}, [](s128 a, s128 b, s128) { return a | b; });
    add_formula(check, "xor", type, {type, type}, [](s128 a, s128 b, s128) { return a ^ b; });
    add_formula(check, "not", type, {type}, [](s128 a, s128, s128) { return ~a; });
    add_formula(check, "cnot", type, {type}, [](s128 a, s128, s128) { return a == 0; });
    add_formula(check, "shl", type, {type, type_of<u32>},
                [](s128 a, s128 b, s128) { return b < 64 ? a << b : 0; });
  }
  check("not.pred b1, b1; xor.pred d1, a1, b1", [](bool a, bool b) { return a == b; });
  check("shf.l.wrap.b32 d32, a32, b32, c32",
        [](u32 a, u32 b, u32 c) { return u32((u64{b} << 32U | a) << c % 32 >> 32U); });
  check("shf.r.clamp.b32 d32, a32, b32, c32",
        [](u32 a, u32 b, u32 c) { return u32((u64{b} << 32U | a) >> std::min(c, 32U)); });
  check("lop3.b32 d32, a32, b32, c32, 0xca",
        [](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); });
  check.run();
}

TEST_CASE("bit fields and bytes") {
  instruction_checks check;
  const std::string in_range = "and.b32 b32, b32, 255; and.b32 c32, c32, 255; ";
  check(in_range + "bfe.u32 d32, a32, b32, c32", extract_field<u32>);
  check(in_range + "bfe.s64 d64, a64, b32, c32", extract_field<s64>);
  check("bfi.b32 d32, a32, b32, c32, e32", [](u32 a, u32 b, u32 c, u32 e) {
    return from_bits<u32>(
        [&](u64 i) { return i - u8(c) < u8(e) ? bit_of(a, i - u8(c)) : bit_of(b, i); });
  });
  check("bmsk.clamp.b32 d32, a32, b32",
        [](u32 a, u32 b) { return from_bits<u32>([&](u64 i) { return i - a < b; }); });
  check("szext.wrap.s32 d32, a32, b32", [](s32 a, u32 b) { return extract_field(a, 0, b % 32); });
  check("bfind.s32 d32, a32", [](s32 a) { return 31 - std::countl_zero(u32(a < 0 ? ~a : a)); });
  check("bfind.shiftamt.u64 d32, a64", [](u64 a) { return a == 0 ? -1 : std::countl_zero(a); });
  check("brev.b32 d32, a32",
        [](u32 a) { return from_bits<u32>([&](u64 i) { return bit_of(a, 31 - i); }); });
  check("clz.b64 d32, a64", [](u64 a) { return std::countl_zero(a); });
  check("popc.b32 d32, a32", [](u32 a) { return std::popcount(a); });
  check("and.b32 b32, b32, 31; rem.s32 c32, c32, 9; fns.b32 d32, a32, b32, c32",
        [](u32 a, u32 b, s32 c) {
          c %= 9;
          b %= 32;
          for (s32 left = std::abs(c); b < 32 && left > 0; b += c > 0 ? 1 : -1) {
            if (bit_of(a, b) && --left == 0) {
              return b;
            }
          }
          return c == 0 && bit_of(a, b) ? b : ~0U;
        });
  check("prmt.b32 d32, a32, b32, c32", [](u32 a, u32 b, u32 c) {
    return from_bits<u32>([&](u64 i) {
      const u32 selector = c >> i / 8 * 4;
      return bit_of(u64{b} << 32U | a, selector % 8 * 8 + (bit_of(selector, 3) ? 7 : i % 8));
    });
  });
  check("prmt.b32.f4e d32, a32, b32, c32",
        [](u32 a, u32 b, u32 c) { return u32((u64{b} << 32U | a) >> c % 4 * 8); });
  check("prmt.b32.rc8 d32, a32, b32, c32",
        [](u32 a, u32, u32 c) { return u8(a >> c % 4 * 8) * 0x0101'0101U; });
  check.run();
}

TEST_CASE("integer comparisons and selections") {
  instruction_checks check;
  for (const auto type : arithmetic_types) {
    const auto add = [&](std::string_view relation, auto holds) {
      add_formula(check, fmt::format("setp.{}", relation), pred, {type, type},
                  [=](s128 a, s128 b, s128) { return holds(a, b); });
    };
    add("eq", std::equal_to());
    add("ne", std::not_equal_to());
    add("lt", std::less());
    add("ge", std::greater_equal());
    add(type.is_signed() ? "le" : "ls", std::less_equal());
    add(type.is_signed() ? "gt" : "hi", std::greater());
  }
  check("setp.lo.or.u32 e1|d1, a32, b32, !c1", [](u32 a, u32 b, bool c) { return a >= b || !c; });
  check("set.gt.u32.s16 d32, a16, b16", [](s16 a, s16 b) { return a > b ? -1 : 0; });
  check("selp.b64 d64, a64, b64, c1", [](u64 a, u64 b, bool c) { return c ? a : b; });
  check("slct.u32.s32 d32, a32, b32, c32", [](u32 a, u32 b, s32 c) { return c >= 0 ? a : b; });
  check.run();
}

TEST_CASE("conversions between integers extend, cut or saturate") {
  instruction_checks check;
  for (const auto from : integer_types) {
    for (const auto to : integer_types) {
      const auto rest = fmt::format("{}.{} {}, {}", to.name, from.name, to.in('d'), from.in('a'));
      check.add("cvt." + rest, to, {from},
                [=](const operand_row& row) { return static_cast<u64>(whole(from, row[0])); });
      if (to.bits < from.bits || (from.is_signed() && !to.is_signed())) {
        check.add("cvt.sat." + rest, to, {from},
                  [=](const operand_row& row) { return to.bits_of(from.value_of(row[0])); });
      }
    }
  }
  check("cvt.s8.u32 d32, a32", [](u32 a) { return s32{s8(a)}; });
  check.run();
}

TEST_CASE("narrow loads extend what narrow stores cut") {
  instruction_checks check;
  for (const auto type : integer_types) {
    for (const auto* const place : {"global.{0} [far], a64; ld.global.{0} d64, [far]",
                                    "shared.{0} [near], a64; ld.shared.{0} d64, [near]"}) {
      check.add("st." + fmt::format(fmt::runtime(place), type.name), type_of<u64>, {type},
                [=](const operand_row& row) { return static_cast<u64>(whole(type, row[0])); });
    }
  }
  check.run();
}

TEST_CASE("each integer atomic leaves its result and gives the old value") {
  instruction_checks check;
  const auto add = [&](std::string_view action, number_type type, const formula& exact) {
    for (const auto& [space, address] : {std::pair{"global", "far"}, {"shared", "near"}}) {
      const auto inputs = std::vector(action == "cas" ? 3 : 2, type);
      check.add(fmt::format("st.{0}.b{2} [{1}], a{2}; atom.{0}.{3}.{4} e{2}, [{1}], b{2}{5};"
                            "ld.{0}.b{2} d{2}, [{1}];"
                            "xor.b{2} e{2}, e{2}, a{2}; xor.b{2} d{2}, d{2}, e{2}",
                            space, address, type.bits, action, type.name,
                            action == "cas" ? ", " + type.in('c') : ""),
                type, inputs, on_numbers(inputs, exact));
    }
  };
  for (const auto type : arithmetic_types.subspan(2)) {
    add("min", type, [](s128 a, s128 b, s128) { return std::min(a, b); });
    add("max", type, [](s128 a, s128 b, s128) { return std::max(a, b); });
    if (type.name != "s64") {
      add("add", type, [](s128 a, s128 b, s128) { return a + b; });
    }
  }
  const auto swap_if_equal = [](s128 a, s128 b, s128 c) { return a == b ? c : a; };
  for (const number_type type : {number_type{"b32", 32}, {"b64", 64}}) {
    add("and", type, [](s128 a, s128 b, s128) { return a & b; });
    add("or", type, [](s128 a, s128 b, s128) { return a | b; });
    add("xor", type, [](s128 a, s128 b, s128) { return a ^ b; });
    add("exch", type, [](s128, s128 b, s128) { return b; });
    add("cas", type, swap_if_equal);
  }
  add("cas", {"b16", 16}, swap_if_equal);
  add("inc", {"u32", 32}, [](s128 a, s128 b, s128) { return a >= b ? 0 : a + 1; });
  add("dec", {"u32", 32}, [](s128 a, s128 b, s128) { return a == 0 || a > b ? b : a - 1; });
  check.run();
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
