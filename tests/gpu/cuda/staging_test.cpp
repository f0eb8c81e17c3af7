// The two ways of a transfer: through the staging slots, and directly from and to pinned memory.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <numeric>

#include <sys/mman.h>

#include <gpubridge/node.hpp>
#include <gpubridge/pinned.hpp>

#include "gpu/cuda/host_pins.hpp"
#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cuda/stand_in_copies.hpp"
#include "tests/gpu/cuda/stand_in_rig.hpp"

namespace gpubridge::test {
namespace {

std::atomic<bool> is_touched = false;
std::atomic<bool> is_resident = false;

/// Host memory that stops whoever touches it until `page_in`, as a slow disk would. A process has
/// one, and makes it after the CPU device has installed its own handler.
class slow_memory {
public:
  static constexpr std::size_t size_bytes = 5 * mib;

  slow_memory() {
    void* mapped =
        ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(mapped != MAP_FAILED);
    range_ = {static_cast<std::byte*>(mapped), size_bytes};
    std::ranges::fill(range_, std::byte{7});
    std::ignore = std::signal(SIGSEGV, [](int) {
      is_touched = true;
      is_resident.wait(false);
    });
    REQUIRE(::mprotect(mapped, size_bytes, PROT_NONE) == 0);
  }

  std::span<std::byte> range() const { return range_; }

  static void await_touch() {
    const auto deadline = std::chrono::steady_clock::now() + rig_patience;
    while (!is_touched && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    REQUIRE(is_touched);
  }

  void page_in() const {
    REQUIRE(::mprotect(range_.data(), size_bytes, PROT_READ | PROT_WRITE) == 0);
    is_resident = true;
    is_resident.notify_all();
  }

private:
  std::span<std::byte> range_;
};

struct stopped_transfer {
  rig on{open_first};
  program_on_device program = on.load();
  memory_ptr buffer = on.allocate(slow_memory::size_bytes);
  std::unique_ptr<gpu::stream> stream = on.device().open_stream();
  slow_memory host;

  answer<void> start(gpu::operation transfer) const {
    auto ended = submit(*stream, {std::move(transfer)});
    slow_memory::await_touch();
    return ended;
  }

  answer<void> start_upload() const {
    return start(gpu::write_operation{buffer, 0, {nullptr, host.range()}});
  }
  answer<void> start_download() const {
    return start(gpu::read_operation{buffer, 0, host.range(), {}});
  }

