#include <future>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>

#include <gpubridge/caf/then.hpp>

#include "cluster/runtime/seam/caf_version.hpp"
#include "tests/node/api/nodes.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

GPUBRIDGE_KERNEL(square, (int* x), { x[threadIdx.x] *= x[threadIdx.x]; });

using actor = caf::event_based_actor;

/// An actor system with one thread, so that any blocking in an actor would stop all.
struct application {
  struct one_thread : caf::actor_system_config {
    one_thread() { net::seam::configure(*this, 1); }
  };

  /// Runs `body` in a new actor, and waits until that has ended.
  void in_an_actor(const std::function<void(actor*)>& body) {
    system.spawn([](actor* self, const std::function<void(actor*)>& run) { run(self); }, body);
    system.await_all_actors_done();
  }

  test_nodes nodes{2};
  one_thread config;
  caf::actor_system system{config};
};

} // namespace

TEST_CASE_FIXTURE(application,
                  "an actor connects, launches on another node and hears the result in itself") {
  result<std::vector<int>> squares = fail(errc::internal, "the handler never ran");
  in_an_actor([&](actor* self) {
    connect_async(nodes.address(0))
        .then(self, [&, self, thread = std::this_thread::get_id()](const result<cluster>& client) {
          const auto queue = client.value().device({.node = nodes.address(1)}).queue();
          const auto x = queue.upload<int>({1, 2, 3});
          queue.launch(client->compile(square), {.block = {3}}, x);
          queue.download(x).then(self, [&, thread, only_moves = std::make_unique<int>()](
                                           result<std::vector<int>> values) {
            CHECK(std::this_thread::get_id() == thread);
            squares = std::move(values);
          });
        });
  });
  CHECK(must(squares) == std::vector{1, 4, 9});
}

TEST_CASE_FIXTURE(application, "an actor is refused a wait, and may drop an embedded node") {
  result<void> waited;
  result<void> connected;
  in_an_actor([&](actor* /*self*/) {
    const auto client = nodes.embedded();
    const auto queue = client.device().queue();
    queue.launch(client.compile(spin_source).kernel<int*>("spin"), {}, queue.allocate<int>(1));
    waited = queue.flush().get();
    connected = connect(nodes.address(0)).ready().get();
  });
  check_error(waited, errc::would_block, "then()");
  check_error(connected, errc::would_block, "connect_async()");
}

TEST_CASE_FIXTURE(application, "the handler of an actor that has ended never runs, and is let go") {
  const auto client = nodes.connect();
  const auto queue = client.device().queue();
  const auto flag = queue.allocate<int>(1);
  queue.launch(client.compile(spin_source).kernel<int*>("spin"), {}, flag);
  const auto runs = std::make_shared<int>(0);
  in_an_actor([&](actor* self) {
    queue.flush().then(self, [runs](const result<void>&) { ++*runs; });
    self->quit();
  });
  eventually([&] { return runs.use_count() == 1; });
  client.device().queue().write(flag, shared_bytes(std::vector{1}));
  must(queue.flush().get());
  CHECK(*runs == 0);
}

TEST_CASE_FIXTURE(application,
                  "a full queue never blocks an actor: it waits for credit, or is refused") {
  const auto client = nodes.connect();
  const auto spin = client.compile(spin_source).kernel<int*>("spin");
  const auto queue = client.device().queue();
  const auto flag = queue.allocate<int>(1);
  bool waits_for_credit = false;
  SUBCASE("waiting") {
    waits_for_credit = true;
  }
  SUBCASE("flooding") {}
  result<void> outcome = fail(errc::internal, "the handler never ran");
  in_an_actor([&](actor* self) {
    for (int index = 0; index < (waits_for_credit ? 10'000 : 70'000); ++index) {
      queue.launch(spin, {}, flag);
    }
    auto next = waits_for_credit ? queue.credit() : queue.flush();
    CHECK_FALSE(next.is_ready());
    client.device().queue().write(flag, shared_bytes(std::vector{1}));
    next.then(self, [&](result<void> verdict) { outcome = std::move(verdict); });
  });
  if (waits_for_credit) {
    must(outcome);
    must(queue.flush().get());
  } else {
    check_error(outcome, errc::overloaded, "credit()");
  }
}
