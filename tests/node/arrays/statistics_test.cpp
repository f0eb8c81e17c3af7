// What numpy_test.cpp cannot ask NumPy: errors, compiles, memory, and the ways between arrays.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include <gpubridge/statistics.hpp>

#include "client/arrays/statistics/grouping.hpp"
#include "client/arrays/statistics/streamed_summary.hpp"
#include "client/session/handle_access.hpp"
#include "tests/node/arrays/array_nodes.hpp"

namespace gpubridge::test {
namespace {

using lengths = std::vector<std::uint64_t>;

GPUBRIDGE_STRUCT(sale, {
  float price;
  int amount;
  int shop;
});

GPUBRIDGE_KERNEL(add_both, (float* a, float* b, const double* c, std::size_t count), {
  const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (i < count) {
    a[i] += b[i]++ + static_cast<float>(c[i]);
  }
});

template <class T>
std::vector<T> rising(std::size_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), T{});
  return values;
}

std::vector<double> ragged(std::size_t count) {
  std::mt19937 random(1);
  std::vector<double> values(count);
  for (auto& value : values) {
    value = std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random), int(random() % 40));
  }
  return values;
}

template <class T>
std::vector<T> elements_of(const any_sharded& array) {
  return must(sharded<T>(array).gather().get());
}

std::vector<std::uint64_t> sizes_of(const any_sharded& array) {
  std::vector<std::uint64_t> sizes;
  for (const auto& part : array.read_shards()) {
    sizes.push_back(part.data.size_bytes() / size_of(array.type()));
  }
  return sizes;
}

TEST_SUITE_BEGIN("statistics");

TEST_CASE_FIXTURE(array_nodes, "an array keeps its shape, and takes another") {
  const auto cube = must(client.load(save("a.npy", rising<int>(6000), {100, 12, 5})).get());
  CHECK(cube.shape() == lengths{100, 12, 5});
  CHECK(cube.map<float>("x").shape() == cube.shape());
  CHECK(must(sharded<int>(cube).scan().get()).shape() == cube.shape());
  CHECK(evaluate(cube, dtype::f64).shape() == cube.shape());
  CHECK(must(client.load(save("one.npy", std::vector{7}, {})).get()).shape().empty());
  CHECK(client.scatter(rising<int>(6), {.row_length = 3}).shape() == lengths{2, 3});
  for (const lengths& other : {lengths{100, 60}, {6000}, {3, 2, 1000}, {1200, 5}}) {
    const auto turned = cube.reshape(other);
    CHECK(turned.shape() == other);
    CHECK((elements_of<int>(turned) == rising<int>(6000)));
  }
  check_error(cube.reshape({7, 5}).ready().get(), errc::argument_mismatch,
              "the shape (100, 12, 5) cannot take the shape (7, 5)");
  check_error(reduce_along(cube.reshape({3, 0}), 5, sum).get(), errc::invalid_argument,
              "only the first may be empty");
}

