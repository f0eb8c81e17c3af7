#include "actors/device/launch_check.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <gpubridge/argument.hpp>

#include "actors/device/tensor_check.hpp"
#include "messages/argument_check.hpp"
#include "messages/entry_lookup.hpp"
#include "os/text.hpp"

namespace gpubridge::actors {

namespace {

using messages::describe;

constexpr std::uint32_t fallback_block_size = 256;
/// What an H100 allows. CUDA promises only 8, and the driver refuses what a GPU cannot hold.
constexpr std::uint32_t max_cluster_blocks = 16;

std::string describe(extent size) {
  return fmt::format("{}x{}x{}", size.x, size.y, size.z);
}

bool fits(extent size, extent limit) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

/// `cuComplex` is a vector of floats, which one who passes complex numbers knows as `c64`.
parameter as_offered(parameter wanted, const messages::launch_argument& given) {
  if (wanted.kind == parameter_kind::pointer && !wanted.has_pointers &&
      wanted.type == dtype::opaque && part_of(given.type) != given.type &&
      (wanted.scalar == dtype::f32 || wanted.scalar == dtype::f64)) {
    wanted.type = wanted.scalar == dtype::f32 ? dtype::c64 : dtype::c128;
  }
  return wanted;
}

/// Fails on any device but a GPU with clusters and tensor maps, which came together.
result<void> check_for_sm_90(const kernel_info& kernel, const device_info& device,
                             std::string_view feature) {
  std::string_view architecture = device.target.architecture;
  if (consume(architecture, "sm_") && leading_number(architecture) >= 90) {
    return {};
  }
  return fail(errc::unsupported,
              fmt::format("cannot launch {}: {} need a GPU of sm_90 or later, and {} is {}",
                          kernel.name, feature, device.name,
                          device.target.is_cpu()      ? "the CPU device"
                          : device.target.is_opencl() ? "an OpenCL device"
                                                      : device.target.architecture));
}

tl::unexpected<error> bad_shape(const kernel_info& kernel, const std::string& reason) {
  return fail(errc::invalid_launch, fmt::format("cannot launch {}: {}", kernel.name, reason));
}

result<extent> plan_cluster(const kernel_info& kernel, const device_info& device, extent asked) {
  const auto& own = kernel.metadata.extended;
  if (asked == extent{} && !own.needs_cluster) {
    return asked;
  }
  if (auto able = check_for_sm_90(kernel, device, "thread block clusters"); !able) {
    return fail(std::move(able.error()));
  }
  if (asked == extent{} && !own.cluster) {
    return bad_shape(kernel, "its __cluster_dims__ leaves the size of a cluster to the launch, "
                             "which gives none");
  }
  if (own.cluster && asked != extent{} && asked != *own.cluster) {
    return bad_shape(kernel, fmt::format("the cluster {} is not its __cluster_dims__ of {}",
                                         describe(asked), describe(*own.cluster)));
  }
  const extent cluster = own.cluster.value_or(asked);
  const auto limit = std::min(own.max_cluster_blocks != 0 ? own.max_cluster_blocks : UINT32_MAX,
                              max_cluster_blocks);
  if (!fits(cluster, {limit, limit, limit}) || cluster.x * cluster.y * cluster.z > limit) {
    return bad_shape(kernel, fmt::format("the cluster {} does not have 1 to {} blocks",
                                         describe(cluster), limit));
  }
  return cluster;
}

result<tensor_layout> layout_of(const kernel_info& kernel, const messages::launch_step& launch,
                                const messages::tensor_use& tensor) {
  return complete_layout(tensor, launch.pointers[tensor.pointer].target)
      .map_error([&](error cause) {
        cause.message = fmt::format("argument {} of {} is a tensor map, but {}",
                                    tensor.argument + 1, kernel.name, cause.message);
        return cause;
      });
}

/// The tensor is the argument whose value starts at `offset` of the launch's values.
result<void> check_tensor(const kernel_info& kernel, const messages::launch_step& launch,
                          const messages::tensor_use& tensor, std::uint64_t offset) {
  // Pointers are placed in order, so a later one could replace the address that is checked here.
  const auto touches_address = [&](const messages::pointer_use& each) {
    return each.offset + messages::pointer_bytes > offset &&
           each.offset < offset + messages::pointer_bytes;
  };
  if (launch.arguments[tensor.argument].range.size_bytes != tensor_map::size_bytes ||
      tensor.pointer >= launch.pointers.size() ||
      launch.pointers[tensor.pointer].offset != offset ||
      std::ranges::count_if(launch.pointers, touches_address) != 1) {
    return fail(errc::protocol, "a tensor map is malformed");
  }
  return layout_of(kernel, launch, tensor).map([](const tensor_layout&) {});
}

} // namespace

/// A demangled pointer to const reads "float const*".
std::vector<bool> read_only_parameters(const kernel_info& kernel) {
  const std::string_view signature = kernel.signature;
  const auto list = signature.substr(messages::without_parameters(signature).size());
  std::vector<bool> found;
  int depth = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    if (depth == 1 && (list[at] == ',' || list[at] == ')')) {
      found.push_back(list.substr(0, at).ends_with(" const*"));
    }
    depth += list[at] == '(' || list[at] == '<' ? 1 : 0;
    depth -= list[at] == ')' || list[at] == '>' ? 1 : 0;
  }
  found.resize(found.size() == kernel.metadata.extended.parameters.size() ? found.size() : 0);
  return found;
}

