// `--collectives nccl`, on the stand-in library.

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include <fmt/core.h>

#include "tests/node/paths/gpu_cluster.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using messages::fast_path;
namespace fs = std::filesystem;

constexpr std::size_t count = 600;

struct nccl_cluster {
  void start(const words& flags = {}, const std::string& library = STAND_IN_NCCL) {
    for (const auto& name : split("cuda:0 cuda:1 cuda:2")) {
      gpus.add_gpu(name,
                   {"GPUBRIDGE_NCCL=" + (name == "cuda:1" ? library : STAND_IN_NCCL),
                    "GPUBRIDGE_STAND_IN_NCCL_DIR=" + folder.path().string()},
                   split("--collectives nccl") + flags);
    }
  }

  void bring(const std::string& trouble) const { std::ofstream(folder.path() / trouble); }
  void end(const std::string& trouble) const { fs::remove(folder.path() / trouble); }

  std::ptrdiff_t count_files(std::string_view prefix) const {
    return std::ranges::count_if(fs::directory_iterator(folder.path()), [&](const auto& each) {
      return fs::exists(each.path() / prefix);
    });
  }

  bool sums_right() const {
    return gpus.agrees_with_host(dtype::u32, count, all_reduce_in_place(reduce_op::sum));
  }

  /// An all-reduce that has begun on a communicator, which then meets that trouble.
  std::vector<member> begin_with(const std::string& trouble) const {
    REQUIRE(sums_right());
    bring(trouble);
    std::vector<member> members;
    for (const auto& each : gpus.gpu_queues()) {
      members.push_back({each, each.allocate<std::uint32_t>(count)});
    }
    all_reduce(members, reduce_op::sum);
    return members;
  }

  /// Until rank 0 has sent its part of the third collective, the proof being the first.
  void await_stall() const {
    REQUIRE(eventually([&] { return count_files("0-1-2") == 1; }));
  }

  static error failure_of(const member& one) {
    const auto flushed = one.queue.flush().get();
    REQUIRE(!flushed);
    return flushed.error();
  }

  scratch_dir folder;
  gpu_cluster gpus;
};

TEST_CASE_FIXTURE(nccl_cluster, "every collective runs on NCCL, with one communicator") {
  start();
  std::uint64_t done = 0;
  for (const auto& each : all_collectives(reduce_op::sum)) {
    CAPTURE(each.name);
    CHECK(gpus.agrees_with_host(dtype::u32, count, each.record));
    CHECK(gpus.report(0, fast_path::nccl).uses == ++done);
  }
  for (const auto op : {reduce_op::min, reduce_op::max, reduce_op::product}) {
    CHECK(gpus.agrees_with_host(dtype::u64, count, all_reduce_in_place(op)));
  }
  std::vector<member> members;
  for (const auto& each : gpus.gpu_queues()) {
    const auto own = bfloat16::from(static_cast<double>(4 * members.size()));
    members.push_back({each, each.upload(std::vector{own})});
  }
  all_reduce(members, reduce_op::mean);
  const auto mean = must(members[2].queue.download(buffer<bfloat16>(members[2].data)).get());
  CHECK(static_cast<double>(mean[0]) == 4.0);
  CHECK(gpus.report(2, fast_path::nccl).uses == done + 4);
  CHECK(count_files("opened.0") == 1);
  CHECK(gpus.report(0, fast_path::nccl).fallbacks == 0);
  check_holds(gpus.output_of("doctor --devices cuda:0"), "uses pinned_memory, nccl");
}

TEST_CASE_FIXTURE(nccl_cluster, "what NCCL would compute otherwise does not go there") {
  start();
  const std::vector<std::tuple<dtype, reduce_op, std::string>> cases{
      {dtype::i16, reduce_op::sum, "no such arithmetic for i16"},
      {dtype::c64, reduce_op::product, "no such arithmetic for c64"},
      {dtype::f32, reduce_op::max, "pass over a NaN"},
      {dtype::u32, reduce_op::mean, "can overflow"}};
  for (const auto& [type, op, reason] : cases) {
    CHECK(gpus.agrees_with_host(type, count, all_reduce_in_place(op)));
    check_holds(gpus.report(1, fast_path::nccl).reason, reason);
  }
  CHECK(count_files("opened.0") == 0);
}

