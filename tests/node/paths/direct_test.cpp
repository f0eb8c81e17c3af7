// Copies and collectives between GPUs' processes, which here share the first GPU.

#include <csignal>
#include <filesystem>
#include <numeric>

#include <fmt/core.h>

#include <gpubridge/trace.hpp>

#include "tests/node/paths/gpu_cluster.hpp"

namespace gpubridge::test {
namespace {

using messages::fast_path;

constexpr std::size_t mib = std::size_t{1} << 20U;

struct three_gpus : gpu_cluster {
  three_gpus() {
    while (gpus.size() < 3) {
      add_gpu();
    }
  }

  void check_no_fallback() const {
    for (std::size_t gpu = 0; gpu < gpus.size(); ++gpu) {
      CHECK(report(gpu, fast_path::cuda_ipc).reason == std::string());
    }
  }

  /// A copy that checks what arrives.
  bool copies(std::size_t from, std::size_t to, int value) const {
    const auto sender = gpus[from].queue();
    const auto receiver = gpus[to].queue();
    const auto source = sender.upload(std::vector(mib, value));
    const auto target = receiver.allocate<int>(mib);
    send({sender, source}, {receiver, target});
    return receiver.download(target).get() == std::vector(mib, value);
  }
};

/// The blocks whose readers' files that process has open, its own included.
std::size_t blocks_open_in(pid_t process) {
  std::size_t count = 0;
  for (const auto& each :
       std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", process))) {
    std::error_code closed;
    count += read_symlink(each, closed).string().starts_with("/memfd:gpubridge-readers") ? 1 : 0;
  }
  return count;
}

TEST_SUITE_BEGIN("direct");

TEST_CASE_FIXTURE(three_gpus, "a large copy between GPUs passes no host, and a small one does") {
  const auto sender = gpus[0].queue();
  const auto receiver = gpus[1].queue();
  std::vector<std::uint32_t> values((20 * mib) + 3);
  std::iota(values.begin(), values.end(), 7U);
  const auto source = sender.upload(values);
  const auto target = receiver.allocate<std::uint32_t>(values.size());
  must(sender.flush().get());
  receiver.copy(source, target);
  CHECK((must(receiver.download(target).get()) == values));
  CHECK(report(1, fast_path::cuda_ipc).uses == 1);
  CHECK(statistics_of(client, gpus[0]).downloaded_bytes == 0);
  CHECK(statistics_of(client, gpus[1]).uploaded_bytes == 0);

  receiver.copy(source.slice(5, 100), target);
  CHECK(must(receiver.download(target.slice(0, 1)).get()) == std::vector{12U});
  CHECK(statistics_of(client, gpus[1]).uploaded_bytes == 400);
  check_holds(output_of("status"), "cuda:0 cuda_ipc: 1 use\n");
  check_holds(output_of("status"), gpus[0].info().uuid + "\n");
  check_holds(gpus[0].info().uuid, "GPU-");
  check_holds(output_of("doctor --devices cuda:0"), "uses pinned_memory, cuda_ipc");
}

TEST_CASE_FIXTURE(three_gpus, "every collective has the host's bits") {
  for (std::uint64_t done = 0; const auto& each : all_collectives(reduce_op::sum)) {
    CAPTURE(each.name);
    CHECK(agrees_with_host(dtype::f32, 3 * 700'001, each.record));
    CHECK(report(2, fast_path::cuda_ipc).uses == ++done);
  }
  check_no_fallback();
}

TEST_CASE_FIXTURE(three_gpus, "every type and operation has the host's bits") {
  using enum dtype;
  using enum reduce_op;
  const std::vector<std::pair<dtype, reduce_op>> pairs{
      {f16, sum},     {bf16, mean}, {f32, min}, {f64, product}, {f64, mean},
      {c64, product}, {c128, mean}, {i8, mean}, {i16, product}, {u32, max},
      {i64, mean},    {u64, mean},  {u8, sum},  {boolean, min}, {f16, max}};
  for (const auto& [type, op] : pairs) {
    INFO(to_string(type), " ", static_cast<int>(op));
    CHECK(agrees_with_host(type, (mib / size_of(type)) + 5, all_reduce_in_place(op)));
  }
  CHECK(agrees_with_host(f32, mib, [](const group_recorder& all, auto inputs, auto&) {
    for (auto& each : inputs) {
      each = each.reinterpret(u8).slice_bytes(1, 2 * mib).reinterpret(f32);
    }
    all.all_reduce(inputs, mean);
  }));
  CHECK(report(0, fast_path::cuda_ipc).uses == pairs.size() + 1);
  check_no_fallback();
}

TEST_CASE_FIXTURE(three_gpus, "a loop's halos and sums go directly in every round") {
  const auto queues = gpu_queues();
  std::vector<buffer<int>> own;
  std::vector<buffer<int>> halos;
  for (const auto& each : queues) {
    own.push_back(each.upload(std::vector(mib, 1)));
    halos.push_back(each.allocate<int>(mib + 1));
  }
  const auto loop = record(queues, [&](const group_recorder& list) {
    list.all_reduce(own, reduce_op::sum);
    for (std::size_t rank = 0; rank < 3; ++rank) {
      list.send({rank, own[rank]}, {(rank + 1) % 3, halos[(rank + 1) % 3]});
      list.send({rank, own[rank].slice(0, 1)},
                {(rank + 2) % 3, halos[(rank + 2) % 3].slice(mib, 1)});
    }
  });
  const auto recording = must(start_trace(client).get());
  must(loop.repeat({.at_most = 5}).get());
  for (std::size_t rank = 0; rank < 3; ++rank) {
    CHECK((must(queues[rank].download(halos[rank]).get()) == std::vector(mib + 1, 243)));
    CHECK(report(rank, fast_path::cuda_ipc).uses == 5 * 3);
  }
  check_holds(must(recording.finish().get()).json, "by cuda_ipc");
}

TEST_CASE_FIXTURE(three_gpus,
                  "more exchanges at once than the block has room for all go directly") {
  constexpr std::size_t count = 3 * mib;
  constexpr int groups = 12;
  std::vector<std::vector<member>> all(groups);
  for (int index = 0; index < groups; ++index) {
    for (std::size_t rank = 0; rank < 3; ++rank) {
      const auto commands = gpus[(rank + index) % 3].queue();
      const auto data = commands.allocate<int>(count);
      commands.fill(data, index);
      all[index].push_back({commands, data});
    }
    all_reduce(all[index], reduce_op::sum);
  }
  for (int index = 0; index < groups; ++index) {
    const auto& [commands, data] = all[index][0];
    CHECK((must(commands.download(buffer<int>(data)).get()) == std::vector(count, 3 * index)));
  }
  check_no_fallback();
}

TEST_CASE_FIXTURE(three_gpus, "a cancel or a death in the middle hangs nothing and leaks nothing") {
  const auto run_until = [&](const std::function<void(const std::vector<queue>&)>& trouble) {
    const auto queues = gpu_queues();
    std::vector<buffer<int>> data;
    data.reserve(queues.size());
    for (const auto& each : queues) {
      data.push_back(each.allocate<int>(4 * mib));
    }
    const auto loop = record(queues, [&](const auto& list) { list.all_reduce(data, sum); });
    auto ended = loop.repeat({.at_most = 1'000'000});
    REQUIRE(eventually([&] { return must(loop.rounds().get()) > 0; }));
    trouble(queues);
    const auto outcome = ended.get();
    REQUIRE(!outcome);
    return outcome.error().code;
  };
  for (int turn = 0; turn < 6; ++turn) {
    CHECK(run_until([&](const auto& queues) { queues[turn % 3].cancel(); }) == errc::cancelled);
    CHECK(copies(turn % 3, (turn + 1) % 3, turn));
  }
  CHECK(blocks_open_in(process_of(0)) == 3);
  CHECK(run_until([&](const auto&) { ::kill(process_of(2), SIGKILL); }) == errc::node_lost);
  gpus.pop_back();
  CHECK(copies(0, 1, 8));
  CHECK(eventually([&] { return blocks_open_in(process_of(0)) == 2; }));
  check_no_fallback();
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