namespace {

/// What is wrong with an argument, to follow the words that say what it must be and what it is.
using misfit = std::optional<std::string_view>;

misfit misfit_of_buffer(const kernel_info& kernel, std::size_t index,
                        const messages::launch_argument& given, messages::linkage linkage) {
  const auto& wanted = kernel.metadata.extended.parameters[index];
  if (!accepts_buffer(wanted, given, linkage)) {
    const bool mixes_floats =
        wanted.kind == parameter_kind::pointer && messages::mixes_floats(wanted, given);
    return mixes_floats
               ? "; if that is meant, say so with reinterpret(), view() in Python, or as:TYPE:"
               : "";
  }
  if (const auto only_reads =
          given.is_read_only ? read_only_parameters(kernel) : std::vector<bool>();
      !only_reads.empty() && !only_reads[index]) {
    return " of shared data, which only a pointer to const takes";
  }
  if (given.range.offset % size_of(given.type) != 0) {
    return " that starts in the middle of an element";
  }
  return std::nullopt;
}

misfit misfit_of_value(const parameter& wanted, const messages::launch_argument& given,
                       std::span<const std::byte> value, messages::linkage linkage) {
  if (value.empty() || !accepts_value(wanted, given, value, linkage)) {
    return "";
  }
  if (messages::changes_meaning(wanted, given.type, value)) {
    return " with a value outside that range";
  }
  return std::nullopt;
}

} // namespace

result<void> check_arguments(const kernel_info& kernel, const messages::launch_step& launch) {
  const auto& parameters = kernel.metadata.extended.parameters;
  if (parameters.size() != launch.arguments.size()) {
    return fail(messages::wrong_count(kernel.name, parameters, launch.arguments.size()));
  }
  const auto linkage = kernel.signature == kernel.symbol && !kernel.symbol.empty()
                           ? messages::linkage::c
                           : messages::linkage::cpp;
  std::span<const std::byte> values = launch.values;
  auto tensor = launch.tensors.begin();
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const auto& wanted = parameters[index];
    const auto& given = launch.arguments[index];
    const bool is_tensor = tensor != launch.tensors.end() && tensor->argument == index;
    const bool is_buffer = given.range.buffer != 0;
    const auto value_bytes = is_buffer ? 0 : given.range.size_bytes;
    if (value_bytes > values.size()) {
      return fail(errc::protocol, "a launch has fewer bytes than its arguments need");
    }
    const auto value = values.first(value_bytes);
    values = values.subspan(value.size());
    if (const auto detail = is_buffer ? misfit_of_buffer(kernel, index, given, linkage)
                                      : misfit_of_value(wanted, given, value, linkage)) {
      return fail(errc::argument_mismatch,
                  fmt::format("argument {} of {} must be {}, but is {}{}", index + 1, kernel.name,
                              describe(as_offered(wanted, given)),
                              is_tensor ? "a tensor map" : describe(given), *detail));
    }
    if (is_tensor && !is_buffer) {
      const auto offset = launch.values.size() - values.size() - value.size();
      if (auto sound = check_tensor(kernel, launch, *tensor++, offset); !sound) {
        return sound;
      }
    }
  }
  if (tensor != launch.tensors.end()) {
    return fail(errc::protocol, "a tensor map is none of its launch's values");
  }
  return {};
}

