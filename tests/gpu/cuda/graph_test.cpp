// Lists as graphs, and when they are not.

#include <array>
#include <deque>

#include <gpubridge/collective.hpp>
#include <gpubridge/trace.hpp>

#include "tests/gpu/conformance/lists.hpp"
#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cuda/stand_in_rig.hpp"
#include "tests/gpu/cuda/trust.hpp"
#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

void trust_all(const batch& work) {
  for (const gpu::operation& each : work) {
    if (const auto* launch = std::get_if<gpu::launch_operation>(&each)) {
      trust(*launch);
    }
  }
}

struct on_a_gpu {
  /// Its first step takes `value`.
  batch folds(std::uint32_t value, std::size_t count = 3) const {
    batch work(count, program.launch("fold", {}, {}, state, 7U));
    work.front() = program.launch("fold", {}, {}, state, value);
    return work;
  }

  /// However slow this machine has just been.
  gpu::list_report replay(const recorded_list& which, const batch& work) const {
    trust_all(work);
    const auto next = which.replay(work);
    must(submit(*stream, {next}).get());
    return *next.report;
  }

  messages::path_report graphs() {
    return on.device().paths()->read().at(static_cast<std::size_t>(messages::fast_path::graphs));
  }

  /// Replays until that has been reported, and checks that each replay still ran.
  void check_falls_back(std::string_view reason) {
    std::uint32_t value = 0;
    std::uint32_t expected = 0;
    eventually([&] {
      CHECK(replay(list, folds(++value)).steps_in_graphs == 0);
      expected = ((expected * 31 + value) * 31 + 7) * 31 + 7;
      return graphs().fallbacks > 0;
    });
    CHECK(on.download(state)[0] == expected);
    INFO(graphs().reason);
    CHECK(graphs().reason.find(reason) != std::string::npos);
    CHECK(graphs().uses == 0);
  }

  rig on{open_first};
  program_on_device program = on.load();
  memory_ptr state = on.upload({0});
  std::unique_ptr<gpu::stream> stream = on.device().open_stream();
  recorded_list list{{0}};
};

TEST_CASE_FIXTURE(on_a_gpu, "a replay is one graph launch, and an update of each changed node") {
  CHECK(replay(list, folds(1, 100)).reason == "it had not run on this queue before");
  eventually([&] { return replay(list, folds(1, 100)).steps_in_graphs == 100; });
  must(on.run({write_words(state, {0})}));
  const auto counts = [&] {
    return std::array{calls("cuGraphLaunch"), calls("cuGraphExecKernelNodeSetParams"),
                      calls("cuLaunchKernel"), calls("cuGraphInstantiateWithFlags"), graphs().uses};
  };
  const auto before = counts();
  std::uint32_t expected = 0;
  for (const std::uint32_t value : {1, 2, 2, 3}) {
    CHECK(replay(list, folds(value, 100)).steps_in_graphs == 100);
    expected = expected * 31 + value;
    for (int step = 1; step < 100; ++step) {
      expected = expected * 31 + 7;
    }
  }
  CHECK(on.download(state)[0] == expected);
  CHECK(
      (counts() == std::array{before[0] + 4, before[1] + 2, before[2], before[3], before[4] + 4}));
  CHECK(graphs().fallbacks == 0);

  replay_until_graph(*on.device().open_stream(), list, folds(1, 100));
  CHECK(calls("cuGraphInstantiateWithFlags") == before[3] + 1);
}

TEST_CASE("graphs go with their list, but not under a kernel, and all go with the device") {
  if (ran_in_own_process()) {
    return;
  }
  {
    on_a_gpu gpu;
    replay_until_graph(*gpu.stream, gpu.list, gpu.folds(1));
    await_calls("cuGraphDestroy", 1); // That of the trial.
    const memory_ptr latch = gpu.on.new_latch();
    auto held = submit(*gpu.stream, {gpu.program.launch("hold", {}, {}, latch)});
    gpu.on.await_held(latch);
    gpu.list = recorded_list();
    CHECK(gpu.on.download(gpu.on.upload({5}))[0] == 5);
    CHECK(calls("cuGraphExecDestroy") == 1);
    gpu.on.release(latch);
    must(held.get());
    await_calls("cuGraphExecDestroy", 2);
    replay_until_graph(*gpu.stream, gpu.list, gpu.folds(1));
  }
  CHECK(live_objects() == 0);
}

TEST_CASE("lists run one by one where the trial graph writes the wrong thing") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_GRAPHS=stale"})) {
    on_a_gpu().check_falls_back("a trial graph on cuda:0 wrote 0x12345678 and 0x12345678");
  }
}

