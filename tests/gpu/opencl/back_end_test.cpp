// What only an OpenCL driver can do to the back end.

#include "gpu/opencl/opencl_device.hpp"
#include "gpu/opencl/platform.hpp"
#include "gpu/scheduling/lookahead.hpp"
#include "tests/gpu/conformance/rig.hpp"

namespace gpubridge::test {
namespace {

using namespace gpu::opencl;

/// Runs `step` behind an event that then fails, which makes the driver terminate it.
void check_terminated(rig& on, const gpu::operation& step) {
  owned<cl_event> gate;
  owned<cl_event> barrier;
  const auto block = [&](void* stream) {
    auto* const queue = static_cast<cl_command_queue>(stream);
    cl_event awaited = clCreateUserEvent(
        query_value<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT), nullptr);
    cl_event waiting = nullptr;
    clEnqueueMarkerWithWaitList(queue, 1, &awaited, &waiting);
    gate.reset(awaited);
    barrier.reset(waiting);
    return result<void>();
  };
  const auto spoil = [&](void*) {
    clSetUserEventStatus(gate.get(), CL_OUT_OF_RESOURCES);
    return result<void>();
  };
  check_error(on.run({gpu::native_operation{block, {}}, step, gpu::native_operation{spoil, {}}}),
              errc::device_lost, "its work ended with");
}

TEST_CASE("a command that the driver terminates does not pass for done") {
  if (count_devices() == 0) {
    MESSAGE("skipped: this machine has no OpenCL driver");
    return;
  }
  rig on([](gpu::loss_handler on_loss) { return open_device(0, std::move(on_loss)); });
  const memory_ptr cells = on.upload({1, 2});
  SUBCASE("a copy") {
    check_terminated(on, gpu::copy_operation{cells, 0, cells, 4, 4});
  }
  SUBCASE("a fill") {
    check_terminated(on, gpu::fill_operation{cells, 0, 8, {std::byte{1}}});
  }
  SUBCASE("a launch") {
    const auto launch = on.load().launch("fold", {}, {}, cells, 1U);
    // Nothing is issued behind a kernel until it is known to be quick.
    for (int quick_runs = 0; quick_runs < 100;) {
      const auto began = std::chrono::steady_clock::now();
      must(on.run({launch}));
      const bool was_quick = std::chrono::steady_clock::now() - began < gpu::lookahead_time / 2;
      quick_runs = was_quick ? quick_runs + 1 : 0;
    }
    check_terminated(on, launch);
  }
}

} // namespace
} // namespace gpubridge::test
