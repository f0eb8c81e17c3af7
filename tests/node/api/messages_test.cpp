#include <bit>

#include <gpubridge/caf/messages.hpp>
#include <gpubridge/cbor.hpp>

#include "tests/node/api/nodes.hpp"
#include "tests/support/application.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

/// A device actor on one CAF node, and its handle on another.
struct across_caf {
  across_caf() { reach(local); }

  void reach(const caf::actor& served) {
    const auto port = server.system.middleman().publish(served, 0, "127.0.0.1");
    REQUIRE(port);
    device = *client.system.middleman().remote_actor("127.0.0.1", *port);
  }

  across_caf(const across_caf&) = delete;
  across_caf& operator=(const across_caf&) = delete;
  ~across_caf() { caf::anon_send_exit(local, caf::exit_reason::user_shutdown); }

  template <class Reply, class Request>
  result<Reply> ask(const caf::scoped_actor& sender, Request request) const {
    return application::request<Reply>(sender, device, std::move(request));
  }

  test_nodes nodes{1};
  cluster devices = nodes.connect();
  application server;
  application client;
  caf::actor local = msg::spawn_device(server.system, devices);
  caf::actor device;
  caf::scoped_actor self{client.system};
};

const source put{"template <class T> __global__ void put(T* out, T value) { *out = value; }"};

} // namespace

TEST_CASE_FIXTURE(across_caf, "floats cross CAF's own wire bit for bit, as data and as arguments") {
  const auto kernel = must(ask<msg::kernel_handle>(self, msg::compile{put, "put<float>"}));
  CHECK(kernel.info.metadata.extended.parameters.size() == 2);
  for (const std::uint32_t bits : {0x7f800000U, 0x7fa12345U, 0x80000000U, 0x00000001U}) {
    const auto value = std::bit_cast<float>(bits);
    const auto x =
        must(ask<msg::buffer_handle>(self, msg::upload{msg::data::of<float>({1, value, 1, 1})}));
    must(ask<msg::done>(self, msg::launch{kernel, over(1), {x, value}}));
    must(ask<msg::done>(self, msg::write{x, 8, msg::data::of<float>({value})}));
    CHECK(must(ask<msg::data>(self, msg::download{x, 0, 12})).as<std::uint32_t>() ==
          std::vector{bits, bits, bits});
  }
}

TEST_CASE_FIXTURE(across_caf,
                  "a buffer is its maker's until it is shared, and goes with its last owner") {
  const auto own_bytes = [&] { return must(devices.device().memory().get()).own_bytes; };
  {
    const caf::scoped_actor taker{client.system};
    msg::buffer_handle adopted;
    {
      const caf::scoped_actor giver{client.system};
      must(ask<msg::buffer_handle>(giver, msg::allocate{dtype::u8, 1000}));
      const auto x = must(ask<msg::buffer_handle>(giver, msg::upload{msg::data::of<int>({4, 5})}));
      check_error(ask<msg::data>(taker, msg::download{x}), errc::stale_handle, "share and adopt");
      adopted = must(
          ask<msg::buffer_handle>(taker, msg::adopt{must(ask<msg::claim>(giver, msg::share{x}))}));
      CHECK(own_bytes() == 1008);
    }
    eventually([&] { return own_bytes() == 8; });
    CHECK(must(ask<msg::data>(taker, msg::download{adopted})).as<int>() == std::vector{4, 5});
    must(ask<msg::done>(taker, msg::release{adopted.id}));
    check_error(ask<msg::data>(taker, msg::download{adopted}), errc::stale_handle, "released");
  }
  eventually([&] { return own_bytes() == 0; });
}

TEST_CASE_FIXTURE(across_caf,
                  "a failure holds for its sender alone, until that opens a new queue") {
  check_error(ask<msg::kernel_handle>(self, msg::compile{{"oops"}, "k"}), errc::compile_failed,
              "kernel.cu(1)");
  const auto kernel = must(ask<msg::kernel_handle>(self, msg::compile{put, "put<float>"}));
  const auto x = must(ask<msg::buffer_handle>(self, msg::allocate{dtype::f32, 1}));
  check_error(ask<msg::done>(self, msg::launch{kernel, {}, {x, 1.0}}), errc::argument_mismatch,
              "but is f64");
  check_error(ask<msg::data>(self, msg::download{x}), errc::argument_mismatch, "but is f64");
  must(ask<msg::buffer_handle>(caf::scoped_actor{client.system},
                               msg::upload{msg::data::of<int>({1})}));
  must(ask<msg::done>(self, msg::new_queue{}));
  CHECK(must(ask<msg::data>(self, msg::download{x})).as<float>() == std::vector{0.0F});
}

