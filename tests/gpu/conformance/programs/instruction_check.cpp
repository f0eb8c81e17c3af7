#include "tests/gpu/conformance/programs/instruction_check.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include <fmt/format.h>

#include "tests/gpu/compiler/compile.hpp"
#include "tests/gpu/conformance/programs/workbench.hpp"

namespace gpubridge::test {
namespace {

constexpr u32 lanes = 32;
constexpr std::size_t checks_in_kernel = 16;

u64 all_ones(unsigned bits) {
  return ~u64{0} >> (64 - bits);
}

u64 sign_of(number_type type) {
  return u64{1} << (type.bits - 1);
}

u64 infinity_of(number_type type) {
  return sign_of(type) - (u64{1} << type.fraction_bits);
}

int bias_of(number_type type) {
  return static_cast<int>(infinity_of(type) >> (type.fraction_bits + 1));
}

std::vector<u64> edge_values(number_type type) {
  const u64 sign = sign_of(type);
  std::vector<u64> magnitudes{0,      1,          2,          7,           15,       24,  31,
                              32,     33,         64,         127,         128,      255, 256,
                              0xffff, 0x100'0001, 0x100'0003, 0x8000'0000, sign - 1, sign};
  if (type.is_float()) {
    const u64 twice = u64{1} << type.fraction_bits; // Adding it to a float's bits doubles it.
    const u64 infinity = infinity_of(type);
    const u64 one = infinity >> 1U & infinity;
    magnitudes = {0,
                  1,
                  twice - 1,
                  twice,
                  one - twice,
                  one - 1,
                  one,
                  one + 1,
                  one + twice / 2,
                  one + twice + twice / 4,
                  infinity - 1,
                  infinity,
                  infinity + twice / 2};
    for (const u64 power : {7, 15, 16, 31, 32, 63, 64}) {
      magnitudes.insert(magnitudes.end(),
                        {one + power * twice, one + power * twice - 1, one - power * twice});
    }
  }
  std::vector<u64> values;
  for (const u64 magnitude : magnitudes) {
    values.insert(values.end(), {magnitude, type.is_float() ? magnitude ^ sign : 0 - magnitude});
  }
  return values;
}

/// Every pair of edge values for the first two operands, and then a mix of edge and random ones.
std::vector<operand_row> make_rows(std::span<const number_type> inputs) {
  constexpr std::size_t mixed_rows = 2048;
  const auto edge_rows =
      edge_values(inputs[0]).size() * (inputs.size() > 1 ? edge_values(inputs[1]).size() : 1);
  std::mt19937_64 random(inputs.size());
  std::vector<operand_row> rows((edge_rows + mixed_rows) / lanes * lanes);
  std::size_t period = 1;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto edges = edge_values(inputs[i]);
    const unsigned few_bits = inputs[i].fraction_bits + 2;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const bool in_order = row < edge_rows && i < 2;
      auto bits = edges[(in_order ? row / period : random()) % edges.size()];
      if (!in_order && random() % 4 != 0) {
        bits ^= random() >> (64 - std::max(few_bits, inputs[i].bits / (row % 3 == 0 ? 1 : 2)));
      }
      rows[row][i] = bits & all_ones(inputs[i].bits);
    }
    period *= edges.size();
  }
  return rows;
}

bool agree(number_type type, u64 seen, u64 expected, unsigned tolerance) {
  const auto is_nan = [&](u64 bits) { return (bits & (sign_of(type) - 1)) > infinity_of(type); };
  expected &= all_ones(type.bits);
  if (type.is_float() && (is_nan(seen) || is_nan(expected))) {
    return is_nan(seen) && is_nan(expected);
  }
  return std::max(seen, expected) - std::min(seen, expected) <= tolerance;
}

} // namespace

std::string number_type::in(char letter) const {
  return letter + std::to_string(bits == 8 ? 16 : bits);
}

long double number_type::value_of(u64 pattern) const {
  const bool negative = (pattern & sign_of(*this)) != 0;
  const u64 magnitude = pattern & (sign_of(*this) - 1);
  if (!is_float()) {
    // A sum of floats that cancel would be -0 when rounding down.
    return is_signed() && negative ? -static_cast<long double>(sign_of(*this) - magnitude)
                                   : static_cast<long double>(pattern & all_ones(bits));
  }
  if (magnitude >= infinity_of(*this)) {
    return magnitude > infinity_of(*this) ? NAN : negative ? -INFINITY : INFINITY;
  }
  const u64 exponent = std::max<u64>(magnitude >> fraction_bits, 1);
  const auto number =
      std::ldexp(static_cast<long double>(magnitude - ((exponent - 1) << fraction_bits)),
                 static_cast<int>(exponent) - bias_of(*this) - fraction_bits);
  return negative ? -number : number;
}

