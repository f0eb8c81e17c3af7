#include "gpu/cpu/translate.hpp"

#include <algorithm>
#include <bit>

#include "gpu/cpu/codegen/entry_point.hpp"
#include "gpu/cpu/codegen/object_builder.hpp"
#include "gpu/cpu/manifest.hpp"
#include "gpu/cpu/passes/passes.hpp"
#include "gpu/cpu/ptx/parse.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// Large enough to hide what a block costs, and small enough that its registers stay in cache.
constexpr std::uint32_t preferred_block_size = 256;

constexpr void (*passes[])(kernel&) = {
    link_subroutines, lower_address_spaces, propagate_constants, drop_unread_results, split_blocks,
    order_blocks,     find_live_registers,  merge_checks,        trace_pointers,
};

void describe(const ptx::function& entry, const kernel& code, kernel_info& info) {
  const auto narrow = [](std::uint64_t number) {
    return static_cast<std::uint32_t>(std::min<std::uint64_t>(number, 0xffff'ffff));
  };
  auto& metadata = info.metadata;
  auto& limit = metadata.extended.thread_limit;
  limit = abi::max_threads_per_block;
  limit = entry.thread_limit > 0 ? std::min(narrow(entry.thread_limit), limit) : limit;
  metadata.max_threads_per_block = std::bit_floor(limit);
  metadata.preferred_block_size = std::min(preferred_block_size, metadata.max_threads_per_block);
  metadata.required_shared_memory = narrow(code.shared_bytes);
  metadata.extended.stack_bytes = narrow(code.local_bytes);
  metadata.extended.warp_size = abi::warp_size;
  if (metadata.extended.synchronises_grid) {
    // Programs size such a grid by these. It stays within the device's limit up to 1,024 cores.
    metadata.extended.resident_blocks = abi::max_resident_blocks / 1024;
    metadata.extended.occupancy_percent = 100;
  }
  info.unsupported.assign(code.unsupported.begin(), code.unsupported.end());
}

bool uses_heap(const kernel& code) {
  return std::ranges::count(code.code, abi::service::allocate, &ptx::instruction::service) > 0;
}

kernel_entry emit(codegen::object_builder& object, kernel code, const std::string& symbol) {

  kernel_entry entry{{},
                     static_cast<std::uint32_t>(code.argument_bytes),
                     static_cast<std::uint32_t>(code.shared_bytes),
                     static_cast<std::uint32_t>(code.local_bytes),
                     uses_heap(code),
                     code.checks_bounds};
  for (const auto pass : passes) {
    pass(code);
  }
  entry.pointers = code.pointers;
  for (const auto layout : choose_layouts(code)) {
    // No PTX name has a dot, so none of these hides a function of the C library.
    auto name = symbol + '.' + std::to_string(entry.variants.size());
    const auto emitted = codegen::emit_entry_point(object.module(), name, code, layout);
    entry.variants.push_back(
        {std::move(name), emitted.frame_bytes, emitted.waits, emitted.runs_block, layout});
  }
  return entry;
}

result<manifest> emit_module(codegen::object_builder& object, const ptx::module& module,
                             compiled_code& code) {
  auto layout = lay_out_variables(module);
  manifest contents;
  for (auto& info : code.kernels) {
    const auto entry = std::ranges::find(module.functions, info.symbol, &ptx::function::name);
    if (entry == module.functions.end() || !entry->is_kernel) {
      return fail(errc::compile_failed, "the PTX has no kernel " + info.symbol);
    }
    auto inlined = inline_calls(module, *entry, layout);
    inlined.checks_bounds = code.options.check_bounds;
    describe(*entry, inlined, info);
    contents.kernels.push_back(
        info.unsupported.empty() ? emit(object, std::move(inlined), info.symbol) : kernel_entry{});
  }
  for (const auto& info : code.variables) {
    const auto found = std::ranges::find(module.variables, info.symbol, &ptx::variable::name);
    if (found == module.variables.end()) {
      return fail(errc::compile_failed, "the PTX has no variable " + info.symbol);
    }
    contents.variable_offsets.push_back(layout.offsets[found - module.variables.begin()]);
  }
  contents.image = std::move(layout.image);
  contents.places = module.places;
  return contents;
}

} // namespace

result<void> translate(compiled_code& code) {
  const auto target = processor_of(code.target);
  if (!target) {
    return fail(target.error());
  }
  const auto module = ptx::parse(code.ptx);
  if (!module) {
    return fail(module.error());
  }
  codegen::object_builder object;
  const auto contents = emit_module(object, *module, code);
  if (!contents) {
    return fail(contents.error());
  }
  object.add_data(manifest_symbol, messages::encode(messages::encode(*contents)));
  auto binary = object.build(*target, code.options.optimization);
  if (!binary) {
    return fail(binary.error());
  }
  code.binary = std::move(*binary);
  return {};
}

} // namespace gpubridge::gpu::cpu
