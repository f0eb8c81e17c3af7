#include "tests/cli/program.hpp"

namespace gpubridge::test {

namespace {

/// One source for all cases, so that it is compiled once.
constexpr std::string_view kernels = R"(
#include <cuda_fp16.h>

__global__ void add(const float* a, const float* b, float* c, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) c[i] = a[i] + b[i];
}
__global__ void add_index(long long* x) { x[threadIdx.x] += threadIdx.x; }
__global__ void values(long long* whole, double* real, bool a, signed char b, short c, int d,
                       long long e, unsigned char f, unsigned short g, unsigned h,
                       unsigned long long i, __half j, float k, double l) {
  const long long integers[] = {a, b, c, d, e, f, g, h, (long long)i};
  for (int n = 0; n < 9; ++n) whole[n] = integers[n];
  real[0] = __half2float(j), real[1] = k, real[2] = l;
}
__global__ void geometry(unsigned* out) {
  extern __shared__ unsigned staged[];
  const unsigned sizes[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
  if (threadIdx.x + threadIdx.y + threadIdx.z == 0)
    for (int n = 0; n < 6; ++n) staged[250 + n] = sizes[n];
  __syncthreads();
  for (int n = 0; n < 6; ++n) out[n] = staged[250 + n];
}
__global__ void idle() {}
__global__ void greet() { printf("thread %u\n", threadIdx.x); }
__global__ void endless(volatile int* x) { while (*x == 0) {} }
__global__ void stray(int* x) { *x = 1; __trap(); }

struct part { int count; const float* data; };
__constant__ float offset;
__constant__ float weights[2];
__device__ part spare;
__device__ const float* row;
__device__ int runs = 5;
extern "C" __global__ void total(float* out, uint3 v, part one, const part* parts,
                                 const float4* const* rows, const float2* absent) {
  *out = v.z + one.data[one.count] + *parts[1].data + rows[1]->y + (absent ? absent->y : -1) +
         offset + weights[1] + (spare.data ? *spare.data : 0);
  ++runs;
}
)";

class kernel_workspace : public workspace {
public:
  kernel_workspace() { write("k.cu", kernels); }

  static words run(const std::string& entry, const std::string& rest) {
    return split("run k.cu --device cpu --entry " + entry + " " + rest);
  }

