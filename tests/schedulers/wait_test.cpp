#include <csignal>

#include <gpubridge/cluster.hpp>

#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

struct job {
  running_program start_node() const {
    return running_program(words{built_program("gpubridge"), "node", "--rendezvous", file} +
                           split("--listen 127.0.0.1:0 --devices cpu --in-memory") +
                           split("--node-timeout 10m"));
  }

  scratch_dir folder;
  std::string file = folder.path() / "cluster";
  cluster client = connect("file:" + file, {.timeout = patience, .node_timeout = patience});
};

TEST_SUITE_BEGIN("waiting for nodes");

TEST_CASE_FIXTURE(job, "a client may start before the file exists, and counts who answers") {
  check_error(client.ready().get(), errc::unreachable, "no node has written the rendezvous file");
  check_error(client.wait_for_nodes(2, 50ms).get(), errc::timed_out,
              "0 of 2 nodes serve after 0.05 s: no node has written");

  auto both = client.wait_for_nodes(2, patience);
  auto first = start_node();
  must(client.wait_for_nodes(1, patience).get());
  check_error(client.wait_for_nodes(2, 0ms).get(), errc::timed_out, "1 of 2 nodes serve");
  auto second = start_node();
  must(both.get());
  must(client.ready().get());
  must(client.wait_for_nodes(2, 0ms).get());
  CHECK(client.devices().size() == 2);

  second.signal(SIGKILL);
  second.finish();
  check_error(client.wait_for_nodes(2, 0ms).get(), errc::timed_out, "1 of 2 nodes serve");
}

TEST_CASE_FIXTURE(job, "a wait ends at once on what no node can mend") {
  check_error(connect("nowhere").wait_for_nodes(1).get(), errc::invalid_argument, "HOST:PORT");
  auto cancelled = client.wait_for_nodes(1);
  cancelled.cancel();
  check_error(cancelled.get(), errc::cancelled);
  folder.write("cluster", "notes");
  check_error(client.wait_for_nodes(1).get(), errc::invalid_argument, "not a rendezvous file");
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
