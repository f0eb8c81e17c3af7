// The command on a machine with GPUs, which the stand-in driver plays.

#include "tests/cli/program.hpp"

namespace gpubridge::test {

namespace {

struct two_gpus : workspace {
  two_gpus() {
    write("k.cu", R"(
      __global__ void count(int* x) { x[threadIdx.x] = threadIdx.x; }
      __global__ void endless(volatile int* x) { while (*x == 0) {} })");
  }

  scoped_variable driver{"LD_LIBRARY_PATH", STAND_IN_DIR};
  scoped_variable devices{"GPUBRIDGE_STAND_IN_DEVICES", "2"};
  words count = split("run k.cu --entry count --grid 1 --block 3 out:x.npy:i32:3 --json");
};

TEST_CASE_FIXTURE(two_gpus, "a GPU is chosen wherever there is one") {
  for (const auto* where : {"", "--nodes 2"}) {
    check_json(output_of(count + split(where)), R"(
      assert found['device']['name'].startswith('cuda:')
      assert np.load('x.npy').tolist() == [0, 1, 2])");
    std::filesystem::remove("x.npy");
  }
  check_json(output_of(count + split("--device cuda:1")),
             "assert found['device']['name'] == 'cuda:1'");
  check_holds(output_of(split("compile k.cu")), "k.cu for sm_75");
}

TEST_CASE_FIXTURE(two_gpus, "the doctor shows each GPU's UUID") {
  check_holds(program_run(split("doctor --json")).finish().out,
              "cuda:1 is GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae01");
}

TEST_CASE_FIXTURE(two_gpus, "the stack of a recursion is reported as unbounded") {
  write("r.cu", R"(
    __device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) * fib(n - 2) + 1; }
    __global__ void deep(int* x) { *x = fib(*x); })");
  check_holds(output_of(split("compile r.cu")), "unbounded; --gpu-stack-bytes");
  check_holds(output_of(split("compile r.cu --json")), R"("stack_bytes": null)");
}

TEST_CASE_FIXTURE(two_gpus, "a trace has a GPU's work by its own clock") {
  output_of(count + split("--nodes 1 --device cuda:1 --trace t.json"));
  check_json(read("t.json"), R"(
    events = {e['name']: e for e in found['traceEvents'] if e['ph'] == 'X'}
    rows = {e['tid']: e['args']['name'] for e in found['traceEvents'] if e['ph'] == 'M'}
    assert rows[events['count']['tid']] == 'cuda:1 kernels'
    assert events['k.cu for sm_75']['ts'] < events['count']['ts'] < events['download']['ts'])");
}

TEST_CASE_FIXTURE(two_gpus, "a reduction uses the GPUs alone, with the bits of the CPU device") {
  python("np.save('a.npy', np.random.default_rng(5).normal(size=1_500_001))");
  const auto sum = split("reduce a.npy --op sum");
  check_json(output_of(sum + split("--nodes 3 --json")),
             "assert found['value'] == " + output_of(sum + split("--devices cpu")) + R"(
  assert sorted(each['name'] for each in found['devices'] if each['elements']) == ['cuda:0', 'cuda:1'])");
}

TEST_CASE_FIXTURE(two_gpus, "a kernel that no driver can stop ends with its command") {
  const auto endless = split("run k.cu --entry endless --grid 1 --block 1 out:x.npy:i32:1");
  for (const auto* where : {"", "--nodes 1"}) {
    check_failure(endless + split("--timeout 200ms") + split(where), 1, "endless was cancelled");
  }
}

TEST_CASE_FIXTURE(two_gpus, "a broken driver is loud, but only to work that could use a GPU") {
  const scoped_variable broken("GPUBRIDGE_STAND_IN_FAIL", "cuInit:803");
  const std::string cause = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH";
  check_failure(split("run k.cu --entry count --grid 1 --block 3 out:x.npy:i32:3"), 1, cause);
  const auto status = program_run(split("status --nodes 1")).finish();
  check_holds(status.out, "PROBLEM: the GPUs are out of service");
  check_holds(status.err, cause);
  check_json(program_run(split("doctor --json")).finish().out, R"(
    [driver] = [each for each in found['checks'] if each['subject'] == 'driver']
    assert driver['state'] == 'failed' and 'MISMATCH' in driver['message'] and not found['healthy'])");

  check_holds(output_of(count + split("--device cpu")), R"("name": "cpu")");
  check_holds(output_of(split("compile k.cu --arch sm_90")), "2 kernels");
  check_holds(output_of(split("cache list")), "sm_90");
}

} // namespace

} // namespace gpubridge::test
