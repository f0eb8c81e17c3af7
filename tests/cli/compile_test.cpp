#include "tests/cli/program.hpp"

namespace gpubridge::test {

namespace {

constexpr std::string_view kernels = R"(
__global__ void __launch_bounds__(256) tally(const float* x, float* total) {
  __shared__ float staged[64];
  staged[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  atomicAdd(total, staged[63 - threadIdx.x]);
}
extern "C" __global__ void fill(int* x, int value) { x[threadIdx.x] = value; }
namespace ns {
template <class T, int N> __global__ void scale(T* x) { x[threadIdx.x] *= N; }
}
)";

TEST_CASE_FIXTURE(workspace, "several files are one program, and no output replaces any") {
  write("a.cu", "__device__ int f(); __global__ void k() { printf(\"%d\\n\", f()); }");
  write("b.cu", "__device__ int f() { return 42; }");
  check_holds(output_of(split("compile a.cu b.cu --arch sm_90")), "a.cu for sm_90: 1 kernel");
  check_holds(output_of(split("run a.cu b.cu --entry k --grid 1 --block 1 --device cpu")), "42\n");
  const auto refused = program_run(split("compile a.cu b.cu --ptx b.cu")).finish();
  CHECK_FALSE(refused.status.success());
  check_holds(refused.err, "the output b.cu is the kernel's source");
}

TEST_CASE_FIXTURE(workspace, "resources and occupancy for a GPU that need not be there") {
  write("k.cu", kernels);
  const auto compile = split("compile k.cu --arch sm_90 --cache-dir cache");
  check_json(output_of(compile + split("--json --ptx k.ptx --cubin k.cubin")), R"(
    assert found['cache'] == 'miss' and found['architecture'] == 'sm_90'
    kernels = {kernel['name']: kernel['metadata'] for kernel in found['kernels']}
    assert sorted(kernels) == ['fill', 'tally']
    tally = kernels['tally']
    assert list(tally) == ['required_shared_memory', 'required_registers', 'max_threads_per_block',
                           'preferred_block_size', 'uses_atomics', 'uses_shared_memory',
                           'uses_dynamic_parallelism', 'extended']
    assert tally['required_shared_memory'] == 256 and tally['max_threads_per_block'] == 256
    assert tally['uses_atomics'] is True and kernels['fill']['uses_atomics'] is False
    assert f"Used {tally['required_registers']} registers" in found['resource_report']
    assert 0 < tally['extended']['occupancy_percent'] <= 100
    assert [each['size_bytes'] for each in kernels['fill']['extended']['parameters']] == [8, 4]
    assert tally['extended']['synchronises_grid'] is False
    assert '.target sm_90' in open('k.ptx').read()
    cubin = open('k.cubin', 'rb').read()
    assert cubin.startswith(b'\x7fELF') and len(cubin) == found['binary_bytes'])");

  const auto text = output_of(compile);
  for (const auto* part : {"k.cu for sm_90: 2 kernels", "from the disk cache", "registers",
                           "256 static bytes", "occupancy", "atomics, shared memory"}) {
    check_holds(text, part);
  }
  check_json(output_of(compile + words{"--json", "--entry", "ns::scale<float, 3>", "--entry=fill"}),
             "assert [k['name'] for k in found['kernels']] == ['ns::scale<float, 3>', 'fill']");
}

TEST_CASE_FIXTURE(workspace, "compile options reach the compiler") {
  write("my headers/factor.h", "#define FACTOR (BASE + 1)\n");
  write("k.cu",
        "#include <factor.h>\n"
        "__global__ void k(float* x, int* n) { *x = sinf(*x) * x[1] + x[2]; *n = FACTOR; }");
  const auto ptx_with = [](const std::string& flags) {
    output_of(split("compile k.cu --arch sm_80 --ptx k.ptx -DBASE=12344 " + flags) +
              words{"-I", "my headers"});
    return read("k.ptx");
  };
  const auto plain = ptx_with("");
  const auto tuned = ptx_with("--fast-math --line-info --min-block-size 512 --max-registers 24 -O2 "
                              "--flag=--fmad=false");
  check_holds(plain, "12345");
  for (const auto* part : {"sin.approx", ".loc\t"}) {
    CHECK(plain.find(part) == std::string::npos);
    check_holds(tuned, part);
  }
  check_holds(ptx_with("-G -O0"), ".target sm_80, debug");
}

TEST_CASE_FIXTURE(workspace, "warnings go to stderr, with their place") {
  write("k.cu", "__global__ void k() {\n  int idle;\n}\n");
  const auto ended = program_run(split("compile k.cu --arch sm_90 --json")).finish();
  CHECK(ended.status.success());
  check_holds(ended.err, "k.cu:2: warning: ");
  check_json(ended.out, R"(
    [message] = found['diagnostics']
    assert (message['severity'], message['file'], message['line']) == ('warning', 'k.cu', 2)
    assert 'idle' in message['message'])");

  write("none.cu", "template <class T> __global__ void k(T) {}\n");
  check_holds(program_run(split("compile none.cu")).finish().err, "none.cu has no kernels");
}

TEST_CASE_FIXTURE(workspace, "what cannot be compiled leaves the outputs as they were") {
  write("k.cu", kernels);
  write("broken.cu", "__global__ void k() {\n  missing();\n}\n");
  write("empty.cu", "\n");
  write("old.ptx", "old");
  const std::string outputs = " --ptx old.ptx --cubin new.cubin --save new.gbk";
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"broken.cu --arch sm_90", "\"missing\" is undefined"},
           {"k.cu --arch sm_90 --entry tallly", "fill"},
           {"k.cu --arch sm_9", "sm_9"},
           {"k.cu --arch cpu", "--cubin: the target is the CPU device"},
           {"empty.cu", "empty.cu is empty"},
           {"absent.cu", "absent.cu: No such file"},
       }) {
    CAPTURE(line);
    check_failure(split(("compile " + line).append(outputs)), 1, cause);
  }
  check_failure(split("compile k.cu --ptx absent/k.ptx"), 1, "cannot write absent/k.ptx");
  check_failure(split("compile k.cu --ptx a --save ./a"), 1, "named as an output twice");
  check_failure(split("compile k.cu --ptx ./k.cu"), 1, "is the kernel's source");
  CHECK(read("old.ptx") == "old");
  CHECK(read("k.cu") == kernels);
}

