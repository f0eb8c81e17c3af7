#include <doctest/doctest.h>

#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;

TEST_CASE("statistics") {
  using floats = std::vector<float>;
  const auto cluster = gb::embedded({.devices = {"cpu"}});
  const auto x = cluster.scatter(floats{1, 2, 3, 4, 5, 6}).reshape({2, 3});
  const auto values_of = [](const gb::any_sharded& array) {
    return gb::unwrap(gb::sharded<float>(array).gather().get());
  };
  const gb::formula scaled("x * by", {{"x", x}, {"by", 2.0F}});
  CHECK(gb::unwrap(gb::reduce(scaled, gb::sum).get()).as<double>() == 42);
  CHECK(gb::unwrap(gb::reduce(x, gb::statistic::median).get()).as<double>() == 3.5);
  CHECK((values_of(gb::unwrap(gb::reduce_along(x, 0, gb::sum).get())) == floats{5, 7, 9}));
  CHECK((values_of(gb::unwrap(gb::filter(x, "x > 4").get())) == floats{5, 6}));
  const auto groups = gb::unwrap(gb::reduce_by_key({"int(x) % 2", {{"x", x}}}, x, gb::max).get());
  CHECK((values_of(groups.values) == floats{6, 5}));
}
