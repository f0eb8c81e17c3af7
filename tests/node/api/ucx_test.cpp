#include <numeric>

#include <gpubridge/node.hpp>

#include "tests/cluster/ucx/inspection.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

running_program start_node(const scratch_dir& cache, const words& flags) {
  return running_program(words{built_program("gpubridge")} +
                         split("node --listen 127.0.0.1:0 --devices cpu --node-timeout 60s") +
                         words{"--cache-dir", cache.path()} + flags);
}

TEST_CASE("uploads, copies between nodes and downloads go over UCX only where it is on") {
  const scratch_dir cache;
  auto first = start_node(cache, {"--transport", "ucx"});
  auto second = start_node(cache, {"--transport", "ucx", "--join", first.address()});
  auto plain = start_node(cache, {"--join", second.address()});
  const auto client = connect(plain.address(), {.node_timeout = patience});
  const auto queue_on = [&](running_program& node) {
    return client.device({.node = node.address()}).queue();
  };
  std::vector<std::uint32_t> values(std::size_t{6} << 20U);
  std::iota(values.begin(), values.end(), 0x7fc0'0001U);

  for (int turn = 0; turn < 2; ++turn) { // UCX connects during the first.
    auto holder = queue_on(first);
    auto data = holder.upload(values);
    for (auto* node : {&second, &plain}) {
      const auto next = queue_on(*node);
      const auto copy = next.allocate<std::uint32_t>(values.size());
      next.wait(holder.barrier());
      next.copy(data, copy);
      CHECK((must(next.download(copy).get()) == values));
      holder = next;
      data = copy;
    }
  }
  CHECK_FALSE(bulk_channels_of(first.id()).empty());
  CHECK_FALSE(bulk_channels_of(second.id()).empty());
  check_holds(first.errors(), "neither authenticates nor encrypts");
  CHECK(first.errors().find("stays on the socket") == std::string::npos);
  CHECK(plain.errors().empty());
}

TEST_CASE("a node does not load UCX unless it is asked to") {
  const scratch_dir cache;
  auto node = start_node(cache, {});
  const auto queue = connect(node.address(), {.node_timeout = patience}).device().queue();
  must(queue.download(queue.upload(std::vector<int>(1 << 20U))).get());
  CHECK_FALSE(has_loaded_ucx(node.id()));
}

TEST_CASE("another transport is refused by name") {
  const scratch_dir cache;
  check_holds(start_node(cache, {"--transport", "rdma"}).finish().err, "expected tcp or ucx");
}

} // namespace
} // namespace gpubridge::test
