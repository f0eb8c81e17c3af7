#include <algorithm>
#include <cmath>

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
