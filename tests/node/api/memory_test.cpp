#include <numeric>
#include <thread>

#include "client/session/open_cluster.hpp"
#include "cluster/transport/socket_link.hpp"
#include "tests/node/api/nodes.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

constexpr std::uint64_t mebibyte = 1 << 20U;

std::vector<int> counting(std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// Holds a queue in a kernel until it is opened.
struct blocker {
  blocker(const cluster& client, const queue& held) : flag(held.allocate<int>(1)) {
    held.launch(client.compile(spin_source).kernel<int*>("spin"), {}, flag);
  }

  void open() const { flag.device().queue().fill(flag, 1); }

  buffer<int> flag;
};

/// Counts the messages that a client sends.
class counted_link final : public net::link {
public:
  counted_link(std::shared_ptr<net::link> wire, std::atomic<int>& count)
      : wire_(std::move(wire)), count_(count) {}

  void start(std::shared_ptr<net::link_handler> handler) override {
    wire_->start(std::move(handler));
  }
  void flush() override { wire_->flush(); }
  void close(error cause) override { wire_->close(std::move(cause)); }
  bool in_process() const override { return false; }

  void send(messages::message outgoing, net::urgency when) override {
    ++count_;
    wire_->send(std::move(outgoing), when);
  }

private:
  std::shared_ptr<net::link> wire_;
  std::atomic<int>& count_;
};

struct two_nodes {
  queue queue_on(const cluster& owner, std::size_t index) const {
    return owner.device({.node = nodes.address(index)}).queue();
  }
  std::uint64_t free_bytes() const { return must(watcher.memory().get()).free_bytes; }

  test_nodes nodes{2};
  cluster client = nodes.connect();
  queue here = queue_on(client, 0);
  queue there = queue_on(client, 1);
  device watcher = nodes.connect().device({.node = nodes.address(0)});
};

} // namespace

TEST_CASE("a quota binds each client alone, says what is free, and lets the device go on") {
  const test_nodes nodes(1, [](node::server_options& node) {
    node.resources.limits.client_memory_bytes = 3 * mebibyte;
  });
  const auto device = nodes.connect().device();
  const auto before = must(device.memory().get());
  const auto queue = device.queue();
  std::optional held = queue.allocate(dtype::u8, 2 * mebibyte);
  must(held->ready().get());
  check_error(queue.allocate(dtype::u8, 2 * mebibyte).ready().get(), errc::out_of_memory,
              "cannot allocate 2097152 bytes: this client has 1048576 bytes free of its quota "
              "client_memory_bytes of 3145728");
  must(nodes.connect().device().queue().allocate(dtype::u8, 3 * mebibyte).ready().get());
  eventually(
      [&] { return must(device.memory().get()).free_bytes == before.free_bytes - (2 * mebibyte); });
  CHECK(must(device.memory().get()).own_buffers == 1);

  // Memory follows the queue's order, however far ahead of the device the client runs.
  held.reset();
  for (int turn = 0; turn < 50; ++turn) {
    queue.fill(queue.allocate<char>(3 * mebibyte), 1);
  }
  must(queue.flush().get());
  const auto after = must(device.memory().get());
  CHECK(after.own_bytes == 0);
  CHECK(after.own_peak_bytes == 3 * mebibyte);
  CHECK(after.quota_bytes == 3 * mebibyte);
}

TEST_CASE_FIXTURE(two_nodes, "memory that another client filled reads as zeros") {
  for (const std::size_t count : {100, 3'000'000}) {
    here.fill(here.allocate<int>(count), -1);
    must(here.flush().get());
    eventually([&] { return must(here.device().memory().get()).own_bytes == 0; });
    const auto other = watcher.queue();
    CHECK(must(other.download(other.allocate<int>(count)).get()) == std::vector<int>(count));
  }
}

TEST_CASE_FIXTURE(
    two_nodes, "an adopter finds a buffer as its giver's queue left it, and both see one memory") {
  const auto x = here.upload(counting(4));
  const blocker held(client, here);
  here.fill(x.slice(2, 1), 70);
  const auto claim = here.share(x.slice(1, 3));

  const buffer<int> adopted(nodes.connect(1).adopt(claim));
  const auto theirs = adopted.device().queue();
  auto seen = theirs.download(adopted);
  check_error(adopted.ready().within(100ms).get(), errc::timed_out);
  held.open();
  CHECK(must(seen.get()) == std::vector{1, 70, 3});
  theirs.fill(adopted, 9);
  must(theirs.flush().get());
  CHECK(must(here.download(x).get()) == std::vector{0, 9, 9, 9});
  check_error(client.adopt(claim).ready().get(), errc::stale_handle, "adopted already");
}

TEST_CASE_FIXTURE(
    two_nodes, "a shared buffer outlives its giver until it is adopted, or its deadline passes") {
  const auto all = free_bytes();
  const auto from_one_who_leaves = [&](std::chrono::milliseconds keep_for) {
    const auto queue = queue_on(nodes.connect(), 0);
    const auto claim = queue.share(queue.upload(counting(mebibyte)), keep_for);
    must(queue.flush().get());
    return claim;
  };
  CHECK(must(here.download(buffer<int>(client.adopt(from_one_who_leaves(1h)))).get()) ==
        counting(mebibyte));
  const auto expiring = from_one_who_leaves(200ms);
  eventually([&] { return free_bytes() == all; });
  check_error(client.adopt(expiring).ready().get(), errc::stale_handle, "deadline");
}

