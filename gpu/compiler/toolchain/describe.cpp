#include "gpu/compiler/toolchain/describe.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/compiler_log.hpp"
#include "gpu/compiler/toolchain/cubin.hpp"
#include "gpu/compiler/toolchain/names.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "messages/entry_lookup.hpp"
#include "messages/signature_note.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

void add_variable(compiled_code& code, std::string_view symbol, std::uint64_t size_bytes,
                  bool is_used, dtype type = dtype::opaque) {
  if (!is_toolkit_symbol(symbol) && size_bytes > 0) {
    code.variables.push_back(
        {readable_name(symbol), std::string(symbol), size_bytes, is_used, {.type = type}});
  }
}

kernel_info& add_kernel(compiled_code& code, std::string_view symbol,
                        std::vector<parameter> parameters) {
  auto signature = readable_name(symbol);
  add_parameter_types(parameters, signature);
  kernel_info kernel{std::string(messages::without_parameters(signature)), signature,
                     std::string(symbol)};
  kernel.metadata.extended.parameters = std::move(parameters);
  kernel.metadata.extended.warp_size = warp_size;
  return code.kernels.emplace_back(std::move(kernel));
}

void list_from_ptx(compiled_code& code) {
  const ptx_outline outline(code.ptx);
  std::set<std::string_view> mentioned;
  for (const auto& item : outline.items()) {
    mentioned.insert(item.mentions.begin(), item.mentions.end());
  }
  for (const auto& item : outline.items()) {
    if (item.is_definition && item.is == ptx_item::kind::variable) {
      add_variable(code, item.name, item.size_bytes, mentioned.contains(item.name), item.type);
    } else if (item.is_definition && item.is == ptx_item::kind::kernel) {
      auto& metadata = add_kernel(code, item.name, item.parameters).metadata;
      const auto usage = outline.usage_of(item);
      metadata.uses_atomics = usage.atomics;
      metadata.uses_shared_memory = usage.shared_memory;
      metadata.uses_dynamic_parallelism = usage.child_launches;
      metadata.extended.synchronises_grid = usage.grid_sync;
      // An optimised cubin does not record this.
      metadata.extended.stack_bytes =
          usage.unbounded_stack && !code.target.is_cpu() ? unbounded_stack : 0;
      set_thread_limits(metadata, item.bounds);
    }
  }
}

void add_noted_types(compiled_code& code) {
  std::map<std::string, std::string, std::less<>> signatures;
  for (auto rest = after(code.ptx, messages::signature_note); !rest.empty();
       rest = after(rest, messages::signature_note)) {
    const auto signature = readable_name(trimmed(take_until(rest, '\n')));
    signatures.emplace(unqualified_name(signature), signature);
  }
  for (auto& kernel : code.kernels) {
    if (const auto noted = signatures.find(kernel.symbol); noted != signatures.end()) {
      add_parameter_types(kernel.metadata.extended.parameters, noted->second);
    }
  }
}

void add_noted_elements(compiled_code& code) {
  std::map<std::string_view, std::string_view> types;
  for (auto rest = after(code.ptx, messages::variable_note); !rest.empty();
       rest = after(rest, messages::variable_note)) {
    const auto symbol = take_until(rest, ' ');
    types.emplace(symbol, trimmed(take_until(rest, '\n')));
  }
  for (auto& variable : code.variables) {
    if (const auto noted = types.find(variable.symbol); noted != types.end()) {
      variable.element = parameter_named(noted->second);
    }
  }
}

void list_from_cubin(compiled_code& code, const cubin_contents& cubin) {
  for (const auto& [symbol, size_bytes] : cubin.variable_bytes) {
    add_variable(code, symbol, size_bytes, true);
  }
  for (const auto& [symbol, kernel] : cubin.kernels) {
    std::vector<parameter> parameters;
    parameters.reserve(kernel.parameter_bytes.size());
    for (const auto size_bytes : kernel.parameter_bytes) {
      parameters.push_back({size_bytes});
    }
    if (!contains(symbol, device_runtime_unit)) {
      add_kernel(code, symbol, std::move(parameters));
    }
  }
}

void add_resources(compiled_code& code, const cubin_contents& cubin) {
  std::erase_if(code.kernels,
                [&](const auto& each) { return !cubin.kernels.contains(each.symbol); });
  std::erase_if(code.variables,
                [&](const auto& each) { return !cubin.variable_bytes.contains(each.symbol); });
  for (auto& kernel : code.kernels) {
    const auto& recorded = cubin.kernels.at(kernel.symbol);
    const auto spilled = spills_of(kernel.symbol, code.resource_report);
    auto& metadata = kernel.metadata;
    metadata.required_registers = recorded.registers;
    metadata.required_shared_memory = recorded.shared_bytes;
    metadata.uses_shared_memory |= recorded.shared_bytes > 0;
    metadata.extended.min_compute_capability = cubin.compute_capability;
    metadata.extended.stack_bytes = std::max(metadata.extended.stack_bytes, recorded.stack_bytes);
    metadata.extended.spill_store_bytes = spilled.store_bytes;
    metadata.extended.spill_load_bytes = spilled.load_bytes;
    metadata.extended.cluster = recorded.cluster;
    metadata.extended.needs_cluster = recorded.needs_cluster;
    metadata.extended.max_cluster_blocks = recorded.max_cluster_blocks;
    set_thread_limits(metadata, recorded.bounds);
    set_occupancy(metadata, recorded.bounds, recorded.barriers,
                  leading_number(after(code.target.architecture, "_")));
  }
}

} // namespace

result<void> list_contents(compiled_code& code) {
  list_from_ptx(code);
  add_noted_types(code);
  add_noted_elements(code);
  if (code.binary.empty()) {
    return {};
  }
  const auto cubin =
      read_cubin({reinterpret_cast<const char*>(code.binary.data()), code.binary.size()});
  if (!cubin) {
    return fail(cubin.error().code, code.name + ' ' + cubin.error().message);
  }
  if (code.ptx.empty()) {
    list_from_cubin(code, *cubin);
  }
  add_resources(code, *cubin);
  return {};
}

result<void> apply_spellings(compiled_code& code, const std::vector<spelling>& spellings) {
  std::set<std::string_view> spelled;
  for (const auto& [symbol, name] : spellings) {
    const auto kernel = std::ranges::find(code.kernels, symbol, &kernel_info::symbol);
    if (kernel == code.kernels.end()) {
      return fail(errc::entry_not_found,
                  fmt::format("'{}' in {} is not a kernel", name, code.name));
    }
    const bool is_first = spelled.insert(symbol).second;
    if (const auto found = messages::locate_kernel(code, name);
        name == kernel->name || (found && code.kernels[*found].symbol == symbol)) {
      continue;
    }
    auto& named = is_first ? *kernel : code.kernels.emplace_back(*kernel);
    named.name = name;
  }
  return {};
}

} // namespace gpubridge::gpu::compiler
