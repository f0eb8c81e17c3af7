#include "node/functions.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "actors/device/function_table.hpp"
#include "gpu/libraries/gemm.hpp"
#include "gpu/libraries/plugin.hpp"
#include "messages/function_names.hpp"

namespace gpubridge::node {

namespace {

device_kind kind_of(const device_info& device) {
  if (device.target.is_cpu()) {
    return device_kind::cpu;
  }
  return device.target.is_opencl() ? device_kind::opencl : device_kind::cuda;
}

/// A call could not tell them apart.
bool are_alike(const native_function& one, const native_function& other) {
  const auto is_same = [](const native_parameter& left, const native_parameter& right) {
    constexpr auto value = native_parameter::role::value;
    return left.type == right.type && (left.is == value) == (right.is == value);
  };
  return one.name == other.name && one.kind == other.kind &&
         std::ranges::equal(one.parameters, other.parameters, is_same);
}

result<void> check_function(const native_function& function,
                            std::span<const native_function> earlier) {
  const auto refuse = [&](std::string_view reason) {
    return fail(errc::invalid_argument,
                fmt::format("the native function {} {}", function.name, reason));
  };
  const auto is_empty = [](const native_parameter& each) {
    return each.size_bytes == 0 || each.alignment == 0;
  };
  if (function.name == messages::gemm_function) {
    return refuse("is built in, so give yours another name");
  }
  if (!function.run) {
    return refuse("has nothing to run");
  }
  if (std::ranges::any_of(function.parameters, is_empty)) {
    return refuse("has a parameter whose size or alignment is 0");
  }
  if (std::ranges::any_of(earlier, std::bind_front(are_alike, std::cref(function)))) {
    return refuse("is given twice, for one kind of device and the same types");
  }
  return messages::check_function_name(function.name);
}

} // namespace

result<std::vector<native_function>> gather_functions(const embedded_options& resources) {
  auto all = resources.functions;
  for (const auto& file : resources.plugins) {
    const auto more = gpu::libraries::load_plugin(file);
    if (!more) {
      return fail(more.error());
    }
    all.insert(all.end(), more->begin(), more->end());
  }
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (auto sound = check_function(all[index], std::span(all).first(index)); !sound) {
      return fail(std::move(sound.error()));
    }
  }
  return all;
}

std::shared_ptr<const actors::function_table> functions_for(const device_info& device,
                                                            std::vector<native_function> gathered) {
  std::ranges::move(gpu::libraries::gemm_functions(), std::back_inserter(gathered));
  return std::make_shared<const actors::function_table>(kind_of(device), std::move(gathered));
}

} // namespace gpubridge::node
