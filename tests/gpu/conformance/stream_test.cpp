#include <numeric>
#include <thread>

#include "tests/gpu/conformance/back_end.hpp"

namespace gpubridge::test {
namespace {

error cancellation(std::string message = "the test has had enough") {
  return {errc::cancelled, std::move(message), {}, outcome::unknown};
}

/// What the kernel `fold` makes of the steps from 0 to `count`, in order.
std::uint32_t folded(std::uint32_t count) {
  std::uint32_t state = 0;
  for (std::uint32_t step = 0; step < count; ++step) {
    state = state * 31 + step;
  }
  return state;
}

/// After a bad kernel, a device either works as before or is lost and refuses everything.
void check_aftermath(rig& on) {
  if (bad_kernels_lose_the_device()) {
    check_error(on.loss().get(), errc::device_lost, on.device().info().name);
    check_error(on.try_allocate(4), errc::device_lost);
    check_error(on.try_load(on.build(on.controls())), errc::device_lost);
    check_error(submit(*on.device().open_stream(), {}).get(), errc::device_lost);
    return;
  }
  const memory_ptr state = on.upload({1});
  must(on.run({on.load().launch("fold", {}, {}, state, 2U)}));
  CHECK(on.download(state)[0] == 33);
  CHECK_FALSE(on.loss().arrived());
}

void check_fault(rig& on, const gpu::launch_operation& bad, std::string_view kernel) {
  const auto stream = on.device().open_stream();
  const memory_ptr untouched = on.allocate(4);
  auto faulted = submit(*stream, {bad, write_words(untouched, {1})});
  auto behind = submit(*stream, {write_words(untouched, {2})});
  const result<void> first = faulted.get();
  check_error(first, errc::kernel_fault, kernel);
  CHECK(first.error().work == outcome::unknown);
  check_error(behind.get(), errc::kernel_fault, first.error().message);
  stream->cancel(cancellation());
  check_error(submit(*stream, {}).get(), errc::kernel_fault, first.error().message);
  // Excluded where the device is lost: none of its memory can be read.
  if (!bad_kernels_lose_the_device()) {
    CHECK(on.download(untouched)[0] == 0);
  }
  check_aftermath(on);
}

TEST_SUITE_BEGIN("streams");

TEST_CASE("operations and callbacks keep the order of submission") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr state = on.allocate(4);
  const auto stream = on.device().open_stream();
  const auto order = std::make_shared<words>();
  std::uint32_t step = 0;
  constexpr std::uint32_t batches = 200;
  for (std::uint32_t number = 0; number < batches; ++number) {
    // Some are empty, and one is longer than a driver's queue.
    batch launches(number == 50 ? 1500 : number % 4);
    for (auto& launch : launches) {
      launch = program.launch("fold", {}, {}, state, step++);
    }
    stream->submit(std::move(launches), [order, number](const result<void>& outcome) {
      order->push_back(outcome ? number : ~0U);
    });
  }
  must(submit(*stream, {}).get());
  words expected(batches);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK((*order == expected));
  CHECK(on.download(state)[0] == folded(step));
}

TEST_CASE("an event holds another stream, until it is reached or that stream is cancelled") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr state = on.allocate(4);
  const auto point = std::make_shared<gpu::event>();
  const auto source = on.device().open_stream();
  const auto patient = on.device().open_stream();
  const auto impatient = on.device().open_stream();
  auto signalled =
      submit(*source, {program.launch("hold", {}, {}, latch),
                       program.launch("fold", {}, {}, state, 1U), gpu::signal_operation{point}});
  const batch after{gpu::wait_operation{point}, program.launch("fold", {}, {}, state, 2U)};
  auto waited = submit(*patient, after);
  auto given_up = submit(*impatient, after);
  on.await_held(latch);
  impatient->cancel(cancellation());
  check_error(given_up.get(), errc::cancelled);
  CHECK_FALSE(waited.arrived());
  on.release(latch);
  must(waited.get());
  must(signalled.get());
  CHECK(point->is_reached());
  CHECK(on.download(state)[0] == 33);
}

TEST_CASE("streams that take turns by events keep their order") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr state = on.allocate(4);
  const std::array streams{on.device().open_stream(), on.device().open_stream()};
  auto last = std::make_shared<gpu::event>();
  last->reach();
  constexpr std::uint32_t turns = 300;
  std::vector<answer<void>> ends;
  for (std::uint32_t turn = 0; turn < turns; ++turn) {
    const auto earlier = std::exchange(last, std::make_shared<gpu::event>());
    ends.push_back(submit(*streams.at(turn % 2), {gpu::wait_operation{earlier},
                                                  program.launch("fold", {}, {}, state, turn),
                                                  gpu::signal_operation{last}}));
  }
  for (auto& each : ends) {
    must(each.get());
  }
  CHECK(on.download(state)[0] == folded(turns));
}

TEST_CASE("a long kernel holds up its own stream and nothing else") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const auto stream = on.device().open_stream();
  auto held = submit(*stream, {program.launch("hold", {}, {}, latch)});
  auto behind = submit(*stream, {});
  on.await_held(latch);

  const memory_ptr state = on.upload({1});
  must(on.run({program.launch("fold", {}, {}, state, 2U)}));
  CHECK(on.download(state)[0] == 33);
  CHECK_FALSE(held.arrived());
  CHECK_FALSE(behind.arrived());
  on.release(latch);
  must(held.get());
  must(behind.get());
}

