#include <set>

#include "tests/node/grains/subject.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using names = std::vector<std::string>;

TEST_CASE_FIXTURE(grain_nodes, "a grain exists once for each key, from its first call") {
  std::optional<cluster> client;
  SUBCASE("embedded") {
    client = embedded(embedding());
  }
  SUBCASE("remote") {
    client = connect();
  }
  const auto odd_key = "a/b '\"\0\xff%"s;
  const auto grain = client->grain<subject>(odd_key);
  CHECK(seen->count("activate " + odd_key) == 0);
  CHECK(must(grain.call<&subject::add>(2).get()) == 2);
  CHECK(must(client->grain<subject>(odd_key).call<&subject::add>(3).get()) == 5);
  CHECK(must(client->grain<subject>("").call<&subject::add>(1).get()) == 1);
  CHECK(seen->count("activate " + odd_key) == 1);
  const point given{-4, std::vector(100, 0.1)};
  CHECK(must(grain.call<&subject::echo>(given, odd_key).get()) == given);
  CHECK(must(grain.call<&subject::remember>("").get()) == odd_key);
}

TEST_CASE_FIXTURE(grain_nodes,
                  "callers on every node reach one activation, which runs one call at a time") {
  add([](auto& wanted) { wanted.resources.grains.clear(); });
  add();
  add();
  std::vector<future<std::int64_t>> sums;
  const std::vector clients{nodes.connect(0), nodes.connect(1), nodes.connect(2)};
  for (int round = 0; round < 100; ++round) {
    for (const auto& client : clients) {
      sums.push_back(client.grain<subject>("k").call<&subject::add_slowly>(1));
    }
  }
  const auto all = must(when_all(std::move(sums)).get());
  CHECK(std::set(all.begin(), all.end()).size() == 300);
  CHECK(seen->count("activate k") == 1);

  std::set<std::string> homes;
  for (int key = 0; key < 20; ++key) {
    homes.insert(must(clients[0].grain<subject>(std::to_string(key)).call<&subject::node>().get()));
  }
  CHECK(homes == std::set{nodes.address(1), nodes.address(2)});
}

TEST_CASE_FIXTURE(grain_nodes, "a bad call fails alone, with its cause") {
  add([](auto& wanted) { wanted.resources.limits.message_bytes = 1 << 20; });
  const auto client = connect();
  const auto grain = client.grain<subject>("k");
  const auto call = [&](const char* method, const auto&... arguments) {
    return grain.call_by_name(method, must(cbor_arguments(arguments...))).get();
  };
  must(call("add", 1));
  const auto thrown = call("fail_by", "exception");
  check_error(thrown, errc::threw, "fail_by: on purpose");
  CHECK(thrown.error().origin == "subject/k at " + nodes.address(0));
  CHECK(thrown.error().work == outcome::unknown);
  check_error(call("fail_by", "integer"), errc::threw, "no std::exception");
  check_error(call("fail_by", "result"), errc::io, "by its result");
  check_error(call("subtract", 1), errc::unknown_method,
              "no method 'subtract'; it has: add, add_slowly");
  check_error(call("add"), errc::argument_mismatch, "add: the method takes 1 argument, but got 0");
  check_error(call("echo", point(), 5), errc::argument_mismatch, "argument 2 does not fit");
  CHECK(call("add", "one").error().work == outcome::not_run);
  check_error(call("add", nlohmann::json::parse(std::string(129, '[') + std::string(129, ']'))),
              errc::limit_exceeded, "json_depth of 128");
  check_error(call("remember", std::string(1 << 20, 'x')), errc::limit_exceeded,
              "message_bytes of 1048576");
  check_error(grain.call_by_name("add", {}).get(), errc::argument_mismatch, "end of input");
  check_error(client.grain("object", "k").call_by_name("add", {}).get(), errc::unknown_type,
              "type 'object'; there are: gpubridge.compiler, subject");
  check_error(client.grain("a/b", "k").call_by_name("add", {}).get(), errc::invalid_argument,
              "no slash");
  check_error(client.grain<subject>(std::string(2000, 'k')).call<&subject::add>(1).get(),
              errc::limit_exceeded, "1024");
  check_error(client.grain<subject>("stillborn").call<&subject::add>(1).get(), errc::threw,
              "cannot activate subject/stillborn: no breath");
  CHECK(must(grain.call<&subject::add>(1).get()) == 2);
  CHECK(seen->count("activate k") == 1);
}

