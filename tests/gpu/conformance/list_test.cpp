#include <array>

#include "tests/gpu/conformance/back_end.hpp"
#include "tests/gpu/conformance/lists.hpp"

namespace gpubridge::test {
namespace {

TEST_SUITE_BEGIN("lists");

TEST_CASE("a list runs in order, with each replay's own values, on several streams at once") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr state = on.allocate(4);
  const memory_ptr cells = on.allocate(24);
  const recorded_list list({0, 3, 4});
  const auto steps = [&](std::uint32_t value) {
    return batch{program.launch("fold", {}, {}, state, value),
                 program.launch("fold", {}, {}, state, 7U),
                 gpu::copy_operation{cells, 4, cells, 0, 4}, fill_with(cells, 4, 1, value),
                 fill_with(cells, 8, 2, std::uint64_t{value})};
  };
  const std::array streams{on.device().open_stream(), on.device().open_stream()};
  for (const auto& stream : streams) {
    if (on.device().paths() != nullptr) {
      CHECK(replay_until_graph(*stream, list, steps(0)).steps_in_graphs == 4);
    }
  }
  must(on.run({write_words(state, {0})}));
  std::uint32_t expected = 0;
  std::vector<answer<void>> ends;
  const auto handed_over = std::make_shared<gpu::event>();
  for (std::uint32_t value = 1; value <= 100; ++value) {
    batch next{list.replay(steps(value))};
    if (value == 50) {
      next.emplace_back(gpu::signal_operation{handed_over});
    } else if (value == 51) {
      next.insert(next.begin(), gpu::wait_operation{handed_over});
    }
    ends.push_back(submit(*streams.at(value / 51), std::move(next)));
    expected = (expected * 31 + value) * 31 + 7;
  }
  for (auto& each : ends) {
    must(each.get());
  }
  CHECK(on.download(state)[0] == expected);
  CHECK((on.download(cells) == words{99, 100, 100, 0, 100, 0}));
}

TEST_CASE("a cancel drops the rest of a list") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr state = on.upload({1});
  const auto stream = on.device().open_stream();
  auto ended = submit(*stream, {recorded_list().replay({program.launch("fold", {}, {}, state, 2U),
                                                        program.launch("hold", {}, {}, latch),
                                                        fill_with(state, 0, 1, 9U)})});
  on.await_held(latch);
  stream->cancel({errc::cancelled, "enough"});
  on.release(latch);
  check_error(ended.get(), errc::cancelled);
  CHECK(on.download(state)[0] == 33);
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
