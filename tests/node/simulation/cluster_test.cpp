// The simulated cluster's time, threads, devices and seeds.

#include <cstdlib>
#include <set>

#include <gpubridge/node.hpp>
#include <gpubridge/stream.hpp>

#include "os/files.hpp"
#include "tests/node/simulation/lab.hpp"

namespace gpubridge::test {

using namespace std::chrono_literals;

namespace {

constexpr const char* kernels = R"(
  __global__ void twice(int* x) { x[threadIdx.x] *= 2; }
  __global__ void gather(float* sum) { atomicAdd(sum, 1.0f / (1 + blockIdx.x * 32 + threadIdx.x)); }
  __global__ void greet() { printf("hello %d\n", 7); }
  __global__ void endless(volatile int* x) { while (*x == 0) {} })";

/// One queue doubles a value, and another reads it.
bool reads_what_was_written(testing::cluster& lab, bool waits) {
  const auto client = lab.connect();
  const auto writer = client.device().queue();
  const auto reader = client.device().queue();
  const auto twice = client.compile(kernels).kernel<int*>("twice");
  const auto x = writer.upload(std::vector{1});
  writer.launch(twice, {}, x);
  must(writer.flush().get());
  writer.launch(twice, {}, x);
  if (waits) {
    reader.wait(writer.barrier());
  }
  return must(reader.download(x).get()).front() == 4;
}

class seed_variable {
public:
  explicit seed_variable(const std::string& value) { ::setenv(name, value.c_str(), 1); }
  seed_variable(const seed_variable&) = delete;
  seed_variable& operator=(const seed_variable&) = delete;
  ~seed_variable() { ::unsetenv(name); }

private:
  static constexpr const char* name = "GPUBRIDGE_SEED";
};

} // namespace

TEST_CASE("time passes only in waits, and grains' timers and idleness follow it") {
  testing::cluster lab({.nodes = 1, .seed = 7, .grains = {host<meter>({.idle_time = 210min})}});
  const auto grain = lab.connect().grain<meter>("a");
  must(grain.call<&meter::tick_every>(60).get());
  const auto before = lab.now();
  meter::deactivations = 0;
  CHECK(lab.now() == before);
  lab.advance(5h);
  CHECK(std::chrono::floor<std::chrono::milliseconds>(lab.now() - before) == 5h);
  CHECK(meter::deactivations == 1);
  CHECK(grain.call<&meter::add>().get() == 4);
}

TEST_CASE("a missing wait is found, and its seed repeats it") {
  const testing::options one_node{.nodes = 1, .seed = 1};
  must(testing::explore(one_node, 50, [](auto& lab) { return reads_what_was_written(lab, true); }));

  std::vector<std::uint64_t> seeds;
  const auto without_wait = [&](testing::cluster& lab) {
    seeds.push_back(lab.seed());
    return reads_what_was_written(lab, false);
  };
  const auto found = testing::explore(one_node, 50, without_wait);
  const auto seed = seeds.back();
  check_error(found, errc::threw, "GPUBRIDGE_SEED=" + std::to_string(seed));
  seeds.clear();
  const seed_variable repeat(std::to_string(seed));
  CHECK_FALSE(testing::explore({.nodes = 1}, 50, without_wait));
  CHECK(seeds == std::vector{seed});
}

TEST_CASE("kernels really run, print, and give the same bits each time") {
  std::set<float> sums;
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    testing::cluster lab({.nodes = 2, .seed = seed});
    const auto client = lab.connect();
    const auto code = client.compile(kernels);
    const auto queue = device_on(lab, client, 1).queue();
    std::string printed;
    queue.on_output([&](std::string_view text) { printed += text; });
    const auto sum = queue.allocate<float>(1);
    queue.launch(code.kernel<float*>("gather"), {.grid = {4096}, .block = {32}}, sum);
    queue.launch(code.kernel<>("greet"), {});
    sums.insert(must(queue.download(sum).get()).front());
    CHECK(printed == "hello 7\n");
  }
  REQUIRE(sums.size() == 1);
  CHECK(*sums.begin() == doctest::Approx(12.36).epsilon(0.001));
}

TEST_CASE("an endless kernel fails its own queue") {
  testing::cluster lab({.nodes = 1, .seed = 7, .kernel_time = 200ms});
  const auto client = lab.connect();
  const auto queue = client.device().queue();
  const auto x = queue.allocate<int>(1);
  queue.launch(client.compile(kernels).kernel<int*>("endless"), {}, x);
  check_error(queue.flush().get(), errc::timed_out, "kernel_time");
  CHECK(client.device().queue().download(x).get() == std::vector{0});
}

TEST_CASE("a device has the memory that it is given") {
  testing::cluster lab({.nodes = 1, .seed = 7, .device_memory_bytes = 8 << 20});
  const auto own = lab.connect().device();
  for (int round = 0; round < 4; ++round) {
    const auto queue = own.queue();
    must(queue.download(queue.allocate<char>(5 << 20)).get());
    lab.advance(1s);
  }
  const auto queue = own.queue();
  check_error(queue.download(queue.allocate<char>(9 << 20)).get(), errc::out_of_memory, "9437184");
}

