#include <algorithm>
#include <bit>
#include <random>
#include <thread>

#include "messages/entry_lookup.hpp"
#include "tests/gpu/cpu/cpu_rig.hpp"

namespace gpubridge::test {

std::string_view unruly_kernels();

namespace {

constexpr const char* accessing_kernels[] = {"store_once",   "store_in_line",  "store_scattered",
                                             "load_in_line", "load_scattered", "add_atomically",
                                             "store_bytes"};

/// How far a kernel may read past the last buffer.
constexpr int harmless_bytes = 256 * 1024;

TEST_SUITE_BEGIN("safety");

TEST_CASE("no kind of access reaches the host's memory") {
  cpu_rig on;
  const auto program = on.load(unruly_kernels());
  const auto buffer = on.allocate(4096);
  const words host(64, 7);
  const auto host_address = reinterpret_cast<std::uintptr_t>(host.data());
  for (const std::string_view kernel : accessing_kernels) {
    CAPTURE(kernel);
    const std::uint64_t first_outside = 4096 + (kernel.starts_with("load") ? harmless_bytes : 0);
    for (const std::uint64_t offset :
         {host_address - buffer->address(), 0 - buffer->address(), first_outside,
          std::uint64_t{1} << 32U, 0 - (std::uint64_t{1} << 20U), std::uint64_t{1} << 63U}) {
      CAPTURE(offset);
      check_error(on.run_apart(program.launch(kernel, {3}, {32}, buffer, offset)),
                  errc::kernel_fault, "outside the device's memory");
    }
    must(on.run_apart(program.launch(kernel, {}, {32}, buffer, std::uint64_t{4096 - 128})));
  }
  check_same(host, words(64, 7));
}

TEST_CASE("a read just outside a buffer goes on, and finds nothing of another owner's") {
  cpu_rig on;
  const auto program = on.load(R"(
    __global__ void shift(int* out, const int* in, int by) {
      out[threadIdx.x] = in[int(threadIdx.x) + by];
    })");
  const auto out = on.allocate(64 * 4);
  const auto allocate_for = [&](gpu::memory_owner owner, std::uint64_t size_bytes) {
    answer<memory_ptr> made;
    on.device().allocate_for(owner, size_bytes, made.callback());
    return must(made.get());
  };
  const auto read = [&](const memory_ptr& from, int by) {
    must(on.run({program.launch("shift", {}, {64}, out, from, by)}));
    return on.download(out);
  };
  check_same(read(out, -60'000), words(64));

  must(on.run({write_words(allocate_for({1}, 1U << 20U), words(1U << 18U, 7))}));
  const auto last = allocate_for({2}, 64 * 4);
  must(on.run({write_words(last, words(64, 1))}));
  check_same(read(last, 1), tabulate(64, [](unsigned i) { return i < 63 ? 1U : 0U; }));
  check_same(read(last, 60'000), words(64));
  check_same(read(last, -60'000), words(64));

  // The grains of a node are one client, and take each other's freed memory.
  const auto kept = allocate_for({3, true}, 4);
  must(on.run({write_words(allocate_for({3, true}, 1U << 16U), words(1U << 14U, 7))}));
  check_same(read(allocate_for({3, true}, 64 * 4), 512), words(64));
}

TEST_CASE("a fault names the kernel, the thread and the access") {
  cpu_rig on;
  const auto program = on.load(unruly_kernels());
  const auto buffer = on.allocate(256);
  const auto check_fault = [&](gpu::launch_operation launch, std::string_view text) {
    check_error(on.run_apart(std::move(launch)), errc::kernel_fault, text);
  };
  check_fault(program.launch("store_in_line", {}, {65}, buffer, 0LL),
              "store_in_line failed: thread (64, 0, 0) of block (0, 0, 0) wrote 4 bytes");
  check_fault(program.launch("load_in_line", {}, {32}, buffer, harmless_bytes + 132LL),
              "thread (31, 0, 0)");
  for (const auto* kernel : std::span(accessing_kernels).first(6)) {
    check_fault(program.launch(kernel, {}, {32}, buffer, 2LL), "is misaligned");
  }
  for (const int shift : {1, -1, 1 << 28}) {
    check_fault(program.launch("index_shared", {}, {32}, buffer, shift),
                "outside the 128 bytes of shared memory");
  }
  for (const int place : {15, -1, 1 << 28}) {
    check_fault(program.launch("index_local", {}, {32}, buffer, place),
                "outside the 64 bytes of local memory");
  }
  check_fault(program.launch("insist", {}, {64}, 40),
              "thread (40, 0, 0) of block (0, 0, 0) failed the assertion 'threadIdx.x < limit'");
  check_fault(program.launch("split_barrier", {}, {32}), "another __syncthreads");
  must(on.run({program.launch("index_shared", {}, {32}, buffer, 0),
               program.launch("index_local", {}, {32}, buffer, 14),
               program.launch("insist", {}, {64}, 64)}));
}

TEST_CASE("an index that a thread reads is checked exactly, in scalar code too") {
  cpu_rig on;
  const auto program = on.load(unruly_kernels());
  const auto out = on.allocate(40 * 4);
  const auto links = on.upload(words(256, 1));
  const auto middle = links->address() + 512;
  const auto chase = [&](std::uint64_t from, int last_start) {
    auto starts = tabulate(40, [](std::uint32_t i) { return i - 20; });
    starts.back() = last_start;
    must(on.run({write_words(out, starts)}));
    return on.run_apart(program.launch("chase", {}, {40}, out, from));
  };
  must(chase(middle, 126));
  check_same(on.download(out), words(40, 2));
  constexpr int last = 127 + harmless_bytes / 4;
  must(chase(middle, last - 1));
  for (const int start : {last, last + 1, 1 << 30, -(1 << 30)}) {
    check_error(chase(middle, start), errc::kernel_fault, "thread (39, 0, 0)");
  }
  check_error(chase(middle + 2, 0), errc::kernel_fault, "is misaligned");
}

TEST_CASE(
    "a runaway recursion, a wild call, a deadlock and a bad free each fail only their launch") {
  cpu_rig on;
  const auto program = on.load(unruly_kernels());
  const auto out = on.allocate(64 * 4);
  const auto check_fault = [&](gpu::launch_operation launch, std::string_view text) {
    check_error(on.run_apart(std::move(launch)), errc::kernel_fault, text);
  };
  check_fault(program.launch("recurse", {}, {64}, out, 1U << 30U), "overflowed its stack");
  for (const std::uint64_t address :
       {std::uint64_t{0}, out->address(), std::bit_cast<std::uint64_t>(&unruly_kernels)}) {
    check_fault(program.launch("call_pointer", {}, {}, address), "no function");
  }
  check_fault(program.launch("wait_crosswise", {}, {64}), "deadlock: it waits at barrier 1");
  check_fault(program.launch("free_twice", {}, {}), "was freed before");
  check_fault(program.launch("give_up", {3}, {40}), "(33, 0, 0) of block (2, 0, 0) reached a trap");
  must(on.run({program.launch("recurse", {}, {64}, out, 10)}));
  check_same(on.download(out), words(64, 55));
}

TEST_CASE("what a stray kernel wrote between buffers is not in the next one") {
  cpu_rig on;
  const auto program = on.load(unruly_kernels());
  for (const std::uint64_t size : {1024U, 3U << 20U}) {
    auto freed = on.allocate(size);
    const auto address = freed->address();
    const auto kept = on.allocate(4096);
    freed.reset();
    must(on.run({program.launch("store_once", {}, {}, address, 0LL),
                 program.launch("store_once", {}, {}, address, size / 2)}));
    const auto reused = on.allocate(size);
    REQUIRE(reused->address() == address);
    CHECK((on.download(reused) == words(size / 4)));
  }
}

TEST_CASE("buffers fill the limit, never overlap, and leave no gaps behind") {
  constexpr std::uint64_t limit = 1U << 20U;
  cpu_rig on({.threads = 1, .memory_bytes = limit});
  const auto start = on.allocate(1)->address();
  std::mt19937 random(1);
  std::vector<memory_ptr> held(50);
  for (int step = 0; step < 2000; ++step) {
    auto& slot = held[random() % held.size()];
    slot.reset();
    const auto made = on.allocate(1 + random() % (limit / held.size()));
    REQUIRE(std::ranges::none_of(held, [&](const memory_ptr& other) {
      return other && made->address() < other->address() + other->size_bytes() &&
             other->address() < made->address() + made->size_bytes();
    }));
    slot = made;
  }
  held.clear();
  const auto everything = on.allocate(limit);
  CHECK(everything->address() == start);
  check_error(on.try_allocate(1), errc::out_of_memory, "0 of 1048576 bytes free");
}

TEST_CASE("a cancel stops any endless kernel, and such a kernel starves no other stream") {
  cpu_rig on;
  const auto program = on.load(unruly_kernels());
  for (const std::string_view kernel :
       {"loop_idly", "loop_through_barriers", "loop_on_flag", "branch_for_ever", "end_at_once"}) {
    CAPTURE(kernel);
    const auto latch = on.new_latch();
    const auto stream = on.device().open_stream();
    auto endless =
        submit(*stream, {program.launch(kernel, {0x7fff'ffff, 65'535, 65'535}, {64}, latch)});
    on.await_held(latch);
    must(on.run({program.launch("insist", {100}, {64}, 64)}));
    CHECK_FALSE(endless.arrived());
    stream->cancel({errc::cancelled, "enough"});
    check_error(endless.get(), errc::cancelled, "enough");
  }
}

TEST_CASE("a kernel that has yet to notice its cancel overwrites nothing that is written later") {
  cpu_rig on;
  const auto program =
      on.load(R"(__global__ void late(unsigned* cell) { printf("!"); *cell = 1; })");
  const auto cell = on.allocate(4);
  answer<void> printing;
  std::promise<void> gate;
  const auto stream = on.device().open_stream();
  stream->on_output([tell = printing.callback(), opened = gate.get_future().share()](auto) {
    tell({});
    opened.wait();
  });
  auto cancelled = submit(*stream, {program.launch("late", {}, {}, cell)});
  must(printing.get());
  stream->cancel({errc::cancelled, "enough"});
  auto refilled = submit(*on.device().open_stream(), {write_words(cell, {7})});
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  gate.set_value();
  check_error(cancelled.get(), errc::cancelled);
  must(refilled.get());
  CHECK(on.download(cell)[0] == 7);
}

TEST_CASE("what cannot run is refused by name, and costs the other kernels nothing") {
  cpu_rig on;
  const auto code = on.build(unruly_kernels());
  using names = std::vector<std::string>;
  const auto refused_for = [&](std::string_view kernel) {
    return std::ranges::find(code->kernels, kernel, &kernel_info::name)->unsupported;
  };
  CHECK((refused_for("sample") == names{"textures (tex)"}));
  CHECK((refused_for("paint") == names{"surfaces (sust)"}));
  CHECK(refused_for("insist").empty());
  auto mismatched = on.load(unruly_kernels()).launch("insist", {}, {});
  check_error(on.run_apart(mismatched), errc::invalid_launch, "insist");
  mismatched.kernel =
      std::ranges::find(code->kernels, "sample", &kernel_info::name) - code->kernels.begin();
  check_error(on.run_apart(mismatched), errc::invalid_launch, "sample");

  for (const auto& [body, feature] :
       {std::pair{"add.sideways.s32 r, r, r;", "add.sideways.s32"},
        {"wgmma.fence.sync.aligned;", "the tensor cores of Hopper and later GPUs (wgmma)"},
        {"cp.async.bulk.commit_group;", "Hopper's bulk copies (cp.async.bulk.commit_group)"},
        {"mbarrier.expect_tx.b64 [r], 8;",
         "Hopper's transaction barriers (mbarrier.expect_tx.b64)"},
        {"mma.m16n8k4.row.col.f64.f64.f64.f64 r, r, r, r;", "mma.m16n8k4.row.col.f64.f64.f64.f64"},
        {"mov.u32 r, %clusterid.x;", "thread block clusters (%clusterid)"},
        {".local .b8 big[600000];", "more than 524288 bytes of local memory"}}) {
    const auto translated =
        must(translate_ptx(std::string(".entry k() { .reg .b32 r; ") + body + "}", {"k"}));
    CHECK((translated.kernels[0].unsupported == names{feature}));
  }
}

TEST_CASE("a missing definition and an unknown instruction are named with their lines") {
  const auto code = cpu_rig().build(source{.text = R"(namespace geo { __device__ int area(float); }
    __global__ void forgetful(int* x) { *x = geo::area(1);
                                        *x += geo::area(2); }
    __global__ void careless(int* x) { asm("neg.s33 %0, %0;" : "+r"(*x)); }
    __global__ void sound() {})",
                                           .name = "slips.cu"});
  check_error(messages::find_kernel(*code, "forgetful"), errc::compile_failed,
              "kernel 'forgetful' uses geo::area(float) at slips.cu:2, which no file defines");
  check_error(messages::find_kernel(*code, "careless"), errc::unsupported, "neg.s33 at slips.cu:4");
  must(messages::find_kernel(*code, "sound"));

  const auto from_ptx = must(translate_ptx(R"(.extern .global .u32 _ZN3geo4unitE;
    .entry k() { st.global.u32 [_ZN3geo4unitE], 1; })",
                                           {"k"}));
  check_error(messages::find_kernel(from_ptx, "k"), errc::compile_failed,
              "uses geo::unit, which no file defines");
}

TEST_CASE("child launches are refused from their source") {
  const auto reasons =
      cpu_rig()
          .build("__global__ void k(int depth) { if (depth > 0) k<<<1, 1>>>(depth - 1); }")
          ->kernels.at(0)
          .unsupported;
  REQUIRE_FALSE(reasons.empty());
  CHECK_MESSAGE(reasons.front().starts_with("child launches"), reasons.front());
}

TEST_CASE("the metadata holds the kernel's needs on this device") {
  const auto code = must(translate_ptx(R"(.entry k() .maxntid 96, 2, 1 {
    .reg .b32 r;  .shared .align 8 .b8 table[104];  .local .align 4 .b8 own[20];
    ld.shared.u32 r, [table];  st.local.u32 [own], r; })",
                                       {"k"}));
  const auto& metadata = code.kernels[0].metadata;
  CHECK(metadata.required_shared_memory == 104);
  CHECK(metadata.extended.stack_bytes == 20);
  CHECK(metadata.extended.thread_limit == 192);
  CHECK(metadata.max_threads_per_block == 128);
}

TEST_CASE("malformed PTX fails with its line") {
  for (const auto& [body, message] :
       {std::pair{"add.s32 r, r;", "line 5: the operands do not fit add.s32"},
        {"mov.u32 r, missing;", "line 5: 'missing' is not declared"},
        {"bra nowhere;", "there is no label 'nowhere'"},
        {"{", "expected '}' but found the end"}}) {
    check_error(translate_ptx(std::string(".entry k() { .reg .b32 r;\n") + body + "}", {"k"}),
                errc::compile_failed, message);
  }
  check_error(translate_ptx("", {"k"}), errc::compile_failed, "no kernel k");
}

TEST_CASE("code for another processor is not loaded") {
  cpu_rig on;
  auto code = *on.build(unruly_kernels());
  code.target.features += ",+another";
  check_error(on.try_load(std::make_shared<const compiled_code>(code)), errc::unsupported,
              "another processor");
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
