#include <algorithm>
#include <cmath>
#include <thread>

#include <gpubridge/collective.hpp>

#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"
#include "os/log.hpp"
#include "tests/node/arrays/array_nodes.hpp"

namespace gpubridge::test {
namespace {

using numbers = std::vector<int>;

numbers pattern(std::size_t count, int factor, int shift = 0) {
  numbers values(count);
  for (std::size_t index = 0; index < count; ++index) {
    values[index] = (static_cast<int>(index % 1001) * factor) + shift;
  }
  return values;
}

struct five_members : array_nodes {
  /// On three devices. Member N has the pattern times N + 1.
  std::vector<member> group(std::size_t count) const {
    std::vector<member> members;
    for (int rank = 0; rank < 5; ++rank) {
      const auto commands = client.devices().at(rank % 3).queue();
      members.push_back({commands, commands.upload(pattern(count, rank + 1))});
    }
    return members;
  }
};

bool holds(const member& each, const numbers& expected) {
  return must(each.queue.download(buffer<int>(each.data)).get()) == expected;
}

void check_all_fail(const std::vector<member>& members, errc code, const std::string& cause) {
  for (const auto& each : members) {
    check_error(each.queue.flush().get(), code, cause);
  }
}

TEST_CASE_FIXTURE(five_members, "collectives of small and large buffers, in each queue's order") {
  for (const std::size_t count : {0U, 7U, 65'537U, 3'000'001U}) {
    CAPTURE(count);
    const auto members = group(count);
    reduce(members, max, 1);
    CHECK(holds(members[1], pattern(count, 5)));
    CHECK(holds(members[2], pattern(count, 3)));
    all_reduce(members, sum);
    members[3].queue.fill(buffer<int>(members[3].data).slice(0, std::min<std::size_t>(count, 1)),
                          -1);
    broadcast(members, 3);
    auto expected = pattern(count, 18);
    std::fill_n(expected.begin(), std::min<std::size_t>(count, 1), -1);
    for (const auto& each : members) {
      CHECK(holds(each, expected));
    }

    std::vector<any_buffer> parts;
    expected.clear();
    for (const auto& each : members) {
      const auto own =
          pattern(parts.size() == 4 ? count - expected.size() : count / 12 * parts.size(), 1,
                  static_cast<int>(parts.size()));
      parts.push_back(each.queue.upload(own));
      expected.insert(expected.end(), own.begin(), own.end());
    }
    all_gather(members, parts);
    for (const auto& each : members) {
      CHECK(holds(each, expected));
    }
  }
}

numbers part_of(const numbers& whole, std::size_t first, std::size_t count) {
  return {whole.data() + first, whole.data() + first + count};
}

TEST_CASE_FIXTURE(five_members, "collectives in blocks, in place and into other buffers") {
  for (const std::size_t block : {0U, 3U, 9000U, 200'001U}) {
    CAPTURE(block);
    const auto count = 5 * block;
    const auto members = group(count);
    std::vector<buffer<int>> results;
    std::vector<buffer<int>> own_slices;
    for (const auto& [commands, data] : members) {
      own_slices.push_back(buffer<int>(data).slice(results.size() * block, block));
      results.push_back(commands.allocate<int>(count));
    }
    const auto check_swapped = [&](std::size_t rank, const any_buffer& found) {
      numbers expected;
      for (int from = 1; from <= 5; ++from) {
        std::ranges::copy(part_of(pattern(count, from), rank * block, block),
                          std::back_inserter(expected));
      }
      CHECK(holds({members[rank].queue, found}, expected));
    };
    all_to_all(members, results);
    all_to_all(members);
    for (std::size_t rank = 0; rank < 5; ++rank) {
      check_swapped(rank, results[rank]);
      check_swapped(rank, members[rank].data);
    }
    all_to_all(members);

    all_reduce(members, mean, results);
    reduce_scatter(members, sum);
    auto expected = pattern(count, 3);
    CHECK(holds({members[4].queue, results[4]}, expected));
    std::ranges::copy(part_of(pattern(count, 15), 2 * block, block), expected.data() + (2 * block));
    CHECK(holds(members[2], expected));
    block % 2 == 0 ? all_gather(members) : all_gather(members, own_slices);
    for (const auto& each : members) {
      CHECK(holds(each, pattern(count, 15)));
    }
  }
}

TEST_CASE_FIXTURE(five_members, "collectives with parts of any sizes") {
  for (const std::size_t unit : {1U, 50'001U}) {
    const auto members = group(10 * unit);
    std::vector<member> parts;
    std::vector<any_buffer> buffers;
    for (const auto& each : members) {
      buffers.push_back(each.queue.allocate<int>(parts.size() * unit));
      parts.push_back({each.queue, buffers.back()});
    }
    reduce_scatter(members, max, buffers);
    gather(parts, members[1].data, 1);
    scatter(parts, members[2].data, 2);
    CHECK(holds(members[1], pattern(10 * unit, 5)));
    CHECK(holds(parts[4], part_of(pattern(10 * unit, 3), 6 * unit, 4 * unit)));
    CHECK(holds(parts[2], part_of(pattern(10 * unit, 3), unit, 2 * unit)));

    send(parts[3], members[0]);
    auto expected = pattern(10 * unit, 1);
    std::ranges::copy(part_of(pattern(10 * unit, 3), 3 * unit, 3 * unit), expected.begin());
    CHECK(holds(members[0], expected));
  }
}

TEST_CASE_FIXTURE(five_members, "threads give collectives to overlapping queues in any order") {
  const auto members = group(2);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::size_t own = 0; own < 4; ++own) {
      threads.emplace_back([&members, own] {
        const std::vector pair{members[own % 2], members[1 - (own % 2)]};
        const std::vector others{members[4], members[own], members[(own + 1) % 4]};
        for (int round = 0; round < 300; ++round) {
          all_reduce(pair, max);
          others[1].queue.wait(others[0].queue.barrier());
          all_reduce(others, max);
        }
      });
    }
  }
  all_reduce(members, sum);
  CHECK(holds(members[0], {0, 25}));
}

TEST_CASE_FIXTURE(five_members, "more large copies at once than a device takes pieces") {
  const auto members = group(100'000);
  std::vector<future<numbers>> copies;
  while (copies.size() < 300) {
    const auto& from = members[copies.size() % 2];
    const auto own = members[2].queue.device().queue();
    const auto to = own.allocate<int>(100'000);
    own.wait(from.queue.barrier());
    own.copy(from.data, to);
    copies.push_back(own.download(to));
  }
  for (int index = 0; auto& each : copies) {
    CHECK((must(each.get()) == pattern(100'000, 1 + (index++ % 2))));
  }
}

TEST_CASE_FIXTURE(five_members, "queues of two clients, or of two clusters, wait for each other") {
  const auto mine = client.device().queue();
  const auto flag = mine.allocate<int>(1);
  mine.launch(client.compile(spin_source).kernel<int*>("spin"), {}, flag);
  const auto x = mine.upload<int>({4});
  const auto same_cluster = nodes.connect(1).device().queue();
  const auto y = same_cluster.allocate<int>(1);
  same_cluster.wait(mine.barrier());
  same_cluster.copy(x, y);
  all_reduce(std::vector<member>{{mine, x}, {same_cluster, y}}, product);
  const auto apart = nodes.embedded().device().queue();
  apart.wait(same_cluster.barrier());
  check_error(apart.flush().within(std::chrono::milliseconds(50)).get(), errc::timed_out);
  SUBCASE("reached") {
    mine.device().queue().fill(flag, 1);
    must(apart.flush().get());
    CHECK(holds({mine, x}, {16}));
  }
  SUBCASE("failed") {
    mine.cancel();
    check_error(apart.flush().get(), errc::cancelled);
  }
}

TEST_CASE_FIXTURE(five_members, "a collective that makes no sense is refused, with the reason") {
  const auto refused = [&](const auto& give, errc code, const std::string& cause) {
    const auto members = group(12);
    give(members);
    check_all_fail(members, code, cause);
  };
  const auto taken_for = [](std::vector<member> members, dtype type) {
    for (auto& each : members) {
      each.data = each.data.reinterpret(type);
    }
    return members;
  };
  refused([](const auto& all) { all_to_all(all); }, errc::argument_mismatch,
          "48 bytes of i32 make no 5 equal blocks");
  refused(
      [](auto all) {
        for (auto& each : all) {
          each.data = each.queue.template allocate<std::array<char, 15>>(4);
        }
        all_gather(all);
      },
      errc::argument_mismatch, "4 structs of 15 bytes make no 5 equal blocks");
  const auto pair = group(1);
  send(pair[0], {pair[1].queue, pair[1].data.reinterpret(dtype::f32)});
  check_error(pair[0].queue.flush().get(), errc::argument_mismatch, "i32 cannot be sent to");
  refused([](const auto& all) { all_reduce(all, argmax); }, errc::invalid_argument, "sum, product");
  refused([&](const auto& all) { all_reduce(taken_for(all, dtype::boolean), mean); },
          errc::invalid_argument, "bools have no mean");
  refused([&](const auto& all) { all_reduce(taken_for(all, dtype::c64), min); },
          errc::invalid_argument, "no order");
  refused([](const auto& all) { gather(all, all[0].data); }, errc::argument_mismatch,
          "5 parts of 240 bytes in all do not fit");
  refused(
      [](auto all) {
        std::vector<any_buffer> shifted;
        for (auto& each : all) {
          shifted.push_back(each.data.slice_bytes(4, 40));
          each.data = each.data.slice_bytes(0, 40);
        }
        all_reduce(all, sum, shifted);
      },
      errc::invalid_argument, "not exactly in place");
}

TEST_CASE_FIXTURE(five_members, "a NaN wins a minimum, and halves add") {
  const std::array queues{client.devices()[0].queue(), client.devices()[1].queue()};
  const std::vector<member> floats{{queues[0], queues[0].upload<double>({1, NAN, 3})},
                                   {queues[1], queues[1].upload<double>({NAN, 2, -4})}};
  all_reduce(floats, min);
  const auto least = must(queues[1].download(buffer<double>(floats[1].data)).get());
  CHECK((std::isnan(least[0]) && std::isnan(least[1]) && least[2] == -4));
  const std::vector<member> halves{{queues[0], queues[0].upload(std::vector{half::from(1.5)})},
                                   {queues[1], queues[1].upload(std::vector{half::from(2)})}};
  all_reduce(halves, sum);
  CHECK(static_cast<double>(must(queues[0].download(buffer<half>(halves[0].data)).get())[0]) ==
        3.5);
}

TEST_CASE_FIXTURE(five_members, "members that do not fit, fail or vanish are an error for all") {
  auto members = group(1'000'000);
  const auto with = [&](std::size_t rank, const member& other) {
    auto changed = group(1'000'000);
    changed[rank] = other;
    return changed;
  };
  const auto sum_fails = [](const std::vector<member>& all, errc code, const std::string& cause) {
    all_reduce(all, sum);
    check_all_fail(all, code, cause);
  };
  sum_fails(with(2, group(10)[2]), errc::argument_mismatch,
            "member 2 has 40 bytes of i32, but member 0 has 4000000");
  sum_fails(with(2, {client.devices()[2].queue(), members[1].data}), errc::invalid_argument,
            "not on its queue's device");
  const auto twice = group(1)[0];
  sum_fails({twice, twice}, errc::invalid_argument, "has the queue of an earlier one");
  const auto spoilt = group(1'000'000)[4];
  spoilt.queue.copy(spoilt.data, spoilt.data.slice_bytes(0, 1));
  sum_fails(with(4, spoilt), errc::out_of_range, "");
  const auto few = group(1);
  broadcast(few, 5);
  check_all_fail(few, errc::invalid_argument, "there are only 5");

  // One is held up until its node has gone, while the others have begun.
  members[1].queue.launch(client.compile(spin_source).kernel<int*>("spin"), {},
                          members[1].queue.allocate<int>(1));
  all_reduce(members, sum);
  must(client.devices()[0].ready().get());
  nodes.stop(1);
  for (const auto& each : members) {
    const auto outcome = each.queue.flush().get();
    CHECK((!outcome && is_loss(outcome.error().code)));
  }
}

TEST_CASE_FIXTURE(five_members, "a failed collective is logged once, and only if nobody looked") {
  std::function<void(std::vector<member>&)> spoil;
  SUBCASE("refused") {
    spoil = [&](auto& members) { members[2].data = members[2].queue.template allocate<int>(1); };
  }
  SUBCASE("a member's earlier failure") {
    spoil = [](auto& members) {
      members[2].queue.copy(members[2].data, members[2].data.slice_bytes(0, 1));
    };
  }
  const auto warnings = [] { return os::remembered_log().warnings; };
  for (const bool looks : {true, false}) {
    const auto before = warnings();
    std::vector<std::weak_ptr<client::queue_flow>> flows;
    {
      auto members = group(10);
      spoil(members);
      all_reduce(members, sum);
      for (const auto& each : members) {
        flows.push_back(client::handle_access::state(each.queue)->flow);
      }
      CHECK((!looks || !members[3].queue.flush().get()));
    }
    eventually([&] {
      return std::ranges::all_of(flows, [](const auto& flow) { return flow.expired(); }) &&
             (looks || warnings() > before);
    });
    CHECK(warnings() == before + (looks ? 0 : 1));
  }
}

} // namespace
} // namespace gpubridge::test
