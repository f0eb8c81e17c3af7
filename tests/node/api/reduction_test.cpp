#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include <nlohmann/json.hpp>

#include <gpubridge/trace.hpp>

#include "tests/node/api/nodes.hpp"

using namespace gpubridge;
using namespace gpubridge::test;

namespace {

constexpr std::size_t tile_bytes = 256 << 10U;
constexpr auto infinity = std::numeric_limits<float>::infinity();
constexpr auto not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Three nodes, which the cases share so that each kernel is compiled once.
const cluster& three_nodes() {
  static const test_nodes nodes(3);
  static const auto client = nodes.connect();
  return client;
}

/// Of magnitudes so far apart that any change of order changes their sum.
std::vector<float> ragged(std::size_t count) {
  std::mt19937 random(count);
  std::vector<float> values(count);
  for (auto& value : values) {
    value = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random),
                       static_cast<int>(random() % 80));
  }
  return values;
}

std::string text_of(const any_sharded& array, reduce_op op, const std::string& map = {}) {
  return to_string(must(array.reduce(op, map).get()));
}

result<scalar> streamed(const cluster& client, const shared_bytes& data, std::size_t piece_bytes,
                        reduce_op op) {
  const auto stream = client.reducer(dtype::f32, op);
  for (std::size_t at = 0; at < data.size(); at += piece_bytes) {
    must(stream.feed(data.slice(at, std::min(piece_bytes, data.size() - at))));
  }
  return stream.finish().get();
}

} // namespace

TEST_SUITE_BEGIN("reductions");

TEST_CASE_TEMPLATE("integers reduce exactly, with sums in 64 bits", T, std::int8_t, std::int16_t,
                   std::int32_t, std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t,
                   std::uint64_t) {
  std::mt19937_64 random(sizeof(T));
  std::vector<T> values((4 * tile_bytes / sizeof(T)) + 1001);
  std::uint64_t total = 0;
  long double exact = 0;
  for (auto& value : values) {
    value = static_cast<T>(static_cast<T>(random()) >> (sizeof(T) == 8 ? 18 : 0)); // The sum fits.
    total += static_cast<std::uint64_t>(static_cast<sum_type<T>>(value));
    exact += value;
  }
  const auto array = three_nodes().scatter(values);
  const auto least = std::ranges::min_element(values);
  const auto greatest = std::ranges::max_element(values);
  CHECK(must(array.reduce(sum).get()) == static_cast<sum_type<T>>(total));
  CHECK(must(array.reduce(mean).get()) ==
        doctest::Approx(static_cast<double>(exact / values.size())).epsilon(1e-11));
  CHECK(must(array.reduce(min).get()) == *least);
  CHECK(must(array.reduce(max).get()) == *greatest);
  CHECK(must(array.reduce(argmin).get()) == least - values.begin());
  CHECK(must(array.reduce(argmax).get()) == greatest - values.begin());
  CHECK(must(array.reduce(reduce_op::max).get()).type == dtype_of<T>);
}

TEST_CASE_TEMPLATE("floats reduce with sums in double", T, half, float, double) {
  // Eighths are exact in every type, and so are their sums in double, but not in float.
  std::vector<T> values((3 * tile_bytes / sizeof(T)) + 5);
  double total = 0;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double value = static_cast<double>((index + 700) % 1999) / 8;
    values[index] = scalar{dtype::f64, value}.as<T>();
    total += value;
  }
  const auto array = three_nodes().scatter(values);
  CHECK(must(array.reduce(sum).get()) == total);
  CHECK(must(array.reduce(mean).get()) == total / static_cast<double>(values.size()));
  CHECK(static_cast<double>(must(array.reduce(max).get())) == 249.75);
  CHECK(must(array.reduce(argmin).get()) == 1299);
  CHECK(must(array.reduce(reduce_op::min).get()).type == dtype_of<T>);
}

TEST_CASE("bools count, and keep their type as extremes") {
  const auto array =
      three_nodes().scatter(dtype::boolean, shared_bytes(std::vector<std::uint8_t>{0, 1, 1, 0, 1}));
  CHECK(text_of(array, reduce_op::sum) == "3");
  CHECK(text_of(array, reduce_op::mean) == "0.6");
  CHECK(text_of(array, reduce_op::argmax) == "1");
  CHECK(must(array.reduce(reduce_op::min).get()).type == dtype::boolean);
}