TEST_CASE("a callback may use the device and destroy its stream") {
  rig on(open_back_end);
  const memory_ptr cell = on.allocate(4);
  const auto latch = on.new_latch();
  const auto stream = std::make_shared<std::unique_ptr<gpu::stream>>(on.device().open_stream());
  answer<void> written;
  answer<memory_ptr> allocated;
  (*stream)->submit({on.load().launch("hold", {}, {}, latch)}, [&, stream](const result<void>&) {
    on.device().allocate(4, allocated.callback());
    (*stream)->submit({write_words(cell, {5})}, written.callback());
    stream->reset();
  });
  on.release(latch);
  must(allocated.get());
  must(written.get());
  CHECK(on.download(cell)[0] == 5);
}

TEST_CASE("threads share a device") {
  rig on(open_back_end);
  const auto program = on.load();
  constexpr std::uint32_t steps = 200;
  std::vector<memory_ptr> states;
  std::vector<answer<void>> ends(4);
  std::vector<std::jthread> threads;
  threads.reserve(ends.size());
  for (const auto& end : ends) {
    threads.emplace_back([&on, &program, &end, state = states.emplace_back(on.allocate(4))] {
      const auto stream = on.device().open_stream();
      for (std::uint32_t step = 0; step < steps; ++step) {
        submit(*stream, {program.launch("fold", {}, {}, state, step)});
      }
      stream->submit({}, end.callback());
    });
  }
  for (std::size_t i = 0; i < ends.size(); ++i) {
    must(ends[i].get());
    CHECK(on.download(states[i])[0] == folded(steps));
  }
}

TEST_CASE("work finishes although its stream, memory and code were dropped") {
  rig on(open_back_end);
  const memory_ptr latch = on.new_latch();
  const auto seen = std::make_shared<words>(1);
  std::weak_ptr<gpu::memory> dropped;
  answer<void> done;
  {
    const auto program = on.load();
    const memory_ptr state = on.upload({1});
    dropped = state;
    done = submit(*on.device().open_stream(),
                  {program.launch("hold", {}, {}, latch), program.launch("fold", {}, {}, state, 2U),
                   gpu::read_operation{state, 0, std::as_writable_bytes(std::span(*seen)), seen}});
  }
  on.await_held(latch);
  CHECK_FALSE(dropped.expired());
  const memory_ptr newcomer = on.upload({77});
  on.release(latch);
  must(done.get());
  CHECK(seen->front() == 33);
  CHECK(on.download(newcomer)[0] == 77);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("failures");

TEST_CASE("a cancelled stream stays failed with its first cause, and runs nothing more") {
  rig on(open_back_end);
  const memory_ptr cell = on.allocate(4);
  const auto stream = on.device().open_stream();
  must(submit(*stream, {write_words(cell, {1})}).get());
  stream->cancel(cancellation("first"));
  stream->cancel(cancellation("second"));
  check_error(submit(*stream, {write_words(cell, {2})}).get(), errc::cancelled, "first");
  check_error(submit(*stream, {}).get(), errc::cancelled, "first");
  CHECK(on.download(cell)[0] == 1);
}

TEST_CASE("cancelling a kernel that ends soon drops the backlog and keeps the device") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr state = on.allocate(4);
  const memory_ptr untouched = on.allocate(4);
  const auto stream = on.device().open_stream();
  auto held = submit(*stream, {program.launch("hold", {}, {}, latch)});
  // On a GPU, what the driver already has counts as started; this is more than it is given.
  auto backlog = submit(*stream, batch(1000, program.launch("fold", {}, {}, state, 1U)));
  auto last = submit(*stream, {write_words(untouched, {1})});
  on.await_held(latch);
  stream->cancel(cancellation());
  on.release(latch);
  for (auto* each : {&held, &backlog, &last}) {
    check_error(each->get(), errc::cancelled, "had enough");
  }
  CHECK(on.download(untouched)[0] == 0);
  CHECK_FALSE(on.loss().arrived());
}

TEST_CASE("cancelling an endless kernel ends its batch") {
  if (ran_in_quarantine()) {
    return;
  }
  rig on(open_back_end);
  on.device().limit_cancels(std::chrono::milliseconds(100),
                            std::bind_front(&gpu::device::give_up, &on.device()));
  const memory_ptr latch = on.new_latch();
  const auto stream = on.device().open_stream();
  auto endless = submit(*stream, {on.load().launch("hold", {}, {}, latch)});
  on.await_held(latch);
  stream->cancel(cancellation());
  check_error(endless.get(), errc::cancelled, "had enough");
  check_aftermath(on);
}

TEST_CASE("a store to a null pointer fails its stream for good") {
  if (excluded_on_opencl("a fault is undefined, and on PoCL ends the process") ||
      ran_in_quarantine()) {
    return;
  }
  rig on(open_back_end);
  check_fault(on, on.load().launch("store_at", {}, {}, std::uint64_t{0}), "store_at");
}

TEST_CASE("a trap fails its stream for good") {
  if (excluded_on_opencl("the language has no trap") || ran_in_quarantine()) {
    return;
  }
  rig on(open_back_end);
  check_fault(on, on.load().launch("give_up", {4}, {64}), "give_up");
}

TEST_CASE("destroying a device answers all that is pending, even an endless kernel") {
  if (ran_in_quarantine()) {
    return;
  }
  rig on(open_back_end);
  answer<void> endless;
  answer<void> behind;
  {
    const memory_ptr latch = on.new_latch();
    const auto stream = on.device().open_stream();
    endless = submit(*stream, {on.load().launch("hold", {}, {}, latch)});
    behind = submit(*stream, {write_words(latch, {1})});
    on.await_held(latch);
  }
  answer<void> allocated;
  on.device().allocate(1U << 24U, [tell = allocated.callback()](const auto&) { tell({}); });
  on.close();
  REQUIRE((endless.arrived() && behind.arrived() && allocated.arrived()));
  check_error(endless.get(), errc::cancelled);
  check_error(behind.get(), errc::cancelled);
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
