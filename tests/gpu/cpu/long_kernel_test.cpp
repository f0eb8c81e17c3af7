// Kernels that are long enough to be translated as several functions.

#include <cmath>

#include <fmt/core.h>

#include "tests/gpu/cpu/cpu_rig.hpp"

namespace gpubridge::test {
namespace {

std::string repeated(unsigned stages, std::string_view stage) {
  std::string text;
  for (unsigned number = 0; number < stages; ++number) {
    text += fmt::format("{{ constexpr unsigned s = {}; {} }}\n", number, stage);
  }
  return text;
}

TEST_CASE("lanes that leave a long loop at different points keep their values") {
  constexpr unsigned stages = 100;
  constexpr unsigned threads = 100;
  const auto table = random_words(256, 1U << 20U);
  const auto text = R"(__global__ void k(unsigned* out, const unsigned* table) {
      unsigned x = threadIdx.x, turns = 0;
      do {)" + repeated(stages, R"(
        x = x * 3 + table[s + threadIdx.x];
        if (x % 8 == s % 8) x ^= table[x % 256];
        if (x % 256 == s) goto leave;)") +
                    R"(} while (++turns < threadIdx.x % 4);
      x += 5;
    leave:
      out[threadIdx.x] = x + turns;
    })";
  cpu_rig on;
  const auto out = on.allocate(threads * 4);
  must(on.run({on.load(text).launch("k", {3}, {threads}, out, on.upload(table))}));
  check_same(on.download(out), tabulate(threads, [&](unsigned own) {
               unsigned x = own;
               unsigned turns = 0;
               do {
                 for (unsigned s = 0; s < stages; ++s) {
                   x = x * 3 + table[s + own];
                   x ^= x % 8 == s % 8 ? table[x % 256] : 0;
                   if (x % 256 == s) {
                     return x + turns;
                   }
                 }
               } while (++turns < own % 4);
               return x + 5 + turns;
             }));
}

TEST_CASE("warps resume anywhere in a long kernel") {
  constexpr unsigned stages = 200;
  constexpr unsigned threads = 64;
  constexpr unsigned turns = 3;
  // The lanes of the second kernel meet at shuffles that lie far apart.
  const auto text = R"(__global__ void barriers(unsigned* out, unsigned turns) {
      __shared__ unsigned held[2][64];
      unsigned x = threadIdx.x;
      _Pragma("unroll 1") while (turns-- > 0) {)" +
                    repeated(stages, R"(
        held[s % 2][threadIdx.x] = x;
        __syncthreads();
        x = x * 5 + held[s % 2][(threadIdx.x + s) % 64];)") +
                    R"(}
      out[threadIdx.x] = x;
    }
    __global__ void meetings(unsigned* out) {
      unsigned x = threadIdx.x;
      if (threadIdx.x % 2 == 0) {)" +
                    repeated(stages, "x = x * 5 + __shfl_xor_sync(~0u, x, 1) + s;") + "} else {" +
                    repeated(stages, "x = (x ^ s) * 3 - __shfl_xor_sync(~0u, x, 1);") + R"(}
      out[threadIdx.x] = x;
    })";
  cpu_rig on;
  const auto program = on.load(text);
  const auto out = on.allocate(threads * 4);
  const auto after = [&](unsigned count, auto stage) {
    auto x = tabulate(threads, [](unsigned own) { return own; });
    for (unsigned s = 0; s < count; ++s) {
      x = tabulate(threads, [&](unsigned own) { return stage(x, own, s % stages); });
    }
    return x;
  };
  must(on.run({program.launch("barriers", {3}, {threads}, out, turns)}));
  check_same(on.download(out), after(turns * stages, [](const words& x, unsigned own, unsigned s) {
               return x[own] * 5 + x[(own + s) % threads];
             }));
  must(on.run({program.launch("meetings", {3}, {threads}, out)}));
  check_same(on.download(out), after(stages, [](const words& x, unsigned own, unsigned s) {
               return own % 2 == 0 ? x[own] * 5 + x[own ^ 1U] + s : (x[own] ^ s) * 3 - x[own ^ 1U];
             }));
}

TEST_CASE("lanes from all over a long jump table meet, and wait for none that has exited") {
  constexpr unsigned cases = 300;
  constexpr unsigned threads = 96;
  std::string targets;
  std::string bodies;
  for (unsigned number = 0; number < cases; ++number) {
    targets += fmt::format("case{}, ", number);
    bodies += fmt::format(R"(
      case{0}:
        add.u32 %x, %x, {0};
        shfl.sync.bfly.b32 %got, %x, 1, 31, -1;
        mad.lo.u32 %x, %got, {0}, %x;
        bra done;)",
                          number);
  }
  cpu_rig on;
  const auto program = on.load_ptx(R"(
    .entry k(.param .u64 data) {
      .reg .b64 %own; .reg .b32 %x, %got, %case;
      ld.param.u64 %own, [data];
      mov.u32 %x, %tid.x;
      mad.wide.u32 %own, %x, 4, %own;
      ld.global.u32 %case, [%own];
      table: .branchtargets )" + targets +
                                       R"(leave;
      brx.idx %case, table;)" + bodies +
                                       R"(
      done: st.global.u32 [%own], %x;
      leave: ret;
    })",
                                   {"k"});
  auto chosen = random_words(threads, cases);
  chosen[5] = chosen[40] = chosen[41] = cases;
  std::fill(chosen.begin() + 64, chosen.end(), 7);
  const auto data = on.upload(chosen);
  must(on.run({program.launch("k", {}, {threads}, data)}));
  check_same(on.download(data), tabulate(threads, [&](unsigned own) {
               const auto sent = [&](unsigned by) {
                 return chosen[by] < cases ? by + chosen[by] : 0;
               };
               return chosen[own] < cases ? sent(own ^ 1U) * chosen[own] + sent(own) : cases;
             }));
}

