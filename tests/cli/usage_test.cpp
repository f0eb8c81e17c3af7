// What all commands share: help, misuse, settings, where the work runs, and the standard streams.

#include <fcntl.h>

#include "tests/cli/program.hpp"

namespace gpubridge::test {

namespace {

TEST_CASE("help and version") {
  const auto overview = output_of({"--help"});
  for (const std::string name :
       {"node", "status", "compile", "run", "reduce", "cache", "call", "certs", "doctor"}) {
    check_holds(overview, "\n  " + name + " ");
    const auto help = output_of({name, "--help"});
    check_holds(help, "Usage: gpubridge " + name);
    check_holds(help, ":\n  gpubridge " + name);
  }
  check_holds(output_of({"run", "-h"}), "inout:INPUT:OUTPUT");
  const auto version = output_of({"--version"});
  CHECK(version.starts_with("gpubridge " GPUBRIDGE_VERSION "\nback ends: "));
  for (const auto* part : {"cpu", "libnvrtc.so.1", "LLVM 19", "CAF ", "OpenSSL 3"}) {
    check_holds(version, part);
  }
}

TEST_CASE_FIXTURE(workspace, "misuse ends with status 2") {
  const held_port nobody;
  const std::string run = "run k.cu --entry k --grid 1 --block 1 ";
  check_failure({"reduce", "a.npy", "--op", "sum", "--map", ""}, 2, "an expression in x");
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "Usage: gpubridge COMMAND"},
           {"launch", "unknown command 'launch'"},
           {"redcue", "did you mean 'reduce'?"},
           {"node --lisen 127.0.0.1:0", "did you mean '--listen'?"},
           {"node --tls-dir a --insecure", "--tls-dir and --insecure exclude each other"},
           {"node --advertise 0.0.0.0", "--advertise: '0.0.0.0' is not valid"},
           {"certs a --nodes 2", "unknown option '--nodes'"},
           {"status --colour", "unknown option '--colour'"},
           {"status --nodes 0", "from 1 to 64"},
           {"status --nodes 2 --cluster " + nobody.address(),
            "--cluster and --nodes exclude each other"},
           {"status --devices cpu --cluster " + nobody.address(), "--devices has no effect with"},
           {"status --cluster 127.0.0.1", "expected HOST:PORT"},
           {"cache", "ACTION is required"},
           {"cache purge", "list or clear"},
           {"compile k.cu -O4", "from 0 to 3"},
           {"reduce a.npy", "--op is required"},
           {"reduce a.npy --op mode", "median or quantile"},
           {"reduce a.bin --op sum --dtype float", "f64, c64 and c128"},
           {"run k.cu --grid 1 --block 1", "--entry is required"},
           {"run k.cu --entry k --grid 0 --block 1", "X[,Y[,Z]]"},
           {run + "u8:256", "'u8:256' is not valid: expected an integer from 0 to 255"},
           {run + "--device gpu", "cpu, cuda[:N] or opencl[:N]"},
           {"status --devices cpu,gpu", "expected cpu, cuda:0"},
           {run + "--shared 4GiB", "less than 4 GiB"},
           {run + "--timeout soon", "--timeout"},
       }) {
    CAPTURE(line);
    check_failure(split(line), 2, cause);
  }
}

TEST_CASE_FIXTURE(workspace, "failures are JSON too, whatever bytes they quote") {
  const auto misuse = program_run(split("reduce --op mode a.npy --json")).finish();
  CHECK(misuse.status.code == 2);
  check_json(misuse.out, "assert found['error']['code'] == 'invalid_argument'");

  const auto failed = program_run(split("reduce caf\xe9\".npy --op sum --json")).finish();
  CHECK(failed.status.code == 1);
  check_holds(failed.err, "No such file");
  check_json(failed.out, R"(
    assert found['error']['code'] == 'io' and found['error']['outcome'] == 'not_run'
    assert found['error']['message'].startswith('caf\ufffd".npy: '))");
}

