#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/node/arrays/array_nodes.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using std::size_t;

GPUBRIDGE_KERNEL(count_up, (int* out, std::size_t rows, std::size_t first_row, int step), {
  const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (i < rows) {
    out[i] = static_cast<int>(first_row + i) * step;
  }
});

GPUBRIDGE_KERNEL(weigh,
                 (float* out, const float* rows, const float* weights, std::size_t count,
                  std::size_t first, float bias),
                 {
                   const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
                   if (i < count) {
                     out[i] = rows[3 * i] * weights[0] + rows[3 * i + 2] * weights[1] +
                              bias * static_cast<float>(first + i);
                   }
                 });

/// x -> scale * x + shift. Their composition depends on the order.
GPUBRIDGE_STRUCT(affine, {
  std::uint32_t scale;
  std::uint32_t shift;
});
GPUBRIDGE_FUNCTION(compose, (affine f, affine g)->affine,
                   { return {g.scale * f.scale, g.scale * f.shift + g.shift}; });

std::vector<float> ragged(size_t count) {
  std::mt19937 random(1);
  std::vector<float> values(count);
  for (auto& value : values) {
    value = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random),
                       static_cast<int>(random() % 60));
  }
  return values;
}

std::uint64_t bits_of_sum(const any_sharded& array) {
  return std::bit_cast<std::uint64_t>(must(array.reduce(reduce_op::sum).get()).as<double>());
}

TEST_SUITE_BEGIN("arrays");

