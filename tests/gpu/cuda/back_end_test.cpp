// What only a driver can do to the back end, and what the back end promises to do to a driver.

#include <array>
#include <thread>

#include "gpu/scheduling/cancel_watch.hpp"
#include "tests/gpu/compiler/compile.hpp"
#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cuda/stand_in_rig.hpp"
#include "tests/gpu/cuda/trust.hpp"

namespace gpubridge::test {
namespace {

bool ran_with_failures(const std::string& rules) {
  return ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=" + rules});
}

TEST_CASE("closing a device gives everything back to the driver") {
  const std::uint64_t before = live_objects();
  rig on(open_first);
  {
    const memory_ptr state = on.upload(pattern(3 * mib));
    const auto launch = on.load().launch("fold", {}, {}, state, 1U);
    submit(*on.device().open_stream(), batch(500, launch));
    CHECK(live_objects() > before);
  }
  on.close();
  CHECK(live_objects() == before);
  CHECK_FALSE(on.loss().arrived());
}

TEST_CASE("launches share events, and idle streams cost the driver nothing") {
  rig on(open_first);
  const auto program = on.load();
  const auto launch = program.launch("fold", {}, {}, on.upload({0}), 1U);
  const memory_ptr latch = on.upload({0, 0});
  const std::uint64_t records = calls("cuEventRecord");
  trust(launch);
  must(on.run(batch(20, launch)));
  must(on.run({}));
  CHECK(calls("cuEventRecord") == records + 1);
  // Behind a held kernel, none is timed before all are issued.
  const auto hold = program.launch("hold", {}, {}, latch);
  batch launches(128, launch);
  launches.front() = hold;
  trust(hold);
  trust(launch);
  auto held = submit(*on.device().open_stream(), launches);
  await_calls("cuEventRecord", records + 5);
  on.release(latch);
  must(held.get());
  CHECK(calls("cuEventRecord") == records + 6);

  const std::uint64_t created = calls("cuStreamCreate");
  std::vector<std::unique_ptr<gpu::stream>> streams(100);
  for (auto& stream : streams) {
    stream = on.device().open_stream();
    must(submit(*stream, {launch}).get());
  }
  CHECK(calls("cuStreamCreate") == created);
}

TEST_CASE("transfers that wait for kernels leave staging for other streams") {
  rig on(open_first);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr buffer = on.allocate(12 * mib);
  const auto hold = program.launch("hold", {}, {}, latch);
  trust(hold);
  const auto big = write_words(buffer, pattern(3 * mib));
  const std::uint64_t launched = calls("cuLaunchKernel");
  std::vector<answer<void>> held;
  for (int i = 0; i < 10; ++i) {
    held.push_back(submit(*on.device().open_stream(), {hold, big}));
    held.push_back(submit(*on.device().open_stream(), {write_words(buffer, {1}), hold}));
  }
  await_calls("cuLaunchKernel", launched + held.size());
  const words values = pattern(3 * mib, 2);
  CHECK((on.download(on.upload(values)) == values));
  on.release(latch);
  for (auto& each : held) {
    must(each.get());
  }
}

TEST_CASE("the clock is as precise after weeks as at the start") {
  using namespace std::chrono_literals;
  rig on(open_first);
  const auto read = [&] {
    const auto reading = std::make_shared<std::int64_t>();
    must(on.run({read_clock(reading)}));
    return std::chrono::nanoseconds(*reading);
  };
  const auto at_first = read();
  // A float that counts this many milliseconds steps by 256.
  stand_in_function<decltype(stand_in_skip_hours)>("stand_in_skip_hours")(1000);
  const auto start = std::chrono::steady_clock::now();
  const auto earlier = read();
  std::this_thread::sleep_for(2ms);
  const auto later = read();
  CHECK((later - earlier >= 2ms));
  CHECK((later - earlier <= std::chrono::steady_clock::now() - start));
  CHECK((std::chrono::round<std::chrono::hours>(earlier - at_first) == 1000h));
}

TEST_CASE("a cubin for another architecture is refused by name") {
  rig on(open_first);
  const auto foreign = compile("__global__ void nothing() {}", {"sm_90"});
  check_error(on.try_load(foreign), errc::unsupported, "built for sm_90; the device is sm_75");
}

TEST_CASE("freed memory serves the next allocation") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_MEMORY_MIB=8"})) {
    return;
  }
  rig on(open_first);
  for (int round = 0; round < 5; ++round) {
    must(on.run({write_words(on.allocate(6 * mib), {1})}));
  }
  const memory_ptr most = on.allocate(6 * mib);
  const std::uint64_t left = 8 * mib - on.device().footprint_bytes({}, 6 * mib);
  check_error(on.try_allocate(3 * mib), errc::out_of_memory,
              "allocate 3145728 bytes (" + std::to_string(left) + " of 8388608 bytes free)");
}

