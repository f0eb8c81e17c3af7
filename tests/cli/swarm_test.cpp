#include "tests/cli/program.hpp"
#include "tests/cli/workspace.hpp"

namespace gpubridge::test {
namespace {

constexpr const char* probes = R"(#include "probe.h"
__device__ void set(gpubridge::actor<probe>& self, probe given) {
  assert(given.count != 13 || LUCKY);
  self.state = given;
}
__device__ probe get(gpubridge::actor<probe>& self) { return self.state; }
__device__ void raise(gpubridge::actor<probe>& self, int step) { self.state.count += step; }
GPUBRIDGE_SWARM(probe, set, get, raise);
)";

struct loaded_swarm : workspace {
  loaded_swarm() {
    write("probe.h", "struct probe { int count; float level[2]; bool is_on; };");
    write("probes.cu", probes);
    check_holds(
        run("load p probes.cu -DLUCKY=0 --partitions 3"),
        "p: 0 actors in 3 partitions, 0 messages set aside\n  state [i32, f32, f32, bool]\n");
  }

  words line(const std::string& text) const { return split("swarm " + text) + node.flag(); }
  std::string run(const std::string& text) const { return output_of(line(text)); }

  served_node node{{"--in-memory"}};
};

TEST_CASE_FIXTURE(loaded_swarm, "a shell sends, asks and reduces") {
  CHECK(run("send p set 7 [5,[0.1,-2],true]").empty());
  CHECK(run("send p set ada 9,nan,1e30,false").empty());
  CHECK(run("broadcast p raise -1").empty());
  CHECK(run("ask p get 7") == "[4, 0.1, -2, true]\n");
  CHECK(run("ask p get \"ada\"") == "[8, \"nan\", 1e+30, false]\n");
  check_json(run("ask p get text:7 --json"), "assert found['answers'] == [[0, 0, 0, False]]");
  CHECK(run("reduce p sum x.count") == "12\n");
  CHECK(run("reduce p argmax x.is_on") == "7\n");
  check_json(run("top p 1 x.is_on*2.5 --json"),
             "assert found['actors'] == [{'key': 7, 'value': 2.5}]");
  CHECK(run("histogram p 2 0 10 x.count") == "2\n1\n");
  check_json(run("show p --json"),
             "assert found['actors'] == 3 and found['handlers'][2]['message'] == 'i32'");
  CHECK(run("delete p") == "deleted p\n");
  check_failure(line("show p"), 1, "there is no swarm 'p'");
}

TEST_CASE_FIXTURE(loaded_swarm, "a file of messages is sent whole or not at all") {
  write("keys.txt", "1\n\"a \\\"b\"\nc\n");
  write("plain.txt", "1 10\n\"a \\\"b\" 20\nc 30\n");
  write("saved.csv", "\xef\xbb\xbf"
                     "1,10\r\n\r\n\"a \\\"b\",20\r\n  c\t30 ");
  write("bad.txt", "1 10\n\n2 ten\n");
  check_json(run("send p raise --input plain.txt --json"), "assert found['sent'] == 3");
  run("send p raise --input saved.csv");
  check_failure(line("send p raise --input bad.txt"), 1,
                "line 3: raise takes i32, and 'ten' is no i32");
  for (const auto* const text : {"1;2,5", "[1,5]", ",1,5", "1,,5", "1.0 5", "+1 5", "-1 5",
                                 "1.2E+11 5", "Jos\xe9 5", "\"Jos\xe9\" 5", "# 5", "\"1\",\"5\""}) {
    CAPTURE(text);
    write("odd.csv", text);
    check_failure(line("send p raise --input odd.csv"), 1, "line 1: ");
  }
  CHECK(run("ask p get --input keys.txt") ==
        "[20, 0, 0, false]\n[40, 0, 0, false]\n[60, 0, 0, false]\n");
}

TEST_CASE_FIXTURE(loaded_swarm,
                  "a message that is set aside is listed, and retried after new source") {
  check_failure(line("send p set 4 [13,0,0,true]"), 1, "the handler set of the actor 4 has failed");
  check_holds(run("failed p"), "set 4 [13, 0, 0, true]: ");
  check_failure(line("retry p"), 1, "1 messages are still set aside");
  run("load p probes.cu -DLUCKY=1 --check");
  CHECK(run("retry p").empty());
  CHECK(run("ask p get 4") == "[13, 0, 0, true]\n");
}

TEST_CASE_FIXTURE(loaded_swarm, "mistakes are named") {
  check_failure(line("sned p"), 2, "there is no action 'sned'");
  check_failure(line("send p raise"), 2, "expected send NAME HANDLER KEY [MESSAGE]");
  check_failure(split("swarm show p"), 2, "--cluster");
  check_failure(line("send p rise 1 1"), 1, "no handler 'rise'; there are: set, get, raise");
  check_failure(line("send p raise 1 2147483648"), 1, "is no i32");
  check_failure(line("send p raise 1 1.5"), 1, "is no i32");
  check_failure(line("send p raise 1 1,2"), 1, "too much");
  check_failure(line("send p set 1 1"), 1, "too little");
  check_failure(line("send p raise 18446744073709551616 1"), 1, "over 64 bits");
  check_failure(line("load p absent.cu"), 1, "absent.cu");
  check_failure(line("load p probes.cu"), 1, "probes.cu(3)");
  CHECK(run("reduce p sum 1") == "0\n");
}

} // namespace
} // namespace gpubridge::test
