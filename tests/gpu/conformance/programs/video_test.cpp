#include <algorithm>

#include <fmt/core.h>

#include "tests/gpu/conformance/back_end.hpp"
#include "tests/gpu/conformance/programs/instruction_check.hpp"

namespace gpubridge::test {
namespace {

constexpr number_type word = integer_types[3];

struct operation {
  std::string_view name;
  s64 (*exact)(s64, s64);
};

constexpr operation arithmetic[] = {
    {"vadd", [](s64 a, s64 b) { return a + b; }},
    {"vsub", [](s64 a, s64 b) { return a - b; }},
    {"vabsdiff", [](s64 a, s64 b) { return std::abs(a - b); }},
    {"vmin", [](s64 a, s64 b) { return std::min(a, b); }},
    {"vmax", [](s64 a, s64 b) { return std::max(a, b); }},
    {"vavrg", [](s64 a, s64 b) { return (a + b) / 2 + (a + b) % 2; }},
};

constexpr operation comparisons[] = {
    {"eq", [](s64 a, s64 b) { return s64{a == b}; }},
    {"ne", [](s64 a, s64 b) { return s64{a != b}; }},
    {"lt", [](s64 a, s64 b) { return s64{a < b}; }},
    {"le", [](s64 a, s64 b) { return s64{a <= b}; }},
    {"gt", [](s64 a, s64 b) { return s64{a > b}; }},
    {"ge", [](s64 a, s64 b) { return s64{a >= b}; }},
};

s64 part(u64 whole, unsigned index, unsigned bits, bool is_signed) {
  const s64 range = s64{1} << bits;
  const auto found = static_cast<s64>((whole >> index * bits) % range);
  return is_signed && found >= range / 2 ? found - range : found;
}

u64 with_part(u64 whole, unsigned index, unsigned bits, s64 number) {
  return whole + ((part(number, 0, bits, false) - part(whole, index, bits, false)) << index * bits);
}

s64 clamped(s64 number, unsigned bits, bool is_signed) {
  const s64 lowest = is_signed ? -(s64{1} << (bits - 1)) : 0;
  return std::clamp(number, lowest, lowest + (s64{1} << bits) - 1);
}

void add(instruction_checks& check, std::string statement,
         const std::function<s64(u64 a, u64 b, u64 c)>& exact) {
  check.add(std::move(statement), word, {word, word, word},
            [&](const operand_row& row) { return exact(row[0], row[1], row[2]); });
}

/// `opcode` has a gap for the types of the operands.
void add_simd(instruction_checks& check, const std::string& opcode, const operation& how,
              unsigned count, bool saturates) {
  const unsigned bits = 32 / count;
  const auto spelled = [&](std::string_view types) {
    return fmt::format(fmt::runtime(opcode), types);
  };
  add(check, spelled("s32.s32") + (saturates ? ".sat" : "") + " d32, a32, b32, c32",
      [&](u64 a, u64 b, u64 c) {
        for (unsigned i = 0; i < count; ++i) {
          const auto exact = how.exact(part(a, i, bits, true), part(b, i, bits, true));
          c = with_part(c, i, bits, clamped(exact, bits, true));
        }
        return c;
      });
  add(check, spelled("u32.u32") + ".add d32, a32, b32, c32", [&](u64 a, u64 b, u64 c) {
    for (unsigned i = 0; i < count; ++i) {
      c += how.exact(part(a, i, bits, false), part(b, i, bits, false));
    }
    return c;
  });
}

TEST_SUITE_BEGIN("instructions");

TEST_CASE("video instructions on pairs and quads") {
  instruction_checks check;
  for (const unsigned count : {2, 4}) {
    for (const auto& how : arithmetic) {
      add_simd(check, fmt::format("{}{}.s32.{{}}", how.name, count), how, count, true);
    }
  }
  unsigned count = 2;
  for (const auto& how : comparisons) {
    add_simd(check, fmt::format("vset{}.{{}}.{}", count, how.name), how, count, false);
    count = 6 - count;
  }
  add(check, "vsub4.u32.u32.s32.sat d32.b20, a32.b0527, b32.b3146, c32", [](u64 a, u64 b, u64 c) {
    c = with_part(c, 0, 8, clamped(part(b, 3, 8, false) - part(b, 2, 8, true), 8, false));
    return with_part(c, 2, 8, clamped(part(b, 1, 8, false) - part(a, 1, 8, true), 8, false));
  });
  add(check, "vadd2.u32.u32.u32 d32.h1, a32.h20, b32.h13, c32",
      [](u64 a, u64 b, u64 c) { return with_part(c, 1, 16, static_cast<s64>(b + (a >> 16U))); });
  check.run();
}

TEST_CASE("scalar video instructions") {
  instruction_checks check;
  for (const auto& how : std::span(arithmetic).first(5)) {
    const std::string name(how.name);
    add(check, name + ".s32.s32.s32.sat d32, a32, b32", [&](u64 a, u64 b, u64) {
      return clamped(how.exact(part(a, 0, 32, true), part(b, 0, 32, true)), 32, true);
    });
    add(check, name + ".s32.u32.s32.max d32, a32.b2, b32.h1, c32", [&](u64 a, u64 b, u64 c) {
      return std::max(how.exact(part(a, 2, 8, false), part(b, 1, 16, true)), part(c, 0, 32, true));
    });
    add(check, name + ".u32.u32.u32 d32.b1, a32.h0, b32.b3, c32", [&](u64 a, u64 b, u64 c) {
      return with_part(c, 1, 8, how.exact(part(a, 0, 16, false), part(b, 3, 8, false)));
    });
  }
  add(check, "vsub.u32.u32.u32.sat d32, a32, b32",
      [](u64 a, u64 b, u64) { return a - std::min(a, b); });
  add(check, "vset.s32.u32.lt.add d32, a32.h1, b32.b0, c32", [](u64 a, u64 b, u64 c) {
    return c + (part(a, 1, 16, true) < part(b, 0, 8, false) ? 1 : 0);
  });
  add(check, "vshl.u32.u32.u32.clamp.add d32, a32, b32, c32",
      [](u64 a, u64 b, u64 c) { return (b < 32 ? a << b : 0) + c; });
  add(check, "vshr.s32.s32.u32.wrap d32, a32, b32.b1",
      [](u64 a, u64 b, u64) { return part(a, 0, 32, true) >> (b >> 8U) % 32; });
  add(check, "vmad.s32.s32.s32.sat d32, a32, b32, -c32", [](u64 a, u64 b, u64 c) {
    return clamped(part(a, 0, 32, true) * part(b, 0, 32, true) - part(c, 0, 32, true), 32, true);
  });
  add(check, "vmad.s32.s32.u32.shr7 d32, -a32.h1, b32.b0, c32", [](u64 a, u64 b, u64 c) {
    return (part(c, 0, 32, true) - part(a, 1, 16, true) * part(b, 0, 8, false)) >> 7U;
  });
  add(check, "vmad.u32.u32.u32.po d32, a32, b32, c32",
      [](u64 a, u64 b, u64 c) { return a * b + c + 1; });
  check.run();
}

TEST_CASE("scalar video instructions whose results need more than 32 bits on the way") {
  if (excluded_on_gpus("ptxas emulates these, and departs from the PTX ISA")) {
    return;
  }
  instruction_checks check;
  add(check, "vadd.s32.s32.s32.sat d32.h1, a32, b32, c32", [](u64 a, u64 b, u64 c) {
    return with_part(c, 1, 16, clamped(part(a, 0, 32, true) + part(b, 0, 32, true), 16, true));
  });
  add(check, "vabsdiff.u32.u32.u32.min d32, a32, b32, c32",
      [](u64 a, u64 b, u64 c) { return std::min(std::max(a, b) - std::min(a, b), c); });
  add(check, "vmad.u32.u32.u32.sat.shr15 d32, a32, b32, c32",
      [](u64 a, u64 b, u64 c) { return std::min<u64>((a * b + c) >> 15U, 0xffff'ffff); });
  check.run();
}

} // namespace
} // namespace gpubridge::test
