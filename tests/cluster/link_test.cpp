#include <future>
#include <mutex>
#include <thread>

#include "cluster/transport/channel.hpp"
#include "cluster/transport/connection_limiter.hpp"
#include "cluster/transport/frame_guard.hpp"

#include "cluster/runtime/timers.hpp"
#include "tests/cluster/echo.hpp"

using namespace gpubridge;
using namespace gpubridge::net;
using namespace gpubridge::test;
using namespace std::chrono_literals;

TEST_CASE("a link keeps order and content, with more in flight than a socket holds") {
  const certificates made;
  bool uses_tls = false;
  SUBCASE("plain") {}
  SUBCASE("TLS") {
    uses_tls = true;
  }
  const echo_server server(link_patience, uses_tls ? made.of(tls::holder::node) : nullptr);
  const caller client(server.address, link_patience,
                      uses_tls ? made.of(tls::holder::node) : nullptr);
  constexpr unsigned count = 400;
  const auto content = [](unsigned index) {
    return bytes((index % 4) * 100'000, static_cast<std::byte>(index));
  };
  for (unsigned index = 0; index < count; ++index) {
    client.wire->send(messages::read_data{index, shared_bytes(content(index))},
                      index % 3 == 0 ? urgency::immediate : urgency::batched);
  }
  for (unsigned index = 0; index < count; ++index) {
    const auto echoed = std::get<messages::read_data>(client.heard->next());
    const auto expected = content(index);
    REQUIRE(echoed.queue == index);
    REQUIRE(std::ranges::equal(echoed.data.span(), expected));
  }
}

TEST_CASE("a server drops what is not its protocol, and goes on serving") {
  const echo_server server;
  const caller bystander(server.address);
  const std::string greeting(preface);
  CHECK(is_hung_up_on(server.address, "GET / HTTP/1.1\r\n\r\n"));
  CHECK(is_hung_up_on(server.address, greeting + "\xff\xff\xff\xff"));
  CHECK(is_hung_up_on(server.address, greeting + std::string("\x03\0\0\0\xee\xee\xee", 7)));
  bystander.check_echo();
}

TEST_CASE("the sender of too large a message learns the limit") {
  const echo_server server;
  const caller client(server.address);
  client.check_echo();
  client.wire->send(messages::read_data{1, shared_bytes(bytes(1 << 20U))}, urgency::immediate);
  check_error(client.heard->end(), errc::limit_exceeded, "message_bytes of 1048576");
}

TEST_CASE("heartbeats keep an idle link, and silence ends one") {
  const echo_server server(1s);
  const caller idle(server.address, 1s);
  CHECK(is_hung_up_on(server.address, preface));
  const auto mute = must(listen_on("127.0.0.1:0", 0, false));
  check_error(caller(mute.address, 1s).heard->end(), errc::unreachable, "no answer");
  idle.check_echo();
}

TEST_CASE("a client may send only what is listed for it") {
  const echo_server server;
  const auto sent_by_client = [&](messages::message sent) {
    auto client = std::make_unique<caller>(server.address);
    client->wire->send(messages::client_greeting{}, urgency::immediate);
    CHECK(std::holds_alternative<messages::client_greeting>(client->heard->next()));
    client->wire->send(std::move(sent), urgency::immediate);
    return client;
  };
  CHECK(std::holds_alternative<messages::request>(
      sent_by_client(messages::request{1, messages::list_members{}})->heard->next()));
  for (const auto& unlisted : std::vector<messages::message>{
           messages::request{1, messages::lock_key{"key"}}, messages::grains_closed{},
           messages::reply{1, messages::done{}}}) {
    check_error(sent_by_client(unlisted)->heard->end(), errc::not_trusted, "what only nodes send");
  }
}

TEST_CASE("an exception ends neither an actor, nor the broker, nor the timers") {
  const echo_server server;
  const caller bystander(server.address);
  const auto inbox = server.system->spawn();
  const auto errors = os::remembered_log().errors;
  std::promise<void> actor_ran;
  std::promise<void> timer_ran;
  inbox->post([] { throw std::runtime_error("from an actor"); });
  inbox->post([&] { actor_ran.set_value(); });
  server.system->broker().tell([](socket_broker&) { throw 7; });
  start_timer(0ms, [] { throw std::runtime_error("from a timer"); });
  start_timer(1ms, [&] { timer_ran.set_value(); });
  REQUIRE(actor_ran.get_future().wait_for(link_patience) == std::future_status::ready);
  REQUIRE(timer_ran.get_future().wait_for(link_patience) == std::future_status::ready);
  bystander.check_echo();
  CHECK(os::remembered_log().errors == errors + 3);
  inbox->close();
}

TEST_CASE("a peer that drips its greeting is dropped like a silent one") {
  const echo_server server(1s);
  const auto socket = must(connect_to(server.address, link_patience));
  pollfd closed{socket.get(), POLLRDHUP, 0};
  std::size_t sent = 0;
  for (; sent < preface.size() && ::poll(&closed, 1, 600) == 0; ++sent) {
    ::send(socket.get(), &preface[sent], 1, MSG_NOSIGNAL);
  }
  CHECK(sent < preface.size());
}

TEST_CASE("a flood of strangers pushes out its own, and guests have a limit") {
  connection_limiter door({.strangers = 3, .guests = 1});
  std::vector<int> dismissed;
  const auto enter = [&](const char* host, int name) {
    return door.enter(host, [&dismissed, name] { dismissed.push_back(name); });
  };
  const auto honest = enter("a", 0);
  const auto first = enter("flood", 1);
  enter("flood", 2);
  enter("flood", 3);
  const auto last = enter("flood", 4);
  CHECK(dismissed == std::vector{1, 2});
  check_error(door.admit(first), errc::overloaded, "at once");
  must(door.admit(honest));
  check_error(door.admit(last), errc::overloaded, "limit of 1 connections");
  door.leave(honest, true);
  must(door.admit(enter("b", 5)));
}

TEST_CASE("a flood of refusals is logged ten at a time") {
  connection_limiter door({1, 1});
  const auto start = std::chrono::steady_clock::now();
  for (int count = 0; count < 25; ++count) {
    CHECK(door.report("no", start) == (count < 10 ? "no" : ""));
  }
  CHECK(door.report("no", start + 10s) == "no (after 15 that were not logged)");
}

TEST_CASE("a link says why it ended") {
  auto server = std::make_unique<echo_server>();
  const auto address = server->address;
  const caller client(address);
  client.check_echo();
  server.reset();
  check_error(client.heard->end(), errc::node_lost, address);
  check_error(caller(address).heard->end(), errc::unreachable, "Connection refused");
}

TEST_CASE("a channel pairs replies, forgets cancelled requests and fails the rest at its end") {
  auto [near, far] = make_local_link();
  const auto node = std::make_shared<recorder>();
  far->start(node);
  const auto asking = channel::open(near);
  std::vector<std::string> answers;
  const auto ask = [&](const std::string& name) {
    return asking->request(messages::list_cache{}, [&answers, name](messages::reply_body body) {
      const auto answer = reply_as<messages::done>(std::move(body));
      answers.push_back(name + (answer ? " done" : " " + answer.error().message));
    });
  };
  ask("first");
  const auto second = ask("second");
  const auto third = ask("third");
  asking->cancel(third);
  far->send(messages::reply{third, messages::done{}}, urgency::batched);
  far->send(messages::reply{second, messages::done{}}, urgency::batched);
  far->close({errc::node_lost, "lost"});
  ask("late");
  CHECK(answers == std::vector<std::string>{"second done", "first lost", "late lost"});
}

TEST_CASE("runtimes start and stop in a loop, and know their own threads") {
  for (int turn = 0; turn < 30; ++turn) {
    const auto system = runtime::start(2);
    const auto inbox = system->spawn();
    std::promise<bool> on_actor;
    std::promise<bool> on_broker;
    inbox->post([&] { on_actor.set_value(may_block()); });
    system->broker().tell([&](socket_broker&) { on_broker.set_value(may_block()); });
    CHECK_FALSE(on_actor.get_future().get());
    CHECK_FALSE(on_broker.get_future().get());
    inbox->close();
    inbox->post([] { FAIL_CHECK("a task ran after its actor had ended"); });
  }
}
