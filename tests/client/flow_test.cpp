#include <array>

#include "client/session/connection.hpp"
#include "tests/support/check.hpp"

using namespace gpubridge;
using namespace gpubridge::client;
using namespace gpubridge::test;

namespace {

constexpr std::uint64_t mebibyte = 1 << 20U;

/// A remote node that only counts what it is sent.
struct counting_link final : net::link {
  void start(std::shared_ptr<net::link_handler> /*handler*/) override {}
  void close(error /*cause*/) override {}
  bool in_process() const override { return false; }

  void send(messages::message outgoing, net::urgency /*when*/) override {
    const auto& command = std::get<messages::device_command>(outgoing).body;
    aborts += std::holds_alternative<messages::abort_queue>(command) ? 1 : 0;
    const auto* queued = std::get_if<messages::enqueue>(&command);
    if (queued == nullptr || std::holds_alternative<messages::mark_step>(queued->step)) {
      return;
    }
    ++steps;
    if (const auto* write = std::get_if<messages::write_step>(&queued->step)) {
      CHECK(write->to.offset == written_bytes);
      CHECK(write->data.size() <= messages::chunk_bytes);
      written_bytes += write->data.size();
    }
  }

  std::uint64_t steps = 0;
  std::uint64_t written_bytes = 0;
  int aborts = 0;
};

struct one_queue {
  void push_launches(int count) {
    for (int index = 0; index < count; ++index) {
      flow.push({messages::launch_step{}, {}});
    }
    pump();
  }

  void flush() {
    flow.when_done([this](const result<void>& outcome) { flushes.push_back(outcome); });
    pump();
  }

  void report(std::uint64_t completed, std::optional<error> failure = {}) {
    flow.on_progress({flow.id(), completed, std::move(failure)}, shared);
    pump();
  }

  void pump() {
    flow.pump(shared);
    for (const auto& [done, outcome] : std::exchange(shared.due, {})) {
      done(outcome);
    }
  }

  std::shared_ptr<counting_link> node = std::make_shared<counting_link>();
  flow_context shared;
  queue_flow flow{node, 0};
  std::vector<result<void>> flushes;
};

} // namespace

TEST_CASE_FIXTURE(one_queue, "a large write leaves in chunks, a window at a time") {
  const auto size = (20 * mebibyte) + 1;
  flow.push({messages::write_step{{1, 0, size}, shared_bytes(bytes(size))}, {}});
  flush();
  for (std::uint64_t round = 1; round <= 5; ++round) {
    CHECK(node->written_bytes == round * 4 * mebibyte);
    report(node->steps);
  }
  CHECK(node->written_bytes == size);
  CHECK(flushes.empty());
  report(node->steps);
  must(flushes.at(0));
  CHECK(shared.in_flight.bytes == 0);
}

TEST_CASE_FIXTURE(one_queue, "a failure spares the flushes before it, and ends all after it") {
  push_launches(1);
  flush();
  push_launches(1);
  flush();
  report(1, error{errc::kernel_fault, "the first cause"});
  push_launches(1);
  flush();
  must(flushes.at(0));
  check_error(flushes.at(1), errc::kernel_fault, "the first cause");
  check_error(flushes.at(2), errc::kernel_fault, "the first cause");
  CHECK(node->steps == 2);
}

TEST_CASE_FIXTURE(one_queue, "a refusal waits for the work before it") {
  push_launches(1);
  flow.refuse({errc::out_of_range, "refused"});
  push_launches(1);
  flush();
  CHECK(flushes.empty());
  report(1);
  check_error(flushes.at(0), errc::out_of_range, "refused");
  CHECK(node->steps == 1);
  CHECK(node->aborts == 0);
}