TEST_CASE("freed memory beyond a quarter of the GPU goes back to the driver") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_MEMORY_MIB=8"})) {
    return;
  }
  rig on(open_first);
  on.allocate(6 * mib);
  const memory_ptr next = on.allocate(mib);
  CHECK(on.device().usage().pooled_bytes == 2 * mib - on.device().footprint_bytes({}, mib));
  on.device().forget(0);
  CHECK_FALSE(on.try_allocate(9 * mib).has_value()); // The memory thread works in order.
  CHECK(on.device().usage().pooled_bytes == 0);
}

TEST_CASE("what a client frees after it has left does not stay in the pool") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_MEMORY_MIB=8"})) {
    return;
  }
  rig on(open_first);
  constexpr std::uint64_t client = 7;
  memory_ptr late;
  {
    answer<memory_ptr> made;
    on.device().allocate_for({client}, mib, made.callback());
    late = must(made.get());
  }
  on.device().forget(client);
  CHECK_FALSE(on.try_allocate(9 * mib).has_value()); // The memory thread works in order.
  late.reset();
  CHECK_FALSE(on.try_allocate(9 * mib).has_value());
  CHECK(on.device().usage().pooled_bytes == 0);
}

TEST_CASE("small blocks are used again without the driver, and yield to a large one") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_MEMORY_MIB=8"})) {
    return;
  }
  rig on(open_first);
  // The memory thread works in order, so all earlier frees are done when this one returns.
  const auto settle = [&] { on.allocate(mib); };
  const std::uint64_t address = on.upload(pattern(1000))->address();
  settle();
  const std::uint64_t allocations = calls("cuMemAllocFromPoolAsync");
  {
    answer<memory_ptr> spare;
    on.device().allocate(3999, spare.callback());
    REQUIRE(spare.arrived());
    const memory_ptr again = must(spare.get());
    CHECK(again->address() == address);
    CHECK((on.download<std::byte>(again) == bytes(3999)));
    CHECK(calls("cuMemAllocFromPoolAsync") == allocations);
  }

  const std::uint64_t before = live_objects();
  for (std::uint64_t steps = 1; steps <= 200; ++steps) {
    on.allocate(steps * 256);
  }
  settle();
  CHECK(live_objects() < before + 100);
  CHECK(on.try_allocate(8 * mib - mib / 4).has_value());
}

TEST_CASE("a device that fails at any step of opening says why and leaks nothing") {
  if (ran_with_failures("cuDeviceGetAttribute:1:1,cuDevicePrimaryCtxRetain:46:1,"
                        "cuMemPoolCreate:801:1,cuStreamCreate:2:1,cuMemHostAlloc:2:1")) {
    return;
  }
  for (const char* cause :
       {"properties", "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA_ERROR_NOT_SUPPORTED",
        "memory pool: CUDA_ERROR_OUT_OF_MEMORY", "pin host memory"}) {
    check_error(open_first({}), errc::no_device, cause);
    CHECK(live_objects() == 0);
  }
  CHECK(open_first({}).has_value());
}