  static words run_one_thread(const std::string& entry, const std::string& rest = {}) {
    return run(entry, "--grid 1 --block 1 " + rest);
  }
};

TEST_CASE_FIXTURE(kernel_workspace, "a vector add of several pieces, wherever it runs") {
  python(R"(
    random = np.random.default_rng(2)
    np.save('a 12:30.npy', random.random(5_500_001, 'f4'))
    np.save('b.npy', random.random(5_500_001, 'f4').astype('>f4')))");
  const served_node node;
  const auto add = run("add", "--grid 21485 --block 256") +
                   words{"in:a 12:30.npy", "in:b.npy", "out:c:1.npy:f32:5500001", "i32:5500001"};
  for (const auto& where : {words{}, node.flag(), split("--nodes 3")}) {
    CHECK(output_of(add + where).empty());
    python(R"(
      c = np.load('c:1.npy')
      assert c.dtype == 'f4' and np.array_equal(c, np.load('a 12:30.npy') + np.load('b.npy')))");
    std::filesystem::remove("c:1.npy");
  }
}

TEST_CASE_FIXTURE(kernel_workspace, "null, structs, tables and variables") {
  python("np.save('x.npy', np.array([10, 200], 'f4')); np.save('d.npy', np.array([2.0]))");
  const auto total = [](const std::string& rest) {
    return run_one_thread(
        "total", "out:o.npy:f32:1 u32x3:1,2,3 {i32:1,in:x.npy} "
                 "[{i32:0,null},{i32:0,inout:x.npy:y.npy}] [null,[f32:0,f32:4000,f32:0,f32:0]] " +
                     rest);
  };
  check_failure(total("in:d.npy"), 1, "must be a buffer of f32, but is a buffer of f64");
  check_failure(total("null --variable offset=i32:1"), 1, "offset holds f32, but its value is i32");
  for (const std::string value : {"in:d.npy", "f64:1", "{f64:1}", "{f32:1,i32:1}", "{in:x.npy}"}) {
    check_failure(total("null --variable weights=" + value), 1, "weights holds f32, but its value");
  }
  check_failure(total("null --variable row={in:d.npy}"), 1, "address of a buffer of f64");
  output_of(total("null --variable weights=as:f32:in:d.npy --variable row={as:f32:in:d.npy}"));
  python("assert np.load('o.npy') == 4214");
  check_failure(total("null --variable offset=f16:1"), 1, "has 4 bytes, but its value has 2");
  check_failure(total("null --variable ofset=f32:1"), 1, "has no variable 'ofset'");
  check_failure(total("null --variable offset"), 2, "NAME=ARG");
  output_of(total("null"));
  python("assert np.load('o.npy') == 4212 and list(np.load('y.npy')) == [10, 200]");
  output_of(total("--variable offset=f32:0.5 --variable weights=in:x.npy as:f32:in:d.npy "
                  "--variable spare={i32:0,in:x.npy} --variable runs=out:runs.npy:i32:1"));
  python("assert np.load('o.npy') == 4425.5 and np.load('runs.npy') == 6");
}

TEST_CASE_FIXTURE(kernel_workspace, "inout keeps the shape, and the kernel sees C order") {
  python("np.save('x.npy', np.asfortranarray(np.arange(24).reshape(2, 3, 4) * 100, '>i8'))");
  const auto ended =
      program_run(run("add_index", "--grid 1 --block 24 inout:x.npy:x.npy --json -v")).finish();
  check_json(ended.out, R"(
    assert np.array_equal(np.load('x.npy'), np.arange(24).reshape(2, 3, 4) * 101)
    assert found['outputs'] == [{'path': 'x.npy', 'dtype': 'i64', 'shape': [2, 3, 4]}]
    assert found['kernel'] == 'add_index' and found['device']['name'] == 'cpu'
    assert [stage['name'] for stage in found['stages']] == [
        'open', 'connect', 'compile', 'upload', 'kernel', 'download'])");
  check_holds(ended.err, "embedded  cpu  ");
  check_holds(ended.err, "  kernel  ");
}

TEST_CASE_FIXTURE(kernel_workspace, "values, geometry and empty buffers arrive as given") {
  output_of(run_one_thread("values",
                           "out:whole.npy:i64:3,3 out:real.npy:f64:3 bool:true i8:-128 i16:-300 "
                           "i32:-70000 i64:-9223372036854775807 u8:255 u16:65535 u32:0xffffffff "
                           "u64:9007199254740993 f16:0.1 f32:0.1 f64:0.1"));
  output_of(run("geometry", "--grid 2,3,4 --block 5,6,7 --shared 1KiB out:sizes.npy:u32:7"));
  output_of(
      run_one_thread("add", "out:/dev/null:f32:0 out:/dev/null:f32:1 out:none.npy:f32:0 i32:0"));
  output_of(run_one_thread("add", "in:none.npy in:none.npy inout:none.npy:same.npy i32:0"));
  python(R"(
    assert np.load('whole.npy').tolist() == [
        [1, -128, -300], [-70000, 1 - 2 ** 63, 255], [65535, 2 ** 32 - 1, 2 ** 53 + 1]]
    assert np.load('real.npy').tolist() == [float(np.float16(0.1)), float(np.float32(0.1)), 0.1]
    assert np.load('sizes.npy').tolist() == [2, 3, 4, 5, 6, 7, 0]
    assert np.load('same.npy').shape == (0,))");
}

TEST_CASE_FIXTURE(kernel_workspace, "bad input names its cause, and leaves nothing behind") {
  python(R"(
    np.save('a.npy', np.ones(8, 'f4'))
    np.save('doubles.npy', np.ones(8))
    np.save('words.npy', np.array(['one']))
    open('cut.npy', 'wb').write(open('a.npy', 'rb').read()[:-1]))");
  write("broken.cu", "__global__ void add() {\n  missing();\n}\n");
  write("old.npy", "old");
  const std::string sum = " out:c.npy:f32:8 i32:8";
  for (const auto& [arguments, cause] : std::vector<std::pair<words, std::string>>{
           {split("run broken.cu --entry add --grid 1 --block 1" + sum),
            "\"missing\" is undefined"},
           {run_one_thread("addd", "--nodes 3" + sum), "add_index"},
           {run_one_thread("add", "in:a.npy" + sum), "argument"},
           {run_one_thread("add", "in:a.npy in:a.npy out:old.npy:f32:8 f32:8"), "f32"},
           {run_one_thread("add", "in:a.npy in:doubles.npy" + sum), "f64"},
           {run_one_thread("add", "out:c.npy:f32:8 in:cut.npy"), "cut.npy: it is cut off"},
           {run_one_thread("add", "out:c.npy:f32:8 in:words.npy"),
            "words.npy: the array holds str"},
           {run_one_thread("add", "in:a.npy in:a.npy out:no/c.npy:f32:8 i32:8"), "write no/c.npy"},
           {run_one_thread("add", "in:a.npy inout:a.npy:c.npy" + sum), "as an output twice"},
           {run_one_thread("stray", "out:old.npy:i32:1"), "trap"},
           {run_one_thread("stray", "out:c.npy:i32:1000000000000000"), "4000000000000000"},
           {run("stray", "--grid 1 --block 2048 out:c.npy:i32:1"), "2048"},
           {split("run k.cu --entry idle --grid 1 --block 1 --device cuda:99"), "cuda:99"},
       }) {
    check_failure(arguments, 1, cause);
  }
  CHECK(read("old.npy") == "old");
}

TEST_CASE_FIXTURE(kernel_workspace, "what a kernel prints comes to the command, wherever it runs") {
  const served_node node;
  const auto greet = run("greet", "--grid 1 --block 2");
  for (const auto& where : {words{}, node.flag()}) {
    CHECK(output_of(greet + where) == "thread 0\nthread 1\n");
    const auto ended = program_run(greet + where + words{"--json"}).finish();
    check_json(ended.out, "assert found['kernel'] == 'greet'");
    CHECK(ended.err == "thread 0\nthread 1\n");
  }
}

TEST_CASE_FIXTURE(kernel_workspace, "--check finds an access just past its buffer") {
  write("past.cu", "__global__ void fill(int* x) {\n  x[threadIdx.x] = 1;\n}\n");
  const auto fill = split("run past.cu --entry fill --grid 1 --block 9");
  check_failure(fill + split("--check out:x.npy:i32:8"), 1,
                "failed at past.cu:2: thread (8, 0, 0) of block (0, 0, 0) wrote 4 bytes");
  check_failure(split("compile past.cu --check --arch sm_90"), 1, "only the CPU device");
  output_of(fill + split("--check out:x.npy:i32:9"));
  python("assert np.load('x.npy').tolist() == [1] * 9");
}

TEST_CASE_FIXTURE(kernel_workspace, "an output that cannot be written in full keeps all back") {
  output_of(run_one_thread("idle")); // The cache's files are not what should hit the limit.
  const auto limited =
      words{"sh", "-c", R"(ulimit -f 4096; exec "$0" "$@")", built_program("gpubridge")};
  const auto ended =
      running_program(limited + run_one_thread("add", "out:a.npy:f32:1 out:b.npy:f32:9000000 "
                                                      "out:c.npy:f32:1 i32:0"))
          .finish();
  CHECK(ended.status.code == 1);
  CHECK(ended.err == "gpubridge run: cannot write b.npy: File too large\n");
  CHECK(file_names() == std::set<std::string>{"k.cu"});
}

TEST_CASE_FIXTURE(kernel_workspace, "an endless kernel is cancelled, and its node serves on") {
  const served_node node;
  for (const auto& where : {words{}, node.flag()}) {
    check_failure(run_one_thread("endless", "--timeout 200ms out:x.npy:i32:1") + where, 1,
                  "the kernel endless was cancelled: it still ran after the --timeout of 0.2 s");
  }
  output_of(run("add_index", "--grid 1 --block 2 out:x.npy:i64:2") + node.flag());
  python("assert np.load('x.npy').tolist() == [0, 1]");
}

} // namespace

} // namespace gpubridge::test
