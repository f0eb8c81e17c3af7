// Where saves go when no folder is named, or one is named carelessly.

#include "tests/node/process/saving_nodes.hpp"

namespace gpubridge::test {
namespace {

namespace fs = std::filesystem;

const words homeless{"HOME=", "XDG_STATE_HOME="};

fs::path state_home() {
  return std::getenv("XDG_STATE_HOME");
}

std::string run_embedded(const std::string& how, const words& environment = {},
                         const std::string& program = built_program("saving_node")) {
  const auto ended =
      running_program({program, "embedded", how}, {-1, captured, captured}, environment).finish();
  CHECK_MESSAGE(ended.status.success(), ended.err);
  return ended.out;
}

TEST_CASE_FIXTURE(saving_nodes,
                  "with no folder named, fields and buffers outlast a stop and a crash") {
  const words environment{"XDG_STATE_HOME=", "HOME=" + folder.path().string()};
  auto node = start({}, environment);
  must(call(node, "k", "add", 5));
  stop(node);
  node = start({}, environment);
  check_sum(node, 5);
  add_and_save(node, 1);
  crash(node);
  node = start({}, environment);
  check_sum(node, 6);
  CHECK(fs::status(at(".local/state/gpubridge/saving_node")).permissions() == fs::perms::owner_all);
}

TEST_CASE_FIXTURE(saving_nodes, "nodes with grains join a plain first node, and their saves last") {
  for (const int round : {1, 2}) {
    auto first = start({}, without_grains);
    auto member = join();
    add_and_save(member, 1);
    check_sum(member, round);
    stop(member);
    stop(first);
  }
}

TEST_CASE_FIXTURE(saving_nodes, "a plain node starts without a folder, and then refuses grains") {
  std::optional<running_program> rival;
  auto environment = without_grains;
  const char* reason = "another node has it open";
  SUBCASE("another has the folder") {
    rival.emplace(launch({}, without_grains, "127.0.0.1:0")).address();
  }
  SUBCASE("there is no home") {
    environment = environment + homeless;
    reason = "neither HOME nor XDG_STATE_HOME is set";
  }
  const auto first = start({}, environment);
  join({}, environment).address();
  const auto said = refusal(join());
  check_holds(said, "the first node has no folder for the grains' saves");
  check_holds(said, reason);
}

TEST_CASE_FIXTURE(saving_nodes, "a node with grains never falls back to memory") {
  check_holds(refusal(launch({}, homeless)), "is set; give this node a --data-dir");
  const auto first = start();
  check_holds(refusal(launch({}, {}, "127.0.0.1:0")),
              "another node has it open; give this node a --data-dir");
  check_holds(refusal(launch(folders() + words{"--in-memory"}, {}, "127.0.0.1:0")), "excludes");
}

TEST_CASE_FIXTURE(saving_nodes, "a member that does not see the default state folder is refused") {
  const auto first = start({"--data-dir", at("data")});
  fs::rename(at("data/state"), at("out of sight"));
  check_holds(refusal(join()), "needs --state-dir");
}

TEST_CASE_FIXTURE(saving_nodes, "nodes on etcd find one default state folder") {
  const etcd_cluster etcd(1);
  auto first = start({"--etcd", etcd.urls()});
  add_and_save(first, 4);
  auto other = launch({"--etcd", etcd.urls()}, homeless, "127.0.0.1:0");
  other.address();
  stop(first);
  check_sum(other, 4);
}

TEST_CASE_FIXTURE(saving_nodes, "in memory, buffers are saved and nothing stays behind") {
  const words environment{"TMPDIR=" + folder.path().string()};
  auto first = start({"--in-memory"}, environment);
  crash(first);
  CHECK_FALSE(fs::is_empty(folder.path()));
  first = start({"--in-memory"}, environment + without_grains);
  auto member = join();
  add_and_save(member, 3);
  stop(member);
  CHECK(run_embedded("memory", environment) == "1\n");
  member = join();
  check_sum(member, 3);
  CHECK_FALSE(fs::is_empty(folder.path()));
  stop(member);
  stop(first);
  CHECK(fs::is_empty(folder.path()));
  CHECK(fs::is_empty(state_home()));
}

TEST_CASE_FIXTURE(saving_nodes, "an embedded node saves however its program ends") {
  for (int sum = 0; const char* how : {"return", "exit", "static", "return"}) {
    CHECK(run_embedded(how) == std::to_string(++sum) + "\n");
  }
  const auto said = run_embedded("twice");
  check_holds(said, "(data_dir) of its own");
  CHECK(said.ends_with("\n5\n"));

  fs::create_symlink(built_program("saving_node"), at("another"));
  CHECK(run_embedded("return", {}, at("another")) == "1\n");
}

TEST_CASE_FIXTURE(saving_nodes, "a program finds the saves of another of its name, and says so") {
  fs::copy_file(built_program("saving_node"), at("saving_node"));
  const auto run = [](const std::string& program) {
    return running_program({program, "embedded", "return"}, {-1, captured, captured},
                           {"GPUBRIDGE_LOG_LEVEL=warn"})
        .finish();
  };
  CHECK(run_embedded("return") == "1\n");
  const auto namesake = run(at("saving_node"));
  CHECK(namesake.out == "2\n");
  check_holds(namesake.err, "which has the same name");
  const auto again = run(at("saving_node"));
  CHECK(again.out == "3\n");
  CHECK(again.err.find("the same name") == std::string::npos);
}

TEST_CASE_FIXTURE(saving_nodes, "a folder's name means what it seems to, or is refused") {
  const words home{"HOME=" + folder.path().string()};
  auto node = start({"--data-dir", at("data")});
  add_and_save(node, 5);
  stop(node);
  node = start({"--config", folder.write("node.json", R"({"data_dir": "~/data"})")}, home);
  check_sum(node, 5);
  stop(node);

  const auto before = listing("");
  const std::string data = at("data");
  for (const auto& slip : words{data + " ", data + "\r", " " + data, '"' + data + '"',
                                data + "\xC2\xA0", "~nobody/data", "$HOME/data"}) {
    for (const std::string name : {"GPUBRIDGE_DATA_DIR", "GPUBRIDGE_STATE_DIR"}) {
      const auto assignment = name + "=";
      check_holds(refusal(launch({}, home + words{assignment + slip})), name + ": '");
    }
  }
  check_holds(refusal(launch({"--data-dir", ""})), "expected a folder");
  check_holds(refusal(launch({"--data-dir", "~/data"}, homeless)), "HOME is not set");
  check_holds(refusal(launch({"--etcd-prefix", "mine/\r"})), "control character");
  CHECK(listing("") == before);
}

} // namespace
} // namespace gpubridge::test
