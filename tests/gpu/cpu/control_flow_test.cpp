// Random kernels, run by the device a warp at a time and by the host a thread at a time. Their
// branches go anywhere, so most are irreducible; their arithmetic is what the translator tracks
// shapes through; and their waits change no result but set lanes aside at any point.

#include <random>

#include <fmt/core.h>

#include "tests/gpu/cpu/cpu_rig.hpp"

namespace gpubridge::test {
namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s32 = std::int32_t;

struct formula {
  /// {0} is the result, {1} and {2} are registers and {3} is a constant.
  const char* ptx;
  u32 (*host)(u32 a, u32 b, u32 constant);
};

u32 high_and_low(u64 wide) {
  return static_cast<u32>(wide >> 32U) * 7 + static_cast<u32>(wide);
}

// clang-format off
constexpr formula formulas[] = {
    {"mov.u32 {0}, {1};", [](u32 a, u32, u32) { return a; }},
    {"add.s32 {0}, {1}, {2};", [](u32 a, u32 b, u32) { return a + b; }},
    {"add.s32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return a + k; }},
    {"sub.s32 {0}, {3}, {1};", [](u32 a, u32, u32 k) { return k - a; }},
    {"mul.lo.s32 {0}, {1}, {2};", [](u32 a, u32 b, u32) { return a * b; }},
    {"mad.lo.s32 {0}, {1}, {3}, {2};", [](u32 a, u32 b, u32 k) { return a * k + b; }},
    {"shl.b32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return k < 32 ? a << k : 0; }},
    {"shr.u32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return k < 32 ? a >> k : 0; }},
    {"shr.s32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return u32(s32(a) >> std::min(k, 31U)); }},
    {"and.b32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return a & k; }},
    {"or.b32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return a | k; }},
    {"xor.b32 {0}, {1}, {2};", [](u32 a, u32 b, u32) { return a ^ b; }},
    {"div.u32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return a / k; }},
    {"rem.u32 {0}, {1}, {3};", [](u32 a, u32, u32 k) { return a % k; }},
    {"{{.reg .b64 w; .reg .b32 l, h; cvt.u64.u32 w, {2}; mad.wide.s32 w, {1}, 4, w; "
     "mov.b64 {{l, h}}, w; mad.lo.s32 {0}, h, 7, l;}}",
     [](u32 a, u32 b, u32) { return high_and_low(u64(s32(a)) * 4 + b); }},
    {"{{.reg .b64 v, w; .reg .b32 l, h; cvt.u64.u32 v, {1}; shl.b64 w, v, 3; "
     "mov.b64 {{l, h}}, w; mad.lo.s32 {0}, h, 7, l;}}",
     [](u32 a, u32, u32) { return high_and_low(u64{a} << 3U); }},
};
// clang-format on

constexpr u32 constants[] = {1, 2, 3, 4, 5, 31, 32, 33, 64, 0x7fff'fff0, 0xffff'ffe0, 0xffff'fff7};
constexpr const char* waits[] = {"barrier.sync 0;", "nanosleep.u32 0;", "bar.warp.sync -1;",
                                 "shfl.sync.idx.b32 r0, r0, %laneid, 31, -1;"};

/// Register 0 gathers a hash of the path, and 1 counts down the branches that may go back.
enum : u32 { hash, fuel, thread_x, thread_y, block_x, first_variable };
constexpr u32 variable_count = 4;
constexpr u32 block_count = 12;

struct assignment {
  const formula* how;
  u32 target;
  u32 a;
  u32 b;
  u32 constant;
};

struct random_block {
  std::vector<assignment> steps;
  /// It goes to `target` if register `tested` is below `bound`.
  u32 tested = 0;
  u32 bound = 0;
  u32 target = 0;
};

class random_kernel {
public:
  random_kernel(u32 seed, bool with_waits) : random_(seed) {
    for (u32 id = 0; id < block_count; ++id) {
      body_ += fmt::format("B{}:\n", id);
      if (with_waits && below(3) == 0) {
        body_ += waits[below(std::size(waits))];
      }
      add_block(id);
    }
  }

  std::string ptx() const {
    return fmt::format(R"(.entry random(.param .u64 out) {{
      .reg .b32 r<{}>, i;  .reg .pred p, q;  .reg .b64 at;
      mov.u32 r0, 0;  mov.u32 r1, 9;  mov.u32 r2, %tid.x;  mov.u32 r3, %tid.y;  mov.u32 r4, %ctaid.x;
      mov.u32 r5, r2;  mov.u32 r6, r4;  mov.u32 r7, 1;  mov.u32 r8, r3;
      {}B{}:
      mad.lo.u32 i, r4, %ntid.y, r3;  mad.lo.u32 i, i, %ntid.x, r2;
      ld.param.u64 at, [out];  mad.wide.u32 at, i, 4, at;  st.global.u32 [at], r0; }})",
                       register_count_, body_, block_count);
  }

  u32 run_on_host(u32 x, u32 y, u32 block) const {
    words r{0, 9, x, y, block, x, block, 1, y};
    r.resize(register_count_);
    for (u32 id = 0; id < block_count;) {
      const auto& current = blocks_[id];
      for (const auto& step : current.steps) {
        r[step.target] = step.how->host(r[step.a], r[step.b], step.constant);
      }
      const bool allowed = current.target > id || s32(--r[fuel]) > 0;
      id = allowed && r[current.tested] < current.bound ? current.target : id + 1;
    }
    return r[hash];
  }

private:
  u32 below(std::size_t bound) { return static_cast<u32>(random_() % bound); }

  void assign(const assignment& step) {
    blocks_.back().steps.push_back(step);
    const auto name = [](u32 reg) { return fmt::format("r{}", reg); };
    body_ += fmt::format(fmt::runtime(step.how->ptx), name(step.target), name(step.a), name(step.b),
                         step.constant) +
             '\n';
  }

  void add_block(u32 id) {
    auto& added = blocks_.emplace_back();
    const u32 first_own = register_count_;
    const auto source = [&] {
      return register_count_ > first_own && below(2) == 0
                 ? first_own + below(register_count_ - first_own)
                 : thread_x + below(first_variable + variable_count - thread_x);
    };
    const auto constant = [&] { return constants[below(std::size(constants))]; };
    for (u32 count = 1 + below(4); count > 0; --count) {
      assignment step{&formulas[below(std::size(formulas))], 0, source(), source(), constant()};
      step.target = below(5) == 0 ? first_variable + below(variable_count) : register_count_++;
      assign(step);
      assign({&formulas[5], hash, hash, step.target, 31});
    }
    added.tested = source();
    added.bound = constant();
    added.target = below(block_count + 1);
    body_ += fmt::format("setp.lt.u32 p, r{}, {};", added.tested, added.bound);
    if (added.target <= id) {
      body_ += "sub.s32 r1, r1, 1; setp.gt.s32 q, r1, 0; and.pred p, p, q;";
    }
    // The next block has predicates of its own, so that each keeps its shape.
    body_ += fmt::format("@p bra B{};\n.reg .pred p, q;\n", added.target);
  }

  std::mt19937 random_;
  std::vector<random_block> blocks_;
  u32 register_count_ = first_variable + variable_count;
  std::string body_;
};

TEST_CASE("random control flow gives each thread what it would get alone") {
  cpu_rig on;
  constexpr u32 seeds = 60;
  for (u32 seed = 0; seed < seeds; ++seed) {
    const random_kernel kernel(seed, seed % 2 == 1);
    INFO("seed ", seed, ":\n", kernel.ptx());
    const auto program = on.load_ptx(kernel.ptx(), {"random"});
    for (const extent block : {extent{96}, extent{45}, extent{20, 3}, extent{16, 2}}) {
      constexpr u32 blocks = 6;
      const u32 threads = block.x * block.y;
      const auto out = on.allocate(blocks * threads * 4);
      must(on.run({program.launch("random", {blocks}, block, out)}));
      check_same(on.download(out), tabulate(blocks * threads, [&](u32 i) {
                   return kernel.run_on_host(i % block.x, i % threads / block.x, i / threads);
                 }));
    }
  }
}

/// Shifts into `found` the answer of each relation, both ways round.
std::string compare_each_way(std::string_view type, std::string_view a, std::string_view b) {
  std::string text;
  for (const auto* const relation : {"lt", "le", "gt", "ge", "eq", "ne"}) {
    for (const auto& [left, right] : {std::pair{a, b}, {b, a}}) {
      text += fmt::format(
          "setp.{}.{} p, {}, {}; selp.b64 bit, 1, 0, p; mad.lo.u64 found, found, 2, bit;\n",
          relation, type, left, right);
    }
  }
  return text;
}

template <class T>
u64 compare_each_way(u64 found, T a, T b) {
  for (const bool holds :
       {a<b, b<a, a <= b, b <= a, a> b, b> a, a >= b, b >= a, a == b, a == b, a != b, a != b}) {
    found = found * 2 + u64{holds};
  }
  return found;
}

TEST_CASE("an index compares with a bound as each thread's would, even where it wraps around") {
  cpu_rig on;
  const auto program = on.load_ptx(
      R"(.entry compare(.param .u64 out, .param .u32 first, .param .u32 last) {
    .reg .b32 index, bound;  .reg .b64 wide, wide_bound, found, bit, at;  .reg .pred p;
    ld.param.u32 index, [first];  ld.param.u32 bound, [last];  mov.u64 found, 0;
    .reg .b32 own;  mad.lo.u32 own, %tid.x, 3, index;
    cvt.s64.s32 wide, own;  cvt.s64.s32 wide_bound, bound;)" +
          compare_each_way("u32", "own", "bound") + compare_each_way("s32", "own", "bound") +
          compare_each_way("u64", "wide", "wide_bound") +
          compare_each_way("s64", "wide", "wide_bound") +
          compare_each_way("s32", "%tid.x", "bound") +
          "ld.param.u64 at, [out];  mad.wide.u32 at, %tid.x, 8, at;  st.global.u64 [at], found; }",
      {"compare"});
  constexpr u32 edges[] = {0,           1,           15,          32,          93,         94,
                           0x7fff'ffc0, 0x7fff'ffff, 0x8000'0000, 0xffff'ffe2, 0xffff'ffff};
  const auto out = on.allocate(64 * 8);
  for (const u32 first : edges) {
    for (const u32 bound : edges) {
      must(on.run({program.launch("compare", {}, {64}, out, first, bound)}));
      const auto expected = tabulate(64, [&](u32 i) {
        const u32 own = first + 3 * i;
        auto found = compare_each_way(0, own, bound);
        found = compare_each_way(found, s32(own), s32(bound));
        found = compare_each_way(found, u64(s32(own)), u64(s32(bound)));
        found = compare_each_way(found, s32(own), s32(bound));
        return compare_each_way(found, s32(i), s32(bound));
      });
      CHECK_MESSAGE((on.download<u64>(out) == expected), first, " and ", bound);
    }
  }
}

TEST_CASE("a jump table sends each lane its own way") {
  cpu_rig on;
  const auto program = on.load_ptx(R"(.entry jump(.param .u64 out) {
    .reg .b32 way, found;  .reg .b64 at;
    rem.u32 way, %tid.x, 3;
    ways: .branchtargets first, second, third;
    brx.idx way, ways;
    first: mov.u32 found, 10;  bra done;
    second: mov.u32 found, 20;  bra done;
    third: mov.u32 found, 30;
    done: ld.param.u64 at, [out];  mad.wide.u32 at, %tid.x, 4, at;  st.global.u32 [at], found; })",
                                   {"jump"});
  const auto out = on.allocate(40 * 4);
  must(on.run({program.launch("jump", {}, {40}, out)}));
  check_same(on.download(out), tabulate(40, [](u32 i) { return i % 3 * 10 + 10; }));
}

TEST_CASE("alloca gives each thread memory of its own until its function returns") {
  cpu_rig on;
  const auto program = on.load_ptx(R"(
    .func (.param .b32 sum) nest(.param .b32 depth) {
      .reg .b64 own;  .reg .b32 d, size, below;  .reg .pred deeper;
      .param .b32 less;  .param .b32 got;
      ld.param.b32 d, [depth];  mad.lo.u32 size, d, 40, 4;  cvt.u64.u32 own, size;
      alloca.u64 own, own, 16;  st.local.u32 [own], d;
      setp.ne.u32 deeper, d, 0;  sub.u32 d, d, 1;  st.param.b32 [less], d;  st.param.b32 [got], 0;
      @deeper call (got), nest, (less);
      ld.param.b32 below, [got];  ld.local.u32 d, [own];  add.u32 d, d, below;
      st.param.b32 [sum], d;
    }
    .func scribble() {
      .reg .b64 own;
      alloca.u64 own, 4000;  st.local.u32 [own], 999;  ret;
    }
    .entry mix(.param .u64 out) {
      .reg .b64 kept, to;  .reg .b32 t, x, sum;  .reg .pred more;
      .param .b32 depth;  .param .b32 got;
      mov.u32 t, %tid.x;  mad.wide.u32 kept, t, 4, 4;
      alloca.u64 kept, kept;  cvta.local.u64 kept, kept;  st.u32 [kept], t;
      bar.sync 0;
      rem.u32 x, t, 5;  st.param.b32 [depth], x;  call (got), nest, (depth);
      ld.param.b32 sum, [got];
    again:
      call scribble;
      add.u32 x, x, 1;  setp.lt.u32 more, x, 100;  @more bra again;
      ld.u32 x, [kept];  mad.lo.u32 sum, sum, 100, x;
      ld.param.u64 to, [out];  mad.wide.u32 to, t, 4, to;  st.global.u32 [to], sum;
    }
    .entry take(.param .u64 out, .param .u64 wanted) {
      .reg .b64 own, size, to;  .reg .b32 x;
      ld.param.u64 size, [wanted];  alloca.u64 own, size;  add.u64 own, own, size;
      st.local.u8 [own+-1], 7;  ld.local.u8 x, [own+-1];
      ld.param.u64 to, [out];  st.global.u32 [to], x;
    })",
                                   {"mix", "take"});
  const auto out = on.allocate(70 * 4);
  must(on.run({program.launch("mix", {}, {70}, out)}));
  check_same(on.download(out),
             tabulate(70, [](unsigned t) { return t % 5 * (t % 5 + 1) / 2 * 100 + t; }));
  must(on.run({program.launch("take", {}, {}, out, std::uint64_t{32768})}));
  CHECK(on.download(out)[0] == 7);
  for (const auto size : {std::uint64_t{32769}, std::uint64_t{1} << 32U, ~std::uint64_t{0}}) {
    check_error(on.run_apart(program.launch("take", {}, {}, out, size)), errc::kernel_fault,
                "overflowed its stack of 32768 bytes");
  }
}

TEST_CASE("stackrestore gives back what alloca took, and alloca aligns as it is asked to") {
  cpu_rig on;
  const auto program = on.load_ptx(R"(.entry k(.param .u64 out) {
      .reg .b64 to, at;  .reg .b32 t, mark, first, second, turn;  .reg .pred odd, more;
      mov.u32 t, %tid.x;  and.b32 turn, t, 1;  setp.ne.u32 odd, turn, 0;  mov.u32 turn, 0;
    again:
      stacksave.u32 mark;
      alloca.u32 first, 1000;
      @odd alloca.u64 at, 5000;
      alloca.u32 second, t, 4096;
      stackrestore.u32 mark;
      add.u32 turn, turn, 1;  setp.lt.u32 more, turn, 100;  @more bra again;
      sub.u32 second, second, first;
      ld.param.u64 to, [out];  mad.wide.u32 to, t, 4, to;  st.global.u32 [to], second;
    })",
                                   {"k"});
  const auto out = on.allocate(32 * 4);
  must(on.run({program.launch("k", {}, {32}, out)}));
  check_same(on.download(out), tabulate(32, [](unsigned t) { return t % 2 == 1 ? 8192U : 4096U; }));
}

TEST_CASE("redux combines the lanes of each mask") {
  cpu_rig on;
  const auto program = on.load_ptx(R"(.entry combine(.param .u64 out) {
    .reg .b32 members, own, sum, least;  .reg .b64 at;  .reg .pred low;
    setp.lt.u32 low, %tid.x, 8;  selp.b32 members, 0xff, 0xffffff00, low;
    sub.s32 own, 10, %tid.x;
    redux.sync.add.u32 sum, %tid.x, members;  redux.sync.min.s32 least, own, members;
    ld.param.u64 at, [out];  mad.wide.u32 at, %tid.x, 8, at;  st.global.v2.u32 [at], {sum, least}; })",
                                   {"combine"});
  const auto out = on.allocate(64 * 4);
  must(on.run({program.launch("combine", {}, {32}, out)}));
  check_same(on.download(out), tabulate(64, [](u32 i) {
               return (i < 16 ? words{28, 3} : words{468, u32(-21)})[i % 2];
             }));
}

TEST_CASE("the addresses jump where an index wraps around within a warp") {
  cpu_rig on;
  // The index of lane 10 is zero, and the lanes from `first` on store theirs.
  const auto program = on.load_ptx(R"(.entry wrap(.param .u64 base, .param .u32 first) {
    .reg .b32 index, first_lane;  .reg .b64 start, at;  .reg .pred stores;
    ld.param.u64 start, [base];  ld.param.u32 first_lane, [first];
    add.u32 index, %tid.x, -10;  mad.wide.u32 at, index, 4, start;
    setp.ge.u32 stores, %tid.x, first_lane;  @stores st.global.u32 [at], index; })",
                                   {"wrap"});
  const auto out = on.allocate(32 * 4);
  must(on.run({program.launch("wrap", {}, {32}, out, 10)}));
  check_same(on.download(out), tabulate(32, [](u32 i) { return i < 22 ? i : 0; }));

  const std::uint64_t lane_0_at_out = out->address() - std::uint64_t{u32(-10)} * 4;
  check_error(on.run({program.launch("wrap", {}, {32}, lane_0_at_out, 0)}), errc::kernel_fault,
              "thread (10, 0, 0)");
}

} // namespace
} // namespace gpubridge::test
