#include <algorithm>
#include <thread>

#include "cluster/transport/tls/cipher.hpp"
#include "os/files.hpp"
#include "tests/cluster/echo.hpp"

namespace gpubridge::test {

namespace {

using namespace std::chrono_literals;
using namespace net::tls;
namespace fs = std::filesystem;

std::string text_of(const fs::path& file) {
  return must(os::read_file(file, 1 << 20));
}

result<void> end_of_call(const net::shared_credentials& node,
                         const net::shared_credentials& client) {
  const echo_server server(link_patience, node);
  const caller asking(server.address, link_patience, client);
  asking.wire->send(messages::hello{1}, net::urgency::immediate);
  return asking.heard->end();
}

/// Two ends in memory, which have shaken hands.
struct conversation : certificates {
  conversation() {
    for (int turn = 0; turn < 2; ++turn) {
      must(pass(client, node));
      must(pass(node, client));
    }
    REQUIRE(node.is_established());
  }

  static result<std::string> open(cipher& to, std::span<const std::byte> records) {
    std::string text;
    for (std::array<char, 100> plain{};;) {
      const auto count = to.decrypt(records, std::as_writable_bytes(std::span(plain)));
      if (!count || *count == 0) {
        return count.map([&](std::size_t) { return text; });
      }
      text.append(plain.data(), *count);
    }
  }

  result<std::string> pass(cipher& from, cipher& to) {
    from.take_output(wire);
    return open(to, wire);
  }

  void say(std::string_view text) { client.encrypt(std::as_bytes(std::span(text))); }

