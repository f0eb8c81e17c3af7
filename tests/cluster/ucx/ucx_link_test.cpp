#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include <poll.h>

#include "cluster/transport/socket_link.hpp"
#include "cluster/transport/ucx/bulk_channel.hpp"
#include "cluster/transport/ucx/devices.hpp"
#include "cluster/transport/ucx/payload_joiner.hpp"
#include "cluster/transport/ucx/ucx_link.hpp"
#include "tests/cluster/recorder.hpp"
#include "tests/cluster/ucx/inspection.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using messages::chunk_bytes;
using messages::read_data;
using messages::ucx_signal;
using net::urgency;
using word = ucx_signal::word;

running_program start_echo(const words& environment = {},
                           std::chrono::milliseconds silence_limit = patience,
                           std::uint64_t message_bytes = 1 << 20U) {
  return running_program({built_program("ucx_echo"), std::to_string(silence_limit.count()),
                          std::to_string(message_bytes)},
                         {-1, captured, captured}, environment);
}

/// Runs the rest of a test case over each of the ways in which UCX moves data on one machine.
std::string by_each_transport() {
  std::string transports;
  SUBCASE("reading the peer's memory") {
    transports = "posix,cma";
  }
  SUBCASE("shared memory alone") {
    transports = "posix";
  }
  SUBCASE("TCP") {
    transports = "tcp";
  }
  return transports;
}

shared_bytes zeros(std::size_t size) {
  return shared_bytes(bytes(size));
}

/// Counts the data that is left to the socket.
class tap final : public net::link {
public:
  explicit tap(std::shared_ptr<net::link> socket) : socket_(std::move(socket)) {}

  void start(std::shared_ptr<net::link_handler> handler) override {
    socket_->start(std::move(handler));
  }
  void send(messages::message outgoing, urgency when) override {
    if (const auto* payload = net::payload_of(outgoing)) {
      payload_bytes += payload->size();
    }
    socket_->send(std::move(outgoing), when);
  }
  void close(error cause) override { socket_->close(std::move(cause)); }
  bool in_process() const override { return false; }
  int descriptor() const override { return socket_->descriptor(); }

  std::atomic<std::uint64_t> payload_bytes = 0;

private:
  std::shared_ptr<net::link> socket_;
};

struct caller {
  explicit caller(running_program& peer, std::chrono::milliseconds silence_limit = patience)
      : socket(std::make_shared<tap>(net::dial(system->broker(), peer.address(), silence_limit))),
        wire(net::ucx::accepting(socket, system->broker(), silence_limit)) {
    wire->start(heard);
  }

  /// Whether the chunk left by UCX.
  bool echo_a_chunk() const {
    socket->payload_bytes = 0;
    wire->send(read_data{1, zeros(chunk_bytes)}, urgency::immediate);
    REQUIRE(std::get<read_data>(heard->next()).data.size() == chunk_bytes);
    return socket->payload_bytes == 0;
  }

  void await_ucx() const {
    REQUIRE(eventually([this] { return echo_a_chunk(); }));
  }

  /// Sends 32 MiB, and gives what shows whether any of it is still held.
  std::weak_ptr<void> flood() const {
    const auto data = std::make_shared<bytes>(chunk_bytes);
    for (int index = 0; index < 128; ++index) {
      wire->send(read_data{1, {data, *data}}, urgency::batched);
    }
    return data;
  }

  std::unique_ptr<net::runtime> system = net::runtime::start(1);
  std::shared_ptr<recorder> heard = std::make_shared<recorder>();
  std::shared_ptr<tap> socket;
  std::shared_ptr<net::link> wire;
};

/// A client that works the socket and the bulk channel by hand, and so can break the rules.
struct manual_caller {
  explicit manual_caller(running_program& peer)
      : wire(net::dial(system->broker(), peer.address(), patience)) {
    wire->start(heard);
    expect(word::offer);
  }

  std::string expect(word wanted) const {
    const auto signal = std::get<ucx_signal>(heard->next());
    REQUIRE(signal.what == wanted);
    return signal.detail;
  }

  void say(word what) const { wire->send(ucx_signal{what}, urgency::immediate); }

  void send_address() {
    bulk_channel = must(net::ucx::bulk_channel::start(
        {"127.0.0.1", chunk_bytes,
         [to = wire](std::string address) {
           to->send(ucx_signal{word::address, std::move(address)}, urgency::immediate);
         },
         [](const auto&) {}, [](const auto&) {}}));
  }