TEST_CASE("every element counts once, at each edge of a load, a warp and a tile") {
  constexpr std::size_t per_tile = tile_bytes / sizeof(int);
  for (const std::size_t count : std::initializer_list<std::size_t>{
           1, 3, 4, 127, 129, 8191, 8193, per_tile - 1, per_tile, per_tile + 1, 3 * per_tile}) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 1);
    const auto array = three_nodes().scatter(values);
    CHECK(must(array.reduce(sum).get()) == count * (count + 1) / 2);
    CHECK(must(array.reduce(argmax).get()) == count - 1);
  }
}

TEST_CASE("a NaN wins wherever it stands, and among equals the first does") {
  constexpr std::size_t count = (3 * tile_bytes / sizeof(float)) + 10;
  for (const std::size_t first :
       std::initializer_list<std::size_t>{0, 5, 130, 9000, 70'000, count - 2}) {
    for (const float special : {not_a_number, infinity}) {
      std::vector<float> values(count, 1);
      for (const std::size_t place : {first, first + 1, first + 123, first + 8190, count - 1}) {
        values[std::min(place, count - 1)] = special;
      }
      const auto array = three_nodes().scatter(std::move(values));
      const auto* text = std::isnan(special) ? "nan" : "inf";
      CHECK(text_of(array, reduce_op::sum) == text);
      CHECK(text_of(array, reduce_op::max) == text);
      CHECK(must(array.reduce(argmax).get()) == first);
      CHECK(text_of(array, reduce_op::min) == (std::isnan(special) ? "nan" : "1"));
      CHECK(must(array.reduce(argmin).get()) ==
            (std::isnan(special) ? first : (first == 0 ? 2 : 0)));
    }
  }
  CHECK(text_of(three_nodes().scatter<float>({infinity, -infinity}), reduce_op::sum) == "nan");
  CHECK(text_of(three_nodes().scatter<float>({-infinity, -infinity}), reduce_op::max) == "-inf");
}

TEST_CASE("an empty array has a sum, a mean of NaN and no extreme") {
  const auto array = three_nodes().scatter(std::vector<float>());
  CHECK(text_of(array, reduce_op::sum) == "0");
  CHECK(text_of(array, reduce_op::mean) == "nan");
  check_error(array.reduce(argmin).get(), errc::invalid_argument, "empty");
  CHECK(must(streamed(three_nodes(), {}, 1, reduce_op::sum)).type == dtype::f64);
  check_error(streamed(three_nodes(), {}, 1, reduce_op::max), errc::invalid_argument, "empty");
}

TEST_CASE("the bits of a sum depend neither on the nodes nor on how the data arrives") {
  const auto values = ragged(11'000'003);
  const shared_bytes data(values);
  const auto bits_of = [](const result<scalar>& total) {
    return std::bit_cast<std::uint64_t>(must(total).as<double>());
  };
  const test_nodes two(2);
  const auto expected = bits_of(two.embedded().scatter(values).reduce(reduce_op::sum).get());
  CHECK(expected !=
        std::bit_cast<std::uint64_t>(std::accumulate(values.begin(), values.end(), 0.0)));
  CHECK(std::bit_cast<double>(expected) ==
        doctest::Approx(static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L)))
            .epsilon(1e-12));
  for (const auto& client : {two.connect(), three_nodes()}) {
    const auto array = client.scatter(values);
    CHECK(array.shards().size() == client.devices().size());
    CHECK(bits_of(array.reduce(reduce_op::sum).get()) == expected);
    for (const std::size_t piece_bytes : {std::size_t{99'999}, 3 * tile_bytes, data.size()}) {
      CHECK(bits_of(streamed(client, data, piece_bytes, reduce_op::sum)) == expected);
    }
  }
  CHECK(must(streamed(three_nodes(), data, 1'000'001, reduce_op::argmax)).as<std::int64_t>() ==
        std::ranges::max_element(values) - values.begin());
}

TEST_CASE("devices that combine many tiles give what the client would, and send it little") {
  auto values = ragged((157 * tile_bytes / sizeof(float)) + 77);
  values[values.size() / 7] = values[values.size() / 5] = 1e30F;
  values[values.size() - 100'000] = -1e30F;
  const auto& client = three_nodes();
  const shared_bytes data(values);
  const auto array = client.scatter(dtype::f32, data);
  for (const auto op : {reduce_op::sum, reduce_op::mean, reduce_op::min, reduce_op::max,
                        reduce_op::argmin, reduce_op::argmax}) {
    CHECK(text_of(array, op) == to_string(must(streamed(client, data, tile_bytes, op))));
  }
  CHECK(text_of(array, reduce_op::argmax) == std::to_string(values.size() / 7));
  CHECK(text_of(array, reduce_op::argmin, "x == 1e30F ? NAN : x") ==
        std::to_string(values.size() / 7));
  CHECK(text_of(array, reduce_op::sum, "x == 1e30F ? 1ULL << 62 : 1") ==
        std::to_string((std::uint64_t{1} << 63U) + values.size() - 2));
  check_error(array.reduce(reduce_op::sum, "1LL << 62").get(), errc::out_of_range, "does not fit");
  check_error(array.reduce(reduce_op::product).get(), errc::invalid_argument, "fold");

  const auto tracing = must(start_trace(client).get());
  must(array.reduce(reduce_op::sum).get());
  const auto spans = nlohmann::json::parse(must(tracing.finish().get()).json).at("traceEvents");
  std::size_t received = 0;
  for (const auto& span : spans) {
    received += span.at("name") == "download" ? span.at("args").at("bytes").get<std::size_t>() : 0;
  }
  CHECK(received > 0);
  CHECK(received < 30 * 24);
}

TEST_CASE("a map sees widened integers, and decides the result's type") {
  const auto array = three_nodes().scatter<int>({100'000, -3, 2'000'000'000});
  CHECK(text_of(array, reduce_op::sum, "x * x") == "4000000010000000009");
  CHECK(text_of(array, reduce_op::sum, "x > 0 // a count") == "2");
  CHECK(text_of(array, reduce_op::min, "x / 8.0f") == "-0.375");
  CHECK(text_of(array, reduce_op::argmin, "std::abs(x - 99999) * M_PI") == "0");

  GPUBRIDGE_FUNCTION(sign, (int x)->double, { return x < 0 ? -0.5 : 1; });
  CHECK(must(array.reduce(sum, sign).get()) == 1.5);
}

TEST_CASE("a bad map is named, and leaves the array usable") {
  const auto array = three_nodes().scatter<float>({1, 2});
  check_error(array.reduce(reduce_op::sum, "x * y").get(), errc::compile_failed, "map(1)");
  check_error(array.reduce(reduce_op::sum, "&x").get(), errc::compile_failed, "must_give_a_number");
  if (!runs_on_gpu()) { // There a fault costs the process.
    check_error(array.reduce(reduce_op::sum, "(__trap(), x)").get(), errc::kernel_fault);
  }
  CHECK(must(array.reduce(sum).get()) == 3);
}

TEST_CASE("a reduction sees the launches before it on each shard, and none after") {
  GPUBRIDGE_KERNEL(bump, (int* x), { ++*x; });
  const auto kernel = three_nodes().compile(bump);
  const auto array = three_nodes().scatter(std::vector<int>(3 * tile_bytes));
  std::vector<future<std::int64_t>> totals;
  for (int turn = 0; turn < 4; ++turn) {
    for (const auto& part : array.shards()) {
      part.queue.launch(kernel, {}, buffer<int>(part.data));
    }
    totals.push_back(array.reduce(sum));
  }
  CHECK(must(when_all(std::move(totals)).get()) == std::vector<std::int64_t>{3, 6, 9, 12});
}

TEST_CASE("bytes that are no whole elements are refused") {
  const shared_bytes odd(bytes(7));
  check_error(three_nodes().scatter(dtype::f32, odd).reduce(reduce_op::sum).get(),
              errc::invalid_argument, "7 bytes are no whole number of f32");
  check_error(streamed(three_nodes(), odd, 3, reduce_op::sum), errc::invalid_argument, "7 bytes");
  check_error(three_nodes().scatter(dtype::opaque, odd).ready().get(), errc::invalid_argument,
              "numbers");
}

TEST_CASE("a scalar prints with the digits that restore it") {
  CHECK(to_string(scalar{dtype::f32, double{0.1F}}) == "0.1");
  CHECK(to_string(scalar{dtype::f64, double{0.1F}}) == "0.10000000149011612");
  CHECK(to_string(scalar{dtype::f16, static_cast<double>(half::from(0.1))}) == "0.1");
  CHECK(to_string(scalar{dtype::bf16, static_cast<double>(bfloat16::from(0.3))}) == "0.3");
  CHECK(to_string(scalar{dtype::c64, double{0.1F}, double{0.3F}}) == "0.1+0.3j");
  CHECK(to_string(scalar{dtype::f64, -double{not_a_number}}) == "nan");
  CHECK(to_string(scalar{dtype::u64, UINT64_MAX}) == "18446744073709551615");
}
