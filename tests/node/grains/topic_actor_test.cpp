#include <future>
#include <numeric>
#include <thread>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>

#include <gpubridge/caf/then.hpp>
#include <gpubridge/node.hpp>
#include <gpubridge/topic.hpp>

#include "cluster/runtime/seam/caf_version.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

constexpr int count = 5000;

void publish_all(const cluster& node) {
  for (int next = 0; next < count; ++next) {
    node.publish("news", next);
  }
  must(node.topic<int>("news").flush().get());
}

TEST_CASE("a CAF actor hears a topic in itself, until it cancels") {
  struct one_thread : caf::actor_system_config {
    one_thread() { net::seam::configure(*this, 1); }
  } config;
  const auto node = embedded({.devices = {"cpu"}});
  std::optional<subscription> news;
  std::promise<void> subscribed;
  std::vector<int> heard;
  bool was_elsewhere = false;
  {
    caf::actor_system system(config);
    system.spawn([&](caf::event_based_actor* self) {
      const auto own_thread = std::this_thread::get_id();
      news = node.subscribe<int>("news", self, [&, own_thread](const result<int>& message) {
        was_elsewhere |= std::this_thread::get_id() != own_thread;
        heard.push_back(message.value_or(-1));
        if (heard.size() == count - 10) {
          news->cancel();
        }
      });
      subscribed.set_value();
    });
    subscribed.get_future().wait();
    must(news->ready().get());
    publish_all(node);
    system.await_all_actors_done();
  }
  std::vector<int> expected(count - 10);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(heard == expected);
  CHECK(!was_elsewhere);
}

TEST_CASE("a subscription's end waits for its handler, which then runs no more") {
  const auto node = embedded({.devices = {"cpu"}});
  std::promise<void> entered;
  std::atomic<int> returns = 0;
  {
    const auto news = node.subscribe<int>("news", [&](const result<int>&) {
      entered.set_value();
      std::this_thread::sleep_for(200ms);
      ++returns;
    });
    must(news.ready().get());
    node.publish("news", 1);
    entered.get_future().wait();
  }
  CHECK(returns == 1);
  publish_all(node);
  CHECK(returns == 1);
}

} // namespace
} // namespace gpubridge::test
