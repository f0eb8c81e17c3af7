#include <gpubridge/caf/typed.hpp>

#include "tests/node/api/nodes.hpp"
#include "tests/support/application.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;
namespace typed = msg::typed;

namespace {

struct adder {
  int add(int amount) { return total += amount; }

  int total = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(adder, total)
GPUBRIDGE_GRAIN(adder, "adder", add);

/// Actors on one CAF node, which another reaches by their types.
struct typed_across_caf {
  typed_across_caf() = default;
  typed_across_caf(const typed_across_caf&) = delete;
  typed_across_caf& operator=(const typed_across_caf&) = delete;
  ~typed_across_caf() {
    for (const auto& each : served) {
      caf::anon_send_exit(each, caf::exit_reason::user_shutdown);
    }
  }

  template <class Handle>
  Handle reach(const Handle& local) {
    served.push_back(caf::actor_cast<caf::actor>(local));
    const auto port = server.system.middleman().publish(local, 0, "127.0.0.1");
    REQUIRE(port);
    const auto remote = client.system.middleman().remote_actor<Handle>("127.0.0.1", *port);
    REQUIRE(remote);
    return *remote;
  }

  const cluster devices = embedded({.grains = {host<adder>()}, .in_memory = true});
  application server;
  application client;
  std::vector<caf::actor> served;
};

} // namespace

TEST_CASE_FIXTURE(typed_across_caf, "each typed handle gives the replies that its type promises") {
  const source twice{"__global__ void twice(int* x) { x[threadIdx.x] *= 2; }"};
  const auto compiler = reach(typed::spawn_compiler(server.system, devices));
  CHECK(client.ask<msg::built>(compiler, msg::build{twice}).code.kernels.at(0).name == "twice");

  const auto device = reach(typed::spawn_device(server.system, devices));
  const auto kernel = client.ask<msg::kernel_handle>(device, msg::compile{twice, "twice"});
  const auto x = client.ask<msg::buffer_handle>(device, msg::upload{msg::data::of<int>({1, 2})});
  client.ask<msg::done>(device, msg::write{x, 4, msg::data::of<int>({5})});
  client.ask<msg::done>(device, msg::launch{kernel, {.block = {2}}, {x}});
  const auto claim = client.ask<msg::claim>(device, msg::share{x});
  const auto again = client.ask<msg::buffer_handle>(device, msg::adopt{claim});
  client.ask<msg::done>(device, msg::release{x.id});
  client.ask<msg::done>(device, msg::new_queue{});
  CHECK(client.ask<msg::data>(device, msg::download{again}).as<int>() == std::vector{2, 10});
  CHECK(client.ask<msg::buffer_handle>(device, msg::allocate{dtype::i32, 3}).size_bytes == 12);

  const auto grain = reach(typed::spawn_grain(server.system, devices.grain<adder>("a")));
  client.ask<msg::answer>(grain, typed::call_of<adder, &adder::add>(3));
  const auto reply = client.ask<msg::answer>(grain, typed::call_of<adder, &adder::add>(4));
  CHECK(must(typed::value_of<adder, &adder::add>(reply)) == 7);

  std::vector<int> heard;
  const auto stream = pipeline<int>(devices).into(
      [&](const auto& values) { heard.insert(heard.end(), values.begin(), values.end()); });
  const auto feed = reach(typed::spawn_feed(server.system, stream));
  client.ask<msg::done>(feed, msg::items{msg::data::of<int>({8, 9})});
  client.ask<msg::done>(feed, msg::items{});
  CHECK(heard == std::vector{8, 9});
}

TEST_CASE_FIXTURE(typed_across_caf, "a swarm takes plain messages in their order") {
  const auto swarm = reach(typed::spawn_swarm(server.system, devices.swarm("s", source{R"(
    struct total { double value; };
    __device__ double scale(gpubridge::actor<total>& self, float by) { return self.state.value *= by; }
    __device__ void bump(gpubridge::actor<total>& self) { ++self.state.value; }
    GPUBRIDGE_SWARM(total, scale, bump);)"})));
  client.ask<msg::done>(swarm, msg::tell{"bump", {1, 2, 2}});
  client.ask<msg::done>(swarm, msg::tell{"scale", {1, 2}, msg::data::of<float>({3, 5})});
  client.ask<msg::done>(swarm, msg::broadcast{"bump"});
  client.ask<msg::done>(swarm, msg::flush{});
  const msg::ask halve{"scale", {2, 1}, msg::data::of<float>({0.5, 0.5}), value_type_of<double>()};
  CHECK(client.ask<msg::data>(swarm, halve).as<double>() == std::vector{5.5, 2.0});

  const auto flush = [&] {
    return application::request<msg::done>(client.self, swarm, msg::flush{});
  };
  client.ask<msg::done>(swarm, msg::tell{"scale", {1}, msg::data::of<int>({1})});
  check_error(flush(), errc::argument_mismatch, "takes f32, and was given i32");
  client.ask<msg::done>(swarm, msg::tell{"scale", {1, 2, 3}, msg::data::of<float>({1, 2})});
  check_error(flush(), errc::invalid_argument, "3 keys need as many messages");
}

TEST_CASE_FIXTURE(typed_across_caf, "a typed actor is not reached as one of another type") {
  const auto device = typed::spawn_device(server.system, devices);
  served.push_back(caf::actor_cast<caf::actor>(device));
  const auto port = server.system.middleman().publish(device, 0, "127.0.0.1");
  REQUIRE(port);
  CHECK_FALSE(client.system.middleman().remote_actor<typed::grain>("127.0.0.1", *port));
}
