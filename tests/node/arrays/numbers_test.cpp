// The answers at the edges of each type, and the types that C++ itself does not have.

#include <cmath>
#include <complex>
#include <numeric>
#include <random>

#include <gpubridge/collective.hpp>

#include "tests/node/arrays/array_nodes.hpp"

namespace gpubridge::test {
namespace {

using counts = std::vector<std::uint64_t>;
using c64 = std::complex<float>;
using c128 = std::complex<double>;

std::string text_of(const any_sharded& array, reduce_op op, const std::string& map = {}) {
  return to_string(must(array.reduce(op, map).get()));
}

template <class Short>
std::vector<Short> rounded(std::initializer_list<double> values) {
  std::vector<Short> all;
  for (const double each : values) {
    all.push_back(Short::from(each));
  }
  return all;
}

template <class T>
std::vector<T> all_reduced(const cluster& client, const std::vector<T>& values, reduce_op op) {
  std::vector<member> members;
  for (const auto& each : client.devices()) {
    const auto commands = each.queue();
    members.push_back({commands, commands.upload(values)});
  }
  all_reduce(members, op);
  return unwrap(members[1].queue.download(buffer<T>(members[1].data)).get());
}

TEST_SUITE_BEGIN("numbers");

TEST_CASE_FIXTURE(array_nodes, "a map's integers behave as in a kernel") {
  const auto pixels = client.scatter<std::uint8_t>({0, 100, 200});
  CHECK(text_of(pixels, reduce_op::sum, "(x - 128) * 0.5") == "-42");
  CHECK(must(client.scatter<std::uint16_t>({1, 9}).map<float>("x - 5").gather().get()) ==
        std::vector<float>{-4, 4});
  CHECK(text_of(client.scatter<int>({-9, 4, 16}), reduce_op::sum,
                "sqrt(max(x, 0)) + pow(x, 2) + min(0.5f, x) + std::log2(abs(x) - (x < 0))") ==
        "360");
  CHECK(text_of(client.scatter<unsigned>({9, 4}), reduce_op::sum, "abs(x) + max(x, 5)") == "27");
  CHECK(text_of(client.scatter<float>({-1.5, 2.5}), reduce_op::sum, "max(x, 0)") == "2.5");
}

TEST_CASE_FIXTURE(array_nodes, "a sum of integers is exact or refused") {
  constexpr std::int64_t large = 1'700'000'000'000'000'000;
  const auto ten = client.scatter(std::vector(10, large));
  check_error(ten.reduce(sum).get(), errc::out_of_range,
              "the sum, 17000000000000000000, does not fit i64");
  check_error(ten.reduce(reduce_op::sum, "-x").get(), errc::out_of_range, "-17000000000000000000");
  CHECK(text_of(ten, reduce_op::sum, "double(x)") == "1.7e+19");
  check_error(ten.scan().get(), errc::out_of_range, "does not fit i64");
  CHECK(must(must(client.scatter(std::vector(5, -large)).scan().get()).gather().get()).back() ==
        -5 * large);

  // The parts, in each thread, tile and shard, are far too large, but the whole is not.
  std::vector<std::int64_t> there_and_back(200'000, INT64_MAX);
  there_and_back.insert(there_and_back.end(), 200'000, INT64_MIN);
  const auto array = client.scatter(there_and_back, {.row_length = 5});
  CHECK(must(array.reduce(sum).get()) == -200'000);
  check_error(array.scan().get(), errc::out_of_range);

  CHECK(must(client.scatter<std::uint64_t>({UINT64_MAX - 1, 1}).reduce(sum).get()) == UINT64_MAX);
  const auto over = client.scatter<std::uint64_t>({UINT64_MAX, 1});
  check_error(over.reduce(sum).get(), errc::out_of_range, "18446744073709551616, does not fit u64");
  check_error(over.scan().get(), errc::out_of_range, "does not fit u64");
}

TEST_CASE_FIXTURE(array_nodes, "a histogram's edges are rounded to the elements' type") {
  CHECK(must(client.scatter<float>({0.1F, 0.2F, 0.3F}).histogram(2, 0.1, 0.3).get()) ==
        counts{1, 2});
  // 0.7F is below 0.7, and 0.9F below 0.9.
  CHECK(must(client.scatter<float>({0.7F, 0.9F}).histogram(4, 0.7, 1.1).get()) ==
        counts{1, 0, 1, 0});
  // The edges from 1023.75 to 1024.5 all round to 1024, and the last of equals takes it.
  auto expected = counts(16);
  expected[1] = expected[10] = 1;
  CHECK(
      must(client.scatter(rounded<half>({1022, 1024, HUGE_VAL})).histogram(16, 1022, 1026).get()) ==
      expected);
}

TEST_CASE_FIXTURE(array_nodes, "a variance keeps its digits around a large mean") {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  std::vector<double> values(1'000'000);
  std::vector<std::int64_t> times;
  double total = 0;
  double squares = 0;
  for (auto& value : values) {
    value = 1e15 + normal(random);
    const double offset = value - 1e15;
    times.push_back(1'700'000'000'000'000'000 + static_cast<std::int64_t>(offset * 8));
    total += offset;
    squares += offset * offset;
  }
  const double expected = (squares / 1e6) - (total / 1e6 * total / 1e6);
  CHECK(must(client.scatter(values).variance().get()) == doctest::Approx(expected).epsilon(1e-9));
  CHECK(must(client.scatter(times).variance().get()) ==
        doctest::Approx(64 * expected).epsilon(1e-9));
}

TEST_CASE_FIXTURE(array_nodes, "a file whose rows are empty is refused by name") {
  check_error(client.load(save("e.npy", std::vector<float>{}, {3, 0, 4})).get(),
              errc::invalid_argument, "e.npy has 3 rows of no elements");
}

TEST_CASE_FIXTURE(array_nodes, "bf16 is a type like the others") {
  const auto path = save("b.npy", rounded<bfloat16>({1.5, -0x1p100, 3, 0x1p100}), {4});
  const sharded<bfloat16> array(must(client.load(path).get()));
  CHECK(text_of(array, reduce_op::max) == "1.27e+30");
  CHECK(static_cast<double>(must(array.reduce(min).get())) == -0x1p100);
  CHECK(text_of(array, reduce_op::sum, "abs(x) < 9 ? x : 0") == "4.5");
  CHECK(must(array.top(2).get())[1].index == 2);

  // By way of the nearest float, the second would be a tie too.
  const std::vector<double> edges{
      1 + 0x1p-8, 1 + 0x1p-8 + 0x1p-40, 1 + (3 * 0x1p-8), 3.4e38, -1e300,
      0x1p-133,   0x1p-134 + 0x1p-160};
  const auto narrowed = must(client.scatter(edges).map<bfloat16>("x").gather().get());
  CHECK(std::ranges::equal(narrowed, std::vector{0x3f80, 0x3f81, 0x3f82, 0x7f80, 0xff80, 1, 1}, {},
                           &bfloat16::bits));
  CHECK(std::ranges::equal(narrowed, edges, {}, &bfloat16::bits,
                           [](double each) { return bfloat16::from(each).bits; }));

  CHECK(static_cast<double>(all_reduced(client, rounded<bfloat16>({1, 0x1p90}), sum)[1]) == 0x3p90);
}

TEST_CASE_FIXTURE(array_nodes, "complex numbers are summed, mapped and scanned, but not compared") {
  std::vector<c64> values(100'000);
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = c64(3, -4) * static_cast<float>(index % 4);
  }
  const sharded<c64> array(must(client.load(save("c.npy", values, {values.size()})).get()));
  CHECK(must(array.reduce(sum).get()) == c128(450'000, -600'000));
  CHECK(text_of(array, reduce_op::mean) == "4.5-6j");
  CHECK(text_of(array, reduce_op::mean, "1 + x * 2 / 0.5 - 2.F") == "17-24j");
  CHECK(text_of(array, reduce_op::max, "abs(x)") == "15");
  CHECK(must(array.variance().get()) == doctest::Approx(25 * 1.25));
  GPUBRIDGE_FUNCTION(square, (std::complex<double> z)->std::complex<double>, { return z * z; });
  const auto squares = array.map<c128>(square);
  CHECK(must(squares.reduce(sum).get()) == c128(-7, -24) * 350'000.0);

  std::vector<c128> sums(values.begin(), values.end());
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  CHECK((must(must(array.scan().get()).gather().get()) == sums));
  const auto reduced = all_reduced(client, sums, sum);
  CHECK(std::ranges::equal(reduced, sums, {}, {}, [](c128 each) { return each * 3.0; }));

  check_error(array.reduce(max).get(), errc::invalid_argument, "no order");
  check_error(array.reduce(reduce_op::min, "x * x").get(), errc::compile_failed, "no order");
  check_error(array.top(1).get(), errc::invalid_argument, "no order");
  check_error(array.histogram(2, 0, 1).get(), errc::invalid_argument, "no order");
  CHECK_THROWS_WITH(all_reduced(client, values, max), doctest::Contains("no order"));
}

} // namespace
} // namespace gpubridge::test