TEST_CASE_FIXTURE(workspace, "a kernel that the target cannot run fails by name") {
  write("k.cu", R"(
    __global__ void plain(float* x) { *x = 1; }
    __global__ void sampled(cudaTextureObject_t t, float* x) { *x = tex2D<float>(t, 0.5f, 0.5f); })");
  check_failure(split("compile k.cu --arch cpu"), 1, "sampled uses ");
  check_failure(split("compile k.cu --arch cpu --entry sampled"), 1, "tex");
  check_holds(output_of(split("compile k.cu --arch cpu --entry plain")), "1 kernel,");
}

TEST_CASE_FIXTURE(workspace, "saved kernels and PTX run without their source") {
  write("k.cu", kernels);
  output_of(split("compile k.cu --arch sm_75 --save k.gbk --ptx k.ptx --entry ns::scale<int,3>"));
  std::filesystem::remove("k.cu");
  const std::string launch = " --device cpu --grid 1 --block 4 ";
  output_of(split("run k.ptx --entry fill" + launch + "out:a.npy:i32:4 i32:7"));
  output_of(split("run k.gbk --entry ns::scale<int,3>" + launch + "inout:a.npy:a.npy"));
  python("assert list(np.load('a.npy')) == [21] * 4");
}

TEST_CASE_FIXTURE(workspace, "the caches of a cluster are listed and cleared") {
  write("k.cu", kernels);
  const served_node node({"--cache-dir", path() / "cache"});
  const auto run = [&](const std::string& line) { return output_of(split(line) + node.flag()); };
  const std::string compile = "compile k.cu --arch sm_86 --json";
  CHECK(run("cache list") == "0 entries, 0 B\n");
  check_holds(run(compile), R"("cache": "miss")");
  check_holds(run(compile), R"("cache": "memory")");
  check_holds(run("cache list --only " + node.address()), "sm_86");
  check_json(run("cache list --json"), R"(
    [entry] = found['entries']
    assert (entry['name'], entry['architecture'], len(entry['id'])) == ('k.cu', 'sm_86', 64))");
  check_holds(output_of(split("cache list --cache-dir cache --nodes 2 --devices cpu")),
              "1 entry, ");
  check_holds(run("cache clear"), "cleared 1 entry");
  CHECK(run("cache list") == "0 entries, 0 B\n");
  check_holds(run(compile), R"("cache": "miss")");
}

} // namespace

} // namespace gpubridge::test