TEST_CASE("a list runs one by one if the driver does not build its graph") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuGraphInstantiateWithFlags:801:2"})) {
    on_a_gpu().check_falls_back("instantiate a graph: CUDA_ERROR_NOT_SUPPORTED");
  }
}

TEST_CASE("a list runs one by one if the driver does not update its graph") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuGraphExecKernelNodeSetParams:1"})) {
    on_a_gpu().check_falls_back("update a kernel of a graph");
  }
}

TEST_CASE("a list runs one by one if the driver does not launch its graph") {
  if (!ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuGraphLaunch:2:3"})) {
    on_a_gpu().check_falls_back("launch a graph: CUDA_ERROR_OUT_OF_MEMORY");
  }
}

TEST_CASE_FIXTURE(on_a_gpu, "a step that cannot be a node lies between two graphs") {
  const memory_ptr wide = on.upload({0, 0});
  batch work = folds(1, 5);
  work[2] = fill_with(wide, 0, 1, 0x1'0000'0002ULL);
  eventually([&] { return replay(list, work).steps_in_graphs == 4; });
  CHECK(replay(list, work).reason == "a fill's value is not of 1, 2 or 4 aligned bytes");
  CHECK((on.download(wide) == words{2, 1}));
}

TEST_CASE_FIXTURE(on_a_gpu, "a list whose code was loaded anew gets a new graph") {
  replay_until_graph(*stream, list, folds(1));
  batch work = folds(2);
  work.front() = on.load().launch("fold", {}, {}, state, 2U);
  CHECK(replay(list, work).steps_in_graphs == 0);
  replay_until_graph(*stream, list, work);
}

TEST_CASE_FIXTURE(on_a_gpu, "a list whose kernel has been slow is no graph, and can be cancelled") {
  const memory_ptr latch = on.upload({1, 0});
  const auto hold = program.launch("hold", {}, {}, latch);
  const batch work{hold, fill_with(state, 0, 1, 9U)};
  const recorded_list fixed;
  replay_until_graph(*stream, fixed, work);
  must(on.run({write_words(latch, {0, 0}), write_words(state, {1})}));
  gpu::cuda::time_of(hold).record(gpu::lookahead_time);
  auto ended = submit(*stream, {fixed.replay(work)});
  on.await_held(latch);
  stream->cancel({errc::cancelled, "enough"});
  on.release(latch);
  check_error(ended.get(), errc::cancelled);
  CHECK(on.download(state)[0] == 1);
}

TEST_CASE_FIXTURE(on_a_gpu,
                  "a graph that is cancelled holds its buffers, also against other graphs") {
  const memory_ptr latch = on.upload({1, 0});
  const memory_ptr cells = on.upload(words(8));
  const batch spoil{program.launch("hold_and_spoil", {}, {}, latch, cells), folds(1).front()};
  const batch mend{fill_with(cells, 0, 8, 4U), fill_with(cells, 4, 7, 5U)};
  const recorded_list spoiling;
  const recorded_list mending;
  const auto other = on.device().open_stream();
  replay_until_graph(*stream, spoiling, spoil);
  replay_until_graph(*other, mending, mend);
  must(on.run({write_words(latch, {0, 0})}));
  trust_all(spoil);
  const std::uint64_t launched = calls("cuGraphLaunch");
  auto cancelled = submit(*stream, {spoiling.replay(spoil)});
  on.await_held(latch);
  CHECK(calls("cuGraphLaunch") == launched + 1);
  stream->cancel({errc::cancelled, "enough"});
  auto mended = submit(*other, {mending.replay(mend)});
  CHECK_FALSE(mended.arrived(std::chrono::seconds(1)));
  on.release(latch);
  check_error(cancelled.get(), errc::cancelled);
  must(mended.get());
  CHECK(on.download(cells)[0] == 4);
}

TEST_CASE_FIXTURE(on_a_gpu, "code is loaded between graphs that would never leave the GPU idle") {
  const auto code = on.build(on.controls());
  const batch work = folds(1, 20);
  replay_until_graph(*stream, list, work);
  answer<std::shared_ptr<gpu::loaded_code>> loaded;
  std::deque<answer<void>> ends;
  const auto deadline = std::chrono::steady_clock::now() + rig_patience;
  for (int round = 0; !loaded.arrived() && std::chrono::steady_clock::now() < deadline; ++round) {
    ends.push_back(submit(*stream, {list.replay(work)}));
    if (round == 20) {
      on.device().load(code, loaded.callback());
    } else if (round > 20) {
      must(ends.front().get());
      ends.pop_front();
    }
  }
  CHECK(loaded.arrived());
  must(ends.back().get());
}

