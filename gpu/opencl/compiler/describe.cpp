#include "gpu/opencl/compiler/describe.hpp"

#include <array>
#include <bit>
#include <map>

#include <fmt/format.h>

#include "os/text.hpp"

namespace gpubridge::gpu::opencl {
namespace {

using work_group = std::array<std::size_t, 3>;

constexpr std::uint32_t pointer_bytes = 8;

constexpr auto scalars = std::to_array<std::pair<std::string_view, dtype>>({
    {"char", dtype::i8},
    {"uchar", dtype::u8},
    {"short", dtype::i16},
    {"ushort", dtype::u16},
    {"int", dtype::i32},
    {"uint", dtype::u32},
    {"long", dtype::i64},
    {"ulong", dtype::u64},
    {"half", dtype::f16},
    {"float", dtype::f32},
    {"double", dtype::f64},
});

/// A parameter as the driver tells of it.
struct declared {
  /// Without its star.
  std::string type;
  cl_kernel_arg_address_qualifier space = 0;
  bool is_object = false;

  bool is_value() const { return space == CL_KERNEL_ARG_ADDRESS_PRIVATE; }
};

struct layout {
  /// 0 where it is not known.
  std::uint32_t size_bytes = 0;
  dtype scalar = dtype::opaque;
  bool is_misread = false;
  /// Of a vector.
  dtype lane = dtype::opaque;
};

using layouts = std::map<std::string, layout>;

struct declared_kernel {
  std::string name;
  owned<cl_kernel> handle;
  std::vector<declared> parameters;
};

layout layout_of(dtype scalar) {
  return {static_cast<std::uint32_t>(size_of(scalar)), scalar};
}

/// Scalars, and vectors such as float3, which is as large as float4.
std::optional<layout> builtin_layout(std::string_view type) {
  for (const auto& [name, scalar] : scalars) {
    if (type == name) {
      return layout_of(scalar);
    }
    for (const unsigned width : {2U, 3U, 4U, 8U, 16U}) {
      if (type == fmt::format("{}{}", name, width)) {
        return layout{.size_bytes = layout_of(scalar).size_bytes * std::bit_ceil(width),
                      .lane = scalar};
      }
    }
  }
  return type == "void" ? std::optional(layout{}) : std::nullopt;
}

declared read_parameter(cl_kernel kernel, cl_uint position) {
  auto type = query_text(clGetKernelArgInfo, kernel, position, CL_KERNEL_ARG_TYPE_NAME);
  type.resize(type.size() - (type.ends_with('*') ? 1 : 0));
  const auto read = [&](cl_kernel_arg_info what) {
    return query_value<cl_uint>(clGetKernelArgInfo, kernel, position, what);
  };
  const bool is_object = read(CL_KERNEL_ARG_ACCESS_QUALIFIER) != CL_KERNEL_ARG_ACCESS_NONE ||
                         type == "sampler_t" || type == "queue_t";
  return {std::move(type), read(CL_KERNEL_ARG_ADDRESS_QUALIFIER), is_object};
}

std::vector<declared_kernel> read_kernels(cl_program program) {
  std::vector<declared_kernel> kernels;
  const auto all_names = query_text(clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
  for (std::string_view names = all_names; !names.empty();) {
    auto& kernel = kernels.emplace_back();
    kernel.name = take_until(names, ';');
    kernel.handle.reset(clCreateKernel(program, kernel.name.c_str(), nullptr));
    const auto count =
        query_value<cl_uint>(clGetKernelInfo, kernel.handle.get(), CL_KERNEL_NUM_ARGS);
    for (cl_uint position = 0; position < count; ++position) {
      kernel.parameters.push_back(read_parameter(kernel.handle.get(), position));
    }
  }
  return kernels;
}

work_group required_block(cl_kernel kernel, cl_device_id device) {
  return query_value<work_group>(clGetKernelWorkGroupInfo, kernel, device,
                                 CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
}

/// OpenCL names a struct or a typedef, and says no more of it. But a kernel's required block size
/// may be any constant and can be read back, so this kernel, which never runs, spells out the
/// type's size, the scalar that it stands for, and its alignment.
std::string probe_kernel(std::size_t number, const std::string& type, bool wants_size) {
  std::string which = "1";
  for (std::size_t index = 0; index < scalars.size(); ++index) {
    const auto& [name, scalar] = scalars.at(index);
    which += fmt::format(" + {} * __builtin_types_compatible_p({}, {})", index + 1, type, name);
  }
  return fmt::format("__kernel __attribute__((reqd_work_group_size({}, {}, {}))) void "
                     "gpubridge_probe_{}(void) {{}}\n",
                     wants_size ? fmt::format("sizeof({})", type) : "1", which,
                     wants_size ? fmt::format("__alignof__({})", type) : "1", number);
}

layouts find_layouts(const std::vector<declared_kernel>& kernels, cl_device_id device,
                     const rebuilder& rebuild) {
  layouts known;
  std::map<std::string, bool> wants_size;
  for (const auto& kernel : kernels) {
    for (const declared& each : kernel.parameters) {
      if (const auto builtin = builtin_layout(each.type)) {
        known[each.type] = *builtin;
      } else if (!each.is_object && (each.is_value() || !contains(each.type, " "))) {
        wants_size[each.type] |= each.is_value();
      }
    }
  }
  std::string appendix;
  for (std::size_t number = 0; const auto& [type, sized] : wants_size) {
    appendix += probe_kernel(number++, type, sized);
  }
  const auto probes = appendix.empty() ? nullptr : rebuild(appendix);
  if (!probes) {
    return known;
  }
  // PoCL reads a struct that is aligned to more than 8 bytes from the wrong place, and says
  // nothing.
  const auto platform = query_value<cl_platform_id>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  const bool is_pocl =
      query_text(clGetPlatformInfo, platform, CL_PLATFORM_NAME) == "Portable Computing Language";
  for (std::size_t number = 0; const auto& [type, sized] : wants_size) {
    const owned<cl_kernel> probe(
        clCreateKernel(probes.get(), fmt::format("gpubridge_probe_{}", number++).c_str(), nullptr));
    const auto [size_bytes, which, alignment] = required_block(probe.get(), device);
    known[type] = which >= 2 && which - 2 < scalars.size()
                      ? layout_of(scalars.at(which - 2).second)
                      : layout{static_cast<std::uint32_t>(size_bytes), dtype::opaque,
                               is_pocl && alignment > 8};
  }
  return known;
}

void add_parameters(described_kernel& described, const std::vector<declared>& parameters,
                    layouts& known) {
  kernel_info& kernel = described.info;
  auto& listed = kernel.metadata.extended.parameters;
  std::vector<std::string> spelled;
  for (std::uint32_t position = 0; position < parameters.size(); ++position) {
    const declared& each = parameters[position];
    const auto [size_bytes, scalar, is_misread, lane] = known[each.type];
    const bool is_local = each.space == CL_KERNEL_ARG_ADDRESS_LOCAL;
    spelled.push_back(fmt::format("{}{}{}", is_local ? "local " : "", each.type,
                                  each.is_value() || each.is_object ? "" : "*"));
    if (each.is_object || (each.is_value() && size_bytes == 0)) {
      kernel.unsupported.push_back("a parameter of type " + each.type);
    } else if (each.is_value() && is_misread) {
      kernel.unsupported.push_back(each.type + ", aligned to over 8 bytes, by value");
    } else if (is_local) {
      if (std::exchange(described.local_parameter, position)) {
        kernel.unsupported.emplace_back("more than one __local parameter");
      }
    } else if (!each.is_value()) {
      listed.push_back({pointer_bytes, parameter_kind::pointer, scalar, lane});
    } else if (scalar == dtype::opaque) {
      listed.push_back({.size_bytes = size_bytes, .scalar = lane});
    } else {
      const auto kind = is_floating(scalar) ? parameter_kind::floating : parameter_kind::integer;
      listed.push_back({size_bytes, kind, scalar});
    }
  }
  kernel.signature = fmt::format("{}({})", kernel.name, fmt::join(spelled, ", "));
}

void add_resources(described_kernel& described, cl_kernel kernel, cl_device_id device) {
  const auto read = [&](cl_kernel_work_group_info what) {
    return static_cast<std::uint32_t>(
        query_value<std::uint64_t>(clGetKernelWorkGroupInfo, kernel, device, what));
  };
  const auto [x, y, z] = required_block(kernel, device);
  const auto required = static_cast<std::uint32_t>(x * y * z);
  kernel_metadata& metadata = described.info.metadata;
  metadata.required_shared_memory = read(CL_KERNEL_LOCAL_MEM_SIZE);
  metadata.uses_shared_memory = metadata.required_shared_memory > 0 || described.local_parameter;
  metadata.extended.thread_limit = required > 0 ? required : read(CL_KERNEL_WORK_GROUP_SIZE);
  metadata.max_threads_per_block = std::bit_floor(metadata.extended.thread_limit);
  metadata.preferred_block_size = required;
  metadata.extended.warp_size = read(CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE);
}

} // namespace

std::vector<described_kernel> describe_kernels(cl_program program, cl_device_id device,
                                               const rebuilder& rebuild) {
  const auto kernels = read_kernels(program);
  auto known = find_layouts(kernels, device, rebuild);
  std::vector<described_kernel> all;
  for (const auto& kernel : kernels) {
    auto& described = all.emplace_back(described_kernel{{kernel.name, {}, kernel.name}, {}});
    add_parameters(described, kernel.parameters, known);
    add_resources(described, kernel.handle.get(), device);
  }
  return all;
}

} // namespace gpubridge::gpu::opencl
