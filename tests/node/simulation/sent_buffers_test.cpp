// Buffers as arguments and answers, and shared data.

#include <atomic>
#include <set>

#include <gpubridge/grain_admin.hpp>
#include <gpubridge/grain_set.hpp>

#include "tests/node/simulation/upheaval.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using numbers = std::vector<int>;
/// A version, and the values in it.
using sighting = std::pair<std::uint64_t, std::set<int>>;

const source kernels{
    "__global__ void add(int* to, const int* more) { to[threadIdx.x] += more[threadIdx.x]; }"};

struct vault {
  static void add(grain_context& self, const buffer<int>& to, const buffer<int>& more) {
    self.queue().launch(self.kernel<int*, const int*>(kernels, "add"), {.block = {4}}, to, more);
  }

  void put(grain_context& self, const buffer<int>& values) const { self.keep("kept", values); }
  void deposit(grain_context& self, const buffer<int>& values, int times) const {
    for (int time = 0; time < times; ++time) {
      add(self, self.buffer<int>("kept", 4), values);
    }
  }
  buffer<int> get(grain_context& self) const { return self.buffer<int>("kept", 4); }
  std::size_t size_of(const any_buffer& values) const {
    return values.is_null() ? 0 : values.size_bytes();
  }
  task<void> take_from(grain_context& self, std::string key) const;

  task<sighting> look(grain_context& self, std::uint64_t at_least, int pause_ms) const {
    const auto first = unwrap(co_await self.shared<int>("weights", at_least));
    unwrap(co_await sleep(std::chrono::milliseconds(pause_ms)));
    const auto [values, version] = unwrap(co_await self.shared<int>("weights"));
    const auto all = unwrap(co_await self.queue().download(values));
    co_return sighting(version == first.version ? version : 0, {all.begin(), all.end()});
  }

  task<void> use(grain_context& self, std::string way) const {
    const auto weights = unwrap(co_await self.shared<int>("weights")).values;
    const auto own = self.buffer<int>("kept", 4);
    const std::map<std::string, std::function<void()>> ways{
        {"read", [&] { add(self, own, weights); }},
        {"launch", [&] { add(self, weights, own); }},
        {"fill", [&] { self.queue().fill(weights, 0); }},
        {"copy", [&] { self.queue().copy(own, weights); }},
        {"keep", [&] { self.keep("kept", weights); }},
        {"list", [&] {
           self.queue().replay(
               weights.device().record([&](const recorder& list) { list.fill(weights, 0); }));
         }}};
    ways.at(way)();
  }

  task<void> misread(grain_context& self) const { unwrap(co_await self.shared<float>("weights")); }
};
GPUBRIDGE_GRAIN(vault, "vault", put, deposit, get, size_of, take_from, look, use, misread);

task<void> vault::take_from(grain_context& self, std::string key) const {
  auto coming = self.cluster().grain<vault>(key).call<&vault::get>();
  self.keep("kept", unwrap(co_await coming));
}

testing::options shape(saving policy = saving::checkpoints) {
  return {.seed = 1, .grains = {host<vault>({.saving = policy})}};
}

grain_ref<vault> vault_on(const testing::cluster& lab, const cluster& client, std::size_t node) {
  const auto key = std::to_string(node);
  must(grain_admin(client).move("vault", key, lab.address(node)).get());
  return client.grain<vault>(key);
}

numbers contents_of(const grain_ref<vault>& grain) {
  const auto answer = must(grain.call<&vault::get>().get());
  return must(answer.device().queue().download(answer).get());
}

std::uint64_t used_bytes(const testing::cluster& lab, const cluster& client, std::size_t node) {
  const auto gpu = client.device({.node = lab.address(node)});
  return gpu.info().memory_bytes - must(gpu.memory().get()).free_bytes;
}