TEST_CASE_FIXTURE(across_caf,
                  "another version and a stray message are refused, and the device goes on") {
  check_error(ask<msg::buffer_handle>(self, msg::allocate{dtype::u8, 1, 2}), errc::protocol,
              "in version 2 of gpubridge's messages, and this actor speaks version 1");
  check_error(ask<msg::done>(self, std::string("hello")), errc::protocol, "unexpected_message");
  must(ask<msg::buffer_handle>(self, msg::allocate{dtype::u8, 1}));
}

TEST_CASE_FIXTURE(across_caf, "the compiler builds for another CAF node, and fills the cache") {
  const auto compiler = msg::spawn_compiler(server.system, devices);
  reach(compiler);
  const msg::build request{{put.text + "// built ahead"}, {{"put<short>"}, "sm_90"}};
  const auto first = must(ask<msg::built>(self, request));
  CHECK(first.code.ptx.find(".target sm_90") != std::string::npos);
  CHECK(first.code.kernels.at(0).name == "put<short>");
  const auto again = must(devices.compile(request.code, request.what).ready().get());
  CHECK(again.cache != cache_level::miss);
  CHECK(again.code->binary == first.code.binary);
  check_error(ask<msg::built>(self, msg::build{{"oops"}}), errc::compile_failed, "kernel.cu(1)");
  check_error(ask<msg::built>(self, msg::build{put, {}, 2}), errc::protocol, "version 2");
  caf::anon_send_exit(compiler, caf::exit_reason::user_shutdown);
}

TEST_CASE_FIXTURE(across_caf, "a grain answers plain requests from another CAF node") {
  const auto grain = msg::spawn_grain(server.system, devices.grain("gpubridge.compiler", ""));
  reach(grain);
  const auto built = must(ask<msg::answer>(
      self, msg::call{"compile", must(cbor_arguments("__global__ void k() {}", "sm_80"))}));
  CHECK(must(from_cbor<nlohmann::json>(built.value)).at("architecture") == "sm_80");
  check_error(ask<msg::answer>(self, msg::call{"link"}), errc::unknown_method, "it has: compile");
  check_error(ask<msg::answer>(self, msg::call{"compile", {}, 2}), errc::protocol, "version 2");
  caf::anon_send_exit(grain, caf::exit_reason::user_shutdown);
}

TEST_CASE_FIXTURE(across_caf,
                  "one actor feeds a stream from another CAF node, and another subscribes") {
  const caf::scoped_actor reader{server.system};
  const auto sums = pipeline<int>(devices, {.batch = {.items = 4}, .max_age = 1h})
                        .reduce(sum)
                        .into(msg::subscriber(caf::actor_cast<caf::actor>(reader)));
  const auto feed = msg::spawn_feed(server.system, sums);
  reach(feed);
  must(ask<msg::done>(self, msg::items{msg::data::of<int>({1, 2, 3, 4, 5, 6, 7, 8})}));
  check_error(ask<msg::done>(self, msg::items{msg::data::of<float>({1})}), errc::argument_mismatch,
              "takes i32, not f32");
  for (const std::int64_t expected : {10, 26}) {
    reader->receive([&](const msg::items& batch) {
      CHECK(batch.values.as<std::int64_t>() == std::vector{expected});
      return msg::done{};
    });
  }
  must(ask<msg::done>(self, msg::items{}));
  caf::anon_send_exit(feed, caf::exit_reason::user_shutdown);
}

TEST_CASE_FIXTURE(across_caf, "a stream whose subscriber has ended leaves its actor system alone") {
  const auto feed = [&] {
    const caf::scoped_actor reader{server.system};
    return pipeline<int>(devices).into(msg::subscriber(caf::actor_cast<caf::actor>(reader)));
  }();
  must(feed.push(1));
  check_error(feed.flush().get(), errc::cancelled, "subscriber has ended");
}
