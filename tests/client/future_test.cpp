#include <future>
#include <thread>

#include "client/async/promise.hpp"
#include "cluster/runtime/timers.hpp"
#include "os/log.hpp"
#include "tests/support/check.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;
using client::promise;

namespace {

/// A future, with its producer and a note of why it was abandoned.
struct pending {
  pending() {
    settle.when_abandoned([this](const error& cause) { abandoned = cause.code; });
  }

  future<int> take() const { return settle.get_future(1h); }

  promise<int> settle;
  std::optional<errc> abandoned;
};

future<std::vector<int>> both(const pending& first, const pending& second) {
  std::vector<future<int>> parts;
  parts.push_back(first.take());
  parts.push_back(second.take());
  return when_all(std::move(parts));
}

} // namespace

TEST_CASE("a future gives its first outcome, once") {
  const pending work;
  auto answer = work.take();
  CHECK_FALSE(answer.is_ready());
  const std::jthread producer([&] {
    work.settle(1);
    work.settle(2);
  });
  CHECK(must(answer.get()) == 1);
  check_error(answer.get(), errc::invalid_argument, "already been taken");
  answer.cancel();
  CHECK_FALSE(work.abandoned.has_value());
}

TEST_CASE("a failure that nobody took is logged, and its repeats once a second") {
  const auto drop_failed = [](const char* message) {
    const pending work;
    const auto dropped = work.take();
    work.settle(fail(errc::node_lost, message));
  };
  const auto before = os::remembered_log().warnings;
  const auto start = std::chrono::steady_clock::now();
  for (int count = 0; count < 1000; ++count) {
    drop_failed("the first cause");
  }
  const auto seconds = (std::chrono::steady_clock::now() - start) / 1s;
  CHECK(os::remembered_log().warnings - before <= seconds + 2);
  CHECK(os::remembered_log().recent.back().message.find("the first cause") != std::string::npos);
  drop_failed("another cause");
  CHECK(os::remembered_log().recent.back().message.find("another cause") != std::string::npos);
}

TEST_CASE("transform converts values, flattens results and passes failures by") {
  const auto half_of = [](int value) -> result<int> {
    return value % 2 == 0 ? result<int>(value / 2) : fail(errc::out_of_range, "odd");
  };
  CHECK(must(future<int>(12).transform(half_of).transform(half_of).get()) == 3);
  check_error(future<int>(6).transform(half_of).transform(half_of).transform(half_of).get(),
              errc::out_of_range, "odd");
}

TEST_CASE("what a conversion throws fails its future, and what a handler throws is logged") {
  const pending work;
  const auto unwrap_failure = [](int) { return unwrap(result<int>(fail(errc::io, "no disk"))); };
  auto converted = work.take().transform(unwrap_failure);
  work.settle(1);
  check_error(converted.get(), errc::threw, "no disk");
  check_error(future<int>(1).transform([](int) { throw 7; }).get(), errc::threw,
              "no std::exception");

  const pending doomed;
  auto handled = doomed.take();
  bool later_handler_ran = false;
  handled.on_ready([](result<int> outcome) { unwrap(std::move(outcome)); });
  handled.on_ready([&](const result<int>&) { later_handler_ran = true; });
  doomed.settle(fail(errc::io, "no tape"));
  CHECK(later_handler_ran);
  CHECK(os::remembered_log().recent.back().message == "a future's handler threw: no tape");
}

TEST_CASE("when_all keeps the order, and does not wait after a failure") {
  const pending first;
  const pending second;
  auto all = both(first, second);
  SUBCASE("values") {
    second.settle(2);
    CHECK_FALSE(all.is_ready());
    first.settle(1);
    CHECK(must(all.get()) == std::vector{1, 2});
  }
  SUBCASE("a failure") {
    second.settle(fail(errc::io, "broken"));
    check_error(all.get(), errc::io, "broken");
  }
  CHECK(must(when_all(std::vector<future<int>>()).get()).empty());
}

TEST_CASE("a cancel or a deadline reaches the work behind a combined future") {
  const pending first;
  const pending second;
  auto all =
      both(first, second).transform([](const std::vector<int>& values) { return values.size(); });
  SUBCASE("cancel") {
    all.cancel();
    check_error(all.get(), errc::cancelled);
    CHECK(first.abandoned == errc::cancelled);
    CHECK(second.abandoned == errc::cancelled);
  }
  SUBCASE("deadline") {
    first.settle(1);
    check_error(std::move(all).within(10ms).get(), errc::timed_out, "10 ms");
    CHECK(second.abandoned == errc::timed_out);
  }
}

TEST_CASE("dropping a future does not cancel its work") {
  const pending work;
  static_cast<void>(work.take());
  CHECK_FALSE(work.abandoned.has_value());
}

TEST_CASE("get is refused where waiting would hold up the runtime") {
  const pending work;
  auto answer = work.take();
  std::promise<result<int>> seen;
  net::start_timer(0ms, [&] { seen.set_value(answer.get()); });
  check_error(seen.get_future().get(), errc::would_block, "then()");
  work.settle(3);
  CHECK(must(answer.get()) == 3);
}