TEST_CASE("a buffer arrives as it was at the call, whatever is queued before and after") {
  with_each_seed(shape(), 12, [](testing::cluster& lab) {
    const auto client = lab.connect();
    const auto grain = vault_on(lab, client, lab.random(2));
    const auto gpu = client.device({.node = lab.address(0)});
    const auto one = gpu.queue();
    const auto other = gpu.queue();
    const auto x = one.allocate<int>(4);
    const auto list = gpu.record([&](const recorder& steps) { steps.fill(x, 1000); });
    one.fill(x.slice(0, 2), 1);
    other.fill(x.slice(2, 2), 2);
    grain.send<&vault::deposit>(x, 1);
    gpu.queue().fill(x, 10);
    grain.send<&vault::deposit>(x, 2);
    gpu.queue().replay(list);
    grain.send<&vault::deposit>(x, 1);
    const auto far = client.device({.node = lab.address(2)}).queue();
    far.copy(far.upload(numbers(4, 100)), x);
    grain.send<&vault::deposit>(x, 1);
    one.fill(x, -1);
    auto before = grain.call<&vault::get>();
    grain.send<&vault::deposit>(x, 1);
    const auto answer = must(before.get());
    CHECK(must(answer.device().queue().download(answer).get()) == numbers{1121, 1121, 1122, 1122});
    CHECK(contents_of(grain) == numbers{1120, 1120, 1121, 1121});
    must(grain.flush().get());
  });
}

TEST_CASE("an answer stays on the grain's device for a client, and comes to a grain's own") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const auto first = vault_on(lab, client, 1);
  const auto second = vault_on(lab, client, 2);
  const numbers values(1 << 20, 7);
  must(first.call<&vault::put>(client.device().queue().upload(values)).get());
  CHECK(must(first.call<&vault::get>().get()).device().info().node == lab.address(1));
  must(second.call<&vault::take_from>("1").get());
  must(lab.restart(2));
  CHECK((contents_of(second) == values));
}

TEST_CASE("a buffer that cannot arrive fails its call alone, and leaks nothing") {
  testing::cluster lab(shape(saving::on_request));
  const auto client = lab.connect();
  const auto grain = vault_on(lab, client, 1);
  const auto commands = client.device({.node = lab.address(2)}).queue();
  const auto x = commands.upload(numbers{1, 2, 3, 4});
  must(grain.call<&vault::deposit>(x, 1).get());
  CHECK(must(grain.call<&vault::size_of>(nullptr).get()) == 0);
  check_error(grain.call<&vault::put>(nullptr).get(), errc::invalid_argument, "is null");
  CHECK(must(grain.call<&vault::size_of>(x.slice(1, 2)).get()) == 8);

  const auto floats = commands.allocate<float>(1 << 20);
  must(floats.ready().get());
  const auto own_bytes = must(commands.device().memory().get()).own_bytes;
  check_error(grain.call<&vault::put>(buffer<int>(floats)).get(), errc::argument_mismatch,
              "argument 1: a buffer of i32 is needed, not one of f32");
  check_error(grain.call_by_name("put", unwrap(cbor_arguments(numbers{1}))).get(),
              errc::argument_mismatch, "a buffer is needed");
  check_error(grain.call<&vault::put>(x.slice(3, 2)).get(), errc::out_of_range, "argument 1");
  const auto failing = commands.device().queue();
  const auto unfilled = failing.allocate<int>(4);
  failing.fill(unfilled.slice(9, 1), 0);
  check_error(grain.call<&vault::put>(unfilled).get(), errc::out_of_range, "argument 1");
  lab.advance(5s);
  CHECK(must(commands.device().memory().get()).own_bytes == own_bytes + 16);

  lab.kill(2);
  const auto lost = grain.call<&vault::put>(x).get();
  REQUIRE_FALSE(lost);
  CHECK(lost.error().work == outcome::not_run);
  CHECK(contents_of(grain) == numbers{1, 2, 3, 4});
}

