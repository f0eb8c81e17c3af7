// The factors are small integers, so that every order of summing gives the same answer.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "tests/gpu/conformance/programs/instruction_check.hpp"
#include "tests/gpu/conformance/programs/workbench.hpp"

namespace gpubridge::test {

std::string_view matrix_kernels();

namespace {

constexpr u32 lanes = 32;
constexpr number_type tf32{"tf32", 32, 23};
constexpr number_type e4m3{"e4m3", 8, 3};
constexpr number_type e5m2{"e5m2", 8, 2};
constexpr number_type i32{"s32", 32};
constexpr number_type i8{"s8", 8};
constexpr number_type byte{"u8", 8};
constexpr number_type i4{"s4", 4};
constexpr number_type nibble{"u4", 4};
constexpr number_type b1{"b1", 1};

using numbers = std::vector<double>;

numbers random_numbers(std::size_t count, number_type type, u32 seed) {
  const u32 range = type.is_float() || type.bits > 8 ? 9 : 1U << type.bits;
  const auto drawn = random_words(count, range, seed);
  const u32 below_zero = type.is_float() || type.is_signed() ? range / 2 : 0;
  return tabulate(count, [&](u32 i) { return drawn[i] - static_cast<double>(below_zero); });
}

/// Side by side, as in memory.
words packed(const numbers& values, number_type type) {
  words all(values.size() * type.bits / 32);
  for (std::size_t bit = 0; bit < all.size() * 32; bit += std::min(type.bits, 32U)) {
    const u64 own = type.bits_of(values[bit / type.bits]) & ~u64{0} >> (64 - type.bits);
    all[bit / 32] |= static_cast<u32>(own >> bit % type.bits << bit % 32);
  }
  return all;
}

/// Of matrices that lie in rows.
numbers plain_product(const numbers& a, const numbers& b, numbers sum, u32 columns,
                      bool counts_differences = false) {
  const std::size_t depth = b.size() / columns;
  for (std::size_t i = 0; i < sum.size(); ++i) {
    for (std::size_t k = 0; k < depth; ++k) {
      const double x = a[i / columns * depth + k];
      const double y = b[k * columns + i % columns];
      sum[i] += counts_differences ? static_cast<double>(x != y) : x * y;
    }
  }
  return sum;
}

struct cell {
  u32 row;
  u32 column;
};

/// Where the PTX ISA puts element `i` of the lane that is number `t` in the group `g` of four.
using layout = cell (*)(u32 g, u32 t, u32 i);

template <u32 Run>
cell a_of_8_rows(u32 g, u32 t, u32 i) {
  return {g, t * Run + i};
}

template <u32 Run>
cell a_of_16_rows(u32 g, u32 t, u32 i) {
  const bool is_upper = i < Run || (i >= 2 * Run && i < 3 * Run);
  return {is_upper ? g : g + 8, t * Run + i % Run + (i >= 2 * Run ? 4 * Run : 0)};
}

template <u32 Run>
cell b_of(u32 g, u32 t, u32 i) {
  return {t * Run + i % Run + (i >= Run ? 4 * Run : 0), g};
}

cell sum_of(u32 g, u32 t, u32 i) {
  return {i < 2 ? g : g + 8, t * 2 + i % 2};
}

cell volta_line(u32 g, u32 t, u32 i) {
  return {g < 4 ? t : t + 4, i};
}

cell volta_a_by_columns(u32 g, u32 t, u32 i) {
  return {g < 4 ? i : i + 4, t};
}

template <layout Original>
cell transposed(u32 g, u32 t, u32 i) {
  return {Original(g, t, i).column, Original(g, t, i).row};
}

cell volta_floats(u32 g, u32 t, u32 i) {
  return {(t & 1U) + (i & 2U) + (g < 4 ? 0 : 4), (i & 4U) + (t & 2U) + (i & 1U)};
}

/// One form of `mma`, whose N is always 8.
struct product {
  u32 m;
  u32 k;
  number_type a;
  number_type b;
  number_type sum;
  layout of_a;
  layout of_b;
  std::string_view modifiers = "row.col";
  std::string_view last_modifiers = "";
  layout of_sum = sum_of;

  /// The products that a warp makes at once. The group `g` of lanes works on number `g % 4`.
  u32 count() const { return k == 4 && a == f16 ? 4 : 1; }

  std::string opcode() const {
    return fmt::format("mma.sync.aligned.m{}n8k{}.{}.{}.{}.{}.{}{}", m, k, modifiers, sum.name,
                       a.name, b.name, sum.name, last_modifiers);
  }

