#include "messages/codec.hpp"

#include <limits>

#include "tests/support/check.hpp"

namespace {

using namespace gpubridge;

struct point_v1 {
  std::int32_t x = 0;
};

struct point {
  std::int32_t x = 0;
  std::string label = "default";

  friend bool operator==(const point&, const point&) = default;
};

struct everything {
  bool flag = false;
  errc code = errc::internal;
  std::uint64_t number = 0;
  bytes blob;
  std::vector<point> points;
  std::optional<std::string> maybe;
  std::variant<std::int8_t, point> either;
  std::chrono::microseconds span{};
  std::chrono::system_clock::time_point time;

  friend bool operator==(const everything&, const everything&) = default;
};

} // namespace

namespace gpubridge::messages {

namespace {

using test::check_error;
using test::must;

bytes raw(std::initializer_list<int> values) {
  bytes made;
  for (const int value : values) {
    made.push_back(static_cast<std::byte>(value));
  }
  return made;
}

template <class T>
result<T> parse(bytes input) {
  return decode<T>(shared_bytes(std::move(input)));
}

template <class T>
T round_trip(const T& value) {
  return must(parse<T>(encode(value)));
}

everything sample() {
  return {true,
          errc::corrupt,
          std::numeric_limits<std::uint64_t>::max(),
          raw({0, 255}),
          {{-1, std::string("a\0b", 3)}, {2, ""}},
          "present",
          point{3, "held"},
          std::chrono::microseconds(-5),
          std::chrono::system_clock::time_point(std::chrono::nanoseconds(1'234'567'890'123))};
}

TEST_CASE("the layout is the documented one") {
  CHECK(encode(point{0x0102, "a"}) == raw({9, 0, 0, 0, 2, 1, 0, 0, 1, 0, 0, 0, 'a'}));
  CHECK(encode(std::vector<std::uint16_t>{7}) == raw({1, 0, 0, 0, 7, 0}));
  CHECK(encode(std::optional<std::int8_t>(-1)) == raw({1, 255}));
  CHECK(encode(std::variant<std::int8_t, bool>(true)) == raw({1, 1}));
}

TEST_CASE("every kind of value comes back equal") {
  CHECK(round_trip(sample()) == sample());
  CHECK(round_trip(everything{}) == everything{});
  CHECK(*round_trip(std::make_shared<const point>(point{1, "x"})) == point{1, "x"});
  CHECK_FALSE(round_trip(std::shared_ptr<const point>()));
  CHECK(round_trip(std::vector<std::string>(100'000)).size() == 100'000);
}

TEST_CASE("floats keep their bits") {
  // Signalling and quiet NaNs with payloads, the least denormal, -0 and infinity.
  for (const std::uint32_t bits : {0x7f800001U, 0xffc12345U, 1U, 0x80000000U, 0x7f800000U}) {
    CHECK(std::bit_cast<std::uint32_t>(round_trip(std::bit_cast<float>(bits))) == bits);
  }
  for (const std::uint64_t bits : {0x7ff0000000000001UL, 0xfff8000000012345UL, 1UL, 1UL << 63U}) {
    CHECK(std::bit_cast<std::uint64_t>(round_trip(std::bit_cast<double>(bits))) == bits);
  }
}

TEST_CASE("shared bytes are not copied out of the input") {
  const shared_bytes input(encode(shared_bytes(raw({1, 2, 3}))));
  const auto blob = must(decode<shared_bytes>(input));
  CHECK(blob.size() == 3);
  CHECK(blob.span().data() == input.span().data() + 4);
}

TEST_CASE("every truncation, and any excess, is refused") {
  auto whole = encode(sample());
  for (auto end = whole.begin(); end != whole.end(); ++end) {
    check_error(parse<everything>({whole.begin(), end}), errc::protocol, "malformed");
  }
  whole.emplace_back();
  check_error(parse<everything>(whole), errc::protocol);
}

TEST_CASE("lengths that lie are refused, and allocate nothing of their size") {
  const auto huge = raw({255, 255, 255, 255, 0, 0, 0, 0});
  check_error(parse<std::string>(huge), errc::protocol);
  check_error(parse<bytes>(huge), errc::protocol);
  check_error(parse<shared_bytes>(huge), errc::protocol);
  check_error(parse<point>(huge), errc::protocol);
  check_error(parse<std::vector<everything>>(huge), errc::protocol);
  // A member may not reach past the end of its struct, though the input goes on.
  check_error(parse<std::vector<point_v1>>(raw({2, 0, 0, 0, 2, 0, 0, 0, 1, 1, 0, 0, 0, 0})),
              errc::protocol);
  // Four bytes that stand for a large struct of defaults, many times over.
  check_error(parse<std::vector<everything>>(encode(std::vector<std::uint32_t>(10'000))),
              errc::protocol);
}

TEST_CASE("tags out of range are refused") {
  check_error(parse<bool>(raw({2})), errc::protocol);
  check_error(parse<std::optional<std::int8_t>>(raw({2, 0})), errc::protocol);
  check_error(parse<std::variant<std::int8_t, bool>>(raw({2, 0})), errc::protocol);
}

TEST_CASE("a changed byte is refused or changes the value") {
  const auto whole = encode(sample());
  for (std::size_t at = 0; at < whole.size(); ++at) {
    for (const auto mask : raw({1, 4, 128, 255})) {
      auto changed = whole;
      changed[at] ^= mask;
      const auto value = parse<everything>(changed);
      CHECK((!value || *value != sample()));
    }
  }
}

TEST_CASE("structs may grow at their end") {
  const auto older =
      must(parse<std::vector<point_v1>>(encode(std::vector<point>{{1, "a"}, {2, "b"}})));
  REQUIRE(older.size() == 2);
  CHECK(older[1].x == 2);
  CHECK(must(parse<std::vector<point>>(encode(older))) ==
        std::vector<point>{{1, "default"}, {2, "default"}});
}

} // namespace
} // namespace gpubridge::messages