TEST_CASE("an answer that nobody takes is freed") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const auto grain = vault_on(lab, client, 1);
  must(grain.call<&vault::put>(client.device().queue().allocate<int>(1 << 20)).get());
  lab.advance(5s);
  const auto before = used_bytes(lab, client, 1);
  grain.send<&vault::get>();
  must(grain.flush().get());
  for (int wait_us = 0; wait_us < 4000; wait_us += 200) {
    auto answer = grain.call<&vault::get>();
    lab.advance(std::chrono::microseconds(wait_us));
    answer.cancel();
  }
  lab.advance(5s);
  CHECK(used_bytes(lab, client, 1) == before);
}

TEST_CASE("a flood of one-way calls holds only a few copies, though their kernels lag behind") {
  auto small = shape();
  small.device_memory_bytes = 160 << 20;
  with_each_seed(small, 4, [](testing::cluster& lab) {
    const auto client = lab.connect();
    const auto grain = vault_on(lab, client, 0);
    const auto x = client.device({.node = lab.address(0)}).queue().upload(numbers(4 << 20, 1));
    for (int call = 0; call < 24; ++call) {
      grain.send<&vault::deposit>(x, 20);
    }
    must(grain.flush().get());
    CHECK(contents_of(grain) == numbers(4, 24 * 20));
  });
}

TEST_CASE("under faults, each buffer is taken at most once, and each answered one for good") {
  with_each_seed(shape(saving::every_call), 6, [](testing::cluster& lab) {
    std::atomic<bool> is_over = false;
    int answered = 0;
    int unknown = 0;
    auto calling = lab.spawn([&, client = lab.connect()] {
      for (; !is_over; lab.advance(300ms)) {
        const auto x =
            client.device({.node = lab.address(lab.random(3))}).queue().upload(numbers(4, 1));
        const auto ended = client.grain<vault>("a").call<&vault::deposit>(x, 1).get();
        answered += ended ? 1 : 0;
        unknown += !ended && ended.error().work != outcome::not_run ? 1 : 0;
      }
    });
    for (int fault = 0; fault < 5; ++fault) {
      upheave(lab);
    }
    lab.advance(10s);
    is_over = true;
    must(calling.get());
    const auto total = contents_of(lab.connect().grain<vault>("a"));
    CHECK(answered > 20);
    CHECK(total == numbers(4, total[0]));
    CHECK(total[0] >= answered);
    CHECK(total[0] <= answered + unknown);
  });
}

std::uint64_t share(const cluster& client, int value, std::size_t count = 4) {
  return must(shared_data(client, "weights")
                  .replace(client.device().queue().upload(numbers(count, value)))
                  .get());
}

TEST_CASE("each device has one copy of shared data, which outlasts the cluster") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  constexpr std::size_t count = 2 << 20;
  const auto all = client.grains<vault>({"a", "b", "c", "d", "e", "f", "g", "h", "i"});
  check_error(all.call<&vault::look>(0, 0).get(), errc::invalid_argument, "no shared data");
  std::uint64_t version = 0;
  for (const int value : {1, 2}) {
    const auto before = std::exchange(version, share(client, value, count));
    CHECK(version > before);
    CHECK(must(all.call<&vault::look>(version, 0).get()) ==
          std::vector(9, sighting(version, {value})));
    lab.advance(2s);
    for (const std::size_t node : {0, 1, 2}) {
      CHECK(used_bytes(lab, client, node) / (count * sizeof(int)) == 1);
    }
  }
  check_error(all.call<&vault::look>(version + 1, 0).get(), errc::out_of_range,
              "its latest is " + std::to_string(version));
  check_error(all.call<&vault::misread>().get(), errc::argument_mismatch, "holds i32, not f32");
  for (const std::size_t node : {2, 1, 0}) {
    must(lab.stop(node));
  }
  for (const std::size_t node : {0, 1, 2}) {
    must(lab.restart(node));
  }
  const auto later = lab.connect();
  const auto grain = later.grain<vault>("a");
  CHECK(must(grain.call<&vault::look>(0, 0).get()) == sighting(version, {2}));
  must(shared_data(later, "weights").remove().get());
  lab.advance(2s);
  check_error(grain.call<&vault::look>(0, 0).get(), errc::invalid_argument, "no shared data");
  CHECK(must(shared_data(later, "weights").version().get()) == 0);
  CHECK(used_bytes(lab, later, 0) + used_bytes(lab, later, 1) + used_bytes(lab, later, 2) < count);
  CHECK(share(later, 9) > version);
}

