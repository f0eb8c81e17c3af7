// How the time of a translation grows with the length of a kernel. Some of the kernels are written
// in PTX, since NVRTC would take most of a minute for each.

#include <algorithm>

#include <fmt/core.h>

#include "benchmarks/cpu/suite.hpp"
#include "benchmarks/harness.hpp"

namespace gpubridge::bench {

namespace {

/// With a second kernel, compiling translates neither.
source as_cuda(const std::string& kernel) {
  return {kernel + "__global__ void other() {}"};
}

/// The body starts with a loaded word in `%x` and the thread's own address in `%own`. What it
/// leaves in `%y` is stored.
source as_ptx(const std::string& body) {
  return {.text = R"(.version 8.0
    .target sm_80
    .address_size 64
    .visible .entry lengthy(.param .u64 data) {
      .reg .b64 %data, %own; .reg .b32 %x, %y;
      ld.param.u64 %data, [data];
      mov.u32 %y, %tid.x;
      mad.wide.u32 %own, %y, 4, %data;
      ld.global.u32 %x, [%own];
      )" + body + R"(
    done:
      st.global.u32 [%own], %y;
      ret;
    }
    .visible .entry other() { ret; })",
          .written_in = language::ptx};
}

/// `{0}` stands for the number of the copy.
std::string repeated(int count, std::string_view text) {
  std::string copies;
  for (int number = 0; number < count; ++number) {
    copies += fmt::format(fmt::runtime(text), number);
  }
  return copies;
}

/// Each stage has loads, a divergent branch, a loop, a call of the math library and a barrier.
source kernel_of_stages(int stages) {
  std::string text = R"(__global__ void stages(float* data, int n) {
    __shared__ float tile[256];
    const int own = threadIdx.x;
    float sum = 0;)";
  for (int stage = 0; stage < stages; ++stage) {
    text += fmt::format(R"(
      tile[own] = data[{0} * n + own] + sum;
      __syncthreads();
      if (tile[255 - own] > {0}) sum += expf(tile[own / 2]);
      _Pragma("unroll 1") for (int k = 0; k < n; ++k) sum = sum * tile[k] + {0};
      __syncthreads();)",
                        stage);
  }
  return as_cuda(text + "data[own] = sum; }");
}

/// Each step has two divergent branches and a reduction by shuffles, as in a triangular solver.
source kernel_of_shuffles(int steps) {
  std::string text = R"(__global__ void solve(float* data, const float* matrix) {
    const int lane = threadIdx.x;
    float own = data[lane];)";
  for (int step = 0; step < steps; ++step) {
    text += fmt::format(R"({{
      float sum = lane < {0} % 32 ? matrix[{0} * 32 + lane] * own : 0;
      for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
      if (lane == {0} % 32) own = (own - sum) / matrix[{0}];
    }})",
                        step);
  }
  return as_cuda(text + "data[lane] = own; }");
}

/// Each lane takes a case of its own. NVRTC makes a tree of comparisons of it.
source kernel_of_cases(int cases) {
  return as_cuda(
      "__global__ void choose(unsigned* data) { unsigned x = data[threadIdx.x], y = x / 7;"
      "switch (x) {" +
      repeated(cases, "case {0}: y = (y * (2 * {0} + 3) + x) ^ y >> ({0} % 31 + 1); break;\n") +
      "} data[threadIdx.x] = y; }");
}

/// The same through a table, which leads to all cases at once.
source kernel_of_table(int cases) {
  return as_ptx("table: .branchtargets " + repeated(cases, "case{0}, ") +
                "done; brx.idx %x, table;" + repeated(cases, R"(
    case{0}: {{
      .reg .b32 %product, %high;
      mad.lo.u32 %product, %y, {0}, %x;
      shr.u32 %high, %y, 3;
      xor.b32 %y, %product, %high;
      bra done;
    }})"));
}

/// All values are loaded before the first shuffle, and stored after the last.
source kernel_of_live_values(int values) {
  return as_ptx(fmt::format(".reg .b32 %value<{0}>, %sent<{0}>, %got<{0}>;", values) +
                repeated(values, "ld.global.u32 %value{0}, [%own + {0}00];\n") +
                repeated(values, R"(
    mad.lo.u32 %sent{0}, %value{0}, %y, {0};
    shfl.sync.bfly.b32 %got{0}, %sent{0}, {0}, 31, -1;
    add.u32 %y, %y, %got{0};)") +
                repeated(values, R"(
    xor.b32 %value{0}, %value{0}, %y;
    st.global.u32 [%own + {0}00], %value{0};)"));
}

/// Each step has arithmetic, a load in order, and a divergent branch around a load from anywhere.
source kernel_of_lookups(int steps) {
  return as_ptx(repeated(steps, R"({{
      .reg .b32 %next, %low, %index, %found; .reg .b64 %at; .reg .pred %skips;
      ld.global.u32 %next, [%own + {0}00];
      mad.lo.u32 %y, %y, 3, %next;
      and.b32 %low, %y, 7;
      setp.ne.u32 %skips, %low, 5;
      @%skips bra after{0};
      and.b32 %index, %y, 255;
      mad.wide.u32 %at, %index, 4, %data;
      ld.global.u32 %found, [%at];
      xor.b32 %y, %y, %found;
    after{0}:
    }})"));
}

struct kernel_shape {
  std::string_view row;
  std::string_view description;
  source (*of_length)(int);
};

constexpr kernel_shape shapes[] = {
    {"barriers", "barriers and loops", kernel_of_stages},
    {"shuffles", "shuffles and divergence", kernel_of_shuffles},
    {"switch", "a divergent switch", kernel_of_cases},
    {"table", "a jump table", kernel_of_table},
    {"live", "values that live across shuffles", kernel_of_live_values},
    {"lookups", "loads and branches", kernel_of_lookups},
};

/// Long kernels are translated in another way than short ones. So the baseline is the better of a
/// short kernel and one that is long already.
void measure_shape(const cluster& client, const kernel_shape& shape) {
  const auto build = [&](double length) {
    const auto made = client.compile(shape.of_length(static_cast<int>(length)));
    return *must(made.ready().within(std::chrono::minutes(10)).get()).code;
  };
  const double each = count_instructions(build(128)) / 128;
  const auto brief = build(700 / each);
  const auto middling = build(12'000 / each);
  const auto lengthy = build(12'000 / each * 50'000 / count_instructions(middling));
  const auto for_each_instruction = [](const compiled_code& code) {
    return translating(code)() / count_instructions(code);
  };
  // One round of the longest is enough, between rounds of the others.
  const auto first = for_each_instruction(middling);
  const auto longest = for_each_instruction(lengthy);
  const auto least = std::min({first, for_each_instruction(brief), for_each_instruction(brief)});
  const auto count = count_instructions(lengthy);
  report(fmt::format("translating {} instructions with {}, {}: time for each ÷ the least among {} "
                     "and {}",
                     count, shape.description, time_text(longest * count),
                     count_instructions(brief), count_instructions(middling)),
         time_text(longest), time_text(least), longest / least, at_most(2));
}

} // namespace

std::vector<row> growth_rows() {
  std::vector<row> rows;
  for (const auto& shape : shapes) {
    rows.push_back({shape.row, [&shape](const cluster& client) { measure_shape(client, shape); }});
  }
  return rows;
}

} // namespace gpubridge::bench
