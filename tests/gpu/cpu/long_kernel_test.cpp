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
