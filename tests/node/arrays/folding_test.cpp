// Folds, maps, variances and scans, at the sizes where their kernels change their ways.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <fmt/core.h>

#include "tests/node/arrays/array_nodes.hpp"
#include "tests/node/arrays/records.hpp"

namespace gpubridge::test {
namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;

GPUBRIDGE_KERNEL(clear_all, (std::int64_t* out, std::size_t rows), {
  const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (i < rows) {
    out[i] = 0;
  }
});

/// The halves are the scale and the shift of x -> scale * x + shift, so the order counts.
GPUBRIDGE_FUNCTION(compose_halves, (std::uint64_t f, std::uint64_t g)->std::uint64_t, {
  return (f >> 32U) * (g >> 32U) << 32U | static_cast<std::uint32_t>((g >> 32U) * f + g);
});

template <class T>
std::vector<T> drawn(std::size_t count) {
  std::vector<std::uint8_t> raw(count * sizeof(T));
  std::ranges::generate(raw, [random = std::minstd_rand()]() mutable { return random() >> 8U; });
  return detail::values_in<T>(std::as_bytes(std::span(raw)));
}

struct one_node {
  /// `key` is an expression in `x`, and `key_of` the same on the host.
  template <class T, class KeyOf>
  void check_order(const std::string& key, KeyOf key_of,
                   std::initializer_list<std::size_t> counts) const {
    const auto map = fmt::format("(2ULL * ({0}) + 1) << 32 | unsigned(({0}) + 7)", key);
    for (const auto count : counts) {
      INFO(count, " elements of ", sizeof(T), " bytes");
      const auto values = drawn<T>(count);
      std::vector<u64> steps;
      u32 scale = 1;
      u32 shift = 0;
      for (const auto& value : values) {
        const u32 own = key_of(value);
        steps.push_back((u64{(2 * own) + 1} << 32U) | (own + 7));
        scale *= (2 * own) + 1;
        shift = (((2 * own) + 1) * shift) + own + 7;
      }
      const auto array = client.scatter(values);
      CHECK(must(array.fold(u64{1} << 32U, compose_halves, map).get()) ==
            ((u64{scale} << 32U) | shift));
      CHECK((must(array.template map<u64>(map).gather().get()) == steps));
    }
  }

  template <class T>
  void check_order_of_numbers(std::initializer_list<std::size_t> counts) const {
    check_order<T>("x", [](T x) { return static_cast<u32>(x); }, counts);
  }

  template <class T>
  void check_order_of_structs() const {
    constexpr auto last = std::extent_v<decltype(T::parts)> - 1;
    check_order<T>(fmt::format("x.parts[0] + 3 * x.parts[{}]", last),
                   [](const T& x) { return static_cast<u32>(x.parts[0] + (3 * x.parts[last])); },
                   {5, 9001});
  }