TEST_CASE_FIXTURE(nccl_cluster, "NCCL is used only where all the members' nodes ask for it") {
  start();
  gpus.add_gpu();
  CHECK(sums_right());
  CHECK(gpus.report(0, fast_path::nccl).uses == 0);
  CHECK(count_files("opened.0") == 0);
}

TEST_CASE_FIXTURE(nccl_cluster, "collectives of overlapping groups run in one order") {
  start();
  std::vector<std::vector<member>> groups;
  for (std::uint32_t index = 0; index < 60; ++index) {
    auto& members = groups.emplace_back();
    for (std::uint32_t rank = 0; rank < 2 + (index % 2); ++rank) {
      const auto commands = gpus.gpus[(index + rank) % 3].queue();
      members.push_back({commands, commands.upload(std::vector(1 + index, index))});
    }
  }
  for (const auto& members : groups) {
    all_reduce(members, reduce_op::sum);
  }
  for (std::uint32_t index = 0; const auto& members : groups) {
    const auto sums = must(members[0].queue.download(buffer<std::uint32_t>(members[0].data)).get());
    CHECK(sums == std::vector(1 + index, index * (2 + (index % 2))));
    ++index;
  }
  CHECK(gpus.report(0, fast_path::nccl).uses == 50);
  CHECK(count_files("opened.0") == 6);
}

TEST_CASE_FIXTURE(nccl_cluster, "NCCL that does not prove itself is left by all, who say why") {
  std::string reason;
  SUBCASE("one rank cannot open") {
    bring("open_fails.2");
    reason = "a system call has failed; as the test has asked";
    start();
  }
  SUBCASE("its sums are wrong") {
    bring("wrong_sums");
    reason = "summed a test pattern wrongly";
    start();
  }
  SUBCASE("one node lacks it") {
    reason = "NCCL cannot be loaded";
    start({}, "libabsent.so");
  }
  CHECK(sums_right());
  CHECK(gpus.agrees_with_host(dtype::u32, 300'000, all_reduce_in_place(reduce_op::sum)));
  for (const std::size_t gpu : {0, 1, 2}) {
    CHECK(gpus.report(gpu, fast_path::nccl).fallbacks == 2);
    CHECK(gpus.report(gpu, fast_path::cuda_ipc).uses == 1);
    check_holds(gpus.report(gpu, fast_path::nccl).reason, reason);
  }
  CHECK(count_files("opened.0") <= 1);
  CHECK(eventually([&] { return count_files("aborted.0") == count_files("opened.0"); }));
}

TEST_CASE_FIXTURE(nccl_cluster, "a collective that cannot end fails, and the next has a new "
                                "communicator") {
  std::vector<member> members;
  errc expected{};
  SUBCASE("a cancel") {
    start();
    members = begin_with("stall");
    await_stall();
    members[1].queue.cancel();
    expected = errc::cancelled;
  }
  SUBCASE("an error of NCCL's") {
    start();
    members = begin_with("remote_error");
    expected = errc::unreachable;
  }
  SUBCASE("no progress") {
    start(split("--cancel-time 5s"));
    members = begin_with("stall");
    expected = errc::timed_out;
  }
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    CHECK(failure_of(members[rank]).code == expected);
    CHECK(eventually([&] { return count_files(fmt::format("aborted.{}", rank)) == 1; }));
  }
  end("stall");
  end("remote_error");
  CHECK(sums_right());
  CHECK(gpus.report(0, fast_path::nccl).uses == 2);
  CHECK(count_files("opened.0") == 2);
}

TEST_CASE_FIXTURE(nccl_cluster, "a member's death fails the others, whose GPUs go on") {
  start();
  const auto members = begin_with("stall");
  await_stall();
  ::kill(gpus.process_of(2), SIGKILL);
  CHECK(failure_of(members[0]).code == errc::node_lost);
  CHECK(failure_of(members[1]).code == errc::node_lost);
  end("stall");
  gpus.gpus.pop_back();
  CHECK(sums_right());
  CHECK(gpus.report(1, fast_path::nccl).uses == 2);
}

TEST_CASE_FIXTURE(nccl_cluster, "an abort that hangs costs the GPU's process, and hangs nobody") {
  start(split("--cancel-time 5s"));
  const auto members = begin_with("stall");
  await_stall();
  bring("abort_hangs");
  const auto process = gpus.process_of(0);
  ::kill(gpus.process_of(2), SIGKILL);
  CHECK(failure_of(members[0]).work == outcome::unknown);
  CHECK(all_end({process}));
}

} // namespace
} // namespace gpubridge::test
