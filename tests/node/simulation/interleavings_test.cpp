// What depends on the moment at which something happens, each at many moments.

#include <gpubridge/collective.hpp>

#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"
#include "messages/npy_header.hpp"
#include "tests/node/simulation/subjects.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE_FIXTURE(simulated_subjects, "a flush that has timed out leaves a failure for the next") {
  const auto grain = connect().grain<subject>("k");
  grain.send<&subject::hold>();
  grain.send<&subject::fail_by>("exception");
  check_error(grain.flush().within(10ms).get(), errc::timed_out);
  seen->await("hold k");
  seen->release();
  must(grain.call<&subject::add>(0).get());
  check_error(grain.flush().get(), errc::threw, "on purpose");
}

TEST_CASE_FIXTURE(simulated_subjects,
                  "a grain that sends too much is refused, unless it waits for credit") {
  const auto flood = [&](const cluster& client, bool awaits_credit) {
    client.grain<subject>("target").send<&subject::hold>();
    seen->await("hold target");
    return client.grain<subject>("k").call<&subject::flood>("target", 20'000, awaits_credit);
  };
  SUBCASE("without") {
    auto flooded = flood(connect(1, 2), false);
    seen->await("flooded");
    seen->release();
    check_error(flooded.get(), errc::overloaded, "wait for credit()");
  }
  SUBCASE("with") {
    const auto client = connect(1, 2);
    auto flooded = flood(client, true);
    lab->advance(20s);
    CHECK(seen->count("flooded") == 0);
    seen->release();
    must(flooded.get());
    CHECK(must(client.grain<subject>("target").call<&subject::add>(0).get()) == 20'000);
  }
}

TEST_CASE_FIXTURE(simulated_subjects, "timers run between calls, and do not keep a grain active") {
  options.idle_time = 500ms;
  const auto grain = connect().grain<subject>("k");
  grain.send<&subject::start_timers>();
  for (int call = 0; call < 50; ++call) {
    grain.send<&subject::add_slowly>(1000);
  }
  must(grain.flush().get());
  seen->await("deactivate k");
  const int runs = seen->count("again");
  CHECK(runs > 10);
  CHECK(seen->count("once") == 1);
  CHECK(seen->count("replaced") + seen->count("cancelled") == 0);
  CHECK(must(grain.call<&subject::add>(0).get()) == 50'000 + runs);
  CHECK(seen->count("activate k") == 2);
}

TEST_CASE("a reduction that loses a node gives the right answer or that cause") {
  constexpr int count = 3'000'000;
  int answers = 0;
  int failures = 0;
  for (unsigned moment = 0; moment < 24; ++moment) {
    CAPTURE(moment);
    testing::cluster lab({.nodes = 3, .seed = moment});
    auto total = lab.connect().scatter(std::vector(count, 3)).reduce(sum);
    lab.advance(1us * (1 << moment));
    lab.kill(1);
    const auto outcome = total.get();
    ++(outcome ? answers : failures);
    CHECK((outcome ? *outcome == 3 * count
                   : outcome.error().message.find(lab.address(1)) != std::string::npos));
  }
  CHECK(answers > 0);
  CHECK(failures > 0);
}

TEST_CASE("a collective, a copy or a load that was cancelled writes no more") {
  constexpr std::size_t count = 2'000'000;
  const scratch_dir files;
  const std::string path = files.write("a.npy", format_npy_header(dtype::i32, {count}) +
                                                    std::string(count * sizeof(int), '\1'));
  testing::cluster lab({.nodes = 2, .seed = 1, .read_dir = files.path()});
  const auto client = lab.connect();
  std::vector<member> lasting;
  for (const auto& each : client.devices()) {
    const auto commands = each.queue();
    lasting.push_back({commands, commands.upload(std::vector(count, 1))});
    must(commands.flush().get());
  }
  std::function<void(std::vector<member>&)> write;
  SUBCASE("all-reduce") {
    write = [](const auto& members) { all_reduce(members, sum); };
  }
  SUBCASE("copy") {
    write = [&](const auto& members) { members[0].queue.copy(members[1].data, members[0].data); };
  }
  SUBCASE("copy, by the source's queue") {
    write = [&](auto& members) {
      members[0].queue = members[1].queue;
      members[0].queue.copy(members[1].data, members[0].data);
    };
  }
  SUBCASE("load") {
    const auto facts = must(client::handle_access::state(client.device())
                                ->node->ask_for<messages::file_facts>(messages::describe_file{path})
                                .get());
    write = [path, facts](const std::vector<member>& members) {
      const auto& commands = *client::handle_access::state(members[0].queue);
      client::step_builder step(*commands.device);
      step.enqueue(commands,
                   messages::load_step{.to = step.range_of(members[0].data),
                                       .path = path,
                                       .fingerprint = facts.fingerprint,
                                       .found_checksum = std::make_shared<std::uint64_t>()});
    };
  }
  const auto& own = lasting[0].queue;
  const buffer<int> written(lasting[0].data);
  for (int round = 0; round < 32; ++round) {
    CAPTURE(round);
    std::vector<member> members{{own.device().queue(), written},
                                {lasting[1].queue.device().queue(), lasting[1].data}};
    write(members);
    lab.advance(50us * round * round);
    members[0].queue.cancel();
    if (round % 2 == 0) {
      check_error(members[0].queue.flush().get(), errc::cancelled);
    }
    own.fill(written, -1);
    [[maybe_unused]] const auto either = members[1].queue.flush().get();
    lab.advance(1s);
    REQUIRE(must(own.download(written).get()) == std::vector(count, -1));
  }
}

} // namespace
} // namespace gpubridge::test