TEST_CASE_FIXTURE(two_nodes,
                  "a claim carries its giver's failure or death, and is nothing elsewhere") {
  const auto x = here.allocate<int>(1);
  here.copy(x, x);
  check_error(client.adopt(here.share(x)).ready().get(), errc::invalid_argument, "overlap");

  const auto abandoned = [&] {
    const auto giver = nodes.connect();
    const auto queue = queue_on(giver, 0);
    const blocker held(giver, queue);
    auto adopted = client.adopt(queue.share(held.flag));
    check_error(adopted.ready().within(100ms).get(), errc::timed_out);
    return adopted;
  }();
  CHECK_FALSE(abandoned.ready().get().has_value());

  const auto claim = there.share(there.allocate<int>(1));
  check_error(nodes.embedded().adopt(claim).ready().get(), errc::stale_handle, "another cluster");
  nodes.restart(1);
  check_error(nodes.connect().adopt(claim).ready().get(), errc::stale_handle, "restarted");
}

TEST_CASE_FIXTURE(two_nodes, "a copy between nodes runs in the order of whichever queue has it") {
  const auto values = counting(3'000'001);
  const auto from = here.allocate<int>(values.size());
  const auto to = there.allocate<int>(values.size() + 2);
  here.write(from, shared_bytes(values));
  here.copy(from, to.slice(1, values.size()));
  here.fill(from, 0);
  there.wait(here.barrier());
  CHECK(must(there.download(to.slice(1, values.size())).get()) == values);
  CHECK(must(there.download(to.slice(values.size(), 2)).get()) == std::vector{values.back(), 0});

  there.copy(to.slice(6, 2), from);
  there.copy(to.slice(0, 0), from);
  here.wait(there.barrier());
  CHECK(must(here.download(from.slice(0, 3)).get()) == std::vector{5, 6, 0});
}

TEST_CASE_FIXTURE(
    two_nodes,
    "a copy between nodes, and a replay, cost the client a few messages whatever their size") {
  std::atomic<int> sent;
  const std::shared_ptr<net::runtime> system = net::runtime::start(1);
  const auto dial = [&sent, broker = system->broker()](const std::string& to) {
    return std::make_shared<counted_link>(net::dial(broker, to, 30s), sent);
  };
  const auto counted = client::open_cluster(dial, nodes.address(0), {}, system);
  const auto queue = queue_on(counted, 0);
  const auto from = queue.allocate<int>(16 * mebibyte); // 256 chunks.
  const auto to = queue_on(counted, 1).allocate<int>(from.size());
  const auto list = queue.device().record<int>([&](const recorder& commands, slot<int> value) {
    for (std::size_t first = 0; first < from.size(); first += mebibyte) {
      commands.fill(from.slice(first, mebibyte), value);
    }
  });
  sent = 0;
  queue.replay(list, 6);
  CHECK(sent == 1);
  queue.copy(from, to);
  must(queue.flush().get());
  CHECK(sent <= 14); // The steps and events of two queues, none of which waits for an answer.
  CHECK(must(to.device().queue().download(to).get()) == std::vector(to.size(), 6));
}

TEST_CASE_FIXTURE(two_nodes, "a copy between nodes that cannot be made says why") {
  const auto from = here.allocate<int>(4);
  const auto outcome_of = [&](const any_buffer& source, const any_buffer& target) {
    const auto queue = queue_on(client, 0);
    queue.copy(source, target);
    return queue.flush().get();
  };
  const auto to = there.allocate<int>(3);
  check_error(outcome_of(from, to), errc::out_of_range, "16 bytes do not fit a buffer of 12");
  check_error(outcome_of(to.slice(0, 2), to.slice(1, 2)), errc::invalid_argument, "overlap");
  check_error(outcome_of(from, there.allocate<int>(SIZE_MAX / 8)), errc::out_of_memory);
  check_error(outcome_of(nodes.embedded().device().queue().allocate<int>(1), to),
              errc::stale_handle, "another cluster");
  must(outcome_of(to, from));
  nodes.stop(1);
  check_error(outcome_of(from.slice(0, 1), to), errc::node_lost, nodes.address(1));
}

TEST_CASE_FIXTURE(two_nodes,
                  "a copy between nodes ends when it is cancelled or its source is lost") {
  const auto from = there.allocate(dtype::u8, 2048 * mebibyte);
  std::optional to = here.allocate(dtype::u8, from.size_bytes());
  here.copy(from, *to);
  to.reset();
  eventually([&] { return must(here.device().memory().get()).own_bytes > 0; });
  SUBCASE("cancel") {
    here.cancel();
    check_error(here.flush().get(), errc::cancelled);
  }
  SUBCASE("loss") {
    nodes.stop(1);
    CHECK_FALSE(here.flush().get().has_value());
  }
  eventually([&] { return must(here.device().memory().get()).own_bytes == 0; });
}

TEST_CASE_FIXTURE(two_nodes, "offsets past 4 GiB reach the right bytes") {
  constexpr std::uint64_t far = (std::uint64_t{1} << 30U) + 5; // Of ints.
  const auto from = here.allocate<int>(far + 3);
  const auto to = there.allocate<int>(far + 3);
  here.write(from.slice(far, 3), shared_bytes(counting(3)));
  here.copy(from.slice(far + 1, 2), to.slice(far, 2));
  there.wait(here.barrier());
  CHECK(must(there.download(to.slice(far, 3)).get()) == std::vector{1, 2, 0});
  CHECK(must(there.download(to.slice(5, 2)).get()) == std::vector{0, 0});
}
