#include <doctest/doctest.h>

#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;
using numbers = std::vector<int>;

namespace {

struct two_members {
  numbers held(std::size_t rank) const { return gb::unwrap(queues[rank].download(x[rank]).get()); }

  gb::cluster cluster = gb::embedded({.devices = {"cpu"}});
  std::vector<gb::queue> queues{cluster.device().queue(), cluster.device().queue()};
  std::vector<gb::buffer<int>> x{queues[0].upload<int>({1, 2}), queues[1].upload<int>({3, 4})};
  std::vector<gb::buffer<int>> y{queues[0].allocate<int>(2), queues[1].allocate<int>(2)};
  std::vector<gb::buffer<int>> one{queues[0].allocate<int>(1), queues[1].allocate<int>(1)};
  std::vector<gb::member> group{{queues[0], x[0]}, {queues[1], x[1]}};
};

} // namespace

TEST_CASE_FIXTURE(two_members, "sends and collectives") {
  gb::all_to_all(group);
  gb::all_to_all(group, y);
  gb::send({queues[0], y[0]}, {queues[1], x[1]});
  CHECK((held(1) == numbers{1, 2}));
  gb::reduce_scatter(group, gb::product);
  gb::all_gather(group);
  CHECK((held(0) == numbers{1, 6}));
  gb::reduce_scatter(group, gb::sum, one);
  gb::gather(std::vector<gb::member>{{queues[0], one[0]}, {queues[1], one[1]}}, x[1], 1);
  gb::all_reduce(group, gb::mean, y);
  gb::scatter(std::vector<gb::member>{{queues[0], one[0]}, {queues[1], one[1]}}, y[0]);
  gb::all_gather(group, one);
  CHECK((held(1) == numbers{1, 9}));
}

TEST_CASE_FIXTURE(two_members, "a loop on the nodes") {
  const auto over =
      cluster.compile("__global__ void over(int* done, const int* x) { *done = *x > 20; }")
          .kernel<int*, const int*>("over");
  const gb::group_list list = gb::record(queues, [&](const gb::group_recorder& steps) {
    steps.all_reduce(x, gb::sum);
    steps.send({0, x[0]}, {1, y[1]});
    for (std::size_t rank = 0; rank < queues.size(); ++rank) {
      steps.on(rank).launch(over, {}, one[rank], x[rank]);
    }
  });
  const gb::result<std::uint64_t> rounds = list.repeat({.at_most = 100, .until = one}).get();
  CHECK(gb::unwrap(rounds) == 4);
  CHECK(gb::unwrap(list.rounds().get()) == 4);
  CHECK((gb::unwrap(queues[1].download(y[1]).get()) == numbers{32, 48}));
}
