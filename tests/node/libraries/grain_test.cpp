#include <gpubridge/gemm.hpp>

#include "tests/node/simulation/lab.hpp"

namespace gpubridge::test {

/// Only `multiply` changes a field, so after the others only the buffer tells a checkpoint to save.
struct multiplier {
  static buffer<float> cells(grain_context& self) { return self.buffer<float>("cells", 1); }

  void add_square(grain_context& self, float value) const {
    const auto factor = self.queue().upload<float>({value});
    gemm(self.queue(), {1, 1, 1}, factor, factor, cells(self), 1, 1);
  }

  void call(grain_context& self, const std::string& function) const {
    self.queue().call(function, cells(self));
  }

  void multiply(grain_context& self, std::uint64_t side) {
    ++products;
    const auto factor = self.queue().upload<float>({1, 1, 1, 1});
    gemm(self.queue(), {side, side, side}, factor, factor, cells(self), 1, 1);
  }

  task<float> total(grain_context& self) const {
    co_return unwrap(co_await self.queue().download(cells(self))).front() +
        static_cast<float>(1000 * products);
  }

  int products = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(multiplier, products)
GPUBRIDGE_GRAIN(multiplier, "multiplier", add_square, call, multiply, total);

namespace {

using namespace std::chrono_literals;

result<void> negate(void* /*stream*/, std::span<float> values) {
  values.front() = -values.front();
  return {};
}

testing::options one_node() {
  return {.nodes = 1,
          .seed = 1,
          .grains = {host<multiplier>()},
          .functions = {{"negate", device_kind::cpu, negate}}};
}

TEST_CASE("a checkpoint has what a grain's calls of functions wrote") {
  testing::cluster lab(one_node());
  const auto grain = [&] { return lab.connect().grain<multiplier>("a"); };
  const auto total_after_crash = [&] {
    lab.advance(5s);
    lab.kill(0);
    must(lab.restart(0));
    return must(grain().call<&multiplier::total>().get());
  };
  must(grain().call<&multiplier::add_square>(2.0F).get());
  lab.advance(5s);
  must(grain().call<&multiplier::add_square>(3.0F).get());
  CHECK(total_after_crash() == 13);
  must(grain().call<&multiplier::call>("negate").get());
  CHECK(total_after_crash() == -13);
}

TEST_CASE("a refused function fails the grain's call that gave it, and undoes no other") {
  testing::cluster lab(one_node());
  const auto grain = lab.connect().grain<multiplier>("a");
  must(grain.call<&multiplier::multiply>(1).get());
  must(grain.call<&multiplier::call>("negate").get());
  must(grain.call<&multiplier::multiply>(1).get());
  must(grain.call<&multiplier::add_square>(2.0F).get());
  SUBCASE("a matrix that does not fit") {
    check_error(grain.call<&multiplier::multiply>(2).get(), errc::out_of_range, "C has 2 rows");
  }
  SUBCASE("an unknown name") {
    check_error(grain.call<&multiplier::call>("absent").get(), errc::entry_not_found, "absent");
  }
  CHECK(must(grain.call<&multiplier::total>().get()) == 2004);
}

} // namespace
} // namespace gpubridge::test