TEST_CASE("each access of a long kernel has its own check, offset and source line") {
  constexpr unsigned threads = 32;
  constexpr unsigned stages = 150;
  // All stages are on the second line.
  auto body = repeated(stages, "if (x % 3 != s % 3) x += table[(x + s) % 256] + table[s + own];");
  std::erase(body, '\n');
  cpu_rig on;
  const auto program = on.load(source{
      .text = "__global__ void k(unsigned* out, const unsigned* table, long first, long second) {"
              "const unsigned own = threadIdx.x; unsigned x = own;\n" +
              body + R"(
        out[first + own] = x;
        out[second + own] = x + 1;
        out[second + own + 32] = x + 2; })",
      .name = "long.cu",
      .options = {.line_info = true}});
  const auto values = random_words(256, 1000);
  const auto table = on.upload(values);
  const auto out = on.allocate(3 * threads * 4);
  const auto run = [&](std::int64_t first, std::int64_t second) {
    return on.run_apart(program.launch("k", {}, {threads}, out, table, first, second));
  };
  must(run(0, threads));
  check_same(on.download(out), tabulate(3 * threads, [&](unsigned index) {
               const auto own = index % threads;
               auto x = own;
               for (unsigned s = 0; s < stages; ++s) {
                 x += x % 3 != s % 3 ? values[(x + s) % 256] + values[s + own] : 0;
               }
               return x + index / threads;
             }));
  constexpr std::int64_t far = std::int64_t{1} << 40U;
  check_error(run(far, 0), errc::kernel_fault, "at long.cu:3: thread (0, 0, 0)");
  check_error(run(0, far), errc::kernel_fault,
              fmt::format("at long.cu:4: thread (0, 0, 0) of block (0, 0, 0) wrote 4 bytes at the "
                          "global address {:#x},",
                          out->address() + 4 * far));
}

TEST_CASE("a long kernel returns from a function to each of many places") {
  constexpr unsigned stages = 120;
  constexpr unsigned threads = 64;
  cpu_rig on;
  const auto program = on.load(R"(
    __device__ __noinline__ unsigned mix(unsigned x, unsigned depth) {
      return depth == 0 ? x * 7 : mix(x + 1, depth - 1) ^ x;
    }
    __global__ void k(unsigned* out) {
      unsigned x = threadIdx.x;)" +
                               repeated(stages, "if (x % 5 != s % 5) x = mix(x + s, x % 2);") +
                               "out[threadIdx.x] = x; }");
  const auto out = on.allocate(threads * 4);
  must(on.run({program.launch("k", {}, {threads}, out)}));
  check_same(on.download(out), tabulate(threads, [](unsigned x) {
               for (unsigned s = 0; s < stages; ++s) {
                 if (x % 5 != s % 5) {
                   x = x % 2 == 0 ? (x + s) * 7 : (x + s + 1) * 7 ^ (x + s);
                 }
               }
               return x;
             }));
}

TEST_CASE("a conditional copysign is right where its operands come from the warp's frame") {
  cpu_rig on;
  const auto program = on.load_ptx(R"(
    .entry k(.param .u64 data) {
      .reg .b64 %at, %own; .reg .b32 %lane; .reg .f32 %x<5>; .reg .pred %p;
      ld.param.u64 %at, [data];
      mov.u32 %lane, %tid.x;
      mad.wide.u32 %own, %lane, 4, %at;
      ld.global.f32 %x0, [%own];
      ld.global.f32 %x1, [%own + 128];
      ld.global.f32 %x2, [%own + 256];
      bar.sync 0;
      setp.gt.f32 %p, %x2, 0f00000000;
      copysign.f32 %x3, %x0, %x1;
      selp.f32 %x4, %x3, %x1, %p;
      st.global.f32 [%own], %x4;
    })",
                                   {"k"});
  const auto x = random_floats(96, -9, 9);
  const auto data = upload_values(on, x);
  must(on.run({program.launch("k", {}, {32}, data)}));
  const auto seen = on.download<float>(data);
  for (unsigned i = 0; i < 32; ++i) {
    CHECK(seen[i] == (x[64 + i] > 0 ? std::copysign(x[32 + i], x[i]) : x[32 + i]));
  }
}

} // namespace
} // namespace gpubridge::test
