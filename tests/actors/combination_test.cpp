#include "actors/transfer/combination.hpp"

#include <cfenv>
#include <cmath>
#include <complex>
#include <limits>

#include <gpubridge/sharded.hpp>

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using messages::combiner;

template <class T>
std::vector<T> reduced(combiner op, const std::vector<std::vector<T>>& members,
                       dtype type = dtype_of<T>) {
  const actors::combination how{type, op, static_cast<std::uint32_t>(members.size())};
  auto partial = how.begin(shared_bytes(members[0]));
  for (std::size_t rank = 1; rank < members.size(); ++rank) {
    partial = how.combine(partial, how.begin(shared_bytes(members[rank])));
  }
  return detail::values_in<T>(how.conclude(partial).span());
}

TEST_CASE_TEMPLATE("every short float is added and multiplied with one rounding", T, half,
                   bfloat16) {
  std::vector<T> all(65'536);
  for (std::uint16_t bits = 0; auto& each : all) {
    each.bits = bits++;
  }
  for (unsigned other = 1; other < 65'536; other += 2039) {
    const std::vector<T> same(all.size(), all[other]);
    const auto sums = reduced<T>(combiner::sum, {all, same});
    const auto products = reduced<T>(combiner::product, {all, same});
    const auto is_rounded = [](T found, double exact) {
      return std::isnan(exact) ? std::isnan(static_cast<double>(found))
                               : found.bits == T::from(exact).bits;
    };
    std::size_t wrong = 0;
    for (std::size_t index = 0; index < all.size(); ++index) {
      const auto left = static_cast<double>(all[index]);
      const auto right = static_cast<double>(all[other]);
      wrong += is_rounded(sums[index], left + right) && is_rounded(products[index], left * right)
                   ? 0
                   : 1;
    }
    CHECK_MESSAGE(wrong == 0, other);
  }
}

TEST_CASE_TEMPLATE("integers wrap, but their mean is exact and cut towards zero", T, std::int8_t,
                   std::uint8_t, std::int16_t, std::uint16_t, std::int32_t, std::uint32_t,
                   std::int64_t, std::uint64_t) {
  constexpr T most = std::numeric_limits<T>::max();
  constexpr T least = std::numeric_limits<T>::min();
  using values = std::vector<T>;
  CHECK(reduced<T>(combiner::sum, {{most, 2}, {1, 3}}) == values{least, 5});
  CHECK(reduced<T>(combiner::product, {{most, 2}, {most, 3}}) == values{1, 6});
  CHECK(reduced<T>(combiner::min, {{most, 2}, {least, 3}}) == values{least, 2});
  CHECK(reduced<T>(combiner::max, {{most, 2}, {least, 3}}) == values{most, 3});
  CHECK(reduced<T>(combiner::mean, {{most, least, 1}, {most, least, 2}, {most, least + 1, 2}}) ==
        values{most, least == 0 ? 0 : least + 1, 1});
}

TEST_CASE("a mean of halves does not overflow on the way") {
  const std::vector large{half::from(60'000)};
  CHECK(static_cast<double>(reduced<half>(combiner::mean, {large, large, large})[0]) == 60'000);
}

TEST_CASE("bools take any byte but zero for true") {
  using bytes = std::vector<std::uint8_t>;
  const std::vector<bytes> members{{0, 0, 7, 2}, {0, 9, 0, 1}};
  for (const auto any : {combiner::sum, combiner::max}) {
    CHECK(reduced(any, members, dtype::boolean) == bytes{0, 1, 1, 1});
  }
  for (const auto all : {combiner::product, combiner::min}) {
    CHECK(reduced(all, members, dtype::boolean) == bytes{0, 0, 0, 1});
  }
}

TEST_CASE_TEMPLATE("complex numbers add, multiply and have a mean", T, std::complex<float>,
                   std::complex<double>) {
  const std::vector<std::vector<T>> members{{{1, 2}}, {{3, -5}}};
  CHECK(reduced(combiner::sum, members)[0] == T(4, -3));
  CHECK(reduced(combiner::product, members)[0] == T(13, 1));
  CHECK(reduced(combiner::mean, members)[0] == T(2, -1.5));
}

TEST_CASE("the thread's own rounding neither counts nor changes") {
  std::fesetround(FE_UPWARD);
  const auto total = reduced<float>(combiner::sum, {{1}, {1e-10F}});
  const int afterwards = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(total[0] == 1);
  CHECK(afterwards == FE_UPWARD);
}

} // namespace
} // namespace gpubridge::test