TEST_CASE_FIXTURE(workspace, "what nodes and their kernels print never mixes with JSON") {
  auto pipe = must(os::make_pipe());
  program_run sum(split("reduce - --dtype i8 --op sum --nodes 1 --devices cpu --json"),
                  {pipe.read.get(), captured, captured});
  pipe.read.reset();
  feed(pipe.write, std::string(1 << 20, '\1'));
  auto processes = descendants_of(sum.id());
  std::erase_if(processes, [](pid_t id) { return name_of(id) != "gpubridge"; });
  REQUIRE_FALSE(processes.empty());
  for (const auto id : {sum.id(), processes.front()}) {
    const std::filesystem::path descriptors = "/proc/" + std::to_string(id) + "/fd";
    CHECK(equivalent(descriptors / "1", descriptors / "2"));
  }
  pipe.write.reset();
  check_json(sum.finish().out, "assert found['value'] == 2 ** 20");
}

TEST_CASE_FIXTURE(workspace, "status, embedded and of local nodes") {
  check_holds(output_of({"status"}), "\n  cpu ");
  check_json(output_of(split("status --json --devices cpu")), R"(
    [node] = found['nodes']
    [device] = node['devices']
    assert node['address'] == 'embedded' and node['problems'] == [] and node['compiler']
    assert device['name'] == 'cpu' and device['compute_units'] > 0)");
  check_json(output_of(split("status --json --nodes 3 --devices cpu")), R"(
    assert len({node['address'] for node in found['nodes']}) == 3
    assert len({node['process_id'] for node in found['nodes']}) == 3)");
}

TEST_CASE_FIXTURE(workspace, "a flag beats a variable, which beats the file") {
  const served_node first;
  const served_node second({"--join", first.address()});
  const held_port nobody;
  const auto good = write("good.json", R"({"cluster": ")" + second.address() + R"("})").string();
  const auto bad = write("bad.json", R"({"cluster": ")" + nobody.address() + R"("})").string();
  const auto listing = output_of({"status", "--config", good});
  check_holds(listing, first.address());
  check_holds(listing, second.address());
  {
    const scoped_variable variable("GPUBRIDGE_CLUSTER", first.address());
    CHECK(output_of({"status", "--config", bad}) == listing);
  }
  const scoped_variable variable("GPUBRIDGE_CLUSTER", nobody.address());
  CHECK(output_of(words{"status"} + first.flag()) == listing);
  check_json(output_of(split("status --json --nodes 1 --devices cpu")),
             "assert len(found['nodes']) == 1");
}

TEST_CASE_FIXTURE(workspace, "an unreachable node is named") {
  const held_port nobody;
  write("k.cu", "__global__ void k(int* x) { *x = 1; }");
  write("a.bin", "abcd");
  for (const auto* line : {"status", "cache list", "cache clear", "compile k.cu --ptx k.ptx",
                           "reduce a.bin --dtype i32 --op sum",
                           "run k.cu --entry k --grid 1 --block 1 out:x.npy:i32:1"}) {
    CAPTURE(line);
    check_failure(split(line) + words{"--cluster", nobody.address()}, 1, nobody.address());
  }
  nobody.listen();
  check_failure(split("status --node-timeout 300ms --cluster " + nobody.address()), 1,
                nobody.address());
}

TEST_CASE_FIXTURE(workspace, "a result that cannot be printed is a failure") {
  const os::unique_fd full(::open("/dev/full", O_WRONLY | O_CLOEXEC));
  auto pipe = must(os::make_pipe());
  pipe.read.reset();
  for (const auto& [out, cause] :
       {std::pair{full.get(), "No space left"}, {pipe.write.get(), "Broken pipe"}}) {
    const auto ended = program_run(split("status --devices cpu"), {-1, out, captured}).finish();
    CHECK(ended.status.code == 1);
    check_holds(ended.err, std::string("cannot write to standard output: ") + cause);
  }
  const auto closed =
      running_program({"sh", "-c", R"(exec "$0" status >&-)", built_program("gpubridge")}).finish();
  CHECK(closed.status.code == 1);
  check_holds(closed.err, "standard output is closed");
}

} // namespace

} // namespace gpubridge::test
