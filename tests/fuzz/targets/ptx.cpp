// PTX from a user's file: its outline, merging, and the CPU device's parser and passes.

#include <algorithm>
#include <set>

#include "gpu/compiler/toolchain/describe.hpp"
#include "gpu/compiler/toolchain/prebuilt.hpp"
#include "gpu/compiler/toolchain/ptx_merge.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "gpu/cpu/passes/divergence.hpp"
#include "gpu/cpu/passes/passes.hpp"
#include "gpu/cpu/ptx/parse.hpp"
#include "tests/fuzz/parser.hpp"
#include "tests/fuzz/repository.hpp"

namespace gpubridge::fuzz {

namespace {

using namespace gpu::compiler;
using namespace gpu::cpu;

/// The code generator looks these up unchecked.
void check_references(const kernel& code) {
  const auto exists = [&](const ptx::operand& used) {
    return !used.is_register() || used.id < code.register_bits.size();
  };
  for (const auto& each : code.blocks) {
    for (const auto next : each.successors()) {
      require(next < code.blocks.size(), "a branch leads to a block");
    }
    for (const auto& step : each.body) {
      require(std::ranges::all_of(step.inputs, exists) && std::ranges::all_of(step.outputs, exists),
              "each register exists");
    }
  }
}

/// What `translate` does before it turns to LLVM.
void run_passes(kernel code) {
  for (const auto pass :
       {narrow_checks, link_subroutines, lower_address_spaces, propagate_constants,
        drop_unread_results, split_blocks, limit_blocks, order_blocks, find_live_registers,
        cut_segments, merge_checks, trace_pointers, rate_accesses}) {
    pass(code);
  }
  check_references(code);
  for (const auto layout : choose_layouts(code)) {
    divergence(code, layout).is_lockstep();
  }
}

result<void> read_for_cpu(std::string_view input) {
  const auto module = ptx::parse(input);
  if (!module) {
    return verdict(module);
  }
  const auto layout = lay_out_variables(*module);
  result<void> outcome;
  for (const auto& function : module->functions) {
    if (!function.is_kernel) {
      continue;
    }
    auto code = inline_calls(*module, function, layout);
    code.checks_bounds = true;
    if (code.unsupported.empty()) {
      run_passes(std::move(code));
    } else {
      outcome = fail(errc::unsupported, *code.unsupported.begin());
    }
  }
  return outcome;
}

result<void> read_outline(std::string_view input) {
  const std::string text(input);
  merge_ptx({text, text, text.substr(text.size() / 2)});
  source_line_of(input, 24);
  return read_ptx({.text = text}, {"sm_90"}).and_then([](const device_code& read) {
    compiled_code code;
    code.ptx = read.ptx;
    return list_contents(code).and_then([&] { return apply_spellings(code, read.spellings); });
  });
}

/// A module of one kernel and all that it names.
std::string alone(const ptx_outline& outline, const ptx_item& kernel) {
  std::set<std::string_view> needed{kernel.name};
  for (std::size_t known = 0; std::exchange(known, needed.size()) < needed.size();) {
    for (const auto& item : outline.items()) {
      if (needed.contains(item.name)) {
        needed.insert(item.mentions.begin(), item.mentions.end());
      }
    }
  }
  std::string text = ".version 8.0\n.target sm_80\n.address_size 64\n";
  for (const auto& item : outline.items()) {
    if (needed.contains(item.name)) {
      text.append(item.text).append("\n");
    }
  }
  return text;
}

std::vector<std::string> written_seeds() {
  std::vector<std::string> seeds;
  for (const std::string name : {"calls", "expanded", "lanes", "variables", "waits"}) {
    seeds.push_back(repository_file("tests/fuzz/seeds/" + name + ".ptx"));
  }
  return seeds;
}

std::vector<std::string> all_seeds() {
  constexpr std::size_t max_seed_bytes = 4096;
  auto seeds = written_seeds();
  for (const std::string name : {"feature_kernels.cu", "programs/discrete_kernels.cu"}) {
    const auto text = compiled("tests/gpu/conformance/" + name, "compute_80");
    const ptx_outline outline(text);
    for (const auto& item : outline.items()) {
      if (item.is == ptx_item::kind::kernel) {
        seeds.push_back(alone(outline, item));
      }
    }
  }
  std::erase_if(seeds, [](const std::string& seed) { return seed.size() >= max_seed_bytes; });
  return seeds;
}

const target registered{{"ptx", read_for_cpu, all_seeds, true},
                        {"ptx_outline", read_outline, written_seeds, true}};

} // namespace

} // namespace gpubridge::fuzz