  /// Its arguments hold the lanes' registers of A, B and C, and D replaces C.
  std::string kernel(std::size_t number) const {
    const u32 bits = a == f64 ? 64 : 32;
    std::string loads;
    std::string stores;
    std::array<std::string, 3> lists;
    const std::array sizes{m * k * a.bits, k * 8 * b.bits, m * 8 * sum.bits};
    std::string pointers;
    for (u32 i = 0; i < 3; ++i) {
      const u32 lane_bits = sizes[i] * count() / lanes;
      pointers +=
          fmt::format(R"({}"l"(p{} + threadIdx.x * {}))", i > 0 ? ", " : "", i, lane_bits / 8);
      for (u32 j = 0; j < lane_bits / bits; ++j) {
        const auto name = fmt::format("r{}", i * 8 + j);
        lists[i] += (j > 0 ? ", " : "") + name;
        loads += fmt::format("ld.b{} {}, [%{}+{}];", bits, name, i, j * bits / 8);
        stores += i < 2 ? "" : fmt::format("st.b{} [%2+{}], {};", bits, j * bits / 8, name);
      }
    }
    return fmt::format(R"(extern "C" __global__ void k{0}(char* p0, char* p1, char* p2) {{
      asm volatile("{{ .reg .b{1} r<24>; {2} {3} {{{6}}}, {{{4}}}, {{{5}}}, {{{6}}}; {7} }}" :: {8}); }}
    )",
                       number, bits, loads, opcode(), lists[0], lists[1], lists[2], stores,
                       pointers);
  }

  /// The lanes' registers for the matrices, which follow each other.
  words dealt(const numbers& matrices, u32 columns, layout where, number_type type) const {
    const auto each = static_cast<u32>(matrices.size()) / lanes;
    return packed(tabulate(matrices.size(),
                           [&](u32 at) {
                             const u32 lane = at / each;
                             const auto [row, column] = where(lane / 4, lane % 4, at % each);
                             return matrices[lane / 4 % count() * matrices.size() / count() +
                                             row * columns + column];
                           }),
                  type);
  }

  void check(workbench& on, std::size_t number, const numbers& left, const numbers& right,
             const numbers& added, const numbers& expected) const {
    CAPTURE(opcode());
    auto of_left = dealt(left, k, of_a, a);
    if (a == tf32) {
      std::ranges::for_each(of_left, [](u32& bits) { bits |= 0xfff; }); // These must be ignored.
    }
    const auto sums = on.upload(dealt(added, 8, of_sum, sum));
    on.launch(fmt::format("k{}", number), {}, {lanes}, on.upload(of_left),
              on.upload(dealt(right, 8, of_b, b)), sums);
    check_same(on.download(sums), dealt(expected, 8, of_sum, sum));
  }

  void check_at_random(workbench& on, std::size_t number) const {
    const auto left = random_numbers(count() * m * k, a, 1);
    const auto right = random_numbers(count() * k * 8, b, 2);
    auto added = random_numbers(count() * m * 8, sum, 3);
    if (modifiers.ends_with("satfinite")) {
      // About half of the sums overflow, and the host's conversion saturates too.
      std::ranges::fill(added, 0x1p31 - k * 128.0 * 128);
    }
    numbers expected;
    for (u32 i = 0; i < count(); ++i) {
      const auto own = [&](const numbers& all) {
        const auto size = static_cast<std::ptrdiff_t>(all.size() / count());
        return numbers(all.begin() + i * size, all.begin() + (i + 1) * size);
      };
      std::ranges::copy(
          plain_product(own(left), own(right), own(added), 8, last_modifiers == ".xor.popc"),
          std::back_inserter(expected));
    }
    check(on, number, left, right, added, expected);
  }
};

void check_products(const std::vector<product>& forms, int architecture) {
  std::string text;
  for (std::size_t i = 0; i < forms.size(); ++i) {
    text += forms[i].kernel(i);
  }
  workbench on(text, architecture);
  for (std::size_t i = 0; i < forms.size(); ++i) {
    forms[i].check_at_random(on, i);
  }
}

/// A block of three warps loads or stores its tiles, whose rows lie in a scrambled order.
constexpr std::string_view tile_kernels = R"(
  template <class Move>
  __device__ void move_tiles(unsigned* memory, unsigned* registers, int count, Move move) {
    __shared__ __align__(16) unsigned tiles[3 * 128];
    const int thread = threadIdx.x, lane = thread % 32;
    ((uint4*)tiles)[thread] = ((uint4*)memory)[thread];
    __syncthreads();
    unsigned r[4] = {};
    for (int i = 0; i < count; ++i) r[i] = registers[thread * count + i];
    move(r, (unsigned)__cvta_generic_to_shared(tiles + (thread - lane + lane * 5 % 32) * 4));
    __syncthreads();
    for (int i = 0; i < count; ++i) registers[thread * count + i] = r[i];
    ((uint4*)memory)[thread] = ((uint4*)tiles)[thread];
  }
  #define MOVE(NAME, COUNT, TEXT) \
    extern "C" __global__ void NAME(unsigned* memory, unsigned* registers) { \
      move_tiles(memory, registers, COUNT, [](unsigned* r, unsigned row) { \
        asm volatile(TEXT : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]) : "r"(row) : "memory"); \
      }); \
    }
)";

