#include "tests/node/api/nodes.hpp"

#include <cstdlib>

#include "os/clock.hpp"
#include "os/thread.hpp"

namespace gpubridge::test {

using namespace std::chrono_literals;

namespace {

/// A hang fails its test, instead of the whole program at CTest's limit.
const client_options impatient{.timeout = 2min, .node_timeout = 30s};

/// The stand-in driver finds code only in the default cache.
embedded_options resources_with(const std::filesystem::path& cache_dir) {
  return runs_on_gpu() ? embedded_options{.devices = {"cuda:0"}}
                       : embedded_options{.devices = {"cpu"}, .cache_dir = cache_dir};
}

} // namespace

bool runs_on_gpu() {
  const char* const back_end = std::getenv("GPUBRIDGE_TEST_BACK_END");
  return back_end != nullptr && std::string_view(back_end) == "cuda";
}

test_nodes::test_nodes(std::size_t count, const tweak& change) {
  while (servers_.size() < count) {
    add(change);
  }
}

test_nodes::~test_nodes() {
  while (!servers_.empty()) {
    servers_.pop_back();
  }
}

void test_nodes::add(const tweak& change) {
  node::server_options options;
  options.resources = resources_with(cache_dir(servers_.size()));
  options.resources.compilers = 2;
  options.listen = "127.0.0.1:0";
  options.join = servers_.empty() ? "" : address(servers_.size() - 1);
  options.node_timeout = impatient.node_timeout;
  if (change) {
    change(options);
  }
  servers_.push_back(must(node::server::start(options)));
  options.listen = servers_.back()->address();
  options_.push_back(std::move(options));
}

void test_nodes::restart(std::size_t index) {
  stop(index);
  servers_[index] = must(node::server::start(options_[index]));
}

cluster test_nodes::connect(std::size_t index) const {
  auto client = gpubridge::connect(address(index), impatient);
  must(client.ready().get());
  return client;
}

cluster test_nodes::embedded() const {
  auto client = gpubridge::embedded(resources_with(folder_.path() / "embedded"), impatient);
  must(client.ready().get());
  return client;
}

cluster by_each_route(test_nodes& nodes) {
  bool remote = false;
  SUBCASE("embedded") {}
  SUBCASE("remote") {
    remote = true;
  }
  if (!remote) {
    return nodes.embedded();
  }
  nodes.add();
  return nodes.connect();
}

void eventually(const std::function<bool()>& holds, const char* file, int line) {
  const auto deadline = os::now() + 60s;
  while (!holds()) {
    if (os::now() > deadline) {
      ADD_FAIL_AT(file, line, "the condition never held");
    }
    os::sleep_for(10ms);
  }
}

} // namespace gpubridge::test