TEST_CASE_FIXTURE(on_a_gpu, "a copy in a graph checks the guards of its source") {
  answer<memory_ptr> made;
  on.device().allocate_for({1, true}, 4, made.callback());
  const memory_ptr guarded = must(made.get());
  const auto steps = [&](int index) {
    return batch{program.launch("smear", {}, {}, guarded, index),
                 gpu::copy_operation{guarded, 0, state, 0, 4}};
  };
  replay_until_graph(*stream, list, steps(0));
  trust_all(steps(1));
  const std::uint64_t launched = calls("cuGraphLaunch");
  check_error(submit(*stream, {list.replay(steps(1))}).get(), errc::corrupt, "guard bytes after");
  CHECK(calls("cuGraphLaunch") == launched + 1);
}

TEST_CASE("a fault in a graph names its kernels") {
  if (ran_in_own_process()) {
    return;
  }
  on_a_gpu gpu;
  const auto steps = [&](std::uint64_t address) {
    return batch{gpu.program.launch("store_at", {}, {}, address), gpu.folds(1).front()};
  };
  replay_until_graph(*gpu.stream, gpu.list, steps(gpu.state->address()));
  trust_all(steps(8));
  const std::uint64_t launched = calls("cuGraphLaunch");
  check_error(submit(*gpu.stream, {gpu.list.replay(steps(8))}).get(), errc::kernel_fault,
              "running fold, store_at");
  CHECK(calls("cuGraphLaunch") == launched + 1);
}

TEST_CASE_FIXTURE(on_a_gpu, "graphs have a limit, and those that lie unused make room") {
  const batch work(2, fill_with(state, 0, 1, 1U));
  replay_until_graph(*stream, recorded_list(), work);
  // Each counts as 16 nodes.
  const std::vector<recorded_list> lists(1025);
  for (const recorded_list& each : lists) {
    must(submit(*stream, {each.replay(work), each.replay(work)}).get());
  }
  CHECK(graphs().reason == "the graphs of cuda:0 are at their limit of 16384 nodes");
  replay_until_graph(*stream, lists.back(), work);
}

TEST_CASE("replays and loops become graphs, between their calls and exchanges, as a trace says") {
  if (ran_in_own_process({"GPUBRIDGE_TEST_BACK_END=cuda"})) {
    return;
  }
  test_nodes nodes;
  const auto client = by_each_route(nodes);
  const auto fold =
      client.compile("__global__ void fold(unsigned* x, unsigned v) { *x = *x * 31 + v; }")
          .kernel<unsigned*, unsigned>("fold");
  const std::vector queues{client.device().queue(), client.device().queue()};
  const std::vector cells{queues[0].allocate<unsigned>(1), queues[1].allocate<unsigned>(1)};
  const auto list =
      client.device().record<unsigned>([&](const recorder& steps, slot<unsigned> value) {
        steps.fill(cells[0], value);
        steps.launch(fold, {}, cells[0], value);
        steps.copy(cells[0], cells[1]);
      });
  const auto recording = must(start_trace(client).get());
  unsigned value = 0;
  const std::uint64_t updates = calls("cuGraphExecKernelNodeSetParams");
  eventually([&] {
    queues[0].replay(list, ++value);
    CHECK(must(queues[0].download(cells[1]).get())[0] == value * 32);
    return calls("cuGraphExecKernelNodeSetParams") > updates;
  });
  const std::string json = must(recording.finish().get()).json;
  for (const char* text : {"list of 3 commands", "ran as a graph",
                           "ran one by one: it had not run on this queue before"}) {
    CHECK_MESSAGE(json.find(text) != std::string::npos, std::string(text));
  }

  const auto loop = record(queues, [&](const group_recorder& steps) {
    for (std::size_t member = 0; member < 2; ++member) {
      steps.on(member).launch(fold, {}, cells[member], 1U);
      steps.on(member).launch(fold, {}, cells[member], 2U);
    }
    steps.all_reduce(std::vector<any_buffer>{cells[0], cells[1]}, sum);
  });
  unsigned expected = value * 32;
  const std::uint64_t launched = calls("cuGraphLaunch");
  eventually([&] {
    const std::uint64_t singles = calls("cuLaunchKernel");
    must(loop.repeat({.at_most = 3}).get());
    for (int round = 0; round < 3; ++round) {
      expected = 2 * ((expected * 31 + 1) * 31 + 2);
    }
    return calls("cuLaunchKernel") == singles;
  });
  CHECK(calls("cuGraphLaunch") >= launched + 6);
  CHECK(must(queues[1].download(cells[1]).get())[0] == expected);
}

} // namespace
} // namespace gpubridge::test
