#include "actors/compile/lock_table.hpp"
#include "actors/device/launch_check.hpp"
#include "actors/device/printed_text.hpp"
#include "tests/support/check.hpp"

using namespace gpubridge;
using namespace gpubridge::actors;
using namespace gpubridge::test;

namespace {

/// Writes down each answer, as "2 turn" or "3 failed".
struct locks {
  void lock(int who, const std::string& key = "key") {
    table.lock(who, key, [this, who](const messages::reply_body& reply) {
      const bool failed = std::holds_alternative<messages::compile_failure>(reply);
      const auto* other = std::holds_alternative<messages::done>(reply) ? " turn;" : " withdrawn;";
      log += std::to_string(who) + (failed ? " failed;" : other);
    });
  }

  lock_table table;
  std::string log;
};

kernel_info taking(std::vector<parameter> parameters) {
  kernel_info kernel{"k", {}, {}};
  kernel.metadata.extended.parameters = std::move(parameters);
  return kernel;
}

template <class T>
messages::launch_step with_value(T value) {
  const auto raw = std::as_bytes(std::span(&value, 1));
  return {1, {}, {{dtype_of<T>, {.size_bytes = sizeof value}}}, {raw.begin(), raw.end()}};
}

messages::launch_step with_buffer(dtype element, std::uint64_t offset = 0) {
  return {1, {}, {{element, {9, offset, 64}}}, {}};
}

device_info small_device() {
  device_info device;
  device.max_threads_per_block = 1024;
  device.max_shared_bytes = 1000;
  device.max_block = {1024, 1024, 64};
  device.max_grid = {100, 10, 10};
  return device;
}

} // namespace

TEST_CASE_FIXTURE(locks, "a key has one holder at a time, in order") {
  lock(1);
  lock(2);
  lock(3);
  lock(4);
  lock(2, "other");
  CHECK(log == "1 turn;2 turn;");
  table.release(3, "key", std::nullopt);
  table.release_all(1);
  table.release(2, "key", std::nullopt);
  CHECK(log == "1 turn;2 turn;3 withdrawn;2 turn;4 turn;");
}

TEST_CASE_FIXTURE(locks, "a holder's failure answers all who wait, and is not remembered") {
  lock(1);
  lock(2);
  lock(3);
  table.release(1, "key", messages::compile_failure{});
  lock(4);
  CHECK(log == "1 turn;2 failed;3 failed;4 turn;");
}

TEST_CASE("values are checked by size and kind, and by range across signedness") {
  const auto of_float = taking({{4, parameter_kind::floating, dtype::f32}});
  const auto of_unsigned = taking({{4, parameter_kind::integer, dtype::u32}});
  must(check_arguments(of_float, with_value(1.0F)));
  must(check_arguments(of_unsigned, with_value(5)));
  check_error(check_arguments(of_float, with_value(1.0)), errc::argument_mismatch,
              "argument 1 of k must be f32, but is f64");
  check_error(check_arguments(of_float, with_value(1)), errc::argument_mismatch, "but is i32");
  check_error(check_arguments(of_unsigned, with_value(-5)), errc::argument_mismatch,
              "outside that range");
  check_error(check_arguments(of_unsigned, with_buffer(dtype::u32)), errc::argument_mismatch,
              "but is a buffer of u32");
  check_error(check_arguments(of_float, {}), errc::argument_mismatch,
              "takes 1 argument (f32), but the launch has 0");
  auto cut_off = with_value(1.0F);
  cut_off.values.pop_back();
  check_error(check_arguments(of_float, cut_off), errc::protocol);
}

TEST_CASE("a pointer takes a buffer of its type, and never a number") {
  const auto of_floats = taking({{8, parameter_kind::pointer, dtype::f32}});
  must(check_arguments(of_floats, with_buffer(dtype::f32)));
  must(check_arguments(taking({{8, parameter_kind::pointer, dtype::u8}}), with_buffer(dtype::f64)));
  check_error(check_arguments(of_floats, with_buffer(dtype::i32)), errc::argument_mismatch,
              "a buffer of f32");
  check_error(check_arguments(of_floats, with_buffer(dtype::f32, 2)), errc::argument_mismatch,
              "middle of an element");
  check_error(check_arguments(of_floats, with_value(std::uint64_t{4096})), errc::argument_mismatch);
}

TEST_CASE("a count of threads becomes blocks of the preferred size") {
  auto kernel = taking({});
  kernel.metadata.preferred_block_size = 128;
  const auto planned = must(plan_geometry(kernel, small_device(), over(257))).value();
  CHECK(planned.grid == extent{3});
  CHECK(planned.block == extent{128});
  CHECK_FALSE(must(plan_geometry(kernel, small_device(), over(0))).has_value());
  check_error(plan_geometry(kernel, small_device(), over(UINT64_MAX)), errc::invalid_launch,
              "100 blocks");
}

TEST_CASE("a launch must fit the kernel and the device") {
  auto kernel = taking({});
  kernel.metadata.extended.thread_limit = 96;
  kernel.metadata.required_shared_memory = 600;
  const auto plan = [&](const launch_shape& shape) {
    return plan_geometry(kernel, small_device(), shape);
  };
  must(plan({{100, 10, 10}, {32, 3}, 400}));
  check_error(plan({.block = {97}}), errc::invalid_launch, "97 threads is over its limit of 96");
  check_error(plan({.grid = {1, 11}}), errc::invalid_launch, "the grid 1x11x1");
  check_error(plan({.block = {0}}), errc::invalid_launch, "the block 0x1x1");
  check_error(plan({.dynamic_shared_bytes = 401}), errc::invalid_launch,
              "1001 bytes of shared memory");
}

TEST_CASE("printed text that a client is too slow for becomes one line") {
  printed_text printed;
  const std::string gap(printed_text::gap);
  const std::string all_that_fits(printed_text::max_gathered_bytes, 'x');
  CHECK(printed.append(all_that_fits));
  CHECK_FALSE(printed.append("lost"));
  CHECK_FALSE(printed.append("lost too"));
  CHECK((printed.take(0) == all_that_fits + gap));

  for (const auto& expected : {gap, std::string()}) {
    CHECK(printed.append("lost"));
    CHECK(printed.take(printed_text::max_unsent_bytes + 1) == expected);
  }
  CHECK(printed.append("kept"));
  CHECK(printed.take(printed_text::max_unsent_bytes) == "kept");
}