TEST_CASE("a call sees one version of shared data, and the next call the latest") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const auto grain = client.grain<vault>("a");
  const auto first = share(client, 10);
  auto slow = grain.call<&vault::look>(0, 5000);
  lab.advance(1s);
  const auto second = share(client, 20);
  CHECK(must(slow.get()) == sighting(first, {10}));
  CHECK(must(grain.call<&vault::look>(0, 0).get()) == sighting(second, {20}));
}

TEST_CASE("a version that is asked for is never taken for one of before a deletion") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const auto grain = client.grain<vault>("a");
  share(client, 1);
  must(grain.call<&vault::look>(share(client, 2), 0).get());
  must(grain_admin(client).erase("gpubridge.shared", "weights").get());
  const auto version = share(client, 3);
  CHECK(must(grain.call<&vault::look>(version, 0).get()) == sighting(version, {3}));
}

TEST_CASE("no command changes shared data") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const auto grain = client.grain<vault>("a");
  const auto first = share(client, 10);
  must(grain.call<&vault::use>("read").get());
  for (const auto* way : {"launch", "fill", "copy", "keep", "list"}) {
    INFO(way);
    const auto refused = grain.call<&vault::use>(way).get();
    REQUIRE_FALSE(refused);
    CHECK(refused.error().message.find("shared data") != std::string::npos);
  }
  CHECK(must(grain.call<&vault::look>(0, 0).get()) == sighting(first, {10}));
  CHECK(contents_of(grain) == numbers(4, 10));
}

TEST_CASE("under faults, a version of shared data is whole, and an answered one is never lost") {
  with_each_seed(shape(), 6, [](testing::cluster& lab) {
    std::atomic<bool> is_over = false;
    std::map<std::uint64_t, std::set<int>> versions;
    std::uint64_t latest = 0;
    int sightings = 0;
    const auto note = [&](const sighting& found) {
      CHECK(found.first != 0);
      CHECK(found.second.size() == 1);
      CHECK(versions.insert(found).first->second == found.second);
    };
    auto replacing = lab.spawn([&, client = lab.connect()] {
      for (int value = 1; !is_over; ++value, lab.advance(2s)) {
        const auto data = client.device().queue().upload(numbers(10'000, value));
        if (const auto version = shared_data(client, "weights").replace(data).get()) {
          CHECK(*version > std::exchange(latest, *version));
          note({*version, {value}});
        }
      }
    });
    auto looking = lab.spawn([&, client = lab.connect(1)] {
      for (; !is_over; lab.advance(200ms)) {
        const auto wanted = latest;
        const auto found = client.grain<vault>(std::to_string(lab.random(6)))
                               .call<&vault::look>(wanted, 300)
                               .get();
        CHECK((found ? found->first >= wanted : found.error().code != errc::out_of_range));
        sightings += found ? 1 : 0;
        found.map(note);
      }
    });
    for (int fault = 0; fault < 5; ++fault) {
      upheave(lab);
    }
    lab.advance(10s);
    is_over = true;
    must(replacing.get());
    must(looking.get());
    CHECK(sightings > 10);
    CHECK(must(shared_data(lab.connect(), "weights").version().get()) >= latest);
  });
}

} // namespace
} // namespace gpubridge::test