TEST_CASE_FIXTURE(grain_nodes, "one-way calls keep their order through a full inbox and moves") {
  const auto small_inbox = [](auto& wanted) { wanted.resources.limits.waiting_calls = 300; };
  add(small_inbox);
  add(small_inbox);
  const auto grain = connect().grain<subject>("k");
  for (int number = 0; number < 20'000; ++number) {
    grain.send<&subject::expect>(number);
    if (number % 2000 == 0) {
      grain.send<&subject::leave>();
    }
  }
  must(grain.flush().get());
  CHECK(must(grain.call<&subject::add>(0).get()) == 20'000);
  CHECK(seen->count("activate k") == 11);

  grain.send<&subject::fail_by>("exception");
  check_error(grain.flush().get(), errc::threw, "on purpose");
  must(grain.flush().get());
}

TEST_CASE_FIXTURE(grain_nodes, "a span takes the calls that wait, each with its own answer") {
  const auto grain = connect().grain<subject>("k");
  auto held = grain.call<&subject::hold>();
  std::vector<future<std::size_t>> spans;
  spans.reserve(6);
  for (int call = 0; call < 5; ++call) {
    spans.push_back(grain.call<&subject::add_all>(10));
  }
  auto misfit = grain.call_by_name("add_all", must(cbor_arguments("ten")));
  auto between = grain.call<&subject::add>(0);
  spans.push_back(grain.call<&subject::add_all>(10));
  // Once this is refused, the node has all the calls before it.
  check_error(grain.call_by_name("none", {}).get(), errc::unknown_method);
  seen->release();
  CHECK(must(when_all(std::move(spans)).get()) == std::vector<std::size_t>{5, 5, 5, 5, 5, 1});
  check_error(misfit.get(), errc::argument_mismatch, "argument 1");
  CHECK(must(between.get()) == 50);
}

TEST_CASE_FIXTURE(grain_nodes,
                  "a call beyond the limit is refused, and a cancelled one does not run") {
  add([](auto& wanted) { wanted.resources.limits.waiting_calls = 2; });
  const auto grain = connect().grain<subject>("k");
  auto held = grain.call<&subject::hold>();
  seen->await("hold k");
  auto cancelled = grain.call<&subject::add>(1);
  auto kept = grain.call<&subject::add>(10);
  check_error(grain.call<&subject::add>(100).get(), errc::overloaded, "waiting_calls of 2");
  cancelled.cancel();
  auto last = grain.call<&subject::add>(1000);
  check_error(grain.call_by_name("none", {}).get(), errc::unknown_method);
  seen->release();
  CHECK(must(last.get()) == 1010);
}

TEST_CASE_FIXTURE(grain_nodes, "stateless workers take calls side by side, on the caller's node") {
  add();
  add();
  for (const std::size_t index : {0U, 1U}) {
    const grain_ref<subject> worker(nodes.connect(index).grain("worker", "any"));
    CHECK(must(worker.call<&subject::node>().get()) == nodes.address(index));
  }
  const grain_ref<subject> worker(connect().grain("worker", ""));
  check_error(worker.call<&subject::save>().get(), errc::unsupported, "stateless worker");
  std::vector<future<void>> held;
  held.reserve(5);
  for (int call = 0; call < 5; ++call) {
    held.push_back(worker.call<&subject::hold>());
  }
  seen->await("hold ", 3);
  check_error(worker.call_by_name("none", {}).get(), errc::unknown_method);
  CHECK(seen->count("hold ") == 3);
  seen->release();
  must(when_all(std::move(held)).get());
}

TEST_CASE_FIXTURE(grain_nodes, "the compiler pool is a stateless worker") {
  const auto compiler = connect().grain("gpubridge.compiler", "");
  const auto compile = [&](const char* text) {
    return compiler.call_by_name("compile", must(cbor_arguments(text, "sm_90")))
        .get()
        .and_then(from_cbor<nlohmann::json>);
  };
  CHECK(must(compile("__global__ void k() {}")).at("kernels") == names{"k"});
  CHECK(must(compile("__global__ void k() {}")).at("cache") == "memory");
  check_error(compile("__global__ void k() { oops }"), errc::compile_failed, "oops");
}

TEST_CASE_FIXTURE(grain_nodes,
                  "calls wait for a type's node, and a client finds any member that is left") {
  add([](auto& wanted) { wanted.resources.grains.clear(); });
  add();
  const auto client = gpubridge::connect(nodes.address(1), {.grain_patience = 2min});
  const auto grain = client.grain<subject>("k");
  CHECK(must(grain.call<&subject::add>(1).get()) == 1);
  nodes.stop(1);
  check_error(gpubridge::connect(nodes.address(0), {.grain_patience = 50ms})
                  .grain<subject>("k")
                  .call<&subject::add>(1)
                  .get(),
              errc::unavailable, "no node that has the grain type subject is running");
  auto waiting = grain.call<&subject::add>(1);
  nodes.stop(0);
  nodes.restart(0);
  add([&](auto& wanted) { wanted.join = nodes.address(0); });
  CHECK(must(waiting.get()) == 2);
}

TEST_CASE_FIXTURE(grain_nodes, "a grain goes where its data is, and nowhere if no device fits") {
  SUBCASE("data") {
    add();
    add();
    const auto client = connect();
    for (int key = 0; key < 10; ++key) {
      const auto grain = client.grain<subject>(std::to_string(key));
      grain.place_near(client.device({.node = nodes.address(1)}));
      CHECK(must(grain.call<&subject::node>().get()) == nodes.address(1));
    }
  }
  SUBCASE("needs") {
    options.needs.min_compute_capability = 90;
    check_error(connect().grain<subject>("k").call<&subject::add>(1).get(), errc::no_device,
                "lacks compute capability 9.0");
  }
  SUBCASE("two types of one name") {
    check_error(embedded({.grains = {types()[0], types()[0]}}).ready().get(),
                errc::invalid_argument, "two grain types are named subject");
  }
}

} // namespace
} // namespace gpubridge::test
