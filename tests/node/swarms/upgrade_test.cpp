#include <gpubridge/testing.hpp>

#include "actors/swarms/member_names.hpp"
#include "tests/node/swarms/bank.hpp"

namespace gpubridge::test {
namespace {

source counter_source(const std::string& state, const std::string& rest = {}) {
  return {"struct counter " + state + R"(;
    __device__ void tick(gpubridge::actor<counter>& self) { ++self.state.ticks; }
    __device__ double read(gpubridge::actor<counter>& self) { return self.state.ticks * self.state.scale; }
    GPUBRIDGE_SWARM(counter, tick, read);
    )" + rest};
}

TEST_CASE("new source replaces the handlers under load, and each message runs once") {
  testing::cluster lab({.seed = 1});
  const bank own(lab.connect());
  own.deposit.send(0, 0);
  own.flush();
  constexpr int count = 400;
  auto sending = lab.spawn([&] {
    for (int round = 0; round < count; ++round) {
      own.deposit.send(keys_below(50), amounts(50, 1));
      lab.advance(std::chrono::milliseconds(5));
    }
  });
  const bank newer(lab.connect(), {}, {"BONUS=1000"});
  must(newer.all.ready().get());
  must(sending.get());
  own.flush();
  for (const auto balance : own.balances_below(50)) {
    CHECK(balance % 1000 == count);
    CHECK(balance / 1000 > 0);
    CHECK(balance / 1000 < count);
  }
}

TEST_CASE("a changed state needs a migration, and a refused source changes nothing") {
  testing::cluster lab({.seed = 2});
  const auto client = lab.connect();
  const auto own = client.swarm("counters", counter_source("{ int ticks; int scale = 2; }"));
  const auto tick = own.handler<void()>("tick");
  const auto read = own.handler<double()>("read");
  const auto keys = keys_below(50'000);
  for (const std::size_t count : {50'000, 1000, 10}) { // A chain of pieces.
    tick.send(std::span(keys).first(count));
    must(own.flush().get());
  }
  const auto check_all = [&](double scale) {
    std::vector expected(10, 3 * scale);
    expected.resize(1000, 2 * scale);
    expected.resize(keys.size(), scale);
    const bool is_equal = must(read.ask(keys).get()) == expected;
    CHECK(is_equal);
  };
  const auto replace = [&](source code, const swarm_options& options = {}) {
    return client.swarm("counters", std::move(code), options).ready().get();
  };
  const std::string wider = "{ double scale; long long ticks; char more[40]; }";
  const auto migration = [](const std::string& former, const std::string& body) {
    return "struct former " + former + ";\n__device__ counter up(const former& old) {" + body +
           "}\nGPUBRIDGE_MIGRATION(up);";
  };
  const std::string convert = "return {old.scale * 1.5, old.ticks};";
  check_error(replace(counter_source(wider)), errc::argument_mismatch,
              "give it a GPUBRIDGE_MIGRATION");
  check_error(replace(counter_source("{ int scale; int ticks; }")), errc::argument_mismatch,
              "is {ticks scale} in 8 bytes (2 of i32), and the new source has {scale ticks}");
  check_error(replace(counter_source("{ float ticks; int scale; }")), errc::argument_mismatch);
  check_error(replace(counter_source(wider, migration("{ int scale, ticks; }", convert))),
              errc::argument_mismatch, "its migration takes {scale ticks}");
  check_error(replace(counter_source(
                  wider, migration("{ int ticks, scale; }", "assert(old.ticks != 3);" + convert))),
              errc::kernel_fault, "has failed: the assertion `old.ticks != 3`");
  check_error(replace(counter_source("{ int ticks; int scale; } oops oops")), errc::compile_failed);
  check_error(replace(counter_source("{ int ticks; int scale; }"), {.partitions = 2}),
              errc::invalid_argument, "has 16 partitions");
  check_all(2);

  const auto second = counter_source(wider, migration("{ int ticks, scale; }", convert));
  must(replace(second));
  check_all(3);
  lab.kill(1);
  check_all(3);
  must(replace(counter_source(wider, migration("{ int ticks, scale; }", convert) + "// again")));
  check_all(3);
}

TEST_CASE("the names of a state's members are read from its source") {
  const auto names_in = [](const std::string& text) {
    const source code{text};
    return actors::swarms::member_names(actors::swarms::tokens_of(code), "s");
  };
  CHECK(names_in(
            "struct s; struct t { int z; }; struct s { int a, b[N]{1, 2}; float c = f(1, d); };") ==
        "a b c");
  CHECK(names_in(
            "struct alignas(16) s final { // int no;\n static constexpr int k = 3; using u = int;"
            " __device__ int f() const { int v; return a; } s& operator=(int);"
            " alignas(8) unsigned long long a; };") == "a");
  CHECK(names_in("struct p { int x, y; }; typedef struct { p at; struct { int q; } in; } s;") ==
        "at{x y} in{q}");
  CHECK(names_in("struct s { s* next; };").starts_with("next"));
  CHECK(names_in("using s = int; struct s {").empty());
}

} // namespace
} // namespace gpubridge::test