TEST_CASE("a call that the driver refuses costs only its own stream, load or allocation") {
  if (ran_with_failures("cuStreamCreate:2:2,cuEventCreate:2:1,cuMemcpyHtoDAsync:1:3,"
                        "cuMemcpyDtoDAsync:1:1,cuMemcpyDtoHAsync:1:1,cuMemsetD8Async:1:1,"
                        "cuModuleLoadData:2:1,cuFuncSetAttribute:1:1")) {
    return;
  }
  rig on(open_first);
  check_error(on.try_load(on.build(control_kernels())), errc::out_of_memory, "load kernel.cu");
  check_error(on.try_load(on.build(control_kernels())), errc::internal, "load kernel ");
  {
    const memory_ptr buffer = on.allocate(8 * mib);
    const auto write = write_words(buffer, pattern(2 * mib));
    std::array<std::byte, 4> word{};
    const auto check_refused = [&](const gpu::operation& step, errc code, const char* cause) {
      const auto stream = on.device().open_stream();
      check_error(submit(*stream, {step}).get(), code, cause);
      check_error(submit(*stream, {}).get(), code, cause);
    };
    check_refused(write, errc::out_of_memory, "create a stream");
    check_refused(write, errc::out_of_memory, "create an event");
    check_refused(write, errc::internal, "clear memory");
    check_refused(write, errc::internal, "copy from the host");
    check_refused(gpu::copy_operation{buffer, 0, buffer, 4, 4}, errc::internal, "between buffers");
    check_refused(gpu::read_operation{buffer, 0, word, {}}, errc::internal, "copy to the host");
    must(on.run({write}));
    CHECK((on.download(buffer) == pattern(2 * mib)));
  }
  CHECK_FALSE(on.loss().arrived());
  on.close();
  CHECK(live_objects() == 0);
}

TEST_CASE("the batches ahead of a refused launch still succeed") {
  if (ran_with_failures("cuLaunchKernel:701:3")) {
    return;
  }
  rig on(open_first);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr state = on.upload({1});
  const auto fold = program.launch("fold", {}, {}, state, 2U);
  const auto stream = on.device().open_stream();
  const auto hold = program.launch("hold", {}, {}, latch);
  trust(hold);
  trust(fold);
  auto ahead = submit(*stream, {hold});
  auto refused = submit(*stream, {fold, fold, fold});
  auto behind = submit(*stream, {fold});
  await_calls("cuLaunchKernel", 3);
  CHECK_FALSE(refused.arrived());
  on.release(latch);
  must(ahead.get());
  const result<void> failure = refused.get();
  check_error(failure, errc::invalid_launch, "launch fold: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES");
  CHECK(failure.error().work == outcome::unknown);
  check_error(behind.get(), errc::invalid_launch);
  CHECK(on.download(state)[0] == 33);
}

TEST_CASE("a kernel that synchronises its grid is launched cooperatively, if its blocks fit") {
  rig on(open_first);
  // The stand-in cannot run a grid's barrier, so a plain kernel is given out as having one.
  const auto code = std::make_shared<compiled_code>(*on.build(on.controls()));
  for (kernel_info& kernel : code->kernels) {
    kernel.metadata.extended.synchronises_grid = true;
  }
  const program_on_device program(code, must(on.try_load(code)));
  const memory_ptr state = on.upload({1});
  const std::uint64_t before = calls("cuLaunchCooperativeKernel");
  const auto crowded = program.launch("fold", {17}, {256}, state, 5U);
  check_error(submit(*on.device().open_stream(), {crowded}).get(), errc::invalid_launch,
              "synchronises its grid, with more blocks than it runs at once (16 of 256 threads");
  must(on.run({program.launch("fold", {}, {}, state, 2U)}));
  CHECK(on.download(state)[0] == 33);
  CHECK(calls("cuLaunchCooperativeKernel") == before + 2);
}

TEST_CASE("a sticky error fails the work of every stream, and the GPU does not open again") {
  if (ran_with_failures("cuMemAllocFromPoolAsync:214:2")) {
    return;
  }
  rig on(open_first);
  const memory_ptr latch = on.new_latch();
  const auto hold = on.load().launch("hold", {}, {}, latch);
  auto running = submit(*on.device().open_stream(), {hold});
  auto long_queue = submit(*on.device().open_stream(), batch(1000, hold));
  on.await_held(latch);
  check_error(on.try_allocate(4), errc::device_lost, "CUDA_ERROR_ECC_UNCORRECTABLE");
  const result<void> failure = running.get();
  check_error(failure, errc::device_lost, "CUDA_ERROR_ECC_UNCORRECTABLE");
  CHECK(failure.error().work == outcome::unknown);
  check_error(long_queue.get(), errc::device_lost, "CUDA_ERROR_ECC_UNCORRECTABLE");
  check_error(on.loss().get(), errc::device_lost, "CUDA_ERROR_ECC_UNCORRECTABLE");
  check_error(open_first({}), errc::no_device, "CUDA_ERROR_ECC_UNCORRECTABLE");
}