result<std::vector<gpu::tensor_argument>> plan_tensors(const kernel_info& kernel,
                                                       const device_info& device,
                                                       const messages::launch_step& launch) {
  std::vector<gpu::tensor_argument> planned;
  for (const auto& tensor : launch.tensors) {
    auto layout = check_for_sm_90(kernel, device, "tensor maps").and_then([&] {
      return layout_of(kernel, launch, tensor);
    });
    if (!layout) {
      return fail(std::move(layout.error()));
    }
    planned.push_back({tensor.argument, tensor.type, std::move(*layout)});
  }
  return planned;
}

result<std::optional<geometry>> plan_geometry(const kernel_info& kernel, const device_info& device,
                                              const launch_shape& shape) {
  const auto refuse = [&](const std::string& reason) { return bad_shape(kernel, reason); };
  const auto cluster = plan_cluster(kernel, device, shape.cluster);
  if (!cluster) {
    return fail(cluster.error());
  }
  const auto& metadata = kernel.metadata;
  const auto own_limit = metadata.extended.thread_limit;
  const auto thread_limit =
      std::min(own_limit != 0 ? own_limit : UINT32_MAX, device.max_threads_per_block);
  geometry planned{shape.grid, shape.block, *cluster};
  if (shape.threads) {
    if (*shape.threads == 0) {
      return std::nullopt;
    }
    const auto preferred = metadata.preferred_block_size;
    const auto block = std::min(preferred != 0 ? preferred : fallback_block_size, thread_limit);
    const auto clusters = ((*shape.threads - 1) / block / cluster->x) + 1;
    if (clusters > device.max_grid.x / cluster->x) {
      return refuse(fmt::format("{} threads need more than the device's {} blocks", *shape.threads,
                                device.max_grid.x));
    }
    planned = {{static_cast<std::uint32_t>(clusters * cluster->x)}, {block}, *cluster};
  }
  if (!fits(planned.grid, device.max_grid)) {
    return refuse(fmt::format("the grid {} is not between 1x1x1 and {}", describe(planned.grid),
                              describe(device.max_grid)));
  }
  if (const auto& grid = planned.grid;
      grid.x % cluster->x != 0 || grid.y % cluster->y != 0 || grid.z % cluster->z != 0) {
    return refuse(fmt::format("the cluster {} does not divide the grid {}", describe(*cluster),
                              describe(grid)));
  }
  if (!fits(planned.block, device.max_block)) {
    return refuse(fmt::format("the block {} is not between 1x1x1 and {}", describe(planned.block),
                              describe(device.max_block)));
  }
  if (const auto threads = std::uint64_t{planned.block.x} * planned.block.y * planned.block.z;
      threads > thread_limit) {
    return refuse(
        fmt::format("a block of {} threads is over its limit of {}", threads, thread_limit));
  }
  if (const auto shared =
          std::uint64_t{metadata.required_shared_memory} + shape.dynamic_shared_bytes;
      shared > device.max_shared_bytes) {
    return refuse(fmt::format("{} bytes of shared memory are over the device's {}", shared,
                              device.max_shared_bytes));
  }
  return planned;
}

} // namespace gpubridge::actors
