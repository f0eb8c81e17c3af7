// What a kernel tells its caller: the text that it prints, and where it left its buffers.

#include <algorithm>
#include <mutex>

#include <fmt/core.h>

#include "tests/gpu/cpu/cpu_rig.hpp"

namespace gpubridge::test {
namespace {

constexpr std::string_view printing_kernels = R"(
  __global__ void formats(int* returned, int number, double real) {
    __shared__ char word[4];
    char own[] = "own";
    own[number & 1] = word[0] = 'w';
    word[1] = 0;
    printf("%d %5u|%-4x|%03o %hhd %lld %zu\n", number, 7U, 255, 8, 257, -(1LL << 40), sizeof real);
    printf("%f %.2e %+g %*.*f\n", real, real, float(real), 7, 2, real);
    printf("%c %s %s %.2s %s %p 100%% %y\n", 'c', own, word, "cut", (char*)0, (void*)0);
    *returned = printf("%d %d", 1, 2);
  }
  __global__ void greet() {
    if (threadIdx.x % 20 == 3) printf("%u.%u\n", blockIdx.x, threadIdx.x);
  }
  __global__ void last_words(const char* text) {
    printf("before\n");
    printf("%s", text);
  }
  __global__ void flood() { printf("%4000d\n", 0); })";

struct listener : cpu_rig {
  /// On a stream of its own.
  result<void> hear(gpu::launch_operation launch) {
    const auto stream = device().open_stream();
    stream->on_output([this](std::string_view more) {
      const std::scoped_lock lock(mutex);
      text += more;
    });
    return submit(*stream, {std::move(launch)}).get();
  }

  program_on_device program = load(printing_kernels);
  std::mutex mutex;
  std::string text;
};

TEST_CASE_FIXTURE(listener, "printf formats as C does, and returns its count of arguments") {
  const auto returned = allocate(4);
  must(hear(program.launch("formats", {}, {}, returned, -42, 1234.5)));
  CHECK(text == "-42     7|ff  |010 1 -1099511627776 8\n"
                "1234.500000 1.23e+03 +1234.5 1234.50\n"
                "c wwn w cu (null) (nil) 100% %y\n"
                "1 2");
  CHECK(download(returned)[0] == 2);
}

TEST_CASE_FIXTURE(listener, "each thread's text arrives once and whole") {
  constexpr int blocks = 300;
  must(hear(program.launch("greet", {blocks}, {50})));
  CHECK(std::ranges::count(text, '\n') == blocks * 3);
  for (int i = 0; i < blocks * 3; ++i) {
    REQUIRE(('\n' + text).find(fmt::format("\n{}.{}\n", i / 3, i % 3 * 20 + 3)) != text.npos);
  }
}

TEST_CASE_FIXTURE(listener,
                  "printf cannot read the host's memory, and earlier text still arrives") {
  const char* const on_host = "private";
  check_error(hear(program.launch("last_words", {}, {}, on_host)), errc::kernel_fault,
              "outside the device's memory");
  CHECK(text == "before\n");
}

TEST_CASE_FIXTURE(listener, "a launch that prints too much is told so, and goes on") {
  must(hear(program.launch("flood", {80}, {32})));
  CHECK(text.size() < (8U << 20U) + 100);
  CHECK(text.find("flood printed over 8388608 bytes") != text.npos);
}

constexpr std::string_view straying_kernels = R"(
  __device__ int peek(const int* from, int i) { return from[i]; }
  __global__ void shift(int* out, const int* in, int read_by, int write_by) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const int value = peek(in, i + read_by);
    out[i + write_by] = value;
  }
  __global__ void count(int* bins, const int* in) { atomicAdd(bins + in[threadIdx.x], 1); }
  __global__ void follow(int** table, int i) { table[0][i] = 1; }
  __global__ void widely(int4* out) { out[threadIdx.x] = {}; }
  __device__ int primes[] = {2, 3, 5};
  __global__ void choose(int* a, int* b) {
    __shared__ int held[64];
    int* volatile chosen = threadIdx.x % 3 == 0 ? a : threadIdx.x % 3 == 1 ? b : held;
    chosen[threadIdx.x] = primes[threadIdx.x % 3];
  })";

struct checker : cpu_rig {
  void check_fault(gpu::launch_operation launch, std::string_view text) {
    check_error(run_apart(std::move(launch)), errc::kernel_fault, text);
  }

  program_on_device program = load(source{.text = std::string(straying_kernels),
                                          .name = "stray.cu",
                                          .options = {.check_bounds = true}});
  memory_ptr first = upload(pattern(64));
  memory_ptr second = allocate(64 * 4);
  memory_ptr third = allocate(64 * 4);
};

TEST_CASE_FIXTURE(checker, "a checked kernel that keeps to its buffers runs as any other") {
  must(run({program.launch("shift", {2}, {32}, second, first, 0, 0)}));
  check_same(download(second), pattern(64));
  must(run({program.launch("choose", {}, {64}, second, third)}));
  check_same(download(third), tabulate(64, [](unsigned i) { return i % 3 == 1 ? 3U : 0U; }));
}

