#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include <fmt/core.h>

#include "tests/gpu/conformance/programs/workbench.hpp"

namespace gpubridge::test {

std::string_view library_kernels();

namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using real = long double;

constexpr u32 draws = 8;
constexpr u32 drawing_threads = 40;
constexpr u64 philox_seed = 0x1234'5678'9abc'def0;

/// Philox 4x32-10, as Salmon and others define it.
std::array<u32, 4> philox(std::array<u32, 4> counter) {
  std::array key{u32(philox_seed), u32(philox_seed >> 32U)};
  for (int round = 0; round < 10; ++round) {
    const u64 first = u64{0xd251'1f53} * counter[0];
    const u64 second = u64{0xcd9e'8d57} * counter[2];
    counter = {u32(second >> 32U) ^ counter[1] ^ key[0], u32(second),
               u32(first >> 32U) ^ counter[3] ^ key[1], u32(first)};
    key = {key[0] + 0x9e37'79b9, key[1] + 0xbb67'ae85};
  }
  return counter;
}

template <class... Arguments>
words drawn_by(workbench& on, std::string_view kernel, const Arguments&... arguments) {
  const auto out = on.zeros(drawing_threads * draws);
  on.launch(kernel, {}, {drawing_threads}, out, arguments...);
  return on.download(out);
}

struct math_function {
  const char* name;
  real (*exact)(real, real);
  /// The largest errors that CUDA's guide allows, in steps from the rounded result.
  int float_steps;
  int double_steps;
  bool is_binary = false;
};

template <real (*Function)(real)>
real of_first(real x, real /*unused*/) {
  return Function(x);
}

real reciprocal_root(real x) {
  return 1 / std::sqrt(x);
}

// clang-format off
const math_function math_functions[] = {
    {"exp", of_first<expl>, 2, 1},     {"exp2", of_first<exp2l>, 2, 1},
    {"expm1", of_first<expm1l>, 1, 1}, {"log", of_first<logl>, 1, 1},
    {"log2", of_first<log2l>, 1, 1},   {"log10", of_first<log10l>, 2, 1},
    {"log1p", of_first<log1pl>, 1, 1}, {"sin", of_first<sinl>, 2, 2},
    {"cos", of_first<cosl>, 2, 2},     {"tan", of_first<tanl>, 4, 2},
    {"asin", of_first<asinl>, 2, 2},   {"acos", of_first<acosl>, 2, 2},
    {"atan", of_first<atanl>, 2, 2},   {"sinh", of_first<sinhl>, 3, 2},
    {"cosh", of_first<coshl>, 2, 1},   {"tanh", of_first<tanhl>, 2, 1},
    {"asinh", of_first<asinhl>, 3, 3}, {"atanh", of_first<atanhl>, 3, 2},
    {"cbrt", of_first<cbrtl>, 1, 1},   {"erf", of_first<erfl>, 2, 2},
    {"erfc", of_first<erfcl>, 4, 5},   {"tgamma", of_first<tgammal>, 5, 10},
    {"round", of_first<roundl>, 0, 0}, {"rsqrt", of_first<reciprocal_root>, 2, 1},
    {"pow", powl, 4, 2, true},         {"atan2", atan2l, 3, 2, true},
    {"hypot", hypotl, 3, 2, true},     {"fmod", fmodl, 0, 0, true},
};
// clang-format on

/// Block `i` of the kernels `of_float` and `of_double` applies function `i`.
std::string math_kernels() {
  std::string text = "template <class T> __device__ T apply(T x, T y) { switch (blockIdx.x) {\n";
  for (std::size_t i = 0; i < std::size(math_functions); ++i) {
    text += fmt::format("case {}: return {}(x{});\n", i, math_functions[i].name,
                        math_functions[i].is_binary ? ", y" : "");
  }
  text += "} return 0; }\n";
  for (const auto* const type : {"float", "double"}) {
    text += fmt::format(
        R"(extern "C" __global__ __launch_bounds__(1024) void of_{0}({0}* out, {0}* x, {0}* y) {{
      out[blockIdx.x * blockDim.x + threadIdx.x] = apply(x[threadIdx.x], y[threadIdx.x]); }})",
        type);
  }
  return text;
}

template <class T>
bool is_within(T seen, T expected, int steps) {
  for (; steps > 0; --steps) {
    seen = std::nextafter(seen, expected);
  }
  return seen == expected || (std::isnan(seen) && std::isnan(expected));
}