  void check_others_go_on() {
    const memory_ptr state = on.upload({2});
    must(on.run({program.launch("fold", {}, {}, state, 5U)}));
    CHECK(on.download(state)[0] == 67);
  }
};

TEST_CASE("a slow copy to a staging slot holds up no other stream") {
  if (ran_in_own_process()) {
    return;
  }
  stopped_transfer test;
  auto uploaded = test.start_upload();
  test.check_others_go_on();
  CHECK_FALSE(uploaded.arrived());
  test.host.page_in();
  must(uploaded.get());
  CHECK(std::ranges::equal(test.on.download<std::byte>(test.buffer), test.host.range()));
}

TEST_CASE("a slow copy from a staging slot holds up no other stream") {
  if (ran_in_own_process()) {
    return;
  }
  stopped_transfer test;
  auto downloaded = test.start_download();
  test.check_others_go_on();
  CHECK_FALSE(downloaded.arrived());
  test.host.page_in();
  must(downloaded.get());
  CHECK(std::ranges::equal(test.host.range(), bytes(slow_memory::size_bytes)));
}

TEST_CASE("a cancelled upload is answered once its source is left alone, and writes nothing") {
  if (ran_in_own_process()) {
    return;
  }
  stopped_transfer test;
  auto uploaded = test.start_upload();
  test.stream->cancel({errc::cancelled, "enough"});
  test.check_others_go_on();
  CHECK_FALSE(uploaded.arrived());
  test.host.page_in();
  check_error(uploaded.get(), errc::cancelled, "enough");
  CHECK((test.on.download<std::byte>(test.buffer) == bytes(slow_memory::size_bytes)));
}

TEST_CASE("a loss is reported once the copy to a caller's memory has ended") {
  if (ran_in_own_process()) {
    return;
  }
  stopped_transfer test;
  auto downloaded = test.start_download();
  const std::jthread loser([&] { test.on.device().give_up("enough"); });
  CHECK_FALSE(downloaded.arrived(std::chrono::seconds(1)));
  test.host.page_in();
  check_error(downloaded.get(), errc::device_lost, "enough");
  CHECK(test.host.range().back() == std::byte{7});
}

TEST_CASE("of two staged reads to one place, the later one counts") {
  rig on(open_first);
  const memory_ptr first = on.upload(pattern(mib / 4, 1));
  const memory_ptr second = on.upload(pattern(mib / 4, 2));
  words host(mib / 4);
  const auto place = std::as_writable_bytes(std::span(host));
  for (int round = 0; round < 20; ++round) {
    must(on.run({gpu::read_operation{first, 0, place, {}},
                 gpu::read_operation{second, mib / 2, place.last(mib / 2), {}}}));
    REQUIRE(std::ranges::equal(std::span(host).last(mib / 8),
                               std::span<const std::uint32_t>(pattern(mib / 4, 2)).last(mib / 8)));
  }
}

bool comes_true(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + rig_patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

stand_in::host_counts host_counts() {
  stand_in::host_counts counts;
  stand_in_function<decltype(stand_in_host_counts)>("stand_in_host_counts")(&counts);
  return counts;
}

messages::path_report pinned_path(rig& on) {
  return on.device().paths()->read().at(
      static_cast<std::size_t>(messages::fast_path::pinned_memory));
}

/// A listed range with a pattern in it.
struct listed {
  explicit listed(std::size_t size_bytes) : use(must(os::host_range::allocate(size_bytes))) {
    std::ranges::copy(pattern(size_bytes / 4), values().begin());
  }

  std::span<std::uint32_t> values() const {
    return {reinterpret_cast<std::uint32_t*>(use->pages().data()), use->pages().size() / 4};
  }
  gpu::write_operation write(const memory_ptr& to) const { return {to, 0, {use, use->pages()}}; }
  gpu::read_operation read(const memory_ptr& from) const { return {from, 0, use->pages(), use}; }

  std::shared_ptr<os::host_range> use;
};

/// Uploads the start of a range until the path's log has a use or a fallback more. True for a use.
bool gets_pinned(rig& on, const std::shared_ptr<os::host_range>& use) {
  const memory_ptr to = on.allocate(mib / 4);
  const auto before = pinned_path(on);
  REQUIRE(comes_true([&] {
    must(on.run({gpu::write_operation{to, 0, {use, use->pages().first(mib / 4)}}}));
    const auto after = pinned_path(on);
    return after.uses + after.fallbacks > before.uses + before.fallbacks;
  }));
  return pinned_path(on).uses > before.uses;
}

/// Keeps a kernel running on a stream of its own.
struct long_kernel {
  explicit long_kernel(rig& device) : on(device) {
    ended = submit(*stream, {program.launch("hold", {}, {}, latch)});
    on.await_held(latch);
  }

  void end() {
    on.release(latch);
    must(ended.get());
  }

  rig& on;
  program_on_device program = on.load();
  memory_ptr latch = on.new_latch();
  std::unique_ptr<gpu::stream> stream = on.device().open_stream();
  answer<void> ended;
};

TEST_CASE("a pinned array goes to an embedded GPU and back without staging, and is unpinned") {
  constexpr std::size_t count = (40 * mib / sizeof(int)) + 3;
  const auto cluster = embedded();
  const auto commands = cluster.device().queue();
  const auto values = commands.allocate<int>(count);
  std::uint64_t others_bytes = 0;
  {
    const auto host = must(pinned_array<int>::allocate(2 * count));
    const auto sent = host.slice(0, count);
    const auto back = host.slice(count, count);
    std::iota(sent.begin(), sent.end(), 1);
    const auto goes_directly = [&] {
      std::ranges::fill(back, 0);
      const auto before = host_counts();
      commands.write(values, sent);
      must(back.read_from(commands, values).get());
      REQUIRE(std::ranges::equal(sent, back));
      const auto after = host_counts();
      return after.up.allocated == before.up.allocated &&
             after.down.allocated == before.down.allocated &&
             after.up.registered - before.up.registered == count * sizeof(int) &&
             after.down.registered - before.down.registered == count * sizeof(int);
    };
    REQUIRE(comes_true(goes_directly));
    const auto registrations = calls("cuMemHostRegister");
    const auto uploads = calls("cuMemcpyHtoDAsync");
    CHECK(goes_directly());
    CHECK(calls("cuMemHostRegister") == registrations);
    CHECK(calls("cuMemcpyHtoDAsync") == uploads + 3);
    others_bytes = host_counts().registered_bytes - (2 * count * sizeof(int));
  }
  CHECK(comes_true([&] { return host_counts().registered_bytes <= others_bytes; }));
}

TEST_CASE("a pinned array is ordinary memory for the CPU device, and its sizes are checked") {
  const auto cluster = embedded({.devices = {"cpu"}});
  const auto commands = cluster.device().queue();
  const auto host = must(pinned_array<float>::allocate(100'000));
  CHECK(std::ranges::count(host, 0.0F) == 100'000);
  const auto values = commands.allocate<float>(50'000);
  host[49'999] = 3;
  commands.write(values, host.slice(0, 50'000));
  must(host.slice(50'000, 50'000).read_from(commands, values).get());
  CHECK(host[99'999] == 3);

  const auto none = must(pinned_array<float>::allocate(0));
  CHECK(none.empty());
  must(none.read_from(commands, values).get());
  check_error(pinned_array<float>::allocate(SIZE_MAX / 2), errc::out_of_memory, "of 4 bytes");
  check_error(pinned_array<char>::allocate(SIZE_MAX / 4), errc::out_of_memory, "host memory");
  CHECK_THROWS_AS(host.slice(1, SIZE_MAX), bad_result);
  check_error(host.read_from(commands, values).get(), errc::out_of_range);
}

TEST_CASE("staged and direct transfers keep their order") {
  rig on(open_first);
  const listed host(mib);
  REQUIRE(gets_pinned(on, host.use));
  const memory_ptr buffer = on.allocate(mib);
  must(on.run({write_words(buffer, pattern(mib / 4, 2)), host.write(buffer)}));
  CHECK((on.download(buffer) == pattern(mib / 4)));

  const memory_ptr other = on.upload(pattern(mib / 4, 3));
  must(on.run({gpu::read_operation{buffer, 0, host.use->pages().first(64), {}}, host.read(other)}));
  CHECK(std::ranges::equal(host.values(), pattern(mib / 4, 3)));
}

TEST_CASE("a direct read checks the guards, and none follows a read that finds them damaged") {
  rig on(open_first);
  const auto program = on.load();
  const listed host(mib);
  const listed later(mib);
  REQUIRE(gets_pinned(on, host.use));
  REQUIRE(gets_pinned(on, later.use));
  answer<memory_ptr> made;
  on.device().allocate_for({.client = 1, .is_guarded = true}, mib, made.callback());
  const memory_ptr guarded = must(made.get());
  const memory_ptr zeros = on.allocate(mib);
  must(on.run({host.read(guarded), program.launch("smear", {}, {}, guarded, -1)}));
  check_error(on.run({host.read(guarded), later.read(zeros)}), errc::corrupt);
  CHECK(std::ranges::equal(later.values(), pattern(mib / 4)));
}

TEST_CASE("a cancel stops a direct upload between its pieces") {
  rig on(open_first);
  const auto program = on.load();
  const auto host = must(os::host_range::allocate(160 * mib));
  REQUIRE(gets_pinned(on, host));
  const memory_ptr buffer = on.allocate(160 * mib);
  const memory_ptr latch = on.new_latch();
  // The kernel has been quick, so work is issued behind it.
  on.release(latch);
  for (int run = 0; run < 3; ++run) {
    must(on.run({program.launch("hold", {}, {}, latch)}));
  }
  must(on.run({write_words(latch, {0, 0})}));
  const auto before = host_counts().up.registered;
  const auto stream = on.device().open_stream();
  auto ended = submit(*stream, {program.launch("hold", {}, {}, latch),
                                gpu::write_operation{buffer, 0, {host, host->pages()}}});
  on.await_held(latch);
  CHECK_FALSE(ended.arrived(std::chrono::seconds(1)));
  stream->cancel({errc::cancelled, "enough"});
  on.release(latch);
  check_error(ended.get(), errc::cancelled, "enough");
  CHECK(host_counts().up.registered - before <= 64 * mib);
}

TEST_CASE("a device that is given up under a kernel never writes to pinned memory") {
  if (ran_in_own_process()) {
    return;
  }
  rig on(open_first);
  listed host(mib);
  REQUIRE(gets_pinned(on, host.use));
  const memory_ptr zeros = on.allocate(mib);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  on.release(latch);
  for (int run = 0; run < 3; ++run) {
    must(on.run({program.launch("hold", {}, {}, latch)}));
  }
  must(on.run({write_words(latch, {0, 0})}));
  const auto point = std::make_shared<gpu::event>();
  const auto first = on.device().open_stream();
  const auto second = on.device().open_stream();
  const auto before = host_counts().down.registered;
  auto behind_kernel = submit(*first, {program.launch("hold", {}, {}, latch),
                                       gpu::signal_operation{point}, host.read(zeros)});
  auto behind_wait = submit(*second, {gpu::wait_operation{point}, host.read(zeros)});
  on.await_held(latch);
  CHECK_FALSE(behind_wait.arrived(std::chrono::seconds(1)));
  on.device().give_up("enough");
  check_error(behind_kernel.get(), errc::device_lost, "enough");
  check_error(behind_wait.get(), errc::device_lost, "enough");
  CHECK(host_counts().down.registered == before);

  const auto pages = std::exchange(host.use, nullptr)->pages();
  CHECK(os::host_range::find(pages) != nullptr);
}

TEST_CASE("a loss waits for a direct read in flight, and keeps its owner if it does not end") {
  // With one hardware queue, the read waits for another stream's kernel after all.
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_SHARED_QUEUES=1", "CUDA_DEVICE_MAX_CONNECTIONS=1"})) {
    return;
  }
  rig on(open_first);
  const listed host(mib);
  REQUIRE(gets_pinned(on, host.use));
  const memory_ptr zeros = on.allocate(mib);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const auto first = on.device().open_stream();
  const auto second = on.device().open_stream();
  submit(*first, {program.launch("hold", {}, {}, latch)});
  await_calls("cuLaunchKernel", 1);
  const auto downloads = calls("cuMemcpyDtoHAsync");
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watched = owner;
  auto ended =
      submit(*second, {gpu::read_operation{zeros, 0, host.use->pages(), std::move(owner)}});
  await_calls("cuMemcpyDtoHAsync", downloads + 1);
  const std::jthread loser([&] { on.device().give_up("enough"); });
  CHECK_FALSE(ended.arrived(std::chrono::seconds(1)));
  check_error(ended.get(), errc::device_lost, "enough");
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  CHECK_FALSE(watched.expired());
}

TEST_CASE("memory is unpinned and freed only once no kernel runs, and what waits is bounded") {
  rig on(open_first);
  auto large = must(os::host_range::allocate(gpu::cuda::host_pins::max_unused_bytes));
  REQUIRE(gets_pinned(on, large));
  long_kernel running(on);
  const auto pages = std::exchange(large, nullptr)->pages();
  const listed next(mib);
  CHECK_FALSE(gets_pinned(on, next.use));
  CHECK(pinned_path(on).reason.find("wait to be unpinned") != std::string::npos);
  CHECK(os::host_range::find(pages) != nullptr);
  running.end();
  CHECK(comes_true([&] { return os::host_range::find(pages) == nullptr; }));
  CHECK(gets_pinned(on, next.use));
}

TEST_CASE("a device pins only so much of other processes' memory") {
  constexpr std::size_t half = gpu::cuda::host_pins::max_foreign_bytes / 2;
  const auto foreign = [] {
    void* const start =
        ::mmap(nullptr, half, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED);
    return os::host_range::list({static_cast<std::byte*>(start), half},
                                os::range_origin::other_process,
                                [start] { ::munmap(start, half); });
  };
  rig on(open_first);
  std::array ranges{foreign(), foreign(), foreign()};
  CHECK(gets_pinned(on, ranges[0]));
  CHECK(gets_pinned(on, ranges[1]));
  CHECK_FALSE(gets_pinned(on, ranges[2]));
  CHECK(pinned_path(on).reason.find("limit of 256 MiB") != std::string::npos);
  CHECK(gets_pinned(on, listed(mib).use));
  ranges[0].reset();
  CHECK(comes_true([&] { return gets_pinned(on, ranges[2]); }));
}

TEST_CASE("two GPUs share one registration, which outlasts the GPU that made it") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_DEVICES=2"})) {
    return;
  }
  const listed host(mib);
  rig first(open_first);
  rig second(
      [](gpu::loss_handler on_loss) { return gpu::cuda::open_device(1, std::move(on_loss)); });
  REQUIRE(gets_pinned(first, host.use));
  REQUIRE(gets_pinned(second, host.use));
  // Each has also tried a pattern.
  CHECK(calls("cuMemHostRegister") == 3);
  first.close();
  {
    const memory_ptr buffer = second.allocate(mib);
    const auto before = host_counts().up.registered;
    must(second.run({host.write(buffer)}));
    CHECK(host_counts().up.registered == before + mib);
    CHECK((second.download(buffer) == pattern(mib / 4)));
  }
  second.close();
  CHECK(live_objects() == 0);
}

void check_falls_back(std::string_view reason) {
  rig on(open_first);
  const listed host(3 * mib);
  CHECK_FALSE(gets_pinned(on, host.use));
  CHECK(pinned_path(on).reason.find(reason) != std::string::npos);
  const memory_ptr buffer = on.allocate(3 * mib);
  const auto before = pinned_path(on);
  must(on.run({host.write(buffer)}));
  std::ranges::fill(host.values(), 0);
  must(on.run({host.read(buffer)}));
  CHECK(std::ranges::equal(host.values(), pattern(3 * mib / 4)));
  CHECK(pinned_path(on).fallbacks == before.fallbacks + 2);
  CHECK(pinned_path(on).uses == 0);
}

TEST_CASE("memory that the driver does not pin is staged, and the log says why") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuMemHostRegister:2:2"})) {
    check_falls_back("cannot pin host memory: CUDA_ERROR_OUT_OF_MEMORY");
  }
}

TEST_CASE("pinned memory that spoils a pattern is not used") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_REGISTERED=stale"})) {
    check_falls_back("did not come back");
  }
}

} // namespace
} // namespace gpubridge::test
