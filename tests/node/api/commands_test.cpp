#include <algorithm>
#include <bit>
#include <random>
#include <thread>

#include <gpubridge/collective.hpp>

#include "tests/node/api/nodes.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

GPUBRIDGE_KERNEL(mix, (unsigned* to, const unsigned* from, unsigned k, std::size_t n), {
  const std::size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    to[i] = to[i] * 31 + from[i] + k;
  }
});

struct with_a_queue {
  test_nodes nodes;
  cluster client = by_each_route(nodes);
  gpubridge::device device = client.device();
  gpubridge::queue queue = device.queue();
  decltype(client.compile(mix)) kernel = client.compile(mix);
};

/// Random commands on several queues of several nodes, and the same on vectors, one at a time.
/// Each waits for the last command that touched its buffers, and for nothing else.
class random_graph {
public:
  random_graph(const cluster& client, unsigned seed) : kernel_(client.compile(mix)), random_(seed) {
    for (const auto& each : client.devices()) {
      queues_.push_back({each.queue(), each.queue(), each.queue()});
      for (const std::size_t count : {7, 1000, 70'000}) {
        arrays_.push_back({queues_.size() - 1,
                           queues_.back()[0].allocate<unsigned>(count),
                           std::vector<unsigned>(count),
                           {}});
      }
    }
  }

  void add_command() {
    auto& to = arrays_[below(arrays_.size())];
    auto& from = arrays_[below(arrays_.size())];
    const auto count = below(std::min(to.model.size(), from.model.size()) + 1);
    const range target{&to, below(to.model.size() - count + 1), count};
    const range origin{&from, below(from.model.size() - count + 1), count};
    const auto kind = below(6);
    const bool needs_both = kind >= 3 && &to != &from && (kind == 3 || to.device == from.device);
    const auto& on = queues_[needs_both && kind == 3 ? below(queues_.size()) : to.device][below(3)];
    std::vector<array*> touched{&to};
    if (needs_both) {
      touched.push_back(&from);
    }
    for (const auto* each : touched) {
      if (each->last_use) {
        on.wait(*each->last_use);
      }
    }
    if (needs_both) {
      combine(kind, on, target, origin);
    } else {
      transfer(kind % 3, on, target);
    }
    for (auto* each : touched) {
      each->last_use = on.barrier();
    }
  }

  /// A send or a collective on two arrays, given as it is or as a loop.
  void add_joint_command() {
    const auto first = below(arrays_.size());
    std::array both{&arrays_[first],
                    &arrays_[(first + 1 + below(arrays_.size() - 1)) % arrays_.size()]};
    const auto count = below(std::min(both[0]->model.size(), both[1]->model.size()) + 1) / 2 * 2;
    std::vector<range> ranges;
    std::vector<queue> queues;
    const auto turn = below(3);
    for (auto* each : both) {
      ranges.push_back({each, below(each->model.size() - count + 1), count});
      queues.push_back(queues_[each->device][(turn + queues.size()) % 3]);
      if (each->last_use) {
        queues.back().wait(*each->last_use);
      }
    }
    const std::vector<member> members{{queues[0], ranges[0].memory()},
                                      {queues[1], ranges[1].memory()}};
    const auto one = ranges[0].model();
    const auto other = ranges[1].model();
    const auto add_up = [&] {
      std::ranges::transform(one, other, one.begin(), std::plus());
      std::ranges::copy(one, other.begin());
    };
    if (const auto kind = below(4); kind == 0) {
      send(members[0], members[1]);
      std::ranges::copy(one, other.begin());
    } else if (kind == 1) {
      all_to_all(members);
      std::ranges::swap_ranges(one.last(count / 2), other.first(count / 2));
    } else if (kind == 2) {
      all_reduce(members, sum);
      add_up();
    } else {
      loops_.push_back(record(queues, [&](const group_recorder& list) {
                         list.all_reduce({members[0].data, members[1].data}, sum);
                       }).repeat({.at_most = 2}));
      add_up();
      add_up();
    }
    both[0]->last_use = queues[0].barrier();
    both[1]->last_use = queues[1].barrier();
  }

  void check() {
    for (auto& each : loops_) {
      REQUIRE(must(each.get()) == 2);
    }
    for (auto& each : arrays_) {
      const auto& on = queues_[each.device][0];
      if (each.last_use) {
        on.wait(*each.last_use);
      }
      reads_.emplace_back(on.download(each.memory), each.model);
    }
    for (auto& [read, expected] : reads_) {
      REQUIRE(must(read.get()) == expected);
    }
  }

private:
  struct array {
    std::size_t device;
    buffer<unsigned> memory;
    std::vector<unsigned> model;
    std::optional<event> last_use;
  };

  struct range {
    buffer<unsigned> memory() const { return of->memory.slice(first, count); }
    std::span<unsigned> model() const { return std::span(of->model).subspan(first, count); }

    array* of;
    std::size_t first;
    std::size_t count;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }

  /// Often the bits of a float that a careless path would change.
  unsigned any_bits() {
    constexpr std::array awkward{0x7fa12345U, 0xffc00001U, 0x7f800000U,
                                 0xff800000U, 0x80000000U, 0x00000001U};
    return below(2) == 0 ? awkward.at(below(awkward.size())) : static_cast<unsigned>(random_());
  }

  void transfer(std::size_t kind, const queue& on, const range& target) {
    const auto model = target.model();
    if (kind == 0) {
      std::ranges::generate(model, [this] { return any_bits(); });
      on.write(target.memory(), shared_bytes(std::vector(model.begin(), model.end())));
    } else if (kind == 1) {
      const auto bits = any_bits();
      std::ranges::fill(model, bits);
      on.fill(buffer<float>(target.memory()), std::bit_cast<float>(bits));
    } else {
      reads_.emplace_back(on.download(target.memory()), std::vector(model.begin(), model.end()));
    }
  }

  void combine(std::size_t kind, const queue& on, const range& target, const range& origin) {
    if (kind == 3) {
      std::ranges::copy(origin.model(), target.model().begin());
      on.copy(origin.memory(), target.memory());
      return;
    }
    const auto k = any_bits();
    std::ranges::transform(target.model(), origin.model(), target.model().begin(),
                           [k](unsigned old, unsigned other) { return (old * 31) + other + k; });
    if (kind == 4) {
      on.launch(kernel_, over(target.count), target.memory(), origin.memory(), k, target.count);
    } else {
      on.replay(on.device().record<unsigned>([&](const recorder& list, slot<unsigned> later) {
        list.launch(kernel_, over(target.count), target.memory(), origin.memory(), later,
                    target.count);
      }),
                k);
    }
  }

  kernel<unsigned*, const unsigned*, unsigned, std::size_t> kernel_;
  std::mt19937 random_;
  std::vector<std::vector<queue>> queues_;
  std::vector<array> arrays_;
  std::vector<future<std::uint64_t>> loops_;
  std::vector<std::pair<future<std::vector<unsigned>>, std::vector<unsigned>>> reads_;
};

} // namespace