TEST_CASE("threads take turns, wait for credit, and report what they throw") {
  constexpr int calls = 6000; // More than a caller may have unanswered.
  testing::cluster lab({.nodes = 2, .seed = 7, .grains = {host<meter>()}});
  const auto sender = [&] {
    const auto grain = lab.connect().grain<meter>("a");
    for (int call = 0; call < calls; ++call) {
      grain.send<&meter::add>();
    }
    unwrap(grain.flush().get());
  };
  auto first = lab.spawn(sender);
  auto second = lab.spawn(sender);
  check_error(lab.spawn([] { throw std::runtime_error("as asked"); }).get(), errc::threw,
              "as asked");
  must(first.get());
  must(second.get());
  CHECK(lab.connect().grain<meter>("a").call<&meter::cell>().get() == 2 * calls);
}

TEST_CASE("time passes though a grain is never idle") {
  testing::cluster lab({.nodes = 1, .seed = 7, .grains = {host<meter>()}});
  const auto grain = lab.connect().grain<meter>("a");
  SUBCASE("with a timer") {
    grain.send<&meter::tick_every>(0);
  }
  SUBCASE("with calls to itself") {
    grain.send<&meter::call_again>();
  }
  lab.advance(50ms);
  CHECK(must(grain.call<&meter::add>().get()) > 100);
}

TEST_CASE("explore fails for a thread that throws, and does not wait for one after a failure") {
  const auto throws_aside = [](testing::cluster& lab) {
    std::ignore = lab.spawn([] { throw std::runtime_error("as asked"); });
    return true;
  };
  check_error(testing::explore({.nodes = 1, .seed = 3}, 2, throws_aside), errc::threw,
              "as asked; GPUBRIDGE_SEED=3");
  const auto leaves_a_thread = [](testing::cluster& lab) {
    std::ignore = lab.spawn([&lab] {
      while (true) {
        lab.advance(1s);
      }
    });
    lab.advance(lab.seed() * 1s);
    return false;
  };
  for (const auto seed : {0U, 5U}) {
    check_error(testing::explore({.nodes = 1, .seed = seed}, 1, leaves_a_thread), errc::threw,
                "gave false");
  }
}

TEST_CASE("a thread that has ended keeps no stack") {
  const auto mappings = [] {
    return std::ranges::count(must(os::read_file("/proc/self/maps", 1 << 26)), '\n');
  };
  testing::cluster lab({.nodes = 1, .seed = 7});
  const auto before = mappings();
  for (int round = 0; round < 1000; ++round) {
    must(lab.spawn([] {}).get());
  }
  CHECK(mappings() < before + 200);
}

TEST_CASE("a stream runs in virtual time, and handles that outlive the cluster give errors") {
  std::optional<testing::cluster> lab(
      testing::options{.nodes = 2, .seed = 7, .grains = {host<meter>()}});
  const auto client = lab->connect();
  const auto queue = client.device().queue();
  const auto x = queue.upload(std::vector{1});
  std::vector<int> seen;
  const auto items = pipeline<int>(client).into(
      [&](const std::vector<int>& batch) { seen.insert(seen.end(), batch.begin(), batch.end()); });
  must(items.push(3));
  lab->advance(1min);
  CHECK(seen == std::vector{3});
  lab->pause(0);
  auto pending = client.grain<meter>("a").call<&meter::add>();
  lab.reset();
  check_error(pending.get(), errc::cancelled, "the simulated cluster has ended");
  CHECK_FALSE(queue.download(x).get());
  CHECK_FALSE(client.grain<meter>("b").call<&meter::add>().get());
}

TEST_CASE("mistakes are refused by name") {
  CHECK_THROWS_WITH(testing::cluster({.nodes = 0}), doctest::Contains("from 1 to 1000 nodes"));
  CHECK_THROWS_WITH(testing::cluster({.seed = 1, .grains = {host<meter>(), host<meter>()}}),
                    doctest::Contains("two grain types are named meter"));
  {
    const seed_variable wrong("7x");
    CHECK_THROWS_WITH(testing::cluster(), doctest::Contains("GPUBRIDGE_SEED is '7x'"));
  }
  testing::cluster lab({.nodes = 2, .seed = 7});
  CHECK_THROWS_WITH(lab.kill(2), doctest::Contains("no node 2"));
  CHECK_THROWS_WITH(testing::cluster(), doctest::Contains("no other simulated cluster"));
  check_error(connect(lab.address(0)).ready().get(), errc::unsupported, "simulated");
  check_error(embedded().ready().get(), errc::unsupported, "simulated");
  const auto waited = lab.connect().nodes().transform([&](const auto&) { lab.advance(1s); }).get();
  check_error(waited, errc::threw, "only the test's own threads may wait");
}

} // namespace gpubridge::test