  test_nodes nodes;
  cluster client = nodes.embedded();
};

TEST_SUITE_BEGIN("folding");

TEST_CASE_FIXTURE(one_node, "a fold and a map keep the order of numbers of any width and count") {
  check_order_of_numbers<u32>({0, 1, 61, 1919, 1920, 1921, 7680, 7681, 2'200'003});
  check_order_of_numbers<std::uint8_t>({15, 7679, 7680, 40'001});
  check_order_of_numbers<std::uint16_t>({3841, 40'001});
  check_order_of_numbers<u64>({960, 40'001});
}

TEST_CASE_FIXTURE(one_node, "a fold and a map keep the order of structs of any size") {
  check_order_of_structs<bytes_3>();
  check_order_of_structs<bytes_12>();
  check_order_of_structs<bytes_32>();
  check_order_of_structs<bytes_36>();
  check_order_of_structs<bytes_19>();
  check_order_of_structs<bytes_300>();
}

TEST_CASE_FIXTURE(one_node, "a fold's state has from 1 to 256 bytes") {
  auto values = drawn<bytes_256>(9001);
  bytes_256 identity{};
  for (int part = 0; part < 64; part += 2) {
    identity.parts[part] = 1;
  }
  auto expected = identity;
  for (auto& value : values) {
    for (int part = 0; part < 64; part += 2) {
      expected.parts[part] *= value.parts[part] |= 1U;
      expected.parts[part + 1] =
          (value.parts[part] * expected.parts[part + 1]) + value.parts[part + 1];
    }
  }
  const auto array = client.scatter(values);
  CHECK(std::ranges::equal(must(array.fold(identity, compose_all).get()).parts, expected.parts));

  // The last that is not 0.
  values[8000].parts[1] = 0x10203;
  std::for_each(values.begin() + 8001, values.end(), [](bytes_256& each) { each.parts[1] = 0; });
  const auto ending = client.scatter(values);
  CHECK(must(ending.fold(std::uint8_t{0}, "b != 0 ? b : a", "x.parts[1]").get()) == 3);
  const auto three = must(ending
                              .fold(bytes_3{}, "b.parts[0] != 0 ? b : a",
                                    "bytes_3{{(unsigned char)x.parts[1], 2, "
                                    "(unsigned char)(x.parts[1] >> 16)}}")
                              .get());
  CHECK(std::ranges::equal(three.parts, std::array{3, 2, 1}));
}

TEST_CASE_FIXTURE(one_node, "a scan and a variance are right at any count") {
  for (const std::size_t count : {1, 3, 255, 256, 2047, 2048, 2049, 8192, 65'537, 4'200'001}) {
    INFO(count);
    const auto values = drawn<std::int16_t>(count);
    const auto array = client.scatter(values);
    std::vector<std::int64_t> sums(count);
    std::inclusive_scan(values.begin(), values.end(), sums.begin(), std::plus{}, std::int64_t{0});
    CHECK((must(must(array.scan().get()).gather().get()) == sums));
    const double average = static_cast<double>(sums.back()) / static_cast<double>(count);
    long double squares = 0;
    for (const double x : values) {
      squares += (x - average) * (x - average);
    }
    CHECK(must(array.variance().get()) ==
          doctest::Approx(static_cast<double>(squares / count)).epsilon(1e-12));
  }
  std::vector<bytes_12> records(10'001);
  records[9000].parts[2] = 10'001;
  CHECK(must(client.scatter(records).variance("x.parts[2]").get()) == doctest::Approx(10'000));
  CHECK(must(must(client.scatter(std::vector<float>()).scan().get()).gather().get()).empty());
}

TEST_CASE_FIXTURE(one_node,
                  "infinities and outliers do to a variance and a scan what they should") {
  const auto variance_with = [&](std::size_t index, double value) {
    std::vector<double> values(10'000, 0.1);
    values[index] = value;
    return must(client.scatter(values).variance().get());
  };
  CHECK(variance_with(0, 0.1) == 0);
  for (const std::size_t index : {0, 1, 9999}) {
    CHECK(variance_with(index, 1e9 + 0.1) == doctest::Approx(1e18 * 9999 / 1e8).epsilon(1e-11));
    CHECK(variance_with(index, 1e200) == INFINITY);
    CHECK(std::isnan(variance_with(index, INFINITY)));
  }
  CHECK(std::isnan(must(client.scatter<float>({INFINITY}).variance().get())));

  std::vector<float> values(5000, 1);
  values[301] = INFINITY;
  std::vector<double> sums(values.size());
  std::inclusive_scan(values.begin(), values.end(), sums.begin(), std::plus{}, 0.0);
  CHECK((must(must(client.scatter(values).scan().get()).gather().get()) == sums));
}

TEST_CASE_FIXTURE(array_nodes, "a scan sees no later write, and overflows at a shard's first sum") {
  std::vector<std::int64_t> values(300'000, 1);
  for (const auto& where : {device_filter{.node = nodes.address(0)}, device_filter{}}) {
    const auto array = client.scatter(values, {.devices = where});
    auto scanned = array.scan();
    must(client.launch(client.compile(clear_all), array, shard_rows).get());
    CHECK(must(must(scanned.get()).reduce(sum).get()) == 45'000'150'000);
  }
  const auto first = client.scatter(values).read_shards().at(1).first_element;
  std::ranges::fill(values, 0);
  values[0] = INT64_MIN;
  values[first] = 1;
  CHECK(must(must(client.scatter(values).scan().get()).reduce(max).get()) == INT64_MIN + 1);
  values[first] = -1;
  check_error(client.scatter(values).scan().get(), errc::out_of_range, "does not fit i64");
}

TEST_CASE_FIXTURE(array_nodes, "the scan of one shard is made again with the same bits") {
  const auto path = save("a.npy", drawn<std::int32_t>(50'000), {50'000});
  const auto array = must(client.load(path).get()).map<float>("1.0 / x");
  const auto scanned = must(array.scan().get());
  const auto shards = scanned.read_shards();
  REQUIRE(shards.size() == 1);
  const auto before = must(scanned.gather().get());
  for (std::size_t node = 0; node < 3; ++node) {
    if (nodes.address(node) == shards[0].queue.device().info().node) {
      nodes.stop(node);
    }
  }
  CHECK((must(scanned.gather().get()) == before));
  CHECK(scanned.read_shards()[0].queue.device().info().node !=
        shards[0].queue.device().info().node);
}

} // namespace
} // namespace gpubridge::test