TEST_CASE("random command graphs over three nodes agree with a sequential model") {
  const test_nodes nodes(3);
  for (const auto& client : {nodes.connect(), nodes.embedded()}) {
    for (unsigned seed = 1; seed <= 12; ++seed) {
      CAPTURE(seed);
      random_graph graph(client, seed);
      for (int command = 0; command < 300; ++command) {
        graph.add_command();
        if (command % 4 == 0) {
          graph.add_joint_command();
        }
      }
      graph.check();
    }
  }
}

TEST_CASE_FIXTURE(with_a_queue, "fill sets whole elements of any size") {
  using triple = std::array<std::int32_t, 3>;
  const auto x = queue.allocate<triple>(4);
  queue.fill(x.slice(1, 2), {1, 2, 3});
  CHECK(must(queue.download(x).get()) == std::vector<triple>{{}, {1, 2, 3}, {1, 2, 3}, {}});
  queue.fill(buffer<triple>(x.slice_bytes(0, 13)), {});
  check_error(queue.flush().get(), errc::invalid_argument,
              "cannot fill 13 bytes with a value of 12");
}

TEST_CASE_FIXTURE(with_a_queue,
                  "a list is recorded once, keeps what it uses, and replays with new scalars") {
  const auto total = queue.allocate<unsigned>(1);
  const auto list = device.record<char, unsigned, unsigned>(
      [&](const recorder& commands, slot<char> /*unused*/, slot<unsigned> a, slot<unsigned> b) {
        const auto scratch = queue.allocate<unsigned>(2);
        commands.fill(scratch.slice(0, 1), a);
        commands.copy(scratch.slice(0, 1), scratch.slice(1, 1));
        commands.launch(client.compile(mix), {}, total, scratch.slice(1, 1), b, 1);
      });
  unsigned expected = 0;
  for (unsigned turn = 0; turn < 5000; ++turn) {
    queue.replay(list, 'x', turn, 3 * turn);
    expected = (expected * 31) + (4 * turn);
  }
  CHECK(must(queue.download(total).get()).at(0) == expected);
}

