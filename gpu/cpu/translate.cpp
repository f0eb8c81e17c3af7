#include "gpu/cpu/translate.hpp"

#include <algorithm>
#include <bit>

#include "gpu/cpu/codegen/entry_point.hpp"
#include "gpu/cpu/codegen/object_builder.hpp"
#include "gpu/cpu/manifest.hpp"
#include "gpu/cpu/passes/module_slicer.hpp"
#include "gpu/cpu/passes/passes.hpp"
#include "gpu/cpu/ptx/parse.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// Large enough to hide what a block costs, and small enough that its registers stay in cache.
constexpr std::uint32_t preferred_block_size = 256;

constexpr void (*passes[])(kernel&) = {
    narrow_checks, link_subroutines, lower_address_spaces, propagate_constants, drop_unread_results,
    split_blocks,  limit_blocks,     order_blocks,         find_live_registers, cut_segments,
    merge_checks,  trace_pointers,   rate_accesses,
};

enum class scope : std::uint8_t { everything, all_but_kernels, only_kernels };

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

/// As in `kernel_entry`.
std::uint32_t count_straight_instructions(const kernel& code) {
  constexpr std::size_t max_count = 512;
  const auto is_slow = [](const ptx::instruction& each) {
    return each.op == ptx::opcode::library_call || each.op == ptx::opcode::matrix;
  };
  std::size_t count = 1;
  for (block_id id = 0; id < code.blocks.size(); ++id) {
    const auto& each = code.blocks[id];
    if (each.next <= id || each.taken <= id || std::ranges::any_of(each.body, is_slow)) {
      return 0;
    }
    count += each.body.size() + 1;
  }
  return count <= max_count && code.local_bytes == 0 && !code.checks_bounds
             ? static_cast<std::uint32_t>(count)
             : 0;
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
  if (code.is_long()) {
    object.hurry();
  }
  entry.pointers = code.pointers;
  entry.straight_instructions = count_straight_instructions(code);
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
                             compiled_code& code, scope wanted) {
  auto layout = lay_out_variables(module);
  const module_slicer slicer(module, code.ptx);
  manifest contents;
  code.deferred.clear();
  for (auto& info : code.kernels) {
    const auto entry = std::ranges::find(module.functions, info.symbol, &ptx::function::name);
    if (entry == module.functions.end() || !entry->is_kernel) {
      return fail(errc::compile_failed, "the PTX has no kernel " + info.symbol);
    }
    auto inlined = inline_calls(module, *entry, layout);
    inlined.checks_bounds = code.options.check_bounds;
    describe(*entry, inlined, info);
    auto& made = contents.kernels.emplace_back();
    if (!info.unsupported.empty()) {
      continue;
    }
    if (wanted == scope::all_but_kernels) {
      code.deferred.push_back({info.symbol, slicer.text_for(*entry)});
    } else {
      made = emit(object, std::move(inlined), info.symbol);
    }
  }
  for (const auto& info : code.variables) {
    const auto found = std::ranges::find(module.variables, info.symbol, &ptx::variable::name);
    if (found == module.variables.end()) {
      return fail(errc::compile_failed, "the PTX has no variable " + info.symbol);
    }
    contents.variable_offsets.push_back(layout.offsets[found - module.variables.begin()]);
  }
  contents.image = std::move(layout.image);
  if (wanted == scope::only_kernels) {
    contents.image = {.size_bytes = contents.image.size_bytes, .contents = {}, .addresses = {}};
  }
  if (wanted != scope::all_but_kernels) {
    contents.places = module.places;
  }
  return contents;
}

result<void> build_binary(compiled_code& code, scope wanted) {
  const auto target = processor_of(code.target);
  if (!target) {
    return fail(target.error());
  }
  const auto module = ptx::parse(code.ptx);
  if (!module) {
    return fail(module.error());
  }
  codegen::object_builder object;
  const auto contents = emit_module(object, *module, code, wanted);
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

} // namespace

result<void> translate(compiled_code& code) {
  return build_binary(code, scope::everything);
}

result<void> translate_for(compiled_code& code, const messages::compile_job& job) {
  if (job.deferred_symbol.empty()) {
    return build_binary(code, job.may_defer && code.kernels.size() > 1 ? scope::all_but_kernels
                                                                       : scope::everything);
  }
  std::erase_if(code.kernels, [&](const auto& each) { return each.symbol != job.deferred_symbol; });
  code.variables.clear();
  return build_binary(code, scope::only_kernels).map([&] { code.ptx = std::string(); });
}

} // namespace gpubridge::gpu::cpu
