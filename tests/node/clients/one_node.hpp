#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "node/server.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {

/// A node in this process with the CPU device, which gives silent peers a second.
inline std::unique_ptr<node::server>
start_node(const std::function<void(node::server_options&)>& change = {}) {
  node::server_options options;
  options.resources.devices = {"cpu"};
  options.resources.compilers = 1;
  options.listen = "127.0.0.1:0";
  options.node_timeout = std::chrono::seconds(1);
  if (change) {
    change(options);
  }
  return must(node::server::start(options));
}

} // namespace gpubridge::test
