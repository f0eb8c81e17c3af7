#include <cstring>
#include <future>
#include <set>

#include "cluster/peers.hpp"
#include "cluster/runtime/timers.hpp"
#include "cluster/transport/frame_guard.hpp"
#include "cluster/transport/sockets.hpp"
#include "tests/support/check.hpp"

using namespace gpubridge;
using namespace gpubridge::net;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

std::span<const std::byte> raw(std::string_view text) {
  return std::as_bytes(std::span(text));
}

bytes blob(std::string_view text) {
  return {raw(text).begin(), raw(text).end()};
}

std::string framed(std::string_view content) {
  std::string length(4, '\0');
  const auto size = static_cast<std::uint32_t>(content.size());
  std::memcpy(length.data(), &size, sizeof size);
  return length + std::string(content);
}

} // namespace

TEST_CASE("the frame guard gives the same frames however the stream is cut") {
  const std::vector<bytes> sent{blob("one"), blob(std::string(700, 'x')), blob("3")};
  const auto stream = std::string(preface) + framed("one") + framed("") +
                      framed(std::string(700, 'x')) + framed("3");
  for (const std::size_t piece : {1, 2, 3, 5, 64, 4096}) {
    frame_guard guard(700);
    std::vector<bytes> seen;
    for (std::size_t at = 0; at < stream.size(); at += piece) {
      for (const auto& frame : must(guard.admit(raw(std::string_view(stream).substr(at, piece))))) {
        seen.emplace_back(frame.span().begin(), frame.span().end());
      }
    }
    CHECK(seen == sent);
  }
}

TEST_CASE("the frame guard names what it refuses") {
  check_error(frame_guard(64).admit(raw("GET / HTTP/1.1\r\n")), errc::protocol, "does not speak");
  check_error(frame_guard(64).admit(raw("gpubrdg\x07")), errc::protocol, "version 7");
  check_error(frame_guard(64).admit(raw(std::string(preface) + "\xff\xff\xff\xff")),
              errc::limit_exceeded, "4294967295 bytes is over the limit message_bytes of 64");
}

TEST_CASE("addresses") {
  CHECK(must(parse_endpoint("node-1:7400")).port == 7400);
  CHECK(must(parse_endpoint("[::1]:80")).host == "::1");
  CHECK(to_string(endpoint{"::1", 80}) == "[::1]:80");
  for (const auto* bad : {"", "host", ":80", "host:", "host:65536", "host:-1", "host:80x"}) {
    check_error(parse_endpoint(bad), errc::invalid_argument, "HOST:PORT");
  }
}

TEST_CASE("listening keeps to loopback, and moves past a taken port only when it may") {
  check_error(listen_on("0.0.0.0:0", 0, false), errc::invalid_argument, "--insecure");
  const auto first = must(listen_on("127.0.0.1:0", 0, false));
  check_error(listen_on(first.address, 0, false), errc::io, "in use");
  const auto second = must(listen_on(first.address, 65535, false));
  CHECK(must(parse_endpoint(second.address)).port > must(parse_endpoint(first.address)).port);
}

TEST_CASE("keys spread over the members, and only a leaver's own move") {
  std::vector<node_info> members(4);
  for (std::size_t index = 0; index < members.size(); ++index) {
    members[index].incarnation = 1000 + index;
  }
  const std::vector<node_info> fewer(members.rbegin(), members.rend() - 1);
  std::set<std::uint64_t> homes;
  for (int number = 0; number < 200; ++number) {
    const auto key = std::to_string(number);
    const auto home = home_of(key, members).incarnation;
    homes.insert(home);
    if (home != members.front().incarnation) {
      CHECK(home_of(key, fewer).incarnation == home);
    }
  }
  CHECK(homes.size() == members.size());
}

TEST_CASE("timers run in the order of their times, unless cancelled") {
  std::string order;
  std::promise<bool> finished;
  // Started from a timer, so that none can run before all are set.
  start_timer(0ms, [&] {
    start_timer(400ms, [&] { finished.set_value(may_block()); });
    start_timer(200ms, [&] { order += 'b'; });
    cancel_timer(start_timer(1ms, [&] { order += 'x'; }));
    start_timer(0ms, [&] { order += 'a'; });
  });
  CHECK_FALSE(finished.get_future().get());
  CHECK(order == "ab");
  CHECK(may_block());
}
