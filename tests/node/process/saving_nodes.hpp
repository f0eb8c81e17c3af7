#pragma once

#include <csignal>
#include <set>

#include <gpubridge/any_grain.hpp>
#include <gpubridge/cbor.hpp>
#include <gpubridge/cluster.hpp>

#include "tests/support/etcd_cluster.hpp"

namespace gpubridge::test {

inline const words without_grains{"WITHOUT_GRAINS=1"};

/// Processes of saving_node, and folders for them.
struct saving_nodes {
  /// Stays the same when the first node restarts.
  static std::string first_address() { return own_loopback_host() + ":7400"; }

  static running_program launch(const words& flags, const words& environment = {},
                                const std::string& address = first_address()) {
    return running_program(
        words{built_program("saving_node"), "--listen", address} + flags, {-1, captured, captured},
        environment + words{"GPUBRIDGE_DEVICES=cpu", "GPUBRIDGE_NODE_TIMEOUT=10s"});
  }

  static running_program start(const words& flags = {}, const words& environment = {}) {
    auto node = launch(flags, environment);
    node.address();
    return node;
  }

  static running_program join(const words& flags = {}, const words& environment = {}) {
    return launch(flags + words{"--join", first_address()}, environment, "127.0.0.1:0");
  }

  static void stop(running_program& node) {
    node.signal(SIGTERM);
    const auto ended = node.finish();
    CHECK_MESSAGE(ended.status.success(), ended.err);
  }

  static void crash(running_program& node) {
    node.signal(SIGKILL);
    node.finish();
  }

  /// What a node that must not start says.
  static std::string refusal(running_program node) {
    REQUIRE(eventually([&] { return !node.output().empty() || !is_running(node.id()); }));
    REQUIRE(node.output() == "");
    const auto ended = node.finish();
    CHECK(ended.status.code > 0);
    return ended.err;
  }

  template <class... Arguments>
  static result<bytes> call(running_program& node, const std::string& key, const char* method,
                            Arguments... arguments) {
    return connect(node.address(), {.timeout = patience, .node_timeout = patience})
        .grain("subject", key)
        .call_by_name(method, *cbor_arguments(arguments...))
        .get();
  }

  static void add_and_save(running_program& node, int amount, const std::string& key = "k") {
    must(call(node, key, "add", amount));
    must(call(node, key, "save"));
  }

  /// Checks the grain's field and its buffer.
  static void check_sum(running_program& node, int expected, const std::string& key = "k") {
    REQUIRE(must(call(node, key, "add_to_field", 0).and_then(from_cbor<int>)) == expected);
    CHECK(must(call(node, key, "last_cell").and_then(from_cbor<int>)) == expected);
  }

  std::filesystem::path at(const std::string& name) const { return folder.path() / name; }

  words folders(const std::string& data = "data", const std::string& state = "state") const {
    return {"--data-dir", at(data), "--state-dir", at(state)};
  }

  void copy(const std::string& from, const std::string& to) const {
    std::filesystem::copy(at(from), at(to), std::filesystem::copy_options::recursive);
  }

  /// All the files and folders under that one.
  std::set<std::string> listing(const std::string& name) const {
    std::set<std::string> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(at(name))) {
      found.insert(entry.path().string());
    }
    return found;
  }

  scratch_dir folder;
};

} // namespace gpubridge::test