TEST_CASE_FIXTURE(array_nodes,
                  "rows stay whole, and the sum's bits do not depend on where they are cut") {
  const auto values = ragged(7 * 60'003);
  const auto whole = client.scatter(values, {.devices = {.node = nodes.address(0)}});
  const auto by_rows = client.scatter(values, {.row_length = 7});
  REQUIRE(whole.read_shards().size() == 1);
  REQUIRE(by_rows.read_shards().size() == 3);
  for (const auto& part : by_rows.read_shards()) {
    CHECK(part.first_element % 7 == 0);
  }
  CHECK(by_rows.read_shards()[1].first_element % 65'536 != 0);
  CHECK(bits_of_sum(by_rows) == bits_of_sum(whole));
  CHECK(must(by_rows.reduce(argmax).get()) == std::ranges::max_element(values) - values.begin());
  CHECK((must(by_rows.gather().get()) == values));

  const auto few = client.generate(client.compile(count_up), 100, {}, 2);
  CHECK(few.read_shards().size() == 3);
  CHECK(must(few.reduce(sum).get()) == 9900);
  check_error(client.scatter(values, {.row_length = 11}).ready().get(), errc::invalid_argument,
              "no whole number of rows of 11");
  check_error(client.scatter(values, {.like = &few}).ready().get(), errc::argument_mismatch,
              "partition of one with 100");
}

TEST_CASE_FIXTURE(
    array_nodes,
    "a launch on every shard takes several arrays, a replicated one, and each shard's place") {
  std::vector<float> rows(3000);
  std::iota(rows.begin(), rows.end(), 0);
  const auto in = client.scatter(rows, {.row_length = 3});
  const auto out = client.scatter(std::vector<float>(1000), {.like = &in});
  const auto weights = client.replicate<float>({1, 2});
  const auto kernel = client.compile(weigh);
  auto launched = client.launch(kernel, out, in, weights, shard_rows, shard_first_row, 0.5);
  const auto weighed = must(out.gather().get());
  must(launched.get());
  for (size_t row = 0; row < 1000; ++row) {
    REQUIRE(weighed[row] == (9.5 * static_cast<double>(row)) + 4);
  }
  const auto whole = client.scatter(std::vector<float>(1000));
  REQUIRE(whole.read_shards().size() == 1);
  must(client.launch(kernel, whole, in, weights, shard_rows, shard_first_row, 0.5).get());
  CHECK(must(whole.gather().get()) == weighed);
}

TEST_CASE_FIXTURE(array_nodes, "maps and folds, of numbers and of the application's own type") {
  const auto numbers = client.generate(client.compile(count_up), 300'001, {}, 1);
  affine expected{1, 0};
  for (std::uint32_t x = 0; x <= 300'000; ++x) {
    expected = {((2 * x) + 1) * expected.scale, (((2 * x) + 1) * expected.shift) + x};
  }
  const char* const as_affine = "affine{unsigned(2 * x + 1), unsigned(x)}";
  for (auto folding : {0, 1}) {
    const auto found =
        must((folding == 0 ? numbers.fold(affine{1, 0}, compose, as_affine)
                           : numbers.map<affine>(as_affine).fold(affine{1, 0}, compose))
                 .get());
    CHECK(found.scale == expected.scale);
    CHECK(found.shift == expected.shift);
  }
  std::int64_t mixed = 0;
  for (std::int64_t x = 0; x <= 300'000; ++x) {
    mixed ^= x * 3;
  }
  CHECK(must(numbers.fold<std::int64_t>(0, "a ^ b", "x * 3").get()) == mixed);
  CHECK(must(numbers.variance("x + 1e12").get()) ==
        doctest::Approx(((300'001.0 * 300'001) - 1) / 12).epsilon(1e-9));
  CHECK(std::isnan(must(client.scatter(std::vector<int>()).variance().get())));
  check_error(numbers.map<float>("x + y").ready().get(), errc::compile_failed, "map(1)");
  check_error(numbers.fold(0, "a + c").get(), errc::compile_failed, "combine(1)");
  check_error(numbers.map<std::array<int, 2>>("{}").ready().get(), errc::invalid_argument,
              "GPUBRIDGE_STRUCT");
  CHECK(must(numbers.map<half>("x / 1e5").reduce(max).get()).bits == half::from(3).bits);
}

TEST_CASE_FIXTURE(array_nodes, "histogram, scan and top agree with the host") {
  std::vector<float> values(200'000);
  std::mt19937 random(2);
  std::ranges::generate(values, [&] { return (static_cast<float>(random() % 4001) / 4) - 500; });
  const auto array = client.scatter(values, {.row_length = 2});
  for (const size_t bins : {size_t{8}, size_t{3200}}) {
    std::vector<std::uint64_t> counts(bins);
    for (const double x : values) {
      counts[std::min(static_cast<size_t>(std::max(x + 400, 0.0) * static_cast<double>(bins) / 800),
                      bins - 1)] += std::abs(x) <= 400 ? 1 : 0;
    }
    CHECK((must(array.histogram(bins, -400, 400).get()) == counts));
  }
  check_error(array.histogram(4, 1, 1).get(), errc::invalid_argument, "rising range");

  std::vector<double> sums(values.size());
  std::inclusive_scan(values.begin(), values.end(), sums.begin(), std::plus{}, 0.0);
  CHECK((must(must(array.scan().get()).gather().get()) == sums));
  CHECK(must(must(client.scatter<std::int8_t>({-100, -100, 1}).scan().get()).gather().get()) ==
        std::vector<std::int64_t>{-100, -200, -199});

  std::vector<ranked<float>> all;
  all.reserve(values.size());
  for (const float x : values) {
    all.push_back({x, all.size()});
  }
  std::ranges::sort(all, {}, [](const auto& each) { return std::pair(-each.value, each.index); });
  all.resize(120);
  CHECK(must(array.top(120).get()) == all);
  CHECK(must(array.top(0).get()).empty());
  const auto odd = must(client.scatter<float>({-0.0F, -1, NAN, 0, INFINITY}).top(9).get());
  CHECK(std::ranges::equal(odd, std::array<std::uint64_t, 5>{2, 4, 0, 3, 1}, {},
                           &ranked<float>::index));
}

TEST_CASE_FIXTURE(array_nodes, "each node reads its own rows of a file, within its --read-dir") {
  const auto values = ragged(5 * 30'000);
  const auto path = save("c.npy", values, {30'000, 5});
  const auto loaded = must(client.load(path).get());
  CHECK(loaded.row_length() == 5);
  CHECK(loaded.read_shards().size() == 3);
  check_error(sharded<double>(loaded).gather().get(), errc::argument_mismatch,
              "an array of f32 was taken for one of f64");
  check_error(sharded<int>(loaded).reduce(max).get(), errc::argument_mismatch, "one of i32");
  CHECK((must(sharded<float>(loaded).gather().get()) == values));

  auto turned = format_npy_header(dtype::u16, {40, 2});
  turned.replace(turned.find("<u2"), 3, ">u2").replace(turned.find("False"), 5, "True ");
  std::vector<std::uint16_t> expected;
  for (char index = 0; index < 80; ++index) {
    turned += {1, index};
    expected.push_back(static_cast<std::uint16_t>(256 + (index / 2) + (index % 2 * 40)));
  }
  CHECK(must(sharded<std::uint16_t>(must(client.load(files.write("f.npy", turned)).get()))
                 .gather()
                 .get()) == expected);

  const scratch_dir elsewhere;
  const auto secret = elsewhere.write("s.npy", turned);
  std::filesystem::create_symlink(secret, files.path() / "link.npy");
  for (const std::string& outside : {secret.string(), (files.path() / "link.npy").string(),
                                     (files.path() / ".." / "absent.npy").string()}) {
    check_error(client.load(outside).get(), errc::invalid_argument,
                "not under the node's --read-dir");
  }
  must(nodes.embedded().load(secret).get());
  check_error(client.load(files.write("cut.npy", turned.substr(0, 200))).get(), errc::corrupt,
              "is cut off");
  check_error(client.load(files.write("text.npy", "1, 2, 3, 4, 5, 6, 7")).get(), errc::corrupt,
              "not a .npy file");
  check_error(client.load(files.path() / "absent.npy").get(), errc::io, "No such file");
  check_error(client.load(path, {.row_length = 7}).get(), errc::argument_mismatch,
              "make no rows of 7");
}

TEST_CASE_FIXTURE(array_nodes, "a file in Fortran order loads with any number of axes") {
  // Its shards are over a block, and so are read in pieces that start within a row.
  constexpr std::uint32_t planes = 700;
  constexpr std::uint32_t rows = 67;
  constexpr std::uint32_t columns = 73;
  std::vector<std::uint32_t> stored;
  for (std::uint32_t column = 0; column < columns; ++column) {
    for (std::uint32_t row = 0; row < rows; ++row) {
      for (std::uint32_t plane = 0; plane < planes; ++plane) {
        stored.push_back((((plane * rows) + row) * columns) + column);
      }
    }
  }
  auto file = format_npy_header(dtype::u32, {planes, rows, columns});
  file.replace(file.find("False"), 5, "True ")
      .append(reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof stored[0]);
  const sharded<std::uint32_t> loaded(must(client.load(files.write("f.npy", file)).get()));
  std::iota(stored.begin(), stored.end(), 0);
  CHECK((must(loaded.gather().get()) == stored));
}

TEST_CASE_FIXTURE(array_nodes, "an array that does not fit leaves no memory behind") {
  const auto kernel = client.compile(count_up);
  check_error(client.generate(kernel, std::uint64_t{1} << 50U, {}, 1).ready().get(),
              errc::out_of_memory, "do not fit");
  nodes.add([](auto& wanted) { wanted.resources.limits.client_memory_bytes = 1000; });
  must(client.nodes().get());
  const auto array = client.generate(kernel, 100'000, {}, 1);
  check_error(array.reduce(sum).get(), errc::out_of_memory, "quota");
  for (const auto& each : client.devices()) {
    eventually([&] { return must(each.memory().get()).own_bytes == 0; });
  }
}

TEST_CASE_FIXTURE(array_nodes,
                  "a shard that knows its origin is made again, and any other is lost") {
  const auto values = ragged(900'000);
  const auto path = save("a.npy", values, {300'000, 3});
  const sharded<float> file(must(client.load(path).get()));
  const auto generated = client.generate(client.compile(count_up), 300'000, {.like = &file}, 3);
  const auto mapped = client.generate(client.compile(count_up), 300'000, {}, 1)
                          .map<float>("x * 0.1")
                          .map<double>("x * x");
  const auto scanned = must(generated.scan().get());
  const auto scattered = client.scatter(values);
  const auto weights = client.replicate<float>({1, 2});
  const auto written = generated.map<float>("x");
  const auto before_write = written.map<float>("x + 1");
  must(client.launch(client.compile(weigh), written, file, weights, shard_rows, shard_first_row, 1)
           .get());
  const std::vector<any_sharded> sound{file, generated, mapped, scanned, before_write};
  std::vector<std::uint64_t> sums;
  std::ranges::transform(sound, std::back_inserter(sums), bits_of_sum);

  nodes.stop(2);
  for (size_t index = 0; index < sound.size(); ++index) {
    CHECK(bits_of_sum(sound[index]) == sums[index]);
  }
  check_error(scattered.reduce(sum).get(), errc::shard_lost, nodes.address(2));
  check_error(written.gather().get(), errc::shard_lost, "may have been written");
  CHECK(scattered.reduce(sum).get().error().message.starts_with("rows "));

  nodes.add([&](auto& wanted) { wanted.join = nodes.address(0); });
  must(client.nodes().get());
  const auto newcomer = client.device({.node = nodes.address(3)}).queue();
  CHECK(must(newcomer.download(weights.on(newcomer)).get()) == std::vector<float>{1, 2});

  nodes.stop(3);
  save("a.npy", std::vector<float>(900'000), {300'000, 3});
  nodes.stop(1);
  check_error(file.reduce(sum).get(), errc::corrupt, "has changed since it was loaded");
  CHECK(bits_of_sum(mapped) == sums[2]);
}

TEST_CASE_FIXTURE(array_nodes,
                  "a file that changes after its load gives the old sum, or an error") {
  std::vector<float> values(900'000, 1);
  const auto file = must(client.load(save("a.npy", values, {values.size()})).get());
  std::fill(values.begin() + 100'000, values.end() - 100'000, 2.0F);
  save("a.npy", values, {values.size()});
  CHECK(must(file.reduce(reduce_op::sum).get()).as<double>() == 900'000);
  nodes.stop(1);
  check_error(file.reduce(reduce_op::sum).get(), errc::corrupt, "has changed since it was loaded");
}

// It loads code beside an endless kernel, which a GPU cannot.
TEST_CASE_FIXTURE(array_nodes,
                  "a node that is lost under a job changes no bit" * doctest::skip(runs_on_gpu())) {
  const auto array = client.generate(client.compile(count_up), 4'000'000, {}, 1);
  const auto slow = "[](double y) { for (int i = 0; i < 200; ++i) y = sqrt(y + i); return y; }(x)";
  const auto expected = must(array.reduce(reduce_op::sum, slow).get()).as<double>();
  const auto streamed = client.reducer(dtype::i32, reduce_op::sum, slow);
  must(streamed.feed(shared_bytes(must(array.gather().get()))));
  auto under_way = array.reduce(reduce_op::sum, slow);
  nodes.stop(1);
  CHECK(must(under_way.get()).as<double>() == expected);
  CHECK(must(streamed.finish().get()).as<double>() == expected);
  check_error(
      array.reduce(reduce_op::sum, "[](int y) { while (*(volatile int*)&y >= 0) {} return y; }(x)")
          .within(2s)
          .get(),
      errc::timed_out);
  CHECK(must(array.reduce(max).get()) == 3'999'999);
}

} // namespace
} // namespace gpubridge::test
