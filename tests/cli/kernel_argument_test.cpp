#include "cli/kernel_argument.hpp"

#include <cmath>
#include <complex>
#include <cstring>

#include "tests/cli/workspace.hpp"

namespace gpubridge::cli {

namespace {

using test::must;
using test::workspace;

template <class T>
T value_of(std::string_view text) {
  const auto parsed = must(parse_kernel_argument(text));
  CHECK(to_string(parsed.type) == to_string(dtype_of<T>));
  REQUIRE(parsed.value.size() == sizeof(T));
  T value{};
  std::memcpy(static_cast<void*>(&value), parsed.value.data(), sizeof(T));
  return value;
}

void check_refused(std::string_view text, std::string_view cause) {
  CAPTURE(text);
  test::check_error(parse_kernel_argument(text), errc::invalid_argument, cause);
}

TEST_CASE("integers reach the ends of their ranges, and no further") {
  CHECK(value_of<std::int8_t>("i8:-128") == -128);
  CHECK(value_of<std::int16_t>("i16:+32767") == 32767);
  CHECK(value_of<std::int32_t>("i32:010") == 10);
  CHECK(value_of<std::int64_t>("i64:-9223372036854775808") == INT64_MIN);
  CHECK(value_of<std::uint8_t>("u8:255") == 255);
  CHECK(value_of<std::uint16_t>("u16:0") == 0);
  CHECK(value_of<std::uint32_t>("u32:0xdeadBEEF") == 0xdeadbeef);
  CHECK(value_of<std::uint64_t>("u64:18446744073709551615") == UINT64_MAX);
  CHECK(value_of<bool>("bool:true"));
  CHECK_FALSE(value_of<bool>("bool:0"));
  check_refused("i8:128", "from -128 to 127");
  check_refused("u8:-1", "from 0 to 255");
  check_refused("u64:18446744073709551616", "to 18446744073709551615");
  check_refused("bool:2", "true, false");
  for (const auto* text : {"i32:1.5", "i32:1e3", "i32:5x", "i32: 5", "i32:+-5", "i32:0x-5"}) {
    check_refused(text, "an integer");
  }
}

TEST_CASE("floats are rounded once, and never to zero or infinity") {
  CHECK(value_of<double>("f64:-2.5e-3") == -2.5e-3);
  // By way of a double, this would land on a tie and round down to 1.
  CHECK(value_of<float>("f32:1.0000000596046447753906251") == std::nextafter(1.0F, 2.0F));
  CHECK(value_of<float>("f32:1e-45") > 0);
  CHECK(std::signbit(value_of<float>("f32:-0")));
  CHECK(std::isnan(value_of<float>("f32:nan")));
  CHECK(value_of<half>("f16:65504").bits == 0x7bff);
  CHECK(value_of<half>("f16:-inf").bits == 0xfc00);
  for (const auto* text : {"f16:65520", "f16:1e-9", "f32:1e39", "f32:1e-50", "f64:1e309"}) {
    check_refused(text, "within the range of f");
  }
  check_refused("f32:2,5", "such as 2.5");
}

TEST_CASE("bf16 and complex values") {
  CHECK(value_of<bfloat16>("bf16:1.5").bits == 0x3fc0);
  CHECK(value_of<std::complex<float>>("c64:1.5,-2") == std::complex(1.5F, -2.0F));
  CHECK(value_of<std::complex<double>>("c128:0.1,+3") == std::complex(0.1, 3.0));
  check_refused("bf16:1e39", "within the range of bf16");
  check_refused("c64:1", "2 numbers");
  check_refused("c64:1,", "a number such as");
  check_refused("f32x4:1,2,3", "4 numbers");
}

TEST_CASE("a struct is laid out as nvcc does it") {
  struct inner {
    std::int16_t small;
    void* pointer;
  };
  struct outer {
    char tag;
    alignas(8) std::array<float, 2> pair;
    inner nested;
    std::array<std::uint8_t, 3> triple;
    void* table;
    bool last;
  };
  const auto parsed = must(parse_kernel_argument(
      "{i8:7, f32x2:1,2,{i16:-3,out:a b.npy:f32:2,3},u8x3:4,5,6,[null,in:b.npy],bool:1}"));
  REQUIRE(parsed.value.size() == sizeof(outer));
  outer found{};
  std::memcpy(&found, parsed.value.data(), sizeof found);
  CHECK(found.tag == 7);
  CHECK(found.pair == std::array{1.0F, 2.0F});
  CHECK(found.nested.small == -3);
  CHECK(found.triple == std::array<std::uint8_t, 3>{4, 5, 6});
  CHECK(found.last);
  REQUIRE(parsed.members.size() == 2);
  CHECK(parsed.members[0].offset_bytes == offsetof(outer, nested) + offsetof(inner, pointer));
  CHECK(parsed.members[0].shape == array_shape{2, 3});
  CHECK(parsed.members[1].offset_bytes == offsetof(outer, table));
  CHECK(parsed.members[1].members.at(1).input == "b.npy");

  check_refused("{i32:1", "a } at the end");
  check_refused("{i32:1,i8:300}", "in member 2, expected an integer");
  check_refused("[null,]", "in entry 2");
  check_refused("{}", "in member 1");
  check_refused("as:f32:i32:1", "before a buffer");
  check_refused(std::string(99, '[') + "null" + std::string(99, ']'), "at most 16 levels");
  test::check_error(parse_variable_value("f32:1"), errc::invalid_argument, "NAME=ARG");
}

TEST_CASE("what is no argument") {
  for (const auto* text : {"", "5", "a.npy", "in:", "f32:"}) {
    check_refused(text, "TYPE:VALUE, in:FILE");
  }
  check_refused("float:1", "c64 and c128, or else in, out or inout");
  for (const auto* text :
       {"out:c.npy", "out:c.npy:f32", "out::f32:4", "out:f32:4", "out:c:f32:-1", "out:c:f32:4,"}) {
    check_refused(text, "out:FILE:TYPE:COUNT");
  }
  check_refused("out:c.npy:f128:4", "one of the types");
  for (const auto* text : {"inout:a.npy", "inout:a.npy:", "inout::b.npy"}) {
    check_refused(text, "inout:INPUT:OUTPUT");
  }
  test::check_error(parse_kernel_argument("out:c:f64:2305843009213693952"), errc::limit_exceeded,
                    "overflows");
}

TEST_CASE_FIXTURE(workspace, "paths may hold colons and spaces") {
  CHECK(must(parse_kernel_argument("in:12:30 a.npy")).input == "12:30 a.npy");
  const auto out = must(parse_kernel_argument("out:a:f32:b c.npy:u16:3,0,2"));
  CHECK(out.output == "a:f32:b c.npy");
  CHECK(out.type == dtype::u16);
  CHECK(out.shape == array_shape{3, 0, 2});

  check_refused("inout:12:30.npy:12:45.npy", "a file that exists");
  write("12:30.npy", "");
  const auto both = must(parse_kernel_argument("inout:12:30.npy:12:45.npy"));
  CHECK(both.input == "12:30.npy");
  CHECK(both.output == "12:45.npy");
  write("12", "");
  check_refused("inout:12:30.npy:12:45.npy", "could be 12 or 12:30.npy");
}

TEST_CASE("extents") {
  CHECK(must(parse_extent("7")) == extent{7, 1, 1});
  CHECK(must(parse_extent("4294967295,2,3")) == extent{UINT32_MAX, 2, 3});
  for (const auto* text : {"", "0", "1,0", "1,2,3,4", "1,", ",1", "-1", "4294967296", "2x2"}) {
    test::check_error(parse_extent(text), errc::invalid_argument, "X[,Y[,Z]]");
  }
}

} // namespace

} // namespace gpubridge::cli