TEST_CASE_FIXTURE(array_nodes, "arrays are cut as the manual says") {
  CHECK(sizes_of(client.scatter(std::vector<float>(60'000))) == lengths{60'000});
  CHECK(sizes_of(client.scatter(std::vector<float>(300'001))) == lengths{131'072, 131'072, 37'857});
  CHECK(sizes_of(client.scatter(std::vector<float>(60'000), {.row_length = 2})) ==
        lengths{20'000, 20'000, 20'000});
}

TEST_CASE_FIXTURE(array_nodes, "arrays that are cut alike need no `like`, and others are moved") {
  constexpr std::size_t count = 300'001;
  const auto a = client.scatter(rising<float>(count));
  const auto b = client.scatter(std::vector<float>(count, 1));
  const auto c =
      client.scatter(std::vector<double>(count, 2), {.devices = {.node = nodes.address(1)}});
  const auto kernel = client.compile(add_both);
  must(client.launch(kernel, a, b, c, shard_rows).get());
  CHECK(std::ranges::equal(must(a.gather().get()), rising<float>(count),
                           [](float now, float before) { return now == before + 3; }));
  const formula product("x * y", {{"x", c}, {"y", b}});
  CHECK(must(reduce(product, sum).get()).as<double>() == 4 * count);
  CHECK(sizes_of(evaluate<float>(product)) == lengths{count});

  check_error(client.launch(kernel, a, c.map<float>("x"), c, shard_rows).get(),
              errc::argument_mismatch, "that are written have different partitions");
  check_error(client.launch(kernel, a, b, client.scatter<double>({1}), shard_rows).get(),
              errc::argument_mismatch, "have 300001 and 1 rows");
}

TEST_CASE_FIXTURE(array_nodes, "a sum of a formula has the bits of the array's own") {
  const auto array = client.scatter(ragged(1'200'003), {.row_length = 3});
  const auto found = must(statistics(array, {mean, sum, argmax}).get());
  CHECK(found[0].as<double>() == must(array.reduce(mean).get()));
  CHECK(found[1].as<double>() == must(array.reduce(sum).get()));
  CHECK(found[2].as<std::uint64_t>() == must(array.reduce(argmax).get()));
}

TEST_CASE("a changed parameter costs no compile" * doctest::skip(runs_on_gpu())) {
  const scratch_dir cache;
  const auto alone = embedded({.devices = {"cpu"}, .cache_dir = cache.path()});
  const auto x = alone.scatter(rising<float>(1000));
  const auto use = [&](float limit) {
    const formula above("x > limit", {{"x", x}, {"limit", limit}});
    const auto expected = static_cast<std::uint64_t>(999 - limit);
    CHECK(must(reduce(above, statistic::count).get()).as<std::uint64_t>() == expected);
    CHECK(must(filter(x, above).get()).size() == expected);
    CHECK(must(evaluate<bool>(above).reduce(sum).get()) == expected);
    CHECK(must(reduce(x, statistic::quantile(limit / 999.0)).get()).as<float>() == limit);
    return must(alone.list_cache().get()).size();
  };
  const auto entries = use(10);
  CHECK(entries > 0);
  CHECK(use(500) == entries);
  CHECK(use(999) == entries);
}

TEST_CASE_FIXTURE(array_nodes, "formulas take structs, give keys, and pick rows") {
  const auto sales = client.scatter<sale>({{1.5, 2, 17}, {4, 1, 3}, {0.5, 4, 12}, {9, 0, 25}});
  const auto by_tens = must(
      reduce_by_key({"s.shop / 10", {{"s", sales}}}, {"s.price * s.amount", {{"s", sales}}}, sum)
          .get());
  CHECK(elements_of<int>(by_tens.keys) == std::vector{0, 1, 2});
  CHECK(elements_of<float>(by_tens.values) == std::vector<float>{4, 5, 0});
  CHECK(must(must(filter(sales, "x.amount > 1").get()).gather().get()).at(1).shop == 12);
  const auto dearer = evaluate<sale>({"sale{s.price + d, 0, 0}", {{"s", sales}, {"d", 1.0F}}});
  CHECK(must(dearer.gather().get()).at(3).price == 10);

  const auto table = client.scatter(rising<int>(600), {.row_length = 3});
  const auto sums = must(reduce_along(table, 1, sum).get());
  const auto rows = must(filter(table, formula("s % 900 == 3", {{"s", sums}})).get());
  CHECK(rows.shape() == lengths{2, 3});
  CHECK(must(rows.gather().get()) == std::vector{0, 1, 2, 300, 301, 302});
  CHECK(must(filter(table, "x < 0").get()).shape() == lengths{0});
}

TEST_CASE_FIXTURE(array_nodes, "a variance along an axis and by key keeps its digits") {
  auto values = rising<double>(300'000);
  std::ranges::transform(values, values.begin(), [](double i) { return 1e12 + std::fmod(i, 4); });
  const auto table = client.scatter(values, {.row_length = 2});
  const auto expected = doctest::Approx(1).epsilon(1e-10);
  CHECK(elements_of<double>(must(reduce_along(table, 0, statistic::variance).get()))[1] ==
        expected);
  const auto groups =
      must(reduce_by_key({"fmod(x, 2.0)", {{"x", table}}}, table, statistic::variance).get());
  CHECK(elements_of<double>(groups.values)[1] == expected);
}

TEST_CASE_FIXTURE(array_nodes, "mistakes in a statistic are named") {
  const auto table = client.scatter(std::vector<float>(12, NAN), {.row_length = 4});
  const auto flat = client.scatter(rising<int>(12));
  const auto refused = [](auto outcome, errc code, const char* cause) {
    check_error(outcome.get(), code, cause);
  };
  using enum errc;
  refused(reduce_along(table, 2, sum), invalid_argument, "the shape (3, 4) has no axis 2");
  refused(reduce_along(table, -3, sum), invalid_argument, "has no axis -3");
  refused(reduce({"a * b", {{"a", table}, {"b", flat}}}, sum), argument_mismatch,
          "the shapes differ: (3, 4) for a, and (12,) for b");
  refused(reduce_by_key(flat, table, sum), argument_mismatch, "(12,) for the keys");
  refused(filter(table, flat), argument_mismatch, "(12,) for the condition");
  refused(evaluate<int>({"a", {{"a", 1}}}).ready(), invalid_argument, "at least one array");
  refused(reduce({"a", {{"a", flat}, {"a", 2}}}, sum), invalid_argument, "cannot be called \"a\"");
  refused(reduce({"a * q", {{"a", flat}}}, sum), compile_failed, "formula(1)");
  refused(reduce_by_key({"q", {{"a", flat}}}, flat, sum), compile_failed, "keys(1)");
  refused(reduce(flat, statistic::quantile(1.5)), invalid_argument, "from 0 to 1, not 1.5");
  refused(reduce(flat, product), invalid_argument, "only collectives have a product");
  refused(statistics(flat, {}), invalid_argument, "no statistic");
  refused(statistics(flat, std::vector<statistic>(17, sum)), limit_exceeded, "16 other statistics");
  refused(reduce_along(table, 1, statistic::nanargmin), invalid_argument, "all NaN");
  refused(reduce_along(client.scatter<int>({}, {.row_length = 2}), 0, max), invalid_argument,
          "empty");
  refused(reduce(flat.map<std::complex<float>>("x"), statistic::median), invalid_argument,
          "no order");
  refused(reduce({"a + b", {{"a", flat}, {"b", nodes.connect().scatter(rising<int>(12))}}}, sum),
          invalid_argument, "different clients");
  const auto huge = client.scatter<std::int64_t>({INT64_MAX, -1, 1, 1}, {.row_length = 2});
  refused(reduce_along(huge, 0, sum), out_of_range, "does not fit 64 bits");
  CHECK(elements_of<std::int64_t>(must(reduce_along(huge, 1, sum).get())) ==
        std::vector<std::int64_t>{INT64_MAX - 1, 2});
  CHECK(must(flat.reduce(sum).get()) == 66);
}

TEST_CASE("more keys than one device holds are spread over all" * doctest::skip(runs_on_gpu())) {
  constexpr std::size_t count = 2'400'000;
  // The keys and sums alone take 16 bytes each.
  const test_nodes nodes(8, [](node::server_options& wanted) {
    wanted.resources.cache_dir.clear();
    wanted.resources.limits.client_memory_bytes = 14 * count;
  });
  const auto client = nodes.connect();
  const auto values = client.scatter(rising<float>(count), {.row_length = 2});
  const formula keys("(long long)x * 7919 % 2400000", {{"x", values}});
  const auto groups =
      must(reduce_by_key(keys, {"double(x)", {{"x", values}}}, statistic::size).get());
  const auto sizes = sizes_of(groups.keys);
  CHECK(sizes.size() == 8);
  CHECK(std::ranges::max(sizes) < count / 6);
  CHECK((elements_of<std::int64_t>(groups.keys) == rising<std::int64_t>(count)));
  CHECK((elements_of<std::int64_t>(groups.values) == std::vector<std::int64_t>(count, 1)));
}

TEST_CASE_FIXTURE(array_nodes, "a GPU's warps give the bits by key that the CPU's threads give") {
  const auto values = client.scatter(ragged(200'001), {.row_length = 3});
  const auto of = [](const formula& given, const char* role) {
    return must(client::bind(given, role));
  };
  for (const int key_count : {3, 5000}) {
    const auto keys =
        of({"(long long)fabs(x * 1e6) % n", {{"x", values}, {"n", key_count}}}, "keys");
    for (const statistic wanted : {statistic::sum, statistic::argmin, statistic::median}) {
      const auto with = [&](std::uint32_t lanes, std::uint64_t gathered_bytes) {
        const auto found = must(client::reduce_groups({keys.arrays[0], keys.arrays[0]}, keys.code,
                                                      of(values, "formula").code, {&wanted, 1},
                                                      {gathered_bytes, lanes})
                                    .get());
        return std::array{must(any_sharded({found.arrays[0], nullptr}).gather_bytes().get()),
                          must(any_sharded({found.arrays[1], nullptr}).gather_bytes().get())};
      };
      const auto expected = with(1, UINT64_MAX);
      CHECK(expected[0].size() == key_count * sizeof(std::int64_t));
      CHECK((with(32, 0) == expected));
    }
  }
}

TEST_CASE_FIXTURE(array_nodes, "threads share arrays in any order, and no memory stays behind") {
  {
    const auto a = client.scatter(std::vector<double>(90'000, 1), {.row_length = 3});
    const auto b = client.scatter(std::vector<double>(90'000, 2), {.row_length = 3});
    std::array<double, 4> totals{};
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (auto& total : totals) {
      threads.emplace_back(
          [&, x = threads.size() % 2 == 0 ? a : b, y = threads.size() % 2 == 0 ? b : a] {
            const formula both("x * y", {{"x", x}, {"y", y}});
            for (int round = 0; round < 10; ++round) {
              auto columns = reduce_along(both, 0, sum);
              auto groups = reduce_by_key(x, both, sum);
              total += unwrap(reduce(unwrap(columns.get()), sum).get()).as<double>() +
                       unwrap(reduce(unwrap(groups.get()).values, sum).get()).as<double>();
            }
          });
    }
    threads.clear();
    CHECK(std::ranges::count(totals, 20 * 180'000) == 4);
  }
  for (const auto& each : client.devices()) {
    eventually([&] { return must(each.memory().get()).own_bytes == 0; });
  }
}

TEST_CASE_FIXTURE(array_nodes, "values that come in pieces give the bits of resident ones") {
  constexpr std::uint64_t columns = 5;
  const shared_bytes data(ragged(columns * 1'900'001));
  const auto table = client.scatter(dtype::f64, data, {.row_length = columns});
  const auto code = must(client::bind(table)).code;
  const statistic wanted = sum;

  bytes streamed;
  client::streamed_summary along(client, code, {sizeof(double)}, wanted,
                                 must(client::axis_split::of(table.shape(), 0)),
                                 [&](dtype, std::span<const std::byte> piece) {
                                   streamed.assign(piece.begin(), piece.end());
                                   return result<void>();
                                 });
  const auto chunk_bytes = along.chunk_elements() * sizeof(double);
  REQUIRE(data.size() > 16 * chunk_bytes);
  for (std::uint64_t offset = 0; offset < data.size(); offset += chunk_bytes) {
    must(along.feed({data.slice(offset, std::min(chunk_bytes, data.size() - offset))}));
  }
  must(along.finish());
  CHECK(streamed == must(must(reduce_along(table, 0, sum).get()).gather_bytes().get()));

  constexpr auto batch_bytes = 2 * client::keyed_leaf * sizeof(double);
  const auto keys_of = [](const any_sharded& array) {
    return formula("(long long)fabs(x * 1e6) % 5000", {{"x", array}});
  };
  client::grouping_options options{.gathered_bytes = 0, .gives_records = true};
  const auto take_batch = [&](std::uint64_t offset) {
    const auto batch = client.scatter(dtype::f64, data.slice(offset, batch_bytes));
    const auto by = must(client::bind(keys_of(batch), "keys"));
    return must(
        client::reduce_groups({by.arrays[0], by.arrays[0]}, by.code, code, {&wanted, 1}, options)
            .get());
  };
  bytes records;
  for (const auto& part : take_batch(0).data) {
    records.insert(records.end(), part.begin(), part.end());
  }
  options.earlier = shared_bytes(std::move(records));
  options.gives_records = false;
  const any_sharded batched({take_batch(batch_bytes).arrays[1], nullptr});
  const auto both = client.scatter(dtype::f64, data.slice(0, 2 * batch_bytes));
  CHECK((elements_of<double>(batched) ==
         elements_of<double>(must(reduce_by_key(keys_of(both), both, sum).get()).values)));
}

TEST_CASE_FIXTURE(array_nodes, "an array of the application's own buffers shares them") {
  std::vector<shard> parts;
  for (const auto& each : client.devices()) {
    const auto commands = each.queue();
    parts.push_back({commands, commands.upload(std::vector<int>(2 * (parts.size() + 1), 1))});
  }
  const sharded<int> array(client.assemble(parts, 2));
  CHECK(array.shape() == lengths{6, 2});
  CHECK(must(array.reduce(sum).get()) == 12);
  parts[1].queue.fill(buffer<int>(parts[1].data), 5);
  CHECK(must(array.reduce(sum).get()) == 28);

  const auto sales = parts[0].queue.upload<sale>({{1.5, 2, 17}, {4, 1, 3}});
  const sharded<sale> of_structs(client.assemble({{parts[0].queue, sales}}));
  CHECK(must(reduce({"s.shop", {{"s", of_structs}}}, sum).get()).as<int>() == 20);

  const auto refused = [&](const std::vector<shard>& given, std::uint64_t row, const char* cause) {
    const auto outcome = client.assemble(given, row).ready().get();
    REQUIRE(!outcome);
    CHECK_MESSAGE(outcome.error().message.find(cause) != std::string::npos,
                  outcome.error().message);
  };
  refused({}, 1, "at least one part");
  refused(parts, 4, "part 0 of an array has 8 bytes");
  refused({parts[0], {parts[1].queue, parts[1].data.reinterpret<float>()}}, 1, "another type");
  refused({{parts[0].queue, parts[1].data}}, 1, "on that queue's device");
  refused({{parts[2].queue, parts[2].data.slice_bytes(4, 8)}}, 1, "multiple of 16 bytes");
}

} // namespace
} // namespace gpubridge::test