  void connect() {
    send_address();
    bulk_channel->connect(expect(word::address));
    bulk_channel->send(zeros(net::min_payload_bytes));
    expect(word::greeted);
    say(word::greeted);
    wire->send(messages::cancel_request{}, urgency::immediate);
    heard->next();
  }

  std::unique_ptr<net::runtime> system = net::runtime::start(1);
  std::shared_ptr<recorder> heard = std::make_shared<recorder>();
  std::shared_ptr<net::link> wire;
  std::unique_ptr<net::ucx::bulk_channel> bulk_channel;
};

void check_bulk_channels_end(pid_t process) {
  CHECK(eventually([&] { return bulk_channels_of(process).empty(); }));
}

TEST_CASE("large payloads go over UCX, and all messages keep their order and their bytes") {
  const scoped_variable transports("UCX_TLS", by_each_transport());
  auto peer = start_echo();
  const caller client(peer);
  client.await_ucx();

  std::mt19937 random(7);
  std::vector<std::uint_fast32_t> noise(chunk_bytes);
  std::ranges::generate(noise, random);
  const shared_bytes pool(std::move(noise));
  const std::array<std::size_t, 7> sizes{0,       1,           65'535,         65'536,
                                         100'001, chunk_bytes, chunk_bytes + 1};
  std::vector<messages::message> sent;
  std::uint64_t for_the_socket = 0;
  for (std::uint64_t index = 0; index < 300; ++index) {
    const auto data = pool.slice(random() % chunk_bytes, sizes.at(random() % sizes.size()));
    const std::array<messages::message, 3> kinds{
        messages::cancel_request{index}, read_data{index, data},
        messages::device_command{0, messages::enqueue{index, messages::write_step{{}, data}}}};
    const auto kind = random() % kinds.size();
    for_the_socket +=
        kind > 0 && (data.size() < 65'536 || data.size() > chunk_bytes) ? data.size() : 0;
    client.wire->send(sent.emplace_back(kinds.at(kind)), urgency::batched);
  }
  for (auto& expected : sent) {
    auto got = client.heard->next();
    REQUIRE(got.index() == expected.index());
    if (const auto* payload = net::payload_of(expected)) {
      const auto data = net::payload_of(got)->span();
      REQUIRE(data.size() == payload->size());
      REQUIRE((data.empty() || std::memcmp(data.data(), payload->span().data(), data.size()) == 0));
    } else {
      REQUIRE(std::get<messages::cancel_request>(got).id ==
              std::get<messages::cancel_request>(expected).id);
    }
  }
  CHECK(client.socket->payload_bytes == for_the_socket);
  CHECK(peer.errors() == "");
}

TEST_CASE("UCX starts at the first large transfer, and listens on loopback alone") {
  auto peer = start_echo({"UCX_NET_DEVICES=all"});
  const caller client(peer);
  client.wire->send(read_data{1, zeros(1000)}, urgency::immediate);
  client.heard->next();
  CHECK_FALSE(has_loaded_ucx(peer.id()));
  CHECK(listening_hosts(peer.id()) == words{"127.0.0.1"});

  client.await_ucx();
  CHECK(has_loaded_ucx(peer.id()));
  CHECK(listening_hosts(peer.id()) == words{"127.0.0.1", "127.0.0.1"});
  CHECK(listening_hosts(::getpid()) == words{"127.0.0.1"});

  struct sigaction hang_up{};
  ::sigaction(SIGHUP, nullptr, &hang_up);
  CHECK((hang_up.sa_handler == SIG_DFL || hang_up.sa_handler == SIG_IGN));
}

TEST_CASE("an idle bulk channel sleeps") {
  const scoped_variable transports("UCX_TLS", by_each_transport());
  auto peer = start_echo();
  const caller client(peer);
  client.await_ucx();
  const auto bulk_channel = bulk_channels_of(peer.id()).at(0);
  CHECK(eventually([&] {
    const auto before = activity_of(bulk_channel);
    std::this_thread::sleep_for(300ms);
    return activity_of(bulk_channel) == before;
  }));
}

TEST_CASE("where UCX cannot start or connect, the socket carries all and the log says why") {
  std::string ours = "tcp";
  std::string theirs = "tcp";
  std::string reason;
  SUBCASE("at the node") {
    theirs = "no_such_transport";
    reason = "stays on the socket: UCX cannot start";
  }
  SUBCASE("at the client") {
    ours = "no_such_transport";
    reason = "stays on the socket: at the other end, UCX cannot start";
  }
  SUBCASE("with no transport in common") {
    theirs = "posix";
    reason = "UCX cannot connect";
  }
  const scoped_variable transports("UCX_TLS", ours);
  auto peer = start_echo({"UCX_TLS=" + theirs});
  const caller client(peer);
  CHECK_FALSE(client.echo_a_chunk());
  CHECK(eventually([&] { return !peer.errors().empty(); }));
  check_holds(peer.errors(), reason);
  check_bulk_channels_end(peer.id());
  check_bulk_channels_end(::getpid());
  CHECK_FALSE(client.echo_a_chunk());
  CHECK(peer.output() == "listening on " + peer.address() + "\n");
}

TEST_CASE("a peer that is killed with transfers in flight ends the link, and nothing is kept") {
  const scoped_variable transports("UCX_TLS", by_each_transport());
  auto peer = start_echo();
  const caller client(peer);
  client.await_ucx();
  const auto data = client.flood();
  client.heard->next();
  peer.signal(SIGKILL);
  check_error(client.heard->end(), errc::node_lost, peer.address());
  CHECK(eventually([&] { return data.expired(); }));
  check_bulk_channels_end(::getpid());
}

TEST_CASE("so does a frozen one, which lets go too when it thaws") {
  const scoped_variable transports("UCX_TLS", by_each_transport());
  auto peer = start_echo();
  const caller client(peer, 3s);
  client.await_ucx();
  client.flood();
  client.heard->next();
  peer.signal(SIGSTOP);
  const auto data = client.flood();
  check_error(client.heard->end(), errc::node_lost, peer.address());
  CHECK(eventually([&] { return data.expired(); }));
  check_bulk_channels_end(::getpid());
  peer.signal(SIGCONT);
  check_bulk_channels_end(peer.id());
  caller(peer).await_ucx();
}

TEST_CASE("closing with transfers in flight frees both ends, and leaves other links alone") {
  const scoped_variable transports("UCX_TLS", by_each_transport());
  auto peer = start_echo();
  const caller bystander(peer);
  bystander.await_ucx();
  const auto descriptors = [&] {
    const std::filesystem::directory_iterator open("/proc/" + std::to_string(peer.id()) + "/fd");
    return std::distance(begin(open), end(open));
  };
  const auto before = descriptors();
  for (int echoes = 0; echoes < 40; echoes += 8) {
    const caller client(peer);
    if (echoes > 0) { // The first closes while it connects.
      client.await_ucx();
    }
    const auto data = client.flood();
    for (int index = 0; index < echoes; ++index) {
      client.heard->next();
    }
    client.wire->close({errc::cancelled, "enough"});
    check_error(client.heard->end(), errc::cancelled, "enough");
    CHECK(eventually([&] { return data.expired(); }));
  }
  CHECK(eventually([&] { return descriptors() <= before; }));
  CHECK(bystander.echo_a_chunk());
}

TEST_CASE("both ends outlive many hang-ups in the middle of TCP transfers") {
  // UCX has races here that show about once in a hundred times.
  const scoped_variable transports("UCX_TLS", "tcp");
  auto peer = start_echo();
  for (int round = 0; round < 300; ++round) {
    const caller client(peer);
    client.await_ucx();
    client.flood();
    for (int index = 0; index <= round % 16; ++index) {
      client.heard->next();
    }
    client.wire->close({errc::cancelled, "enough"});
    client.heard->end();
  }
  check_bulk_channels_end(::getpid());
  check_bulk_channels_end(peer.id());
  CHECK(is_running(peer.id()));
}

TEST_CASE("a signal out of turn ends the link") {
  auto peer = start_echo();
  for (const auto what : {word::offer, word::address, word::greeted, word::payload, word{99}}) {
    const manual_caller client(peer);
    client.say(what);
    check_error(client.heard->end(), errc::protocol, "out of turn");
  }
  CHECK_FALSE(has_loaded_ucx(peer.id()));
}

TEST_CASE("an address that is not UCX's, or is cut off, leaves the link on the socket") {
  auto peer = start_echo();
  manual_caller donor(peer);
  donor.send_address();
  const auto sound = donor.expect(word::address);
  for (const auto& address : {std::string("?"), sound.substr(0, sound.size() - 20)}) {
    const manual_caller client(peer);
    client.wire->send(ucx_signal{word::address, address}, urgency::immediate);
    client.expect(word::address);
    check_holds(client.expect(word::decline), "the peer's UCX address is damaged");
    client.wire->send(read_data{1, zeros(chunk_bytes)}, urgency::immediate);
    CHECK(std::get<read_data>(client.heard->next()).data.size() == chunk_bytes);
  }
}

TEST_CASE("a bulk channel that brings nothing is given up, though heartbeats go on") {
  auto peer = start_echo({}, 3s);
  manual_caller client(peer);
  SUBCASE("while it connects") {
    client.send_address();
    client.expect(word::address);
    check_holds(client.expect(word::decline), "UCX brought nothing for 3000 ms");
  }
  SUBCASE("when a message waits for it") {
    client.connect();
    client.say(word::payload);
    client.wire->send(read_data{}, urgency::immediate);
    check_error(client.heard->end(), errc::node_lost, "UCX brought nothing for 3000 ms");
  }
  check_bulk_channels_end(peer.id());
}

TEST_CASE("a bulk channel waits for the payload of a client that is paused") {
  auto peer = start_echo({}, 2s);
  manual_caller client(peer);
  client.wire->send(messages::client_greeting{}, urgency::immediate);
  client.heard->next();
  client.connect();
  std::promise<bool> was_hung_up_on;
  client.system->broker().tell([&](net::socket_broker&) {
    client.say(word::payload);
    client.wire->send(messages::device_command{0, messages::enqueue{1, messages::write_step{}}},
                      urgency::immediate);
    pollfd closed{client.wire->descriptor(), POLLRDHUP, 0};
    was_hung_up_on.set_value(::poll(&closed, 1, 4000) != 0);
  });
  CHECK_FALSE(was_hung_up_on.get_future().get());
  client.bulk_channel->send(zeros(chunk_bytes));
  client.expect(word::payload); // The echo.
}

TEST_CASE("what a peer can make a bulk channel allocate is bounded") {
  auto peer = start_echo({}, patience, 100'000);
  manual_caller client(peer);
  client.connect();
  SUBCASE("in one payload") {
    client.bulk_channel->send(zeros(100'001));
    check_holds(client.expect(word::decline), "100001 bytes is over the limit of 100000");
  }
  SUBCASE("in payloads that no message claims") {
    const auto data = zeros(100'000);
    for (std::uint64_t sent = 0; sent <= net::ucx::max_waiting_bytes; sent += data.size()) {
      REQUIRE(client.bulk_channel->send(data));
    }
    check_holds(client.expect(word::decline), "wait for their messages");
  }
  check_bulk_channels_end(peer.id());
}

TEST_CASE("messages behind a missing payload, and payloads that nobody takes, are bounded") {
  const auto mebibyte = zeros(1 << 20U);
  net::ucx::payload_joiner inbox;
  inbox.announce_payload();
  must(inbox.add(read_data{}));
  for (int index = 0; index < 128; ++index) {
    must(inbox.add(read_data{1, mebibyte}));
  }
  CHECK_FALSE(inbox.next());
  check_error(inbox.add(read_data{}), errc::overloaded, "wait for a payload");

  const auto ignore = [](const auto&) {};
  const auto unconnected =
      must(net::ucx::bulk_channel::start({"127.0.0.1", 0, ignore, ignore, ignore}));
  int taken = 0;
  while (taken < 1000 && unconnected->send(mebibyte)) {
    ++taken;
  }
  CHECK(taken == 513);
}

TEST_CASE("UCX is given the interface of an address, and that interface's RDMA port") {
  for (const auto* host : {"127.0.0.1", "127.0.0.2", "::ffff:127.0.0.1"}) {
    CHECK(must(net::ucx::interface_with(host)) == "lo");
  }
  check_error(net::ucx::interface_with(""), errc::unreachable, "no network interface");

  const scratch_dir interfaces;
  interfaces.write("ib1/dev_port", "1\n");
  interfaces.write("ib1/device/infiniband/mlx4_0/node_type", "");
  CHECK(net::ucx::devices_of("ib1", interfaces.path()) == "ib1,mlx4_0:2");
  CHECK(net::ucx::devices_of("eth0", interfaces.path()) == "eth0");
}

} // namespace
} // namespace gpubridge::test