std::string tile_kernel(bool stores, u32 count, bool transposes) {
  const auto list = std::string_view("%0, %1, %2, %3").substr(0, count * 4 - 2);
  return fmt::format(
      "MOVE(k{0}{1}, {0}, \"{2}matrix.sync.aligned.m8n8.x{0}{3}.shared.b16 {4};\")\n", count,
      transposes, stores ? "st" : "ld", transposes ? ".trans" : "",
      stores ? fmt::format("[%4], {{{}}}", list) : fmt::format("{{{}}}, [%4]", list));
}

void check_tiles(workbench& on, bool stores, u32 count, bool transposes) {
  CAPTURE(count);
  CAPTURE(transposes);
  auto memory = tabulate(3 * 256, [](u32 i) { return static_cast<u16>(i); });
  auto registers = tabulate(3 * 64 * count, [](u32 i) { return static_cast<u16>(1000 + i); });
  const auto on_device = std::pair(on.put(memory), on.put(registers));
  on.launch(fmt::format("k{}{}", count, transposes), {}, {96}, on_device.first, on_device.second);
  for (u32 i = 0; i < registers.size(); ++i) {
    const u32 thread = i / 2 / count;
    const cell own{thread % lanes / 4, thread % 4 * 2 + i % 2};
    const u32 naming_lane = i / 2 % count * 8 + (transposes ? own.column : own.row);
    auto& stored = memory[(thread / lanes * lanes + naming_lane * 5 % lanes) * 8 +
                          (transposes ? own.row : own.column)];
    (stores ? stored : registers[i]) = stores ? registers[i] : stored;
  }
  CHECK(on.download<u16>(on_device.first) == memory);
  CHECK(on.download<u16>(on_device.second) == registers);
}

void check_every_tile_transfer(bool stores, int architecture) {
  std::string text(tile_kernels);
  for (const u32 count : {1, 2, 4}) {
    text += tile_kernel(stores, count, false) + tile_kernel(stores, count, true);
  }
  workbench on(text, architecture);
  for (const u32 count : {1, 2, 4}) {
    check_tiles(on, stores, count, false);
    check_tiles(on, stores, count, true);
  }
}

TEST_SUITE_BEGIN("matrices");

TEST_CASE("mma, in every shape") {
  if (excluded_before(80)) {
    return;
  }
  check_products(
      {{8, 4, f16, f16, f16, volta_line, transposed<volta_line>, "row.col", "", volta_line},
       {8, 4, f16, f16, f32, volta_a_by_columns, transposed<volta_a_by_columns>, "col.row", "",
        volta_floats},
       {16, 8, f16, f16, f16, a_of_16_rows<2>, b_of<2>},
       {16, 8, bf16, bf16, f32, a_of_16_rows<2>, b_of<2>},
       {16, 16, f16, f16, f16, a_of_16_rows<2>, b_of<2>},
       {16, 16, f16, f16, f32, a_of_16_rows<2>, b_of<2>},
       {16, 16, bf16, bf16, f32, a_of_16_rows<2>, b_of<2>},
       {16, 4, tf32, tf32, f32, a_of_16_rows<1>, b_of<1>},
       {16, 8, tf32, tf32, f32, a_of_16_rows<1>, b_of<1>},
       {8, 4, f64, f64, f64, a_of_8_rows<1>, b_of<1>},
       {8, 16, i8, byte, i32, a_of_8_rows<4>, b_of<4>},
       {16, 16, byte, i8, i32, a_of_16_rows<4>, b_of<4>},
       {16, 32, i8, i8, i32, a_of_16_rows<4>, b_of<4>},
       {16, 32, byte, byte, i32, a_of_16_rows<4>, b_of<4>, "row.col.satfinite"},
       {8, 32, i4, nibble, i32, a_of_8_rows<8>, b_of<8>},
       {16, 32, nibble, i4, i32, a_of_16_rows<8>, b_of<8>},
       {16, 64, i4, i4, i32, a_of_16_rows<8>, b_of<8>},
       {8, 128, b1, b1, i32, a_of_8_rows<32>, b_of<32>, "row.col", ".xor.popc"},
       {16, 128, b1, b1, i32, a_of_16_rows<32>, b_of<32>, "row.col", ".and.popc"},
       {16, 256, b1, b1, i32, a_of_16_rows<32>, b_of<32>, "row.col", ".xor.popc"}},
      80);
}

