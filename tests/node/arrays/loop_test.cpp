#include <gpubridge/collective.hpp>

#include "tests/node/arrays/array_nodes.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using numbers = std::vector<unsigned>;

constexpr const char* kernels = R"(
  __global__ void stir(unsigned* x, unsigned salt, size_t n) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (i < n) x[i] = x[i] * 31 + salt + i;
  }
  __global__ void count(unsigned* rounds, unsigned enough, int* done) { *done = ++*rounds >= enough; }
  __global__ void trap_at(const unsigned* rounds, unsigned round) { if (*rounds == round) __trap(); })";

struct four_queues : array_nodes {
  four_queues() {
    for (std::size_t rank = 0; rank < 4; ++rank) {
      const auto& own = queues.emplace_back(client.devices().at(rank % 3).queue());
      counts.push_back(own.allocate<unsigned>(1));
      done.push_back(own.allocate<int>(1));
    }
  }

  /// Member N is done after `enough` + N rounds.
  void count_rounds(const group_recorder& list, unsigned enough) const {
    for (unsigned rank = 0; rank < counts.size(); ++rank) {
      list.on(rank).launch(code.kernel<unsigned*, unsigned, int*>("count"), {}, counts[rank],
                           enough + rank, done[rank]);
    }
  }

  unsigned count_of(std::size_t rank) const {
    return must(counts[rank].device().queue().download(counts[rank]).get()).at(0);
  }

  void check_all_fail(errc wanted, const std::string& cause) const {
    for (const auto& each : queues) {
      check_error(each.flush().get(), wanted, cause);
    }
  }

  program code = client.compile(kernels);
  std::vector<queue> queues;
  std::vector<buffer<unsigned>> counts;
  std::vector<buffer<int>> done;
};

TEST_CASE_FIXTURE(four_queues, "a loop ends at its bound, or when every member is done") {
  const auto list = record(queues, [&](const auto& steps) { count_rounds(steps, 100); });
  CHECK(must(list.rounds().get()) == 0);
  auto bounded = list.repeat({.at_most = 30, .until = done});
  auto settled = list.repeat({.at_most = 1000, .until = done});
  auto again = list.repeat({.at_most = 1000, .until = done});
  auto fixed = list.repeat({.at_most = 5});
  const auto after = must(queues[2].download(counts[2]).get());
  CHECK(must(bounded.get()) == 30);
  CHECK(must(settled.get()) == 73);
  CHECK(must(again.get()) == 1);
  CHECK(must(fixed.get()) == 5);
  CHECK(must(list.rounds().get()) == 5);
  CHECK(after == numbers{109});
}

TEST_CASE_FIXTURE(four_queues, "one queue can loop alone, and a list may be empty") {
  CHECK(must(record(queues, [](const auto&) {}).repeat({.at_most = 300}).get()) == 300);
  queues.erase(queues.begin() + 1, queues.end());
  counts.erase(counts.begin() + 1, counts.end());
  CHECK(must(record(queues, [](const auto&) {}).repeat({.at_most = 5000}).get()) == 5000);
  const auto list = record(queues, [&](const group_recorder& steps) {
    count_rounds(steps, 6000);
    steps.all_reduce(counts, mean);
  });
  CHECK(must(list.repeat({.at_most = 5000}).get()) == 5000);
  CHECK(must(list.repeat({.at_most = 5000, .until = {done[0]}}).get()) == 1000);
  CHECK(count_of(0) == 6000);
}

