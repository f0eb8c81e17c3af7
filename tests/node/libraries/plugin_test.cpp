// Plugins, and how functions reach the other processes of a node.

#include <gpubridge/node.hpp>

#include "node/process/local_cluster.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

template <class... Given>
result<void> attempt(const device& on, std::string_view function, const Given&... arguments) {
  const auto commands = on.queue();
  commands.call(function, arguments...);
  return commands.flush().get();
}

void check_sorts(const device& on) {
  const auto commands = on.queue();
  const auto keys = commands.upload<int>({3, -1, 2});
  commands.call("sort", keys);
  CHECK((must(commands.download(keys).get()) == std::vector{-1, 2, 3}));
}

void check_own_function(const cluster& client, const node_info& member) {
  check_error(attempt(client.device({.node = member.address}), "where"), errc::unsupported,
              "in process " + std::to_string(member.process_id) + ".");
}

cluster embedded_with(std::vector<std::filesystem::path> plugins) {
  return embedded({.devices = {"cpu"}, .plugins = std::move(plugins)});
}

running_program start_node(const words& flags, const words& environment = {}) {
  return running_program(words{built_program("function_node")} +
                             split("--listen 127.0.0.1:0 --in-memory --node-timeout 60s") + flags,
                         {-1, captured, captured}, environment);
}

TEST_CASE("an embedded node loads plugins") {
  check_sorts(embedded_with({TEST_PLUGIN}).device());
}

TEST_CASE("a node does not start with a bad plugin") {
  const scratch_dir folder;
  const auto refuses = [](const std::vector<std::filesystem::path>& files, std::string_view why) {
    check_error(embedded_with(files).ready().get(), errc::invalid_argument, why);
  };
  refuses({folder.path() / "gone.so"}, "No such file");
  refuses({"libm.so.6"}, "No such file");
  refuses({folder.write("text.so", "text")}, "cannot load the plugin");
  refuses({OTHER_LIBRARY}, "not made with GPUBRIDGE_PLUGIN");
  refuses({FUTURE_PLUGIN}, "another version of gpubridge");
  refuses({TEST_PLUGIN, TEST_PLUGIN}, "sort is given twice");

  const auto ended = start_node({"--devices", "cpu", "--plugin", FUTURE_PLUGIN}).finish();
  CHECK(ended.status.code == 2);
  check_holds(ended.err, "cannot load the plugin " FUTURE_PLUGIN);
}

TEST_CASE("each node of a local cluster has the program's functions and the plugins") {
  const auto nodes =
      must(node::local_cluster::start({.command = {built_program("function_node")},
                                       .nodes = 2,
                                       .resources = {.devices = {"cpu"}, .plugins = {TEST_PLUGIN}},
                                       .node_timeout = patience}));
  const auto client = connect(nodes.address(), {.node_timeout = patience});
  const auto members = must(client.nodes().get());
  REQUIRE(members.size() == 2);
  for (const auto& member : members) {
    check_own_function(client, member);
    check_sorts(client.device({.node = member.address}));
  }
}

#ifdef STAND_IN_DIR
TEST_CASE("a GPU's process has them too") {
  auto node = start_node({"--devices", "cpu,cuda:0", "--plugin", TEST_PLUGIN},
                         {"LD_LIBRARY_PATH=" STAND_IN_DIR});
  const auto client = connect(node.address(), {.node_timeout = patience});
  const auto members = must(client.nodes().get());
  REQUIRE(members.size() == 2);
  for (const auto& member : members) {
    check_own_function(client, member);
  }
  check_sorts(client.device({.name = "cpu"}));
  const auto gpu = client.device({.name = "cuda:0"});
  check_error(attempt(gpu, "sort", gpu.queue().allocate<int>(3)), errc::unsupported,
              "3 keys on a stream");
}
#endif

} // namespace
} // namespace gpubridge::test
