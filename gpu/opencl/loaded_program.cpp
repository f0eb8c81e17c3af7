#include "gpu/opencl/loaded_program.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include <fmt/core.h>

#include "gpu/opencl/program_image.hpp"

namespace gpubridge::gpu::opencl {

loaded_program::~loaded_program() {
  thread_.post([unused = std::move(handles_)] {});
}

result<void> loaded_program::load() {
  if (code_->target != driver_.info().target) {
    return fail(errc::unsupported,
                fmt::format("{} was built for {} {}, and {} is {}", code_->name,
                            code_->target.architecture, code_->target.features, driver_.info().name,
                            driver_.info().target.features));
  }
  auto image = messages::decode<program_image>(shared_bytes(bytes(code_->binary)));
  if (!image || image->local_parameters.size() != code_->kernels.size()) {
    return fail(errc::corrupt, code_->name + " holds no OpenCL binary");
  }
  local_parameters_ = std::move(image->local_parameters);
  result<void> loaded = code_->kernels.empty() ? result<void>() : build(image->driver_binary);
  for (const kernel_info& kernel : code_->kernels) {
    loaded = loaded.and_then([&] {
      cl_int status = CL_SUCCESS;
      handles_->kernels.emplace_back(
          clCreateKernel(handles_->program.get(), kernel.symbol.c_str(), &status));
      return driver_.check(status, fmt::format("load kernel {} of {}", kernel.name, code_->name));
    });
  }
  return loaded;
}

result<void> loaded_program::build(const bytes& binary) {
  cl_device_id device = driver_.device();
  const std::size_t size_bytes = binary.size();
  const auto* data = reinterpret_cast<const unsigned char*>(binary.data());
  cl_int status = CL_SUCCESS;
  handles_->program.reset(clCreateProgramWithBinary(driver_.handle(), 1, &device, &size_bytes,
                                                    &data, nullptr, &status));
  if (status == CL_SUCCESS) {
    status = clBuildProgram(handles_->program.get(), 1, &device, nullptr, nullptr, nullptr);
  }
  return driver_.check(status, "load " + code_->name, errc::unsupported);
}

cl_int loaded_program::set_arguments(const launch_operation& launch) {
  cl_kernel kernel = handles_->kernels[launch.kernel].get();
  const auto local = local_parameters_[launch.kernel];
  // OpenCL refuses a size of zero, which CUDA takes.
  cl_int status =
      local ? clSetKernelArg(kernel, *local, std::max(launch.dynamic_shared_bytes, 1U), nullptr)
            : CL_SUCCESS;
  const std::byte* value = launch.arguments.data();
  cl_uint position = 0;
  std::size_t named_buffers = 0;
  for (const parameter& each : code_->kernels[launch.kernel].metadata.extended.parameters) {
    position += position == local ? 1 : 0;
    if (status == CL_SUCCESS && each.kind == parameter_kind::pointer) {
      void* pointer = nullptr;
      std::memcpy(static_cast<void*>(&pointer), value, sizeof pointer);
      named_buffers += pointer != nullptr ? 1 : 0;
      status = clSetKernelArgSVMPointer(kernel, position, pointer);
    } else if (status == CL_SUCCESS) {
      status = clSetKernelArg(kernel, position, each.size_bytes, value);
    }
    value += each.size_bytes;
    ++position;
  }
  return status == CL_SUCCESS ? declare_buffers(launch, launch.buffers.size() > named_buffers)
                              : status;
}

/// The driver has to be told of memory that a kernel reaches through a struct or a table.
cl_int loaded_program::declare_buffers(const launch_operation& launch, bool has_indirect) {
  // A kernel object keeps its list, which must not name what has been freed since.
  if (!has_indirect && declaring_kernels_.erase(launch.kernel) == 0) {
    return CL_SUCCESS;
  }
  std::vector<void*> pointers;
  for (const auto& each : launch.buffers) {
    if (each->size_bytes() > 0) {
      pointers.push_back(each->native_pointer(0));
    }
  }
  if (!pointers.empty()) {
    declaring_kernels_.insert(launch.kernel);
  }
  const cl_int status = clSetKernelExecInfo(
      handles_->kernels[launch.kernel].get(), CL_KERNEL_EXEC_INFO_SVM_PTRS,
      pointers.size() * sizeof(void*), static_cast<const void*>(pointers.data()));
  return pointers.empty() ? CL_SUCCESS : status; // OpenCL 2 need not take an empty list.
}

result<void> loaded_program::enqueue(cl_command_queue queue, const launch_operation& launch,
                                     cl_event* event) {
  const std::array<std::size_t, 3> block{launch.block.x, launch.block.y, launch.block.z};
  const std::array<std::size_t, 3> all{block[0] * launch.grid.x, block[1] * launch.grid.y,
                                       block[2] * launch.grid.z};
  const cl_uint dimensions = all[2] > 1 ? 3 : 1 + static_cast<cl_uint>(all[1] > 1);
  const std::lock_guard lock(launch_mutex_);
  cl_int status = set_arguments(launch);
  if (status == CL_SUCCESS) {
    status = clEnqueueNDRangeKernel(queue, handles_->kernels[launch.kernel].get(), dimensions,
                                    nullptr, all.data(), block.data(), 0, nullptr, event);
  }
  if (status == CL_SUCCESS) {
    return {};
  }
  return driver_.check(status, "launch " + code_->kernels[launch.kernel].name,
                       errc::invalid_launch);
}

} // namespace gpubridge::gpu::opencl