TEST_CASE_FIXTURE(with_a_queue, "a list may be empty, or longer than any batch") {
  const auto x = queue.allocate<unsigned>(2);
  const auto list = device.record([&](const recorder& commands) {
    for (unsigned k = 0; k < 10'000; ++k) {
      commands.launch(kernel, {}, x, x.slice(1, 1), k, 1);
    }
  });
  queue.replay(list);
  queue.replay(device.record([](const recorder&) {}));
  queue.replay(list);
  unsigned expected = 0;
  for (unsigned k = 0; k < 20'000; ++k) {
    expected = (expected * 31) + (k % 10'000);
  }
  CHECK(must(queue.download(x).get()).at(0) == expected);
}

TEST_CASE_FIXTURE(with_a_queue, "each replay's scalars are checked, after the steps before them") {
  const auto x = queue.upload<unsigned>({0, 0});
  const auto list = device.record<int>([&](const recorder& commands, slot<int> k) {
    commands.launch(kernel, {}, x, x.slice(1, 1), 1, 1);
    commands.launch_with(kernel, over(0), std::array<argument, 4>{x, x, k, std::size_t{1}});
    commands.launch_with(kernel, {}, std::array<argument, 4>{x, x.slice(1, 1), k, std::size_t{1}});
  });
  unsigned expected = 0;
  for (int k = 0; k < 3; ++k) {
    queue.replay(list, k);
    must(queue.flush().get());
    expected = (((expected * 31) + 1) * 31) + k;
  }
  queue.replay(list, -1);
  check_error(queue.flush().get(), errc::argument_mismatch, "outside that range");
  CHECK(must(device.queue().download(x).get()).at(0) == (expected * 31) + 1);
}

TEST_CASE_FIXTURE(with_a_queue, "a list keeps no buffer that a variable once led to") {
  const auto program =
      client.compile("__device__ unsigned* target; __global__ void bump() { ++*target; }");
  const auto list = device.record([&](const recorder& commands) {
    commands.launch(program.kernel<>("bump"), {});
    commands.launch(program.kernel<>("bump"), {});
  });
  const auto target = program.variable<std::uint64_t>(device, "target");
  for (int round = 0; round < 4; ++round) {
    const auto x = queue.allocate<unsigned>(1);
    queue.assign(target, x);
    queue.replay(list);
    CHECK(must(queue.download(x).get()).at(0) == 2);
  }
  eventually([&] { return must(device.memory().get()).own_buffers == 1; });
}

TEST_CASE_FIXTURE(with_a_queue, "a flaw in a list fails the queue that replays it") {
  const auto x = queue.allocate<unsigned>(1);
  const auto elsewhere = nodes.embedded().device();
  const auto outcome_of = [&](const command_list<double>& list) {
    const auto victim = device.queue();
    victim.replay(list, 1.0);
    return victim.flush().get();
  };
  using later = slot<double>;
  check_error(outcome_of(device.record<double>([&](const recorder& list, later k) {
                list.launch_with(kernel, {}, std::array<argument, 4>{x, x, k, std::size_t{1}});
              })),
              errc::argument_mismatch, "must be u32, but is f64");
  check_error(outcome_of(device.record<double>(
                  [&](const recorder& list, later) { list.fill(x, slot<unsigned>{6}); })),
              errc::invalid_argument, "another list");
  check_error(outcome_of(device.record<double>([&](const recorder& list, later) {
                list.copy(x, elsewhere.queue().allocate<int>(1));
              })),
              errc::invalid_argument, "buffer is on another device");
  check_error(outcome_of(elsewhere.record<double>([](const recorder&, later) {})),
              errc::invalid_argument, "command list is on another device");
  check_error(outcome_of(device.record<double>([&](const recorder& list, later) {
                for (int index = 0; index < 200'000; ++index) {
                  list.fill(x, 1);
                }
              })),
              errc::limit_exceeded, "16777216 bytes");
  queue.launch_with(kernel, {}, std::array<argument, 4>{x, x, slot<unsigned>{}, std::size_t{1}});
  check_error(queue.flush().get(), errc::invalid_argument, "only in its command list");
}

TEST_CASE_FIXTURE(with_a_queue, "timestamps measure the device's time, across its queues") {
  const auto flag = queue.allocate<int>(1);
  const auto began = std::chrono::steady_clock::now();
  const auto start = queue.timestamp();
  queue.launch(client.compile(spin_source).kernel<int*>("spin"), {}, flag);
  const auto other = device.queue();
  other.wait(queue.barrier());
  const auto end = other.timestamp();
  must(start.ready().get());
  std::this_thread::sleep_for(50ms);
  device.queue().fill(flag, 1);
  const auto took = must(end.since(start).get());
  CHECK(took >= 50ms);
  CHECK(took <= std::chrono::steady_clock::now() - began);
  check_error(end.since(queue.barrier()).get(), errc::invalid_argument, "timestamps");
  check_error(end.since(nodes.embedded().device().queue().timestamp()).get(),
              errc::invalid_argument, "one device");
}

TEST_CASE_FIXTURE(with_a_queue, "queues that wait for each other cannot deadlock") {
  const auto other = device.queue();
  for (int turn = 0; turn < 100; ++turn) {
    const auto mine = queue.timestamp();
    queue.wait(other.timestamp());
    other.wait(mine);
    queue.wait(queue.barrier());
  }
  must(queue.flush().get());
  must(other.flush().get());
}

TEST_CASE_FIXTURE(
    with_a_queue,
    "native work borrows pointers in the queue's order, in the device's own process") {
  const auto x = queue.upload<unsigned>({1, 2});
  queue.run_native({x.slice(1, 1)}, [](void* /*stream*/, std::span<void* const> pointers) {
    *static_cast<unsigned*>(pointers[0]) *= 10;
    return result<void>();
  });
  queue.launch(kernel, {}, x, x.slice(1, 1), 0, 1);
  const auto values = queue.download(x).get();
  if (device.info().node != "embedded") {
    check_error(values, errc::unsupported, "in this process");
    return;
  }
  CHECK(must(values) == std::vector<unsigned>{51, 20});
  queue.run_native(
      {}, [](void*, std::span<void* const>) -> result<void> { throw std::runtime_error("oops"); });
  check_error(queue.flush().get(), errc::threw, "threw: oops");
  const auto next = device.queue();
  next.run_native({}, [](void*, std::span<void* const>) -> result<void> { throw 7; });
  check_error(next.flush().get(), errc::threw, "no std::exception");
}