template <class T>
void check_math(std::string_view kernel, int math_function::* steps) {
  constexpr u32 count = 1024;
  const auto fractions = random_floats(count, -1, 1);
  auto x = tabulate(count, [&](u32 i) {
    return static_cast<T>(fractions[i] * std::pow(1.7L, i % 2 == 0 ? i % 7 : int(i % 161) - 80));
  });
  std::ranges::copy(std::array<T, 6>{0, 1, -1, INFINITY, -INFINITY, NAN}, x.begin());
  const auto y = tabulate(count, [&](u32 i) { return x[(i * 2 + 6) % count]; });
  workbench on(math_kernels());
  const auto out = on.allocate(std::size(math_functions) * count * sizeof(T));
  const auto operands = std::pair(on.put(x), on.put(y));
  on.launch(kernel, {std::size(math_functions)}, {count}, out, operands.first, operands.second);
  const auto seen = on.download<T>(out);
  for (std::size_t at = 0; const auto& function : math_functions) {
    const auto expected = [&](u32 i) { return static_cast<T>(function.exact(x[i], y[i])); };
    u32 i = 0;
    while (i + 1 < count && is_within(seen[at + i], expected(i), function.*steps)) {
      ++i;
    }
    CHECK_MESSAGE(is_within(seen[at + i], expected(i), function.*steps),
                  fmt::format("{} of {} and {} gave {} for {}", function.name, x[i], y[i],
                              seen[at + i], expected(i)));
    at += count;
  }
}

TEST_SUITE_BEGIN("libraries");

TEST_CASE("CUB's block primitives") {
  workbench on(library_kernels());
  auto values = pattern(256);
  const auto keys = on.put(values);
  const auto sums = on.put(values);
  const auto total = on.zeros(1);
  on.launch("cub_reduce", {}, {128}, keys, total, 101);
  on.launch("cub_scan", {}, {128}, sums);
  on.launch("cub_sort", {}, {128}, keys);
  auto scanned = values;
  std::partial_sum(values.begin(), values.begin() + 128, scanned.begin());
  std::ranges::sort(values);
  CHECK(on.download(total)[0] == scanned[100]);
  check_same(on.download(sums), scanned);
  check_same(on.download(keys), values);
}

TEST_CASE("CUB's warp primitives") {
  workbench on(library_kernels());
  auto values = pattern(128);
  const auto in = on.put(values);
  for (const auto& [lanes, threads] : {std::pair{32U, 128U}, {8, 128}, {7, 7}}) {
    CAPTURE(lanes);
    check_same(on.run_block("cub_warps", {threads}, in, lanes),
               tabulate(threads, [&, size = lanes](u32 i) {
                 const auto first = values.begin() + i / size * size;
                 return std::accumulate(first, first + (i % size == 0 ? size : i % size + 1), 0U);
               }));
  }
  for (auto first = values.begin(); first != values.end(); first += 16) {
    std::sort(first, first + 16);
  }
  check_same(on.run_block("cub_warp_sort", {128}, in), values);
}

