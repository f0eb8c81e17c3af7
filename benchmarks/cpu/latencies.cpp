// How long the device's own parts take, without NVRTC.

#include <algorithm>
#include <future>
#include <thread>

#include <fmt/core.h>

#include "benchmarks/cpu/suite.hpp"
#include "benchmarks/harness.hpp"
#include "gpu/cpu/cpu_device.hpp"
#include "gpu/cpu/translate.hpp"

namespace gpubridge::bench {

namespace {

using namespace std::chrono_literals;

std::shared_ptr<const compiled_code> build(const cluster& client, std::string text) {
  return must(client.compile(std::move(text)).ready().within(10min).get()).code;
}

template <class T>
result<T> wait_for(const std::function<void(gpu::callback<T>)>& start) {
  const auto answer = std::make_shared<std::promise<result<T>>>();
  start([answer](result<T> outcome) { answer->set_value(std::move(outcome)); });
  return answer->get_future().get();
}

} // namespace

round translating(compiled_code code) {
  return timed([code = std::move(code)]() mutable { must(gpu::cpu::translate(code)); });
}

double count_instructions(const compiled_code& code) {
  return static_cast<double>(std::ranges::count(code.ptx, ';'));
}

void measure_translation(const cluster& client) {
  const auto all = build(client, std::string(cuda_kernels()));
  std::vector<std::pair<double, std::string>> times;
  for (const auto& kernel : all->kernels) {
    auto one = *all;
    one.kernels = {kernel};
    times.emplace_back(compare(translating(one), [] { return 0.0; }, 3).ours, kernel.name);
  }
  std::ranges::sort(times);
  for (const auto& [name, which] :
       {std::pair{"median", times[times.size() / 2]}, {"slowest", times.back()}}) {
    report(fmt::format("translating the {} of the ten kernels ({}), ms", name, which.second),
           time_text(which.first), "", which.first * 1e3, at_most(300));
  }
}

/// Each round has a node with an empty cache. The time is from the PTX to the end of a launch.
void measure_first_use(const cluster& client) {
  constexpr int kernel_count = 300;
  std::string text = "#include <cub/block/block_scan.cuh>\n"
                     "__global__ void small(int* out) { *out = 1; }";
  for (int number = 1; number < kernel_count; ++number) {
    text += fmt::format(R"(
      __global__ void scan{0}(int* data) {{
        int own[{1}];
        for (int i = 0; i < {1}; ++i) own[i] = data[threadIdx.x * {1} + i] * {0};
        cub::BlockScan<int, 256>().InclusiveSum(own, own);
        for (int i = 0; i < {1}; ++i) data[threadIdx.x * {1} + i] = own[i];
      }})",
                        number, 16 + number % 16);
  }
  const auto all = build(client, text);
  const auto first_use = [&] {
    const auto fresh = embedded({.devices = {"cpu"}, .cache_dir = make_scratch_folder()});
    const auto commands = fresh.device().queue();
    const auto out = commands.allocate<int>(1);
    return seconds_of([&] {
      const auto code = fresh.compile({.text = all->ptx, .written_in = language::ptx});
      commands.launch(code.kernel<int*>("small"), {}, out);
      if (must(commands.download(out).get()).at(0) != 1) {
        die("the small kernel gave a wrong answer");
      }
    });
  };
  const auto took = compare(first_use, [] { return 0.0; }, 5).ours;
  report(fmt::format("from the PTX of {} kernels, {} instructions, to a small one's result, ms",
                     all->kernels.size(), count_instructions(*all)),
         time_text(took), "", took * 1e3, at_most(1000));
}

void measure_cancelling(const cluster& client) {
  const auto code =
      build(client, R"(__global__ void endless() { asm volatile("again: bra again;"); })");
  const auto device = must(gpu::cpu::open_device());
  const auto loaded = must(wait_for<std::shared_ptr<gpu::loaded_code>>(
      [&](auto done) { device->load(code, std::move(done)); }));
  double longest = 0;
  for (int turn = 0; turn < 20; ++turn) {
    const auto stream = device->open_stream();
    stream->submit({gpu::launch_operation{loaded, 0, {1024}, {1024}, 0, {}, {}}},
                   [](const auto&) {});
    std::this_thread::sleep_for(10ms);
    longest =
        std::max(longest, seconds_of([&] {
                   stream->cancel({errc::cancelled, "it has run for long enough"});
                   if (wait_for<void>([&](auto done) { stream->submit({}, std::move(done)); })) {
                     die("an endless kernel ended");
                   }
                 }));
  }
  report("stopping an endless kernel, the slowest of 20, ms", time_text(longest), "", longest * 1e3,
         at_most(100));
}

} // namespace gpubridge::bench
