#include "os/allotment.hpp"

#include <sched.h>

#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using ordinals = std::vector<unsigned>;

constexpr std::uint64_t mib = 1 << 20;

/// A machine's files, outside any job that the tests themselves may run in.
struct machine {
  unsigned cores() const { return os::allotted_cores(root.path()); }
  std::uint64_t memory_bytes() const { return os::allotted_memory_bytes(root.path()).value_or(0); }

  void set(const std::string& file, const std::string& text) const {
    root.write("sys/fs/cgroup/" + file, text + "\n");
  }

  scratch_dir root;
  scoped_variable no_job{"SLURMD_NODENAME", ""};
  const unsigned all_cores = cores();
};

TEST_SUITE_BEGIN("allotment");

TEST_CASE_FIXTURE(machine, "the affinity bounds the cores") {
  cpu_set_t before;
  REQUIRE(::sched_getaffinity(0, sizeof before, &before) == 0);
  CHECK(all_cores == CPU_COUNT(&before));
  cpu_set_t one{};
  CPU_SET(::sched_getcpu(), &one);
  REQUIRE(::sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(cores() == 1);
  ::sched_setaffinity(0, sizeof before, &before);
}

TEST_CASE_FIXTURE(machine, "control groups of version 2 bind from any level") {
  root.write("proc/self/cgroup", "0::/pods/one\n");
  set("pods/one/cpu.max", "max 100000");
  set("pods/one/memory.max", "max");
  set("other/cpu.max", "1 100000");
  CHECK(cores() == all_cores);
  CHECK(memory_bytes() == 0);

  set("pods/one/cpu.max", "150000 100000");
  CHECK(cores() == std::min(all_cores, 2U));
  set("pods/cpu.max", "25000 100000");
  CHECK(cores() == 1);

  set("pods/one/memory.max", std::to_string(300 * mib));
  CHECK(memory_bytes() == 300 * mib);
  set("memory.high", std::to_string(200 * mib));
  CHECK(memory_bytes() == 200 * mib);
}

TEST_CASE_FIXTURE(machine, "control groups of version 1 do too") {
  root.write("proc/self/cgroup", "6:cpuset:/x\n5:cpu,cpuacct:/job/step\n4:memory:/job\n0::/\n");
  set("cpu,cpuacct/job/cpu.cfs_period_us", "100000");
  set("cpu,cpuacct/job/cpu.cfs_quota_us", "-1");
  set("memory/memory.limit_in_bytes", "9223372036854771712");
  CHECK(cores() == all_cores);
  CHECK(memory_bytes() == 0);

  set("cpu,cpuacct/job/cpu.cfs_quota_us", "100000");
  set("memory/job/memory.limit_in_bytes", std::to_string(300 * mib));
  CHECK(cores() == 1);
  CHECK(memory_bytes() == 300 * mib);
}

TEST_CASE_FIXTURE(machine, "Slurm's variables count on the machines of a job") {
  const scoped_variable task_cores("SLURM_CPUS_PER_TASK", "1");
  const scoped_variable node_cores("SLURM_CPUS_ON_NODE", "3");
  const scoped_variable node_memory("SLURM_MEM_PER_NODE", "0");
  const scoped_variable core_memory("SLURM_MEM_PER_CPU", "100");
  CHECK(cores() == all_cores);
  CHECK(memory_bytes() == 0);

  const scoped_variable job("SLURMD_NODENAME", "n1");
  CHECK(cores() == 1);
  CHECK(memory_bytes() == 100 * mib);
  const scoped_variable garbled("SLURM_CPUS_PER_TASK", "-1");
  CHECK(cores() == std::min(all_cores, 3U));
  CHECK(memory_bytes() == 300 * mib);
  const scoped_variable less("SLURM_MEM_PER_NODE", "250");
  CHECK(memory_bytes() == 250 * mib);
}

TEST_CASE_FIXTURE(machine, "a job has only the GPUs that Slurm gave it") {
  const scoped_variable restored("CUDA_VISIBLE_DEVICES", "");
  ::unsetenv("CUDA_VISIBLE_DEVICES");
  const scoped_variable of_job("SLURM_JOB_GPUS", "");
  const scoped_variable of_step("SLURM_STEP_GPUS", "");
  CHECK(os::allotted_gpus(2) == ordinals{0, 1});

  const scoped_variable job("SLURMD_NODENAME", "n1");
  CHECK(os::allotted_gpus(2).empty());
  const scoped_variable given("SLURM_JOB_GPUS", "1,3");
  CHECK(os::allotted_gpus(4) == ordinals{1, 3});
  CHECK(os::allotted_gpus(2) == ordinals{0, 1}); // A control group hides the rest.
  const scoped_variable fewer("SLURM_STEP_GPUS", "3");
  CHECK(os::allotted_gpus(4) == ordinals{3});
  const scoped_variable applied("CUDA_VISIBLE_DEVICES", "4,5");
  CHECK(os::allotted_gpus(2) == ordinals{0, 1});
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
