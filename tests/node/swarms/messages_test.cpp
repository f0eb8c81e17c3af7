// Messages to and between a swarm's actors, on nodes without grain types.

#include <gpubridge/testing.hpp>

#include "tests/node/swarms/bank.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE(
    "an actor exists from its first message, with its initial values, until it erases itself") {
  testing::cluster lab({.seed = 1});
  const bank own(lab.connect());
  CHECK(must(own.history.ask(5).get()) == 7);
  own.deposit.send(0, 3);
  own.deposit.send(UINT64_MAX, 4);
  own.deposit.send("ada", 5);
  own.pay.send(0, {UINT64_MAX, 10});
  own.flush();
  CHECK(own.balance_of(0) == -7);
  CHECK(own.balance_of(UINT64_MAX) == 14);
  CHECK(own.balance_of(std::string("ada")) == 5);
  CHECK(own.actors() == 4);
  CHECK(key_of("abc") == 0xba7816bf8f01cfea);

  own.close.send(0);
  own.close.send(77);
  own.flush();
  CHECK(own.actors() == 3);
  own.deposit.send(5, 1);
  own.close.send(5);
  own.deposit.send(5, 2);
  CHECK(own.balance_of(5) == 2);
  CHECK(own.balance_of(0) == 0);
}

TEST_CASE("one sender's messages keep their order, from a client and from an actor") {
  testing::cluster lab({.seed = 2});
  const bank own(lab.connect());
  constexpr std::uint32_t count = 40'000;
  std::vector<std::uint32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  own.note.send(key_list(count / 2, 1), std::span(values).first(count / 2));
  for (const auto value : std::span(values).subspan(count / 2)) {
    own.note.send(1, value);
    own.deposit.send(value, 1);
  }
  own.dictate.send(2, {3, 5000});
  own.dictate.send(2, {3, 60'000});
  own.flush();
  CHECK(must(own.history.ask(1).get()) == history_of(count));
  CHECK(must(own.history.ask(3).get()) == history_of(60'000, history_of(5000)));
  CHECK(own.balance_of(2) == 2);
}

TEST_CASE("the answers to a span come in the order of its keys") {
  testing::cluster lab({.seed = 3});
  const bank own(lab.connect());
  auto keys = keys_below(30'000);
  keys.insert(keys.end(), {4, 4});
  amounts given(keys.begin(), keys.end());
  auto expected = given;
  expected.end()[-2] = 8;
  expected.end()[-1] = 12;
  const bool is_equal = must(own.add.ask(keys, given).get()) == expected;
  CHECK(is_equal);
  CHECK(must(own.balance.ask(key_list()).get()).empty());
}

TEST_CASE("an answer waits for the disk only if a crash could undo it") {
  testing::cluster lab({.nodes = 1, .seed = 4});
  const bank own(lab.connect());
  own.deposit.send(1, 5);
  own.flush();
  lab.fill_disk(0);
  CHECK(own.balance_of(1) == 5);
  CHECK(must(own.add.ask(1, 1, answering::at_once).get()) == 6);
  check_error(own.balance.ask(1).get(), errc::io, "save");
  lab.free_disk(0);
  lab.advance(1min);
  own.flush();
  CHECK(own.balance_of(1) == 6);
}

TEST_CASE("a broadcast reaches every actor, in order with its sender's other messages") {
  testing::cluster lab({.seed = 5});
  const bank own(lab.connect(), {.partitions = 3});
  own.deposit.broadcast(100);
  constexpr std::size_t count = 700'000;
  own.deposit.send(keys_below(count), amounts(count, 1));
  own.close.send(9);
  own.deposit.broadcast(2);
  own.deposit.send(count, 1);
  own.flush();
  amounts expected(count + 1, 3);
  expected[9] = 0;
  expected[count] = 1;
  const bool is_equal = own.balances_below(count + 1) == expected;
  CHECK(is_equal);
}

TEST_CASE("a wrong name or type fails its own messages, and no others") {
  testing::cluster lab({.seed = 6});
  const bank own(lab.connect());
  own.all.handler<void(int)>("deposti").send(1, 1);
  own.deposit.send(1, 2);
  check_error(own.all.flush().get(), errc::unknown_method,
              "no handler 'deposti'; there are: deposit");
  own.all.handler<void(double)>("deposit").send(1, 1);
  check_error(own.all.flush().get(), errc::argument_mismatch, "takes i64, and was given f64");
  own.all.handler<void()>("pay").broadcast();
  check_error(own.all.flush().get(), errc::argument_mismatch, "a struct of 16 bytes");
  check_error(own.all.handler<int()>("balance").ask(1).get(), errc::argument_mismatch,
              "answers with i64, and was asked for i32");
  own.deposit.send(keys_below(3), amounts(2));
  check_error(own.all.flush().get(), errc::invalid_argument, "3 keys need as many messages");
  own.flush();
  CHECK(own.balance_of(1) == 2);
}

TEST_CASE("a source that is no swarm's is refused with the cause") {
  testing::cluster lab({.nodes = 1, .seed = 7});
  const auto client = lab.connect();
  const auto open = [&](const std::string& text, const swarm_options& options = {}) {
    return client.swarm("odd", source{text}, options).ready().get();
  };
  const std::string start = "struct s { int x; };\n__device__ void f(gpubridge::actor<s>& a) {}\n";
  check_error(open(start), errc::invalid_argument, "no GPUBRIDGE_SWARM");
  check_error(open(start + "oops;\nGPUBRIDGE_SWARM(s, f);"), errc::compile_failed, "kernel.cu(3)");
  check_error(open(start + "__device__ void g(gpubridge::actor<s>& a, int* p) {}\n"
                           "GPUBRIDGE_SWARM(s, f, g);"),
              errc::compile_failed, "cannot hold a pointer");
  check_error(open(start + "__device__ void g(gpubridge::actor<s>& a) { a.send<f>(1); }\n"
                           "GPUBRIDGE_SWARM(s, g);"),
              errc::compile_failed, "does not list this handler");
  check_error(open(start + "__device__ void g(s& a) {}\nGPUBRIDGE_SWARM(s, g);"),
              errc::compile_failed, "a handler takes a gpubridge::actor");
  check_error(open(start + "GPUBRIDGE_SWARM(s, f);", {.partitions = 257}), errc::limit_exceeded);
  const auto absent = client.swarm("odd");
  absent.handler<void()>("f").send(1);
  check_error(absent.flush().get(), errc::invalid_argument, "there is no swarm 'odd'");
  must(open("\xef\xbb\xbf" + start + "GPUBRIDGE_SWARM(s, f); // with no end of line"));
}

TEST_CASE("states, messages and answers may be any plain structs") {
  testing::cluster lab({.nodes = 2, .seed = 8});
  const auto own = lab.connect().swarm("shapes", source{R"(
    #include <array>
    #include <cuda_fp16.h>
    #define T 256
    namespace ns {
    enum class tone : short { low, high };
    struct state { float4 last; int seen[300]; std::array<char, 3> tag; __half h; bool flag; tone t; };
    struct packed { int bits : 3; };
    template <int Factor>
    __device__ float4 swap(gpubridge::actor<state>& self, const float4& given) {
      const auto before = self.state.last;
      self.state.last = {given.x * Factor, given.y, given.z, float(++self.state.seen[int(given.w)])};
      return before;
    }
    __device__ tone echo(gpubridge::actor<state>&, packed given) { return tone(given.bits); }
    }
    GPUBRIDGE_SWARM(ns::state, ns::swap<2>, ns::echo);)"});
  using quad = std::array<float, 4>;
  const auto swap = own.handler<quad(quad)>("ns::swap<2>");
  swap.send(1, {0, 0, 0, 299});
  swap.send(1, {1, 2, 3, 299});
  CHECK(must(swap.ask(1, quad()).get()) == quad{2, 2, 3, 2});
  const auto info = must(own.info().get());
  const std::vector<member_run> members{{dtype::f32, 0, 4},        {dtype::i32, 16, 300},
                                        {dtype::i8, 1216, 3},      {dtype::opaque, 1220, 2},
                                        {dtype::boolean, 1222, 1}, {dtype::i16, 1224, 1}};
  CHECK(info.state == value_layout{1232, members});
  CHECK(info.handlers.at(1).message == value_layout{4, {{dtype::opaque, 0, 4}}});
}

TEST_CASE("a swarm that is removed leaves nothing, and its handles say so") {
  testing::cluster lab({.seed = 9});
  const auto client = lab.connect();
  const bank old(client);
  old.deposit.send(keys_below(20'000), amounts(20'000, 1));
  old.flush();
  must(client.swarm("bank").remove().get());
  const bank anew(client, {.partitions = 2});
  CHECK(anew.balance_of(1) == 0);
  old.deposit.send(1, 1);
  check_error(old.all.flush().get(), errc::stale_handle, "has been removed");
  CHECK(anew.balance_of(1) == 0);
  CHECK(anew.actors() == 1);
}

} // namespace
} // namespace gpubridge::test
