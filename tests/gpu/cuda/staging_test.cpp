// Copies between a caller's memory and the staging slots, stopped halfway.

#include <algorithm>
#include <atomic>
#include <csignal>

#include <sys/mman.h>

#include "tests/gpu/conformance/own_process.hpp"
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
  test.stream->cancel({errc::cancelled, "enough", {}});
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

} // namespace
} // namespace gpubridge::test