TEST_CASE_FIXTURE(checker, "a check names the line, the block, the thread and the buffer") {
  check_fault(program.launch("shift", {2}, {32}, second, first, 0, 1),
              "shift failed at stray.cu:6: thread (31, 0, 0) of block (1, 0, 0) wrote 4 bytes");
  check_fault(program.launch("shift", {}, {32}, second, first, -2, 0),
              "at stray.cu:2, called from stray.cu:5: thread (0, 0, 0) of block (0, 0, 0) read");
  check_fault(program.launch("shift", {}, {32}, second, first, -2, 0),
              "8 bytes before the start of argument 2, a buffer of 256 bytes");
  check_fault(program.launch("shift", {2}, {32}, second, third, 1, 0),
              "0 bytes past the end of argument 2");
  check_fault(program.launch("count", {}, {3}, second, upload({0, 63, 64})),
              "thread (2, 0, 0) of block (0, 0, 0) atomically changed 4 bytes");
  check_fault(program.launch("widely", {}, {2}, allocate(20)), "runs over the end of argument 1");

  const auto table = upload_values(*this, std::vector{second->address()});
  must(run_apart(program.launch("follow", {}, {}, table, 63)));
  check_fault(program.launch("follow", {}, {}, table, 65), "4 bytes past the end of a buffer");
}

TEST_CASE_FIXTURE(checker, "only a check notices an index that lands in another buffer") {
  const auto distance = static_cast<int>(third->address() - second->address()) / 4;
  check_fault(program.launch("shift", {}, {32}, second, first, 0, distance),
              "past the end of argument 1");
  check_same(download(third), words(64));
  must(run({load(straying_kernels).launch("shift", {2}, {32}, second, first, 0, distance)}));
  check_same(download(third), pattern(64));
}

TEST_CASE("a check names the lines of barriers that cannot be passed") {
  cpu_rig on;
  const auto program = on.load(source{.text = R"(__global__ void split() {
      if (threadIdx.x < 40) asm volatile("bar.sync 0; // low");
      else asm volatile("bar.sync 0; // high");
    }
    __global__ void stuck() { asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 32)); })",
                                      .name = "wait.cu",
                                      .options = {.check_bounds = true}});
  const auto split = on.run_apart(program.launch("split", {}, {64}));
  for (const auto* part : {"another __syncthreads", "at wait.cu:2", "at wait.cu:3"}) {
    check_error(split, errc::kernel_fault, part);
  }
  check_error(on.run_apart(program.launch("stuck", {}, {64})), errc::kernel_fault,
              "stuck failed at wait.cu:5");
}

TEST_CASE("an atomic that is widened to its word is held to its own byte") {
  const std::string text = R"(#include <cuda/atomic>
    template <class T> __device__ void bump(T& x) {
    #if __CUDACC_VER_MAJOR__ >= 13
      cuda::atomic_ref<T>(x).fetch_add(1);
    #else // The atomic_ref of CUDA 12.6 does not compile for narrow types.
      const auto word = reinterpret_cast<unsigned*>(reinterpret_cast<size_t>(&x) & ~size_t{3});
      const unsigned one = 1U << 8 * (reinterpret_cast<size_t>(&x) & 3);
      unsigned seen = *static_cast<volatile unsigned*>(word);
      for (unsigned found; (found = atomicCAS(word, seen, seen + one)) != seen;) seen = found;
    #endif
    }
    __global__ void bytes(unsigned char* x, int i) { bump(x[i]); }
    __global__ void halves(unsigned short* x, int i) { bump(x[i]); }
    __global__ void whole(int* x) { atomicCAS(x, 0, 1); }
    __global__ void beside(int* out, int counted, int written) {
      extern __shared__ unsigned char held[];
      if (threadIdx.x == 0) held[counted] = 0;
      __syncthreads();
      if (threadIdx.x == 40) held[written] = 9;
      bump(held[counted]);
      __syncthreads();
      *out = held[counted] * 100 + held[written];
    })";
  cpu_rig on;
  const auto out = on.allocate(4);
  const auto beside = [&](const program_on_device& from, int counted, int written) {
    auto launch = from.launch("beside", {}, {64}, out, counted, written);
    launch.dynamic_shared_bytes = 3;
    return on.run_apart(std::move(launch));
  };
  const auto program = on.load(source{.text = text, .options = {.check_bounds = true}});
  for (const auto& each : {program, on.load(text)}) {
    must(beside(each, 2, 1));
    CHECK(on.download(out)[0] == 6409);
  }
  check_error(beside(program, 2, 2), errc::kernel_fault, "races with");

  const auto three = on.allocate(3);
  const auto six = on.allocate(6);
  must(on.run_apart(program.launch("bytes", {}, {40}, three, 2)));
  must(on.run_apart(program.launch("halves", {}, {40}, six, 2)));
  for (const auto& launch :
       {program.launch("bytes", {}, {}, three, 3), program.launch("halves", {}, {}, six, 3)}) {
    check_error(on.run_apart(launch), errc::kernel_fault, "0 bytes past the end");
  }
  check_error(on.run_apart(program.launch("whole", {}, {}, three)), errc::kernel_fault,
              "runs over the end");
}

} // namespace
} // namespace gpubridge::test
