// One owner's mistakes, cancels and loads cost the others nothing.

#include <optional>
#include <thread>

#include "tests/gpu/conformance/back_end.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

constexpr gpu::memory_owner client{.client = 1};
constexpr gpu::memory_owner other_client{.client = 2};
constexpr gpu::memory_owner grains{.client = 3, .is_guarded = true};

error cancellation() {
  return {errc::cancelled, "the test has had enough", {}, outcome::unknown};
}

memory_ptr allocate_for(rig& on, gpu::memory_owner owner, std::uint64_t size_bytes) {
  answer<memory_ptr> made;
  on.device().allocate_for(owner, size_bytes, made.callback());
  return must(made.get());
}

memory_ptr sevens_for(rig& on, gpu::memory_owner owner, std::size_t count) {
  memory_ptr made = allocate_for(on, owner, count * 4);
  must(on.run({write_words(made, words(count, 7))}));
  return made;
}

result<void> run_apart(rig& on, gpu::operation step) {
  return submit(*on.device().open_stream(), {std::move(step)}).get();
}

result<words> read_apart(rig& on, const memory_ptr& from, std::size_t first, std::size_t count) {
  const auto values = std::make_shared<words>(count);
  const auto room = std::as_writable_bytes(std::span(*values));
  return run_apart(on, gpu::read_operation{from, first * 4, room, values}).map([&] {
    return *values;
  });
}

TEST_SUITE_BEGIN("neighbours");

TEST_CASE("a launch that is rounded up to whole blocks reaches no other owner's memory") {
  rig on(open_back_end);
  const auto program = on.load();
  struct overrun {
    std::size_t count;
    std::int32_t first;
    std::uint32_t written;
  };
  // Elements of 4 and of 16 bytes, 31 rows past a matrix, and a step back from the start.
  for (const auto each : {overrun{100, 0, 256}, overrun{1, 0, 1024}, overrun{400, 0, 4096},
                          overrun{513UL * 513, 513 * 513, 31 * 512}, overrun{100, -64, 64}}) {
    for (const auto& [culprit, victim] :
         {std::pair{client, other_client}, std::pair{client, grains}, std::pair{grains, client},
          std::pair{grains, grains}}) {
      CAPTURE(each.count);
      CAPTURE(culprit.client);
      CAPTURE(victim.client);
      const memory_ptr before = sevens_for(on, victim, each.count);
      const memory_ptr own = allocate_for(on, culprit, each.count * 4);
      const memory_ptr after = sevens_for(on, victim, each.count);
      const auto launched =
          run_apart(on, program.launch("smear", {each.written / 64}, {64}, own, each.first));
      // The CPU device notices an access beyond its last buffer.
      CHECK((launched || !bad_kernels_lose_the_device()));
      CHECK((must(read_apart(on, before, 0, each.count)) == words(each.count, 7)));
      CHECK((must(read_apart(on, after, 0, each.count)) == words(each.count, 7)));
    }
  }
}

TEST_CASE("guarded memory is read and copied in any part, until a guard is damaged") {
  rig on(open_back_end);
  const auto program = on.load();
  for (const std::int32_t count : {3, 16, 5000, 600'001}) {
    for (const std::int32_t stray : {-1, count}) {
      CAPTURE(count);
      CAPTURE(stray);
      const memory_ptr guarded = allocate_for(on, grains, count * 4UL);
      const memory_ptr plain = on.allocate(4);
      const gpu::copy_operation copy{guarded, 8, plain, 0, 4};
      CHECK((on.download(guarded) == words(count)));
      const words values = pattern(count);
      must(on.run({write_words(guarded, values), copy}));
      CHECK((on.download(guarded) == values));
      CHECK((must(read_apart(on, guarded, 1, 2)) == words{values[1], values[2]}));
      CHECK(on.download(plain)[0] == values[2]);

      must(on.run({program.launch("smear", {}, {}, guarded, stray)}));
      const char* cause = stray < 0 ? "guard bytes before" : "guard bytes after";
      check_error(read_apart(on, guarded, 0, count), errc::corrupt, cause);
      check_error(read_apart(on, guarded, 1, 1), errc::corrupt, cause);
      check_error(run_apart(on, copy), errc::corrupt, cause);
    }
  }
  CHECK_FALSE(on.loss().arrived());
}

TEST_CASE("what was queued right behind a cancelled kernel never runs") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr untouched = on.allocate(4);
  const auto hold = program.launch("hold", {}, {}, latch);
  SUBCASE("at its first launch") {}
  SUBCASE("when it is known to be long") {
    on.release(latch);
    must(on.run(batch(100, hold)));
    must(on.run({write_words(latch, {0, 0})}));
    auto long_run = submit(*on.device().open_stream(), {hold});
    on.await_held(latch);
    std::this_thread::sleep_for(100ms);
    on.release(latch);
    must(long_run.get());
    must(on.run({write_words(latch, {0, 0})}));
  }
  const auto stream = on.device().open_stream();
  auto held = submit(*stream, {hold, program.launch("fold", {}, {}, untouched, 1U)});
  auto behind = submit(*stream, {write_words(untouched, {2})});
  on.await_held(latch);
  stream->cancel(cancellation());
  on.release(latch);
  check_error(held.get(), errc::cancelled);
  check_error(behind.get(), errc::cancelled);
  CHECK(on.download(untouched)[0] == 0);
}

