// What the CPU device takes of its machine. The machine's limits are files that the tests write.

#include <algorithm>
#include <fstream>
#include <random>

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cpu/cpu_rig.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

constexpr std::uint64_t mib = 1U << 20U;

result<memory_ptr> allocate_for(rig& on, std::uint64_t client, std::uint64_t size_bytes) {
  answer<memory_ptr> made;
  on.device().allocate_for({.client = client}, size_bytes, made.callback());
  return made.get();
}

gpu::fill_operation fill_whole(const memory_ptr& buffer) {
  return {buffer, 0, buffer->size_bytes(), {std::byte{1}}};
}

/// Of the pages that a range touches.
std::uint64_t resident_bytes(void* start, std::uint64_t size_bytes) {
  const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  const auto skew = reinterpret_cast<std::uintptr_t>(start) % page;
  std::vector<unsigned char> pages((skew + size_bytes + page - 1) / page);
  REQUIRE(::mincore(static_cast<std::byte*>(start) - skew, skew + size_bytes, pages.data()) == 0);
  return page * std::ranges::count_if(pages, [](unsigned flags) { return (flags & 1U) != 0; });
}

struct machine {
  machine() { set_available(60'000 * mib); }

  void set_available(std::uint64_t size_bytes) const {
    root.write("proc/meminfo", fmt::format("MemTotal: 67108864 kB\nMemFree: 1 kB\n"
                                           "MemAvailable: {} kB\n",
                                           size_bytes / 1024));
  }

  gpu::cpu::device_options options() const { return {.threads = 2, .system_root = root.path()}; }

  /// What a device leaves to the rest of a machine of this size.
  static constexpr std::uint64_t floor_bytes = 2048 * mib;
  scratch_dir root;
};

TEST_SUITE_BEGIN("host memory");

TEST_CASE_FIXTURE(machine, "a control group's limit and usage bind the device") {
  std::string folder = "sys/fs/cgroup/";
  std::string limit = "memory.max";
  std::string usage = "memory.current";
  std::string prefix;
  SUBCASE("version 2, in a container") {
    root.write("proc/self/cgroup", "0::/\n");
  }
  SUBCASE("version 2, on a group above its own") {
    root.write("proc/self/cgroup", "0::/batch/job\n");
    root.write(folder + "batch/job/memory.max", "max\n");
    folder += "batch/";
  }
  SUBCASE("version 1") {
    root.write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job\n0::/\n");
    limit = "memory.limit_in_bytes";
    usage = "memory.usage_in_bytes";
    prefix = "total_";
    root.write(folder + "memory/" + limit, "9223372036854771712\n");
    folder += "memory/job/";
  }
  root.write(folder + limit, std::to_string(1024 * mib) + "\n");
  root.write(folder + usage, std::to_string(850 * mib) + "\n");
  cpu_rig on(options());
  CHECK(on.device().info().memory_bytes == 704 * mib);
  check_error(on.try_allocate(15 * mib), errc::out_of_memory, "control group");
  on.allocate(13 * mib);
  root.write(folder + "memory.stat",
             fmt::format("anon 5\n{0}inactive_file {1}\n{0}active_file {1}\n", prefix, 10 * mib));
  on.allocate(33 * mib);
  check_error(on.try_allocate(35 * mib), errc::out_of_memory, "control group");
}

TEST_CASE_FIXTURE(machine, "memory that another node has taken is not offered again") {
  set_available(floor_bytes + 40 * mib);
  cpu_rig on(options());
  const memory_ptr promised = on.allocate(30 * mib);
  check_error(on.try_allocate(30 * mib), errc::out_of_memory, "the machine has only 41943040");

  set_available(floor_bytes);
  const auto run_apart = [&](gpu::operation step) {
    return submit(*on.device().open_stream(), {std::move(step)}).get();
  };
  check_error(run_apart(fill_whole(promised)), errc::out_of_memory,
              "by now the machine has only 0");
  check_error(on.try_allocate(4), errc::out_of_memory, "the machine has only 0");
  CHECK(resident_bytes(promised->native_pointer(0), 30 * mib) < 8 * mib);

  set_available(floor_bytes + 40 * mib);
  const auto launch = on.load().launch("fold", {}, {}, promised, 1U);
  set_available(floor_bytes);
  check_error(run_apart(launch), errc::out_of_memory, "by now the machine has only 0");
  set_available(floor_bytes + 40 * mib);
  must(run_apart(fill_whole(promised)));
  CHECK(resident_bytes(promised->native_pointer(0), 30 * mib) >= 30 * mib);
}

TEST_CASE("freed memory goes back to the system, although its neighbours stay") {
  cpu_rig on;
  for (const std::uint64_t size_bytes : {2000UL, 512UL << 10U}) {
    CAPTURE(size_bytes);
    const memory_ptr first = must(allocate_for(on, 1, 1));
    std::vector<memory_ptr> held(24 * mib / size_bytes);
    std::ranges::generate(held, [&] { return must(allocate_for(on, 1, size_bytes)); });
    const memory_ptr last = must(allocate_for(on, 1, size_bytes));
    const auto resident = [&] {
      return resident_bytes(first->native_pointer(0), last->address() - first->address());
    };
    CHECK(resident() >= 24 * mib);
    held.clear();
    CHECK(resident() < 3 * mib);
  }
}

TEST_CASE("a buffer that will be overwritten reuses its client's pages, and no other's") {
  cpu_rig on;
  const auto for_overwrite = [&](std::uint64_t client, std::uint64_t size_bytes = 4 * mib) {
    memory_ptr made = must(allocate_for(on, client, size_bytes));
    made->expect_overwrite();
    return made;
  };
  const auto resident = [](const memory_ptr& buffer) {
    return resident_bytes(buffer->native_pointer(0), buffer->size_bytes());
  };
  const auto has_zeros = [](const memory_ptr& buffer) {
    const std::span all(static_cast<std::byte*>(buffer->native_pointer(0)), buffer->size_bytes());
    return std::ranges::count(all, std::byte{}) == std::ssize(all);
  };
  memory_ptr first = for_overwrite(1);
  must(on.run({fill_whole(first)}));
  const auto address = first->address();
  SUBCASE("the same client") {
    first.reset();
    CHECK(has_zeros(for_overwrite(2)));
    CHECK(has_zeros(must(allocate_for(on, 1, 4 * mib))));
    const auto again = for_overwrite(1);
    CHECK(again->address() == address);
    CHECK(resident(again) >= 4 * mib);
  }
  SUBCASE("unless it was shared") {
    first->note_shared();
    first.reset();
    CHECK(has_zeros(for_overwrite(1)));
  }
  SUBCASE("until the client leaves") {
    auto* const start = first->native_pointer(0);
    first.reset();
    on.device().forget(1);
    CHECK(resident_bytes(start, 4 * mib) < mib);
  }
  SUBCASE("and only the latest few are kept") {
    auto* const start = first->native_pointer(0);
    std::vector<memory_ptr> later(8);
    for (auto& each : later) {
      each = for_overwrite(1, mib);
      must(on.run({fill_whole(each)}));
    }
    first.reset();
    later.clear();
    CHECK(resident_bytes(start, 4 * mib) < 3 * mib);
  }
}

TEST_CASE("clients come and go with buffers of any size, and stay far apart") {
  cpu_rig on({.threads = 1, .memory_bytes = 1024 * mib});
  std::mt19937 random(1);
  std::vector<std::pair<std::uint64_t, memory_ptr>> held(12);
  for (int step = 0; step < 1000; ++step) {
    auto& slot = held[random() % held.size()];
    slot = {};
    const std::uint64_t client = 1 + random() % 6;
    const auto made = must(allocate_for(on, client, random() % (2U << (random() % 25))));
    REQUIRE(std::ranges::none_of(held, [&](const auto& other) {
      const std::uint64_t gap = other.first == client ? 256 : 2 * mib;
      return other.second &&
             made->address() < other.second->address() + other.second->size_bytes() + gap &&
             other.second->address() < made->address() + made->size_bytes() + gap;
    }));
    slot = {client, made};
  }
  held.clear();
  must(allocate_for(on, 7, 1024 * mib));
}

TEST_CASE("each client has a heap of its own, which goes with it") {
  cpu_rig on;
  const auto program =
      on.load("__global__ void hoard(unsigned* got) { *got = malloc(6 << 20) != nullptr; }");
  const memory_ptr got = on.allocate(4);
  const auto gets_memory = [&](std::uint64_t client) {
    const auto stream = on.device().open_stream();
    stream->set_client(client);
    must(submit(*stream, {program.launch("hoard", {}, {}, got)}).get());
    return on.download(got)[0] == 1;
  };
  CHECK(gets_memory(1));
  CHECK_FALSE(gets_memory(1));
  CHECK(gets_memory(2));
  on.device().forget(1);
  CHECK(gets_memory(1));
}

TEST_CASE("small buffers count against the device at what they take") {
  cpu_rig on({.threads = 1, .memory_bytes = mib});
  std::vector<memory_ptr> held(mib / 512);
  std::ranges::generate(held, [&] { return must(allocate_for(on, 1, 4)); });
  check_error(allocate_for(on, 1, 4), errc::out_of_memory, "0 of 1048576 bytes free");
}

TEST_CASE_FIXTURE(machine, "a limit on address space gives a smaller device") {
  if (ran_in_own_process()) {
    return;
  }
  std::uint64_t used_pages = 0;
  std::ifstream("/proc/self/statm") >> used_pages;
  const rlimit limit{used_pages * ::sysconf(_SC_PAGESIZE) + 4096 * mib, RLIM_INFINITY};
  REQUIRE(::setrlimit(RLIMIT_AS, &limit) == 0);
  cpu_rig on(options());
  const std::uint64_t memory_bytes = on.device().info().memory_bytes;
  CHECK(memory_bytes > 900 * mib);
  CHECK(memory_bytes <= 1024 * mib);
  on.allocate(memory_bytes);
  CHECK((on.download(on.upload({1, 2})) == words{1, 2}));
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