  cipher client{of(holder::client), "anywhere"};
  cipher node{of(holder::node), ""};
  bytes wire;
};

TEST_CASE_FIXTURE(conversation, "TLS hides what is said, and takes it a byte at a time") {
  CHECK(client.peer_is_node());
  CHECK_FALSE(node.peer_is_node());
  const std::string secret(1000, 's');
  say(secret);
  client.take_output(wire);
  CHECK(std::ranges::search_n(wire, 8, std::byte{'s'}).empty());
  std::string heard;
  for (const auto& each : wire) {
    heard += must(open(node, {&each, 1}));
  }
  CHECK(heard == secret);
}

TEST_CASE_FIXTURE(conversation, "an altered record ends the conversation") {
  say("launch");
  client.take_output(wire);
  wire[8] ^= std::byte{1};
  check_error(open(node, wire), errc::not_trusted, "bad record mac");
}

TEST_CASE_FIXTURE(conversation, "keys change before they wear out, and nothing is lost") {
  say("x");
  client.take_output(wire);
  must(open(node, wire));
  const auto record_bytes = wire.size();
  constexpr std::size_t count = 300'000;
  for (std::size_t sent = 0; sent < count; ++sent) {
    say("x");
  }
  CHECK(must(pass(client, node)) == std::string(count, 'x'));
  CHECK(wire.size() > count * record_bytes);
}

TEST_CASE("each side says that the other has TLS, or lacks it") {
  const certificates made;
  check_error(end_of_call(made.of(holder::node), nullptr), errc::not_trusted, "give --tls-dir");
  check_error(end_of_call(nullptr, made.of(holder::client)), errc::not_trusted,
              "does not speak TLS");
}

TEST_CASE("a foreign certificate is refused, by either side") {
  const certificates ours;
  const certificates theirs;
  check_error(end_of_call(theirs.of(holder::node), ours.of(holder::client)), errc::not_trusted,
              "its certificate is signed by a foreign authority, /CN=gpubridge authority");
  theirs.write("ca.pem", text_of(theirs.path() / "ca.pem") + text_of(ours.path() / "ca.pem"));
  check_error(end_of_call(ours.of(holder::node), theirs.of(holder::client)), errc::not_trusted,
              "refuses this side's certificate as signed by a foreign authority");
  // Two authorities in ca.pem are how one is replaced.
  const echo_server server(link_patience, theirs.of(holder::node));
  ours.write("ca.pem", text_of(theirs.path() / "ca.pem"));
  caller(server.address, link_patience, ours.of(holder::client)).check_echo();
}

TEST_CASE("an expired certificate is refused, by either side and at the start") {
  const certificates made;
  const auto node = made.of(holder::node);
  const auto client = made.of(holder::client);
  for (const auto* file : {"node.pem", "node.key", "client.pem", "client.key"}) {
    fs::remove(made.path() / file);
  }
  must(issue_certificates(made.path(), {.lifetime = 3s}));
  const auto brief_node = made.of(holder::node);
  const auto brief_client = made.of(holder::client);
  std::this_thread::sleep_for(brief_client->time_left() + 2100ms);
  check_error(end_of_call(brief_node, client), errc::not_trusted, "its certificate expired at 20");
  check_error(end_of_call(node, brief_client), errc::not_trusted,
              "this side's certificate as expired");
  check_error(credentials::load(made.path(), holder::node), errc::not_trusted,
              "node.pem expired at 20");
}

TEST_CASE("a node's certificate counts only at the hosts that it names") {
  const certificates there({.hosts = {"10.1.2.3", "::1", "*.gpu.example"}});
  const auto node = there.of(holder::node);
  check_error(end_of_call(node, there.of(holder::client)), errc::not_trusted,
              "not made out to 127.0.0.1");
  for (const auto* host : {"10.1.2.3", "::1", "a.gpu.example"}) {
    must(node->check_serves_at(host));
  }
  check_error(node->check_serves_at("gpu.example"), errc::not_trusted,
              "not made out to gpu.example");
  check_error(issue_certificates(there.path() / "x", {.hosts = {"a,DNS:b"}}),
              errc::invalid_argument);
}

TEST_CASE("a client's certificate neither serves nor sends what passes between nodes") {
  const certificates made;
  check_error(end_of_call(made.of(holder::client), made.of(holder::client)), errc::not_trusted,
              "not made for this use");
  const echo_server server(link_patience, made.of(holder::node));
  const messages::request write{1, messages::transaction{}};
  const caller node(server.address, link_patience, made.of(holder::node));
  node.wire->send(write, net::urgency::immediate);
  CHECK(std::get<messages::request>(node.heard->next()).id == 1);
  const caller client(server.address, link_patience, made.of(holder::client));
  client.check_echo();
  client.wire->send(write, net::urgency::immediate);
  check_error(client.heard->end(), errc::not_trusted, "what only nodes send");
}

TEST_CASE("the frame guard stands behind TLS, and garbage before it stops no one") {
  const certificates made;
  const echo_server server(link_patience, made.of(holder::node));
  const caller client(server.address, link_patience, made.of(holder::client));
  CHECK(is_hung_up_on(server.address, "GET / HTTP/1.1\r\n\r\n"));
  CHECK(is_hung_up_on(server.address, "\x16\x03\x01\xff\xff" + std::string(100, 'x')));
  client.check_echo();
  client.wire->send(messages::read_data{1, shared_bytes(bytes(1 << 20U))}, net::urgency::immediate);
  check_error(client.heard->end(), errc::limit_exceeded, "message_bytes");
}

TEST_CASE_FIXTURE(certificates, "a bad file of the folder is named") {
  const auto load = [&] { return credentials::load(path(), holder::node); };
  const auto certificate = text_of(path() / "node.pem");
  SUBCASE("another's key") {
    write("node.key", text_of(path() / "client.key"));
    check_error(load(), errc::not_trusted, "node.key is not the key of");
    write("node.pem", text_of(path() / "client.pem"));
    check_error(load(), errc::not_trusted, "node.pem is not a node's");
  }
  SUBCASE("missing") {
    fs::remove(path() / "ca.pem");
    check_error(load(), errc::io, "ca.pem: No such file");
  }
  SUBCASE("damaged") {
    write("node.key", "");
    check_error(load(), errc::corrupt, "node.key holds no private key");
    write("node.pem", certificate.substr(0, certificate.size() / 2));
    check_error(load(), errc::corrupt, "node.pem holds a damaged certificate");
    write("node.pem", "text");
    check_error(load(), errc::corrupt, "node.pem holds no certificate");
  }
  SUBCASE("foreign") {
    write("ca.pem", text_of(certificates().path() / "ca.pem"));
    check_error(load(), errc::not_trusted, "node.pem is signed by a foreign authority");
  }
}

} // namespace

} // namespace gpubridge::test