TEST_CASE("a cancelled kernel does not overwrite what is written after the cancel") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr cells = on.allocate(400);
  const auto stream = on.device().open_stream();
  auto held = submit(*stream, {program.launch("hold_and_spoil", {}, {}, latch, cells)});
  on.await_held(latch);
  stream->cancel(cancellation());
  auto refilled = submit(*on.device().open_stream(), {write_words(cells, words(100, 7))});
  CHECK((on.download(on.upload(words(100, 5))) == words(100, 5)));
  on.release(latch);
  must(refilled.get());
  check_error(held.get(), errc::cancelled);
  CHECK((on.download(cells) == words(100, 7)));
}

TEST_CASE("a kernel that outlasts the limit is reported, and memory can still be saved") {
  if (!bad_kernels_lose_the_device()) {
    return;
  }
  rig on(open_back_end);
  answer<std::string> overdue;
  on.device().limit_cancels(200ms, overdue.callback());
  const memory_ptr kept = sevens_for(on, grains, 16);
  const memory_ptr latch = on.new_latch();
  const auto stream = on.device().open_stream();
  auto held = submit(*stream, {on.load().launch("hold", {}, {}, latch)});
  on.await_held(latch);
  const auto cancelled = std::chrono::steady_clock::now();
  stream->cancel(cancellation());
  CHECK(must(overdue.get()).find("0.2 s after it was cancelled") != std::string::npos);
  CHECK((std::chrono::steady_clock::now() - cancelled >= 200ms));
  CHECK((on.download(kept) == words(16, 7)));
  CHECK_FALSE(on.loss().arrived());
  on.release(latch);
  check_error(held.get(), errc::cancelled);
}

TEST_CASE("behind a long kernel, only a load waits") {
  rig on(open_back_end);
  const auto program = on.load();
  std::optional unloaded = on.load();
  const memory_ptr latch = on.new_latch();
  auto held = submit(*on.device().open_stream(), {program.launch("hold", {}, {}, latch)});
  on.await_held(latch);
  unloaded.reset();
  answer<std::shared_ptr<gpu::loaded_code>> loaded;
  on.device().load(on.build(on.controls()), loaded.callback());
  for (int round = 0; round < 10; ++round) {
    const memory_ptr state = on.upload({1});
    must(on.run({program.launch("fold", {}, {}, state, 2U)}));
    CHECK(on.download(state)[0] == 33);
    std::this_thread::sleep_for(15ms);
  }
  on.release(latch);
  must(held.get());
  must(loaded.get());
}

TEST_CASE("a cancel while a load waits costs only its stream") {
  rig on(open_back_end);
  const auto program = on.load();
  const memory_ptr long_latch = on.new_latch();
  const memory_ptr latch = on.new_latch();
  const auto stream = on.device().open_stream();
  auto held = submit(*on.device().open_stream(), {program.launch("hold", {}, {}, long_latch)});
  auto cancelled = submit(*stream, {program.launch("hold", {}, {}, latch)});
  on.await_held(long_latch);
  on.await_held(latch);
  answer<std::shared_ptr<gpu::loaded_code>> loaded;
  on.device().load(on.build(on.controls()), loaded.callback());
  std::this_thread::sleep_for(100ms);
  stream->cancel(cancellation());
  on.release(latch);
  check_error(cancelled.get(), errc::cancelled);
  on.release(long_latch);
  must(held.get());
  must(loaded.get());
  CHECK_FALSE(on.loss().arrived());
}

TEST_CASE("a load gets its turn among kernels that always overlap") {
  rig on(open_back_end);
  const auto program = on.load();
  const auto start = [&](const memory_ptr& latch) {
    return submit(*on.device().open_stream(), {program.launch("hold", {}, {}, latch)});
  };
  memory_ptr latch = on.new_latch();
  auto running = start(latch);
  on.await_held(latch);
  answer<std::shared_ptr<gpu::loaded_code>> loaded;
  on.device().load(on.build(on.controls()), loaded.callback());
  const auto deadline = std::chrono::steady_clock::now() + rig_patience;
  // Each kernel is let go only after the next has been submitted.
  while (!loaded.arrived() && std::chrono::steady_clock::now() < deadline) {
    const memory_ptr next_latch = on.new_latch();
    auto next = start(next_latch);
    std::this_thread::sleep_for(10ms);
    on.release(std::exchange(latch, next_latch));
    must(std::exchange(running, std::move(next)).get());
  }
  CHECK(loaded.arrived());
  on.release(latch);
  must(running.get());
  must(loaded.get());
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