TEST_CASE("work that cannot be waited for loses the device") {
  if (ran_with_failures("cuEventRecord:1:1,cuEventQuery:999")) {
    return;
  }
  for (const char* cause : {"CUDA_ERROR_INVALID_VALUE", "CUDA error 999"}) {
    rig on(open_first);
    check_error(on.run({write_words(on.allocate(4), {1})}), errc::device_lost, cause);
    check_error(on.loss().get(), errc::device_lost, cause);
  }
}

TEST_CASE("closing a device does not wait for good on the driver") {
  if (ran_with_failures("cuMemFreeHost:-1")) {
    return;
  }
  rig on(open_first);
  on.close();
  await_calls("cuMemFreeHost", 1);
}

TEST_CASE("the time that a load takes does not count against a cancelled stream") {
  gpu::cancel_watch watch("test-watch");
  answer<std::string> overdue;
  watch.set_limit(std::chrono::milliseconds(1), overdue.callback());
  const auto queue = std::make_shared<gpu::batch_queue>();
  CHECK(queue->push({}, [](const result<void>&) {}));
  queue->start_next();
  watch.stop_clock();
  watch.cancel(queue, {errc::cancelled, "enough"});
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  CHECK_FALSE(overdue.arrived());
  watch.resume_clock();
  must(overdue.get());
}

TEST_CASE("a load that waits for an overdue kernel is refused") {
  rig on(open_first);
  on.device().limit_cancels(std::chrono::milliseconds(50), [](const std::string&) {});
  const memory_ptr latch = on.new_latch();
  const auto stream = on.device().open_stream();
  auto held = submit(*stream, {on.load().launch("hold", {}, {}, latch)});
  on.await_held(latch);
  stream->cancel({errc::cancelled, "enough"});
  check_error(on.try_load(on.build(control_kernels())), errc::device_lost, "loads no more code");
  on.release(latch);
  check_error(held.get(), errc::cancelled);
}

TEST_CASE("a cancel is answered while an endless kernel traps every thread in the driver") {
  if (ran_in_own_process()) {
    return;
  }
  rig on(open_first);
  on.device().limit_cancels(std::chrono::milliseconds(100),
                            std::bind_front(&gpu::device::give_up, &on.device()));
  const memory_ptr latch = on.new_latch();
  const auto stream = on.device().open_stream();
  auto endless = submit(*stream, {on.load().launch("hold", {}, {}, latch)});
  on.await_held(latch);
  // The application loads code of its own, and so does not wait for a turn.
  std::thread([&api = *must(gpu::cuda::load_driver()), code = on.build(control_kernels())] {
    CUcontext context = nullptr;
    CUmodule never = nullptr;
    api.cuDevicePrimaryCtxRetain(&context, 0);
    api.cuCtxSetCurrent(context);
    api.cuModuleLoadData(&never, code->binary.data());
  }).detach();
  await_calls("cuModuleLoadData", 2);
  answer<std::shared_ptr<gpu::loaded_code>> loaded;
  on.device().load(on.build(control_kernels()), loaded.callback());
  answer<memory_ptr> allocated;
  on.device().allocate(4, allocated.callback());
  auto bystander = submit(*on.device().open_stream(), {write_words(latch, {1})});

  stream->cancel({errc::timed_out, "too slow", {}, outcome::unknown});
  check_error(endless.get(), errc::timed_out, "too slow");
  check_error(loaded.get(), errc::device_lost, "after it was cancelled");
  check_error(allocated.get(), errc::device_lost, "after it was cancelled");
  check_error(bystander.get(), errc::device_lost, "after it was cancelled");
  check_error(on.loss().get(), errc::device_lost, "after it was cancelled");
}

} // namespace
} // namespace gpubridge::test
