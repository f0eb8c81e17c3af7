// On the CPU device, and with GPUBRIDGE_TEST_BACK_END=cuda on the first GPU. The elements are small
// integers, so that every sum is exact in any order.

#include <cmath>
#include <complex>
#include <cstring>
#include <random>

#include <gpubridge/collective.hpp>
#include <gpubridge/gemm.hpp>

#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

using number = std::complex<double>;
using floats = std::vector<float>;

template <class T>
T rounded(number value) {
  if constexpr (is_complex(dtype_of<T>)) {
    return T(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value.real());
  } else {
    return T::from(value.real());
  }
}

template <class T>
number exact(T value) {
  if constexpr (is_complex(dtype_of<T>)) {
    return number(value);
  } else {
    return static_cast<double>(value);
  }
}

/// A batch of matrices, in a buffer with not one element to spare.
struct stored {
  stored(std::uint64_t rows, std::uint64_t columns, transpose how, std::uint64_t ld,
         std::uint64_t apart, std::uint64_t batch)
      : taken(how) {
    if (taken != transpose::no) {
      std::swap(rows, columns);
    }
    leading = ld == gemm_shape::packed ? columns : ld;
    stride = apart == gemm_shape::packed ? rows * leading : apart;
    if (rows * columns * batch != 0) {
      count = ((batch - 1) * stride) + ((rows - 1) * leading) + columns;
    }
  }

  std::size_t place(std::size_t matrix, std::size_t row, std::size_t column) const {
    return (matrix * stride) +
           (taken == transpose::no ? (row * leading) + column : (column * leading) + row);
  }

  template <class T>
  std::vector<T> draw(std::minstd_rand& random) const {
    std::vector<T> values(count);
    for (auto& value : values) {
      value =
          rounded<T>({static_cast<int>(random() % 15) - 7.0, static_cast<int>(random() % 5) - 2.0});
    }
    return values;
  }

  template <class T>
  number at(const std::vector<T>& values, std::size_t matrix, std::size_t row,
            std::size_t column) const {
    const auto value = exact(values[place(matrix, row, column)]);
    return taken == transpose::conjugate ? std::conj(value) : value;
  }

  transpose taken;
  std::uint64_t leading = 0;
  std::uint64_t stride = 0;
  std::size_t count = 0;
};

/// Also that the gaps in C stay as they were.
template <class Factor, class Product = Factor>
void check_product(const queue& commands, const gemm_shape& shape, double alpha, double beta) {
  INFO(to_string(dtype_of<Factor>), " to ", to_string(dtype_of<Product>), ", ", shape.m, " by ",
       shape.n, " by ", shape.k, ", ", shape.batch, " times");
  const stored in_a(shape.m, shape.k, shape.transpose_a, shape.lda, shape.stride_a, shape.batch);
  const stored in_b(shape.k, shape.n, shape.transpose_b, shape.ldb, shape.stride_b, shape.batch);
  const stored in_c(shape.m, shape.n, transpose::no, shape.ldc, shape.stride_c, shape.batch);
  std::minstd_rand random;
  const auto a = in_a.draw<Factor>(random);
  const auto b = in_b.draw<Factor>(random);
  auto c = in_c.draw<Product>(random);
  const auto product = commands.upload(c);
  gemm(commands, shape, commands.upload(a), commands.upload(b), product, alpha, beta);
  for (std::size_t matrix = 0; matrix < shape.batch; ++matrix) {
    for (std::size_t cell = 0; cell < shape.m * shape.n; ++cell) {
      number sum;
      for (std::size_t inner = 0; inner < shape.k; ++inner) {
        sum +=
            in_a.at(a, matrix, cell / shape.n, inner) * in_b.at(b, matrix, inner, cell % shape.n);
      }
      auto& value = c[in_c.place(matrix, cell / shape.n, cell % shape.n)];
      value = rounded<Product>((alpha * sum) + (beta * exact(value)));
    }
  }
  CHECK(std::ranges::equal(must(commands.download(product).get()), c, {}, exact<Product>,
                           exact<Product>));
}

void check_in_all_types(const queue& commands, const gemm_shape& shape, double alpha = 2,
                        double beta = -3) {
  check_product<float>(commands, shape, alpha, beta);
  check_product<double>(commands, shape, alpha, beta);
  check_product<half>(commands, shape, alpha, beta);
  check_product<half, float>(commands, shape, alpha, beta);
  check_product<bfloat16>(commands, shape, alpha, beta);
  check_product<bfloat16, float>(commands, shape, alpha, beta);
  check_product<std::complex<float>>(commands, shape, alpha, beta);
  check_product<number>(commands, shape, alpha, beta);
}

TEST_SUITE_BEGIN("gemm");

