#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <thread>
#include <vector>

#include <dlfcn.h>

#include <fmt/core.h>

#include <gpubridge/pinned.hpp>

#include "benchmarks/cuda/testbed.hpp"
#include "tests/gpu/cuda/stand_in_copies.hpp"

namespace gpubridge::bench {
namespace {

using word = std::uint32_t;

/// Host memory of one kind: the first half is uploaded, and the second downloaded to.
struct two_halves {
  two_halves(std::span<word> whole, std::shared_ptr<void> whole_owner)
      : sent(std::as_bytes(whole.first(whole.size() / 2))),
        back(std::as_writable_bytes(whole.last(whole.size() / 2))), owner(std::move(whole_owner)) {
    std::iota(whole.begin(), whole.end(), 1U);
  }

  /// Each download must bring back what was uploaded, which checks both directions.
  round checked(std::string_view who, std::function<void()> download) const {
    return [this, who, download = std::move(download)] {
      std::ranges::fill(back, std::byte{});
      const double seconds = seconds_of(download);
      if (!std::ranges::equal(back, sent)) {
        die(fmt::format("{} downloaded other bytes than it uploaded", who));
      }
      return seconds;
    };
  }

  std::span<const std::byte> sent;
  std::span<std::byte> back;
  std::shared_ptr<void> owner;
};

/// The bytes that the stand-in has copied from and to registered memory, which only ours is.
std::uint64_t direct_bytes() {
  test::stand_in::host_counts counts;
  reinterpret_cast<decltype(&stand_in_host_counts)>(
      ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "stand_in_host_counts"))(&counts);
  return counts.up.registered + counts.down.registered;
}

} // namespace

void compare_copies(const testbed& on) {
  const std::size_t mebibytes = on.scaled(256);
  const std::size_t size_bytes = mebibytes << 20U;
  const std::size_t count = 2 * size_bytes / sizeof(word);

  const bare_driver& bare = on.bare();
  const CUdeviceptr bare_buffer = bare.allocate(size_bytes);
  const two_halves theirs({static_cast<word*>(bare.allocate_pinned(2 * size_bytes)), count}, {});
  const auto bare_upload = timed([&] {
    bare.write(bare_buffer, theirs.sent);
    bare.wait();
  });
  const auto bare_download = theirs.checked("the baseline", [&] {
    bare.read(theirs.back, bare_buffer);
    bare.wait();
  });

  const auto commands = on.ours().device().queue();
  const auto compare_kind = [&](const two_halves& ours, bool is_pinned) {
    const auto buffer = commands.allocate(dtype::u8, size_bytes);
    const auto upload = timed([&] {
      commands.write(buffer, {ours.owner, ours.sent});
      must(commands.flush().get());
    });
    const auto download = ours.checked(
        "gpubridge", [&] { must(commands.read(buffer, ours.back, ours.owner).get()); });
    // The first transfer starts the pinning.
    upload();
    std::this_thread::sleep_for(std::chrono::seconds(is_pinned ? 1 : 0));

    const auto report = [&](std::string_view direction, const char* call, timings measured) {
      const auto size = static_cast<double>(size_bytes);
      on.report(fmt::format("{} MiB {} {} memory", mebibytes, direction,
                            is_pinned ? "pinned" : "pageable"),
                rate_text(size, measured.ours),
                fmt::format("{}, pinned {}", rate_text(size, measured.baseline), call), measured,
                is_pinned ? 0.95 : 0.6);
    };
    report("from", "cuMemcpyHtoDAsync", on.compare(upload, bare_upload));
    report("to", "cuMemcpyDtoHAsync", on.compare(download, bare_download));

    if (on.is_stand_in()) {
      const std::uint64_t before = direct_bytes();
      upload();
      download();
      if (const auto seen = direct_bytes() - before; seen != (is_pinned ? 2 * size_bytes : 0)) {
        die(fmt::format("{} of {} bytes went without staging", seen, 2 * size_bytes));
      }
    }
  };
  const auto pinned =
      std::make_shared<pinned_array<word>>(must(pinned_array<word>::allocate(count)));
  compare_kind({*pinned, pinned}, true);
  const auto pageable = std::make_shared<std::vector<word>>(count);
  compare_kind({*pageable, pageable}, false);
}

} // namespace gpubridge::bench