TEST_CASE_FIXTURE(one_queue,
                  "a full queue has no room until it drains, and an overfull one fails") {
  push_launches(4096 + 4096);
  CHECK_FALSE(flow.has_room_for(false));
  SUBCASE("credit") {
    bool has_credit = false;
    flow.when_room([&](const result<void>&) { has_credit = true; });
    report(1024);
    CHECK_FALSE(has_credit);
    report(3072);
    CHECK(has_credit);
  }
  SUBCASE("overload") {
    push_launches(65'536);
    REQUIRE(flow.is_overfull(false));
    flow.refuse_as_overfull();
    flush();
    while (!flow.is_idle()) {
      report(node->steps);
    }
    check_error(flushes.at(0), errc::overloaded, "credit()");
    CHECK(node->steps == 4096 + 4096 + 65'536);
  }
}

TEST_CASE_FIXTURE(one_queue, "data that no read asked for fails the queue and is written nowhere") {
  std::array<std::byte, 4> destination{};
  flow.push({messages::read_step{{1, 0, 4}, false, destination}, {}});
  flush();
  flow.on_data(bytes(8, std::byte{1}));
  report(1);
  check_error(flushes.at(0), errc::protocol);
  CHECK(destination == std::array<std::byte, 4>{});
  CHECK(node->aborts == 1);
}

TEST_CASE_FIXTURE(one_queue, "a signal passes a full window, and a wait that is over is not sent") {
  push_launches(4096);
  const auto reached = std::make_shared<shared_outcome>();
  reached->reach({});
  flow.push({messages::wait_step{}, {}, {reached}});
  flow.push({messages::signal_step{}, {}});
  push_launches(1);
  CHECK(node->steps == 4097);
}

TEST_CASE_FIXTURE(one_queue, "a failure is reported once the unfinished joint work is called off") {
  const std::array works{std::make_shared<joint_work>(), std::make_shared<joint_work>(),
                         std::make_shared<joint_work>()};
  const auto push_exchange = [&](std::size_t index) {
    flow.push({messages::exchange_step{}, {}, {.work = works.at(index)}});
  };
  push_exchange(0);
  push_launches(1);
  push_exchange(1);
  flush();
  flow.on_progress({flow.id(), 0, error{errc::kernel_fault, "the first cause"}, {}, 2}, shared);
  pump();
  push_exchange(2);
  flush();
  CHECK(flushes.empty());
  CHECK(flow.take_unfinished() == std::vector{works[1], works[2]});
  flow.note_called_off();
  pump();
  REQUIRE(flushes.size() == 2);
  check_error(flushes.back(), errc::kernel_fault, "the first cause");
  CHECK(flow.is_idle());
}

TEST_CASE("thousands of stuck downloads leave room for another queue") {
  const auto node = std::make_shared<counting_link>();
  const auto session = connection::open(node, 0, std::chrono::minutes(1));
  bytes destination(messages::chunk_bytes);
  for (int count = 0; count < 5000; ++count) {
    session->update(std::make_shared<queue_flow>(node, 0), [&](queue_flow& queue) {
      queue.push({messages::read_step{{1, 0, destination.size()}, false, destination}, {}});
    });
  }
  CHECK(node->steps == 5000);
  session->on_closed({errc::cancelled, "the test is over"});
}

TEST_CASE("a queue that got by without its turn at a full connection gets one the next time") {
  const auto node = std::make_shared<counting_link>();
  const auto session = connection::open(node, 0, std::chrono::minutes(1));
  const auto launch = [&](const std::shared_ptr<queue_flow>& flow, int count) {
    session->update(flow, [count](queue_flow& queue) {
      for (int index = 0; index < count; ++index) {
        queue.push({messages::launch_step{}, {}});
      }
    });
  };
  const auto light = std::make_shared<queue_flow>(node, 0);
  launch(light, 1);
  std::vector<std::shared_ptr<queue_flow>> heavy;
  while (heavy.size() < 16) {
    launch(heavy.emplace_back(std::make_shared<queue_flow>(node, 0)), 1024);
  }
  launch(light, 1);
  REQUIRE(node->steps == 16'384);
  session->on_message(messages::queue_progress{light->id(), 1});
  session->on_message(messages::queue_progress{light->id(), 2});
  REQUIRE(light->is_idle());

  session->on_message(messages::queue_progress{heavy[0]->id(), 1});
  launch(heavy[0], 1);
  const auto sent = node->steps;
  launch(light, 2);
  REQUIRE(node->steps == sent + 1);
  session->on_message(messages::queue_progress{heavy[1]->id(), 1024});
  CHECK(node->steps == sent + 2);
}

TEST_CASE("queues with nothing in flight pass a full connection, up to a bound") {
  const auto node = std::make_shared<counting_link>();
  const auto session = connection::open(node, 0, std::chrono::minutes(1));
  for (int count = 0; count < 50'000; ++count) {
    session->update(std::make_shared<queue_flow>(node, 0), [](queue_flow& queue) {
      queue.push({messages::launch_step{}, {}});
      queue.push({messages::launch_step{}, {}});
    });
  }
  CHECK(node->steps == 49'152);
  session->on_closed({errc::cancelled, "the test is over"});
}
