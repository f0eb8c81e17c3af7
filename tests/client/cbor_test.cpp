#include <bit>
#include <map>
#include <random>
#include <set>

#include <gpubridge/cbor.hpp>

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using nlohmann::json;

template <class To, class From>
result<To> converted(const From& value) {
  return to_cbor(value).and_then(from_cbor<To>);
}

TEST_CASE("a vector of numbers travels as its bits") {
  const std::vector<std::uint32_t> bits{0x7fa00001, 0xffc12345, 0x7f800000, 0x80000000, 1};
  std::vector<float> values;
  std::ranges::transform(bits, std::back_inserter(values), std::bit_cast<float, std::uint32_t>);
  CHECK(must(to_cbor(values)).size() == 3 + (4 * values.size()));
  const auto back = must(converted<std::vector<float>>(values));
  CHECK(std::ranges::equal(back, bits, {}, std::bit_cast<std::uint32_t, float>));
  CHECK(must(converted<std::vector<double>>(std::vector<std::int16_t>{-3, 4})) ==
        std::vector<double>{-3, 4});
  CHECK(must(converted<std::vector<float>>(std::vector<float>{})).empty());
}

TEST_CASE("arrays within a value are packed, and come back exactly") {
  const json value{{"small", std::vector<int>(1000, -7)},
                   {"wide", std::vector<std::uint64_t>(10, UINT64_MAX)},
                   {"both", {INT64_MIN, UINT64_MAX, 0, 0, 0, 0, 0, 0}},
                   {"halves", std::vector<double>(100, 0.5)},
                   {"tenths", std::vector<double>(10, 0.1)},
                   {"mixed", {1, 2.5, "x", nullptr, true, 6, 7, 8}}};
  CHECK(must(converted<json>(value)).dump() == value.dump());
  CHECK(must(to_cbor(value)).size() < 1000 + 80 + 400 + 80 + 150);
}

TEST_CASE("an integer is neither wrapped nor rounded") {
  check_error(converted<std::uint8_t>(256), errc::argument_mismatch,
              "from 0 to 255, but it is 256");
  check_error(converted<unsigned>(-1), errc::argument_mismatch, "but it is -1");
  check_error(converted<int>(2.5), errc::argument_mismatch, "but it is 2.5");
  check_error(converted<std::int64_t>(UINT64_MAX), errc::argument_mismatch, "whole number");
  check_error(converted<std::vector<int>>(std::vector{0.5}), errc::argument_mismatch,
              "whole number");
  check_error(converted<double>("x"), errc::argument_mismatch, "must be number, but is string");
  CHECK(must(converted<int>(3.0)) == 3);
  CHECK(must(converted<std::int64_t>(INT64_MIN)) == INT64_MIN);
}

TEST_CASE("no nesting overflows the stack, and no bytes do worse than fail") {
  // An array, an endless array, a map, a tag, and strings in chunks.
  for (const int opening : {0x81, 0x9f, 0xa1, 0xbf, 0xc6, 0x5f, 0x7f}) {
    check_error(from_cbor<json>(bytes(1'000'000, static_cast<std::byte>(opening))),
                errc::limit_exceeded, "json_depth");
  }
  check_error(to_cbor(json::parse(std::string(2000, '[') + std::string(2000, ']'))),
              errc::limit_exceeded, "json_depth of 1024");

  const auto sound = must(to_cbor(
      json{{"a", {1, {2, "text"}, std::vector<int>(20, 300)}}, {"b", std::string(2000, '\x81')}}));
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    auto damaged = sound;
    damaged[random() % 64] = static_cast<std::byte>(random());
    refused += from_cbor<json>(damaged) ? 0 : 1;
  }
  CHECK(from_cbor<json>(sound));
  CHECK(refused > 100);
}

struct order {
  std::uint8_t count = 0;
  std::set<int> tags;
  float weight = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(order, count, tags, weight)

TEST_CASE("an integer within a struct or a container is neither wrapped nor rounded") {
  const auto orders = [](const char* text) {
    return converted<std::vector<order>>(json::parse(text));
  };
  check_error(orders(R"([{"count": 300, "tags": [], "weight": 1}])"), errc::argument_mismatch,
              "'[0].count' is 300, but would become 44");
  check_error(orders(R"([{"count": 2.5, "tags": [], "weight": 1}])"), errc::argument_mismatch,
              "'[0].count' is 2.5");
  check_error(converted<std::map<std::string, unsigned>>(json{{"a", -1}}), errc::argument_mismatch,
              "'a' is -1");
  const auto sound = must(orders(R"([{"count": 3.0, "tags": [256, 0], "weight": 0.1}])"));
  CHECK(sound.at(0).count == 3);
  CHECK(sound.at(0).tags == std::set{0, 256});
}

} // namespace
} // namespace gpubridge::test
