// What only an OpenCL driver can do to the back end.

#include <mutex>
#include <thread>

#include "gpu/opencl/opencl_device.hpp"
#include "gpu/opencl/platform.hpp"
#include "tests/gpu/conformance/rig.hpp"

namespace gpubridge::test {
namespace {

using namespace gpu::opencl;

/// Runs `step` behind an event that then fails, which makes the driver terminate it.
void check_terminated(rig& on, const gpu::operation& step) {
  owned<cl_event> gate;
  owned<cl_event> barrier;
  std::once_flag is_spoilt;
  const auto spoil = [&](void*) {
    std::call_once(is_spoilt, [&] { clSetUserEventStatus(gate.get(), CL_OUT_OF_RESOURCES); });
    return result<void>();
  };
  std::jthread latecomer;
  const auto block = [&](void* stream) {
    auto* const queue = static_cast<cl_command_queue>(stream);
    cl_event awaited = clCreateUserEvent(
        query_value<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT), nullptr);
    cl_event waiting = nullptr;
    clEnqueueMarkerWithWaitList(queue, 1, &awaited, &waiting);
    gate.reset(awaited);
    barrier.reset(waiting);
    // Nothing is issued behind a kernel that has not been timed.
    latecomer = std::jthread([&] {
      std::this_thread::sleep_for(std::chrono::seconds(3));
      spoil(nullptr);
    });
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
    check_terminated(on, on.load().launch("fold", {}, {}, cells, 1U));
  }
}

} // namespace
} // namespace gpubridge::test
