#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <gpubridge/node.hpp>

#include "node/server.hpp"
#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {

/// Whether test nodes take the first GPU, as in the GPU check.
bool runs_on_gpu();

/// Nodes in this process, joined over loopback. Each has the CPU device and a cache of its own.
class test_nodes {
public:
  using tweak = std::function<void(node::server_options&)>;

  explicit test_nodes(std::size_t count = 0, const tweak& change = {});
  test_nodes(const test_nodes&) = delete;
  test_nodes& operator=(const test_nodes&) = delete;
  ~test_nodes();

  void add(const tweak& change = {});
  void stop(std::size_t index) { servers_.at(index).reset(); }
  /// On the same address and cache.
  void restart(std::size_t index);

  const std::string& address(std::size_t index) const { return options_.at(index).listen; }
  std::filesystem::path cache_dir(std::size_t index) const {
    return folder_.path() / std::to_string(index);
  }
  cluster connect(std::size_t index = 0) const;
  /// A client of a further node, which is in no cluster and listens nowhere.
  cluster embedded() const;

private:
  scratch_dir folder_;
  std::vector<node::server_options> options_;
  std::vector<std::unique_ptr<node::server>> servers_;
};

/// Runs the rest of a test case twice: embedded, and over a socket.
cluster by_each_route(test_nodes& nodes);

/// Asks until `holds`, and fails the test case after a long while, real or simulated.
void eventually(const std::function<bool()>& holds, const char* file = __builtin_FILE(),
                int line = __builtin_LINE());

/// Has the kernel `spin(int* flag)`, which runs until the flag is set.
inline constexpr const char* spin_source =
    "__global__ void spin(int* flag) { while (*(volatile int*)flag == 0) {} }";

} // namespace gpubridge::test
