// Work on sharded arrays that passes between nodes: without the client, and through losses.

#include <algorithm>
#include <map>

#include <gpubridge/cluster.hpp>
#include <gpubridge/npy.hpp>
#include <gpubridge/statistics.hpp>
#include <gpubridge/testing.hpp>

#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

GPUBRIDGE_KERNEL(spread_out, (double* out, std::size_t rows, std::size_t first_row), {
  const std::size_t row = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  for (std::size_t column = 0; row < rows && column < 3; ++column) {
    const std::size_t i = 3 * (first_row + row) + column;
    out[3 * row + column] = 1.0 / static_cast<double>(i * 7919 % 100'003 + 1);
  }
});

GPUBRIDGE_KERNEL(clear, (double* out, std::size_t rows), {
  const std::size_t row = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (row < rows) {
    out[3 * row] = 0;
  }
});

/// Its shards end within tiles and leaves.
sharded<double> table_on(const cluster& client) {
  return client.generate(client.compile(spread_out), 50'001, {.row_length = 3});
}

bytes content_of(double number) {
  return detail::bytes_of(number);
}

bytes content_of(const scalar& number) {
  return content_of(number.as<double>());
}

bytes content_of(const any_sharded& array) {
  return must(array.gather_bytes().get());
}

bytes content_of(const grouped<any_sharded>& groups) {
  auto both = content_of(groups.keys);
  std::ranges::copy(content_of(groups.values), std::back_inserter(both));
  return both;
}

formula keys_of(const any_sharded& table, int count) {
  return {"(long long)(1 / x) % n", {{"x", table}, {"n", count}}};
}

/// Whether the result comes although, from the call on, no node hears more from the client.
template <class Start>
bool needs_no_client(Start start) {
  testing::cluster lab({.nodes = 4, .seed = 1});
  must(lab.stop(3));
  const auto client = lab.connect();
  const auto table = table_on(client);
  REQUIRE(table.read_shards().size() == 3);
  must(start(table).get()); // The kernels are compiled.
  must(lab.restart(3));
  must(client.nodes().get());
  const auto gate = client.device({.node = lab.address(3)}).queue();
  const auto cell = gate.allocate<int>(1);
  must(cell.ready().get());

  // A paused node holds the work back until the client is cut off.
  lab.pause(3);
  gate.fill(cell, 1);
  for (const auto& part : table.read_shards()) {
    part.queue.wait(gate.barrier());
  }
  auto outcome = start(table);
  lab.advance(100ms);
  lab.partition(client, {0, 1, 2});
  lab.resume(3);
  lab.advance(1s);
  REQUIRE(!outcome.is_ready());
  // What the nodes have answered meanwhile arrives, but they do no more.
  const auto for_all = [&](auto act) { std::ranges::for_each(std::array{0U, 1U, 2U}, act); };
  for_all([&](std::size_t node) { lab.pause(node); });
  lab.heal();
  lab.advance(500ms);
  const bool has_come = outcome.is_ready();
  for_all([&](std::size_t node) { lab.resume(node); });
  must(outcome.get());
  return has_come;
}

TEST_CASE("work across shards chains on the nodes") {
  using table = const sharded<double>&;
  CHECK(needs_no_client([](table x) { return x.reduce(sum); }));
  CHECK(needs_no_client([](table x) { return x.fold(0.0, "a + b"); }));
  CHECK(needs_no_client([](table x) { return x.scan(); }));
  CHECK(needs_no_client([](table x) { return x.map<std::int64_t>("1 / x").scan(); }));
  CHECK(needs_no_client([](table x) { return statistics(x, {max, statistic::median}); }));
  CHECK(needs_no_client([](table x) { return reduce_along(x, 0, mean); }));
  // The client sizes a filter's result, which shows that the test can tell.
  CHECK(!needs_no_client([](table x) { return filter(x, "x > 0.001"); }));
}

/// The result has the same bits if a node goes while the work runs, and another once it is done.
template <class Start>
void check_outlasts_losses(Start start) {
  std::optional<bytes> expected;
  must(testing::explore({.nodes = 4}, 8, [&](testing::cluster& lab) {
    const auto client = lab.connect();
    const auto table = table_on(client);
    const auto first = must(start(table).get());
    const auto began = lab.now();
    CHECK(content_of(must(start(table).get())) ==
          expected.emplace(expected.value_or(content_of(first))));
    const auto took = lab.now() - began;

    auto under_way = start(table);
    lab.advance(took * static_cast<int>(lab.random(100)) / 150);
    const auto victim = 1 + lab.random(3);
    switch (lab.random(3)) {
    case 0: lab.kill(victim); break;
    case 1: lab.power_cut(victim); break;
    default: lab.lose_device(victim);
    }
    const auto second = must(under_way.get());
    const bool is_same = content_of(second) == expected;
    // The first device has what is small.
    lab.lose_device(0);
    return is_same && content_of(first) == expected && content_of(second) == expected;
  }));
}

TEST_CASE("work across shards outlasts a loss at any moment") {
  using table = const sharded<double>&;
  SUBCASE("a sum of split tiles") {
    check_outlasts_losses([](table x) { return x.reduce(sum); });
  }
  SUBCASE("a fold") {
    check_outlasts_losses([](table x) { return x.fold(0.0, "a + b"); });
  }
  SUBCASE("a scan") {
    check_outlasts_losses([](table x) { return x.scan(); });
  }
  SUBCASE("a median") {
    check_outlasts_losses([](table x) { return reduce(x, statistic::median); });
  }
  SUBCASE("along the first axis") {
    check_outlasts_losses([](table x) { return reduce_along(x, 0, sum); });
  }
  SUBCASE("along the last axis, of a map that is dropped") {
    check_outlasts_losses([](table x) { return reduce_along(x.map<double>("x * x"), 1, sum); });
  }
  SUBCASE("medians along an axis") {
    check_outlasts_losses([](table x) { return reduce_along(x, 0, statistic::median); });
  }
  SUBCASE("by few keys") {
    check_outlasts_losses([](table x) { return reduce_by_key(keys_of(x, 7), x, sum); });
  }
  SUBCASE("by many keys") {
    check_outlasts_losses(
        [](table x) { return reduce_by_key(keys_of(x, 90'000), x, statistic::variance); });
  }
  SUBCASE("a filter") {
    check_outlasts_losses([](table x) { return filter(x, "x < 0.00002"); });
  }
  SUBCASE("arrays that are moved, beside the one that they come from") {
    check_outlasts_losses([](table x) {
      const auto back = x.reshape({x.size()}).reshape({3, x.rows()}).reshape(x.shape());
      return reduce({"a * b", {{"a", x}, {"b", back}}}, sum);
    });
  }
}

TEST_CASE("work on an array and on a lost result of it does not wait for itself") {
  must(testing::explore({.nodes = 4}, 20, [](testing::cluster& lab) {
    const auto table = table_on(lab.connect());
    const auto sums = must(reduce_along(table.map<double>("2 * x"), 1, sum).get());
    const auto back = table.reshape({table.size()}).reshape(table.shape());
    const auto both = [&] {
      auto rows = filter(table, formula("s > 0.001", {{"s", sums}}));
      auto dot = reduce({"a * b", {{"a", table}, {"b", back}}}, sum);
      return [rows = std::move(rows), dot = std::move(dot)]() mutable {
        return std::pair(content_of(must(rows.get())), content_of(must(dot.get())));
      };
    };
    const auto expected = both()();
    lab.kill(1);
    auto after_one = both();
    lab.advance(100us * lab.random(100));
    lab.kill(2);
    return after_one() == expected;
  }));
}

TEST_CASE("a result is made again from its input as that was, or is lost") {
  testing::cluster lab({.nodes = 3, .seed = 2});
  const auto client = lab.connect();
  const auto table = table_on(client);
  const auto sums = must(reduce_along(table, 1, sum).get());
  const auto expected = content_of(sums);
  must(client.launch(client.compile(clear), table, shard_rows).get());
  const auto of_written = must(reduce_along(table, 1, sum).get());
  lab.kill(2);
  CHECK((content_of(sums) == expected));
  check_error(of_written.ready().get(), errc::shard_lost, "may have been written");
  check_error(reduce(table, statistic::median).get(), errc::shard_lost, lab.address(2));
}

TEST_CASE("a save outlasts a loss, and a client that dies leaves the whole file or none") {
  const scratch_dir files;
  const auto path = files.path() / "a.npy";
  int whole_files = 0;
  must(testing::explore({.nodes = 3, .write_dir = files.path()}, 30, [&](testing::cluster& lab) {
    const auto client = lab.connect();
    const auto table = table_on(client);
    const auto expected = content_of(table);
    const auto began = lab.now();
    must(table_on(client).save(path).get());
    const auto took = lab.now() - began;
    std::filesystem::remove(path);

    auto saved = table.save(path);
    lab.advance(took * static_cast<int>(lab.random(100)) / 100);
    if (lab.random(2) == 0) {
      lab.kill(client);
      saved.on_ready([](const result<void>&) {});
    } else {
      const auto victim = lab.random(3);
      victim == 0 ? lab.lose_device(victim) : lab.kill(victim);
      must(saved.get());
      REQUIRE(std::filesystem::exists(path));
    }
    lab.advance(1min);
    const auto file = read_npy(path);
    whole_files += file ? 1 : 0;
    return (!file || std::ranges::equal(file->data.span(), expected)) &&
           std::filesystem::remove(path) == file.has_value() &&
           std::filesystem::is_empty(files.path());
  }));
  CHECK(whole_files > 0);
  CHECK(whole_files < 30);
}

/// An array that was saved while the application had its buffers.
struct saved_in_the_open {
  explicit saved_in_the_open(bool is_assembled) {
    if (is_assembled) {
      array = sharded<double>(client.assemble(parts, 3));
    }
    must(array.save(files.path() / "a.npy").get());
  }

  command_list<> record() const {
    return commands.device().record(
        [&](const recorder& steps) { steps.launch(clearing, over(1), data, std::size_t{1}); });
  }

  void lose_shard() {
    must(commands.flush().get());
    lab.kill(lab.node_at(commands.device().info().node));
  }

  scratch_dir files;
  testing::cluster lab{{.nodes = 3, .write_dir = files.path()}};
  cluster client = lab.connect();
  kernel<double*, std::size_t> clearing = client.compile(clear);
  sharded<double> array = table_on(client);
  std::vector<shard> parts = array.shards();
  queue commands = parts[1].queue;
  buffer<double> data{parts[1].data};
  command_list<> list = record();
};

TEST_CASE("a saved array comes back from its file only until its own buffers are written") {
  using saved = const saved_in_the_open&;
  const std::map<std::string, void (*)(saved)> writes{
      {"write", [](saved it) { it.commands.write(it.data, shared_bytes(std::vector{1.5})); }},
      {"fill", [](saved it) { it.commands.fill(it.data, 1.5); }},
      {"copy",
       [](saved it) { it.commands.copy(it.commands.allocate<double>(1), it.data.slice(0, 1)); }},
      {"launch",
       [](saved it) { it.commands.launch(it.clearing, over(1), it.data, std::size_t{1}); }},
      {"list", [](saved it) { it.commands.replay(it.list); }},
      {"share",
       [](saved it) {
         std::ignore = it.commands.share(it.data);
         must(it.array.save(it.files.path() / "b.npy").get());
       }},
      {"another array",
       [](saved it) {
         const sharded<double> other(it.client.assemble(it.parts, 3));
         must(it.client.launch(it.clearing, other, shard_rows).get());
       }},
  };
  for (const bool is_assembled : {false, true}) {
    for (const auto& write : writes) {
      CAPTURE(write.first);
      saved_in_the_open it(is_assembled);
      write.second(it);
      const auto later = it.array.map<float>("x");
      must(later.ready().get());
      it.lose_shard();
      check_error(later.ready().get(), errc::shard_lost, "may have been written");
      check_error(it.array.ready().get(), errc::shard_lost, "may have been written");
    }
    saved_in_the_open it(is_assembled);
    it.commands.fill(it.data, 1.5);
    must(it.array.save(it.files.path() / "b.npy").get());
    const auto expected = content_of(it.array);
    must(it.array.reduce(sum).get());
    must(it.array.variance().get());
    must(it.array.top(3).get());
    must(must(it.array.scan().get()).ready().get());
    must(it.array.reshape({3, 50'001}).ready().get());
    it.lose_shard();
    CHECK(content_of(it.array) == expected);
  }
}

} // namespace
} // namespace gpubridge::test
