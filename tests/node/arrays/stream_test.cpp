#include <atomic>
#include <future>
#include <numeric>
#include <thread>

#include <gpubridge/stream.hpp>

#include "cluster/runtime/timers.hpp"
#include "tests/node/arrays/array_nodes.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

GPUBRIDGE_KERNEL(scale, (const int* in, double* out, std::size_t count, const double* factor), {
  const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (i < count) {
    out[i] = in[i] * *factor;
  }
});

/// It takes a while for each turn.
GPUBRIDGE_KERNEL(add_slowly, (const double* in, double* out, std::size_t count, int turns), {
  const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (i < count) {
    out[i] = in[i];
    for (int turn = 0; turn < turns; ++turn) {
      *static_cast<volatile double*>(out + i) = out[i] + 1;
    }
  }
});

template <class T>
std::vector<T> counting(std::size_t count, T first = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_CASE_FIXTURE(array_nodes,
                  "a batch call answers in order, and repeats only what may be repeated") {
  const auto kernel = client.compile(add_slowly);
  CHECK((must(batch(client, kernel, counting<double>(100'001), {.items = 999}, 1).get()) ==
         counting<double>(100'001, 1)));
  CHECK(must(batch(client, kernel, {}, {}, 1).get()).empty());
  check_error(batch(client, kernel, {1}, {.items = 0}, 1).get(), errc::invalid_argument,
              "at least one item");
  check_error(batch(client, kernel, {1}, {.devices = {.name = "opencl"}}, 1).get(),
              errc::no_device);

  auto repeatable = batch(client, kernel, counting<double>(60'000),
                          {.items = 1000, .is_repeatable = true}, 20'000);
  auto once = batch(client, kernel, counting<double>(60'000), {.items = 20'001}, INT32_MAX);
  nodes.stop(2);
  check_error(once.get(), errc::node_lost, nodes.address(2));
  CHECK((must(repeatable.get()) == counting<double>(60'000, 20'000)));
}

TEST_CASE_FIXTURE(array_nodes, "a pipeline's stages keep the order, through the loss of a node") {
  std::vector<double> sums;
  const auto feed =
      pipeline<int>(client, {.batch = {.items = 100, .is_repeatable = true}, .max_age = 1h})
          .launch(client.compile(scale), client.replicate<double>({0.5}))
          .launch(client.compile(add_slowly), 2)
          .on_host([](std::vector<double> values) {
            values.resize(10);
            return values;
          })
          .reduce(sum)
          .into([&](const std::vector<double>& each) { sums.push_back(each.at(0)); });
  for (int item = 0; item < 30'000; ++item) {
    must(feed.push(item));
    if (item == 15'000) {
      nodes.stop(1);
    }
  }
  must(feed.flush().get());
  REQUIRE(sums.size() == 300);
  for (std::size_t index = 0; index < sums.size(); ++index) {
    REQUIRE(sums[index] == (500 * static_cast<double>(index)) + 22.5 + 20);
  }
}

TEST_CASE_FIXTURE(array_nodes,
                  "a stream sends an old batch off, holds back its producer, and fails for good") {
  std::atomic<int> arrived = 0;
  std::promise<void> release;
  const auto feed =
      pipeline<int>(client, {.batch = {.items = 10}, .max_age = 20ms, .batches_in_flight = 3})
          .into([&, released = release.get_future().share()](const std::vector<int>& items) {
            arrived += static_cast<int>(items.size());
            released.wait();
            if (items.back() < 0) {
              throw std::runtime_error("negative");
            }
          });
  must(feed.push(1));
  eventually([&] { return arrived == 1; });
  must(feed.push(counting<int>(20)));
  auto room = feed.credit();
  auto producer = std::async(std::launch::async, [&] { return feed.push(counting<int>(100)); });
  CHECK(producer.wait_for(200ms) == std::future_status::timeout);
  CHECK_FALSE(room.is_ready());
  release.set_value();
  must(producer.get());
  must(room.get());
  must(feed.flush().get());
  CHECK(arrived == 121);
  must(feed.push(-1));
  check_error(feed.flush().get(), errc::threw, "negative");
  check_error(feed.push(1), errc::threw, "negative");
}

TEST_CASE_FIXTURE(array_nodes, "a batch that left for its age does not use up an actor's credit") {
  std::atomic<std::size_t> arrived = 0;
  std::promise<void> release;
  const auto feed =
      pipeline<int>(client, {.batch = {.items = 2}, .max_age = 200ms, .batches_in_flight = 1})
          .into([&, released = release.get_future().share()](const std::vector<int>& items) {
            arrived += items.size();
            released.wait();
          });
  const auto push_without_blocking = [&](int item) {
    const auto pushed = std::make_shared<std::promise<result<void>>>();
    auto answer = pushed->get_future();
    net::start_timer(0ms, [pushed, item, &feed] { pushed->set_value(feed.push(item)); });
    return answer.get();
  };
  must(push_without_blocking(1));
  eventually([&] { return arrived == 1; });
  CHECK(push_without_blocking(2).has_value());
  check_error(push_without_blocking(3), errc::overloaded, "credit()");
  release.set_value();
  must(feed.flush().get());
  CHECK(arrived == 2);
}

TEST_CASE_FIXTURE(array_nodes, "a stream whose last handle goes is flushed first") {
  std::vector<int> arrived;
  must(pipeline<int>(client, {.batch = {.items = 10}, .max_age = 1h})
           .into([&](const std::vector<int>& items) {
             arrived.insert(arrived.end(), items.begin(), items.end());
           })
           .push(counting<int>(25)));
  CHECK((arrived == counting<int>(25)));
}

TEST_CASE_FIXTURE(array_nodes, "a stream that an actor drops delivers all, and the actor goes on") {
  std::promise<void> dropped;
  const auto was_dropped = dropped.get_future().share();
  auto end = std::make_shared<std::promise<std::vector<double>>>();
  auto at_the_end = end->get_future();
  std::optional<stream<double>> feed;
  {
    // The stream is all that is left of its client, and its sink tells when it is destroyed.
    const auto own = nodes.connect();
    const std::shared_ptr<std::vector<double>> arrived(new std::vector<double>, [end](auto* all) {
      end->set_value(*std::unique_ptr<std::vector<double>>(all));
    });
    feed = pipeline<double>(own, {.batch = {.items = 10}, .max_age = 1h})
               .launch(own.compile(add_slowly), 1)
               .into([arrived, was_dropped](const std::vector<double>& items) {
                 was_dropped.wait();
                 arrived->insert(arrived->end(), items.begin(), items.end());
               });
  }
  must(feed->push(counting<double>(25)));
  net::start_timer(0ms, [&] {
    feed.reset();
    dropped.set_value();
  });
  was_dropped.wait();
  CHECK((at_the_end.get() == counting<double>(25, 1)));
}

TEST_CASE_FIXTURE(array_nodes, "a push that finds no room ends at the deadline") {
  const auto hasty = connect(nodes.address(0), {.timeout = 1s});
  std::promise<void> release;
  const auto feed = pipeline<int>(hasty, {.batch = {.items = 1}, .batches_in_flight = 1})
                        .into([released = release.get_future().share()](const std::vector<int>&) {
                          released.wait();
                        });
  check_error(feed.push(counting<int>(2)), errc::timed_out, "no room for 1000 ms");
  release.set_value();
}

} // namespace
} // namespace gpubridge::test
