#include <array>
#include <cstdint>

#include <fmt/core.h>

#include "benchmarks/cuda/testbed.hpp"

namespace gpubridge::bench {
namespace {

// Steps do not commute, so the state shows a launch that was lost or out of order.
constexpr auto fold_source =
    "__global__ void fold(unsigned* state, unsigned step) { *state = *state * 31 + step; }";

/// The kernel and a state for each side. Both count the rounds of `steps` launches that they run.
struct folding {
  folding(const testbed& bed, std::uint32_t step_count) : on(bed), steps(step_count) {}

  void launch_each() {
    for (std::uint32_t index = 0; index < steps; ++index) {
      commands.launch(fold, {}, state, index);
    }
    ++our_rounds;
  }

  void launch_each_bare() {
    for (step = 0; step < steps; ++step) {
      on.bare().launch_one_thread(function, arguments.data());
    }
    ++bare_rounds;
  }

  void check(std::string_view who, std::uint32_t seen, int rounds) const {
    std::uint32_t expected = first_state;
    for (int round = 0; round < rounds; ++round) {
      for (std::uint32_t index = 0; index < steps; ++index) {
        expected = expected * 31 + index;
      }
    }
    if (seen != expected) {
      die(fmt::format("the launches of {} left {}, not {}", who, seen, expected));
    }
  }

  /// Also checks both answers.
  timings compare(const round& ours, const round& baseline) const {
    on.bare().write(bare_state, std::as_bytes(std::span(&first_state, 1)));
    const timings measured = on.compare(ours, baseline);
    check("gpubridge", must(commands.download(state).get()).front(), our_rounds);
    std::uint32_t seen = 0;
    on.bare().read(std::as_writable_bytes(std::span(&seen, 1)), bare_state);
    on.bare().wait();
    check("the baseline", seen, bare_rounds);
    return measured;
  }

  static constexpr std::uint32_t first_state = 1;

  const testbed& on;
  std::uint32_t steps;
  kernel<unsigned*, unsigned> fold =
      on.ours().compile(fold_source).kernel<unsigned*, unsigned>("fold");
  queue commands = on.ours().device().queue();
  buffer<unsigned> state = commands.upload<unsigned>({first_state});
  int our_rounds = 0;

  CUfunction function = on.bare().load(must(fold.ready().get()));
  CUdeviceptr bare_state = on.bare().allocate(sizeof(std::uint32_t));
  std::uint32_t step = 0;
  std::array<void*, 2> arguments{&bare_state, &step};
  int bare_rounds = 0;
};

void compare_pipelined(const testbed& on) {
  folding both(on, static_cast<std::uint32_t>(on.scaled(32'000)));
  const auto ours = timed([&] {
    both.launch_each();
    must(both.commands.flush().get());
  });
  const auto baseline = timed([&] {
    both.launch_each_bare();
    on.bare().wait();
  });
  const timings measured = both.compare(ours, baseline);
  on.report("pipelined launches, each", time_text(measured.ours / both.steps),
            time_text(measured.baseline / both.steps) + ", cuLaunchKernel", measured, 0.8);
}

void compare_lists(const testbed& on) {
  folding both(on, 100);
  const auto replays = static_cast<int>(on.scaled(320));
  const auto list = both.commands.device().record([&](const recorder& steps) {
    for (std::uint32_t index = 0; index < both.steps; ++index) {
      steps.launch(both.fold, {}, both.state, index);
    }
  });
  const auto ours = timed([&] {
    for (int count = 0; count < replays; ++count, ++both.our_rounds) {
      both.commands.replay(list);
    }
    must(both.commands.flush().get());
  });
  CUgraphExec graph = on.bare().build_graph(both.function, both.arguments.data(), both.steps,
                                            [&](std::uint32_t index) { both.step = index; });
  const auto baseline = timed([&] {
    for (int count = 0; count < replays; ++count, ++both.bare_rounds) {
      on.bare().launch(graph);
    }
    on.bare().wait();
  });
  const timings measured = both.compare(ours, baseline);
  on.report("a list of 100 short kernels", time_text(measured.ours / replays),
            time_text(measured.baseline / replays) + ", a CUDA graph", measured, 0.9);
}

void compare_waits(const testbed& on) {
  folding both(on, 1);
  const auto count = static_cast<int>(on.scaled(1600));
  const auto ours = mean_of(count, [&] {
    both.launch_each();
    must(both.commands.flush().get());
  });
  const auto baseline = mean_of(count, [&] {
    both.launch_each_bare();
    on.bare().synchronise();
  });
  const timings measured = both.compare(ours, baseline);
  report(fmt::format("{}: a local launch and wait, time",
                     on.is_stand_in() ? "STAND-IN, NOT A GPU" : on.ours().device().info().model),
         time_text(measured.ours),
         time_text(measured.baseline) + ", cuLaunchKernel and a synchronise",
         measured.ours / measured.baseline, at_most(3));
}

} // namespace

void compare_launches(const testbed& on) {
  compare_pipelined(on);
  compare_lists(on);
  compare_waits(on);
}

} // namespace gpubridge::bench