u64 number_type::bits_of(long double number) const {
  if (!is_float()) {
    const auto most = static_cast<long double>(all_ones(bits) >> (is_signed() ? 1U : 0U));
    number = std::clamp(number, is_signed() ? -most - 1 : 0, most);
    return number < 0 ? 0 - static_cast<u64>(-number) : static_cast<u64>(number);
  }
  const u64 sign = std::signbit(number) ? sign_of(*this) : 0;
  if (!std::isfinite(number)) {
    return std::isnan(number) ? sign_of(*this) - 1 : sign | infinity_of(*this);
  }
  // Just below the next power of two, a number that is too large rounds as it should.
  const int bias = bias_of(*this);
  const long double most = std::ldexp(2 - 0x1p-60L, bias);
  number = std::clamp(number, -most, most);
  const int exponent = std::max(std::ilogb(number), 1 - bias);
  const auto steps = std::abs(std::rint(std::ldexp(number, fraction_bits - exponent)));
  return sign |
         ((static_cast<u64>(exponent + bias - 1) << fraction_bits) + static_cast<u64>(steps));
}

void instruction_checks::add(std::string statement, number_type output,
                             const std::vector<number_type>& inputs, const reference& expected,
                             unsigned tolerance) {
  auto found = std::ranges::find_if(groups_, [&](const group& each) {
    return each.inputs == inputs && each.checks.size() < checks_in_kernel;
  });
  if (found == groups_.end()) {
    found = groups_.insert(found, {inputs, make_rows(inputs)});
  }
  auto& added = found->checks.emplace_back(check{std::move(statement), output, {}, tolerance});
  for (const auto& row : found->rows) {
    added.expected.push_back(expected(row));
  }
}

std::string instruction_checks::group::kernel(const std::string& name,
                                              std::string_view index) const {
  std::string text = fmt::format(R"(.visible .entry {}(.param .u64 rows, .param .u64 out) {{
    .shared .align 8 .b8 cells[256];  .reg .b64 a, b, c, e, far;  .reg .b32 i, lane, near;
    mov.u32 i, %ctaid.x;  mov.u32 lane, %tid.x;  {}
    mov.u32 near, cells;  mad.lo.u32 near, lane, 8, near;
    ld.param.u64 far, [rows];  mad.wide.u32 far, i, 32, far;
    ld.global.v2.u64 {{a, b}}, [far];  ld.global.v2.u64 {{c, e}}, [far+16];
    ld.param.u64 far, [out];  mad.wide.u32 far, i, 8, far;
    )",
                                 name, index);
  for (const auto& [statement, output, expected, tolerance] : checks) {
    text += "{ .reg .b16 a16, b16, c16, d16, e16;  .reg .b32 a32, b32, c32, d32, e32;\n"
            ".reg .b64 a64, b64, c64, d64, e64;  .reg .pred a1, b1, c1, d1, e1;\n";
    for (const char letter : std::string_view("abce")) {
      text += fmt::format("mov.b64 {0}64, {0}; cvt.u32.u64 {0}32, {0}; cvt.u16.u64 {0}16, {0}; "
                          "setp.ne.u64 {0}1, {0}, 0;\n",
                          letter);
    }
    const auto widen = output == pred
                           ? "selp.u64 d64, 1, 0, d1"
                           : fmt::format("cvt.u64.u{} d64, {}", output.bits, output.in('d'));
    text += fmt::format("{};\n{}; st.global.u64 [far], d64; add.u64 far, far, {}; }}\n", statement,
                        widen, rows.size() * sizeof(u64));
  }
  return text + "ret; }\n";
}

void instruction_checks::group::compare(std::string_view kernel, std::span<const u64> seen) const {
  for (const auto& each : checks) {
    const auto holds = [&](std::size_t row) {
      const auto& expected = each.expected[row];
      return !expected || agree(each.output, seen[row], *expected, each.tolerance);
    };
    std::size_t row = 0;
    while (row + 1 < rows.size() && holds(row)) {
      ++row;
    }
    CHECK_MESSAGE(holds(row), fmt::format("'{}' in {}, of {:#x}, gave {:#x} for {:#x}",
                                          each.statement, kernel, fmt::join(rows[row], ", "),
                                          seen[row], each.expected[row].value_or(0)));
    seen = seen.subspan(rows.size());
  }
}

void instruction_checks::run() const {
  source code{fmt::format(".version {}\n.target sm_{}\n.address_size 64\n",
                          architecture_ < 100 ? "8.1" : "8.8", architecture_),
              "checks.ptx", language::ptx};
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    code.text += groups_[i].kernel(fmt::format("by_lane_{}", i), "mad.lo.u32 i, i, 32, lane;") +
                 groups_[i].kernel(fmt::format("by_warp_{}", i), "");
  }
  if (excluded_before(architecture_)) {
    const auto assembled = try_compile(code, {fmt::format("sm_{}", architecture_)});
    CHECK_MESSAGE((assembled || assembled.error().code == errc::invalid_argument),
                  (assembled ? "" : assembled.error().message));
    return;
  }
  rig on(open_back_end);
  const auto program = on.load(code);
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const auto count = static_cast<u32>(groups_[i].rows.size());
    const auto operands = upload_values(on, groups_[i].rows);
    for (const u32 threads : {lanes, 1U}) {
      const auto kernel = fmt::format("by_{}_{}", threads > 1 ? "lane" : "warp", i);
      const auto out = on.allocate(groups_[i].checks.size() * count * sizeof(u64));
      must(on.run({program.launch(kernel, {count / threads}, {threads}, operands, out)}));
      groups_[i].compare(kernel, on.download<u64>(out));
    }
  }
}

} // namespace gpubridge::test