TEST_CASE_FIXTURE(four_queues, "sends in a list keep their order, however they overlap") {
  for (const std::size_t row : {3U, 70'000U}) {
    std::vector<numbers> model(4, numbers(3 * row));
    std::vector<buffer<unsigned>> data;
    data.reserve(queues.size());
    for (const auto& each : queues) {
      data.push_back(each.allocate<unsigned>(3 * row));
    }
    // The sender and its row, then the receiver and its row: halos, a relay, an overwrite of what
    // has just been sent, two writes to one row, and a member to itself.
    const std::vector<std::array<std::size_t, 4>> sends{
        {0, 1, 1, 0}, {1, 1, 0, 2}, {1, 1, 2, 0}, {2, 1, 1, 2}, {2, 0, 3, 0},
        {3, 1, 2, 0}, {0, 0, 3, 2}, {1, 0, 3, 2}, {3, 2, 3, 1}, {3, 1, 0, 0}};
    const auto list = record(queues, [&](const group_recorder& steps) {
      for (unsigned rank = 0; rank < 4; ++rank) {
        steps.on(rank).launch(code.kernel<unsigned*, unsigned, std::size_t>("stir"), over(3 * row),
                              data[rank], rank, 3 * row);
      }
      for (const auto& [from, from_row, to, to_row] : sends) {
        steps.send({from, data[from].slice(from_row * row, row)},
                   {to, data[to].slice(to_row * row, row)});
      }
    });
    must(list.repeat({.at_most = 6}).get());
    for (int round = 0; round < 6; ++round) {
      for (unsigned rank = 0; rank < 4; ++rank) {
        for (unsigned index = 0; auto& each : model[rank]) {
          each = (each * 31) + rank + index++;
        }
      }
      for (const auto& [from, from_row, to, to_row] : sends) {
        std::copy_n(&model[from][from_row * row], row, &model[to][to_row * row]);
      }
    }
    for (std::size_t rank = 0; rank < 4; ++rank) {
      CHECK((must(queues[rank].download(data[rank]).get()) == model[rank]));
    }
  }
}

TEST_CASE_FIXTURE(four_queues, "a running loop is watched, and then cancelled") {
  const auto list = record(queues, [&](const auto& steps) { count_rounds(steps, 0); });
  auto endless = list.repeat({.at_most = UINT64_MAX});
  eventually([&] { return must(list.rounds().get()) > 50; });
  SUBCASE("by its future") {
    endless.cancel();
  }
  SUBCASE("by one queue") {
    queues[3].cancel();
  }
  check_error(endless.get(), errc::cancelled);
  check_all_fail(errc::cancelled, "");
  const auto rounds = must(list.rounds().get());
  for (std::size_t rank = 0; rank < 4; ++rank) {
    CHECK(count_of(rank) >= rounds);
    CHECK(count_of(rank) <= rounds + 2);
  }
}

TEST_CASE_FIXTURE(four_queues,
                  "a fault in a loop fails all, with the last round that all completed") {
  const auto list = record(queues, [&](const group_recorder& steps) {
    count_rounds(steps, 1000);
    steps.on(1).launch(code.kernel<const unsigned*, unsigned>("trap_at"), {}, counts[1], 42U);
  });
  check_error(list.repeat({.at_most = 100}).get(), errc::kernel_fault,
              "all members had completed 41 rounds");
  CHECK(must(list.rounds().get()) == 41);
  check_all_fail(errc::kernel_fault, "trap_at");
}

TEST_CASE_FIXTURE(four_queues, "a flaw in a list or its options fails all, and nothing runs") {
  std::function<void(const group_recorder&)> flaw = [](const auto&) {};
  repeat_options options{.at_most = 10, .until = done};
  auto wanted = errc::invalid_argument;
  std::string cause;
  SUBCASE("no bound") {
    options.at_most = 0;
    cause = "at_most";
  }
  SUBCASE("too few flags") {
    options.until = {done[0]};
    wanted = errc::argument_mismatch;
    cause = "a flag for each of 4 members";
  }
  SUBCASE("a float for a flag") {
    options.until = {done[0], done[1], done[2].reinterpret<float>(), done[3]};
    wanted = errc::argument_mismatch;
    cause = "that of member 2 has 4 bytes of f32";
  }
  SUBCASE("a flag on another device") {
    options.until = {done[1], done[0], done[2], done[3]};
    cause = "on another device";
  }
  SUBCASE("no such member") {
    flaw = [&](const auto& steps) { steps.on(4).fill(counts[0], 1U); };
    cause = "for member 4, but there are only 4";
  }
  SUBCASE("a collective on the queues themselves") {
    flaw = [&](const auto&) { send({queues[0], counts[0]}, {queues[1], counts[1]}); };
    cause = "give it to the recorder";
  }
  SUBCASE("a fill on a queue itself") {
    flaw = [&](const auto&) { queues[0].fill(counts[0], 1U); };
    cause = "give it to the recorder";
  }
  SUBCASE("a command with another member's buffer") {
    flaw = [&](const auto& steps) { steps.on(2).fill(counts[0], 1U); };
    cause = "in the list of member 2: the buffer is on another device";
  }
  SUBCASE("another member's buffer") {
    flaw = [&](const auto& steps) { steps.send({0, counts[0]}, {1, counts[2]}); };
    cause = "the buffer of member 1 is not on its queue's device";
  }
  const auto list = record(queues, [&](const group_recorder& steps) {
    count_rounds(steps, 5);
    flaw(steps);
  });
  check_error(list.repeat(options).get(), wanted, cause);
  check_all_fail(wanted, cause);
  CHECK(count_of(0) == 0);
  check_error(
      record({}, [](const auto& steps) { steps.all_reduce({}, sum); }).repeat(options).get(),
      errc::invalid_argument, "members, not 0");
}

} // namespace
} // namespace gpubridge::test