TEST_CASE("gemm multiplies in every float type, with each transposition") {
  test_nodes nodes;
  const auto commands = by_each_route(nodes).device().queue();
  for (const auto of_a : {transpose::no, transpose::yes, transpose::conjugate}) {
    for (const auto of_b : {transpose::no, transpose::yes, transpose::conjugate}) {
      gemm_shape shape{.m = 5, .n = 7, .k = 11, .transpose_a = of_a, .transpose_b = of_b};
      check_in_all_types(commands, shape, 1, 0);
      shape.lda = 13;
      shape.ldb = 12;
      shape.ldc = 9;
      shape.batch = 3;
      check_in_all_types(commands, shape);
    }
  }
}

TEST_CASE("a batch may share a factor, leave gaps, or lie side by side") {
  const test_nodes nodes;
  const auto commands = nodes.embedded().device().queue();
  check_in_all_types(commands, {.m = 3, .n = 4, .k = 2, .batch = 5, .stride_a = 0, .stride_c = 15});
  check_in_all_types(commands, {.m = 3, .n = 4, .k = 2, .batch = 5, .stride_a = 1, .stride_b = 0});
  check_in_all_types(commands, {.m = 3, .n = 4, .k = 2, .ldc = 12, .batch = 3, .stride_c = 4});
}

TEST_CASE("an empty product does nothing, and one of no terms scales C") {
  const test_nodes nodes;
  const auto commands = nodes.embedded().device().queue();
  check_in_all_types(commands, {.m = 0, .n = 4, .k = 2});
  check_in_all_types(commands, {.m = 3, .n = 0, .k = 2});
  check_in_all_types(commands, {.m = 3, .n = 4, .k = 2, .batch = 0});
  check_in_all_types(commands, {.m = 3, .n = 4, .k = 0, .batch = 2});
}

TEST_CASE("large matrices of 16 bits are summed as floats, and rounded once") {
  const test_nodes nodes;
  const auto commands = nodes.embedded().device().queue();
  for (const auto taken : {transpose::no, transpose::yes}) {
    for (auto shape : {gemm_shape{2100, 3, 2}, gemm_shape{3, 2100, 2}, gemm_shape{3, 2, 2100}}) {
      shape.transpose_a = shape.transpose_b = taken;
      shape.batch = 2;
      check_product<half>(commands, shape, 1, 2);
      check_product<bfloat16>(commands, shape, 1, 2);
      check_product<bfloat16, float>(commands, shape, 1, 2);
    }
  }
}

TEST_CASE("without beta, what C held does not count") {
  const test_nodes nodes;
  const auto commands = nodes.embedded().device().queue();
  const auto wide = commands.upload<float>({NAN});
  gemm(commands, {1, 1, 1}, commands.upload<float>({2}), commands.upload<float>({3}), wide);
  CHECK(must(commands.download(wide).get()).front() == 6);
  const auto narrow = commands.upload<half>({half::from(NAN)});
  const auto two = commands.upload<half>({half::from(2)});
  gemm(commands, {1, 1, 1}, two, two, narrow);
  CHECK(static_cast<double>(must(commands.download(narrow).get()).front()) == 4);
}

TEST_CASE("gemm refuses what does not fit, and leaves C alone") {
  test_nodes nodes;
  const auto device = by_each_route(nodes).device();
  const auto setup = device.queue();
  const auto a = setup.upload(floats(12, 1));
  const auto c = setup.upload(floats(12, 5));
  must(setup.flush().get());
  const auto attempt = [&](const gemm_shape& shape, const any_buffer& left, const any_buffer& to) {
    const auto commands = device.queue();
    gemm(commands, shape, left, a, to);
    auto ended = commands.flush().get();
    CHECK((ended || ended.error().work == outcome::not_run));
    return ended;
  };
  const auto shaped = [&](const gemm_shape& shape) { return attempt(shape, a, c); };
  constexpr std::uint64_t most = INT32_MAX;

  check_error(shaped({13, 1, 1}), errc::out_of_range,
              "A has 13 rows of 1 that are 1 apart, but its buffer has only 12 elements");
  check_error(shaped({1, 7, 2}), errc::out_of_range, "B has 2 rows of 7");
  check_error(shaped({4, 4, 1}), errc::out_of_range, "C has 4 rows of 4");
  check_error(shaped({most, most, most}), errc::out_of_range, "A has");
  check_error(shaped({.m = 2, .n = 2, .k = 2, .ldc = 11}), errc::out_of_range, "11 apart");
  check_error(shaped({.m = 2, .n = 2, .k = 2, .batch = 4}), errc::out_of_range, "4 times");
  check_error(shaped({.m = 1, .n = 1, .k = 1, .batch = 3, .stride_b = std::uint64_t{1} << 63U}),
              errc::out_of_range, "B has");
  check_error(shaped({.m = 1, .n = 1, .k = 1, .batch = 2, .stride_c = UINT64_MAX - 1}),
              errc::out_of_range, "C has");
  check_error(attempt({1, 1, 1}, nullptr, c), errc::out_of_range, "only 0 elements");
  check_error(attempt({1, 1, 1}, a.slice(12, 0), c), errc::out_of_range, "only 0 elements");
  check_error(attempt({1, 1, 1}, a, c.slice(12, 1)), errc::out_of_range, "slice");

  check_error(shaped({most + 1, 0, 0}), errc::invalid_argument, "at most 2147483647");
  check_error(shaped({.m = 2, .n = 2, .k = 3, .lda = 2}), errc::invalid_argument, "rows of A");
  check_error(shaped({.m = 1, .n = 1, .k = 1, .ldb = most + 1}), errc::invalid_argument,
              "rows of B");
  check_error(shaped({1, 1, 1, transpose{3}}), errc::invalid_argument, "transposition"); // NOLINT
  check_error(shaped({.m = 2, .n = 2, .k = 2, .batch = 2, .stride_c = 3}), errc::invalid_argument,
              "results of the batch overlap");
  check_error(shaped({.m = 2, .n = 2, .k = 2, .ldc = 3, .batch = 2, .stride_c = 2}),
              errc::invalid_argument, "results of the batch overlap");
  check_error(attempt({1, 1, 1}, c.slice(0, 7), c.slice(6, 6)), errc::invalid_argument,
              "arguments 1 and 3 of gemm overlap");

  check_error(attempt({1, 1, 1}, a.reinterpret<double>(), c), errc::argument_mismatch,
              "argument 2 of gemm must be a buffer of f64, but is a buffer of f32");
  check_error(attempt({1, 1, 1}, a, c.reinterpret<int>()), errc::argument_mismatch,
              "argument 3 of gemm must be a buffer of f32, but is a buffer of i32");
  check_error(attempt({1, 1, 1}, a.slice_bytes(2, 8), c), errc::argument_mismatch, "middle");
  CHECK(must(setup.download(c).get()) == floats(12, 5));
  must(attempt({2, 3, 2}, c.slice(0, 6), c.slice(6, 6)));
}

