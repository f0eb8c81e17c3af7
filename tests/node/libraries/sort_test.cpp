// The sample plugin: on the CPU device, and in the GPU check with CUB on the first GPU.

#include <algorithm>
#include <random>

#include "tests/node/api/nodes.hpp"
#include "tests/support/processes.hpp"

namespace gpubridge::test {
namespace {

template <class Key>
void check_sorts(const queue& commands, std::size_t count) {
  INFO(count, " keys of ", to_string(dtype_of<Key>));
  std::vector<Key> keys(count + 2);
  std::ranges::generate(
      keys, [random = std::mt19937_64(count)]() mutable { return static_cast<Key>(random()); });
  const auto held = commands.upload(keys);
  commands.call("sort", held.slice(1, count));
  std::sort(keys.begin() + 1, keys.end() - 1);
  CHECK((must(commands.download(held).get()) == keys));
}

TEST_CASE("the sample plugin sorts a slice, and leaves the rest" *
          doctest::test_suite("sort plugin")) {
  const test_nodes nodes(1, [](node::server_options& wanted) {
    wanted.resources.plugins = {built_program("sort_plugin.so")};
  });
  const auto commands = nodes.connect().device().queue();
  for (const std::size_t count : {0, 1, 1000, 300'001}) {
    check_sorts<std::int32_t>(commands, count);
    check_sorts<std::uint64_t>(commands, count);
  }
}

} // namespace
} // namespace gpubridge::test
