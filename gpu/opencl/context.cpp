#include "gpu/opencl/context.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/core.h>

namespace gpubridge::gpu::opencl {
namespace {

std::uint32_t clamped(std::uint64_t value) {
  return static_cast<std::uint32_t>(
      std::min<std::uint64_t>(value, std::numeric_limits<std::uint32_t>::max()));
}

device_info describe_device(cl_device_id device, std::string name) {
  const auto wide = [&](cl_device_info what) {
    return query_value<std::uint64_t>(clGetDeviceInfo, device, what);
  };
  const auto block = query_value<std::array<std::size_t, 3>>(clGetDeviceInfo, device,
                                                             CL_DEVICE_MAX_WORK_ITEM_SIZES);
  return {.name = std::move(name),
          .model = query_text(clGetDeviceInfo, device, CL_DEVICE_NAME),
          .node = {},
          .target = target_of(device),
          .memory_bytes = wide(CL_DEVICE_GLOBAL_MEM_SIZE),
          .compute_units =
              query_value<cl_uint>(clGetDeviceInfo, device, CL_DEVICE_MAX_COMPUTE_UNITS),
          .max_threads_per_block = clamped(wide(CL_DEVICE_MAX_WORK_GROUP_SIZE)),
          .max_shared_bytes = clamped(wide(CL_DEVICE_LOCAL_MEM_SIZE)),
          .max_block = {clamped(block[0]), clamped(block[1]), clamped(block[2])},
          // OpenCL states no such limit, so it is that of the other devices.
          .max_grid = {0x7fff'ffff, 65'535, 65'535}};
}

} // namespace

cl_int command_events::take_failure() {
  cl_int failure = CL_SUCCESS;
  for (cl_event each : events_) {
    if (const owned<cl_event> event(each); event && failure == CL_SUCCESS) {
      failure = std::min(
          query_value<cl_int>(clGetEventInfo, each, CL_EVENT_COMMAND_EXECUTION_STATUS), CL_SUCCESS);
    }
  }
  events_.clear();
  return failure;
}

result<void> context::open(unsigned ordinal) {
  const auto devices = all_devices();
  if (ordinal >= devices.size()) {
    return fail(errc::no_device,
                fmt::format("there is no opencl:{}: this machine shows {} OpenCL device{}", ordinal,
                            devices.size(), devices.size() == 1 ? "" : "s"));
  }
  device_ = devices[ordinal];
  info_ = describe_device(device_, fmt::format("opencl:{}", ordinal));
  // A cl_mem has no address, and a kernel can be given only aligned parts of one.
  if (query_value<cl_bitfield>(clGetDeviceInfo, device_, CL_DEVICE_SVM_CAPABILITIES) == 0) {
    return fail(errc::no_device,
                fmt::format("{} ({}) lacks the shared virtual memory of OpenCL 2.0", info_.name,
                            info_.model));
  }
  return create_context(device_).map([&](owned<cl_context> made) { context_ = std::move(made); });
}

result<owned<cl_command_queue>> context::create_queue() {
  constexpr std::array<cl_queue_properties, 3> properties{CL_QUEUE_PROPERTIES,
                                                          CL_QUEUE_PROFILING_ENABLE, 0};
  cl_int status = CL_SUCCESS;
  owned<cl_command_queue> made(
      clCreateCommandQueueWithProperties(context_.get(), device_, properties.data(), &status));
  return check(status, "create a queue").map([&] { return std::move(made); });
}

result<void> context::check(cl_int status, std::string_view action, errc code) const {
  if (status == CL_SUCCESS) {
    return {};
  }
  return fail(code, fmt::format("{} cannot {}: {}", info_.name, action, describe(status)));
}

result<void> context::finish(cl_command_queue queue, command_events& commands) {
  const cl_int waited = clFinish(queue);
  const cl_int ended = commands.take_failure();
  if (const cl_int status = waited != CL_SUCCESS ? waited : ended; status != CL_SUCCESS) {
    return fail(lose("its work ended with " + describe(status)));
  }
  return {};
}

} // namespace gpubridge::gpu::opencl