TEST_CASE("lists and loops multiply, with slots for the factors") {
  test_nodes nodes(2);
  const auto client = nodes.connect();
  std::vector<queue> queues;
  std::vector<buffer<float>> factors;
  std::vector<buffer<float>> sums;
  for (std::size_t node = 0; node < 2; ++node) {
    const auto& own = queues.emplace_back(client.device({.node = nodes.address(node)}).queue());
    factors.push_back(own.upload<float>({1, static_cast<float>(node + 2)}));
    sums.push_back(own.allocate<float>(1));
  }
  const auto list = queues[0].device().record<double>([&](const recorder& on, slot<double> alpha) {
    gemm(on, {1, 1, 2}, factors[0], factors[0], sums[0], alpha, 1);
  });
  queues[0].replay(list, 1);
  queues[0].replay(list, 10);
  CHECK(must(queues[0].download(sums[0]).get()) == floats{55});

  const auto round = record(queues, [&](const group_recorder& all) {
    for (std::size_t member = 0; member < 2; ++member) {
      gemm(all.on(member), {1, 1, 2}, factors[member], factors[member], sums[member], 1, 1);
    }
    all.all_reduce(sums, sum);
  });
  CHECK(must(round.repeat({.at_most = 2}).get()) == 2);
  CHECK(must(queues[1].download(sums[1]).get()) == floats{155});
}

TEST_CASE("queues multiply side by side") {
  const test_nodes nodes;
  const auto device = nodes.embedded().device();
  std::vector<future<floats>> products;
  for (int index = 0; index < 24; ++index) {
    const auto commands = device.queue();
    const auto a = commands.upload(floats(1024, static_cast<float>(index)));
    const auto c = commands.allocate<float>(1024);
    gemm(commands, {32, 32, 32}, a, a, c);
    products.push_back(commands.download(c));
  }
  for (int index = 0; index < 24; ++index) {
    CHECK(must(products[index].get()) == floats(1024, static_cast<float>(32 * index * index)));
  }
}

TEST_CASE("a missing library fails the queue, and is looked for again") {
  const test_nodes nodes;
  const auto device = nodes.embedded().device();
  const auto attempt = [&] {
    const auto commands = device.queue();
    const auto a = commands.allocate<float>(1);
    gemm(commands, {1, 1, 1}, a, a, commands.allocate<float>(1));
    return commands.flush().get();
  };
  const char* const variable = runs_on_gpu() ? "GPUBRIDGE_CUBLAS" : "GPUBRIDGE_OPENBLAS";
  {
    const scratch_dir empty;
    const scoped_variable missing(variable, empty.path() / "gone.so");
    check_error(attempt(), errc::unsupported, runs_on_gpu() ? "needs cuBLAS" : "needs OpenBLAS");
    check_error(attempt(), errc::unsupported, "gone.so: cannot open");
    const scoped_variable other(variable, "libm.so.6");
    check_error(attempt(), errc::unsupported, " lacks ");
  }
  must(attempt());
}

} // namespace
} // namespace gpubridge::test
