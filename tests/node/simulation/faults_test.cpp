// What each of the simulated cluster's faults does.

#include "node/simulation/machine_disk.hpp"
#include "tests/node/simulation/lab.hpp"

namespace gpubridge::test {

using namespace std::chrono_literals;

namespace {

testing::options three_nodes(grain_options chosen = {}) {
  return {.nodes = 3, .seed = 7, .grains = {host<meter>(std::move(chosen))}};
}

} // namespace

TEST_CASE("a killed node runs no hook, and its grain comes back from its last save") {
  testing::cluster lab(three_nodes({.saving = saving::on_request}));
  const auto grain = meter_on(lab, lab.connect(), 1);
  CHECK(grain.call<&meter::add_and_save>().get() == 1);
  CHECK(grain.call<&meter::add>().get() == 2);
  meter::deactivations = 0;
  const auto killed_at = lab.now();
  lab.kill(1);
  CHECK(lab.now() - killed_at < 50ms);
  CHECK_FALSE(lab.is_running(1));
  lab.advance(100ms);
  check_error(grain.call<&meter::add>().get(), errc::rolled_back);
  CHECK(lab.now() - killed_at > 2s); // Its lease had to run out.
  CHECK(grain.call<&meter::cell>().get() == 1);
  CHECK(meter::deactivations == 0);
}

TEST_CASE("a stopped node runs the hooks and loses nothing") {
  testing::cluster lab(three_nodes({.saving = saving::on_request}));
  const auto grain = meter_on(lab, lab.connect(), 2);
  CHECK(grain.call<&meter::add>().get() == 1);
  meter::deactivations = 0;
  must(lab.stop(2));
  CHECK(meter::deactivations == 1);
  CHECK(grain.call<&meter::cell>().get() == 1);
  must(lab.restart(2));
  CHECK(must(lab.connect().nodes().get()).size() == 3);
}

TEST_CASE("a node that has no store to join fails to start, and starts once there is one") {
  testing::cluster lab(three_nodes());
  lab.kill(0);
  lab.kill(1);
  check_error(lab.restart(1), errc::unreachable, "cannot join");
  CHECK_FALSE(lab.is_running(1));
  must(lab.restart(0));
  must(lab.restart(1));
  CHECK(lab.is_running(1));
}

TEST_CASE("a restart can bring other grain types") {
  testing::cluster lab({.nodes = 1, .seed = 7, .grains = {host<meter>()}});
  const auto client = lab.connect();
  CHECK(client.grain<meter>("a").call<&meter::add>().get() == 1);
  auto renamed = host<meter>();
  renamed.name = "gauge";
  must(lab.restart(0, {host<meter>(), renamed}));
  CHECK(client.grain<meter>("a").call<&meter::add>().get() == 2);
  CHECK(grain_ref<meter>(client.grain("gauge", "a")).call<&meter::add>().get() == 1);
}

TEST_CASE("a kill is heard at once, and a power cut only by the silence") {
  testing::cluster lab(three_nodes());
  const auto client = lab.connect();
  const auto time_to_fail = [&](std::size_t node, auto fault) {
    const auto queue = device_on(lab, client, node).queue();
    const auto x = queue.allocate<int>(1);
    must(queue.download(x).get());
    const auto began = lab.now();
    fault();
    check_error(queue.download(x).get(), errc::node_lost);
    return lab.now() - began;
  };
  CHECK(time_to_fail(1, [&] { lab.kill(1); }) < 100ms);
  CHECK(time_to_fail(2, [&] { lab.power_cut(2); }) > 2s);
}

TEST_CASE("a power cut at any write of a save keeps the grain whole, and keeps what was answered") {
  std::map<std::int64_t, int> found;
  for (unsigned writes = 0; writes < 40; ++writes) {
    CAPTURE(writes);
    testing::cluster lab({.nodes = 1, .seed = writes, .grains = {host<meter>()}});
    const auto grain = lab.connect().grain<meter>("a");
    REQUIRE(grain.call<&meter::add_and_save>().get() == 1);
    lab.power_cut(0, writes);
    const auto second = grain.call<&meter::add_and_save>().get();
    lab.power_cut(0);
    must(lab.restart(0));
    const auto again = lab.connect().grain<meter>("a");
    const auto kept = must(again.call<&meter::cell>().get());
    CHECK(kept >= second.value_or(1));
    CHECK(again.call<&meter::add>().get() == kept + 1);
    ++found[kept];
  }
  CHECK(found.size() == 2);
}

TEST_CASE("a save outlasts a power cut, though a node that was killed made its folders") {
  for (unsigned writes = 0; writes < 32; ++writes) {
    CAPTURE(writes);
    testing::cluster lab(
        {.nodes = 1, .seed = writes, .grains = {host<meter>({.saving = saving::on_request})}});
    const auto grain = lab.connect().grain<meter>("a");
    REQUIRE(grain.call<&meter::add>().get() == 1);
    lab.kill(0, writes % 8);
    REQUIRE_FALSE(grain.call<&meter::add_and_save>().get());
    must(lab.restart(0));
    const auto saved = must(lab.connect().grain<meter>("a").call<&meter::add_and_save>().get());
    lab.power_cut(0);
    must(lab.restart(0));
    CHECK(must(lab.connect().grain<meter>("a").call<&meter::cell>().get()) == saved);
  }
}

TEST_CASE("a path outlasts a power cut, though a process that was killed made a part of it") {
  for (unsigned writes = 0; writes < 24; ++writes) {
    CAPTURE(writes);
    testing::file_system files;
    testing::machine_disk killed(files, 0);
    killed.interrupt_after(writes % 6, [&] { killed.detach(); });
    REQUIRE_FALSE(killed.make_folders("/a/b/c"));
    testing::machine_disk next(files, 0);
    must(next.make_folders("/a/b/c"));
    testing::dice chance(writes);
    files.cut_power(0, chance);
    CHECK(next.is_folder("/a/b/c"));
  }
}

TEST_CASE("a short pause loses nothing, and a long one hands the grain on") {
  testing::cluster lab(three_nodes());
  const auto grain = meter_on(lab, lab.connect(), 1);
  lab.pause(1);
  auto held = grain.call<&meter::add>();
  lab.advance(1s);
  CHECK_FALSE(held.is_ready());
  lab.resume(1);
  CHECK(held.get() == 1);
  lab.advance(2s);
  lab.pause(1);
  lab.advance(10s);
  CHECK(must(grain.call<&meter::where>().get()) != lab.address(1));
  lab.resume(1);
  CHECK(grain.call<&meter::add>().get() == 2);
}

TEST_CASE("a node that is cut off stops its grains before another takes them") {
  testing::cluster lab(three_nodes({.saving = saving::every_call}));
  const auto client = lab.connect();
  const auto grain = meter_on(lab, client, 2);
  CHECK(grain.call<&meter::add>().get() == 1);
  lab.partition({2});
  lab.advance(4s);
  CHECK(must(client.nodes().get()).size() == 2);
  CHECK(
      lab.connect().grain<meter>(must(grain.call<&meter::key>().get())).call<&meter::add>().get() ==
      2);
  CHECK(grain.call<&meter::add>().get() == 3);
  lab.heal();
  lab.advance(10s);
  CHECK(must(client.nodes().get()).size() == 3);
}

TEST_CASE("a client that is killed is freed at once, and one that is cut off within a minute") {
  constexpr std::uint64_t size_bytes = 64 << 20;
  testing::cluster lab({.nodes = 1, .seed = 7});
  const auto watched = lab.connect().device();
  const auto used_bytes = [&] {
    return watched.info().memory_bytes - must(watched.memory().get()).free_bytes;
  };
  const auto client = lab.connect();
  const auto queue = client.device().queue();
  const auto x = queue.allocate<char>(size_bytes);
  queue.fill(x, char{1});
  must(queue.flush().get());
  REQUIRE(used_bytes() >= size_bytes);
  SUBCASE("killed") {
    lab.kill(client);
    lab.advance(100ms);
  }
  SUBCASE("cut off") {
    lab.partition(client, {0});
    lab.advance(50s);
    CHECK(used_bytes() >= size_bytes);
    lab.advance(15s);
  }
  CHECK(used_bytes() == 0);
  CHECK_FALSE(queue.download(x).get());
}

TEST_CASE("a lost device fails its work, and its grain moves") {
  testing::cluster lab(three_nodes());
  const auto client = lab.connect();
  const auto grain = meter_on(lab, client, 1);
  CHECK(grain.call<&meter::add_and_save>().get() == 1);
  const auto queue = device_on(lab, client, 1).queue();
  const auto x = queue.upload(std::vector{5});
  must(queue.flush().get());
  lab.lose_device(1);
  check_error(queue.download(x).get(), errc::device_lost);
  lab.advance(100ms);
  CHECK(client.devices().size() == 2);
  CHECK(grain.call<&meter::cell>().get() == 1);
  must(lab.restart(1));
  lab.advance(100ms);
  CHECK(client.devices().size() == 3);
}

TEST_CASE("a full disk fails a save with the cause, and the change is saved once there is room") {
  testing::cluster lab({.nodes = 1, .seed = 7, .grains = {host<meter>()}});
  const auto grain = lab.connect().grain<meter>("a");
  CHECK(grain.call<&meter::add_and_save>().get() == 1);
  lab.fill_disk(0);
  check_error(grain.call<&meter::add_and_save>().get(), errc::io, "No space left");
  lab.free_disk(0);
  lab.advance(30s);
  lab.power_cut(0);
  must(lab.restart(0));
  CHECK(lab.connect().grain<meter>("a").call<&meter::cell>().get() == 2);
}

} // namespace gpubridge::test