TEST_CASE("cooperative groups") {
  workbench on(library_kernels());
  for (const extent block : {extent{128}, extent{16, 8}}) {
    check_same(on.run_block("group_sums", block),
               tabulate(128, [](u32 i) { return i % 16 * 64 + 28 + (i % 4 == 0 ? 80'000 : 0); }));
  }
  check_same(on.run_block("scan_partitions", {64}), tabulate(64, [](u32 i) {
               return (i % 32 / 3 + 1) * 1000 + i / 32 * 32 + i % 32 % 3 + 3;
             }));
  check_same(on.run_block("sum_across_warps", {128}),
             tabulate(128, [](u32 i) { return 2016 + i / 64 * 4096; }));
}

TEST_CASE("a grid's barrier holds for as many blocks as the metadata promises") {
  constexpr std::string_view text = R"(
    #include <cooperative_groups.h>
    extern "C" __global__ void reverse(unsigned* out, unsigned* ranks) {
      const auto grid = cooperative_groups::this_grid();
      ranks[grid.thread_rank()] = grid.thread_rank();
      grid.sync();
      out[grid.thread_rank()] = ranks[grid.size() - 1 - grid.thread_rank()];
    })";
  workbench on(text);
  const device_info& device = on.device().info();
  const kernel_info kernel = on.build(text)->kernels.at(0);
  const u32 blocks = kernel.metadata.extended.resident_blocks * device.compute_units;
  const u32 threads = kernel.metadata.preferred_block_size;
  const u32 count = blocks * threads;
  const auto out = on.zeros(count);
  on.launch("reverse", {blocks}, {threads}, out, on.zeros(count));
  check_same(on.download(out), tabulate(count, [&](u32 i) { return count - 1 - i; }));
  const u32 too_many = device.target.is_cpu() ? 4097 : blocks + 1;
  check_error(on.run({on.program().launch("reverse", {too_many}, {threads}, out, out)}),
              errc::invalid_launch, "synchronises its grid");
}

TEST_CASE("the intrinsics for bytes and half words") {
  workbench on(R"(extern "C" __global__ void k(unsigned* out, unsigned a, unsigned b) {
    const unsigned found[] = {__vadd4(a, b), __vaddus4(a, b), __vabsdiffu4(a, b), __vsadu4(a, b),
                              __vavgu4(a, b), __vcmpgts4(a, b), __vsubss2(a, b), __vmaxs2(a, b)};
    out[threadIdx.x] = found[threadIdx.x];
  })");
  check_same(
      on.run_block("k", {8}, 0x80ff'1002U, 0x7f02'2001U),
      {0xff01'3003, 0xffff'3003, 0x01fd'1001, 0x10f, 0x8081'1802, 0xff, 0x8000'f001, 0x7f02'2001});
}

TEST_CASE("libcu++'s atomics") {
  workbench on(library_kernels());
  CHECK(on.run_block("standard_atomics", {100})[0] == 300);
  u32 hash = 0;
  check_same(on.run_block("wait_in_turn", {70}),
             tabulate(70, [&](u32 i) { return hash = hash * 31 + i; }));
  auto changed = on.run_block("change_each_width", {100});
  changed.resize(5);
  check_same(changed, {25 * 0x0101'0101, u32(-99), 0, 50, std::bit_cast<u32>(50.0F)});
}

TEST_CASE("cuRAND's XORWOW and MRG32k3a follow their recurrences, and skip ahead along them") {
  workbench on(library_kernels());
  const auto state = on.zeros(6);
  auto seen = drawn_by(on, "draw_xorwow", state);
  auto s = on.download(state);
  check_same(seen, tabulate(seen.size(), [&](u32) {
               const u32 t = s[0] ^ s[0] >> 2U;
               s = {s[1], s[2], s[3], s[4], s[4] ^ s[4] << 4U ^ t ^ t << 1U, s[5] + 362'437};
               return s[4] + s[5];
             }));

  seen = drawn_by(on, "draw_mrg", state);
  s = on.download(state);
  check_same(seen, tabulate(seen.size(), [&](u32) {
               constexpr u64 m1 = 4'294'967'087;
               constexpr u64 m2 = 4'294'944'443;
               const u64 first = (u64{1'403'580} * s[1] + 810'728 * (m1 - s[0])) % m1;
               const u64 second = (u64{527'612} * s[5] + 1'370'589 * (m2 - s[3])) % m2;
               s = {s[1], s[2], u32(first), s[4], s[5], u32(second)};
               // cuRAND stretches the result from 1..m1 to all 32 bits.
               const u64 combined = first > second ? first - second : first + m1 - second;
               return u32(static_cast<double>(combined) * 1.000000048662);
             }));
}

TEST_CASE("cuRAND's Philox and Sobol give their known sequences") {
  workbench on(library_kernels());
  check_same(drawn_by(on, "draw_philox", philox_seed), tabulate(drawing_threads * draws, [](u32 i) {
               return philox({i % draws / 4, 0, i / draws, 0})[i % 4];
             }));
  const auto directions = random_words(32, ~0U);
  check_same(drawn_by(on, "draw_sobol", on.put(directions)),
             tabulate(drawing_threads * draws, [&](u32 i) {
               u32 point = 0;
               for (u32 gray = i ^ i >> 1U; gray != 0; gray &= gray - 1) {
                 point ^= directions[std::countr_zero(gray)];
               }
               return point;
             }));
  const auto normal = on.zeros(2 * drawing_threads);
  on.launch("draw_normal", {}, {drawing_threads}, normal, philox_seed);
  check_close(on.download<float>(normal),
              tabulate(2 * drawing_threads,
                       [](u32 i) {
                         const auto bits = philox({0, 0, i / 2, 0});
                         const double angle = (bits[1] + 0.5) * 0x1p-31 * std::numbers::pi;
                         return std::sqrt(-2 * std::log((bits[0] + 0.5) * 0x1p-32)) *
                                (i % 2 == 0 ? std::sin(angle) : std::cos(angle));
                       }),
              1e-5);
}

TEST_CASE("the math library keeps within its documented errors") {
  check_math<float>("of_float", &math_function::float_steps);
  check_math<double>("of_double", &math_function::double_steps);
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
