#include "actors/device/launch_check.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "messages/argument_check.hpp"

namespace gpubridge::actors {

namespace {

using messages::describe;

constexpr std::uint32_t fallback_block_size = 256;

std::string describe(extent size) {
  return fmt::format("{}x{}x{}", size.x, size.y, size.z);
}

bool fits(extent size, extent limit) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

tl::unexpected<error> wrong_count(const kernel_info& kernel, std::size_t given) {
  const auto& parameters = kernel.metadata.extended.parameters;
  std::string list;
  for (const auto& wanted : parameters) {
    list += (list.empty() ? "" : ", ") + describe(wanted);
  }
  return fail(errc::argument_mismatch,
              fmt::format("{} takes {} argument{} ({}), but the launch has {}", kernel.name,
                          parameters.size(), parameters.size() == 1 ? "" : "s",
                          list.empty() ? "none" : list, given));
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

} // namespace

result<void> check_arguments(const kernel_info& kernel, const messages::launch_step& launch) {
  const auto& parameters = kernel.metadata.extended.parameters;
  if (parameters.size() != launch.arguments.size()) {
    return wrong_count(kernel, launch.arguments.size());
  }
  const auto linkage = kernel.signature == kernel.symbol && !kernel.symbol.empty()
                           ? messages::linkage::c
                           : messages::linkage::cpp;
  std::span<const std::byte> values = launch.values;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const auto& wanted = parameters[index];
    const auto& given = launch.arguments[index];
    const auto mismatch = [&](std::string_view detail = {}) {
      return fail(errc::argument_mismatch,
                  fmt::format("argument {} of {} must be {}, but is {}{}", index + 1, kernel.name,
                              describe(as_offered(wanted, given)), describe(given), detail));
    };
    if (given.range.buffer != 0) {
      if (!accepts_buffer(wanted, given, linkage)) {
        const bool mixes_floats =
            wanted.kind == parameter_kind::pointer && messages::mixes_floats(wanted, given);
        return mismatch(mixes_floats ? "; if that is meant, say so with reinterpret() or as:TYPE:"
                                     : "");
      }
      if (given.range.offset % size_of(given.type) != 0) {
        return mismatch(" that starts in the middle of an element");
      }
      continue;
    }
    if (given.range.size_bytes > values.size()) {
      return fail(errc::protocol, "a launch has fewer bytes than its arguments need");
    }
    const auto value = values.first(given.range.size_bytes);
    values = values.subspan(value.size());
    if (value.empty() || !accepts_value(wanted, given, value, linkage)) {
      return mismatch();
    }
    if (messages::changes_meaning(wanted, given.type, value)) {
      return mismatch(" with a value outside that range");
    }
  }
  return {};
}

result<std::optional<geometry>> plan_geometry(const kernel_info& kernel, const device_info& device,
                                              const launch_shape& shape) {
  const auto refuse = [&](const std::string& reason) {
    return fail(errc::invalid_launch, fmt::format("cannot launch {}: {}", kernel.name, reason));
  };
  const auto& metadata = kernel.metadata;
  const auto own_limit = metadata.extended.thread_limit;
  const auto thread_limit =
      std::min(own_limit != 0 ? own_limit : UINT32_MAX, device.max_threads_per_block);
  geometry planned{shape.grid, shape.block};
  if (shape.threads) {
    if (*shape.threads == 0) {
      return std::nullopt;
    }
    const auto preferred = metadata.preferred_block_size;
    const auto block = std::min(preferred != 0 ? preferred : fallback_block_size, thread_limit);
    const auto blocks = ((*shape.threads - 1) / block) + 1;
    if (blocks > device.max_grid.x) {
      return refuse(fmt::format("{} threads need more than the device's {} blocks", *shape.threads,
                                device.max_grid.x));
    }
    planned = {{static_cast<std::uint32_t>(blocks)}, {block}};
  }
  if (!fits(planned.grid, device.max_grid)) {
    return refuse(fmt::format("the grid {} is not between 1x1x1 and {}", describe(planned.grid),
                              describe(device.max_grid)));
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