TEST_CASE("mma of 8-bit floats") {
  if (!excluded_before(89)) {
    check_products({{16, 32, e4m3, e5m2, f32, a_of_16_rows<4>, b_of<4>}}, 89);
  }
}

TEST_CASE("mma of doubles rounds as it is told") {
  if (excluded_before(80)) {
    return;
  }
  const product form{8, 4, f64, f64, f64, a_of_8_rows<1>, b_of<1>, "row.col", ".rp"};
  workbench on(form.kernel(0), 80);
  form.check(on, 0, tabulate(32, [](u32 i) { return i % 4 == 0 ? 1.0 : 0.0; }), numbers(32, 1),
             numbers(64, 0x1p60), numbers(64, std::nextafter(0x1p60, INFINITY)));
}

TEST_CASE("ldmatrix") {
  check_every_tile_transfer(false, 75);
}

TEST_CASE("stmatrix") {
  if (!excluded_before(90)) {
    check_every_tile_transfer(true, 90);
  }
}

TEST_CASE("movmatrix, for lanes that come to it one by one") {
  workbench on(R"(extern "C" __global__ void k(unsigned* out) {
    __shared__ volatile unsigned turn;
    turn = 0;
    __syncthreads();
    while (turn != threadIdx.x) {}
    turn = threadIdx.x + 1;
    unsigned pair = threadIdx.x * 0x20002 + 0x10000;
    __syncwarp();
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    out[threadIdx.x] = pair;
  })");
  check_same(on.run_block("k", {lanes}), tabulate(lanes, [](u32 lane) {
               const u32 first = lane % 4 * 16 + lane / 4;
               return first | (first + 8) << 16U;
             }));
}

TEST_CASE("nvcuda::wmma, in every type and shape") {
  if (excluded_before(80)) {
    return;
  }
  struct variant {
    number_type factor;
    number_type sum;
    u32 m;
    std::string_view orders;
  };
  workbench on(matrix_kernels(), 0);
  for (const auto& [factor, sum, m, orders] : {variant{f16, f32, 16, "row_col"},
                                               {f16, f16, 32, "col_row"},
                                               {f16, f32, 8, "col_col"},
                                               {bf16, f32, 16, "row_row"},
                                               {bf16, f32, 8, "col_row"},
                                               {tf32, f32, 16, "col_row"},
                                               {f64, f64, 8, "col_row"},
                                               {i8, i32, 16, "row_col"},
                                               {byte, i32, 32, "row_row"},
                                               {i4, i32, 8, "row_col"},
                                               {b1, i32, 8, "row_col"}}) {
    const auto name = fmt::format("{}_{}_m{}_{}", factor.name, sum.name, m, orders);
    CAPTURE(name);
    const u32 size = factor == b1 ? 128 : 64;
    const auto lying = [&](const numbers& matrix, number_type type, bool in_rows) {
      const auto at = [&](u32 i) { return matrix[in_rows ? i : i % size * size + i / size]; };
      return packed(tabulate(matrix.size(), at), type);
    };
    const auto a = random_numbers(size * size, factor, 1);
    const auto b = random_numbers(size * size, factor, 2);
    const auto c = random_numbers(size * size, sum, 3);
    const auto d = on.allocate(size * size * sum.bits / 8);
    const bool in_rows = orders.starts_with("row");
    on.launch(name, {size * size / 64 / 4}, {lanes, 4}, on.upload(lying(a, factor, in_rows)),
              on.upload(lying(b, factor, orders.ends_with("row"))),
              on.upload(lying(c, sum, in_rows)), d, size);
    check_same(on.download(d), lying(plain_product(a, b, c, size), sum, !in_rows));
  }
}

TEST_CASE("a product from cp.async, ldmatrix and mma") {
  if (excluded_before(80)) {
    return;
  }
  constexpr u32 size = 96;
  workbench on(matrix_kernels(), 0);
  const auto a = random_numbers(size * size, f16, 1);
  const auto b = random_numbers(size * size, f16, 2);
  const auto d = on.zeros(size * size);
  on.launch("staged_product", {size / 16, size / 32}, {64}, on.upload(packed(a, f16)),
            on.upload(packed(b, f16)), d, size);
  check_same(on.download(d), packed(plain_product(a, b, numbers(size * size), size), f32));
}

} // namespace
} // namespace gpubridge::test
